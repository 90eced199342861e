#include "report/explain.h"

#include <inttypes.h>
#include <math.h>

enum { SHOWN_RUNS = 4 };

static struct phrase stage_label(const struct settings *settings, enum stage stage) {
    enum param param = stage_param(stage);
    if (param == PARAM_COUNT)
        return phrase_of("%s", stage_display_name(settings, stage));
    return phrase_of("%s %.10g%s", stage_name(stage), settings->value[param],
                     stage_is_dynamic(settings, stage) ? ", dynamic" : "");
}

static void print_stages(struct page *page, const struct trace *trace, uint32_t tokens) {
    struct aligned_table table;
    aligned_begin(&table, page, "lrrrrbl", "stage|in|out|entropy|mass left||");
    table.tone = TONE_STRONG;
    aligned_add(&table, "row %" PRIu64, trace->row);
    table.tone = TONE_PLAIN;
    aligned_add(&table, "%u", tokens);
    aligned_add(&table, "%u", trace->candidates);
    aligned_add(&table, "%.2f", trace->entropy);
    aligned_add(&table, "100%%");
    aligned_bar(&table, 1);
    aligned_skip(&table);
    for (size_t i = 0; i < trace->stage_count; i++) {
        const struct stage_trace *stage = &trace->stages[i];
        aligned_add(&table, "%s", stage_label(trace->settings, stage->stage).text);
        aligned_add(&table, "%u", stage->in);
        aligned_add(&table, "%u", stage->out);
        aligned_add(&table, "%.2f", stage->entropy);
        aligned_add(&table, "%s", percent(stage->mass).text);
        aligned_bar(&table, stage->mass);
        if (stage->changed)
            aligned_add(&table, "changed %s", counted(stage->changed, "logit").text);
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
        aligned_add(&table, "%s", limit_phrase(page, stage->dropped.limit).text);
    }
    aligned_end(&table);
    for (size_t i = 0; i < trace->stage_count; i++) {
        const struct stage_trace *stage = &trace->stages[i];
        if (stage->dropped.tied)
            printf("%s cuts through a tie: it keeps %u of %u equal tokens.\n",
                   stage_name(stage->stage), stage->kept.tied,
                   stage->kept.tied + stage->dropped.tied);
        if (stage->eps_tokens)
            printf("--eps cost the nucleus %s, with %s of the mass.\n",
                   counted(stage->eps_tokens, "token").text, percent(stage->eps_mass).text);
    }
}

static struct phrase remarks_on(const struct trace *trace, const struct token_trace *token) {
    struct phrase list = phrase_of("%s%s%s", token->token == trace->drawn.token ? ", drawn" : "",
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

static void print_tokens(struct page *page, const struct trace *trace) {

    double greatest = 0;
    for (size_t i = 0; i < trace->token_count; i++)
        greatest = fmax(greatest, trace->tokens[i].p);
    struct aligned_table table;
    aligned_begin(&table, page, "rlrrrsl", "rank|token|logit|before|after||");
    for (size_t i = 0; i < trace->token_count; i++) {
        const struct token_trace *token = &trace->tokens[i];
        table.tone = tone_of(trace, token);
        aligned_add(&table, "%s", token->rank ? phrase_of("%u", token->rank).text : "-");
        aligned_token(&table, token->token);
        aligned_add(&table, fabsf(token->logit) < 1e6F ? "%.3f" : "%.3e", token->logit);
        aligned_add(&table, "%s", percent(token->raw_p).text);
        aligned_add(&table, "%s",
                    !token->rank ? "-"
                    : token->removal.fate == TOKEN_REMOVED
                        ? removal_name(&token->removal, trace->settings)
                        : percent(token->p).text);
        aligned_bar(&table, greatest > 0 ? token->p / greatest : 0);
        aligned_add(&table, "%s", remarks_on(trace, token).text);
    }
    aligned_end(&table);
}

static void print_obstacle(const struct settings *settings, int32_t token,
                           const struct obstacle *obstacle) {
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
    else if (removal->limit.param != PARAM_COUNT)
        printf("; no value of --%s was found that keeps it.\n",
               param_info(removal->limit.param)->name);
    else if (stage_info(removal->stage)->place != PLACE_LAST)
        puts(", whatever its flag is.");
    else
        puts(", whose cut depends on the tokens before this row.");
}

static void print_asked(struct page *page, const struct trace *trace, bool partial) {
    page_paragraph(page);
    fputs("Token ", stdout);
    page_token(page, trace->asked.token);
    if (trace->obstacles.count == 0)
        printf(" is kept, and has a chance of %s.\n", percent(trace->asked.p).text);
    if (trace->asked.rank == 0 && partial) {
        puts(" is not among those that the row lists, so its fate is unknown.");
        return;
    }
    for (size_t i = 0; i < trace->obstacles.count; i++) {
        fputs(i ? "Then it" : "", stdout);
        print_obstacle(trace->settings, trace->asked.token, &trace->obstacles.at[i]);
    }
}

void trace_print(struct page *page, const struct trace *trace, uint32_t row_size, bool partial) {
    print_stages(page, trace, partial ? trace->candidates : row_size);
    print_cuts(page, trace);
    print_tokens(page, trace);
    if (trace->asked.token != NO_TOKEN)
        print_asked(page, trace, partial);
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

void bad_row_print(struct page *page, const struct bad_row *bad) {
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
