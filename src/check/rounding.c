/* What check can rely on in a full row. An honest engine may split a tie in any way, and may have
 * seen other logits than ours: before they were rounded for saving, or in another pass (--noise).
 *
 * As on a partial row, a token is impossible only if the chain drops it from copies of the row that
 * are perturbed in its favour. And the tests bet only on the sure tokens, which every honest engine
 * keeps. Those depend only on the row and the past, not on its token. */
#include "check/private.h"
#include "lib/rules.h"

/* More noise than this is another model rather than another pass. */
#define LITTLE_NOISE 0.3

/* Rounding never reverses the order of two values, so each moves by less than half a step. */
#define HALF_STEP_SHARE 0.99

/* Tokens further below the top are too rare to mislead a test. */
#define LIKELY_NATS 12

/* A value further below the top is a mask, which need not have the type of the others. */
#define MASK_NATS 1000

enum {
    LEADING = 16,         /* so many tokens show the type of a row, and tell it from other rows */
    MOST_FOR_TIES = 1024, /* with more candidates, a float32 tie holds too little mass to matter */
    REMEMBERED_ROWS = 4096
};

/* --noise. */

const char *noise_option;

double noise_given(const struct chain *chain) {
    double noise = 0;
    if (noise_option)
        must_in(parse_real(noise_option, &noise, &failure), "--noise");
    if (!(noise >= 0 && noise <= 100))
        die("--noise: '%s' is not from 0 to 100", noise_option);
    if (noise > 0 && chain->learner)
        die("cannot tell: --noise does not work with %s, whose state depends on the noise in every "
            "earlier row",
            chain->learner->name);
    return noise;
}

void noise_find(struct evidence *evidence, bool (*excuses)(void *context, double noise),
                void *context) {
    static const double steps[] = {1e-5,  2e-5, 5e-5, 1e-4, 2e-4, 5e-4, 0.001,       0.002,
                                   0.005, 0.01, 0.02, 0.05, 0.1,  0.2,  LITTLE_NOISE};
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++)
        if (steps[i] >= evidence->noise_needed && excuses(context, steps[i])) {
            evidence->noise_needed = steps[i];
            return;
        }
    evidence->noise_needed = INFINITY;
}

static bool noise_explains(const struct evidence *evidence) {
    return (evidence->impossible || evidence->mismatches) && evidence->noise_needed > 0 &&
           evidence->noise_needed <= LITTLE_NOISE && !e_process_rejects(&evidence->process);
}

void noise_print(const struct evidence *evidence) {
    if (noise_explains(evidence))
        printf("      Noise of %g in the logits would explain this. If they come from a second\n"
               "      pass, measure its noise with sample diff, and give it to --noise.\n",
               evidence->noise_needed);
}

void noise_print_json(struct json_writer *json, const struct evidence *evidence) {
    if (noise_explains(evidence))
        json_measure(json, "noise_needed", evidence->noise_needed);
}

/* The row at hand. */

struct rounding {
    bool printed;
    struct ranking *edited; /* its logits, after the bias and the penalties */
    bool surveyed;          /* the next two are known */
    struct saving saving;
    bool repeats; /* the same row has come before */
    struct row copy;
    float *logits;                  /* the copy's */
    uint64_t seen[REMEMBERED_ROWS]; /* hashes of earlier rows */
};

struct rounding *rounding_new(void) {
    return xcalloc(1, sizeof(struct rounding));
}

void rounding_start(struct rounding *rounding, const struct header *header) {
    rounding->printed = is_printed(header);
}

void rounding_free(struct rounding *rounding) {
    ranking_free(rounding->edited);
    free(rounding->logits);
    free(rounding);
}

void rounding_next_row(struct rounding *rounding) {
    rounding->surveyed = false;
}

/* Each sequence may be of another model. */
static void make_room(struct rounding *rounding, uint32_t size) {
    if (size == rounding->copy.size)
        return;
    ranking_free(rounding->edited);
    free(rounding->logits);
    must(rounding->edited = ranking_new(size, NULL, &failure));
    rounding->logits = xcalloc(size, sizeof(float));
    rounding->copy.size = size;
}

static void survey(struct rounding *rounding, const struct row *row) {
    struct candidate head[LEADING];
    uint32_t count = ranking_head(rounding->edited, LEADING, head);
    uint64_t hash = 0;
    rounding->saving = saving_start(rounding->printed);
    for (uint32_t i = 0; i < count && head[i].logit >= head->logit - MASK_NATS; i++) {
        float raw = row_logit(row, (uint32_t)head[i].token);
        saving_add(&rounding->saving, raw);
        hash = (hash + rank_of((struct candidate){head[i].token, raw})) * 0x9E3779B97F4A7C15;
    }
    uint64_t *seen = &rounding->seen[(hash >> 32) % REMEMBERED_ROWS];
    rounding->repeats = *seen == hash;
    rounding->surveyed = true;
    *seen = hash;
}

/* Whether saving may have moved the values by more than float32 arithmetic does. `--noise 0` says
 * that the engine saw these very values. */
static bool is_rounded(const struct rounding *rounding, double noise) {
    return (rounding->saving.type != DTYPE_F32 || rounding->printed) &&
           !(noise_option && noise == 0);
}

/* Is the token possible? */

/* How the other tokens move when one is favoured. */
enum pattern {
    LEAST_MASS_BEFORE, /* those that it cannot pass go down, and the rest go up, to just below it */
    OTHERS_DOWN,
    PATTERNS
};

static double error_of(const struct rounding *rounding, double noise, float value) {
    double arithmetic =
        variant_logit_error(&(struct variant){.arithmetic = DTYPE_F32}, fabsf(value));
    double saved = is_rounded(rounding, noise) ? saving_error(rounding->saving, value) : 0;
    return noise + fmax(arithmetic, HALF_STEP_SHARE * saved);
}

/* A copy of the row that favours the token (direction 1), or does the opposite (-1). */
static const struct row *perturb(struct rounding *rounding, const struct row *row, double noise,
                                 int32_t token, int direction, enum pattern pattern) {
    float own = ranking_logit(rounding->edited, token);
    double own_error = error_of(rounding, noise, row_logit(row, (uint32_t)token));
    for (uint32_t other = 0; other < row->size; other++) {
        float raw = rounding->logits[other] = row_logit(row, other);
        float edited = ranking_logit(rounding->edited, (int32_t)other);
        if (edited == -INFINITY)
            continue;
        double error = error_of(rounding, noise, raw);
        double room = direction * ((double)own - edited) + own_error - FLT_EPSILON * 2 * fabsf(own);
        double move = (int32_t)other == token  ? error
                      : pattern == OTHERS_DOWN ? -error
                                               : fmax(fmin(room, error), -error);
        rounding->logits[other] = saturated(raw + direction * move);
    }
    rounding->copy = *row;
    rounding->copy.logits = rounding->logits;
    rounding->copy.dtype = DTYPE_F32;
    return &rounding->copy;
}

/* A float32 sum of probabilities loses the terms that are below its last bit, and the roundings of
 * the others partly cancel. */
static double sum_error(struct ranking *edited, double k) {
    double unit = rounding_of(DTYPE_F32);
    rank_t end = k > 0 ? ranking_nth(edited, (uint32_t)fmin(k, UINT32_MAX)) : RANK_LAST;
    double total = ranking_weight_to(edited, end);
    rank_t large = rank_through(saturated(ranking_top(edited).logit + log(unit * total)));
    large = large < end ? large : end;
    return 1 - ranking_weight_to(edited, large) / total +
           8 * unit * (1 + sqrt(ranking_count_to(edited, large)));
}

/* Whether the recorded token is kept, with XTC or without. */
static bool keeps(const struct sample_sampler *sampler, struct sample_workspace *workspace,
                  const struct row *row) {
    struct sample_sampler cases[2];
    for (size_t i = sampler_xtc_cases(sampler, cases); i--;) {
        struct ranking *kept =
            sampler_kept(&cases[i], workspace, row, sampler->step_count, &failure);
        if (kept && ranking_logit(kept, row->recorded) > -INFINITY)
            return true;
    }
    return false;
}

static bool may_drop_top(const struct sample_sampler *sampler) {
    bool drops = false;
    for (size_t i = 0; i < sampler->step_count; i++)
        drops |= stage_info(sampler->steps[i])->effect == KEEPS_MIDDLE ||
                 stage_info(sampler->steps[i])->effect == DROPS_PREFIX;
    return drops;
}

/* XTC and typical sampling drop leading tokens, so a token may also gain by going down. */
static bool may_keep(struct rounding *rounding, const struct inspector *inspector, double noise) {
    int32_t token = inspector->row->recorded;
    if (ranking_logit(rounding->edited, token) == -INFINITY)
        return false;
    if (keeps(inspector->sampler, inspector->workspace, inspector->row))
        return true;
    double k = inspector->settings->value[PARAM_TOP_K];
    struct sample_sampler wide =
        variant_nudged(inspector->sampler, 0, sum_error(rounding->edited, k), 1);
    wide.settings.value[PARAM_TOP_K] = variant_top_k(rounding->edited, k, 0, 1);
    for (int direction = 1; direction >= (may_drop_top(&wide) ? -1 : 1); direction -= 2)
        for (enum pattern pattern = 0; pattern < PATTERNS; pattern++)
            if (keeps(&wide, inspector->workspace,
                      perturb(rounding, inspector->row, noise, token, direction, pattern)))
                return true;
    return false;
}

bool rounding_may_draw(struct rounding *rounding, const struct inspector *inspector, double noise,
                       int32_t drawn) {
    int32_t recorded = inspector->row->recorded;
    for (int direction = -1; direction <= 1; direction += 2)
        for (enum pattern pattern = 0; pattern < PATTERNS; pattern++) {
            struct choice choice;
            const struct row *row = perturb(rounding, inspector->row, noise,
                                            direction > 0 ? recorded : drawn, direction, pattern);
            if (sampler_draw(inspector->sampler, inspector->workspace, row, false, &choice,
                             &failure) &&
                choice.token != drawn)
                return true;
        }
    return false;
}

/* How likely is it? */

/* The sure tokens are a run of the edited ranking. */
struct sure {
    int32_t first, last; /* NO_TOKEN at an end where they are all that the chain keeps */
    bool none;
};

/* Narrows a span of the edited ranking to the tokens of `kept` that lead every dropped token, or
 * trail it, by more than `margin`. */
static void narrow_to(struct span *span, struct ranking *edited, struct ranking *kept,
                      double margin) {
    int32_t top = ranking_top(kept).token;
    double high = ranking_logit(edited, top);
    uint32_t end = ranking_count(kept) +
                   ranking_count_to(edited, rank_through(nextafterf(saturated(high), INFINITY)));
    if (high < ranking_top(edited).logit && rank_through(saturated(high - margin)) > span->after)
        span->after = rank_through(saturated(high - margin));
    rank_t dropped = ranking_nth(edited, end + 1);
    if (dropped == ranking_nth(edited, end))
        return;
    rank_t last = rank_through(nextafterf(saturated(rank_logit(dropped) + margin), INFINITY));
    span->last = last < span->last ? last : span->last;
}

static struct sure sure_in(struct ranking *edited, struct span span) {
    uint32_t before = span.after ? ranking_count_to(edited, span.after) : 0;
    uint32_t end = span.last < RANK_LAST ? ranking_count_to(edited, span.last) : UINT32_MAX;
    return (struct sure){before ? rank_candidate(ranking_nth(edited, before + 1)).token : NO_TOKEN,
                         end && end < UINT32_MAX ? rank_candidate(ranking_nth(edited, end)).token
                                                 : NO_TOKEN,
                         end <= before};
}

/* Leaves only the sure tokens, and says in `trimmed` if there were others. False if none is left.
 */
static bool keep_sure(struct ranking *kept, struct sure sure, bool *trimmed) {
    float first = ranking_logit(kept, sure.first), last = ranking_logit(kept, sure.last);
    if (sure.none || (sure.first != NO_TOKEN && first == -INFINITY) ||
        (sure.last != NO_TOKEN && last == -INFINITY))
        return false;
    if (sure.last != NO_TOKEN) {
        *trimmed |= ranking_holds_more(kept, ranking_count_to(kept, rank_through(last)));
        ranking_keep_to(kept, rank_through(last));
    }
    if (sure.first != NO_TOKEN) {
        *trimmed = true;
        ranking_drop_before(kept, rank_through(nextafterf(first, INFINITY)) + 1);
    }
    return true;
}

/* TEST_LAST looks at the last token that top-p keeps, if top-p is on. Using a later truncation
 * would weaken the test of top-p. */
static bool score_case(const struct inspector *inspector, const struct e_process *process,
                       struct sure sure, struct scores *scores, bool *trimmed) {
    size_t top_p = inspector_step_of(inspector, STAGE_TOP_P), all = inspector->sampler->step_count;
    size_t steps = top_p < all ? top_p + 1 : all;
    struct ranking *kept = inspector_kept(inspector, steps);
    if (!kept)
        return false;
    int32_t last = inspector_knows_kept(inspector) ? e_process_last_token(kept) : NO_TOKEN;
    if (steps < all && !(kept = inspector_resume(inspector, steps, all)))
        return false;
    *scores = keep_sure(kept, sure, trimmed)
                  ? e_process_scores(process, kept, last, inspector->row->recorded)
                  : (struct scores){0};
    return true;
}

/* Whether the engine applied XTC to this row is not known, so both cases are scored. If they are
 * trimmed, both have the same sure tokens, with the same weights. */
static bool score_sure(const struct inspector *inspector, const struct e_process *process,
                       struct sure sure, struct scores *scores) {
    bool trimmed = false;
    if (!process->tests_xtc)
        return score_case(inspector, process, sure, scores, &trimmed);
    struct scores cases[2];
    for (int applied = 0; applied < 2; applied++) {
        struct sample_sampler view =
            sampler_with(inspector->sampler, PARAM_XTC_PROBABILITY, applied);
        struct inspector certain = inspector_view(inspector, &view);
        if (!score_case(&certain, process, sure, &cases[applied], &trimmed))
            return false;
    }
    *scores = trimmed || sure.none
                  ? cases[1]
                  : scores_mixed(cases, inspector->settings->value[PARAM_XTC_PROBABILITY]);
    return true;
}

bool score_row(const struct inspector *inspector, const struct e_process *process,
               struct scores *scores) {
    return score_sure(inspector, process, (struct sure){NO_TOKEN, NO_TOKEN, false}, scores);
}

/* How far the engine's logits may be from ours, for the tests. */
struct doubt {
    double boundary; /* the difference of two logits, where a truncation measures it */
    double order;    /* a token may pass one that leads it by so much */
    double worst;    /* see `error` in struct finding */
    double odds;     /* see `slack` in struct scores */
};

/* Noise may be as bad as its bound in every row. But the errors of rounding are independent, and
 * uniform within half a step e. They seldom add up to more than e, and they change a mean
 * probability only by the order of their variance, e^2 / 3. A row that repeats has the same errors
 * each time, so it gets their worst case. */
static struct doubt doubt_of(const struct rounding *rounding, const struct inspector *inspector,
                             double noise) {
    bool repeats = rounding->repeats;
    const struct sample_sampler *sampler = inspector->sampler;
    double top = row_logit(inspector->row, (uint32_t)ranking_top(rounding->edited).token);
    double e = is_rounded(rounding, noise)
                   ? saving_error(rounding->saving, fmax(fabs(top), fabs(top - LIKELY_NATS / 2.0)))
                   : 0;
    double temperature = sampler->settings.value[PARAM_TEMP];
    temperature = temperature > 0 ? temperature : 1;
    double worst = 2 * e, typical = e * e / 3 / fmin(temperature, 1);
    bool edits = false;
    for (size_t i = 0; i < sampler->step_count; i++)
        edits |= stage_info(sampler->steps[i])->effect == EDITS_LOGITS &&
                 !stage_masks(sampler->steps[i]);
    return (struct doubt){.boundary = 2 * noise + (repeats ? worst : e),
                          .order = 2 * noise + (edits ? HALF_STEP_SHARE * worst : 0),
                          .worst = 2 * noise + worst,
                          .odds =
                              (2 * noise + (repeats ? worst : fmin(worst, typical))) / temperature};
}

static bool may_truncate(const struct sample_sampler *sampler) {
    bool truncates = false;
    for (size_t i = 0; i < sampler->step_count; i++) {
        enum stage_effect effect = stage_info(sampler->steps[i])->effect;
        /* Its ranking has another order than the edited one. */
        if (effect == RESCORES)
            return false;
        truncates |=
            effect != EDITS_LOGITS && stage_can_drop(&sampler->settings, sampler->steps[i]);
    }
    return truncates;
}

/* Leaves in the workspace the fewest tokens that an honest engine keeps. */
static bool find_sure(struct rounding *rounding, const struct inspector *inspector,
                      struct doubt doubt, struct span *span) {
    const struct engine *engine = inspector->settings->engine;
    struct sample_sampler cases[2];
    struct sample_sampler narrow = variant_nudged(inspector->sampler, doubt.boundary, 0, -1);
    double *k = &narrow.settings.value[PARAM_TOP_K];
    if (engine && engine->keeps_ties)
        *k = variant_top_k(rounding->edited, *k, 0, -1);
    for (size_t i = sampler_xtc_cases(&narrow, cases); i--;) {
        struct inspector view = inspector_view(inspector, &cases[i]);
        struct ranking *kept = inspector_final(&view);
        if (!kept)
            return false;
        narrow_to(span, rounding->edited, kept, doubt.order);
    }
    return true;
}

/* Whichever tied tokens an engine keeps, it keeps no fewer than `fewest` has. So the tokens that
 * are not sure, or come after a tighter cut, have at least the mass that they have there. */
static bool score_in_doubt(struct rounding *rounding, const struct inspector *inspector,
                           const struct e_process *process, struct doubt doubt, struct span span,
                           struct finding *finding) {
    struct ranking *fewest = inspector->workspace->ranking;
    if (!find_sure(rounding, inspector, doubt, &span))
        return false;
    struct sure sure = sure_in(rounding->edited, span);
    float last = ranking_logit(fewest, sure.last);
    struct outside *outside = &finding->outside;
    finding->has_outside = !may_drop_top(inspector->sampler);
    *outside = (struct outside){.most = 1, .has_cuts = true};
    outside->cuts = e_process_cuts(process, fewest, inspector->row->recorded, doubt.odds);
    if (last > -INFINITY)
        outside->least = shifted_mean(1 - ranking_weight_to(fewest, rank_through(last)) /
                                              ranking_weight_to(fewest, RANK_LAST),
                                      -doubt.odds);
    if (!score_sure(inspector, process, sure, &finding->scores))
        return false;
    outside->seen = finding->scores.p == 0;
    return true;
}

/* A float32 row is scored as it is, and again in the rare case that its boundary splits a tie. */
bool rounding_judge(struct rounding *rounding, const struct inspector *inspector,
                    const struct e_process *process, double noise, struct finding *finding) {
    make_room(rounding, inspector->row->size);
    if (!variant_edit(inspector->sampler, inspector->row, rounding->edited))
        return row_is_bad(inspector->row, &failure);
    if (!rounding->surveyed)
        survey(rounding, inspector->row);
    struct doubt doubt = doubt_of(rounding, inspector, noise);
    struct span span = {0, RANK_LAST};
    bool in_doubt = may_truncate(inspector->sampler);
    if (doubt.boundary == 0 || !in_doubt) {
        struct ranking *kept = inspector->workspace->ranking, *edited = rounding->edited;
        if (!score_row(inspector, process, &finding->scores))
            return false;
        in_doubt = in_doubt && !ranking_holds_more(kept, MOST_FOR_TIES);
        if (in_doubt)
            narrow_to(&span, edited, kept, 0);
        in_doubt = in_doubt && span.last < ranking_rank(edited, ranking_bottom(kept).token);
    }
    if (in_doubt && !score_in_doubt(rounding, inspector, process, doubt, span, finding))
        return false;
    finding->scores.slack = doubt.odds;
    finding->error = doubt.worst;
    finding->impossible = finding->scores.p == 0 && !may_keep(rounding, inspector, noise);
    return true;
}
