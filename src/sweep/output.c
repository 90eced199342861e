/* Where a sweep's results go: the choice of measures, the lines on stdout, the file of --plot or
 * --partial, and the progress bar. */
#include "cli/write.h"
#include "input/config.h"
#include "sweep/sweep.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/ioctl.h>
#include <unistd.h>

static struct {
    struct measure_list printed;
    struct page page;
    struct aligned_table terminal;
    size_t waiting_lines;
    bool quote_seeds;
    char **prefixes;  /* for each chain, its cells before the seed */
    bool names_order; /* --columns does */
    size_t chain;     /* of the line at hand */
    struct plot_choice plot_choice;
    FILE *plot;
} output;

/* The measures that --columns, --plot-x and --plot-y name. */

#define BLANKS " \t\r\n"

/* In lower case, and without leading dashes. */
static struct phrase identifier(const char *text, size_t length) {
    size_t dashes = strspn(text, "-") < length ? strspn(text, "-") : 0;
    struct phrase name = {""};
    for (size_t i = dashes; i < length && i - dashes < sizeof name.text - 1; i++)
        name.text[i - dashes] = (char)(text[i] == '-' ? '_' : tolower((unsigned char)text[i]));
    return name;
}

/* A flag as an identifier that pandas, SQL and jq take without quotes. */
static struct phrase column_of_flag(const char *flag) {
    const char *name = strcmp(flag, "as") == 0 ? "engine" : flag;
    return identifier(name, strlen(name));
}

/* The layout's column of that name, one past the last for the seed, or NO_COLUMN. */
static size_t find_flag(const char *name) {
    for (size_t i = 0; i < layout.columns.count; i++)
        if (strcmp(column_of_flag(layout.columns.at[i]).text, column_of_flag(name).text) == 0)
            return i;
    return strcmp(name, "seed") == 0 ? layout.columns.count : NO_COLUMN;
}

static void list_measures(void) {
    for (const struct measure *listed; (listed = sweep.kind->measure_at(sweep.measure_count));) {
        struct measure *measure = &sweep.measures[sweep.measure_count++];
        *measure = *listed;
        measure->traits |= listed->traits & IS_SYMPTOM && !layout.follows ? IS_OPTIONAL : 0;
        if (layout.per_line) {
            measure->name = listed->line_name;
            measure->traits |= (listed->traits & WHOLE_IN_LINE ? IS_WHOLE : 0) |
                               (listed->traits & OPTIONAL_IN_LINE ? IS_OPTIONAL : 0);
        }
    }
}

/* What this sweep lacks for the measure, or NULL. */
static const char *lack_of(const struct measure *measure) {
    if (measure->extra & ~layout.extras)
        return "shards that were run with it in their --columns";
    return measure->traits & NEEDS_COST && !layout.cost ? "--cost" : NULL;
}

static void add_measure(struct measure_list *list, size_t measure) {
    for (size_t i = 0; i < list->count; i++)
        if (list->at[i] == measure)
            return;
    if (measure != NO_COLUMN)
        list->at[list->count++] = measure;
}

/* Adds the measures that this sweep can give, if their traits in `mask` are `traits`. */
static void add_those(struct measure_list *list, unsigned mask, unsigned traits) {
    for (size_t i = 0; i < sweep.measure_count; i++) {
        const struct measure *measure = &sweep.measures[i];
        if (measure->name && !lack_of(measure) && (measure->traits & mask) == traits)
            add_measure(list, i);
    }
}

/* Until the scorer has printed a line, any name may be that of a score. */
static bool awaits_scores(void) {
    return sweep_options.score && !layout.scores.count;
}

/* NO_COLUMN if it is not known yet. */
static size_t find_measure(const char *option, const char *name, const char *expected) {
    char names[MOST_MEASURES * sizeof(struct phrase)] = "";
    for (size_t i = 0, length = 0; i < sweep.measure_count; i++) {
        const struct measure *measure = &sweep.measures[i];
        if (!measure->name)
            continue;
        if (strcmp(identifier(measure->name, strlen(measure->name)).text, name) == 0) {
            if (lack_of(measure))
                die("%s: %s needs %s", option, name, lack_of(measure));
            return i;
        }
        length += (size_t)snprintf(names + length, sizeof names - length, "%s%s",
                                   length ? ", " : "", measure->name);
    }
    if (awaits_scores())
        return NO_COLUMN;
    die("%s: '%s' is not %s; the measures are %s", option, name, expected, names);
}

/* The usual measures are those with the `usual` traits that are not optional. A list that starts
 * with + adds to them. Columns that are always printed may be named too. */
static struct measure_list read_list(const char *option, const char *text, unsigned usual) {
    struct measure_list list = {0};
    if (!text || text[strspn(text, BLANKS)] == '+')
        add_those(&list, usual | IS_OPTIONAL, usual);
    while (text && *(text += strspn(text, ",;+" BLANKS))) {
        size_t length = strcspn(text, ",;" BLANKS);
        struct phrase name = identifier(text, length);
        bool is_key =
            find_flag(name.text) != NO_COLUMN || (layout.per_line && strcmp(name.text, "row") == 0);
        if (strcmp(name.text, "all") == 0)
            add_those(&list, 0, 0);
        else if (strcmp(name.text, "order") == 0)
            output.names_order = true;
        else if (!is_key)
            add_measure(&list, find_measure(option, name.text, "a measure"));
        text += length;
    }
    if (!list.count && !awaits_scores())
        die("%s: name at least one measure", option);
    return list;
}

static struct plot_choice choose_plot(bool has_columns) {
    const char *x = sweep_options.plot_x, *y = sweep_options.plot_y;
    const char *path = sweep_options.plot, *suffix = path ? strrchr(path, '.') : NULL;
    struct plot_choice choice = {.x_flag = NO_COLUMN, .x_measure = NO_COLUMN};
    if (!path && (x || y))
        die("--plot-%c needs --plot FILE.svg", x ? 'x' : 'y');
    if (!path)
        return choice;
    if (layout.per_line)
        die("--plot draws the totals, so it cannot be used with --per-%s",
            layout.of_texts ? "text" : "row");
    struct phrase name = identifier(x ? x : "", x ? strlen(x) : 0);
    if (x && (choice.x_flag = find_flag(name.text)) == NO_COLUMN)
        choice.x_measure = find_measure("--plot-x", name.text, "a measure or a flag of this sweep");
    choice.has_x = x;
    choice.y = !y && has_columns
                   ? output.printed
                   : read_list("--plot-y", y, layout.scores.count ? IS_SCORE : IS_PLOTTED);
    if (!suffix || strcasecmp(suffix, ".svg") != 0)
        die("--plot writes SVG, and '%s' does not end in .svg", path);
    return choice;
}

bool is_printed(const char *measure) {
    for (size_t i = 0; i < output.printed.count; i++)
        if (strcmp(sweep.measures[output.printed.at[i]].name, measure) == 0)
            return true;
    return false;
}

/* The lines. Each has a setting's flags, and then the chosen measures. */

/* Readers of JSON round whole numbers from here on. */
#define JSON_LIMIT (UINT64_C(1) << 53)

/* At a terminal, this many lines are aligned at a time. */
enum { BATCH_LINES = 10000 };

static bool is_literal(const char *flag, const char *cell) {
    if (strcmp(flag, "ignore-eos") == 0)
        return strcmp(cell, "true") == 0 || strcmp(cell, "false") == 0;
    return param_is_number(param_named(flag)) && !cell[strspn(cell, "0123456789.e+-")];
}

void print_flags(struct table_writer *table, size_t chain) {
    for (size_t i = 0; i < layout.columns.count; i++) {
        const char *flag = layout.columns.at[i], *cell = cell_of(chain, i);
        struct phrase name = column_of_flag(flag);
        if (!*cell || is_literal(flag, cell))
            table_literal(table, name.text, *cell ? cell : NULL);
        else
            table_text(table, name.text, (struct piece){cell, strlen(cell)}, false);
    }
}

static void make_prefixes(void) {
    size_t length;
    output.prefixes = xcalloc(layout.shown, sizeof *output.prefixes);
    struct table_writer table = {.out = open_memstream(output.prefixes, &length),
                                 .format = sweep.table.format};
    for (size_t chain = 0; table.out && chain < layout.shown; chain++) {
        print_flags(&table, chain);
        table_end_prefix(&table);
    }
    must((table.out && !(ferror(table.out) | fclose(table.out))) || fail_memory(&failure));
    for (size_t chain = 1; chain < layout.shown; chain++)
        output.prefixes[chain] = strchr(output.prefixes[chain - 1], 0) + 1;
}

static void open_table(void) {
    int format = sweep_options.format;
    sweep.aligned = format < 0 && isatty(STDOUT_FILENO);
    if (sweep.aligned) {
        output.page = page_of(NULL);
        aligned_begin(&output.terminal, &output.page, NULL, NULL);
    }
    sweep.table =
        (struct table_writer){.out = sweep.aligned ? output.terminal.out : stdout,
                              .format = format < 0 ? TABLE_TSV : (enum table_format)format};
    for (size_t i = 0; format == TABLE_JSONL && i < layout.seeds.count; i++)
        output.quote_seeds |= layout.seeds.at[i] >= JSON_LIMIT;
    make_prefixes();
}

/* Whether a line has all the seeds of a chain together. */
static bool is_pooled(void) {
    return layout.of_texts && !layout.per_line;
}

/* Scripts count on the columns of a dump's TSV and CSV, so there the order goes to stderr. */
static bool prints_order(void) {
    return layout.orders.count && (layout.of_texts || (sweep.aligned && !layout.per_line) ||
                                   output.names_order || sweep.table.format == TABLE_JSONL);
}

void print_heading(const char *const *before, const char *const *after) {
    for (size_t i = 0; i < layout.columns.count; i++)
        table_heading(&sweep.table, column_of_flag(layout.columns.at[i]).text);
    if (!is_pooled())
        table_heading(&sweep.table, "seed");
    while (*before)
        table_heading(&sweep.table, *before++);
    for (size_t i = 0; i < output.printed.count; i++)
        table_heading(&sweep.table, sweep.measures[output.printed.at[i]].name);
    while (*after)
        table_heading(&sweep.table, *after++);
    char orders[sizeof(struct error)] = "";
    orders_summarize(orders, sizeof orders);
    if (prints_order())
        table_heading(&sweep.table, "order");
    else if (*orders && !options.quiet)
        report("the order is %s", orders);
    table_end_row(&sweep.table);
}

void print_seed(const char *key, size_t chain, uint64_t seed) {
    char text[24];
    snprintf(text, sizeof text, output.quote_seeds ? "\"%" PRIu64 "\"" : "%" PRIu64, seed);
    table_literal(&sweep.table, key, layout.chains[chain].seedless ? NULL : text);
}

void print_setting(size_t chain, size_t seed) {
    output.chain = chain;
    table_prefix(&sweep.table, output.prefixes[chain]);
    if (seed != ALL_SEEDS)
        print_seed("seed", chain, seed_of(chain, seed));
}

/* A value that is not 0 is never shown as 0. */
static struct phrase rounded(double value, int decimals) {
    double size = fabs(value);
    if (size >= 1e9 || (size > 0 && size < pow(10, -decimals) / 2))
        return phrase_of("%.0e", value);
    return phrase_of("%.*f", decimals, value + 0.0);
}

void print_measures(const double *values) {
    for (size_t i = 0; i < output.printed.count; i++) {
        const struct measure *measure = &sweep.measures[output.printed.at[i]];
        double value = values[output.printed.at[i]];
        if (measure->traits & IS_WHOLE && isfinite(value))
            table_int(&sweep.table, measure->name, llround(value));
        else if (sweep.aligned && isfinite(value))
            table_literal(&sweep.table, measure->name, rounded(value, measure->decimals).text);
        else
            table_real(&sweep.table, measure->name, value);
    }
}

bool print_waiting_lines(void) {
    output.waiting_lines = 0;
    if (sweep.aligned)
        aligned_show(&output.terminal);
    return sweep_output_ok();
}

bool print_line_end(void) {
    if (prints_order())
        table_text(&sweep.table, "order",
                   piece_or_empty(layout.orders.at[layout.chains[output.chain].order]), false);
    table_end_row(&sweep.table);
    return ++output.waiting_lines < BATCH_LINES ? sweep_output_ok() : print_waiting_lines();
}

/* The columns of a terminal, or 0. */
static int terminal_width(int descriptor) {
    struct winsize window;
    return ioctl(descriptor, TIOCGWINSZ, &window) == 0 ? window.ws_col : 0;
}

/* A last column counts each line's uncertain rows: in JSON always, and elsewhere if there are any.
 */
static bool print_totals(void) {
    const struct sweep_kind *kind = sweep.kind;
    double values[MOST_MEASURES];
    bool uncertain = kind->uncertain_rows && sweep.table.format == TABLE_JSONL;
    for (size_t i = 0; kind->uncertain_rows && i < layout.shown_draws; i++)
        uncertain |= kind->uncertain_rows(i) > 0;
    output.terminal.width = sweep.aligned ? (size_t)terminal_width(STDOUT_FILENO) : 0;
    output.terminal.key_columns = layout.columns.count + !is_pooled();
    print_heading((const char *[]){NULL}, (const char *[]){uncertain ? "uncertain" : NULL, NULL});
    for (size_t chain = 0, line = 0; chain < layout.shown; chain++) {
        for (size_t i = 0; i < (is_pooled() ? 1 : layout.chains[chain].seed_count); i++) {
            size_t seed = is_pooled() ? ALL_SEEDS : i;
            kind->fill(chain, seed, values);
            print_setting(chain, seed);
            print_measures(values);
            if (uncertain)
                table_uint(&sweep.table, "uncertain", kind->uncertain_rows(line++));
            if (!print_line_end())
                return false;
        }
    }
    return print_waiting_lines() && (fflush(stdout) == 0 || sweep_output_ok());
}

/* Opening and closing. */

enum { LONGEST_SCORE_NAME = 40 };

/* A shard keeps its --columns for --merge, in one spelling. */
static void store_columns(void) {
    char names[MOST_MEASURES * sizeof(struct phrase)];
    for (size_t i = 0, length = 0; i < output.printed.count; i++)
        length += (size_t)snprintf(names + length, sizeof names - length, "%s,",
                                   sweep.measures[output.printed.at[i]].name);
    words_append(&layout.chosen, "%s%s", names, output.names_order ? "order" : "");
}

static void choose_measures(void) {
    const char *columns = sweep_options.columns;
    if (!columns && layout.chosen.count)
        columns = layout.chosen.at[0];
    list_measures();
    output.printed = read_list("--columns", columns, 0);
    output.plot_choice = choose_plot(columns);
}

/* A score also brings the column NAME_se. */
static bool is_same_column(const char *score, const char *column) {
    struct phrase a = identifier(score, strlen(score)), b = identifier(column, strlen(column));
    return strcmp(a.text, b.text) == 0 || strcmp(phrase_of("%.70s_se", a.text).text, b.text) == 0;
}

bool score_name_fits(const struct words *names) {
    const char *name = names->at[names->count - 1];
    size_t length = strlen(name);
    struct phrase column = identifier(name, length);
    if (!islower((unsigned char)*column.text) || *name == '-' || length > LONGEST_SCORE_NAME ||
        strspn(column.text, "abcdefghijklmnopqrstuvwxyz0123456789_.@") < length)
        return fail(
            &failure,
            "a score's name starts with a letter, and has up to %d letters, digits or any of _-.@",
            LONGEST_SCORE_NAME);
    bool taken =
        find_flag(column.text) != NO_COLUMN ||
        name_in("all order prompt run_seed end tokens text prompt_text command", column.text);
    for (size_t i = 0; i < sweep.measure_count; i++)
        taken |= is_same_column(name, sweep.kind->measure_at(i)->name);
    for (size_t i = 0; i + 1 < names->count; i++)
        taken |= is_same_column(name, names->at[i]) || is_same_column(names->at[i], name);
    return !taken || fail(&failure, "\"%s\" is the name of another column", name);
}

void sweep_output_add_scores(struct words names) {
    layout.scores = names;
    choose_measures();
    if (sweep.shard.file)
        shard_begin(&sweep.shard);
}

unsigned sweep_output_open(void) {
    const struct plot_choice *plot = &output.plot_choice;
    choose_measures();
    if (sweep_options.partial && sweep_options.columns)
        store_columns();
    if (sweep_options.partial)
        sweep.shard.file = outfile_open(sweep_options.partial, "SWEEP/");
    else
        open_table();
    if (sweep_options.plot) {
        plot_arrange(plot);
        output.plot = outfile_open(sweep_options.plot, "<");
    }
    unsigned extras = plot->x_measure == NO_COLUMN ? 0 : sweep.measures[plot->x_measure].extra;
    for (size_t i = 0; i < plot->y.count; i++)
        extras |= sweep.measures[plot->y.at[i]].extra;
    for (size_t i = 0; i < output.printed.count; i++)
        extras |= sweep.measures[output.printed.at[i]].extra;
    return extras;
}

bool sweep_output_ok(void) {
    return sweep.shard.file ? outfile_ok(&failure) : stdout_ok(&failure);
}

bool sweep_output_close(bool whole) {
    if (!whole &&
        (sweep.shard.file || (!layout.per_line && sweep.extent.end == sweep.extent.first)))
        return true;
    if (!layout.per_line)
        sweep.kind->end_totals();
    if (sweep.shard.file) {
        shard_end(&sweep.shard);
        return outfile_finish(&failure);
    }
    if (layout.per_line)
        return !sweep.aligned || print_waiting_lines();
    /* A failed write to stdout leaves an old plot alone, unless the reader only stopped early, as
     * head(1) does. */
    bool printed = print_totals();
    if (!whole || !sweep_options.plot || (!printed && errno != EPIPE))
        return printed;
    plot_draw(&output.plot_choice, output.plot);
    return outfile_finish(&failure) && printed;
}

/* The progress bar. */

/* Nanoseconds before the first bar, so that a short run shows none, and between bars. */
#define PAUSE 200000000

enum { BAR_WIDTH = 24 };

static struct progress {
    const char *units; /* NULL until it is started */
    uint64_t total, start, next_draw;
    bool drawn;
} progress;

/* Stderr must be a terminal that can redraw a line, and no lines may be coming to it. */
bool progress_is_wanted(void) {
    const char *terminal = getenv("TERM");
    return !options.quiet && isatty(STDERR_FILENO) &&
           !(terminal && strcmp(terminal, "dumb") == 0) &&
           !(layout.per_line && !sweep.shard.file && isatty(STDOUT_FILENO));
}

void progress_start(uint64_t total, const char *units) {
    uint64_t now = clock_ns();
    progress = (struct progress){units, total, now, now + PAUSE, false};
}

static struct phrase duration_of(double seconds) {
    unsigned whole = seconds < 1e9 ? (unsigned)(seconds + 0.5) : 1000000000;
    return whole < 3600 ? phrase_of("%u:%02u", whole / 60, whole % 60)
                        : phrase_of("%u:%02u:%02u", whole / 3600, whole / 60 % 60, whole % 60);
}

/* What matters most comes first, since a narrow terminal loses the end. */
void progress_show(uint64_t done) {
    uint64_t now = progress.units ? clock_ns() : 0;
    if (!progress.units || now < progress.next_draw)
        return;
    char line[256], bar[BAR_WIDTH + 1] = "";
    double seconds = (double)(now - progress.start) / 1e9;
    if (done > progress.total) {
        snprintf(line, sizeof line, "%" PRIu64 " %s in %s, %.1f a second", done, progress.units,
                 duration_of(seconds).text, (double)done / seconds);
    } else {
        double share = (double)done / (double)progress.total;
        memset(bar, '.', BAR_WIDTH);
        memset(bar, '#', (size_t)(share * BAR_WIDTH));
        snprintf(line, sizeof line, "%3d%% %s left [%s] %" PRIu64 " of %" PRIu64 " %s",
                 (int)(100 * share), duration_of(seconds / share - seconds).text, bar, done,
                 progress.total, progress.units);
    }
    int width = terminal_width(STDERR_FILENO);
    fprintf(stderr, "\r%.*s\033[K", width ? width - 1 : 79, line);
    fflush(stderr);
    progress.next_draw = now + PAUSE;
    progress.drawn = true;
}

void progress_clear(void) {
    if (progress.drawn) {
        fputs("\r\033[K", stderr);
        fflush(stderr);
    }
    progress.drawn = false;
}
