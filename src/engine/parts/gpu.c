#include "engine/parts/gpu.h"

#include <float.h>
#include <math.h>

/* Noise from 32 bits is below ln 2^33, and above -3. */
#define NOISE_RANGE 26

/* A GPU's fast division is good to two last places, and there are two logits. The logits that
 * matter, and their noise, are within about 16 of the top. */
float gpu_logit_error(const struct emulator *emulator) {
    return 0x1p-21F * (fabsf(ranking_top(emulator->array.ranking).logit) + 16);
}

const struct candidate *gpu_head(struct emulator *emulator, uint32_t count) {
    if (count > emulator->head_count) {
        candidates_rank(&emulator->array, count);
        emulator->head_count = count;
    }
    return emulator->array.ranked;
}

uint32_t gpu_count_past(struct emulator *emulator, double weight) {
    struct ranking *ranking = emulator->array.ranking;
    uint32_t live = candidates_count_live(&emulator->array), count = 64;
    while (count < live && ranking_weight_to(ranking, ranking_nth(ranking, count)) <= weight)
        count *= 3;
    return count < live ? count : live;
}

uint32_t gpu_count_reaching(struct emulator *emulator, uint32_t count, double weight) {
    const struct candidate *head = gpu_head(emulator, count);
    uint32_t taken = 1;
    for (double sum = 1; taken < count && sum < weight; taken++)
        sum += expf(head[taken].logit - head[0].logit);
    return taken;
}

void gpu_keep_to(struct emulator *emulator, rank_t rank) {
    struct candidates *array = &emulator->array;
    array->items = array->list;
    array->count = ranking_gather(array->ranking, rank, array->items);
}

void gpu_note_cut(struct emulator *emulator, rank_t sure, rank_t possible) {
    emulator->sure = sure < emulator->sure ? sure : emulator->sure;
    emulator->possible = possible < emulator->possible ? possible : emulator->possible;
}

void gpu_note_edge(struct emulator *emulator, float edge, float error) {
    float top = ranking_top(emulator->array.ranking).logit;
    gpu_note_cut(emulator, rank_through(fminf(edge + error, top)),
                 rank_through(fmaxf(edge - error, -FLT_MAX)));
}

static uint32_t count_from(const struct emulator *emulator, float logit) {
    return ranking_count_to(emulator->array.ranking,
                            rank_through(fminf(fmaxf(logit, -FLT_MAX), FLT_MAX)));
}

bool gpu_has_neighbour(const struct emulator *emulator, float logit, float error) {
    float above = nextafterf(logit, INFINITY);
    return count_from(emulator, logit - error) > count_from(emulator, logit) ||
           count_from(emulator, above) > count_from(emulator, fmaxf(logit + error, above));
}

void gpu_note_count(struct emulator *emulator, rank_t last, float error) {
    float edge = rank_logit(last);
    if (gpu_has_neighbour(emulator, edge, error))
        gpu_note_cut(emulator, rank_through(fminf(edge + error, FLT_MAX)),
                     rank_through(fmaxf(edge - error, -FLT_MAX)));
    else
        gpu_note_cut(emulator, last, last);
}

bool gpu_cut_is_in_doubt(const struct emulator *emulator) {
    struct ranking *ranking = emulator->array.ranking;
    return emulator->sure < emulator->possible && ranking_count_to(ranking, emulator->sure) <
                                                      ranking_count_to(ranking, emulator->possible);
}

void gpu_keep_top(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    struct candidate top = ranking_top(array->ranking);
    if (emulator_runs(emulator, STAGE_PENALTIES)) {
        rank_t near = rank_through(fmaxf(top.logit - gpu_logit_error(emulator), -FLT_MAX));
        uint32_t count = ranking_gather(array->ranking, near, array->spare);
        for (uint32_t i = 0; count > 1 && i < count; i++)
            emulator->near_tie |=
                token_table_get(&emulator->sampler->history.counts, array->spare[i].token) > 0;
    }
    candidates_keep_only(array, top.token);
}

/* MurmurHash3_x86_32 (Austin Appleby) with a hash seed of 0. */
static inline uint32_t murmur_add(uint32_t state, uint32_t word) {
    word *= 0xCC9E2D51;
    state ^= (word << 15 | word >> 17) * 0x1B873593;
    return (state << 13 | state >> 19) * 5 + 0xE6546B64;
}

static inline uint32_t murmur_finish(uint32_t state, uint32_t bytes) {
    state ^= bytes;
    state = (state ^ state >> 16) * 0x85EBCA6B;
    state = (state ^ state >> 13) * 0xC2B2AE35;
    return state ^ state >> 16;
}

/* A row's position is that of the token before it. An unknown prompt counts as one token. */
static uint32_t hash_of_row(const struct emulator *emulator) {
    uint64_t seed = emulator->sampler->settings.seed;
    uint64_t prompt = emulator->sampler->prompt_length;
    uint64_t position = (prompt ? prompt - 1 : 0) + emulator->row->number;
    return murmur_add(murmur_add(murmur_add(0, (uint32_t)seed), (uint32_t)(seed >> 32)),
                      (uint32_t)position);
}

/* The noise is at most -ln of the hash's distance from the best one, as a share of 2^32. So the
 * leading zeros of that distance rule out most candidates, without a logarithm. */
static struct candidate best_of(struct emulator *emulator, const struct hashed_noise *noise,
                                const struct candidate *items, uint32_t count) {
    uint32_t state = hash_of_row(emulator), winner = 0;
    double error = gpu_logit_error(emulator), best = -INFINITY, second = -INFINITY;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t hash = murmur_finish(murmur_add(state, (uint32_t)items[i].token), 16);
        int zeros = __builtin_clz((hash ^ noise->best_hash) | 1);
        if (items[i].logit + (zeros + 2) * M_LN2 < best - error)
            continue;
        double score = noise->score(items[i].logit, hash);
        second = fmax(second, fmin(score, best));
        if (score > best) {
            best = score;
            winner = i;
        }
    }
    emulator->near_tie |= best - second <= error;
    return items[winner];
}

struct candidate gpu_hashed_draw(struct emulator *emulator, const struct hashed_noise *noise,
                                 const struct candidate *widest, uint32_t widest_count) {
    struct candidates *array = &emulator->array;
    if (!array->items) {
        rank_t reach = rank_through(fmaxf(candidates_top(array) - NOISE_RANGE, -FLT_MAX));
        return best_of(emulator, noise, array->list,
                       ranking_gather(array->ranking, reach, array->list));
    }
    struct candidate winner = best_of(emulator, noise, array->items, array->count);
    if (widest && best_of(emulator, noise, widest, widest_count).token != winner.token)
        emulator->near_tie = true;
    return winner;
}

/* On a partial row the sums are rounded otherwise than on the full one, as they are on a GPU. */
void gpu_choose(struct emulator *emulator, struct candidate winner, struct choice *choice) {
    struct candidates *array = &emulator->array;
    choice->token = winner.token;
    choice->near_tie = emulator->near_tie;
    array->tie_broken |= emulator->near_tie;
    if (!emulator->detail)
        return;
    float top = candidates_top(array);
    double total = array->items ? 0 : ranking_weight_to(array->ranking, RANK_LAST);
    for (uint32_t i = 0; array->items && i < array->count; i++)
        total += expf(array->items[i].logit - top);
    choice->p = expf(winner.logit - top) / total;
}
