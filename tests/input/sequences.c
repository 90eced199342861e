/* Prints each sequence of its input as a line of JSON, with the position, the top token and the
 * recorded token of each row.
 *
 *     sequences [-j] [-l] [-n ROWS] [-b BATCH] [-a AXIS] [-v VOCAB_SIZE] [-r RECORDED] [FILE]...
 *
 * -j joins the sequences, -l does not read ahead, and -n reads only so many rows of each. */
#include "dump/json.h"
#include "input/input.h"

#include <stdlib.h>
#include <unistd.h>

static void print_header(struct json_writer *json, const struct header *header) {
    json_string(json, "file", header->file);
    json_uint(json, "place", header->place);
    json_uint(json, "member", header->member);
    json_uint(json, "size", header->vocab_size);
    json_ids(json, "prompt", &header->prompt);
    json_ids(json, "stop", &header->stop);
    if (header->text)
        json_string(json, "text", header->text);
    if (header->rows >= 0)
        json_uint(json, "promised", (uint64_t)header->rows);
    json_array(json, "args");
    for (size_t i = 0; i < header->arg_count; i++)
        json_string(json, NULL, header->args[i]);
    json_end(json);
}

static int32_t top_token(const struct row *row) {
    if (row->list)
        return row->list->count ? row->list->ids[0] : NO_TOKEN;
    uint32_t top = 0;
    for (uint32_t token = 1; token < row->size; token++)
        top = row_logit(row, token) > row_logit(row, top) ? token : top;
    return (int32_t)top;
}

/* `spelled` gets the texts of the recorded tokens. */
static void print_rows(struct json_writer *json, struct input *input, long most, FILE *spelled) {
    const struct vocab *vocab = input_header(input)->vocab;
    struct row_buffer buffer = {0};
    struct error again; /* input_next_sequence gives it too */
    json_array(json, "rows");
    for (; most && input_next(input, &buffer, &again) == INPUT_ROW; most--) {
        const struct row *row = &buffer.row;
        int32_t facts[] = {(int32_t)row_position(row), top_token(row), row->recorded};
        json_ids(json, NULL, &(struct ids){.at = facts, .count = COUNT_OF(facts)});
        struct piece piece = vocab ? vocab_piece(vocab, row->recorded) : (struct piece){"", 0};
        fwrite(piece.bytes, 1, piece.length, spelled);
    }
    json_end(json);
    row_buffer_free(&buffer);
}

static void print_sequence(struct input *input, long most) {
    struct json_writer json = {.out = stdout};
    char *text;
    size_t length;
    FILE *spelled = open_memstream(&text, &length);
    if (!spelled)
        abort();
    json_object(&json, NULL);
    print_rows(&json, input, most, spelled);
    print_header(&json, input_header(input));
    fclose(spelled);
    json_string(&json, "spelled", text);
    json_end(&json);
    free(text);
}

int main(int count, char **words) {
    struct input_options options = {.batch = -1, .split = true, .reads_ahead = true};
    long most = -1;
    for (int flag; (flag = getopt(count, words, "jln:b:a:v:r:")) != -1;) {
        long number = optarg ? strtol(optarg, NULL, 10) : 0;
        options.split &= flag != 'j';
        options.reads_ahead &= flag != 'j' && flag != 'l';
        options.has_batch_axis |= flag == 'a';
        if (flag == 'n')
            most = number;
        else if (flag == 'b')
            options.batch = number;
        else if (flag == 'a')
            options.batch_axis = (unsigned)number;
        else if (flag == 'v')
            options.vocab_size = (uint32_t)number;
        else if (flag == 'r')
            options.recorded = optarg;
        else if (flag != 'j' && flag != 'l')
            return 1;
    }
    options.files = words + optind;
    options.file_count = (size_t)(count - optind);
    struct error error;
    struct input *input = input_open(&options, &error);
    enum input_status status = input ? INPUT_ROW : INPUT_ERROR;
    for (; status == INPUT_ROW; status = input_next_sequence(input, &error))
        print_sequence(input, most);
    input_close(input);
    if (status == INPUT_ERROR)
        fprintf(stderr, "%s\n", error.text);
    return status == INPUT_ERROR ? 2 : 0;
}
