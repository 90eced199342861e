/* A file of prompts: one on each line, as plain text or as JSON lines. */
#ifndef FORMAT_PROMPTS_H
#define FORMAT_PROMPTS_H

#include "base/error.h"

#include <stdint.h>
#include <stdio.h>

#define PROMPTS_FORMATS "text|jsonl"
enum prompts_format { PROMPTS_TEXT, PROMPTS_JSONL, PROMPTS_ANY };

/* A zeroed one can be freed. */
struct prompts {
    uint64_t count, hash; /* of the whole file */
    char *text;           /* see prompts_next */
    size_t capacity;
    FILE *chosen; /* a temporary file, so that memory does not grow with the prompts */
};

/* Reads and checks the whole file, or standard input for "-", and keeps prompts `first` to `end`
 * - 1.
 */
bool prompts_open(struct prompts *prompts, const char *path, enum prompts_format format,
                  uint64_t first, uint64_t end, struct error *error);

/* Sets `text` to the next of those, which must exist. */
bool prompts_next(struct prompts *prompts, struct error *error);
void prompts_free(struct prompts *prompts);

#endif
