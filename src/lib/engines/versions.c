/* The names of --as: from an engine, a version, a build or a release to a row of that engine's
 * table of versions. */
#include "lib/sampler.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

static const struct engine *const version_tables[] = {
    llama_cpp_versions,    ollama_versions, llama2_c_versions, gemma_cpp_versions,
    transformers_versions, vllm_versions,   sglang_versions,   mlx_lm_versions,
};

const struct engine *engine_at(size_t index) {
    for (size_t i = 0; i < COUNT_OF(version_tables); i++)
        for (const struct engine *version = version_tables[i]; version->name; version++)
            if (index-- == 0)
                return version;
    return NULL;
}

static int bare_length(const char *name) {
    return (int)strcspn(name, "@");
}

bool engine_is(const struct engine *engine, const char *name) {
    int length = bare_length(name);
    return strncasecmp(engine->name, name, (size_t)length) == 0 && engine->name[length] == '@';
}

const struct engine *engine_newest(const struct engine *engine) {
    while (engine[1].name)
        engine++;
    return engine;
}

/* The table of the engine that is named before any @, or NULL. */
static const struct engine *table_named(const char *name) {
    for (size_t i = 0; i < COUNT_OF(version_tables); i++)
        if (engine_is(version_tables[i], name))
            return version_tables[i];
    return NULL;
}

const struct engine *engine_other_version(const struct engine *engine, size_t index) {
    const struct engine *oldest = table_named(engine->name);
    for (const struct engine *version = engine_newest(engine) + 1; version-- != oldest;)
        if (version->revision != engine->revision &&
            (!version[1].name || version[1].revision != version->revision) && index-- == 0)
            return version;
    return NULL;
}

const char *engine_stored_name(const char *name) {
    const struct engine *table = strchr(name, '@') ? NULL : table_named(name);
    for (const struct engine *version = table; version && version->name; version++)
        if (version->stored_bare)
            return version->name;
    return name;
}

/* A build such as b9222, or a release such as v0.24.0, as a number that orders them. 0 if the text
 * is not of the kind that `example` is. */
static uint64_t release_number(const char *text, const char *example) {
    bool is_build = *example == 'b';
    uint64_t number = 0;
    bool has_letter = tolower((unsigned char)*text) == (is_build ? 'b' : 'v');
    text += has_letter;
    for (int part = 0; part < (is_build ? 1 : 3); part++) {
        size_t digits = strspn(text, "0123456789");
        if (digits > 6 || (digits == 0 && (part < 2 || text[-1] == '.')))
            return 0;
        number = number * 1000000 + (digits ? strtoull(text, NULL, 10) : 0);
        text += digits + (!is_build && part < 2 && text[digits] == '.');
    }
    /* llama.cpp's programs print the commit after the build, as in b9222-9a532ae. */
    if (is_build && has_letter && text[0] == '-' && text[1])
        text += 1 + strspn(text + 1, "0123456789abcdefABCDEF");
    return *text ? 0 : number;
}

static void append_name(char *names, size_t size, const char *name, int length) {
    size_t used = strlen(names);
    snprintf(names + used, size - used, "%s%.*s", used ? ", " : "", length, name);
}

static void no_such_version(const struct engine *table, const char *name, struct error *error) {
    char names[256] = "";
    const char *example = NULL;
    int length = bare_length(name);
    for (const struct engine *version = table; version->name; version++) {
        append_name(names, sizeof names, version->name + length + 1, -1);
        example = version->last ? version->last : example;
    }
    error_set(error, "'%s' is not a known version; the known versions of %.*s are %s%s%s", name,
              length, table->name, names, example ? ", or give a number such as " : "",
              example ? example : "");
}

const struct engine *engine_covering(const char *name, const struct engine **nearest,
                                     struct error *error) {
    const struct engine *table = table_named(name), *below = NULL, *above = NULL, *found = NULL;
    const char *release = name + bare_length(name) + 1;
    /* 0.32 stands for every 0.32.x. */
    uint64_t span =
        strchr(release, '.') && strchr(release, '.') == strrchr(release, '.') ? 999999 : 0;
    *nearest = engine_newest(table);
    for (const struct engine *version = table; version->name && !above; version++) {
        uint64_t number = version->first ? release_number(release, version->first) : 0;
        if (number == 0)
            continue;
        if (number + span < release_number(version->first, version->first)) {
            above = version;
        } else if (number > release_number(version->last, version->last)) {
            below = version;
        } else if (found) {
            *nearest = version;
            error_set(error,
                      strcmp(found->first, version->first) != 0
                          ? "'%s' has releases that differ; give a whole release, or %s or %s"
                          : "'%s' has two samplers, and the model decides which one runs; give %s "
                            "for its own, or %s for its llama.cpp",
                      name, found->name, version->name);
            return NULL;
        } else {
            found = version;
        }
    }
    *nearest = found ? found : below ? below : above ? above : *nearest;
    if (found)
        return found;
    if (below && above)
        error_set(error,
                  "'%s' lies between two versions that differ, %s (to %s) and %s (from %s); "
                  "give one of the two",
                  name, below->name, below->last, above->name, above->first);
    else if (below)
        error_set(error, "'%s' is newer than %s, the last that is known; the nearest version is %s",
                  name, below->last, below->name);
    else if (above)
        error_set(error,
                  "'%s' is older than %s, the first that is known; the nearest version is %s", name,
                  above->first, above->name);
    else
        no_such_version(table, name, error);
    return NULL;
}

const struct engine *engine_named(const char *name, struct error *error) {
    const struct engine *table = table_named(name);
    if (!table) {
        char names[256] = "";
        for (size_t i = 0; i < COUNT_OF(version_tables); i++)
            append_name(names, sizeof names, version_tables[i]->name,
                        bare_length(version_tables[i]->name));
        error_set(error, "--as: '%s' is not one of %s", name, names);
        return NULL;
    }
    const char *wanted = strchr(name, '@');
    if (!wanted)
        return engine_newest(table);
    wanted += 1 + (tolower((unsigned char)wanted[1]) == 'v');
    for (const struct engine *version = table; version->name; version++)
        if (strcasecmp(wanted, strchr(version->name, '@') + 1) == 0)
            return version;
    const struct engine *nearest, *found = engine_covering(name, &nearest, error);
    if (!found)
        error_prefix(error, "--as");
    return found;
}
