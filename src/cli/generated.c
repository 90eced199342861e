/* The text that sampled tokens make, under --stop and --hide-special. */
#include "cli/print.h"
#include "cli/runner.h"

#include <stdlib.h>

struct text_options text_options;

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

struct text_rules text_rules_of(const struct cursor *cursor) {
    struct words stops = {0};
    size_t most = 1;
    for (size_t i = 0; i < text_options.stops.count; i++) {
        if (!*text_options.stops.at[i])
            die("--stop: the text is empty");
        words_append(&stops, "%s", text_options.stops.at[i]);
        unescape(stops.at[i]);
        most += strlen(stops.at[i]);
    }
    if (stops.count && !cursor->vocab)
        die("--stop looks for a text, so it needs --vocab; --stop-token takes ids");
    if (text_options.hide_special && !cursor->own_vocab)
        die("--hide-special needs --vocab, which says which tokens are special");
    struct stop_prefix *prefixes = xcalloc(most, sizeof *prefixes);
    uint32_t *queue = xcalloc(most, sizeof *queue);
    add_prefixes(prefixes, &stops);
    add_fallbacks(prefixes, queue);
    free(queue);
    words_free(&stops);
    return (struct text_rules){cursor->vocab, prefixes, cursor->sequence.context.omitted};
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

void generated_add(struct generated *text, const struct text_rules *rules, int32_t token) {
    if (!rules->vocab || (text_options.hide_special && vocab_is_special(rules->vocab, token)))
        return;
    struct text_end *end = &text->end;
    struct piece piece = token == NO_TOKEN ? (struct piece){REPLACEMENT, sizeof REPLACEMENT - 1}
                         : end->previous == NO_TOKEN && rules->mid_text
                             ? vocab_piece(rules->vocab, token)
                             : vocab_piece_after(rules->vocab, end->previous, token);
    drop_taken(text);
    must(array_reserve(&text->bytes, &text->capacity, end->length + piece.length + 1, 1, &failure));
    memcpy(text->bytes + end->length, piece.bytes, piece.length);
    end->length += piece.length;
    end->previous = token == NO_TOKEN ? end->previous : token;
    find_stop(text, rules->prefixes, end->length - piece.length);
}

struct piece generated_whole(struct generated *text, const struct vocab *vocab,
                             const struct ids *prompt, const struct ids *tokens) {
    struct text_rules rules = {vocab, &(struct stop_prefix){0}, false};
    generated_start(text, prompt);
    for (size_t i = 0; i < tokens->count; i++)
        generated_add(text, &rules, tokens->at[i]);
    return (struct piece){vocab && tokens->count ? text->bytes : NULL, text->end.length};
}

struct piece generated_take(struct generated *text, const struct text_rules *rules, bool ended) {
    size_t first = text->taken,
           held = text->end.prefix ? rules->prefixes[text->end.prefix].length : 0;
    text->taken = text->end.length - (ended ? 0 : held);
    return (struct piece){text->bytes ? text->bytes + first : "", text->taken - first};
}
