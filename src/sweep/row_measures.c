/* The measures of a sweep of rows, for one row and added up. Every sum is a whole number, so
 * neither the order of the rows nor their division into shards can change a digit.
 *
 * A new column is an entry of `columns` with its function. A new sum also changes the shards. */
#include "sweep/sweep.h"

#include <math.h>

/* The low bits of a bin, which hold a count of tokens. */
#define KEPT_BITS 25
#define KEPT_MASK ((UINT64_C(1) << KEPT_BITS) - 1)

/* Two masses that differ by less than this differ only by rounding. */
#define MASS_NOISE 1e-13

/* What one setting did on one row. */
struct draw_outcome {
    int32_t token; /* NO_TOKEN if the row is bad for this setting; then the rest means nothing */
    struct shape shape;
    struct isolated_cost cost; /* NaN unless the layout has it */
    double log_prob;
    double lost_mass; /* against the flags of --cost turned off; negative for a gain */
    bool recorded;    /* the row has a recorded token */
    bool top, agrees, changed;
    unsigned marks;
};

static struct draw_outcome outcome_of(const struct row_results *row, size_t index, size_t seed) {
    const struct sweep_chain *chain = &layout.chains[index];
    struct candidate draw = row->draws[chain->first_draw + seed];
    struct draw_outcome outcome = {
        .token = draw.token,
        .shape = row->shapes[shape_of(chain, seed)],
        .log_prob = (double)draw.logit - row->raw.top.logit - row->raw.log_weight,
        .cost = {NAN, NAN},
        .recorded = row->recorded != NO_TOKEN,
        .top = draw.token == row->raw.top.token,
        .agrees = draw.token == row->recorded,
        .marks = row->marks[chain->first_draw + seed],
    };
    if (draw.token != NO_TOKEN && isnan(outcome.log_prob))
        outcome.marks |= MARK_MASS_UNKNOWN;
    if (layout.extras & EXTRAS_ALONE) {
        const struct isolated_cost *costs = row->costs + chain->first_draw;
        outcome.cost = (struct isolated_cost){
            costs[chain->shape_per_seed ? seed : 0].eps_candidates, costs[seed].cpu_ns};
    }
    if (layout.cost) {
        const struct sweep_chain *without = chain + layout.shown;
        double lost = row->shapes[shape_of(without, seed)].mass - outcome.shape.mass;
        outcome.lost_mass = fabs(lost) < MASS_NOISE ? 0 : lost;
        int32_t other = row->draws[without->first_draw + seed].token;
        outcome.changed = other != draw.token;
        unsigned either = outcome.marks | row->marks[without->first_draw + seed];
        outcome.marks |= (either & MARK_TOKEN_UNKNOWN ? MARK_CHANGE_UNKNOWN : 0) |
                         (either & MARK_SHAPE_UNKNOWN ? MARK_LOSS_UNKNOWN : 0);
        outcome.token = other == NO_TOKEN ? NO_TOKEN : draw.token;
    }
    return outcome;
}

/* The totals. Shards store the next five structs as they lie in memory, so their members may never
 * change. */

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

static struct {
    struct shape_total *shapes;
    struct draw_total *draws;
    struct extra_total *extras; /* one for each draw, if the layout has any */
    struct mark_total *marks;   /* one for each draw */

    /* For each shape, a histogram of the tokens kept: counts below 128 have a bin each, and each
     * doubling after that has 64. A bin holds how many rows fell in it, and the greatest count. */
    uint64_t *bins;
    size_t bin_count;
} totals;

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

static size_t count_bins(void) {
    return (bin_of(layout.vocab_size) | 63) + 1;
}

/* Bins are stored in groups of 64, with the same group of all shapes together. So the pages of a
 * group that no row reaches are never touched. */
static uint64_t *totals_bin(size_t shape, size_t bin) {
    return &totals.bins[(bin / 64 * layout.shown_shapes + shape) * 64 + bin % 64];
}

double row_totals_bytes(void) {
    size_t shape_size = sizeof(struct shape_total) + count_bins() * sizeof(uint64_t);
    size_t draw_size = sizeof(struct draw_total) + sizeof(struct mark_total) +
                       (layout.extras ? sizeof(struct extra_total) : 0);
    return layout.per_line
               ? 0
               : (double)(layout.shown_shapes * shape_size + layout.shown_draws * draw_size);
}

void row_totals_start(void) {
    totals.marks = xcalloc(layout.shown_draws, sizeof *totals.marks);
    if (layout.per_line)
        return;
    totals.bin_count = count_bins();
    totals.shapes = xcalloc(layout.shown_shapes, sizeof *totals.shapes);
    totals.draws = xcalloc(layout.shown_draws, sizeof *totals.draws);
    totals.bins = xcalloc(layout.shown_shapes, totals.bin_count * sizeof *totals.bins);
    totals.extras = layout.extras ? xcalloc(layout.shown_draws, sizeof *totals.extras) : NULL;
}

bool row_totals_have_stopped(size_t chain) {
    return totals.marks[layout.chains[chain].first_draw].marks & MARK_STOPS;
}

void row_totals_resume(void) {
    for (size_t i = 0; i < layout.shown_draws; i++)
        totals.marks[i].marks &= ~(uint64_t)MARK_STOPS;
}

uint64_t row_totals_uncertain(size_t draw) {
    return totals.marks[draw].uncertain_rows;
}

static void add_bin(uint64_t *bin, uint64_t more) {
    uint64_t own = *bin & KEPT_MASK, other = more & KEPT_MASK;
    *bin = *bin + more - (own < other ? own : other);
}

static void count_shape(size_t index, const struct draw_outcome *outcome) {
    struct shape_total *total = &totals.shapes[index];
    uint32_t kept = outcome->shape.kept;
    total->rows++;
    total->kept += kept;
    add_term(&total->mass, outcome->shape.mass);
    add_term(&total->entropy, outcome->shape.entropy);
    add_term(outcome->lost_mass < 0 ? &total->gained : &total->lost, fabs(outcome->lost_mass));
    if (outcome->lost_mass > total->most_lost)
        total->most_lost = outcome->lost_mass;
    add_bin(totals_bin(index, bin_of(kept)), KEPT_MASK + 1 + kept);
}

static void count_extras(struct extra_total *total, const struct draw_outcome *outcome) {
    if (outcome->shape.recorded_log_p > -INFINITY) {
        total->recorded_kept++;
        add_term(&total->negative_recorded_log_p, -outcome->shape.recorded_log_p);
    }
    total->eps_candidates += (uint64_t)fmax(outcome->cost.eps_candidates, 0);
    total->cpu_ns += (uint64_t)fmax(outcome->cost.cpu_ns, 0);
    total->rows_without_eps += isnan(outcome->cost.eps_candidates) != 0;
    total->rows_without_cpu += isnan(outcome->cost.cpu_ns) != 0;
}

void row_totals_add(const struct row_results *row) {
    for (size_t index = 0; index < layout.shown; index++) {
        const struct sweep_chain *chain = &layout.chains[index];
        if (row_totals_have_stopped(index))
            continue;
        for (size_t seed = 0; seed < chain->seed_count; seed++) {
            struct draw_outcome outcome = outcome_of(row, index, seed);
            if (outcome.marks) {
                struct mark_total *marks = &totals.marks[chain->first_draw + seed];
                marks->marks |= outcome.marks;
                marks->uncertain_rows += (outcome.marks & MARKS_UNCERTAIN) != 0;
            }
            if (outcome.token == NO_TOKEN || layout.per_line)
                continue;
            struct draw_total *total = &totals.draws[chain->first_draw + seed];
            if (seed == 0 || chain->shape_per_seed)
                count_shape(shape_of(chain, seed), &outcome);
            total->top += outcome.top;
            total->recorded += outcome.recorded;
            total->agreeing += outcome.agrees;
            total->changed += outcome.changed;
            add_term(&total->negative_log_prob, -outcome.log_prob);
            if (totals.extras)
                count_extras(&totals.extras[chain->first_draw + seed], &outcome);
        }
    }
}

/* In a shard: every shape's total and histogram; every draw's total and extras; and their marks. */

/* Only the bins in use are stored, each after its index. The index `bin_count` ends the list. */
static void transfer_shape(struct shard *shard, size_t index, bool adds) {
    struct shape_total *total = &totals.shapes[index], more = *total;
    SHARD_FIELD(shard, more);
    for (size_t bin = 0; !shard->failed; bin++) {
        while (!shard->reading && bin < totals.bin_count && !*totals_bin(index, bin))
            bin++;
        if ((bin = shard_number(shard, bin, totals.bin_count)) == totals.bin_count)
            break;
        uint64_t stored = shard_number(shard, *totals_bin(index, bin), UINT64_MAX);
        if (adds)
            add_bin(totals_bin(index, bin), stored);
    }
    if (!adds)
        return;
    total->rows += more.rows;
    total->kept += more.kept;
    add_exact(&total->mass, &more.mass);
    add_exact(&total->entropy, &more.entropy);
    add_exact(&total->lost, &more.lost);
    add_exact(&total->gained, &more.gained);
    total->most_lost = fmax(total->most_lost, more.most_lost);
}

static void transfer_draw(struct shard *shard, size_t index, bool adds) {
    struct draw_total *total = &totals.draws[index], more = *total;
    SHARD_FIELD(shard, more);
    if (!adds)
        return;
    total->top += more.top;
    total->recorded += more.recorded;
    total->agreeing += more.agreeing;
    total->changed += more.changed;
    add_exact(&total->negative_log_prob, &more.negative_log_prob);
}

/* The totals have no extras if another of the shards has none. */
static void transfer_extras(struct shard *shard, size_t index, bool adds) {
    struct extra_total unused = {0}, *total = totals.extras ? &totals.extras[index] : &unused;
    struct extra_total more = *total;
    SHARD_FIELD(shard, more);
    if (!adds)
        return;
    total->recorded_kept += more.recorded_kept;
    add_exact(&total->negative_recorded_log_p, &more.negative_recorded_log_p);
    total->eps_candidates += more.eps_candidates;
    total->cpu_ns += more.cpu_ns;
    total->rows_without_eps += more.rows_without_eps;
    total->rows_without_cpu += more.rows_without_cpu;
}

/* The marks come last, so until then they say which settings an earlier shard has stopped. */
void row_totals_transfer(struct shard *shard) {
    for (size_t i = 0; i < layout.shown; i++) {
        const struct sweep_chain *chain = &layout.chains[i];
        for (size_t shape = chain->first_shape; shape <= shape_of(chain, chain->seed_count - 1);
             shape++)
            transfer_shape(shard, shape, shard->reading && !row_totals_have_stopped(i));
    }
    for (size_t i = 0; i < layout.shown_draws; i++) {
        bool adds = shard->reading && !(totals.marks[i].marks & MARK_STOPS);
        transfer_draw(shard, i, adds);
        if (shard->extras)
            transfer_extras(shard, i, adds);
    }
    for (size_t i = 0; shard->extras & EXTRA_MARKS && i < layout.shown_draws; i++) {
        struct mark_total *total = &totals.marks[i], more = *total;
        SHARD_FIELD(shard, more);
        if (shard->reading && !(total->marks & MARK_STOPS))
            *total = (struct mark_total){total->marks | more.marks,
                                         total->uncertain_rows + more.uncertain_rows};
    }
}

/* The columns. A value is NaN if there is nothing to measure. */

/* One setting's figures: of one row, or else its totals. */
struct row_figures {
    const struct draw_outcome *row;
    const struct shape_total *shape;
    const struct draw_total *draw;
    const struct extra_total *extra;
    double kept_median, kept_max;
};

static double mean(double sum, uint64_t count) {
    return count ? sum / (double)count : NAN;
}

static double per_row(const struct row_figures *of, double sum) {
    return mean(sum, of->shape->rows);
}

static double rows(const struct row_figures *of) {
    return (double)of->shape->rows;
}

static double token(const struct row_figures *of) {
    return of->row->token;
}

static double kept(const struct row_figures *of) {
    return of->row ? of->row->shape.kept : per_row(of, (double)of->shape->kept);
}

static double kept_median(const struct row_figures *of) {
    return of->kept_median;
}

static double kept_max(const struct row_figures *of) {
    return of->kept_max;
}

static double mass(const struct row_figures *of) {
    return of->row ? of->row->shape.mass : per_row(of, value_of(&of->shape->mass));
}

static double entropy(const struct row_figures *of) {
    return of->row ? of->row->shape.entropy : per_row(of, value_of(&of->shape->entropy));
}

static double top_share(const struct row_figures *of) {
    return of->row ? of->row->top : per_row(of, (double)of->draw->top);
}

static double log_prob(const struct row_figures *of) {
    return of->row ? of->row->log_prob : per_row(of, 0 - value_of(&of->draw->negative_log_prob));
}

static double lost_mass(const struct row_figures *of) {
    return of->row ? of->row->lost_mass
                   : per_row(of, value_of(&of->shape->lost) - value_of(&of->shape->gained));
}

static double lost_mass_max(const struct row_figures *of) {
    return of->shape->rows ? of->shape->most_lost : NAN;
}

static double changed(const struct row_figures *of) {
    return of->row ? of->row->changed : per_row(of, (double)of->draw->changed);
}

static double agreement(const struct row_figures *of) {
    return of->row ? mean(of->row->agrees, of->row->recorded)
                   : mean((double)of->draw->agreeing, of->draw->recorded);
}

static double recorded_kept(const struct row_figures *of) {
    return of->row ? mean(of->row->shape.recorded_log_p > -INFINITY, of->row->recorded)
                   : mean((double)of->extra->recorded_kept, of->draw->recorded);
}

static double recorded_log_prob(const struct row_figures *of) {
    return of->row
               ? of->row->shape.recorded_log_p
               : mean(0 - value_of(&of->extra->negative_recorded_log_p), of->extra->recorded_kept);
}

static double eps_candidates(const struct row_figures *of) {
    if (of->row)
        return of->row->cost.eps_candidates;
    return of->extra->rows_without_eps ? NAN : per_row(of, (double)of->extra->eps_candidates);
}

static double cpu_us(const struct row_figures *of) {
    if (of->row)
        return of->row->cost.cpu_ns / 1e3;
    return of->extra->rows_without_cpu ? NAN : per_row(of, (double)of->extra->cpu_ns / 1e3);
}

/* On a good row only the last of the usual columns can be empty, so awk's own splitting works. */
static const struct row_column {
    double (*value)(const struct row_figures *of);
    unsigned doubts; /* the marks under which it is not known */
    struct measure measure;
} columns[] = {
    {rows, 0, {"rows", NULL, "Rows", 0, IS_WHOLE, 0}},
    {token, MARK_TOKEN_UNKNOWN, {NULL, "token", NULL, 0, IS_WHOLE, 0}},
    {kept,
     MARK_SHAPE_UNKNOWN,
     {"kept_mean", "kept", "Tokens kept, mean", 1, IS_WIDE | IS_PLOTTED | WHOLE_IN_LINE, 0}},
    {kept_median, MARK_SHAPE_UNKNOWN, {"kept_median", NULL, "Tokens kept, median", 1, IS_WIDE, 0}},
    {kept_max,
     MARK_SHAPE_UNKNOWN,
     {"kept_max", NULL, "Tokens kept, most", 0, IS_WHOLE | IS_WIDE, 0}},
    {mass,
     MARK_SHAPE_UNKNOWN | MARK_MASS_UNKNOWN,
     {"mass", "mass", "Mass kept", 3, IS_SHARE | IS_PLOTTED, 0}},
    {entropy,
     MARK_SHAPE_UNKNOWN,
     {"entropy", "entropy", "Entropy (nats)", 3, IS_PLOTTED | IS_STRENGTH, 0}},
    {top_share,
     MARK_TOKEN_UNKNOWN,
     {"top_share", "is_top", "Draws of the top token", 3, IS_SHARE | IS_PLOTTED | WHOLE_IN_LINE,
      0}},
    {log_prob,
     MARK_TOKEN_UNKNOWN | MARK_MASS_UNKNOWN,
     {"log_prob", "log_prob", "Log-probability of the draws (nats)", 3, IS_PLOTTED, 0}},
    {lost_mass,
     MARK_LOSS_UNKNOWN | MARK_MASS_UNKNOWN,
     {"lost_mass", "lost_mass", "Mass lost, mean", 3, IS_SHARE | IS_PLOTTED | NEEDS_COST, 0}},
    {lost_mass_max,
     MARK_LOSS_UNKNOWN | MARK_MASS_UNKNOWN,
     {"lost_mass_max", NULL, "Mass lost, worst row", 3, IS_SHARE | NEEDS_COST, 0}},
    {changed,
     MARK_CHANGE_UNKNOWN,
     {"changed", "changed", "Draws changed", 3, IS_SHARE | IS_PLOTTED | WHOLE_IN_LINE | NEEDS_COST,
      0}},
    {agreement,
     MARK_TOKEN_UNKNOWN,
     {"agreement", "agrees", "Draws of the recorded token", 3,
      IS_SHARE | IS_PLOTTED | WHOLE_IN_LINE, 0}},
    {recorded_kept,
     MARK_SHAPE_UNKNOWN,
     {"recorded_kept", "recorded_kept", "Recorded tokens kept", 3,
      IS_SHARE | IS_OPTIONAL | WHOLE_IN_LINE, EXTRA_RECORDED}},
    {recorded_log_prob,
     MARK_SHAPE_UNKNOWN,
     {"recorded_log_prob", "recorded_log_prob", "ln p of the kept recorded tokens", 3, IS_OPTIONAL,
      EXTRA_RECORDED}},
    {eps_candidates,
     0,
     {"eps_candidates", "eps_candidates", "Tokens that pass --eps", 1,
      IS_WIDE | IS_OPTIONAL | WHOLE_IN_LINE, EXTRA_EPS_CANDIDATES}},
    {cpu_us,
     0,
     {"cpu_us", "cpu_us", "CPU time a token (\xC2\xB5s)", 1, IS_WIDE | IS_OPTIONAL,
      EXTRA_CPU_TIME}},
};

_Static_assert(COUNT_OF(columns) <= MOST_MEASURES, "raise MOST_MEASURES");

const struct measure *row_measure_at(size_t index) {
    return index < COUNT_OF(columns) ? &columns[index].measure : NULL;
}

unsigned row_measure(const struct row_results *row, size_t chain, size_t seed, double *values,
                     int32_t *drawn) {
    struct draw_outcome outcome = outcome_of(row, chain, seed);
    struct row_figures figures = {.row = &outcome};
    for (size_t i = 0; i < COUNT_OF(columns); i++) {
        bool known = columns[i].measure.line_name && !(outcome.marks & columns[i].doubts) &&
                     (outcome.token != NO_TOKEN || columns[i].value == token);
        values[i] = known ? columns[i].value(&figures) : NAN;
    }
    *drawn = outcome.token;
    return outcome.marks;
}

/* Sorts the rows by tokens kept, and returns the greatest count in the bin of row `place`. */
static double kept_at(size_t shape, uint64_t place) {
    uint64_t passed = 0;
    for (size_t i = 0; i < totals.bin_count; i++) {
        uint64_t bin = *totals_bin(shape, i);
        if ((passed += bin >> KEPT_BITS) > place)
            return (double)(bin & KEPT_MASK);
    }
    return NAN;
}

void row_totals_fill(size_t index, size_t seed, double *values) {
    static struct row_figures figures; /* seeds that share a shape read its histogram once */
    const struct sweep_chain *chain = &layout.chains[index];
    size_t shape = shape_of(chain, seed), draw = chain->first_draw + seed;
    if (figures.shape != &totals.shapes[shape]) {
        uint64_t count = totals.shapes[shape].rows;
        figures.shape = &totals.shapes[shape];
        figures.kept_median = (kept_at(shape, (count - 1) / 2) + kept_at(shape, count / 2)) / 2;
        figures.kept_max = kept_at(shape, count - 1);
    }
    figures.draw = &totals.draws[draw];
    figures.extra = totals.extras ? &totals.extras[draw] : NULL;
    for (size_t i = 0; i < COUNT_OF(columns); i++) {
        bool known = columns[i].measure.name && !(columns[i].measure.extra & ~layout.extras) &&
                     !(totals.marks[draw].marks & columns[i].doubts);
        values[i] = known ? columns[i].value(&figures) : NAN;
    }
}

void row_totals_note(void) {
    enum { NAMED_SETTINGS = 5 };
    size_t count = 0, length = 0;
    uint64_t marks = 0;
    char named[NAMED_SETTINGS * sizeof(struct phrase)] = "";
    for (size_t i = 0; i < layout.shown_draws; i++) {
        marks |= totals.marks[i].marks;
        if (row_totals_uncertain(i) && count++ < NAMED_SETTINGS)
            length += (size_t)snprintf(named + length, sizeof named - length, "%s%s in setting %zu",
                                       length ? ", " : "",
                                       counted(row_totals_uncertain(i), "row").text, i + 1);
    }
    if (count)
        report_note("the rows list only their top tokens, so %zu of %s %s uncertain rows: %s%s; "
                    "what is not known is left empty",
                    count, counted(layout.shown_draws, "setting").text, count == 1 ? "has" : "have",
                    named, count > NAMED_SETTINGS ? ", ..." : "");
    if (marks & MARK_MASS_UNKNOWN)
        report_note("a row does not give the mass of its unlisted tokens, so mass and log_prob are "
                    "left empty");
    if (!layout.per_line && !sweep.shard.file && !totals.draws->recorded &&
        (is_printed("recorded_kept") || is_printed("recorded_log_prob")))
        report_note("no row has a recorded token, so recorded_kept and recorded_log_prob are "
                    "empty; give the text's token ids with --recorded");
}
