/* Whether rows hold logits, log-probabilities or probabilities: --values. */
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

void values_start(struct reader *reader) {
    reader->values = reader->options->values ? reader->options->values
                     : reader->holds_logits  ? VALUES_LOGITS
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

/* NaN is passed on, for the sampler to report. */
static bool take_logs(struct reader *reader, struct row_buffer *buffer, struct error *error) {
    const struct row *row = &buffer->row;
    struct draft *draft = &reader->draft;
    bool probs = reader->values == VALUES_PROBS;
    uint32_t bits = 0;
    if (!draft_start(draft, value_count(row), error))
        return false;
    for (uint32_t i = 0; i < value_count(row); i++) {
        float value = value_at(row, i);
        if (probs ? value < 0 || value > MOST_MASS : value > MOST_MASS - 1)
            return fail(error, "--values says that %g is a %sprobability, but it cannot be one",
                        value, probs ? "" : "log-");
        bits |= float_bits(value);
        draft->logits[i] = probs ? logf(value) : value;
    }
    if (!row->list) {
        reader->seen_logits = true;
        return !probs || (row_buffer_intact(buffer, error) &&
                          row_buffer_copy(buffer, draft->logits, error) == INPUT_ROW);
    }
    /* A list lies in the buffer that is filled from it, so its ids are copied too. */
    struct top_list list = *row->list;
    double rounding = narrowest_rounding(bits);
    list.ids = memcpy(draft->ids, list.ids, list.count * sizeof *list.ids);
    list.logits = draft->logits;
    list.recorded_logit = probs ? logf(list.recorded_logit) : list.recorded_logit;
    listed_bound_rest(&list, (struct rounding){probs ? rounding : 0, probs ? 0 : rounding});
    return listed_fill(buffer, &list, row->recorded, error);
}

/* Of whole rows of log-probabilities, which need no change, only the first is checked. */
bool values_take(struct reader *reader, struct row_buffer *buffer, struct error *error) {
    if (reader->values == VALUES_UNSAID)
        return check_unsaid(reader, &buffer->row, error);
    return reader->values == VALUES_LOGITS ||
           (reader->values == VALUES_LOGPROBS && reader->seen_logits && !buffer->row.list) ||
           take_logs(reader, buffer, error);
}
