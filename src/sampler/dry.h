/* DRY's search for tokens that would extend a repeat of the history. */
#ifndef SAMPLER_DRY_H
#define SAMPLER_DRY_H

#include "sampler/settings.h"

/* The token's logit falls by multiplier * base^exponent. */
struct dry_penalty {
    int32_t token;
    int32_t exponent;
};

struct dry;

/* Sequence breakers need `context->pieces`. The prompt is not pushed here. */
struct dry *dry_new(const struct settings *settings, const struct context *context,
                    struct error *error);
void dry_free(struct dry *dry); /* NULL too */
void dry_push(struct dry *dry, int32_t token);

/* The penalties for the next row, each token at most once, valid until the next call.
 * NULL, with a count of 0, where the history since the last breaker is too short to search. */
const struct dry_penalty *dry_penalties(struct dry *dry, size_t *count);

#endif
