/* A queue of marked zstd frames, each decompressed and checked whole, by threads if there are any.
 * One thread at a time may call these. */
#ifndef IO_FRAMES_H
#define IO_FRAMES_H

#include "io/device.h"
#include "io/marker.h"

#define FRAME_CUT_OFF "the zstd data is cut off in mid-frame"

struct frames;

/* Frames are read from `packed`, or by offset from `file` if that is not NULL. */
struct frames *frames_new(struct source *packed, const struct file_device *file, unsigned threads,
                          struct error *error);
void frames_free(struct frames *frames);

/* Gives the next frame's content, valid until the next call; `content->at` is NULL if what comes
 * next is not a marked frame. */
bool frames_next(struct frames *frames, struct bytes *content, struct error *error);

/* Implements source_skip_frames. */
bool frames_skip(struct frames *frames, uint64_t limit, uint64_t *done, struct error *error);

/* Always fails, with a message for one of libzstd's error codes. */
bool frame_fail(size_t code, struct error *error);

#endif
