#include "cli/print.h"
#include "cli/runner.h"
#include "input/source.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

/* A node of the trie, for the search of Aho and Corasick (1975). Each byte of the text is looked at
 * once, however long and however many the stop strings are. */
struct stop_prefix {
    uint32_t length;
    uint32_t first_child, sibling; /* 0 if there is none */
    uint32_t fallback;             /* the longest shorter prefix that this one ends with */
    uint32_t stop_length;          /* of the longest stop string that it ends with, or 0 */
    char last;
};

static uint32_t child_of(const struct stop_prefix *prefixes, uint32_t prefix, char byte) {
    uint32_t child = prefixes[prefix].first_child;
    while (child && prefixes[child].last != byte)
        child = prefixes[child].sibling;
    return child;
}

static uint32_t prefix_after(const struct stop_prefix *prefixes, uint32_t prefix, char byte) {
    while (prefix && !child_of(prefixes, prefix, byte))
        prefix = prefixes[prefix].fallback;
    return child_of(prefixes, prefix, byte);
}

static void add_prefixes(struct stop_prefix *prefixes, const struct words *stops) {
    uint32_t count = 1;
    for (size_t i = 0; i < stops->count; i++) {
        uint32_t prefix = 0;
        for (const char *byte = stops->at[i]; *byte; byte++) {
            struct stop_prefix *parent = &prefixes[prefix];
            if ((prefix = child_of(prefixes, prefix, *byte)))
                continue;
            prefixes[count] = (struct stop_prefix){
                .length = parent->length + 1, .sibling = parent->first_child, .last = *byte};
            prefix = parent->first_child = count++;
        }
        prefixes[prefix].stop_length = prefixes[prefix].length;
    }
}

/* Shorter prefixes come first, since each fallback is found from theirs. `queue` is zeroed. */
static void add_fallbacks(struct stop_prefix *prefixes, uint32_t *queue) {
    for (size_t next = 0, count = 1; next < count; next++) {
        const struct stop_prefix *parent = &prefixes[queue[next]];
        for (uint32_t i = parent->first_child; i; i = prefixes[i].sibling) {
            struct stop_prefix *child = &prefixes[i];
            if (parent->length)
                child->fallback = prefix_after(prefixes, parent->fallback, child->last);
            if (!child->stop_length)
                child->stop_length = prefixes[child->fallback].stop_length;
            queue[count++] = i;
        }
    }
}

static bool make_trie(struct text_rules *rules, struct error *error) {
    size_t most = 1;
    for (size_t i = 0; i < rules->stops.count; i++)
        most += strlen(rules->stops.at[i]);
    uint32_t *queue = calloc(most, sizeof *queue);
    rules->prefixes = calloc(most, sizeof *rules->prefixes);
    bool ok = queue && rules->prefixes;
    if (ok) {
        add_prefixes(rules->prefixes, &rules->stops);
        add_fallbacks(rules->prefixes, queue);
    }
    free(queue);
    return ok || fail_memory(error);
}

static void unescape(char *text) {
    static const char letters[] = "nrt\\", meanings[] = "\n\r\t\\";
    char *out = text;
    for (; *text; text++) {
        const char *letter = *text == '\\' && text[1] ? strchr(letters, text[1]) : NULL;
        *out++ = *(letter ? &meanings[letter - letters] : text);
        text += letter != NULL;
    }
    *out = '\0';
}

bool text_rules_read(struct text_rules *rules, const struct session *session, struct error *error) {
    const struct flags *flags = &session->flags;
    *rules = (struct text_rules){.vocab = session->vocab,
                                 .mid_text = session->context.omitted,
                                 .hide_special = flags_get(flags, "hide-special")};
    for (const struct flag *flag = flags->at; flag < flags->at + flags->count; flag++) {
        if (strcmp(flag->name, "stop") != 0)
            continue;
        if (!*flag->value)
            return fail(error, "--stop: the text is empty");
        if (!words_add(&rules->stops, error, "%s", flag->value))
            return false;
        unescape(rules->stops.at[rules->stops.count - 1]);
    }
    if (rules->stops.count && !session->vocab)
        return fail(error, "--stop looks for a text, so it needs --vocab; --stop-token takes ids");
    if (rules->hide_special && !session->own_vocab)
        return fail(error, "--hide-special needs --vocab, which says which tokens are special");
    return make_trie(rules, error);
}

void text_rules_free(struct text_rules *rules) {
    words_free(&rules->stops);
    free(rules->prefixes);
}

void generated_start(struct generated *text, const struct ids *prompt) {
    text->taken = 0;
    text->end =
        (struct text_end){.previous = prompt->count ? prompt->at[prompt->count - 1] : NO_TOKEN};
}

/* Of the stop strings that end after `old_length`, the one that starts first ends the text. So the
 * result does not depend on the order of the flags. */
static void find_stop(struct generated *text, const struct stop_prefix *prefixes,
                      size_t old_length) {
    struct text_end *end = &text->end;
    for (size_t at = old_length, length = end->length; at < length; at++) {
        end->prefix = prefix_after(prefixes, end->prefix, text->bytes[at]);
        size_t size = prefixes[end->prefix].stop_length;
        if (size && at + 1 - size < end->length) {
            end->length = at + 1 - size;
            end->stopped = true;
        }
    }
    if (end->stopped)
        end->prefix = 0;
}

/* Waits until most of the bytes are taken, so that few are moved for each one that is added. */
static void drop_taken(struct generated *text) {
    if (text->taken <= text->end.length / 2)
        return;
    text->end.length -= text->taken;
    memmove(text->bytes, text->bytes + text->taken, text->end.length);
    text->taken = 0;
}

bool generated_add(struct generated *text, const struct text_rules *rules, int32_t token,
                   struct error *error) {
    if (!rules->vocab || (rules->hide_special && vocab_is_special(rules->vocab, token)))
        return true;
    struct text_end *end = &text->end;
    struct piece piece = token == NO_TOKEN ? (struct piece){REPLACEMENT, sizeof REPLACEMENT - 1}
                         : end->previous == NO_TOKEN && rules->mid_text
                             ? vocab_piece(rules->vocab, token)
                             : vocab_piece_after(rules->vocab, end->previous, token);
    drop_taken(text);
    if (!array_reserve(&text->bytes, &text->capacity, end->length + piece.length + 1, 1, error))
        return false;
    memcpy(text->bytes + end->length, piece.bytes, piece.length);
    end->length += piece.length;
    end->previous = token == NO_TOKEN ? end->previous : token;
    find_stop(text, rules->prefixes, end->length - piece.length);
    return true;
}

struct piece generated_take(struct generated *text, const struct text_rules *rules, bool ended) {
    size_t first = text->taken,
           held = text->end.prefix ? rules->prefixes[text->end.prefix].length : 0;
    text->taken = text->end.length - (ended ? 0 : held);
    return (struct piece){text->bytes ? text->bytes + first : "", text->taken - first};
}

void generated_free(struct generated *text) {
    free(text->bytes);
    *text = (struct generated){0};
}

/* The file may yet turn out to be a list of ids, and then its warnings as a dump do not apply. */
static void take_warning(void *shown, const char *text) {
    if (*(const bool *)shown)
        report("warning: --follow: %s", text);
}

/* Only a row's token is kept. A list of ids has the same limit. */
static bool can_follow(int64_t rows, struct error *error) {
    return rows <= MAX_VOCAB_SIZE || fail(error, "more than the limit of 2^24 rows");
}

static bool read_dump(struct follow *follow, struct input *input, struct error *error) {
    const struct header *header = input_header(input);
    if (header->invented_ids)
        return fail(error, "the server gave token texts but no ids, and the runner needs ids");
    if (!can_follow(header->rows, error))
        return false;
    follow->is_dump = true;
    follow->first_row = header->first_row;
    follow->omitted = header->omitted;
    struct row_buffer buffer = {0};
    enum input_status status = INPUT_ROW;
    while (!interrupt_signal && (status = input_next_mapped(input, &buffer, error)) == INPUT_ROW &&
           can_follow((int64_t)follow->tokens.count + 1, error) &&
           ids_push(&follow->tokens, buffer.row.recorded, error))
        continue;
    row_buffer_free(&buffer);
    return status == INPUT_END && array_copy(&follow->prompt, &header->prompt, error);
}

/* A list of ids can also be read as rows, but then they have no recorded tokens. */
static bool read_file(struct follow *follow, char *path, bool can_reread, struct error *error) {
    bool shown = false;
    struct input_options options = {
        .files = &path, .file_count = 1, .batch = -1, .hooks = {&shown, NULL, take_warning}};
    struct error as_dump;
    struct input *input = input_open(&options, &as_dump);
    if (input && input_header(input)->tokens) {
        shown = true;
        bool ok = read_dump(follow, input, error) &&
                  (!input_has_later_prompt(input) ||
                   fail(error, "%s holds more than one text; follow one at a time", path));
        input_close(input);
        return ok;
    }
    bool native = input && strcmp(input_header(input)->format, "native") == 0;
    if (input)
        error_set(&as_dump, "%s: its rows have no recorded tokens", path);
    input_close(input);
    if (native)
        return fail(error, "%s", as_dump.text);
    if (!can_reread)
        return fail(error, "%s; for a list of ids in a pipe, write @%s", as_dump.text, path);
    return recorded_load(&follow->tokens, path, error) ||
           fail_in(error, "%s; it is not a list of ids either", as_dump.text);
}

static bool read_tokens(struct follow *follow, const char *source, struct error *error) {
    struct stat status;
    bool exists = stat(source, &status) == 0;
    bool typed =
        source[strspn(source, "0123456789,;[] \t\r\n-")] == '\0' && strcmp(source, "-") != 0;
    if (!exists && (*source == '@' || typed))
        return ids_read(&follow->tokens, source, error);
    if (!exists && strcmp(source, "-") != 0)
        return recorded_load(&follow->tokens, source, error); /* says why it cannot be opened */
    return read_file(follow, (char *)source, exists && S_ISREG(status.st_mode), error);
}

/* A recording that a bad row ended has no token for that row. */
static bool check_tokens(struct follow *follow, bool quiet, struct error *error) {
    struct ids *tokens = &follow->tokens;
    if (tokens->count > 1 && tokens->at[tokens->count - 1] == NO_TOKEN) {
        tokens->count--;
        if (!quiet)
            report("note: --follow: the last row has no token, so it is left out");
    }
    for (size_t i = 0; i < tokens->count; i++)
        if (tokens->at[i] == NO_TOKEN)
            return fail(error, "row %" PRIu64 " has no recorded token", follow->first_row + i);
    return tokens->count || fail(error, "there is no token to follow");
}

bool follow_read(struct follow *follow, const struct flags *flags, struct error *error) {
    const char *source = flags_get(flags, "follow");
    bool quiet = flags_get(flags, "quiet");
    if (!source)
        return true;
    if (!read_tokens(follow, source, error) || !check_tokens(follow, quiet, error))
        return fail_in(error, "--follow");
    return !(follow->prompt.count || flags_get(flags, "prompt-ids")) || runner_expect_ids(error);
}

static bool check_ids(const struct ids *ids, uint32_t vocab_size, struct error *error) {
    for (size_t i = 0; i < ids->count; i++)
        if ((uint32_t)ids->at[i] >= vocab_size)
            return fail(error, "there is no token %d: the runner's rows have %u logits", ids->at[i],
                        vocab_size);
    return true;
}

bool follow_start(const struct follow *follow, struct runner *runner, struct error *error) {
    const struct session *session = runner->session;
    const struct ids *prompt =
        flags_get(&session->flags, "prompt-ids") ? &session->prompt : &follow->prompt;
    uint32_t size = session->header->vocab_size;
    bool has_text = flags_get(&session->flags, "send-prompt");
    if (follow->omitted && prompt == &follow->prompt && !has_text)
        return fail(error,
                    "--follow: this cut leaves out %" PRIu64
                    " earlier tokens, which the runner needs; use the whole dump or a cut made "
                    "with --keep-context, or give them to --prompt-ids",
                    follow->omitted);
    if (follow->is_dump && !prompt->count && !has_text)
        session_note(session, "--follow: the dump has no prompt, so the runner keeps its own");
    return (check_ids(&follow->tokens, size, error) && check_ids(prompt, size, error) &&
            (has_text || !prompt->count || runner_set_ids(runner, prompt, error))) ||
           fail_in(error, "--follow");
}

void follow_free(struct follow *follow) {
    ids_free(&follow->prompt);
    ids_free(&follow->tokens);
}
