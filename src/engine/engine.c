#include "engine/engine.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

#define NAME_SEPARATORS ";, "

static const struct engine *const engines[] = {
    &llama_cpp_engine, &ollama_engine,       &llama2_c_engine,
    &gemma_cpp_engine, &transformers_engine, &vllm_engine,
    &sglang_engine,    &mlx_lm_engine,       NULL,
};

static size_t version_count(const struct engine *bare) {
    size_t count = 0;
    while (bare->versions && bare->versions[count].name)
        count++;
    return count;
}

const struct engine *engine_at(size_t index) {
    for (const struct engine *const *bare = engines; *bare; bare++) {
        size_t versions = version_count(*bare);
        if (index <= versions)
            return index == 0 ? *bare : &(*bare)->versions[index - 1];
        index -= 1 + versions;
    }
    return NULL;
}

/* The engine that the part of a name before any @ stands for, or NULL. */
static const struct engine *bare_named(const char *name) {
    size_t length = strcspn(name, "@");
    const struct engine *const *bare = engines;
    while (*bare && (strncasecmp(name, (*bare)->name, length) != 0 || (*bare)->name[length]))
        bare++;
    return *bare;
}

const struct engine *engine_bare(const struct engine *engine) {
    return bare_named(engine->name);
}

const struct engine *engine_other_version(const struct engine *engine, size_t index) {
    const struct engine *bare = engine_bare(engine);
    unsigned newer = bare->revision;
    for (size_t i = version_count(bare); i--;) {
        const struct engine *version = &bare->versions[i];
        if (version->revision != newer && version->revision != bare->revision &&
            version->revision != engine->revision && index-- == 0)
            return version;
        newer = version->revision;
    }
    return index == 0 && bare->revision != engine->revision ? bare : NULL;
}

static void list_name(char *names, size_t size, const char *name) {
    size_t used = strlen(names);
    snprintf(names + used, size - used, "%s%s", used ? ", " : "", name);
}

static bool set_engine(struct settings *settings, const char *name, struct error *error) {
    const struct engine *engine;
    for (size_t i = 0; (engine = engine_at(i)); i++)
        if (strcasecmp(name, engine->name) == 0)
            return settings_set_engine(settings, engine, error);
    char names[256] = "";
    const struct engine *bare = bare_named(name);
    if (!bare) {
        for (size_t i = 0; engines[i]; i++)
            list_name(names, sizeof names, engines[i]->name);
        return fail(error, "--as: '%s' is not one of %s", name, names);
    }
    if (!bare->versions)
        return fail(error, "--as: '%s': %s has no versions; give the name alone", name, bare->name);
    for (const struct engine *version = bare->versions; version->name; version++)
        list_name(names, sizeof names, strchr(version->name, '@') + 1);
    return fail(error, "--as: '%s' is not a known version; the known versions of %s are %s", name,
                bare->name, names);
}

static bool set_sequence(struct settings *settings, const char *letters, struct error *error) {
    char names[512] = "";
    for (const char *letter = letters; *letter; letter++) {
        enum stage stage = stage_of_letter(*letter);
        if (stage == STAGE_COUNT)
            return fail(error, "--sampler-seq: '%s' is not made of the letters edskfypmxta",
                        letters);
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s;", stage_name(stage));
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
        (engine && engine_bare(engine) == &llama_cpp_engine && engine->revision == 0))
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
    if (strcmp(name, "as") == 0)
        return set_engine(settings, value, error);
    if (is_sequence(name))
        return set_sequence(settings, value, error);
    enum param param = param_named(name);
    if (param == PARAM_SAMPLERS)
        return set_samplers(settings, value, error);
    return param == PARAM_COUNT ? fail(error, "there is no setting named '%s'", name)
                                : settings_set(settings, param, value, error);
}
