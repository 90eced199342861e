/* Lists of numbers in text, as people type, paste and export them. A list ends with its line, or
 * with the bracket that closes it. */
#ifndef FORMAT_LINES_H
#define FORMAT_LINES_H

#include "format/reader.h"

#define PRINTOUT_ADVICE                                                                            \
    "this is a printout of Python objects, not of logits alone. Save a server's whole answer as "  \
    "JSON: open('answer.json', 'w').write(answer.model_dump_json()), or json.dump for a dict. "    \
    "Save arrays with numpy.save, and give the ids of top values with --ids"

#define THOUSANDS_ADVICE "a comma or a space may separate thousands; write 50256, not 50,256"

enum content {
    CONTENT_LOGITS,
    CONTENT_ID_COLUMN, /* an id for each row, so an empty cell is an error */
    CONTENT_ID_LIST,   /* ids with any separators between them */
};

/* The last title before the first list, which may name the columns. */
struct heading {
    size_t cells;      /* 0 if there was no title */
    char separator;    /* between its cells, or 0 for spaces */
    bool garbled;      /* each of its words may be a mistyped number */
    bool indented;     /* it starts with spaces, as pandas prints it */
    bool blank_corner; /* its first cell is empty */
    bool named;        /* its first word is a common name of a column */
    bool index;        /* the first column numbers the lines */
    bool later_ids;    /* a later column is named as one of row numbers or of ids */
    bool tokens;       /* each line is a token and its value */
    uint64_t hash;     /* to know it when it comes again */
};

/* Set the first three fields, and zero the rest. */
struct lines {
    struct source *source;
    struct reader *reader; /* for notes; may be NULL */
    enum content content;

    /* The latest list. */
    struct {
        float *at;
        size_t count, capacity;
    } numbers;
    struct id_set ranges; /* for ids: one for each number, with `first` < -1 if it is no id */
    size_t first;         /* 1 if the first number is the line's index, else 0 */
    uint64_t list_line;   /* where it began, from 1 */
    size_t integers;      /* how many of its numbers are nothing but digits */
    char separator;       /* between its cells, or 0 for spaces */
    bool integer_first, bracketed, tuple;
    bool counts;  /* it may be a heading that counts 0, 1, 2 */
    bool grouped; /* its last two ids may be one, as in 50,256 */

    struct heading heading;
    bool indexed;  /* the lines do start with the index that the heading names */
    uint64_t line; /* newlines seen */
    uint64_t lists, titles;
    unsigned depth;       /* of brackets */
    uint64_t group_lists; /* since a bracket round lists closed */
    bool batched;         /* such a bracket closed inside another */
    bool after_return;    /* the last byte was \r */
    bool has_fields;      /* a `name=` or `name:` stood inside brackets */
    char first_title[48];
};

enum input_status lines_next(struct lines *lines, struct error *error);

/* The error for text that has titles and no list. */
bool lines_refuse_titles(const struct lines *lines, struct error *error);
void lines_free(struct lines *lines);

#endif
