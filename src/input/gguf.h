/* Walks a GGUF file front to back: its keys, then its tensors' descriptions. It never reads the
 * weights, and allocates nothing for the sizes that a file claims. A key's values that are not
 * read are skipped. */
#ifndef INPUT_GGUF_H
#define INPUT_GGUF_H

#include "input/format.h"

#define GGUF_MAGIC "GGUF"

enum gguf_type {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64,
};

enum { GGUF_TENSOR_F32 = 0, GGUF_TENSOR_I32 = 26, GGUF_MAX_AXES = 4, GGUF_NAME_SIZE = 128 };

struct gguf_key {
    char name[GGUF_NAME_SIZE]; /* cut short if longer */
    enum gguf_type type;       /* of the value, or of an array's items */
    bool array;
    uint64_t count; /* as the file claims; 1 unless an array */
};

struct gguf {
    uint64_t keys_left, tensors_left;
    struct source *source;
    uint64_t alignment;
    enum gguf_type type; /* of the current key's values */
    uint64_t values_left;
};

/* The source stays the caller's; a gguf needs no closing. */
bool gguf_open(struct gguf *gguf, struct source *source, struct error *error);
bool gguf_next_key(struct gguf *gguf, struct gguf_key *key, struct error *error);

/* The key's next value; an error if it has another type or no more. The text lasts until the next
 * call. Integers of any width and booleans are read by gguf_integer. */
bool gguf_string(struct gguf *gguf, struct piece *text, struct error *error);
bool gguf_integer(struct gguf *gguf, int64_t *value, struct error *error);

struct gguf_tensor {
    char name[GGUF_NAME_SIZE];
    uint32_t type;
    uint32_t axes;
    uint64_t shape[GGUF_MAX_AXES]; /* 1 past `axes` */
    uint64_t offset;               /* from gguf_data_offset */
};

/* Skips the keys that are left. */
bool gguf_next_tensor(struct gguf *gguf, struct gguf_tensor *tensor, struct error *error);

/* Where the tensors' data begins, once the last of them has been described. */
uint64_t gguf_data_offset(const struct gguf *gguf);

#endif
