#include "format/server_answer.h"

#include "base/array.h"
#include "base/checked.h"

#include <stdlib.h>

enum { UNKNOWN_CHOICE = -1 };

static bool add_entries(struct server_answer *answer, const cJSON *list, struct error *error) {
    bool is_map;
    for (const cJSON *item = server_first_entry(list, &is_map); item; item = item->next) {
        struct server_entry entry =
            is_map ? (struct server_entry){.text = item->string,
                                           .log_prob = cJSON_IsNull(item) ? NULL : item}
                   : server_entry(item);
        if (!server_tokens_add(&answer->tokens, entry, error))
            return false;
    }
    return true;
}

static bool add_to_lists(struct server_answer *answer, struct answer_level *level,
                         const cJSON *item, struct error *error) {
    if (!level->lists.count)
        level->is_row = server_is_entry(item);
    if (!level->lists.count || !level->is_row) {
        if (!array_grow(&answer->lists, 1, error))
            return false;
        answer->lists.at[answer->lists.count++].first = answer->tokens.count;
        level->lists.count++;
    }
    bool ok = level->is_row ? server_tokens_add(&answer->tokens, server_entry(item), error)
                            : add_entries(answer, item, error);
    struct index_range *list = &answer->lists.at[answer->lists.count - 1];
    list->count = answer->tokens.count - list->first;
    return ok;
}

/* Item by item, since a list of a whole vocabulary is too large for cJSON. */
static bool read_array(struct server_answer *answer, struct answer_level *level,
                       enum server_key kind, struct error *error) {
    struct index_range *span = kind == KEY_LISTS    ? &level->lists
                               : kind == KEY_CHOSEN ? &level->chosen
                                                    : &level->chosen_values;
    enum json_event event;
    char byte;
    *span = (struct index_range){kind == KEY_LISTS ? answer->lists.count : answer->tokens.count, 0};
    if (!json_walk_next(&answer->walk, &event, error))
        return false;
    while (json_walk_peek(&answer->walk, &byte, error)) {
        if (byte == ']')
            return json_walk_next(&answer->walk, &event, error);
        cJSON *item = json_walk_value(&answer->walk, error);
        bool ok = item != NULL;
        /* Bare numbers under these keys are something else, such as llama-server's "tokens". */
        if (ok && cJSON_IsNumber(item) && kind != KEY_CHOSEN_VALUES) {
            level->shape = kind == KEY_LISTS ? NULL : level->shape;
        } else if (ok && kind == KEY_LISTS) {
            ok = add_to_lists(answer, level, item, error);
        } else if (ok) {
            ok = server_tokens_add(&answer->tokens, server_entry(item), error);
            span->count++;
        }
        cJSON_Delete(item);
        if (!ok)
            return false;
    }
    return false;
}

/* `byte` starts the value. An object or array that may hold rows is walked, not kept. */
static bool is_field(const char *key, char byte) {
    static const char *const whole[] = {"token", "bytes", "error", "finish_reason",
                                        "generation_settings"};
    static const char *const scalars[] = {"index",
                                          "type",
                                          "object",
                                          "message",
                                          "detail",
                                          "stop",
                                          "tokens_predicted",
                                          "completion_tokens",
                                          "output_token_logprobs_length"};
    for (size_t i = 0; i < COUNT_OF(whole); i++)
        if (strcmp(key, whole[i]) == 0)
            return true;
    if (byte == '{' || byte == '[')
        return false;
    for (size_t i = 0; i < COUNT_OF(scalars); i++)
        if (strcmp(key, scalars[i]) == 0)
            return true;
    return server_is_entry_key(key);
}

/* Takes over `value`. Of two members with one key, the first counts. */
static bool add_field(struct answer_level *level, const char *key, cJSON *value,
                      struct error *error) {
    bool known = cJSON_GetObjectItemCaseSensitive(level->fields, key);
    if (!known && (level->fields || (level->fields = cJSON_CreateObject())) &&
        cJSON_AddItemToObject(level->fields, key, value))
        return true;
    cJSON_Delete(value);
    return known || fail_memory(error);
}

static bool on_key(struct server_answer *answer, struct error *error) {
    struct answer_level *level = &answer->levels[answer->walk.depth - 1];
    const struct server_shape *shape;
    char byte;
    if (!json_walk_peek(&answer->walk, &byte, error))
        return false;
    enum server_key kind = byte == '[' ? server_key(answer->walk.key, &shape) : KEY_OTHER;
    if (kind == KEY_LISTS && level->lists.count)
        return true;
    if (kind == KEY_LISTS)
        level->shape = shape;
    if (kind != KEY_OTHER)
        return read_array(answer, level, kind, error);
    if (!is_field(answer->walk.key, byte))
        return true;
    cJSON *value = json_walk_value(&answer->walk, error);
    return value && add_field(level, answer->walk.key, value, error);
}

static void on_open(struct server_answer *answer) {
    unsigned depth = answer->walk.depth - 1;
    struct answer_level *level = &answer->levels[depth];
    cJSON_Delete(level->fields);
    *level = (struct answer_level){.first_row = answer->rows.count};
    if (depth)
        level[-1].children++;
    if (depth && answer->walk.brackets[depth - 1] == '}')
        memcpy(level->key, answer->walk.key, sizeof level->key);
    if (!answer->open && answer->walk.brackets[depth] == '}') {
        answer->open = true;
        answer->root = depth;
    }
}

static bool add_row(struct server_answer *answer, unsigned depth, struct index_range list,
                    size_t chosen, struct error *error) {
    struct server_row row = {answer->levels[depth].shape, list, chosen, UNKNOWN_CHOICE, false};
    for (unsigned i = 0; i <= depth; i++)
        row.verbose |= strcmp(answer->levels[i].key, "__verbose") == 0;
    if (!array_grow(&answer->rows, 1, error))
        return false;
    answer->rows.at[answer->rows.count++] = row;
    return true;
}

/* The object that has the list is the chosen token too, or has it under "token". */
static bool add_single_row(struct server_answer *answer, unsigned depth, struct error *error) {
    const struct answer_level *level = &answer->levels[depth];
    const cJSON *inner = json_get(level->fields, "token");
    struct server_entry entry = server_entry(cJSON_IsObject(inner) ? inner : level->fields);
    struct index_range list =
        level->lists.count ? answer->lists.at[level->lists.first] : (struct index_range){0};
    bool has_value = entry.log_prob || entry.prob;
    bool chosen = (entry.text && (list.count || has_value || inner)) || (entry.id && has_value);
    if (!chosen)
        return !list.count || add_row(answer, depth, list, NO_ENTRY, error);
    return server_tokens_add(&answer->tokens, entry, error) &&
           add_row(answer, depth, list, answer->tokens.count - 1, error);
}

static bool add_parallel_rows(struct server_answer *answer, unsigned depth, struct error *error) {
    const struct answer_level *level = &answer->levels[depth];
    for (size_t i = 0; i < level->lists.count; i++) {
        struct index_range list = answer->lists.at[level->lists.first + i];
        size_t chosen = i < level->chosen.count ? level->chosen.first + i : NO_ENTRY;
        struct server_token *token = chosen == NO_ENTRY ? NULL : &answer->tokens.at[chosen];
        if (token && i < level->chosen_values.count) {
            const struct server_token *value = &answer->tokens.at[level->chosen_values.first + i];
            token->value = value->value;
            token->has_value = value->has_value;
        }
        /* With `echo`, the prompt's first token has neither a list nor a value, and is no row. */
        bool is_row = list.count || (token && (token->has_value || level->shape->omits_zeros));
        if (is_row && !add_row(answer, depth, list, chosen, error))
            return false;
    }
    return true;
}

/* The innermost "index", or place in an array of completions, says whose a row is. */
static void assign_choice(struct server_answer *answer, unsigned depth) {
    const struct answer_level *level = &answer->levels[depth];
    uint64_t index;
    bool has_index = json_whole(json_get(level->fields, "index"), INT32_MAX, &index);
    int first = depth ? server_first_choice(level[-1].key) : -1;
    int64_t place = depth ? (int64_t)level[-1].children - 1 : 0;
    for (size_t i = level->first_row; i < answer->rows.count; i++) {
        struct server_row *row = &answer->rows.at[i];
        if (row->choice != UNKNOWN_CHOICE)
            continue;
        if (has_index && !row->shape->index_is_step)
            row->choice = (int64_t)index;
        else if (first >= 0)
            row->choice = first + place;
        else if (depth == answer->root)
            row->choice = row->shape->cumulative ? place : 0;
    }
}

static bool on_close(struct server_answer *answer, struct error *error) {
    unsigned depth = answer->walk.depth;
    struct answer_level *level = &answer->levels[depth];
    if (level->shape &&
        !(level->is_row || !level->lists.count ? add_single_row(answer, depth, error)
                                               : add_parallel_rows(answer, depth, error)))
        return false;
    assign_choice(answer, depth);
    answer->open &= depth != answer->root;
    if (depth != answer->root + 1 || !level->fields ||
        (strcmp(level->key, "meta_info") != 0 && strcmp(level->key, "response") != 0))
        return true;
    cJSON *fields = level->fields;
    level->fields = NULL;
    return add_field(level - 1, level->key, fields, error);
}

/* Whether no open object still needs the tokens held. */
static bool may_pause(const struct server_answer *answer) {
    for (unsigned i = 0; i < answer->walk.depth; i++)
        if (answer->levels[i].lists.count || answer->levels[i].chosen.count ||
            answer->levels[i].chosen_values.count)
            return false;
    return true;
}

static enum input_status walk_on(struct server_answer *answer, size_t most_tokens,
                                 struct error *error) {
    for (enum json_event event; json_walk_next(&answer->walk, &event, error);) {
        bool was_open = answer->open;
        if (event == JSON_END)
            return INPUT_END;
        if (event == JSON_OPEN)
            on_open(answer);
        else if (was_open && !(event == JSON_KEY ? on_key(answer, error) : on_close(answer, error)))
            break;
        if (was_open &&
            (!answer->open || (answer->tokens.count > most_tokens && may_pause(answer))))
            return INPUT_ROW;
    }
    return INPUT_ERROR;
}

enum input_status server_answer_read(struct server_answer *answer, size_t most_tokens,
                                     struct error *error) {
    answer->rows.count = answer->lists.count = 0;
    answer->tokens.count = answer->tokens.texts.count = 0;
    for (unsigned i = 0; i < answer->walk.depth; i++)
        answer->levels[i].first_row = 0;
    enum input_status status = walk_on(answer, most_tokens, error);
    for (unsigned depth = answer->walk.depth; answer->open && depth--;)
        assign_choice(answer, depth);
    answer->fields =
        answer->open || status == INPUT_ROW ? answer->levels[answer->root].fields : NULL;
    return status;
}

void server_answer_free(struct server_answer *answer) {
    for (size_t i = 0; i < JSON_MAX_DEPTH; i++)
        cJSON_Delete(answer->levels[i].fields);
    server_tokens_free(&answer->tokens);
    free(answer->lists.at);
    free(answer->rows.at);
}
