/* Chains, samplers and workspaces. */
#include "lib/engines/engines.h"

#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

struct sample_workspace *workspace_new(uint32_t vocab_size, const char *kernel,
                                       struct error *error) {
    struct sample_workspace *workspace = calloc(1, sizeof *workspace);
    if (workspace ? !(workspace->ranking = ranking_new(vocab_size, kernel, error))
                  : !fail_memory(error)) {
        free(workspace);
        return NULL;
    }
    workspace->size = vocab_size;
    workspace->reference_only = kernel && strcasecmp(kernel, "reference") == 0;
    return workspace;
}

bool workspace_sorted(struct sample_workspace *workspace, struct error *error) {
    return workspace->sorted || (workspace->sorted = sorted_new(workspace->size)) ||
           fail_memory(error);
}

struct ranking *workspace_spare(struct sample_workspace *workspace, struct error *error) {
    if (!workspace->spare)
        workspace->spare =
            ranking_new(workspace->size, ranking_kernel(workspace->ranking)->name, error);
    return workspace->spare;
}

void workspace_free(struct sample_workspace *workspace) {
    if (!workspace)
        return;
    ranking_free(workspace->ranking);
    ranking_free(workspace->spare);
    free(workspace->sorted);
    free(workspace->engine_scratch);
    free(workspace->packed);
    free(workspace);
}

/* Without a seed, any random numbers are as good as the engine's. */
static bool repeats_a_draw(const struct settings *settings) {
    return settings_given(settings, PARAM_SEED) || !settings->engine->max_seed;
}

bool context_suffices(const struct context *context, const struct settings *settings,
                      struct error *error) {
    const struct engine *engine = settings->engine;
    bool draws = settings->value[PARAM_TEMP] != 0 || settings_stage_on(settings, STAGE_XTC);
    if (context->lacks & LACKS_SIGNS && settings_stage_on(settings, STAGE_PENALTIES) &&
        settings->value[PARAM_REPEAT_PENALTY] != 1)
        return fail(error, "--repeat-penalty depends on the sign of a logit, and these rows are "
                           "log-probabilities; --values logits applies it to them as they are");
    if (context->lacks & LACKS_TEXTS && settings_stage_on(settings, STAGE_DRY) &&
        !settings_given(settings, PARAM_DRY_BREAKER))
        return fail(error, "DRY has no sequence breakers without --vocab; give it, or "
                           "--dry-sequence-breaker none");
    if (context->lacks & LACKS_PROMPT &&
        context->omitted + context->prompt->count <= context->generated && engine &&
        engine->counts_prompt && draws && settings->value[PARAM_TOP_K] != 1 &&
        repeats_a_draw(settings))
        return fail(error,
                    "the draw of %s depends on the prompt's length; give --prompt-ids "
                    "(--prompt-ids '' counts as one token)",
                    engine->name);
    bool has_state = engine && engine->uses_generator && engine->uses_generator(settings) &&
                     draws && repeats_a_draw(settings);
    for (enum stage stage = 0; stage < STAGE_COUNT; stage++)
        has_state |= stage_info(stage)->learn && settings_stage_on(settings, stage);
    return !(context->lacks & LACKS_STATE && has_state) ||
           fail(error, "these rows are a slice of a longer run, and do not hold the state of this "
                       "chain; use the whole dump, or --fresh-state to start it at the slice");
}

uint64_t chain_history_needed(const struct chain *chain, uint64_t length, uint64_t generated) {
    uint64_t counted = (uint64_t)chain->plan.count_window; /* -1 becomes the most */
    if (chain->plan.counts_output && !chain->needs_raw_logits && generated < counted)
        counted = generated; /* only the repeat penalty counts the prompt */
    uint64_t needed = counted > chain->plan.reach ? counted : chain->plan.reach;
    return needed < length ? needed : length;
}

static bool check_history(const struct chain *chain, size_t kept, struct error *error) {
    uint64_t needed = chain_history_needed(chain, chain->omitted + kept, chain->generated);
    return needed <= kept ||
           fail(error,
                "this chain needs %" PRIu64
                " earlier tokens, and the slice holds %zu; use the whole "
                "dump or a slice made with --keep-context, or give them to --prompt-ids",
                needed, kept);
}

static bool chain_prepare(struct chain *chain, const struct context *context, struct error *error) {
    const struct settings *settings = chain->settings;
    const struct engine *engine = settings->engine;
    if (!settings_check(settings, error) || !settings_fit(settings, chain->vocab_size, error) ||
        (engine && engine->check && !engine->check(settings, chain->vocab_size, error)) ||
        !array_copy(&chain->stop, &settings->stop, error))
        return false;
    for (size_t i = 0; context->stop && i < context->stop->count; i++) {
        int32_t token = context->stop->at[i];
        if (!id_set_push(&chain->stop, (struct id_range){token, token}, error))
            return false;
    }
    chain->step_count = settings_steps(settings, chain->steps);
    chain->sequential = settings_use_history(settings) ||
                        (engine && engine->uses_generator && engine->uses_generator(settings));
    for (size_t i = 0; i < chain->step_count; i++) {
        const struct stage_info *stage = stage_info(chain->steps[i]);
        chain->reads_history |= stage->reads_history;
        chain->learner = stage->place == PLACE_LAST ? stage : NULL;
        if (stage->prepare && !stage->prepare(chain, context, error))
            return false;
    }
    return check_history(chain, context->prompt->count, error) &&
           context_suffices(context, settings, error);
}

struct chain *chain_new(const struct settings *settings, const struct context *context,
                        struct error *error) {
    struct chain *chain = malloc(sizeof *chain);
    if (chain)
        *chain = (struct chain){.settings = settings,
                                .pieces = context->pieces,
                                .vocab_size = context->vocab_size,
                                .omitted = context->omitted,
                                .unseen = context->unseen,
                                .generated = context->generated};
    if (chain ? chain_prepare(chain, context, error) : fail_memory(error))
        return chain;
    chain_free(chain);
    return NULL;
}

void chain_free(struct chain *chain) {
    if (!chain)
        return;
    id_set_free(&chain->stop);
    free(chain->mask.at);
    free(chain->biases.at);
    free(chain->breakers.at);
    free(chain);
}

/* An engine's generator is stepped to a stored position, so that must be within reach. */
#define MAX_DRAWS (UINT64_C(1) << 32)

static size_t generator_size(const struct chain *chain) {
    return chain->settings->engine ? chain->settings->engine->generator_size : 0;
}

static void copy_progress(struct draw_state *to, const struct draw_state *from, size_t size) {
    void *generator = to->generator;
    if (size)
        memcpy(generator, from->generator, size);
    *to = *from;
    to->generator = generator;
}

/* One allocation holds the struct, then the generators of `now` and `drawn`. */
static struct sample_sampler *sampler_allocate(const struct chain *chain, struct error *error) {
    enum { ALIGN = _Alignof(max_align_t) };
    size_t head = (sizeof(struct sample_sampler) + ALIGN - 1) / ALIGN * ALIGN;
    size_t size = (generator_size(chain) + ALIGN - 1) / ALIGN * ALIGN;
    struct sample_sampler *sampler = calloc(1, head + 2 * size);
    if (!sampler) {
        (void)fail_memory(error);
        return NULL;
    }
    sampler->chain = chain;
    sampler->settings = *chain->settings;
    sampler->step_count = chain->step_count;
    memcpy(sampler->steps, chain->steps, sizeof chain->steps);
    sampler->now.generator = (char *)sampler + head;
    sampler->drawn.generator = (char *)sampler + head + size;
    return sampler;
}

struct sample_sampler *sampler_of_chain(const struct chain *chain, uint64_t seed,
                                        const struct context *context, struct error *error) {
    struct sample_sampler *sampler = sampler_allocate(chain, error);
    if (!sampler)
        return NULL;
    if (sampler_reset(sampler, seed, context->prompt, context->state, error))
        return sampler;
    sampler_free(sampler);
    return NULL;
}

struct sample_sampler *sampler_new(const struct settings *settings, const struct context *context,
                                   struct error *error) {
    struct chain *chain = chain_new(settings, context, error);
    struct sample_sampler *sampler =
        chain ? sampler_of_chain(chain, settings->seed, context, error) : NULL;
    if (sampler)
        sampler->own_chain = chain;
    else
        chain_free(chain);
    return sampler;
}

struct sample_sampler *sampler_clone(const struct sample_sampler *sampler, struct error *error) {
    struct sample_sampler *clone = sampler_allocate(sampler->chain, error);
    if (!clone || !history_copy(&clone->history, &sampler->history, error)) {
        sampler_free(clone);
        return NULL;
    }
    clone->settings = sampler->settings;
    clone->history_unknown = sampler->history_unknown;
    clone->prompt_length = sampler->prompt_length;
    clone->position = sampler->position;
    clone->last = sampler->last;
    clone->taken_back = sampler->taken_back;
    copy_progress(&clone->now, &sampler->now, generator_size(sampler->chain));
    copy_progress(&clone->drawn, &sampler->drawn, generator_size(sampler->chain));
    return clone;
}

void sampler_free(struct sample_sampler *sampler) {
    if (!sampler)
        return;
    history_free(&sampler->history);
    chain_free(sampler->own_chain);
    free(sampler);
}

static bool sampler_push(struct sample_sampler *sampler, int32_t token, struct error *error) {
    const struct chain *chain = sampler->chain;
    if (!chain->reads_history)
        return true;
    bool ok = history_push(&sampler->history, &chain->plan, token, error);
    for (size_t i = 0; ok && i < chain->step_count; i++)
        if (stage_info(chain->steps[i])->accept)
            ok = stage_info(chain->steps[i])->accept(sampler, token, error);
    return ok;
}

static bool is_possible(const struct sampler_state *state) {
    return state->draws <= MAX_DRAWS && state->xtc_draws <= MAX_DRAWS && isfinite(state->mu) &&
           isfinite(state->adaptive_sum) && isfinite(state->adaptive_weight);
}

static uint64_t less_or_zero(uint64_t total, uint64_t part) {
    return total > part ? total - part : 0;
}

bool sampler_reset(struct sample_sampler *sampler, uint64_t seed, const struct ids *prompt,
                   const struct sampler_state *state, struct error *error) {
    const struct chain *chain = sampler->chain;
    const struct engine *engine = sampler->settings.engine;
    struct draw_state first = {.generator = sampler->drawn.generator};
    if (state && !is_possible(state))
        return fail(error, "the stored state of the sampler is out of range");
    if (state)
        first.state = *state;
    else if (chain->learner)
        (engine && engine->start ? engine->start : chain->learner->start)(&first.state,
                                                                          sampler->settings.value);
    first.state_unknown = first.state.state_unknown;
    first.generator_unknown = first.state.generator_unknown;
    sampler->last.token = NO_TOKEN;
    if (engine && engine->seed &&
        !engine->seed(first.generator, seed, &first.state, chain->vocab_size, error))
        return false;
    copy_progress(&sampler->now, &first, generator_size(chain));
    sampler->settings.seed = seed;
    history_free(&sampler->history);
    uint64_t unseen = less_or_zero(chain->unseen, chain->omitted);
    sampler->history.prompt_length = less_or_zero(prompt->count, unseen + chain->generated);
    sampler->prompt_length = less_or_zero(chain->omitted + prompt->count, chain->generated);
    sampler->history_unknown = first.state.history_unknown;
    sampler->position = 0;
    sampler->taken_back = false;
    for (size_t i = unseen; i < prompt->count; i++)
        if (!sampler_push(sampler, prompt->at[i], error))
            return false;
    return history_search(&sampler->history, &chain->plan, error);
}

static bool own_draw(struct sample_sampler *sampler, struct sample_workspace *workspace,
                     const struct row *row, struct request request, struct choice *choice,
                     struct error *error) {
    struct outcome outcome = {0};
    if (!chain_run(sampler, workspace, row, request, &outcome, error))
        return false;
    *choice = outcome.choice;
    if (sampler->chain->learner)
        sampler->chain->learner->learn(&sampler->drawn.state, sampler->settings.value,
                                       outcome.feedback);
    return true;
}

/* Whether an earlier partial row has left in doubt what this sampler keeps. */
static bool has_lost_track(const struct sample_sampler *sampler) {
    return sampler->history_unknown || sampler->now.state_unknown;
}

static bool draw_as_asked(struct sample_sampler *sampler, struct sample_workspace *workspace,
                          const struct row *row, struct request request, struct choice *choice,
                          struct error *error) {
    const struct engine *engine = sampler->settings.engine;
    struct draw_state *drawn = &sampler->drawn;
    copy_progress(drawn, &sampler->now, generator_size(sampler->chain));
    sampler->last.token = NO_TOKEN;
    sampler->taken_back = row->masked_by;
    workspace->certainty = (struct certainty){0};
    if (!(engine ? emulator_draw(sampler, workspace, row, request.detail, choice, error)
                 : own_draw(sampler, workspace, row, request, choice, error))) {
        if (workspace->certainty.level != KEPT_SET_UNKNOWN || error_is_memory(error))
            return false;
        /* The row lists nothing that can be drawn, and an engine has used its generator on it. */
        *choice = (struct choice){.token = row->recorded, .p = NAN};
        sampler->now.generator_unknown |= engine && engine->uses_generator;
        sampler->now.state_unknown |=
            sampler->chain->learner || (engine && settings_stage_on(&sampler->settings, STAGE_XTC));
        sampler->history_unknown |=
            sampler->chain->reads_history && row->recorded == NO_TOKEN && !row->masked_by;
        return true;
    }
    choice->certain &= !has_lost_track(sampler);
    /* Mirostat and adaptive-p learn from a token's p, so the kept set and that token must both be
     * known. */
    drawn->state_unknown |= sampler->chain->learner &&
                            (workspace->certainty.level != KEPT_SET_KNOWN || !choice->certain);
    sampler->last = *choice;
    return true;
}

static bool draws_twice(const struct sample_sampler *sampler, const struct row *row) {
    return row->unmasked && row->unmasked->masked_by == MASKED_BY_REFUSAL &&
           sampler->settings.engine && row->unmasked->size == row->size;
}

/* A view of a sampler, with generators of its own. */
struct second_try {
    struct sample_sampler sampler;
    _Alignas(max_align_t) char generators[2][MAX_GENERATOR_SIZE];
};

/* Leaves the view as the draw of the refused token left the engine. */
static bool draw_refused(struct second_try *try, const struct sample_sampler *sampler,
                         struct sample_workspace *workspace, const struct row *row,
                         struct error *error) {
    struct sample_sampler *view = &try->sampler;
    struct choice unused;
    *view = *sampler;
    view->now.generator = try->generators[0];
    view->drawn.generator = try->generators[1];
    copy_progress(&view->now, &sampler->now, generator_size(sampler->chain));
    return draw_as_asked(view, workspace, row->unmasked, (struct request){0}, &unused, error) &&
           sampler_accept(view, NO_TOKEN, true, error);
}

static bool draw_row(struct sample_sampler *sampler, struct sample_workspace *workspace,
                     const struct row *row, struct request request, struct choice *choice,
                     struct error *error) {
    if (!draws_twice(sampler, row))
        return draw_as_asked(sampler, workspace, row, request, choice, error);
    struct second_try try;
    sampler->last.token = NO_TOKEN;
    sampler->taken_back = false;
    if (!draw_refused(&try, sampler, workspace, row, error) ||
        !draw_as_asked(&try.sampler, workspace, row, request, choice, error))
        return false;
    sampler->last = try.sampler.last;
    sampler->history_unknown = try.sampler.history_unknown;
    if (sampler->last.token == NO_TOKEN)
        copy_progress(&sampler->now, &try.sampler.now, generator_size(sampler->chain));
    copy_progress(&sampler->drawn, &try.sampler.drawn, generator_size(sampler->chain));
    return true;
}

bool sampler_draw(struct sample_sampler *sampler, struct sample_workspace *workspace,
                  const struct row *row, bool detail, struct choice *choice, struct error *error) {
    struct request request = {.effort = detail ? EFFORT_EXACT : EFFORT_APPROXIMATE,
                              .steps = sampler->step_count,
                              .detail = detail};
    return draw_row(sampler, workspace, row, request, choice, error);
}

bool sampler_accept(struct sample_sampler *sampler, int32_t token, bool known,
                    struct error *error) {
    bool taken_back = sampler->taken_back;
    if (sampler->last.token != NO_TOKEN && (!taken_back || sampler->settings.engine)) {
        struct draw_state past = sampler->now;
        sampler->now = sampler->drawn;
        sampler->drawn = past;
        sampler->history_unknown |=
            sampler->chain->reads_history && !known && !taken_back && !sampler->last.certain;
    }
    sampler->last.token = NO_TOKEN;
    sampler->taken_back = false;
    if (taken_back)
        return true;
    sampler->position++;
    return !sampler->chain->reads_history ||
           (sampler_push(sampler, token, error) &&
            history_search(&sampler->history, &sampler->chain->plan, error));
}

static bool move_on(struct sample_sampler *sampler, const struct row *row, bool drawn,
                    struct error *error) {
    bool recorded = row->recorded != NO_TOKEN;
    int32_t token = recorded ? row->recorded : sampler->last.token;
    return (token == NO_TOKEN || sampler_accept(sampler, token, recorded, error)) && drawn;
}

void sampler_lose_track(struct sample_sampler *sampler) {
    sampler->history_unknown |= sampler->chain->reads_history;
    sampler->now.state_unknown |= sampler->chain->learner != NULL;
}

bool sampler_next(struct sample_sampler *sampler, struct sample_workspace *workspace,
                  const struct row *row, bool detail, struct choice *choice, struct error *error) {
    return move_on(sampler, row, sampler_draw(sampler, workspace, row, detail, choice, error),
                   error);
}

bool sampler_next_kept(struct sample_sampler *sampler, struct sample_workspace *workspace,
                       const struct row *row, struct choice *choice, struct error *error) {
    size_t steps = sampler->step_count;
    struct request request = {EFFORT_EXACT, steps, .resumes = true, .done = steps};
    return move_on(sampler, row, draw_row(sampler, workspace, row, request, choice, error), error);
}

static struct ranking *kept_as_asked(const struct sample_sampler *sampler,
                                     struct sample_workspace *workspace, const struct row *row,
                                     struct request request, struct error *error) {
    const struct engine *engine = sampler->settings.engine;
    struct second_try try;
    if (draws_twice(sampler, row) &&
        (sampler->chain->learner || settings_stage_on(&sampler->settings, STAGE_XTC))) {
        if (!draw_refused(&try, sampler, workspace, row, error))
            return NULL;
        sampler = &try.sampler;
    }
    workspace->certainty = (struct certainty){0};
    struct ranking *ranking = workspace->ranking;
    if (engine)
        ranking = emulator_kept(sampler, workspace, row, request.steps, error);
    else if (!chain_run(sampler, workspace, row, request, NULL, error))
        ranking = NULL;
    if (has_lost_track(sampler) && request.steps > 0)
        workspace->certainty.level = KEPT_SET_UNKNOWN;
    return ranking;
}

struct ranking *sampler_kept(const struct sample_sampler *sampler,
                             struct sample_workspace *workspace, const struct row *row,
                             size_t steps, struct error *error) {
    return kept_as_asked(sampler, workspace, row,
                         (struct request){.effort = EFFORT_EXACT, .steps = steps}, error);
}

struct ranking *sampler_resume(const struct sample_sampler *sampler,
                               struct sample_workspace *workspace, const struct row *row,
                               size_t done, size_t steps, struct error *error) {
    return kept_as_asked(sampler, workspace, row,
                         (struct request){EFFORT_EXACT, steps, .resumes = true, .done = done},
                         error);
}
