/* Settings fitted to a stream. Nothing changes a chain once it is built, so any number of samplers
 * and threads may share it. */
#ifndef SAMPLER_CHAIN_H
#define SAMPLER_CHAIN_H

#include "base/pieces.h"
#include "sampler/engine.h"
#include "sampler/history.h"
#include "sampler/mask.h"

/* What a sampler carries from row to row besides the tokens. A cut of a dump stores it. */
struct sampler_state {
    uint64_t draws, xtc_draws;            /* how far an engine's two generators have gone */
    double mu;                            /* mirostat's greatest surprise, in bits */
    double adaptive_sum, adaptive_weight; /* adaptive-p's decaying sum of p, and of 1 */
    uint64_t generated;                   /* see struct context */
    /* In a batch of transformers: the draws of the other sequences, after each of this one's. */
    uint64_t other_draws;
    /* What partial rows before a cut have left uncertain. */
    bool history_unknown, state_unknown, generator_unknown;
};

/* What a stream cannot give a chain. A chain that needs it is refused. */
enum lack {
    LACKS_SIGNS = 1,  /* the rows are log-probabilities */
    LACKS_TEXTS = 2,  /* of the tokens */
    LACKS_PROMPT = 4, /* an empty prompt is one that is not known */
    LACKS_STATE = 8,  /* it starts in mid-run, with the state of another chain */
};

/* What is known of the stream before its first row. */
struct context {
    uint32_t vocab_size;
    const struct ids *prompt;          /* never NULL; every id is below vocab_size */
    const struct ids *stop;            /* the stream's own stop ids, or NULL */
    const struct pieces *pieces;       /* or NULL */
    const struct sampler_state *state; /* where a cut stream takes up, or NULL */
    const char *kernel;                /* --kernel, or NULL for the fastest */
    uint64_t omitted;                  /* how many tokens before `prompt` a cut has left out */
    uint64_t generated;                /* so many of the last tokens, omitted or not, were output */
    unsigned lacks;                    /* a sum of enum lack */
};

/* llama.cpp reads no more of a sequence breaker. */
enum { BREAKER_BYTES = 40 };

struct chain {
    const struct settings *settings;
    const struct pieces *pieces;
    uint32_t vocab_size;
    enum stage steps[STAGE_COUNT];
    size_t step_count;
    bool reads_history;
    bool sequential; /* a token depends on earlier rows, so none may be skipped or shared out */
    const struct stage_info *learner; /* its stage of PLACE_LAST, or NULL */
    struct id_set stop;               /* --stop-token and the stream's */
    uint64_t omitted, generated;      /* the context's */

    /* Set by the stages' `prepare`. */
    struct history_plan plan;
    bool needs_raw_logits; /* adding a constant to a row would change the result */
    struct mask mask;
    struct {
        struct bias *at; /* a token once */
        size_t count, capacity;
    } biases;
    struct {
        struct breaker {
            char text[BREAKER_BYTES + 1];
        } * at;
        size_t count, capacity;
    } breakers;
};

/* The settings' lists and the context's pieces must outlive it. */
struct chain *chain_new(const struct settings *settings, const struct context *context,
                        struct error *error);
void chain_free(struct chain *chain); /* NULL too */

/* Fails if the settings need something of `context->lacks`, and names the flag that settles it. */
bool context_suffices(const struct context *context, const struct settings *settings,
                      struct error *error);

/* How many of the last tokens the chain reads, of `length` whose last `generated` were output. */
uint64_t chain_history_needed(const struct chain *chain, uint64_t length, uint64_t generated);

/* For `prepare`: the stage will read this many of the last tokens. */
static inline void chain_look_back(struct chain *chain, uint32_t reach) {
    chain->plan.reach = reach > chain->plan.reach ? reach : chain->plan.reach;
}

#endif
