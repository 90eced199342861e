#include "analysis/check/mistakes.h"

#include "base/array.h"
#include "engine/engine.h"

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

bool mistakes_list(struct suspects *suspects, const struct settings *claim, bool from_tokens,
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
