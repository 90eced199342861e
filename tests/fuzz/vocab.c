/* Any bytes as a vocabulary. Every text that it gives must be readable memory. */
#include "fuzz.h"

#include "input/input.h"
#include "lib/base.h"

static void touch(struct piece piece) {
    static volatile char last;
    for (size_t i = 0; i < piece.length; i++)
        last = piece.bytes[i];
    (void)last;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct error error = {.text = ""};
    struct memory_file file = memory_file(data, size);
    struct vocab *vocab = vocab_load(file.path, &error);
    close(file.fd);
    if (!vocab) {
        REQUIRE(*error.text);
        return 0;
    }
    uint32_t count = vocab_pieces(vocab)->count;
    REQUIRE(count <= MAX_VOCAB_SIZE);
    for (int32_t token = 0; (uint32_t)token <= count && token < 1024; token++) {
        touch(vocab_piece(vocab, token));
        touch(vocab_piece_after(vocab, NO_TOKEN, token));
    }
    vocab_free(vocab);
    return 0;
}
