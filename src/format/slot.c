#include "format/slot.h"

#include "base/array.h"
#include "io/mapping.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

/* Below this, a copy costs less than asking whether the file shrank. */
enum { MAP_FROM = 1 << 15, CACHE_LINE = 64 };

/* A new buffer has page faults of its own, which a short file never repays; a huge one leaves the
 * cache. */
enum { ROWS_UNCOPIED = 4, MOST_COPIED = 2 << 20 };

struct slot_store {
    void *buffer;
    size_t capacity;
    char *list_memory;
    size_t list_capacity;
    struct mapping *mapping; /* if the row points into one */
    const void *mapped;
    size_t mapped_count;
    uint64_t fetches;
    /* That of the row before. Unmapping takes a millisecond, so it is left to slot_intact, which
     * runs outside the lock that threads share. */
    struct mapping *_Atomic retired;
};

static bool clear_store(struct slot *slot, struct error *error) {
    if (!slot->store && !(slot->store = calloc(1, sizeof *slot->store)))
        return fail_memory(error);
    if (slot->store->mapping)
        mapping_release(atomic_exchange(&slot->store->retired, slot->store->mapping));
    slot->store->mapping = NULL;
    return true;
}

static bool reserve(struct slot_store *store, size_t count) {
    if (count <= store->capacity)
        return true;
    free(store->buffer);
    bool ok = posix_memalign(&store->buffer, CACHE_LINE, count) == 0;
    store->buffer = ok ? store->buffer : NULL;
    store->capacity = ok ? count : 0;
    return ok;
}

void *slot_buffer(struct slot *slot, enum dtype dtype, uint32_t size, struct error *error) {
    if (!clear_store(slot, error) ||
        !(reserve(slot->store, size * dtype_size(dtype)) || fail_memory(error)))
        return NULL;
    slot->row.logits = slot->store->buffer;
    slot->row.dtype = dtype;
    return slot->store->buffer;
}

void *slot_list_memory(struct slot *slot, size_t count, struct error *error) {
    if (!clear_store(slot, error) ||
        !array_reserve(&slot->store->list_memory, &slot->store->list_capacity, count, 1, error))
        return NULL;
    slot->row.logits = NULL;
    slot->row.dtype = DTYPE_F32;
    return slot->store->list_memory;
}

enum input_status slot_copy(struct slot *slot, const float *logits, struct error *error) {
    float *buffer = slot_buffer(slot, DTYPE_F32, slot->row.size, error);
    if (!buffer)
        return INPUT_ERROR;
    memcpy(buffer, logits, slot->row.size * sizeof *logits);
    return INPUT_ROW;
}

static enum input_status judge_length(size_t got, size_t count, struct error *error) {
    if (got && got < count)
        return row_fail(error, "cut off after %zu of its %zu bytes", got, count);
    return got ? INPUT_ROW : INPUT_END;
}

enum input_status slot_read(struct slot *slot, struct source *source, enum dtype dtype,
                            uint32_t size, struct error *error) {
    size_t count = size * dtype_size(dtype), got;
    if (!clear_store(slot, error))
        return INPUT_ERROR;
    struct slot_store *store = slot->store;
    if (count >= MAP_FROM &&
        (store->mapped = source_map_row(source, count, dtype_size(dtype), &store->mapping))) {
        store->mapped_count = count;
        slot->row.logits = store->mapped;
        slot->row.dtype = dtype;
        return INPUT_ROW;
    }
    void *buffer = slot_buffer(slot, dtype, size, error);
    if (!buffer || !source_read(source, buffer, count, &got, error))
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

/* If anything fails the row stays mapped, and slot_intact judges it. */
void slot_fetch(struct slot *slot) {
    struct slot_store *store = slot->store;
    if (store && store->mapping && ++store->fetches > ROWS_UNCOPIED &&
        store->mapped_count <= MOST_COPIED && reserve(store, store->mapped_count) &&
        mapping_copy(store->mapping, store->mapped, store->mapped_count, store->buffer))
        slot->row.logits = store->buffer;
}

bool slot_intact(const struct slot *slot, struct error *error) {
    struct slot_store *store = slot->store;
    if (store && store->retired)
        mapping_release(atomic_exchange(&store->retired, NULL));
    return !store || !store->mapping ||
           mapping_intact(store->mapping, store->mapped, store->mapped_count, error) ||
           fail_in(error, "%s: row %" PRIu64, slot->file, slot->row.number);
}

void slot_free(struct slot *slot) {
    if (slot->store) {
        mapping_release(slot->store->mapping);
        mapping_release(slot->store->retired);
        free(slot->store->buffer);
        free(slot->store->list_memory);
        free(slot->store);
    }
    *slot = (struct slot){0};
}
