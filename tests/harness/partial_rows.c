/* partial_rows CASES [SEED]: full rows are cut to their 1 ... 1,024 leading tokens, under random
 * chains of ours and of every engine. Whatever is called certain, or given bounds, must hold for
 * the full row. */
#include "random_chain.h"

#include "lib/sampler.h"

#include <inttypes.h>

enum { LONGEST = 9000, MOST_LISTED = 1024, ROWS = 4, MOST_ENGINES = 64 };

struct side {
    struct sample_sampler *sampler;
    struct sample_workspace *workspace;
};

struct totals {
    uint64_t rows[MOST_ENGINES], certain[MOST_ENGINES], bounded;
};

/* Our own chain, as NULL, and then each engine and each version that has rules of its own. */
static const struct engine *engines[MOST_ENGINES];
static uint32_t engine_count = 1;

static void list_engines(void) {
    const struct engine *engine;
    for (size_t i = 0; (engine = engine_at(i)); i++)
        if (engine == engine_newest(engine) || engine->revision != engine[1].revision)
            engines[engine_count++] = engine;
}

static struct candidate ranked[LONGEST], kept[2][LONGEST];

/* A model's row: falling like Zipf's law, and at times rounded so that it has ties. */
static void model_logits(struct trial *trial) {
    struct random *random = &trial->random;
    double slope = 0.7 + 3 * random_unit(random), shift = 30 * random_unit(random) - 10;
    for (uint32_t token = 0; token < trial->row.size; token++) {
        double place = one_in(random, 20) ? random_below(random, 30) : random_below(random, 3000);
        store_logit(trial->logits, trial->row.dtype, token,
                    (float)(shift - slope * log(1 + place) + random_normal(random) / 2));
    }
}

/* False for a bad row. The rest is known closely, loosely or not at all. */
static bool cut_row(struct trial *trial, struct ranking *ranking, struct top_list *list) {
    static int32_t ids[MOST_LISTED];
    static float logits[MOST_LISTED];
    struct random *random = &trial->random;
    struct error error;
    if (!ranking_load(ranking, &trial->row, &error))
        return false;
    uint32_t all = ranking_head(ranking, trial->row.size, ranked);
    uint32_t count = 1 + random_below(random, 1U << random_below(random, 11));
    count = one_in(random, 3) ? 256 : count;
    count = count < all ? count : all;
    double rest = 0;
    for (uint32_t i = 0; i < all; i++) {
        if (i < count) {
            ids[i] = ranked[i].token;
            logits[i] = row_logit(&trial->row, (uint32_t)ids[i]); /* a rank loses the sign of 0 */
        } else {
            rest += exp((double)ranked[i].logit - ranked[count].logit);
        }
    }
    double log_rest = count < all ? ranked[count].logit + log(rest) : -INFINITY;
    double width = one_in(random, 5) ? (one_in(random, 2) ? INFINITY : 0.01) : 0;
    width = count < all ? width + fabs(log_rest) * 1e-15 : 0;
    *list = (struct top_list){.count = count,
                              .ids = ids,
                              .logits = logits,
                              .rest_low = log_rest - width,
                              .rest_high = log_rest + width,
                              .recorded_logit = NAN};
    return true;
}

static bool is_listed(const struct top_list *list, int32_t token) {
    for (uint32_t i = 0; i < list->count; i++)
        if (list->ids[i] == token)
            return true;
    return false;
}

static const char *check_bounds(struct ranking *full, struct ranking *part,
                                const struct top_list *list, const struct certainty *certainty,
                                double tolerance) {
    uint32_t count = ranking_gather(part, RANK_LAST, kept[1]);
    for (uint32_t i = 0; i < count; i++)
        if (rank_of(kept[1][i]) <= certainty->sure &&
            ranking_logit(full, kept[1][i].token) == -INFINITY)
            return "a sure token is not kept";
    double unlisted = 0, top_p = ranking_p(full, ranking_top(full).token);
    uint32_t others = 0;
    count = ranking_gather(full, RANK_LAST, kept[0]);
    for (uint32_t i = 0; i < count; i++) {
        if (ranking_logit(part, kept[0][i].token) > -INFINITY)
            continue;
        if (is_listed(list, kept[0][i].token))
            return "a kept token was dropped";
        unlisted += ranking_p(full, kept[0][i].token) / top_p;
        others++;
    }
    if (certainty->enough && list->count + others > certainty->enough)
        return "more tokens are kept than were called enough";
    return unlisted < certainty->unlisted_least * (1 - tolerance) - 1e-200 ||
                   unlisted > certainty->unlisted_most * (1 + tolerance) + 1e-200
               ? "the unlisted weight is out of its bounds"
               : NULL;
}

static const char *check_kept(const struct side *sides, const struct row *rows, size_t steps,
                              struct totals *totals) {
    struct error error;
    struct ranking *full =
        sampler_kept(sides[0].sampler, sides[0].workspace, &rows[0], steps, &error);
    struct ranking *part =
        sampler_kept(sides[1].sampler, sides[1].workspace, &rows[1], steps, &error);
    const struct certainty *certainty = &sides[1].workspace->certainty;
    if (certainty->level == KEPT_SET_UNKNOWN || (!full && !part))
        return NULL;
    if (!full || !part)
        return "only one side is a bad row";
    double tolerance = sides->sampler->settings.engine ? 0.05 : 1e-6;
    totals->bounded += certainty->level == KEPT_SET_BOUNDED;
    if (certainty->level == KEPT_SET_BOUNDED)
        return check_bounds(full, part, rows[1].list, certainty, tolerance);
    uint32_t count = ranking_gather(full, RANK_LAST, kept[0]);
    if (ranking_gather(part, RANK_LAST, kept[1]) != count)
        return "the kept sets differ in size";
    for (uint32_t i = 0; i < count; i++)
        if (kept[0][i].token != kept[1][i].token ||
            fabs(ranking_p(full, kept[0][i].token) - ranking_p(part, kept[0][i].token)) > 1e-5)
            return "the kept sets differ";
    return NULL;
}

static const char *check_row(struct trial *trial, const struct side *sides, size_t engine,
                             struct totals *totals) {
    struct error error;
    struct top_list list;
    if (!cut_row(trial, sides[0].workspace->ranking, &list))
        return NULL;
    struct row rows[] = {trial->row, trial->row};
    rows[1].list = &list;
    rows[1].logits = NULL;
    size_t steps = sides->sampler->step_count;
    const char *problem = check_kept(
        sides, rows,
        one_in(&trial->random, 2) ? steps : random_below(&trial->random, (uint32_t)steps + 1),
        totals);
    bool detail = one_in(&trial->random, 2), drawn[2];
    struct choice choices[2] = {0};
    for (size_t side = 0; side < 2; side++)
        drawn[side] = sampler_next(sides[side].sampler, sides[side].workspace, &rows[side], detail,
                                   &choices[side], &error);
    bool certain = drawn[1] && choices[1].certain;
    totals->rows[engine]++;
    totals->certain[engine] += certain && list.rest_high > -INFINITY;
    if (!problem && certain &&
        (!drawn[0] || choices[0].token != choices[1].token ||
         (detail &&
          (choices[0].kept != choices[1].kept || fabs(choices[0].p - choices[1].p) > 1e-5))))
        problem = "a certain draw differs";
    if (problem)
        printf("%s in row %" PRIu64 ": %u listed, tokens %d and %d; ", problem, rows->number,
               list.count, choices[0].token, choices[1].token);
    /* A run ends at a bad row. */
    return problem ? problem : drawn[0] && drawn[1] ? NULL : "";
}

static bool run_case(uint64_t key, struct totals *totals) {
    struct error error = {.text = "out of memory"};
    struct trial trial = {.random = {key, 0}};
    struct random *random = &trial.random;
    bool wild = one_in(random, 4);
    uint32_t size = wild ? random_length(random, LONGEST)
                         : 300 + random_below(random, one_in(random, 20) ? LONGEST - 300 : 1500);
    trial.row = (struct row){.size = size,
                             .dtype = one_in(random, 2) ? DTYPE_F32 : random_below(random, 3)};
    trial.row.logits = trial.logits = malloc(size * sizeof(float));
    require(trial.logits, &error);
    for (uint32_t n = random_below(random, 24); n--;)
        require(ids_push(&trial.prompt,
                         (int32_t)random_below(random, one_in(random, 2) && size > 3 ? 3 : size),
                         &error),
                &error);
    size_t engine = one_in(random, 3)   ? 0
                    : one_in(random, 3) ? 1
                                        : random_below(random, engine_count);
    settings_init(&trial.settings);
    require(engine == 0 || settings_set_engine(&trial.settings, engines[engine], &error), &error);
    next_row(&trial);
    choose_chain(&trial);
    if (engine && one_in(random, 3) && trial.settings.engine != gemma_cpp_versions)
        set(&trial, PARAM_TOP_K, 0);
    trial.settings.seed = 1 + trial.settings.seed % 1000000;
    struct context context = {.vocab_size = size, .prompt = &trial.prompt};
    struct side sides[2];
    for (size_t side = 0; side < 2; side++) {
        sides[side] = (struct side){sampler_new(&trial.settings, &context, &error),
                                    workspace_new(size, NULL, &error)};
        require(sides[side].workspace, &error);
    }
    /* An engine may refuse the settings. */
    const char *problem = sides->sampler ? NULL : "";
    bool recorded = one_in(random, 2);
    for (int row = 0; !problem && row < ROWS; row++) {
        next_row(&trial);
        if (!wild)
            model_logits(&trial);
        trial.row.recorded = recorded ? (int32_t)random_below(random, size) : NO_TOKEN;
        problem = check_row(&trial, sides, engine, totals);
    }
    if (problem && *problem) {
        printf("%u %s logits; %s%s; steps", size, dtype_name(trial.row.dtype),
               engine ? trial.settings.engine->name : "", trial.flags);
        for (size_t i = 0; i < sides->sampler->step_count; i++)
            printf(" %s", stage_name(sides->sampler->steps[i]));
        putchar('\n');
    }
    for (size_t side = 0; side < 2; side++) {
        sampler_free(sides[side].sampler);
        workspace_free(sides[side].workspace);
    }
    settings_free(&trial.settings);
    ids_free(&trial.prompt);
    free(trial.logits);
    return !problem || !*problem;
}

int main(int argc, char **argv) {
    struct error error = {.text = "usage: partial_rows CASES [SEED]"};
    uint64_t cases = 0, seed = 1, failures = 0;
    require(argc > 1 && parse_unsigned(argv[1], 1, UINT32_MAX, &cases, &error) &&
                (argc < 3 || parse_unsigned(argv[2], 0, UINT64_MAX, &seed, &error)),
            &error);
    keep_freed_memory();
    list_engines();
    struct totals totals = {0};
    for (uint64_t i = 0; i < cases && failures < 10; i++) {
        if (!run_case(draw_split(draw_mix(seed), i), &totals)) {
            printf("  case %" PRIu64 " of seed %" PRIu64 "\n", i, seed);
            failures++;
        }
    }
    /* The test would mean nothing if no row were certain. */
    for (size_t engine = 0; engine < engine_count; engine++) {
        printf("%s: %" PRIu64 " of %" PRIu64 " rows are cut short and yet certain\n",
               engine ? engines[engine]->name : "ours", totals.certain[engine],
               totals.rows[engine]);
        failures += totals.certain[engine] < totals.rows[engine] / 10;
    }
    return failures || totals.bounded == 0;
}
