/* The part of a contrast that may be summed in float: blocks of little weight, in which the two
 * rows are close. */
#ifndef KERNEL_CONTRAST_TAIL_H
#define KERNEL_CONTRAST_TAIL_H

#include <float.h>
#include <math.h>
#include <stdbool.h>

/* A block is in the tail only if all its differences are smaller than this, in nats, and the
 * first row's logits are above this. Both selections must span their whole rows. */
#define TAIL_REACH 1
#define TAIL_LEAST_LOGIT (-1000)

/* For tokens of first weight w and difference d. The second weight is w exp(-d), so its sum is
 * weight - moment + curvature. In this form, errors shrink as the rows come closer. */
struct contrast_tail {
    double weight;      /* the sum of w */
    double moment;      /* the sum of w d */
    double curvature;   /* the sum of w (exp(-d) - 1 + d) */
    bool has_low_logit; /* a shared token is below TAIL_LEAST_LOGIT in the first row */
};

/* The relative error of each term and its addition: ESTIMATE_ERROR, and that of the series. */
#define TAIL_ERROR 2.5e-5

/* The absolute error of a difference of at most `size`, where the tops are `shift` apart. There are
 * three roundings to float: of a - b, of the shift, and of their difference. */
static inline double tail_difference_error(double shift, double size) {
    return 1.5 * FLT_EPSILON * (fabs(shift) + size);
}

#endif
