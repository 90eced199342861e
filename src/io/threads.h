/* The thread pool: tasks start in the order in which they were submitted. One thread at a time may
 * call these functions. */
#ifndef IO_THREADS_H
#define IO_THREADS_H

#include "base/error.h"

/* The caller owns a task. It must stay in place until it is waited for, or the pool is freed. */
struct task {
    /* `thread` is 1 or more on the pool's threads, and 0 inside thread_pool_wait. */
    void (*run)(void *argument, unsigned thread);
    void *argument;

    /* The pool's own. */
    struct task *next;
    enum { TASK_QUEUED, TASK_RUNNING, TASK_DONE } state;
};

struct thread_pool;

/* Threads start only when tasks need them, `most` at most. They block the signals that stop the
 * program, so that such a signal interrupts the caller. */
struct thread_pool *thread_pool_new(unsigned most, struct error *error);

/* Waits for the running tasks, and drops the queued ones. Takes NULL too. */
void thread_pool_free(struct thread_pool *pool);

void thread_pool_submit(struct thread_pool *pool, struct task *task);

/* Runs the task itself if no thread has taken it. So a thread that cannot start costs only time. */
void thread_pool_wait(struct thread_pool *pool, struct task *task);

#endif
