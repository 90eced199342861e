#include "format/id_list.h"

#include "base/array.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Room for every id of the largest vocabulary, a line each. */
#define MAX_FILE_MIB 256

static const char separators[] = ",; \t\r\n[]()\"";

struct text {
    char *at;
    size_t count, capacity;
};

static bool read_text(FILE *file, struct text *text, struct error *error) {
    enum { STEP = 1 << 16 };
    size_t got;
    do {
        if (!array_grow(text, STEP + 1, error))
            return false;
        got = fread(text->at + text->count, 1, STEP, file);
        if (memchr(text->at + text->count, 0, got))
            return fail(error, "not plain text (binary, or UTF-16); save the ids as UTF-8");
        text->count += got;
        if (text->count > (size_t)MAX_FILE_MIB << 20)
            return fail(error, "larger than the limit of %d MiB", MAX_FILE_MIB);
    } while (got == STEP);
    text->at[text->count] = 0;
    return !ferror(file) || fail(error, "%s", strerror(errno));
}

/* A first line that starts with a letter is a title or a column's heading. */
static const char *past_title(const char *text) {
    if (strncmp(text, "\xEF\xBB\xBF", 3) == 0)
        text += 3;
    text += strspn(text, separators);
    size_t line = strcspn(text, "\r\n");
    bool more_follows = text[line + strspn(text + line, separators)] != 0;
    return isalpha((unsigned char)*text) && more_follows ? text + line : text;
}

bool id_set_read(struct id_set *set, const char *text, struct error *error) {
    if (*text != '@')
        return id_set_parse(set, text, error);
    const char *path = text + 1;
    FILE *file = fopen(path, "r");
    if (!file)
        return fail(error, "%s: %s", path, strerror(errno));
    struct text content = {0};
    bool ok = read_text(file, &content, error) && id_set_parse(set, past_title(content.at), error);
    fclose(file);
    free(content.at);
    return ok || fail_in(error, "%s", path);
}

bool ids_read(struct ids *ids, const char *argument, struct error *error) {
    struct id_set set = {0};
    bool ok = id_set_read(&set, argument, error) && ids_push_ranges(ids, &set, error);
    id_set_free(&set);
    return ok;
}
