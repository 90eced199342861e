/* The two sides of `sample diff`: two dumps under one chain, or two chains on one dump. */
#ifndef CLI_DIFF_SIDES_H
#define CLI_DIFF_SIDES_H

#include "analysis/diff/shared_ids.h"
#include "analysis/diff/token_map.h"
#include "cli/analysis.h"

/* It must stay where it was opened. Zeroed, it may be closed. */
struct sides {
    struct analysis analysis;   /* A's input, and the probes of both sides */
    struct session second_dump; /* without --vs */
    struct config second_chain; /* with --vs */
    struct session *inputs[2];
    size_t input_count;
    struct words names[2]; /* a file, or a chain's flags */
    struct token_map token_map;
    struct shared_ids shared_ids;
    int64_t prompts_differ_at; /* the first position at which they do, or -1 */
};

/* Also warns if the sides may not be what the user wants to compare. */
bool sides_open(struct sides *sides, const struct arguments *arguments, struct error *error);

/* Goes to the first row that both inputs have, and that --rows or the history needs, or up to
 * `early` rows before that. */
bool sides_seek(struct sides *sides, uint64_t early, struct error *error);

/* After sides_seek: the tokens before the next row, or NULL if they are not known. */
const struct ids *sides_prompt(const struct sides *sides);

/* Gives an input's row the ids and the width under which it is compared. */
bool sides_match_ids(struct sides *sides, size_t input, struct row *row, struct error *error);

enum status sides_close(struct sides *sides, enum status status, struct error *error);

#endif
