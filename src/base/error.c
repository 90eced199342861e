#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

void error_set(struct error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
    error->out_of_memory = false;
}

void error_set_memory(struct error *error) {
    error_set(error, "out of memory");
    error->out_of_memory = true;
}

void error_prefix(struct error *error, const char *format, ...) {
    struct error cause = *error;
    struct error context;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context.text, sizeof context.text, format, arguments);
    va_end(arguments);
    error_set(error, "%s: %s", context.text, cause.text);
    error->out_of_memory = cause.out_of_memory;
}
