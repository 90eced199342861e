/* The texts of tokens that come with their rows, and ids for those that come without. */
#ifndef FORMAT_NAMES_H
#define FORMAT_NAMES_H

#include "format/vocab.h"

#include <stdbool.h>

struct names;

struct names *names_new(struct error *error);
void names_free(struct names *names);
struct vocab *names_vocab(const struct names *names);

/* Keeps the first text that an id is given. */
bool names_learn(struct names *names, uint32_t id, struct piece text, struct error *error);

/* Ids count up in order of appearance. Two tokens may have the same text, so no id is given twice
 * under one `row`, which starts at 1. */
bool names_invent(struct names *names, struct piece text, uint64_t row, uint32_t *id,
                  struct error *error);

#endif
