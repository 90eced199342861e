#include "format/server_flags.h"

#include "base/array.h"
#include "base/checked.h"
#include "sampler/settings.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* What the server reports when it drew a seed of its own. */
#define RANDOM_SEED UINT32_MAX

/* A group counts only if its stage is listed and the first of its keys is not `idle`: off, or
 * llama.cpp's default. */
static const struct {
    const char *stage;
    double idle;
    const char *keys[4][2]; /* the server's, and the flag */
} groups[] = {
    {"penalties",
     0,
     {{"repeat_last_n", "repeat-last-n"},
      {"repeat_penalty", "repeat-penalty"},
      {"frequency_penalty", "frequency-penalty"},
      {"presence_penalty", "presence-penalty"}}},
    {"dry",
     0,
     {{"dry_multiplier", "dry-multiplier"},
      {"dry_base", "dry-base"},
      {"dry_allowed_length", "dry-allowed-length"},
      {"dry_penalty_last_n", "dry-penalty-last-n"}}},
    {"top_n_sigma", -1, {{"top_n_sigma", "top-n-sigma"}}},
    {"top_k", 40, {{"top_k", "top-k"}}},
    {"typ_p", 1, {{"typical_p", "typical"}}},
    {"top_p", NAN, {{"top_p", "top-p"}}},
    {"min_p", NAN, {{"min_p", "min-p"}}},
    {"xtc", 0, {{"xtc_probability", "xtc-probability"}, {"xtc_threshold", "xtc-threshold"}}},
    {"temperature",
     0,
     {{"dynatemp_range", "dynatemp-range"}, {"dynatemp_exponent", "dynatemp-exp"}}},
    {"temperature", NAN, {{"temperature", "temp"}}},
    {NULL,
     0,
     {{"mirostat", "mirostat"}, {"mirostat_tau", "mirostat-ent"}, {"mirostat_eta", "mirostat-lr"}}},
    {NULL, 0, {{"min_keep", "min-keep"}}},
    {NULL, RANDOM_SEED, {{"seed", "seed"}}},
};

struct flag_list {
    struct header *header;
    size_t capacity;
    struct error *error;
};

PRINTF_LIKE(2, 3) static bool add_word(struct flag_list *list, const char *format, ...) {
    struct header *header = list->header;
    if (!array_reserve(&header->args, &list->capacity, header->arg_count + 1, sizeof(char *),
                       list->error))
        return false;
    va_list arguments;
    va_start(arguments, format);
    bool ok = vasprintf(&header->args[header->arg_count], format, arguments) >= 0;
    va_end(arguments);
    header->arg_count += ok;
    return ok || fail_memory(list->error);
}

/* llama.cpp takes any value past these ends as it takes the end, and our flags refuse it. */
static double in_range(const char *flag, double value) {
    /* A window of -1 is reported as the size of the context, which may be more than our longest. */
    if (value > HISTORY_LIMIT && strstr(flag, "last-n"))
        return HISTORY_LIMIT;
    if (value < 0 &&
        (!strcmp(flag, "temp") || !strcmp(flag, "dynatemp-range") || !strcmp(flag, "min-p")))
        return 0;
    return value > 1 && (!strcmp(flag, "top-p") || !strcmp(flag, "typical")) ? 1 : value;
}

/* The server widens its floats, so that 0.8 comes as 0.800000011920929. */
static bool add_number(struct flag_list *list, const char *flag, double value) {
    char text[32];
    value = in_range(flag, value);
    snprintf(text, sizeof text, "%g", value);

    bool same_float = value > -1e6 && value < 1e6 && strtof(text, NULL) == (float)value;
    return add_word(list, "--%s", flag) &&
           (same_float ? add_word(list, "%s", text) : add_word(list, "%.10g", value));
}

static double number(const cJSON *settings, const char *key) {
    return cJSON_GetNumberValue(json_get(settings, key));
}

static bool is_listed(const cJSON *settings, const char *stage) {
    for (const cJSON *item = json_items(settings, "samplers"); item; item = item->next)
        if (cJSON_IsString(item) && strcmp(item->valuestring, stage) == 0)
            return true;
    return false;
}

static bool add_groups(struct flag_list *list, const cJSON *settings) {
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        const char *const(*keys)[2] = groups[i].keys;
        /* Mirostat comes after the temperature, whatever the list of samplers says. */
        bool always = !groups[i].stage ||
                      (number(settings, "mirostat") > 0 && !strcmp(keys[0][0], "temperature"));
        if ((!always && !is_listed(settings, groups[i].stage)) ||
            number(settings, keys[0][0]) == groups[i].idle)
            continue;
        for (size_t k = 0; k < COUNT_OF(groups[i].keys) && keys[k][0]; k++)
            if (json_get(settings, keys[k][0]) &&
                !add_number(list, keys[k][1], number(settings, keys[k][0])))
                return false;
    }
    return true;
}

static bool add_order(struct flag_list *list, const cJSON *settings) {
    char order[256] = "";
    for (const cJSON *item = json_items(settings, "samplers"); item; item = item->next) {
        size_t used = strlen(order);
        if (cJSON_IsString(item))
            snprintf(order + used, sizeof order - used, "%s%s", used ? "," : "", item->valuestring);
    }
    if (number(settings, "mirostat") > 0 && !is_listed(settings, "temperature"))
        snprintf(order + strlen(order), sizeof order - strlen(order), ",temperature");
    return add_word(list, "--samplers") && add_word(list, "%s", order);
}

static bool add_breakers(struct flag_list *list, const cJSON *settings) {
    if (!is_listed(settings, "dry") || number(settings, "dry_multiplier") == 0)
        return true;
    for (const cJSON *item = json_items(settings, "dry_sequence_breakers"); item; item = item->next)
        if (cJSON_IsString(item) &&
            !(add_word(list, "--dry-sequence-breaker") && add_word(list, "%s", item->valuestring)))
            return false;
    return true;
}

/* JSON has no -inf, so a ban's bias is null. */
static bool add_biases(struct flag_list *list, const cJSON *settings) {
    for (const cJSON *item = json_items(settings, "logit_bias"); item; item = item->next) {
        double token = number(item, "token");
        if (!add_word(list, "--logit-bias") ||
            !(json_get(item, "bias") ? add_word(list, "%.0f%+.9g", token, number(item, "bias"))
                                     : add_word(list, "%.0f-inf", token)))
            return false;
    }
    return true;
}

bool server_drew_seed(const cJSON *settings) {
    double seed = number(settings, "seed");
    return (seed == RANDOM_SEED || seed == -1) && number(settings, "temperature") > 0;
}

bool server_flags(const cJSON *settings, struct header *header, struct error *error) {
    const char *grammar = cJSON_GetStringValue(json_get(settings, "grammar"));
    if (!json_items(settings, "samplers") || (grammar && *grammar) ||
        is_listed(settings, "adaptive_p") ||
        cJSON_IsTrue(json_get(settings, "post_sampling_probs")))
        return true;
    struct flag_list list = {.header = header, .error = error};
    return add_word(&list, "--as") && add_word(&list, "llama.cpp") && add_order(&list, settings) &&
           add_groups(&list, settings) && add_breakers(&list, settings) &&
           add_biases(&list, settings);
}
