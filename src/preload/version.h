/* Which version of --as llama.cpp the loaded library is. It has no number to ask for, so we try its
 * stages on made-up rows. */
#ifndef PRELOAD_VERSION_H
#define PRELOAD_VERSION_H

#include <stdbool.h>

/* Does that once. Call it without the lock. */
void version_find(void);

/* Whether this thread is in version_find, whose chains are not the engine's. */
bool version_probing(void);

/* NULL if no version gives the library's tokens. */
const char *version_name(void);

#endif
