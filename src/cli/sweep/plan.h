/* A request with its lists and ranges expanded: a recipe for each chain, and the layout that
 * describes them. */
#ifndef CLI_SWEEP_PLAN_H
#define CLI_SWEEP_PLAN_H

#include "cli/recipe.h"
#include "cli/sweep/request.h"
#include "format/sweep_layout.h"

/* A zeroed one can be freed. */
struct plan {
    struct sweep_layout layout;       /* the caller sets `per_row` and `vocab_size` */
    struct config *configs;           /* one for each of the layout's chains */
    const struct settings **settings; /* of each recipe */
    uint64_t system_seed;             /* the random seed, or 0 if no setting uses it */
};

/* `replayed` goes before each block's flags. `cost` is --cost or NULL; `stop` as in recipe_build.
 */
bool plan_make(struct plan *plan, const struct sweep_request *request, const struct flags *replayed,
               const char *cost, const struct ids *stop, struct error *error);
void plan_free(struct plan *plan);

/* Sets the layout's fingerprint: a hash of the recipes, with the ids of any files that they name.
 */
bool plan_fingerprint(struct plan *plan, struct error *error);

#endif
