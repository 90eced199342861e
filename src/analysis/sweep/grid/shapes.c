/* The count, mass and entropy of many prefixes of one ranking. The distinct cuts divide it into
 * bands, and each band is weighed once for each temperature that reaches it. */
#include "analysis/sweep/grid/state.h"

#include <stdlib.h>

/* A digest costs about as much as weighing a long band at this many temperatures. */
enum { LONG_BAND = 8192, MANY_TEMPERATURES = 12 };

struct survey {
    struct grid_scratch *scratch;
    struct ranking ranking;
    size_t sums_count;
    uint32_t kept;
    struct sum raw_weight;
    struct candidate recorded; /* its logit is -inf if it is no candidate */
};

static int by_temperature(const void *a, const void *b) {
    const struct ending *left = *(struct ending *const *)a, *right = *(struct ending *const *)b;
    return (left->temperature > right->temperature) - (left->temperature < right->temperature);
}

static int by_cut(const void *a, const void *b) {
    const struct ending *left = *(struct ending *const *)a, *right = *(struct ending *const *)b;
    return (left->last > right->last) - (left->last < right->last);
}

/* Lists the distinct temperatures, rising, and returns how many. */
static size_t find_temperatures(struct grid_scratch *scratch, size_t count) {
    qsort(scratch->order, count, sizeof(struct ending *), by_temperature);
    size_t sums = 0;
    for (size_t i = 0; i < count; i++) {
        struct ending *ending = scratch->order[i];
        if (i == 0 || ending->temperature != scratch->sums[sums - 1].temperature)
            scratch->sums[sums++] = (struct shape_sums){.temperature = ending->temperature};
        ending->sums = &scratch->sums[sums - 1];
        if (ending->last > ending->sums->last)
            ending->sums->last = ending->last;
    }
    return sums;
}

/* The band is the candidates of the span. They are in the ranking's `logits` once `gathered`. */
struct band {
    struct span span;
    uint32_t count;
    bool gathered;
    struct blocks blocks;
    struct selection row; /* those logits as a short row of their own */
};

static void gather(struct survey *survey, struct band *band) {
    const struct grid_scratch *scratch = survey->scratch;
    struct ranking *ranking = &survey->ranking;
    if (band->gathered)
        return;
    band->gathered = true;
    band->count = ranking_collect(ranking, band->span);
    for (uint32_t i = band->count; i % BLOCK; i++)
        ranking->logits[i] = -INFINITY;
    band->blocks = (struct blocks){.row = ranking->logits,
                                   .dtype = DTYPE_F32,
                                   .flags = scratch->zeros,
                                   .maxima = scratch->zeros};
    band->row = (struct selection){
        &band->blocks, scratch->all_blocks, (band->count + BLOCK - 1) / BLOCK, {0, RANK_LAST}};
}

/* NULL if weighing the band directly is cheaper. */
static const struct digest *digest_of(struct survey *survey, struct band *band) {
    if (band->count < LONG_BAND)
        return NULL;
    size_t reaching = 0;
    double hottest = 0;
    for (size_t i = 0; i < survey->sums_count; i++) {
        const struct shape_sums *sums = &survey->scratch->sums[i];
        reaching += sums->last >= band->span.last;
        hottest = sums->last >= band->span.last ? sums->temperature : hottest;
    }
    if (reaching < MANY_TEMPERATURES || hottest < MIN_TEMPERATURE)
        return NULL;
    gather(survey, band);
    digest_fill(survey->scratch->digest, survey->ranking.logits, band->count,
                survey->ranking.top.logit, hottest);
    return survey->scratch->digest;
}

/* A long band is weighed in place, and only down to NEGLIGIBLE_NATS below the top. */
static struct mass weigh_directly(struct ranking *ranking, const struct band *band) {
    if (band->count < LONG_BAND && band->gathered)
        return ranking->kernel->moments(&band->row, ranking_scale(ranking));
    rank_t reach = ranking_at_offset(ranking, -NEGLIGIBLE_NATS * ranking->temperature);
    struct selection part =
        ranking_select(ranking, (struct span){band->span.after,
                                              reach < band->span.last ? reach : band->span.last});
    return ranking->kernel->moments(&part, ranking_scale(ranking));
}

static void weigh_band(struct survey *survey, struct band *band) {
    const struct digest *digest = digest_of(survey, band);
    for (size_t i = 0; i < survey->sums_count; i++) {
        struct shape_sums *sums = &survey->scratch->sums[i];
        if (sums->last < band->span.last)
            continue;
        survey->ranking.temperature = sums->temperature;
        struct mass mass = digest && digest_serves(digest, sums->temperature)
                               ? digest_weigh(digest, sums->temperature)
                               : weigh_directly(&survey->ranking, band);
        sum_add(&sums->weight, mass.weight);
        sum_add(&sums->moment, mass.moment);
    }
}

static uint32_t raw_count(struct grid_scratch *scratch) {
    if (!scratch->raw_count)
        scratch->raw_count = ranking_count(scratch->raw);
    return scratch->raw_count;
}

/* Patches may have changed the logits, so the raw ones are looked up. */
static void add_raw_weight(struct survey *survey, struct band *band) {
    struct grid_scratch *scratch = survey->scratch;
    struct ranking *ranking = &survey->ranking;
    if (band->span.last == RANK_LAST && survey->kept == raw_count(scratch)) {
        survey->raw_weight = (struct sum){ranking_weight_to(scratch->raw, RANK_LAST), 0};
        return;
    }
    gather(survey, band);
    for (uint32_t i = 0; i < band->count; i++)
        ranking->logits[i] = row_logit(scratch->row, (uint32_t)ranking->tokens[i]);
    sum_add(&survey->raw_weight, ranking->kernel->weigh(&band->row, ranking_scale(scratch->raw)));
}

/* The band that runs to the end is most of the row, so it is gathered only if it must be. */
static void add_band(struct survey *survey, struct span span) {
    struct band band = {.span = span};
    if (span.last == RANK_LAST)
        band.count = ranking_count(&survey->ranking) - survey->kept;
    else
        gather(survey, &band);
    if (band.count == 0)
        return;
    survey->kept += band.count;
    weigh_band(survey, &band);
    add_raw_weight(survey, &band);
}

static struct shape shape_so_far(struct survey *survey, const struct ending *ending) {
    const struct shape_sums *sums = ending->sums;
    struct ranking *ranking = &survey->ranking;
    ranking->temperature = sums->temperature;
    ranking->rest = (struct mass){sum_value(sums->weight), sum_value(sums->moment), 0};
    ranking->known = REST_MASS;
    double whole = ranking_weight_to(survey->scratch->raw, RANK_LAST);
    bool kept = survey->recorded.logit > -INFINITY && rank_of(survey->recorded) <= ending->last;
    return (struct shape){survey->kept, fmin(sum_value(survey->raw_weight) / whole, 1),
                          ranking_entropy(ranking),
                          kept ? ranking_log_p(ranking, survey->recorded.token) : -INFINITY};
}

void find_shapes(struct grid_scratch *scratch, const struct ranking *ranking, size_t count) {
    double top = row_logit(scratch->row, (uint32_t)ranking->top.token);
    int32_t recorded = scratch->row->recorded;
    struct survey survey = {.scratch = scratch,
                            .ranking = *ranking,
                            .sums_count = find_temperatures(scratch, count),
                            .kept = 1,
                            .raw_weight = {exp(top - scratch->raw->top.logit), 0},
                            .recorded = {recorded, ranking_logit(ranking, recorded)}};
    qsort(scratch->order, count, sizeof(struct ending *), by_cut);
    rank_t done = rank_of(ranking->top);
    for (size_t i = 0; i < count; i++) {
        struct ending *ending = scratch->order[i];
        if (ending->last > done) {
            add_band(&survey, (struct span){done, ending->last});
            done = ending->last;
        }
        ending->shape = shape_so_far(&survey, ending);
    }
}
