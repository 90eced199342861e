/* Which version of its engine made a session's recorded tokens. */
#ifndef CLI_SESSION_VERSION_H
#define CLI_SESSION_VERSION_H

#include "analysis/check/version_search.h"
#include "cli/session.h"

/* Whether the engine comes from --replay of a server's answer, which names no version. `flags` are
 * the user's. */
bool session_lacks_version(const struct session *session, const struct flags *flags);

struct audit_input session_audit_input(const struct session *session);

/* Starts a search among the other versions of the session's engine. */
bool session_search_versions(const struct session *session, struct version_search *search,
                             struct error *error);

/* session_seek for `sampler` and for those of the search. */
bool session_seek_versions(struct session *session, struct sample_sampler *sampler,
                           const struct version_search *search, struct error *error);

/* Reads such an answer ahead of the session, if it is in files that can be read twice. Returns the
 * version that gives its tokens where the bare name does not; else NULL, whatever went wrong. */
const struct engine *version_of_answer(const struct arguments *arguments);

#endif
