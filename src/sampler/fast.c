/* The stages on a ranking. Each moves an end of the candidates or patches a few logits. */
#include "base/sum.h"
#include "sampler/chain.h"
#include "sampler/cuts.h"
#include "sampler/nucleus.h"
#include "sampler/rules.h"

/* A dynamic temperature that is less sure than this is left to the reference. */
#define MOST_HEAT_ERROR 1e-4

#define NEGLIGIBLE_MASS 1e-8

struct pass {
    struct chain *chain;
    struct ranking *ranking;
    const double *value;
    struct draw draw;
};

static void bias(const struct pass *pass) {
    for (size_t i = 0; i < pass->chain->bias_count; i++) {
        struct bias entry = pass->chain->biases[i];
        float logit = ranking_logit(pass->ranking, entry.token);
        if (logit > -INFINITY)
            ranking_patch(pass->ranking, entry.token, biased_logit(logit, entry.amount));
    }
}

/* An amount that is subtracted scales with the temperature, and so does its error. */
static void patch_scaled(const struct pass *pass, int32_t token, int64_t argument,
                         float (*rule)(const struct settings *, float, int64_t, double)) {
    struct ranking *ranking = pass->ranking;
    const struct settings *settings = pass->chain->settings;
    float logit = ranking_logit(ranking, token);
    if (logit == -INFINITY)
        return;
    double error = ranking->temperature * ranking->temperature_error;
    float patched = rule(settings, logit, argument, ranking->temperature - error);
    if (error > 0)
        ranking->needs_reference |=
            patched != rule(settings, logit, argument, ranking->temperature + error);
    ranking_patch(ranking, token, patched);
}

static void penalties(const struct pass *pass) {
    const struct tally *tally = &pass->chain->tally;
    for (uint32_t i = 0; i < tally->seen_count; i++)
        patch_scaled(pass, tally->seen[i], tally->times[i], penalized_logit);
}

static void dry(const struct pass *pass) {
    size_t count;
    const struct dry_penalty *repeats = dry_penalties(pass->chain->dry, &count);
    for (size_t i = 0; i < count; i++)
        patch_scaled(pass, repeats[i].token, repeats[i].exponent, dry_logit);
}

static void top_n_sigma(const struct pass *pass) {
    struct ranking *ranking = pass->ranking;
    struct selection all = ranking_select(ranking, ranking_window(ranking));
    struct mass sums = ranking->kernel->spread(&all, ranking_scale(ranking));
    double mean = sums.moment / sums.weight;
    double square = sums.square / sums.weight;
    if (square == 0)
        return;
    /* The top is among the values, so the variance is at least square / count, never 0. */
    double variance = square - mean * mean;
    double depth = pass->value[PARAM_TOP_N_SIGMA] * sqrt(variance) / NEARLY;
    ranking_keep_to(ranking, cut_at_depth(ranking, -depth, depth * SUM_ERROR * square / variance));
}

static void top_k(const struct pass *pass) {
    ranking_keep_to(pass->ranking,
                    ranking_cut_at_count(pass->ranking, (uint32_t)pass->value[PARAM_TOP_K]));
}

static void typical(const struct pass *pass) {
    struct span span = cut_typical(pass->ranking, pass->value[PARAM_TYPICAL]);
    if (pass->ranking->needs_reference)
        return;
    ranking_keep_to(pass->ranking, span.last);
    ranking_drop_before(pass->ranking, span.after + 1);
}

/* `--eps auto` is below the p of every token in the nucleus, so it needs no test. */
static rank_t nucleus_end(const struct pass *pass) {
    double mass = pass->value[PARAM_TOP_P], eps = pass->value[PARAM_EPS];
    rank_t by_mass = mass < 1 ? cut_at_mass(pass->ranking, mass) : RANK_LAST;
    rank_t by_floor = eps > 0 ? cut_at_log_p(pass->ranking, log_bound(eps), 0) : RANK_LAST;
    return by_mass < by_floor ? by_mass : by_floor;
}

/* A cut that is not in doubt is exact, however rough the total that placed it. So an estimate is
 * tried even where figures are wanted. */
static void top_p(const struct pass *pass) {
    struct ranking *ranking = pass->ranking;
    ranking_estimate_total(ranking);
    rank_t end = nucleus_end(pass);
    if (ranking_forget_estimate(ranking) && ranking->needs_reference) {
        ranking->needs_reference = false;
        end = nucleus_end(pass);
    }
    ranking_keep_to(ranking, end);
}

static void min_p(const struct pass *pass) {
    ranking_keep_to(pass->ranking,
                    cut_at_log_weight(pass->ranking, log_bound(pass->value[PARAM_MIN_P]), 0));
}

static void epsilon(const struct pass *pass) {
    ranking_keep_to(pass->ranking,
                    cut_at_log_p(pass->ranking, log_bound(pass->value[PARAM_EPSILON]), 0));
}

/* The entropy is a sum of two positive terms, each as good as the weights' sums. */
static void eta(const struct pass *pass) {
    struct ranking *ranking = pass->ranking;
    double entropy = ranking_entropy(ranking);
    double error = ranking->slack * (1 + 3 * entropy) + 2 * ranking->estimate_error * entropy;
    ranking_keep_to(ranking,
                    cut_at_log_p(ranking, eta_log_bound(pass->value[PARAM_ETA], entropy), error));
}

static bool xtc_strikes(const struct pass *pass) {
    return draw_coin(pass->draw) < pass->value[PARAM_XTC_PROBABILITY];
}

static void xtc(const struct pass *pass) {
    struct ranking *ranking = pass->ranking;
    if (!xtc_strikes(pass))
        return;
    rank_t likely = cut_at_log_p(ranking, log_bound(pass->value[PARAM_XTC_THRESHOLD]), 0);
    ranking_drop_before(ranking, ranking_last_to(ranking, likely));
}

static double heat_from_entropy(const struct pass *pass) {
    struct ranking *ranking = pass->ranking;
    const struct settings *settings = pass->chain->settings;
    uint32_t count = ranking_count(ranking);
    if (count < 2)
        return 1;
    double entropy = ranking_entropy(ranking);
    double error = 2 * (DEEP_ERROR + ranking->estimate_error) * entropy + 1e-190;
    double least = dynamic_temperature(settings, fmax(entropy - error, 0), count);
    double most = dynamic_temperature(settings, entropy + error, count);
    ranking->temperature_error = (most - least) / least + 1e-15;
    ranking->needs_reference |= !(ranking->temperature_error < MOST_HEAT_ERROR);
    /* Each nat of depth multiplies that error, and two sums have a mean depth below 17 each. */
    ranking->slack += 34 * ranking->temperature_error;
    return dynamic_temperature(settings, entropy, count);
}

static void temperature(const struct pass *pass) {
    double heat =
        pass->value[PARAM_DYNATEMP_RANGE] > 0 ? heat_from_entropy(pass) : pass->value[PARAM_TEMP];
    if (heat == 0)
        ranking_keep_to(pass->ranking, 0);
    else
        ranking_set_temperature(pass->ranking, heat);
    /* Depths are multiplied by the temperature, and must not underflow. */
    pass->ranking->needs_reference |= heat > 0 && heat < 1e-200;
}

static double mirostat_log_bound(const struct pass *pass) {
    return -pass->chain->mu * M_LN2 + log(NEARLY);
}

/* On confident rows mu grows without end, until version 2 cuts only tokens of negligible mass. A
 * rough try then leaves them in, and doubts the row if one of them should matter. */
static bool cut_is_negligible(const struct pass *pass) {
    return pass->ranking->approximate && pass->value[PARAM_MIROSTAT] == 2 &&
           mirostat_log_bound(pass) + log(pass->ranking->size) < log(NEGLIGIBLE_MASS);
}

static void mirostat(const struct pass *pass) {
    struct ranking *ranking = pass->ranking;
    double mu = pass->chain->mu;
    if (cut_is_negligible(pass)) {
        ranking->slack += NEGLIGIBLE_MASS;
        return;
    }
    if (pass->value[PARAM_MIROSTAT] == 2) {
        ranking_keep_to(ranking, cut_at_log_p(ranking, mirostat_log_bound(pass), 0));
        return;
    }
    struct candidate head[MIROSTAT_HEAD];
    uint32_t count = ranking_head(ranking, MIROSTAT_HEAD, head);
    double error = ranking->temperature * ranking->temperature_error;
    uint32_t keeps = mirostat_keeps(head, count, ranking->temperature - error, mu, ranking->size);
    if (error > 0)
        ranking->needs_reference |=
            keeps != mirostat_keeps(head, count, ranking->temperature + error, mu, ranking->size);
    ranking_keep_to(ranking, keeps <= count ? rank_of(head[keeps - 1])
                                            : ranking_cut_at_count(ranking, keeps));
}

/* Adaptive-p acts in the draw. */
static void (*const stages[STAGE_COUNT])(const struct pass *) = {
    [STAGE_BIAS] = bias,         [STAGE_PENALTIES] = penalties,
    [STAGE_DRY] = dry,           [STAGE_TOP_N_SIGMA] = top_n_sigma,
    [STAGE_TOP_K] = top_k,       [STAGE_TYPICAL] = typical,
    [STAGE_TOP_P] = top_p,       [STAGE_MIN_P] = min_p,
    [STAGE_EPSILON] = epsilon,   [STAGE_ETA] = eta,
    [STAGE_XTC] = xtc,           [STAGE_TEMPERATURE] = temperature,
    [STAGE_MIROSTAT] = mirostat,
};

static struct pass pass_for(struct chain *chain, const struct row *row) {
    return (struct pass){chain, chain->ranking, chain->settings->value,
                         draw_for(chain->settings->seed, row->number)};
}

/* False if a step leaves no candidate, as only a bias can. Doubt ends the work early. */
static bool run_steps(const struct pass *pass, size_t first, size_t end) {
    for (size_t i = first; i < end && !pass->ranking->needs_reference; i++) {
        enum stage stage = pass->chain->sampler.steps[i];
        if (stages[stage])
            stages[stage](pass);
        if (!ranking_patched(pass->ranking))
            return false;
    }
    return true;
}

bool fast_keep(struct chain *chain, const struct row *row, size_t steps, struct error *error) {
    struct pass pass = pass_for(chain, row);
    /* The masks belong to the first step, but the ranking applies them as it loads. */
    bool loaded = steps == 0 ? ranking_load_unmasked(chain->ranking, row, error)
                             : ranking_load(chain->ranking, row, error);
    return loaded && (run_steps(&pass, 0, steps) || row_is_bad(row, error));
}

void fast_step(struct chain *chain, const struct row *row, size_t step) {
    struct pass pass = pass_for(chain, row);
    run_steps(&pass, step, step + 1);
}

/* The place of top-p, or else of top-k, if no later step needs to know where it cuts; or the number
 * of steps. */
static size_t deferrable_step(const struct pass *pass) {
    const struct sampler *sampler = &pass->chain->sampler;
    size_t found = sampler->step_count;
    for (size_t i = sampler->step_count; i--;) {
        enum stage stage = sampler->steps[i];
        if (stage == STAGE_TOP_P)
            return i;
        if (stage == STAGE_TOP_K)
            found = i;
        else if (!(stage == STAGE_MIN_P ||
                   (stage == STAGE_TEMPERATURE && pass->value[PARAM_DYNATEMP_RANGE] == 0) ||
                   (stage == STAGE_XTC && !xtc_strikes(pass))))
            break;
    }
    return found;
}

/* As for the nucleus: race first, and again among those before a winner that is outside. */
static struct candidate race_among_first(struct ranking *ranking, struct draw draw,
                                         uint32_t count) {
    ranking_keep_to(ranking, ranking_reach_of_blocks(ranking, count));
    for (;;) {
        struct candidate winner = gumbel_argmax(ranking, draw);
        if (winner.token == ranking->top.token ||
            ranking_count_to(ranking, rank_of(winner)) <= count)
            return winner;
        ranking_keep_to(ranking, rank_of(winner) - 1);
    }
}

static double adaptive_p(struct ranking *ranking, int32_t token, double target) {
    double total = ranking_weight_to(ranking, RANK_LAST);
    uint32_t count = ranking_collect(ranking, ranking_window(ranking));
    ranking->kernel->weights(ranking->logits, count, ranking_scale(ranking), ranking->weights);
    struct sum sum = {0};
    for (uint32_t i = 0; i < count; i++)
        sum_add(&sum, exp(adaptive_logit(ranking->weights[i] / total, target)));
    return exp(adaptive_logit(exp(ranking_log_p(ranking, token)), target)) / sum_value(sum);
}

static double feedback(const struct pass *pass, enum stage learner, int32_t recorded,
                       int32_t drawn) {
    struct ranking *ranking = pass->ranking;
    double log_p =
        ranking_log_p(ranking, ranking_logit(ranking, recorded) > -INFINITY ? recorded : drawn);
    double error = ranking->slack * (1 + fabs(log_p)) + ranking_total_error(ranking);
    if (cut_is_negligible(pass))
        ranking->needs_reference |=
            fmin(log_p, ranking_log_p(ranking, drawn)) < mirostat_log_bound(pass) + 1;
    double result = feedback_of(learner, log_p - error);
    ranking->needs_reference |= result != feedback_of(learner, log_p + error);
    return result;
}

static void finish(const struct pass *pass, const struct row *row, bool detail,
                   struct outcome *outcome) {
    struct ranking *ranking = pass->ranking;
    enum stage learner = chain_learner(pass->chain);
    bool adaptive = learner == STAGE_ADAPTIVE;
    double target = adaptive ? chain_adaptive_target(pass->chain) : 0;
    int32_t token = (adaptive ? gumbel_argmax_adaptive(ranking, pass->draw, target)
                              : gumbel_argmax(ranking, pass->draw))
                        .token;
    outcome->choice.token = token;
    if (learner != STAGE_COUNT)
        outcome->feedback = feedback(pass, learner, row->recorded, token);
    if (detail) {
        outcome->choice.kept = ranking_count(ranking);
        outcome->choice.p =
            adaptive ? adaptive_p(ranking, token, target) : exp(ranking_log_p(ranking, token));
    }
}

bool fast_choose(struct chain *chain, const struct row *row, enum effort effort,
                 struct outcome *outcome, struct error *error) {
    struct pass pass = pass_for(chain, row);
    struct ranking *ranking = chain->ranking;
    size_t steps = chain->sampler.step_count;
    bool detail = effort == EFFORT_DETAIL;
    size_t deferred = detail ? steps : deferrable_step(&pass);
    if (!ranking_load(ranking, row, error))
        return false;
    ranking->approximate = effort == EFFORT_APPROXIMATE;
    if (!run_steps(&pass, 0, deferred))
        return row_is_bad(row, error);
    if (ranking->needs_reference)
        return true;
    if (deferred == steps) {
        finish(&pass, row, detail, outcome);
        return true;
    }
    struct nucleus nucleus = nucleus_defer(ranking, pass.value[PARAM_TOP_P], pass.value[PARAM_EPS]);
    run_steps(&pass, deferred + 1, steps);
    if (ranking->needs_reference)
        return true;
    if (chain->sampler.steps[deferred] == STAGE_TOP_P)
        outcome->choice.token = nucleus_draw(&nucleus, ranking, pass.draw).token;
    else
        outcome->choice.token =
            race_among_first(ranking, pass.draw, (uint32_t)pass.value[PARAM_TOP_K]).token;
    return true;
}
