/* The measures of a sweep of dumps. */
#include "sweep/sweep.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* The low bits of a bin, which hold a count of tokens. */
#define KEPT_BITS 25
#define KEPT_MASK ((UINT64_C(1) << KEPT_BITS) - 1)

/* Enough for any count of tokens that fits in those bits. */
#define MOST_BINS (64 * (KEPT_BITS - 5))

/* Two masses that differ by less than this differ only by rounding. */
#define MASS_NOISE 1e-13

struct setting_result outcome_of(const struct sweep_layout *layout, const struct row_results *row,
                                 size_t index, size_t seed) {
    struct results results = layout_results(layout, row);
    const struct sweep_chain *chain = &layout->chains[index];
    struct candidate draw = results.draws[chain->first_draw + seed];
    struct setting_result outcome = {
        .token = draw.token,
        .shape = results.shapes[layout_shape(chain, seed)],
        .log_prob = (double)draw.logit - row->raw.top.logit - row->raw.log_weight,
        .alone = {NAN, NAN},
        .recorded = row->recorded != NO_TOKEN,
        .top = draw.token == row->raw.top.token,
        .agrees = draw.token == row->recorded,
        .marks = layout_marks(layout, row)[chain->first_draw + seed],
    };
    if (draw.token != NO_TOKEN && isnan(outcome.log_prob))
        outcome.marks |= MARK_MASS_UNKNOWN;
    if (layout->extras & EXTRAS_ALONE) {
        const struct isolated_cost *alone = layout_alone(layout, row) + chain->first_draw;
        outcome.alone = (struct isolated_cost){
            alone[chain->shape_per_seed ? seed : 0].eps_candidates, alone[seed].cpu_ns};
    }
    if (layout->cost) {
        const struct sweep_chain *without = chain + layout->shown;
        double lost = results.shapes[layout_shape(without, seed)].mass - outcome.shape.mass;
        outcome.lost_mass = fabs(lost) < MASS_NOISE ? 0 : lost;
        int32_t other = results.draws[without->first_draw + seed].token;
        outcome.changed = other != draw.token;
        unsigned either = outcome.marks | layout_marks(layout, row)[without->first_draw + seed];
        outcome.marks |= (either & MARK_TOKEN_UNKNOWN ? MARK_CHANGE_UNKNOWN : 0) |
                         (either & MARK_SHAPE_UNKNOWN ? MARK_LOSS_UNKNOWN : 0);
        outcome.token = other == NO_TOKEN ? NO_TOKEN : draw.token;
    }
    return outcome;
}

/* The marks under which a measure is not known. */
static unsigned measure_doubts(enum measure measure) {
    static const unsigned doubts[MEASURE_COUNT] = {
        [MEASURE_KEPT_MEAN] = MARK_SHAPE_UNKNOWN,
        [MEASURE_KEPT_MEDIAN] = MARK_SHAPE_UNKNOWN,
        [MEASURE_KEPT_MAX] = MARK_SHAPE_UNKNOWN,
        [MEASURE_MASS] = MARK_SHAPE_UNKNOWN | MARK_MASS_UNKNOWN,
        [MEASURE_ENTROPY] = MARK_SHAPE_UNKNOWN,
        [MEASURE_TOP_SHARE] = MARK_TOKEN_UNKNOWN,
        [MEASURE_LOG_PROB] = MARK_TOKEN_UNKNOWN | MARK_MASS_UNKNOWN,
        [MEASURE_LOST_MASS] = MARK_LOSS_UNKNOWN | MARK_MASS_UNKNOWN,
        [MEASURE_LOST_MASS_MAX] = MARK_LOSS_UNKNOWN | MARK_MASS_UNKNOWN,
        [MEASURE_CHANGED] = MARK_CHANGE_UNKNOWN,
        [MEASURE_AGREEMENT] = MARK_TOKEN_UNKNOWN,
        [MEASURE_RECORDED_KEPT] = MARK_SHAPE_UNKNOWN,
        [MEASURE_RECORDED_LOG_PROB] = MARK_SHAPE_UNKNOWN,
    };
    return doubts[measure];
}

static void add_word(struct exact *sum, size_t place, uint64_t word) {
    for (; word && place < 4; place++)
        word = __builtin_add_overflow(sum->word[place], word, &sum->word[place]);
}

/* The term must not be negative; NaN counts as 0. It is below 2^130, as is any difference of two
 * floats. */
static void add_term(struct exact *sum, double term) {
    if (!(term >= 0x1p11)) {
        add_word(sum, 0, term > 0 ? (uint64_t)(int64_t)(term * 0x1p52) : 0);
        return;
    }
    int exponent;
    uint64_t digits = (uint64_t)(frexp(fmin(term, 0x1p130), &exponent) * 0x1p53);
    size_t shift = (size_t)exponent - 1;
    add_word(sum, shift / 64, digits << shift % 64);
    add_word(sum, shift / 64 + 1, digits >> 1 >> (63 - shift % 64));
}

static void add_exact(struct exact *sum, const struct exact *more) {
    for (size_t i = 0; i < 4; i++)
        add_word(sum, i, more->word[i]);
}

static double value_of(const struct exact *sum) {
    double value = 0;
    for (size_t i = 4; i--;)
        value = value * 0x1p64 + (double)sum->word[i];
    return value * 0x1p-52;
}

static size_t bin_of(uint32_t kept) {
    int dropped = kept < 128 ? 0 : 25 - __builtin_clz(kept);
    return 64 * (size_t)dropped + (kept >> dropped);
}

static size_t bin_count_of(const struct sweep_layout *layout) {
    return (bin_of(layout->vocab_size) | 63) + 1;
}

/* Bins are stored in groups of 64, with the same group of all shapes together. So the pages of a
 * group that no row reaches are never touched. */
static uint64_t *totals_bin(const struct totals *totals, size_t shape, size_t bin) {
    return &totals->bins[(bin / 64 * totals->layout->shown_shapes + shape) * 64 + bin % 64];
}

double totals_bytes(const struct sweep_layout *layout) {
    size_t shape_size = sizeof(struct shape_total) + bin_count_of(layout) * sizeof(uint64_t);
    size_t draw_size = sizeof(struct draw_total) + sizeof(struct mark_total) +
                       (layout->extras ? sizeof(struct extra_total) : 0);
    return (double)(layout->shown_shapes * shape_size + layout->shown_draws * draw_size);
}

bool totals_init(struct totals *totals, const struct sweep_layout *layout, struct error *error) {
    *totals = (struct totals){.layout = layout, .bin_count = bin_count_of(layout)};
    if (!(totals->marks = calloc(layout->shown_draws, sizeof *totals->marks)))
        return fail_memory(error);
    if (layout->per_row)
        return true;
    totals->shapes = calloc(layout->shown_shapes, sizeof *totals->shapes);
    totals->draws = calloc(layout->shown_draws, sizeof *totals->draws);
    totals->bins = calloc(layout->shown_shapes, totals->bin_count * sizeof *totals->bins);
    totals->extras = layout->extras ? calloc(layout->shown_draws, sizeof *totals->extras) : NULL;
    return (totals->shapes && totals->draws && totals->bins &&
            (totals->extras || !layout->extras)) ||
           fail_memory(error);
}

void totals_free(struct totals *totals) {
    free(totals->shapes);
    free(totals->draws);
    free(totals->extras);
    free(totals->marks);
    free(totals->bins);
    *totals = (struct totals){0};
}

static void add_bin(uint64_t *bin, uint64_t more) {
    uint64_t own = *bin & KEPT_MASK, other = more & KEPT_MASK;
    *bin = *bin + more - (own < other ? own : other);
}

static void add_shape(struct shape_total *total, const struct shape_total *more) {
    total->rows += more->rows;
    total->kept += more->kept;
    add_exact(&total->mass, &more->mass);
    add_exact(&total->entropy, &more->entropy);
    add_exact(&total->lost, &more->lost);
    add_exact(&total->gained, &more->gained);
    total->most_lost = fmax(total->most_lost, more->most_lost);
}

static void add_draw(struct draw_total *total, const struct draw_total *more) {
    total->top += more->top;
    total->recorded += more->recorded;
    total->agreeing += more->agreeing;
    total->changed += more->changed;
    add_exact(&total->negative_log_prob, &more->negative_log_prob);
}

static void add_extra(struct extra_total *total, const struct extra_total *more) {
    total->recorded_kept += more->recorded_kept;
    add_exact(&total->negative_recorded_log_p, &more->negative_recorded_log_p);
    total->eps_candidates += more->eps_candidates;
    total->cpu_ns += more->cpu_ns;
    total->rows_without_eps += more->rows_without_eps;
    total->rows_without_cpu += more->rows_without_cpu;
}

bool totals_has_stopped(const struct totals *totals, size_t chain) {
    return totals->marks[totals->layout->chains[chain].first_draw].marks & MARK_STOPS;
}

static void transfer_shape(struct totals *totals, size_t index, bool adds, struct shard *shard) {
    struct shape_total total = totals->shapes[index];
    uint64_t bins[MOST_BINS] = {0};
    for (size_t bin = 0; !shard->reading && bin < totals->bin_count; bin++)
        bins[bin] = *totals_bin(totals, index, bin);
    shard_shape_total(shard, &total, bins, totals->bin_count);
    if (adds)
        add_shape(&totals->shapes[index], &total);
    for (size_t bin = 0; adds && bin < totals->bin_count; bin++)
        if (bins[bin])
            add_bin(totals_bin(totals, index, bin), bins[bin]);
}

/* The marks come last, so until then they say which settings an earlier shard has stopped. */
void totals_transfer(struct totals *totals, struct shard *shard) {
    const struct sweep_layout *layout = totals->layout;
    for (size_t i = 0; i < layout->shown; i++) {
        const struct sweep_chain *chain = &layout->chains[i];
        for (size_t shape = chain->first_shape; shape <= layout_shape(chain, chain->seed_count - 1);
             shape++)
            transfer_shape(totals, shape, shard->reading && !totals_has_stopped(totals, i), shard);
    }
    for (size_t i = 0; i < layout->shown_draws; i++) {
        bool adds = shard->reading && !(totals->marks[i].marks & MARK_STOPS);
        struct draw_total total = totals->draws[i];
        shard_draw_total(shard, &total);
        if (adds)
            add_draw(&totals->draws[i], &total);
        if (!totals->extras)
            continue;
        struct extra_total extra = totals->extras[i];
        shard_extra_total(shard, &extra);
        if (adds)
            add_extra(&totals->extras[i], &extra);
    }
    for (size_t i = 0; layout->extras & EXTRA_MARKS && i < layout->shown_draws; i++) {
        struct mark_total *total = &totals->marks[i], more = *total;
        shard_bytes(shard, &more, sizeof more);
        if (shard->reading && !(total->marks & MARK_STOPS))
            *total = (struct mark_total){total->marks | more.marks,
                                         total->uncertain_rows + more.uncertain_rows};
    }
}

static void count_shape(struct totals *totals, size_t index, const struct setting_result *outcome) {
    struct shape_total *total = &totals->shapes[index];
    uint32_t kept = outcome->shape.kept;
    total->rows++;
    total->kept += kept;
    add_term(&total->mass, outcome->shape.mass);
    add_term(&total->entropy, outcome->shape.entropy);
    add_term(outcome->lost_mass < 0 ? &total->gained : &total->lost, fabs(outcome->lost_mass));
    if (outcome->lost_mass > total->most_lost)
        total->most_lost = outcome->lost_mass;
    add_bin(totals_bin(totals, index, bin_of(kept)), KEPT_MASK + 1 + kept);
}

static void count_extras(struct extra_total *total, const struct setting_result *outcome) {
    if (outcome->shape.recorded_log_p > -INFINITY) {
        total->recorded_kept++;
        add_term(&total->negative_recorded_log_p, -outcome->shape.recorded_log_p);
    }
    total->eps_candidates += (uint64_t)fmax(outcome->alone.eps_candidates, 0);
    total->cpu_ns += (uint64_t)fmax(outcome->alone.cpu_ns, 0);
    total->rows_without_eps += isnan(outcome->alone.eps_candidates) != 0;
    total->rows_without_cpu += isnan(outcome->alone.cpu_ns) != 0;
}

void totals_add_row(struct totals *totals, const struct row_results *row) {
    const struct sweep_layout *layout = totals->layout;
    for (size_t index = 0; index < layout->shown; index++) {
        const struct sweep_chain *chain = &layout->chains[index];
        if (totals_has_stopped(totals, index))
            continue;
        for (size_t seed = 0; seed < chain->seed_count; seed++) {
            struct setting_result outcome = outcome_of(layout, row, index, seed);
            if (outcome.marks) {
                struct mark_total *marks = &totals->marks[chain->first_draw + seed];
                marks->marks |= outcome.marks;
                marks->uncertain_rows += (outcome.marks & MARKS_UNCERTAIN) != 0;
            }
            if (outcome.token == NO_TOKEN || layout->per_row)
                continue;
            struct draw_total *total = &totals->draws[chain->first_draw + seed];
            if (seed == 0 || chain->shape_per_seed)
                count_shape(totals, layout_shape(chain, seed), &outcome);
            total->top += outcome.top;
            total->recorded += outcome.recorded;
            total->agreeing += outcome.agrees;
            total->changed += outcome.changed;
            add_term(&total->negative_log_prob, -outcome.log_prob);
            if (totals->extras)
                count_extras(&totals->extras[chain->first_draw + seed], &outcome);
        }
    }
}

/* Sorts the rows by tokens kept, and returns the greatest count in the bin of row `place`. */
static double kept_at(const struct totals *totals, size_t shape, uint64_t place) {
    uint64_t passed = 0;
    for (size_t i = 0; i < totals->bin_count; i++) {
        uint64_t bin = *totals_bin(totals, shape, i);
        if ((passed += bin >> KEPT_BITS) > place)
            return (double)(bin & KEPT_MASK);
    }
    return NAN;
}

static double mean(double sum, uint64_t count) {
    return count ? sum / (double)count : NAN;
}

static void measure_shape(const struct totals *totals, size_t index, double *values) {
    const struct shape_total *total = &totals->shapes[index];
    uint64_t rows = total->rows;
    values[MEASURE_ROWS] = (double)rows;
    values[MEASURE_KEPT_MEAN] = mean((double)total->kept, rows);
    values[MEASURE_KEPT_MEDIAN] =
        (kept_at(totals, index, (rows - 1) / 2) + kept_at(totals, index, rows / 2)) / 2;
    values[MEASURE_KEPT_MAX] = kept_at(totals, index, rows - 1);
    values[MEASURE_MASS] = mean(value_of(&total->mass), rows);
    values[MEASURE_ENTROPY] = mean(value_of(&total->entropy), rows);
    values[MEASURE_LOST_MASS] = mean(value_of(&total->lost) - value_of(&total->gained), rows);
    values[MEASURE_LOST_MASS_MAX] = rows ? total->most_lost : NAN;
}

static void measure_extras(const struct extra_total *total, uint64_t rows, uint64_t recorded,
                           double *values) {
    values[MEASURE_RECORDED_KEPT] = mean((double)total->recorded_kept, recorded);
    values[MEASURE_RECORDED_LOG_PROB] =
        mean(0 - value_of(&total->negative_recorded_log_p), total->recorded_kept);
    values[MEASURE_EPS_CANDIDATES] =
        mean((double)total->eps_candidates, total->rows_without_eps ? 0 : rows);
    values[MEASURE_CPU_US] = mean((double)total->cpu_ns / 1e3, total->rows_without_cpu ? 0 : rows);
}

/* A value is NaN if there is nothing to measure, or if it is not known for some row. Call it for a
 * chain's seeds in order, with the same array: values that all the seeds share are set only for
 * seed 0. */
static void totals_measure(const struct totals *totals, size_t index, size_t seed,
                           double values[MEASURE_COUNT]) {
    const struct sweep_chain *chain = &totals->layout->chains[index];
    const struct draw_total *total = &totals->draws[chain->first_draw + seed];
    uint64_t rows = totals->shapes[layout_shape(chain, seed)].rows;
    const struct mark_total *marks = &totals->marks[chain->first_draw + seed];
    if (seed == 0 || chain->shape_per_seed || marks[-1].marks)
        measure_shape(totals, layout_shape(chain, seed), values);
    values[MEASURE_TOP_SHARE] = mean((double)total->top, rows);
    values[MEASURE_LOG_PROB] = mean(0 - value_of(&total->negative_log_prob), rows);
    values[MEASURE_CHANGED] = mean((double)total->changed, rows);
    values[MEASURE_AGREEMENT] = mean((double)total->agreeing, total->recorded);
    if (totals->extras)
        measure_extras(&totals->extras[chain->first_draw + seed], rows, total->recorded, values);
    else
        measure_extras(&(struct extra_total){0}, 0, 0, values);
    for (int i = 0; marks->marks && i < MEASURE_COUNT; i++)
        if (marks->marks & measure_doubts((enum measure)i))
            values[i] = NAN;
}

#define BLANKS " \t\r\n"

/* In lower case, and without leading dashes. */
static struct column_name identifier(const char *text, size_t length) {
    struct column_name name = {""};
    size_t dashes = strspn(text, "-") < length ? strspn(text, "-") : 0;
    for (size_t i = dashes; i < length && i - dashes < sizeof name.text - 1; i++)
        name.text[i - dashes] = (char)(text[i] == '-' ? '_' : tolower((unsigned char)text[i]));
    return name;
}

struct column_name column_of_flag(const char *flag) {
    const char *name = strcmp(flag, "as") == 0 ? "engine" : flag;
    return identifier(name, strlen(name));
}

/* The layout's column of that name, one past the last for the seed, or NO_COLUMN. */
static size_t find_flag(const struct sweep_layout *layout, const char *name) {
    for (size_t i = 0; i < layout->columns.count; i++)
        if (strcmp(column_of_flag(layout->columns.at[i]).text, column_of_flag(name).text) == 0)
            return i;
    return strcmp(name, "seed") == 0 ? layout->columns.count : NO_COLUMN;
}

static void add(struct measure_list *list, size_t measure) {
    if (!measure_list_has(list, measure))
        list->at[list->count++] = measure;
}

/* Adds the measures that this sweep can give, if their traits in `mask` are `traits`. */
static void add_those(const struct sweep_table *table, struct measure_list *list, unsigned mask,
                      unsigned traits) {
    for (size_t i = 0; i < table->measure_count; i++)
        if (!table->measures[i].needs && (table->measures[i].traits & mask) == traits)
            add(list, i);
}

static bool add_named(const struct sweep_table *table, struct measure_list *list, const char *name,
                      const char *expected, struct error *error) {
    char names[MOST_MEASURES * sizeof(struct column_name)] = "";
    for (size_t i = 0, length = 0; i < table->measure_count; i++) {
        const struct measure_info *measure = &table->measures[i];
        if (strcmp(measure->name, name) == 0) {
            add(list, i);
            return !measure->needs || fail(error, "%s needs %s", name, measure->needs);
        }
        length += (size_t)snprintf(names + length, sizeof names - length, "%s%s", i ? ", " : "",
                                   measure->name);
    }
    return fail(error, "'%s' is not %s; the measures are %s", name, expected, names);
}

/* The measures in `mask` and `traits` are the usual ones, which a list that starts with + adds to.
 * Columns that are always printed may be named too. */
static bool read_list(const struct sweep_table *table, const char *text, unsigned mask,
                      unsigned traits, struct measure_list *list, struct error *error) {
    if (!text || text[strspn(text, BLANKS)] == '+')
        add_those(table, list, mask, traits);
    while (text && *(text += strspn(text, ",;+" BLANKS))) {
        size_t length = strcspn(text, ",;" BLANKS);
        struct column_name name = identifier(text, length);
        bool is_key = find_flag(table->layout, name.text) != NO_COLUMN ||
                      (table->layout->per_row && strcmp(name.text, "row") == 0);
        if (strcmp(name.text, "all") == 0)
            add_those(table, list, 0, 0);
        else if (!is_key && !add_named(table, list, name.text, "a measure", error))
            return false;
        text += length;
    }
    return list->count || fail(error, "name at least one measure");
}

bool columns_printed(const struct sweep_table *table, const struct flags *flags,
                     struct measure_list *list, struct error *error) {
    const char *text = flags_get(flags, "columns");
    const struct layout_texts *stored = &table->layout->chosen;
    *list = (struct measure_list){0};
    if (!text && stored->count)
        text = stored->at[0];
    return read_list(table, text, IS_OPTIONAL, 0, list, error) || fail_in(error, "--columns");
}

static bool read_x(const struct sweep_table *table, const char *text, struct plot_choice *choice,
                   struct error *error) {
    struct column_name name = identifier(text, strlen(text));
    struct measure_list list = {0};
    if ((choice->x_flag = find_flag(table->layout, name.text)) != NO_COLUMN)
        return true;
    if (!add_named(table, &list, name.text, "a measure or a flag of this sweep", error))
        return fail_in(error, "--plot-x");
    choice->x_measure = list.at[0];
    return true;
}

bool columns_plotted(const struct sweep_table *table, const struct flags *flags,
                     struct plot_choice *choice, struct error *error) {
    const char *x = flags_get(flags, "plot-x"), *y = flags_get(flags, "plot-y");
    *choice = (struct plot_choice){.x_flag = NO_COLUMN, .x_measure = NO_COLUMN};
    if (!flags_get(flags, "plot"))
        return !(x || y) || fail(error, "--plot-%c needs --plot FILE.svg", x ? 'x' : 'y');
    if (table->layout->per_row)
        return fail(error, "--plot draws the totals, so it cannot be used with --per-row");
    if (x && !read_x(table, x, choice, error))
        return false;
    if (!y && (flags_get(flags, "columns") || table->layout->chosen.count))
        return columns_printed(table, flags, &choice->y, error);
    return read_list(table, y, IS_PLOTTED | IS_OPTIONAL, IS_PLOTTED, &choice->y, error) ||
           fail_in(error, "--plot-y");
}

/* Every measure that is printed or plotted. Others need not be computed. */
static bool columns_wanted(const struct sweep_table *table, const struct flags *flags,
                           struct measure_list *list, struct error *error) {
    struct plot_choice plotted;
    if (!columns_printed(table, flags, list, error) ||
        !columns_plotted(table, flags, &plotted, error))
        return false;
    for (size_t i = 0; i < plotted.y.count; i++)
        add(list, plotted.y.at[i]);
    if (plotted.y.count)
        add(list, plotted.x_measure == NO_COLUMN ? table->strength : plotted.x_measure);
    return true;
}

struct dump_measure {
    struct measure_info info;
    enum extra extra; /* or 0 */
};

#define COST "--cost"

/* On a good row only the last of the usual columns can be empty, so awk's own splitting works. */
static const struct dump_measure total_measures[MEASURE_COUNT] = {
    [MEASURE_ROWS] = {{"rows", "Rows", 0, IS_WHOLE, NULL}, 0},
    [MEASURE_KEPT_MEAN] = {{"kept_mean", "Tokens kept, mean", 1, IS_WIDE | IS_PLOTTED, NULL}, 0},
    [MEASURE_KEPT_MEDIAN] = {{"kept_median", "Tokens kept, median", 1, IS_WIDE, NULL}, 0},
    [MEASURE_KEPT_MAX] = {{"kept_max", "Tokens kept, most", 0, IS_WHOLE | IS_WIDE, NULL}, 0},
    [MEASURE_MASS] = {{"mass", "Mass kept", 3, IS_SHARE | IS_PLOTTED, NULL}, 0},
    [MEASURE_ENTROPY] = {{"entropy", "Entropy (nats)", 3, IS_PLOTTED, NULL}, 0},
    [MEASURE_TOP_SHARE] = {{"top_share", "Draws of the top token", 3, IS_SHARE | IS_PLOTTED, NULL},
                           0},
    [MEASURE_LOG_PROB] = {{"log_prob", "Log-probability of the draws (nats)", 3, IS_PLOTTED, NULL},
                          0},
    [MEASURE_LOST_MASS] = {{"lost_mass", "Mass lost, mean", 3, IS_SHARE | IS_PLOTTED, COST}, 0},
    [MEASURE_LOST_MASS_MAX] = {{"lost_mass_max", "Mass lost, worst row", 3, IS_SHARE, COST}, 0},
    [MEASURE_CHANGED] = {{"changed", "Draws changed", 3, IS_SHARE | IS_PLOTTED, COST}, 0},
    [MEASURE_AGREEMENT] = {{"agreement", "Draws of the recorded token", 3, IS_SHARE | IS_PLOTTED,
                            NULL},
                           0},
    [MEASURE_RECORDED_KEPT] = {{"recorded_kept", "Recorded tokens kept", 3, IS_SHARE | IS_OPTIONAL,
                                NULL},
                               EXTRA_RECORDED},
    [MEASURE_RECORDED_LOG_PROB] = {{"recorded_log_prob", "ln p of the kept recorded tokens", 3,
                                    IS_OPTIONAL, NULL},
                                   EXTRA_RECORDED},
    [MEASURE_EPS_CANDIDATES] = {{"eps_candidates", "Tokens that pass --eps", 1,
                                 IS_WIDE | IS_OPTIONAL, NULL},
                                EXTRA_EPS_CANDIDATES},
    [MEASURE_CPU_US] = {{"cpu_us", "CPU time a token (\xC2\xB5s)", 1, IS_WIDE | IS_OPTIONAL, NULL},
                        EXTRA_CPU_TIME},
};

/* In the order of the values in measures_of_outcome. */
static const struct dump_measure row_measures[] = {
    {{"token", NULL, 0, IS_WHOLE, NULL}, 0},
    {{"kept", NULL, 0, IS_WHOLE, NULL}, 0},
    {{"mass", NULL, 3, 0, NULL}, 0},
    {{"entropy", NULL, 3, 0, NULL}, 0},
    {{"is_top", NULL, 0, IS_WHOLE, NULL}, 0},
    {{"log_prob", NULL, 3, 0, NULL}, 0},
    {{"lost_mass", NULL, 3, 0, COST}, 0},
    {{"changed", NULL, 0, IS_WHOLE, COST}, 0},
    {{"agrees", NULL, 0, IS_WHOLE, NULL}, 0},
    {{"recorded_kept", NULL, 0, IS_WHOLE | IS_OPTIONAL, NULL}, EXTRA_RECORDED},
    {{"recorded_log_prob", NULL, 3, IS_OPTIONAL, NULL}, EXTRA_RECORDED},
    {{"eps_candidates", NULL, 0, IS_WHOLE | IS_OPTIONAL, NULL}, EXTRA_EPS_CANDIDATES},
    {{"cpu_us", NULL, 1, IS_OPTIONAL, NULL}, EXTRA_CPU_TIME},
};

/* `total` is the measure that adds this value up. */
static double if_known(struct setting_result outcome, enum measure total, double value) {
    return outcome.marks & measure_doubts(total) ? NAN : value;
}

void measures_of_outcome(struct setting_result outcome, double values[MOST_MEASURES]) {
    double recorded = outcome.recorded ? 1 : NAN;
    const double line[COUNT_OF(row_measures)] = {
        outcome.marks & MARK_TOKEN_UNKNOWN ? NAN : (double)outcome.token,
        if_known(outcome, MEASURE_KEPT_MEAN, outcome.shape.kept),
        if_known(outcome, MEASURE_MASS, outcome.shape.mass),
        if_known(outcome, MEASURE_ENTROPY, outcome.shape.entropy),
        if_known(outcome, MEASURE_TOP_SHARE, outcome.top),
        if_known(outcome, MEASURE_LOG_PROB, outcome.log_prob),
        if_known(outcome, MEASURE_LOST_MASS, outcome.lost_mass),
        if_known(outcome, MEASURE_CHANGED, outcome.changed),
        if_known(outcome, MEASURE_AGREEMENT, recorded * outcome.agrees),
        if_known(outcome, MEASURE_RECORDED_KEPT,
                 recorded * (outcome.shape.recorded_log_p > -INFINITY)),
        if_known(outcome, MEASURE_RECORDED_LOG_PROB, outcome.shape.recorded_log_p),
        outcome.alone.eps_candidates,
        outcome.alone.cpu_ns / 1e3,
    };
    for (size_t i = 0; i < COUNT_OF(line); i++)
        values[i] = i && outcome.token == NO_TOKEN ? NAN : line[i];
}

static const struct dump_measure *measures_of(const struct sweep_layout *layout) {
    return layout->per_row ? row_measures : total_measures;
}

static void fill_totals(const void *totals, size_t chain, size_t seed, double *values) {
    totals_measure(totals, chain, seed, values);
}

void measures_describe(const struct sweep_layout *layout,
                       struct measure_info measures[MOST_MEASURES], struct sweep_table *table) {
    *table = (struct sweep_table){.layout = layout,
                                  .measures = measures,
                                  .measure_count =
                                      layout->per_row ? COUNT_OF(row_measures) : MEASURE_COUNT,
                                  .strength = MEASURE_ENTROPY,
                                  .fill = fill_totals};
    for (size_t i = 0; i < table->measure_count; i++) {
        measures[i] = measures_of(layout)[i].info;
        if (layout->cost)
            measures[i].needs = NULL;
        if (measures_of(layout)[i].extra & ~layout->extras)
            measures[i].needs = "shards that were run with it in their --columns";
    }
}

bool measures_choose(struct sweep_layout *layout, const struct flags *flags, struct error *error) {
    struct measure_info measures[MOST_MEASURES];
    struct sweep_table table;
    struct measure_list wanted;
    layout->extras = EXTRAS_ALL;
    measures_describe(layout, measures, &table);
    if (!columns_wanted(&table, flags, &wanted, error))
        return false;
    layout->extras = 0;
    char names[MOST_MEASURES * sizeof(struct column_name)];
    for (size_t i = 0, length = 0; i < wanted.count; i++) {
        layout->extras |= measures_of(layout)[wanted.at[i]].extra;
        length += (size_t)snprintf(names + length, sizeof names - length, "%s,",
                                   measures[wanted.at[i]].name);
    }
    if (!flags_get(flags, "partial") || !flags_get(flags, "columns"))
        return true;
    struct words chosen = {0};
    bool ok = words_add(&chosen, error, "%s", names);
    layout->chosen = (struct layout_texts){.at = chosen.at, .count = chosen.count};
    layout->extras |= EXTRA_RECORDED;
    return ok;
}
