#ifndef INPUT_VOCAB_H
#define INPUT_VOCAB_H

#include "input/format.h"

/* From a token's name in a tokenizer's file to the bytes that it stands for. */

/* What happens to spaces in the first token of a text. */
enum opening {
    OPENING_KEPT,
    OPENING_TRIMMED,  /* one leading space goes */
    OPENING_UNMARKED, /* every space marker goes */
};

struct spelling {
    bool byte_level;    /* each byte is written as a printable character, as in GPT-2 */
    bool byte_fallback; /* <0x0A> is a byte */
    bool spaced;        /* a space comes before every token */
    const char *marker; /* what stands for a space, or NULL */
    enum opening opening;
};

bool vocab_spell(struct vocab *vocab, uint32_t token, struct piece name,
                 const struct spelling *spelling, struct error *error);

bool piece_starts_with(struct piece piece, const char *prefix);

/* A reader for each kind of vocabulary file. */

#endif
