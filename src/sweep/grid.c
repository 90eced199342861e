/* Many chains and seeds on one row, each with the token that it would draw alone. */
#include "sweep/grid.h"

#include <math.h>
#include <stdlib.h>

#define UNROLL _Pragma("GCC unroll 8")

/* A histogram of logit - top from which the sum of the weights can be had at many temperatures.
 * Each bin holds the power sums of its logits' distances from its middle. Those give the Taylor
 * series of the exponential at any temperature. Sums are good to a relative 1e-12. */

enum { DIGEST_BINS = 4096, DIGEST_TERMS = 8 };

struct digest {
    double width;
    double powers[DIGEST_BINS][DIGEST_TERMS]; /* of distances in widths */
};

/* All the tokens of a row that are this many nats down add less than 1e-15 to its entropy. */
#define NEGLIGIBLE_NATS 56

/* For logits at or below `top`, and temperatures up to `hottest`. */
static void digest_fill(struct digest *digest, const float *logits, uint32_t count, double top,
                        double hottest) {
    memset(digest, 0, sizeof *digest);
    digest->width = NEGLIGIBLE_NATS * hottest / DIGEST_BINS;
    double rate = 1 / digest->width;
    for (uint32_t i = 0; i < count; i++) {
        double place = (top - logits[i]) * rate;
        if (place >= DIGEST_BINS)
            continue;
        int bin = (int)place;
        double above = bin + 0.5 - place, square = above * above, pair[2] = {1, above};
        UNROLL for (int term = 0; term < DIGEST_TERMS; term += 2) {
            digest->powers[bin][term] += pair[0];
            digest->powers[bin][term + 1] += pair[1];
            pair[0] *= square;
            pair[1] *= square;
        }
    }
}

/* The weight and the moment. */
static struct mass digest_weigh(const struct digest *digest, double temperature) {
    double step = digest->width / temperature, series[DIGEST_TERMS] = {1};
    for (int term = 1; term < DIGEST_TERMS; term++)
        series[term] = series[term - 1] * step / term;
    double middle = exp(-step / 2), fall = exp(-step);
    struct mass mass = {0};
    for (int bin = 0; bin < DIGEST_BINS && bin * step < NEGLIGIBLE_NATS; bin++) {
        const double *powers = digest->powers[bin];
        double weight = powers[0], above = 0;
        UNROLL for (int term = 1; term < DIGEST_TERMS; term++) {
            weight += series[term] * powers[term];
            above += series[term - 1] * powers[term];
        }
        mass.weight += middle * weight;
        mass.moment += middle * (above - (bin + 0.5) * weight);
        middle *= fall;
    }
    mass.moment *= digest->width;
    return mass;
}

/* The frontier: the few tokens that can win one seed's draw, for any truncation and any temperature
 * up to a bound.
 *
 * A lower temperature only helps the token that ranks first. So a token that can win at all beats
 * every token ranked before it at the highest temperature: it is the winner there, or the winner
 * among those before that winner, and so on up to the top. There are about 1 + ln(total weight) of
 * them. */

/* A frontier serves a dynamic temperature only if its relative error is at most this. */
#define FRONTIER_TEMPERATURE_ERROR 1e-10

/* A smaller lead goes to the reference. Half of it covers the temperature's error in two scores,
 * and the other half their rounding. */
#define LEAST_LEAD (4 * MAX_WINNER_DEPTH * FRONTIER_TEMPERATURE_ERROR)

/* A longer frontier is left to the reference. */
enum { MAX_FRONTIER = 64 };

struct frontier {
    struct ranking field; /* at the highest temperature, truncated before the last token found */
    struct draw draw;
    size_t count;
    struct contender {
        rank_t rank;
        double logit_minus_max, log_arrival;
    } at[MAX_FRONTIER];
};

/* Starts an empty frontier. frontier_winner finds its tokens as it needs them. */
static void frontier_start(struct frontier *frontier, const struct ranking *ranking, rank_t last,
                           double hottest, struct draw draw) {
    frontier->field = *ranking;
    frontier->field.last = last;
    frontier->field.temperature = hottest;
    /* With this error, gumbel_argmax too rejects a lead below LEAST_LEAD. */
    frontier->field.temperature_error = LEAST_LEAD / (2 * MAX_WINNER_DEPTH);
    frontier->draw = draw;
    frontier->count = 0;
}

static bool find_another(struct frontier *frontier) {
    struct ranking *field = &frontier->field;
    if (field->needs_reference || frontier->count == MAX_FRONTIER)
        return false;
    struct candidate winner = gumbel_argmax(field, frontier->draw);
    if (field->needs_reference)
        return false;
    frontier->at[frontier->count++] =
        (struct contender){rank_of(winner), (double)winner.logit - field->top.logit,
                           log(draw_arrival(frontier->draw, winner.token))};
    ranking_keep_to(field, rank_of(winner) - 1);
    return true;
}

/* The winner of the candidates up to `last`, or NO_TOKEN if the reference must say. */
static int32_t frontier_winner(struct frontier *frontier, rank_t last, double temperature) {
    rank_t top = rank_of(frontier->field.top), winner = top;
    double best = -INFINITY, second = -INFINITY;
    for (size_t i = 0; last > top; i++) {
        if (i == frontier->count && !find_another(frontier))
            return NO_TOKEN;
        const struct contender *contender = &frontier->at[i];
        if (contender->rank > last)
            continue;
        double score = contender->logit_minus_max / temperature - contender->log_arrival;
        double loser = score > best ? best : score;
        winner = score > best ? contender->rank : winner;
        best = score > best ? score : best;
        second = loser > second ? loser : second;
        if (contender->rank == top || temperature == frontier->field.temperature)
            break;
    }
    return best - second < LEAST_LEAD ? NO_TOKEN : rank_candidate(winner).token;
}

/* The inside of a grid and of a scratch. */

/* A chain whose kept set does not depend on the seed. A chain with XTC becomes two members: XTC
 * always acts in one and never in the other. Each serves the seeds whose coin is from `coin_from`
 * to below `coin_to`. */
struct group_member {
    struct grid_chain chain;
    struct settings settings; /* its lists are the chain's */
    double coin_from, coin_to;
    enum stage steps[STAGE_COUNT];
    size_t step_count, prefix;
    size_t shared; /* how many of its steps are those of the member before it */
};

struct prefix_group {
    const struct group_member *members;
    const struct group_member **by_seeds; /* the same, with equal lists of seeds together */
    size_t count;
    struct sample_sampler *sampler; /* holds the prefix's biases and history */
};

struct grid {
    struct group_member *members;
    const struct group_member **by_seeds;
    struct prefix_group *groups;
    size_t member_count, group_count, largest;
};

/* A member's result: where it truncates its group's ranking, and at what temperature it draws. */
struct ending {
    rank_t last;
    double temperature;
    bool needs_reference;
    struct shape_sums *sums;
    struct shape shape;
};

/* The sums at one temperature, of the candidates after the top that have been weighed so far. */
struct shape_sums {
    double temperature;
    rank_t last; /* the latest boundary of an ending at this temperature */
    struct sum weight, moment;
};

struct grid_scratch {
    const struct row *row;
    struct ranking *raw; /* loaded and weighed; only copies of it are truncated */
    uint32_t raw_count;  /* 0 until it is needed */

    struct sample_workspace *workspace;
    struct digest *digest;

    /* For taking an array of logits as a row: 0, 1, 2..., and zeros for its flags and maxima. */
    uint32_t *all_blocks;
    void *zeros;

    /* Room for a group. */
    struct ending *endings, **order;
    struct shape_sums *sums;
    size_t room;
};

/* The count, mass and entropy of many prefixes of one ranking. The distinct boundaries divide it
 * into bands, and each band is weighed once for each temperature that reaches it. */

/* A digest costs about as much as weighing a long band at this many temperatures. */
enum { LONG_BAND = 8192, MANY_TEMPERATURES = 12 };

struct survey {
    struct grid_scratch *scratch;
    struct ranking ranking;
    size_t sums_count;
    uint32_t kept;
    struct sum raw_weight;
    struct candidate recorded; /* its logit is -inf if it is no candidate */
};

static int by_temperature(const void *a, const void *b) {
    const struct ending *left = *(struct ending *const *)a, *right = *(struct ending *const *)b;
    return (left->temperature > right->temperature) - (left->temperature < right->temperature);
}

static int by_cut(const void *a, const void *b) {
    const struct ending *left = *(struct ending *const *)a, *right = *(struct ending *const *)b;
    return (left->last > right->last) - (left->last < right->last);
}

/* Lists the distinct temperatures, rising, and returns how many. */
static size_t find_temperatures(struct grid_scratch *scratch, size_t count) {
    qsort(scratch->order, count, sizeof(struct ending *), by_temperature);
    size_t sums = 0;
    for (size_t i = 0; i < count; i++) {
        struct ending *ending = scratch->order[i];
        if (i == 0 || ending->temperature != scratch->sums[sums - 1].temperature)
            scratch->sums[sums++] = (struct shape_sums){.temperature = ending->temperature};
        ending->sums = &scratch->sums[sums - 1];
        if (ending->last > ending->sums->last)
            ending->sums->last = ending->last;
    }
    return sums;
}

/* The band is the candidates of the span. They are in the ranking's `logits` once `gathered`. */
struct band {
    struct span span;
    uint32_t count;
    bool gathered;
    struct blocks blocks;
    struct selection row; /* those logits as a short row of their own */
};

static void gather(struct survey *survey, struct band *band) {
    const struct grid_scratch *scratch = survey->scratch;
    struct ranking *ranking = &survey->ranking;
    if (band->gathered)
        return;
    band->gathered = true;
    band->count = ranking_collect(ranking, band->span);
    for (uint32_t i = band->count; i % BLOCK; i++)
        ranking->logits[i] = -INFINITY;
    band->blocks = (struct blocks){.row = ranking->logits,
                                   .dtype = DTYPE_F32,
                                   .flags = scratch->zeros,
                                   .maxima = scratch->zeros};
    band->row = (struct selection){
        &band->blocks, scratch->all_blocks, (band->count + BLOCK - 1) / BLOCK, {0, RANK_LAST}};
}

/* NULL if weighing the band directly is cheaper. */
static const struct digest *digest_of(struct survey *survey, struct band *band) {
    if (band->count < LONG_BAND)
        return NULL;
    size_t reaching = 0;
    double hottest = 0;
    for (size_t i = 0; i < survey->sums_count; i++) {
        const struct shape_sums *sums = &survey->scratch->sums[i];
        reaching += sums->last >= band->span.last;
        hottest = sums->last >= band->span.last ? sums->temperature : hottest;
    }
    if (reaching < MANY_TEMPERATURES || hottest < MIN_TEMPERATURE)
        return NULL;
    gather(survey, band);
    digest_fill(survey->scratch->digest, survey->ranking.logits, band->count,
                survey->ranking.top.logit, hottest);
    return survey->scratch->digest;
}

/* A long band is weighed in place, and only down to NEGLIGIBLE_NATS below the top. */
static struct mass weigh_directly(struct ranking *ranking, const struct band *band) {
    if (band->count < LONG_BAND && band->gathered)
        return ranking->kernel->moments(&band->row, ranking_scale(ranking));
    rank_t reach = ranking_at_offset(ranking, -NEGLIGIBLE_NATS * ranking->temperature);
    struct selection part =
        ranking_select(ranking, (struct span){band->span.after,
                                              reach < band->span.last ? reach : band->span.last});
    return ranking->kernel->moments(&part, ranking_scale(ranking));
}

/* The series is precise enough only if a bin is at most an eighth of a nat wide. */
static bool digest_serves(const struct digest *digest, double temperature) {
    return temperature >= 8 * digest->width;
}

static void weigh_band(struct survey *survey, struct band *band) {
    const struct digest *digest = digest_of(survey, band);
    for (size_t i = 0; i < survey->sums_count; i++) {
        struct shape_sums *sums = &survey->scratch->sums[i];
        if (sums->last < band->span.last)
            continue;
        survey->ranking.temperature = sums->temperature;
        struct mass mass = digest && digest_serves(digest, sums->temperature)
                               ? digest_weigh(digest, sums->temperature)
                               : weigh_directly(&survey->ranking, band);
        sum_add(&sums->weight, mass.weight);
        sum_add(&sums->moment, mass.moment);
    }
}

static uint32_t raw_count(struct grid_scratch *scratch) {
    if (!scratch->raw_count)
        scratch->raw_count = ranking_count(scratch->raw);
    return scratch->raw_count;
}

/* Patches may have changed the logits, so the raw ones are looked up. */
static void add_raw_weight(struct survey *survey, struct band *band) {
    struct grid_scratch *scratch = survey->scratch;
    struct ranking *ranking = &survey->ranking;
    if (band->span.last == RANK_LAST && survey->kept == raw_count(scratch)) {
        survey->raw_weight = (struct sum){ranking_weight_to(scratch->raw, RANK_LAST), 0};
        return;
    }
    gather(survey, band);
    for (uint32_t i = 0; i < band->count; i++)
        ranking->logits[i] = row_logit(scratch->row, (uint32_t)ranking->tokens[i]);
    sum_add(&survey->raw_weight, ranking->kernel->weigh(&band->row, ranking_scale(scratch->raw)));
}

/* The band that runs to the end is most of the row, so it is gathered only if it must be. */
static void add_band(struct survey *survey, struct span span) {
    struct band band = {.span = span};
    if (span.last == RANK_LAST)
        band.count = ranking_count(&survey->ranking) - survey->kept;
    else
        gather(survey, &band);
    if (band.count == 0)
        return;
    survey->kept += band.count;
    weigh_band(survey, &band);
    add_raw_weight(survey, &band);
}

static struct shape shape_so_far(struct survey *survey, const struct ending *ending) {
    const struct shape_sums *sums = ending->sums;
    struct ranking *ranking = &survey->ranking;
    ranking->temperature = sums->temperature;
    ranking->rest = (struct mass){sum_value(sums->weight), sum_value(sums->moment), 0};
    ranking->known = REST_MASS;
    double whole = ranking_weight_to(survey->scratch->raw, RANK_LAST);
    bool kept = survey->recorded.logit > -INFINITY && rank_of(survey->recorded) <= ending->last;
    return (struct shape){survey->kept, fmin(sum_value(survey->raw_weight) / whole, 1),
                          ranking_entropy(ranking),
                          kept ? ranking_log_p(ranking, survey->recorded.token) : -INFINITY};
}

/* Finds the shapes of the first `count` endings of the scratch's `order`, which it reorders. */
static void find_shapes(struct grid_scratch *scratch, const struct ranking *ranking, size_t count) {
    double top = row_logit(scratch->row, (uint32_t)ranking->top.token);
    int32_t recorded = scratch->row->recorded;
    struct survey survey = {.scratch = scratch,
                            .ranking = *ranking,
                            .sums_count = find_temperatures(scratch, count),
                            .kept = 1,
                            .raw_weight = {exp(top - scratch->raw->top.logit), 0},
                            .recorded = {recorded, ranking_logit(ranking, recorded)}};
    qsort(scratch->order, count, sizeof(struct ending *), by_cut);
    rank_t done = rank_of(ranking->top);
    for (size_t i = 0; i < count; i++) {
        struct ending *ending = scratch->order[i];
        if (ending->last > done) {
            add_band(&survey, (struct span){done, ending->last});
            done = ending->last;
        }
        ending->shape = shape_so_far(&survey, ending);
    }
}

/* A thread's scratch, and running one sampler in it. */

static bool grid_scratch_reserve(struct grid_scratch *scratch, size_t members, struct error *error);

struct grid_scratch *grid_scratch_new(const struct context *context, struct error *error) {
    struct grid_scratch *scratch = calloc(1, sizeof *scratch);
    if (!scratch) {
        (void)fail_memory(error);
        return NULL;
    }
    uint32_t size = context->vocab_size, blocks = size / BLOCK + 1;
    scratch->raw = ranking_new(size, context->kernel, error);
    scratch->workspace = workspace_new(size, context->kernel, error);
    scratch->digest = malloc(sizeof *scratch->digest);
    scratch->all_blocks = calloc(blocks, sizeof *scratch->all_blocks);
    scratch->zeros = calloc(blocks, sizeof(float));
    if (!scratch->raw || !scratch->workspace ||
        !((scratch->digest && scratch->all_blocks && scratch->zeros) || fail_memory(error)) ||
        !grid_scratch_reserve(scratch, 1, error)) {
        grid_scratch_free(scratch);
        return NULL;
    }
    for (uint32_t block = 0; block < blocks; block++)
        scratch->all_blocks[block] = block;
    return scratch;
}

static void free_room(struct grid_scratch *scratch) {
    free(scratch->endings);
    free(scratch->order);
    free(scratch->sums);
}

void grid_scratch_free(struct grid_scratch *scratch) {
    if (!scratch)
        return;
    ranking_free(scratch->raw);
    workspace_free(scratch->workspace);
    free(scratch->all_blocks);
    free(scratch->zeros);
    free(scratch->digest);
    free_room(scratch);
    free(scratch);
}

static bool grid_scratch_reserve(struct grid_scratch *scratch, size_t members,
                                 struct error *error) {
    if (members <= scratch->room)
        return true;
    free_room(scratch);
    scratch->endings = calloc(members, sizeof *scratch->endings);
    scratch->order = calloc(members, sizeof(struct ending *));
    scratch->sums = calloc(members, sizeof *scratch->sums);
    scratch->room = scratch->endings && scratch->order && scratch->sums ? members : 0;
    return scratch->room || fail_memory(error);
}

bool grid_scratch_load(struct grid_scratch *scratch, const struct row *row, struct raw_row *raw,
                       struct error *error) {
    scratch->row = row;
    scratch->raw_count = 0;
    if (!ranking_load(scratch->raw, row, error))
        return false;
    *raw = (struct raw_row){scratch->raw->top, ranking_log_weight(scratch->raw)};
    return true;
}

static struct shape shape_of(struct grid_scratch *scratch, const struct ranking *ranking) {
    struct ending *ending = scratch->order[0] = scratch->endings;
    *ending = (struct ending){.last = ranking->last, .temperature = ranking->temperature};
    find_shapes(scratch, ranking, 1);
    return ending->shape;
}

bool grid_scratch_sample(struct grid_scratch *scratch, struct sample_sampler *sampler,
                         struct shape *shape, struct candidate *draw, struct error *error) {
    struct sample_workspace *workspace = scratch->workspace;
    const struct row *row = scratch->row;
    struct choice choice;
    const struct ranking *ranking =
        draw ? sampler_kept(sampler, workspace, row, sampler->step_count, error) : NULL;
    if (ranking)
        *shape = shape_of(scratch, ranking);
    /* An engine whose logits overflow keeps more tokens than the one that it can draw. */
    bool counts = draw && sampler->settings.engine;
    if (!sampler_next(sampler, workspace, row, counts, &choice, error))
        return false;
    if (draw)
        *draw = (struct candidate){choice.token, row_logit(row, (uint32_t)choice.token)};
    if (counts)
        shape->kept = choice.kept;
    return true;
}

/* Sorting chains into groups, with those that begin alike side by side. */

bool grid_takes(const struct settings *settings, bool recorded) {
    enum stage steps[STAGE_COUNT];
    for (size_t i = settings_steps(settings, steps); i--;) {
        const struct stage_info *stage = stage_info(steps[i]);
        if (stage->place == PLACE_LAST || (stage->reads_history && !recorded) ||
            (steps[i] == STAGE_PENALTIES && fmin(settings->value[PARAM_REPEAT_LAST_N],
                                                 fmin(settings->value[PARAM_FREQUENCY_LAST_N],
                                                      settings->value[PARAM_PRESENCE_LAST_N])) < 0))
            return false;
    }
    return true;
}

static bool reshapes(enum stage stage) {
    return stage_info(stage)->effect != KEEPS_PREFIX &&
           stage_info(stage)->effect != SETS_TEMPERATURE;
}

static void add_member(struct grid *grid, const struct grid_chain *chain, bool xtc_applied) {
    double chance = chain->settings->value[PARAM_XTC_PROBABILITY];
    struct group_member *member = &grid->members[grid->member_count++];
    *member = (struct group_member){.chain = *chain,
                                    .settings = *chain->settings,
                                    .coin_from = xtc_applied ? 0 : chance,
                                    .coin_to = xtc_applied ? chance : 1};
    member->settings.value[PARAM_XTC_PROBABILITY] = xtc_applied;
    member->step_count = settings_steps(&member->settings, member->steps);
    for (size_t i = 0; i < member->step_count; i++)
        member->prefix = reshapes(member->steps[i]) ? i + 1 : member->prefix;
}

static int compare_step(const struct group_member *a, const struct group_member *b, size_t step) {
    if (step >= a->step_count || step >= b->step_count)
        return ORDER(a->step_count, b->step_count);
    enum stage stage = a->steps[step];
    if (stage != b->steps[step])
        return ORDER(stage, b->steps[step]);
    const double *left = a->settings.value, *right = b->settings.value;
    if (stage_info(stage)->effect != EDITS_LOGITS && left[PARAM_MIN_KEEP] != right[PARAM_MIN_KEEP])
        return ORDER(left[PARAM_MIN_KEEP], right[PARAM_MIN_KEEP]);
    for (enum param param = stage_info(stage)->params->param; param_stage(param) == stage; param++)
        if (left[param] != right[param])
            return ORDER(left[param], right[param]);
    return stage_info(stage)->effect == EDITS_LOGITS
               ? settings_compare_lists(&a->settings, &b->settings)
               : 0;
}

static size_t shared_steps(const struct group_member *a, const struct group_member *b) {
    size_t step = 0;
    while (step < a->step_count && compare_step(a, b, step) == 0)
        step++;
    return step;
}

static int by_steps(const void *left, const void *right) {
    const struct group_member *a = left, *b = right;
    int order = a->prefix != b->prefix ? ORDER(a->prefix, b->prefix)
                                       : compare_step(a, b, shared_steps(a, b));
    return order ? order : ORDER(a->chain.first_draw, b->chain.first_draw);
}

static int compare_seeds(const struct grid_chain *a, const struct grid_chain *b) {
    return a->seed_count != b->seed_count || a->seeds == b->seeds
               ? ORDER(a->seed_count, b->seed_count)
               : memcmp(a->seeds, b->seeds, a->seed_count * sizeof *a->seeds);
}

static bool same_seeds(const struct grid_chain *a, const struct grid_chain *b) {
    return compare_seeds(a, b) == 0;
}

static int by_seeds(const void *left, const void *right) {
    const struct group_member *const *a = left, *const *b = right;
    return compare_seeds(&(*a)->chain, &(*b)->chain);
}

static void form_groups(struct grid *grid) {
    qsort(grid->members, grid->member_count, sizeof *grid->members, by_steps);
    for (size_t i = 0; i < grid->member_count; i++) {
        struct group_member *member = &grid->members[i];
        member->shared = i ? shared_steps(member - 1, member) : 0;
        if (i == 0 || member->prefix != member[-1].prefix || member->shared < member->prefix) {
            grid->groups[grid->group_count++] =
                (struct prefix_group){.members = member, .by_seeds = &grid->by_seeds[i]};
            member->shared = member->prefix;
        }
        grid->by_seeds[i] = member;
        grid->groups[grid->group_count - 1].count++;
    }
}

static bool fill(struct grid *grid, const struct grid_chain *chains, size_t count,
                 const struct context *context, struct error *error) {
    grid->members = calloc(2 * count + 1, sizeof *grid->members);
    grid->by_seeds = calloc(2 * count + 1, sizeof(struct group_member *));
    grid->groups = calloc(2 * count + 1, sizeof *grid->groups);
    if (!grid->members || !grid->by_seeds || !grid->groups)
        return fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        double chance = chains[i].settings->value[PARAM_XTC_PROBABILITY];
        if (chance > 0)
            add_member(grid, &chains[i], true);
        if (chance < 1)
            add_member(grid, &chains[i], false);
    }
    form_groups(grid);
    for (size_t i = 0; i < grid->group_count; i++) {
        struct prefix_group *group = &grid->groups[i];
        qsort(group->by_seeds, group->count, sizeof(struct group_member *), by_seeds);
        grid->largest = group->count > grid->largest ? group->count : grid->largest;
        if (!(group->sampler = sampler_new(&group->members->settings, context, error)))
            return false;
    }
    return true;
}

struct grid *grid_new(const struct grid_chain *chains, size_t count, const struct context *context,
                      struct error *error) {
    struct grid *grid = calloc(1, sizeof *grid);
    if (grid ? fill(grid, chains, count, context, error) : fail_memory(error))
        return grid;
    grid_free(grid);
    return NULL;
}

void grid_free(struct grid *grid) {
    if (!grid)
        return;
    for (size_t i = 0; i < grid->group_count; i++)
        sampler_free(grid->groups[i].sampler);
    free(grid->members);
    free(grid->by_seeds);
    free(grid->groups);
    free(grid);
}

size_t grid_groups(const struct grid *grid) {
    return grid->group_count;
}

size_t grid_draw_of(const struct grid *grid, size_t group) {
    return grid->groups[group].members->chain.first_draw;
}

bool grid_fit(const struct grid *grid, struct grid_scratch *scratch, struct error *error) {
    return grid_scratch_reserve(scratch, grid->largest, error);
}

bool grid_accept(struct grid *grid, int32_t token, struct error *error) {
    for (size_t i = 0; i < grid->group_count; i++)
        if (!sampler_accept(grid->groups[i].sampler, token, true, error))
            return false;
    return true;
}

/* Runs a group on a row: its prefix, each member's truncation, the shapes, and the draws. As in the
 * fast path, whatever is too close to call goes to the reference. */

struct run {
    const struct prefix_group *group;
    struct grid_scratch *scratch;
    struct results results;
    struct sample_sampler sampler; /* the group's, with the settings of one member after another */
    struct error *error;
};

static void switch_to(struct run *run, const struct group_member *member) {
    run->sampler.settings = member->settings;
    run->sampler.step_count = member->step_count;
    memcpy(run->sampler.steps, member->steps, sizeof member->steps);
}

static bool run_reference(struct run *run, struct outcome *outcome) {
    struct request request = {.effort = EFFORT_REFERENCE, .steps = run->sampler.step_count};
    return chain_run(&run->sampler, run->scratch->workspace, run->scratch->row, request, outcome,
                     run->error);
}

static struct ending *ending_of(const struct run *run, const struct group_member *member) {
    return &run->scratch->endings[member - run->group->members];
}

/* Takes the sums that a stage needs before the ranking is copied, so that members share them.
 */
static void weigh_for(struct ranking *ranking, enum stage stage) {
    if (stage == STAGE_TOP_P || stage == STAGE_EPSILON || stage == STAGE_TOP_A)
        ranking_weight_to(ranking, RANK_LAST);
    else if (stage == STAGE_ETA)
        ranking_mass_to(ranking, RANK_LAST);
}

/* Runs each member's steps after the prefix. Those change no array of a ranking, so a copy of the
 * struct saves the state before each step, for the next member to resume from. Lists the endings
 * that do not need the reference in the scratch's `order`, and returns how many. */
static size_t find_endings(struct run *run, const struct ranking *prefix) {
    const struct prefix_group *group = run->group;
    struct ranking before[STAGE_COUNT + 1];
    before[group->members->prefix] = *prefix;
    struct pass pass = fast_pass(&run->sampler, run->scratch->row, NULL);
    size_t sure = 0;
    for (const struct group_member *member = group->members; member < group->members + group->count;
         member++) {
        switch_to(run, member);
        for (size_t step = member->shared; step < member->step_count; step++) {
            weigh_for(&before[step], member->steps[step]);
            before[step + 1] = before[step];
            pass.ranking = &before[step + 1];
            fast_steps(&pass, step, step + 1);
        }
        const struct ranking *end = &before[member->step_count];
        bool unsure = end->needs_reference || end->temperature_error > FRONTIER_TEMPERATURE_ERROR;
        *ending_of(run, member) = (struct ending){
            .last = end->last, .temperature = end->temperature, .needs_reference = unsure};
        if (!unsure)
            run->scratch->order[sure++] = ending_of(run, member);
    }
    return sure;
}

static int32_t ask_reference(struct run *run, const struct group_member *member, uint64_t seed) {
    struct outcome outcome = {.choice.token = NO_TOKEN};
    switch_to(run, member);
    run->sampler.settings.seed = seed;
    run_reference(run, &outcome);
    return outcome.choice.token;
}

static void settle(struct run *run, const struct group_member *member, size_t seed,
                   struct frontier *frontier) {
    const struct grid_chain *chain = &member->chain;
    const struct ending *ending = ending_of(run, member);
    int32_t token = frontier_winner(frontier, ending->last, ending->temperature);
    if (token == NO_TOKEN)
        token = ask_reference(run, member, chain->seeds[seed]);
    run->results.draws[chain->first_draw + seed] =
        (struct candidate){token, row_logit(run->scratch->row, (uint32_t)token)};
    if (seed == 0 || chain->shape_per_seed)
        run->results.shapes[chain->first_shape + seed] = ending->shape;
}

/* For members that have the same seeds. Those that need the reference are passed over. */
static void draw_tokens(struct run *run, const struct ranking *ranking,
                        const struct group_member *const *members, size_t count) {
    rank_t top = rank_of(ranking->top), last = top;
    double hottest = 0;
    for (size_t i = 0; i < count; i++) {
        const struct ending *ending = ending_of(run, members[i]);
        if (!ending->needs_reference && ending->last > top) {
            last = ending->last > last ? ending->last : last;
            hottest = fmax(hottest, ending->temperature);
        }
    }
    const struct grid_chain *chain = &members[0]->chain;
    for (size_t seed = 0; seed < chain->seed_count; seed++) {
        struct frontier frontier;
        struct draw draw = draw_for(chain->seeds[seed], row_draw_number(run->scratch->row));
        double coin = draw_coin(draw);
        frontier_start(&frontier, ranking, last, hottest, draw);
        for (size_t i = 0; i < count; i++)
            if (members[i]->coin_from <= coin && coin < members[i]->coin_to &&
                !ending_of(run, members[i])->needs_reference)
                settle(run, members[i], seed, &frontier);
    }
}

static void draw_for_all(struct run *run, const struct ranking *ranking) {
    const struct group_member *const *members = run->group->by_seeds;
    for (size_t first = 0, end = 1; first < run->group->count; first = end++) {
        while (end < run->group->count && same_seeds(&members[first]->chain, &members[end]->chain))
            end++;
        draw_tokens(run, ranking, members + first, end - first);
    }
}

/* This overwrites the prefix's ranking. */
static bool run_by_reference(struct run *run, const struct group_member *member) {
    struct grid_scratch *scratch = run->scratch;
    const struct ranking *ranking = scratch->workspace->ranking;
    switch_to(run, member);
    if (!run_reference(run, NULL))
        return false;
    scratch->order[0] = ending_of(run, member);
    *scratch->order[0] =
        (struct ending){.last = ranking->last, .temperature = ranking->temperature};
    find_shapes(scratch, ranking, 1);
    draw_tokens(run, ranking, &member, 1);
    return true;
}

bool grid_run(const struct grid *grid, size_t index, struct grid_scratch *scratch,
              struct results results, struct error *error) {
    const struct prefix_group *group = &grid->groups[index];
    struct run run = {group, scratch, results, *group->sampler, error};
    size_t prefix = group->members->prefix;
    const struct ranking *ranking =
        prefix > 0 ? sampler_kept(&run.sampler, scratch->workspace, scratch->row, prefix, error)
                   : scratch->raw;
    if (!ranking)
        return false;
    find_shapes(scratch, ranking, find_endings(&run, ranking));
    draw_for_all(&run, ranking);
    for (size_t i = 0; i < group->count; i++)
        if (scratch->endings[i].needs_reference && !run_by_reference(&run, &group->members[i]))
            return false;
    return true;
}
