/* Rows out of arrays of floats whose last axis is the vocabulary. */
#ifndef INPUT_TENSOR_H
#define INPUT_TENSOR_H

#include "input/format.h"

enum { MAX_AXES = 4 };

struct tensor_shape {
    unsigned axes;
    uint64_t sizes[MAX_AXES];
};

/* The format sets the first group of fields, and tensor_plan the second. */
struct tensor {
    struct tensor_shape shape;
    char kind;        /* NumPy's letter, which for a tensor of ids is i or u */
    enum dtype dtype; /* of its rows, if it holds values */
    unsigned width;   /* 8 for f64, which is rounded to f32 */
    bool big_endian, fortran;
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

/* One element of a tensor of integers. */
int64_t integer_load(const unsigned char *at, const struct tensor *tensor);

/* Partial rows come from two tensors of one shape: the top values of each row, and their token
 * ids. This fills the header for them. `name` is that of the values, which may call them
 * log-probabilities. */
void top_values_start(struct reader *reader, const char *name);

/* Chooses the rows, of one member if there is a batch. `ids` is NULL for whole rows, which set the
 * header's vocab_size and dtype. */
bool tensor_plan(struct reader *reader, struct tensor *values, struct tensor *ids,
                 struct error *error);
enum input_status tensor_next(struct reader *reader, struct tensor *values, struct tensor *ids,
                              struct row_buffer *buffer, struct error *error);

/* Passes over up to `count` rows that the file is known to hold, and says how many. */
uint64_t tensor_skip(const struct reader *reader, struct tensor *tensor, uint64_t count);
void tensor_close(struct tensor *tensor);

/* For `read_chosen`: adds the sequences of an array of any type. */
bool chosen_from_tensor(struct reader *reader, const struct tensor *tensor, struct error *error);

/* Moves to `offset`, which lies ahead unless the source has a size. */
bool move_to(struct source *source, uint64_t offset, struct error *error);

/* INPUT_END if the file ends at `offset`. Reading that far also gets zstd's checksum checked. */
enum input_status expect_end(struct source *source, uint64_t offset, struct error *error);

#define MASK_ADVICE "a mask, not token ids; save numpy.flatnonzero(mask)"

/* Reads the header of an .npy of integers, and takes none of it. */
bool npy_peek_ids(struct source *source, struct tensor *ids, struct error *error);

/* The array that follows `ids` in the file that --ids names; the first if `ids` is zeroed. */
bool npy_next_ids(struct reader *reader, struct tensor *ids, struct error *error);

#endif
