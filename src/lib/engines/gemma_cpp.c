/* gemma.cpp at commit 3ed403e, under --deterministic, on a CPU with AVX2. */
#include "lib/engines/engines.h"

/* Its argmax keeps the first top in each lane of two vectors. The lowest lane wins, and within a
 * lane the second vector. */
static int tie_place(int32_t token) {
    return token % AVX2_LANES * 2 + (token / AVX2_LANES % 2 == 0);
}

static void gemma_argmax(struct candidates *array) {
    candidates_keep_from(array, ranking_top(array->ranking).logit);
    for (uint32_t i = 1; i < array->count; i++)
        if (tie_place(array->items[i].token) < tie_place(array->items[0].token))
            array->items[0] = array->items[i];
    array->count = 1;
}

/* The id is stored in the low half of the logit as a double, which leaves 21 significant bits. */
static struct candidate gemma_packed(struct candidate item) {
    double wide = item.logit;
    uint64_t bits;
    memcpy(&bits, &wide, sizeof bits);
    bits &= ~(uint64_t)UINT32_MAX;
    memcpy(&wide, &bits, sizeof wide);
    return (struct candidate){item.token, (float)wide};
}

/* The id adds to the magnitude: ties go to the higher id if positive, to the lower if negative. */
static void keep_best(struct candidates *array, uint32_t k) {
    float edge = rank_logit(ranking_nth(array->ranking, k));
    candidates_keep_from(array, edge - fabsf(edge) * 0x1p-19F);
    uint32_t count = 0;
    for (uint32_t i = array->count; i-- > 0;)
        if (!signbit(array->items[i].logit))
            array->ranked[count++] = gemma_packed(array->items[i]);
    for (uint32_t i = 0; i < array->count; i++)
        if (signbit(array->items[i].logit))
            array->ranked[count++] = gemma_packed(array->items[i]);
    array->items = array->ranked;
    sort_stable(array->items, count, array->spare);
    array->count = k < count ? k : count;
}

static float gemma_inverse_temperature(const struct emulator *emulator) {
    return 1 / flag_value(emulator, PARAM_TEMP);
}

static void gemma_mask(struct emulator *emulator) {
    candidates_open(&emulator->array);
    emulator_mask(emulator);
    emulator_close(emulator);
}

static void gemma_top_k(struct emulator *emulator) {
    uint32_t k = emulator_top_k(emulator);
    if (k == 1 && !emulator_runs(emulator, STAGE_BIAS))
        gemma_argmax(&emulator->array);
    else
        keep_best(&emulator->array, k);
}

/* Normalising cancels the factor 1/T, unless it is infinite. */
static double gemma_real_temperature(double asked) {
    return isinf(1 / (float)asked) ? 0 : 1;
}

static void gemma_temperature(struct emulator *emulator) {
    if (gemma_real_temperature(flag_value(emulator, PARAM_TEMP)) == 0)
        emulator->array.count = 1;
}

/* 1/T scales the exponentials, not the logits, so it changes only how they round. */
static void gemma_softmax(struct candidates *array, float factor) {
    for (uint32_t i = 0; i < array->count; i++)
        array->weights[i] = array->items[i].logit;
    array->kernel->library_exp(array->weights, array->count, array->items[0].logit, EXP_OF_HIGHWAY);
    dense_multiply(array->weights, array->count, factor);
    dense_multiply(array->weights, array->count,
                   1 / (float)sum_in_double(array->weights, array->count));
}

/* The round function of AES (Rijndael, by Joan Daemen and Vincent Rijmen) in counter mode. It
 * matches the output of gemma.cpp's AesCtrEngine, whose key, key schedule and number of rounds it
 * uses. It is not for cryptography. */

enum { AES_ROUNDS = 5, AES_BYTES = 16 };

struct aes_counter {
    uint8_t substitute[256];
};

/* Multiplies by 2 in GF(2^8). */
static uint8_t aes_twice(uint8_t value) {
    return (uint8_t)(value << 1 ^ (value >> 7) * 0x1B);
}

/* The S-box is an affine map of the inverse, and 3^i has the inverse 3^(255 - i). */
static void aes_counter_init(struct aes_counter *generator) {
    uint8_t powers[256] = {1};
    for (int i = 1; i < 256; i++)
        powers[i] = powers[i - 1] ^ aes_twice(powers[i - 1]);
    generator->substitute[0] = 0x63;
    for (int i = 0; i < 255; i++) {
        unsigned inverse = powers[255 - i];
        unsigned spread = inverse ^ inverse << 1 ^ inverse << 2 ^ inverse << 3 ^ inverse << 4;
        generator->substitute[powers[i]] = (uint8_t)(spread ^ spread >> 8 ^ 0x63);
    }
}

/* SubBytes, ShiftRows and MixColumns, on a block held as two little-endian halves. */
static void aes_round(const struct aes_counter *generator, uint64_t block[2]) {
    uint8_t shifted[AES_BYTES];
    for (int i = 0; i < AES_BYTES; i++) {
        int from = i * 5 % AES_BYTES;
        shifted[i] = generator->substitute[block[from / 8] >> from % 8 * 8 & 0xFF];
    }
    block[0] = block[1] = 0;
    for (int i = 0; i < AES_BYTES; i++) {
        const uint8_t *column = &shifted[i & ~3];
        uint8_t mixed = column[0] ^ column[1] ^ column[2] ^ column[3] ^ shifted[i] ^
                        aes_twice(shifted[i] ^ column[(i + 1) % 4]);
        block[i / 8] |= (uint64_t)mixed << i % 8 * 8;
    }
}

/* The first number of a stream. */
static uint64_t aes_counter_first(const struct aes_counter *generator, uint64_t stream) {
    uint64_t key[] = {0x243F6A8885A308D3, 0x13198A2E03707344}; /* the constants are digits of pi */
    uint64_t block[] = {key[0], key[1] ^ stream};
    for (int round = 0; round < AES_ROUNDS; round++) {
        uint64_t low = key[0];
        key[0] = key[1] + 0xA4093822299F31D0;
        key[1] = low + 0x082EFA98EC4E6C89;
        aes_round(generator, block);
        block[0] ^= key[0];
        block[1] ^= key[1];
    }
    return block[0];
}

/* Each position in the sequence has a stream of its own. An unknown prompt counts as one token. */
static void gemma_choose(struct emulator *emulator, struct choice *choice) {
    struct candidates *array = &emulator->array;
    uint64_t prompt = emulator->sampler->prompt_length;
    uint64_t bits = aes_counter_first(emulator->progress->generator,
                                      (prompt ? prompt : 1) + row_position(&array->row));
    gemma_softmax(array, gemma_inverse_temperature(emulator));
    uint32_t index = cxx_discrete(array->weights, array->count, cxx_uniform(bits));
    choice->token = array->items[index].token;
    choice->p = array->weights[index];
}

static bool gemma_seed_generator(void *generator, uint64_t seed, const struct sampler_state *state,
                                 uint32_t vocab_size, struct error *error) {
    (void)seed, (void)state, (void)vocab_size, (void)error;
    aes_counter_init(generator);
    return true;
}

static bool gemma_check(const struct settings *settings, uint32_t vocab_size, struct error *error) {
    double k = settings->value[PARAM_TOP_K];
    return (k >= 1 && k <= vocab_size) ||
           fail(error, "--top-k: gemma.cpp takes 1 to the size of the vocabulary, %u", vocab_size);
}

static const char *gemma_caveat(const struct settings *settings) {
    double temp = settings->value[PARAM_TEMP];
    return temp != 0 && temp != 1
               ? "--temp has no effect: gemma.cpp divides by it after the exponential"
               : NULL;
}

const struct engine gemma_cpp_versions[] = {
    {
        .name = "gemma.cpp@3ed403e",
        .stored_bare = true,
        .defaults = {{PARAM_TOP_K, 1}},
        .order = STAGE_ORDER(STAGE_TOP_K, STAGE_TEMPERATURE),
        .params = PARAM_BIT(PARAM_TEMP) | PARAM_BIT(PARAM_TOP_K) | PARAM_BIT(PARAM_ALLOW) |
                  PARAM_BIT(PARAM_BAN),
        .rules = {[STAGE_BIAS] = gemma_mask,
                  [STAGE_TOP_K] = gemma_top_k,
                  [STAGE_TEMPERATURE] = gemma_temperature},
        .choose = gemma_choose,
        .check = gemma_check,
        .counts_prompt = true,
        .caveat = gemma_caveat,
        .temperature = gemma_real_temperature,
        .generator_size = sizeof(struct aes_counter),
        .seed = gemma_seed_generator,
    },
    {0},
};
