/* Works on rows in several threads, and hands the results over in the order of the rows. */
#ifndef CLI_PIPELINE_H
#define CLI_PIPELINE_H

#include "cli/session.h"

enum pipeline_step { PIPELINE_MORE, PIPELINE_DONE, PIPELINE_FAILED };

struct pipeline {
    struct session *session; /* gives the rows, and gets their timings */
    void *context;
    size_t result_size;

    /* With 1, each result is committed before the next row is read, while its slot is still valid.
     */
    unsigned threads;
    bool slow_rows; /* so the other threads are worth starting after the first row */

    /* `thread` is below `threads`; 0 is the caller's. A failure here, or of the input, ends the
     * run after the results of all earlier rows were committed. */
    bool (*work)(void *context, unsigned thread, const struct row_buffer *buffer, void *result,
                 struct error *error);

    /* One at a time, on any of the threads. */
    enum pipeline_step (*commit)(void *context, const void *result, struct error *error);
};

bool pipeline_run(const struct pipeline *pipeline, struct error *error);

#endif
