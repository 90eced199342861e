/* What explain, check and diff share: opening the input, the loop over its rows, and the exit. */
#ifndef CLI_ANALYSIS_H
#define CLI_ANALYSIS_H

#include "analysis/check/audit.h"
#include "cli/session.h"
#include "report/page.h"

#define ANALYSIS_FORMATS "text|jsonl"
#define EXPLAIN_FORMATS ANALYSIS_FORMATS "|svg"
#define ANALYSIS_OPTIONS                                                                           \
    (OPTIONS_INPUT | OPTIONS_CHAIN | OPTIONS_VOCAB | OPTIONS_THREADS | OPTIONS_TIMINGS |           \
     OPTIONS_KEEP_GOING)

/* A fixed seed makes a report repeatable. Every engine that takes a seed takes this one. */
#define DEFAULT_SEED 1

/* It must stay where it was opened. Zeroed, it may be closed. */
struct analysis {
    const char *formats; /* may be set before it is opened, in place of ANALYSIS_FORMATS */
    struct session session;
    struct inspector inspectors[2]; /* only diff opens the second */
    struct page page;
    bool json, svg;
    uint64_t bad_rows;
};

bool analysis_open(struct analysis *analysis, const struct flags *flags, char *const *files,
                   size_t file_count, bool announce, struct error *error);

/* Opens the first probe, with the session's settings as they are now. */
bool analysis_start(struct analysis *analysis, struct error *error);

/* For a row that a sampler refused. Fails, unless --keep-going lets the run continue. */
bool analysis_bad_row(struct analysis *analysis, const struct row_buffer *buffer,
                      struct error *error);

/* Gives each of --rows to the first probe and calls `visit`, up to a recorded --stop-token.
 * `visit` fails for a bad row. It must move the sampler to the next row either way, and must call
 * row_buffer_intact before it prints. */
bool analysis_rows(struct analysis *analysis,
                   bool (*visit)(void *context, const struct row_buffer *buffer,
                                 struct error *error),
                   void *context, struct error *error);

/* Whether the chain looks back at earlier tokens, and the prompt is not known; and a warning if so.
 */
bool analysis_lacks_prompt(const struct analysis *analysis);
void analysis_warn_of_prompt(const struct analysis *analysis);

/* Warns if the audit's tokens end in what looks like padding. */
void analysis_warn_of_padding(const struct analysis *analysis, const struct audit *audit);

/* Reports the error if `status` is one, and then the timings. Bad rows make the status an error. */
enum status analysis_close(struct analysis *analysis, enum status status, struct error *error);

#endif
