#include "format/top_values.h"

#include "base/array.h"
#include "format/listed.h"
#include "format/npy.h"
#include "io/mapping.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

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
