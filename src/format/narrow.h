/* Converts a row to another dtype, rounding to nearest, ties to even. */
#ifndef FORMAT_NARROW_H
#define FORMAT_NARROW_H

#include "base/error.h"
#include "base/row.h"

/* Fails if a finite logit would become +inf, or all of them -inf. */
bool row_convert(void *into, enum dtype dtype, const struct row *row, struct error *error);

#endif
