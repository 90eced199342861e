/* A program of the mock libllama, which does what its arguments say, each ACTION or ACTION=NUMBER.
 * It prints the tokens that it accepts. The actions are in `act`. */
#include "mock_llama.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

static void *model;
static sampler_p chain, saved;
static int row, saved_row;
static long disk_room = -1;
static unsigned long free_blocks = 1000;
static bool dies_when_full;

/* The recorder's writes come here, so that the disk can fill up in the middle of one. */
__attribute__((visibility("default"))) ssize_t pwrite(int fd, const void *buf, size_t n,
                                                      off_t offset) {
    if (disk_room == 0 && dies_when_full)
        raise(SIGKILL);
    errno = ENOSPC;
    if (disk_room == 0 || lseek(fd, offset, SEEK_SET) < 0)
        return -1;
    if (disk_room > 0) {
        n = n < (size_t)disk_room ? n : (size_t)disk_room;
        disk_room -= (long)n;
    }
    return write(fd, buf, n);
}

__attribute__((visibility("default"))) int statvfs(const char *file, struct statvfs *buf) {
    (void)file;
    *buf = (struct statvfs){.f_frsize = 4096, .f_blocks = 1000, .f_bavail = free_blocks};
    return 0;
}

static sampler_p new_chain(uint32_t seed, sampler_p novel) {
    sampler_p made = llama_sampler_chain_init(0);
    if (novel)
        llama_sampler_chain_add(made, novel);
    llama_sampler_chain_add(made, llama_sampler_init_top_p(0.9F, 0));
    llama_sampler_chain_add(made, llama_sampler_init_min_p(0.05F, 0));
    llama_sampler_chain_add(made, llama_sampler_init_dist(seed));
    return made;
}

static int32_t draw(sampler_p from, int index, int32_t banned, size_t size) {
    struct token_data data[MOCK_TOKENS];
    struct token_array array = {data, size, -1, false};
    const float *logits = llama_get_logits_ith(model, index);
    for (int token = 0; token < llama_vocab_n_tokens(llama_model_get_vocab(model)); token++)
        data[token] = (struct token_data){token, token == banned ? -INFINITY : logits[token], 0};
    llama_sampler_apply(from, &array);
    return data[array.selected].id;
}

static void take(int32_t token) {
    llama_sampler_accept(chain, token);
    printf("%d\n", token);
    row++;
}

static void *generate_alone(void *unused) {
    sampler_p own = new_chain(RANDOM_SEED, NULL);
    for (int index = 0; index < 50; index++)
        llama_sampler_accept(own, draw(own, index, -1, MOCK_TOKENS));
    llama_sampler_free(own);
    return unused;
}

static void run_threads(void) {
    pthread_t threads[4];
    for (size_t i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, generate_alone, NULL);
    for (size_t i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
}

#define IS(name) (strncmp(action, name, strlen(name)) == 0)

static void act(const char *action, long number) {
    if (IS("seed")) {
        llama_sampler_free(chain);
        chain = new_chain((uint32_t)number, NULL);
    } else if (IS("novel") || IS("growing")) {
        llama_sampler_free(chain);
        chain = new_chain(1, llama_sampler_init_novel((float)number / 10, IS("growing")));
    } else if (IS("free")) {
        free_blocks = (unsigned long)number;
    } else if (IS("sleep")) {
        usleep((useconds_t)number * 1000);
    } else if (IS("prompt")) {
        llama_sampler_accept(chain, (int32_t)number);
    } else if (IS("draw")) {
        while (number--)
            take(draw(chain, row, -1, MOCK_TOKENS));
    } else if (IS("inlined")) {
        while (number--)
            printf("%d\n", llama_sampler_sample(chain, model, row++));
    } else if (IS("part")) {
        take(draw(chain, row, -1, (size_t)number));
    } else if (IS("grammar")) {
        take(draw(chain, row, draw(chain, row, -1, MOCK_TOKENS), MOCK_TOKENS));
    } else if (IS("override")) {
        take((draw(chain, row, -1, MOCK_TOKENS) + 1) % MOCK_TOKENS);
    } else if (IS("reset")) {
        llama_sampler_reset(chain);
    } else if (IS("save")) {
        saved = llama_sampler_clone(chain);
        saved_row = row;
    } else if (IS("restore") || IS("branch")) {
        if (IS("restore"))
            llama_sampler_free(chain);
        chain = saved;
        row = saved_row;
    } else if (IS("threads")) {
        run_threads();
    } else if (IS("fork")) { /* the child does the rest first, and then the parent */
        if (fork() > 0)
            wait(NULL);
    } else if (IS("room") || IS("die")) {
        disk_room = number;
        dies_when_full = IS("die");
    } else if (IS("raise")) {
        raise((int)number);
    } else {
        exit((int)number);
    }
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    model = llama_model_load_from_file("vocab.json", (struct model_params){0});
    chain = new_chain(RANDOM_SEED, NULL);
    for (int i = 1; i < argc; i++)
        act(argv[i], strchr(argv[i], '=') ? strtol(strchr(argv[i], '=') + 1, NULL, 10) : 0);
    llama_sampler_free(chain);
    return 0;
}
