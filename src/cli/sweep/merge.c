#include "cli/sweep/merge.h"

#include "base/checked.h"
#include "base/interrupt.h"
#include "base/number.h"
#include "cli/sweep/output.h"
#include "format/vocab.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#define ROWS "rows %" PRIu64 " to %" PRIu64

struct shard_entry {
    const char *path;
    struct shard_extent extent;
};

struct merge {
    const struct flags *flags;
    struct shard_entry *shards; /* by their first row */
    size_t count;
    uint64_t first, end; /* --rows, or 0 and UINT64_MAX */
    struct sweep_layout layout;
    struct sweep_output output;
};

static bool read_flags(struct merge *merge, struct error *error) {
    static const char *const taken[] = {"merge", "format", "plot",    "rows",
                                        "vocab", "quiet",  "threads", "timings"};
    for (size_t i = 0; i < merge->flags->count; i++) {
        size_t known = 0;
        while (known < COUNT_OF(taken) && strcmp(taken[known], merge->flags->at[i].name) != 0)
            known++;
        if (known == COUNT_OF(taken))
            return fail(error, "--%s does not go with --merge: give it when the shards are run",
                        merge->flags->at[i].name);
    }
    const char *rows = flags_get(merge->flags, "rows"), *colon = rows ? strchr(rows, ':') : NULL;
    char first[32];
    snprintf(first, sizeof first, "0%.*s", colon ? (int)(colon - rows) : 0, colon ? rows : "");
    return !rows ||
           (colon && parse_unsigned(first, 0, INT64_MAX, &merge->first, error) &&
            (!colon[1] ||
             parse_unsigned(colon + 1, merge->first + 1, INT64_MAX, &merge->end, error))) ||
           fail(error, "--rows: '%s' is not A:B, A: or :B, with whole numbers and A below B", rows);
}

static int by_rows(const void *a, const void *b) {
    const struct shard_entry *left = a, *right = b;
    if (left->extent.first != right->extent.first)
        return left->extent.first < right->extent.first ? -1 : 1;
    return strcmp(left->path, right->path);
}

static FILE *open_shard(const struct shard_entry *entry, struct error *error) {
    FILE *file = interrupt_signal ? NULL : fopen(entry->path, "r");
    if (!file)
        error_set(error, "%s: %s", entry->path, strerror(interrupt_signal ? EINTR : errno));
    return file;
}

static bool read_extents(struct merge *merge, const struct words *files, struct error *error) {
    if (files->count == 0)
        return fail(error, "--merge needs the files that --partial wrote");
    if (!(merge->shards = calloc(files->count, sizeof *merge->shards)))
        return fail_memory(error);
    for (; merge->count < files->count; merge->count++) {
        struct shard_entry *entry = &merge->shards[merge->count];
        entry->path = files->at[merge->count];
        FILE *file = open_shard(entry, error);
        if (!file)
            return false;
        bool whole = shard_check(file, &entry->extent, error);
        fclose(file);
        if (!whole)
            return fail_in(error, "%s", entry->path);
        if (entry->extent.layout_hash != merge->shards->extent.layout_hash)
            return fail(error,
                        "mismatched shard: %s and %s were run with other settings, seeds or "
                        "options, or on another kind of dump",
                        merge->shards->path, entry->path);
    }
    qsort(merge->shards, merge->count, sizeof *merge->shards, by_rows);
    return true;
}

static bool check_neighbours(const struct shard_entry *left, const struct shard_entry *right,
                             struct error *error) {
    const struct shard_extent *a = &left->extent, *b = &right->extent;
    if (a->first == b->first && a->first_hash != b->first_hash)
        return fail(error,
                    "mismatched shard: %s and %s both start at row %" PRIu64 ", but of "
                    "different dumps; to shard by file, name all files and choose one with "
                    "--only",
                    left->path, right->path, a->first);
    if (b->first < a->end)
        return fail(error, "repeated shard: %s and %s both hold " ROWS, left->path, right->path,
                    b->first, (a->end < b->end ? a->end : b->end) - 1);
    if (b->first > a->end)
        return fail(error, "missing shard: none holds " ROWS ", between %s and %s", a->end,
                    b->first - 1, left->path, right->path);
    if (a->input_ended ? b->first != b->input_first : a->next_hash != b->first_hash)
        return fail(error,
                    "mismatched shard: %s and %s are of different dumps, which differ in "
                    "row %" PRIu64,
                    left->path, right->path, b->first);
    if (b->context_hash && a->input_first != b->input_first)
        return fail(error,
                    "mismatched shard: these settings depend on earlier rows, and %s was run "
                    "without them; name all files and choose one with --only",
                    right->path);
    return a->context_hash == b->context_hash ||
           fail(error, "mismatched shard: %s and %s were run with another prompt or vocabulary",
                left->path, right->path);
}

static bool check_ends(const struct merge *merge, struct error *error) {
    const struct shard_extent *head = &merge->shards->extent;
    const struct shard_extent *tail = &merge->shards[merge->count - 1].extent;
    if (head->first < merge->first || tail->end > merge->end)
        return fail(error, "--rows: the shards hold " ROWS ", and a shard cannot be cut",
                    head->first, tail->end - 1);
    if (head->first > merge->first)
        return fail(error,
                    "missing shard: none holds " ROWS "; if they are not wanted, give --rows "
                    "%" PRIu64 ":",
                    merge->first, head->first - 1, head->first);
    if (merge->end != UINT64_MAX)
        return tail->end == merge->end ||
               fail(error, "missing shard: none holds " ROWS, tail->end, merge->end - 1);
    if (!tail->input_ended)
        return fail(error,
                    "missing shard: none holds the rows from %" PRIu64 " on; if they are "
                    "not wanted, give --rows %" PRIu64 ":%" PRIu64,
                    tail->end, head->first, tail->end);
    return tail->input_first == head->input_first ||
           fail(error,
                "the shards are of separate files, so a missing last one would not show; if "
                "these are all, give --rows %" PRIu64 ":%" PRIu64,
                head->first, tail->end);
}

static bool add_rows(struct merge *merge, struct shard *shard, uint64_t count,
                     struct error *error) {
    struct row_results *row = calloc(1, layout_row_size(&merge->layout));
    bool ok = row || fail_memory(error);
    for (; ok && count && !shard->failed; count--) {
        shard_row(shard, &merge->layout, row);
        ok = shard->failed || (sweep_output_add_row(&merge->output, row, error) &&
                               (!interrupt_signal || fail(error, "interrupted")));
    }
    free(row);
    return ok;
}

/* Every shard's layout is the first one's, so the others are only read past. */
static bool add_shard(struct merge *merge, const struct shard_entry *entry, struct error *error) {
    struct shard shard = {.file = open_shard(entry, error), .reading = true};
    struct sweep_layout other = {0};
    bool first = entry == merge->shards, ok = shard.file;
    if (!ok)
        return false;
    shard_layout(&shard, first ? &merge->layout : &other);
    layout_free(&other);
    if (first && !shard.failed)
        ok = sweep_output_open(&merge->output, &merge->layout, merge->flags, error);
    if (ok && !shard.failed && merge->layout.per_row)
        ok = add_rows(merge, &shard, entry->extent.end - entry->extent.first, error);
    else if (ok && !shard.failed)
        shard_totals(&shard, &merge->output.totals);
    fclose(shard.file);
    return ok &&
           (!shard.failed || fail(error, "%s: this shard is damaged; run it again", entry->path));
}

bool merge_shards(const struct arguments *arguments, struct error *error) {
    struct merge merge = {.flags = &arguments->flags, .end = UINT64_MAX};
    uint64_t bad_rows = 0;
    bool ok = read_flags(&merge, error) && read_extents(&merge, &arguments->files, error);
    for (size_t i = 1; ok && i < merge.count; i++)
        ok = check_neighbours(&merge.shards[i - 1], &merge.shards[i], error);
    const char *path = flags_get(merge.flags, "vocab");
    struct vocab *vocab = NULL;
    ok = ok && check_ends(&merge, error) && (!path || (vocab = vocab_load(path, error)));
    merge.output.printer.pieces = vocab ? vocab_pieces(vocab) : NULL;
    for (size_t i = 0; ok && i < merge.count; i++) {
        ok = add_shard(&merge, &merge.shards[i], error);
        bad_rows += merge.shards[i].extent.bad_rows;
    }
    ok = ok && sweep_output_close(&merge.output, true, error) &&
         (!bad_rows || fail(error, "the shards passed over %" PRIu64 " bad row%s", bad_rows,
                            bad_rows == 1 ? "" : "s"));
    sweep_output_free(&merge.output);
    layout_free(&merge.layout);
    free(merge.shards);
    if (vocab)
        vocab_free(vocab);
    return ok;
}
