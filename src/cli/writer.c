#include "cli/write.h"
#include "input/format.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The header's first LEAD bytes hold the count of rows, and are written again once it is known. */
enum { LEAD = 64, NPY_HEADER = 128, FRAME_TARGET = 1 << 18, OWN_BLOCK_FROM = 1 << 12 };

struct writer {
    struct outfile file;
    bool npy;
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
    int fd = fileno(writer->file.stream);
    return writer->zstd ? enzstd_write(writer->zstd, fd, bytes, plan, error)
                        : write_all(fd, bytes.at, bytes.count, error);
}

/* Version 1.0: the magic, the version, the length of the rest, and a dictionary padded to a line.
 */
static bool write_npy_header(struct writer *writer, struct error *error) {
    char text[NPY_HEADER];
    int length = snprintf(text, sizeof text,
                          NPY_MAGIC "%c%c%c%c{'descr': '<f%zu', 'fortran_order': False, "
                                    "'shape': (%" PRIu64 ", %u), }",
                          1, 0, NPY_HEADER - 10, 0, dtype_size(writer->shape.dtype), writer->rows,
                          writer->shape.vocab_size);
    memset(text + length, ' ', NPY_HEADER - length);
    text[NPY_HEADER - 1] = '\n';
    struct bytes bytes = {(unsigned char *)text, NPY_HEADER};
    return emit(writer, bytes, (struct frame_plan){.padded = true}, error);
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
    *writer = (struct writer){.file.over_rows = mode == WRITER_PACK,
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

static bool is_npy(const char *path) {
    return name_has_format(path, ".npy");
}

static const char *start_of(const char *path, enum writer_mode mode) {
    return mode == WRITER_PACK && is_npy(path) ? NPY_MAGIC : "LOGITS/";
}

bool writer_check(const char *path, enum writer_mode mode, struct error *error) {
    return ((mode == WRITER_PACK && guard_holds_rows(path)) || guard_not_input(path, error)) &&
           outfile_check(path, start_of(path, mode), error);
}

static bool begin(struct writer *writer, const struct header *header, struct error *error) {
    if (writer->npy)
        return writer->file.temporary
                   ? write_npy_header(writer, error)
                   : fail(error, "a .npy file starts with the number of its rows, so it cannot be "
                                 "written to a pipe or a device");
    return write_header(writer, header, error) &&
           (!header->texts || texts_add_prompt(&writer->texts, &header->prompt, error)) &&
           texts_append(&writer->texts, &writer->pending, error);
}

struct writer *writer_open(const char *path, const struct header *header, enum writer_mode mode,
                           struct error *error) {
    /* NumPy has no bfloat16, and float32 holds its values exactly. */
    struct header array = {.vocab_size = header->vocab_size,
                           .dtype = header->dtype == DTYPE_F16 ? DTYPE_F16 : DTYPE_F32,
                           .compressed = name_has_format(path, ".zst")};
    bool npy = is_npy(path);
    struct writer *writer = writer_new(npy ? &array : header, mode, error);
    if (writer && outfile_open(&writer->file, path, start_of(path, mode), error)) {
        writer->npy = npy;
        if (begin(writer, header, error) || fail_in(error, "%s", path))
            return writer;
    }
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
    if (writer->npy)
        return fail(error,
                    row->list ? "row %" PRIu64 " lists only its top tokens, and a .npy array needs "
                                "every logit; write a .logits.zst file"
                              : "row %" PRIu64 " is wider than f16; give --to-dtype f32",
                    row->number);
    if (!flush(writer, error))
        return false;
    shape->dtype = widens ? DTYPE_F32 : shape->dtype;
    shape->top |= row->list != NULL;
    writer->reshaped = true;
    return write_header(writer, shape, error);
}

bool writer_row(struct writer *writer, const struct row_buffer *buffer, int32_t token,
                struct error *error) {
    if (!reshape_for(writer, &buffer->row, error) || !append_row(writer, buffer, token, error))
        return fail_in(error, "%s", writer->file.path);
    if (!row_buffer_intact(buffer, error))
        return false;
    writer->rows++;
    writer->first_rows += !writer->reshaped;
    bool records = writer->mode == WRITER_RECORD;
    if (!records && writer->pending.count < FRAME_TARGET && !plan_for(&writer->shape).plane)
        return true;
    return (flush(writer, error) || fail_in(error, "%s", writer->file.path)) &&
           (!records || outfile_keep(&writer->file, error));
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

static bool write_count(struct writer *writer, struct error *error) {
    if (writer->mode != WRITER_PACK || !writer->file.temporary)
        return true;
    if (lseek(fileno(writer->file.stream), 0, SEEK_SET) != 0)
        return fail(error, "%s", strerror(errno));
    return writer->npy ? write_npy_header(writer, error)
                       : write_lead(writer, (int64_t)writer->first_rows, error);
}

void writer_note_unread_pipe(struct writer *writer) {
    writer->file.unread_pipe = true;
}

bool writer_finish(struct writer *writer, struct error *error) {
    struct outfile *file = &writer->file;
    bool ok = (writer->rows || !outfile_replaces(file) ||
               fail(error, "there was no row, so %s is left as it was", file->path)) &&
              ((flush(writer, error) && write_count(writer, error)) ||
               fail_in(error, "%s", file->path)) &&
              outfile_finish(file, error);
    writer_abandon(writer);
    return ok;
}

void writer_abandon(struct writer *writer) {
    if (!writer)
        return;
    outfile_free(&writer->file);
    enzstd_free(writer->zstd);
    free(writer->pending.at);
    texts_writer_free(&writer->texts);
    free(writer);
}
