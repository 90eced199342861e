/* Partial rows from two arrays of one shape: the top values of each row, and their token ids. */
#ifndef FORMAT_TOP_VALUES_H
#define FORMAT_TOP_VALUES_H

#include "format/tensor.h"

/* Start it zeroed. */
struct top_values {
    struct source *id_file;   /* NULL if the ids are in the reader's own file */
    struct row_buffer values; /* the latest row's, as stored */
    struct {
        int32_t *at;
        size_t count, capacity;
    } ids;
    struct {
        float *at;
        size_t count, capacity;
    } logits;
};

/* Fills the header for such rows. `name` is that of the values, which may call them
 * log-probabilities. */
void top_values_start(struct reader *reader, const char *name);

/* Reads the header of the next array of the .npy that --ids names. */
bool top_values_read_ids(struct reader *reader, struct top_values *top, struct tensor *ids,
                         struct error *error);

/* In place of tensor_plan and tensor_next. */
bool top_values_plan(struct reader *reader, struct tensor *values, struct tensor *ids,
                     struct error *error);
enum input_status top_values_next(struct reader *reader, struct top_values *top,
                                  struct tensor *values, struct tensor *ids,
                                  struct row_buffer *slot, struct error *error);
void top_values_close(struct top_values *top);

#endif
