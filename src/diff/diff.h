/* sample diff compares two sides, row by row: two dumps under one chain, or two chains on one dump.
 */
#ifndef DIFF_DIFF_H
#define DIFF_DIFF_H

#include "cli/causes.h"

/* A row's largest logit difference, its KL divergence, 1 minus the overlap of its kept sets, and
 * its total variation. */
enum metric { METRIC_LOGIT, METRIC_KL, METRIC_KEPT, METRIC_TV, METRIC_COUNT };

extern const char *const metric_names[METRIC_COUNT];

enum { CONTEXT_TOKENS = 16, MAX_LEADING = 100, MAX_WORST = 10000 };

extern struct diff {
    const char *vs; /* if set, the sides are chains */
    int json, by;
    bool stats, shared_ids, logprobs;
    const char *mask;
    int64_t listed, worst, leading; /* --list, --worst and --n-probs */
    bool tolerant;                  /* --tolerance was given */
    double tolerance[METRIC_COUNT]; /* infinity for a metric that is not judged */
    double mean_tolerance[METRIC_COUNT];
    bool wants_tv; /* and all digits of KL; else only those that the text report prints */

    struct cursor inputs[2];
    size_t input_count;
    struct inspector sides[2];
    uint32_t shared_width;     /* the ids below it are in both dumps */
    int64_t prompts_differ_at; /* a position, or -1 */
    bool longer[2];            /* that side has rows past the other's last */
    bool held[2];              /* that input's buffer has a row that is still to be compared */
    uint64_t shift;            /* B's row numbers less A's, once their sequences differ in length */
    struct chosen_list prompts[2]; /* of servers' answers */
    struct row_causes causes;
    struct page page;
} diff;

/* All of diff --logprobs. */
enum status logprobs_run(void);

/* By their ids, or else by their texts. False if they have neither in common. */
bool labels_differ(const struct token_label *a, const struct token_label *b);

/* A value that equals its tolerance, apart from rounding, does not exceed it. */
bool exceeds(double value, double tolerance);

/* Zeroed, it has no values. */
struct mean {
    uint64_t count;
    struct sum total;
    double squares; /* about the mean */
};

void mean_add(struct mean *mean, double value);

/* Each is NaN if there are too few values. The second is the standard error. */
double mean_value(const struct mean *mean);
double mean_error(const struct mean *mean);

/* Whether it is past the tolerance. If `shown`, and there is one, it prints the verdict. */
bool judge_mean(bool shown, const char *name, const struct mean *mean, double tolerance);

/* Sorts the values, and interpolates each percentile as numpy does; NaN if there is no value. */
void find_percentiles(double *values, size_t count, const double *wanted, size_t wanted_count,
                      double *found);

/* Opens the inputs and the sides, and warns if they may not be what the user wants to compare. */
void sides_open(void);
void sides_print_names(void);

/* Call it when an input has gone to another sequence. The samplers start again if A has. */
void sides_restart(bool has_new_a);

/* The number that A has for an input's next row. */
uint64_t sides_position(size_t input);

/* Goes to the first row that both inputs have, and that --rows or the history needs, or up to
 * `early` rows before that. It may end the rows with an error. */
void sides_seek(uint64_t early);

/* Gives an input's row the ids and the width under which it is compared, until its next row. */
bool sides_match_ids(size_t input, struct row *row);

/* How one row differs. */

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

/* How many tokens each side keeps, and how many both do. */
struct kept_counts {
    uint32_t each[2], shared;
    bool unknown; /* of either side */
};

struct difference {
    uint64_t row;
    struct distance distance;
    struct kept_counts kept;
    int32_t drawn[2], recorded[2];
    bool drawn_unknown;
    double stated_gap; /* between two servers' values for one recorded token, or 0 */
    double log_p[2];   /* of the recorded tokens; NaN unless it was asked for, and is known */
    size_t refused_by; /* after a failure: the input whose row is bad */

    /* Where two chains first keep different tokens, if they do. */
    enum stage split_stages[2]; /* STAGE_COUNT on a side that has no stage there */
    struct kept_counts split;
};

/* The tokens that both sides keep, as a share of those that either does. NaN if that is not known.
 */
double difference_overlap(const struct difference *difference);

/* NaN if it is not known. */
double metric_value(const struct difference *difference, enum metric metric);

/* Compares the sides' rows. After a bad row, both samplers have moved past it. */
bool compare_sides(struct difference *difference);

/* Draws on both sides, and moves both samplers to the next row. `compared` says that compare_sides
 * was the last to use the workspaces. */
bool draw_both(bool compared, struct difference *difference);

/* What compare_sides measures on one side of a good row: the row itself for two dumps, and what the
 * chain keeps for two chains. NULL if a partial row does not tell. */
struct ranking *compared_ranking(size_t side);

/* A token's log-probability in that ranking, or NaN. */
double compared_log_p(size_t side, struct ranking *ranking, int32_t token);

/* Adds a row to the summary, and lists it if it is to be listed. */
void summary_add(const struct difference *difference);

/* Ends that list. Returns how many rows were added. */
uint64_t summary_end_rows(void);
void summary_print(void);

/* Warns of what the summary leaves out, and gives the verdict. */
enum status summary_status(void);

/* --stats: percentiles of KL, and each side's perplexity. */
void stats_add(const struct difference *difference);
void stats_print(uint64_t rows);
void stats_print_json(struct json_writer *json);

/* --worst: the rows that differ most, each with the tokens before it and both sides' leading ones.
 */

/* Adds a token of the prompt, or a row's recorded token. NO_TOKEN leaves the text unknown. */
void worst_follow(int32_t token);
void worst_start_text(void);

/* Call it before the samplers move on. Returns whether it kept the row, which uses the workspaces.
 */
bool worst_add(const struct difference *difference);
void worst_print(void);
void worst_print_json(struct json_writer *json);

/* JSON has the overlap of the kept sets, where the metric is 1 minus that. */
const char *metric_key(enum metric metric);
void json_metric(struct json_writer *json, const char *key, enum metric metric, double value);

/* A measure of A and one of B. */
void json_pair(struct json_writer *json, const char *key, const double *values);

/* The members `shared_only` and `listed_only`, each only if it is true. */
void json_scope(struct json_writer *json, bool shared_only, bool listed_only);

/* The logit difference, marked if it is a lower bound. */
struct phrase logit_phrase(const struct distance *distance);

#endif
