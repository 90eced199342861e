/* Tail-free sampling cuts where the sorted probabilities have used up a share z of their curvature,
 * the sum of |p[i] - 2 p[i+1] + p[i+2]|. It works on weights here, which differ from p by one
 * factor. */
#include "sampler/fast.h"
#include "sampler/partial.h"

/* Where the curvature of p is no more than this, every place counts the same. */
#define FLAT 1e-6

/* The reference adds up to 2^24 curvatures plainly, which may raise their sum by 2^24 / 2^53. */
#define CURVATURE_ERROR 4e-9

/* The first try sorts at least this many candidates, and each later one so many times more. */
enum { FIRST_HEAD = 64, GROWTH = 3 };

static bool is_on(const struct settings *settings) {
    return settings->value[PARAM_TFS] < 1;
}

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
static uint32_t keeps(const struct pass *pass, const double *sums, uint32_t count, double total) {
    for (uint32_t i = 1; i + 2 < count; i++)
        if (sums[i] * NEARLY > pass->value[PARAM_TFS] * total)
            return i;
    return count;
}

static void reference(const struct pass *pass) {
    struct sorted *list = pass->list;
    if (list->count < 3)
        return;
    for (uint32_t i = 0; i < list->count; i++)
        list->scratch[i] = exp(sorted_log_weight(list, i));
    double total = running_curvature(list->scratch, list->count);
    if (total <= FLAT * sorted_total(list))
        total = count_places(list->scratch, list->count);
    sorted_keep(list, 0, keeps(pass, list->scratch, list->count, total));
}

static double weight_at(const struct ranking *ranking, uint32_t place) {
    return exp(((double)rank_logit(ranking->keys[place]) - ranking->top.logit) /
               ranking->temperature);
}

/* Sorts a head into the ranking's `keys`, and puts its running sums in `weights`. */
static double head_curvature(struct ranking *ranking, rank_t end, uint32_t *count) {
    *count = ranking_sort_to(ranking, end);
    for (uint32_t i = 0; i < *count; i++)
        ranking->weights[i] = weight_at(ranking, i);
    return running_curvature(ranking->weights, *count);
}

/* The weights fall, so their differences are positive and add up to no more than the first weight.
 * The curvature after a head is therefore at most its last difference and twice its last weight.
 * The head grows until the cut is the same at both ends of that range. */
static void fast(const struct pass *pass) {
    struct ranking *ranking = pass->ranking;
    ranking_require_exact_temperature(ranking);
    for (uint32_t asked = FIRST_HEAD;; asked *= GROWTH) {
        /* Any head of at least that length will do, and the block maxima give one cheaply. */
        rank_t end = asked <= ranking->block_count / 2 ? ranking_reach_of_blocks(ranking, asked)
                                                       : ranking_cut_at_count(ranking, asked);
        bool whole = end >= ranking->last;
        uint32_t count;
        double least = head_curvature(ranking, end, &count), most = least;
        if (count < 3)
            return;
        if (!whole)
            most = (least + weight_at(ranking, count - 2) + weight_at(ranking, count - 1)) *
                   (1 + CURVATURE_ERROR);
        if (least <= FLAT * ranking->size) {
            double flat = FLAT * ranking_weight_to(ranking, RANK_LAST);
            double error = 2 * (ranking->slack + ranking_total_error(ranking));
            bool curved = least > flat * (1 + error);
            if (!curved && !whole)
                continue;
            ranking->needs_reference |= !curved && least >= flat * (1 - error);
            if (!curved)
                least = most = count_places(ranking->weights, count);
        }
        uint32_t kept = keeps(pass, ranking->weights, count, most);
        if (whole || (kept < count && kept == keeps(pass, ranking->weights, count, least))) {
            ranking_keep_to(ranking, ranking->keys[kept - 1]);
            return;
        }
    }
}

/* A token stays while the running sum at its own place is not above z. */
static double limit(struct ranking *input, int32_t token) {
    uint32_t place = ranking_count_to(input, ranking_rank(input, token)) - 1, count;
    double flat = FLAT * ranking_weight_to(input, RANK_LAST);
    double total = head_curvature(input, RANK_LAST, &count);
    if (place == 0 || count < 4)
        return 0;
    if (total <= flat)
        total = count_places(input->weights, count);
    return place + 2 < count ? input->weights[place] / total : 1;
}

static const struct param_info params[] = {
    {PARAM_TFS, "tfs", "Z", "tail-free: keep tokens up to a share Z of the curvature (1: off)",
     .initial = 1, .high = 1, .limit = limit, .keeping = KEPT_FROM},
};

const struct stage_info tail_free_stage = {
    .name = "tfs_z",
    .aliases = {"tfs"},
    .letter = 'f',
    .place = PLACE_LISTED,
    .effect = KEEPS_PREFIX,
    .splits_ties = true,
    .reads_whole_list = true,
    .params = params,
    .is_on = is_on,
    .reference = reference,
    .fast = fast,
    .partial = partial_unknown_cut,
};
