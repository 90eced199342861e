/* two_to() for an instruction set that has defined doubles, splat_wide, fused and shift_in, which
 * moves the low 12 bits of each lane of its second argument to the top and adds them to the
 * first as integers. */

static inline doubles two_to(doubles y) {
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
    const doubles shifter = splat_wide(0x1.8p52);
    doubles whole = y + shifter;
    doubles r = y - (whole - shifter);
    doubles power = splat_wide(terms[0]);
    _Pragma("GCC unroll 16") for (size_t i = 1; i < sizeof terms / sizeof *terms; i++) {
        power = fused(power, r, splat_wide(terms[i]));
    }
    return shift_in(power, whole);
}
