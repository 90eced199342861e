/* Sorting chains into families, with those that begin alike side by side. */
#include "sampler/grid/state.h"

#include <stdlib.h>

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

bool grid_takes(const struct settings *settings, bool recorded) {
    enum stage steps[STAGE_COUNT];
    for (size_t i = settings_steps(settings, steps); i--;) {
        bool remembers = steps[i] == STAGE_PENALTIES || steps[i] == STAGE_DRY;
        if (steps[i] >= STAGE_MIROSTAT || (remembers && !recorded) ||
            (steps[i] == STAGE_PENALTIES && settings->value[PARAM_REPEAT_LAST_N] < 0))
            return false;
    }
    return true;
}

static bool reshapes(enum stage stage) {
    return stage == STAGE_BIAS || stage == STAGE_PENALTIES || stage == STAGE_DRY ||
           stage == STAGE_TYPICAL || stage == STAGE_XTC;
}

static void add_member(struct grid *grid, const struct grid_chain *chain, bool struck) {
    double chance = chain->settings->value[PARAM_XTC_PROBABILITY];
    struct member *member = &grid->members[grid->member_count++];
    *member = (struct member){.chain = *chain,
                              .settings = *chain->settings,
                              .coin_from = struck ? 0 : chance,
                              .coin_to = struck ? chance : 1};
    member->settings.value[PARAM_XTC_PROBABILITY] = struck;
    member->step_count = settings_steps(&member->settings, member->steps);
    for (size_t i = 0; i < member->step_count; i++)
        member->stem = reshapes(member->steps[i]) ? i + 1 : member->stem;
}

static int compare_sets(const struct id_set *a, const struct id_set *b) {
    return a->count != b->count || !a->count ? ORDER(a->count, b->count)
                                             : memcmp(a->at, b->at, a->count * sizeof *a->at);
}

static int compare_biases(const struct settings *a, const struct settings *b) {
    int order = compare_sets(&a->allow, &b->allow);
    order = order ? order : compare_sets(&a->ban, &b->ban);
    order = order ? order : ORDER(a->biases.count, b->biases.count);
    for (size_t i = 0; !order && i < a->biases.count; i++) {
        struct bias left = a->biases.at[i], right = b->biases.at[i];
        order = left.token != right.token ? ORDER(left.token, right.token)
                                          : ORDER(left.amount, right.amount);
    }
    return order;
}

static int compare_breakers(const struct settings *a, const struct settings *b) {
    int order = settings_given(a, PARAM_DRY_BREAKER) - settings_given(b, PARAM_DRY_BREAKER);
    order = order ? order : ORDER(a->breakers.count, b->breakers.count);
    for (size_t i = 0; !order && i < a->breakers.count; i++)
        order = strcmp(a->breakers.at[i], b->breakers.at[i]);
    return order;
}

static int compare_step(const struct member *a, const struct member *b, size_t step) {
    if (step >= a->step_count || step >= b->step_count)
        return ORDER(a->step_count, b->step_count);
    enum stage stage = a->steps[step];
    if (stage != b->steps[step])
        return ORDER(stage, b->steps[step]);
    for (enum param param = 0; param < PARAM_NUMBERS; param++)
        if (a->settings.value[param] != b->settings.value[param] &&
            param_info(param)->stage == stage)
            return ORDER(a->settings.value[param], b->settings.value[param]);
    if (stage == STAGE_BIAS)
        return compare_biases(&a->settings, &b->settings);
    return stage == STAGE_DRY ? compare_breakers(&a->settings, &b->settings) : 0;
}

static size_t shared_steps(const struct member *a, const struct member *b) {
    size_t step = 0;
    while (step < a->step_count && compare_step(a, b, step) == 0)
        step++;
    return step;
}

static int by_steps(const void *left, const void *right) {
    const struct member *a = left, *b = right;
    int order =
        a->stem != b->stem ? ORDER(a->stem, b->stem) : compare_step(a, b, shared_steps(a, b));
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
    const struct member *const *a = left, *const *b = right;
    return compare_seeds(&(*a)->chain, &(*b)->chain);
}

static void form_families(struct grid *grid) {
    qsort(grid->members, grid->member_count, sizeof *grid->members, by_steps);
    for (size_t i = 0; i < grid->member_count; i++) {
        struct member *member = &grid->members[i];
        member->shared = i ? shared_steps(member - 1, member) : 0;
        if (i == 0 || member->stem != member[-1].stem || member->shared < member->stem) {
            grid->families[grid->family_count++] =
                (struct family){.members = member, .by_seeds = &grid->by_seeds[i]};
            member->shared = member->stem;
        }
        grid->by_seeds[i] = member;
        grid->families[grid->family_count - 1].count++;
    }
}

static bool fill(struct grid *grid, const struct grid_chain *chains, size_t count,
                 const struct context *context, struct error *error) {
    grid->members = calloc(2 * count + 1, sizeof *grid->members);
    grid->by_seeds = calloc(2 * count + 1, sizeof(struct member *));
    grid->families = calloc(2 * count + 1, sizeof *grid->families);
    if (!grid->members || !grid->by_seeds || !grid->families)
        return fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        double chance = chains[i].settings->value[PARAM_XTC_PROBABILITY];
        if (chance > 0)
            add_member(grid, &chains[i], true);
        if (chance < 1)
            add_member(grid, &chains[i], false);
    }
    form_families(grid);
    struct context borrowing = *context;
    borrowing.borrows = true;
    for (size_t i = 0; i < grid->family_count; i++) {
        struct family *family = &grid->families[i];
        qsort(family->by_seeds, family->count, sizeof(struct member *), by_seeds);
        grid->largest = family->count > grid->largest ? family->count : grid->largest;
        family->keeper = (struct chain *)chain_new(&family->members->settings, &borrowing, error);
        if (!family->keeper)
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
    for (size_t i = 0; i < grid->family_count; i++)
        sampler_free((struct sampler *)grid->families[i].keeper);
    free(grid->members);
    free(grid->by_seeds);
    free(grid->families);
    free(grid);
}

size_t grid_families(const struct grid *grid) {
    return grid->family_count;
}

size_t grid_draw_of(const struct grid *grid, size_t family) {
    return grid->families[family].members->chain.first_draw;
}

bool grid_fit(const struct grid *grid, struct workspace *workspace, struct error *error) {
    return workspace_reserve(workspace, grid->largest, error);
}

void grid_remember(struct grid *grid, int32_t token) {
    for (size_t i = 0; i < grid->family_count; i++) {
        struct chain *keeper = grid->families[i].keeper;
        tally_push(&keeper->tally, token);
        if (keeper->dry)
            dry_push(keeper->dry, token);
    }
}
