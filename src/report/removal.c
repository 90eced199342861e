#include "report/removal.h"

#include <math.h>
#include <stdlib.h>

/* The relative error of a limit. */
#define LIMIT_ERROR 1e-13

void json_measure(struct json_writer *json, const char *key, double value) {
    json_digits(json, key, value + 0.0, 12);
}

const char *removal_name(const struct removal *removal, const struct settings *settings) {
    if (removal->fate != TOKEN_REMOVED)
        return removal->fate == TOKEN_ABSENT ? "the row" : NULL;
    return settings ? stage_display_name(settings, removal->stage) : stage_name(removal->stage);
}

/* Rounds towards the side on which the token is kept, so that the printed value keeps it too. */
static double rounded_to_keep(struct limit limit, int digits) {
    double rounded = strtod(phrase_of("%.*g", digits, limit.value).text, NULL);
    double direction = limit.keeping == KEPT_UP_TO ? -1 : 1;
    if (direction * (limit.value - rounded) > LIMIT_ERROR * limit.value)
        rounded += direction * pow(10, floor(log10(limit.value)) - digits + 1);
    return rounded;
}

struct phrase limit_phrase(struct limit limit) {
    if (limit.param == PARAM_COUNT)
        return (struct phrase){""};
    const struct param_info *flag = param_info(limit.param);
    if (isnan(limit.value))
        return phrase_of("?");
    if (flag->whole)
        return phrase_of("--%s >= %.0f", flag->name, limit.value);
    if (limit.keeping != KEPT_ABOVE)
        return phrase_of("--%s %s %.4g", flag->name,
                         limit.keeping == KEPT_FROM ? ">=" : "<=", rounded_to_keep(limit, 4));
    /* A mass needs more digits, because it is often close to the flag's value, or to 1. The flag
     * cannot be above 1, and at 1 it keeps every token. */
    int digits = limit.value > 0.9999 ? 10 : 6;
    struct phrase mass = phrase_of("%.*g", digits, rounded_to_keep(limit, digits));
    return phrase_of("--%s %s %s", flag->name, strcmp(mass.text, "1") == 0 ? ">=" : ">", mass.text);
}

void json_unknown(struct json_writer *json, const struct doubtful_key *keys) {
    bool any = false;
    for (; keys->key; keys++) {
        if (!keys->unknown)
            continue;
        if (!any)
            json_array(json, "unknown");
        any = true;
        json_string(json, NULL, keys->key);
    }
    if (any)
        json_end(json);
}

void json_count(struct json_writer *json, const char *key, uint32_t count, bool known) {
    if (known)
        json_uint(json, key, count);
    else
        json_null(json, key);
}

void json_limit(struct json_writer *json, struct limit limit) {
    bool none = limit.param == PARAM_COUNT;
    json_string(json, "flag", none ? NULL : param_info(limit.param)->name);
    json_measure(json, "limit", none ? NAN : limit.value);
}
