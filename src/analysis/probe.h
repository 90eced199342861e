/* A sampler, ours or an engine's, that can be asked what each stage keeps of a row, and what it
 * would keep with other flags. */
#ifndef ANALYSIS_PROBE_H
#define ANALYSIS_PROBE_H

#include "analysis/partial_row.h"
#include "analysis/stage_facts.h"

/* Zeroed, it may be closed. */
struct inspector {
    struct sample_sampler *sampler;
    struct sample_workspace *workspace;
    /* The sampler's own copy. A changed number takes effect with the same history. */
    struct settings *settings;
    const struct context *context;
    const struct row *row; /* the caller sets it to the row that the sampler sees next */
};

/* The settings and the context must outlive the probe. */
bool inspector_open(struct inspector *inspector, const struct settings *settings,
                    const struct context *context, struct error *error);
void inspector_close(struct inspector *inspector);

/* The candidates after the first `steps` steps, or NULL for a bad row. */
struct ranking *inspector_kept(const struct inspector *inspector, size_t steps,
                               struct error *error);

/* The same, if the last call gave the candidates after `done` steps. */
struct ranking *inspector_resume(const struct inspector *inspector, size_t done, size_t steps,
                                 struct error *error);

/* The same, if a flag had another value. The list of steps does not change. */
struct ranking *inspector_kept_if(struct inspector *inspector, enum param param, double value,
                                  size_t steps, struct error *error);

/* Whether the last of those calls gave what the full row would. */
static inline bool inspector_knows_kept(const struct inspector *inspector) {
    return inspector->workspace->certainty.level == KEPT_SET_KNOWN;
}

/* Whether it failed only because a partial row lists too little, or did not fail. */
static inline bool inspector_row_is_good(const struct inspector *inspector,
                                         const struct ranking *kept) {
    return kept || lists_too_little(inspector->row, inspector->workspace);
}

/* A limit that was measured on the last call's ranking, as the full row would give it. Its value
 * is NaN if the unlisted tokens leave it in doubt. */
struct limit inspector_full_limit(const struct inspector *inspector, struct ranking *input,
                                  struct limit limit);

/* stage_limit, in the same way. */
struct limit inspector_stage_limit(const struct inspector *inspector, enum stage stage,
                                   struct ranking *input, int32_t token);

/* Gives a flag another value, and the sampler the steps that a new one would run with it. A value
 * can turn its stage off, and some engines skip other stages at temperature 0. */
bool inspector_set(struct inspector *inspector, enum param param, double value,
                   struct error *error);

/* Draws the row's token, and adds it or the recorded token to the history. */
bool inspector_next(const struct inspector *inspector, bool detail, struct choice *choice,
                    struct error *error);

/* Moves past a row that was refused. Its recorded token still joins the history. */
void inspector_skip_bad_row(const struct inspector *inspector);

/* The position of a stage among the steps, or their number if the stage is off. */
size_t inspector_step_of(const struct inspector *inspector, enum stage stage);

/* Where a token leaves the chain. */
struct removal {
    enum { TOKEN_KEPT, TOKEN_ABSENT, TOKEN_REMOVED } fate; /* absent: its logit is -inf */
    size_t step;
    enum stage stage;
    struct limit limit;
    bool tied; /* with a token that the stage kept */

    /* What a partial row leaves open. If the fate is in doubt, so is the stage. */
    enum { DOUBT_NONE, DOUBT_STAGE, DOUBT_FATE } doubt;
};

bool inspector_removal(const struct inspector *inspector, int32_t token, struct removal *removal,
                       struct error *error);

#endif
