/* Works on rows in several threads. */
#include "cli/cli.h"
#include "input/source.h"

#include <pthread.h>
#include <stdlib.h>

/* Threads start after this many rows: a short file is faster without them. */
#define ROWS_ALONE 4

/* Results that may wait for an earlier one, for each thread. */
#define BACKLOG 8

/* Copying a mapped row is cheaper than faulting it in, but each thread then holds a row. */
#define MOST_COPYING_THREADS 8

struct entry {
    enum { ENTRY_EMPTY, ENTRY_RESULT, ENTRY_END, ENTRY_FAILED } state;
    uint64_t asked, arrived, worked; /* clock times */
    struct error error;
};

struct flow {
    const struct pipeline *pipeline;
    struct entry *entries; /* a ring, and `results` another beside it */
    char *results;
    size_t ring;

    pthread_mutex_t reading; /* guards the input, `taken` and `exhausted` */
    uint64_t taken;
    bool exhausted;

    pthread_mutex_t committing; /* guards the rest, and the entries' states */
    pthread_cond_t room;
    uint64_t committed, last_arrived;
    enum pipeline_step step;
    struct error error;
};

struct worker {
    struct flow *flow;
    unsigned number;
    struct task task;
    struct row_buffer buffer;
};

static void *result_of(const struct flow *flow, uint64_t ticket) {
    return flow->results + ticket % flow->ring * flow->pipeline->result_size;
}

/* False if the run is over. */
static bool wait_for_room(struct flow *flow) {
    pthread_mutex_lock(&flow->committing);
    while (flow->step == PIPELINE_MORE && flow->taken - flow->committed >= flow->ring)
        pthread_cond_wait(&flow->room, &flow->committing);
    bool more = flow->step == PIPELINE_MORE;
    pthread_mutex_unlock(&flow->committing);
    return more;
}

/* Threads may wait for their rows at the same time. That time counts once, so that it can never
 * exceed the total. Rows are asked for in order, so only the latest arrival matters. */
static void count_time(struct flow *flow, const struct entry *entry) {
    uint64_t from = entry->asked > flow->last_arrived ? entry->asked : flow->last_arrived;
    flow->last_arrived = entry->arrived > from ? entry->arrived : from;
    timings_add_row(flow->last_arrived - from, entry->worked - entry->arrived);
}

static void commit_ready(struct flow *flow) {
    const struct pipeline *pipeline = flow->pipeline;
    struct entry *entry;
    while (flow->step == PIPELINE_MORE &&
           (entry = &flow->entries[flow->committed % flow->ring])->state != ENTRY_EMPTY) {
        if (entry->state == ENTRY_RESULT) {
            count_time(flow, entry);
            flow->step =
                pipeline->commit(pipeline->context, result_of(flow, flow->committed), &flow->error);
        } else if (entry->state == ENTRY_FAILED) {
            flow->error = entry->error;
            flow->step = PIPELINE_FAILED;
        } else {
            flow->step = PIPELINE_DONE;
        }
        entry->state = ENTRY_EMPTY;
        flow->committed++;
    }
    pthread_cond_broadcast(&flow->room);
}

/* False if there was no row left to take. */
static bool do_row(struct worker *worker) {
    struct flow *flow = worker->flow;
    const struct pipeline *pipeline = flow->pipeline;
    pthread_mutex_lock(&flow->reading);
    if (flow->exhausted || !wait_for_room(flow)) {
        pthread_mutex_unlock(&flow->reading);
        return false;
    }
    uint64_t ticket = flow->taken++;
    struct entry *entry = &flow->entries[ticket % flow->ring];
    entry->asked = clock_ns();
    enum input_status status = cursor_read(pipeline->cursor, &worker->buffer, true, &entry->error);
    flow->exhausted = status != INPUT_ROW;
    pthread_mutex_unlock(&flow->reading);

    if (status == INPUT_ROW && pipeline->threads <= MOST_COPYING_THREADS)
        row_buffer_fetch(&worker->buffer);
    entry->arrived = clock_ns();
    bool worked =
        status == INPUT_ROW && pipeline->work(pipeline->context, worker->number, &worker->buffer,
                                              result_of(flow, ticket), &entry->error);
    entry->worked = clock_ns();
    if (status == INPUT_ROW && !row_buffer_intact(&worker->buffer, &entry->error))
        worked = false;

    pthread_mutex_lock(&flow->committing);
    entry->state = worked ? ENTRY_RESULT : status == INPUT_END ? ENTRY_END : ENTRY_FAILED;
    commit_ready(flow);
    pthread_mutex_unlock(&flow->committing);
    return status == INPUT_ROW;
}

static void do_rows(void *argument, unsigned thread) {
    struct worker *worker = argument;
    (void)thread;
    while (do_row(worker))
        continue;
    row_buffer_free(&worker->buffer);
}

static void run_workers(struct flow *flow, struct worker *workers, struct thread_pool *pool) {
    bool more = true;
    workers[0].flow = flow;
    for (int row = 0; more && row < (flow->pipeline->slow_rows ? 1 : ROWS_ALONE); row++)
        more = do_row(&workers[0]);
    unsigned count = more ? flow->pipeline->threads : 1;
    for (unsigned i = 1; i < count; i++) {
        workers[i] = (struct worker){
            .flow = flow, .number = i, .task = {.run = do_rows, .argument = &workers[i]}};
        thread_pool_submit(pool, &workers[i].task);
    }
    do_rows(&workers[0], 0);
    for (unsigned i = 1; i < count; i++)
        thread_pool_wait(pool, &workers[i].task);
}

void pipeline_run(const struct pipeline *pipeline) {
    if (pipeline->cursor->failed)
        return;
    size_t ring = pipeline->threads > 1 ? (size_t)pipeline->threads * BACKLOG : 1;
    struct flow flow = {.pipeline = pipeline,
                        .entries = xcalloc(ring, sizeof *flow.entries),
                        .results = xcalloc(ring, pipeline->result_size),
                        .ring = ring,
                        .reading = PTHREAD_MUTEX_INITIALIZER,
                        .committing = PTHREAD_MUTEX_INITIALIZER,
                        .room = PTHREAD_COND_INITIALIZER};
    struct worker *workers = xcalloc(pipeline->threads, sizeof *workers);
    struct thread_pool *pool = thread_pool_new(pipeline->threads - 1, &failure);
    must(pool);
    run_workers(&flow, workers, pool);
    thread_pool_free(pool);
    free(flow.entries);
    free(flow.results);
    free(workers);
    if (flow.step == PIPELINE_FAILED) {
        failure = flow.error;
        cursor_fail(pipeline->cursor);
    }
}
