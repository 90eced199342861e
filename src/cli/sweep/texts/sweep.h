#ifndef CLI_SWEEP_TEXTS_SWEEP_H
#define CLI_SWEEP_TEXTS_SWEEP_H

#include "cli/arguments.h"

/* `sample sweep --exec`: writes a text for each setting, seed and prompt. */
bool sweep_texts(const struct arguments *arguments, struct error *error);

#endif
