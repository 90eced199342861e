/* --config: the flags that files of settings stand for. */
#ifndef CLI_CONFIG_FILES_H
#define CLI_CONFIG_FILES_H

#include "cli/flags.h"

/* Reads each --config among `given`, and puts its flags in `chain`, in place of any of the same
 * name. It leaves out those that `given` has too; the caller appends `given` afterwards.
 * `varied` holds flags that only some chains will have, or is NULL. The caller prints `warnings`.
 */
bool config_files_apply(struct flags *chain, const struct flags *given, const struct flags *varied,
                        struct words *warnings, struct error *error);

#endif
