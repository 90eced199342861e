#include "format/row_buffer.h"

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

static bool reserve(struct row_buffer_store *store, size_t count) {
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
        !(reserve(buffer->store, size * dtype_size(dtype)) || fail_memory(error)))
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
        store->mapped_count <= MOST_COPIED && reserve(store, store->mapped_count) &&
        mapping_copy(store->mapping, store->mapped, store->mapped_count, store->memory))
        buffer->row.logits = store->memory;
}

bool row_buffer_intact(const struct row_buffer *buffer, struct error *error) {
    struct row_buffer_store *store = buffer->store;
    if (store && store->retired)
        mapping_release(atomic_exchange(&store->retired, NULL));
    return !store || !store->mapping ||
           mapping_intact(store->mapping, store->mapped, store->mapped_count, error) ||
           fail_in(error, "%s: row %" PRIu64, buffer->file, buffer->row.number);
}

void row_buffer_free(struct row_buffer *buffer) {
    if (buffer->store) {
        mapping_release(buffer->store->mapping);
        mapping_release(buffer->store->retired);
        free(buffer->store->memory);
        free(buffer->store->list_memory);
        free(buffer->store);
    }
    *buffer = (struct row_buffer){0};
}
