#include "sampler/settings.h"

#include "base/array.h"
#include "base/checked.h"
#include "base/number.h"
#include "base/row.h"

#include <ctype.h>
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

void settings_init(struct settings *settings) {
    *settings = (struct settings){0};
    for (enum param param = 0; param < PARAM_NUMBERS; param++)
        settings->value[param] = param_info(param)->initial;
    for (enum stage stage = STAGE_PENALTIES; stage <= STAGE_TEMPERATURE; stage++)
        settings->order[settings->order_count++] = stage;
}

static void clear_breakers(struct settings *settings) {
    while (settings->breakers.count)
        free(settings->breakers.at[--settings->breakers.count]);
}

void settings_free(struct settings *settings) {
    id_set_free(&settings->allow);
    id_set_free(&settings->ban);
    free(settings->biases.at);
    clear_breakers(settings);
    free(settings->breakers.at);
    *settings = (struct settings){0};
}

static bool out_of_range(const struct param_info *info, const char *text, double value,
                         struct error *error) {
    if (info->high == 1 && value >= 5 && value <= 100)
        return fail(error, "%s is above 1; for %s%% write %g", text, text, value / 100);
    if (value > info->high)
        return fail(error, "%s is above %g, the greatest value", text, info->high);
    return fail(error, "%s is below the least value, %g", text, info->low);
}

static bool set_number(struct settings *settings, enum param param, const char *text,
                       struct error *error) {
    const struct param_info *info = param_info(param);
    double value;
    if (param == PARAM_EPS && strcasecmp(text, "auto") == 0) {
        value = EPS_AUTO;
    } else if (info->whole) {
        int64_t whole;
        if (!parse_integer(text, (int64_t)info->low, (int64_t)info->high, &whole, error))
            return false;
        value = (double)whole;
    } else if (!parse_real(text, &value, error)) {
        return false;
    } else if (value < info->low || value > info->high) {
        return out_of_range(info, text, value, error);
    }
    settings->value[param] = value + 0.0;
    return true;
}

static bool add_bias(struct settings *settings, const char *text, struct error *error) {
    char *sign;
    unsigned long token = strtoul(text, &sign, 10);
    double amount;
    if (!isdigit((unsigned char)*text) || (*sign != '+' && *sign != '-'))
        return fail(error, "'%s' is not an id, a sign and a number, such as 15043+1 or 13-inf",
                    text);
    if (strchr(text, ','))
        return fail(error,
                    "'%s' has a comma; give the flag again for each token, and decimals a point",
                    text);
    if (token >= MAX_VOCAB_SIZE)
        return fail(error, "'%s' is past the limit of 2^24 tokens", text);
    if (!parse_real(sign, &amount, error))
        return false;
    if (fabs(amount) > FLT_MAX && amount != -INFINITY)
        return fail(error, "'%s' is too large for a logit; --allow forces a token", text);
    if (!array_grow(&settings->biases, 1, error))
        return false;
    settings->biases.at[settings->biases.count++] = (struct bias){(int32_t)token, amount};
    return true;
}

static bool add_breaker(struct settings *settings, const char *text, struct error *error) {
    if (strcmp(text, "none") == 0) {
        clear_breakers(settings);
        return true;
    }
    if (!array_grow(&settings->breakers, 1, error))
        return false;
    char *copy = strdup(text);
    if (!copy)
        return fail_memory(error);
    settings->breakers.at[settings->breakers.count++] = copy;
    return true;
}

/* llama.cpp takes these other names too. STAGE_COUNT if the word is none that can be listed. */
static enum stage stage_named(const char *word, size_t length) {
    static const struct {
        const char *name;
        enum stage stage;
    } aliases[] = {{"nucleus", STAGE_TOP_P},
                   {"typical", STAGE_TYPICAL},
                   {"typical_p", STAGE_TYPICAL},
                   {"typ", STAGE_TYPICAL},
                   {"temp", STAGE_TEMPERATURE}};
    char name[16] = "";
    for (size_t i = 0; i < length && length < sizeof name; i++)
        name[i] = word[i] == '-' ? '_' : word[i];
    for (size_t i = 0; i < COUNT_OF(aliases); i++)
        if (strcasecmp(name, aliases[i].name) == 0)
            return aliases[i].stage;
    for (enum stage stage = STAGE_PENALTIES; stage < STAGE_COUNT; stage++)
        if (stage != STAGE_MIROSTAT && strcasecmp(name, stage_name(stage)) == 0)
            return stage;
    return STAGE_COUNT;
}

static bool is_listed(const struct settings *settings, enum stage stage) {
    for (size_t i = 0; i < settings->order_count; i++)
        if (settings->order[i] == stage)
            return true;
    return false;
}

static bool no_such_stage(const char *word, size_t length, struct error *error) {
    char names[256] = "";
    for (enum stage stage = STAGE_PENALTIES; stage <= STAGE_TEMPERATURE; stage++) {
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s%s", used ? ", " : "", stage_name(stage));
    }
    return fail(error, "'%.*s' is not a stage; they are %s", (int)length, word, names);
}

static bool set_order(struct settings *settings, const char *text, struct error *error) {
    static const char separators[] = ";, ";
    settings->order_count = 0;
    while (*(text += strspn(text, separators))) {
        size_t length = strcspn(text, separators);
        enum stage stage = stage_named(text, length);
        if (stage == STAGE_COUNT)
            return no_such_stage(text, length, error);
        if (is_listed(settings, stage))
            return fail(error, "%s is listed twice", stage_name(stage));
        settings->order[settings->order_count++] = stage;
        text += length;
    }
    return true;
}

static bool set_seed(struct settings *settings, const char *text, struct error *error) {
    if (strcmp(text, "-1") != 0)
        return parse_unsigned(text, 0, UINT64_MAX, &settings->seed, error);
    settings->given &= ~PARAM_BIT(PARAM_SEED);
    return true;
}

static bool set_param(struct settings *settings, enum param param, const char *text,
                      struct error *error) {
    switch (param) {
    case PARAM_ALLOW:
        return id_set_parse(&settings->allow, text, error) &&
               (settings->allow.count || fail(error, "'%s' lists no token", text));
    case PARAM_BAN:
        return id_set_parse(&settings->ban, text, error);
    case PARAM_LOGIT_BIAS:
        return add_bias(settings, text, error);
    case PARAM_DRY_BREAKER:
        return add_breaker(settings, text, error);
    case PARAM_SAMPLERS:
        return set_order(settings, text, error);
    case PARAM_SEED:
        return set_seed(settings, text, error);
    default:
        return set_number(settings, param, text, error);
    }
}

bool settings_set(struct settings *settings, enum param param, const char *text,
                  struct error *error) {
    settings->given |= PARAM_BIT(param);
    return set_param(settings, param, text, error) ||
           fail_in(error, "--%s", param_info(param)->name);
}

bool settings_stage_on(const struct settings *settings, enum stage stage) {
    const double *value = settings->value;
    switch (stage) {
    case STAGE_BIAS:
        return settings->allow.count || settings->ban.count || settings->biases.count;
    case STAGE_PENALTIES:
        return value[PARAM_REPEAT_LAST_N] != 0 &&
               (value[PARAM_REPEAT_PENALTY] != 1 || value[PARAM_FREQUENCY_PENALTY] != 0 ||
                value[PARAM_PRESENCE_PENALTY] != 0);
    case STAGE_DRY:
        return value[PARAM_DRY_MULTIPLIER] != 0 && value[PARAM_DRY_LAST_N] != 0;
    case STAGE_TOP_N_SIGMA:
        return value[PARAM_TOP_N_SIGMA] > 0;
    case STAGE_TOP_K:
        return value[PARAM_TOP_K] > 0;
    case STAGE_TYPICAL:
        return value[PARAM_TYPICAL] < 1;
    case STAGE_TOP_P:
        return value[PARAM_TOP_P] < 1 || value[PARAM_EPS] > 0;
    case STAGE_MIN_P:
        return value[PARAM_MIN_P] > 0;
    case STAGE_EPSILON:
        return value[PARAM_EPSILON] > 0;
    case STAGE_ETA:
        return value[PARAM_ETA] > 0;
    case STAGE_XTC:
        return value[PARAM_XTC_PROBABILITY] > 0;
    case STAGE_TEMPERATURE:
        return value[PARAM_TEMP] != 1 || value[PARAM_DYNATEMP_RANGE] > 0;
    case STAGE_MIROSTAT:
        return value[PARAM_MIROSTAT] > 0;
    case STAGE_ADAPTIVE:
        return value[PARAM_ADAPTIVE_TARGET] >= 0;
    default:
        return false;
    }
}

static bool is_movable(enum stage stage) {
    return STAGE_PENALTIES <= stage && stage <= STAGE_TEMPERATURE;
}

size_t settings_steps(const struct settings *settings, enum stage steps[STAGE_COUNT]) {
    size_t count = 0;
    if (settings_stage_on(settings, STAGE_BIAS))
        steps[count++] = STAGE_BIAS;
    for (size_t i = 0; i < settings->order_count; i++)
        if (is_movable(settings->order[i]) && settings_stage_on(settings, settings->order[i]))
            steps[count++] = settings->order[i];
    for (enum stage stage = STAGE_MIROSTAT; stage < STAGE_COUNT; stage++)
        if (settings_stage_on(settings, stage))
            steps[count++] = stage;
    return count;
}

bool settings_use_history(const struct settings *settings) {
    enum stage steps[STAGE_COUNT];
    for (size_t i = settings_steps(settings, steps); i--;)
        if (steps[i] == STAGE_PENALTIES || steps[i] == STAGE_DRY || steps[i] >= STAGE_MIROSTAT)
            return true;
    return false;
}

bool settings_check(const struct settings *settings, struct error *error) {
    for (enum param param = 0; param < PARAM_NUMBERS; param++) {
        const struct param_info *info = param_info(param);
        if (settings_given(settings, param) && settings->value[param] != info->initial &&
            is_movable(info->stage) && settings_stage_on(settings, info->stage) &&
            !is_listed(settings, info->stage))
            return fail(error, "--%s turns on %s, which --samplers does not list", info->name,
                        stage_name(info->stage));
    }
    if (settings_stage_on(settings, STAGE_MIROSTAT) && settings_stage_on(settings, STAGE_ADAPTIVE))
        return fail(error, "--mirostat and --adaptive-target each end the chain; choose one");
    return true;
}

static bool token_fits(enum param param, int32_t token, uint32_t vocab_size, struct error *error) {
    return token < (int32_t)vocab_size || fail(error, "--%s: there is no token %d in a row of %u",
                                               param_info(param)->name, token, vocab_size);
}

/* An open range may start just past the row: it says "all padding", and there is none. */
static bool set_fits(enum param param, const struct id_set *set, uint32_t vocab_size,
                     struct error *error) {
    for (const struct id_range *range = set->at; range && range < set->at + set->count; range++) {
        bool open = range->last == ID_RANGE_OPEN;
        if (!(open && range->first == (int32_t)vocab_size) &&
            !token_fits(param, open ? range->first : range->last, vocab_size, error))
            return false;
    }
    return true;
}

bool settings_fit(const struct settings *settings, uint32_t vocab_size, struct error *error) {
    for (size_t i = 0; i < settings->biases.count; i++)
        if (!token_fits(PARAM_LOGIT_BIAS, settings->biases.at[i].token, vocab_size, error))
            return false;
    return set_fits(PARAM_ALLOW, &settings->allow, vocab_size, error) &&
           set_fits(PARAM_BAN, &settings->ban, vocab_size, error);
}
