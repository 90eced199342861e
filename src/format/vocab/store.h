/* What only the readers and writers of files may do with a vocabulary. */
#ifndef FORMAT_VOCAB_STORE_H
#define FORMAT_VOCAB_STORE_H

#include "format/vocab.h"

/* Gives a token that is already set another spelling for the start of a text. */
bool vocab_set_opening(struct vocab *vocab, uint32_t token, struct piece piece,
                       struct error *error);

bool vocab_set_special(struct vocab *vocab, uint32_t token, struct error *error);

/* Says that a text also starts after this token. */
void vocab_set_opener(struct vocab *vocab, int32_t token);

/* That token, or NO_TOKEN. */
int32_t vocab_opener(const struct vocab *vocab);

#endif
