/* A file of prompts. */
#include "dump/json.h"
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
    const char *field;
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

/* Copies the members of a valid object as they are written, since cJSON would round numbers. */
static void write_members(FILE *out, struct bytes line) {
    const char *end = (const char *)line.at + line.count, *at = memchr(line.at, '{', line.count);
    while (at && *at != '}') {
        const char *key = at + 1, *colon = key;
        cJSON *name = cJSON_ParseWithLengthOpts(key, (size_t)(end - key), &colon, false);
        colon = memchr(colon, ':', (size_t)(end - colon));
        if (name && colon) {
            cJSON_Delete(
                cJSON_ParseWithLengthOpts(colon + 1, (size_t)(end - colon - 1), &at, false));
            bool is_text = strcmp(name->valuestring, "text") == 0;
            fputs(is_text ? "\"prompt_text\"" : "", out);
            key = is_text ? colon : key;
            fprintf(out, "%.*s,", (int)(at - key), key);
            at += strspn(at, " \t");
        }
        at = name && colon ? at : NULL;
        cJSON_Delete(name);
    }
}

/* The temporary file has, for each prompt, a letter for its kind, its text, a NUL, its fields and a
 * NUL. `object` is its line if that is a JSON object, and else empty. */
static bool add_prompt(struct reading *reading, struct piece text, bool is_chat,
                       struct bytes object, struct error *error) {
    struct prompts *prompts = reading->prompts;
    FILE *out = prompts->chosen;
    prompts->hash =
        hash_bytes(hash_bytes(prompts->hash, text.bytes, text.length), "\0c", 1 + is_chat);
    prompts->fields_hash = hash_bytes(prompts->fields_hash, object.at, object.count);
    uint64_t number = prompts->count++;
    if (number < reading->first || number >= reading->end)
        return true;
    fprintf(out, "%c%.*s%c", is_chat ? 'c' : 't', (int)text.length, text.bytes, 0);
    if (object.count)
        write_members(out, object);
    putc(0, out);
    return !ferror(out) || fail(error, "cannot write a temporary file: %s", strerror(errno));
}

static char *print_messages(const cJSON *list, struct error *error) {
    const cJSON *message = cJSON_IsArray(list) ? list->child : NULL, *last = NULL;
    for (; message && *json_text(message, "role") && cJSON_IsString(json_get(message, "content"));
         message = message->next)
        last = message;
    char *line = NULL;
    if (message || !last)
        error_set(error, "messages are a JSON list of objects, each with the strings \"role\" and "
                         "\"content\"");
    else if (strcmp(json_text(last, "role"), "assistant") == 0)
        error_set(error,
                  "the last message is the assistant's; remove it, so that the model answers");
    else if (!(line = cJSON_PrintUnformatted(list)))
        error_set_memory(error);
    return line;
}

/* cJSON would end a string there. */
static bool check_no_nul(struct bytes line, struct error *error) {
    for (size_t i = 0; i + 6 <= line.count; i += 1 + (line.at[i] == '\\'))
        if (memcmp(line.at + i, "\\u0000", 6) == 0)
            return fail(error, "a prompt cannot hold \\u0000");
    return true;
}

char *messages_line(const char *text, struct error *error) {
    struct bytes bytes = {(const unsigned char *)text, strlen(text)};
    cJSON *json = check_no_nul(bytes, error) ? json_parse(bytes, error) : NULL;
    char *line = json ? print_messages(json, error) : NULL;
    cJSON_Delete(json);
    return line;
}

static bool add_json(struct reading *reading, struct bytes line, struct error *error) {
    const char *usual[] = {"prompt", "text", "messages", NULL}, *field = reading->field;
    if (!check_no_nul(line, error))
        return false;
    cJSON *json = json_parse(line, error);
    const cJSON *value = field ? json_get(json, field) : json_any(json, usual);
    char *chat = cJSON_IsArray(value) ? print_messages(value, error) : NULL;
    const char *text = chat ? chat : cJSON_GetStringValue(value || field ? value : json);
    if (!text && field && json && !cJSON_IsArray(value))
        error_set(error, "it has no string or list of messages in the field \"%s\"", field);
    else if (!text && (!field || !json) && !cJSON_IsArray(value))
        error_set(error, "in JSON lines, each line is a string, or an object with \"prompt\", "
                         "\"text\" or \"messages\"; name another field with --prompt-field, or "
                         "convert an array with: jq -c '.[]' FILE");
    line.count = value ? line.count : 0;
    bool ok = text && add_prompt(reading, (struct piece){text, strlen(text)}, chat, line, error);
    free(chat);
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
                                             : add_prompt(reading, (struct piece){text, line.count},
                                                          false, (struct bytes){0}, error));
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
                  const char *field, uint64_t first, uint64_t end, struct error *error) {
    if (format == PROMPTS_ANY && (has_suffix(path, ".csv") || has_suffix(path, ".tsv")))
        return fail(error, "%s: " TABLE, path);
    if (format == PROMPTS_ANY && (field || has_suffix(path, ".jsonl") || has_suffix(path, ".json")))
        format = PROMPTS_JSONL;
    struct reading reading = {
        .prompts = prompts, .first = first, .end = end, .field = field, .format = format};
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

bool prompts_next(struct prompts *prompts, struct prompt_buffer *buffer, struct error *error) {
    bool is_chat = getc(prompts->chosen) == 'c';
    if (getdelim(&buffer->text, &buffer->text_capacity, 0, prompts->chosen) <= 0 ||
        getdelim(&buffer->fields, &buffer->fields_capacity, 0, prompts->chosen) <= 0)
        return fail(error, "cannot read the prompts from a temporary file: %s", strerror(errno));
    buffer->prompt =
        (struct prompt){buffer->text, is_chat, *buffer->fields ? buffer->fields : NULL};
    return true;
}
