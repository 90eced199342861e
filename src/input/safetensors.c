/* Safetensors: one tensor, or a series of them with a tensor a step. Names form a series if they
 * differ only in their numbers, as step_2 and step_10 do. */
#include "input/tensor.h"

#include <ctype.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#define DIGITS "0123456789"

/* Runs of digits compare by value, or count as equal if not `numbers`. */
static int compare_names(const char *a, const char *b, bool numbers) {
    while (*a && *b) {
        if (isdigit((unsigned char)*a) && isdigit((unsigned char)*b)) {
            a += strspn(a, "0");
            b += strspn(b, "0");
            size_t length_a = strspn(a, DIGITS), length_b = strspn(b, DIGITS);
            int order = length_a == length_b  ? memcmp(a, b, length_a)
                        : length_a < length_b ? -1
                                              : 1;
            if (numbers && order)
                return order;
            a += length_a;
            b += length_b;
        } else if (*a == *b) {
            a++;
            b++;
        } else {
            break;
        }
    }
    return (unsigned char)*a - (unsigned char)*b;
}

bool series_same(const char *a, const char *b) {
    return compare_names(a, b, false) == 0;
}

int natural_compare(const char *a, const char *b) {
    int order = compare_names(a, b, true);
    return order ? order : strcmp(a, b);
}

int series_compare(const char *a, const char *b) {
    int order = compare_names(a, b, false);
    return order ? order : natural_compare(a, b);
}

/* For two names of one series: whether one number of `b` is one more, and the others are equal. */
static bool series_follows(const char *a, const char *b) {
    unsigned changed = 0, raised = 0;
    while (*(a += strcspn(a, DIGITS)) && *(b += strcspn(b, DIGITS))) {
        unsigned long long before = strtoull(a, NULL, 10), after = strtoull(b, NULL, 10);
        changed += after != before;
        raised += after == before + 1;
        a += strspn(a, DIGITS);
        b += strspn(b, DIGITS);
    }
    return changed == 1 && raised == 1;
}

struct entry {
    const char *name;
    struct tensor tensor;
    uint64_t end;
};

struct entries {
    struct entry *at;
    size_t count, capacity;
};

struct safetensors {
    cJSON *json;
    /* All the tensors of floats and of integers; then only those chosen. There are then either no
     * ids, or one for each tensor of values. */
    struct entries values, ids;
    size_t current;
    bool batch_first;
    bool any_type;       /* masks and ids count as values */
    uint64_t start, end; /* of all the data */
};

/* There is no magic number: only a length, and then JSON. */
static enum match match_safetensors(const struct head *head) {
    struct bytes bytes = head->bytes;
    if (bytes.count < 10)
        return MATCH_MORE;
    bool plausible = !head->vocab_size || little_unsigned(bytes.at, 8) <= UINT32_MAX;
    return plausible && bytes.at[8] == '{' && bytes.at[9] && strchr("\" \n}", bytes.at[9])
               ? MATCH_YES
               : MATCH_NO;
}

static bool parse_dtype(const char *name, struct tensor *tensor) {
    bool wide = strcmp(name, "F64") == 0;
    if (!dtype_parse(wide ? "f32" : name, &tensor->dtype))
        return false;
    tensor->width = wide ? 8 : (unsigned)dtype_size(tensor->dtype);
    return true;
}

static bool parse_integer_dtype(const char *name, struct tensor *tensor) {
    if (*name != 'I' && *name != 'U')
        return false;
    tensor->kind = *name == 'I' ? 'i' : 'u';
    tensor->width = !strcmp(name + 1, "16")   ? 2
                    : !strcmp(name + 1, "32") ? 4
                    : !strcmp(name + 1, "64") ? 8
                                              : 0;
    return tensor->width;
}

static bool parse_shape(const cJSON *list, struct tensor_shape *shape) {
    const cJSON *size = cJSON_IsArray(list) ? list->child : NULL;
    for (; size && shape->axes < MAX_AXES; size = size->next)
        if (!json_whole(size, JSON_MAX_WHOLE, &shape->sizes[shape->axes++]))
            return false;
    return cJSON_IsArray(list);
}

static bool add_entry(struct safetensors *self, const cJSON *item, struct error *error) {
    const cJSON *offsets = json_get(item, "data_offsets");
    const char *dtype = cJSON_GetStringValue(json_get(item, "dtype"));
    struct entry entry = {.name = item->string};
    struct tensor *tensor = &entry.tensor;
    if (!dtype || !parse_shape(json_get(item, "shape"), &tensor->shape) ||
        !json_whole(cJSON_GetArrayItem(offsets, 0), JSON_MAX_WHOLE, &tensor->offset) ||
        !json_whole(cJSON_GetArrayItem(offsets, 1), JSON_MAX_WHOLE, &entry.end))
        return fail(error, "tensor '%.80s' lacks a valid dtype, shape or data_offsets", entry.name);
    tensor->offset += self->start;
    entry.end += self->start;
    self->end = entry.end > self->end ? entry.end : self->end;
    struct entries *entries = parse_dtype(dtype, tensor)           ? &self->values
                              : parse_integer_dtype(dtype, tensor) ? &self->ids
                                                                   : NULL;
    if (self->any_type && string_in(dtype, STRINGS("BOOL", "U8", "I8")))
        tensor->kind = 'u', tensor->width = 1;
    if (self->any_type && tensor->width)
        entries = &self->values;
    if (!entries || !tensor->shape.axes)
        return true;
    if (!array_grow(entries, 1, error))
        return false;
    entries->at[entries->count++] = entry;
    return true;
}

static bool read_entries(struct source *source, struct safetensors *self, struct error *error) {
    struct bytes view;
    if (!source_peek(source, 8, &view, error))
        return false;
    uint64_t length = little_unsigned(view.at, 8);
    if (length > MAX_HEADER_BYTES)
        return fail(error, "the safetensors header claims %" PRIu64 " bytes; the limit is 64 MiB",
                    length);
    self->start = self->end = 8 + length;
    if (!source_peek(source, self->start, &view, error))
        return false;
    if (view.count < self->start)
        return fail(error, "the safetensors header is cut off");
    if (!(self->json = json_parse((struct bytes){view.at + 8, length}, error)))
        return fail_in(error, "header");
    for (const cJSON *item = self->json->child; item; item = item->next)
        if (strcmp(item->string, "__metadata__") != 0 && !add_entry(self, item, error))
            return false;
    return self->values.count || fail(error, "holds no tensor of F16, BF16, F32 or F64");
}

static int compare_entries(const void *a, const void *b) {
    return series_compare(((const struct entry *)a)->name, ((const struct entry *)b)->name);
}

static size_t series_length(const struct entries *entries, size_t first) {
    size_t end = first + 1;
    while (end < entries->count && series_same(entries->at[first].name, entries->at[end].name))
        end++;
    return end - first;
}

static void print_choice(FILE *out, const struct entry *entry, size_t length) {
    fputc('\'', out);
    for (const char *at = entry->name; *at && at < entry->name + 80;) {
        size_t digits = length > 1 ? strspn(at, DIGITS) : 0;
        fputc(digits ? '*' : *at, out);
        at += digits ? digits : 1;
    }
    fprintf(out, "' %s", shape_text(&entry->tensor.shape).text);
    if (length > 1)
        fprintf(out, " (%zu steps)", length);
}

static bool list_choices(const struct entries *entries, const char *problem, const char *flag,
                         struct error *error) {
    char list[800] = "";
    FILE *out = fmemopen(list, sizeof list - 1, "w");
    if (!out)
        return fail_memory(error);
    for (size_t first = 0, length; first < entries->count; first += length) {
        fputs(first ? ", " : "", out);
        if (ftell(out) > 600) {
            fputs("and more", out);
            break;
        }
        print_choice(out, &entries->at[first], length = series_length(entries, first));
    }
    fclose(out);
    return fail(error, "%s; choose with %s among %s", problem, flag, list);
}

/* Changes nothing if no name matches. */
static bool keep_matches(struct entries *entries, const char *pattern) {
    struct entry *at = entries->at;
    bool exact = false;
    size_t kept = 0;
    for (size_t i = 0; i < entries->count; i++)
        exact |= strcmp(pattern, at[i].name) == 0;
    for (size_t i = 0; i < entries->count; i++)
        if ((exact ? strcmp(pattern, at[i].name) : fnmatch(pattern, at[i].name, 0)) == 0)
            at[kept++] = at[i];
    if (kept)
        entries->count = kept;
    return kept;
}

static bool choose_values(struct entries *values, const char *pattern, const char *flag,
                          struct error *error) {
    qsort(values->at, values->count, sizeof(struct entry), compare_entries);
    if (pattern && !keep_matches(values, pattern))
        return list_choices(values, "no tensor of floats has that name", flag, error);
    for (size_t i = 0; !pattern && i < values->count; i++)
        if (fnmatch("*.weight", values->at[i].name, 0) == 0)
            return fail(error, "a model's weights, not its logits; run the model, with "
                               "scripts/dump_logits.py or with --exec and a runner");
    return series_length(values, 0) == values->count ||
           list_choices(values, "holds several tensors", flag, error);
}

/* Whether a series of integers has the shapes of the values, and no name of something else. */
static bool may_be_ids(const struct entry *ids, size_t length, const struct entries *values) {
    const char *const *other =
        STRINGS("input", "prompt", "label", "mask", "position", "rank", "count");
    bool fits = length == values->count;
    while (fits && *other)
        fits = !strcasestr(ids->name, *other++);
    for (size_t i = 0; fits && i < length; i++)
        fits = shape_equal(&ids[i].tensor.shape, &values->at[i].tensor.shape);
    return fits;
}

static void keep_possible_ids(struct entries *ids, const struct entries *values) {
    size_t kept = 0;
    for (size_t first = 0, length; first < ids->count; first += length) {
        length = series_length(ids, first);
        if (may_be_ids(&ids->at[first], length, values)) {
            memmove(&ids->at[kept], &ids->at[first], length * sizeof *ids->at);
            kept += length;
        }
    }
    ids->count = kept;
}

/* Leaves no ids if --ids names a file. */
static bool choose_ids(struct safetensors *self, const char *pattern, struct error *error) {
    struct entries *ids = &self->ids;
    if (!ids->count)
        return true;
    qsort(ids->at, ids->count, sizeof(struct entry), compare_entries);
    if (!pattern) {
        keep_possible_ids(ids, &self->values);
    } else if (!keep_matches(ids, pattern)) {
        if (strcmp(pattern, "none") != 0 && access(pattern, F_OK) != 0)
            return list_choices(ids, "no file or tensor of integers has that name", "--ids", error);
        ids->count = 0;
    }
    if (ids->count && series_length(ids, 0) != ids->count)
        return list_choices(ids, "several tensors may hold the token ids", "--ids", error);
    return !ids->count || ids->count == self->values.count ||
           fail(error, "%zu tensors of values, but %zu of ids", self->values.count, ids->count);
}

static bool check_offsets(const struct entry *entry, struct error *error) {
    return entry->tensor.offset + entry->tensor.bytes == entry->end ||
           fail(error, "the data_offsets of '%.80s' do not fit the shape %s", entry->name,
                shape_text(&entry->tensor.shape).text);
}

static bool plan_step(struct reader *reader, struct safetensors *self, size_t step,
                      struct error *error) {
    struct entry *values = &self->values.at[step];
    values->tensor.one_step = self->values.count > 1;
    values->tensor.batch_first = self->batch_first;
    if (reader->header.partial && step == self->ids.count) { /* --ids names a file */
        struct entry next = step ? self->ids.at[step - 1] : (struct entry){0};
        if (!npy_next_ids(reader, &next.tensor, error) || !array_grow(&self->ids, 1, error))
            return false;
        self->ids.at[self->ids.count++] = next;
    }
    struct entry *ids = reader->header.partial ? &self->ids.at[step] : NULL;
    return tensor_plan(reader, &values->tensor, ids ? &ids->tensor : NULL, error) &&
           check_offsets(values, error) && (!ids || !ids->name || check_offsets(ids, error));
}

/* `chosen`: the user named the series with `flag`. */
static bool check_series(struct reader *reader, const struct entries *series, bool chosen,
                         const char *flag, struct error *error) {
    for (size_t i = 1; i < series->count; i++) {
        const struct entry *before = &series->at[i - 1], *entry = &series->at[i];
        if (series_follows(before->name, entry->name) &&
            before->tensor.dtype == entry->tensor.dtype)
            continue;
        if (!chosen)
            return fail(error,
                        "'%.80s' may not be the step after '%.80s': there is a gap in their "
                        "numbers or a change of type; give %s a name, or a pattern such as '*' "
                        "for the tensors that are one series",
                        entry->name, before->name, flag);
        reader_warn(reader, WARN_GAP,
                    "'%.80s' is read as the step after '%.80s', across a gap in their numbers "
                    "or a change of type",
                    entry->name, before->name);
    }
    return true;
}

/* `top_logits` and `topk_values` do, but not `stop_logits`. */
static bool names_top_values(const char *name) {
    for (const char *at = name; (at = strcasestr(at, "top")); at++)
        if ((at == name || !isalpha((unsigned char)at[-1])) && at[3] && strchr("kK_", at[3]))
            return true;
    return false;
}

static bool open_safetensors(struct reader *reader, struct error *error) {
    struct safetensors *self = reader->state;
    const struct input_options *options = reader->options;
    const char *tensor_flag = options->processed ? "--processed-tensor" : "--tensor";
    if (!read_entries(reader->source, self, error) ||
        !choose_values(&self->values, options->tensor, tensor_flag, error) ||
        !check_series(reader, &self->values, options->tensor, tensor_flag, error) ||
        !choose_ids(self, options->ids, error) ||
        !check_series(reader, &self->ids, options->ids, "--ids", error))
        return false;
    const char *name = self->values.at->name;
    bool in_order = !self->ids.count;
    if (self->ids.count || reader_wants_ids(reader))
        top_values_start(reader, name);
    else if (!options->ids && !options->processed && names_top_values(name))
        return fail(error,
                    "by its name, '%.80s' may hold only the top values of each row; give their "
                    "token ids with --ids, or --ids none if the rows are whole",
                    name);
    for (size_t i = 1; i < self->values.count; i++)
        self->batch_first |=
            self->values.at[i].tensor.shape.sizes[1] != self->values.at->tensor.shape.sizes[1];
    uint64_t rows = 0;
    for (size_t i = 0; i < self->values.count; i++) {
        const struct entry *entry = &self->values.at[i];
        if (!plan_step(reader, self, i, error))
            return fail_in(error, "tensor '%.80s'", entry->name);
        in_order &= !i || entry->tensor.offset >= entry[-1].end;
        rows += entry->tensor.rows;
    }
    reader->header.rows = rows <= JSON_MAX_WHOLE ? (int64_t)rows : -1;
    if (!options->processed && strncmp(name, "scores", 6) == 0)
        reader_note(reader, WARN_AFTER_CHAIN,
                    "transformers' `scores` have been through its chain "
                    "already; output_logits=True gives the raw rows");
    reader->seeks = !in_order;
    return true;
}

static enum input_status next_safetensors(struct reader *reader, struct row_buffer *buffer,
                                          struct error *error) {
    struct safetensors *self = reader->state;
    for (; self->current < self->values.count; self->current++) {
        struct tensor *values = &self->values.at[self->current].tensor;
        struct tensor *ids = self->ids.count ? &self->ids.at[self->current].tensor : NULL;
        enum input_status status = tensor_next(reader, values, ids, buffer, error);
        if (status != INPUT_END)
            return status;
        if (ids)
            tensor_close(ids);
    }
    return expect_end(reader->source, self->end, error);
}

static bool skip_safetensors(struct reader *reader, uint64_t count, uint64_t *done,
                             struct error *error) {
    (void)error;
    struct safetensors *self = reader->state;
    for (; self->current < self->values.count; self->current++) {
        struct tensor *tensor = &self->values.at[self->current].tensor;
        *done += tensor_skip(reader, tensor, count - *done);
        if (tensor->given < tensor->rows)
            break;
    }
    return true;
}

static bool read_chosen(struct reader *reader, struct error *error) {
    struct safetensors *self = reader->state;
    const char *name = reader->options->tensor;
    self->any_type = true;
    if (!read_entries(reader->source, self, error))
        return false;
    qsort(self->values.at, self->values.count, sizeof(struct entry), compare_entries);
    bool found = !name || keep_matches(&self->values, name);
    if (!found || self->values.count > 1)
        return list_choices(&self->values, found ? "holds several tensors" : "has no such tensor",
                            "FILE:NAME", error);
    struct entry *entry = self->values.at;
    if (!chosen_from_tensor(reader, &entry->tensor, error))
        return false;
    entry->tensor.bytes = source_offset(reader->source) - entry->tensor.offset;
    return check_offsets(entry, error);
}

static void close_safetensors(struct reader *reader) {
    struct safetensors *self = reader->state;
    for (size_t i = 0; i < self->ids.count; i++)
        tensor_close(&self->ids.at[i].tensor);
    cJSON_Delete(self->json);
    free(self->values.at);
    free(self->ids.at);
}

const struct format safetensors_format = {
    .name = "safetensors",
    .match = match_safetensors,
    .binary_header = true,
    .bare = true,
    .has_tensors = true,
    .has_ids = true,
    .has_batches = true,
    .state_size = sizeof(struct safetensors),
    .open = open_safetensors,
    .next = next_safetensors,
    .skip = skip_safetensors,
    .read_chosen = read_chosen,
    .close = close_safetensors,
};
