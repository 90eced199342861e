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

/* The settings whose values are lists, as flags. Each function takes NULL for an absent key. */

/* Adds one flag, unless it is overridden. An error names the key of `item`, which may be NULL. */
bool add_setting(const struct config_target *target, const cJSON *item, const char *flag,
                 const char *value, struct error *error);

/* One id, or a list of them. */
bool add_ids(const struct config_target *target, const cJSON *item, const char *flag,
             struct error *error);

bool add_sequences(const struct config_target *target, const cJSON *item, struct error *error);
bool add_biases(const struct config_target *target, const cJSON *item, struct error *error);
bool add_breakers(const struct config_target *target, const cJSON *item, struct error *error);

/* llama.cpp's list of samplers, in each of its spellings. */

#define DEFAULT_ORDER "penalties dry top_n_sigma top_k typ_p top_p min_p xtc temperature"

/* Zeroed, it is empty. */
struct order {
    char names[256];  /* as llama-server reports them, with spaces between */
    char unknown[40]; /* the first word that named no stage */
};

/* Appends the stages that the words of `text` name. Any of the `separators` ends a word; with none,
 * each letter stands for a stage. */
bool order_add(struct order *order, const char *text, const char *separators, struct error *error);

/* One reader for each kind of file. Each sets the config's kind, and adds to its settings. Their
 * `text` has lines that end in LF, and they may change it. */

/* A generation_config.json, a request or an answer. */
bool config_read_json(struct config_file *config, struct source *source, struct error *error);

/* A Modelfile, or what `ollama show --parameters` prints. */
bool is_modelfile(const char *text);
bool config_read_modelfile(struct config_file *config, char *text, struct error *error);

bool is_llama_log(const char *text);
bool config_read_llama_log(struct config_file *config, char *text, struct error *error);

/* `*found` says whether the text has a command of llama.cpp at all. */
bool config_read_llama_command(struct config_file *config, const char *text, bool *found,
                               struct error *error);

#endif
