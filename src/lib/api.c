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

/* The tokens' texts. The last config that holds them frees them. */
struct texts {
    atomic_size_t holders;
    struct pieces pieces; /* owns the bytes */
    struct piece at[];
};

struct sample_config {
    struct settings settings;
    uint32_t vocab_size;
    const char *kernel;  /* a static name, or NULL */
    struct texts *texts; /* NULL until the first is set */
    locale_t plain;      /* "C", in which values are read */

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

static void release_texts(struct texts *texts) {
    if (!texts || --texts->holders > 0)
        return;
    for (uint32_t token = 0; token < texts->pieces.count; token++)
        free((void *)texts->at[token].bytes);
    free(texts);
}

void sample_config_free(sample_config *config) {
    if (!config)
        return;
    chain_free(*config->chain);
    settings_free(&config->settings);
    release_texts(config->texts);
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
        !token_exists(token, config->vocab_size, &cause) ||
        !(!config->texts || config->texts->holders == 1 ||
          fail(&cause, "texts cannot change while configs share them")))
        return bad_argument(&cause, error);
    struct texts *texts = config->texts;
    if (!texts && (texts = calloc(1, sizeof *texts + config->vocab_size * sizeof *texts->at))) {
        texts->holders = 1;
        texts->pieces = (struct pieces){texts->at, config->vocab_size};
        config->texts = texts;
    }
    char *copy = texts ? malloc(length ? length : 1) : NULL;
    if (!copy)
        return status_of(fail_memory(&cause), SAMPLE_ERROR_MEMORY, &cause, error);
    free((void *)texts->at[token].bytes);
    texts->at[token] = (struct piece){memcpy(copy, bytes, length), length};
    return SAMPLE_OK;
}

static bool has_texts_for(const sample_config *from, uint32_t vocab_size, struct error *cause) {
    if (!from->texts)
        return fail(cause, "there are no token texts to share");
    return from->vocab_size == vocab_size ||
           fail(cause, "the texts are for a vocabulary of %u, not of %u", from->vocab_size,
                vocab_size);
}

sample_status sample_config_share_texts(sample_config *config, const sample_config *from,
                                        sample_error *error) {
    struct error cause;
    if (!GIVEN(config) || !GIVEN(from) || !is_open(config, &cause) ||
        !has_texts_for(from, config->vocab_size, &cause))
        return bad_argument(&cause, error);
    from->texts->holders++;
    release_texts(config->texts);
    config->texts = from->texts;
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
                              .pieces = config->texts ? &config->texts->pieces : NULL};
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
 * unused, since we cannot do what they ask. `first` is the size in the first version. */
static bool has_known_size(const void *given, size_t size, size_t first, size_t ours,
                           const char *name, struct error *cause) {
    if ((size < ours && size != first) || size > 4096 || size % sizeof size)
        return fail(cause, "the struct_size of `%s` is wrong; start it with its _INIT macro", name);
    while (size > ours)
        if (((const char *)given)[--size])
            return fail(cause, "`%s` uses a field that this version of libsample lacks", name);
    return true;
}

static bool row_has_known_size(const sample_row *row, struct error *cause) {
    return has_known_size(row, row->struct_size, offsetof(sample_row, stride), sizeof *row, "row",
                          cause);
}

static inline void pack_logits(const char *from, size_t stride, size_t width, uint32_t count,
                               char *to) {
    _Pragma("GCC unroll 8") for (size_t token = 0; token < count; token++) {
        memcpy(to + token * width, from + token * stride, width);
    }
}

/* The kernels read adjacent logits, so others are first copied to the workspace. */
static bool take_stride(sample_workspace *workspace, size_t stride, struct row *row,
                        struct error *cause) {
    size_t width = dtype_size(row->dtype);
    if (stride == 0 || stride == width)
        return true;
    if (stride % width || stride > PTRDIFF_MAX / row->size)
        return fail(cause, "the stride must be the bytes from one logit to the next, not %zu",
                    stride);
    if (!workspace->packed && !(workspace->packed = malloc(row->size * sizeof(float))))
        return fail_memory(cause);
    char *packed = workspace->packed;
    if (width == sizeof(float))
        pack_logits(row->logits, stride, sizeof(float), row->size, packed);
    else
        pack_logits(row->logits, stride, sizeof(uint16_t), row->size, packed);
    row->logits = packed;
    return true;
}

static bool take_row(sample_workspace *workspace, const sample_row *row, struct row *taken,
                     struct error *cause) {
    if (!workspace || !row)
        return fail(cause, "`%s` is NULL", !workspace ? "workspace" : "row");
    uint32_t size = workspace->size;
    if (!row_has_known_size(row, cause) ||
        (row->chosen && !token_exists(*row->chosen, size, cause)))
        return false;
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
                          .recorded = row->chosen ? *row->chosen : NO_TOKEN,
                          .mask = row->mask};
    return row->struct_size < sizeof *row || take_stride(workspace, row->stride, taken, cause);
}

static bool take_next_row(const sample_sampler *sampler, sample_workspace *workspace,
                          const sample_row *row, struct row *taken, struct error *cause) {
    if (!sampler)
        return fail(cause, "`sampler` is NULL");
    if (workspace && workspace->size != sampler->chain->vocab_size)
        return fail(cause, "the workspace is for a vocabulary of %u, and the sampler for one of %u",
                    workspace->size, sampler->chain->vocab_size);
    if (!take_row(workspace, row, taken, cause))
        return false;
    taken->number = sampler->position;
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
    if (!GIVEN(token) || !take_next_row(sampler, workspace, row, &taken, &cause) ||
        (detail && !has_known_size(detail, detail->struct_size, sizeof *detail, sizeof *detail,
                                   "detail", &cause)))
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

sample_status sample_draw_batch(sample_sampler *const *samplers, sample_workspace *workspace,
                                const sample_row *rows, size_t count, int32_t *tokens,
                                sample_error *error) {
    struct error cause;
    for (size_t i = 0; tokens && i < count; i++)
        tokens[i] = -1;
    if (count > 0 &&
        !(GIVEN(samplers) && GIVEN(rows) && GIVEN(tokens) && row_has_known_size(rows, &cause)))
        return bad_argument(&cause, error);
    sample_status first = SAMPLE_OK;
    for (size_t i = 0; i < count; i++) {
        /* The caller's rows may be longer than ours. */
        const void *row = (const char *)rows + i * rows->struct_size;
        sample_error own;
        sample_status status = sample_draw(samplers[i], workspace, row, &tokens[i], NULL, &own);
        if (status != SAMPLE_OK && first == SAMPLE_OK) {
            error_set(&cause, "row %zu: %s", i, own.message);
            first = status_of(false, status, &cause, error);
        }
    }
    return first;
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
        !take_next_row(sampler, workspace, row, &taken, &cause))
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

sample_status sample_logprobs(sample_workspace *workspace, const sample_row *row, size_t given,
                              size_t top, int32_t *tokens, double *logprobs, sample_error *error) {
    struct error cause;
    struct row taken;
    bool ok = ((given == 0 && top == 0) || (GIVEN(tokens) && GIVEN(logprobs))) &&
              take_row(workspace, row, &taken, &cause);
    for (size_t i = 0; ok && i < given; i++)
        ok = token_exists(tokens[i], taken.size, &cause);
    if (!ok)
        return bad_argument(&cause, error);
    struct ranking *ranking = workspace->ranking;
    taken.mask = NULL;
    if (!ranking_load(ranking, &taken, &cause))
        return status_of(false, SAMPLE_ERROR_ROW, &cause, error);
    uint32_t found = ranking_sort_head(ranking, min_u32(top, taken.size));
    for (size_t i = 0; i < top; i++)
        tokens[given + i] = i < found ? rank_candidate(ranking->keys[i]).token : NO_TOKEN;
    /* The top is left out of the sum, so that a log-probability near 0 keeps its digits. */
    struct selection rest =
        ranking_select(ranking, (struct span){rank_of(ranking->top), RANK_LAST});
    double log_total =
        log1p(workspace->reference_only
                  ? ranking->kernel->weigh(&rest, ranking_scale(ranking))
                  : ranking->kernel->estimate(&rest, ranking_scale(ranking), false).weight);
    for (size_t i = 0; i < given + top; i++)
        logprobs[i] = (double)ranking_logit(ranking, tokens[i]) - ranking->top.logit - log_total;
    return SAMPLE_OK;
}
