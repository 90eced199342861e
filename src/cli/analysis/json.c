#include "cli/analysis/json.h"

#include "base/row.h"
#include "cli/text.h"

#include <inttypes.h>
#include <math.h>

static void member(struct json_line *line, const char *key) {
    if (line->after_value)
        putchar(',');
    if (key)
        printf("\"%s\":", key);
    line->after_value = true;
}

static void open_with(struct json_line *line, const char *key, const char *brackets) {
    member(line, key);
    putchar(brackets[0]);
    line->closers[line->depth++] = brackets[1];
    line->after_value = false;
}

struct json_line line_begin(const struct vocab *vocab) {
    struct json_line line = {.vocab = vocab};
    line_object(&line, NULL);
    return line;
}

void line_object(struct json_line *line, const char *key) {
    open_with(line, key, "{}");
}

void line_array(struct json_line *line, const char *key) {
    open_with(line, key, "[]");
}

void line_end(struct json_line *line) {
    putchar(line->closers[--line->depth]);
    line->after_value = true;
    if (line->depth == 0)
        putchar('\n');
}

void line_null(struct json_line *line, const char *key) {
    member(line, key);
    fputs("null", stdout);
}

void line_bool(struct json_line *line, const char *key, bool value) {
    member(line, key);
    fputs(value ? "true" : "false", stdout);
}

void line_count(struct json_line *line, const char *key, uint64_t value) {
    member(line, key);
    printf("%" PRIu64, value);
}

/* The kernels' sums are good to 13 digits. */
void line_real(struct json_line *line, const char *key, double value) {
    member(line, key);
    if (isfinite(value))
        printf("%.12g", value + 0.0);
    else
        fputs("null", stdout);
}

void line_string(struct json_line *line, const char *key, const char *value) {
    member(line, key);
    if (value)
        text_json(stdout, (struct piece){value, strlen(value)});
    else
        fputs("null", stdout);
}

void line_token(struct json_line *line, int32_t token) {
    line_count(line, "token", (uint64_t)token);
    if (!line->vocab)
        return;
    member(line, "text");
    text_json(stdout, vocab_piece(line->vocab, token));
}

void line_token_object(struct json_line *line, const char *key, int32_t token) {
    if (token == NO_TOKEN) {
        line_null(line, key);
        return;
    }
    line_object(line, key);
    line_token(line, token);
    line_end(line);
}
