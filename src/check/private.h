/* What the files of `sample check` share. A call that fails leaves the reason in `failure`. */
#ifndef CHECK_PRIVATE_H
#define CHECK_PRIVATE_H

#include "check/check.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* evidence.c: the statistical tests, and the verdict. */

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
    TEST_CUT,
    TEST_COUNT
};

enum { BETS = 14, RECENT_TOKENS = 64, CUT_RUNGS = 12, CUTS = 4 * CUT_RUNGS };

/* A token's part of the cumulative distribution: the uniform random numbers that select it. */
struct cdf_range {
    double start, length;
};

/* For each of the tighter cuts: whether the token comes after it, and the chance of that. */
struct cut_scores {
    double seen[CUTS], means[CUTS];
};

/* One row's score in each test. If `p` is 0, the token cannot be drawn and only `means` is set. */
struct scores {
    double p;
    double means[TEST_COUNT], seen[TEST_COUNT];
    double rarity; /* has mean 1, and grows tenfold for each power of ten further into the tail */
    struct cdf_range by_rank, by_id;
    bool one_candidate;
    struct cut_scores cuts;
    double slack; /* the log-odds of any two tokens may be off by this much; the caller sets it */
};

/* Whether a token is outside the sure ones of its row, and bounds on the chance of that. */
struct outside {
    bool seen;
    double least, most;
    bool has_cuts; /* these count the tokens outside too, and replace those of the scores */
    struct cut_scores cuts;
};

/* Zeroed, it has seen nothing. */
struct e_process {
    bool tests_xtc;          /* the other tests always run */
    double temperature;      /* the claimed one, which an engine's ranking hides; or 0 */
    uint64_t rows;           /* with more than one candidate */
    uint64_t outside_rows;   /* in TEST_OUTSIDE */
    struct sum outside_most; /* its `mean` sums the lower bounds, and this the upper ones */
    struct test_state {
        struct sum seen, mean;
        double log_e[BETS + 1];        /* of each bet; the last is that the score is always 0 */
        double mixed_log_e, max_log_e; /* of their weighted mean: now, and at its greatest */
    } tests[TEST_COUNT];
    struct cut_bet {
        double log_e, seen, mean;
    } cuts[CUTS];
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

/* The means are lowered by `slack`, as in struct scores. The token need not be in `kept`. */
struct cut_scores e_process_cuts(const struct e_process *process, struct ranking *kept,
                                 int32_t token, double slack);

/* The scores of a row to which XTC applies with this chance, from those without it and with it. */
struct scores scores_mixed(const struct scores cases[2], double chance);

/* For a token that may be drawn. `scores` is NULL if it is outside, and `outside` is NULL if the
 * row has no useful bounds. */
void e_process_add(struct e_process *process, const struct scores *scores,
                   const struct outside *outside, int32_t token);

/* The mean of a score from 0 to 1, at its furthest if log-odds may move by `nats`. */
double shifted_mean(double mean, double nats);

bool e_process_rejects(const struct e_process *process);

extern bool shows_tests; /* --tests */

/* The table of the tests, with --tests; the line with their verdict on the distribution `of`; and
 * the members `tested`, `p`, `log10_p` and `tests`. */
void tests_print(struct page *page, const struct e_process *process);
void tests_print_verdict(struct page *page, const struct e_process *process, bool some_impossible,
                         const char *of);
void tests_print_json(struct json_writer *json, const struct e_process *process);

/* Why a row could not be judged. The last three are for processed rows. */
enum unjudged {
    UNJUDGED_LOG_PROBS,
    UNJUDGED_NO_LIST,
    UNJUDGED_SHORT_LIST,
    UNJUDGED_LOST_STATE,
    UNJUDGED_BAD_LIST,
    UNJUDGED_NEAR_CUT,
    UNJUDGED_UNFIT,
    UNJUDGED_NO_HISTORY,
    UNJUDGED_ROUNDED_LOGITS,
    UNJUDGED_TOO_CLOSE,
    UNJUDGED_COUNT
};

/* What the rows so far say about the claim. Zeroed, it has seen nothing. */
struct evidence {
    uint64_t judged, unjudged[UNJUDGED_COUNT];
    uint32_t length_needed; /* by the lists that were too short; UINT32_MAX if not known */
    uint64_t impossible;    /* tokens that cannot have been drawn */
    uint64_t mismatches;    /* rows in which the seed's token, or our processed row, is another */
    uint64_t uncompared;    /* judged rows in which the seed's token is not certain */
    uint64_t near_ties;     /* those of them in which it differs, but a GPU's may too */
    struct e_process process;
    double noise_needed; /* to excuse every impossible token and mismatch; see noise_find */
    bool outbid;         /* a suspect makes the tokens so much likelier that the claim fails */

    /* The caller of audit_row sets these two, for the row at hand. */
    bool seed_lost;     /* the generator's place is not known, so the seed is not compared */
    bool unscored;      /* the token must be possible, but is no evidence of the distribution */
    struct scores last; /* of the latest row that was judged, even if it is `unscored` */
};

enum verdict { VERDICT_OK, VERDICT_FAILED, VERDICT_CANNOT_TELL };

enum verdict verdict_of(const struct evidence *evidence);
uint64_t unjudged_count(const struct evidence *evidence);
void unjudged_print(const struct evidence *evidence);
void unjudged_print_json(struct json_writer *json, const struct evidence *evidence);

/* infer.c: what the tokens rule out, and --infer. */

struct inference;

/* `estimates` is --infer. */
struct inference *inference_new(bool estimates);

/* Fails for a bad row. A row is `fresh` unless an earlier one had its random number. The difference
 * of two logits may be off by `slack`. A row of which nothing can be used is skipped. */
bool inference_add(struct inference *inference, const struct inspector *inspector, bool fresh,
                   double slack);
void inference_skip(struct inference *inference);
void inference_forget(struct inference *inference); /* all the rows so far */

/* After the last row: each random number has served `uses` of the fresh rows, so they say less. */
void inference_discount(struct inference *inference, double uses);

/* From now on, a temperature is given as a multiple of the claimed one. */
void inference_use_ratios(struct inference *inference);

/* With `estimates`: whether the tokens may have this temperature, under any cuts. */
bool inference_allows(const struct inference *inference, double temperature);

/* For a claim that passed: one line, and the member `rules_out`. */
void ruled_out_print(const struct inference *inference);
void ruled_out_print_json(struct json_writer *json, const struct inference *inference);

/* These print nothing without --infer. */
void inference_print(struct page *page, const struct inference *inference);
void inference_print_json(struct json_writer *json, const struct inference *inference);

/* lists.c: partial rows. */

struct lists;

/* What one row says of its token. */
struct finding {
    bool judged, impossible;
    bool on_edge;         /* a tie or the rounding leaves a truncation's boundary in doubt */
    struct scores scores; /* its p is 0 unless the token is a sure one */
    struct outside outside;
    bool has_outside;
    double error; /* how far the difference of two logits may be off, at worst */
};

struct lists *lists_new(void);
void lists_free(struct lists *lists);

/* Before each sequence, since each may have lists of its own length. */
void lists_start(struct lists *lists);

/* Whether the row is partial, and does not list its recorded token; and whether that token is also
 * known to have a logit of -inf. */
bool is_recorded_unlisted(const struct row *row);
bool is_recorded_absent(const struct row *row);

/* Whether a candidate of the inspector's last ranking surely has that place in the full row's. */
bool is_place_known(const struct inspector *inspector, struct ranking *input, int32_t token);

/* A copy of the row in which rounding favours the token (direction 1) or the others (-1).
 * It lasts until the next call. */
const struct row *lists_perturb(struct lists *lists, const struct row *row, int32_t token,
                                int direction);

/* Looks for signs that the lists are not the model's own. False if this one surely is not. */
bool lists_add(struct lists *lists, const struct settings *settings, const struct row *row);

/* Fails for a bad row. */
bool lists_judge(struct lists *lists, const struct inspector *inspector,
                 const struct e_process *process, double noise, struct finding *finding);

/* After the last row. Weak signs count only if the engine would be `accused` without them. False if
 * there is any fault. */
bool lists_finish(struct lists *lists, const struct sample_sampler *sampler, bool accused);

void lists_print_faults(const struct lists *lists);
void lists_print_faults_json(struct json_writer *json, const struct lists *lists);

/* rounding.c: the allowance for ties, for the type of the values, and for --noise. */

extern const char *noise_option; /* or NULL */

/* The value of --noise, or 0. Dies if it is bad, or if the chain cannot allow for it. */
double noise_given(const struct chain *chain);

/* Raises `noise_needed` until that much noise excuses a finding, or is no longer a little. */
void noise_find(struct evidence *evidence, bool (*excuses)(void *context, double noise),
                void *context);

/* How much noise would explain a failure. They print nothing if a little would not. */
void noise_print(const struct evidence *evidence);
void noise_print_json(struct json_writer *json, const struct evidence *evidence);

struct rounding;

struct rounding *rounding_new(void);
void rounding_free(struct rounding *rounding);

/* Before each sequence; and before each row, which may then be judged under several chains. */
void rounding_start(struct rounding *rounding, const struct header *header);
void rounding_next_row(struct rounding *rounding);

/* Judges the inspector's full row. Fails for a bad row. */
bool rounding_judge(struct rounding *rounding, const struct inspector *inspector,
                    const struct e_process *process, double noise, struct finding *finding);

/* For the row that was judged last: whether our own draw may have given another token. */
bool rounding_may_draw(struct rounding *rounding, const struct inspector *inspector, double noise,
                       int32_t drawn);

/* The scores of the inspector's row, whose kept set must be known. Fails for a bad row. */
bool score_row(const struct inspector *inspector, const struct e_process *process,
               struct scores *scores);

/* audit.c, beyond check.h. */

struct evidence *audit_evidence(struct audit *audit);
struct inference *audit_inference(const struct audit *audit);

/* Before the rows of each later sequence, once the inspector has its sampler. */
void audit_start(struct audit *audit, const struct cursor *cursor);

/* `version` is one that was found to give the tokens, or NULL. */
void audit_print(struct page *page, const struct audit *audit, const struct engine *version);
void audit_print_json(struct json_writer *json, const struct audit *audit, uint64_t bad_rows,
                      const struct engine *version);

/* variant.c: a chain as another sampler might run it. */

/* The mistakes that no flag can ask for. */
enum quirk {
    QUIRK_NONE,
    QUIRK_ONE_MORE, /* this and the next are of the truncation of `stage` */
    QUIRK_ONE_FEWER,
    QUIRK_ALWAYS_DIVIDES, /* this and the next are of the repeat penalty */
    QUIRK_EACH_OCCURRENCE,
};

struct variant {
    struct sample_sampler *sampler;
    bool own_rules; /* run our stages, even if the sampler is an engine's */
    bool top_only;  /* a sampler that is asked to be greedy need not truncate its row */
    enum quirk quirk;
    enum stage stage;
    double noise;          /* how far its logits may be from ours */
    enum dtype arithmetic; /* the type in which the other sampler rounds */
};

/* One result that the other sampler may have reached. */
struct variant_result {
    struct ranking *kept;
    bool none_sure; /* it may also have dropped any of these tokens for a tied one */

    /* If a truncation has split a tie in one way, the tokens whose raw logit is in this range tie
     * with the last one kept. Otherwise the range is empty. */
    float tie_low, tie_high;
};

/* Returns whether it wants another result. */
typedef bool result_visitor(void *context, const struct variant_result *result);

static inline bool is_tied(const struct variant_result *result, const struct row *row,
                           int32_t token) {
    float logit = row_logit(row, (uint32_t)token);
    return result->tie_low <= logit && logit <= result->tie_high;
}

/* The greatest relative error of one rounding. */
static inline double rounding_of(enum dtype dtype) {
    return dtype == DTYPE_F32 ? 0x1p-24 : dtype == DTYPE_F16 ? 0x1p-11 : 0x1p-8;
}

static inline bool settings_are_greedy(const struct settings *settings) {
    return settings->value[PARAM_TEMP] == 0 && settings->value[PARAM_DYNATEMP_RANGE] == 0;
}

/* Dies unless the results of this chain on these rows can be bounded. `flag` asks for them. */
void variant_require_bounds(const struct chain *chain, const struct header *header,
                            const char *flag);

/* How far the other sampler's logit may be from ours, if ours is of this size. */
double variant_logit_error(const struct variant *variant, double magnitude);

/* Loads a full row, and runs only the stages that edit logits. Fails for a bad row. */
bool variant_edit(const struct sample_sampler *sampler, const struct row *row,
                  struct ranking *ranking);

/* A view of the sampler whose truncations keep more tokens (direction 1) or fewer (-1), as they
 * would if the difference of two logits, and a sum of probabilities, were off by so much. */
struct sample_sampler variant_nudged(const struct sample_sampler *sampler, double logit, double sum,
                                     int direction);

/* The top-k that takes in (direction 1) or leaves out (-1) all the tokens that are within `error`
 * of those on its other side. */
double variant_top_k(struct ranking *edited, double k, double error, int direction);

/* The candidates with no allowance. NULL if it cannot tell, as for a bad row. The row is full. */
struct ranking *variant_kept(const struct variant *variant, struct sample_workspace *workspace,
                             const struct row *row);

/* Visits the extreme results: each boundary falls as early and as late as it can. A token that all
 * of them keep is surely kept, and one that none keeps is surely dropped. False if it cannot tell.
 */
bool variant_results(const struct variant *variant, struct sample_workspace *workspace,
                     const struct row *row, result_visitor *visit, void *context);

/* compare.c: a processed row, which another sampler's chain left, against what a variant leaves. */

/* A row of logits, log-probabilities or probabilities. */
struct processed {
    struct processed_token *kept; /* by rising id */
    uint32_t count;
    bool *is_kept; /* by token */
    double floor;  /* a token with a lower log weight may show as dropped; the top's is 0 */
    bool probabilities;
    double total;         /* of the probabilities; 1 for logits */
    double worst_error;   /* of the tokens that are likely enough to be drawn */
    enum dtype precision; /* the narrowest type that holds every value */

    struct candidate *missing, *extra; /* scratch */
};

struct row_mismatch {
    enum mismatch_kind {
        MISMATCH_NONE,
        MISMATCH_UNKNOWN, /* the variant cannot tell what it keeps */
        MISMATCH_EXTRA,   /* the processed row keeps a token that the variant surely drops */
        MISMATCH_MISSING, /* it drops one that the variant surely keeps */
        MISMATCH_WEIGHT,
    } kind;
    int32_t token;      /* the likeliest such token, or the one whose weight is furthest off */
    bool exact_weights; /* several weights, not all equal, agree to float32 */
    bool merged;        /* two tokens have one weight in the processed row, but not in ours */
};

/* How the values of a row were rounded when they were saved. */
struct saving {
    enum dtype type;
    int decimals, digits; /* the most that a printed value shows; 0 if it was not printed */
};

/* The coarsest that holds no value yet, and then this one too. */
struct saving saving_start(bool printed);
void saving_add(struct saving *saving, float value);

/* Half of the step between two saved values near this one. */
double saving_error(struct saving saving, double value);

static inline bool is_printed(const struct header *header) {
    return strcmp(header->format, "text") == 0;
}

/* The narrowest type that holds every logit of a full row. */
enum dtype row_precision(const struct row *row);

struct processed processed_new(uint32_t vocab_size);

/* Takes in a full row. Values that `printed` text gave count as rounded to the digits that they
 * show. With `as_logits`, the row is not taken for probabilities. Fails for a bad row. */
bool processed_read(struct processed *processed, const struct row *row, bool printed,
                    bool as_logits);

/* Makes the processed row's tokens the candidates. */
void processed_load(struct processed *processed, struct ranking *ranking);

/* `row` is the raw row. */
struct row_mismatch processed_compare(struct processed *processed, struct variant variant,
                                      struct sample_workspace *workspace, const struct row *row);

/* suspects.c: --suspects. Without it the search is NULL, which the calls on rows pass over. */

struct suspects;

/* Whether two neighbouring stages give the same result in either order. */
bool stages_commute(const struct settings *claim, enum stage a, enum stage b);

/* `from_tokens` says that there will be no processed rows. */
struct suspects *suspects_new(struct cursor *cursor, bool from_tokens);

/* Before the rows of each sequence. */
void suspects_start(struct suspects *suspects);

/* Each tests the suspects on a good row: by its processed form, or by its recorded token. */
void suspects_add_processed(struct suspects *suspects, struct processed *processed,
                            const struct row *row);
void suspects_add_token(struct suspects *suspects, const struct row *row);

/* Moves past a row with this token, or with NO_TOKEN. */
void suspects_accept(struct suspects *suspects, int32_t token);

/* After the last row. Returns whether the claim is outbid. */
bool suspects_finish(struct suspects *suspects);

void suspects_print(struct page *page, const struct suspects *suspects,
                    const struct evidence *evidence);
void suspects_print_json(struct json_writer *json, const struct suspects *suspects);

/* processed.c: --processed tests another sampler's rows against a chain, and its tokens against
 * those rows. */

struct row_audit;

struct row_finding {
    struct row_mismatch mismatch;
    bool wrong_draw; /* the recorded token cannot be drawn from the processed row */

    /* The rest is set only for a row that differs. */
    uint32_t kept, chain_kept;
    double p, chain_p; /* of the mismatch's token */
    struct removal removal;
};

struct row_audit *row_audit_new(struct cursor *cursor, const struct inspector *inspector,
                                struct suspects *suspects, const char *path, const char *tensor);
struct evidence *row_audit_evidence(struct row_audit *audit);

/* These put their errors in the cursor. The first two come before and after a sequence's rows. The
 * third judges the inspector's row and moves past it; it returns whether there is a finding. */
void row_audit_start(struct row_audit *audit);
void row_audit_end(struct row_audit *audit);
bool row_audit_add(struct row_audit *audit, struct row_finding *finding);

/* Moves the sampler and the suspects past a row with this token, or with NO_TOKEN. */
void row_audit_accept(struct row_audit *audit, int32_t token);

void row_audit_print(struct page *page, const struct row_audit *audit);
void row_audit_print_json(struct json_writer *json, const struct row_audit *audit);

#endif
