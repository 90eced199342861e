/* Lists of flags, the config that they give, and back. */
#include "cli/cli.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

void words_append(struct words *words, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(array_add(words), format, arguments);
    va_end(arguments);
    must(length >= 0 || fail_memory(&failure));
}

/* Copies a word without its quotes. Returns where it ends, or NULL if a quote is left open. */
static const char *take_word(const char *text, char *word) {
    char quote = 0;
    for (; *text && (quote || !isspace((unsigned char)*text)); text++) {
        bool escapes =
            *text == '\\' && text[1] && (!quote || (quote == '"' && strchr("\"\\$`", text[1])));
        if (escapes)
            *word++ = *++text;
        else if (*text == quote)
            quote = 0;
        else if (!quote && (*text == '\'' || *text == '"'))
            quote = *text;
        else
            *word++ = *text;
    }
    *word = 0;
    return quote ? NULL : text;
}

bool words_split(struct words *words, const char *line, struct error *error) {
    char *word = xcalloc(strlen(line) + 1, 1);
    while (line && *(line += strspn(line, " \t\r\n\v\f")) && *line != '#')
        if ((line = take_word(line, word)))
            words_append(words, "%s", word);
    free(word);
    return line || fail(error, "a quote is not closed");
}

void words_free(struct words *words) {
    for (size_t i = 0; i < words->count; i++)
        free(words->at[i]);
    free(words->at);
    *words = (struct words){0};
}

void flags_append(struct flags *flags, const char *name, const char *value) {
    char *copy = xprintf("%s", value);
    *array_add(flags) = (struct flag){name, copy};
}

void flags_append_all(struct flags *flags, const struct flags *more) {
    for (size_t i = 0; i < more->count; i++)
        flags_append(flags, more->at[i].name, more->at[i].value);
}

void flags_free(struct flags *flags) {
    for (size_t i = 0; i < flags->count; i++)
        free(flags->at[i].value);
    free(flags->at);
    *flags = (struct flags){0};
}

const char *flags_get(const struct flags *flags, const char *name) {
    for (size_t i = flags->count; i--;)
        if (strcmp(flags->at[i].name, name) == 0)
            return flags->at[i].value;
    return NULL;
}

bool flag_counts(const struct flags *flags, const struct flag *flag) {
    enum param param = param_named(flag->name);
    return (param != PARAM_COUNT && param_info(param)->adds_up) ||
           flags_get(flags, flag->name) == flag->value;
}

bool config_takes(const char *name) {
    return settings_take(name) || strcmp(name, "ignore-eos") == 0;
}

/* The set as a flag's value, which the caller frees. */
static char *ranges_text(const struct id_set *set) {
    enum { LONGEST_RANGE = 24 };
    char *text = xcalloc(set->count + 1, LONGEST_RANGE), *end = text;
    for (size_t i = 0; i < set->count; i++) {
        end += sprintf(end, "%s%d", i ? "," : "", set->at[i].first);
        if (set->at[i].last == ID_RANGE_OPEN)
            *end++ = '-';
        else if (set->at[i].last != set->at[i].first)
            end += sprintf(end, "-%d", set->at[i].last);
    }
    return text;
}

/* A sequence is short, and a dump cannot take it from the settings, so the flag keeps its ids. */
static bool apply_file(struct config *config, const struct flag *flag, struct error *error) {
    enum param param = param_named(flag->name);
    struct id_set ids = {0};
    bool ok = (id_set_read(&ids, flag->value, error) &&
               (ids.count || param == PARAM_BAN || param == PARAM_STOP ||
                fail(error, "'%s' lists no token", flag->value))) ||
              fail_in(error, "--%s", flag->name);
    char *text = ranges_text(&ids);
    ok = ok && settings_set(&config->settings, param, text, error);
    flags_append(&config->flags, flag->name, param == PARAM_BAN_SEQUENCE ? text : flag->value);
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

void config_ban_stop_ids(struct config *config, const struct ids *stop) {
    if (flags_get(&config->flags, "ignore-eos"))
        must(ban_stop_ids(config, stop, &failure));
}

static bool apply(struct config *config, const struct flag *flag, const struct ids *stop,
                  struct error *error) {
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): every flag has a value */
    if (param_takes_ids(param_named(flag->name)) && *flag->value == '@')
        return apply_file(config, flag, error);
    bool is_engine = strcmp(flag->name, "as") == 0;
    flags_append(&config->flags, flag->name,
                 is_engine ? config->settings.engine->name : flag->value);
    if (strcmp(flag->name, "ignore-eos") == 0)
        return ban_stop_ids(config, stop, error);
    return is_engine || settings_apply(&config->settings, flag->name, flag->value, error);
}

/* A recording lists only the stages that were on. Its --samplers has this very string as its name,
 * which every copy of the flag keeps, and which tells it from a list that the user gave. */
static const char recorded_order[] = "samplers";

/* After the last listed stage that usually comes before it. */
static void list_stage(struct settings *settings, enum stage stage) {
    size_t place = settings->order_count++;
    for (; place && settings->order[place - 1] > stage; place--)
        settings->order[place] = settings->order[place - 1];
    settings->order[place] = stage;
}

/* Adds the stages that other flags are for to a recorded order. */
static bool extend_recorded_order(struct config *config, struct error *error) {
    struct settings *settings = &config->settings;
    size_t place = config->flags.count, listed = settings->order_count;
    while (place && strncmp(config->flags.at[place - 1].name, "sampler", strlen("sampler")) != 0)
        place--;
    if (!place || config->flags.at[place - 1].name != recorded_order)
        return true;
    for (enum param param = 0; param < PARAM_MIN_KEEP; param++) {
        enum stage stage = param_stage(param);
        const struct stage_info *info = stage_info(stage);
        if (!settings_given(settings, param) || settings_lists(settings, stage) ||
            !(info->place == PLACE_LISTED || info->letter))
            continue;
        list_stage(settings, stage);
        /* The stage was off, so an engine's default for it does not apply. */
        const struct param_info *first = info->params;
        struct real_text off = real_text(first->initial);
        if (!settings_given(settings, first->param) &&
            settings->value[first->param] != first->initial &&
            !apply(config, &(struct flag){first->name, off.text}, NULL, error))
            return false;
    }
    char **order = &config->flags.at[place - 1].value;
    for (size_t i = 0; listed < settings->order_count && i < settings->order_count; i++) {
        char *before = *order;
        *order = xprintf("%s%s%s", i ? before : "", i ? ";" : "", stage_name(settings->order[i]));
        free(before);
    }
    return true;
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
    return extend_recorded_order(config, error) && settings_check(&config->settings, error);
}

void config_free(struct config *config) {
    settings_free(&config->settings);
    flags_free(&config->flags);
}

static void append_ranges(struct words *words, enum param param, const struct id_set *set) {
    if (set->count == 0)
        return;
    words_append(words, "--%s", param_info(param)->name);
    char *text = ranges_text(set);
    *array_add(words) = text;
}

void config_append_words(const struct config *config, bool stored, struct words *words) {
    const struct settings *settings = &config->settings;
    for (size_t i = 0; i < config->flags.count; i++) {
        const struct flag *flag = &config->flags.at[i];
        enum param param = param_named(flag->name);
        if (param == PARAM_SEED || param == PARAM_STOP || !flag_counts(&config->flags, flag) ||
            (stored && (param == PARAM_ALLOW || param == PARAM_BAN)))
            continue;
        words_append(words, "--%s", flag->name);
        if (strcmp(flag->name, "ignore-eos") != 0)
            words_append(words, "%s", flag->value);
    }
    if (stored) {
        append_ranges(words, PARAM_ALLOW, &settings->allow);
        append_ranges(words, PARAM_BAN, &settings->ban);
    }
    /* Stop ids change no token unless --min-tokens bans them. */
    if (settings_stage_on(settings, STAGE_MIN_TOKENS))
        append_ranges(words, PARAM_STOP, &settings->stop);
    if (!settings->engine || settings->engine->max_seed > 0) {
        words_append(words, "--seed");
        words_append(words, "%" PRIu64, settings->seed);
    }
}

bool recorded_flags(const struct header *header, struct flags *flags, struct error *error) {
    if (!header->args)
        return fail(error, "--replay: the input has no recorded flags%s; give them yourself",
                    header->vocab ? " (of servers' answers, only /completion has them)" : "");
    if (!flags_parse_chain(flags, header->args, header->arg_count, error))
        return fail_in(error, "--replay: the recorded flags");
    for (size_t i = 0; i < flags->count; i++) {
        struct flag *flag = &flags->at[i];
        if (param_takes_ids(param_named(flag->name)) && *flag->value == '@')
            return fail(error, "--replay: the recorded flags may not name a file, as --%s %s does",
                        flag->name, flag->value);
        /* llama.cpp has ignored an --adaptive-target that its list lacks, so that must stay. */
        if (strcmp(flag->name, recorded_order) == 0 &&
            (!flags_get(flags, "adaptive-target") || strstr(flag->value, "adaptive")))
            flag->name = recorded_order;
        if (strcmp(flag->name, "as") == 0 && !header->args_derived) {
            char *stored = flag->value;
            flag->value = xprintf("%s", engine_stored_name(stored));
            free(stored);
        }
    }
    return true;
}

bool recorded_config(const struct header *header, struct config *config, struct error *error) {
    struct flags flags = {0};
    bool ok =
        recorded_flags(header, &flags, error) && config_build(config, &flags, &header->stop, error);
    flags_free(&flags);
    return ok;
}

/* Pasted commands often list both flags, or give the default value, and those get no note. */
bool note_idle_flag(const struct settings *settings) {
    static const struct {
        enum param detail, main_flag;
    } pairs[] = {
        {PARAM_REPEAT_LAST_N, PARAM_REPEAT_PENALTY},
        {PARAM_DRY_BASE, PARAM_DRY_MULTIPLIER},
        {PARAM_DRY_ALLOWED_LENGTH, PARAM_DRY_MULTIPLIER},
        {PARAM_DRY_LAST_N, PARAM_DRY_MULTIPLIER},
        {PARAM_XTC_THRESHOLD, PARAM_XTC_PROBABILITY},
        {PARAM_MIROSTAT_ENT, PARAM_MIROSTAT},
        {PARAM_MIROSTAT_LR, PARAM_MIROSTAT},
        {PARAM_ADAPTIVE_DECAY, PARAM_ADAPTIVE_TARGET},
        {PARAM_DYNATEMP_EXP, PARAM_DYNATEMP_RANGE},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        const struct param_info *detail = param_info(pairs[i].detail);
        bool acts = param_stage(detail->param) == STAGE_PENALTIES &&
                    settings_stage_on(settings, STAGE_PENALTIES);
        if (settings_given(settings, pairs[i].detail) &&
            settings->value[pairs[i].detail] != detail->initial &&
            !settings_given(settings, pairs[i].main_flag) && !acts) {
            report_note("--%s does nothing without --%s", detail->name,
                        param_info(pairs[i].main_flag)->name);
            return true;
        }
    }
    return false;
}
