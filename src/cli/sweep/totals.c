#include "cli/sweep/totals.h"

#include <math.h>
#include <stdlib.h>

/* The low bits of a bin, which hold a count of tokens. */
#define KEPT_BITS 25
#define KEPT_MASK ((UINT64_C(1) << KEPT_BITS) - 1)

static void add_word(struct exact *sum, size_t place, uint64_t word) {
    for (; word && place < 4; place++)
        word = __builtin_add_overflow(sum->word[place], word, &sum->word[place]);
}

/* For a term that is not negative. No two floats are 2^130 apart. */
static void add_term(struct exact *sum, double term) {
    if (term < 0x1p11) {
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

bool totals_init(struct totals *totals, const struct sweep_layout *layout, struct error *error) {
    *totals = (struct totals){.layout = layout, .bin_count = (bin_of(layout->vocab_size) | 63) + 1};
    size_t shape_size = sizeof *totals->shapes + totals->bin_count * sizeof *totals->bins;
    if (!fits_in_memory((double)layout->shown_shapes * (double)shape_size, error))
        return false;
    totals->shapes = calloc(layout->shown_shapes, sizeof *totals->shapes);
    totals->draws = calloc(layout->shown_draws, sizeof *totals->draws);
    totals->bins = calloc(layout->shown_shapes, totals->bin_count * sizeof *totals->bins);
    return (totals->shapes && totals->draws && totals->bins) || fail_memory(error);
}

void totals_free(struct totals *totals) {
    free(totals->shapes);
    free(totals->draws);
    free(totals->bins);
    *totals = (struct totals){0};
}

void totals_add_bin(uint64_t *bin, uint64_t more) {
    uint64_t own = *bin & KEPT_MASK, other = more & KEPT_MASK;
    *bin = *bin + more - (own < other ? own : other);
}

void totals_add_shape(struct shape_total *total, const struct shape_total *more) {
    total->rows += more->rows;
    total->kept += more->kept;
    add_exact(&total->mass, &more->mass);
    add_exact(&total->entropy, &more->entropy);
    add_exact(&total->lost, &more->lost);
    add_exact(&total->gained, &more->gained);
    total->most_lost = fmax(total->most_lost, more->most_lost);
}

void totals_add_draw(struct draw_total *total, const struct draw_total *more) {
    total->top += more->top;
    total->recorded += more->recorded;
    total->agreeing += more->agreeing;
    total->changed += more->changed;
    add_exact(&total->negative_log_prob, &more->negative_log_prob);
}

static void count_shape(struct totals *totals, size_t index, const struct outcome *outcome) {
    struct shape_total *total = &totals->shapes[index];
    uint32_t kept = outcome->shape.kept;
    total->rows++;
    total->kept += kept;
    add_term(&total->mass, outcome->shape.mass);
    add_term(&total->entropy, outcome->shape.entropy);
    add_term(outcome->lost_mass < 0 ? &total->gained : &total->lost, fabs(outcome->lost_mass));
    if (outcome->lost_mass > total->most_lost)
        total->most_lost = outcome->lost_mass;
    totals_add_bin(totals_bin(totals, index, bin_of(kept)), KEPT_MASK + 1 + kept);
}

void totals_add_row(struct totals *totals, const struct row_results *row) {
    const struct sweep_layout *layout = totals->layout;
    for (size_t index = 0; index < layout->shown; index++) {
        const struct sweep_chain *chain = &layout->chains[index];
        for (size_t seed = 0; seed < chain->seed_count; seed++) {
            struct outcome outcome = outcome_of(layout, row, index, seed);
            struct draw_total *total = &totals->draws[chain->first_draw + seed];
            if (outcome.token == NO_TOKEN)
                continue;
            if (seed == 0 || chain->shape_per_seed)
                count_shape(totals, layout_shape(chain, seed), &outcome);
            total->top += outcome.top;
            total->recorded += row->recorded != NO_TOKEN;
            total->agreeing += outcome.agrees;
            total->changed += outcome.changed;
            add_term(&total->negative_log_prob, -outcome.log_prob);
        }
    }
}

/* The greatest count in the bin that holds the row at this place, from 0, in rising order. */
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

void totals_measure(const struct totals *totals, size_t index, size_t seed,
                    double values[MEASURE_COUNT]) {
    const struct sweep_chain *chain = &totals->layout->chains[index];
    const struct draw_total *total = &totals->draws[chain->first_draw + seed];
    uint64_t rows = totals->shapes[layout_shape(chain, seed)].rows;
    if (seed == 0 || chain->shape_per_seed)
        measure_shape(totals, layout_shape(chain, seed), values);
    values[MEASURE_TOP_SHARE] = mean((double)total->top, rows);
    values[MEASURE_LOG_PROB] = mean(0 - value_of(&total->negative_log_prob), rows);
    values[MEASURE_CHANGED] = mean((double)total->changed, rows);
    values[MEASURE_AGREEMENT] = mean((double)total->agreeing, total->recorded);
}
