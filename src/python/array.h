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
    const void *data;
    size_t count;
    int element;
    Py_buffer view; /* not used for a tensor */
};

/* Call it once, before the others. Like them, it sets an exception if it fails. */
bool array_init(void);

/* `array` must start as zeros. Close it even after a failure, and keep `object` until then. */
bool array_open(struct array *array, PyObject *object, bool is_mask);
void array_close(struct array *array);

#endif
