/* Rows out of an array of floats whose last axis is the vocabulary. */
#ifndef FORMAT_TENSOR_H
#define FORMAT_TENSOR_H

#include "format/reader.h"

enum { MAX_AXES = 4 };

struct tensor_shape {
    unsigned axes;
    uint64_t sizes[MAX_AXES];
};

struct integer_type {
    unsigned width; /* 1, 2, 4 or 8 */
    bool is_signed, big_endian;
};

int64_t integer_load(const unsigned char *at, struct integer_type type);

/* The format sets the first group of fields, and tensor_plan the second. */
struct tensor {
    struct tensor_shape shape;
    enum dtype dtype; /* of its rows */
    unsigned width;   /* 8 for f64, which is rounded to f32 */
    bool big_endian, fortran;
    bool is_signed;   /* for a tensor of ids, which has no dtype */
    bool one_step;    /* it is one of a series, so two axes are [batch, V] */
    bool batch_first; /* the second size changes along the series, so it counts steps */
    uint64_t offset;

    uint64_t bytes, rows, given;
    uint32_t row_size;
    uint64_t first, row_step, logit_step; /* in elements */
    const unsigned char *whole;           /* after tensor_map */
    struct mapping *mapping;
};

struct shape_text {
    char text[24 * MAX_AXES];
};

struct shape_text shape_text(const struct tensor_shape *shape);
bool shape_equal(const struct tensor_shape *a, const struct tensor_shape *b);

/* Chooses the rows, by --batch if need be. */
bool tensor_choose_rows(struct reader *reader, struct tensor *tensor, struct error *error);

/* The same for whole rows, which also set the header's vocab_size and dtype. */
bool tensor_plan(struct reader *reader, struct tensor *tensor, struct error *error);
enum input_status tensor_next(struct reader *reader, struct tensor *tensor, struct row_buffer *slot,
                              struct error *error);

/* Maps all of the tensor, unless that has been done. */
bool tensor_map(struct source *source, struct tensor *tensor, struct error *error);

/* Passes over up to `count` rows that the file is known to hold, and says how many. */
uint64_t tensor_skip(const struct reader *reader, struct tensor *tensor, uint64_t count);
void tensor_close(struct tensor *tensor);

/* Moves to `offset`, which lies ahead unless the source has a size. */
bool move_to(struct source *source, uint64_t offset, struct error *error);

/* INPUT_END if the file ends at `offset`. Reading that far also gets zstd's checksum checked. */
enum input_status expect_end(struct source *source, uint64_t offset, struct error *error);

#endif
