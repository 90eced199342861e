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
    /* A message is one line, so that no part of a name in it can pass for a command of ours. */
    for (const char *at = text; *at; at++)
        text_stream_write(&stream, *at == '\n' ? (struct piece){"\\n", 2} : (struct piece){at, 1});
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
