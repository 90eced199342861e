/* llama2.c's tokenizer.bin: the longest token's length, then each token's score, length and
 * bytes. */
#include "format/vocab/readers.h"
#include "io/little.h"

enum { FILE_HEAD = 4, TOKEN_HEAD = 8, BOS = 1, EOS = 2, LONGEST_LIKELY = 4096 };

/* There is no magic number, but no text file opens with two such small numbers. */
bool vocab_is_llama2c(struct piece start) {
    if (start.length <= FILE_HEAD + TOKEN_HEAD)
        return false;
    uint32_t longest = little_unsigned(start.bytes, 4),
             first = little_unsigned(start.bytes + FILE_HEAD + 4, 4);
    return longest <= LONGEST_LIKELY && first >= 1 && first <= longest;
}

bool vocab_read_llama2c(struct vocab *vocab, struct piece file, struct error *error) {
    uint32_t longest = little_unsigned(file.bytes, 4);
    vocab_set_opener(vocab, BOS);
    size_t at = FILE_HEAD;
    for (uint32_t token = 0; at < file.length; token++) {
        size_t left = file.length - at;
        uint32_t length = left < TOKEN_HEAD ? 0 : little_unsigned(file.bytes + at + 4, 4);
        if (length > longest)
            return fail(error, "token %u claims %u bytes, but this tokenizer.bin allows only %u",
                        token, length, longest);
        if (left < TOKEN_HEAD + length)
            return fail(error, "the file is cut off in token %u", token);
        struct piece name = {file.bytes + at + TOKEN_HEAD, length};
        /* run.c trims before it looks for a byte token, so <0x20> stays a space. */
        struct spelling spelling = {
            .byte_fallback = true,
            .opening = piece_starts_with(name, " ") ? OPENING_TRIMMED : OPENING_KEPT,
        };
        if (!vocab_spell(vocab, token, name, &spelling, error) ||
            (token <= EOS && !vocab_set_special(vocab, token, error)))
            return false;
        at += TOKEN_HEAD + length;
    }
    return true;
}
