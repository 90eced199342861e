/* A session's chain: built from the flags and --replay, announced, and checked for likely slips. */
#include "cli/session.h"

#include "base/checked.h"
#include "cli/config_files.h"
#include "cli/report.h"
#include "cli/text.h"

#include <inttypes.h>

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
