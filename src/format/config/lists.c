#include "format/config/lists.h"

#include "base/checked.h"
#include "base/number.h"
#include "base/row.h"
#include "format/config/keys.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool add_setting(const struct config_target *target, const cJSON *item, const char *flag,
                 const char *value, struct error *error) {
    return name_in(target->overridden, flag) || target->add(target->context, flag, value, error) ||
           (item && fail_in(error, "%s", item->string));
}

static bool is_list(const cJSON *item, struct error *error) {
    return cJSON_IsArray(item) || fail(error, "%s: its value is not a list", item->string);
}

/* `ids` is `item` or a part of it. */
static bool add_id_list(const struct config_target *target, const cJSON *item, const cJSON *ids,
                        const char *flag, struct error *error) {
    bool many = cJSON_IsArray(ids), ok = true;
    char *text = malloc(sizeof "16777215," * (size_t)(cJSON_GetArraySize(ids) + 1)), *end = text;
    if (!text)
        return fail_memory(error);
    for (const cJSON *id = many ? ids->child : ids; ok && id; id = many ? id->next : NULL) {
        uint64_t token;
        if ((ok = json_whole(id, MAX_VOCAB_SIZE - 1, &token)))
            end += sprintf(end, "%s%" PRIu64, end == text ? "" : ",", token);
    }
    ok = ok ? end == text || add_setting(target, item, flag, text, error)
            : fail(error, "%s: its value is not a list of token ids", item->string);
    free(text);
    return ok;
}

bool add_ids(const struct config_target *target, const cJSON *item, const char *flag,
             struct error *error) {
    return !item || add_id_list(target, item, item, flag, error);
}

bool add_sequences(const struct config_target *target, const cJSON *item, struct error *error) {
    bool ok = !item || is_list(item, error);
    for (const cJSON *ids = item ? item->child : NULL; ok && ids; ids = ids->next)
        ok = add_id_list(target, item, ids, "ban-sequence", error);
    return ok;
}

/* An entry is "ID": B, [ID, B], transformers' [[ID], B], or an answer's {"token": ID, "bias": B}.
 * JSON has no -inf, so a ban is false in a request and null in an answer. */
static bool read_bias(const cJSON *entry, uint64_t *token, double *amount, struct error *error) {
    const cJSON *id = NULL, *bias = entry;
    struct error unreported;
    if (!entry->string) {
        id = cJSON_IsArray(entry) ? entry->child : json_get(entry, "token");
        bias = cJSON_IsArray(entry) ? cJSON_GetArrayItem(entry, 1) : json_get(entry, "bias");
        id = cJSON_IsArray(id) && cJSON_GetArraySize(id) == 1 ? id->child : id;
    }
    if (!(entry->string ? parse_unsigned(entry->string, 0, MAX_VOCAB_SIZE - 1, token, &unreported)
                        : json_whole(id, MAX_VOCAB_SIZE - 1, token)))
        return fail(error, "a bias must be for one token id, not for a text or a sequence");
    *amount =
        cJSON_IsFalse(bias) || (!bias && cJSON_IsObject(entry)) ? -INFINITY : key_number(bias);
    return !isnan(*amount) || fail(error, "the bias of token %" PRIu64 " is not a number", *token);
}

bool add_biases(const struct config_target *target, const cJSON *item, struct error *error) {
    if (!item || name_in(target->overridden, "logit-bias"))
        return true;
    bool ok = cJSON_IsObject(item) || is_list(item, error);
    for (const cJSON *entry = item->child; ok && entry; entry = entry->next) {
        char text[48];
        uint64_t token;
        double amount;
        bool is_flag_text = !entry->string && cJSON_IsString(entry);
        if (!is_flag_text && !read_bias(entry, &token, &amount, error))
            return fail_in(error, "%s", item->string);
        if (!is_flag_text)
            snprintf(text, sizeof text, "%" PRIu64 "%+.9g", token, amount);
        ok = add_setting(target, item, "logit-bias", is_flag_text ? entry->valuestring : text,
                         error);
    }
    return ok;
}

static bool has_default_breakers(const cJSON *list) {
    const char *rest = "\n:\"*";
    for (const cJSON *entry = list->child; entry; entry = entry->next, rest++)
        if (!*rest || !cJSON_IsString(entry) || *entry->valuestring != *rest ||
            entry->valuestring[1])
            return false;
    return !*rest;
}

/* A breaker from JSON is plain text, but the flag reads escapes and the word `none`. */
static char *escape_breaker(const char *text) {
    if (strcmp(text, "none") == 0)
        return strdup("\\x6eone");
    char *escaped = malloc(2 * strlen(text) + 1), *end = escaped;
    for (; escaped && (*end++ = *text); text++)
        if (*text == '\\')
            *end++ = '\\';
    return escaped;
}

bool add_breakers(const struct config_target *target, const cJSON *item, struct error *error) {
    static const char flag[] = "dry-sequence-breaker";
    if (!item || (has_default_breakers(item) && !target->for_header))
        return true;
    bool is_flag_text = strcmp(item->string, "dry_sequence_breaker") == 0;
    bool ok =
        is_list(item, error) && (item->child || add_setting(target, item, flag, "none", error));
    for (const cJSON *entry = item->child; ok && entry; entry = entry->next) {
        if (!cJSON_IsString(entry))
            return fail(error, "%s: its value is not a list of strings", item->string);
        char *text = is_flag_text ? strdup(entry->valuestring) : escape_breaker(entry->valuestring);
        ok = text ? add_setting(target, item, flag, text, error) : fail_memory(error);
        free(text);
    }
    return ok;
}
