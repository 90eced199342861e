#include "report/explain.h"

#include <stdlib.h>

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

void trace_print_json(const struct pieces *texts, const struct trace *trace) {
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

void bad_row_print_json(const struct bad_row *bad, const char *error) {
    static const char *const keys[KIND_COUNT] = {"nan", "plus_inf", "minus_inf", "finite"};
    struct json_writer json = json_begin(stdout, NULL);
    json_uint(&json, "row", bad->row);
    json_string(&json, "error", error);
    for (enum logit_kind kind = 0; kind < KIND_COUNT; kind++)
        print_runs(&json, keys[kind], &bad->kinds[kind]);
    json_end(&json);
}
