/* --config: the flags that files of settings stand for. */
#include "cli/cli.h"
#include "input/config.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Room for the name of every flag. */
struct flag_names {
    char text[2048];
};

struct reading {
    const char *name; /* of the file */
    struct flags flags;
    struct settings checked; /* the engine's defaults, and then those flags */
    struct words *warnings;
};

static void add_names(struct flag_names *names, const struct flags *flags) {
    for (size_t i = 0; flags && i < flags->count; i++) {
        size_t used = strlen(names->text);
        if (!name_in(names->text, flags->at[i].name))
            snprintf(names->text + used, sizeof names->text - used, " %s", flags->at[i].name);
    }
}

/* Whether the engine lacks the flag, but does what this value asks for anyway. */
static bool is_needless(const struct settings *settings, enum param param, const char *value) {
    struct error unreported;
    if (!param_is_number(param) || settings_allow(settings, param, &unreported))
        return false;
    double number = strtod(value, NULL);
    return (param == PARAM_TOP_K && number < 0 ? 0 : number) == settings->value[param];
}

/* A value is tried here, so that an error can name the file and the key. */
static bool add_flag(void *context, const char *flag, const char *value, struct error *error) {
    struct reading *reading = context;
    enum param param = param_named(flag);
    if (param != PARAM_COUNT && is_needless(&reading->checked, param, value))
        return true;
    flags_append(&reading->flags, flag, value);
    return param == PARAM_COUNT || settings_set(&reading->checked, param, value, error);
}

static bool add_warning(void *context, const char *text, struct error *error) {
    const struct reading *reading = context;
    (void)error;
    words_append(reading->warnings, "%s: %s", reading->name, text);
    return true;
}

/* The engine is that of the command line, or the file's own, or that of the earlier flags, whose
 * version stands if the file agrees with it. A sweep's list of engines names no single one, so
 * the file is then read as its own engine reads it. */
static bool choose_engine(struct reading *reading, const char *own, const struct flags *chain,
                          const struct flags *given, struct error *error) {
    struct settings *settings = &reading->checked;
    struct error unreported;
    const char *asked = flags_get(given, "as"), *name = asked ? asked : flags_get(chain, "as");
    bool known = name && settings_apply(settings, "as", name, &unreported);
    if (asked || !own || (known && strcmp(engine_bare(settings->engine)->name, own) == 0))
        return true;
    flags_append(&reading->flags, "as", own);
    return settings_apply(settings, "as", own, error);
}

static bool translate(struct reading *reading, const struct config_file *file,
                      const struct flags *chain, const struct flags *given,
                      const struct flags *varied, struct error *error) {
    struct flag_names overridden = {""};
    add_names(&overridden, given);
    struct flag_names others = overridden;
    add_names(&others, chain);
    add_names(&others, varied);
    const char *own = config_file_engine(file);
    if (!choose_engine(reading, own, chain, given, error))
        return false;
    const struct engine *engine = reading->checked.engine;
    struct config_target target = {.engine = engine ? engine_bare(engine)->name
                                             : own  ? own
                                                    : "",
                                   .others = others.text,
                                   .overridden = overridden.text,
                                   .samplers = flags_get(given, "samplers"),
                                   .sampler_seq = flags_get(given, "sampler-seq"),
                                   .context = reading,
                                   .add = add_flag,
                                   .warn = add_warning};
    return config_file_flags(file, &target, error);
}

static void replace_flags(struct flags *chain, const struct flags *newer) {
    struct flag_names names = {""};
    add_names(&names, newer);
    size_t kept = 0;
    for (size_t i = 0; i < chain->count; i++) {
        if (name_in(names.text, chain->at[i].name))
            free(chain->at[i].value);
        else
            chain->at[kept++] = chain->at[i];
    }
    chain->count = kept;
    flags_append_all(chain, newer);
}

bool config_files_apply(struct flags *chain, const struct flags *given, const struct flags *varied,
                        struct words *warnings, struct error *error) {
    bool ok = true;
    for (size_t i = 0; ok && i < given->count; i++) {
        if (strcmp(given->at[i].name, "config") != 0)
            continue;
        const char *path = given->at[i].value;
        bool piped = strcmp(path, "-") == 0;
        struct reading reading = {.name = piped ? "standard input" : path, .warnings = warnings};
        struct config_file file = {0};
        settings_init(&reading.checked);
        struct source *source =
            piped ? source_from_fd(STDIN_FILENO, NULL, error) : source_open(path, NULL, error);
        ok = (source && config_file_read(&file, source, error) &&
              translate(&reading, &file, chain, given, varied, error)) ||
             fail_in(error, "--config: %s", reading.name);
        replace_flags(chain, &reading.flags);
        if (source)
            source_close(source);
        cJSON_Delete(file.settings);
        settings_free(&reading.checked);
        flags_free(&reading.flags);
    }
    return ok;
}
