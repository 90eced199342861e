/* Sampling settings in the files that people have. config_read.c and config_commands.c collect a
 * file's keys as they are written, config_keys.c picks those that the engine reads, and
 * config_flags.c makes flags of them. See sample-config(5). */
#ifndef INPUT_CONFIG_H
#define INPUT_CONFIG_H

#include "input/engine_facts.h"
#include "input/format.h"
#include "lib/sampler.h"

/* A later part replaces the settings of an earlier one. */
enum { PART_ENVIRONMENT, PART_COMMAND, PART_OVERRIDES, PART_BODY, PART_COUNT };

struct config_part {
    enum place place;                  /* IN_REQUEST if no URL names the endpoint */
    const struct engine_facts *engine; /* if it is surely that engine's */
    cJSON *keys; /* NULL if the file lacks this part. Nested keys are named as "options.top_k" */
};

/* Zero all but `name`. */
struct config_file {
    const char *name;
    struct config_part parts[PART_COUNT];
    char members[8192];      /* the names of all keys of a request, with spaces between */
    char version[NAME_SIZE]; /* ENGINE@RELEASE, if it states that; or "" */
    char stray[NAME_SIZE];   /* the key of a flag that is in no engine's command; or "" */
    bool was_sent;           /* the request is in a curl command */
    bool skips_model;        /* the command has its engine's `skips_model` */
};

bool config_file_read(struct config_file *file, struct source *source, struct error *error);
void config_file_free(struct config_file *file);

/* The engine that reads these files' requests and generation_config, or NULL if several fit. It is
 * the one that a file surely belongs to; or `asked`; or the one that their keys suggest. */
const struct engine_facts *config_reader(const struct config_file *files, size_t count,
                                         const struct engine_facts *asked);

/* Where the flags go, and what else is known of the chain. */
struct config_target {
    const struct engine_facts *reader; /* or NULL */
    const struct engine *engine;       /* of --as, or NULL */
    uint64_t choice;                   /* which of a request's n */
    uint64_t *seeded_choices;          /* gets n if choice i has the seed + i; may be NULL */

    /* Names of flags, with spaces between. A setting that is off gives no flag, unless one of the
     * `others` belongs with it. Those that are `overridden` are not read at all. */
    const char *others, *overridden;

    /* A --samplers or --sampler-seq that replaces the files' order, or NULL. */
    const char *samplers, *sampler_seq;

    /* For a dump's header. Its flags are columns of `sweep --replay`, so their set is fixed: it has
     * the penalties and DRY's breakers even at their defaults, and no --top-k 40. */
    bool for_header;

    void *context;
    bool (*add)(void *context, const char *flag, const char *value, struct error *error);
    void (*warn)(void *context, const char *text); /* may be NULL */
};

/* Gives `add` each flag but --as. No value names a file. An error names the file and its key. */
bool config_flags(const struct config_file *files, size_t count, const struct config_target *target,
                  struct error *error);

/* Whether the file is a request to a server, and not only a list of settings. */
bool config_is_request(const struct config_file *file);

/* The rest is for the four files. */

#define SEED_KEYS "seed sampling_seed"

/* Takes off "options." and the like, or "LLAMA_ARG_" and the capitals after it. */
void key_without_prefix(const char *name, char key[NAME_SIZE]);

/* Whether such a key bears on sampling; and whether a whole name at least looks as if it did. */
bool key_is_known(const char *key);
bool key_looks_known(const char *name);

/* Whether the key is one of these but for its letter case, its separators or a slip of typing. */
bool key_resembles(const char *names, const char *key);

/* The flag of a key whose value is a number, or NULL. */
const char *key_flag(const char *key);

/* Whether the value of a known key changes no token. */
bool key_is_off(const char *key, const cJSON *item);

/* Takes over `value`, which is NULL if memory ran out. It replaces an earlier one. */
bool key_set(cJSON *keys, const char *key, cJSON *value, struct error *error);

/* A number, or a string that spells one. NaN for anything else, and for NULL. */
double key_number(const cJSON *item);

/* The keys that count, without their prefixes, and under the same names "FILE: KEY" for each. */
struct config_keys {
    const struct config_target *target;
    cJSON *values, *origins;
    unsigned places;   /* of the parts that were read */
    bool as_llama_cpp; /* llama.cpp wrote a part, or is the engine: its rules for values hold */
    bool clamps;       /* a value past an end of its range is taken as that end */
    struct settings defaults; /* of the target's engine */
    struct error *error;
};

bool config_keys_merge(struct config_keys *keys, const struct config_file *files, size_t count);

/* The last of these keys that is set, or NULL. */
const cJSON *config_find(const struct config_keys *keys, const char *names);

/* Always fails: puts the item's origin before the error. */
bool config_blame(const struct config_keys *keys, const cJSON *item);
#define config_fail(keys, item, ...)                                                               \
    (error_set((keys)->error, __VA_ARGS__), config_blame(keys, item))

void config_warn(const struct config_keys *keys, const cJSON *item, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* Starts a part again, with no keys. */
bool config_part_start(struct config_part *part, enum place place, const char *engine,
                       struct error *error);

/* Reads the first JSON document of `text` into a part. */
bool config_read_document(struct config_file *file, int part, const char *text,
                          struct error *error);

/* `*found` says whether the text has a command of an engine, or a request, at all. */
bool config_read_commands(struct config_file *file, const char *text, bool *found,
                          struct error *error);

/* Takes a flag or a variable as a key, if it looks like a setting. `value` may be NULL. */
bool config_take_flag(struct config_part *part, const char *flag, const char *value,
                      struct error *error);

#endif
