#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define NO_MEMORY "out of memory"

void error_set(struct error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
}

void error_set_memory(struct error *error) {
    error_set(error, NO_MEMORY);
}

/* A context only ever comes before the message. */
bool error_is_memory(const struct error *error) {
    size_t length = strlen(error->text), wanted = strlen(NO_MEMORY);
    return length >= wanted && strcmp(error->text + length - wanted, NO_MEMORY) == 0;
}

void error_prefix(struct error *error, const char *format, ...) {
    struct error cause = *error;
    struct error context;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context.text, sizeof context.text, format, arguments);
    va_end(arguments);
    error_set(error, "%s: %s", context.text, cause.text);
}
