/* decode VOCAB [pieces]: the vocabulary readers without the rows, so that tests can afford every
 * token. Each line of ids on stdin becomes a line of text in hex; or each token's raw bytes do. */
#include "cli/print.h"
#include "input/input.h"
#include "lib/base.h"

#include <err.h>
#include <stdlib.h>

static void print_hex(struct piece piece) {
    for (size_t i = 0; i < piece.length; i++)
        printf("%02x", (uint8_t)piece.bytes[i]);
    putchar('\n');
}

static void decode_line(const struct vocab *vocab, const char *line) {
    char *text, *end;
    size_t length;
    struct text_stream stream = {.out = open_memstream(&text, &length)};
    if (!stream.out)
        err(EXIT_FAILURE, "open_memstream");
    for (int32_t previous = NO_TOKEN;; line = end) {
        int32_t token = (int32_t)strtol(line, &end, 10);
        if (end == line)
            break;
        text_stream_write(&stream, vocab_piece_after(vocab, previous, token));
        previous = token;
    }
    text_stream_end(&stream);
    fclose(stream.out);
    print_hex((struct piece){text, length});
    free(text);
}

int main(int argc, char **argv) {
    struct error error = {.text = "usage: decode VOCAB [pieces]"};
    struct vocab *vocab = argc > 1 ? vocab_load(argv[1], &error) : NULL;
    if (!vocab)
        errx(EXIT_FAILURE, "%s", error.text);
    if (argc > 2)
        for (uint32_t token = 0; token < vocab_pieces(vocab)->count; token++)
            print_hex(vocab_piece(vocab, (int32_t)token));
    else
        for (char line[4096]; fgets(line, sizeof line, stdin);)
            decode_line(vocab, line);
    vocab_free(vocab);
    return EXIT_SUCCESS;
}
