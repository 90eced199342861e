/* grid CASES [SEED]: on random rows, every setting of a random grid must get the token and the
 * count that the reference gives it alone, and the mass and entropy of the reference's candidates.
 */
#include "random.h"

#include "lib/base.h"
#include "lib/rules.h"
#include "lib/sampler.h"
#include "sweep/grid.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { LONG_ROW = 10000, CHAINS = 24, SEEDS = 3, ROWS = 3, CHOICES = 3 };

/* Bits after those of the stages. */
enum { MANY_TEMPERATURES = 1 << STAGE_COUNT, ANY_ORDER = MANY_TEMPERATURES << 1 };

struct trial {
    struct random random;
    struct row row;
    struct candidate *ranked; /* room for the row */
    uint64_t seeds[SEEDS + 1];
    double choices[PARAM_COUNT][CHOICES]; /* few, so that chains begin alike */
    size_t count;
    struct settings settings[CHAINS][SEEDS];
    struct sample_workspace *workspace; /* the reference's */
    struct sample_sampler *alone[CHAINS][SEEDS];
    struct grid_chain chains[CHAINS];
    struct shape shapes[CHAINS * SEEDS];
    struct candidate draws[CHAINS * SEEDS];
};

struct totals {
    uint64_t chains, groups, draws, bad;
};

static struct error error;

static void require(bool ok) {
    if (!ok) {
        fprintf(stderr, "%s\n", error.text);
        exit(2);
    }
}

static double raw_weight(const struct row *row, float top) {
    double total = 0;
    for (uint32_t token = 0; token < row->size; token++)
        total += exp((double)row_logit(row, token) - top);
    return total;
}

static struct candidate raw_top(const struct row *row) {
    struct candidate top = {0, -FLT_MAX};
    for (uint32_t token = 0; token < row->size; token++)
        if (row_logit(row, token) > top.logit)
            top = (struct candidate){(int32_t)token, row_logit(row, token)};
    return top;
}

/* A top-p that ends on the top token, a min-p on the logit of another, and the temperature at which
 * that one ties with the top: values at which only the reference can be sure. */
static void choose_boundaries(struct trial *trial) {
    const struct row *row = &trial->row;
    struct candidate top = raw_top(row);
    uint32_t other = random_below(&trial->random, row->size);
    double depth = (double)row_logit(row, other) - top.logit;
    struct draw draw = draw_for(trial->seeds[1], row->number);
    double tie = depth / log(draw_arrival(draw, (int32_t)other) / draw_arrival(draw, top.token));
    trial->choices[PARAM_TOP_P][0] = fmin(1 / raw_weight(row, top.logit) / NEARLY, 1);
    trial->choices[PARAM_MIN_P][0] = fmin(exp(depth) / NEARLY, 1);
    trial->choices[PARAM_TEMP][0] = tie > 0 && tie < 1e30 ? tie : 0;
}

static void choose_values(struct trial *trial) {
    static const double temperatures[] = {0, 1e-250, 1e-38, 0.01, 100, 1e30};
    struct random *random = &trial->random;
    for (int i = 0; i < CHOICES; i++) {
        for (enum param param = 0; param < PARAM_COUNT; param++)
            trial->choices[param][i] = random_unit(random);
        for (enum param param = PARAM_EPS; param <= PARAM_ETA; param++)
            trial->choices[param][i] *= one_in(random, 2) ? 1 : 1.0 / trial->row.size;
        trial->choices[PARAM_REPEAT_PENALTY][i] += 0.5;
        trial->choices[PARAM_TOP_N_SIGMA][i] *= 4;
        trial->choices[PARAM_TOP_K][i] = 1 + random_below(random, i ? 40 : trial->row.size);
        trial->choices[PARAM_XTC_THRESHOLD][i] /= 8;
        trial->choices[PARAM_TEMP][i] =
            one_in(random, 6) ? RANDOM_OF(random, temperatures) : 3 * random_unit(random);
    }
    choose_boundaries(trial);
}

/* `stages` has a bit for each that may be on. The same generator gives the same chain. */
static void choose_chain(const struct trial *trial, struct random random, uint64_t stages,
                         struct settings *settings) {
    static const char *const orders[] = {
        "temp;penalties;dry;top_n_sigma;top_k;tfs;typ_p;top_a;top_p;min_p;top_h;epsilon;eta;xtc",
        "xtc;top_h;min_p;tfs;top_a;top_k;dry;eta;temp;top_p;penalties;typ_p;epsilon;top_n_sigma"};
    settings_init(settings);
    settings->value[PARAM_DRY_ALLOWED_LENGTH] = 1;
    settings->value[PARAM_DRY_LAST_N] = 16;
    for (enum param param = 0; param <= PARAM_DYNATEMP_RANGE; param++) {
        const struct param_info *info = param_info(param);
        if (stages >> param_stage(param) & 1 && param_is_number(param) && param != PARAM_DRY_BASE &&
            (!info->whole || param == PARAM_TOP_K) &&
            one_in(&random, param == PARAM_DYNATEMP_RANGE || param == PARAM_EPS ? 6 : 2))
            settings->value[param] = RANDOM_OF(&random, trial->choices[param]);
    }
    if (stages >> STAGE_NO_REPEAT_NGRAM & 1)
        settings->value[PARAM_NO_REPEAT_NGRAM] = random_below(&random, 3);
    if (one_in(&random, 8))
        settings->value[PARAM_MIN_KEEP] = 3;
    if (stages & MANY_TEMPERATURES)
        settings->value[PARAM_TEMP] = 0.05 + 2 * random_unit(&random);
    if (stages & ANY_ORDER && one_in(&random, 2))
        require(settings_set(settings, PARAM_SAMPLERS, RANDOM_OF(&random, orders), &error));
    if (stages >> STAGE_BIAS & 1 && !one_in(&random, 3)) {
        char text[32];
        enum param param = PARAM_ALLOW + random_below(&random, 3);
        snprintf(text, sizeof text, param == PARAM_LOGIT_BIAS ? "%u+3" : "%u-",
                 trial->row.size / (2 + random_below(&random, 2)));
        require(settings_set(settings, param, text, &error));
    }
}

static void choose_grid(struct trial *trial, const struct context *reference) {
    struct random *random = &trial->random;
    uint64_t stages = random_bits(random);
    stages &= stages >> 32;
    stages |= one_in(random, 4) ? 0 : 1U << STAGE_TEMPERATURE;
    stages |= one_in(random, 2) ? 0 : 1U << STAGE_TOP_P | 1U << STAGE_MIN_P;
    trial->count = 1 + random_below(random, CHAINS);
    if (trial->row.size == LONG_ROW) {
        stages = MANY_TEMPERATURES | (one_in(random, 2) ? 1U << STAGE_MIN_P : 0);
        trial->count = CHAINS;
    }
    for (size_t i = 0; i < trial->count; i++) {
        const uint64_t *seeds = trial->seeds + one_in(random, 4);
        struct random chain = {random_bits(random), 0};
        for (size_t seed = 0; seed < SEEDS; seed++) {
            struct settings *settings = &trial->settings[i][seed];
            choose_chain(trial, chain, stages, settings);
            settings->seed = seeds[seed];
            require((trial->alone[i][seed] = sampler_new(settings, reference, &error)));
        }
        trial->chains[i] =
            (struct grid_chain){trial->settings[i], seeds, SEEDS, i * SEEDS, i * SEEDS, true};
    }
}

static struct shape plain_shape(struct trial *trial, struct ranking *ranking) {
    const struct row *row = &trial->row;
    struct shape shape = {.kept = ranking_gather(ranking, RANK_LAST, trial->ranked)};
    float top = raw_top(row).logit;
    for (uint32_t i = 0; i < shape.kept; i++) {
        double log_p = ranking_log_p(ranking, trial->ranked[i].token);
        shape.mass += exp((double)row_logit(row, (uint32_t)trial->ranked[i].token) - top);
        shape.entropy -= exp(log_p) > 0 ? exp(log_p) * log_p : 0;
    }
    shape.mass /= raw_weight(row, top);
    return shape;
}

static bool check_setting(struct trial *trial, size_t index, struct totals *totals) {
    struct sample_sampler *alone = trial->alone[index / SEEDS][index % SEEDS];
    struct ranking *ranking =
        sampler_kept(alone, trial->workspace, &trial->row, alone->step_count, &error);
    struct shape got = trial->shapes[index], want = ranking ? plain_shape(trial, ranking) : got;
    struct candidate draw = trial->draws[index];
    struct choice choice = {.token = NO_TOKEN};
    totals->bad += !sampler_next(alone, trial->workspace, &trial->row, true, &choice, &error);
    totals->draws++;
    if (draw.token == choice.token && got.kept == choice.kept &&
        (!ranking || draw.logit == row_logit(&trial->row, (uint32_t)draw.token)) &&
        fabs(got.mass - want.mass) < 1e-10 && fabs(got.entropy - want.entropy) < 1e-10)
        return true;
    printf(
        "setting %zu: token %d, %u kept, mass %.15g, entropy %.15g; alone %d, %u, %.15g, %.15g\n",
        index, draw.token, got.kept, got.mass, got.entropy, choice.token, choice.kept, want.mass,
        want.entropy);
    return false;
}

static bool check_row(struct trial *trial, struct grid *grid, struct grid_scratch *scratch,
                      struct totals *totals) {
    struct raw_row raw;
    for (size_t i = 0; i < COUNT_OF(trial->draws); i++) {
        trial->shapes[i] = (struct shape){0};
        trial->draws[i].token = NO_TOKEN;
    }
    bool loaded = grid_scratch_load(scratch, &trial->row, &raw, &error), same = true;
    for (size_t group = 0; loaded && group < grid_groups(grid); group++)
        grid_run(grid, group, scratch, (struct results){trial->shapes, trial->draws}, &error);
    require(grid_accept(grid, trial->row.recorded, &error));
    for (size_t i = 0; same && i < trial->count * SEEDS; i++)
        same = check_setting(trial, i, totals);
    return same;
}

static bool run_case(uint64_t key, struct totals *totals) {
    static struct trial trial;
    struct random *random = &trial.random;
    *random = (struct random){key, 0};
    uint32_t size = one_in(random, 4) ? 2 + random_below(random, 4) : random_length(random, 2000);
    size = one_in(random, 100) ? LONG_ROW : size;
    void *logits = calloc(size, sizeof(float));
    trial.ranked = calloc(size, sizeof *trial.ranked);
    require(logits && trial.ranked);
    trial.row = (struct row){.logits = logits, .dtype = random_below(random, 3), .size = size};
    trial.row.number = random_below(random, 1000);
    require((trial.workspace = workspace_new(size, "reference", &error)));
    random_logits(random, logits, trial.row.dtype, size);
    for (size_t i = 0; i <= SEEDS; i++)
        trial.seeds[i] = random_bits(random);
    size_t kernel = random_below(random, 4);
    while (!kernel_at(kernel))
        kernel--;
    struct ids prompt = {(int32_t[]){0, (int32_t)size - 1, 0}, 3, 3};
    struct context context = {.vocab_size = size, .prompt = &prompt, .kernel = "reference"};
    choose_values(&trial);
    choose_grid(&trial, &context);
    context.kernel = kernel_at(kernel)->name;
    struct grid *grid = grid_new(trial.chains, trial.count, &context, &error);
    struct grid_scratch *scratch = grid_scratch_new(&context, &error);
    require(grid && scratch && grid_fit(grid, scratch, &error));
    totals->chains += trial.count;
    totals->groups += grid_groups(grid);
    bool same = true;
    for (int row = 0; same && row < ROWS; row++, trial.row.number++) {
        trial.row.recorded = raw_top(&trial.row).token;
        same = check_row(&trial, grid, scratch, totals);
        random_logits(random, logits, trial.row.dtype, size);
    }
    grid_free(grid);
    workspace_free(trial.workspace);
    grid_scratch_free(scratch);
    for (size_t i = 0; i < trial.count * SEEDS; i++) {
        sampler_free(trial.alone[i / SEEDS][i % SEEDS]);
        settings_free(&trial.settings[i / SEEDS][i % SEEDS]);
    }
    free(trial.ranked);
    free(logits);
    return same;
}

int main(int argc, char **argv) {
    uint64_t cases = 0, seed = 1, failures = 0;
    error_set(&error, "usage: grid CASES [SEED]");
    require(argc > 1 && parse_unsigned(argv[1], 1, UINT32_MAX, &cases, &error) &&
            (argc < 3 || parse_unsigned(argv[2], 0, UINT64_MAX, &seed, &error)));
    keep_freed_memory();
    struct totals totals = {0};
    for (uint64_t i = 0; i < cases && failures < 10; i++) {
        if (!run_case(draw_split(draw_mix(seed), i), &totals)) {
            printf("case %" PRIu64 " of seed %" PRIu64 " differs\n", i, seed);
            failures++;
        }
    }
    printf("%" PRIu64 " chains in %" PRIu64 " groups, %" PRIu64 " draws, %" PRIu64 " bad\n",
           totals.chains, totals.groups, totals.draws, totals.bad);
    /* Agreement would mean little if the chains shared nothing. */
    return failures || totals.groups > totals.chains * 2 / 3;
}
