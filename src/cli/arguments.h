/* Parsing a command line. */
#ifndef CLI_ARGUMENTS_H
#define CLI_ARGUMENTS_H

#include "cli/command.h"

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

#endif
