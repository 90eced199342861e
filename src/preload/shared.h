/* What `sample wrap` and the preloaded library share: the options, which travel in the environment,
 * and a tally in a mapped file, to which every process of the engine adds. */
#ifndef PRELOAD_SHARED_H
#define PRELOAD_SHARED_H

#include "lib/base.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdint.h>

#define ENV_RECORD "SAMPLE_WRAP_RECORD" /* an absolute path */
#define ENV_TOP "SAMPLE_WRAP_TOP"
#define ENV_FAST "SAMPLE_WRAP_FAST"
#define ENV_TALLY "SAMPLE_WRAP_TALLY"
#define ENV_PID "SAMPLE_WRAP_PID" /* of the process that `sample wrap` became */

/* Why --fast left a token to the engine. */
enum left {
    LEFT_NO_GAIN,
    LEFT_CHECKED,
    LEFT_ROW,
    LEFT_INLINED,
    LEFT_VERSION,
    LEFT_DIFFERED,
    LEFT_COUNT
};

enum { MAX_WRITERS = 32, DUMP_NAME_SIZE = 64 };
enum { WRITE_NONE, WRITE_CLAIMED, WRITE_BEGUN };

struct tally {
    bool records, fast, quiet;
    uint64_t max_size; /* --max-size, or 0 */
    atomic_bool loaded, saw_library, saw_backend, stopped, differed, reported;
    atomic_bool saw_static, paused;
    atomic_bool over_size;      /* the watcher has found nothing more to delete */
    _Atomic uint64_t bytes;     /* written to dumps */
    atomic_bool has_inner_wrap; /* which counts the tokens of its own program */
    atomic_uint last_number;    /* in a dump's name */
    atomic_ulong dumps, unreplayable, rows, unseen_rows, paused_rows, tokens, taken,
        left[LEFT_COUNT];

    /* Writes in progress. A kill can cut one short; the file is then cut back to `whole` bytes. */
    struct write_in_progress {
        atomic_int state;
        _Atomic int64_t whole;
        char name[DUMP_NAME_SIZE];
    } writes[MAX_WRITERS];
};

/* NULL on failure. It stays mapped. */
struct tally *tally_map(const char *path);

/* Says at once, and only once, if this program has llama.cpp linked into it. */
void tally_warn_if_static(struct tally *tally, const char *path);

#define ON_BACKEND "the engine sampled on its backend (the GPU); run it without --backend-sampling"

/* Prints the lines that end a run, unless that has been done. */
void tally_report(struct tally *tally);

/* A line on stderr. It is dropped if it could block or raise a signal. */
void wrap_say(const char *format, ...) PRINTF_LIKE(1, 2);

/* Whether a file may have this size. A write past the limit would raise SIGXFSZ. */
bool size_is_allowed(int64_t size);

#endif
