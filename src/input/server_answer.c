/* Finds the rows in a server's answer. */
#include "input/server.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct server_shape shapes[] = {
    /* OpenAI's chat, responses and older completions APIs, as llama-server, vLLM, SGLang, TGI and
     * Ollama copy them; llama-server's /completion; vLLM's generate. */
    {.lists = "top_logprobs", .chosen = "tokens", .chosen_values = "token_logprobs"},
    /* llama-server, and the same until December 2024. */
    {.lists = "top_probs", .after_chain = "with post_sampling_probs"},
    {.lists = "probs", .after_chain = "in this older format"},
    /* SGLang's /generate. */
    {.lists = "output_top_logprobs", .chosen = "output_token_logprobs", .cumulative = true},
    /* TGI's /generate and /generate_stream. */
    {.lists = "top_tokens", .chosen = "tokens", .index_is_step = true},
    /* Gemini, as it is sent and as its Python library saves it. */
    {.lists = "topCandidates", .chosen = "chosenCandidates", .omits_zeros = true},
    {.lists = "top_candidates", .chosen = "chosen_candidates", .omits_zeros = true},
};

/* The members of a token, by the names that servers give them. */
#define ID_KEYS "id", "token_id", "tokenId"
#define TEXT_KEYS "token", "tok_str", "text", "content"
#define VALUE_KEYS "logprob", "logProbability", "log_probability"

/* Each is NULL if absent. */
struct server_entry {
    const cJSON *id, *bytes, *log_prob, *prob, *rank;
    const char *text;
};

enum server_key { KEY_OTHER, KEY_LISTS, KEY_CHOSEN, KEY_CHOSEN_VALUES, KEY_PROMPT };

static bool is(const char *key, const char *name) {
    return name && strcmp(key, name) == 0;
}

/* What an array under `key` holds. `*shape` is set for KEY_LISTS. */
static enum server_key server_key(const char *key, const struct server_shape **shape) {
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        *shape = &shapes[i];
        if (is(key, shapes[i].lists))
            return KEY_LISTS;
        if (is(key, shapes[i].chosen))
            return KEY_CHOSEN;
        if (is(key, shapes[i].chosen_values))
            return KEY_CHOSEN_VALUES;
    }
    /* Those of vLLM, SGLang and TGI. */
    return string_in(key, STRINGS("prompt_logprobs", "input_token_logprobs", "prefill"))
               ? KEY_PROMPT
               : KEY_OTHER;
}

static const cJSON *get_at(const cJSON *array, int index) {
    const cJSON *item = cJSON_GetArrayItem(array, index);
    return cJSON_IsNull(item) ? NULL : item;
}

/* Reads an object, SGLang's [logprob, id, text], a bare text or a bare value. */
static struct server_entry server_entry(const cJSON *item) {
    if (cJSON_IsArray(item))
        return (struct server_entry){.log_prob = get_at(item, 0),
                                     .id = get_at(item, 1),
                                     .text = cJSON_GetStringValue(get_at(item, 2))};
    if (!cJSON_IsObject(item))
        return (struct server_entry){.text = cJSON_GetStringValue(item),
                                     .log_prob = cJSON_IsNumber(item) ? item : NULL};
    /* mistral.rs lists an id under "token", and its text under "bytes". */
    bool swapped = cJSON_IsNumber(json_get(item, "token")) && json_any(item, STRINGS(VALUE_KEYS));
    return (struct server_entry){
        .id = swapped ? json_get(item, "token") : json_any(item, STRINGS(ID_KEYS)),
        .text = cJSON_GetStringValue(swapped ? json_get(item, "bytes")
                                             : json_any(item, STRINGS(TEXT_KEYS))),
        .bytes = json_items(item, "bytes"),
        .log_prob = json_any(item, STRINGS(VALUE_KEYS)),
        .prob = json_get(item, "prob"),
        .rank = json_get(item, "rank")};
}

/* Whether `item` is one token, and not a row's list of them.
 * A map may have tokens such as "id" and "text", but its values are fractions, never texts. */
static bool server_is_entry(const cJSON *item) {
    struct server_entry entry = server_entry(cJSON_IsObject(item) ? item : NULL);
    uint64_t id;
    return entry.text || (entry.log_prob && json_whole(entry.id, JSON_MAX_WHOLE, &id));
}

/* The first token in one row's list: an array, a map from texts to values, or Gemini's object. */
static const cJSON *server_first_entry(const cJSON *list, bool *is_map) {
    const cJSON *inner = cJSON_GetObjectItemCaseSensitive(list, "candidates");
    if (cJSON_IsArray(inner))
        list = inner;
    *is_map = cJSON_IsObject(list);
    return list->child;
}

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
    tokens->value_bits |= float_bits((float)value);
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

static bool server_tokens_add(struct server_tokens *tokens, struct server_entry entry,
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

struct rounding server_tokens_rounding(const struct server_tokens *tokens) {
    return (struct rounding){
        .absolute =
            0.5 * pow(10, -tokens->decimals) + (tokens->float32_sum ? FLOAT32_SUM_ERROR : 0),
        .relative = fmax(narrowest_rounding(tokens->value_bits), 5 * pow(10, -tokens->digits))};
}

enum { UNKNOWN_CHOICE = -1 };

static bool add_entries(struct server_answer *answer, const cJSON *list, struct error *error) {
    bool is_map;
    for (const cJSON *item = server_first_entry(list, &is_map); item; item = item->next) {
        struct server_entry entry =
            is_map ? (struct server_entry){.text = item->string,
                                           .log_prob = cJSON_IsNull(item) ? NULL : item}
                   : server_entry(item);
        if (!server_tokens_add(&answer->tokens, entry, error))
            return false;
    }
    return true;
}

static bool add_to_lists(struct server_answer *answer, struct answer_level *level,
                         const cJSON *item, struct error *error) {
    if (!level->lists.count)
        level->is_row = server_is_entry(item);
    if (!level->lists.count || !level->is_row) {
        if (!array_grow(&answer->lists, 1, error))
            return false;
        answer->lists.at[answer->lists.count++].first = answer->tokens.count;
        level->lists.count++;
    }
    bool ok = level->is_row ? server_tokens_add(&answer->tokens, server_entry(item), error)
                            : add_entries(answer, item, error);
    struct index_range *list = &answer->lists.at[answer->lists.count - 1];
    list->count = answer->tokens.count - list->first;
    return ok;
}

static bool add_chosen(struct server_answer *answer, const struct server_token *token,
                       struct server_chosen chosen, struct error *error) {
    struct piece text = server_token_text(&answer->tokens, token);
    chosen.label = token_label(token->id, token->has_text ? &text : NULL);
    chosen.part = NO_ENTRY;
    if (!array_grow(&answer->chosen, 1, error))
        return false;
    answer->chosen.at[answer->chosen.count++] = chosen;
    return true;
}

static float value_or_nan(const struct server_token *token) {
    return token->has_value ? token->value : NAN;
}

/* The entry leaves no trace in the rows' tokens. */
static bool add_chosen_entry(struct server_answer *answer, struct server_entry entry,
                             struct server_chosen chosen, struct error *error) {
    struct server_tokens rows = answer->tokens, *tokens = &answer->tokens;
    *tokens = (struct server_tokens){0};
    bool ok = server_tokens_add(tokens, entry, error);
    chosen.value = ok ? value_or_nan(tokens->at) : NAN;
    ok = ok && add_chosen(answer, tokens->at, chosen, error);
    free(tokens->at);
    free(tokens->texts.at);
    *tokens = rows;
    return ok;
}

/* vLLM has a map from ids for each position. The prompt's own token comes first, unless a tool has
 * sorted the keys; a rank past the top list then still shows it. */
static bool add_prompt_token(struct server_answer *answer, const cJSON *item, struct error *error) {
    const cJSON *own = cJSON_IsObject(item) && cJSON_IsObject(item->child) ? item->child : NULL;
    int count = cJSON_GetArraySize(item);
    for (const cJSON *other = own; other; other = other->next)
        own = cJSON_GetNumberValue(json_get(other, "rank")) > count ? other : own;
    struct server_entry entry = server_entry(own ? own : item);
    cJSON id = {.type = cJSON_Number, .valuedouble = own ? strtod(own->string, NULL) : 0};
    if (own) {
        entry.id = &id;
        entry.text = cJSON_GetStringValue(json_get(own, "decoded_token"));
    }
    return add_chosen_entry(answer, entry, (struct server_chosen){.kind = CHOSEN_PROMPT}, error);
}

/* Item by item, since a list of a whole vocabulary is too large for cJSON. */
static bool read_array(struct server_answer *answer, struct answer_level *level,
                       enum server_key kind, struct error *error) {
    struct index_range unused;
    struct index_range *span = kind == KEY_LISTS    ? &level->lists
                               : kind == KEY_PROMPT ? &unused
                               : kind == KEY_CHOSEN ? &level->chosen
                                                    : &level->chosen_values;
    enum json_event event;
    char byte;
    *span = (struct index_range){kind == KEY_LISTS ? answer->lists.count : answer->tokens.count, 0};
    if (!json_walk_next(&answer->walk, &event, error))
        return false;
    while (json_walk_peek(&answer->walk, &byte, error)) {
        if (byte == ']')
            return json_walk_next(&answer->walk, &event, error);
        cJSON *item = json_walk_value(&answer->walk, error);
        bool ok = item != NULL;
        if (ok && kind == KEY_PROMPT) {
            ok = add_prompt_token(answer, item, error);
        } else if (ok && cJSON_IsNumber(item) && kind != KEY_CHOSEN_VALUES) {
            /* Bare numbers under these keys are something else, as llama-server's "tokens" are. */
            level->shape = kind == KEY_LISTS ? NULL : level->shape;
        } else if (ok && kind == KEY_LISTS) {
            ok = add_to_lists(answer, level, item, error);
        } else if (ok) {
            ok = server_tokens_add(&answer->tokens, server_entry(item), error);
            span->count++;
        }
        cJSON_Delete(item);
        if (!ok)
            return false;
    }
    return false;
}

/* `byte` starts the value. An object or array that may hold rows is walked, not kept. */
static bool is_field(const struct server_answer *answer, char byte) {
    const char *key = answer->walk.key;
    if (string_in(key, STRINGS("token", "bytes", "error", "finish_reason", "generation_settings",
                               "usage")) ||
        (answer->wants_parts && string_in(key, STRINGS("prompt_token_ids", "timings"))))
        return true;
    if (byte == '{' || byte == '[')
        return false;
    return string_in(key, STRINGS(ID_KEYS, TEXT_KEYS, VALUE_KEYS, "prob", "rank", "index", "type",
                                  "object", "message", "detail", "stop", "tokens_predicted",
                                  "completion_tokens", "output_token_logprobs_length")) ||
           (answer->wants_parts &&
            string_in(key, STRINGS("response", "generated_text", "delta", "done", "finishReason",
                                   "responseId", "eval_count", "done_reason", "stop_type")));
}

/* Takes over `value`. Of two members with one key, the first counts. */
static bool add_field(struct answer_level *level, const char *key, cJSON *value,
                      struct error *error) {
    bool known = cJSON_GetObjectItemCaseSensitive(level->fields, key);
    if (!known && (level->fields || (level->fields = cJSON_CreateObject())) &&
        cJSON_AddItemToObject(level->fields, key, value))
        return true;
    cJSON_Delete(value);
    return known || fail_memory(error);
}

/* Takes the value only of "system_fingerprint". The keys of a row are many, and are no signs. */
static bool note_server(struct server_answer *answer, char byte, struct error *error) {
    const char *key = answer->walk.key;
    char sign[NAME_SIZE];
    if (answer->server || answer->walk.depth > answer->root + 3)
        return true;
    cJSON *value = NULL;
    if (byte == '"' && is(key, "system_fingerprint") &&
        !(value = json_walk_value(&answer->walk, error)))
        return false;
    snprintf(sign, sizeof sign, "%s%s%s", key, value ? "=" : "", value ? value->valuestring : "");
    answer->server = engine_of_answer(sign);
    cJSON_Delete(value);
    return true;
}

static bool on_key(struct server_answer *answer, struct error *error) {
    struct answer_level *level = &answer->levels[answer->walk.depth - 1];
    const struct server_shape *shape;
    char byte;
    if (!json_walk_peek(&answer->walk, &byte, error))
        return false;
    if (!note_server(answer, byte, error))
        return false;
    if (is(answer->walk.key, "system_fingerprint"))
        return true;
    enum server_key kind = byte == '[' ? server_key(answer->walk.key, &shape) : KEY_OTHER;
    if ((kind == KEY_LISTS && level->lists.count) || (kind == KEY_PROMPT && !answer->wants_prompts))
        return true;
    if (kind == KEY_LISTS)
        level->shape = shape;
    if (kind != KEY_OTHER)
        return read_array(answer, level, kind, error);
    if (!is_field(answer, byte))
        return true;
    cJSON *value = json_walk_value(&answer->walk, error);
    return value && add_field(level, answer->walk.key, value, error);
}

static void drop_parts(struct server_answer *answer) {
    for (; answer->parts.count; answer->parts.count--) {
        cJSON_Delete(answer->parts.at[answer->parts.count - 1].fields);
        free(answer->parts.at[answer->parts.count - 1].text);
    }
}

static void on_open(struct server_answer *answer) {
    unsigned depth = answer->walk.depth - 1;
    struct answer_level *level = &answer->levels[depth];
    cJSON_Delete(level->fields);
    *level = (struct answer_level){.first_row = answer->rows.count,
                                   .first_text = answer->text.count,
                                   .first_chosen = answer->open ? answer->chosen.count : 0,
                                   .part.offset = source_offset(answer->walk.source) - 1};
    if (depth)
        level[-1].children++;
    if (depth && answer->walk.brackets[depth - 1] == '}')
        memcpy(level->key, answer->walk.key, sizeof level->key);
    if (!answer->open && answer->walk.brackets[depth] == '}') {
        answer->open = true;
        answer->root = depth;
        answer->server = NULL;
        answer->echoes = answer->echo_tokens = answer->chosen.count = 0;
        drop_parts(answer);
    }
}

static bool add_row(struct server_answer *answer, unsigned depth, struct index_range list,
                    size_t chosen, struct error *error) {
    struct answer_level *level = &answer->levels[depth];
    struct server_row row = {
        .shape = level->shape, .list = list, .chosen = chosen, .choice = UNKNOWN_CHOICE};
    level->part.rows++;
    level->part.shape = level->shape;
    for (unsigned i = 0; i <= depth; i++)
        row.verbose |= strcmp(answer->levels[i].key, "__verbose") == 0;
    if (!array_grow(&answer->rows, 1, error))
        return false;
    answer->rows.at[answer->rows.count++] = row;
    return true;
}

/* The object that has the list is the chosen token too, or has it under "token". */
static bool add_single_row(struct server_answer *answer, unsigned depth, struct error *error) {
    const struct answer_level *level = &answer->levels[depth];
    const cJSON *inner = json_get(level->fields, "token");
    struct server_entry entry = server_entry(cJSON_IsObject(inner) ? inner : level->fields);
    struct index_range list =
        level->lists.count ? answer->lists.at[level->lists.first] : (struct index_range){0};
    bool has_value = entry.log_prob || entry.prob;
    bool chosen = (entry.text && (list.count || has_value || inner)) || (entry.id && has_value);
    if (!chosen)
        return !list.count || add_row(answer, depth, list, NO_ENTRY, error);
    return server_tokens_add(&answer->tokens, entry, error) &&
           add_row(answer, depth, list, answer->tokens.count - 1, error);
}

/* With `echo`, the prompt's first token has neither a list nor a value, and is no row. */
static bool is_echo(const struct server_answer *answer, const struct answer_level *level) {
    return level->chosen_values.count && !answer->tokens.at[level->chosen_values.first].has_value &&
           !(level->lists.count && answer->lists.at[level->lists.first].count);
}

static bool add_parallel_rows(struct server_answer *answer, unsigned depth, struct error *error) {
    const struct answer_level *level = &answer->levels[depth];
    for (size_t i = 0; i < level->lists.count; i++) {
        struct index_range list = answer->lists.at[level->lists.first + i];
        size_t chosen = i < level->chosen.count ? level->chosen.first + i : NO_ENTRY;
        struct server_token *token = chosen == NO_ENTRY ? NULL : &answer->tokens.at[chosen];
        if (token && i < level->chosen_values.count) {
            const struct server_token *value = &answer->tokens.at[level->chosen_values.first + i];
            token->value = value->value;
            token->has_value = value->has_value;
        }
        bool is_row = list.count || (token && (token->has_value || level->shape->omits_zeros));
        if (is_row && !add_row(answer, depth, list, chosen, error))
            return false;
        if (is_row && token && is_echo(answer, level))
            answer->rows.at[answer->rows.count - 1].echo_place = i;
    }
    return true;
}

/* A level's chosen tokens count even if it has no lists. */
static bool gather_chosen(struct server_answer *answer, const struct answer_level *level,
                          struct error *error) {
    const struct server_token *tokens = answer->tokens.at;
    const cJSON *inner = json_get(level->fields, "token");
    struct server_entry entry = server_entry(cJSON_IsObject(inner) ? inner : level->fields);
    struct server_chosen chosen = {.kind = is_echo(answer, level) ? CHOSEN_ECHOED : CHOSEN_DRAWN,
                                   .has_list = level->lists.count};
    if (!answer->wants_drawn && chosen.kind == CHOSEN_DRAWN)
        return true;
    for (size_t i = 0; i < level->chosen.count; i++) {
        const struct server_token *token = &tokens[level->chosen.first + i];
        chosen.value = value_or_nan(
            i < level->chosen_values.count ? &tokens[level->chosen_values.first + i] : token);
        if (isnan(chosen.value) && level->shape && level->shape->omits_zeros)
            chosen.value = 0;
        if (!add_chosen(answer, token, chosen, error))
            return false;
    }
    return !((entry.log_prob || entry.prob) && (entry.id || entry.text)) ||
           add_chosen_entry(answer, entry, chosen, error);
}

/* "usage" counts a prompt once for all its choices. With several prompts it has only their sum. */
uint64_t server_echo_length(const struct server_answer *answer) {
    const cJSON *usage = json_get(answer->fields, "usage");
    uint64_t prompt, generated;
    return json_whole(json_get(usage, "prompt_tokens"), UINT32_MAX, &prompt) &&
                   json_whole(json_get(usage, "completion_tokens"), UINT32_MAX, &generated) &&
                   generated && answer->echoes * prompt + generated == answer->echo_tokens
               ? prompt
               : 0;
}

/* Which completion a level says that the rows inside it are of: its "index", or its place in an
 * array of completions. `shape` is theirs, or NULL. */
static int64_t choice_of(const struct server_answer *answer, unsigned depth,
                         const struct server_shape *shape) {
    const struct answer_level *level = &answer->levels[depth];
    const char *array = depth ? level[-1].key : "";
    int64_t place = depth ? (int64_t)level[-1].children - 1 : 0;
    uint64_t index;
    if (json_whole(json_get(level->fields, "index"), INT32_MAX, &index) &&
        !(shape && shape->index_is_step) && !cJSON_IsObject(json_get(level->fields, "token")))
        return (int64_t)index;
    if (is(array, "choices") || is(array, "candidates"))
        return place;
    if (is(array, "best_of_sequences"))
        return 1 + place;
    return depth != answer->root ? UNKNOWN_CHOICE : shape && shape->cumulative ? place : 0;
}

/* The innermost level that says whose a row is decides. */
static void assign_choice(struct server_answer *answer, unsigned depth) {
    for (size_t i = answer->levels[depth].first_row; i < answer->rows.count; i++) {
        struct server_row *row = &answer->rows.at[i];
        if (row->choice == UNKNOWN_CHOICE) {
            row->choice = choice_of(answer, depth, row->shape);
            row->nested = depth != answer->root && answer->walk.brackets[depth] == '}';
        }
    }
}

bool chars_append(struct chars *chars, const char *text, struct error *error) {
    if (!array_grow(chars, strlen(text) + 1, error))
        return false;
    chars->count = (size_t)(stpcpy(chars->at + chars->count, text) - chars->at);
    return true;
}

/* Makes a part of a level that has closed, or hands its rows and its text to the level around. */
static bool gather_part(struct server_answer *answer, unsigned depth, struct error *error) {
    struct answer_level *level = &answer->levels[depth];
    struct server_part part = level->part;
    const char *text = cJSON_GetStringValue(
        json_any(level->fields, STRINGS("text", "content", "response", "generated_text", "delta")));
    if (text && !chars_append(&answer->text, text, error))
        return false;
    part.choice = choice_of(answer, depth, part.shape);
    part.verbose = is(level->key, "__verbose");
    if ((part.choice == UNKNOWN_CHOICE && !part.verbose) || answer->walk.brackets[depth] != '}') {
        level[-1].part.rows += part.rows;
        level[-1].part.shape = part.shape ? part.shape : level[-1].part.shape;
        if (!string_in(level->key, STRINGS("", "message", "delta", "content", "parts", "output")))
            answer->text.count = level->first_text;
        return true;
    }
    size_t length = answer->text.count - level->first_text;
    answer->text.count = level->first_text;
    /* A tool call has an "index" too. */
    if (!part.rows && depth != answer->root &&
        !string_in(level[-1].key, STRINGS("choices", "candidates")))
        return true;
    if (!array_grow(&answer->parts, 1, error))
        return false;
    part.choice += part.choice == UNKNOWN_CHOICE;
    part.fields = cJSON_Duplicate(level->fields, true);
    part.text = length ? strndup(answer->text.at + level->first_text, length) : NULL;
    for (size_t i = level->first_chosen; i < answer->chosen.count; i++)
        if (answer->chosen.at[i].part == NO_ENTRY)
            answer->chosen.at[i].part = answer->parts.count;
    answer->parts.at[answer->parts.count++] = part;
    return (!part.fields == !level->fields && !part.text == !length) || fail_memory(error);
}

static bool on_close(struct server_answer *answer, struct error *error) {
    unsigned depth = answer->walk.depth;
    struct answer_level *level = &answer->levels[depth];
    if (level->shape &&
        !(level->is_row || !level->lists.count ? add_single_row(answer, depth, error)
                                               : add_parallel_rows(answer, depth, error)))
        return false;
    assign_choice(answer, depth);
    answer->echoes += is_echo(answer, level);
    answer->echo_tokens += is_echo(answer, level) ? level->chosen_values.count : 0;
    if (answer->wants_prompts && !gather_chosen(answer, level, error))
        return false;
    if (answer->wants_parts && !gather_part(answer, depth, error))
        return false;
    answer->open &= depth != answer->root;
    if (depth != answer->root + 1 || !level->fields ||
        !string_in(level->key, STRINGS("meta_info", "response")))
        return true;
    cJSON *fields = level->fields;
    level->fields = NULL;
    return add_field(level - 1, level->key, fields, error);
}

/* Whether no open object still needs the tokens held. */
static bool may_pause(const struct server_answer *answer) {
    for (unsigned i = 0; i < answer->walk.depth; i++)
        if (answer->levels[i].lists.count || answer->levels[i].chosen.count ||
            answer->levels[i].chosen_values.count)
            return false;
    return true;
}

static enum input_status walk_on(struct server_answer *answer, size_t most_tokens,
                                 struct error *error) {
    for (enum json_event event; json_walk_next(&answer->walk, &event, error);) {
        bool was_open = answer->open;
        if (event == JSON_END)
            return INPUT_END;
        if (event == JSON_OPEN)
            on_open(answer);
        else if (was_open && !(event == JSON_KEY ? on_key(answer, error) : on_close(answer, error)))
            break;
        if (was_open &&
            (!answer->open || (answer->tokens.count > most_tokens && may_pause(answer))))
            return INPUT_ROW;
    }
    return INPUT_ERROR;
}

enum input_status server_answer_read(struct server_answer *answer, size_t most_tokens,
                                     struct error *error) {
    answer->rows.count = answer->lists.count = 0;
    answer->tokens.count = answer->tokens.texts.count = 0;
    for (unsigned i = 0; i < answer->walk.depth; i++)
        answer->levels[i].first_row = 0;
    enum input_status status = walk_on(answer, most_tokens, error);
    for (unsigned depth = answer->walk.depth; answer->open && depth--;)
        assign_choice(answer, depth);
    answer->fields =
        answer->open || status == INPUT_ROW ? answer->levels[answer->root].fields : NULL;
    return status;
}

void server_answer_free(struct server_answer *answer) {
    for (size_t i = 0; i < JSON_MAX_DEPTH; i++)
        cJSON_Delete(answer->levels[i].fields);
    drop_parts(answer);
    free(answer->parts.at);
    free(answer->text.at);
    free(answer->chosen.at);
    free(answer->tokens.at);
    free(answer->tokens.texts.at);
    free(answer->lists.at);
    free(answer->rows.at);
}
