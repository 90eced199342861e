/* Where the time went, in llama.cpp's five lines or as JSON. */
#ifndef CLI_TIMINGS_H
#define CLI_TIMINGS_H

#include "cli/flags.h"

/* Times are in nanoseconds. */
struct timings {
    enum { TIMINGS_LLAMA, TIMINGS_JSON, TIMINGS_NONE } style;
    uint64_t start, total;
    uint64_t load, prompt_eval, eval, sample;
    uint64_t prompt_tokens; /* 0 if not known */
    uint64_t rows;
    bool counts_fallbacks;
    uint64_t fallbacks; /* rows that the fast path left to the reference */
};

/* Starts the clock, and reads --timings and --quiet. */
bool timings_start(struct timings *timings, const struct flags *flags, struct error *error);

/* Counts a row that took `read` to come and `sample` to work on. */
void timings_add_row(struct timings *timings, uint64_t read, uint64_t sample);

/* Adds the count of one workspace. The JSON of a command that never does so lacks the key. */
void timings_add_fallbacks(struct timings *timings, uint64_t rows);

/* Ends the total time early, so that cleanup does not count. */
void timings_stop(struct timings *timings);

void timings_print(const struct timings *timings);

#endif
