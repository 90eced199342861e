/* Expands a sweep's lists and ranges into a config for each chain and the layout that describes
 * them, and announces them. */
#include "input/config.h"
#include "input/format.h"
#include "sweep/sweep.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static struct {
    struct flags base;          /* what --replay and --config bring, with one value for each flag */
    struct config_notes config; /* of --config */
    struct flags off;           /* what --cost turns off */
    uint64_t system_seed;
    bool uses_system_seed;

    /* The files of --allow and --ban, and their ids. Each is read once: it may be a pipe. */
    struct words files, contents;

    /* Of the current block: each flag's values, and which of them is current. */
    struct flag_axis {
        const char *name;
        enum param param;
        struct words values;
        size_t place;
    } * axes;
    size_t axis_count, block;
    struct sweep_chain seeds;
    bool seed_given;
    size_t done; /* chains, of all blocks */
} plan;

static void make_base_flags(void) {
    const struct flags *given = &options.cursor.chain;
    struct flags varied = {0};
    flags_append_all(&plan.base, &sweep.cursor.sequence.config.flags);
    for (size_t i = 0; flags_get(given, "config") && i < request.count; i++) {
        const struct flags *line = &request.at[i].flags;
        for (size_t k = 0; k < line->count; k++)
            if (!flags_get(&varied, line->at[k].name))
                flags_append(&varied, line->at[k].name, "");
    }
    must(config_files_apply(&plan.base, given, &varied, &plan.config, &failure));
    flags_free(&varied);
}

static void read_cost(const char *text) {
    for (const char *item = text; item; item = strchr(item, ',') ? strchr(item, ',') + 1 : NULL) {
        char name[32];
        item += strspn(item, " -");
        snprintf(name, sizeof name, "%.*s", (int)strcspn(item, ","), item);
        for (char *c = name; (c = strchr(c, '_'));)
            *c = '-';
        if (!param_is_number(param_named(name)))
            die("--cost: '%s' is not a flag that takes a number, such as top-k or eps", name);
        const struct param_info *info = param_info(param_named(name));
        flags_append(&plan.off, info->name, real_text(info->initial).text);
    }
}

static size_t place_among(const struct words *words, const char *word) {
    size_t place = 0;
    while (place < words->count && strcmp(words->at[place], word) != 0)
        place++;
    return place;
}

static void add_columns(const struct flags *flags) {
    for (size_t i = 0; i < flags->count; i++) {
        const char *name = flags->at[i].name;
        if (param_named(name) != PARAM_SEED && flag_counts(flags, &flags->at[i]) &&
            place_among(&layout.columns, name) == layout.columns.count)
            words_append(&layout.columns, "%s", name);
    }
}

static const char *ids_in_file(struct flag flag) {
    size_t file = place_among(&plan.files, flag.value);
    if (file == plan.files.count) {
        struct config config;
        struct words words = {0};
        must_in_block(config_build(&config, &(struct flags){&flag, 1, 1}, NULL, &failure),
                      &request.at[plan.block]);
        /* The words are the flag and its ids, unless it has none, and then --seed and a seed. */
        config_append_words(&config, true, &words);
        words_append(&plan.files, "%s", flag.value);
        words_append(&plan.contents, "%s", words.count > 2 ? words.at[1] : "");
        words_free(&words);
        config_free(&config);
    }
    return plan.contents.at[file];
}

/* A number's cell has its value even if the flag was not given. Repeated flags are joined by
 * commas. */
static void add_cell(const struct config *config, const char *name) {
    struct words *cells = &layout.cells;
    enum param param = param_named(name);
    if (param_is_number(param)) {
        double value = config->settings.value[param];
        /* Most cells repeat the one above, and formatting a number is slow. */
        if (config > sweep.configs && value != 0 && value == config[-1].settings.value[param])
            words_append(cells, "%s", cells->at[cells->count - layout.columns.count]);
        else if (param == PARAM_EPS && value == EPS_AUTO)
            words_append(cells, "auto");
        else
            words_append(cells, "%s", real_text(value).text);
    } else if (strcmp(name, "ignore-eos") == 0) {
        words_append(cells, "%s", flags_get(&config->flags, name) ? "true" : "false");
    } else if (param == PARAM_SAMPLERS && flags_get(&config->flags, name)) {
        words_append(cells, "%s", flags_get(&config->flags, name)); /* it may have grown */
    } else if (strcmp(name, "as") == 0) {
        words_append(cells, "%s", config->settings.engine ? config->settings.engine->name : "");
    } else {
        words_append(cells, "%s", "");
        for (const struct flag_axis *axis = plan.axes; axis < plan.axes + plan.axis_count; axis++) {
            if (strcmp(axis->name, name) != 0)
                continue;
            char *so_far = cells->at[--cells->count];
            const char *joint = param == PARAM_BAN_SEQUENCE ? "/" : ",";
            words_append(cells, "%s%s%s", so_far, *so_far ? joint : "",
                         axis->values.at[axis->place]);
            free(so_far);
        }
    }
}

static bool shape_follows_seed(const struct config *config) {
    return settings_use_history(&config->settings) ||
           settings_stage_on(&config->settings, STAGE_XTC);
}

/* Builds the current combination, and with --cost its twin. */
static bool build_configs(struct config *config, struct config *without) {
    const struct header *header = sweep.cursor.sequence.header;
    const struct ids *stop = header ? &header->stop : NULL;
    struct flags flags = {0};
    for (const struct flag_axis *axis = plan.axes; axis < plan.axes + plan.axis_count; axis++) {
        struct flag flag = {axis->name, axis->values.at[axis->place]};
        bool names_file = param_takes_ids(axis->param) && *flag.value == '@';
        if (axis->param != PARAM_SEED)
            flags_append(&flags, flag.name, names_file ? ids_in_file(flag) : flag.value);
    }
    bool ok = config_build(config, &flags, stop, &failure);
    flags_append_all(&flags, &plan.off);
    if (ok && layout.cost)
        ok = config_build(without, &flags, stop, &failure) || fail_in(&failure, "--cost");
    flags_free(&flags);
    return ok && (!interrupt_signal || fail(&failure, "interrupted"));
}

static void add_chain(void) {
    size_t index = plan.done++, other = layout.cost ? index + layout.shown : index;
    struct config *config = &sweep.configs[index];
    must_in_block(build_configs(config, &sweep.configs[other]), &request.at[plan.block]);
    for (size_t i = 0; i < layout.columns.count; i++)
        add_cell(config, layout.columns.at[i]);
    struct sweep_chain chain = plan.seeds;
    chain.line = plan.block;
    chain.shape_per_seed =
        shape_follows_seed(config) || (layout.cost && shape_follows_seed(&sweep.configs[other]));
    chain.seedless = config->settings.engine && config->settings.engine->max_seed == 0;
    layout.chains[index] = layout.chains[other] = chain;
    if (plan.seed_given && !chain.seedless)
        config->settings.given |= PARAM_BIT(PARAM_SEED);
    plan.uses_system_seed |= !plan.seed_given && !chain.seedless;
}

/* Moves the seeds to the layout, and leaves their axis with one value, so that it is not expanded.
 * Consecutive blocks with the same seeds share them. */
static void take_seeds(struct words *values) {
    bool given = values && (values->count > 1 || strcmp(values->at[0], "-1") != 0);
    plan.seed_given = given;
    size_t count = given ? values->count : 1;
    must(array_grow(&layout.seeds, count, &failure));
    uint64_t *seeds = layout.seeds.at + layout.seeds.count;
    *seeds = plan.system_seed;
    for (size_t i = 0; given && i < count; i++)
        must_in_block(parse_unsigned(values->at[i], 0, UINT64_MAX, &seeds[i], &failure) ||
                          fail_in(&failure, "--seed"),
                      &request.at[plan.block]);
    while (values && values->count > 1)
        free(values->at[--values->count]);
    if (count != plan.seeds.seed_count ||
        memcmp(seeds - count, seeds, count * sizeof *seeds) != 0) {
        plan.seeds = (struct sweep_chain){.first_seed = layout.seeds.count, .seed_count = count};
        layout.seeds.count += count;
    }
}

static void make_axes(const struct flags *of_block) {
    struct flags flags = {0};
    struct words *seeds = NULL;
    flags_append_all(&flags, &plan.base);
    flags_append_all(&flags, of_block);
    plan.axes = xcalloc(flags.count, sizeof *plan.axes);
    for (size_t i = 0; i < flags.count; i++) {
        const struct flag *flag = &flags.at[i];
        if (!flag_counts(&flags, flag))
            continue;
        struct flag_axis *axis = &plan.axes[plan.axis_count++];
        *axis = (struct flag_axis){.name = flag->name, .param = param_named(flag->name)};
        seeds = axis->param == PARAM_SEED ? &axis->values : seeds;
        if (i < plan.base.count)
            words_append(&axis->values, "%s", flag->value);
        else
            list_values(flag, &axis->values);
    }
    flags_free(&flags);
    take_seeds(seeds);
}

/* The last axis varies fastest. Returns false after the last combination. */
static bool next_combination(void) {
    for (size_t i = plan.axis_count; i--;) {
        if (++plan.axes[i].place < plan.axes[i].values.count)
            return true;
        plan.axes[i].place = 0;
    }
    return false;
}

void place_results(void) {
    for (size_t i = 0; i < chain_count(); i++) {
        struct sweep_chain *chain = &layout.chains[i];
        chain->first_draw = layout.draws;
        chain->first_shape = layout.shapes;
        layout.draws += chain->seed_count;
        layout.shapes += chain->shape_per_seed ? chain->seed_count : 1;
        if (i < layout.shown) {
            layout.shown_draws = layout.draws;
            layout.shown_shapes = layout.shapes;
        }
    }
}

void plan_make(void) {
    struct settings blank = {0};
    make_base_flags();
    read_cost(sweep_options.cost);
    must(settings_choose_seed(&blank, &failure));
    plan.system_seed = 1 + blank.seed % INT32_MAX; /* every engine takes such a seed */
    plan.system_seed = stored_texts.seed ? stored_texts.seed : plan.system_seed;
    add_columns(&plan.base);
    for (size_t i = 0; i < request.count; i++)
        add_columns(&request.at[i].flags);
    for (size_t i = 0; i < plan.off.count; i++)
        if (place_among(&layout.columns, plan.off.at[i].name) == layout.columns.count)
            die("--cost %s: no setting has that flag; add --%s with the values to try",
                plan.off.at[i].name, plan.off.at[i].name);
    layout.cost = plan.off.count;
    layout.shown = request.chains;
    must(fits_in_memory(0));
    layout.chains = xcalloc(chain_count(), sizeof *layout.chains);
    sweep.configs = xcalloc(chain_count(), sizeof *sweep.configs);
    for (; plan.block < request.count; plan.block++) {
        make_axes(&request.at[plan.block].flags);
        do
            add_chain();
        while (next_combination());
        while (plan.axis_count)
            words_free(&plan.axes[--plan.axis_count].values);
        free(plan.axes);
    }
    place_results();
    orders_make();
    if (sweep_options.partial && plan.uses_system_seed)
        die("--partial needs --seed, so that every shard uses the same seed");
}

uint64_t plan_fingerprint(void) {
    uint64_t hash = HASH_START;
    for (size_t i = 0; i < chain_count(); i++) {
        struct words words = {0};
        config_append_words(&sweep.configs[i], true, &words);
        for (size_t word = 0; word < words.count; word++)
            hash = hash_bytes(hash, words.at[word], strlen(words.at[word]) + 1);
        words_free(&words);
    }
    return hash;
}

/* A flag that a later one overrides was never checked. */
static void announce_engines(const struct flag *flag) {
    struct words names = {0};
    list_values(flag, &names);
    for (size_t i = 0; i < names.count; i++) {
        const struct engine *engine = engine_named(names.at[i], &failure);
        fputs(i ? "," : "", stderr);
        text_shell(stderr, engine ? engine->name : names.at[i]);
    }
    words_free(&names);
}

static void announce_flags(const struct flags *flags, bool with_replay) {
    for (const struct flag *flag = flags->at; flag && flag < flags->at + flags->count; flag++) {
        bool is_switch = (with_replay && strcmp(flag->name, "replay") == 0) ||
                         strcmp(flag->name, "ignore-eos") == 0;
        if (!is_switch && !config_takes(flag->name) &&
            !name_in("settings prompt-ids cost follow branch", flag->name))
            continue;
        fprintf(stderr, " --%s%s", flag->name, is_switch ? "" : " ");
        if (strcmp(flag->name, "as") == 0)
            announce_engines(flag);
        else if (!is_switch)
            text_shell(stderr, flag->value);
    }
}

/* Prints at most one note and one warning for an engine, however many settings use it. NULL is our
 * own chain. */
static void warn_of_engine(const struct engine *engine) {
    bool noted = !engine || !engine->note;
    for (size_t i = 0; i < layout.shown; i++) {
        const struct settings *settings = &sweep.configs[i].settings;
        if (settings->engine != engine)
            continue;
        if (!noted)
            report_note("%s", engine->note);
        noted = true;
        const char *caveat = engine && engine->caveat ? engine->caveat(settings) : NULL;
        if (caveat)
            report_warning("%s", caveat);
        if (caveat || cursor_warn_of_chain(&sweep.cursor, settings))
            return;
    }
}

void plan_announce(void) {
    const struct flags *given = &options.given;
    bool has_config = flags_get(given, "config");
    if (!options.quiet) {
        fputs("sample sweep", stderr);
        if (has_config)
            announce_flags(&plan.base, false);
        announce_flags(given, !has_config);
        if (plan.uses_system_seed)
            fprintf(stderr, " --seed %" PRIu64, plan.system_seed);
        fputc('\n', stderr);
    }
    for (size_t i = 0; i < plan.config.warnings.count; i++)
        report_warning("%s", plan.config.warnings.at[i]);
    for (size_t i = 0; i < given->count; i++)
        if (config_takes(given->at[i].name) && !flag_counts(given, &given->at[i]))
            report_note("--%s %s is overridden by a later one; to try both, list them in one flag",
                        given->at[i].name, given->at[i].value);
    warn_of_engine(NULL);
    for (size_t i = 0; engine_at(i); i++)
        warn_of_engine(engine_at(i));
}
