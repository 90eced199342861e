#include "cli/sweep/start.h"

#include "cli/config_files.h"
#include "cli/report.h"
#include "cli/text.h"

#include <inttypes.h>

/* The session's own recipe holds what --replay brought, and nothing else. */
bool base_flags_make(struct base_flags *base, const struct flags *flags,
                     const struct sweep_request *request, const struct session *session,
                     struct error *error) {
    struct flags varied = {0};
    bool ok = flags_extend(&base->flags, &session->config.flags, error);
    for (size_t i = 0; flags_get(flags, "config") && i < request->count; i++) {
        const struct flags *line = &request->at[i].flags;
        for (size_t k = 0; ok && k < line->count; k++)
            ok = flags_get(&varied, line->at[k].name) ||
                 flags_add(&varied, line->at[k].name, "", error);
    }
    ok = ok && config_files_apply(&base->flags, flags, &varied, &base->warnings, error);
    flags_free(&varied);
    return ok;
}

void base_flags_free(struct base_flags *base) {
    flags_free(&base->flags);
    words_free(&base->warnings);
}

static void announce_flags(const struct flags *flags, bool with_replay) {
    for (const struct flag *flag = flags->at; flag && flag < flags->at + flags->count; flag++) {
        bool is_switch = (with_replay && strcmp(flag->name, "replay") == 0) ||
                         strcmp(flag->name, "ignore-eos") == 0;
        if (!is_switch && !config_takes(flag->name) && strcmp(flag->name, "settings") != 0 &&
            strcmp(flag->name, "prompt-ids") != 0 && strcmp(flag->name, "cost") != 0)
            continue;
        fprintf(stderr, " --%s%s", flag->name, is_switch ? "" : " ");
        if (!is_switch)
            text_shell(stderr, flag->value);
    }
}

static void announce(const struct flags *flags, const struct base_flags *base,
                     const struct plan *plan) {
    bool has_config = flags_get(flags, "config");
    fputs("sample sweep", stderr);
    if (has_config)
        announce_flags(&base->flags, false);
    announce_flags(flags, !has_config);
    if (plan->system_seed)
        fprintf(stderr, " --seed %" PRIu64, plan->system_seed);
    fputc('\n', stderr);
}

/* Prints at most one note and one warning for each engine, however many settings use it. */
static void warn_of_settings(const struct flags *flags, const struct plan *plan,
                             const struct session *session) {
    const struct config *configs = plan->configs;
    size_t count = plan->layout.shown;
    for (size_t i = 0; i < flags->count; i++)
        if (config_takes(flags->at[i].name) && !flag_counts(flags, &flags->at[i]))
            session_note(session,
                         "--%s %s is overridden by a later one; to try both, list them in one flag",
                         flags->at[i].name, flags->at[i].value);
    for (size_t i = 0; i < count; i++)
        if (!configs[i].settings.engine && session_warn_of_chain(session, &configs[i].settings))
            break;
    const struct engine *engine;
    for (size_t kind = 0; (engine = engine_at(kind)); kind++) {
        bool noted = !engine->note;
        for (size_t i = 0; i < count; i++) {
            if (configs[i].settings.engine != engine)
                continue;
            if (!noted)
                session_note(session, "%s", engine->note);
            noted = true;
            const char *caveat = engine->caveat ? engine->caveat(&configs[i].settings) : NULL;
            if (caveat)
                session_warn(session, "%s", caveat);
            if (caveat || session_warn_of_chain(session, &configs[i].settings))
                break;
        }
    }
}

void announce_sweep(const struct flags *flags, const struct base_flags *base,
                    const struct plan *plan, const struct session *session) {
    if (!session->quiet)
        announce(flags, base, plan);
    for (size_t i = 0; i < base->warnings.count; i++)
        session_warn(session, "%s", base->warnings.at[i]);
    warn_of_settings(flags, plan, session);
}
