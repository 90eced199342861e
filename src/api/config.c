/* The public config, and what is made from one. */
#include "api/status.h"
#include "engine/engine.h"

#include <locale.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <strings.h>
#ifdef __APPLE__
#include <xlocale.h>
#endif

struct sample_config {
    struct settings settings;
    uint32_t vocab_size;
    const char *kernel;   /* a static name, or NULL */
    struct pieces pieces; /* owns the bytes; empty until the first is set */
    locale_t plain;       /* "C", in which values are read */

    /* Built for the first sampler. Threads may race for that, and the first to finish wins. It is
     * behind a pointer because they see the config as const. */
    struct chain *_Atomic *chain;
    struct chain *_Atomic chain_place;
};

const char *sample_version(void) {
    return VERSION;
}

sample_status sample_config_new(sample_config **config, size_t vocab_size, sample_error *error) {
    struct error cause;
    if (!given(config))
        return bad_argument(&cause, error);
    *config = NULL;
    if (vocab_size < 1 || vocab_size > MAX_VOCAB_SIZE) {
        error_set(&cause, "the size of the vocabulary must be from 1 to 2^24, not %zu", vocab_size);
        return bad_argument(&cause, error);
    }
    sample_config *made = calloc(1, sizeof *made);
    if (!made || !(made->plain = newlocale(LC_ALL_MASK, "C", (locale_t)0))) {
        free(made);
        return status_of(fail_memory(&cause), SAMPLE_ERROR_MEMORY, &cause, error);
    }
    settings_init(&made->settings);
    made->vocab_size = (uint32_t)vocab_size;
    made->chain = &made->chain_place;
    *config = made;
    return SAMPLE_OK;
}

void sample_config_free(sample_config *config) {
    if (!config)
        return;
    chain_free(*config->chain);
    settings_free(&config->settings);
    for (uint32_t token = 0; token < config->pieces.count; token++)
        free((void *)config->pieces.at[token].bytes);
    free(config->pieces.at);
    freelocale(config->plain);
    free(config);
}

static bool is_open(const sample_config *config, struct error *cause) {
    return !*config->chain || fail(cause, "a config cannot change once a sampler is made from it");
}

static bool set_kernel(sample_config *config, const char *name, struct error *cause) {
    bool reference = strcasecmp(name, "reference") == 0;
    const struct kernel *kernel = reference ? NULL : kernel_named(name, cause);
    if (reference || kernel)
        config->kernel = reference ? "reference" : kernel->name;
    return reference || kernel;
}

sample_status sample_config_set(sample_config *config, const char *name, const char *value,
                                sample_error *error) {
    struct error cause;
    if (!given(config) || !given(name) || !given(value) || !is_open(config, &cause))
        return bad_argument(&cause, error);
    locale_t callers = uselocale(config->plain);
    bool ok = strcmp(name, "kernel") == 0 ? set_kernel(config, value, &cause)
                                          : settings_apply(&config->settings, name, value, &cause);
    uselocale(callers);
    return status_of(ok, SAMPLE_ERROR_SETTING, &cause, error);
}

sample_status sample_config_set_text(sample_config *config, int32_t token, const char *bytes,
                                     size_t length, sample_error *error) {
    struct error cause;
    if (length == 0)
        bytes = ""; /* an empty string may have no address */
    if (!given(config) || !given(bytes) || !is_open(config, &cause) ||
        !token_exists(token, config->vocab_size, &cause))
        return bad_argument(&cause, error);
    struct pieces *pieces = &config->pieces;
    if (!pieces->at && (pieces->at = calloc(config->vocab_size, sizeof *pieces->at)))
        pieces->count = config->vocab_size;
    char *copy = pieces->at ? malloc(length ? length : 1) : NULL;
    if (!copy)
        return status_of(fail_memory(&cause), SAMPLE_ERROR_MEMORY, &cause, error);
    free((void *)pieces->at[token].bytes);
    pieces->at[token] = (struct piece){memcpy(copy, bytes, length), length};
    return SAMPLE_OK;
}

sample_status sample_workspace_new(sample_workspace **workspace, const sample_config *config,
                                   sample_error *error) {
    struct error cause;
    if (workspace)
        *workspace = NULL;
    if (!given(workspace) || !given(config))
        return bad_argument(&cause, error);
    *workspace = workspace_new(config->vocab_size, config->kernel, &cause);
    return status_of(*workspace, SAMPLE_ERROR_SETTING, &cause, error);
}

void sample_workspace_free(sample_workspace *workspace) {
    workspace_free(workspace);
}

/* The config keeps a chain only once a sampler is made, so a failure leaves it open to changes. */
static sample_sampler *sampler_of_config(const sample_config *config, uint64_t seed,
                                         const struct context *context, struct error *cause) {
    struct chain *first = *config->chain;
    if (!first) {
        struct chain *built = chain_new(&config->settings, context, cause);
        sample_sampler *sampler = built ? sampler_of_chain(built, seed, context, cause) : NULL;
        if (sampler && atomic_compare_exchange_strong(config->chain, &first, built))
            return sampler;
        sampler_free(sampler);
        chain_free(built);
    }
    return first ? sampler_of_chain(first, seed, context, cause) : NULL;
}

sample_status sample_sampler_new(sample_sampler **sampler, const sample_config *config,
                                 sample_error *error) {
    struct error cause;
    if (sampler)
        *sampler = NULL;
    if (!given(sampler) || !given(config))
        return bad_argument(&cause, error);
    struct ids no_prompt = {0};
    struct context context = {.vocab_size = config->vocab_size,
                              .prompt = &no_prompt,
                              .pieces = config->pieces.count ? &config->pieces : NULL};
    struct settings seeded = config->settings;
    if (settings_choose_seed(&seeded, &cause))
        *sampler = sampler_of_config(config, seeded.seed, &context, &cause);
    return status_of(*sampler, SAMPLE_ERROR_SETTING, &cause, error);
}
