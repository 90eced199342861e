/* The one reader of lists of token ids. A file of them is text, an .npy of integers, or bare int32
 * or int64, and may be wrapped in zstd. Errors name the file. */
#ifndef FORMAT_ID_LIST_H
#define FORMAT_ID_LIST_H

#include "base/ids.h"

/* `argument` is a list, or `@FILE`. Both append. A sequence may not be a batch of several. */
bool id_set_read(struct id_set *set, const char *argument, struct error *error);
bool ids_read(struct ids *sequence, const char *argument, struct error *error);

/* An id for each row, or NO_TOKEN. "-" is standard input. */
bool recorded_load(struct ids *ids, const char *path, struct error *error);

/* The sequences of a batch, one after another. Each has `*length` ids. */
bool batch_ids_load(struct ids *ids, size_t *length, const char *path, struct error *error);

#endif
