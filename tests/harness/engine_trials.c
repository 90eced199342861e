/* Seeded trials for comparing `--as ENGINE` with the engine. Each is a line: a dump, then flags.
 *
 *     engine_trials ENGINE COUNT [VOCAB_SIZE DUMP TRIALS]...
 *
 * Writes COUNT dumps of 25 made-up rows to the current folder, with a trial on each, and adds
 * TRIALS trials on each DUMP. Only whole numbers go into a logit, so every machine gets the same.
 * tests/engines holds engines' answers to these trials: any change here makes them worthless. */
#include "lib/base.h"
#include "lib/rules.h"

#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 25, FAVOURITES = 12 };

struct dice {
    uint64_t key, thrown;
};

static uint32_t below(struct dice *dice, uint32_t bound) {
    return (uint32_t)(draw_split(dice->key, dice->thrown++) >> 32) % bound;
}

static bool one_in(struct dice *dice, uint32_t count) {
    return below(dice, count) == 0;
}

/* Bell-shaped, with a standard deviation of 1.15. */
static float bell(uint64_t hash) {
    int32_t sum = -2 * 65535;
    for (int i = 0; i < 4; i++)
        sum += (int32_t)(hash >> 16 * i & 0xFFFF);
    return (float)sum * 0x1p-15F;
}

enum texture { SMOOTH, BF16, BF16_AS_F32, COARSE, MASKED, RISING, TEXTURES };

struct shape {
    uint32_t size;
    enum texture texture;
    float spread, offset;
    uint64_t key;
};

/* Tokens keep much of their logit from row to row, and the favourites lead, so that runs repeat. */
static float logit_of(const struct shape *shape, uint32_t row, uint32_t token) {
    uint64_t lasting = draw_split(shape->key, token);
    uint64_t passing = draw_split(lasting, row);
    float level = bell(lasting) * 0.75F + bell(passing) * 0.5F;
    if (shape->texture == RISING)
        level = (float)token / (float)shape->size * 4 + (passing % 64 ? 0.0F : level);
    else if (token % 4 == 2 && token / 4 < FAVOURITES)
        level += 2;
    float logit = level * shape->spread + shape->offset;
    if (shape->texture == COARSE || shape->texture == RISING)
        return (float)(int32_t)(logit * 2) / 2;
    if (shape->texture == MASKED)
        return token >= 4 && passing % 3 == 0 ? -INFINITY : logit;
    return shape->texture == SMOOTH ? logit : float_from_bits(float_bits(logit) & 0xFFFF0000);
}

static struct shape choose_shape(struct dice *dice) {
    static const uint32_t sizes[] = {5, 7, 16, 33, 100, 128, 129, 300, 700, 1024, 1025, 2500, 6000};
    static const float spreads[] = {0.25F, 1, 2, 2, 3, 4, 8, 30};
    static const float offsets[] = {0, 0, -5, 12, -100};
    struct shape shape = {.key = draw_mix(dice->key)};
    shape.size = sizes[below(dice, COUNT_OF(sizes))];
    shape.texture = below(dice, TEXTURES);
    shape.spread = spreads[below(dice, COUNT_OF(spreads))];
    shape.offset = offsets[below(dice, COUNT_OF(offsets))];
    return shape;
}

static bool write_dump(const char *path, const struct shape *shape) {
    FILE *file = fopen(path, "wb");
    if (!file)
        return false;
    enum dtype dtype = shape->texture == BF16 ? DTYPE_BF16 : DTYPE_F32;
    fprintf(file, "LOGITS/1 {\"vocab_size\":%u,\"dtype\":\"%s\"}\n", shape->size,
            dtype_name(dtype));
    for (uint32_t row = 0; row < ROWS; row++) {
        for (uint32_t token = 0; token < shape->size; token++) {
            uint32_t bits = float_bits(logit_of(shape, row, token));
            for (size_t byte = 4 - dtype_size(dtype); byte < 4; byte++)
                putc_unlocked((int)(bits >> 8 * byte & 0xFF), file);
        }
    }
    return fclose(file) == 0;
}

/* One time in `rarity`, prints the flag with one of the values, which spaces separate. */
static bool maybe(struct dice *dice, uint32_t rarity, const char *flag, const char *values) {
    if (!one_in(dice, rarity))
        return false;
    uint32_t count = 1;
    for (const char *at = values; *at; at++)
        count += *at == ' ';
    for (uint32_t skipped = below(dice, count); skipped > 0; skipped--)
        values += strcspn(values, " ") + 1;
    printf(" --%s %.*s", flag, (int)strcspn(values, " "), values);
    return true;
}

static void seed_and_prompt(struct dice *dice, uint32_t size, bool seeded) {
    if (seeded)
        printf(" --seed %u", 1 + below(dice, INT32_MAX));
    uint32_t length = 1 + below(dice, 40);
    uint32_t choice = 1 + below(dice, FAVOURITES);
    for (uint32_t i = 0; i < length; i++)
        printf("%s%u", i ? "," : " --prompt-ids ", (4 * below(dice, choice) + 2) % size);
}

static void biases(struct dice *dice, uint32_t size) {
    static const char *const amounts[] = {"+1", "+4.5", "-2", "-0.3", "-inf"};
    for (uint32_t count = one_in(dice, 4) ? 1 + below(dice, 3) : 0; count > 0; count--) {
        uint32_t token = 1 + below(dice, size < 12 ? size - 1 : 11);
        printf(" --logit-bias %u%s", token, amounts[below(dice, COUNT_OF(amounts))]);
    }
}

static void common_cuts(struct dice *dice, const char *temperatures) {
    maybe(dice, 1, "top-k", "0 0 0 0 1 2 5 40 40 50 128 129 300 2000");
    maybe(dice, 2, "top-p", "0.05 0.5 0.8 0.9 0.95 0.99 0.9999 1 1");
    maybe(dice, 2, "min-p", "0 0 0 0.001 0.05 0.3 1");
    maybe(dice, 2, "temp", temperatures);
}

static void penalties(struct dice *dice) {
    maybe(dice, 3, "repeat-penalty", "1.1 1.5 0.8");
    maybe(dice, 5, "frequency-penalty", "0.1 0.7 -0.2");
    maybe(dice, 5, "presence-penalty", "0.5 1.9 -1");
}

static void shuffled_stages(struct dice *dice, bool adaptive) {
    const char *names[] = {"penalties", "dry",   "top_n_sigma", "top_k",      "typ_p",
                           "top_p",     "min_p", "xtc",         "temperature"};
    bool shuffled = one_in(dice, 2);
    for (uint32_t i = 0; i < COUNT_OF(names); i++) {
        uint32_t chosen = shuffled ? i + below(dice, COUNT_OF(names) - i) : i;
        printf("%s%s", i ? ";" : " --samplers ", names[chosen]);
        names[chosen] = names[i];
    }
    printf("%s", adaptive ? ";adaptive_p" : "");
}

static void llama_cpp(struct dice *dice, uint32_t size) {
    common_cuts(dice, "0 0.1 0.7 1 1 1.5 4 1e-8 1e-38");
    biases(dice, size);
    penalties(dice);
    maybe(dice, 4, "repeat-last-n", "-1 0 1 8 200");
    if (maybe(dice, 3, "dry-multiplier", "0.8 3")) {
        maybe(dice, 2, "dry-base", "1 1.1 4 1e10");
        maybe(dice, 2, "dry-allowed-length", "0 1 1 3");
        maybe(dice, 2, "dry-penalty-last-n", "0 3 16 50");
    }
    maybe(dice, 6, "top-n-sigma", "0.5 1 2.5");
    maybe(dice, 5, "typical", "0.2 0.9 0.99");
    if (maybe(dice, 5, "xtc-probability", "0.5 1"))
        maybe(dice, 2, "xtc-threshold", "0.01 0.2 0.5 0.6");
    if (maybe(dice, 5, "dynatemp-range", "0.3 1.5"))
        maybe(dice, 2, "dynatemp-exp", "0.5 2");
    bool adaptive = false;
    if (maybe(dice, 6, "mirostat", "1 2")) {
        maybe(dice, 2, "mirostat-ent", "1 3 8");
        maybe(dice, 2, "mirostat-lr", "0.02 0.5 1");
    } else if (maybe(dice, 6, "adaptive-target", "-1 0.05 0.3 0.8")) {
        maybe(dice, 2, "adaptive-decay", "0 0.5 0.99");
        adaptive = !one_in(dice, 8);
    }
    shuffled_stages(dice, adaptive);
}

static void ollama(struct dice *dice, uint32_t size) {
    (void)size;
    common_cuts(dice, "0 1e-9 0.1 0.7 1 1.5 4");
}

static void llama2_c(struct dice *dice, uint32_t size) {
    (void)size;
    maybe(dice, 2, "temp", "0 0.1 0.7 1.5 4");
    maybe(dice, 1, "top-p", "0 0.3 0.5 0.9 0.9 0.99 0.9999 1");
}

/* gemma.cpp has no defined result unless k tokens are above -inf. */
static void gemma_cpp(struct dice *dice, uint32_t size) {
    maybe(dice, 1, "top-k", size < 300 ? "1 2 3" : size < 2000 ? "1 2 5 40 100" : "1 8 64 1000");
    maybe(dice, 2, "temp", "0 0.1 0.7 3");
    maybe(dice, 5, "ban", size < 300 ? "2" : "2 4-30");
}

static void masks(struct dice *dice, uint32_t size) {
    maybe(dice, 8, "ban", size < 100 ? "2" : "2 4-30 50-");
    maybe(dice, 8, "allow", size < 100 ? "0-3" : "0-3 0,6,10-60");
    biases(dice, size);
}

static void transformers(struct dice *dice, uint32_t size) {
    common_cuts(dice, "0 0.1 0.7 1.5 4");
    masks(dice, size);
    maybe(dice, 3, "repeat-penalty", "1.1 1.5 0.8");
    maybe(dice, 4, "typical", "0.2 0.9 0.99");
    maybe(dice, 5, "epsilon-cutoff", "0.0003 0.02 0.6 1");
    maybe(dice, 5, "eta-cutoff", "0.0003 0.02 0.6 1");
}

static void vllm(struct dice *dice, uint32_t size) {
    common_cuts(dice, "0 0.001 0.1 0.7 1.5 2");
    masks(dice, size);
    penalties(dice);
}

static void llama_cpp_min_keep(struct dice *dice, uint32_t size) {
    llama_cpp(dice, size);
    maybe(dice, 1, "min-keep", "1 2 2 3 5 20 130 300 1100 9000");
    maybe(dice, 3, "typical", "0 0.2 0.9");
    maybe(dice, 3, "xtc-probability", "1");
}

static void print_favourites(struct dice *dice, uint32_t size, const char *flag, uint32_t count) {
    printf(" --%s", flag);
    for (uint32_t i = 0; i < count; i++)
        printf("%c%u", i ? ',' : ' ', (4 * below(dice, 1 + below(dice, FAVOURITES)) + 2) % size);
}

/* A short row gets few bans, so that it keeps a candidate. */
static void sequences_and_stops(struct dice *dice, uint32_t size) {
    for (uint32_t count = below(dice, size < 16 ? 2 : 8); count > 0; count--)
        print_favourites(dice, size, "ban-sequence", 1 + below(dice, 3));
    print_favourites(dice, size, "stop-token", size < 16 ? 1 : 1 + below(dice, 3));
    maybe(dice, 1, "min-tokens", "0 1 2 12 24 25 25 25");
}

static void transformers_bans(struct dice *dice, uint32_t size) {
    common_cuts(dice, "0 0.1 0.7 1.5 4");
    biases(dice, size < 16 ? 2 : size);
    sequences_and_stops(dice, size);
    maybe(dice, 3, "repeat-penalty", "1.1 1.5 0.8");
    maybe(dice, 2, "no-repeat-ngram", size < 16 ? "0 12" : size < 100 ? "3 4" : "1 2 2 3 5");
}

static void transformers_top_h(struct dice *dice, uint32_t size) {
    if (one_in(dice, 2))
        transformers(dice, size);
    else
        maybe(dice, 1, "top-k", "0");
    maybe(dice, 1, "top-h", "0.05 0.2 0.4 0.4 0.5 0.7 0.9 0.99 1");
}

static void vllm_bans(struct dice *dice, uint32_t size) {
    common_cuts(dice, "0 0.1 0.7 1.5");
    sequences_and_stops(dice, size);
}

/* After a + come stages that the engine's plain set leaves out. */
static const struct trial_engine {
    const char *name;
    void (*flags)(struct dice *dice, uint32_t size);
} engines[] = {{"llama.cpp", llama_cpp},
               {"ollama", ollama},
               {"llama2.c", llama2_c},
               {"gemma.cpp", gemma_cpp},
               {"vllm", vllm},
               {"transformers", transformers},
               {"llama.cpp+min-keep", llama_cpp_min_keep},
               {"transformers+bans", transformers_bans},
               {"transformers+top-h", transformers_top_h},
               {"vllm+bans", vllm_bans}};

static void print_trial(const struct trial_engine *engine, struct dice *dice, const char *path,
                        uint32_t size) {
    printf("%s", path);
    seed_and_prompt(dice, size, engine->flags != gemma_cpp);
    engine->flags(dice, size);
    printf("\n");
}

static uint32_t number(const char *text) {
    return (uint32_t)strtoul(text, NULL, 10);
}

int main(int argc, char **argv) {
    const struct trial_engine *engine = engines;
    while (argc > 1 && engine < engines + COUNT_OF(engines) && strcmp(engine->name, argv[1]) != 0)
        engine++;
    if (argc < 3 || argc % 3 != 0 || engine == engines + COUNT_OF(engines)) {
        fputs("usage: engine_trials ENGINE COUNT [VOCAB_SIZE DUMP TRIALS]...\n", stderr);
        return 2;
    }
    for (uint32_t trial = 0; trial < number(argv[2]); trial++) {
        struct dice dice = {draw_split(1, trial), 0};
        struct shape shape = choose_shape(&dice);
        char path[32];
        snprintf(path, sizeof path, "%u.logits", trial);
        if (!write_dump(path, &shape)) {
            perror(path);
            return 2;
        }
        print_trial(engine, &dice, path, shape.size);
    }
    struct dice dice = {2, 0};
    for (int given = 3; given < argc; given += 3)
        for (uint32_t trial = 0; trial < number(argv[given + 2]); trial++)
            print_trial(engine, &dice, argv[given + 1], number(argv[given]));
    return 0;
}
