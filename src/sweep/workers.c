/* Runs every setting of a sweep on a row. Settings that can share work run together in a grid, and
 * each of the others has its own sampler. Row-sized scratch is kept per thread, not per setting. */
#include "cli/inspect.h"
#include "input/source.h"
#include "sweep/sweep.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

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
struct unshared_setting {
    struct sample_sampler *sampler;
    size_t chain, seed;
    bool isolated; /* it only gives the setting's isolated_cost, and not its draw */
};

/* The work on one row, in parts that threads take: first the grid's groups, then the samplers.
 * On a partial row, the layout's chains take the place of the groups. */
struct row_job {
    const struct row *row;
    struct row_results *results; /* NULL for a row that is skipped */
    atomic_size_t next_part;
};

/* One thread's state. */
struct sweep_worker {
    struct row_job *job;
    struct raw_row raw; /* its weight is NaN if a partial row does not give its missing mass */
    struct grid_scratch *scratch;
    struct sample_workspace *workspace; /* for isolated costs and partial rows */
    struct ranking *listed;             /* of a partial row */
    struct candidate *kept;
    struct task task;
    uint64_t busy_time; /* of a helper; the row's own thread adds up those of its helpers */
    size_t failed;      /* the lowest draw that failed on this row, or SIZE_MAX */
    struct error problem;
};

static struct {
    const struct context *context;
    struct sweep_worker *at;
    unsigned count;
    struct thread_pool *pool;
    bool sequential, have_stops;

    enum sharing *sharing; /* of each chain */
    struct grid *grid;
    struct unshared_setting *unshared;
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
} workers = {.making_stateless = PTHREAD_MUTEX_INITIALIZER};

/* Measures that need a setting to run by itself: its CPU time, and the candidates that pass --eps.
 */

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

/* Runs the chain as far as top-p, with a mass that is never reached, so that only the floor acts.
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
static struct isolated_cost measure_isolated(struct sample_sampler *sampler,
                                             struct sample_workspace *workspace,
                                             const struct row *row, unsigned extras) {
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

/* Which settings share the grid. */

static enum sharing sharing_of(size_t chain) {
    const struct settings *settings = &sweep.configs[chain].settings;
    const char *kernel = options.cursor.kernel;
    if (settings->engine || (kernel && strcasecmp(kernel, "reference") == 0))
        return NEVER_SHARED;
    if (grid_takes(settings, false))
        return ALWAYS_SHARED;
    bool recorded = sweep.cursor.sequence.header->tokens;
    return recorded && grid_takes(settings, true) ? SHARED_WHILE_RECORDED : NEVER_SHARED;
}

/* Seeds that share a shape share their candidates too, but each has its own time. */
static size_t isolated_seeds(size_t index) {
    const struct sweep_chain *chain = &layout.chains[index];
    if (index >= layout.shown || !(layout.extras & EXTRAS_ALONE))
        return 0;
    return layout.extras & EXTRA_CPU_TIME || chain->shape_per_seed ? chain->seed_count : 1;
}

static size_t most_unshared(size_t index, enum sharing sharing) {
    return isolated_seeds(index) + (sharing == ALWAYS_SHARED ? 0 : layout.chains[index].seed_count);
}

double workers_bytes(void) {
    size_t count = 0;
    for (size_t i = 0; i < chain_count(); i++)
        count += most_unshared(i, sharing_of(i));
    return (double)count * UNSHARED_BYTES;
}

static bool make_grid(void) {
    struct grid_chain *chains = xcalloc(chain_count(), sizeof *chains);
    size_t count = 0;
    for (size_t i = 0; i < chain_count(); i++) {
        const struct sweep_chain *chain = &layout.chains[i];
        if (workers.sharing[i] >= (workers.one_history ? SHARED_WHILE_RECORDED : ALWAYS_SHARED))
            chains[count++] =
                (struct grid_chain){&sweep.configs[i].settings, layout.seeds.at + chain->first_seed,
                                    chain->seed_count,          chain->first_draw,
                                    chain->first_shape,         chain->shape_per_seed};
    }
    grid_free(workers.grid);
    workers.grid = grid_new(chains, count, workers.context, &failure);
    free(chains);
    return workers.grid;
}

/* A chain is built once for all its seeds. */
static bool add_unshared(size_t index, bool isolated, const struct context *context) {
    const struct sweep_chain *chain = &layout.chains[index];
    struct chain *built = NULL;
    for (size_t seed = 0; seed < (isolated ? isolated_seeds(index) : chain->seed_count); seed++) {
        built = built ? built : chain_new(&sweep.configs[index].settings, context, &failure);
        uint64_t number = chain->seedless ? 0 : seed_of(index, seed);
        struct sample_sampler *sampler =
            built ? sampler_of_chain(built, number, context, &failure) : NULL;
        if (!sampler)
            return index >= layout.shown &&
                   fail_in(&failure, "--cost cannot run this setting without the flag");
        sampler->own_chain = seed == 0 ? built : NULL; /* the first is freed last */
        workers.unshared[workers.unshared_count++] =
            (struct unshared_setting){sampler, index, seed, isolated};
        workers.sequential |= built->sequential;
    }
    return true;
}

static bool split_histories(void) {
    struct context context = *workers.context;
    context.prompt = &workers.history;
    workers.one_history = false;
    for (size_t i = 0; i < chain_count(); i++)
        if (workers.sharing[i] == SHARED_WHILE_RECORDED && !add_unshared(i, false, &context))
            return false;
    return make_grid();
}

static bool make_stateless(void) {
    pthread_mutex_lock(&workers.making_stateless);
    bool made = workers.stateless, ok = true;
    if (!made)
        workers.stateless = xcalloc(chain_count(), sizeof(struct sample_sampler *));
    for (size_t i = 0; ok && !made && i < chain_count(); i++)
        if (workers.sharing[i] == ALWAYS_SHARED)
            ok = (workers.stateless[i] =
                      sampler_new(&sweep.configs[i].settings, workers.context, &failure));
    pthread_mutex_unlock(&workers.making_stateless);
    return ok;
}

static void extend_history(int32_t token) {
    struct ids *history = &workers.history;
    if (history->count == 2 * (size_t)HISTORY_KEPT) {
        memcpy(history->at, history->at + HISTORY_KEPT, HISTORY_KEPT * sizeof *history->at);
        history->count = HISTORY_KEPT;
    }
    must(ids_push(history, token, &failure));
}

void workers_start_sequence(void) {
    const struct sequence *sequence = &sweep.cursor.sequence;
    if (sequence->number && !workers.sequential && !workers.unshared_count)
        return;
    while (workers.unshared_count)
        sampler_free(workers.unshared[--workers.unshared_count].sampler);
    for (size_t i = 0; i < chain_count(); i++) {
        const struct context *context = sequence_context(sequence, &sweep.configs[i].settings);
        workers.one_history |= workers.sharing[i] == SHARED_WHILE_RECORDED;
        workers.have_stops |= sweep.configs[i].settings.stop.count > 0;
        must_in_sequence((workers.sharing[i] != NEVER_SHARED || add_unshared(i, false, context)) &&
                             add_unshared(i, true, context),
                         sequence);
    }
    workers.history.count = 0;
    for (size_t i = 0; workers.one_history && i < workers.context->prompt->count; i++)
        extend_history(workers.context->prompt->at[i]);
    must_in_sequence(make_grid(), sequence);
}

bool workers_start(void) {
    size_t unshared = 0;
    workers.context = &sweep.cursor.sequence.context;
    workers.count = options.cursor.input.threads;
    workers.at = xcalloc(workers.count, sizeof *workers.at);
    must(workers.pool = thread_pool_new(workers.count - 1, &failure));
    workers.sharing = xcalloc(chain_count(), sizeof *workers.sharing);
    for (size_t i = 0; i < chain_count(); i++) {
        workers.sharing[i] = sharing_of(i);
        unshared += most_unshared(i, workers.sharing[i]);
    }
    workers.unshared = xcalloc(unshared, sizeof *workers.unshared);
    workers_start_sequence();
    return workers.sequential |= workers.one_history;
}

unsigned workers_row_threads(void) {
    size_t room = BACKLOG_BYTES / 8 / row_results_size();
    /* A live producer may wait to see a row's lines before it sends the next. */
    bool no_read_ahead = sweep.cursor.sequence.header->partial ||
                         (layout.per_line && !input_is_files(sweep.cursor.input));
    if (workers.sequential || workers.unshared_count || room < 2 || no_read_ahead)
        return 1;
    return room < workers.count ? (unsigned)room : workers.count;
}

/* The parts of a row's work. */

static bool prepare_worker(struct sweep_worker *worker, struct row_job *job) {
    const struct context *context = workers.context;
    const struct top_list *list = job->row->list;
    worker->job = job;
    worker->failed = SIZE_MAX;
    worker->raw = list ? (struct raw_row){{NO_TOKEN, NAN}, NAN} : (struct raw_row){0};
    if ((list || layout.extras & EXTRAS_ALONE) && !worker->workspace &&
        !(worker->workspace = workspace_new(context->vocab_size, context->kernel, &failure)))
        return false;
    if (!list)
        return (worker->scratch || (worker->scratch = grid_scratch_new(context, &failure))) &&
               grid_fit(workers.grid, worker->scratch, &failure);
    if (!worker->listed &&
        !(worker->listed = ranking_new(context->vocab_size, context->kernel, &failure)))
        return false;
    if (!worker->kept && !(worker->kept = calloc(context->vocab_size, sizeof *worker->kept)))
        return fail_memory(&failure);
    if (list->count)
        worker->raw = (struct raw_row){{list->ids[0], list->logits[0]},
                                       log(list_weight(list) / listed_share(job->row))};
    return !list->count || ranking_load(worker->listed, job->row, &failure);
}

static void note_failure(struct sweep_worker *worker, size_t draw, const struct error *error) {
    if (draw < worker->failed) {
        worker->failed = draw;
        worker->problem = *error;
    }
}

/* What the sampler keeps of a partial row. Returns whether it keeps just those of the full row. */
static bool listed_shape(struct sweep_worker *worker, const struct sample_sampler *sampler,
                         struct shape *shape) {
    const struct row *row = worker->job->row;
    struct error reported_by_the_draw;
    struct ranking *kept =
        sampler_kept(sampler, worker->workspace, row, sampler->step_count, &reported_by_the_draw);
    *shape = (struct shape){.recorded_log_p = -INFINITY};
    if (!kept)
        return false;
    struct sum mass = {0};
    shape->kept = ranking_gather(kept, RANK_LAST, worker->kept);
    for (uint32_t i = 0; i < shape->kept; i++)
        sum_add(&mass, exp((double)ranking_logit(worker->listed, worker->kept[i].token) -
                           worker->raw.top.logit));
    shape->mass = sum_value(mass) * exp(-worker->raw.log_weight);
    shape->entropy = ranking_entropy(kept);
    shape->recorded_log_p = ranking_log_p(kept, row->recorded);
    return worker->workspace->certainty.level == KEPT_SET_KNOWN;
}

/* The grid takes full rows only, so on a partial row each setting is sampled by itself.
 * `shape_known` passes from a chain's first seed to the later ones that share its shape. */
static void run_listed(struct sweep_worker *worker, struct sample_sampler *sampler, size_t index,
                       size_t seed, bool *shape_known) {
    const struct sweep_chain *chain = &layout.chains[index];
    const struct row *row = worker->job->row;
    struct row_results *results = worker->job->results;
    size_t place = chain->first_draw + seed;
    struct shape unused;
    struct choice choice;
    bool owns_shape = seed == 0 || chain->shape_per_seed;
    if (results && (owns_shape || !*shape_known))
        *shape_known = listed_shape(worker, sampler,
                                    owns_shape ? &results->shapes[shape_of(chain, seed)] : &unused);
    if (!sampler_next(sampler, worker->workspace, row, false, &choice, &failure) ||
        choice.token == NO_TOKEN) {
        note_failure(worker, place, &failure);
    } else if (results) {
        float logit = row->list->count ? ranking_logit(worker->listed, choice.token) : -INFINITY;
        results->draws[place] =
            (struct candidate){choice.token, logit > -INFINITY ? logit : row->list->recorded_logit};
        results->marks[place] =
            (choice.certain ? 0 : MARK_TOKEN_UNKNOWN) | (*shape_known ? 0 : MARK_SHAPE_UNKNOWN);
    }
}

static void run_stateless(struct sweep_worker *worker, size_t chain) {
    const struct sample_sampler *model = worker->job->results ? workers.stateless[chain] : NULL;
    bool shape_known = false;
    for (size_t seed = 0; model && seed < layout.chains[chain].seed_count; seed++) {
        struct sample_sampler sampler = *model;
        sampler.settings.seed = seed_of(chain, seed);
        run_listed(worker, &sampler, chain, seed, &shape_known);
    }
}

static void run_unshared(struct sweep_worker *worker, const struct unshared_setting *own) {
    const struct sweep_chain *chain = &layout.chains[own->chain];
    const struct row *row = worker->job->row;
    struct row_results *results = worker->job->results;
    size_t place = chain->first_draw + own->seed;
    bool owns_shape = own->seed == 0 || chain->shape_per_seed;
    struct shape shape = {0};
    struct candidate draw;
    if (!results && !own->sampler->chain->sequential)
        return;
    if (own->isolated) {
        unsigned extras = owns_shape ? layout.extras : layout.extras & EXTRA_CPU_TIME;
        struct isolated_cost cost =
            measure_isolated(own->sampler, worker->workspace, row, results ? extras : 0);
        if (results)
            results->costs[place] = cost;
    } else if (row->list) {
        run_listed(worker, own->sampler, own->chain, own->seed, &(bool){false});
    } else if (!grid_scratch_sample(worker->scratch, own->sampler, &shape, results ? &draw : NULL,
                                    &failure)) {
        note_failure(worker, place, &failure);
    } else if (results) {
        results->draws[place] = draw;
        results->marks[place] =
            own->sampler->last.certain ? 0 : MARK_TOKEN_UNKNOWN | MARK_SHAPE_UNKNOWN;
        if (owns_shape)
            results->shapes[shape_of(chain, own->seed)] = shape;
    }
}

static size_t part_count(const struct row *row) {
    return (row->list ? chain_count() : grid_groups(workers.grid)) + workers.unshared_count;
}

/* Returns false if the row is bad for every setting. The samplers see even such a row, because its
 * recorded token joins their history. */
static bool take_parts(struct sweep_worker *worker) {
    struct row_job *job = worker->job;
    size_t parts = part_count(job->row), groups = parts - workers.unshared_count;
    bool loaded =
        job->row->list || grid_scratch_load(worker->scratch, job->row, &worker->raw, &failure);
    if (!loaded)
        note_failure(worker, 0, &failure);
    for (size_t part; !interrupt_signal && (part = job->next_part++) < parts;) {
        if (part >= groups)
            run_unshared(worker, &workers.unshared[part - groups]);
        else if (job->row->list)
            run_stateless(worker, part);
        else if (loaded && job->results &&
                 !grid_run(workers.grid, part, worker->scratch,
                           (struct results){job->results->shapes, job->results->draws}, &failure))
            note_failure(worker, grid_draw_of(workers.grid, part), &failure);
    }
    return loaded;
}

static void help(void *argument, unsigned thread) {
    struct sweep_worker *worker = argument;
    uint64_t start = clock_ns();
    if (worker->job->next_part < part_count(worker->job->row))
        take_parts(worker);
    worker->busy_time = thread ? clock_ns() - start : 0;
}

/* Returns how many started. If memory is short for one, the others do its share. */
static unsigned start_helpers(struct row_job *job) {
    size_t parts = part_count(job->row);
    size_t worth =
        parts * (job->row->list ? job->row->list->count : job->row->size) / LOGITS_PER_HELPER;
    unsigned count = 0;
    for (; count + 1 < workers.count && count + 1 < parts && count < worth &&
           workers_row_threads() == 1;
         count++) {
        struct sweep_worker *helper = &workers.at[count + 1];
        if (!prepare_worker(helper, job))
            break;
        helper->task = (struct task){.run = help, .argument = helper};
        thread_pool_submit(workers.pool, &helper->task);
    }
    return count;
}

/* Leaves in `worker` the problem of the first setting that failed, on whichever thread. */
static bool run_row(struct sweep_worker *worker, struct row_job *job) {
    int32_t recorded = job->row->recorded;
    bool partial = job->row->list;
    if ((workers.one_history && (recorded == NO_TOKEN || partial) && !split_histories()) ||
        (partial && !make_stateless()) || !prepare_worker(worker, job))
        return false;
    unsigned helpers = start_helpers(job);
    bool loaded = take_parts(worker);
    worker->busy_time = 0;
    for (struct sweep_worker *helper = workers.at + 1; helper <= workers.at + helpers; helper++) {
        thread_pool_wait(workers.pool, &helper->task);
        worker->busy_time += helper->busy_time;
        note_failure(worker, helper->failed, &helper->problem);
    }
    if (loaded && worker->failed != SIZE_MAX)
        error_prefix(&worker->problem, "setting %zu", worker->failed % layout.shown_draws + 1);
    if (interrupt_signal)
        return fail(&failure, "interrupted");
    if (workers.one_history)
        extend_history(recorded);
    return !workers.one_history || grid_accept(workers.grid, recorded, &failure);
}

bool workers_row(unsigned thread, const struct row *row, struct row_results *results) {
    struct sweep_worker *worker = &workers.at[thread];
    memset(results->shapes, 0, layout.shapes * sizeof *results->shapes);
    memset(results->marks, 0, layout.draws);
    for (size_t i = 0, count = layout.draws; i < count; i++)
        results->draws[i] = (struct candidate){NO_TOKEN, 0};
    if (!run_row(worker, &(struct row_job){.row = row, .results = results}))
        return false;
    results->number = row->number;
    results->recorded = row->recorded;
    results->raw = worker->raw;
    results->helper_time = worker->busy_time;
    if ((results->bad = worker->failed != SIZE_MAX))
        results->problem = worker->problem;
    for (size_t i = 0; workers.have_stops && i < layout.shown; i++) {
        bool stops = id_set_has(&sweep.configs[i].settings.stop, row->recorded);
        for (size_t seed = 0; stops && seed < layout.chains[i].seed_count; seed++)
            results->marks[layout.chains[i].first_draw + seed] |= MARK_STOPS;
    }
    return true;
}

bool workers_skip_row(void *unused, const struct row *row) {
    (void)unused;
    if (run_row(workers.at, &(struct row_job){.row = row}))
        return workers.at->failed == SIZE_MAX || fail(&failure, "%s", workers.at->problem.text);
    /* This is more than a bad row, so --keep-going does not pass over it. */
    blame_row(&sweep.cursor.buffer, &failure);
    cursor_fail(&sweep.cursor);
    return false;
}
