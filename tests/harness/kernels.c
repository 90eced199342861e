/* kernels CASES: each kernel's loops, through a ranking, against sorting and long double. */
#include "random.h"

#include "lib/rules.h"

#include <stdio.h>
#include <stdlib.h>

enum { LONGEST = 70000 };

static struct candidate sorted[LONGEST], found[LONGEST];

static int by_rank(const void *a, const void *b) {
    const struct candidate *left = a, *right = b;
    if (left->logit != right->logit)
        return left->logit > right->logit ? -1 : 1;
    return left->token - right->token;
}

static uint32_t sort_row(const struct row *row) {
    uint32_t count = 0;
    for (uint32_t token = 0; token < row->size; token++)
        if (row_logit(row, token) > -INFINITY)
            sorted[count++] = (struct candidate){(int32_t)token, row_logit(row, token)};
    qsort(sorted, count, sizeof *sorted, by_rank);
    return count;
}

static bool near(double value, long double truth, double error) {
    return fabsl(value - truth) <= error * fabsl(truth) + 1e-150L;
}

/* A lazy list must give the plain list's values to the last bit. */
static bool lazy_agrees(struct ranking *ranking, uint32_t count, uint32_t place) {
    struct lazy lazy = {.ranking = ranking, .at = found};
    struct sorted plain = {.at = sorted, .count = count, .temperature = ranking->temperature};
    struct sorted list = {.at = found, .lazy = &lazy};
    sorted_from_ranking(&list);
    double bound = sorted_log_weight(&plain, place),
           mean = sorted_deviations(&plain, 0, false) / count;
    return sorted_log_total(&list) == sorted_log_total(&plain) &&
           sorted_mean(&list) == sorted_mean(&plain) &&
           sorted_deviations(&list, 0, false) / count == mean &&
           sorted_deviations(&list, mean, true) == sorted_deviations(&plain, mean, true) &&
           sorted_count_from(&list, bound) == sorted_count_from(&plain, bound) &&
           sorted_log_weight(&list, place / 7) == sorted_log_weight(&plain, place / 7) &&
           by_rank(&sorted_head(&list, place + 1)[place], &sorted[place]) == 0;
}

/* The name of the first question that is answered wrongly, or NULL. */
static const char *wrong_answer(struct ranking *ranking, uint32_t count, uint32_t place,
                                double temperature) {
    rank_t rank = rank_of(sorted[place]);
    long double weight = 0, moment = 0, square = 0;
    for (uint32_t i = place + 1; i--;) {
        long double depth = (long double)sorted[i].logit - sorted[0].logit;
        long double term = expl(depth / temperature);
        weight += term;
        moment += term * depth;
        square += term * depth * depth;
    }
    ranking_set_temperature(ranking, temperature);
    struct mass mass = ranking_mass_to(ranking, rank);
    if (ranking_top(ranking).token != sorted[0].token)
        return "top";
    if (ranking_count(ranking) != count || ranking_count_to(ranking, rank) != place + 1 ||
        ranking_count_to(ranking, rank - 1) != place)
        return "count";
    if (ranking_nth(ranking, place + 1) != rank ||
        ranking_nth(ranking, count + 1) != rank_of(sorted[count - 1]))
        return "nth";
    if (!near(mass.weight, weight, KERNEL_ERROR) ||
        !near(ranking_weight_to(ranking, rank), weight, KERNEL_ERROR))
        return "weight";
    if (!near(mass.moment, moment, DEEP_ERROR) || !near(mass.square, square, DEEP_ERROR))
        return "moments";
    struct selection selection = ranking_select(ranking, (struct span){0, rank});
    struct mass rough = ranking->kernel->estimate(&selection, ranking_scale(ranking), true);
    if (temperature >= 1e-6 && temperature <= 1e6 &&
        !(fabsl(rough.weight - weight) <= ESTIMATE_ERROR * weight &&
          fabsl(rough.moment - moment) <=
              ESTIMATE_ERROR * -moment + ESTIMATE_FLOOR * ESTIMATE_RANGE * temperature))
        return "estimate";
    if (temperature >= 1e-6 && temperature <= 1e6 &&
        !(fabsl(ranking->kernel->estimate_linear(&selection, ranking_scale(ranking)) - weight) <=
          LINEAR_ERROR * weight))
        return "estimate_linear";
    if (ranking_head(ranking, place + 1, found) != place + 1)
        return "length of the head";
    for (uint32_t i = 0; i <= place; i++)
        if (by_rank(&found[i], &sorted[i]) != 0)
            return "head";
    return lazy_agrees(ranking, count, place) ? NULL : "lazy list";
}

static bool check_kernels(struct random *random, const struct row *row) {
    static const double temperatures[] = {1, 1, 0.7, 0.05, 30, 1e-38, 1e30};
    uint32_t count = sort_row(row);
    uint32_t place =
        count ? random_below(random, one_in(random, 2) && count > 300 ? 300 : count) : 0;
    double temperature = RANDOM_OF(random, temperatures);
    bool ok = true;
    for (size_t i = 0; kernel_at(i); i++) {
        struct error error;
        struct ranking *ranking = ranking_new(row->size, kernel_at(i)->name, &error);
        const char *wrong = !ranking || ranking_load(ranking, row, &error) != (count > 0) ? "load"
                            : count ? wrong_answer(ranking, count, place, temperature)
                                    : NULL;
        if (wrong)
            printf("%s: wrong %s at place %u of %u %s logits\n", kernel_at(i)->name, wrong, place,
                   row->size, dtype_name(row->dtype));
        ok &= !wrong;
        ranking_free(ranking);
    }
    return ok;
}

/* Every f16, against the definition of the format. */
static bool check_conversions(void) {
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        int exponent = (int)(bits >> 10 & 31), fraction = (int)(bits & 1023);
        double magnitude = exponent == 31 ? (fraction ? NAN : INFINITY)
                           : exponent     ? ldexp(1024 + fraction, exponent - 25)
                                          : ldexp(fraction, -24);
        float value = f16_to_float((uint16_t)bits);
        if (isnan(magnitude) ? !isnan(value) : value != (bits >> 15 ? -magnitude : magnitude)) {
            printf("f16 %04x gives %a\n", bits, value);
            return false;
        }
    }
    return true;
}

/* A NaN or +inf at each place of a row that ends in a ragged block. */
static bool check_bad_values(enum dtype dtype, float bad) {
    enum { SIZE = 17 * BLOCK + 5 };
    static float logits[SIZE];
    struct row row = {.logits = logits, .dtype = dtype, .size = SIZE};
    bool ok = true;
    for (size_t i = 0; kernel_at(i); i++) {
        struct error error;
        struct ranking *ranking = ranking_new(SIZE, kernel_at(i)->name, &error);
        for (uint32_t token = 0; ranking && token < SIZE; token++) {
            store_logit(logits, dtype, token, bad);
            if (ranking_load(ranking, &row, &error)) {
                printf("%s misses %g at %u in %s\n", kernel_at(i)->name, bad, token,
                       dtype_name(dtype));
                ok = false;
            }
            store_logit(logits, dtype, token, 0);
        }
        ok &= ranking != NULL;
        ranking_free(ranking);
    }
    return ok;
}

int main(int argc, char **argv) {
    long cases = argc > 1 ? strtol(argv[1], NULL, 10) : 1000;
    bool ok = check_conversions();
    for (enum dtype dtype = DTYPE_F32; dtype <= DTYPE_BF16; dtype++)
        ok = ok && check_bad_values(dtype, NAN) && check_bad_values(dtype, -NAN) &&
             check_bad_values(dtype, INFINITY);
    for (long i = 0; ok && i < cases; i++) {
        struct random random = {draw_mix((uint64_t)i), 0};
        struct row row = {.dtype = random_below(&random, 3)};
        row.size = i % 20 ? random_length(&random, LONGEST) : 8000 + random_below(&random, 20000);
        void *logits = malloc(row.size * dtype_size(row.dtype));
        if (!logits)
            return 2;
        random_logits(&random, logits, row.dtype, row.size);
        row.logits = logits;
        ok = check_kernels(&random, &row);
        free(logits);
    }
    return !ok;
}
