/* The reports of `sample explain --transcript` on stdout. */
#ifndef REPORT_EXPLAIN_TRANSCRIPT_H
#define REPORT_EXPLAIN_TRANSCRIPT_H

#include "analysis/explain/transcript.h"
#include "report/page.h"

bool transcript_print(struct page *page, const struct transcript *transcript, struct error *error);
bool transcript_print_svg(const struct pieces *texts, const struct transcript *transcript,
                          struct error *error);
void transcript_print_json(const struct pieces *texts, const struct transcript *transcript);

#endif
