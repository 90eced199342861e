/* Tests whether recorded tokens came from a chain. */
#include "check/check.h"
#include "lib/rules.h"

#include <math.h>
#include <stdlib.h>

/* A model's own probabilities fall off gradually. A list has been cut if it holds all the mass, and
 * its last token has this many times the mass that rounding could hide. */
#define STEEP_END 30

/* A model's own tail soon outweighs a few tokens. If in this many rows it never outweighs the rest
 * of a top-k that is at most NEAR_TOP_K times the list's length, that cut has probably been made.
 */
enum { ROWS_FOR_TOP_K = 30, NEAR_TOP_K = 4 };

/* The reader has widened the bound on the rest by the error of the values, so the bound shows
 * their mean error, as from few decimals. bf16 and f16 show in a float's last bits, which are 0. */
struct list_rounding list_rounding(const struct top_list *list) {
    if (!list->shifted)
        return (struct list_rounding){0, 0};
    uint32_t any = 0;
    for (uint32_t i = 0; i < list->count; i++) {
        uint32_t bits;
        memcpy(&bits, &list->logits[i], sizeof bits);
        any |= bits;
    }
    double mean = list->rest_high < 0
                      ? list->logits[0] + log(list_weight(list) / -expm1(list->rest_high))
                      : 0;
    double relative = any & 0x1FFF ? 0x1p-22 : any & 0xFFFF ? 0x1p-11 : 0x1p-8;
    return (struct list_rounding){fmax(mean, 0x1p-16), relative};
}

static double rounding_error(struct list_rounding rounding, float value) {
    return rounding.absolute + rounding.relative * fabsf(value);
}

bool is_recorded_unlisted(const struct row *row) {
    return row->list && row_logit(row, (uint32_t)row->recorded) == -INFINITY;
}

/* Among log-probabilities, -inf also stands for a token too unlikely to be given a figure. */
static bool is_recorded_absent(const struct row *row) {
    return is_recorded_unlisted(row) && !row->list->shifted &&
           (row->list->rest_high == -INFINITY || row->list->recorded_logit == -INFINITY);
}

static void tally_add(struct row_tally *tally, uint64_t row) {
    if (tally->count < NAMED_ROWS)
        tally->first[tally->count] = row;
    tally->count++;
}

static void tally_move(struct row_tally *to, struct row_tally *from) {
    uint64_t count = to->count + from->count;
    for (uint64_t i = 0; i < from->count && i < NAMED_ROWS; i++)
        tally_add(to, from->first[i]);
    to->count = count;
    from->count = 0;
}

static bool could_be_kept(const struct settings *settings, const struct top_list *list) {
    const double *value = settings->value;
    double temperature = fmin(value[PARAM_TEMP], 1);
    if (temperature == 0)
        return list->count == 1;
    return (value[PARAM_TOP_K] <= 0 || list->count <= value[PARAM_TOP_K]) &&
           list->logits[list->count - 1] - list->logits[0] >=
               log(value[PARAM_MIN_P]) / temperature - 0.01;
}

static void look_for_cut(struct list_faults *faults, const struct settings *settings,
                         const struct row *row) {
    const struct top_list *list = row->list;
    double last = list->logits[list->count - 1], k = settings->value[PARAM_TOP_K];
    bool complete = list->rest_low == -INFINITY && list->rest_high < INFINITY;
    if (list->count > faults->longest) {
        faults->longest = list->count;
        tally_move(&faults->rows[LISTS_END_EARLY], &faults->ended);
    }
    if (complete && last > list->rest_high + log(STEEP_END))
        tally_add(list->count < faults->longest ? &faults->rows[LISTS_END_EARLY] : &faults->ended,
                  row->number);
    if (!could_be_kept(settings, list))
        return;
    faults->complete += complete;
    faults->within_top_k +=
        k > 0 && k <= NEAR_TOP_K * list->count && list->rest_low <= last + log(k - list->count);
}

/* Returns whether the row's own list shows that it cannot be used. */
static bool list_faults_add(struct list_faults *faults, const struct sample_sampler *sampler,
                            const struct row *row) {
    const struct top_list *list = row->list;
    if (list->count == 0)
        return false;
    float last = list->logits[list->count - 1];
    faults->lists++;
    if (list->shifted && list->count == 1 && list->ids[0] == row->recorded)
        tally_add(&faults->only_chosen, row->number);
    enum list_fault fault =
        list->after_chain ? LISTS_SAID_CHAINED
        : list->overfull  ? LISTS_OVERFULL
        : list->recorded_logit > last + 2 * rounding_error(list_rounding(list), last)
            ? LISTS_SKIP_TOKEN
            : LIST_FAULT_COUNT;
    if (fault < LIST_FAULT_COUNT)
        tally_add(&faults->rows[fault], row->number);
    else if (list->shifted)
        look_for_cut(faults, &sampler->settings, row);
    return fault < LIST_FAULT_COUNT;
}

static bool cuts(const struct sample_sampler *sampler) {
    for (size_t i = 0; i < sampler->step_count; i++)
        if (!stage_is(sampler->steps[i], TRAIT_MASKS) &&
            stage_can_drop(&sampler->settings, sampler->steps[i]))
            return true;
    return false;
}

/* After the last row. Weak signs count only if the engine would be `accused` without them. Returns
 * whether there is any fault. */
static bool list_faults_finish(struct list_faults *faults, const struct sample_sampler *sampler,
                               bool accused) {
    bool all_complete = faults->complete == faults->lists && faults->ended.count && cuts(sampler);
    bool all_within = faults->within_top_k == faults->lists && faults->lists >= ROWS_FOR_TOP_K;
    if (accused && faults->only_chosen.count == faults->lists)
        faults->rows[LISTS_ONLY_CHOSEN] = faults->only_chosen;
    if (!faults->rows[LISTS_END_EARLY].count && (all_complete || (accused && all_within)))
        faults->rows[LISTS_MATCH_CUT].count = faults->lists;
    for (enum list_fault fault = 0; fault < LIST_FAULT_COUNT; fault++)
        if (faults->rows[fault].count)
            return true;
    return false;
}

/* Makes room for copies of this row. */
static bool perturbed_row_reserve(struct perturbed_row *perturbed, const struct row *row,
                                  struct error *error) {
    return array_grow(&perturbed->memory, 2 * ((size_t)row->list->count + 1), error);
}

static void perturbed_row_free(struct perturbed_row *perturbed) {
    free(perturbed->memory.at);
}

static int by_rank(const void *a, const void *b) {
    return ORDER(rank_of(*(const struct candidate *)a), rank_of(*(const struct candidate *)b));
}

/* An unlisted token ranks after the list, and has at most the mass of the rest. But a server lists
 * tied tokens as it likes, so it may win a tie with the last. */
static float unlisted_logit(const struct top_list *list, int direction) {
    float last = list->logits[list->count - 1];
    double error = rounding_error(list_rounding(list), last);
    bool lower = isfinite(list->recorded_logit) && list->recorded_logit < last - 2 * error;
    direction = lower ? -1 : direction;
    float logit = nextafterf((float)(last + 3 * direction * error), (float)direction * FLT_MAX);
    return list->rest_high > -INFINITY && list->rest_high < last
               ? fminf(logit, (float)list->rest_high)
               : logit;
}

/* ln(exp(whole) - exp(part)) */
static double log_less(double whole, double part) {
    return whole > part ? whole + log1p(-exp(part - whole)) : -INFINITY;
}

/* A copy of the row that favours the token (direction 1) or the others (-1). An unlisted token is
 * added to the end of the list, which is the best place that it can have.
 * In the token's favour, those before it go down and those after it go up, which leaves the least
 * mass before it. The token itself moves furthest, so it passes any that it may be tied with. */
static const struct row *row_perturbed(struct perturbed_row *perturbed, const struct row *row,
                                       int32_t token, int direction) {
    const struct top_list *list = row->list;
    struct candidate *entries = perturbed->memory.at;
    struct list_rounding rounding = list_rounding(list);
    float own = row_logit(row, (uint32_t)token);
    bool sorted = true;
    uint32_t count = list->count;
    perturbed->list = *list;
    for (uint32_t i = 0; i < count; i++) {
        float logit = list->logits[i];
        int steps = list->ids[i] == token ? 3 : logit > own ? -1 : 1;
        entries[i] = (struct candidate){
            list->ids[i], (float)(logit + direction * steps * rounding_error(rounding, logit))};
    }
    if (own == -INFINITY) {
        own = unlisted_logit(list, direction);
        entries[count++] = (struct candidate){token, own};
        perturbed->list.rest_low = log_less(list->rest_low, own);
        perturbed->list.rest_high = log_less(list->rest_high, own);
    }
    for (uint32_t i = 1; i < count; i++)
        sorted &= by_rank(&entries[i - 1], &entries[i]) < 0;
    if (!sorted)
        qsort(entries, count, sizeof *entries, by_rank);
    int32_t *ids = (int32_t *)(entries + count);
    float *logits = (float *)(ids + count);
    for (uint32_t i = 0; i < count; i++) {
        ids[i] = entries[i].token;
        logits[i] = entries[i].logit;
    }
    perturbed->list.count = count;
    perturbed->list.ids = ids;
    perturbed->list.logits = logits;
    perturbed->row = *row;
    perturbed->row.list = &perturbed->list;
    return &perturbed->row;
}

static enum membership when_perturbed(const struct inspector *inspector,
                                      struct perturbed_row *perturbed, int32_t token, int direction,
                                      size_t steps) {
    struct error ignored;
    struct ranking *kept =
        sampler_kept(inspector->sampler, inspector->workspace,
                     row_perturbed(perturbed, inspector->row, token, direction), steps, &ignored);
    return kept ? listed_membership(kept, &inspector->workspace->certainty, token) : MAY_BE_KEPT;
}

/* Whether the chain drops the recorded token from every full row that the probe's row may stand
 * for.
 * Where some unlisted tokens may be kept, only a ban rules one of them out. */
static bool certain_tokens_rules_out(const struct certain_tokens *set,
                                     const struct inspector *inspector,
                                     struct perturbed_row *perturbed) {
    const struct sample_sampler *sampler = inspector->sampler;
    int32_t token = inspector->row->recorded;
    for (size_t i = 0; i < set->tokens.count; i++)
        if (set->tokens.at[i].token == token)
            return false;
    if (is_recorded_absent(inspector->row))
        return true;
    size_t steps = sampler->step_count;
    if (set->keeps_unlisted && is_recorded_unlisted(inspector->row))
        for (steps = 0;
             steps < sampler->step_count && stage_is(sampler->steps[steps], TRAIT_ADJUSTS);)
            steps++;
    return steps > 0 && when_perturbed(inspector, perturbed, token, 1, steps) == IS_DROPPED &&
           when_perturbed(inspector, perturbed, token, -1, steps) == IS_DROPPED;
}

/* The last listed token may have tied with an unlisted one, which the cut kept in its place. */
static bool is_on_edge(const struct certain_tokens *set, const struct inspector *inspector,
                       struct perturbed_row *perturbed, int32_t token) {
    const struct top_list *list = inspector->row->list;
    if (!set->keeps_unlisted && row_has_unlisted(inspector->row) &&
        row_logit(inspector->row, (uint32_t)token) == list->logits[list->count - 1])
        return true;
    return list->shifted && when_perturbed(inspector, perturbed, token, -1,
                                           inspector->sampler->step_count) != IS_KEPT;
}

static double weight_of(const struct certain_tokens *set, size_t from, size_t to) {
    double weight = 0, top = set->tokens.at->logit;
    for (size_t i = from; i < to; i++)
        weight += exp((set->tokens.at[i].logit - top) / set->temperature);
    return weight;
}

/* For the probe's row. Fails only for a bad row. */
static bool certain_tokens_find(struct certain_tokens *set, const struct inspector *inspector,
                                struct perturbed_row *perturbed, struct error *error) {
    const struct top_list *list = inspector->row->list;
    struct ranking *kept = inspector_kept(inspector, inspector->sampler->step_count, error);
    struct certainty certainty = inspector->workspace->certainty;
    *set = (struct certain_tokens){.level = SURE_OF_NOTHING, .tokens = set->tokens};
    set->tokens.count = 0;
    if (certainty.level == KEPT_SET_UNKNOWN)
        return true;
    if (!kept || !array_grow(&set->tokens, list->count, error) ||
        !perturbed_row_reserve(perturbed, inspector->row, error))
        return false;
    bool known = certainty.level == KEPT_SET_KNOWN;
    const struct candidate *tokens = set->tokens.at;
    uint32_t count = ranking_head(kept, list->count, set->tokens.at);
    uint32_t sure = known ? count : certainty.sure ? ranking_count_to(kept, certainty.sure) : 0;
    set->tokens.count = count;
    set->temperature = ranking_temperature(kept);
    set->keeps_unlisted = !known && certainty.unlisted_logit > -INFINITY;
    while (sure > 0 && is_on_edge(set, inspector, perturbed, tokens[sure - 1].token)) {
        set->on_edge = true;
        for (float edge = tokens[sure - 1].logit; sure > 0 && tokens[sure - 1].logit == edge;)
            sure--;
    }
    set->sure = sure;
    set->level = known && !set->on_edge ? SURE_OF_ALL : SURE_OF_SOME;
    double slack = exp(2 * rounding_error(list_rounding(list), list->logits[list->count - 1]) /
                       set->temperature);
    /* An engine may keep every token of a tie, so at an edge there is no upper bound. */
    set->others_least = known ? 0 : certainty.unlisted_least / slack;
    set->others_most = set->on_edge ? INFINITY
                       : known      ? 0
                               : (certainty.unlisted_most + weight_of(set, sure, count)) * slack;
    return true;
}

static void certain_tokens_free(struct certain_tokens *set) {
    free(set->tokens.at);
}

/* Moves the sure tokens outside these places to the others. They are still surely kept. */
static void narrow(struct certain_tokens *set, uint32_t first, uint32_t count) {
    struct candidate *tokens = set->tokens.at;
    double moved = weight_of(set, 0, first) + weight_of(set, first + count, set->sure);
    double scale =
        count ? exp(((double)tokens->logit - tokens[first].logit) / set->temperature) : 1;
    set->others_least = (set->others_least + moved) * scale;
    set->others_most = (set->others_most + moved) * scale;
    memmove(tokens, tokens + first, count * sizeof *tokens);
    set->tokens.count = set->sure = count;
    set->level = SURE_OF_SOME;
}

/* Leaves as sure only the tokens that are sure in both sets, with the same ratios of weights.
 * XTC drops the leading tokens, so the shared ones are a run that starts where `b` does. */
static void certain_tokens_intersect(struct certain_tokens *a, struct certain_tokens *b) {
    uint32_t first = 0, count = 0;
    while (first < a->sure && a->tokens.at[first].token != b->tokens.at->token)
        first++;
    while (a->temperature == b->temperature && first + count < a->sure && count < b->sure &&
           rank_of(a->tokens.at[first + count]) == rank_of(b->tokens.at[count]))
        count++;
    narrow(a, first, count);
    narrow(b, 0, count);
}

/* Bounds on the chance that a token is not a sure one. */
static void certain_tokens_outside(const struct certain_tokens *set, double *least, double *most) {
    double inside = weight_of(set, 0, set->sure);
    *least = set->sure ? 1 - inside / (inside + set->others_least) : 0;
    *most = set->sure ? 1 - inside / (inside + set->others_most) : 1;
}

/* Makes the sure tokens, at least one, the candidates of the ranking. */
static void certain_tokens_load(const struct certain_tokens *set, struct ranking *ranking) {
    ranking_load_list(ranking, set->tokens.at, set->sure);
    ranking_set_temperature(ranking, set->temperature);
}

/* A length of list at which the chain's cuts would be known on the probe's row, or 0. */
static uint32_t list_length_needed(const struct inspector *inspector) {
    const struct certainty *certainty = &inspector->workspace->certainty;
    struct error ignored;
    uint32_t enough = 0;
    for (size_t steps = 1; steps <= inspector->sampler->step_count; steps++) {
        if (!inspector_kept(inspector, steps, &ignored) || certainty->level != KEPT_SET_BOUNDED)
            break;
        enough = certainty->enough;
    }
    return enough;
}

/* A run of one token this long may be padding, even if the token is possible. */
enum { LONG_RUN = 4 };

/* A higher bound on the chance of a token outside the sure ones says nothing of use. */
#define USEFUL_CHANCE 0.999

void audit_init(struct audit *audit, struct inspector *inspector, bool infers,
                struct audit_input input) {
    *audit = (struct audit){.inspector = inspector,
                            .input = input,
                            .seeded = settings_given(inspector->settings, PARAM_SEED),
                            .infers = infers};
    bool *runs = audit->process.runs;
    for (enum test test = 0; test < TEST_XTC; test++)
        runs[test] = true;
    runs[TEST_XTC] = inspector_step_of(inspector, STAGE_XTC) < inspector->sampler->step_count;
    runs[TEST_OUTSIDE] = input.partial;
    inference_init(&audit->inference, inspector);
}

void audit_free(struct audit *audit) {
    certain_tokens_free(&audit->sets[0]);
    certain_tokens_free(&audit->sets[1]);
    perturbed_row_free(&audit->perturbed);
}

/* TEST_LAST looks at the last token that top-p keeps, if top-p is on. Using a later cut would
 * weaken the test of top-p. */
static bool score_chain(const struct audit *audit, struct scores *scores, struct error *error) {
    const struct inspector *inspector = audit->inspector;
    size_t top_p = inspector_step_of(inspector, STAGE_TOP_P), all = inspector->sampler->step_count;
    size_t steps = top_p < all ? top_p + 1 : all;
    struct ranking *kept = inspector_kept(inspector, steps, error);
    if (!kept)
        return false;
    int32_t last = inspector_knows_kept(inspector) ? e_process_last_token(kept) : NO_TOKEN;
    if (steps < all && !(kept = inspector_resume(inspector, steps, all, error)))
        return false;
    *scores = e_process_scores(&audit->process, kept, last, inspector->row->recorded);
    return true;
}

/* Whether the engine applied XTC to this row is not known, so both cases are scored. */
static bool score(const struct audit *audit, struct scores *scores, struct error *error) {
    if (!audit->process.runs[TEST_XTC])
        return score_chain(audit, scores, error);
    double *xtc = &audit->inspector->settings->value[PARAM_XTC_PROBABILITY], chance = *xtc;
    struct scores cases[2];
    bool ok = true;
    for (int applied = 0; ok && applied < 2; applied++) {
        *xtc = applied;
        ok = score_chain(audit, &cases[applied], error);
    }
    *xtc = chance;
    if (ok)
        *scores = scores_mixed(&cases[0], &cases[1], chance);
    return ok;
}

/* What one row says of its token. */
struct finding {
    bool judged, impossible;
    bool on_edge;         /* see struct sure_set */
    struct scores scores; /* its p is 0 unless the token is a sure one */
    struct outside outside;
    bool has_outside;
};

/* Finds the sure tokens without XTC and with it; one set serves if only one case can occur. Returns
 * how many sets there are, or 0 for a bad row. */
static int find_certain_tokens(struct audit *audit, struct finding *finding, struct error *error) {
    struct inspector *inspector = audit->inspector;
    double *xtc = &inspector->settings->value[PARAM_XTC_PROBABILITY], chance = *xtc;
    int count = audit->process.runs[TEST_XTC] && chance < 1 ? 2 : 1;
    bool ok = true;
    finding->judged = finding->impossible = true;
    for (int i = 0; ok && finding->judged && i < count; i++) {
        struct certain_tokens *set = &audit->sets[i];
        *xtc = count == 2 ? i : chance;
        ok = certain_tokens_find(set, inspector, &audit->perturbed, error);
        finding->judged = ok && set->level != SURE_OF_NOTHING;
        finding->on_edge |= set->on_edge;
        finding->impossible &=
            finding->judged && certain_tokens_rules_out(set, inspector, &audit->perturbed);
    }
    *xtc = chance;
    return ok ? count : 0;
}

/* With XTC in doubt, the tokens that are sure in both cases have the same weights in both. */
static bool judge_partial(struct audit *audit, struct finding *finding, struct error *error) {
    const struct inspector *inspector = audit->inspector;
    struct certain_tokens *set = audit->sets;
    struct outside *outside = &finding->outside;
    int count = find_certain_tokens(audit, finding, error);
    if (count == 0 || !finding->judged)
        return count > 0;
    if (set->level == SURE_OF_ALL && set[count - 1].level == SURE_OF_ALL)
        return score(audit, &finding->scores, error);
    bool can_refute = set->tokens.count < inspector->row->list->count || set->on_edge;
    if (count == 2)
        certain_tokens_intersect(&set[0], &set[1]);
    certain_tokens_outside(set, &outside->least, &outside->most);
    if (count == 2) {
        double chance = inspector->settings->value[PARAM_XTC_PROBABILITY], least, most;
        certain_tokens_outside(&set[1], &least, &most);
        outside->least += chance * (least - outside->least);
        outside->most += chance * (most - outside->most);
    }
    if (set->sure > 0) {
        struct ranking *ranking = inspector->workspace->ranking;
        certain_tokens_load(set, ranking);
        finding->scores =
            e_process_scores(&audit->process, ranking, NO_TOKEN, inspector->row->recorded);
    }
    outside->seen = finding->scores.p == 0;
    finding->has_outside = outside->least > 0 || outside->most < USEFUL_CHANCE;
    finding->judged = finding->has_outside || set->sure > 1 || can_refute || finding->impossible;
    return true;
}

static double log_add(double a, double b) {
    return isinf(a) ? fmax(a, b) : fmax(a, b) + log1p(exp(-fabs(a - b)));
}

/* The test is valid only if a list does not depend on the token drawn. But vLLM gives that token
 * one of the list's places, so the list is one shorter where the token is outside it. From the
 * first such row on, the longer lists lose their last entry too. */
static bool judge_at_one_length(struct audit *audit, struct finding *finding, struct error *error) {
    const struct row *given = audit->inspector->row;
    struct row row = *given;
    struct top_list list = *given->list;
    if (is_recorded_unlisted(given) && (!audit->shortest || list.count < audit->shortest))
        audit->shortest = list.count;
    if (audit->shortest && list.count == audit->shortest + 1) {
        float last = list.logits[--list.count];
        list.rest_low = log_add(list.rest_low, last);
        list.rest_high = log_add(list.rest_high, last);
        list.recorded_logit = list.ids[list.count] == row.recorded ? last : list.recorded_logit;
    }
    row.list = &list;
    audit->inspector->row = &row;
    bool ok = judge_partial(audit, finding, error);
    audit->inspector->row = given;
    return ok;
}

/* What an unlisted token would need is not known, but its best case shows which stage drops it. */
static bool find_removal(struct audit *audit, struct removal *removal, struct error *error) {
    struct inspector inspector = *audit->inspector;
    const struct top_list *list = inspector.row->list;
    int32_t token = inspector.row->recorded;
    if (is_recorded_absent(inspector.row)) {
        *removal = (struct removal){.fate = TOKEN_ABSENT, .limit.param = PARAM_COUNT};
        return true;
    }
    bool unlisted = is_recorded_unlisted(inspector.row);
    if (unlisted)
        inspector.row = row_perturbed(&audit->perturbed, inspector.row, token, -1);
    if (!inspector_removal(&inspector, token, removal, error))
        return false;
    if (!list || removal->fate != TOKEN_REMOVED)
        return true;
    struct ranking *input = inspector_kept(&inspector, removal->step, error);
    if (!input)
        return false;
    if (unlisted || !is_place_known(&inspector, input, token))
        removal->limit.value = NAN;
    return true;
}

static bool add_impossible(struct audit *audit, struct removal *removal, struct error *error) {
    struct inspector *inspector = audit->inspector;
    double *xtc = &inspector->settings->value[PARAM_XTC_PROBABILITY], chance = *xtc;
    *xtc = floor(chance); /* XTC is the cause only if it applies to every row */
    bool ok = find_removal(audit, removal, error);
    *xtc = chance;
    if (ok) {
        ++*(removal->fate == TOKEN_REMOVED ? &audit->removed_by[removal->stage] : &audit->absent);
        audit->impossible++;
    }
    return ok;
}

static void extend_run(struct token_run *run, const struct row *row, bool impossible) {
    if (run->length == 0 || run->token != row->recorded)
        *run = (struct token_run){.token = row->recorded, .first_row = row->number};
    run->length++;
    run->impossible |= impossible;
}

static void add_unjudged(struct audit *audit) {
    const struct inspector *inspector = audit->inspector;
    if (inspector->row->list->count == 0) {
        audit->unjudged[UNJUDGED_NO_LIST]++;
    } else if (inspector->sampler->history_unknown || inspector->sampler->now.state_unknown) {
        audit->unjudged[UNJUDGED_LOST_STATE]++;
    } else {
        uint32_t needed = list_length_needed(inspector);
        needed = needed ? needed : UINT32_MAX;
        audit->length_needed = needed > audit->length_needed ? needed : audit->length_needed;
        audit->unjudged[UNJUDGED_SHORT_LIST]++;
    }
}

static bool is_near_cut(const struct inspector *inspector) {
    struct error ignored;
    return inspector->settings->engine && inspector->settings->engine->on_gpu &&
           inspector_kept(inspector, inspector->sampler->step_count, &ignored) &&
           inspector->workspace->certainty.gpu_may_keep_recorded;
}

static bool add_token(struct audit *audit, struct finding *finding, struct removal *removal,
                      struct error *error) {
    const struct inspector *inspector = audit->inspector;
    const struct row *row = inspector->row;
    const struct top_list *list = row->list;
    bool bad_list = list && list_faults_add(&audit->list_faults, inspector->sampler, row);
    audit->unlisted += is_recorded_unlisted(row);
    if (bad_list || (inspector->sampler->chain->needs_raw_logits &&
                     (list ? list->shifted : audit->input.log_probs))) {
        audit->unjudged[bad_list ? UNJUDGED_BAD_LIST : UNJUDGED_LOG_PROBS]++;
        inference_skip(&audit->inference);
        return true;
    }
    if (!(list ? judge_at_one_length(audit, finding, error)
               : score(audit, &finding->scores, error)))
        return false;
    if (!list) {
        finding->judged = true;
        finding->impossible = finding->scores.p == 0;
    }
    if (finding->impossible && is_near_cut(inspector)) {
        finding->judged = false;
        audit->unjudged[UNJUDGED_NEAR_CUT]++;
        inference_skip(&audit->inference);
        return true;
    }
    if ((finding->impossible && !add_impossible(audit, removal, error)) ||
        (audit->infers && !inference_add(&audit->inference, inspector, error)))
        return false;
    if (!finding->judged) {
        add_unjudged(audit);
        return true;
    }
    if (!finding->impossible)
        e_process_add(&audit->process, finding->scores.p > 0 ? &finding->scores : NULL,
                      finding->has_outside ? &finding->outside : NULL, row->recorded);
    extend_run(&audit->last_run, row, finding->impossible);
    audit->tokens++;
    return true;
}

/* In our Gumbel-max draw, the margin is the gap between the two tokens' scores, noise included.
 * An engine has its own generator, so there it is the gap between their log-probabilities. */
static double margin_of(const struct settings *settings, const struct mismatch *mismatch) {
    double lead = log(mismatch->drawn_p) - log(mismatch->recorded_p);
    if (settings->engine)
        return fabs(lead);
    struct draw draw = draw_for(settings->seed, mismatch->row);
    return lead + log(draw_arrival(draw, mismatch->recorded) / draw_arrival(draw, mismatch->drawn));
}

/* `p` is the recorded token's. The drawn token's costs time, so a sampler that is not sequential
 * is asked for it afterwards, in the one row that needs it. */
static bool compare_with_seed(struct audit *audit, double p, struct error *error) {
    const struct inspector *inspector = audit->inspector;
    const struct row *row = inspector->row;
    bool first = audit->mismatches == 0, sequential = inspector->sampler->chain->sequential;
    if (first && audit->process.runs[TEST_XTC]) {
        struct ranking *kept = inspector_kept(inspector, inspector->sampler->step_count, error);
        p = kept ? exp(ranking_log_p(kept, row->recorded)) : 0;
    }
    struct choice choice;
    if (!inspector_next(inspector, first && sequential, &choice, error))
        return false;
    bool excused = choice.near_tie && choice.token != row->recorded;
    audit->near_ties += excused;
    audit->uncompared += excused || !choice.certain;
    if (excused || !choice.certain || choice.token == row->recorded || audit->mismatches++)
        return true;
    if (!sequential && !inspector_next(inspector, true, &choice, error))
        return false;
    struct mismatch *mismatch = &audit->first_mismatch;
    *mismatch = (struct mismatch){row->number, row->recorded, choice.token, p, choice.p, 0};
    mismatch->margin = margin_of(inspector->settings, mismatch);
    return true;
}

/* The token that the seed surely gives on this row, or NO_TOKEN. The sampler does not move on. */
static int32_t certain_draw(const struct inspector *inspector, const struct row *row) {
    struct choice choice;
    struct error ignored;
    bool drawn =
        sampler_draw(inspector->sampler, inspector->workspace, row, false, &choice, &ignored);
    return drawn && choice.certain ? choice.token : NO_TOKEN;
}

static void describe_partial_mismatch(struct audit *audit, int32_t drawn, bool impossible) {
    const struct inspector *inspector = audit->inspector;
    struct mismatch *mismatch = &audit->first_mismatch;
    struct error ignored;
    struct ranking *kept = inspector_kept(inspector, inspector->sampler->step_count, &ignored);
    *mismatch =
        (struct mismatch){inspector->row->number, inspector->row->recorded, drawn, NAN, NAN, NAN};
    if (!kept)
        return;
    mismatch->recorded_p = ranking_p(kept, mismatch->recorded);
    mismatch->drawn_p = ranking_p(kept, drawn);
    mismatch->margin = margin_of(inspector->settings, mismatch);
    if (inspector_knows_kept(inspector))
        return;
    mismatch->margin = mismatch->recorded_p > 0 || impossible ? mismatch->margin : NAN;
    mismatch->recorded_p = impossible ? 0 : NAN;
    mismatch->drawn_p = NAN;
}

/* A mismatch counts only if neither rounding nor a tie can explain it. An engine's walk depends on
 * every kept token, so there any edge in doubt can. */
static void compare_partial_with_seed(struct audit *audit, const struct finding *finding) {
    const struct inspector *inspector = audit->inspector;
    const struct row *row = inspector->row;
    int32_t token = row->recorded;
    int32_t drawn = audit->input.invented_ids ? NO_TOKEN : certain_draw(inspector, row);
    if (drawn == token)
        return;
    bool certain = drawn != NO_TOKEN;
    for (int direction = -1; certain && !finding->impossible && direction <= 1; direction += 2)
        certain = !(finding->on_edge && inspector->settings->engine && row->list->shifted) &&
                  certain_draw(inspector,
                               row_perturbed(&audit->perturbed, row, token, direction)) == drawn;
    if (!certain)
        audit->uncompared++;
    else if (audit->mismatches++ == 0)
        describe_partial_mismatch(audit, drawn, finding->impossible);
}

static bool move_on(const struct inspector *inspector, struct error *error) {
    struct choice unused;
    return sampler_next(inspector->sampler, inspector->workspace, inspector->row, false, &unused,
                        error);
}

bool audit_row(struct audit *audit, struct removal *removal, struct error *error) {
    const struct inspector *inspector = audit->inspector;
    struct finding finding = {0};
    removal->fate = TOKEN_KEPT;
    if (inspector->row->recorded == NO_TOKEN) {
        audit->unrecorded++;
        return move_on(inspector, error);
    }
    if (!add_token(audit, &finding, removal, error)) {
        inspector_skip_bad_row(inspector);
        return false;
    }
    if (audit->seeded && finding.judged) {
        if (!inspector->row->list)
            return compare_with_seed(audit, finding.scores.p, error);
        compare_partial_with_seed(audit, &finding);
    }
    return !(audit->seeded || settings_use_history(inspector->settings)) ||
           move_on(inspector, error);
}

void audit_finish(struct audit *audit) {
    bool failed =
        audit->impossible || audit->mismatches || is_significant(audit->process.max_log_e);
    audit->verdict = failed ? VERDICT_FAILED : VERDICT_OK;
    audit->bad_lists = list_faults_finish(&audit->list_faults, audit->inspector->sampler, failed);
    if (audit->bad_lists) {
        audit->unjudged[UNJUDGED_BAD_LIST] += audit->tokens;
        audit->tokens = audit->impossible = audit->mismatches = audit->uncompared = 0;
        struct e_process empty = {0};
        memcpy(empty.runs, audit->process.runs, sizeof empty.runs);
        audit->process = empty;
        inference_init(&audit->inference, audit->inspector);
    }
    if (audit->tokens == 0)
        audit->verdict = VERDICT_CANNOT_TELL;
}

uint64_t audit_unjudged(const struct audit *audit) {
    uint64_t count = 0;
    for (enum unjudged reason = 0; reason < UNJUDGED_COUNT; reason++)
        count += audit->unjudged[reason];
    return count;
}

bool audit_ends_in_padding(const struct audit *audit) {
    const struct token_run *run = &audit->last_run;
    return run->length < audit->tokens && run->length >= (run->impossible ? 2 : LONG_RUN);
}
