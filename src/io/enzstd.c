#include "io/enzstd.h"

#include "io/marker.h"
#include "io/sink.h"

#include <stdlib.h>
#include <string.h>
#define ZSTD_STATIC_LINKING_ONLY /* for the name of one parameter, which may be refused */
#include <zstd.h>

enum { LEVEL = 1, SEARCH_STEP = 1024, HUFFMAN_LITERALS = 1, SKIPPABLE_HEADER = 8 };

struct enzstd {
    ZSTD_CCtx *context;
    unsigned char frame[sizeof(struct marker) + ZSTD_COMPRESSBOUND(MAX_FRAME_CONTENT)];
};

struct enzstd *enzstd_new(struct error *error) {
    struct enzstd *self = malloc(sizeof *self);
    if (!self || !(self->context = ZSTD_createCCtx())) {
        free(self);
        (void)fail_memory(error);
        return NULL;
    }
    ZSTD_CCtx_setParameter(self->context, ZSTD_c_compressionLevel, LEVEL);
    ZSTD_CCtx_setParameter(self->context, ZSTD_c_checksumFlag, 1);
    return self;
}

void enzstd_free(struct enzstd *self) {
    if (self)
        ZSTD_freeCCtx(self->context);
    free(self);
}

static void pad(ZSTD_outBuffer *out, size_t size) {
    uint32_t skippable[] = {ZSTD_MAGIC_SKIPPABLE_START,
                            (uint32_t)(size - out->pos - SKIPPABLE_HEADER)};
    memset((char *)out->dst + out->pos, 0, size - out->pos);
    memcpy((char *)out->dst + out->pos, skippable, sizeof skippable);
    out->pos = size;
}

/* A plane of logits has skewed bytes but few true repeats. Short matches there save under 1% and
 * slow unpacking by a third, so only long runs are looked for. That alone would also turn off the
 * coding of single bytes, which is all the gain. */
static void choose_search(ZSTD_CCtx *context, bool sparse) {
    size_t result =
        ZSTD_CCtx_setParameter(context, ZSTD_c_literalCompressionMode, HUFFMAN_LITERALS);
    ZSTD_CCtx_setParameter(context, ZSTD_c_targetLength,
                           sparse && !ZSTD_isError(result) ? SEARCH_STEP : 0);
}

/* Compresses a frame's worth of `content` from `*done` on, to `*size` bytes of `self->frame`. */
static bool compress(struct enzstd *self, struct bytes content, struct frame_plan plan,
                     size_t *done, size_t *size, struct error *error) {
    size_t first = *done;
    size_t end =
        content.count - first > MAX_FRAME_CONTENT ? first + MAX_FRAME_CONTENT : content.count;
    struct marker marker;
    ZSTD_outBuffer out = {self->frame + sizeof marker, sizeof self->frame - sizeof marker, 0};
    choose_search(self->context, plan.plane);
    ZSTD_CCtx_setPledgedSrcSize(self->context, end - first);
    while (*done < end) {
        size_t stop = plan.plane ? (*done / plan.plane + 1) * plan.plane : end;
        if (stop + plan.plane > content.count || stop > end)
            stop = end;
        ZSTD_inBuffer in = {content.at, stop, *done};
        size_t left =
            ZSTD_compressStream2(self->context, &out, &in, stop == end ? ZSTD_e_end : ZSTD_e_flush);
        if (left)
            return fail(error, "zstd: %s",
                        ZSTD_isError(left) ? ZSTD_getErrorName(left) : "no room");
        *done = stop;
    }
    if (plan.padded)
        pad(&out, ZSTD_compressBound(end - first) + SKIPPABLE_HEADER);
    marker = marker_make((uint32_t)out.pos, (uint32_t)(end - first), plan.only_rows);
    memcpy(self->frame, &marker, sizeof marker);
    *size = sizeof marker + out.pos;
    return true;
}

bool enzstd_write(struct enzstd *self, int fd, struct bytes content, struct frame_plan plan,
                  struct error *error) {
    for (size_t done = 0, size; done < content.count;)
        if (!compress(self, content, plan, &done, &size, error) ||
            !write_all(fd, self->frame, size, error))
            return false;
    return true;
}

bool enzstd_measure(struct enzstd *self, struct bytes content, struct frame_plan plan, size_t *size,
                    struct error *error) {
    *size = 0;
    for (size_t done = 0, part; done < content.count; *size += part)
        if (!compress(self, content, plan, &done, &part, error))
            return false;
    return true;
}
