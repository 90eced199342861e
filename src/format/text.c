/* Text, a row a line. */
#include "base/utf8.h"
#include "format/lines.h"

#include <ctype.h>
#include <inttypes.h>

#define ONE_A_LINE                                                                                 \
    "one number a line may be one row or many; join them with `paste -s`, or give --vocab-size 1"

struct text {
    struct lines lines;
    bool pending; /* the first row, read to learn its length */
    uint64_t first_line;
};

static bool is_control(unsigned char byte) {
    return byte < ' ' && !isspace(byte) && byte != 0x1A && byte != 0x1B;
}

/* Whether some line has a digit, and nothing but what numbers and their separators are made of. */
static bool has_numeric_line(struct bytes bytes, bool last_counts) {
    bool numeric = true, digit = false;
    for (size_t i = 0; i < bytes.count; i++) {
        unsigned char byte = bytes.at[i];
        if (byte == '\n' || byte == '\r' || byte == ']') {
            if (numeric && digit)
                return true;
            numeric = true;
            digit = false;
        } else if (isdigit(byte)) {
            digit = true;
        } else {
            numeric = byte == '[' || (numeric && strchr(" \t,;|()\"'+-.eEinfINFa", byte));
        }
    }
    return last_counts && numeric && digit;
}

/* Rows of a few round 16-bit logits may be printable too, but they have few different bytes. */
static bool is_prose(struct bytes bytes) {
    bool seen[128] = {0};
    size_t separators = 0, kinds = 0;
    for (size_t i = 0; i < bytes.count;) {
        unsigned char byte = bytes.at[i];
        struct utf8 next = utf8_next((const char *)bytes.at + i, bytes.count - i);
        if (next.form == UTF8_BROKEN)
            return false;
        i += next.length;
        separators += isspace(byte) || byte == ',' || byte == ';';
        kinds += !seen[byte % 128];
        seen[byte % 128] = true;
    }
    return bytes.count >= 16 && separators >= 2 && kinds >= 10;
}

/* With --vocab-size the other reading is bare rows, a few of which may well be printable. */
static enum probe probe_text(const struct head *head) {
    struct bytes bytes = past_mark(head->bytes);
    for (size_t i = 0; i < bytes.count; i++)
        if (is_control(bytes.at[i]))
            return PROBE_NO;
    if (!bytes.count || foreign_advice(head))
        return PROBE_NO;
    if (has_numeric_line(bytes, head->final) || is_prose(bytes))
        return PROBE_YES;
    return !head->vocab_size && (head->final || bytes.count >= 8) ? PROBE_YES : PROBE_MORE;
}

/* Looks only at what has come, so that a live producer is not kept waiting. */
static bool more_numbers_wait(struct source *source) {
    struct bytes view;
    struct error none;
    return source_peek(source, 0, &view, &none) && has_numeric_line(view, true);
}

static bool open_text(struct reader *reader, struct error *error) {
    struct text *text = reader->state;
    struct lines *lines = &text->lines;
    *lines = (struct lines){.source = reader->source, .reader = reader};
    enum input_status status = lines_next(lines, error);
    if (status == INPUT_END && *lines->first_title)
        return fail(error, "text with no row of numbers; it starts with '%s'", lines->first_title);
    if (status != INPUT_ROW)
        return status == INPUT_END && fail(error, "text with no row of numbers");
    if (lines->token_table && lines->numbers.count <= 2)
        return fail(error, "by its heading a line is one token, not a row; join the logits in "
                           "order of id: tail -n +2 FILE | cut -d, -f2 | paste -s | sample");
    if (lines->numbers.count == 1 && !reader->options->vocab_size &&
        more_numbers_wait(reader->source))
        return fail(error, ONE_A_LINE);
    text->pending = true;
    text->first_line = lines->list_line;
    if (lines->index_column && !lines->bracketed)
        reader_warn(reader, WARN_COLUMNS,
                    "by its heading, the first column numbers the rows; it "
                    "is not read as logits");
    return reader_set_vocab_size(reader, lines->numbers.count, error);
}

static enum input_status next_text(struct reader *reader, struct slot *slot, struct error *error) {
    struct text *text = reader->state;
    struct lines *lines = &text->lines;
    uint32_t size = reader->header.vocab_size;
    enum input_status status = text->pending ? INPUT_ROW : lines_next(lines, error);
    text->pending = false;
    if (status != INPUT_ROW)
        return status;
    if (lines->numbers.count != size)
        return row_fail(
            error, "ragged rows: line %" PRIu64 " has %zu numbers, but line %" PRIu64 " has %u",
            lines->list_line, lines->numbers.count, text->first_line, size);
    if (size == 1 && lines->lists > 1 && !reader->options->vocab_size)
        return row_fail(error, ONE_A_LINE);
    return slot_copy(slot, lines->numbers.at, error);
}

static void close_text(struct reader *reader) {
    lines_free(&((struct text *)reader->state)->lines);
}

const struct format text_format = {
    .name = "text",
    .probe = probe_text,
    .state_size = sizeof(struct text),
    .open = open_text,
    .next = next_text,
    .close = close_text,
};
