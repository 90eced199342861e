/* The state of the library in one process of the engine. */
#ifndef PRELOAD_PROCESS_H
#define PRELOAD_PROCESS_H

#include "preload/shared.h"

extern struct process {
    struct tally *tally; /* a private one if the shared one is gone */
    char *folder;        /* --record, or NULL */
    uint32_t top;        /* --top N, or 0 */
    bool top_auto, fast;
} process;

/* Reads the options, the first time. */
void process_start(void);

/* One lock guards all our state. It is never held while the engine's own chain runs. */
void process_lock(void);
void process_unlock(void);

static inline bool process_records(void) {
    return process.folder && !process.tally->stopped;
}

/* Ends the recording in every process, with one message. */
void process_stop_recording(const struct error *error);

#endif
