/* Names that differ only in their numbers, such as step_2 and step_10, form a series. */
#ifndef FORMAT_SERIES_H
#define FORMAT_SERIES_H

#include <stdbool.h>

#define DIGITS "0123456789"

bool series_same(const char *a, const char *b);

/* By series, and within one in natural order. */
int series_compare(const char *a, const char *b);

/* For two names of one series: whether one number of `b` is one more, and the others are equal. */
bool series_follows(const char *a, const char *b);

#endif
