/* The settings of a sweep, and where the results of each lie in memory. A shard stores this, so it
 * holds all that is needed to add the results up, print them and plot them.
 *
 * A setting is a chain with one seed. For each row it has a draw (the token) and a shape (the
 * count, mass and entropy of the kept tokens). The seeds of a chain usually share one shape. */
#ifndef FORMAT_SWEEP_LAYOUT_H
#define FORMAT_SWEEP_LAYOUT_H

#include "base/error.h"
#include "kernel/rank.h"

#define MOST_SETTINGS 10000000

/* What a chain leaves of a row. */
struct shape {
    uint32_t kept;
    double mass;    /* of the kept tokens, under the raw row at temperature 1 */
    double entropy; /* of the final distribution */
    double
        recorded_log_p; /* in that distribution; -inf if the token is dropped, or there is none */
};

/* What a setting gave on a row when it was run alone. NaN is a value that is not known. */
struct isolated_cost {
    double eps_candidates, cpu_ns;
};

/* Results that are optional, as bits. Shards store these values. */
enum extra {
    EXTRA_RECORDED = 1, /* always computed, but stored only with this */
    EXTRA_EPS_CANDIDATES = 2,
    EXTRA_CPU_TIME = 4,
    EXTRA_MARKS = 8, /* likewise; it needs EXTRA_RECORDED */
    EXTRAS_ALONE = EXTRA_EPS_CANDIDATES | EXTRA_CPU_TIME,
    EXTRAS_ALL = EXTRA_RECORDED | EXTRAS_ALONE | EXTRA_MARKS,
};

/* What is special about a draw, as bits. Shards store these values. */
enum mark {
    MARK_TOKEN_UNKNOWN = 1, /* a full row might have given another token */
    MARK_SHAPE_UNKNOWN = 2, /* or another shape */
    MARK_STOPS = 4,         /* the recorded token ends this setting's text */

    /* Only in an outcome and in totals. */
    MARK_CHANGE_UNKNOWN = 8, /* the token with or without the flags of --cost is not known */
    MARK_LOSS_UNKNOWN = 16,  /* likewise the shape */
    MARK_MASS_UNKNOWN = 32,  /* the row does not give the mass of its unlisted tokens */
    MARKS_UNCERTAIN =
        MARK_TOKEN_UNKNOWN | MARK_SHAPE_UNKNOWN | MARK_CHANGE_UNKNOWN | MARK_LOSS_UNKNOWN,
};

/* Where a row's results go. A draw has its token's raw logit, or is NO_TOKEN for a bad row. */
struct results {
    struct shape *shapes;
    struct candidate *draws;
};

/* The row before any chain. */
struct raw_row {
    struct candidate top;
    double log_weight; /* ln of the sum of exp(logit - top) */
};

struct sweep_chain {
    uint64_t first_seed, seed_count; /* in the layout's `seeds` */
    bool shape_per_seed;             /* the seed changes what is kept */
    bool seedless;                   /* its engine takes no seed */
    size_t line;                     /* which line of --settings it comes from, from 0 */
    size_t first_draw, first_shape;  /* set by layout_place_results */
};

struct layout_texts {
    char **at; /* owned */
    size_t count, capacity;
};

/* A zeroed one can be freed. */
struct sweep_layout {
    struct layout_texts columns; /* the flags other than --seed, without dashes */
    struct layout_texts cells;   /* for each shown chain, each column's value, or "" */
    struct {
        uint64_t *at;
        size_t count, capacity;
    } seeds;

    /* The first `shown` chains are printed. With `cost`, chain i + shown is chain i with the flags
     * of --cost turned off. */
    struct sweep_chain *chains;
    size_t shown;
    bool cost, per_row;
    unsigned extras;
    struct layout_texts chosen; /* one text, the --columns of a shard, or none */
    uint32_t vocab_size;
    uint64_t fingerprint; /* covers what the cells do not show, such as the ids in a file */

    size_t draws, shapes, shown_draws, shown_shapes; /* set by layout_place_results */
};

/* The results of one row. Its shapes and draws follow it in memory: see layout_results. */
struct row_results {
    uint64_t number;
    int32_t recorded;
    struct raw_row raw;

    /* Shards do not store these. */
    uint64_t helper_time; /* nanoseconds that other threads spent on this row */
    bool bad;             /* for at least one setting; `problem` says why */
    struct error problem;
};

void layout_place_results(struct sweep_layout *layout);
void layout_free(struct sweep_layout *layout);

static inline size_t layout_chain_count(const struct sweep_layout *layout) {
    return layout->shown << layout->cost;
}

static inline const char *layout_cell(const struct sweep_layout *layout, size_t chain,
                                      size_t column) {
    return layout->cells.at[chain * layout->columns.count + column];
}

static inline size_t layout_shape(const struct sweep_chain *chain, size_t seed) {
    return chain->first_shape + (chain->shape_per_seed ? seed : 0);
}

static inline size_t layout_alone_count(const struct sweep_layout *layout) {
    return layout->extras & EXTRAS_ALONE ? layout->shown_draws : 0;
}

static inline size_t layout_row_size(const struct sweep_layout *layout) {
    size_t marks = (layout->draws + 7) / 8 * 8; /* so that rows in an array stay aligned */
    return sizeof(struct row_results) + layout->shapes * sizeof(struct shape) +
           layout->draws * sizeof(struct candidate) +
           layout_alone_count(layout) * sizeof(struct isolated_cost) + marks;
}

static inline struct results layout_results(const struct sweep_layout *layout,
                                            const struct row_results *row) {
    struct shape *shapes = (struct shape *)(row + 1);
    return (struct results){shapes, (struct candidate *)(shapes + layout->shapes)};
}

/* One for each draw, up to layout_alone_count. */
static inline struct isolated_cost *layout_alone(const struct sweep_layout *layout,
                                                 const struct row_results *row) {
    return (struct isolated_cost *)(layout_results(layout, row).draws + layout->draws);
}

/* For each draw, its bits of enum mark. */
static inline uint8_t *layout_marks(const struct sweep_layout *layout,
                                    const struct row_results *row) {
    return (uint8_t *)(layout_alone(layout, row) + layout_alone_count(layout));
}

#endif
