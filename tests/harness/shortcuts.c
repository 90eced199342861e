/* shortcuts CASES: under each kernel, an engine gives the tokens and the state that it gives under
 * --kernel reference, where it takes no shortcut. */
#include "random_chain.h"

enum { LONGEST = 40000, ROWS = 4, MOST_KERNELS = 4 };

static const char *const engines[] = {"llama.cpp",    "llama.cpp@2026-05", "ollama@2026-05",
                                      "transformers", "vllm@0.35-torch",   "sglang",
                                      "mlx-lm",       "gemma.cpp"};

/* Top-k is mostly off, since the shortcuts are for stages that see the whole row. */
static void choose_long_chain(struct trial *trial) {
    struct random *random = &trial->random;
    bool sglang = strstr(trial->settings.engine->name, "sglang");
    trial->settings.seed = 1 + random_below(random, INT32_MAX);
    set(trial, PARAM_TOP_K, one_in(random, 8) ? 40 : -sglang);
    set(trial, PARAM_MIN_P, one_in(random, 4) ? random_share(random) : 0);
    set(trial, PARAM_TOP_P, one_in(random, 2) ? 1 : random_share(random));
    set(trial, PARAM_TEMP, one_in(random, 2) ? 1 : 2 * random_unit(random));
    if (one_in(random, 3))
        cut_on_boundary(trial);
    else if (one_in(random, 2))
        choose_stage(trial, STAGE_MIROSTAT);
}

/* Returns how many rows were drawn from. */
static int run_case(struct trial *trial) {
    struct sample_sampler *samplers[1 + MOST_KERNELS] = {0};
    struct sample_workspace *workspaces[1 + MOST_KERNELS] = {0};
    struct context context = {.vocab_size = trial->row.size, .prompt = &trial->prompt};
    struct error error;
    size_t count = 0;
    int drawn = 0;
    for (; (count == 0 || kernel_at(count - 1)) &&
           (samplers[count] = sampler_new(&trial->settings, &context, &error));
         count++) {
        const char *kernel = count ? kernel_at(count - 1)->name : "reference";
        require((workspaces[count] = workspace_new(trial->row.size, kernel, &error)), &error);
    }
    for (; count && drawn < ROWS; drawn++, next_row(trial)) {
        struct choice want = {0};
        bool detail = one_in(&trial->random, 4);
        for (size_t i = 0; i < count; i++) {
            struct choice got = {0};
            if (!sampler_next(samplers[i], workspaces[i], &trial->row, detail, &got, &error))
                got = (struct choice){.token = NO_TOKEN};
            want = i ? want : got;
            const struct sampler_state *ours = &samplers[i]->now.state,
                                       *its = &samplers[0]->now.state;
            if (got.token != want.token || (detail && got.kept != want.kept) ||
                ours->draws != its->draws ||
                float_bits((float)ours->mu) != float_bits((float)its->mu)) {
                printf("case %llu, row %d, kernel %zu: %d, not %d, for %s%s\n",
                       (unsigned long long)trial->random.key, drawn, i, got.token, want.token,
                       trial->settings.engine->name, trial->flags);
                exit(1);
            }
        }
    }
    for (size_t i = 0; i < count; i++) {
        sampler_free(samplers[i]);
        workspace_free(workspaces[i]);
    }
    return drawn;
}

int main(int argc, char **argv) {
    long rows = 0;
    keep_freed_memory();
    for (long number = argc > 1 ? strtol(argv[1], NULL, 10) : 0; number > 0; number--) {
        struct trial trial = {.random = {(uint64_t)number, 0}};
        struct random *random = &trial.random;
        struct error error;
        uint32_t size =
            one_in(random, 40) ? 1 + random_below(random, LONGEST) : random_length(random, LONGEST);
        enum dtype dtype = one_in(random, 5) ? DTYPE_BF16 : DTYPE_F32;
        require((trial.logits = malloc(size * dtype_size(dtype))) || fail_memory(&error), &error);
        trial.row = (struct row){.logits = trial.logits, .dtype = dtype, .size = size};
        settings_init(&trial.settings);
        require(settings_apply(&trial.settings, "as", RANDOM_OF(random, engines), &error), &error);
        next_row(&trial);
        choose_long_chain(&trial);
        rows += run_case(&trial);
        settings_free(&trial.settings);
        free(trial.logits);
    }
    printf("%ld rows agree\n", rows);
    return 0;
}
