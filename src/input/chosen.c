/* Lists of the log-probabilities of chosen tokens, from arrays and from text. */
#include "input/tensor.h"
#include "input/text.h"

#include <math.h>
#include <stdlib.h>

struct chosen *chosen_insert(struct chosen_list *list, size_t place, struct error *error) {
    bool has_room =
        array_reserve(&list->at, &list->capacity, list->count + 1, sizeof(void *), error);
    struct chosen *chosen = has_room ? calloc(1, sizeof *chosen) : NULL;
    if (!chosen) {
        error_set_memory(error);
        return NULL;
    }
    for (size_t i = list->count++; i > place; i--)
        list->at[i] = list->at[i - 1];
    return list->at[place] = chosen;
}

struct token_label token_label(int32_t id, const struct piece *text) {
    struct token_label label = {id, -1, ""};
    if (text)
        label.length = (int)(text->length < sizeof label.text ? text->length : sizeof label.text);
    if (label.length > 0)
        memcpy(label.text, text->bytes, (size_t)label.length);
    return label;
}

bool chosen_push(struct chosen *chosen, float value, const struct token_label *label,
                 struct error *error) {
    if (!array_reserve(&chosen->values, &chosen->capacity, chosen->count + 1, sizeof value,
                       error) ||
        (label && !array_reserve(&chosen->labels, &chosen->label_capacity, chosen->count + 1,
                                 sizeof *label, error)))
        return false;
    if (label)
        chosen->labels[chosen->count] = *label;
    chosen->values[chosen->count++] = value;
    return true;
}

void chosen_truncate(struct chosen_list *list, size_t count) {
    while (list->count > count) {
        struct chosen *chosen = list->at[--list->count];
        free(chosen->values);
        free(chosen->labels);
        free(chosen);
    }
}

static float element(const unsigned char *at, const struct tensor *tensor) {
    int64_t bits = integer_load(at, tensor);
    double wide;
    memcpy(&wide, &bits, sizeof wide);
    return tensor->kind && tensor->kind != 'f' ? (float)bits
           : tensor->width == 8                ? (float)wide
           : tensor->width == 4                ? float_from_bits((uint32_t)bits)
           : tensor->dtype == DTYPE_F16        ? f16_to_float((uint16_t)bits)
                                               : bf16_to_float((uint16_t)bits);
}

/* Axes of size 1 do not count, so [tokens, 1] is one sequence. */
bool chosen_from_tensor(struct reader *reader, const struct tensor *tensor, struct error *error) {
    struct chosen_list *list = reader->options->chosen;
    uint64_t sequences = 1, length = 1;
    for (unsigned i = 0; i < tensor->shape.axes; i++) {
        if (tensor->shape.sizes[i] == 1)
            continue;
        if (sequences > 1 || !tensor->shape.sizes[i])
            return fail(error, "the shape %s is not [sequences, tokens]; rows need --recorded",
                        shape_text(&tensor->shape).text);
        sequences = length;
        length = tensor->shape.sizes[i];
    }
    if (!move_to(reader->source, tensor->offset, error))
        return false;
    size_t first = list->count;
    for (uint64_t i = 0; i / length < sequences; i++) {
        size_t place = first + (tensor->fortran ? i % sequences : i / length);
        struct bytes view;
        if (!source_peek(reader->source, tensor->width, &view, error))
            return false;
        if (view.count < tensor->width)
            return fail(error, "cut off: the shape %s promises more",
                        shape_text(&tensor->shape).text);
        if ((place == list->count && !chosen_insert(list, place, error)) ||
            !chosen_push(list->at[place], element(view.at, tensor), NULL, error))
            return false;
        source_take(reader->source, tensor->width);
    }
    return true;
}

/* A line is a sequence, unless the first has one number and no brackets: then they are a column. */
bool chosen_from_text(struct reader *reader, struct error *error) {
    struct chosen_list *list = reader->options->chosen;
    struct lines lines = {.scanner.source = reader->source, .reader = reader, .takes_json = true};
    enum input_status status;
    bool ok = true, is_column = true;
    while (ok && (status = lines_next(&lines, error)) == INPUT_ROW) {
        size_t first = lines.first || (lines.heading.tokens && lines.numbers.count == 2);
        is_column &= lines.numbers.count == first + 1 && !lines.bracketed;
        if (!is_column && list->count && lines.lists > list->count + 1)
            ok = fail(error, "some lines have one number and some more; bracket each sequence");
        else if (!is_column || !list->count)
            ok = chosen_insert(list, list->count, error);
        for (size_t i = first; ok && i < lines.numbers.count; i++)
            ok = chosen_push(list->at[list->count - 1], lines.numbers.at[i], NULL, error);
    }
    ok = ok && status == INPUT_END &&
         (lines.lists || !lines.titles || lines_refuse_titles(&lines, error));
    lines_free(&lines);
    return ok;
}
