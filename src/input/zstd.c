/* Decompresses zstd. Our marked frames are checked whole before use, by threads if there are any.
 * Other frames are streamed. */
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
    struct unzstd *owner;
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

struct unzstd {
    struct device device;
    struct source *packed;
    const struct file_device *file; /* of `packed`, from which threads read by offset; or NULL */
    unsigned threads;
    struct thread_pool *pool;               /* NULL until threads are worth starting */
    struct worker workers[1 + MAX_WORKERS]; /* the first is the caller's */
    struct job jobs[MAX_WORKERS + SPARE_JOBS];
    size_t depth;           /* how many of them are used */
    uint64_t alone;         /* frames decompressed before the threads started */
    uint64_t given, queued; /* counts of jobs; job n lies at n % depth */
    struct bytes content;   /* what is left of a marked frame */

    ZSTD_DCtx *stream;
    bool in_frame; /* of the stream */
    bool may_hold; /* the stream may have output left that needs no input */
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

static bool decompress_frame(struct worker *worker, struct job *job, struct bytes packed,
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
    struct worker *worker = &job->owner->workers[thread];
    size_t got;
    job->ok =
        array_reserve(&worker->packed, &worker->capacity, job->marker.packed, 1, &job->error) &&
        file_read_at(job->owner->file, worker->packed, job->marker.packed, job->offset, &got,
                     &job->error) &&
        decompress_frame(worker, job, (struct bytes){worker->packed, got}, &job->error);
}

/* A marker that fails its check is only a skippable frame: the frame after it is still read. */
static bool peek_marker(struct unzstd *self, struct marker *marker, bool *found,
                        struct error *error) {
    struct bytes view;
    if (!source_starts_with(self->packed, "\x5B\x2A\x4D\x18\x10", found, error) ||
        (*found && !source_peek(self->packed, sizeof *marker, &view, error)))
        return false;
    if (!(*found = *found && view.count >= sizeof *marker))
        return true;
    memcpy(marker, view.at, sizeof *marker);
    struct marker expected = marker_make(marker->packed, marker->content, marker->only_rows);
    *found = memcmp(marker, &expected, sizeof expected) == 0 && marker->content && marker->packed &&
             marker->content <= MAX_FRAME_CONTENT &&
             marker->packed <= ZSTD_compressBound(MAX_FRAME_CONTENT);
    if (*found)
        source_expect(self->packed, marker->packed);
    return true;
}

static bool lies_in_file(const struct unzstd *self, const struct marker *marker) {
    uint64_t end = source_offset(self->packed) + sizeof *marker + marker->packed;
    return end <= (uint64_t)self->file->size;
}

/* An error only stops the queueing. It is reported when the queue is empty and it comes up again.
 */
static void enqueue(struct unzstd *self) {
    struct marker marker;
    struct error later;
    bool found;
    while (self->queued - self->given < self->depth && peek_marker(self, &marker, &found, &later) &&
           found && lies_in_file(self, &marker)) {
        struct job *job = &self->jobs[self->queued % self->depth];
        job->marker = marker;
        job->offset = source_offset(self->packed) + sizeof marker;
        job->owner = self;
        job->task = (struct task){.run = run_job, .argument = job};
        source_seek(self->packed, job->offset + marker.packed);
        thread_pool_submit(self->pool, &job->task);
        self->queued++;
    }
}

static const struct job *dequeue(struct unzstd *self) {
    struct job *job = &self->jobs[self->given++ % self->depth];
    thread_pool_wait(self->pool, &job->task);
    return job;
}

static bool next_alone(struct unzstd *self, struct error *error) {
    struct job *job = self->jobs;
    struct bytes packed;
    bool found;
    if (!peek_marker(self, &job->marker, &found, error))
        return false;
    if (!found)
        return true;
    source_take(self->packed, sizeof job->marker);
    if (!source_peek(self->packed, job->marker.packed, &packed, error) ||
        !decompress_frame(self->workers, job, packed, error))
        return false;
    source_take(self->packed, job->marker.packed);
    self->alone++;
    self->content = (struct bytes){job->content, job->marker.content};
    return true;
}

/* Between frames, sets `content` to that of the next one, if it is marked. */
static bool next_marked(struct unzstd *self, struct error *error) {
    if (self->content.count || self->in_frame)
        return true;
    if (self->threads && !self->pool && self->alone >= FRAMES_ALONE &&
        source_offset(self->packed) + WORTH_THREADS < (uint64_t)self->file->size &&
        !(self->pool = thread_pool_new(self->threads, error)))
        return false;
    if (self->pool)
        enqueue(self);
    if (self->given == self->queued)
        return next_alone(self, error);
    const struct job *job = dequeue(self);
    if (!job->ok)
        return fail(error, "%s", job->error.text);
    self->content = (struct bytes){job->content, job->marker.content};
    return true;
}

static bool may_skip(const struct marker *marker, uint64_t limit) {
    return marker->only_rows && marker->content <= limit;
}

static bool skip_frames(struct device *device, uint64_t limit, uint64_t *done,
                        struct error *error) {
    struct unzstd *self = (struct unzstd *)device;
    if (self->content.count || self->in_frame)
        return true;
    while (self->given < self->queued) {
        if (!may_skip(&self->jobs[self->given % self->depth].marker, limit - *done))
            return true;
        *done += dequeue(self)->marker.content;
    }
    for (;;) {
        struct marker marker;
        bool found;
        uint64_t passed;
        if (!peek_marker(self, &marker, &found, error))
            return false;
        if (!found || !may_skip(&marker, limit - *done))
            return true;
        if (!source_skip(self->packed, sizeof marker + marker.packed, &passed, error))
            return false;
        if (passed < sizeof marker + marker.packed)
            return fail(error, FRAME_CUT_OFF);
        *done += marker.content;
    }
}

/* A long frame is decompressed from the mapped file, this much at a time. To copy it first would
 * take a quarter longer. */
enum { MAPPED_STEP = 2 << 20 };

/* One call of libzstd, which stops at the end of a frame. */
static bool decompress_stream(struct unzstd *self, ZSTD_outBuffer *out, ZSTD_inBuffer *in,
                              struct error *error) {
    if (!self->stream) {
        if (!(self->stream = ZSTD_createDCtx()))
            return fail_memory(error);
        int largest = ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound;
        ZSTD_DCtx_setParameter(self->stream, ZSTD_d_windowLogMax, largest);
    }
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
        bool ok = decompress_stream(self, out, &in, error);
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
    bool ok = decompress_stream(self, out, &in, error);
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

static void close_unzstd(struct device *device) {
    struct unzstd *self = (struct unzstd *)device;
    thread_pool_free(self->pool);
    for (size_t i = 0; i < COUNT_OF(self->workers); i++) {
        ZSTD_freeDCtx(self->workers[i].context);
        free(self->workers[i].packed);
    }
    for (size_t i = 0; i < COUNT_OF(self->jobs); i++)
        free(self->jobs[i].content);
    ZSTD_freeDCtx(self->stream);
    source_close(self->packed);
    free(self);
}

struct device *unzstd_new(struct source *packed, const struct file_device *file, unsigned threads) {
    struct unzstd *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->device = (struct device){read_content, lend_content, skip_frames, close_unzstd};
    self->packed = packed;
    self->file = file;
    if (file && threads > 1)
        self->threads = threads < MAX_WORKERS ? threads : MAX_WORKERS;
    self->depth = self->threads + SPARE_JOBS;
    return &self->device;
}
