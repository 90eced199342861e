/* Its kernels sort nothing. They search for a pivot between the least logit and the greatest, keep
 * what is above it, and cut a tie by rising id. We go straight to where a search ends, and note a
 * doubt if it may run out of steps first. */
#include "engine/vllm_triton.h"

#include "engine/parts/gpu.h"

#include <float.h>
#include <math.h>

/* With top-k on, top-p halves a range of probabilities 18 times. */
#define BISECTION_STEP 0x1p-18

/* Alone, it divides a range of at most ln 1e30 nats by 9, five times. */
#define LADDER_STEP (69.1 / 59049)

/* Probabilities closer than this count as a tie. */
#define SAME_P 1e-9

/* The tokens whose mean and deviation it takes. */
enum { FIRST_TILE = 8192 };

/* Whether no candidate has a lower logit than this one. */
static bool is_least(struct emulator *emulator, float logit) {
    return ranking_count_to(emulator->array.ranking, rank_through(logit)) >=
           candidates_count_live(&emulator->array);
}

static rank_t rank_above(float logit) {
    return rank_through(nextafterf(logit, INFINITY));
}

/* No pivot is below the least logit. So if the k-th has that, all that have it are dropped. */
void triton_top_k(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    uint32_t k = (uint32_t)emulator->sampler->settings.value[PARAM_TOP_K];
    uint32_t live = candidates_count_live(array);
    if (k >= array->size)
        return;
    /* One candidate more or less may change which rule applies. */
    if (gpu_cut_is_in_doubt(emulator))
        emulator->near_tie |=
            ranking_count_to(array->ranking, emulator->sure) <=
            ranking_count_to(array->ranking,
                             rank_through(rank_logit(ranking_nth(array->ranking, k))));
    if (k > live)
        return;
    rank_t last = ranking_nth(array->ranking, k);
    float edge = rank_logit(last);
    bool least = is_least(emulator, edge);
    array->tie_broken |= least;
    if (k == live || (least && edge == candidates_top(array)))
        return;
    emulator->top_k_edge = edge;
    last = least ? ranking_nth(array->ranking, ranking_count_to(array->ranking, rank_above(edge)))
                 : last;
    gpu_note_count(emulator, last, gpu_logit_error(emulator));
    gpu_keep_to(emulator, last);
}

/* Where top-k is on but has nothing to drop, top-p guesses the range of the logits from those of
 * the first tile. All is 0 if that has none. */
struct spread {
    double mean, deviation;
    double error; /* of the deviation, which it takes from float32 squares */
};

static struct spread first_tile_spread(struct candidates *array) {
    double sum = 0, squares = 0, count = 0;
    candidates_keep_from(array, -INFINITY);
    for (uint32_t i = 0; i < array->count && array->items[i].token < FIRST_TILE; i++) {
        sum += array->items[i].logit;
        squares += (double)array->items[i].logit * array->items[i].logit;
        count++;
    }
    if (count < 2)
        return (struct spread){.mean = sum};
    double mean = sum / count, variance = fmax(squares / count - mean * mean, 0);
    return (struct spread){mean, sqrt(variance),
                           sqrt(variance + 0x1p-21 * squares / count) - sqrt(variance)};
}

/* The search then starts so many deviations below the mean, if that is below the least logit. For
 * a lower p it would start above the mean, and 0 stands for that. */
static double deviations_below(float p) {
    return p * 200 >= 199 ? 4.76625 : p * 200 >= 198 ? 0.1375 : 0;
}

/* Notes the tokens that a search may not tell from the one at `edge`, given its last step in nats.
 */
static void note_search(struct emulator *emulator, rank_t *sure, rank_t *possible, float edge,
                        double step) {
    float reach = (float)fmin(2 * step, FLT_MAX) + gpu_logit_error(emulator);
    if (!gpu_has_neighbour(emulator, edge, reach))
        return;
    /* A step as wide as the edge's own p reaches down to 0. */
    rank_t high = rank_through(fminf(edge + reach, FLT_MAX));
    rank_t low = step < 0.25 ? rank_through(fmaxf(edge - reach, -FLT_MAX)) : RANK_LAST;
    *sure = high < *sure ? high : *sure;
    *possible = low > *possible ? low : *possible;
}

void triton_top_p(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    double k = emulator->sampler->settings.value[PARAM_TOP_K],
           p = flag_value(emulator, PARAM_TOP_P);
    bool bisects = k > 0 && k < array->size, guesses = bisects && emulator->top_k_edge == -INFINITY;
    float top = candidates_top(array), error = gpu_logit_error(emulator);
    uint32_t live = candidates_count_live(array);
    if (emulator->top_p_keeps) {
        array->tie_broken |= bisects;
        live = emulator->top_p_keeps < live ? emulator->top_p_keeps : live;
        gpu_keep_to(emulator, ranking_nth(array->ranking, live));
        return;
    }
    if (p == 1 || (emulator->top_k_edge == -INFINITY && is_least(emulator, top)))
        return;

    /* It takes the mean plus ten deviations for the top. A bad guess makes every exponential 0 or
     * infinite, and then nothing is dropped. */
    struct spread spread = guesses ? first_tile_spread(array) : (struct spread){.mean = top};
    double offset = top - spread.mean - 10 * spread.deviation, offset_error = 10 * spread.error;
    bool may_fail = fabs(offset) > 70 - offset_error;
    if (offset < -104 || offset > 88.7) {
        if (fabs(offset) < 105 + offset_error)
            gpu_note_cut(emulator, 0, RANK_LAST);
        return;
    }

    rank_t end = array->items ? ranking_nth(array->ranking, live) : RANK_LAST;
    double total = ranking_weight_to(array->ranking, end);
    double slack = total * (GPU_SUM_ERROR + p * (1 - p) * (error + 0x1p-21 * fabs(offset)));
    if (gpu_cut_is_in_doubt(emulator))
        slack += ranking_weight_to(array->ranking, emulator->possible) -
                 ranking_weight_to(array->ranking, emulator->sure);
    uint32_t count = gpu_count_past(emulator, p * total + slack);
    const struct candidate *head = gpu_head(emulator, count);
    struct candidate last = head[gpu_count_reaching(emulator, count, p * total) - 1];
    struct candidate low = head[gpu_count_reaching(emulator, count, p * total + slack) - 1];
    struct candidate high = head[gpu_count_reaching(emulator, count, p * total - slack) - 1];
    rank_t kept = rank_of(last), sure = rank_of(high), possible = rank_of(low);
    double weight = exp((double)low.logit - top);
    double step = (bisects ? BISECTION_STEP / weight : LADDER_STEP) + SAME_P * total / weight;
    note_search(emulator, &sure, &possible, high.logit, step);
    note_search(emulator, &sure, &possible, low.logit, step);

    /* The bisection finds a tie's logit again as the logarithm of its p. If that is off by a bit,
     * the whole tie is kept, even what top-k had dropped of it. */
    if (bisects && possible < rank_through(low.logit)) {
        possible = rank_through(low.logit);
        emulator->possible = possible > emulator->possible ? possible : emulator->possible;
    }
    /* If no pivot is below the least logit, the ladder keeps all. The bisection ends just above
     * it, and drops the tokens that have it, unless rounding hides so small a step. */
    if (!bisects && is_least(emulator, low.logit)) {
        possible = RANK_LAST;
        kept = last.logit == low.logit ? end : kept;
        sure = high.logit == low.logit ? RANK_LAST : sure;
    } else if (guesses && is_least(emulator, low.logit)) {
        double below = deviations_below((float)p);
        double room = low.logit - (spread.mean - below * spread.deviation);
        bool unsure = below > 0 && fabs(room) < below * spread.error + error;
        rank_t above = rank_above(low.logit);
        bool hidden =
            (1 / weight - 1) * BISECTION_STEP / 2 < 0x1p-22 * (fabs(offset) + top - low.logit + 2);
        kept = last.logit == low.logit && room <= 0 ? above : kept;
        sure = above < sure && (room <= 0 || unsure) ? above : sure;
        if (high.logit == low.logit && room <= 0 && !unsure && !hidden && step < 0.25)
            possible = above;
    }
    gpu_note_cut(emulator, may_fail ? 0 : sure, may_fail ? RANK_LAST : possible);
    gpu_keep_to(emulator, kept);
}

/* The noise is -ln(-ln(1 - u)). Below a quarter, a series of eight terms stands for ln(1 - u). */
static double score(float logit, uint32_t hash) {
    float u = (float)(hash >> 16) * 0x1p-16F + ((float)(hash & 0xFFFF) + 0.5F) * 0x1p-32F;
    float series = 1.0F / 8;
    for (int term = 7; term > 0; term--)
        series = 1 / (float)term + u * series;
    return logit - logf(u < 0.25F ? u * series : -logf(fmaxf(1 - u, 0x1p-24F)));
}

void triton_choose(struct emulator *emulator, struct choice *choice) {
    static const struct hashed_noise noise = {score, 0};
    struct candidates *array = &emulator->array;
    bool doubt = gpu_cut_is_in_doubt(emulator);
    uint32_t widest = doubt ? ranking_gather(array->ranking, emulator->possible, array->spare) : 0;
    struct candidate winner =
        gpu_hashed_draw(emulator, &noise, doubt ? array->spare : NULL, widest);
    emulator->near_tie |= rank_of(winner) > emulator->sure;
    gpu_choose(emulator, winner, choice);
}

/* With top-k on, what is kept depends on the least logit, which bounds do not give. */
struct ranking *triton_kept(const struct sample_sampler *sampler,
                            struct sample_workspace *workspace, const struct row *row, size_t steps,
                            struct error *error) {
    struct ranking *ranking = emulator_kept(sampler, workspace, row, steps, error);
    for (size_t i = 0; i < steps && workspace->certainty.level == KEPT_SET_BOUNDED; i++)
        if (sampler->steps[i] == STAGE_TOP_K)
            workspace->certainty.level = KEPT_SET_UNKNOWN;
    return ranking;
}
