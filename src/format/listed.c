#include "format/listed.h"

#include "base/array.h"
#include "base/number.h"
#include "format/names.h"

#include <math.h>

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

void listed_start(struct listed *row, uint64_t number) {
    row->tokens.count = 0;
    row->chosen = NO_TOKEN;
    row->number = number;
}

static bool find_listed(const struct listed *row, const struct candidate *token, uint32_t *id) {
    for (size_t i = 0; i < row->tokens.count; i++) {
        *id = row->tokens.at[i].id;
        if (token->has_id ? *id == token->id : names_has(row->names, *id, token->text))
            return true;
    }
    return false;
}

static bool add(struct listed *row, struct candidate token, struct error *error) {
    uint32_t id;
    if (isnan(token.log_prob))
        return fail(error, "an entry's \"logprob\" or \"prob\" is not a valid number");
    if (token.log_prob > 1e-3)
        return fail(error, "%g is not a log-probability", token.log_prob);
    if (!token.chosen || !find_listed(row, &token, &id)) {
        id = (uint32_t)token.id;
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

bool listed_add_text(struct listed *row, const char *text, const cJSON *log_prob, bool chosen,
                     struct error *error) {
    return add(row, from_text(text, log_prob, chosen), error);
}

/* "token" is cut where a character is split, and "bytes" is not. */
static bool add_item(struct listed *row, const cJSON *item, bool chosen, struct error *error) {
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

bool listed_add(struct listed *row, const cJSON *item, struct error *error) {
    return add_item(row, item, false, error);
}

bool listed_choose(struct listed *row, const cJSON *item, struct error *error) {
    return add_item(row, item, true, error);
}

static double mass(const struct listed *row) {
    double sum = 0;
    for (size_t i = 0; i < row->tokens.count; i++)
        sum += exp((double)row->tokens.at[i].log_prob);
    return sum;
}

uint32_t listed_whole_size(const struct listed *row) {
    for (size_t i = 0; i < row->tokens.count; i++)
        if (row->tokens.at[i].invented || row->tokens.at[i].id >= row->tokens.count)
            return 0;
    /* No server lists more than this unless asked for everything. */
    return row->tokens.count > 20 && !row->after_chain && mass(row) > 0.999
               ? (uint32_t)row->tokens.count
               : 0;
}

bool listed_fill(const struct listed *row, struct slot *slot, struct error *error) {
    uint32_t size = slot->row.size;
    float *logits = slot_buffer(slot, DTYPE_F32, size, error);
    if (!logits)
        return false;
    /* Doubling copies run at memcpy's speed, where a plain loop may not be vectorised. */
    logits[0] = -INFINITY;
    for (size_t done = 1; done < size; done *= 2)
        memcpy(logits + done, logits, (done < size - done ? done : size - done) * sizeof *logits);
    for (size_t i = 0; i < row->tokens.count; i++) {
        struct listed_token token = row->tokens.at[i];
        if (token.id >= size)
            return fail(error,
                        "the id %u does not fit rows of %u logits; give the model's "
                        "--vocab-size",
                        token.id, size);
        logits[token.id] = token.log_prob;
    }
    slot->row.recorded = row->chosen;
    slot->missing_mass = row->tokens.count < size ? fmax(0, 1 - mass(row)) : 0;
    return true;
}
