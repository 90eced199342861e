/* Numbers as text, for output that is written for every token. printf gives the same text, but
 * takes longer than it does to sample a short row. */
#ifndef REPORT_DIGITS_H
#define REPORT_DIGITS_H

#include <stdint.h>

struct digits {
    char text[24];
};

struct digits digits_of_int(int64_t value);

/* As "%.10g". Fast for values from 1e-12 to 1. */
struct digits digits_of_probability(double value);

#endif
