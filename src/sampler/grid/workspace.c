/* A thread's scratch, and running one sampler in it. */
#include "sampler/grid/state.h"

#include <stdlib.h>

struct workspace *workspace_new(const struct context *context, struct error *error) {
    struct workspace *workspace = calloc(1, sizeof *workspace);
    if (!workspace) {
        (void)fail_memory(error);
        return NULL;
    }
    uint32_t size = context->vocab_size, blocks = size / BLOCK + 1;
    workspace->raw = ranking_new(size, context->kernel, error);
    workspace->ranking = ranking_new(size, context->kernel, error);
    workspace->reference = reference_new(size);
    workspace->digest = malloc(sizeof *workspace->digest);
    workspace->all_blocks = calloc(blocks, sizeof *workspace->all_blocks);
    workspace->zeros = calloc(blocks, sizeof(float));
    if (!workspace->raw || !workspace->ranking ||
        !((workspace->reference && workspace->digest && workspace->all_blocks &&
           workspace->zeros) ||
          fail_memory(error)) ||
        !workspace_reserve(workspace, 1, error)) {
        workspace_free(workspace);
        return NULL;
    }
    for (uint32_t block = 0; block < blocks; block++)
        workspace->all_blocks[block] = block;
    return workspace;
}

static void free_room(struct workspace *workspace) {
    free(workspace->endings);
    free(workspace->order);
    free(workspace->heats);
}

void workspace_free(struct workspace *workspace) {
    if (!workspace)
        return;
    ranking_free(workspace->raw);
    ranking_free(workspace->ranking);
    reference_free(workspace->reference);
    free(workspace->all_blocks);
    free(workspace->zeros);
    free(workspace->digest);
    free_room(workspace);
    free(workspace);
}

bool workspace_reserve(struct workspace *workspace, size_t members, struct error *error) {
    if (members <= workspace->room)
        return true;
    free_room(workspace);
    workspace->endings = calloc(members, sizeof *workspace->endings);
    workspace->order = calloc(members, sizeof(struct ending *));
    workspace->heats = calloc(members, sizeof *workspace->heats);
    workspace->room = workspace->endings && workspace->order && workspace->heats ? members : 0;
    return workspace->room || fail_memory(error);
}

bool workspace_load(struct workspace *workspace, const struct row *row, struct raw_row *raw,
                    struct error *error) {
    workspace->row = row;
    workspace->raw_count = 0;
    if (!ranking_load(workspace->raw, row, error))
        return false;
    *raw = (struct raw_row){workspace->raw->top, ranking_log_weight(workspace->raw)};
    return true;
}

void workspace_lend(struct workspace *workspace, struct chain *chain) {
    const struct settings *settings = chain->settings;
    if (settings->allow.count || settings->ban.count || workspace->ranking->masked_count)
        ranking_mask(workspace->ranking, settings->allow.count ? &settings->allow : NULL,
                     &settings->ban);
    chain->ranking = workspace->ranking;
    chain->reference = workspace->reference;
}

static struct shape shape_of(struct workspace *workspace, const struct ranking *ranking) {
    struct ending *ending = workspace->order[0] = workspace->endings;
    *ending = (struct ending){.last = ranking->last, .temperature = ranking->temperature};
    find_shapes(workspace, ranking, 1);
    return ending->shape;
}

/* An engine whose logits overflow has no ranking to show, and yet gives a token: then that token is
 * all of the distribution. */
static bool sample(struct workspace *workspace, struct sampler *sampler, bool ours,
                   struct shape *shape, struct candidate *draw, struct error *error) {
    const struct row *row = workspace->row;
    struct choice choice;
    if (!draw)
        return sampler->ops->next(sampler, row, false, &choice, error);
    const struct ranking *ranking = sampler->ops->kept(sampler, row, sampler->step_count, error);
    if (ranking)
        *shape = shape_of(workspace, ranking);
    if (!sampler->ops->next(sampler, row, !ours, &choice, error))
        return false;
    *draw = (struct candidate){choice.token, row_logit(row, (uint32_t)choice.token)};
    if (!ranking)
        *shape = (struct shape){.mass = exp(ranking_log_p(workspace->raw, choice.token))};
    if (!ours)
        shape->kept = choice.kept;
    return true;
}

bool workspace_sample(struct workspace *workspace, struct sampler *sampler, bool ours,
                      struct shape *shape, struct candidate *draw, struct error *error) {
    struct chain *chain = (struct chain *)sampler;
    if (ours)
        workspace_lend(workspace, chain);
    bool ok = sample(workspace, sampler, ours, shape, draw, error);
    if (ours) {
        chain->ranking = NULL;
        chain->reference = NULL;
    }
    return ok;
}
