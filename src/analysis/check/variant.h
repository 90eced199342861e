/* Runs a chain as another sampler might: with a known mistake, and with every result that ties and
 * rounding allow. */
#ifndef ANALYSIS_CHECK_VARIANT_H
#define ANALYSIS_CHECK_VARIANT_H

#include "sampler/sampler.h"

/* The mistakes that no flag can ask for. */
enum quirk {
    QUIRK_NONE,
    QUIRK_ONE_MORE, /* this and the next are of the cut of `stage` */
    QUIRK_ONE_FEWER,
    QUIRK_ALWAYS_DIVIDES, /* this and the next are of the repeat penalty */
    QUIRK_EACH_OCCURRENCE,
};

struct variant {
    struct sample_sampler *sampler; /* its numbers change during a call, and are put back */
    bool own_rules;                 /* run our stages, even if the sampler is an engine's */
    bool top_only;                  /* a sampler that is asked to be greedy need not cut its row */
    enum quirk quirk;
    enum stage stage;
    enum dtype arithmetic; /* the type in which the other sampler rounds */
};

/* One result that the other sampler may have reached. */
struct result {
    struct ranking *kept;
    bool none_sure; /* it may also have dropped any of these tokens for a tied one */

    /* If a cut has split a tie in one way, the tokens whose raw logit is in this range tie with the
     * last one kept. Otherwise the range is empty. */
    float tie_low, tie_high;
};

/* Returns whether it wants another result. */
typedef bool result_visitor(void *context, const struct result *result);

/* The greatest relative error of one rounding. */
static inline double rounding_of(enum dtype dtype) {
    return dtype == DTYPE_F32 ? 0x1p-24 : dtype == DTYPE_F16 ? 0x1p-11 : 0x1p-8;
}

static inline bool settings_are_greedy(const struct settings *settings) {
    return settings->value[PARAM_TEMP] == 0 && settings->value[PARAM_DYNATEMP_RANGE] == 0;
}

/* How far the other sampler's logit may be from ours, if ours is of this size. */
double variant_logit_error(const struct variant *variant, double magnitude);

/* The candidates with no allowance. NULL if it cannot tell, as for a bad row. The row is full. */
struct ranking *variant_kept(const struct variant *variant, struct sample_workspace *workspace,
                             const struct row *row);

/* Visits the extreme results: each cut falls as early and as late as it can. A token that all of
 * them keep is surely kept, and one that none keeps is surely dropped. False if it cannot tell. */
bool variant_results(const struct variant *variant, struct sample_workspace *workspace,
                     const struct row *row, result_visitor *visit, void *context);

/* It is not known to which rows XTC applied. Returns 1 or 2 values of --xtc-probability, each 0 or
 * 1, which cover every case. */
size_t variant_xtc_cases(const struct variant *variant, double cases[2]);

#endif
