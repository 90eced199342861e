/* Rows from several files as one stream, and the sequences in it. */
#include "input/format.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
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

uint32_t reader_known_size(const struct reader *reader, uint32_t guess) {
    uint32_t given = reader->options->vocab_size;
    return given ? given : reader->earlier ? reader->earlier->vocab_size : guess;
}

bool reader_start_texts(struct reader *reader, bool invents, struct error *error) {
    struct stream *stream = reader->stream;
    if (stream->names && (reader->earlier || reader->options->shares_texts ||
                          (invents && stream->header.invented_ids)))
        return true;
    names_free(stream->older_names);
    stream->older_names = stream->names;
    return (stream->names = names_new(error));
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

/* Moves a header out of a reader, which keeps only its numbers and flags. */
static struct header take_header(struct reader *reader) {
    struct header *own = &reader->header, taken = *own;
    own->prompt = own->stop = (struct ids){0};
    own->args = NULL;
    own->arg_count = 0;
    own->meta = own->note = own->vocab_path = own->model = own->unreplayable = own->text = NULL;
    return taken;
}

struct input {
    struct stream stream;
    struct reader *reader;  /* NULL after the last row of a sequence */
    struct reader *waiting; /* at the start of the sequence that follows this one or its batch */
    size_t first_file;      /* of the sequence; a batch is read from there for each member */
    uint64_t member, members;
    uint64_t earlier_rows;        /* of the sequences before this one */
    uint64_t origin, draw_origin; /* as in its rows */
    struct ids recorded;
    const struct ids *chosen; /* the recorded tokens that input_restart gave, or NULL */
    bool stored, serial, mapped;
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

static void close_reader(struct reader **place) {
    struct reader *reader = *place;
    if (!reader)
        return;
    if (reader->state && reader->format->close)
        reader->format->close(reader);
    free(reader->state);
    free(reader->draft.ids);
    free(reader->draft.logits);
    source_close(reader->id_file);
    source_close(reader->source);
    header_free(&reader->header);
    free(reader);
    *place = NULL;
}

/* A runner counts as one file, and so does an empty list. */
static size_t file_count(const struct input_options *options) {
    return options->runner || !options->file_count ? 1 : options->file_count;
}

static const char *file_path(const struct input_options *options, size_t index) {
    return options->file_count ? options->files[index] : "-";
}

/* A batch is read once for each sequence, but decompressed only once. */
static bool spool_batch(struct reader *reader, struct error *error) {
    return source_spool_once(reader->source, &reader->stream->spool, 1 + reader->index, error);
}

static bool open_source(struct reader *reader, struct error *error) {
    const struct input_options *options = reader->options;
    struct wait_hooks hooks = {reader, before_wait, stalled};
    const char *path = options->runner ? "-" : file_path(options, reader->index);
    reader->name = options->runner ? options->runner : argument_name(path);
    reader->path = strcmp(path, "-") == 0 ? NULL : path;
    if (!spool_open(&reader->stream->spool, 1 + reader->index, &reader->source, error))
        return false;
    if (reader->source) {
        reader->compressed = reader->stream->header.compressed;
        return true;
    }
    reader->source = options->runner ? source_from_fd(options->runner_fd, &hooks, error)
                                     : source_open_argument(path, &hooks, error);
    return reader->source &&
           source_unwrap(reader->source, options->threads, &reader->compressed, error) &&
           (options->batch_size < 2 || spool_batch(reader, error));
}

bool reader_can_reopen(const struct reader *reader) {
    struct stat status;
    return reader->path && stat(reader->path, &status) == 0 && S_ISREG(status.st_mode);
}

bool reader_reopen(struct reader *reader, struct error *error) {
    source_close(reader->source);
    reader->source = NULL;
    return open_source(reader, error) && detect_format(reader, error);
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
    reader->header.rows = -1;
    if (!format->open(reader, error) || (reader->members > 1 && !spool_batch(reader, error)) ||
        (reader->seeks && !source_spool(reader->source, error)))
        return false;
    if (options->has_dtype && options->dtype != reader->header.dtype)
        return fail(error, "this %s input is read as %s, but --dtype says %s", format->name,
                    dtype_name(reader->header.dtype), dtype_name(options->dtype));
    values_start(reader);
    return true;
}

/* `follows`: the current sequence has come to this file, which may go on with it. */
static bool open_file(struct input *input, size_t index, bool follows, struct error *error) {
    const struct input_options *options = &input->stream.options;
    close_reader(&input->reader);
    struct reader *reader = input->reader = malloc(sizeof *reader);
    if (!reader)
        return fail_memory(error);
    *reader = (struct reader){.stream = &input->stream,
                              .options = options,
                              .index = index,
                              .places = input->member,
                              .members = input->member ? input->members : 0,
                              .header.member =
                                  options->batch < 0 ? input->member : (uint64_t)options->batch};
    bool ok = open_source(reader, error) && detect_format(reader, error);
    if (ok && follows && (!options->split || reader->format->bare))
        reader->earlier = &input->stream.header;
    if (!ok || !open_format(reader, error))
        return fail_in(error, "%s", reader->name);
    /* Bare rows go on with a batch only if they are one of the same size. */
    reader->members += !reader->members;
    if (reader->members != input->members)
        reader->earlier = NULL;
    return true;
}

bool input_read_chosen(const struct input_options *options, bool *has_rows, struct error *error) {
    struct stream stream = {0};
    struct reader *reader = malloc(sizeof *reader);
    if (!reader)
        return fail_memory(error);
    *reader = (struct reader){.stream = &stream, .options = options};
    bool ok = open_source(reader, error) && detect_format(reader, error);
    if (ok && !(*has_rows = !reader->format->read_chosen))
        ok = ((reader->state = calloc(1, reader->format->state_size + 1)) || fail_memory(error)) &&
             reader->format->read_chosen(reader, error);
    if (!ok)
        error_prefix(error, "%s", reader->name);
    close_reader(&reader);
    return ok;
}

static void warn_of_numbers(struct reader *reader, uint64_t number) {
    reader_warn(reader, WARN_RENUMBERED,
                "the slice that starts at %" PRIu64 " is numbered from %" PRIu64
                " here, so a seed draws other tokens for them; sample them by themselves",
                reader->header.first_row + (uint64_t)reader->header.row_offset, number);
}

/* Makes the reader's header that of the current sequence. */
static void begin_sequence(struct input *input, bool is_first) {
    struct stream *stream = &input->stream;
    struct reader *reader = input->reader;
    struct header *header = &stream->header;
    uint64_t offset = (uint64_t)reader->header.row_offset;
    input->origin = is_first ? offset : input_position(input) - reader->header.first_row;
    input->draw_origin = stream->options.own_draws ? input->origin - offset : 0;
    if (reader->header.first_row && input->origin - input->draw_origin != offset)
        warn_of_numbers(reader, input->origin + reader->header.first_row);
    input->earlier_rows += stream->number - header->first_row;
    header_free(header);
    *header = take_header(reader);
    header->format = reader->format->name;
    header->compressed = reader->compressed;
    header->file = reader->name;
    header->place = reader->places++;
    header->tokens |= stream->options.recorded != NULL;
    header->log_probs |= reader->values >= VALUES_LOGPROBS;
    if (reader->values == VALUES_PROBS)
        header->dtype = DTYPE_F32;
    if (reader->index + 1 < file_count(&stream->options) || reader->members > 1)
        header->rows = -1;
    if (!reader->serial && !input->waiting && !stream->options.shares_texts) {
        /* The texts were those of an earlier sequence. */
        names_free(stream->names);
        stream->names = NULL;
    }
    stream->number = header->first_row;
    input->first_file = reader->index;
    input->members = reader->members;
    input->serial = reader->serial;
}

/* Goes on with the current sequence, past a header that has no effect on it. */
static bool join(struct input *input, struct error *error) {
    struct reader *reader = input->reader;
    struct header later = take_header(reader);
    uint32_t size = input->stream.header.vocab_size;
    header_free(&later);
    if (reader->header.first_row && reader->header.first_row != input->stream.number)
        warn_of_numbers(reader, input_position(input));
    return size == reader->header.vocab_size ||
           fail(error, "its rows hold %u logits, but those before it hold %u",
                reader->header.vocab_size, size);
}

/* Also finds a mistyped name before any token is printed. */
static bool survey_files(struct input *input, struct error *error) {
    const struct input_options *options = &input->stream.options;
    input->stored = !options->runner;
    for (size_t i = 0; !options->runner && i < file_count(options); i++) {
        const char *path = file_path(options, i);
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
    if (!open_file(input, 0, false, error) || !check_file_order(input->reader, error))
        return false;
    begin_sequence(input, true);
    int64_t rows = input->stream.header.rows;
    return rows < 0 || check_spare_ids(input, (uint64_t)rows, error);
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

static enum input_status last_status(const struct input *input, struct error *error) {
    if (input->last == INPUT_ERROR)
        *error = input->error;
    return input->last;
}

bool input_restart(struct input *input, struct batch_choice choice, struct error *error) {
    struct input_options *options = &input->stream.options;
    options->batch = choice.size > 1 ? (int64_t)choice.index : -1;
    options->batch_size = choice.size;
    options->has_batch_axis = choice.axis >= 0;
    options->batch_axis = choice.axis > 0;
    close_reader(&input->waiting);
    input->chosen = choice.recorded;
    input->member = input->earlier_rows = 0;
    input->members = 1;
    if (options->split) /* nothing is left for a slice to go on with */
        input->stream.header.first_row = 0;
    input->stream.number = input->stream.header.first_row;
    bool ok = open_file(input, 0, !options->split, &input->error) &&
              (options->split || join(input, &input->error) ||
               fail_in(&input->error, "%s", input->reader->name));
    if (ok && options->split)
        begin_sequence(input, true);
    input->last = ok ? INPUT_ROW : INPUT_ERROR;
    return last_status(input, error) == INPUT_ROW;
}

const struct header *input_header(const struct input *input) {
    return &input->stream.header;
}

uint64_t input_recorded_count(const struct input *input) {
    return input->recorded.count;
}

uint64_t input_position(const struct input *input) {
    return input->origin + input->stream.number;
}

struct row input_numbers(const struct input *input) {
    return (struct row){.size = input->stream.header.vocab_size,
                        .number = input_position(input),
                        .recorded = NO_TOKEN,
                        .size_unknown = input->stream.header.size_unknown,
                        .origin = input->origin,
                        .draw_origin = input->draw_origin};
}

bool input_has_next(const struct input *input) {
    return input->waiting || input->member + 1 < input->members;
}

bool input_may_have_next(const struct input *input) {
    const struct reader *reader = input->reader;
    return input_has_next(input) ||
           (input->last == INPUT_ROW &&
            (reader->index + 1 < file_count(reader->options) ||
             (reader->format->next_sequence && input->stream.header.rows < 0)));
}

uint64_t input_unread(const struct input *input) {
    const struct source *source = input->reader ? input->reader->source : NULL;
    return source ? source_held(source).count : 0;
}

bool input_is_files(const struct input *input) {
    return input->stored && !input->serial;
}

bool input_is_stored(const struct input *input) {
    return input->stored;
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

/* Of all sequences so far. */
static uint64_t rows_read(const struct input *input) {
    return input->earlier_rows + input->stream.number - input->stream.header.first_row;
}

static bool finish_row(struct input *input, struct row_buffer *buffer, struct error *error) {
    struct row *row = &buffer->row;
    const char *path = input->stream.options.recorded;
    const struct ids *recorded = path ? &input->recorded : input->chosen;
    uint64_t index = rows_read(input);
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
    if (!values_take(input->reader, buffer, error))
        return false;
    if (row->list)
        inspect_list(input->reader, row);
    input->stream.number++;
    return true;
}

static bool name_row(const struct input *input, struct error *error) {
    return fail_in(error, "%s: row %" PRIu64, input->reader->name, input_position(input));
}

static enum input_status read_row(struct input *input, struct row_buffer *buffer,
                                  struct error *error) {
    struct reader *reader = input->reader;
    buffer->row = input_numbers(input);
    buffer->file = reader->name;
    reader->row_offset = source_offset(reader->source);
    source_copy_rows(reader->source, !input->mapped);
    enum input_status status = reader->format->next(reader, buffer, error);
    if (status == INPUT_END || (status == INPUT_ROW && finish_row(input, buffer, error)))
        return status;
    name_row(input, error);
    return INPUT_ERROR;
}

/* Crosses the boundary after the last row that the format gave. INPUT_ROW if the sequence goes on;
 * at its end, the reader of any later one is left waiting. */
static enum input_status advance(struct input *input, struct error *error) {
    const struct input_options *options = &input->stream.options;
    struct reader *reader = input->reader;
    reader->earlier = options->split ? NULL : &input->stream.header;
    reader->serial = false;
    enum input_status status =
        reader->format->next_sequence ? reader->format->next_sequence(reader, error) : INPUT_END;
    if (status == INPUT_ERROR || (status == INPUT_ROW && reader->earlier && !join(input, error))) {
        name_row(input, error);
        return INPUT_ERROR;
    }
    if (status == INPUT_ROW && !reader->earlier)
        values_start(reader);
    if (status == INPUT_END) {
        size_t next = reader->index + 1;
        if (next == (input->waiting ? input->waiting->index : file_count(options))) {
            return input_has_next(input) || check_spare_ids(input, rows_read(input), error)
                       ? INPUT_END
                       : INPUT_ERROR;
        }
        if (!open_file(input, next, true, error) ||
            (input->reader->earlier && !join(input, error) &&
             !fail_in(error, "%s", input->reader->name)))
            return INPUT_ERROR;
    }
    if (input->reader->earlier)
        return INPUT_ROW;
    input->waiting = input->reader;
    input->reader = NULL;
    return INPUT_END;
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
    struct reader *reader = input->reader;
    uint64_t done = 0;
    bool ok = !reader->format->skip ||
              reader->format->skip(reader, number - input_position(input), &done, error);
    input->stream.number += done;
    if (!ok && !name_row(input, error))
        return INPUT_ERROR;
    enum input_status status =
        input_position(input) < number ? read_row(input, scratch, error) : INPUT_ROW;
    return status == INPUT_END ? advance(input, error) : status;
}

bool input_skip_to(struct input *input, uint64_t number, struct error *error) {
    struct row_buffer scratch = {0};
    input->mapped = true;
    while (input->last == INPUT_ROW && input_position(input) < number && !interrupt_signal)
        input->last = skip_rows(input, number, &scratch, &input->error);
    row_buffer_free(&scratch);
    if (input->last == INPUT_ROW && input_position(input) < number)
        return fail(error, "interrupted");
    return last_status(input, error) != INPUT_ERROR;
}

enum input_status input_next_sequence(struct input *input, struct error *error) {
    /* Unread rows are left alone if nothing can follow them. */
    if (input->last == INPUT_ROW && !input_may_have_next(input))
        return input->last = INPUT_END;
    if (!input_skip_to(input, UINT64_MAX, error))
        return INPUT_ERROR;
    if (input->member + 1 < input->members) {
        input->member++;
        input->last =
            open_file(input, input->first_file, false, &input->error) ? INPUT_ROW : INPUT_ERROR;
    } else if (input->waiting) {
        close_reader(&input->reader);
        input->reader = input->waiting;
        input->waiting = NULL;
        input->member = 0;
        input->last = INPUT_ROW;
    }
    if (input->last == INPUT_ROW)
        begin_sequence(input, false);
    return last_status(input, error);
}

void input_close(struct input *input) {
    if (!input)
        return;
    close_reader(&input->reader);
    close_reader(&input->waiting);
    header_free(&input->stream.header);
    ids_free(&input->recorded);
    names_free(input->stream.names);
    names_free(input->stream.older_names);
    spool_close(&input->stream.spool);
    free(input);
}
