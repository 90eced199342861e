/* Which version of --as llama.cpp the loaded library is. It has no number to ask for, so we try its
 * stages on made-up rows. */
#include "lib/engines/engines.h"
#include "preload/preload.h"

#include <pthread.h>

enum { TRIALS = 4, ROWS = 24, TOKENS = 48, SEED = 7 };

_Thread_local bool version_probing;

/* Every third row has a token that leaves no other a chance. */
static void make_row(int number, float *logits) {
    for (int token = 0; token < TOKENS; token++)
        logits[token] = (float)((token * 37 + number * 11) % 53) / 12 - 2;
    logits[number] += number % 3 == 1 ? 40 : 0;
}

/* A stage that the library lacks is left out. */
#define ADD(stage, ...)                                                                            \
    if (real()->sampler_init_##stage)                                                              \
    llama_sampler_chain_add(chain, llama_sampler_init_##stage(__VA_ARGS__))

static void add_stages(sampler_p chain, int trial) {
    if (trial == 0) {
        ADD(top_n_sigma, 3);
        ADD(min_p, 0.05F, 0);
    } else if (trial == 1) {
        ADD(penalties, TOKENS, TOKENS, 0, 0, 0, 0, 1.5F, 0.25F, 0.5F); /* the same in both orders */
        ADD(top_k, 20);
        ADD(top_p, 0.9F, 0);
        ADD(min_p, 0.2F, 0);
    } else if (trial == 2) {
        ADD(typical, 0.9F, 0);
        ADD(xtc, 0.5F, 0.05F, 0, SEED);
        ADD(temp_ext, 0.8F, 0.5F, 1);
    } else if (real()->sampler_init_mirostat_v2) {
        ADD(mirostat_v2, SEED, 5, 0.1F);
        return;
    }
    ADD(dist, SEED);
}

static void draw_in_engine(sampler_p chain, int32_t *tokens) {
    for (int number = 0; number < ROWS; number++) {
        float logits[TOKENS];
        struct token_data data[TOKENS];
        struct token_array array = {data, TOKENS, -1, false};
        make_row(number, logits);
        for (int token = 0; token < TOKENS; token++)
            data[token] = (struct token_data){token, logits[token], 0};
        real()->sampler_apply(chain, &array);
        tokens[number] = array.selected < 0 ? 0 : array.data[array.selected].id;
        real()->sampler_accept(chain, tokens[number]);
    }
}

static bool gives_tokens(const char *version, const struct members *members,
                         const int32_t *tokens) {
    sample_config *config = NULL;
    sample_workspace *workspace = NULL;
    sample_sampler *sampler =
        sampler_of_members(members->at, members->count, version, true, TOKENS, &config);
    bool same = sampler && !sample_workspace_new(&workspace, config, NULL);
    for (int number = 0; same && number < ROWS; number++) {
        float logits[TOKENS];
        sample_row row = {sizeof row, logits, TOKENS, .dtype = SAMPLE_F32};
        int32_t token;
        make_row(number, logits);
        same = !sample_draw(sampler, workspace, &row, &token, NULL, NULL) &&
               token == tokens[number] && !sample_accept(sampler, token, NULL);
    }
    sample_workspace_free(workspace);
    sample_sampler_free(sampler);
    sample_config_free(config);
    return same;
}

/* Returns a bit for each version that fails. */
static uint64_t run_trial(int trial) {
    const struct engine *versions = llama_cpp_versions;
    sampler_p sampler = llama_sampler_chain_init(true);
    int32_t tokens[ROWS];
    struct error ignored;
    add_stages(sampler, trial);
    draw_in_engine(sampler, tokens);
    struct watched_chain *chain = chain_enter(sampler);
    uint64_t failed = chain && members_settle_seed(&chain->members, &ignored) ? 0 : UINT64_MAX;
    for (size_t i = 0; versions[i].name; i++)
        if (!(failed >> i & 1) && !gives_tokens(versions[i].name, &chain->members, tokens))
            failed |= UINT64_C(1) << i;
    if (chain)
        chains_leave();
    llama_sampler_free(sampler);
    return failed;
}

/* The caller adds the greedy stage, so it shows in the chain. It came with the release that
 * dropped llama_sampler_init_grammar_lazy. */
static void find(void) {
    const struct engine *versions = llama_cpp_versions;
    uint64_t failed = real()->sampler_chain_init && real()->sampler_get_seed ? 0 : UINT64_MAX;
    version_probing = true;
    for (int trial = 0; trial < TRIALS && failed != UINT64_MAX; trial++)
        failed |= run_trial(trial);
    version_probing = false;
    for (size_t i = 0; versions[i].name; i++)
        if (!(failed >> i & 1) &&
            !(process.version && versions[i].revision >= LLAMA_CPP_GREEDY_ENDING &&
              real()->sampler_init_grammar_lazy))
            process.version = versions[i].name;
}

void version_find(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!version_probing)
        pthread_once(&once, find);
}
