/* The checks that cJSON leaves to its caller. */
#ifndef FORMAT_JSON_H
#define FORMAT_JSON_H

#include "io/source.h"

#include <cjson/cJSON.h>

/* The largest whole number that a double tells from its neighbours. */
#define JSON_MAX_WHOLE (((uint64_t)1 << 53) - 1)

/* Whether the text is within the limit of 2^21 values, which json_parse enforces. */
bool json_fits(struct bytes text);

/* One value, with nothing but white space after it. */
cJSON *json_parse(struct bytes text, struct error *error);

/* NULL if the key is absent or null, or `object` is no object. */
const cJSON *json_get(const cJSON *object, const char *key);

/* The first item of the array under `key`, or NULL. */
const cJSON *json_items(const cJSON *object, const char *key);

/* Whether `item` is a whole number from 0 to `limit`. */
bool json_whole(const cJSON *item, uint64_t limit, uint64_t *value);

#endif
