#include "analysis/sweep/coverage.h"

#include <inttypes.h>
#include <stdlib.h>

#define ROWS "rows %" PRIu64 " to %" PRIu64

static int by_rows(const void *a, const void *b) {
    const struct shard_entry *left = a, *right = b;
    if (left->extent.first != right->extent.first)
        return left->extent.first < right->extent.first ? -1 : 1;
    return strcmp(left->path, right->path);
}

static bool check_neighbours(const struct shard_entry *left, const struct shard_entry *right,
                             struct error *error) {
    const struct shard_extent *a = &left->extent, *b = &right->extent;
    if (a->first == b->first && a->first_hash != b->first_hash)
        return fail(
            error,
            "mismatched shard: %s and %s both start at row %" PRIu64 ", but of "
            "different dumps; to shard by file, give each shard all the files and choose one with "
            "--only",
            left->path, right->path, a->first);
    if (b->first < a->end)
        return fail(error, "repeated shard: %s and %s both hold " ROWS, left->path, right->path,
                    b->first, (a->end < b->end ? a->end : b->end) - 1);
    if (b->first > a->end)
        return fail(error, "missing shard: no shard holds " ROWS ", between %s and %s", a->end,
                    b->first - 1, left->path, right->path);
    if (a->input_ended ? b->first != b->input_first : a->next_hash != b->first_hash)
        return fail(error,
                    "mismatched shard: %s and %s are of different dumps, which differ in "
                    "row %" PRIu64,
                    left->path, right->path, b->first);
    if (b->context_hash && a->input_first != b->input_first)
        return fail(error,
                    "mismatched shard: these settings depend on earlier rows, and %s was run "
                    "without those rows; give each shard all the files and choose one with --only",
                    right->path);
    return a->context_hash == b->context_hash ||
           fail(error,
                "mismatched shard: %s and %s were run with different prompts or vocabularies",
                left->path, right->path);
}

static bool check_ends(const struct shard_extent *head, const struct shard_extent *tail,
                       uint64_t first, uint64_t end, struct error *error) {
    if (head->first < first || tail->end > end)
        return fail(error,
                    "--rows: the shards hold " ROWS
                    ", and --merge cannot use only a part of a shard",
                    head->first, tail->end - 1);
    if (head->first > first)
        return fail(error,
                    "missing shard: no shard holds " ROWS "; if they are not wanted, give --rows "
                    "%" PRIu64 ":",
                    first, head->first - 1, head->first);
    if (tail->input_ended == INPUT_STOPPED)
        return true;
    if (end != UINT64_MAX)
        return tail->end == end ||
               fail(error, "missing shard: no shard holds " ROWS, tail->end, end - 1);
    if (!tail->input_ended)
        return fail(error,
                    "missing shard: no shard holds the rows from %" PRIu64
                    " on; if they are not wanted, give --rows %" PRIu64 ":%" PRIu64,
                    tail->end, head->first, tail->end);
    return tail->input_first == head->input_first ||
           fail(error,
                "the shards come from separate files, so a missing last shard cannot be detected; "
                "if "
                "these are all, give --rows %" PRIu64 ":%" PRIu64,
                head->first, tail->end);
}

bool coverage_check(struct shard_entry *shards, size_t count, uint64_t first, uint64_t end,
                    struct error *error) {
    for (size_t i = 1; i < count; i++)
        if (shards[i].extent.layout_hash != shards->extent.layout_hash)
            return fail(error,
                        "mismatched shard: %s and %s were run with different settings, seeds, "
                        "columns or options, or on different kinds of dump",
                        shards->path, shards[i].path);
    qsort(shards, count, sizeof *shards, by_rows);
    size_t last = 0;
    for (; last + 1 < count && shards[last].extent.input_ended != INPUT_STOPPED; last++)
        if (!check_neighbours(&shards[last], &shards[last + 1], error))
            return false;
    return check_ends(&shards->extent, &shards[last].extent, first, end, error);
}
