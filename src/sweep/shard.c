/* Shards: the files that --partial writes and --merge joins.
 *
 * A shard of a dump has, in order: the line "SWEEP/3"; the layout; the totals (row_measures.c), or
 * with --per-row each row's results (rows.c); the extent; and an FNV-1a hash of all that. Numbers
 * are little-endian, and flags are stored by name. SWEEP/2 has no marks. SWEEP/1 has no extras at
 * all, and its layout ends before them.
 *
 * A shard of texts has the line "SWEEP/texts/1", and is then framed in the same way, with prompts
 * for rows. sample-sweep-texts(7) gives its bytes. */
#include "input/config.h"
#include "input/format.h"
#include "sweep/sweep.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define TEXTS_LINE "SWEEP/texts/1\n"
#define NEWEST_OF_TEXTS "SWEEP/2\n"
#define NEWEST_LINE "SWEEP/3\n"

enum { MOST_COLUMNS = 256, LONGEST_CELL = 1 << 26 };

void shard_bytes(struct shard *shard, void *bytes, size_t count) {
    if (!shard->reading) {
        fwrite(bytes, 1, count, shard->file);
    } else if (shard->failed || fread(bytes, 1, count, shard->file) != count) {
        shard->failed = true;
        memset(bytes, 0, count);
    }
    if (!shard->unhashed)
        shard->hash = hash_bytes(shard->hash, bytes, count);
}

uint64_t shard_number(struct shard *shard, uint64_t value, uint64_t most) {
    SHARD_FIELD(shard, value);
    shard->failed |= shard->reading && value > most;
    return shard->failed ? 0 : value;
}

static void shard_words(struct shard *shard, struct words *words, size_t count) {
    for (size_t i = 0; i < count && !shard->failed; i++) {
        char *word = i < words->count ? words->at[i] : NULL;
        size_t length = shard_number(shard, word ? strlen(word) : 0, LONGEST_CELL);
        if (!word)
            *array_add(words) = word = xcalloc(length + 1, 1);
        shard_bytes(shard, word, length);
    }
}

/* The part of a layout that every version has. Reading fills a zeroed layout. */
static void shard_settings(struct shard *shard, struct sweep_layout *own) {
    SHARD_FIELD(shard, own->fingerprint);
    own->vocab_size = (uint32_t)shard_number(shard, own->vocab_size, MAX_VOCAB_SIZE);
    own->cost = shard_number(shard, own->cost, !own->of_texts);
    own->per_line = shard_number(shard, own->per_line, 1);
    own->shown = shard_number(shard, own->shown, MOST_SETTINGS);
    shard->failed |= own->shown == 0;
    shard_words(shard, &own->columns, shard_number(shard, own->columns.count, MOST_COLUMNS));
    for (size_t i = 0; i < own->columns.count; i++)
        shard->failed |= !config_takes(own->columns.at[i]);
    shard_words(shard, &own->cells, own->shown * own->columns.count);
    own->seeds.count = shard_number(shard, own->seeds.count, MOST_SETTINGS);
    size_t count = own->shown << own->cost, draws = 0;
    if (shard->reading) {
        own->seeds.at = xcalloc(own->seeds.count, sizeof *own->seeds.at);
        own->chains = xcalloc(count, sizeof *own->chains);
    }
    shard_bytes(shard, own->seeds.at, own->seeds.count * sizeof *own->seeds.at);
    for (size_t i = 0; i < count && !shard->failed; i++) {
        struct sweep_chain *chain = &own->chains[i];
        chain->first_seed = shard_number(shard, chain->first_seed, own->seeds.count);
        chain->seed_count =
            shard_number(shard, chain->seed_count, own->seeds.count - chain->first_seed);
        chain->shape_per_seed = shard_number(shard, chain->shape_per_seed, 1);
        chain->seedless = shard_number(shard, chain->seedless, 1);
        draws += chain->seed_count;
        shard->failed |= !chain->seed_count || draws > (size_t)MOST_SETTINGS << own->cost ||
                         chain->seed_count != own->chains[i % own->shown].seed_count;
    }
}

/* The rest of it, which a dump's SWEEP/1 lacks. */
static void shard_additions(struct shard *shard, struct sweep_layout *own) {
    if (!own->of_texts) {
        shard->extras = own->extras = (unsigned)shard_number(shard, own->extras, EXTRAS_ALL);
        shard->failed |= !(own->extras & EXTRA_RECORDED);
        shard_words(shard, &own->chosen, shard_number(shard, own->chosen.count, 1));
    }
    for (size_t i = 0; i < own->shown && !shard->failed; i++)
        own->chains[i].line = shard_number(shard, own->chains[i].line, MOST_SETTINGS);
    if (own->of_texts) {
        own->text_limit = shard_number(shard, own->text_limit, INT64_MAX);
        uint64_t bits = shard_number(shard, own->has_words + 2U * own->follows, 3);
        own->has_words = bits & 1;
        own->follows = bits & 2;
    }
}

/* What ends a layout with EXTRA_ORDERS. */
static void shard_orders_and_scores(struct shard *shard, struct sweep_layout *own) {
    shard_words(shard, &own->orders, shard_number(shard, own->orders.count, own->shown));
    shard->failed |= !own->orders.count;
    for (size_t i = 0; i < own->shown && !shard->failed; i++)
        own->chains[i].order = shard_number(shard, own->chains[i].order, own->orders.count - 1);
    if (own->of_texts)
        shard_words(shard, &own->scores, shard_number(shard, own->scores.count, MOST_SCORES));
    for (size_t i = 1; i <= own->scores.count; i++)
        shard->failed |= shard->reading && !score_name_fits(&(struct words){own->scores.at, i, i});
}

void shard_begin(struct shard *shard) {
    fputs(layout.of_texts ? TEXTS_LINE : "", shard->file);
    shard->hash = HASH_START;
    layout.extras |= EXTRA_ORDERS;
    shard_bytes(shard, layout.of_texts ? NEWEST_OF_TEXTS : NEWEST_LINE, strlen(NEWEST_LINE));
    shard_settings(shard, &layout);
    shard_additions(shard, &layout);
    shard_orders_and_scores(shard, &layout);
    sweep.extent.layout_hash = shard->hash;
}

void shard_end(struct shard *shard) {
    SHARD_FIELD(shard, sweep.extent);
    shard_number(shard, shard->hash, UINT64_MAX);
}

/* Reading. Every file is checked whole before any result is printed. */

static struct shard_file {
    const char *path;
    struct shard_extent extent;
    bool of_texts;
    unsigned extras;
    uint64_t identity; /* the same for all shards of a sweep, whatever their version */
    off_t results;     /* where they start */
} * files;

static struct shard open_shard(const char *path) {
    struct shard shard = {.file = interrupt_signal ? NULL : fopen(path, "r"), .reading = true};
    if (!shard.file)
        die("%s: %s", path, strerror(errno));
    return shard;
}

static void close_shard(const struct shard *shard, const char *path) {
    fclose(shard->file);
    if (shard->failed)
        die("%s: this shard is damaged; run it again", path);
}

/* Checks the file's hash, reads its extent, and goes back to its layout. Returns its version. */
static int check_shard(struct shard *shard, struct shard_file *file) {
    struct stat status;
    char line[sizeof TEXTS_LINE] = "";
    if (fstat(fileno(shard->file), &status) != 0 || !S_ISREG(status.st_mode))
        die("%s: a shard is read twice, so it must be a regular file", file->path);
    bool has_line = fgets(line, sizeof line, shard->file);
    if ((file->of_texts = strcmp(line, TEXTS_LINE) == 0))
        has_line = fgets(line, sizeof line, shard->file);
    if (!has_line || strncmp(line, "SWEEP/", 6) != 0)
        die("%s: this is not a shard; `sample sweep --partial FILE` writes one", file->path);
    if (line[6] < '1' || line[6] > (file->of_texts ? NEWEST_OF_TEXTS : NEWEST_LINE)[6] ||
        line[7] != '\n')
        die("%s: this shard was written by another version of the program", file->path);

    char chunk[1 << 14];
    off_t start = ftello(shard->file), end = sizeof file->extent + sizeof shard->hash;
    shard->hash = hash_bytes(HASH_START, line, strlen(line));
    for (off_t left = status.st_size - start - end; left > 0 && !shard->failed;
         left -= (off_t)sizeof chunk)
        shard_bytes(shard, chunk, left < (off_t)sizeof chunk ? (size_t)left : sizeof chunk);
    SHARD_FIELD(shard, file->extent);
    uint64_t hash = shard->hash, stored = shard_number(shard, 0, UINT64_MAX);
    if (ferror(shard->file) || fseeko(shard->file, start, SEEK_SET) != 0)
        die("%s: %s", file->path, strerror(errno));
    if (shard->failed || stored != hash)
        die("%s: this shard is cut off or damaged; run it again", file->path);
    return line[6] - '0';
}

static void layout_free(struct sweep_layout *own) {
    words_free(&own->columns);
    words_free(&own->cells);
    words_free(&own->chosen);
    words_free(&own->orders);
    words_free(&own->scores);
    free(own->seeds.at);
    free(own->chains);
}

/* Of all the layouts, the one with the most extras is kept: SWEEP/1 lacks the chains' lines. */
static void read_layout(struct shard_file *file) {
    struct shard shard = open_shard(file->path);
    int version = check_shard(&shard, file);
    struct sweep_layout own = {.of_texts = file->of_texts};
    shard.hash = HASH_START;
    shard_settings(&shard, &own);
    uint64_t hash = shard.hash;
    if (version > 1 || own.of_texts)
        shard_additions(&shard, &own);
    uint64_t texts_hash = shard.hash;
    own.extras |= own.of_texts && version > 1 ? EXTRA_ORDERS : 0;
    if (own.extras & EXTRA_ORDERS)
        shard_orders_and_scores(&shard, &own);
    for (size_t i = 0; i < own.scores.count; i++)
        texts_hash = hash_bytes(texts_hash, own.scores.at[i], strlen(own.scores.at[i]) + 1);
    file->results = ftello(shard.file);
    file->extras = own.extras;
    close_shard(&shard, file->path);

    unsigned decisive = own.extras & (EXTRAS_ALONE | (own.extras & EXTRA_PLAIN ? 0 : EXTRA_MARKS));
    hash = hash_bytes(hash, &decisive, sizeof decisive);
    if (own.chosen.count)
        hash = hash_bytes(hash, own.chosen.at[0], strlen(own.chosen.at[0]));
    file->identity = own.of_texts ? texts_hash : hash;

    bool is_kept = file == files || own.extras > layout.extras;
    layout_free(is_kept ? &layout : &own);
    if (is_kept)
        layout = own;
}

/* Whether the shards come from one sweep, and hold each of its rows exactly once. */

#define ROWS "rows %" PRIu64 " to %" PRIu64

static void check_same_sweep(const struct shard_file *a, const struct shard_file *b) {
    if (a->of_texts != b->of_texts)
        die("%s: this is not a shard of texts, but another of the files is; merge only shards of "
            "one sweep",
            (a->of_texts ? b : a)->path);
    if (a->identity != b->identity)
        die("mismatched shard: %s and %s were run with different settings, seeds, %s", a->path,
            b->path,
            a->of_texts ? "options, prompts, runners or scorers"
                        : "columns or options, or on different kinds of dump");
}

static int by_rows(const void *a, const void *b) {
    const struct shard_file *left = a, *right = b;
    if (left->extent.first != right->extent.first)
        return left->extent.first < right->extent.first ? -1 : 1;
    return strcmp(left->path, right->path);
}

static void check_neighbours(const struct shard_file *left, const struct shard_file *right) {
    const struct shard_extent *a = &left->extent, *b = &right->extent;
    if (a->first == b->first && a->first_hash != b->first_hash)
        die("mismatched shard: %s and %s both start at row %" PRIu64 ", but of different dumps; to "
            "shard by file, give each shard all the files and choose one with --only",
            left->path, right->path, a->first);
    if (b->first < a->end)
        die("repeated shard: %s and %s both hold " ROWS, left->path, right->path, b->first,
            (a->end < b->end ? a->end : b->end) - 1);
    if (b->first > a->end)
        die("missing shard: no shard holds " ROWS ", between %s and %s", a->end, b->first - 1,
            left->path, right->path);
    if (a->input_ended ? b->first != b->input_first : a->next_hash != b->first_hash)
        die("mismatched shard: %s and %s are of different dumps, which differ in row %" PRIu64,
            left->path, right->path, b->first);
    if (b->context_hash && a->input_first != b->input_first)
        die("mismatched shard: these settings depend on earlier rows, and %s was run without those "
            "rows; give each shard all the files and choose one with --only",
            right->path);
    if (a->context_hash != b->context_hash)
        die("mismatched shard: %s and %s were run with different prompts or vocabularies",
            left->path, right->path);
}

static void check_ends(const struct shard_extent *head, const struct shard_extent *tail) {
    uint64_t first = options.cursor.rows.first, end = options.cursor.rows.end;
    if (head->first < first || tail->end > end)
        die("--rows: the shards hold " ROWS ", and --merge cannot use only a part of a shard",
            head->first, tail->end - 1);
    if (head->first > first)
        die("missing shard: no shard holds " ROWS "; if they are not wanted, give --rows %" PRIu64
            ":",
            first, head->first - 1, head->first);
    if (tail->input_ended == INPUT_STOPPED || tail->end == end)
        return;
    if (end != UINT64_MAX)
        die("missing shard: no shard holds " ROWS, tail->end, end - 1);
    if (!tail->input_ended)
        die("missing shard: no shard holds the rows from %" PRIu64
            " on; if they are not wanted, give --rows %" PRIu64 ":%" PRIu64,
            tail->end, head->first, tail->end);
    if (tail->input_first != head->input_first)
        die("the shards come from separate files, so a missing last shard cannot be detected; if "
            "these are all, give --rows %" PRIu64 ":%" PRIu64,
            head->first, tail->end);
}

static void refuse_option(const char *name) {
    die("--%s cannot be used with --merge: give it when you run the shards", name);
}

/* Leaves `files` in the order of their rows, and the layout with the extras that they all have. */
static void read_files(size_t count) {
    size_t last = 0;
    files = xcalloc(count, sizeof *files);
    for (size_t i = 0; i < count; i++) {
        files[i].path = options.files.at[i];
        read_layout(&files[i]);
    }
    for (size_t i = 0; i < count; i++) {
        check_same_sweep(files, &files[i]);
        layout.extras &= files[i].extras;
    }
    qsort(files, count, sizeof *files, by_rows);
    for (; last + 1 < count && files[last].extent.input_ended != INPUT_STOPPED; last++)
        check_neighbours(&files[last], &files[last + 1]);
    check_ends(&files->extent, &files[last].extent);
    place_results();
}

void merge_shards(void) {
    struct shard_extent *merged = &sweep.extent;
    for (size_t i = 0; i < options.given.count; i++)
        if (!name_in("merge format columns plot plot-x plot-y rows vocab quiet threads timings",
                     options.given.at[i].name))
            refuse_option(options.given.at[i].name);
    if (!options.files.count)
        die("--merge needs the files that --partial wrote");
    read_files(options.files.count);
    if (options.cursor.vocab && layout.of_texts)
        refuse_option("vocab");
    if (options.cursor.vocab)
        must(sweep.cursor.vocab = vocab_load(options.cursor.vocab, &failure));

    sweep.kind = layout.of_texts ? &sweep_of_texts : &sweep_of_rows;
    must(fits_in_memory(layout.of_texts
                            ? text_totals_bytes((double)layout.shown, (double)layout.draws, 1, 1)
                            : row_totals_bytes()));
    sweep_output_open();
    sweep.kind->start();
    merged->first = merged->end = files->extent.first;
    for (size_t i = 0; i < options.files.count && merged->input_ended != INPUT_STOPPED; i++) {
        const struct shard_extent *extent = &files[i].extent;
        struct shard shard = open_shard(files[i].path);
        shard.extras = files[i].extras;
        shard.unhashed = true;
        shard.failed = fseeko(shard.file, files[i].results, SEEK_SET) != 0;
        sweep.kind->read_shard(&shard, extent->end - extent->first);
        close_shard(&shard, files[i].path);
        merged->end = extent->end;
        merged->bad_rows += extent->bad_rows;
    }
    must(sweep_output_close(true));
    if (merged->bad_rows)
        die("the shards skipped %s", counted(merged->bad_rows, "bad row").text);
}
