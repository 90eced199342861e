/* The honest readings of a claim. What is known of the engine is applied to the claim itself.
 * What the claim leaves open gives other readings, each with its own audit of all the sequences. */
#include "check/readings.h"
#include "input/engine_facts.h"

/* Changes to settings. */

/* Whether two chains keep the same tokens with the same weights, an engine's own rules apart. */
bool chains_run_alike(const struct settings *a, const struct settings *b) {
    enum stage a_steps[STAGE_COUNT], b_steps[STAGE_COUNT];
    size_t count = settings_steps(a, a_steps), place_in_b[STAGE_COUNT] = {0};
    if (count != settings_steps(b, b_steps))
        return false;
    for (size_t i = 0; i < count; i++)
        place_in_b[b_steps[i]] = i + 1;
    for (size_t i = 0; i < count; i++) {
        for (enum param param = 0; param < PARAM_COUNT; param++)
            if (param_stage(param) == a_steps[i] && a->value[param] != b->value[param])
                return false;
        for (size_t j = 0; j < i; j++)
            if (place_in_b[a_steps[j]] > place_in_b[a_steps[i]] &&
                !stages_commute(a, a_steps[j], a_steps[i]))
                return false;
        if (!place_in_b[a_steps[i]])
            return false;
    }
    return true;
}

/* Fails if the engine refuses one of the settings. Its defaults are not taken, except the window
 * and its way to say that top-k is off. */
static bool take_order(struct settings *settings, const struct engine *engine, uint32_t size) {
    struct settings taken = *settings;
    taken.given &= settings->value[PARAM_TOP_K] > 0 ? UINT64_MAX : ~PARAM_BIT(PARAM_TOP_K);
    if (!engine || !settings_set_engine(&taken, engine, &failure))
        return false;
    for (enum param param = 0; param < PARAM_COUNT; param++)
        if (param != PARAM_REPEAT_LAST_N && param != PARAM_MIN_KEEP &&
            (param != PARAM_TOP_K || taken.value[param] > 0))
            taken.value[param] = settings->value[param];
    if (engine->check && !engine->check(&taken, size, &failure))
        return false;
    taken.given = settings->given;
    *settings = taken;
    return true;
}

/* It goes after the stages that edit logits. */
static void put_temperature_first(struct settings *settings) {
    enum stage *order = settings->order;
    for (size_t i = settings->order_count - 1; i > 0; i--) {
        if (order[i] != STAGE_TEMPERATURE || stage_info(order[i - 1])->effect == EDITS_LOGITS)
            continue;
        order[i] = order[i - 1];
        order[i - 1] = STAGE_TEMPERATURE;
    }
}

/* Turns off what the lists have in them. With the temperature they also have the biases and
 * penalties, which come before it. */
static void leave_to_lists(struct settings *settings, enum lists_kind lists) {
    bool tempered = lists == LISTS_TEMPERED && !settings_are_greedy(settings);
    if (lists != LISTS_TEMPERED && lists != LISTS_PENALISED)
        return;
    for (enum param param = 0; param < PARAM_COUNT; param++) {
        enum stage stage = param_stage(param);
        if (param_is_number(param) && (stage == STAGE_PENALTIES || stage == STAGE_DRY ||
                                       (stage == STAGE_TEMPERATURE && tempered)))
            settings->value[param] = param_info(param)->initial;
    }
    settings->biases.count = 0;
}

/* What the input says of itself. */

static const struct engine *engine_of_server(const char *name) {
    return name ? engine_named(name, &failure) : NULL;
}

static bool names_version(const struct cursor *cursor) {
    const char *name = flags_get(&cursor->options.chain, "as");
    return name ? strchr(name, '@') != NULL
                : cursor->options.input.replay && !lacks_version(cursor);
}

/* The id that pads a batch's prompts on the left: one that starts a sequence twice, or else a stop
 * id that starts one. NO_TOKEN if there is none, or if --skip-padding has said it. */
static int32_t left_padding(const struct cursor *cursor) {
    const struct batch *batch = &cursor->batch;
    int32_t found = NO_TOKEN;
    if (batch->choice.size < 2 || batch->length < batch->steps + 2 || cursor->options.padding >= 0)
        return NO_TOKEN;
    for (size_t i = 0; i < batch->table.count; i += batch->length) {
        const int32_t *ids = batch->table.at + i;
        if (ids[0] == ids[1])
            return ids[0];
        found = id_set_has(&cursor->sequence.config.settings.stop, ids[0]) ? ids[0] : found;
    }
    return found;
}

static bool seed_needs_prompt(const struct readings *readings, const struct settings *settings) {
    return !readings->doubts.has_prompt && settings->engine && settings->engine->counts_prompt &&
           settings_given(settings, PARAM_SEED);
}

/* The list of readings. */

/* Values that are not known give no distribution to test. */
static bool has_failed(const struct reading *reading) {
    const struct evidence *evidence = audit_evidence(reading->audit);
    return reading->kind == READING_UNSAID ? evidence->impossible > 0
                                           : verdict_of(evidence) == VERDICT_FAILED;
}

/* A reading that begins at a later sequence was the same as the claim until then. */
static void seat(struct readings *readings, struct reading *reading,
                 struct sample_sampler *sampler) {
    struct cursor *cursor = readings->cursor;
    sampler_free(reading->inspector.sampler);
    reading->inspector.workspace = cursor_workspace(cursor);
    reading->inspector = inspector_view(&reading->inspector, sampler);
    reading->offered = true;
    reading->was_unfit = false;
    if (reading->audit) {
        audit_start(reading->audit, cursor);
    } else if (!readings->only_claim) {
        reading->audit = audit_new(cursor, &reading->inspector,
                                   readings->infers || reading->kind == READING_UNSAID);
        if (reading != &readings->claim) {
            *audit_evidence(reading->audit) = *audit_evidence(readings->claim.audit);
            audit_evidence(reading->audit)->noise_needed = INFINITY; /* it is not searched for */
        }
    }
    if (reading->audit && readings->tempered)
        inference_use_ratios(audit_inference(reading->audit));
}

/* Where the list has that reading, or else its end. */
static struct reading **link_to(struct readings *readings, const struct reading *wanted) {
    struct reading **link = &readings->claim.next;
    while (*link && ((*link)->kind != wanted->kind || (*link)->engine != wanted->engine))
        link = &(*link)->next;
    return link;
}

/* A reading whose engine refuses the settings is left out. */
static void offer_with(struct readings *readings, struct reading wanted,
                       const struct context *context) {
    struct reading **link = link_to(readings, &wanted);
    if (has_failed(*link ? *link : &readings->claim))
        return;
    struct reading *reading =
        *link ? *link : memcpy(xcalloc(1, sizeof wanted), &wanted, sizeof wanted);
    reading->settings = wanted.settings;
    struct sample_sampler *sampler = sampler_new(&reading->settings, context, &failure);
    must(sampler || !error_is_memory(&failure));
    if (sampler)
        seat(readings, *link = reading, sampler);
    else if (!*link)
        free(reading);
}

/* Engines differ in their draws, and in which earlier tokens they count. */
static bool reads_alike(const struct settings *a, const struct settings *b) {
    return chains_run_alike(a, b) &&
           (a->engine == b->engine || !(settings_given(a, PARAM_SEED) || settings_use_history(a)));
}

/* Unless the claim or an earlier reading that stands as well is the same. */
static void offer(struct readings *readings, enum reading_kind kind, enum standing standing,
                  const struct settings *settings) {
    const struct sequence *sequence = &readings->cursor->sequence;
    const struct settings *claim = &sequence->config.settings;
    struct reading wanted = {kind, kind == READING_TEMPERED ? NULL : settings->engine, standing,
                             .settings = *settings};
    leave_to_lists(&wanted.settings, readings->own_lists);
    /* Our own stages are the faster. */
    if (kind == READING_ORDER && !settings_use_history(settings))
        wanted.settings.engine = NULL;
    if (reads_alike(&wanted.settings, claim))
        return;
    for (const struct reading *other = readings->claim.next; other; other = other->next)
        if (other->offered && other->standing >= standing && !*link_to(readings, &wanted) &&
            reads_alike(&wanted.settings, &other->settings))
            return;
    offer_with(readings, wanted, sequence_context(sequence, claim));
}

static void offer_versions(struct readings *readings, const struct settings *given, bool named) {
    const struct engine *version;
    if (named && !settings_given(given, PARAM_SEED))
        return;
    for (size_t i = 0; (version = engine_other_version(given->engine, i)); i++) {
        struct settings settings = *given;
        if (settings_set_engine(&settings, version, &failure))
            offer(readings, READING_VERSION, named ? STANDING_HINT : STANDING_AS_GOOD, &settings);
    }
}

/* For an answer that shows its server, under a claim that names none. A request leaves the other
 * settings to the server's defaults; typed flags may have left them out by mistake. */
static void offer_server(struct readings *readings, const struct settings *given,
                         const struct engine *server) {
    const struct sequence *sequence = &readings->cursor->sequence;
    const struct engine *version = server;
    for (size_t i = 0; version; version = engine_other_version(server, i++)) {
        struct settings ordered = *given, preset = *given;
        if (!take_order(&ordered, version, sequence->header->vocab_size) ||
            !settings_set_engine(&preset, version, &failure))
            continue;
        offer(readings, READING_VERSION, STANDING_AS_GOOD, &ordered);
        offer(readings, READING_DEFAULTS,
              sequence->from_request ? STANDING_AS_GOOD : STANDING_POSSIBLE, &preset);
    }
}

/* Engines differ in where they put the temperature, and in what their penalties count. Typed flags
 * have our order, unless they describe a server. */
static void offer_orders(struct readings *readings, const struct settings *given) {
    const struct sequence *sequence = &readings->cursor->sequence;
    bool is_open = sequence->from_request || sequence->header->is_answer;
    struct settings settings = *given;
    put_temperature_first(&settings);
    offer(readings, READING_ORDER, is_open ? STANDING_POSSIBLE : STANDING_HINT, &settings);
    for (const struct engine_facts *facts = engine_facts; is_open && facts->name; facts++) {
        settings = *given;
        if (!facts->runs &&
            take_order(&settings, engine_of_server(facts->name), sequence->header->vocab_size))
            offer(readings, READING_ORDER, STANDING_POSSIBLE, &settings);
    }
}

/* A server's command and a model's own files set defaults for these. */
static const enum param open_params[] = {PARAM_TEMP, PARAM_TOP_K, PARAM_TOP_P, PARAM_MIN_P};

static bool is_left_open(const struct settings *settings, enum param param) {
    return !settings_given(settings, param) && settings_allow(settings, param, &failure);
}

static void offer_unsaid(struct readings *readings) {
    const struct sequence *sequence = &readings->cursor->sequence;
    const struct settings *claim = &sequence->config.settings;
    struct settings settings = *claim;
    bool is_open = false;
    for (size_t i = 0; i < COUNT_OF(open_params); i++) {
        enum param param = open_params[i];
        if (is_left_open(claim, param))
            settings.value[param] = param == PARAM_TOP_K ? INT32_MAX : param_info(param)->initial;
        is_open |= is_left_open(claim, param);
    }
    settings.given &= ~PARAM_BIT(PARAM_SEED);
    if (is_open && !settings_are_greedy(&settings))
        offer_with(readings,
                   (struct reading){READING_UNSAID, NULL, STANDING_POSSIBLE, .settings = settings},
                   sequence_context(sequence, claim));
}

static struct ids without_padding(struct ids prompt, int32_t padding) {
    for (; prompt.count && *prompt.at == padding; prompt.count--)
        prompt.at++;
    return prompt;
}

static void offer_padding(struct readings *readings, const struct ids *prompt) {
    const struct sequence *sequence = &readings->cursor->sequence;
    struct context context = sequence->context;
    context.prompt = prompt;
    if (prompt->count != sequence->context.prompt->count &&
        settings_use_history(&sequence->config.settings))
        offer_with(readings,
                   (struct reading){READING_PADDING, NULL, STANDING_AS_GOOD,
                                    .settings = sequence->config.settings},
                   &context);
}

/* transformers leaves the padding out of its repeat penalty. Returns the other way's prompt. */
static struct ids choose_padding(struct cursor *cursor) {
    const struct engine *engine = cursor->sequence.config.settings.engine;
    struct ids padded = *cursor->sequence.context.prompt;
    struct ids bare = without_padding(padded, left_padding(cursor));
    if (!engine || !engine_is(engine, "transformers"))
        return bare;
    cursor->batch.prompt = bare;
    return padded;
}

/* The server is the one that the answer shows, or else the one that --as names. */
static enum lists_kind lists_of(const struct readings *readings) {
    const struct sequence *sequence = &readings->cursor->sequence;
    const struct engine *engine = sequence->config.settings.engine;
    const char *name = sequence->header->server ? sequence->header->server
                       : engine                 ? engine->name
                                                : NULL;
    const struct engine_facts *server = engine_facts_named(name);
    if (readings->lists != LISTS_UNSAID)
        return readings->lists;
    /* The reader marks each list that is after the chain. */
    if (!server || server->logprobs == LOGPROBS_RAW || server->logprobs == LOGPROBS_AFTER_CHAIN)
        return name ? LISTS_RAW : LISTS_UNSAID;
    if (!sequence->header->is_answer)
        return LISTS_UNSAID;
    return server->logprobs == LOGPROBS_AFTER_TEMPERATURE ? LISTS_TEMPERED : LISTS_PENALISED;
}

/* The members of a batch take their numbers in turn from one generator, so they share none. */
static const uint64_t *seed_of(const struct cursor *cursor) {
    const struct sequence *sequence = &cursor->sequence;
    const struct settings *claim = &sequence->config.settings, *own = &sequence->recorded.settings;
    if (cursor->batch.choice.size)
        return &sequence->number;
    if (settings_given(claim, PARAM_SEED))
        return &claim->seed;
    bool has_own = sequence->has_recorded && !cursor->options.input.recorded;
    return has_own && settings_given(own, PARAM_SEED) ? &own->seed : NULL;
}

/* A seed that was sent to a server is for its generator, and not for ours. Of the servers that an
 * answer shows, only llama-server surely draws by it, and its later choices have other seeds. */
static void drop_foreign_seed(struct cursor *cursor, const struct engine *server) {
    struct sequence *sequence = &cursor->sequence;
    struct settings *claim = &sequence->config.settings, taken = *claim;
    bool was_sent = sequence->from_request && !flags_get(&cursor->options.chain, "seed");
    if (!settings_given(claim, PARAM_SEED) || claim->engine || !(server || was_sent))
        return;
    if (server && engine_is(server, "llama.cpp") && !sequence->header->member &&
        claim->seed <= server->max_seed && !settings_given(claim, PARAM_SAMPLERS) &&
        take_order(&taken, server, sequence->header->vocab_size))
        return;
    claim->given &= ~PARAM_BIT(PARAM_SEED);
    if (!sequence->number)
        report_note("the request's seed is not tested: --as names the server whose draw it is");
}

/* A missing prompt or sign spoils only some rows, and those are left out. */
static void note_lack(struct readings *readings) {
    struct sequence *sequence = &readings->cursor->sequence;
    const struct settings *claim = &sequence->config.settings;
    struct context context = *sequence_context(sequence, claim);
    context.lacks &= LACKS_TEXTS | LACKS_STATE;
    if (!readings->lack && !context_suffices(&context, claim, &failure))
        report_warning("%s", readings->lack = xprintf("%s", failure.text));
    sequence->context.lacks = sequence->resumed.lacks = 0;
}

void readings_start(struct readings *readings) {
    struct cursor *cursor = readings->cursor;
    struct sequence *sequence = &cursor->sequence;
    const struct header *header = sequence->header;
    struct settings *claim = &sequence->config.settings;
    const struct engine *server = engine_of_server(header->server);
    if (!readings->sharing)
        readings->sharing = sharing_new();
    note_lack(readings);
    sharing_start(readings->sharing, seed_of(cursor));
    drop_foreign_seed(cursor, server);

    enum lists_kind lists = lists_of(readings);
    struct settings given = *claim;
    struct ids other_prompt = choose_padding(cursor);
    bool replays = cursor->options.input.replay && !sequence->unfit;
    bool lacks_order = !replays && !given.engine && !settings_given(&given, PARAM_SAMPLERS) &&
                       (server || !settings_given(&given, PARAM_SEED));
    bool takes_server = lacks_order && take_order(claim, server, header->vocab_size);
    readings->own_lists = lists;
    readings->tempered |= lists == LISTS_TEMPERED;
    readings->doubts = doubts_of(cursor);
    leave_to_lists(claim, lists);
    for (struct reading *reading = &readings->claim; reading; reading = reading->next)
        reading->offered = false;
    seat(readings, &readings->claim, cursor_sampler(cursor, claim));
    if (readings->only_claim)
        return;

    if (given.engine)
        offer_versions(readings, &given, names_version(cursor));
    if (takes_server)
        offer_server(readings, &given, server);
    else if (lacks_order)
        offer_orders(readings, &given);
    offer_padding(readings, &other_prompt);
    if (lists == LISTS_UNSAID && header->log_probs && (header->partial || header->is_answer)) {
        leave_to_lists(&given, LISTS_TEMPERED);
        offer(readings, READING_TEMPERED, STANDING_POSSIBLE, &given);
    }
    if (lists == LISTS_TEMPERED && readings->lists == LISTS_UNSAID) {
        take_order(&given, claim->engine, header->vocab_size);
        offer_with(readings,
                   (struct reading){READING_RAW, NULL, STANDING_POSSIBLE, .settings = given},
                   sequence_context(sequence, claim));
    }
    if (!replays && (sequence->only_request || (sequence->unfit && header->is_answer)))
        offer_unsaid(readings);
    const struct chain *chain = readings->claim.inspector.sampler->chain;
    if (!header->is_answer &&
        (chain->reads_history || chain->learner || seed_needs_prompt(readings, claim)))
        offer_with(readings,
                   (struct reading){READING_HISTORY, NULL, STANDING_POSSIBLE, .settings = *claim},
                   sequence_context(sequence, claim));
    for (struct reading *reading = readings->claim.next; reading; reading = reading->next)
        if (!reading->offered && !has_failed(reading))
            seat(readings, reading, cursor_sampler(cursor, claim));
}

/* The rows. */

static bool is_running(const struct reading *reading) {
    return reading->kind == READING_CLAIM || (reading->offered && !has_failed(reading));
}

bool readings_are_open(const struct readings *readings) {
    const struct reading *reading = readings->claim.next;
    while (reading && !is_running(reading))
        reading = reading->next;
    return reading;
}

bool readings_are_sequential(const struct readings *readings) {
    const struct reading *reading = &readings->claim;
    while (reading && !(is_running(reading) && reading->inspector.sampler->chain->sequential))
        reading = reading->next;
    return reading;
}

/* A server surely had a prompt, and a token for every row. Other rows may have had neither. */
static enum doubt doubt_of(const struct readings *readings, struct reading *reading,
                           const struct row *row) {
    const struct cursor *cursor = readings->cursor;
    const struct doubts *doubts = &readings->doubts;
    const struct header *header = doubts->header;
    const struct chain *chain = reading->inspector.sampler->chain;
    struct evidence *evidence = audit_evidence(reading->audit);
    bool heeds_history = header->is_answer || reading->kind == READING_HISTORY;
    bool lacks_signs = chain->needs_raw_logits && header->log_probs; /* no prompt would help */
    enum doubt doubt = DOUBT_NOTHING;
    if (readings->own_lists == LISTS_CHAINED)
        doubt = DOUBT_AFTER_CHAIN;
    else if (header->unreplayable && !cursor->options.input.recorded &&
             (cursor->sequence.unfit || row_position(row) >= header->unreplayable_from))
        doubt = DOUBT_UNREPLAYABLE;
    else if (heeds_history && !lacks_signs &&
             (doubts_reach(doubts, chain) || (chain->learner && reading->was_unfit)))
        doubt = doubts->lost;
    reading->was_unfit |= reading->is_unfit = doubt != DOUBT_NOTHING;
    evidence->seed_lost = doubts->lost == DOUBT_GAP ||
                          (reading->was_unfit && chain->settings->engine) ||
                          (heeds_history && seed_needs_prompt(readings, chain->settings));
    return doubt;
}

/* Without `removal`, the row is only passed. */
static enum judgement add_to_reading(struct readings *readings, struct reading *reading,
                                     const struct row *row, struct removal *removal,
                                     bool unscored) {
    struct choice unused;
    if (!is_running(reading))
        return ROW_UNJUDGED;
    struct evidence *evidence = audit_evidence(reading->audit);
    enum doubt doubt = doubt_of(readings, reading, row);
    reading->inspector.row = row;
    evidence->unscored = unscored;
    if (removal && (!doubt || row->recorded == NO_TOKEN))
        return audit_row(reading->audit, removal);
    if (!inspector_next(&reading->inspector, false, &unused))
        return ROW_BAD;
    reading->unfit[doubt] += removal != NULL;
    evidence->unjudged[UNJUDGED_UNFIT] += removal != NULL;
    return ROW_UNJUDGED;
}

/* The claim comes last, so that `failure` is its own. */
static enum judgement add_row(struct readings *readings, const struct row *row,
                              struct removal *removal, bool unscored) {
    struct removal others;
    for (struct reading *reading = readings->claim.next; reading; reading = reading->next)
        add_to_reading(readings, reading, row, removal ? &others : NULL, unscored);
    return add_to_reading(readings, &readings->claim, row, removal, unscored);
}

bool readings_pass(struct readings *readings, const struct row *row) {
    doubts_enter_row(&readings->doubts, row);
    bool good = add_row(readings, row, NULL, true) != ROW_BAD;
    doubts_leave_row(&readings->doubts, row);
    return good;
}

enum judgement readings_add(struct readings *readings, const struct row *row,
                            struct removal *removal) {
    bool repeats = sharing_repeats(readings->sharing, row);
    removal->fate = TOKEN_KEPT;
    doubts_enter_row(&readings->doubts, row);
    readings->claim.inspector.row = row;
    bool hides =
        doubts_hide_token(&readings->doubts, &readings->endings, &readings->claim.inspector);
    enum judgement judgement = add_row(readings, row, removal, repeats || hides);
    doubts_leave_row(&readings->doubts, row);
    bool judged = judgement == ROW_JUDGED;
    sharing_add(readings->sharing, row->recorded,
                judged && !hides ? &audit_evidence(readings->claim.audit)->last : NULL);
    readings->shared_rows += repeats && judged;
    return judgement;
}

void readings_end(struct readings *readings) {
    const struct cursor *cursor = readings->cursor;
    const struct engine_facts *server = engine_facts_named(cursor->sequence.header->server);
    bool read_whole = cursor->input_ended && !cursor->options.rows.text;
    readings->endings.any |= cursor->sequence.header->stopped;
    if (!cursor->options.input.recorded)
        readings->misspelled |= (server && server->hides_token) ||
                                (read_whole && !doubts_spell_text(&readings->doubts));
}

/* The choice. */

/* No cut changes the odds between the leading tokens, so those still show the temperature. */
static bool fits_at_end(const struct reading *reading) {
    const struct settings *settings = &reading->settings;
    return is_running(reading) && audit_finish(reading->audit) &&
           (reading->kind != READING_UNSAID || !settings_given(settings, PARAM_TEMP) ||
            inference_allows(audit_inference(reading->audit), settings->value[PARAM_TEMP]));
}

/* One that could judge nothing has explained nothing, so it comes after any that passes. */
const struct reading *readings_find(const struct readings *readings) {
    const struct reading *best = NULL;
    int best_merit = -1;
    for (const struct reading *reading = readings->claim.next; reading; reading = reading->next) {
        if (!fits_at_end(reading))
            continue;
        bool passes = verdict_of(audit_evidence(reading->audit)) == VERDICT_OK;
        int merit = reading->standing == STANDING_HINT ? passes - 1
                    : passes                           ? 1 + (int)reading->standing
                                                       : 1;
        if (merit > best_merit) {
            best = reading;
            best_merit = merit;
        }
    }
    return best;
}

struct reason reading_reason(const struct reading *reading) {
    static char text[160], remedy[160];
    const char *name = reading->engine ? reading->engine->name : NULL;
    bool hides_penalty = name && reading->inspector.sampler->chain->needs_raw_logits &&
                         !settings_given(&reading->settings, PARAM_REPEAT_PENALTY);
    if (reading->kind == READING_HISTORY)
        return doubt_reasons[reading->unfit[DOUBT_UNRECORDED] ? DOUBT_UNRECORDED : DOUBT_PROMPT];
    if (reading->kind == READING_TEMPERED)
        return (struct reason){"lists_after_temperature",
                               "the temperature and the penalties are already in the lists",
                               "--lists temperature if they are, or --lists raw if they are not"};
    if (reading->kind == READING_RAW)
        return (struct reason){"lists_raw", "the server was told to give the model's own values",
                               "--lists raw if it was, or --lists temperature if it was not"};
    if (reading->kind == READING_UNSAID) {
        int length =
            snprintf(remedy, sizeof remedy, "give the server's settings to --config, or add");
        for (size_t i = 0; i < COUNT_OF(open_params); i++)
            if (is_left_open(&reading->settings, open_params[i]))
                length += snprintf(remedy + length, sizeof remedy - (size_t)length, " --%s",
                                   param_info(open_params[i])->name);
        return (struct reason){"server_defaults",
                               "the server has its own values for settings that are not given",
                               remedy};
    }
    if (reading->kind == READING_PADDING)
        return (struct reason){"padding", "the padding before the prompts counts the other way",
                               "give the padding's id to --skip-padding"};
    if (!name)
        return (struct reason){"order", "the temperature runs before the truncations",
                               "name the engine with --as, or its order with --samplers"};
    if (hides_penalty) {
        snprintf(text, sizeof text, "the engine is %s, whose default repeat penalty is %g", name,
                 reading->settings.value[PARAM_REPEAT_PENALTY]);
        return (struct reason){"defaults", text,
                               "send a repeat_penalty of 1, or name the version with --as"};
    }
    bool defaults = reading->kind == READING_DEFAULTS, order = reading->kind == READING_ORDER;
    snprintf(text, sizeof text, "the engine has the %s of %s",
             defaults ? "defaults"
             : order  ? "order"
                      : "sampler",
             name);
    snprintf(remedy, sizeof remedy, "give --as %s, or the engine that it is", name);
    return (struct reason){defaults ? "defaults" : order ? "order" : "version", text, remedy};
}
