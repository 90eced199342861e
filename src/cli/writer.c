/* Writes the dump or the .npy array of pack and --record, plain or in zstd frames. */
#include "cli/write.h"
#include "input/format.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>
#define ZSTD_STATIC_LINKING_ONLY /* for the name of one parameter, which may be refused */
#include <zstd.h>

/* The header's first LEAD bytes hold the count of rows, and are written again once it is known. */
enum { LEAD = 64, NPY_HEADER = 128, FRAME_TARGET = 1 << 18, OWN_BLOCK_FROM = 1 << 12 };
enum { LEVEL = 1, SEARCH_STEP = 1024, HUFFMAN_LITERALS = 1, SKIPPABLE_HEADER = 8 };

struct dump_options dump_options;

static struct {
    enum writer_mode mode;
    bool npy, compressed, reshaped;
    struct top_n_recorder top;
    struct dump_writer dump;
    uint32_t vocab_size;       /* of the first sequence, or 0 before it */
    uint64_t rows, first_rows; /* in all, and before any other header line */
    ZSTD_CCtx *zstd;
    unsigned char *frame; /* the latest */
} writer;

/* Frames are checksummed, and each follows a marker (see input/source.h). */

#define FRAME_ROOM (sizeof(struct marker) + ZSTD_COMPRESSBOUND(MAX_FRAME_CONTENT))

struct frame_plan {
    bool only_rows;
    size_t plane; /* the size of a byte plane, each to be coded by its own statistics; or 0 */
    bool padded;  /* takes the same room whatever the bytes are, so that it can be rewritten */
};

static void start_zstd(void) {
    if (writer.zstd)
        return;
    writer.frame = xcalloc(FRAME_ROOM, 1);
    must((writer.zstd = ZSTD_createCCtx()) || fail_memory(&failure));
    ZSTD_CCtx_setParameter(writer.zstd, ZSTD_c_compressionLevel, LEVEL);
    ZSTD_CCtx_setParameter(writer.zstd, ZSTD_c_checksumFlag, 1);
}

static void pad(ZSTD_outBuffer *out, size_t size) {
    uint32_t skippable[] = {ZSTD_MAGIC_SKIPPABLE_START,
                            (uint32_t)(size - out->pos - SKIPPABLE_HEADER)};
    memset((char *)out->dst + out->pos, 0, size - out->pos);
    memcpy((char *)out->dst + out->pos, skippable, sizeof skippable);
    out->pos = size;
}

/* A plane of logits has skewed bytes but few true repeats. Short matches there save under 1% and
 * slow unpacking by a third, so only long runs are looked for. That alone would also turn off the
 * coding of single bytes, which is all the gain. */
static void choose_search(ZSTD_CCtx *context, bool sparse) {
    size_t result =
        ZSTD_CCtx_setParameter(context, ZSTD_c_literalCompressionMode, HUFFMAN_LITERALS);
    ZSTD_CCtx_setParameter(context, ZSTD_c_targetLength,
                           sparse && !ZSTD_isError(result) ? SEARCH_STEP : 0);
}

/* Compresses a frame's worth of `content` from `*done` on, to `*size` bytes of `writer.frame`. */
static bool compress(struct bytes content, struct frame_plan plan, size_t *done, size_t *size,
                     struct error *error) {
    size_t first = *done;
    size_t end =
        content.count - first > MAX_FRAME_CONTENT ? first + MAX_FRAME_CONTENT : content.count;
    struct marker marker;
    ZSTD_outBuffer out = {writer.frame + sizeof marker, FRAME_ROOM - sizeof marker, 0};
    choose_search(writer.zstd, plan.plane);
    ZSTD_CCtx_setPledgedSrcSize(writer.zstd, end - first);
    while (*done < end) {
        size_t stop = plan.plane ? (*done / plan.plane + 1) * plan.plane : end;
        if (stop + plan.plane > content.count || stop > end)
            stop = end;
        ZSTD_inBuffer in = {content.at, stop, *done};
        size_t left =
            ZSTD_compressStream2(writer.zstd, &out, &in, stop == end ? ZSTD_e_end : ZSTD_e_flush);
        if (left)
            return fail(error, "zstd: %s",
                        ZSTD_isError(left) ? ZSTD_getErrorName(left) : "no room");
        *done = stop;
    }
    if (plan.padded)
        pad(&out, ZSTD_compressBound(end - first) + SKIPPABLE_HEADER);
    marker = marker_make((uint32_t)out.pos, (uint32_t)(end - first), plan.only_rows);
    memcpy(writer.frame, &marker, sizeof marker);
    *size = sizeof marker + out.pos;
    return true;
}

static bool emit(struct bytes content, struct frame_plan plan, struct error *error) {
    int fd = fileno(outfile.stream);
    if (!writer.compressed)
        return write_all(fd, content.at, content.count, error);
    for (size_t done = 0, size; done < content.count;)
        if (!compress(content, plan, &done, &size, error) ||
            !write_all(fd, writer.frame, size, error))
            return false;
    return true;
}

static struct frame_plan plan_for(const struct header *shape) {
    bool own_blocks = shape->planes && !shape->top && shape->vocab_size >= OWN_BLOCK_FROM;
    return (struct frame_plan){.only_rows = !shape->top,
                               .plane = own_blocks ? shape->vocab_size : 0};
}

/* They last until more are added. */
static struct bytes take_bytes(struct dump_writer *dump) {
    struct bytes bytes = {dump->out.at, dump->out.count};
    dump->out.count = 0;
    return bytes;
}

static bool flush(struct error *error) {
    return emit(take_bytes(&writer.dump), plan_for(&writer.dump.shape), error);
}

bool planes_pack_smaller(const struct header *header, const struct row *row) {
    struct dump_writer trial = dump_writer_for(header);
    size_t sizes[2] = {0};
    start_zstd();
    for (int planes = 0; planes < 2; planes++) {
        trial.shape.planes = planes;
        must(dump_add_row(&trial, row, row->recorded, &failure));
        struct bytes bytes = take_bytes(&trial);
        for (size_t done = 0, size; done < bytes.count; sizes[planes] += size)
            must(compress(bytes, plan_for(&trial.shape), &done, &size, &failure));
    }
    dump_writer_free(&trial);
    return sizes[1] < sizes[0];
}

/* The start of the file, which holds the count of rows unless that is negative. For .npy it is the
 * whole header of version 1.0: the magic, the version, the length of the rest, and a dictionary
 * padded to a line. */
struct lead {
    char text[NPY_HEADER + 1];
    size_t length;
};

static struct lead make_lead(int64_t rows) {
    const struct header *shape = &writer.dump.shape;
    uint32_t size = rows < 0 ? shape->vocab_size : writer.vocab_size;
    struct lead lead = {.length = writer.npy ? NPY_HEADER : LEAD};
    int used = writer.npy ? snprintf(lead.text, sizeof lead.text,
                                     NPY_MAGIC "%c%c%c%c{'descr': '<f%zu', 'fortran_order': False, "
                                               "'shape': (%" PRId64 ", %u), }",
                                     1, 0, NPY_HEADER - 10, 0, dtype_size(shape->dtype), rows, size)
                          : snprintf(lead.text, sizeof lead.text,
                                     DUMP_VERSION_1 "{\"vocab_size\":%u,", size);
    if (!writer.npy && rows >= 0)
        used += snprintf(lead.text + used, sizeof lead.text - used, "\"rows\":%" PRId64 ",", rows);
    memset(lead.text + used, ' ', lead.length - used);
    if (writer.npy)
        lead.text[NPY_HEADER - 1] = '\n';
    return lead;
}

static bool write_lead(int64_t rows, struct error *error) {
    struct lead lead = make_lead(rows);
    struct bytes bytes = {(unsigned char *)lead.text, lead.length};
    return emit(bytes, (struct frame_plan){.padded = true}, error);
}

static bool write_header(const struct header *header, struct error *error) {
    if (!dump_add_header(&writer.dump, make_lead(-1).text, header, error))
        return false;
    struct bytes line = take_bytes(&writer.dump), rest = {line.at + LEAD, line.count - LEAD};
    if (line.count > MAX_HEADER_BYTES || !json_fits(rest))
        return fail(error, "the header would be past the limit of 64 MiB or 2^21 values");
    return write_lead(-1, error) && emit(rest, (struct frame_plan){0}, error);
}

uint32_t parse_top(const char *text) {
    uint64_t count = 0;
    if (text && strcasecmp(text, "auto") == 0)
        return TOP_AUTO;
    if (text && !parse_unsigned(text, 1, MAX_VOCAB_SIZE, &count, &failure))
        die("--top: '%s' is not auto or a whole number from 1 to %u", text, MAX_VOCAB_SIZE);
    return (uint32_t)count;
}

void writer_apply_top(struct header *header, struct cursor *cursor,
                      const struct sample_sampler *sampler, bool repeatable) {
    sampler_free(writer.top.replay);
    top_n_recorder_free(&writer.top);
    writer.top.count = parse_top(dump_options.top);
    header->top = header->partial |= writer.top.count > 0;
    header->vocab = header->top ? cursor->vocab : NULL;
    header->texts = header->vocab != NULL;
    if (writer.top.count != TOP_AUTO)
        return;
    if (!sampler)
        die("--top auto needs a sampler chain, and the input records none that can be run; give "
            "the chain's flags and seed, or --top N");
    writer.top.any_seed = !repeatable;
    writer.top.workspace = cursor_workspace(cursor);
    must(writer.top.replay = sampler_clone(sampler, &failure));
}

static bool is_npy(enum writer_mode mode) {
    return mode == WRITER_PACK && name_has_format(dump_options.path, ".npy");
}

void writer_check(enum writer_mode mode) {
    const char *path = dump_options.path;
    must((mode == WRITER_PACK && guard_holds_rows(path)) || guard_not_input(path, &failure));
    outfile_check(path, is_npy(mode) ? NPY_MAGIC : DUMP_MAGIC);
}

static struct stored_text text_of(const struct vocab *vocab, int32_t token) {
    if (!vocab_has(vocab, token))
        return (struct stored_text){0};
    return (struct stored_text){vocab_piece(vocab, token),
                                vocab_piece_after(vocab, NO_TOKEN, token),
                                token == vocab_opener(vocab)};
}

static void open_file(const struct header *header, enum writer_mode mode) {
    const char *path = dump_options.path;
    /* NumPy has no bfloat16, and float32 holds its values exactly. */
    struct header array = {.vocab_size = header->vocab_size,
                           .dtype = header->dtype == DTYPE_F16 ? DTYPE_F16 : DTYPE_F32};
    writer.mode = mode;
    writer.npy = is_npy(mode);
    writer.compressed = writer.npy ? name_has_format(path, ".zst") : header->compressed;
    writer.dump = dump_writer_for(&array);
    if (writer.compressed)
        start_zstd();
    outfile.over_rows = mode == WRITER_PACK;
    outfile_open(path, writer.npy ? NPY_MAGIC : DUMP_MAGIC);
    if (writer.npy && !outfile.temporary)
        die("%s: a .npy file starts with the number of its rows, so it cannot be written to a pipe "
            "or a device",
            path);
    writer.vocab_size = header->vocab_size;
    must_in(!writer.npy || write_lead(0, &failure), "%s", path);
}

void writer_open(const struct header *header, enum writer_mode mode) {
    const char *path = dump_options.path;
    if (!writer.vocab_size) {
        open_file(header, mode);
    } else if (writer.npy && header->vocab_size != writer.vocab_size) {
        die("%s: an array cannot hold rows of %u logits after rows of %u; write a .logits.zst file",
            path, header->vocab_size, writer.vocab_size);
    } else if (!writer.npy) {
        must_in(flush(&failure), "%s", path);
        writer.reshaped = true;
    }
    if (writer.npy)
        return;
    dump_writer_free(&writer.dump);
    writer.dump = dump_writer_for(header);
    writer.dump.text_of = text_of;
    must_in(write_header(header, &failure) &&
                dump_add_prompt(&writer.dump, &header->prompt, &failure),
            "%s", path);
}

/* If the dtype cannot hold a row, a new header line changes it to f32. For a partial or forced
 * row after full ones, it changes the layout. */
static bool reshape_for(const struct row *row, struct error *error) {
    struct header *shape = &writer.dump.shape;
    bool widens = shape->dtype != DTYPE_F32 && shape->dtype != row->dtype;
    bool needs_top = row->list || row->masked_by;
    if (!widens && (shape->top || !needs_top))
        return true;
    if (writer.npy)
        return fail(error,
                    row->list ? "row %" PRIu64 " lists only its top tokens, and a .npy array needs "
                                "every logit; write a .logits.zst file"
                              : "row %" PRIu64 " is wider than f16; give --to-dtype f32",
                    row->number);
    if (!flush(error))
        return false;
    shape->dtype = widens ? DTYPE_F32 : shape->dtype;
    shape->top |= needs_top;
    writer.reshaped = true;
    return write_header(shape, error);
}

static bool add_record(struct row row, int32_t token, struct error *error) {
    return top_shorten(&writer.top, &row, token, error) &&
           ((reshape_for(&row, error) && dump_add_row(&writer.dump, &row, token, error)) ||
            fail_in(error, "%s", outfile.path));
}

bool writer_row(const struct row_buffer *buffer, int32_t token, struct error *error) {
    const struct row *unmasked = writer.npy ? NULL : buffer->row.unmasked;
    /* No header line may come between the two. */
    if (unmasked &&
        !(reshape_for(&buffer->row, error) && add_record(*unmasked, unmasked->recorded, error)))
        return false;
    if (!add_record(buffer->row, token, error) || !row_buffer_intact(buffer, error))
        return false;
    writer.rows++;
    writer.first_rows += !writer.reshaped;
    bool records = writer.mode == WRITER_RECORD;
    if (!records && writer.dump.out.count < FRAME_TARGET && !plan_for(&writer.dump.shape).plane)
        return true;
    return (flush(error) || fail_in(error, "%s", outfile.path)) &&
           (!records || outfile_keep(error));
}

static bool write_count(struct error *error) {
    if (writer.mode != WRITER_PACK || !outfile.temporary)
        return true;
    if (lseek(fileno(outfile.stream), 0, SEEK_SET) != 0)
        return fail(error, "%s", strerror(errno));
    return write_lead((int64_t)writer.first_rows, error);
}

bool writer_finish(const struct cursor *cursor, struct error *error) {
    if (!writer.rows && outfile_replaces())
        return fail(error, "there was no row, so %s is left as it was", outfile.path);
    /* A runner is ended before any file is replaced. */
    outfile.unread_pipe =
        !cursor->options.input.runner && !input_is_stored(cursor->input) && !cursor->input_ended;
    return ((flush(error) && write_count(error)) || fail_in(error, "%s", outfile.path)) &&
           outfile_finish(error);
}
