/* What every command starts with: how it ends, its options, its chain, and its rows. */
#ifndef CLI_CLI_H
#define CLI_CLI_H

#include "input/input.h"

#include <stdio.h>

/* Ending. A command stops at an error; libsample and the readers return theirs.
 * A command keeps its state in a static struct, and leaves its memory to the system. */

enum status {
    STATUS_OK,
    STATUS_DIFFERENT,
    STATUS_ERROR,
    STATUS_CANNOT_RUN = 126, /* these two are wrap's, as a shell has them */
    STATUS_NOT_FOUND = 127
};

/* Where a call that returns an error leaves it: must(ids_read(&ids, text, &failure)). */
extern _Thread_local struct error failure;

/* Prints the message, unless a signal is the cause, and ends with STATUS_ERROR. */
_Noreturn void die(const char *format, ...) PRINTF_LIKE(1, 2);

/* The same with the message of `failure`, after "CONTEXT: ". */
_Noreturn void die_in(const char *format, ...) PRINTF_LIKE(1, 2);

#define must(ok) ((ok) ? (void)0 : die("%s", failure.text))
#define must_in(ok, ...) ((ok) ? (void)0 : die_in(__VA_ARGS__))

/* Runs when the command ends in any way, the latest first. `ok` is false after an error. A step may
 * die itself, and the others still run. */
void at_end(void (*step)(void *context, bool ok), void *context);

/* Runs those steps, and exits. */
_Noreturn void finish(enum status status);

/* These never return NULL. */
void *xcalloc(size_t count, size_t size);
char *xprintf(const char *format, ...) PRINTF_LIKE(1, 2);

/* Appends an element to a growing array, and gives its address. */
#define array_add(array) (must(array_grow(array, 1, &failure)), &(array)->at[(array)->count++])

/* Each prints a line on stderr, after flushing stdout, with its control characters escaped.
 * A warning says that a result may be wrong, so it is always printed. --quiet hides a note. */
void report(const char *format, ...) PRINTF_LIKE(1, 2);
void report_warning(const char *format, ...) PRINTF_LIKE(1, 2);
void report_note(const char *format, ...) PRINTF_LIKE(1, 2);

/* Fails if a write to stdout has. Call it right after writing, while errno still tells why. */
bool stdout_ok(struct error *error);

/* Flushes stdout, and keeps the cause of a failure for stdout_ok. */
void stdout_flush(void);

/* Words and flags. Zeroed lists are empty. */

struct words {
    char **at; /* owned */
    size_t count, capacity;
};

void words_append(struct words *words, const char *format, ...) PRINTF_LIKE(2, 3);

/* Splits as a shell does, by blanks, quotes, backslashes and `#`, but expands nothing. */
bool words_split(struct words *words, const char *line, struct error *error);
void words_free(struct words *words);

struct flag {
    const char *name; /* the option's main name, from its table */
    char *value;      /* owned; "" for a switch */
};

/* In the order given. A chain's flags stay text, since they are printed, stored and swept. */
struct flags {
    struct flag *at;
    size_t count, capacity;
};

void flags_append(struct flags *flags, const char *name, const char *value);
void flags_append_all(struct flags *flags, const struct flags *more);
void flags_free(struct flags *flags);

/* The value that the flag was last given, or NULL. */
const char *flags_get(const struct flags *flags, const char *name);

/* Lists add up. Of any other flag, only the last counts. */
bool flag_counts(const struct flags *flags, const struct flag *flag);

/* Options. Their tables feed the parser, --help and the shells' completions. */

/* The shared options come in sets, and a command names those that it takes. */
enum option_set {
    OPTIONS_INPUT = 1,       /* --vocab-size --dtype --tensor --batch --recorded --rows */
    OPTIONS_CHAIN = 2,       /* each stage's flags; --seed --as --replay --prompt-ids --kernel */
    OPTIONS_VOCAB = 4,       /* --vocab */
    OPTIONS_THREADS = 8,     /* -j */
    OPTIONS_TIMINGS = 16,    /* --timings */
    OPTIONS_KEEP_GOING = 32, /* --keep-going */
    OPTIONS_ALL = 63,
    OPTIONS_ALWAYS = 64 /* --quiet --help --version */
};

struct option_info {
    const char *name; /* without dashes */
    char letter;      /* or 0 */
    /* NULL for a switch. "FILE", "PATH" and "DIR" complete to files, "ENGINE" to the names of --as,
     * and "a|b|c" to those words. */
    const char *argument;
    const char *help;

    /* Where its value goes: one of these, or none for a flag of the chain. It keeps its default if
     * the option is absent. Only `texts` takes more than the last value. */
    bool *on;
    const char **text;
    struct words *texts;
    int *choice;      /* the place of the word, in any letter case, in `argument` */
    int64_t *integer; /* from `low` to `high` */
    int64_t low, high;
};

struct command {
    const char *name; /* "" for plain sampling */
    const char *usage;
    const char *summary;
    unsigned sets;
    const struct option_info *options; /* its own, ended by one without a name */
    bool runs_program; /* its first word that is no option starts a command line, and not a file */
    enum status (*run)(void);
};

/* From `first` to `end` - 1. */
struct row_range {
    uint64_t first, end;
    const char *text; /* of --rows, or NULL */
};

/* What a cursor reads, and the chain that it builds for each sequence. */
struct cursor_options {
    struct input_options input;
    struct row_range rows;
    struct flags chain; /* as typed, with --config */
    const char *vocab, *prompt_ids, *kernel;
    bool fresh_state, keep_going;
    const char *sequences; /* --sequences, and then --batch may be `all` */
    int64_t padding;       /* --skip-padding, or -1 */
    bool all_sequences;

    /* The command sets these. */
    const struct flags *replayed; /* what --replay brings in place of the input's flags, or NULL */
    bool announce;                /* say on stderr which flags repeat the run */
    bool takes_unfit;             /* it handles `sequence.unfit`, which is otherwise an error */
    bool fixed_seed;              /* without --seed take 1, so that a report is repeatable */
    bool ends_at_stop;            /* a recorded --stop-token is the last row of its sequence */
    bool silent; /* no warnings or notes: it reads ahead of a cursor that will give them */
};

enum timings_style { TIMINGS_LLAMA, TIMINGS_JSON, TIMINGS_NONE };

/* The command line, apart from the command's own options. */
extern struct options {
    const char *invoked;                   /* argv[0] */
    const char *program;                   /* the name that we were run by */
    const struct command *const *commands; /* plain sampling, then the others, then NULL */
    const struct command *command;
    struct words files; /* as typed; `cursor.input` has those in the folders */
    struct flags given; /* every option, for messages that repeat them */
    struct cursor_options cursor;
    int timings; /* enum timings_style, or -1 */
    bool quiet, help, help_all, version;
} options;

/* Fills `options`, and the command's own. With --help or --version no value is checked. */
void options_parse(const struct command *const *commands, int argc, char **argv);

/* Appends the path, or if it is a folder, the dumps and answers in it, in natural order. */
void inputs_append(struct words *files, const char *path);

/* The name of the option whose value goes there, if it was given; else NULL. */
const char *option_given(const void *place);

/* Appends the flags in words that may hold nothing but a chain's (config_takes): a dump's `args`,
 * or a line of them, which may also have --config. Only one thread may be in these, for getopt. */
bool flags_parse_chain(struct flags *flags, char *const *words, size_t count, struct error *error);
bool flags_parse_line(struct flags *flags, const char *line, struct error *error);

enum { MAX_OPTIONS = 128 };

/* All the options of a command, in the order of --help. */
struct option_list {
    struct listed_option {
        struct option_info info;
        const char *heading;
        const char *means; /* the name of the option that this is another spelling of, or NULL */
    } at[MAX_OPTIONS];
    size_t count;
};

void command_options(const struct command *command, struct option_list *list);
void help_usage(FILE *out);
void help_print(void);

#define SHELLS "bash|zsh|fish"
void help_completions(int shell);

/* Timings, in llama.cpp's five lines or as JSON. Times are in nanoseconds. */

extern struct timings {
    uint64_t start, total; /* the command may set `total`, so that its cleanup does not count */
    uint64_t load, prompt_eval, eval, sample;
    uint64_t prompt_tokens; /* 0 if not known */
    uint64_t rows;
    bool counts_fallbacks; /* else the JSON lacks the key */
    uint64_t fallbacks;    /* rows that the fast path left to the reference */
    bool started;          /* set by the command: an error before that prints no timings */
    enum timings_style style;
} timings;

/* Starts the clock. The timings are printed when the command ends: in the style of --timings, or
 * else in this one unless --quiet. Steps of at_end that are added later run before that. */
void timings_start(enum timings_style style);

/* Counts a row that took `read` to come and `sample` to work on. */
void timings_add_row(uint64_t read, uint64_t sample);

/* A config: from flags to settings, and back to flags. Zeroed, it may be freed. */

struct config {
    struct settings settings;
    struct flags flags; /* those that it was built from */
};

/* Whether a flag is part of a config: --as, --sampler-seq, --ignore-eos or a parameter. */
bool config_takes(const char *name);

/* Applies the engine's defaults and then the flags that it takes, in order. `stop` is what
 * --ignore-eos bans; NULL, while that is not known, bans nothing. Without --seed, the seed is 0. */
bool config_build(struct config *config, const struct flags *flags, const struct ids *stop,
                  struct error *error);
void config_free(struct config *config);

/* Applies --ignore-eos, if it has that flag, to a config that was built without `stop`. */
void config_ban_stop_ids(struct config *config, const struct ids *stop);

/* Appends the words that give this config again, seed included. With `stored`, for a dump's `args`,
 * they name no file. */
void config_append_words(const struct config *config, bool stored, struct words *words);

/* The flags that a header has recorded, and the config of those. */
bool recorded_flags(const struct header *header, struct flags *flags, struct error *error);
bool recorded_config(const struct header *header, struct config *config, struct error *error);

struct config_notes {
    struct words warnings;   /* for the caller to print */
    bool has_request;        /* a file is a request to a server */
    bool has_others;         /* one has the settings of a server or a model */
    uint64_t seeded_choices; /* its n, if choice i has the seed + i; else 0 */
};

/* Reads each --config among `given`, and puts its flags in `chain`, in place of any of the same
 * name. It leaves out those that `given` has too; the caller appends `given` afterwards.
 * `varied` holds flags that only some chains will have, or is NULL. */
bool config_files_apply(struct flags *chain, const struct flags *given, const struct flags *varied,
                        struct config_notes *notes, struct error *error);

/* Notes a flag that has no effect without another, and says whether there was one. */
bool note_idle_flag(const struct settings *settings);

/* The cursor gives a command its input, as sequences of rows:
 *
 *     cursor_open(&cursor, &options.cursor);
 *     do {
 *         sampler = cursor_sampler(&cursor, &cursor.sequence.config.settings);
 *         cursor_seek_samplers(&cursor, &sampler, 1);
 *         while ((row = cursor_next(&cursor)))
 *             if (!sampler_next(sampler, ..., row, ..., &failure))
 *                 cursor_bad_row(&cursor);
 *     } while (cursor_next_sequence(&cursor));
 *     cursor_check(&cursor);
 *
 * A runner's rows are one sequence. --prompt-ids is the prompt of each. Rows are numbered through
 * the whole input, apart from those of --sequences. A sequence outside --rows gives none.
 * An error in the rows only ends them, so that a command can first print what it has. */

/* One answer, one choice, one member of a batch or one recording. */
struct sequence {
    uint64_t number;             /* in the input, or in its batch */
    char *name;                  /* for messages: "sequence 3 (FILE)" */
    uint64_t start;              /* the number of its first row */
    char *unfit;                 /* why --replay brought no flags, or NULL */
    const struct header *header; /* with its recorded flags and its text */
    struct config config;        /* from --replay, from --config and then the user's, with a seed */
    struct context context;      /* with its prompt; see sequence_context for a slice's state */
    uint64_t first_row, end_row; /* of --rows, or 0 and UINT64_MAX; a batch's padding is left out */

    bool from_request; /* --config has read a request to a server */
    bool only_request; /* and not the server's own settings */
    bool has_recorded;
    struct config recorded; /* the chain that the header names, if it can be built */
    struct context resumed; /* `context` for that chain */
};

/* --sequences: the prompts and tokens of a batch, as generate() returns them. */
struct batch {
    struct ids table;
    size_t length;              /* of each sequence in the table */
    uint64_t steps;             /* how many of those ids have rows */
    uint64_t first, end;        /* the sequences that --batch asks for */
    uint64_t left_out;          /* rows after the end of a text */
    struct batch_choice choice; /* the sequence at hand; its `size` is 0 without a batch */
    struct ids prompt, tokens;  /* of that sequence; they point into the table */
};

/* It must not be moved once open. */
struct cursor {
    struct cursor_options options;
    struct input *input;
    struct sequence sequence;
    struct batch batch;
    const struct vocab *vocab; /* --vocab's, the input's own, or NULL */
    uint64_t input_start, next_row;
    uint64_t bad_rows; /* that --keep-going has passed over */
    bool input_ended;  /* by itself: we did not choose to stop */
    bool failed;
    struct error error;

    struct child *runner; /* --exec */

    struct row_buffer buffer; /* of cursor_next */
    uint64_t handed_at;       /* when its row was handed out, or 0 */
    struct sample_workspace *workspace;
    struct vocab *own_vocab;
    char *own_model; /* the dump's model, if that is where `own_vocab` was looked for */
    struct ids prompt_ids;
    uint64_t seeded_choices; /* as in config_notes */
};

/* Opens the input at its first sequence. */
void cursor_open(struct cursor *cursor, const struct cursor_options *wanted);

/* Only for a cursor that the command is done with before it ends. */
void cursor_close(struct cursor *cursor);

/* False after the last one, after --rows, or after an error. Otherwise the header, the config, the
 * vocabulary and the workspace may all be new, and earlier samplers can only be freed. */
bool cursor_next_sequence(struct cursor *cursor);

/* The sequence's next row among --rows, or NULL. It lasts until the next call, and counts in the
 * timings. It is an error that there is no such row at all, and so are an interrupt and a failed
 * write to stdout. */
const struct row *cursor_next(struct cursor *cursor);

/* For that row, if a sampler has refused it with `failure`. Ends the rows, unless --keep-going. */
void cursor_bad_row(struct cursor *cursor);

/* Ends the rows with the error in `failure`. */
void cursor_fail(struct cursor *cursor);

/* Dies if an error has ended the rows. */
void cursor_check(const struct cursor *cursor);

/* Goes to the first of --rows. The rows before it are given to `feed`, or skipped if that is NULL.
 * `feed` returns false for a bad row, with `failure` set. */
void cursor_seek(struct cursor *cursor, bool (*feed)(void *context, const struct row *row),
                 void *context);

/* The same for samplers: those that are sequential are run over the rows. */
void cursor_seek_samplers(struct cursor *cursor, struct sample_sampler *const *samplers,
                          size_t count);

/* For threads, and for two inputs side by side: reads the next of --rows into the caller's buffer.
 * A `mapped` row comes faster, but call row_buffer_intact before printing. */
enum input_status cursor_read(struct cursor *cursor, struct row_buffer *buffer, bool mapped,
                              struct error *error);

/* Always fails: puts the file and the row before a sampler's error, unless the row was only bad
 * because its file shrank. */
bool blame_row(const struct row_buffer *buffer, struct error *error);

/* The context for a sampler with these settings. It has the state that a slice stored if they are
 * the recorded ones, with any seed. */
const struct context *sequence_context(const struct sequence *sequence,
                                       const struct settings *settings);

/* A sampler at the start of the sequence. */
struct sample_sampler *cursor_sampler(const struct cursor *cursor, const struct settings *settings);

/* As must, with the sequence's name. The first goes without, as it is often the only one. */
void must_in_sequence(bool ok, const struct sequence *sequence);

/* Makes a workspace, or replaces it, unless it has the context's size. */
void workspace_fit(struct sample_workspace **workspace, const struct context *context);

/* A workspace for the main thread, made when it is first asked for. */
struct sample_workspace *cursor_workspace(struct cursor *cursor);

/* Appends the flags that --replay brings, if it was given. */
void cursor_replay_flags(const struct cursor *cursor, struct flags *flags);

/* Warns of likely slips in a chain, and says whether a flag of it has no effect. */
bool cursor_warn_of_chain(const struct cursor *cursor, const struct settings *settings);

/* Goes to the batch's sequence in another input of the same shape, and counts its rows. */
uint64_t batch_count_steps(const struct batch *batch, struct input *input);

/* A pipeline works on rows in several threads, and hands the results over in the rows' order. */

enum pipeline_step { PIPELINE_MORE, PIPELINE_DONE, PIPELINE_FAILED };

struct pipeline {
    struct cursor *cursor;
    void *context;
    size_t result_size;

    /* With 1, each result is committed before the next row is read, while its buffer is valid. */
    unsigned threads;
    bool slow_rows; /* so the other threads are worth starting after the first row */

    /* `thread` is below `threads`; 0 is the caller's. A failure here, or of the input, ends the
     * run after the results of all earlier rows were committed. */
    bool (*work)(void *context, unsigned thread, const struct row_buffer *buffer, void *result,
                 struct error *error);

    /* One at a time, on any of the threads. */
    enum pipeline_step (*commit)(void *context, const void *result, struct error *error);
};

/* Takes the sequence's rows. A failure ends them as cursor_fail does. */
void pipeline_run(const struct pipeline *pipeline);

#endif
