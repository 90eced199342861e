/* Reads native dumps. */
#include "input/engine_facts.h"
#include "input/format.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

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
    while (index < COUNT_OF(layout_names) && strcmp(name, layout_names[index]) != 0)
        index++;
    if (index == COUNT_OF(layout_names))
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
    if (!json_get(json, "vocab_size"))
        return fail(error, "\"vocab_size\" is missing");
    if (!parse_count(json, "vocab_size", &size, error))
        return false;
    if (header->top && is_true(json, "size_unknown")) {
        size = reader->options->vocab_size || reader->earlier ? reader_known_size(reader, 0) : size;
        header->size_unknown = !reader->options->vocab_size;
    }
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

static bool parse_answer(const cJSON *answer, struct header *header, struct error *error) {
    const struct engine_facts *server =
        engine_facts_named(cJSON_GetStringValue(json_get(answer, "server")));
    header->is_answer = cJSON_IsObject(answer);
    header->server = server ? server->name : NULL;
    header->stopped = is_true(answer, "stopped");
    return parse_count(answer, "choice", &header->member, error) &&
           copy_string(answer, "text", &header->text, error);
}

static bool parse_runner_keys(const cJSON *json, struct header *header, struct error *error) {
    header->takes_back = has_request(json, "back");
    header->takes_prompt = has_request(json, "prompt");
    header->takes_text = has_request(json, "text");
    header->takes_messages = has_request(json, "messages");
    header->takes_batch = has_request(json, "batch");
    if (!json_whole(json_get(json, "max_rows"), JSON_MAX_WHOLE, &header->max_rows))
        header->max_rows = 0;
    return copy_string(json, "vocab_path", &header->vocab_path, error);
}

static bool parse_row_offset(const cJSON *json, struct header *header, struct error *error) {
    double offset;
    if (!parse_real_key(json, "row_offset", &offset, error))
        return false;
    if (offset != floor(offset) || offset < -(double)header->first_row ||
        offset > (double)JSON_MAX_WHOLE)
        return fail(error, "\"row_offset\" must be a whole number from -\"first_row\" to 2^53");
    header->row_offset = (int64_t)offset;
    return true;
}

static bool parse_keys(struct reader *reader, const cJSON *json, struct header *header,
                       struct error *error) {
    uint64_t rows = UINT64_MAX;
    if (!parse_layout(json, header, error) || !parse_size(reader, json, header, error) ||
        !parse_count(json, "rows", &rows, error) ||
        !parse_count(json, "first_row", &header->first_row, error) ||
        !parse_row_offset(json, header, error) ||
        !parse_count(json, "omitted", &header->omitted, error) ||
        !parse_count(json, "unseen", &header->unseen, error) ||
        !parse_count(json, "missing_rows", &header->missing_rows, error) ||
        !parse_answer(json_get(json, "answer"), header, error) ||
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

static size_t body_bytes(const struct header *part, struct record_start start) {
    size_t id_size = start.flags & RECORD_WHOLE ? 0 : part->planes ? ID_PLANES : sizeof(int32_t);
    return start.count * (dtype_size(part->dtype) + id_size);
}

static enum input_status whole_row_read(struct source *source, const struct header *part,
                                        struct row_buffer *buffer, struct error *error) {
    if (!part->planes)
        return row_buffer_read(buffer, source, part->dtype, part->vocab_size, error);
    size_t width = dtype_size(part->dtype);
    struct bytes planes;
    unsigned char *values = row_buffer_logits(buffer, part->dtype, part->vocab_size, error);
    if (!values)
        return INPUT_ERROR;
    enum input_status status = take_row_bytes(source, part->vocab_size * width, &planes, error);
    if (status == INPUT_ROW)
        planes_join(values, planes.at, part->vocab_size, width);
    return status;
}

/* Moves `masked_by` out of the flags. */
static bool read_head(struct source *source, const struct header *part, struct row_head *head,
                      enum masked_by *masked_by, struct error *error) {
    struct bytes view;
    if (!source_peek(source, sizeof *head, &view, error))
        return false;
    if (view.count < sizeof *head)
        return fail(error, "cut off after %zu of its first %zu bytes", view.count, sizeof *head);
    memcpy(head, view.at, sizeof *head);
    source_take(source, sizeof *head);
    uint32_t flags = head->start.flags;
    head->start.flags %= RECORD_MASKED;
    struct record_start start = head->start;
    if (start.flags > RECORD_WHOLE || flags / RECORD_MASKED > MASKED_BY_BUDGET)
        return fail(error,
                    "its flags, %u, are not known: the file is damaged, or needs a later "
                    "release",
                    flags);
    *masked_by = flags / RECORD_MASKED;
    if (start.flags == RECORD_WHOLE ? start.count != part->vocab_size
                                    : start.count > part->vocab_size)
        return fail(error, "it claims %u logits, but the vocabulary has %u", start.count,
                    part->vocab_size);
    if (!(head->rest_low <= head->rest_high && head->rest_low < INFINITY))
        return fail(error, "%g and %g are not a lower and an upper bound on its unlisted mass",
                    head->rest_low, head->rest_high);
    return !(head->missing_mass < 0 || head->missing_mass > 1) ||
           fail(error, "its missing mass, %g, is not from 0 to 1", head->missing_mass);
}

static bool is_in_rank_order(const struct top_list *list, uint32_t size) {
    const float *logits = list->logits;
    const int32_t *ids = list->ids;
    int wrong =
        !isfinite(logits[0]) || !isfinite(logits[list->count - 1]) || (uint32_t)ids[0] >= size;
    for (uint32_t i = 1; i < list->count; i++)
        wrong |=
            ((uint32_t)ids[i] >= size) |
            !((logits[i - 1] > logits[i]) | ((logits[i - 1] == logits[i]) & (ids[i - 1] < ids[i])));
    return !wrong;
}

/* Whether the list is as listed_fill would leave it. `seen` has a bit for each token, all clear. */
static bool is_tidy(const struct top_list *list, int32_t token, uint32_t size, uint64_t *seen) {
    if (!list->count || list->count == size || !is_in_rank_order(list, size) ||
        (token != NO_TOKEN && (uint32_t)token >= size))
        return false;
    const uint32_t *ids = (const uint32_t *)list->ids;
    uint64_t twice = 0;
    for (uint32_t i = 0; i < list->count; i++) {
        uint64_t bit = UINT64_C(1) << ids[i] % 64;
        twice |= seen[ids[i] / 64] & bit;
        seen[ids[i] / 64] |= bit;
    }
    bool unlisted = token != NO_TOKEN && !(seen[token / 64] >> token % 64 & 1);
    for (uint32_t i = 0; i < list->count; i++)
        seen[ids[i] / 64] = 0;
    return !twice && (isnan(list->recorded_logit) || (unlisted && list->recorded_logit < INFINITY));
}

/* The list and its arrays lie in the buffer's own memory. */
static struct top_list *decode(const struct header *part, const struct row_head *head,
                               const unsigned char *body, struct row_buffer *buffer,
                               struct error *error) {
    size_t count = head->start.count, width = dtype_size(part->dtype);
    struct top_list *list = row_buffer_list_memory(
        buffer, sizeof *list + count * (sizeof(float) + sizeof(int32_t)), error);
    if (!list)
        return NULL;
    float *logits = (float *)(list + 1);
    int32_t *ids = (int32_t *)(logits + count);
    /* Values of two bytes wait where the ids will be. */
    unsigned char *values = part->dtype == DTYPE_F32 ? (void *)logits : (void *)ids;
    if (part->planes)
        planes_join(values, body, count, width);
    else
        memcpy(values, body, count * width);
    for (size_t i = 0; part->dtype != DTYPE_F32 && i < count; i++)
        logits[i] = dtype_load(values, part->dtype, i);
    if (part->planes)
        planes_join_ids(ids, body + count * width, count);
    else
        memcpy(ids, body + count * width, count * sizeof *ids);
    *list = (struct top_list){.count = head->start.count,
                              .ids = ids,
                              .logits = logits,
                              .rest_low = head->rest_low,
                              .rest_high = head->rest_high,
                              .recorded_logit = head->token_logit,
                              .missing_mass = head->missing_mass,
                              .shifted = head->start.flags & RECORD_SHIFTED,
                              .overfull = head->start.flags & RECORD_OVERFULL,
                              .after_chain = head->start.flags & RECORD_AFTER_CHAIN};
    return list;
}

/* Sorts a list that another program wrote, or says what is wrong with it. */
static bool tidy_up(const struct top_list *list, int32_t token, struct row_buffer *buffer,
                    struct error *error) {
    struct row_buffer decoded = {.store = buffer->store};
    buffer->store = NULL;
    bool ok = listed_fill(buffer, list, token, error);
    row_buffer_free(&decoded);
    return ok;
}

static bool cut_off(uint64_t got, size_t count, struct error *error) {
    return fail(error, "cut off after %zu of its %zu bytes", sizeof(struct row_head) + (size_t)got,
                sizeof(struct row_head) + count);
}

static bool read_list(struct source *source, const struct header *part, const struct row_head *head,
                      uint64_t *seen, struct row_buffer *buffer, struct error *error) {
    size_t count = body_bytes(part, head->start);
    struct bytes body;
    if (!source_peek(source, count, &body, error))
        return false;
    if (body.count < count)
        return cut_off(body.count, count, error);
    const struct top_list *list = buffer->row.list = decode(part, head, body.at, buffer, error);
    source_take(source, count);
    if (!list)
        return false;
    bool has_mass = head->missing_mass > 0 || head->rest_high == -INFINITY ||
                    (isnan(head->missing_mass) && head->rest_high == INFINITY);
    if (!(has_mass && is_tidy(list, head->token, part->vocab_size, seen)) &&
        !tidy_up(list, head->token, buffer, error))
        return false;
    if (buffer->row.list)
        buffer->row.dtype = part->dtype;
    return true;
}

/* `*seen` is scratch memory, which starts as NULL and which the caller frees. */
static bool top_row_read(struct source *source, const struct header *part, uint64_t **seen,
                         struct row_buffer *buffer, struct error *error) {
    struct row_head head;
    if (!*seen && !(*seen = calloc(part->vocab_size / 64 + 1, sizeof **seen)))
        return fail_memory(error);
    if (!read_head(source, part, &head, &buffer->row.masked_by, error))
        return false;
    buffer->row.recorded = head.token;
    if (head.start.flags != RECORD_WHOLE)
        return read_list(source, part, &head, *seen, buffer, error);
    enum input_status status = whole_row_read(source, part, buffer, error);
    return status == INPUT_END ? cut_off(0, body_bytes(part, head.start), error)
                               : status == INPUT_ROW;
}

static bool top_row_skip(struct source *source, const struct header *part,
                         enum masked_by *masked_by, struct error *error) {
    struct row_head head;
    uint64_t done;
    if (!read_head(source, part, &head, masked_by, error))
        return false;
    size_t count = body_bytes(part, head.start);
    return source_skip(source, count, &done, error) &&
           (done == count || cut_off(done, count, error));
}

/* Each dump of a server's texts has made up its own ids, so two of them may disagree. */
static bool learn(struct names *names, bool invented_ids, struct text_entry entry,
                  struct piece text, struct error *error) {
    struct vocab *vocab = names_vocab(names);
    int32_t token = (int32_t)entry.token;
    if (entry.kind == ENTRY_OPENER)
        vocab_set_opener(vocab, token);
    if (entry.kind != ENTRY_TEXT)
        return entry.kind == ENTRY_OPENER || vocab_set_opening(vocab, entry.token, text, error);
    if (invented_ids && vocab_has(vocab, token) && !piece_equal(vocab_piece(vocab, token), text))
        return fail(error,
                    "token %d has another text in an earlier dump: the server gave no ids, so "
                    "these dumps cannot be joined; pack the server's answers together",
                    token);
    return names_learn(names, entry.token, text, error);
}

static bool read_entries(struct reader *reader, const struct header *part, struct bytes left,
                         struct error *error) {
    struct names *names = reader->stream->names;
    bool invented_ids = part->invented_ids || (reader->earlier && reader->earlier->invented_ids);
    while (left.count) {
        struct text_entry entry = {0};
        if (left.count >= sizeof entry)
            memcpy(&entry, left.at, sizeof entry);
        size_t size = sizeof entry + entry.length;
        if (size > left.count || entry.kind > ENTRY_OPENER || entry.token >= part->vocab_size)
            return fail(error, "the record of token texts before it is damaged");
        struct piece text = {(const char *)left.at + sizeof entry, entry.length};
        if (names && !learn(names, invented_ids, entry, text, error))
            return false;
        left = (struct bytes){left.at + size, left.count - size};
    }
    return true;
}

/* Takes a record of texts if one comes next, into the stream's texts if it has any. */
static bool texts_read(struct reader *reader, const struct header *part, bool *found,
                       struct error *error) {
    struct record_start start = {0};
    struct bytes view;
    if (!source_peek(reader->source, sizeof start, &view, error))
        return false;
    if (view.count >= sizeof start)
        memcpy(&start, view.at, sizeof start);
    if (!(*found = start.flags == RECORD_TEXTS))
        return true;
    if (!part->texts)
        return fail(error, "token texts come before it, but the header lacks \"texts\":true");
    if (start.count > MAX_HEADER_BYTES)
        return fail(error, "the token texts before it are past the limit of 64 MiB");
    size_t size = sizeof start + start.count;
    if (!source_peek(reader->source, size, &view, error))
        return false;
    if (view.count < size)
        return fail(error, "cut off in the token texts before it");
    source_take(reader->source, size);
    return read_entries(reader, part, (struct bytes){view.at + sizeof start, start.count}, error);
}

/* The native format: a line of JSON, then rows. The line may stand again between rows. */

struct native {
    int64_t promised;  /* the "rows" of the latest header line, or -1 */
    uint64_t seen;     /* rows since it */
    uint64_t *scratch; /* of top_row_read */
};

static bool take_line(struct source *source, struct bytes *line, struct error *error) {
    for (size_t seen = 0; seen < MAX_HEADER_BYTES; seen = line->count) {
        if (!source_peek(source, seen + 1, line, error))
            return false;
        if (line->count == seen)
            return fail(error, "cut off before its newline");
        if (line->count > MAX_HEADER_BYTES)
            line->count = MAX_HEADER_BYTES;
        const unsigned char *end = memchr(line->at + seen, '\n', line->count - seen);
        size_t length = end ? (size_t)(end - line->at) + 1 : line->count;
        if (memchr(line->at + seen, 0, length - seen))
            return fail(error, "binary data comes before its newline; end the line with \\n");
        if (end) {
            source_take(source, line->count = length);
            return true;
        }
    }
    return fail(error, "longer than the limit of 64 MiB");
}

static size_t stride(const struct header *part) {
    return part->vocab_size * dtype_size(part->dtype) + (part->tokens ? sizeof(int32_t) : 0);
}

static bool parse_line(struct reader *reader, struct error *error) {
    struct bytes line;
    source_expect(reader->source, 0);
    if (!take_line(reader->source, &line, error))
        return false;
    if (!bytes_start_with(line, DUMP_VERSION_1))
        return fail(error,
                    "only version 1, which starts \"" DUMP_VERSION_1 "{\", is known; a later "
                    "version needs a later release");
    struct bytes text = bytes_from(line, strlen(DUMP_VERSION_1));
    cJSON *json = json_parse(text, error);
    bool ok = json && parse_keys(reader, json, &reader->header, error),
         has_meta = json_get(json, "meta");
    cJSON_Delete(json);
    return ok && (!has_meta || copy_meta(text, &reader->header, error));
}

/* Whether a header line goes on with the sequence before it. A slice may. So does a line that says
 * nothing of a text, and the one with which a writer widens its rows. `before` is the file's
 * earlier line. */
static bool goes_on(const struct reader *reader, const struct header *before) {
    const struct header *line = &reader->header;
    if (line->first_row || line->row_offset)
        return line->first_row && line->first_row == reader->stream->number &&
               line->row_offset == reader->stream->header.row_offset;
    bool widens =
        (before->dtype != DTYPE_F32 && line->dtype == DTYPE_F32) || (line->top && !before->top);
    if (line->prompt.count || line->arg_count || line->model)
        return false;
    return (before->vocab_size == line->vocab_size && widens && line->rows < 0) ||
           (!line->tokens && line->vocab_size == reader->stream->header.vocab_size);
}

/* The prompt's texts come first, and DRY needs them before any row. */
static bool open_texts(struct reader *reader, struct error *error) {
    if (!reader_start_texts(reader, false, error))
        return false;
    reader->header.vocab = names_vocab(reader->stream->names);
    reader->serial = true;
    for (bool found = reader->header.prompt.count; found;)
        if (!texts_read(reader, &reader->header, &found, error))
            return fail_in(error, "row %" PRIu64, reader->header.first_row);
    return true;
}

static bool open_native(struct reader *reader, struct error *error) {
    struct native *native = reader->state;
    struct header *header = &reader->header, before = *header;
    *header = (struct header){0};
    if (!parse_line(reader, error))
        return fail_in(error, "header");
    if (reader->options->split && goes_on(reader, &before)) {
        reader->earlier = &reader->stream->header;
        if (header->top && header->size_unknown)
            header->vocab_size = reader->earlier->vocab_size;
    }
    if (reader->earlier && before.vocab_size && before.vocab_size != header->vocab_size)
        return fail(error, "header: \"vocab_size\" changes from %u to %u", before.vocab_size,
                    header->vocab_size);
    if (reader->earlier && reader->earlier->texts && !header->texts)
        reader_warn(reader, WARN_LOSSY,
                    "the rows from %" PRIu64
                    " on bring no token texts, as the earlier ones did; those need --vocab",
                    reader->stream->number);
    free(native->scratch);
    *native = (struct native){.promised = header->rows};
    /* The format holds logits by definition, and releases have stored any numbers in it. */
    reader->holds_logits = !reader->options->runner;
    reader->row_offset = source_offset(reader->source);
    source_expect(reader->source, header->top ? 0 : stride(header));
    /* Another header may follow the promised rows, unless the file's size rules it out. */
    uint64_t left = (uint64_t)source_size(reader->source) - source_offset(reader->source);
    if (header->top || source_size(reader->source) < 0 || left % stride(header) ||
        left / stride(header) != (uint64_t)header->rows)
        header->rows = -1;
    return !header->texts || reader->earlier || open_texts(reader, error);
}

static enum input_status next_header(struct reader *reader, struct error *error) {
    if (!source_held(reader->source).count)
        return INPUT_END;
    return open_native(reader, error) ? INPUT_ROW : INPUT_ERROR;
}

/* Moves past any texts to where a row begins. The rows end at the next header line, if not before.
 */
static enum input_status find_row(struct reader *reader, struct error *error) {
    const struct native *native = reader->state;
    bool at_header = false;
    for (bool texts = true; texts;) {
        texts = false;
        if (!source_starts_with(reader->source, DUMP_MAGIC, &at_header, error) ||
            (!at_header && reader->header.top &&
             !texts_read(reader, &reader->header, &texts, error)))
            return INPUT_ERROR;
    }
    bool whole = native->seen == (uint64_t)native->promised;
    if (!at_header && source_held(reader->source).count)
        return whole ? row_fail(error, "the header promises %" PRIu64 " rows, but more follow",
                                native->seen)
                     : INPUT_ROW;
    if (native->promised >= 0 && !whole)
        return row_fail(error,
                        "cut off: the header promises %" PRId64 " rows, but %" PRIu64 " follow",
                        native->promised, native->seen);
    return INPUT_END;
}

static bool find_masked_row(struct reader *reader, struct error *error) {
    enum input_status status = find_row(reader, error);
    return status == INPUT_ROW ||
           (status == INPUT_END && fail(error, "cut off between a row and its masked copy"));
}

static bool is_last_copy(enum masked_by masked_by, struct error *error) {
    return !masked_by || fail(error, "it is masked twice: the file is damaged");
}

/* The row of a forced token is two records. */
static bool top_records_read(struct reader *reader, struct row_buffer *buffer,
                             struct error *error) {
    uint64_t **scratch = &((struct native *)reader->state)->scratch;
    struct row numbers = buffer->row;
    if (!top_row_read(reader->source, &reader->header, scratch, buffer, error))
        return false;
    if (!buffer->row.masked_by)
        return true;
    if (buffer->row.recorded != NO_TOKEN && (uint32_t)buffer->row.recorded >= numbers.size)
        return fail(error, "its refused token, %d, is not among its %u", buffer->row.recorded,
                    numbers.size);
    if (!buffer->unmasked && !(buffer->unmasked = calloc(1, sizeof *buffer->unmasked)))
        return fail_memory(error);
    struct row_buffer *first = buffer->unmasked;
    struct row_buffer_store *spare = first->store;
    *first = (struct row_buffer){.row = buffer->row, .file = buffer->file, .store = buffer->store};
    buffer->store = spare;
    buffer->row = numbers;
    buffer->row.unmasked = &first->row;
    return find_masked_row(reader, error) &&
           top_row_read(reader->source, &reader->header, scratch, buffer, error) &&
           is_last_copy(buffer->row.masked_by, error);
}

static bool top_records_skip(struct reader *reader, struct error *error) {
    enum masked_by masked_by;
    return top_row_skip(reader->source, &reader->header, &masked_by, error) &&
           (!masked_by || (find_masked_row(reader, error) &&
                           top_row_skip(reader->source, &reader->header, &masked_by, error) &&
                           is_last_copy(masked_by, error)));
}

static enum input_status next_native(struct reader *reader, struct row_buffer *buffer,
                                     struct error *error) {
    struct native *native = reader->state;
    const struct header *part = &reader->header;
    enum input_status status = find_row(reader, error);
    if (status != INPUT_ROW)
        return status;
    bool ok = !part->top || top_records_read(reader, buffer, error);
    native->seen++;
    if (part->top)
        return ok ? INPUT_ROW : INPUT_ERROR;
    status = whole_row_read(reader->source, part, buffer, error);
    if (status != INPUT_ROW)
        return status;
    size_t got = sizeof(int32_t);
    if (part->tokens && !source_read(reader->source, &buffer->row.recorded, got, &got, error))
        return INPUT_ERROR;
    if (got != sizeof(int32_t))
        return row_fail(error, "cut off before its recorded token");
    return !part->partial || listed_from_padded(buffer, &reader->draft, part->log_probs, error)
               ? INPUT_ROW
               : INPUT_ERROR;
}

/* Passes over at least one row, or none at the end. Unless marked zstd frames say that they hold
 * only rows, the start of each row is read, since a header may stand there. */
static bool skip_some(struct reader *reader, uint64_t count, uint64_t *rows, struct error *error) {
    struct native *native = reader->state;
    uint64_t left = (uint64_t)native->promised - native->seen, bytes = 0, rest;
    uint64_t most = UINT64_MAX / stride(&reader->header);
    count = count < left ? count : left;
    count = count < most ? count : most;
    if (!reader->header.top &&
        !source_skip_frames(reader->source, count * stride(&reader->header), &bytes, error))
        return false;
    enum input_status status = bytes ? INPUT_ROW : find_row(reader, error);
    if (status != INPUT_ROW)
        return status == INPUT_END;
    if (reader->header.top) {
        native->seen += *rows = top_records_skip(reader, error);
        return *rows;
    }
    size_t size = stride(&reader->header);
    uint64_t whole = bytes ? (bytes + size - 1) / size : 1;
    if (!source_skip(reader->source, whole * size - bytes, &rest, error))
        return false;
    *rows = (bytes + rest) / size;
    native->seen += *rows;
    return *rows == whole ||
           fail(error, "cut off after %" PRIu64 " of its %zu bytes", (bytes + rest) % size, size);
}

static bool skip_native(struct reader *reader, uint64_t count, uint64_t *done,
                        struct error *error) {
    for (uint64_t rows = 1; rows && *done < count;) {
        rows = 0;
        bool ok = skip_some(reader, count - *done, &rows, error);
        *done += rows;
        if (!ok)
            return false;
    }
    return true;
}

static void close_native(struct reader *reader) {
    free(((struct native *)reader->state)->scratch);
}

const struct format native_format = {
    .name = "native",
    .magic = DUMP_MAGIC,
    .binary_header = true,
    .state_size = sizeof(struct native),
    .open = open_native,
    .next = next_native,
    .next_sequence = next_header,
    .skip = skip_native,
    .close = close_native,
};
