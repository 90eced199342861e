/* The library as the command sees it: the private side of sample.h. */
#ifndef LIB_SAMPLER_H
#define LIB_SAMPLER_H

#include "lib/kernel/kernel.h"
#include "lib/settings.h"

/* A number for each of some tokens. Its memory follows the tokens held, not the vocabulary. */

struct token_entry {
    int32_t token;
    uint32_t next; /* in its hash bucket: an index of `at` plus 1, or 0 */
    uint64_t value;
};

/* Zeroed is empty. */
struct token_table {
    struct token_entry *at; /* in no order */
    size_t count, capacity;
    uint32_t *buckets; /* `capacity` of them, a power of two */
};

/* NULL if the token is not there. The pointer lasts until the table changes. */
uint64_t *token_table_find(const struct token_table *table, int32_t token);

/* The same, but a token that is not there is added with the value 0. NULL if memory runs out. */
uint64_t *token_table_add(struct token_table *table, int32_t token, struct error *error);

void token_table_clear(struct token_table *table);

void token_table_free(struct token_table *table);

static inline uint64_t token_table_get(const struct token_table *table, int32_t token) {
    const uint64_t *value = token_table_find(table, token);
    return value ? *value : 0;
}

/* An index of a growing text. It finds the tokens that would extend a repeat in about log n steps
 * for each, whatever the text is. It takes about 100 bytes a token. */

/* Zeroed is empty. In the arrays, index 0 means none. */
struct suffix_automaton {
    uint32_t length; /* of the text */
    uint32_t whole;  /* the state of the whole text */
    struct {
        struct suffix_state *at;
        size_t count, capacity;
    } states;
    struct {
        struct suffix_edge *at;
        size_t count, capacity;
    } edges;
    struct {
        uint32_t *at;
        size_t count, capacity;
    } slots; /* a hash table of the edges; the count is a power of two */
};

/* If it fails, the automaton can only be freed. */
bool automaton_push(struct suffix_automaton *automaton, int32_t token, struct error *error);

/* Gives each token the length of the longest copy of the text's end that it has followed, among the
 * last `span` tokens. Copies below `shortest`, which is at least 1, are passed over, and those
 * above `longest` count as that. `found` must be empty. */
bool automaton_search(struct suffix_automaton *automaton, uint32_t span, uint32_t shortest,
                      uint32_t longest, struct token_table *found, struct error *error);

void automaton_free(struct suffix_automaton *automaton);

/* The tokens so far, and what the stages need to know of them. Memory grows with the tokens, up to
 * what the plan asks for. */

/* A search for the tokens that would extend a repeat: those that followed an earlier copy of the
 * history's last tokens. */
struct repeat_rule {
    uint32_t window;            /* how far back to look; 0 for no search */
    uint32_t shortest, longest; /* shorter copies are passed over, and longer ones count as this */
    bool follows_nothing;       /* the window's oldest token counts as following an empty copy */
};

enum { REPEATS_DRY, REPEATS_NGRAM, REPEAT_SEARCHES };

struct history_plan {
    uint32_t reach;       /* the last so many tokens can be read */
    int64_t count_window; /* the last so many are counted; -1: all */
    bool counts_output;   /* those after the prompt are also counted apart */
    struct repeat_rule rules[REPEAT_SEARCHES];
};

struct repeats {
    struct token_table found;  /* the result: for each token, its longest copy */
    struct token_table latest; /* the last position of each token of the window */
    struct {
        uint32_t *at; /* how far back the same token stood before, or 0 */
        size_t count, capacity;
    } links;       /* a ring beside the history's */
    uint64_t debt; /* the steps that searches along the links have taken beyond their allowance */

    /* Empty until the debt is too high. Its text starts after `origin` tokens of the history. */
    struct suffix_automaton automaton;
    uint64_t origin;
};

/* Zeroed is empty. Positions count from 1. */
struct history {
    struct ids ring;
    uint64_t ring_mask, length, prompt_length;
    struct token_table counts, output_counts;
    struct repeats repeats[REPEAT_SEARCHES];

    /* DRY's sequence breakers: the tokens that hold a whole one, and where the latest one is. */
    struct token_table breaking;
    uint64_t break_start, break_end;
};

/* 0 is the newest. */
static inline int32_t history_back(const struct history *history, uint64_t distance) {
    return history->ring.at[(history->length - 1 - distance) & history->ring_mask];
}

/* The repeats are out of date from a push until the next search. */
bool history_push(struct history *history, const struct history_plan *plan, int32_t token,
                  struct error *error);
bool history_search(struct history *history, const struct history_plan *plan, struct error *error);

/* If it fails, `copy` must still be freed. */
bool history_copy(struct history *copy, const struct history *history, struct error *error);
void history_free(struct history *history);

/* --allow and --ban as runs of blocks. Its memory follows the lists, not the vocabulary. */

/* In each block from `first` to before `end`, only the tokens with these bits are allowed. */
struct mask_run {
    uint32_t first, end;
    uint64_t allowed;
};

/* Zeroed, it allows every token. */
struct mask {
    struct mask_run *at; /* rising, and only the blocks that lose tokens */
    size_t count, capacity;
    uint32_t banned; /* how many tokens of the row it removes */
};

bool mask_allows(const struct mask *mask, int32_t token);

/* What another engine's sampler gives to stand in for our chain. Those of --as are in engines/. */

struct emulator;
struct choice;

/* One version of an engine. Each engine has a table of them, oldest first, ended by one without a
 * name. The last is what the engine's bare name means. */
struct engine {
    const char *name; /* as --as takes it, with the version: "llama.cpp@2026-12" */

    /* The builds or releases that are known to sample like this, or NULL. */
    const char *first, *last;

    /* A bare name in a stored file means this version. Such files come from release 1.1.0 or
     * earlier, so the mark never moves. */
    bool stored_bare;

    /* Which of the engine's changes this version has. Rules may test it. Versions with one revision
     * differ only in name. */
    unsigned revision;

    /* Where its defaults differ from ours; those left over are zero. */
    struct {
        enum param param;
        double value;
    } defaults[6];
    const enum stage *order; /* ends with STAGE_COUNT; NULL if it is ours */

    uint64_t params;   /* the PARAM_BITs of the flags that it has; the others are refused */
    uint64_t max_seed; /* a seed from the system is drawn from 1 to this; 0 if it takes none */
    const char *note;  /* said once on stderr, or NULL */

    /* Its rule for each stage that it has, and its last step. */
    void (*rules[STAGE_COUNT])(struct emulator *emulator);
    void (*choose)(struct emulator *emulator, struct choice *choice);

    /* The rest may be NULL or 0. */

    /* Refuses values that the engine refuses. */
    bool (*check)(const struct settings *settings, uint32_t vocab_size, struct error *error);

    /* A warning about these very settings, or NULL. */
    const char *(*caveat)(const struct settings *settings);

    /* Changes the steps that our chain would run into its own, and returns how many. */
    size_t (*choose_steps)(const struct settings *settings, enum stage *steps, size_t count);

    /* The temperature that it really uses for a --temp, if not that as a float. */
    double (*temperature)(double asked);

    /* Its random generator: plain bytes, which `seed` sets to where a state says. */
    size_t generator_size;
    bool (*seed)(void *generator, uint64_t seed, const struct sampler_state *state,
                 uint32_t vocab_size, struct error *error);
    bool (*uses_generator)(const struct settings *settings); /* so rows must come in order */

    /* False if our bounds on this partial row do not hold for its rules. */
    bool (*has_bounds)(const struct settings *settings, const struct row *row);

    /* Overrules `saves_draws` for the draw's own generator. */
    bool (*always_draws)(const struct settings *settings);

    /* Changes the first state of mirostat and adaptive-p. */
    void (*start)(struct sampler_state *state, const double *value);

    bool keeps_ties;      /* top-k keeps every tie with the k-th */
    bool top_k_reads_all; /* what top-k keeps depends on the least logit, which bounds lack */
    bool saves_draws;     /* it takes no random number for a lone candidate */
    double max_bias;      /* a --logit-bias is held within this of 0 */
    bool ignores_prompt;  /* for frequency and presence penalties, and for banned sequences */
    bool spares_stop_ids; /* a banned sequence that is one stop id is passed over */
    bool counts_prompt;   /* its draw depends on the length of the prompt */
    bool on_gpu;          /* its draws say whether they are near a tie */
};

static inline double engine_temperature(const struct engine *engine, double asked) {
    return engine->temperature ? engine->temperature(asked) : (float)asked;
}

/* Settings fitted to a stream. Nothing changes a chain once it is built, so any number of samplers
 * and threads may share it. */

/* What a sampler carries from row to row besides the tokens. A slice of a dump stores it. */
struct sampler_state {
    uint64_t draws, xtc_draws;            /* how far an engine's two generators have gone */
    double mu;                            /* mirostat's greatest surprise, in bits */
    double adaptive_sum, adaptive_weight; /* adaptive-p's decaying sum of p, and of 1 */
    uint64_t generated;                   /* see struct context */
    /* In a batch of transformers: the draws of the other sequences, after each of this one's. */
    uint64_t other_draws;
    /* What partial rows before a slice have left uncertain. */
    bool history_unknown, state_unknown, generator_unknown;
};

/* What a stream cannot give a chain. A chain that needs it is refused. */
enum lack {
    LACKS_SIGNS = 1,  /* the rows are log-probabilities */
    LACKS_TEXTS = 2,  /* of the tokens */
    LACKS_PROMPT = 4, /* an empty prompt is one that is not known */
    LACKS_STATE = 8,  /* it starts in mid-run, with the state of another chain */
};

/* What is known of the stream before its first row. */
struct context {
    uint32_t vocab_size;
    const struct ids *prompt;          /* never NULL; every id is below vocab_size */
    const struct ids *stop;            /* the stream's own stop ids, or NULL */
    const struct pieces *pieces;       /* or NULL */
    const struct sampler_state *state; /* where a slice takes up, or NULL */
    const char *kernel;                /* --kernel, or NULL for the fastest */
    uint64_t omitted;                  /* how many tokens before `prompt` a slice has left out */
    uint64_t unseen;                   /* so many of the first tokens are no part of the history */
    uint64_t generated;                /* so many of the last tokens, omitted or not, were output */
    unsigned lacks;                    /* a sum of enum lack */
};

/* llama.cpp reads no more of a sequence breaker. */
enum { BREAKER_BYTES = 40 };

struct chain {
    const struct settings *settings;
    const struct pieces *pieces;
    uint32_t vocab_size;
    enum stage steps[STAGE_COUNT];
    size_t step_count;
    bool reads_history;
    bool sequential; /* a token depends on earlier rows, so none may be skipped or shared out */
    const struct stage_info *learner;    /* its stage of PLACE_LAST, or NULL */
    struct id_set stop;                  /* --stop-token and the stream's */
    uint64_t omitted, unseen, generated; /* the context's */

    /* Set by the stages' `prepare`. */
    struct history_plan plan;
    bool needs_raw_logits; /* adding a constant to a row would change the result */
    struct mask mask;
    struct {
        struct bias *at; /* a token once */
        size_t count, capacity;
    } biases;
    struct {
        struct breaker {
            char text[BREAKER_BYTES + 1];
        } * at;
        size_t count, capacity;
    } breakers;
};

/* The settings' lists and the context's pieces must outlive it. */
struct chain *chain_new(const struct settings *settings, const struct context *context,
                        struct error *error);
void chain_free(struct chain *chain); /* NULL too */

/* Fails if the settings need something of `context->lacks`, and names the flag that settles it. */
bool context_suffices(const struct context *context, const struct settings *settings,
                      struct error *error);

/* How many of the last tokens the chain reads, of `length` whose last `generated` were output. */
uint64_t chain_history_needed(const struct chain *chain, uint64_t length, uint64_t generated);

/* For `prepare`: the stage will read this many of the last tokens. */
static inline void chain_look_back(struct chain *chain, uint32_t reach) {
    chain->plan.reach = reach > chain->plan.reach ? reach : chain->plan.reach;
}

/* A row's candidates in rank order (higher logit, then lower id), never sorted: questions about
 * them are answered from the greatest logit of each block of 64 tokens. */

struct ranking;

/* `kernel` is a name from --kernel, or NULL; "reference" gives the portable loops. */
struct ranking *ranking_new(uint32_t vocab_size, const char *kernel, struct error *error);
void ranking_free(struct ranking *ranking); /* NULL too */

/* The one pass over the row, which must outlive the questions. Every finite logit that the row's
 * own mask allows becomes a candidate, at temperature 1; of a partial row, the listed ones. Fails
 * for a bad row, naming the token. */
bool ranking_load(struct ranking *ranking, const struct row *row, struct error *error);

/* The same under a second mask, or NULL. Only for a full row. */
bool ranking_load_masked(struct ranking *ranking, const struct row *row, const struct mask *mask,
                         struct error *error);

/* Makes these the candidates, but for those at -inf. False if one is NaN or +inf, or none is left.
 */
bool ranking_load_list(struct ranking *ranking, const struct candidate *items, uint32_t count);

/* Candidates. */

struct candidate ranking_top(const struct ranking *ranking);
uint32_t ranking_count(struct ranking *ranking);

/* With its patches, and not divided by the temperature; -inf if it is no candidate. */
float ranking_logit(const struct ranking *ranking, int32_t token);

/* How many candidates rank at or before `rank`. */
uint32_t ranking_count_to(struct ranking *ranking, rank_t rank);

/* The rank of the `count`-th candidate, from 1; of the last if there are fewer. */
rank_t ranking_nth(struct ranking *ranking, uint32_t count);

/* Writes the first `count` candidates in rank order, and returns how many there were. */
uint32_t ranking_head(struct ranking *ranking, uint32_t count, struct candidate *head);

/* Writes the candidates that rank at or before `rank`, by rising id, and returns how many. */
uint32_t ranking_gather(struct ranking *ranking, rank_t rank, struct candidate *candidates);

/* Weights. A candidate's is exp((logit - top) / temperature); sums are good to 1e-13. */

double ranking_temperature(const struct ranking *ranking);

/* Of the candidates at or before `rank`; RANK_LAST takes them all. */
double ranking_weight_to(struct ranking *ranking, rank_t rank);
struct mass ranking_mass_to(struct ranking *ranking, rank_t rank);

/* The natural logarithm of a token's probability among the candidates; -inf if it is none. */
double ranking_log_p(struct ranking *ranking, int32_t token);
double ranking_entropy(struct ranking *ranking);

/* Changes. */

/* Keeps the candidates at or before `rank`, and always the top. */
void ranking_keep_to(struct ranking *ranking, rank_t rank);

/* Drops the candidates before `rank`. One at least must remain. */
void ranking_drop_before(struct ranking *ranking, rank_t rank);

void ranking_set_temperature(struct ranking *ranking, double temperature); /* above 0 */

/* Gives a candidate another logit, finite or -inf, at the cost of its block. Only ranking_logit
 * may be asked until ranking_patched, which returns false if no candidate is left. */
void ranking_patch(struct ranking *ranking, int32_t token, float logit);
bool ranking_patched(struct ranking *ranking);

/* Questions that reports ask of a ranking, and that sampling never does. */

/* The value of a stage's flag at which a token passes between kept and dropped. */
struct limit {
    enum param param; /* PARAM_COUNT if no number on the command line decides */
    enum keeping keeping;
    double value;
};

/* For a candidate of the ranking that reaches the stage, by the exact rules. */
struct limit ranking_limit(struct ranking *ranking, enum param param, int32_t token);

double ranking_p(struct ranking *ranking, int32_t token);

/* The mean logit under p, from which typical sampling measures. */
double ranking_mean_logit(struct ranking *ranking);

const struct kernel *ranking_kernel(const struct ranking *ranking);

/* A candidate's rank. */
rank_t ranking_rank(const struct ranking *ranking, int32_t token);

/* Whether there are more than `count` candidates, without counting a long row. */
bool ranking_holds_more(struct ranking *ranking, uint32_t count);

/* The candidate that ranks last. It costs a step for each candidate. */
struct candidate ranking_bottom(struct ranking *ranking);

/* The weight of the candidates whose ids are below the token's. */
double ranking_weight_below(struct ranking *ranking, int32_t token);

/* Of the candidates that two rankings of one size share. */
uint32_t ranking_count_shared(struct ranking *a, struct ranking *b);
struct contrast ranking_contrast(struct ranking *a, struct ranking *b);
double ranking_variation(struct ranking *a, struct ranking *b, const double *totals);

struct contrast_estimate {
    struct contrast sums; /* the count, the least and the most are exact */
    double kl_error;      /* a bound on what float adds to the error of the KL divergence */
    double logit_floor;   /* no shared token is below it in the first ranking; may be -inf */
};

/* ranking_contrast, with most of the sums in float. */
struct contrast_estimate ranking_estimate_contrast(struct ranking *a, struct ranking *b);

/* For two rankings of one row, as it came, whose next step is top-p: weighs it once for both. */
void ranking_weigh_twins(struct ranking *a, struct ranking *b);

/* One thread's scratch memory. Any sampler of its vocabulary size may use it, one call at a time.
 */

/* How far the result of a chain can be trusted. On full rows it is always known. */
struct certainty {
    enum {
        KEPT_SET_KNOWN,   /* the ranking is the one that the full row would give */
        KEPT_SET_BOUNDED, /* the fields below say what the full row could change */
        KEPT_SET_UNKNOWN, /* the ranking, if there is one, is a guess from the listed tokens */
    } level;

    /* The ranking holds every listed token that may be kept, with its true logit. Those up to this
     * rank surely are; of the others, any first few may be. */
    rank_t sure;

    /* The weight of the unlisted tokens that are kept, on the ranking's scale, where its top
     * weighs 1. None has a logit above `unlisted_logit`, which is -inf if none is kept. */
    double unlisted_least, unlisted_most;
    float unlisted_logit;

    uint32_t enough; /* a list of this length would hold all that are kept; 0 if not known */
    bool holds_kept; /* this list surely does; it is set at every level */

    bool gpu_may_keep_recorded; /* the engine's boundary may be past the row's recorded token */
};

struct sample_workspace {
    uint32_t size;
    bool reference_only; /* --kernel reference */
    struct ranking *ranking;
    struct certainty certainty; /* of the last call */
    uint64_t fallbacks;         /* draws that the fast path has left to the reference */

    /* Each is one allocation, made when it is first needed. */
    struct sorted *sorted;
    struct ranking *spare; /* for a draw that must leave `ranking` alone */
    void *engine_scratch;
    void *packed; /* the logits of a row that came with a stride */
};

/* `kernel` is a name from --kernel, or NULL for the fastest. */
struct sample_workspace *workspace_new(uint32_t vocab_size, const char *kernel,
                                       struct error *error);
void workspace_free(struct sample_workspace *workspace); /* NULL too */

/* Makes `sorted`, unless it is there. */
bool workspace_sorted(struct sample_workspace *workspace, struct error *error);

/* Makes `spare`, unless it is there. */
struct ranking *workspace_spare(struct sample_workspace *workspace, struct error *error);

/* One sequence's sampler, be it ours or an engine's. */

struct choice {
    int32_t token;
    uint32_t kept; /* this and `p` are set only when detail is asked for */
    double p;
    bool certain;  /* false if a full row, here or earlier, might have given another answer */
    bool near_tie; /* the engine runs on a GPU, whose rounding might give another token */
};

/* The part of a sampler that a draw changes. */
struct draw_state {
    struct sampler_state state;
    void *generator; /* the engine's */
    /* What a partial row has left uncertain, for all later rows. */
    bool state_unknown, generator_unknown;
};

struct sample_sampler {
    const struct chain *chain;
    struct chain *own_chain; /* the same, if the sampler must free it */

    struct settings settings; /* a shallow copy of the chain's, with this sampler's seed */
    enum stage steps[STAGE_COUNT];
    size_t step_count;

    struct history history;
    bool history_unknown;   /* it holds a token that was not certain */
    uint64_t prompt_length; /* with the tokens that a slice has left out */
    uint64_t position;      /* the next row's number, for the public interface */

    /* A draw leaves the sampler as it is. What it would change waits for the accept. */
    struct draw_state now, drawn;
    struct choice last; /* of that draw; NO_TOKEN if there was none */
    bool taken_back;    /* its row was masked afterwards, so its token will not join the history */
};

/* A sampler that has taken in the context's prompt and state. `chain` must outlive it. */
struct sample_sampler *sampler_of_chain(const struct chain *chain, uint64_t seed,
                                        const struct context *context, struct error *error);

/* The same with a chain of its own, and the settings' seed. */
struct sample_sampler *sampler_new(const struct settings *settings, const struct context *context,
                                   struct error *error);

/* To ask "what if?" of the very same history and steps: a view of the sampler in which one number
 * differs. It serves sampler_kept and sampler_resume until the sampler changes. Do not free it. */
static inline struct sample_sampler sampler_with(const struct sample_sampler *sampler,
                                                 enum param param, double value) {
    struct sample_sampler view = *sampler;
    view.settings.value[param] = value;
    return view;
}

/* Such views, in which XTC tosses no coin. Returns how many can occur: 2 if XTC applies to only
 * some rows, first without it and then with it. Otherwise the first is the sampler as it is. */
static inline size_t sampler_xtc_cases(const struct sample_sampler *sampler,
                                       struct sample_sampler cases[2]) {
    double chance = sampler->settings.value[PARAM_XTC_PROBABILITY];
    cases[0] = sampler_with(sampler, PARAM_XTC_PROBABILITY, chance == 1);
    if (chance == 0 || chance == 1)
        return 1;
    cases[1] = sampler_with(sampler, PARAM_XTC_PROBABILITY, 1);
    return 2;
}

/* The clone shares the chain. */
struct sample_sampler *sampler_clone(const struct sample_sampler *sampler, struct error *error);
void sampler_free(struct sample_sampler *sampler); /* NULL too */

/* Starts a new sequence. `state` may be NULL. A seed that the engine refuses changes nothing. */
bool sampler_reset(struct sample_sampler *sampler, uint64_t seed, const struct ids *prompt,
                   const struct sampler_state *state, struct error *error);

/* Draws the row's token. Mirostat and adaptive-p will learn from the row's recorded token if it has
 * one that the chain keeps, else from the one drawn. A bad row fails, naming the token. A partial
 * row that lists nothing to draw gives its recorded token, or NO_TOKEN, as uncertain. If a
 * grammar refused a token here, an engine first repeats that draw, as it moves the generator. */
bool sampler_draw(struct sample_sampler *sampler, struct sample_workspace *workspace,
                  const struct row *row, bool detail, struct choice *choice, struct error *error);

/* Adds a token to the history, and moves on past the last draw. `known` says that the token does
 * not come from that draw, so it is right even if the draw was not certain. */
bool sampler_accept(struct sample_sampler *sampler, int32_t token, bool known, struct error *error);

/* Draws, then accepts the row's recorded token, or else the one drawn. A bad row changes nothing
 * but that its recorded token joins the history. */
bool sampler_next(struct sample_sampler *sampler, struct sample_workspace *workspace,
                  const struct row *row, bool detail, struct choice *choice, struct error *error);

/* For a sampler that was given a token which is not certain. */
void sampler_lose_track(struct sample_sampler *sampler);

/* The candidates that the first `steps` steps leave of the row that is next to be drawn from; NULL
 * for a bad row. The ranking lasts as long as the row, and until the workspace's next use. The
 * workspace's `certainty` says how far it can be trusted. */
struct ranking *sampler_kept(const struct sample_sampler *sampler,
                             struct sample_workspace *workspace, const struct row *row,
                             size_t steps, struct error *error);

/* The same, where the workspace still holds sampler_kept of `done` steps: our own chain then need
 * not read the row again. */
struct ranking *sampler_resume(const struct sample_sampler *sampler,
                               struct sample_workspace *workspace, const struct row *row,
                               size_t done, size_t steps, struct error *error);

/* sampler_next without detail, where the workspace still holds sampler_kept of all the steps. */
bool sampler_next_kept(struct sample_sampler *sampler, struct sample_workspace *workspace,
                       const struct row *row, struct choice *choice, struct error *error);

/* The engines of --as, and settings by the names of their flags. */

extern const struct engine llama_cpp_versions[], ollama_versions[], llama2_c_versions[],
    gemma_cpp_versions[], transformers_versions[], vllm_versions[], sglang_versions[],
    mlx_lm_versions[];

/* Every version of every engine, in the order of the manual; NULL past the last. */
const struct engine *engine_at(size_t index);

/* The version that a value of --as means, or NULL. */
const struct engine *engine_named(const char *name, struct error *error);

/* The same for a known engine's name with a build or a release. It always sets `nearest`. */
const struct engine *engine_covering(const char *name, const struct engine **nearest,
                                     struct error *error);

/* What a value of --as means in a stored file: itself, unless it is a bare name. */
const char *engine_stored_name(const char *name);

/* Whether this is a version of the engine with that name. Any @version in the name is ignored. */
bool engine_is(const struct engine *engine, const char *name);

const struct engine *engine_newest(const struct engine *engine);

/* True for llama.cpp, and for the versions of ollama that run llama-server. */
bool engine_runs_llama_cpp(const struct engine *engine);

/* The versions that behave otherwise than `engine`, newest first; NULL past the last. Of those with
 * one revision, only the newest is listed. */
const struct engine *engine_other_version(const struct engine *engine, size_t index);

/* Fresh settings with the engine's defaults, or with ours if it is NULL. */
void engine_preset(const struct engine *engine, struct settings *settings);

/* Whether settings_apply knows a flag: --as, --sampler-seq, or one of a chain. */
bool settings_take(const char *name);

/* Applies such a flag. --as may come at any time: it changes only what no flag has set. */
bool settings_apply(struct settings *settings, const char *name, const char *value,
                    struct error *error);

#endif
