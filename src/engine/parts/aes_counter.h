/* gemma.cpp's generator under --deterministic: five rounds of AES on a counter, with a fixed key.
 */
#ifndef ENGINE_PARTS_AES_COUNTER_H
#define ENGINE_PARTS_AES_COUNTER_H

#include <stdint.h>

struct aes_counter {
    uint8_t substitute[256];
};

void aes_counter_init(struct aes_counter *generator);

/* The first number of a stream. */
uint64_t aes_counter_first(const struct aes_counter *generator, uint64_t stream);

#endif
