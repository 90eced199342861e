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
    struct dump_writer dump;
    uint64_t rows, first_rows; /* in all, and before any other header line */
    bool reshaped;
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
                          1, 0, NPY_HEADER - 10, 0, dtype_size(writer->dump.shape.dtype),
                          writer->rows, writer->dump.shape.vocab_size);
    memset(text + length, ' ', NPY_HEADER - length);
    text[NPY_HEADER - 1] = '\n';
    struct bytes bytes = {(unsigned char *)text, NPY_HEADER};
    return emit(writer, bytes, (struct frame_plan){.padded = true}, error);
}

static void make_lead(const struct writer *writer, int64_t rows, char lead[LEAD + 1]) {
    int length =
        snprintf(lead, LEAD, DUMP_VERSION_1 "{\"vocab_size\":%u,", writer->dump.shape.vocab_size);
    if (rows >= 0)
        length += snprintf(lead + length, LEAD - length, "\"rows\":%" PRId64 ",", rows);
    snprintf(lead + length, LEAD + 1 - length, "%*s", LEAD - length, "");
}

static bool write_lead(struct writer *writer, int64_t rows, struct error *error) {
    char lead[LEAD + 1];
    make_lead(writer, rows, lead);
    struct bytes bytes = {(unsigned char *)lead, LEAD};
    return emit(writer, bytes, (struct frame_plan){.padded = true}, error);
}

static bool write_header(struct writer *writer, const struct header *header, struct error *error) {
    char lead[LEAD + 1];
    make_lead(writer, -1, lead);
    if (!dump_add_header(&writer->dump, lead, header, error))
        return false;
    struct bytes rest = {writer->dump.out.at + LEAD, writer->dump.out.count - LEAD};
    writer->dump.out.count = 0;
    if (LEAD + rest.count > MAX_HEADER_BYTES || !json_fits(rest))
        return fail(error, "the header would be past the limit of 64 MiB or 2^21 values");
    return write_lead(writer, -1, error) && emit(writer, rest, (struct frame_plan){0}, error);
}

static struct stored_text text_of(const struct vocab *vocab, int32_t token) {
    if (!vocab_has(vocab, token))
        return (struct stored_text){0};
    return (struct stored_text){vocab_piece(vocab, token),
                                vocab_piece_after(vocab, NO_TOKEN, token),
                                token == vocab_opener(vocab)};
}

static struct writer *writer_new(const struct header *header, enum writer_mode mode,
                                 struct error *error) {
    struct writer *writer = malloc(sizeof *writer);
    if (!writer) {
        (void)fail_memory(error);
        return NULL;
    }
    *writer = (struct writer){
        .file.over_rows = mode == WRITER_PACK, .mode = mode, .dump = dump_writer_for(header)};
    writer->dump.text_of = text_of;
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
           dump_add_prompt(&writer->dump, &header->prompt, error);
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
    struct bytes bytes = {writer->dump.out.at, writer->dump.out.count};
    writer->dump.out.count = 0;
    return emit(writer, bytes, plan_for(&writer->dump.shape), error);
}

/* If the dtype cannot hold a row, a new header line changes it to f32. For a partial row after full
 * ones, it changes the layout. */
static bool reshape_for(struct writer *writer, const struct row *row, struct error *error) {
    struct header *shape = &writer->dump.shape;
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
    if (!reshape_for(writer, &buffer->row, error) ||
        !dump_add_row(&writer->dump, &buffer->row, token, error))
        return fail_in(error, "%s", writer->file.path);
    if (!row_buffer_intact(buffer, error))
        return false;
    writer->rows++;
    writer->first_rows += !writer->reshaped;
    bool records = writer->mode == WRITER_RECORD;
    if (!records && writer->dump.out.count < FRAME_TARGET && !plan_for(&writer->dump.shape).plane)
        return true;
    return (flush(writer, error) || fail_in(error, "%s", writer->file.path)) &&
           (!records || outfile_keep(&writer->file, error));
}

static bool packed_size(struct writer *trial, bool planes, const struct row *row, size_t *size,
                        struct error *error) {
    trial->dump.shape.planes = planes;
    trial->dump.out.count = 0;
    return dump_add_row(&trial->dump, row, row->recorded, error) &&
           enzstd_measure(trial->zstd, (struct bytes){trial->dump.out.at, trial->dump.out.count},
                          plan_for(&trial->dump.shape), size, error);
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
    dump_writer_free(&writer->dump);
    free(writer);
}
