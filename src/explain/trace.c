/* Traces what each stage of a chain does to one row.
 *
 * It lists each stage's input and output by rising id, and compares the two lists. No stage's rule
 * is repeated here, so the trace shows an engine's own rounding and ties. */
#include "explain/explain.h"

#include <stdlib.h>

/* The drawn, the recorded and the asked token. */
enum { NAMED_TOKENS = 3 };

/* A copy of the candidates between two stages, which outlasts their ranking. */
struct listing {
    struct candidate *at;
    uint32_t count;
    double top, temperature, weight, mean, entropy;
    struct certainty certainty;
    uint32_t sure; /* so many are candidates in the full row too */
};

static const struct inspector *const inspector = &explain.inspector;

static struct {
    uint32_t size; /* of the rows that these have room for */
    struct ranking *raw;
    double listed_share;
    struct candidate *before, *after, *head;
    struct listing kept; /* by the stages so far */
    uint8_t *removed_at; /* for each token, 1 + the step that removed it, or 0 */
    bool *in_doubt;      /* for each listed token: a stage may have removed it before that */
    struct token_trace *tokens;
} tracer;

static bool is_known(const struct listing *listing) {
    return listing->certainty.level == KEPT_SET_KNOWN;
}

static bool is_sure(const struct listing *listing, struct candidate candidate) {
    return is_known(listing) || rank_of(candidate) <= listing->certainty.sure;
}

static struct token_count count_of(const struct listing *listing) {
    return (struct token_count){listing->sure, is_known(listing)};
}

/* Where nothing is known, the listing is empty. */
static struct listing list(struct ranking *ranking, struct certainty certainty,
                           struct candidate *room) {
    struct listing listing = {.at = room, .entropy = NAN, .certainty = certainty};
    if (certainty.level == KEPT_SET_UNKNOWN)
        return listing;
    if (is_known(&listing))
        listing.entropy = ranking_entropy(ranking);
    listing.count = ranking_gather(ranking, RANK_LAST, room);
    listing.sure = is_known(&listing) ? listing.count : ranking_count_to(ranking, certainty.sure);
    listing.top = ranking_top(ranking).logit;
    listing.temperature = ranking_temperature(ranking);
    listing.weight = ranking_weight_to(ranking, RANK_LAST);
    listing.mean = ranking_mean_logit(ranking);
    return listing;
}

/* Of those that are sure. */
static double raw_mass(struct listing listing) {
    if (isnan(tracer.listed_share))
        return NAN;
    double top = ranking_top(tracer.raw).logit;
    struct sum weight = {0};
    for (uint32_t i = 0; i < listing.count; i++)
        if (is_sure(&listing, listing.at[i]))
            sum_add(&weight, exp(ranking_logit(tracer.raw, listing.at[i].token) - top));
    return tracer.listed_share *
           fmin(sum_value(weight) / ranking_weight_to(tracer.raw, RANK_LAST), 1);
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

/* Of a stage that leaves a known set, from an input that is only bounded: whether the first token
 * that it drops is listed, and so are all that tie with it. */
static bool lists_first_dropped(const struct listing *input, enum stage stage,
                                struct nearest dropped) {
    if (dropped.token == NO_TOKEN || stage_info(stage)->effect == KEEPS_MIDDLE ||
        stage_info(stage)->effect == DROPS_PREFIX)
        return false;
    float logit = (float)-dropped.distance;
    return logit > input->certainty.unlisted_logit &&
           (input->sure == input->count || rank_through(logit) <= input->certainty.sure);
}

static void find_boundary(size_t step, struct listing input, struct listing output,
                          struct stage_trace *trace) {
    struct nearest kept = {INFINITY, NO_TOKEN, 0}, dropped = kept;
    enum stage_effect effect = stage_info(trace->stage)->effect;
    bool drops_the_top = effect == DROPS_PREFIX, adjusts = effect == EDITS_LOGITS;
    for (uint32_t i = 0, o = 0; i < input.count; i++) {
        struct candidate candidate = input.at[i];
        /* The stage keeps the tokens for which this is smallest. */
        double far = effect == KEEPS_MIDDLE ? fabs(candidate.logit - input.mean)
                     : drops_the_top        ? candidate.logit
                                            : -candidate.logit;
        if (o < output.count && output.at[o].token == candidate.token) {
            trace->changed += adjusts && output.at[o].logit != candidate.logit;
            consider(&kept, -far, candidate.token, !drops_the_top);
            if (!is_sure(&output, output.at[o]))
                tracer.in_doubt[candidate.token] = true;
            o++;
        } else {
            tracer.removed_at[candidate.token] = (uint8_t)(step + 1);
            consider(&dropped, far, candidate.token, drops_the_top);
        }
    }
    if (!is_known(&input) && is_known(&output) &&
        lists_first_dropped(&input, trace->stage, dropped))
        trace->boundary_unknown = false;
    if (dropped.token == NO_TOKEN || adjusts || trace->boundary_unknown)
        return;
    trace->gap = (dropped.distance + kept.distance) / input.temperature;
    trace->kept = (struct edge){.token = kept.token, .tied = trace->gap == 0 ? kept.ties : 0};
    trace->dropped =
        (struct edge){.token = dropped.token, .tied = trace->gap == 0 ? dropped.ties : 0};
}

static bool measure_boundary(size_t step, struct stage_trace *trace) {
    if (trace->dropped.token == NO_TOKEN)
        return true;
    struct ranking *input = inspector_kept(inspector, step);
    if (!input)
        return false;
    int32_t kept = trace->kept.token, dropped = trace->dropped.token;
    /* Engines order ties differently, so the limits come from the positions at the boundary. */
    if (trace->dropped.tied && stage_info(trace->stage)->splits_ties) {
        kept = rank_candidate(ranking_nth(input, trace->out.least)).token;
        dropped = rank_candidate(ranking_nth(input, trace->out.least + 1)).token;
    }
    trace->dropped.limit = inspector_stage_limit(inspector, trace->stage, input, dropped);
    trace->kept.limit = inspector_full_limit(
        inspector, input, ranking_limit(input, trace->dropped.limit.param, kept));
    if (trace->dropped.limit.param != PARAM_COUNT && isnan(trace->dropped.limit.value))
        trace->kept.limit = trace->dropped.limit;
    return true;
}

static bool measure_eps(size_t step, struct candidate *room, struct stage_trace *trace) {
    double eps = inspector->settings->value[PARAM_EPS];
    if (trace->stage != STAGE_TOP_P || eps == 0 || eps == EPS_AUTO)
        return true;
    struct sample_sampler without_eps = sampler_with(inspector->sampler, PARAM_EPS, EPS_AUTO);
    struct inspector view = inspector_view(inspector, &without_eps);
    struct ranking *nucleus = inspector_kept(&view, step + 1);
    if (!inspector_row_is_good(inspector, nucleus))
        return false;
    if ((trace->eps_unknown = !trace->out.exact || !inspector_knows_kept(inspector))) {
        trace->eps_mass = NAN;
        return true;
    }
    struct listing whole = list(nucleus, inspector->workspace->certainty, room),
                   lost = {.at = room};
    for (uint32_t i = 0; i < whole.count; i++)
        if (tracer.removed_at[whole.at[i].token])
            lost.at[lost.count++] = whole.at[i];
    trace->eps_tokens = lost.count;
    trace->eps_mass = lost.count ? raw_mass(lost) : 0;
    return true;
}

static void forget_removals(const struct row *row) {
    if (!row->list)
        memset(tracer.removed_at, 0, row->size);
    for (uint32_t i = 0; row->list && i < row->list->count; i++) {
        tracer.removed_at[row->list->ids[i]] = 0;
        tracer.in_doubt[row->list->ids[i]] = false;
    }
}

static bool trace_stages(struct trace *trace) {
    struct listing *listing = &tracer.kept;
    struct candidate *room = tracer.after;
    double mass = 1;
    forget_removals(inspector->row);
    for (size_t step = 0; step < trace->stage_count; step++) {
        struct ranking *ranking = inspector_kept(inspector, step + 1);
        if (!inspector_row_is_good(inspector, ranking))
            return false;
        struct listing input = *listing;
        *listing = list(ranking, inspector->workspace->certainty, room);
        room = input.at;
        enum stage kind = inspector->sampler->steps[step];
        bool known = is_known(&input) && is_known(listing);
        bool may_drop =
            known ? listing->count != input.count : stage_can_drop(inspector->settings, kind);
        if (may_drop)
            mass = is_known(listing) ? raw_mass(*listing) : NAN;
        struct stage_trace *stage = &trace->stages[step];
        *stage = (struct stage_trace){.stage = kind,
                                      .in = count_of(&input),
                                      .out = count_of(listing),
                                      .mass = mass,
                                      .least_mass = isnan(mass) ? raw_mass(*listing) : mass,
                                      .entropy = listing->entropy,
                                      .boundary_unknown = !known && may_drop &&
                                                          stage_info(kind)->effect != EDITS_LOGITS,
                                      .kept.token = NO_TOKEN,
                                      .dropped.token = NO_TOKEN};
        if (listing->certainty.level != KEPT_SET_UNKNOWN)
            find_boundary(step, input, *listing, stage);
        if (!measure_boundary(step, stage) || !measure_eps(step, room, stage))
            return false;
    }
    return true;
}

static int by_token(const void *token, const void *candidate) {
    return *(const int32_t *)token - ((const struct candidate *)candidate)->token;
}

static struct token_trace trace_unlisted(const struct row *row, int32_t token) {
    const struct top_list *list = row->list;
    bool dropped = is_known(&tracer.kept) ||
                   (tracer.kept.count && tracer.kept.certainty.unlisted_logit == -INFINITY);
    float logit = token == row->recorded ? list->recorded_logit : NAN;
    return (struct token_trace){.token = token,
                                .unlisted = true,
                                .logit = logit,
                                .raw_p = list->count ? tracer.listed_share *
                                                           exp((double)logit - list->logits[0]) /
                                                           list_weight(list)
                                                     : NAN,
                                .p = dropped ? 0 : NAN,
                                .removal = {.fate = dropped ? TOKEN_REMOVED : TOKEN_KEPT,
                                            .doubt = dropped ? DOUBT_STAGE : DOUBT_FATE}};
}

/* `rank` is 0 if it is not known yet. */
static struct token_trace trace_token(const struct trace *trace, int32_t token, uint32_t rank) {
    struct token_trace traced = {.token = token, .logit = ranking_logit(tracer.raw, token)};
    if (traced.logit == -INFINITY) {
        traced.removal.fate = TOKEN_ABSENT;
        return traced;
    }
    traced.rank = rank ? rank : ranking_count_to(tracer.raw, ranking_rank(tracer.raw, token));
    traced.raw_p = tracer.listed_share * exp(ranking_log_p(tracer.raw, token));
    const struct candidate *kept =
        bsearch(&token, tracer.kept.at, tracer.kept.count, sizeof *kept, by_token);
    uint8_t removed_at = tracer.removed_at[token];
    if (kept && is_known(&tracer.kept)) {
        traced.p =
            exp((kept->logit - tracer.kept.top) / tracer.kept.temperature) / tracer.kept.weight;
    } else if (kept || !removed_at) {
        traced.p = NAN;
        traced.removal.doubt = kept && is_sure(&tracer.kept, *kept) ? DOUBT_NONE : DOUBT_FATE;
    } else {
        traced.removal = (struct removal){
            .fate = TOKEN_REMOVED,
            .stage = trace->stages[removed_at - 1].stage,
            .doubt = row_has_unlisted(inspector->row) && tracer.in_doubt[token] ? DOUBT_STAGE
                                                                                : DOUBT_NONE};
    }
    return traced;
}

static rank_t rank_in_row(const struct token_trace *traced) {
    return rank_of((struct candidate){traced->token, traced->unlisted ? -INFINITY : traced->logit});
}

static int by_rank(const void *a, const void *b) {
    rank_t first = rank_in_row(a), second = rank_in_row(b);
    return (first > second) - (first < second);
}

/* The leading tokens of the row, and those that lead only after the chain. */
static void trace_leading(struct ranking *kept, struct trace *trace) {
    uint32_t leading = explain.leading < tracer.size ? (uint32_t)explain.leading : tracer.size;
    uint32_t count = ranking_head(tracer.raw, leading, tracer.head);
    rank_t last = count ? rank_of(tracer.head[count - 1]) : 0;
    for (uint32_t i = 0; i < count; i++)
        trace->tokens[trace->token_count++] = trace_token(trace, tracer.head[i].token, i + 1);
    count = tracer.kept.count ? ranking_head(kept, leading, tracer.head) : 0;
    for (uint32_t i = 0; i < count; i++)
        if (ranking_rank(tracer.raw, tracer.head[i].token) > last)
            trace->tokens[trace->token_count++] = trace_token(trace, tracer.head[i].token, 0);
}

static struct token_trace trace_named(struct trace *trace, int32_t token) {
    if (token == NO_TOKEN)
        return (struct token_trace){.token = NO_TOKEN};
    for (size_t i = 0; i < trace->token_count; i++)
        if (trace->tokens[i].token == token)
            return trace->tokens[i];
    const struct row *row = inspector->row;
    struct token_trace traced =
        row_has_unlisted(row) && row_logit(row, (uint32_t)token) == -INFINITY
            ? trace_unlisted(row, token)
            : trace_token(trace, token, 0);
    trace->tokens[trace->token_count++] = traced;
    return traced;
}

static bool trace_before_draw(struct trace *trace) {
    struct listing *listing = &tracer.kept;
    const struct row *row = inspector->row;
    bool empty = row->list && !row->list->count;
    if (!empty && !ranking_load(tracer.raw, row, &failure))
        return false;
    if (row->list && !inspector_row_is_good(inspector, inspector_kept(inspector, 0)))
        return false;
    tracer.listed_share = listed_share(row);
    *listing = list(tracer.raw, row->list ? inspector->workspace->certainty : (struct certainty){0},
                    tracer.before);
    trace->candidates = count_of(listing);
    if (row->list)
        trace->candidates.least = row->list->count;
    trace->entropy = listing->entropy;
    if (!trace_stages(trace) || (explain.asked != NO_TOKEN && !obstacles_find()))
        return false;
    struct ranking *kept = inspector_final(inspector);
    if (!inspector_row_is_good(inspector, kept))
        return false;
    trace->kept_known = is_known(listing);
    trace->enough = listing->certainty.enough;
    if (!empty)
        trace_leading(kept, trace);
    return true;
}

static void tracer_open(uint32_t size) {
    size_t leading = explain.leading < size ? (size_t)explain.leading : size;
    free(tracer.before);
    free(tracer.after);
    free(tracer.head);
    free(tracer.removed_at);
    free(tracer.in_doubt);
    free(tracer.tokens);
    ranking_free(tracer.raw);
    tracer.size = size;
    tracer.before = xcalloc(size, sizeof *tracer.before);
    tracer.after = xcalloc(size, sizeof *tracer.after);
    tracer.head = xcalloc(leading + 1, sizeof *tracer.head);
    tracer.removed_at = xcalloc(size, sizeof *tracer.removed_at);
    tracer.in_doubt = xcalloc(size, sizeof *tracer.in_doubt);
    tracer.tokens = xcalloc(2 * leading + NAMED_TOKENS, sizeof *tracer.tokens);
    must(tracer.raw = ranking_new(size, inspector->context->kernel, &failure));
}

bool trace_row(struct trace *trace) {
    if (tracer.size != inspector->context->vocab_size)
        tracer_open(inspector->context->vocab_size);
    *trace = (struct trace){.stage_count = inspector->sampler->step_count, .tokens = tracer.tokens};
    if (!trace_before_draw(trace)) {
        inspector_skip_bad_row(inspector);
        return false;
    }
    struct choice choice;
    if (!inspector_next(inspector, false, &choice))
        return false;
    trace->draw_certain = choice.certain;
    trace->drawn = trace_named(trace, choice.token);
    trace->recorded = trace_named(trace, inspector->row->recorded);
    trace->asked = trace_named(trace, (int32_t)explain.asked);
    qsort(trace->tokens, trace->token_count, sizeof *trace->tokens, by_rank);
    return true;
}
