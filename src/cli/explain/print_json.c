/* A story for programs. */
#include "cli/explain/story.h"

static void print_brink(struct json_line *line, const char *key, const struct brink *brink) {
    line_object(line, key);
    line_token(line, brink->token);
    line_limit(line, brink->limit);
    line_count(line, "tied", brink->tied);
    line_end(line);
}

static void print_stage(struct json_line *line, const struct settings *settings,
                        const struct stage_story *stage) {
    line_object(line, NULL);
    line_string(line, "stage", stage_name(stage->stage));
    line_count(line, "in", stage->in);
    line_count(line, "out", stage->out);
    line_real(line, "mass", stage->mass);
    line_real(line, "entropy", stage->entropy);
    if (stage->stage <= STAGE_DRY)
        line_count(line, "changed", stage->changed);
    if (stage->dropped.token != NO_TOKEN) {
        print_brink(line, "last_kept", &stage->kept);
        print_brink(line, "first_dropped", &stage->dropped);
        line_real(line, "gap", stage->gap);
    }
    if (stage->stage == STAGE_TOP_P && settings->value[PARAM_EPS] != 0) {
        line_count(line, "eps_tokens", stage->eps_tokens);
        line_real(line, "eps_mass", stage->eps_mass);
    }
    line_end(line);
}

static void print_token(struct json_line *line, const char *key, const struct token_story *token) {
    if (token->token == NO_TOKEN)
        return;
    line_object(line, key);
    line_token(line, token->token);
    if (token->rank)
        line_count(line, "rank", token->rank);
    else
        line_null(line, "rank");
    line_real(line, "logit", token->logit);
    line_real(line, "raw_p", token->raw_p);
    line_real(line, "p", token->p);
    line_string(line, "removed_by", token->removed_by);
    line_end(line);
}

static void print_obstacles(struct json_line *line, const struct story *story) {
    line_array(line, "obstacles");
    for (size_t i = 0; i < story->obstacle_count; i++) {
        const struct obstacle *obstacle = &story->obstacles[i];
        line_object(line, NULL);
        line_string(line, "stage", removal_name(&obstacle->removal));
        line_limit(line, obstacle->removal.limit);
        line_real(line, "value", obstacle->cure);
        line_bool(line, "tied", obstacle->removal.tied);
        line_end(line);
    }
    line_end(line);
}

void story_print_json(const struct inquiry *inquiry, const struct story *story) {
    struct json_line line = line_begin(inquiry->session.vocab);
    line_count(&line, "row", story->row);
    line_count(&line, "candidates", story->candidates);
    line_real(&line, "entropy", story->entropy);
    line_array(&line, "stages");
    for (size_t i = 0; i < story->stage_count; i++)
        print_stage(&line, &inquiry->session.recipe.settings, &story->stages[i]);
    line_end(&line);
    line_array(&line, "top");
    for (size_t i = 0; i < story->token_count; i++)
        print_token(&line, NULL, &story->tokens[i]);
    line_end(&line);
    print_token(&line, "drawn", &story->drawn);
    print_token(&line, "recorded", &story->recorded);
    print_token(&line, "asked", &story->asked);
    if (story->asked.token != NO_TOKEN)
        print_obstacles(&line, story);
    line_end(&line);
}
