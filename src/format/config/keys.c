#include "format/config/keys.h"

#include "base/number.h"
#include "sampler/settings.h"

#include <math.h>
#include <string.h>

#define SWITCH(its_flag, its_keys, off) .flag = (its_flag), .keys = (its_keys), .initial = (off)
#define DETAIL(flag, keys, initial) SWITCH(flag, keys, initial), .is_detail = true

const struct key_group key_groups[] = {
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

const cJSON *key_find(const cJSON *settings, const char *keys) {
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
