/* Tells which kind of vocabulary a file holds. */
#include "base/checked.h"
#include "format/gguf.h"
#include "format/vocab/readers.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#define MAX_FILE_BYTES ((size_t)256 << 20)
#define TOO_LARGE "a vocabulary file is limited to 256 MiB"

enum { GLANCE = 4096, SHOWN_BYTES = 12, FILE_PATH_SIZE = PATH_MAX + NAME_MAX + 1 };

static struct piece piece_of(struct bytes bytes) {
    return (struct piece){(const char *)bytes.at, bytes.count};
}

static bool peek_all(struct source *source, struct bytes *view, struct error *error) {
    if (source_size(source) > (int64_t)MAX_FILE_BYTES)
        return fail(error, TOO_LARGE);
    size_t want;
    do {
        want = view->count < MAX_FILE_BYTES / 2 ? 2 * view->count : MAX_FILE_BYTES + 1;
        if (!source_peek(source, want, view, error))
            return false;
        if (view->count > MAX_FILE_BYTES)
            return fail(error, TOO_LARGE);
    } while (view->count >= want);
    return true;
}

static bool refuse(struct piece start, struct error *error) {
    if (!start.length)
        return fail(error, "the file is empty");
    if (piece_starts_with(start, "\xFF\xFE") || piece_starts_with(start, "\xFE\xFF"))
        return fail(error, "this is UTF-16; save the file as UTF-8");
    if (piece_starts_with(start, "version https://git-lfs"))
        return fail(error, "this is a Git LFS pointer; fetch the file with: git lfs pull");
    /* A protocol buffer whose first field is a message whose first field is a string. */
    if (start.length > 2 && start.bytes[0] == '\n' && start.bytes[2] == '\n' &&
        memchr(start.bytes, '\0', start.length))
        return fail(error, "SentencePiece's own .model files are not read; " GIVE_TOKENIZER);
    int shown = start.length < SHOWN_BYTES ? (int)start.length : SHOWN_BYTES;
    for (int i = 0; i < shown; i++)
        if (start.bytes[i] == '\n' || start.bytes[i] == '\r')
            shown = i;
    return fail(error, "no vocabulary starts with \"%.*s\"; " GIVE_TOKENIZER, shown, start.bytes);
}

static bool read_by_kind(struct vocab *vocab, struct source *source, struct error *error) {
    bool compressed;
    struct bytes view;
    if (!source_unwrap(source, 1, &compressed, error) || !source_peek(source, GLANCE, &view, error))
        return false;
    struct piece start = piece_of(view);
    if (piece_starts_with(start, GGUF_MAGIC))
        return vocab_read_gguf(vocab, source, error);
    if (vocab_is_llama2c(start))
        return peek_all(source, &view, error) && vocab_read_llama2c(vocab, piece_of(view), error);
    if (vocab_is_json(start))
        return peek_all(source, &view, error) && vocab_read_json(vocab, piece_of(view), error);
    return refuse(start, error);
}

bool vocab_read(struct vocab *vocab, struct source *source, struct error *error) {
    return read_by_kind(vocab, source, error) &&
           (vocab_pieces(vocab)->count || fail(error, "it holds no tokens"));
}

/* How good a file of a model's folder is for its texts; 0 if it is of no use. vocab.json comes last
 * because it lacks the added tokens. */
static size_t merit_of(const char *name) {
    static const char *const known[] = {"vocab.json", "tokenizer.bin", ".gguf", "tokenizer.json"};
    const char *dot = strrchr(name, '.');
    bool gguf = dot && strcasecmp(dot, ".gguf") == 0;
    if (*name == '.' ||
        (gguf && (strstr(name, "mmproj") || (strstr(name, "-of-") && !strstr(name, "-00001-of-")))))
        return 0;
    size_t merit = COUNT_OF(known);
    while (merit && strcmp(gguf ? ".gguf" : name, known[merit - 1]) != 0)
        merit--;
    return merit;
}

static bool find_in_folder(DIR *folder, char name[NAME_MAX + 1], struct error *error) {
    size_t best = 0, count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        size_t merit = merit_of(entry->d_name);
        count = merit > best ? 1 : count + (merit == best);
        if (merit > best)
            snprintf(name, NAME_MAX + 1, "%s", entry->d_name);
        best = merit > best ? merit : best;
    }
    if (!best)
        return fail(error, "this folder holds no vocabulary; " GIVE_TOKENIZER);
    return count == 1 || fail(error, "this folder holds %zu GGUFs; name one of them", count);
}

static bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

/* A GGUF lists the padding ids too. Other files leave them out, and Gemma's has an id too many. */
static bool fits(const struct vocab *vocab, uint32_t size, bool gguf) {
    uint32_t count = vocab_pieces(vocab)->count, known = 0;
    for (uint32_t token = 0; token < count; token++)
        known += vocab_has(vocab, (int32_t)token);
    return gguf ? count == size : known >= size - size / 16 && count <= size + size / 1024;
}

/* A GGUF may have any name, as ollama's do. Other JSON can pass for a vocab.json, so there the name
 * must say what the file is. */
static bool read_named_file(struct vocab *vocab, const char *path, uint32_t size,
                            struct error *error) {
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || !status.st_size)
        return false;
    struct source *source = source_open(path, NULL, error);
    struct bytes view;
    bool ok = source && source_peek(source, GLANCE, &view, error);
    bool gguf = ok && piece_starts_with(piece_of(view), GGUF_MAGIC);
    ok = ok &&
         (gguf || ends_with(path, "tokenizer.json") || ends_with(path, "vocab.json") ||
          ends_with(path, "tokenizer.bin")) &&
         vocab_read(vocab, source, error) && fits(vocab, size, gguf);
    source_close(source);
    return ok;
}

static bool read_file(struct vocab *vocab, const char *path, struct error *error) {
    struct source *source = source_open(path, NULL, error);
    bool read = source && vocab_read(vocab, source, error);
    source_close(source);
    return read || fail_in(error, "%s", path);
}

/* `path` itself or, for a folder, its best file, whose path is put in `file`. NULL on an error. */
static const char *find_file(const char *path, char file[FILE_PATH_SIZE], struct error *error) {
    DIR *folder = opendir(path);
    if (!folder)
        return path;
    char name[NAME_MAX + 1];
    bool found = find_in_folder(folder, name, error) || fail_in(error, "%s", path);
    closedir(folder);
    if (!found)
        return NULL;
    snprintf(file, FILE_PATH_SIZE, "%s%s%s", path, ends_with(path, "/") ? "" : "/", name);
    return file;
}

struct vocab *vocab_load(const char *path, struct error *error) {
    char file[FILE_PATH_SIZE];
    struct vocab *vocab = (path = find_file(path, file, error)) ? vocab_new(error) : NULL;
    if (!vocab || read_file(vocab, path, error))
        return vocab;
    vocab_free(vocab);
    return NULL;
}

struct vocab *vocab_load_named(const char *path, uint32_t vocab_size) {
    char file[FILE_PATH_SIZE];
    struct error secret;
    struct vocab *vocab = (path = find_file(path, file, &secret)) ? vocab_new(&secret) : NULL;
    if (!vocab || read_named_file(vocab, path, vocab_size, &secret))
        return vocab;
    vocab_free(vocab);
    return NULL;
}
