/* sample explain: shows what each stage does to a row. */
#include "explain/explain.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static enum logit_kind kind_of(float logit) {
    if (isinf(logit))
        return logit > 0 ? KIND_PLUS_INF : KIND_MINUS_INF;
    return isnan(logit) ? KIND_NAN : KIND_FINITE;
}

/* A partial row has no such ranges. */
static struct bad_row bad_row_of(const struct row *row) {
    struct bad_row bad = {.row = row->number};
    if (row->list)
        return bad;
    enum logit_kind previous = KIND_COUNT;
    for (int32_t token = 0; token < (int32_t)row->size; token++) {
        enum logit_kind kind = kind_of(row_logit(row, (uint32_t)token));
        struct id_runs *runs = &bad.kinds[kind];
        runs->tokens++;
        if (kind != previous && runs->count++ < LISTED_RUNS)
            runs->first[runs->count - 1].first = token;
        if (runs->count <= LISTED_RUNS)
            runs->first[runs->count - 1].last = token;
        previous = kind;
    }
    return bad;
}

enum { SHOWN_RUNS = 4 };

static struct phrase stage_label(const struct settings *settings, enum stage stage) {
    enum param param = stage_param(stage);
    if (param == PARAM_COUNT)
        return phrase_of("%s", stage_display_name(settings, stage));
    return phrase_of("%s %.10g%s", stage_name(stage), settings->value[param],
                     stage_is_dynamic(settings, stage) ? ", dynamic" : "");
}

static struct phrase count_phrase(struct token_count count) {
    return count.exact || count.least ? phrase_of("%s%u", count.exact ? "" : ">=", count.least)
                                      : phrase_of("?");
}

/* A bound is rounded down. */
static struct phrase mass_phrase(const struct stage_trace *stage) {
    double least = floor(1e4 * stage->least_mass) / 100;
    return isnan(stage->mass) && least > 0 ? phrase_of(">=%.2f%%", least) : percent(stage->mass);
}

static void print_stages(struct page *page, const struct trace *trace, uint32_t tokens) {
    struct aligned_table table;
    aligned_begin(&table, page, "lrrrrbl", "stage|in|out|entropy|mass left||");
    table.tone = TONE_STRONG;
    aligned_add(&table, "row %" PRIu64, trace->row);
    table.tone = TONE_PLAIN;
    aligned_add(&table, "%s", count_phrase((struct token_count){tokens, tokens}).text);
    aligned_add(&table, "%s", count_phrase(trace->candidates).text);
    aligned_add(&table, "%s", KNOWN_PHRASE("%.2f", trace->entropy).text);
    aligned_add(&table, "100%%");
    aligned_bar(&table, 1);
    aligned_skip(&table);
    for (size_t i = 0; i < trace->stage_count; i++) {
        const struct stage_trace *stage = &trace->stages[i];
        aligned_add(&table, "%s", stage_label(trace->settings, stage->stage).text);
        aligned_add(&table, "%s", count_phrase(stage->in).text);
        aligned_add(&table, "%s", count_phrase(stage->out).text);
        aligned_add(&table, "%s", KNOWN_PHRASE("%.2f", stage->entropy).text);
        aligned_add(&table, "%s", mass_phrase(stage).text);
        aligned_bar(&table, fmax(stage->least_mass, 0));
        if (stage->changed)
            aligned_add(&table, "changed %s%s", stage->in.exact ? "" : "at least ",
                        counted(stage->changed, "logit").text);
        else
            aligned_skip(&table);
    }
    aligned_end(&table);
}

static void print_cuts(struct page *page, const struct trace *trace) {
    struct aligned_table table;
    aligned_begin(&table, page, "lllrl", "cut|last kept|first dropped|gap|which needs");
    for (size_t i = 0; i < trace->stage_count; i++) {
        const struct stage_trace *stage = &trace->stages[i];
        if (stage->dropped.token == NO_TOKEN)
            continue;
        aligned_add(&table, "%s", stage_name(stage->stage));
        aligned_token(&table, stage->kept.token);
        aligned_token(&table, stage->dropped.token);
        if (stage->dropped.tied)
            aligned_add(&table, "tie");
        else
            aligned_add(&table, "%.3g", stage->gap);
        aligned_add(&table, "%s", limit_phrase(stage->dropped.limit).text);
    }
    aligned_end(&table);
    for (size_t i = 0; i < trace->stage_count; i++) {
        const struct stage_trace *stage = &trace->stages[i];
        if (stage->dropped.tied)
            printf("%s cuts through a tie: it keeps %u of %u equal tokens.\n",
                   stage_name(stage->stage), stage->kept.tied,
                   stage->kept.tied + stage->dropped.tied);
        if (stage->cut_unknown && stage->out.exact)
            printf("The list is too short to show the first token that %s drops.\n",
                   stage_name(stage->stage));
        if (stage->eps_tokens)
            printf("--eps cost the nucleus %s, with %s of the mass.\n",
                   counted(stage->eps_tokens, "token").text, percent(stage->eps_mass).text);
    }
}

static struct phrase remarks_on(const struct trace *trace, const struct token_trace *token) {
    const char *drawn = trace->draw_certain ? ", drawn" : ", drawn (uncertain)";
    struct phrase list = phrase_of("%s%s%s", token->token == trace->drawn.token ? drawn : "",
                                   token->token == trace->recorded.token ? ", recorded" : "",
                                   token->token == trace->asked.token ? ", --token" : "");
    return *list.text ? phrase_of("<-%s", list.text + 1) : list;
}

static enum tone tone_of(const struct trace *trace, const struct token_trace *token) {
    bool removed = token->removal.fate != TOKEN_KEPT;
    if (token->token == trace->drawn.token)
        return TONE_GOOD;
    if (token->token == trace->recorded.token || token->token == trace->asked.token)
        return removed ? TONE_BAD : TONE_STRONG;
    return removed ? TONE_FAINT : TONE_PLAIN;
}

static struct phrase logit_phrase(const struct token_trace *token) {
    if (isnan(token->logit))
        return phrase_of("not listed");
    return phrase_of(fabsf(token->logit) < 1e6F ? "%.3f" : "%.3e", token->logit);
}

static struct phrase fate_phrase(const struct trace *trace, const struct token_trace *token) {
    const struct removal *removal = &token->removal;
    if (removal->doubt)
        return phrase_of(removal->doubt == DOUBT_STAGE ? "removed" : "?");
    if (removal->fate == TOKEN_KEPT)
        return isnan(token->p) ? phrase_of("kept") : percent(token->p);
    return phrase_of("%s", token->rank ? removal_name(removal, trace->settings) : "-");
}

static void print_tokens(struct page *page, const struct trace *trace) {

    double greatest = 0;
    for (size_t i = 0; i < trace->token_count; i++)
        greatest = fmax(greatest, trace->tokens[i].p);
    struct aligned_table table;
    aligned_begin(&table, page, "rlrrrsl", "rank|token|logit|before|after||");
    for (size_t i = 0; i < trace->token_count; i++) {
        const struct token_trace *token = &trace->tokens[i];
        table.tone = tone_of(trace, token);
        aligned_add(&table, "%s",
                    token->rank       ? phrase_of("%u", token->rank).text
                    : token->unlisted ? "?"
                                      : "-");
        aligned_token(&table, token->token);
        aligned_add(&table, "%s", logit_phrase(token).text);
        aligned_add(&table, "%s", percent(token->raw_p).text);
        aligned_add(&table, "%s", fate_phrase(trace, token).text);
        aligned_bar(&table, token->p > 0 ? token->p / greatest : 0);
        aligned_add(&table, "%s", remarks_on(trace, token).text);
    }
    aligned_end(&table);
}

static void print_obstacle(const struct settings *settings, int32_t token,
                           const struct obstacle *obstacle, bool in_doubt) {
    const struct removal *removal = &obstacle->removal;
    if (removal->fate == TOKEN_ABSENT) {
        puts(" has a logit of -inf in the row itself; no flag would keep it.");
        return;
    }
    if (stage_is(removal->stage, TRAIT_MASKS)) {
        printf(" is removed by --%s.\n", masking_flag(settings, removal->stage, token));
        return;
    }
    printf(" is removed by %s%s", stage_name(removal->stage), removal->tied ? ", in a tie" : "");
    if (!isnan(obstacle->keep_threshold))
        printf("; --%s %.15g would keep it.\n", param_info(removal->limit.param)->name,
               obstacle->keep_threshold);
    else if (obstacle->any_temperature)
        puts("; any --temp above 0 would keep it.");
    else if (in_doubt)
        printf("; the list is too short to tell which --%s would keep it.\n",
               param_info(removal->limit.param)->name);
    else if (removal->limit.param != PARAM_COUNT)
        printf("; no value of --%s was found that keeps it.\n",
               param_info(removal->limit.param)->name);
    else if (stage_info(removal->stage)->place != PLACE_LAST)
        puts(", whatever its flag is.");
    else
        puts(", whose cut depends on the tokens before this row.");
}

static void print_asked(struct page *page, const struct trace *trace) {
    const struct obstacles *obstacles = &trace->obstacles;
    const struct token_trace *asked = &trace->asked;
    bool removed = asked->removal.fate == TOKEN_REMOVED;
    page_paragraph(page);
    fputs("Token ", stdout);
    page_token(page, asked->token);
    if (asked->unlisted)
        puts(removed ? " is not listed, and the chain keeps only listed tokens."
                     : " is not listed, so its fate is unknown.");
    else if (obstacles->count == 0 && obstacles->incomplete)
        puts(removed ? " is removed, but the list is too short to tell by which stage."
                     : " may be kept or removed: the list is too short to tell.");
    else if (obstacles->count == 0 && isnan(asked->p))
        puts(" is kept, but the list is too short to tell its chance.");
    else if (obstacles->count == 0)
        printf(" is kept, and has a chance of %s.\n", percent(asked->p).text);
    for (size_t i = 0; i < obstacles->count; i++) {
        const struct obstacle *obstacle = &obstacles->at[i];
        bool in_doubt = obstacles->incomplete && i + 1 == obstacles->count;
        fputs(i ? "Then it" : "", stdout);
        print_obstacle(trace->settings, asked->token, obstacle, in_doubt);
        if (in_doubt && !isnan(obstacle->keep_threshold))
            puts("The list is too short to tell whether the whole chain would then keep it.");
    }
}

static void print_doubts(struct page *page, const struct trace *trace) {
    const char *open = trace->kept_known ? "which token is drawn" : "what the chain keeps";
    page_paragraph(page);
    if (!trace->partial) {
        printf("After an earlier partial row, it is not certain %s.\n", open);
        return;
    }
    printf("The row lists %s", counted(trace->candidates.least, "token").text);
    if (trace->kept_known && trace->draw_certain)
        fputs(", enough to tell what the chain keeps and draws", stdout);
    else
        printf(", and it is not certain %s", open);
    if (trace->enough)
        printf("; %u would have been enough", trace->enough);
    puts(".");
}

/* `row_size` is 0 if it is not known. */
static void trace_print(struct page *page, const struct trace *trace, uint32_t row_size) {
    print_stages(page, trace, row_size);
    print_cuts(page, trace);
    print_tokens(page, trace);
    if (trace->asked.token != NO_TOKEN)
        print_asked(page, trace);
    if (trace->partial || !trace->kept_known || !trace->draw_certain)
        print_doubts(page, trace);
}

static struct phrase runs_phrase(const struct id_runs *runs) {
    struct phrase list = {""};
    for (uint32_t i = 0; i < runs->count && i < SHOWN_RUNS; i++) {
        struct id_range run = runs->first[i];
        list = phrase_of("%s%s%d", list.text, i ? "," : "", run.first);
        if (run.last != run.first)
            list = phrase_of("%s-%d", list.text, run.last);
    }
    return runs->count > SHOWN_RUNS ? phrase_of("%s,...", list.text) : list;
}

static void bad_row_print(struct page *page, const struct bad_row *bad) {
    static const char *const names[KIND_COUNT] = {"NaN", "+inf", "-inf", "finite"};
    page_paragraph(page);
    page_say(page, TONE_BAD, "Row %" PRIu64 " is bad.\n", bad->row);
    struct aligned_table table;
    aligned_begin(&table, page, "lrl", "logits|tokens|ids");
    for (enum logit_kind kind = 0; kind < KIND_COUNT; kind++) {
        if (bad->kinds[kind].tokens == 0)
            continue;
        aligned_add(&table, "%s", names[kind]);
        aligned_add(&table, "%u", bad->kinds[kind].tokens);
        aligned_add(&table, "%s", runs_phrase(&bad->kinds[kind]).text);
    }
    aligned_end(&table);
}

static void print_cut_edge(struct json_writer *json, const char *key,
                           const struct cut_edge *cut_edge) {
    json_object(json, key);
    json_token(json, cut_edge->token);
    json_limit(json, cut_edge->limit);
    json_uint(json, "tied", cut_edge->tied);
    bool unknown = cut_edge->limit.param != PARAM_COUNT && isnan(cut_edge->limit.value);
    json_unknown(json, (struct doubtful_key[]){{"flag", unknown}, {"limit", unknown}, {0}});
    json_end(json);
}

static void print_stage(struct json_writer *json, const struct settings *settings,
                        const struct stage_trace *stage) {
    json_object(json, NULL);
    json_string(json, "stage", stage_name(stage->stage));
    json_count(json, "in", stage->in.least, stage->in.exact);
    json_count(json, "out", stage->out.least, stage->out.exact);
    json_measure(json, "mass", stage->mass);
    json_measure(json, "entropy", stage->entropy);
    bool adjusts = stage_is(stage->stage, TRAIT_ADJUSTS),
         counted = stage->in.exact && stage->out.exact;
    if (adjusts)
        json_count(json, "changed", stage->changed, counted);
    if (stage->dropped.token != NO_TOKEN) {
        print_cut_edge(json, "last_kept", &stage->kept);
        print_cut_edge(json, "first_dropped", &stage->dropped);
        json_measure(json, "gap", stage->gap);
    }
    if (stage_has_eps(settings, stage->stage)) {
        json_count(json, "eps_tokens", stage->eps_tokens, !stage->eps_unknown);
        json_measure(json, "eps_mass", stage->eps_mass);
    }
    if (!stage->out.exact)
        json_uint(json, "out_at_least", stage->out.least);
    if (isnan(stage->mass) && stage->least_mass > 0)
        json_measure(json, "mass_at_least", stage->least_mass);
    json_unknown(json, (struct doubtful_key[]){{"in", !stage->in.exact},
                                               {"out", !stage->out.exact},
                                               {"mass", isnan(stage->mass)},
                                               {"entropy", isnan(stage->entropy)},
                                               {"changed", adjusts && !counted},
                                               {"last_kept", stage->cut_unknown},
                                               {"first_dropped", stage->cut_unknown},
                                               {"gap", stage->cut_unknown},
                                               {"eps_tokens", stage->eps_unknown},
                                               {"eps_mass", isnan(stage->eps_mass)},
                                               {0}});
    json_end(json);
}

static void print_token(struct json_writer *json, const char *key,
                        const struct token_trace *token) {
    if (token->token == NO_TOKEN)
        return;
    json_object(json, key);
    json_token(json, token->token);
    json_count(json, "rank", token->rank, token->rank);
    json_measure(json, "logit", token->logit);
    json_measure(json, "raw_p", token->raw_p);
    json_measure(json, "p", token->p);
    json_string(json, "removed_by",
                token->removal.doubt ? NULL : removal_name(&token->removal, NULL));
    if (token->unlisted)
        json_bool(json, "listed", false);
    json_unknown(json, (struct doubtful_key[]){{"rank", token->unlisted},
                                               {"logit", isnan(token->logit)},
                                               {"raw_p", isnan(token->raw_p)},
                                               {"p", isnan(token->p)},
                                               {"removed_by", token->removal.doubt},
                                               {0}});
    json_end(json);
}

/* A mass close to 1 can have more than 12 digits, and would not keep the token if rounded down. */
static void print_threshold(struct json_writer *json, double value) {
    bool rounds_down = strtod(phrase_of("%.12g", value).text, NULL) < value;
    json_digits(json, "value", value, rounds_down ? 15 : 12);
}

static void print_obstacles(struct json_writer *json, const struct trace *trace) {
    json_array(json, "obstacles");
    for (size_t i = 0; i < trace->obstacles.count; i++) {
        const struct obstacle *obstacle = &trace->obstacles.at[i];
        json_object(json, NULL);
        json_string(json, "stage", removal_name(&obstacle->removal, NULL));
        json_limit(json, obstacle->removal.limit);
        print_threshold(json, obstacle->keep_threshold);
        json_bool(json, "tied", obstacle->removal.tied);
        json_end(json);
    }
    json_end(json);
}

static void trace_print_json(const struct pieces *texts, const struct trace *trace) {
    struct json_writer json = json_begin(stdout, texts);
    json_uint(&json, "row", trace->row);
    json_count(&json, "candidates", trace->candidates.least, trace->candidates.exact);
    json_measure(&json, "entropy", trace->entropy);
    json_array(&json, "stages");
    for (size_t i = 0; i < trace->stage_count; i++)
        print_stage(&json, trace->settings, &trace->stages[i]);
    json_end(&json);
    json_array(&json, "top");
    for (size_t i = 0; i < trace->token_count; i++)
        print_token(&json, NULL, &trace->tokens[i]);
    json_end(&json);
    print_token(&json, "drawn", &trace->drawn);
    print_token(&json, "recorded", &trace->recorded);
    print_token(&json, "asked", &trace->asked);
    if (trace->asked.token != NO_TOKEN)
        print_obstacles(&json, trace);
    json_bool(&json, "certain", trace->kept_known && trace->draw_certain);
    if (trace->partial)
        json_uint(&json, "listed", trace->candidates.least);
    if (trace->enough)
        json_uint(&json, "enough", trace->enough);
    json_unknown(&json, (struct doubtful_key[]){{"candidates", !trace->candidates.exact},
                                                {"entropy", isnan(trace->entropy)},
                                                {"drawn", !trace->draw_certain},
                                                {"obstacles", trace->obstacles.incomplete},
                                                {0}});
    json_end(&json);
}

static void print_runs(struct json_writer *json, const char *key, const struct id_runs *runs) {
    json_object(json, key);
    json_uint(json, "tokens", runs->tokens);
    json_array(json, "runs");
    for (uint32_t i = 0; i < runs->count && i < LISTED_RUNS; i++) {
        json_array(json, NULL);
        json_int(json, NULL, runs->first[i].first);
        json_int(json, NULL, runs->first[i].last);
        json_end(json);
    }
    json_end(json);
    json_end(json);
}

static void bad_row_print_json(const struct bad_row *bad, const char *error) {
    static const char *const keys[KIND_COUNT] = {"nan", "plus_inf", "minus_inf", "finite"};
    struct json_writer json = json_begin(stdout, NULL);
    json_uint(&json, "row", bad->row);
    json_string(&json, "error", error);
    for (enum logit_kind kind = 0; kind < KIND_COUNT; kind++)
        print_runs(&json, keys[kind], &bad->kinds[kind]);
    json_end(&json);
}

/* sample explain: shows what each stage does to a row. */

enum { DEFAULT_LEADING = 8 };

struct explain {
    struct analysis analysis;
    struct tracer tracer;
    bool recorded_removed; /* in some row */
};

static bool explain_row(void *context, const struct row_buffer *buffer, struct error *error) {
    struct explain *explain = context;
    struct analysis *analysis = &explain->analysis;
    struct page *page = &analysis->page;
    struct trace trace;
    if (!trace_row(&explain->tracer, analysis->inspectors, &trace, error)) {
        struct bad_row bad = bad_row_of(&buffer->row);
        if (!row_buffer_intact(buffer, error))
            return false;
        if (analysis->json)
            bad_row_print_json(&bad, error->text);
        else
            bad_row_print(page, &bad);
        return false;
    }
    if (!row_buffer_intact(buffer, error))
        return false;
    explain->recorded_removed |= trace.recorded.removal.fate == TOKEN_REMOVED;
    if (analysis->json)
        trace_print_json(page->texts, &trace);
    else
        trace_print(page, &trace,
                    buffer->row.list && buffer->row.size_unknown ? 0 : buffer->row.size);
    return true;
}

static bool explain_all(struct explain *explain, const struct arguments *arguments,
                        struct error *error) {
    const struct flags *flags = &arguments->flags;
    struct analysis *analysis = &explain->analysis;
    const struct context *context = &analysis->session.context;
    int64_t leading = DEFAULT_LEADING, token = NO_TOKEN;
    if (!flags_integer(flags, "n-probs", 0, MAX_VOCAB_SIZE, &leading, error) ||
        !flags_integer(flags, "token", 0, MAX_VOCAB_SIZE - 1, &token, error) ||
        !analysis_open(analysis, flags, arguments->files.at, arguments->files.count, true, error))
        return false;
    if (analysis->svg || flags_get(flags, "unlikely"))
        return fail(error, "%s needs --transcript", analysis->svg ? "--format svg" : "--unlikely");
    if (token >= context->vocab_size)
        return fail(error, "--token: there is no token %d in a row of %u", (int)token,
                    context->vocab_size);
    return analysis_start(analysis, error) &&
           tracer_init(&explain->tracer, context, (uint32_t)leading, (int32_t)token, error) &&
           analysis_rows(analysis, explain_row, explain, error);
}

static enum status run_explain(const struct arguments *arguments, struct error *error) {
    if (flags_get(&arguments->flags, "transcript"))
        return run_transcript(arguments, error);
    struct explain explain = {.analysis.formats = EXPLAIN_FORMATS};
    bool ok = explain_all(&explain, arguments, error);
    if (explain.recorded_removed)
        analysis_warn_of_prompt(&explain.analysis);
    tracer_free(&explain.tracer);
    return analysis_close(&explain.analysis, ok ? STATUS_OK : STATUS_ERROR, error);
}

static const struct option_info options[] = {
    {"token", 0, "ID", "show which stage removes this token, and what would keep it"},
    {"n-probs", 0, "N", "list the top N tokens (default: 8)"},
    {"transcript", 0, NULL, "print the recorded text, and mark impossible and unlikely tokens"},
    {"unlikely", 0, "P", "with --transcript, mark tokens with p < P (default: 0.001)"},
    {"format", 0, EXPLAIN_FORMATS,
     "the format of the report (default: text); svg draws a transcript"},
    {0},
};

const struct command command_explain = {
    .name = "explain",
    .usage = "[OPTION]... [FILE]...",
    .summary = "show what each stage does to a row, and why a token was drawn",
    .sets = ANALYSIS_OPTIONS,
    .options = options,
    .run = run_explain,
};
