/* A compensated sum: its error does not grow with the number of terms. Zeroed is empty. */
#ifndef BASE_SUM_H
#define BASE_SUM_H

struct sum {
    double rounded, lost;
};

static inline void sum_add(struct sum *sum, double term) {
    double total = sum->rounded + term;
    double taken = total - sum->rounded;
    sum->lost += (sum->rounded - (total - taken)) + (term - taken);
    sum->rounded = total;
}

static inline double sum_value(struct sum sum) {
    return sum.rounded + sum.lost;
}

#endif
