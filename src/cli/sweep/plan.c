#include "cli/sweep/plan.h"

#include "base/array.h"
#include "base/number.h"
#include "cli/sweep/values.h"
#include "format/fnv.h"
#include "io/interrupt.h"

#include <stdio.h>
#include <stdlib.h>

/* A flag's values, and which of them is current. */
struct axis {
    const char *name;
    enum param param;
    struct words values;
    size_t place;
};

struct expansion {
    struct plan *plan;
    const struct flags *replayed;
    const struct ids *stop;
    struct flags off; /* what --cost turns off */
    uint64_t system_seed;
    struct words columns, cells; /* these go to the layout at the end */

    /* The files of --allow and --ban, and their ids. Each is read once: it may be a pipe. */
    struct words files, contents;

    /* Of the current block. */
    struct axis *axes;
    size_t axis_count, line;
    struct sweep_chain seeds;
    bool seed_given;
    size_t done; /* chains, of all blocks */
};

static bool read_cost(struct flags *off, const char *text, struct error *error) {
    for (const char *item = text; item; item = strchr(item, ',') ? strchr(item, ',') + 1 : NULL) {
        char name[32];
        item += strspn(item, " -");
        snprintf(name, sizeof name, "%.*s", (int)strcspn(item, ","), item);
        for (char *c = name; (c = strchr(c, '_'));)
            *c = '-';
        enum param param = param_named(name);
        if (!flag_takes_number(name))
            return fail(error,
                        "--cost: '%s' is not a flag that takes a number, such as top-k or "
                        "eps",
                        name);
        if (!flags_add(off, param_info(param)->name, real_text(param_info(param)->initial).text,
                       error))
            return false;
    }
    return true;
}

static size_t place_among(const struct words *words, const char *word) {
    size_t place = 0;
    while (place < words->count && strcmp(words->at[place], word) != 0)
        place++;
    return place;
}

static bool add_columns(struct words *columns, const struct flags *flags, struct error *error) {
    for (size_t i = 0; i < flags->count; i++) {
        const char *name = flags->at[i].name;
        if (param_named(name) != PARAM_SEED && flag_counts(flags, &flags->at[i]) &&
            place_among(columns, name) == columns->count && !words_add(columns, error, "%s", name))
            return false;
    }
    return true;
}

static bool read_ids_file(struct expansion *state, const struct flag *flag, struct error *error) {
    struct config config = {0};
    struct words words = {0};
    /* The words are the flag and its ids (left out if the list is empty), then --seed and a seed.
     */
    bool ok = config_build(&config, &(struct flags){(struct flag *)flag, 1, 1}, NULL, error) &&
              config_words(&config, true, &words, error) &&
              words_add(&state->files, error, "%s", flag->value) &&
              words_add(&state->contents, error, "%s", words.count > 2 ? words.at[1] : "");
    words_free(&words);
    config_free(&config);
    return ok;
}

static bool add_current(struct expansion *state, const struct axis *axis, struct flags *flags,
                        struct error *error) {
    struct flag flag = {axis->name, axis->values.at[axis->place]};
    if (axis->param == PARAM_SEED)
        return true;
    if (!param_takes_ids(axis->param) || *flag.value != '@')
        return flags_add(flags, flag.name, flag.value, error);
    size_t file = place_among(&state->files, flag.value);
    return (file < state->files.count || read_ids_file(state, &flag, error)) &&
           flags_add(flags, flag.name, state->contents.at[file], error);
}

/* A number's cell has its value even if the flag was not given. Repeated flags are joined by
 * commas. */
static bool add_cell(struct expansion *state, const struct config *config, const char *name,
                     struct error *error) {
    struct words *cells = &state->cells;
    enum param param = param_named(name);
    if (param_is_number(param)) {
        double value = config->settings.value[param];
        /* Most cells repeat the one above, and formatting a number is slow. */
        if (config > state->plan->configs && value != 0 &&
            value == config[-1].settings.value[param])
            return words_add(cells, error, "%s", cells->at[cells->count - state->columns.count]);
        struct real_text number = real_text(value);
        return words_add(cells, error, "%s",
                         param == PARAM_EPS && value == EPS_AUTO ? "auto" : number.text);
    }
    if (strcmp(name, "ignore-eos") == 0)
        return words_add(cells, error, "%s", flags_get(&config->flags, name) ? "true" : "false");
    if (strcmp(name, "as") == 0)
        return words_add(cells, error, "%s",
                         config->settings.engine ? config->settings.engine->name : "");
    bool ok = words_add(cells, error, "%s", "");
    for (const struct axis *axis = state->axes; ok && axis < state->axes + state->axis_count;
         axis++) {
        if (strcmp(axis->name, name) != 0)
            continue;
        char *so_far = cells->at[--cells->count];
        const char *joint = param == PARAM_BAN_SEQUENCE ? "/" : ",";
        ok = words_add(cells, error, "%s%s%s", so_far, *so_far ? joint : "",
                       axis->values.at[axis->place]);
        free(so_far);
    }
    return ok;
}

static bool shape_follows_seed(const struct config *config) {
    return settings_use_history(&config->settings) ||
           settings_stage_on(&config->settings, STAGE_XTC);
}

static bool add_chain(struct expansion *state, struct flags *flags, struct error *error) {
    struct plan *plan = state->plan;
    struct sweep_layout *layout = &plan->layout;
    size_t index = state->done++, other = layout->cost ? index + layout->shown : index;
    struct config *config = &plan->configs[index];
    bool ok = !interrupt_signal || fail(error, "interrupted");
    for (size_t i = 0; ok && i < state->axis_count; i++)
        ok = add_current(state, &state->axes[i], flags, error);
    ok = ok && config_build(config, flags, state->stop, error);
    if (ok && layout->cost)
        ok = flags_extend(flags, &state->off, error) &&
             (config_build(&plan->configs[other], flags, state->stop, error) ||
              fail_in(error, "--cost"));
    for (size_t i = 0; ok && i < state->columns.count; i++)
        ok = add_cell(state, config, state->columns.at[i], error);
    if (!ok)
        return false;
    struct sweep_chain chain = state->seeds;
    chain.line = state->line;
    chain.shape_per_seed =
        shape_follows_seed(config) || (layout->cost && shape_follows_seed(&plan->configs[other]));
    chain.seedless = config->settings.engine && config->settings.engine->max_seed == 0;
    layout->chains[index] = layout->chains[other] = chain;
    if (state->seed_given && !chain.seedless)
        config->settings.given |= PARAM_BIT(PARAM_SEED);
    if (!state->seed_given && !chain.seedless)
        plan->system_seed = state->system_seed;
    return true;
}

/* Moves the seeds to the layout, and leaves their axis with one value, so that it is not expanded.
 * Consecutive blocks with the same seeds share them. */
static bool take_seeds(struct expansion *state, struct words *values, struct error *error) {
    struct sweep_layout *layout = &state->plan->layout;
    state->seed_given = values && (values->count > 1 || strcmp(values->at[0], "-1") != 0);
    size_t count = state->seed_given ? values->count : 1;
    if (!array_grow(&layout->seeds, count, error))
        return false;
    uint64_t *seeds = layout->seeds.at + layout->seeds.count;
    *seeds = state->system_seed;
    for (size_t i = 0; state->seed_given && i < count; i++)
        if (!parse_unsigned(values->at[i], 0, UINT64_MAX, &seeds[i], error))
            return fail_in(error, "--seed");
    while (values && values->count > 1)
        free(values->at[--values->count]);
    if (count != state->seeds.seed_count ||
        memcmp(seeds - count, seeds, count * sizeof *seeds) != 0) {
        state->seeds = (struct sweep_chain){.first_seed = layout->seeds.count, .seed_count = count};
        layout->seeds.count += count;
    }
    return true;
}

static bool make_axes(struct expansion *state, const struct flags *flags, struct error *error) {
    struct words *seeds = NULL;
    if (!(state->axes = calloc(flags->count + 1, sizeof *state->axes)))
        return fail_memory(error);
    for (size_t i = 0; i < flags->count; i++) {
        const struct flag *flag = &flags->at[i];
        if (!flag_counts(flags, flag))
            continue;
        struct axis *axis = &state->axes[state->axis_count++];
        axis->name = flag->name;
        axis->param = param_named(flag->name);
        seeds = axis->param == PARAM_SEED ? &axis->values : seeds;
        if (!(i < state->replayed->count ? words_add(&axis->values, error, "%s", flag->value)
                                         : values_list(flag, &axis->values, error)))
            return false;
    }
    return take_seeds(state, seeds, error);
}

/* The last axis varies fastest. Returns false after the last combination. */
static bool next_combination(struct expansion *state) {
    for (size_t i = state->axis_count; i--;) {
        if (++state->axes[i].place < state->axes[i].values.count)
            return true;
        state->axes[i].place = 0;
    }
    return false;
}

static bool expand(struct expansion *state, const struct block *block, struct error *error) {
    struct flags all = {0};
    bool ok = flags_extend(&all, state->replayed, error) &&
              flags_extend(&all, &block->flags, error) && make_axes(state, &all, error);
    for (bool more = ok; more; more = ok && next_combination(state)) {
        struct flags flags = {0};
        ok = add_chain(state, &flags, error);
        flags_free(&flags);
    }
    while (state->axis_count)
        words_free(&state->axes[--state->axis_count].values);
    free(state->axes);
    state->axes = NULL;
    flags_free(&all);
    return ok || fail_in_block(block, error);
}

static bool allocate_layout(struct expansion *state, const struct sweep_request *request,
                            struct error *error) {
    struct sweep_layout *layout = &state->plan->layout;
    struct config blank = {0};
    if (!settings_choose_seed(&blank.settings, error) ||
        !add_columns(&state->columns, state->replayed, error))
        return false;
    /* Every engine takes such a seed. */
    state->system_seed = 1 + blank.settings.seed % INT32_MAX;
    for (size_t i = 0; i < request->count; i++)
        if (!add_columns(&state->columns, &request->at[i].flags, error))
            return false;
    for (size_t i = 0; i < state->off.count; i++)
        if (place_among(&state->columns, state->off.at[i].name) == state->columns.count)
            return fail(error,
                        "--cost %s: no setting has that flag; add --%s with the values to try",
                        state->off.at[i].name, state->off.at[i].name);
    layout->cost = state->off.count;
    layout->shown = request->chains;
    size_t count = layout_chain_count(layout);
    if (!fits_in_memory(request_bytes(request) * (1 + layout->cost), error))
        return false;
    layout->chains = calloc(count, sizeof *layout->chains);
    state->plan->configs = calloc(count, sizeof *state->plan->configs);
    state->plan->settings = calloc(count, sizeof(struct settings *));
    if (!layout->chains || !state->plan->configs || !state->plan->settings)
        return fail_memory(error);
    for (size_t i = 0; i < count; i++)
        state->plan->settings[i] = &state->plan->configs[i].settings;
    return true;
}

bool plan_make(struct plan *plan, const struct sweep_request *request, const struct flags *replayed,
               const char *cost, const struct ids *stop, struct error *error) {
    struct expansion state = {.plan = plan, .replayed = replayed, .stop = stop};
    bool ok = read_cost(&state.off, cost, error) && allocate_layout(&state, request, error);
    for (; ok && state.line < request->count; state.line++)
        ok = expand(&state, &request->at[state.line], error);
    plan->layout.columns =
        (struct layout_texts){.at = state.columns.at, .count = state.columns.count};
    plan->layout.cells = (struct layout_texts){.at = state.cells.at, .count = state.cells.count};
    if (ok)
        layout_place_results(&plan->layout);
    flags_free(&state.off);
    words_free(&state.files);
    words_free(&state.contents);
    return ok;
}

void plan_free(struct plan *plan) {
    for (size_t i = 0; plan->configs && i < layout_chain_count(&plan->layout); i++)
        config_free(&plan->configs[i]);
    free(plan->configs);
    free(plan->settings);
    layout_free(&plan->layout);
    *plan = (struct plan){0};
}

bool plan_fingerprint(struct plan *plan, struct error *error) {
    bool ok = true;
    uint64_t hash = HASH_START;
    for (size_t i = 0; ok && i < layout_chain_count(&plan->layout); i++) {
        struct words words = {0};
        ok = config_words(&plan->configs[i], true, &words, error);
        for (size_t word = 0; word < words.count; word++)
            hash = hash_bytes(hash, words.at[word], strlen(words.at[word]) + 1);
        words_free(&words);
    }
    plan->layout.fingerprint = hash;
    return ok;
}
