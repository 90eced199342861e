#include "format/server_row.h"

#include "base/array.h"
#include "base/number.h"
#include "format/listed.h"
#include "format/names.h"

#include <math.h>
#include <stdlib.h>

/* OpenAI writes this, or less, for a token too unlikely to have a figure. */
#define NO_FIGURE (-9999.0)
/* vLLM's return_tokens_as_token_ids. */
#define ID_PREFIX "token_id:"

enum { MAX_TEXT = 1024 };

struct candidate {
    struct piece text;
    bool has_id, chosen;
    uint64_t id;
    double log_prob;
};

void server_row_start(struct server_row *row, uint64_t number) {
    row->tokens.count = 0;
    row->chosen = NO_TOKEN;
    row->chosen_unlisted = false;
    row->number = number;
}

static bool find_listed(const struct server_row *row, const struct candidate *token, uint32_t *id) {
    for (size_t i = 0; i < row->tokens.count; i++) {
        *id = row->tokens.at[i].id;
        if (token->has_id ? *id == token->id : names_has(row->names, *id, token->text))
            return true;
    }
    return false;
}

static bool add(struct server_row *row, struct candidate token, struct error *error) {
    uint32_t id;
    if (isnan(token.log_prob))
        return fail(error, "an entry's \"logprob\" or \"prob\" is not a valid number");
    if (token.log_prob > 1e-3)
        return fail(error, "%g is not a log-probability", token.log_prob);
    if (!token.chosen || !find_listed(row, &token, &id)) {
        id = (uint32_t)token.id;
        row->chosen_unlisted = token.chosen;
        if (row->tokens.count == MAX_VOCAB_SIZE)
            return fail(error, "more than the limit of 2^24 tokens in a row");
        if (!array_grow(&row->tokens, 1, error) ||
            !(token.has_id ? names_learn(row->names, id, token.text, error)
                           : names_invent(row->names, token.text, row->number, &id, error)))
            return false;
        float log_prob = token.log_prob <= NO_FIGURE ? -INFINITY : (float)token.log_prob;
        row->tokens.at[row->tokens.count++] = (struct listed_token){id, log_prob, !token.has_id};
    }
    if (token.chosen)
        row->chosen = (int32_t)id;
    return true;
}

static struct candidate from_text(const char *text, const cJSON *log_prob, bool chosen) {
    struct candidate token = {.text = {text, strlen(text)}, .chosen = chosen};
    struct error ignored;
    token.log_prob =
        !log_prob || cJSON_IsNull(log_prob) ? -INFINITY : cJSON_GetNumberValue(log_prob);
    token.has_id =
        strncmp(text, ID_PREFIX, strlen(ID_PREFIX)) == 0 &&
        parse_unsigned(text + strlen(ID_PREFIX), 0, MAX_VOCAB_SIZE - 1, &token.id, &ignored);
    if (token.has_id)
        token.text.length = 0;
    return token;
}

bool server_row_add_text(struct server_row *row, const char *text, const cJSON *log_prob,
                         bool chosen, struct error *error) {
    return add(row, from_text(text, log_prob, chosen), error);
}

/* "token" is cut where a character is split, and "bytes" is not. */
static bool add_item(struct server_row *row, const cJSON *item, bool chosen, struct error *error) {
    const char *text = cJSON_GetStringValue(json_get(item, "token"));
    const cJSON *id = json_get(item, "id"), *prob = json_get(item, "prob");
    const cJSON *bytes = json_items(item, "bytes");
    if (!text)
        return fail(error, "an entry has no \"token\"");
    struct candidate token = from_text(text, json_get(item, "logprob"), chosen);
    if (id && !(token.has_id = json_whole(id, MAX_VOCAB_SIZE - 1, &token.id)))
        return fail(error, "an entry's \"id\" is not a whole number below 2^24");
    if (prob)
        token.log_prob = log(cJSON_GetNumberValue(prob));
    row->after_chain |= prob != NULL;
    char buffer[MAX_TEXT];
    if (bytes)
        token.text = (struct piece){buffer, 0};
    for (const cJSON *byte = bytes; byte; byte = byte->next) {
        uint64_t value;
        if (token.text.length == MAX_TEXT || !json_whole(byte, 255, &value))
            return fail(error, "an entry's \"bytes\" is not a list of up to %d bytes", MAX_TEXT);
        buffer[token.text.length++] = (char)value;
    }
    return add(row, token, error);
}

bool server_row_add(struct server_row *row, const cJSON *item, struct error *error) {
    return add_item(row, item, false, error);
}

bool server_row_choose(struct server_row *row, const cJSON *item, struct error *error) {
    return add_item(row, item, true, error);
}

static double mass(const struct server_row *row) {
    double sum = 0;
    for (size_t i = 0; i < row->tokens.count; i++)
        sum += exp((double)row->tokens.at[i].log_prob);
    return sum;
}

uint32_t server_row_whole_size(const struct server_row *row) {
    for (size_t i = 0; i < row->tokens.count; i++)
        if (row->tokens.at[i].invented || row->tokens.at[i].id >= row->tokens.count)
            return 0;
    /* No server lists more than this unless asked for everything. */
    return row->tokens.count > 20 && !row->after_chain && mass(row) > 0.999
               ? (uint32_t)row->tokens.count
               : 0;
}

bool server_row_fill(const struct server_row *row, struct slot *slot, struct error *error) {
    uint32_t count = (uint32_t)row->tokens.count - row->chosen_unlisted;
    int32_t *ids = malloc((count + 1) * (sizeof(int32_t) + sizeof(float)));
    if (!ids)
        return fail_memory(error);
    float *logits = (float *)(ids + count);
    for (uint32_t i = 0; i < count; i++) {
        ids[i] = (int32_t)row->tokens.at[i].id;
        logits[i] = row->tokens.at[i].log_prob;
    }
    struct top_list list = {.count = count,
                            .ids = ids,
                            .logits = logits,
                            .recorded_logit =
                                row->chosen_unlisted ? row->tokens.at[count].log_prob : NAN,
                            .after_chain = row->after_chain};
    listed_bound_rest(&list, (struct rounding){0});
    bool ok = listed_fill(slot, &list, row->chosen, error);
    free(ids);
    return ok;
}
