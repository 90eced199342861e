/* FAIL means that no honest reading explains the input. These are the readings, and what decides
 * which rows count as evidence. */
#ifndef CHECK_READINGS_H
#define CHECK_READINGS_H

#include "check/private.h"

/* Why the verdict is "cannot tell", and what would settle it. */
struct reason {
    const char *key, *text, *remedy;
};

/* doubts.c: what the input lacks of that which the engine saw. */

enum doubt {
    DOUBT_NOTHING,
    DOUBT_AFTER_CHAIN,
    DOUBT_UNREPLAYABLE,
    DOUBT_PROMPT,
    DOUBT_GAP,
    DOUBT_UNRECORDED,
    DOUBT_SPELLING,
    DOUBT_COUNT
};

extern const struct reason doubt_reasons[DOUBT_COUNT];

/* Of one sequence, up to the row at hand. */
struct doubts {
    const struct header *header;
    bool has_prompt;
    enum doubt lost;        /* why the latest unknown token is unknown */
    uint64_t known;         /* the tokens since then */
    uint64_t bytes_to_gap;  /* of the text, before its first character of several bytes */
    const char *unspelled;  /* the rest of the text, after the letters that the tokens have had */
    const char *unsearched; /* the same the other way round; NULL once a letter was not found */
};

struct doubts doubts_of(const struct cursor *cursor);

/* Before and after each row is judged. */
void doubts_enter_row(struct doubts *doubts, const struct row *row);
void doubts_leave_row(struct doubts *doubts, const struct row *row);

/* Whether the chain's result for this row depends on a token that is not known. */
bool doubts_reach(const struct doubts *doubts, const struct chain *chain);

/* The tokens that may end an answer. Zeroed, it has seen nothing. */
struct endings {
    bool any;                    /* an earlier answer has stopped before its limit */
    struct token_table expected; /* how often each likely token was, until it is seen */
};

/* Whether a likely token would have had no row, so that those which have one are no fair sample. */
bool doubts_hide_token(const struct doubts *doubts, struct endings *endings,
                       const struct inspector *inspector);

/* After the last row: whether the recorded tokens spell the text that the server gave. */
bool doubts_spell_text(const struct doubts *doubts);

/* sharing.c: sequences that share random numbers. */

struct sharing;

struct sharing *sharing_new(void);

/* Before each sequence. `seed` is NULL if it is not known. */
void sharing_start(struct sharing *sharing, const uint64_t *seed);

/* Whether the next row's random number may have served an earlier sequence. */
bool sharing_repeats(struct sharing *sharing, const struct row *row);

/* How often each random number has served among so many scored rows. Some are scored before the
 * sharing shows. Their evidence is valid if its logarithm is divided by this: the geometric mean of
 * e-values is one too, however they depend on each other. */
double sharing_uses(const struct sharing *sharing, uint64_t scored);

/* Moves past that row. `scores` is NULL if it was not judged. */
void sharing_add(struct sharing *sharing, int32_t token, const struct scores *scores);

/* readings.c. They run side by side, so the rows are read once, and each is dropped as soon as it
 * fails. */

#define LISTS_CHOICES "raw|temperature|chain"
enum lists_kind { LISTS_UNSAID = -1, LISTS_RAW, LISTS_TEMPERED, LISTS_CHAINED, LISTS_PENALISED };

enum reading_kind {
    READING_CLAIM,
    READING_VERSION,
    READING_ORDER,
    READING_PADDING,
    READING_DEFAULTS,
    READING_UNSAID, /* the server has its own values for what a request leaves out */
    READING_TEMPERED,
    READING_RAW,
    READING_HISTORY,
};

/* What follows if the claim fails and the reading does not. */
enum standing {
    STANDING_HINT,     /* the claim rules it out, so the report only names it */
    STANDING_POSSIBLE, /* "cannot tell" */
    STANDING_AS_GOOD,  /* it is as true to the claim as our first choice, and gives the verdict */
};

struct reading {
    enum reading_kind kind;
    const struct engine *engine; /* whose version, order or defaults it has; or NULL */
    enum standing standing;
    struct audit *audit;
    uint64_t unfit[DOUBT_COUNT]; /* the rows that it has left out */

    /* Of the sequence at hand. */
    struct settings settings; /* a shallow copy of the claim's, changed */
    struct inspector inspector;
    bool offered;
    bool is_unfit, was_unfit; /* the row at hand; any row so far */

    struct reading *next;
};

/* Set the first four, and zero the rest. It must not be moved once started. */
struct readings {
    struct cursor *cursor;
    enum lists_kind lists;
    bool infers;
    bool only_claim; /* with processed rows, which have their own audit */

    struct reading claim; /* the first of the list */
    struct sharing *sharing;
    uint64_t shared_rows;
    struct endings endings;
    bool tempered, misspelled; /* of any sequence */
    char *lack;                /* how to give what a chain needs and its input lacks; or NULL */

    /* Of the sequence at hand. */
    struct doubts doubts;
    enum lists_kind own_lists;
};

bool chains_run_alike(const struct settings *a, const struct settings *b);

/* Before each sequence. Applies what is known of the engine to the sequence's settings. */
void readings_start(struct readings *readings);

/* Whether a row before --rows must be given to readings_pass, which fails for a bad one. */
bool readings_are_sequential(const struct readings *readings);
bool readings_pass(struct readings *readings, const struct row *row);

/* As audit_row, for the claim. */
enum judgement readings_add(struct readings *readings, const struct row *row,
                            struct removal *removal);

void readings_end(struct readings *readings);

/* Whether a reading other than the claim may still fit. */
bool readings_are_open(const struct readings *readings);

/* After the last sequence, for a claim that fails: the best reading that does not, or NULL. */
const struct reading *readings_find(const struct readings *readings);

struct reason reading_reason(const struct reading *reading);

#endif
