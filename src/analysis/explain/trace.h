/* What each stage of a chain does to one row. A number that a partial row cannot give is NaN. */
#ifndef ANALYSIS_EXPLAIN_TRACE_H
#define ANALYSIS_EXPLAIN_TRACE_H

#include "analysis/explain/keep_threshold.h"

/* The token nearest to a cut, on one side of it. */
struct cut_edge {
    int32_t token; /* NO_TOKEN if the stage has no cut in this row */
    struct limit limit;
    uint32_t tied; /* tokens on this side that tie with the other side */
};

struct token_count {
    uint32_t least;
    bool exact;
};

struct stage_trace {
    enum stage stage;
    struct token_count in, out;
    uint32_t changed; /* logits, by bias and penalties; known if `in` is exact */
    double mass, entropy;
    double least_mass; /* of the tokens that are surely kept */
    bool cut_unknown;  /* there may be a cut, but its edges are not known */
    bool eps_unknown;
    struct cut_edge kept, dropped;
    double gap; /* between those two, in nats */
    uint32_t eps_tokens;
    double eps_mass; /* of the tokens that top-p would have kept without --eps */
};

struct token_trace {
    int32_t token;
    uint32_t rank; /* in the row, from 1; 0 for a logit of -inf, and if it is unlisted */
    bool unlisted;
    float logit;
    double raw_p, p;
    struct removal removal; /* only its fate, its stage and its doubt are set */
};

struct trace {
    const struct settings *settings;
    uint64_t row;
    struct token_count candidates; /* of a partial row, at least those listed */
    double entropy;
    bool partial, kept_known, draw_certain;
    uint32_t enough; /* a list of this length would hold all that are kept; 0 if not known */
    struct stage_trace stages[STAGE_COUNT];
    size_t stage_count;
    struct token_trace *tokens; /* the leading ones and the three below, by rank in the row */
    size_t token_count;
    struct token_trace drawn, recorded, asked; /* each may be of NO_TOKEN */
    struct obstacles obstacles;                /* of the asked token */
};

/* The workspace for traces. Zeroed, it may be freed. */
struct tracer {
    uint32_t leading;
    int32_t asked;
    struct ranking *raw;
    struct candidate *before, *after, *head;
    double listed_share;
    uint8_t *removed_at; /* for each token, 1 + the step that removed it, or 0 */
    bool *in_doubt;      /* for each listed token: a stage may have removed it before that */
    struct token_trace *tokens;
};

bool tracer_init(struct tracer *tracer, const struct context *context, uint32_t leading,
                 int32_t asked, struct error *error);
void tracer_free(struct tracer *tracer);

/* Moves the sampler to the next row, even after a bad one. The trace lasts until the next call. */
bool trace_row(struct tracer *tracer, struct inspector *inspector, struct trace *trace,
               struct error *error);

#endif
