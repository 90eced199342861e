/* The reports of `sample explain` on stdout, as text and as JSON lines. */
#ifndef REPORT_EXPLAIN_H
#define REPORT_EXPLAIN_H

#include "analysis/explain/bad_row.h"
#include "analysis/explain/trace.h"
#include "report/removal.h"

/* `row_size` is 0 if it is not known. */
void trace_print(struct page *page, const struct trace *trace, uint32_t row_size);
void trace_print_json(const struct pieces *texts, const struct trace *trace);

void bad_row_print(struct page *page, const struct bad_row *bad);
void bad_row_print_json(const struct bad_row *bad, const char *error);

#endif
