/* Reads one processed row of another sampler, and compares it with ours. */
#include "check/private.h"
#include "lib/rules.h"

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

struct processed_token {
    int32_t token;
    float error;       /* how far saving may have moved `log_weight` */
    double log_weight; /* 0 for the top */
};

struct processed processed_new(uint32_t vocab_size) {
    return (struct processed){.kept = xcalloc(vocab_size, sizeof(struct processed_token)),
                              .is_kept = xcalloc(vocab_size, sizeof(bool)),
                              .missing = xcalloc(vocab_size, sizeof(struct candidate)),
                              .extra = xcalloc(vocab_size, sizeof(struct candidate))};
}

/* Past these, a float32 does not show how many it had. Fewer are taken for trailing zeros. */
enum { LEAST_DECIMALS = 2, MOST_DECIMALS = 12, LEAST_DIGITS = 3, MOST_DIGITS = 8 };

static bool has_decimals(double value, double decimals) {
    double scale = pow(10, decimals);
    return fabs(rint(value * scale) / scale - value) <= FLT_EPSILON * fabs(value);
}

struct saving saving_start(bool printed) {
    return (struct saving){DTYPE_BF16, printed ? LEAST_DECIMALS : 0, LEAST_DIGITS};
}

void saving_add(struct saving *saving, float value) {
    uint32_t bits = float_bits(value);
    if (bits & 0xFFFF && saving->type != DTYPE_F32)
        saving->type = bits & 0x1FFF ? DTYPE_F32 : DTYPE_F16;
    if (!saving->decimals)
        return;
    while (saving->decimals < MOST_DECIMALS && !has_decimals(value, saving->decimals))
        saving->decimals++;
    while (value != 0 && saving->digits < MOST_DIGITS &&
           !has_decimals(value, saving->digits - 1 - floor(log10(fabs((double)value)))))
        saving->digits++;
}

enum dtype row_precision(const struct row *row) {
    struct saving saving = saving_start(false);
    for (uint32_t token = 0; token < row->size && saving.type != DTYPE_F32; token++)
        saving_add(&saving, row_logit(row, token));
    return saving.type;
}

double saving_error(struct saving saving, double value) {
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

static bool survey_row(const struct row *row, struct survey *survey) {
    *survey = (struct survey){.top = -INFINITY, .least = INFINITY};
    for (uint32_t token = 0; token < row->size; token++) {
        float value = row_logit(row, token);
        if (!(value < INFINITY))
            return row_is_bad(row, &failure);
        survey->top = value > survey->top ? value : survey->top;
        survey->at_least = value < survey->least ? 1 : survey->at_least + (value == survey->least);
        survey->least = value < survey->least ? value : survey->least;
        survey->sum += value > 0 ? value : 0;
    }
    return survey->top > -INFINITY || row_is_bad(row, &failure);
}

/* Lists the tokens above `dropped`, with their values as they were saved. */
static struct saving list_kept(struct processed *processed, const struct row *row, double dropped,
                               bool printed) {
    struct saving saving = saving_start(printed);
    processed->count = 0;
    for (uint32_t token = 0; token < row->size; token++) {
        float value = row_logit(row, token);
        if (!(processed->is_kept[token] = value > dropped))
            continue;
        processed->kept[processed->count++] = (struct processed_token){(int32_t)token, 0, value};
        saving_add(&saving, value);
    }
    processed->precision = saving.type;
    return saving;
}

bool processed_read(struct processed *processed, const struct row *row, bool printed,
                    bool as_logits) {
    struct survey survey;
    if (!survey_row(row, &survey))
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

void processed_load(struct processed *processed, struct ranking *ranking) {
    for (uint32_t i = 0; i < processed->count; i++)
        processed->extra[i] =
            (struct candidate){processed->kept[i].token, (float)processed->kept[i].log_weight};
    ranking_load_list(ranking, processed->extra, processed->count);
}

/* What the results so far leave unexplained. */
struct row_comparison {
    struct processed *processed;
    const struct variant *variant;
    const struct row *row;
    bool greedy, started, weights_fit;
    uint32_t missing, extra; /* the lengths of those lists; `logit` holds a log weight */
    uint32_t unweighed;      /* tokens that no result had when the weights were last compared */
    struct row_mismatch mismatch;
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
static struct weigher weigher_of(const struct row_comparison *comparison,
                                 const struct ranking *kept) {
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
static void compare_weights(struct row_comparison *comparison, const struct weigher *weigher) {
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
    struct row_mismatch *mismatch = &comparison->mismatch;
    comparison->weights_fit = low <= high;
    mismatch->exact_weights = low <= high && shared >= ENOUGH_WEIGHTS && deepest < shallowest &&
                              processed->precision == DTYPE_F32 && comparison->variant->noise == 0;
    mismatch->merged =
        comparison->variant->arithmetic != DTYPE_F32 && has_merged(processed, weigher);
    if (low > high && lowest && highest)
        mismatch->token = (fabs(low) > fabs(high) ? highest : lowest)->token;
}

static void start_lists(struct row_comparison *comparison, struct ranking *kept) {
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

static bool add_result(void *context, const struct variant_result *result) {
    struct row_comparison *comparison = context;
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
        if (is_tied(result, comparison->row, token))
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
            !(swapped && is_tied(result, comparison->row, token)))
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

static struct row_mismatch compare_case(struct row_comparison comparison,
                                        struct sample_workspace *workspace) {
    struct row_mismatch *mismatch = &comparison.mismatch;
    if (!variant_results(comparison.variant, workspace, comparison.row, add_result, &comparison)) {
        mismatch->kind = MISMATCH_UNKNOWN;
    } else if (comparison.extra) {
        mismatch->kind = MISMATCH_EXTRA;
        mismatch->token = likeliest(comparison.processed->extra, comparison.extra);
    } else if (comparison.missing) {
        mismatch->kind = MISMATCH_MISSING;
        mismatch->token = likeliest(comparison.processed->missing, comparison.missing);
    } else if (!comparison.weights_fit) {
        mismatch->kind = MISMATCH_WEIGHT;
    }
    return *mismatch;
}

/* It is not known to which rows XTC applied, so either case may fit. */
struct row_mismatch processed_compare(struct processed *processed, struct variant variant,
                                      struct sample_workspace *workspace, const struct row *row) {
    struct row_comparison start = {
        .processed = processed, .variant = &variant, .row = row, .greedy = variant.top_only};
    struct sample_sampler cases[2];
    size_t count = sampler_xtc_cases(variant.sampler, cases);
    variant.sampler = &cases[0];
    struct row_mismatch first = compare_case(start, workspace);
    if (count == 1 || first.kind <= MISMATCH_UNKNOWN)
        return first;
    variant.sampler = &cases[1];
    struct row_mismatch second = compare_case(start, workspace);
    return second.kind <= MISMATCH_UNKNOWN ? second : first;
}
