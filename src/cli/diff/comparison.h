/* A run of `sample diff`, and its reports. */
#ifndef CLI_DIFF_COMPARISON_H
#define CLI_DIFF_COMPARISON_H

#include "cli/analysis/inquiry.h"
#include "cli/diff/summary.h"
#include "cli/diff/token_map.h"

struct comparison {
    struct inquiry inquiry;     /* the first side */
    struct session second;      /* its input, for two dumps */
    struct recipe second_chain; /* its chain, for two chains */
    struct sampler *sampler;    /* the second side's */
    struct words names[2];      /* a file, or a chain's flags */
    struct token_map token_map;
    struct diff_summary summary;
    uint64_t most_listed;
    struct aligned_table listing;
};

void comparison_begin_report(struct comparison *comparison);
void comparison_list(struct comparison *comparison, const struct difference *difference);
void comparison_print(struct comparison *comparison);

void comparison_list_json(const struct comparison *comparison, const struct difference *difference,
                          bool beyond);
void comparison_print_json(const struct comparison *comparison);

#endif
