/* What the engines of --as are made of. */
#ifndef LIB_ENGINES_ENGINES_H
#define LIB_ENGINES_ENGINES_H

#include "lib/rules.h"

/* Sorts by logit, highest first. They differ in where they leave ties, and that can change a token.
 * sorts.c names each algorithm, and the project whose behaviour it matches. */

/* The places from `first` to before `end`. A sort that is told which places are wanted may leave
 * the others in any order. */
struct interval {
    uint32_t first, end;
};

static inline bool intervals_meet(struct interval a, struct interval b) {
    return a.first < b.end && b.first < a.end;
}

/* Ties keep their order. `spare` has room for `count`. */
void sort_stable(struct candidate *items, uint32_t count, struct candidate *spare);

/* Ties end up as in libstdc++'s std::sort, and in its std::partial_sort of the first `k`. */
void cxx_sort(struct candidate *items, uint32_t count, struct interval wanted);
void cxx_partial_sort(struct candidate *items, uint32_t count, uint32_t k);

/* And as in its std::nth_element. */
void cxx_nth_element(struct candidate *items, uint32_t count, uint32_t place);

/* The same partial sort of a whole row. Only the best `k` are written. */
void cxx_partial_sort_row(const float *logits, uint32_t count, uint32_t k, struct candidate *best);

/* Ties end up as in Go's slices.SortFunc, and as when container/heap keeps the best `k` of a row.
 */
void go_sort(struct candidate *items, uint32_t count, struct interval wanted);
void go_heap_select(const float *logits, uint32_t count, uint32_t k, struct candidate *best);

/* An engine's array of candidates. It starts as the row itself, every token in id order, and is
 * written out as a list only when a stage reorders or shortens it.
 *
 * Sorting the row as the engine does is slow, and settles nothing but the order of ties. So the
 * first sort is put off: the list gets the right logits from the ranking, with places standing in
 * for tokens, and the engine's sort runs only if a tied place's token is asked for. */

struct candidates;

/* An engine's sort of the best `k` of candidates_row into `array->ranked`. It may use
 * `array->spare`. */
typedef void engine_sort(struct candidates *array, uint32_t k, struct interval wanted);

struct candidates {
    uint32_t size;           /* of the vocabulary */
    uint32_t count;          /* of the candidates, which may include some at -inf */
    struct candidate *items; /* NULL until they are listed */
    struct ranking *ranking; /* of the row, until then */
    const struct kernel *kernel;
    struct row row;

    engine_sort *put_off; /* if set, each item's `token` is its place in `ranked` */
    uint32_t put_off_k;
    bool tie_broken; /* the result depends on the order of a tie, and so on the whole row */

    /* Room for `size` each; `ranked` has one more. */
    struct candidate *list, *ranked, *spare;
    float *logits, *weights;
    uint32_t *places;
};

/* Its arrays and its ranking are the workspace's. */
bool candidates_load(struct candidates *array, struct sample_workspace *workspace,
                     const struct row *row, struct error *error);

/* The row as floats, as it was when the candidates were listed. */
const float *candidates_row(struct candidates *array);

/* Lists every token, unless there is a list. */
void candidates_list(struct candidates *array);

/* Keeps the candidates whose logit is at least `least` and above -inf, in their order. */
void candidates_keep_from(struct candidates *array, float least);

/* Keeps one candidate of an array that is not listed. */
void candidates_keep_only(struct candidates *array, int32_t token);

/* The first `count` of the row in rank order, filled up with -inf. Lists nothing. */
const struct candidate *candidates_rank(struct candidates *array, uint32_t count);

/* How many of the row can change a float sum of weights that starts with the top's. */
uint32_t candidates_count_weighty(struct candidates *array, float temperature);

/* The list in a stable order by logit, in `ranked`. */
const struct candidate *candidates_sorted(struct candidates *array);

/* Lists the first `count` of those just ranked, as `sort` of the best `k` would leave them. */
void candidates_list_ranked(struct candidates *array, uint32_t count, engine_sort *sort,
                            uint32_t k);

/* The token at an index of the list. After this, only candidates_load may follow. */
int32_t candidates_take(struct candidates *array, uint32_t index);

/* Gives every item its real token. */
void candidates_settle(struct candidates *array);

/* Changing logits: candidates_open, any candidates_find (NULL for no candidate), then
 * candidates_close, which fails if an array that is not listed has become a bad row.
 * candidates_divide does all three. */
void candidates_open(struct candidates *array);
float *candidates_find(struct candidates *array, int32_t token);
bool candidates_close(struct candidates *array, struct error *error);
bool candidates_divide(struct candidates *array, float divisor, struct error *error);

/* The greatest logit that is a number. */
float candidates_top(const struct candidates *array);

/* How many candidates are above -inf. */
uint32_t candidates_count_live(struct candidates *array);

/* Notes any tie among neighbours of a list that has just been sorted. */
void candidates_note_ties(struct candidates *array);

/* Whether a list holds +inf or NaN, or nothing above -inf. */
bool candidates_has_overflowed(const struct candidates *array);

/* The candidates as a ranking. NULL if they have overflowed. After this, only candidates_load may
 * follow.
 */
struct ranking *candidates_to_ranking(struct candidates *array, struct error *error);

/* Passes over a whole row of floats, four at a time on any CPU. */

void dense_list(const float *logits, uint32_t count, struct candidate *items);
void dense_fill(float *logits, uint32_t count, float value);
void dense_multiply(float *values, uint32_t count, float factor);
void dense_subtract(const float *logits, uint32_t count, float shift, float *differences);
void dense_divide(const float *logits, uint32_t count, float divisor, float *quotients);

/* The first token from `token` on whose logit is above `bar`, or `count`. */
uint32_t dense_next_above(const float *logits, uint32_t token, uint32_t count, float bar);

struct running_sum {
    float sum;
    uint32_t token; /* whose term took the sum past the limit, or `count` */
};

/* Adds expf(logit - top) / divisor by rising id, with the very roundings of a plain float loop,
 * until the sum is above `limit`. `top` is the greatest logit, and `divisor` from 1 to 2^24. */
struct running_sum dense_running_sum(const struct kernel *kernel, const float *logits,
                                     uint32_t count, float top, float divisor, float limit);

/* Uniform numbers, and inverse transform sampling from a list of weights. They match the rounding
 * of std::generate_canonical and std::discrete_distribution in GNU libstdc++. */

/* The conversion rounds to nearest and so can reach 1, which the result must stay below. */
static inline double cxx_uniform(uint64_t bits) {
    return fmin((double)bits * 0x1p-64, 1 - 0x1p-53);
}

static inline float cxx_uniform_float(uint32_t bits) {
    return fminf((float)bits * 0x1p-32F, 1 - 0x1p-24F);
}

static inline double sum_in_double(const float *weights, uint32_t count) {
    double total = 0;
    for (uint32_t i = 0; i < count; i++)
        total += weights[i];
    return total;
}

static inline float sum_in_float(const float *weights, uint32_t count) {
    float total = 0;
    for (uint32_t i = 0; i < count; i++)
        total += weights[i];
    return total;
}

/* The index that `uniform` picks; the first if the weights hold a NaN. */
static inline uint32_t cxx_discrete(const float *weights, uint32_t count, double uniform) {
    double total = sum_in_double(weights, count);
    double reached = weights[0] / total;
    uint32_t index = 0;
    while (reached < uniform && index + 1 < count)
        reached += weights[++index] / total;
    return index;
}

/* What every engine's sampler is made of: an array of candidates, a rule for each step, a draw. */

#define MAX_GENERATOR_SIZE 5120

/* The order of a sum or a search in an engine that is built for AVX2 depends on this. */
enum { AVX2_LANES = 8 };

/* One pass of an engine over one row. Steps may change this, but nothing in the sampler. */
struct emulator {
    const struct sample_sampler *sampler;
    const struct row *row; /* as it was given */
    struct candidates array;
    enum stage stage;      /* the one that is running */
    enum stage next_stage; /* in this pass, or STAGE_COUNT */
    struct error *error;
    bool failed;

    /* For the draw: the generator and the state to move on, and whether `p` is wanted. */
    struct draw_state *progress;
    bool detail;

    /* Rules may skip work that bounds show cannot matter: on a full row, except under --kernel
     * reference. If only the token is wanted, they may also leave out candidates that cannot win.
     */
    bool shortcuts, only_token;

    /* On a partial row the engine cannot sum the mass. Top-p must then keep this many; else 0. */
    uint32_t top_p_keeps;
    bool truncated_by_bounds; /* by weight, while unlisted tokens were still candidates */

    /* What a step notes for later ones. */
    bool sorted;        /* llama.cpp's own flag, which may be wrong */
    bool xtc_coin_used; /* llama.cpp */
    bool weighed;       /* ollama: `array.weights` holds the softmax, from before any truncation */
    float top_k_edge;   /* transformers: the least logit that top-k kept, or -inf */

    /* For engines that run on a GPU. */
    rank_t sure, possible; /* its boundary so far is between these two, in `array.ranking` */
    uint32_t head_count;   /* so many are in `array.ranked` */
    bool near_tie;         /* rounding may change the token, wherever the boundary is */
};

/* The candidates that all the steps leave of a full row, in the engine's order. They last until the
 * workspace's next use. NULL for a bad row. */
const struct candidate *emulator_list(const struct sample_sampler *sampler,
                                      struct sample_workspace *workspace, const struct row *row,
                                      uint32_t *count, struct error *error);

/* A flag's value as engines hold it. */
static inline float setting_value(const struct settings *settings, enum param param) {
    return (float)settings->value[param];
}

static inline float flag_value(const struct emulator *emulator, enum param param) {
    return setting_value(&emulator->sampler->settings, param);
}

/* --top-k, held to the number of candidates; all of them if it is off. */
uint32_t emulator_top_k(const struct emulator *emulator);

bool emulator_runs(const struct emulator *emulator, enum stage stage);

/* A pass whose `edit` changes the array, which must be open. */
struct pass emulator_pass(struct emulator *emulator);

/* Closes the array, and fails if it has become a bad row. */
void emulator_close(struct emulator *emulator);

/* The rule of a stage that only bans tokens, and so is the same in every engine. */
void emulator_ban(struct emulator *emulator);

/* Applies --allow and --ban to an open array that is not listed. */
void emulator_mask(struct emulator *emulator);

/* For an engine that draws by weights which were normalised before it truncated: notes if the
 * rounding of another total could move the draw. The walk has passed `goal` at `index`, with this
 * `sum`. */
void emulator_check_walk(struct emulator *emulator, uint32_t index, float sum, float goal,
                         float total);

/* For `choose_steps`: keeps the steps whose STAGE_BIT is in `stages`, and returns how many. */
size_t keep_steps(enum stage *steps, size_t count, uint64_t stages);

/* For `uses_generator`. */
bool is_not_greedy(const struct settings *settings);

/* For a table of versions. */
#define STAGE_ORDER(...) ((const enum stage[]){__VA_ARGS__, STAGE_COUNT})

/* For engines that run on a GPU. It sums in another order than a CPU, and its division, exponential
 * and logarithm may be off in the last bits. So each truncation also notes the least and the most
 * that it might keep, and the draw says whether any of that could change the token.
 *
 * These truncations keep a prefix of `array.ranking`, which stays as it was before the first of
 * them. */

/* How far a GPU's float32 sum of probabilities may be off, as a share of the total. */
#define GPU_SUM_ERROR 0x1p-18

/* How far the difference of two leading logits or scores may be off. */
float gpu_logit_error(const struct emulator *emulator);

/* The first `count` of the ranking at least, and one more; filled up with -inf. */
const struct candidate *gpu_head(struct emulator *emulator, uint32_t count);

/* The length of a head that weighs more than `weight`, or that holds all candidates. */
uint32_t gpu_count_past(struct emulator *emulator, double weight);

/* The length of the shortest prefix of the head that weighs `weight`; from 1 to `count`. */
uint32_t gpu_count_reaching(struct emulator *emulator, uint32_t count, double weight);

/* Lists the candidates up to a rank, by rising id. */
void gpu_keep_to(struct emulator *emulator, rank_t rank);

/* Each notes a boundary: between two ranks; at a logit; and after a candidate, by counting. */
void gpu_note_range(struct emulator *emulator, rank_t sure, rank_t possible);
void gpu_note_edge(struct emulator *emulator, float edge, float error);
void gpu_note_count(struct emulator *emulator, rank_t last, float error);

/* Whether another logit of the ranking lies within `error` of this one, and differs from it. */
bool gpu_has_neighbour(const struct emulator *emulator, float logit, float error);

/* Whether any candidate is between `sure` and `possible`. */
bool gpu_is_in_doubt(const struct emulator *emulator);

/* The rule for a greedy draw. Only the penalties can have rounded its logits. */
void gpu_keep_top(struct emulator *emulator);

/* Gumbel noise from MurmurHash3 of the seed, the position in the sequence, and a key. */
struct hashed_noise {
    double (*score)(float logit, uint32_t hash);
    uint32_t best_hash; /* the one with the most noise: 0 or UINT32_MAX */
};

/* The Gumbel-max draw from the listed candidates, or else from the row. Each one's `token` is its
 * key. `widest` is what the stages might keep at most; NULL if that is the same. */
struct candidate gpu_hashed_draw(struct emulator *emulator, const struct hashed_noise *noise,
                                 const struct candidate *widest, uint32_t widest_count);

/* Fills in the choice, where the winner had this logit. */
void gpu_choose(struct emulator *emulator, struct candidate winner, struct choice *choice);

/* The 32-bit Mersenne Twister, which llama.cpp and PyTorch both draw from. */

enum { MT19937_WORDS = 624 };

struct mt19937 {
    uint32_t state[MT19937_WORDS];
    uint32_t used;
};

void mt19937_seed(struct mt19937 *twister, uint32_t seed);
uint32_t mt19937_next(struct mt19937 *twister);
void mt19937_skip(struct mt19937 *twister, uint64_t count);

/* What transformers, vLLM and SGLang do alike, as PyTorch's AVX2 kernels compute it. They mask a
 * row in place, so a listed array holds the tokens above -inf, by rising id. */

/* The flags and the rules that transformers and vLLM both have. */
#define TORCH_PARAMS                                                                               \
    (PARAM_BIT(PARAM_ALLOW) | PARAM_BIT(PARAM_BAN) | PARAM_BIT(PARAM_LOGIT_BIAS) |                 \
     PARAM_BIT(PARAM_MIN_TOKENS) | PARAM_BIT(PARAM_BAN_SEQUENCE) |                                 \
     PARAM_BIT(PARAM_REPEAT_PENALTY) | PARAM_BIT(PARAM_TEMP) | PARAM_BIT(PARAM_TOP_K) |            \
     PARAM_BIT(PARAM_TOP_P) | PARAM_BIT(PARAM_MIN_P) | PARAM_BIT(PARAM_SEED))
#define TORCH_RULES                                                                                \
    [STAGE_BIAS] = torch_bias, [STAGE_MIN_TOKENS] = emulator_ban,                                  \
    [STAGE_BAN_SEQUENCE] = emulator_ban, [STAGE_TEMPERATURE] = torch_temperature

/* At --temp 0 they do not truncate. */
size_t torch_steps(const struct settings *settings, enum stage *steps, size_t count);

/* The ranges that vLLM and SGLang both take from the OpenAI API. */
bool torch_check_request(const struct settings *settings, const char *engine, struct error *error);

/* Masks, then adds the last bias given for each token. */
void torch_bias(struct emulator *emulator);

/* 0 keeps the first of the greatest logits. */
void torch_temperature(struct emulator *emulator);

/* Both list the array, and write a value for each candidate to `array->weights`. */
void torch_softmax(struct candidates *array);
void torch_log_softmax(struct candidates *array);

/* The softmax of `count` logits that stand from `first` on in a row of `size`, the rest -inf. */
void torch_softmax_run(const struct kernel *kernel, float *logits, uint32_t count, uint32_t first,
                       uint32_t size, float top);

/* Tensor.sum of fewer than 512 floats, with its roundings. */
float torch_sum(const float *terms, uint32_t count);

/* Keeps every tie with the k-th, and returns the least logit that may stay. */
float torch_top_k(struct candidates *array, uint32_t k);

/* The first `k` of an array that is not listed, with ties as torch.topk leaves them. */
const struct candidate *torch_top_ranked(struct candidates *array, uint32_t k);

/* Drops tokens from the least up while their mass is at most `tail`. Which of a tie go depends on
 * the row that was sorted: in it, the logits below `masked_below` were -inf. */
void torch_top_p(struct emulator *emulator, float tail, float masked_below);

/* The revisions of llama.cpp. Each has the changes of those before it, and is first in the release
 * of llama-cpp-python that is named. */
enum llama_cpp_revision {
    LLAMA_CPP_B9222,
    LLAMA_CPP_UNSORTED_SIGMA, /* 0.3.32: top-n-sigma does not sort */
    LLAMA_CPP_LONE_DRAW,      /* 0.3.35: a lone candidate takes a random number; no window of -1 */
    LLAMA_CPP_GREEDY_ENDING   /* 0.3.38: a chain that ends by keeping one token has no draw */
};

#endif
