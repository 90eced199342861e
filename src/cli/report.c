#include "cli/report.h"

#include "cli/text.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void report(const char *format, ...) {
    char text[2 * sizeof(struct error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fflush(stdout);
    flockfile(stderr);
    fputs("sample: ", stderr);
    struct text_stream stream = {.out = stderr, .terminal = true};
    text_stream_write(&stream, (struct piece){text, strlen(text)});
    text_stream_end(&stream);
    fputc('\n', stderr);
    funlockfile(stderr);
}

bool stdout_ok(struct error *error) {
    return !ferror(stdout) || fail(error, "cannot write to standard output: %s", strerror(errno));
}

bool use_colour(FILE *out) {
    const char *refusal = getenv("NO_COLOR"), *terminal = getenv("TERM");
    return isatty(fileno(out)) && !(refusal && *refusal) &&
           !(terminal && strcmp(terminal, "dumb") == 0);
}
