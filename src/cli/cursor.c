/* A command's input, as sequences of rows, each with its chain. */
#include "cli/print.h"
#include "cli/runner.h"
#include "input/engine_facts.h"
#include "input/source.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Every engine that takes a seed takes this one. */
enum { FIXED_SEED = 1 };

/* The chain of a sequence. */

/* The number that the run gives the header's `unreplayable_from`. */
static uint64_t unreplayable_from(const struct sequence *sequence) {
    const struct header *header = sequence->header;
    uint64_t from = header->unreplayable_from;
    return sequence->start + (from > header->first_row ? from - header->first_row : 0);
}

static bool is_replayable(const struct sequence *sequence) {
    return !sequence->header->unreplayable || sequence->end_row <= unreplayable_from(sequence);
}

static bool replay_flags(const struct sequence *sequence, struct flags *flags) {
    const struct header *header = sequence->header;
    uint64_t from = unreplayable_from(sequence);
    if (is_replayable(sequence))
        return recorded_flags(header, flags, &failure);
    if (from == sequence->start)
        return fail(&failure, "--replay: this dump cannot be replayed: %s", header->unreplayable);
    return fail(&failure,
                "--replay: this dump cannot be replayed from row %" PRIu64
                " on: %s; --rows :%" PRIu64 " takes the rows before",
                from, header->unreplayable, from);
}

void cursor_replay_flags(const struct cursor *cursor, struct flags *flags) {
    must(!cursor->options.input.replay || replay_flags(&cursor->sequence, flags));
}

void must_in_sequence(bool ok, const struct sequence *sequence) {
    if (sequence->number)
        must_in(ok, "%s", sequence->name);
    must(ok);
}

static void take_replay_flags(struct cursor *cursor, struct flags *flags) {
    struct sequence *sequence = &cursor->sequence;
    free(sequence->unfit);
    sequence->unfit = NULL;
    if (cursor->options.replayed)
        flags_append_all(flags, cursor->options.replayed);
    if (!cursor->options.input.replay || cursor->options.replayed || replay_flags(sequence, flags))
        return;
    /* One that may end before --rows is refused at its first row among them. */
    must_in_sequence(cursor->options.takes_unfit || sequence->first_row > sequence->start,
                     sequence);
    sequence->unfit = xprintf("%s", failure.text);
    flags_free(flags);
    *flags = (struct flags){0};
}

static void announce(const struct cursor *cursor) {
    const struct config *config = &cursor->sequence.config;
    const struct engine *engine = config->settings.engine;
    struct words words = {0};
    if (cursor->options.prompt_ids) {
        words_append(&words, "--prompt-ids");
        words_append(&words, "%s", cursor->options.prompt_ids);
    }
    if (cursor->options.fresh_state)
        words_append(&words, "--fresh-state");
    config_append_words(config, false, &words);
    if (!options.quiet) {
        fputs("sample", stderr);
        for (size_t i = 0; i < words.count; i++) {
            fputc(' ', stderr);
            text_shell(stderr, words.at[i]);
        }
        fputc('\n', stderr);
    }
    words_free(&words);
    if (cursor->sequence.number)
        return;
    if (engine && engine->note)
        report_note("%s", engine->note);
    const char *caveat = engine && engine->caveat ? engine->caveat(&config->settings) : NULL;
    if (caveat)
        report_warning("%s", caveat);
}

/* The header is NULL if the chain does not depend on it, and the input is not yet open. */
static void make_config(struct cursor *cursor) {
    const struct cursor_options *wanted = &cursor->options;
    const struct header *header = cursor->sequence.header;
    struct config *config = &cursor->sequence.config;
    struct flags flags = {0};
    struct config_notes notes = {0};
    bool replay = wanted->input.replay;
    bool is_later = cursor->sequence.number;
    struct settings earlier = config->settings;
    take_replay_flags(cursor, &flags);
    if (is_later && !replay) { /* --config may have been a pipe */
        flags_append_all(&flags, &config->flags);
    } else {
        must(config_files_apply(&flags, &wanted->chain, NULL, &notes, &failure));
        cursor->sequence.from_request = notes.has_request;
        cursor->sequence.only_request = notes.has_request && !notes.has_others;
        cursor->seeded_choices = notes.seeded_choices;
        flags_append_all(&flags, &wanted->chain);
    }
    config_free(config);
    if (!config_build(config, &flags, header ? &header->stop : NULL, &failure)) {
        must(replay || flags_get(&flags, "config"));
        error_prefix(&failure, "with the flags that --%s brought", replay ? "replay" : "config");
        must_in_sequence(false, &cursor->sequence);
    }
    bool has_seed = settings_given(&config->settings, PARAM_SEED);
    if (replay && !has_seed && header && header->model && header->note && !wanted->silent)
        report_warning("the recorded flags have no seed: %s", header->note);
    if (wanted->fixed_seed && !has_seed)
        config->settings.seed = FIXED_SEED;
    else if (is_later && !has_seed && earlier.engine == config->settings.engine)
        config->settings.seed = earlier.seed;
    else
        must(settings_choose_seed(&config->settings, &failure));
    if (wanted->announce && (replay || !is_later) && !cursor->sequence.unfit)
        announce(cursor);
    for (size_t i = 0; !is_later && i < notes.warnings.count; i++)
        report_warning("%s", notes.warnings.at[i]);
    words_free(&notes.warnings);
    flags_free(&flags);
}

/* Some servers give choice i of a request the seed + i. An answer's own flags have that seed
 * already, and so has the --seed of the one choice that --batch picks. */
static void seed_choice(struct cursor *cursor) {
    const struct header *header = cursor->sequence.header;
    struct settings *settings = &cursor->sequence.config.settings;
    const struct engine_facts *facts =
        engine_facts_named(settings->engine ? settings->engine->name : NULL);
    if (cursor->options.input.batch >= 0 || !header->is_answer || !facts ||
        !facts->seed_per_choice || !settings_given(settings, PARAM_SEED))
        return;
    if (flags_get(&cursor->options.chain, "seed"))
        settings->seed += header->member;
    else if (cursor->seeded_choices)
        settings->seed += header->member % cursor->seeded_choices;
}

bool cursor_warn_of_chain(const struct cursor *cursor, const struct settings *settings) {
    const struct header *header = cursor->sequence.header;
    if (cursor->options.silent)
        return false;
    if (!is_replayable(&cursor->sequence) && !cursor->sequence.unfit &&
        (settings->given || settings->engine))
        report_warning("from row %" PRIu64 " on, the recorded tokens may fit no chain: %s",
                       unreplayable_from(&cursor->sequence), header->unreplayable);
    return !cursor->sequence.number && note_idle_flag(settings);
}

/* What a sequence tells a chain before the first row, and what it lacks. */

static void choose_vocab(struct cursor *cursor) {
    const struct header *header = cursor->sequence.header;
    if (cursor->options.vocab && header->invented_ids)
        die("--vocab: the server gave no ids, so no vocabulary fits these rows; they bring their "
            "own texts, for --format text");
    bool shares = cursor->options.input.shares_texts;
    if (cursor->options.vocab || (shares && cursor->vocab)) {
        cursor->vocab = cursor->own_vocab ? cursor->own_vocab : cursor->vocab;
        return;
    }
    const char *model = header->vocab || !header->model ? "" : header->model;
    if (!cursor->own_model || strcmp(model, cursor->own_model) != 0) {
        free(cursor->own_model);
        cursor->own_model = xprintf("%s", model);
        if (cursor->own_vocab)
            vocab_free(cursor->own_vocab);
        bool exists = access(model, F_OK) == 0;
        cursor->own_vocab = exists ? vocab_load_named(model, header->vocab_size) : NULL;
        if (exists && !cursor->own_vocab && !cursor->options.silent)
            report_note("no token texts from the dump's model: that file is not surely its "
                        "vocabulary; give --vocab");
    }
    cursor->vocab = cursor->own_vocab ? cursor->own_vocab : header->vocab;
}

/* Partial rows need no signs: a result that depends on them is marked as uncertain. */
static unsigned find_lacks(const struct cursor *cursor) {
    const struct header *header = cursor->sequence.header;
    const struct cursor_options *wanted = &cursor->options;
    bool has_signs = !header->log_probs || header->partial || wanted->input.values == VALUES_LOGITS;
    bool has_prompt =
        wanted->prompt_ids || (cursor->runner && (header->takes_prompt || header->takes_text));
    bool has_state = !header->has_state || !header->first_row || wanted->fresh_state;
    return (has_signs ? 0 : LACKS_SIGNS) | (cursor->vocab ? 0 : LACKS_TEXTS) |
           (has_prompt ? 0 : LACKS_PROMPT) | (has_state ? 0 : LACKS_STATE);
}

static void check_ids(const struct ids *ids, uint32_t vocab_size, const char *whose) {
    for (size_t i = 0; i < ids->count; i++)
        if (ids->at[i] >= (int32_t)vocab_size)
            die("%s: there is no token %d in a row of %u", whose, ids->at[i], vocab_size);
}

static void make_context(struct cursor *cursor) {
    struct sequence *sequence = &cursor->sequence;
    const struct header *header = sequence->header;
    bool typed = cursor->options.prompt_ids;
    const struct ids *prompt = typed ? &cursor->prompt_ids : &header->prompt;
    check_ids(prompt, header->vocab_size, typed ? "--prompt-ids" : "the input's prompt");
    choose_vocab(cursor);
    seed_choice(cursor);
    struct context *context = &sequence->context;
    *context = (struct context){.vocab_size = header->vocab_size,
                                .prompt = prompt,
                                .stop = &header->stop,
                                .pieces = cursor->vocab ? vocab_pieces(cursor->vocab) : NULL,
                                .kernel = cursor->options.kernel,
                                .omitted = typed ? 0 : header->omitted,
                                .unseen = typed ? 0 : header->unseen,
                                .lacks = find_lacks(cursor)};
    /* --prompt-ids of the right length gives back the history that a slice left out. */
    if (context->omitted + prompt->count == header->omitted + header->prompt.count)
        context->generated = header->state.generated;

    /* The recorded chain ran on just this input, but it may have had --vocab. */
    config_free(&sequence->recorded);
    sequence->has_recorded = header->args && recorded_config(header, &sequence->recorded, &failure);
    sequence->resumed = *context;
    sequence->resumed.lacks &= LACKS_TEXTS;
    if (header->has_state && !cursor->options.fresh_state)
        sequence->resumed.state = &header->state;
    cursor_warn_of_chain(cursor, &sequence->config.settings);
}

static bool is_same_chain(const struct settings *a, const struct settings *b) {
    enum stage a_steps[STAGE_COUNT], b_steps[STAGE_COUNT];
    size_t count = settings_steps(a, a_steps);
    for (enum param param = 0; param < PARAM_COUNT; param++)
        if (a->value[param] != b->value[param])
            return false;
    /* Without --min-tokens, --stop-token only ends the run. */
    struct settings lists = *a;
    if (!settings_stage_on(a, STAGE_MIN_TOKENS))
        lists.stop = b->stop;
    return a->engine == b->engine && count == settings_steps(b, b_steps) &&
           memcmp(a_steps, b_steps, count * sizeof *a_steps) == 0 &&
           settings_compare_lists(&lists, b) == 0;
}

const struct context *sequence_context(const struct sequence *sequence,
                                       const struct settings *settings) {
    return sequence->has_recorded && is_same_chain(settings, &sequence->recorded.settings)
               ? &sequence->resumed
               : &sequence->context;
}

struct sample_sampler *cursor_sampler(const struct cursor *cursor,
                                      const struct settings *settings) {
    struct sample_sampler *sampler =
        sampler_new(settings, sequence_context(&cursor->sequence, settings), &failure);
    must_in_sequence(sampler, &cursor->sequence);
    return sampler;
}

void workspace_fit(struct sample_workspace **workspace, const struct context *context) {
    if (*workspace && (*workspace)->size == context->vocab_size)
        return;
    workspace_free(*workspace);
    must(*workspace = workspace_new(context->vocab_size, context->kernel, &failure));
}

struct sample_workspace *cursor_workspace(struct cursor *cursor) {
    workspace_fit(&cursor->workspace, &cursor->sequence.context);
    return cursor->workspace;
}

static void name_sequence(struct sequence *sequence) {
    free(sequence->name);
    sequence->name = xprintf("sequence %" PRIu64 " (%s)", sequence->number, sequence->header->file);
}

/* The sequences of a batch. */

static void plan_batch(struct cursor *cursor) {
    struct batch *batch = &cursor->batch;
    struct input_options *input = &cursor->options.input;
    if (input->recorded || cursor->options.prompt_ids)
        die("--sequences holds the prompts and the tokens, so leave out --recorded and "
            "--prompt-ids");
    must_in(batch_ids_load(&batch->table, &batch->length, cursor->options.sequences, &failure),
            "--sequences");
    uint64_t size = batch->table.count / batch->length;
    if (input->batch >= (int64_t)size)
        die("--batch: --sequences holds the sequences 0 to %" PRIu64, size - 1);
    batch->first = input->batch < 0 ? 0 : (uint64_t)input->batch;
    batch->end = input->batch < 0 ? size : batch->first + 1;
    batch->choice = (struct batch_choice){
        batch->first, size, input->has_batch_axis ? (int)input->batch_axis : -1, NULL};
    /* Any array opens with these. input_restart then picks the axis and the sequence. */
    input->batch = input->batch_axis = 0;
    input->has_batch_axis = true;
}

uint64_t batch_count_steps(const struct batch *batch, struct input *input) {
    struct batch_choice choice = batch->choice;
    choice.recorded = NULL;
    if (!input_is_stored(input))
        die("--sequences reads the rows once for each sequence, so they must be in a file, not a "
            "pipe");
    must(input_restart(input, choice, &failure) && input_skip_to(input, INT64_MAX, &failure));
    struct row end = input_numbers(input);
    return row_position(&end) - input_header(input)->first_row;
}

/* A text ends with its first stop id. If no stop id is known, the last id and its repeats may be
 * padding, which was not sampled. A lone sequence has no padding. */
static uint64_t text_length(const struct batch *batch, const struct id_set *stop) {
    const int32_t *tokens = batch->tokens.at;
    uint64_t length = batch->steps;
    for (uint64_t i = 0; i < batch->steps; i++)
        if (id_set_has(stop, tokens[i]))
            return i + 1;
    while (!stop->count && batch->choice.size > 1 && length &&
           tokens[length - 1] == tokens[batch->steps - 1])
        length--;
    return length;
}

static void enter_batch(struct cursor *cursor, uint64_t number) {
    struct batch *batch = &cursor->batch;
    struct sequence *sequence = &cursor->sequence;
    int32_t *start = batch->table.at + number * batch->length;
    int32_t *tokens = start + (batch->length - batch->steps);
    while (start < tokens && *start == cursor->options.padding)
        start++;
    batch->prompt = (struct ids){.at = start, .count = (size_t)(tokens - start)};
    batch->tokens = (struct ids){.at = tokens, .count = batch->steps};
    batch->choice.index = sequence->number = number;
    batch->choice.recorded = &batch->tokens;
    sequence->context.prompt = sequence->resumed.prompt = &batch->prompt;

    uint64_t length = text_length(batch, &sequence->config.settings.stop);
    uint64_t end = sequence->start + length;
    batch->left_out += batch->steps - length;
    cursor->next_row = sequence->start;
    name_sequence(sequence);
    sequence->end_row = end < cursor->options.rows.end ? end : cursor->options.rows.end;
    if (!input_restart(cursor->input, batch->choice, &failure))
        cursor_fail(cursor);
}

static void open_batch(struct cursor *cursor) {
    struct batch *batch = &cursor->batch;
    if (batch->choice.size > 1 && settings_given(&cursor->sequence.config.settings, PARAM_SEED))
        die("--seed: the sequences of a batch share a generator, so their draws cannot be "
            "repeated; leave it out");
    batch->steps = batch_count_steps(batch, cursor->input);
    if (batch->steps > batch->length)
        die("--sequences has %zu ids a sequence, but the rows have %" PRIu64 " steps",
            batch->length, batch->steps);
    check_ids(&batch->table, cursor->sequence.header->vocab_size, "--sequences");
    enter_batch(cursor, batch->first);
}

/* Opening. */

static void flush_tokens(void *unused) {
    (void)unused;
    stdout_flush();
}

static void pass_on_warning(void *unused, const char *text) {
    (void)unused;
    report_warning("%s", text);
}

static void pass_on_note(void *unused, const char *text) {
    (void)unused;
    report_note("%s", text);
}

/* If the runner's output is bad, `input_ended` makes us report its exit status too. */
static void stop_runner(void *context, bool ok) {
    struct cursor *cursor = context;
    (void)ok;
    if (cursor->runner)
        must(child_stop(cursor->runner, cursor->input_ended, &failure));
}

static void open_input(struct cursor *cursor) {
    struct input_options *input = &cursor->options.input;
    input->own_draws |= input->replay;
    input->split &= !input->runner && !cursor->options.sequences;
    if (!cursor->options.silent)
        input->hooks = (struct input_hooks){NULL, flush_tokens, pass_on_warning, pass_on_note};
    if (input->runner) {
        if (!*input->runner)
            die("--exec: the command is empty");
        if (input->file_count)
            die("--exec reads rows from its runner, so %s cannot be read too", input->files[0]);
        at_end(stop_runner, cursor);
        must(cursor->runner = child_start(input->runner, &failure));
        input->runner_fd = child_output(cursor->runner);
    }
    cursor->input = input_open(input, &failure);
    cursor->input_ended = !cursor->input && !interrupt_signal;
    must(cursor->input);
    cursor->sequence.header = input_header(cursor->input);
    cursor->input_start = cursor->next_row = cursor->sequence.start = input_position(cursor->input);
    name_sequence(&cursor->sequence);
}

void cursor_open(struct cursor *cursor, const struct cursor_options *wanted) {
    *cursor =
        (struct cursor){.options = *wanted,
                        .sequence = {.first_row = wanted->rows.first, .end_row = wanted->rows.end}};
    if (wanted->sequences)
        plan_batch(cursor);
    else if (wanted->all_sequences)
        die("--batch all is for `sample check --sequences FILE`, with the ids that generate() "
            "returned; to read one sequence, give its number");
    if (wanted->prompt_ids)
        must_in(ids_read(&cursor->prompt_ids, wanted->prompt_ids, &failure), "--prompt-ids");

    /* Unless the chain depends on the header, refuse a wrong flag before waiting for input. */
    bool header_first = wanted->input.replay || flags_get(&wanted->chain, "ignore-eos");
    if (!header_first)
        make_config(cursor);
    if (wanted->vocab)
        must(cursor->own_vocab = vocab_load(wanted->vocab, &failure));
    open_input(cursor);
    bool is_first = !timings.load && !wanted->silent;
    if (is_first)
        timings.load = clock_ns() - timings.start;
    if (header_first)
        make_config(cursor);
    else
        config_ban_stop_ids(&cursor->sequence.config, &cursor->sequence.header->stop);
    make_context(cursor);
    if (is_first)
        timings.prompt_tokens = cursor->sequence.context.prompt->count;
    if (wanted->sequences)
        open_batch(cursor);
}

void cursor_close(struct cursor *cursor) {
    input_close(cursor->input);
    if (cursor->own_vocab)
        vocab_free(cursor->own_vocab);
    workspace_free(cursor->workspace);
    row_buffer_free(&cursor->buffer);
    config_free(&cursor->sequence.config);
    config_free(&cursor->sequence.recorded);
    ids_free(&cursor->prompt_ids);
    free(cursor->own_model);
    free(cursor->sequence.name);
    free(cursor->sequence.unfit);
}

static void enter_next_sequence(struct cursor *cursor) {
    struct sequence *sequence = &cursor->sequence;
    sequence->number++;
    cursor->next_row = sequence->start = input_position(cursor->input);
    cursor->input_ended = false;
    cursor->handed_at = 0;
    name_sequence(sequence);
    make_config(cursor);
    make_context(cursor);
}

/* A pipe whose rows go on after the text has stopped may never end, unless they are a recording. */
static bool is_worth_reading_on(struct cursor *cursor) {
    const struct input_options *input = &cursor->options.input;
    return cursor->input_ended || input_is_stored(cursor->input) || input->own_draws ||
           cursor->sequence.header->tokens || !input_may_have_next(cursor->input) ||
           input_next(cursor->input, &cursor->buffer, &failure) != INPUT_ROW;
}

bool cursor_next_sequence(struct cursor *cursor) {
    if (!cursor->failed && cursor->sequence.number + 1 < cursor->batch.end) {
        enter_batch(cursor, cursor->sequence.number + 1);
        return !cursor->failed;
    }
    if (cursor->failed || !cursor->options.input.split ||
        input_position(cursor->input) >= cursor->sequence.end_row || !is_worth_reading_on(cursor))
        return false;
    enum input_status status = input_next_sequence(cursor->input, &failure);
    if (status == INPUT_ERROR)
        cursor_fail(cursor);
    if (status != INPUT_ROW || input_position(cursor->input) >= cursor->sequence.end_row)
        return false;
    enter_next_sequence(cursor);
    return true;
}

/* The rows. */

void cursor_fail(struct cursor *cursor) {
    if (cursor->failed)
        return;
    cursor->failed = true;
    cursor->error = failure;
    if (cursor->batch.choice.size > 1)
        error_prefix(&cursor->error, "sequence %" PRIu64, cursor->sequence.number);
}

void cursor_check(const struct cursor *cursor) {
    if (cursor->failed)
        die("%s", cursor->error.text);
}

bool blame_row(const struct row_buffer *buffer, struct error *error) {
    return row_buffer_intact(buffer, error) &&
           fail_in(error, "%s: row %" PRIu64, buffer->file, buffer->row.number);
}

void cursor_bad_row(struct cursor *cursor) {
    blame_row(&cursor->buffer, &failure);
    if (cursor->options.keep_going) {
        cursor->bad_rows++;
        report("%s", failure.text);
    } else {
        cursor_fail(cursor);
    }
}

static void describe_missing_rows(const struct cursor *cursor, struct error *error) {
    const struct sequence *sequence = &cursor->sequence;
    if (sequence->header->rows > 0)
        error_set(error, "the input has rows %" PRIu64 " to %" PRIu64, cursor->input_start,
                  sequence->start + (uint64_t)sequence->header->rows - 1);
    else if (sequence->end_row <= cursor->input_start)
        error_set(error, "the input has no such row; its first is row %" PRIu64,
                  cursor->input_start);
    else
        error_set(error, "the input has no such row; it ends before row %" PRIu64,
                  input_position(cursor->input));
    error_prefix(error, "--rows %s", cursor->options.rows.text);
}

enum input_status cursor_read(struct cursor *cursor, struct row_buffer *buffer, bool mapped,
                              struct error *error) {
    const struct sequence *sequence = &cursor->sequence;
    uint64_t number = cursor->next_row, start = cursor->input_start;
    enum input_status status = INPUT_END;
    if (number < sequence->end_row) {
        if (interrupt_signal) {
            error_set(error, "interrupted");
            return INPUT_ERROR;
        }
        status = (mapped ? input_next_mapped : input_next)(cursor->input, buffer, error);
        cursor->input_ended = status != INPUT_ROW && !interrupt_signal;
        if (cursor->runner)
            status = runner_check_answer(cursor, status, number - start, error);
    }
    if (status == INPUT_ROW)
        cursor->next_row = buffer->row.number + 1;
    if (status == INPUT_ROW && sequence->unfit && !cursor->options.takes_unfit &&
        number >= sequence->first_row) {
        error_set(error, "%s", sequence->unfit);
        return INPUT_ERROR;
    }
    bool none_yet = number <= sequence->first_row || number == start;
    if (status != INPUT_END || !none_yet || !cursor->options.rows.text ||
        (number < sequence->end_row && input_has_next(cursor->input)))
        return status;
    describe_missing_rows(cursor, error);
    return INPUT_ERROR;
}

/* False after an error, and for a text of a batch that has ended before --rows. */
static bool may_have_rows(const struct cursor *cursor) {
    return !cursor->failed && cursor->sequence.first_row < cursor->sequence.end_row;
}

const struct row *cursor_next(struct cursor *cursor) {
    const struct row *row = &cursor->buffer.row;
    uint64_t asked = clock_ns();
    bool stopped = false;
    if (cursor->handed_at) {
        timings.sample += asked - cursor->handed_at;
        stopped = cursor->options.ends_at_stop &&
                  id_set_has(&cursor->sequence.config.settings.stop, row->recorded);
    }
    cursor->handed_at = 0;
    if (!stdout_ok(&failure))
        cursor_fail(cursor);
    enum input_status status = may_have_rows(cursor) && !stopped
                                   ? cursor_read(cursor, &cursor->buffer, false, &failure)
                                   : INPUT_END;
    if (status == INPUT_ERROR)
        cursor_fail(cursor);
    if (status != INPUT_ROW)
        return NULL;
    cursor->handed_at = clock_ns();
    timings_add_row(cursor->handed_at - asked, 0);
    return row;
}

void cursor_seek(struct cursor *cursor, bool (*feed)(void *context, const struct row *row),
                 void *context) {
    struct row_buffer *buffer = &cursor->buffer;
    uint64_t first = cursor->sequence.first_row;
    while (may_have_rows(cursor) && cursor->next_row < first) {
        enum input_status status = INPUT_ERROR;
        if (feed) {
            status = cursor_read(cursor, buffer, true, &failure);
        } else {
            cursor->next_row = first;
            status = input_skip_to(cursor->input, first, &failure) ? INPUT_END : INPUT_ERROR;
        }
        if (status == INPUT_END)
            return;
        if (status == INPUT_ERROR || !(feed(context, &buffer->row) || cursor->options.keep_going
                                           ? row_buffer_intact(buffer, &failure)
                                           : blame_row(buffer, &failure)))
            cursor_fail(cursor);
    }
}

struct sampler_feed {
    struct cursor *cursor;
    struct sample_sampler *const *samplers;
    size_t count;
};

static bool feed_samplers(void *context, const struct row *row) {
    const struct sampler_feed *feed = context;
    bool good = true;
    for (size_t i = 0; i < feed->count; i++) {
        struct choice choice;
        if (feed->samplers[i]->chain->sequential)
            good &= sampler_next(feed->samplers[i], cursor_workspace(feed->cursor), row, false,
                                 &choice, &failure);
    }
    return good;
}

void cursor_seek_samplers(struct cursor *cursor, struct sample_sampler *const *samplers,
                          size_t count) {
    bool sequential = false;
    for (size_t i = 0; i < count; i++)
        sequential |= samplers[i]->chain->sequential;
    cursor_seek(cursor, sequential ? feed_samplers : NULL,
                &(struct sampler_feed){cursor, samplers, count});
}
