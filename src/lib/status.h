/* From the library's inner errors to the public codes. */
#ifndef LIB_STATUS_H
#define LIB_STATUS_H

#include "lib/base.h"
#include "sample.h"

#include <stdio.h>
#include <string.h>

/* `code` is what the failure means, unless memory ran out. */
static inline sample_status status_of(bool ok, sample_status code, const struct error *cause,
                                      sample_error *error) {
    if (ok)
        return SAMPLE_OK;
    if (error)
        snprintf(error->message, sizeof error->message, "%.*s", (int)sizeof error->message - 1,
                 cause->text);
    return error_is_memory(cause) ? SAMPLE_ERROR_MEMORY : code;
}

static inline sample_status bad_argument(const struct error *cause, sample_error *error) {
    return status_of(false, SAMPLE_ERROR_ARGUMENT, cause, error);
}

/* For `given(pointer)` in a function that has a `struct error cause`. */
#define given(pointer) ((pointer) || fail(&cause, "`%s` is NULL", #pointer))

static inline bool token_exists(int32_t token, uint32_t vocab_size, struct error *cause) {
    return (uint32_t)token < vocab_size ||
           fail(cause, "there is no token %d in a vocabulary of %u", token, vocab_size);
}

#endif
