/* The reports of `sample check` on stdout, as text and as JSON lines. */
#ifndef REPORT_CHECK_H
#define REPORT_CHECK_H

#include "analysis/check/audit.h"
#include "report/removal.h"

#define NO_SEQUENCE (-1)

struct impossible {
    int64_t sequence; /* of a batch, or NO_SEQUENCE */
    uint64_t row;
    int32_t token;
    struct removal removal;
};

/* The list of impossible tokens. The caller ends the table. */
void impossible_begin(struct aligned_table *table, struct page *page);
void impossible_add(struct aligned_table *table, const struct settings *settings,
                    const struct impossible *found);
void impossible_print_json(const struct pieces *texts, const struct impossible *found);

/* Fills the first two cells of a line, or the first two members of an object. */
void place_add(struct aligned_table *table, int64_t sequence, uint64_t row);
void place_print_json(struct json_writer *json, int64_t sequence, uint64_t row);

/* The table of the tests, and the line with their verdict. `of` names the distribution. */
void tests_print(struct page *page, const struct e_process *process);
void tests_print_verdict(struct page *page, const struct e_process *process, const char *which,
                         const char *of);

/* The members `tested`, `p`, `log10_p` and `tests`. */
void tests_print_json(struct json_writer *json, const struct e_process *process);

/* `version` is the name of a version of the engine that was found to give the tokens, or NULL. */
void audit_print(struct page *page, const struct audit *audit, const char *version);

/* Writes members of the summary, after `ok`. */
void audit_print_json(struct json_writer *json, const struct audit *audit, uint64_t bad_rows,
                      const char *version);

/* The line that says which rows of a batch were checked. */
void batch_print(uint64_t sequences, uint64_t left_out, bool knows_stop);

#endif
