/* Byte planes: every logit's first byte, then every second byte, and so on. `width` is 2 or 4. */
#ifndef FORMAT_PLANES_H
#define FORMAT_PLANES_H

#include <stddef.h>

void planes_split(unsigned char *planes, const unsigned char *values, size_t count, size_t width);
void planes_join(unsigned char *values, const unsigned char *planes, size_t count, size_t width);

#endif
