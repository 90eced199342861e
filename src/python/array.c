#include "python/array.h"

/* A tensor has no buffer, and its __dlpack__ and numpy() are slow or refuse bfloat16 and
 * requires_grad. So we read these attributes, by names that are made once. */
enum attribute { DATA_PTR, DTYPE, IS_CPU, SHAPE, STRIDE, ATTRIBUTE_COUNT };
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
    static const char *const names[] = {"data_ptr", "dtype", "is_cpu", "shape", "stride"};
    for (int i = 0; i < ATTRIBUTE_COUNT; i++)
        if (!(attributes[i] = PyUnicode_InternFromString(names[i])))
            return false;
    return true;
}

static bool refuse(PyObject *exception, const char *name, const char *problem) {
    PyErr_Format(exception, "the %s %s", name, problem);
    return false;
}

static bool has_rows(Py_ssize_t dimensions, Py_ssize_t first, Py_ssize_t rows, const char *name) {
    if (dimensions == 2 ? first == rows : dimensions == 1 && rows == 1)
        return true;
    if (rows == 1)
        return refuse(PyExc_ValueError, name,
                      "must have the shape [N] or [1, N]; pick one row, as in logits[0, -1]");
    PyErr_Format(PyExc_ValueError, "the %ss of %zd samplers must have the shape [%zd, N]", name,
                 rows, rows);
    return false;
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

/* Takes a tensor's shape or strides from a call, which may have failed. Returns their number. */
static Py_ssize_t take_ends(PyObject *tuple, Py_ssize_t *first, Py_ssize_t *last) {
    Py_ssize_t count = tuple ? PyTuple_Size(tuple) : -1;
    if (count > 0) {
        *first = PyLong_AsSsize_t(PyTuple_GET_ITEM(tuple, 0));
        *last = PyLong_AsSsize_t(PyTuple_GET_ITEM(tuple, count - 1));
    }
    Py_XDECREF(tuple);
    return count;
}

static bool open_tensor(struct array *array, PyObject *tensor, Py_ssize_t rows, const char *name) {
    if (!PyObject_HasAttr((PyObject *)Py_TYPE(tensor), attributes[DATA_PTR])) {
        PyErr_Format(PyExc_TypeError, "the %s must be an array of numpy, torch or MLX, not %s",
                     name, Py_TYPE(tensor)->tp_name);
        return false;
    }
    PyObject *is_cpu = PyObject_GetAttr(tensor, attributes[IS_CPU]);
    bool on_cpu = is_cpu == Py_True;
    Py_XDECREF(is_cpu);
    if (!on_cpu)
        return !PyErr_Occurred() &&
               refuse(PyExc_ValueError, name, "is not on the CPU; call .cpu() on it");
    Py_ssize_t first = 0, count = 0;
    Py_ssize_t dimensions = take_ends(PyObject_GetAttr(tensor, attributes[SHAPE]), &first, &count);
    if (PyErr_Occurred() || !has_rows(dimensions, first, rows, name))
        return false;
    array->count = (size_t)count;
    take_ends(PyObject_CallMethodNoArgs(tensor, attributes[STRIDE]), &array->row_stride,
              &array->stride);
    PyObject *dtype = PyErr_Occurred() ? NULL : PyObject_GetAttr(tensor, attributes[DTYPE]);
    array->element = dtype ? torch_element(dtype) : ELEMENT_OTHER;
    Py_XDECREF(dtype);
    Py_ssize_t size = array->element > SAMPLE_F32 ? 2 : 4;
    array->stride *= size;
    array->row_stride *= size;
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

static bool open_buffer(struct array *array, PyObject *object, Py_ssize_t rows, const char *name) {
    Py_buffer *view = &array->view;
    if (PyObject_GetBuffer(object, view, PyBUF_RECORDS_RO) != 0) {
        PyErr_Clear();
        if (PyObject_GetBuffer(object, view, PyBUF_STRIDES) != 0)
            return false;
    }
    array->element = buffer_element(view);
    if (array->element == ELEMENT_OTHER && view->itemsize == 2 && is_bfloat16(object))
        array->element = SAMPLE_BF16;
    if (!has_rows(view->ndim, view->ndim ? view->shape[0] : 0, rows, name))
        return false;
    array->data = view->buf;
    array->count = (size_t)view->shape[view->ndim - 1];
    /* ctypes gives no strides, although they are asked for. */
    array->stride = view->strides ? view->strides[view->ndim - 1] : view->itemsize;
    array->row_stride = view->strides ? view->strides[0] : view->len / rows;
    return true;
}

static bool can_be_read(const struct array *array, bool is_mask, const char *name) {
    if (!array->data || !array->count)
        return refuse(PyExc_ValueError, name, "holds no data");
    return array->count == 1 || (is_mask ? array->stride == sizeof(uint32_t) : array->stride > 0) ||
           refuse(PyExc_ValueError, name,
                  "is not contiguous; use .contiguous(), numpy.ascontiguousarray or "
                  "mlx.core.contiguous");
}

bool array_open(struct array *array, PyObject *object, Py_ssize_t rows, bool is_mask) {
    const char *name = is_mask ? "mask" : "row";
    if (!(PyObject_CheckBuffer(object) ? open_buffer : open_tensor)(array, object, rows, name))
        return false;
    if (is_mask ? array->element == ELEMENT_WORD : array->element >= 0)
        return can_be_read(array, is_mask, name);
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
