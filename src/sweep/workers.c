/* Runs every setting of a sweep on a row. */
#include "sweep/sweep.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <strings.h>
#include <time.h>

static double thread_cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

/* NaN if the row is bad, or lists too little to tell. */
static double count_kept(const struct sample_sampler *sampler, struct sample_workspace *workspace,
                         const struct row *row, size_t steps) {
    struct error unreported;
    struct ranking *kept = sampler_kept(sampler, workspace, row, steps, &unreported);
    return kept && workspace->certainty.level == KEPT_SET_KNOWN ? (double)ranking_count(kept) : NAN;
}

/* Runs the chain as far as top-p, with a mass that is never reached, so that only the floor cuts.
 */
static double eps_candidates(const struct sample_sampler *sampler,
                             struct sample_workspace *workspace, const struct row *row) {
    struct sample_sampler changed = *sampler;
    double *value = changed.settings.value, mass = value[PARAM_TOP_P], eps = value[PARAM_EPS];
    bool engine = sampler->settings.engine;
    /* Our own chain gives top-p its place even while it is off. */
    value[PARAM_TOP_P] = engine ? mass : 0.5;
    changed.step_count = settings_steps(&changed.settings, changed.steps);
    size_t step = 0;
    while (step < changed.step_count && changed.steps[step] != STAGE_TOP_P)
        step++;
    if (step == changed.step_count)
        return NAN;
    if (eps == 0 || (eps == EPS_AUTO && mass == 1))
        return count_kept(&changed, workspace, row, step);
    if (eps == EPS_AUTO && engine) {
        /* llama2.c is the only engine with a floor. It counts the whole row, and works in float. */
        eps = row->size_unknown ? NAN : (1 - (float)mass) / (float)(row->size - 1);
    } else if (eps == EPS_AUTO) {
        double count = count_kept(&changed, workspace, row, step);
        eps = count == 1 ? 0 : (1 - mass) / (count - 1);
    }
    value[PARAM_EPS] = eps;
    value[PARAM_TOP_P] = engine ? 2 : 1; /* a sum in float can pass 1 */
    return isnan(eps) ? NAN : count_kept(&changed, workspace, row, step + 1);
}

/* Measures the `extras` on a row, and moves the sampler past it. A bad row gives NaN. */
static struct isolated_cost alone_measure(struct sample_sampler *sampler,
                                          struct sample_workspace *workspace, const struct row *row,
                                          unsigned extras) {
    struct isolated_cost result = {NAN, NAN};
    struct choice choice;
    struct error unreported; /* the setting's draw in the sweep reports it */
    if (extras & EXTRA_EPS_CANDIDATES)
        result.eps_candidates = eps_candidates(sampler, workspace, row);
    /* The time of a partial row says nothing about the full row's. */
    if (!(extras & EXTRA_CPU_TIME) || row->list) {
        if (sampler->chain->sequential)
            sampler_next(sampler, workspace, row, false, &choice, &unreported);
        return result;
    }
    /* A first draw allocates memory, so it is made twice. */
    if (sampler->position == 0)
        sampler_draw(sampler, workspace, row, false, &choice, &unreported);
    /* Reading the clock is a system call, so its own time is measured and taken off. */
    double before = thread_cpu_ns(), start = thread_cpu_ns();
    if (sampler_next(sampler, workspace, row, false, &choice, &unreported))
        result.cpu_ns = fmax(thread_cpu_ns() - start - (start - before), 0);
    return result;
}

/* One thread's state. Zeroed, it is ready for listed_scratch_load, and may be freed. */
struct listed_scratch {
    const struct row *row;
    struct raw_row raw; /* its weight is NaN if the row does not give its missing mass */
    struct sample_workspace *workspace;
    struct ranking *listed;
    struct candidate *kept;
};

static bool allocate(struct listed_scratch *scratch, const struct context *context,
                     struct error *error) {
    uint32_t size = context->vocab_size;
    return (scratch->workspace ||
            (scratch->workspace = workspace_new(size, context->kernel, error))) &&
           (scratch->listed || (scratch->listed = ranking_new(size, context->kernel, error))) &&
           (scratch->kept || (scratch->kept = calloc(size, sizeof *scratch->kept)) ||
            fail_memory(error));
}

/* Comes first for each row, which must outlive the work on it. */
static bool listed_scratch_load(struct listed_scratch *scratch, const struct context *context,
                                const struct row *row, struct error *error) {
    const struct top_list *list = row->list;
    scratch->row = row;
    scratch->raw = (struct raw_row){{NO_TOKEN, NAN}, NAN};
    if (list->count)
        scratch->raw = (struct raw_row){{list->ids[0], list->logits[0]},
                                        log(list_weight(list) / listed_share(row))};
    return allocate(scratch, context, error) &&
           (!list->count || ranking_load(scratch->listed, row, error));
}

static void listed_scratch_free(struct listed_scratch *scratch) {
    workspace_free(scratch->workspace);
    ranking_free(scratch->listed);
    free(scratch->kept);
}

/* What the sampler keeps of the listed tokens. Returns whether it keeps just those of the full row.
 */
static bool listed_shape(struct listed_scratch *scratch, const struct sample_sampler *sampler,
                         struct shape *shape) {
    struct error reported_by_the_draw;
    struct ranking *kept = sampler_kept(sampler, scratch->workspace, scratch->row,
                                        sampler->step_count, &reported_by_the_draw);
    *shape = (struct shape){.recorded_log_p = -INFINITY};
    if (!kept)
        return false;
    struct sum mass = {0};
    shape->kept = ranking_gather(kept, RANK_LAST, scratch->kept);
    for (uint32_t i = 0; i < shape->kept; i++)
        sum_add(&mass, exp((double)ranking_logit(scratch->listed, scratch->kept[i].token) -
                           scratch->raw.top.logit));
    shape->mass = sum_value(mass) * exp(-scratch->raw.log_weight);
    shape->entropy = ranking_entropy(kept);
    shape->recorded_log_p = ranking_log_p(kept, scratch->row->recorded);
    return scratch->workspace->certainty.level == KEPT_SET_KNOWN;
}

/* Draws, and moves the sampler on. Fails if the row gives no token. */
static bool listed_draw(struct listed_scratch *scratch, struct sample_sampler *sampler,
                        struct candidate *draw, bool *certain, struct error *error) {
    const struct top_list *list = scratch->row->list;
    struct choice choice;
    if (!sampler_next(sampler, scratch->workspace, scratch->row, false, &choice, error) ||
        choice.token == NO_TOKEN)
        return false;
    float logit = list->count ? ranking_logit(scratch->listed, choice.token) : -INFINITY;
    *draw = (struct candidate){choice.token, logit > -INFINITY ? logit : list->recorded_logit};
    *certain = choice.certain;
    return true;
}

/* A row gets one more thread for each time that its jobs go through this many logits. */
#define LOGITS_PER_HELPER (1 << 18)

/* Each thread that takes whole rows holds the results of up to 8. Together they may take this. */
#define BACKLOG_BYTES (1 << 30)

/* Roughly the size of one sampler. */
#define UNSHARED_BYTES 8192

/* More tokens than any stage in a grid looks back over, DRY's longest breaker included. */
#define HISTORY_KEPT (HISTORY_LIMIT + 64)

/* Whether a chain is in the grid. */
enum sharing { NEVER_SHARED, SHARED_WHILE_RECORDED, ALWAYS_SHARED };

/* A setting that has its own sampler. */
struct unshared_chain {
    struct chain *built; /* shared by a chain's seeds, and owned by the first */
    struct sample_sampler *sampler;
    size_t chain, seed;
    bool alone; /* it only gives the setting's alone_result, and not its draw */
};

/* The work on one row, in parts that threads take: first the grid's groups, then the samplers.
 * On a partial row, the layout's chains take the place of the groups. */
struct row_job {
    const struct row *row;
    struct row_results *results; /* NULL for a row that is skipped */
    atomic_size_t next_part;
};

/* One thread's state. */
struct worker {
    struct workers *workers;
    struct grid_scratch *scratch;
    struct listed_scratch listed;
    struct sample_workspace *alone;
    struct row_job *job;
    struct task task;
    uint64_t busy_time;
    size_t failed; /* the lowest draw that failed on this row, or SIZE_MAX */
    struct error problem;
};

struct workers {
    const struct sweep_layout *layout;
    struct workers_setup setup;
    struct context context;
    struct worker *at;
    struct thread_pool *threads;
    bool sequential;

    enum sharing *sharing; /* of each chain */
    struct grid *grid;
    struct unshared_chain *unshared;
    size_t unshared_count;

    /* For partial rows: by chain, a sampler for each one in the grid. They are made at the first
     * such row, have no state, and are copied for each draw. */
    struct sample_sampler **stateless;
    pthread_mutex_t making_stateless;

    /* While every row has a recorded token, all settings have the same history, so they can be in
     * the grid. At the first row without one, or that is partial, each gets a sampler that starts
     * from `history`. */
    bool one_history;
    struct ids history;
};

static enum sharing sharing_of(const struct workers_setup *setup, size_t chain) {
    const struct settings *settings = setup->settings[chain];
    const char *kernel = setup->context->kernel;
    if (settings->engine || (kernel && strcasecmp(kernel, "reference") == 0))
        return NEVER_SHARED;
    if (grid_takes(settings, false))
        return ALWAYS_SHARED;
    return setup->recorded && grid_takes(settings, true) ? SHARED_WHILE_RECORDED : NEVER_SHARED;
}

/* Seeds that share a shape share their candidates too, but each has its own time. */
static size_t alone_seeds(const struct sweep_layout *layout, size_t index) {
    const struct sweep_chain *chain = &layout->chains[index];
    if (index >= layout->shown || !(layout->extras & EXTRAS_ALONE))
        return 0;
    return layout->extras & EXTRA_CPU_TIME || chain->shape_per_seed ? chain->seed_count : 1;
}

static size_t most_unshared(const struct sweep_layout *layout, size_t index, enum sharing sharing) {
    return alone_seeds(layout, index) +
           (sharing == ALWAYS_SHARED ? 0 : layout->chains[index].seed_count);
}

double workers_bytes(const struct workers_setup *setup) {
    size_t count = 0;
    for (size_t i = 0; i < layout_chain_count(setup->layout); i++)
        count += most_unshared(setup->layout, i, sharing_of(setup, i));
    return (double)count * UNSHARED_BYTES;
}

static bool make_grid(struct workers *workers, struct error *error) {
    const struct sweep_layout *layout = workers->layout;
    struct grid_chain *chains = calloc(layout_chain_count(layout) + 1, sizeof *chains);
    if (!chains)
        return fail_memory(error);
    size_t count = 0;
    for (size_t i = 0; i < layout_chain_count(layout); i++) {
        const struct sweep_chain *chain = &layout->chains[i];
        if (workers->sharing[i] >= (workers->one_history ? SHARED_WHILE_RECORDED : ALWAYS_SHARED))
            chains[count++] = (struct grid_chain){
                workers->setup.settings[i], layout->seeds.at + chain->first_seed,
                chain->seed_count,          chain->first_draw,
                chain->first_shape,         chain->shape_per_seed};
    }
    grid_free(workers->grid);
    workers->grid = grid_new(chains, count, &workers->context, error);
    free(chains);
    return workers->grid;
}

static bool add_unshared(struct workers *workers, size_t index, bool alone,
                         const struct context *context, struct error *error) {
    const struct sweep_layout *layout = workers->layout;
    const struct sweep_chain *chain = &layout->chains[index];
    for (size_t seed = 0; seed < (alone ? alone_seeds(layout, index) : chain->seed_count); seed++) {
        struct unshared_chain *own = &workers->unshared[workers->unshared_count++];
        uint64_t number = chain->seedless ? 0 : layout->seeds.at[chain->first_seed + seed];
        struct chain *built = seed == 0 ? chain_new(workers->setup.settings[index], context, error)
                                        : own[-(ptrdiff_t)seed].built;
        *own = (struct unshared_chain){built, NULL, index, seed, alone};
        if (!built || !(own->sampler = sampler_of_chain(built, number, context, error)))
            return index >= layout->shown &&
                   fail_in(error, "--cost cannot run this setting without the flag");
        workers->sequential |= own->sampler->chain->sequential;
    }
    return true;
}

static bool split_histories(struct workers *workers, struct error *error) {
    struct context context = workers->context;
    context.prompt = &workers->history;
    workers->one_history = false;
    for (size_t i = 0; i < layout_chain_count(workers->layout); i++)
        if (workers->sharing[i] == SHARED_WHILE_RECORDED &&
            !add_unshared(workers, i, false, &context, error))
            return false;
    return make_grid(workers, error);
}

static bool make_stateless(struct workers *workers, struct error *error) {
    size_t count = layout_chain_count(workers->layout);
    pthread_mutex_lock(&workers->making_stateless);
    bool made = workers->stateless;
    bool ok = made || (workers->stateless = calloc(count + 1, sizeof(struct sample_sampler *))) ||
              fail_memory(error);
    for (size_t i = 0; ok && !made && i < count; i++)
        if (workers->sharing[i] == ALWAYS_SHARED)
            ok = (workers->stateless[i] =
                      sampler_new(workers->setup.settings[i], &workers->context, error));
    pthread_mutex_unlock(&workers->making_stateless);
    return ok;
}

static bool extend_history(struct ids *history, int32_t token, struct error *error) {
    if (history->count == 2 * (size_t)HISTORY_KEPT) {
        memcpy(history->at, history->at + HISTORY_KEPT, HISTORY_KEPT * sizeof *history->at);
        history->count = HISTORY_KEPT;
    }
    return ids_push(history, token, error);
}

static bool prepare_worker(struct workers *workers, struct worker *worker, struct row_job *job,
                           struct error *error) {
    const struct context *context = workers->setup.context;
    worker->workers = workers;
    worker->job = job;
    worker->failed = SIZE_MAX;
    if (workers->layout->extras & EXTRAS_ALONE && !worker->alone &&
        !(worker->alone = workspace_new(context->vocab_size, context->kernel, error)))
        return false;
    if (job->row->list)
        return listed_scratch_load(&worker->listed, context, job->row, error);
    if (!worker->scratch && !(worker->scratch = grid_scratch_new(context, error)))
        return false;
    return grid_fit(workers->grid, worker->scratch, error);
}

static void note_failure(struct worker *worker, size_t draw, const struct error *error) {
    if (draw < worker->failed) {
        worker->failed = draw;
        worker->problem = *error;
    }
}

/* `shape_known` passes from a chain's first seed to the later ones that share its shape. */
static void run_listed(struct worker *worker, struct sample_sampler *sampler, size_t index,
                       size_t seed, bool *shape_known) {
    const struct sweep_layout *layout = worker->workers->layout;
    const struct sweep_chain *chain = &layout->chains[index];
    const struct row_results *row = worker->job->results;
    size_t place = chain->first_draw + seed;
    struct shape shape;
    struct candidate draw;
    struct error error;
    bool certain, owns_shape = seed == 0 || chain->shape_per_seed;
    if (row && (owns_shape || !*shape_known))
        *shape_known = listed_shape(&worker->listed, sampler, &shape);
    if (row && owns_shape)
        layout_results(layout, row).shapes[layout_shape(chain, seed)] = shape;
    if (!listed_draw(&worker->listed, sampler, &draw, &certain, &error)) {
        note_failure(worker, place, &error);
    } else if (row) {
        layout_results(layout, row).draws[place] = draw;
        layout_marks(layout, row)[place] =
            (certain ? 0 : MARK_TOKEN_UNKNOWN) | (*shape_known ? 0 : MARK_SHAPE_UNKNOWN);
    }
}

static void run_stateless(struct worker *worker, size_t index) {
    const struct sweep_layout *layout = worker->workers->layout;
    const struct sweep_chain *chain = &layout->chains[index];
    const struct sample_sampler *model = worker->workers->stateless[index];
    bool shape_known = false;
    for (size_t seed = 0; model && worker->job->results && seed < chain->seed_count; seed++) {
        struct sample_sampler sampler = *model;
        sampler.settings.seed = layout->seeds.at[chain->first_seed + seed];
        run_listed(worker, &sampler, index, seed, &shape_known);
    }
}

static void run_alone(struct worker *worker, const struct unshared_chain *own) {
    const struct sweep_layout *layout = worker->workers->layout;
    const struct sweep_chain *chain = &layout->chains[own->chain];
    const struct row_job *job = worker->job;
    unsigned extras =
        own->seed == 0 || chain->shape_per_seed ? layout->extras : layout->extras & EXTRA_CPU_TIME;
    struct isolated_cost result =
        alone_measure(own->sampler, worker->alone, job->row, job->results ? extras : 0);
    if (job->results)
        layout_alone(layout, job->results)[chain->first_draw + own->seed] = result;
}

static void run_unshared(struct worker *worker, const struct unshared_chain *own) {
    const struct sweep_layout *layout = worker->workers->layout;
    const struct sweep_chain *chain = &layout->chains[own->chain];
    const struct row_results *row = worker->job->results;
    struct shape shape = {0};
    struct candidate draw;
    struct error error;
    if (!row && !own->sampler->chain->sequential)
        return;
    if (worker->job->row->list) {
        run_listed(worker, own->sampler, own->chain, own->seed, &(bool){false});
        return;
    }
    bool ok =
        grid_scratch_sample(worker->scratch, own->sampler, &shape, row ? &draw : NULL, &error);
    if (!ok)
        note_failure(worker, chain->first_draw + own->seed, &error);
    if (ok && row) {
        layout_results(layout, row).draws[chain->first_draw + own->seed] = draw;
        layout_marks(layout, row)[chain->first_draw + own->seed] =
            own->sampler->last.certain ? 0 : MARK_TOKEN_UNKNOWN | MARK_SHAPE_UNKNOWN;
    }
    if (ok && row && (own->seed == 0 || chain->shape_per_seed))
        layout_results(layout, row).shapes[layout_shape(chain, own->seed)] = shape;
}

static size_t shared_parts(const struct workers *workers, const struct row *row) {
    return row->list ? layout_chain_count(workers->layout) : grid_groups(workers->grid);
}

static size_t part_count(const struct workers *workers, const struct row *row) {
    return shared_parts(workers, row) + workers->unshared_count;
}

/* Returns false if the row is bad for every setting. The samplers see even such a row, because its
 * recorded token joins their history. */
static bool take_parts(struct worker *worker, struct raw_row *raw) {
    const struct workers *workers = worker->workers;
    struct row_job *job = worker->job;
    size_t groups = shared_parts(workers, job->row);
    struct error error;
    *raw = worker->listed.raw;
    bool loaded = job->row->list || grid_scratch_load(worker->scratch, job->row, raw, &error);
    if (!loaded)
        note_failure(worker, 0, &error);
    for (size_t part;
         !interrupt_signal && (part = job->next_part++) < part_count(workers, job->row);) {
        if (part >= groups && workers->unshared[part - groups].alone)
            run_alone(worker, &workers->unshared[part - groups]);
        else if (part >= groups)
            run_unshared(worker, &workers->unshared[part - groups]);
        else if (job->row->list)
            run_stateless(worker, part);
        else if (loaded && job->results &&
                 !grid_run(workers->grid, part, worker->scratch,
                           layout_results(workers->layout, job->results), &error))
            note_failure(worker, grid_draw_of(workers->grid, part), &error);
    }
    return loaded;
}

static void help(void *argument, unsigned thread) {
    struct worker *worker = argument;
    struct raw_row raw;
    uint64_t start = clock_ns();
    if (worker->job->next_part < part_count(worker->workers, worker->job->row))
        take_parts(worker, &raw);
    worker->busy_time = thread ? clock_ns() - start : 0;
}

/* Returns how many started. If memory is short for one, the others do its share. */
static unsigned start_helpers(struct workers *workers, struct row_job *job) {
    size_t parts = part_count(workers, job->row);
    size_t worth =
        parts * (job->row->list ? job->row->list->count : job->row->size) / LOGITS_PER_HELPER;
    unsigned count = 0;
    for (; workers_row_threads(workers) == 1 && count + 1 < workers->setup.threads &&
           count + 1 < parts && count < worth;
         count++) {
        struct worker *helper = &workers->at[count + 1];
        if (!prepare_worker(workers, helper, job, &helper->problem))
            break;
        helper->task = (struct task){.run = help, .argument = helper};
        thread_pool_submit(workers->threads, &helper->task);
    }
    return count;
}

/* Leaves in `worker` the problem of the first setting that failed, on whichever thread. */
static bool run_row(struct workers *workers, struct worker *worker, struct row_job *job,
                    struct error *error) {
    int32_t recorded = job->row->recorded;
    bool partial = job->row->list;
    if ((workers->one_history && (recorded == NO_TOKEN || partial) &&
         !split_histories(workers, error)) ||
        (partial && !make_stateless(workers, error)) ||
        !prepare_worker(workers, worker, job, error))
        return false;
    struct raw_row raw = {0};
    uint64_t helper_time = 0;
    unsigned helpers = start_helpers(workers, job);
    bool loaded = take_parts(worker, &raw);
    for (unsigned i = 1; i <= helpers; i++) {
        struct worker *helper = &workers->at[i];
        thread_pool_wait(workers->threads, &helper->task);
        helper_time += helper->busy_time;
        note_failure(worker, helper->failed, &helper->problem);
    }
    if (loaded && worker->failed != SIZE_MAX)
        error_prefix(&worker->problem, "setting %zu",
                     worker->failed % workers->layout->shown_draws + 1);
    if (job->results) {
        job->results->raw = raw;
        job->results->helper_time = helper_time;
    }
    if (interrupt_signal)
        return fail(error, "interrupted");
    if (!workers->one_history)
        return true;
    return grid_accept(workers->grid, recorded, error) &&
           extend_history(&workers->history, recorded, error);
}

static void mark_stops(const struct workers *workers, const struct row_results *row) {
    const struct sweep_layout *layout = workers->layout;
    for (size_t i = 0; layout->extras & EXTRA_MARKS && i < layout->shown; i++) {
        bool stops = id_set_has(&workers->setup.settings[i]->stop, row->recorded);
        for (size_t seed = 0; stops && seed < layout->chains[i].seed_count; seed++)
            layout_marks(layout, row)[layout->chains[i].first_draw + seed] |= MARK_STOPS;
    }
}

bool workers_row(struct workers *workers, unsigned thread, const struct row *row,
                 struct row_results *results, struct error *error) {
    const struct sweep_layout *layout = workers->layout;
    struct worker *worker = &workers->at[thread];
    struct results each = layout_results(layout, results);
    memset(each.shapes, 0, layout->shapes * sizeof *each.shapes);
    memset(layout_marks(layout, results), 0, layout->draws);
    for (size_t i = 0; i < layout->draws; i++)
        each.draws[i] = (struct candidate){NO_TOKEN, 0};
    if (!run_row(workers, worker, &(struct row_job){.row = row, .results = results}, error))
        return false;
    results->number = row->number;
    results->recorded = row->recorded;
    mark_stops(workers, results);
    if ((results->bad = worker->failed != SIZE_MAX))
        results->problem = worker->problem;
    return true;
}

bool workers_skip_row(struct workers *workers, const struct row *row, bool may_be_bad,
                      struct error *error) {
    struct worker *worker = workers->at;
    return run_row(workers, worker, &(struct row_job){.row = row}, error) &&
           (may_be_bad || worker->failed == SIZE_MAX || fail(error, "%s", worker->problem.text));
}

bool workers_are_sequential(const struct workers *workers) {
    return workers->sequential;
}

unsigned workers_row_threads(const struct workers *workers) {
    size_t room = BACKLOG_BYTES / 8 / layout_row_size(workers->layout);
    if (workers->sequential || workers->unshared_count || room < 2 || workers->setup.no_read_ahead)
        return 1;
    return room < workers->setup.threads ? (unsigned)room : workers->setup.threads;
}

static bool assign_chains(struct workers *workers, struct error *error) {
    const struct workers_setup *setup = &workers->setup;
    const struct ids *prompt = workers->context.prompt;
    size_t count = layout_chain_count(workers->layout), unshared = 0;
    if (!(workers->sharing = calloc(count + 1, sizeof *workers->sharing)))
        return fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        workers->sharing[i] = sharing_of(setup, i);
        unshared += most_unshared(workers->layout, i, workers->sharing[i]);
    }
    workers->unshared = calloc(unshared + 1, sizeof *workers->unshared);
    workers->at = calloc(setup->threads, sizeof *workers->at);
    workers->threads = thread_pool_new(setup->threads - 1, error);
    if (!workers->unshared || !workers->at || !workers->threads)
        return fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        workers->one_history |= workers->sharing[i] == SHARED_WHILE_RECORDED;
        const struct context *context = setup->context_of(setup->owner, setup->settings[i]);
        if ((workers->sharing[i] == NEVER_SHARED &&
             !add_unshared(workers, i, false, context, error)) ||
            !add_unshared(workers, i, true, context, error))
            return false;
    }
    workers->sequential |= workers->one_history;
    for (size_t i = 0; workers->one_history && i < prompt->count; i++)
        if (!extend_history(&workers->history, prompt->at[i], error))
            return false;
    return make_grid(workers, error);
}

struct workers *workers_new(const struct workers_setup *setup, struct error *error) {
    struct workers *workers = malloc(sizeof *workers);
    if (!workers) {
        (void)fail_memory(error);
        return NULL;
    }
    *workers = (struct workers){.layout = setup->layout,
                                .setup = *setup,
                                .context = *setup->context,
                                .making_stateless = PTHREAD_MUTEX_INITIALIZER};
    if (assign_chains(workers, error))
        return workers;
    workers_free(workers);
    return NULL;
}

void workers_free(struct workers *workers) {
    if (!workers)
        return;
    thread_pool_free(workers->threads);
    for (size_t i = 0; i < workers->unshared_count; i++) {
        sampler_free(workers->unshared[i].sampler);
        chain_free(workers->unshared[i].seed == 0 ? workers->unshared[i].built : NULL);
    }
    for (unsigned i = 0; workers->at && i < workers->setup.threads; i++) {
        grid_scratch_free(workers->at[i].scratch);
        listed_scratch_free(&workers->at[i].listed);
        workspace_free(workers->at[i].alone);
    }
    for (size_t i = 0; workers->stateless && i < layout_chain_count(workers->layout); i++)
        sampler_free(workers->stateless[i]);
    free(workers->stateless);
    free(workers->sharing);
    grid_free(workers->grid);
    ids_free(&workers->history);
    free(workers->unshared);
    free(workers->at);
    free(workers);
}
