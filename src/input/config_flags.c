/* From a file's keys to flags. */
#include "input/config.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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
    struct number_key numbers[5];
};

static const struct key_group key_groups[] = {
    {"penalties",
     {{DETAIL("repeat-last-n", "repeat_last_n repetition_context_size", NAN), .low = -INFINITY,
       .high = HISTORY_LIMIT},
      {SWITCH("repeat-penalty", "repeat_penalty repetition_penalty", 1)},
      {SWITCH("frequency-penalty", "frequency_penalty", 0)},
      {SWITCH("presence-penalty", "presence_penalty", 0)}}},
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
    {NULL, {{SWITCH("min-keep", "min_keep", 0)}}},
    {NULL, {{SWITCH("min-tokens", "min_tokens min_new_tokens", 0)}}},
    {NULL, {{SWITCH("no-repeat-ngram", "no_repeat_ngram_size", 0)}}},
    {NULL, {{SWITCH("top-h", "top_h", 0)}}},
    {NULL, {{SWITCH("top-a", "top_a", 0)}}},
    {NULL, {{SWITCH("tfs", "tfs_z tfs", 1), .high = 1}}},
    {NULL, {{SWITCH("epsilon-cutoff", "epsilon_cutoff", 0)}}},
    {NULL, {{SWITCH("eta-cutoff", "eta_cutoff", 0)}}},
    {0},
};

const struct lacked_key lacked_keys[] = {
    {"beam search", "num_beams num_beam_groups use_beam_search beam_width best_of", 1},
    {"contrastive search", "penalty_alpha", 0},
    {"DoLa", "dola_layers", NAN},
    {"classifier-free guidance", "guidance_scale cfg_scale", 1},
    {"penalty on an encoder's input", "encoder_repetition_penalty", 1},
    {"ban on an encoder's n-grams", "encoder_no_repeat_ngram_size", 0},
    {"penalty that grows with the length", "exponential_decay_length_penalty", NAN},
    {"separate window for this penalty", "presence_context_size frequency_context_size", 20},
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
     "structural_tag",
     NAN},
    {"reasoning budget",
     "reasoning_budget reasoning_budget_tokens thinking_budget_tokens thinking_token_budget", -1},
    {"watermarks", "watermarking_config watermarking watermark", NAN},
    {"custom logits processors", "logits_processors custom_logit_processor", NAN},
    {"sampling on the backend", "backend_sampling", NAN},
    {"quadratic smoothing", "smoothing_factor", 0},
    {"penalty by this name (ours is repeat_penalty)", "rep_pen", 1},
    {"order by this name (ours is samplers)", "sampler_order sampler_priority temperature_last",
     NAN},
    {0},
};

#define SEQUENCE_KEYS "sampler_seq sampling_seq"

#define STOP_KEYS "eos_token_id stop_token_ids"

#define BIAS_KEYS "logit_bias sequence_bias"

static const char other_keys[] =
    SEED_KEYS " " BIAS_KEYS " " STOP_KEYS " " SEQUENCE_KEYS
              " samplers dry_sequence_breakers dry_sequence_breaker allowed_token_ids "
              "suppress_tokens bad_words_ids ignore_eos do_sample";

bool name_in(const char *names, const char *name) {
    size_t length = strlen(name);
    while (*(names += strspn(names, " "))) {
        size_t width = strcspn(names, " ");
        if (width == length && memcmp(names, name, length) == 0)
            return true;
        names += width;
    }
    return false;
}

bool key_is_known(const char *key) {
    for (const struct key_group *group = key_groups; group->numbers->flag; group++)
        for (const struct number_key *number = group->numbers; number->flag; number++)
            if (name_in(number->keys, key))
                return true;
    for (const struct lacked_key *lacked = lacked_keys; lacked->keys; lacked++)
        if (name_in(lacked->keys, key))
            return true;
    return name_in(other_keys, key);
}

/* The last member of `settings` that has one of these keys and is not null, or NULL. */
static const cJSON *key_find(const cJSON *settings, const char *keys) {
    const cJSON *found = NULL;
    for (const cJSON *item = settings->child; item; item = item->next)
        if (item->string && !cJSON_IsNull(item) && name_in(keys, item->string))
            found = item;
    return found;
}

bool key_set(cJSON *settings, const char *key, cJSON *value, struct error *error) {
    cJSON_DeleteItemFromObjectCaseSensitive(settings, key);
    if (cJSON_AddItemToObject(settings, key, value))
        return true;
    cJSON_Delete(value);
    return fail_memory(error);
}

bool key_append(cJSON *settings, const char *key, const char *text, struct error *error) {
    cJSON *list = cJSON_GetObjectItemCaseSensitive(settings, key);
    if (!cJSON_IsArray(list) && !key_set(settings, key, list = cJSON_CreateArray(), error))
        return false;
    return cJSON_AddItemToArray(list, cJSON_CreateString(text)) || fail_memory(error);
}

double key_number(const cJSON *item) {
    struct error unreported;
    double value;
    if (!cJSON_IsString(item))
        return cJSON_GetNumberValue(item);
    return parse_real(item->valuestring, &value, &unreported) ? value : NAN;
}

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
                      : strcmp(name, stages[i].name) == 0 || name_in(stages[i].aliases, name))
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

/* Adds one flag, unless it is overridden. An error names the key of `item`, which may be NULL. */
static bool add_setting(const struct config_target *target, const cJSON *item, const char *flag,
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

/* One id, or a list of them. */
static bool add_ids(const struct config_target *target, const cJSON *item, const char *flag,
                    struct error *error) {
    return !item || add_id_list(target, item, item, flag, error);
}

static bool add_sequences(const struct config_target *target, const cJSON *item,
                          struct error *error) {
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

static bool add_biases(const struct config_target *target, const cJSON *item, struct error *error) {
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

static bool add_breakers(const struct config_target *target, const cJSON *item,
                         struct error *error) {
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

/* From a file's keys to flags, with the meaning that the engine gives each value. */

struct reading {
    enum config_kind kind;
    cJSON *settings; /* a copy, which the first steps edit */
    const struct config_target *target;
    bool as_llama_cpp; /* it wrote the file, or is the engine */
    bool has_order;
    struct order order;
    struct error *error;
};

/* Keys that an engine accepts in such a file, and then does not use. */
static const struct {
    enum config_kind kind;
    const char *engines, *program, *keys;
} ignored_keys[] = {
    {CONFIG_OLLAMA, "llama.cpp ollama", "ollama", "mirostat"},
    {CONFIG_OLLAMA, "ollama", "ollama's own sampler",
     "repeat_penalty frequency_penalty presence_penalty typical_p tfs_z"},
    {CONFIG_REQUEST, "llama.cpp", "llama-server", "repetition_penalty"},
    {CONFIG_LLAMA_SERVER, "llama.cpp", "llama-server", "repetition_penalty"},
    {CONFIG_REQUEST, "vllm sglang", "this engine", "repeat_penalty"},
    {CONFIG_TRANSFORMERS, "vllm sglang", "this engine", "do_sample"},
};

const char *config_file_engine(const struct config_file *config) {
    return config->kind == CONFIG_REQUEST        ? NULL
           : config->kind == CONFIG_TRANSFORMERS ? "transformers"
                                                 : "llama.cpp";
}

static const cJSON *find(const struct reading *reading, const char *keys) {
    return key_find(reading->settings, keys);
}

static void drop(struct reading *reading, const char *key) {
    cJSON_DeleteItemFromObjectCaseSensitive(reading->settings, key);
}

static bool engine_is(const struct reading *reading, const char *names) {
    return name_in(names, reading->target->engine);
}

static bool is_overridden(const struct reading *reading, const char *flag) {
    return name_in(reading->target->overridden, flag);
}

static bool warn(const struct reading *reading, const char *text) {
    const struct config_target *target = reading->target;
    return !target->warn || target->warn(target->context, text, reading->error);
}

static bool is_initial(const struct number_key *number, double value) {
    return fabs(value) < HUGE_VALUE && (float)value == (float)number->initial;
}

static bool would_change_nothing(const cJSON *item) {
    for (const struct key_group *group = key_groups; group->numbers->flag; group++)
        for (const struct number_key *number = group->numbers; number->flag; number++)
            if (name_in(number->keys, item->string))
                return is_initial(number, key_number(item));
    return cJSON_IsTrue(item); /* do_sample */
}

static bool drop_ignored_keys(struct reading *reading) {
    for (size_t i = 0; i < COUNT_OF(ignored_keys); i++) {
        if (ignored_keys[i].kind != reading->kind || !engine_is(reading, ignored_keys[i].engines))
            continue;
        for (const cJSON *item; (item = find(reading, ignored_keys[i].keys));) {
            char text[128];
            snprintf(text, sizeof text, "%s ignores %s, so it is left out", ignored_keys[i].program,
                     item->string);
            if (!would_change_nothing(item) && !warn(reading, text))
                return false;
            cJSON_Delete(cJSON_DetachItemViaPointer(reading->settings, (cJSON *)item));
        }
    }
    return true;
}

static bool set_number(struct reading *reading, const char *key, double value) {
    return key_set(reading->settings, key, cJSON_CreateNumber(value), reading->error);
}

static bool apply_do_sample(struct reading *reading) {
    const cJSON *item = find(reading, "do_sample");
    bool as_transformers = engine_is(reading, "transformers");
    if (item && !cJSON_IsBool(item))
        return fail(reading->error, "do_sample: its value is not true or false");
    if (cJSON_IsTrue(item)) {
        drop(reading, "penalty_alpha");
        return !as_transformers || is_overridden(reading, "temp") ||
               key_number(find(reading, "temperature")) != 0 ||
               fail(reading->error, "temperature: transformers refuses 0 with do_sample");
    }
    if (!item && !(as_transformers && reading->kind == CONFIG_TRANSFORMERS))
        return true;
    return (item || !find(reading, "temperature top_k top_p") || is_overridden(reading, "temp") ||
            warn(reading, "without \"do_sample\": true, transformers is greedy")) &&
           set_number(reading, "temperature", 0);
}

/* Keys whose meaning depends on other keys, or on the program that reads them. */
static bool apply_engine_rules(struct reading *reading) {
    if (find(reading, "min_new_tokens") || is_overridden(reading, "min-tokens") ||
        key_number(find(reading, "min_length")) == 1)
        drop(reading, "min_length");
    if (reading->as_llama_cpp && key_number(find(reading, "dry_base")) < 1)
        drop(reading, "dry_base");
    if (engine_is(reading, "mlx-lm") && key_number(find(reading, "repetition_penalty")) == 0)
        drop(reading, "repetition_penalty");
    if (reading->target->for_header && key_number(find(reading, "top_k")) == 40)
        drop(reading, "top_k");
    if (!engine_is(reading, "llama.cpp"))
        return true;
    /* The server looks back over its whole context, where llama-completion turns them off. */
    if (reading->kind != CONFIG_LLAMA_COMPLETION &&
        key_number(find(reading, "repeat_last_n")) == -1 &&
        !set_number(reading, "repeat_last_n", HISTORY_LIMIT))
        return false;
    /* ollama sends llama-server its own defaults. */
    return reading->kind != CONFIG_OLLAMA ||
           ((find(reading, "top_p") || set_number(reading, "top_p", 0.9)) &&
            (find(reading, "min_p") || set_number(reading, "min_p", 0)));
}

static bool is_off(const cJSON *item, double off) {
    const char *text = cJSON_GetStringValue(item);
    if (strcmp(item->string, "response_format") == 0)
        return (text = cJSON_GetStringValue(json_get(item, "type"))) && strcmp(text, "text") == 0;
    if (strcmp(item->string, "tool_choice") == 0)
        return text && name_in("auto none", text);
    return cJSON_IsFalse(item) || (text && !*text) || (cJSON_IsArray(item) && !item->child) ||
           key_number(item) == off;
}

static bool refuse_lacked_keys(const struct reading *reading) {
    for (const cJSON *item = reading->settings->child; item; item = item->next)
        for (const struct lacked_key *lacked = lacked_keys; lacked->keys; lacked++)
            if (name_in(lacked->keys, item->string) && !cJSON_IsNull(item) &&
                !is_off(item, lacked->off))
                return fail(reading->error, "%s: sample has no %s; remove this setting to continue",
                            item->string, lacked->what);
    return true;
}

#define DEFAULT_ORDER "penalties dry top_n_sigma top_k typ_p top_p min_p xtc temperature"

static bool read_order(struct reading *reading) {
    const struct config_target *target = reading->target;
    const cJSON *item = find(reading, "samplers " SEQUENCE_KEYS);
    struct order *order = &reading->order;
    reading->has_order = true;
    if (target->samplers)
        return order_add(order, target->samplers, ";, |", reading->error);
    if (target->sampler_seq || cJSON_IsString(item))
        return order_add(order, target->sampler_seq ? target->sampler_seq : item->valuestring, "",
                         reading->error);
    if (!item) {
        reading->has_order = reading->as_llama_cpp;
        return order_add(order, DEFAULT_ORDER, " ", reading->error);
    }
    bool ok = cJSON_IsArray(item);
    for (const cJSON *entry = item->child; ok && entry; entry = entry->next)
        if ((ok = cJSON_IsString(entry)) &&
            !order_add(order, entry->valuestring, ";", reading->error))
            return false;
    return ok || fail(reading->error, "samplers: its value is not a list of names");
}

static bool is_listed(const struct reading *reading, const char *stage) {
    return !stage || !reading->has_order || name_in(reading->order.names, stage);
}

static bool add_order(struct reading *reading) {
    const struct config_target *target = reading->target;
    struct order *order = &reading->order;
    const cJSON *item = find(reading, "samplers " SEQUENCE_KEYS);
    char text[sizeof order->names];
    if (!item || target->samplers || target->sampler_seq)
        return true;
    if (name_in(order->names, "infill"))
        return fail(reading->error, "%s: sample has no infill sampler", item->string);
    snprintf(text, sizeof text, "%s: llama.cpp has no sampler '%s', and ignores it", item->string,
             order->unknown);
    if (*order->unknown && !warn(reading, text))
        return false;
    /* Mirostat comes after the temperature, whatever the list says. */
    if (key_number(find(reading, "mirostat")) > 0 && !is_listed(reading, "temperature") &&
        !order_add(order, "temperature", " ", reading->error))
        return false;
    if (!strcmp(order->names, DEFAULT_ORDER) && !target->for_header &&
        !name_in(target->others, "samplers") && !name_in(target->others, "sampler-seq"))
        return true;
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = (char)(order->names[i] == ' ' ? ',' : order->names[i]);
    return add_setting(target, item, "samplers", text, reading->error);
}

/* What a file shows to be on without giving its values must come from the command line. */
static bool refuse_gaps(const struct reading *reading) {
    if (reading->kind == CONFIG_LLAMA_ANSWER && is_listed(reading, "adaptive_p") &&
        !find(reading, "adaptive_target") && !is_overridden(reading, "adaptive-target"))
        return fail(reading->error, "adaptive_p is listed, but the server does not report its "
                                    "target; give --adaptive-target");
    if (!cJSON_IsTrue(find(reading, "logit_bias")))
        return true;
    cJSON_DeleteItemFromObjectCaseSensitive(reading->settings, "logit_bias");
    return is_overridden(reading, "logit-bias") || is_overridden(reading, "ignore-eos") ||
           fail(reading->error, "logit-bias is on, but its values are not shown; give them with "
                                "--logit-bias or --ignore-eos");
}

static double number_value(const struct reading *reading, const struct number_key *number) {
    double value = key_number(find(reading, number->keys));
    bool clamps = reading->as_llama_cpp || engine_is(reading, "ollama");
    return clamps && number->high > 0 && !isnan(value)
               ? fmin(fmax(value, number->low), number->high)
               : value;
}

static bool add_number(const struct reading *reading, const cJSON *item, const char *flag,
                       double value) {
    struct real_text number = real_text(value);
    if (value == floor(value) && fabs(value) < 1e10) {
        snprintf(number.text, sizeof number.text, "%.0f", value);
    } else if (reading->kind == CONFIG_LLAMA_ANSWER && fabs(value) < HUGE_VALUE) {
        /* The server widens its floats, so that 0.8 comes as 0.800000011920929. */
        snprintf(number.text, sizeof number.text, "%g", value);
        if (strtof(number.text, NULL) != (float)value)
            snprintf(number.text, sizeof number.text, "%.10g", value);
    }
    return add_setting(reading->target, item, flag, number.text, reading->error);
}

/* Whether the stage is listed, and either the file turns it on or other flags may. */
static bool group_counts(const struct reading *reading, const struct key_group *group) {
    if (!is_listed(reading, group->stage))
        return false;
    if (reading->target->for_header && group->stage && !strcmp(group->stage, "penalties"))
        return number_value(reading, group->numbers) != 0;
    for (const struct number_key *number = group->numbers; number->flag; number++)
        if (name_in(reading->target->others, number->flag) ||
            (!number->is_detail && find(reading, number->keys) &&
             !is_initial(number, number_value(reading, number))))
            return true;
    return false;
}

static bool add_group(const struct reading *reading, const struct key_group *group) {
    const struct config_target *target = reading->target;
    for (const struct number_key *number = group->numbers; number->flag; number++) {
        const cJSON *item = find(reading, number->keys);
        double value = number_value(reading, number);
        if (!item || is_overridden(reading, number->flag) ||
            (is_initial(number, value) && !target->for_header &&
             !name_in(target->others, number->flag)))
            continue;
        if (isnan(value) && cJSON_IsString(item))
            return fail(reading->error, "%s: '%.60s' is not a number", item->string,
                        item->valuestring);
        if (isnan(value))
            return fail(reading->error, "%s: its value is not a number", item->string);
        if (!add_number(reading, item, number->flag, value))
            return false;
    }
    return true;
}

/* A seed is kept as text by the readers, because a double would round it above 2^53. Engines store
 * it in an unsigned integer, so it wraps: at 32 bits in llama.cpp. */
static bool add_seed(const struct reading *reading) {
    const cJSON *item = find(reading, SEED_KEYS);
    if (!item || is_overridden(reading, "seed"))
        return true;
    char text[32];
    snprintf(text, sizeof text, "%.17g", key_number(item));
    const char *digits = cJSON_IsString(item) ? item->valuestring : text;
    uint64_t seed;
    struct error unreported;
    if (!parse_unsigned(digits + (*digits == '-'), 0, UINT64_MAX, &seed, &unreported))
        return fail(reading->error, "%s: its value is not a whole number of at most 64 bits",
                    item->string);
    seed = *digits == '-' ? 0 - seed : seed;
    bool narrow = reading->as_llama_cpp && !engine_is(reading, "ollama");
    seed = narrow ? (uint32_t)seed : seed;
    snprintf(text, sizeof text, "%" PRIu64, seed);
    if (narrow ? seed != UINT32_MAX : strcmp(digits, "-1") != 0 || engine_is(reading, "sglang"))
        return add_setting(reading->target, item, "seed", text, reading->error);
    /* A log has this seed too if the chain ends in adaptive-p, which does not report its own. */
    if (strcmp(digits, "4294967295") == 0 && key_number(find(reading, "temperature temp")) != 0 &&
        !warn(reading, "it does not say which seed was used, so the seed is random"))
        return false;
    return !name_in(reading->target->others, "seed") ||
           add_setting(reading->target, item, "seed", "-1", reading->error);
}

/* Only llama.cpp bans the stop ids; other servers draw them and go on. An answer lists the bans
 * among its biases. */
static bool add_ignore_eos(const struct reading *reading) {
    const cJSON *item = find(reading, "ignore_eos");
    if (!cJSON_IsTrue(item) || reading->kind == CONFIG_LLAMA_ANSWER)
        return true;
    if (reading->as_llama_cpp)
        return add_setting(reading->target, item, "ignore-eos", "", reading->error);
    return *reading->target->engine ||
           warn(reading, "ignore_eos is left out: only llama.cpp bans the stop ids for it");
}

static bool add_flags(const struct reading *reading) {
    const struct config_target *target = reading->target;
    struct error *error = reading->error;
    bool has_dry = false, has_min_tokens = false;
    for (const struct key_group *group = key_groups; group->numbers->flag; group++) {
        if (!group_counts(reading, group))
            continue;
        if (!add_group(reading, group))
            return false;
        has_dry |= strcmp(group->numbers->flag, "dry-multiplier") == 0;
        has_min_tokens |= strcmp(group->numbers->flag, "min-tokens") == 0;
    }
    const cJSON *breakers = find(reading, "dry_sequence_breakers dry_sequence_breaker");
    return add_seed(reading) && (!has_dry || add_breakers(target, breakers, error)) &&
           add_biases(target, find(reading, BIAS_KEYS), error) &&
           add_ids(target, find(reading, "allowed_token_ids"), "allow", error) &&
           add_ids(target, find(reading, "suppress_tokens"), "ban", error) &&
           add_sequences(target, find(reading, "bad_words_ids"), error) &&
           (!has_min_tokens || add_ids(target, find(reading, STOP_KEYS), "stop-token", error)) &&
           add_ignore_eos(reading);
}

bool config_file_flags(const struct config_file *config, const struct config_target *target,
                       struct error *error) {
    const char *own = config_file_engine(config);
    struct reading reading = {.kind = config->kind,
                              .settings = cJSON_Duplicate(config->settings, true),
                              .target = target,
                              .as_llama_cpp = (own && strcmp(own, "llama.cpp") == 0) ||
                                              strcmp(target->engine, "llama.cpp") == 0,
                              .error = error};
    if (!reading.settings)
        return fail_memory(error);
    bool ok = drop_ignored_keys(&reading) && apply_do_sample(&reading) &&
              apply_engine_rules(&reading) &&
              (target->for_header || refuse_lacked_keys(&reading)) && read_order(&reading) &&
              refuse_gaps(&reading) && add_order(&reading) && add_flags(&reading);
    cJSON_Delete(reading.settings);
    return ok;
}
