#include "cli/recipe.h"

#include "format/id_list.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/random.h>

bool recipe_takes(const char *name) {
    return param_named(name) != PARAM_COUNT || strcmp(name, "as") == 0 ||
           strcmp(name, "sampler-seq") == 0 || strcmp(name, "ignore-eos") == 0;
}

static bool find_engine(struct recipe *recipe, const char *name, struct error *error) {
    char names[128] = "";
    for (size_t i = 0; (recipe->settings.engine = engine_at(i)); i++) {
        if (strcasecmp(name, recipe->settings.engine->name) == 0)
            return true;
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s%s", i ? ", " : "",
                 recipe->settings.engine->name);
    }
    return fail(error, "--as: '%s' is not one of %s", name, names);
}

static bool set(struct recipe *recipe, enum param param, const char *value, struct error *error) {
    const struct engine *engine = recipe->settings.engine;
    if (engine && !(engine->params & PARAM_BIT(param))) {
        enum stage stage = param_info(param)->stage;
        bool lacks_stage = stage != STAGE_COUNT;
        for (enum param other = 0; other < PARAM_COUNT; other++)
            lacks_stage &=
                !(param_info(other)->stage == stage && engine->params & PARAM_BIT(other));
        return fail(error, "--%s: the sampler of %s has no %s", param_info(param)->name,
                    engine->name, lacks_stage ? stage_name(stage) : "such setting");
    }
    if ((param != PARAM_ALLOW && param != PARAM_BAN) || *value != '@')
        return settings_set(&recipe->settings, param, value, error);
    struct id_set *ids = param == PARAM_ALLOW ? &recipe->settings.allow : &recipe->settings.ban;
    recipe->settings.given |= PARAM_BIT(param);
    return (id_set_read(ids, value, error) &&
            (param == PARAM_BAN || ids->count || fail(error, "'%s' lists no token", value))) ||
           fail_in(error, "--%s", param_info(param)->name);
}

static bool set_sequence(struct recipe *recipe, const char *letters, struct error *error) {
    char names[256] = "";
    for (const char *letter = letters; *letter; letter++) {
        enum stage stage = stage_of_letter(*letter);
        if (stage == STAGE_COUNT)
            return fail(error, "--sampler-seq: '%s' is not made of the letters edskypmxta",
                        letters);
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s;", stage_name(stage));
    }
    return set(recipe, PARAM_SAMPLERS, names, error);
}

static bool ban_stop_ids(struct recipe *recipe, const struct ids *stop, struct error *error) {
    if (stop && stop->count == 0)
        return fail(error, "--ignore-eos: the input names no stop ids; give them to --ban");
    for (size_t i = 0; stop && i < stop->count; i++) {
        char bias[32];
        snprintf(bias, sizeof bias, "%d-inf", stop->at[i]);
        if (!set(recipe, PARAM_LOGIT_BIAS, bias, error))
            return fail_in(error, "--ignore-eos");
    }
    return true;
}

static bool apply(struct recipe *recipe, const struct flag *flag, const struct ids *stop,
                  struct error *error) {
    if (strcmp(flag->name, "sampler-seq") == 0)
        return set_sequence(recipe, flag->value, error);
    if (strcmp(flag->name, "ignore-eos") == 0)
        return ban_stop_ids(recipe, stop, error);
    enum param param = param_named(flag->name);
    return param == PARAM_COUNT || set(recipe, param, flag->value, error);
}

bool recipe_build(struct recipe *recipe, const struct flags *flags, const struct ids *stop,
                  struct error *error) {
    *recipe = (struct recipe){0};
    settings_init(&recipe->settings);
    const char *engine = flags_get(flags, "as");
    if (engine && !find_engine(recipe, engine, error))
        return false;
    if (recipe->settings.engine)
        recipe->settings.engine->preset(&recipe->settings);
    for (size_t i = 0; i < flags->count; i++) {
        const struct flag *flag = &flags->at[i];
        if (recipe_takes(flag->name) &&
            !(apply(recipe, flag, stop, error) &&
              flags_add(&recipe->flags, flag->name, flag->value, error)))
            return false;
    }
    return settings_check(&recipe->settings, error);
}

void recipe_free(struct recipe *recipe) {
    settings_free(&recipe->settings);
    flags_free(&recipe->flags);
}

static bool takes_seed(const struct recipe *recipe) {
    return !recipe->settings.engine || recipe->settings.engine->max_seed > 0;
}

bool recipe_seed(struct recipe *recipe, struct error *error) {
    uint64_t *seed = &recipe->settings.seed;
    if (settings_given(&recipe->settings, PARAM_SEED) || !takes_seed(recipe))
        return true;
    if (getentropy(seed, sizeof *seed) != 0)
        return fail(error, "no seed from the system: %s; give --seed", strerror(errno));
    if (recipe->settings.engine)
        *seed = 1 + *seed % recipe->settings.engine->max_seed;
    return true;
}

static bool add_ranges(struct words *words, enum param param, const struct id_set *set,
                       struct error *error) {
    if (set->count == 0)
        return true;
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return fail_memory(error);
    for (size_t i = 0; i < set->count; i++) {
        fprintf(out, "%s%d", i ? "," : "", set->at[i].first);
        if (set->at[i].last == ID_RANGE_OPEN)
            fputc('-', out);
        else if (set->at[i].last != set->at[i].first)
            fprintf(out, "-%d", set->at[i].last);
    }
    bool ok = (fclose(out) == 0 || fail_memory(error)) &&
              words_add(words, error, "--%s", param_info(param)->name) &&
              words_add(words, error, "%s", text);
    free(text);
    return ok;
}

/* Lists add up. Of any other flag, only the last counts. */
static bool is_overridden(const struct flags *flags, const struct flag *flag) {
    enum param param = param_named(flag->name);
    bool list = PARAM_ALLOW <= param && param <= PARAM_DRY_BREAKER;
    return !list && flags_get(flags, flag->name) != flag->value;
}

bool recipe_words(const struct recipe *recipe, bool stored, struct words *words,
                  struct error *error) {
    const struct settings *settings = &recipe->settings;
    for (size_t i = 0; i < recipe->flags.count; i++) {
        const struct flag *flag = &recipe->flags.at[i];
        enum param param = param_named(flag->name);
        if (param == PARAM_SEED || is_overridden(&recipe->flags, flag) ||
            (stored && (param == PARAM_ALLOW || param == PARAM_BAN)))
            continue;
        if (!words_add(words, error, "--%s", flag->name))
            return false;
        if (strcmp(flag->name, "ignore-eos") != 0 && !words_add(words, error, "%s", flag->value))
            return false;
    }
    if (stored && !(add_ranges(words, PARAM_ALLOW, &settings->allow, error) &&
                    add_ranges(words, PARAM_BAN, &settings->ban, error)))
        return false;
    return !takes_seed(recipe) || (words_add(words, error, "--seed") &&
                                   words_add(words, error, "%" PRIu64, settings->seed));
}
