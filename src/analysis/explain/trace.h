/* What each stage of a chain does to one row. */
#ifndef ANALYSIS_EXPLAIN_TRACE_H
#define ANALYSIS_EXPLAIN_TRACE_H

#include "analysis/explain/keep_threshold.h"

/* The token nearest to a cut, on one side of it. */
struct cut_edge {
    int32_t token; /* NO_TOKEN if the stage has no cut in this row */
    struct limit limit;
    uint32_t tied; /* tokens on this side that tie with the other side */
};

struct stage_trace {
    enum stage stage;
    uint32_t in, out;
    uint32_t changed; /* logits, by bias and penalties */
    double mass, entropy;
    struct cut_edge kept, dropped;
    double gap; /* between those two, in nats */
    uint32_t eps_tokens;
    double eps_mass; /* of the tokens that top-p would have kept without --eps */
};

struct token_trace {
    int32_t token;
    uint32_t rank; /* in the row, from 1; 0 for a logit of -inf */
    float logit;
    double raw_p, p;
    struct removal removal; /* only its fate and its stage are set */
};

struct trace {
    const struct settings *settings;
    uint64_t row;
    uint32_t candidates;
    double entropy;
    struct stage_trace stages[STAGE_COUNT];
    size_t stage_count;
    struct token_trace *tokens; /* the leading ones and the three below, by rank in the row */
    size_t token_count;
    struct token_trace drawn, recorded, asked; /* the last two may be of NO_TOKEN */
    struct obstacles obstacles;                /* of the asked token */
};

/* The workspace for traces. Zeroed, it may be freed. */
struct tracer {
    uint32_t leading;
    int32_t asked;
    struct ranking *raw;
    struct candidate *before, *after, *head;
    uint8_t *removed_at; /* for each token, 1 + the step that removed it, or 0 */
    struct token_trace *tokens;
};

bool tracer_init(struct tracer *tracer, const struct context *context, uint32_t leading,
                 int32_t asked, struct error *error);
void tracer_free(struct tracer *tracer);

/* Moves the sampler to the next row, even after a bad one. The trace lasts until the next call. */
bool trace_row(struct tracer *tracer, struct probe *probe, struct trace *trace,
               struct error *error);

#endif
