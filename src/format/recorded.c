#include "format/recorded.h"

#include "format/lines.h"
#include "format/npy.h"
#include "io/little.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

static bool push(struct ids *ids, double id, struct error *error) {
    if (!(id >= NO_TOKEN && id < MAX_VOCAB_SIZE && id == floor(id)))
        return fail(error, "item %zu, %.9g, is not a token id", ids->count, id);
    if (ids->count == MAX_VOCAB_SIZE)
        return fail(error, "more than the limit of 2^24 ids");
    return ids_push(ids, (int32_t)id, error);
}

static bool push_list(struct ids *ids, const struct lines *lines, struct error *error) {
    if (lines->titled && lines->lists > 1 && lines->numbers.count > 1 && !lines->bracketed)
        return fail(error, "a table of several columns; keep only that of the ids, with `cut`");
    for (size_t i = 0; i < lines->numbers.count; i++)
        if (!push(ids, lines->numbers.at[i], error))
            return fail_in(error, "line %" PRIu64, lines->list_line);
    return true;
}

static bool load_text(struct ids *ids, struct source *source, struct error *error) {
    struct lines lines = {.source = source};
    enum input_status status;
    while ((status = lines_next(&lines, error)) == INPUT_ROW && push_list(ids, &lines, error))
        ;
    lines_free(&lines);
    return status == INPUT_END;
}

static bool load_binary(struct ids *ids, struct source *source, size_t size, struct error *error) {
    for (struct bytes view;; source_take(source, size)) {
        if (!source_peek(source, size, &view, error))
            return false;
        if (view.count < size)
            return !view.count || fail(error, "neither text nor whole %zu-byte ids", size);
        if (!push(ids, (double)little_signed(view.at, size), error))
            return false;
    }
}

/* Bare int64 ids, NumPy's and PyTorch's default, read as each id followed by its sign. */
static void narrow_if_int64(struct ids *ids) {
    bool wide = ids->count >= 4 && ids->count % 2 == 0, positive = false;
    for (size_t i = 0; wide && i < ids->count; i += 2) {
        wide = ids->at[i + 1] == (ids->at[i] < 0 ? -1 : 0);
        positive |= ids->at[i] > 0;
    }
    if (!wide || !positive)
        return;
    ids->count /= 2;
    for (size_t i = 0; i < ids->count; i++)
        ids->at[i] = ids->at[2 * i];
}

static bool load_npy(struct ids *ids, struct source *source, struct error *error) {
    struct npy_header header;
    if (!npy_read_header(source, &header, error))
        return false;
    uint64_t count = 1;
    unsigned long_axes = 0;
    for (unsigned i = 0; i < header.shape.axes; i++) {
        count *= header.shape.sizes[i];
        long_axes += header.shape.sizes[i] != 1;
    }
    if (header.kind != 'i' || header.big_endian || (header.width != 4 && header.width != 8))
        return fail(error, "save the ids as int32 or int64");
    if (long_axes > 1)
        return fail(error, "the shape %s holds a batch; save one sequence",
                    shape_text(&header.shape).text);
    return load_binary(ids, source, header.width, error) &&
           (ids->count == count || fail(error, "holds %zu ids, but its shape is %s", ids->count,
                                        shape_text(&header.shape).text));
}

static bool load(struct ids *ids, struct source *source, struct error *error) {
    struct head head = {.final = true, .vocab_size = 1};
    bool compressed;
    if (!source_unwrap(source, 0, &compressed, error) ||
        !source_peek(source, 64, &head.bytes, error))
        return false;
    const char *advice = foreign_advice(&head);
    if (advice)
        return fail(error, "%s", advice);
    if (probe_magic(head.bytes, NPY_MAGIC) == PROBE_YES)
        return load_npy(ids, source, error);
    /* The top byte of an int32 id is zero, or 0xFF for -1. */
    bool binary = head.bytes.count >= 4 && (head.bytes.at[3] == 0 || head.bytes.at[3] == 0xFF);
    if (!binary)
        return load_text(ids, source, error);
    bool ok = load_binary(ids, source, sizeof(int32_t), error);
    narrow_if_int64(ids);
    return ok;
}

bool recorded_load(struct ids *ids, const char *path, struct error *error) {
    struct source *source = strcmp(path, "-") == 0 ? source_from_fd(STDIN_FILENO, NULL, error)
                                                   : source_open(path, NULL, error);
    bool ok = source && load(ids, source, error) && (ids->count || fail(error, "holds no ids"));
    source_close(source);
    return ok || fail_in(error, "%s", path);
}
