/* Other projects' generators, bit for bit. */
#include "lib/engines/engines.h"

/* MT19937, the Mersenne Twister of Makoto Matsumoto and Takuji Nishimura. It matches the seeding
 * and the output of C++'s std::mt19937 and of PyTorch's CPU generator. */

enum { AHEAD = 397, BEHIND = MT19937_WORDS - AHEAD };

void mt19937_seed(struct mt19937 *twister, uint32_t seed) {
    for (uint32_t i = 0; i < MT19937_WORDS; i++) {
        twister->state[i] = seed;
        seed = 1812433253U * (seed ^ seed >> 30) + i + 1;
    }
    twister->used = MT19937_WORDS;
}

static inline uint32_t twist(uint32_t word, uint32_t next, uint32_t far) {
    return far ^ ((word & 0x80000000U) | (next & 0x7FFFFFFFU)) >> 1 ^ (-(next & 1) & 0x9908B0DFU);
}

/* The long loops run a multiple of four times, without which gcc -O2 does not vectorize them. */
static void mt19937_refill(struct mt19937 *twister) {
    uint32_t *word = twister->state;
    for (int i = 0; i < BEHIND / 4 * 4; i++)
        word[i] = twist(word[i], word[i + 1], word[i + AHEAD]);
    for (int i = BEHIND / 4 * 4; i < BEHIND; i++)
        word[i] = twist(word[i], word[i + 1], word[i + AHEAD]);
    for (int i = BEHIND; i < MT19937_WORDS - 1; i++)
        word[i] = twist(word[i], word[i + 1], word[i - BEHIND]);
    word[MT19937_WORDS - 1] = twist(word[MT19937_WORDS - 1], word[0], word[AHEAD - 1]);
}

void mt19937_skip(struct mt19937 *twister, uint64_t count) {
    for (count += twister->used; count > MT19937_WORDS; count -= MT19937_WORDS)
        mt19937_refill(twister);
    twister->used = (uint32_t)count;
}

uint32_t mt19937_next(struct mt19937 *twister) {
    mt19937_skip(twister, 1);
    uint32_t word = twister->state[twister->used - 1];
    word ^= word >> 11;
    word ^= word << 7 & 0x9D2C5680U;
    word ^= word << 15 & 0xEFC60000U;
    return word ^ word >> 18;
}
