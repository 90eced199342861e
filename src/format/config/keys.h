/* The keys that bear on sampling, under every engine's names for them. */
#ifndef FORMAT_CONFIG_KEYS_H
#define FORMAT_CONFIG_KEYS_H

#include "format/json.h"

/* Lists of names are strings, with a space between one name and the next. */
bool name_in(const char *names, const char *name);

struct number_key {
    const char *flag;
    const char *keys;
    double initial;   /* the value that needs no flag; NaN if engines have different defaults */
    bool is_detail;   /* it does not turn its stage on */
    double low, high; /* llama.cpp and ollama take a value past an end as that end; 0, 0: no ends */
};

/* The numbers of one stage. Ended by one without a flag, as is the table. */
struct key_group {
    const char *stage; /* its name in llama.cpp's list of samplers, or NULL */
    struct number_key numbers[5];
};

extern const struct key_group key_groups[];

/* Settings that we lack. Each is off if it is false, empty, or the number `off`. */
extern const struct lacked_key {
    const char *what, *keys;
    double off;
} lacked_keys[];

/* The keys that are not plain numbers. */
#define SEED_KEYS "seed sampling_seed"
#define BIAS_KEYS "logit_bias sequence_bias"
#define STOP_KEYS "eos_token_id stop_token_ids"
#define SEQUENCE_KEYS "sampler_seq sampling_seq"

/* Whether a key bears on sampling. Readers pass over the others. */
bool key_is_known(const char *key);

/* The last member of `settings` that has one of these keys and is not null, or NULL. */
const cJSON *key_find(const cJSON *settings, const char *keys);

/* Takes over `value`, which is NULL if memory ran out. It replaces an earlier one. */
bool key_set(cJSON *settings, const char *key, cJSON *value, struct error *error);

/* Appends a string to the list under `key`. */
bool key_append(cJSON *settings, const char *key, const char *text, struct error *error);

/* A number, or a string that spells one. NaN for anything else, and for NULL. */
double key_number(const cJSON *item);

#endif
