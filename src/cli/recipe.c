#include "cli/recipe.h"

#include "format/id_list.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

bool config_takes(const char *name) {
    return settings_take(name) || strcmp(name, "ignore-eos") == 0;
}

/* The set as a flag's value, which the caller frees; NULL if memory runs out. */
static char *ranges_text(const struct id_set *set, struct error *error) {
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    for (size_t i = 0; out && i < set->count; i++) {
        fprintf(out, "%s%d", i ? "," : "", set->at[i].first);
        if (set->at[i].last == ID_RANGE_OPEN)
            fputc('-', out);
        else if (set->at[i].last != set->at[i].first)
            fprintf(out, "-%d", set->at[i].last);
    }
    if (out && fclose(out) == 0)
        return text;
    free(text);
    error_set_memory(error);
    return NULL;
}

/* A sequence is short, and a dump cannot take it from the settings, so the flag keeps its ids. */
static bool apply_file(struct config *config, const struct flag *flag, struct error *error) {
    enum param param = param_named(flag->name);
    struct id_set ids = {0};
    bool ok = (id_set_read(&ids, flag->value, error) &&
               (ids.count || param == PARAM_BAN || param == PARAM_STOP ||
                fail(error, "'%s' lists no token", flag->value))) ||
              fail_in(error, "--%s", flag->name);
    char *text = ok ? ranges_text(&ids, error) : NULL;
    ok = text && settings_set(&config->settings, param, text, error) &&
         flags_add(&config->flags, flag->name, param == PARAM_BAN_SEQUENCE ? text : flag->value,
                   error);
    free(text);
    id_set_free(&ids);
    return ok;
}

static bool ban_stop_ids(struct config *config, const struct ids *stop, struct error *error) {
    if (stop && stop->count == 0)
        return fail(error, "--ignore-eos: the input names no stop ids; give them to --ban");
    for (size_t i = 0; stop && i < stop->count; i++) {
        char bias[32];
        snprintf(bias, sizeof bias, "%d-inf", stop->at[i]);
        if (!settings_set(&config->settings, PARAM_LOGIT_BIAS, bias, error))
            return fail_in(error, "--ignore-eos");
    }
    return true;
}

bool config_ban_stop_ids(struct config *config, const struct ids *stop, struct error *error) {
    return !flags_get(&config->flags, "ignore-eos") || ban_stop_ids(config, stop, error);
}

static bool apply(struct config *config, const struct flag *flag, const struct ids *stop,
                  struct error *error) {
    if (param_takes_ids(param_named(flag->name)) && *flag->value == '@')
        return apply_file(config, flag, error);
    bool ok = strcmp(flag->name, "ignore-eos") == 0
                  ? ban_stop_ids(config, stop, error)
                  : strcmp(flag->name, "as") == 0 ||
                        settings_apply(&config->settings, flag->name, flag->value, error);
    return ok && flags_add(&config->flags, flag->name, flag->value, error);
}

bool config_build(struct config *config, const struct flags *flags, const struct ids *stop,
                  struct error *error) {
    *config = (struct config){0};
    settings_init(&config->settings);
    const char *engine = flags_get(flags, "as");
    if (engine && !settings_apply(&config->settings, "as", engine, error))
        return false;
    for (size_t i = 0; i < flags->count; i++)
        if (config_takes(flags->at[i].name) && !apply(config, &flags->at[i], stop, error))
            return false;
    return settings_check(&config->settings, error);
}

void config_free(struct config *config) {
    settings_free(&config->settings);
    flags_free(&config->flags);
}

static bool takes_seed(const struct config *config) {
    return !config->settings.engine || config->settings.engine->max_seed > 0;
}

static bool add_ranges(struct words *words, enum param param, const struct id_set *set,
                       struct error *error) {
    if (set->count == 0)
        return true;
    char *text = ranges_text(set, error);
    bool ok = text && words_add(words, error, "--%s", param_info(param)->name) &&
              words_add(words, error, "%s", text);
    free(text);
    return ok;
}

bool config_words(const struct config *config, bool stored, struct words *words,
                  struct error *error) {
    const struct settings *settings = &config->settings;
    for (size_t i = 0; i < config->flags.count; i++) {
        const struct flag *flag = &config->flags.at[i];
        enum param param = param_named(flag->name);
        if (param == PARAM_SEED || param == PARAM_STOP || !flag_counts(&config->flags, flag) ||
            (stored && (param == PARAM_ALLOW || param == PARAM_BAN)))
            continue;
        if (!words_add(words, error, "--%s", flag->name))
            return false;
        if (strcmp(flag->name, "ignore-eos") != 0 && !words_add(words, error, "%s", flag->value))
            return false;
    }
    if (stored && !(add_ranges(words, PARAM_ALLOW, &settings->allow, error) &&
                    add_ranges(words, PARAM_BAN, &settings->ban, error)))
        return false;
    /* Stop ids change no token unless --min-tokens bans them. */
    if (settings_stage_on(settings, STAGE_MIN_TOKENS) &&
        !add_ranges(words, PARAM_STOP, &settings->stop, error))
        return false;
    return !takes_seed(config) || (words_add(words, error, "--seed") &&
                                   words_add(words, error, "%" PRIu64, settings->seed));
}
