/* libsample: turns rows of language-model logits into tokens. See sample(3).
 *
 * A config holds the settings, and may be shared by all threads. A sampler holds the state of one
 * sequence. A workspace holds one thread's scratch memory. A sampler or a workspace may be used by
 * one call at a time. Nothing else is shared: the library has no global state. */
#ifndef SAMPLE_H
#define SAMPLE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Goes up by one with each release that adds to this header. Nothing is ever taken away. */
#define SAMPLE_API_VERSION 2

/* A program that compiles the sources into itself may define this as empty, to hide the names. */
#ifndef SAMPLE_API
#ifdef __GNUC__
#define SAMPLE_API __attribute__((visibility("default")))
#else
#define SAMPLE_API
#endif
#endif

typedef struct sample_config sample_config;
typedef struct sample_sampler sample_sampler;
typedef struct sample_workspace sample_workspace;

/* Later versions may add codes. Treat any that is not SAMPLE_OK as a failure. */
typedef enum sample_status {
    SAMPLE_OK = 0,
    SAMPLE_ERROR_MEMORY = 1,
    SAMPLE_ERROR_ARGUMENT = 2, /* a NULL pointer, a wrong size, or an id outside the vocabulary */
    SAMPLE_ERROR_SETTING = 3,  /* an unknown name, a bad value, or settings that conflict */
    SAMPLE_ERROR_ROW = 4,      /* NaN or +inf in a row, or no token left to draw */
    SAMPLE_STATUS_MAX = 0x7FFFFFFF /* never returned; it makes room for later codes */
} sample_status;

/* Each call that can fail takes one, or NULL, and fills it if it does. The wording may change. */
typedef struct sample_error {
    char message[512];
} sample_error;

enum { SAMPLE_F32 = 0, SAMPLE_F16 = 1, SAMPLE_BF16 = 2 };

/* One row of logits, which is read in place and never changed. Start it with SAMPLE_ROW_INIT: later
 * versions add fields at the end, and 0 will mean "as before" in each. */
typedef struct sample_row {
    size_t struct_size;
    const void *logits;
    size_t count; /* of the logits; it must be the size of the vocabulary */
    int dtype;

    /* Optional. Bit t % 32 of word t / 32 allows token t, as in xgrammar and llguidance. */
    const uint32_t *mask;
    size_t mask_words;

    /* Optional: the token that will be accepted, if something else has chosen it. Mirostat and
     * adaptive-p then learn from that token, not from the one drawn. */
    const int32_t *chosen;

    /* Optional: the bytes from one logit to the next, as in an array of llama.cpp's candidates. */
    size_t stride;
} sample_row;

#define SAMPLE_ROW_INIT                                                                            \
    { sizeof(sample_row), NULL, 0, SAMPLE_F32, NULL, 0, NULL, 0 }

/* More about a draw. Asking for it makes the draw slower. Start it with SAMPLE_DETAIL_INIT. */
typedef struct sample_detail {
    size_t struct_size;
    double p;    /* of the token, after the whole chain */
    size_t kept; /* how many tokens could have been drawn */
} sample_detail;

#define SAMPLE_DETAIL_INIT                                                                         \
    { sizeof(sample_detail), 0, 0 }

SAMPLE_API const char *sample_version(void);

/* Configs. Once one has a sampler it cannot change, and it must outlive all its samplers. */

SAMPLE_API sample_status sample_config_new(sample_config **config, size_t vocab_size,
                                           sample_error *error);
SAMPLE_API void sample_config_free(sample_config *config);

/* Takes a flag of sample(1) without its dashes, and a value: ("top-p", "0.95"), ("as", "vllm").
 * Ids, and whether the settings go together, are checked by sample_sampler_new. */
SAMPLE_API sample_status sample_config_set(sample_config *config, const char *name,
                                           const char *value, sample_error *error);

/* The bytes that a token stands for. Only DRY reads them, to find its sequence breakers. */
SAMPLE_API sample_status sample_config_set_text(sample_config *config, int32_t token,
                                                const char *bytes, size_t length,
                                                sample_error *error);

/* Gives a config the texts of another, without a copy. Texts cannot change while they are shared.
 * The configs may be freed in any order. */
SAMPLE_API sample_status sample_config_share_texts(sample_config *config, const sample_config *from,
                                                   sample_error *error);

/* Workspaces. One serves every sampler with this config's vocabulary size, and may outlive it. */

SAMPLE_API sample_status sample_workspace_new(sample_workspace **workspace,
                                              const sample_config *config, sample_error *error);
SAMPLE_API void sample_workspace_free(sample_workspace *workspace);

/* Samplers. A new one has the config's seed, or else a random one of its own, and no prompt. */

SAMPLE_API sample_status sample_sampler_new(sample_sampler **sampler, const sample_config *config,
                                            sample_error *error);
SAMPLE_API sample_status sample_sampler_clone(sample_sampler **clone, const sample_sampler *sampler,
                                              sample_error *error);
SAMPLE_API void sample_sampler_free(sample_sampler *sampler);

SAMPLE_API uint64_t sample_seed(const sample_sampler *sampler);

/* Starts a new sequence from a seed and a prompt. */
SAMPLE_API sample_status sample_reset(sample_sampler *sampler, uint64_t seed, const int32_t *prompt,
                                      size_t count, sample_error *error);

/* Draws a token, or sets it to -1 and fails. The sequence does not change until sample_accept, so
 * the draw may be repeated with another mask. `detail` may be NULL. */
SAMPLE_API sample_status sample_draw(sample_sampler *sampler, sample_workspace *workspace,
                                     const sample_row *row, int32_t *token, sample_detail *detail,
                                     sample_error *error);

/* sample_draw of each row by its own sampler. A row that fails gets the token -1, and the others
 * are still drawn. The status and the error are those of the first failure. */
SAMPLE_API sample_status sample_draw_batch(sample_sampler *const *samplers,
                                           sample_workspace *workspace, const sample_row *rows,
                                           size_t count, int32_t *tokens, sample_error *error);

/* Adds a token to the sequence, drawn or not, and moves on to the next position. Mirostat,
 * adaptive-p and an engine's generator move on only if the last draw at this position succeeded. */
SAMPLE_API sample_status sample_accept(sample_sampler *sampler, int32_t token, sample_error *error);

/* Sets the position of the next row, which counts from 0 and seeds its draw. It does not take back
 * accepted tokens or move an engine's generator: for that, keep a clone. */
SAMPLE_API sample_status sample_seek(sample_sampler *sampler, uint64_t position,
                                     sample_error *error);

/* Writes the likeliest tokens that the chain keeps, at most `capacity`, and their probabilities. */
SAMPLE_API sample_status sample_top(const sample_sampler *sampler, sample_workspace *workspace,
                                    const sample_row *row, size_t capacity, int32_t *tokens,
                                    double *probabilities, size_t *count, sample_error *error);

/* Log-probabilities in the raw row, before its mask and any stage. Both arrays have `given` + `top`
 * items. The caller sets the first `given` tokens, and the row's likeliest are written after them.
 */
SAMPLE_API sample_status sample_logprobs(sample_workspace *workspace, const sample_row *row,
                                         size_t given, size_t top, int32_t *tokens,
                                         double *logprobs, sample_error *error);

#ifdef __cplusplus
}
#endif

#endif
