/* What a dump that starts in mid-run (pack or --record, with --rows) must hold of the rows before
 * it, so that it gives the tokens of the whole run. People pass slices on, so it holds no more.
 * --record itself is at the end. */
#include "cli/write.h"

#include <inttypes.h>
#include <math.h>

/* Half of what a header may hold, and eight times the longest window of any stage. */
#define MAX_HISTORY ((size_t)1 << 20)

/* Of the new dump. Its prompt is the last of the input's prompt and of the earlier rows' tokens. */
static struct header header;
static struct slice current;

static bool drops_context(void) {
    return options.cursor.rows.text && !dump_options.keep_context;
}

static void keep_last(size_t count) {
    struct ids *history = &header.prompt;
    if (history->count <= count)
        return;
    memmove(history->at, history->at + history->count - count, count * sizeof *history->at);
    header.omitted += history->count - count;
    history->count = count;
}

/* The history can only start after rows whose tokens are not known. */
static void add_unknown_rows(uint64_t count) {
    if (count)
        keep_last(0);
    header.omitted += count;
    header.state.generated += count;
}

/* A bad row adds its recorded token or nothing, as under --keep-going. */
static bool add_row(void *context, const struct row *row) {
    const struct slice *slice = context;
    struct sample_sampler *sampler = slice->sampler;
    struct choice choice = {.token = NO_TOKEN};
    bool draws = row->recorded == NO_TOKEN && sampler && slice->repeatable;
    if (sampler && (sampler->chain->sequential || draws) &&
        !sampler_next(sampler, cursor_workspace(slice->cursor), row, false, &choice, &failure)) {
        if (!slice->pass_bad_rows)
            return false;
        choice.token = NO_TOKEN;
    }
    add_unknown_rows(row->recorded == NO_TOKEN && !draws);
    int32_t token = draws ? choice.token : row->recorded;
    header.state.generated += token != NO_TOKEN;
    if (header.prompt.count > 2 * MAX_HISTORY)
        keep_last(MAX_HISTORY);
    if (token != NO_TOKEN)
        must(ids_push(&header.prompt, token, &failure));
    return true;
}

static void read_earlier_rows(struct slice *slice) {
    struct cursor *cursor = slice->cursor;
    uint64_t start = cursor->next_row;
    bool has_tokens = header.tokens || (slice->sampler && slice->repeatable);
    bool reads =
        (slice->sampler && slice->sampler->chain->sequential) || (has_tokens && !drops_context());
    cursor_seek(cursor, reads ? add_row : NULL, slice);
    cursor_check(cursor);
    add_unknown_rows(reads ? 0 : cursor->next_row - start);
}

static void choose_history(const struct sample_sampler *sampler, uint64_t omitted_by_input) {
    keep_last(MAX_HISTORY);
    uint64_t length = header.omitted + header.prompt.count;
    uint64_t needed =
        sampler ? chain_history_needed(sampler->chain, length, header.state.generated) : 0;
    if (needed > header.prompt.count)
        die("--rows: the chain needs %" PRIu64 " earlier tokens, %s", needed,
            needed > MAX_HISTORY
                ? "which is past the limit of 2^20"
                : "and the input does not have them; give the run's --seed, or --recorded");
    if (!drops_context()) {
        if (header.omitted != omitted_by_input && header.prompt.count != MAX_HISTORY)
            die("--keep-context: earlier rows have no recorded token; give the run's flags and "
                "--seed, or --recorded");
        return;
    }
    keep_last(needed);
    if (needed)
        report_warning("the slice holds the last %" PRIu64 " of the %" PRIu64
                       " tokens before it, which its chain needs; whoever gets the file can read "
                       "them",
                       needed, length);
    if (header.note && !dump_options.note)
        report_note("the slice leaves out the input's note; --note stores one");
    header.meta = header.note = header.text = NULL;
    header.model = header.model ? "" : NULL; /* it still marks a sequence of its own */
}

static void take_state(const struct sample_sampler *sampler) {
    uint64_t generated = header.state.generated;
    if (sampler) {
        header.state = sampler->now.state;
        header.state.history_unknown = sampler->history_unknown;
        header.state.state_unknown = sampler->now.state_unknown;
        header.state.generator_unknown = sampler->now.generator_unknown;
    }
    header.state.generated = generated;
    if (!isfinite(header.state.mu + header.state.adaptive_sum))
        die("--rows: the sampler's state at the first of them is not finite and cannot be stored; "
            "start at an earlier row");
}

void slice_seek(struct slice slice) {
    const struct sequence *sequence = &slice.cursor->sequence;
    current = slice;
    ids_free(&header.prompt);
    header = *sequence->header;
    header.prompt = (struct ids){0};
    header.omitted = sequence->context.omitted;
    header.unseen = sequence->context.unseen;
    header.state.generated = sequence->context.generated;
    must(array_copy(&header.prompt, sequence->context.prompt, &failure));
    read_earlier_rows(&current);
    struct row next = input_numbers(slice.cursor->input);
    next.number = slice.cursor->next_row;
    header.has_state |= row_position(&next) > header.first_row;
    header.first_row = row_position(&next);
    /* Flags draw as they did in this run. Without any, the rows keep their numbers. */
    bool has_flags = slice.sampler || header.arg_count;
    header.row_offset = (int64_t)(next.origin - (has_flags ? next.draw_origin : 0));
}

const struct header *slice_header(void) {
    choose_history(current.sampler, current.cursor->sequence.context.omitted);
    take_state(current.sampler);
    if (dump_options.note)
        header.note = *dump_options.note ? (char *)dump_options.note : NULL;
    writer_apply_top(&header, current.cursor, current.sampler, current.repeatable);
    return &header;
}

static struct {
    const struct cursor *cursor; /* NULL until it has started */
    struct words args;
    uint64_t followed_first_row;
    bool followed, has_header, keeps_input_tokens, told_of_tokens;
} recording;

void recording_check_options(void) {
    if (dump_options.path && strcmp(dump_options.path, "-") == 0)
        die("--record: standard output has the tokens; name a file");
    if (!dump_options.path && dump_options.top)
        die("--top is for --record FILE; did you mean --top-k or --top-p?");
    if (!dump_options.path && dump_options.note)
        die("--note is for --record FILE");
    parse_top(dump_options.top);
}

void recording_seek(struct cursor *cursor, struct sample_sampler *sampler, bool followed,
                    uint64_t followed_first_row) {
    recording.followed = followed;
    recording.followed_first_row = followed_first_row;
    recording.has_header = false;
    slice_seek((struct slice){cursor, sampler, true, cursor->options.keep_going});
    if (!cursor->options.rows.text)
        recording_begin();
}

void recording_begin(void) {
    const struct cursor *cursor = current.cursor;
    const struct config *config = &cursor->sequence.config;
    if (recording.has_header)
        return;
    recording.has_header = true;
    /* A replay gives the same tokens only from the same history. So if the input's own tokens are
     * the history, those are stored. */
    recording.keeps_input_tokens = !cursor->runner && settings_use_history(&config->settings);
    slice_header();
    words_free(&recording.args);
    config_append_words(config, true, &recording.args);
    header.args = recording.args.at;
    header.arg_count =
        recording.followed ? 0 : recording.args.count; /* no chain drew those tokens */
    header.compressed = name_has_format(dump_options.path, ".zst");
    header.planes = header.compressed || header.top;
    header.tokens = true;
    header.is_answer = false; /* the chain is ours */
    header.first_row += recording.followed_first_row;
    if (!recording.keeps_input_tokens)
        header.unreplayable = NULL;
    /* Else a replay's DRY would differ. */
    header.texts &= cursor->sequence.context.pieces != NULL;
    writer_open(&header, WRITER_RECORD);
    recording.cursor = cursor;
}

static bool repeats_input(void) {
    const struct sequence *sequence = &recording.cursor->sequence;
    const struct settings *settings = &sequence->config.settings;
    return sequence_context(sequence, settings) == &sequence->resumed &&
           settings->seed == sequence->recorded.settings.seed;
}

bool recording_add(const struct row_buffer *buffer, int32_t token, struct error *error) {
    bool has_own = buffer->row.recorded != NO_TOKEN && !recording.cursor->runner;
    if (has_own && !recording.told_of_tokens) {
        recording.told_of_tokens = true;
        report_note("--record: %s",
                    recording.keeps_input_tokens
                        ? "the chain uses the input's recorded tokens as its history, so the "
                          "recording keeps them, not the printed tokens"
                        : "the recording holds the printed tokens, not the input's recorded "
                          "tokens; to keep those, use `sample pack`");
    }
    token = has_own && recording.keeps_input_tokens ? buffer->row.recorded : token;
    if (!buffer->row.unmasked || recording.keeps_input_tokens || repeats_input())
        return writer_row(buffer, token, error);
    struct row_buffer stored = *buffer;
    struct row unmasked = *buffer->row.unmasked;
    unmasked.recorded = NO_TOKEN; /* it was another chain's token that the grammar refused */
    stored.row.unmasked = &unmasked;
    return writer_row(&stored, token, error);
}

bool recording_finish(bool whole, struct error *error) {
    return !whole || !recording.cursor || writer_finish(recording.cursor, error);
}
