#include "format/server_shapes.h"

#include "base/checked.h"

#include <string.h>

#define AFTER_CHAIN "the rows have been through the server's chain already"

static const struct server_shape shapes[] = {
    /* OpenAI's chat, responses and older completions APIs, as llama-server, vLLM, SGLang, TGI and
     * Ollama copy them; llama-server's /completion; vLLM's generate. */
    {.lists = "top_logprobs", .chosen = "tokens", .chosen_values = "token_logprobs"},
    /* llama-server, and the same until December 2024. */
    {.lists = "top_probs", .after_chain = true, .warning = "with post_sampling_probs " AFTER_CHAIN},
    {.lists = "probs", .after_chain = true, .warning = "in this older format " AFTER_CHAIN},
    /* SGLang's /generate. */
    {.lists = "output_top_logprobs",
     .chosen = "output_token_logprobs",
     .cumulative = true,
     .warning = "SGLang's rows have its temperature in them already, unless it was 0 or the server "
                "ran with SGLANG_RETURN_ORIGINAL_LOGPROB"},
    /* TGI's /generate and /generate_stream. */
    {.lists = "top_tokens",
     .chosen = "tokens",
     .index_is_step = true,
     .after_chain = true,
     .warning = "with TGI " AFTER_CHAIN},
    /* Gemini, as it is sent and as its Python library saves it. */
    {.lists = "topCandidates", .chosen = "chosenCandidates", .omits_zeros = true},
    {.lists = "top_candidates", .chosen = "chosen_candidates", .omits_zeros = true},
};

/* Each ends with NULL. */
static const char *const id_keys[] = {"id", "token_id", "tokenId", NULL};
static const char *const text_keys[] = {"token", "tok_str", "text", "content", NULL};
static const char *const value_keys[] = {"logprob", "logProbability", "log_probability", NULL};
static const char *const other_keys[] = {"bytes", "prob", "rank", NULL};

static bool is(const char *key, const char *name) {
    return name && strcmp(key, name) == 0;
}

enum server_key server_key(const char *key, const struct server_shape **shape) {
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        *shape = &shapes[i];
        if (is(key, shapes[i].lists))
            return KEY_LISTS;
        if (is(key, shapes[i].chosen))
            return KEY_CHOSEN;
        if (is(key, shapes[i].chosen_values))
            return KEY_CHOSEN_VALUES;
    }
    return KEY_OTHER;
}

int server_first_choice(const char *key) {
    return is(key, "choices") || is(key, "candidates") ? 0 : is(key, "best_of_sequences") ? 1 : -1;
}

static const cJSON *get_any(const cJSON *item, const char *const *keys) {
    const cJSON *member = NULL;
    while (!member && *keys)
        member = json_get(item, *keys++);
    return member;
}

static const cJSON *get_at(const cJSON *array, int index) {
    const cJSON *item = cJSON_GetArrayItem(array, index);
    return cJSON_IsNull(item) ? NULL : item;
}

struct server_entry server_entry(const cJSON *item) {
    if (cJSON_IsArray(item))
        return (struct server_entry){.log_prob = get_at(item, 0),
                                     .id = get_at(item, 1),
                                     .text = cJSON_GetStringValue(get_at(item, 2))};
    if (!cJSON_IsObject(item))
        return (struct server_entry){.text = cJSON_GetStringValue(item),
                                     .log_prob = cJSON_IsNumber(item) ? item : NULL};
    return (struct server_entry){.id = get_any(item, id_keys),
                                 .text = cJSON_GetStringValue(get_any(item, text_keys)),
                                 .bytes = json_items(item, "bytes"),
                                 .log_prob = get_any(item, value_keys),
                                 .prob = json_get(item, "prob"),
                                 .rank = json_get(item, "rank")};
}

/* A map may have tokens such as "id" and "text", but its values are fractions, never texts. */
bool server_is_entry(const cJSON *item) {
    struct server_entry entry = server_entry(cJSON_IsObject(item) ? item : NULL);
    uint64_t id;
    return entry.text || (entry.log_prob && json_whole(entry.id, JSON_MAX_WHOLE, &id));
}

const cJSON *server_first_entry(const cJSON *list, bool *is_map) {
    const cJSON *inner = cJSON_GetObjectItemCaseSensitive(list, "candidates");
    if (cJSON_IsArray(inner))
        list = inner;
    *is_map = cJSON_IsObject(list);
    return list->child;
}

static bool is_among(const char *key, const char *const *keys) {
    while (*keys && !is(key, *keys))
        keys++;
    return *keys != NULL;
}

bool server_is_entry_key(const char *key) {
    return is_among(key, id_keys) || is_among(key, text_keys) || is_among(key, value_keys) ||
           is_among(key, other_keys);
}
