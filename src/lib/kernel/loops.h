/* The kernel's loops, written once for every instruction set. The file of each set first defines
 * these, and then includes this file:
 *
 *   KERNEL, KERNEL_NAME        the table's symbol and its name
 *   floats, LANES              a vector of floats, and how many it holds
 *   doubles, DOUBLE_LANES      the same for doubles; both have the operators + - *
 *   load(values, dtype)        LANES values, converted to floats
 *   widen(values)              DOUBLE_LANES floats, converted to doubles
 *   splat_floats(x), splat_doubles(x)           x in every lane
 *   max_floats(a, b), max_doubles(a, b)
 *   fma_floats(a, b, c), fma_doubles(a, b, c)   a * b + c, fused or not
 *   upper_halves(a)            a with the low 16 bits of each lane cleared
 *   add_shifted_bits(a, b, n)  a + (b << n), with their bits read as integers
 *   pairwise_max(a, b, level)  one level of the tree that reduces LANES vectors to their maxima
 *   at_least(a, b)             a bit for each lane in which a >= b
 *   bits_at_least(block, low)  optional, as a macro: the same for a whole block
 *   or_minus_inf(a, bits)      a, with -inf in the lanes whose bit is clear
 *   or_zero(a, bits)           the same for doubles, with 0
 *   drop_below(a, low)         a, with -inf in the lanes that are below `low`
 *   compress(block, first, bits, dense, tokens, logits)
 *                              writes the ids and logits of the set bits, and may write past them;
 *                              `dense` is a hint that there are more than one or two
 *   exp2_doubles(y)            2^y for y from -800 to 0, within a relative 1e-14
 */
#include "lib/base.h"
#include "lib/kernel/kernel.h"
#include "lib/kernel/lanes.h"

#include <math.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
/* For exponentials in double. With more unrolling, AVX2 runs out of registers. */
#define UNROLL_SOME _Pragma("GCC unroll 8")

INLINE const void *value_at(const void *values, enum dtype dtype, size_t index) {
    return (const char *)values + index * dtype_size(dtype);
}

INLINE floats load_at(const void *values, enum dtype dtype, size_t index) {
    return load(value_at(values, dtype, index), dtype);
}

/* Each part builds on those before it. */
// clang-format off
#include "lib/kernel/scan_loops.h"
#include "lib/kernel/cursor.h"
#include "lib/kernel/find_loops.h"
#include "lib/kernel/weigh_loops.h"
#include "lib/kernel/estimate_loops.h"
#include "lib/kernel/pair_loops.h"
// clang-format on

const struct kernel KERNEL = {
    .name = KERNEL_NAME,
    .scan = scan,
    .scan_live = scan_live,
    .stripes = stripes,
    .count_at_least = count_at_least,
    .find = find,
    .rescan = rescan,
    .members = members,
    .count = count,
    .gather = gather,
    .weigh = weigh,
    .moments = moments,
    .spread = spread,
    .estimate = estimate,
    .estimate_linear = estimate_linear,
    .score_bounds = score_bounds,
    .weights = weights,
    .count_shared = count_shared,
    .contrast = contrast,
    .variation = variation,
    .split_contrast = split_contrast,
};
