#include "format/native_rows.h"

#include "base/array.h"
#include "format/listed.h"
#include "format/narrow.h"
#include "format/planes.h"
#include "format/row_buffer.h"

#include <math.h>
#include <stdlib.h>

/* The values follow, and then their ids. */
struct row_head {
    struct record_start start;
    int32_t token;
    float token_logit;
    double rest_low, rest_high;
    double missing_mass; /* saves the reader an exp for each token; with 0 or NaN it works it out */
};

_Static_assert(sizeof(struct row_head) == 40, "this is the layout in the file");
_Static_assert(MAX_VOCAB_SIZE <= 1 << 8 * ID_PLANES, "an id must fit its planes");

static size_t body_bytes(const struct header *part, struct record_start start) {
    size_t id_size = start.flags & RECORD_WHOLE ? 0 : part->planes ? ID_PLANES : sizeof(int32_t);
    return start.count * (dtype_size(part->dtype) + id_size);
}

bool whole_row_append(struct byte_array *out, const struct header *part, const struct row *row,
                      struct error *error) {
    size_t width = dtype_size(part->dtype), count = row->size * width;
    void *converted = NULL;
    bool ok = array_grow(out, count, error) &&
              (row->dtype == part->dtype || (((converted = malloc(count)) || fail_memory(error)) &&
                                             row_convert(converted, part->dtype, row, error)));
    const unsigned char *values = converted ? converted : row->logits;
    if (ok && part->planes)
        planes_split(out->at + out->count, values, row->size, width);
    else if (ok)
        memcpy(out->at + out->count, values, count);
    out->count += ok ? count : 0;
    free(converted);
    return ok;
}

static struct row_head head_of(const struct row_buffer *buffer, int32_t token) {
    const struct top_list *list = buffer->row.list;
    if (!list)
        return (struct row_head){.start = {buffer->row.size, RECORD_WHOLE}, .token = token};
    uint32_t flags = (list->shifted ? RECORD_SHIFTED : 0) | (list->overfull ? RECORD_OVERFULL : 0) |
                     (list->after_chain ? RECORD_AFTER_CHAIN : 0);
    return (struct row_head){.start = {list->count, flags},
                             .token = token,
                             .token_logit =
                                 token == buffer->row.recorded ? list->recorded_logit : NAN,
                             .rest_low = list->rest_low,
                             .rest_high = list->rest_high,
                             .missing_mass = buffer->missing_mass};
}

bool top_row_append(struct byte_array *out, const struct header *part,
                    const struct row_buffer *buffer, int32_t token, struct error *error) {
    const struct top_list *list = buffer->row.list;
    struct row_head head = head_of(buffer, token);
    if (!array_grow(out, sizeof head + body_bytes(part, head.start), error))
        return false;
    memcpy(out->at + out->count, &head, sizeof head);
    out->count += sizeof head;
    if (!list)
        return whole_row_append(out, part, &buffer->row, error);
    if (!list->count)
        return true;
    struct row values = {.logits = list->logits, .dtype = DTYPE_F32, .size = list->count};
    if (!whole_row_append(out, part, &values, error))
        return false;
    if (part->planes)
        planes_split_ids(out->at + out->count, list->ids, list->count);
    else
        memcpy(out->at + out->count, list->ids, list->count * sizeof *list->ids);
    out->count += list->count * (part->planes ? ID_PLANES : sizeof *list->ids);
    return true;
}

enum input_status whole_row_read(struct source *source, const struct header *part,
                                 struct row_buffer *buffer, struct error *error) {
    if (!part->planes)
        return row_buffer_read(buffer, source, part->dtype, part->vocab_size, error);
    size_t width = dtype_size(part->dtype);
    struct bytes planes;
    unsigned char *values = row_buffer_logits(buffer, part->dtype, part->vocab_size, error);
    if (!values)
        return INPUT_ERROR;
    enum input_status status = take_row_bytes(source, part->vocab_size * width, &planes, error);
    if (status == INPUT_ROW)
        planes_join(values, planes.at, part->vocab_size, width);
    return status;
}

static bool read_head(struct source *source, const struct header *part, struct row_head *head,
                      struct error *error) {
    struct bytes view;
    if (!source_peek(source, sizeof *head, &view, error))
        return false;
    if (view.count < sizeof *head)
        return fail(error, "cut off after %zu of its first %zu bytes", view.count, sizeof *head);
    memcpy(head, view.at, sizeof *head);
    source_take(source, sizeof *head);
    struct record_start start = head->start;
    if (start.flags > RECORD_WHOLE)
        return fail(error,
                    "its flags, %u, are not known: the file is damaged, or needs a later "
                    "release",
                    start.flags);
    if (start.flags == RECORD_WHOLE ? start.count != part->vocab_size
                                    : start.count > part->vocab_size)
        return fail(error, "it claims %u logits, but the vocabulary has %u", start.count,
                    part->vocab_size);
    if (!(head->rest_low <= head->rest_high && head->rest_low < INFINITY))
        return fail(error, "%g and %g are not a lower and an upper bound on its unlisted mass",
                    head->rest_low, head->rest_high);
    return !(head->missing_mass < 0 || head->missing_mass > 1) ||
           fail(error, "its missing mass, %g, is not from 0 to 1", head->missing_mass);
}

static bool is_in_rank_order(const struct top_list *list, uint32_t size) {
    const float *logits = list->logits;
    const int32_t *ids = list->ids;
    int wrong =
        !isfinite(logits[0]) || !isfinite(logits[list->count - 1]) || (uint32_t)ids[0] >= size;
    for (uint32_t i = 1; i < list->count; i++)
        wrong |=
            ((uint32_t)ids[i] >= size) |
            !((logits[i - 1] > logits[i]) | ((logits[i - 1] == logits[i]) & (ids[i - 1] < ids[i])));
    return !wrong;
}

/* Whether the list is as listed_fill would leave it. `seen` has a bit for each token, all clear. */
static bool is_tidy(const struct top_list *list, int32_t token, uint32_t size, uint64_t *seen) {
    if (!list->count || list->count == size || !is_in_rank_order(list, size) ||
        (token != NO_TOKEN && (uint32_t)token >= size))
        return false;
    const uint32_t *ids = (const uint32_t *)list->ids;
    uint64_t twice = 0;
    for (uint32_t i = 0; i < list->count; i++) {
        uint64_t bit = UINT64_C(1) << ids[i] % 64;
        twice |= seen[ids[i] / 64] & bit;
        seen[ids[i] / 64] |= bit;
    }
    bool unlisted = token != NO_TOKEN && !(seen[token / 64] >> token % 64 & 1);
    for (uint32_t i = 0; i < list->count; i++)
        seen[ids[i] / 64] = 0;
    return !twice && (isnan(list->recorded_logit) || (unlisted && list->recorded_logit < INFINITY));
}

/* The list and its arrays lie in the buffer's own memory. */
static struct top_list *decode(const struct header *part, const struct row_head *head,
                               const unsigned char *body, struct row_buffer *buffer,
                               struct error *error) {
    size_t count = head->start.count, width = dtype_size(part->dtype);
    struct top_list *list = row_buffer_list_memory(
        buffer, sizeof *list + count * (sizeof(float) + sizeof(int32_t)), error);
    if (!list)
        return NULL;
    float *logits = (float *)(list + 1);
    int32_t *ids = (int32_t *)(logits + count);
    /* Values of two bytes wait where the ids will be. */
    unsigned char *values = part->dtype == DTYPE_F32 ? (void *)logits : (void *)ids;
    if (part->planes)
        planes_join(values, body, count, width);
    else
        memcpy(values, body, count * width);
    for (size_t i = 0; part->dtype != DTYPE_F32 && i < count; i++)
        logits[i] = dtype_load(values, part->dtype, i);
    if (part->planes)
        planes_join_ids(ids, body + count * width, count);
    else
        memcpy(ids, body + count * width, count * sizeof *ids);
    *list = (struct top_list){.count = head->start.count,
                              .ids = ids,
                              .logits = logits,
                              .rest_low = head->rest_low,
                              .rest_high = head->rest_high,
                              .recorded_logit = head->token_logit,
                              .shifted = head->start.flags & RECORD_SHIFTED,
                              .overfull = head->start.flags & RECORD_OVERFULL,
                              .after_chain = head->start.flags & RECORD_AFTER_CHAIN};
    return list;
}

/* Sorts a list that another program wrote, or says what is wrong with it. */
static bool tidy_up(const struct top_list *list, int32_t token, struct row_buffer *buffer,
                    struct error *error) {
    struct row_buffer decoded = {.store = buffer->store};
    buffer->store = NULL;
    bool ok = listed_fill(buffer, list, token, error);
    row_buffer_free(&decoded);
    return ok;
}

static bool cut_off(uint64_t got, size_t count, struct error *error) {
    return fail(error, "cut off after %zu of its %zu bytes", sizeof(struct row_head) + (size_t)got,
                sizeof(struct row_head) + count);
}

static bool read_list(struct source *source, const struct header *part, const struct row_head *head,
                      uint64_t *seen, struct row_buffer *buffer, struct error *error) {
    size_t count = body_bytes(part, head->start);
    struct bytes body;
    if (!source_peek(source, count, &body, error))
        return false;
    if (body.count < count)
        return cut_off(body.count, count, error);
    const struct top_list *list = buffer->row.list = decode(part, head, body.at, buffer, error);
    source_take(source, count);
    if (!list)
        return false;
    buffer->missing_mass = head->missing_mass;
    bool has_mass = head->missing_mass > 0 || head->rest_high == -INFINITY ||
                    (isnan(head->missing_mass) && head->rest_high == INFINITY);
    if (!(has_mass && is_tidy(list, head->token, part->vocab_size, seen)) &&
        !tidy_up(list, head->token, buffer, error))
        return false;
    if (buffer->row.list)
        buffer->row.dtype = part->dtype;
    return true;
}

bool top_row_read(struct source *source, const struct header *part, uint64_t **seen,
                  struct row_buffer *buffer, struct error *error) {
    struct row_head head;
    if (!*seen && !(*seen = calloc(part->vocab_size / 64 + 1, sizeof **seen)))
        return fail_memory(error);
    if (!read_head(source, part, &head, error))
        return false;
    buffer->row.recorded = head.token;
    if (head.start.flags != RECORD_WHOLE)
        return read_list(source, part, &head, *seen, buffer, error);
    enum input_status status = whole_row_read(source, part, buffer, error);
    return status == INPUT_END ? cut_off(0, body_bytes(part, head.start), error)
                               : status == INPUT_ROW;
}

bool top_row_skip(struct source *source, const struct header *part, struct error *error) {
    struct row_head head;
    uint64_t done;
    if (!read_head(source, part, &head, error))
        return false;
    size_t count = body_bytes(part, head.start);
    return source_skip(source, count, &done, error) &&
           (done == count || cut_off(done, count, error));
}
