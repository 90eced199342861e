/* From flags to a sampler, and back to flags. */
#ifndef CLI_RECIPE_H
#define CLI_RECIPE_H

#include "cli/flags.h"
#include "engine/engine.h"

/* Zeroed, it may be freed. */
struct config {
    struct settings settings;
    struct flags flags; /* those that it was built from */
};

/* Whether a flag is part of a recipe: --as, --sampler-seq, --ignore-eos or a parameter. */
bool config_takes(const char *name);

/* Applies the engine's defaults and then the flags that it takes, in order. `stop` is what
 * --ignore-eos bans; NULL, while that is not known, bans nothing. Without --seed, the seed is 0. */
bool config_build(struct config *config, const struct flags *flags, const struct ids *stop,
                  struct error *error);
void config_free(struct config *config);

/* Applies --ignore-eos, if it has that flag, to a recipe that was built without `stop`. */
bool config_ban_stop_ids(struct config *config, const struct ids *stop, struct error *error);

/* Appends the words that give this recipe again, seed included. With `stored`, for a dump's `args`,
 * they name no file. */
bool config_words(const struct config *config, bool stored, struct words *words,
                  struct error *error);

#endif
