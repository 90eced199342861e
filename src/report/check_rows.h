/* The reports of `sample check --processed`, as text and as JSON lines. */
#ifndef REPORT_CHECK_ROWS_H
#define REPORT_CHECK_ROWS_H

#include "analysis/check/row_audit.h"
#include "report/check.h"

/* The list of the rows that differ or have a wrong draw. The caller ends the table. */
void row_findings_begin(struct aligned_table *table, struct page *page);
void row_finding_add(struct aligned_table *table, const struct settings *settings, int64_t sequence,
                     const struct row *row, const struct row_finding *finding);
void row_finding_print_json(const struct pieces *texts, int64_t sequence, const struct row *row,
                            const struct row_finding *finding);

void row_audit_print(struct page *page, const struct row_audit *audit);

/* Writes members of the summary, after `ok`. */
void row_audit_print_json(struct json_writer *json, const struct row_audit *audit,
                          uint64_t bad_rows);

#endif
