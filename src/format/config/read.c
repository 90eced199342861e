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

/* A copy without what editors and terminals add: a byte order mark, CR, no-break spaces, colours.
 */
static char *plain_text(struct bytes text) {
    char *copy = malloc(text.count + 1), *end = copy;
    if (!copy)
        return NULL;
    for (size_t at = begins(text, 0, "\xEF\xBB\xBF") ? 3 : 0; at < text.count; at++) {
        if (begins(text, at, "\033[")) {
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

/* An object or a list of them, a stream of events, or either after the headers of `curl -i`. */
static bool is_json(const char *text) {
    return text[strspn(text, "[ \t\n")] == '{' || !strncmp(text, "data:", 5) ||
           !strncmp(text, "HTTP/", 5);
}

static bool read_text(struct config *config, struct source *source, char *text,
                      struct error *error) {
    text += strspn(text, " \t\n");
    if (!*text)
        return fail(error, "it is empty");
    if (is_json(text))
        return config_read_json(config, source, error);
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

bool config_read(struct config *config, struct source *source, struct error *error) {
    struct bytes all;
    *config = (struct config){0};
    if (!peek_whole(source, &all, error))
        return false;
    char *text = plain_text(all);
    config->settings = cJSON_CreateObject();
    bool ok =
        text && config->settings ? read_text(config, source, text, error) : fail_memory(error);
    free(text);
    return ok;
}
