/* NumPy's .npy, versions 1 to 3: one array, or several that numpy.save wrote to one open file. */
#include "input/tensor.h"

#include <ctype.h>
#include <stdlib.h>

#define CUT_OFF "the .npy header is cut off"
#define MALFORMED "the .npy header is malformed"

struct npy {
    struct tensor values, ids; /* the latter only with --ids */
};

/* The header is a Python dictionary of three known keys, none of which can occur in a value. */
static const char *find_value(const char *text, const char *key) {
    const char *at = strstr(text, key);
    return at ? at + strlen(key) + strspn(at + strlen(key), "'\": \t") : "";
}

static bool parse_descr(const char *at, struct tensor *header, struct error *error) {
    if (*at == '[')
        return fail(error, "a structured array; save only the field that holds the logits");
    header->big_endian = *at == '>';
    at += *at && strchr("<>|=", *at);
    if (!isalpha((unsigned char)*at))
        return fail(error, MALFORMED);
    header->kind = *at;
    unsigned long width = strtoul(at + 1, NULL, 10);
    header->width = width < 256 ? (unsigned)width : 0;
    return header->kind != 'O' || fail(error, "an array of Python objects, which is a pickle; save "
                                              "numpy.stack(rows).astype('float32') in its place");
}

static bool parse_shape(const char *at, struct tensor_shape *shape, struct error *error) {
    if (*at++ != '(')
        return fail(error, MALFORMED);
    while (isdigit((unsigned char)*(at += strspn(at, " ,L")))) {
        char *end;
        if (shape->axes == MAX_AXES)
            return fail(error, "more than %d axes; save it as [rows, V]", MAX_AXES);
        shape->sizes[shape->axes++] = strtoull(at, &end, 10);
        at = end;
    }
    return *at == ')' || fail(error, MALFORMED);
}

static bool parse_header(const char *text, struct tensor *header, struct error *error) {
    const char *order = find_value(text, "fortran_order");
    *header = (struct tensor){.fortran = strncmp(order, "True", 4) == 0};
    return parse_descr(find_value(text, "descr"), header, error) &&
           parse_shape(find_value(text, "shape"), &header->shape, error) &&
           (header->fortran || strncmp(order, "False", 5) == 0 || fail(error, MALFORMED));
}

/* Takes nothing, so that a batch from a pipe can still be copied whole. */
static bool peek_header(struct source *source, struct tensor *header, struct error *error) {
    struct bytes view;
    if (!source_peek(source, 12, &view, error))
        return false;
    if (view.count < 12)
        return fail(error, CUT_OFF);
    unsigned version = view.at[6];
    if (version < 1 || version > 3)
        return fail(error, ".npy version %u; only 1 to 3 are known", version);
    size_t lead = version == 1 ? 10 : 12, length = little_unsigned(view.at + 8, lead - 8);
    if (length > MAX_HEADER_BYTES)
        return fail(error, "the .npy header claims %zu bytes; the limit is 64 MiB", length);
    if (!source_peek(source, lead + length, &view, error))
        return false;
    if (view.count < lead + length)
        return fail(error, CUT_OFF);
    char *text = strndup((const char *)view.at + lead, length);
    bool ok = text ? parse_header(text, header, error) : fail_memory(error);
    header->offset = source_offset(source) + lead + length;
    free(text);
    return ok;
}

bool npy_peek_ids(struct source *source, struct tensor *ids, struct error *error) {
    if (!peek_header(source, ids, error))
        return false;
    if (ids->kind == 'b')
        return fail(error, MASK_ADVICE);
    return ((ids->kind == 'i' || ids->kind == 'u') && ids->width && 8 % ids->width == 0) ||
           fail(error, "its type is '%c%u'; save the ids as int32 or int64", ids->kind, ids->width);
}

static bool find_next_ids(struct reader *reader, struct tensor *ids, struct error *error) {
    bool compressed, is_npy;
    if (!reader->id_file && !((reader->id_file = source_open(reader->options->ids, NULL, error)) &&
                              source_unwrap(reader->id_file, 0, &compressed, error) &&
                              source_spool_once(reader->id_file, &reader->stream->spool, 0, error)))
        return false;
    if (!move_to(reader->id_file, ids->offset + ids->bytes, error) ||
        !source_starts_with(reader->id_file, NPY_MAGIC, &is_npy, error))
        return false;
    return is_npy || fail(error, ids->offset ? "it has fewer arrays than the file of values"
                                             : "not an .npy; save the ids with numpy.save");
}

bool npy_next_ids(struct reader *reader, struct tensor *ids, struct error *error) {
    const char *path = reader->options->ids;
    if (reader->options->file_count > 1)
        return fail(error,
                    "--ids %s can be used with only one file of values; first convert each pair "
                    "with `sample pack`",
                    path);
    return (find_next_ids(reader, ids, error) && npy_peek_ids(reader->id_file, ids, error)) ||
           fail_in(error, "--ids %s", path);
}

static bool choose_dtype(const struct input_options *options, struct tensor *header,
                         struct error *error) {
    bool integers = header->kind == 'i' || header->kind == 'u';
    if (header->kind == 'f' && (header->width == 2 || header->width == 4 || header->width == 8)) {
        header->dtype = header->width == 2 ? DTYPE_F16 : DTYPE_F32;
        return true;
    }
    if ((integers || header->kind == 'V') && header->width == 2) {
        header->dtype = options->dtype;
        return (options->has_dtype && options->dtype != DTYPE_F32) ||
               fail(error, "its values are 16 bits of no float type, as NumPy stores bfloat16; if "
                           "that is what they are, give --dtype bf16");
    }
    if (integers)
        return fail(error, "an array of integers, not logits; token ids go to --recorded or --ids");
    return fail(error, "its type is '%c%u', not float16, float32 or float64", header->kind,
                header->width);
}

static void close_npy(struct reader *reader) {
    struct npy *self = reader->state;
    tensor_close(&self->values);
    tensor_close(&self->ids);
}

static bool open_array(struct reader *reader, struct error *error) {
    struct npy *self = reader->state;
    struct tensor *ids = reader->header.partial ? &self->ids : NULL;
    close_npy(reader);
    return peek_header(reader->source, &self->values, error) &&
           choose_dtype(reader->options, &self->values, error) &&
           (!ids || npy_next_ids(reader, ids, error)) &&
           tensor_plan(reader, &self->values, ids, error);
}

static bool open_npy(struct reader *reader, struct error *error) {
    const struct tensor *tensor = &((struct npy *)reader->state)->values;
    if (reader_wants_ids(reader))
        top_values_start(reader, reader->name);
    if (!open_array(reader, error))
        return false;
    if ((int64_t)(tensor->offset + tensor->bytes) == source_size(reader->source))
        reader->header.rows = (int64_t)tensor->rows;
    return true;
}

static enum input_status next_npy(struct reader *reader, struct row_buffer *buffer,
                                  struct error *error) {
    struct npy *self = reader->state;
    struct tensor *tensor = &self->values;
    while (tensor->given == tensor->rows) {
        bool again;
        reader->row_offset = tensor->offset + tensor->bytes;
        if (!move_to(reader->source, reader->row_offset, error) ||
            !source_starts_with(reader->source, NPY_MAGIC, &again, error))
            return INPUT_ERROR;
        if (!again)
            return expect_end(reader->source, reader->row_offset, error);
        if (!open_array(reader, error))
            return INPUT_ERROR;
    }
    return tensor_next(reader, tensor, reader->header.partial ? &self->ids : NULL, buffer, error);
}

static bool skip_npy(struct reader *reader, uint64_t count, uint64_t *done, struct error *error) {
    (void)error;
    *done = tensor_skip(reader, &((struct npy *)reader->state)->values, count);
    return true;
}

static bool read_chosen(struct reader *reader, struct error *error) {
    for (bool again = true; again;) {
        struct tensor tensor;
        if (!peek_header(reader->source, &tensor, error))
            return false;
        bool whole = strchr("biu", tensor.kind) && tensor.width && 8 % tensor.width == 0;
        if (!whole || (tensor.width == 2 && reader->options->has_dtype)) {
            if (!choose_dtype(reader->options, &tensor, error))
                return false;
            tensor.kind = 'f';
        }
        if (!chosen_from_tensor(reader, &tensor, error) ||
            !source_starts_with(reader->source, NPY_MAGIC, &again, error))
            return false;
    }
    return expect_end(reader->source, source_offset(reader->source), error) == INPUT_END;
}

const struct format npy_format = {
    .name = "npy",
    .magic = NPY_MAGIC,
    .binary_header = true,
    .bare = true,
    .has_ids = true,
    .has_batches = true,
    .state_size = sizeof(struct npy),
    .open = open_npy,
    .next = next_npy,
    .skip = skip_npy,
    .read_chosen = read_chosen,
    .close = close_npy,
};
