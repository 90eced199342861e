#include "cli/sweep/workers.h"

#include "base/clock.h"
#include "base/interrupt.h"
#include "engine/loan.h"
#include "io/threads.h"

#include <stdlib.h>
#include <strings.h>

/* Starting a thread for one row pays if it has this many logits to go through. */
#define LOGITS_PER_HELPER (1 << 18)

/* The rows that wait to be committed, 8 a thread, may take so many bytes. */
#define BACKLOG_BYTES (1 << 30)

/* Roughly what a sampler of its own takes. */
#define UNSHARED_BYTES 4096

/* More than any history stage of a grid looks back over, DRY's longest breaker included. */
#define HISTORY_KEPT (HISTORY_LIMIT + 64)

/* A setting that shares no work. */
struct unshared_chain {
    struct recipe recipe; /* with its seed; the lists are the plan's */
    struct sampler *sampler;
    size_t chain, seed;
};

/* A row's jobs: the grid's families, and then the unshared. */
struct row_job {
    const struct row *row;
    struct row_results *results; /* NULL for a row before --rows */
    atomic_size_t next_job;
};

struct worker {
    struct workers *workers;
    struct workspace *workspace;
    struct pool pool;
    struct row_job *row_job;
    struct task task;
    uint64_t busy;
    size_t failed; /* the least draw of a job that failed on this row, or SIZE_MAX */
    struct error problem;
};

struct workers {
    struct sampler feeder; /* takes the rows before --rows */
    struct session *session;
    const struct plan *plan;
    struct context context;
    struct worker *at;
    struct thread_pool *threads;
    bool has_engine;

    struct grid *grid;
    struct unshared_chain *unshared;
    size_t unshared_count;

    /* While every row has a recorded token, all settings have one history, and so can be in the
     * grid. Its end is kept here, to start a sampler for each from at the first row without. */
    bool one_history;
    struct ids history;
    bool broken; /* that failed, for lack of memory */
};

static bool in_grid(const struct workers *workers, size_t chain, bool recorded) {
    const struct recipe *recipe = &workers->plan->recipes[chain];
    const char *kernel = workers->context.kernel;
    return !recipe->settings.engine && !(kernel && strcasecmp(kernel, "reference") == 0) &&
           grid_takes(&recipe->settings, recorded);
}

static bool make_grid(struct workers *workers, struct error *error) {
    const struct sweep_layout *layout = &workers->plan->layout;
    struct grid_chain *chains = calloc(layout_chain_count(layout) + 1, sizeof *chains);
    size_t count = 0;
    for (size_t i = 0; chains && i < layout_chain_count(layout); i++) {
        const struct sweep_chain *chain = &layout->chains[i];
        if (in_grid(workers, i, workers->one_history))
            chains[count++] = (struct grid_chain){&workers->plan->recipes[i].settings,
                                                  layout->seeds.at + chain->first_seed,
                                                  chain->seed_count,
                                                  chain->first_draw,
                                                  chain->first_shape,
                                                  chain->shape_per_seed};
    }
    if (!chains)
        return fail_memory(error);
    grid_free(workers->grid);
    workers->grid = grid_new(chains, count, &workers->context, error);
    free(chains);
    return workers->grid;
}

static bool add_unshared(struct workers *workers, size_t index, const struct context *context,
                         struct error *error) {
    const struct sweep_layout *layout = &workers->plan->layout;
    const struct sweep_chain *chain = &layout->chains[index];
    for (size_t seed = 0; seed < chain->seed_count; seed++) {
        struct unshared_chain *unshared = &workers->unshared[workers->unshared_count++];
        *unshared = (struct unshared_chain){workers->plan->recipes[index], NULL, index, seed};
        unshared->recipe.settings.seed =
            chain->seedless ? 0 : layout->seeds.at[chain->first_seed + seed];
        if (!(unshared->sampler = sampler_new(&unshared->recipe.settings, context, error)))
            return index >= layout->shown && fail_in(error, "--cost cannot turn its flag off");
        workers->feeder.sequential |= unshared->sampler->sequential;
        workers->has_engine |= unshared->recipe.settings.engine != NULL;
    }
    return true;
}

static bool split_histories(struct workers *workers, struct error *error) {
    struct context context = workers->context;
    context.prompt = &workers->history;
    workers->one_history = false;
    for (size_t i = 0; i < layout_chain_count(&workers->plan->layout); i++)
        if (in_grid(workers, i, true) && !in_grid(workers, i, false) &&
            !add_unshared(workers, i, &context, error))
            return false;
    return make_grid(workers, error);
}

static bool extend_history(struct ids *history, int32_t token, struct error *error) {
    if (history->count == 2 * (size_t)HISTORY_KEPT) {
        memcpy(history->at, history->at + HISTORY_KEPT, HISTORY_KEPT * sizeof *history->at);
        history->count = HISTORY_KEPT;
    }
    return ids_push(history, token, error);
}

static bool prepare_worker(struct workers *workers, struct worker *worker, struct error *error) {
    const struct context *context = &workers->session->context;
    worker->workers = workers;
    if (!worker->workspace &&
        !((!workers->has_engine || pool_init(&worker->pool, context, error)) &&
          (worker->workspace = workspace_new(context, error))))
        return false;
    return grid_fit(workers->grid, worker->workspace, error);
}

static bool run_unshared(struct worker *worker, const struct unshared_chain *unshared,
                         struct error *error) {
    const struct sweep_layout *layout = &worker->workers->plan->layout;
    const struct sweep_chain *chain = &layout->chains[unshared->chain];
    const struct row_results *row = worker->row_job->results;
    struct shape shape = {0};
    struct candidate draw;
    if (unshared->recipe.settings.engine)
        engine_swap_pool(unshared->sampler, &worker->pool);
    bool ok =
        (!row && !unshared->sampler->sequential) ||
        workspace_sample(worker->workspace, unshared->sampler, !unshared->recipe.settings.engine,
                         &shape, row ? &draw : NULL, error);
    if (unshared->recipe.settings.engine)
        engine_swap_pool(unshared->sampler, &worker->pool);
    if (ok && row)
        layout_results(layout, row).draws[chain->first_draw + unshared->seed] = draw;
    if (ok && row && (unshared->seed == 0 || chain->shape_per_seed))
        layout_results(layout, row).shapes[layout_shape(chain, unshared->seed)] = shape;
    return ok;
}

/* Samplers see even a row that is bad for all, since its recorded token joins their history. */
static void run_job(struct worker *worker, size_t job, bool loaded) {
    const struct workers *workers = worker->workers;
    const struct sweep_layout *layout = &workers->plan->layout;
    const struct row_results *row = worker->row_job->results;
    size_t families = grid_families(workers->grid);
    const struct unshared_chain *unshared =
        job < families ? NULL : &workers->unshared[job - families];
    struct error error;
    if (unshared ? run_unshared(worker, unshared, &error)
                 : !loaded || !row ||
                       grid_run(workers->grid, job, worker->workspace, layout_results(layout, row),
                                &error))
        return;
    size_t draw = unshared ? layout->chains[unshared->chain].first_draw + unshared->seed
                           : grid_draw_of(workers->grid, job);
    if (draw < worker->failed) {
        worker->failed = draw;
        worker->problem = error;
    }
}

static size_t job_count(const struct workers *workers) {
    return grid_families(workers->grid) + workers->unshared_count;
}

static bool work(struct worker *worker, struct raw_row *raw) {
    bool loaded = workspace_load(worker->workspace, worker->row_job->row, raw, &worker->problem);
    worker->failed = loaded ? SIZE_MAX : 0;
    for (size_t job;
         !interrupt_signal && (job = worker->row_job->next_job++) < job_count(worker->workers);)
        run_job(worker, job, loaded);
    return loaded;
}

static void help(void *argument, unsigned thread) {
    struct worker *worker = argument;
    struct raw_row raw;
    uint64_t start = clock_ns();
    worker->failed = SIZE_MAX;
    if (worker->row_job->next_job < job_count(worker->workers))
        work(worker, &raw);
    worker->busy = thread ? clock_ns() - start : 0;
}

/* A helper that cannot be had only leaves more jobs to the others. Returns how many started. */
static unsigned start_helpers(struct workers *workers, struct row_job *row_job) {
    size_t jobs = job_count(workers),
           worth = jobs * workers->context.vocab_size / LOGITS_PER_HELPER;
    unsigned count = 0;
    while (workers_row_threads(workers) == 1 && count + 1 < workers->session->threads &&
           count + 1 < jobs && count < worth) {
        struct worker *worker = &workers->at[count + 1];
        worker->row_job = row_job;
        if (!prepare_worker(workers, worker, &worker->problem))
            break;
        worker->task = (struct task){.run = help, .argument = worker};
        thread_pool_submit(workers->threads, &worker->task);
        count++;
    }
    return count;
}

/* Leaves the row's first problem, whichever thread met it, in the worker. */
static void run_row(struct workers *workers, struct worker *worker, struct row_job *row_job) {
    struct raw_row raw = {0};
    unsigned helpers = start_helpers(workers, row_job);
    worker->row_job = row_job;
    bool loaded = work(worker, &raw);
    for (; helpers > 0; helpers--) {
        struct worker *helper = &workers->at[helpers];
        thread_pool_wait(workers->threads, &helper->task);
        workers->session->timings.sample += row_job->results ? helper->busy : 0;
        if (helper->failed < worker->failed) {
            worker->failed = helper->failed;
            worker->problem = helper->problem;
        }
    }
    if (loaded && worker->failed != SIZE_MAX)
        error_prefix(&worker->problem, "setting %zu",
                     worker->failed % workers->plan->layout.shown_draws + 1);
    if (row_job->results)
        row_job->results->raw = raw;
}

static bool take_row(struct workers *workers, struct worker *worker, const struct row *row,
                     struct row_results *results, struct error *error) {
    if (workers->broken)
        return fail_memory(error);
    if ((workers->one_history && row->recorded == NO_TOKEN && !split_histories(workers, error)) ||
        !prepare_worker(workers, worker, error))
        return false;
    run_row(workers, worker, &(struct row_job){.row = row, .results = results});
    if (interrupt_signal)
        return fail(error, "interrupted");
    if (!workers->one_history)
        return true;
    grid_remember(workers->grid, row->recorded);
    return extend_history(&workers->history, row->recorded, error);
}

bool workers_row(struct workers *workers, unsigned thread, const struct slot *slot,
                 struct row_results *row, struct error *error) {
    const struct sweep_layout *layout = &workers->plan->layout;
    struct worker *worker = &workers->at[thread];
    struct results results = layout_results(layout, row);
    memset(results.shapes, 0, layout->shapes * sizeof *results.shapes);
    for (size_t i = 0; i < layout->draws; i++)
        results.draws[i] = (struct candidate){NO_TOKEN, 0};
    if (!take_row(workers, worker, &slot->row, row, error))
        return false;
    row->number = slot->row.number;
    row->recorded = slot->row.recorded;
    row->missing_mass = slot->missing_mass;
    if ((row->bad = worker->failed != SIZE_MAX)) {
        row->problem = worker->problem;
        session_blame(slot, &row->problem);
    }
    return true;
}

static bool feed(struct sampler *feeder, const struct row *row, bool detail, struct choice *choice,
                 struct error *error) {
    struct workers *workers = (struct workers *)feeder;
    (void)detail, (void)choice;
    if ((workers->broken = !take_row(workers, workers->at, row, NULL, error)))
        return false;
    *error = workers->at->problem;
    return workers->at->failed == SIZE_MAX;
}

bool workers_seek(struct workers *workers, struct error *error) {
    struct sampler *feeder = &workers->feeder;
    return session_seek(workers->session, &feeder, 1, error);
}

bool workers_are_sequential(const struct workers *workers) {
    return workers->feeder.sequential;
}

unsigned workers_row_threads(const struct workers *workers) {
    const struct session *session = workers->session;
    size_t room = BACKLOG_BYTES / 8 / layout_row_size(&workers->plan->layout);
    /* A live producer may wait to see a row's lines before it sends the next. */
    bool awaited = workers->plan->layout.per_row && !input_is_files(session->input);
    if (workers->feeder.sequential || workers->unshared_count || room < 2 ||
        session->header->partial || awaited)
        return 1;
    return room < session->threads ? (unsigned)room : session->threads;
}

static bool assign_chains(struct workers *workers, struct error *error) {
    const struct sweep_layout *layout = &workers->plan->layout;
    bool recorded = workers->session->header->tokens;
    size_t most_unshared = 0;
    for (size_t i = 0; i < layout_chain_count(layout); i++) {
        most_unshared += in_grid(workers, i, false) ? 0 : layout->chains[i].seed_count;
        workers->one_history |= in_grid(workers, i, recorded) && !in_grid(workers, i, false);
    }
    workers->feeder.sequential = workers->one_history;
    if (!fits_in_memory((double)most_unshared * UNSHARED_BYTES, error))
        return false;
    workers->unshared = calloc(most_unshared + 1, sizeof *workers->unshared);
    workers->at = calloc(workers->session->threads, sizeof *workers->at);
    workers->threads = thread_pool_new(workers->session->threads - 1, error);
    if (!workers->unshared || !workers->at || !workers->threads)
        return fail_memory(error);
    for (size_t i = 0; i < layout_chain_count(layout); i++)
        if (!in_grid(workers, i, recorded) && !add_unshared(workers, i, &workers->context, error))
            return false;
    for (size_t i = 0; workers->one_history && i < workers->context.prompt->count; i++)
        if (!extend_history(&workers->history, workers->context.prompt->at[i], error))
            return false;
    return make_grid(workers, error);
}

struct workers *workers_new(struct session *session, const struct plan *plan, struct error *error) {
    static const struct sampler_ops ops = {.next = feed};
    struct workers *workers = malloc(sizeof *workers);
    if (!workers) {
        (void)fail_memory(error);
        return NULL;
    }
    *workers = (struct workers){
        .feeder.ops = &ops, .session = session, .plan = plan, .context = session->context};
    workers->context.borrows = true;
    if (assign_chains(workers, error))
        return workers;
    workers_free(workers);
    return NULL;
}

void workers_free(struct workers *workers) {
    if (!workers)
        return;
    thread_pool_free(workers->threads);
    for (size_t i = 0; i < workers->unshared_count; i++)
        sampler_free(workers->unshared[i].sampler);
    for (unsigned i = 0; workers->at && i < workers->session->threads; i++) {
        workspace_free(workers->at[i].workspace);
        pool_free(&workers->at[i].pool);
    }
    grid_free(workers->grid);
    ids_free(&workers->history);
    free(workers->unshared);
    free(workers->at);
    free(workers);
}
