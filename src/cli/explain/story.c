/* Each stage's input and output are listed by rising id, and what it did is read off the two. So
 * nothing here repeats a stage's rule, and an engine's own rounding and ties show as they are. */
#include "cli/explain/story.h"

#include "base/sum.h"

#include <math.h>
#include <stdlib.h>

/* The drawn, the recorded and the asked token. */
enum { NAMED_TOKENS = 3 };

/* The candidates between two stages, after their ranking is gone. */
struct listing {
    struct candidate *at;
    uint32_t count;
    double top, temperature, weight, mean, entropy;
};

bool teller_init(struct teller *teller, const struct context *context, uint32_t leading,
                 int32_t asked, struct error *error) {
    size_t size = context->vocab_size;
    leading = leading < size ? leading : context->vocab_size;
    *teller = (struct teller){
        .leading = leading,
        .asked = asked,
        .before = calloc(size, sizeof *teller->before),
        .after = calloc(size, sizeof *teller->after),
        .head = calloc((size_t)leading + 1, sizeof *teller->head),
        .removed_at = calloc(size, sizeof *teller->removed_at),
        .tokens = calloc(2 * (size_t)leading + NAMED_TOKENS, sizeof *teller->tokens),
    };
    if (!teller->before || !teller->after || !teller->head || !teller->removed_at ||
        !teller->tokens)
        return fail_memory(error);
    return (teller->raw = ranking_new(context->vocab_size, context->kernel, error));
}

void teller_free(struct teller *teller) {
    ranking_free(teller->raw);
    free(teller->before);
    free(teller->after);
    free(teller->head);
    free(teller->removed_at);
    free(teller->tokens);
}

static struct listing list(struct ranking *ranking, struct candidate *room) {
    struct listing listing = {.at = room, .entropy = ranking_entropy(ranking)};
    listing.count = ranking_gather(ranking, RANK_LAST, room);
    listing.top = ranking_top(ranking).logit;
    listing.temperature = ranking_temperature(ranking);
    listing.weight = ranking_weight_to(ranking, RANK_LAST);
    listing.mean = ranking_mean_logit(ranking);
    return listing;
}

static double raw_mass(const struct teller *teller, const struct row *row, struct listing listing) {
    double top = ranking_top(teller->raw).logit;
    struct sum weight = {0};
    for (uint32_t i = 0; i < listing.count; i++)
        sum_add(&weight, exp(row_logit(row, (uint32_t)listing.at[i].token) - top));
    return fmin(sum_value(weight) / ranking_weight_to(teller->raw, RANK_LAST), 1);
}

/* A stage keeps the tokens for which this is least. */
static double distance(enum stage stage, const struct listing *input, float logit) {
    if (stage == STAGE_TYPICAL)
        return fabs(logit - input->mean);
    return stage == STAGE_XTC ? logit : -logit;
}

struct nearest {
    double distance;
    int32_t token;
    uint32_t ties;
};

static void consider(struct nearest *nearest, double distance, int32_t token, bool later_wins) {
    if (distance < nearest->distance)
        *nearest = (struct nearest){distance, token, 0};
    if (distance == nearest->distance) {
        nearest->ties++;
        nearest->token = later_wins ? token : nearest->token;
    }
}

static void find_cut(struct teller *teller, size_t step, struct listing input,
                     struct listing output, struct stage_story *story) {
    struct nearest kept = {INFINITY, NO_TOKEN, 0}, dropped = kept;
    bool drops_the_top = story->stage == STAGE_XTC;
    for (uint32_t i = 0, o = 0; i < input.count; i++) {
        struct candidate candidate = input.at[i];
        double far = distance(story->stage, &input, candidate.logit);
        if (o < output.count && output.at[o].token == candidate.token) {
            story->changed += story->stage <= STAGE_DRY && output.at[o].logit != candidate.logit;
            consider(&kept, -far, candidate.token, !drops_the_top);
            o++;
        } else {
            teller->removed_at[candidate.token] = (uint8_t)(step + 1);
            consider(&dropped, far, candidate.token, drops_the_top);
        }
    }
    if (dropped.token == NO_TOKEN || story->stage <= STAGE_DRY)
        return;
    story->gap = (dropped.distance + kept.distance) / input.temperature;
    story->kept = (struct brink){.token = kept.token, .tied = story->gap == 0 ? kept.ties : 0};
    story->dropped =
        (struct brink){.token = dropped.token, .tied = story->gap == 0 ? dropped.ties : 0};
}

static bool measure_cut(const struct subject *subject, size_t step, struct stage_story *story,
                        struct error *error) {
    if (story->dropped.token == NO_TOKEN)
        return true;
    struct ranking *input = subject_kept(subject, step, error);
    if (!input)
        return false;
    int32_t kept = story->kept.token, dropped = story->dropped.token;
    /* Engines order ties in their own ways, and the limits belong to the places beside the cut. */
    if (story->dropped.tied && (story->stage == STAGE_TOP_K || story->stage == STAGE_TOP_P)) {
        kept = rank_candidate(ranking_nth(input, story->out)).token;
        dropped = rank_candidate(ranking_nth(input, story->out + 1)).token;
    }
    story->dropped.limit = stage_limit(subject->settings, story->stage, input, dropped);
    story->kept.limit = ranking_limit(input, story->dropped.limit.param, kept);
    return true;
}

static bool price_eps(const struct teller *teller, const struct subject *subject, size_t step,
                      struct candidate *room, struct stage_story *story, struct error *error) {
    if (story->stage != STAGE_TOP_P || subject->settings->value[PARAM_EPS] <= 0)
        return true;
    struct ranking *nucleus = subject_kept_if(subject, PARAM_EPS, EPS_AUTO, step + 1, error);
    if (!nucleus)
        return false;
    struct listing whole = list(nucleus, room), lost = {.at = room};
    for (uint32_t i = 0; i < whole.count; i++)
        if (teller->removed_at[whole.at[i].token])
            lost.at[lost.count++] = whole.at[i];
    story->eps_tokens = lost.count;
    story->eps_mass = raw_mass(teller, subject->row, lost);
    return true;
}

/* Leaves the final candidates in `listing`. */
static bool tell_stages(struct teller *teller, const struct subject *subject,
                        struct listing *listing, struct story *story, struct error *error) {
    struct candidate *room = teller->after;
    double mass = 1;
    memset(teller->removed_at, 0, subject->row->size);
    for (size_t step = 0; step < story->stage_count; step++) {
        struct ranking *ranking = subject_kept(subject, step + 1, error);
        if (!ranking)
            return false;
        struct listing input = *listing;
        *listing = list(ranking, room);
        room = input.at;
        if (listing->count != input.count)
            mass = raw_mass(teller, subject->row, *listing);
        struct stage_story *stage = &story->stages[step];
        *stage = (struct stage_story){.stage = subject->sampler->steps[step],
                                      .in = input.count,
                                      .out = listing->count,
                                      .mass = mass,
                                      .entropy = listing->entropy,
                                      .kept.token = NO_TOKEN,
                                      .dropped.token = NO_TOKEN};
        find_cut(teller, step, input, *listing, stage);
        if (!measure_cut(subject, step, stage, error) ||
            !price_eps(teller, subject, step, room, stage, error))
            return false;
    }
    return true;
}

static int by_token(const void *token, const void *candidate) {
    return *(const int32_t *)token - ((const struct candidate *)candidate)->token;
}

/* `rank` is 0 if it is not known yet. */
static struct token_story tell_token(const struct teller *teller, const struct story *story,
                                     const struct listing *final, int32_t token, uint32_t rank) {
    struct token_story told = {.token = token, .logit = ranking_logit(teller->raw, token)};
    if (told.logit == -INFINITY) {
        told.removed_by = "the row";
        return told;
    }
    told.rank = rank ? rank : ranking_count_to(teller->raw, ranking_rank(teller->raw, token));
    told.raw_p = exp(ranking_log_p(teller->raw, token));
    const struct candidate *kept = bsearch(&token, final->at, final->count, sizeof *kept, by_token);
    if (kept)
        told.p = exp((kept->logit - final->top) / final->temperature) / final->weight;
    else
        told.removed_by = stage_name(story->stages[teller->removed_at[token] - 1].stage);
    return told;
}

static int by_rank(const void *a, const void *b) {
    const struct token_story *left = a, *right = b;
    rank_t first = rank_of((struct candidate){left->token, left->logit});
    rank_t second = rank_of((struct candidate){right->token, right->logit});
    return (first > second) - (first < second);
}

/* Those that lead before the chain, and those that only lead after it. */
static void tell_leaders(struct teller *teller, struct ranking *kept, const struct listing *final,
                         struct story *story) {
    uint32_t count = ranking_head(teller->raw, teller->leading, teller->head);
    rank_t last = count ? rank_of(teller->head[count - 1]) : 0;
    for (uint32_t i = 0; i < count; i++)
        story->tokens[story->token_count++] =
            tell_token(teller, story, final, teller->head[i].token, i + 1);
    count = ranking_head(kept, teller->leading, teller->head);
    for (uint32_t i = 0; i < count; i++)
        if (ranking_rank(teller->raw, teller->head[i].token) > last)
            story->tokens[story->token_count++] =
                tell_token(teller, story, final, teller->head[i].token, 0);
}

static struct token_story tell_named(const struct teller *teller, struct story *story,
                                     const struct listing *final, int32_t token) {
    if (token == NO_TOKEN)
        return (struct token_story){.token = NO_TOKEN};
    for (size_t i = 0; i < story->token_count; i++)
        if (story->tokens[i].token == token)
            return story->tokens[i];
    struct token_story told = tell_token(teller, story, final, token, 0);
    story->tokens[story->token_count++] = told;
    return told;
}

static bool tell_before_the_draw(struct teller *teller, const struct subject *subject,
                                 struct listing *listing, struct story *story,
                                 struct error *error) {
    if (!ranking_load(teller->raw, subject->row, error))
        return false;
    *listing = list(teller->raw, teller->before);
    story->candidates = listing->count;
    story->entropy = listing->entropy;
    if (!tell_stages(teller, subject, listing, story, error) ||
        (teller->asked != NO_TOKEN && !find_obstacles(subject, teller->asked, story, error)))
        return false;
    struct ranking *kept = subject_kept(subject, story->stage_count, error);
    if (kept)
        tell_leaders(teller, kept, listing, story);
    return kept;
}

bool story_of(struct teller *teller, const struct subject *subject, struct story *story,
              struct error *error) {
    struct sampler *sampler = subject->sampler;
    *story = (struct story){
        .row = subject->row->number, .stage_count = sampler->step_count, .tokens = teller->tokens};
    struct listing final;
    if (!tell_before_the_draw(teller, subject, &final, story, error)) {
        pass_bad_row(sampler, subject->row);
        return false;
    }
    struct choice choice;
    if (!sampler->ops->next(sampler, subject->row, false, &choice, error))
        return false;
    story->drawn = tell_named(teller, story, &final, choice.token);
    story->recorded = tell_named(teller, story, &final, subject->row->recorded);
    story->asked = tell_named(teller, story, &final, teller->asked);
    qsort(story->tokens, story->token_count, sizeof *story->tokens, by_rank);
    return true;
}
