/* A thread's scratch, and running one sampler in it. */
#include "analysis/sweep/grid/state.h"

#include <stdlib.h>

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

bool grid_scratch_reserve(struct grid_scratch *scratch, size_t members, struct error *error) {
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
