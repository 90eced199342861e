#include "cli/flags.h"

#include "base/array.h"
#include "base/number.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

bool words_add(struct words *words, struct error *error, const char *format, ...) {
    if (!array_grow(words, 1, error))
        return false;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&words->at[words->count], format, arguments);
    va_end(arguments);
    if (length < 0)
        return fail_memory(error);
    words->count++;
    return true;
}

/* Copies a word without its quotes. Returns where it ends, or NULL if a quote is left open. */
static const char *take_word(const char *text, char *word) {
    char quote = 0;
    for (; *text && (quote || !isspace((unsigned char)*text)); text++) {
        bool escapes =
            *text == '\\' && text[1] && (!quote || (quote == '"' && strchr("\"\\$`", text[1])));
        if (escapes)
            *word++ = *++text;
        else if (*text == quote)
            quote = 0;
        else if (!quote && (*text == '\'' || *text == '"'))
            quote = *text;
        else
            *word++ = *text;
    }
    *word = 0;
    return quote ? NULL : text;
}

bool words_split(struct words *words, const char *line, struct error *error) {
    char *word = malloc(strlen(line) + 1);
    bool ok = word || fail_memory(error);
    while (ok && *(line += strspn(line, " \t\r\n\v\f")) && *line != '#') {
        line = take_word(line, word);
        ok = line ? words_add(words, error, "%s", word) : fail(error, "a quote is not closed");
    }
    free(word);
    return ok;
}

void words_free(struct words *words) {
    for (size_t i = 0; i < words->count; i++)
        free(words->at[i]);
    free(words->at);
    *words = (struct words){0};
}

bool flags_add(struct flags *flags, const char *name, const char *value, struct error *error) {
    if (!array_grow(flags, 1, error))
        return false;
    char *copy = strdup(value);
    if (!copy)
        return fail_memory(error);
    flags->at[flags->count++] = (struct flag){name, copy};
    return true;
}

bool flags_extend(struct flags *flags, const struct flags *more, struct error *error) {
    for (size_t i = 0; i < more->count; i++)
        if (!flags_add(flags, more->at[i].name, more->at[i].value, error))
            return false;
    return true;
}

void flags_free(struct flags *flags) {
    for (size_t i = 0; i < flags->count; i++)
        free(flags->at[i].value);
    free(flags->at);
    *flags = (struct flags){0};
}

const char *flags_get(const struct flags *flags, const char *name) {
    for (size_t i = flags->count; i--;)
        if (strcmp(flags->at[i].name, name) == 0)
            return flags->at[i].value;
    return NULL;
}

bool flags_choice(const struct flags *flags, const char *name, const char *words, int *choice,
                  struct error *error) {
    const char *value = flags_get(flags, name);
    if (!value)
        return true;
    const char *word = words;
    for (int place = 0; *word; place++) {
        size_t length = strcspn(word, "|");
        if (strlen(value) == length && strncasecmp(value, word, length) == 0) {
            *choice = place;
            return true;
        }
        word += length + (word[length] == '|');
    }
    return fail(error, "--%s: '%s' is not one of %s", name, value, words);
}

bool flags_integer(const struct flags *flags, const char *name, int64_t low, int64_t high,
                   int64_t *value, struct error *error) {
    const char *text = flags_get(flags, name);
    return !text || parse_integer(text, low, high, value, error) || fail_in(error, "--%s", name);
}

bool flag_counts(const struct flags *flags, const struct flag *flag) {
    enum param param = param_named(flag->name);
    return (param != PARAM_COUNT && param_info(param)->adds_up) ||
           flags_get(flags, flag->name) == flag->value;
}
