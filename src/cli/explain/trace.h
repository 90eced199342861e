/* What a chain does to one row. */
#ifndef CLI_EXPLAIN_TRACE_H
#define CLI_EXPLAIN_TRACE_H

#include "cli/analysis/inquiry.h"
#include "cli/analysis/probe.h"

/* The token nearest to a cut on one side of it. */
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
    double eps_mass; /* what top-p would have kept but for --eps */
};

struct token_trace {
    int32_t token;
    uint32_t rank; /* in the row, from 1; 0 for a logit of -inf */
    float logit;
    double raw_p, p;
    const char *removed_by; /* or NULL */
};

/* A stage that removes --token, given the cures for those before it. */
struct obstacle {
    struct removal removal;
    double keep_threshold; /* the nearest short value of its flag that keeps the token, or NaN */
};

/* Each step, and --eps besides. */
enum { MOST_OBSTACLES = STAGE_COUNT + 1 };

struct trace {
    uint64_t row;
    uint32_t candidates;
    double entropy;
    struct stage_trace stages[STAGE_COUNT];
    size_t stage_count;
    struct token_trace *tokens; /* the leading ones and the next three, by rank in the row */
    size_t token_count;
    struct token_trace drawn, recorded, asked; /* the last two may be of NO_TOKEN */
    struct obstacle obstacles[MOST_OBSTACLES];
    size_t obstacle_count;
};

/* Room for working out stories. Zeroed, it may be freed. */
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

/* Moves the sampler on, even past a bad row. The story lasts until the next. */
bool trace_row(struct tracer *tracer, const struct probe *probe, struct trace *trace,
               struct error *error);

bool find_obstacles(const struct probe *probe, int32_t token, struct trace *trace,
                    struct error *error);

void trace_print(struct inquiry *inquiry, const struct trace *trace);
void trace_print_json(const struct inquiry *inquiry, const struct trace *trace);

/* Says where a row that a sampler refused is bad. */
void bad_row_print(struct inquiry *inquiry, const struct row *row, const struct error *error);

#endif
