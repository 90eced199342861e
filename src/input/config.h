/* Sampling settings in the files that people have. */
#ifndef INPUT_CONFIG_H
#define INPUT_CONFIG_H

#include "input/format.h"

#include <stddef.h>

/* Sampling settings in the files that people have. A reader for each kind of file collects keys and
 * values, and one table (keys.c) says which flags they stand for. See sample-config(5). */

enum config_kind {
    CONFIG_REQUEST,          /* that several servers take */
    CONFIG_LLAMA_SERVER,     /* its request, or its command line */
    CONFIG_LLAMA_ANSWER,     /* llama-server's report of what it used */
    CONFIG_LLAMA_COMPLETION, /* its command line or llama-cli's, or a log */
    CONFIG_OLLAMA,
    CONFIG_TRANSFORMERS
};

struct config_file {
    enum config_kind kind;
    cJSON *settings; /* an object, which the caller deletes; a number in it may be a string */
};

bool config_file_read(struct config_file *config, struct source *source, struct error *error);

/* The engine of --as that gives the tokens of the file's own program, or NULL if several fit. */
const char *config_file_engine(const struct config_file *config);

/* Where the flags go, and what else is known of the chain. */
struct config_target {
    const char *engine; /* a bare name of --as, or "" */

    /* Names of flags, with spaces between. A setting that is off gives no flag, unless one of the
     * `others` belongs with it. Those that are `overridden` are not read at all. */
    const char *others, *overridden;

    /* A --samplers or --sampler-seq that replaces the file's order, or NULL. */
    const char *samplers, *sampler_seq;

    /* For a dump's header. Its flags are columns of `sweep --replay`, so their set is fixed: it has
     * the penalties and DRY's breakers even at their defaults, and no --top-k 40. */
    bool for_header;

    void *context;
    bool (*add)(void *context, const char *flag, const char *value, struct error *error);
    bool (*warn)(void *context, const char *text, struct error *error); /* may be NULL */
};

/* Gives `add` each flag but --as. No value names a file. An error names the file's key. */
bool config_file_flags(const struct config_file *config, const struct config_target *target,
                       struct error *error);

/* The keys that bear on sampling, under every engine's names for them. */

/* Lists of names are strings, with a space between one name and the next. */
bool name_in(const char *names, const char *name);

/* Settings that we lack. Each is off if it is false, empty, or the number `off`. */
extern const struct lacked_key {
    const char *what, *keys;
    double off;
} lacked_keys[];

/* The keys that are not plain numbers. */
#define SEED_KEYS "seed sampling_seed"

/* Whether a key bears on sampling. Readers pass over the others. */
bool key_is_known(const char *key);

/* Takes over `value`, which is NULL if memory ran out. It replaces an earlier one. */
bool key_set(cJSON *settings, const char *key, cJSON *value, struct error *error);

/* Appends a string to the list under `key`. */
bool key_append(cJSON *settings, const char *key, const char *text, struct error *error);

/* A number, or a string that spells one. NaN for anything else, and for NULL. */
double key_number(const cJSON *item);

/* The settings whose values are lists, as flags. Each function takes NULL for an absent key. */

/* llama.cpp's list of samplers, in each of its spellings. */

/* Zeroed, it is empty. */
struct order {
    char names[256];  /* as llama-server reports them, with spaces between */
    char unknown[40]; /* the first word that named no stage */
};

/* One reader for each kind of file. Each sets the config's kind, and adds to its settings. Their
 * `text` has lines that end in LF, and they may change it. */

#endif
