/* The reports of `sample diff` on stdout, as text and as JSON lines. */
#ifndef REPORT_DIFF_H
#define REPORT_DIFF_H

#include "analysis/diff/stats.h"
#include "analysis/diff/worst.h"
#include "report/removal.h"

/* The list of rows that differ. The caller ends the table. */
void difference_begin(struct aligned_table *table, struct page *page);
void difference_add(struct aligned_table *table, const struct difference *difference, bool chains);
void difference_print_json(const struct pieces *texts, const struct difference *difference,
                           bool chains, enum row_verdict verdict);

/* What was found in all rows. `stats` and `worst` are NULL unless they were asked for. */
struct diff_report {
    const struct diff_summary *summary;
    struct diff_stats *stats;
    const struct worst_rows *worst;
    uint64_t listed; /* at most so many rows were listed before it */
    uint64_t bad_rows;
};

void diff_report_print(struct page *page, const struct diff_report *report);
void diff_report_print_json(const struct pieces *texts, const struct diff_report *report);

/* The parts of those. */
void worst_rows_print(struct page *page, const struct worst_rows *worst);
void worst_rows_print_json(struct json_writer *json, const struct worst_rows *worst);
void diff_stats_print(struct page *page, struct diff_stats *stats, uint64_t rows);
void diff_stats_print_json(struct json_writer *json, struct diff_stats *stats);

/* JSON has the overlap of the kept sets, where the metric is 1 minus that. */
const char *metric_key(enum metric metric);
void json_metric(struct json_writer *json, const char *key, enum metric metric, double value);

/* A measure of A and one of B. */
void json_pair(struct json_writer *json, const char *key, const double *values);

#endif
