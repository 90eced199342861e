/* The members of the engine's chains, as their constructors were called, and their flags. */
#ifndef PRELOAD_STAGES_H
#define PRELOAD_STAGES_H

#include "cli/flags.h"
#include "preload/llama.h"
#include "sample.h"

enum kind {
    KIND_UNKNOWN,
    KIND_BIAS,
    KIND_PENALTIES,
    KIND_DRY,
    KIND_TOP_N_SIGMA,
    KIND_TOP_K,
    KIND_TYPICAL,
    KIND_TOP_P,
    KIND_MIN_P,
    KIND_XTC,
    KIND_TEMPERATURE,
    /* These select the token. */
    KIND_GREEDY,
    KIND_DIST,
    KIND_MIROSTAT,
    KIND_ADAPTIVE,
};

struct member {
    sampler_p sampler;
    enum kind kind;
    bool idle; /* its settings turn it off */
    float value[3];
    size_t min_keep;
    uint32_t seed;
    bool hides_seed;    /* it chose one at random, and llama_sampler_get_seed does not give it */
    struct words flags; /* names and values in turn, without --min-keep and --seed */
};

struct members {
    struct member *at;
    size_t count, capacity;
};

/* Adds "--NAME" and the value, with the fewest digits that give the same float. */
bool add_number(struct words *flags, const char *name, double value, struct error *error);

bool member_copy(struct member *to, const struct member *from, struct error *error);
void members_free(struct members *members);

/* The flags with which `version` does what these members do. With `ends`, they must end by
 * selecting a token. The error says what `sample` cannot express. */
bool members_flags(const struct member *members, size_t count, const char *version, bool ends,
                   struct words *flags, struct error *error);

/* The caller frees the config, even after a failure. */
bool config_of_flags(sample_config **config, const struct words *flags, uint32_t vocab_size,
                     struct error *error);

/* XTC and adaptive-p hide a seed that they chose at random. This gives them one that is known: that
 * of the draw, as a fixed seed would. Call it before the first draw after each reset. */
bool members_settle_seed(struct members *members, struct error *error);

#endif
