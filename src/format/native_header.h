/* The JSON object in the header line of a native dump: its keys are read and written here. */
#ifndef FORMAT_NATIVE_HEADER_H
#define FORMAT_NATIVE_HEADER_H

#include "format/reader.h"

#include <stdio.h>

/* On failure the header may be half filled; header_free frees it. */
bool native_header_parse(struct reader *reader, struct bytes text, struct header *header,
                         struct error *error);

/* Prints the members after `vocab_size` and `rows`, with no braces. */
void native_header_print(FILE *out, const struct header *header);

#endif
