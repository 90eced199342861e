/* The one reader of lists of token ids. `argument` is a list, or `@FILE`. Both append. */
#ifndef FORMAT_ID_LIST_H
#define FORMAT_ID_LIST_H

#include "base/ids.h"

bool id_set_read(struct id_set *set, const char *argument, struct error *error);
bool ids_read(struct ids *ids, const char *argument, struct error *error);

#endif
