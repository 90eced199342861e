#include "engine/engine.h"

#include <stdio.h>
#include <strings.h>

const struct engine *engine_at(size_t index) {
    static const struct engine *const engines[] = {
        &llama_cpp_engine,
        &ollama_engine,
        &llama2_c_engine,
        &gemma_cpp_engine,
        &transformers_engine,
        &vllm_engine,
        NULL,
    };
    const struct engine *const *engine = engines;
    while (*engine && index-- > 0)
        engine++;
    return *engine;
}

static bool set_engine(struct settings *settings, const char *name, struct error *error) {
    char names[128] = "";
    const struct engine *engine;
    for (size_t i = 0; (engine = engine_at(i)); i++) {
        if (strcasecmp(name, engine->name) == 0)
            return settings_set_engine(settings, engine, error);
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s%s", i ? ", " : "", engine->name);
    }
    return fail(error, "--as: '%s' is not one of %s", name, names);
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
    return param == PARAM_COUNT ? fail(error, "there is no setting named '%s'", name)
                                : settings_set(settings, param, value, error);
}
