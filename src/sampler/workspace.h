/* One thread's scratch memory. Any sampler of its vocabulary size may use it, one call at a time.
 */
#ifndef SAMPLER_WORKSPACE_H
#define SAMPLER_WORKSPACE_H

#include "sampler/ranking.h"

/* How far the result of a chain can be trusted. On full rows it is always known. */
struct certainty {
    enum {
        KEPT_SET_KNOWN,   /* the ranking is the one that the full row would give */
        KEPT_SET_BOUNDED, /* the fields below say what the full row could change */
        KEPT_SET_UNKNOWN, /* the ranking, if there is one, is a guess from the listed tokens */
    } level;

    /* The ranking holds every listed token that may be kept, with its true logit. Those up to this
     * rank surely are; of the others, any first few may be. */
    rank_t sure;

    /* The weight of the unlisted tokens that are kept, on the ranking's scale, where its top
     * weighs 1. None has a logit above `unlisted_logit`, which is -inf if none is kept. */
    double unlisted_least, unlisted_most;
    float unlisted_logit;

    uint32_t enough; /* a list of this length would hold all that are kept; 0 if not known */

    bool gpu_may_keep_recorded; /* the engine's cuts may end past the row's recorded token */
};

struct sample_workspace {
    uint32_t size;
    bool reference_only; /* --kernel reference */
    struct ranking *ranking;
    struct certainty certainty; /* of the last call */
    uint64_t fallbacks;         /* draws that the fast path has left to the reference */

    /* Each is one allocation, made when it is first needed. */
    struct sorted *sorted;
    struct ranking *spare; /* for a draw that must leave `ranking` alone */
    void *engine_scratch;
};

/* `kernel` is a name from --kernel, or NULL for the fastest. */
struct sample_workspace *workspace_new(uint32_t vocab_size, const char *kernel,
                                       struct error *error);
void workspace_free(struct sample_workspace *workspace); /* NULL too */

/* Makes `sorted`, unless it is there. */
bool workspace_sorted(struct sample_workspace *workspace, struct error *error);

/* Makes `spare`, unless it is there. */
struct ranking *workspace_spare(struct sample_workspace *workspace, struct error *error);

#endif
