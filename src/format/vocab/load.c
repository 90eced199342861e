/* Tells which kind of vocabulary a file holds. */
#include "format/vocab/readers.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool read_file(struct vocab *vocab, const char *path, struct error *error) {
    FILE *file = fopen(path, "rb");
    if (!file)
        return fail(error, "%s", strerror(errno));
    char *bytes = malloc(MAX_VOCAB_FILE + 1);
    bool read = bytes || fail_memory(error);
    if (read) {
        struct piece all = {bytes, fread(bytes, 1, MAX_VOCAB_FILE, file)};
        bytes[all.length] = '\0';
        read = vocab_is_llama2c(all) ? vocab_read_llama2c(vocab, all, error)
                                     : vocab_read_json(vocab, bytes, all.length, error);
    }
    free(bytes);
    fclose(file);
    return read;
}

struct vocab *vocab_load(const char *path, struct error *error) {
    struct vocab *vocab = vocab_new(error);
    if (vocab && read_file(vocab, path, error))
        return vocab;
    error_prefix(error, "%s", path);
    vocab_free(vocab);
    return NULL;
}
