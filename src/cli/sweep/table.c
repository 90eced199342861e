#include "cli/sweep/table.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

/* Two masses that differ by less than this differ only by rounding. */
#define MASS_NOISE 1e-13

void table_lay_out(struct table *table) {
    table->draws = table->shapes = 0;
    for (size_t i = 0; i < table_chain_count(table); i++) {
        struct table_chain *chain = &table->chains[i];
        chain->first_draw = table->draws;
        chain->first_shape = table->shapes;
        table->draws += chain->seed_count;
        table->shapes += chain->shape_per_seed ? chain->seed_count : 1;
        if (i < table->shown) {
            table->shown_draws = table->draws;
            table->shown_shapes = table->shapes;
        }
    }
}

void table_free(struct table *table) {
    words_free(&table->columns);
    words_free(&table->cells);
    free(table->seeds.at);
    free(table->chains);
    *table = (struct table){0};
}

size_t table_row_size(const struct table *table) {
    return sizeof(struct row_results) + table->shapes * sizeof(struct shape) +
           table->draws * sizeof(struct candidate);
}

struct results table_results(const struct table *table, const struct row_results *row) {
    struct shape *shapes = (struct shape *)(row + 1);
    return (struct results){shapes, (struct candidate *)(shapes + table->shapes)};
}

struct verdict table_verdict(const struct table *table, const struct row_results *row, size_t index,
                             size_t seed) {
    struct results results = table_results(table, row);
    const struct table_chain *chain = &table->chains[index];
    struct candidate draw = results.draws[chain->first_draw + seed];
    struct verdict verdict = {
        .token = draw.token,
        .shape = results.shapes[table_shape(chain, seed)],
        .log_prob = (double)draw.logit - row->raw.top.logit - row->raw.log_weight,
        .top = draw.token == row->raw.top.token,
        .agrees = draw.token == row->recorded,
    };
    if (table->cost) {
        const struct table_chain *without = chain + table->shown;
        double lost = results.shapes[table_shape(without, seed)].mass - verdict.shape.mass;
        verdict.lost_mass = fabs(lost) < MASS_NOISE ? 0 : lost;
        int32_t other = results.draws[without->first_draw + seed].token;
        verdict.changed = other != draw.token;
        verdict.token = other == NO_TOKEN ? NO_TOKEN : draw.token;
    }
    return verdict;
}

bool fits_in_memory(double bytes, struct error *error) {
    double memory = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    return memory <= 0 || bytes <= memory ||
           fail(error,
                "this grid needs about %.0f GB of memory, and the machine has %.0f; sweep it in "
                "parts",
                bytes / 1e9, memory / 1e9);
}
