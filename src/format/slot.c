#include "format/reader.h"

#include "io/mapping.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

/* Below this, a copy costs less than asking whether the file shrank. */
enum { MAP_FROM = 1 << 15, CACHE_LINE = 64 };

struct slot_store {
    void *buffer;
    size_t capacity;
    struct mapping *mapping; /* if the row points into one */
    const void *mapped;
    size_t mapped_count;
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

void *slot_buffer(struct slot *slot, enum dtype dtype, uint32_t size, struct error *error) {
    if (!clear_store(slot, error))
        return NULL;
    struct slot_store *store = slot->store;
    size_t count = size * dtype_size(dtype);
    if (count > store->capacity) {
        free(store->buffer);
        store->buffer = NULL;
        store->capacity = 0;
        if (posix_memalign(&store->buffer, CACHE_LINE, count) != 0) {
            (void)fail_memory(error);
            return NULL;
        }
        store->capacity = count;
    }
    slot->row.logits = store->buffer;
    slot->row.dtype = dtype;
    return store->buffer;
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
        (store->mapped = source_map(source, count, dtype_size(dtype), &store->mapping))) {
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
        free(slot->store);
    }
    *slot = (struct slot){0};
}
