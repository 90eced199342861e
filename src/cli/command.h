/* The commands, and the options that they take. These tables feed getopt, --help and the shells'
 * completions. */
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include "cli/flags.h"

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

#endif
