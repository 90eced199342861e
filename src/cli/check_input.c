#include "cli/check_input.h"

#include "format/id_list.h"

#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

static bool refuse_without(const struct flags *flags, const char *flag, const char *needed,
                           struct error *error) {
    return !flags_get(flags, flag) || flags_get(flags, needed) ||
           fail(error, "--%s needs --%s FILE", flag, needed);
}

static bool plan_batch(struct check_input *input, const struct flags *given, bool all,
                       struct flags *flags, struct error *error) {
    int64_t chosen = 0;
    if (flags_get(given, "recorded") || flags_get(given, "prompt-ids"))
        return fail(error, "--sequences holds the prompts and the tokens, so leave out --recorded "
                           "and --prompt-ids");
    if (!batch_ids_load(&input->table, &input->length, flags_get(given, "sequences"), error))
        return fail_in(error, "--sequences");
    input->size = input->table.count / input->length;
    if (!flags_choice(given, "batch-axis", "0|1", &input->axis, error) ||
        !flags_integer(given, "skip-padding", 0, MAX_VOCAB_SIZE, &input->padding, error) ||
        (!all && !flags_integer(given, "batch", 0, (int64_t)input->size - 1, &chosen, error)))
        return false;
    input->first = (uint64_t)chosen;
    input->end = all || !flags_get(given, "batch") ? input->size : input->first + 1;
    /* Any array opens with these. check_input_choose then picks the axis and the sequence. */
    return flags_add(flags, "batch", "0", error) && flags_add(flags, "batch-axis", "0", error);
}

bool check_input_plan(struct check_input *input, const struct flags *given, struct flags *flags,
                      struct error *error) {
    const char *batch = flags_get(given, "batch");
    bool all = batch && strcasecmp(batch, "all") == 0;
    *input = (struct check_input){.end = 1, .axis = -1, .padding = -1};
    if (!refuse_without(given, "skip-padding", "sequences", error) ||
        !refuse_without(given, "processed-tensor", "processed", error) ||
        !flags_extend(flags, given, error))
        return false;
    if (flags_get(given, "sequences"))
        return plan_batch(input, given, all, flags, error);
    return !all || fail(error, "--batch all needs --sequences FILE, with the ids that generate() "
                               "returned; to check one sequence, give its number");
}

static bool open_processed(struct check_input *input, const char *path, struct error *error) {
    const struct session *session = input->session;
    const struct header *raw = session->header;
    struct input_options options = {.files = &input->path,
                                    .file_count = 1,
                                    .processed = true,
                                    .steps = input_recorded_count(session->input),
                                    .hooks = session->input_options.hooks};
    if (!(input->path = strdup(path)))
        return fail_memory(error);
    if (!read_input_flags(&session->flags, &options, error))
        return false;
    /* These describe only the raw rows. Processed values are taken as they are stored. */
    options.tensor = flags_get(&session->flags, "processed-tensor");
    options.ids = NULL;
    options.skip_bytes = 0;
    options.values = VALUES_LOGITS;
    if (!(input->processed = input_open(&options, error)))
        return false;
    const struct header *header = input_header(input->processed);
    if (header->partial)
        return fail(error, "%s lists only the leading tokens of each row; save whole rows", path);
    return header->vocab_size == raw->vocab_size ||
           fail(error, "%s has %u values a row, but the raw rows have %u", path, header->vocab_size,
                raw->vocab_size);
}

static bool count_steps(struct check_input *input, struct input *rows, uint64_t *steps,
                        struct error *error) {
    if (!input_is_stored(rows))
        return fail(error, "--sequences reads the rows once for each sequence, so they must be in "
                           "a file, not a pipe");
    if (!input_restart(rows, (struct batch_choice){input->first, input->size, input->axis, NULL},
                       error) ||
        !input_skip_to(rows, INT64_MAX, error))
        return false;
    *steps = input_position(rows) - input_header(rows)->first_row;
    return true;
}

static void point_at(struct check_input *input, uint64_t sequence) {
    int32_t *start = input->table.at + sequence * input->length;
    int32_t *tokens = start + (input->length - input->steps);
    while (start < tokens && *start == input->padding)
        start++;
    input->prompt = (struct ids){.at = start, .count = (size_t)(tokens - start)};
    input->tokens = (struct ids){.at = tokens, .count = input->steps};
}

static bool open_batch(struct check_input *input, struct error *error) {
    struct session *session = input->session;
    uint64_t processed_steps = 0;
    if (input->size > 1 && settings_given(&session->config.settings, PARAM_SEED))
        return fail(error, "--seed: the sequences of a batch share a generator, so their draws "
                           "cannot be repeated; leave it out");
    if (!count_steps(input, session->input, &input->steps, error) ||
        (input->processed && !count_steps(input, input->processed, &processed_steps, error)))
        return false;
    if (input->processed && processed_steps != input->steps)
        return fail(error, "--processed has %" PRIu64 " steps, but the raw rows have %" PRIu64,
                    processed_steps, input->steps);
    if (input->steps > input->length)
        return fail(error,
                    "--sequences has %zu ids a sequence, but the rows have %" PRIu64 " steps",
                    input->length, input->steps);
    for (size_t i = 0; i < input->table.count; i++)
        if (input->table.at[i] >= (int32_t)session->header->vocab_size)
            return fail(error, "--sequences: there is no token %d in a row of %u",
                        input->table.at[i], session->header->vocab_size);
    point_at(input, input->first);
    session->context.prompt = session->resumed.prompt = &input->prompt;
    input->end_row = session->end_row;
    return true;
}

bool check_input_open(struct check_input *input, struct session *session, struct error *error) {
    const char *path = flags_get(&session->flags, "processed");
    input->session = session;
    if (path && !open_processed(input, path, error))
        return fail_in(error, "--processed");
    return input->size == 0 || open_batch(input, error);
}

void check_input_close(struct check_input *input) {
    ids_free(&input->table);
    row_buffer_free(&input->buffer);
    input_close(input->processed);
    free(input->path);
}

/* A text ends with its first stop id. If no stop id is known, the last id and its repeats may be
 * padding, which was not sampled. A lone sequence has no padding. */
static uint64_t text_length(const struct check_input *input) {
    const struct id_set *stop = &input->session->config.settings.stop;
    const int32_t *tokens = input->tokens.at;
    uint64_t length = input->steps;
    for (uint64_t i = 0; i < input->steps; i++)
        if (id_set_has(stop, tokens[i]))
            return i + 1;
    while (!stop->count && input->size > 1 && length &&
           tokens[length - 1] == tokens[input->steps - 1])
        length--;
    return length;
}

bool check_input_choose(struct check_input *input, uint64_t sequence, struct error *error) {
    struct session *session = input->session;
    struct batch_choice choice = {sequence, input->size, input->axis, &input->tokens};
    point_at(input, sequence);
    uint64_t length = text_length(input), end = session->header->first_row + length;
    input->left_out += input->steps - length;
    session->next_row = session->header->first_row;
    session->end_row = end < input->end_row ? end : input->end_row;
    return input_restart(session->input, choice, error) &&
           (!input->processed || input_restart(input->processed, choice, error));
}

/* Rows with numbers of their own, as in a cut, pair by number. Others pair by position. */
static uint64_t processed_number(const struct check_input *input, uint64_t number) {
    return input_header(input->processed)->first_row ? number
                                                     : number - input->session->header->first_row;
}

bool check_input_processed(struct check_input *input, uint64_t number, struct error *error) {
    uint64_t wanted = processed_number(input, number);
    if (input_position(input->processed) > wanted)
        return fail(error,
                    "--processed: %s starts after row %" PRIu64 "; choose its rows with --rows",
                    input->path, number);
    enum input_status status = input_skip_to(input->processed, wanted, error)
                                   ? input_next(input->processed, &input->buffer, error)
                                   : INPUT_ERROR;
    if (status == INPUT_END)
        return fail(error,
                    "--processed: %s ends before row %" PRIu64 "; if the raw rows include "
                    "the prompt's, they do not match the tokens",
                    input->path, number);
    if (status == INPUT_ROW && input->buffer.row.list)
        return fail(error, "--processed: row %" PRIu64 " lists only its leading tokens", number);
    return status == INPUT_ROW || fail_in(error, "--processed");
}

bool check_input_end(struct check_input *input, struct error *error) {
    if (!input->processed || !input->session->runner_ended)
        return true;
    enum input_status status = input_next(input->processed, &input->buffer, error);
    if (status == INPUT_ROW)
        return fail(error,
                    "--processed: %s has more rows than the raw input, so they may be out "
                    "of step; to compare the first ones, give --rows",
                    input->path);
    return status == INPUT_END || fail_in(error, "--processed");
}
