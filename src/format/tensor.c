#include "format/tensor.h"

#include "base/checked.h"
#include "io/little.h"
#include "io/mapping.h"

#include <inttypes.h>
#include <stdio.h>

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

bool tensor_choose_rows(struct reader *reader, struct tensor *tensor, struct error *error) {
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

bool tensor_map(struct source *source, struct tensor *tensor, struct error *error) {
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
