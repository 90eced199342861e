#include "cli/generated.h"

#include "base/array.h"
#include "format/vocab.h"
#include "report/escape.h"

#include <stdlib.h>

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
    return !rules->hide_special || session->own_vocab ||
           fail(error, "--hide-special needs --vocab, which says which tokens are special");
}

void text_rules_free(struct text_rules *rules) {
    words_free(&rules->stops);
}

void generated_start(struct generated *text, const struct ids *prompt) {
    text->end =
        (struct text_end){.previous = prompt->count ? prompt->at[prompt->count - 1] : NO_TOKEN};
}

/* Of the stop strings that end after `old_length`, the one that starts first ends the text. So the
 * result does not depend on the order of the flags. */
static void find_stop(struct generated *text, const struct words *stops, size_t old_length) {
    size_t length = text->end.length;
    for (size_t i = 0; i < stops->count; i++) {
        size_t size = strlen(stops->at[i]), from = old_length < size ? 0 : old_length - size + 1;
        const char *found = memmem(text->bytes + from, length - from, stops->at[i], size);
        if (found && (size_t)(found - text->bytes) < text->end.length) {
            text->end.length = (size_t)(found - text->bytes);
            text->end.stopped = true;
        }
    }
}

bool generated_add(struct generated *text, const struct text_rules *rules, int32_t token,
                   struct error *error) {
    if (!rules->vocab || (rules->hide_special && vocab_is_special(rules->vocab, token)))
        return true;
    struct text_end *end = &text->end;
    struct piece piece = token == NO_TOKEN ? (struct piece){REPLACEMENT, sizeof REPLACEMENT - 1}
                                           : vocab_piece_after(rules->vocab, end->previous, token);
    if (!array_reserve(&text->bytes, &text->capacity, end->length + piece.length + 1, 1, error))
        return false;
    memcpy(text->bytes + end->length, piece.bytes, piece.length);
    end->length += piece.length;
    end->previous = token == NO_TOKEN ? end->previous : token;
    find_stop(text, &rules->stops, end->length - piece.length);
    return true;
}

size_t generated_settled(const struct generated *text, const struct text_rules *rules) {
    size_t length = text->end.length, held = 0;
    for (size_t i = 0; !text->end.stopped && i < rules->stops.count; i++) {
        const char *stop = rules->stops.at[i];
        for (size_t size = strnlen(stop, length); size > held; size--)
            if (memcmp(text->bytes + length - size, stop, size) == 0)
                held = size;
    }
    return length - held;
}

void generated_free(struct generated *text) {
    free(text->bytes);
    *text = (struct generated){0};
}
