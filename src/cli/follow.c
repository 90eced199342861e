/* --follow: the prompt and the tokens that a runner is given in place of our draws. */
#include "cli/runner.h"
#include "input/source.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

struct follow follow = {.branch = -1};

/* The file may yet turn out to be a list of ids, and then its warnings as a dump do not apply. */
static void take_warning(void *unused, const char *text) {
    (void)unused;
    if (follow.is_dump)
        report_warning("--follow: %s", text);
}

/* Only a row's token is kept. A list of ids has the same limit. */
static void check_length(int64_t rows) {
    if (rows > MAX_VOCAB_SIZE)
        die("--follow: more than the limit of 2^24 rows");
}

static void read_dump(struct input *input, const char *path) {
    const struct header *header = input_header(input);
    if (header->invented_ids)
        die("--follow: the server gave token texts but no ids, and the runner needs ids");
    check_length(header->rows);
    follow.omitted = header->omitted;
    follow.first_row = header->first_row;
    follow.is_dump = true;
    struct row_buffer buffer = {0};
    enum input_status status = INPUT_ROW;
    bool was_forced = false;
    while (!interrupt_signal &&
           (status = input_next_mapped(input, &buffer, &failure)) == INPUT_ROW) {
        check_length((int64_t)follow.tokens.count + 1);
        *array_add(&follow.tokens) = buffer.row.recorded;
        was_forced |= buffer.row.unmasked && (int64_t)buffer.row.number >= follow.branch;
    }
    row_buffer_free(&buffer);
    must_in(status == INPUT_END && array_copy(&follow.prompt, &header->prompt, &failure),
            "--follow");
    if (input_has_next(input))
        die("--follow: %s holds more than one text; follow one at a time", path);
    if (was_forced && follow.branch >= 0)
        report_warning("--branch: a grammar or a budget forced later tokens of the recording, and "
                       "this run has neither");
    follow.stopped = header->stopped;
    for (size_t i = 0; follow.tokens.count && i < header->stop.count; i++)
        follow.stopped |= header->stop.at[i] == follow.tokens.at[follow.tokens.count - 1];
    if (options.cursor.input.replay && header->unreplayable)
        die("--replay: %s cannot be replayed: %s; give the flags yourself", path,
            header->unreplayable);
    if (options.cursor.input.replay && header->args)
        must(recorded_flags(header, &follow.flags, &failure));
}

/* A list of ids can also be read as rows, but then they have no recorded tokens. */
static void read_file(char *path, bool can_reread) {
    struct input_options wanted = {.files = &path,
                                   .file_count = 1,
                                   .batch = -1,
                                   .split = true,
                                   .replay = options.cursor.input.replay,
                                   .hooks.warn = take_warning};
    struct error as_dump;
    struct input *input = input_open(&wanted, &as_dump);
    if (input)
        error_set(&as_dump, "%s: its rows have no recorded tokens", path);
    if (input && input_header(input)->tokens)
        read_dump(input, path);
    else if (input && strcmp(input_header(input)->format, "native") == 0)
        die("--follow: %s", as_dump.text);
    else if (!can_reread)
        die("--follow: %s; for a list of ids in a pipe, write @%s", as_dump.text, path);
    else
        must_in(recorded_load(&follow.tokens, path, &failure),
                "--follow: %s; it is not a list of ids either", as_dump.text);
    input_close(input);
}

/* A text that was cut off may go on for ever, so its length is the default of -n. */
static void take_branch(int64_t *limit) {
    uint64_t count = follow.tokens.count, kept = (uint64_t)follow.branch - follow.first_row;
    if (kept > count)
        die("--branch: %s has rows %" PRIu64 " to %" PRIu64, follow.source, follow.first_row,
            follow.first_row + count - 1);
    if (*limit >= 0 && (uint64_t)*limit <= kept)
        die("-n also counts the %" PRIu64 " tokens that --branch keeps, so it must be more", kept);
    if (!option_given(limit) && follow.is_dump && !follow.stopped && kept < count) {
        *limit = (int64_t)count;
        report_note("a text ends after %" PRIu64 " tokens, as the recording does; -n changes that",
                    count);
    }
    follow.tokens.count = kept;
}

void follow_read(struct cursor_options *wanted, int64_t *limit) {
    const char *source = follow.source;
    struct ids *tokens = &follow.tokens;
    struct stat status;
    if (!source && follow.branch >= 0)
        die("--branch needs --follow, with the recording to branch from");
    if (!source)
        return;
    bool exists = stat(source, &status) == 0;
    if (exists || strcmp(source, "-") == 0)
        read_file((char *)source, exists && S_ISREG(status.st_mode));
    else if (*source == '@' || !source[strspn(source, "0123456789,;[] \t\r\n-")])
        must_in(ids_read(tokens, source, &failure), "--follow");
    else /* this says why the file cannot be opened */
        must_in(recorded_load(tokens, source, &failure), "--follow");

    /* A recording that a bad row ended has no token for that row. */
    if (tokens->count > 1 && tokens->at[tokens->count - 1] == NO_TOKEN) {
        tokens->count--;
        report_note("--follow: the last row has no token, so it is left out");
    }
    if (!tokens->count)
        die("--follow: there is no token to follow");
    if (follow.branch >= 0)
        take_branch(limit);
    for (size_t i = 0; i < tokens->count; i++)
        if (tokens->at[i] == NO_TOKEN)
            die("--follow: row %" PRIu64 " has no recorded token", follow.first_row + i);
    if (follow.prompt.count || options.cursor.prompt_ids)
        runner_expect_ids();
    wanted->replayed = follow.flags.count ? &follow.flags : NULL;
}

static void check_ids(const struct ids *ids, uint32_t vocab_size) {
    for (size_t i = 0; i < ids->count; i++)
        if ((uint32_t)ids->at[i] >= vocab_size)
            die("--follow: there is no token %d: the runner's rows have %u logits", ids->at[i],
                vocab_size);
}

void follow_start(struct runner *runner, bool has_text) {
    const struct cursor *cursor = runner->cursor;
    const struct ids *prompt = cursor->options.prompt_ids ? &cursor->prompt_ids : &follow.prompt;
    if (follow.omitted && prompt == &follow.prompt && !has_text)
        die("--follow: this slice leaves out %" PRIu64
            " earlier tokens, which the runner needs; use the whole dump or a slice made with "
            "--keep-context, or give them to --prompt-ids",
            follow.omitted);
    if (follow.is_dump && !prompt->count && !has_text)
        report_note("--follow: the dump has no prompt, so the runner keeps its own");
    check_ids(&follow.tokens, cursor->sequence.header->vocab_size);
    check_ids(prompt, cursor->sequence.header->vocab_size);
    if (!has_text && prompt->count)
        must_in(runner_set_ids(runner, prompt, &failure), "--follow");
}
