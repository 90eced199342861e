/* One tensor, or a series whose names differ only in their numbers, a tensor a step. */
#include "base/array.h"
#include "format/json.h"
#include "format/tensor.h"
#include "io/little.h"

#include <ctype.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define DIGITS "0123456789"

struct entry {
    const char *name;
    struct tensor tensor;
    uint64_t end;
};

struct safetensors {
    cJSON *json;
    struct {
        struct entry *at;
        size_t count, capacity;
    } entries; /* the float tensors; then only those chosen */
    size_t current;
    uint64_t start, end; /* of all the data */
};

/* There is no magic number: only a length, and then JSON. */
static enum probe probe_safetensors(const struct head *head) {
    struct bytes bytes = head->bytes;
    if (bytes.count < 10)
        return PROBE_MORE;
    bool plausible = !head->vocab_size || little_unsigned(bytes.at, 8) <= UINT32_MAX;
    return plausible && bytes.at[8] == '{' && bytes.at[9] && strchr("\" \n}", bytes.at[9])
               ? PROBE_YES
               : PROBE_NO;
}

static bool parse_dtype(const char *name, struct tensor *tensor) {
    bool wide = strcmp(name, "F64") == 0;
    if (!dtype_parse(wide ? "f32" : name, &tensor->dtype))
        return false;
    tensor->width = wide ? 8 : (unsigned)dtype_size(tensor->dtype);
    return true;
}

static bool parse_shape(const cJSON *list, struct shape *shape) {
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
    if (!parse_dtype(dtype, tensor) || !tensor->shape.axes)
        return true;
    if (!array_grow(&self->entries, 1, error))
        return false;
    self->entries.at[self->entries.count++] = entry;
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
    source_take(source, self->start);
    if (!(self->json = json_parse((struct bytes){view.at + 8, length}, error)))
        return fail_in(error, "header");
    for (const cJSON *item = self->json->child; item; item = item->next)
        if (strcmp(item->string, "__metadata__") != 0 && !add_entry(self, item, error))
            return false;
    return self->entries.count || fail(error, "holds no tensor of F16, BF16, F32 or F64");
}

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

/* By series, and within one in natural order. */
static int compare_entries(const void *left, const void *right) {
    const struct entry *a = left, *b = right;
    int order = compare_names(a->name, b->name, false);
    order = order ? order : compare_names(a->name, b->name, true);
    return order ? order : strcmp(a->name, b->name);
}

static size_t series_length(const struct safetensors *self, size_t first) {
    const struct entry *entries = self->entries.at;
    size_t end = first + 1;
    while (end < self->entries.count &&
           !compare_names(entries[first].name, entries[end].name, false))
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

static bool list_choices(const struct safetensors *self, const char *problem, struct error *error) {
    char list[800] = "";
    FILE *out = fmemopen(list, sizeof list - 1, "w");
    if (!out)
        return fail_memory(error);
    for (size_t first = 0, length; first < self->entries.count; first += length) {
        fputs(first ? ", " : "", out);
        if (ftell(out) > 600) {
            fputs("and more", out);
            break;
        }
        print_choice(out, &self->entries.at[first], length = series_length(self, first));
    }
    fclose(out);
    return fail(error, "%s; choose with --tensor among %s", problem, list);
}

static bool keep_matches(struct safetensors *self, const char *pattern) {
    struct entry *entries = self->entries.at;
    bool exact = false;
    size_t kept = 0;
    for (size_t i = 0; i < self->entries.count; i++)
        exact |= strcmp(pattern, entries[i].name) == 0;
    for (size_t i = 0; i < self->entries.count; i++)
        if ((exact ? strcmp(pattern, entries[i].name) : fnmatch(pattern, entries[i].name, 0)) == 0)
            entries[kept++] = entries[i];
    if (kept)
        self->entries.count = kept;
    return kept;
}

static bool choose(struct safetensors *self, const char *pattern, struct error *error) {
    qsort(self->entries.at, self->entries.count, sizeof(struct entry), compare_entries);
    if (pattern && !keep_matches(self, pattern))
        return list_choices(self, "no tensor of floats has that name", error);
    for (size_t i = 0; !pattern && i < self->entries.count; i++)
        if (fnmatch("*.weight", self->entries.at[i].name, 0) == 0)
            return fail(error, "a model's weights, not its logits; run the model, with "
                               "scripts/dump_logits.py or with --exec and a runner");
    return series_length(self, 0) == self->entries.count ||
           list_choices(self, "holds several tensors", error);
}

static bool plan_entry(struct reader *reader, struct entry *entry, struct error *error) {
    if (!tensor_plan(reader, &entry->tensor, error))
        return false;
    return entry->tensor.offset + entry->tensor.bytes == entry->end ||
           fail(error, "its data_offsets do not fit the shape %s",
                shape_text(&entry->tensor.shape).text);
}

static bool open_safetensors(struct reader *reader, struct error *error) {
    struct safetensors *self = reader->state;
    if (!read_entries(reader->source, self, error) || !choose(self, reader->options->tensor, error))
        return false;
    bool in_order = true;
    uint64_t rows = 0;
    for (size_t i = 0; i < self->entries.count; i++) {
        struct entry *entry = &self->entries.at[i];
        entry->tensor.one_step = self->entries.count > 1;
        if (!plan_entry(reader, entry, error))
            return fail_in(error, "tensor '%.80s'", entry->name);
        in_order &= !i || entry->tensor.offset >= entry[-1].end;
        rows += entry->tensor.rows;
    }
    reader->header.rows = rows <= JSON_MAX_WHOLE ? (int64_t)rows : -1;
    if (strncmp(self->entries.at->name, "scores", 6) == 0)
        reader_warn(reader, WARN_AFTER_CHAIN,
                    "transformers' `scores` have been through its chain "
                    "already; output_logits=True gives the raw rows");
    return in_order || source_spool(reader->source, error);
}

static enum input_status next_safetensors(struct reader *reader, struct slot *slot,
                                          struct error *error) {
    struct safetensors *self = reader->state;
    for (; self->current < self->entries.count; self->current++) {
        enum input_status status =
            tensor_next(reader, &self->entries.at[self->current].tensor, slot, error);
        if (status != INPUT_END)
            return status;
    }
    return expect_end(reader->source, self->end, error);
}

static bool skip_safetensors(struct reader *reader, uint64_t count, uint64_t *done,
                             struct error *error) {
    (void)error;
    struct safetensors *self = reader->state;
    for (; self->current < self->entries.count; self->current++) {
        struct tensor *tensor = &self->entries.at[self->current].tensor;
        *done += tensor_skip(reader, tensor, count - *done);
        if (tensor->given < tensor->rows)
            break;
    }
    return true;
}

static void close_safetensors(struct reader *reader) {
    struct safetensors *self = reader->state;
    cJSON_Delete(self->json);
    free(self->entries.at);
}

const struct format safetensors_format = {
    .name = "safetensors",
    .probe = probe_safetensors,
    .has_tensors = true,
    .has_batches = true,
    .state_size = sizeof(struct safetensors),
    .open = open_safetensors,
    .next = next_safetensors,
    .skip = skip_safetensors,
    .close = close_safetensors,
};
