/* Decompresses zstd. */
#include "input/source.h"

#include <stdlib.h>
#include <string.h>
#include <zstd.h>
#include <zstd_errors.h>

/* Each thread and each job holds one frame, so these bound the memory at 16 MiB. Threads start only
 * if enough of the file is left to be worth it. */
enum { MAX_WORKERS = 5, SPARE_JOBS = 3, FRAMES_ALONE = 3, WORTH_THREADS = 2 << 20 };

struct job {
    struct task task;
    struct frames *frames;
    struct marker marker;
    uint64_t offset;
    unsigned char *content;
    size_t capacity;
    bool ok;
    struct error error;
};

/* One thread's buffers. */
struct worker {
    ZSTD_DCtx *context;
    unsigned char *packed;
    size_t capacity;
};

struct frames {
    struct source *packed;
    const struct file_device *file;
    unsigned threads;
    struct thread_pool *pool;               /* NULL until threads are worth starting */
    struct worker workers[1 + MAX_WORKERS]; /* the first is the caller's */
    struct job jobs[MAX_WORKERS + SPARE_JOBS];
    size_t depth;           /* how many of them are used */
    uint64_t alone;         /* frames decompressed before the threads started */
    uint64_t given, queued; /* counts of jobs; job n lies at n % depth */
};

/* Always fails, with a message for one of libzstd's error codes. */
static bool frame_fail(size_t code, struct error *error) {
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

#define FRAME_CUT_OFF "the zstd data is cut off in mid-frame"

static bool frames_decompress(struct worker *worker, struct job *job, struct bytes packed,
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

static void run_job(void *argument, unsigned thread) {
    struct job *job = argument;
    struct worker *worker = &job->frames->workers[thread];
    size_t got;
    job->ok =
        array_reserve(&worker->packed, &worker->capacity, job->marker.packed, 1, &job->error) &&
        file_read_at(job->frames->file, worker->packed, job->marker.packed, job->offset, &got,
                     &job->error) &&
        frames_decompress(worker, job, (struct bytes){worker->packed, got}, &job->error);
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

/* An error only stops the queueing. It is reported when the queue is empty and it comes up again.
 */
static void enqueue(struct frames *frames) {
    struct marker marker;
    struct error later;
    bool found;
    while (frames->queued - frames->given < frames->depth &&
           peek_marker(frames, &marker, &found, &later) && found && lies_in_file(frames, &marker)) {
        struct job *job = &frames->jobs[frames->queued % frames->depth];
        job->marker = marker;
        job->offset = source_offset(frames->packed) + sizeof marker;
        job->frames = frames;
        job->task = (struct task){.run = run_job, .argument = job};
        source_seek(frames->packed, job->offset + marker.packed);
        thread_pool_submit(frames->pool, &job->task);
        frames->queued++;
    }
}

static const struct job *dequeue(struct frames *frames) {
    struct job *job = &frames->jobs[frames->given++ % frames->depth];
    thread_pool_wait(frames->pool, &job->task);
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
        !frames_decompress(frames->workers, job, packed, error))
        return false;
    source_take(frames->packed, job->marker.packed);
    frames->alone++;
    *content = (struct bytes){job->content, job->marker.content};
    return true;
}

/* Gives the next frame's content, valid until the next call; `content->at` is NULL if what comes
 * next is not a marked frame. */
static bool frames_next(struct frames *frames, struct bytes *content, struct error *error) {
    *content = (struct bytes){0};
    if (frames->threads && !frames->pool && frames->alone >= FRAMES_ALONE &&
        source_offset(frames->packed) + WORTH_THREADS < (uint64_t)frames->file->size &&
        !(frames->pool = thread_pool_new(frames->threads, error)))
        return false;
    if (frames->pool)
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

/* Implements source_skip_frames. */
static bool frames_skip(struct frames *frames, uint64_t limit, uint64_t *done,
                        struct error *error) {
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

/* Frames are read from `packed`, or by offset from `file` if that is not NULL. */
static struct frames *frames_new(struct source *packed, const struct file_device *file,
                                 unsigned threads, struct error *error) {
    struct frames *frames = calloc(1, sizeof *frames);
    if (!frames) {
        (void)fail_memory(error);
        return NULL;
    }
    frames->packed = packed;
    frames->file = file;
    if (file && threads > 1)
        frames->threads = threads < MAX_WORKERS ? threads : MAX_WORKERS;
    frames->depth = frames->threads + SPARE_JOBS;
    return frames;
}

static void frames_free(struct frames *frames) {
    if (!frames)
        return;
    thread_pool_free(frames->pool);
    for (size_t i = 0; i < 1 + MAX_WORKERS; i++) {
        ZSTD_freeDCtx(frames->workers[i].context);
        free(frames->workers[i].packed);
    }
    for (size_t i = 0; i < MAX_WORKERS + SPARE_JOBS; i++)
        free(frames->jobs[i].content);
    free(frames);
}

/* Decompresses zstd. Our marked frames are checked whole before use; other frames are streamed. */

/* A long frame is decompressed from the mapped file, this much at a time. To copy it first would
 * take a quarter longer. */
enum { MAPPED_STEP = 2 << 20 };

struct unzstd {
    struct device device;
    struct source *packed;
    struct frames *frames;
    struct bytes content; /* what is left of a marked frame */
    ZSTD_DCtx *stream;
    bool in_frame; /* of the stream */
    bool may_hold; /* the stream may have output left that needs no input */
};

static bool next_marked(struct unzstd *self, struct error *error) {
    return self->content.count || self->in_frame ||
           frames_next(self->frames, &self->content, error);
}

static bool start_stream(struct unzstd *self, struct error *error) {
    if (!(self->stream = ZSTD_createDCtx()))
        return fail_memory(error);
    int largest = ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound;
    ZSTD_DCtx_setParameter(self->stream, ZSTD_d_windowLogMax, largest);
    return true;
}

/* One call of libzstd, which stops at the end of a frame. */
static bool unzstd_decompress(struct unzstd *self, ZSTD_outBuffer *out, ZSTD_inBuffer *in,
                              struct error *error) {
    if (!self->stream && !start_stream(self, error))
        return false;
    size_t hint = ZSTD_decompressStream(self->stream, out, in);
    if (ZSTD_isError(hint))
        return frame_fail(hint, error);
    self->in_frame = hint != 0;
    self->may_hold = self->in_frame && out->pos == out->size;
    return true;
}

/* Maps the file's next bytes, if we are in mid-frame and none are buffered. If the file has lost
 * some of them, the others are read instead, so that every row before the loss is given. */
static const void *map_step(struct unzstd *self, struct mapping **mapping) {
    uint64_t offset = source_offset(self->packed);
    if (!self->in_frame || offset != source_arrived(self->packed) || interrupt_signal)
        return NULL;
    const void *at = source_map(self->packed, MAPPED_STEP, 1, mapping);
    struct error shrank;
    if (!at || mapping_intact(*mapping, at, MAPPED_STEP, &shrank))
        return at;
    mapping_release(*mapping);
    source_seek(self->packed, offset);
    return NULL;
}

static bool stream_step(struct unzstd *self, ZSTD_outBuffer *out, bool *ended,
                        struct error *error) {
    uint64_t offset = source_offset(self->packed);
    struct mapping *mapping = NULL;
    ZSTD_inBuffer in = {map_step(self, &mapping), MAPPED_STEP, 0};
    if (in.src) {
        bool ok = unzstd_decompress(self, out, &in, error);
        /* A file that shrank reads as zeros, which libzstd would call corrupt. */
        ok = mapping_intact(mapping, in.src, ok ? in.pos : in.size, error) && ok;
        mapping_release(mapping);
        source_seek(self->packed, offset + in.pos);
        return ok;
    }
    struct bytes view;
    source_expect(self->packed, 0);
    if (!source_peek(self->packed, !self->may_hold, &view, error))
        return false;
    *ended = !view.count && !self->may_hold;
    if (*ended)
        return !self->in_frame || fail(error, FRAME_CUT_OFF);
    in = (ZSTD_inBuffer){view.at, view.count, 0};
    bool ok = unzstd_decompress(self, out, &in, error);
    source_take(self->packed, in.pos);
    return ok;
}

static bool read_content(struct device *device, void *into, size_t room, size_t *got,
                         struct error *error) {
    struct unzstd *self = (struct unzstd *)device;
    ZSTD_outBuffer out = {into, room, 0};
    for (bool ended = false; !ended && !out.pos;) {
        if (!next_marked(self, error))
            return false;
        if (self->content.count) {
            out.pos = room < self->content.count ? room : self->content.count;
            memcpy(into, self->content.at, out.pos);
            self->content.at += out.pos;
            self->content.count -= out.pos;
        } else if (!stream_step(self, &out, &ended, error)) {
            return false;
        }
    }
    *got = out.pos;
    return true;
}

static bool lend_content(struct device *device, struct bytes *view, struct error *error) {
    struct unzstd *self = (struct unzstd *)device;
    if (!next_marked(self, error))
        return false;
    *view = self->content;
    self->content.count = 0;
    return true;
}

static bool skip_frames(struct device *device, uint64_t limit, uint64_t *done,
                        struct error *error) {
    struct unzstd *self = (struct unzstd *)device;
    return self->content.count || self->in_frame || frames_skip(self->frames, limit, done, error);
}

static void close_unzstd(struct device *device) {
    struct unzstd *self = (struct unzstd *)device;
    frames_free(self->frames);
    ZSTD_freeDCtx(self->stream);
    source_close(self->packed);
    free(self);
}

struct device *unzstd_new(struct source *packed, const struct file_device *file, unsigned threads,
                          struct error *error) {
    struct frames *frames = frames_new(packed, file, threads, error);
    struct unzstd *self = frames ? malloc(sizeof *self) : NULL;
    if (!self) {
        frames_free(frames);
        (void)fail_memory(error);
        return NULL;
    }
    *self = (struct unzstd){.device = {read_content, lend_content, skip_frames, close_unzstd},
                            .packed = packed,
                            .frames = frames};
    return &self->device;
}
