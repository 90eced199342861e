/* Which version of an engine drew the recorded tokens. */
#include "check/check.h"

#include <stdlib.h>
#include <sys/stat.h>

enum outcome { GIVES_TOKEN, GIVES_ANOTHER, NOT_SURE };

static bool start_version(struct tried_version *version, const struct engine *engine,
                          const struct settings *settings, const struct context *context) {
    struct error refusal;
    *version = (struct tried_version){.settings = *settings};
    if (settings_set_engine(&version->settings, engine, &refusal) &&
        settings_check(&version->settings, &refusal) &&
        inspector_open(&version->inspector, &version->settings, context, &refusal))
        return true;
    inspector_close(&version->inspector);
    return false;
}

/* Tries nothing unless the settings have an engine and a seed. A version that refuses them is left
 * out. The settings and the context must outlive the search. */
static bool version_search_open(struct version_search *search, const struct settings *settings,
                                const struct context *context, bool infers,
                                struct audit_input input, struct error *error) {
    *search = (struct version_search){0};
    size_t others = 0;
    while (settings->engine && engine_other_version(settings->engine, others))
        others++;
    if (others == 0 || !settings_given(settings, PARAM_SEED) || input.invented_ids)
        return true;
    if (!(search->tried = calloc(others, sizeof *search->tried)))
        return fail_memory(error);
    if (!inspector_open(&search->given, settings, context, error))
        return false;
    for (size_t i = 0; i < others; i++) {
        struct tried_version *version = &search->tried[search->count];
        if (!start_version(version, engine_other_version(settings->engine, i), settings, context))
            continue;
        audit_init(&version->audit, &version->inspector, infers, input);
        search->left = ++search->count;
    }
    return true;
}

void version_search_close(struct version_search *search) {
    for (size_t i = 0; i < search->count; i++) {
        audit_free(&search->tried[i].audit);
        inspector_close(&search->tried[i].inspector);
    }
    inspector_close(&search->given);
    free(search->tried);
}

/* Whole rows of raw logits need only the draw, which is much quicker than an audit. */
static enum outcome try_draw(const struct inspector *inspector) {
    struct choice choice;
    struct error bad_row;
    if (!inspector_next(inspector, false, &choice, &bad_row) ||
        inspector->row->recorded == NO_TOKEN)
        return NOT_SURE;
    if (choice.token == inspector->row->recorded)
        return GIVES_TOKEN;
    return choice.near_tie ? NOT_SURE : GIVES_ANOTHER;
}

static enum outcome try_audit(struct audit *audit) {
    uint64_t compared = audit->tokens - audit->uncompared;
    struct removal unused;
    struct error bad_row;
    if (!audit_row(audit, &unused, &bad_row))
        return NOT_SURE;
    if (audit->mismatches || audit->impossible)
        return GIVES_ANOTHER;
    return audit->tokens - audit->uncompared > compared ? GIVES_TOKEN : NOT_SURE;
}

void version_search_row(struct version_search *search, const struct row *row) {
    if (search->left == 0)
        return;
    search->given.row = row;
    bool missed = try_draw(&search->given) == GIVES_ANOTHER;
    for (size_t i = 0; i < search->count; i++) {
        struct tried_version *version = &search->tried[i];
        if (version->ruled_out)
            continue;
        version->inspector.row = row;
        enum outcome outcome = version->audit.input.partial || version->audit.input.log_probs
                                   ? try_audit(&version->audit)
                                   : try_draw(&version->inspector);
        version->does_better |= missed && outcome == GIVES_TOKEN;
        version->ruled_out = outcome == GIVES_ANOTHER;
        search->left -= version->ruled_out;
    }
}

struct tried_version *version_search_result(const struct version_search *search) {
    for (size_t i = 0; i < search->count; i++)
        if (search->tried[i].does_better && !search->tried[i].ruled_out)
            return &search->tried[i];
    return NULL;
}

bool session_lacks_version(const struct session *session, const struct flags *flags) {
    const struct engine *engine = session->config.settings.engine;
    return flags_get(flags, "replay") && !flags_get(flags, "as") && engine &&
           engine == engine_bare(engine) && session->header->log_probs;
}

struct audit_input session_audit_input(const struct session *session) {
    const struct header *header = session->header;
    return (struct audit_input){header->partial, header->log_probs, header->invented_ids};
}

bool session_search_versions(const struct session *session, struct version_search *search,
                             struct error *error) {
    const struct settings *settings = &session->config.settings;
    return version_search_open(search, settings, session_context(session, settings),
                               flags_get(&session->flags, "infer"), session_audit_input(session),
                               error);
}

bool session_seek_versions(struct session *session, struct sample_sampler *sampler,
                           const struct version_search *search, struct error *error) {
    struct sample_sampler **samplers = calloc(search->count + 2, sizeof(struct sample_sampler *));
    if (!samplers)
        return fail_memory(error);
    size_t count = 0;
    samplers[count++] = sampler;
    if (search->count > 0)
        samplers[count++] = search->given.sampler;
    for (size_t i = 0; i < search->count; i++)
        samplers[count++] = search->tried[i].inspector.sampler;
    bool ok = session_seek(session, samplers, count, error);
    free(samplers);
    return ok;
}

static bool can_read_twice(const struct arguments *arguments) {
    for (size_t i = 0; i < arguments->files.count; i++) {
        const char *path = arguments->files.at[i];
        struct stat status;
        if (strcmp(path, "-") == 0 || stat(path, &status) != 0 || !S_ISREG(status.st_mode))
            return false;
    }
    return arguments->files.count > 0;
}

const struct engine *version_of_answer(const struct arguments *arguments) {
    if (!flags_get(&arguments->flags, "replay") || flags_get(&arguments->flags, "as") ||
        !can_read_twice(arguments))
        return NULL;
    /* The user's chain is left out: the recorded tokens came from the recorded one. */
    static const char *const needed[] = {"batch", "values", "vocab"};
    struct flags flags = {0};
    struct session session = {0};
    struct version_search search = {0};
    struct row_buffer buffer = {0};
    struct error unreported;
    bool ok = flags_add(&flags, "replay", "", &unreported) &&
              flags_add(&flags, "quiet", "", &unreported) &&
              flags_add(&flags, "silent", "", &unreported) &&
              flags_add(&flags, "threads", "1", &unreported);
    for (size_t i = 0; ok && i < COUNT_OF(needed); i++) {
        const char *value = flags_get(&arguments->flags, needed[i]);
        ok = !value || flags_add(&flags, needed[i], value, &unreported);
    }
    ok = ok &&
         session_open(&session, &flags, arguments->files.at, arguments->files.count, false,
                      &unreported) &&
         session_lacks_version(&session, &flags) &&
         session_search_versions(&session, &search, &unreported);
    while (ok && search.left && session_next(&session, &buffer, &unreported) == INPUT_ROW)
        version_search_row(&search, &buffer.row);
    const struct tried_version *found = version_search_result(&search);
    const struct engine *version = found ? found->settings.engine : NULL;
    row_buffer_free(&buffer);
    version_search_close(&search);
    session_close(&session);
    flags_free(&flags);
    return version;
}
