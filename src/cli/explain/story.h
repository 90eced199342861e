/* What a chain does to one row. */
#ifndef CLI_EXPLAIN_STORY_H
#define CLI_EXPLAIN_STORY_H

#include "cli/analysis/inquiry.h"
#include "cli/analysis/trace.h"

/* The token nearest to a cut on one side of it. */
struct brink {
    int32_t token; /* NO_TOKEN if the stage has no cut in this row */
    struct limit limit;
    uint32_t tied; /* tokens on this side that tie with the other side */
};

struct stage_story {
    enum stage stage;
    uint32_t in, out;
    uint32_t changed; /* logits, by bias and penalties */
    double mass, entropy;
    struct brink kept, dropped;
    double gap; /* between those two, in nats */
    uint32_t eps_tokens;
    double eps_mass; /* what top-p would have kept but for --eps */
};

struct token_story {
    int32_t token;
    uint32_t rank; /* in the row, from 1; 0 for a logit of -inf */
    float logit;
    double raw_p, p;
    const char *removed_by; /* or NULL */
};

/* A stage that removes --token, given the cures for those before it. */
struct obstacle {
    struct removal removal;
    double cure; /* the nearest short value of its flag that keeps the token, or NaN */
};

/* Each step, and --eps besides. */
enum { MOST_OBSTACLES = STAGE_COUNT + 1 };

struct story {
    uint64_t row;
    uint32_t candidates;
    double entropy;
    struct stage_story stages[STAGE_COUNT];
    size_t stage_count;
    struct token_story *tokens; /* the leading ones and the next three, by rank in the row */
    size_t token_count;
    struct token_story drawn, recorded, asked; /* the last two may be of NO_TOKEN */
    struct obstacle obstacles[MOST_OBSTACLES];
    size_t obstacle_count;
};

/* Room for working out stories. Zeroed, it may be freed. */
struct teller {
    uint32_t leading;
    int32_t asked;
    struct ranking *raw;
    struct candidate *before, *after, *head;
    uint8_t *removed_at; /* for each token, 1 + the step that removed it, or 0 */
    struct token_story *tokens;
};

bool teller_init(struct teller *teller, const struct context *context, uint32_t leading,
                 int32_t asked, struct error *error);
void teller_free(struct teller *teller);

/* Moves the sampler on, even past a bad row. The story lasts until the next. */
bool story_of(struct teller *teller, const struct subject *subject, struct story *story,
              struct error *error);

bool find_obstacles(const struct subject *subject, int32_t token, struct story *story,
                    struct error *error);

void story_print(struct inquiry *inquiry, const struct story *story);
void story_print_json(const struct inquiry *inquiry, const struct story *story);

/* Says where a row that a sampler refused is bad. */
void bad_row_print(struct inquiry *inquiry, const struct row *row, const struct error *error);

#endif
