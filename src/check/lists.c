/* What check can rely on in a partial row: the tokens that the chain surely keeps, and bounds on
 * the chance of all the others. Both depend only on the row and the past, not on its token.
 *
 * Log-probabilities are rounded, so a token at a truncation's boundary may be on either side of it.
 * Each answer about one token must therefore hold on copies of the list that are perturbed by the
 * rounding error, for that token and against it.
 *
 * All this needs lists that are the model's own leading tokens. If they are not, no verdict on the
 * engine can rest on them. */
#include "check/private.h"
#include "lib/rules.h"

/* A model's own probabilities fall off gradually. A list has been truncated if it holds all the
 * mass, and its last token has this many times the mass that rounding could hide. */
#define STEEP_END 30

/* A model's own tail soon outweighs a few tokens. If in this many rows it never outweighs the rest
 * of a top-k that is at most NEAR_TOP_K times the list's length, that top-k has probably run. */
enum { ROWS_FOR_TOP_K = 30, NEAR_TOP_K = 4 };

/* A higher bound on the chance of a token outside the sure ones says nothing of use. */
#define USEFUL_CHANCE 0.999

enum list_fault {
    LISTS_OVERFULL,
    LISTS_SKIP_TOKEN,
    LISTS_ONLY_CHOSEN, /* the recorded token need not be the top */
    LISTS_SAID_CHAINED,
    LISTS_END_EARLY, /* they hold all the mass in fewer entries than other lists have */
    LISTS_MATCH_CUT,
    LIST_FAULT_COUNT
};

static const struct {
    const char *key, *text;
} list_faults[LIST_FAULT_COUNT] = {
    [LISTS_OVERFULL] = {"overfull", "more than all the mass is listed"},
    [LISTS_SKIP_TOKEN] = {"skips_token",
                          "the recorded token is not listed, but is likelier than one that is"},
    [LISTS_ONLY_CHOSEN] = {"only_chosen", "only the recorded token is listed; ask for 2 or more"},
    [LISTS_SAID_CHAINED] = {"after_chain",
                            "the source says that the list was taken after the chain"},
    [LISTS_END_EARLY] = {"ends_early",
                         "the list is short and holds all the mass, as if taken after the chain"},
    [LISTS_MATCH_CUT] = {"matches_cut",
                         "the list matches the chain's cut, as if taken after the chain"},
};

enum { NAMED_ROWS = 8 };

/* A count of rows, and the first of them. */
struct row_tally {
    uint64_t count, first[NAMED_ROWS];
};

struct certain_tokens {
    enum {
        SURE_OF_ALL,  /* the chain keeps these tokens and no others */
        SURE_OF_SOME, /* it keeps the first `sure` of them, and maybe others */
        SURE_OF_NOTHING,
    } level;
    struct {
        struct candidate *at; /* the listed tokens that may be kept, by rank */
        size_t count, capacity;
    } tokens;
    uint32_t sure;
    double temperature;
    double others_least, others_most; /* the weight of the other kept tokens; the first weighs 1 */
    bool keeps_unlisted;              /* or it may */
    bool on_edge;                     /* see struct finding */
};

struct lists {
    double noise; /* allowed for in the row at hand */
    uint64_t count;
    uint32_t longest;
    uint32_t shortest; /* of those that lack their recorded token; 0 until there is one */
    struct row_tally faults[LIST_FAULT_COUNT];
    struct row_tally ended; /* lists of the longest length that end where the mass does */
    uint64_t earlier_ended; /* the same in earlier sequences */
    struct row_tally only_chosen;
    uint64_t complete;     /* lists that may hold all the mass */
    uint64_t within_top_k; /* lists whose missing mass would fit in the rest of top-k's tokens */

    struct certain_tokens sets[2]; /* of the row at hand, without XTC and with it */

    /* Its perturbed copy. */
    struct row row;
    struct top_list list;
    struct {
        struct candidate *at; /* then the ids and the logits, in the second half */
        size_t count, capacity;
    } memory;
};

struct lists *lists_new(void) {
    return xcalloc(1, sizeof(struct lists));
}

void lists_free(struct lists *lists) {
    free(lists->sets[0].tokens.at);
    free(lists->sets[1].tokens.at);
    free(lists->memory.at);
    free(lists);
}

void lists_start(struct lists *lists) {
    lists->earlier_ended += lists->ended.count;
    lists->ended.count = lists->longest = lists->shortest = 0;
}

/* The error of a listed value is at most absolute + relative * |value|. */
struct list_rounding {
    double absolute, relative;
};

/* The reader has widened the bound on the rest by the error of the values, so the bound shows
 * their mean error, as from few decimals. bf16 and f16 show in a float's last bits, which are 0. */
static struct list_rounding list_rounding(const struct top_list *list, double noise) {
    if (!list->shifted)
        return (struct list_rounding){noise, 0};
    uint32_t any = 0;
    for (uint32_t i = 0; i < list->count; i++)
        any |= float_bits(list->logits[i]);
    double mean = list->rest_high < 0
                      ? list->logits[0] + log(list_weight(list) / -expm1(list->rest_high))
                      : 0;
    double relative = any & 0x1FFF ? 0x1p-22 : any & 0xFFFF ? 0x1p-11 : 0x1p-8;
    return (struct list_rounding){noise + fmax(mean, 0x1p-16), relative};
}

static double rounding_error(struct list_rounding rounding, float value) {
    return rounding.absolute + rounding.relative * fabsf(value);
}

static double error_of_last(const struct top_list *list, double noise) {
    return rounding_error(list_rounding(list, noise), list->logits[list->count - 1]);
}

bool is_recorded_unlisted(const struct row *row) {
    return row->list && row_logit(row, (uint32_t)row->recorded) == -INFINITY;
}

/* Among log-probabilities, -inf also stands for a token too unlikely to be given a figure. */
bool is_recorded_absent(const struct row *row) {
    return is_recorded_unlisted(row) && !row->list->shifted &&
           (row->list->rest_high == -INFINITY || row->list->recorded_logit == -INFINITY);
}

bool is_place_known(const struct inspector *inspector, struct ranking *input, int32_t token) {
    const struct certainty *certainty = &inspector->workspace->certainty;
    return listed_membership(input, certainty, token) == IS_KEPT &&
           (inspector_knows_kept(inspector) ||
            ranking_logit(input, token) >= certainty->unlisted_logit);
}

/* Are the lists the model's own? */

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

static void look_for_truncation(struct lists *lists, const struct settings *settings,
                                const struct row *row) {
    const struct top_list *list = row->list;
    double last = list->logits[list->count - 1], k = settings->value[PARAM_TOP_K];
    bool complete = list->rest_low == -INFINITY && list->rest_high < INFINITY;
    if (list->count > lists->longest) {
        lists->longest = list->count;
        tally_move(&lists->faults[LISTS_END_EARLY], &lists->ended);
    }
    if (complete && last > list->rest_high + log(STEEP_END))
        tally_add(list->count < lists->longest ? &lists->faults[LISTS_END_EARLY] : &lists->ended,
                  row->number);
    if (!could_be_kept(settings, list))
        return;
    lists->complete += complete;
    lists->within_top_k +=
        k > 0 && k <= NEAR_TOP_K * list->count && list->rest_low <= last + log(k - list->count);
}

bool lists_add(struct lists *lists, const struct settings *settings, const struct row *row) {
    const struct top_list *list = row->list;
    if (list->count == 0)
        return true;
    float last = list->logits[list->count - 1];
    lists->count++;
    if (list->shifted && list->count == 1 && list->ids[0] == row->recorded)
        tally_add(&lists->only_chosen, row->number);
    enum list_fault fault = list->after_chain ? LISTS_SAID_CHAINED
                            : list->overfull  ? LISTS_OVERFULL
                            : list->recorded_logit > last + 2 * error_of_last(list, 0)
                                ? LISTS_SKIP_TOKEN
                                : LIST_FAULT_COUNT;
    if (fault < LIST_FAULT_COUNT)
        tally_add(&lists->faults[fault], row->number);
    else if (list->shifted)
        look_for_truncation(lists, settings, row);
    return fault == LIST_FAULT_COUNT;
}

bool lists_finish(struct lists *lists, const struct sample_sampler *sampler, bool accused) {
    bool truncates = false;
    for (size_t i = 0; i < sampler->step_count; i++)
        truncates |= !stage_masks(sampler->steps[i]) &&
                     stage_can_drop(&sampler->settings, sampler->steps[i]);
    bool all_complete =
        lists->complete == lists->count && lists->ended.count + lists->earlier_ended && truncates;
    bool all_within = lists->within_top_k == lists->count && lists->count >= ROWS_FOR_TOP_K;
    if (accused && lists->only_chosen.count == lists->count)
        lists->faults[LISTS_ONLY_CHOSEN] = lists->only_chosen;
    if (!lists->faults[LISTS_END_EARLY].count && (all_complete || (accused && all_within)))
        lists->faults[LISTS_MATCH_CUT].count = lists->count;
    for (enum list_fault fault = 0; fault < LIST_FAULT_COUNT; fault++)
        if (lists->faults[fault].count)
            return false;
    return true;
}

void lists_print_faults(const struct lists *lists) {
    bool after_chain = false;
    for (enum list_fault fault = 0; fault < LIST_FAULT_COUNT; fault++) {
        const struct row_tally *rows = &lists->faults[fault];
        if (rows->count == 0)
            continue;
        after_chain |= fault >= LISTS_SAID_CHAINED;
        if (fault == LISTS_MATCH_CUT || (rows->count == lists->count && rows->count > NAMED_ROWS)) {
            printf("      In every row, %s.\n", list_faults[fault].text);
            continue;
        }
        printf("      In row%s", rows->count > 1 ? "s" : "");
        for (uint64_t i = 0; i < rows->count && i < NAMED_ROWS; i++)
            printf("%s %" PRIu64, i == 0 ? "" : i + 1 < rows->count ? "," : " and", rows->first[i]);
        if (rows->count > NAMED_ROWS)
            printf(" and %" PRIu64 " more", rows->count - NAMED_ROWS);
        printf(", %s.\n", list_faults[fault].text);
    }
    if (after_chain)
        puts(
            "      Ask for the model's own values: raw_logprobs in vLLM, no post_sampling_probs in "
            "llama.cpp.");
}

void lists_print_faults_json(struct json_writer *json, const struct lists *lists) {
    json_object(json, "list_faults");
    for (enum list_fault fault = 0; fault < LIST_FAULT_COUNT; fault++) {
        const struct row_tally *rows = &lists->faults[fault];
        if (rows->count == 0)
            continue;
        json_object(json, list_faults[fault].key);
        json_uint(json, "count", rows->count);
        json_array(json, "rows");
        for (uint64_t i = 0; fault != LISTS_MATCH_CUT && i < rows->count && i < NAMED_ROWS; i++)
            json_uint(json, NULL, rows->first[i]);
        json_end(json);
        json_end(json);
    }
    json_end(json);
}

/* What is certain of a row? */

static int by_rank(const void *a, const void *b) {
    return ORDER(rank_of(*(const struct candidate *)a), rank_of(*(const struct candidate *)b));
}

/* An unlisted token ranks after the list, and has at most the mass of the rest. But a server lists
 * tied tokens as it likes, so it may win a tie with the last. */
static float unlisted_logit(const struct top_list *list, double noise, int direction) {
    float last = list->logits[list->count - 1];
    double error = error_of_last(list, noise);
    bool lower = isfinite(list->recorded_logit) && list->recorded_logit < last - 2 * error;
    direction = lower ? -1 : direction;
    float logit = nextafterf((float)(last + 3 * direction * error), (float)direction * FLT_MAX);
    return list->rest_high > -INFINITY && list->rest_high < last
               ? fminf(logit, (float)list->rest_high)
               : logit;
}

static double log_add(double a, double b) {
    return isinf(a) ? fmax(a, b) : fmax(a, b) + log1p(exp(-fabs(a - b)));
}

/* ln(exp(whole) - exp(part)) */
static double log_less(double whole, double part) {
    return whole > part ? whole + log1p(-exp(part - whole)) : -INFINITY;
}

/* An unlisted token is added to the end of the list, which is the best place that it can have.
 * In the token's favour, those before it go down and those after it go up, which leaves the least
 * mass before it. The token itself moves furthest, so it passes any that it may be tied with. */
const struct row *lists_perturb(struct lists *lists, const struct row *row, int32_t token,
                                int direction) {
    const struct top_list *list = row->list;
    must(array_grow(&lists->memory, 2 * ((size_t)list->count + 1), &failure));
    struct candidate *entries = lists->memory.at;
    struct list_rounding rounding = list_rounding(list, lists->noise);
    float own = row_logit(row, (uint32_t)token);
    bool sorted = true;
    uint32_t count = list->count;
    lists->list = *list;
    lists->list.rest_low -= lists->noise;
    lists->list.rest_high += lists->noise;
    for (uint32_t i = 0; i < count; i++) {
        float logit = list->logits[i];
        int steps = list->ids[i] == token ? 3 : logit > own ? -1 : 1;
        entries[i] = (struct candidate){
            list->ids[i], (float)(logit + direction * steps * rounding_error(rounding, logit))};
    }
    if (own == -INFINITY) {
        own = unlisted_logit(&lists->list, lists->noise, direction);
        entries[count++] = (struct candidate){token, own};
        lists->list.rest_low = log_less(lists->list.rest_low, own);
        lists->list.rest_high = log_less(lists->list.rest_high, own);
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
    lists->list.count = count;
    lists->list.ids = ids;
    lists->list.logits = logits;
    lists->row = *row;
    lists->row.list = &lists->list;
    return &lists->row;
}

static enum membership when_perturbed(struct lists *lists, struct inspector inspector,
                                      int32_t token, int direction, size_t steps) {
    inspector.row = lists_perturb(lists, inspector.row, token, direction);
    struct ranking *kept = inspector_kept(&inspector, steps);
    return kept ? listed_membership(kept, &inspector.workspace->certainty, token) : MAY_BE_KEPT;
}

/* Whether the chain drops the recorded token from every full row that this one may stand for.
 * Where some unlisted tokens may be kept, only a ban rules one of them out. */
static bool rules_out(const struct certain_tokens *set, const struct inspector *inspector,
                      struct lists *lists) {
    const struct sample_sampler *sampler = inspector->sampler;
    int32_t token = inspector->row->recorded;
    for (size_t i = 0; i < set->tokens.count; i++)
        if (set->tokens.at[i].token == token)
            return false;
    if (is_recorded_absent(inspector->row))
        return true;
    size_t steps = sampler->step_count;
    if (set->keeps_unlisted && is_recorded_unlisted(inspector->row))
        for (steps = 0; steps < sampler->step_count &&
                        stage_info(sampler->steps[steps])->effect == EDITS_LOGITS;)
            steps++;
    return steps > 0 && when_perturbed(lists, *inspector, token, 1, steps) == IS_DROPPED &&
           when_perturbed(lists, *inspector, token, -1, steps) == IS_DROPPED;
}

/* The last listed token may have tied with an unlisted one, which the chain kept in its place. */
static bool is_on_edge(const struct certain_tokens *set, const struct inspector *inspector,
                       struct lists *lists, int32_t token) {
    const struct top_list *list = inspector->row->list;
    if (!set->keeps_unlisted && row_has_unlisted(inspector->row) &&
        row_logit(inspector->row, (uint32_t)token) == list->logits[list->count - 1])
        return true;
    return (list->shifted || lists->noise > 0) &&
           when_perturbed(lists, *inspector, token, -1, inspector->sampler->step_count) != IS_KEPT;
}

static double weight_of(const struct certain_tokens *set, size_t from, size_t to) {
    double weight = 0, top = set->tokens.at->logit;
    for (size_t i = from; i < to; i++)
        weight += exp((set->tokens.at[i].logit - top) / set->temperature);
    return weight;
}

/* Fails only for a bad row. */
static bool find_certain(struct certain_tokens *set, const struct inspector *inspector,
                         struct lists *lists) {
    const struct top_list *list = inspector->row->list;
    struct ranking *kept = inspector_final(inspector);
    struct certainty certainty = inspector->workspace->certainty;
    *set = (struct certain_tokens){.level = SURE_OF_NOTHING, .tokens = set->tokens};
    set->tokens.count = 0;
    if (certainty.level == KEPT_SET_UNKNOWN)
        return true;
    if (!kept)
        return false;
    must(array_grow(&set->tokens, list->count, &failure));
    bool known = certainty.level == KEPT_SET_KNOWN;
    const struct candidate *tokens = set->tokens.at;
    uint32_t count = ranking_head(kept, list->count, set->tokens.at);
    uint32_t sure = known ? count : certainty.sure ? ranking_count_to(kept, certainty.sure) : 0;
    set->tokens.count = count;
    set->temperature = ranking_temperature(kept);
    set->keeps_unlisted = !known && certainty.unlisted_logit > -INFINITY;
    while (sure > 0 && is_on_edge(set, inspector, lists, tokens[sure - 1].token)) {
        set->on_edge = true;
        for (float edge = tokens[sure - 1].logit; sure > 0 && tokens[sure - 1].logit == edge;)
            sure--;
    }
    set->sure = sure;
    set->level = known && !set->on_edge ? SURE_OF_ALL : SURE_OF_SOME;
    double slack = exp(2 * error_of_last(list, 0) / set->temperature);
    /* An engine may keep every token of a tie, so at an edge there is no upper bound. */
    set->others_least = known ? 0 : certainty.unlisted_least / slack;
    set->others_most = set->on_edge ? INFINITY
                       : known      ? 0
                               : (certainty.unlisted_most + weight_of(set, sure, count)) * slack;
    return true;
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
static void intersect(struct certain_tokens *a, struct certain_tokens *b) {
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
static struct outside outside_of(const struct certain_tokens *set) {
    double inside = weight_of(set, 0, set->sure);
    return (struct outside){.least = set->sure ? 1 - inside / (inside + set->others_least) : 0,
                            .most = set->sure ? 1 - inside / (inside + set->others_most) : 1};
}

/* With XTC in doubt, the tokens that are sure in both cases have the same weights in both. */
static bool judge(struct lists *lists, const struct inspector *inspector,
                  const struct e_process *process, struct finding *finding) {
    struct certain_tokens *set = lists->sets;
    struct sample_sampler cases[2];
    size_t count = sampler_xtc_cases(inspector->sampler, cases) == 2 && process->tests_xtc ? 2 : 1;
    bool impossible = true;
    for (size_t i = 0; i < count; i++) {
        struct inspector certain = inspector_view(inspector, &cases[i]);
        if (!find_certain(&set[i], &certain, lists))
            return false;
        if (set[i].level == SURE_OF_NOTHING)
            return true;
        finding->on_edge |= set[i].on_edge;
        impossible = impossible && rules_out(&set[i], &certain, lists);
    }
    finding->judged = true;
    finding->impossible = impossible;
    if (set->level == SURE_OF_ALL && set[count - 1].level == SURE_OF_ALL)
        return score_row(inspector, process, &finding->scores);
    bool can_refute = set->tokens.count < inspector->row->list->count || set->on_edge;
    if (count == 2)
        intersect(&set[0], &set[1]);
    struct outside outside = outside_of(set);
    if (count == 2) {
        double chance = inspector->settings->value[PARAM_XTC_PROBABILITY];
        struct outside with_xtc = outside_of(&set[1]);
        outside.least += chance * (with_xtc.least - outside.least);
        outside.most += chance * (with_xtc.most - outside.most);
    }
    if (set->sure > 0) {
        struct ranking *ranking = inspector->workspace->ranking;
        ranking_load_list(ranking, set->tokens.at, set->sure);
        ranking_set_temperature(ranking, set->temperature);
        finding->scores = e_process_scores(process, ranking, NO_TOKEN, inspector->row->recorded);
    }
    outside.seen = finding->scores.p == 0;
    finding->outside = outside;
    /* Noise moves the boundaries among the unlisted tokens, and so voids the bounds on them. */
    finding->has_outside = lists->noise == 0 && (outside.least > 0 || outside.most < USEFUL_CHANCE);
    finding->judged = finding->has_outside || set->sure > 1 || can_refute || impossible;
    return true;
}

/* The test is valid only if a list does not depend on the token drawn. But vLLM gives that token
 * one of the list's places, so the list is one shorter where the token is outside it. From the
 * first such row on, the longer lists lose their last entry too. */
bool lists_judge(struct lists *lists, const struct inspector *inspector,
                 const struct e_process *process, double noise, struct finding *finding) {
    struct row row = *inspector->row;
    struct top_list list = *row.list;
    if (is_recorded_unlisted(&row) && (!lists->shortest || list.count < lists->shortest))
        lists->shortest = list.count;
    if (lists->shortest && list.count == lists->shortest + 1) {
        float last = list.logits[--list.count];
        list.rest_low = log_add(list.rest_low, last);
        list.rest_high = log_add(list.rest_high, last);
        list.recorded_logit = list.ids[list.count] == row.recorded ? last : list.recorded_logit;
    }
    row.list = &list;
    struct inspector shortened = *inspector;
    shortened.row = &row;
    lists->noise = noise;
    bool good = judge(lists, &shortened, process, finding);
    double temperature = inspector->settings->value[PARAM_TEMP];
    finding->error = list.count ? 2 * error_of_last(&list, noise) : 0;
    finding->scores.slack = temperature > 0 ? 2 * noise / temperature : 0;
    return good;
}
