/* Decompresses zstd. Our marked frames are checked whole before use; other frames are streamed. */
#include "io/frames.h"
#include "io/interrupt.h"
#include "io/mapping.h"

#include <stdlib.h>
#include <string.h>
#include <zstd.h>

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
static bool decompress(struct unzstd *self, ZSTD_outBuffer *out, ZSTD_inBuffer *in,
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
        bool ok = decompress(self, out, &in, error);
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
    bool ok = decompress(self, out, &in, error);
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
