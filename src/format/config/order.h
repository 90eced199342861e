/* llama.cpp's list of samplers, in each of its spellings. */
#ifndef FORMAT_CONFIG_ORDER_H
#define FORMAT_CONFIG_ORDER_H

#include "base/error.h"

#include <stddef.h>

#define DEFAULT_ORDER "penalties dry top_n_sigma top_k typ_p top_p min_p xtc temperature"

/* Zeroed, it is empty. */
struct order {
    char names[256];  /* as llama-server reports them, with spaces between */
    char unknown[40]; /* the first word that named no stage */
};

/* Appends the stages that the words of `text` name. Any of the `separators` ends a word; with none,
 * each letter stands for a stage. */
bool order_add(struct order *order, const char *text, const char *separators, struct error *error);

#endif
