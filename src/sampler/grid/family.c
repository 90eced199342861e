/* Running a family on a row: the stem, each member's cut, the shapes, and the draws. As in the fast
 * path, whatever is in doubt goes to the reference. */
#include "sampler/grid/finalists.h"
#include "sampler/grid/state.h"

struct run {
    const struct family *family;
    struct workspace *workspace;
    struct results results;
    struct chain chain; /* the keeper's state, under the settings of one member after another */
    struct error *error;
};

static void play(struct run *run, const struct member *member) {
    run->chain.settings = &member->settings;
    run->chain.sampler.step_count = member->step_count;
    memcpy(run->chain.sampler.steps, member->steps, sizeof member->steps);
}

static struct ending *ending_of(const struct run *run, const struct member *member) {
    return &run->workspace->endings[member - run->family->members];
}

/* Sums that a stage needs are taken before the ranking is copied, so that its siblings have them.
 */
static void weigh_for(struct ranking *ranking, enum stage stage) {
    if (stage == STAGE_TOP_P || stage == STAGE_EPSILON)
        ranking_weight_to(ranking, RANK_LAST);
    else if (stage == STAGE_ETA)
        ranking_mass_to(ranking, RANK_LAST);
}

/* The steps after the stem change no array of a ranking, so a copy of it is a place to come back
 * to. Lists the endings that are sure in the workspace's `order`, and returns how many. */
static size_t find_endings(struct run *run, const struct ranking *stem) {
    const struct family *family = run->family;
    struct ranking before[STAGE_COUNT + 1];
    before[family->members->stem] = *stem;
    size_t sure = 0;
    for (const struct member *member = family->members; member < family->members + family->count;
         member++) {
        play(run, member);
        for (size_t step = member->shared; step < member->step_count; step++) {
            weigh_for(&before[step], member->steps[step]);
            before[step + 1] = before[step];
            run->chain.ranking = &before[step + 1];
            fast_step(&run->chain, run->workspace->row, step);
        }
        const struct ranking *end = &before[member->step_count];
        *ending_of(run, member) = (struct ending){.last = end->last,
                                                  .temperature = end->temperature,
                                                  .needs_reference = end->needs_reference};
        if (!end->needs_reference)
            run->workspace->order[sure++] = ending_of(run, member);
    }
    run->chain.ranking = run->workspace->ranking;
    return sure;
}

static int32_t ask_reference(struct run *run, const struct member *member, uint64_t seed) {
    struct settings settings = member->settings;
    struct outcome outcome = {.choice.token = NO_TOKEN};
    settings.seed = seed;
    play(run, member);
    run->chain.settings = &settings;
    reference_choose(&run->chain, run->workspace->row, &outcome, run->error);
    run->chain.settings = &member->settings;
    return outcome.choice.token;
}

static void settle(struct run *run, const struct member *member, size_t seed,
                   struct finalists *finalists) {
    const struct grid_chain *chain = &member->chain;
    const struct ending *ending = ending_of(run, member);
    int32_t token = finalists_winner(finalists, ending->last, ending->temperature);
    if (token == NO_TOKEN)
        token = ask_reference(run, member, chain->seeds[seed]);
    run->results.draws[chain->first_draw + seed] =
        (struct candidate){token, row_logit(run->workspace->row, (uint32_t)token)};
    if (seed == 0 || chain->shape_per_seed)
        run->results.shapes[chain->first_shape + seed] = ending->shape;
}

/* For members that have the same seeds. Those in doubt are passed over. */
static void draw_tokens(struct run *run, const struct ranking *ranking,
                        const struct member *const *members, size_t count) {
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
        struct finalists finalists;
        struct draw draw = draw_for(chain->seeds[seed], run->workspace->row->number);
        double coin = draw_coin(draw);
        finalists_start(&finalists, ranking, last, hottest, draw);
        for (size_t i = 0; i < count; i++)
            if (members[i]->coin_from <= coin && coin < members[i]->coin_to &&
                !ending_of(run, members[i])->needs_reference)
                settle(run, members[i], seed, &finalists);
    }
}

static void draw_for_all(struct run *run, const struct ranking *ranking) {
    const struct member *const *members = run->family->by_seeds;
    for (size_t first = 0, end = 1; first < run->family->count; first = end++) {
        while (end < run->family->count && same_seeds(&members[first]->chain, &members[end]->chain))
            end++;
        draw_tokens(run, ranking, members + first, end - first);
    }
}

/* This overwrites the stem's ranking. */
static bool resolve_doubt(struct run *run, const struct member *member) {
    struct workspace *workspace = run->workspace;
    const struct ranking *ranking = workspace->ranking;
    play(run, member);
    if (!reference_keep(&run->chain, workspace->row, member->step_count, run->error))
        return false;
    workspace->order[0] = ending_of(run, member);
    *workspace->order[0] = (struct ending){.last = RANK_LAST, .temperature = ranking->temperature};
    find_shapes(workspace, ranking, 1);
    draw_tokens(run, ranking, &member, 1);
    return true;
}

bool grid_run(const struct grid *grid, size_t index, struct workspace *workspace,
              struct results results, struct error *error) {
    const struct family *family = &grid->families[index];
    struct run run = {family, workspace, results, *family->keeper, error};
    size_t stem = family->members->stem;
    workspace_lend(workspace, &run.chain);
    if (stem > 0 && !fast_keep(&run.chain, workspace->row, stem, error))
        return false;
    const struct ranking *ranking = stem > 0 ? workspace->ranking : workspace->raw;
    find_shapes(workspace, ranking, find_endings(&run, ranking));
    draw_for_all(&run, ranking);
    for (size_t i = 0; i < family->count; i++)
        if (workspace->endings[i].needs_reference && !resolve_doubt(&run, &family->members[i]))
            return false;
    return true;
}
