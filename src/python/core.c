/* logit_sample._core: the calls of sample.h, with its objects in capsules. */
#include "python/array.h"

#include "lib/sampler.h"

#include <math.h>
#include <pthread.h>

/* Calls on a sampler run without the GIL, so it has a lock of its own. */
struct sequence {
    sample_sampler *sampler;
    PyObject *config;     /* which must outlive the sampler */
    bool rows_are_logits; /* the caller said so */
    bool seen_logits;     /* used under the GIL */
    pthread_mutex_t lock;
};

/* Each call holds this for reading, and fork() for writing. So a child never inherits a sampler
 * that another thread has locked or half changed. */
static pthread_rwlock_t calls = PTHREAD_RWLOCK_INITIALIZER;

static void before_fork(void) {
    pthread_rwlock_wrlock(&calls);
}

static void after_fork_in_parent(void) {
    pthread_rwlock_unlock(&calls);
}

/* The child's thread has another id, so it cannot unlock. */
static void after_fork_in_child(void) {
    pthread_rwlock_init(&calls, NULL);
}

static PyThreadState *enter(struct sequence *sequence) {
    PyThreadState *thread = PyEval_SaveThread();
    pthread_rwlock_rdlock(&calls);
    pthread_mutex_lock(&sequence->lock);
    return thread;
}

static void leave(struct sequence *sequence, PyThreadState *thread) {
    pthread_mutex_unlock(&sequence->lock);
    pthread_rwlock_unlock(&calls);
    PyEval_RestoreThread(thread);
}

static bool succeeded(sample_status status, const sample_error *error) {
    if (status != SAMPLE_OK)
        PyErr_Format(status == SAMPLE_ERROR_MEMORY ? PyExc_MemoryError : PyExc_ValueError, "%s",
                     error->message);
    return status == SAMPLE_OK;
}

static PyObject *none_if(sample_status status, const sample_error *error) {
    return succeeded(status, error) ? Py_BuildValue("") : NULL;
}

/* Converters for "O&". */

static int to_config(PyObject *object, sample_config **config) {
    return (*config = PyCapsule_GetPointer(object, "config")) != NULL;
}

static int to_workspace(PyObject *object, sample_workspace **workspace) {
    return (*workspace = PyCapsule_GetPointer(object, "workspace")) != NULL;
}

static int to_sequence(PyObject *object, struct sequence **sequence) {
    return (*sequence = PyCapsule_GetPointer(object, "sampler")) != NULL;
}

static int to_unsigned(PyObject *object, uint64_t *value) {
    PyObject *number = PyNumber_Index(object);
    if (!number)
        return false;
    *value = PyLong_AsUnsignedLongLong(number);
    if (PyErr_Occurred()) {
        PyErr_Clear();
        PyErr_Format(PyExc_ValueError, "%S is not from 0 to 2^64-1", number);
    }
    Py_DECREF(number);
    return !PyErr_Occurred();
}

static int to_token(PyObject *object, int32_t *token) {
    Py_ssize_t value = PyNumber_AsSsize_t(object, NULL);
    *token = (int32_t)value;
    if (value != *token)
        PyErr_Format(PyExc_ValueError, "there is no token %S", object);
    return !PyErr_Occurred();
}

static bool to_tokens(PyObject *tuple, int32_t *tokens) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); i++)
        if (!to_token(PyTuple_GET_ITEM(tuple, i), &tokens[i]))
            return false;
    return true;
}

static void free_config(PyObject *capsule) {
    sample_config_free(PyCapsule_GetPointer(capsule, "config"));
}

static PyObject *new_config(PyObject *Py_UNUSED(module), PyObject *arguments) {
    uint64_t size;
    sample_config *config;
    sample_error error;
    if (!PyArg_ParseTuple(arguments, "O&", to_unsigned, &size) ||
        !succeeded(sample_config_new(&config, size, &error), &error))
        return NULL;
    PyObject *capsule = PyCapsule_New(config, "config", free_config);
    if (!capsule)
        sample_config_free(config);
    return capsule;
}

static PyObject *config_set(PyObject *Py_UNUSED(module), PyObject *arguments) {
    sample_config *config;
    const char *name, *value;
    sample_error error;
    if (!PyArg_ParseTuple(arguments, "O&ss", to_config, &config, &name, &value))
        return NULL;
    return none_if(sample_config_set(config, name, value, &error), &error);
}

static PyObject *config_set_text(PyObject *Py_UNUSED(module), PyObject *arguments) {
    sample_config *config;
    int32_t token;
    const char *bytes;
    Py_ssize_t length;
    sample_error error;
    if (!PyArg_ParseTuple(arguments, "O&O&s#", to_config, &config, to_token, &token, &bytes,
                          &length))
        return NULL;
    return none_if(sample_config_set_text(config, token, bytes, (size_t)length, &error), &error);
}

static PyObject *config_share_texts(PyObject *Py_UNUSED(module), PyObject *arguments) {
    sample_config *config, *from;
    sample_error error;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_config, &config, to_config, &from))
        return NULL;
    return none_if(sample_config_share_texts(config, from, &error), &error);
}

static void free_workspace(PyObject *capsule) {
    sample_workspace_free(PyCapsule_GetPointer(capsule, "workspace"));
}

static PyObject *new_workspace(PyObject *Py_UNUSED(module), PyObject *object) {
    sample_config *config;
    sample_workspace *workspace;
    sample_error error;
    if (!to_config(object, &config) ||
        !succeeded(sample_workspace_new(&workspace, config, &error), &error))
        return NULL;
    PyObject *capsule = PyCapsule_New(workspace, "workspace", free_workspace);
    if (!capsule)
        sample_workspace_free(workspace);
    return capsule;
}

static void free_sequence(PyObject *capsule) {
    struct sequence *sequence = PyCapsule_GetPointer(capsule, "sampler");
    sample_sampler_free(sequence->sampler);
    pthread_mutex_destroy(&sequence->lock);
    Py_DECREF(sequence->config);
    PyMem_Free(sequence);
}

static PyObject *wrap_sampler(sample_sampler *sampler, PyObject *config, bool rows_are_logits) {
    struct sequence *sequence = PyMem_Malloc(sizeof *sequence);
    PyObject *capsule = sequence ? PyCapsule_New(sequence, "sampler", free_sequence) : NULL;
    if (!capsule) {
        sample_sampler_free(sampler);
        PyMem_Free(sequence);
        return PyErr_NoMemory();
    }
    Py_INCREF(config);
    *sequence =
        (struct sequence){sampler, config, rows_are_logits, false, PTHREAD_MUTEX_INITIALIZER};
    return capsule;
}

static PyObject *new_sampler(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *object;
    int rows_are_logits = false;
    sample_config *config;
    sample_sampler *sampler;
    sample_error error;
    if (!PyArg_ParseTuple(arguments, "O|p", &object, &rows_are_logits) ||
        !to_config(object, &config) ||
        !succeeded(sample_sampler_new(&sampler, config, &error), &error))
        return NULL;
    return wrap_sampler(sampler, object, rows_are_logits);
}

static PyObject *clone_sampler(PyObject *Py_UNUSED(module), PyObject *object) {
    struct sequence *sequence;
    sample_sampler *copy;
    sample_error error;
    if (!to_sequence(object, &sequence))
        return NULL;
    PyThreadState *thread = enter(sequence);
    sample_status status = sample_sampler_clone(&copy, sequence->sampler, &error);
    leave(sequence, thread);
    return succeeded(status, &error)
               ? wrap_sampler(copy, sequence->config, sequence->rows_are_logits)
               : NULL;
}

static PyObject *seed_of(PyObject *Py_UNUSED(module), PyObject *object) {
    struct sequence *sequence;
    if (!to_sequence(object, &sequence))
        return NULL;
    PyThreadState *thread = enter(sequence);
    uint64_t seed = sample_seed(sequence->sampler);
    leave(sequence, thread);
    return PyLong_FromUnsignedLongLong(seed);
}

static PyObject *sequence_seed(PyObject *Py_UNUSED(module), PyObject *arguments) {
    uint64_t seed, number;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_unsigned, &seed, to_unsigned, &number))
        return NULL;
    return PyLong_FromUnsignedLongLong(prompt_seed(seed, number));
}

static PyObject *reset(PyObject *Py_UNUSED(module), PyObject *arguments) {
    struct sequence *sequence;
    uint64_t seed;
    PyObject *tuple, *result = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O&O!", to_sequence, &sequence, to_unsigned, &seed,
                          &PyTuple_Type, &tuple))
        return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(tuple);
    int32_t *prompt = PyMem_Calloc((size_t)count, sizeof *prompt);
    if (!prompt)
        return PyErr_NoMemory();
    if (to_tokens(tuple, prompt)) {
        sample_error error;
        PyThreadState *thread = enter(sequence);
        sample_status status = sample_reset(sequence->sampler, seed, prompt, (size_t)count, &error);
        leave(sequence, thread);
        result = none_if(status, &error);
    }
    PyMem_Free(prompt);
    return result;
}

static PyObject *accept_token(PyObject *Py_UNUSED(module), PyObject *arguments) {
    struct sequence *sequence;
    int32_t token;
    sample_error error;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_sequence, &sequence, to_token, &token))
        return NULL;
    PyThreadState *thread = enter(sequence);
    sample_status status = sample_accept(sequence->sampler, token, &error);
    leave(sequence, thread);
    return none_if(status, &error);
}

static PyObject *seek(PyObject *Py_UNUSED(module), PyObject *arguments) {
    struct sequence *sequence;
    uint64_t position;
    sample_error error;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_sequence, &sequence, to_unsigned, &position))
        return NULL;
    PyThreadState *thread = enter(sequence);
    sample_status status = sample_seek(sequence->sampler, position, &error);
    leave(sequence, thread);
    return none_if(status, &error);
}

/* A call on a row. Its arguments are the sampler, the workspace, the row, the mask and one more. */
struct call {
    struct sequence *sequence;
    sample_workspace *workspace;
    sample_row row;
};

typedef PyObject *row_action(struct call *call, PyObject *last);

/* Real logits leave the loop within a few tokens. Whole numbers, such as 0 1, are logits. A short
 * row that follows real logits may be small by chance, so then only a sum of 1 counts. */
static bool may_be_logits(const sample_row *row, bool *seen_logits) {
    enum dtype dtype = (enum dtype)row->dtype;
    if (row->count < 2 || ((uintptr_t)row->logits | row->stride) % dtype_size(dtype))
        return true;
    double sum = 0;
    bool whole = true;
    for (size_t token = 0; token < row->count; token++) {
        float value = dtype_load((const char *)row->logits + token * row->stride, dtype, 0);
        if (!(value >= 0 && (sum += value) < 1.02)) {
            *seen_logits = true;
            return true;
        }
        whole &= value == 0 || value == 1;
    }
    if (whole || (*seen_logits && row->count < 100 && fabs(sum - 1) > 1e-6))
        return true;
    PyErr_SetString(PyExc_ValueError,
                    "the row looks like probabilities: pass their logarithms, or give the Sampler "
                    "values=\"logits\" if they are logits");
    return false;
}

/* A bitmask may be for a slightly larger, padded vocabulary. A longer array is something else. */
static bool may_be_bitmask(size_t count, size_t vocab_size) {
    size_t needed = (vocab_size + 31) / 32;
    if (count <= needed || (count < vocab_size && count <= needed + needed / 16 + 1))
        return true;
    PyErr_Format(PyExc_ValueError,
                 "the mask has %zu elements, but a bitmask for %zu tokens has %zu: it takes a bit "
                 "for each token, not an element for each token or a list of ids",
                 count, vocab_size, needed);
    return false;
}

struct arrays {
    struct array logits, words;
};

static bool open_arrays(struct arrays *arrays, PyObject *rows, PyObject *masks, Py_ssize_t count) {
    return array_open(&arrays->logits, rows, count, false) &&
           (masks == Py_None || (array_open(&arrays->words, masks, count, true) &&
                                 may_be_bitmask(arrays->words.count, arrays->logits.count)));
}

static void close_arrays(struct arrays *arrays) {
    array_close(&arrays->logits);
    array_close(&arrays->words);
}

static bool take_row(const struct arrays *arrays, Py_ssize_t index, struct sequence *sequence,
                     sample_row *row) {
    const struct array *logits = &arrays->logits, *words = &arrays->words;
    *row = (sample_row){
        .struct_size = sizeof *row,
        .logits = logits->data + index * logits->row_stride,
        .count = logits->count,
        .dtype = logits->element,
        .mask = words->data ? (const void *)(words->data + index * words->row_stride) : NULL,
        .mask_words = words->count,
        .stride = logits->count > 1 ? (size_t)logits->stride : 0};
    return sequence->rows_are_logits || may_be_logits(row, &sequence->seen_logits);
}

static PyObject *with_row(row_action *action, PyObject *arguments) {
    struct call call;
    struct arrays arrays = {0};
    PyObject *row, *mask, *last, *result = NULL;
    if (PyArg_ParseTuple(arguments, "O&O&OOO", to_sequence, &call.sequence, to_workspace,
                         &call.workspace, &row, &mask, &last) &&
        open_arrays(&arrays, row, mask, 1) && take_row(&arrays, 0, call.sequence, &call.row))
        result = action(&call, last);
    close_arrays(&arrays);
    return result;
}

static PyObject *draw_token(struct call *call, PyObject *chosen, bool accepts) {
    int32_t token, other;
    sample_error error;
    if (chosen != Py_None && !to_token(chosen, &other))
        return NULL;
    sample_row row = call->row;
    row.chosen = chosen == Py_None ? NULL : &other;
    sample_sampler *sampler = call->sequence->sampler;
    PyThreadState *thread = enter(call->sequence);
    sample_status status = sample_draw(sampler, call->workspace, &row, &token, NULL, &error);
    if (status == SAMPLE_OK && accepts)
        status = sample_accept(sampler, token, &error);
    leave(call->sequence, thread);
    return succeeded(status, &error) ? PyLong_FromLong(token) : NULL;
}

static PyObject *draw_only(struct call *call, PyObject *chosen) {
    return draw_token(call, chosen, false);
}

static PyObject *draw_and_accept(struct call *call, PyObject *chosen) {
    return draw_token(call, chosen, true);
}

/* Pairs of token and value, up to the first token that is -1. */
static PyObject *list_pairs(const int32_t *tokens, const double *values, size_t count) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count && tokens[i] >= 0; i++) {
        PyObject *pair = Py_BuildValue("id", tokens[i], values[i]);
        if (!pair || PyList_Append(list, pair) != 0)
            Py_CLEAR(list);
        Py_XDECREF(pair);
    }
    return list;
}

static PyObject *list_top(struct call *call, PyObject *limit) {
    uint64_t capacity;
    if (!to_unsigned(limit, &capacity))
        return NULL;
    capacity = capacity < call->row.count ? capacity : call->row.count;
    double *probabilities = PyMem_Calloc(capacity, sizeof(double) + sizeof(int32_t));
    if (!probabilities)
        return PyErr_NoMemory();
    int32_t *tokens = (int32_t *)(probabilities + capacity);
    size_t count;
    sample_error error;
    PyThreadState *thread = enter(call->sequence);
    sample_status status = sample_top(call->sequence->sampler, call->workspace, &call->row,
                                      capacity, tokens, probabilities, &count, &error);
    leave(call->sequence, thread);
    PyObject *list = succeeded(status, &error) ? list_pairs(tokens, probabilities, count) : NULL;
    PyMem_Free(probabilities);
    return list;
}

static PyObject *list_logprobs(struct call *call, PyObject *asked) {
    PyObject *tuple, *list = NULL;
    uint64_t top;
    if (!PyArg_ParseTuple(asked, "O!O&", &PyTuple_Type, &tuple, to_unsigned, &top))
        return NULL;
    top = top < call->row.count ? top : call->row.count;
    size_t given = (size_t)PyTuple_GET_SIZE(tuple);
    double *values = PyMem_Calloc(given + top, sizeof(double) + sizeof(int32_t));
    if (!values)
        return PyErr_NoMemory();
    int32_t *tokens = (int32_t *)(values + given + top);
    if (to_tokens(tuple, tokens)) {
        sample_error error;
        PyThreadState *thread = enter(call->sequence);
        sample_status status =
            sample_logprobs(call->workspace, &call->row, given, top, tokens, values, &error);
        leave(call->sequence, thread);
        list = succeeded(status, &error) ? list_pairs(tokens, values, given + top) : NULL;
    }
    PyMem_Free(values);
    return list;
}

struct batch {
    Py_ssize_t count;
    sample_row *rows;
    struct sequence **sequences; /* none comes twice */
    sample_sampler **samplers;
    int32_t *tokens;
};

static PyObject *run_batch(const struct batch *batch, sample_workspace *workspace, bool accepts) {
    /* Batches take their locks in turn, so that two never wait for each other. */
    static pthread_mutex_t locking = PTHREAD_MUTEX_INITIALIZER;
    sample_error error;
    PyThreadState *thread = PyEval_SaveThread();
    pthread_rwlock_rdlock(&calls);
    pthread_mutex_lock(&locking);
    for (Py_ssize_t i = 0; i < batch->count; i++) {
        pthread_mutex_lock(&batch->sequences[i]->lock);
        batch->samplers[i] = batch->sequences[i]->sampler;
    }
    pthread_mutex_unlock(&locking);
    sample_status status = sample_draw_batch(batch->samplers, workspace, batch->rows,
                                             (size_t)batch->count, batch->tokens, &error);
    for (Py_ssize_t i = 0; i < batch->count; i++) {
        if (status == SAMPLE_OK && accepts)
            status = sample_accept(batch->samplers[i], batch->tokens[i], &error);
        pthread_mutex_unlock(&batch->sequences[i]->lock);
    }
    pthread_rwlock_unlock(&calls);
    PyEval_RestoreThread(thread);
    PyObject *list = succeeded(status, &error) ? PyList_New(batch->count) : NULL;
    for (Py_ssize_t i = 0; list && i < batch->count; i++) {
        PyObject *token = PyLong_FromLong(batch->tokens[i]);
        if (!token || PyList_SetItem(list, i, token) != 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *sample_batch(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *tuple, *rows, *masks;
    sample_workspace *workspace;
    int accepts;
    if (!PyArg_ParseTuple(arguments, "O!O&OOp", &PyTuple_Type, &tuple, to_workspace, &workspace,
                          &rows, &masks, &accepts))
        return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(tuple);
    size_t each = sizeof(sample_row) + 2 * sizeof(void *) + sizeof(int32_t);
    struct batch batch = {.count = count, .rows = PyMem_Calloc((size_t)count, each)};
    if (!batch.rows)
        return PyErr_NoMemory();
    batch.sequences = (struct sequence **)(batch.rows + count);
    batch.samplers = (sample_sampler **)(batch.sequences + count);
    batch.tokens = (int32_t *)(batch.samplers + count);
    struct arrays arrays = {0};
    bool ok = open_arrays(&arrays, rows, masks, count);
    for (Py_ssize_t i = 0; ok && i < count; i++)
        ok = to_sequence(PyTuple_GET_ITEM(tuple, i), &batch.sequences[i]) &&
             take_row(&arrays, i, batch.sequences[i], &batch.rows[i]);
    PyObject *list = ok ? run_batch(&batch, workspace, accepts) : NULL;
    close_arrays(&arrays);
    PyMem_Free(batch.rows);
    return list;
}

static PyObject *draw(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return with_row(draw_only, arguments);
}

static PyObject *sample(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return with_row(draw_and_accept, arguments);
}

static PyObject *top(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return with_row(list_top, arguments);
}

static PyObject *logprobs(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return with_row(list_logprobs, arguments);
}

static PyObject *version(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    return PyUnicode_FromString(sample_version());
}

/* The name with its exact version. */
static PyObject *engine_name(PyObject *Py_UNUSED(module), PyObject *name) {
    struct error error;
    const char *text = PyUnicode_AsUTF8(name);
    const struct engine *engine = text ? engine_named(text, &error) : NULL;
    if (text && !engine)
        PyErr_SetString(PyExc_ValueError, error.text);
    return engine ? PyUnicode_FromString(engine->name) : NULL;
}

static PyMethodDef methods[] = {
    {"engine_name", engine_name, METH_O, NULL},
    {"version", version, METH_NOARGS, NULL},
    {"config_new", new_config, METH_VARARGS, NULL},
    {"config_set", config_set, METH_VARARGS, NULL},
    {"config_set_text", config_set_text, METH_VARARGS, NULL},
    {"config_share_texts", config_share_texts, METH_VARARGS, NULL},
    {"workspace_new", new_workspace, METH_O, NULL},
    {"sampler_new", new_sampler, METH_VARARGS, NULL},
    {"clone", clone_sampler, METH_O, NULL},
    {"seed", seed_of, METH_O, NULL},
    {"sequence_seed", sequence_seed, METH_VARARGS, NULL},
    {"reset", reset, METH_VARARGS, NULL},
    {"accept", accept_token, METH_VARARGS, NULL},
    {"seek", seek, METH_VARARGS, NULL},
    {"draw", draw, METH_VARARGS, NULL},
    {"sample", sample, METH_VARARGS, NULL},
    {"top", top, METH_VARARGS, NULL},
    {"logprobs", logprobs, METH_VARARGS, NULL},
    {"sample_batch", sample_batch, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "logit_sample._core",
    .m_size = -1,
    .m_methods = methods,
};

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void) {
    if (pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) != 0)
        return PyErr_NoMemory();
    return array_init() ? PyModule_Create(&definition) : NULL;
}
