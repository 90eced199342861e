/* A file of token ids: text, bare int32 or int64, or an .npy of integers. -1 stands for no token.
 */
#ifndef FORMAT_RECORDED_H
#define FORMAT_RECORDED_H

#include "base/ids.h"

/* Fills an empty list; "-" is standard input. Errors name the file. */
bool recorded_load(struct ids *ids, const char *path, struct error *error);

#endif
