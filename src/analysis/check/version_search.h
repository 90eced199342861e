/* Looks for another version of an engine whose seed gives the recorded tokens. The versions run
 * side by side, so the rows are read only once. */
#ifndef ANALYSIS_CHECK_VERSION_SEARCH_H
#define ANALYSIS_CHECK_VERSION_SEARCH_H

#include "analysis/check/audit.h"

struct tried_version {
    struct settings settings; /* a shallow copy of those given, with this version's defaults */
    struct inspector inspector;
    struct audit audit; /* kept up only if the rows are partial or log-probabilities */
    bool ruled_out;
    bool does_better; /* it surely gave a recorded token that the given version did not give */
};

/* Zeroed, it tries nothing, and may be closed. */
struct version_search {
    struct inspector given;
    struct tried_version *tried; /* newest first */
    size_t count, left;
};

/* Tries nothing unless the settings have an engine and a seed. A version that refuses them is left
 * out. The settings and the context must outlive the search. */
bool version_search_open(struct version_search *search, const struct settings *settings,
                         const struct context *context, bool infers, struct audit_input input,
                         struct error *error);
void version_search_close(struct version_search *search);

/* A bad row counts neither for a version nor against it. */
void version_search_row(struct version_search *search, const struct row *row);

/* The newest version that did better and never surely gave another token, or NULL. */
struct tried_version *version_search_result(const struct version_search *search);

#endif
