/* Any bytes as a dump. A file and a pipe must give the same rows, and so must skipping to one.
 * FORMATS, a list of names or "zstd", keeps a target's time on its own parsers. */
#include "fuzz.h"

#include "input/input.h"

#include <fcntl.h>
#include <math.h>

#ifndef FORMATS
#define FORMATS "native"
#endif

enum { MAX_ROWS = 16, EDGE = 256, PIPE_BYTES = 1 << 16 };

struct outcome {
    bool wanted, compressed;
    size_t count;
    uint64_t hashes[MAX_ROWS];
    enum input_status status;
};

/* What lib/base.h promises of a partial row. */
static uint64_t hash_list(const struct top_list *list, uint32_t size) {
    uint64_t hash = list->count;
    REQUIRE(list->rest_low <= list->rest_high);
    for (uint32_t i = 0; i < list->count; i++) {
        REQUIRE((uint32_t)list->ids[i] < size && isfinite(list->logits[i]));
        REQUIRE(!i || list->logits[i - 1] > list->logits[i] ||
                (list->logits[i - 1] == list->logits[i] && list->ids[i - 1] < list->ids[i]));
        for (uint32_t other = 0; other < i && i < EDGE; other++)
            REQUIRE(list->ids[other] != list->ids[i]);
        hash = 31 * (hash ^ (uint32_t)list->ids[i]) + float_bits(list->logits[i]);
    }
    return hash;
}

static uint64_t hash_row(const struct row *row, const struct vocab *vocab) {
    uint64_t hash = row->number ^ (uint64_t)row->size << 32;
    REQUIRE(row->size && row->size <= MAX_VOCAB_SIZE);
    REQUIRE(row->recorded >= NO_TOKEN && row->recorded < (int32_t)row->size);
    if (row->list)
        hash ^= hash_list(row->list, row->size);
    for (uint32_t i = 0; !row->list && i < row->size && i < EDGE; i++)
        hash = 31 * (hash ^ float_bits(dtype_load(row->logits, row->dtype, i))) +
               float_bits(dtype_load(row->logits, row->dtype, row->size - 1 - i));
    struct piece text = vocab ? vocab_piece(vocab, row->recorded) : (struct piece){0};
    for (size_t i = 0; i < text.length; i++)
        hash = 31 * hash + (unsigned char)text.bytes[i];
    return hash + (uint64_t)row->recorded;
}

static struct outcome read_rows(const struct input_options *given, size_t skip) {
    struct error error = {.text = ""};
    struct outcome outcome = {.count = skip, .status = INPUT_ERROR};
    struct input *input = input_open(given, &error);
    const struct header *header = input ? input_header(input) : NULL;
    outcome.compressed = header && header->compressed;
    outcome.wanted = !header || strstr(FORMATS, header->compressed ? "zstd" : header->format);
    if (header && outcome.wanted && input_skip_to(input, header->first_row + skip, &error)) {
        struct row_buffer buffer = {0};
        while (outcome.count < MAX_ROWS &&
               (outcome.status = input_next(input, &buffer, &error)) == INPUT_ROW) {
            outcome.hashes[outcome.count++] = hash_row(&buffer.row, header->vocab);
            REQUIRE(row_buffer_intact(&buffer, &error));
        }
        REQUIRE(outcome.status != INPUT_END || header->rows < 0 ||
                (size_t)header->rows == outcome.count);
        row_buffer_free(&buffer);
    }
    REQUIRE(!outcome.wanted || outcome.status != INPUT_ERROR || *error.text);
    input_close(input);
    return outcome;
}

/* How many rows come before an error may depend on how far a reader could see. */
static void compare(const struct outcome *a, const struct outcome *b, size_t from) {
    for (size_t i = from; i < a->count && i < b->count; i++)
        REQUIRE(a->hashes[i] == b->hashes[i]);
    if (a->status == INPUT_END)
        REQUIRE(b->status == INPUT_END && a->count == b->count);
}

/* Every sequence keeps the promises of a row, and of its own header. */
static void read_sequences(struct input_options given) {
    struct chosen_list chosen = {0};
    given.split = true;
    given.chosen = &chosen;
    struct error error = {.text = ""};
    struct row_buffer buffer = {0};
    struct input *input = input_open(&given, &error);
    enum input_status status = input ? INPUT_ROW : INPUT_ERROR;
    for (unsigned count = 0; status == INPUT_ROW && count < MAX_ROWS; count++) {
        const struct header *header = input_header(input);
        uint64_t rows = 0, start = input_position(input);
        while (rows < MAX_ROWS && (status = input_next(input, &buffer, &error)) == INPUT_ROW) {
            REQUIRE(buffer.row.number == start + rows++);
            REQUIRE(buffer.row.size == header->vocab_size);
            (void)hash_row(&buffer.row, header->vocab);
        }
        REQUIRE(status != INPUT_END || header->rows < 0 || (uint64_t)header->rows == rows);
        status = input_next_sequence(input, &error);
    }
    REQUIRE(status != INPUT_ERROR || *error.text);
    row_buffer_free(&buffer);
    input_close(input);
    chosen_truncate(&chosen, 0);
    bool ok = input_read_chosen(&given, &(bool){false}, &error);
    for (size_t i = 0; ok && i < chosen.count; i++)
        REQUIRE(chosen.at[i]->prompt <= chosen.at[i]->count);
    chosen_truncate(&chosen, 0);
    free(chosen.at);
}

static void try_options(struct input_options given, const uint8_t *data, size_t size) {
    struct memory_file file = memory_file(data, size);
    char *path = file.path;
    given.files = &path;
    given.file_count = 1;
    struct outcome whole = read_rows(&given, 0);
    if (whole.wanted && whole.count) {
        struct outcome rest = read_rows(&given, whole.count / 2);
        compare(&whole, &rest, whole.count / 2);
    }
    if (whole.wanted)
        read_sequences(given);
    close(file.fd);
    int ends[2];
    struct error error;
    if (!whole.wanted || size > PIPE_BYTES)
        return;
    REQUIRE(pipe2(ends, O_NONBLOCK) == 0 && write_all(ends[1], data, size, &error));
    close(ends[1]);
    snprintf(file.path, sizeof file.path, "/dev/fd/%d", ends[0]);
    struct outcome piped = read_rows(&given, 0);
    compare(&whole, &piped, 0);
    compare(&piped, &whole, 0);
    close(ends[0]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct input_options variants[] = {
        {.batch = 1},
        {.batch = 0, .has_batch_axis = true, .batch_axis = 1},
        {.batch = -1, .vocab_size = 19},
        {.batch = -1, .vocab_size = 338},
        {.batch = -1, .vocab_size = 2, .has_dtype = true, .dtype = DTYPE_BF16},
        {.batch = -1, .has_dtype = true, .dtype = DTYPE_BF16},
        {.batch = -1, .tensor = "step_*"},
        {.batch = 0, .tensor = "logits"},
        {.batch = -1, .ids = "*ids*", .vocab_size = 400},
        {.batch = -1, .skip_bytes = 6, .vocab_size = 19},
    };
    try_options((struct input_options){.batch = -1}, data, size);
    if (size)
        try_options(variants[(size + data[size - 1]) % (sizeof variants / sizeof *variants)], data,
                    size);
    return 0;
}
