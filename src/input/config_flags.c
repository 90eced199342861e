/* What each key means, and the flags that the keys in force stand for. */
#include "input/config.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define SWITCH(its_flag, its_keys, off) .flag = (its_flag), .keys = (its_keys), .initial = (off)
#define DETAIL(flag, keys, initial) SWITCH(flag, keys, initial), .is_detail = true

struct number_key {
    const char *flag;
    const char *keys;
    double initial;   /* the value that needs no flag; NaN if engines have different defaults */
    bool is_detail;   /* it does not turn its stage on */
    double low, high; /* llama.cpp and ollama take a value past an end as that end; 0, 0: no ends */
};

/* The numbers of one stage. Ended by one without a flag, as is the table. */
struct key_group {
    const char *stage; /* its name in llama.cpp's list of samplers, or NULL */
    struct number_key numbers[7];
};

static const struct key_group key_groups[] = {
    {"penalties",
     {{DETAIL("repeat-last-n", "repeat_last_n repetition_context_size", NAN), .low = -INFINITY,
       .high = HISTORY_LIMIT},
      {SWITCH("repeat-penalty", "repeat_penalty repetition_penalty", 1)},
      {SWITCH("frequency-penalty", "frequency_penalty freq_pen", 0)},
      {SWITCH("presence-penalty", "presence_penalty presence_pen", 0)},
      {DETAIL("frequency-last-n", "frequency_context_size", NAN)},
      {DETAIL("presence-last-n", "presence_context_size", NAN)}}},
    {"dry",
     {{SWITCH("dry-multiplier", "dry_multiplier", 0)},
      {DETAIL("dry-base", "dry_base", 1.75)},
      {DETAIL("dry-allowed-length", "dry_allowed_length", 2)},
      {DETAIL("dry-penalty-last-n", "dry_penalty_last_n", NAN), .low = -INFINITY,
       .high = HISTORY_LIMIT}}},
    {"top_n_sigma", {{SWITCH("top-n-sigma", "top_n_sigma top_nsigma", -1)}}},
    {"top_k", {{SWITCH("top-k", "top_k", NAN)}}},
    {"typ_p", {{SWITCH("typical", "typical_p typical", 1), .high = 1}}},
    {"top_p", {{SWITCH("top-p", "top_p", NAN), .high = 1}}},
    {"min_p", {{SWITCH("min-p", "min_p", NAN), .high = 1}}},
    {"xtc",
     {{SWITCH("xtc-probability", "xtc_probability", 0), .high = 1},
      {DETAIL("xtc-threshold", "xtc_threshold", 0.1), .high = 1}}},
    {"temperature",
     {{SWITCH("dynatemp-range", "dynatemp_range", 0), .high = INFINITY},
      {DETAIL("dynatemp-exp", "dynatemp_exponent dynatemp_exp", 1)}}},
    {"temperature", {{SWITCH("temp", "temperature temp", NAN), .high = INFINITY}}},
    {NULL,
     {{SWITCH("mirostat", "mirostat mirostat_mode", 0)},
      {DETAIL("mirostat-ent", "mirostat_tau mirostat_ent", 5)},
      {DETAIL("mirostat-lr", "mirostat_eta mirostat_lr", 0.1)}}},
    {"adaptive_p",
     {{SWITCH("adaptive-target", "adaptive_target", -1), .low = -1, .high = 1},
      {DETAIL("adaptive-decay", "adaptive_decay", 0.9), .high = 0.99}}},
    {NULL, {{SWITCH("min-keep", "min_keep min_tokens_to_keep", 0)}}},
    {NULL, {{SWITCH("min-tokens", "min_tokens min_new_tokens", 0)}}},
    {NULL, {{SWITCH("no-repeat-ngram", "no_repeat_ngram_size", 0)}}},
    {NULL, {{SWITCH("top-h", "top_h", 0)}}},
    {NULL, {{SWITCH("top-a", "top_a", 0)}}},
    {NULL, {{SWITCH("tfs", "tfs_z tfs", 1), .high = 1}}},
    {NULL, {{SWITCH("epsilon-cutoff", "epsilon_cutoff", 0)}}},
    {NULL, {{SWITCH("eta-cutoff", "eta_cutoff", 0)}}},
    {0},
};

/* Settings that we lack. Each is off if it is false, empty, or the number `off`. */
static const struct lacked_key {
    const char *what, *keys;
    double off;
} lacked_keys[] = {
    {"beam search", "num_beams num_beam_groups use_beam_search beam_width best_of", 1},
    {"contrastive search", "penalty_alpha", 0},
    {"DoLa", "dola_layers", NAN},
    {"classifier-free guidance", "guidance_scale cfg_scale", 1},
    {"penalty on an encoder's input", "encoder_repetition_penalty", 1},
    {"ban on an encoder's n-grams", "encoder_no_repeat_ngram_size", 0},
    {"penalty that grows with the length", "exponential_decay_length_penalty", NAN},
    {"minimum length that includes the prompt (--min-tokens counts the output)", "min_length", 0},
    {"ban for only the first token", "begin_suppress_tokens", NAN},
    {"ban by text (--ban-sequence takes ids)", "bad_words banned_strings", NAN},
    {"forced tokens",
     "forced_bos_token_id forced_eos_token_id forced_decoder_ids force_words_ids constraints "
     "token_healing",
     NAN},
    {"grammars",
     "grammar grammar_file json_schema json_schema_file response_format format tool_choice "
     "structured_outputs guided_json guided_regex guided_choice guided_grammar regex ebnf "
     "structural_tag guided_decoding",
     NAN},
    {"reasoning budget",
     "reasoning_budget reasoning_budget_tokens think_budget thinking_budget_tokens "
     "thinking_token_budget",
     -1},
    {"watermarks", "watermarking_config watermarking watermark", NAN},
    {"custom logits processors", "logits_processors custom_logit_processor", NAN},
    {"sampling on the backend", "backend_sampling", NAN},
    {"quadratic smoothing", "smoothing_factor", 0},
    {"samplers of KoboldCpp or text-generation-webui", "rep_pen", 1},
    {"samplers of KoboldCpp or text-generation-webui",
     "sampler_order sampler_priority temperature_last", NAN},
    {"rules for these defaults", "preferred_sampling_params", NAN},
    {0},
};

#define SEQUENCE_KEYS "sampler_seq sampling_seq"
#define STOP_KEYS "eos_token_id stop_token_ids"
#define BIAS_KEYS "logit_bias sequence_bias"
#define CHOICE_KEYS "n n_cmpl"

static const char other_keys[] =
    SEED_KEYS " " BIAS_KEYS " " SEQUENCE_KEYS
              " samplers dry_sequence_breakers dry_sequence_breaker allowed_token_ids "
              "suppress_tokens bad_words_ids ignore_eos do_sample models_preset";

static const struct number_key *number_key_of(const char *key) {
    for (const struct key_group *group = key_groups; group->numbers->flag; group++)
        for (const struct number_key *number = group->numbers; number->flag; number++)
            if (name_in(number->keys, key))
                return number;
    return NULL;
}

static const struct lacked_key *lacked_key_of(const char *key) {
    for (const struct lacked_key *lacked = lacked_keys; lacked->keys; lacked++)
        if (name_in(lacked->keys, key))
            return lacked;
    return NULL;
}

const char *key_flag(const char *key) {
    return number_key_of(key) ? number_key_of(key)->flag : NULL;
}

bool key_is_known(const char *key) {
    return number_key_of(key) || lacked_key_of(key) || name_in(other_keys, key) ||
           name_in(STOP_KEYS " " CHOICE_KEYS, key);
}

bool key_looks_known(const char *name) {
    char key[NAME_SIZE];
    key_without_prefix(name, key);
    if (key_is_known(key))
        return true;
    if (name_in("max_* length_penalty", key))
        return false;
    for (const struct key_group *group = key_groups; group->numbers->flag; group++)
        for (const struct number_key *number = group->numbers; number->flag; number++)
            if (key_resembles(number->keys, key))
                return true;
    return key_resembles(other_keys, key) ||
           name_in("*[Pp]enalt* mirostat* dynatemp* xtc_* random_seed", key);
}

static bool is_initial(const struct number_key *number, double value) {
    return fabs(value) < HUGE_VALUE && (float)value == (float)number->initial;
}

bool key_is_off(const char *key, const cJSON *item) {
    const struct number_key *number = number_key_of(key);
    const struct lacked_key *lacked = lacked_key_of(key);
    const char *text = cJSON_GetStringValue(item);
    if (cJSON_IsNull(item) || name_in(STOP_KEYS, key))
        return true;
    if (name_in(CHOICE_KEYS, key))
        return key_number(item) == 1;
    if (number)
        return is_initial(number, key_number(item));
    if (strcmp(key, "do_sample") == 0)
        return cJSON_IsTrue(item);
    if (name_in("response_format format tool_choice", key) &&
        name_in("text auto none", text ? text : json_text(item, "type")))
        return true;
    return cJSON_IsFalse(item) || (text && !*text) || (cJSON_IsArray(item) && !item->child) ||
           (lacked && key_number(item) == lacked->off);
}

/* llama.cpp's list of samplers, in each of its spellings. Zeroed, it is empty. */
struct order {
    char names[256];  /* as llama-server reports them, with spaces between */
    char unknown[40]; /* the first word that named no stage */
    bool known;       /* or else every stage runs */
};

static const struct {
    const char *name, *aliases;
    char letter;
} stages[] = {
    {"penalties", "", 'e'},
    {"dry", "", 'd'},
    {"top_n_sigma", "topnsigma", 's'},
    {"top_k", "topk", 'k'},
    {"typ_p", "typical_p typical typ typp", 'y'},
    {"top_p", "nucleus topp", 'p'},
    {"min_p", "minp", 'm'},
    {"xtc", "", 'x'},
    {"temperature", "temp temp_ext", 't'},
    {"adaptive_p", "adaptivep", 'a'},
    {"infill", "", 'i'},
};

static const char *stage_spelled(const char *word, size_t length, bool by_letter) {
    char name[16] = "";
    for (size_t i = 0; i < length && length < sizeof name; i++)
        name[i] = (char)(word[i] == '-' ? '_' : tolower((unsigned char)word[i]));
    for (size_t i = 0; i < COUNT_OF(stages); i++)
        if (by_letter ? *word == stages[i].letter
                      : name_in(stages[i].name, name) || name_in(stages[i].aliases, name))
            return stages[i].name;
    return NULL;
}

/* Appends the stages that the words of `text` name. Any of the `separators` ends a word; with none,
 * each letter stands for a stage. */
static bool order_add(struct order *order, const char *text, const char *separators,
                      struct error *error) {
    for (size_t length; *(text += strspn(text, separators)); text += length) {
        length = *separators ? strcspn(text, separators) : 1;
        const char *name = stage_spelled(text, length, !*separators);
        size_t used = strlen(order->names), room = sizeof order->names - used;
        if (!name && !*order->unknown)
            snprintf(order->unknown, sizeof order->unknown, "%.*s", (int)length, text);
        if (name &&
            (size_t)snprintf(order->names + used, room, "%s%s", used ? " " : "", name) >= room)
            return fail(error, "the list of samplers is too long");
    }
    return true;
}

/* The settings whose values are lists. Each function takes NULL for an absent key. */

/* Adds one flag, unless it is overridden. An error names the key of `item`. */
static bool add_setting(const struct config_keys *keys, const cJSON *item, const char *flag,
                        const char *value) {
    const struct config_target *target = keys->target;
    return name_in(target->overridden, flag) ||
           target->add(target->context, flag, value, keys->error) || config_blame(keys, item);
}

static bool is_list(const struct config_keys *keys, const cJSON *item) {
    return cJSON_IsArray(item) || config_fail(keys, item, "its value is not a list");
}

/* `ids` is `item` or a part of it. */
static bool add_id_list(const struct config_keys *keys, const cJSON *item, const cJSON *ids,
                        const char *flag) {
    bool many = cJSON_IsArray(ids), ok = true;
    char *text = malloc(sizeof "16777215," * (size_t)(cJSON_GetArraySize(ids) + 1)), *end = text;
    if (!text)
        return fail_memory(keys->error);
    for (const cJSON *id = many ? ids->child : ids; ok && id; id = many ? id->next : NULL) {
        uint64_t token;
        if ((ok = json_whole(id, MAX_VOCAB_SIZE - 1, &token)))
            end += sprintf(end, "%s%" PRIu64, end == text ? "" : ",", token);
    }
    ok = ok ? end == text || add_setting(keys, item, flag, text)
            : config_fail(keys, item, "its value is not a list of token ids");
    free(text);
    return ok;
}

/* One id, or a list of them. */
static bool add_ids(const struct config_keys *keys, const cJSON *item, const char *flag) {
    return !item || add_id_list(keys, item, item, flag);
}

static bool add_sequences(const struct config_keys *keys, const cJSON *item) {
    bool ok = !item || is_list(keys, item);
    for (const cJSON *ids = item ? item->child : NULL; ok && ids; ids = ids->next)
        ok = add_id_list(keys, item, ids, "ban-sequence");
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

static bool add_biases(const struct config_keys *keys, const cJSON *item) {
    if (!item || name_in(keys->target->overridden, "logit-bias"))
        return true;
    bool ok = cJSON_IsObject(item) || is_list(keys, item);
    for (const cJSON *entry = item->child; ok && entry; entry = entry->next) {
        char text[48];
        uint64_t token;
        double amount;
        bool is_flag_text = !entry->string && cJSON_IsString(entry);
        if (!is_flag_text && !read_bias(entry, &token, &amount, keys->error))
            return config_blame(keys, item);
        if (!is_flag_text)
            snprintf(text, sizeof text, "%" PRIu64 "%+.9g", token, amount);
        ok = add_setting(keys, item, "logit-bias", is_flag_text ? entry->valuestring : text);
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

static bool add_breakers(const struct config_keys *keys, const cJSON *item) {
    static const char flag[] = "dry-sequence-breaker";
    if (!item || (has_default_breakers(item) && !keys->target->for_header))
        return true;
    bool is_flag_text = strcmp(item->string, "dry_sequence_breaker") == 0;
    bool ok = is_list(keys, item) && (item->child || add_setting(keys, item, flag, "none"));
    for (const cJSON *entry = item->child; ok && entry; entry = entry->next) {
        if (!cJSON_IsString(entry))
            return config_fail(keys, item, "its value is not a list of strings");
        char *text = is_flag_text ? strdup(entry->valuestring) : escape_breaker(entry->valuestring);
        ok = text ? add_setting(keys, item, flag, text) : fail_memory(keys->error);
        free(text);
    }
    return ok;
}

/* The order. */

static bool is_overridden(const struct config_keys *keys, const char *flag) {
    return name_in(keys->target->overridden, flag);
}

#define DEFAULT_ORDER "penalties dry top_n_sigma top_k typ_p top_p min_p xtc temperature"

static bool read_order(const struct config_keys *keys, struct order *order) {
    const struct config_target *target = keys->target;
    const cJSON *item = config_find(keys, "samplers " SEQUENCE_KEYS);
    order->known = item || target->samplers || target->sampler_seq || keys->as_llama_cpp;
    if (target->samplers)
        return order_add(order, target->samplers, ";, |", keys->error);
    const char *letters = target->sampler_seq ? target->sampler_seq : cJSON_GetStringValue(item);
    if (letters)
        return order_add(order, letters, "", keys->error);
    if (!item)
        return order_add(order, DEFAULT_ORDER, " ", keys->error);
    bool ok = cJSON_IsArray(item);
    for (const cJSON *entry = item->child; ok && entry; entry = entry->next)
        if ((ok = cJSON_IsString(entry)) && !order_add(order, entry->valuestring, ";", keys->error))
            return config_blame(keys, item);
    return ok || config_fail(keys, item, "its value is not a list of names");
}

static bool is_listed(const struct order *order, const char *stage) {
    return !stage || !order->known || name_in(order->names, stage);
}

static bool add_order(const struct config_keys *keys, struct order *order) {
    const struct config_target *target = keys->target;
    const cJSON *item = config_find(keys, "samplers " SEQUENCE_KEYS);
    char text[sizeof order->names];
    if (!item || target->samplers || target->sampler_seq)
        return true;
    if (name_in(order->names, "infill"))
        return config_fail(keys, item, "sample has no infill sampler");
    if (*order->unknown)
        config_warn(keys, item, "llama.cpp has no sampler '%s', and ignores it", order->unknown);
    /* Mirostat comes after the temperature, whatever the list says. */
    if (key_number(config_find(keys, "mirostat")) > 0 && !is_listed(order, "temperature") &&
        !order_add(order, "temperature", " ", keys->error))
        return false;
    if (!strcmp(order->names, DEFAULT_ORDER) && !target->for_header &&
        !names_meet("samplers sampler-seq", target->others))
        return true;
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = (char)(order->names[i] == ' ' ? ',' : order->names[i]);
    return add_setting(keys, item, "samplers", text);
}

/* What a file shows to be on without giving its values must come from the command line. */
static bool refuse_gaps(const struct config_keys *keys, const struct order *order) {
    const cJSON *biases = config_find(keys, "logit_bias"), *list = config_find(keys, "samplers");
    if (keys->places & IN_ANSWER && list && is_listed(order, "adaptive_p") &&
        !config_find(keys, "adaptive_target") && !is_overridden(keys, "adaptive-target"))
        return config_fail(keys, list,
                           "adaptive_p is listed, but the server does not report its target; give "
                           "--adaptive-target");
    if (!cJSON_IsTrue(biases))
        return true;
    if (!is_overridden(keys, "logit-bias") && !is_overridden(keys, "ignore-eos"))
        return config_fail(keys, biases,
                           "logit-bias is on, but its values are not shown; give them with "
                           "--logit-bias or --ignore-eos");
    cJSON_DeleteItemFromObjectCaseSensitive(keys->values, "logit_bias");
    return true;
}

static bool refuse_lacked_keys(const struct config_keys *keys) {
    for (const cJSON *item = keys->values->child; item; item = item->next)
        if (lacked_key_of(item->string) && !key_is_off(item->string, item))
            return config_fail(keys, item, "sample has no %s; remove this setting to continue",
                               lacked_key_of(item->string)->what);
    return true;
}

/* Numbers. */

static double number_value(const struct config_keys *keys, const struct number_key *number) {
    double value = key_number(config_find(keys, number->keys));
    return keys->clamps && number->high > 0 && !isnan(value)
               ? fmin(fmax(value, number->low), number->high)
               : value;
}

static bool add_number(const struct config_keys *keys, const cJSON *item, const char *flag,
                       double value) {
    struct real_text number = real_text(value);
    if (isnan(value))
        return cJSON_IsString(item)
                   ? config_fail(keys, item, "'%.60s' is not a number", item->valuestring)
                   : config_fail(keys, item, "its value is not a number");
    if (value == floor(value) && fabs(value) < 1e10) {
        snprintf(number.text, sizeof number.text, "%.0f", value);
    } else if (keys->places & IN_ANSWER && fabs(value) < HUGE_VALUE) {
        /* The server widens its floats, so that 0.8 comes as 0.800000011920929. */
        snprintf(number.text, sizeof number.text, "%g", value);
        if (strtof(number.text, NULL) != (float)value)
            snprintf(number.text, sizeof number.text, "%.10g", value);
    }
    return add_setting(keys, item, flag, number.text);
}

/* The key that turns the group's stage on, or NULL. */
static const cJSON *group_switch(const struct config_keys *keys, const struct key_group *group) {
    for (const struct number_key *number = group->numbers; number->flag; number++)
        if (!number->is_detail && config_find(keys, number->keys) &&
            !is_initial(number, number_value(keys, number)))
            return config_find(keys, number->keys);
    return NULL;
}

/* Whether the files turn the stage on, or other flags may. */
static bool group_counts(const struct config_keys *keys, const struct key_group *group) {
    if (keys->target->for_header && group == key_groups)
        return number_value(keys, group->numbers) != 0;
    for (const struct number_key *number = group->numbers; number->flag; number++)
        if (name_in(keys->target->others, number->flag))
            return true;
    return group_switch(keys, group);
}

/* An engine's version may turn a penalty on by default, and then the value for off needs a flag. */
static bool add_group(const struct config_keys *keys, const struct key_group *group, bool counts) {
    const struct config_target *target = keys->target;
    for (const struct number_key *number = group->numbers; number->flag; number++) {
        const cJSON *item = config_find(keys, number->keys);
        double value = number_value(keys, number);
        bool matters = counts && (!is_initial(number, value) || target->for_header ||
                                  name_in(target->others, number->flag));
        bool undoes = group == key_groups && !number->is_detail &&
                      !is_initial(number, keys->defaults.value[param_named(number->flag)]);
        if (item && (matters || undoes) && !is_overridden(keys, number->flag) &&
            !add_number(keys, item, number->flag, value))
            return false;
    }
    return true;
}

/* A seed is kept as text by the readers, because a double would round it above 2^53. Engines store
 * it in an unsigned integer, so it wraps: at 32 bits in llama.cpp. */
static bool add_seed(const struct config_keys *keys) {
    const struct config_target *target = keys->target;
    const cJSON *item = config_find(keys, SEED_KEYS);
    if (!item || is_overridden(keys, "seed"))
        return true;
    char text[32];
    snprintf(text, sizeof text, "%.17g", key_number(item));
    const char *digits = item->valuestring ? item->valuestring : text;
    uint64_t seed;
    struct error unreported;
    if (!parse_unsigned(digits + (*digits == '-'), 0, UINT64_MAX, &seed, &unreported))
        return config_fail(keys, item, "its value is not a whole number of at most 64 bits");
    seed = *digits == '-' ? 0 - seed : seed;
    bool narrow = keys->as_llama_cpp;
    if (narrow ? (uint32_t)seed != UINT32_MAX
               : strcmp(digits, "-1") != 0 || target->reader == engine_facts_named("sglang")) {
        double choices = key_number(config_find(keys, CHOICE_KEYS));
        if (target->reader && target->reader->seed_per_choice && choices > 1) {
            seed += (uint64_t)fmod((double)target->choice, floor(choices));
            if (target->seeded_choices)
                *target->seeded_choices = (uint64_t)fmin(choices, INT32_MAX);
        }
        snprintf(text, sizeof text, "%" PRIu64, narrow ? (uint32_t)seed : seed);
        return add_setting(keys, item, "seed", text);
    }
    /* A log has this seed too if the chain ends in adaptive-p, which does not report its own. */
    if (strcmp(digits, "4294967295") == 0 && key_number(config_find(keys, "temperature temp")) != 0)
        config_warn(keys, item, "it does not say which seed was used, so the seed is random");
    return !name_in(target->others, "seed") || add_setting(keys, item, "seed", "-1");
}

/* Only llama.cpp bans the stop ids; other servers draw them and go on. An answer lists the bans
 * among its biases. */
static bool add_ignore_eos(const struct config_keys *keys) {
    const cJSON *item = config_find(keys, "ignore_eos");
    if (!cJSON_IsTrue(item) || keys->places & IN_ANSWER)
        return true;
    if (keys->as_llama_cpp)
        return add_setting(keys, item, "ignore-eos", "");
    return keys->target->engine || keys->target->reader || is_overridden(keys, "ignore-eos") ||
           config_fail(keys, item,
                       "llama.cpp bans the stop ids for this, and other servers do not; name the "
                       "server with --as");
}

static bool add_flags(const struct config_keys *keys, const struct order *order) {
    bool has_dry = false, has_min_tokens = false;
    for (const struct key_group *group = key_groups; group->numbers->flag; group++) {
        const cJSON *on = group_switch(keys, group);
        if (!is_listed(order, group->stage)) {
            if (on && !(keys->places & (IN_ANSWER | IN_LOG)))
                config_warn(keys, on, "the list of samplers lacks %s, so this is left out",
                            group->stage);
            continue;
        }
        bool counts = group_counts(keys, group);
        if (!add_group(keys, group, counts))
            return false;
        has_dry |= counts && strcmp(group->numbers->flag, "dry-multiplier") == 0;
        has_min_tokens |= counts && strcmp(group->numbers->flag, "min-tokens") == 0;
    }
    const cJSON *breakers = config_find(keys, "dry_sequence_breakers dry_sequence_breaker");
    return add_seed(keys) && (!has_dry || add_breakers(keys, breakers)) &&
           add_biases(keys, config_find(keys, BIAS_KEYS)) &&
           add_ids(keys, config_find(keys, "allowed_token_ids"), "allow") &&
           add_ids(keys, config_find(keys, "suppress_tokens"), "ban") &&
           add_sequences(keys, config_find(keys, "bad_words_ids")) &&
           (!has_min_tokens ||
            (add_ids(keys, config_find(keys, "eos_token_id"), "stop-token") &&
             add_ids(keys, config_find(keys, "stop_token_ids"), "stop-token"))) &&
           add_ignore_eos(keys);
}

bool config_flags(const struct config_file *files, size_t count, const struct config_target *target,
                  struct error *error) {
    struct config_keys keys = {target, cJSON_CreateObject(), cJSON_CreateObject(), .error = error};
    struct order order = {0};
    bool ok = ((keys.values && keys.origins) || fail_memory(error)) &&
              config_keys_merge(&keys, files, count) &&
              (target->for_header || refuse_lacked_keys(&keys)) && read_order(&keys, &order) &&
              refuse_gaps(&keys, &order) && add_order(&keys, &order) && add_flags(&keys, &order);
    cJSON_Delete(keys.values);
    cJSON_Delete(keys.origins);
    return ok;
}
