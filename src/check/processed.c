/* Compares another sampler's processed rows with ours. */
#include "check/check.h"
#include "lib/rules.h"

#include <math.h>
#include <stdlib.h>

/* A float32 probability underflows 87 nats below 1, and the top's may be 17 nats below 1. */
#define UNDERFLOW_NATS 70

/* A least value this far below the top that several tokens share stands for "dropped", as
 * log(p + 1e-10) gives. */
#define CLAMP_NATS 13

/* The error of a float32 exponential, logarithm and division, in nats, with room to spare. */
#define SOFTMAX_ERROR 1e-5

/* Probabilities that were saved in half precision may add up to this. */
#define MOST_TOTAL 1.02

/* Tokens further below the top are too rare to mislead a test of the draw. */
#define LIKELY_NATS 12

/* The relative error of a dynamic temperature, which comes from a float32 entropy. */
#define DYNAMIC_ERROR 0.02

/* Fewer weights might agree to float32 by chance. */
enum { ENOUGH_WEIGHTS = 5 };

static bool processed_init(struct processed *processed, uint32_t vocab_size, struct error *error) {
    *processed = (struct processed){.kept = calloc(vocab_size, sizeof *processed->kept),
                                    .is_kept = calloc(vocab_size, sizeof(bool)),
                                    .missing = calloc(vocab_size, sizeof(struct candidate)),
                                    .extra = calloc(vocab_size, sizeof(struct candidate))};
    return (processed->kept && processed->is_kept && processed->missing && processed->extra) ||
           fail_memory(error);
}

static void processed_free(struct processed *processed) {
    free(processed->kept);
    free(processed->is_kept);
    free(processed->missing);
    free(processed->extra);
}

/* Narrows a set of types, a bit for each, to those that hold the value. */
static unsigned types_holding(unsigned types, float value) {
    uint32_t bits = float_bits(value);
    return types &
           ~((bits & 0xFFFF ? 1U << DTYPE_BF16 : 0) | (bits & 0x1FFF ? 1U << DTYPE_F16 : 0));
}

static enum dtype narrowest(unsigned types) {
    return types >> DTYPE_BF16 & 1 ? DTYPE_BF16 : types >> DTYPE_F16 & 1 ? DTYPE_F16 : DTYPE_F32;
}

/* The narrowest type that holds every logit of a full row. */
static enum dtype row_precision(const struct row *row) {
    unsigned types = ~0U;
    for (uint32_t token = 0; token < row->size && narrowest(types) != DTYPE_F32; token++)
        types = types_holding(types, row_logit(row, token));
    return narrowest(types);
}

/* How the values of a row were rounded when they were saved. */
struct saving {
    enum dtype type;
    int decimals, digits; /* the most that a printed value shows; 0 if it was not printed */
};

/* Past these, a float32 does not show how many it had. Fewer are taken for trailing zeros. */
enum { LEAST_DECIMALS = 2, MOST_DECIMALS = 12, LEAST_DIGITS = 3, MOST_DIGITS = 8 };

static bool has_decimals(double value, double decimals) {
    double scale = pow(10, decimals);
    return fabs(rint(value * scale) / scale - value) <= FLT_EPSILON * fabs(value);
}

static void note_printed(struct saving *saving, double value) {
    while (saving->decimals < MOST_DECIMALS && !has_decimals(value, saving->decimals))
        saving->decimals++;
    while (value != 0 && saving->digits < MOST_DIGITS &&
           !has_decimals(value, saving->digits - 1 - floor(log10(fabs(value)))))
        saving->digits++;
}

/* Half of the step between two saved values near this one. */
static double saving_error(struct saving saving, double value) {
    double power_of_two = float_from_bits(float_bits((float)value) & 0x7F800000);
    double error = rounding_of(saving.type) * power_of_two;
    /* Few values may fit bf16 by chance, although they were saved as f16. */
    if (saving.type != DTYPE_F32)
        error = fmax(error, 0x1p-25);
    if (saving.decimals)
        error += fmax(pow(10, -saving.decimals),
                      pow(10, floor(log10(fabs(value))) + 1 - saving.digits)) /
                 2;
    return error;
}

struct survey {
    float top, least;
    uint32_t at_least; /* how many tokens have the least value */
    double sum;
};

static bool survey_row(const struct row *row, struct survey *survey, struct error *error) {
    *survey = (struct survey){.top = -INFINITY, .least = INFINITY};
    for (uint32_t token = 0; token < row->size; token++) {
        float value = row_logit(row, token);
        if (!(value < INFINITY))
            return row_is_bad(row, error);
        survey->top = value > survey->top ? value : survey->top;
        survey->at_least = value < survey->least ? 1 : survey->at_least + (value == survey->least);
        survey->least = value < survey->least ? value : survey->least;
        survey->sum += value > 0 ? value : 0;
    }
    return survey->top > -INFINITY || row_is_bad(row, error);
}

/* Lists the tokens above `dropped`, with their values as they were saved. */
static struct saving list_kept(struct processed *processed, const struct row *row, double dropped,
                               bool printed) {
    struct saving saving = {.decimals = printed ? LEAST_DECIMALS : 0, .digits = LEAST_DIGITS};
    unsigned types = ~0U;
    processed->count = 0;
    for (uint32_t token = 0; token < row->size; token++) {
        float value = row_logit(row, token);
        if (!(processed->is_kept[token] = value > dropped))
            continue;
        processed->kept[processed->count++] = (struct processed_token){(int32_t)token, 0, value};
        types = types_holding(types, value);
        if (printed)
            note_printed(&saving, value);
    }
    saving.type = processed->precision = narrowest(types);
    return saving;
}

/* Takes in a full row. Values that `printed` text gave count as rounded to the digits that they
 * show. With `as_logits`, the row is not taken for probabilities. Fails for a bad row. */
static bool processed_read(struct processed *processed, const struct row *row, bool printed,
                           bool as_logits, struct error *error) {
    struct survey survey;
    if (!survey_row(row, &survey, error))
        return false;
    double top = survey.top, least = survey.least;
    bool linear = processed->probabilities =
        !as_logits && least >= 0 && top > 0 && (survey.sum < MOST_TOTAL || least == 0 || top == 1);
    bool clamped = !linear && survey.at_least > 1 && least < top - CLAMP_NATS;
    double dropped =
        linear ? top * exp(-UNDERFLOW_NATS)
               : fmax(nextafter(top - UNDERFLOW_NATS, -INFINITY), clamped ? least : -INFINITY);
    struct saving saving = list_kept(processed, row, dropped, printed);
    double unseen = dropped + saving_error(saving, dropped);
    processed->floor = linear ? log(unseen / top) : unseen - top;
    processed->total = linear ? survey.sum : 1;
    processed->worst_error = 0;
    for (uint32_t i = 0; i < processed->count; i++) {
        struct processed_token *kept = &processed->kept[i];
        double value = kept->log_weight, off = saving_error(saving, value);
        kept->log_weight = linear ? log(value / top) : value - top;
        if (linear)
            off = -log1p(-fmin(off / value, 1));
        else if (dropped == least)
            off -= log1p(-fmin(exp(processed->floor - kept->log_weight), 1));
        kept->error = (float)off;
        if (kept->log_weight > -LIKELY_NATS && off > processed->worst_error)
            processed->worst_error = off;
    }
    return true;
}

/* Makes the processed row's tokens the candidates. */
static void processed_load(struct processed *processed, struct ranking *ranking) {
    for (uint32_t i = 0; i < processed->count; i++)
        processed->extra[i] =
            (struct candidate){processed->kept[i].token, (float)processed->kept[i].log_weight};
    ranking_load_list(ranking, processed->extra, processed->count);
}

/* What the results so far leave unexplained. */
struct comparison {
    struct processed *processed;
    const struct variant *variant;
    const struct row *row;
    bool greedy, started, weights_fit;
    uint32_t missing, extra; /* the lengths of those lists; `logit` holds a log weight */
    uint32_t unweighed;      /* tokens that no result had when the weights were last compared */
    struct row_mismatch difference;
};

/* Gives a result's log weights and their errors. It is made once, since a row may keep every token.
 */
struct weigher {
    const struct ranking *kept;
    const struct row *raw;
    double top, inverse_temperature;
    double fixed, per_nat, per_logit, per_raw_logit; /* the terms of the error */
};

/* An engine's ranking holds logits that were divided by the temperature already. */
static struct weigher weigher_of(const struct comparison *comparison, const struct ranking *kept) {
    const struct variant *variant = comparison->variant;
    const double *value = variant->sampler->settings.value;
    double temperature = ranking_temperature(kept);
    double divisor = value[PARAM_TEMP] > 0 ? fmin(temperature, value[PARAM_TEMP]) : temperature;
    double least = variant_logit_error(variant, 0), slope = variant_logit_error(variant, 1) - least;
    return (struct weigher){.kept = kept,
                            .raw = comparison->row,
                            .top = ranking_top(kept).logit,
                            .inverse_temperature = 1 / temperature,
                            .fixed = SOFTMAX_ERROR + least / divisor + slope,
                            .per_nat =
                                slope + (value[PARAM_DYNATEMP_RANGE] > 0 ? DYNAMIC_ERROR : 0),
                            .per_logit = slope / temperature,
                            .per_raw_logit = slope / divisor};
}

/* A log weight of ours, and how far the other sampler's may be from it before it is saved. */
struct log_weight {
    double value, error;
};

static inline struct log_weight weigh(const struct weigher *weigher, int32_t token) {
    double logit = ranking_logit(weigher->kept, token);
    double value = (logit - weigher->top) * weigher->inverse_temperature;
    double own = weigher->per_logit * fabs(logit);
    double raw = weigher->per_raw_logit * fabsf(row_logit(weigher->raw, (uint32_t)token));
    return (struct log_weight){value,
                               weigher->fixed + (own > raw ? own : raw) - weigher->per_nat * value};
}

/* Looks among the first tokens for two that rounding has given one weight. */
static bool has_merged(const struct processed *processed, const struct weigher *weigher) {
    uint32_t count = processed->count < 256 ? processed->count : 256;
    for (const struct processed_token *a = processed->kept; a < processed->kept + count; a++)
        for (const struct processed_token *b = processed->kept; b < a; b++) {
            if (a->log_weight != b->log_weight)
                continue;
            double gap = fabs(weigh(weigher, a->token).value - weigh(weigher, b->token).value);
            if (isfinite(gap) && gap > 1e-3 + a->error + b->error)
                return true;
        }
    return false;
}

/* The weights fit if one constant, added to all of ours, brings each within its error. */
static void compare_weights(struct comparison *comparison, const struct weigher *weigher) {
    const struct processed *processed = comparison->processed;
    double low = -INFINITY, high = INFINITY, shallowest = -INFINITY, deepest = 0;
    uint32_t shared = 0;
    const struct processed_token *lowest = NULL, *highest = NULL;
    for (uint32_t i = 0; i < processed->count; i++) {
        const struct processed_token *theirs = &processed->kept[i];
        struct log_weight weight = weigh(weigher, theirs->token);
        double ours = weight.value;
        if (ours == -INFINITY)
            continue;
        double error = theirs->error + weight.error;
        double shift = theirs->log_weight - ours;
        if (shift - error > low) {
            low = shift - error;
            highest = theirs;
        }
        if (shift + error < high) {
            high = shift + error;
            lowest = theirs;
        }
        shared++;
        shallowest = ours > shallowest ? ours : shallowest;
        deepest = ours < deepest ? ours : deepest;
    }
    struct row_mismatch *difference = &comparison->difference;
    comparison->weights_fit = low <= high;
    difference->exact_weights = low <= high && shared >= ENOUGH_WEIGHTS && deepest < shallowest &&
                                processed->precision == DTYPE_F32;
    difference->merged =
        comparison->variant->arithmetic != DTYPE_F32 && has_merged(processed, weigher);
    if (low > high && lowest && highest)
        difference->token = (fabs(low) > fabs(high) ? highest : lowest)->token;
}

static bool is_tied(const struct comparison *comparison, const struct result *result,
                    int32_t token) {
    float logit = row_logit(comparison->row, (uint32_t)token);
    return result->tie_low <= logit && logit <= result->tie_high;
}

static void start_lists(struct comparison *comparison, struct ranking *kept) {
    struct processed *processed = comparison->processed;
    uint32_t count = 0;
    bool keeps_all = !comparison->greedy && ranking_count(kept) == comparison->row->size;
    for (const struct processed_token *at = processed->kept;
         !keeps_all && at < processed->kept + processed->count; at++)
        if (comparison->greedy ? at->log_weight == 0 : ranking_logit(kept, at->token) == -INFINITY)
            processed->extra[count++] = (struct candidate){at->token, (float)at->log_weight};
    comparison->extra = count;
    if (!comparison->greedy && processed->count < comparison->row->size)
        comparison->missing = ranking_gather(kept, RANK_LAST, processed->missing);
    comparison->started = true;
}

static bool add_result(void *context, const struct result *result) {
    struct comparison *comparison = context;
    struct processed *processed = comparison->processed;
    struct ranking *kept = result->kept;
    struct weigher weigher = weigher_of(comparison, kept);
    if (!comparison->started)
        start_lists(comparison, kept);
    uint32_t left = 0, swapped = 0;
    for (uint32_t i = 0; i < comparison->extra; i++) {
        int32_t token = processed->extra[i].token;
        if (ranking_logit(kept, token) > -INFINITY)
            continue;
        if (is_tied(comparison, result, token))
            swapped++;
        else
            processed->extra[left++] = processed->extra[i];
    }
    comparison->extra = comparison->greedy && left < comparison->extra ? 0 : left;
    left = 0;
    for (uint32_t i = 0; !result->none_sure && i < comparison->missing; i++) {
        int32_t token = processed->missing[i].token;
        if (processed->is_kept[token])
            continue;
        struct log_weight ours = weigh(&weigher, token);
        if (ours.value > processed->floor + fmax(1, 2 * ours.error) &&
            !(swapped && is_tied(comparison, result, token)))
            processed->missing[left++] = (struct candidate){token, (float)ours.value};
    }
    comparison->missing = left;
    if (!comparison->weights_fit || comparison->unweighed)
        compare_weights(comparison, &weigher);
    comparison->unweighed = comparison->extra;
    return comparison->missing || comparison->extra || !comparison->weights_fit;
}

static int32_t likeliest(const struct candidate *tokens, uint32_t count) {
    const struct candidate *best = tokens;
    for (uint32_t i = 1; i < count; i++)
        best = tokens[i].logit > best->logit ? &tokens[i] : best;
    return best->token;
}

static struct row_mismatch compare_case(struct comparison comparison,
                                        struct sample_workspace *workspace) {
    struct row_mismatch *difference = &comparison.difference;
    if (!variant_results(comparison.variant, workspace, comparison.row, add_result, &comparison)) {
        difference->kind = DIFFERENCE_UNKNOWN;
    } else if (comparison.extra) {
        difference->kind = DIFFERENCE_EXTRA;
        difference->token = likeliest(comparison.processed->extra, comparison.extra);
    } else if (comparison.missing) {
        difference->kind = DIFFERENCE_MISSING;
        difference->token = likeliest(comparison.processed->missing, comparison.missing);
    } else if (!comparison.weights_fit) {
        difference->kind = DIFFERENCE_WEIGHT;
    }
    return *difference;
}

struct row_mismatch processed_compare(struct processed *processed, const struct variant *variant,
                                      struct sample_workspace *workspace, const struct row *row) {
    double *xtc = &variant->sampler->settings.value[PARAM_XTC_PROBABILITY], chance = *xtc, cases[2];
    struct comparison start = {
        .processed = processed, .variant = variant, .row = row, .greedy = variant->top_only};
    struct row_mismatch found = {0};
    size_t count = variant_xtc_cases(variant, cases);
    for (size_t i = 0; i < count && (i == 0 || found.kind > DIFFERENCE_UNKNOWN); i++) {
        *xtc = cases[i];
        struct row_mismatch difference = compare_case(start, workspace);
        if (i == 0 || difference.kind <= DIFFERENCE_UNKNOWN)
            found = difference;
    }
    *xtc = chance;
    return found;
}

/* Weights that saving has moved by more nats than this are no base for a test of the draw. */
#define MOST_DRAW_ERROR 0.01

/* A whole vocabulary of tokens so far below the top is drawn less than once in 1e10 rows. */
#define NEVER_DRAWN_NATS 40

/* Probabilities that add up to less have lost more than rounding could take. */
#define SHORT_TOTAL 0.98

bool chain_can_be_bounded(const struct chain *chain, struct audit_input input, const char *what,
                          struct error *error) {
    if (input.partial)
        return fail(error,
                    "cannot tell: %s needs full rows, and these list only their leading tokens",
                    what);
    if (chain->learner)
        return fail(error,
                    "cannot tell: %s does not work with %s, whose state depends on the other "
                    "sampler's rounding in every earlier row",
                    what, chain->learner->name);
    return !(chain->needs_raw_logits && input.log_probs) ||
           fail(error, "cannot tell: the repeat penalty needs raw logits, not log-probabilities");
}

bool row_audit_init(struct row_audit *audit, struct inspector *inspector,
                    struct row_audit_input input, struct error *error) {
    *audit = (struct row_audit){.inspector = inspector, .input = input, .least_total = 1};
    for (enum test test = 0; test < TEST_XTC; test++)
        audit->process.runs[test] = true;
    return processed_init(&audit->processed, inspector->context->vocab_size, error);
}

void row_audit_free(struct row_audit *audit) {
    processed_free(&audit->processed);
}

static struct row_mismatch compare(struct row_audit *audit, enum dtype arithmetic) {
    const struct inspector *inspector = audit->inspector;
    struct variant claim = {.sampler = inspector->sampler,
                            .top_only = settings_are_greedy(inspector->settings),
                            .arithmetic = arithmetic};
    return processed_compare(&audit->processed, &claim, inspector->workspace, inspector->row);
}

/* A row with no negative value may be logits all the same. */
static bool read_and_compare(struct row_audit *audit, const struct row *row,
                             struct row_mismatch *difference, struct error *error) {
    if (!processed_read(&audit->processed, row, audit->input.processed_printed, false, error))
        return false;
    *difference = compare(audit, DTYPE_F32);
    if (difference->kind == DIFFERENCE_NONE || !audit->processed.probabilities)
        return true;
    if (!processed_read(&audit->processed, row, audit->input.processed_printed, true, error))
        return false;
    struct row_mismatch as_logits = compare(audit, DTYPE_F32);
    if (as_logits.kind != DIFFERENCE_NONE)
        return processed_read(&audit->processed, row, audit->input.processed_printed, false, error);
    *difference = as_logits;
    return true;
}

/* Raw logits in half precision or in text are the model's own, or were rounded when they were
 * saved. Weights that agree to float32 prove the first. */
static bool may_be_rounded_logits(struct row_audit *audit) {
    enum dtype precision = row_precision(audit->inspector->row);
    if (precision == DTYPE_F32 && audit->input.raw_printed)
        precision = DTYPE_F16;
    return precision != DTYPE_F32 && !audit->raw_is_exact &&
           compare(audit, precision).kind <= DIFFERENCE_UNKNOWN;
}

static bool describe(struct row_audit *audit, struct row_finding *finding, struct error *error) {
    const struct inspector *inspector = audit->inspector;
    int32_t token = finding->difference.token;
    double *xtc = &inspector->settings->value[PARAM_XTC_PROBABILITY], chance = *xtc;
    *xtc = floor(chance);
    struct ranking *kept = inspector_removal(inspector, token, &finding->removal, error)
                               ? inspector_kept(inspector, inspector->sampler->step_count, error)
                               : NULL;
    *xtc = chance;
    if (!kept)
        return false;
    finding->chain_kept = ranking_count(kept);
    finding->chain_p = ranking_p(kept, token);
    processed_load(&audit->processed, kept);
    finding->kept = audit->processed.count;
    finding->p = ranking_p(kept, token);
    return true;
}

/* Returns false if the recorded token cannot be drawn from the processed row. */
static bool test_draw(struct row_audit *audit) {
    const struct inspector *inspector = audit->inspector;
    struct processed *processed = &audit->processed;
    struct ranking *ranking = inspector->workspace->ranking;
    int32_t token = inspector->row->recorded;
    audit->tokens++;
    if (!processed->is_kept[token]) {
        struct error unused;
        if (processed->floor < -NEVER_DRAWN_NATS)
            return false;
        ranking = inspector_kept(inspector, inspector->sampler->step_count, &unused);
        return ranking && ranking_logit(ranking, token) > -INFINITY;
    }
    processed_load(processed, ranking);
    if (settings_are_greedy(inspector->settings))
        return ranking_logit(ranking, token) == ranking_top(ranking).logit;
    if (processed->worst_error <= MOST_DRAW_ERROR) {
        struct scores scores =
            e_process_scores(&audit->process, ranking, e_process_last_token(ranking), token);
        e_process_add(&audit->process, &scores, NULL, token);
    }
    return true;
}

bool row_audit_add(struct row_audit *audit, const struct row *processed,
                   struct row_finding *finding, struct error *error) {
    struct row_mismatch *difference = &finding->difference;
    *finding = (struct row_finding){0};
    if (audit->lost_history) {
        audit->doubts[ROW_LOST_HISTORY]++;
        return true;
    }
    if (!read_and_compare(audit, processed, difference, error))
        return false;
    if (audit->input.tests_draw && audit->inspector->row->recorded != NO_TOKEN)
        audit->wrong_draws += finding->wrong_draw = !test_draw(audit);
    if (audit->processed.total < SHORT_TOTAL && audit->processed.floor < -10) {
        audit->short_rows++;
        audit->least_total = fmin(audit->least_total, audit->processed.total);
    }
    audit->raw_is_exact |= difference->exact_weights;
    bool unknown = difference->kind == DIFFERENCE_UNKNOWN;
    if (unknown || (difference->kind && may_be_rounded_logits(audit))) {
        audit->doubts[unknown ? ROW_TOO_CLOSE : ROW_ROUNDED_LOGITS]++;
        difference->kind = DIFFERENCE_NONE;
        return true;
    }
    audit->rows++;
    audit->differing += difference->kind != DIFFERENCE_NONE;
    return difference->kind == DIFFERENCE_NONE || describe(audit, finding, error);
}

bool row_audit_accept(struct row_audit *audit, int32_t token, struct error *error) {
    struct sample_sampler *sampler = audit->inspector->sampler;
    audit->lost_history |= token == NO_TOKEN && sampler->chain->reads_history;
    return token == NO_TOKEN || sampler_accept(sampler, token, true, error);
}

enum verdict row_audit_verdict(const struct row_audit *audit) {
    if (audit->differing || audit->wrong_draws || is_significant(audit->process.max_log_e))
        return VERDICT_FAILED;
    return audit->rows && !audit->doubts[ROW_ROUNDED_LOGITS] ? VERDICT_OK : VERDICT_CANNOT_TELL;
}
