/* sample explain: what each stage of a chain does to a row, or a transcript of the whole run. */
#ifndef EXPLAIN_EXPLAIN_H
#define EXPLAIN_EXPLAIN_H

#include "check/check.h"
#include "cli/symptoms.h"

enum { FORMAT_TEXT, FORMAT_JSONL, FORMAT_SVG };

extern struct explain {
    int format;
    int64_t leading, asked; /* --n-probs and --token */
    struct cursor cursor;
    struct inspector inspector;
    struct page page;
} explain;

/* The trace of one row. A number that a partial row cannot give is NaN. */

/* The token nearest to the boundary of a truncation, on one side of it. */
struct edge {
    int32_t token; /* NO_TOKEN if the stage does not truncate this row */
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
    double least_mass;     /* of the tokens that are surely kept */
    bool boundary_unknown; /* it may truncate, but its edges are not known */
    bool eps_unknown;
    struct edge kept, dropped;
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
    struct token_count candidates; /* of a partial row, at least those listed */
    double entropy;
    bool kept_known, draw_certain;
    uint32_t enough; /* a list of this length would hold all that are kept; 0 if not known */
    struct stage_trace stages[STAGE_COUNT];
    size_t stage_count;
    struct token_trace *tokens; /* the leading ones and the three below, by rank in the row */
    size_t token_count;
    struct token_trace drawn, recorded, asked; /* each may be of NO_TOKEN */
};

/* Traces the inspector's row, and moves the sampler to the next, even after a bad one. The trace
 * lasts until the next call. */
bool trace_row(struct trace *trace);

void trace_print(const struct trace *trace);
void trace_print_json(const struct trace *trace);

/* The stages that remove the asked token, and the flags' values that would keep it. Each prints
 * what was last found. */
bool obstacles_find(void);
void obstacles_print(const struct token_trace *asked);

/* Returns false if a partial row hides some of them. */
bool obstacles_print_json(struct json_writer *json);

/* Reads the rows, and prints the recorded text. It marks tokens whose p is below `unlikely`. */
bool transcribe(double unlikely);

#endif
