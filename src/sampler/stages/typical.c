/* Locally typical sampling keeps the tokens whose surprise is nearest to the entropy. That
 * distance, |-ln p - H|, is a logit's distance from the mean under p, over the temperature. */
#include "base/sum.h"
#include "sampler/fast.h"
#include "sampler/partial.h"

static bool is_on(const struct settings *settings) {
    return settings->value[PARAM_TYPICAL] < 1;
}

/* Infinite past either end of the list. */
static double distance(const struct sorted *list, int64_t place, double mean) {
    return place < 0 || place >= list->count
               ? INFINITY
               : fabs(sorted_logit_minus_max(list, (uint32_t)place) - mean);
}

/* The kept places start empty at the mean, and grow by the nearer of their two neighbours. */
static void reference(const struct pass *pass) {
    struct sorted *list = pass->list;
    double mean = sorted_mean(list);
    double target = pass->value[PARAM_TYPICAL] * NEARLY * sorted_total(list);
    uint32_t first = 0;
    while (first < list->count && sorted_logit_minus_max(list, first) > mean)
        first++;
    uint32_t end = first;
    struct sum sum = {0};
    for (double radius = 0; end - first < list->count;) {
        double above = distance(list, (int64_t)first - 1, mean), below = distance(list, end, mean);
        bool enough = end > first && sum_value(sum) >= target && end - first >= pass_min_keep(pass);
        if (enough && fmin(above, below) > radius)
            break;
        radius = fmin(above, below);
        sum_add(&sum, exp(sorted_log_weight(list, above <= below ? --first : end++)));
    }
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
    {PARAM_TYPICAL, "typical", "P", "keep the most typical tokens, up to a total probability of P",
     .initial = 1, .high = 1, .alias = "typical-p", .limit = limit, .keeping = KEPT_ABOVE},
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
