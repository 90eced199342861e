/* What explain, check and diff do alike: open the input, go through its rows, and end. */
#ifndef CLI_ANALYSIS_INQUIRY_H
#define CLI_ANALYSIS_INQUIRY_H

#include "cli/session.h"
#include "report/table.h"

#define INQUIRY_FORMATS "text|jsonl"
#define INQUIRY_OPTIONS                                                                            \
    (OPTIONS_INPUT | OPTIONS_CHAIN | OPTIONS_VOCAB | OPTIONS_THREADS | OPTIONS_TIMINGS |           \
     OPTIONS_KEEP_GOING)

/* It must stay where it was opened. Zeroed, it may be closed. */
struct inquiry {
    struct session session;
    struct sampler *sampler;
    struct page page;
    bool json;
    uint64_t bad_rows;
};

bool inquiry_open(struct inquiry *inquiry, const struct flags *flags, char *const *files,
                  size_t file_count, bool announce, struct error *error);

/* Makes the sampler, from the recipe as it is by then. */
bool inquiry_start(struct inquiry *inquiry, struct error *error);

/* Takes a row that a sampler refused, and fails unless --keep-going lets the run go on. */
bool inquiry_bad_row(struct inquiry *inquiry, const struct slot *slot, struct error *error);

/* Visits each of --rows. A visit fails for a bad row, and must move the sampler on either way. */
bool inquiry_rows(struct inquiry *inquiry,
                  bool (*visit)(void *context, const struct slot *slot, struct error *error),
                  void *context, struct error *error);

/* Moves a sampler past a row that it refused: the row's recorded token still joins the history. */
void pass_bad_row(struct sampler *sampler, const struct row *row);

/* Reports the error if `status` is one, and then the timings. Bad rows make the status an error. */
enum status inquiry_close(struct inquiry *inquiry, enum status status, struct error *error);

#endif
