#include "io/frames.h"

#include "base/array.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>
#include <zstd_errors.h>

/* A worker and a job each hold a frame, so these bound memory at 15 MiB. Threads start only for a
 * file with enough left in it to repay them. */
enum { MAX_WORKERS = 5, SPARE_JOBS = 3, FRAMES_ALONE = 3, WORTH_THREADS = 2 << 20 };

struct job {
    struct marker marker;
    uint64_t offset;
    unsigned char *content;
    size_t capacity;
    bool done, ok;
    struct error error;
};

struct worker {
    struct frames *frames;
    pthread_t thread;
    ZSTD_DCtx *context;
    unsigned char *packed;
    size_t capacity;
};

struct frames {
    struct source *packed;
    const struct file_device *file;
    unsigned threads, started;
    struct worker self, workers[MAX_WORKERS];
    struct job jobs[MAX_WORKERS + SPARE_JOBS];
    size_t depth;
    uint64_t alone; /* frames decompressed before the threads started */
    pthread_mutex_t lock;
    pthread_cond_t work, finished;
    uint64_t given, claimed, queued; /* counts of jobs; job n lies at n % depth */
    bool closing;
};

bool frame_fail(size_t code, struct error *error) {
    switch (ZSTD_getErrorCode(code)) {
    case ZSTD_error_checksum_wrong:
        return fail(error, "the zstd checksum failed: the file is damaged");
    case ZSTD_error_memory_allocation:
        return fail(error, "out of memory for the zstd window; compress with a smaller --long");
    case ZSTD_error_prefix_unknown:
        return fail(error, "the zstd data is damaged, or is followed by bytes that are not zstd");
    default:
        return fail(error, "the zstd data is damaged (%s)", ZSTD_getErrorName(code));
    }
}

static bool decompress(struct worker *worker, struct job *job, struct bytes packed,
                       struct error *error) {
    if (packed.count < job->marker.packed)
        return fail(error, FRAME_CUT_OFF);
    if (!worker->context && !(worker->context = ZSTD_createDCtx()))
        return fail_memory(error);
    if (!array_reserve(&job->content, &job->capacity, job->marker.content, 1, error))
        return false;
    size_t size = ZSTD_decompressDCtx(worker->context, job->content, job->marker.content, packed.at,
                                      job->marker.packed);
    if (ZSTD_isError(size))
        return frame_fail(size, error);
    return size == job->marker.content || fail(error, "the zstd data is damaged (a short frame)");
}

static bool fetch_and_decompress(struct worker *worker, struct job *job) {
    size_t got;
    return array_reserve(&worker->packed, &worker->capacity, job->marker.packed, 1, &job->error) &&
           file_read_at(worker->frames->file, worker->packed, job->marker.packed, job->offset, &got,
                        &job->error) &&
           decompress(worker, job, (struct bytes){worker->packed, got}, &job->error);
}

static void *work(void *argument) {
    struct worker *worker = argument;
    struct frames *frames = worker->frames;
    pthread_mutex_lock(&frames->lock);
    while (!frames->closing) {
        if (frames->claimed == frames->queued) {
            pthread_cond_wait(&frames->work, &frames->lock);
            continue;
        }
        struct job *job = &frames->jobs[frames->claimed++ % frames->depth];
        pthread_mutex_unlock(&frames->lock);
        job->ok = fetch_and_decompress(worker, job);
        pthread_mutex_lock(&frames->lock);
        job->done = true;
        pthread_cond_signal(&frames->finished);
    }
    pthread_mutex_unlock(&frames->lock);
    return NULL;
}

/* Signals are left to the caller's threads. A thread that will not start costs only speed. */
static void start_workers(struct frames *frames) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    frames->depth = frames->threads + SPARE_JOBS;
    for (; frames->started < frames->threads; frames->started++) {
        struct worker *worker = &frames->workers[frames->started];
        worker->frames = frames;
        if (pthread_create(&worker->thread, NULL, work, worker) != 0)
            break;
    }
    frames->threads = 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* A marker that fails its check is only a skippable frame: the frame after it is still read. */
static bool peek_marker(struct frames *frames, struct marker *marker, bool *found,
                        struct error *error) {
    struct bytes view;
    if (!source_starts_with(frames->packed, "\x5B\x2A\x4D\x18\x10", found, error) ||
        (*found && !source_peek(frames->packed, sizeof *marker, &view, error)))
        return false;
    if (!(*found = *found && view.count >= sizeof *marker))
        return true;
    memcpy(marker, view.at, sizeof *marker);
    struct marker expected = marker_make(marker->packed, marker->content, marker->only_rows);
    *found = memcmp(marker, &expected, sizeof expected) == 0 && marker->content && marker->packed &&
             marker->content <= MAX_FRAME_CONTENT &&
             marker->packed <= ZSTD_compressBound(MAX_FRAME_CONTENT);
    if (*found)
        source_expect(frames->packed, marker->packed);
    return true;
}

static bool lies_in_file(const struct frames *frames, const struct marker *marker) {
    uint64_t end = source_offset(frames->packed) + sizeof *marker + marker->packed;
    return end <= (uint64_t)frames->file->size;
}

/* Whatever stops this is met again, in its turn, once the queue has drained. */
static void enqueue(struct frames *frames) {
    struct marker marker;
    struct error later;
    bool found;
    while (frames->queued - frames->given < frames->depth &&
           peek_marker(frames, &marker, &found, &later) && found && lies_in_file(frames, &marker)) {
        struct job *job = &frames->jobs[frames->queued % frames->depth];
        job->marker = marker;
        job->offset = source_offset(frames->packed) + sizeof marker;
        job->done = false;
        source_seek(frames->packed, job->offset + marker.packed);
        pthread_mutex_lock(&frames->lock);
        frames->queued++;
        pthread_mutex_unlock(&frames->lock);
        pthread_cond_signal(&frames->work);
    }
}

static const struct job *dequeue(struct frames *frames) {
    const struct job *job = &frames->jobs[frames->given++ % frames->depth];
    pthread_mutex_lock(&frames->lock);
    while (!job->done)
        pthread_cond_wait(&frames->finished, &frames->lock);
    pthread_mutex_unlock(&frames->lock);
    return job;
}

static bool next_alone(struct frames *frames, struct bytes *content, struct error *error) {
    struct job *job = frames->jobs;
    struct bytes packed;
    bool found;
    if (!peek_marker(frames, &job->marker, &found, error))
        return false;
    if (!found)
        return true;
    source_take(frames->packed, sizeof job->marker);
    if (!source_peek(frames->packed, job->marker.packed, &packed, error) ||
        !decompress(&frames->self, job, packed, error))
        return false;
    source_take(frames->packed, job->marker.packed);
    frames->alone++;
    *content = (struct bytes){job->content, job->marker.content};
    return true;
}

bool frames_next(struct frames *frames, struct bytes *content, struct error *error) {
    *content = (struct bytes){0};
    if (frames->threads && frames->alone >= FRAMES_ALONE &&
        source_offset(frames->packed) + WORTH_THREADS < (uint64_t)frames->file->size)
        start_workers(frames);
    if (frames->started)
        enqueue(frames);
    if (frames->given == frames->queued)
        return next_alone(frames, content, error);
    const struct job *job = dequeue(frames);
    if (!job->ok)
        return fail(error, "%s", job->error.text);
    *content = (struct bytes){job->content, job->marker.content};
    return true;
}

static bool may_skip(const struct marker *marker, uint64_t limit) {
    return marker->only_rows && marker->content <= limit;
}

bool frames_skip(struct frames *frames, uint64_t limit, uint64_t *done, struct error *error) {
    while (frames->given < frames->queued) {
        if (!may_skip(&frames->jobs[frames->given % frames->depth].marker, limit - *done))
            return true;
        *done += dequeue(frames)->marker.content;
    }
    for (;;) {
        struct marker marker;
        bool found;
        uint64_t passed;
        if (!peek_marker(frames, &marker, &found, error))
            return false;
        if (!found || !may_skip(&marker, limit - *done))
            return true;
        if (!source_skip(frames->packed, sizeof marker + marker.packed, &passed, error))
            return false;
        if (passed < sizeof marker + marker.packed)
            return fail(error, FRAME_CUT_OFF);
        *done += marker.content;
    }
}

struct frames *frames_new(struct source *packed, const struct file_device *file, unsigned threads,
                          struct error *error) {
    struct frames *frames = calloc(1, sizeof *frames);
    if (!frames) {
        (void)fail_memory(error);
        return NULL;
    }
    frames->packed = packed;
    frames->file = file;
    if (file && threads > 1)
        frames->threads = threads < MAX_WORKERS ? threads : MAX_WORKERS;
    pthread_mutex_init(&frames->lock, NULL);
    pthread_cond_init(&frames->work, NULL);
    pthread_cond_init(&frames->finished, NULL);
    return frames;
}

void frames_free(struct frames *frames) {
    if (!frames)
        return;
    pthread_mutex_lock(&frames->lock);
    frames->closing = true;
    pthread_cond_broadcast(&frames->work);
    pthread_mutex_unlock(&frames->lock);
    for (unsigned i = 0; i < frames->started; i++) {
        pthread_join(frames->workers[i].thread, NULL);
        ZSTD_freeDCtx(frames->workers[i].context);
        free(frames->workers[i].packed);
    }
    for (size_t i = 0; i < MAX_WORKERS + SPARE_JOBS; i++)
        free(frames->jobs[i].content);
    ZSTD_freeDCtx(frames->self.context);
    pthread_cond_destroy(&frames->work);
    pthread_cond_destroy(&frames->finished);
    pthread_mutex_destroy(&frames->lock);
    free(frames);
}
