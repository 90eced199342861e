/* check --infer: estimates the flags from the recorded tokens.
 *
 * The temperature is estimated by conditional maximum likelihood, so that an unknown truncation
 * does not bias it. Given that a token is in a set which the engine surely kept, it follows the
 * softmax over that set. For each row, the set is the leading tokens that are no further down than
 * a token recorded in an earlier row: by rank, by logit and by mass, which are the measures that
 * engines truncate by. */
#include "check/private.h"

enum { NODES = 97, HEAD = 2 * BLOCK, FIRST_GUESS = 32, BISECTIONS = 60, FITTED_STAGES = 3 };

/* Half the 95th percentile of chi-square with one degree of freedom. */
#define INTERVAL_DROP 1.920729410347062

/* The range of the estimate. */
#define LEAST_TEMPERATURE 0.05
#define MOST_TEMPERATURE 10.0

/* The greatest mass that was before any recorded token. It is a share of the first 1, 2, ... HEAD
 * tokens, in case a top-k comes before top-p. The last one is a share of the whole row. */
struct mass_reach {
    double shares[HEAD + 1];
};

/* Zeroed, it has seen nothing. */
struct temperature_fit {
    uint64_t rows, used_rows, top_rows; /* all; in the likelihood; with the top token recorded */
    double guess; /* of the temperature, or 0; renewed each time that the rows double */

    /* How far down the recorded tokens were. Top-p runs before or after the temperature. */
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

/* The tightest value of a flag that keeps every recorded token that reaches its stage. */
struct flag_fit {
    enum stage stage;
    size_t steps_before;
    struct limit limit; /* its param is PARAM_COUNT until a token reaches the stage */
    uint64_t row;       /* that needs it */
    uint64_t unknown;   /* rows whose lists do not show what their tokens need */
};

struct inference {
    struct flag_fit fits[FITTED_STAGES];
    struct temperature_fit temperature;
    size_t adjusting_steps;    /* the first steps, which only change logits */
    bool other_truncations;    /* which the temperature fit does not model */
    const char *no_fit_reason; /* what in the chain rules out an estimate of temperature, or NULL */
};

/* The likelihood is smooth in x, which runs from -1 to 1 as ln T runs over its range. So its values
 * at a fixed number of Chebyshev nodes describe it to full precision, for any number of rows. */
static double temperature_at(double x) {
    return LEAST_TEMPERATURE * pow(MOST_TEMPERATURE / LEAST_TEMPERATURE, (x + 1) / 2);
}

static double node(int index) {
    return cos(M_PI * index / (NODES - 1));
}

/* Barycentric interpolation. */
static double interpolate(const double *values, double x) {
    double above = 0, below = 0;
    for (int i = 0; i < NODES; i++) {
        if (x == node(i))
            return values[i];
        double weight = (i % 2 ? -1 : 1) * (i == 0 || i == NODES - 1 ? 0.5 : 1) / (x - node(i));
        above += weight * values[i];
        below += weight;
    }
    return above / below;
}

/* Finds where the values cross `level`, by bisection between an x below it and an x above it. */
static double crossing(const double *values, double level, double below, double above) {
    for (int i = 0; i < BISECTIONS; i++) {
        double middle = (below + above) / 2;
        *(interpolate(values, middle) < level ? &below : &above) = middle;
    }
    return below;
}

static struct temperature_estimate temperature_fit_read(const struct temperature_fit *fit) {
    bool greedy = fit->rows > 0 && fit->top_rows == fit->rows;
    if (fit->used_rows == 0)
        return (struct temperature_estimate){NAN, 0, INFINITY, greedy};
    const double *curve = fit->log_likelihood;
    double best = crossing(fit->slope, 0, -1, 1);
    double level = interpolate(curve, best) - INTERVAL_DROP;
    return (struct temperature_estimate){
        temperature_at(best),
        interpolate(curve, -1) < level ? temperature_at(crossing(curve, level, -1, best)) : 0,
        interpolate(curve, 1) < level ? temperature_at(crossing(curve, level, 1, best)) : INFINITY,
        greedy};
}

/* Masses measured at the old guess do not hold for the new one, so they are reset. */
static void guess_again(struct temperature_fit *fit) {
    double estimate = temperature_fit_read(fit).value;
    fit->guess = isnan(estimate) ? 0 : estimate;
    fit->after_temperature = (struct mass_reach){0};
}

/* The candidates of a partial row that rank after those of the ranking. Zeroed, there are none. */
struct hidden_tail {
    double count;       /* at most */
    double least, most; /* their weight at temperature 1, where the top weighs 1 */
    double below_top;   /* each is at least this far down */
};

/* A row's leading tokens. The engine surely kept the first `count`. */
struct fit_head {
    const struct kernel *kernel;
    uint32_t size, count;
    struct hidden_tail tail;
    _Alignas(64) float logits[HEAD];
    _Alignas(64) double weights[HEAD];
};

static void weigh_head(struct fit_head *head, uint32_t count, double temperature) {
    struct scale scale = {head->logits[0], 1 / temperature};
    head->kernel->weights(head->logits, count, scale, head->weights);
}

/* Below temperature 1 the tail weighs most if its tokens are as few as can be, and above it if they
 * are as many. */
static double tail_most(struct hidden_tail tail, double temperature) {
    if (tail.most == 0)
        return 0;
    return temperature <= 1 ? tail.most * exp(tail.below_top * (1 - 1 / temperature))
                            : tail.count * pow(tail.most / tail.count, 1 / temperature);
}

/* Shortens the head to the mass that earlier tokens reached, at the ranking's temperature. Then
 * extends the reach to the token of this rank. A hidden tail counts so that both come out small. */
static void trim_by_mass(struct fit_head *head, struct mass_reach *reach, struct ranking *row,
                         rank_t rank) {
    double own = ranking_weight_to(row, rank - 1), whole = 0, most = INFINITY;
    double temperature = ranking_temperature(row), hidden = tail_most(head->tail, temperature);
    double each = exp(-head->tail.below_top / temperature);
    weigh_head(head, head->size, temperature);
    for (uint32_t i = 0; i <= HEAD; i++) {
        whole = i < head->size ? whole + head->weights[i] : ranking_weight_to(row, RANK_LAST);
        double less = i == HEAD && temperature == 1 ? head->tail.least : 0;
        double more = i == HEAD ? hidden : fmin(hidden, fmax(i + 1.0 - head->size, 0) * each);
        most = fmin(most, reach->shares[i] * (whole + less));
        reach->shares[i] = fmax(reach->shares[i], own / (whole + more));
    }
    uint32_t count = 1;
    for (double before = 1; count < head->count && before <= most; count++)
        before += head->weights[count];
    head->count = count;
}

static void add_likelihood(struct temperature_fit *fit, struct fit_head *head,
                           double logit_minus_max) {
    for (int i = 0; i < NODES; i++) {
        if (fit->used_rows == 0)
            fit->temperatures[i] = temperature_at(node(i));
        double temperature = fit->temperatures[i], weight = 0, moment = 0;
        weigh_head(head, head->count, temperature);
        for (uint32_t j = 0; j < head->count; j++) {
            weight += head->weights[j];
            moment += head->weights[j] * ((double)head->logits[j] - head->logits[0]);
        }
        fit->log_likelihood[i] += logit_minus_max / temperature - log(weight);
        fit->slope[i] += logit_minus_max - moment / weight;
    }
    fit->used_rows++;
}

/* `row` is whole and at temperature 1, and the token is among its candidates or in the tail. No
 * more than `kept` of them count. It changes the ranking's temperature. */
static void temperature_fit_add(struct temperature_fit *fit, struct ranking *row,
                                struct hidden_tail tail, int32_t token, uint32_t kept) {
    uint64_t seen = fit->rows++;
    if (seen >= FIRST_GUESS && (seen & (seen - 1)) == 0)
        guess_again(fit);
    struct candidate leaders[HEAD];
    struct fit_head head = {
        .kernel = ranking_kernel(row), .size = ranking_head(row, HEAD, leaders), .tail = tail};
    double top = leaders->logit;
    for (uint32_t i = 0; i < head.size; i++) {
        head.logits[i] = leaders[i].logit;
        head.count += i < kept && i < fit->rank && top - head.logits[i] <= fit->below_top;
    }
    bool hidden = ranking_logit(row, token) == -INFINITY;
    rank_t rank = hidden ? RANK_LAST : ranking_rank(row, token);
    trim_by_mass(&head, &fit->before_temperature, row, rank);
    if (fit->guess > 0) {
        ranking_set_temperature(row, fit->guess);
        trim_by_mass(&head, &fit->after_temperature, row, rank);
    }
    uint32_t place = ranking_count_to(row, rank) + hidden;
    double below_top = hidden ? tail.below_top : top - rank_logit(rank);
    fit->rank = place > fit->rank ? place : fit->rank;
    fit->below_top = fmax(fit->below_top, below_top);
    fit->top_rows += below_top == 0 && !hidden;
    if (place <= head.count && head.logits[head.count - 1] < top)
        add_likelihood(fit, &head, -below_top);
}

static size_t place_in_order(const struct settings *settings, enum stage stage) {
    size_t place = 0;
    while (place < settings->order_count && settings->order[place] != stage)
        place++;
    return place;
}

/* How many steps would run before a stage, whether it is on or off. A stage that --samplers does
 * not list comes last. */
static size_t steps_before(const struct sample_sampler *sampler, enum stage stage) {
    const struct settings *settings = &sampler->settings;
    size_t place = place_in_order(settings, stage), steps = 0;
    while (steps < sampler->step_count && (stage_masks(sampler->steps[steps]) ||
                                           place_in_order(settings, sampler->steps[steps]) < place))
        steps++;
    return steps;
}

struct inference *inference_new(const struct sample_sampler *sampler) {
    static const enum stage fitted[FITTED_STAGES] = {STAGE_TOP_K, STAGE_TOP_P, STAGE_MIN_P};
    const struct settings *settings = &sampler->settings;
    struct inference *inference = xcalloc(1, sizeof *inference);
    uint64_t fitted_bits = 0;
    inference->other_truncations =
        settings->value[PARAM_EPS] > 0 || settings->value[PARAM_MIN_KEEP] > 1;
    for (size_t i = 0; i < FITTED_STAGES; i++) {
        fitted_bits |= STAGE_BIT(fitted[i]);
        inference->fits[i] = (struct flag_fit){.stage = fitted[i],
                                               .steps_before = steps_before(sampler, fitted[i]),
                                               .limit.param = PARAM_COUNT};
    }
    for (size_t step = 0; step < sampler->step_count; step++) {
        enum stage stage = sampler->steps[step];
        enum stage_effect effect = stage_info(stage)->effect;
        if (effect == EDITS_LOGITS && step == inference->adjusting_steps)
            inference->adjusting_steps++;
        else if (effect == EDITS_LOGITS)
            inference->no_fit_reason = "penalties after other stages";
        else if (effect == KEEPS_PREFIX)
            inference->other_truncations |= !(fitted_bits & STAGE_BIT(stage));
        else if (effect != SETS_TEMPERATURE)
            inference->no_fit_reason = stage_name(stage);
        else if (stage_is_dynamic(settings, stage))
            inference->no_fit_reason = "a dynamic temperature";
    }
    return inference;
}

/* Whether the recorded token may be among the unlisted ones that are kept. */
static bool may_be_hidden(const struct inspector *inspector) {
    const struct certainty *certainty = &inspector->workspace->certainty;
    return certainty->level == KEPT_SET_BOUNDED && certainty->unlisted_logit > -INFINITY &&
           is_recorded_unlisted(inspector->row);
}

static bool is_unknown(const struct inspector *inspector) {
    return inspector->workspace->certainty.level == KEPT_SET_UNKNOWN;
}

static void add_to_fit(struct flag_fit *fit, const struct inspector *inspector,
                       struct ranking *input) {
    int32_t token = inspector->row->recorded;
    if (is_unknown(inspector) || may_be_hidden(inspector)) {
        fit->unknown++;
        return;
    }
    if (ranking_logit(input, token) == -INFINITY)
        return;
    /* --min-keep keeps the first tokens at any value of the flag. */
    double spared = inspector->settings->value[PARAM_MIN_KEEP];
    if (spared > 1 && stage_info(fit->stage)->obeys_min_keep &&
        ranking_count_to(input, ranking_rank(input, token)) <= spared)
        token = ranking_top(input).token;
    struct limit limit = inspector_full_limit(inspector, input,
                                              ranking_limit(input, stage_param(fit->stage), token));
    if (isnan(limit.value) || !is_place_known(inspector, input, token)) {
        fit->unknown++;
        return;
    }
    bool looser = limit.keeping == KEPT_UP_TO ? limit.value < fit->limit.value
                                              : limit.value > fit->limit.value;
    if (looser || fit->limit.param == PARAM_COUNT) {
        fit->limit = limit;
        fit->row = inspector->row->number;
    }
}

/* Listed tokens that a penalty has moved down among the unlisted ones join the tail. */
static struct hidden_tail split_off_tail(const struct inspector *inspector, struct ranking *whole) {
    const struct certainty *certainty = &inspector->workspace->certainty;
    if (certainty->level == KEPT_SET_KNOWN || certainty->unlisted_logit == -INFINITY)
        return (struct hidden_tail){0};
    double all = ranking_weight_to(whole, RANK_LAST);
    ranking_keep_to(whole, rank_through(certainty->unlisted_logit));
    double moved = fmax(all - ranking_weight_to(whole, RANK_LAST), 0);
    return (struct hidden_tail){inspector->row->size_unknown ? MAX_VOCAB_SIZE
                                                             : inspector->row->size,
                                certainty->unlisted_least + moved, certainty->unlisted_most + moved,
                                (double)ranking_top(whole).logit - certainty->unlisted_logit};
}

bool inference_add(struct inference *inference, const struct inspector *inspector) {
    const struct certainty *certainty = &inspector->workspace->certainty;
    int32_t token = inspector->row->recorded;
    uint32_t kept = UINT32_MAX;
    struct ranking *ranking = NULL;
    if (inference->other_truncations) {
        if (!(ranking = inspector_final(inspector)) && !is_unknown(inspector))
            return false;
        rank_t sure = certainty->level == KEPT_SET_KNOWN ? RANK_LAST : certainty->sure;
        kept = is_unknown(inspector) ? 0 : ranking_count_to(ranking, sure);
    }
    for (size_t i = 0; i < FITTED_STAGES; i++) {
        struct flag_fit *fit = &inference->fits[i];
        if ((i == 0 || fit->steps_before != fit[-1].steps_before) &&
            !(ranking = inspector_kept(inspector, fit->steps_before)) && !is_unknown(inspector))
            return false;
        add_to_fit(fit, inspector, ranking);
    }
    if (inference->no_fit_reason)
        return true;
    if (inference->fits[FITTED_STAGES - 1].steps_before != inference->adjusting_steps)
        ranking = inspector_kept(inspector, inference->adjusting_steps);
    if (is_unknown(inspector))
        inference->temperature.rows++;
    else if (!ranking)
        return false;
    else if (ranking_logit(ranking, token) > -INFINITY || may_be_hidden(inspector))
        temperature_fit_add(&inference->temperature, ranking, split_off_tail(inspector, ranking),
                            token, kept);
    return true;
}

void inference_skip(struct inference *inference) {
    inference->temperature.rows++;
    for (size_t i = 0; i < FITTED_STAGES; i++)
        inference->fits[i].unknown++;
}

/* The report. */

static struct phrase interval_phrase(struct temperature_estimate estimate) {
    if (isinf(estimate.high))
        return estimate.low > 0 ? phrase_of("above %.3g, with 95%% confidence", estimate.low)
                                : phrase_of("but too few rows bear on it");
    if (estimate.low == 0)
        return phrase_of("below %.3g, with 95%% confidence", estimate.high);
    return phrase_of("%.3g to %.3g, with 95%% confidence", estimate.low, estimate.high);
}

static void add_temperature(const struct inference *inference, struct aligned_table *table) {
    struct temperature_estimate estimate = temperature_fit_read(&inference->temperature);
    if (estimate.greedy) {
        aligned_add(table, "--temp 0");
        aligned_add(table, "every token is the top of its row");
    } else if (isnan(estimate.value)) {
        aligned_add(table, "--temp ?");
        aligned_add(table, inference->no_fit_reason ? "no estimate with %s" : "%s",
                    inference->no_fit_reason ? inference->no_fit_reason
                                             : "too few rows bear on it");
    } else {
        aligned_add(table, "--temp %.3g", estimate.value);
        aligned_add(table, "%s", interval_phrase(estimate).text);
    }
}

void inference_print(struct page *page, const struct inference *inference) {
    struct aligned_table table;
    aligned_begin(&table, page, "ll", "the tokens fit|");
    add_temperature(inference, &table);
    for (const struct flag_fit *fit = inference->fits; fit < inference->fits + FITTED_STAGES;
         fit++) {
        if (fit->unknown) {
            aligned_add(&table, "--%s ?", param_info(stage_param(fit->stage))->name);
            aligned_add(&table, "not known for %s", counted(fit->unknown, "row").text);
        }
        if (fit->unknown || fit->limit.param == PARAM_COUNT)
            continue;
        aligned_add(&table, "%s", limit_phrase(fit->limit).text);
        aligned_add(&table, "as row %" PRIu64 " needs", fit->row);
    }
    aligned_end(&table);
}

void inference_print_json(struct json_writer *json, const struct inference *inference) {
    struct temperature_estimate estimate = temperature_fit_read(&inference->temperature);
    json_object(json, "inferred");
    json_object(json, "temperature");
    json_measure(json, "estimate", estimate.greedy ? 0 : estimate.value);
    json_measure(json, "low", estimate.low);
    json_measure(json, "high", estimate.high);
    json_uint(json, "rows", inference->temperature.used_rows);
    json_end(json);
    for (const struct flag_fit *fit = inference->fits; fit < inference->fits + FITTED_STAGES;
         fit++) {
        if (fit->unknown || fit->limit.param == PARAM_COUNT) {
            json_null(json, stage_name(fit->stage));
            continue;
        }
        json_object(json, stage_name(fit->stage));
        json_limit(json, fit->limit);
        json_uint(json, "row", fit->row);
        json_end(json);
    }
    json_end(json);
}
