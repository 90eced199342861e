/* From flags to a chain, and back. */
#include "cli/cli.h"
#include "cli/print.h"
#include "input/config.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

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

/* Room for the name of every flag. */
struct flag_names {
    char text[2048];
};

struct reading {
    const char *name; /* of the file */
    struct flags flags;
    struct settings checked; /* the engine's defaults, and then those flags */
    struct words *warnings;
};

static void add_names(struct flag_names *names, const struct flags *flags) {
    for (size_t i = 0; flags && i < flags->count; i++) {
        size_t used = strlen(names->text);
        if (!name_in(names->text, flags->at[i].name))
            snprintf(names->text + used, sizeof names->text - used, " %s", flags->at[i].name);
    }
}

/* Whether the engine lacks the flag, but does what this value asks for anyway. */
static bool is_needless(const struct settings *settings, enum param param, const char *value) {
    struct error unreported;
    if (!param_is_number(param) || settings_allow(settings, param, &unreported))
        return false;
    double number = strtod(value, NULL);
    return (param == PARAM_TOP_K && number < 0 ? 0 : number) == settings->value[param];
}

/* A value is tried here, so that an error can name the file and the key. */
static bool add_flag(void *context, const char *flag, const char *value, struct error *error) {
    struct reading *reading = context;
    enum param param = param_named(flag);
    if (param != PARAM_COUNT && is_needless(&reading->checked, param, value))
        return true;
    return (param == PARAM_COUNT || settings_set(&reading->checked, param, value, error)) &&
           flags_add(&reading->flags, flag, value, error);
}

static bool add_warning(void *context, const char *text, struct error *error) {
    const struct reading *reading = context;
    return words_add(reading->warnings, error, "%s: %s", reading->name, text);
}

/* The engine is that of the command line, or the file's own, or that of the earlier flags, whose
 * version stands if the file agrees with it. A sweep's list of engines names no single one, so
 * the file is then read as its own engine reads it. */
static bool choose_engine(struct reading *reading, const char *own, const struct flags *chain,
                          const struct flags *given, struct error *error) {
    struct settings *settings = &reading->checked;
    struct error unreported;
    const char *asked = flags_get(given, "as"), *name = asked ? asked : flags_get(chain, "as");
    bool known = name && settings_apply(settings, "as", name, &unreported);
    if (asked || !own || (known && strcmp(engine_bare(settings->engine)->name, own) == 0))
        return true;
    return settings_apply(settings, "as", own, error) &&
           flags_add(&reading->flags, "as", own, error);
}

static bool translate(struct reading *reading, const struct config_file *file,
                      const struct flags *chain, const struct flags *given,
                      const struct flags *varied, struct error *error) {
    struct flag_names overridden = {""};
    add_names(&overridden, given);
    struct flag_names others = overridden;
    add_names(&others, chain);
    add_names(&others, varied);
    const char *own = config_file_engine(file);
    if (!choose_engine(reading, own, chain, given, error))
        return false;
    const struct engine *engine = reading->checked.engine;
    struct config_target target = {.engine = engine ? engine_bare(engine)->name
                                             : own  ? own
                                                    : "",
                                   .others = others.text,
                                   .overridden = overridden.text,
                                   .samplers = flags_get(given, "samplers"),
                                   .sampler_seq = flags_get(given, "sampler-seq"),
                                   .context = reading,
                                   .add = add_flag,
                                   .warn = add_warning};
    return config_file_flags(file, &target, error);
}

static bool replace_flags(struct flags *chain, const struct flags *newer, struct error *error) {
    struct flag_names names = {""};
    add_names(&names, newer);
    size_t kept = 0;
    for (size_t i = 0; i < chain->count; i++) {
        if (name_in(names.text, chain->at[i].name))
            free(chain->at[i].value);
        else
            chain->at[kept++] = chain->at[i];
    }
    chain->count = kept;
    return flags_extend(chain, newer, error);
}

bool config_files_apply(struct flags *chain, const struct flags *given, const struct flags *varied,
                        struct words *warnings, struct error *error) {
    bool ok = true;
    for (size_t i = 0; ok && i < given->count; i++) {
        if (strcmp(given->at[i].name, "config") != 0)
            continue;
        const char *path = given->at[i].value;
        bool piped = strcmp(path, "-") == 0;
        struct reading reading = {.name = piped ? "standard input" : path, .warnings = warnings};
        struct config_file file = {0};
        settings_init(&reading.checked);
        struct source *source =
            piped ? source_from_fd(STDIN_FILENO, NULL, error) : source_open(path, NULL, error);
        ok = (source && config_file_read(&file, source, error) &&
              translate(&reading, &file, chain, given, varied, error) &&
              replace_flags(chain, &reading.flags, error)) ||
             fail_in(error, "--config: %s", reading.name);
        if (source)
            source_close(source);
        cJSON_Delete(file.settings);
        settings_free(&reading.checked);
        flags_free(&reading.flags);
    }
    return ok;
}

/* A session's chain: built from the flags and --replay, announced, and checked for likely slips. */

static bool announce_run(const struct session *session, struct error *error) {
    struct words words = {0};
    const char *prompt = flags_get(&session->flags, "prompt-ids");
    bool ok =
        (!prompt ||
         (words_add(&words, error, "--prompt-ids") && words_add(&words, error, "%s", prompt))) &&
        (!flags_get(&session->flags, "fresh-state") || words_add(&words, error, "--fresh-state")) &&
        config_words(&session->config, false, &words, error);
    if (ok && !session->quiet) {
        fputs("sample", stderr);
        for (size_t i = 0; i < words.count; i++) {
            fputc(' ', stderr);
            text_shell(stderr, words.at[i]);
        }
        fputc('\n', stderr);
    }
    const struct engine *engine = session->config.settings.engine;
    if (engine && engine->note && !session->quiet)
        report("note: %s", engine->note);
    const char *caveat =
        engine && engine->caveat ? engine->caveat(&session->config.settings) : NULL;
    if (caveat)
        session_warn(session, "%s", caveat);
    words_free(&words);
    return ok;
}

static bool read_recorded_flags(const struct header *header, struct flags *flags,
                                struct error *error) {
    if (!header->args)
        return fail(error, "--replay: the input has no recorded flags%s; give them yourself",
                    header->vocab ? " (of servers' answers, only /completion has them)" : "");
    if (!arguments_parse_chain(flags, header->args, header->arg_count, error))
        return fail_in(error, "--replay: the recorded flags");
    for (size_t i = 0; i < flags->count; i++) {
        enum param param = param_named(flags->at[i].name);
        if (param_takes_ids(param) && *flags->at[i].value == '@')
            return fail(error, "--replay: the recorded flags may not name a file, as --%s %s does",
                        flags->at[i].name, flags->at[i].value);
    }
    return true;
}

bool session_recorded_chain(const struct session *session, struct config *config,
                            struct error *error) {
    struct flags flags = {0};
    bool ok = read_recorded_flags(session->header, &flags, error) &&
              config_build(config, &flags, &session->header->stop, error);
    flags_free(&flags);
    return ok;
}

static bool is_replayable(const struct session *session) {
    return !session->header->unreplayable || session->end_row <= session->header->unreplayable_from;
}

static bool read_replay_flags(const struct session *session, struct flags *flags,
                              struct error *error) {
    const struct header *header = session->header;
    if (is_replayable(session))
        return read_recorded_flags(header, flags, error);
    if (header->unreplayable_from <= header->first_row)
        return fail(error, "--replay: this dump cannot be replayed: %s", header->unreplayable);
    return fail(error,
                "--replay: this dump cannot be replayed from row %" PRIu64
                " on: %s; --rows :%" PRIu64 " takes the rows before",
                header->unreplayable_from, header->unreplayable, header->unreplayable_from);
}

bool session_typed_flags(const struct session *session, const struct flags *given,
                         struct flags *flags, struct error *error) {
    return (!flags_get(given, "replay") || read_replay_flags(session, flags, error)) &&
           flags_extend(flags, given, error);
}

bool session_make_chain(struct session *session, const struct flags *flags, bool announce,
                        struct error *error) {
    const struct header *header = session->header;
    bool replay = flags_get(flags, "replay");
    struct words warnings = {0};
    bool ok = (!replay || read_replay_flags(session, &session->flags, error)) &&
              config_files_apply(&session->flags, flags, NULL, &warnings, error) &&
              flags_extend(&session->flags, flags, error);
    if (ok &&
        !config_build(&session->config, &session->flags, header ? &header->stop : NULL, error))
        ok = (replay || flags_get(flags, "config")) &&
             fail_in(error, "with the flags that --%s brought", replay ? "replay" : "config");
    if (ok && replay && header && header->model && header->note &&
        !settings_given(&session->config.settings, PARAM_SEED))
        session_warn(session, "the recorded flags have no seed: %s", header->note);
    ok = ok && settings_choose_seed(&session->config.settings, error) &&
         (!announce || announce_run(session, error));
    for (size_t i = 0; ok && i < warnings.count; i++)
        session_warn(session, "%s", warnings.at[i]);
    words_free(&warnings);
    return ok;
}

/* Warns of a flag that has no effect without another. Pasted commands often list both, or give the
 * default value, and those get no warning. */
static bool warn_of_idle_flag(const struct session *session, const struct settings *settings) {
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
            session_note(session, "--%s does nothing without --%s", detail->name,
                         param_info(pairs[i].main_flag)->name);
            return true;
        }
    }
    return false;
}

bool session_warn_of_chain(const struct session *session, const struct settings *settings) {
    if (!is_replayable(session) && (settings->given || settings->engine))
        session_warn(session, "from row %" PRIu64 " on, the recorded tokens may fit no chain: %s",
                     session->header->unreplayable_from, session->header->unreplayable);
    if (settings_use_history(settings) && !flags_get(&session->flags, "prompt-ids"))
        input_refuse_prompts(session->input);
    return warn_of_idle_flag(session, settings);
}
