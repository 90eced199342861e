/* The memory of a slot, as partial rows use it. */
#ifndef FORMAT_SLOT_H
#define FORMAT_SLOT_H

#include "format/reader.h"

/* `count` bytes beside those of slot_buffer, valid until the next call; NULL if there are none to
 * be had. The row is left with no logits. */
void *slot_list_memory(struct slot *slot, size_t count, struct error *error);

#endif
