#include "cli/sweep/partial.h"

#include "base/array.h"
#include "cli/recipe.h"
#include "cli/sweep/hash.h"
#include "cli/sweep/request.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#define MAGIC PARTIAL_START "1\n"

enum { MAGIC_SIZE = sizeof MAGIC - 1, LONGEST_CELL = 1 << 26 };

#define WIRE(wire, value) wire_bytes(wire, &(value), sizeof(value))

uint64_t hash_row(const struct row *row) {
    uint64_t hash = hash_bytes(HASH_START, &row->recorded, sizeof row->recorded);
    for (uint32_t token = 0; token < row->size; token++) {
        float logit = row_logit(row, token);
        hash = hash_bytes(hash, &logit, sizeof logit);
    }
    return hash;
}

uint64_t hash_context(const struct context *context) {
    const struct ids *prompt = context->prompt;
    uint64_t hash = hash_bytes(HASH_START, prompt->at, prompt->count * sizeof *prompt->at);
    for (uint32_t i = 0; context->pieces && i < context->pieces->count; i++)
        hash = hash_bytes(hash, context->pieces->at[i].bytes, context->pieces->at[i].length);
    return hash | 1;
}

static void wire_bytes(struct wire *wire, void *bytes, size_t count) {
    if (!wire->reading) {
        fwrite(bytes, 1, count, wire->file);
        wire->hash = hash_bytes(wire->hash, bytes, count);
    } else if (wire->failed || fread(bytes, 1, count, wire->file) != count) {
        wire->failed = true;
        memset(bytes, 0, count);
    }
}

/* Returns the value, or when reading the file's, which is 0 if it is above `most`. */
static uint64_t wire_number(struct wire *wire, uint64_t value, uint64_t most) {
    WIRE(wire, value);
    wire->failed |= wire->reading && value > most;
    return wire->failed ? 0 : value;
}

/* Room for what is about to be read; when writing, what there is. */
static void *wire_room(struct wire *wire, void *items, size_t count, size_t size) {
    if (wire->reading && !(items = calloc(count + 1, size)))
        wire->failed = true;
    return items;
}

static void wire_words(struct wire *wire, struct words *words, size_t count) {
    struct error unreported;
    for (size_t i = 0; i < count && !wire->failed; i++) {
        if (wire->reading && (wire->failed = !array_grow(words, 1, &unreported)))
            return;
        char *word = wire->reading ? NULL : words->at[i];
        size_t length = wire_number(wire, word ? strlen(word) : 0, LONGEST_CELL);
        if (!(word = wire_room(wire, word, length, 1)))
            return;
        wire_bytes(wire, word, length);
        if (wire->reading)
            words->at[words->count++] = word;
    }
}

static void wire_chains(struct wire *wire, struct table *table) {
    size_t count = table_chain_count(table), draws = 0;
    table->chains = wire_room(wire, table->chains, count, sizeof *table->chains);
    for (size_t i = 0; i < count && !wire->failed; i++) {
        struct table_chain *chain = &table->chains[i];
        chain->first_seed = wire_number(wire, chain->first_seed, table->seeds.count);
        chain->seed_count =
            wire_number(wire, chain->seed_count, table->seeds.count - chain->first_seed);
        chain->shape_per_seed = wire_number(wire, chain->shape_per_seed, 1);
        chain->seedless = wire_number(wire, chain->seedless, 1);
        draws += chain->seed_count;
        wire->failed |= !chain->seed_count || draws > (size_t)MOST_SETTINGS << table->cost ||
                        chain->seed_count != table->chains[i % table->shown].seed_count;
    }
}

void wire_table(struct wire *wire, struct table *table) {
    char magic[] = MAGIC;
    wire->hash = HASH_START;
    wire_bytes(wire, magic, MAGIC_SIZE);
    WIRE(wire, table->fingerprint);
    table->vocab_size = (uint32_t)wire_number(wire, table->vocab_size, MAX_VOCAB_SIZE);
    table->cost = wire_number(wire, table->cost, 1);
    table->per_row = wire_number(wire, table->per_row, 1);
    table->shown = wire_number(wire, table->shown, MOST_SETTINGS);
    wire_words(wire, &table->columns, wire_number(wire, table->columns.count, PARAM_COUNT + 3));
    for (size_t i = 0; i < table->columns.count; i++)
        wire->failed |= !recipe_takes(table->columns.at[i]);
    wire_words(wire, &table->cells, table->shown * table->columns.count);
    table->seeds.count = wire_number(wire, table->seeds.count, MOST_SETTINGS);
    table->seeds.at = wire_room(wire, table->seeds.at, table->seeds.count, sizeof(uint64_t));
    if (table->seeds.at)
        wire_bytes(wire, table->seeds.at, table->seeds.count * sizeof(uint64_t));
    wire_chains(wire, table);
    wire->failed |= table->shown == 0;
    if (!wire->failed)
        table_lay_out(table);
}

void wire_row(struct wire *wire, const struct table *table, struct row_results *row) {
    struct results results = table_results(table, row);
    WIRE(wire, row->number);
    WIRE(wire, row->recorded);
    WIRE(wire, row->raw);
    for (struct shape *shape = results.shapes; shape < results.shapes + table->shapes; shape++) {
        WIRE(wire, shape->kept);
        WIRE(wire, shape->mass);
        WIRE(wire, shape->entropy);
    }
    wire_bytes(wire, results.draws, table->draws * sizeof *results.draws);
}

/* Only the bins in use are stored, each after its place; the count of bins ends them. */
static void wire_bins(struct wire *wire, const struct totals *totals, size_t shape) {
    size_t count = totals->bin_count;
    for (size_t place = 0; !wire->failed; place++) {
        while (!wire->reading && place < count && !*totals_bin(totals, shape, place))
            place++;
        if ((place = wire_number(wire, place, count)) == count)
            return;
        uint64_t *bin = totals_bin(totals, shape, place);
        uint64_t stored = wire_number(wire, *bin, UINT64_MAX);
        if (wire->reading)
            totals_add_bin(bin, stored);
    }
}

void wire_totals(struct wire *wire, struct totals *totals) {
    for (size_t i = 0; i < totals->table->shown_shapes; i++) {
        struct shape_total total = totals->shapes[i];
        WIRE(wire, total);
        if (wire->reading)
            totals_add_shape(&totals->shapes[i], &total);
        wire_bins(wire, totals, i);
    }
    for (size_t i = 0; i < totals->table->shown_draws; i++) {
        struct draw_total total = totals->draws[i];
        WIRE(wire, total);
        if (wire->reading)
            totals_add_draw(&totals->draws[i], &total);
    }
}

void partial_end(struct wire *wire, struct extent *extent) {
    WIRE(wire, *extent);
    wire_number(wire, wire->hash, UINT64_MAX);
}

static bool check_kind(struct wire *wire, uint64_t *size, struct error *error) {
    struct stat status;
    char magic[MAGIC_SIZE];
    if (fstat(fileno(wire->file), &status) != 0)
        return fail(error, "%s", strerror(errno));
    if (!S_ISREG(status.st_mode))
        return fail(error, "a shard is read twice, so it must be a regular file");
    *size = (uint64_t)status.st_size;
    WIRE(wire, magic);
    if (memcmp(magic, PARTIAL_START, sizeof PARTIAL_START - 1) != 0)
        return fail(error, "this is not a shard; `sample sweep --partial FILE` writes one");
    return memcmp(magic, MAGIC, MAGIC_SIZE) == 0 ||
           fail(error, "this shard was written by another version of the program");
}

bool partial_check(FILE *file, struct extent *extent, struct error *error) {
    struct wire wire = {file, true, false, hash_bytes(HASH_START, MAGIC, MAGIC_SIZE)};
    uint64_t size, around = MAGIC_SIZE + sizeof *extent + sizeof wire.hash;
    if (!check_kind(&wire, &size, error))
        return false;
    for (uint64_t left = size > around ? size - around : 0; left && !wire.failed;) {
        char chunk[1 << 14];
        size_t count = left < sizeof chunk ? left : sizeof chunk;
        wire_bytes(&wire, chunk, count);
        wire.hash = hash_bytes(wire.hash, chunk, count);
        left -= count;
    }
    WIRE(&wire, *extent);
    uint64_t stored = wire_number(&wire, 0, UINT64_MAX);
    if (ferror(file))
        return fail(error, "%s", strerror(errno));
    return (!wire.failed && stored == hash_bytes(wire.hash, extent, sizeof *extent)) ||
           fail(error, "this shard is cut off or damaged; run it again");
}
