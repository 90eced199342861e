#include "analysis/sweep/listed_rows.h"

#include "base/sum.h"

#include <stdlib.h>

static bool allocate(struct listed_scratch *scratch, const struct context *context,
                     struct error *error) {
    uint32_t size = context->vocab_size;
    return (scratch->workspace ||
            (scratch->workspace = workspace_new(size, context->kernel, error))) &&
           (scratch->listed || (scratch->listed = ranking_new(size, context->kernel, error))) &&
           (scratch->kept || (scratch->kept = calloc(size, sizeof *scratch->kept)) ||
            fail_memory(error));
}

bool listed_scratch_load(struct listed_scratch *scratch, const struct context *context,
                         const struct row *row, struct error *error) {
    const struct top_list *list = row->list;
    scratch->row = row;
    scratch->raw = (struct raw_row){{NO_TOKEN, NAN}, NAN};
    if (list->count)
        scratch->raw = (struct raw_row){{list->ids[0], list->logits[0]},
                                        log(list_weight(list) / listed_share(row))};
    return allocate(scratch, context, error) &&
           (!list->count || ranking_load(scratch->listed, row, error));
}

void listed_scratch_free(struct listed_scratch *scratch) {
    workspace_free(scratch->workspace);
    ranking_free(scratch->listed);
    free(scratch->kept);
}

bool listed_shape(struct listed_scratch *scratch, const struct sample_sampler *sampler,
                  struct shape *shape) {
    struct error reported_by_the_draw;
    struct ranking *kept = sampler_kept(sampler, scratch->workspace, scratch->row,
                                        sampler->step_count, &reported_by_the_draw);
    *shape = (struct shape){.recorded_log_p = -INFINITY};
    if (!kept)
        return false;
    struct sum mass = {0};
    shape->kept = ranking_gather(kept, RANK_LAST, scratch->kept);
    for (uint32_t i = 0; i < shape->kept; i++)
        sum_add(&mass, exp((double)ranking_logit(scratch->listed, scratch->kept[i].token) -
                           scratch->raw.top.logit));
    shape->mass = sum_value(mass) * exp(-scratch->raw.log_weight);
    shape->entropy = ranking_entropy(kept);
    shape->recorded_log_p = ranking_log_p(kept, scratch->row->recorded);
    return scratch->workspace->certainty.level == KEPT_SET_KNOWN;
}

bool listed_draw(struct listed_scratch *scratch, struct sample_sampler *sampler,
                 struct candidate *draw, bool *certain, struct error *error) {
    const struct top_list *list = scratch->row->list;
    struct choice choice;
    if (!sampler_next(sampler, scratch->workspace, scratch->row, false, &choice, error) ||
        choice.token == NO_TOKEN)
        return false;
    float logit = list->count ? ranking_logit(scratch->listed, choice.token) : -INFINITY;
    *draw = (struct candidate){choice.token, logit > -INFINITY ? logit : list->recorded_logit};
    *certain = choice.certain;
    return true;
}
