/* Rows with no header: text, a row a line, or bare bytes. */
#include "input/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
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

/* A line of more numbers may not fit a pipe, so its start must do as a sign that it is coming. */
enum { WIDE_ROW = 256 };

/* What a list shows of whether all of it is logits. */
struct look {
    size_t count, integers, fractions;
    float start, end;
    bool integer_first, counts;
};

struct text {
    struct lines lines;
    uint64_t first_line;
    struct look first_look;
    float *first_row; /* read to learn its length, and not yet given */
    size_t skipped;   /* 1 if the first column numbers the rows, else 0 */
    bool ahead;       /* the second list has been read, with this result */
    enum input_status status;
    struct error error;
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
static enum match match_text(const struct head *head) {
    struct bytes bytes = head->text;
    for (size_t i = 0; i < bytes.count; i++)
        if (is_control(bytes.at[i]))
            return MATCH_NO;
    if (!bytes.count || foreign_advice(head))
        return MATCH_NO;
    if (has_numeric_line(bytes, head->final) || is_prose(bytes, head->final))
        return MATCH_YES;
    return !head->vocab_size && (head->final || bytes.count >= 8) ? MATCH_YES : MATCH_MORE;
}

/* Looks only at what has come, so that a live producer is not kept waiting. */
static bool more_numbers_wait(const struct lines *lines, bool part_counts) {
    struct bytes view = source_held(lines->scanner.source);
    return has_numeric_line(view, part_counts) &&
           (!lines->depth || memchr(view.at, ']', view.count) || memchr(view.at, ')', view.count));
}

/* Whether a later field of the object being read holds ids, as in the printout of torch.topk. */
static bool ids_follow(const struct lines *lines) {
    struct bytes view = source_held(lines->scanner.source);
    const char *const *field =
        STRINGS("indices=", "indices':", "ids=", "ids':", "bytes=", "bytes':");
    while (*field && !(lines->has_fields && view.count &&
                       memmem(view.at, view.count, *field, strlen(*field))))
        field++;
    return *field;
}

static struct look look_at(const struct lines *lines) {
    const float *at = lines->numbers.at;
    size_t count = lines->numbers.count, fractions = 0;
    for (size_t i = 0; i < count; i++)
        fractions += at[i] > floorf(at[i]);
    return (struct look){count,         lines->integers,      fractions,    at[0],
                         at[count - 1], lines->integer_first, lines->counts};
}

/* Refuses text in which a list is one token, not a row. Real logits are seldom 100 apart. */
static bool check_first_list(const struct lines *lines, struct look look, struct error *error) {
    if (ids_follow(lines))
        return fail(error, PRINTOUT_ADVICE);
    if (lines->heading.tokens && look.count - lines->first <= 2)
        return fail(error, TOKEN_A_LINE, lines->list_line);
    if (lines->reader->options->vocab_size)
        return true;
    bool mixed = (look.count == 2 || (look.count == 3 && look.integer_first &&
                                      look.start > lines->numbers.at[1] + 100)) &&
                 look.integers && look.integers < look.count && isfinite(look.start + look.end);
    if (mixed && lines->tuple && lines->depth)
        return fail(error, "line %" PRIu64 ": " PAIRS, lines->list_line);
    return look.count > 1 || !more_numbers_wait(lines, true) ||
           fail(error, ONE_A_LINE, lines->list_line);
}

/* Whether the first column seems to number the rows. `b` is the second list, or zeros. */
static bool seems_numbered(const struct lines *lines, struct look a, struct look b) {
    bool wider = lines->heading.cells + 1 == a.count, counts_on = b.start == a.start + 1;
    bool lone = a.integer_first && a.integers == 1 && a.fractions;
    if (lone && wider && (lines->heading.separator || a.start <= 1))
        return true;
    if (!a.integer_first || !b.integer_first) /* numpy.savetxt writes 0 as 0.000e+00 */
        return !a.start && counts_on && a.fractions + b.fractions == 2 * (a.count - 1);
    if (lone && b.integers == 1 && lines->separator && b.start > a.start)
        return true;
    return counts_on && (wider || (lone && b.integers == 1) ||
                         (a.start <= 1 && (a.fractions || (b.fractions && lines->separator))));
}

/* Refuses a first list that the second, `b`, shows to be a heading, or to have an index or ids. */
static bool check_table(struct text *text, struct look b, struct error *error) {
    const struct lines *lines = &text->lines;
    const struct input_options *options = lines->reader->options;
    struct look a = text->first_look;
    if (options->runner) /* its lines answer our tokens, so they are no table */
        return true;
    if (lines->bracketed && b.count && !a.integers && b.integers == b.count &&
        b.start + b.end > 100 && !options->values)
        return fail(error,
                    "line %" PRIu64 " has large integers after fractions, so it may hold "
                    "token ids; save those apart and give --ids, or give --values logits",
                    lines->list_line);
    if (a.counts && b.count && !lines->bracketed && !lines->titles && !options->values &&
        (b.fractions || b.count > a.count || (a.count > 2 && lines->separator)))
        return fail(error,
                    "line %" PRIu64 " counts 0, 1, 2 and so on; if it is a heading, start it "
                    "with #, and if it is a row, give --values logits",
                    text->first_line);
    if (text->skipped || options->vocab_size == a.count)
        return true;
    if (a.count == 2 && b.count == 2 && a.integers == 1 && b.integers == 1 && a.fractions &&
        a.integer_first == b.integer_first &&
        (a.integer_first ? a.start != b.start : a.end != b.end))
        return fail(error, "line %" PRIu64 ": " PAIRS, text->first_line);
    if (a.count < 3 || lines->bracketed || !seems_numbered(lines, a, b))
        return true;
    text->skipped = 1;
    return options->vocab_size ||
           fail(error,
                "the first column may number the rows; if it does, give --vocab-size %zu, "
                "and if it holds logits, --vocab-size %zu",
                a.count - 1, a.count);
}

/* Reads the second list too if it has come, so that no token is drawn from a misread first one. */
static bool open_text(struct reader *reader, struct error *error) {
    struct text *text = reader->state;
    struct lines *lines = &text->lines;
    *lines = (struct lines){.scanner.source = reader->source, .reader = reader};
    enum input_status status = lines_next(lines, error);
    if (status == INPUT_END)
        return lines->titles || lines->has_fields ? lines_refuse_titles(lines, error)
                                                  : fail(error, "text with no row of numbers");
    if (status != INPUT_ROW || !check_first_list(lines, text->first_look = look_at(lines), error))
        return false;
    struct look first = text->first_look, second = {0};
    text->first_line = lines->list_line;
    text->skipped = lines->first;
    text->first_row = lines->numbers.at;
    memset(&lines->numbers, 0, sizeof lines->numbers);
    bool bracketed = lines->bracketed,
         plain = first.start != floorf(first.start) && first.count > 2;
    text->ahead = !reader->options->runner && (bracketed || !plain) &&
                  more_numbers_wait(lines, first.count > WIDE_ROW);
    if (text->ahead && (text->status = lines_next(lines, &text->error)) == INPUT_ROW)
        second = look_at(lines);
    lines->bracketed |= bracketed;
    if (!check_table(text, second, error))
        return false;
    if (text->skipped)
        reader_note(reader, WARN_COLUMNS, "the first column holds row numbers, so it is left out");
    return reader_set_vocab_size(reader, first.count - text->skipped, error);
}

static enum input_status next_text(struct reader *reader, struct row_buffer *buffer,
                                   struct error *error) {
    struct text *text = reader->state;
    struct lines *lines = &text->lines;
    size_t width = text->first_look.count;
    if (text->first_row) {
        enum input_status status = row_buffer_copy(buffer, text->first_row + text->skipped, error);
        free(text->first_row);
        text->first_row = NULL;
        return status;
    }
    enum input_status status = text->ahead ? text->status : lines_next(lines, &text->error);
    text->ahead = false;
    if (status == INPUT_ERROR)
        *error = text->error;
    if (status != INPUT_ROW)
        return status;
    if (lines->lists == 2 && !check_table(text, look_at(lines), error))
        return INPUT_ERROR;
    if (lines->numbers.count != width)
        return row_fail(
            error, "ragged rows: line %" PRIu64 " has %zu numbers, but line %" PRIu64 " has %zu",
            lines->list_line, lines->numbers.count, text->first_line, width);
    if (reader->header.vocab_size == 1 && !reader->options->vocab_size)
        return row_fail(error, ONE_A_LINE, text->first_line);
    return row_buffer_copy(buffer, lines->numbers.at + text->skipped, error);
}

static void close_text(struct reader *reader) {
    struct text *text = reader->state;
    free(text->first_row);
    lines_free(&text->lines);
}

const struct format text_format = {
    .name = "text",
    .match = match_text,
    .bare = true,
    .state_size = sizeof(struct text),
    .open = open_text,
    .read_chosen = chosen_from_text,
    .next = next_text,
    .close = close_text,
};

/* Bare rows, whose shape the flags give. */

enum { GLANCE = 256, HEADER_GLANCE = 64 };

static size_t stride(const struct header *header) {
    return header->vocab_size * dtype_size(header->dtype);
}

static enum match match_headerless(const struct head *head) {
    return !head->vocab_size ? MATCH_NO : head->final ? MATCH_YES : MATCH_MORE;
}

static bool open_headerless(struct reader *reader, struct error *error) {
    struct header *header = &reader->header;
    header->dtype = reader->options->has_dtype ? reader->options->dtype : DTYPE_F32;
    if (!reader_set_vocab_size(reader, reader->options->vocab_size, error))
        return false;
    int64_t size = source_size(reader->source);
    size -= reader->options->skip_bytes;
    if (size >= 0 && (uint64_t)size % stride(header) == 0)
        header->rows = size / (int64_t)stride(header);
    source_expect(reader->source, stride(header));
    return true;
}

/* Bytes of another type come out as huge numbers that differ, where a mask repeats one. */
static bool looks_misread(const struct row *row) {
    uint32_t count = row->size < GLANCE ? row->size : GLANCE, absurd = 0;
    float last = 0;
    for (uint32_t token = 0; token < count; token++) {
        float logit = row_logit(row, token);
        if (isfinite(logit) && fabsf(logit) > 1e4F && logit != last) {
            absurd++;
            last = logit;
        }
    }
    return absurd > 1 + count / 16;
}

/* Sizes and version numbers, as int32 or int64, come out as tiny numbers that no model gives. */
static bool starts_with_integers(const struct row *row) {
    size_t bytes = row->size * dtype_size(row->dtype);
    uint32_t limit = row->dtype == DTYPE_F32 ? MAX_VOCAB_SIZE : 1 << 10;
    for (size_t at = 0; at + 4 <= bytes && at < HEADER_GLANCE; at += 4) {
        uint64_t integer = little_unsigned((const char *)row->logits + at, 4);
        if (integer && integer < limit)
            return true;
    }
    return false;
}

#define IF_RIGHT "; if they are right, give --values logits"

static bool check_first_row(const struct row *row, struct error *error) {
    if (starts_with_integers(row))
        return fail(error, "its first bytes look like integers, not logits; if they are a header, "
                           "skip it with --skip-bytes" IF_RIGHT);
    return !looks_misread(row) ||
           fail(error,
                "as %s its first logits are far too large; is --dtype right? Skip a header with "
                "--skip-bytes, and save f64 with numpy.save" IF_RIGHT,
                dtype_name(row->dtype));
}

static enum input_status next_headerless(struct reader *reader, struct row_buffer *buffer,
                                         struct error *error) {
    const struct header *header = &reader->header;
    enum input_status status =
        row_buffer_read(buffer, reader->source, header->dtype, header->vocab_size, error);
    uint64_t read = source_offset(reader->source) - (uint64_t)reader->options->skip_bytes;
    if (status == INPUT_ROW && read == stride(header) && !reader->options->values &&
        !check_first_row(&buffer->row, error))
        return INPUT_ERROR;
    if (status == INPUT_ERROR && read % stride(header)) {
        struct error cause = *error;
        error_set(error,
                  "%s; are --vocab-size %u and --dtype %s right? A header needs --skip-bytes",
                  cause.text, header->vocab_size, dtype_name(header->dtype));
    }
    return status;
}

static bool skip_headerless(struct reader *reader, uint64_t count, uint64_t *done,
                            struct error *error) {
    (void)error;
    int64_t size = source_size(reader->source);
    uint64_t offset = source_offset(reader->source);
    /* The first row is read even so, since it shows a header or a wrong type. */
    if (size < 0 || offset > (uint64_t)size || offset == (uint64_t)reader->options->skip_bytes)
        return true;
    uint64_t whole = ((uint64_t)size - offset) / stride(&reader->header);
    *done = count < whole ? count : whole;
    source_seek(reader->source, offset + *done * stride(&reader->header));
    return true;
}

const struct format headerless_format = {
    .name = "headerless",
    .match = match_headerless,
    .bare = true,
    .open = open_headerless,
    .next = next_headerless,
    .skip = skip_headerless,
};
