/* A reader for each kind of vocabulary file. */
#ifndef FORMAT_VOCAB_READERS_H
#define FORMAT_VOCAB_READERS_H

#include "format/vocab/spelling.h"

/* tokenizer.json or vocab.json. `text` is followed by a NUL, and is overwritten. */
bool vocab_read_json(struct vocab *vocab, char *text, size_t length, struct error *error);

bool vocab_is_llama2c(struct piece start);
bool vocab_read_llama2c(struct vocab *vocab, struct piece file, struct error *error);

#endif
