/* What the commands ask of a sampler, be it ours or an engine's. */
#ifndef SAMPLER_SAMPLER_H
#define SAMPLER_SAMPLER_H

#include "base/row.h"
#include "sampler/settings.h"

struct ranking;
struct sampler;

struct choice {
    int32_t token;
    uint32_t kept; /* this and `p` are set only when detail is asked for */
    double p;
};

struct sampler_ops {
    /* Draws the row's token and moves on. History, and the state of mirostat and adaptive-p,
     * follow the recorded token if the row has one (the state: if the chain also kept it), else
     * the one drawn. A bad row fails, naming the token but not the row, and changes nothing but
     * that its recorded token joins the history. */
    bool (*next)(struct sampler *sampler, const struct row *row, bool detail, struct choice *choice,
                 struct error *error);

    /* The candidates that the first `steps` steps leave of the row that `next` is yet to see.
     * Changes no history and no generator. The ranking is the sampler's, and lasts until the
     * sampler's next call and as long as the row. NULL for a bad row. */
    struct ranking *(*kept)(struct sampler *sampler, const struct row *row, size_t steps,
                            struct error *error);

    void (*free)(struct sampler *sampler);
};

/* The first member of each kind of sampler. Settings and context must outlive it. */
struct sampler {
    const struct sampler_ops *ops;
    enum stage steps[STAGE_COUNT]; /* those that are on, in the order in which they run */
    size_t step_count;
    bool sequential; /* a token depends on earlier rows, so none may be skipped or shared out */
};

/* Our own chain: the rules and the draw of sample(1). */
struct sampler *chain_new(const struct settings *settings, const struct context *context,
                          struct error *error);

static inline void sampler_free(struct sampler *sampler) {
    if (sampler)
        sampler->ops->free(sampler);
}

#endif
