#include "engine/parts/emulator.h"

#include "engine/parts/dense.h"

#include <math.h>
#include <stdlib.h>

static bool run_steps(struct emulator *emulator, const struct row *row, size_t steps,
                      struct error *error) {
    if (!pool_load(&emulator->pool, row, error))
        return false;
    if (emulator->rules->begin_row)
        emulator->rules->begin_row(emulator);
    for (size_t i = 0; i < steps && i < emulator->sampler.step_count; i++)
        if (!emulator->rules->step(emulator, emulator->sampler.steps[i], error))
            return false;
    return true;
}

static bool next(struct sampler *sampler, const struct row *row, bool detail, struct choice *choice,
                 struct error *error) {
    struct emulator *emulator = (struct emulator *)sampler;
    bool ok = run_steps(emulator, row, sampler->step_count, error);
    *choice = (struct choice){NO_TOKEN, ok && detail ? pool_count_live(&emulator->pool) : 0, 1};
    ok = ok && emulator->rules->draw(emulator, detail, choice, error);
    if (!isfinite(choice->p))
        choice->p = 1; /* an engine that overflows gives one token whatever the seed */
    int32_t followed = row->recorded != NO_TOKEN ? row->recorded : choice->token;
    if (followed != NO_TOKEN && emulator->rules->remember)
        emulator->rules->remember(emulator, followed);
    return ok;
}

static struct ranking *kept(struct sampler *sampler, const struct row *row, size_t steps,
                            struct error *error) {
    struct emulator *emulator = (struct emulator *)sampler;
    return run_steps(emulator, row, steps, error) ? pool_to_ranking(&emulator->pool, error) : NULL;
}

static void destroy(struct sampler *sampler) {
    struct emulator *emulator = (struct emulator *)sampler;
    if (emulator->rules->stop)
        emulator->rules->stop(emulator);
    pool_free(&emulator->pool);
    free(emulator);
}

struct sampler *emulator_new(const struct rules *rules, const struct settings *settings,
                             const struct context *context, struct error *error) {
    static const struct sampler_ops ops = {next, kept, destroy};
    struct emulator *emulator = calloc(1, rules->size);
    if (!emulator) {
        (void)fail_memory(error);
        return NULL;
    }
    *emulator = (struct emulator){
        .sampler.ops = &ops, .rules = rules, .settings = settings, .context = context};
    emulator->sampler.step_count = settings_steps(settings, emulator->sampler.steps);
    if (!settings_fit(settings, context->vocab_size, error) ||
        !pool_init(&emulator->pool, context, error) ||
        (rules->start && !rules->start(emulator, error))) {
        destroy(&emulator->sampler);
        return NULL;
    }
    for (size_t i = 0; rules->remember && i < context->prompt->count; i++)
        rules->remember(emulator, context->prompt->at[i]);
    return &emulator->sampler;
}

uint32_t emulator_top_k(const struct emulator *emulator) {
    double k = emulator->settings->value[PARAM_TOP_K];
    return k > 0 && k < emulator->pool.count ? (uint32_t)k : emulator->pool.count;
}

bool emulator_runs(const struct emulator *emulator, enum stage stage) {
    for (size_t i = 0; i < emulator->sampler.step_count; i++)
        if (emulator->sampler.steps[i] == stage)
            return true;
    return false;
}

void emulator_keep_steps(struct emulator *emulator, unsigned stages) {
    struct sampler *sampler = &emulator->sampler;
    size_t count = 0;
    for (size_t i = 0; i < sampler->step_count; i++)
        if (stages >> sampler->steps[i] & 1)
            sampler->steps[count++] = sampler->steps[i];
    sampler->step_count = count;
}

static struct interval interval_of(struct id_range range, uint32_t size) {
    return (struct interval){(uint32_t)range.first,
                             range.last == ID_RANGE_OPEN ? size : (uint32_t)range.last + 1};
}

void emulator_mask(struct emulator *emulator) {
    const struct settings *settings = emulator->settings;
    struct pool *pool = &emulator->pool;
    if (settings_given(settings, PARAM_ALLOW)) {
        memcpy(pool->weights, pool->logits, pool->size * sizeof(float));
        dense_fill(pool->logits, pool->size, -INFINITY);
        for (size_t i = 0; i < settings->allow.count; i++) {
            struct interval ids = interval_of(settings->allow.at[i], pool->size);
            memcpy(pool->logits + ids.first, pool->weights + ids.first,
                   (ids.end - ids.first) * sizeof(float));
        }
    }
    for (size_t i = 0; i < settings->ban.count; i++) {
        struct interval ids = interval_of(settings->ban.at[i], pool->size);
        dense_fill(pool->logits + ids.first, ids.end - ids.first, -INFINITY);
    }
}

void preset_order(struct settings *settings, const enum stage *stages) {
    for (settings->order_count = 0; *stages != STAGE_COUNT; stages++)
        settings->order[settings->order_count++] = *stages;
}
