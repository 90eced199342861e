#include "format/server_row.h"

#include "base/array.h"
#include "format/names.h"
#include "format/reader.h"

#include <math.h>
#include <stdlib.h>

/* Rounding can lift a log-probability a little above 0. */
#define GREATEST_LOG_PROB 1e-3F
/* A server may print one token's value twice, not quite alike. */
#define SAME_VALUE 0.01F

static bool same_text(struct piece a, struct piece b) {
    return a.length == b.length && memcmp(a.bytes, b.bytes, a.length) == 0;
}

/* Where the chosen token is in the list, or NO_ENTRY. Without ids, several tokens may have its
 * text, and its value tells which it is; a value below the whole list is that of none. */
static size_t find_chosen(const struct server_tokens *tokens, const struct server_row *row) {
    const struct server_token *list = tokens->at + row->list.first;
    const struct server_token *chosen = &tokens->at[row->chosen];
    struct piece text = server_token_text(tokens, chosen);
    size_t found = NO_ENTRY;
    float least = INFINITY, nearest = INFINITY;
    for (size_t i = 0; i < row->list.count; i++) {
        if (chosen->id != NO_TOKEN && list[i].id == chosen->id)
            return i;
        least = fminf(least, list[i].value);
        float distance = !chosen->has_value || list[i].value == chosen->value
                             ? 0
                             : fabsf(list[i].value - chosen->value);
        if (chosen->id == NO_TOKEN && (found == NO_ENTRY || distance < nearest) &&
            same_text(text, server_token_text(tokens, &list[i]))) {
            found = i;
            nearest = distance;
        }
    }
    return chosen->has_value && chosen->value < least - SAME_VALUE ? NO_ENTRY : found;
}

static void survey_token(struct server_lists *lists, const struct server_tokens *tokens,
                         const struct server_shape *shape, struct server_token *token) {
    if (shape->omits_zeros) {
        token->value = token->has_value ? token->value : 0;
        token->id = token->id == NO_TOKEN && tokens->any_id ? 0 : token->id;
        token->has_value = token->has_text = true;
    }
    lists->raw |= token->value > GREATEST_LOG_PROB;
    lists->greatest_id = token->id > lists->greatest_id ? token->id : lists->greatest_id;
}

void server_row_survey(struct server_lists *lists, struct server_tokens *tokens,
                       const struct server_row *row) {
    size_t count = row->list.count;
    for (size_t i = 0; i < count; i++)
        survey_token(lists, tokens, row->shape, &tokens->at[row->list.first + i]);
    if (row->chosen != NO_ENTRY)
        survey_token(lists, tokens, row->shape, &tokens->at[row->chosen]);
    lists->omits_chosen |= count && row->chosen != NO_ENTRY && find_chosen(tokens, row) == NO_ENTRY;
    if (count && (!lists->shortest || count < lists->shortest))
        lists->shortest = count;
    lists->longest = count > lists->longest ? count : lists->longest;
}

static bool is_after_chain(const struct server_tokens *tokens, const struct server_row *row) {
    return row->shape->after_chain || (row->list.count && tokens->at[row->list.first].from_prob);
}

uint32_t server_row_whole_size(const struct server_lists *lists, const struct server_tokens *tokens,
                               const struct server_row *row) {
    const struct server_token *list = tokens->at + row->list.first;
    double mass = 0;
    for (size_t i = 0; i < row->list.count; i++) {
        if (list[i].id == NO_TOKEN || (size_t)list[i].id >= row->list.count)
            return 0;
        mass += exp((double)list[i].value);
    }
    /* No server lists more than 20 unless it is asked to. */
    return row->list.count > 20 && !is_after_chain(tokens, row) && (lists->raw || mass > 0.999)
               ? (uint32_t)row->list.count
               : 0;
}

/* Whether the token at `place` may be in the list only because it was chosen, so that unlisted
 * tokens may rank above it. vLLM puts it first, whatever its rank, and the older completions API
 * adds it to a list that lacks it. */
static bool is_appended(const struct server_lists *lists, const struct server_tokens *tokens,
                        const struct server_row *row, size_t place) {
    const struct server_token *list = tokens->at + row->list.first;
    size_t count = row->list.count;
    if (list[place].rank)
        return list[place].rank > count;
    for (size_t i = 0; i < count; i++)
        if (i != place && list[i].value <= list[place].value)
            return false;
    if (count < 2 || lists->omits_chosen || is_after_chain(tokens, row))
        return false;
    return lists->longest == lists->shortest + 1 ? count == lists->longest : place == 0;
}

static bool name_token(const struct server_tokens *tokens, const struct server_token *token,
                       struct stream *stream, int32_t *id, struct error *error) {
    struct piece text = server_token_text(tokens, token);
    uint32_t number = (uint32_t)token->id;
    if (token->problem)
        return fail(error, "%s", token->problem);
    if (token->id == NO_TOKEN && !token->has_text)
        return fail(error, "an entry has no \"token\"");
    bool ok = token->id == NO_TOKEN
                  ? names_invent(stream->names, text, stream->listed_rows, &number, error)
                  : names_learn(stream->names, number, text, error);
    *id = (int32_t)number;
    return ok;
}

/* Sets `*recorded`, and the list's `recorded_logit` if the token is not among its leading ones. */
static bool record_chosen(struct server_lists *lists, const struct server_tokens *tokens,
                          const struct server_row *row, struct stream *stream, uint32_t size,
                          int32_t *recorded, float *logit, struct error *error) {
    const struct server_token *chosen = &tokens->at[row->chosen];
    size_t place = find_chosen(tokens, row);
    /* One that has an id is named even if it is listed, since only it may have a text. */
    if (place != NO_ENTRY && chosen->id == NO_TOKEN)
        *recorded = lists->ids.at[place];
    else if (!name_token(tokens, chosen, stream, recorded, error))
        return false;
    if (place == NO_ENTRY) {
        /* Speculative decoding leaves an empty list, and a probability of 1 that means nothing. */
        bool placeholder = !row->list.count && chosen->value == 0;
        *logit = isfinite(chosen->value) && !placeholder ? chosen->value : NAN;
    } else if (row->list.count < size && is_appended(lists, tokens, row, place)) {
        *logit = isfinite(lists->values.at[place]) ? lists->values.at[place] : NAN;
        lists->values.at[place] = -INFINITY;
    }
    return true;
}

bool server_row_fill(struct server_lists *lists, const struct server_tokens *tokens,
                     const struct server_row *row, struct stream *stream, struct row_buffer *buffer,
                     struct error *error) {
    size_t count = row->list.count;
    if (count > MAX_VOCAB_SIZE)
        return fail(error, "more than the limit of 2^24 tokens in a row");
    if (!array_grow(&lists->ids, count, error) || !array_grow(&lists->values, count, error))
        return false;
    stream->listed_rows++;
    for (size_t i = 0; i < count; i++) {
        const struct server_token *token = &tokens->at[row->list.first + i];
        lists->values.at[i] = token->value;
        if (!name_token(tokens, token, stream, &lists->ids.at[i], error))
            return false;
    }
    struct top_list list = {.count = (uint32_t)count,
                            .ids = lists->ids.at,
                            .logits = lists->values.at,
                            .rest_low = -INFINITY,
                            .rest_high = INFINITY,
                            .recorded_logit = NAN,
                            .after_chain = is_after_chain(tokens, row)};
    int32_t recorded = NO_TOKEN;
    if (row->chosen != NO_ENTRY && !record_chosen(lists, tokens, row, stream, buffer->row.size,
                                                  &recorded, &list.recorded_logit, error))
        return false;
    if (!lists->raw)
        listed_bound_rest(&list, server_tokens_rounding(tokens));
    return listed_fill(buffer, &list, recorded, error);
}

void server_lists_free(struct server_lists *lists) {
    free(lists->ids.at);
    free(lists->values.at);
}
