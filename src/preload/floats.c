#include "preload/floats.h"

#include "base/array.h"

typedef int32_t lanes __attribute__((vector_size(16)));

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (lanes){__VA_ARGS__})
#endif

bool row_of_array(const struct token_array *array, struct floats *logits) {
    struct error ignored;
    size_t size = array->size, i = 0;
    logits->count = 0;
    if (array->sorted || size == 0 || size > MAX_VOCAB_SIZE || !array_grow(logits, size, &ignored))
        return false;
    const struct token_data *data = array->data;
    float *out = logits->at;
    lanes ids = {0, 1, 2, 3}, wrong = {0};
    /* Four at a time. Each load starts with an id and a logit, and reaches into the next one. */
    for (; i + 5 <= size; i += 4, ids += 4) {
        lanes a, b, c, d;
        memcpy(&a, data + i, sizeof a);
        memcpy(&b, data + i + 1, sizeof b);
        memcpy(&c, data + i + 2, sizeof c);
        memcpy(&d, data + i + 3, sizeof d);
        lanes first = SHUFFLE(a, b, 0, 4, 1, 5), second = SHUFFLE(c, d, 0, 4, 1, 5);
        lanes values = SHUFFLE(first, second, 2, 3, 6, 7);
        wrong |= SHUFFLE(first, second, 0, 1, 4, 5) ^ ids;
        memcpy(out + i, &values, sizeof values);
    }
    for (; i < size; i++) {
        out[i] = data[i].logit;
        wrong[0] |= data[i].id ^ (int32_t)i;
    }
    logits->count = size;
    return !(wrong[0] | wrong[1] | wrong[2] | wrong[3]);
}
