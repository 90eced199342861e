/* The header of NumPy's .npy, versions 1 to 3. */
#ifndef FORMAT_NPY_H
#define FORMAT_NPY_H

#include "format/tensor.h"

#define NPY_MAGIC "\x93NUMPY"
#define MASK_ADVICE "a mask, not token ids; save numpy.flatnonzero(mask)"

struct npy_header {
    char kind; /* NumPy's letter: f, i, u, V and so on */
    unsigned width;
    bool big_endian, fortran;
    struct tensor_shape shape;
};

/* Leaves the source at the data. */
bool npy_read_header(struct source *source, struct npy_header *header, struct error *error);

/* Fails unless the array holds integers. */
bool npy_id_type(const struct npy_header *header, struct integer_type *type, struct error *error);

#endif
