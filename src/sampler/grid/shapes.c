/* The count, mass and entropy of many prefixes of one ranking. The distinct cuts divide it into
 * bands, and each band is weighed once for each temperature that reaches it. */
#include "sampler/grid/state.h"

#include <stdlib.h>

struct survey {
    struct workspace *workspace;
    struct ranking ranking;
    size_t heat_count;
    uint32_t kept;
    struct sum raw_weight;
};

static int by_temperature(const void *a, const void *b) {
    const struct ending *left = *(struct ending *const *)a, *right = *(struct ending *const *)b;
    return (left->temperature > right->temperature) - (left->temperature < right->temperature);
}

static int by_cut(const void *a, const void *b) {
    const struct ending *left = *(struct ending *const *)a, *right = *(struct ending *const *)b;
    return (left->last > right->last) - (left->last < right->last);
}

/* Returns how many distinct temperatures there are. */
static size_t find_heats(struct workspace *workspace, size_t count) {
    qsort(workspace->order, count, sizeof(struct ending *), by_temperature);
    size_t heats = 0;
    for (size_t i = 0; i < count; i++) {
        struct ending *ending = workspace->order[i];
        if (i == 0 || ending->temperature != workspace->heats[heats - 1].temperature)
            workspace->heats[heats++] = (struct heat){.temperature = ending->temperature};
        ending->heat = &workspace->heats[heats - 1];
        if (ending->last > ending->heat->last)
            ending->heat->last = ending->last;
    }
    return heats;
}

static void weigh_band(struct survey *survey, const struct selection *band, rank_t last) {
    struct ranking *ranking = &survey->ranking;
    for (size_t i = 0; i < survey->heat_count; i++) {
        struct heat *heat = &survey->workspace->heats[i];
        if (heat->last < last)
            continue;
        ranking->temperature = heat->temperature;
        struct mass mass = ranking->kernel->moments(band, ranking_scale(ranking));
        sum_add(&heat->weight, mass.weight);
        sum_add(&heat->moment, mass.moment);
    }
}

static uint32_t raw_count(struct workspace *workspace) {
    if (!workspace->raw_count)
        workspace->raw_count = ranking_count(workspace->raw);
    return workspace->raw_count;
}

/* The band that runs to the end is most of the row, and is weighed where it lies. Returns whether
 * it leaves out no token of the raw row. */
static bool add_tail(struct survey *survey, struct span span) {
    struct selection band = ranking_select(&survey->ranking, span);
    weigh_band(survey, &band, span.last);
    survey->kept += survey->ranking.kernel->count(&band);
    return survey->kept == raw_count(survey->workspace);
}

/* Other bands are sparse, so their logits are first gathered into a short row of their own. */
static void add_band(struct survey *survey, struct span span) {
    const struct workspace *workspace = survey->workspace;
    struct ranking *ranking = &survey->ranking;
    bool tail = span.last == RANK_LAST;
    if (tail && add_tail(survey, span)) {
        survey->raw_weight = (struct sum){ranking_weight_to(workspace->raw, RANK_LAST), 0};
        return;
    }
    uint32_t count = ranking_collect(ranking, span);
    if (count == 0)
        return;
    for (uint32_t i = count; i % BLOCK; i++)
        ranking->logits[i] = -INFINITY;
    struct blocks gathered = {.row = ranking->logits,
                              .dtype = DTYPE_F32,
                              .flags = workspace->zeros,
                              .maxima = workspace->zeros};
    struct selection band = {
        &gathered, workspace->all_blocks, (count + BLOCK - 1) / BLOCK, {0, RANK_LAST}};
    if (!tail) {
        weigh_band(survey, &band, span.last);
        survey->kept += count;
    }
    for (uint32_t i = 0; i < count; i++)
        ranking->logits[i] = row_logit(workspace->row, (uint32_t)ranking->tokens[i]);
    sum_add(&survey->raw_weight, ranking->kernel->weigh(&band, ranking_scale(workspace->raw)));
}

static struct shape shape_so_far(struct survey *survey, const struct heat *heat) {
    struct ranking *ranking = &survey->ranking;
    ranking->temperature = heat->temperature;
    ranking->rest = (struct mass){sum_value(heat->weight), sum_value(heat->moment), 0};
    ranking->known = REST_MASS;
    double whole = ranking_weight_to(survey->workspace->raw, RANK_LAST);
    return (struct shape){survey->kept, fmin(sum_value(survey->raw_weight) / whole, 1),
                          ranking_entropy(ranking)};
}

void find_shapes(struct workspace *workspace, const struct ranking *ranking, size_t count) {
    double top = row_logit(workspace->row, (uint32_t)ranking->top.token);
    struct survey survey = {.workspace = workspace,
                            .ranking = *ranking,
                            .heat_count = find_heats(workspace, count),
                            .kept = 1,
                            .raw_weight = {exp(top - workspace->raw->top.logit), 0}};
    qsort(workspace->order, count, sizeof(struct ending *), by_cut);
    rank_t done = rank_of(ranking->top);
    for (size_t i = 0; i < count; i++) {
        struct ending *ending = workspace->order[i];
        if (ending->last > done) {
            add_band(&survey, (struct span){done, ending->last});
            done = ending->last;
        }
        ending->shape = shape_so_far(&survey, ending->heat);
    }
}
