/* The bytes that each token stands for in running text. Formats fill it; DRY reads it. */
#ifndef BASE_PIECES_H
#define BASE_PIECES_H

#include <stddef.h>
#include <stdint.h>

struct piece {
    const char *bytes; /* not terminated, and not always whole UTF-8 characters */
    size_t length;
};

struct pieces {
    struct piece *at;
    uint32_t count;
};

#endif
