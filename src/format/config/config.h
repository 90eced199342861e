/* Sampling settings in the files that people have. A reader for each kind of file collects keys and
 * values, and one table (keys.c) says which flags they stand for. See sample-config(5). */
#ifndef FORMAT_CONFIG_CONFIG_H
#define FORMAT_CONFIG_CONFIG_H

#include "format/json.h"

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

#endif
