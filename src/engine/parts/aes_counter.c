/* The round function of AES (Rijndael, by Joan Daemen and Vincent Rijmen) in counter mode. It
 * matches the output of gemma.cpp's AesCtrEngine, whose key, key schedule and number of rounds it
 * uses. It is not for cryptography. */
#include "engine/parts/aes_counter.h"

enum { ROUNDS = 5, BYTES = 16 };

/* Multiplies by 2 in GF(2^8). */
static uint8_t twice(uint8_t value) {
    return (uint8_t)(value << 1 ^ (value >> 7) * 0x1B);
}

/* The S-box is an affine map of the inverse, and 3^i has the inverse 3^(255 - i). */
void aes_counter_init(struct aes_counter *generator) {
    uint8_t powers[256] = {1};
    for (int i = 1; i < 256; i++)
        powers[i] = powers[i - 1] ^ twice(powers[i - 1]);
    generator->substitute[0] = 0x63;
    for (int i = 0; i < 255; i++) {
        unsigned inverse = powers[255 - i];
        unsigned spread = inverse ^ inverse << 1 ^ inverse << 2 ^ inverse << 3 ^ inverse << 4;
        generator->substitute[powers[i]] = (uint8_t)(spread ^ spread >> 8 ^ 0x63);
    }
}

/* SubBytes, ShiftRows and MixColumns, on a block held as two little-endian halves. */
static void aes_round(const struct aes_counter *generator, uint64_t block[2]) {
    uint8_t shifted[BYTES];
    for (int i = 0; i < BYTES; i++) {
        int from = i * 5 % BYTES;
        shifted[i] = generator->substitute[block[from / 8] >> from % 8 * 8 & 0xFF];
    }
    block[0] = block[1] = 0;
    for (int i = 0; i < BYTES; i++) {
        const uint8_t *column = &shifted[i & ~3];
        uint8_t mixed = column[0] ^ column[1] ^ column[2] ^ column[3] ^ shifted[i] ^
                        twice(shifted[i] ^ column[(i + 1) % 4]);
        block[i / 8] |= (uint64_t)mixed << i % 8 * 8;
    }
}

uint64_t aes_counter_first(const struct aes_counter *generator, uint64_t stream) {
    uint64_t key[] = {0x243F6A8885A308D3, 0x13198A2E03707344}; /* the constants are digits of pi */
    uint64_t block[] = {key[0], key[1] ^ stream};
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t low = key[0];
        key[0] = key[1] + 0xA4093822299F31D0;
        key[1] = low + 0x082EFA98EC4E6C89;
        aes_round(generator, block);
        block[0] ^= key[0];
        block[1] ^= key[1];
    }
    return block[0];
}
