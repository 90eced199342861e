/* Numbers in text, as people type, paste and export them. scan.c splits the text into tokens, and
 * lists.c reads lists of numbers from those. */
#ifndef INPUT_TEXT_H
#define INPUT_TEXT_H

#include "input/format.h"

enum token_kind {
    TOKEN_END,
    TOKEN_WORD, /* or number */
    TOKEN_SPACE,
    TOKEN_LINE_END,
    TOKEN_MARK, /* a comma, a semicolon, a tab or a bar */
    TOKEN_QUOTE,
    TOKEN_BACKTICK,
    TOKEN_OPEN, /* any bracket */
    TOKEN_CLOSE,
    TOKEN_SCALAR,  /* `np.float32(`, as NumPy prints a number; its byte is 0 if no `(` came */
    TOKEN_COMMENT, /* up to the end of its line */
};

struct text_token {
    enum token_kind kind;
    unsigned char byte; /* its first */
    struct bytes word;  /* valid until the source is used again */
};

/* Zero all but `source`. */
struct scanner {
    struct source *source;
    uint64_t line;     /* line ends seen */
    bool after_return; /* the last byte was \r */
};

bool scan_token(struct scanner *scanner, struct text_token *token, struct error *error);

/* Passes over bytes, and stops before any of `stops`. */
bool scan_until(struct scanner *scanner, const char *stops, struct error *error);

/* Whether all of `word` is a number. Past the range of f32 it becomes an infinity. */
bool decimal_parse(struct bytes word, float *value);

/* What a word that is no number may be. */
enum word_trait {
    WORD_INDEX = 1 << 0, /* the name of a column of row numbers */
    WORD_TOKEN = 1 << 1, /* the name of a column of token ids */
    WORD_ID = 1 << 2,    /* just `id` or `ids` */
    WORD_ELLIPSIS = 1 << 3,
    WORD_NULL = 1 << 4,   /* it stands for a missing number */
    WORD_RULE = 1 << 5,   /* under a heading, such as ---: */
    WORD_KEY = 1 << 6,    /* it ends with `:` or `=` */
    WORD_TYPE = 1 << 7,   /* `tensor` or `array`, which says nothing of what it holds */
    WORD_SHAPE = 1 << 8,  /* the label of an array's shape */
    WORD_OTHER = 1 << 9,  /* the label of a list that holds something else than what is wanted */
    WORD_DIGIT = 1 << 10, /* it has one */
    WORD_FOREIGN_DIGIT = 1 << 11,
    WORD_TYPO = 1 << 12, /* if it has a digit, it may be a mistyped number */
};

/* `ids`: the text is read for token ids, not for logits. */
unsigned word_traits(struct bytes word, bool ids);

/* Whether `word` is one of `names`, which have a space after each. With `suffix`, the word may
 * have more before a '_' or '.', and a ':' or '=' after. */
bool word_in(struct bytes word, const char *names, bool suffix);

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

/* A list ends with its line, or with the bracket that closes it. Set the scanner's source and the
 * next three fields, and zero the rest. */
struct lines {
    struct scanner scanner;
    struct reader *reader; /* for notes; may be NULL */
    enum content content;
    bool takes_json; /* null and None are NaN, and true and false are 1 and 0 */

    /* The latest list. */
    struct floats numbers;
    struct id_set ranges; /* for ids: one for each number, with `first` < -1 if it is no id */
    size_t first;         /* 1 if the first number is the line's index, else 0 */
    uint64_t list_line;   /* where it began, from 1 */
    size_t integers;      /* how many of its numbers are nothing but digits */
    char separator;       /* between its cells, or 0 for spaces */
    bool integer_first, bracketed, tuple;
    bool counts;  /* it may be a heading that counts 0, 1, 2 */
    bool grouped; /* its last two ids may be one, as in 50,256 */

    struct heading heading;
    bool indexed; /* the lines do start with the index that the heading names */
    uint64_t lists, titles;
    unsigned depth;       /* of brackets */
    uint64_t group_lists; /* since a bracket round lists closed */
    bool batched;         /* such a bracket closed inside another */
    bool has_fields;      /* a `name=` or `name:` stood inside brackets */
    char first_title[48];
};

enum input_status lines_next(struct lines *lines, struct error *error);

/* The error for text that has titles and no list. */
bool lines_refuse_titles(const struct lines *lines, struct error *error);
void lines_free(struct lines *lines);

bool chosen_from_text(struct reader *reader, struct error *error);

#endif
