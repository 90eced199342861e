/* sample check. */
#ifndef CHECK_CHECK_H
#define CHECK_CHECK_H

#include "cli/cli.h"
#include "cli/inspect.h"

/* Tests whether recorded tokens follow the chain's distributions, with e-values (testing by
 * betting).
 *
 * A test gives each token a score from 0 to 1, whose mean under the chain is known exactly. A bet
 * that the score runs high or low pays a factor with mean 1, which is an e-value. Their product
 * over the rows is an e-process: under the chain it is a martingale that starts at 1, and so is a
 * weighted mean of such products. By Ville's inequality, the chance that it ever reaches E is at
 * most 1/E. So 1 over its maximum is a p-value. That holds for any number of rows, for all the
 * tests together, and although each row depends on the tokens before it.
 *
 * On a partial row the tests bet only if the token is one that is surely kept. Given that, their
 * means are exact. TEST_OUTSIDE bets on whether it is. That mean is only bounded, and each bet uses
 * the bound that pays less, so the product is a supermartingale, for which Ville's inequality holds
 * too. */

/* A p-value below this fails. */
#define TEST_LEVEL 0.001

enum test {
    TEST_TOP,
    TEST_RANK,
    TEST_TAIL,
    TEST_FAR_TAIL,
    TEST_LAST,
    TEST_REPEAT,
    TEST_ID,
    TEST_SAME_BY_RANK,
    TEST_SAME_BY_ID,
    TEST_XTC,
    TEST_OUTSIDE,
    TEST_COUNT
};

enum { BETS = 14, RECENT_TOKENS = 64 };

/* A token's part of the cumulative distribution: the uniform random numbers that select it. */
struct cdf_range {
    double start, length;
};

/* One row's score in each test. If `p` is 0, the token cannot be drawn and only `means` is set. */
struct scores {
    double p;
    double means[TEST_COUNT], seen[TEST_COUNT];
    double rarity; /* has mean 1, and grows tenfold for each power of ten further into the tail */
    struct cdf_range by_rank, by_id;
    bool one_candidate;
};

struct test_state {
    struct sum seen, mean;
    double log_e[BETS + 1];        /* of each bet; the last is that the score is always 0 */
    double mixed_log_e, max_log_e; /* of their weighted mean: now, and at its greatest */
};

/* With `runs` set and all else zeroed, it has seen nothing. */
struct e_process {
    bool runs[TEST_COUNT];
    uint64_t outside_rows;   /* in TEST_OUTSIDE */
    struct sum outside_most; /* its `mean` sums the lower bounds, and this the upper ones */
    uint64_t rows;           /* with more than one candidate */
    struct test_state tests[TEST_COUNT];
    double max_log_e;
    struct cdf_range by_rank, by_id; /* of the row before */
    int32_t recent[RECENT_TOKENS];   /* distinct, the latest first */
    size_t recent_count;
};

/* The token that ranks last, or NO_TOKEN if there are too many for it to matter. */
int32_t e_process_last_token(struct ranking *ranking);

/* `last` is the token that TEST_LAST looks for, if it is still kept. */
struct scores e_process_scores(const struct e_process *process, struct ranking *kept, int32_t last,
                               int32_t token);

/* The scores of a row to which XTC applies with this chance, when it is not known whether it did.
 */
struct scores scores_mixed(const struct scores *without_xtc, const struct scores *with_xtc,
                           double chance);

/* Whether a token is outside the sure ones, and bounds on the chance of that. */
struct outside {
    bool seen;
    double least, most;
};

/* For a token that may be drawn. `scores` is NULL if it is outside, and `outside` is NULL if the
 * row has no useful bounds. */
void e_process_add(struct e_process *process, const struct scores *scores,
                   const struct outside *outside, int32_t token);

/* How often the last kept token must be expected, for the test to fail if it never comes. */
double e_process_to_see_never(void);

/* Whether an e-value with this logarithm gives a p-value below TEST_LEVEL. */
bool is_significant(double log_e);

/* Estimates the temperature of recorded tokens by conditional maximum likelihood, so that an
 * unknown cut of the tail does not bias it.
 *
 * Given that a token is in a set which the engine surely kept, it follows the softmax over that
 * set. For each row, the set is the leading tokens that are no further down than a token recorded
 * in an earlier row: by rank, by logit and by mass, which are the measures that engines cut by. */

enum { NODES = 97, HEAD = 2 * BLOCK };

/* The greatest mass that was before any recorded token. It is a share of the first 1, 2, ... HEAD
 * tokens, in case a top-k comes before top-p. The last one is a share of the whole row. */
struct mass_reach {
    double shares[HEAD + 1];
};

/* Zeroed, it has seen nothing. */
struct temperature_fit {
    uint64_t rows, used_rows, top_rows; /* all; in the likelihood; with the top token recorded */
    double guess; /* of the temperature, or 0; renewed each time that the rows double */

    /* How far down the recorded tokens were. Engines cut by mass before or after temperature. */
    uint32_t rank;
    double below_top;
    struct mass_reach before_temperature, after_temperature;

    /* The log-likelihood and its slope in 1/T, at Chebyshev nodes in ln T. */
    double temperatures[NODES], log_likelihood[NODES], slope[NODES];
};

/* The likeliest temperature and its 95% interval. An end that the rows leave open is 0 or
 * infinity, and the estimate is NaN if no row counted. */
struct temperature_estimate {
    double value, low, high;
    bool greedy; /* every token was the top of its row */
};

struct temperature_estimate temperature_fit_read(const struct temperature_fit *fit);

/* check --infer: estimates the flags from the recorded tokens. */

enum { FITTED_STAGES = 3 };

/* The tightest value of a flag that keeps every recorded token that reaches its stage. */
struct fit {
    enum stage stage;
    size_t steps_before;
    struct limit limit; /* its param is PARAM_COUNT until a token reaches the stage */
    uint64_t row;       /* that needs it */
    uint64_t unknown;   /* rows whose lists do not show what their tokens need */
};

struct inference {
    struct fit fits[FITTED_STAGES];
    struct temperature_fit temperature;
    size_t adjusting_steps;    /* the first steps, which change logits and cut nothing */
    bool other_cuts;           /* the chain has a cut that the temperature fit does not model */
    const char *no_fit_reason; /* what in the chain rules out an estimate of temperature, or NULL */
};

void inference_init(struct inference *inference, const struct inspector *inspector);
bool inference_add(struct inference *inference, const struct inspector *inspector,
                   struct error *error);

/* For a row of which nothing can be used. */
void inference_skip(struct inference *inference);

/* Whether a candidate of the probe's last ranking surely has the same place in the full row's. */
bool is_place_known(const struct inspector *inspector, struct ranking *input, int32_t token);

/* Whether the lists of partial rows are the model's own leading tokens. If they are not, no verdict
 * on the engine can rest on them. */

/* The error of a listed value is at most absolute + relative * |value|. */
struct list_rounding {
    double absolute, relative;
};

struct list_rounding list_rounding(const struct top_list *list);

/* Whether the row is partial, and does not list its recorded token; and whether that token is also
 * known to have a logit of -inf. */
bool is_recorded_unlisted(const struct row *row);

enum list_fault {
    LISTS_OVERFULL,     /* they hold more than all the mass */
    LISTS_SKIP_TOKEN,   /* they leave out a recorded token that is likelier than their last */
    LISTS_ONLY_CHOSEN,  /* every one is the recorded token alone, which need not be the top */
    LISTS_SAID_CHAINED, /* the source says that they were taken after the chain */
    LISTS_END_EARLY,    /* they hold all the mass in fewer entries than other lists have */
    LISTS_MATCH_CUT,    /* every one looks like what the chain's cuts leave */
    LIST_FAULT_COUNT
};

enum { NAMED_ROWS = 8 };

/* A count of rows, and the first of them. */
struct row_tally {
    uint64_t count, first[NAMED_ROWS];
};

/* Zeroed, it has seen nothing. */
struct list_faults {
    struct row_tally rows[LIST_FAULT_COUNT];
    uint64_t lists;
    uint32_t longest;
    struct row_tally ended; /* lists of the longest length that end where the mass does */
    struct row_tally only_chosen;
    uint64_t complete;     /* lists that may hold all the mass */
    uint64_t within_top_k; /* lists whose missing mass would fit in the rest of top-k's tokens */
};

/* What check can rely on in a partial row: the tokens that the chain surely keeps, and bounds on
 * the chance of all the others. Both depend only on the row and the past, not on its token.
 *
 * Log-probabilities are rounded, so a token at the edge of a cut may be on either side of it. Each
 * answer about one token must therefore hold on copies of the list that are nudged by the rounding
 * error, for that token and against it. */

/* Zeroed, it may be filled or freed. */
struct certain_tokens {
    enum {
        SURE_OF_ALL,  /* the chain keeps these tokens and no others */
        SURE_OF_SOME, /* it keeps the first `sure` of them, and maybe others */
        SURE_OF_NOTHING,
    } level;
    struct {
        struct candidate *at; /* the listed tokens that may be kept, by rank */
        size_t count, capacity;
    } tokens;
    uint32_t sure;
    double temperature;
    double others_least, others_most; /* the weight of the other kept tokens; the first weighs 1 */
    bool keeps_unlisted;              /* or it may */
    bool on_edge;                     /* a tie or the rounding leaves the place of a cut in doubt */
};

/* Memory for a nudged copy of a row. Zeroed, it may be used or freed. */
struct perturbed_row {
    struct row row;
    struct top_list list;
    struct {
        struct candidate *at; /* then the ids and the logits, in the second half */
        size_t count, capacity;
    } memory;
};

/* Tests whether recorded tokens came from a chain: is each one possible, do they follow its
 * distribution, and does its seed give them? */

/* A row in which the seed gives another token than the recorded one. */
struct mismatch {
    uint64_t row;
    int32_t recorded, drawn;
    double recorded_p, drawn_p; /* NaN, as the margin may be, if a partial row hides them */
    double margin;              /* in nats; infinite if the chain did not keep the recorded token */
};

/* The latest rows that all have the same recorded token. */
struct token_run {
    int32_t token;
    uint64_t first_row, length;
    bool impossible; /* in at least one of them */
};

/* Why a row's token could not be judged. */
enum unjudged {
    UNJUDGED_LOG_PROBS, /* the repeat penalty needs the signs of the raw logits */
    UNJUDGED_NO_LIST,
    UNJUDGED_SHORT_LIST,
    UNJUDGED_LOST_STATE, /* an earlier row left the history or the sampler's state unknown */
    UNJUDGED_BAD_LIST,
    UNJUDGED_NEAR_CUT, /* we drop the token, and a GPU may not */
    UNJUDGED_COUNT
};

/* What the input says of all its rows. */
struct audit_input {
    bool partial, log_probs;
    bool invented_ids; /* they are not the engine's, so its draws cannot be repeated */
};

enum verdict { VERDICT_OK, VERDICT_FAILED, VERDICT_CANNOT_TELL };

struct audit {
    struct inspector *inspector;
    struct audit_input input;
    bool seeded, infers;

    uint64_t tokens; /* that were judged */
    uint64_t unrecorded, unlisted, impossible, mismatches;
    uint64_t uncompared; /* judged rows in which the seed's token is not certain */
    uint64_t near_ties;  /* those of them in which it differs, but a GPU's may too */
    uint64_t unjudged[UNJUDGED_COUNT];
    uint32_t length_needed; /* by the lists that were too short; UINT32_MAX if not known */
    uint32_t shortest;      /* of the lists that lack their recorded token; 0 until there is one */
    uint64_t absent, removed_by[STAGE_COUNT]; /* the impossible tokens, by cause */
    struct mismatch first_mismatch;
    struct token_run last_run;
    struct e_process process;
    struct inference inference;

    struct list_faults list_faults;
    bool bad_lists; /* this and the verdict are set by audit_finish */
    enum verdict verdict;

    struct certain_tokens sets[2]; /* of the row at hand, without XTC and with it */
    struct perturbed_row perturbed;
};

void audit_init(struct audit *audit, struct inspector *inspector, bool infers,
                struct audit_input input);
void audit_free(struct audit *audit); /* a zeroed one too */

/* Adds the probe's row, and moves the sampler to the next, even after a bad one. The fate in
 * `removal` is TOKEN_KEPT unless the recorded token is impossible. */
bool audit_row(struct audit *audit, struct removal *removal, struct error *error);

/* Gives the verdict, after the last row. Bad lists void every finding. */
void audit_finish(struct audit *audit);

uint64_t audit_unjudged(const struct audit *audit);

/* Whether the tokens end in a run that looks like the padding after a sequence. */
bool audit_ends_in_padding(const struct audit *audit);

/* Runs a chain as another sampler might: with a known mistake, and with every result that ties and
 * rounding allow. */

/* The mistakes that no flag can ask for. */
enum quirk {
    QUIRK_NONE,
    QUIRK_ONE_MORE, /* this and the next are of the cut of `stage` */
    QUIRK_ONE_FEWER,
    QUIRK_ALWAYS_DIVIDES, /* this and the next are of the repeat penalty */
    QUIRK_EACH_OCCURRENCE,
};

struct variant {
    struct sample_sampler *sampler; /* its numbers change during a call, and are put back */
    bool own_rules;                 /* run our stages, even if the sampler is an engine's */
    bool top_only;                  /* a sampler that is asked to be greedy need not cut its row */
    enum quirk quirk;
    enum stage stage;
    enum dtype arithmetic; /* the type in which the other sampler rounds */
};

/* One result that the other sampler may have reached. */
struct result {
    struct ranking *kept;
    bool none_sure; /* it may also have dropped any of these tokens for a tied one */

    /* If a cut has split a tie in one way, the tokens whose raw logit is in this range tie with the
     * last one kept. Otherwise the range is empty. */
    float tie_low, tie_high;
};

/* Returns whether it wants another result. */
typedef bool result_visitor(void *context, const struct result *result);

/* The greatest relative error of one rounding. */
static inline double rounding_of(enum dtype dtype) {
    return dtype == DTYPE_F32 ? 0x1p-24 : dtype == DTYPE_F16 ? 0x1p-11 : 0x1p-8;
}

static inline bool settings_are_greedy(const struct settings *settings) {
    return settings->value[PARAM_TEMP] == 0 && settings->value[PARAM_DYNATEMP_RANGE] == 0;
}

/* How far the other sampler's logit may be from ours, if ours is of this size. */
double variant_logit_error(const struct variant *variant, double magnitude);

/* The candidates with no allowance. NULL if it cannot tell, as for a bad row. The row is full. */
struct ranking *variant_kept(const struct variant *variant, struct sample_workspace *workspace,
                             const struct row *row);

/* Visits the extreme results: each cut falls as early and as late as it can. A token that all of
 * them keep is surely kept, and one that none keeps is surely dropped. False if it cannot tell. */
bool variant_results(const struct variant *variant, struct sample_workspace *workspace,
                     const struct row *row, result_visitor *visit, void *context);

/* It is not known to which rows XTC applied. Returns 1 or 2 values of --xtc-probability, each 0 or
 * 1, which cover every case. */
size_t variant_xtc_cases(const struct variant *variant, double cases[2]);

/* Compares a processed row, which another sampler's chain left, with what a variant leaves. */

struct processed_token {
    int32_t token;
    float error;       /* how far saving may have moved `log_weight` */
    double log_weight; /* 0 for the top */
};

/* A row of logits, log-probabilities or probabilities. Zeroed, it may be freed. */
struct processed {
    struct processed_token *kept; /* by rising id */
    uint32_t count;
    bool *is_kept; /* by token */
    double floor;  /* a token with a lower log_weight may show as dropped */
    bool probabilities;
    double total;         /* of the probabilities; 1 for logits */
    double worst_error;   /* of the tokens that are likely enough to be drawn */
    enum dtype precision; /* the narrowest type that holds every value */

    struct candidate *missing, *extra; /* scratch */
};

struct row_mismatch {
    enum difference_kind {
        DIFFERENCE_NONE,
        DIFFERENCE_UNKNOWN, /* the variant cannot tell what it keeps */
        DIFFERENCE_EXTRA,   /* the processed row keeps a token that the variant surely drops */
        DIFFERENCE_MISSING, /* it drops one that the variant surely keeps */
        DIFFERENCE_WEIGHT,
    } kind;
    int32_t token;      /* the likeliest such token, or the one whose weight is furthest off */
    bool exact_weights; /* several weights, not all equal, agree to float32 */
    bool merged;        /* two tokens have one weight in the processed row, but not in ours */
};

/* `row` is the raw row. */
struct row_mismatch processed_compare(struct processed *processed, const struct variant *variant,
                                      struct sample_workspace *workspace, const struct row *row);

/* The search for a usual mistake that explains another sampler. All the suspects run side by side,
 * so the rows are read once, and each is dropped at the first row that rules it out. */

enum mistake {
    MISTAKE_NONE, /* the claim itself */
    MISTAKE_IGNORED,
    MISTAKE_NO_RENORMALISING,
    MISTAKE_ORDER,
    MISTAKE_ONE_MORE,
    MISTAKE_ONE_FEWER,
    MISTAKE_ALWAYS_DIVIDES,
    MISTAKE_REPEAT_INVERTED,
    MISTAKE_PENALTY_ADDED,
    MISTAKE_REPEAT_EACH,
    MISTAKE_PRESENCE_EACH,
    MISTAKE_FREQUENCY_ONCE,
    MISTAKE_WINDOW,
    MISTAKE_NO_PROMPT,
    MISTAKE_TEMP_TWICE,
    MISTAKE_TEMP_INVERTED,
    MISTAKE_GREEDY,
    MISTAKE_LEFTOVER,
    MISTAKE_ENGINE,
    MISTAKE_ENGINE_DEFAULTS,
    MISTAKE_F16,
    MISTAKE_BF16,
    MISTAKE_COUNT
};

struct suspect {
    enum mistake mistake;
    enum stage stage;         /* that the mistake is about, or STAGE_COUNT */
    bool moved_later;         /* that stage, in another order */
    struct settings settings; /* a shallow copy of the claim's, changed */
    struct variant variant;
    double cost; /* about the number of changes to the claim */

    bool ruled_out;
    bool shows_rounding;   /* some processed row has the marks of its half precision */
    double log_likelihood; /* of the tokens; 0 with processed rows */
    bool needed_edge;      /* for some token, so `log_likelihood` is only an upper bound */
    struct e_process process;
};

/* Zeroed, it may be closed. */
struct suspects {
    struct suspect **at; /* the claim comes first, until suspects_finish */
    size_t count, capacity;
    size_t fitting;    /* after suspects_finish, so many come first, the simplest first */
    bool claim_fits;   /* this too is set by it */
    bool outbid;       /* a suspect makes the tokens so much likelier that the claim fails */
    uint64_t rows;     /* that were used */
    bool lost_history; /* later rows are not used */

    struct sample_workspace *workspace;
    void *narrow_row;
    struct candidate *scratch;
};

/* Lists the usual mistakes that could be made with a chain. The claim's lists and the context must
 * outlive the suspects. `from_tokens` says that there will be no processed rows. */
bool suspects_open(struct suspects *suspects, const struct settings *claim,
                   const struct context *context, bool from_tokens, struct error *error);
void suspects_close(struct suspects *suspects);

/* Starts another sequence. */
bool suspects_restart(struct suspects *suspects, const struct ids *prompt, struct error *error);

/* Each tests the suspects on a good, full row: by its processed form, or by its recorded token. */
void suspects_add_processed(struct suspects *suspects, struct processed *processed,
                            const struct row *row);
void suspects_add_token(struct suspects *suspects, const struct row *row);

/* Moves past a row with this token, or with NO_TOKEN. */
bool suspects_accept(struct suspects *suspects, int32_t token, struct error *error);

void suspects_finish(struct suspects *suspects);

/* The list of usual mistakes. */

/* Tests another sampler's processed rows against a chain, and its tokens against those rows. */

/* Why a processed row could not be judged. */
enum row_doubt {
    ROW_LOST_HISTORY,   /* an earlier row has no recorded token */
    ROW_ROUNDED_LOGITS, /* it fits if the raw row was rounded after the sampler saw it */
    ROW_TOO_CLOSE,
    ROW_DOUBTS
};

struct row_finding {
    struct row_mismatch difference;
    bool wrong_draw; /* the recorded token cannot be drawn from the processed row */

    /* The rest is set only for a row that differs. */
    uint32_t kept, chain_kept;
    double p, chain_p; /* of the difference's token */
    struct removal removal;
};

struct row_audit_input {
    bool raw_printed, processed_printed; /* the rows come from text */
    bool tests_draw;
};

struct row_audit {
    struct inspector *inspector;
    struct processed processed; /* the latest row */
    struct row_audit_input input;
    bool raw_is_exact; /* some row has shown that the raw logits are those that the sampler saw */
    bool lost_history;

    uint64_t rows, differing, doubts[ROW_DOUBTS]; /* `rows` were judged */
    uint64_t short_rows;                          /* whose probabilities add up to less than 1 */
    double least_total;
    uint64_t tokens, wrong_draws;
    struct e_process process;
};

/* Refuses a chain whose result on a row cannot be bounded. `what` names the feature that asks. */
bool chain_can_be_bounded(const struct chain *chain, struct audit_input input, const char *what,
                          struct error *error);

/* A zeroed one may be freed. */
bool row_audit_init(struct row_audit *audit, struct inspector *inspector,
                    struct row_audit_input input, struct error *error);
void row_audit_free(struct row_audit *audit);

/* Judges the processed form of the probe's row, which must be a good one. Fails if the processed
 * row is bad. The sampler does not move on. */
bool row_audit_add(struct row_audit *audit, const struct row *processed,
                   struct row_finding *finding, struct error *error);

/* Moves the sampler past a row with this token, or with NO_TOKEN. */
bool row_audit_accept(struct row_audit *audit, int32_t token, struct error *error);

enum verdict row_audit_verdict(const struct row_audit *audit);

/* Looks for another version of an engine whose seed gives the recorded tokens. The versions run
 * side by side, so the rows are read only once. */

struct tried_version {
    struct settings settings; /* a shallow copy of those given, with this version's defaults */
    struct inspector inspector;
    struct audit audit; /* kept up only if the rows are partial or log-probabilities */
    bool ruled_out;
    bool does_better; /* it surely gave a recorded token that the given version did not give */
};

/* Zeroed, it tries nothing, and may be closed. */
struct version_search {
    struct inspector given;
    struct tried_version *tried; /* newest first */
    size_t count, left;
};

/* Tries nothing unless the settings have an engine and a seed. A version that refuses them is left
 * out. The settings and the context must outlive the search. */
void version_search_close(struct version_search *search);

/* A bad row counts neither for a version nor against it. */
void version_search_row(struct version_search *search, const struct row *row);

/* The newest version that did better and never surely gave another token, or NULL. */
struct tried_version *version_search_result(const struct version_search *search);

/* The reports of `sample check` on stdout, as text and as JSON lines. */

#define NO_SEQUENCE (-1)

struct impossible {
    int64_t sequence; /* of a batch, or NO_SEQUENCE */
    uint64_t row;
    int32_t token;
    struct removal removal;
};

/* The list of impossible tokens. The caller ends the table. */
void impossible_begin(struct aligned_table *table, struct page *page);
void impossible_add(struct aligned_table *table, const struct settings *settings,
                    const struct impossible *found);
void impossible_print_json(const struct pieces *texts, const struct impossible *found);

/* Fills the first two cells of a line, or the first two members of an object. */
void place_add(struct aligned_table *table, int64_t sequence, uint64_t row);
void place_print_json(struct json_writer *json, int64_t sequence, uint64_t row);

/* The table of the tests, and the line with their verdict. `of` names the distribution. */
void tests_print(struct page *page, const struct e_process *process);
void tests_print_verdict(struct page *page, const struct e_process *process, const char *which,
                         const char *of);

/* The members `tested`, `p`, `log10_p` and `tests`. */
void tests_print_json(struct json_writer *json, const struct e_process *process);

/* `version` is the name of a version of the engine that was found to give the tokens, or NULL. */
void audit_print(struct page *page, const struct audit *audit, const char *version);

/* Writes members of the summary, after `ok`. */
void audit_print_json(struct json_writer *json, const struct audit *audit, uint64_t bad_rows,
                      const char *version);

/* The line that says which rows of a batch were checked. */
void batch_print(uint64_t sequences, uint64_t left_out, bool knows_stop);

/* The reports of `sample check --processed`, as text and as JSON lines. */

/* The list of the rows that differ or have a wrong draw. The caller ends the table. */
void row_findings_begin(struct aligned_table *table, struct page *page);
void row_finding_add(struct aligned_table *table, const struct settings *settings, int64_t sequence,
                     const struct row *row, const struct row_finding *finding);
void row_finding_print_json(const struct pieces *texts, int64_t sequence, const struct row *row,
                            const struct row_finding *finding);

void row_audit_print(struct page *page, const struct row_audit *audit);

/* Writes members of the summary, after `ok`. */
void row_audit_print_json(struct json_writer *json, const struct row_audit *audit,
                          uint64_t bad_rows);

/* The report of `sample check --suspects`, as text and as JSON. */

/* `verdict` is the claim's. `shared_flags` are those of the claim that no suspect changes, such as
 * --ban, each after a space. */
void suspects_print(struct page *page, const struct suspects *suspects, enum verdict verdict,
                    const char *shared_flags);

/* The member `suspects`. */
bool suspects_print_json(struct json_writer *json, const struct suspects *suspects,
                         const char *shared_flags, struct error *error);

/* What explain, check and diff share: opening the input, the loop over its rows, and the exit. */

#define ANALYSIS_FORMATS "text|jsonl"
#define EXPLAIN_FORMATS ANALYSIS_FORMATS "|svg"
#define ANALYSIS_OPTIONS                                                                           \
    (OPTIONS_INPUT | OPTIONS_CHAIN | OPTIONS_VOCAB | OPTIONS_THREADS | OPTIONS_TIMINGS |           \
     OPTIONS_KEEP_GOING)

/* A fixed seed makes a report repeatable. Every engine that takes a seed takes this one. */
#define DEFAULT_SEED 1

/* It must stay where it was opened. Zeroed, it may be closed. */
struct analysis {
    const char *formats; /* may be set before it is opened, in place of ANALYSIS_FORMATS */
    struct session session;
    struct inspector inspectors[2]; /* only diff opens the second */
    struct page page;
    bool json, svg;
    uint64_t bad_rows;
};

bool analysis_open(struct analysis *analysis, const struct flags *flags, char *const *files,
                   size_t file_count, bool announce, struct error *error);

/* Opens the first probe, with the session's settings as they are now. */
bool analysis_start(struct analysis *analysis, struct error *error);

/* For a row that a sampler refused. Fails, unless --keep-going lets the run continue. */
bool analysis_bad_row(struct analysis *analysis, const struct row_buffer *buffer,
                      struct error *error);

/* Gives each of --rows to the first probe and calls `visit`, up to a recorded --stop-token.
 * `visit` fails for a bad row. It must move the sampler to the next row either way, and must call
 * row_buffer_intact before it prints. */
bool analysis_rows(struct analysis *analysis,
                   bool (*visit)(void *context, const struct row_buffer *buffer,
                                 struct error *error),
                   void *context, struct error *error);

/* Whether the chain looks back at earlier tokens, and the prompt is not known; and a warning if so.
 */
bool analysis_lacks_prompt(const struct analysis *analysis);
void analysis_warn_of_prompt(const struct analysis *analysis);

/* Warns if the audit's tokens end in what looks like padding. */
void analysis_warn_of_padding(const struct analysis *analysis, const struct audit *audit);

/* Reports the error if `status` is one, and then the timings. Bad rows make the status an error. */
enum status analysis_close(struct analysis *analysis, enum status status, struct error *error);

/* What `sample check` reads besides the raw rows: the sequences of a batch, and processed rows. */

/* Which version of its engine made a session's recorded tokens. */

/* Whether the engine comes from --replay of a server's answer, which names no version. `flags` are
 * the user's. */
bool session_lacks_version(const struct session *session, const struct flags *flags);

struct audit_input session_audit_input(const struct session *session);

/* Starts a search among the other versions of the session's engine. */
bool session_search_versions(const struct session *session, struct version_search *search,
                             struct error *error);

/* session_seek for `sampler` and for those of the search. */
bool session_seek_versions(struct session *session, struct sample_sampler *sampler,
                           const struct version_search *search, struct error *error);

/* Reads such an answer ahead of the session, if it is in files that can be read twice. Returns the
 * version that gives its tokens where the bare name does not; else NULL, whatever went wrong. */
const struct engine *version_of_answer(const struct arguments *arguments);

#endif
