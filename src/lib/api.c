/* The functions of sample.h. */
#include "lib/rules.h"
#include "sample.h"

#include <locale.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#ifdef __APPLE__
#include <xlocale.h>
#endif

/* For `GIVEN(pointer)` in a function that has a `struct error cause`. */
#define GIVEN(pointer) ((pointer) || fail(&cause, "`%s` is NULL", #pointer))

/* The public config, and what is made from one. */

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

/* `code` is what the failure means, unless memory ran out. */
static sample_status status_of(bool ok, sample_status code, const struct error *cause,
                               sample_error *error) {
    if (ok)
        return SAMPLE_OK;
    if (error)
        snprintf(error->message, sizeof error->message, "%.*s", (int)sizeof error->message - 1,
                 cause->text);
    return error_is_memory(cause) ? SAMPLE_ERROR_MEMORY : code;
}

static sample_status bad_argument(const struct error *cause, sample_error *error) {
    return status_of(false, SAMPLE_ERROR_ARGUMENT, cause, error);
}

sample_status sample_config_new(sample_config **config, size_t vocab_size, sample_error *error) {
    struct error cause;
    if (!GIVEN(config))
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
    if (!GIVEN(config) || !GIVEN(name) || !GIVEN(value) || !is_open(config, &cause))
        return bad_argument(&cause, error);
    locale_t callers = uselocale(config->plain);
    bool ok = strcmp(name, "kernel") == 0 ? set_kernel(config, value, &cause)
                                          : settings_apply(&config->settings, name, value, &cause);
    uselocale(callers);
    return status_of(ok, SAMPLE_ERROR_SETTING, &cause, error);
}

static bool token_exists(int32_t token, uint32_t vocab_size, struct error *cause) {
    return (uint32_t)token < vocab_size ||
           fail(cause, "there is no token %d in a vocabulary of %u", token, vocab_size);
}

sample_status sample_config_set_text(sample_config *config, int32_t token, const char *bytes,
                                     size_t length, sample_error *error) {
    struct error cause;
    if (length == 0)
        bytes = ""; /* an empty string may have no address */
    if (!GIVEN(config) || !GIVEN(bytes) || !is_open(config, &cause) ||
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
    if (!GIVEN(workspace) || !GIVEN(config))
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
    if (!GIVEN(sampler) || !GIVEN(config))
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

/* The public calls on a sampler. They check every argument, which the inner ones trust. */

_Static_assert(SAMPLE_F32 == (int)DTYPE_F32 && SAMPLE_F16 == (int)DTYPE_F16 &&
                   SAMPLE_BF16 == (int)DTYPE_BF16,
               "the same numbers");

sample_status sample_sampler_clone(sample_sampler **clone, const sample_sampler *sampler,
                                   sample_error *error) {
    struct error cause;
    if (clone)
        *clone = NULL;
    if (!GIVEN(clone) || !GIVEN(sampler))
        return bad_argument(&cause, error);
    *clone = sampler_clone(sampler, &cause);
    return status_of(*clone, SAMPLE_ERROR_MEMORY, &cause, error);
}

void sample_sampler_free(sample_sampler *sampler) {
    sampler_free(sampler);
}

uint64_t sample_seed(const sample_sampler *sampler) {
    return sampler ? sampler->settings.seed : 0;
}

sample_status sample_reset(sample_sampler *sampler, uint64_t seed, const int32_t *prompt,
                           size_t count, sample_error *error) {
    struct error cause;
    bool ok = GIVEN(sampler) && (count == 0 || GIVEN(prompt));
    for (size_t i = 0; ok && i < count; i++)
        ok = token_exists(prompt[i], sampler->chain->vocab_size, &cause);
    if (!ok)
        return bad_argument(&cause, error);
    struct ids ids = {(int32_t *)prompt, count, count};
    return status_of(sampler_reset(sampler, seed, &ids, NULL, &cause), SAMPLE_ERROR_SETTING, &cause,
                     error);
}

/* A caller that was built for a later version may pass a longer struct. Its new fields must be
 * unused, since we cannot do what they ask. */
static bool has_known_size(const void *given, size_t size, size_t ours, const char *name,
                           struct error *cause) {
    if (size < ours || size > 4096)
        return fail(cause, "the struct_size of `%s` is wrong; start it with its _INIT macro", name);
    while (size > ours)
        if (((const char *)given)[--size])
            return fail(cause, "`%s` uses a field that this version of libsample lacks", name);
    return true;
}

static bool take_row(const sample_sampler *sampler, const sample_workspace *workspace,
                     const sample_row *row, struct row *taken, struct error *cause) {
    if (!sampler || !workspace || !row)
        return fail(cause, "`%s` is NULL", !sampler ? "sampler" : !workspace ? "workspace" : "row");
    uint32_t size = sampler->chain->vocab_size;
    if (!has_known_size(row, row->struct_size, sizeof *row, "row", cause) ||
        (row->chosen && !token_exists(*row->chosen, size, cause)))
        return false;
    if (workspace->size != size)
        return fail(cause, "the workspace is for a vocabulary of %u, and the sampler for one of %u",
                    workspace->size, size);
    if (row->count != size)
        return fail(cause, "the row has %zu logits, and the vocabulary %u tokens", row->count,
                    size);
    if (row->dtype < SAMPLE_F32 || row->dtype > SAMPLE_BF16)
        return fail(cause, "%d is not SAMPLE_F32, SAMPLE_F16 or SAMPLE_BF16", row->dtype);
    if (!row->logits || (uintptr_t)row->logits % dtype_size((enum dtype)row->dtype) ||
        (uintptr_t)row->mask % sizeof *row->mask)
        return fail(cause,
                    "the logits are NULL, or they or the mask are not aligned to their type");
    if (row->mask ? row->mask_words < (size + 31) / 32 : row->mask_words > 0)
        return fail(cause, "the mask has %zu words, and %u tokens need %u",
                    row->mask ? row->mask_words : 0, size, (size + 31) / 32);
    *taken = (struct row){.logits = row->logits,
                          .dtype = (enum dtype)row->dtype,
                          .size = size,
                          .number = sampler->position,
                          .recorded = row->chosen ? *row->chosen : NO_TOKEN,
                          .mask = row->mask};
    return true;
}

sample_status sample_draw(sample_sampler *sampler, sample_workspace *workspace,
                          const sample_row *row, int32_t *token, sample_detail *detail,
                          sample_error *error) {
    struct error cause;
    struct row taken;
    struct choice choice;
    if (token)
        *token = -1;
    if (!GIVEN(token) || !take_row(sampler, workspace, row, &taken, &cause) ||
        (detail && !has_known_size(detail, detail->struct_size, sizeof *detail, "detail", &cause)))
        return bad_argument(&cause, error);
    if (!sampler_draw(sampler, workspace, &taken, detail, &choice, &cause))
        return status_of(false, SAMPLE_ERROR_ROW, &cause, error);
    *token = choice.token;
    if (detail) {
        detail->p = choice.p;
        detail->kept = choice.kept;
    }
    return SAMPLE_OK;
}

sample_status sample_accept(sample_sampler *sampler, int32_t token, sample_error *error) {
    struct error cause;
    if (!GIVEN(sampler) || !token_exists(token, sampler->chain->vocab_size, &cause))
        return bad_argument(&cause, error);
    return status_of(sampler_accept(sampler, token, true, &cause), SAMPLE_ERROR_MEMORY, &cause,
                     error);
}

sample_status sample_seek(sample_sampler *sampler, uint64_t position, sample_error *error) {
    struct error cause;
    if (!GIVEN(sampler))
        return bad_argument(&cause, error);
    sampler->position = position;
    sampler->last.token = NO_TOKEN;
    return SAMPLE_OK;
}

sample_status sample_top(const sample_sampler *sampler, sample_workspace *workspace,
                         const sample_row *row, size_t capacity, int32_t *tokens,
                         double *probabilities, size_t *count, sample_error *error) {
    struct error cause;
    struct row taken;
    if (count)
        *count = 0;
    if (!GIVEN(count) || (capacity > 0 && !(GIVEN(tokens) && GIVEN(probabilities))) ||
        !take_row(sampler, workspace, row, &taken, &cause))
        return bad_argument(&cause, error);
    struct ranking *ranking = sampler_kept(sampler, workspace, &taken, sampler->step_count, &cause);
    if (!ranking)
        return status_of(false, SAMPLE_ERROR_ROW, &cause, error);
    *count = ranking_sort_head(ranking, capacity < taken.size ? (uint32_t)capacity : taken.size);
    for (size_t i = 0; i < *count; i++)
        tokens[i] = rank_candidate(ranking->keys[i]).token;
    for (size_t i = 0; i < *count; i++)
        probabilities[i] = ranking_p(ranking, tokens[i]);
    return SAMPLE_OK;
}
