/* The kernel, written once. The file of each instruction set includes this after it defines:
 *
 *   KERNEL, KERNEL_NAME       the table's symbol and its name
 *   floats, LANES             a vector of floats, and how many it holds
 *   doubles, WIDE             the same for doubles, with the operators + - *
 *   load(values, dtype)       LANES values as floats
 *   splat(x), larger(a, b), fused_floats(a, b, c)
 *   upper_halves(a)           with the low 16 bits of each lane cleared
 *   shift_in_floats(a, b, places)
 *                             a + (b << places), with their bits as integers
 *   fold(a, b, level)         one level of the tree that turns LANES vectors into their maxima
 *   at_least(a, b)            a bit for each lane
 *   or_nothing(a, bits)       -inf in the lanes whose bit is clear
 *   from_low(a, low)          -inf in the lanes that are below `low`
 *   compress(block, first, bits, tokens, logits)
 *                             writes the ids and logits of a mask's bits, and may write past them
 *   widen(values)             WIDE floats as doubles
 *   splat_wide(x), larger_wide(a, b), fused(a, b, c)
 *   or_zero(a, bits)          0 in the lanes whose bit is clear
 *   two_to(y)                 2^y for y from -800 to 0, within a relative 1e-14
 */
#include "base/hash.h"
#include "base/sum.h"
#include "kernel/kernel.h"
#include "kernel/lanes.h"

#include <math.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
/* For exponentials in double: any further, and AVX2's registers spill. */
#define UNROLL_SOME _Pragma("GCC unroll 8")

INLINE const void *value_at(const void *values, enum dtype dtype, size_t index) {
    return (const char *)values + index * dtype_size(dtype);
}

INLINE floats load_at(const void *values, enum dtype dtype, size_t index) {
    return load(value_at(values, dtype, index), dtype);
}

/* Each part builds on those before it. */
// clang-format off
#include "kernel/scan_loops.h"
#include "kernel/walk.h"
#include "kernel/find_loops.h"
#include "kernel/weigh_loops.h"
#include "kernel/estimate_loops.h"
#include "kernel/pair_loops.h"
// clang-format on

const struct kernel KERNEL = {
    .name = KERNEL_NAME,
    .scan = scan,
    .stripes = stripes,
    .tally = tally,
    .find = find,
    .rescan = rescan,
    .members = members,
    .count = count,
    .gather = gather,
    .weigh = weigh,
    .moments = moments,
    .spread = spread,
    .estimate = estimate,
    .skim = skim,
    .prospects = prospects,
    .weights = weights,
    .count_shared = count_shared,
    .contrast = contrast,
};
