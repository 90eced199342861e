/* The driver that the engines of --as share, and the rules that several of them have. */
#include "lib/engines/engines.h"

/* On a partial row our own bounds run first, and say whether the engine's result on the listed
 * tokens will be its result on the full row. */
static bool emulator_start(struct emulator *emulator, struct sample_workspace *workspace,
                           const struct row *row, size_t steps) {
    if (row->list) {
        struct pass pass = pass_for(emulator->sampler, row);
        if (!reference_run(&pass, workspace, steps, emulator->error))
            return false;
        emulator->top_p_keeps = pass.list->top_p_keeps;
        emulator->truncated_by_bounds = pass.list->truncated_by_weight;
    }
    emulator->row = row;
    emulator->shortcuts = !row->list && !workspace->reference_only;
    emulator->only_token = emulator->shortcuts && emulator->progress && !emulator->detail &&
                           !emulator->progress->generator_unknown;
    emulator->top_k_edge = -INFINITY;
    emulator->sure = emulator->possible = RANK_LAST;
    return candidates_load(&emulator->array, workspace, row, emulator->error);
}

static bool emulator_steps(struct emulator *emulator, size_t steps) {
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
    if (!emulator_start(&emulator, workspace, row, sampler->step_count) ||
        !emulator_steps(&emulator, sampler->step_count))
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
    /* Its draw and its XTC use a random number only if there are two candidates or more. In some
     * versions the draw always takes one, and then only XTC's generator is in doubt. */
    const struct engine *engine = sampler->settings.engine;
    if (!known && engine->saves_draws) {
        if (!(engine->always_draws && engine->always_draws(&sampler->settings)))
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

/* A sort that is still put off leaves open which tokens of a tie at the boundary are kept. */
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
    if (!emulator_start(&emulator, workspace, row, steps))
        return NULL;
    if (workspace->certainty.level == KEPT_SET_BOUNDED) {
        for (size_t i = 0; sampler->settings.engine->top_k_reads_all && i < steps; i++)
            if (sampler->steps[i] == STAGE_TOP_K)
                workspace->certainty.level = KEPT_SET_UNKNOWN;
        sorted_to_ranking(workspace->sorted, workspace->ranking);
        return workspace->ranking;
    }
    if (!emulator_steps(&emulator, steps))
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
    if (!emulator_start(&emulator, workspace, row, sampler->step_count) ||
        !emulator_steps(&emulator, sampler->step_count))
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

static void emulator_edit(const struct pass *pass, int32_t token, logit_rule *rule,
                          double argument) {
    float *logit = candidates_find(&pass->emulator->array, token);
    if (logit)
        *logit = rule(pass, *logit, argument, 1);
}

struct pass emulator_pass(struct emulator *emulator) {
    struct pass pass = pass_for(emulator->sampler, &emulator->array.row);
    pass.emulator = emulator;
    pass.edit = emulator_edit;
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
    if (emulator->truncated_by_bounds && array->count > 1)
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
