/* Stages on a partial row. The list holds every listed token that may be a candidate, and bounds
 * stand for the unlisted ones. Once a stage surely drops all of those, the kept set is known, and
 * the reference rules take over. sample-internals(7) derives the bounds. */
#ifndef SAMPLER_PARTIAL_H
#define SAMPLER_PARTIAL_H

#include "sampler/pass.h"
#include "sampler/ranking_state.h"
#include "sampler/sorted.h"

/* Where a stage that keeps a prefix of the full row's ranking may cut. */
struct partial_cut {
    uint32_t sure, possible; /* it keeps at least and at most so many listed tokens */
    double unlisted;         /* and at most so many others */
    bool all_unlisted;       /* it drops none of those */
};

/* Fills the list from the row. The chain's masks apply if `masked`. */
void partial_load(const struct pass *pass, bool masked);

static inline bool partial_is_known(const struct sorted *list) {
    return !list->lost && list->unlisted.count == 0 && list->sure == list->count;
}

/* Runs a stage's partial rule, and notes what it has left in doubt. */
void partial_step(const struct pass *pass, const struct stage_info *stage);

/* Moves the bounds as a rule on one unlisted token could. */
void partial_edit_unlisted(const struct pass *pass, logit_rule *rule, double argument);

/* To be called after a stage that edited logits, once the list is sorted again. */
void partial_edited(const struct pass *pass);

/* Bounds on the sum of the weights of all candidates, and on their entropy. */
struct bounds partial_total(const struct pass *pass);
struct bounds partial_entropy(const struct pass *pass);

/* The first `count` candidates; those with ln(weight) at least a bound that is known within limits;
 * the same for ln(p); and the shortest prefix whose mass reaches `mass`. */
struct partial_cut partial_cut_at_count(const struct pass *pass, uint32_t count);
struct partial_cut partial_cut_at_log_weight(const struct pass *pass, struct bounds bound);
struct partial_cut partial_cut_at_log_p(const struct pass *pass, struct bounds bound);
struct partial_cut partial_cut_at_mass(const struct pass *pass, double mass);

/* The shorter of two cuts, and the longer of a cut and --min-keep. */
struct partial_cut partial_shorter(struct partial_cut a, struct partial_cut b);
struct partial_cut partial_at_least(const struct pass *pass, struct partial_cut cut);

void partial_keep(const struct pass *pass, struct partial_cut cut);

/* Whether the first `count` listed tokens are surely the first `count` candidates. */
bool partial_knows_first(const struct pass *pass, uint32_t count);

/* Rules for a stage that cannot be bounded: one that keeps some prefix, and any other. */
void partial_unknown_cut(const struct pass *pass);
void partial_give_up(const struct pass *pass);

/* For a stage whose rule in an engine sums over the whole row: the engine cannot be run on. */
void partial_needs_whole_row(const struct pass *pass);

struct certainty partial_certainty(const struct pass *pass);

/* Whether no unlisted token can reach this score in our draw. */
bool partial_beats_unlisted(const struct pass *pass, double score);

#endif
