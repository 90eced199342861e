/* Before each zstd frame that we write stands a skippable frame, which zstd itself ignores. It
 * lets a reader check the frame whole, give it to another thread, or pass over it. */
#ifndef IO_MARKER_H
#define IO_MARKER_H

#include <stdint.h>

#define MARKER_MAGIC 0x184D2A5BU

/* The most content in a frame: a row of 2^18 f32 logits, and some to spare. */
#define MAX_FRAME_CONTENT ((1U << 20) + (1U << 12))

struct marker {
    uint32_t magic, length; /* of the skippable frame; the length is that of the next four fields */
    uint32_t packed;        /* the bytes up to the next marker */
    uint32_t content;
    uint32_t only_rows; /* 1 if no part of a header is among them, else 0 */
    uint32_t check;     /* no frame's checksum covers the marker */
};

static inline struct marker marker_make(uint32_t packed, uint32_t content, uint32_t only_rows) {
    return (struct marker){MARKER_MAGIC, 16,        packed,
                           content,      only_rows, ~(packed + content + only_rows)};
}

#endif
