/* Rows out of arrays: which axis is which, and how their elements are read. */
#include "input/tensor.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>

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

static inline uint64_t load_bits(const unsigned char *at, size_t width, bool big_endian) {
    uint64_t bits = little_unsigned(at, width);
    return big_endian ? __builtin_bswap64(bits) >> (64 - 8 * width) : bits;
}

int64_t integer_load(const unsigned char *at, const struct tensor *tensor) {
    uint64_t bits = load_bits(at, tensor->width, tensor->big_endian);
    return tensor->kind == 'i' ? little_signed(&bits, tensor->width) : (int64_t)bits;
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

static bool splits_batches(const struct input_options *wanted) {
    return wanted->split && wanted->batch < 0 && !wanted->runner;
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
                    shape.text,
                    options->batch < 0 && !options->split ? "; choose a sequence with --batch"
                                                          : "");
    }
    uint64_t size = *axis < 0 ? 1 : sizes[*axis];
    if (!size)
        return fail(error, "the shape %s holds an empty batch", shape.text);
    if (options->batch_size && size != options->batch_size)
        return fail(error, "the shape %s does not hold a batch of %" PRIu64 ", as --sequences does",
                    shape.text, options->batch_size);
    if (splits_batches(options)) {
        reader->members = reader->members ? reader->members : size;
        return size == reader->members ||
               fail(error, "the shape %s follows a batch of %" PRIu64, shape.text, reader->members);
    }
    if (options->batch < 0 ? size > 1 : (uint64_t)options->batch >= size)
        return fail(error,
                    "the shape %s holds a batch of %" PRIu64 "; choose --batch 0 to %" PRIu64,
                    shape.text, size, size - 1);
    return true;
}

static bool choose_rows(struct reader *reader, struct tensor *tensor, struct error *error) {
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
    tensor->first = reader->header.member ? reader->header.member * steps[batch] : 0;
    source_expect(reader->source, (size_t)tensor->row_size * tensor->width);
    return true;
}

static bool plan_whole_rows(struct reader *reader, struct tensor *tensor, struct error *error) {
    struct shape_text shape = shape_text(&tensor->shape);
    struct header *header = &reader->header;
    if (!choose_rows(reader, tensor, error))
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

bool tensor_plan(struct reader *reader, struct tensor *values, struct tensor *ids,
                 struct error *error) {
    if (!ids)
        return plan_whole_rows(reader, values, error);
    if (!shape_equal(&values->shape, &ids->shape))
        return fail(error, "the values have the shape %s, but their ids have %s",
                    shape_text(&values->shape).text, shape_text(&ids->shape).text);
    ids->one_step = values->one_step;
    ids->batch_first = values->batch_first;
    if (reader->options->has_dtype) /* it names the stored type; the rows are f32 */
        reader->header.dtype = values->dtype;
    return choose_rows(reader, values, error) && choose_rows(reader, ids, error);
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

static bool convert(const struct tensor *tensor, const unsigned char *from,
                    struct row_buffer *buffer, struct error *error) {
    size_t width = tensor->width, step = tensor->logit_step * width;
    void *into = row_buffer_logits(buffer, tensor->dtype, buffer->row.size, error);
    for (size_t i = 0; into && i < buffer->row.size; i++, from += step) {
        uint64_t bits = width == 8   ? load_bits(from, 8, tensor->big_endian)
                        : width == 4 ? load_bits(from, 4, tensor->big_endian)
                                     : load_bits(from, 2, tensor->big_endian);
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
                   struct row_buffer *buffer, struct error *error) {
    return tensor_map(reader->source, tensor, error) &&
           convert(tensor, tensor->whole + start, buffer, error) &&
           mapping_intact(tensor->mapping, tensor->whole, tensor->bytes, error);
}

static enum input_status next_values(struct reader *reader, struct tensor *tensor,
                                     struct row_buffer *buffer, struct error *error) {
    if (tensor->given == tensor->rows)
        return INPUT_END;
    uint64_t start = (tensor->first + tensor->given++ * tensor->row_step) * tensor->width;
    if (tensor->logit_step != 1)
        return gather(reader, tensor, start, buffer, error) ? INPUT_ROW : INPUT_ERROR;
    if (!move_to(reader->source, reader->row_offset = tensor->offset + start, error))
        return INPUT_ERROR;
    enum input_status status;
    struct bytes view;
    if (tensor->width != 8 && !tensor->big_endian) {
        status = row_buffer_read(buffer, reader->source, tensor->dtype, buffer->row.size, error);
    } else {
        status =
            take_row_bytes(reader->source, (size_t)buffer->row.size * tensor->width, &view, error);
        if (status == INPUT_ROW && !convert(tensor, view.at, buffer, error))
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

/* The values cannot tell: raw logits may all be negative too, as GPT-2's are. */
static bool names_log_probs(const char *name) {
    const char *slash = strrchr(name, '/');
    name = slash ? slash + 1 : name;
    return !fnmatch("*logp*", name, FNM_CASEFOLD) || !fnmatch("*log[-_]prob*", name, FNM_CASEFOLD);
}

void top_values_start(struct reader *reader, const char *name) {
    struct header *header = &reader->header;
    header->vocab_size = reader_known_size(reader, ASSUMED_VOCAB_SIZE);
    header->size_unknown = !reader->options->vocab_size;
    header->partial = true;
    header->log_probs = names_log_probs(name);
}

/* Makes a list of the values in the buffer, which are row `row` of their tensor. It leaves out
 * padding: entries whose id is -1, or PyTorch's ignore_index. */
static bool pair_with_ids(struct reader *reader, struct tensor *ids, uint64_t row,
                          const struct row_buffer *buffer, struct error *error) {
    if (!tensor_map(reader->id_file ? reader->id_file : reader->source, ids, error))
        return fail_in(error, "its ids");
    const unsigned char *at = ids->whole + (ids->first + row * ids->row_step) * ids->width;
    if (!draft_start(&reader->draft, ids->row_size, error))
        return false;
    for (uint32_t i = 0; i < ids->row_size; i++) {
        int64_t id = integer_load(at + i * ids->logit_step * ids->width, ids);
        float value = row_logit(&buffer->row, i);
        if (id == -1 || id == -100 || value == -INFINITY)
            continue;
        if (id < 0 || id >= MAX_VOCAB_SIZE)
            return fail(error, "%" PRId64 " is not a token id", id);
        draft_add(&reader->draft, (int32_t)id, value);
    }
    return mapping_intact(ids->mapping, ids->whole, ids->bytes, error) &&
           row_buffer_intact(buffer, error);
}

enum input_status tensor_next(struct reader *reader, struct tensor *values, struct tensor *ids,
                              struct row_buffer *buffer, struct error *error) {
    if (!ids)
        return next_values(reader, values, buffer, error);
    uint32_t size = buffer->row.size;
    buffer->row.size = values->row_size;
    enum input_status status = next_values(reader, values, buffer, error);
    buffer->row.size = size;
    if (status != INPUT_ROW)
        return status;
    if (!pair_with_ids(reader, ids, values->given - 1, buffer, error))
        return INPUT_ERROR;
    double rounding = values->dtype == DTYPE_BF16  ? 0x1p-8
                      : values->dtype == DTYPE_F16 ? 0x1p-11
                                                   : 0;
    if (reader->header.log_probs)
        listed_bound_rest(&reader->draft.list, (struct rounding){.relative = rounding});
    return listed_fill(buffer, &reader->draft.list, NO_TOKEN, error) ? INPUT_ROW : INPUT_ERROR;
}
