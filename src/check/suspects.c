/* check --suspects: the usual mistakes, and the search for one that explains another sampler. All
 * the suspects run side by side, so the rows are read once, and each is dropped at the first row
 * that rules it out. */
#include "check/private.h"
#include "cli/causes.h"
#include "dump/dump.h"

enum mistake {
    MISTAKE_NONE, /* the claim itself */
    MISTAKE_IGNORED,
    MISTAKE_NO_RENORMALISING,
    MISTAKE_ORDER,
    MISTAKE_ONE_MORE,
    MISTAKE_ONE_FEWER,
    MISTAKE_ALWAYS_DIVIDES,
    MISTAKE_REPEAT_INVERTED,
    MISTAKE_PENALTY_ADDED,
    MISTAKE_REPEAT_EACH,
    MISTAKE_PRESENCE_EACH,
    MISTAKE_FREQUENCY_ONCE,
    MISTAKE_WINDOW,
    MISTAKE_NO_PROMPT,
    MISTAKE_TEMP_TWICE,
    MISTAKE_TEMP_INVERTED,
    MISTAKE_GREEDY,
    MISTAKE_LEFTOVER,
    MISTAKE_ENGINE,
    MISTAKE_ENGINE_DEFAULTS,
    MISTAKE_F16,
    MISTAKE_BF16,
    MISTAKE_COUNT
};

/* A text that starts with a space follows the name of the suspect's stage. */
static const struct {
    const char *key, *text;
    bool needs_words; /* no flags can say it */
} mistakes[MISTAKE_COUNT] = {
    [MISTAKE_IGNORED] = {"ignored", " is ignored", false},
    [MISTAKE_NO_RENORMALISING] = {"no_renormalising",
                                  "no renormalising after top_k, or top_p runs before it", false},
    [MISTAKE_ORDER] = {"order", "the stages run in another order", false},
    [MISTAKE_ONE_MORE] = {"one_more", " keeps one token too many", false},
    [MISTAKE_ONE_FEWER] = {"one_fewer", " keeps one token too few", false},
    [MISTAKE_ALWAYS_DIVIDES] = {"always_divides",
                                "the repeat penalty divides negative logits too, which raises them",
                                true},
    [MISTAKE_REPEAT_INVERTED] = {"repeat_inverted",
                                 "the repeat penalty has the wrong sign: it favours repeats",
                                 false},
    [MISTAKE_PENALTY_ADDED] = {"penalty_added",
                               "a penalty has the wrong sign: it is added, not subtracted", false},
    [MISTAKE_REPEAT_EACH] = {"repeat_each", "the repeat penalty is applied for each occurrence",
                             true},
    [MISTAKE_PRESENCE_EACH] = {"presence_each",
                               "the presence penalty is applied for each occurrence", false},
    [MISTAKE_FREQUENCY_ONCE] = {"frequency_once", "the frequency penalty is applied only once",
                                false},
    [MISTAKE_WINDOW] = {"window", "the penalties look back over another number of tokens", false},
    [MISTAKE_NO_PROMPT] = {"no_prompt", "the prompt is left out of the history", true},
    [MISTAKE_TEMP_TWICE] = {"temp_twice", "the temperature is applied twice", false},
    [MISTAKE_TEMP_INVERTED] = {"temp_inverted", "the logits are multiplied by the temperature",
                               false},
    [MISTAKE_GREEDY] = {"greedy", "the draw is greedy", false},
    [MISTAKE_LEFTOVER] = {"leftover",
                          "no renormalising before the draw: the last kept token gets the cut mass",
                          true},
    [MISTAKE_ENGINE] = {"engine", "the order and rules of", false},
    [MISTAKE_ENGINE_DEFAULTS] = {"engine_defaults", "the order, rules and defaults of", false},
    [MISTAKE_F16] = {"f16", "the arithmetic is in f16", true},
    [MISTAKE_BF16] = {"bf16", "the arithmetic is in bf16", true},
};

struct suspect {
    enum mistake mistake;
    enum stage stage;         /* that the mistake is about, or STAGE_COUNT */
    bool moved_later;         /* that stage, in another order */
    struct settings settings; /* a shallow copy of the claim's, changed */
    struct variant variant;
    double cost; /* about the number of changes to the claim */

    bool ruled_out;
    bool shows_rounding;   /* some processed row has the marks of its half precision */
    double log_likelihood; /* of the tokens; 0 with processed rows */
    bool is_rough;         /* that likelihood is, because of a tie or a list; it outbids none */
    struct e_process process;
};

struct suspects {
    const struct sequence *sequence;
    const struct settings *claim;
    enum stage listed[STAGE_COUNT]; /* the claim's steps that --samplers can move */
    size_t listed_count;

    struct suspect *at; /* the claim comes first, until suspects_finish */
    size_t count, capacity;
    size_t fitting;    /* after suspects_finish, so many come first, the simplest first */
    bool claim_fits;   /* this too is set by it */
    bool outbid;       /* see struct evidence */
    uint64_t rows;     /* that were used */
    bool lost_history; /* the later rows of the sequence are not used */

    double noise;
    bool inexact; /* some row is rounded or noisy, so no likelihood can convict the claim */
    struct lists *lists;
    struct rounding *rounding;
    struct sample_workspace *workspace;
    void *narrow_row;
    struct candidate *scratch;

    /* Causes that are no chain: in the tokens, or between the raw and the processed rows. */
    struct token_causes token_causes;
    struct row_causes row_causes;
    struct ranking *other;
};

/* The list of the mistakes that would change a claim. */

/* Up to so many stages, every order is tried. With more, only those that move one stage. */
enum { MOST_PERMUTED = 5 };

/* An engine's rules explain much at once, so they rank between one change and two. Half precision
 * fits loosely, so it ranks after every exact fit. */
#define ENGINE_COST 1.5
#define DEFAULTS_COST 1.75
#define HALF_COST 8

/* The result lasts until the next call. */
static struct suspect *add(struct suspects *suspects, enum mistake mistake, enum stage stage) {
    struct suspect *suspect = array_add(suspects);
    *suspect = (struct suspect){.mistake = mistake,
                                .stage = stage,
                                .settings = *suspects->claim,
                                .cost = mistake != MISTAKE_NONE};
    return suspect;
}

static struct suspect *add_costing(struct suspects *suspects, enum mistake mistake, double cost) {
    struct suspect *suspect = add(suspects, mistake, STAGE_COUNT);
    suspect->cost = cost;
    return suspect;
}

static double *add_changed(struct suspects *suspects, enum mistake mistake, enum param param,
                           double value) {
    double *values = add(suspects, mistake, param_stage(param))->settings.value;
    values[param] = value;
    return values;
}

static void add_quirk(struct suspects *suspects, enum mistake mistake, enum stage stage,
                      enum quirk quirk) {
    add(suspects, mistake, stage)->variant =
        (struct variant){.own_rules = true, .quirk = quirk, .stage = stage};
}

static void add_ignored(struct suspects *suspects, enum stage stage) {
    double *value = add(suspects, MISTAKE_IGNORED, stage)->settings.value;
    for (enum param param = 0; param < PARAM_COUNT; param++)
        if (param_stage(param) == stage && param != PARAM_REPEAT_LAST_N)
            value[param] = param_info(param)->initial;
}

static void add_truncation_mistakes(struct suspects *suspects, enum stage stage) {
    double k = suspects->claim->value[PARAM_TOP_K];
    if (stage != STAGE_TOP_K) {
        add_quirk(suspects, MISTAKE_ONE_MORE, stage, QUIRK_ONE_MORE);
        add_quirk(suspects, MISTAKE_ONE_FEWER, stage, QUIRK_ONE_FEWER);
        return;
    }
    if (k < INT32_MAX)
        add_changed(suspects, MISTAKE_ONE_MORE, PARAM_TOP_K, k + 1);
    if (k > 1)
        add_changed(suspects, MISTAKE_ONE_FEWER, PARAM_TOP_K, k - 1);
}

static void add_penalty_mistakes(struct suspects *suspects) {
    const double *value = suspects->claim->value;
    double repeat = value[PARAM_REPEAT_PENALTY], frequency = value[PARAM_FREQUENCY_PENALTY];
    double presence = value[PARAM_PRESENCE_PENALTY], both = frequency + presence;
    if (repeat != 1) {
        add_quirk(suspects, MISTAKE_ALWAYS_DIVIDES, STAGE_PENALTIES, QUIRK_ALWAYS_DIVIDES);
        add_changed(suspects, MISTAKE_REPEAT_INVERTED, PARAM_REPEAT_PENALTY, 1 / repeat);
        add_quirk(suspects, MISTAKE_REPEAT_EACH, STAGE_PENALTIES, QUIRK_EACH_OCCURRENCE);
    }
    if (frequency != 0) {
        add_changed(suspects, MISTAKE_PENALTY_ADDED, PARAM_FREQUENCY_PENALTY, -frequency);
        add_changed(suspects, MISTAKE_FREQUENCY_ONCE, PARAM_FREQUENCY_PENALTY,
                    0)[PARAM_PRESENCE_PENALTY] = both;
    }
    if (presence != 0) {
        add_changed(suspects, MISTAKE_PENALTY_ADDED, PARAM_PRESENCE_PENALTY, -presence);
        add_changed(suspects, MISTAKE_PRESENCE_EACH, PARAM_PRESENCE_PENALTY,
                    0)[PARAM_FREQUENCY_PENALTY] = both;
    }
    if (frequency != 0 && presence != 0)
        add_changed(suspects, MISTAKE_PENALTY_ADDED, PARAM_PRESENCE_PENALTY,
                    -presence)[PARAM_FREQUENCY_PENALTY] = -frequency;
    double usual = param_info(PARAM_REPEAT_LAST_N)->initial;
    if (value[PARAM_REPEAT_LAST_N] != -1)
        add_changed(suspects, MISTAKE_WINDOW, PARAM_REPEAT_LAST_N, -1);
    if (value[PARAM_REPEAT_LAST_N] != usual)
        add_changed(suspects, MISTAKE_WINDOW, PARAM_REPEAT_LAST_N, usual);
}

static bool ignores_temperature(const struct settings *claim, enum stage stage) {
    return stage == STAGE_TOP_K || stage == STAGE_TOP_N_SIGMA ||
           (stage == STAGE_PENALTIES && claim->value[PARAM_FREQUENCY_PENALTY] == 0 &&
            claim->value[PARAM_PRESENCE_PENALTY] == 0);
}

bool stages_commute(const struct settings *claim, enum stage a, enum stage b) {
    if (a == STAGE_TEMPERATURE || b == STAGE_TEMPERATURE)
        return claim->value[PARAM_TEMP] > 0 && claim->value[PARAM_DYNATEMP_RANGE] == 0 &&
               ignores_temperature(claim, a == STAGE_TEMPERATURE ? b : a);
    return (STAGE_BIT(a) | STAGE_BIT(b)) == (STAGE_BIT(STAGE_TOP_K) | STAGE_BIT(STAGE_MIN_P));
}

static size_t place_in(const enum stage *order, enum stage stage) {
    size_t place = 0;
    while (order[place] != stage)
        place++;
    return place;
}

static bool are_equivalent(const struct suspects *suspects, const enum stage *a,
                           const enum stage *b) {
    for (size_t i = 0; i < suspects->listed_count; i++)
        for (size_t j = i + 1; j < suspects->listed_count; j++)
            if (place_in(b, a[i]) > place_in(b, a[j]) &&
                !stages_commute(suspects->claim, a[i], a[j]))
                return false;
    return true;
}

/* Adds the order in which one stage of `start` has moved, unless it gives the same results as an
 * order before it. The claim's is `moves` away. */
static void add_move(struct suspects *suspects, enum mistake mistake, const enum stage *start,
                     size_t from, size_t to, double moves) {
    enum stage order[STAGE_COUNT], moved = moves == 1 ? start[from] : STAGE_COUNT;
    for (size_t i = 0, next = 0; i < suspects->listed_count; i++) {
        next += next == from;
        order[i] = i == to ? start[from] : start[next++];
    }
    if (are_equivalent(suspects, order, suspects->listed))
        return;
    for (size_t i = 0; i < suspects->count; i++) {
        const struct suspect *other = &suspects->at[i];
        if ((other->mistake == MISTAKE_ORDER || other->mistake == MISTAKE_NO_RENORMALISING) &&
            are_equivalent(suspects, order, other->settings.order))
            return;
    }
    struct suspect *suspect = add(suspects, mistake, moved);
    suspect->cost = moves;
    suspect->moved_later =
        moved != STAGE_COUNT && place_in(order, moved) > place_in(suspects->listed, moved);
    suspect->settings.engine = NULL;
    suspect->settings.order_count = suspects->listed_count;
    memcpy(suspect->settings.order, order, suspects->listed_count * sizeof *order);
}

/* The temperature is moved first, so that it is the stage that a report names. */
static void add_moves(struct suspects *suspects, const enum stage *start, double moves) {
    for (int others = 0; others < 2; others++)
        for (size_t from = 0; from < suspects->listed_count; from++)
            for (size_t to = 0;
                 others == (start[from] != STAGE_TEMPERATURE) && to < suspects->listed_count; to++)
                add_move(suspects, MISTAKE_ORDER, start, from, to, moves);
}

/* A breadth-first search, so each order is reached by the fewest moves. A top-p that sums the
 * probabilities from before top-k keeps what it would keep if it ran before top-k. */
static void add_orders(struct suspects *suspects) {
    size_t first = suspects->count, top_k = suspects->listed_count;
    for (size_t i = 0; i < suspects->listed_count; i++) {
        top_k = suspects->listed[i] == STAGE_TOP_K ? i : top_k;
        if (suspects->listed[i] == STAGE_TOP_P && top_k < i)
            add_move(suspects, MISTAKE_NO_RENORMALISING, suspects->listed, top_k, i, 1);
    }
    add_moves(suspects, suspects->listed, 1);
    for (size_t i = first; suspects->listed_count <= MOST_PERMUTED && i < suspects->count; i++) {
        struct settings start = suspects->at[i].settings; /* a copy, since the list grows */
        add_moves(suspects, start.order, suspects->at[i].cost + 1);
    }
}

/* The claim's flags under another engine. Without `defaults`, they replace all of its own. */
static bool take_engine(struct settings *settings, const struct engine *engine, bool defaults) {
    uint64_t wanted = settings->given & ~(PARAM_BIT(PARAM_SAMPLERS) | PARAM_BIT(PARAM_SEED));
    for (enum param param = 0; param < PARAM_COUNT; param++) {
        enum stage stage = param_stage(param);
        if (!param_is_number(param))
            continue;
        bool changed = settings->value[param] != param_info(param)->initial &&
                       (stage == STAGE_COUNT || settings_stage_on(settings, stage));
        bool has = engine->params & PARAM_BIT(param);
        if (has ? !defaults || changed : changed && param != PARAM_REPEAT_LAST_N)
            wanted |= PARAM_BIT(param);
        else if (!has)
            wanted &= ~PARAM_BIT(param);
    }
    settings->given = wanted;
    return settings_set_engine(settings, engine, &failure);
}

static bool same_numbers(const struct settings *a, const struct settings *b) {
    for (enum param param = 0; param < PARAM_COUNT; param++)
        if (a->value[param] != b->value[param])
            return false;
    return true;
}

/* The newest version of each other engine, and older ones that are another sampler. The newest
 * ollama differs from llama.cpp only in its defaults. */
static void add_engines(struct suspects *suspects) {
    const struct settings *claim = suspects->claim;
    const struct engine *engine;
    for (size_t i = 0; (engine = engine_at(i)); i++) {
        struct settings plain = *claim, preset = *claim;
        const struct engine *newest = engine_newest(engine);
        if ((engine != newest && engine->choose == newest->choose) ||
            (claim->engine &&
             (engine == claim->engine || engine == engine_newest(claim->engine))) ||
            !take_engine(&plain, engine, false))
            continue;
        if (engine != engine_newest(ollama_versions))
            add_costing(suspects, MISTAKE_ENGINE, ENGINE_COST)->settings = plain;
        if (take_engine(&preset, engine, true) && !same_numbers(&plain, &preset))
            add_costing(suspects, MISTAKE_ENGINE_DEFAULTS, DEFAULTS_COST)->settings = preset;
    }
}

struct suspects *suspects_new(struct cursor *cursor, bool from_tokens) {
    const struct sequence *sequence = &cursor->sequence;
    const struct settings *claim = &sequence->config.settings;
    uint32_t vocab_size = sequence->context.vocab_size;
    struct suspects *suspects = xcalloc(1, sizeof *suspects);
    *suspects = (struct suspects){.sequence = sequence,
                                  .claim = claim,
                                  .workspace = cursor_workspace(cursor),
                                  .narrow_row = xcalloc(vocab_size, dtype_size(DTYPE_BF16)),
                                  .scratch = xcalloc(vocab_size, sizeof(struct candidate))};
    suspects->lists = lists_new();
    suspects->rounding = rounding_new();
    rounding_start(suspects->rounding, sequence->header);
    enum stage steps[STAGE_COUNT];
    size_t step_count = settings_steps(claim, steps);
    bool truncates = false;
    add(suspects, MISTAKE_NONE, STAGE_COUNT);
    for (size_t i = 0; i < step_count; i++) {
        const struct stage_info *info = stage_info(steps[i]);
        if (info->place == PLACE_LISTED)
            suspects->listed[suspects->listed_count++] = steps[i];
        if (info->place == PLACE_LISTED || steps[i] == STAGE_NO_REPEAT_NGRAM)
            add_ignored(suspects, steps[i]);
        if (info->effect == KEEPS_PREFIX)
            add_truncation_mistakes(suspects, steps[i]);
        if (steps[i] == STAGE_PENALTIES)
            add_penalty_mistakes(suspects);
        truncates |= info->effect == KEEPS_PREFIX;
    }
    if (sequence->context.prompt->count && settings_use_history(claim))
        add(suspects, MISTAKE_NO_PROMPT, STAGE_COUNT);
    double temperature = claim->value[PARAM_TEMP];
    if (temperature > 0 && temperature != 1) {
        add_changed(suspects, MISTAKE_TEMP_TWICE, PARAM_TEMP, temperature * temperature);
        add_changed(suspects, MISTAKE_TEMP_INVERTED, PARAM_TEMP, 1 / temperature);
    }
    /* These two are mistakes of the draw, which processed rows do not show. */
    if (from_tokens && temperature > 0)
        add_changed(suspects, MISTAKE_GREEDY, PARAM_TEMP, 0)[PARAM_DYNATEMP_RANGE] = 0;
    if (from_tokens && temperature > 0 && truncates && claim->value[PARAM_XTC_PROBABILITY] == 0)
        add(suspects, MISTAKE_LEFTOVER, STAGE_COUNT)->variant.own_rules = true;
    add_orders(suspects);
    add_engines(suspects);
    if (!from_tokens)
        add_costing(suspects, MISTAKE_F16, HALF_COST)->variant =
            (struct variant){.own_rules = true, .arithmetic = DTYPE_F16};
    add_costing(suspects, MISTAKE_BF16, from_tokens ? 2 : HALF_COST + 1)->variant =
        (struct variant){.own_rules = true, .arithmetic = DTYPE_BF16};
    return suspects;
}

/* The search. */

/* A suspect is ruled out when another makes the tokens this many times likelier, for each suspect
 * that was tried. A likelihood ratio is an e-value, so the true one is lost in 1 run of so many. */
#define OUTBID_RATIO 1e4

/* In the order of the report, each change to the claim counts as a likelihood ratio of e^3. */
#define COST_NATS 3

/* A suspect is left out if its engine refuses it, or if the rows could never rule it out. */
void suspects_start(struct suspects *suspects) {
    static const struct ids no_prompt;
    if (!suspects)
        return;
    const struct settings *claim = suspects->claim;
    const struct header *header = suspects->sequence->header;
    size_t count = 0;
    for (size_t i = 0; i < suspects->count; i++) {
        struct suspect *suspect = &suspects->at[count];
        struct variant *variant = &suspect->variant;
        struct context context = *sequence_context(suspects->sequence, claim);
        *suspect = suspects->at[i];
        if (suspect->mistake == MISTAKE_NO_PROMPT)
            context.prompt = &no_prompt;
        suspect->settings.seed = 1;
        variant->top_only = settings_are_greedy(claim) && settings_are_greedy(&suspect->settings);
        if (!variant->sampler || !suspect->ruled_out) {
            sampler_free(variant->sampler);
            variant->sampler = sampler_new(&suspect->settings, &context, &failure);
        }
        must(variant->sampler || (i > 0 && !error_is_memory(&failure)));
        if (i > 0 && variant->sampler && header->partial &&
            (variant->own_rules ||
             (header->log_probs && variant->sampler->chain->needs_raw_logits))) {
            sampler_free(variant->sampler);
            continue;
        }
        count += variant->sampler != NULL;
        variant->noise = suspects->noise = noise_given(suspects->at->variant.sampler->chain);
    }
    suspects->count = count;
    suspects->lost_history = false;
}

void suspects_accept(struct suspects *suspects, int32_t token) {
    for (size_t i = 0; suspects && i < suspects->count; i++) {
        struct sample_sampler *sampler = suspects->at[i].variant.sampler;
        if (token == NO_TOKEN)
            suspects->lost_history |= sampler->chain->reads_history;
        else if (!suspects->at[i].ruled_out)
            must(sampler_accept(sampler, token, true, &failure));
    }
}

/* Half precision would excuse many a small mistake, so some row must show that it was used. */
void suspects_add_processed(struct suspects *suspects, struct processed *processed,
                            const struct row *row) {
    if (!suspects || suspects->lost_history)
        return;
    if (suspects->rows++ < CAUSE_ROWS) {
        must(suspects->other || (suspects->other = ranking_new(row->size, NULL, &failure)));
        struct ranking *pair[] = {suspects->workspace->ranking, suspects->other};
        processed_load(processed, pair[1]);
        if (ranking_load(pair[0], row, &failure))
            causes_add_rows(&suspects->row_causes, pair, (bool[]){true, true});
    }
    for (size_t i = 0; i < suspects->count; i++) {
        struct suspect *suspect = &suspects->at[i];
        bool widens_claim = suspect->variant.arithmetic != DTYPE_F32;
        if (suspect->ruled_out || (widens_claim && !suspects->at[0].ruled_out))
            continue;
        struct row_mismatch mismatch =
            processed_compare(processed, suspect->variant, suspects->workspace, row);
        suspect->ruled_out = mismatch.kind > (i == 0 ? MISMATCH_UNKNOWN : MISMATCH_NONE);
        suspect->shows_rounding |=
            mismatch.merged ||
            (processed->count > 2 && processed->precision == suspect->variant.arithmetic);
    }
}

struct token_search {
    const struct row *row;
    double p;
};

static bool find_token(void *context, const struct variant_result *result) {
    struct token_search *search = context;
    int32_t token = search->row->recorded;
    if (ranking_logit(result->kept, token) == -INFINITY && is_tied(result, search->row, token))
        token = ranking_bottom(result->kept).token;
    if (ranking_logit(result->kept, token) > -INFINITY)
        search->p = fmax(ranking_p(result->kept, token), KERNEL_LEAST_WEIGHT);
    return search->p == 0;
}

/* Rounds the logits once more, as dividing them by the temperature in bf16 does. */
static void round_scaled(const struct suspects *suspects, struct ranking *kept) {
    uint32_t count = ranking_gather(kept, RANK_LAST, suspects->scratch);
    double temperature = ranking_temperature(kept);
    for (struct candidate *at = suspects->scratch; at < suspects->scratch + count; at++) {
        uint32_t bits = float_bits((float)fmax(fmin(at->logit / temperature, 1e38), -1e38));
        at->logit = bf16_to_float((uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16));
    }
    ranking_load_list(kept, suspects->scratch, count);
}

/* The draw takes a number from 0 to 1 through probabilities that were not renormalised after the
 * truncations, and gives the last kept token when it runs off the end. */
static void give_leftover(const struct suspects *suspects, struct ranking *kept,
                          const struct sample_sampler *sampler, const struct row *row) {
    struct candidate *list = suspects->scratch, last = ranking_bottom(kept);
    uint32_t count = ranking_gather(kept, RANK_LAST, list);
    double temperature = ranking_temperature(kept);
    size_t edits = 0;
    while (edits < sampler->step_count && stage_info(sampler->steps[edits])->effect == EDITS_LOGITS)
        edits++;
    double log_p = ranking_log_p(kept, last.token), whole_log_p = log_p;
    if (sampler_kept(sampler, suspects->workspace, row, edits, &failure)) {
        ranking_set_temperature(kept, temperature);
        whole_log_p = ranking_log_p(kept, last.token);
    }
    double leftover = fmax(-expm1(whole_log_p - log_p), 0);
    double gain = fmin(log1p(leftover / exp(whole_log_p)), 500);
    for (uint32_t i = 0; i < count; i++)
        list[i].logit += list[i].token == last.token ? (float)(temperature * gain) : 0;
    ranking_load_list(kept, list, count);
    ranking_set_temperature(kept, temperature);
}

/* If only a tie or rounding lets the suspect keep the token, `edge_p` is its probability then. */
static struct scores score_case(const struct suspects *suspects, const struct suspect *suspect,
                                struct sample_sampler *view, const struct row *row,
                                double *edge_p) {
    struct scores scores = {0};
    struct variant variant = suspect->variant;
    struct row rounded = *row;
    if (variant.arithmetic == DTYPE_BF16 &&
        row_convert(suspects->narrow_row, DTYPE_BF16, row, &failure)) {
        rounded.logits = suspects->narrow_row;
        rounded.dtype = DTYPE_BF16;
    }
    variant.sampler = view;
    variant.arithmetic = DTYPE_F32;
    struct ranking *kept = variant_kept(&variant, suspects->workspace, &rounded);
    if (kept && suspect->mistake == MISTAKE_BF16)
        round_scaled(suspects, kept);
    if (kept && suspect->mistake == MISTAKE_LEFTOVER)
        give_leftover(suspects, kept, view, row);
    if (kept)
        scores =
            e_process_scores(&suspect->process, kept, e_process_last_token(kept), row->recorded);
    struct token_search search = {&rounded, 0};
    if (scores.p == 0)
        variant_results(&variant, suspects->workspace, &rounded, find_token, &search);
    *edge_p = fmax(*edge_p, search.p);
    return scores;
}

/* Returns the token's probability. `error` is that of a logit. The tests need exact rows. */
static double weigh_full_row(const struct suspects *suspects, struct suspect *suspect,
                             const struct row *row, double error) {
    struct sample_sampler cases[2];
    struct scores scores[2] = {0};
    double edge_p = 0;
    size_t count = sampler_xtc_cases(suspect->variant.sampler, cases);
    suspect->variant.noise = error;
    for (size_t i = 0; i < count; i++)
        scores[i] = score_case(suspects, suspect, &cases[i], row, &edge_p);
    if (count == 2)
        scores[0] = scores_mixed(scores, suspect->settings.value[PARAM_XTC_PROBABILITY]);
    if (scores->p > 0 && error == 0)
        e_process_add(&suspect->process, scores, NULL, row->recorded);
    suspect->is_rough |= scores->p == 0;
    return scores->p > 0 ? scores->p : edge_p;
}

/* About the probability of a listed token, or that of all the others together. */
static double weigh_list(const struct inspector *inspector) {
    const struct certainty *certainty = &inspector->workspace->certainty;
    struct ranking *kept = inspector_final(inspector);
    if (!kept)
        return 1.0 / (inspector->row->list->count + 1);
    double rest = certainty->level == KEPT_SET_BOUNDED
                      ? fmin((certainty->unlisted_least + certainty->unlisted_most) / 2, 1e9)
                      : 0;
    double listed = 1 / (1 + rest / ranking_weight_to(kept, RANK_LAST));
    if (ranking_logit(kept, inspector->row->recorded) > -INFINITY)
        return listed * fmax(ranking_p(kept, inspector->row->recorded), KERNEL_LEAST_WEIGHT);
    return fmax(1 - listed, listed * ranking_p(kept, ranking_bottom(kept).token));
}

/* As the audit judges the claim. Returns whether the token is possible. */
static bool test_with_allowance(const struct suspects *suspects, struct e_process *process,
                                const struct inspector *inspector) {
    const struct row *row = inspector->row;
    struct finding finding = {0};
    process->tests_xtc = inspector_step_of(inspector, STAGE_XTC) < inspector->sampler->step_count;
    if (row->list
            ? lists_judge(suspects->lists, inspector, process, suspects->noise, &finding)
            : rounding_judge(suspects->rounding, inspector, process, suspects->noise, &finding))
        e_process_add(process, finding.scores.p > 0 ? &finding.scores : NULL,
                      finding.has_outside ? &finding.outside : NULL, row->recorded);
    return !finding.impossible;
}

static void add_token(const struct suspects *suspects, struct suspect *suspect,
                      const struct row *row, double error) {
    struct inspector given = {.workspace = suspects->workspace, .row = row};
    struct inspector inspector = inspector_view(&given, suspect->variant.sampler);
    double p = row->list ? weigh_list(&inspector) : weigh_full_row(suspects, suspect, row, error);
    bool possible = p > 0;
    if (row->list || (error > 0 && !suspect->variant.own_rules))
        possible = test_with_allowance(suspects, &suspect->process, &inspector);
    suspect->log_likelihood += p > 0 ? log(p) : 0;
    suspect->is_rough |= row->list != NULL;
    suspect->shows_rounding = true;
    suspect->ruled_out = !possible || e_process_rejects(&suspect->process);
}

void suspects_add_token(struct suspects *suspects, const struct row *row) {
    if (!suspects || suspects->lost_history || row->recorded == NO_TOKEN)
        return;
    if (suspects->rows++ < CAUSE_ROWS)
        causes_add_token(&suspects->token_causes, row, suspects->workspace->ranking);
    rounding_next_row(suspects->rounding);
    struct saving saving = {.type = row->list ? DTYPE_F32 : row_precision(row)};
    double error = suspects->noise;
    if (saving.type != DTYPE_F32)
        error += saving_error(saving, fmax(fabsf(row_logit(row, (uint32_t)row->recorded)), 1));
    suspects->inexact |= error > 0;
    double best = -INFINITY;
    for (size_t i = 0; i < suspects->count; i++) {
        struct suspect *suspect = &suspects->at[i];
        if (!suspect->ruled_out)
            add_token(suspects, suspect, row, error);
        if (!suspect->ruled_out && !suspect->is_rough)
            best = fmax(best, suspect->log_likelihood);
    }
    double least = best - log(OUTBID_RATIO * (double)suspects->count);
    for (size_t i = suspects->inexact ? 1 : 0; i < suspects->count; i++) {
        struct suspect *suspect = &suspects->at[i];
        if (suspect->ruled_out || suspect->log_likelihood >= least)
            continue;
        suspect->ruled_out = true;
        suspects->outbid |= i == 0;
    }
}

static bool fits(const struct suspect *suspect) {
    return !suspect->ruled_out && suspect->mistake != MISTAKE_NONE &&
           (suspect->variant.arithmetic == DTYPE_F32 || suspect->shows_rounding);
}

static bool comes_before(const struct suspect *a, const struct suspect *b) {
    if (!fits(a) || !fits(b))
        return fits(a);
    /* Likelihoods that only rounding separates count as equal. */
    return a->log_likelihood - b->log_likelihood > COST_NATS * (a->cost - b->cost) + 0.01;
}

/* An insertion sort, which leaves equal suspects in the order of the list. It moves their settings,
 * so their samplers cannot be used again. */
bool suspects_finish(struct suspects *suspects) {
    suspects->claim_fits = !suspects->at[0].ruled_out;
    for (size_t i = 0; i < suspects->count; i++) {
        struct suspect suspect = suspects->at[i];
        size_t place = i;
        for (; place > 0 && comes_before(&suspect, &suspects->at[place - 1]); place--)
            suspects->at[place] = suspects->at[place - 1];
        suspects->at[place] = suspect;
        suspects->fitting += fits(&suspect);
    }
    return suspects->outbid;
}

/* The report. */

/* The text names so many suspects; JSON has them all. */
enum { MOST_SHOWN = 5 };

static bool is_engine(const struct suspect *suspect) {
    return suspect->mistake == MISTAKE_ENGINE || suspect->mistake == MISTAKE_ENGINE_DEFAULTS;
}

static struct phrase description(const struct suspect *suspect) {
    const char *text = mistakes[suspect->mistake].text;
    if (suspect->mistake == MISTAKE_ORDER && suspect->stage != STAGE_COUNT) {
        const struct settings *settings = &suspect->settings;
        size_t place = place_in(settings->order, suspect->stage);
        return phrase_of("another order: %s runs %s %s", stage_name(suspect->stage),
                         suspect->moved_later ? "after" : "before",
                         stage_name(settings->order[suspect->moved_later ? place - 1 : place + 1]));
    }
    if (is_engine(suspect))
        return phrase_of("%s %s", text, suspect->settings.engine->name);
    return phrase_of("%s%s", *text == ' ' ? stage_name(suspect->stage) : "", text);
}

/* Each flag follows a space. Default values are left out, except those of the stage at fault. */
static void write_flags(FILE *out, const struct suspect *suspect, const struct flags *claimed) {
    const struct settings *settings = &suspect->settings;
    struct settings usual;
    engine_preset(settings->engine, &usual);
    if (settings->engine)
        fprintf(out, " --as %s", settings->engine->name);
    for (enum param param = 0; param < PARAM_COUNT; param++) {
        double value = settings->value[param];
        if (param == PARAM_EPS && value == EPS_AUTO && usual.value[param] != value)
            fputs(" --eps auto", out);
        else if (param_is_number(param) &&
                 (value != usual.value[param] ||
                  (settings_given(settings, param) && param_stage(param) == suspect->stage &&
                   suspect->stage != STAGE_COUNT)))
            fprintf(out, " --%s %.10g", param_info(param)->name, value);
    }
    /* No suspect changes the claim's flags that are lists. */
    for (size_t i = 0; i < claimed->count; i++) {
        const struct flag *flag = &claimed->at[i];
        enum param param = param_named(flag->name);
        if (strcmp(flag->name, "ignore-eos") == 0) {
            fputs(" --ignore-eos", out);
        } else if (param != PARAM_COUNT && param_info(param)->adds_up) {
            fprintf(out, " --%s ", flag->name);
            text_shell(out, flag->value);
        }
    }
    enum stage steps[STAGE_COUNT], usual_steps[STAGE_COUNT];
    struct settings reordered = *settings;
    memcpy(reordered.order, usual.order, sizeof usual.order);
    reordered.order_count = usual.order_count;
    size_t count = settings_steps(settings, steps);
    if (count == settings_steps(&reordered, usual_steps) &&
        memcmp(steps, usual_steps, count * sizeof *steps) == 0)
        return;
    const char *joint = "";
    fputs(" --samplers '", out);
    for (size_t i = 0; i < count; i++) {
        if (stage_info(steps[i])->place != PLACE_LISTED)
            continue;
        fprintf(out, "%s%s", joint, stage_name(steps[i]));
        joint = ";";
    }
    fputc('\'', out);
}

/* What write_flags writes, or NULL if no flags can say the mistake. The caller frees it. */
static char *flags_of(const struct suspects *suspects, const struct suspect *suspect) {
    char *text = NULL;
    size_t length;
    if (mistakes[suspect->mistake].needs_words || suspect->variant.quirk)
        return NULL;
    FILE *out = open_memstream(&text, &length);
    if (out)
        write_flags(out, suspect, &suspects->sequence->config.flags);
    must((out && fclose(out) == 0) || fail_memory(&failure));
    return text;
}

/* An engine that agrees with a claim that passed is no mistake. */
static void print_not_ruled_out(const struct suspects *suspects) {
    size_t count = 0;
    for (size_t i = 0; i < suspects->fitting; i++) {
        const struct suspect *suspect = &suspects->at[i];
        if (is_engine(suspect) || suspect->mistake == MISTAKE_F16 ||
            suspect->mistake == MISTAKE_BF16)
            continue;
        if (count++ == 0)
            puts("      These rows would not show the following mistakes:");
        if (count <= MOST_SHOWN)
            printf("        %s\n", description(suspect).text);
    }
    if (count > MOST_SHOWN)
        printf("        and %zu more\n", count - MOST_SHOWN);
    if (count == 0)
        puts("      These rows rule out each usual mistake that is larger than rounding.");
}

/* A constant added to a processed row changes nothing, and a suspect that fits says more than a
 * temperature or a cut does. */
static struct cause simple_cause(const struct suspects *suspects) {
    struct cause cause = suspects->other ? cause_of_rows(&suspects->row_causes)
                                         : cause_of_tokens(&suspects->token_causes);
    bool is_chain = cause.kind == CAUSE_TEMPERATURE || cause.kind == CAUSE_CUT;
    return cause.kind == CAUSE_OFFSET || (is_chain && (suspects->fitting || suspects->claim_fits))
               ? (struct cause){0}
               : cause;
}

void suspects_print(struct page *page, const struct suspects *suspects,
                    const struct evidence *evidence) {
    enum verdict verdict = verdict_of(evidence);
    if (verdict == VERDICT_CANNOT_TELL &&
        (suspects->claim_fits || suspects->fitting == 0 || evidence->unjudged[UNJUDGED_BAD_LIST]))
        return;
    if (suspects->outbid) {
        page_mark(page, true);
        puts("Another chain makes the tokens far likelier than the claimed one does.");
    }
    if (suspects->lost_history)
        puts("      The search stopped at a row with no recorded token, which the history needs.");
    if (verdict == VERDICT_OK) {
        print_not_ruled_out(suspects);
        return;
    }
    page_paragraph(page);
    struct cause cause = simple_cause(suspects);
    if (cause.kind) {
        puts("A simple cause explains it:");
        cause_print(&cause, "the raw row", "the processed row");
        return;
    }
    if (suspects->claim_fits) {
        puts("The claimed chain fits, if ties and rounding are allowed for. Look at the draw, and "
             "at\n"
             "the tokens that were recorded.");
        return;
    }
    if (suspects->fitting == 0)
        printf("None of the %zu usual mistakes fits. There may be two at once, or a flag may have\n"
               "another value.\n",
               suspects->count - 1);
    else if (suspects->fitting == 1)
        printf("Of %zu suspects, one fits:\n", suspects->count - 1);
    else
        printf("Of %zu suspects, %zu fit. The simplest is first; more rows may tell them apart:\n",
               suspects->count - 1, suspects->fitting);
    for (size_t i = 0; i < suspects->fitting && i < MOST_SHOWN; i++) {
        const struct suspect *suspect = &suspects->at[i];
        page_say(page, i ? TONE_PLAIN : TONE_STRONG, "  %s", description(suspect).text);
        char *flags = flags_of(suspects, suspect);
        if (flags)
            printf("\n      flags:%s", flags);
        putchar('\n');
        free(flags);
    }
    if (suspects->fitting > MOST_SHOWN)
        printf("  and %zu more, which --format jsonl lists\n", suspects->fitting - MOST_SHOWN);
}

void suspects_print_json(struct json_writer *json, const struct suspects *suspects) {
    json_object(json, "suspects");
    json_uint(json, "tried", suspects->count - 1);
    json_uint(json, "rows", suspects->rows);
    json_bool(json, "claim_fits", suspects->claim_fits);
    struct cause cause = simple_cause(suspects);
    cause_print_json(json, &cause);
    json_array(json, "fitting");
    for (size_t i = 0; i < suspects->fitting; i++) {
        const struct suspect *suspect = &suspects->at[i];
        json_object(json, NULL);
        json_string(json, "mistake", mistakes[suspect->mistake].key);
        json_string(json, "stage",
                    suspect->stage == STAGE_COUNT ? NULL : stage_name(suspect->stage));
        json_string(json, "text", description(suspect).text);
        char *flags = flags_of(suspects, suspect);
        json_string(json, "flags", flags ? flags + (*flags == ' ') : NULL);
        free(flags);
        json_end(json);
    }
    json_end(json);
    json_end(json);
}
