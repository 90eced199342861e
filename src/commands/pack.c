/* `sample pack`: any input as a native dump. */
#include "check/check.h"
#include "cli/write.h"
#include "commands/commands.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static struct {
    int dtype, layout; /* -1 if not given */
    bool plain;
} asked = {-1, -1, false};

static struct {
    struct cursor cursor;
    struct words args;      /* the chain's flags, unless the input's are copied */
    struct config recorded; /* else the input's chain, if the slice or --top auto needs it */
    struct slice slice;
    struct header header; /* of the output; it owns nothing */
    bool told_of_rounding;
    uint16_t *rounded;
} pack;

static void note_new_flags(const struct header *header) {
    if (header->arg_count)
        report_note(
            "%s%s",
            options.cursor.input.replay
                ? "these flags change the recorded ones"
                : "these flags replace all the recorded ones (--replay would keep the others)",
            header->tokens
                ? ", but the dump keeps its tokens, which were not drawn with these flags"
                : "");
}

static bool is_repeatable(const struct settings *settings) {
    return settings_given(settings, PARAM_SEED) || settings->value[PARAM_TEMP] == 0 ||
           (settings->engine && !settings->engine->max_seed);
}

static void store_engine_as(const char *name) {
    for (size_t i = 1; i < pack.args.count; i++) {
        if (strcmp(pack.args.at[i - 1], "--as") == 0) {
            free(pack.args.at[i]);
            pack.args.at[i] = xprintf("%s", name);
        }
    }
}

/* A server's answer names no version, so the dump gets the one that fits. If that cannot be found
 * now, as in a pipe, the name stays bare, and the dump's readers search as an answer's do. */
static const struct engine *copy_flags_of_answer(const struct header *header) {
    const struct engine *version = header->args_derived ? version_of_answer() : NULL;
    for (size_t i = 0; version && i < header->arg_count; i++)
        words_append(&pack.args, "%s", header->args[i]);
    if (version)
        store_engine_as(version->name);
    return version;
}

/* The rows before the slice are run through the chain that the new dump will name: that of the
 * command line, or else the input's own. */
static void choose_chain(struct slice *slice, bool top_auto) {
    const struct sequence *sequence = &pack.cursor.sequence;
    const struct settings *settings = &sequence->config.settings;
    const struct engine *version =
        sequence->config.flags.count ? NULL : copy_flags_of_answer(sequence->header);
    if (sequence->config.flags.count) {
        slice->sampler = cursor_sampler(&pack.cursor, settings);
        config_append_words(&sequence->config, true, &pack.args);
        if (lacks_version(&pack.cursor))
            store_engine_as("llama.cpp");
    } else if (sequence->header->arg_count && (options.cursor.rows.text || top_auto)) {
        settings = &pack.recorded.settings;
        if (!recorded_config(sequence->header, &pack.recorded, &failure) ||
            (version && !settings_set_engine(&pack.recorded.settings, version, &failure)) ||
            !(slice->sampler =
                  sampler_new(settings, sequence_context(sequence, settings), &failure)))
            die_in("the recorded flags cannot be run (add to them with --replay, or give others)");
    }
    slice->repeatable = slice->sampler && is_repeatable(settings);
}

/* `first` is the first row, or NULL. */
static void open_output(const struct row *first) {
    const char *suffix = strrchr(dump_options.path, '.');
    struct header *header = &pack.header;
    header->compressed = !asked.plain && (!suffix || strcasecmp(suffix, ".logits") != 0);
    header->planes = asked.layout < 0 ? header->top : asked.layout == 1;
    if (first && first->list && asked.dtype != DTYPE_F32)
        header->dtype = first->dtype;
    else if (asked.dtype >= 0)
        header->dtype = (enum dtype)asked.dtype;
    if (pack.args.count) {
        header->args = pack.args.at;
        header->arg_count = pack.args.count;
    }
    if (asked.layout < 0 && header->compressed && !header->top && first)
        header->planes = planes_pack_smaller(header, first);
    writer_open(header, WRITER_PACK);
}

/* Rounding comes before --top, as it changes the ranks and the mass of the rest. The rest of a row
 * that is partial already cannot be rounded, so that row is left alone. */
static void round_row(struct row *row) {
    enum dtype dtype = (enum dtype)asked.dtype;
    if (asked.dtype < 0 || dtype == DTYPE_F32 || dtype == row->dtype)
        return;
    if (row->list) {
        if (!pack.told_of_rounding)
            report_note("--to-dtype: rows that list only their top tokens are not rounded, "
                        "because the bounds on their unlisted mass would become wrong");
        pack.told_of_rounding = true;
        return;
    }
    if (!pack.rounded)
        pack.rounded = xcalloc(2 * (size_t)row->size, sizeof *pack.rounded);
    void *room = pack.rounded + (row->masked_by ? row->size : 0);
    must_in(row_convert(room, dtype, row, &failure), "%s", dump_options.path);
    row->logits = room;
    row->dtype = dtype;
}

/* The header follows the first file of its sequence. A later one may have a wider dtype, or tokens.
 */
static bool fits_header(const struct row *row) {
    enum dtype dtype = pack.header.dtype;
    if (asked.dtype < 0 && !row->list && row->dtype != dtype && dtype != DTYPE_F32)
        return fail(&failure,
                    "this row is %s, but earlier rows are %s; choose one type with --to-dtype",
                    dtype_name(row->dtype), dtype_name(dtype));
    return row->recorded == NO_TOKEN || pack.header.tokens ||
           fail(&failure, "this row has a recorded token, but earlier rows have none; pack them "
                          "apart, or give all the tokens to --recorded");
}

static void pack_sequence(bool top_auto) {
    struct cursor *cursor = &pack.cursor;
    sampler_free(pack.slice.sampler);
    config_free(&pack.recorded);
    words_free(&pack.args);
    free(pack.rounded);
    pack.rounded = NULL;
    pack.slice = (struct slice){.cursor = cursor, .pass_bad_rows = true};
    choose_chain(&pack.slice, top_auto);
    slice_seek(pack.slice);
    const struct row *row = cursor_next(cursor);
    cursor_check(cursor);
    if (!row && options.cursor.rows.text)
        return;
    pack.header = *slice_header();
    for (open_output(row); row; row = cursor_next(cursor)) {
        struct row_buffer stored = cursor->buffer;
        must(fits_header(row) || blame_row(&stored, &failure));
        round_row(&stored.row);
        if (row->unmasked)
            round_row(&stored.unmasked->row);
        must(writer_row(&stored, row->recorded, &failure));
    }
}

static enum status run_pack(void) {
    struct cursor *cursor = &pack.cursor;
    if (!dump_options.path)
        die("pack needs -o FILE, or -o - for standard output");
    if (asked.plain && name_has_format(dump_options.path, ".zst"))
        die("--no-compress: the name of the output ends in .zst");
    bool top_auto = parse_top(dump_options.top) == TOP_AUTO;
    bool has_flags = options.cursor.chain.count;
    const struct engine *version = options.cursor.input.replay ? version_of_answer() : NULL;
    if (version)
        flags_append(&options.cursor.chain, "as", version->name);
    options.cursor.input.own_draws = !has_flags;
    options.cursor.input.reads_ahead = true;
    cursor_open(cursor, &options.cursor);
    if (has_flags)
        note_new_flags(cursor->sequence.header);
    do
        pack_sequence(top_auto);
    while (cursor_next_sequence(cursor));
    cursor_check(cursor);
    must(writer_finish(cursor, &failure));
    return STATUS_OK;
}

static const struct option_info own_options[] = {
    {"output", 'o', "FILE", "a .npy array, or a dump (compressed unless it ends in .logits)",
     .text = &dump_options.path},
    {"to-dtype", 0, "f32|f16|bf16", "round the logits to this type", .choice = &asked.dtype},
    {"layout", 0, "rows|planes", "how to store a row (default: the one that compresses better)",
     .choice = &asked.layout},
    {"no-compress", 0, NULL, "write a plain dump, as for a pipe", .on = &asked.plain},
    {"top", 0, "N|auto", "keep only each row's top N tokens (auto: those the chain needs)",
     .text = &dump_options.top},
    {"keep-context", 0, NULL,
     "with --rows, keep the whole prompt, the earlier tokens and the model",
     .on = &dump_options.keep_context},
    {"note", 0, "TEXT", "store a note, which the info command shows", .text = &dump_options.note},
    {0},
};

const struct command command_pack = {
    .name = "pack",
    .usage = "-o FILE [OPTION]... [FILE]...",
    .summary = "convert any input, or some of its rows, to sample's own dump format",
    .sets = OPTIONS_INPUT | OPTIONS_CHAIN | OPTIONS_VOCAB | OPTIONS_THREADS,
    .options = own_options,
    .run = run_pack,
};
