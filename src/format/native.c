/* The native format: a line of JSON, then rows. The line may stand again between rows. */
#include "format/listed.h"
#include "format/names.h"
#include "format/native_header.h"
#include "format/native_texts.h"

#include <inttypes.h>
#include <stdlib.h>

#define MAGIC "LOGITS/"
#define VERSION_1 MAGIC "1 "

struct native {
    struct header part; /* the latest header line */
    uint64_t seen;      /* rows since it */
    uint64_t first;     /* the number that the stream gives the first of them */
    uint64_t *scratch;  /* of top_row_read */
};

static bool take_line(struct source *source, struct bytes *line, struct error *error) {
    for (size_t seen = 0; seen < MAX_HEADER_BYTES; seen = line->count) {
        if (!source_peek(source, seen + 1, line, error))
            return false;
        if (line->count == seen)
            return fail(error, "cut off before its newline");
        if (line->count > MAX_HEADER_BYTES)
            line->count = MAX_HEADER_BYTES;
        const unsigned char *end = memchr(line->at + seen, '\n', line->count - seen);
        size_t length = end ? (size_t)(end - line->at) + 1 : line->count;
        if (memchr(line->at + seen, 0, length - seen))
            return fail(error, "binary data comes before its newline; end the line with \\n");
        if (end) {
            source_take(source, line->count = length);
            return true;
        }
    }
    return fail(error, "longer than the limit of 64 MiB");
}

static size_t stride(const struct header *part) {
    return part->vocab_size * dtype_size(part->dtype) + (part->tokens ? sizeof(int32_t) : 0);
}

static bool read_header(struct reader *reader, struct header *header, struct error *error) {
    struct native *native = reader->state;
    struct bytes line;
    size_t lead = strlen(VERSION_1);
    source_expect(reader->source, 0);
    if (!take_line(reader->source, &line, error))
        return false;
    if (line.count < lead || memcmp(line.at, VERSION_1, lead) != 0)
        return fail(error, "only version 1, which starts \"" VERSION_1 "{\", is known; a later "
                           "version needs a later release");
    struct bytes json = {line.at + lead, line.count - lead};
    if (!native_header_parse(reader, json, header, error))
        return false;
    uint64_t first = native->part.vocab_size      ? native->first + native->seen
                     : reader->stream->vocab_size ? reader->first_number
                                                  : header->first_row;
    bool later = native->part.vocab_size || reader->stream->vocab_size;
    if (later && reader->options->replay &&
        (header->unreplayable ||
         (header->first_row ? header->first_row != first : header->model != NULL)))
        return fail(error, "--replay: another recorded sequence starts here, with a chain of its "
                           "own; give each dump a run of its own");
    if (header->first_row && header->first_row != first)
        reader_warn(reader, WARN_RENUMBERED,
                    "rows cut out at %" PRIu64 " are numbered from %" PRIu64
                    " here, so a seed draws other tokens for them; sample them by themselves",
                    header->first_row, first);
    if (native->part.vocab_size)
        input_note_prompt(reader, header, first);
    if (input_header_of(reader)->texts && !header->texts)
        reader_warn(reader, WARN_LOSSY,
                    "the rows from %" PRIu64
                    " on bring no token texts, as the earlier ones did; those need --vocab",
                    first);
    *native = (struct native){.first = first,
                              .scratch = native->scratch,
                              .part = {.vocab_size = header->vocab_size,
                                       .dtype = header->dtype,
                                       .planes = header->planes,
                                       .top = header->top,
                                       .partial = header->partial,
                                       .log_probs = header->log_probs,
                                       .texts = header->texts,
                                       .invented_ids = header->invented_ids,
                                       .tokens = header->tokens,
                                       .rows = header->rows}};
    reader->row_offset = source_offset(reader->source);
    source_expect(reader->source, header->top ? 0 : stride(header));
    return true;
}

/* The prompt's texts come first, and DRY needs them before any row. */
static bool open_texts(struct reader *reader, struct error *error) {
    struct native *native = reader->state;
    struct stream *stream = reader->stream;
    if (!stream->vocab_size && !(stream->names = names_new(error)))
        return false;
    reader->header.vocab = stream->names ? names_vocab(stream->names) : NULL;
    reader->serial = true;
    for (bool found = reader->header.prompt.count; found;)
        if (!texts_read(reader, &native->part, &found, error))
            return fail_in(error, "row %" PRIu64, native->first);
    return true;
}

static bool open_native(struct reader *reader, struct error *error) {
    struct header *header = &reader->header;
    if (!read_header(reader, header, error))
        return fail_in(error, "header");
    /* Another header may follow the promised rows, unless the file's size rules it out. */
    uint64_t left = (uint64_t)source_size(reader->source) - source_offset(reader->source);
    if (header->top || source_size(reader->source) < 0 || left % stride(header) ||
        left / stride(header) != (uint64_t)header->rows)
        header->rows = -1;
    return !header->texts || open_texts(reader, error);
}

static bool part_is_whole(const struct native *native, struct error *error) {
    return native->part.rows < 0 || native->seen == (uint64_t)native->part.rows ||
           fail(error, "cut off: the header promises %" PRId64 " rows, but %" PRIu64 " follow",
                native->part.rows, native->seen);
}

/* Moves past any headers and texts to where a row begins. */
static enum input_status find_row(struct reader *reader, struct error *error) {
    struct native *native = reader->state;
    for (bool again = true; again;) {
        if (!source_starts_with(reader->source, MAGIC, &again, error) ||
            (again && !part_is_whole(native, error)))
            return INPUT_ERROR;
        struct header header = {0};
        bool ok = !again || read_header(reader, &header, error) || fail_in(error, "header");
        if (again)
            header_free(&header);
        if (!ok ||
            (!again && native->part.top && !texts_read(reader, &native->part, &again, error)))
            return INPUT_ERROR;
    }
    struct bytes view;
    if (!source_peek(reader->source, 1, &view, error))
        return INPUT_ERROR;
    if (!view.count)
        return part_is_whole(native, error) ? INPUT_END : INPUT_ERROR;
    if (native->seen == (uint64_t)native->part.rows)
        return row_fail(error, "the header promises %" PRIu64 " rows, but more follow",
                        native->seen);
    return INPUT_ROW;
}

static enum input_status next_native(struct reader *reader, struct row_buffer *buffer,
                                     struct error *error) {
    struct native *native = reader->state;
    const struct header *part = &native->part;
    enum input_status status = find_row(reader, error);
    if (status != INPUT_ROW)
        return status;
    native->seen++;
    if (part->top)
        return top_row_read(reader->source, part, &native->scratch, buffer, error) ? INPUT_ROW
                                                                                   : INPUT_ERROR;
    status = whole_row_read(reader->source, part, buffer, error);
    if (status != INPUT_ROW)
        return status;
    size_t got = sizeof(int32_t);
    if (part->tokens && !source_read(reader->source, &buffer->row.recorded, got, &got, error))
        return INPUT_ERROR;
    if (got != sizeof(int32_t))
        return row_fail(error, "cut off before its recorded token");
    return !part->partial || listed_from_padded(buffer, part->log_probs, error) ? INPUT_ROW
                                                                                : INPUT_ERROR;
}

/* Passes over at least one row, or none at the end. Unless marked zstd frames say that they hold
 * only rows, the start of each row is read, since a header may stand there. */
static bool skip_some(struct reader *reader, uint64_t count, uint64_t *rows, struct error *error) {
    struct native *native = reader->state;
    uint64_t left = (uint64_t)native->part.rows - native->seen, bytes = 0, rest;
    uint64_t most = UINT64_MAX / stride(&native->part);
    count = count < left ? count : left;
    count = count < most ? count : most;
    if (!native->part.top &&
        !source_skip_frames(reader->source, count * stride(&native->part), &bytes, error))
        return false;
    enum input_status status = bytes ? INPUT_ROW : find_row(reader, error);
    if (status != INPUT_ROW)
        return status == INPUT_END;
    if (native->part.top) {
        native->seen += *rows = top_row_skip(reader->source, &native->part, error);
        return *rows;
    }
    size_t size = stride(&native->part);
    uint64_t whole = bytes ? (bytes + size - 1) / size : 1;
    if (!source_skip(reader->source, whole * size - bytes, &rest, error))
        return false;
    *rows = (bytes + rest) / size;
    native->seen += *rows;
    return *rows == whole ||
           fail(error, "cut off after %" PRIu64 " of its %zu bytes", (bytes + rest) % size, size);
}

static bool skip_native(struct reader *reader, uint64_t count, uint64_t *done,
                        struct error *error) {
    for (uint64_t rows = 1; rows && *done < count;) {
        rows = 0;
        bool ok = skip_some(reader, count - *done, &rows, error);
        *done += rows;
        if (!ok)
            return false;
    }
    return true;
}

static void close_native(struct reader *reader) {
    free(((struct native *)reader->state)->scratch);
}

const struct format native_format = {
    .name = "native",
    .magic = MAGIC,
    .state_size = sizeof(struct native),
    .open = open_native,
    .next = next_native,
    .skip = skip_native,
    .close = close_native,
};
