/* What all the code needs: errors, arrays, numbers, token ids and rows. */
#ifndef LIB_BASE_H
#define LIB_BASE_H

#include <assert.h>
#include <float.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

/* Tokens depend on rounding, and rows hold infinities. */
#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__ || defined(__ASSOCIATIVE_MATH__) ||             \
    defined(__RECIPROCAL_MATH__) || defined(__NO_SIGNED_ZEROS__)
#error "-ffast-math and its parts would change tokens: build this file without them"
#elif FLT_EVAL_METHOD != 0 && FLT_EVAL_METHOD != 16
#error "x87 arithmetic would change tokens: build this file with -msse2 -mfpmath=sse"
#endif
static_assert(sizeof 1.0 == sizeof(double), "-fsingle-precision-constant would change tokens");

/* Errors travel up as text; only the command prints them. */

#define PRINTF_LIKE(string, first) __attribute__((format(printf, string, first)))

struct error {
    char text[1024];
};

void error_set(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);
void error_set_memory(struct error *error);
bool error_is_memory(const struct error *error);

/* Puts "CONTEXT: " before the message. */
void error_prefix(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);

/* For `return fail(...)`. Macros, so that static analysis sees the false. */
#define fail(...) (error_set(__VA_ARGS__), false)
#define fail_in(...) (error_prefix(__VA_ARGS__), false)
#define fail_memory(error) (error_set_memory(error), false)

/* Growing arrays. */

/* Makes room for `needed` items, doubling. `items` is the address of the array's pointer. */
bool array_reserve(void *items, size_t *capacity, size_t needed, size_t item_size,
                   struct error *error);

/* For a struct with `at`, `count` and `capacity`: room for `more` items past `count`. */
#define array_grow(array, more, error)                                                             \
    array_reserve(&(array)->at, &(array)->capacity, (array)->count + (more), sizeof *(array)->at,  \
                  error)

/* For two such structs, of which `to` is empty. */
#define array_copy(to, from, error)                                                                \
    ((from)->count == 0 ||                                                                         \
     (array_grow(to, (from)->count, error) &&                                                      \
      memcpy((to)->at, (from)->at, ((to)->count = (from)->count) * sizeof *(to)->at)))

/* Arithmetic on sizes that come from files. Each returns false on overflow. */

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* -1, 0 or 1, as qsort wants. */
#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

static inline bool checked_add(uint64_t a, uint64_t b, uint64_t *sum) {
    return !__builtin_add_overflow(a, b, sum);
}

static inline bool checked_mul(uint64_t a, uint64_t b, uint64_t *product) {
    return !__builtin_mul_overflow(a, b, product);
}

/* Monotonic nanoseconds. */
static inline uint64_t clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

/* The number types that a row's logits may have. */

enum dtype { DTYPE_F32, DTYPE_F16, DTYPE_BF16 };

const char *dtype_name(enum dtype dtype);
bool dtype_parse(const char *name, enum dtype *dtype);

static inline size_t dtype_size(enum dtype dtype) {
    return dtype == DTYPE_F32 ? 4 : 2;
}

static inline uint32_t float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float bf16_to_float(uint16_t bits) {
    return float_from_bits((uint32_t)bits << 16);
}

static inline float f16_to_float(uint16_t bits) {
    uint32_t shifted = (uint32_t)(bits & 0x7FFF) << 13;
    /* The product moves the exponent's bias from 15 to 127, and is exact for subnormals too. */
    uint32_t magnitude = shifted >= 0x0F800000 ? shifted | 0x7F800000
                                               : float_bits(float_from_bits(shifted) * 0x1p112F);
    return float_from_bits(magnitude | (uint32_t)(bits & 0x8000) << 16);
}

static inline float dtype_load(const void *values, enum dtype dtype, size_t index) {
    if (dtype == DTYPE_F32)
        return ((const float *)values)[index];
    uint16_t bits = ((const uint16_t *)values)[index];
    return dtype == DTYPE_F16 ? f16_to_float(bits) : bf16_to_float(bits);
}

/* SplitMix64, as a function of a key and a counter. The draw is defined by these very constants. */

#define HASH_STEP UINT64_C(0x9E3779B97F4A7C15)

static inline uint64_t draw_mix(uint64_t z) {
    z = (z ^ z >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    z = (z ^ z >> 27) * UINT64_C(0x94D049BB133111EB);
    return z ^ z >> 31;
}

static inline uint64_t draw_split(uint64_t key, uint64_t n) {
    return draw_mix(key + (n + 1) * HASH_STEP);
}

/* The seed of a prompt's run. Prompt 0 has `seed` itself, and the others a hash of both numbers,
 * from 1 to 2^31 - 1, which every engine takes. */
static inline uint64_t prompt_seed(uint64_t seed, uint64_t prompt) {
    return prompt ? 1 + draw_split(draw_mix(seed), prompt) % INT32_MAX : seed;
}

/* Token ids as users list them: `1,5,10-20,151665-`. */

/* A sequence: order and repeats matter. Zeroed is empty. */
struct ids {
    int32_t *at;
    size_t count, capacity;
};

#define ID_RANGE_OPEN INT32_MAX

struct id_range {
    int32_t first, last; /* inclusive; `last` is ID_RANGE_OPEN for `N-` */
};

/* Ranges as they were written; they may overlap. Zeroed is empty. */
struct id_set {
    struct id_range *at;
    size_t count, capacity;
};

bool ids_push(struct ids *ids, int32_t id, struct error *error);
bool id_set_push(struct id_set *set, struct id_range range, struct error *error);

/* Appends every id of the ranges, in their order. An open range is an error. */
bool ids_push_ranges(struct ids *ids, const struct id_set *set, struct error *error);

/* Appends. Commas, semicolons, white space and brackets separate; `#` starts a comment. */
bool id_set_parse(struct id_set *set, const char *text, struct error *error);

bool id_set_has(const struct id_set *set, int32_t id);

void ids_free(struct ids *ids);
void id_set_free(struct id_set *set);

/* Numbers as flags spell them: the whole text must be the number. */

bool parse_unsigned(const char *text, uint64_t low, uint64_t high, uint64_t *value,
                    struct error *error);
bool parse_integer(const char *text, int64_t low, int64_t high, int64_t *value,
                   struct error *error);

/* Takes infinities, but not NaN, nor a number that a double cannot hold. */
bool parse_real(const char *text, double *value, struct error *error);

struct real_text {
    char text[32];
};

/* The fewest digits that read back as `value`. */
struct real_text real_text(double value);

/* The bytes that each token stands for in running text. Formats fill it; DRY reads it. */

struct piece {
    const char *bytes; /* not terminated, and not always whole UTF-8 characters */
    size_t length;
};

struct pieces {
    struct piece *at;
    uint32_t count;
};

/* One row of logits, as formats hand it to samplers. */

#define MAX_VOCAB_SIZE (1U << 24)
#define NO_TOKEN (-1)

/* The leading tokens of a partial row. No unlisted token has a greater logit than a listed one. */
struct top_list {
    uint32_t count;      /* 0 if nothing is known of the row */
    const int32_t *ids;  /* by falling logit, then by rising id; no id comes twice */
    const float *logits; /* finite */
    /* Bounds on the log of the sum of exp(logit) over the unlisted tokens, a recorded one included:
     * -inf and +inf if nothing is known, and both -inf if every unlisted logit is -inf. */
    double rest_low, rest_high;
    float recorded_logit; /* of a recorded token that is not listed, or NaN */
    bool shifted;         /* log-probabilities: the model's logits less an unknown constant */
    /* The list and an unlisted recorded token hold more than all the mass, beyond what rounding
     * explains. The values cannot be trusted, and nothing is known of the rest. */
    bool overfull;
    bool after_chain;    /* the source says that its own sampler chain made these values */
    double missing_mass; /* the most that the unlisted tokens' share can be; samplers ignore it */
};

/* Why an engine took no token from the model's own row, and drew from a masked copy. */
enum masked_by {
    NOT_MASKED,
    MASKED_BY_REFUSAL, /* the chain drew from it, and a grammar refused that token */
    MASKED_BY_GRAMMAR, /* before any draw, and the model's top token is among those removed */
    MASKED_BY_BUDGET,  /* a reasoning budget left one token */
};

struct row {
    const void *logits; /* `size` values, aligned to their type, or NULL on a partial row */
    enum dtype dtype;
    uint32_t size;
    uint64_t number;  /* counted through the whole stream */
    int32_t recorded; /* the token that an engine chose here, below `size`, or NO_TOKEN */

    const struct top_list *list; /* NULL unless the row is partial */
    bool size_unknown;           /* of a partial row: `size` only bounds the ids that are listed */
    const uint32_t *mask;        /* or NULL; bit t % 32 of word t / 32 allows token t */

    /* If the token was forced, this row is what it was drawn from, and `unmasked` is the model's
     * own. Only that one has `masked_by`. Its `recorded` is the refused token, or NO_TOKEN. */
    const struct row *unmasked;
    enum masked_by masked_by;

    /* In a stream of several texts: the numbers that stand for position 0 and for draw 0. */
    uint64_t origin, draw_origin;
};

/* How many tokens of its own text were generated before the row. */
static inline uint64_t row_position(const struct row *row) {
    return row->number - row->origin;
}

/* With the seed, this gives the row's random numbers. */
static inline uint64_t row_draw_number(const struct row *row) {
    return row->number - row->draw_origin;
}

/* On a partial row this searches the list, and gives -inf for a token that is not in it. */
static inline float row_logit(const struct row *row, uint32_t token) {
    if (!row->list)
        return dtype_load(row->logits, row->dtype, token);
    for (uint32_t i = 0; i < row->list->count; i++)
        if (row->list->ids[i] == (int32_t)token)
            return row->list->logits[i];
    return float_from_bits(0xFF800000);
}

static inline bool row_allows(const struct row *row, uint32_t token) {
    return !row->mask || row->mask[token / 32] >> token % 32 & 1;
}

/* A compensated sum: its error does not grow with the number of terms. Zeroed is empty. */

struct sum {
    double rounded, lost;
};

static inline void sum_add(struct sum *sum, double term) {
    double total = sum->rounded + term;
    double taken = total - sum->rounded;
    sum->lost += (sum->rounded - (total - taken)) + (term - taken);
    sum->rounded = total;
}

static inline double sum_value(struct sum sum) {
    return sum.rounded + sum.lost;
}

enum utf8_form { UTF8_WHOLE, UTF8_CUT_SHORT, UTF8_BROKEN };

struct utf8 {
    enum utf8_form form;
    uint32_t code; /* if whole */
    size_t length; /* if not whole, of the longest start that could have become a character */
};

/* The first character of at least one byte. */
struct utf8 utf8_next(const char *bytes, size_t available);

#endif
