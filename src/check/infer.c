/* What the recorded tokens say of the flags: the values that they rule out, and for --infer the
 * values that fit best.
 *
 * A tighter cut is ruled out by one token that it would surely drop. A temperature is ruled out by
 * the likelihood of the tokens under the claimed cuts.
 *
 * For --infer, the temperature is estimated by conditional maximum likelihood, so that an unknown
 * truncation does not bias it. Given that a token is in a set which the engine surely kept, it
 * follows the softmax over that set. For each row, the set is the leading tokens that are no
 * further down than a token recorded in an earlier row: by rank, by logit and by mass, which are
 * the measures that engines truncate by. */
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

/* The log-likelihood and its slope in 1/T, at Chebyshev nodes in ln T. */
struct likelihood {
    uint64_t rows;
    double temperatures[NODES], log[NODES], slope[NODES];
};

/* Zeroed, it has seen nothing. */
struct temperature_fit {
    uint64_t rows, top_rows; /* all; with the top token recorded */
    double guess;            /* of the temperature, or 0; renewed each time that the rows double */

    /* How far down the recorded tokens were. Top-p runs before or after the temperature. */
    uint32_t rank;
    double below_top;
    struct mass_reach before_temperature, after_temperature;

    struct likelihood likelihood;
};

/* The likeliest temperature and its 95% interval. An end that the rows leave open is 0 or
 * infinity. The estimate is NaN if the likelihood has no peak in the range. */
struct temperature_estimate {
    double value, low, high;
    uint64_t rows;
    bool greedy;       /* every token was the top of its row */
    bool assumes_cuts; /* it holds only if the cuts are as claimed */
};

/* The tightest value of a flag that keeps every recorded token that reaches its stage. */
struct flag_fit {
    struct limit limit; /* its param is PARAM_COUNT until a token reaches the stage */
    uint64_t row;       /* that needs it */
    uint64_t unknown;   /* rows whose lists do not show what their tokens need */
};

static const enum stage fitted[FITTED_STAGES] = {STAGE_TOP_K, STAGE_TOP_P, STAGE_MIN_P};

/* How the chain at hand is put together. */
struct chain_plan {
    size_t steps_before[FITTED_STAGES];
    size_t adjusting_steps;    /* the first steps, which only change logits */
    bool other_truncations;    /* which the temperature fit does not model */
    const char *no_fit_reason; /* what in the chain rules out an estimate of temperature, or NULL */
};

struct inference {
    /* Some token surely needs a top-k and a top-p of at least these, and a min-p of at most this.
     */
    double top_k, top_p, min_p;

    /* Under the claimed cuts. Where another temperature than `claimed` is claimed, the likelihood
     * is that of the same multiple of it. Greedy claims count only if all are greedy. */
    struct likelihood likelihood;
    double claimed;
    bool several_claims;

    bool estimates; /* --infer, which the rest is for */
    struct flag_fit fits[FITTED_STAGES];
    struct temperature_fit temperature;
    const char *no_fit_reason;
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

static double peak_of(const struct likelihood *likelihood) {
    return crossing(likelihood->slope, 0, -1, 1);
}

/* The interval holds the temperatures whose log-likelihood is at least `level`. */
static struct temperature_estimate estimate_above(const struct likelihood *likelihood,
                                                  double level) {
    if (likelihood->rows == 0)
        return (struct temperature_estimate){.value = NAN, .high = INFINITY};
    const double *curve = likelihood->log;
    double best = peak_of(likelihood);
    bool peaks = interpolate(likelihood->slope, -1) < 0 && interpolate(likelihood->slope, 1) > 0;
    return (struct temperature_estimate){
        .value = peaks ? temperature_at(best) : NAN,
        .low =
            interpolate(curve, -1) < level ? temperature_at(crossing(curve, level, -1, best)) : 0,
        .high = interpolate(curve, 1) < level ? temperature_at(crossing(curve, level, 1, best))
                                              : INFINITY,
        .rows = likelihood->rows};
}

static struct temperature_estimate estimate_of(const struct likelihood *likelihood) {
    return estimate_above(likelihood,
                          interpolate(likelihood->log, peak_of(likelihood)) - INTERVAL_DROP);
}

/* Masses measured at the old guess do not hold for the new one, so they are reset. */
static void guess_again(struct temperature_fit *fit) {
    double estimate = estimate_of(&fit->likelihood).value;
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

/* The row's temperature is `ratio` times the likelihood's. */
static void add_likelihood(struct likelihood *likelihood, struct fit_head *head,
                           double logit_minus_max, double ratio) {
    for (int i = 0; i < NODES; i++) {
        if (likelihood->rows == 0)
            likelihood->temperatures[i] = temperature_at(node(i));
        double temperature = likelihood->temperatures[i] * ratio, weight = 0, moment = 0;
        weigh_head(head, head->count, temperature);
        for (uint32_t j = 0; j < head->count; j++) {
            weight += head->weights[j];
            moment += head->weights[j] * ((double)head->logits[j] - head->logits[0]);
        }
        likelihood->log[i] += logit_minus_max / temperature - log(weight);
        likelihood->slope[i] += (logit_minus_max - moment / weight) / ratio;
    }
    likelihood->rows++;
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
        add_likelihood(&fit->likelihood, &head, -below_top, 1);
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

static struct chain_plan plan_of(const struct sample_sampler *sampler) {
    const struct settings *settings = &sampler->settings;
    struct chain_plan plan = {.other_truncations = settings->value[PARAM_EPS] > 0 ||
                                                   settings->value[PARAM_MIN_KEEP] > 1};
    uint64_t fitted_bits = 0;
    for (size_t i = 0; i < FITTED_STAGES; i++) {
        fitted_bits |= STAGE_BIT(fitted[i]);
        plan.steps_before[i] = steps_before(sampler, fitted[i]);
    }
    for (size_t step = 0; step < sampler->step_count; step++) {
        enum stage stage = sampler->steps[step];
        enum stage_effect effect = stage_info(stage)->effect;
        if (effect == EDITS_LOGITS && step == plan.adjusting_steps)
            plan.adjusting_steps++;
        else if (effect == EDITS_LOGITS)
            plan.no_fit_reason = "penalties after other stages";
        else if (effect == KEEPS_PREFIX)
            plan.other_truncations |= !(fitted_bits & STAGE_BIT(stage));
        else if (effect != SETS_TEMPERATURE)
            plan.no_fit_reason = stage_name(stage);
        else if (stage_is_dynamic(settings, stage))
            plan.no_fit_reason = "a dynamic temperature";
    }
    return plan;
}

void inference_forget(struct inference *inference) {
    *inference = (struct inference){.top_k = 1, .min_p = 1, .estimates = inference->estimates};
    for (size_t i = 0; i < FITTED_STAGES; i++)
        inference->fits[i].limit.param = PARAM_COUNT;
}

struct inference *inference_new(bool estimates) {
    struct inference *inference = xcalloc(1, sizeof *inference);
    inference->estimates = estimates;
    inference_forget(inference);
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

static void add_to_fit(struct flag_fit *fit, enum stage stage, const struct inspector *inspector,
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
    if (spared > 1 && stage_info(stage)->obeys_min_keep &&
        ranking_count_to(input, ranking_rank(input, token)) <= spared)
        token = ranking_top(input).token;
    struct limit limit =
        inspector_full_limit(inspector, input, ranking_limit(input, stage_param(stage), token));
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

static bool add_to_estimates(struct inference *inference, const struct inspector *inspector,
                             const struct chain_plan *plan, bool fresh) {
    const struct certainty *certainty = &inspector->workspace->certainty;
    int32_t token = inspector->row->recorded;
    uint32_t kept = UINT32_MAX;
    struct ranking *ranking = NULL;
    if (plan->other_truncations) {
        if (!(ranking = inspector_final(inspector)) && !is_unknown(inspector))
            return false;
        rank_t sure = certainty->level == KEPT_SET_KNOWN ? RANK_LAST : certainty->sure;
        kept = is_unknown(inspector) ? 0 : ranking_count_to(ranking, sure);
    }
    for (size_t i = 0; i < FITTED_STAGES; i++) {
        size_t steps = plan->steps_before[i];
        if ((i == 0 || steps != plan->steps_before[i - 1]) &&
            !(ranking = inspector_kept(inspector, steps)) && !is_unknown(inspector))
            return false;
        add_to_fit(&inference->fits[i], fitted[i], inspector, ranking);
    }
    if (plan->no_fit_reason)
        inference->no_fit_reason = plan->no_fit_reason;
    if (plan->no_fit_reason || !fresh)
        return true;
    if (plan->steps_before[FITTED_STAGES - 1] != plan->adjusting_steps)
        ranking = inspector_kept(inspector, plan->adjusting_steps);
    if (is_unknown(inspector))
        inference->temperature.rows++;
    else if (!ranking)
        return false;
    else if (ranking_logit(ranking, token) > -INFINITY || may_be_hidden(inspector))
        temperature_fit_add(&inference->temperature, ranking, split_off_tail(inspector, ranking),
                            token, kept);
    return true;
}

/* What the token needs of a stage at its best: if it wins every tie, if the logits are off by
 * `slack` in its favour, and if the unlisted tokens weigh all that they can. */
static void add_need(struct inference *inference, enum stage stage,
                     const struct inspector *inspector, struct ranking *input, size_t steps,
                     double slack) {
    const struct certainty *certainty = &inspector->workspace->certainty;
    double logit = may_be_hidden(inspector) ? certainty->unlisted_logit
                                            : ranking_logit(input, inspector->row->recorded);
    double top = ranking_top(input).logit, temperature = ranking_temperature(input);
    double claimed = inspector->settings->value[PARAM_TEMP];
    if (claimed > 0 && inspector_step_of(inspector, STAGE_TEMPERATURE) < steps)
        slack *= temperature / claimed;
    if (logit == -INFINITY || logit + slack >= top)
        return;
    rank_t ahead = rank_through(nextafterf((float)(logit + slack), INFINITY));
    double spared = inspector->settings->value[PARAM_MIN_KEEP];
    if (spared > 1 && stage_info(stage)->obeys_min_keep && ranking_count_to(input, ahead) < spared)
        return;
    if (stage == STAGE_TOP_K) {
        inference->top_k = fmax(inference->top_k, ranking_count_to(input, ahead) + 1);
    } else if (stage == STAGE_MIN_P) {
        inference->min_p = fmin(inference->min_p, exp((logit + slack - top) / temperature));
    } else {
        double before = ranking_weight_to(input, ahead);
        double rest = ranking_weight_to(input, RANK_LAST) - before +
                      (inspector_knows_kept(inspector) ? 0 : certainty->unlisted_most);
        inference->top_p =
            fmax(inference->top_p, before / (before + rest * exp(slack / temperature)));
    }
}

/* Given that the token is one of the leading ones that are surely kept, it follows their softmax. A
 * greedy chain would keep only one, so it is asked at the least temperature. An engine's
 * ranking may hold logits that are already divided by the temperature. */
static void add_under_claim(struct inference *inference, const struct inspector *inspector,
                            struct ranking *kept) {
    double claimed = inspector->settings->value[PARAM_TEMP];
    struct sample_sampler warm = sampler_with(inspector->sampler, PARAM_TEMP, LEAST_TEMPERATURE);
    struct inspector view = inspector_view(inspector, &warm);
    if (inference->claimed == 0 && claimed > 0) {
        inference->likelihood = (struct likelihood){0};
        inference->claimed = claimed;
    }
    inference->several_claims |= claimed > 0 && claimed != inference->claimed;
    if (claimed == 0)
        kept = inference->claimed == 0 ? inspector_final(&view) : NULL;
    if (!kept || is_unknown(inspector))
        return;
    rank_t sure =
        inspector_knows_kept(inspector) ? RANK_LAST : inspector->workspace->certainty.sure;
    struct candidate leaders[HEAD];
    struct fit_head head = {.kernel = ranking_kernel(kept),
                            .size = ranking_head(kept, BLOCK, leaders)};
    double own = NAN;
    for (; head.count < head.size && rank_of(leaders[head.count]) <= sure; head.count++) {
        head.logits[head.count] = leaders[head.count].logit;
        own = leaders[head.count].token == inspector->row->recorded ? head.logits[head.count] : own;
    }
    if (!isnan(own) && head.logits[head.count - 1] < leaders->logit)
        add_likelihood(&inference->likelihood, &head, own - leaders->logit,
                       ranking_temperature(kept) /
                           (claimed > 0 ? inference->claimed : LEAST_TEMPERATURE));
}

/* The chain runs once, and stops before each fitted stage. Whether XTC applied is not known, so
 * nothing after it counts. */
bool inference_add(struct inference *inference, const struct inspector *inspector, bool fresh,
                   double slack) {
    struct chain_plan plan = plan_of(inspector->sampler);
    size_t all = inspector->sampler->step_count, done = 0;
    struct ranking *ranking = NULL;
    for (size_t steps = 0; steps <= inspector_step_of(inspector, STAGE_XTC); steps++) {
        for (size_t i = 0; i <= FITTED_STAGES; i++) {
            bool is_end = i == FITTED_STAGES;
            if (is_end ? steps < all || plan.no_fit_reason || !fresh
                       : steps != plan.steps_before[i])
                continue;
            if (!ranking || done < steps)
                ranking = ranking ? inspector_resume(inspector, done, steps)
                                  : inspector_kept(inspector, steps);
            done = steps;
            if (!inspector_row_is_good(inspector, ranking))
                return false;
            if (is_end)
                add_under_claim(inference, inspector, ranking);
            else if (!is_unknown(inspector))
                add_need(inference, fitted[i], inspector, ranking, steps, slack);
        }
    }
    return !inference->estimates || add_to_estimates(inference, inspector, &plan, fresh);
}

void inference_skip(struct inference *inference) {
    inference->temperature.rows++;
    for (size_t i = 0; i < FITTED_STAGES; i++)
        inference->fits[i].unknown++;
}

/* The peak stays where it is, so the slope needs no change. */
void inference_discount(struct inference *inference, double uses) {
    for (int i = 0; i < NODES; i++) {
        inference->likelihood.log[i] /= uses;
        inference->temperature.likelihood.log[i] /= uses;
    }
}

/* The report on what is ruled out. */

/* A temperature is ruled out when the mean likelihood of all temperatures is this many times its
 * own. That ratio is an e-value, so the true one is ruled out in at most 1 of so many runs. */
#define RULED_OUT_RATIO 1000

enum { MEAN_POINTS = 512, BOUNDS = 5 };

/* The values of a flag below or above this one. It is NaN if none is ruled out. */
struct bound {
    const char *key, *text;
    double value;
};

/* To three digits, by floor or ceil. */
static double rounded(double value, double (*direction)(double)) {
    double unit = pow(10, 2 - floor(log10(value)));
    return direction(value * unit) / unit;
}

/* The claimed temperature stays inside the range. That keeps the range right if a lower temperature
 * comes before the cuts, and so makes them tighter. */
static void find_bounds(const struct inference *inference, struct bound bounds[BOUNDS]) {
    const struct likelihood *likelihood = &inference->likelihood;
    double peak = interpolate(likelihood->log, peak_of(likelihood)), mean = 0;
    for (int i = 0; i < MEAN_POINTS; i++)
        mean +=
            exp(interpolate(likelihood->log, (2 * i + 1.0) / MEAN_POINTS - 1) - peak) / MEAN_POINTS;
    struct temperature_estimate range =
        estimate_above(likelihood, peak + log(mean / RULED_OUT_RATIO));
    double unit = inference->several_claims ? inference->claimed : 1;
    double low = fmin(range.low, inference->claimed), high = fmax(range.high, inference->claimed);
    /* An engine's float32 sums may be a little off. */
    double top_p = floor((inference->top_p - 1e-4) * 1000) / 1000;
    double min_p = rounded(fmax(inference->min_p * (1 + 1e-4), 1e-30), ceil);
    bounds[0] =
        (struct bound){"temp_below", "--temp <", low > 0 ? rounded(low / unit, floor) : NAN};
    bounds[1] =
        (struct bound){"temp_above", "--temp >", isinf(high) ? NAN : rounded(high / unit, ceil)};
    bounds[2] =
        (struct bound){"top_k_below", "--top-k <", inference->top_k > 1 ? inference->top_k : NAN};
    bounds[3] = (struct bound){"top_p_below", "--top-p <", top_p > 0 ? top_p : NAN};
    bounds[4] = (struct bound){"min_p_above", "--min-p >", min_p < 1 ? min_p : NAN};
}

void ruled_out_print(const struct inference *inference) {
    struct bound bounds[BOUNDS];
    find_bounds(inference, bounds);
    int count = 0;
    printf("      These tokens rule out");
    for (int i = 0; i < BOUNDS; i++) {
        if (isnan(bounds[i].value))
            continue;
        printf("%s %s %.7g%s", count++ ? "," : "", bounds[i].text, bounds[i].value,
               i < 2 && inference->several_claims ? " times the claimed" : "");
    }
    puts(count ? "." : " nothing: no other temperature, and no tighter cut.");
}

void ruled_out_print_json(struct json_writer *json, const struct inference *inference) {
    struct bound bounds[BOUNDS];
    find_bounds(inference, bounds);
    json_object(json, "rules_out");
    for (int i = 0; i < BOUNDS; i++)
        json_measure(json, bounds[i].key, bounds[i].value);
    json_bool(json, "temp_is_ratio", inference->several_claims);
    json_end(json);
}

void inference_use_ratios(struct inference *inference) {
    inference->several_claims = true;
}

/* That drop of the log-likelihood is 3.7 standard errors. */
static struct temperature_estimate sure_range(const struct likelihood *likelihood) {
    return estimate_above(likelihood,
                          interpolate(likelihood->log, peak_of(likelihood)) - log(1000));
}

/* A cut that is not claimed can only make the tokens look colder. */
bool inference_allows(const struct inference *inference, double temperature) {
    struct temperature_estimate range = sure_range(&inference->temperature.likelihood);
    return fmax(range.low, sure_range(&inference->likelihood).low) <= temperature &&
           temperature <= range.high;
}

/* The report of --infer. */

/* An interval whose ends are further apart than this ratio says little. */
#define WIDE_INTERVAL 3

/* Few rows show too little of the cuts for a fit that holds under any. Then the claimed ones are
 * assumed, if that narrows the interval. */
static struct temperature_estimate best_estimate(const struct inference *inference) {
    const struct temperature_fit *fit = &inference->temperature;
    struct temperature_estimate estimate = estimate_of(&fit->likelihood);
    struct temperature_estimate as_claimed = estimate_of(&inference->likelihood);
    as_claimed.assumes_cuts = true;
    if (inference->several_claims)
        estimate = (struct temperature_estimate){.value = NAN, .high = INFINITY};
    else if (as_claimed.high / as_claimed.low < estimate.high / estimate.low &&
             estimate.high / estimate.low > WIDE_INTERVAL)
        estimate = as_claimed;
    estimate.greedy = fit->rows > 0 && fit->top_rows == fit->rows;
    return estimate;
}

static struct phrase interval_phrase(struct temperature_estimate estimate) {
    if (isinf(estimate.high))
        return estimate.low > 0 ? phrase_of("above %.3g, with 95%% confidence", estimate.low)
                                : phrase_of("too few rows bear on it");
    if (estimate.low == 0)
        return phrase_of("below %.3g, with 95%% confidence", estimate.high);
    return phrase_of("%.3g to %.3g, with 95%% confidence%s", estimate.low, estimate.high,
                     estimate.assumes_cuts ? ", if the cuts are as claimed" : "");
}

static void add_temperature(const struct inference *inference, struct aligned_table *table) {
    struct temperature_estimate estimate = best_estimate(inference);
    const char *reason =
        inference->several_claims ? "several claimed temperatures" : inference->no_fit_reason;
    aligned_add(table, "--temp %s",
                KNOWN_PHRASE("%.3g", estimate.greedy ? 0 : estimate.value).text);
    if (estimate.greedy)
        aligned_add(table, "every token is the top of its row");
    else if (reason && estimate.rows == 0)
        aligned_add(table, "no estimate with %s", reason);
    else
        aligned_add(table, "%s", interval_phrase(estimate).text);
}

void inference_print(struct page *page, const struct inference *inference) {
    if (!inference->estimates)
        return;
    struct aligned_table table;
    aligned_begin(&table, page, "ll", "the tokens fit|");
    add_temperature(inference, &table);
    for (size_t i = 0; i < FITTED_STAGES; i++) {
        const struct flag_fit *fit = &inference->fits[i];
        if (fit->unknown) {
            aligned_add(&table, "--%s ?", param_info(stage_param(fitted[i]))->name);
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
    if (!inference->estimates)
        return;
    struct temperature_estimate estimate = best_estimate(inference);
    json_object(json, "inferred");
    json_object(json, "temperature");
    json_measure(json, "estimate", estimate.greedy ? 0 : estimate.value);
    json_measure(json, "low", estimate.low);
    json_measure(json, "high", estimate.high);
    json_uint(json, "rows", estimate.rows);
    json_bool(json, "assumes_cuts", estimate.assumes_cuts);
    json_end(json);
    for (size_t i = 0; i < FITTED_STAGES; i++) {
        const struct flag_fit *fit = &inference->fits[i];
        if (fit->unknown || fit->limit.param == PARAM_COUNT) {
            json_null(json, stage_name(fitted[i]));
            continue;
        }
        json_object(json, stage_name(fitted[i]));
        json_limit(json, fit->limit);
        json_uint(json, "row", fit->row);
        json_end(json);
    }
    json_end(json);
}
