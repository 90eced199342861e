/* An engine's array of candidates. */
#include "lib/engines/engines.h"

#include <stdlib.h>

typedef float float4 __attribute__((vector_size(16)));
typedef int32_t flag4 __attribute__((vector_size(16)));
typedef uint64_t long2 __attribute__((vector_size(16)));

enum { DENSE_LANES = 4, STRIDE = 4 * DENSE_LANES };

static inline float4 load4(const float *values) {
    float4 vector;
    memcpy(&vector, values, sizeof vector);
    return vector;
}

static inline bool any_set(flag4 set) {
    return ((long2)set)[0] | ((long2)set)[1];
}

void dense_list(const float *logits, uint32_t count, struct candidate *items) {
    for (uint32_t i = 0; i < count; i++)
        items[i] = (struct candidate){(int32_t)i, logits[i]};
}

void dense_fill(float *logits, uint32_t count, float value) {
    float4 vector = {value, value, value, value};
    uint32_t i = 0;
    for (; i + DENSE_LANES <= count; i += DENSE_LANES)
        memcpy(logits + i, &vector, sizeof vector);
    for (; i < count; i++)
        logits[i] = value;
}

void dense_multiply(float *values, uint32_t count, float factor) {
    uint32_t i = 0;
    for (; i + DENSE_LANES <= count; i += DENSE_LANES) {
        float4 vector = load4(values + i) * factor;
        memcpy(values + i, &vector, sizeof vector);
    }
    for (; i < count; i++)
        values[i] *= factor;
}

void dense_subtract(const float *logits, uint32_t count, float shift, float *differences) {
    uint32_t i = 0;
    for (; i + DENSE_LANES <= count; i += DENSE_LANES) {
        float4 vector = load4(logits + i) - shift;
        memcpy(differences + i, &vector, sizeof vector);
    }
    for (; i < count; i++)
        differences[i] = logits[i] - shift;
}

void dense_divide(const float *logits, uint32_t count, float divisor, float *quotients) {
    uint32_t i = 0;
    for (; i + DENSE_LANES <= count; i += DENSE_LANES) {
        float4 vector = load4(logits + i) / divisor;
        memcpy(quotients + i, &vector, sizeof vector);
    }
    for (; i < count; i++)
        quotients[i] = logits[i] / divisor;
}

/* Skips whole strides that have no logit above `bar`. */
static inline uint32_t skip_strides(const float *logits, uint32_t token, uint32_t count,
                                    float bar) {
    for (; token + STRIDE <= count; token += STRIDE) {
        const float *at = logits + token;
        if (any_set((load4(at) > bar) | (load4(at + DENSE_LANES) > bar) |
                    (load4(at + 2 * DENSE_LANES) > bar) | (load4(at + 3 * DENSE_LANES) > bar)))
            break;
    }
    return token;
}

uint32_t dense_next_above(const float *logits, uint32_t token, uint32_t count, float bar) {
    token = skip_strides(logits, token, count, bar);
    while (token < count && logits[token] <= bar)
        token++;
    return token;
}

/* While a float sum stays between two powers of two, adding a term adds the nearest whole number
 * of the sum's last place. So the order of the terms does not matter there, and an estimate of a
 * term serves as well as the term unless it lies near a half. */
struct binade {
    float ceiling;
    float unit;  /* the last place; 0 if the sum is too small for estimates */
    float scale; /* from an exponential to units */
    float least; /* terms whose exponent is below this change nothing */
    float bar;   /* and so do logits up to this */
};

static struct binade binade_of(float sum, float top, float divisor) {
    struct binade binade = {.ceiling = 0x1p-100F, .least = -104};
    if (sum >= binade.ceiling) {
        binade.ceiling = 2 * float_from_bits(float_bits(sum) & 0x7F800000);
        binade.unit = binade.ceiling * 0x1p-24F;
        binade.scale = 1 / (binade.unit * divisor);
        binade.least = logf(0.49F / binade.scale);
    }
    binade.bar = nextafterf(top + binade.least, -INFINITY);
    return binade;
}

struct running_sum dense_running_sum(const struct kernel *kernel, const float *logits,
                                     uint32_t count, float top, float divisor, float limit) {
    float sum = 0;
    struct binade binade = binade_of(sum, top, divisor);
    for (uint32_t token = 0; (token = skip_strides(logits, token, count, binade.bar)) < count;) {
        uint32_t end = token + BLOCK;
        if (end <= count && binade.unit > 0) {
            float after =
                sum +
                kernel->rounded_sum(logits + token, top, binade.least, binade.scale) * binade.unit;
            if (after < binade.ceiling && after <= limit) {
                sum = after;
                token = end;
                continue;
            }
        }
        for (; token < end && token < count; token++) {
            sum += logits[token] > binade.bar ? expf(logits[token] - top) / divisor : 0;
            if (sum > limit)
                return (struct running_sum){sum, token};
        }
        if (sum >= binade.ceiling)
            binade = binade_of(sum, top, divisor);
    }
    return (struct running_sum){sum, count};
}

static void use_own_logits(struct candidates *array) {
    array->row.logits = array->logits;
    array->row.dtype = DTYPE_F32;
    array->row.list = NULL;
}

static inline void widen_row(const uint16_t *restrict from, enum dtype dtype, uint32_t count,
                             float *restrict to) {
    enum { STEP = 16 }; /* a loop of fixed length, which compilers vectorize */
    size_t i = 0;
    for (; i + STEP <= count; i += STEP)
        for (size_t j = 0; j < STEP; j++)
            to[i + j] = dtype_load(from, dtype, i + j);
    for (; i < count; i++)
        to[i] = dtype_load(from, dtype, i);
}

const float *candidates_row(struct candidates *array) {
    const struct top_list *list = array->row.list;
    if (list) {
        dense_fill(array->logits, array->size, -INFINITY);
        for (uint32_t i = 0; i < list->count; i++)
            array->logits[list->ids[i]] = list->logits[i];
    } else if (array->row.dtype == DTYPE_F32) {
        return array->row.logits;
    } else if (array->row.dtype == DTYPE_BF16) {
        widen_row(array->row.logits, DTYPE_BF16, array->size, array->logits);
    } else {
        widen_row(array->row.logits, DTYPE_F16, array->size, array->logits);
    }
    use_own_logits(array);
    return array->logits;
}

bool candidates_load(struct candidates *array, struct sample_workspace *workspace,
                     const struct row *row, struct error *error) {
    size_t room = (size_t)workspace->size + 1;
    if (!workspace->engine_scratch &&
        !(workspace->engine_scratch =
              calloc(room, 3 * sizeof(struct candidate) + 3 * sizeof(float))))
        return fail_memory(error);
    struct candidate *lists = workspace->engine_scratch;
    float *values = (float *)(lists + 3 * room);
    *array = (struct candidates){.size = workspace->size,
                                 .count = workspace->size,
                                 .ranking = workspace->ranking,
                                 .kernel = workspace->ranking->kernel,
                                 .row = *row,
                                 .list = lists,
                                 .ranked = lists + room,
                                 .spare = lists + 2 * room,
                                 .logits = values,
                                 .weights = values + room,
                                 .places = (uint32_t *)(values + 2 * room)};
    if (!ranking_load(array->ranking, row, error))
        return false;
    /* Engines apply a grammar's mask by writing -inf into the row. */
    if (row->mask) {
        candidates_open(array);
        for (uint32_t token = 0; token < array->size; token++)
            array->logits[token] = row_allows(row, token) ? array->logits[token] : -INFINITY;
        array->row.mask = NULL;
    }
    return true;
}

void candidates_list(struct candidates *array) {
    if (array->items)
        return;
    array->items = array->list;
    dense_list(candidates_row(array), array->size, array->items);
}

void candidates_keep_from(struct candidates *array, float least) {
    least = fmaxf(least, -FLT_MAX);
    if (!array->items) {
        array->items = array->list;
        array->count = ranking_gather(array->ranking, rank_through(least), array->items);
        return;
    }
    uint32_t kept = 0;
    for (uint32_t i = 0; i < array->count; i++) {
        struct candidate item = array->items[i];
        array->items[kept] = item;
        kept += item.logit >= least;
    }
    array->count = kept;
}

void candidates_keep_only(struct candidates *array, int32_t token) {
    array->items = array->list;
    array->items[0] = (struct candidate){token, row_logit(&array->row, (uint32_t)token)};
    array->count = 1;
}

/* One more than asked for is ranked, to show whether the last is tied. */
const struct candidate *candidates_rank(struct candidates *array, uint32_t count) {
    rank_t last = count + 1 < array->size ? ranking_nth(array->ranking, count + 1) : RANK_LAST;
    uint32_t found = ranking_gather(array->ranking, last, array->ranked);
    sort_stable(array->ranked, found, array->spare);
    for (; found <= count; found++)
        array->ranked[found] = (struct candidate){NO_TOKEN, -INFINITY};
    return array->ranked;
}

/* A weight below exp(-17.5) is less than 2^-25, so less than half the last place of such a sum. The
 * second term covers the rounding of a logit's quotient. */
uint32_t candidates_count_weighty(struct candidates *array, float temperature) {
    double top = ranking_top(array->ranking).logit;
    return ranking_count_to(
        array->ranking, rank_through(saturated(top - 17.5 * temperature - fabs(top) * 0x1p-20)));
}

const struct candidate *candidates_sorted(struct candidates *array) {
    memcpy(array->ranked, array->items, array->count * sizeof *array->items);
    sort_stable(array->ranked, array->count, array->spare);
    return array->ranked;
}

void candidates_list_ranked(struct candidates *array, uint32_t count, engine_sort *sort,
                            uint32_t k) {
    array->items = array->list;
    array->count = count;
    array->put_off = sort;
    array->put_off_k = k;
    for (uint32_t i = 0; i < count; i++)
        array->items[i] = (struct candidate){(int32_t)i, array->ranked[i].logit};
}

static bool is_tied(const struct candidates *array, uint32_t place) {
    const struct candidate *at = &array->ranked[place];
    return at->token == NO_TOKEN || at->logit == at[1].logit ||
           (place > 0 && at->logit == at[-1].logit);
}

/* Replaces the places of `count` items by their tokens. */
static void name_items(struct candidates *array, struct candidate *items, uint32_t count) {
    if (!array->put_off)
        return;
    struct interval wanted = {UINT32_MAX, 0};
    bool tied = false;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t place = (uint32_t)items[i].token;
        tied = tied || is_tied(array, place);
        wanted.first = place < wanted.first ? place : wanted.first;
        wanted.end = place < wanted.end ? wanted.end : place + 1;
    }
    array->tie_broken |= tied;
    if (tied)
        array->put_off(array, array->put_off_k, wanted);
    for (uint32_t i = 0; i < count; i++)
        items[i].token = array->ranked[items[i].token].token;
    array->put_off = NULL;
}

int32_t candidates_take(struct candidates *array, uint32_t index) {
    name_items(array, &array->items[index], 1);
    return array->items[index].token;
}

void candidates_settle(struct candidates *array) {
    name_items(array, array->items, array->count);
}

void candidates_open(struct candidates *array) {
    if (array->items) {
        candidates_settle(array);
        for (uint32_t i = 0; i < array->count; i++)
            array->places[array->items[i].token] = i;
    } else if (candidates_row(array) != array->logits) {
        memcpy(array->logits, array->row.logits, array->size * sizeof *array->logits);
        use_own_logits(array);
    }
}

float *candidates_find(struct candidates *array, int32_t token) {
    if (!array->items)
        return &array->logits[token];
    uint32_t place = array->places[token];
    return place < array->count && array->items[place].token == token ? &array->items[place].logit
                                                                      : NULL;
}

bool candidates_close(struct candidates *array, struct error *error) {
    return array->items || ranking_load(array->ranking, &array->row, error) ||
           fail_in(error, "after the engine's masks and float32 arithmetic");
}

bool candidates_divide(struct candidates *array, float divisor, struct error *error) {
    if (array->items) {
        for (uint32_t i = 0; i < array->count; i++)
            array->items[i].logit /= divisor;
    } else {
        dense_divide(candidates_row(array), array->size, divisor, array->logits);
        use_own_logits(array);
    }
    return candidates_close(array, error);
}

float candidates_top(const struct candidates *array) {
    if (!array->items)
        return ranking_top(array->ranking).logit;
    float top = -INFINITY;
    for (uint32_t i = 0; i < array->count; i++)
        top = array->items[i].logit > top ? array->items[i].logit : top;
    return top;
}

uint32_t candidates_count_live(struct candidates *array) {
    if (!array->items)
        return ranking_count(array->ranking);
    uint32_t live = 0;
    for (uint32_t i = 0; i < array->count; i++)
        live += array->items[i].logit > -INFINITY;
    return live;
}

void candidates_note_ties(struct candidates *array) {
    for (uint32_t i = 1; i < array->count && array->items[i].logit > -INFINITY; i++)
        array->tie_broken |= array->items[i].logit == array->items[i - 1].logit;
}

bool candidates_has_overflowed(const struct candidates *array) {
    bool numbers = true;
    for (uint32_t i = 0; array->items && i < array->count; i++)
        numbers &= array->items[i].logit < INFINITY;
    return !numbers || candidates_top(array) == -INFINITY;
}

/* A set needs no order, so the sort that was put off is skipped unless an edge splits a tie. */
static void settle_as_a_set(struct candidates *array) {
    uint32_t live = 0, first = UINT32_MAX, end = 0;
    for (uint32_t i = 0; array->put_off && i < array->count; i++) {
        uint32_t place = (uint32_t)array->items[i].token;
        if (array->items[i].logit > -INFINITY) {
            live++;
            first = place < first ? place : first;
            end = place < end ? end : place + 1;
        }
    }
    const struct candidate *ranked = array->ranked;
    if (live == 0 || live != end - first || ranked[end - 1].logit == ranked[end].logit ||
        (first > 0 && ranked[first - 1].logit == ranked[first].logit)) {
        candidates_settle(array);
        return;
    }
    for (uint32_t i = 0; i < array->count; i++)
        array->items[i].token = ranked[array->items[i].token].token;
}

struct ranking *candidates_to_ranking(struct candidates *array, struct error *error) {
    if (!array->items)
        return array->ranking;
    settle_as_a_set(array);
    if (ranking_load_list(array->ranking, array->items, array->count))
        return array->ranking;
    error_set(error, "the logits overflow in the engine's float32 arithmetic");
    return NULL;
}
