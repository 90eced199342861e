#include "input/format.h"

#include <math.h>

/* Probabilities in bf16 may sum to a little more than 1. */
#define MOST_MASS 1.02

/* To look at a wider row would touch the pages of its mapped file. */
enum { NARROW_ROW = 4096 };

static uint32_t value_count(const struct row *row) {
    return row->list ? row->list->count : row->size;
}

static float value_at(const struct row *row, uint32_t i) {
    return row->list ? row->list->logits[i] : row_logit(row, i);
}

/* The native format holds logits by definition, and releases have stored any numbers in it. */
void values_start(struct reader *reader) {
    bool told = reader->format == &logprobs_format ||
                (reader->format == &native_format && !reader->options->runner);
    reader->values = reader->options->values ? reader->options->values
                     : told                  ? VALUES_LOGITS
                                             : VALUES_UNSAID;
    if (reader->header.log_probs && reader->values == VALUES_PROBS)
        reader_note(reader, WARN_VALUES, "it holds log-probabilities, so --values is not applied");
    if (reader->header.log_probs)
        reader->values = VALUES_LOGITS; /* which are taken as they are */
}

/* Whether values that sum to more than 1 may have been rounded up to a few decimals. */
static bool may_be_rounded(const struct row *row, double sum) {
    for (int scale = 10; scale <= 1000000; scale *= 10) {
        uint32_t i = 0, positive = 0;
        for (; i < value_count(row); i++) {
            double scaled = (double)value_at(row, i) * scale;
            if (fabs(scaled - round(scaled)) > scaled * 0x1p-23)
                break;
            positive += scaled > 0;
        }
        if (i == value_count(row))
            return sum - positive * 0.5 / scale < 0.999;
    }
    return false;
}

/* Real logits leave the loop within a few tokens. After such a row, some small logits may well pass
 * for the leading probabilities, so only a sum of 1 counts. Whole numbers show nothing. */
static bool check_unsaid(struct reader *reader, const struct row *row, struct error *error) {
    uint32_t count = value_count(row);
    if (reader->seen_logits ? count < 3 || count > NARROW_ROW : row->size < 2)
        return true;
    double sum = 0;
    bool fractions = false;
    for (uint32_t i = 0; i < count; i++) {
        float value = value_at(row, i);
        if (!(value >= 0 && value <= 1 && (sum += value) < 2)) {
            reader->seen_logits = true;
            return true;
        }
        fractions |= value > 0 && value < 1;
    }
    if (fractions &&
        (reader->seen_logits ? fabs(sum - 1) < 1e-5 : sum < MOST_MASS || may_be_rounded(row, sum)))
        return fail(error,
                    "its values lie between 0 and 1 and sum to %.3g, so they may be probabilities; "
                    "give --values probs or --values logits",
                    sum);
    reader->seen_logits |= fractions;
    return true;
}

/* The relative error of listed values, by the narrowest type that holds them all. */
static double precision(const struct top_list *list) {
    uint32_t bits = 0;
    for (uint32_t i = 0; i < list->count; i++)
        bits |= float_bits(list->logits[i]);
    return !(bits & 0xFFFF) ? 0x1p-8 : !(bits & 0x1FFF) ? 0x1p-11 : 0;
}

/* A list lies in the buffer that is filled from it, so its ids are copied too. */
static bool refill_list(struct reader *reader, struct row_buffer *buffer, struct error *error) {
    struct top_list list = *buffer->row.list;
    struct ids ids = {0};
    bool probs = reader->values == VALUES_PROBS, ok = true;
    double rounding = precision(&list);
    for (uint32_t i = 0; ok && i < list.count; i++)
        ok = ids_push(&ids, list.ids[i], error);
    list.ids = ids.at;
    list.logits = reader->logs.at;
    list.recorded_logit = probs ? logf(list.recorded_logit) : list.recorded_logit;
    listed_bound_rest(&list, (struct rounding){probs ? rounding : 0, probs ? 0 : rounding});
    ok = ok && listed_fill(buffer, &list, buffer->row.recorded, error);
    ids_free(&ids);
    return ok;
}

/* NaN is passed on, for the sampler to report. */
static bool take_logs(struct reader *reader, struct row_buffer *buffer, struct error *error) {
    const struct row *row = &buffer->row;
    bool probs = reader->values == VALUES_PROBS;
    if (!array_grow(&reader->logs, value_count(row), error))
        return false;
    for (uint32_t i = 0; i < value_count(row); i++) {
        float value = value_at(row, i);
        if (probs ? value < 0 || value > MOST_MASS : value > MOST_MASS - 1)
            return fail(error, "--values says that %g is a %sprobability, but it cannot be one",
                        value, probs ? "" : "log-");
        reader->logs.at[i] = probs ? logf(value) : value;
    }
    if (row->list)
        return refill_list(reader, buffer, error);
    reader->seen_logits = true;
    return !probs || (row_buffer_intact(buffer, error) &&
                      row_buffer_copy(buffer, reader->logs.at, error) == INPUT_ROW);
}

/* Of whole rows of log-probabilities, which need no change, only the first is checked. */
bool values_take(struct reader *reader, struct row_buffer *buffer, struct error *error) {
    if (reader->values == VALUES_UNSAID)
        return check_unsaid(reader, &buffer->row, error);
    return reader->values == VALUES_LOGITS ||
           (reader->values == VALUES_LOGPROBS && reader->seen_logits && !buffer->row.list) ||
           take_logs(reader, buffer, error);
}
