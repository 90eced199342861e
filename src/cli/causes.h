/* The simple causes for which values B differ from values A, for diff and check --suspects. */
#ifndef CLI_CAUSES_H
#define CLI_CAUSES_H

#include "cli/inspect.h"

/* Float32 gives no closer log-probabilities from logits near 100. */
#define LOG_P_ROUNDING 1e-4

enum cause_kind {
    CAUSE_NONE,
    CAUSE_SHIFT,       /* `value` is 1 if each of B is A's next, and -1 if it is the one before */
    CAUSE_OFFSET,      /* B - A is from `value` to `high` */
    CAUSE_BASE,        /* B / A is `value` */
    CAUSE_TEMPERATURE, /* if it is only a hint, it is from `value` to `high` */
    CAUSE_CUT,
    CAUSE_LOGITS, /* B was never normalised */
    CAUSE_NOISE,  /* B has the raw log-probabilities, and no setting fits it better */
};

struct cause {
    enum cause_kind kind;
    double value, high;
    double residual;        /* the root mean square of what it leaves unexplained */
    double perplexities[2]; /* of shifted tokens: as they are, and moved back; else 0 */
    bool is_hint;           /* the values allow it, but only the raw rows could show it */
    bool swapped;           /* it makes A out of B */
    bool with_cut;          /* beside a temperature or a base */
    char flags[128];        /* if raw rows have shown them */
};

/* For CAUSE_NONE, the first prints nothing, and the second a null. */
void cause_print(const struct cause *cause, const char *a, const char *b);
void cause_print_json(struct json_writer *json, const struct cause *cause);

/* Two lists of the log-probabilities of chosen tokens. */

struct token_pair {
    float values[2];
    uint32_t sequence, places[2];
};

struct cause cause_of_pairs(const struct token_pair *pairs, size_t count);

enum { MOST_RAW_ROWS = 64 };

/* The first full rows of one side, in their order. Start it zeroed. */
struct raw_rows {
    struct raw_row {
        struct row row;
        uint32_t sequence, place;
    } at[MOST_RAW_ROWS];
    size_t count;
};

void raw_rows_add(struct raw_rows *raw, const struct row *row, size_t sequence, size_t place);

/* How the other side's values were made from the rows of `side`. */
struct cause cause_from_rows(const struct raw_rows *raw, size_t side,
                             const struct token_pair *pairs, size_t count);

/* Two runs of rows, as far as their leading tokens show. */

/* What needs a pass over a whole row is done only in so many. */
enum { CAUSE_HEAD = 16, CAUSE_ROWS = 64 };

/* Sums of a, and of d = b - a, and of their products. */
struct moments {
    double count, a, d, aa, ad, dd;
};

/* Start it zeroed. */
struct row_causes {
    struct moments same, shifted[2]; /* each row is centred by itself */
    struct leading_tokens {
        struct candidate at[CAUSE_HEAD];
        uint32_t count;
    } previous[2];
    uint64_t rows, cuts[2]; /* rows in which that side has only the other's leading tokens */
    bool masked;            /* one lacks tokens in another way */
    double least_offset, most_offset;
};

/* `whole` says of each side that a token which its ranking lacks is -inf, and not only unlisted. */
void causes_add_rows(struct row_causes *causes, struct ranking *const *pair, const bool *whole);
struct cause cause_of_rows(const struct row_causes *causes);

/* Rows, and tokens that may be those of the rows beside them. Start it zeroed. */
struct token_causes {
    struct row previous;
    double previous_total, losses[3]; /* with the row before a token's, its own, and the next */
    uint64_t rows, pairs;
};

void causes_add_token(struct token_causes *causes, const struct row *row, struct ranking *scratch);

/* Here B is the tokens, and only a shift is found. */
struct cause cause_of_tokens(const struct token_causes *causes);

#endif
