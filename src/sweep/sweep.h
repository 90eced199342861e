/* sample sweep. */
#ifndef SWEEP_SWEEP_H
#define SWEEP_SWEEP_H

#include "cli/inspect.h"
#include "cli/write.h"
#include "sweep/grid.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* How much memory this process may use. */

struct memory_limit {
    double bytes;       /* infinity if no limit is known */
    const char *set_by; /* for a message, such as "ulimit -v" */
};

/* The lowest of the machine's memory, ulimit -v and -d, and the limits of its control groups. */
struct memory_limit memory_limit(void);

/* SWEEP/1, the file that holds one shard of a sweep. In order: the line "SWEEP/1"; the layout;
 * every shape's total and then every draw's, or with --per-row each row's results; the extent; and
 * an FNV-1a hash of all that. Numbers are little-endian. Flags are stored by name.
 *
 * A shard that was given --columns is SWEEP/2. Its layout ends with the `extras`, the names of the
 * columns, and each chain's line. Each draw's total is followed by its `extra_total`. In a row,
 * each shape ends with `recorded_log_p`, and the draws are followed by their `alone_result`s.
 *
 * A shard of partial rows, or with --stop-token, is SWEEP/3. It is as SWEEP/2, with EXTRA_MARKS
 * among the `extras`. The totals end with each draw's `mark_total`, and a row ends with a byte of
 * marks for each draw. */

#define SHARD_START "SWEEP/"

/* The next six structs are stored as they lie in memory, so their members may never change. */

/* A sum in units of 2^-52, low word first. It has room for 2^64 terms of up to 2^130. */
struct exact {
    uint64_t word[4];
};

struct shape_total {
    uint64_t rows, kept;
    struct exact mass, entropy, lost, gained;
    double most_lost;
};

struct draw_total {
    uint64_t top, recorded, agreeing, changed;
    struct exact negative_log_prob;
};

struct extra_total {
    uint64_t recorded_kept;
    struct exact negative_recorded_log_p;
    uint64_t eps_candidates, cpu_ns;
    uint64_t rows_without_eps, rows_without_cpu;
};

struct mark_total {
    uint64_t marks; /* of any row */
    uint64_t uncertain_rows;
};

/* A value of `input_ended`: every setting has met its stop token, so no later row counts. */
enum { INPUT_STOPPED = 2 };

/* Which rows a shard covers, and what is needed to check that shards belong together. */
struct shard_extent {
    uint64_t first, end;            /* its rows */
    uint64_t input_first;           /* the first row of its input */
    uint64_t first_hash, next_hash; /* of rows `first` and `end` */
    uint64_t input_ended;           /* 1 if there is no row `end`, or INPUT_STOPPED */
    uint64_t context_hash;          /* 0 unless its results depend on earlier rows */
    uint64_t bad_rows;
    uint64_t layout_hash;
};

uint64_t hash_row(const struct row *row);
uint64_t hash_context(const struct ids *prompt, const struct pieces *pieces); /* never 0 */

/* The same functions write a file and read it. When reading, a short file or an impossible value
 * sets `failed`. When writing, the caller checks the stream for errors. */
struct shard {
    FILE *file;
    bool reading, failed;
    uint64_t hash;
};

void shard_bytes(struct shard *shard, void *bytes, size_t count);

/* Comes first. Reading fills a zeroed layout. */
void shard_layout(struct shard *shard, struct sweep_layout *layout);
void shard_row(struct shard *shard, const struct sweep_layout *layout, struct row_results *row);

/* `bins` is the shape's histogram. For reading, it must be zeroed. */
void shard_shape_total(struct shard *shard, struct shape_total *total, uint64_t *bins,
                       size_t bin_count);
void shard_draw_total(struct shard *shard, struct draw_total *total);
void shard_extra_total(struct shard *shard, struct extra_total *total);

/* Ends a file that is being written. */
void shard_end(struct shard *shard, struct shard_extent *extent);

/* Checks the hash of the rest of the file, and reads its extent. Errors do not name the file. */
bool shard_check(FILE *file, struct shard_extent *extent, struct error *error);

/* One text of a sweep: what a chain wrote after one prompt with one seed. */

/* Shards store these numbers. */
enum text_ending { ENDS_AT_STOP_ID, ENDS_AT_STOP_STRING, ENDS_AT_LIMIT, ENDS_WITH_RUNNER };

struct swept_text {
    size_t chain, seed; /* places in the layout, and among that chain's seeds */
    struct ids tokens;  /* with the stop id */
    double log_prob;    /* of those tokens, under the raw rows */
    enum text_ending ending;
};

/* SWEEP/texts/1, the file that holds one shard of a sweep of texts. After that line it is framed as
 * format/shard.h describes, with prompts for rows. Between the layout and the extent come each
 * chain's line of --settings, the head, and each text's record. sample-sweep-texts(7) gives the
 * bytes. */

struct text_shard_head {
    uint64_t limit; /* -n, or 0 */
    bool has_words; /* there was a vocabulary */
};

/* What a line of --per-text has besides the text's tokens and measures. */
struct text_strings {
    struct piece words;   /* the tokens as text */
    struct piece prompt;  /* empty for the runner's own */
    struct piece command; /* repeats the text alone */
};

/* Whether the file starts as a shard of texts does, of any version. */
bool is_text_shard(const char *path);

/* As shard_check. */
bool text_shard_check(FILE *file, struct shard_extent *extent, struct error *error);

/* These write a file or read it, as those of format/shard.h do. */
void text_shard_begin(struct shard *shard, struct sweep_layout *layout,
                      struct text_shard_head *head);

/* When reading, `text` keeps its memory, and the caller frees the strings, even after a failure. */
void text_shard_record(struct shard *shard, const struct sweep_layout *layout,
                       struct swept_text *text, struct text_strings *strings);
void text_strings_free(struct text_strings *strings);

/* Measures that need a setting to run by itself: its CPU time, and the candidates that pass --eps.
 */

/* Checks that shards come from one sweep, and hold each of its rows exactly once. */

/* A sweep's work on partial rows. The grid takes full rows only, so here each setting is sampled
 * by itself. */

/* A sweep's results added up over its rows. Every sum is a whole number, so neither the order of
 * the rows nor their division into shards can change a digit. */

/* What one setting did on one row. */
struct setting_result {
    int32_t token; /* NO_TOKEN if the row is bad for this setting; then the rest means nothing */
    struct shape shape;
    struct isolated_cost alone; /* NaN unless the layout has it */
    double log_prob;
    double lost_mass; /* against the flags of --cost turned off; negative for a gain */
    bool recorded;    /* the row has a recorded token */
    bool top, agrees, changed;
    unsigned marks; /* bits of enum mark */
};

struct setting_result outcome_of(const struct sweep_layout *layout, const struct row_results *row,
                                 size_t index, size_t seed);

/* A zeroed one can be freed. */
struct totals {
    const struct sweep_layout *layout;
    struct shape_total *shapes;
    struct draw_total *draws;
    struct extra_total *extras; /* one for each draw, if the layout has any */
    struct mark_total *marks;   /* one for each draw */

    /* For each shape, a histogram of the tokens kept: counts below 128 have a bin each, and each
     * doubling after that has 64. A bin holds how many rows fell in it, and the greatest count. */
    uint64_t *bins;
    size_t bin_count;
};

/* In the order of the output's columns. */
enum measure {
    MEASURE_ROWS,
    MEASURE_KEPT_MEAN,
    MEASURE_KEPT_MEDIAN,
    MEASURE_KEPT_MAX,
    MEASURE_MASS,
    MEASURE_ENTROPY,
    MEASURE_TOP_SHARE,
    MEASURE_LOG_PROB,
    MEASURE_LOST_MASS,
    MEASURE_LOST_MASS_MAX,
    MEASURE_CHANGED,
    MEASURE_AGREEMENT,
    MEASURE_RECORDED_KEPT,
    MEASURE_RECORDED_LOG_PROB,
    MEASURE_EPS_CANDIDATES,
    MEASURE_CPU_US,
    MEASURE_COUNT
};

/* The memory that totals_init takes. */
double totals_bytes(const struct sweep_layout *layout);

bool totals_init(struct totals *totals, const struct sweep_layout *layout, struct error *error);
void totals_free(struct totals *totals);

/* With `per_row` in the layout, it only notes the marks. A setting that has stopped takes no row.
 */
void totals_add_row(struct totals *totals, const struct row_results *row);
bool totals_has_stopped(const struct totals *totals, size_t chain);

/* Writes the totals to a shard. If the shard is being read, adds its totals to these. */
void totals_transfer(struct totals *totals, struct shard *shard);

/* Runs every setting of a sweep on a row. Settings that can share work run together in a grid, and
 * each of the others has its own sampler. Row-sized scratch is kept per thread, not per setting. */

/* All that it points to must outlive the workers. */
struct workers_setup {
    const struct sweep_layout *layout;
    const struct settings *const *settings; /* one for each of the layout's chains */
    const struct context *context;
    /* The same for one chain, with the state of a cut if that is the chain's own. */
    const struct context *(*context_of)(const void *owner, const struct settings *settings);
    const void *owner;
    unsigned threads;
    bool recorded;      /* rows may come with recorded tokens */
    bool no_read_ahead; /* each row must be finished before the next is read */
};

struct workers;

/* Roughly the memory that the workers will take. */
double workers_bytes(const struct workers_setup *setup);

struct workers *workers_new(const struct workers_setup *setup, struct error *error);
void workers_free(struct workers *workers); /* takes NULL too */

/* Whether a row's results depend on earlier rows. */
bool workers_are_sequential(const struct workers *workers);

/* How many threads may call workers_row at once. If it is 1, the workers divide each row's settings
 * among the threads. */
unsigned workers_row_threads(const struct workers *workers);

/* A bad row is not a failure: it sets `bad` in the results. */
bool workers_row(struct workers *workers, unsigned thread, const struct row *row,
                 struct row_results *results, struct error *error);

/* Moves histories and generators past a row whose results are not wanted. */
bool workers_skip_row(struct workers *workers, const struct row *row, bool may_be_bad,
                      struct error *error);

/* Measures of a set of texts that count their n-grams of token ids. */

/* Zeroed is empty. */
struct corpus {
    struct ids tokens; /* NO_TOKEN follows each text */
    size_t texts;
};

/* The measures of a sweep's texts, added up a prompt at a time. sample-sweep-texts(7) defines them.
 */

enum text_measure {
    /* These can be measured on one text. */
    TEXTS_COUNT,
    TEXTS_LENGTH,
    TEXTS_STOPPED,
    TEXTS_REPETITION,
    TEXTS_REP_4,
    TEXTS_PERPLEXITY,
    /* These compare a chain's texts with each other. */
    TEXTS_DISTINCT_1,
    TEXTS_DISTINCT_2,
    TEXTS_DISTINCT_3,
    TEXTS_DISTINCT_4,
    TEXTS_SELF_BLEU,
    TEXTS_ZIPF,
    TEXTS_PROMPT_SELF_BLEU,
    TEXT_MEASURE_COUNT
};

/* Zeroed is empty. */
struct text_means {
    double sum[TEXT_MEASURE_COUNT], weight[TEXT_MEASURE_COUNT];
};

bool text_means_add(struct text_means *means, const struct swept_text *text, struct error *error);

/* NaN if there was nothing to measure. */
double text_means_value(const struct text_means *means, enum text_measure measure);

/* A zeroed one can be freed. */
struct text_totals {
    const struct sweep_layout *layout;
    uint64_t prompts;
    struct text_means *seeds; /* for each draw of the layout; only the measures of one text */
    struct chain_texts {
        struct text_means means;
        struct corpus group;
    } * chains;
};

/* The memory that the totals can come to take. */
double text_totals_bytes(const struct sweep_layout *layout, double prompts, double tokens_a_text);

bool text_totals_init(struct text_totals *totals, const struct sweep_layout *layout,
                      struct error *error);
void text_totals_free(struct text_totals *totals);

/* `texts` has one for each draw of the layout. */
bool text_totals_add_prompt(struct text_totals *totals, const struct swept_text *texts,
                            struct error *error);

/* After the last prompt. A chain that has not filled a group is measured on the texts it has. */
bool text_totals_finish(struct text_totals *totals, struct error *error);

/* Writes one prompt's texts for many samplers, by a depth-first walk of the tree of their prefixes.
 * The samplers that have drawn the same tokens so far share one row. */

/* A sweep's results as a plain table: settings, and measures that have names. Printing and plots
 * work from this alone, so they serve every kind of sweep. */

enum { MOST_MEASURES = 32 };

/* In place of a seed's index: all the seeds of a chain together. */
#define ALL_SEEDS SIZE_MAX

enum measure_trait {
    IS_WHOLE = 1,    /* printed as an integer */
    IS_SHARE = 2,    /* from 0 to 1; plotted in percent */
    IS_WIDE = 4,     /* plotted from 0, or on a log scale if its values span a wide range */
    IS_OPTIONAL = 8, /* printed only if --columns names it */
    IS_PLOTTED = 16, /* has a panel if neither --plot-y nor --columns chooses */
};

struct measure_info {
    const char *name;  /* of its column */
    const char *label; /* of its axis, with the unit unless it is a share */
    int decimals;      /* at a terminal */
    unsigned traits;
    const char *needs; /* NULL, or what this sweep lacks for it, such as "--cost" */
};

/* Some of a table's measures, by their index. */
struct measure_list {
    size_t at[MOST_MEASURES], count;
};

struct sweep_table {
    const struct sweep_layout *layout;
    const struct measure_info *measures;
    size_t measure_count;
    size_t strength; /* the measure on the x axis when curves follow different flags */
    bool pooled;     /* a line for each chain and no seed column, not a line for each seed */

    /* Sets every measure's value, or NaN. A chain's seeds are asked for in order, with the same
     * array. A pooled table is asked for ALL_SEEDS; its single seeds only give a plot its band. */
    void (*fill)(const void *source, size_t chain, size_t seed, double *values);
    const void *source;
    char caption[96]; /* what was measured, for a plot: "47 rows of 50257 logits" */
};

static inline bool measure_list_has(const struct measure_list *list, size_t measure) {
    for (size_t i = 0; i < list->count; i++)
        if (list->at[i] == measure)
            return true;
    return false;
}

/* An axis over the values of a flag. */

enum { MOST_LEVELS = 1000 };

/* A zeroed one can be freed. */
struct chart_axis {
    const char *name; /* without dashes */
    bool numeric;
    size_t count;
    struct level {
        char *text;   /* owned */
        double order; /* its number; infinite for a word, which goes at an end of the axis */
    } levels[MOST_LEVELS];
};

/* Keeps the levels in order, each once. */
bool axis_add(struct chart_axis *axis, const char *text, double order, struct error *error);

/* `count` if there is no such level. */
size_t axis_find(const struct chart_axis *axis, const char *text);
void axis_free(struct chart_axis *axis);

/* Charts in SVG: a title, a legend, and a panel of curves or a heat map for each measure. */

enum { MOST_CURVES = 12 };

/* One measure at one point: its value, and its range over the seeds. NaN where there is none. */
struct spread {
    double value, least, most;
};

struct curve {
    char label[160];
    struct chart_axis along; /* the values of its own flag, if the x axis is a measure */
};

struct chart {
    char title[128], caption[512];
    const struct measure_info *measures;
    size_t measure_count;
    struct measure_list panels; /* one without values is left out */

    struct chart_axis x, y; /* `x` has no levels if it is a measure, and `y` only in a heat map */
    size_t x_measure;
    struct curve curves[MOST_CURVES];

    /* A row for each curve, or for each level of `y`. Each point has `measure_count` spreads. */
    size_t row_count, row_length;
    struct spread *points;
};

void chart_draw(const struct chart *chart, FILE *out);

/* Turns a sweep's table into a chart: chooses the axes and the curves, and averages the seeds. */

#define NO_COLUMN SIZE_MAX

/* With neither kind of x, the plot chooses one. */
struct plot_choice {
    size_t x_flag;    /* a column of the layout, one past the last for the seed, or NO_COLUMN */
    size_t x_measure; /* or NO_COLUMN */
    struct measure_list y;
};

/* A zeroed one can be freed. */
struct plot {
    const struct sweep_table *table;
    struct chart *chart;
    size_t x_flag;
    size_t along[MOST_CURVES]; /* the column that each curve follows, or NO_COLUMN */
    uint16_t *rows;            /* for each chain, its row of the chart */
    size_t *counts;            /* of the values in each of the chart's spreads */
};

/* Refuses a table that cannot be drawn. It needs no values yet, and must outlive the plot. */
bool plot_init(struct plot *plot, const struct sweep_table *table, const struct plot_choice *choice,
               struct error *error);

/* Once, when the table has its values. */
void plot_draw(struct plot *plot, FILE *out);
void plot_free(struct plot *plot);

/* The measures that --columns, --plot-x and --plot-y name. */

struct column_name {
    char text[48];
};

/* A flag as an identifier that pandas, SQL and jq take without quotes. */
struct column_name column_of_flag(const char *flag);

/* What --columns chooses, or else the usual measures. */
bool columns_printed(const struct sweep_table *table, const struct flags *flags,
                     struct measure_list *list, struct error *error);

/* What --plot-x and --plot-y choose. Without --plot they are refused, and nothing is chosen. */
bool columns_plotted(const struct sweep_table *table, const struct flags *flags,
                     struct plot_choice *choice, struct error *error);

/* How many rows a sweep's files hold, and so where each lies in the stream. */

/* The measures of a sweep of dumps: their names, and their values on a line of --per-row. */

/* Describes the totals, or the lines of --per-row, in `table` and the `measures` that it points to.
 * A measure needs the layout's `extras` to have its bit. */
void measures_describe(const struct sweep_layout *layout,
                       struct measure_info measures[MOST_MEASURES], struct sweep_table *table);

/* Sets the layout's `extras` and `chosen` from --columns and the plot's flags. */
bool measures_choose(struct sweep_layout *layout, const struct flags *flags, struct error *error);

void measures_of_outcome(struct setting_result outcome, double values[MOST_MEASURES]);

/* `sample sweep --merge`: joins shards into what a single run prints. */
bool merge_shards(const struct arguments *arguments, struct error *error);

/* --plot, --plot-x and --plot-y. */

/* A zeroed one can be freed. */
struct plot_file {
    struct plot plot;
    struct outfile file;
};

/* A sweep's lines on stdout: each has a setting's flags, and then the chosen measures. */

/* In the order of enum table_format. */
#define SWEEP_FORMATS "tsv|csv|jsonl"

/* Start it zeroed. A zeroed one can be freed. It must not be moved once open. */
struct printer {
    const struct sweep_table *results;
    struct measure_list columns;
    struct table_writer table;
    struct terminal_table terminal; /* open if stdout is a terminal and --format is not given */
    size_t waiting_lines;
    bool quote_seeds;
    char *prefix_text;     /* for each chain, its cells before the seed, ended by a NUL */
    const char **prefixes; /* where each starts */
};

/* Sends a sweep's results to stdout and a plot, or to a shard's file. */

/* A zeroed one can be freed. */
struct sweep_output {
    struct sweep_layout *layout;
    const struct pieces *pieces; /* the caller may set it, to add a column of texts to --per-row */
    bool live; /* the caller may set it: a terminal is then shown each row's lines at once */
    struct measure_info measures[MOST_MEASURES];
    struct sweep_table table;
    struct totals totals;
    struct printer printer;
    uint64_t next_show; /* a clock time */
    bool has_totals;    /* they have been printed */
    struct plot_file plot;
    struct outfile shard_file;
    struct shard shard;
    struct shard_extent extent; /* the caller fills it, except `layout_hash` */
};

/* Reads the options of the output, and refuses now what could not be done at the end. */
bool sweep_output_open(struct sweep_output *output, struct sweep_layout *layout,
                       const struct flags *flags, struct error *error);
bool sweep_output_add_row(struct sweep_output *output, const struct row_results *row,
                          struct error *error);

/* Whether every setting has met its stop token. */
bool sweep_output_has_stopped(const struct sweep_output *output);

/* If the run is not `whole`, prints the totals so far and writes no file. */
bool sweep_output_close(struct sweep_output *output, bool whole, struct error *error);
void sweep_output_free(struct sweep_output *output);

/* The settings as they were asked for: the command line's flags, and the lines of --settings. */

/* One grid of settings: the command line's flags, followed by those of one line. */
struct block {
    struct flags flags;
    const char *file; /* NULL if there is no line */
    size_t line;
};

/* A zeroed one can be freed. */
struct sweep_request {
    struct block *at;
    size_t count, capacity;
    uint64_t settings, chains; /* settings that differ only in their seed are one chain */
};

/* Counts the settings without listing them, and refuses too many. `flags` must outlive it. */
bool request_read(struct sweep_request *request, const struct flags *flags, struct error *error);
void request_free(struct sweep_request *request);

/* Roughly the memory that its plan will take. --cost doubles that. */
double request_bytes(const struct sweep_request *request);

/* Refuses a sweep that needs more memory than there is, before the system kills the program. */
bool fits_in_memory(double bytes, struct error *error);

/* A request with its lists and ranges expanded: a recipe for each chain, and the layout that
 * describes them. */

/* A zeroed one can be freed. */
struct plan {
    struct sweep_layout layout;       /* the caller sets `per_row` and `vocab_size` */
    struct config *configs;           /* one for each of the layout's chains */
    const struct settings **settings; /* of each recipe */
    uint64_t system_seed;             /* the random seed, or 0 if no setting uses it */
};

/* `replayed` goes before each block's flags. `cost` is --cost or NULL; `stop` as in recipe_build.
 */
bool plan_make(struct plan *plan, const struct sweep_request *request, const struct flags *replayed,
               const char *cost, const struct ids *stop, struct error *error);
void plan_free(struct plan *plan);

/* Sets the layout's fingerprint: a hash of the recipes, with the ids of any files that they name.
 */
bool plan_fingerprint(struct plan *plan, struct error *error);

/* A progress bar on stderr. A zeroed one shows nothing. */

struct progress {
    uint64_t total;   /* or 0 if not known */
    const char *unit; /* "rows", unless the caller changes it */
    uint64_t start, next_draw;
    bool on, drawn;
};

/* Whether stderr is a terminal that can redraw a line. */
bool progress_is_possible(void);

struct progress progress_start(uint64_t total);
void progress_show(struct progress *progress, uint64_t done);

/* Takes the bar away until it is next shown. */
void progress_clear(struct progress *progress);

/* What every kind of sweep does before its first row. `flags` are the command line's. */

/* What --replay and --config bring, with one value for each flag. A zeroed one can be freed. */
struct base_flags {
    struct flags flags; /* for plan_make */
    struct words warnings;
};

/* The session may still be zeroed, unless there is --replay or --config. */
bool base_flags_make(struct base_flags *base, const struct flags *flags,
                     const struct sweep_request *request, const struct session *session,
                     struct error *error);
void base_flags_free(struct base_flags *base);

/* Unless --quiet, prints on stderr the flags that repeat the sweep, and then any warnings. */
void announce_sweep(const struct flags *flags, const struct base_flags *base,
                    const struct plan *plan, const struct session *session);

/* The sweep of dumps: it tries many settings, and reads the rows only once. */

enum status sweep_dumps(const struct arguments *arguments, struct error *error);

/* A flag's value as a sweep takes it: a list, whose items may be ranges. */

/* Whether the flag is a parameter whose value is one number. The seed is not among those. */
bool flag_takes_number(const char *name);

/* `sample sweep --merge` for shards of texts: joins them into what a single run prints. */
bool merge_text_shards(const struct arguments *arguments, struct error *error);

/* Sends the texts of a sweep to lines of their own, to the totals and a plot, or to a shard. */

/* A zeroed one can be freed. It must not be moved once open. */
struct text_output {
    /* The caller sets these three, except `layout_hash`. The layout's `per_row` is --per-text. */
    struct sweep_layout *layout;
    struct text_shard_head head;
    struct shard_extent extent; /* `end` is the current prompt */

    struct swept_text *texts; /* the current prompt's, one for each draw; the caller fills them */
    struct text_totals totals;
    struct sweep_table table;
    struct printer printer;
    struct plot_file plot;
    struct outfile shard_file;
    struct shard shard;
    bool has_begun; /* the heading, or the start of the shard, is written */
};

/* Refuses now what could not be done at the end. It prints nothing. */
bool text_output_open(struct text_output *output, const struct flags *flags, struct error *error);

/* For each of `texts`, once it is finished. Only --per-text needs the strings. */
bool text_output_add(struct text_output *output, struct swept_text *text,
                     struct text_strings *strings, struct error *error);
bool text_output_end_prompt(struct text_output *output, struct error *error);

/* If the run is not `whole`, prints the totals of the prompts that ended, and writes no file. */
bool text_output_close(struct text_output *output, bool whole, struct error *error);
void text_output_free(struct text_output *output);

/* The shell command that gives one text of a sweep by plain sampling. */

/* `sample sweep --exec`: writes a text for each setting, seed and prompt. */
bool sweep_texts(const struct arguments *arguments, struct error *error);

#endif
