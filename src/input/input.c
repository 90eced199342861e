/* Rows from several files as one stream. */
#include "input/format.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

PRINTF_LIKE(4, 0)
static void tell(struct reader *reader, void (*hook)(void *, const char *), enum warning kind,
                 const char *format, va_list arguments) {
    if (!hook || reader->stream->warned & 1U << kind)
        return;
    reader->stream->warned |= 1U << kind;
    struct error message;
    vsnprintf(message.text, sizeof message.text, format, arguments);
    error_prefix(&message, "%s", reader->name);
    hook(reader->options->hooks.context, message.text);
}

void reader_warn(struct reader *reader, enum warning kind, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    tell(reader, reader->options->hooks.warn, kind, format, arguments);
    va_end(arguments);
}

void reader_note(struct reader *reader, enum warning kind, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    tell(reader, reader->options->hooks.note, kind, format, arguments);
    va_end(arguments);
}

bool reader_wants_ids(const struct reader *reader) {
    return reader->options->ids && strcmp(reader->options->ids, "none") != 0;
}

bool check_row_size(uint64_t size, struct error *error) {
    if (!size)
        return fail(error, "its rows hold no logits");
    if (size > MAX_VOCAB_SIZE)
        return fail(error, "rows of %" PRIu64 " logits are past the limit of 2^24", size);
    return true;
}

bool reader_set_vocab_size(struct reader *reader, uint64_t size, struct error *error) {
    uint32_t given = reader->options->vocab_size;
    if (!check_row_size(size, error))
        return false;
    if (given && given != size)
        return fail(error, "its rows hold %" PRIu64 " logits, but --vocab-size says %u", size,
                    given);
    reader->header.vocab_size = (uint32_t)size;
    return true;
}

bool reader_read_ids(struct reader *reader, uint64_t count, struct ids *ids, struct error *error) {
    if (count > MAX_HEADER_BYTES / sizeof(int32_t))
        return fail(error, "it claims %" PRIu64 " tokens; the limit is 2^24", count);
    for (uint64_t i = 0; i < count; i++) {
        int32_t id;
        size_t got;
        if (!source_read(reader->source, &id, sizeof id, &got, error))
            return false;
        if (got < sizeof id)
            return fail(error, "cut off in its list of tokens");
        if ((uint32_t)id >= reader->header.vocab_size)
            return fail(error, "its tokens include %d, which its %u logits lack", id,
                        reader->header.vocab_size);
        if (!ids_push(ids, id, error))
            return false;
    }
    return true;
}

void header_free(struct header *header) {
    ids_free(&header->prompt);
    ids_free(&header->stop);
    for (size_t i = 0; i < header->arg_count; i++)
        free(header->args[i]);
    free(header->args);
    free(header->meta);
    free(header->note);
    free(header->text);
    free(header->model);
    free(header->unreplayable);
    free(header->vocab_path);
    *header = (struct header){0};
}

struct input {
    struct stream stream; /* first, so that a reader can reach the input through it */
    struct header header;
    struct reader reader;
    size_t opened;   /* files */
    uint64_t number; /* of the next row */
    struct ids recorded;
    const struct ids *sequence; /* the recorded tokens that input_restart gave, or NULL */
    bool stored, serial, mapped, prompts_refused, later_prompt;
    enum input_status last; /* after the end or an error, every call returns it again */
    struct error error;
};

static void before_wait(void *context) {
    const struct input_hooks *hooks = &((struct reader *)context)->options->hooks;
    if (hooks->before_wait)
        hooks->before_wait(hooks->context);
}

static void stalled(void *context) {
    struct reader *reader = context;
    uint64_t arrived = reader->source ? source_arrived(reader->source) : 0;
    if (reader->options->runner && arrived > reader->row_offset)
        reader_warn(reader, WARN_STALLED,
                    "silent for 2 s, %" PRIu64 " bytes into a row; does it "
                    "flush its output after each row?",
                    arrived - reader->row_offset);
}

static void close_reader(struct reader *reader) {
    if (reader->state && reader->format->close)
        reader->format->close(reader);
    free(reader->state);
    free(reader->logs.at);
    source_close(reader->source);
    header_free(&reader->header);
    *reader = (struct reader){0};
}

static bool open_source(struct reader *reader, size_t index, struct error *error) {
    const struct input_options *options = reader->options;
    struct wait_hooks hooks = {reader, before_wait, stalled};
    if (options->runner) {
        reader->name = options->runner;
        reader->source = source_from_fd(options->runner_fd, &hooks, error);
    } else if (!options->file_count || strcmp(options->files[index], "-") == 0) {
        reader->name = "standard input";
        reader->source = source_from_fd(STDIN_FILENO, &hooks, error);
    } else {
        reader->name = reader->path = options->files[index];
        reader->source = source_open(reader->path, &hooks, error);
    }
    /* A batch is read once for each sequence, but decompressed only once. */
    return reader->source &&
           source_unwrap(reader->source, options->threads, &reader->header.compressed, error) &&
           (options->batch_size < 2 ||
            source_spool_once(reader->source, &reader->stream->spool, 1 + index, error));
}

static bool open_format(struct reader *reader, struct error *error) {
    const struct input_options *options = reader->options;
    const struct format *format = reader->format;
    if (options->tensor && !format->has_tensors)
        return fail(error, "--tensor chooses within safetensors, but this is %s", format->name);
    if ((options->batch > 0 || options->batch_axis) && !format->has_batches)
        return fail(error, "--batch chooses within a batch, but %s input has none", format->name);
    if (options->batch_size > 1 && !format->has_batches)
        return fail(error,
                    "--sequences holds a batch of %" PRIu64 ", but %s input has only one sequence",
                    options->batch_size, format->name);
    if (!(reader->state = calloc(1, format->state_size + 1)))
        return fail_memory(error);
    reader->header.format = format->name;
    reader->header.rows = -1;
    if (!format->open(reader, error))
        return false;
    if (options->has_dtype && options->dtype != reader->header.dtype)
        return fail(error, "this %s input is read as %s, but --dtype says %s", format->name,
                    dtype_name(reader->header.dtype), dtype_name(options->dtype));
    values_start(reader);
    return true;
}

static bool open_next_file(struct input *input, struct error *error) {
    struct reader *reader = &input->reader;
    close_reader(reader);
    *reader = (struct reader){
        .stream = &input->stream, .options = &input->stream.options, .first_number = input->number};
    uint32_t size = input->header.vocab_size;
    bool ok = open_source(reader, input->opened++, error) && detect_format(reader, error) &&
              open_format(reader, error);
    if (ok && size && size != reader->header.vocab_size)
        ok = fail(error, "its rows hold %u logits, but those before it hold %u",
                  reader->header.vocab_size, size);
    if (ok && size)
        input_note_prompt(reader, &reader->header, input->number);
    return ok || fail_in(error, "%s", reader->name);
}

/* Also finds a mistyped name before any token is printed. */
static bool survey_files(struct input *input, struct error *error) {
    const struct input_options *options = &input->stream.options;
    input->stored = !options->runner;
    for (size_t i = 0; !options->runner && (i < options->file_count || !i); i++) {
        const char *path = options->file_count ? options->files[i] : "-";
        struct stat status;
        if ((strcmp(path, "-") == 0 ? fstat(STDIN_FILENO, &status) : stat(path, &status)) != 0)
            return fail(error, "%s: %s", path, strerror(errno));
        if (strcmp(path, "-") == 0 && options->recorded && strcmp(options->recorded, "-") == 0)
            return fail(error, "--recorded: standard input cannot hold the rows and their ids too");
        input->stored &= S_ISREG(status.st_mode);
    }
    return true;
}

/* A shell sorts step_10 before step_2. That matters less if each file is a text of its own. */
static bool check_file_order(struct reader *reader, struct error *error) {
    char *const *files = reader->options->files;
    for (size_t i = 1; i < reader->options->file_count; i++) {
        if (!series_same(files[i - 1], files[i]) || series_compare(files[i - 1], files[i]) <= 0 ||
            strlen(files[i - 1]) <= strlen(files[i]))
            continue;
        error_set(error,
                  "%.200s comes before %.200s; for the order of their numbers, list the files with "
                  "`ls -v`",
                  files[i - 1], files[i]);
        if (!reader->header.prompt.count && !reader->header.tokens)
            return false;
        reader_note(reader, WARN_FILE_ORDER, "%s", error->text);
    }
    return true;
}

static bool check_spare_ids(const struct input *input, uint64_t rows, struct error *error) {
    return input->recorded.count <= rows ||
           fail(error,
                "there are %" PRIu64 " rows, but --recorded has %zu ids; give one for each row, "
                "and leave out the prompt",
                rows, input->recorded.count);
}

static bool start(struct input *input, struct error *error) {
    const struct input_options *options = &input->stream.options;
    if (!survey_files(input, error))
        return false;
    if (options->recorded && !recorded_load(&input->recorded, options->recorded, error))
        return fail_in(error, "--recorded");
    if (options->recorded)
        input->stream.options.steps = input->recorded.count;
    if (!open_next_file(input, error) || !check_file_order(&input->reader, error))
        return false;
    /* The lists become the stream's, which outlives this file. */
    struct header *own = &input->reader.header;
    input->header = *own;
    input->stream.vocab_size = own->vocab_size;
    own->prompt = own->stop = (struct ids){0};
    own->args = NULL;
    own->arg_count = 0;
    own->meta = own->note = own->vocab_path = own->model = own->unreplayable = NULL;
    input->header.tokens |= options->recorded != NULL;
    if (options->file_count > 1 && !options->runner)
        input->header.rows = -1;
    input->header.log_probs |= input->reader.values >= VALUES_LOGPROBS;
    if (input->reader.values == VALUES_PROBS)
        input->header.dtype = DTYPE_F32;
    input->serial = input->reader.serial;
    input->number = input->header.first_row;
    return input->header.rows < 0 || check_spare_ids(input, (uint64_t)input->header.rows, error);
}

struct input *input_open(const struct input_options *options, struct error *error) {
    struct input *input = calloc(1, sizeof *input);
    if (!input) {
        (void)fail_memory(error);
        return NULL;
    }
    input->stream.options = *options;
    if (start(input, error))
        return input;
    input_close(input);
    return NULL;
}

bool input_restart(struct input *input, struct batch_choice choice, struct error *error) {
    struct input_options *options = &input->stream.options;
    options->batch = choice.size > 1 ? (int64_t)choice.index : -1;
    options->batch_size = choice.size;
    options->has_batch_axis = choice.axis >= 0;
    options->batch_axis = choice.axis > 0;
    input->sequence = choice.recorded;
    input->opened = 0;
    input->number = input->header.first_row;
    input->prompts_refused = false;
    input->last = open_next_file(input, &input->error) ? INPUT_ROW : INPUT_ERROR;
    *error = input->error;
    return input->last == INPUT_ROW;
}

const struct header *input_header(const struct input *input) {
    return &input->header;
}

const struct header *input_header_of(const struct reader *reader) {
    return reader->stream->vocab_size ? &((struct input *)reader->stream)->header : &reader->header;
}

uint64_t input_recorded_count(const struct input *input) {
    return input->recorded.count;
}

uint64_t input_position(const struct input *input) {
    return input->number;
}

uint64_t input_unread(const struct input *input) {
    const struct source *source = input->reader.source;
    return source ? source_arrived(source) - source_offset(source) : 0;
}

bool input_is_files(const struct input *input) {
    return input->stored && !input->serial;
}

bool input_is_stored(const struct input *input) {
    return input->stored;
}

void input_refuse_prompts(struct input *input) {
    input->prompts_refused = true;
}

bool input_has_later_prompt(const struct input *input) {
    return input->later_prompt;
}

/* A cut that continues the rows before it has their tokens as its prompt, so nothing is lost. */
void input_note_prompt(struct reader *reader, const struct header *header, uint64_t row) {
    if ((header->prompt.count || header->omitted) &&
        !(header->first_row && header->first_row == row))
        ((struct input *)reader->stream)->later_prompt = true;
}

static void inspect_list(struct reader *reader, const struct row *row) {
    if (row->list->after_chain)
        reader_warn(reader, WARN_AFTER_CHAIN,
                    "the rows have been through the server's chain already");
    if (row->list->overfull)
        reader_warn(reader, WARN_OVERFULL,
                    "row %" PRIu64 " lists more than all the mass, so its values are not the "
                    "log-probabilities of one step",
                    row->number);
    if (!row->list->count)
        reader_note(reader, WARN_EMPTY_LIST,
                    "row %" PRIu64 " lists no token, so it is unknown; speculative decoding "
                    "leaves such rows, and so does a request for no top_logprobs",
                    row->number);
}

static bool finish_row(struct input *input, struct row_buffer *buffer, struct error *error) {
    struct row *row = &buffer->row;
    const char *path = input->stream.options.recorded;
    const struct ids *recorded = path ? &input->recorded : input->sequence;
    uint64_t index = input->number - input->header.first_row;
    if (input->later_prompt && input->stream.options.replay)
        return fail(error, "--replay: another recording has begun, with its own prompt and flags; "
                           "give each dump a run of its own");
    if (input->later_prompt && input->prompts_refused)
        return fail(error,
                    "a text with a prompt of its own has begun, but the chain has the history "
                    "of the one before it; give each text a run of its own, or give "
                    "--prompt-ids to read them as one");
    if (path && index >= recorded->count)
        return fail(error, "--recorded %s has only %zu ids; write -1 for a row that has none", path,
                    recorded->count);
    int32_t token = !recorded                 ? row->recorded
                    : index < recorded->count ? recorded->at[index]
                                              : NO_TOKEN;
    /* The list lies in the row's own buffer, and holds the logit of the token that is replaced. */
    if (row->list && row->recorded != token)
        ((struct top_list *)row->list)->recorded_logit = NAN;
    row->recorded = token;
    if (row->recorded < NO_TOKEN || row->recorded >= (int32_t)row->size)
        return fail(error, "its recorded token, %d, is not among its %u", row->recorded, row->size);
    if (!values_take(&input->reader, buffer, error))
        return false;
    if (row->list)
        inspect_list(&input->reader, row);
    input->number++;
    return true;
}

static bool name_row(const struct input *input, struct error *error) {
    return fail_in(error, "%s: row %" PRIu64, input->reader.name, input->number);
}

static enum input_status read_row(struct input *input, struct row_buffer *buffer,
                                  struct error *error) {
    struct reader *reader = &input->reader;
    buffer->row = (struct row){.size = input->header.vocab_size,
                               .number = input->number,
                               .recorded = NO_TOKEN,
                               .size_unknown = input->header.size_unknown};
    buffer->file = reader->name;
    buffer->missing_mass = 0;
    reader->row_offset = source_offset(reader->source);
    source_copy_rows(reader->source, !input->mapped);
    enum input_status status = reader->format->next(reader, buffer, error);
    if (status == INPUT_END || (status == INPUT_ROW && finish_row(input, buffer, error)))
        return status;
    name_row(input, error);
    return INPUT_ERROR;
}

/* After a file's last row: INPUT_ROW if another file is now open. */
static enum input_status advance(struct input *input, struct error *error) {
    const struct input_options *options = &input->stream.options;
    if (!options->runner && input->opened < options->file_count)
        return open_next_file(input, error) ? INPUT_ROW : INPUT_ERROR;
    uint64_t rows = input->number - input->header.first_row;
    return check_spare_ids(input, rows, error) ? INPUT_END : INPUT_ERROR;
}

static enum input_status last_status(const struct input *input, struct error *error) {
    if (input->last == INPUT_ERROR)
        *error = input->error;
    return input->last;
}

static enum input_status next_row(struct input *input, struct row_buffer *buffer, bool mapped,
                                  struct error *error) {
    input->mapped = mapped;
    while (input->last == INPUT_ROW) {
        enum input_status status = read_row(input, buffer, &input->error);
        if (status == INPUT_ROW)
            return status;
        input->last = status == INPUT_END ? advance(input, &input->error) : status;
    }
    return last_status(input, error);
}

enum input_status input_next(struct input *input, struct row_buffer *buffer, struct error *error) {
    return next_row(input, buffer, false, error);
}

enum input_status input_next_mapped(struct input *input, struct row_buffer *buffer,
                                    struct error *error) {
    return next_row(input, buffer, true, error);
}

static enum input_status skip_rows(struct input *input, uint64_t number, struct row_buffer *scratch,
                                   struct error *error) {
    struct reader *reader = &input->reader;
    uint64_t done = 0;
    bool ok =
        !reader->format->skip || reader->format->skip(reader, number - input->number, &done, error);
    input->number += done;
    if (!ok && !name_row(input, error))
        return INPUT_ERROR;
    enum input_status status = input->number < number ? read_row(input, scratch, error) : INPUT_ROW;
    return status == INPUT_END ? advance(input, error) : status;
}

bool input_skip_to(struct input *input, uint64_t number, struct error *error) {
    struct row_buffer scratch = {0};
    input->mapped = true;
    while (input->last == INPUT_ROW && input->number < number && !interrupt_signal)
        input->last = skip_rows(input, number, &scratch, &input->error);
    row_buffer_free(&scratch);
    if (input->last == INPUT_ROW && input->number < number)
        return fail(error, "interrupted");
    return last_status(input, error) != INPUT_ERROR;
}

void input_close(struct input *input) {
    if (!input)
        return;
    close_reader(&input->reader);
    header_free(&input->header);
    ids_free(&input->recorded);
    names_free(input->stream.names);
    spool_close(&input->stream.spool);
    free(input);
}
