/* The thread pool. */
#include "input/source.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

/* As glibc gives by default. musl gives 128 KiB, and macOS 512 KiB. */
enum { STACK_BYTES = 8 << 20 };

struct thread_pool {
    pthread_mutex_t lock; /* guards all else, and the tasks' `next` and `state` */
    pthread_cond_t submitted, finished;
    struct task *first, *last; /* the queue */
    unsigned unfinished;       /* tasks that are queued or running */
    unsigned most, started, numbered;
    bool closing;
    pthread_t threads[];
};

/* Called with the lock held; releases it while the task runs. */
static void run_first(struct thread_pool *pool, unsigned thread) {
    struct task *task = pool->first;
    pool->first = task->next;
    task->state = TASK_RUNNING;
    pthread_mutex_unlock(&pool->lock);
    task->run(task->argument, thread);
    pthread_mutex_lock(&pool->lock);
    task->state = TASK_DONE;
    pool->unfinished--;
    pthread_cond_signal(&pool->finished);
}

static void *serve(void *argument) {
    struct thread_pool *pool = argument;
    pthread_mutex_lock(&pool->lock);
    unsigned thread = ++pool->numbered;
    while (!pool->closing) {
        if (pool->first)
            run_first(pool, thread);
        else
            pthread_cond_wait(&pool->submitted, &pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

static void start_thread(struct thread_pool *pool) {
    sigset_t stopping, before;
    sigemptyset(&stopping);
    sigaddset(&stopping, SIGINT);
    sigaddset(&stopping, SIGTERM);
    sigaddset(&stopping, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &stopping, &before);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    if (pthread_create(&pool->threads[pool->started], &attributes, serve, pool) == 0)
        pool->started++;
    else
        pool->most = pool->started;
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

struct thread_pool *thread_pool_new(unsigned most, struct error *error) {
    struct thread_pool *pool = calloc(1, sizeof *pool + most * sizeof(pthread_t));
    if (!pool) {
        (void)fail_memory(error);
        return NULL;
    }
    pool->most = most;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->submitted, NULL);
    pthread_cond_init(&pool->finished, NULL);
    return pool;
}

void thread_pool_free(struct thread_pool *pool) {
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->submitted);
    pthread_mutex_unlock(&pool->lock);
    for (unsigned i = 0; i < pool->started; i++)
        pthread_join(pool->threads[i], NULL);
    pthread_cond_destroy(&pool->submitted);
    pthread_cond_destroy(&pool->finished);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

void thread_pool_submit(struct thread_pool *pool, struct task *task) {
    pthread_mutex_lock(&pool->lock);
    task->next = NULL;
    task->state = TASK_QUEUED;
    *(pool->first ? &pool->last->next : &pool->first) = task;
    pool->last = task;
    if (++pool->unfinished > pool->started && pool->started < pool->most)
        start_thread(pool);
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_signal(&pool->submitted);
}

void thread_pool_wait(struct thread_pool *pool, struct task *task) {
    pthread_mutex_lock(&pool->lock);
    while (task->state == TASK_QUEUED)
        run_first(pool, 0);
    while (task->state != TASK_DONE)
        pthread_cond_wait(&pool->finished, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}
