/* A process that waits for the wrapped engine to end, however it ends. It cuts off a row that a
 * kill left unfinished, prints the last lines if the engine did not, and removes the tally's file.
 */
#ifndef CLI_WRAP_WATCHER_H
#define CLI_WRAP_WATCHER_H

#include "preload/shared.h"

/* Watches this process. Stores `first` in a new file, whose name it puts in `path` (PATH_MAX). */
bool watcher_start(const struct tally *first, const char *folder, char *path, struct error *error);

#endif
