/* Epsilon sampling keeps the tokens with at least a given p. */
#include "sampler/fast.h"
#include "sampler/partial.h"

static bool is_on(const struct settings *settings) {
    return settings->value[PARAM_EPSILON] > 0;
}

static void reference(const struct pass *pass) {
    sorted_keep(pass->list, 0,
                sorted_count_from_log_p(pass->list, log_bound(pass->value[PARAM_EPSILON])));
}

static void fast(const struct pass *pass) {
    ranking_keep_to(pass->ranking,
                    cut_at_log_p(pass->ranking, log_bound(pass->value[PARAM_EPSILON]), 0));
}

static void partial(const struct pass *pass) {
    double bound = log(pass->value[PARAM_EPSILON]);
    partial_keep(pass, partial_cut_at_log_p(pass, (struct bounds){bound, bound}));
    partial_needs_whole_row(pass);
}

static const struct param_info params[] = {
    {PARAM_EPSILON, "epsilon-cutoff", "E", "keep tokens with p >= E", .high = 1, .limit = ranking_p,
     .keeping = KEPT_UP_TO},
};

const struct stage_info epsilon_stage = {
    .name = "epsilon",
    .place = PLACE_LISTED,
    .effect = KEEPS_PREFIX,
    .params = params,
    .is_on = is_on,
    .reference = reference,
    .fast = fast,
    .partial = partial,
};
