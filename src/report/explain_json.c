#include "report/explain.h"

#include <stdlib.h>

static void print_cut_edge(struct json_writer *json, const char *key,
                           const struct cut_edge *cut_edge) {
    json_object(json, key);
    json_token(json, cut_edge->token);
    json_limit(json, cut_edge->limit);
    json_uint(json, "tied", cut_edge->tied);
    json_end(json);
}

static void print_stage(struct json_writer *json, const struct settings *settings,
                        const struct stage_trace *stage) {
    json_object(json, NULL);
    json_string(json, "stage", stage_name(stage->stage));
    json_uint(json, "in", stage->in);
    json_uint(json, "out", stage->out);
    json_measure(json, "mass", stage->mass);
    json_measure(json, "entropy", stage->entropy);
    if (stage_is(stage->stage, TRAIT_ADJUSTS))
        json_uint(json, "changed", stage->changed);
    if (stage->dropped.token != NO_TOKEN) {
        print_cut_edge(json, "last_kept", &stage->kept);
        print_cut_edge(json, "first_dropped", &stage->dropped);
        json_measure(json, "gap", stage->gap);
    }
    if (stage_has_eps(settings, stage->stage)) {
        json_uint(json, "eps_tokens", stage->eps_tokens);
        json_measure(json, "eps_mass", stage->eps_mass);
    }
    json_end(json);
}

static void print_token(struct json_writer *json, const char *key,
                        const struct token_trace *token) {
    if (token->token == NO_TOKEN)
        return;
    json_object(json, key);
    json_token(json, token->token);
    if (token->rank)
        json_uint(json, "rank", token->rank);
    else
        json_null(json, "rank");
    json_measure(json, "logit", token->logit);
    json_measure(json, "raw_p", token->raw_p);
    json_measure(json, "p", token->p);
    json_string(json, "removed_by", removal_name(&token->removal, NULL));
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
    json_uint(&json, "candidates", trace->candidates);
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
