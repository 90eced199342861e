/* Names a simple cause for which values B differ from values A. */
#include "cli/causes.h"
#include "dump/dump.h"

#include <stdlib.h>

/* A cause fits if it leaves at most this share of the differences, in root mean square. With raw
 * rows, whose own rounding differs from an engine's, it may leave twice as much. */
#define FIT 0.1

static const struct {
    double factor;
    const char *text;
    bool swapped;
} bases[] = {{1 / M_LN10, "in base 10, not e", false},
             {1 / M_LN2, "in base 2, not e", false},
             {M_LN10, "in base 10, not e", true},
             {M_LN2, "in base 2, not e", true},
             {-1, "with the other sign", false}};

/* The report. */

static struct phrase predicate(const struct cause *cause) {
    double value = cause->value, high = cause->high;
    for (size_t i = 0; cause->kind == CAUSE_BASE && i < COUNT_OF(bases); i++)
        if (bases[i].factor == value)
            return phrase_of("%s", bases[i].text);
    if (cause->kind == CAUSE_SHIFT)
        return phrase_of("shifted by one row, too %s", value > 0 ? "early" : "late");
    if (cause->kind == CAUSE_OFFSET && high - value > LOG_P_ROUNDING + FIT * fabs(value))
        return phrase_of("plus a constant for each row, from %.4g to %.4g", value, high);
    if (cause->kind == CAUSE_OFFSET)
        return phrase_of("%s %.4g", value < 0 ? "minus" : "plus", fabs(value + high) / 2);
    if (cause->kind == CAUSE_TEMPERATURE)
        return cause->is_hint ? phrase_of("at a temperature from %.2f to %.2f", value, high)
                              : phrase_of("at temperature %.3g", value);
    return phrase_of(cause->kind == CAUSE_CUT     ? "renormalised after a cut"
                     : cause->kind == CAUSE_NOISE ? "with no temperature and no cut"
                                                  : "before the softmax, as logits");
}

void cause_print(const struct cause *cause, const char *a, const char *b) {
    if (cause->perplexities[0])
        printf("      the tokens are %s: perplexity %.4g, and %.3g when moved.\n",
               predicate(cause).text, cause->perplexities[0], cause->perplexities[1]);
    if (cause->perplexities[0] || !cause->kind)
        return;
    printf("      %s %s %s %s%s", cause->swapped ? a : b, cause->is_hint ? "may be" : "is",
           cause->swapped ? b : a, predicate(cause).text,
           cause->with_cut ? ", renormalised after a cut" : "");
    if (cause->residual > LOG_P_ROUNDING)
        printf(", to within %.2g", cause->residual);
    puts(cause->is_hint ? "; the raw rows can tell." : ".");
    if (*cause->flags)
        printf("      flags:%s\n", cause->flags);
}

void cause_print_json(struct json_writer *json, const struct cause *cause) {
    static const char *const keys[] = {NULL,          "shift", "offset", "base",
                                       "temperature", "cut",   "logits", "noise"};
    if (!cause->kind) {
        json_null(json, "cause");
        return;
    }
    json_object(json, "cause");
    json_string(json, "kind", keys[cause->kind]);
    json_string(json, "text", predicate(cause).text);
    json_digits(json, "value", cause->kind < CAUSE_CUT ? cause->value : NAN, 6);
    if (cause->kind == CAUSE_OFFSET || (cause->kind == CAUSE_TEMPERATURE && cause->is_hint))
        json_digits(json, "high", cause->high, 6);
    json_bool(json, "cut", cause->with_cut || cause->kind == CAUSE_CUT);
    json_bool(json, "swapped", cause->swapped);
    json_bool(json, "sure", !cause->is_hint);
    json_digits(json, "residual", cause->is_hint || cause->perplexities[0] ? NAN : cause->residual,
                3);
    json_string(json, "flags", *cause->flags ? cause->flags + 1 : NULL);
    json_end(json);
}

/* Least squares. */

static void moments_add(struct moments *sums, double a, double b) {
    double d = b - a;
    *sums = (struct moments){sums->count + 1,  sums->a + a,      sums->d + d,
                             sums->aa + a * a, sums->ad + a * d, sums->dd + d * d};
}

/* Adds a group to `total`, less its own means, which cost one degree of freedom. */
static void add_centred(struct moments *total, struct moments group) {
    if (group.count < 2)
        return;
    total->count += group.count - 1;
    total->aa += group.aa - group.a * group.a / group.count;
    total->ad += group.ad - group.a * group.d / group.count;
    total->dd += group.dd - group.d * group.d / group.count;
}

/* The root mean square of b - factor a; NaN if there are too few values to tell. */
static double residual(struct moments sums, double factor) {
    double more = factor - 1, squares = sums.dd - 2 * more * sums.ad + more * more * sums.aa;
    return sums.count < 2 ? NAN : sqrt(fmax(squares, 0) / sums.count);
}

/* A shift or a base. `slack` is how far the fitted factor may be from a base's. */
static struct cause plain_cause(struct moments same, const struct moments *shifted, double slack) {
    double most = FIT * residual(same, 1), factor = 1 + same.ad / same.aa;
    for (size_t i = 0; i < 2; i++)
        if (residual(shifted[i], 1) < most)
            return (struct cause){CAUSE_SHIFT, i ? 1 : -1, .residual = residual(shifted[i], 1)};
    for (size_t i = 0; i < COUNT_OF(bases); i++)
        if (fabs(factor / bases[i].factor - 1) < slack && residual(same, bases[i].factor) < most)
            return (struct cause){CAUSE_BASE, bases[i].factor, .swapped = bases[i].swapped,
                                  .residual = residual(same, bases[i].factor)};
    return (struct cause){0};
}

/* Chosen tokens. */

/* So many tokens must bear out a hint. */
enum { LEAST_SIGNS = 10, LEAST_EACH_WAY = 3 };

static double log_odds(double log_p) {
    return log_p - log(-expm1(log_p));
}

/* A cut lowers no token. A temperature T below 1 multiplies a token's log odds by 1/T if it has one
 * rival, and leaves them higher if it has more. So likely tokens give a floor for T, and unlikely
 * ones that fell give a ceiling. */
static struct cause hint_of(const struct token_pair *pairs, size_t count, bool swapped,
                            double slack) {
    size_t rose = 0, fell = 0, likely = 0;
    double low = 0, high = 1;
    for (size_t i = 0; i < count; i++) {
        double a = pairs[i].values[swapped], b = pairs[i].values[!swapped];
        if (fmax(a, b) > slack)
            return (struct cause){0};
        rose += b > a + slack;
        fell += b < a - slack;
        likely += b > a + slack && a > -M_LN2;
        if (a >= 0 || b + slack >= 0)
            continue;
        double before = log_odds(a), after = log_odds(b + slack);
        if (before > 0)
            low = fmax(low, after > 0 ? before / after : INFINITY);
        else if (after < 0)
            high = fmin(high, before / after);
    }
    if (!fell && rose >= LEAST_SIGNS)
        return (struct cause){CAUSE_CUT, .is_hint = true, .swapped = swapped};
    if (fell < LEAST_EACH_WAY || likely < LEAST_EACH_WAY || rose + fell < LEAST_SIGNS || low > high)
        return (struct cause){0};
    return (struct cause){CAUSE_TEMPERATURE, swapped ? 1 / high : low, swapped ? 1 / low : high,
                          .is_hint = true};
}

struct cause cause_of_pairs(const struct token_pair *pairs, size_t count) {
    struct moments same = {0}, centred = {0}, shifted[2] = {0};
    bool is_log_p = true;
    for (const struct token_pair *pair = pairs; pair < pairs + count; pair++) {
        moments_add(&same, pair->values[0], pair->values[1]);
        is_log_p &= fmaxf(pair->values[0], pair->values[1]) < LOG_P_ROUNDING;
        if (pair == pairs || pair[-1].sequence != pair->sequence ||
            pair[-1].places[0] + 1 != pair->places[0])
            continue;
        moments_add(&shifted[0], pair[-1].values[0], pair->values[1]);
        moments_add(&shifted[1], pair->values[0], pair[-1].values[1]);
    }
    add_centred(&centred, same);
    double size = residual(same, 1), mean = same.d / same.count;
    struct cause cause = plain_cause(same, shifted, 0.02);
    if (cause.kind)
        return cause;
    /* Top-p adds nearly a constant to flat rows. But it lifts no value above 0. */
    if (residual(centred, 1) < (is_log_p ? FIT / 5 : FIT) * size)
        return (struct cause){CAUSE_OFFSET, mean, mean, .residual = residual(centred, 1)};
    for (size_t swapped = 0; swapped < 2 && !cause.kind; swapped++)
        cause = hint_of(pairs, count, swapped, FIT * size);
    return cause;
}

/* Chosen tokens, and the raw rows. */

#define TEMPERATURE_FIRST "temperature;top_k;top_p;min_p"

/* Two passes of one model in bf16 differ by less. */
#define MOST_NOISE 0.1

enum { LEAST_TOKENS = 5, CUTS = 3, MOST_ROUNDS = 12 };

static const enum param cut_params[CUTS] = {PARAM_TOP_K, PARAM_TOP_P, PARAM_MIN_P};

struct guess {
    double temperature, cuts[CUTS]; /* a cut of 0 is off */
    bool cuts_first;
    int shift;
    double residual;
};

struct search {
    const struct raw_rows *raw;
    double values[MOST_RAW_ROWS]; /* the list's, or NaN */
    struct sample_workspace *workspace;
    struct guess best;
};

/* The buffer of `copy` is used again. */
static void copy_row(struct row *copy, const struct row *row) {
    void *logits = (void *)copy->logits;
    if (copy->size != row->size) {
        free(logits);
        logits = xcalloc(row->size, sizeof(float));
    }
    must(row_convert(logits, DTYPE_F32, row, &failure));
    *copy = (struct row){logits,
                         DTYPE_F32,
                         row->size,
                         row->number,
                         .recorded = row->recorded,
                         .origin = row->origin};
}

void raw_rows_add(struct raw_rows *raw, const struct row *row, size_t sequence, size_t place) {
    if (raw->count == MOST_RAW_ROWS || row->list || row->recorded == NO_TOKEN ||
        (raw->count && row->size != raw->at->row.size))
        return;
    struct raw_row *kept = &raw->at[raw->count++];
    *kept = (struct raw_row){.sequence = (uint32_t)sequence, .place = (uint32_t)place};
    copy_row(&kept->row, row);
}

/* Sets the guess's residual, and returns the temperature after a step of Gauss-Newton. A token is
 * scored even if the cut drops it, since rounding may move a boundary past it. */
static double try_guess(const struct search *search, struct guess *guess) {
    const struct raw_rows *raw = search->raw;
    struct settings settings;
    settings_init(&settings);
    settings.value[PARAM_TEMP] = guess->temperature;
    for (size_t i = 0; i < CUTS; i++)
        if (guess->cuts[i])
            settings.value[cut_params[i]] = guess->cuts[i];
    if (!guess->cuts_first)
        must(settings_set(&settings, PARAM_SAMPLERS, TEMPERATURE_FIRST, &failure));
    struct context context = {raw->at->row.size, .prompt = &(struct ids){0}};
    struct sample_sampler *sampler = sampler_new(&settings, &context, &failure);
    struct moments sums = {0};
    must(sampler);
    for (size_t i = 0; i < raw->count; i++) {
        size_t from = i + (size_t)guess->shift;
        if (isnan(search->values[i]) || from >= raw->count ||
            raw->at[from].place != raw->at[i].place + (uint32_t)guess->shift)
            continue;
        const struct row *row = &raw->at[from].row;
        struct ranking *kept =
            sampler_kept(sampler, search->workspace, row, sampler->step_count, &failure);
        must(kept);
        struct candidate top = ranking_top(kept);
        double logit = row_logit(row, (uint32_t)raw->at[i].row.recorded);
        double value = (logit - top.logit) / guess->temperature + ranking_log_p(kept, top.token);
        double slope = logit - ranking_mean_logit(kept);
        moments_add(&sums, slope, slope + search->values[i] - value);
    }
    sampler_free(sampler);
    guess->residual = sums.count < LEAST_TOKENS || isnan(sums.dd) ? INFINITY : residual(sums, 1);
    double inverse = 1 / guess->temperature + sums.ad / sums.aa;
    return inverse > 0.1 && inverse < 100 ? round(1000 / inverse) / 1000 : guess->temperature;
}

/* Each setting must take a third off the residual. */
static double cost_of(const struct guess *guess) {
    int count = (guess->temperature != 1) + (guess->shift != 0);
    for (size_t i = 0; i < CUTS; i++)
        count += guess->cuts[i] != 0;
    return (guess->residual + LOG_P_ROUNDING) * pow(1.5, count);
}

/* Fits its temperature. Returns whether it is the best so far. */
static bool consider(struct search *search, struct guess guess) {
    double before = cost_of(&search->best);
    for (int step = 0; step < 6; step++) {
        double next = try_guess(search, &guess);
        if (cost_of(&guess) < cost_of(&search->best))
            search->best = guess;
        if (next == guess.temperature || (step && guess.residual > 3 * search->best.residual))
            break;
        guess.temperature = next;
    }
    return cost_of(&search->best) < before;
}

/* Moves each cut of the best guess for as long as that helps. */
static void refine_cuts(struct search *search) {
    for (int size = 16, rounds = 0;
         size && search->best.residual > LOG_P_ROUNDING && rounds < MOST_ROUNDS; rounds++) {
        bool moved = false;
        for (size_t i = 0; i < (size_t)2 * CUTS; i++) {
            struct guess guess = search->best;
            double *value = &guess.cuts[i / 2], unit = i < 2 ? 1 : 100;
            double next = (round(*value * unit) + (i % 2 ? size : -size)) / unit;
            if (!*value || next <= 0 || (i >= 2 && next >= 1))
                continue;
            *value = next;
            moved |= consider(search, guess);
        }
        size /= moved ? 1 : 2;
    }
}

/* Each set of cuts starts from its usual values, in each order. */
static void search_cuts(struct search *search) {
    static const double usual[][4][CUTS] = {{{2}, {10}, {50}, {500}},
                                            {{0, 0.5}, {0, 0.8}, {0, 0.9}, {0, 0.95}},
                                            {{0, 0, 0.02}, {0, 0, 0.05}, {0, 0, 0.1}},
                                            {{20, 0.8}, {20, 0.95}, {50, 0.8}, {50, 0.95}},
                                            {{40, 0.95, 0.05}}};
    for (size_t i = 1; i < 2 * COUNT_OF(usual) && search->best.residual > LOG_P_ROUNDING; i++) {
        struct search own = *search;
        own.best.residual = INFINITY;
        for (size_t k = 0; k < COUNT_OF(*usual); k++) {
            const double *cuts = usual[i / 2][k];
            if (cuts[0] || cuts[1] || cuts[2])
                consider(&own, (struct guess){1, {cuts[0], cuts[1], cuts[2]}, .cuts_first = i % 2});
        }
        if (own.best.residual < 4 * search->best.residual)
            refine_cuts(&own);
        if (cost_of(&own.best) < cost_of(&search->best))
            search->best = own.best;
    }
}

static struct cause cause_of_guess(const struct guess *guess) {
    struct cause cause = {CAUSE_TEMPERATURE, guess->temperature, .residual = guess->residual};
    char *end = cause.flags;
    for (size_t i = 0; i < CUTS; i++)
        if (guess->cuts[i])
            end += sprintf(end, " --%s %g", param_info(cut_params[i])->name, guess->cuts[i]);
    cause.with_cut = *cause.flags && guess->temperature != 1;
    bool shows_order = cause.with_cut && !guess->cuts_first && (guess->cuts[1] || guess->cuts[2]);
    if (guess->temperature == 1)
        cause.kind = *cause.flags ? CAUSE_CUT : CAUSE_NOISE;
    else
        sprintf(end, " --temp %.3g%s", guess->temperature,
                shows_order ? " --samplers '" TEMPERATURE_FIRST "'" : "");
    if (guess->shift)
        cause.kind = CAUSE_SHIFT, cause.value = guess->shift;
    return cause;
}

struct cause cause_from_rows(const struct raw_rows *raw, size_t side,
                             const struct token_pair *pairs, size_t count) {
    struct search search = {raw, .best.temperature = 1};
    struct moments logits = {0};
    const struct token_pair *pair = pairs, *end = pairs + count;
    for (size_t i = 0; i < raw->count; i++) {
        const struct raw_row *kept = &raw->at[i];
        while (pair < end &&
               (pair->sequence < kept->sequence ||
                (pair->sequence == kept->sequence && pair->places[side] < kept->place)))
            pair++;
        bool has =
            pair < end && pair->sequence == kept->sequence && pair->places[side] == kept->place;
        search.values[i] = has ? pair->values[!side] : NAN;
        if (has)
            moments_add(&logits, row_logit(&kept->row, (uint32_t)kept->row.recorded),
                        search.values[i]);
    }
    if (logits.count < LEAST_TOKENS)
        return (struct cause){0};
    must(search.workspace = workspace_new(raw->at->row.size, NULL, &failure));
    try_guess(&search, &search.best);
    double most = 2 * FIT * search.best.residual;
    for (int shift = -1; shift <= 1; shift++)
        consider(&search, (struct guess){1, .shift = shift});
    if (!search.best.shift)
        search_cuts(&search);
    struct guess plain = search.best;
    plain.temperature = 1;
    consider(&search, plain);
    workspace_free(search.workspace);
    struct cause cause = cause_of_guess(&search.best);
    if (residual(logits, 1) < cause.residual)
        cause = (struct cause){CAUSE_LOGITS, .residual = residual(logits, 1)};
    cause.swapped = side;
    return cause.residual < (cause.kind == CAUSE_NOISE ? MOST_NOISE : most) ? cause
                                                                            : (struct cause){0};
}

/* Rows. */

/* A token this far below the top stands for -inf. */
#define MASK_NATS 500

static rank_t unmasked_end(const struct ranking *ranking) {
    return rank_through(ranking_top(ranking).logit - MASK_NATS);
}

/* Compares a head with the same tokens of a ranking. Returns how many it has before one it lacks,
 * or -1 if it has one after that. */
static int add_head(struct moments *total, const struct leading_tokens *head, struct ranking *other,
                    bool head_is_b) {
    struct moments row = {0};
    double floor = ranking_top(other).logit - MASK_NATS;
    bool has_gap = false;
    for (uint32_t i = 0; i < head->count; i++) {
        double own = head->at[i].logit, value = ranking_logit(other, head->at[i].token);
        if (value <= floor || own <= head->at->logit - MASK_NATS)
            continue;
        has_gap |= row.count < i && own < head->at[(size_t)row.count].logit;
        moments_add(&row, head_is_b ? value : own, head_is_b ? own : value);
    }
    add_centred(total, row);
    return has_gap ? -1 : (int)row.count;
}

/* Whether `part` lacks little more of the mass than a cut to its size would take. */
static bool drops_only_tail(struct ranking *full, struct ranking *part, uint32_t count) {
    double total = ranking_weight_to(full, RANK_LAST);
    double tail = total - ranking_weight_to(full, ranking_nth(full, count));
    return total - ranking_contrast(full, part).weights[0] <= (1 + FIT) * tail + 1e-12 * total;
}

void causes_add_rows(struct row_causes *causes, struct ranking *const *pair, const bool *whole) {
    struct leading_tokens heads[2];
    struct moments unused = {0};
    uint32_t counts[2];
    int shared[2];
    for (size_t side = 0; side < 2; side++) {
        heads[side].count = ranking_head(pair[side], CAUSE_HEAD, heads[side].at);
        counts[side] =
            causes->rows < CAUSE_ROWS ? ranking_count_to(pair[side], unmasked_end(pair[side])) : 0;
        shared[side] = add_head(side ? &unused : &causes->same, &heads[side], pair[!side], side);
        add_head(&causes->shifted[side], &causes->previous[side], pair[!side], side);
        causes->previous[side] = heads[side];
    }
    for (size_t side = 0; side < 2; side++) {
        if (!whole[side] || counts[side] >= counts[!side])
            continue;
        causes->cuts[side]++;
        causes->masked |=
            shared[!side] < (int)(counts[side] < CAUSE_HEAD ? counts[side] : CAUSE_HEAD) ||
            !drops_only_tail(pair[!side], pair[side], counts[side]);
    }
    double offset = (double)heads[1].at->logit - heads[0].at->logit;
    causes->least_offset = causes->rows ? fmin(causes->least_offset, offset) : offset;
    causes->most_offset = causes->rows++ ? fmax(causes->most_offset, offset) : offset;
}

struct cause cause_of_rows(const struct row_causes *causes) {
    struct moments same = causes->same;
    double size = residual(same, 1), factor = 1 + same.ad / same.aa;
    bool cut = causes->cuts[0] || causes->cuts[1];
    /* A temperature of 0.7 is 1% from base 2. */
    struct cause cause =
        size > LOG_P_ROUNDING ? plain_cause(same, causes->shifted, 0.003) : (struct cause){0};
    if (cause.kind == CAUSE_SHIFT)
        return cause;
    if (causes->masked || (causes->cuts[0] && causes->cuts[1]))
        return (struct cause){0};
    if (!cause.kind && size > LOG_P_ROUNDING && same.count > 3 && factor > 0 &&
        residual(same, factor) < FIT * size)
        cause = (struct cause){CAUSE_TEMPERATURE, causes->cuts[0] ? factor : 1 / factor,
                               .swapped = causes->cuts[0], .residual = residual(same, factor)};
    cause.with_cut = cause.kind && causes->cuts[!cause.swapped];
    /* Beside a cut or an offset, the values may have some noise. */
    double spread = causes->most_offset - causes->least_offset;
    double offset = fmax(causes->most_offset, -causes->least_offset);
    if (!cause.kind && cut && !(size > FIT * sqrt(same.aa / same.count)))
        cause = (struct cause){CAUSE_CUT, .swapped = causes->cuts[0], .residual = size};
    if (!cause.kind && !cut && offset > LOG_P_ROUNDING &&
        (size <= LOG_P_ROUNDING || (size < FIT * offset && spread < FIT * offset)))
        cause = (struct cause){CAUSE_OFFSET, causes->least_offset, causes->most_offset,
                               .residual = size};
    return cause;
}

/* Rows and tokens. */

/* No one token costs more nats than this. */
#define MOST_LOSS 50

static double loss_of(const struct row *row, double log_total, int32_t token) {
    return fmin(log_total - row_logit(row, (uint32_t)token), MOST_LOSS);
}

void causes_add_token(struct token_causes *causes, const struct row *row, struct ranking *scratch) {
    const struct row *previous = &causes->previous;
    if (row->list || !ranking_load(scratch, row, &failure))
        return;
    double total = ranking_top(scratch).logit + log(ranking_weight_to(scratch, RANK_LAST));
    causes->losses[1] += loss_of(row, total, row->recorded);
    causes->rows++;
    if (previous->size == row->size && previous->number + 1 == row->number && row_position(row)) {
        causes->losses[0] += loss_of(previous, causes->previous_total, row->recorded);
        causes->losses[2] += loss_of(row, total, previous->recorded);
        causes->pairs++;
    }
    copy_row(&causes->previous, row);
    causes->previous_total = total;
}

/* The row beside must make each token e times likelier, and all of them e^20 times. */
struct cause cause_of_tokens(const struct token_causes *causes) {
    size_t best = causes->losses[0] < causes->losses[2] ? 0 : 2;
    double own = causes->losses[1] / (double)causes->rows;
    double moved = causes->losses[best] / (double)causes->pairs;
    if (causes->pairs < LEAST_TOKENS || own - moved < fmax(1, 20 / (double)causes->pairs) ||
        moved > own / 2)
        return (struct cause){0};
    return (struct cause){CAUSE_SHIFT, best ? 1 : -1, .perplexities = {exp(own), exp(moved)}};
}
