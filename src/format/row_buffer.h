/* The memory of a buffer, as partial rows use it. */
#ifndef FORMAT_ROW_BUFFER_H
#define FORMAT_ROW_BUFFER_H

#include "format/reader.h"

/* `count` bytes beside those of row_buffer_logits, valid until the next call; NULL if there are
 * none to be had. The row is left with no logits. */
void *row_buffer_list_memory(struct row_buffer *buffer, size_t count, struct error *error);

#endif
