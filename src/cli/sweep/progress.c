#include "cli/sweep/progress.h"

#include "base/clock.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* Nanoseconds before the first bar, so that a short run shows none, and between bars. */
#define PAUSE 200000000

enum { BAR_WIDTH = 24, LINE_SIZE = 128 };

struct duration {
    char text[32];
};

bool progress_is_possible(void) {
    const char *terminal = getenv("TERM");
    return isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
}

struct progress progress_start(uint64_t total) {
    uint64_t now = clock_ns();
    return (struct progress){
        .total = total, .unit = "rows", .start = now, .next_draw = now + PAUSE, .on = true};
}

static struct duration duration_of(double seconds) {
    struct duration result;
    unsigned whole = seconds < 1e9 ? (unsigned)(seconds + 0.5) : 1000000000;
    if (whole < 3600)
        snprintf(result.text, sizeof result.text, "%u:%02u", whole / 60, whole % 60);
    else
        snprintf(result.text, sizeof result.text, "%u:%02u:%02u", whole / 3600, whole / 60 % 60,
                 whole % 60);
    return result;
}

/* What matters most comes first, since a narrow terminal loses the end. */
static void describe(char line[LINE_SIZE], const struct progress *progress, uint64_t done,
                     double seconds) {
    uint64_t total = progress->total;
    if (done > total) {
        snprintf(line, LINE_SIZE, "%" PRIu64 " %s in %s, %.1f a second", done, progress->unit,
                 duration_of(seconds).text, (double)done / seconds);
        return;
    }
    double share = (double)done / (double)total;
    char bar[BAR_WIDTH + 1] = "";
    memset(bar, '.', BAR_WIDTH);
    memset(bar, '#', (size_t)(share * BAR_WIDTH));
    snprintf(line, LINE_SIZE, "%3d%% %s left [%s] %" PRIu64 " of %" PRIu64 " %s",
             (int)(100 * share), duration_of(seconds / share - seconds).text, bar, done, total,
             progress->unit);
}

void progress_show(struct progress *progress, uint64_t done) {
    uint64_t now = progress->on ? clock_ns() : 0;
    if (!progress->on || now < progress->next_draw)
        return;
    char line[LINE_SIZE];
    struct winsize window;
    bool sized = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0;
    describe(line, progress, done, (double)(now - progress->start) / 1e9);
    fprintf(stderr, "\r%.*s\033[K", sized ? window.ws_col - 1 : 79, line);
    fflush(stderr);
    progress->next_draw = now + PAUSE;
    progress->drawn = true;
}

void progress_clear(struct progress *progress) {
    if (progress->drawn) {
        fputs("\r\033[K", stderr);
        fflush(stderr);
    }
    progress->drawn = false;
}
