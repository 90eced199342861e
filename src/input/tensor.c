/* Rows out of arrays, and NumPy's .npy. */
#include "dump/dump.h"
#include "input/format.h"

#include <ctype.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_TENSOR_BYTES ((uint64_t)1 << 48)

struct shape_text shape_text(const struct tensor_shape *shape) {
    struct shape_text result = {"["};
    char *end = result.text + 1;
    for (unsigned i = 0; i < shape->axes; i++)
        end += sprintf(end, "%s%" PRIu64, i ? ", " : "", shape->sizes[i]);
    *end = ']';
    return result;
}

bool shape_equal(const struct tensor_shape *a, const struct tensor_shape *b) {
    return a->axes == b->axes && memcmp(a->sizes, b->sizes, a->axes * sizeof *a->sizes) == 0;
}

int64_t integer_load(const unsigned char *at, struct integer_type type) {
    uint64_t bits = little_unsigned(at, type.width);
    if (type.big_endian)
        bits = __builtin_bswap64(bits) >> (64 - 8 * type.width);
    return type.is_signed ? little_signed(&bits, type.width) : (int64_t)bits;
}

static bool measure(struct tensor *tensor, uint64_t steps[MAX_AXES], struct error *error) {
    const struct tensor_shape *shape = &tensor->shape;
    uint64_t count = 1;
    for (unsigned i = 0; i < shape->axes; i++) {
        unsigned axis = tensor->fortran ? i : shape->axes - 1 - i;
        steps[axis] = count;
        if (!checked_mul(count, shape->sizes[axis], &count) ||
            count > MAX_TENSOR_BYTES / tensor->width)
            return fail(error, "the shape %s is past the limit of 2^48 bytes",
                        shape_text(shape).text);
    }
    tensor->bytes = count * tensor->width;
    return true;
}

/* Which leading axis is the batch; -1 if none is. Of two long ones, it is never guessed. */
static bool find_batch_axis(struct reader *reader, const struct tensor *tensor, int *axis,
                            struct error *error) {
    const struct input_options *options = reader->options;
    const uint64_t *sizes = tensor->shape.sizes;
    struct shape_text shape = shape_text(&tensor->shape);
    if (tensor->shape.axes < 3) {
        *axis = tensor->shape.axes == 2 && (tensor->one_step || options->batch >= 0) ? 0 : -1;
    } else if (options->has_batch_axis) {
        *axis = options->batch_axis != 0;
    } else if (sizes[0] < 2 || sizes[1] < 2) {
        *axis = options->batch_size ? sizes[1] == options->batch_size
                                    : sizes[0] != 1 && sizes[1] == 1 && !tensor->one_step;
    } else if (tensor->batch_first) {
        *axis = 0;
    } else if (options->batch_size && (sizes[0] != sizes[1] || sizes[0] != options->batch_size)) {
        *axis = sizes[1] == options->batch_size;
    } else if (options->file_count < 2 && !tensor->one_step &&
               (sizes[0] == options->steps) != (sizes[1] == options->steps)) {
        *axis = sizes[0] == options->steps;
    } else {
        return fail(error,
                    "the shape %s holds a batch, on one of two axes; add --batch-axis 0 if it is "
                    "[batch, steps, V], as from a forward pass, or --batch-axis 1 if it is "
                    "[steps, batch, V], as from generate()%s",
                    shape.text, options->batch < 0 ? "; choose a sequence with --batch" : "");
    }
    uint64_t size = *axis < 0 ? 1 : sizes[*axis];
    if (!size)
        return fail(error, "the shape %s holds an empty batch", shape.text);
    if (options->batch_size && size != options->batch_size)
        return fail(error, "the shape %s does not hold a batch of %" PRIu64 ", as --sequences does",
                    shape.text, options->batch_size);
    if (options->batch < 0 ? size > 1 : (uint64_t)options->batch >= size)
        return fail(error,
                    "the shape %s holds a batch of %" PRIu64 "; choose --batch 0 to %" PRIu64,
                    shape.text, size, size - 1);
    return true;
}

/* Chooses the rows, by --batch if need be. */
static bool tensor_choose_rows(struct reader *reader, struct tensor *tensor, struct error *error) {
    const struct tensor_shape *shape = &tensor->shape;
    uint64_t steps[MAX_AXES] = {0};
    int batch;
    if (!shape->axes || shape->axes > 3)
        return fail(error, "the shape %s is not [V], [rows, V] or a batch of such",
                    shape_text(shape).text);
    unsigned last = shape->axes - 1;
    if (!check_row_size(shape->sizes[last], error) || !measure(tensor, steps, error) ||
        !find_batch_axis(reader, tensor, &batch, error))
        return false;
    unsigned row_axis = batch == 0;
    tensor->row_size = (uint32_t)shape->sizes[last];
    tensor->rows = row_axis < last ? shape->sizes[row_axis] : 1;
    tensor->row_step = steps[row_axis];
    tensor->logit_step = steps[last];
    tensor->first =
        reader->options->batch > 0 ? (uint64_t)reader->options->batch * steps[batch] : 0;
    source_expect(reader->source, (size_t)tensor->row_size * tensor->width);
    return true;
}

bool tensor_plan(struct reader *reader, struct tensor *tensor, struct error *error) {
    struct shape_text shape = shape_text(&tensor->shape);
    struct header *header = &reader->header;
    if (!tensor_choose_rows(reader, tensor, error))
        return false;
    if (header->vocab_size && header->vocab_size != tensor->row_size)
        return fail(error, "the shape %s follows rows of %u logits", shape.text,
                    header->vocab_size);
    if (!header->vocab_size)
        header->dtype = tensor->dtype;
    if (tensor->row_size == 1 && tensor->rows > 1 && !reader->options->vocab_size)
        return fail(
            error, "the shape %s has rows of one logit; drop its last axis, or give --vocab-size 1",
            shape.text);
    return reader_set_vocab_size(reader, tensor->row_size, error);
}

bool move_to(struct source *source, uint64_t offset, struct error *error) {
    int64_t size = source_size(source);
    uint64_t now = source_offset(source), done = 0;
    if (size >= 0 && offset <= (uint64_t)size)
        source_seek(source, now = offset);
    if (offset > now && !source_skip(source, offset - now, &done, error))
        return false;
    return now + done == offset || fail(error, "cut off: its header promises more data");
}

enum input_status expect_end(struct source *source, uint64_t offset, struct error *error) {
    struct bytes view;
    if (!move_to(source, offset, error) || !source_peek(source, 1, &view, error))
        return INPUT_ERROR;
    return view.count ? row_fail(error, "more bytes follow than its header describes") : INPUT_END;
}

static bool convert(const struct tensor *tensor, const unsigned char *from, struct row_buffer *slot,
                    struct error *error) {
    size_t width = tensor->width, step = tensor->logit_step * width;
    void *into = row_buffer_logits(slot, tensor->dtype, slot->row.size, error);
    for (size_t i = 0; into && i < slot->row.size; i++, from += step) {
        uint64_t bits = width == 8   ? little_unsigned(from, 8)
                        : width == 4 ? little_unsigned(from, 4)
                                     : little_unsigned(from, 2);
        if (tensor->big_endian)
            bits = __builtin_bswap64(bits) >> (64 - 8 * width);
        double wide;
        memcpy(&wide, &bits, sizeof wide);
        if (width == 2)
            ((uint16_t *)into)[i] = (uint16_t)bits;
        else
            ((float *)into)[i] = width == 4 ? float_from_bits((uint32_t)bits) : (float)wide;
    }
    return into;
}

/* Maps all of the tensor, unless that has been done. */
static bool tensor_map(struct source *source, struct tensor *tensor, struct error *error) {
    if (tensor->whole)
        return true;
    if (!source_spool(source, error) || !move_to(source, tensor->offset + tensor->bytes, error))
        return false;
    source_seek(source, tensor->offset);
    return (tensor->whole = source_map(source, tensor->bytes, 1, &tensor->mapping)) ||
           fail(error, "cannot map the array into memory%s",
                tensor->fortran ? "; save it after numpy.ascontiguousarray" : "");
}

/* In Fortran order every row is spread over the whole array. */
static bool gather(struct reader *reader, struct tensor *tensor, uint64_t start,
                   struct row_buffer *slot, struct error *error) {
    return tensor_map(reader->source, tensor, error) &&
           convert(tensor, tensor->whole + start, slot, error) &&
           mapping_intact(tensor->mapping, tensor->whole, tensor->bytes, error);
}

enum input_status tensor_next(struct reader *reader, struct tensor *tensor, struct row_buffer *slot,
                              struct error *error) {
    if (tensor->given == tensor->rows)
        return INPUT_END;
    uint64_t start = (tensor->first + tensor->given++ * tensor->row_step) * tensor->width;
    if (tensor->logit_step != 1)
        return gather(reader, tensor, start, slot, error) ? INPUT_ROW : INPUT_ERROR;
    if (!move_to(reader->source, reader->row_offset = tensor->offset + start, error))
        return INPUT_ERROR;
    enum input_status status;
    struct bytes view;
    if (tensor->width != 8 && !tensor->big_endian) {
        status = row_buffer_read(slot, reader->source, tensor->dtype, slot->row.size, error);
    } else {
        status =
            take_row_bytes(reader->source, (size_t)slot->row.size * tensor->width, &view, error);
        if (status == INPUT_ROW && !convert(tensor, view.at, slot, error))
            return INPUT_ERROR;
    }
    if (status == INPUT_END)
        return row_fail(error, "cut off: the shape %s promises more",
                        shape_text(&tensor->shape).text);
    return status;
}

uint64_t tensor_skip(const struct reader *reader, struct tensor *tensor, uint64_t count) {
    int64_t size = source_size(reader->source);
    if (size < 0 || tensor->offset + tensor->bytes > (uint64_t)size)
        return 0;
    uint64_t left = tensor->rows - tensor->given;
    count = count < left ? count : left;
    tensor->given += count;
    return count;
}

void tensor_close(struct tensor *tensor) {
    mapping_release(tensor->mapping);
    tensor->mapping = NULL;
    tensor->whole = NULL;
}

/* One array, or several that numpy.save wrote to the same open file. */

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

/* The values cannot tell: raw logits may all be negative too, as GPT-2's are. */
static bool names_log_probs(const char *name) {
    const char *slash = strrchr(name, '/');
    name = slash ? slash + 1 : name;
    return !fnmatch("*logp*", name, FNM_CASEFOLD) || !fnmatch("*log[-_]prob*", name, FNM_CASEFOLD);
}

void top_values_start(struct reader *reader, const char *name) {
    struct header *header = &reader->header;
    uint32_t given = reader->options->vocab_size, earlier = reader->stream->vocab_size;
    header->vocab_size = given ? given : earlier ? earlier : ASSUMED_VOCAB_SIZE;
    header->size_unknown = !given;
    header->partial = true;
    header->log_probs = names_log_probs(name);
}

static bool read_ids(struct reader *reader, struct top_values *top, struct tensor *ids,
                     struct error *error) {
    struct npy_header header;
    struct integer_type type;
    bool compressed, is_npy;
    if (!top->id_file && !((top->id_file = source_open(reader->options->ids, NULL, error)) &&
                           source_unwrap(top->id_file, 0, &compressed, error) &&
                           source_spool_once(top->id_file, &reader->stream->spool, 0, error)))
        return false;
    if (!move_to(top->id_file, ids->offset + ids->bytes, error) ||
        !source_starts_with(top->id_file, NPY_MAGIC, &is_npy, error))
        return false;
    if (!is_npy)
        return fail(error, ids->offset ? "it has fewer arrays than the file of values"
                                       : "not an .npy; save the ids with numpy.save");
    if (!npy_read_header(top->id_file, &header, error) || !npy_id_type(&header, &type, error))
        return false;
    *ids = (struct tensor){.shape = header.shape,
                           .width = type.width,
                           .is_signed = type.is_signed,
                           .big_endian = type.big_endian,
                           .fortran = header.fortran,
                           .offset = source_offset(top->id_file)};
    return true;
}

bool top_values_read_ids(struct reader *reader, struct top_values *top, struct tensor *ids,
                         struct error *error) {
    const char *path = reader->options->ids;
    if (reader->options->file_count > 1)
        return fail(error,
                    "--ids %s can be used with only one file of values; first convert each pair "
                    "with `sample pack`",
                    path);
    return read_ids(reader, top, ids, error) || fail_in(error, "--ids %s", path);
}

bool top_values_plan(struct reader *reader, struct tensor *values, struct tensor *ids,
                     struct error *error) {
    if (!shape_equal(&values->shape, &ids->shape))
        return fail(error, "the values have the shape %s, but their ids have %s",
                    shape_text(&values->shape).text, shape_text(&ids->shape).text);
    ids->one_step = values->one_step;
    ids->batch_first = values->batch_first;
    if (reader->options->has_dtype) /* it names the stored type; the rows are f32 */
        reader->header.dtype = values->dtype;
    return tensor_choose_rows(reader, values, error) && tensor_choose_rows(reader, ids, error);
}

/* Leaves out padding: entries whose id is -1, or PyTorch's ignore_index. */
static bool take_entries(struct top_values *top, const struct tensor *ids, uint64_t row,
                         struct error *error) {
    struct integer_type type = {ids->width, ids->is_signed, ids->big_endian};
    const unsigned char *at = ids->whole + (ids->first + row * ids->row_step) * ids->width;
    top->ids.count = top->logits.count = 0;
    if (!array_grow(&top->ids, ids->row_size, error) ||
        !array_grow(&top->logits, ids->row_size, error))
        return false;
    for (uint32_t i = 0; i < ids->row_size; i++) {
        int64_t id = integer_load(at + i * ids->logit_step * ids->width, type);
        float value = row_logit(&top->values.row, i);
        if (id == -1 || id == -100 || value == -INFINITY)
            continue;
        if (id < 0 || id >= MAX_VOCAB_SIZE)
            return fail(error, "%" PRId64 " is not a token id", id);
        top->ids.at[top->ids.count++] = (int32_t)id;
        top->logits.at[top->logits.count++] = value;
    }
    return mapping_intact(ids->mapping, ids->whole, ids->bytes, error) &&
           row_buffer_intact(&top->values, error);
}

enum input_status top_values_next(struct reader *reader, struct top_values *top,
                                  struct tensor *values, struct tensor *ids,
                                  struct row_buffer *slot, struct error *error) {
    uint64_t row = values->given;
    top->values.file = slot->file;
    top->values.row = (struct row){.size = values->row_size, .number = slot->row.number};
    enum input_status status = tensor_next(reader, values, &top->values, error);
    if (status != INPUT_ROW)
        return status;
    if (!tensor_map(top->id_file ? top->id_file : reader->source, ids, error)) {
        error_prefix(error, "its ids");
        return INPUT_ERROR;
    }
    if (!take_entries(top, ids, row, error))
        return INPUT_ERROR;
    struct top_list list = {.count = (uint32_t)top->ids.count,
                            .ids = top->ids.at,
                            .logits = top->logits.at,
                            .rest_low = -INFINITY,
                            .rest_high = INFINITY,
                            .recorded_logit = NAN};
    double rounding = values->dtype == DTYPE_BF16  ? 0x1p-8
                      : values->dtype == DTYPE_F16 ? 0x1p-11
                                                   : 0;
    if (reader->header.log_probs)
        listed_bound_rest(&list, (struct rounding){.relative = rounding});
    return listed_fill(slot, &list, NO_TOKEN, error) ? INPUT_ROW : INPUT_ERROR;
}

void top_values_close(struct top_values *top) {
    source_close(top->id_file);
    row_buffer_free(&top->values);
    free(top->ids.at);
    free(top->logits.at);
}
