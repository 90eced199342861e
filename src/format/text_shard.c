#include "format/text_shard.h"

#include "base/array.h"

#include <stdlib.h>
#include <sys/stat.h>

#define KIND SHARD_START "texts/"
#define MAGIC KIND "1\n"

enum { MAGIC_SIZE = sizeof MAGIC - 1, MOST_TOKENS = 1 << 28, LONGEST_STRING = 1 << 30 };

bool is_text_shard(const char *path) {
    struct stat status;
    char start[sizeof KIND] = "";
    FILE *file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "r") : NULL;
    bool matches = file && fgets(start, sizeof start, file) && strcmp(start, KIND) == 0;
    if (file)
        fclose(file);
    return matches;
}

bool text_shard_check(FILE *file, struct shard_extent *extent, struct error *error) {
    char magic[sizeof MAGIC] = "";
    if (!fgets(magic, sizeof magic, file) || strncmp(magic, KIND, sizeof KIND - 1) != 0)
        return fail(error, "this is not a shard of texts, but another of the files is; merge only "
                           "shards of one sweep");
    if (strcmp(magic, MAGIC) != 0)
        return fail(error, "this shard was written by another version of the program");
    return shard_check(file, extent, error);
}

void text_shard_begin(struct shard *shard, struct sweep_layout *layout,
                      struct text_shard_head *head) {
    char magic[] = MAGIC;
    shard_bytes(shard, magic, MAGIC_SIZE);
    shard_layout(shard, layout);
    shard->failed |= layout->cost;
    for (size_t i = 0; !shard->failed && i < layout->shown; i++)
        layout->chains[i].line = shard_number(shard, layout->chains[i].line, i);
    head->limit = shard_number(shard, head->limit, INT64_MAX);
    head->has_words = shard_number(shard, head->has_words, 1);
}

static void shard_string(struct shard *shard, struct piece *string) {
    string->length = shard_number(shard, string->length, LONGEST_STRING);
    if (shard->reading && !(string->bytes = malloc(string->length + 1)))
        shard->failed = true;
    else if (string->length)
        shard_bytes(shard, (char *)string->bytes, string->length);
}

void text_shard_record(struct shard *shard, const struct sweep_layout *layout,
                       struct swept_text *text, struct text_strings *strings) {
    struct ids *tokens = &text->tokens;
    struct error unreported;
    text->chain = shard_number(shard, text->chain, layout->shown - 1);
    text->seed = shard_number(shard, text->seed, layout->chains[text->chain].seed_count - 1);
    text->ending = (enum text_ending)shard_number(shard, text->ending, ENDS_WITH_RUNNER);
    shard_bytes(shard, &text->log_prob, sizeof text->log_prob);
    size_t count = shard_number(shard, tokens->count, MOST_TOKENS);
    shard->failed |=
        (!count && text->ending != ENDS_WITH_RUNNER) ||
        !array_reserve(&tokens->at, &tokens->capacity, count, sizeof *tokens->at, &unreported);
    tokens->count = shard->failed ? 0 : count;
    for (size_t i = 0; i < tokens->count; i++) {
        shard_bytes(shard, &tokens->at[i], sizeof *tokens->at);
        shard->failed |= (uint32_t)tokens->at[i] >= layout->vocab_size;
    }
    shard_string(shard, &strings->words);
    shard_string(shard, &strings->prompt);
    shard_string(shard, &strings->command);
}

void text_strings_free(struct text_strings *strings) {
    free((char *)strings->words.bytes);
    free((char *)strings->prompt.bytes);
    free((char *)strings->command.bytes);
}
