/* From flags to a sampler, and back to flags. */
#ifndef CLI_RECIPE_H
#define CLI_RECIPE_H

#include "cli/flags.h"
#include "engine/engine.h"

/* Zeroed, it may be freed. */
struct recipe {
    struct settings settings;
    struct flags flags; /* those that it was built from */
};

/* Whether a flag is part of a recipe: --as, --sampler-seq, --ignore-eos or a parameter. */
bool recipe_takes(const char *name);

/* Applies the engine's defaults and then the flags that it takes, in order. `stop` is what
 * --ignore-eos bans; NULL, while that is not known, bans nothing. Without --seed, the seed is 0. */
bool recipe_build(struct recipe *recipe, const struct flags *flags, const struct ids *stop,
                  struct error *error);
void recipe_free(struct recipe *recipe);

/* Applies --ignore-eos, if it has that flag, to a recipe that was built without `stop`. */
bool recipe_ban_stop_ids(struct recipe *recipe, const struct ids *stop, struct error *error);

/* Appends the words that give this recipe again, seed included. With `stored`, for a dump's `args`,
 * they name no file. */
bool recipe_words(const struct recipe *recipe, bool stored, struct words *words,
                  struct error *error);

#endif
