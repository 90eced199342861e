/* Lists of token ids. */
#include "input/tensor.h"
#include "input/text.h"

#include <inttypes.h>

#define COLUMNS "a table of several columns; keep only that of the ids, with `cut`"

enum use { AS_SET, AS_SEQUENCE, AS_RECORDED, AS_BATCH };

struct id_file {
    enum use use;
    struct source *source;
    struct id_set ids;
    size_t length; /* of each sequence of a batch; 0 or 1 if there is only one */
};

/* `value` is what the file said, for the message. */
static bool push(struct id_file *file, struct id_range range, double value, struct error *error) {
    if (range.first < (file->use == AS_RECORDED ? NO_TOKEN : 0))
        return fail(error, "item %zu, %.8g, is not a token id", file->ids.count, value);
    if (file->ids.count == MAX_VOCAB_SIZE)
        return fail(error, "more than the limit of 2^24 ids");
    return id_set_push(&file->ids, range, error);
}

/* How many numbers of the line to leave out: one if a heading says that it is the line's index. */
static bool find_column(const struct id_file *file, const struct lines *lines, size_t *first,
                        struct error *error) {
    const struct heading *heading = &lines->heading;
    size_t count = lines->numbers.count;
    *first = lines->first && heading->cells == count;
    if (!lines->bracketed && heading->index && heading->cells == 2 && count == 1)
        return fail(error, "an empty cell: by its heading, a line has an index and an id");
    if (lines->bracketed || !lines->titles || count - *first == 1)
        return true;
    /* `Token IDs` may be a title over ids that stand two to a line, but `id,count` is a heading. */
    bool named_columns = heading->cells == count && (heading->separator || heading->tokens ||
                                                     (heading->named && !lines->numbers.at[0]));
    return !(named_columns || *first || (file->use == AS_RECORDED && lines->lists > 1)) ||
           fail(error, COLUMNS);
}

static bool push_list(struct id_file *file, const struct lines *lines, struct error *error) {
    size_t first;
    if (file->use != AS_SET && file->use != AS_BATCH && lines->group_lists > 1 &&
        lines->numbers.count > 1)
        return fail(error, "the brackets hold a batch of several sequences; keep only one");
    if (!find_column(file, lines, &first, error))
        return false;
    size_t length = lines->numbers.count - first;
    if (file->use == AS_BATCH && file->length && length != file->length)
        return fail(error,
                    "a sequence of %zu ids follows one of %zu; keep the padding, so that all "
                    "have one length",
                    length, file->length);
    file->length = length;
    for (size_t i = first; i < lines->numbers.count; i++)
        if (!push(file, lines->ranges.at[i], lines->numbers.at[i], error))
            return false;
    return true;
}

/* Lines of two ids whose first ones count up: pandas and R print a column so. An odd id before
 * them is the heading of a column with no name. */
static bool has_index_column(const struct id_set *ids) {
    size_t first = ids->count % 2, count = ids->count - first;
    bool counts = count >= 4 && ids->at[first].first <= (count > 4);
    for (size_t i = first + 2; counts && i < ids->count; i += 2)
        counts = ids->at[i].first == ids->at[i - 2].first + 1;
    return counts;
}

static bool load_text(struct id_file *file, struct error *error) {
    struct lines lines = {.scanner.source = file->source,
                          .content =
                              file->use == AS_RECORDED ? CONTENT_ID_COLUMN : CONTENT_ID_LIST};
    enum input_status status;
    bool two_a_line = true, one_a_line = true, grouped = false;
    while ((status = lines_next(&lines, error)) == INPUT_ROW) {
        if (!push_list(file, &lines, error)) {
            error_prefix(error, "line %" PRIu64, lines.list_line);
            break;
        }
        bool thousands = lines.grouped && lines.numbers.count == 2 && !lines.first;
        grouped |= thousands;
        one_a_line &= !lines.bracketed && (thousands || lines.numbers.count == 1);
        size_t count = lines.numbers.count - lines.first;
        bool lone_zero = lines.lists == 1 && count == 1 && !lines.numbers.at[0] && !lines.first;
        two_a_line &= !lines.bracketed && (count == 2 || lone_zero);
    }
    bool ok =
        status == INPUT_END && (lines.lists || !lines.titles || lines_refuse_titles(&lines, error));
    lines_free(&lines);
    if (ok && one_a_line && grouped && file->ids.count < 2 * lines.lists)
        return fail(error, THOUSANDS_ADVICE);
    return ok && (!two_a_line || !has_index_column(&file->ids) ||
                  fail(error, "the first column seems to number the lines; remove it, or add the "
                              "heading `row,id`. If it holds ids, put them all on one line"));
}

static bool load_binary(struct id_file *file, const struct tensor *type, struct error *error) {
    for (struct bytes view;; source_take(file->source, type->width)) {
        if (!source_peek(file->source, type->width, &view, error))
            return false;
        if (view.count < type->width)
            return !view.count || fail(error, "neither text nor whole %u-byte ids", type->width);
        int64_t value = integer_load(view.at, type);
        int32_t id = value >= NO_TOKEN && value < MAX_VOCAB_SIZE ? (int32_t)value : INT32_MIN;
        if (!push(file, (struct id_range){id, id}, (double)value, error))
            return false;
    }
}

/* Bare int64 ids, NumPy's and PyTorch's default, read as each id followed by its sign. */
static void narrow_if_int64(struct id_set *ids) {
    bool wide = ids->count >= 4 && ids->count % 2 == 0, positive = false;
    for (size_t i = 0; wide && i < ids->count; i += 2) {
        wide = ids->at[i + 1].first == (ids->at[i].first < 0 ? -1 : 0);
        positive |= ids->at[i].first > 0;
    }
    if (!wide || !positive)
        return;
    ids->count /= 2;
    for (size_t i = 0; i < ids->count; i++)
        ids->at[i] = ids->at[2 * i];
}

static bool load_npy(struct id_file *file, struct error *error) {
    struct tensor header;
    if (!npy_peek_ids(file->source, &header, error) || !move_to(file->source, header.offset, error))
        return false;
    uint64_t count = 1;
    unsigned long_axes = 0;
    for (unsigned i = 0; i < header.shape.axes; i++) {
        count *= header.shape.sizes[i];
        long_axes += header.shape.sizes[i] != 1;
    }
    if (file->use == AS_BATCH && header.shape.axes == 2 && header.fortran && long_axes > 1)
        return fail(error, "the array is in Fortran order; save it after numpy.ascontiguousarray");
    if (file->use == AS_BATCH && header.shape.axes == 2)
        file->length = header.shape.sizes[1];
    else if (long_axes > 1)
        return fail(error, "the shape %s holds a batch; save one sequence",
                    shape_text(&header.shape).text);
    return load_binary(file, &header, error) &&
           (file->ids.count == count || fail(error, "holds %zu ids, but its shape is %s",
                                             file->ids.count, shape_text(&header.shape).text));
}

static bool load_any(struct id_file *file, struct error *error) {
    struct head head = {.final = true, .vocab_size = 1};
    bool compressed;
    if (!source_unwrap(file->source, 0, &compressed, error) ||
        !source_peek(file->source, 64, &head.bytes, error))
        return false;
    const char *advice = foreign_advice(&head);
    if (advice)
        return fail(error, "%s", advice);
    if (bytes_start_with(head.bytes, NPY_MAGIC))
        return load_npy(file, error);
    /* The top byte of an int32 id is zero, or 0xFF for -1. */
    bool binary = head.bytes.count >= 4 && (head.bytes.at[3] == 0 || head.bytes.at[3] == 0xFF);
    if (!binary)
        return load_text(file, error);
    bool ok = load_binary(file, &(struct tensor){.kind = 'i', .width = 4}, error);
    narrow_if_int64(&file->ids);
    return ok;
}

/* A long set of nothing but 0 and 1 has a flag for each token. */
static bool is_mask(const struct id_set *ids) {
    for (size_t i = 0; i < ids->count; i++)
        if (ids->at[i].last > 1)
            return false;
    return ids->count > 4;
}

/* The caller frees `*ids`, even after an error. */
static bool load(struct id_set *ids, size_t *length, const char *path, enum use use,
                 struct error *error) {
    struct id_file file = {
        .use = use,
        .source = (use == AS_RECORDED ? source_open_argument : source_open)(path, NULL, error)};
    bool ok = file.source && load_any(&file, error);
    source_close(file.source);
    *ids = file.ids;
    if (length)
        *length = file.length > 1 ? file.length : ids->count;
    if (ok && (use == AS_RECORDED || use == AS_BATCH) && !ids->count)
        ok = fail(error, "holds no ids");
    if (ok && use == AS_SET && is_mask(ids))
        ok = fail(error, MASK_ADVICE);
    return ok || fail_in(error, "%s", path);
}

bool id_set_read(struct id_set *set, const char *argument, struct error *error) {
    if (*argument != '@')
        return id_set_parse(set, argument, error);
    struct id_set more;
    bool ok = load(&more, NULL, argument + 1, AS_SET, error);
    for (size_t i = 0; ok && i < more.count; i++)
        ok = id_set_push(set, more.at[i], error);
    id_set_free(&more);
    return ok;
}

bool ids_read(struct ids *sequence, const char *argument, struct error *error) {
    struct id_set ranges = {0};
    bool ok = (*argument == '@' ? load(&ranges, NULL, argument + 1, AS_SEQUENCE, error)
                                : id_set_parse(&ranges, argument, error)) &&
              ids_push_ranges(sequence, &ranges, error);
    id_set_free(&ranges);
    return ok;
}

bool recorded_load(struct ids *ids, const char *path, struct error *error) {
    struct id_set ranges;
    bool ok = load(&ranges, NULL, path, AS_RECORDED, error) && ids_push_ranges(ids, &ranges, error);
    id_set_free(&ranges);
    return ok;
}

bool batch_ids_load(struct ids *ids, size_t *length, const char *path, struct error *error) {
    struct id_set ranges;
    bool ok = load(&ranges, length, path, AS_BATCH, error) && ids_push_ranges(ids, &ranges, error);
    ok = ok && (ids->count == ranges.count || fail(error, "%s: holds a range of ids", path));
    id_set_free(&ranges);
    return ok;
}
