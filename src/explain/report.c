/* Prints the trace of a row, as text or as a line of JSON. */
#include "explain/explain.h"

#include <inttypes.h>

static const struct inspector *const inspector = &explain.inspector;

static struct phrase stage_label(enum stage stage) {
    const struct settings *settings = inspector->settings;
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

static void print_stages(const struct trace *trace) {
    const struct row *row = inspector->row;
    struct aligned_table table;
    aligned_begin(&table, &explain.page, "lrrrrbl", "stage|in|out|entropy|mass left||");
    table.tone = TONE_STRONG;
    aligned_add(&table, "row %" PRIu64, row->number);
    table.tone = TONE_PLAIN;
    aligned_add(&table, "%s",
                row->list && row->size_unknown ? "?" : phrase_of("%u", row->size).text);
    aligned_add(&table, "%s", count_phrase(trace->candidates).text);
    aligned_add(&table, "%s", KNOWN_PHRASE("%.2f", trace->entropy).text);
    aligned_add(&table, "100%%");
    aligned_bar(&table, 1);
    aligned_skip(&table);
    for (size_t i = 0; i < trace->stage_count; i++) {
        const struct stage_trace *stage = &trace->stages[i];
        aligned_add(&table, "%s", stage_label(stage->stage).text);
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

static void print_boundaries(const struct trace *trace) {
    struct aligned_table table;
    aligned_begin(&table, &explain.page, "lllrl", "cut|last kept|first dropped|gap|which needs");
    for (size_t i = 0; i < trace->stage_count; i++) {
        const struct stage_trace *stage = &trace->stages[i];
        if (stage->dropped.token == NO_TOKEN)
            continue;
        aligned_add(&table, "%s", stage_name(stage->stage));
        aligned_token(&table, stage->kept.token);
        aligned_token(&table, stage->dropped.token);
        aligned_add(&table, "%s", stage->dropped.tied ? "tie" : phrase_of("%.3g", stage->gap).text);
        aligned_add(&table, "%s", limit_phrase(stage->dropped.limit).text);
    }
    aligned_end(&table);
    for (size_t i = 0; i < trace->stage_count; i++) {
        const struct stage_trace *stage = &trace->stages[i];
        if (stage->dropped.tied)
            printf("%s cuts through a tie: it keeps %u of %u equal tokens.\n",
                   stage_name(stage->stage), stage->kept.tied,
                   stage->kept.tied + stage->dropped.tied);
        if (stage->boundary_unknown && stage->out.exact)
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

static struct phrase fate_phrase(const struct token_trace *token) {
    const struct removal *removal = &token->removal;
    if (removal->doubt)
        return phrase_of(removal->doubt == DOUBT_STAGE ? "removed" : "?");
    if (removal->fate == TOKEN_KEPT)
        return isnan(token->p) ? phrase_of("kept") : percent(token->p);
    return phrase_of("%s", token->rank ? removal_name(removal, inspector->settings) : "-");
}

static void print_tokens(const struct trace *trace) {
    double greatest = 0;
    for (size_t i = 0; i < trace->token_count; i++)
        greatest = fmax(greatest, trace->tokens[i].p);
    struct aligned_table table;
    aligned_begin(&table, &explain.page, "rlrrrsl", "rank|token|logit|before|after||");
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
        aligned_add(&table, "%s", fate_phrase(token).text);
        aligned_bar(&table, token->p > 0 ? token->p / greatest : 0);
        aligned_add(&table, "%s", remarks_on(trace, token).text);
    }
    aligned_end(&table);
}

static void print_doubts(const struct trace *trace) {
    const char *open = trace->kept_known ? "which token is drawn" : "what the chain keeps";
    page_paragraph(&explain.page);
    if (!row_has_unlisted(inspector->row)) {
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

void trace_print(const struct trace *trace) {
    print_stages(trace);
    print_boundaries(trace);
    print_tokens(trace);
    if (trace->asked.token != NO_TOKEN)
        obstacles_print(&trace->asked);
    if (row_has_unlisted(inspector->row) || !trace->kept_known || !trace->draw_certain)
        print_doubts(trace);
}

static void print_edge(struct json_writer *json, const char *key, const struct edge *edge) {
    json_object(json, key);
    json_token(json, edge->token);
    json_limit(json, edge->limit);
    json_uint(json, "tied", edge->tied);
    bool unknown = edge->limit.param != PARAM_COUNT && isnan(edge->limit.value);
    json_unknown(json, (struct doubtful_key[]){{"flag", unknown}, {"limit", unknown}, {0}});
    json_end(json);
}

static void print_stage(struct json_writer *json, const struct stage_trace *stage) {
    json_object(json, NULL);
    json_string(json, "stage", stage_name(stage->stage));
    json_count(json, "in", stage->in.least, stage->in.exact);
    json_count(json, "out", stage->out.least, stage->out.exact);
    json_measure(json, "mass", stage->mass);
    json_measure(json, "entropy", stage->entropy);
    bool adjusts = stage_info(stage->stage)->effect == EDITS_LOGITS,
         counted = stage->in.exact && stage->out.exact;
    if (adjusts)
        json_count(json, "changed", stage->changed, counted);
    if (stage->dropped.token != NO_TOKEN) {
        print_edge(json, "last_kept", &stage->kept);
        print_edge(json, "first_dropped", &stage->dropped);
        json_measure(json, "gap", stage->gap);
    }
    if (stage->stage == STAGE_TOP_P && inspector->settings->value[PARAM_EPS] != 0) {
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
                                               {"last_kept", stage->boundary_unknown},
                                               {"first_dropped", stage->boundary_unknown},
                                               {"gap", stage->boundary_unknown},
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

void trace_print_json(const struct trace *trace) {
    struct json_writer json = json_begin(stdout, explain.page.texts);
    json_uint(&json, "row", inspector->row->number);
    json_sequence(&json, &explain.cursor.sequence);
    json_count(&json, "candidates", trace->candidates.least, trace->candidates.exact);
    json_measure(&json, "entropy", trace->entropy);
    json_array(&json, "stages");
    for (size_t i = 0; i < trace->stage_count; i++)
        print_stage(&json, &trace->stages[i]);
    json_end(&json);
    json_array(&json, "top");
    for (size_t i = 0; i < trace->token_count; i++)
        print_token(&json, NULL, &trace->tokens[i]);
    json_end(&json);
    print_token(&json, "drawn", &trace->drawn);
    print_token(&json, "recorded", &trace->recorded);
    print_token(&json, "asked", &trace->asked);
    bool hides_obstacles = trace->asked.token != NO_TOKEN && !obstacles_print_json(&json);
    json_bool(&json, "certain", trace->kept_known && trace->draw_certain);
    if (row_has_unlisted(inspector->row))
        json_uint(&json, "listed", trace->candidates.least);
    if (trace->enough)
        json_uint(&json, "enough", trace->enough);
    json_unknown(&json, (struct doubtful_key[]){{"candidates", !trace->candidates.exact},
                                                {"entropy", isnan(trace->entropy)},
                                                {"drawn", !trace->draw_certain},
                                                {"obstacles", hides_obstacles},
                                                {0}});
    json_end(&json);
}
