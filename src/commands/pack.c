/* `sample pack`: any input as a native dump. */
#include "cli/write.h"
#include "dump/dump.h"
#include "input/format.h"

#include <strings.h>

#define DTYPES "f32|f16|bf16"
#define LAYOUTS "rows|planes"

struct pack {
    struct session session;
    const char *path;
    int dtype, layout;      /* -1 if not given */
    struct words args;      /* the chain's flags, if the command line has any */
    struct config recorded; /* else the input's chain, if the cut or --top auto needs it */
    struct slice slice;
    struct top_options top;
    bool told_of_rounding;
    struct row_buffer buffer, rounded;
    struct header header; /* of the output; it owns nothing */
    struct writer *writer;
};

static bool read_flags(struct pack *pack, const struct flags *flags, struct error *error) {
    if (!(pack->path = flags_get(flags, "output")))
        return fail(error, "pack needs -o FILE, or -o - for standard output");
    return flags_choice(flags, "to-dtype", DTYPES, &pack->dtype, error) &&
           flags_choice(flags, "layout", LAYOUTS, &pack->layout, error) &&
           top_read_flags(&pack->top, flags, error);
}

static void note_new_flags(const struct session *session, const struct flags *flags) {
    bool given = false;
    for (size_t i = 0; i < flags->count; i++)
        given |= config_takes(flags->at[i].name) || strcmp(flags->at[i].name, "config") == 0;
    if (given && session->header->arg_count)
        session_note(
            session, "%s%s",
            flags_get(flags, "replay")
                ? "these flags change the recorded ones"
                : "these flags replace all the recorded ones (--replay would keep the others)",
            session->header->tokens
                ? ", but the dump keeps its tokens, which were not drawn with these flags"
                : "");
}

static bool is_repeatable(const struct settings *settings) {
    return settings_given(settings, PARAM_SEED) || settings->value[PARAM_TEMP] == 0 ||
           (settings->engine && !settings->engine->max_seed);
}

/* The rows before the cut are run through the chain that the new dump will name: that of the
 * command line, or else the input's own. */
static bool choose_chain(struct pack *pack, struct error *error) {
    struct session *session = &pack->session;
    struct slice *slice = &pack->slice;
    *slice = (struct slice){.session = session, .pass_bad_rows = true};
    if (session->config.flags.count) {
        slice->repeatable = is_repeatable(&session->config.settings);
        return (slice->sampler = session_sampler(session, error)) &&
               config_words(&session->config, true, &pack->args, error);
    }
    if (!session->header->arg_count || !(flags_get(&session->flags, "rows") || pack->top.automatic))
        return true;
    struct settings *recorded = &pack->recorded.settings;
    if (!session_recorded_chain(session, &pack->recorded, error) ||
        !(slice->sampler = sampler_new(recorded, session_context(session, recorded), error)))
        return fail_in(
            error, "the recorded flags cannot be run (add to them with --replay, or give others)");
    slice->repeatable = is_repeatable(recorded);
    return true;
}

static bool open_output(struct pack *pack, bool has_row, struct error *error) {
    const char *suffix = strrchr(pack->path, '.');
    struct header *header = &pack->header;
    header->compressed = !suffix || strcasecmp(suffix, ".logits") != 0;
    if (!top_start(&pack->top, &pack->session, pack->slice.sampler, pack->slice.repeatable, header,
                   error))
        return false;
    header->planes = pack->layout < 0 ? header->top : pack->layout == 1;
    if (has_row && pack->buffer.row.list && pack->dtype != DTYPE_F32)
        header->dtype = pack->buffer.row.dtype;
    else if (pack->dtype >= 0)
        header->dtype = (enum dtype)pack->dtype;
    if (pack->session.config.flags.count) {
        header->args = pack->args.at;
        header->arg_count = pack->args.count;
    }
    if (pack->layout < 0 && header->compressed && !header->top && has_row &&
        !writer_choose_layout(header, &pack->buffer.row, error))
        return false;
    return (pack->writer = writer_open(pack->path, header, WRITER_PACK, error));
}

/* Rounding comes before --top, as it changes the ranks and the mass of the rest. The rest of a row
 * that is partial already cannot be rounded, so that row is left alone. */
static const struct row_buffer *round_row(struct pack *pack, struct error *error) {
    const struct row *row = &pack->buffer.row;
    enum dtype dtype = (enum dtype)pack->dtype;
    if (pack->dtype < 0 || dtype == DTYPE_F32 || dtype == row->dtype)
        return &pack->buffer;
    if (row->list) {
        if (!pack->told_of_rounding)
            session_note(&pack->session,
                         "--to-dtype: rows that list only their top tokens are not rounded, "
                         "because the bounds on their unlisted mass would become wrong");
        pack->told_of_rounding = true;
        return &pack->buffer;
    }
    pack->rounded.row = *row;
    pack->rounded.file = pack->buffer.file;
    void *values = row_buffer_logits(&pack->rounded, dtype, row->size, error);
    if (values && (row_convert(values, dtype, row, error) || fail_in(error, "%s", pack->path)))
        return &pack->rounded;
    return NULL;
}

/* The header follows the first file. A later file may have a wider dtype, or tokens. */
static bool store_row(struct pack *pack, struct error *error) {
    const struct row *row = &pack->buffer.row;
    enum dtype dtype = pack->header.dtype;
    if (pack->dtype < 0 && !row->list && row->dtype != dtype && dtype != DTYPE_F32) {
        error_set(error, "this row is %s, but earlier rows are %s; choose one type with --to-dtype",
                  dtype_name(row->dtype), dtype_name(dtype));
        return session_blame(&pack->buffer, error);
    }
    if (row->recorded != NO_TOKEN && !pack->header.tokens) {
        error_set(error, "this row has a recorded token, but earlier rows have none; pack them "
                         "apart, or give all the tokens to --recorded");
        return session_blame(&pack->buffer, error);
    }
    int32_t token = row->recorded;
    const struct row_buffer *stored = round_row(pack, error);
    return stored && (stored = top_row(&pack->top, stored, token, error)) &&
           writer_row(pack->writer, stored, token, error);
}

static bool pack_rows(struct pack *pack, struct error *error) {
    if (!slice_seek(&pack->slice, error))
        return false;
    pack->header = slice_header(&pack->slice);
    enum input_status status = session_next(&pack->session, &pack->buffer, error);
    if (status == INPUT_ERROR || !open_output(pack, status == INPUT_ROW, error))
        return false;
    while (status == INPUT_ROW && store_row(pack, error))
        status = session_next(&pack->session, &pack->buffer, error);
    if (!input_is_stored(pack->session.input) && !pack->session.runner_ended)
        writer_note_unread_pipe(pack->writer);
    if (status == INPUT_END)
        return writer_finish(pack->writer, error);
    writer_abandon(pack->writer);
    return false;
}

static enum status run_pack(const struct arguments *arguments, struct error *error) {
    struct pack pack = {.dtype = -1, .layout = -1};
    bool ok = read_flags(&pack, &arguments->flags, error) &&
              session_open(&pack.session, &arguments->flags, arguments->files.at,
                           arguments->files.count, false, error);
    if (ok)
        note_new_flags(&pack.session, &arguments->flags);
    ok = ok && choose_chain(&pack, error) && pack_rows(&pack, error);
    row_buffer_free(&pack.buffer);
    row_buffer_free(&pack.rounded);
    top_free(&pack.top);
    sampler_free(pack.slice.sampler);
    slice_free(&pack.slice);
    config_free(&pack.recorded);
    words_free(&pack.args);
    session_close(&pack.session);
    return ok ? STATUS_OK : STATUS_ERROR;
}

static const struct option_info options[] = {
    {"output", 'o', "FILE", "a .npy array, or a dump (compressed unless it ends in .logits)"},
    {"to-dtype", 0, DTYPES, "round the logits to this type"},
    {"layout", 0, LAYOUTS, "how to store a row (default: the one that compresses better)"},
    {"top", 0, "N|auto", "keep only each row's top N tokens (auto: those the chain needs)"},
    {"keep-context", 0, NULL,
     "with --rows, keep the whole prompt, the earlier tokens and the model"},
    {"note", 0, "TEXT", "store a note, which the info command shows"},
    {0},
};

const struct command command_pack = {
    .name = "pack",
    .usage = "-o FILE [OPTION]... [FILE]...",
    .summary = "convert any input, or some of its rows, to sample's own dump format",
    .sets = OPTIONS_INPUT | OPTIONS_CHAIN | OPTIONS_VOCAB | OPTIONS_THREADS,
    .options = options,
    .run = run_pack,
};
