/* Runs a group on a row: its prefix, each member's cut, the shapes, and the draws. As in the fast
 * path, whatever is too close to call goes to the reference. */
#include "analysis/sweep/grid/frontier.h"
#include "analysis/sweep/grid/state.h"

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
        struct draw draw = draw_for(chain->seeds[seed], run->scratch->row->number);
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
