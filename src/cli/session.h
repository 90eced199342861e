/* What every command starts with: the open input, the vocabulary and the chain. */
#ifndef CLI_SESSION_H
#define CLI_SESSION_H

#include "cli/arguments.h"
#include "cli/recipe.h"
#include "cli/timings.h"
#include "format/input.h"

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

/* The step of session_open that fills `vocab` and the contexts. */
bool session_make_context(struct session *session, struct error *error);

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

#endif
