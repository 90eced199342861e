/* Lays a transcript out in lines, for the terminal and for SVG. */
#ifndef REPORT_EXPLAIN_SPANS_H
#define REPORT_EXPLAIN_SPANS_H

#include "base/error.h"
#include "base/pieces.h"

#include <stdint.h>

struct transcript;

/* A line is longer only if it has one span. */
enum { LINE_COLUMNS = 72 };

enum { SHADE_COUNT = 7 };

struct shade {
    const char *name;       /* for the legend */
    const char *terminal;   /* the parameters of its escape sequence */
    const char *fill, *ink; /* for SVG */
};

extern const struct shade shades[SHADE_COUNT];

/* A token, or the tokens that share a character. */
struct text_span {
    uint64_t row;     /* of its first token */
    const char *text; /* escaped, and with its mark */
    size_t line, column, width;
    const struct shade *shade;
};

struct spans {
    struct text_span *at;
    size_t count, capacity;
    char *texts;
    int row_digits; /* of the last row */
};

/* For at least one row. The caller frees them either way. */
bool spans_lay_out(struct spans *spans, const struct transcript *transcript,
                   const struct pieces *texts, struct error *error);
void spans_free(struct spans *spans);

/* Writes SVG on stdout, with a legend and these lines under it. `caveat` may be NULL. */
void spans_draw(const struct spans *spans, const char *caption, const char *caveat);

#endif
