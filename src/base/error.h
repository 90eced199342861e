/* Errors travel up as text; only cli prints them. */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include <stdbool.h>

#define PRINTF_LIKE(string, first) __attribute__((format(printf, string, first)))

struct error {
    char text[1024];
};

void error_set(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);
void error_set_memory(struct error *error);
bool error_is_memory(const struct error *error);

/* Puts "CONTEXT: " before the message. */
void error_prefix(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);

/* For `return fail(...)`. Macros, so that static analysis sees the false. */
#define fail(...) (error_set(__VA_ARGS__), false)
#define fail_in(...) (error_prefix(__VA_ARGS__), false)
#define fail_memory(error) (error_set_memory(error), false)

#endif
