/* One array, or several that numpy.save wrote to the same open file. */
#include "format/npy.h"

#include "format/top_values.h"
#include "io/little.h"

#include <ctype.h>
#include <stdlib.h>

#define CUT_OFF "the .npy header is cut off"
#define MALFORMED "the .npy header is malformed"

struct npy {
    struct tensor values, ids; /* the latter only with --ids */
    struct top_values top;
};

/* The header is a Python dictionary of three known keys, none of which can occur in a value. */
static const char *find_value(const char *text, const char *key) {
    const char *at = strstr(text, key);
    return at ? at + strlen(key) + strspn(at + strlen(key), "'\": \t") : "";
}

static bool parse_descr(const char *at, struct npy_header *header, struct error *error) {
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

static bool parse_header(const char *text, struct npy_header *header, struct error *error) {
    const char *order = find_value(text, "fortran_order");
    *header = (struct npy_header){.fortran = strncmp(order, "True", 4) == 0};
    return parse_descr(find_value(text, "descr"), header, error) &&
           parse_shape(find_value(text, "shape"), &header->shape, error) &&
           (header->fortran || strncmp(order, "False", 5) == 0 || fail(error, MALFORMED));
}

bool npy_read_header(struct source *source, struct npy_header *header, struct error *error) {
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
    source_take(source, lead + length);
    bool ok = text ? parse_header(text, header, error) : fail_memory(error);
    free(text);
    return ok;
}

bool npy_id_type(const struct npy_header *header, struct integer_type *type, struct error *error) {
    unsigned width = header->width;
    *type = (struct integer_type){width, header->kind == 'i', header->big_endian};
    if (header->kind == 'b')
        return fail(error, MASK_ADVICE);
    return ((header->kind == 'i' || header->kind == 'u') && width && 8 % width == 0) ||
           fail(error, "its type is '%c%u'; save the ids as int32 or int64", header->kind, width);
}

static bool choose_dtype(const struct input_options *options, const struct npy_header *header,
                         enum dtype *dtype, struct error *error) {
    bool integers = header->kind == 'i' || header->kind == 'u';
    if (header->kind == 'f' && (header->width == 2 || header->width == 4 || header->width == 8)) {
        *dtype = header->width == 2 ? DTYPE_F16 : DTYPE_F32;
        return true;
    }
    if ((integers || header->kind == 'V') && header->width == 2) {
        *dtype = options->dtype;
        return (options->has_dtype && options->dtype != DTYPE_F32) ||
               fail(error, "its values are 16 bits of no float type, as NumPy stores bfloat16; if "
                           "that is what they are, give --dtype bf16");
    }
    if (integers)
        return fail(error, "an array of integers, not logits; token ids go to --recorded or --ids");
    return fail(error, "its type is '%c%u', not float16, float32 or float64", header->kind,
                header->width);
}

static bool open_array(struct reader *reader, struct error *error) {
    struct npy *self = reader->state;
    struct tensor *tensor = &self->values;
    struct npy_header header;
    enum dtype dtype;
    tensor_close(tensor);
    tensor_close(&self->ids);
    if (!npy_read_header(reader->source, &header, error) ||
        !choose_dtype(reader->options, &header, &dtype, error))
        return false;
    *tensor = (struct tensor){.shape = header.shape,
                              .dtype = dtype,
                              .width = header.width,
                              .big_endian = header.big_endian,
                              .fortran = header.fortran,
                              .offset = source_offset(reader->source)};
    if (!reader->header.partial)
        return tensor_plan(reader, tensor, error);
    return top_values_read_ids(reader, &self->top, &self->ids, error) &&
           top_values_plan(reader, tensor, &self->ids, error);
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

static enum input_status next_npy(struct reader *reader, struct row_buffer *slot,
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
    return reader->header.partial
               ? top_values_next(reader, &self->top, tensor, &self->ids, slot, error)
               : tensor_next(reader, tensor, slot, error);
}

static bool skip_npy(struct reader *reader, uint64_t count, uint64_t *done, struct error *error) {
    (void)error;
    *done = tensor_skip(reader, &((struct npy *)reader->state)->values, count);
    return true;
}

static void close_npy(struct reader *reader) {
    struct npy *self = reader->state;
    tensor_close(&self->values);
    tensor_close(&self->ids);
    top_values_close(&self->top);
}

const struct format npy_format = {
    .name = "npy",
    .magic = NPY_MAGIC,
    .has_batches = true,
    .state_size = sizeof(struct npy),
    .open = open_npy,
    .next = next_npy,
    .skip = skip_npy,
    .close = close_npy,
};
