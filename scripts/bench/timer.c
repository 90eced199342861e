/* timer WHO ROWS DTYPE KERNEL PLACE CALLS FLAGS...
 *
 * For each FLAGS, a chain, times one sampler by itself. Prints a line a chain: the mean, median and
 * 99th percentile in microseconds, and how many of our rows fell back on the reference.
 *
 * WHO     sample, logprobs, mask:SHARE, engine, highway, floor or floor512
 * ROWS    a dump, or SHAPE:SIZE
 * KERNEL  a name, or best
 * PLACE   where a call finds its row: cached, unaligned (cached, 16 bytes past a cache line),
 *         candidates (cached, in llama.cpp's array), or memory (only for f32) */
#include "peers.h"
#include "rows.h"

#include "commands/commands.h"
#include "dump/dump.h"

#include <stdio.h>
#include <stdlib.h>

/* Long enough to fill the penalties' window and give DRY something to search. */
#define PROMPT_LENGTH 512

/* Every round does the same work, and a call's median round counts. No round starts later than so
 * many nanoseconds after the first. */
enum { ROUNDS = 5, ROUNDS_NS = 500000000 };

/* Calls take turns among so many copies, since how well one fits the cache depends on its pages. */
enum { COPIES = 8 };

enum { LINE = 64, UNALIGNED_BY = 16, CANDIDATE_BYTES = 12, WARMING_CALLS = 3 };

struct contest {
    struct rows rows;
    const char *who;
    uint64_t calls;
    struct call call;
    struct sample_workspace *workspace;
    char *copies[COPIES]; /* NULL for rows from memory */
    struct peer *touch;   /* reads a copy */
    double *times;        /* ROUNDS for each call */
};

static void require(bool ok, const struct error *error) {
    if (!ok) {
        fprintf(stderr, "timer: %s\n", error->text);
        exit(2);
    }
}

static int by_value(const void *a, const void *b) {
    return ORDER(*(const double *)a, *(const double *)b);
}

static void print_figures(double *times, size_t count, size_t rounds) {
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        qsort(times + i * ROUNDS, rounds, sizeof *times, by_value);
        sum += times[i] = times[i * ROUNDS + (rounds - 1) / 2];
    }
    qsort(times, count, sizeof *times, by_value);
    printf("%.3f\t%.3f\t%.3f\t", sum / (double)count, times[count / 2],
           times[(count * 99 - 1) / 100]);
}

static const void *place_row(const struct contest *contest, uint64_t call) {
    uint32_t size = contest->rows.size;
    const float *logits = contest->rows.logits + call % contest->rows.count * size;
    char *copy = contest->copies[call % COPIES];
    struct error error;
    if (!copy)
        return logits;
    if (contest->call.stride)
        for (size_t token = 0; token < size; token++)
            memcpy(copy + token * contest->call.stride, logits + token, sizeof *logits);
    else if (contest->call.dtype == DTYPE_F32)
        memcpy(copy, logits, size * sizeof *logits);
    else
        require(row_convert(copy, contest->call.dtype,
                            &(struct row){.logits = logits, .size = size}, &error),
                &error);
    for (int pass = 0; pass < 2; pass++)
        contest->touch->sample(contest->touch, copy);
    return copy;
}

static struct peer *contestant(const struct contest *contest, const struct settings *settings,
                               const struct context *context) {
    if (strncmp(contest->who, "floor", 5) == 0)
        return floor_peer(context->vocab_size, strcmp(contest->who, "floor512") == 0);
    if (strcmp(contest->who, "engine") == 0)
        return engine_peer(settings, context);
    if (strcmp(contest->who, "highway") == 0)
        return highway_peer(settings, context);
    return our_peer(settings, context, contest->workspace, contest->call);
}

/* The first calls touch the sampler's scratch pages, and are not counted. They take the last rows,
 * so that a row from memory is never in the cache. */
static void time_round(const struct contest *contest, struct peer *peer, size_t round) {
    for (uint64_t call = WARMING_CALLS; call > 0; call--)
        peer->sample(peer, place_row(contest, WARMING_CALLS * contest->rows.count - call));
    contest->workspace->fallbacks = 0;
    for (uint64_t call = 0; call < contest->calls; call++) {
        const void *logits = place_row(contest, call);
        uint64_t start = clock_ns();
        peer->sample(peer, logits);
        contest->times[call * ROUNDS + round] = (double)(clock_ns() - start) / 1e3;
    }
    peer->free(peer);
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
    config.settings.seed = 1;
    struct context context = {.vocab_size = contest->rows.size, .prompt = &prompt};
    size_t rounds = 0;
    for (uint64_t start = clock_ns();
         !rounds || (rounds < ROUNDS && clock_ns() - start < ROUNDS_NS);)
        time_round(contest, contestant(contest, &config.settings, &context), rounds++);
    print_figures(contest->times, contest->calls, rounds);
    printf("%llu\t%s\n", (unsigned long long)contest->workspace->fallbacks, line);
    config_free(&config);
    flags_free(&flags);
    ids_free(&prompt);
}

static void make_copies(struct contest *contest, const char *place) {
    contest->call.stride = strcmp(place, "candidates") == 0 ? CANDIDATE_BYTES : 0;
    size_t bytes = contest->rows.size *
                   (contest->call.stride ? contest->call.stride : dtype_size(contest->call.dtype));
    for (int i = 0; i < COPIES; i++) {
        if (!(contest->copies[i] = aligned_alloc(LINE, (bytes / LINE + 2) * LINE)))
            abort();
        contest->copies[i] += strcmp(place, "unaligned") == 0 ? UNALIGNED_BY : 0;
    }
    contest->touch = floor_peer((uint32_t)(bytes / sizeof(float)), false);
}

int main(int argc, char **argv) {
    static struct contest contest;
    static const struct command *const commands[] = {&command_sample, NULL};
    options.commands = commands;
    struct error error = {.text = "usage: timer WHO ROWS DTYPE KERNEL PLACE CALLS FLAGS..."};
    require(argc > 7 && dtype_parse(argv[3], &contest.call.dtype) &&
                parse_unsigned(argv[6], 1, 1 << 20, &contest.calls, &error) &&
                rows_load(&contest.rows, argv[2], &error),
            &error);
    contest.who = argv[1];
    contest.call.logprobs = strcmp(contest.who, "logprobs") == 0;
    if (strncmp(contest.who, "mask:", 5) == 0)
        contest.call.mask_share = strtod(contest.who + 5, NULL);
    const char *kernel = strcmp(argv[4], "best") == 0 ? NULL : argv[4];
    require((contest.workspace = workspace_new(contest.rows.size, kernel, &error)), &error);
    if (strcmp(argv[5], "memory") != 0)
        make_copies(&contest, argv[5]);
    contest.times = calloc(contest.calls * ROUNDS, sizeof *contest.times);
    require(contest.times || fail_memory(&error), &error);
    for (int i = 7; i < argc; i++)
        time_chain(&contest, argv[i]);
    return 0;
}
