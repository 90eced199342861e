#include "cli/sweep/files.h"

#include "base/checked.h"
#include "cli/session.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

/* Whether the rows can be passed over without being parsed or decompressed. */
static bool is_seekable(const struct header *header) {
    return header->compressed
               ? header->planes
               : strcmp(header->format, "native") == 0 || strcmp(header->format, "headerless") == 0;
}

/* With `quickly`, fails if the rows would have to be read. */
static bool count_rows(char *const *file, const struct flags *flags, bool quickly, uint64_t *first,
                       uint64_t *count, struct error *error) {
    struct input_options options = {.files = file, .file_count = 1};
    struct stat status;
    if (strcmp(*file, "-") == 0 || (stat(*file, &status) == 0 && !S_ISREG(status.st_mode)))
        return fail(error, "%s is not a regular file, so its rows cannot be counted", *file);
    struct input *input =
        read_input_flags(flags, &options, error) ? input_open(&options, error) : NULL;
    if (!input)
        return false;
    const struct header *header = input_header(input);
    bool ok = true;
    *first = header->first_row;
    if (quickly && header->rows >= 0) {
        *count = (uint64_t)header->rows;
    } else {
        ok = (!quickly || is_seekable(header)) && input_skip_to(input, INT64_MAX, error);
        *count = input_position(input) - *first;
    }
    input_close(input);
    return ok;
}

static bool find_file(const struct words *files, const char *only, size_t *place,
                      struct error *error) {
    struct stat wanted, other;
    size_t matches = 0;
    if (stat(only, &wanted) != 0)
        return fail(error, "%s: %s", only, strerror(errno));
    for (size_t i = 0; i < files->count; i++) {
        if (stat(files->at[i], &other) == 0 && other.st_dev == wanted.st_dev &&
            other.st_ino == wanted.st_ino) {
            *place = i;
            matches++;
        }
    }
    return matches == 1 || fail(error, "%s is %s the input files", only,
                                matches ? "listed more than once in" : "not one of");
}

bool files_choose(const struct words *files, const char *only, struct flags *flags,
                  struct error *error) {
    size_t place = 0;
    uint64_t start = 0, count = 0;
    if (!find_file(files, only, &place, error))
        return fail_in(error, "--only");
    for (size_t i = 0; i <= place; i++) {
        uint64_t first;
        start += count;
        if (!count_rows(&files->at[i], flags, false, &first, &count, error))
            return fail_in(error, "--only");
        start += i == 0 ? first : 0;
    }
    char rows[48];
    snprintf(rows, sizeof rows, "%" PRIu64 ":%" PRIu64, start, start + count);
    return count ? flags_add(flags, "rows", rows, error)
                 : fail(error, "--only: %s has no rows", only);
}

uint64_t files_total(const struct words *files, const struct flags *flags) {
    uint64_t total = 0, first, count;
    struct error unreported;
    for (size_t i = 0; i < files->count; i++) {
        if (!count_rows(&files->at[i], flags, true, &first, &count, &unreported))
            return 0;
        total += count;
    }
    return total;
}
