/* Writes marked, checksummed zstd frames (see io/marker.h). */
#ifndef IO_ENZSTD_H
#define IO_ENZSTD_H

#include "io/source.h"

struct enzstd;

struct frame_plan {
    bool only_rows;
    size_t plane; /* the size of a byte plane, each to be coded by its own statistics; or 0 */
    bool padded;  /* takes the same room whatever the bytes are, so that it can be rewritten */
};

struct enzstd *enzstd_new(struct error *error);
void enzstd_free(struct enzstd *self);

/* Writes `content` as one frame, or as several if it is too large. */
bool enzstd_write(struct enzstd *self, int fd, struct bytes content, struct frame_plan plan,
                  struct error *error);

/* The bytes that enzstd_write would write. */
bool enzstd_measure(struct enzstd *self, struct bytes content, struct frame_plan plan, size_t *size,
                    struct error *error);

#endif
