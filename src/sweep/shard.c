/* The files of --partial. */
#include "input/format.h"
#include "sweep/sweep.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#define SHARD_MAGIC SHARD_START "1\n"
#define MAGIC_2 SHARD_START "2\n"
#define MAGIC_3 SHARD_START "3\n"

enum { SHARD_MAGIC_SIZE = sizeof SHARD_MAGIC - 1, MOST_COLUMNS = 256, LONGEST_CELL = 1 << 26 };

#define SHARD_FIELD(shard, value) shard_bytes(shard, &(value), sizeof(value))

uint64_t hash_row(const struct row *row) {
    uint64_t hash = hash_bytes(HASH_START, &row->recorded, sizeof row->recorded);
    if (row->list) {
        hash = hash_bytes(hash, row->list->ids, row->list->count * sizeof *row->list->ids);
        return hash_bytes(hash, row->list->logits, row->list->count * sizeof *row->list->logits);
    }
    for (uint32_t token = 0; token < row->size; token++) {
        float logit = row_logit(row, token);
        hash = hash_bytes(hash, &logit, sizeof logit);
    }
    return hash;
}

uint64_t hash_context(const struct ids *prompt, const struct pieces *pieces) {
    uint64_t hash = hash_bytes(HASH_START, prompt->at, prompt->count * sizeof *prompt->at);
    for (uint32_t i = 0; pieces && i < pieces->count; i++)
        hash = hash_bytes(hash, pieces->at[i].bytes, pieces->at[i].length);
    return hash | 1;
}

void shard_bytes(struct shard *shard, void *bytes, size_t count) {
    if (!shard->reading) {
        fwrite(bytes, 1, count, shard->file);
        shard->hash = hash_bytes(shard->hash, bytes, count);
    } else if (shard->failed || fread(bytes, 1, count, shard->file) != count) {
        shard->failed = true;
        memset(bytes, 0, count);
    }
}

/* Returns the value written or read. Reading a value above `most` fails, and returns 0. */
static uint64_t shard_number(struct shard *shard, uint64_t value, uint64_t most) {
    SHARD_FIELD(shard, value);
    shard->failed |= shard->reading && value > most;
    return shard->failed ? 0 : value;
}

/* When reading, allocates room for the items. When writing, returns `items`. */
static void *shard_buffer(struct shard *shard, void *items, size_t count, size_t size) {
    if (shard->reading && !(items = calloc(count + 1, size)))
        shard->failed = true;
    return items;
}

static void shard_words(struct shard *shard, struct layout_texts *words, size_t count) {
    struct error unreported;
    for (size_t i = 0; i < count && !shard->failed; i++) {
        if (shard->reading && (shard->failed = !array_grow(words, 1, &unreported)))
            return;
        char *word = shard->reading ? NULL : words->at[i];
        size_t length = shard_number(shard, word ? strlen(word) : 0, LONGEST_CELL);
        if (!(word = shard_buffer(shard, word, length, 1)))
            return;
        shard_bytes(shard, word, length);
        if (shard->reading)
            words->at[words->count++] = word;
    }
}

static void shard_chains(struct shard *shard, struct sweep_layout *layout) {
    size_t count = layout_chain_count(layout), draws = 0;
    layout->chains = shard_buffer(shard, layout->chains, count, sizeof *layout->chains);
    for (size_t i = 0; i < count && !shard->failed; i++) {
        struct sweep_chain *chain = &layout->chains[i];
        chain->first_seed = shard_number(shard, chain->first_seed, layout->seeds.count);
        chain->seed_count =
            shard_number(shard, chain->seed_count, layout->seeds.count - chain->first_seed);
        chain->shape_per_seed = shard_number(shard, chain->shape_per_seed, 1);
        chain->seedless = shard_number(shard, chain->seedless, 1);
        draws += chain->seed_count;
        shard->failed |= !chain->seed_count || draws > (size_t)MOST_SETTINGS << layout->cost ||
                         chain->seed_count != layout->chains[i % layout->shown].seed_count;
    }
}

static void shard_extras(struct shard *shard, struct sweep_layout *layout) {
    layout->extras = (unsigned)shard_number(shard, layout->extras, EXTRAS_ALL);
    shard->failed |= !(layout->extras & EXTRA_RECORDED);
    shard_words(shard, &layout->chosen, shard_number(shard, layout->chosen.count, 1));
    for (size_t i = 0; i < layout->shown && !shard->failed; i++)
        layout->chains[i].line = shard_number(shard, layout->chains[i].line, MOST_SETTINGS);
}

void shard_layout(struct shard *shard, struct sweep_layout *layout) {
    char magic[SHARD_MAGIC_SIZE];
    memcpy(magic,
           layout->extras & EXTRA_MARKS ? MAGIC_3
           : layout->extras             ? MAGIC_2
                                        : SHARD_MAGIC,
           SHARD_MAGIC_SIZE);
    shard->hash = HASH_START;
    shard_bytes(shard, magic, SHARD_MAGIC_SIZE);
    SHARD_FIELD(shard, layout->fingerprint);
    layout->vocab_size = (uint32_t)shard_number(shard, layout->vocab_size, MAX_VOCAB_SIZE);
    layout->cost = shard_number(shard, layout->cost, 1);
    layout->per_row = shard_number(shard, layout->per_row, 1);
    layout->shown = shard_number(shard, layout->shown, MOST_SETTINGS);
    shard_words(shard, &layout->columns, shard_number(shard, layout->columns.count, MOST_COLUMNS));
    shard_words(shard, &layout->cells, layout->shown * layout->columns.count);
    layout->seeds.count = shard_number(shard, layout->seeds.count, MOST_SETTINGS);
    layout->seeds.at = shard_buffer(shard, layout->seeds.at, layout->seeds.count, sizeof(uint64_t));
    if (layout->seeds.at)
        shard_bytes(shard, layout->seeds.at, layout->seeds.count * sizeof(uint64_t));
    shard_chains(shard, layout);
    if (memcmp(magic, SHARD_MAGIC, SHARD_MAGIC_SIZE) != 0)
        shard_extras(shard, layout);
    shard->failed |= layout->shown == 0;
    if (!shard->failed)
        layout_place_results(layout);
}

_Static_assert(sizeof(struct candidate) == 8,
               "a draw is stored as an int32 token and a float32 logit");

void shard_row(struct shard *shard, const struct sweep_layout *layout, struct row_results *row) {
    struct results results = layout_results(layout, row);
    SHARD_FIELD(shard, row->number);
    SHARD_FIELD(shard, row->recorded);
    SHARD_FIELD(shard, row->raw.top);
    SHARD_FIELD(shard, row->raw.log_weight);
    for (struct shape *shape = results.shapes; shape < results.shapes + layout->shapes; shape++) {
        SHARD_FIELD(shard, shape->kept);
        SHARD_FIELD(shard, shape->mass);
        SHARD_FIELD(shard, shape->entropy);
        if (layout->extras)
            SHARD_FIELD(shard, shape->recorded_log_p);
    }
    shard_bytes(shard, results.draws, layout->draws * sizeof *results.draws);
    shard_bytes(shard, layout_alone(layout, row),
                layout_alone_count(layout) * sizeof(struct isolated_cost));
    if (layout->extras & EXTRA_MARKS)
        shard_bytes(shard, layout_marks(layout, row), layout->draws);
}

/* Only the bins in use are stored, each after its index. The index `bin_count` ends the list. */
void shard_shape_total(struct shard *shard, struct shape_total *total, uint64_t *bins,
                       size_t bin_count) {
    SHARD_FIELD(shard, *total);
    for (size_t index = 0; !shard->failed; index++) {
        while (!shard->reading && index < bin_count && !bins[index])
            index++;
        if ((index = shard_number(shard, index, bin_count)) == bin_count)
            return;
        SHARD_FIELD(shard, bins[index]);
    }
}

void shard_draw_total(struct shard *shard, struct draw_total *total) {
    SHARD_FIELD(shard, *total);
}

void shard_extra_total(struct shard *shard, struct extra_total *total) {
    SHARD_FIELD(shard, *total);
}

void shard_end(struct shard *shard, struct shard_extent *extent) {
    SHARD_FIELD(shard, *extent);
    shard_number(shard, shard->hash, UINT64_MAX);
}

static bool check_kind(struct shard *shard, uint64_t *size, struct error *error) {
    struct stat status;
    char magic[SHARD_MAGIC_SIZE];
    if (fstat(fileno(shard->file), &status) != 0)
        return fail(error, "%s", strerror(errno));
    if (!S_ISREG(status.st_mode))
        return fail(error, "a shard is read twice, so it must be a regular file");
    *size = (uint64_t)(status.st_size - ftello(shard->file));
    SHARD_FIELD(shard, magic);
    if (memcmp(magic, SHARD_START, sizeof SHARD_START - 1) != 0)
        return fail(error, "this is not a shard; `sample sweep --partial FILE` writes one");
    shard->hash = hash_bytes(HASH_START, magic, SHARD_MAGIC_SIZE);
    return memcmp(magic, SHARD_MAGIC, SHARD_MAGIC_SIZE) == 0 ||
           memcmp(magic, MAGIC_2, SHARD_MAGIC_SIZE) == 0 ||
           memcmp(magic, MAGIC_3, SHARD_MAGIC_SIZE) == 0 ||
           fail(error, "this shard was written by another version of the program");
}

bool shard_check(FILE *file, struct shard_extent *extent, struct error *error) {
    struct shard shard = {.file = file, .reading = true};
    uint64_t size, around = SHARD_MAGIC_SIZE + sizeof *extent + sizeof shard.hash;
    if (!check_kind(&shard, &size, error))
        return false;
    for (uint64_t left = size > around ? size - around : 0; left && !shard.failed;) {
        char chunk[1 << 14];
        size_t count = left < sizeof chunk ? left : sizeof chunk;
        shard_bytes(&shard, chunk, count);
        shard.hash = hash_bytes(shard.hash, chunk, count);
        left -= count;
    }
    SHARD_FIELD(&shard, *extent);
    uint64_t stored = shard_number(&shard, 0, UINT64_MAX);
    if (ferror(file))
        return fail(error, "%s", strerror(errno));
    return (!shard.failed && stored == hash_bytes(shard.hash, extent, sizeof *extent)) ||
           fail(error, "this shard is cut off or damaged; run it again");
}

#define KIND SHARD_START "texts/"
#define TEXT_SHARD_MAGIC KIND "1\n"

enum {
    TEXT_SHARD_MAGIC_SIZE = sizeof TEXT_SHARD_MAGIC - 1,
    MOST_TOKENS = 1 << 28,
    LONGEST_STRING = 1 << 30
};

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
    char magic[sizeof TEXT_SHARD_MAGIC] = "";
    if (!fgets(magic, sizeof magic, file) || strncmp(magic, KIND, sizeof KIND - 1) != 0)
        return fail(error, "this is not a shard of texts, but another of the files is; merge only "
                           "shards of one sweep");
    if (strcmp(magic, TEXT_SHARD_MAGIC) != 0)
        return fail(error, "this shard was written by another version of the program");
    return shard_check(file, extent, error);
}

void text_shard_begin(struct shard *shard, struct sweep_layout *layout,
                      struct text_shard_head *head) {
    char magic[] = TEXT_SHARD_MAGIC;
    shard_bytes(shard, magic, TEXT_SHARD_MAGIC_SIZE);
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
