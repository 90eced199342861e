/* timer ROWS DTYPE KERNEL PEER CALLS FLAGS...
 *
 * For each FLAGS, a chain, times our sampler, a peer and the floor on the same rows, in turn, each
 * with the row already in cache. Prints a line a chain: the mean, median and 99th percentile, in
 * microseconds, of each of the three; and how many of our rows fell back on the reference.
 * ROWS is a dump or SHAPE:SIZE; KERNEL a name or `best`; PEER
 * `llama`, `highway`, `mask:SHARE` or `none`. */
#include "peers.h"
#include "rows.h"

#include "commands/commands.h"
#include "dump/dump.h"
#include "lib/base.h"
#include "lib/sampler.h"

#include <stdio.h>
#include <stdlib.h>

enum { OURS, PEER, FLOOR, CONTESTANTS };

/* Long enough to fill the penalties' window and give DRY something to search. */
#define PROMPT_LENGTH 512

struct contest {
    struct rows rows;
    const char *kernel, *peer_name;
    uint64_t calls;
    enum dtype dtype;
    struct sample_workspace *workspace;
    float *wide;
    void *narrow; /* `wide` itself for f32 */
    double *times[CONTESTANTS];
};

static void require(bool ok, const struct error *error) {
    if (!ok) {
        fprintf(stderr, "timer: %s\n", error->text);
        exit(2);
    }
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void print_figures(double *times, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += times[i];
    qsort(times, count, sizeof *times, by_value);
    printf("%.3f\t%.3f\t%.3f\t", sum / (double)count, times[count / 2],
           times[(count * 99 - 1) / 100]);
}

static void time_call(const struct contest *contest, struct sample_sampler *ours, struct peer *peer,
                      uint64_t call, size_t buffer) {
    uint32_t size = contest->rows.size;
    struct row row = {.logits = contest->narrow,
                      .dtype = contest->dtype,
                      .size = size,
                      .number = call,
                      .recorded = NO_TOKEN};
    memcpy(contest->wide, contest->rows.logits + call % contest->rows.count * size,
           size * sizeof(float));
    struct error error;
    if (contest->dtype != DTYPE_F32)
        require(row_convert(contest->narrow, contest->dtype,
                            &(struct row){.logits = contest->wide, .size = size}, &error),
                &error);
    for (int turn = 0; turn < CONTESTANTS; turn++) {
        int who = (int)((call + (uint64_t)turn) % CONTESTANTS);
        struct choice choice;
        for (int pass = 0; pass < 2; pass++)
            floor_pass(who == OURS ? contest->narrow : contest->wide,
                       who == OURS ? size * dtype_size(contest->dtype) / sizeof(float) : size);
        uint64_t start = clock_ns();
        if (who == OURS)
            require(sampler_next(ours, contest->workspace, &row, false, &choice, &error), &error);
        else if (who == FLOOR)
            floor_pass(contest->wide, size);
        else if (peer)
            peer->sample(peer, contest->wide);
        contest->times[who][buffer] = (double)(clock_ns() - start) / 1e3;
    }
}

static struct peer *peer_named(const char *name, const struct settings *settings,
                               const struct context *context) {
    if (strncmp(name, "mask:", 5) == 0)
        return mask_peer(settings, context, strtod(name + 5, NULL));
    if (strcmp(name, "llama") == 0)
        return llama_peer(settings, context);
    return strcmp(name, "highway") == 0 ? highway_peer(settings, context) : NULL;
}

static void time_chain(const struct contest *contest, const char *line) {
    struct error error;
    struct flags flags = {0};
    struct config config;
    struct ids prompt = {0};
    for (uint32_t i = 0; i < PROMPT_LENGTH; i++)
        require(ids_push(&prompt, contest->rows.tokens[i % contest->rows.count], &error), &error);
    require(flags_parse_line(&flags, line, &error) && config_build(&config, &flags, NULL, &error),
            &error);
    struct context context = {
        .vocab_size = contest->rows.size, .prompt = &prompt, .kernel = contest->kernel};
    struct sample_sampler *ours = sampler_new(&config.settings, &context, &error);
    require(ours, &error);
    struct peer *peer = peer_named(contest->peer_name, &config.settings, &context);
    /* The first calls touch each contestant's scratch pages, and are timed again. */
    for (uint64_t call = 0; call < CONTESTANTS; call++)
        time_call(contest, ours, peer, contest->calls + call, 0);
    contest->workspace->fallbacks = 0;
    for (uint64_t call = 0; call < contest->calls; call++)
        time_call(contest, ours, peer, call, call);
    for (int who = 0; who < CONTESTANTS; who++)
        print_figures(contest->times[who], contest->calls);
    printf("%llu\t%s\n", (unsigned long long)contest->workspace->fallbacks, line);
    if (peer)
        peer->free(peer);
    sampler_free(ours);
    config_free(&config);
    flags_free(&flags);
    ids_free(&prompt);
}

int main(int argc, char **argv) {
    static struct contest contest;
    static const struct command *const commands[] = {&command_sample, NULL};
    options.commands = commands;
    struct error error = {.text = "usage: timer ROWS DTYPE KERNEL PEER CALLS FLAGS..."};
    require(argc > 6 && dtype_parse(argv[2], &contest.dtype) &&
                parse_unsigned(argv[5], 1, 1 << 20, &contest.calls, &error) &&
                rows_load(&contest.rows, argv[1], &error),
            &error);
    contest.kernel = strcmp(argv[3], "best") == 0 ? NULL : argv[3];
    require((contest.workspace = workspace_new(contest.rows.size, contest.kernel, &error)), &error);
    contest.peer_name = argv[4];
    size_t bytes = (contest.rows.size * sizeof(float) + 63) / 64 * 64;
    contest.wide = aligned_alloc(64, bytes);
    contest.narrow = contest.dtype == DTYPE_F32 ? contest.wide : aligned_alloc(64, bytes);
    bool allocated = contest.wide && contest.narrow;
    for (int who = 0; who < CONTESTANTS; who++)
        allocated &= (contest.times[who] = calloc(contest.calls, sizeof(double))) != NULL;
    require(allocated || fail_memory(&error), &error);
    for (int i = 6; i < argc; i++)
        time_chain(&contest, argv[i]);
    return 0;
}
