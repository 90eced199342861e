/* Samples made-up rows through the library, for a comparison with the command line.
 *
 * tokens rows|masked-rows f32|f16|bf16      writes the rows, whole or with -inf for the mask
 * tokens HOW f32|f16|bf16 [--FLAG VALUE]...  prints their tokens; exits 2 if a setting is refused
 *
 * HOW is `plain`; `mask`, which allows tokens 100 to 999; or `detours`, which makes other calls
 * that must not change the tokens. */
#include "client.h"

enum { FIRST_ALLOWED = 100, LAST_ALLOWED = 999 };
static const int32_t prompt[] = {28, 228, 428, 28, 228};
static const size_t prompt_length = sizeof prompt / sizeof *prompt;

static float logits[SIZE];
static uint16_t halves[SIZE];
static uint32_t mask[WORDS];

static bool is_allowed(int token) {
    return token >= FIRST_ALLOWED && token <= LAST_ALLOWED;
}

static sample_row make_row(uint32_t number, int dtype, bool masked) {
    fill_row(logits, number);
    for (int token = 0; token < SIZE; token++) {
        uint32_t bits;
        if (masked && !is_allowed(token))
            logits[token] = -INFINITY;
        memcpy(&bits, &logits[token], sizeof bits);
        halves[token] = dtype == SAMPLE_BF16   ? (uint16_t)(bits >> 16)
                        : isinf(logits[token]) ? 0xFC00
                                               : (uint16_t)((bits - (112U << 23)) >> 13);
    }
    sample_row row = row_of(dtype == SAMPLE_F32 ? (void *)logits : halves);
    row.dtype = dtype;
    return row;
}

/* Draws that are never accepted, a draw that fails, and a clone that goes its own way. Returns a
 * clone to go on with. */
static sample_sampler *detour(sample_sampler *sampler, sample_workspace *workspace,
                              sample_row row) {
    sample_sampler *stray, *heir;
    sample_detail detail = SAMPLE_DETAIL_INIT;
    int32_t token, top[3];
    double p[3];
    size_t count;
    MUST(sample_draw(sampler, workspace, &row, &token, &detail, NULL));
    MUST(sample_top(sampler, workspace, &row, 3, top, p, &count, NULL));
    MUST(sample_sampler_clone(&stray, sampler, NULL));
    MUST(sample_accept(stray, 628, NULL));
    next_token(stray, workspace, &row);
    row.mask = (const uint32_t[WORDS]){0};
    row.mask_words = WORDS;
    CHECK(sample_draw(sampler, workspace, &row, &token, NULL, NULL) == SAMPLE_ERROR_ROW);
    row.mask = mask;
    MUST(sample_draw(sampler, workspace, &row, &token, NULL, NULL));
    MUST(sample_sampler_clone(&heir, sampler, NULL));
    sample_sampler_free(stray);
    sample_sampler_free(sampler);
    return heir;
}

static void print_tokens(sample_sampler *sampler, sample_workspace *workspace, const char *how,
                         int dtype) {
    bool detours = strcmp(how, "detours") == 0;
    for (uint32_t number = 0; detours && number < 5; number++) {
        sample_row row = make_row(number, dtype, false);
        next_token(sampler, workspace, &row);
    }
    MUST(sample_reset(sampler, sample_seed(sampler), prompt, prompt_length, NULL));
    for (uint32_t number = 0; number < ROWS; number++) {
        sample_row row = make_row(number, dtype, false);
        if (detours)
            sampler = detour(sampler, workspace, row);
        if (strcmp(how, "mask") == 0) {
            row.mask = mask;
            row.mask_words = WORDS;
        }
        printf("%d\n", next_token(sampler, workspace, &row));
    }
    sample_sampler_free(sampler);
}

int main(int argc, char **argv) {
    CHECK(argc >= 3);
    int dtype = argv[2][0] == 'b' ? SAMPLE_BF16 : argv[2][1] == '1' ? SAMPLE_F16 : SAMPLE_F32;
    if (strstr(argv[1], "rows")) {
        for (uint32_t number = 0; number < ROWS; number++)
            fwrite(make_row(number, dtype, argv[1][0] == 'm').logits, dtype == SAMPLE_F32 ? 4 : 2,
                   SIZE, stdout);
        return 0;
    }
    /* Bits past the vocabulary mean nothing. */
    for (int token = 0; token < WORDS * 32; token++)
        mask[token / 32] |= (uint32_t)(is_allowed(token) || token >= SIZE) << token % 32;

    sample_config *config = config_of(SIZE, "");
    sample_sampler *sampler;
    sample_workspace *workspace = NULL;
    sample_error error;
    bool ok = true;
    for (int i = 3; ok && i + 1 < argc; i += 2)
        ok = sample_config_set(config, argv[i] + 2, argv[i + 1], &error) == SAMPLE_OK;
    ok = ok && sample_workspace_new(&workspace, config, &error) == SAMPLE_OK &&
         sample_sampler_new(&sampler, config, &error) == SAMPLE_OK;
    if (ok)
        print_tokens(sampler, workspace, argv[1], dtype);
    else
        fprintf(stderr, "%s\n", error.message);
    sample_workspace_free(workspace);
    sample_config_free(config);
    return ok ? 0 : 2;
}
