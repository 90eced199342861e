/* Whether the lists of partial rows are the model's own leading tokens. If they are not, no verdict
 * on the engine can rest on them. */
#ifndef ANALYSIS_CHECK_LIST_FAULTS_H
#define ANALYSIS_CHECK_LIST_FAULTS_H

#include "base/row.h"
#include "sampler/sampler.h"

/* The error of a listed value is at most absolute + relative * |value|. */
struct list_rounding {
    double absolute, relative;
};

struct list_rounding list_rounding(const struct top_list *list);
double rounding_error(struct list_rounding rounding, float value);

/* Whether the row is partial, and does not list its recorded token; and whether that token is also
 * known to have a logit of -inf. */
bool is_recorded_unlisted(const struct row *row);
bool is_recorded_absent(const struct row *row);

enum list_fault {
    LISTS_OVERFULL,     /* they hold more than all the mass */
    LISTS_SKIP_TOKEN,   /* they leave out a recorded token that is likelier than their last */
    LISTS_ONLY_CHOSEN,  /* every one is the recorded token alone, which need not be the top */
    LISTS_SAID_CHAINED, /* the source says that they were taken after the chain */
    LISTS_END_EARLY,    /* they hold all the mass in fewer entries than other lists have */
    LISTS_MATCH_CUT,    /* every one looks like what the chain's cuts leave */
    LIST_FAULT_COUNT
};

enum { NAMED_ROWS = 8 };

/* A count of rows, and the first of them. */
struct row_tally {
    uint64_t count, first[NAMED_ROWS];
};

/* Zeroed, it has seen nothing. */
struct list_faults {
    struct row_tally rows[LIST_FAULT_COUNT];
    uint64_t lists;
    uint32_t longest;
    struct row_tally ended; /* lists of the longest length that end where the mass does */
    struct row_tally only_chosen;
    uint64_t complete;     /* lists that may hold all the mass */
    uint64_t within_top_k; /* lists whose missing mass would fit in the rest of top-k's tokens */
};

/* Returns whether the row's own list shows that it cannot be used. */
bool list_faults_add(struct list_faults *faults, const struct sample_sampler *sampler,
                     const struct row *row);

/* After the last row. Weak signs count only if the engine would be `accused` without them. Returns
 * whether there is any fault. */
bool list_faults_finish(struct list_faults *faults, const struct sample_sampler *sampler,
                        bool accused);

#endif
