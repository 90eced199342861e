/* What the stages' rules are written with: the fast path, the reference and partial rows. */
#ifndef LIB_RULES_H
#define LIB_RULES_H

#include "lib/sampler.h"

/* The inside of a ranking, for the fast path. docs/internals.md derives its bounds. */

/* The relative error of a ratio of two sums: KERNEL_ERROR twice, and the reference's own. */
#define SUM_ERROR (2.5 * KERNEL_ERROR)

/* The same for a sum that leaves out the top. Its weights may all be 555 nats below the top, and
 * each nat costs 4.6e-16. */
#define DEEP_ERROR (4 * SUM_ERROR)

/* More than an entropy or a mean logit gains from weights raised to KERNEL_LEAST_WEIGHT. */
#define LEAST_WEIGHT_ERROR 1e-190

struct bounds {
    double least, most;
};

struct ranking {
    const struct kernel *kernel;
    struct blocks blocks;
    uint32_t size;
    uint32_t block_count;
    uint32_t group_count; /* blocks of block maxima */

    struct candidate top;
    rank_t last; /* no later token is a candidate; earlier ones that are not have been masked */
    double temperature;
    struct mass rest; /* of the candidates after the top */
    enum { REST_UNKNOWN, REST_WEIGHT, REST_MASS } known;

    /* The fast path gives the reference's answer or none: a comparison that falls within the
     * error of its operands sets `needs_reference`, and the row then goes to the reference. */
    bool needs_reference;
    double slack;                 /* SUM_ERROR, and more after a dynamic temperature */
    double temperature_error;     /* the relative error of a dynamic temperature */
    bool needs_exact_temperature; /* a rule allows no such error, so better sums cannot help */

    double least_log_p; /* mirostat might have dropped a token that is less likely than this */

    /* Where only the token is wanted, a first try may set `approximate` after loading: long sums
     * are then estimated in float, and the fallback comes more often. */
    bool approximate;
    double estimate_error; /* what that adds to the relative error of `rest` */

    /* While it holds a list: the blocks that were given candidates. All others are masked whole. */
    bool holds_list;
    uint32_t *used;
    uint32_t used_count;

    /* Blocks patched since their maxima were taken, and whether each is among them. */
    uint32_t *dirty;
    uint32_t dirty_count;
    bool *is_dirty;

    /* For taking the block maxima as a row of their own: its maxima, padded as they are; its
     * flags, all 0; and a scratch list of its blocks. */
    float *peaks;
    uint8_t *no_flags;
    uint32_t *groups;

    /* Scratch: two arrays by block, one by group, and the rest as long as the padded row. */
    uint32_t *list;
    float *score_bounds, *score_peaks;
    int32_t *tokens;
    float *logits;
    uint64_t *keys;
    uint64_t *shares;
    double *weights;
};

static inline struct span ranking_window(const struct ranking *ranking) {
    return (struct span){0, ranking->last};
}

/* Floats differ by at least 1e-45, so at this temperature only ties with the top have weight.
 * Lower ones, which may be too small to invert, are weighed as if they were this. */
#define MIN_TEMPERATURE 1e-60

static inline struct scale ranking_scale(const struct ranking *ranking) {
    double temperature = ranking->temperature;
    return (struct scale){ranking->top.logit,
                          1 / (temperature > MIN_TEMPERATURE ? temperature : MIN_TEMPERATURE)};
}

/* A token's logit, be it a candidate or not. */
static inline float ranking_stored(const struct ranking *ranking, uint32_t token) {
    const struct blocks *blocks = &ranking->blocks;
    return blocks->flags[token / BLOCK] & BLOCK_COPIED
               ? blocks->copy[token]
               : dtype_load(blocks->row, blocks->dtype, token);
}

/* ranking_logit, for a token that is within the row. */
static inline float ranking_candidate_logit(const struct ranking *ranking, uint32_t token) {
    const struct blocks *blocks = &ranking->blocks;
    if (blocks->flags[token / BLOCK] & BLOCK_MASKED &&
        !(blocks->live[token / BLOCK] >> token % BLOCK & 1))
        return -INFINITY;
    float logit = ranking_stored(ranking, token);
    return rank_of((struct candidate){(int32_t)token, logit}) <= ranking->last ? logit : -INFINITY;
}

/* The index of the first greatest of `count` values, at least one. */
uint32_t ranking_first_greatest(const float *values, uint32_t count);

/* The blocks that may hold candidates of the span, in `list`. */
struct selection ranking_select(struct ranking *ranking, struct span span);

/* Those of them whose maxima are below `high`. The span may reach past the ranking's last. */
struct selection ranking_select_below(struct ranking *ranking, struct span span, float high);

/* Puts the span's candidates in `tokens` and `logits`, and returns how many. */
uint32_t ranking_collect(struct ranking *ranking, struct span span);

/* The rank through the least float with logit - top >= offset, candidate or not. */
rank_t ranking_at_offset(const struct ranking *ranking, double offset);

/* The rank of the `count`-th candidate, or RANK_LAST if that would keep them all. */
rank_t boundary_at_count(struct ranking *ranking, uint32_t count);

/* The rank of the last candidate at or before `rank`, or 0. */
rank_t ranking_last_to(struct ranking *ranking, rank_t rank);

/* Puts the ranks of the first `count` candidates in `keys`, in order, and returns how many. */
uint32_t ranking_sort_head(struct ranking *ranking, uint32_t count);
uint32_t ranking_sort_to(struct ranking *ranking, rank_t rank); /* those up to a rank */
uint32_t ranking_sort_span(struct ranking *ranking, struct span span);

/* A rank that at least `count` blocks, and not many more, have a candidate at or before. */
rank_t ranking_reach_of_blocks(struct ranking *ranking, uint32_t count);

/* Whether weights at this temperature may be estimated. */
bool ranking_may_estimate(const struct ranking *ranking, double temperature);

/* An estimate raises each weight to exp(-ESTIMATE_RANGE) < 1e-26, which adds at most this. */
#define ESTIMATE_FLOOR (1e-26 * MAX_VOCAB_SIZE)

/* Estimates the total weight, unless it is known, even if the ranking is not approximate. The
 * caller must then call ranking_forget_estimate, which returns whether it discarded an estimate. */
void ranking_estimate_total(struct ranking *ranking);
bool ranking_forget_estimate(struct ranking *ranking);

/* What estimating added to the relative error of the total weight, once that was asked for. */
static inline double ranking_total_error(const struct ranking *ranking) {
    return ranking->estimate_error * ranking->rest.weight / (1 + ranking->rest.weight);
}

/* The logarithm of the sum of the weights. */
double ranking_log_weight(struct ranking *ranking);

/* Where a rule on probability or mass truncates a ranking. Each sets the ranking's
 * `needs_reference` if the reference might end elsewhere. */

/* The rank through the candidates with logit - top >= offset, for an offset known within `error`.
 */
rank_t boundary_at_offset(struct ranking *ranking, double offset, double error);

/* The same for ln(weight) >= bound, and for ln(p) >= bound. `error` is the bound's own. */
rank_t boundary_at_log_weight(struct ranking *ranking, double bound, double error);
rank_t boundary_at_log_p(struct ranking *ranking, double bound, double error);

/* The end of the shortest prefix whose mass reaches `mass`. */
rank_t boundary_at_mass(struct ranking *ranking, double mass);

/* The candidates nearest in logit to the mean under p, up to `mass` and at least `min_keep` of
 * them, and ties with the last. */
struct span typical_span(struct ranking *ranking, double mass, uint32_t min_keep);

/* The draw: the Gumbel-max trick. Each token has an exponential arrival time that depends on seed,
 * row and token alone, and the greatest (logit - top) / temperature - ln(arrival) wins: an exact
 * draw from the softmax. Every constant here is promised to scripts: see THE DRAW in sample(1). */

/* No arrival is earlier than 2^-59, so none adds more than this to a score. */
#define MAX_NOISE 41

/* No noise is below -4, so a token more than MAX_NOISE + 4 nats below the top cannot win. */
#define MAX_WINNER_DEPTH 50

/* The greatest logit that adaptive-p gives. */
#define ADAPTIVE_PEAK 5

struct draw {
    uint64_t key, blocks, tokens;
};

/* Uniform, and strictly between 0 and 1. */
static inline double draw_unit(uint64_t hash) {
    return ((double)(int64_t)(hash >> 12) + 0.5) * 0x1p-52;
}

static inline struct draw draw_for(uint64_t seed, uint64_t row) {
    uint64_t key = draw_split(draw_mix(seed), row);
    return (struct draw){key, draw_split(key, 0), draw_split(key, 1)};
}

static inline double draw_coin(struct draw draw) {
    return draw_unit(draw_split(draw.key, 2));
}

/* A block's hash gives the first arrival among its tokens, and says whose it is. */
static inline double draw_arrival(struct draw draw, int32_t token) {
    uint64_t hash = draw_split(draw.blocks, (uint64_t)token / BLOCK);
    double first = -log(draw_unit(hash)) / BLOCK;
    if (hash % BLOCK == (uint64_t)token % BLOCK)
        return first;
    return first - log(draw_unit(draw_split(draw.tokens, (uint64_t)token)));
}

/* What adaptive-p makes the logit of a token whose probability is `p`. */
static inline double adaptive_logit(double p, double target) {
    const double width = 0.3, sharpness = 10;
    double distance = fabs(p - target) / width;
    return ADAPTIVE_PEAK - sharpness * distance * distance / (1 + distance);
}

/* At least the noise, -ln(arrival), of every token of the first `blocks` blocks. */
double draw_max_noise(struct draw draw, uint32_t blocks);

/* The winner among a ranking's candidates. */
struct candidate gumbel_argmax(struct ranking *ranking, struct draw draw);

/* The same when adaptive-p scores them by how near their p is to `target`. */
struct candidate gumbel_argmax_adaptive(struct ranking *ranking, struct draw draw, double target);

/* What a stage's rule is given: one pass of one sampler over one row. */

/* A token's new logit, on the row's own scale: an amount that is meant to be subtracted after the
 * logits were divided by `temperature` is multiplied by it. It never falls as `logit` rises. */
typedef float logit_rule(const struct pass *pass, float logit, double argument, double temperature);

struct pass {
    const struct sample_sampler *sampler;
    const double *value; /* the sampler's flags */
    const struct row *row;
    struct draw draw;

    /* The candidates, in one of three forms. */
    struct ranking *ranking;   /* for a fast rule */
    struct sorted *list;       /* for a reference or partial rule */
    struct emulator *emulator; /* for an engine */

    /* Applies a rule to one token of any form, if it is a candidate. */
    void (*edit)(const struct pass *pass, int32_t token, logit_rule *rule, double argument);
};

/* What a draw gives. */
struct outcome {
    struct choice choice;
    double feedback; /* if the chain has a learner */
};

static inline struct pass pass_for(const struct sample_sampler *sampler, const struct row *row) {
    return (struct pass){.sampler = sampler,
                         .value = sampler->settings.value,
                         .row = row,
                         .draw = draw_for(sampler->settings.seed, row_draw_number(row))};
}

static inline uint32_t pass_min_keep(const struct pass *pass) {
    return (uint32_t)pass->value[PARAM_MIN_KEEP];
}

/* For `ignores_truncation`. */
static inline bool pass_always(const struct pass *pass) {
    (void)pass;
    return true;
}

static inline float banned_logit(const struct pass *pass, float logit, double argument,
                                 double temperature) {
    (void)pass, (void)logit, (void)argument, (void)temperature;
    return -INFINITY;
}

static inline void pass_ban(const struct pass *pass, int32_t token) {
    pass->edit(pass, token, banned_logit, 0);
}

/* Small rules that several stages share. */

static inline uint32_t min_u32(uint64_t a, uint32_t b) {
    return a < b ? (uint32_t)a : b;
}

static inline uint32_t max_u32(uint32_t a, uint32_t b) {
    return a > b ? a : b;
}

/* A test on probability or mass is met by this share of its bound, so that five of ten equal
 * tokens reach a mass of 0.5 however their sum rounds. */
#define NEARLY (1 - 1e-12)

/* Top-h looks at so many tokens, as TopHLogitsWarper does in transformers. */
enum { TOP_H_HEAD = 100 };

/* Always fails: names the row's first NaN or +inf, or else says that it has no candidate. */
bool row_is_bad(const struct row *row, struct error *error);

/* Tests on p are made on logarithms, where no p underflows. */
static inline double log_bound(double p) {
    return log(p) + log(NEARLY);
}

/* A logit past the range of a float stays at the end of that range. */
static inline float saturated(double logit) {
    return (float)(logit > FLT_MAX ? FLT_MAX : logit < -FLT_MAX ? -FLT_MAX : logit);
}

/* The fast path: stages on a ranking, which is never sorted. Each stage moves an end of the
 * candidates or patches a few logits. Its answers hold only if the ranking is left without
 * `needs_reference`. */

struct pass fast_pass(const struct sample_sampler *sampler, const struct row *row,
                      struct ranking *ranking);

/* Loads the row for a run of `steps` steps. Unless that is 0, it applies --allow and --ban. */
bool fast_load(const struct pass *pass, size_t steps, bool approximate, struct error *error);

/* Runs the steps from `first` to before `end`. False if they leave no candidate. */
bool fast_steps(const struct pass *pass, size_t first, size_t end);

/* Runs the steps from `first` on, and draws. False if they leave no candidate. */
bool fast_draw(const struct pass *pass, size_t first, bool detail, struct outcome *outcome);

/* Keeps the candidates up to `end`, and at least --min-keep of them. */
void fast_keep_at_least(const struct pass *pass, rank_t end);

/* Top-p's `deferred_draw`. Later steps may only shorten the ranking, by rules that ignore its
 * length and total weight, or change its temperature. */
int32_t nucleus_draw(const struct pass *pass, size_t step);

/* The same where top-k is to run first, but has not. NO_TOKEN if its boundary may matter, and the
 * ranking is then as it was. */
int32_t nucleus_draw_within(const struct pass *pass, size_t step, uint32_t k);

/* A ranking that stands in for a sorted list, so that a row which falls back need not be sorted.
 * The reference's rules get the same values from it as from the plain list, to the last bit. */

struct lazy {
    struct ranking *ranking;
    struct candidate *at; /* the first `ready` candidates, by rank */
    uint32_t count, ready;

    /* Over the candidates after the top: the sums of weight, and of weight * (logit - top). */
    enum lazy_sums { LAZY_NOTHING, LAZY_REST, LAZY_MOMENT } known; /* the moment implies the rest */
    double rest, moment;
};

/* Sorts at least the first `count` candidates. */
void lazy_sort(struct lazy *lazy, uint32_t count);

/* Candidates as a plain sorted list. The reference rules work on it in double with compensated
 * sums, the slow and obvious way, and the fast path is tested against them. */

/* What is known of the tokens that a partial row does not list. */
struct unlisted {
    double count;       /* at most so many are candidates */
    rank_t after;       /* each ranks after this */
    double least, most; /* their weight at temperature 1, in units of the weight at `after` */
};

struct sorted {
    struct candidate *at; /* by rank */
    uint32_t count;
    double temperature;
    uint32_t *places; /* by token: its index in `at`, if that entry names it */
    double *scratch;  /* two for each token */
    bool edited;

    /* NULL, except where a row falls back. `at` is then filled only as far as the functions below
     * have been asked, so a rule must read it through them. */
    struct lazy *lazy;

    /* For a partial row. */
    struct unlisted unlisted;
    uint32_t sure;            /* the first so many are candidates; the others only may be */
    bool lost;                /* nothing is sure any more */
    bool truncated;           /* by an earlier stage */
    bool truncated_by_weight; /* by one that is not top-k */
    double magnitude;         /* the greatest absolute value of any logit so far */
    uint32_t enough;          /* see struct certainty */
    uint32_t top_p_keeps; /* at most so many listed tokens passed top-p; 0 if it was not bounded */
};

struct sorted *sorted_new(uint32_t vocab_size); /* NULL if memory runs out; `free` it */

/* Keeps the places from `first` to before `end`, and one at least. */
void sorted_keep(struct sorted *list, uint32_t first, uint32_t end);

void sorted_to_ranking(const struct sorted *list, struct ranking *ranking);

/* Makes a lazy list show its ranking as that is now. */
void sorted_from_ranking(struct sorted *list);

/* `at`, for reading its first `count` candidates. */
static inline const struct candidate *sorted_head(const struct sorted *list, uint32_t count) {
    if (list->lazy && count > list->lazy->ready)
        lazy_sort(list->lazy, count);
    return list->at;
}

static inline double sorted_logit_minus_max(const struct sorted *list, uint32_t place) {
    return (double)sorted_head(list, place + 1)[place].logit - list->at[0].logit;
}

/* A candidate's weight is exp((logit - top) / temperature), so the top's is 1. */
static inline double sorted_log_weight(const struct sorted *list, uint32_t place) {
    return sorted_logit_minus_max(list, place) / list->temperature;
}

double sorted_total(const struct sorted *list); /* of the weights */
double sorted_log_total(const struct sorted *list);
double sorted_mean(const struct sorted *list); /* of logit - top, under p */
double sorted_entropy(const struct sorted *list);

/* The sum of logit - top - centre, or of its square. Without the square, `centre` must be 0. */
double sorted_deviations(const struct sorted *list, double centre, bool squared);

/* How many candidates have ln(weight) >= bound, and how many have ln(p) >= bound. */
uint32_t sorted_count_from(const struct sorted *list, double bound);
uint32_t sorted_count_from_log_p(const struct sorted *list, double bound);

/* Stages on a partial row. The list holds every listed token that may be a candidate, and bounds
 * stand for the unlisted ones. Once a stage surely drops all of those, the kept set is known, and
 * the reference rules take over. docs/internals.md derives the bounds. */

/* Where a stage that keeps a prefix of the full row's ranking may end it. */
struct prefix_bounds {
    uint32_t sure, possible; /* it keeps at least and at most so many listed tokens */
    double unlisted;         /* and at most so many others */
    bool all_unlisted;       /* it drops none of those */
};

/* Fills the list from the row. The chain's masks apply if `masked`. */
void partial_load(const struct pass *pass, bool masked);

static inline bool partial_is_known(const struct sorted *list) {
    return !list->lost && list->unlisted.count == 0 && list->sure == list->count;
}

/* Runs a stage's partial rule, and notes what it has left in doubt. */
void partial_step(const struct pass *pass, const struct stage_info *stage);

/* Moves the bounds as a rule on one unlisted token could. */
void partial_edit_unlisted(const struct pass *pass, logit_rule *rule, double argument);

/* To be called after a stage that edited logits, once the list is sorted again. */
void partial_edited(const struct pass *pass);

/* Bounds on the sum of the weights of all candidates, and on their entropy. */
struct bounds partial_total(const struct pass *pass);
struct bounds partial_entropy(const struct pass *pass);

/* The first `count` candidates; those with ln(weight) at least a bound that is known within limits;
 * the same for ln(p); and the shortest prefix whose mass reaches `mass`. */
struct prefix_bounds prefix_at_count(const struct pass *pass, uint32_t count);
struct prefix_bounds prefix_at_log_weight(const struct pass *pass, struct bounds bound);
struct prefix_bounds prefix_at_log_p(const struct pass *pass, struct bounds bound);
struct prefix_bounds prefix_at_mass(const struct pass *pass, double mass);

/* The shorter of two prefixes, and the longer of one and --min-keep. */
struct prefix_bounds prefix_shorter(struct prefix_bounds a, struct prefix_bounds b);
struct prefix_bounds prefix_at_least(const struct pass *pass, struct prefix_bounds prefix);

void partial_keep(const struct pass *pass, struct prefix_bounds prefix);

/* Whether the first `count` listed tokens are surely the first `count` candidates. */
bool partial_knows_first(const struct pass *pass, uint32_t count);

/* Rules for a stage that cannot be bounded: one that keeps some prefix, and any other. */
void partial_unknown_prefix(const struct pass *pass);
void partial_give_up(const struct pass *pass);

/* For a stage whose rule in an engine sums over the whole row: the engine cannot be run on. */
void partial_needs_whole_row(const struct pass *pass);

struct certainty partial_certainty(const struct pass *pass);

/* Whether no unlisted token can reach this score in our draw. */
bool partial_beats_unlisted(const struct pass *pass, double score);

/* Runs a chain on a sorted list: by the reference rules, and on a partial row by the partial rules
 * until its kept set is known. */

/* Sets `pass->list` and the workspace's `certainty`. For an engine it stops as soon as the kept set
 * is known or lost, since the engine's own rules must go on from there. */
bool reference_run(struct pass *pass, struct sample_workspace *workspace, size_t steps,
                   struct error *error);

void reference_draw(const struct pass *pass, bool detail, struct outcome *outcome);

/* Runs our own chain on a row. This is the one place where the fast path falls back: first on exact
 * sums, then on the reference. */

enum effort {
    EFFORT_APPROXIMATE, /* long sums are estimated in float */
    EFFORT_EXACT,
    EFFORT_REFERENCE, /* the reference's rules, on as much of the ranking as they read */
    EFFORT_FULL_SORT, /* the plain reference */
};

struct request {
    enum effort effort; /* the first to try */
    size_t steps;
    bool detail;
    bool resumes; /* the workspace's ranking holds the result of `done` steps */
    size_t done;
};

/* With an `outcome` it draws. Without, it leaves the candidates in the workspace's ranking. A draw
 * that starts at EFFORT_REFERENCE leaves that ranking alone. */
bool chain_run(const struct sample_sampler *sampler, struct sample_workspace *workspace,
               const struct row *row, struct request request, struct outcome *outcome,
               struct error *error);

/* sampler_draw and sampler_kept, by an engine's rules. */
bool emulator_draw(struct sample_sampler *sampler, struct sample_workspace *workspace,
                   const struct row *row, bool detail, struct choice *choice, struct error *error);
struct ranking *emulator_kept(const struct sample_sampler *sampler,
                              struct sample_workspace *workspace, const struct row *row,
                              size_t steps, struct error *error);

/* Applies the rule to each token that would extend a repeat, with the power of the base as its
 * argument. False if the history since the last breaker is too short to search. llama.cpp's DRY
 * shares this with ours. */
bool dry_penalize(const struct pass *pass, logit_rule *rule);

#endif
