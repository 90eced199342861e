/* Lists of words, and of the flags parsed from them. Zeroed lists are empty. */
#ifndef CLI_FLAGS_H
#define CLI_FLAGS_H

#include "sampler/settings.h"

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

#endif
