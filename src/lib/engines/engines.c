/* The list of engines, and the driver that they share. */
#include "lib/engines/engines.h"

#include <ctype.h>
#include <float.h>
#include <math.h>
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

/* On a partial row our own bounds run first, and say whether the engine's result on the listed
 * tokens will be its result on the full row. */
static bool start_row(struct emulator *emulator, struct sample_workspace *workspace,
                      const struct row *row, size_t steps) {
    if (row->list) {
        struct pass pass = pass_for(emulator->sampler, row);
        if (!reference_run(&pass, workspace, steps, emulator->error))
            return false;
        emulator->top_p_keeps = pass.list->top_p_keeps;
        emulator->cut_by_bounds = pass.list->cut_by_weight;
    }
    emulator->row = row;
    emulator->top_k_edge = -INFINITY;
    emulator->sure = emulator->possible = RANK_LAST;
    return candidates_load(&emulator->array, workspace, row, emulator->error);
}

static bool run_steps(struct emulator *emulator, size_t steps) {
    const struct sample_sampler *sampler = emulator->sampler;
    for (size_t i = 0; i < steps && !emulator->failed; i++) {
        emulator->stage = sampler->steps[i];
        emulator->next_stage = i + 1 < steps ? sampler->steps[i + 1] : STAGE_COUNT;
        sampler->settings.engine->rules[emulator->stage](emulator);
    }
    return !emulator->failed;
}

bool emulator_draw(struct sample_sampler *sampler, struct sample_workspace *workspace,
                   const struct row *row, bool detail, struct choice *choice, struct error *error) {
    struct draw_state *progress = &sampler->drawn;
    struct emulator emulator = {
        .sampler = sampler, .error = error, .progress = progress, .detail = detail};
    if (!start_row(&emulator, workspace, row, sampler->step_count) ||
        !run_steps(&emulator, sampler->step_count))
        return false;
    const struct certainty *certainty = &workspace->certainty;
    bool known = certainty->level == KEPT_SET_KNOWN;
    bool counts = detail || row->list || progress->generator_unknown;
    *choice =
        (struct choice){NO_TOKEN, counts ? candidates_count_live(&emulator.array) : 0, .p = 1};
    sampler->settings.engine->choose(&emulator, choice);
    if (!isfinite(choice->p))
        choice->p = 1; /* an engine that overflows gives one token whatever the seed */
    choice->certain = known && !(row->list && emulator.array.tie_broken) &&
                      (!progress->generator_unknown || choice->kept == 1);
    /* Its draw and its XTC use a random number only if there are two candidates or more. */
    if (!known && sampler->settings.engine->saves_draws) {
        progress->generator_unknown |=
            certainty->level == KEPT_SET_UNKNOWN || workspace->sorted->sure < 2;
        progress->state_unknown |= emulator_runs(&emulator, STAGE_XTC);
    }
    return !emulator.failed;
}

/* An engine that goes on with infinities and NaN ends with one token, whatever its generator gives.
 * Before its last step, such logits are shown as the ends of a float's range. */
static void show_overflow(struct emulator *emulator, bool finished) {
    const struct sample_sampler *sampler = emulator->sampler;
    struct candidates *array = &emulator->array;
    if (!finished) {
        candidates_settle(array);
        bool live = candidates_top(array) > -INFINITY;
        for (uint32_t i = 0; i < array->count; i++)
            if (!live || array->items[i].logit != -INFINITY)
                array->items[i].logit = fminf(fmaxf(array->items[i].logit, -FLT_MAX), FLT_MAX);
        return;
    }
    _Alignas(max_align_t) char generator[MAX_GENERATOR_SIZE];
    struct draw_state progress = sampler->now;
    struct choice choice;
    progress.generator =
        memcpy(generator, progress.generator, sampler->settings.engine->generator_size);
    emulator->progress = &progress;
    sampler->settings.engine->choose(emulator, &choice);
    emulator->progress = NULL;
    array->items[0] = (struct candidate){choice.token, 0};
    array->count = 1;
    array->put_off = NULL;
}

/* A sort that is still put off leaves open which tokens of a tie at the cut are kept. */
static bool gpu_may_keep(const struct emulator *emulator, int32_t token) {
    float logit = ranking_logit(emulator->array.ranking, token);
    rank_t rank = rank_of((struct candidate){token, logit});
    return logit > -INFINITY &&
           (emulator->near_tie || (emulator->sure < rank && rank <= emulator->possible) ||
            (emulator->array.put_off && logit == rank_logit(emulator->possible)));
}

struct ranking *emulator_kept(const struct sample_sampler *sampler,
                              struct sample_workspace *workspace, const struct row *row,
                              size_t steps, struct error *error) {
    struct emulator emulator = {.sampler = sampler, .error = error};
    if (!start_row(&emulator, workspace, row, steps))
        return NULL;
    if (workspace->certainty.level == KEPT_SET_BOUNDED) {
        sorted_to_ranking(workspace->sorted, workspace->ranking);
        return workspace->ranking;
    }
    if (!run_steps(&emulator, steps))
        return NULL;
    workspace->certainty.gpu_may_keep_recorded = sampler->settings.engine->on_gpu &&
                                                 row->recorded != NO_TOKEN &&
                                                 gpu_may_keep(&emulator, row->recorded);
    if (candidates_has_overflowed(&emulator.array))
        show_overflow(&emulator, steps == sampler->step_count);
    struct ranking *ranking = candidates_to_ranking(&emulator.array, error);
    if (row->list && emulator.array.tie_broken)
        workspace->certainty.level = KEPT_SET_UNKNOWN;
    return ranking;
}

const struct candidate *emulator_list(const struct sample_sampler *sampler,
                                      struct sample_workspace *workspace, const struct row *row,
                                      uint32_t *count, struct error *error) {
    struct emulator emulator = {.sampler = sampler, .error = error};
    if (!start_row(&emulator, workspace, row, sampler->step_count) ||
        !run_steps(&emulator, sampler->step_count))
        return NULL;
    candidates_list(&emulator.array);
    candidates_settle(&emulator.array);
    *count = emulator.array.count;
    return emulator.array.items;
}

uint32_t emulator_top_k(const struct emulator *emulator) {
    double k = emulator->sampler->settings.value[PARAM_TOP_K];
    return k > 0 && k < emulator->array.count ? (uint32_t)k : emulator->array.count;
}

bool emulator_runs(const struct emulator *emulator, enum stage stage) {
    for (size_t i = 0; i < emulator->sampler->step_count; i++)
        if (emulator->sampler->steps[i] == stage)
            return true;
    return false;
}

static void edit(const struct pass *pass, int32_t token, logit_rule *rule, double argument) {
    float *logit = candidates_find(&pass->emulator->array, token);
    if (logit)
        *logit = rule(pass, *logit, argument, 1);
}

struct pass emulator_pass(struct emulator *emulator) {
    struct pass pass = pass_for(emulator->sampler, &emulator->array.row);
    pass.emulator = emulator;
    pass.edit = edit;
    return pass;
}

void emulator_close(struct emulator *emulator) {
    emulator->failed = !candidates_close(&emulator->array, emulator->error);
}

void emulator_ban(struct emulator *emulator) {
    struct pass pass = emulator_pass(emulator);
    candidates_open(&emulator->array);
    stage_info(emulator->stage)->reference(&pass);
    emulator_close(emulator);
}

void emulator_check_walk(struct emulator *emulator, uint32_t index, float sum, float goal,
                         float total) {
    struct candidates *array = &emulator->array;
    const float *weights = array->weights;
    float margin = 0x1p-21F * (float)(array->count + 2) * total;
    if (emulator->cut_by_bounds && array->count > 1)
        array->tie_broken |=
            sum - goal < margin || goal - (sum - weights[index]) < margin ||
            (index > 0 && weights[index - 1] <= weights[index] * (1 + 0x1p-20F)) ||
            (index + 1 < array->count && weights[index] <= weights[index + 1] * (1 + 0x1p-20F));
}

size_t keep_steps(enum stage *steps, size_t count, uint64_t stages) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (stages & STAGE_BIT(steps[i]))
            steps[kept++] = steps[i];
    return kept;
}

bool is_not_greedy(const struct settings *settings) {
    return setting_value(settings, PARAM_TEMP) != 0;
}

static struct interval interval_of(struct id_range range, uint32_t size) {
    return (struct interval){(uint32_t)range.first,
                             range.last == ID_RANGE_OPEN ? size : (uint32_t)range.last + 1};
}

void emulator_mask(struct emulator *emulator) {
    const struct settings *settings = &emulator->sampler->settings;
    struct candidates *array = &emulator->array;
    if (settings_given(settings, PARAM_ALLOW)) {
        memcpy(array->weights, array->logits, array->size * sizeof(float));
        dense_fill(array->logits, array->size, -INFINITY);
        for (size_t i = 0; i < settings->allow.count; i++) {
            struct interval ids = interval_of(settings->allow.at[i], array->size);
            memcpy(array->logits + ids.first, array->weights + ids.first,
                   (ids.end - ids.first) * sizeof(float));
        }
    }
    for (size_t i = 0; i < settings->ban.count; i++) {
        struct interval ids = interval_of(settings->ban.at[i], array->size);
        dense_fill(array->logits + ids.first, ids.end - ids.first, -INFINITY);
    }
}

void preset_order(struct settings *settings, const enum stage *stages) {
    for (settings->order_count = 0; *stages != STAGE_COUNT; stages++)
        settings->order[settings->order_count++] = *stages;
}
