/* What a sweep's results are about: all that is needed to add them up, print them and plot them. */
#ifndef CLI_SWEEP_TABLE_H
#define CLI_SWEEP_TABLE_H

#include "cli/flags.h"
#include "sampler/grid/grid.h"

/* The settings that differ only in their seed. */
struct table_chain {
    uint64_t first_seed, seed_count; /* in the table's `seeds` */
    bool shape_per_seed, seedless;
    size_t first_draw, first_shape; /* set by table_lay_out */
};

/* Zeroed, it may be freed. */
struct table {
    struct words columns; /* the flags other than --seed, without dashes */
    struct words cells;   /* for each chain shown, one for each column; empty if it has no value */
    struct {
        uint64_t *at;
        size_t count, capacity;
    } seeds;

    /* With `cost`, each chain shown has one `shown` places after it to be compared with. */
    struct table_chain *chains;
    size_t shown;
    bool cost, per_row;
    uint32_t vocab_size;
    uint64_t fingerprint; /* of what the cells do not show */

    size_t draws, shapes, shown_draws, shown_shapes; /* set by table_lay_out */
};

/* The results of one row. Its shapes and draws lie behind it. */
struct row_results {
    uint64_t number;
    int32_t recorded;
    struct raw_row raw;
    double missing_mass;
    bool bad; /* for some setting, and then `problem` says why */
    struct error problem;
};

/* One setting's part in them. */
struct verdict {
    int32_t token; /* NO_TOKEN if the row is bad for it, and then nothing else is set */
    struct shape shape;
    double log_prob, lost_mass;
    bool top, agrees, changed;
};

void table_lay_out(struct table *table);
void table_free(struct table *table);

static inline size_t table_chain_count(const struct table *table) {
    return table->shown << table->cost;
}

static inline const char *table_cell(const struct table *table, size_t chain, size_t column) {
    return table->cells.at[chain * table->columns.count + column];
}

static inline size_t table_shape(const struct table_chain *chain, size_t seed) {
    return chain->first_shape + (chain->shape_per_seed ? seed : 0);
}

size_t table_row_size(const struct table *table);
struct results table_results(const struct table *table, const struct row_results *row);
struct verdict table_verdict(const struct table *table, const struct row_results *row, size_t chain,
                             size_t seed);

/* Refuses a grid that needs more memory than the machine has, before it is killed for that. */
bool fits_in_memory(double bytes, struct error *error);

#endif
