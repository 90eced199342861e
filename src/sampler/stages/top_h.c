/* Top-h keeps the leading tokens while their share of the entropy is at most h. It looks at the
 * first 100 alone, as if they were the whole row. */
#include "sampler/fast.h"
#include "sampler/partial.h"

enum { HEAD = 100 };

static bool is_on(const struct settings *settings) {
    return settings->value[PARAM_TOP_H] > 0;
}

/* The running sums of -q ln q. The last is the entropy. */
static void running_entropy(const struct candidate *head, uint32_t count, double temperature,
                            double *sums) {
    double log_weights[HEAD], rest = 0, sum = 0;
    for (uint32_t i = 0; i < count; i++) {
        log_weights[i] = ((double)head[i].logit - head[0].logit) / temperature;
        sums[i] = exp(log_weights[i]);
        rest += i > 0 ? sums[i] : 0;
    }
    double log_total = log1p(rest);
    for (uint32_t i = 0; i < count; i++) {
        sum += sums[i] > 0 ? sums[i] / (1 + rest) * (log_total - log_weights[i]) : 0;
        sums[i] = sum;
    }
}

static uint32_t keeps(const struct pass *pass, const struct candidate *head, uint32_t count,
                      double temperature) {
    double sums[HEAD];
    running_entropy(head, count, temperature, sums);
    uint32_t kept = 1;
    while (kept < count && sums[kept] * NEARLY <= pass->value[PARAM_TOP_H] * sums[count - 1])
        kept++;
    return kept;
}

static void reference(const struct pass *pass) {
    struct sorted *list = pass->list;
    uint32_t count = list->count < HEAD ? list->count : HEAD;
    sorted_keep(list, 0, keeps(pass, sorted_head(list, count), count, list->temperature));
}

static void fast(const struct pass *pass) {
    struct ranking *ranking = pass->ranking;
    struct candidate head[HEAD];
    uint32_t count = ranking_head(ranking, HEAD, head);
    ranking_require_exact_temperature(ranking);
    ranking_keep_to(ranking, rank_of(head[keeps(pass, head, count, ranking->temperature) - 1]));
}

static void partial(const struct pass *pass) {
    struct partial_cut cut = partial_cut_at_count(pass, HEAD);
    cut.sure = 1;
    cut.all_unlisted = false;
    if (!pass->sampler->settings.engine && partial_knows_first(pass, HEAD))
        cut.sure = cut.possible = keeps(pass, pass->list->at, HEAD, pass->list->temperature);
    else if (partial_knows_first(pass, HEAD) && !pass->list->was_cut)
        cut.sure = HEAD; /* the engine's own rule has all that it reads */
    partial_keep(pass, cut);
}

static double limit(struct ranking *input, int32_t token) {
    struct candidate head[HEAD];
    double sums[HEAD];
    uint32_t count = ranking_head(input, HEAD, head);
    running_entropy(head, count, input->temperature, sums);
    for (uint32_t i = 0; i < count; i++)
        if (head[i].token == token)
            return i > 0 && sums[i] > 0 ? sums[i] / sums[count - 1] : 0;
    return NAN;
}

static const struct param_info params[] = {
    {PARAM_TOP_H, "top-h", "H",
     "keep the likeliest tokens, up to a share H of the entropy (0: off)", .high = 1,
     .limit = limit, .keeping = KEPT_FROM},
};

const struct stage_info top_h_stage = {
    .name = "top_h",
    .place = PLACE_LISTED,
    .effect = KEEPS_PREFIX,
    .splits_ties = true,
    .params = params,
    .is_on = is_on,
    .reference = reference,
    .fast = fast,
    .partial = partial,
};
