/* Lists of numbers in text, as people type, paste and export them. A list ends with its line, or
 * with the bracket that closes it. */
#ifndef FORMAT_LINES_H
#define FORMAT_LINES_H

#include "format/reader.h"

/* Zero all but `source` and `reader`. */
struct lines {
    struct source *source;
    struct reader *reader; /* for warnings; may be NULL */
    struct {
        float *at;
        size_t count, capacity;
    } numbers;          /* the latest list */
    uint64_t list_line; /* where it began, from 1 */
    bool bracketed;
    bool titled;       /* a title or a heading was passed over */
    bool index_column; /* the heading says that each line starts with its number */
    bool token_table;  /* the heading says that each line is a token and its value */
    uint64_t line;     /* newlines seen */
    uint64_t lists, titles;
    unsigned depth;       /* of brackets */
    uint64_t group_lists; /* since a bracket round lists closed */
    bool batched;         /* such a bracket closed inside another */
    bool after_return;    /* the last byte was \r */
    uint64_t title_hash;  /* of the latest title, which may stand again */
    char first_title[48];
};

enum input_status lines_next(struct lines *lines, struct error *error);
void lines_free(struct lines *lines);

#endif
