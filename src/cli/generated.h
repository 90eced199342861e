/* The text that sampled tokens make, under --stop and --hide-special. */
#ifndef CLI_GENERATED_H
#define CLI_GENERATED_H

#include "cli/session.h"

#define TEXT_RULE_OPTIONS                                                                          \
    {"stop", 0, "TEXT", "end the text before this string; may be repeated"}, {                     \
        "hide-special", 0, NULL, "leave special tokens out of the text"                            \
    }

struct text_rules {
    const struct vocab *vocab;
    struct words stops;
    struct stop_prefix *prefixes; /* of the stop strings, as a trie; the first is the empty one */
    bool mid_text;                /* a cut has left out the tokens before the first */
    bool hide_special;
};

/* Fails if a flag needs a vocabulary that the session lacks. Free the rules either way. */
bool text_rules_read(struct text_rules *rules, const struct session *session, struct error *error);
void text_rules_free(struct text_rules *rules);

struct generated {
    char *bytes; /* not always UTF-8 */
    size_t capacity;
    size_t taken; /* the bytes that generated_take has given out */
    struct text_end {
        size_t length;
        uint32_t prefix;  /* the longest prefix of a stop string that the text ends with */
        int32_t previous; /* the last token that is shown */
        bool stopped;     /* a stop string was found; `length` ends before it */
    } end;
};

/* Makes the text empty. It must be zeroed before its first use. */
void generated_start(struct generated *text, const struct ids *prompt);

/* NO_TOKEN adds U+FFFD. Without a vocabulary, the text stays empty. */
bool generated_add(struct generated *text, const struct text_rules *rules, int32_t token,
                   struct error *error);

/* Removes and returns the bytes among which no stop string can begin, or all if the text has
 * `ended`. They last until the next token is added. */
struct piece generated_take(struct generated *text, const struct text_rules *rules, bool ended);
void generated_free(struct generated *text);

#endif
