#include "cli/shorten.h"

#include "base/array.h"
#include "format/listed.h"
#include "sampler/ranking_state.h"

#include <math.h>
#include <stdlib.h>

/* Far more than the relative error of a sum of weights, 1e-13, and far less than any cut can see.
 * Bounds are multiples of it, so they seldom show the last bits, in which kernels differ. */
#define STEP 0x1p-36

/* Bounds on largest + ln(weight). For a huge logit, the rounding of that sum is the main error. */
static double log_mass_low(double largest, double weight) {
    double low = nextafter(largest + log(weight), -INFINITY);
    return fmax(largest, (floor(low / STEP) - 1) * STEP);
}

static double log_mass_high(double largest, double weight) {
    return (ceil(nextafter(largest + log(weight), INFINITY) / STEP) + 1) * STEP;
}

static float logit_of(const struct row *row, int32_t token) {
    if (token == NO_TOKEN)
        return NAN;
    if (!row->list)
        return dtype_load(row->logits, row->dtype, (size_t)token);
    float logit = row_logit(row, (uint32_t)token);
    if (logit > -INFINITY)
        return logit;
    return token == row->recorded ? row->list->recorded_logit : NAN;
}

/* Adds the tokens after the first `count` to the rest. */
static struct top_list cut_list(const struct top_list *given, uint32_t count) {
    struct top_list list = *given;
    double largest = list.logits[count], weight = 0;
    for (uint32_t i = list.count; i-- > count;)
        weight += exp(list.logits[i] - largest);
    double error = list.count * 0x1p-52;
    double origin = fmax(largest, list.rest_low);
    list.rest_low = log_mass_low(origin, (1 - error) * weight * exp(largest - origin) +
                                             exp(list.rest_low - origin));
    origin = fmax(largest, list.rest_high);
    if (origin < INFINITY)
        list.rest_high = log_mass_high(origin, (1 + error) * weight * exp(largest - origin) +
                                                   exp(list.rest_high - origin));
    list.count = count;
    return list;
}

/* The ranking holds the row. The rest is summed on a scale of its own, so it cannot underflow. */
static bool list_head(struct shortener *self, const struct row *row, uint32_t count,
                      struct top_list *list, struct error *error) {
    if (!array_grow(&self->head, count + 1, error) || !array_grow(&self->ids, count, error) ||
        !array_grow(&self->logits, count, error))
        return false;
    uint32_t found = ranking_head(self->ranking, count + 1, self->head.at);
    *list = (struct top_list){.count = found < count ? found : count,
                              .ids = self->ids.at,
                              .logits = self->logits.at,
                              .rest_low = -INFINITY,
                              .rest_high = -INFINITY};
    for (uint32_t i = 0; i < list->count; i++) {
        self->ids.at[i] = self->head.at[i].token;
        /* From the row, which has the sign of a 0. */
        self->logits.at[i] = dtype_load(row->logits, row->dtype, (size_t)self->ids.at[i]);
    }
    if (found > count) {
        struct candidate largest = self->head.at[count];
        ranking_drop_before(self->ranking, rank_of(largest));
        if (self->rough)
            ranking_estimate_total(self->ranking);
        double weight = ranking_weight_to(self->ranking, RANK_LAST);
        /* The weight is at least 1, so the extra tenth covers ESTIMATE_FLOOR. */
        double off = self->rough ? 1.1 * ESTIMATE_ERROR * weight : 0;
        ranking_forget_estimate(self->ranking);
        list->rest_low = log_mass_low(largest.logit, weight - off);
        list->rest_high = log_mass_high(largest.logit, weight + off);
    }
    return true;
}

const struct row_buffer *shorten(struct shortener *self, const struct row_buffer *buffer,
                                 uint32_t count, int32_t token, struct error *error) {
    const struct row *row = &buffer->row;
    struct top_list list;
    struct error bad_row;
    if (count >= (row->list ? row->list->count : row->size))
        return buffer;
    if (row->list) {
        list = cut_list(row->list, count);
    } else {
        if (!self->ranking && !(self->ranking = ranking_new(row->size, NULL, error)))
            return NULL;
        if (!ranking_load(self->ranking, row, &bad_row))
            return buffer;
        if (!list_head(self, row, count, &list, error))
            return NULL;
    }
    list.recorded_logit = logit_of(row, token);
    self->result.row = *row;
    self->result.file = buffer->file;
    if (!listed_fill(&self->result, &list, token, error) || !row_buffer_intact(buffer, error))
        return NULL;
    self->result.row.dtype = row->dtype;
    return &self->result;
}

void shortener_free(struct shortener *self) {
    row_buffer_free(&self->result);
    ranking_free(self->ranking);
    free(self->head.at);
    free(self->ids.at);
    free(self->logits.at);
}
