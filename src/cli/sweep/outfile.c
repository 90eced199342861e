#include "cli/sweep/outfile.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_another_kind(const char *path, const char *start) {
    struct stat status;
    char bytes[16] = "";
    if (strcmp(path, "-") == 0 || stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return false;
    FILE *old = fopen(path, "r");
    size_t count = old ? fread(bytes, 1, sizeof bytes - 1, old) : 0;
    if (old)
        fclose(old);
    return strncmp(bytes, start, count < strlen(start) ? count : strlen(start)) != 0;
}

bool outfile_open(struct outfile *file, const char *path, const char *start, struct error *error) {
    if (is_another_kind(path, start))
        return fail(error,
                    "%s exists and is a different kind of file, so it was not replaced; remove it, "
                    "or give another name",
                    path);
    file->path = path;
    if (!sink_open(&file->sink, path, error))
        return fail_in(error, "%s", path);
    int copy = dup(file->sink.fd);
    if (copy >= 0 && (file->stream = fdopen(copy, "w")))
        return true;
    error_set(error, "%s: %s", path, strerror(errno));
    if (copy >= 0)
        close(copy);
    return false;
}

bool outfile_ok(const struct outfile *file, struct error *error) {
    return !ferror(file->stream) || fail(error, "%s: %s", file->path, strerror(errno));
}

bool outfile_finish(struct outfile *file, struct error *error) {
    fflush(file->stream);
    return outfile_ok(file, error) &&
           (sink_finish(&file->sink, error) || fail_in(error, "%s", file->path));
}

void outfile_free(struct outfile *file) {
    if (file->stream)
        fclose(file->stream);
    if (file->path)
        sink_free(&file->sink);
    *file = (struct outfile){0};
}
