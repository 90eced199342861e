/* Loading a row into a ranking, and changing which tokens are its candidates. */
#include "lib/rules.h"

#include <stdlib.h>
#include <strings.h>

static uint32_t blocks_in(uint32_t count) {
    return (count + BLOCK - 1) / BLOCK;
}

struct arena {
    char *start;
    size_t used;
};

static void *carve(struct arena *arena, size_t count, size_t size) {
    void *place = arena->start ? arena->start + arena->used : NULL;
    arena->used += (count * size + 63) / 64 * 64;
    return place;
}

/* All arrays lie behind the struct in one allocation, whose pages cost nothing until touched. */
static void lay_out(struct ranking *ranking, struct arena *arena) {
    size_t blocks = (size_t)ranking->group_count * BLOCK;
    size_t groups = (size_t)blocks_in(ranking->group_count) * BLOCK;
    size_t tokens = ((size_t)ranking->block_count + 1) * BLOCK;
    ranking->blocks.maxima = carve(arena, blocks, sizeof(float));
    ranking->blocks.flags = carve(arena, blocks, sizeof(uint8_t));
    ranking->peaks = carve(arena, groups, sizeof(float));
    ranking->no_flags = carve(arena, groups, sizeof(uint8_t));
    ranking->groups = carve(arena, groups + BLOCK, sizeof(uint32_t));
    ranking->score_bounds = carve(arena, blocks, sizeof(float));
    ranking->score_peaks = carve(arena, groups, sizeof(float));
    ranking->list = carve(arena, blocks + BLOCK, sizeof(uint32_t));
    ranking->blocks.live = carve(arena, blocks, sizeof(uint64_t));
    ranking->used = carve(arena, blocks, sizeof(uint32_t));
    ranking->dirty = carve(arena, blocks, sizeof(uint32_t));
    ranking->is_dirty = carve(arena, blocks, sizeof(bool));
    ranking->blocks.copy = carve(arena, tokens, sizeof(float));
    ranking->tokens = carve(arena, tokens, sizeof(int32_t));
    ranking->logits = carve(arena, tokens, sizeof(float));
    ranking->keys = carve(arena, tokens, sizeof(uint64_t));
    ranking->shares = carve(arena, tokens, sizeof(uint64_t));
    ranking->weights = carve(arena, tokens, sizeof(double));
}

struct ranking *ranking_new(uint32_t vocab_size, const char *kernel, struct error *error) {
    bool reference = kernel && strcasecmp(kernel, "reference") == 0;
    struct ranking shape = {.kernel = reference ? &kernel_portable : kernel_named(kernel, error),
                            .size = vocab_size,
                            .block_count = blocks_in(vocab_size),
                            .group_count = blocks_in(blocks_in(vocab_size))};
    if (!shape.kernel)
        return NULL;
    if (shape.kernel->was_contracted()) {
        error_set(error, "libsample was built with -ffp-contract=fast, which would change tokens");
        return NULL;
    }
    struct arena measure = {0};
    lay_out(&shape, &measure);
    struct ranking *ranking = calloc(1, sizeof shape + 64 + measure.used);
    if (!ranking) {
        error_set_memory(error);
        return NULL;
    }
    *ranking = shape;
    char *behind = (char *)(ranking + 1);
    lay_out(ranking, &(struct arena){behind + -(uintptr_t)behind % 64, 0});
    for (size_t block = 0; block < (size_t)ranking->group_count * BLOCK; block++)
        ranking->blocks.maxima[block] = -INFINITY;
    for (size_t group = 0; group < (size_t)blocks_in(ranking->group_count) * BLOCK; group++)
        ranking->peaks[group] = -INFINITY;
    return ranking;
}

void ranking_free(struct ranking *ranking) {
    free(ranking);
}

uint32_t ranking_first_greatest(const float *values, uint32_t count) {
    float greatest = values[0];
    for (uint32_t i = 1; i < count; i++)
        greatest = values[i] > greatest ? values[i] : greatest;
    uint32_t place = 0;
    while (values[place] < greatest)
        place++;
    return place;
}

static uint32_t top_block(struct ranking *ranking) {
    const float *maxima = ranking->blocks.maxima;
    if (!ranking->holds_list)
        ranking->kernel->scan(maxima, DTYPE_F32, ranking->group_count, ranking->peaks);
    for (uint32_t i = 0; ranking->holds_list && i < ranking->used_count; i++) {
        size_t group = ranking->used[i] / BLOCK;
        ranking->kernel->scan(maxima + group * BLOCK, DTYPE_F32, 1, ranking->peaks + group);
    }
    uint32_t group = ranking_first_greatest(ranking->peaks, ranking->group_count);
    uint32_t block = group * BLOCK;
    while (maxima[block] < ranking->peaks[group])
        block++;
    return block;
}

/* Makes the block's greatest logit the top. False if that is not finite. */
static bool take_top(struct ranking *ranking, uint32_t block) {
    float logit = ranking->blocks.maxima[block];
    if (!isfinite(logit))
        return false;
    uint64_t bits =
        ranking->kernel->members(&ranking->blocks, block, (struct span){0, rank_through(logit)});
    ranking->top = (struct candidate){(int32_t)(block * BLOCK) + __builtin_ctzll(bits), logit};
    ranking->known = REST_UNKNOWN;
    return true;
}

static float *copy_block(struct ranking *ranking, uint32_t block) {
    struct blocks *blocks = &ranking->blocks;
    size_t first = (size_t)block * BLOCK;
    float *copy = blocks->copy + first;
    if (blocks->flags[block] & BLOCK_COPIED)
        return copy;
    blocks->flags[block] |= BLOCK_COPIED;
    if (blocks->dtype == DTYPE_F32 && first + BLOCK <= ranking->size)
        return memcpy(copy, (const float *)blocks->row + first, BLOCK * sizeof *copy);
    for (size_t i = 0; i < BLOCK; i++)
        copy[i] = first + i < ranking->size ? dtype_load(blocks->row, blocks->dtype, first + i)
                                            : -INFINITY;
    return copy;
}

/* Lists the blocks that keep some tokens, whose maxima must be taken again. Returns how many. */
static uint32_t apply_mask(struct ranking *ranking, const struct mask *mask) {
    /* A local, since a store of a byte could change any field as far as the compiler knows. */
    const struct blocks own = ranking->blocks;
    uint32_t *list = ranking->list, count = 0;
    for (size_t i = 0; i < mask->count; i++) {
        struct mask_run run = mask->at[i];
        for (uint32_t block = run.first; block < run.end; block++) {
            own.flags[block] |= BLOCK_MASKED;
            own.live[block] = run.allowed;
            own.maxima[block] = -INFINITY;
            list[count] = block;
            count += run.allowed != 0;
        }
    }
    return count;
}

static void start_row(struct ranking *ranking, const void *logits, enum dtype dtype, int flags) {
    ranking->blocks.row = logits;
    ranking->blocks.dtype = dtype;
    bool list = flags & BLOCK_COPIED;
    if (!(list && ranking->holds_list))
        memset(ranking->blocks.flags, flags, ranking->block_count);
    ranking->holds_list = list;
    ranking->last = RANK_LAST;
    ranking->temperature = 1;
    ranking->needs_reference = ranking->needs_exact_temperature = false;
    ranking->slack = SUM_ERROR;
    ranking->temperature_error = 0;
    ranking->least_log_p = -INFINITY;
    ranking->approximate = false;
}

/* Every block is masked whole, until add_candidate. */
static void start_list(struct ranking *ranking) {
    struct blocks *blocks = &ranking->blocks;
    bool held_list = ranking->holds_list;
    start_row(ranking, blocks->copy, DTYPE_F32, BLOCK_MASKED | BLOCK_COPIED);
    for (uint32_t i = 0; held_list && i < ranking->used_count; i++) {
        uint32_t block = ranking->used[i];
        blocks->live[block] = 0;
        blocks->maxima[block] = ranking->peaks[block / BLOCK] = -INFINITY;
    }
    ranking->used_count = 0;
    if (held_list)
        return;
    for (uint32_t group = 0; group < ranking->group_count; group++)
        ranking->peaks[group] = -INFINITY;
    memset(blocks->live, 0, ranking->block_count * sizeof *blocks->live);
    for (float *maxima = blocks->maxima;
         maxima < blocks->maxima + (size_t)ranking->group_count * BLOCK; maxima += BLOCK)
        for (size_t i = 0; i < BLOCK; i++)
            maxima[i] = -INFINITY;
}

static void add_candidate(struct ranking *ranking, uint32_t token, float logit) {
    struct blocks *blocks = &ranking->blocks;
    if (!blocks->live[token / BLOCK])
        ranking->used[ranking->used_count++] = token / BLOCK;
    blocks->copy[token] = logit;
    blocks->live[token / BLOCK] |= UINT64_C(1) << token % BLOCK;
    blocks->maxima[token / BLOCK] = fmaxf(blocks->maxima[token / BLOCK], logit);
}

bool ranking_load_list(struct ranking *ranking, const struct candidate *items, uint32_t count) {
    start_list(ranking);
    for (uint32_t i = 0; i < count; i++) {
        if (!(items[i].logit < INFINITY))
            return false;
        if (items[i].logit > -INFINITY)
            add_candidate(ranking, (uint32_t)items[i].token, items[i].logit);
    }
    return take_top(ranking, top_block(ranking));
}

/* False if there is a NaN. */
static bool scan_row(struct ranking *ranking, const struct row *row) {
    float *maxima = ranking->blocks.maxima;
    if (row->list) {
        start_list(ranking);
        for (uint32_t i = 0; i < row->list->count; i++)
            if (row_allows(row, (uint32_t)row->list->ids[i]))
                add_candidate(ranking, (uint32_t)row->list->ids[i], row->list->logits[i]);
        return true;
    }
    start_row(ranking, row->logits, row->dtype, 0);
    uint32_t whole = ranking->size / BLOCK;
    return ranking->kernel->scan(row->logits, row->dtype, whole, maxima) &&
           (whole == ranking->block_count ||
            ranking->kernel->scan(copy_block(ranking, whole), DTYPE_F32, 1, maxima + whole));
}

/* A row's own mask may touch every block, so it is applied in the one pass. False for a bad row. */
static bool scan_masked_row(struct ranking *ranking, const struct row *row,
                            const struct mask *mask) {
    uint64_t *live = ranking->blocks.live;
    float *maxima = ranking->blocks.maxima;
    uint32_t whole = ranking->size / BLOCK;
    start_row(ranking, row->logits, row->dtype, BLOCK_MASKED);
    /* The machine is little-endian, so two words of the mask are one block's bits. */
    live[ranking->block_count - 1] = 0;
    memcpy(live, row->mask, (ranking->size + 31) / 32 * sizeof *row->mask);
    for (size_t i = 0; mask && i < mask->count; i++)
        for (uint32_t block = mask->at[i].first; block < mask->at[i].end; block++)
            live[block] &= mask->at[i].allowed;
    return ranking->kernel->scan_live(row->logits, row->dtype, whole, live, maxima) &&
           (whole == ranking->block_count ||
            ranking->kernel->scan_live(copy_block(ranking, whole), DTYPE_F32, 1, live + whole,
                                       maxima + whole));
}

bool ranking_load_masked(struct ranking *ranking, const struct row *row, const struct mask *mask,
                         struct error *error) {
    bool in_one_pass = row->mask && !row->list;
    if (!(in_one_pass ? scan_masked_row(ranking, row, mask) : scan_row(ranking, row)))
        return row_is_bad(row, error);
    uint32_t block = top_block(ranking);
    if (!in_one_pass && mask && mask->count && isfinite(ranking->blocks.maxima[block])) {
        ranking->kernel->rescan(&ranking->blocks, ranking->list, apply_mask(ranking, mask));
        block = top_block(ranking);
    }
    return take_top(ranking, block) || row_is_bad(row, error);
}

bool ranking_load(struct ranking *ranking, const struct row *row, struct error *error) {
    return ranking_load_masked(ranking, row, NULL, error);
}

struct candidate ranking_top(const struct ranking *ranking) {
    return ranking->top;
}

float ranking_logit(const struct ranking *ranking, int32_t token) {
    return (uint32_t)token < ranking->size ? ranking_candidate_logit(ranking, (uint32_t)token)
                                           : -INFINITY;
}

/* Removes the blocks after that of `last` whose maximum only ties with it: they hold no token of
 * the span. They cost only time, so a long list is filtered only if it has many of them. */
static uint32_t sift_ties(struct ranking *ranking, uint32_t found, rank_t last) {
    const float *maxima = ranking->blocks.maxima;
    float low = rank_logit(last);
    uint32_t last_block = (uint32_t)last / BLOCK;
    if (last_block >= ranking->block_count)
        return found;
    uint32_t *list = ranking->list, count = 0;
    if (found > 4 * BLOCK) {
        uint32_t above = ranking->kernel->count_at_least(maxima, ranking->group_count,
                                                         nextafterf(low, INFINITY));
        if (found < BLOCK + above)
            return found;
    }
    for (uint32_t i = 0; i < found; i++) {
        uint32_t block = list[i];
        list[count] = block;
        count += (block <= last_block) | (maxima[block] > low);
    }
    return count;
}

struct selection ranking_select_below(struct ranking *ranking, struct span span, float high) {
    const struct kernel *kernel = ranking->kernel;
    struct selection selection = {&ranking->blocks, ranking->list, 0, span};
    if (span.last <= span.after)
        return selection;
    float low = rank_logit(span.last);
    uint32_t groups = kernel->find(ranking->peaks, NULL, blocks_in(ranking->group_count), low,
                                   INFINITY, ranking->groups);
    uint32_t found =
        kernel->find(ranking->blocks.maxima, ranking->groups, groups, low, high, ranking->list);
    selection.count = sift_ties(ranking, found, span.last);
    return selection;
}

struct selection ranking_select(struct ranking *ranking, struct span span) {
    span.last = span.last < ranking->last ? span.last : ranking->last;
    return ranking_select_below(ranking, span, INFINITY);
}

void ranking_keep_to(struct ranking *ranking, rank_t rank) {
    rank_t top = rank_of(ranking->top);
    if (rank >= ranking->last)
        return;
    ranking->last = rank > top ? rank : top;
    ranking->known = REST_UNKNOWN;
}

static void mask_block(struct ranking *ranking, uint32_t block, uint64_t live) {
    ranking->blocks.live[block] = live;
    ranking->blocks.flags[block] |= BLOCK_MASKED;
}

void ranking_drop_before(struct ranking *ranking, rank_t rank) {
    if (rank <= rank_of(ranking->top))
        return;
    struct selection dropped = ranking_select(ranking, (struct span){0, rank - 1});
    struct span others = {rank - 1, RANK_LAST};
    for (uint32_t i = 0; i < dropped.count; i++)
        mask_block(ranking, dropped.list[i],
                   ranking->kernel->members(&ranking->blocks, dropped.list[i], others));
    ranking->kernel->rescan(&ranking->blocks, dropped.list, dropped.count);
    take_top(ranking, top_block(ranking));
}

double ranking_temperature(const struct ranking *ranking) {
    return ranking->temperature;
}

void ranking_set_temperature(struct ranking *ranking, double temperature) {
    ranking->temperature = temperature;
    ranking->known = REST_UNKNOWN;
}

/* A patch reorders the tokens, so a truncation made before it must become a mask. */
static void mask_past_last(struct ranking *ranking) {
    float least = rank_logit(ranking->last);
    float *maxima = ranking->blocks.maxima;
    for (uint32_t block = 0; block < ranking->block_count; block++) {
        uint64_t live = maxima[block] < least ? 0
                                              : ranking->kernel->members(&ranking->blocks, block,
                                                                         ranking_window(ranking));
        mask_block(ranking, block, live);
        if (!live)
            maxima[block] = -INFINITY;
    }
    ranking->last = RANK_LAST;
}

void ranking_patch(struct ranking *ranking, int32_t token, float logit) {
    if (ranking->last != RANK_LAST)
        mask_past_last(ranking);
    uint32_t block = (uint32_t)token / BLOCK;
    copy_block(ranking, block)[token % BLOCK] = logit;
    if (!ranking->is_dirty[block])
        ranking->dirty[ranking->dirty_count++] = block;
    ranking->is_dirty[block] = true;
}

bool ranking_patched(struct ranking *ranking) {
    if (ranking->dirty_count == 0)
        return true;
    ranking->kernel->rescan(&ranking->blocks, ranking->dirty, ranking->dirty_count);
    while (ranking->dirty_count)
        ranking->is_dirty[ranking->dirty[--ranking->dirty_count]] = false;
    return take_top(ranking, top_block(ranking));
}
