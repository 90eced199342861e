/* A request spelled out: a recipe for each chain, and the layout that describes them. */
#ifndef CLI_SWEEP_PLAN_H
#define CLI_SWEEP_PLAN_H

#include "cli/recipe.h"
#include "cli/sweep/layout.h"
#include "cli/sweep/request.h"

/* Zeroed, it may be freed. */
struct plan {
    struct sweep_layout layout; /* lacks what only the input can tell */
    struct recipe *recipes;     /* one for each of the layout's chains */
    uint64_t system_seed;       /* 0 if no setting has it */
};

/* `replayed` goes before each block's flags. `cost` is --cost or NULL; `stop` as in recipe_build.
 */
bool plan_make(struct plan *plan, const struct request *request, const struct flags *replayed,
               const char *cost, const struct ids *stop, struct error *error);
void plan_free(struct plan *plan);

/* Sets the layout's fingerprint: a hash of the recipes, with the ids of any files that they name.
 */
bool plan_fingerprint(struct plan *plan, struct error *error);

#endif
