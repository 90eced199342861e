/* Lists each stage's input and output by rising id, and compares the two lists. No stage's rule is
 * repeated here, so the trace shows an engine's own rounding and ties. */
#include "analysis/explain/trace.h"

#include "base/sum.h"

#include <math.h>
#include <stdlib.h>

/* The drawn, the recorded and the asked token. */
enum { NAMED_TOKENS = 3 };

/* A copy of the candidates between two stages, which outlasts their ranking. */
struct listing {
    struct candidate *at;
    uint32_t count;
    double top, temperature, weight, mean, entropy;
};

bool tracer_init(struct tracer *tracer, const struct context *context, uint32_t leading,
                 int32_t asked, struct error *error) {
    size_t size = context->vocab_size;
    leading = leading < size ? leading : context->vocab_size;
    *tracer = (struct tracer){
        .leading = leading,
        .asked = asked,
        .before = calloc(size, sizeof *tracer->before),
        .after = calloc(size, sizeof *tracer->after),
        .head = calloc((size_t)leading + 1, sizeof *tracer->head),
        .removed_at = calloc(size, sizeof *tracer->removed_at),
        .tokens = calloc(2 * (size_t)leading + NAMED_TOKENS, sizeof *tracer->tokens),
    };
    if (!tracer->before || !tracer->after || !tracer->head || !tracer->removed_at ||
        !tracer->tokens)
        return fail_memory(error);
    return (tracer->raw = ranking_new(context->vocab_size, context->kernel, error));
}

void tracer_free(struct tracer *tracer) {
    ranking_free(tracer->raw);
    free(tracer->before);
    free(tracer->after);
    free(tracer->head);
    free(tracer->removed_at);
    free(tracer->tokens);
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

static double raw_mass(const struct tracer *tracer, const struct row *row, struct listing listing) {
    double top = ranking_top(tracer->raw).logit;
    struct sum weight = {0};
    for (uint32_t i = 0; i < listing.count; i++)
        sum_add(&weight, exp(row_logit(row, (uint32_t)listing.at[i].token) - top));
    return fmin(sum_value(weight) / ranking_weight_to(tracer->raw, RANK_LAST), 1);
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

static void find_cut(struct tracer *tracer, size_t step, struct listing input,
                     struct listing output, struct stage_trace *trace) {
    struct nearest kept = {INFINITY, NO_TOKEN, 0}, dropped = kept;
    bool drops_the_top = stage_is(trace->stage, TRAIT_DROPS_TOP);
    bool adjusts = stage_is(trace->stage, TRAIT_ADJUSTS);
    for (uint32_t i = 0, o = 0; i < input.count; i++) {
        struct candidate candidate = input.at[i];
        double far = stage_distance(trace->stage, candidate.logit, input.mean);
        if (o < output.count && output.at[o].token == candidate.token) {
            trace->changed += adjusts && output.at[o].logit != candidate.logit;
            consider(&kept, -far, candidate.token, !drops_the_top);
            o++;
        } else {
            tracer->removed_at[candidate.token] = (uint8_t)(step + 1);
            consider(&dropped, far, candidate.token, drops_the_top);
        }
    }
    if (dropped.token == NO_TOKEN || adjusts)
        return;
    trace->gap = (dropped.distance + kept.distance) / input.temperature;
    trace->kept = (struct cut_edge){.token = kept.token, .tied = trace->gap == 0 ? kept.ties : 0};
    trace->dropped =
        (struct cut_edge){.token = dropped.token, .tied = trace->gap == 0 ? dropped.ties : 0};
}

static bool measure_cut(const struct probe *probe, size_t step, struct stage_trace *trace,
                        struct error *error) {
    if (trace->dropped.token == NO_TOKEN)
        return true;
    struct ranking *input = probe_kept(probe, step, error);
    if (!input)
        return false;
    int32_t kept = trace->kept.token, dropped = trace->dropped.token;
    /* Engines order ties differently, so the limits are taken from the positions beside the cut. */
    if (trace->dropped.tied && stage_is(trace->stage, TRAIT_BY_POSITION)) {
        kept = rank_candidate(ranking_nth(input, trace->out)).token;
        dropped = rank_candidate(ranking_nth(input, trace->out + 1)).token;
    }
    trace->dropped.limit = stage_limit(probe->settings, trace->stage, input, dropped);
    trace->kept.limit = ranking_limit(input, trace->dropped.limit.param, kept);
    return true;
}

static bool measure_eps(const struct tracer *tracer, struct probe *probe, size_t step,
                        struct candidate *room, struct stage_trace *trace, struct error *error) {
    if (!stage_has_eps(probe->settings, trace->stage) ||
        probe->settings->value[PARAM_EPS] == EPS_AUTO)
        return true;
    struct ranking *nucleus = probe_kept_if(probe, PARAM_EPS, EPS_AUTO, step + 1, error);
    if (!nucleus)
        return false;
    struct listing whole = list(nucleus, room), lost = {.at = room};
    for (uint32_t i = 0; i < whole.count; i++)
        if (tracer->removed_at[whole.at[i].token])
            lost.at[lost.count++] = whole.at[i];
    trace->eps_tokens = lost.count;
    trace->eps_mass = raw_mass(tracer, probe->row, lost);
    return true;
}

/* Leaves the final candidates in `listing`. */
static bool trace_stages(struct tracer *tracer, struct probe *probe, struct listing *listing,
                         struct trace *trace, struct error *error) {
    struct candidate *room = tracer->after;
    double mass = 1;
    memset(tracer->removed_at, 0, probe->row->size);
    for (size_t step = 0; step < trace->stage_count; step++) {
        struct ranking *ranking = probe_kept(probe, step + 1, error);
        if (!ranking)
            return false;
        struct listing input = *listing;
        *listing = list(ranking, room);
        room = input.at;
        if (listing->count != input.count)
            mass = raw_mass(tracer, probe->row, *listing);
        struct stage_trace *stage = &trace->stages[step];
        *stage = (struct stage_trace){.stage = probe->sampler->steps[step],
                                      .in = input.count,
                                      .out = listing->count,
                                      .mass = mass,
                                      .entropy = listing->entropy,
                                      .kept.token = NO_TOKEN,
                                      .dropped.token = NO_TOKEN};
        find_cut(tracer, step, input, *listing, stage);
        if (!measure_cut(probe, step, stage, error) ||
            !measure_eps(tracer, probe, step, room, stage, error))
            return false;
    }
    return true;
}

static int by_token(const void *token, const void *candidate) {
    return *(const int32_t *)token - ((const struct candidate *)candidate)->token;
}

/* `rank` is 0 if it is not known yet. */
static struct token_trace trace_token(const struct tracer *tracer, const struct trace *trace,
                                      const struct listing *final, int32_t token, uint32_t rank) {
    struct token_trace traced = {.token = token, .logit = ranking_logit(tracer->raw, token)};
    if (traced.logit == -INFINITY) {
        traced.removal.fate = TOKEN_ABSENT;
        return traced;
    }
    traced.rank = rank ? rank : ranking_count_to(tracer->raw, ranking_rank(tracer->raw, token));
    traced.raw_p = exp(ranking_log_p(tracer->raw, token));
    const struct candidate *kept = bsearch(&token, final->at, final->count, sizeof *kept, by_token);
    if (kept)
        traced.p = exp((kept->logit - final->top) / final->temperature) / final->weight;
    else
        traced.removal = (struct removal){
            .fate = TOKEN_REMOVED, .stage = trace->stages[tracer->removed_at[token] - 1].stage};
    return traced;
}

static int by_rank(const void *a, const void *b) {
    const struct token_trace *left = a, *right = b;
    rank_t first = rank_of((struct candidate){left->token, left->logit});
    rank_t second = rank_of((struct candidate){right->token, right->logit});
    return (first > second) - (first < second);
}

/* The leading tokens of the row, and those that lead only after the chain. */
static void trace_leading(struct tracer *tracer, struct ranking *kept, const struct listing *final,
                          struct trace *trace) {
    uint32_t count = ranking_head(tracer->raw, tracer->leading, tracer->head);
    rank_t last = count ? rank_of(tracer->head[count - 1]) : 0;
    for (uint32_t i = 0; i < count; i++)
        trace->tokens[trace->token_count++] =
            trace_token(tracer, trace, final, tracer->head[i].token, i + 1);
    count = ranking_head(kept, tracer->leading, tracer->head);
    for (uint32_t i = 0; i < count; i++)
        if (ranking_rank(tracer->raw, tracer->head[i].token) > last)
            trace->tokens[trace->token_count++] =
                trace_token(tracer, trace, final, tracer->head[i].token, 0);
}

static struct token_trace trace_named(const struct tracer *tracer, struct trace *trace,
                                      const struct listing *final, int32_t token) {
    if (token == NO_TOKEN)
        return (struct token_trace){.token = NO_TOKEN};
    for (size_t i = 0; i < trace->token_count; i++)
        if (trace->tokens[i].token == token)
            return trace->tokens[i];
    struct token_trace traced = trace_token(tracer, trace, final, token, 0);
    trace->tokens[trace->token_count++] = traced;
    return traced;
}

static bool trace_before_draw(struct tracer *tracer, struct probe *probe, struct listing *listing,
                              struct trace *trace, struct error *error) {
    if (!ranking_load(tracer->raw, probe->row, error))
        return false;
    *listing = list(tracer->raw, tracer->before);
    trace->candidates = listing->count;
    trace->entropy = listing->entropy;
    if (!trace_stages(tracer, probe, listing, trace, error) ||
        (tracer->asked != NO_TOKEN &&
         !find_obstacles(probe, tracer->asked, &trace->obstacles, error)))
        return false;
    struct ranking *kept = probe_kept(probe, trace->stage_count, error);
    if (kept)
        trace_leading(tracer, kept, listing, trace);
    return kept;
}

bool trace_row(struct tracer *tracer, struct probe *probe, struct trace *trace,
               struct error *error) {

    *trace = (struct trace){.settings = probe->settings,
                            .row = probe->row->number,
                            .stage_count = probe->sampler->step_count,
                            .tokens = tracer->tokens};
    struct listing final;
    if (!trace_before_draw(tracer, probe, &final, trace, error)) {
        probe_skip_bad_row(probe);
        return false;
    }
    struct choice choice;
    if (!probe_next(probe, false, &choice, error))
        return false;
    trace->drawn = trace_named(tracer, trace, &final, choice.token);
    trace->recorded = trace_named(tracer, trace, &final, probe->row->recorded);
    trace->asked = trace_named(tracer, trace, &final, tracer->asked);
    qsort(trace->tokens, trace->token_count, sizeof *trace->tokens, by_rank);
    return true;
}
