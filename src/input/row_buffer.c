/* The memory of a row, full or partial. */
#include "input/format.h"

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

/* Below this, a copy costs less than asking whether the file shrank. */
enum { MAP_FROM = 1 << 15, CACHE_LINE = 64 };

/* A new buffer has page faults of its own, which a short file never repays; a huge one leaves the
 * cache. */
enum { ROWS_UNCOPIED = 4, MOST_COPIED = 2 << 20 };

struct row_buffer_store {
    void *memory;
    size_t capacity;
    char *list_memory;
    size_t list_capacity;
    struct mapping *mapping; /* if the row points into one */
    const void *mapped;
    size_t mapped_count;
    uint64_t fetches;
    /* That of the row before. Unmapping takes a millisecond, so it is left to row_buffer_intact,
     * which runs outside the lock that threads share. */
    struct mapping *_Atomic retired;
};

static bool clear_store(struct row_buffer *buffer, struct error *error) {
    if (!buffer->store && !(buffer->store = calloc(1, sizeof *buffer->store)))
        return fail_memory(error);
    if (buffer->store->mapping)
        mapping_release(atomic_exchange(&buffer->store->retired, buffer->store->mapping));
    buffer->store->mapping = NULL;
    return true;
}

static bool row_buffer_reserve(struct row_buffer_store *store, size_t count) {
    if (count <= store->capacity)
        return true;
    free(store->memory);
    bool ok = posix_memalign(&store->memory, CACHE_LINE, count) == 0;
    store->memory = ok ? store->memory : NULL;
    store->capacity = ok ? count : 0;
    return ok;
}

void *row_buffer_logits(struct row_buffer *buffer, enum dtype dtype, uint32_t size,
                        struct error *error) {
    if (!clear_store(buffer, error) ||
        !(row_buffer_reserve(buffer->store, size * dtype_size(dtype)) || fail_memory(error)))
        return NULL;
    buffer->row.logits = buffer->store->memory;
    buffer->row.dtype = dtype;
    return buffer->store->memory;
}

void *row_buffer_list_memory(struct row_buffer *buffer, size_t count, struct error *error) {
    if (!clear_store(buffer, error) ||
        !array_reserve(&buffer->store->list_memory, &buffer->store->list_capacity, count, 1, error))
        return NULL;
    buffer->row.logits = NULL;
    buffer->row.dtype = DTYPE_F32;
    return buffer->store->list_memory;
}

enum input_status row_buffer_copy(struct row_buffer *buffer, const float *logits,
                                  struct error *error) {
    float *memory = row_buffer_logits(buffer, DTYPE_F32, buffer->row.size, error);
    if (!memory)
        return INPUT_ERROR;
    memcpy(memory, logits, buffer->row.size * sizeof *logits);
    return INPUT_ROW;
}

static enum input_status judge_length(size_t got, size_t count, struct error *error) {
    if (got && got < count)
        return row_fail(error, "cut off after %zu of its %zu bytes", got, count);
    return got ? INPUT_ROW : INPUT_END;
}

enum input_status row_buffer_read(struct row_buffer *buffer, struct source *source,
                                  enum dtype dtype, uint32_t size, struct error *error) {
    size_t count = size * dtype_size(dtype), got;
    if (!clear_store(buffer, error))
        return INPUT_ERROR;
    struct row_buffer_store *store = buffer->store;
    if (count >= MAP_FROM &&
        (store->mapped = source_map_row(source, count, dtype_size(dtype), &store->mapping))) {
        store->mapped_count = count;
        buffer->row.logits = store->mapped;
        buffer->row.dtype = dtype;
        return INPUT_ROW;
    }
    void *memory = row_buffer_logits(buffer, dtype, size, error);
    if (!memory || !source_read(source, memory, count, &got, error))
        return INPUT_ERROR;
    return judge_length(got, count, error);
}

enum input_status take_row_bytes(struct source *source, size_t count, struct bytes *view,
                                 struct error *error) {
    if (!source_peek(source, count, view, error))
        return INPUT_ERROR;
    if (view->count > count)
        view->count = count;
    source_take(source, view->count);
    return judge_length(view->count, count, error);
}

/* If anything fails the row stays mapped, and row_buffer_intact judges it. */
void row_buffer_fetch(struct row_buffer *buffer) {
    struct row_buffer_store *store = buffer->store;
    if (store && store->mapping && ++store->fetches > ROWS_UNCOPIED &&
        store->mapped_count <= MOST_COPIED && row_buffer_reserve(store, store->mapped_count) &&
        mapping_copy(store->mapping, store->mapped, store->mapped_count, store->memory))
        buffer->row.logits = store->memory;
}

/* NOLINTNEXTLINE(misc-no-recursion): one level deep */
bool row_buffer_intact(const struct row_buffer *buffer, struct error *error) {
    struct row_buffer_store *store = buffer->store;
    if (buffer->unmasked && buffer->row.unmasked && !row_buffer_intact(buffer->unmasked, error))
        return false;
    if (store && store->retired)
        mapping_release(atomic_exchange(&store->retired, NULL));
    return !store || !store->mapping ||
           mapping_intact(store->mapping, store->mapped, store->mapped_count, error) ||
           fail_in(error, "%s: row %" PRIu64, buffer->file, buffer->row.number);
}

/* NOLINTNEXTLINE(misc-no-recursion): one level deep */
void row_buffer_free(struct row_buffer *buffer) {
    if (buffer->unmasked)
        row_buffer_free(buffer->unmasked);
    free(buffer->unmasked);
    if (buffer->store) {
        mapping_release(buffer->store->mapping);
        mapping_release(buffer->store->retired);
        free(buffer->store->memory);
        free(buffer->store->list_memory);
        free(buffer->store);
    }
    *buffer = (struct row_buffer){0};
}

bool draft_start(struct draft *draft, size_t count, struct error *error) {
    if (count > MAX_VOCAB_SIZE)
        return fail(error, "more than the limit of 2^24 tokens in a row");
    if (!array_reserve(&draft->ids, &draft->id_capacity, count + 1, sizeof *draft->ids, error) ||
        !array_reserve(&draft->logits, &draft->logit_capacity, count + 1, sizeof *draft->logits,
                       error))
        return false;
    draft->list = (struct top_list){.ids = draft->ids,
                                    .logits = draft->logits,
                                    .rest_low = -INFINITY,
                                    .rest_high = INFINITY,
                                    .recorded_logit = NAN};
    return true;
}

/* A float32 log-softmax subtracts a logarithm of up to about 128, whose last place is 2^-17, and
 * rounds the result. */
#define F32_ABSOLUTE 0x1p-16
#define F32_RELATIVE 0x1p-22

struct entry {
    float logit;
    int32_t id;
};

/* The parts of one block of the buffer's memory. */
struct list_memory {
    struct top_list *list;
    struct entry *entries;
    int32_t *ids;
    float *logits;
    int32_t *seen; /* a hash set of ids, with NO_TOKEN in the free places */
    size_t seen_size;
};

static bool listed_reserve(struct list_memory *memory, struct row_buffer *buffer, size_t count,
                           struct error *error) {
    for (memory->seen_size = 1; memory->seen_size <= 2 * count;)
        memory->seen_size *= 2;
    size_t seen_bytes = memory->seen_size * sizeof *memory->seen;
    memory->list = row_buffer_list_memory(
        buffer, sizeof *memory->list + 2 * count * sizeof *memory->entries + seen_bytes, error);
    if (!memory->list)
        return false;
    memory->entries = (struct entry *)(memory->list + 1);
    memory->ids = (int32_t *)(memory->entries + count);
    memory->logits = (float *)(memory->ids + count);
    memory->seen = (int32_t *)(memory->logits + count);
    memset(memory->seen, 0xFF, seen_bytes);
    return true;
}

/* Where `id` is in the set, or would be. */
static int32_t *find(const struct list_memory *memory, int32_t id) {
    for (uint64_t at = draw_mix((uint32_t)id);; at++) {
        int32_t *place = &memory->seen[at & (memory->seen_size - 1)];
        if (*place == id || *place == NO_TOKEN)
            return place;
    }
}

static int by_rank(const void *first, const void *second) {
    const struct entry *a = first, *b = second;
    return a->logit > b->logit ? -1 : a->logit < b->logit ? 1 : (a->id > b->id) - (a->id < b->id);
}

/* Checks the finite entries and sorts them into `memory->list`. */
static bool take_entries(const struct list_memory *memory, const struct top_list *given,
                         uint32_t size, struct error *error) {
    uint32_t count = 0;
    bool sorted = true;
    for (uint32_t i = 0; i < given->count; i++) {
        struct entry entry = {given->logits[i], given->ids[i]};
        if (entry.logit == -INFINITY)
            continue;
        if (entry.id < 0)
            return fail(error, "the id %d is negative", entry.id);
        if ((uint32_t)entry.id >= size)
            return fail(error,
                        "the id %d does not fit rows of %u logits; give the model's --vocab-size",
                        entry.id, size);
        if (!isfinite(entry.logit))
            return fail(error, "token %d is %s", entry.id, isnan(entry.logit) ? "NaN" : "+inf");
        int32_t *place = find(memory, entry.id);
        if (*place == entry.id)
            return fail(error, "token %d is listed twice", entry.id);
        *place = entry.id;
        sorted &= !count || by_rank(&memory->entries[count - 1], &entry) < 0;
        memory->entries[count++] = entry;
    }
    if (!sorted)
        qsort(memory->entries, count, sizeof *memory->entries, by_rank);
    for (uint32_t i = 0; i < count; i++) {
        memory->ids[i] = memory->entries[i].id;
        memory->logits[i] = memory->entries[i].logit;
    }
    *memory->list = *given;
    memory->list->count = count;
    memory->list->ids = memory->ids;
    memory->list->logits = memory->logits;
    return true;
}

/* Whether the entries of -inf name just the tokens that the finite ones leave out. */
static bool lists_all(const struct list_memory *memory, const struct top_list *given,
                      uint32_t size) {
    uint32_t named = memory->list->count;
    for (uint32_t i = 0; given->count >= size && i < given->count; i++) {
        int32_t id = given->ids[i], *place = find(memory, id);
        named += (uint32_t)id < size && *place != id;
        *place = id;
    }
    return named == size;
}

/* Makes the row's logits from the list, with -inf for every other token. */
static float *spread(struct row_buffer *buffer, const struct top_list *list, struct error *error) {
    uint32_t size = buffer->row.size;
    float *logits = row_buffer_logits(buffer, DTYPE_F32, size, error);
    if (!logits)
        return NULL;
    /* Doubling copies run at memcpy's speed, where a plain loop may not be vectorised. */
    logits[0] = -INFINITY;
    for (size_t done = 1; done < size; done *= 2)
        memcpy(logits + done, logits, (done < size - done ? done : size - done) * sizeof *logits);
    for (uint32_t i = 0; i < list->count; i++)
        logits[list->ids[i]] = list->logits[i];
    return logits;
}

bool listed_fill(struct row_buffer *buffer, const struct top_list *given, int32_t recorded,
                 struct error *error) {
    struct row *row = &buffer->row;
    struct list_memory memory;
    if (!listed_reserve(&memory, buffer, given->count, error) ||
        !take_entries(&memory, given, row->size, error))
        return false;
    if (recorded != NO_TOKEN && (uint32_t)recorded >= row->size)
        return fail(error,
                    "its recorded token, %d, does not fit rows of %u logits; give the model's "
                    "--vocab-size",
                    recorded, row->size);
    row->recorded = recorded;
    if (recorded == NO_TOKEN || *find(&memory, recorded) == recorded)
        memory.list->recorded_logit = NAN;
    if (memory.list->recorded_logit == INFINITY)
        return fail(error, "token %d is +inf", recorded);
    row->list = lists_all(&memory, given, row->size) ? NULL : memory.list;
    memory.list->missing_mass = row->list ? list_missing_mass(row->list) : 0;
    return row->list || spread(buffer, memory.list, error);
}

static double error_of(float value, struct rounding rounding) {
    double size = fabsf(value);
    return fmax(rounding.absolute, rounding.relative * size) + F32_ABSOLUTE + F32_RELATIVE * size;
}

void listed_bound_rest(struct top_list *list, struct rounding rounding) {
    double least = 0, most = 0, recorded = 0;
    for (uint32_t i = 0; i < list->count; i++) {
        float value = list->logits[i];
        if (isfinite(value)) {
            double error = error_of(value, rounding);
            least += exp(value - error);
            most += exp(value + error);
        }
    }
    if (isfinite(list->recorded_logit))
        recorded = exp(list->recorded_logit - error_of(list->recorded_logit, rounding));
    list->shifted = true;
    list->overfull = least + recorded > 1;
    bool known = list->count && !list->overfull;
    list->rest_low = known ? log(fmax(recorded, 1 - most)) : -INFINITY;
    list->rest_high = known ? log(1 - least) : INFINITY;
}

/* Such a row no longer says how its server rounded, so the coarsest that we know is allowed for. */
#define PADDED_ROUNDING ((struct rounding){.absolute = 0x1p-9, .relative = 0x1p-8})

bool listed_from_padded(struct row_buffer *buffer, struct draft *draft, bool log_probs,
                        struct error *error) {
    const struct row *row = &buffer->row;
    struct top_list *list = &draft->list;
    float recorded =
        (uint32_t)row->recorded < row->size ? row_logit(row, (uint32_t)row->recorded) : -INFINITY;
    bool last = true;
    if (!draft_start(draft, row->size, error))
        return false;
    for (uint32_t token = 0; token < row->size; token++) {
        float logit = row_logit(row, token);
        if (!(logit < INFINITY))
            return true;
        if (logit > -INFINITY && (int32_t)token != row->recorded) {
            last &= logit > recorded;
            draft_add(draft, (int32_t)token, logit);
        }
    }
    if (recorded > -INFINITY && last && list->count > 0 && list->count + 1 < row->size)
        list->recorded_logit = recorded;
    else if (recorded > -INFINITY)
        draft_add(draft, row->recorded, recorded);
    if (log_probs)
        listed_bound_rest(list, PADDED_ROUNDING);
    return row_buffer_intact(buffer, error) && listed_fill(buffer, list, row->recorded, error);
}
