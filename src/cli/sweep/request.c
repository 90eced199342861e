#include "cli/sweep/request.h"

#include "base/array.h"
#include "cli/arguments.h"
#include "cli/recipe.h"
#include "cli/sweep/values.h"
#include "format/sweep_layout.h"
#include "io/interrupt.h"
#include "io/memory.h"
#include "io/source.h"

#include <stdlib.h>
#include <unistd.h>

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

enum { LONGEST_LINE = 1 << 20, LARGEST_FILE = 256 << 20 };

/* Measured sizes, without the totals: a chain's recipe, cells and results, and those of a seed. */
enum { CHAIN_BYTES = 1280, SEED_BYTES = 48 };

struct reading {
    struct sweep_request *request;
    const struct flags *common;
    const char *path;
    struct bytes rest; /* of the file */
    size_t lines;
    char *text; /* room for LONGEST_LINE and a terminator */
};

bool fail_in_block(const struct block *block, struct error *error) {
    return block->file && fail_in(error, "%s: line %zu", block->file, block->line);
}

double request_bytes(const struct sweep_request *request) {
    return (double)(request->chains * CHAIN_BYTES + request->settings * SEED_BYTES);
}

bool fits_in_memory(double bytes, struct error *error) {
    static struct memory_limit limit; /* read once, because every line of --settings asks */
    if (!limit.set_by)
        limit = memory_limit();
    return bytes <= limit.bytes ||
           fail(error,
                "this sweep needs about %.0f MB of memory, and %s allows %.0f MB; try fewer "
                "settings at a time",
                bytes / 1e6, limit.set_by, limit.bytes / 1e6);
}

static bool count_block(struct sweep_request *request, const struct flags *flags,
                        struct error *error) {
    double settings = 1, seeds = 1;
    for (size_t i = 0; i < flags->count; i++) {
        uint64_t count = 1;
        if (flag_counts(flags, &flags->at[i]) && !values_count(&flags->at[i], &count, error))
            return false;
        settings *= (double)count;
        seeds *= param_named(flags->at[i].name) == PARAM_SEED ? (double)count : 1;
    }
    if (settings + (double)request->settings > MOST_SETTINGS)
        return fail(
            error,
            "these flags make %.10g settings, and the limit is ten million; take larger steps or "
            "fewer seeds",
            settings + (double)request->settings);
    request->settings += (uint64_t)settings;
    request->chains += (uint64_t)(settings / seeds);
    return fits_in_memory(request_bytes(request), error);
}

/* A line may start with the program's name, as the first line of a run's report does. */
static bool add_block(struct sweep_request *request, const struct flags *common, struct block place,
                      const struct words *words, struct error *error) {
    if (!array_grow(request, 1, error))
        return false;
    struct block *block = &request->at[request->count++];
    *block = place;
    size_t skipped = words && strcmp(words->at[0], "sample") == 0;
    bool ok = flags_extend(&block->flags, common, error) &&
              (!words || arguments_parse_chain(&block->flags, words->at + skipped,
                                               words->count - skipped, error));
    if (!ok && words && !skipped && *words->at[0] != '-')
        error_set(error,
                  "'%s' is not a flag; a line holds flags such as --top-p 0.9, and a "
                  "comment starts with #",
                  words->at[0]);
    return (ok && count_block(request, &block->flags, error)) || fail_in_block(block, error);
}

/* Reads a line that ends in LF, CRLF or CR, and the next too if it ends in a backslash. */
static bool read_line(struct reading *reading, struct error *error) {
    size_t length = 0;
    for (struct bytes *rest = &reading->rest; rest->count;) {
        size_t taken = 1 + (rest->count > 1 && memcmp(rest->at, "\r\n", 2) == 0);
        int c = *rest->at == '\r' ? '\n' : *rest->at;
        *rest = (struct bytes){rest->at + taken, rest->count - taken};
        if (length == LONGEST_LINE)
            return fail(error, "the line is longer than 1 MiB");
        reading->lines += c == '\n';
        if (c != '\n')
            reading->text[length++] = (char)c;
        else if (length && reading->text[length - 1] == '\\' && !memchr(reading->text, '#', length))
            length--;
        else
            break;
    }
    reading->text[length] = 0;
    return !interrupt_signal || fail(error, "interrupted");
}

static bool read_lines(struct reading *reading, struct error *error) {
    size_t before = reading->request->count;
    bool ok = true;
    while (ok && reading->rest.count) {
        struct block place = {.file = reading->path, .line = reading->lines + 1};
        struct words words = {0};
        const char *text = reading->text;
        ok = read_line(reading, error);
        if (ok && strncmp(text, BYTE_ORDER_MARK, 3) == 0)
            text += 3;
        ok = ((ok && words_split(&words, text, error)) || fail_in_block(&place, error)) &&
             (!words.count || add_block(reading->request, reading->common, place, &words, error));
        words_free(&words);
    }
    return ok && (reading->request->count > before ||
                  fail(error, "--settings: %s has no line of flags", reading->path));
}

/* The whole file is read before any line is parsed, so that an endless one is refused quickly. */
static bool read_whole(struct source *source, struct bytes *all, struct error *error) {
    size_t lines = 0;
    for (size_t seen = 0, want = 1 << 16;;
         want = 2 * seen < LARGEST_FILE ? 2 * seen : LARGEST_FILE) {
        if (!source_peek(source, want + 1, all, error))
            return false;
        for (; seen < all->count; seen++) {
            if (!all->at[seen])
                return fail(error, "this is not plain text; save it as UTF-8");
            lines += all->at[seen] == '\n';
        }
        if (lines > MOST_SETTINGS || seen > LARGEST_FILE)
            return fail(error, "the file is past the limit of ten million lines or 256 MiB");
        if (seen <= want)
            return true;
    }
}

static bool read_file(struct sweep_request *request, const struct flags *common, const char *path,
                      struct error *error) {
    bool piped = strcmp(path, "-") == 0;
    struct reading reading = {.request = request,
                              .common = common,
                              .path = piped ? "standard input" : path,
                              .text = malloc(LONGEST_LINE + 1)};
    struct source *source =
        piped ? source_from_fd(STDIN_FILENO, NULL, error) : source_open(path, NULL, error);
    bool ok = ((source && read_whole(source, &reading.rest, error)) ||
               fail_in(error, "--settings: %s", reading.path)) &&
              (reading.text ? read_lines(&reading, error) : fail_memory(error));
    free(reading.text);
    if (source)
        source_close(source);
    return ok;
}

bool request_read(struct sweep_request *request, const struct flags *flags, struct error *error) {
    struct flags common = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < flags->count; i++) {
        uint64_t count;
        if (config_takes(flags->at[i].name))
            ok = values_count(&flags->at[i], &count, error) &&
                 flags_add(&common, flags->at[i].name, flags->at[i].value, error);
    }
    for (size_t i = 0; ok && i < flags->count; i++)
        if (strcmp(flags->at[i].name, "settings") == 0)
            ok = read_file(request, &common, flags->at[i].value, error);
    ok = ok && (request->count || add_block(request, &common, (struct block){0}, NULL, error));
    flags_free(&common);
    return ok;
}

void request_free(struct sweep_request *request) {
    for (size_t i = 0; i < request->count; i++)
        flags_free(&request->at[i].flags);
    free(request->at);
    *request = (struct sweep_request){0};
}
