/* A sweep's results as a plain table: settings, and measures that have names. Printing and plots
 * work from this alone, so they serve every kind of sweep. */
#ifndef REPORT_SWEEP_TABLE_H
#define REPORT_SWEEP_TABLE_H

#include "format/sweep_layout.h"

enum { MOST_MEASURES = 32 };

/* In place of a seed's index: all the seeds of a chain together. */
#define ALL_SEEDS SIZE_MAX

enum measure_trait {
    IS_WHOLE = 1,    /* printed as an integer */
    IS_SHARE = 2,    /* from 0 to 1; plotted in percent */
    IS_WIDE = 4,     /* plotted from 0, or on a log scale if its values span a wide range */
    IS_OPTIONAL = 8, /* printed only if --columns names it */
    IS_PLOTTED = 16, /* has a panel if neither --plot-y nor --columns chooses */
};

struct measure_info {
    const char *name;  /* of its column */
    const char *label; /* of its axis, with the unit unless it is a share */
    int decimals;      /* at a terminal */
    unsigned traits;
    const char *needs; /* NULL, or what this sweep lacks for it, such as "--cost" */
};

/* Some of a table's measures, by their index. */
struct measure_list {
    size_t at[MOST_MEASURES], count;
};

struct sweep_table {
    const struct sweep_layout *layout;
    const struct measure_info *measures;
    size_t measure_count;
    size_t strength; /* the measure on the x axis when curves follow different flags */
    bool pooled;     /* a line for each chain and no seed column, not a line for each seed */

    /* Sets every measure's value, or NaN. A chain's seeds are asked for in order, with the same
     * array. A pooled table is asked for ALL_SEEDS; its single seeds only give a plot its band. */
    void (*fill)(const void *source, size_t chain, size_t seed, double *values);
    const void *source;
    char caption[96]; /* what was measured, for a plot: "47 rows of 50257 logits" */
};

static inline bool measure_list_has(const struct measure_list *list, size_t measure) {
    for (size_t i = 0; i < list->count; i++)
        if (list->at[i] == measure)
            return true;
    return false;
}

#endif
