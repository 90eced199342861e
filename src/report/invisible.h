/* Characters that a terminal does not draw, but that reorder or hide the text around them. */
#ifndef REPORT_INVISIBLE_H
#define REPORT_INVISIBLE_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

/* Unicode's bidirectional controls, line separators, zero-width spaces and annotation marks. The
 * joiners U+200C and U+200D are not among them, as Persian and emoji need those. */
static inline bool is_invisible(uint32_t code) {
    return code == 0x061C || code == 0x200B || code == 0x200E || code == 0x200F ||
           (code >= 0x2028 && code <= 0x202E) || (code >= 0x2060 && code <= 0x206F) ||
           code == 0xFEFF || (code >= 0xFFF9 && code <= 0xFFFB);
}

/* They are escaped for people, and left as they are for programs. NULL and a memory stream stand
 * for standard output. */
static inline bool is_invisible_on(FILE *out, uint32_t code) {
    return is_invisible(code) &&
           (out == stderr || isatty(out && fileno(out) >= 0 ? fileno(out) : STDOUT_FILENO));
}

#endif
