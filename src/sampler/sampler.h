/* One sequence's sampler, be it ours or an engine's. This is the private side of sample.h. */
#ifndef SAMPLER_SAMPLER_H
#define SAMPLER_SAMPLER_H

#include "base/row.h"
#include "sampler/chain.h"
#include "sampler/workspace.h"

struct choice {
    int32_t token;
    uint32_t kept; /* this and `p` are set only when detail is asked for */
    double p;
    bool certain;  /* false if a full row, here or earlier, might have given another answer */
    bool near_tie; /* the engine runs on a GPU, whose rounding might give another token */
};

/* The part of a sampler that a draw changes. */
struct draw_state {
    struct sampler_state state;
    void *generator; /* the engine's */
    /* What a partial row has left uncertain, for all later rows. */
    bool state_unknown, generator_unknown;
};

struct sample_sampler {
    const struct chain *chain;
    struct chain *own_chain; /* the same, if the sampler must free it */

    /* A shallow copy of the chain's, with this sampler's seed. To ask "what if?" of the very same
     * history, copy the sampler by assignment, change a number here, and call sampler_kept. */
    struct settings settings;
    enum stage steps[STAGE_COUNT];
    size_t step_count;

    struct history history;
    bool history_unknown;   /* it holds a token that was not certain */
    uint64_t prompt_length; /* with the tokens that a cut has left out */
    uint64_t position;      /* the next row's number, for the public interface */

    /* A draw leaves the sampler as it is. What it would change waits for the accept. */
    struct draw_state now, drawn;
    struct choice last; /* of that draw; NO_TOKEN if there was none */
};

/* A sampler that has taken in the context's prompt and state. `chain` must outlive it. */
struct sample_sampler *sampler_of_chain(const struct chain *chain, uint64_t seed,
                                        const struct context *context, struct error *error);

/* The same with a chain of its own, and the settings' seed. */
struct sample_sampler *sampler_new(const struct settings *settings, const struct context *context,
                                   struct error *error);

/* The clone shares the chain. */
struct sample_sampler *sampler_clone(const struct sample_sampler *sampler, struct error *error);
void sampler_free(struct sample_sampler *sampler); /* NULL too */

/* Starts a new sequence. `state` may be NULL. A seed that the engine refuses changes nothing. */
bool sampler_reset(struct sample_sampler *sampler, uint64_t seed, const struct ids *prompt,
                   const struct sampler_state *state, struct error *error);

/* Draws the row's token. Mirostat and adaptive-p will learn from the row's recorded token if it has
 * one that the chain keeps, else from the one drawn. A bad row fails, naming the token. A partial
 * row that lists nothing to draw gives its recorded token, or NO_TOKEN, as uncertain. */
bool sampler_draw(struct sample_sampler *sampler, struct sample_workspace *workspace,
                  const struct row *row, bool detail, struct choice *choice, struct error *error);

/* Adds a token to the history, and moves on past the last draw. `known` says that the token does
 * not come from that draw, so it is right even if the draw was not certain. */
bool sampler_accept(struct sample_sampler *sampler, int32_t token, bool known, struct error *error);

/* Draws, then accepts the row's recorded token, or else the one drawn. A bad row changes nothing
 * but that its recorded token joins the history. */
bool sampler_next(struct sample_sampler *sampler, struct sample_workspace *workspace,
                  const struct row *row, bool detail, struct choice *choice, struct error *error);

/* For a sampler that was given a token which is not certain. */
void sampler_lose_track(struct sample_sampler *sampler);

/* The candidates that the first `steps` steps leave of the row that is next to be drawn from; NULL
 * for a bad row. The ranking lasts as long as the row, and until the workspace's next use. The
 * workspace's `certainty` says how far it can be trusted. */
struct ranking *sampler_kept(const struct sample_sampler *sampler,
                             struct sample_workspace *workspace, const struct row *row,
                             size_t steps, struct error *error);

/* The same, where the workspace still holds sampler_kept of `done` steps: our own chain then need
 * not read the row again. */
struct ranking *sampler_resume(const struct sample_sampler *sampler,
                               struct sample_workspace *workspace, const struct row *row,
                               size_t done, size_t steps, struct error *error);

/* sampler_next without detail, where the workspace still holds sampler_kept of all the steps. */
bool sampler_next_kept(struct sample_sampler *sampler, struct sample_workspace *workspace,
                       const struct row *row, struct choice *choice, struct error *error);

#endif
