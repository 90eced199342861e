/* exp2_doubles() by range reduction and a polynomial. It needs doubles, splat_doubles, fma_doubles
 * and add_to_exponent(a, b), which adds the low 12 bits of each lane of b to the exponent of a. */

static inline doubles exp2_doubles(doubles y) {
    /* A Chebyshev fit of (2^r - 1) / r for |r| <= 1/2. The result is within 6e-16 of 2^r. */
    static const double terms[] = {0x1.e5e9f548e5725p-28,
                                   0x1.b6571de2f2351p-24,
                                   0x1.62bfe46117445p-20,
                                   0x1.ffcb76789860fp-17,
                                   0x1.4309130378460p-13,
                                   0x1.5d87fe908f88ap-10,
                                   0x1.3b2ab6fba385fp-7,
                                   0x1.c6b08d7044119p-5,
                                   0x1.ebfbdff82c590p-3,
                                   0x1.62e42fefa39f7p-1,
                                   1};
    /* Adding this leaves the nearest whole number in the low bits. */
    const doubles rounder = splat_doubles(0x1.8p52);
    doubles whole = y + rounder;
    doubles r = y - (whole - rounder);
    doubles power = splat_doubles(terms[0]);
    _Pragma("GCC unroll 16") for (size_t i = 1; i < sizeof terms / sizeof *terms; i++) {
        power = fma_doubles(power, r, splat_doubles(terms[i]));
    }
    return add_to_exponent(power, whole);
}
