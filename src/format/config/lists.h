/* The settings whose values are lists, as flags. Each function takes NULL for an absent key. */
#ifndef FORMAT_CONFIG_LISTS_H
#define FORMAT_CONFIG_LISTS_H

#include "format/config/config.h"

/* Adds one flag, unless it is overridden. An error names the key of `item`, which may be NULL. */
bool add_setting(const struct config_target *target, const cJSON *item, const char *flag,
                 const char *value, struct error *error);

/* One id, or a list of them. */
bool add_ids(const struct config_target *target, const cJSON *item, const char *flag,
             struct error *error);

bool add_sequences(const struct config_target *target, const cJSON *item, struct error *error);
bool add_biases(const struct config_target *target, const cJSON *item, struct error *error);
bool add_breakers(const struct config_target *target, const cJSON *item, struct error *error);

#endif
