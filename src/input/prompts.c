/* A file of prompts. */
#include "input/format.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

enum { LONGEST_LINE = 1 << 20, MOST_LINES = 10000000, LARGEST_FILE = 1 << 30 };

#define AS_TEXT "; if each line is a prompt as it stands, give --prompts-format text"
#define TABLE                                                                                      \
    "a table's heading, quotes and other columns would be read as prompts; save the prompts "      \
    "alone, as plain text or JSON lines" AS_TEXT

/* A table's heading, or JSON, may follow a title. */
enum { HEADING_LINES = 3 };

struct reading {
    struct prompts *prompts;
    uint64_t first, end;
    enum prompts_format format;
    uint64_t json_lines, table_lines; /* while the format is open: lines that look like those */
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

static bool is_json(struct bytes line) {
    struct error unreported;
    cJSON *json = strchr("\"[{", *line.at) ? json_parse(line, &unreported) : NULL;
    bool valid = json;
    cJSON_Delete(json);
    return valid;
}

static struct bytes past_blanks(struct bytes line, size_t start) {
    while (start < line.count && isblank(line.at[start]))
        start++;
    return (struct bytes){line.at + start, line.count - start};
}

/* A prompt may start with a bracket too, as in "[INST] Hello". */
static bool starts_json_array(struct bytes line) {
    struct bytes rest = past_blanks(line, 1);
    return *line.at == '[' && (!rest.count || strchr("\"{[", *rest.at) || is_json(line));
}

static bool names_prompts(const char *cell, size_t length) {
    static const char *const names[] = {"prompt",   "prompts",     "text",
                                        "question", "instruction", "input"};
    size_t quoted = length > 2 && *cell == '"';
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (length - 2 * quoted == strlen(names[i]) &&
            strncasecmp(cell + quoted, names[i], strlen(names[i])) == 0)
            return true;
    return false;
}

/* Either a cell is a usual name for the prompts, or the first line is all names with no space. */
static bool is_heading(struct bytes line, bool first) {
    size_t cells = 0;
    bool named = false, names = first;
    for (size_t start = 0, end = 0; end <= line.count; end++) {
        if (end < line.count && !strchr(",;\t|", line.at[end])) {
            names &= isalpha(line.at[end]) || strchr("_\"", line.at[end]) ||
                     (end > start && strchr("0123456789-", line.at[end]));
            continue;
        }
        named |= names_prompts((const char *)line.at + start, end - start);
        start = end + 1;
        cells++;
    }
    return cells > 1 ? named || names : named && first;
}

/* Cells with tabs between them, or a number and then a cell of text. */
static bool is_table_line(struct bytes line) {
    size_t digits = 0;
    while (digits < line.count && isdigit(line.at[digits]))
        digits++;
    return memchr(line.at, '\t', line.count) ||
           (digits && digits + 1 < line.count && strchr(",;", line.at[digits]) &&
            !strchr(" 0123456789", line.at[digits + 1]));
}

/* For a file whose format is not given. `line` is not blank. */
static bool judge_line(struct reading *reading, struct bytes line, struct error *error) {
    uint64_t number = reading->prompts->count;
    line = past_blanks(line, 0);
    if (!number && *line.at == '{' && (line.count == 1 || memchr(line.at, '"', line.count))) {
        reading->format = PROMPTS_JSONL;
        return true;
    }
    if (!number && starts_json_array(line))
        return fail(error, "this starts a JSON array; convert it with jq -c '.[]' FILE, and give "
                           "--prompts-format jsonl" AS_TEXT);
    if (number < HEADING_LINES && *line.at == '{' && is_json(line))
        return fail(error, "this is JSON, but the first line is not an object; for JSON lines, "
                           "remove any title and give --prompts-format jsonl" AS_TEXT);
    reading->json_lines += reading->json_lines == number && is_json(line);
    reading->table_lines += reading->table_lines == number && is_table_line(line);
    return number >= HEADING_LINES || !is_heading(line, !number) || fail(error, TABLE);
}

static bool judge_file(const struct reading *reading, struct error *error) {
    uint64_t count = reading->prompts->count;
    if (!count)
        return fail(error, "it holds no prompt");
    if (reading->json_lines == count)
        return fail(error, "every line is in quotes or is JSON; if the prompts are JSON strings, "
                           "give --prompts-format jsonl" AS_TEXT);
    return count == 1 || reading->table_lines < count || fail(error, TABLE);
}

static bool add_line(struct reading *reading, struct bytes line, struct error *error) {
    line = past_mark(line);
    const char *text = (const char *)line.at;
    while (line.count && (text[line.count - 1] == ' ' || text[line.count - 1] == '\t'))
        line.count--;
    if (!line.count)
        return true;
    return check_text(text, line.count, error) &&
           (reading->format != PROMPTS_ANY || judge_line(reading, line, error)) &&
           (reading->format == PROMPTS_JSONL ? add_json(reading, line, error)
                                             : add_prompt(reading, text, line.count, error));
}

static bool read_lines(struct reading *reading, struct source *source, struct error *error) {
    for (uint64_t number = 1; !interrupt_signal; number++) {
        struct bytes line;
        size_t taken;
        if (!peek_line(source, &line, &taken, error) || !add_line(reading, line, error))
            return fail_in(error, "line %" PRIu64, number);
        if (!taken)
            return judge_file(reading, error);
        source_take(source, taken);
        if (number > MOST_LINES || source_offset(source) > LARGEST_FILE)
            return fail(error, "it is past the limit of ten million lines or 1 GiB");
    }
    return fail(error, "interrupted");
}

bool prompts_open(struct prompts *prompts, const char *path, enum prompts_format format,
                  uint64_t first, uint64_t end, struct error *error) {
    if (format == PROMPTS_ANY && (has_suffix(path, ".csv") || has_suffix(path, ".tsv")))
        return fail(error, "%s: " TABLE, path);
    if (format == PROMPTS_ANY && (has_suffix(path, ".jsonl") || has_suffix(path, ".json")))
        format = PROMPTS_JSONL;
    struct reading reading = {.prompts = prompts, .first = first, .end = end, .format = format};
    *prompts = (struct prompts){.hash = HASH_START, .chosen = tmpfile()};
    if (!prompts->chosen)
        return fail(error, "cannot make a temporary file: %s", strerror(errno));
    struct source *source = source_open_argument(path, NULL, error);
    bool ok = source && read_lines(&reading, source, error) &&
              (fseek(prompts->chosen, 0, SEEK_SET) == 0 ||
               fail(error, "cannot write a temporary file: %s", strerror(errno)));
    source_close(source);
    return ok || fail_in(error, "%s", argument_name(path));
}

bool prompts_next(struct prompts *prompts, struct error *error) {
    return getdelim(&prompts->text, &prompts->capacity, 0, prompts->chosen) > 0 ||
           fail(error, "cannot read the prompts from a temporary file: %s", strerror(errno));
}
