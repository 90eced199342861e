#include "cli/sweep/measures.h"

#include "base/checked.h"
#include "cli/sweep/columns.h"

#include <math.h>
#include <stdio.h>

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
