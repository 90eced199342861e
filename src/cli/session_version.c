#include "cli/session_version.h"

#include "base/checked.h"

#include <stdlib.h>
#include <sys/stat.h>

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
