/* Runs a chain as another sampler might: with a known mistake, and with every result that ties and
 * rounding allow. */
#include "check/private.h"
#include "lib/rules.h"

/* Roundings of one logit. Float32 has room for a bias, the penalties and the temperature, in any
 * form. Half precision is only ever a suspect, so it gets few. */
enum { FLOAT_ROUNDINGS = 16, HALF_ROUNDINGS = 3 };

/* A row may have been shifted since the sampler saw it, as log-probabilities are. */
#define HIDDEN_MAGNITUDE 32

/* Roundings of an exponential and of the division by the total. */
enum { FLOAT_SOFTMAX_ROUNDINGS = 64, HALF_SOFTMAX_ROUNDINGS = 4 };

/* An entropy weighs each error in p by -ln p, which is about this for the terms that a sum loses.
 */
#define ENTROPY_GAIN 20

/* With fewer candidates, every term of a sum is taken to cost a whole rounding. */
enum { SHORT_SUM = 256 };

/* The state of a search through the results. A ranking cannot undo a truncation, so each is stored
 * as a span, and going back means loading the row again. */
struct variant_walk {
    struct pass pass; /* first, so that an edit can reach the walk */
    void (*plain_edit)(const struct pass *pass, int32_t token, logit_rule *rule, double argument);
    const struct variant *variant;
    double *value; /* the sampler's numbers, which change during a call and are put back */
    struct span spans[STAGE_COUNT];
    result_visitor *visit;
    void *context;
};

/* What rounding may do to the input of a truncation. */
struct slack {
    double logit; /* to the difference of two logits */
    double nats;  /* to the logarithm of a probability */
    double sum;   /* to a sum of probabilities */
    double count;
};

void variant_require_bounds(const struct chain *chain, const struct header *header,
                            const char *flag) {
    if (chain->learner)
        die("cannot tell: %s does not work with %s, whose state depends on the other sampler's "
            "rounding in every earlier row",
            flag, chain->learner->name);
    if (chain->needs_raw_logits && header->log_probs)
        die("cannot tell: the repeat penalty needs raw logits, not log-probabilities");
}

double variant_logit_error(const struct variant *variant, double magnitude) {
    return variant->noise + rounding_of(variant->arithmetic) *
                                (variant->arithmetic == DTYPE_F32
                                     ? FLOAT_ROUNDINGS * (magnitude + HIDDEN_MAGNITUDE)
                                     : HALF_ROUNDINGS * magnitude);
}

static void edit_with_quirk(const struct pass *pass, int32_t token, logit_rule *rule,
                            double times) {
    const struct variant_walk *walk = (const struct variant_walk *)pass;
    double *repeat = &walk->value[PARAM_REPEAT_PENALTY], given = *repeat;
    if (walk->variant->quirk == QUIRK_EACH_OCCURRENCE)
        *repeat = fmin(pow(given, fmax(times, 1)), FLT_MAX);
    else if (walk->variant->quirk == QUIRK_ALWAYS_DIVIDES &&
             ranking_logit(pass->ranking, token) < 0)
        *repeat = 1 / given;
    walk->plain_edit(pass, token, rule, times);
    *repeat = given;
}

static struct variant_walk start_walk(const struct variant *variant,
                                      struct sample_workspace *workspace, const struct row *row) {
    struct pass pass = fast_pass(variant->sampler, row, workspace->ranking);
    return (struct variant_walk){.pass = pass,
                                 .plain_edit = pass.edit,
                                 .variant = variant,
                                 .value = variant->sampler->settings.value};
}

static enum stage stage_at(const struct variant_walk *walk, size_t step) {
    return walk->variant->sampler->steps[step];
}

static bool truncates(const struct variant_walk *walk, size_t step) {
    enum stage_effect effect = stage_info(stage_at(walk, step))->effect;
    if (effect == SETS_TEMPERATURE)
        return settings_are_greedy(&walk->variant->sampler->settings);
    return effect != EDITS_LOGITS;
}

static bool run_step(struct variant_walk *walk, size_t step) {
    walk->pass.edit = stage_at(walk, step) == STAGE_PENALTIES ? edit_with_quirk : walk->plain_edit;
    return fast_steps(&walk->pass, step, step + 1) && !walk->pass.ranking->needs_reference;
}

/* Leaves the input of a step in the ranking, by the spans that were stored for the steps before. */
static bool rewind_to(struct variant_walk *walk, size_t end) {
    bool ok = fast_load(&walk->pass, walk->variant->sampler->step_count, false, &failure);
    for (size_t step = 0; ok && step < end; step++) {
        if (!truncates(walk, step)) {
            ok = run_step(walk, step);
            continue;
        }
        ranking_keep_to(walk->pass.ranking, walk->spans[step].last);
        if (walk->spans[step].after)
            ranking_drop_before(walk->pass.ranking, walk->spans[step].after + 1);
    }
    return ok;
}

static uint32_t count_in(struct ranking *ranking, struct span span) {
    if (span.after >= span.last)
        return 0;
    return ranking_count_to(ranking, span.last) -
           (span.after ? ranking_count_to(ranking, span.after) : 0);
}

static struct span logits_between(double low, double high) {
    return (struct span){rank_through(nextafterf(saturated(high), INFINITY)),
                         rank_through(saturated(low))};
}

/* Each term of a float32 sum is off by one rounding of the total at most, and by no more than its
 * own size. Half precision is taken to add in float32, as PyTorch does. */
static struct slack slack_of(const struct variant_walk *walk, struct ranking *input) {
    const struct variant *variant = walk->variant;
    double unit = rounding_of(DTYPE_F32), temperature = ranking_temperature(input);
    struct candidate top = ranking_top(input);
    double size = fmaxf(fabsf(top.logit), fabsf(row_logit(walk->pass.row, (uint32_t)top.token)));
    struct slack slack = {.logit = 2 * variant_logit_error(variant, size + 4 * temperature),
                          .count = ranking_count(input)};
    slack.nats = slack.logit / temperature;
    slack.sum = slack.count * unit;
    if (slack.count > SHORT_SUM) {
        double total = ranking_weight_to(input, RANK_LAST);
        rank_t large = rank_through(saturated(top.logit + temperature * log(unit * total)));
        slack.sum =
            unit * ranking_count_to(input, large) + 1 - ranking_weight_to(input, large) / total;
    }
    slack.sum = 2 * slack.sum + rounding_of(variant->arithmetic) * (variant->arithmetic == DTYPE_F32
                                                                        ? FLOAT_SOFTMAX_ROUNDINGS
                                                                        : HALF_SOFTMAX_ROUNDINGS);
    return slack;
}

/* Moves a stage's flag as far as rounding could seem to. A `direction` of 1 keeps more tokens. */
static void nudge(double *value, enum stage stage, struct slack slack, int direction) {
    enum param param = stage_param(stage);
    if (param == PARAM_COUNT || param == PARAM_TEMP || param_info(param)->whole || !direction)
        return;
    double given = value[param], nats = slack.nats, sum = slack.sum;
    if (stage == STAGE_TOP_P && value[PARAM_EPS] > 0)
        value[PARAM_EPS] *= exp(-direction * (nats + sum));
    if (stage == STAGE_TOP_P || stage == STAGE_TYPICAL) {
        double share = given * exp(direction * fmin(nats, 100));
        value[param] = fmin(fmax(share / (share + 1 - given) + direction * sum, 0), 1);
    } else if (stage == STAGE_TAIL_FREE || stage == STAGE_TOP_H) {
        value[param] = fmin(fmax(given + direction * 4 * (nats + sum), DBL_MIN), 1);
    } else {
        nats += stage == STAGE_MIN_P         ? 0
                : stage == STAGE_ETA         ? ENTROPY_GAIN * (nats + sum)
                : stage == STAGE_TOP_N_SIGMA ? sum + slack.count * rounding_of(DTYPE_F32)
                                             : nats + sum;
        int sign = param_info(param)->keeping == KEPT_UP_TO ? -direction : direction;
        value[param] = given * exp(sign * fmin(nats, 100));
    }
}

struct sample_sampler variant_nudged(const struct sample_sampler *sampler, double logit, double sum,
                                     int direction) {
    struct sample_sampler nudged = *sampler;
    struct slack slack = {.logit = logit, .nats = logit, .sum = sum};
    double temperature = sampler->settings.value[PARAM_TEMP];
    for (size_t step = 0; step < sampler->step_count && logit + sum > 0; step++) {
        if (sampler->steps[step] == STAGE_TEMPERATURE && temperature > 0)
            slack.nats /= temperature;
        if (stage_info(sampler->steps[step])->effect != EDITS_LOGITS &&
            stage_can_drop(&sampler->settings, sampler->steps[step]))
            nudge(nudged.settings.value, sampler->steps[step], slack, direction);
    }
    return nudged;
}

double variant_top_k(struct ranking *edited, double k, double error, int direction) {
    if (k <= 0 || !direction || k >= ranking_count(edited))
        return k;
    double other_side = rank_logit(ranking_nth(edited, (uint32_t)k + (direction < 0)));
    struct span group = logits_between(other_side - error, other_side + error);
    return fmax(ranking_count_to(edited, direction > 0 ? group.last : group.after), 1);
}

bool variant_edit(const struct sample_sampler *sampler, const struct row *row,
                  struct ranking *ranking) {
    struct pass pass = fast_pass(sampler, row, ranking);
    bool ok = fast_load(&pass, sampler->step_count, false, &failure);
    for (size_t step = 0; ok && step < sampler->step_count; step++)
        if (stage_info(sampler->steps[step])->effect == EDITS_LOGITS)
            ok = fast_steps(&pass, step, step + 1);
    return ok;
}

/* What the step keeps with a nudged flag. The ranking holds the step's input, before and after. */
static bool find_span(struct variant_walk *walk, size_t step, struct slack slack, int direction,
                      struct span *span) {
    struct ranking *ranking = walk->pass.ranking;
    const struct variant *variant = walk->variant;
    double given[PARAM_COUNT];
    rank_t first = rank_of(ranking_top(ranking));
    memcpy(given, walk->value, sizeof given);
    nudge(walk->value, stage_at(walk, step), slack, direction);
    bool ok = run_step(walk, step);
    memcpy(walk->value, given, sizeof given);
    if (!ok)
        return false;
    rank_t top = rank_of(ranking_top(ranking));
    *span = (struct span){top == first ? 0 : top - 1, rank_of(ranking_bottom(ranking))};
    if (!rewind_to(walk, step))
        return false;
    int extra = (variant->quirk == QUIRK_ONE_MORE) - (variant->quirk == QUIRK_ONE_FEWER);
    if (extra && variant->stage == stage_at(walk, step)) {
        uint32_t count = ranking_count_to(ranking, span->last) + (uint32_t)extra;
        span->last = ranking_nth(ranking, count ? count : 1);
    }
    return true;
}

/* Typical's two ends are at one distance from the mean, so tokens of both ends may tie. */
static struct span move_typical_ends(struct ranking *input, struct span span, struct slack slack,
                                     int direction) {
    double mean = ranking_mean_logit(input);
    double high = span.after ? rank_logit(span.after + 1) : ranking_top(input).logit;
    double radius = fmax(high - mean, mean - rank_logit(span.last));
    double error = 2 * (slack.logit + ENTROPY_GAIN * slack.sum * ranking_temperature(input));
    struct span wide = logits_between(mean - radius - error, mean + radius + error);
    struct span narrow = logits_between(mean - radius + error, mean + radius - error);
    if (count_in(input, wide) == count_in(input, narrow) + 1)
        return span;
    return direction > 0 ? wide : narrow;
}

/* Where an end splits a group of nearly equal logits, takes in the whole group or leaves it out. */
static struct span move_ends(struct ranking *input, struct span span, double error, int direction) {
    double logit = rank_logit(span.last);
    struct span group = logits_between(logit - error, logit + error);
    struct span moved = span;
    if (count_in(input, (struct span){span.last, group.last}))
        moved.last = direction > 0 ? group.last : group.after;
    if (!span.after)
        return moved;
    logit = rank_logit(span.after + 1);
    group = logits_between(logit - error, logit + error);
    if (count_in(input, (struct span){group.after, span.after}))
        moved.after = direction > 0 ? group.after : group.last;
    return moved;
}

/* A span that a step may keep, which the walk has yet to try. */
struct branch {
    size_t step;
    struct span span;
    bool none_sure;
    bool splits_tie; /* this step or an earlier one */
};

/* Adds the extreme spans of a step, the narrowest last. The ranking holds its input. A later
 * typical sampling does not grow with its input, so the exact span is added too. */
static bool add_branches(struct variant_walk *walk, size_t step, struct branch parent,
                         struct branch *branches, size_t *count) {
    struct ranking *ranking = walk->pass.ranking;
    struct slack slack = slack_of(walk, ranking);
    bool none_sure = parent.none_sure;
    struct span spans[2]; /* the narrowest and the widest */
    for (int i = 0; i < 2; i++) {
        struct span found;
        if (!find_span(walk, step, slack, 2 * i - 1, &found))
            return false;
        spans[i] = stage_at(walk, step) == STAGE_TYPICAL
                       ? move_typical_ends(ranking, found, slack, 2 * i - 1)
                       : move_ends(ranking, found, slack.logit, 2 * i - 1);
        if (count_in(ranking, spans[i]) == 0) {
            spans[i] = found;
            none_sure = true;
        }
    }
    struct span exact;
    if (spans[0].after != spans[1].after || spans[0].last != spans[1].last) {
        if (!find_span(walk, step, slack, 0, &exact))
            return false;
        bool splits =
            count_in(ranking, (struct span){exact.last, rank_through(rank_logit(exact.last))});
        branches[(*count)++] = (struct branch){step, exact, none_sure, parent.splits_tie || splits};
    }
    /* Each end moves on its own. */
    for (int i = 4; i--;) {
        struct span span = {spans[i / 2].after, spans[i % 2].last};
        bool repeats = (i / 2 && spans[0].after == spans[1].after) ||
                       (i % 2 && spans[0].last == spans[1].last);
        if (!repeats && count_in(ranking, span))
            branches[(*count)++] = (struct branch){step, span, none_sure, parent.splits_tie};
    }
    return true;
}

static bool visit_result(const struct variant_walk *walk, struct branch branch) {
    struct variant_result result = {walk->pass.ranking, branch.none_sure, INFINITY, -INFINITY};
    if (branch.splits_tie)
        result.tie_low = result.tie_high =
            row_logit(walk->pass.row, (uint32_t)ranking_bottom(result.kept).token);
    return walk->visit(walk->context, &result);
}

/* A depth-first search through the truncations. */
static bool walk_own_rules(struct variant_walk *walk) {
    struct branch branches[5 * STAGE_COUNT], branch = {0};
    size_t steps = walk->variant->sampler->step_count, count = 0;
    for (size_t step = 0;; step++) {
        while (step < steps && !truncates(walk, step))
            step++;
        if (!rewind_to(walk, step) ||
            (step < steps && !add_branches(walk, step, branch, branches, &count)))
            return false;
        if ((step == steps && !visit_result(walk, branch)) || count == 0)
            return true;
        branch = branches[--count];
        step = branch.step;
        walk->spans[step] = branch.span;
    }
}

static bool uses_engine(const struct variant *variant) {
    return variant->sampler->settings.engine && !variant->own_rules;
}

static struct ranking *kept_by_sampler(const struct sample_sampler *sampler,
                                       struct sample_workspace *workspace, const struct row *row) {
    return sampler_kept(sampler, workspace, row, sampler->step_count, &failure);
}

/* An engine's rules cannot be stopped between steps, so all its flags are nudged together, by the
 * slack of the whole row. */
static bool walk_engine(struct variant_walk *walk, struct sample_workspace *workspace) {
    static const int directions[] = {0, -1, 1};
    const struct sample_sampler *sampler = walk->variant->sampler;
    double temperature = walk->value[PARAM_TEMP];
    if (!variant_edit(sampler, walk->pass.row, walk->pass.ranking))
        return false;
    ranking_set_temperature(walk->pass.ranking, fmax(temperature, 1));
    struct slack slack = slack_of(walk, walk->pass.ranking);
    slack.nats = slack.logit / (temperature > 0 ? fmin(temperature, 1) : 1);
    double top_k[3];
    for (size_t i = 0; i < 3; i++)
        top_k[i] =
            variant_top_k(walk->pass.ranking, walk->value[PARAM_TOP_K], slack.logit, directions[i]);
    for (size_t i = 0; i < 3; i++) {
        struct sample_sampler nudged = *sampler;
        nudged.settings.value[PARAM_TOP_K] = top_k[i];
        for (size_t step = 0; step < sampler->step_count; step++) {
            nudge(nudged.settings.value, sampler->steps[step], slack, directions[i]);
            double k = walk->value[PARAM_TOP_K];
            if (sampler->steps[step] == STAGE_TOP_K && k < SHORT_SUM)
                slack.sum = fmin(slack.sum, (2 * k + FLOAT_SOFTMAX_ROUNDINGS) * FLT_EPSILON);
        }
        struct ranking *kept = kept_by_sampler(&nudged, workspace, walk->pass.row);
        if (!kept)
            return false;
        double last = row_logit(walk->pass.row, (uint32_t)ranking_bottom(kept).token);
        struct variant_result result = {kept, false, saturated(last - slack.logit),
                                        saturated(last + slack.logit)};
        if (!walk->visit(walk->context, &result))
            break;
    }
    return true;
}

struct ranking *variant_kept(const struct variant *variant, struct sample_workspace *workspace,
                             const struct row *row) {
    if (uses_engine(variant) || (!variant->quirk && !variant->sampler->settings.engine))
        return kept_by_sampler(variant->sampler, workspace, row);
    struct variant_walk walk = start_walk(variant, workspace, row);
    bool ok = rewind_to(&walk, 0);
    for (size_t step = 0; ok && step < variant->sampler->step_count; step++) {
        if (!truncates(&walk, step))
            ok = run_step(&walk, step);
        else
            ok = find_span(&walk, step, (struct slack){0}, 0, &walk.spans[step]) &&
                 rewind_to(&walk, step + 1);
    }
    return ok ? workspace->ranking : NULL;
}

bool variant_results(const struct variant *variant, struct sample_workspace *workspace,
                     const struct row *row, result_visitor *visit, void *context) {
    struct variant_walk walk = start_walk(variant, workspace, row);
    walk.visit = visit;
    walk.context = context;
    return uses_engine(variant) ? walk_engine(&walk, workspace) : walk_own_rules(&walk);
}
