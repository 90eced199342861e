/* --follow: the prompt and the tokens that a runner is given in place of our draws. */
#include "commands/commands.h"
#include "input/source.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

/* The file may yet turn out to be a list of ids, and then its warnings as a dump do not apply. */
static void take_warning(void *follow, const char *text) {
    if (((const struct follow *)follow)->is_dump)
        report_warning("--follow: %s", text);
}

/* Only a row's token is kept. A list of ids has the same limit. */
static void check_length(int64_t rows) {
    if (rows > MAX_VOCAB_SIZE)
        die("--follow: more than the limit of 2^24 rows");
}

static void read_dump(struct follow *follow, struct input *input, const char *path) {
    const struct header *header = input_header(input);
    if (header->invented_ids)
        die("--follow: the server gave token texts but no ids, and the runner needs ids");
    check_length(header->rows);
    *follow = (struct follow){
        .omitted = header->omitted, .first_row = header->first_row, .is_dump = true};
    struct row_buffer buffer = {0};
    enum input_status status = INPUT_ROW;
    while (!interrupt_signal &&
           (status = input_next_mapped(input, &buffer, &failure)) == INPUT_ROW) {
        check_length((int64_t)follow->tokens.count + 1);
        *array_add(&follow->tokens) = buffer.row.recorded;
    }
    row_buffer_free(&buffer);
    must_in(status == INPUT_END && array_copy(&follow->prompt, &header->prompt, &failure),
            "--follow");
    if (input_has_next(input))
        die("--follow: %s holds more than one text; follow one at a time", path);
}

/* A list of ids can also be read as rows, but then they have no recorded tokens. */
static void read_file(struct follow *follow, char *path, bool can_reread) {
    struct input_options wanted = {.files = &path,
                                   .file_count = 1,
                                   .batch = -1,
                                   .split = true,
                                   .hooks = {follow, NULL, take_warning}};
    struct error as_dump;
    struct input *input = input_open(&wanted, &as_dump);
    if (input)
        error_set(&as_dump, "%s: its rows have no recorded tokens", path);
    if (input && input_header(input)->tokens)
        read_dump(follow, input, path);
    else if (input && strcmp(input_header(input)->format, "native") == 0)
        die("--follow: %s", as_dump.text);
    else if (!can_reread)
        die("--follow: %s; for a list of ids in a pipe, write @%s", as_dump.text, path);
    else
        must_in(recorded_load(&follow->tokens, path, &failure),
                "--follow: %s; it is not a list of ids either", as_dump.text);
    input_close(input);
}

struct follow follow_read(const char *source) {
    struct follow follow = {0};
    struct ids *tokens = &follow.tokens;
    struct stat status;
    bool exists = stat(source, &status) == 0;
    if (exists || strcmp(source, "-") == 0)
        read_file(&follow, (char *)source, exists && S_ISREG(status.st_mode));
    else if (*source == '@' || !source[strspn(source, "0123456789,;[] \t\r\n-")])
        must_in(ids_read(tokens, source, &failure), "--follow");
    else /* this says why the file cannot be opened */
        must_in(recorded_load(tokens, source, &failure), "--follow");

    /* A recording that a bad row ended has no token for that row. */
    if (tokens->count > 1 && tokens->at[tokens->count - 1] == NO_TOKEN) {
        tokens->count--;
        report_note("--follow: the last row has no token, so it is left out");
    }
    for (size_t i = 0; i < tokens->count; i++)
        if (tokens->at[i] == NO_TOKEN)
            die("--follow: row %" PRIu64 " has no recorded token", follow.first_row + i);
    if (!tokens->count)
        die("--follow: there is no token to follow");
    if (follow.prompt.count || options.cursor.prompt_ids)
        runner_expect_ids();
    return follow;
}

static void check_ids(const struct ids *ids, uint32_t vocab_size) {
    for (size_t i = 0; i < ids->count; i++)
        if ((uint32_t)ids->at[i] >= vocab_size)
            die("--follow: there is no token %d: the runner's rows have %u logits", ids->at[i],
                vocab_size);
}

void follow_start(const struct follow *follow, struct runner *runner, bool has_text) {
    const struct cursor *cursor = runner->cursor;
    const struct ids *prompt = cursor->options.prompt_ids ? &cursor->prompt_ids : &follow->prompt;
    if (follow->omitted && prompt == &follow->prompt && !has_text)
        die("--follow: this slice leaves out %" PRIu64
            " earlier tokens, which the runner needs; use the whole dump or a slice made with "
            "--keep-context, or give them to --prompt-ids",
            follow->omitted);
    if (follow->is_dump && !prompt->count && !has_text)
        report_note("--follow: the dump has no prompt, so the runner keeps its own");
    check_ids(&follow->tokens, cursor->sequence.header->vocab_size);
    check_ids(prompt, cursor->sequence.header->vocab_size);
    if (!has_text && prompt->count)
        must_in(runner_set_ids(runner, prompt, &failure), "--follow");
}
