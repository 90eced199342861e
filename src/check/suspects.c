/* The usual mistakes, and the search among them. */
#include "check/check.h"
#include "dump/dump.h"

#include <math.h>
#include <stdlib.h>

/* Up to so many stages, every order is tried. With more, only those that move one stage. */
enum { MOST_PERMUTED = 5 };

/* An engine's rules explain much at once, so they rank between one change and two. Half precision
 * fits loosely, so it ranks after every exact fit. */
#define ENGINE_COST 1.5
#define DEFAULTS_COST 1.75
#define HALF_COST 8

struct lister {
    struct suspects *suspects;
    const struct settings *claim;
    enum stage listed[STAGE_COUNT]; /* the claim's steps that --samplers can move */
    size_t count;
    struct suspect spare; /* takes the changes to a suspect for which memory ran out */
    bool failed;
    struct error *error;
};

static struct suspect *add(struct lister *lister, enum mistake mistake, enum stage stage) {
    struct suspects *suspects = lister->suspects;
    struct suspect *suspect = array_reserve(&suspects->at, &suspects->capacity, suspects->count + 1,
                                            sizeof(struct suspect *), lister->error)
                                  ? malloc(sizeof *suspect)
                                  : NULL;
    if (suspect)
        suspects->at[suspects->count++] = suspect;
    else
        suspect = &lister->spare;
    lister->failed |= suspect == &lister->spare;
    *suspect = (struct suspect){.mistake = mistake,
                                .stage = stage,
                                .settings = *lister->claim,
                                .cost = mistake != MISTAKE_NONE};
    return suspect;
}

static double *add_changed(struct lister *lister, enum mistake mistake, enum param param,
                           double value) {
    double *values = add(lister, mistake, param_stage(param))->settings.value;
    values[param] = value;
    return values;
}

static void add_quirk(struct lister *lister, enum mistake mistake, enum stage stage,
                      enum quirk quirk) {
    add(lister, mistake, stage)->variant =
        (struct variant){.own_rules = true, .quirk = quirk, .stage = stage};
}

static void add_ignored(struct lister *lister, enum stage stage) {
    double *value = add(lister, MISTAKE_IGNORED, stage)->settings.value;
    for (enum param param = 0; param < PARAM_COUNT; param++)
        if (param_stage(param) == stage && param != PARAM_REPEAT_LAST_N)
            value[param] = param_info(param)->initial;
}

static void add_cut_mistakes(struct lister *lister, enum stage stage) {
    double k = lister->claim->value[PARAM_TOP_K];
    if (stage != STAGE_TOP_K) {
        add_quirk(lister, MISTAKE_ONE_MORE, stage, QUIRK_ONE_MORE);
        add_quirk(lister, MISTAKE_ONE_FEWER, stage, QUIRK_ONE_FEWER);
        return;
    }
    if (k < INT32_MAX)
        add_changed(lister, MISTAKE_ONE_MORE, PARAM_TOP_K, k + 1);
    if (k > 1)
        add_changed(lister, MISTAKE_ONE_FEWER, PARAM_TOP_K, k - 1);
}

static void add_penalty_mistakes(struct lister *lister) {
    const double *value = lister->claim->value;
    double repeat = value[PARAM_REPEAT_PENALTY], frequency = value[PARAM_FREQUENCY_PENALTY];
    double presence = value[PARAM_PRESENCE_PENALTY], both = frequency + presence;
    if (repeat != 1) {
        add_quirk(lister, MISTAKE_ALWAYS_DIVIDES, STAGE_PENALTIES, QUIRK_ALWAYS_DIVIDES);
        add_changed(lister, MISTAKE_REPEAT_INVERTED, PARAM_REPEAT_PENALTY, 1 / repeat);
        add_quirk(lister, MISTAKE_REPEAT_EACH, STAGE_PENALTIES, QUIRK_EACH_OCCURRENCE);
    }
    if (frequency != 0) {
        add_changed(lister, MISTAKE_PENALTY_ADDED, PARAM_FREQUENCY_PENALTY, -frequency);
        add_changed(lister, MISTAKE_FREQUENCY_ONCE, PARAM_FREQUENCY_PENALTY,
                    0)[PARAM_PRESENCE_PENALTY] = both;
    }
    if (presence != 0) {
        add_changed(lister, MISTAKE_PENALTY_ADDED, PARAM_PRESENCE_PENALTY, -presence);
        add_changed(lister, MISTAKE_PRESENCE_EACH, PARAM_PRESENCE_PENALTY,
                    0)[PARAM_FREQUENCY_PENALTY] = both;
    }
    if (frequency != 0 && presence != 0)
        add_changed(lister, MISTAKE_PENALTY_ADDED, PARAM_PRESENCE_PENALTY,
                    -presence)[PARAM_FREQUENCY_PENALTY] = -frequency;
    double usual = param_info(PARAM_REPEAT_LAST_N)->initial;
    if (value[PARAM_REPEAT_LAST_N] != -1)
        add_changed(lister, MISTAKE_WINDOW, PARAM_REPEAT_LAST_N, -1);
    if (value[PARAM_REPEAT_LAST_N] != usual)
        add_changed(lister, MISTAKE_WINDOW, PARAM_REPEAT_LAST_N, usual);
}

static bool ignores_temperature(const struct settings *claim, enum stage stage) {
    return stage == STAGE_TOP_K || stage == STAGE_TOP_N_SIGMA ||
           (stage == STAGE_PENALTIES && claim->value[PARAM_FREQUENCY_PENALTY] == 0 &&
            claim->value[PARAM_PRESENCE_PENALTY] == 0);
}

/* Whether two neighbouring stages give the same result in either order. */
static bool commute(const struct settings *claim, enum stage a, enum stage b) {
    if (a == STAGE_TEMPERATURE || b == STAGE_TEMPERATURE)
        return claim->value[PARAM_TEMP] > 0 && claim->value[PARAM_DYNATEMP_RANGE] == 0 &&
               ignores_temperature(claim, a == STAGE_TEMPERATURE ? b : a);
    return (STAGE_BIT(a) | STAGE_BIT(b)) == (STAGE_BIT(STAGE_TOP_K) | STAGE_BIT(STAGE_MIN_P));
}

static size_t place_in(const enum stage *order, enum stage stage) {
    size_t place = 0;
    while (order[place] != stage)
        place++;
    return place;
}

static bool are_equivalent(const struct lister *lister, const enum stage *a, const enum stage *b) {
    for (size_t i = 0; i < lister->count; i++)
        for (size_t j = i + 1; j < lister->count; j++)
            if (place_in(b, a[i]) > place_in(b, a[j]) && !commute(lister->claim, a[i], a[j]))
                return false;
    return true;
}

/* Adds an order, unless it gives the same results as one before it. */
static void add_order(struct lister *lister, enum mistake mistake, const enum stage *order,
                      enum stage moved, double moves) {
    const struct suspects *suspects = lister->suspects;
    if (are_equivalent(lister, order, lister->listed))
        return;
    for (size_t i = 0; i < suspects->count; i++) {
        const struct suspect *other = suspects->at[i];
        if ((other->mistake == MISTAKE_ORDER || other->mistake == MISTAKE_NO_RENORMALISING) &&
            are_equivalent(lister, order, other->settings.order))
            return;
    }
    struct suspect *suspect = add(lister, mistake, moved);
    suspect->cost = moves;
    suspect->moved_later =
        moved != STAGE_COUNT && place_in(order, moved) > place_in(lister->listed, moved);
    suspect->settings.engine = NULL;
    suspect->settings.order_count = lister->count;
    memcpy(suspect->settings.order, order, lister->count * sizeof *order);
}

static void add_move(struct lister *lister, enum mistake mistake, const enum stage *start,
                     size_t from, size_t to, double moves) {
    enum stage order[STAGE_COUNT], moved = start[from];
    for (size_t i = 0, next = 0; i < lister->count; i++) {
        next += next == from;
        order[i] = i == to ? moved : start[next++];
    }
    add_order(lister, mistake, order, moves == 1 ? moved : STAGE_COUNT, moves);
}

/* The temperature is moved first, so that it is the stage that a report names. */
static void add_moves(struct lister *lister, const enum stage *start, double moves) {
    for (int others = 0; others < 2; others++)
        for (size_t from = 0; from < lister->count; from++)
            for (size_t to = 0; others == (start[from] != STAGE_TEMPERATURE) && to < lister->count;
                 to++)
                add_move(lister, MISTAKE_ORDER, start, from, to, moves);
}

/* A breadth-first search, so each order is reached by the fewest moves. A top-p that sums the
 * probabilities from before top-k keeps what it would keep if it ran before top-k. */
static void add_orders(struct lister *lister) {
    const struct suspects *suspects = lister->suspects;
    size_t first = suspects->count, top_k = lister->count;
    for (size_t i = 0; i < lister->count; i++) {
        top_k = lister->listed[i] == STAGE_TOP_K ? i : top_k;
        if (lister->listed[i] == STAGE_TOP_P && top_k < i)
            add_move(lister, MISTAKE_NO_RENORMALISING, lister->listed, top_k, i, 1);
    }
    add_moves(lister, lister->listed, 1);
    for (size_t i = first; lister->count <= MOST_PERMUTED && i < suspects->count; i++)
        add_moves(lister, suspects->at[i]->settings.order, suspects->at[i]->cost + 1);
}

/* The claim's flags under another engine. Without `defaults`, they replace all of its own. */
static bool take_engine(struct settings *settings, const struct engine *engine, bool defaults) {
    struct error refusal;
    uint64_t wanted = settings->given & ~(PARAM_BIT(PARAM_SAMPLERS) | PARAM_BIT(PARAM_SEED));
    for (enum param param = 0; param < PARAM_COUNT; param++) {
        enum stage stage = param_stage(param);
        if (!param_is_number(param))
            continue;
        bool changed = settings->value[param] != param_info(param)->initial &&
                       (stage == STAGE_COUNT || settings_stage_on(settings, stage));
        bool has = engine->params & PARAM_BIT(param);
        if (has ? !defaults || changed : changed && param != PARAM_REPEAT_LAST_N)
            wanted |= PARAM_BIT(param);
        else if (!has)
            wanted &= ~PARAM_BIT(param);
    }
    settings->given = wanted;
    return settings_set_engine(settings, engine, &refusal);
}

static bool same_numbers(const struct settings *a, const struct settings *b) {
    for (enum param param = 0; param < PARAM_COUNT; param++)
        if (a->value[param] != b->value[param])
            return false;
    return true;
}

static void add_engines(struct lister *lister) {
    const struct settings *claim = lister->claim;
    const struct engine *engine;
    for (size_t i = 0; (engine = engine_at(i)); i++) {
        struct settings plain = *claim, preset = *claim;
        if (engine != engine_bare(engine) ||
            (claim->engine && engine == engine_bare(claim->engine)) ||
            !take_engine(&plain, engine, false))
            continue;
        struct suspect *suspect = add(lister, MISTAKE_ENGINE, STAGE_COUNT);
        suspect->settings = plain;
        suspect->cost = ENGINE_COST;
        if (!take_engine(&preset, engine, true) || same_numbers(&plain, &preset))
            continue;
        suspect = add(lister, MISTAKE_ENGINE_DEFAULTS, STAGE_COUNT);
        suspect->settings = preset;
        suspect->cost = DEFAULTS_COST;
    }
}

static void add_half(struct lister *lister, enum mistake mistake, enum dtype dtype, double cost) {
    struct suspect *suspect = add(lister, mistake, STAGE_COUNT);
    suspect->variant = (struct variant){.own_rules = true, .arithmetic = dtype};
    suspect->cost = cost;
}

/* Appends the claim, and then each mistake that would change it. Their samplers are not made. */
static bool mistakes_list(struct suspects *suspects, const struct settings *claim, bool from_tokens,
                          bool has_prompt, struct error *error) {
    struct lister lister = {.suspects = suspects, .claim = claim, .error = error};
    enum stage steps[STAGE_COUNT];
    size_t step_count = settings_steps(claim, steps);
    bool cuts = false;
    add(&lister, MISTAKE_NONE, STAGE_COUNT);
    for (size_t i = 0; i < step_count; i++) {
        const struct stage_info *info = stage_info(steps[i]);
        if (info->place == PLACE_LISTED)
            lister.listed[lister.count++] = steps[i];
        if (info->place == PLACE_LISTED || steps[i] == STAGE_NO_REPEAT_NGRAM)
            add_ignored(&lister, steps[i]);
        if (info->effect == KEEPS_PREFIX)
            add_cut_mistakes(&lister, steps[i]);
        if (steps[i] == STAGE_PENALTIES)
            add_penalty_mistakes(&lister);
        cuts |= info->effect == KEEPS_PREFIX;
    }
    if (has_prompt && settings_use_history(claim))
        add(&lister, MISTAKE_NO_PROMPT, STAGE_COUNT);
    double temperature = claim->value[PARAM_TEMP];
    if (temperature > 0 && temperature != 1) {
        add_changed(&lister, MISTAKE_TEMP_TWICE, PARAM_TEMP, temperature * temperature);
        add_changed(&lister, MISTAKE_TEMP_INVERTED, PARAM_TEMP, 1 / temperature);
    }
    /* These two are mistakes of the draw, which processed rows do not show. */
    if (from_tokens && temperature > 0)
        add_changed(&lister, MISTAKE_GREEDY, PARAM_TEMP, 0)[PARAM_DYNATEMP_RANGE] = 0;
    if (from_tokens && temperature > 0 && cuts && claim->value[PARAM_XTC_PROBABILITY] == 0)
        add(&lister, MISTAKE_LEFTOVER, STAGE_COUNT)->variant.own_rules = true;
    add_orders(&lister);
    add_engines(&lister);
    if (!from_tokens)
        add_half(&lister, MISTAKE_F16, DTYPE_F16, HALF_COST);
    add_half(&lister, MISTAKE_BF16, DTYPE_BF16, from_tokens ? 2 : HALF_COST + 1);
    return !lister.failed || fail_memory(error);
}

/* A suspect is ruled out when another makes the tokens this many times likelier, for each suspect
 * that was tried. A likelihood ratio is an e-value, so the true one is lost in 1 run of so many. */
#define OUTBID_RATIO 1e4

/* In the order of the report, each change to the claim counts as a likelihood ratio of e^3. */
#define COST_NATS 3

static const struct ids no_prompt;

static const struct ids *prompt_of(const struct suspect *suspect, const struct ids *prompt) {
    return suspect->mistake == MISTAKE_NO_PROMPT ? &no_prompt : prompt;
}

bool suspects_open(struct suspects *suspects, const struct settings *claim,
                   const struct context *context, bool from_tokens, struct error *error) {
    if (!mistakes_list(suspects, claim, from_tokens, context->prompt->count, error) ||
        !(suspects->workspace = workspace_new(context->vocab_size, context->kernel, error)))
        return false;
    suspects->narrow_row = calloc(context->vocab_size, dtype_size(DTYPE_BF16));
    suspects->scratch = calloc(context->vocab_size, sizeof *suspects->scratch);
    if (!suspects->narrow_row || !suspects->scratch)
        return fail_memory(error);
    /* A suspect that its engine refuses is left out. */
    for (size_t i = 0; i < suspects->count; i++) {
        struct suspect *suspect = suspects->at[i];
        struct context own = *context;
        own.prompt = prompt_of(suspect, context->prompt);
        suspect->settings.seed = 1;
        suspect->variant.top_only =
            settings_are_greedy(claim) && settings_are_greedy(&suspect->settings);
        if (!(suspect->variant.sampler = sampler_new(&suspect->settings, &own, error))) {
            if (i == 0 || error_is_memory(error))
                return false;
            free(suspect);
            memmove(suspects->at + i, suspects->at + i + 1,
                    (--suspects->count - i) * sizeof(struct suspect *));
            i--;
            continue;
        }
        for (enum test test = 0; test < TEST_XTC; test++)
            suspect->process.runs[test] = true;
    }
    return true;
}

void suspects_close(struct suspects *suspects) {
    for (size_t i = 0; i < suspects->count; i++) {
        sampler_free(suspects->at[i]->variant.sampler);
        free(suspects->at[i]);
    }
    free(suspects->at);
    workspace_free(suspects->workspace);
    free(suspects->narrow_row);
    free(suspects->scratch);
}

bool suspects_restart(struct suspects *suspects, const struct ids *prompt, struct error *error) {
    suspects->lost_history = false;
    for (size_t i = 0; i < suspects->count; i++) {
        const struct suspect *suspect = suspects->at[i];
        if (!suspect->ruled_out &&
            !sampler_reset(suspect->variant.sampler, 1, prompt_of(suspect, prompt), NULL, error))
            return false;
    }
    return true;
}

bool suspects_accept(struct suspects *suspects, int32_t token, struct error *error) {
    for (size_t i = 0; i < suspects->count; i++) {
        struct sample_sampler *sampler = suspects->at[i]->variant.sampler;
        if (token == NO_TOKEN)
            suspects->lost_history |= sampler->chain->reads_history;
        else if (!suspects->at[i]->ruled_out && !sampler_accept(sampler, token, true, error))
            return false;
    }
    return true;
}

/* Half precision would excuse many a small mistake, so some row must show that it was used. */
void suspects_add_processed(struct suspects *suspects, struct processed *processed,
                            const struct row *row) {
    if (suspects->lost_history)
        return;
    suspects->rows++;
    for (size_t i = 0; i < suspects->count; i++) {
        struct suspect *suspect = suspects->at[i];
        bool widens_claim = suspect->variant.arithmetic != DTYPE_F32;
        if (suspect->ruled_out || (widens_claim && !suspects->at[0]->ruled_out))
            continue;
        struct row_mismatch difference =
            processed_compare(processed, &suspect->variant, suspects->workspace, row);
        suspect->ruled_out = difference.kind > (i == 0 ? DIFFERENCE_UNKNOWN : DIFFERENCE_NONE);
        suspect->shows_rounding |=
            difference.merged ||
            (processed->count > 2 && processed->precision == suspect->variant.arithmetic);
    }
}

struct token_search {
    const struct row *row;
    double p;
};

static bool find_token(void *context, const struct result *result) {
    struct token_search *search = context;
    int32_t token = search->row->recorded;
    float logit = row_logit(search->row, (uint32_t)token);
    if (ranking_logit(result->kept, token) == -INFINITY && result->tie_low <= logit &&
        logit <= result->tie_high)
        token = ranking_bottom(result->kept).token;
    if (ranking_logit(result->kept, token) > -INFINITY)
        search->p = fmax(ranking_p(result->kept, token), KERNEL_LEAST_WEIGHT);
    return search->p == 0;
}

/* Rounds the logits once more, as dividing them by the temperature in bf16 does. */
static void round_scaled(const struct suspects *suspects, struct ranking *kept) {
    uint32_t count = ranking_gather(kept, RANK_LAST, suspects->scratch);
    double temperature = ranking_temperature(kept);
    for (struct candidate *at = suspects->scratch; at < suspects->scratch + count; at++) {
        uint32_t bits = float_bits((float)fmax(fmin(at->logit / temperature, 1e38), -1e38));
        at->logit = bf16_to_float((uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16));
    }
    ranking_load_list(kept, suspects->scratch, count);
}

/* The draw takes a number from 0 to 1 through probabilities that were not renormalised after the
 * cuts, and gives the last kept token when it runs off the end. */
static void give_leftover(const struct suspects *suspects, struct ranking *kept,
                          const struct suspect *suspect, const struct row *row) {
    const struct sample_sampler *sampler = suspect->variant.sampler;
    struct candidate *list = suspects->scratch, last = ranking_bottom(kept);
    uint32_t count = ranking_gather(kept, RANK_LAST, list);
    double temperature = ranking_temperature(kept);
    size_t edits = 0;
    struct error bad_row;
    while (edits < sampler->step_count && stage_info(sampler->steps[edits])->effect == EDITS_LOGITS)
        edits++;
    double log_p = ranking_log_p(kept, last.token), whole_log_p = log_p;
    if (sampler_kept(sampler, suspects->workspace, row, edits, &bad_row)) {
        ranking_set_temperature(kept, temperature);
        whole_log_p = ranking_log_p(kept, last.token);
    }
    double leftover = fmax(-expm1(whole_log_p - log_p), 0);
    double gain = fmin(log1p(leftover / exp(whole_log_p)), 500);
    for (uint32_t i = 0; i < count; i++)
        list[i].logit += list[i].token == last.token ? (float)(temperature * gain) : 0;
    ranking_load_list(kept, list, count);
    ranking_set_temperature(kept, temperature);
}

/* If only a tie or rounding lets the suspect keep the token, `edge_p` is its probability then. */
static struct scores score_case(const struct suspects *suspects, const struct suspect *suspect,
                                const struct row *row, double *edge_p) {
    struct scores scores = {0};
    struct variant variant = suspect->variant;
    struct row rounded = *row;
    struct error too_large;
    if (variant.arithmetic == DTYPE_BF16 &&
        row_convert(suspects->narrow_row, DTYPE_BF16, row, &too_large)) {
        rounded.logits = suspects->narrow_row;
        rounded.dtype = DTYPE_BF16;
    }
    variant.arithmetic = DTYPE_F32;
    struct ranking *kept = variant_kept(&variant, suspects->workspace, &rounded);
    if (kept && suspect->mistake == MISTAKE_BF16)
        round_scaled(suspects, kept);
    if (kept && suspect->mistake == MISTAKE_LEFTOVER)
        give_leftover(suspects, kept, suspect, row);
    if (kept)
        scores =
            e_process_scores(&suspect->process, kept, e_process_last_token(kept), row->recorded);
    struct token_search search = {&rounded, 0};
    if (scores.p == 0)
        variant_results(&variant, suspects->workspace, &rounded, find_token, &search);
    *edge_p = fmax(*edge_p, search.p);
    return scores;
}

static void add_token(const struct suspects *suspects, struct suspect *suspect,
                      const struct row *row) {
    double *xtc = &suspect->variant.sampler->settings.value[PARAM_XTC_PROBABILITY], chance = *xtc;
    double cases[2], edge_p = 0;
    struct scores scores[2] = {0};
    size_t count = variant_xtc_cases(&suspect->variant, cases);
    for (size_t i = 0; i < count; i++) {
        *xtc = cases[i];
        scores[i] = score_case(suspects, suspect, row, &edge_p);
    }
    *xtc = chance;
    if (count == 2)
        scores[0] = scores_mixed(&scores[0], &scores[1], chance);
    if (scores->p > 0)
        e_process_add(&suspect->process, scores, NULL, row->recorded);
    suspect->log_likelihood += log(scores->p > 0 ? scores->p : edge_p);
    suspect->needed_edge |= scores->p == 0;
    suspect->shows_rounding = true;
    suspect->ruled_out =
        suspect->log_likelihood == -INFINITY || is_significant(suspect->process.max_log_e);
}

void suspects_add_token(struct suspects *suspects, const struct row *row) {
    if (suspects->lost_history || row->recorded == NO_TOKEN)
        return;
    suspects->rows++;
    double best = -INFINITY;
    for (size_t i = 0; i < suspects->count; i++) {
        struct suspect *suspect = suspects->at[i];
        if (!suspect->ruled_out)
            add_token(suspects, suspect, row);
        if (!suspect->ruled_out && !suspect->needed_edge)
            best = fmax(best, suspect->log_likelihood);
    }
    double least = best - log(OUTBID_RATIO * (double)suspects->count);
    for (size_t i = 0; i < suspects->count; i++) {
        struct suspect *suspect = suspects->at[i];
        if (suspect->ruled_out || suspect->log_likelihood >= least)
            continue;
        suspect->ruled_out = true;
        suspects->outbid |= i == 0;
    }
}

static bool fits(const struct suspect *suspect) {
    return !suspect->ruled_out && suspect->mistake != MISTAKE_NONE &&
           (suspect->variant.arithmetic == DTYPE_F32 || suspect->shows_rounding);
}

static bool comes_before(const struct suspect *a, const struct suspect *b) {
    if (!fits(a) || !fits(b))
        return fits(a);
    /* Likelihoods that only rounding separates count as equal. */
    return a->log_likelihood - b->log_likelihood > COST_NATS * (a->cost - b->cost) + 0.01;
}

/* An insertion sort, which leaves equal suspects in the order of the list. */
void suspects_finish(struct suspects *suspects) {
    suspects->claim_fits = !suspects->at[0]->ruled_out;
    for (size_t i = 0; i < suspects->count; i++) {
        struct suspect *suspect = suspects->at[i];
        size_t place = i;
        for (; place > 0 && comes_before(suspect, suspects->at[place - 1]); place--)
            suspects->at[place] = suspects->at[place - 1];
        suspects->at[place] = suspect;
        suspects->fitting += fits(suspect);
    }
}
