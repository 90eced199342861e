/* The file of --texts and --resume. sample-sweep-texts(7) describes its lines. */
#include "input/format.h"
#include "input/guard.h"
#include "sweep/sweep.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#define LINE_START "{\"texts_version\":"
#define OTHER_SWEEP                                                                                \
    "its texts are of other settings, seeds, prompts or options; give the same, or another file"

enum { FILE_VERSION = 1 };

struct stored_texts stored_texts;

static struct {
    FILE *stream;
    uint64_t first, end; /* the prompts of this run */
    int index;           /* a temporary file: for each of their texts, 1 + where it is, or 0 */
    off_t whole;         /* the end of the last whole line */
    bool lacks_newline;  /* that line does */
    cJSON *head;         /* the first line */
    struct phrase identity;
    char *line;
    size_t capacity;
} file;

static _Noreturn void die_of_errno(void) {
    die("--texts: %s: %s", sweep_options.texts, strerror(errno));
}

static void take_descriptor(int fd, const char *mode) {
    if (fd < 0 || !(file.stream = fdopen(fd, mode)))
        die_of_errno();
    if (flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        die("--texts: another sweep is using %s", sweep_options.texts);
}

/* Reading. */

static off_t entry_of(uint64_t prompt, uint64_t place) {
    return (off_t)(((prompt - file.first) * request.settings + place) * sizeof(off_t));
}

static off_t look_up(uint64_t prompt, uint64_t place) {
    off_t found = 0;
    if (pread(file.index, &found, sizeof found, entry_of(prompt, place)) < 0)
        die_of_errno();
    return found;
}

/* A text that JSON cannot hold is also stored in hexadecimal. */
static bool parse_words(const cJSON *json, struct generated *words) {
    const char *hex = json_text(json, "bytes"), *text = json_text(json, "text");
    size_t length = *hex ? strlen(hex) / 2 : strlen(text);
    must(array_reserve(&words->bytes, &words->capacity, length + 1, 1, &failure));
    for (size_t i = 0; i < length; i++)
        words->bytes[i] =
            *hex ? (char)strtol((char[]){hex[2 * i], hex[2 * i + 1], 0}, NULL, 16) : text[i];
    words->end.length = length;
    return !hex[strspn(hex, "0123456789abcdef")];
}

static bool parse_text(const cJSON *json, struct swept_text *text, struct generated *words) {
    uint64_t size, token, stop_length = 0, ending = 0;
    while (ending <= ENDS_WITH_RUNNER && strcmp(json_text(json, "end"), text_endings[ending]) != 0)
        ending++;
    bool ok = ending <= ENDS_WITH_RUNNER && parse_words(json, words) &&
              json_whole(json_get(json, "stop_length"), words->end.length, &stop_length) &&
              json_whole(json_get(json_get(json, "header"), "vocab_size"), MAX_VOCAB_SIZE, &size);
    text->tokens.count = 0;
    for (const cJSON *item = json_items(json, "tokens"); ok && item; item = item->next)
        if ((ok = json_whole(item, size, &token) && token < size))
            *array_add(&text->tokens) = (int32_t)token;
    text->ending = (enum text_ending)ending;
    text->symptoms = json_get(json, "symptoms") ? SYMPTOMS_KNOWN : 0;
    for (const cJSON *item = json_items(json, "symptoms"); item; item = item->next)
        for (unsigned kind = 0; cJSON_IsString(item) && kind < SYMPTOM_KINDS; kind++)
            text->symptoms |= strcmp(item->valuestring, symptom_names[kind]) == 0 ? 1U << kind : 0;
    text->stop_length = stop_length;
    text->log_prob = cJSON_GetNumberValue(json_get(json, "log_prob"));
    return (ok && text->tokens.count) || fail(&failure, "it is damaged; remove that line");
}

static bool index_line(const cJSON *json, off_t start) {
    static struct swept_text text;
    static struct generated words;
    uint64_t version, prompt, place;
    if (!json_whole(json_get(json, "texts_version"), JSON_MAX_WHOLE, &version))
        return fail(&failure, "this is not a line that --texts wrote");
    if (version != FILE_VERSION)
        return fail(&failure, "it was written by a later version of the program");
    if (!json_whole(json_get(json, "prompt"), JSON_MAX_WHOLE, &prompt) ||
        !json_whole(json_get(json, "place"), request.settings - 1, &place) ||
        strcmp(json_text(json, "sweep"), json_text(file.head, "sweep")) != 0 ||
        strcmp(json_text(json, "runner"), json_text(file.head, "runner")) != 0)
        return fail(&failure, OTHER_SWEEP);
    if (!parse_text(json, &text, &words))
        return false;
    if (prompt < file.first || prompt >= file.end || look_up(prompt, place))
        return true;
    stored_texts.count++;
    start++;
    return pwrite(file.index, &start, sizeof start, entry_of(prompt, place)) == sizeof start ||
           fail(&failure, "cannot write a temporary file: %s", strerror(errno));
}

/* At the end of the file, `line` has no address. */
static cJSON *read_line(struct bytes *line) {
    ssize_t length = getline(&file.line, &file.capacity, file.stream);
    if (length < 0 && (ferror(file.stream) || !feof(file.stream)))
        die_of_errno();
    must(!interrupt_signal);
    *line = length < 0 ? (struct bytes){0}
                       : past_mark((struct bytes){(unsigned char *)file.line, (size_t)length});
    return line->at ? json_parse(*line, &failure) : NULL;
}

/* A crash may have left the start of a last line. */
static void read_lines(void) {
    for (uint64_t number = 1;; number++) {
        struct bytes line;
        cJSON *json = read_line(&line);
        const char *text = (const char *)line.at;
        bool ends = line.count && text[line.count - 1] == '\n';
        size_t compared = line.count < strlen(LINE_START) ? line.count : strlen(LINE_START);
        if (!text || (!json && !ends && strncmp(text, LINE_START, compared) == 0))
            return;
        file.head = file.head ? file.head : json;
        if (strspn(text, " \t\r\n") < line.count)
            must_in(index_line(json, file.whole), "--texts: %s: line %" PRIu64, sweep_options.texts,
                    number);
        file.whole = ftello(file.stream);
        file.lacks_newline = !ends;
        if (json != file.head)
            cJSON_Delete(json);
    }
}

void text_file_open(uint64_t first, uint64_t end) {
    const char *path = sweep_options.texts;
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (exists ? !S_ISREG(status.st_mode) : strcmp(path, "-") == 0)
        die("--texts needs a regular file; --per-text prints the texts");
    must(guard_output(path, &failure));
    if (!exists)
        return;
    if (status.st_size && !sweep_options.resume)
        die("--texts: %s exists; add --resume to go on from it, or remove it", path);
    bool writable = access(path, W_OK) == 0;
    take_descriptor(open(path, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC), writable ? "r+" : "r");
    must((file.index = open_scratch(&failure)) >= 0);
    file.first = first;
    file.end = end;
    read_lines();
    if (!file.head)
        return;
    stored_texts.runner = json_text(file.head, "runner");
    stored_texts.has_words = json_get(file.head, "text");
    json_whole(json_get(file.head, "seed"), INT32_MAX, &stored_texts.seed);
    must((stored_texts.header = cJSON_PrintUnformatted(json_get(file.head, "header"))) ||
         fail_memory(&failure));
}

void text_file_check(uint64_t identity, const char *runner) {
    file.identity = phrase_of("%016" PRIx64, identity);
    if (file.head && strcmp(json_text(file.head, "sweep"), file.identity.text) != 0)
        die("--texts: %s: " OTHER_SWEEP, sweep_options.texts);
    if (file.head && strcmp(stored_texts.runner, runner) != 0)
        die("--texts: %s: its texts are of another runner: %s", sweep_options.texts,
            stored_texts.runner);
    stored_texts.runner = runner;
}

bool text_file_take(uint64_t prompt, size_t place, struct swept_text *text,
                    struct generated *words) {
    struct bytes line;
    off_t found = stored_texts.count ? look_up(prompt, place) : 0;
    if (!found)
        return false;
    if (fseeko(file.stream, found - 1, SEEK_SET) != 0)
        die_of_errno();
    cJSON *json = read_line(&line);
    must_in(parse_text(json, text, words), "--texts: %s has changed", sweep_options.texts);
    cJSON_Delete(json);
    return true;
}

/* Writing. */

void text_file_prepare_to_add(void) {
    if (!file.stream) {
        int fd = open(sweep_options.texts, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC,
                      0666 & guard_widest_mode(getegid()));
        take_descriptor(fd, "r+");
    }
    if (access(sweep_options.texts, W_OK) != 0 || ftruncate(fileno(file.stream), file.whole) != 0)
        die_of_errno();
}

static void write_words(struct json_writer *json, struct piece words) {
    bool fits = true;
    for (size_t i = 0; fits && i < words.length;) {
        struct utf8 character = utf8_next(words.bytes + i, words.length - i);
        fits = character.form == UTF8_WHOLE && character.code;
        i += character.length;
    }
    json_piece(json, "text", words);
    if (fits)
        return;
    json_raw(json, "bytes", "\"");
    for (size_t i = 0; i < words.length; i++)
        fprintf(json->out, "%02x", (unsigned char)words.bytes[i]);
    fputc('"', json->out);
}

/* What the settings may depend on, so that they can be built again without the model. */
static void write_header(struct json_writer *json, const struct header *header) {
    json_object(json, "header");
    json_uint(json, "vocab_size", header->vocab_size);
    json_ids(json, "stop", &header->stop);
    if (header->args && options.cursor.input.replay) {
        json_array(json, "args");
        for (size_t i = 0; i < header->arg_count; i++)
            json_string(json, NULL, header->args[i]);
        json_end(json);
    }
    json_end(json);
}

bool text_file_add(uint64_t prompt, size_t place, const struct swept_text *text) {
    struct table_writer table = {.out = file.stream, .format = TABLE_JSONL};
    struct json_writer *json = &table.json;
    bool placed = fseeko(file.stream, 0, SEEK_END) == 0;
    fputs(file.lacks_newline ? "\n" : "", file.stream);
    file.lacks_newline = false;
    table_uint(&table, "texts_version", FILE_VERSION);
    print_flags(&table, text->chain);
    json_uint(json, "seed", seed_of(text->chain, text->seed));
    json_string(json, "order", layout.orders.at[layout.chains[text->chain].order]);
    json_uint(json, "prompt", prompt);
    json_piece(json, "prompt_text", text->prompt);
    if (layout.has_words)
        write_words(json, text->words);
    json_string(json, "end", text_endings[text->ending]);
    json_ids(json, "tokens", &text->tokens);
    json_array(json, "symptoms");
    for (unsigned kind = 0; kind < SYMPTOM_KINDS; kind++)
        if (text->symptoms >> kind & 1)
            json_string(json, NULL, symptom_names[kind]);
    json_end(json);
    json_digits(json, "log_prob", text->log_prob, DBL_DECIMAL_DIG);
    json_uint(json, "stop_length", text->stop_length);
    json_uint(json, "place", place);
    json_string(json, "sweep", file.identity.text);
    json_string(json, "runner", stored_texts.runner);
    write_header(json, sweep.cursor.sequence.header);
    table_end_row(&table);
    return (placed && fflush(file.stream) == 0 && !ferror(file.stream)) ||
           fail(&failure, "--texts: %s: %s", sweep_options.texts, strerror(errno));
}
