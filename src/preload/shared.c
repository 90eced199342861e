/* The tally, and the messages of `sample wrap`. The command links this file too. */
#include "preload/shared.h"
#include "dump/json.h"

#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

struct tally *tally_map(const char *path) {
    int fd = path ? open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW) : -1;
    struct stat status;
    void *tally = MAP_FAILED;
    if (fd < 0)
        return NULL;
    if (fstat(fd, &status) == 0 && status.st_size == sizeof(struct tally) &&
        status.st_uid == geteuid())
        tally = mmap(NULL, sizeof(struct tally), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    return tally == MAP_FAILED ? NULL : tally;
}

bool size_is_allowed(int64_t size) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ||
           (rlim_t)size <= limit.rlim_cur;
}

void wrap_say(const char *format, ...) {
    char line[512] = "sample: ";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + strlen(line), sizeof line - strlen(line), format, arguments);
    va_end(arguments);
    size_t length = strlen(line);
    for (size_t i = 0; i < length;) {
        struct utf8 next = utf8_next(line + i, length - i);
        if (!is_printable(next) || is_invisible(next.code))
            memset(line + i, '?', next.length);
        i += next.length;
    }
    line[length++] = '\n';
    struct pollfd out = {.fd = STDERR_FILENO, .events = POLLOUT};
    struct stat status;
    if (poll(&out, 1, 100) == 1 && out.revents == POLLOUT && fstat(out.fd, &status) == 0 &&
        (!S_ISREG(status.st_mode) || size_is_allowed(status.st_size + (int64_t)length)))
        (void)!write(out.fd, line, length);
}

/* llama.cpp's assertions name its sampler's file, which was once renamed. */
static bool has_sampler_inside(const char *bytes, size_t size) {
    static const char stem[] = "llama-sampl";
    const char *end = bytes + size, *at = bytes;
    while ((at = memmem(at, (size_t)(end - at), stem, sizeof stem - 1))) {
        at += sizeof stem - 1;
        if (end - at >= 7 && (memcmp(at, "er.cpp", 7) == 0 || memcmp(at, "ing.cpp", 7) == 0))
            return true;
    }
    return false;
}

void tally_warn_if_static(struct tally *tally, const char *path) {
    int fd = tally->saw_static ? -1 : open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    char name[PATH_MAX];
    if (fd < 0)
        return;
    size_t size = fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? (size_t)status.st_size : 0;
    char *bytes = size > 4 ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0) : MAP_FAILED;
    close(fd);
    if (bytes == MAP_FAILED)
        return;
    if (memcmp(bytes, "\177ELF", 4) == 0 && has_sampler_inside(bytes, size) &&
        !atomic_exchange(&tally->saw_static, true))
        wrap_say("warning: tokens cannot be seen: %s has llama.cpp linked statically; use a build "
                 "with BUILD_SHARED_LIBS=ON",
                 realpath(path, name) ? name : path);
    munmap(bytes, size);
}

static const char *why_nothing(const struct tally *tally) {
    if (tally->saw_backend)
        return ON_BACKEND;
    if (tally->saw_library)
        return "llama.cpp was loaded, but no sampler chain drew a token from a whole row";
    if (tally->loaded)
        return "nothing called llama.cpp's shared library; a build with BUILD_SHARED_LIBS=OFF has "
               "it linked statically, and cannot be seen";
    return "the program did not load our library; it may be linked statically, or be setuid";
}

static const char *plural(unsigned long count) {
    return count == 1 ? "" : "s";
}

static void report_recording(const struct tally *tally) {
    unsigned long rows = tally->rows, dumps = tally->dumps, bad = tally->unreplayable;
    char remark[96] = "";
    if (bad)
        snprintf(remark, sizeof remark, "; %lu cannot be replayed, and `sample info` says why",
                 bad);
    if (bad || !tally->quiet)
        wrap_say("recorded %lu token%s in %lu dump%s%s", rows, plural(rows), dumps, plural(dumps),
                 remark);
    if (tally->paused_rows)
        wrap_say("the recording paused for %lu token%s", (unsigned long)tally->paused_rows,
                 plural(tally->paused_rows));
    if (tally->unseen_rows || tally->saw_backend)
        wrap_say("some tokens are not recorded: %s",
                 tally->saw_backend ? why_nothing(tally)
                                    : "the chain was given only a part of their rows");
}

static void report_fast(const struct tally *tally) {
    static const char *const reasons[LEFT_COUNT] = {
        [LEFT_NO_GAIN] = "where we would be no faster",
        [LEFT_CHECKED] = "to check our results",
        [LEFT_ROW] = "with unusual rows",
        [LEFT_INLINED] = "in calls that its compiler has inlined",
        [LEFT_VERSION] = "since its version is not known",
        [LEFT_DIFFERED] = "after our results differed"};
    char list[400] = "";
    for (size_t i = 0, used = 0; i < LEFT_COUNT; i++, used = strlen(list))
        if (tally->left[i])
            snprintf(list + used, sizeof list - used, "%s %lu %s", used ? "," : "; the engine kept",
                     (unsigned long)tally->left[i], reasons[i]);
    wrap_say("--fast took %lu of %lu tokens%s", (unsigned long)tally->taken,
             (unsigned long)tally->tokens, list);
}

void tally_report(struct tally *tally) {
    if (atomic_exchange(&tally->reported, true))
        return;
    if (!tally->tokens) {
        if (!tally->has_inner_wrap)
            wrap_say("no token was seen: %s", why_nothing(tally));
        return;
    }
    if (tally->records && !tally->stopped)
        report_recording(tally);
    if (tally->fast && !tally->quiet)
        report_fast(tally);
}
