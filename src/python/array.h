/* Finds the memory of a numpy array, a torch tensor or any other buffer, without copying it. */
#ifndef PYTHON_ARRAY_H
#define PYTHON_ARRAY_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "sample.h"

#include <stdbool.h>

/* An element's type is SAMPLE_F32, SAMPLE_F16, SAMPLE_BF16 or one of these. */
enum { ELEMENT_WORD = -1, ELEMENT_OTHER = -2 };

struct array {
    const char *data;
    size_t count;                  /* of the elements in a row */
    Py_ssize_t stride, row_stride; /* in bytes */
    int element;
    Py_buffer view; /* not used for a tensor */
};

/* Call it once, before the others. Like them, it sets an exception if it fails. */
bool array_init(void);

/* `array` must start as zeros. Close it even after a failure, and keep `object` until then.
 * It must have so many rows. */
bool array_open(struct array *array, PyObject *object, Py_ssize_t rows, bool is_mask);
void array_close(struct array *array);

#endif
