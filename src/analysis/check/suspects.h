/* The search for a usual mistake that explains another sampler. All the suspects run side by side,
 * so the rows are read once, and each is dropped at the first row that rules it out. */
#ifndef ANALYSIS_CHECK_SUSPECTS_H
#define ANALYSIS_CHECK_SUSPECTS_H

#include "analysis/check/e_process.h"
#include "analysis/check/processed.h"

enum mistake {
    MISTAKE_NONE, /* the claim itself */
    MISTAKE_IGNORED,
    MISTAKE_NO_RENORMALISING,
    MISTAKE_ORDER,
    MISTAKE_ONE_MORE,
    MISTAKE_ONE_FEWER,
    MISTAKE_ALWAYS_DIVIDES,
    MISTAKE_REPEAT_INVERTED,
    MISTAKE_PENALTY_ADDED,
    MISTAKE_REPEAT_EACH,
    MISTAKE_PRESENCE_EACH,
    MISTAKE_FREQUENCY_ONCE,
    MISTAKE_WINDOW,
    MISTAKE_NO_PROMPT,
    MISTAKE_TEMP_TWICE,
    MISTAKE_TEMP_INVERTED,
    MISTAKE_GREEDY,
    MISTAKE_LEFTOVER,
    MISTAKE_ENGINE,
    MISTAKE_ENGINE_DEFAULTS,
    MISTAKE_F16,
    MISTAKE_BF16,
    MISTAKE_COUNT
};

struct suspect {
    enum mistake mistake;
    enum stage stage;         /* that the mistake is about, or STAGE_COUNT */
    bool moved_later;         /* that stage, in another order */
    struct settings settings; /* a shallow copy of the claim's, changed */
    struct variant variant;
    double cost; /* about the number of changes to the claim */

    bool ruled_out;
    bool shows_rounding;   /* some processed row has the marks of its half precision */
    double log_likelihood; /* of the tokens; 0 with processed rows */
    bool needed_edge;      /* for some token, so `log_likelihood` is only an upper bound */
    struct e_process process;
};

/* Zeroed, it may be closed. */
struct suspects {
    struct suspect **at; /* the claim comes first, until suspects_finish */
    size_t count, capacity;
    size_t fitting;    /* after suspects_finish, so many come first, the simplest first */
    bool claim_fits;   /* this too is set by it */
    bool outbid;       /* a suspect makes the tokens so much likelier that the claim fails */
    uint64_t rows;     /* that were used */
    bool lost_history; /* later rows are not used */

    struct sample_workspace *workspace;
    void *narrow_row;
    struct candidate *scratch;
};

/* Lists the usual mistakes that could be made with a chain. The claim's lists and the context must
 * outlive the suspects. `from_tokens` says that there will be no processed rows. */
bool suspects_open(struct suspects *suspects, const struct settings *claim,
                   const struct context *context, bool from_tokens, struct error *error);
void suspects_close(struct suspects *suspects);

/* Starts another sequence. */
bool suspects_restart(struct suspects *suspects, const struct ids *prompt, struct error *error);

/* Each tests the suspects on a good, full row: by its processed form, or by its recorded token. */
void suspects_add_processed(struct suspects *suspects, struct processed *processed,
                            const struct row *row);
void suspects_add_token(struct suspects *suspects, const struct row *row);

/* Moves past a row with this token, or with NO_TOKEN. */
bool suspects_accept(struct suspects *suspects, int32_t token, struct error *error);

void suspects_finish(struct suspects *suspects);

#endif
