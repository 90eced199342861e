/* The reports of `sample diff` on stdout, as text and as JSON lines. */
#ifndef REPORT_DIFF_H
#define REPORT_DIFF_H

#include "analysis/diff/summary.h"
#include "report/removal.h"

/* The list of rows that differ. The caller ends the table. */
void difference_begin(struct aligned_table *table, struct page *page);
void difference_add(struct aligned_table *table, const struct difference *difference, bool chains);
void difference_print_json(const struct pieces *texts, const struct difference *difference,
                           bool chains, enum row_verdict verdict);

/* At most `listed` rows were listed before it. */
void diff_summary_print(struct page *page, const struct diff_summary *summary, uint64_t listed);
void diff_summary_print_json(const struct diff_summary *summary, uint64_t bad_rows);

#endif
