/* The 32-bit Mersenne Twister, which llama.cpp and PyTorch both draw from. */
#ifndef ENGINE_PARTS_MT19937_H
#define ENGINE_PARTS_MT19937_H

#include <stdint.h>

enum { MT19937_WORDS = 624 };

struct mt19937 {
    uint32_t state[MT19937_WORDS];
    uint32_t used;
};

void mt19937_seed(struct mt19937 *twister, uint32_t seed);
uint32_t mt19937_next(struct mt19937 *twister);
void mt19937_skip(struct mt19937 *twister, uint64_t count);

#endif
