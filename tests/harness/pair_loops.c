/* pair_loops CASES: each kernel's loops over two rows, against a plain loop in long double. */
#include "random.h"

#include "lib/sampler.h"

#include <stdio.h>
#include <stdlib.h>

enum { LONGEST = 20000 };

static float storage[2][LONGEST];

/* With the sizes against which its rounding is measured. */
struct truth {
    uint32_t count;
    long double weights[2], moment, least, most;
    long double moment_size, depth_size;
};

static long double log_weight(struct ranking *ranking, int32_t token) {
    return ((long double)ranking_logit(ranking, token) - ranking_top(ranking).logit) /
           ranking_temperature(ranking);
}

static struct truth plain_loop(struct ranking **pair, uint32_t size) {
    struct truth truth = {.least = INFINITY, .most = -INFINITY};
    for (int32_t token = 0; token < (int32_t)size; token++) {
        long double a = log_weight(pair[0], token), b = log_weight(pair[1], token);
        if (isinf(a) || isinf(b))
            continue;
        truth.count++;
        truth.weights[0] += expl(a);
        truth.weights[1] += expl(b);
        truth.moment += expl(a) * (a - b);
        truth.moment_size -= expl(a) * (a + b);
        truth.depth_size = fmaxl(truth.depth_size, -a - b);
        truth.least = fminl(truth.least, a - b);
        truth.most = fmaxl(truth.most, a - b);
    }
    return truth;
}

/* The shared tokens may all lie hundreds of nats down, where a weight loses a digit. */
static bool within(double value, long double truth, long double size) {
    return value == truth || fabsl(value - truth) <= 1e-12L * size + 1e-150L;
}

static bool is_right(struct ranking **pair, uint32_t size) {
    struct truth truth = plain_loop(pair, size);
    struct contrast found = ranking_contrast(pair[0], pair[1]);
    return found.count == truth.count && ranking_count_shared(pair[0], pair[1]) == truth.count &&
           within(found.weights[0], truth.weights[0], truth.weights[0]) &&
           within(found.weights[1], truth.weights[1], truth.weights[1]) &&
           within(found.moment, truth.moment, truth.moment_size) &&
           within(found.least, truth.least, truth.depth_size) &&
           within(found.most, truth.most, truth.depth_size);
}

/* A ranking that may be cut at either end, and heated. False if its row has no candidate. */
static bool load_random(struct random *random, struct ranking *ranking, void *logits,
                        uint32_t size) {
    struct row row = {.logits = logits, .dtype = (enum dtype)random_below(random, 3), .size = size};
    struct error error;
    random_logits(random, logits, row.dtype, size);
    if (!ranking_load(ranking, &row, &error))
        return false;
    if (one_in(random, 3))
        ranking_keep_to(ranking, ranking_nth(ranking, 1 + random_below(random, size)));
    if (one_in(random, 4))
        ranking_drop_before(ranking, ranking_nth(ranking, 1 + random_below(random, 5)));
    if (one_in(random, 2))
        ranking_set_temperature(ranking, 0.1 + 2 * random_unit(random));
    return true;
}

static bool case_holds(const struct kernel *kernel, uint64_t number, unsigned *checked) {
    struct random random = {draw_mix(number), 0};
    uint32_t size = random_length(&random, LONGEST);
    struct error error;
    struct ranking *pair[2];
    bool made = true, loaded = true;
    for (int side = 0; side < 2; side++) {
        made &= (pair[side] = ranking_new(size, kernel->name, &error)) != NULL;
        loaded = made && loaded && load_random(&random, pair[side], storage[side], size);
    }
    bool holds = made && (!loaded || is_right(pair, size));
    *checked += loaded;
    ranking_free(pair[0]);
    ranking_free(pair[1]);
    return holds;
}

int main(int argc, char **argv) {
    uint64_t cases = argc > 1 ? strtoull(argv[1], NULL, 10) : 0;
    const struct kernel *kernel;
    for (size_t i = 0; (kernel = kernel_at(i)); i++) {
        unsigned checked = 0;
        for (uint64_t number = 0; number < cases; number++) {
            if (!case_holds(kernel, number, &checked)) {
                printf("%s: case %llu is wrong\n", kernel->name, (unsigned long long)number);
                return 1;
            }
        }
        printf("%s: %u pairs agree\n", kernel->name, checked);
    }
    return 0;
}
