/* A logit in text. */
#ifndef FORMAT_DECIMAL_H
#define FORMAT_DECIMAL_H

#include "io/source.h"

enum { MAX_DECIMAL = 400 }; /* bytes */

/* Whether all of `word` is a number. Past the range of f32 it becomes an infinity. */
bool decimal_parse(struct bytes word, float *value);

#endif
