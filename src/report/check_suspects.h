/* The report of `sample check --suspects`, as text and as JSON. */
#ifndef REPORT_CHECK_SUSPECTS_H
#define REPORT_CHECK_SUSPECTS_H

#include "analysis/check/audit.h"
#include "analysis/check/suspects.h"
#include "report/removal.h"

/* `verdict` is the claim's. `shared_flags` are those of the claim that no suspect changes, such as
 * --ban, each after a space. */
void suspects_print(struct page *page, const struct suspects *suspects, enum verdict verdict,
                    const char *shared_flags);

/* The member `suspects`. */
bool suspects_print_json(struct json_writer *json, const struct suspects *suspects,
                         const char *shared_flags, struct error *error);

#endif
