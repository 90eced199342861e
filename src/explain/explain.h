/* sample explain. */
#ifndef EXPLAIN_EXPLAIN_H
#define EXPLAIN_EXPLAIN_H

#include "check/check.h"

#include <stdint.h>

/* Which ids of a bad row hold NaN, +inf, -inf and finite logits. The ranges often point to the
 * cause: a shard, a tile or the padding. */

enum logit_kind { KIND_NAN, KIND_PLUS_INF, KIND_MINUS_INF, KIND_FINITE, KIND_COUNT };
enum { LISTED_RUNS = 16 };

struct id_runs {
    uint32_t tokens, count;
    struct id_range first[LISTED_RUNS];
};

struct bad_row {
    uint64_t row;
    struct id_runs kinds[KIND_COUNT];
};

/* The flag values that would keep a token which the chain removes. */

/* A stage that removes the token, once the thresholds of the obstacles before it are applied. */
struct obstacle {
    struct removal removal;
    double keep_threshold; /* the nearest short value of its flag that keeps the token, or NaN */
    bool any_temperature;  /* every temperature above 0 keeps it, so there is no threshold */
};

struct obstacles {
    struct obstacle at[STAGE_COUNT + 1]; /* one for each step, and one for --eps */
    size_t count;
    bool incomplete; /* a partial row hides the last one's threshold, or what comes after it */
};

/* What each stage of a chain does to one row. A number that a partial row cannot give is NaN. */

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

/* The recorded tokens of a run, each with its probability and check's verdict on it. */

/* By rising importance. */
enum mark {
    MARK_NONE,
    MARK_UNLIKELY,
    MARK_UNSURE, /* the chain removes the token, but the engine may have seen something else */
    MARK_IMPOSSIBLE,
    MARK_COUNT
};

/* Why a token that the chain removes may still be possible. */
enum doubt_cause {
    CAUSE_NONE,
    CAUSE_UNREPLAYABLE, /* the dump says so */
    CAUSE_NO_PROMPT,
    CAUSE_LOST_HISTORY,
    CAUSE_COUNT
};

struct transcript_token {
    uint64_t row;
    int32_t token; /* NO_TOKEN if the row has none */
    uint32_t rank; /* in the row, from 1; 0 if it is unlisted, or at -inf */
    double p;      /* before the chain; NaN if a partial row does not tell */
    double most_p; /* an upper bound on it, which is always known */
    bool judged;   /* it is known whether the token is possible */
    enum mark mark;
    enum doubt_cause cause; /* for MARK_UNSURE */
    struct removal removal; /* for that and MARK_IMPOSSIBLE */
};

/* The caller sets the first group of members, and zeroes the rest. */
struct transcript {
    struct audit audit;
    double unlikely;            /* a token is marked if its p is below this */
    enum doubt_cause cause;     /* for the rows from now on */
    uint64_t unreplayable_from; /* a row's number, or UINT64_MAX */

    struct transcript_token *at;
    size_t count, capacity;
    uint64_t recorded, unjudged, marks[MARK_COUNT]; /* set by transcript_finish */
};

/* The reports of `sample explain` on stdout, as text and as JSON lines. */

/* Lays a transcript out in lines, for the terminal and for SVG. */

struct transcript;

enum { SHADE_COUNT = 7 };

struct shade {
    const char *name;       /* for the legend */
    const char *terminal;   /* the parameters of its escape sequence */
    const char *fill, *ink; /* for SVG */
};

extern const struct shade shades[SHADE_COUNT];

/* A token, or the tokens that share a character. */
struct text_span {
    uint64_t row;     /* of its first token */
    const char *text; /* escaped, and with its mark */
    size_t line, column, width;
    const struct shade *shade;
};

struct spans {
    struct text_span *at;
    size_t count, capacity;
    char *texts;
    int row_digits; /* of the last row */
};

/* The reports of `sample explain --transcript` on stdout. */

/* sample explain --transcript: the recorded text, with its doubtful tokens marked. */

enum status run_transcript(const struct arguments *arguments, struct error *error);

#endif
