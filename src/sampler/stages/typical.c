/* Locally typical sampling keeps the tokens whose surprise is nearest to the entropy. That
 * distance, |-ln p - H|, is a logit's distance from the mean under p, over the temperature. */
#include "base/checked.h"
#include "base/sum.h"
#include "sampler/fast.h"
#include "sampler/partial.h"

#include <stdlib.h>

struct typicality {
    double distance, weight;
};

static bool is_on(const struct settings *settings) {
    return settings->value[PARAM_TYPICAL] < 1;
}

static int by_distance(const void *a, const void *b) {
    return ORDER(((const struct typicality *)a)->distance,
                 ((const struct typicality *)b)->distance);
}

static void reference(const struct pass *pass) {
    struct sorted *list = pass->list;
    struct typicality *order = (struct typicality *)list->scratch;
    double mean = sorted_mean(list);
    double target = pass->value[PARAM_TYPICAL] * NEARLY * sorted_total(list);
    for (uint32_t i = 0; i < list->count; i++)
        order[i] = (struct typicality){fabs(sorted_logit_minus_max(list, i) - mean),
                                       exp(sorted_log_weight(list, i))};
    qsort(order, list->count, sizeof *order, by_distance);
    struct sum sum = {0};
    uint32_t taken = 0;
    do
        sum_add(&sum, order[taken++].weight);
    while (taken < list->count && (sum_value(sum) < target || taken < pass_min_keep(pass)));
    double radius = order[taken - 1].distance;
    uint32_t first = 0, end = list->count;
    while (fabs(sorted_logit_minus_max(list, first) - mean) > radius)
        first++;
    while (fabs(sorted_logit_minus_max(list, end - 1) - mean) > radius)
        end--;
    sorted_keep(list, first, end);
}

static void fast(const struct pass *pass) {
    struct span span = cut_typical(pass->ranking, pass->value[PARAM_TYPICAL], pass_min_keep(pass));
    if (pass->ranking->needs_reference)
        return;
    ranking_keep_to(pass->ranking, span.last);
    ranking_drop_before(pass->ranking, span.after + 1);
}

/* The mass of the candidates nearer to the mean: those between the logit and its mirror image. */
static double limit(struct ranking *input, int32_t token) {
    float logit = ranking_logit(input, token);
    double mean = ranking_mean_logit(input);
    rank_t mirror = ranking_at_offset(input, 2 * mean - logit - input->top.logit);
    struct span nearer = logit < mean
                             ? (struct span){mirror, rank_of((struct candidate){0, logit}) - 1}
                             : (struct span){rank_through(logit), mirror};
    struct selection selection = ranking_select(input, nearer);
    double weight = input->kernel->weigh(&selection, ranking_scale(input));
    return weight / ranking_weight_to(input, RANK_LAST);
}

static const struct param_info params[] = {
    {PARAM_TYPICAL, "typical", "P", "keep the most typical tokens, up to mass P", .initial = 1,
     .high = 1, .alias = "typical-p", .limit = limit, .keeping = KEPT_ABOVE},
};

const struct stage_info typical_stage = {
    .name = "typ_p",
    .aliases = {"typical", "typical_p", "typ"},
    .letter = 'y',
    .place = PLACE_LISTED,
    .effect = KEEPS_MIDDLE,
    .params = params,
    .is_on = is_on,
    .reference = reference,
    .fast = fast,
    .partial = partial_give_up,
};
