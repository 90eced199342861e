/* The header of a GGUF file. */
#include "input/gguf.h"

#include <inttypes.h>

#define MAX_STRING_BYTES ((uint64_t)64 << 20)
#define MAX_METADATA_BYTES ((uint64_t)256 << 20)
#define CUT_OFF "the GGUF header is cut off"

static const unsigned char sizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

static bool within_limit(const struct gguf *gguf, uint64_t count, uint64_t size,
                         struct error *error) {
    uint64_t end;
    if (checked_mul(count, size, &end) && checked_add(end, source_offset(gguf->source), &end) &&
        end <= MAX_METADATA_BYTES)
        return true;
    return fail(error, "the GGUF header claims more than the limit of 256 MiB");
}

static bool take(struct gguf *gguf, size_t count, struct bytes *view, struct error *error) {
    if (!within_limit(gguf, count, 1, error) || !source_peek(gguf->source, count, view, error))
        return false;
    if (view->count < count)
        return fail(error, CUT_OFF);
    source_take(gguf->source, count);
    return true;
}

static bool read_unsigned(struct gguf *gguf, size_t size, uint64_t *value, struct error *error) {
    struct bytes view;
    if (!take(gguf, size, &view, error))
        return false;
    *value = little_unsigned(view.at, size);
    return true;
}

static bool read_string(struct gguf *gguf, struct piece *text, struct error *error) {
    uint64_t length;
    struct bytes view;
    if (!read_unsigned(gguf, 8, &length, error))
        return false;
    if (length > MAX_STRING_BYTES)
        return fail(error, "a GGUF string claims %" PRIu64 " bytes; the limit is 64 MiB", length);
    if (!take(gguf, length, &view, error))
        return false;
    *text = (struct piece){(const char *)view.at, length};
    return true;
}

static bool read_name(struct gguf *gguf, char name[GGUF_NAME_SIZE], struct error *error) {
    struct piece text;
    if (!read_string(gguf, &text, error))
        return false;
    size_t length = text.length < GGUF_NAME_SIZE ? text.length : GGUF_NAME_SIZE - 1;
    memcpy(name, text.bytes, length);
    name[length] = 0;
    return true;
}

static bool read_type(struct gguf *gguf, enum gguf_type *type, struct error *error) {
    uint64_t number;
    if (!read_unsigned(gguf, 4, &number, error))
        return false;
    if (number >= COUNT_OF(sizes))
        return fail(error, "a GGUF key has the unknown type %" PRIu64, number);
    *type = (enum gguf_type)number;
    return true;
}

static bool skip_values(struct gguf *gguf, struct error *error) {
    for (; gguf->type == GGUF_STRING && gguf->values_left; gguf->values_left--) {
        struct piece text;
        if (!read_string(gguf, &text, error))
            return false;
    }
    uint64_t count = gguf->values_left * sizes[gguf->type], done;
    gguf->values_left = 0;
    return source_skip(gguf->source, count, &done, error) &&
           (done == count || fail(error, CUT_OFF));
}

bool gguf_open(struct gguf *gguf, struct source *source, struct error *error) {
    *gguf = (struct gguf){.source = source, .alignment = 32};
    struct bytes view;
    if (!take(gguf, 24, &view, error))
        return false;
    uint64_t version = little_unsigned(view.at + 4, 4);
    if (memcmp(view.at, GGUF_MAGIC, 4) != 0)
        return fail(error, "not a GGUF file");
    if (version != 2 && version != 3)
        return fail(error, "GGUF version %" PRIu64 "; only little-endian 2 and 3 are read",
                    version);
    gguf->tensors_left = little_unsigned(view.at + 8, 8);
    gguf->keys_left = little_unsigned(view.at + 16, 8);
    return within_limit(gguf, gguf->tensors_left, 24, error) &&
           within_limit(gguf, gguf->keys_left, 13, error);
}

/* Leaves the value for the caller to read too. */
static bool note_alignment(struct gguf *gguf, struct error *error) {
    struct bytes view;
    if (!source_peek(gguf->source, 4, &view, error))
        return false;
    gguf->alignment = view.count >= 4 && gguf->type == GGUF_U32 ? little_unsigned(view.at, 4) : 0;
    return gguf->alignment || fail(error, "the GGUF key general.alignment is not valid");
}

bool gguf_next_key(struct gguf *gguf, struct gguf_key *key, struct error *error) {
    if (!gguf->keys_left)
        return fail(error, "the GGUF file has no more keys");
    gguf->keys_left--;
    if (!skip_values(gguf, error) || !read_name(gguf, key->name, error) ||
        !read_type(gguf, &key->type, error))
        return false;
    key->array = key->type == GGUF_ARRAY;
    key->count = 1;
    if (key->array &&
        (!read_type(gguf, &key->type, error) || !read_unsigned(gguf, 8, &key->count, error)))
        return false;
    if (key->type == GGUF_ARRAY)
        return fail(error,
                    "a GGUF key holds arrays of arrays, which llama.cpp does not read either");
    if (!within_limit(gguf, key->count, key->type == GGUF_STRING ? 8 : sizes[key->type], error))
        return false;
    gguf->type = key->type;
    gguf->values_left = key->count;
    return strcmp(key->name, "general.alignment") != 0 || note_alignment(gguf, error);
}

bool gguf_string(struct gguf *gguf, struct piece *text, struct error *error) {
    if (!gguf->values_left || gguf->type != GGUF_STRING)
        return fail(error, "a GGUF key lacks the string that it should hold");
    gguf->values_left--;
    return read_string(gguf, text, error);
}

bool gguf_integer(struct gguf *gguf, int64_t *value, struct error *error) {
    enum gguf_type type = gguf->type;
    if (!gguf->values_left || !sizes[type] || type == GGUF_F32 || type == GGUF_F64)
        return fail(error, "a GGUF key lacks the integer that it should hold");
    gguf->values_left--;
    uint64_t bits;
    if (!read_unsigned(gguf, sizes[type], &bits, error))
        return false;
    bool is_signed = type == GGUF_I8 || type == GGUF_I16 || type == GGUF_I32 || type == GGUF_I64;
    *value = is_signed ? little_signed(&bits, sizes[type]) : (int64_t)bits;
    return is_signed || *value >= 0 || fail(error, "a GGUF key holds too large a number");
}

bool gguf_next_tensor(struct gguf *gguf, struct gguf_tensor *tensor, struct error *error) {
    for (struct gguf_key key; gguf->keys_left;)
        if (!gguf_next_key(gguf, &key, error))
            return false;
    if (!gguf->tensors_left)
        return fail(error, "the GGUF file has no more tensors");
    gguf->tensors_left--;
    uint64_t axes, type;
    *tensor = (struct gguf_tensor){.shape = {1, 1, 1, 1}};
    if (!skip_values(gguf, error) || !read_name(gguf, tensor->name, error) ||
        !read_unsigned(gguf, 4, &axes, error))
        return false;
    if (axes > GGUF_MAX_AXES)
        return fail(error, "a GGUF tensor claims %" PRIu64 " axes", axes);
    for (size_t i = 0; i < axes; i++)
        if (!read_unsigned(gguf, 8, &tensor->shape[i], error))
            return false;
    if (!read_unsigned(gguf, 4, &type, error) || !read_unsigned(gguf, 8, &tensor->offset, error))
        return false;
    tensor->axes = (uint32_t)axes;
    tensor->type = (uint32_t)type;
    return true;
}

uint64_t gguf_data_offset(const struct gguf *gguf) {
    uint64_t end = source_offset(gguf->source) + gguf->alignment - 1;
    return end - end % gguf->alignment;
}
