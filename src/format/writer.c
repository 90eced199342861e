#include "format/writer.h"

#include "base/array.h"
#include "format/json.h"
#include "format/native_header.h"
#include "format/native_texts.h"
#include "io/enzstd.h"
#include "io/sink.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The header's first LEAD bytes hold the count of rows, and are written again once it is known. */
enum { LEAD = 64, FRAME_TARGET = 1 << 18, OWN_BLOCK_FROM = 1 << 12 };

struct writer {
    char *path;
    struct sink sink;
    struct enzstd *zstd; /* or NULL */
    enum writer_mode mode;
    struct header shape;       /* what a row's bytes depend on; it holds no lists */
    uint64_t rows, first_rows; /* in all, and before any other header line */
    bool reshaped;
    struct texts_writer texts;
    struct byte_array pending;
};

static bool emit(struct writer *writer, struct bytes bytes, struct frame_plan plan,
                 struct error *error) {
    return writer->zstd ? enzstd_write(writer->zstd, writer->sink.fd, bytes, plan, error)
                        : write_all(writer->sink.fd, bytes.at, bytes.count, error);
}

static bool write_lead(struct writer *writer, int64_t rows, struct error *error) {
    char lead[LEAD + 1];
    int length =
        snprintf(lead, sizeof lead, "LOGITS/1 {\"vocab_size\":%u,", writer->shape.vocab_size);
    if (rows >= 0)
        length += snprintf(lead + length, sizeof lead - length, "\"rows\":%" PRId64 ",", rows);
    memset(lead + length, ' ', LEAD - length);
    struct bytes bytes = {(unsigned char *)lead, LEAD};
    return emit(writer, bytes, (struct frame_plan){.padded = true}, error);
}

static bool write_header(struct writer *writer, const struct header *header, struct error *error) {
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return fail_memory(error);
    native_header_print(out, header);
    fputc('}', out);
    fprintf(out, "%*s\n", (int)(LEAD - 1 - ftell(out) % LEAD), "");
    bool ok = !ferror(out);
    ok = (fclose(out) == 0 && ok) || fail_memory(error);
    struct bytes rest = {(unsigned char *)text, length};
    if (ok && (LEAD + length > MAX_HEADER_BYTES || !json_fits(rest)))
        ok = fail(error, "the header would be past the limit of 64 MiB or 2^21 values");
    ok = ok && write_lead(writer, -1, error) && emit(writer, rest, (struct frame_plan){0}, error);
    free(text);
    return ok;
}

static struct writer *writer_new(const struct header *header, enum writer_mode mode,
                                 struct error *error) {
    struct writer *writer = malloc(sizeof *writer);
    if (!writer) {
        (void)fail_memory(error);
        return NULL;
    }
    *writer = (struct writer){.sink.fd = -1,
                              .mode = mode,
                              .shape = {.vocab_size = header->vocab_size,
                                        .dtype = header->dtype,
                                        .planes = header->planes,
                                        .top = header->top,
                                        .texts = header->texts,
                                        .invented_ids = header->invented_ids,
                                        .size_unknown = header->size_unknown,
                                        .tokens = header->tokens},
                              .texts = {.vocab = header->vocab, .vocab_size = header->vocab_size}};
    if (!header->compressed || (writer->zstd = enzstd_new(error)))
        return writer;
    writer_abandon(writer);
    return NULL;
}

struct writer *writer_open(const char *path, const struct header *header, enum writer_mode mode,
                           struct error *error) {
    struct writer *writer = writer_new(header, mode, error);
    if (writer && ((writer->path = strdup(path)) || fail_memory(error)) &&
        (mode == WRITER_PACK ? sink_open_over_rows : sink_open)(&writer->sink, path, error) &&
        write_header(writer, header, error) &&
        (!header->texts || texts_add_prompt(&writer->texts, &header->prompt, error)) &&
        texts_append(&writer->texts, &writer->pending, error))
        return writer;
    error_prefix(error, "%s", path);
    writer_abandon(writer);
    return NULL;
}

static struct frame_plan plan_for(const struct header *shape) {
    bool own_blocks = shape->planes && !shape->top && shape->vocab_size >= OWN_BLOCK_FROM;
    return (struct frame_plan){.only_rows = !shape->top,
                               .plane = own_blocks ? shape->vocab_size : 0};
}

static bool flush(struct writer *writer, struct error *error) {
    struct bytes bytes = {writer->pending.at, writer->pending.count};
    writer->pending.count = 0;
    return emit(writer, bytes, plan_for(&writer->shape), error);
}

static bool append_row(struct writer *writer, const struct row_buffer *buffer, int32_t token,
                       struct error *error) {
    const struct header *shape = &writer->shape;
    struct byte_array *out = &writer->pending;
    if (shape->top)
        return (!shape->texts || (texts_add_row(&writer->texts, &buffer->row, token, error) &&
                                  texts_append(&writer->texts, out, error))) &&
               top_row_append(out, shape, buffer, token, error);
    if (!whole_row_append(out, shape, &buffer->row, error) || !array_grow(out, sizeof token, error))
        return false;
    memcpy(out->at + out->count, &token, sizeof token);
    out->count += shape->tokens ? sizeof token : 0;
    return true;
}

/* If the dtype cannot hold a row, a new header line changes it to f32. For a partial row after full
 * ones, it changes the layout. */
static bool reshape_for(struct writer *writer, const struct row *row, struct error *error) {
    struct header *shape = &writer->shape;
    bool widens = shape->dtype != DTYPE_F32 && shape->dtype != row->dtype;
    if (!widens && (shape->top || !row->list))
        return true;
    if (!flush(writer, error))
        return false;
    shape->dtype = widens ? DTYPE_F32 : shape->dtype;
    shape->top |= row->list != NULL;
    writer->reshaped = true;
    return write_header(writer, shape, error);
}

static bool write_pending(struct writer *writer, struct error *error) {
    if (writer->mode == WRITER_PACK)
        return (writer->pending.count < FRAME_TARGET && !plan_for(&writer->shape).plane) ||
               flush(writer, error);
    return flush(writer, error) && ((writer->mode == WRITER_RECORD && writer->sink.replaces) ||
                                    sink_publish(&writer->sink, error));
}

bool writer_row(struct writer *writer, const struct row_buffer *buffer, int32_t token,
                struct error *error) {
    if (!reshape_for(writer, &buffer->row, error) || !append_row(writer, buffer, token, error))
        return fail_in(error, "%s", writer->path);
    if (!row_buffer_intact(buffer, error))
        return false;
    writer->rows++;
    writer->first_rows += !writer->reshaped;
    return write_pending(writer, error) || fail_in(error, "%s", writer->path);
}

static bool packed_size(struct writer *trial, bool planes, const struct row *row, size_t *size,
                        struct error *error) {
    trial->shape.planes = planes;
    trial->pending.count = 0;
    return append_row(trial, &(struct row_buffer){.row = *row}, row->recorded, error) &&
           enzstd_measure(trial->zstd, (struct bytes){trial->pending.at, trial->pending.count},
                          plan_for(&trial->shape), size, error);
}

bool writer_choose_layout(struct header *header, const struct row *row, struct error *error) {
    struct writer *trial = writer_new(header, WRITER_PACK, error);
    size_t as_rows, as_planes;
    bool ok = trial && packed_size(trial, false, row, &as_rows, error) &&
              packed_size(trial, true, row, &as_planes, error);
    header->planes = ok && as_planes < as_rows;
    writer_abandon(trial);
    return ok;
}

static bool settle_count(struct writer *writer, struct error *error) {
    if (writer->mode != WRITER_PACK || !writer->sink.temporary)
        return true;
    if (lseek(writer->sink.fd, 0, SEEK_SET) != 0)
        return fail(error, "%s", strerror(errno));
    return write_lead(writer, (int64_t)writer->first_rows, error);
}

bool writer_keeps_old_file(const struct writer *writer, bool finished) {
    return writer->sink.replaces && writer->sink.temporary && !(finished && writer->rows);
}

bool writer_finish(struct writer *writer, struct error *error) {
    bool ok = writer_keeps_old_file(writer, true) ||
              (flush(writer, error) && settle_count(writer, error) &&
               sink_finish(&writer->sink, error)) ||
              fail_in(error, "%s", writer->path);
    writer_abandon(writer);
    return ok;
}

void writer_abandon(struct writer *writer) {
    if (!writer)
        return;
    sink_free(&writer->sink);
    enzstd_free(writer->zstd);
    free(writer->pending.at);
    texts_writer_free(&writer->texts);
    free(writer->path);
    free(writer);
}
