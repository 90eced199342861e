/* What every command starts with: options, the chain, and the rows. */
#ifndef CLI_CLI_H
#define CLI_CLI_H

#include "input/input.h"

#include <stdio.h>

/* Lists of words, and of the flags parsed from them. Zeroed lists are empty. */

struct words {
    char **at; /* owned */
    size_t count, capacity;
};

bool words_add(struct words *words, struct error *error, const char *format, ...) PRINTF_LIKE(3, 4);

/* Splits as a shell does, by blanks, quotes, backslashes and `#`, but expands nothing. */
bool words_split(struct words *words, const char *line, struct error *error);
void words_free(struct words *words);

struct flag {
    const char *name; /* the option's main name, from its table */
    char *value;      /* owned; "" for a switch */
};

/* In the order given. */
struct flags {
    struct flag *at;
    size_t count, capacity;
};

bool flags_add(struct flags *flags, const char *name, const char *value, struct error *error);
bool flags_extend(struct flags *flags, const struct flags *more, struct error *error);
void flags_free(struct flags *flags);

/* The value that the flag was last given, or NULL. */
const char *flags_get(const struct flags *flags, const char *name);

/* Each leaves the value as it is if the flag is absent, and names the flag in an error. A choice
 * is the place of the word, in any letter case, among `words` such as "ids|text". */
bool flags_choice(const struct flags *flags, const char *name, const char *words, int *choice,
                  struct error *error);
bool flags_integer(const struct flags *flags, const char *name, int64_t low, int64_t high,
                   int64_t *value, struct error *error);

/* Lists add up. Of any other flag, only the last counts. */
bool flag_counts(const struct flags *flags, const struct flag *flag);

/* The commands, and the options that they take. These tables feed getopt, --help and the shells'
 * completions. */

enum status {
    STATUS_OK,
    STATUS_DIFFERENT,
    STATUS_ERROR,
    STATUS_CANNOT_RUN = 126, /* these two are wrap's, as a shell has them */
    STATUS_NOT_FOUND = 127
};

/* The shared options come in sets, and a command names those that it takes. */
enum option_set {
    OPTIONS_INPUT = 1,       /* --vocab-size --dtype --tensor --batch --recorded --rows */
    OPTIONS_CHAIN = 2,       /* each stage's flags; --seed --as --replay --prompt-ids --kernel */
    OPTIONS_VOCAB = 4,       /* --vocab */
    OPTIONS_THREADS = 8,     /* -j */
    OPTIONS_TIMINGS = 16,    /* --timings */
    OPTIONS_KEEP_GOING = 32, /* --keep-going */
    OPTIONS_ALWAYS = 64      /* --quiet --help --version */
};

struct option_info {
    const char *name; /* without dashes */
    char letter;      /* or 0 */
    /* NULL for a switch. "FILE", "PATH" and "DIR" complete to files, "ENGINE" to the names of --as,
     * and "a|b|c" to those words. */
    const char *argument;
    const char *help;
};

struct arguments;

struct command {
    const char *name; /* "" for plain sampling */
    const char *usage;
    const char *summary;
    unsigned sets;
    const struct option_info *options; /* its own, ended by one without a name */
    bool runs_program; /* its first word that is no option starts a command line, and not a file */

    /* On STATUS_ERROR, main prints the error unless it is empty. main also flushes stdout. */
    enum status (*run)(const struct arguments *arguments, struct error *error);
};

extern const struct command command_sample, command_explain, command_check, command_diff,
    command_sweep, command_pack, command_info, command_wrap;

/* NULL past the last. The first is plain sampling. */
const struct command *command_at(size_t index);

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

/* Parsing a command line. */

struct arguments {
    const char *invoked; /* argv[0] */
    const char *program; /* the name that we were run by */
    const struct command *command;
    struct flags flags;
    struct words files;
};

bool arguments_parse(struct arguments *arguments, int argc, char **argv, struct error *error);
void arguments_free(struct arguments *arguments);

/* Appends the flags in words that may hold nothing but a chain's (recipe_takes): a dump's `args`,
 * or a line of them, which may also have --config. It uses getopt, so only one thread may be in it.
 */
bool arguments_parse_chain(struct flags *flags, char *const *words, size_t count,
                           struct error *error);
bool arguments_parse_line(struct flags *flags, const char *line, struct error *error);

/* What the tables of options say to people and to shells. */

void help_usage(FILE *out, const struct arguments *arguments);
void help_print(const struct arguments *arguments);

/* The script for the shell that --completions names. */
bool help_completions(const struct arguments *arguments, struct error *error);

/* From flags to a sampler, and back to flags. */

/* Zeroed, it may be freed. */
struct config {
    struct settings settings;
    struct flags flags; /* those that it was built from */
};

/* Whether a flag is part of a recipe: --as, --sampler-seq, --ignore-eos or a parameter. */
bool config_takes(const char *name);

/* Applies the engine's defaults and then the flags that it takes, in order. `stop` is what
 * --ignore-eos bans; NULL, while that is not known, bans nothing. Without --seed, the seed is 0. */
bool config_build(struct config *config, const struct flags *flags, const struct ids *stop,
                  struct error *error);
void config_free(struct config *config);

/* Applies --ignore-eos, if it has that flag, to a recipe that was built without `stop`. */
bool config_ban_stop_ids(struct config *config, const struct ids *stop, struct error *error);

/* Appends the words that give this recipe again, seed included. With `stored`, for a dump's `args`,
 * they name no file. */
bool config_words(const struct config *config, bool stored, struct words *words,
                  struct error *error);

/* --config: the flags that files of settings stand for. */

/* Reads each --config among `given`, and puts its flags in `chain`, in place of any of the same
 * name. It leaves out those that `given` has too; the caller appends `given` afterwards.
 * `varied` holds flags that only some chains will have, or is NULL. The caller prints `warnings`.
 */
bool config_files_apply(struct flags *chain, const struct flags *given, const struct flags *varied,
                        struct words *warnings, struct error *error);

/* Where the time went, in llama.cpp's five lines or as JSON. */

/* Times are in nanoseconds. */
struct timings {
    enum { TIMINGS_LLAMA, TIMINGS_JSON, TIMINGS_NONE } style;
    uint64_t start, total;
    uint64_t load, prompt_eval, eval, sample;
    uint64_t prompt_tokens; /* 0 if not known */
    uint64_t rows;
    bool counts_fallbacks;
    uint64_t fallbacks; /* rows that the fast path left to the reference */
};

/* Counts a row that took `read` to come and `sample` to work on. */
void timings_add_row(struct timings *timings, uint64_t read, uint64_t sample);

/* Adds the count of one workspace. The JSON of a command that never does so lacks the key. */
void timings_add_fallbacks(struct timings *timings, uint64_t rows);

/* Ends the total time early, so that cleanup does not count. */
void timings_stop(struct timings *timings);

void timings_print(const struct timings *timings);

/* What every command starts with: the open input, the vocabulary and the chain. */

/* It must not be moved once open. A zeroed session may be closed. */
struct session {
    struct input *input;
    struct input_options input_options; /* with which `input` was opened */
    const struct header *header;
    const struct vocab *vocab;   /* --vocab's, the input's own, or NULL */
    struct flags flags;          /* from --replay, from --config, and then the user's */
    struct config config;        /* of those, with a seed */
    struct context context;      /* without the state of a cut: see session_context */
    struct timings timings;      /* with the load time; the command adds its rows and prints them */
    uint64_t first_row, end_row; /* --rows, or 0 and UINT64_MAX */
    uint64_t next_row;
    unsigned threads;
    bool quiet, keep_going;
    bool silent; /* no warnings either: it reads ahead of a session that will give them */

    struct child *runner; /* --exec */
    bool runner_ended;
    int write_errno; /* of a flush of stdout that failed while we waited for a row */

    struct sample_workspace *workspace; /* see session_workspace */
    struct flags given; /* a copy of the caller's, into which `input_options` points */
    struct vocab *own_vocab;
    struct ids prompt;
    bool has_recorded;
    struct config recorded; /* the chain that the header names, if it can be built */
    struct context resumed; /* `context` for that chain */
};

/* Opens the files as one stream. With `announce`, says on stderr which flags repeat the run. */
bool session_open(struct session *session, const struct flags *flags, char *const *files,
                  size_t file_count, bool announce, struct error *error);
void session_close(struct session *session);

/* Fills in the options that say how to read a file. Their strings point into `flags`. */
bool read_input_flags(const struct flags *flags, struct input_options *options,
                      struct error *error);

/* Parses the value of --rows. An end that it leaves open keeps its value. */
bool parse_rows(const char *text, uint64_t *first, uint64_t *end, struct error *error);

/* The step of session_open that fills `flags` and `recipe`. */
bool session_make_chain(struct session *session, const struct flags *flags, bool announce,
                        struct error *error);

/* Appends what --replay brings and then `given`, but nothing from --config. */
bool session_typed_flags(const struct session *session, const struct flags *given,
                         struct flags *flags, struct error *error);

/* The chain that the input's header names. The caller frees `recipe`, even if it fails. */
bool session_recorded_chain(const struct session *session, struct config *config,
                            struct error *error);

/* For check, whose verdicts allow for what the input lacks: a warning replaces the refusal. */
void session_allow_lacks(struct session *session);

/* The context for a sampler with these settings. It has the state that a cut stored if they are the
 * recorded ones, with any seed. */
const struct context *session_context(const struct session *session,
                                      const struct settings *settings);

/* A sampler for the session's recipe. */
struct sample_sampler *session_sampler(const struct session *session, struct error *error);

/* A workspace for the main thread, made when it is first asked for. */
struct sample_workspace *session_workspace(struct session *session, struct error *error);

/* Goes to the first of --rows. The rows before it are skipped, unless one of the samplers is
 * sequential: those are run over them. */
bool session_seek(struct session *session, struct sample_sampler *const *samplers, size_t count,
                  struct error *error);

/* The next of --rows. It is an error that there is none at all, and so is an interrupt. */
enum input_status session_next(struct session *session, struct row_buffer *buffer,
                               struct error *error);

/* The same, with the speed and the duty of input_next_mapped. */
enum input_status session_next_mapped(struct session *session, struct row_buffer *buffer,
                                      struct error *error);

/* Always fails: puts the file and the row before a sampler's error, unless the row was only bad
 * because its file shrank. */
bool session_blame(const struct row_buffer *buffer, struct error *error);

/* Warns of likely slips in a chain, and says whether a flag of it has no effect. */
bool session_warn_of_chain(const struct session *session, const struct settings *settings);

/* A warning says that a result may be wrong, so it is always printed. --quiet hides a note. */
void session_warn(const struct session *session, const char *format, ...) PRINTF_LIKE(2, 3);
void session_note(const struct session *session, const char *format, ...) PRINTF_LIKE(2, 3);

/* Works on rows in several threads, and hands the results over in the order of the rows. */

enum pipeline_step { PIPELINE_MORE, PIPELINE_DONE, PIPELINE_FAILED };

struct pipeline {
    struct session *session; /* gives the rows, and gets their timings */
    void *context;
    size_t result_size;

    /* With 1, each result is committed before the next row is read, while its slot is still valid.
     */
    unsigned threads;
    bool slow_rows; /* so the other threads are worth starting after the first row */

    /* `thread` is below `threads`; 0 is the caller's. A failure here, or of the input, ends the
     * run after the results of all earlier rows were committed. */
    bool (*work)(void *context, unsigned thread, const struct row_buffer *buffer, void *result,
                 struct error *error);

    /* One at a time, on any of the threads. */
    enum pipeline_step (*commit)(void *context, const void *result, struct error *error);
};

bool pipeline_run(const struct pipeline *pipeline, struct error *error);

#endif
