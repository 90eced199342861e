#include "format/server_tokens.h"

#include "base/array.h"
#include "base/number.h"
#include "format/json_walk.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

/* OpenAI writes this for a token too unlikely to have a value, and vLLM for -inf. */
#define NO_VALUE (-9999.0)
/* vLLM's return_tokens_as_token_ids. */
#define ID_PREFIX "token_id:"
/* llama-server adds up a row's weights one by one in float32, which loses the smallest. This allows
 * for 32,768 tokens that are each just too small to count. */
#define FLOAT32_SUM_ERROR 0x1p-9

enum { MAX_DECIMALS = 12, FLOAT32_DIGITS = 9 };

static const char *past(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static bool is_hex_escape(const char *text) {
    return past(text, "\\x") && isxdigit((unsigned char)text[2]) &&
           isxdigit((unsigned char)text[3]);
}

/* Part of a character is "bytes:\xe6\x97" in the older completions API, and "byte: \xe6" in the
 * older llama-server. Returns the length, which is no more than that of `text`. */
static size_t decode_text(char *into, const char *text) {
    const char *rest = past(text, "bytes:") ? past(text, "bytes:") : past(text, "byte: ");
    bool escaped = rest && strstr(rest, "\\x");
    size_t length = 0;
    for (text = escaped ? rest : text; *text; length++) {
        if (escaped && is_hex_escape(text)) {
            into[length] = (char)strtol((char[]){text[2], text[3], 0}, NULL, 16);
            text += 4;
        } else if (past(text, JSON_ZERO_BYTE)) {
            into[length] = 0;
            text += strlen(JSON_ZERO_BYTE);
        } else {
            into[length] = *text++;
        }
    }
    return length;
}

/* "token" is cut where a character is split, and "bytes" is not. */
static bool read_text(struct server_tokens *tokens, struct server_token *token,
                      struct server_entry entry, struct error *error) {
    const char *text = entry.text ? entry.text : "";
    size_t length = 0, room = strlen(text) + 1;
    for (const cJSON *byte = entry.bytes; byte; byte = byte->next)
        room++;
    if (!array_grow(&tokens->texts, room, error))
        return false;
    char *into = tokens->texts.at + tokens->texts.count;
    for (const cJSON *byte = entry.bytes; byte; byte = byte->next) {
        uint64_t value = 0;
        if (!json_whole(byte, 255, &value))
            token->problem = "an entry's \"bytes\" is not a list of bytes";
        into[length++] = (char)value;
    }
    if (!entry.bytes)
        length = decode_text(into, text);
    token->has_text = entry.text || entry.bytes;

    uint64_t id;
    struct error ignored;
    if (past(text, ID_PREFIX) &&
        parse_unsigned(past(text, ID_PREFIX), 0, MAX_VOCAB_SIZE - 1, &id, &ignored)) {
        token->id = (int32_t)id;
        token->has_text = length != strlen(text) || memcmp(into, text, length) != 0;
    }
    token->text_start = tokens->texts.count;
    token->text_length = token->has_text ? (uint32_t)length : 0;
    tokens->texts.count += token->text_length;
    return true;
}

static void note_precision(struct server_tokens *tokens, double value) {
    float narrow = (float)value;
    uint32_t bits;
    memcpy(&bits, &narrow, sizeof bits);
    tokens->value_bits |= bits;
    if (value == 0 || (tokens->digits >= FLOAT32_DIGITS && tokens->decimals >= FLOAT32_DIGITS))
        return;
    int decimals = 0;
    for (double scaled = fabs(value);
         decimals < MAX_DECIMALS && fabs(scaled - round(scaled)) > 1e-14 * scaled; decimals++)
        scaled *= 10;
    int digits = decimals + (int)floor(log10(fabs(value))) + 1;
    tokens->decimals = decimals > tokens->decimals ? decimals : tokens->decimals;
    tokens->digits = digits > tokens->digits ? digits : tokens->digits;
}

static void read_value(struct server_tokens *tokens, struct server_token *token,
                       struct server_entry entry) {
    const cJSON *item = entry.prob ? entry.prob : entry.log_prob;
    double printed = item ? cJSON_GetNumberValue(item) : -INFINITY;
    double value = item && entry.prob ? log(printed) : printed;
    token->has_value = item != NULL;
    token->from_prob = entry.prob != NULL;
    token->value = value <= NO_VALUE ? -INFINITY : (float)value;
    if (isfinite(token->value))
        note_precision(tokens, printed);
    else if (token->value != -INFINITY)
        token->problem = "an entry's \"logprob\" or \"prob\" is not a valid number";
}

bool server_tokens_add(struct server_tokens *tokens, struct server_entry entry,
                       struct error *error) {
    struct server_token token = {.id = NO_TOKEN};
    uint64_t number;
    if (!array_grow(tokens, 1, error) || !read_text(tokens, &token, entry, error))
        return false;
    read_value(tokens, &token, entry);
    if (json_whole(entry.id, MAX_VOCAB_SIZE - 1, &number))
        token.id = (int32_t)number;
    else if (entry.id)
        token.problem = "an entry's \"id\" is not a whole number below 2^24";
    if (json_whole(entry.rank, UINT32_MAX, &number))
        token.rank = (uint32_t)number;
    tokens->any_id |= token.id != NO_TOKEN;
    tokens->any_text |= token.has_text;
    tokens->float32_sum |= entry.id && entry.bytes;
    tokens->at[tokens->count++] = token;
    return true;
}

struct piece server_token_text(const struct server_tokens *tokens,
                               const struct server_token *token) {
    return (struct piece){tokens->texts.at + token->text_start, token->text_length};
}

struct rounding server_tokens_rounding(const struct server_tokens *tokens) {
    double narrow = !(tokens->value_bits & 0xFFFF)   ? 0x1p-8
                    : !(tokens->value_bits & 0x1FFF) ? 0x1p-11
                                                     : 0;
    return (struct rounding){.absolute = 0.5 * pow(10, -tokens->decimals) +
                                         (tokens->float32_sum ? FLOAT32_SUM_ERROR : 0),
                             .relative = fmax(narrow, 5 * pow(10, -tokens->digits))};
}

void server_tokens_free(struct server_tokens *tokens) {
    free(tokens->at);
    free(tokens->texts.at);
}
