#include "format/prompts.h"

#include "base/utf8.h"
#include "format/fnv.h"
#include "format/json.h"
#include "io/interrupt.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { LONGEST_LINE = 1 << 20, MOST_LINES = 10000000, LARGEST_FILE = 1 << 30 };

struct reading {
    struct prompts *prompts;
    uint64_t first, end;
    bool json;
};

static bool has_suffix(const char *path, const char *suffix) {
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, suffix) == 0;
}

/* A line ends in LF, CRLF or CR. `line` is without that, and `taken` with it: 0 at the file's end.
 */
static bool peek_line(struct source *source, struct bytes *line, size_t *taken,
                      struct error *error) {
    size_t length = 0;
    for (bool more = true; more;) {
        size_t want = length + 2;
        if (!source_peek(source, want, line, error))
            return false;
        while (length < line->count && line->at[length] != '\n' && line->at[length] != '\r')
            length++;
        if (length > LONGEST_LINE)
            return fail(error, "it is longer than 1 MiB");
        more = line->count >= want && length + 2 > line->count;
    }
    bool crlf = length + 2 <= line->count && memcmp(line->at + length, "\r\n", 2) == 0;
    *taken = length + (length < line->count) + crlf;
    line->count = length;
    return true;
}

static bool check_text(const char *text, size_t length, struct error *error) {
    for (size_t i = 0; i < length;) {
        struct utf8 character = utf8_next(text + i, length - i);
        if (character.form != UTF8_WHOLE || !character.code)
            return fail(error, "this is not UTF-8 text; save the file as UTF-8");
        i += character.length;
    }
    return true;
}

static bool add_prompt(struct reading *reading, const char *text, size_t length,
                       struct error *error) {
    struct prompts *prompts = reading->prompts;
    prompts->hash = hash_bytes(hash_bytes(prompts->hash, text, length), "", 1);
    uint64_t number = prompts->count++;
    return number < reading->first || number >= reading->end ||
           (fwrite(text, 1, length, prompts->chosen) == length && putc(0, prompts->chosen) == 0) ||
           fail(error, "cannot write a temporary file: %s", strerror(errno));
}

/* cJSON would end a string there. */
static bool has_escaped_nul(struct bytes line) {
    for (size_t i = 0; i + 6 <= line.count; i += 1 + (line.at[i] == '\\'))
        if (memcmp(line.at + i, "\\u0000", 6) == 0)
            return true;
    return false;
}

static bool add_json(struct reading *reading, struct bytes line, struct error *error) {
    if (has_escaped_nul(line))
        return fail(error, "a prompt cannot hold \\u0000");
    cJSON *json = json_parse(line, error);
    const cJSON *value = json_get(json, json_get(json, "prompt") ? "prompt" : "text");
    const char *text = cJSON_GetStringValue(value ? value : json);
    bool ok = text ? add_prompt(reading, text, strlen(text), error)
                   : fail(error, "in JSON lines, each line is a string, or an object with a string "
                                 "\"prompt\" or \"text\"; convert an array with: jq -c '.[]' FILE");
    cJSON_Delete(json);
    return ok;
}

static bool add_line(struct reading *reading, struct bytes line, struct error *error) {
    if (line.count >= 3 && memcmp(line.at, "\xEF\xBB\xBF", 3) == 0)
        line = (struct bytes){line.at + 3, line.count - 3};
    const char *text = (const char *)line.at;
    while (line.count && (text[line.count - 1] == ' ' || text[line.count - 1] == '\t'))
        line.count--;
    if (!line.count)
        return true;
    reading->json |= !reading->prompts->count && text[strspn(text, " \t")] == '{' &&
                     memchr(text, '"', line.count);
    return check_text(text, line.count, error) &&
           (reading->json ? add_json(reading, line, error)
                          : add_prompt(reading, text, line.count, error));
}

static bool read_lines(struct reading *reading, struct source *source, struct error *error) {
    for (uint64_t number = 1; !interrupt_signal; number++) {
        struct bytes line;
        size_t taken;
        if (!peek_line(source, &line, &taken, error) || !add_line(reading, line, error))
            return fail_in(error, "line %" PRIu64, number);
        if (!taken)
            return reading->prompts->count || fail(error, "it holds no prompt");
        source_take(source, taken);
        if (number > MOST_LINES || source_offset(source) > LARGEST_FILE)
            return fail(error, "it is past the limit of ten million lines or 1 GiB");
    }
    return fail(error, "interrupted");
}

bool prompts_open(struct prompts *prompts, const char *path, uint64_t first, uint64_t end,
                  struct error *error) {
    struct reading reading = {prompts, first, end,
                              has_suffix(path, ".jsonl") || has_suffix(path, ".json")};
    bool piped = strcmp(path, "-") == 0;
    if (has_suffix(path, ".csv") || has_suffix(path, ".tsv"))
        return fail(error,
                    "%s: a table's heading, quotes and other columns would be read as prompts; "
                    "save the prompts alone, as plain text or JSON lines",
                    path);
    *prompts = (struct prompts){.hash = HASH_START, .chosen = tmpfile()};
    if (!prompts->chosen)
        return fail(error, "cannot make a temporary file: %s", strerror(errno));
    struct source *source =
        piped ? source_from_fd(STDIN_FILENO, NULL, error) : source_open(path, NULL, error);
    bool ok = source && read_lines(&reading, source, error) &&
              (fseek(prompts->chosen, 0, SEEK_SET) == 0 ||
               fail(error, "cannot write a temporary file: %s", strerror(errno)));
    if (source)
        source_close(source);
    return ok || fail_in(error, "%s", piped ? "standard input" : path);
}

bool prompts_next(struct prompts *prompts, struct error *error) {
    return getdelim(&prompts->text, &prompts->capacity, 0, prompts->chosen) > 0 ||
           fail(error, "cannot read the prompts from a temporary file: %s", strerror(errno));
}

void prompts_free(struct prompts *prompts) {
    if (prompts->chosen)
        fclose(prompts->chosen);
    free(prompts->text);
    *prompts = (struct prompts){0};
}
