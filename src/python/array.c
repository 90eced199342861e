#include "python/array.h"

/* A tensor has no buffer, and its __dlpack__ and numpy() are slow or refuse bfloat16 and
 * requires_grad. So we read these attributes, by names that are made once. */
enum attribute { DATA_PTR, DTYPE, IS_CONTIGUOUS, IS_CPU, SHAPE, ATTRIBUTE_COUNT };
static PyObject *attributes[ATTRIBUTE_COUNT];

static const struct {
    const char *in_torch, *in_buffer;
    Py_ssize_t size;
    int element;
} types[] = {
    {"torch.float32", "f", 4, SAMPLE_F32},   {"torch.float16", "e", 2, SAMPLE_F16},
    {"torch.bfloat16", "", 2, SAMPLE_BF16},  {"torch.int32", "il", 4, ELEMENT_WORD},
    {"torch.uint32", "IL", 4, ELEMENT_WORD},
};
enum { TYPE_COUNT = sizeof types / sizeof *types };

/* torch has one object for each dtype. These are the ones seen so far. */
static PyObject *torch_types[TYPE_COUNT];

bool array_init(void) {
    static const char *const names[] = {"data_ptr", "dtype", "is_contiguous", "is_cpu", "shape"};
    for (int i = 0; i < ATTRIBUTE_COUNT; i++)
        if (!(attributes[i] = PyUnicode_InternFromString(names[i])))
            return false;
    return true;
}

static bool refuse(PyObject *exception, const char *name, const char *problem) {
    PyErr_Format(exception, "the %s %s", name, problem);
    return false;
}

static bool has_one_row(Py_ssize_t dimensions, Py_ssize_t first, const char *name) {
    return dimensions == 1 || (dimensions == 2 && first == 1) ||
           refuse(PyExc_ValueError, name,
                  "must have the shape [N] or [1, N]; pick one row, as in logits[0, -1]");
}

/* Takes the result of a call, which may have failed. */
static bool is_true(PyObject *answer, const char *name, const char *problem) {
    bool yes = answer == Py_True;
    if (answer && !yes)
        refuse(PyExc_ValueError, name, problem);
    Py_XDECREF(answer);
    return yes;
}

static int torch_element(PyObject *dtype) {
    for (int i = 0; i < TYPE_COUNT; i++)
        if (dtype == torch_types[i])
            return types[i].element;
    PyObject *text = PyObject_Str(dtype);
    int element = ELEMENT_OTHER;
    for (int i = 0; text && i < TYPE_COUNT; i++)
        if (PyUnicode_CompareWithASCIIString(text, types[i].in_torch) == 0) {
            Py_INCREF(dtype);
            Py_XSETREF(torch_types[i], dtype);
            element = types[i].element;
        }
    Py_XDECREF(text);
    return element;
}

static bool read_shape(struct array *array, PyObject *tensor, const char *name) {
    PyObject *shape = PyObject_GetAttr(tensor, attributes[SHAPE]);
    Py_ssize_t dimensions = shape ? PyTuple_Size(shape) : -1, first = 0;
    if (dimensions > 0) {
        first = PyLong_AsSsize_t(PyTuple_GET_ITEM(shape, 0));
        array->count = PyLong_AsSize_t(PyTuple_GET_ITEM(shape, dimensions - 1));
    }
    Py_XDECREF(shape);
    return !PyErr_Occurred() && has_one_row(dimensions, first, name);
}

static bool open_tensor(struct array *array, PyObject *tensor, const char *name) {
    if (!PyObject_HasAttr((PyObject *)Py_TYPE(tensor), attributes[DATA_PTR])) {
        PyErr_Format(PyExc_TypeError, "the %s must be an array of numpy, torch or MLX, not %s",
                     name, Py_TYPE(tensor)->tp_name);
        return false;
    }
    if (!is_true(PyObject_GetAttr(tensor, attributes[IS_CPU]), name,
                 "is not on the CPU; call .cpu() on it") ||
        !read_shape(array, tensor, name) ||
        !is_true(PyObject_CallMethodNoArgs(tensor, attributes[IS_CONTIGUOUS]), name,
                 "is not contiguous; call .contiguous() on it"))
        return false;
    PyObject *dtype = PyObject_GetAttr(tensor, attributes[DTYPE]);
    array->element = dtype ? torch_element(dtype) : ELEMENT_OTHER;
    Py_XDECREF(dtype);
    PyObject *address =
        PyErr_Occurred() ? NULL : PyObject_CallMethodNoArgs(tensor, attributes[DATA_PTR]);
    array->data = address ? PyLong_AsVoidPtr(address) : NULL;
    Py_XDECREF(address);
    return !PyErr_Occurred();
}

static int buffer_element(const Py_buffer *view) {
    const char *format = view->format ? view->format : "B";
    format += strspn(format, PY_LITTLE_ENDIAN ? "@=<" : "@=>!");
    for (int i = 0; strlen(format) == 1 && i < TYPE_COUNT; i++)
        if (strchr(types[i].in_buffer, *format) && view->itemsize == types[i].size)
            return types[i].element;
    return ELEMENT_OTHER;
}

/* No buffer format stands for bfloat16, so it is known by name: that of the dtype's class in
 * ml_dtypes, where str() is slow, and that of the dtype in MLX. */
static bool is_bfloat16(PyObject *object) {
    PyObject *dtype = PyObject_GetAttr(object, attributes[DTYPE]);
    PyObject *type = dtype ? PyObject_GetAttrString(dtype, "type") : NULL;
    PyErr_Clear();
    PyObject *text = dtype && !type ? PyObject_Str(dtype) : NULL;
    const char *name = text ? PyUnicode_AsUTF8(text) : NULL;
    if (type && PyType_Check(type))
        name = ((PyTypeObject *)type)->tp_name;
    bool found = name && strstr(name, "bfloat16");
    Py_XDECREF(text);
    Py_XDECREF(type);
    Py_XDECREF(dtype);
    PyErr_Clear();
    return found;
}

static bool open_buffer(struct array *array, PyObject *object, const char *name) {
    Py_buffer *view = &array->view;
    if (PyObject_GetBuffer(object, view, PyBUF_RECORDS_RO) != 0) {
        PyErr_Clear();
        if (PyObject_GetBuffer(object, view, PyBUF_STRIDES) != 0)
            return false;
    }
    array->element = buffer_element(view);
    if (array->element == ELEMENT_OTHER && view->itemsize == 2 && is_bfloat16(object))
        array->element = SAMPLE_BF16;
    if (!has_one_row(view->ndim, view->ndim ? view->shape[0] : 0, name))
        return false;
    array->data = view->buf;
    array->count = (size_t)view->shape[view->ndim - 1];
    return PyBuffer_IsContiguous(view, 'C') ||
           refuse(PyExc_ValueError, name,
                  "is not contiguous; use numpy.ascontiguousarray or mlx.core.contiguous");
}

bool array_open(struct array *array, PyObject *object, bool is_mask) {
    const char *name = is_mask ? "mask" : "row";
    if (!(PyObject_CheckBuffer(object) ? open_buffer : open_tensor)(array, object, name))
        return false;
    if (is_mask ? array->element == ELEMENT_WORD : array->element >= 0)
        return (array->data && array->count) || refuse(PyExc_ValueError, name, "holds no data");
    PyObject *dtype = PyObject_GetAttr(object, attributes[DTYPE]);
    PyErr_Clear();
    PyErr_Format(PyExc_TypeError, "the %s must be %s, not %S", name,
                 is_mask ? "int32 or uint32 words with a bit for each token"
                         : "float32, float16 or bfloat16",
                 dtype ? dtype : (PyObject *)Py_TYPE(object));
    Py_XDECREF(dtype);
    return false;
}

void array_close(struct array *array) {
    PyBuffer_Release(&array->view);
}
