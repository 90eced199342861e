#include "analysis/check/temperature_fit.h"

#include "sampler/inspect.h"

#include <math.h>

enum { FIRST_GUESS = 32, BISECTIONS = 60 };

/* Half the 95th percentile of chi-square with one degree of freedom. */
#define INTERVAL_DROP 1.920729410347062

/* The likelihood is smooth in x, which runs from -1 to 1 as ln T runs over its range. So its values
 * at a fixed number of Chebyshev nodes describe it to full precision, for any number of rows. */
static double temperature_at(double x) {
    return LEAST_TEMPERATURE * pow(MOST_TEMPERATURE / LEAST_TEMPERATURE, (x + 1) / 2);
}

static double node(int index) {
    return cos(M_PI * index / (NODES - 1));
}

/* Barycentric interpolation. */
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

/* Finds where the values cross `level`, by bisection between an x below it and an x above it. */
static double crossing(const double *values, double level, double below, double above) {
    for (int i = 0; i < BISECTIONS; i++) {
        double middle = (below + above) / 2;
        *(interpolate(values, middle) < level ? &below : &above) = middle;
    }
    return below;
}

struct temperature_estimate temperature_fit_read(const struct temperature_fit *fit) {
    bool greedy = fit->rows > 0 && fit->top_rows == fit->rows;
    if (fit->used_rows == 0)
        return (struct temperature_estimate){NAN, 0, INFINITY, greedy};
    const double *curve = fit->log_likelihood;
    double best = crossing(fit->slope, 0, -1, 1);
    double level = interpolate(curve, best) - INTERVAL_DROP;
    return (struct temperature_estimate){
        temperature_at(best),
        interpolate(curve, -1) < level ? temperature_at(crossing(curve, level, -1, best)) : 0,
        interpolate(curve, 1) < level ? temperature_at(crossing(curve, level, 1, best)) : INFINITY,
        greedy};
}

/* Masses measured at the old guess do not hold for the new one, so they are reset. */
static void guess_again(struct temperature_fit *fit) {
    double estimate = temperature_fit_read(fit).value;
    fit->guess = isnan(estimate) ? 0 : estimate;
    fit->after_temperature = (struct mass_reach){0};
}

/* A row's leading tokens. The engine surely kept the first `count`. */
struct fit_head {
    const struct kernel *kernel;
    uint32_t size, count;
    struct hidden_tail tail;
    _Alignas(64) float logits[HEAD];
    _Alignas(64) double weights[HEAD];
};

static void weigh_head(struct fit_head *head, uint32_t count, double temperature) {
    struct scale scale = {head->logits[0], 1 / temperature};
    head->kernel->weights(head->logits, count, scale, head->weights);
}

/* Below temperature 1 the tail weighs most if its tokens are as few as can be, and above it if they
 * are as many. */
static double tail_most(struct hidden_tail tail, double temperature) {
    if (tail.most == 0)
        return 0;
    return temperature <= 1 ? tail.most * exp(tail.below_top * (1 - 1 / temperature))
                            : tail.count * pow(tail.most / tail.count, 1 / temperature);
}

/* Shortens the head to the mass that earlier tokens reached, at the ranking's temperature. Then
 * extends the reach to the token of this rank. A hidden tail counts so that both come out small. */
static void trim_by_mass(struct fit_head *head, struct mass_reach *reach, struct ranking *row,
                         rank_t rank) {
    double own = ranking_weight_to(row, rank - 1), whole = 0, most = INFINITY;
    double temperature = ranking_temperature(row), hidden = tail_most(head->tail, temperature);
    double each = exp(-head->tail.below_top / temperature);
    weigh_head(head, head->size, temperature);
    for (uint32_t i = 0; i <= HEAD; i++) {
        whole = i < head->size ? whole + head->weights[i] : ranking_weight_to(row, RANK_LAST);
        double less = i == HEAD && temperature == 1 ? head->tail.least : 0;
        double more = i == HEAD ? hidden : fmin(hidden, fmax(i + 1.0 - head->size, 0) * each);
        most = fmin(most, reach->shares[i] * (whole + less));
        reach->shares[i] = fmax(reach->shares[i], own / (whole + more));
    }
    uint32_t count = 1;
    for (double before = 1; count < head->count && before <= most; count++)
        before += head->weights[count];
    head->count = count;
}

static void add_likelihood(struct temperature_fit *fit, struct fit_head *head,
                           double logit_minus_max) {
    for (int i = 0; i < NODES; i++) {
        if (fit->used_rows == 0)
            fit->temperatures[i] = temperature_at(node(i));
        double temperature = fit->temperatures[i], weight = 0, moment = 0;
        weigh_head(head, head->count, temperature);
        for (uint32_t j = 0; j < head->count; j++) {
            weight += head->weights[j];
            moment += head->weights[j] * ((double)head->logits[j] - head->logits[0]);
        }
        fit->log_likelihood[i] += logit_minus_max / temperature - log(weight);
        fit->slope[i] += logit_minus_max - moment / weight;
    }
    fit->used_rows++;
}

void temperature_fit_add(struct temperature_fit *fit, struct ranking *row, struct hidden_tail tail,
                         int32_t token, uint32_t kept) {
    uint64_t seen = fit->rows++;
    if (seen >= FIRST_GUESS && (seen & (seen - 1)) == 0)
        guess_again(fit);
    struct candidate leaders[HEAD];
    struct fit_head head = {
        .kernel = ranking_kernel(row), .size = ranking_head(row, HEAD, leaders), .tail = tail};
    double top = leaders->logit;
    for (uint32_t i = 0; i < head.size; i++) {
        head.logits[i] = leaders[i].logit;
        head.count += i < kept && i < fit->rank && top - head.logits[i] <= fit->below_top;
    }
    bool hidden = ranking_logit(row, token) == -INFINITY;
    rank_t rank = hidden ? RANK_LAST : ranking_rank(row, token);
    trim_by_mass(&head, &fit->before_temperature, row, rank);
    if (fit->guess > 0) {
        ranking_set_temperature(row, fit->guess);
        trim_by_mass(&head, &fit->after_temperature, row, rank);
    }
    uint32_t place = ranking_count_to(row, rank) + hidden;
    double below_top = hidden ? tail.below_top : top - rank_logit(rank);
    fit->rank = place > fit->rank ? place : fit->rank;
    fit->below_top = fmax(fit->below_top, below_top);
    fit->top_rows += below_top == 0 && !hidden;
    if (place <= head.count && head.logits[head.count - 1] < top)
        add_likelihood(fit, &head, -below_top);
}
