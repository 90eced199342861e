/* A generation_config.json, a request or an answer. It is walked, so that an answer's
 * probabilities are never parsed and a seed keeps all its digits. */
#include "format/config/readers.h"

#include "base/checked.h"
#include "format/config/keys.h"
#include "format/json_walk.h"

#include <ctype.h>
#include <string.h>

/* What a key says of the document that has it. */
enum sign { IS_ANSWER, IS_OLLAMA, IS_LLAMA, IS_REQUEST, IS_TRANSFORMERS, IS_MODEL, IS_RESULT };

static const char *const signs[] = {
    [IS_ANSWER] = "generation_settings default_generation_settings",
    [IS_OLLAMA] = "options",
    [IS_LLAMA] = "samplers n_predict n_probs n_keep min_keep cache_prompt id_slot return_tokens "
                 "post_sampling_probs",
    [IS_REQUEST] = "prompt messages input inputs input_ids sampling_params",
    [IS_TRANSFORMERS] = "transformers_version _from_model_config do_sample bos_token_id "
                        "eos_token_id pad_token_id",
    [IS_MODEL] = "architectures model_type",
    [IS_RESULT] = "content choices error response",
};

/* The objects whose members count as the document's own. */
static const char nests[] = "generation_settings default_generation_settings params options "
                            "sampling_params parameters extra_body body __verbose";

struct document {
    cJSON *settings;
    unsigned signs;
};

static bool has(const struct document *document, enum sign sign) {
    return document->signs >> sign & 1;
}

static bool skip_value(struct json_walk *walk, char first, struct error *error) {
    if (first != '{' && first != '[') {
        cJSON *value = json_walk_value(walk, error);
        bool ok = value;
        cJSON_Delete(value);
        return ok;
    }
    enum json_event event;
    unsigned depth = walk->depth;
    while (json_walk_next(walk, &event, error))
        if (walk->depth == depth)
            return true;
    return false;
}

/* A whole number under a seed's key becomes a string. */
static bool take_value(struct json_walk *walk, const char *key, cJSON *settings,
                       struct error *error) {
    char digits[24] = "";
    struct bytes view;
    if (!source_peek(walk->source, sizeof digits, &view, error))
        return false;
    for (size_t i = 0; i < view.count && i + 1 < sizeof digits; i++) {
        if (!isdigit(view.at[i]) && view.at[i] != '-')
            break;
        digits[i] = (char)view.at[i];
    }
    cJSON *value = json_walk_value(walk, error), *text = cJSON_CreateString(digits);
    bool is_seed = name_in(SEED_KEYS, key) && key_number(text) == cJSON_GetNumberValue(value);
    cJSON_Delete(is_seed ? value : text);
    return (is_seed || value) ? key_set(settings, key, is_seed ? text : value, error)
                              : fail_in(error, "%s", key);
}

/* After the opening brace. The walk would pass over a comment or a bare key, so each member is
 * looked at first. */
static bool read_members(struct json_walk *walk, struct document *document, struct error *error) {
    for (unsigned depth = walk->depth; walk->depth >= depth;) {
        char byte;
        enum json_event event;
        if (!json_walk_peek(walk, &byte, error))
            return false;
        if (byte != '"' && byte != '}')
            return fail(error,
                        "the JSON is not valid at byte %llu: a key needs double quotes, and "
                        "there are no comments",
                        (unsigned long long)source_offset(walk->source) + 1);
        if (!json_walk_next(walk, &event, error))
            return false;
        if (byte == '}')
            continue;
        if (event != JSON_KEY)
            return fail(error, "the JSON is not valid near \"%s\"", walk->key);
        char key[JSON_KEY_SIZE];
        for (size_t i = 0; i < sizeof key; i++)
            key[i] = (char)(walk->key[i] == '-' ? '_' : tolower((unsigned char)walk->key[i]));
        if (!json_walk_peek(walk, &byte, error))
            return false;
        for (unsigned sign = 0; sign < COUNT_OF(signs); sign++)
            document->signs |= (unsigned)(byte != 'n' && name_in(signs[sign], key)) << sign;
        if (!(byte == '{' && name_in(nests, key) ? json_walk_next(walk, &event, error)
              : key_is_known(key)                ? take_value(walk, key, document->settings, error)
                                                 : skip_value(walk, byte, error)))
            return false;
    }
    return true;
}

static enum config_kind kind_of(const struct document *document) {
    return has(document, IS_ANSWER)                                       ? CONFIG_LLAMA_ANSWER
           : has(document, IS_OLLAMA)                                     ? CONFIG_OLLAMA
           : has(document, IS_LLAMA)                                      ? CONFIG_LLAMA_SERVER
           : has(document, IS_TRANSFORMERS) && !has(document, IS_REQUEST) ? CONFIG_TRANSFORMERS
                                                                          : CONFIG_REQUEST;
}

/* A request or a generation_config.json may leave every setting at its default. */
static bool gives_settings(const struct document *document) {
    if (has(document, IS_RESULT) && !has(document, IS_ANSWER))
        return false;
    return document->settings->child || has(document, IS_REQUEST) || has(document, IS_TRANSFORMERS);
}

/* Of several documents, such as a stream's events, those with settings must agree. */
static bool read_document(struct config_file *config, struct json_walk *walk, bool *found,
                          struct error *error) {
    struct document document = {.settings = cJSON_CreateObject()};
    bool ok = document.settings ? read_members(walk, &document, error) : fail_memory(error);
    if (ok && has(&document, IS_MODEL))
        ok = fail(error, "this is a model's config.json; give its generation_config.json");
    if (ok && gives_settings(&document)) {
        ok = !*found || cJSON_Compare(config->settings, document.settings, true) ||
             fail(error, "it holds several requests or answers with different settings; keep one");
        cJSON *earlier = config->settings;
        *config = (struct config_file){kind_of(&document), document.settings};
        document.settings = earlier;
        *found = true;
    }
    cJSON_Delete(document.settings);
    return ok;
}

bool config_read_json(struct config_file *config, struct source *source, struct error *error) {
    struct json_walk walk = {.source = source};
    bool found = false;
    for (enum json_event event = JSON_OPEN; event != JSON_END;)
        if (!json_walk_next(&walk, &event, error) ||
            (event == JSON_OPEN && walk.brackets[walk.depth - 1] == '}' &&
             !read_document(config, &walk, &found, error)))
            return false;
    return found || fail(error, "its JSON has no sampling settings (the only server answers that "
                                "have them are from llama-server's /completion)");
}
