#include "cli/check/thermometer.h"

#include "sampler/inspect.h"

#include <math.h>

enum { HEAD = 2 * BLOCK, FIRST_GUESS = 32, BISECTIONS = 60 };

/* A top-k above this takes too little mass to move the cut of top-p after it. */
#define MOST_TOP_K 1024

/* Half the 95th percentile of chi-square with one degree of freedom. */
#define INTERVAL_DROP 1.920729410347062

/* The likelihood is smooth in x, which runs from -1 to 1 as ln T runs over its range. So a fixed
 * number of nodes holds it to full precision, however many rows there are. */
static double temperature_at(double x) {
    return LEAST_TEMPERATURE * pow(MOST_TEMPERATURE / LEAST_TEMPERATURE, (x + 1) / 2);
}

static double node(int index) {
    return cos(M_PI * index / (NODES - 1));
}

/* By the barycentric formula. */
static double interpolate(const double *values, double x) {
    double above = 0, below = 0;
    for (int i = 0; i < NODES; i++) {
        if (x == node(i))
            return values[i];
        double weight = (i % 2 ? -1 : 1) * (i == 0 || i == NODES - 1 ? 0.5 : 1) / (x - node(i));
        above += weight * values[i];
        below += weight;
    }
    return above / below;
}

/* Where the values pass `level`, between an x at which they are below it and one above. */
static double crossing(const double *values, double level, double below, double above) {
    for (int i = 0; i < BISECTIONS; i++) {
        double middle = (below + above) / 2;
        *(interpolate(values, middle) < level ? &below : &above) = middle;
    }
    return below;
}

struct reading thermometer_read(const struct thermometer *thermometer) {
    if (thermometer->used_rows == 0)
        return (struct reading){NAN, 0, INFINITY};
    const double *curve = thermometer->log_likelihood;
    double best = crossing(thermometer->slope, 0, -1, 1);
    double level = interpolate(curve, best) - INTERVAL_DROP;
    return (struct reading){
        temperature_at(best),
        interpolate(curve, -1) < level ? temperature_at(crossing(curve, level, -1, best)) : 0,
        interpolate(curve, 1) < level ? temperature_at(crossing(curve, level, 1, best)) : INFINITY};
}

/* Masses measured by the old guesses say nothing of the new ones, so those start again. */
static void guess_again(struct thermometer *thermometer) {
    double estimate = thermometer_read(thermometer).estimate;
    thermometer->guess = isnan(estimate) ? 1 : estimate;
    thermometer->top_k =
        thermometer->reach[REACH_RANK] <= MOST_TOP_K ? (uint32_t)thermometer->reach[REACH_RANK] : 0;
    for (int i = REACH_MASS + 1; i < REACH_COUNT; i++)
        thermometer->reach[i] = 0;
}

struct head {
    struct candidate at[HEAD];
    _Alignas(64) float logits[HEAD];
    _Alignas(64) double weights[HEAD];
    uint32_t count;
    const struct kernel *kernel;
};

static void weigh_head(struct head *head, double temperature) {
    struct scale scale = {head->logits[0], 1 / temperature};
    head->kernel->weights(head->logits, head->count, scale, head->weights);
}

/* Shortens the head by two measures of mass at the ranking's temperature, and then extends their
 * `reach` to the token. */
static void trim_by_mass(struct ranking *row, rank_t rank, rank_t top_k, struct head *head,
                         double *reach) {
    double wholes[] = {ranking_weight_to(row, RANK_LAST), ranking_weight_to(row, top_k)};
    double most = fmin(reach[0] * wholes[0], reach[1] * wholes[1]), before = 0;
    weigh_head(head, ranking_temperature(row));
    uint32_t count = 1;
    while (count < head->count && (before += head->weights[count - 1]) <= most)
        count++;
    head->count = count;
    before = ranking_weight_to(row, rank - 1);
    for (int i = 0; i < 2; i++)
        reach[i] = fmax(reach[i], before / wholes[i]);
}

static void add_likelihood(struct thermometer *thermometer, struct head *head, double depth) {
    for (int i = 0; i < NODES; i++) {
        if (thermometer->used_rows == 0)
            thermometer->temperatures[i] = temperature_at(node(i));
        double temperature = thermometer->temperatures[i], weight = 0, moment = 0;
        weigh_head(head, temperature);
        for (uint32_t j = 0; j < head->count; j++) {
            weight += head->weights[j];
            moment += head->weights[j] * ((double)head->logits[j] - head->logits[0]);
        }
        thermometer->log_likelihood[i] += depth / temperature - log(weight);
        thermometer->slope[i] += depth - moment / weight;
    }
    thermometer->used_rows++;
}

void thermometer_add(struct thermometer *thermometer, struct ranking *row, int32_t token,
                     uint32_t kept) {
    uint64_t seen = thermometer->rows++;
    if (seen >= FIRST_GUESS && (seen & (seen - 1)) == 0)
        guess_again(thermometer);
    double *reach = thermometer->reach, top = ranking_top(row).logit;
    struct head head = {.kernel = ranking_kernel(row)};
    head.count =
        ranking_head(row, (uint32_t)fmax(1, fmin(fmin(HEAD, kept), reach[REACH_RANK])), head.at);
    while (top - head.at[head.count - 1].logit > reach[REACH_DEPTH])
        head.count--;
    for (uint32_t i = 0; i < head.count; i++)
        head.logits[i] = head.at[i].logit;

    rank_t rank = ranking_rank(row, token);
    rank_t top_k = thermometer->top_k ? ranking_nth(row, thermometer->top_k) : RANK_LAST;
    trim_by_mass(row, rank, top_k, &head, reach + REACH_MASS);
    ranking_set_temperature(row, seen < FIRST_GUESS ? 1 : thermometer->guess);
    trim_by_mass(row, rank, top_k, &head, reach + REACH_MASS + 2);

    uint32_t place = ranking_count_to(row, rank);
    double depth = rank_logit(rank) - top;
    reach[REACH_RANK] = fmax(reach[REACH_RANK], place);
    reach[REACH_DEPTH] = fmax(reach[REACH_DEPTH], -depth);
    thermometer->top_rows += depth == 0;
    if (place <= head.count && head.logits[head.count - 1] < top)
        add_likelihood(thermometer, &head, depth);
}
