/* Byte planes: every logit's first byte, then every second byte, and so on. `width` is 2 or 4. */
#ifndef FORMAT_PLANES_H
#define FORMAT_PLANES_H

#include <stddef.h>
#include <stdint.h>

void planes_split(unsigned char *planes, const unsigned char *values, size_t count, size_t width);
void planes_join(unsigned char *values, const unsigned char *planes, size_t count, size_t width);

/* Token ids are below 2^24, so their fourth plane is left out. */
#define ID_PLANES 3
void planes_split_ids(unsigned char *planes, const int32_t *ids, size_t count);
void planes_join_ids(int32_t *ids, const unsigned char *planes, size_t count);

#endif
