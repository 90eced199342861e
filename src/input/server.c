/* The answers of servers, whole or streamed: their rows, their sequences and their settings. */
#include "input/server.h"
#include "input/config.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Rounding can lift a log-probability a little above 0. */
#define GREATEST_LOG_PROB 1e-3F
/* A server may print one token's value twice, not quite alike. */
#define SAME_VALUE 0.01F

/* Where the chosen token is in the list, or NO_ENTRY. Without ids, several tokens may have its
 * text, and its value tells which it is; a value below the whole list is that of none. */
static size_t find_chosen(const struct server_tokens *tokens, const struct server_row *row) {
    const struct server_token *list = tokens->at + row->list.first;
    const struct server_token *chosen = &tokens->at[row->chosen];
    struct piece text = server_token_text(tokens, chosen);
    size_t found = NO_ENTRY;
    float least = INFINITY, nearest = INFINITY;
    for (size_t i = 0; i < row->list.count; i++) {
        if (chosen->id != NO_TOKEN && list[i].id == chosen->id)
            return i;
        least = fminf(least, list[i].value);
        float distance = !chosen->has_value || list[i].value == chosen->value
                             ? 0
                             : fabsf(list[i].value - chosen->value);
        if (chosen->id == NO_TOKEN && (found == NO_ENTRY || distance < nearest) &&
            piece_equal(text, server_token_text(tokens, &list[i]))) {
            found = i;
            nearest = distance;
        }
    }
    return chosen->has_value && chosen->value < least - SAME_VALUE ? NO_ENTRY : found;
}

/* What the rows of a file have in common. Start it zeroed. */
struct server_lists {
    size_t shortest, longest; /* of the lists that are not empty */
    int32_t greatest_id;
    bool omits_chosen; /* a list lacks its chosen token, so this server never adds one */
    bool raw;          /* a value is above 0, so they are logits, not log-probabilities */
};

static void measure_token(struct server_lists *lists, const struct server_tokens *tokens,
                          const struct server_shape *shape, struct server_token *token) {
    if (shape->omits_zeros) {
        token->value = token->has_value ? token->value : 0;
        token->id = token->id == NO_TOKEN && tokens->any_id ? 0 : token->id;
        token->has_value = token->has_text = true;
    }
    lists->raw |= token->value > GREATEST_LOG_PROB;
    lists->greatest_id = token->id > lists->greatest_id ? token->id : lists->greatest_id;
}

/* Call for each row of an answer before any of them is filled. */
static void measure_row(struct server_lists *lists, struct server_tokens *tokens,
                        const struct server_row *row) {
    size_t count = row->list.count;
    for (size_t i = 0; i < count; i++)
        measure_token(lists, tokens, row->shape, &tokens->at[row->list.first + i]);
    if (row->chosen != NO_ENTRY)
        measure_token(lists, tokens, row->shape, &tokens->at[row->chosen]);
    lists->omits_chosen |= count && row->chosen != NO_ENTRY && find_chosen(tokens, row) == NO_ENTRY;
    if (count && (!lists->shortest || count < lists->shortest))
        lists->shortest = count;
    lists->longest = count > lists->longest ? count : lists->longest;
}

static bool is_after_chain(const struct server_tokens *tokens, const struct server_row *row) {
    return row->after_chain || (row->list.count && tokens->at[row->list.first].from_prob);
}

/* The size of the vocabulary if the row lists all of it, else 0. */
static uint32_t whole_size(const struct server_lists *lists, const struct server_tokens *tokens,
                           const struct server_row *row) {
    const struct server_token *list = tokens->at + row->list.first;
    double mass = 0;
    for (size_t i = 0; i < row->list.count; i++) {
        if (list[i].id == NO_TOKEN || (size_t)list[i].id >= row->list.count)
            return 0;
        mass += exp((double)list[i].value);
    }
    /* No server lists more than 20 unless it is asked to. */
    return row->list.count > 20 && !is_after_chain(tokens, row) && (lists->raw || mass > 0.999)
               ? (uint32_t)row->list.count
               : 0;
}

/* Whether the token at `place` may be in the list only because it was chosen, so that unlisted
 * tokens may rank above it. vLLM puts it first, whatever its rank, and the older completions API
 * adds it to a list that lacks it. */
static bool is_appended(const struct server_lists *lists, const struct server_tokens *tokens,
                        const struct server_row *row, size_t place) {
    const struct server_token *list = tokens->at + row->list.first;
    size_t count = row->list.count;
    if (list[place].rank)
        return list[place].rank > count;
    for (size_t i = 0; i < count; i++)
        if (i != place && list[i].value <= list[place].value)
            return false;
    if (count < 2 || lists->omits_chosen || is_after_chain(tokens, row))
        return false;
    return lists->longest == lists->shortest + 1 ? count == lists->longest : place == 0;
}

static bool name_token(const struct server_tokens *tokens, const struct server_token *token,
                       struct stream *stream, int32_t *id, struct error *error) {
    struct piece text = server_token_text(tokens, token);
    uint32_t number = (uint32_t)token->id;
    if (token->problem)
        return fail(error, "%s", token->problem);
    if (token->id == NO_TOKEN && !token->has_text)
        return fail(error, "an entry has no \"token\"");
    bool ok = token->id == NO_TOKEN
                  ? names_invent(stream->names, text, stream->listed_rows, &number, error)
                  : names_learn(stream->names, number, text, error);
    *id = (int32_t)number;
    return ok;
}

/* Sets `*recorded`, and the list's `recorded_logit` if the token is not among its leading ones. */
static bool record_chosen(const struct server_lists *lists, const struct server_tokens *tokens,
                          const struct server_row *row, struct reader *reader, uint32_t size,
                          int32_t *recorded, struct error *error) {
    struct draft *draft = &reader->draft;
    float *logit = &draft->list.recorded_logit;
    const struct server_token *chosen = &tokens->at[row->chosen];
    size_t place = find_chosen(tokens, row);
    /* An invented id could be that of a listed token. */
    if (place == NO_ENTRY && chosen->id == NO_TOKEN && tokens->any_id && chosen->has_text)
        return true;
    /* One that has an id is named even if it is listed, since only it may have a text. */
    if (place != NO_ENTRY && chosen->id == NO_TOKEN)
        *recorded = draft->ids[place];
    else if (!name_token(tokens, chosen, reader->stream, recorded, error))
        return false;
    if (place == NO_ENTRY) {
        /* Speculative decoding leaves an empty list, and a probability of 1 that means nothing. */
        bool placeholder = !row->list.count && chosen->value == 0;
        *logit = isfinite(chosen->value) && !placeholder ? chosen->value : NAN;
    } else if (row->list.count < size && is_appended(lists, tokens, row, place)) {
        *logit = isfinite(draft->logits[place]) ? draft->logits[place] : NAN;
        draft->logits[place] = -INFINITY;
    }
    return true;
}

/* Gives the tokens' texts to the stream's names, which number those that have no id. */
static bool fill_row(struct reader *reader, const struct server_lists *lists,
                     const struct server_tokens *tokens, const struct server_row *row,
                     struct row_buffer *buffer, struct error *error) {
    struct top_list *list = &reader->draft.list;
    if (!draft_start(&reader->draft, row->list.count, error))
        return false;
    reader->stream->listed_rows++;
    for (size_t i = 0; i < row->list.count; i++) {
        const struct server_token *token = &tokens->at[row->list.first + i];
        int32_t id;
        if (!name_token(tokens, token, reader->stream, &id, error))
            return false;
        draft_add(&reader->draft, id, token->value);
    }
    list->after_chain = is_after_chain(tokens, row);
    int32_t recorded = NO_TOKEN;
    if (row->chosen != NO_ENTRY &&
        !record_chosen(lists, tokens, row, reader, buffer->row.size, &recorded, error))
        return false;
    buffer->stated = row->chosen != NO_ENTRY && tokens->at[row->chosen].has_value && !lists->raw
                         ? tokens->at[row->chosen].value
                         : NAN;
    if (!lists->raw)
        listed_bound_rest(list, server_tokens_rounding(tokens));
    return listed_fill(buffer, list, recorded, error);
}

struct flag_list {
    struct header *header;
    size_t capacity;
    bool out_of_memory;
};

static bool add_word(struct flag_list *list, const char *prefix, const char *text,
                     struct error *error) {
    struct header *header = list->header;
    list->out_of_memory = !array_reserve(&header->args, &list->capacity, header->arg_count + 1,
                                         sizeof(char *), error) ||
                          asprintf(&header->args[header->arg_count], "%s%s", prefix, text) < 0;
    header->arg_count += !list->out_of_memory;
    return !list->out_of_memory || fail_memory(error);
}

static bool add_flag(void *list, const char *flag, const char *value, struct error *error) {
    return add_word(list, "--", flag, error) && add_word(list, "", value, error);
}

/* Sets the header's args, unless a grammar or the like took part, which no flag can repeat. */
static bool server_flags(const cJSON *settings, struct header *header, struct error *error) {
    const char *grammar = cJSON_GetStringValue(json_get(settings, "grammar"));
    if (grammar && *grammar)
        return (header->unreplayable = strdup("the request has a grammar")) || fail_memory(error);
    if (!json_items(settings, "samplers") ||
        cJSON_IsTrue(json_get(settings, "post_sampling_probs")))
        return true;
    struct flag_list list = {.header = header};
    header->args_derived = true;
    struct config_target target = {.reader = engine_facts_named("llama.cpp"),
                                   .others = "",
                                   .overridden = "",
                                   .for_header = true,
                                   .context = &list,
                                   .add = add_flag};
    struct config_file file = {"the answer",
                               .parts[PART_BODY] = {IN_ANSWER, target.reader, (cJSON *)settings}};
    if (add_flag(&list, "as", target.reader->name, error) && config_flags(&file, 1, &target, error))
        return true;
    /* The rows can be read without the flags. */
    while (header->arg_count)
        free(header->args[--header->arg_count]);
    free(header->args);
    header->args = NULL;
    return !list.out_of_memory;
}

#define SEVERAL_CHOICES "holds several completions, which "

/* Past this many tokens, rows are handed on before their answer has ended. */
enum { MOST_HELD = 1 << 18 };

/* A completion that does not say that it has ended is taken to, once this many more have begun. */
enum { MOST_OPEN = 4096 };

/* One sequence, and where its rows are. */
struct completion {
    struct header header;              /* what the server says of it; `member` is its choice */
    const struct engine_facts *server; /* or NULL */
    char *id;                          /* the server's name for it, or "" */
    struct chosen *chosen;             /* among the options', or NULL */
    struct chars text;
    struct {
        uint64_t *at;
        size_t count, capacity;
    } parts; /* their offsets */
    uint64_t rows, echo_length;
    bool ended, multibyte; /* its text has a character of several bytes */
};

/* The survey finds the completions. A completion's text and settings come after its rows, which may
 * lie between those of others. So it reads `ahead` to its end and notes its parts, which are then
 * read again. Until that is needed, it only looks at each answer as the rows are read. */
struct survey {
    bool ahead;
    uint64_t sequences,
        rows; /* passed on without reading ahead: whole ones, and rows after those */
    struct server_answer answer;
    uint64_t offset;
    enum input_status last; /* what follows the completions found */
    struct error problem;
    struct {
        struct completion *at;
        size_t count, capacity;
    } found;
    size_t given;               /* of those */
    struct chosen_list *chosen; /* has an entry for each completion, from `first_chosen` on */
    size_t first_chosen;
};

struct logprobs {
    struct survey *survey;        /* NULL unless the input is split */
    struct completion completion; /* the one being read, if the survey is ahead */
    size_t next_part;
    struct server_answer answer;
    struct server_lists lists;
    struct index_range echo; /* the tokens of an echoed prompt */
    bool pending;            /* the answer begins the next completion, and waits for select_rows */
    size_t next;             /* among the answer's rows */
    enum input_status last;  /* what follows those rows */
    struct error problem;
    /* Of the answer being read: the rows of the wanted completion, and whether it has rows outside
     * "__verbose". */
    uint64_t answer_rows;
    bool has_plain_rows;
    /* Of the completion being streamed: its rows in earlier events, and SGLang's name for it. */
    uint64_t streamed_rows;
    cJSON *request;
};

/* Whether a line holds no answer and no row: it is a comment, a code block's fence, or a field of
 * an event stream. With a digit, a field of another name may be a row with a label. */
static bool is_remark(struct bytes line) {
    size_t name = 0;
    if (!line.count || (*line.at && strchr(":#/`", *line.at)))
        return true;
    if (bytes_start_with(line, "id:") || bytes_start_with(line, "retry:"))
        return true;
    while (name < line.count && (isalpha(line.at[name]) || line.at[name] == '-'))
        name++;
    for (size_t i = name; i < line.count; i++)
        if (isdigit(line.at[i]) || line.at[i] == '{' || !isprint(line.at[i]))
            return false;
    return name == line.count ? name == 2 && !memcmp(line.at, "id", 2)
                              : line.at[name] == ':' && !bytes_start_with(line, "event:");
}

static struct bytes past_remarks(struct bytes bytes) {
    for (size_t length = 0; length < bytes.count;) {
        if (bytes.at[length] != '\n' && bytes.at[length] != '\r') {
            length++;
            continue;
        }
        if (!is_remark((struct bytes){bytes.at, length}))
            break;
        bytes = (struct bytes){bytes.at + length + 1, bytes.count - length - 1};
        length = 0;
    }
    return bytes;
}

static enum match match_logprobs(const struct head *head) {
    static const char *const starts[] = {"{\"", "[{\"", "data:{", "error:{", "HTTP/"};
    struct bytes bytes = head->text;
    /* A busy server may send more comments than the head holds. */
    if (bytes_start_with(bytes, ": ") && !head->vocab_size)
        return MATCH_YES;
    bytes = past_remarks(bytes);
    if (match_magic(bytes, "event:") != MATCH_NO)
        return match_magic(bytes, "event:");
    unsigned char start[8];
    size_t length = 0;
    for (size_t i = 0; i < bytes.count && i < 64; i++) {
        if (!isspace(bytes.at[i]) && (bytes.at[i] < ' ' || (i < 12 && bytes.at[i] > '~')))
            return MATCH_NO;
        if (!isspace(bytes.at[i]) && length < sizeof start)
            start[length++] = bytes.at[i];
    }
    enum match answer = MATCH_NO;
    for (size_t i = 0; answer == MATCH_NO && i < COUNT_OF(starts); i++)
        answer = match_magic((struct bytes){start, length}, starts[i]);
    return answer;
}

/* The server's message if the answer is an error, else "". */
static const char *error_message(const cJSON *fields, bool has_rows) {
    const cJSON *response = json_get(fields, "response");
    const cJSON *holder = json_get(response, "error") ? response : fields;
    const cJSON *finish = json_get(json_get(fields, "meta_info"), "finish_reason");
    if (*json_text(holder, "error"))
        return json_text(holder, "error");
    if (json_get(holder, "error"))
        return json_text(json_get(holder, "error"), "message");
    if (strstr(json_text(fields, "type"), "error") || !strcmp(json_text(fields, "object"), "error"))
        return json_text(fields, "message");
    if (strcmp(json_text(finish, "type"), "abort") == 0)
        return json_text(finish, "message");
    return has_rows ? "" : json_text(fields, "detail");
}

static bool check_answer(const cJSON *fields, bool has_rows, struct error *error) {
    const char *message = error_message(fields, has_rows);
    return !*message || fail(error, "the server answered with an error: %.300s", message);
}

static enum input_status read_answer(struct server_answer *answer, size_t most_tokens,
                                     struct error *error) {
    enum input_status status = server_answer_read(answer, most_tokens, error);
    return status == INPUT_END && answer->walk.http_status >= 400
               ? row_fail(error, "the server answered with HTTP status %u",
                          answer->walk.http_status)
               : status;
}

static bool is_ahead(const struct logprobs *self) {
    return self->survey && self->survey->ahead;
}

static bool is_wanted_choice(const struct reader *reader, int64_t choice) {
    const struct logprobs *self = reader->state;
    int64_t batch = reader->options->batch;
    return is_ahead(self) || (batch < 0 ? self->survey || choice == 0 : choice == batch);
}

static bool is_wanted_answer(const struct reader *reader, const cJSON *fields) {
    uint64_t index;
    return !json_whole(json_get(fields, "index"), INT32_MAX, &index) ||
           is_wanted_choice(reader, (int64_t)index);
}

static bool is_wanted_row(const struct reader *reader, const struct server_row *row) {
    return is_ahead(reader->state) ? !row->nested : is_wanted_choice(reader, row->choice);
}

/* The responses API sends each row once in a delta, and again in each summary. */
static bool is_summary(const cJSON *fields) {
    const char *type = json_text(fields, "type");
    return !strncmp(type, "response.", 9) && strcmp(type, "response.output_text.delta") != 0;
}

/* How many rows come before the `count` of an event of SGLang. That is 0, as every event repeats
 * them, unless it runs with --incremental-streaming-output. */
static uint64_t rows_before(const cJSON *meta, uint64_t count) {
    uint64_t total = count;
    if (!json_whole(json_get(meta, "output_token_logprobs_length"), JSON_MAX_WHOLE, &total))
        (void)json_whole(json_get(meta, "completion_tokens"), JSON_MAX_WHOLE, &total);
    return total > count ? total - count : 0;
}

/* How many of an answer's first rows came in earlier events. */
static uint64_t count_repeats(struct logprobs *self) {
    const struct server_answer *answer = &self->answer;
    const cJSON *meta = json_get(answer->fields, "meta_info");
    /* The older llama-server repeats every row in a stream's last event. */
    if (!meta)
        return cJSON_IsTrue(json_get(answer->fields, "stop")) && answer->rows.count &&
                       answer->rows.at->shape->after_chain
                   ? self->streamed_rows
                   : 0;
    if (self->request && !cJSON_Compare(self->request, json_get(meta, "id"), true))
        self->streamed_rows = 0;
    uint64_t start = rows_before(meta, answer->rows.count);
    return self->streamed_rows > start ? self->streamed_rows - start : 0;
}

/* A part that is read by itself may lack the signs that the survey saw. */
static const struct engine_facts *server_of(const struct logprobs *self) {
    return is_ahead(self) ? self->completion.server : self->answer.server;
}

/* Leaves the answer with only the new rows of the wanted completion. */
static bool select_rows(struct reader *reader, struct error *error) {
    struct logprobs *self = reader->state;
    struct server_answer *answer = &self->answer;
    size_t count = is_summary(answer->fields) ? 0 : answer->rows.count;
    bool any_wanted = false;
    for (size_t i = 0; i < count; i++) {
        self->has_plain_rows |= !answer->rows.at[i].verbose;
        any_wanted |= is_wanted_row(reader, &answer->rows.at[i]);
    }
    uint64_t repeats = any_wanted ? count_repeats(self) : 0, seen = 0;
    uint64_t echoed = is_ahead(self) ? self->completion.echo_length : server_echo_length(answer);
    answer->rows.count = 0;
    for (size_t i = 0; i < count; i++) {
        struct server_row row = answer->rows.at[i];
        if (row.verbose && self->has_plain_rows)
            continue;
        if (row.choice > 0 && reader->options->batch < 0 && !self->survey)
            return fail(error, SEVERAL_CHOICES "are not one text; choose one with --batch N");
        if (!is_wanted_row(reader, &row) || seen++ < repeats)
            continue;
        if (row.echo_place && row.echo_place < echoed)
            continue;
        if (row.echo_place && row.echo_place == echoed)
            self->echo = (struct index_range){row.chosen - echoed, echoed};
        if (row.echo_place && !echoed)
            reader_warn(
                reader, WARN_ECHO,
                "the first rows are those of an echoed prompt, whose tokens were not drawn; "
                "--rows leaves them out");
        const struct engine_facts *server = server_of(self);
        row.after_chain =
            row.shape->after_chain || (server && server->logprobs == LOGPROBS_AFTER_CHAIN);
        if (server && server->hides_token && row.list.count)
            row.chosen = NO_ENTRY;
        measure_row(&self->lists, &answer->tokens, &row);
        answer->rows.at[answer->rows.count++] = row;
        self->answer_rows++;
    }
    return true;
}

/* Keeps count of the rows of a completion that comes in several events. */
static void follow_stream(struct reader *reader, uint64_t rows) {
    struct logprobs *self = reader->state;
    const cJSON *fields = self->answer.fields, *meta = json_get(fields, "meta_info");
    const cJSON *finish = cJSON_GetObjectItemCaseSensitive(meta, "finish_reason");
    if (!is_wanted_answer(reader, fields) && !rows)
        return;
    bool goes_on = cJSON_IsFalse(json_get(fields, "stop")) ||
                   (finish ? cJSON_IsNull(finish) : json_get(meta, "id") != NULL);
    self->streamed_rows = goes_on ? self->streamed_rows + rows : 0;
    cJSON_Delete(self->request);
    self->request = cJSON_Duplicate(json_get(meta, "id"), false);
}

static bool end_answer(struct reader *reader, struct error *error) {
    struct logprobs *self = reader->state;
    uint64_t rows = self->answer_rows;
    follow_stream(reader, rows);
    self->answer_rows = 0;
    self->has_plain_rows = false;
    return check_answer(self->answer.fields, rows, error);
}

static bool take_settings(struct reader *reader, const cJSON *fields, struct header *header,
                          struct error *error) {
    const cJSON *settings = json_get(fields, "generation_settings");
    if (!settings || header->meta || !is_wanted_answer(reader, fields))
        return true;
    if (!server_flags(settings, header, error))
        return false;
    double seed = cJSON_GetNumberValue(json_get(settings, "seed"));
    if (reader->options->replay && header->args && (seed == UINT32_MAX || seed == -1) &&
        cJSON_GetNumberValue(json_get(settings, "temperature")) > 0)
        reader_warn(reader, WARN_SERVER_SEED,
                    "the server chose a random seed and does not say which, so its tokens cannot "
                    "be repeated; send a \"seed\" with the request");
    return (header->meta = cJSON_PrintUnformatted(settings)) || fail_memory(error);
}

static void completion_free(struct completion *completion) {
    header_free(&completion->header);
    free(completion->id);
    free(completion->text.at);
    free(completion->parts.at);
}

/* Whether a part is the last of its completion. One that does not say, and has no name for others
 * to share, is a whole answer; but rows that come one by one go on, and so do Gemini's events. */
static bool is_last_part(const struct server_part *part, const char *id) {
    const cJSON *meta = json_get(part->fields, "meta_info");
    for (const char *const *key =
             STRINGS("finish_reason", "finishReason", "generated_text", "stop", "done");
         *key; key++) {
        const cJSON *item = cJSON_GetObjectItemCaseSensitive(meta ? meta : part->fields, *key);
        if (item)
            return cJSON_IsString(item) ? *item->valuestring
                                        : cJSON_IsTrue(item) || cJSON_IsObject(item);
    }
    const char *type = json_text(part->fields, "type");
    if (!strncmp(type, "response.", 9))
        return string_in(type + 9, STRINGS("completed", "incomplete", "failed"));
    return !*id && part->rows > 1 && !part->shape->omits_zeros;
}

/* Sets `*found` to the completion that goes on with this part, or to a new one if `may_begin`. */
static bool find_completion(struct survey *survey, const char *id, uint64_t choice, bool may_begin,
                            struct completion **found, struct error *error) {
    size_t count = survey->found.count, place = count;
    for (size_t i = count; i > survey->given && count - i < MOST_OPEN; i--) {
        *found = &survey->found.at[i - 1];
        bool sibling = !(*found)->ended && strcmp((*found)->id, id) == 0;
        if (sibling && (*found)->header.member == choice)
            return true;
        /* The choices of a stream begin in any order. */
        place -= sibling && place == i && (*found)->header.member > choice;
    }
    *found = NULL;
    if (!may_begin || !array_grow(&survey->found, 1, error))
        return !may_begin;
    struct completion fresh = {.header.member = choice, .id = strdup(id)};
    if (fresh.id && survey->chosen)
        fresh.chosen =
            chosen_insert(survey->chosen, survey->chosen->count - (count - place), error);
    if (!fresh.id || (survey->chosen && !fresh.chosen)) {
        free(fresh.id);
        return fail_memory(error);
    }
    *found = &survey->found.at[place];
    memmove(*found + 1, *found, (survey->found.count++ - place) * sizeof fresh);
    **found = fresh;
    return true;
}

/* llama-server gives one row for all the tokens of a character, and ollama may run it. An answer
 * with several choices does not count the tokens of each, so any such character may hide one. */
static void note_gap(struct reader *reader, struct completion *completion, const cJSON *part,
                     const struct server_answer *answer) {
    const cJSON *root = answer->parts.count > 2 ? NULL : answer->fields;
    const char *server = completion->server ? completion->server->name : "";
    uint64_t drawn;
    if (strcmp(server, "llama.cpp") != 0 && !(completion->multibyte && !strcmp(server, "ollama")))
        return;
    if (!json_whole(json_get(part, "tokens_predicted"), UINT32_MAX, &drawn) &&
        !json_whole(json_get(part, "eval_count"), UINT32_MAX, &drawn) &&
        !json_whole(json_get(json_get(root, "timings"), "predicted_n"), UINT32_MAX, &drawn) &&
        !json_whole(json_get(json_get(root, "usage"), "completion_tokens"), UINT32_MAX, &drawn)) {
        completion->header.missing_rows = completion->multibyte;
    } else if (completion->rows && drawn > completion->rows) {
        completion->header.missing_rows = drawn - completion->rows;
        reader_warn(reader, WARN_GAP,
                    "the server drew %" PRIu64 " tokens but lists %" PRIu64
                    " (this happens when a token is only part of a character); the rows after a "
                    "gap are not aligned with the tokens",
                    drawn, completion->rows);
    }
}

/* A prompt comes first, and only once. SGLang's events may repeat the tokens before them. */
static bool note_chosen(struct completion *completion, const struct server_part *part,
                        const struct server_answer *answer, struct error *error) {
    const struct server_chosen *first = answer->chosen.at;
    const cJSON *meta = json_get(part->fields, "meta_info");
    struct chosen *chosen = completion->chosen;
    size_t index = (size_t)(part - answer->parts.at), drawn = 0;
    bool is_new = !chosen->count, echoes = false;
    for (size_t i = 0; i < answer->chosen.count; i++) {
        bool is_own = first[i].part == index, is_shared = first[i].part == answer->parts.count - 1;
        drawn += is_own && first[i].kind != CHOSEN_PROMPT;
        echoes |= is_own && first[i].kind == CHOSEN_ECHOED;
        if (is_new && (is_own || is_shared) && first[i].kind == CHOSEN_PROMPT &&
            !chosen_push(chosen, first[i].value, &first[i].label, error))
            return false;
    }
    if (is_new && echoes) /* which has the prompt again */
        chosen->count = 0;
    uint64_t echoed = server_echo_length(answer), before = rows_before(meta, drawn);
    if (is_new)
        chosen->prompt = !echoes ? chosen->count : echoed && echoed < drawn ? echoed : drawn;
    if (meta && drawn && chosen->prompt + before < chosen->count)
        chosen->count = chosen->prompt + before;
    for (size_t i = 0; i < answer->chosen.count; i++) {
        if (first[i].part != index || first[i].kind == CHOSEN_PROMPT)
            continue;
        if (answer->wants_drawn && first[i].has_list && completion->server &&
            completion->server->hides_token)
            return fail(
                error,
                "with top_logprobs, %s does not say which token it drew; ask for logprobs alone",
                completion->server->title);
        if (!chosen_push(chosen, first[i].value, &first[i].label, error))
            return false;
    }
    return true;
}

/* The members of the outermost object hold for all its parts. */
static bool note_part(struct reader *reader, const struct server_part *part,
                      const struct server_answer *answer, struct error *error) {
    const cJSON *root = answer->fields;
    const cJSON *meta = json_get(part->fields, "meta_info");
    const cJSON *prompt = json_items(
        json_get(part->fields, "prompt_token_ids") ? part->fields : root, "prompt_token_ids");
    const char *id =
        json_text(meta ? meta : root, json_get(root, "responseId") ? "responseId" : "id");
    bool news = !is_summary(root);
    struct completion *completion;
    if (!find_completion(((struct logprobs *)reader->state)->survey, id, (uint64_t)part->choice,
                         news && (part->rows || part->text || prompt || answer->chosen.count),
                         &completion, error))
        return false;
    if (!completion)
        return true;
    completion->ended = is_last_part(part, id);
    for (const char *const *key =
             STRINGS("finish_reason", "finishReason", "done_reason", "stop_type");
         *key; key++)
        completion->header.stopped |= name_in(
            "stop STOP word eos eos_token stop_sequence tool_calls", json_text(part->fields, *key));
    if (!completion->server)
        completion->server = answer->server;
    if (!news)
        return true;
    if (completion->chosen && !note_chosen(completion, part, answer, error))
        return false;
    struct header *header = &completion->header;
    for (prompt = header->prompt.count ? NULL : prompt; prompt; prompt = prompt->next) {
        uint64_t token;
        if (!json_whole(prompt, MAX_VOCAB_SIZE - 1, &token))
            return fail(error, "\"prompt_token_ids\" is not a list of token ids");
        if (!ids_push(&header->prompt, (int32_t)token, error))
            return false;
    }
    if (part->text && meta && !rows_before(meta, part->rows))
        completion->text.count = 0;
    if (!array_grow(&completion->parts, 1, error))
        return false;
    completion->parts.at[completion->parts.count++] = part->offset;
    completion->rows += part->rows;
    if (answer->echoes)
        completion->echo_length = server_echo_length(answer);
    for (const char *byte = part->text; byte && *byte; byte++)
        completion->multibyte |= !isascii((unsigned char)*byte);
    if (completion->ended)
        note_gap(reader, completion, part->fields, answer);
    return (!part->text || chars_append(&completion->text, part->text, error)) &&
           take_settings(reader, part->fields, header, error) &&
           take_settings(reader, root, header, error);
}

static bool note_answer(struct reader *reader, const struct server_answer *answer,
                        struct error *error) {
    const struct server_part *parts = answer->parts.at;
    size_t count = answer->parts.count;
    uint64_t plain_rows = 0;
    for (size_t i = 0; i < count; i++)
        plain_rows += parts[i].verbose ? 0 : parts[i].rows;
    count -= count > 1 && !parts[count - 1].rows; /* the outermost object only wraps the others */
    for (size_t i = 0; i < count; i++)
        if (!(parts[i].verbose && plain_rows) &&
            (reader->options->batch < 0 || parts[i].choice == reader->options->batch) &&
            !note_part(reader, &parts[i], answer, error))
            return false;
    return answer != &((struct logprobs *)reader->state)->survey->answer ||
           check_answer(answer->fields, plain_rows, error);
}

/* Gives the next completion, once its end is known. An error comes after those before it. */
static enum input_status survey_next(struct reader *reader, struct completion *completion,
                                     struct error *error) {
    struct survey *survey = ((struct logprobs *)reader->state)->survey;
    if (survey->given == survey->found.count)
        survey->given = survey->found.count = 0;
    source_seek(reader->source, survey->offset);
    while (survey->last == INPUT_ROW && (survey->given == survey->found.count ||
                                         (!survey->found.at[survey->given].ended &&
                                          survey->found.count - survey->given <= MOST_OPEN))) {
        survey->last = read_answer(&survey->answer, MOST_HELD, &survey->problem);
        if (survey->last == INPUT_ROW && !survey->answer.open &&
            !note_answer(reader, &survey->answer, &survey->problem))
            survey->last = INPUT_ERROR;
    }
    survey->offset = source_offset(reader->source);
    if (survey->given < survey->found.count) {
        *completion = survey->found.at[survey->given++];
        return INPUT_ROW;
    }
    *error = survey->problem;
    return survey->last;
}

/* Forgets the sequence that was being read, but not the place in the file. */
static void clear_sequence(struct logprobs *self) {
    struct server_tokens *tokens = &self->answer.tokens;
    completion_free(&self->completion);
    cJSON_Delete(self->request);
    if (!self->pending)
        *tokens = (struct server_tokens){tokens->at, 0, tokens->capacity, .texts = tokens->texts};
    *self = (struct logprobs){.survey = self->survey,
                              .answer = self->answer,
                              .pending = self->pending,
                              .next = self->answer.rows.count};
}

/* Goes to the next completion that has rows, by reading ahead. */
static enum input_status survey_rows(struct reader *reader, struct error *error) {
    struct logprobs *self = reader->state;
    enum input_status status;
    server_answer_free(&self->answer);
    self->answer = (struct server_answer){.walk.source = reader->source};
    do
        clear_sequence(self);
    while ((status = survey_next(reader, &self->completion, error)) == INPUT_ROW &&
           !self->completion.rows);
    return status;
}

static bool unwrap_answers(struct reader *reader, bool *plain, struct error *error) {
    struct bytes head;
    if (!source_peek(reader->source, 1, &head, error))
        return false;
    source_take(reader->source, head.count - past_mark(head).count);
    head = past_mark(head);
    *plain = head.count && *head.at == '{';
    return *plain || (head.count && *head.at == '[') || source_unwrap_events(reader->source, error);
}

static bool start_ahead(struct reader *reader, struct error *error) {
    struct survey *survey = ((struct logprobs *)reader->state)->survey;
    survey->ahead = survey->answer.wants_parts = true;
    survey->answer.walk.source = reader->source;
    if ((survey->answer.wants_prompts = survey->chosen))
        chosen_truncate(survey->chosen, survey->first_chosen);
    return source_spool(reader->source, error);
}

/* Completions overlap, so the file is read again, with the survey ahead, up to the same one. */
static bool start_again(struct reader *reader, struct error *error) {
    struct logprobs *self = reader->state;
    struct survey *survey = self->survey;
    while (survey->given < survey->found.count)
        completion_free(&survey->found.at[survey->given++]);
    if ((source_size(reader->source) < 0 &&
         !(reader_reopen(reader, error) && unwrap_answers(reader, &(bool){false}, error))) ||
        !start_ahead(reader, error))
        return false;
    enum input_status status = INPUT_ROW;
    for (uint64_t i = 0; i <= survey->sequences && status == INPUT_ROW; i++)
        status = survey_rows(reader, error);
    return status == INPUT_ROW ||
           (status == INPUT_END && fail(error, "it changed while it was read"));
}

/* Lets the survey see the answer that was just read. In a pipe, which cannot be read again, a
 * completion ends where one with another name begins. */
static bool survey_answer(struct reader *reader, struct error *error) {
    struct logprobs *self = reader->state;
    struct survey *survey = self->survey;
    const struct server_answer *answer = &self->answer;
    if (!answer->open && !note_answer(reader, answer, error))
        return false;
    size_t count = survey->found.count - survey->given;
    bool choices = false;
    for (size_t i = 0; answer->open && reader->options->batch < 0 && i < answer->rows.count; i++)
        choices |= answer->rows.at[i].choice > 0;
    for (size_t i = survey->given; i < survey->found.count; i++) {
        struct completion *found = &survey->found.at[i];
        found->parts.count = found->text.count = 0;
        choices |= found->header.member && reader->options->batch < 0;
    }
    if (count < 2 && !choices)
        return true;
    if (source_size(reader->source) >= 0 || reader_can_reopen(reader))
        return start_again(reader, error);
    self->pending = !choices;
    return !choices || fail(error, SEVERAL_CHOICES "a pipe cannot give in turn; save it to a file, "
                                                   "or choose one with --batch N");
}

/* Whether the completion that is read without reading ahead has no more answers. */
static bool has_ended(const struct survey *survey) {
    size_t count = survey ? survey->found.count - survey->given : 0;
    return count > 1 || (count && survey->found.at[survey->given].ended);
}

/* False at the end of the sequence. */
static bool next_answer(struct reader *reader) {
    struct logprobs *self = reader->state;
    struct server_answer *answer = &self->answer;
    if (!is_ahead(self) && has_ended(self->survey))
        return false;
    if (is_ahead(self) && !answer->open) {
        if (self->next_part == self->completion.parts.count)
            return false;
        source_seek(reader->source, self->completion.parts.at[self->next_part++]);
    }
    /* A runner waits for the token of each row. */
    self->last = read_answer(answer, reader->options->runner ? 0 : MOST_HELD, &self->problem);
    if (self->last == INPUT_ROW && self->survey && !is_ahead(self) &&
        !survey_answer(reader, &self->problem)) {
        self->last = INPUT_ERROR;
        answer->rows.count = 0;
    }
    self->next = answer->rows.count;
    return !self->pending;
}

static void take_answer(struct reader *reader) {
    struct logprobs *self = reader->state;
    self->pending = false;
    self->next = 0;
    if (!select_rows(reader, &self->problem) ||
        (self->last == INPUT_ROW && !self->answer.open && !end_answer(reader, &self->problem)))
        self->last = INPUT_ERROR;
    if (!is_ahead(self))
        return;
    /* These were passed on before start_again. */
    uint64_t *done = &self->survey->rows;
    self->next = *done < self->answer.rows.count ? *done : self->answer.rows.count;
    *done -= self->next;
}

/* Reads on until `self->next` is a row. An error comes after the rows before it. */
static enum input_status find_row(struct reader *reader, struct error *error) {
    struct logprobs *self = reader->state;
    reader->row_offset = UINT64_MAX; /* bytes after a row need not belong to the next */
    while (self->next == self->answer.rows.count && self->last == INPUT_ROW) {
        if (!next_answer(reader))
            return INPUT_END;
        take_answer(reader);
    }
    if (self->next < self->answer.rows.count)
        return INPUT_ROW;
    if (self->last == INPUT_ERROR)
        *error = self->problem;
    return self->last;
}

static bool name_echo(struct reader *reader, struct error *error) {
    const struct logprobs *self = reader->state;
    const struct server_tokens *tokens = &self->answer.tokens;
    for (size_t i = 0; i < self->echo.count; i++) {
        int32_t id;
        reader->stream->listed_rows++;
        if (!name_token(tokens, &tokens->at[self->echo.first + i], reader->stream, &id, error) ||
            !ids_push(&reader->header.prompt, id, error))
            return false;
    }
    return true;
}

/* Fills the header, once the first row has been found. */
static bool describe_rows(struct reader *reader, struct error *error) {
    struct logprobs *self = reader->state;
    struct header *header = &reader->header;
    const struct server_tokens *tokens = &self->answer.tokens;
    const struct server_row *row = self->answer.rows.at;
    header->invented_ids = tokens->at[row->list.count ? row->list.first : row->chosen].id < 0;
    if (header->invented_ids) /* the prompt's ids are the model's, which ours are not */
        ids_free(&header->prompt);
    if (!reader_start_texts(reader, header->invented_ids, error) ||
        (!header->prompt.count && !name_echo(reader, error)))
        return false;
    uint32_t whole = whole_size(&self->lists, tokens, row), assumed = ASSUMED_VOCAB_SIZE;
    for (size_t i = 0; i < header->prompt.count; i++)
        if (header->prompt.at[i] > self->lists.greatest_id)
            self->lists.greatest_id = header->prompt.at[i];
    while (assumed <= (uint32_t)self->lists.greatest_id)
        assumed *= 2;
    header->vocab_size = reader_known_size(reader, whole ? whole : assumed);
    header->size_unknown = !reader->options->vocab_size && !whole;
    header->partial = row->list.count < header->vocab_size;
    header->log_probs = !self->lists.raw;
    header->vocab = tokens->any_text ? names_vocab(reader->stream->names) : NULL;
    reader->serial = reader->holds_logits = header->tokens = header->is_answer = true;
    for (size_t i = 0; i < header->prompt.count; i++)
        if ((uint32_t)header->prompt.at[i] >= header->vocab_size)
            return fail(error, "its prompt holds the id %d, which its %u logits lack",
                        header->prompt.at[i], header->vocab_size);
    /* Rows carry `after_chain`, so reports allow for it. Nothing allows for a temperature. */
    const struct engine_facts *server = server_of(self);
    header->server = server ? server->name : NULL;
    if (row->shape->after_chain)
        reader_note(reader, WARN_AFTER_CHAIN,
                    "%s the rows have been through the server's chain already",
                    row->shape->after_chain);
    else if (server && row->after_chain)
        reader_note(reader, WARN_AFTER_CHAIN,
                    "with %s the rows have been through the server's chain already", server->title);
    else if (server && server->logprobs == LOGPROBS_AFTER_TEMPERATURE)
        reader_warn(reader, WARN_AFTER_CHAIN,
                    "%s's rows have its temperature in them already, unless %s", server->title,
                    server->logprobs_unless);
    else if (server && server->logprobs == LOGPROBS_AFTER_PENALTIES)
        reader_note(reader, WARN_AFTER_CHAIN, "%s's rows have its biases and penalties in them%s",
                    server->title,
                    server->hides_token ? ", and do not say which token it drew" : "");
    return true;
}

/* Goes to the first row of the next completion that has any, without reading ahead. */
static enum input_status read_on(struct reader *reader, struct error *error) {
    struct logprobs *self = reader->state;
    struct survey *survey = self->survey;
    enum input_status status = INPUT_END;
    survey->sequences += survey->rows > 0;
    survey->rows = 0;
    while (status == INPUT_END && self->last == INPUT_ROW && !survey->ahead) {
        if (survey->given < survey->found.count)
            completion_free(&survey->found.at[survey->given++]);
        if (survey->given == survey->found.count)
            survey->given = survey->found.count = 0;
        clear_sequence(self);
        if (self->pending)
            take_answer(reader);
        status = find_row(reader, error);
    }
    return status;
}

/* Completions with no rows are passed over. Unless the input is split, all are one sequence. */
static enum input_status next_completion(struct reader *reader, struct error *error) {
    struct logprobs *self = reader->state;
    struct survey *survey = self->survey;
    enum input_status status = survey && !survey->ahead ? read_on(reader, error) : INPUT_END;
    while (is_ahead(self) && status == INPUT_END) {
        if ((status = survey_rows(reader, error)) != INPUT_ROW)
            return status;
        status = find_row(reader, error);
    }
    if (status != INPUT_ROW)
        return status;
    bool is_noted = !survey->ahead && survey->given < survey->found.count;
    struct completion *completion = is_noted ? &survey->found.at[survey->given] : &self->completion;
    reader->header = completion->header;
    reader->header.rows = -1;
    completion->header = (struct header){.member = reader->header.member};
    reader->header.text = self->completion.text.at;
    self->completion.text.at = NULL;
    return describe_rows(reader, error) ? INPUT_ROW : INPUT_ERROR;
}

static bool start_survey(struct reader *reader, struct error *error) {
    struct logprobs *self = reader->state;
    struct chosen_list *chosen = reader->options->chosen;
    if (!(self->survey = calloc(1, sizeof *self->survey)))
        return fail_memory(error);
    self->survey->offset = source_offset(reader->source);
    self->survey->chosen = chosen;
    self->survey->first_chosen = chosen ? chosen->count : 0;
    self->answer.wants_parts = true;
    self->answer.wants_prompts = chosen;
    return true;
}

/* The survey alone finds them. */
static bool read_chosen(struct reader *reader, struct error *error) {
    if (!unwrap_answers(reader, &(bool){false}, error) || !start_survey(reader, error))
        return false;
    struct server_answer *answer = &((struct logprobs *)reader->state)->survey->answer;
    enum input_status status;
    answer->walk.source = reader->source;
    answer->wants_parts = answer->wants_prompts = answer->wants_drawn = true;
    while ((status = read_answer(answer, MOST_HELD, error)) == INPUT_ROW)
        if (!answer->open && !note_answer(reader, answer, error))
            return false;
    return status == INPUT_END;
}

static bool open_logprobs(struct reader *reader, struct error *error) {
    struct logprobs *self = reader->state;
    const struct input_options *options = reader->options;
    bool split = (options->split || options->replay) && !options->runner, plain;
    if (!unwrap_answers(reader, &plain, error))
        return false;
    self->answer.walk.source = reader->source;
    if (split && !start_survey(reader, error))
        return false;
    /* An event stream has its settings in its last event. */
    bool is_live = plain && source_size(reader->source) < 0 && !reader->compressed;
    if (split && (options->reads_ahead || (options->replay && !is_live)) &&
        !start_ahead(reader, error))
        return false;
    enum input_status status = split ? next_completion(reader, error) : find_row(reader, error);
    if (status == INPUT_END && options->batch > 0)
        return fail(error, "holds no top-logprobs for --batch %" PRId64, options->batch);
    if (status == INPUT_END)
        return fail(error,
                    "JSON with no top_logprobs; ask the server for them (n_probs, logprobs and "
                    "top_logprobs, top_logprobs_num or top_n_tokens), or pick out arrays of "
                    "logits: jq -c .KEY FILE | sample%s",
                    options->chosen ? ". To compare only the chosen tokens, add --logprobs" : "");
    return status == INPUT_ROW &&
           (split || (describe_rows(reader, error) &&
                      take_settings(reader, self->answer.fields, &reader->header, error)));
}

static enum input_status next_logprobs(struct reader *reader, struct row_buffer *buffer,
                                       struct error *error) {
    struct logprobs *self = reader->state;
    enum input_status status = find_row(reader, error);
    if (status != INPUT_ROW)
        return status;
    const struct server_row *row = &self->answer.rows.at[self->next++];
    if (self->survey)
        self->survey->rows += !self->survey->ahead;
    return fill_row(reader, &self->lists, &self->answer.tokens, row, buffer, error) ? INPUT_ROW
                                                                                    : INPUT_ERROR;
}

static void close_logprobs(struct reader *reader) {
    struct logprobs *self = reader->state;
    struct survey *survey = self->survey;
    clear_sequence(self);
    server_answer_free(&self->answer);
    if (!survey)
        return;
    while (survey->given < survey->found.count)
        completion_free(&survey->found.at[survey->given++]);
    server_answer_free(&survey->answer);
    free(survey->found.at);
    free(survey);
}

const struct format logprobs_format = {
    .name = "top-logprobs",
    .match = match_logprobs,
    .has_batches = true,
    .state_size = sizeof(struct logprobs),
    .open = open_logprobs,
    .next = next_logprobs,
    .next_sequence = next_completion,
    .read_chosen = read_chosen,
    .close = close_logprobs,
};
