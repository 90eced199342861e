/* Writes JSON, and other text that must stay text. */
#include "dump/json.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <wchar.h>

/* Significant digits of a measure. More would show the last bits, in which kernels differ. */
enum { REAL_DIGITS = 10 };

_Static_assert(REAL_DIGITS == 10, "the bounds in digits_of_probability are for ten digits");

struct digits digits_of_int(int64_t value) {
    char reversed[20];
    size_t count = 0;
    uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value;
    do
        reversed[count++] = (char)('0' + rest % 10);
    while (rest /= 10);
    struct digits digits = {"-"};
    for (char *next = digits.text + (value < 0); count;)
        *next++ = reversed[--count];
    return digits;
}

/* `figures` are the significant digits, and the first has the weight 10^-places. */
static struct digits lay_out(struct digits figures, int places) {
    struct digits digits = {"0.000"};
    size_t count = REAL_DIGITS;
    while (figures.text[count - 1] == '0')
        count--;
    if (places <= 4) {
        memcpy(digits.text + 1 + places, figures.text, count);
        digits.text[1 + places + count] = 0;
        return digits;
    }
    digits.text[0] = figures.text[0];
    memcpy(digits.text + 2, figures.text + 1, count - 1);
    const char exponent[] = {'e', '-', (char)('0' + places / 10), (char)('0' + places % 10), 0};
    memcpy(digits.text + count + (count > 1), exponent, sizeof exponent);
    return digits;
}

/* Powers of ten are exact up to 1e22, so `scaled` has one rounding error, of under 1e-6. Where that
 * could change the last digit or the number of places, printf decides. */
struct digits digits_of_probability(double value) {
    if (value >= 1e-12 && value < 1) {
        int places = 1;
        double scale = 1e10;
        for (; value * scale < 1e9; places++)
            scale *= 10;
        double scaled = value * scale;
        int64_t rounded = (int64_t)(scaled + 0.5);
        if (scaled > 1e9 + 1 && scaled < 1e10 - 1 && fabs(scaled - (double)rounded) < 0.4999)
            return lay_out(digits_of_int(rounded), places);
    }
    struct digits digits;
    snprintf(digits.text, sizeof digits.text, "%.*g", REAL_DIGITS, value);
    return digits;
}

bool has_text(const struct pieces *texts, int32_t token) {
    return texts && (uint32_t)token < texts->count && texts->at[token].bytes;
}

struct piece token_text(const struct pieces *texts, int32_t token) {
    return has_text(texts, token) ? texts->at[token] : (struct piece){"", 0};
}

bool is_control(uint32_t code) {
    return code < 0x20 || (code >= 0x7F && code <= 0x9F);
}

bool is_printable(struct utf8 character) {
    return character.form == UTF8_WHOLE && !is_control(character.code);
}

/* The two-character escape that C, JSON and the shell share, or NULL. */
static const char *short_escape(char byte) {
    switch (byte) {
    case '\n':
        return "\\n";
    case '\r':
        return "\\r";
    case '\t':
        return "\\t";
    case '\\':
        return "\\\\";
    default:
        return NULL;
    }
}

size_t write_escaped(FILE *out, const char *bytes, size_t length) {
    size_t columns = 0;
    for (size_t i = 0; i < length; i++) {
        char hex[sizeof "\\xff"];
        snprintf(hex, sizeof hex, "\\x%02x", (uint8_t)bytes[i]);
        const char *escape = short_escape(bytes[i]) ? short_escape(bytes[i]) : hex;
        if (out)
            fputs(escape, out);
        columns += strlen(escape);
    }
    return columns;
}

void text_json(FILE *out, struct piece text) {
    putc('"', out);
    for (size_t i = 0; i < text.length;) {
        const char *at = text.bytes + i;
        struct utf8 character = utf8_next(at, text.length - i);
        if (character.form != UTF8_WHOLE)
            fputs(REPLACEMENT, out);
        else if (*at == '"')
            fputs("\\\"", out);
        else if (short_escape(*at))
            fputs(short_escape(*at), out);
        else if (is_control(character.code) || is_invisible_on(out, character.code))
            fprintf(out, "\\u%04x", character.code);
        else
            fwrite(at, 1, character.length, out);
        i += character.length;
    }
    putc('"', out);
}

size_t text_visible(FILE *out, struct piece text) {
    size_t columns = 0;
    for (size_t i = 0; i < text.length;) {
        const char *at = text.bytes + i;
        struct utf8 character = utf8_next(at, text.length - i);
        if (is_printable(character) && *at != '\\' && !is_invisible_on(out, character.code)) {
            int width = wcwidth((wchar_t)character.code);
            columns += width < 0 ? 1 : (size_t)width;
            if (out)
                fwrite(at, 1, character.length, out);
        } else {
            columns += write_escaped(out, at, character.length);
        }
        i += character.length;
    }
    return columns;
}

void text_in_cell(FILE *out, struct piece text) {
    for (const char *quote; text.length && (quote = memchr(text.bytes, '"', text.length));) {
        size_t length = (size_t)(quote - text.bytes);
        text_visible(out, (struct piece){text.bytes, length});
        fputs("\"\"", out);
        text = (struct piece){quote + 1, text.length - length - 1};
    }
    text_visible(out, text);
}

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
