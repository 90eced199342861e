/* sample sweep. command.c drives a sweep of either kind: of a dump's rows (rows.c), or of whole
 * texts (texts.c). A function that returns false leaves its error in `failure`. */
#ifndef SWEEP_SWEEP_H
#define SWEEP_SWEEP_H

#include "cli/cli.h"
#include "cli/print.h"
#include "cli/runner.h"
#include "cli/symptoms.h"
#include "sweep/grid.h"

extern struct sweep_options {
    struct words settings;
    const char *cost, *columns, *plot, *plot_x, *plot_y, *partial, *only;
    const char *prompts, *prompt_field, *score, *texts;
    int format; /* enum table_format, or -1 */
    int prompts_format;
    int64_t n_predict, parallel;
    bool per_line, merge, resume; /* the first is --per-row or --per-text */
} sweep_options;

/* The layout lists the settings. A shard stores it, so it holds all that is needed to add the
 * results up, print them and plot them.
 *
 * A setting is a chain with one seed. For each row it has a draw (the token) and a shape (the
 * count, mass and entropy of the kept tokens). The seeds of a chain usually share one shape. */

#define MOST_SETTINGS 10000000

/* Results that are optional, as bits. Shards store these values. */
enum extra {
    EXTRA_RECORDED = 1, /* always computed, but added up only with this */
    EXTRA_EPS_CANDIDATES = 2,
    EXTRA_CPU_TIME = 4,
    EXTRA_MARKS = 8, /* the shard stores marks; it needs EXTRA_RECORDED */
    /* The dump has full rows and no setting has a stop token, so stored shards without marks agree.
     */
    EXTRA_PLAIN = 16,
    EXTRA_ORDERS = 32, /* the layout ends with them */
    EXTRAS_ALONE = EXTRA_EPS_CANDIDATES | EXTRA_CPU_TIME,
    EXTRAS_ALL = EXTRA_RECORDED | EXTRAS_ALONE | EXTRA_MARKS | EXTRA_PLAIN | EXTRA_ORDERS,
};

struct sweep_chain {
    uint64_t first_seed, seed_count; /* in the layout's `seeds` */
    bool shape_per_seed;             /* the seed changes what is kept */
    bool seedless;                   /* its engine takes no seed */
    size_t line;                     /* which line of --settings it comes from, from 0 */
    size_t order;                    /* in the layout's `orders` */
    size_t first_draw, first_shape;  /* set by place_results */
};

extern struct sweep_layout {
    struct words columns; /* the flags other than --seed, without dashes */
    struct words cells;   /* for each shown chain, each column's value, or "" */
    struct words orders;  /* each once; older shards have none */
    struct {
        uint64_t *at;
        size_t count, capacity;
    } seeds;

    /* The first `shown` chains are printed. With `cost`, chain i + shown is chain i with the flags
     * of --cost turned off. */
    struct sweep_chain *chains;
    size_t shown;
    bool cost, per_line;
    unsigned extras;
    struct words chosen; /* one text, the --columns of a shard, or none */
    uint32_t vocab_size;
    uint64_t fingerprint; /* covers what the cells do not show, such as the ids in a file */

    bool of_texts, has_words; /* the second says that there was a vocabulary */
    bool follows;             /* a recording, so the symptoms are shown */
    uint64_t text_limit;      /* -n, or 0 */
    struct words scores;      /* their names, once the scorer has printed a line */

    size_t draws, shapes, shown_draws, shown_shapes; /* set by place_results */
} layout;

static inline size_t chain_count(void) {
    return layout.shown << layout.cost;
}

static inline const char *cell_of(size_t chain, size_t column) {
    return layout.cells.at[chain * layout.columns.count + column];
}

static inline uint64_t seed_of(size_t chain, size_t seed) {
    return layout.seeds.at[layout.chains[chain].first_seed + seed];
}

/* request.c: the settings as they were asked for, in blocks. A block is the command line's flags
 * and then those of one line of --settings. */

extern struct sweep_request {
    struct settings_block {
        struct flags flags;
        const char *file; /* NULL if there is no line */
        size_t line;
    } * at;
    size_t count, capacity;
    uint64_t settings, chains; /* settings that differ only in their seed are one chain */
} request;

/* Counts the settings without listing them, and refuses too many. */
void request_read(void);

/* Appends the values of a block's flag, each as plain sampling would take it. */
void list_values(const struct flag *flag, struct words *values);

/* As `must`, with the block's file and line before the message. */
void must_in_block(bool ok, const struct settings_block *block);

/* Refuses a sweep if its plan and this much more would not fit, before the system kills it. */
bool fits_in_memory(double bytes);

/* plan.c: expands the request into the layout and the configs. */

void plan_make(void);
void place_results(void);

/* A hash of the configs, with the ids of any files that they name. */
uint64_t plan_fingerprint(void);

/* Unless --quiet, prints on stderr the flags that repeat the sweep, and then any warnings. */
void plan_announce(void);

/* order.c */

void orders_make(void);

/* Lists the orders, without those that only lack some stages of another. */
void orders_summarize(char *text, size_t size);

/* shard.c: the files of --partial, and --merge. */

/* A value of `input_ended`: every setting has met its stop token, so no later row counts. */
enum { INPUT_STOPPED = 2 };

/* Which rows or prompts a sweep covers, and what shows whether shards belong together. A shard
 * stores it as it lies in memory. */
struct shard_extent {
    uint64_t first, end;
    uint64_t input_first;           /* the first row of its input */
    uint64_t first_hash, next_hash; /* of rows `first` and `end` */
    uint64_t input_ended;           /* 1 if there is no row `end`, or INPUT_STOPPED */
    uint64_t context_hash;          /* 0 unless its results depend on earlier rows */
    uint64_t bad_rows;
    uint64_t layout_hash;
};

/* The same code writes a shard and reads it. When reading, a short file or an impossible value
 * sets `failed`. When writing, sweep_output_ok checks the stream. */
struct shard {
    FILE *file;
    bool reading, failed;
    unsigned extras; /* that this file holds */
    bool unhashed;   /* the hash has been checked already */
    uint64_t hash;
};

void shard_bytes(struct shard *shard, void *bytes, size_t count);
#define SHARD_FIELD(shard, value) shard_bytes(shard, &(value), sizeof(value))

/* Returns the value written or read. Reading a value above `most` fails, and returns 0. */
uint64_t shard_number(struct shard *shard, uint64_t value, uint64_t most);

/* These write what comes before and after the results. */
void shard_begin(struct shard *shard);
void shard_end(struct shard *shard);

void merge_shards(void);

/* A measure is a column of numbers. Each kind of sweep has one table of them. */

enum { MOST_MEASURES = 64, MOST_SCORES = 16 };

enum measure_trait {
    IS_WHOLE = 1,           /* printed as an integer */
    IS_SHARE = 2,           /* from 0 to 1; plotted in percent */
    IS_WIDE = 4,            /* plotted from 0, or on a log scale if its values span a wide range */
    IS_OPTIONAL = 8,        /* printed only if --columns names it */
    IS_PLOTTED = 16,        /* has a panel if neither --plot-y nor --columns chooses */
    IS_STRENGTH = 32,       /* it is the x axis when curves follow different flags */
    WHOLE_IN_LINE = 64,     /* IS_WHOLE, with --per-row or --per-text */
    OPTIONAL_IN_LINE = 128, /* likewise IS_OPTIONAL */
    NEEDS_COST = 256,
    IS_SCORE = 512,    /* the next measure is its standard error */
    IS_SYMPTOM = 1024, /* IS_OPTIONAL, unless the sweep follows a recording */
};

struct measure {
    const char *name, *line_name; /* in the totals, and in one row or text; either may be NULL */
    const char *label;            /* of its axis, with the unit unless it is a share */
    int decimals;                 /* at a terminal */
    unsigned traits;
    unsigned extra; /* the bit that it needs in the layout, or 0 */
};

/* Some measures, by their place in the table. */
struct measure_list {
    size_t at[MOST_MEASURES], count;
};

/* In place of a seed's index: all the seeds of a chain together. */
#define ALL_SEEDS SIZE_MAX

/* What differs between the kinds of sweep. The last two may be NULL. */
struct sweep_kind {
    const char *units;                                 /* what --rows counts */
    const struct measure *(*measure_at)(size_t index); /* NULL past the last */

    /* A run calls these in order. `choose` comes before the plan and the input, and `prepare` after
     * both. `run` leaves an error with the cursor. --merge calls only `start` and `read_shard`. */
    void (*choose)(struct cursor_options *wanted);
    void (*prepare)(void);
    void (*start)(void);
    void (*run)(void);
    void (*read_shard)(struct shard *shard, uint64_t units);
    void (*end_totals)(void); /* before they are printed, or their shard is closed */

    /* Sets every measure's total, or NaN. The lines of texts are for ALL_SEEDS; their single seeds
     * only give a plot its band. */
    void (*fill)(size_t chain, size_t seed, double *values);
    uint64_t (*uncertain_rows)(size_t draw);
    void (*summarize)(void); /* the last words of a run that was complete */
};

extern const struct sweep_kind sweep_of_rows, sweep_of_texts;

extern struct sweep {
    const struct sweep_kind *kind;
    struct config *configs; /* one for each of the layout's chains */
    struct cursor cursor;
    struct shard_extent extent; /* `end` moves on with the results */
    struct shard shard;         /* its file is NULL without --partial */
    struct table_writer table;  /* for a kind's own cells */
    bool aligned;               /* the lines go to a terminal, in columns */

    /* The kind's measures. With --per-row or --per-text, they have a line's name and traits. */
    struct measure measures[MOST_MEASURES];
    size_t measure_count;
} sweep;

/* output.c: sends the results to stdout and a plot, or to a shard. */

/* Chooses the measures, and refuses now what could not be done at the end. It prints nothing.
 * Returns the extras that those measures need. */
unsigned sweep_output_open(void);

/* Whether the last of these names may be that of a score. */
bool score_name_fits(const struct words *names);

/* Takes the names, chooses the measures again, and begins the shard. */
void sweep_output_add_scores(struct words names);

/* Whether every write has succeeded so far. */
bool sweep_output_ok(void);

/* If the run is not `whole`, prints the totals so far and writes no file. */
bool sweep_output_close(bool whole);

/* `before` and `after` name the caller's columns on each side of the measures; NULL ends them. */
void print_heading(const char *const *before, const char *const *after);

/* A line is: print_setting, the caller's cells, print_measures, more cells, and print_line_end. */
void print_setting(size_t chain, size_t seed);
void print_flags(struct table_writer *table, size_t chain); /* a part of print_setting */
void print_seed(const char *key, size_t chain, uint64_t seed);
void print_measures(const double *values);
bool print_line_end(void);

/* At a terminal, lines wait to be aligned until this is called. */
bool print_waiting_lines(void);

bool is_printed(const char *measure);

/* A bar on stderr. It shows nothing until it is started; a `total` of 0 is not known. */
bool progress_is_wanted(void);
void progress_start(uint64_t total, const char *units);
void progress_show(uint64_t done);
void progress_clear(void); /* until it is next shown */

/* plot.c */

#define NO_COLUMN SIZE_MAX

struct plot_choice {
    bool has_x;       /* else the plot chooses one */
    size_t x_flag;    /* a column of the layout, one past the last for the seed, or NO_COLUMN */
    size_t x_measure; /* or NO_COLUMN */
    struct measure_list y;
};

/* Refuses a sweep that cannot be drawn. It needs no measures yet. */
void plot_arrange(const struct plot_choice *choice);
void plot_draw(const struct plot_choice *choice, FILE *out);

/* The results of one row, for rows.c. */

/* What is special about a draw, as bits. Shards store these values. */
enum mark {
    MARK_TOKEN_UNKNOWN = 1, /* a full row might have given another token */
    MARK_SHAPE_UNKNOWN = 2, /* or another shape */
    MARK_STOPS = 4,         /* the recorded token ends this setting's text */

    /* Only measures.c sets these. */
    MARK_CHANGE_UNKNOWN = 8, /* the token with or without the flags of --cost is not known */
    MARK_LOSS_UNKNOWN = 16,  /* likewise the shape */
    MARK_MASS_UNKNOWN = 32,  /* the row does not give the mass of its unlisted tokens */
    MARKS_UNCERTAIN =
        MARK_TOKEN_UNKNOWN | MARK_SHAPE_UNKNOWN | MARK_CHANGE_UNKNOWN | MARK_LOSS_UNKNOWN,
};

/* What a setting gave on a row when it was run alone. NaN is a value that is not known. */
struct isolated_cost {
    double eps_candidates, cpu_ns;
};

/* The arrays lie after it in memory, in this order. */
struct row_results {
    uint64_t number;
    int32_t recorded;
    struct raw_row raw;
    struct shape *shapes;
    struct candidate *draws;
    struct isolated_cost *costs; /* for each shown draw, with EXTRAS_ALONE */
    uint8_t *marks;              /* for each draw */

    /* Shards do not store these. */
    uint64_t helper_time; /* nanoseconds that other threads spent on this row */
    bool bad;             /* for at least one setting; `problem` says why */
    struct error problem;
};

size_t row_results_size(void);

static inline size_t shape_of(const struct sweep_chain *chain, size_t seed) {
    return chain->first_shape + (chain->shape_per_seed ? seed : 0);
}

/* workers.c: runs every setting on a row. */

/* Roughly the memory that they will take. */
double workers_bytes(void);

/* Returns whether a row's results depend on earlier rows. */
bool workers_start(void);

/* Starts every setting again, for the cursor's next sequence. */
void workers_start_sequence(void);

/* How many threads may call workers_row at once. If it is 1, the workers divide each row's settings
 * among the threads. */
unsigned workers_row_threads(void);

/* A bad row is not a failure: it sets `bad` in the results. */
bool workers_row(unsigned thread, const struct row *row, struct row_results *results);

/* A feed for cursor_seek: moves histories and generators past the row. */
bool workers_skip_row(void *unused, const struct row *row);

/* row_measures.c */

const struct measure *row_measure_at(size_t index);

/* Sets the values of a line of --per-row and its token, and returns its marks. */
unsigned row_measure(const struct row_results *row, size_t chain, size_t seed, double *values,
                     int32_t *drawn);

double row_totals_bytes(void);
void row_totals_start(void);

/* With --per-row, it only notes the marks. A setting that has stopped takes no row. */
void row_totals_add(const struct row_results *row);
bool row_totals_have_stopped(size_t chain);
void row_totals_resume(void); /* for the next sequence */

/* Writes the totals to a shard. If the shard is being read, adds its totals to these. */
void row_totals_transfer(struct shard *shard);
void row_totals_fill(size_t chain, size_t seed, double *values);
uint64_t row_totals_uncertain(size_t draw);

/* Says why some values are empty. */
void row_totals_note(void);

/* text_measures.c */

/* Shards store these numbers. */
enum text_ending { ENDS_AT_STOP_ID, ENDS_AT_STOP_STRING, ENDS_AT_LIMIT, ENDS_WITH_RUNNER };

enum { SYMPTOMS_KNOWN = 1 << 7 };

/* What a chain wrote after one prompt with one seed. */
struct swept_text {
    size_t chain, seed; /* places in the layout, and among that chain's seeds */
    struct ids tokens;  /* with the stop id */
    double log_prob;    /* of those tokens, under the raw rows */
    enum text_ending ending;
    unsigned symptoms; /* a bit for each kind, and SYMPTOMS_KNOWN, which older files lack */
    double scores[MOST_SCORES];

    /* These are borrowed. */
    struct piece words;   /* the tokens as text */
    size_t stop_length;   /* of their end, which is the text of the stop id */
    struct piece prompt;  /* empty for the runner's own */
    struct piece command; /* repeats the text alone */
};

static inline struct piece piece_or_empty(const char *text) {
    return (struct piece){text ? text : "", text ? strlen(text) : 0};
}

const struct measure *text_measure_at(size_t index);
void text_measure(const struct swept_text *text, double *values);

/* The memory that the totals can come to take. */
double text_totals_bytes(double chains, double draws, double prompts, double tokens_a_text);
void text_totals_start(void);

/* `texts` are one prompt's, one for each draw. */
void text_totals_add(const struct swept_text *texts);
void text_totals_end(void);
void text_totals_fill(size_t chain, size_t seed, double *values);

/* text_results.c */

extern const char *const text_endings[];

/* An empty text for each draw. */
struct swept_text *swept_texts_new(void);

void text_results_start(void);
void text_results_start_scorer(void);
void text_results_read(struct shard *shard, uint64_t prompts);

/* The texts of a prompt come together, in any order. */
bool text_results_add(const struct swept_text *text, const struct prompt *prompt);

/* Waits for the last scores. Lines of --per-text whose scores never come are printed without. */
bool text_results_finish(void);

/* scorer.c. The other two call `take` with the scores of each text, in order, as they come. */

void scorer_start(bool (*take)(const double *scores));
bool scorer_send(const struct swept_text *text, const struct prompt *prompt);
bool scorer_finish(void); /* also after a failure, or if it was never started */

/* text_file.c. A text's `place` is its draw. */

/* What the file held at the start. */
extern struct stored_texts {
    uint64_t count;     /* of the prompts of this run */
    const char *runner; /* its flags */
    const char *header; /* its JSON; NULL if the file has no text at all */
    uint64_t seed;      /* of the first line, or 0 */
    bool has_words;
} stored_texts;

/* Checks every line, and notes where the texts of prompts `first` to `end` - 1 are. */
void text_file_open(uint64_t first, uint64_t end);

/* Refuses a file of another sweep. texts_check_file, in texts.c, calls it once there is a plan. */
void text_file_check(uint64_t identity, const char *runner);
void texts_check_file(void);

/* False if the file does not have that text. */
bool text_file_take(uint64_t prompt, size_t place, struct swept_text *text,
                    struct generated *words);

void text_file_prepare_to_add(void);
bool text_file_add(uint64_t prompt, size_t place, const struct swept_text *text);

#endif
