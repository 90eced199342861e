/* fair_draw: chi-square tests that the tokens drawn follow the softmax, within a block and across
 * blocks, from row to row and from seed to seed, and that one row's says nothing of the next. */
#include "random.h"

#include "lib/sampler.h"

#include <stdio.h>

enum { SIZE = 200, DRAWS = 200000, PAIR_SIZE = 12 };

/* Whether chi-square is within four standard deviations of its mean, on the scale of its cube
 * root, where it is close to normal: too good a fit is a fault too. */
static bool fits(const char *name, const double *counts, const double *p, int cells) {
    double statistic = 0;
    int freedom = -1;
    for (int i = 0; i < cells; i++) {
        if (p[i] > 0)
            statistic += pow(counts[i] - DRAWS * p[i], 2) / (DRAWS * p[i]);
        else if (counts[i] > 0)
            statistic = INFINITY;
        freedom += p[i] > 0;
    }
    double variance = 2.0 / (9 * freedom);
    double deviations = (cbrt(statistic / freedom) - (1 - variance)) / sqrt(variance);
    printf("%s: chi-square %.1f on %d degrees of freedom\n", name, statistic, freedom);
    return fabs(deviations) < 4;
}

static void softmax(const float *logits, int size, double temperature, float least, double *p) {
    double total = 0;
    for (int i = 0; i < size; i++)
        total += p[i] = logits[i] >= least ? exp(logits[i] / temperature) : 0;
    for (int i = 0; i < size; i++)
        p[i] /= total;
}

/* Counts each draw's token, or with `pairs` the tokens of two rows together. */
static bool count_draws(struct settings *settings, struct row row, bool by_seed, bool pairs,
                        double *counts) {
    struct error error;
    struct ids prompt = {0};
    struct sample_sampler *sampler =
        sampler_new(settings, &(struct context){.vocab_size = row.size, .prompt = &prompt}, &error);
    struct sample_workspace *workspace = workspace_new(row.size, NULL, &error);
    bool ok = sampler && workspace;
    for (int draw = 0; ok && draw < DRAWS; draw++) {
        uint32_t cell = 0;
        for (int turn = 0; ok && turn <= pairs; turn++) {
            struct choice choice = {0};
            ++*(by_seed ? &sampler->settings.seed : &row.number);
            ok = sampler_draw(sampler, workspace, &row, false, &choice, &error);
            cell = cell * row.size + (uint32_t)choice.token;
        }
        counts[cell]++;
    }
    sampler_free(sampler);
    workspace_free(workspace);
    return ok;
}

static bool check(const char *name, const float *logits, double temperature, double top_p,
                  float least, bool by_seed) {
    double counts[SIZE] = {0}, p[SIZE];
    struct settings settings;
    settings_init(&settings);
    settings.value[PARAM_TEMP] = temperature;
    settings.value[PARAM_TOP_P] = top_p;
    softmax(logits, SIZE, temperature, least, p);
    return count_draws(&settings, (struct row){.logits = logits, .size = SIZE}, by_seed, false,
                       counts) &&
           fits(name, counts, p, SIZE);
}

static bool check_pairs(const char *name, const float *logits, bool by_seed) {
    double counts[PAIR_SIZE * PAIR_SIZE] = {0}, both[PAIR_SIZE * PAIR_SIZE], p[PAIR_SIZE];
    struct settings settings;
    settings_init(&settings);
    settings.value[PARAM_TEMP] = 4;
    softmax(logits, PAIR_SIZE, 4, -INFINITY, p);
    for (int i = 0; i < PAIR_SIZE * PAIR_SIZE; i++)
        both[i] = p[i / PAIR_SIZE] * p[i % PAIR_SIZE];
    return count_draws(&settings, (struct row){.logits = logits, .size = PAIR_SIZE}, by_seed, true,
                       counts) &&
           fits(name, counts, both, PAIR_SIZE * PAIR_SIZE);
}

int main(void) {
    float logits[SIZE], ladder[SIZE];
    for (int i = 0; i < SIZE; i++) {
        logits[i] = (float)(37 * i % 101) / 16;
        ladder[i] = i % 7 == 3 ? -INFINITY : (float)(37 * i % SIZE) / 50;
    }
    /* Top-p is set between the masses with and without the token whose logit is 2.02. */
    double p[SIZE], mass = 0;
    softmax(ladder, SIZE, 1, -INFINITY, p);
    for (int i = 0; i < SIZE; i++)
        mass += ladder[i] > 2.03F ? p[i] : ladder[i] > 2.01F ? p[i] / 2 : 0;
    bool ok = check("rows", logits, 1, 1, -INFINITY, false);
    ok &= check("seeds", logits, 1, 1, -INFINITY, true);
    ok &= check("masks, top-p and temperature", ladder, 0.7, mass, 2.01F, false);
    ok &= check_pairs("pairs of rows", logits, false);
    ok &= check_pairs("pairs of seeds", logits, true);
    return !ok;
}
