/* Stages on a partial row. */
#include "lib/rules.h"

/* Covers the rounding of our own sums and of the stored mass, and NEARLY. */
#define OWN_SLACK 1e-9

/* An engine whose float32 may be further off than this is not followed. */
#define MAX_SLACK 0.05

/* Half of the last place of a float, as a share of its value. */
#define FLOAT_ROUNDING 0x1p-24

/* Roundings allowed to an engine: for each term of a sum, for the exponential and the divisions of
 * a weight, and for the difference of two logits, without and with a bias or penalties.
 * docs/internals.md counts them. */
enum { TERM_ROUNDINGS = 4, WEIGHT_ROUNDINGS = 64, LOGIT_ROUNDINGS = 16, EDITED_ROUNDINGS = 64 };

/* Two weights within so many roundings of each other may give the same p in float. */
enum { TIE_ROUNDINGS = 8 };

/* An engine's p may underflow from a log-weight of 17 - 87 down, so it gets no bound below this. */
#define LEAST_FLOAT_LOG_WEIGHT (-60)

/* Weights, and a sum of them, that are still far from underflow in a double. */
#define LEAST_LOG_WEIGHT (-600)
#define LEAST_UNLISTED_WEIGHT 1e-290

/* Hashing so many blocks takes about as long as drawing one listed token's noise. */
enum { BLOCKS_PER_LISTED_TOKEN = 16 };

/* How far an engine's difference of two logits may be from ours, in units of FLOAT_ROUNDING. */
static double logit_error(const struct pass *pass) {
    bool edits = pass->sampler->chain->reads_history || pass->sampler->settings.biases.count;
    return (edits ? EDITED_ROUNDINGS : LOGIT_ROUNDINGS) * pass->list->magnitude;
}

/* The relative error of a weight, or of a sum of listed weights. An engine rounds once for each
 * term of a sum, and a few times in each exponent, by a share of the logit's size. */
static double partial_slack(const struct pass *pass) {
    const struct sorted *list = pass->list;
    if (!pass->sampler->settings.engine)
        return OWN_SLACK;
    return FLOAT_ROUNDING * ((double)TERM_ROUNDINGS * list->count + WEIGHT_ROUNDINGS +
                             logit_error(pass) / list->temperature);
}

/* Engines order ties in their own ways, and their rounding can make ties. */
static bool may_swap(const struct pass *pass, float higher, float lower) {
    return pass->sampler->settings.engine &&
           (double)higher - lower <=
               FLOAT_ROUNDING * (2 * logit_error(pass) + TIE_ROUNDINGS * pass->list->temperature);
}

/* How many listed candidates surely rank before every unlisted one. */
static uint32_t count_ahead(const struct pass *pass) {
    const struct sorted *list = pass->list;
    uint32_t count = list->count;
    while (list->unlisted.count > 0 && count > 0 &&
           (rank_of(list->at[count - 1]) > list->unlisted.after ||
            may_swap(pass, list->at[count - 1].logit, rank_logit(list->unlisted.after))))
        count--;
    return count;
}

static double unlisted_log_weight(const struct sorted *list) {
    return ((double)rank_logit(list->unlisted.after) - list->at[0].logit) / list->temperature;
}

/* At another temperature each weight is raised to a power. The sum is then furthest from the old
 * one when the weight is spread evenly, and nearest when it sits in as few tokens as can hold it.
 */
static struct bounds unlisted_weight(const struct sorted *list) {
    const struct unlisted *rest = &list->unlisted;
    if (rest->count == 0)
        return (struct bounds){0, 0};
    double power = 1 / list->temperature, unit = exp(unlisted_log_weight(list));
    /* A bound that has underflowed would be wrong at a high temperature. */
    double most = fmin(rest->most + LEAST_UNLISTED_WEIGHT, rest->count),
           least = fmin(rest->least, most);
    struct bounds packed = {least < 1 ? pow(least, power) : least,
                            most < 1 ? pow(most, power) : most};
    struct bounds spread = {rest->count * pow(least / rest->count, power),
                            rest->count * pow(most / rest->count, power)};
    return power > 1 ? (struct bounds){unit * spread.least, unit * packed.most}
                     : (struct bounds){unit * packed.least, unit * spread.most};
}

static void note_magnitude(struct sorted *list) {
    if (list->count)
        list->magnitude = fmax(list->magnitude, fmaxf(fabsf(list->at[0].logit),
                                                      fabsf(list->at[list->count - 1].logit)));
}

void partial_load(const struct pass *pass, bool masked) {
    const struct row *row = pass->row;
    const struct top_list *top = row->list;
    const struct chain *chain = pass->sampler->chain;
    struct sorted *list = pass->list;
    uint32_t banned_unlisted = masked ? chain->mask.banned : 0;
    bool bans = masked && chain->mask.count;
    uint32_t count = 0;
    for (uint32_t i = 0; i < top->count; i++) {
        bool allowed = !bans || mask_allows(&chain->mask, top->ids[i]);
        banned_unlisted -= !allowed;
        if (allowed && row_allows(row, (uint32_t)top->ids[i]))
            list->at[count++] = (struct candidate){top->ids[i], top->logits[i]};
    }
    list->sure = list->count = count;
    list->lost = top->count == 0 || top->after_chain || top->overfull ||
                 (top->shifted && chain->needs_raw_logits && pass->sampler->history.length > 0);
    const struct engine *engine = pass->sampler->settings.engine;
    list->lost |=
        engine && engine->has_bounds && !engine->has_bounds(&pass->sampler->settings, row);
    if (top->count == 0)
        return;
    struct candidate last = {top->ids[top->count - 1], top->logits[top->count - 1]};
    list->magnitude = fmaxf(fabsf(top->logits[0]), fabsf(last.logit));
    /* A row of unknown size may go on past `row->size`, unless --allow ends it. */
    bool open = row->size_unknown && !(masked && pass->sampler->settings.allow.count &&
                                       !id_set_has(&pass->sampler->settings.allow, INT32_MAX));
    if (top->rest_high > -INFINITY)
        list->unlisted = (struct unlisted){
            .count = (open ? MAX_VOCAB_SIZE : row->size) - top->count - banned_unlisted,
            .after = rank_of(last),
            .least = row->mask || (banned_unlisted && row->size_unknown)
                         ? 0
                         : fmax(exp(top->rest_low - last.logit) - banned_unlisted, 0),
            .most = exp(top->rest_high - last.logit)};
    list->lost |= list->count == 0 && list->unlisted.count > 0;
}

void partial_edit_unlisted(const struct pass *pass, logit_rule *rule, double argument) {
    struct unlisted *rest = &pass->list->unlisted;
    if (rest->count == 0)
        return;
    float bound = rank_logit(rest->after);
    float edited = rule(pass, bound, argument, pass->list->temperature);
    rest->least = fmax(rest->least - 1, 0);
    rest->most = fmin(rest->most, rest->count);
    if (edited >= bound) {
        double scale = exp((double)bound - edited);
        rest->least *= scale;
        rest->most *= scale;
        rest->after = rank_of((struct candidate){0, edited}) - 1;
        pass->list->magnitude = fmax(pass->list->magnitude, fabsf(edited));
    }
    rest->most += exp((double)edited - rank_logit(rest->after));
}

void partial_edited(const struct pass *pass) {
    struct sorted *list = pass->list;
    note_magnitude(list);
    list->sure = list->count;
    list->lost |= list->unlisted.count > 0 && count_ahead(pass) == 0;
}

void partial_step(const struct pass *pass, const struct stage_info *stage) {
    struct sorted *list = pass->list;
    bool engine = pass->sampler->settings.engine;
    /* An uncertain boundary is stored as a position in the list, and an edit reorders the list. */
    list->lost |=
        stage->effect == EDITS_LOGITS && (list->sure < list->count || (engine && list->truncated));
    list->truncated_by_weight |= stage->effect == KEEPS_PREFIX && stage != &top_k_stage;
    if (!list->lost)
        stage->partial(pass);
    list->lost |= partial_slack(pass) > MAX_SLACK;
}

struct bounds partial_total(const struct pass *pass) {
    const struct sorted *list = pass->list;
    struct bounds rest = unlisted_weight(list);
    struct sum sum = {0};
    double sure = 1;
    for (uint32_t i = 0; i < list->count; i++) {
        sum_add(&sum, exp(sorted_log_weight(list, i)));
        sure = i < list->sure ? sum_value(sum) : sure;
    }
    double most = sum_value(sum) + rest.most;
    /* A float32 sum rounds each term by half of its last place at most, and never by more than the
     * term. Over a whole vocabulary that is much. */
    double lost = pass->sampler->settings.engine
                      ? fmin(rest.most, list->unlisted.count * FLOAT_ROUNDING * most)
                      : 0;
    return (struct bounds){fmax(sure, sure + rest.least - lost) * (1 - partial_slack(pass)),
                           (most + lost) * (1 + partial_slack(pass))};
}

/* The entropy is ln(total) + (the sum of -w ln w) / total. The unlisted tokens add most to that sum
 * when their weight is spread evenly, which peaks at a weight of 1 / e each. */
struct bounds partial_entropy(const struct pass *pass) {
    const struct sorted *list = pass->list;
    struct bounds total = partial_total(pass), rest = unlisted_weight(list), sum = {0, 0};
    for (uint32_t i = 0; i < list->count; i++) {
        double weight = exp(sorted_log_weight(list, i));
        sum.most -= weight > 0 ? weight * sorted_log_weight(list, i) : 0;
        sum.least = i < list->sure ? sum.most : sum.least;
    }
    double spread = fmin(rest.most, list->unlisted.count / M_E);
    sum.least -= rest.least > 0 ? rest.least * fmin(unlisted_log_weight(list), 0) : 0;
    sum.most += spread > 0 ? spread * (log(list->unlisted.count) - log(spread)) : 0;
    return (struct bounds){(log(total.least) + sum.least / total.most) * (1 - OWN_SLACK),
                           (log(total.most) + sum.most / total.least) * (1 + OWN_SLACK)};
}

struct prefix_bounds prefix_at_count(const struct pass *pass, uint32_t count) {
    const struct sorted *list = pass->list;
    uint32_t ahead = count_ahead(pass);
    if (count <= ahead)
        return (struct prefix_bounds){count, count, 0, false};
    const struct engine *engine = pass->sampler->settings.engine;
    double rest = list->unlisted.count;
    return (struct prefix_bounds){(uint32_t)fmax(ahead, count - rest), count,
                                  engine && engine->keeps_ties ? rest : count - ahead,
                                  list->count + rest <= count};
}

struct prefix_bounds prefix_at_log_weight(const struct pass *pass, struct bounds bound) {
    const struct sorted *list = pass->list;
    double low = bound.least - partial_slack(pass) * (2 + fabs(bound.least));
    double high = bound.most + partial_slack(pass) * (2 + fabs(bound.most));
    if (bound.most == -INFINITY)
        return (struct prefix_bounds){list->count, list->count, list->unlisted.count, true};
    /* Engines compare p itself, which is 0 in float32 far down. */
    low = pass->sampler->settings.engine && low < LEAST_FLOAT_LOG_WEIGHT ? -INFINITY : low;
    double unlisted = list->unlisted.count;
    if (unlisted > 0 && low > LEAST_LOG_WEIGHT)
        unlisted = unlisted_log_weight(list) < low
                       ? 0
                       : fmax(1, floor(unlisted_weight(list).most * (1 + OWN_SLACK) / exp(low)));
    return (struct prefix_bounds){sorted_count_from(list, high), sorted_count_from(list, low),
                                  unlisted, false};
}

struct prefix_bounds prefix_at_log_p(const struct pass *pass, struct bounds bound) {
    struct bounds total = partial_total(pass);
    return prefix_at_log_weight(
        pass, (struct bounds){bound.least + log(total.least), bound.most + log(total.most)});
}

struct prefix_bounds prefix_at_mass(const struct pass *pass, double mass) {
    const struct sorted *list = pass->list;
    struct bounds total = partial_total(pass);
    /* PyTorch sums from the other end, so its error is a share of the whole. */
    double low = mass * total.least - partial_slack(pass) * total.most;
    double high = (mass + partial_slack(pass)) * total.most;
    double rest = unlisted_weight(list).most, before = 0;
    uint32_t ahead = count_ahead(pass);
    struct prefix_bounds prefix = {0};
    while (prefix.possible < list->count && before < high) {
        if (before + (prefix.possible < ahead ? 0 : rest) < low)
            prefix.sure++;
        before += exp(sorted_log_weight(list, prefix.possible++));
        if (prefix.possible == ahead && before < high)
            prefix.unlisted = list->unlisted.count;
    }
    return prefix;
}

struct prefix_bounds prefix_shorter(struct prefix_bounds a, struct prefix_bounds b) {
    return (struct prefix_bounds){min_u32(a.sure, b.sure), min_u32(a.possible, b.possible),
                                  fmin(a.unlisted, b.unlisted), a.all_unlisted && b.all_unlisted};
}

struct prefix_bounds prefix_at_least(const struct pass *pass, struct prefix_bounds prefix) {
    struct prefix_bounds least = prefix_at_count(pass, pass_min_keep(pass));
    return (struct prefix_bounds){
        max_u32(prefix.sure, least.sure), max_u32(prefix.possible, least.possible),
        fmax(prefix.unlisted, least.unlisted), prefix.all_unlisted || least.all_unlisted};
}

static bool splits_a_tie(const struct pass *pass, uint32_t end) {
    const struct sorted *list = pass->list;
    return 0 < end && end < list->count &&
           may_swap(pass, list->at[end - 1].logit, list->at[end].logit);
}

void partial_keep(const struct pass *pass, struct prefix_bounds prefix) {
    struct sorted *list = pass->list;
    struct unlisted *rest = &list->unlisted;
    const struct top_list *top = pass->row->list;
    if (count_ahead(pass) == 0) {
        list->lost = true;
        return;
    }
    prefix.sure = max_u32(prefix.sure, 1);
    prefix.possible = max_u32(prefix.possible, 1);
    while (splits_a_tie(pass, prefix.sure))
        prefix.sure--;
    while (splits_a_tie(pass, prefix.possible))
        prefix.possible++;
    if (prefix.unlisted < rest->count && prefix.unlisted + top->count + 1 < pass->row->size &&
        (!list->truncated || top->rest_low > -INFINITY))
        list->enough =
            top->count + (uint32_t)prefix.unlisted + (pass->sampler->settings.engine != 0);
    sorted_keep(list, 0, prefix.possible);
    list->sure = min_u32(min_u32(list->sure, prefix.sure), list->count);
    list->truncated = true;
    rest->count = fmin(rest->count, prefix.unlisted);
    rest->least = prefix.all_unlisted ? rest->least : 0;
}

bool partial_knows_first(const struct pass *pass, uint32_t count) {
    return count <= pass->list->sure && count <= count_ahead(pass) && !splits_a_tie(pass, count);
}

void partial_unknown_prefix(const struct pass *pass) {
    const struct sorted *list = pass->list;
    partial_keep(pass, (struct prefix_bounds){1, list->count, list->unlisted.count, false});
}

void partial_give_up(const struct pass *pass) {
    pass->list->lost = true;
}

void partial_needs_whole_row(const struct pass *pass) {
    pass->list->lost |= pass->sampler->settings.engine != NULL;
}

struct certainty partial_certainty(const struct pass *pass) {
    const struct sorted *list = pass->list;
    bool open = list->unlisted.count > 0;
    /* An engine's mirostat and adaptive-p read more than the tokens that they keep. */
    if (list->lost)
        return (struct certainty){.level = KEPT_SET_UNKNOWN,
                                  .holds_kept = !open && !pass->sampler->chain->learner};
    if (partial_is_known(list))
        return (struct certainty){.level = KEPT_SET_KNOWN, .holds_kept = true};
    struct bounds rest = unlisted_weight(list);
    return (struct certainty){
        .level = KEPT_SET_BOUNDED,
        .sure = list->sure ? rank_of(list->at[list->sure - 1]) : 0,
        .unlisted_least = rest.least * (1 - partial_slack(pass)),
        .unlisted_most = rest.most * (1 + partial_slack(pass)),
        .unlisted_logit = open ? rank_logit(list->unlisted.after) : -INFINITY,
        .enough = open ? list->enough : 0,
        .holds_kept = !open,
    };
}

/* The noise of the whole row is bounded block by block, where that costs no more than the list. */
bool partial_beats_unlisted(const struct pass *pass, double score) {
    const struct sorted *list = pass->list;
    if (list->unlisted.count == 0)
        return true;
    double lead = score - unlisted_log_weight(list) - OWN_SLACK;
    uint32_t blocks = (pass->row->size + BLOCK - 1) / BLOCK;
    return lead > MAX_NOISE || (lead > 0 && !pass->row->size_unknown &&
                                blocks <= BLOCKS_PER_LISTED_TOKEN * pass->row->list->count &&
                                lead > draw_max_noise(pass->draw, blocks));
}
