/* Stages that keep tokens up to a count or a sum. */
#include "lib/rules.h"

/* Top-k keeps the first k candidates. */

static uint32_t top_k_count(const struct pass *pass) {
    return (uint32_t)pass->value[PARAM_TOP_K];
}

static void top_k_reference(const struct pass *pass) {
    sorted_keep(pass->list, 0, top_k_count(pass));
}

static void top_k_fast(const struct pass *pass) {
    ranking_keep_to(pass->ranking, boundary_at_count(pass->ranking, top_k_count(pass)));
}

/* If the winner is outside, so is everything after it: draw again among those before it. */
static int32_t top_k_deferred_draw(const struct pass *pass, size_t step) {
    struct ranking *ranking = pass->ranking;
    if (step + 1 < pass->sampler->step_count && pass->sampler->steps[step + 1] == STAGE_TOP_P) {
        int32_t token = nucleus_draw_within(pass, step + 1, top_k_count(pass));
        if (token != NO_TOKEN)
            return token;
        top_k_fast(pass);
        return nucleus_draw(pass, step + 1);
    }
    fast_steps(pass, step + 1, pass->sampler->step_count);
    ranking_keep_to(ranking, ranking_reach_of_blocks(ranking, top_k_count(pass)));
    for (;;) {
        struct candidate winner = gumbel_argmax(ranking, pass->draw);
        if (winner.token == ranking->top.token ||
            ranking_count_to(ranking, rank_of(winner)) <= top_k_count(pass))
            return winner.token;
        ranking_keep_to(ranking, rank_of(winner) - 1);
    }
}

static void top_k_partial(const struct pass *pass) {
    partial_keep(pass, prefix_at_count(pass, top_k_count(pass)));
}

static double top_k_limit(struct ranking *input, int32_t token) {
    return ranking_count_to(input, ranking_rank(input, token));
}

const struct stage_info top_k_stage = {
    .name = "top_k",
    .letter = 'k',
    .place = PLACE_LISTED,
    .effect = KEEPS_PREFIX,
    .splits_ties = true,
    .params = {{PARAM_TOP_K, "top-k", "K", "keep the K likeliest tokens (0: all)", .low = INT32_MIN,
                .high = INT32_MAX, .whole = true, .limit = top_k_limit, .keeping = KEPT_FROM}},
    .reference = top_k_reference,
    .fast = top_k_fast,
    .partial = top_k_partial,
    .deferred_draw = top_k_deferred_draw,
    .ignores_truncation = pass_always,
};

/* Top-p, or nucleus sampling, keeps the shortest prefix whose mass reaches p. --eps is llama2.c's
 * floor on the tokens of that prefix. `--eps auto` is below the p of every one of them, so only the
 * reference tests it. */

static bool top_p_is_on(const struct settings *settings) {
    return settings->value[PARAM_TOP_P] < 1 || settings->value[PARAM_EPS] > 0;
}

static void top_p_reference(const struct pass *pass) {
    struct sorted *list = pass->list;
    double mass = pass->value[PARAM_TOP_P], eps = pass->value[PARAM_EPS];
    if (eps == EPS_AUTO)
        eps = list->count > 1 ? (1 - mass) / (list->count - 1) : 0;
    uint32_t above_floor = sorted_count_from_log_p(list, log_bound(eps));
    double target = mass * NEARLY * sorted_total(list);
    struct sum sum = {0};
    uint32_t end = 0;
    while (end < above_floor && (mass == 1 || sum_value(sum) < target))
        sum_add(&sum, exp(sorted_log_weight(list, end++)));
    sorted_keep(list, 0, max_u32(end, pass_min_keep(pass)));
}

static rank_t top_p_end(const struct pass *pass) {
    double mass = pass->value[PARAM_TOP_P], eps = pass->value[PARAM_EPS];
    rank_t by_mass = mass < 1 ? boundary_at_mass(pass->ranking, mass) : RANK_LAST;
    rank_t by_floor = eps > 0 ? boundary_at_log_p(pass->ranking, log_bound(eps), 0) : RANK_LAST;
    return by_mass < by_floor ? by_mass : by_floor;
}

/* A boundary that passes its error test is exact, even if the total that placed it was an estimate.
 * So an estimate is tried first, also where figures are wanted. */
static void top_p_fast(const struct pass *pass) {
    struct ranking *ranking = pass->ranking;
    ranking_estimate_total(ranking);
    rank_t end = top_p_end(pass);
    if (ranking_forget_estimate(ranking) && ranking->needs_reference) {
        ranking->needs_reference = false;
        end = top_p_end(pass);
    }
    fast_keep_at_least(pass, end);
}

static void top_p_partial(const struct pass *pass) {
    double mass = pass->value[PARAM_TOP_P], floor = log(fmax(pass->value[PARAM_EPS], 0));
    struct prefix_bounds prefix = prefix_at_log_p(pass, (struct bounds){floor, floor});
    if (mass < 1)
        prefix = prefix_shorter(prefix, prefix_at_mass(pass, mass));
    partial_keep(pass, prefix_at_least(pass, prefix));
    pass->list->top_p_keeps = pass->list->count;
}

static double top_p_limit(struct ranking *input, int32_t token) {
    return ranking_weight_to(input, ranking_rank(input, token) - 1) /
           ranking_weight_to(input, RANK_LAST);
}

const struct stage_info top_p_stage = {
    .name = "top_p",
    .aliases = {"nucleus"},
    .letter = 'p',
    .place = PLACE_LISTED,
    .effect = KEEPS_PREFIX,
    .splits_ties = true,
    .obeys_min_keep = true,
    .params = {{PARAM_TOP_P, "top-p", "P",
                "keep the likeliest tokens, up to a total probability of P", .initial = 1,
                .high = 1, .limit = top_p_limit, .keeping = KEPT_ABOVE},
               {PARAM_EPS, "eps", "E|auto",
                "of the tokens that top-p keeps, keep only those with p >= E", .high = 1,
                .limit = ranking_p, .keeping = KEPT_UP_TO}},
    .is_on = top_p_is_on,
    .reference = top_p_reference,
    .fast = top_p_fast,
    .partial = top_p_partial,
    .deferred_draw = nucleus_draw,
};

/* Locally typical sampling keeps the tokens whose surprise is nearest to the entropy. That
 * distance, |-ln p - H|, is a logit's distance from the mean under p, over the temperature. */

/* Infinite past either end of the list. */
static double typical_distance(const struct sorted *list, int64_t place, double mean) {
    return place < 0 || place >= list->count
               ? INFINITY
               : fabs(sorted_logit_minus_max(list, (uint32_t)place) - mean);
}

/* The kept places start empty at the mean, and grow by the nearer of their two neighbours. */
static void typical_reference(const struct pass *pass) {
    struct sorted *list = pass->list;
    double mean = sorted_mean(list);
    double target = pass->value[PARAM_TYPICAL] * NEARLY * sorted_total(list);
    uint32_t first = 0;
    while (first < list->count && sorted_logit_minus_max(list, first) > mean)
        first++;
    uint32_t end = first;
    struct sum sum = {0};
    for (double radius = 0; end - first < list->count;) {
        double above = typical_distance(list, (int64_t)first - 1, mean),
               below = typical_distance(list, end, mean);
        bool enough = end > first && sum_value(sum) >= target && end - first >= pass_min_keep(pass);
        if (enough && fmin(above, below) > radius)
            break;
        radius = fmin(above, below);
        sum_add(&sum, exp(sorted_log_weight(list, above <= below ? --first : end++)));
    }
    sorted_keep(list, first, end);
}

static void typical_fast(const struct pass *pass) {
    struct span span = typical_span(pass->ranking, pass->value[PARAM_TYPICAL], pass_min_keep(pass));
    if (pass->ranking->needs_reference)
        return;
    ranking_keep_to(pass->ranking, span.last);
    ranking_drop_before(pass->ranking, span.after + 1);
}

/* The mass of the candidates nearer to the mean: those between the logit and its mirror image. */
static double typical_limit(struct ranking *input, int32_t token) {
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

const struct stage_info typical_stage = {
    .name = "typ_p",
    .aliases = {"typical", "typical_p", "typ"},
    .letter = 'y',
    .place = PLACE_LISTED,
    .effect = KEEPS_MIDDLE,
    .params = {{PARAM_TYPICAL, "typical", "P",
                "keep the most typical tokens, up to a total probability of P", .initial = 1,
                .high = 1, .alias = "typical-p", .limit = typical_limit, .keeping = KEPT_ABOVE}},
    .reference = typical_reference,
    .fast = typical_fast,
    .partial = partial_give_up,
};

/* Top-h keeps the leading tokens while their share of the entropy is at most h. It looks at the
 * first 100 alone, as if they were the whole row. */

/* The running sums of -q ln q. The last is the entropy. */
static void running_entropy(const struct candidate *head, uint32_t count, double temperature,
                            double *sums) {
    double log_weights[TOP_H_HEAD], rest = 0, sum = 0;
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

static uint32_t top_h_keeps(const struct pass *pass, const struct candidate *head, uint32_t count,
                            double temperature) {
    double sums[TOP_H_HEAD];
    running_entropy(head, count, temperature, sums);
    uint32_t kept = 1;
    while (kept < count && sums[kept] * NEARLY <= pass->value[PARAM_TOP_H] * sums[count - 1])
        kept++;
    return kept;
}

static void top_h_reference(const struct pass *pass) {
    struct sorted *list = pass->list;
    uint32_t count = min_u32(list->count, TOP_H_HEAD);
    sorted_keep(list, 0, top_h_keeps(pass, sorted_head(list, count), count, list->temperature));
}

/* For a rule that has no bound for the error of a dynamic temperature. */
static void require_exact_temperature(struct ranking *ranking) {
    if (ranking->temperature_error > 0)
        ranking->needs_reference = ranking->needs_exact_temperature = true;
}

static void top_h_fast(const struct pass *pass) {
    struct ranking *ranking = pass->ranking;
    struct candidate head[TOP_H_HEAD];
    uint32_t count = ranking_head(ranking, TOP_H_HEAD, head);
    require_exact_temperature(ranking);
    ranking_keep_to(ranking,
                    rank_of(head[top_h_keeps(pass, head, count, ranking->temperature) - 1]));
}

static void top_h_partial(const struct pass *pass) {
    struct prefix_bounds prefix = prefix_at_count(pass, TOP_H_HEAD);
    prefix.sure = 1;
    prefix.all_unlisted = false;
    if (!pass->sampler->settings.engine && partial_knows_first(pass, TOP_H_HEAD))
        prefix.sure = prefix.possible =
            top_h_keeps(pass, pass->list->at, TOP_H_HEAD, pass->list->temperature);
    else if (partial_knows_first(pass, TOP_H_HEAD) && !pass->list->truncated)
        prefix.sure = TOP_H_HEAD; /* the engine's own rule has all that it reads */
    partial_keep(pass, prefix);
}

static double top_h_limit(struct ranking *input, int32_t token) {
    struct candidate head[TOP_H_HEAD];
    double sums[TOP_H_HEAD];
    uint32_t count = ranking_head(input, TOP_H_HEAD, head);
    running_entropy(head, count, input->temperature, sums);
    for (uint32_t i = 0; i < count; i++)
        if (head[i].token == token)
            return i > 0 && sums[i] > 0 ? sums[i] / sums[count - 1] : 0;
    return NAN;
}

const struct stage_info top_h_stage = {
    .name = "top_h",
    .place = PLACE_LISTED,
    .effect = KEEPS_PREFIX,
    .splits_ties = true,
    .params = {{PARAM_TOP_H, "top-h", "H",
                "keep the likeliest tokens, up to a share H of the entropy (0: off)", .high = 1,
                .limit = top_h_limit, .keeping = KEPT_FROM}},
    .reference = top_h_reference,
    .fast = top_h_fast,
    .partial = top_h_partial,
};

/* Tail-free sampling truncates where the sorted probabilities have used up a share z of their
 * curvature, the sum of |p[i] - 2 p[i+1] + p[i+2]|. It works on weights here, which differ from p
 * by one factor. */

/* Where the curvature of p is no more than this, every place counts the same. */
#define FLAT_CURVATURE 1e-6

/* The reference adds up to 2^24 curvatures plainly, which may raise their sum by 2^24 / 2^53. */
#define CURVATURE_ERROR 4e-9

/* The first try sorts at least this many candidates, and each later one so many times more. */
enum { TAIL_FREE_HEAD = 64, TAIL_FREE_GROWTH = 3 };

/* Turns `count` weights, at least 3, into count - 2 running sums, and returns the last. */
static double running_curvature(double *values, uint32_t count) {
    double sum = 0;
    for (uint32_t i = 0; i + 2 < count; i++) {
        sum += fabs((values[i] - values[i + 1]) - (values[i + 1] - values[i + 2]));
        values[i] = sum;
    }
    return sum;
}

static double count_places(double *sums, uint32_t count) {
    for (uint32_t i = 0; i + 2 < count; i++)
        sums[i] = i + 1;
    return count - 2;
}

/* The first place from 1 on whose sum is above a share z of `total`, or `count`. */
static uint32_t tail_free_keeps(const struct pass *pass, const double *sums, uint32_t count,
                                double total) {
    for (uint32_t i = 1; i + 2 < count; i++)
        if (sums[i] * NEARLY > pass->value[PARAM_TFS] * total)
            return i;
    return count;
}

static void tail_free_reference(const struct pass *pass) {
    struct sorted *list = pass->list;
    if (list->count < 3)
        return;
    for (uint32_t i = 0; i < list->count; i++)
        list->scratch[i] = exp(sorted_log_weight(list, i));
    double total = running_curvature(list->scratch, list->count);
    if (total <= FLAT_CURVATURE * sorted_total(list))
        total = count_places(list->scratch, list->count);
    sorted_keep(list, 0, tail_free_keeps(pass, list->scratch, list->count, total));
}

static double head_weight(const struct ranking *ranking, uint32_t place) {
    return exp(((double)rank_logit(ranking->keys[place]) - ranking->top.logit) /
               ranking->temperature);
}

/* Sorts a head into the ranking's `keys`, and puts its running sums in `weights`. */
static double head_curvature(struct ranking *ranking, rank_t end, uint32_t *count) {
    *count = ranking_sort_to(ranking, end);
    for (uint32_t i = 0; i < *count; i++)
        ranking->weights[i] = head_weight(ranking, i);
    return running_curvature(ranking->weights, *count);
}

/* The weights fall, so their differences are positive and add up to no more than the first weight.
 * The curvature after a head is therefore at most its last difference and twice its last weight.
 * The head grows until the boundary is the same at both ends of that range. */
static void tail_free_fast(const struct pass *pass) {
    struct ranking *ranking = pass->ranking;
    require_exact_temperature(ranking);
    for (uint32_t asked = TAIL_FREE_HEAD;; asked *= TAIL_FREE_GROWTH) {
        /* Any head of at least that length will do, and the block maxima give one cheaply. */
        rank_t end = asked <= ranking->block_count / 2 ? ranking_reach_of_blocks(ranking, asked)
                                                       : boundary_at_count(ranking, asked);
        bool whole = end >= ranking->last;
        uint32_t count;
        double least = head_curvature(ranking, end, &count), most = least;
        if (count < 3)
            return;
        if (!whole)
            most = (least + head_weight(ranking, count - 2) + head_weight(ranking, count - 1)) *
                   (1 + CURVATURE_ERROR);
        if (least <= FLAT_CURVATURE * ranking->size) {
            double flat = FLAT_CURVATURE * ranking_weight_to(ranking, RANK_LAST);
            double error = 2 * (ranking->slack + ranking_total_error(ranking));
            bool curved = least > flat * (1 + error);
            if (!curved && !whole)
                continue;
            ranking->needs_reference |= !curved && least >= flat * (1 - error);
            if (!curved)
                least = most = count_places(ranking->weights, count);
        }
        uint32_t kept = tail_free_keeps(pass, ranking->weights, count, most);
        if (whole ||
            (kept < count && kept == tail_free_keeps(pass, ranking->weights, count, least))) {
            ranking_keep_to(ranking, ranking->keys[kept - 1]);
            return;
        }
    }
}

/* A token stays while the running sum at its own place is not above z. */
static double tail_free_limit(struct ranking *input, int32_t token) {
    uint32_t place = ranking_count_to(input, ranking_rank(input, token)) - 1, count;
    double flat = FLAT_CURVATURE * ranking_weight_to(input, RANK_LAST);
    double total = head_curvature(input, RANK_LAST, &count);
    if (place == 0 || count < 4)
        return 0;
    if (total <= flat)
        total = count_places(input->weights, count);
    return place + 2 < count ? input->weights[place] / total : 1;
}

const struct stage_info tail_free_stage = {
    .name = "tfs_z",
    .aliases = {"tfs"},
    .letter = 'f',
    .place = PLACE_LISTED,
    .effect = KEEPS_PREFIX,
    .splits_ties = true,
    .reads_whole_list = true,
    .params = {{PARAM_TFS, "tfs", "Z",
                "tail-free: keep tokens up to a share Z of the curvature (1: off)", .initial = 1,
                .high = 1, .limit = tail_free_limit, .keeping = KEPT_FROM}},
    .reference = tail_free_reference,
    .fast = tail_free_fast,
    .partial = partial_unknown_prefix,
};
