#include "sampler/sorted.h"

#include "base/checked.h"
#include "base/sum.h"

#include <math.h>
#include <stdlib.h>

/* A partial row comes sorted, and stays nearly so. */
enum { SHORT_LIST = 1024 };

struct sorted *sorted_new(uint32_t vocab_size) {
    size_t each = 2 * sizeof(double) + sizeof(struct candidate) + sizeof(uint32_t);
    struct sorted *list = calloc(1, sizeof *list + vocab_size * each);
    if (list) {
        list->scratch = (double *)(list + 1);
        list->at = (struct candidate *)(list->scratch + 2 * (size_t)vocab_size);
        list->places = (uint32_t *)(list->at + vocab_size);
    }
    return list;
}

static int by_rank(const void *a, const void *b) {
    const struct candidate *left = a, *right = b;
    return left->logit != right->logit ? ORDER(right->logit, left->logit)
                                       : ORDER(left->token, right->token);
}

void sorted_sort(struct sorted *list) {
    bool inserts = list->count <= SHORT_LIST;
    uint32_t count = 0;
    for (uint32_t i = 0; i < list->count; i++) {
        struct candidate item = list->at[i];
        if (item.logit == -INFINITY)
            continue;
        uint32_t place = count++;
        for (; inserts && place > 0 && by_rank(&item, &list->at[place - 1]) < 0; place--)
            list->at[place] = list->at[place - 1];
        list->at[place] = item;
    }
    list->count = count;
    if (!inserts)
        qsort(list->at, count, sizeof *list->at, by_rank);
}

void sorted_keep(struct sorted *list, uint32_t first, uint32_t end) {
    end = end > first ? end : first + 1;
    end = end < list->count ? end : list->count;
    list->count = end - first;
    if (list->lazy)
        lazy_keep(list->lazy, first, end);
    else
        memmove(list->at, list->at + first, list->count * sizeof *list->at);
}

void sorted_to_ranking(const struct sorted *list, struct ranking *ranking) {
    ranking_load_list(ranking, list->at, list->count);
    ranking_set_temperature(ranking, list->temperature);
}

void sorted_from_ranking(struct sorted *list) {
    lazy_start(list->lazy);
    list->count = list->lazy->count;
    list->temperature = ranking_temperature(list->lazy->ranking);
}

/* The top's weight of 1 is left out, so that a small sum of the others keeps its precision. */
static double rest_weight(const struct sorted *list) {
    if (list->lazy && lazy_weigh(list->lazy, LAZY_REST))
        return list->lazy->rest;
    struct sum sum = {0};
    for (uint32_t i = 1; i < list->count; i++)
        sum_add(&sum, exp(sorted_log_weight(list, i)));
    return sum_value(sum);
}

double sorted_total(const struct sorted *list) {
    return 1 + rest_weight(list);
}

double sorted_log_total(const struct sorted *list) {
    return log1p(rest_weight(list));
}

double sorted_mean(const struct sorted *list) {
    if (list->lazy && lazy_weigh(list->lazy, LAZY_MOMENT))
        return list->lazy->moment / sorted_total(list);
    struct sum sum = {0};
    for (uint32_t i = 0; i < list->count; i++)
        sum_add(&sum, exp(sorted_log_weight(list, i)) * sorted_logit_minus_max(list, i));
    return sum_value(sum) / sorted_total(list);
}

double sorted_entropy(const struct sorted *list) {
    double mean = sorted_mean(list); /* first, since a lazy list then has the total too */
    return sorted_log_total(list) - mean / list->temperature;
}

double sorted_deviations(const struct sorted *list, double centre, bool squared) {
    double result;
    if (list->lazy && lazy_deviations(list->lazy, centre, squared, &result))
        return result;
    struct sum sum = {0};
    for (uint32_t i = 0; i < list->count; i++) {
        double off = sorted_logit_minus_max(list, i) - centre;
        sum_add(&sum, squared ? off * off : off);
    }
    return sum_value(sum);
}

uint32_t sorted_count_from(const struct sorted *list, double bound) {
    if (list->lazy)
        return lazy_count_from(list->lazy, bound);
    uint32_t count = 0;
    while (count < list->count && sorted_log_weight(list, count) >= bound)
        count++;
    return count;
}

uint32_t sorted_count_from_log_p(const struct sorted *list, double bound) {
    return sorted_count_from(list, bound + sorted_log_total(list));
}
