/* Text, a row a line. */
#include "base/checked.h"
#include "base/utf8.h"
#include "format/lines.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <strings.h>

/* These two take the number of the first line of data. */
#define ONE_A_LINE                                                                                 \
    "one number a line may be one row or many; give --vocab-size 1, or join the lines: "           \
    "tail -n +%" PRIu64 " FILE | tr '\\r\\n' ' ' | sample"
#define TOKEN_A_LINE                                                                               \
    "by its heading a line is one token, not a row; if the lines are in order of id, join their "  \
    "logits: tail -n +%" PRIu64 " FILE | tr ',;\\r' ' ' | awk '{ print $2 }' | paste -s | sample"
#define PAIRS                                                                                      \
    "these look like pairs of a token id and its value; save the values and the ids as two "       \
    "arrays with numpy.save, and give --ids. If they are rows of two logits, give --vocab-size 2"

struct text {
    struct lines lines;
    bool pending; /* the first row, read to learn its length */
    uint64_t first_line;
    float last_start; /* the first number of the line before */
    size_t last_integers;
    bool last_was_pair;
};

static bool is_control(unsigned char byte) {
    return byte < ' ' && !isspace(byte) && byte != 0x1A && byte != 0x1B;
}

/* Whether some line has a digit, nan or inf, and nothing but what numbers and their separators are
 * made of. */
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
            const char *word = (const char *)bytes.at + i;
            digit |= bytes.count - i >= 3 &&
                     (!strncasecmp(word, "nan", 3) || !strncasecmp(word, "inf", 3));
            numeric = byte == '[' || (numeric && strchr(" \t,;|()\"'+-.eEinfINFaty", byte));
        }
    }
    return last_counts && numeric && digit;
}

/* Rows of a few round 16-bit logits may be printable too, but they have few different bytes, and
 * do not end with a newline. */
static bool is_prose(struct bytes bytes, bool final) {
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
    return (bytes.count >= 16 && separators >= 2 && kinds >= 10) ||
           (final && bytes.at[bytes.count - 1] == '\n');
}

/* With --vocab-size the other reading is bare rows, a few of which may well be printable. */
static enum probe probe_text(const struct head *head) {
    struct bytes bytes = past_mark(head->bytes);
    for (size_t i = 0; i < bytes.count; i++)
        if (is_control(bytes.at[i]))
            return PROBE_NO;
    if (!bytes.count || foreign_advice(head))
        return PROBE_NO;
    if (has_numeric_line(bytes, head->final) || is_prose(bytes, head->final))
        return PROBE_YES;
    return !head->vocab_size && (head->final || bytes.count >= 8) ? PROBE_YES : PROBE_MORE;
}

/* Looks only at what has come, so that a live producer is not kept waiting. */
static bool more_numbers_wait(struct source *source) {
    struct bytes view;
    struct error none;
    return source_peek(source, 0, &view, &none) && has_numeric_line(view, true);
}

/* Whether a later field of the object being read holds ids, as in the printout of torch.topk. */
static bool ids_follow(const struct lines *lines) {
    static const char *const fields[] = {
        "indices=", "indices':", "ids=", "ids':", "bytes=", "bytes':"};
    struct bytes view;
    struct error none;
    if (!lines->has_fields || !source_peek(lines->source, 0, &view, &none) || !view.count)
        return false;
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (memmem(view.at, view.count, fields[i], strlen(fields[i])))
            return true;
    return false;
}

/* An integer and a number of another kind, in either order. */
static bool is_pair(const struct lines *lines) {
    const float *at = lines->numbers.at;
    return lines->numbers.count == 2 && lines->integers == 1 && !lines->first &&
           isfinite(at[0] + at[1]) && !lines->reader->options->vocab_size;
}

/* Refuses text in which a list is one token, not a row. Real logits are seldom 100 apart. */
static bool check_first_list(const struct lines *lines, struct error *error) {
    const float *at = lines->numbers.at;
    size_t count = lines->numbers.count;
    bool more =
        count <= 2 && !lines->reader->options->vocab_size && more_numbers_wait(lines->source);
    if (ids_follow(lines))
        return fail(error, PRINTOUT_ADVICE);
    if (lines->heading.tokens && count - lines->first <= 2)
        return fail(error, TOKEN_A_LINE, lines->list_line);
    bool mixed = (count == 2 || (count == 3 && lines->integer_first && at[0] > at[1] + 100)) &&
                 lines->integers && lines->integers < count &&
                 isfinite(at[0] + at[1] + at[count - 1]);
    if ((mixed && lines->tuple && lines->depth && !lines->reader->options->vocab_size) ||
        (is_pair(lines) && more && at[!lines->integer_first] - at[lines->integer_first] > 100))
        return fail(error, "line %" PRIu64 ": " PAIRS, lines->list_line);
    return count > 1 || !more || fail(error, ONE_A_LINE, lines->list_line);
}

static bool open_text(struct reader *reader, struct error *error) {
    struct text *text = reader->state;
    struct lines *lines = &text->lines;
    *lines = (struct lines){.source = reader->source, .reader = reader};
    enum input_status status = lines_next(lines, error);
    if (status == INPUT_END)
        return lines->titles || lines->has_fields ? lines_refuse_titles(lines, error)
                                                  : fail(error, "text with no row of numbers");
    text->pending = true;
    text->first_line = lines->list_line;
    return status == INPUT_ROW && check_first_list(lines, error) &&
           reader_set_vocab_size(reader, lines->numbers.count - lines->first, error);
}

/* pandas prints its index with no heading. It need not count up, and may have only one row. */
static bool seems_numbered(const struct lines *lines, bool counts_on) {
    if (lines->first || lines->bracketed || !lines->integer_first || lines->numbers.count <= 2)
        return false;
    float start = lines->numbers.at[0];
    bool wider = lines->titles && lines->heading.cells + 1 == lines->numbers.count;
    if (lines->lists == 1)
        return lines->integers == 1 && (wider || lines->heading.bar_first);
    return lines->lists == 2 && counts_on && (start == 1 || start == 2) &&
           (lines->integers == 1 || wider);
}

/* What a line shows together with the one before it. */
static void compare_with_last(struct reader *reader, struct text *text) {
    const struct lines *lines = &text->lines;
    float start = lines->numbers.at[0];
    bool counts_on = start == text->last_start + 1;
    if (lines->lists > 1 && lines->first && !counts_on)
        reader_warn(reader, WARN_GAP,
                    "line %" PRIu64 " is numbered %.0f, after %.0f; the rows are read as one "
                    "series with no gap",
                    lines->list_line, start, text->last_start);
    if (lines->lists == 2 && is_pair(lines) && text->last_was_pair)
        reader_warn(reader, WARN_COLUMNS, "each row is read as two logits, but " PAIRS);
    if (seems_numbered(lines, counts_on))
        reader_warn(reader, WARN_COLUMNS,
                    "the first column seems to number the rows, but is read as logits; to leave it "
                    "out, add a heading that starts with `row`");
    if (lines->lists > 1 && lines->bracketed && lines->integers == lines->numbers.count &&
        !text->last_integers && start + lines->numbers.at[lines->numbers.count - 1] > 100)
        reader_warn(reader, WARN_COLUMNS,
                    "line %" PRIu64 " has a list of large integers after one of fractions; it is "
                    "read as logits, but may hold token ids",
                    lines->list_line);
    text->last_start = start;
    text->last_integers = lines->integers;
    text->last_was_pair = is_pair(lines);
}

static enum input_status next_text(struct reader *reader, struct row_buffer *slot,
                                   struct error *error) {
    struct text *text = reader->state;
    struct lines *lines = &text->lines;
    uint32_t size = reader->header.vocab_size;
    enum input_status status = text->pending ? INPUT_ROW : lines_next(lines, error);
    text->pending = false;
    if (status != INPUT_ROW)
        return status;
    size_t count = lines->numbers.count - lines->first;
    if (count != size)
        return row_fail(
            error, "ragged rows: line %" PRIu64 " has %zu numbers, but line %" PRIu64 " has %u",
            lines->list_line, count, text->first_line, size);
    if (size == 1 && lines->lists > 1 && !reader->options->vocab_size)
        return row_fail(error, ONE_A_LINE, text->first_line);
    compare_with_last(reader, text);
    return row_buffer_copy(slot, lines->numbers.at + lines->first, error);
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
