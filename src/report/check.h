/* The reports of `sample check` on stdout, as text and as JSON lines. */
#ifndef REPORT_CHECK_H
#define REPORT_CHECK_H

#include "analysis/check/audit.h"
#include "report/removal.h"

struct impossible {
    uint64_t row;
    int32_t token;
    struct removal removal;
};

/* The list of impossible tokens. The caller ends the table. */
void impossible_begin(struct aligned_table *table, struct page *page);
void impossible_add(struct aligned_table *table, const struct settings *settings,
                    const struct impossible *found);
void impossible_print_json(const struct pieces *texts, const struct impossible *found);

/* `version` is the name of a version of the engine that was found to give the tokens, or NULL. */
void audit_print(struct page *page, const struct audit *audit, const char *version);
void audit_print_json(const struct pieces *texts, const struct audit *audit, uint64_t bad_rows,
                      const char *version);

#endif
