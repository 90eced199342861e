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
    bool hide_special;
};

/* Fails if a flag needs a vocabulary that the session lacks. Free the rules either way. */
bool text_rules_read(struct text_rules *rules, const struct session *session, struct error *error);
void text_rules_free(struct text_rules *rules);

/* Bytes are only appended, so to put back an earlier `end` goes back to that token. */
struct generated {
    char *bytes; /* not always UTF-8 */
    size_t capacity;
    struct text_end {
        size_t length;
        int32_t previous; /* the last token that is shown */
        bool stopped;     /* a stop string was found; `length` ends before it */
    } end;
};

/* Makes the text empty. It must be zeroed before its first use. */
void generated_start(struct generated *text, const struct ids *prompt);

/* NO_TOKEN adds U+FFFD. Without a vocabulary, the text stays empty. */
bool generated_add(struct generated *text, const struct text_rules *rules, int32_t token,
                   struct error *error);

/* How many bytes can be printed now, because no stop string can begin among them. */
size_t generated_settled(const struct generated *text, const struct text_rules *rules);
void generated_free(struct generated *text);

#endif
