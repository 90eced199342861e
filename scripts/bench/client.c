/* A C client of libsample, which python_calls.py loads. */
#include "lib/base.h"
#include "sample.h"

#include <stdio.h>
#include <stdlib.h>

struct client {
    sample_config *config;
    sample_workspace *workspace;
    sample_sampler **samplers;
    size_t vocab_size;
};

/* `settings` are names and values in turn, and end with NULL. */
SAMPLE_API struct client *client_new(size_t vocab_size, const char *const *settings,
                                     size_t samplers);

/* Draws and accepts one token with one of the samplers, and returns the nanoseconds that took. */
SAMPLE_API uint64_t client_sample(const struct client *client, size_t sampler, const float *logits);

SAMPLE_API void client_prompt(const struct client *client, size_t sampler, const int32_t *prompt,
                              size_t count);

static void require(sample_status status, const sample_error *error) {
    if (status != SAMPLE_OK) {
        fprintf(stderr, "client: %s\n", error->message);
        exit(2);
    }
}

struct client *client_new(size_t vocab_size, const char *const *settings, size_t samplers) {
    sample_error error;
    struct client *client = calloc(1, sizeof *client);
    if (!client || !(client->samplers = calloc(samplers, sizeof(sample_sampler *))))
        abort();
    client->vocab_size = vocab_size;
    require(sample_config_new(&client->config, vocab_size, &error), &error);
    for (; *settings; settings += 2)
        require(sample_config_set(client->config, settings[0], settings[1], &error), &error);
    require(sample_workspace_new(&client->workspace, client->config, &error), &error);
    for (size_t i = 0; i < samplers; i++)
        require(sample_sampler_new(&client->samplers[i], client->config, &error), &error);
    return client;
}

void client_prompt(const struct client *client, size_t sampler, const int32_t *prompt,
                   size_t count) {
    sample_error error;
    require(sample_reset(client->samplers[sampler], 1 + sampler, prompt, count, &error), &error);
}

uint64_t client_sample(const struct client *client, size_t sampler, const float *logits) {
    sample_error error;
    sample_row row = SAMPLE_ROW_INIT;
    int32_t token;
    row.logits = logits;
    row.count = client->vocab_size;
    uint64_t start = clock_ns();
    require(sample_draw(client->samplers[sampler], client->workspace, &row, &token, NULL, &error),
            &error);
    require(sample_accept(client->samplers[sampler], token, &error), &error);
    return clock_ns() - start;
}
