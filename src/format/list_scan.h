/* Splits text into lists of numbers and words. lines.c decides which of them are data. */
#ifndef FORMAT_LIST_SCAN_H
#define FORMAT_LIST_SCAN_H

#include "format/lines.h"

enum { SHOWN = 40 }; /* bytes of a word, in a message */

/* What is known of the list being read. */
struct list {
    size_t words;         /* that are not numbers */
    size_t garbled;       /* those of them that may be a mistyped number */
    size_t rules;         /* those that are a rule under a heading, such as ---: */
    size_t nulls;         /* those of them that stand for a missing number */
    char word[SHOWN + 1]; /* the first of them */
    uint64_t hash;        /* of all of them */
    bool starts_with_word, names_column, names_index, names_token, names_later_ids, elided,
        foreign_digit;
    bool last_names_ids, last_names_shape, last_is_key; /* of the latest word */
    size_t trailing;                                    /* numbers since then */
    bool labelled_ids; /* the label before its bracket names something other than logits */

    unsigned commas, semicolons, bars, spaces; /* since the last item; a tab is a bar and a space */
    char separator;      /* the first comma, semicolon, tab or bar outside quotes */
    size_t marks, cells; /* how many of that one there are; cells up to the latest item */
    size_t quote_items;  /* since the latest quote */
    bool quoted, last_had_point, has_point, indented, bar_first;
    bool empty_first, empty_cell, blank_corner, double_bar;
    bool tight_comma, loose_comma, other_gap, quoted_comma, semicolon_gap, plain_gap;

    bool in_scalar; /* inside np.float32(...) */
    unsigned backticks;
    bool opened, closed;
};

/* Reads one list into `lines` and a zeroed `list`. `*ended` is set at the end of the text. */
bool list_scan(struct lines *lines, struct list *list, bool *ended, struct error *error);

#endif
