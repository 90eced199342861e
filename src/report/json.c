#include "report/json.h"

#include "base/row.h"
#include "report/escape.h"

#include <inttypes.h>
#include <math.h>

/* Writes what comes before a value, and returns the stream to write the value to. */
static FILE *member(struct json_writer *json, const char *key) {
    if (json->after_value)
        putc(',', json->out);
    if (key)
        fprintf(json->out, "\"%s\":", key);
    json->after_value = true;
    return json->out;
}

static void open_with(struct json_writer *json, const char *key, const char *brackets) {
    putc(brackets[0], member(json, key));
    json->closers[json->depth++] = brackets[1];
    json->after_value = false;
}

struct json_writer json_begin(FILE *out, const struct pieces *texts) {
    struct json_writer json = {.out = out, .texts = texts};
    json_object(&json, NULL);
    return json;
}

void json_object(struct json_writer *json, const char *key) {
    open_with(json, key, "{}");
}

void json_array(struct json_writer *json, const char *key) {
    open_with(json, key, "[]");
}

void json_end(struct json_writer *json) {
    putc(json->closers[--json->depth], json->out);
    json->after_value = true;
    if (json->depth == 0)
        putc('\n', json->out);
}

void json_raw(struct json_writer *json, const char *key, const char *value) {
    fputs(value, member(json, key));
}

void json_null(struct json_writer *json, const char *key) {
    json_raw(json, key, "null");
}

void json_bool(struct json_writer *json, const char *key, bool value) {
    json_raw(json, key, value ? "true" : "false");
}

void json_int(struct json_writer *json, const char *key, int64_t value) {
    fprintf(member(json, key), "%" PRId64, value);
}

void json_uint(struct json_writer *json, const char *key, uint64_t value) {
    fprintf(member(json, key), "%" PRIu64, value);
}

void json_ids(struct json_writer *json, const char *key, const struct ids *ids) {
    json_array(json, key);
    for (size_t i = 0; i < ids->count; i++)
        json_int(json, NULL, ids->at[i]);
    json_end(json);
}

void json_real(struct json_writer *json, const char *key, double value) {
    json_digits(json, key, value, REAL_DIGITS);
}

void json_digits(struct json_writer *json, const char *key, double value, int digits) {
    if (isfinite(value))
        fprintf(member(json, key), "%.*g", digits, value);
    else
        json_null(json, key);
}

void json_decimals(struct json_writer *json, const char *key, double value, int decimals) {
    if (isfinite(value))
        fprintf(member(json, key), "%.*f", decimals, value);
    else
        json_null(json, key);
}

void json_piece(struct json_writer *json, const char *key, struct piece value) {
    text_json(member(json, key), value);
}

void json_string(struct json_writer *json, const char *key, const char *value) {
    if (value)
        json_piece(json, key, (struct piece){value, strlen(value)});
    else
        json_null(json, key);
}

void json_token_text(struct json_writer *json, int32_t token) {
    if (json->texts && token != NO_TOKEN)
        json_piece(json, "text", token_text(json->texts, token));
}

void json_token(struct json_writer *json, int32_t token) {
    json_int(json, "token", token);
    json_token_text(json, token);
}

void json_token_object(struct json_writer *json, const char *key, int32_t token) {
    if (token == NO_TOKEN) {
        json_null(json, key);
        return;
    }
    json_object(json, key);
    json_token(json, token);
    json_end(json);
}
