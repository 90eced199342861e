#include "cli/follow.h"

#include "base/array.h"
#include "cli/report.h"
#include "format/id_list.h"
#include "io/interrupt.h"

#include <inttypes.h>
#include <sys/stat.h>

/* The file may yet turn out to be a list of ids, and then its warnings as a dump do not apply. */
static void take_warning(void *shown, const char *text) {
    if (*(const bool *)shown)
        report("warning: --follow: %s", text);
}

/* Only a row's token is kept. A list of ids has the same limit. */
static bool can_follow(int64_t rows, struct error *error) {
    return rows <= MAX_VOCAB_SIZE || fail(error, "more than the limit of 2^24 rows");
}

static bool read_dump(struct follow *follow, struct input *input, struct error *error) {
    const struct header *header = input_header(input);
    if (header->invented_ids)
        return fail(error, "the server gave token texts but no ids, and the runner needs ids");
    if (!can_follow(header->rows, error))
        return false;
    follow->is_dump = true;
    follow->first_row = header->first_row;
    follow->omitted = header->omitted;
    struct row_buffer buffer = {0};
    enum input_status status = INPUT_ROW;
    while (!interrupt_signal && (status = input_next_mapped(input, &buffer, error)) == INPUT_ROW &&
           can_follow((int64_t)follow->tokens.count + 1, error) &&
           ids_push(&follow->tokens, buffer.row.recorded, error))
        continue;
    row_buffer_free(&buffer);
    return status == INPUT_END && array_copy(&follow->prompt, &header->prompt, error);
}

/* A list of ids can also be read as rows, but then they have no recorded tokens. */
static bool read_file(struct follow *follow, char *path, bool can_reread, struct error *error) {
    bool shown = false;
    struct input_options options = {
        .files = &path, .file_count = 1, .batch = -1, .hooks = {&shown, NULL, take_warning}};
    struct error as_dump;
    struct input *input = input_open(&options, &as_dump);
    if (input && input_header(input)->tokens) {
        shown = true;
        bool ok = read_dump(follow, input, error) &&
                  (!input_has_later_prompt(input) ||
                   fail(error, "%s holds more than one text; follow one at a time", path));
        input_close(input);
        return ok;
    }
    bool native = input && strcmp(input_header(input)->format, "native") == 0;
    if (input)
        error_set(&as_dump, "%s: its rows have no recorded tokens", path);
    input_close(input);
    if (native)
        return fail(error, "%s", as_dump.text);
    if (!can_reread)
        return fail(error, "%s; for a list of ids in a pipe, write @%s", as_dump.text, path);
    return recorded_load(&follow->tokens, path, error) ||
           fail_in(error, "%s; it is not a list of ids either", as_dump.text);
}

static bool read_tokens(struct follow *follow, const char *source, struct error *error) {
    struct stat status;
    bool exists = stat(source, &status) == 0;
    bool typed =
        source[strspn(source, "0123456789,;[] \t\r\n-")] == '\0' && strcmp(source, "-") != 0;
    if (!exists && (*source == '@' || typed))
        return ids_read(&follow->tokens, source, error);
    if (!exists && strcmp(source, "-") != 0)
        return recorded_load(&follow->tokens, source, error); /* says why it cannot be opened */
    return read_file(follow, (char *)source, exists && S_ISREG(status.st_mode), error);
}

/* A recording that a bad row ended has no token for that row. */
static bool check_tokens(struct follow *follow, bool quiet, struct error *error) {
    struct ids *tokens = &follow->tokens;
    if (tokens->count > 1 && tokens->at[tokens->count - 1] == NO_TOKEN) {
        tokens->count--;
        if (!quiet)
            report("note: --follow: the last row has no token, so it is left out");
    }
    for (size_t i = 0; i < tokens->count; i++)
        if (tokens->at[i] == NO_TOKEN)
            return fail(error, "row %" PRIu64 " has no recorded token", follow->first_row + i);
    return tokens->count || fail(error, "there is no token to follow");
}

bool follow_read(struct follow *follow, const struct flags *flags, struct error *error) {
    const char *source = flags_get(flags, "follow");
    bool quiet = flags_get(flags, "quiet");
    if (!source)
        return true;
    if (!read_tokens(follow, source, error) || !check_tokens(follow, quiet, error))
        return fail_in(error, "--follow");
    return !(follow->prompt.count || flags_get(flags, "prompt-ids")) || runner_expect_ids(error);
}

static bool check_ids(const struct ids *ids, uint32_t vocab_size, struct error *error) {
    for (size_t i = 0; i < ids->count; i++)
        if ((uint32_t)ids->at[i] >= vocab_size)
            return fail(error, "there is no token %d: the runner's rows have %u logits", ids->at[i],
                        vocab_size);
    return true;
}

bool follow_start(const struct follow *follow, struct runner *runner, struct error *error) {
    const struct session *session = runner->session;
    const struct ids *prompt =
        flags_get(&session->flags, "prompt-ids") ? &session->prompt : &follow->prompt;
    uint32_t size = session->header->vocab_size;
    bool has_text = flags_get(&session->flags, "send-prompt");
    if (follow->omitted && prompt == &follow->prompt && !has_text)
        return fail(error,
                    "--follow: this cut leaves out %" PRIu64
                    " earlier tokens, which the runner needs; use the whole dump or a cut made "
                    "with --keep-context, or give them to --prompt-ids",
                    follow->omitted);
    if (follow->is_dump && !prompt->count && !has_text)
        session_note(session, "--follow: the dump has no prompt, so the runner keeps its own");
    return (check_ids(&follow->tokens, size, error) && check_ids(prompt, size, error) &&
            (has_text || !prompt->count || runner_set_ids(runner, prompt, error))) ||
           fail_in(error, "--follow");
}

void follow_free(struct follow *follow) {
    ids_free(&follow->prompt);
    ids_free(&follow->tokens);
}
