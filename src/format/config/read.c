/* Tells the kinds of file apart, by their content. */
#include "format/config/readers.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* An answer with probabilities can be this long. */
enum { LARGEST_FILE = 64 << 20 };

static bool peek_whole(struct source *source, struct bytes *all, struct error *error) {
    for (size_t want = 1 << 16; source_size(source) <= LARGEST_FILE && want <= LARGEST_FILE;
         want *= 4) {
        if (!source_peek(source, want + 1, all, error))
            return false;
        if (all->count && memchr(all->at, 0, all->count))
            return fail(error, "this is not plain text; save it as UTF-8");
        if (all->count <= want)
            return true;
    }
    return fail(error, "it is past the limit of 64 MiB");
}

static bool begins(struct bytes text, size_t at, const char *prefix) {
    return text.count - at >= strlen(prefix) && memcmp(text.at + at, prefix, strlen(prefix)) == 0;
}

/* The length of a Markdown fence, such as ```json, that is the whole line at `at`; or 0. */
static size_t fence_length(struct bytes text, size_t at) {
    if (!begins(text, at, "```") || (at && text.at[at - 1] != '\n'))
        return 0;
    size_t end = at + 3;
    while (end < text.count && isalpha(text.at[end]))
        end++;
    return end == text.count || strchr("\r\n", text.at[end]) ? end - at : 0;
}

/* A copy without what editors and terminals add: CR, no-break spaces, colours and fences. */
static char *plain_text(struct bytes text) {
    char *copy = malloc(text.count + 1), *end = copy;
    if (!copy)
        return NULL;
    for (size_t at = 0; at < text.count; at++) {
        if (fence_length(text, at)) {
            at += fence_length(text, at) - 1;
        } else if (begins(text, at, "\033[")) {
            while (at + 1 < text.count && !isalpha(text.at[at]))
                at++;
        } else if (begins(text, at, "\xC2\xA0")) {
            *end++ = ' ';
            at++;
        } else if (!begins(text, at, "\r\n")) {
            *end++ = (char)(text.at[at] == '\r' ? '\n' : text.at[at]);
        }
    }
    *end = 0;
    return copy;
}

/* Where the first line starts that is not empty, a comment or a fence. */
static size_t content_start(struct bytes text) {
    size_t at = 0;
    for (bool in_comment = false; at < text.count; at++) {
        in_comment |= text.at[at] == '#' || begins(text, at, "//") || fence_length(text, at);
        if (!in_comment && !isspace(text.at[at]))
            break;
        in_comment &= !strchr("\r\n", text.at[at]);
    }
    return at;
}

/* An object or a list of them, a stream of events, or either after the headers of `curl -i`. */
static bool is_json(struct bytes text, size_t at) {
    while (at < text.count && (text.at[at] == '[' || isspace(text.at[at])))
        at++;
    return begins(text, at, "{") || begins(text, at, "data:") || begins(text, at, "HTTP/");
}

static bool read_text(struct config_file *config, char *text, struct error *error) {
    text += strspn(text, " \t\n");
    if (!*text)
        return fail(error, "it is empty");
    if (is_modelfile(text))
        return config_read_modelfile(config, text, error);
    if (is_llama_log(text))
        return config_read_llama_log(config, text, error);
    bool found = false;
    /* A first # starts a comment, or else it is root's prompt. */
    if (!config_read_llama_command(config, text, &found, error) ||
        (!found && *text == '#' && !config_read_llama_command(config, text + 1, &found, error)))
        return false;
    return found || fail(error, "this is not JSON, a Modelfile, a llama.cpp command, or a log with "
                                "`sampler params`; see sample-config(5)");
}

bool config_file_read(struct config_file *config, struct source *source, struct error *error) {
    struct bytes all;
    *config = (struct config_file){0};
    if (!peek_whole(source, &all, error))
        return false;
    if (!(config->settings = cJSON_CreateObject()))
        return fail_memory(error);
    size_t mark = begins(all, 0, "\xEF\xBB\xBF") ? 3 : 0;
    all = mark ? (struct bytes){all.at + mark, all.count - mark} : all;
    size_t start = content_start(all);
    if (is_json(all, start)) {
        source_take(source, mark + start);
        return config_read_json(config, source, error);
    }
    char *text = plain_text(all);
    bool ok = text ? read_text(config, text, error) : fail_memory(error);
    free(text);
    return ok;
}
