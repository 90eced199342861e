/* What each stage of a chain does to one row. */
#include "explain/explain.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* A stage's exact rule gives a first guess. Each value is then tried on the sampler itself, as the
 * decimal that is printed, so it also holds under an engine's float32 sums and order of ties. */

/* The values tried are whole multiples of a power of ten. */
static double grid_value(double multiple, int power) {
    char text[48];
    snprintf(text, sizeof text, "%.0fe%d", multiple, power);
    return strtod(text, NULL);
}

/* The power that gives three digits of the limit, or of a mass's distance from 1. */
static int grid_power(struct limit limit) {
    if (param_info(limit.param)->whole)
        return 0;
    double size = limit.keeping == KEPT_ABOVE ? fmin(limit.value, 1 - limit.value) : limit.value;
    double finest = limit.keeping == KEPT_ABOVE ? 1e-12 : 1e-300;
    return (int)floor(log10(fmax(size, finest))) - 2;
}

/* A multiple that should keep the token. */
static double loose_multiple(const struct inspector *inspector, struct limit limit, double unit) {
    if (limit.keeping == KEPT_UP_TO)
        return 0;
    if (param_info(limit.param)->whole)
        return inspector->row->size;
    return round(
        fmin(limit.keeping == KEPT_FROM ? 2 * limit.value : 1, param_info(limit.param)->high) /
        unit);
}

/* Tries the guess and its neighbour, and then bisects. Gives NaN if a partial row cannot tell. */
static bool search(struct inspector *inspector, int32_t token, struct obstacle *obstacle,
                   struct error *error) {
    struct limit limit = obstacle->removal.limit;
    obstacle->keep_threshold = NAN;
    if (isnan(limit.value))
        return true;
    int power = grid_power(limit);
    double unit = grid_value(1, power), given = inspector->settings->value[limit.param] / unit;
    bool falls = limit.keeping == KEPT_UP_TO;
    double keeps = loose_multiple(inspector, limit, unit);
    double drops = falls ? fmin(ceil(given), 1e6) : floor(given);
    double guess = falls ? floor(limit.value / unit) : ceil(limit.value / unit);
    for (int trials = 0; fabs(keeps - drops) > 1; trials++) {
        double trial = trials == 0 ? guess : guess + ((keeps == guess) == falls ? 1 : -1);
        if (trials > 1 || trial <= fmin(keeps, drops) || trial >= fmax(keeps, drops))
            trial = floor((keeps + drops) / 2);
        struct ranking *output = inspector_kept_if(inspector, limit.param, grid_value(trial, power),
                                                   obstacle->removal.step + 1, error);
        if (!inspector_row_is_good(inspector, output))
            return false;
        enum membership membership =
            kept_membership(inspector->row, output, &inspector->workspace->certainty, token);
        if (membership == MAY_BE_KEPT)
            return true;
        *(membership == IS_KEPT ? &keeps : &drops) = trial;
    }
    obstacle->keep_threshold = grid_value(keeps, power);
    return true;
}

/* Top-p and --eps are one stage, so --eps is lifted during the search for top-p. */
static bool find_threshold(struct inspector *inspector, int32_t token, struct obstacle *obstacle,
                           struct error *error) {
    double *value = inspector->settings->value, eps = value[PARAM_EPS];
    if (obstacle->removal.limit.param == PARAM_TOP_P && eps > 0)
        value[PARAM_EPS] = EPS_AUTO;
    bool ok = search(inspector, token, obstacle, error);
    value[PARAM_EPS] = eps;
    return ok;
}

/* Applies one threshold after another, until the whole chain keeps the token. If a flag removes it
 * a second time, its threshold becomes the value that removes nothing, and after that NaN. */
static bool find_thresholds(struct inspector *inspector, int32_t token, struct obstacles *obstacles,
                            struct error *error) {
    for (;;) {
        struct removal removal;
        if (!inspector_removal(inspector, token, &removal, error))
            return false;
        if ((obstacles->incomplete = removal.doubt) || removal.fate == TOKEN_KEPT)
            return true;
        enum param param = removal.limit.param;
        struct obstacle *obstacle = obstacles->at;
        while (obstacle < obstacles->at + obstacles->count &&
               obstacle->removal.limit.param != param)
            obstacle++;
        bool first = obstacle == obstacles->at + obstacles->count;
        if (first)
            obstacles->at[obstacles->count++] = (struct obstacle){.removal = removal};
        double loosest = param == PARAM_COUNT ? NAN : param_keeping_all(inspector->settings, param);
        if (isnan(loosest) || inspector->settings->value[param] == loosest) {
            obstacle->keep_threshold = NAN;
            obstacles->count = (size_t)(obstacle - obstacles->at) + 1;
            return true;
        }
        obstacle->keep_threshold = loosest;
        if (first && param != PARAM_TEMP && !find_threshold(inspector, token, obstacle, error))
            return false;
        if ((obstacles->incomplete = isnan(obstacle->keep_threshold)))
            return true;
        if (!inspector_set(inspector, param, obstacle->keep_threshold, error))
            return false;
    }
}

/* For a last obstacle that is --temp 0. Other temperatures than its threshold need not keep the
 * token, since a cut may follow. So this tries a very low one, and the highest that vLLM takes. */
static void try_any_temperature(struct inspector *inspector, int32_t token,
                                struct obstacles *obstacles) {
    struct obstacle *obstacle = &obstacles->at[obstacles->count - 1];
    static const double extremes[] = {1e-6, 2};
    for (size_t i = 0; i < COUNT_OF(extremes); i++) {
        struct removal removal;
        struct error refusal;
        if (!inspector_set(inspector, PARAM_TEMP, extremes[i], &refusal) ||
            !inspector_removal(inspector, token, &removal, &refusal) ||
            (obstacles->incomplete = removal.doubt == DOUBT_FATE) || removal.fate != TOKEN_KEPT)
            return;
    }
    obstacle->any_temperature = true;
    obstacle->keep_threshold = NAN;
}

/* Leaves the probe as it was. */
static bool find_obstacles(struct inspector *inspector, int32_t token, struct obstacles *obstacles,
                           struct error *error) {
    const struct sample_sampler given = *inspector->sampler;
    obstacles->count = 0;
    bool ok = find_thresholds(inspector, token, obstacles, error);
    struct obstacle *last = obstacles->count ? &obstacles->at[obstacles->count - 1] : NULL;
    if (ok && last && !obstacles->incomplete && last->removal.limit.param == PARAM_TEMP &&
        given.settings.value[PARAM_TEMP] == 0)
        try_any_temperature(inspector, token, obstacles);
    *inspector->sampler = given;
    return ok;
}

/* Lists each stage's input and output by rising id, and compares the two lists. No stage's rule is
 * repeated here, so the trace shows an engine's own rounding and ties. */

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
        .in_doubt = calloc(size, sizeof *tracer->in_doubt),
        .tokens = calloc(2 * (size_t)leading + NAMED_TOKENS, sizeof *tracer->tokens),
    };
    if (!tracer->before || !tracer->after || !tracer->head || !tracer->removed_at ||
        !tracer->in_doubt || !tracer->tokens)
        return fail_memory(error);
    return (tracer->raw = ranking_new(context->vocab_size, context->kernel, error));
}

void tracer_free(struct tracer *tracer) {
    ranking_free(tracer->raw);
    free(tracer->before);
    free(tracer->after);
    free(tracer->head);
    free(tracer->removed_at);
    free(tracer->in_doubt);
    free(tracer->tokens);
}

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
static double raw_mass(const struct tracer *tracer, struct listing listing) {
    if (isnan(tracer->listed_share))
        return NAN;
    double top = ranking_top(tracer->raw).logit;
    struct sum weight = {0};
    for (uint32_t i = 0; i < listing.count; i++)
        if (is_sure(&listing, listing.at[i]))
            sum_add(&weight, exp(ranking_logit(tracer->raw, listing.at[i].token) - top));
    return tracer->listed_share *
           fmin(sum_value(weight) / ranking_weight_to(tracer->raw, RANK_LAST), 1);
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
        stage_is(stage, TRAIT_DROPS_TOP))
        return false;
    float logit = (float)-dropped.distance;
    return logit > input->certainty.unlisted_logit &&
           (input->sure == input->count || rank_through(logit) <= input->certainty.sure);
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
            if (!is_sure(&output, output.at[o]))
                tracer->in_doubt[candidate.token] = true;
            o++;
        } else {
            tracer->removed_at[candidate.token] = (uint8_t)(step + 1);
            consider(&dropped, far, candidate.token, drops_the_top);
        }
    }
    if (!is_known(&input) && is_known(&output) &&
        lists_first_dropped(&input, trace->stage, dropped))
        trace->cut_unknown = false;
    if (dropped.token == NO_TOKEN || adjusts || trace->cut_unknown)
        return;
    trace->gap = (dropped.distance + kept.distance) / input.temperature;
    trace->kept = (struct cut_edge){.token = kept.token, .tied = trace->gap == 0 ? kept.ties : 0};
    trace->dropped =
        (struct cut_edge){.token = dropped.token, .tied = trace->gap == 0 ? dropped.ties : 0};
}

static bool measure_cut(const struct inspector *inspector, size_t step, struct stage_trace *trace,
                        struct error *error) {
    if (trace->dropped.token == NO_TOKEN)
        return true;
    struct ranking *input = inspector_kept(inspector, step, error);
    if (!input)
        return false;
    int32_t kept = trace->kept.token, dropped = trace->dropped.token;
    /* Engines order ties differently, so the limits are taken from the positions beside the cut. */
    if (trace->dropped.tied && stage_is(trace->stage, TRAIT_BY_POSITION)) {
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

static bool measure_eps(const struct tracer *tracer, struct inspector *inspector, size_t step,
                        struct candidate *room, struct stage_trace *trace, struct error *error) {
    if (!stage_has_eps(inspector->settings, trace->stage) ||
        inspector->settings->value[PARAM_EPS] == EPS_AUTO)
        return true;
    struct ranking *nucleus = inspector_kept_if(inspector, PARAM_EPS, EPS_AUTO, step + 1, error);
    if (!inspector_row_is_good(inspector, nucleus))
        return false;
    if ((trace->eps_unknown = !trace->out.exact || !inspector_knows_kept(inspector))) {
        trace->eps_mass = NAN;
        return true;
    }
    struct listing whole = list(nucleus, inspector->workspace->certainty, room),
                   lost = {.at = room};
    for (uint32_t i = 0; i < whole.count; i++)
        if (tracer->removed_at[whole.at[i].token])
            lost.at[lost.count++] = whole.at[i];
    trace->eps_tokens = lost.count;
    trace->eps_mass = lost.count ? raw_mass(tracer, lost) : 0;
    return true;
}

static void forget_removals(struct tracer *tracer, const struct row *row) {
    if (!row->list)
        memset(tracer->removed_at, 0, row->size);
    for (uint32_t i = 0; row->list && i < row->list->count; i++) {
        tracer->removed_at[row->list->ids[i]] = 0;
        tracer->in_doubt[row->list->ids[i]] = false;
    }
}

/* Leaves the final candidates in `listing`. */
static bool trace_stages(struct tracer *tracer, struct inspector *inspector,
                         struct listing *listing, struct trace *trace, struct error *error) {
    struct candidate *room = tracer->after;
    double mass = 1;
    forget_removals(tracer, inspector->row);
    for (size_t step = 0; step < trace->stage_count; step++) {
        struct ranking *ranking = inspector_kept(inspector, step + 1, error);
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
            mass = is_known(listing) ? raw_mass(tracer, *listing) : NAN;
        struct stage_trace *stage = &trace->stages[step];
        *stage = (struct stage_trace){.stage = kind,
                                      .in = count_of(&input),
                                      .out = count_of(listing),
                                      .mass = mass,
                                      .least_mass = isnan(mass) ? raw_mass(tracer, *listing) : mass,
                                      .entropy = listing->entropy,
                                      .cut_unknown =
                                          !known && may_drop && !stage_is(kind, TRAIT_ADJUSTS),
                                      .kept.token = NO_TOKEN,
                                      .dropped.token = NO_TOKEN};
        if (listing->certainty.level != KEPT_SET_UNKNOWN)
            find_cut(tracer, step, input, *listing, stage);
        if (!measure_cut(inspector, step, stage, error) ||
            !measure_eps(tracer, inspector, step, room, stage, error))
            return false;
    }
    return true;
}

static int by_token(const void *token, const void *candidate) {
    return *(const int32_t *)token - ((const struct candidate *)candidate)->token;
}

static struct token_trace trace_unlisted(const struct tracer *tracer, const struct row *row,
                                         const struct listing *final, int32_t token) {
    const struct top_list *list = row->list;
    bool dropped =
        is_known(final) || (final->count && final->certainty.unlisted_logit == -INFINITY);
    float logit = token == row->recorded ? list->recorded_logit : NAN;
    return (struct token_trace){.token = token,
                                .unlisted = true,
                                .logit = logit,
                                .raw_p = list->count ? tracer->listed_share *
                                                           exp((double)logit - list->logits[0]) /
                                                           list_weight(list)
                                                     : NAN,
                                .p = dropped ? 0 : NAN,
                                .removal = {.fate = dropped ? TOKEN_REMOVED : TOKEN_KEPT,
                                            .doubt = dropped ? DOUBT_STAGE : DOUBT_FATE}};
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
    traced.raw_p = tracer->listed_share * exp(ranking_log_p(tracer->raw, token));
    const struct candidate *kept = bsearch(&token, final->at, final->count, sizeof *kept, by_token);
    uint8_t removed_at = tracer->removed_at[token];
    if (kept && is_known(final)) {
        traced.p = exp((kept->logit - final->top) / final->temperature) / final->weight;
    } else if (kept || !removed_at) {
        traced.p = NAN;
        traced.removal.doubt = kept && is_sure(final, *kept) ? DOUBT_NONE : DOUBT_FATE;
    } else {
        traced.removal = (struct removal){
            .fate = TOKEN_REMOVED,
            .stage = trace->stages[removed_at - 1].stage,
            .doubt = trace->partial && tracer->in_doubt[token] ? DOUBT_STAGE : DOUBT_NONE};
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
static void trace_leading(struct tracer *tracer, struct ranking *kept, const struct listing *final,
                          struct trace *trace) {
    uint32_t count = ranking_head(tracer->raw, tracer->leading, tracer->head);
    rank_t last = count ? rank_of(tracer->head[count - 1]) : 0;
    for (uint32_t i = 0; i < count; i++)
        trace->tokens[trace->token_count++] =
            trace_token(tracer, trace, final, tracer->head[i].token, i + 1);
    count = final->count ? ranking_head(kept, tracer->leading, tracer->head) : 0;
    for (uint32_t i = 0; i < count; i++)
        if (ranking_rank(tracer->raw, tracer->head[i].token) > last)
            trace->tokens[trace->token_count++] =
                trace_token(tracer, trace, final, tracer->head[i].token, 0);
}

static struct token_trace trace_named(const struct tracer *tracer, const struct row *row,
                                      struct trace *trace, const struct listing *final,
                                      int32_t token) {
    if (token == NO_TOKEN)
        return (struct token_trace){.token = NO_TOKEN};
    for (size_t i = 0; i < trace->token_count; i++)
        if (trace->tokens[i].token == token)
            return trace->tokens[i];
    struct token_trace traced = trace->partial && row_logit(row, (uint32_t)token) == -INFINITY
                                    ? trace_unlisted(tracer, row, final, token)
                                    : trace_token(tracer, trace, final, token, 0);
    trace->tokens[trace->token_count++] = traced;
    return traced;
}

static bool trace_before_draw(struct tracer *tracer, struct inspector *inspector,
                              struct listing *listing, struct trace *trace, struct error *error) {
    const struct row *row = inspector->row;
    bool empty = row->list && !row->list->count;
    if (!empty && !ranking_load(tracer->raw, row, error))
        return false;
    if (row->list && !inspector_row_is_good(inspector, inspector_kept(inspector, 0, error)))
        return false;
    tracer->listed_share = listed_share(row);
    *listing =
        list(tracer->raw, row->list ? inspector->workspace->certainty : (struct certainty){0},
             tracer->before);
    trace->candidates = count_of(listing);
    if (row->list)
        trace->candidates.least = row->list->count;
    trace->entropy = listing->entropy;
    if (!trace_stages(tracer, inspector, listing, trace, error) ||
        (tracer->asked != NO_TOKEN &&
         !find_obstacles(inspector, tracer->asked, &trace->obstacles, error)))
        return false;
    struct ranking *kept = inspector_kept(inspector, trace->stage_count, error);
    if (!inspector_row_is_good(inspector, kept))
        return false;
    trace->kept_known = is_known(listing);
    trace->enough = listing->certainty.enough;
    if (!empty)
        trace_leading(tracer, kept, listing, trace);
    return true;
}

bool trace_row(struct tracer *tracer, struct inspector *inspector, struct trace *trace,
               struct error *error) {

    *trace = (struct trace){.settings = inspector->settings,
                            .row = inspector->row->number,
                            .partial = row_has_unlisted(inspector->row),
                            .stage_count = inspector->sampler->step_count,
                            .tokens = tracer->tokens};
    struct listing final;
    if (!trace_before_draw(tracer, inspector, &final, trace, error)) {
        inspector_skip_bad_row(inspector);
        return false;
    }
    struct choice choice;
    if (!sampler_next(inspector->sampler, inspector->workspace, inspector->row, false, &choice,
                      error))
        return false;
    trace->draw_certain = choice.certain;
    trace->drawn = trace_named(tracer, inspector->row, trace, &final, choice.token);
    trace->recorded = trace_named(tracer, inspector->row, trace, &final, inspector->row->recorded);
    trace->asked = trace_named(tracer, inspector->row, trace, &final, tracer->asked);
    qsort(trace->tokens, trace->token_count, sizeof *trace->tokens, by_rank);
    return true;
}
