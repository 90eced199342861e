/* sample diff. */
#ifndef DIFF_DIFF_H
#define DIFF_DIFF_H

#include "check/check.h"
#include "input/format.h"

/* How one row differs between two sides: two dumps under one chain, or two chains on one dump. */

/* Between the rows for two dumps, and between the final distributions for two chains. */
struct distance {
    double logit;    /* the largest difference, after the shift that makes it least */
    double rounding; /* how much of that float32 rounding can explain */
    double kl;       /* of the second from the first, in nats, over the tokens that both have */
    double tv;       /* the total variation, over all tokens; NaN unless it was asked for */
    uint32_t one_sided;
    int32_t tops[2];

    /* On partial rows, what cannot be known is NaN or NO_TOKEN. */
    bool listed_only;  /* `logit` and `one_sided` are lower bounds; `kl` is among listed tokens */
    bool lists_differ; /* one dump lacks a token that is too likely in the other to be unlisted */
    bool disjoint;     /* they list no token in common */
    double least_kl;   /* a lower bound on that of the full rows */
};

/* Where two chains first keep different tokens. */
struct split {
    enum stage stages[2]; /* STAGE_COUNT on a side that has no stage there */
    uint32_t kept[2], shared;
    bool unknown;
};

struct difference {
    uint64_t row;
    struct distance distance;
    uint32_t kept[2], shared;
    bool kept_unknown, drawn_unknown; /* of either side */
    int32_t drawn[2], recorded[2];
    double log_p[2];    /* of the recorded tokens; NaN unless it was asked for, and is known */
    struct split split; /* for two chains, if their kept sets differ */
};

/* The tokens that both sides keep, as a share of those that either does. NaN if that is not known.
 */
double difference_overlap(const struct difference *difference);

/* What a comparison must give. */
struct measures {
    bool all_rounding; /* the logit difference includes all of it */
    bool rough_kl;     /* KL is needed only as the text report prints it */
    bool tv, log_p;
    uint32_t scored_ids; /* a recorded token from this id on gets no log_p */
};

/* Two probes that have the same row are compared as two chains. On failure, `bad` is the side that
 * refused its row, and both samplers have moved past it. */
bool compare_sides(const struct inspector *sides, struct measures measures,
                   struct difference *difference, size_t *bad, struct error *error);

/* Draws on both sides, and moves both samplers to the next row. `compared` says that compare_sides
 * was the last to use the workspaces. */
bool draw_both(const struct inspector *sides, bool compared, struct difference *difference,
               size_t *bad, struct error *error);

/* What compare_sides measures on one side of a good row: the row itself for two dumps, and what the
 * chain keeps for two chains. NULL if a partial row does not tell. */
struct ranking *compared_ranking(const struct inspector *sides, size_t side);

/* A token's log-probability in that ranking, or NaN. */
double compared_log_p(const struct inspector *sides, size_t side, struct ranking *ranking,
                      int32_t token);

/* The KL divergence and the total variation of two rankings. */

/* What partial rows tell about the difference between the full rows. */

/* Makes rows of two widths comparable. Both get the greater width, so that every id of a prompt or
 * a recorded token stays valid, and the ids that only one has are -inf in both. */

/* Zeroed, it is not in use and may be freed. */
struct shared_ids {
    uint32_t shared, width;
    float *logits; /* a row for each side */
};

/* What --stats adds to the summary: percentiles of KL, and each side's perplexity. */

enum { PERCENTILE_COUNT = 7 };
extern const double percentiles[PERCENTILE_COUNT];

/* Zeroed, it has seen no row. */
struct diff_stats {
    struct {
        double *at;
        size_t count, capacity;
    } kls;
    uint64_t scored; /* rows in which both sides know the probability of a recorded token */
    struct sum losses[2];
    uint64_t zeros[2]; /* those in which it is 0 */
};

bool diff_stats_add(struct diff_stats *stats, const struct difference *difference,
                    struct error *error);

/* KL at each of `percentiles`, interpolated as numpy does; NaN if no row has a KL. */
void diff_stats_percentiles(struct diff_stats *stats, double *values);

/* NaN if no row was scored. */
double diff_stats_perplexity(const struct diff_stats *stats, size_t side);

void diff_stats_free(struct diff_stats *stats);

/* The summary of the differences in all rows, and whether they are within --tolerance. */

/* A row's largest logit difference, its KL divergence, 1 minus the overlap of its kept sets, and
 * its total variation. */
enum metric { METRIC_LOGIT, METRIC_KL, METRIC_KEPT, METRIC_TV, METRIC_COUNT };

/* The rows that differ in one way. */
struct occurrence {
    uint64_t rows;
    uint64_t known; /* the rows of which it is known whether they do */
    struct difference first;
};

struct metric_summary {
    uint64_t rows; /* in which it is known */
    struct sum total;
    double worst;
    uint64_t worst_row;
};

/* The caller sets the first group of members, and zeroes the rest. */
struct diff_summary {
    bool chains; /* two chains are compared, and not two dumps */

    bool tolerant;                  /* --tolerance was given */
    double tolerance[METRIC_COUNT]; /* infinity for a metric that is not judged */
    int64_t prompts_differ_at;      /* a position, or -1 */

    uint64_t rows, recorded_rows;
    struct metric_summary metrics[METRIC_COUNT];
    struct occurrence differing, beyond, one_sided, kept, tops, drawn, recorded;
    struct occurrence listed_only, undecided; /* partial rows; and those with no verdict */
    uint64_t splits[STAGE_COUNT + 1][STAGE_COUNT + 1];
    bool longer[2]; /* that side has rows past the other's last */
};

const char *metric_name(enum metric metric);

/* NaN if it is not known. */
double metric_value(const struct difference *difference, enum metric metric);

/* A value that equals its tolerance, apart from rounding, does not exceed it. */
bool diff_summary_exceeds(const struct diff_summary *summary, enum metric metric, double value);

enum row_verdict { ROW_WITHIN, ROW_BEYOND, ROW_UNDECIDED };

enum row_verdict diff_summary_add(struct diff_summary *summary,
                                  const struct difference *difference);

double metric_mean(const struct diff_summary *summary, enum metric metric);
bool diff_summary_failed(const struct diff_summary *summary);

/* Whether no row has a verdict, and nothing else has failed. */
bool diff_summary_undecided(const struct diff_summary *summary);

/* Some servers name tokens only by their text, and each such dump numbers them in order of
 * appearance. A token map gives the tokens of two such dumps the same ids. */

/* Zeroed, it is not in use and may be freed. */
struct token_map {
    struct names *names;
    uint64_t rows;
    struct mapped_row {
        struct top_list list;
        int32_t *ids;
        float *logits;
    } sides[2];
};

/* The rows that differ most, each with the tokens before it and both sides' leading tokens. */

enum { CONTEXT_TOKENS = 16, MAX_LEADING = 100, MAX_WORST = 10000 };

/* The last tokens before a row. */
struct row_context {
    int32_t tokens[CONTEXT_TOKENS];
    size_t count;
    bool is_cut; /* the text has earlier tokens */
};

struct likely_token {
    int32_t token;
    double p[2]; /* NaN if a partial row does not tell */
};

struct worst_row {
    struct difference difference;
    struct row_context context;
    size_t count;
    struct likely_token leading[]; /* of either side, and the recorded ones; by falling p */
};

/* The caller sets the first group of members, and zeroes the rest. */
struct worst_rows {
    size_t most;
    enum metric metric;
    uint32_t leading; /* tokens of each side */

    struct worst_row **at; /* worst first, and of equal ones the earliest */
    size_t count, capacity;
    struct row_context context; /* of the next row */
};

/* Adds a token of the prompt, or a row's recorded token. NO_TOKEN leaves the text unknown. */
void worst_rows_follow(struct worst_rows *worst, int32_t token);

bool worst_rows_want(const struct worst_rows *worst, const struct difference *difference);

/* For a row that is wanted, before the samplers move on. It uses the probes' workspaces. */
bool worst_rows_add(struct worst_rows *worst, const struct inspector *sides,
                    const struct difference *difference, struct error *error);

void worst_rows_free(struct worst_rows *worst);

/* The reports of `sample diff` on stdout, as text and as JSON lines. */

/* The list of rows that differ. The caller ends the table. */
void difference_begin(struct aligned_table *table, struct page *page);
void difference_add(struct aligned_table *table, const struct difference *difference, bool chains);
void difference_print_json(const struct pieces *texts, const struct difference *difference,
                           bool chains, enum row_verdict verdict);

/* What was found in all rows. `stats` and `worst` are NULL unless they were asked for. */
struct diff_report {
    const struct diff_summary *summary;
    struct diff_stats *stats;
    const struct worst_rows *worst;
    uint64_t listed; /* at most so many rows were listed before it */
    uint64_t bad_rows;
};

void diff_report_print(struct page *page, const struct diff_report *report);
void diff_report_print_json(const struct pieces *texts, const struct diff_report *report);

/* The two sides of `sample diff`: two dumps under one chain, or two chains on one dump. */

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
