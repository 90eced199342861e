/* --config: the flags that files of settings stand for. */
#include "cli/cli.h"
#include "input/config.h"

#include <stdlib.h>
#include <string.h>

/* Room for the name of every flag. */
struct flag_names {
    char text[2048];
};

struct reading {
    struct flags flags;
    struct settings checked; /* the engine's defaults, and then those flags */
    struct config_notes *notes;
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

static void add_warning(void *context, const char *text) {
    words_append(&((struct reading *)context)->notes->warnings, "%s", text);
}

/* The version of the engine that the last such file states; or else its bare name. */
static const char *stated_version(struct reading *reading, const struct config_file *files,
                                  size_t count, const char *engine) {
    while (count && engine_facts_named(files[count - 1].version) != engine_facts_named(engine))
        count--;
    if (!count)
        return engine;
    const struct config_file *file = &files[count - 1];
    const struct engine *nearest;
    struct error doubt;
    if (!engine_covering(file->version, &nearest, &doubt) && nearest != engine_newest(nearest)) {
        error_prefix(&doubt, "%s", file->name);
        add_warning(reading, doubt.text);
    }
    return nearest->name;
}

/* The engine is that of the command line, or the files' own, or that of the earlier flags, whose
 * version stands if the files agree with it. A sweep's list of engines names no single one, so
 * the files are then read as their own engine reads them. */
static const struct engine_facts *choose_engine(struct reading *reading,
                                                const struct config_file *files, size_t count,
                                                const struct flags *chain, const char *asked) {
    struct settings *settings = &reading->checked;
    struct error unreported;
    const char *name = asked ? asked : flags_get(chain, "as");
    const struct engine_facts *known = name && settings_apply(settings, "as", name, &unreported)
                                           ? engine_facts_named(settings->engine->name)
                                           : NULL;
    const struct engine_facts *own = config_reader(files, count, asked ? known : NULL);
    if (!asked && own && own != known) {
        name = stated_version(reading, files, count, own->name);
        if (settings_apply(settings, "as", name, &unreported))
            flags_append(&reading->flags, "as", name);
    }
    return own ? own : known;
}

static bool translate(struct reading *reading, const struct config_file *files, size_t count,
                      const struct flags *chain, const struct flags *given,
                      const struct flags *varied, struct error *error) {
    struct flag_names overridden = {""};
    add_names(&overridden, given);
    struct flag_names others = overridden;
    add_names(&others, chain);
    add_names(&others, varied);
    int64_t batch = options.cursor.input.batch;
    struct config_target target = {
        .reader = choose_engine(reading, files, count, chain, flags_get(given, "as")),
        .choice = batch > 0 ? (uint64_t)batch : 0,
        .seeded_choices = &reading->notes->seeded_choices,
        .others = others.text,
        .overridden = overridden.text,
        .samplers = flags_get(given, "samplers"),
        .sampler_seq = flags_get(given, "sampler-seq"),
        .context = reading,
        .add = add_flag,
        .warn = add_warning};
    target.engine = reading->checked.engine;
    return config_flags(files, count, &target, error);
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
                        struct config_notes *notes, struct error *error) {
    struct {
        struct config_file *at;
        size_t count, capacity;
    } files = {0};
    struct reading reading = {.notes = notes};
    bool ok = true;
    for (size_t i = 0; ok && i < given->count; i++) {
        if (strcmp(given->at[i].name, "config") != 0)
            continue;
        struct config_file *file = array_add(&files);
        *file = (struct config_file){.name = argument_name(given->at[i].value)};
        struct source *source = source_open_argument(given->at[i].value, NULL, error);
        ok = (source && config_file_read(file, source, error)) || fail_in(error, "%s", file->name);
        notes->has_request |= config_is_request(file);
        notes->has_others |= !config_is_request(file) || file->parts[PART_COMMAND].keys;
        source_close(source);
    }
    settings_init(&reading.checked);
    ok = ok &&
         (!files.count || translate(&reading, files.at, files.count, chain, given, varied, error));
    replace_flags(chain, &reading.flags);
    while (files.count)
        config_file_free(&files.at[--files.count]);
    free(files.at);
    settings_free(&reading.checked);
    flags_free(&reading.flags);
    return ok || fail_in(error, "--config");
}
