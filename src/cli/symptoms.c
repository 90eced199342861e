/* Finds the symptoms of a bad text, and the setting to blame for each. */
#include "cli/symptoms.h"
#include "lib/rules.h"

#include <stdlib.h>

/* The model is sure of a token from SURE_P on. A ban of the stop counts from BANNED_STOP_P, since
 * it takes away every chance to stop; an honest draw often passes over a far likelier one. */
#define SURE_P 0.5
#define BANNED_STOP_P 0.05
#define SURE_STOP_P 0.9

/* In tokens. Short repeats are usual in tables and numbers. */
enum { SHORTEST_LOOP = 20, LONG_PHRASE = 40, LONGEST_PERIOD = 1024 };

const char *const symptom_names[SYMPTOM_KINDS] = {"loop",   "stop_suppressed", "overridden",
                                                  "forced", "unlikely",        "bad_row"};

static struct phrase flag_phrase(const struct settings *settings, enum param param) {
    const char *name = param_info(param)->name;
    return param_is_number(param) ? phrase_of("--%s %g", name, settings->value[param])
                                  : phrase_of("--%s", name);
}

/* Demotions. A stage's own rule runs on a pass that has only two candidates. */

struct pair {
    struct pass pass;
    int32_t tokens[2]; /* the token and its rival */
    float logits[2];
    double temperature;
};

static void edit_pair(const struct pass *pass, int32_t token, logit_rule *rule, double argument) {
    struct pair *pair = (struct pair *)pass;
    for (int i = 0; i < 2; i++)
        if (token == pair->tokens[i] && pair->logits[i] > -INFINITY)
            pair->logits[i] = rule(pass, pair->logits[i], argument, pair->temperature);
}

static double lead_of(const struct pair *pair) {
    return (double)pair->logits[0] - pair->logits[1];
}

/* The last listed logit stands in for one that is not known. */
static float logit_or_bound(const struct row *row, int32_t token) {
    const struct top_list *list = row->list;
    float logit = row_logit(row, (uint32_t)token);
    if (logit > -INFINITY || !row_has_unlisted(row) || !list->count)
        return logit;
    return token == row->recorded && !isnan(list->recorded_logit) ? list->recorded_logit
                                                                  : list->logits[list->count - 1];
}

/* The penalty without which the token would do best. */
static enum param worst_penalty(const struct pair *before) {
    enum param worst = PARAM_REPEAT_PENALTY;
    double best_lead = -INFINITY, value[PARAM_COUNT];
    for (enum param param = PARAM_REPEAT_PENALTY; param <= PARAM_PRESENCE_PENALTY; param++) {
        struct pair without = *before;
        without.pass.value = memcpy(value, before->pass.value, sizeof value);
        value[param] = param_info(param)->initial;
        penalties_stage.reference(&without.pass);
        worst = lead_of(&without) > best_lead ? param : worst;
        best_lead = fmax(best_lead, lead_of(&without));
    }
    return worst;
}

enum param editing_flag(const struct settings *settings, enum stage stage, int32_t token) {
    if (stage != STAGE_BIAS)
        return stage_info(stage)->params->param;
    if (id_set_has(&settings->ban, token))
        return PARAM_BAN;
    return settings->allow.count && !id_set_has(&settings->allow, token) ? PARAM_ALLOW
                                                                         : PARAM_LOGIT_BIAS;
}

/* The bias against the token or the one for its rival, whichever is greater. */
static struct phrase bias_phrase(const struct chain *chain, int32_t token, int32_t rival) {
    struct bias worst = {token, 0};
    size_t banned_stops = 0;
    for (size_t i = 0; i < chain->biases.count; i++) {
        struct bias bias = chain->biases.at[i];
        if (bias.token == (bias.amount < 0 ? token : rival) &&
            fabs(bias.amount) > fabs(worst.amount))
            worst = bias;
        banned_stops += bias.amount == -INFINITY && id_set_has(&chain->stop, bias.token);
    }
    bool ignores_eos = banned_stops >= chain->stop.count && id_set_has(&chain->stop, token);
    return phrase_of("--logit-bias %d%+g%s", worst.token, worst.amount,
                     ignores_eos ? " (ignore_eos)" : "");
}

struct demotion demotion_of(const struct sample_sampler *sampler, const struct row *row,
                            int32_t token, int32_t rival) {
    const struct settings *settings = &sampler->settings;
    struct demotion demotion = {.flag = PARAM_COUNT};
    struct pair pair = {pass_for(sampler, row),
                        {token, rival},
                        {logit_or_bound(row, token), logit_or_bound(row, rival)},
                        1};
    pair.pass.edit = edit_pair;
    double first_lead = lead_of(&pair), most = 0;
    for (size_t step = 0; step < sampler->step_count; step++) {
        enum stage stage = sampler->steps[step];
        struct pair before = pair;
        if (stage == STAGE_TEMPERATURE && !settings->engine)
            pair.temperature = settings->value[PARAM_TEMP];
        if (stage == STAGE_BIAS && !mask_allows(&sampler->chain->mask, token))
            pair.logits[0] = -INFINITY;
        if (stage_info(stage)->effect == EDITS_LOGITS)
            stage_info(stage)->reference(&pair.pass);
        if (lead_of(&before) - lead_of(&pair) > most) {
            most = lead_of(&before) - lead_of(&pair);
            demotion.flag = stage == STAGE_PENALTIES ? worst_penalty(&before)
                                                     : editing_flag(settings, stage, token);
        }
    }
    if (demotion.flag == PARAM_COUNT)
        return demotion;
    demotion.loss = first_lead - lead_of(&pair);
    demotion.is_behind = lead_of(&pair) < 0;
    demotion.cause = demotion.flag == PARAM_LOGIT_BIAS ? bias_phrase(sampler->chain, token, rival)
                                                       : flag_phrase(settings, demotion.flag);
    return demotion;
}

/* The symptoms of a row. */

static void add(struct symptoms *symptoms, struct symptom symptom) {
    symptoms->kinds |= 1U << symptom.kind;
    if (!symptoms->only_kinds)
        *array_add(symptoms) = symptom;
}

static bool is_models_own(const struct row *row) {
    return !row->list || (row->list->count && !row->list->after_chain && !row->list->overfull);
}

/* A token is no likelier than its share among the listed ones, and an unlisted one is no likelier
 * than the last of those. */
double most_raw_p(const struct row *row, struct ranking *raw, int32_t token) {
    if (!is_models_own(row))
        return 1;
    double p = exp(raw_log_p(row, raw, token));
    if (!isnan(p) || !row->list)
        return p;
    double share = isnan(listed_share(row)) ? 1 : listed_share(row);
    return share * exp((double)logit_or_bound(row, token) - row->list->logits[0]) /
           list_weight(row->list);
}

static bool runs(const struct sample_sampler *sampler, enum stage stage) {
    for (size_t i = 0; i < sampler->step_count; i++)
        if (sampler->steps[i] == stage)
            return true;
    return false;
}

/* What lets a draw pass over the likeliest token. */
static struct phrase blame_draw(const struct sample_sampler *sampler, bool xtc_may) {
    const struct settings *settings = &sampler->settings;
    if (runs(sampler, STAGE_XTC) && xtc_may)
        return flag_phrase(settings, PARAM_XTC_PROBABILITY);
    if (runs(sampler, STAGE_ADAPTIVE))
        return flag_phrase(settings, PARAM_ADAPTIVE_TARGET);
    if (runs(sampler, STAGE_TEMPERATURE) && stage_is_dynamic(settings, STAGE_TEMPERATURE))
        return flag_phrase(settings, PARAM_DYNATEMP_RANGE);
    if (runs(sampler, STAGE_TEMPERATURE) && settings->value[PARAM_TEMP] > 1)
        return phrase_of("the draw, at %s", flag_phrase(settings, PARAM_TEMP).text);
    return phrase_of("%s", settings->given && settings->value[PARAM_TEMP] > 0 ? "the draw" : "");
}

static int32_t likeliest_stop(const struct id_set *stops, const struct row *row) {
    struct candidate best = {NO_TOKEN, -INFINITY};
    for (size_t i = 0; i < stops->count; i++)
        for (int32_t token = stops->at[i].first;
             token <= stops->at[i].last && token < (int32_t)row->size; token++)
            if (row_logit(row, (uint32_t)token) > best.logit)
                best = (struct candidate){token, row_logit(row, (uint32_t)token)};
    return best.token;
}

static void look_at_stop(struct symptoms *symptoms, const struct sample_sampler *sampler,
                         const struct row *row, struct ranking *raw, int32_t token) {
    const struct id_set *stops = &sampler->chain->stop;
    int32_t stop = id_set_has(stops, token) ? NO_TOKEN : likeliest_stop(stops, row);
    double p = stop == NO_TOKEN ? 0 : exp(raw_log_p(row, raw, stop));
    if (!(p >= BANNED_STOP_P))
        return;
    struct demotion demotion = demotion_of(sampler, row, stop, token);
    if (p < SURE_STOP_P && !(demotion.is_behind && demotion.loss >= HEAVY_LOSS))
        return;
    bool xtc_may = most_raw_p(row, raw, token) >= sampler->settings.value[PARAM_XTC_THRESHOLD];
    add(symptoms, (struct symptom){SYMPTOM_STOP_SUPPRESSED, row->number, stop, p,
                                   .cause = demotion.is_behind || demotion.loss >= 1
                                                ? demotion.cause
                                                : blame_draw(sampler, xtc_may)});
}

void symptoms_add_row(struct symptoms *symptoms, const struct sample_sampler *sampler,
                      const struct row *row, struct ranking *raw, int32_t token) {
    row = models_row(row);
    if (token == NO_TOKEN || !is_models_own(row))
        return;
    int32_t top = row->list ? row->list->ids[0] : ranking_top(raw).token;
    if (row->masked_by) {
        int32_t wanted = row->recorded == NO_TOKEN ? top : row->recorded;
        const char *cause = row->masked_by == MASKED_BY_BUDGET ? "a reasoning budget" : "a grammar";
        add(symptoms,
            (struct symptom){SYMPTOM_FORCED, row->number, wanted, exp(raw_log_p(row, raw, wanted)),
                             .cause = phrase_of("%s", cause)});
        return;
    }
    look_at_stop(symptoms, sampler, row, raw, token);
    struct demotion demotion = {0};
    double p = token == top ? 0 : exp(raw_log_p(row, raw, top));
    bool is_unlikely = most_raw_p(row, raw, token) < symptoms->unlikely;
    if (p >= SURE_P || is_unlikely)
        demotion = demotion_of(sampler, row, top, token);
    if (p >= SURE_P && demotion.is_behind && demotion.loss >= HEAVY_LOSS &&
        !id_set_has(&sampler->chain->stop, top))
        add(symptoms,
            (struct symptom){SYMPTOM_OVERRIDDEN, row->number, top, p, .cause = demotion.cause});
    if (is_unlikely)
        add(symptoms, (struct symptom){SYMPTOM_UNLIKELY, row->number, NO_TOKEN,
                                       .cause = demotion.loss >= 1 ? demotion.cause
                                                                   : blame_draw(sampler, false)});
}

void symptoms_add_bad_row(struct symptoms *symptoms, uint64_t row, const char *problem) {
    add(symptoms,
        (struct symptom){SYMPTOM_BAD_ROW, row, NO_TOKEN, .cause = phrase_of("%s", problem)});
}

/* Loops. */

/* How many tokens from `at` on repeat those a period before, if that makes a loop; else 0. */
static size_t loop_length(const struct ids *tokens, size_t at, size_t period) {
    size_t end = at, least = 2 * period < LONG_PHRASE ? 2 * period : LONG_PHRASE;
    while (end < tokens->count && tokens->at[end] == tokens->at[end - period] &&
           tokens->at[end] != NO_TOKEN)
        end++;
    return end - at >= SHORTEST_LOOP && end - at >= least && end - at >= period ? end - at : 0;
}

/* A setting that rewards the loop's tokens, or else one that leaves the draw no way out. */
static struct phrase blame_loop(const struct sample_sampler *sampler, const int32_t *tokens,
                                size_t period) {
    const struct settings *settings = &sampler->settings;
    const struct chain *chain = sampler->chain;
    for (size_t i = 0; i < chain->biases.count; i++)
        for (size_t k = 0; chain->biases.at[i].amount >= HEAVY_LOSS && k < period; k++)
            if (tokens[k] == chain->biases.at[i].token)
                return bias_phrase(chain, NO_TOKEN, tokens[k]);
    for (enum param param = PARAM_REPEAT_PENALTY; param <= PARAM_PRESENCE_PENALTY; param++)
        if (runs(sampler, STAGE_PENALTIES) && settings->value[param] < param_info(param)->initial)
            return flag_phrase(settings, param);
    if (settings->allow.count)
        return flag_phrase(settings, PARAM_ALLOW);
    if (runs(sampler, STAGE_TOP_K) && settings->value[PARAM_TOP_K] == 1)
        return flag_phrase(settings, PARAM_TOP_K);
    if (runs(sampler, STAGE_TEMPERATURE) && settings->value[PARAM_TEMP] <= 0.5)
        return flag_phrase(settings, PARAM_TEMP);
    return phrase_of("%s", settings->given ? "the model" : "");
}

static int by_row(const void *a, const void *b) {
    const struct symptom *left = a, *right = b;
    return left->row != right->row ? ORDER(left->row, right->row) : ORDER(left->kind, right->kind);
}

void symptoms_add_loops(struct symptoms *symptoms, const struct sample_sampler *sampler,
                        const struct ids *tokens, size_t from, uint64_t first_row) {
    for (size_t at = from; at + SHORTEST_LOOP <= tokens->count; at++) {
        for (size_t period = 1; period <= at && period <= LONGEST_PERIOD; period++) {
            /* A repeat that began earlier was too short then, so it is not measured again. */
            bool began =
                at > from && at > period && tokens->at[at - 1] == tokens->at[at - 1 - period];
            size_t length = began ? 0 : loop_length(tokens, at, period);
            if (!length)
                continue;
            add(symptoms, (struct symptom){SYMPTOM_LOOP, first_row + at, NO_TOKEN, 0, period,
                                           length, blame_loop(sampler, tokens->at + at, period)});
            from = at + length;
            at = from - 1;
            break;
        }
    }
    if (symptoms->count)
        qsort(symptoms->at, symptoms->count, sizeof *symptoms->at, by_row);
}

static void json_symptom(struct json_writer *json, const struct symptom *symptom) {
    json_object(json, NULL);
    json_string(json, "kind", symptom_names[symptom->kind]);
    json_uint(json, "row", symptom->row);
    if (symptom->kind == SYMPTOM_LOOP) {
        json_uint(json, "period", symptom->period);
        json_uint(json, "length", symptom->length);
    }
    if (symptom->wanted != NO_TOKEN) {
        json_token_object(json, "wanted", symptom->wanted);
        json_measure(json, "p", symptom->p);
    }
    json_string(json, "cause", *symptom->cause.text ? symptom->cause.text : NULL);
    json_end(json);
}

void json_symptoms(struct json_writer *json, const struct symptom *symptoms, size_t count) {
    json_array(json, "symptoms");
    for (size_t i = 0; i < count; i++)
        json_symptom(json, &symptoms[i]);
    json_end(json);
}
