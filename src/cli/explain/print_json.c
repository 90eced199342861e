/* A story for programs. */
#include "cli/explain/story.h"

static void print_brink(struct json_writer *json, const char *key, const struct brink *brink) {
    json_object(json, key);
    json_token(json, brink->token);
    json_limit(json, brink->limit);
    json_uint(json, "tied", brink->tied);
    json_end(json);
}

static void print_stage(struct json_writer *json, const struct settings *settings,
                        const struct stage_story *stage) {
    json_object(json, NULL);
    json_string(json, "stage", stage_name(stage->stage));
    json_uint(json, "in", stage->in);
    json_uint(json, "out", stage->out);
    json_measure(json, "mass", stage->mass);
    json_measure(json, "entropy", stage->entropy);
    if (stage->stage <= STAGE_DRY)
        json_uint(json, "changed", stage->changed);
    if (stage->dropped.token != NO_TOKEN) {
        print_brink(json, "last_kept", &stage->kept);
        print_brink(json, "first_dropped", &stage->dropped);
        json_measure(json, "gap", stage->gap);
    }
    if (stage->stage == STAGE_TOP_P && settings->value[PARAM_EPS] != 0) {
        json_uint(json, "eps_tokens", stage->eps_tokens);
        json_measure(json, "eps_mass", stage->eps_mass);
    }
    json_end(json);
}

static void print_token(struct json_writer *json, const char *key,
                        const struct token_story *token) {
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
    json_string(json, "removed_by", token->removed_by);
    json_end(json);
}

static void print_obstacles(struct json_writer *json, const struct story *story) {
    json_array(json, "obstacles");
    for (size_t i = 0; i < story->obstacle_count; i++) {
        const struct obstacle *obstacle = &story->obstacles[i];
        json_object(json, NULL);
        json_string(json, "stage", removal_name(&obstacle->removal));
        json_limit(json, obstacle->removal.limit);
        json_measure(json, "value", obstacle->cure);
        json_bool(json, "tied", obstacle->removal.tied);
        json_end(json);
    }
    json_end(json);
}

void story_print_json(const struct inquiry *inquiry, const struct story *story) {
    struct json_writer json = json_begin(stdout, inquiry->page.texts);
    json_uint(&json, "row", story->row);
    json_uint(&json, "candidates", story->candidates);
    json_measure(&json, "entropy", story->entropy);
    json_array(&json, "stages");
    for (size_t i = 0; i < story->stage_count; i++)
        print_stage(&json, &inquiry->session.recipe.settings, &story->stages[i]);
    json_end(&json);
    json_array(&json, "top");
    for (size_t i = 0; i < story->token_count; i++)
        print_token(&json, NULL, &story->tokens[i]);
    json_end(&json);
    print_token(&json, "drawn", &story->drawn);
    print_token(&json, "recorded", &story->recorded);
    print_token(&json, "asked", &story->asked);
    if (story->asked.token != NO_TOKEN)
        print_obstacles(&json, story);
    json_end(&json);
}
