#ifndef BASE_UTF8_H
#define BASE_UTF8_H

#include <stddef.h>
#include <stdint.h>

enum utf8_form { UTF8_WHOLE, UTF8_CUT_SHORT, UTF8_BROKEN };

struct utf8 {
    enum utf8_form form;
    uint32_t code; /* if whole */
    size_t length; /* if not whole, of the longest start that could have become a character */
};

/* The first character of at least one byte. */
struct utf8 utf8_next(const char *bytes, size_t available);

#endif
