#include "rows.h"

#include "input/input.h"
#include "lib/base.h"
#include "lib/rules.h"

#include <stdlib.h>

enum { MOST_ROWS = 256, MADE_UP_ROWS = 16 };

static double normal(uint64_t key) {
    return sqrt(-2 * log(draw_unit(draw_split(key, 0)))) *
           cos(2 * M_PI * draw_unit(draw_split(key, 1)));
}

/* A bulk, with one token in 2,000 lifted out of it by an exponential amount. */
static double peaked(uint64_t key, double place) {
    (void)place;
    return 2 * normal(key) - (key % 2000 == 0 ? 4 * log(draw_unit(draw_split(key, 2))) - 4 : 0);
}

static double flat(uint64_t key, double place) {
    (void)place;
    return normal(key);
}

static double equal(uint64_t key, double place) {
    (void)key, (void)place;
    return 0;
}

static double ascending(uint64_t key, double place) {
    (void)key;
    return 4 * place;
}

static double masked(uint64_t key, double place) {
    (void)place;
    return key % 100 == 0 ? normal(key) : -INFINITY;
}

static const struct {
    const char *prefix;
    double (*logit)(uint64_t key, double place);
} shapes[] = {{"peaked:", peaked},
              {"flat:", flat},
              {"equal:", equal},
              {"ascending:", ascending},
              {"masked:", masked}};

static bool allocate(struct rows *rows, uint32_t size, size_t most, struct error *error) {
    *rows =
        (struct rows){calloc(most * size, sizeof(float)), calloc(most, sizeof(int32_t)), size, 0};
    return (rows->logits && rows->tokens) || fail_memory(error);
}

static bool make_up(struct rows *rows, size_t shape, const char *size_text, struct error *error) {
    uint64_t size;
    if (!parse_unsigned(size_text, 1, MAX_VOCAB_SIZE, &size, error) ||
        !allocate(rows, (uint32_t)size, MADE_UP_ROWS, error))
        return false;
    for (; rows->count < MADE_UP_ROWS; rows->count++) {
        for (uint64_t token = 0; token < size; token++)
            rows->logits[rows->count * size + token] = (float)shapes[shape].logit(
                draw_split(draw_mix(rows->count), token), (double)token / (double)size);
        rows->tokens[rows->count] = (int32_t)(draw_mix(rows->count) % size);
    }
    return true;
}

static bool read_dump(struct rows *rows, const char *path, struct error *error) {
    char *files[] = {(char *)path};
    struct input *input =
        input_open(&(struct input_options){.files = files, .file_count = 1, .batch = -1}, error);
    if (!input)
        return false;
    struct row_buffer buffer = {0};
    enum input_status status =
        allocate(rows, input_header(input)->vocab_size, MOST_ROWS, error) ? INPUT_ROW : INPUT_ERROR;
    while (status == INPUT_ROW && rows->count < MOST_ROWS &&
           (status = input_next(input, &buffer, error)) == INPUT_ROW) {
        for (uint32_t token = 0; token < rows->size; token++)
            rows->logits[rows->count * rows->size + token] = row_logit(&buffer.row, token);
        rows->tokens[rows->count++] = buffer.row.recorded == NO_TOKEN ? 0 : buffer.row.recorded;
    }
    row_buffer_free(&buffer);
    input_close(input);
    return status != INPUT_ERROR && (rows->count || fail(error, "%s has no rows", path));
}

bool rows_load(struct rows *rows, const char *name, struct error *error) {
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        if (strncmp(name, shapes[i].prefix, strlen(shapes[i].prefix)) == 0)
            return make_up(rows, i, name + strlen(shapes[i].prefix), error);
    return read_dump(rows, name, error);
}
