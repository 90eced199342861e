/* The table of stages, and settings from flags. */
#include "lib/sampler.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/random.h>
#include <unistd.h>

#define NAME_SEPARATORS ";, "

void settings_init(struct settings *settings) {
    *settings = (struct settings){0};
    for (enum param param = 0; param < PARAM_COUNT; param++)
        settings->value[param] = param_info(param)->initial;
    for (enum stage stage = 0; stage < STAGE_COUNT; stage++)
        if (stage_info(stage)->place == PLACE_LISTED)
            settings->order[settings->order_count++] = stage;
}

void settings_free(struct settings *settings) {
    id_set_free(&settings->allow);
    id_set_free(&settings->ban);
    id_set_free(&settings->stop);
    ids_free(&settings->sequences);
    free(settings->biases.at);
    while (settings->breakers.count)
        free(settings->breakers.at[--settings->breakers.count]);
    free(settings->breakers.at);
    *settings = (struct settings){0};
}

static bool out_of_range(const struct param_info *info, const char *text, double value,
                         struct error *error) {
    if (info->high == 1 && value >= 5 && value <= 100)
        return fail(error, "%s is above 1; for %s%% write %g", text, text, value / 100);
    if (value > info->high)
        return fail(error, "%s is above the maximum, %g", text, info->high);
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

/* The stage that a word of --samplers names, or STAGE_COUNT. llama.cpp lists adaptive-p there,
 * although it always runs last. */
static enum stage stage_named(const char *word, size_t length) {
    char name[32] = "";
    for (size_t i = 0; i < length && length < sizeof name; i++)
        name[i] = word[i] == '-' ? '_' : word[i];
    for (enum stage stage = 0; stage < STAGE_COUNT; stage++) {
        const struct stage_info *info = stage_info(stage);
        bool named = strcasecmp(name, info->name) == 0;
        for (size_t i = 0; i < COUNT_OF(info->aliases) && info->aliases[i]; i++)
            named |= strcasecmp(name, info->aliases[i]) == 0;
        if (named && (info->place == PLACE_LISTED || info->letter))
            return stage;
    }
    return STAGE_COUNT;
}

bool settings_lists(const struct settings *settings, enum stage stage) {
    for (size_t i = 0; i < settings->order_count; i++)
        if (settings->order[i] == stage)
            return true;
    return false;
}

static void list_name(char *names, size_t size, const char *name) {
    size_t used = strlen(names);
    snprintf(names + used, size - used, "%s%s", used ? ", " : "", name);
}

static bool no_such_stage(const char *word, size_t length, struct error *error) {
    char names[256] = "";
    for (enum stage stage = 0; stage < STAGE_COUNT; stage++)
        if (stage_info(stage)->place == PLACE_LISTED)
            list_name(names, sizeof names, stage_name(stage));
    return fail(error, "'%.*s' is not a stage; the stages are %s", (int)length, word, names);
}

static bool set_order(struct settings *settings, const char *text, struct error *error) {
    struct settings changed = *settings;
    changed.order_count = 0;
    while (*(text += strspn(text, NAME_SEPARATORS))) {
        size_t length = strcspn(text, NAME_SEPARATORS);
        enum stage stage = stage_named(text, length);
        if (stage == STAGE_COUNT)
            return no_such_stage(text, length, error);
        if (settings_lists(&changed, stage))
            return fail(error, "%s is listed twice", stage_name(stage));
        changed.order[changed.order_count++] = stage;
        text += length;
    }
    *settings = changed;
    return true;
}

static bool set_seed(struct settings *settings, const char *text, struct error *error) {
    uint64_t seed = settings->seed;
    if (strcmp(text, "-1") == 0)
        settings->given &= ~PARAM_BIT(PARAM_SEED);
    else if (!parse_unsigned(text, 0, UINT64_MAX, &seed, error))
        return false;
    settings->seed = seed;
    return true;
}

/* The flags that belong to no stage. */
static const struct stage_info no_stage = {
    .params = {{PARAM_MIN_KEEP, "min-keep", "N",
                "make top-p, min-p, typical and XTC keep at least N tokens", .high = INT32_MAX,
                .whole = true},
               {PARAM_SAMPLERS, "samplers", "LIST",
                "the stages to run, in order, such as 'top_k;temperature'", .parse = set_order},
               {PARAM_SEED, "seed", "N", "the random seed (-1: take one from the system)",
                .parse = set_seed}}};

_Static_assert(STAGE_COUNT < 64 && PARAM_COUNT < 64, "sets of stages and flags are 64 bits wide");

#define FIRST_OF(first, ...) first
#define STAGE_ENTRY(id, name, ...) {&name##_stage, FIRST_OF(__VA_ARGS__, 0)},

static const struct {
    const struct stage_info *info;
    enum param first_param;
} stage_table[] = {STAGE_TABLE(STAGE_ENTRY){&no_stage, PARAM_MIN_KEEP}, {NULL, PARAM_COUNT}};

const struct stage_info *stage_info(enum stage stage) {
    return stage_table[stage].info;
}

const char *stage_name(enum stage stage) {
    return stage_info(stage)->name;
}

enum stage stage_of_letter(char letter) {
    enum stage stage = 0;
    while (stage < STAGE_COUNT && (!letter || stage_info(stage)->letter != letter))
        stage++;
    return stage;
}

enum param stage_param(enum stage stage) {
    for (enum param param = stage_table[stage].first_param;
         param < stage_table[stage + 1].first_param; param++)
        if (param_info(param)->limit)
            return param;
    return PARAM_COUNT;
}

enum stage param_stage(enum param param) {
    enum stage stage = STAGE_COUNT;
    while (stage_table[stage].first_param > param)
        stage--;
    return stage;
}

const struct param_info *param_info(enum param param) {
    enum stage stage = param_stage(param);
    return &stage_table[stage].info->params[param - stage_table[stage].first_param];
}

static bool is_same(const char *name, const char *other) {
    return other && *name == *other && strcmp(name, other) == 0;
}

/* A sweep asks this for every flag of every chain, so it avoids the search in param_info. */
enum param param_named(const char *name) {
    for (enum stage stage = 0; stage <= STAGE_COUNT; stage++) {
        const struct param_info *info = stage_table[stage].info->params;
        for (enum param param = stage_table[stage].first_param;
             param < stage_table[stage + 1].first_param; param++, info++)
            if (is_same(name, info->name) || is_same(name, info->alias))
                return param;
    }
    return PARAM_COUNT;
}

bool settings_allow(const struct settings *settings, enum param param, struct error *error) {
    const struct engine *engine = settings->engine;
    /* Stop ids also end a run, which has nothing to do with the engine. */
    if (!engine || engine->params & PARAM_BIT(param) || param == PARAM_STOP)
        return true;
    enum stage stage = param_stage(param);
    bool lacks_stage = stage != STAGE_COUNT;
    for (enum param other = 0; other < PARAM_COUNT; other++)
        lacks_stage &= !(param_stage(other) == stage && engine->params & PARAM_BIT(other));
    return fail(error, "--%s: the sampler of %s has no %s", param_info(param)->name, engine->name,
                lacks_stage ? stage_name(stage) : "such setting");
}

bool settings_set(struct settings *settings, enum param param, const char *text,
                  struct error *error) {
    const struct param_info *info = param_info(param);
    uint64_t given = settings->given;
    if (!settings_allow(settings, param, error))
        return false;
    settings->given |= PARAM_BIT(param);
    if (info->parse ? info->parse(settings, text, error) : set_number(settings, param, text, error))
        return true;
    settings->given = given;
    return fail_in(error, "--%s", info->name);
}

void engine_preset(const struct engine *engine, struct settings *settings) {
    settings_init(settings);
    settings->engine = engine;
    for (size_t i = 0; engine && i < COUNT_OF(engine->defaults); i++)
        if (param_is_number(engine->defaults[i].param))
            settings->value[engine->defaults[i].param] = engine->defaults[i].value;
    if (!engine || !engine->order)
        return;
    settings->order_count = 0;
    for (const enum stage *stage = engine->order; *stage != STAGE_COUNT; stage++)
        settings->order[settings->order_count++] = *stage;
}

bool settings_set_engine(struct settings *settings, const struct engine *engine,
                         struct error *error) {
    struct settings defaults;
    engine_preset(engine, &defaults);
    for (enum param param = 0; param < PARAM_COUNT; param++) {
        if (!settings_given(settings, param))
            continue;
        if (!settings_allow(&defaults, param, error))
            return false;
        defaults.value[param] = settings->value[param];
    }
    settings->engine = engine;
    memcpy(settings->value, defaults.value, sizeof defaults.value);
    if (!settings_given(settings, PARAM_SAMPLERS)) {
        memcpy(settings->order, defaults.order, sizeof defaults.order);
        settings->order_count = defaults.order_count;
    }
    return true;
}

bool settings_choose_seed(struct settings *settings, struct error *error) {
    const struct engine *engine = settings->engine;
    if (settings_given(settings, PARAM_SEED) || (engine && engine->max_seed == 0))
        return true;
    if (getentropy(&settings->seed, sizeof settings->seed) != 0)
        return fail(error, "the system gives no random seed; give --seed");
    if (engine)
        settings->seed = 1 + settings->seed % engine->max_seed;
    return true;
}

static void add_step(const struct settings *settings, enum stage stage, enum stage_place place,
                     enum stage *steps, size_t *count) {
    if (stage_info(stage)->place == place && settings_stage_on(settings, stage))
        steps[(*count)++] = stage;
}

size_t settings_steps(const struct settings *settings, enum stage steps[STAGE_COUNT]) {
    size_t count = 0;
    for (enum stage stage = 0; stage < STAGE_COUNT; stage++)
        add_step(settings, stage, PLACE_FIRST, steps, &count);
    for (size_t i = 0; i < settings->order_count; i++)
        add_step(settings, settings->order[i], PLACE_LISTED, steps, &count);
    for (enum stage stage = 0; stage < STAGE_COUNT; stage++)
        add_step(settings, stage, PLACE_LAST, steps, &count);
    const struct engine *engine = settings->engine;
    return engine && engine->choose_steps ? engine->choose_steps(settings, steps, count) : count;
}

bool settings_use_history(const struct settings *settings) {
    enum stage steps[STAGE_COUNT];
    for (size_t i = settings_steps(settings, steps); i--;)
        if (stage_info(steps[i])->reads_history || stage_info(steps[i])->place == PLACE_LAST)
            return true;
    return false;
}

bool settings_check(const struct settings *settings, struct error *error) {
    for (enum param param = 0; param < PARAM_COUNT; param++) {
        enum stage stage = param_stage(param);
        if (settings_given(settings, param) &&
            settings->value[param] != param_info(param)->initial && stage != STAGE_COUNT &&
            stage_info(stage)->place == PLACE_LISTED && settings_stage_on(settings, stage) &&
            !settings_lists(settings, stage))
            return fail(error, "--%s turns on %s, which --samplers does not list",
                        param_info(param)->name, stage_name(stage));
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
    for (size_t i = 0; i < settings->sequences.count; i++)
        if (!token_fits(PARAM_BAN_SEQUENCE, settings->sequences.at[i], vocab_size, error))
            return false;
    for (size_t i = 0; i < settings->stop.count; i++)
        if (!token_fits(PARAM_STOP, settings->stop.at[i].first, vocab_size, error))
            return false;
    return set_fits(PARAM_ALLOW, &settings->allow, vocab_size, error) &&
           set_fits(PARAM_BAN, &settings->ban, vocab_size, error);
}

#define COMPARE_ARRAYS(a, b)                                                                       \
    ((a).count != (b).count || !(a).count ? ORDER((a).count, (b).count)                            \
                                          : memcmp((a).at, (b).at, (a).count * sizeof *(a).at))

int compare_biases(const void *a, const void *b) {
    const struct bias *left = a, *right = b;
    return left->token != right->token ? ORDER(left->token, right->token)
                                       : ORDER(left->amount, right->amount);
}

int settings_compare_lists(const struct settings *a, const struct settings *b) {
    int orders[] = {COMPARE_ARRAYS(a->allow, b->allow),
                    COMPARE_ARRAYS(a->ban, b->ban),
                    COMPARE_ARRAYS(a->stop, b->stop),
                    COMPARE_ARRAYS(a->sequences, b->sequences),
                    ORDER(a->biases.count, b->biases.count),
                    ORDER(a->breakers.count, b->breakers.count),
                    settings_given(a, PARAM_DRY_BREAKER) - settings_given(b, PARAM_DRY_BREAKER)};
    int order = 0;
    for (size_t i = 0; !order && i < COUNT_OF(orders); i++)
        order = orders[i];
    for (size_t i = 0; !order && i < a->biases.count; i++)
        order = compare_biases(&a->biases.at[i], &b->biases.at[i]);
    for (size_t i = 0; !order && i < a->breakers.count; i++)
        order = strcmp(a->breakers.at[i], b->breakers.at[i]);
    return order;
}

/* Flags by their names. */

static bool set_sequence(struct settings *settings, const char *letters, struct error *error) {
    char names[512] = "";
    for (const char *letter = letters; *letter; letter++) {
        enum stage stage = stage_of_letter(*letter);
        if (stage == STAGE_COUNT)
            return fail(error, "--sampler-seq: '%s' is not made of the letters edskfypmxta",
                        letters);
        list_name(names, sizeof names, stage_name(stage));
    }
    return settings_set(settings, PARAM_SAMPLERS, names, error);
}

/* Whether the text's first word is the name without its underscores. */
static bool is_joined_name(const char *text, const char *name) {
    for (; *name; name++)
        if (*name != '_' && tolower((unsigned char)*text++) != *name)
            return false;
    return strchr(NAME_SEPARATORS, *text);
}

/* llama.cpp has taken topk, minp and the like since June 2026. b9222 would leave such a stage out.
 */
static bool set_samplers(struct settings *settings, const char *text, struct error *error) {
    const struct engine *engine = settings->engine;
    char names[512] = "";
    if (strlen(text) > sizeof names / 2 ||
        (engine && engine_runs_llama_cpp(engine) && engine->revision == 0))
        return settings_set(settings, PARAM_SAMPLERS, text, error);
    while (*(text += strspn(text, NAME_SEPARATORS))) {
        size_t length = strcspn(text, NAME_SEPARATORS), used = strlen(names);
        snprintf(names + used, sizeof names - used, "%.*s;", (int)length, text);
        for (enum stage stage = 0; stage < STAGE_COUNT; stage++)
            if (is_joined_name(text, stage_name(stage)))
                snprintf(names + used, sizeof names - used, "%s;", stage_name(stage));
        text += length;
    }
    return settings_set(settings, PARAM_SAMPLERS, names, error);
}

static bool is_sequence(const char *name) {
    return strcmp(name, "sampler-seq") == 0 || strcmp(name, "sampling-seq") == 0;
}

bool settings_take(const char *name) {
    return param_named(name) != PARAM_COUNT || strcmp(name, "as") == 0 || is_sequence(name);
}

bool settings_apply(struct settings *settings, const char *name, const char *value,
                    struct error *error) {
    if (strcmp(name, "as") == 0) {
        const struct engine *engine = engine_named(value, error);
        return engine && settings_set_engine(settings, engine, error);
    }
    if (is_sequence(name))
        return set_sequence(settings, value, error);
    enum param param = param_named(name);
    if (param == PARAM_SAMPLERS)
        return set_samplers(settings, value, error);
    return param == PARAM_COUNT ? fail(error, "there is no setting named '%s'", name)
                                : settings_set(settings, param, value, error);
}
