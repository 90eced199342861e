#include "cli/write.h"
#include "input/format.h"
#include "lib/rules.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>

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

/* The row with its first `count` tokens listed, and `token` as its recorded one; NULL on an error.
 * It lasts until the next call. A row with no more tokens than that is returned as it is, and so is
 * a bad row, which must stay as evidence. */
static const struct row_buffer *shorten(struct shortener *self, const struct row_buffer *buffer,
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

enum {
    AUTO_LEAST = 20,     /* enough for check and explain to be useful */
    CHEAP_DETAIL = 1024, /* a list may grow to this just to make `kept` and `p` certain */
    HALVINGS = 3,        /* after doubling, so that a list is at most an eighth too long */
};

bool top_read_flags(struct top_n_recorder *top, const struct flags *flags, struct error *error) {
    const char *text = flags_get(flags, "top");
    uint64_t count = 0;
    *top = (struct top_n_recorder){.automatic = text && strcasecmp(text, "auto") == 0,
                                   .note = flags_get(flags, "note")};
    if (text && !top->automatic && !parse_unsigned(text, 1, MAX_VOCAB_SIZE, &count, error))
        return fail(error, "--top: '%s' is not auto or a whole number from 1 to %u", text,
                    MAX_VOCAB_SIZE);
    top->count = (uint32_t)count;
    return true;
}

bool top_start(struct top_n_recorder *top, struct session *session,
               const struct sample_sampler *sampler, bool repeatable, struct header *header,
               struct error *error) {
    header->top = header->partial |= top->count || top->automatic;
    header->vocab = header->top ? session->vocab : NULL;
    header->texts = header->vocab != NULL;
    if (top->note)
        header->note = *top->note ? (char *)top->note : NULL;
    if (!top->automatic)
        return true;
    if (!sampler)
        return fail(error, "--top auto needs a sampler chain, and the input records none that can "
                           "be run; give the chain's flags and seed, or --top N");
    top->any_seed = !repeatable;
    return (top->workspace = session_workspace(session, error)) &&
           (top->replay = sampler_clone(sampler, error));
}

/* Whether a replay is certain of this row, and stays so for the rows after it. */
static bool is_certain(const struct top_n_recorder *top, struct row row, int32_t token,
                       bool detail) {
    const struct draw_state *now = &top->replay->now, *drawn = &top->replay->drawn;
    struct choice choice;
    struct error ignored;
    row.recorded = token;
    return sampler_draw(top->replay, top->workspace, &row, detail, &choice, &ignored) &&
           choice.certain && drawn->state_unknown == now->state_unknown &&
           drawn->generator_unknown == now->generator_unknown &&
           (!top->any_seed || top->workspace->certainty.level == KEPT_SET_KNOWN);
}

/* A search for the shortest list that is enough. */
struct search {
    struct top_n_recorder *top;
    const struct row_buffer *buffer;
    int32_t token;
    bool detail;
    uint32_t too_few, enough; /* 0 until one is found */
};

static bool try_count(struct search *search, uint32_t count, struct error *error) {
    const struct row_buffer *buffer =
        shorten(&search->top->shortener, search->buffer, count, search->token, error);
    if (buffer && is_certain(search->top, buffer->row, search->token, search->detail))
        search->enough = count;
    else
        search->too_few = count;
    return buffer;
}

static bool find_count(struct search *search, uint32_t most, struct error *error) {
    for (uint32_t count = AUTO_LEAST; !search->enough && search->too_few < most; count *= 2)
        if (!try_count(search, count < most ? count : most, error))
            return false;
    for (int i = 0; i < HALVINGS && search->too_few && search->enough > search->too_few + 1; i++)
        if (!try_count(search, (search->too_few + search->enough) / 2, error))
            return false;
    return true;
}

/* A list of more than a third of the tokens would save little beside the whole row. */
static const struct row_buffer *shorten_for_replay(struct top_n_recorder *top,
                                                   const struct row_buffer *buffer, int32_t token,
                                                   struct error *error) {
    uint32_t size = buffer->row.size, most = size / 3 > AUTO_LEAST ? size / 3 : AUTO_LEAST;
    struct search detailed = {.top = top, .buffer = buffer, .token = token, .detail = true};
    struct search plain = {.top = top, .buffer = buffer, .token = token};
    if (buffer->row.list || !is_certain(top, buffer->row, token, false))
        return buffer;
    if (!find_count(&detailed, most < CHEAP_DETAIL ? most : CHEAP_DETAIL, error) ||
        (!detailed.enough && !find_count(&plain, most, error)))
        return NULL;
    uint32_t count = detailed.enough ? detailed.enough : plain.enough;
    return count ? shorten(&top->shortener, buffer, count, token, error) : buffer;
}

const struct row_buffer *top_row(struct top_n_recorder *top, const struct row_buffer *buffer,
                                 int32_t token, struct error *error) {
    if (!top->automatic)
        return top->count ? shorten(&top->shortener, buffer, top->count, token, error) : buffer;
    if (!(buffer = shorten_for_replay(top, buffer, token, error)))
        return NULL;
    struct row row = buffer->row;
    struct choice choice;
    struct error bad_row;
    row.recorded = token;
    sampler_next(top->replay, top->workspace, &row, false, &choice, &bad_row);
    return buffer;
}

void top_free(struct top_n_recorder *top) {
    shortener_free(&top->shortener);
    sampler_free(top->replay);
    *top = (struct top_n_recorder){0};
}
