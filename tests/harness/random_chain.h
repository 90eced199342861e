/* Seeded chains and rows for the harnesses. */
#ifndef HARNESS_RANDOM_CHAIN_H
#define HARNESS_RANDOM_CHAIN_H

#include "random.h"

#include "lib/base.h"
#include "lib/rules.h"
#include "lib/sampler.h"

#include <stdio.h>
#include <stdlib.h>

struct trial {
    struct random random;
    struct settings settings;
    struct ids prompt;
    struct row row;
    void *logits; /* exactly as long as the row, so that a sanitizer sees any overrun */
    bool on_boundary;
    char flags[2048];
};

static inline void require(bool ok, const struct error *error) {
    if (!ok) {
        fprintf(stderr, "%s\n", error->text);
        exit(2);
    }
}

static inline void set_text(struct trial *trial, enum param param, const char *text) {
    struct error error;
    if (!settings_allow(&trial->settings, param, &error))
        return;
    size_t used = strlen(trial->flags);
    snprintf(trial->flags + used, sizeof trial->flags - used, " --%s %s", param_info(param)->name,
             text);
    require(settings_set(&trial->settings, param, text, &error), &error);
}

static inline void set(struct trial *trial, enum param param, double value) {
    set_text(trial, param, real_text(value).text);
}

static inline double random_share(struct random *random) {
    static const double shares[] = {0,    1e-300, 1e-8, 1e-3, 0.05,     0.1,
                                    0.25, 0.5,    0.9,  0.95, 0.999999, 1};
    return one_in(random, 2) ? RANDOM_OF(random, shares) : random_unit(random);
}

static inline double random_floor(struct trial *trial) {
    double share = random_share(&trial->random);
    return one_in(&trial->random, 2) ? share : fmin(1, 4 * share / trial->row.size);
}

static inline void choose_masks(struct trial *trial) {
    static const char *const amounts[] = {"+1", "-2.5", "+30", "-inf", "+3e38", "+1e-30"};
    struct random *random = &trial->random;
    for (uint32_t n = 1 + random_below(random, 4); n--;) {
        char text[64];
        uint32_t first = random_below(random, trial->row.size);
        uint32_t last = first + random_below(random, trial->row.size - first);
        enum param param = PARAM_ALLOW + random_below(random, 3);
        if (param == PARAM_LOGIT_BIAS)
            snprintf(text, sizeof text, "%u%s", first, RANDOM_OF(random, amounts));
        else
            snprintf(text, sizeof text, one_in(random, 4) ? "%u,%u-" : "%u-%u", first, last);
        set_text(trial, param, text);
    }
}

static inline void choose_temperature(struct trial *trial) {
    static const double temperatures[] = {0,   1e-320, 1e-100, 1e-38, 1e-7, 0.01,
                                          0.5, 0.8,    2,      100,   1e30};
    struct random *random = &trial->random;
    set(trial, PARAM_TEMP,
        one_in(random, 2) ? RANDOM_OF(random, temperatures) : 2 * random_unit(random));
    if (one_in(random, 4)) {
        set(trial, PARAM_DYNATEMP_RANGE, random_unit(random));
        set(trial, PARAM_DYNATEMP_EXP, random_below(random, 5) / 2.0);
    }
}

static inline void choose_penalties(struct trial *trial) {
    static const double repeats[] = {1, 1.1, 2, 0.5, 1e30}, amounts[] = {0, 0.25, 1, -1, 1e38};
    struct random *random = &trial->random;
    set(trial, PARAM_REPEAT_PENALTY, RANDOM_OF(random, repeats));
    set(trial, PARAM_FREQUENCY_PENALTY, RANDOM_OF(random, amounts));
    set(trial, PARAM_PRESENCE_PENALTY, RANDOM_OF(random, amounts));
    set(trial, PARAM_REPEAT_LAST_N, (double)random_below(random, 30) - 1);
}

static inline void choose_stage(struct trial *trial, enum stage stage) {
    struct random *random = &trial->random;
    switch (stage) {
    case STAGE_BIAS:
        choose_masks(trial);
        break;
    case STAGE_MIN_TOKENS:
        set(trial, PARAM_MIN_TOKENS, 1 + random_below(random, 3));
        set(trial, PARAM_STOP, random_below(random, trial->row.size));
        break;
    case STAGE_BAN_SEQUENCE:
        set_text(trial, PARAM_BAN_SEQUENCE, trial->row.size > 2 && one_in(random, 2) ? "1,2" : "0");
        break;
    case STAGE_NO_REPEAT_NGRAM:
        set(trial, PARAM_NO_REPEAT_NGRAM, 1 + random_below(random, 3));
        break;
    case STAGE_PENALTIES:
        choose_penalties(trial);
        break;
    case STAGE_DRY:
        set(trial, PARAM_DRY_MULTIPLIER, 2 * random_unit(random));
        set(trial, PARAM_DRY_ALLOWED_LENGTH, random_below(random, 3));
        break;
    case STAGE_TOP_N_SIGMA:
        set(trial, PARAM_TOP_N_SIGMA,
            one_in(random, 2) ? 1 + random_below(random, 3) : 4 * random_unit(random));
        break;
    case STAGE_TOP_K:
        set(trial, PARAM_TOP_K,
            1 + random_below(random, one_in(random, 2) ? 50 : trial->row.size + 2));
        break;
    case STAGE_TOP_P:
        set(trial, PARAM_TOP_P, random_share(random));
        if (one_in(random, 3))
            set_text(trial, PARAM_EPS,
                     one_in(random, 3) ? "auto" : real_text(random_floor(trial)).text);
        break;
    case STAGE_EPSILON:
    case STAGE_ETA:
        set(trial, stage == STAGE_ETA ? PARAM_ETA : PARAM_EPSILON, random_floor(trial));
        break;
    case STAGE_XTC:
        set(trial, PARAM_XTC_PROBABILITY, one_in(random, 2) ? 1 : 0.5);
        set(trial, PARAM_XTC_THRESHOLD, random_floor(trial));
        break;
    case STAGE_TEMPERATURE:
        choose_temperature(trial);
        break;
    case STAGE_MIROSTAT:
        set(trial, PARAM_MIROSTAT, 1 + random_below(random, 2));
        set(trial, PARAM_MIROSTAT_ENT, (one_in(random, 3) ? 30 : 8) * random_unit(random));
        set(trial, PARAM_MIROSTAT_LR, random_unit(random));
        break;
    case STAGE_ADAPTIVE:
        if (!settings_stage_on(&trial->settings, STAGE_MIROSTAT))
            set(trial, PARAM_ADAPTIVE_TARGET, random_share(random));
        break;
    default:
        set(trial, stage_info(stage)->params->param, random_share(random));
    }
}

/* Sets a flag to the very value at which a token of the row goes in or out, or to a neighbour of
 * that: as the rule has it, or as its tolerance moves it. Returns the flag's stage. */
static inline enum stage cut_on_boundary(struct trial *trial) {
    static const double nudges[] = {0,     0,      2e-16, -2e-16, 1e-14, -1e-14,
                                    2e-13, -2e-13, 1e-9,  -1e-9,  1e-7,  -1e-7};
    static const enum param params[] = {PARAM_TOP_P, PARAM_TOP_P,   PARAM_TYPICAL,      PARAM_MIN_P,
                                        PARAM_EPS,   PARAM_EPSILON, PARAM_XTC_THRESHOLD};
    struct random *random = &trial->random;
    const struct row *row = &trial->row;
    enum param param = RANDOM_OF(random, params);
    uint32_t edge = random_below(random, row->size);
    double top = -FLT_MAX, total = 0, moment = 0, mass = 0;
    for (uint32_t token = 0; token < row->size; token++)
        top = fmax(top, row_logit(row, token));
    for (uint32_t token = 0; token < row->size; token++) {
        double depth = fmax(row_logit(row, token) - top, -1e300);
        total += exp(depth);
        moment += exp(depth) * depth;
    }
    double centre = param == PARAM_TYPICAL ? moment / total : 0;
    double reach = fabs(row_logit(row, edge) - top - centre);
    for (uint32_t token = 0; token < row->size; token++) {
        double depth = row_logit(row, token) - top;
        if (fabs(depth - centre) < reach || (fabs(depth - centre) == reach && token <= edge))
            mass += exp(depth);
    }
    double value = param == PARAM_TOP_P || param == PARAM_TYPICAL ? mass : exp(-reach);
    value /= (param == PARAM_MIN_P ? 1 : total) * (one_in(random, 2) ? NEARLY : 1);
    set(trial, param, fmin(value * (1 + RANDOM_OF(random, nudges)), 1));
    if (param == PARAM_XTC_THRESHOLD)
        set(trial, PARAM_XTC_PROBABILITY, 1);
    return param_stage(param);
}

static inline void choose_chain(struct trial *trial) {
    struct random *random = &trial->random;
    struct settings *settings = &trial->settings;
    settings->seed = random_bits(random);
    bool shuffles = !settings->engine || settings->engine->params & PARAM_BIT(PARAM_SAMPLERS);
    for (size_t i = !shuffles || one_in(random, 3) ? 0 : settings->order_count; i > 1; i--) {
        size_t other = random_below(random, (uint32_t)i);
        enum stage moved = settings->order[other];
        settings->order[other] = settings->order[i - 1];
        settings->order[i - 1] = moved;
    }
    trial->on_boundary = one_in(random, 4);
    enum stage placed = trial->on_boundary ? cut_on_boundary(trial) : STAGE_COUNT;
    if (one_in(random, 6))
        set(trial, PARAM_MIN_KEEP, random_below(random, one_in(random, 2) ? 6 : 300));
    /* A third of the chains have only the common stages, where top-p is deferred. */
    bool common = one_in(random, 3);
    uint32_t odds = trial->on_boundary ? 12 : 4 + random_below(random, 8);
    for (enum stage stage = 0; stage < STAGE_COUNT; stage++) {
        bool is_common = stage == STAGE_TOP_K || stage == STAGE_TOP_P || stage == STAGE_MIN_P ||
                         stage == STAGE_TEMPERATURE;
        if (stage != placed &&
            (common && !trial->on_boundary ? is_common && one_in(random, 2) : one_in(random, odds)))
            choose_stage(trial, stage);
    }
}

static inline void next_row(struct trial *trial) {
    static const float faults[] = {NAN, -NAN, INFINITY};
    struct random *random = &trial->random;
    struct row *row = &trial->row;
    random_logits(random, trial->logits, row->dtype, row->size);
    if (one_in(random, 100)) {
        uint32_t token = random_below(random, row->size);
        store_logit(trial->logits, row->dtype, token, RANDOM_OF(random, faults));
    }
    row->number++;
    row->recorded = one_in(random, 4) ? (int32_t)random_below(random, row->size) : NO_TOKEN;
}

#endif
