#include "format/native_header.h"

#include "base/checked.h"
#include "format/json.h"
#include "report/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static const char *const layouts[] = {"rows", "planes", "top", "top-planes"};

static bool parse_count(const cJSON *json, const char *key, uint64_t *value, struct error *error) {
    const cJSON *item = json_get(json, key);
    return !item || json_whole(item, JSON_MAX_WHOLE, value) ||
           fail(error, "\"%s\" must be a whole number below 2^53", key);
}

static bool parse_ids(const cJSON *json, const char *key, uint32_t vocab_size, struct ids *ids,
                      struct error *error) {
    const cJSON *list = json_get(json, key);
    if (list && !cJSON_IsArray(list))
        return fail(error, "\"%s\" must be an array of ids", key);
    for (const cJSON *item = list ? list->child : NULL; item; item = item->next) {
        uint64_t id;
        if (!json_whole(item, vocab_size - 1, &id))
            return fail(error, "item %zu of \"%s\" is not an id below %u", ids->count, key,
                        vocab_size);
        if (!ids_push(ids, (int32_t)id, error))
            return false;
    }
    return true;
}

static bool parse_args(const cJSON *list, struct header *header, struct error *error) {
    if (!list)
        return true;
    if (!(header->args = calloc((size_t)cJSON_GetArraySize(list) + 1, sizeof *header->args)))
        return fail_memory(error);
    const cJSON *item = list->child;
    for (; item && cJSON_IsString(item); item = item->next)
        if (!(header->args[header->arg_count++] = strdup(item->valuestring)))
            return fail_memory(error);
    return (cJSON_IsArray(list) && !item) || fail(error, "\"args\" must be an array of strings");
}

static bool parse_layout(const cJSON *json, struct header *header, struct error *error) {
    const cJSON *dtype = json_get(json, "dtype"), *layout = json_get(json, "layout");
    const cJSON *tokens = json_get(json, "tokens");
    if (dtype && !(cJSON_IsString(dtype) && dtype_parse(dtype->valuestring, &header->dtype)))
        return fail(error, "\"dtype\" must be \"f32\", \"f16\" or \"bf16\"");
    const char *name = !layout ? "rows" : cJSON_IsString(layout) ? layout->valuestring : "";
    size_t index = 0;
    while (index < COUNT_OF(layouts) && strcmp(name, layouts[index]) != 0)
        index++;
    if (index == COUNT_OF(layouts))
        return fail(error, "\"layout\" must be \"rows\" or \"planes\", or for partial rows \"top\" "
                           "or \"top-planes\"");
    header->planes = index % 2;
    header->top = index / 2;
    header->tokens = cJSON_IsTrue(tokens);
    return !tokens || cJSON_IsBool(tokens) || fail(error, "\"tokens\" must be true or false");
}

static bool parse_real_key(const cJSON *json, const char *key, double *value, struct error *error) {
    const cJSON *item = json_get(json, key);
    *value = item ? cJSON_GetNumberValue(item) : 0;
    return isfinite(*value) || fail(error, "\"%s\" must be a finite number", key);
}

static bool is_true(const cJSON *json, const char *key) {
    return cJSON_IsTrue(json_get(json, key));
}

static bool parse_state(const cJSON *json, struct header *header, struct error *error) {
    struct sampler_state *state = &header->state;
    header->has_state = json != NULL;
    state->history_unknown = is_true(json, "history_unknown");
    state->state_unknown = is_true(json, "state_unknown");
    state->generator_unknown = is_true(json, "generator_unknown");
    return ((!json || cJSON_IsObject(json) || fail(error, "it must be an object")) &&
            parse_count(json, "draws", &state->draws, error) &&
            parse_count(json, "xtc_draws", &state->xtc_draws, error) &&
            parse_count(json, "other_draws", &state->other_draws, error) &&
            parse_real_key(json, "mu", &state->mu, error) &&
            parse_real_key(json, "adaptive_sum", &state->adaptive_sum, error) &&
            parse_real_key(json, "adaptive_weight", &state->adaptive_weight, error) &&
            parse_count(json, "generated", &state->generated, error)) ||
           fail_in(error, "\"sampler_state\"");
}

/* A size that was only a guess gives way to --vocab-size, or to that of the earlier rows. */
static bool parse_size(struct reader *reader, const cJSON *json, struct header *header,
                       struct error *error) {
    uint64_t size = 0;
    uint32_t earlier = reader->header.vocab_size, given = reader->options->vocab_size;
    if (!json_get(json, "vocab_size"))
        return fail(error, "\"vocab_size\" is missing");
    if (!parse_count(json, "vocab_size", &size, error))
        return false;
    if (header->top && is_true(json, "size_unknown")) {
        uint32_t known = given ? given : input_header_of(reader)->vocab_size;
        size = known ? known : size;
        header->size_unknown = !given;
    }
    if (earlier && size != earlier)
        return fail(error, "\"vocab_size\" changes from %u to %" PRIu64, earlier, size);
    header->vocab_size = (uint32_t)size;
    return reader_set_vocab_size(reader, size, error);
}

/* A value that is not a string is ignored, as by a release that did not know the key. */
static bool copy_string(const cJSON *json, const char *key, char **copy, struct error *error) {
    const char *text = cJSON_GetStringValue(json_get(json, key));
    return !text || (*copy = strdup(text)) || fail_memory(error);
}

static bool has_request(const cJSON *json, const char *name) {
    for (const cJSON *item = json_items(json, "requests"); item; item = item->next)
        if (cJSON_IsString(item) && strcmp(item->valuestring, name) == 0)
            return true;
    return false;
}

static bool parse_runner_keys(const cJSON *json, struct header *header, struct error *error) {
    header->takes_back = has_request(json, "back");
    header->takes_prompt = has_request(json, "prompt");
    header->takes_text = has_request(json, "text");
    if (!json_whole(json_get(json, "max_rows"), JSON_MAX_WHOLE, &header->max_rows))
        header->max_rows = 0;
    return copy_string(json, "vocab_path", &header->vocab_path, error);
}

static bool parse_keys(struct reader *reader, const cJSON *json, struct header *header,
                       struct error *error) {
    uint64_t rows = UINT64_MAX;
    if (!parse_layout(json, header, error) || !parse_size(reader, json, header, error) ||
        !parse_count(json, "rows", &rows, error) ||
        !parse_count(json, "first_row", &header->first_row, error) ||
        !parse_count(json, "omitted", &header->omitted, error) ||
        !copy_string(json, "note", &header->note, error) || !parse_runner_keys(json, header, error))
        return false;
    header->rows = (int64_t)rows;
    header->log_probs = is_true(json, "log_probs");
    header->partial = header->top || is_true(json, "partial");
    header->size_unknown |= header->partial && !header->top;
    header->texts = header->top && is_true(json, "texts");
    header->invented_ids = header->top && is_true(json, "invented_ids");
    if (!json_whole(json_get(json, "unreplayable_from"), JSON_MAX_WHOLE,
                    &header->unreplayable_from))
        header->unreplayable_from = 0;
    return copy_string(json, "model", &header->model, error) &&
           copy_string(json, "unreplayable", &header->unreplayable, error) &&
           parse_args(json_get(json, "args"), header, error) &&
           parse_state(json_get(json, "sampler_state"), header, error) &&
           parse_ids(json, "prompt", header->vocab_size, &header->prompt, error) &&
           parse_ids(json, "stop", header->vocab_size, &header->stop, error);
}

/* Moves `*at` past one JSON value, and past the colon or comma after it. */
static cJSON *take_value(const char **at, const char *end) {
    cJSON *value = cJSON_ParseWithLengthOpts(*at, (size_t)(end - *at), at, false);
    while (*at < end && !strchr(":,}", *(*at)++))
        continue;
    return value;
}

static char *without_white_space(const char *at, const char *end) {
    char *text = malloc((size_t)(end - at) + 1), *next = text;
    if (!text)
        return NULL;
    for (bool quoted = false; at < end; at++) {
        quoted ^= *at == '"';
        if (*at == '\\')
            *next++ = *at++;
        if (quoted || (unsigned char)*at > ' ')
            *next++ = *at;
    }
    *next = 0;
    return text;
}

/* Copies the text of `meta` from a valid header. To print cJSON's value would round 64-bit numbers
 * and cut strings at \u0000. */
static bool copy_meta(struct bytes text, struct header *header, struct error *error) {
    const char *at = (const char *)memchr(text.at, '{', text.count) + 1, *value = at;
    const char *end = (const char *)text.at + text.count;
    for (bool found = false; !found;) {
        cJSON *key = take_value(&at, end);
        value = at;
        cJSON *skipped = key ? take_value(&at, end) : NULL;
        found = skipped && strcmp(key->valuestring, "meta") == 0;
        cJSON_Delete(key);
        cJSON_Delete(skipped);
        if (!skipped)
            return fail_memory(error);
    }
    return (header->meta = without_white_space(value, at - 1)) || fail_memory(error);
}

bool native_header_parse(struct reader *reader, struct bytes text, struct header *header,
                         struct error *error) {
    cJSON *json = json_parse(text, error);
    bool ok = json && parse_keys(reader, json, header, error), has_meta = json_get(json, "meta");
    cJSON_Delete(json);
    return ok && (!has_meta || copy_meta(text, header, error));
}

/* Unlike json_string, this keeps bytes that are not UTF-8, which a path or a DRY breaker may hold.
 */
static void print_bytes(struct json_writer *json, const char *key, const char *text) {
    json_raw(json, key, "\"");
    for (; *text; text++)
        fprintf(json->out,
                (unsigned char)*text < ' '      ? "\\u%04x"
                : *text == '"' || *text == '\\' ? "\\%c"
                                                : "%c",
                (unsigned char)*text);
    fputc('"', json->out);
}

static void print_args(struct json_writer *json, const struct header *header) {
    json_array(json, "args");
    for (size_t i = 0; i < header->arg_count; i++)
        print_bytes(json, NULL, header->args[i]);
    json_end(json);
}

/* With 17 digits, a double reads back exactly. */
static void print_state(struct json_writer *json, const struct sampler_state *state) {
    json_object(json, "sampler_state");
    json_uint(json, "draws", state->draws);
    json_uint(json, "xtc_draws", state->xtc_draws);
    if (state->other_draws)
        json_uint(json, "other_draws", state->other_draws);
    json_digits(json, "mu", state->mu, 17);
    json_digits(json, "adaptive_sum", state->adaptive_sum, 17);
    json_digits(json, "adaptive_weight", state->adaptive_weight, 17);
    json_uint(json, "generated", state->generated);
    if (state->history_unknown)
        json_bool(json, "history_unknown", true);
    if (state->state_unknown)
        json_bool(json, "state_unknown", true);
    if (state->generator_unknown)
        json_bool(json, "generator_unknown", true);
    json_end(json);
}

void native_header_print(FILE *out, const struct header *header) {
    struct json_writer members = {.out = out, .depth = 1}, *json = &members;
    json_string(json, "dtype", dtype_name(header->dtype));
    if (header->planes || header->top)
        json_string(json, "layout", layouts[header->planes + 2 * header->top]);
    if (header->tokens)
        json_bool(json, "tokens", true);
    if (header->log_probs)
        json_bool(json, "log_probs", true);
    if (header->partial)
        json_bool(json, "partial", true);
    if (header->top && header->size_unknown)
        json_bool(json, "size_unknown", true);
    if (header->texts)
        json_bool(json, "texts", true);
    if (header->top && header->invented_ids)
        json_bool(json, "invented_ids", true);
    if (header->first_row)
        json_uint(json, "first_row", header->first_row);
    if (header->omitted)
        json_uint(json, "omitted", header->omitted);
    if (header->prompt.count)
        json_ids(json, "prompt", &header->prompt);
    if (header->stop.count)
        json_ids(json, "stop", &header->stop);
    if (header->arg_count)
        print_args(json, header);
    if (header->model)
        print_bytes(json, "model", header->model);
    if (header->unreplayable) {
        json_string(json, "unreplayable", header->unreplayable);
        json_uint(json, "unreplayable_from", header->unreplayable_from);
    }
    if (header->has_state)
        print_state(json, &header->state);
    if (header->note)
        json_string(json, "note", header->note);
    if (header->meta)
        json_raw(json, "meta", header->meta);
}
