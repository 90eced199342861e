/* A reader for each kind of vocabulary file. */
#ifndef FORMAT_VOCAB_READERS_H
#define FORMAT_VOCAB_READERS_H

#include "format/vocab/spelling.h"
#include "io/source.h"

#define GIVE_TOKENIZER "give the model's tokenizer.json, vocab.json, GGUF or tokenizer.bin"

/* Any file that vocab_load takes. The source stays the caller's. */
bool vocab_read(struct vocab *vocab, struct source *source, struct error *error);

bool vocab_read_gguf(struct vocab *vocab, struct source *source, struct error *error);

bool vocab_is_json(struct piece start);
bool vocab_read_json(struct vocab *vocab, struct piece file, struct error *error);

bool vocab_is_llama2c(struct piece start);
bool vocab_read_llama2c(struct vocab *vocab, struct piece file, struct error *error);

#endif
