#include "cli/sweep/crew.h"

#include "base/clock.h"
#include "base/interrupt.h"
#include "engine/loan.h"
#include "io/threads.h"

#include <stdlib.h>
#include <strings.h>

/* Starting a thread for one row pays if it has this many logits to go through. */
#define LOGITS_A_HELPER (1 << 18)

/* The rows that wait to be committed, 8 a thread, may take so many bytes. */
#define BACKLOG_BYTES (1 << 30)

/* Roughly what a sampler of its own takes. */
#define SOLO_BYTES 4096

/* More than any history stage of a grid looks back over, DRY's longest breaker included. */
#define HISTORY_KEPT (HISTORY_LIMIT + 64)

/* A setting that shares no work. */
struct solo {
    struct recipe recipe; /* with its seed; the lists are the plan's */
    struct sampler *sampler;
    size_t chain, seed;
};

/* A row's jobs: the grid's families, and then the solos. */
struct shift {
    const struct row *row;
    struct row_results *results; /* NULL for a row before --rows */
    atomic_size_t next_job;
};

struct lane {
    struct crew *crew;
    struct workspace *workspace;
    struct pool pool;
    struct shift *shift;
    struct task task;
    uint64_t busy;
    size_t failed; /* the least draw of a job that failed on this row, or SIZE_MAX */
    struct error problem;
};

struct crew {
    struct sampler feeder; /* takes the rows before --rows */
    struct session *session;
    const struct plan *plan;
    struct context context;
    struct lane *lanes;
    struct thread_pool *threads;
    bool has_engine;

    struct grid *grid;
    struct solo *solos;
    size_t solo_count;

    /* While every row has a recorded token, all settings have one history, and so can be in the
     * grid. Its end is kept here, to start a sampler for each from at the first row without. */
    bool one_history;
    struct ids history;
    bool broken; /* that failed, for lack of memory */
};

static bool in_grid(const struct crew *crew, size_t chain, bool recorded) {
    const struct recipe *recipe = &crew->plan->recipes[chain];
    const char *kernel = crew->context.kernel;
    return !recipe->settings.engine && !(kernel && strcasecmp(kernel, "reference") == 0) &&
           grid_takes(&recipe->settings, recorded);
}

static bool make_grid(struct crew *crew, struct error *error) {
    const struct table *table = &crew->plan->table;
    struct grid_chain *chains = calloc(table_chain_count(table) + 1, sizeof *chains);
    size_t count = 0;
    for (size_t i = 0; chains && i < table_chain_count(table); i++) {
        const struct table_chain *chain = &table->chains[i];
        if (in_grid(crew, i, crew->one_history))
            chains[count++] = (struct grid_chain){&crew->plan->recipes[i].settings,
                                                  table->seeds.at + chain->first_seed,
                                                  chain->seed_count,
                                                  chain->first_draw,
                                                  chain->first_shape,
                                                  chain->shape_per_seed};
    }
    if (!chains)
        return fail_memory(error);
    grid_free(crew->grid);
    crew->grid = grid_new(chains, count, &crew->context, error);
    free(chains);
    return crew->grid;
}

static bool add_solos(struct crew *crew, size_t index, const struct context *context,
                      struct error *error) {
    const struct table *table = &crew->plan->table;
    const struct table_chain *chain = &table->chains[index];
    for (size_t seed = 0; seed < chain->seed_count; seed++) {
        struct solo *solo = &crew->solos[crew->solo_count++];
        *solo = (struct solo){crew->plan->recipes[index], NULL, index, seed};
        solo->recipe.settings.seed =
            chain->seedless ? 0 : table->seeds.at[chain->first_seed + seed];
        if (!(solo->sampler = sampler_new(&solo->recipe.settings, context, error)))
            return index >= table->shown && fail_in(error, "--cost cannot turn its flag off");
        crew->feeder.sequential |= solo->sampler->sequential;
        crew->has_engine |= solo->recipe.settings.engine != NULL;
    }
    return true;
}

static bool part_histories(struct crew *crew, struct error *error) {
    struct context context = crew->context;
    context.prompt = &crew->history;
    crew->one_history = false;
    for (size_t i = 0; i < table_chain_count(&crew->plan->table); i++)
        if (in_grid(crew, i, true) && !in_grid(crew, i, false) &&
            !add_solos(crew, i, &context, error))
            return false;
    return make_grid(crew, error);
}

static bool extend_history(struct ids *history, int32_t token, struct error *error) {
    if (history->count == 2 * (size_t)HISTORY_KEPT) {
        memcpy(history->at, history->at + HISTORY_KEPT, HISTORY_KEPT * sizeof *history->at);
        history->count = HISTORY_KEPT;
    }
    return ids_push(history, token, error);
}

static bool equip(struct crew *crew, struct lane *lane, struct error *error) {
    const struct context *context = &crew->session->context;
    lane->crew = crew;
    if (!lane->workspace && !((!crew->has_engine || pool_init(&lane->pool, context, error)) &&
                              (lane->workspace = workspace_new(context, error))))
        return false;
    return grid_fit(crew->grid, lane->workspace, error);
}

static bool run_solo(struct lane *lane, const struct solo *solo, struct error *error) {
    const struct table *table = &lane->crew->plan->table;
    const struct table_chain *chain = &table->chains[solo->chain];
    const struct row_results *row = lane->shift->results;
    struct shape shape = {0};
    struct candidate draw;
    if (solo->recipe.settings.engine)
        engine_swap_pool(solo->sampler, &lane->pool);
    bool ok = (!row && !solo->sampler->sequential) ||
              workspace_sample(lane->workspace, solo->sampler, !solo->recipe.settings.engine,
                               &shape, row ? &draw : NULL, error);
    if (solo->recipe.settings.engine)
        engine_swap_pool(solo->sampler, &lane->pool);
    if (ok && row)
        table_results(table, row).draws[chain->first_draw + solo->seed] = draw;
    if (ok && row && (solo->seed == 0 || chain->shape_per_seed))
        table_results(table, row).shapes[table_shape(chain, solo->seed)] = shape;
    return ok;
}

/* Samplers see even a row that is bad for all, since its recorded token joins their history. */
static void run_job(struct lane *lane, size_t job, bool loaded) {
    const struct crew *crew = lane->crew;
    const struct table *table = &crew->plan->table;
    const struct row_results *row = lane->shift->results;
    size_t families = grid_families(crew->grid);
    const struct solo *solo = job < families ? NULL : &crew->solos[job - families];
    struct error error;
    if (solo ? run_solo(lane, solo, &error)
             : !loaded || !row ||
                   grid_run(crew->grid, job, lane->workspace, table_results(table, row), &error))
        return;
    size_t draw =
        solo ? table->chains[solo->chain].first_draw + solo->seed : grid_draw_of(crew->grid, job);
    if (draw < lane->failed) {
        lane->failed = draw;
        lane->problem = error;
    }
}

static size_t job_count(const struct crew *crew) {
    return grid_families(crew->grid) + crew->solo_count;
}

static bool work(struct lane *lane, struct raw_row *raw) {
    bool loaded = workspace_load(lane->workspace, lane->shift->row, raw, &lane->problem);
    lane->failed = loaded ? SIZE_MAX : 0;
    for (size_t job; !interrupt_signal && (job = lane->shift->next_job++) < job_count(lane->crew);)
        run_job(lane, job, loaded);
    return loaded;
}

static void help(void *argument, unsigned thread) {
    struct lane *lane = argument;
    struct raw_row raw;
    uint64_t start = clock_ns();
    lane->failed = SIZE_MAX;
    if (lane->shift->next_job < job_count(lane->crew))
        work(lane, &raw);
    lane->busy = thread ? clock_ns() - start : 0;
}

/* A helper that cannot be had only leaves more jobs to the others. Returns how many started. */
static unsigned call_helpers(struct crew *crew, struct shift *shift) {
    size_t jobs = job_count(crew), worth = jobs * crew->context.vocab_size / LOGITS_A_HELPER;
    unsigned count = 0;
    while (crew_row_threads(crew) == 1 && count + 1 < crew->session->threads && count + 1 < jobs &&
           count < worth) {
        struct lane *lane = &crew->lanes[count + 1];
        lane->shift = shift;
        if (!equip(crew, lane, &lane->problem))
            break;
        lane->task = (struct task){.run = help, .argument = lane};
        thread_pool_submit(crew->threads, &lane->task);
        count++;
    }
    return count;
}

/* Leaves the row's first problem, whichever thread met it, in the lane. */
static void run_shift(struct crew *crew, struct lane *lane, struct shift *shift) {
    struct raw_row raw = {0};
    unsigned helpers = call_helpers(crew, shift);
    lane->shift = shift;
    bool loaded = work(lane, &raw);
    for (; helpers > 0; helpers--) {
        struct lane *helper = &crew->lanes[helpers];
        thread_pool_wait(crew->threads, &helper->task);
        crew->session->timings.sample += shift->results ? helper->busy : 0;
        if (helper->failed < lane->failed) {
            lane->failed = helper->failed;
            lane->problem = helper->problem;
        }
    }
    if (loaded && lane->failed != SIZE_MAX)
        error_prefix(&lane->problem, "setting %zu",
                     lane->failed % crew->plan->table.shown_draws + 1);
    if (shift->results)
        shift->results->raw = raw;
}

static bool take_row(struct crew *crew, struct lane *lane, const struct row *row,
                     struct row_results *results, struct error *error) {
    if (crew->broken)
        return fail_memory(error);
    if ((crew->one_history && row->recorded == NO_TOKEN && !part_histories(crew, error)) ||
        !equip(crew, lane, error))
        return false;
    run_shift(crew, lane, &(struct shift){.row = row, .results = results});
    if (interrupt_signal)
        return fail(error, "interrupted");
    if (!crew->one_history)
        return true;
    grid_remember(crew->grid, row->recorded);
    return extend_history(&crew->history, row->recorded, error);
}

bool crew_row(struct crew *crew, unsigned thread, const struct slot *slot, struct row_results *row,
              struct error *error) {
    const struct table *table = &crew->plan->table;
    struct lane *lane = &crew->lanes[thread];
    struct results results = table_results(table, row);
    memset(results.shapes, 0, table->shapes * sizeof *results.shapes);
    for (size_t i = 0; i < table->draws; i++)
        results.draws[i] = (struct candidate){NO_TOKEN, 0};
    if (!take_row(crew, lane, &slot->row, row, error))
        return false;
    row->number = slot->row.number;
    row->recorded = slot->row.recorded;
    row->missing_mass = slot->missing_mass;
    if ((row->bad = lane->failed != SIZE_MAX)) {
        row->problem = lane->problem;
        session_blame(slot, &row->problem);
    }
    return true;
}

static bool feed(struct sampler *feeder, const struct row *row, bool detail, struct choice *choice,
                 struct error *error) {
    struct crew *crew = (struct crew *)feeder;
    (void)detail, (void)choice;
    if ((crew->broken = !take_row(crew, crew->lanes, row, NULL, error)))
        return false;
    *error = crew->lanes->problem;
    return crew->lanes->failed == SIZE_MAX;
}

bool crew_seek(struct crew *crew, struct error *error) {
    struct sampler *feeder = &crew->feeder;
    return session_seek(crew->session, &feeder, 1, error);
}

bool crew_is_sequential(const struct crew *crew) {
    return crew->feeder.sequential;
}

unsigned crew_row_threads(const struct crew *crew) {
    const struct session *session = crew->session;
    size_t room = BACKLOG_BYTES / 8 / table_row_size(&crew->plan->table);
    /* A live producer may wait to see a row's lines before it sends the next. */
    bool awaited = crew->plan->table.per_row && !input_is_files(session->input);
    if (crew->feeder.sequential || crew->solo_count || room < 2 || session->header->partial ||
        awaited)
        return 1;
    return room < session->threads ? (unsigned)room : session->threads;
}

static bool hire(struct crew *crew, struct error *error) {
    const struct table *table = &crew->plan->table;
    bool recorded = crew->session->header->tokens;
    size_t most_solos = 0;
    for (size_t i = 0; i < table_chain_count(table); i++) {
        most_solos += in_grid(crew, i, false) ? 0 : table->chains[i].seed_count;
        crew->one_history |= in_grid(crew, i, recorded) && !in_grid(crew, i, false);
    }
    crew->feeder.sequential = crew->one_history;
    if (!fits_in_memory((double)most_solos * SOLO_BYTES, error))
        return false;
    crew->solos = calloc(most_solos + 1, sizeof *crew->solos);
    crew->lanes = calloc(crew->session->threads, sizeof *crew->lanes);
    crew->threads = thread_pool_new(crew->session->threads - 1, error);
    if (!crew->solos || !crew->lanes || !crew->threads)
        return fail_memory(error);
    for (size_t i = 0; i < table_chain_count(table); i++)
        if (!in_grid(crew, i, recorded) && !add_solos(crew, i, &crew->context, error))
            return false;
    for (size_t i = 0; crew->one_history && i < crew->context.prompt->count; i++)
        if (!extend_history(&crew->history, crew->context.prompt->at[i], error))
            return false;
    return make_grid(crew, error);
}

struct crew *crew_new(struct session *session, const struct plan *plan, struct error *error) {
    static const struct sampler_ops ops = {.next = feed};
    struct crew *crew = malloc(sizeof *crew);
    if (!crew) {
        (void)fail_memory(error);
        return NULL;
    }
    *crew = (struct crew){
        .feeder.ops = &ops, .session = session, .plan = plan, .context = session->context};
    crew->context.borrows = true;
    if (hire(crew, error))
        return crew;
    crew_free(crew);
    return NULL;
}

void crew_free(struct crew *crew) {
    if (!crew)
        return;
    thread_pool_free(crew->threads);
    for (size_t i = 0; i < crew->solo_count; i++)
        sampler_free(crew->solos[i].sampler);
    for (unsigned i = 0; crew->lanes && i < crew->session->threads; i++) {
        workspace_free(crew->lanes[i].workspace);
        pool_free(&crew->lanes[i].pool);
    }
    grid_free(crew->grid);
    ids_free(&crew->history);
    free(crew->solos);
    free(crew->lanes);
    free(crew);
}
