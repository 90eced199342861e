/* Sorting chains into groups, with those that begin alike side by side. */
#include "analysis/sweep/grid/state.h"
#include "base/checked.h"

#include <stdlib.h>

bool grid_takes(const struct settings *settings, bool recorded) {
    enum stage steps[STAGE_COUNT];
    for (size_t i = settings_steps(settings, steps); i--;) {
        const struct stage_info *stage = stage_info(steps[i]);
        if (stage->place == PLACE_LAST || (stage->reads_history && !recorded) ||
            (steps[i] == STAGE_PENALTIES && settings->value[PARAM_REPEAT_LAST_N] < 0))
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

bool same_seeds(const struct grid_chain *a, const struct grid_chain *b) {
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
