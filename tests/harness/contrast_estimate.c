/* contrast_estimate CASES: for each kernel, the KL divergence of a contrast whose tail is summed in
 * float is within its error bound of the one in double, and the other figures are the same. */
#include "random.h"

#include "lib/sampler.h"

#include <stdio.h>
#include <stdlib.h>

enum { LONGEST = 6000 };

/* What rounding in double may add. */
#define DOUBLE_ERROR 1e-14

static float storage[2][LONGEST];

/* The second row is the first with noise, a shift, and at times a few masked tokens. */
static void make_rows(struct random *random, struct row *rows) {
    static const double noises[] = {0, 1e-6, 1e-3, 0.05, 0.1, 0.3, 2};
    static const double shifts[] = {0, 0, 0, 0.3, -17.5, 1e4};
    uint32_t size = 1 + random_below(random, LONGEST);
    double noise = RANDOM_OF(random, noises), shift = RANDOM_OF(random, shifts);
    double bias = one_in(random, 3) ? noise : 0;
    bool masks = one_in(random, 5);
    for (int side = 0; side < 2; side++)
        rows[side] = (struct row){
            .logits = storage[side], .dtype = (enum dtype)random_below(random, 3), .size = size};
    random_logits(random, storage[0], rows[0].dtype, size);
    for (uint32_t token = 0; token < size; token++) {
        double logit = row_logit(rows, token) + shift + noise * random_normal(random);
        store_logit(storage[1], rows[1].dtype, token,
                    masks && one_in(random, 300) ? -INFINITY
                                                 : (float)(logit + (token > 300) * bias));
    }
}

static double kl_of(struct contrast sums) {
    return sums.moment / sums.weights[0] - log(sums.weights[0] / sums.weights[1]);
}

static bool is_above_floor(struct ranking **pair, uint32_t size, double logit_floor) {
    for (int32_t token = 0; token < (int32_t)size; token++)
        if (ranking_logit(pair[0], token) < logit_floor &&
            ranking_logit(pair[0], token) > -INFINITY && ranking_logit(pair[1], token) > -INFINITY)
            return false;
    return true;
}

/* `estimated` counts the cases in which float changed the result. */
static bool is_right(struct ranking **pair, uint32_t size, unsigned *estimated) {
    struct contrast_estimate found = ranking_estimate_contrast(pair[0], pair[1]);
    struct contrast exact = ranking_contrast(pair[0], pair[1]);
    if (found.sums.count != exact.count || found.sums.least != exact.least ||
        found.sums.most != exact.most || !is_above_floor(pair, size, found.logit_floor))
        return false;
    double error = fabs(kl_of(found.sums) - kl_of(exact));
    double rounding = DOUBLE_ERROR * (1 + fabs(exact.moment / exact.weights[0]));
    *estimated += error > rounding;
    return exact.count == 0 || error <= found.kl_error + rounding;
}

static bool case_holds(const struct kernel *kernel, uint64_t number, unsigned *estimated) {
    struct random random = {draw_mix(number), 0};
    struct row rows[2];
    make_rows(&random, rows);
    struct error error;
    struct ranking *pair[] = {ranking_new(rows->size, kernel->name, &error),
                              ranking_new(rows->size, kernel->name, &error)};
    bool holds =
        pair[0] && pair[1] &&
        (!ranking_load(pair[0], &rows[0], &error) || !ranking_load(pair[1], &rows[1], &error) ||
         is_right(pair, rows->size, estimated));
    ranking_free(pair[0]);
    ranking_free(pair[1]);
    return holds;
}

int main(int argc, char **argv) {
    uint64_t cases = argc > 1 ? strtoull(argv[1], NULL, 10) : 0;
    const struct kernel *kernel;
    for (size_t i = 0; (kernel = kernel_at(i)); i++) {
        unsigned estimated = 0;
        for (uint64_t number = 0; number < cases; number++) {
            if (!case_holds(kernel, number, &estimated)) {
                printf("%s: case %llu is wrong\n", kernel->name, (unsigned long long)number);
                return 1;
            }
        }
        printf("%s: %u estimates are within their bounds\n", kernel->name, estimated);
    }
    return 0;
}
