/* Token texts, from a tokenizer's file. */
#ifndef FORMAT_VOCAB_H
#define FORMAT_VOCAB_H

#include "base/error.h"
#include "base/pieces.h"

struct vocab;

/* tokenizer.json, vocab.json, GGUF or llama2.c's tokenizer.bin, told by content; or a model's
 * folder that holds one. */
struct vocab *vocab_load(const char *path, struct error *error);

/* For a path that an input names, which may be any file of this machine. NULL unless it is surely a
 * vocabulary for rows of that size. There is no reason, since that could quote the file. */
struct vocab *vocab_load_named(const char *path, uint32_t vocab_size);

/* For formats whose rows bring their own texts: an empty vocabulary, and a token for it. */
struct vocab *vocab_new(struct error *error);
bool vocab_set(struct vocab *vocab, uint32_t token, struct piece piece, struct error *error);

void vocab_free(struct vocab *vocab);

const struct pieces *vocab_pieces(const struct vocab *vocab);

/* False for a padding id: one past the vocabulary, or in a gap of it. */
bool vocab_has(const struct vocab *vocab, int32_t token);

/* Whether it is a control token such as BOS, which tokenizers can leave out of a text. */
bool vocab_is_special(const struct vocab *vocab, int32_t token);

/* The bytes of `token` in running text; none for an id past the vocabulary. */
struct piece vocab_piece(const struct vocab *vocab, int32_t token);

/* The bytes of `token` after `previous`, which is NO_TOKEN at the start of a text, where some
 * tokenizers drop a leading space. */
struct piece vocab_piece_after(const struct vocab *vocab, int32_t previous, int32_t token);

#endif
