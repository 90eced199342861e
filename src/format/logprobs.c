/* The answers of llama-server and OpenAI-style servers, whole or streamed. They nest their rows in
 * many ways, but each is an object with a list "top_logprobs" or "top_probs". */
#include "base/checked.h"
#include "format/json_walk.h"
#include "format/names.h"
#include "format/server_flags.h"
#include "format/server_row.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

/* A partial row does not say how large its vocabulary is; few models have more than this. */
enum { ASSUMED_SIZE = 1 << 18 };

/* An open object or array. */
struct level {
    cJSON *fields; /* those of an object that matter here */
    bool has_list; /* its list is in `row`, or in `maps` */
    bool choices;  /* it is the array of that name */
    uint64_t children;
};

struct logprobs {
    struct json_walk walk;
    struct level levels[JSON_MAX_DEPTH];
    struct server_row row;
    bool pending;     /* the first row, read to learn about the others */
    uint64_t entries; /* since an answer last ended */
    /* The older completions API has a map for each row, and arrays of the chosen tokens. */
    cJSON *maps, *arrays;
    const cJSON *map, *text, *log_prob;
};

/* Past any lines that are comments, in an event stream or elsewhere, or a code block's fence. */
static struct bytes past_remarks(struct bytes bytes) {
    while (bytes.count && *bytes.at && strchr(":#/`\r\n", *bytes.at)) {
        const unsigned char *end = memchr(bytes.at, '\n', bytes.count);
        if (!end)
            break;
        bytes = (struct bytes){end + 1, bytes.count - (size_t)(end + 1 - bytes.at)};
    }
    return bytes;
}

static enum probe probe_logprobs(const struct head *head) {
    static const char *const starts[] = {"{\"", "[{\"", "data:{", "event:"};
    struct bytes bytes = past_remarks(past_mark(head->bytes));
    unsigned char start[8];
    size_t length = 0;
    for (size_t i = 0; i < bytes.count && i < 64; i++) {
        if (!isspace(bytes.at[i]) && (bytes.at[i] < ' ' || (i < 12 && bytes.at[i] > '~')))
            return PROBE_NO;
        if (!isspace(bytes.at[i]) && length < sizeof start)
            start[length++] = bytes.at[i];
    }
    enum probe answer = PROBE_NO;
    for (size_t i = 0; answer == PROBE_NO && i < COUNT_OF(starts); i++)
        answer = probe_magic((struct bytes){start, length}, starts[i]);
    return answer;
}

/* Which of several completions the walk is in; -1 in an event that only repeats earlier rows. */
static int64_t current_choice(const struct logprobs *self) {
    const char *type = cJSON_GetStringValue(json_get(self->levels[0].fields, "type"));
    if (type && strncmp(type, "response.", 9) == 0 &&
        strcmp(type, "response.output_text.delta") != 0)
        return -1;
    for (unsigned depth = self->walk.depth; depth--;) {
        uint64_t index;
        if (json_whole(json_get(self->levels[depth].fields, "index"), INT32_MAX, &index))
            return (int64_t)index;
        if (self->levels[depth].choices)
            return (int64_t)self->levels[depth].children - 1;
    }
    return 0;
}

static bool add_map(struct logprobs *self, cJSON *map, struct error *error) {
    if ((self->maps || (self->maps = cJSON_CreateArray())) && cJSON_AddItemToArray(self->maps, map))
        return true;
    cJSON_Delete(map);
    return fail_memory(error);
}

static bool read_list(struct reader *reader, struct level *level, struct error *error) {
    struct logprobs *self = reader->state;
    int64_t choice = current_choice(self), wanted = reader->options->batch;
    if (choice > 0 && wanted < 0)
        return fail(error,
                    "holds several completions; choose one with --batch 0, --batch 1 and so on");
    if (choice != (wanted < 0 ? 0 : wanted))
        return true;
    enum json_event event;
    char byte;
    server_row_start(&self->row, ++reader->stream->listed_rows);
    level->has_list = true;
    if (!json_walk_next(&self->walk, &event, error))
        return false;
    while (json_walk_peek(&self->walk, &byte, error)) {
        if (byte == ']')
            return json_walk_next(&self->walk, &event, error);
        cJSON *item = json_walk_value(&self->walk, error);
        bool entry = cJSON_IsString(json_get(item, "token"));
        bool ok =
            item && (entry ? server_row_add(&self->row, item, error) : add_map(self, item, error));
        if (entry)
            cJSON_Delete(item);
        if (!ok)
            return false;
    }
    return false;
}

static bool is_wanted(const char *key) {
    static const char *const keys[] = {"id",
                                       "token",
                                       "bytes",
                                       "logprob",
                                       "prob",
                                       "tokens",
                                       "token_logprobs",
                                       "index",
                                       "type",
                                       "error",
                                       "stop",
                                       "tokens_predicted",
                                       "generation_settings"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (strcmp(key, keys[i]) == 0)
            return true;
    return false;
}

static bool on_key(struct reader *reader, struct error *error) {
    struct logprobs *self = reader->state;
    struct level *level = &self->levels[self->walk.depth - 1];
    const char *key = self->walk.key;
    char byte;
    if (!json_walk_peek(&self->walk, &byte, error))
        return false;
    if (byte == '[' && (strcmp(key, "top_logprobs") == 0 || strcmp(key, "top_probs") == 0))
        return read_list(reader, level, error);
    if (!is_wanted(key) || cJSON_GetObjectItemCaseSensitive(level->fields, key))
        return true;
    cJSON *value = json_walk_value(&self->walk, error);
    if (!value)
        return false;
    if ((level->fields || (level->fields = cJSON_CreateObject())) &&
        cJSON_AddItemToObject(level->fields, key, value))
        return true;
    cJSON_Delete(value);
    return fail_memory(error);
}

/* What the server says of its whole answer. */
static bool check_answer(struct reader *reader, const cJSON *fields, struct error *error) {
    struct logprobs *self = reader->state;
    const cJSON *problem = self->walk.depth ? NULL : json_get(fields, "error");
    const char *message =
        cJSON_GetStringValue(cJSON_IsObject(problem) ? json_get(problem, "message") : problem);
    if (message)
        return fail(error, "the server answered with an error: %.300s", message);
    uint64_t predicted;
    if (!cJSON_IsTrue(json_get(fields, "stop")) ||
        !json_whole(json_get(fields, "tokens_predicted"), JSON_MAX_WHOLE, &predicted))
        return true;
    if (self->entries && self->entries < predicted)
        reader_warn(
            reader, WARN_GAP,
            "the server drew %" PRIu64 " tokens but lists %" PRIu64
            ", as it does when one is part of a character; rows after a gap are out of step",
            predicted, self->entries);
    self->entries = 0;
    return true;
}

static bool on_close(struct reader *reader, bool *has_row, struct error *error) {
    struct logprobs *self = reader->state;
    struct level *level = &self->levels[self->walk.depth];
    bool ok = check_answer(reader, level->fields, error);
    if (level->has_list && self->maps) {
        self->arrays = level->fields;
        level->fields = NULL;
        self->map = self->maps->child;
        self->text = json_items(self->arrays, "tokens");
        self->log_prob = json_items(self->arrays, "token_logprobs");
    } else if (ok && level->has_list) {
        if (json_get(level->fields, "token"))
            ok = server_row_choose(&self->row, level->fields, error);
        self->entries += *has_row = self->row.tokens.count;
    }
    cJSON_Delete(level->fields);
    *level = (struct level){0};
    return ok;
}

/* With `echo`, the prompt's first token has null for its map, and makes no row. */
static bool next_map(struct reader *reader, bool *has_row, struct error *error) {
    struct logprobs *self = reader->state;
    const char *chosen = cJSON_GetStringValue(self->text);
    bool ok = true;
    server_row_start(&self->row, ++reader->stream->listed_rows);
    if ((*has_row = cJSON_IsObject(self->map))) {
        for (const cJSON *item = self->map->child; ok && item; item = item->next)
            ok = server_row_add_text(&self->row, item->string, item, false, error);
        ok =
            ok && (!chosen || server_row_add_text(&self->row, chosen, self->log_prob, true, error));
    }
    self->text = self->text ? self->text->next : NULL;
    self->log_prob = self->log_prob ? self->log_prob->next : NULL;
    if (!(self->map = self->map->next)) {
        cJSON_Delete(self->maps);
        cJSON_Delete(self->arrays);
        self->maps = self->arrays = NULL;
    }
    return ok;
}

static void on_open(struct logprobs *self) {
    unsigned depth = self->walk.depth - 1;
    self->levels[depth].choices =
        self->walk.brackets[depth] == ']' && strcmp(self->walk.key, "choices") == 0;
    if (depth)
        self->levels[depth - 1].children++;
}

static enum input_status find_row(struct reader *reader, struct error *error) {
    struct logprobs *self = reader->state;
    reader->row_offset = UINT64_MAX; /* bytes after a row need not belong to the next */
    for (bool has_row = false; !has_row;) {
        enum json_event event;
        bool ok = true;

        if (self->map)
            ok = next_map(reader, &has_row, error);
        else if (!json_walk_next(&self->walk, &event, error))
            ok = false;
        else if (event == JSON_END)
            return INPUT_END;
        else if (event == JSON_OPEN)
            on_open(self);
        else
            ok = event == JSON_KEY ? on_key(reader, error) : on_close(reader, &has_row, error);
        if (!ok)
            return INPUT_ERROR;
    }
    return INPUT_ROW;
}

static uint32_t choose_size(const struct reader *reader, const struct server_row *row) {
    if (reader->options->vocab_size || reader->stream->vocab_size)
        return reader->options->vocab_size ? reader->options->vocab_size
                                           : reader->stream->vocab_size;
    return server_row_whole_size(row) ? server_row_whole_size(row) : ASSUMED_SIZE;
}

static bool open_logprobs(struct reader *reader, struct error *error) {
    struct logprobs *self = reader->state;
    struct stream *stream = reader->stream;
    struct header *header = &reader->header;
    if (!stream->names && !(stream->names = names_new(error)))
        return false;
    self->walk.source = reader->source;
    self->row.names = stream->names;
    enum input_status status = find_row(reader, error);
    if (status == INPUT_END && reader->options->batch > 0)
        return fail(error, "holds no top-logprobs for --batch %" PRId64, reader->options->batch);
    if (status != INPUT_ROW)
        return status == INPUT_END &&
               fail(error,
                    "JSON with no top_logprobs; ask the server for them (n_probs, or logprobs "
                    "and top_logprobs), or pick out arrays of logits: jq -c .KEY FILE | sample");
    self->pending = reader->serial = header->tokens = header->log_probs = true;
    header->vocab = names_vocab(stream->names);
    header->vocab_size = choose_size(reader, &self->row);
    header->size_unknown = !reader->options->vocab_size && !server_row_whole_size(&self->row);
    header->invented_ids = self->row.tokens.count && self->row.tokens.at->invented;
    header->partial = self->row.tokens.count < header->vocab_size;
    if (self->row.after_chain)
        reader_warn(reader, WARN_AFTER_CHAIN,
                    "with post_sampling_probs the rows have been through "
                    "the server's chain already");
    const cJSON *settings = json_get(self->levels[0].fields, "generation_settings");
    return server_flags(settings, header, error) &&
           (!settings || (header->meta = cJSON_PrintUnformatted(settings)) || fail_memory(error));
}

static enum input_status next_logprobs(struct reader *reader, struct slot *slot,
                                       struct error *error) {
    struct logprobs *self = reader->state;
    enum input_status status = self->pending ? INPUT_ROW : find_row(reader, error);
    self->pending = false;
    return status != INPUT_ROW || server_row_fill(&self->row, slot, error) ? status : INPUT_ERROR;
}

static void close_logprobs(struct reader *reader) {
    struct logprobs *self = reader->state;
    for (size_t i = 0; i < JSON_MAX_DEPTH; i++)
        cJSON_Delete(self->levels[i].fields);
    cJSON_Delete(self->maps);
    cJSON_Delete(self->arrays);
    free(self->row.tokens.at);
}

const struct format logprobs_format = {
    .name = "top-logprobs",
    .probe = probe_logprobs,
    .has_batches = true,
    .state_size = sizeof(struct logprobs),
    .open = open_logprobs,
    .next = next_logprobs,
    .close = close_logprobs,
};
