#include "cli/sweep/merge.h"

#include "analysis/sweep/coverage.h"
#include "base/checked.h"
#include "cli/recipe.h"
#include "cli/session.h"
#include "cli/sweep/output.h"
#include "cli/sweep/request.h"
#include "format/vocab.h"
#include "io/interrupt.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

struct merge {
    const struct flags *flags;
    struct shard_entry *shards; /* by their first row */
    size_t count;
    uint64_t first, end; /* --rows, or 0 and UINT64_MAX */
    struct sweep_layout layout;
    struct sweep_output output;
};

static bool read_flags(struct merge *merge, struct error *error) {
    static const char *const taken[] = {"merge", "format", "columns", "plot",    "plot-x", "plot-y",
                                        "rows",  "vocab",  "quiet",   "threads", "timings"};
    for (size_t i = 0; i < merge->flags->count; i++) {
        size_t known = 0;
        while (known < COUNT_OF(taken) && strcmp(taken[known], merge->flags->at[i].name) != 0)
            known++;
        if (known == COUNT_OF(taken))
            return fail(error, "--%s cannot be used with --merge: give it when you run the shards",
                        merge->flags->at[i].name);
    }
    const char *rows = flags_get(merge->flags, "rows");
    return !rows || parse_rows(rows, &merge->first, &merge->end, error);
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
    }
    return true;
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

/* All shards have the same layout, so only the first one's is kept. */
static bool add_shard(struct merge *merge, const struct shard_entry *entry, struct error *error) {
    struct shard shard = {.file = open_shard(entry, error), .reading = true};
    struct sweep_layout other = {0};
    bool first = entry == merge->shards, ok = shard.file;
    if (!ok)
        return false;
    shard_layout(&shard, first ? &merge->layout : &other);
    layout_free(&other);
    for (size_t i = 0; i < merge->layout.columns.count; i++)
        shard.failed |= !config_takes(merge->layout.columns.at[i]);
    if (first && !shard.failed)
        ok = fits_in_memory(totals_bytes(&merge->layout), error) &&
             sweep_output_open(&merge->output, &merge->layout, merge->flags, error);
    if (ok && !shard.failed && merge->layout.per_row)
        ok = add_rows(merge, &shard, entry->extent.end - entry->extent.first, error);
    else if (ok && !shard.failed)
        totals_transfer(&merge->output.totals, &shard);
    fclose(shard.file);
    return ok &&
           (!shard.failed || fail(error, "%s: this shard is damaged; run it again", entry->path));
}

bool merge_shards(const struct arguments *arguments, struct error *error) {
    struct merge merge = {.flags = &arguments->flags, .end = UINT64_MAX};
    uint64_t bad_rows = 0;
    const char *path = flags_get(merge.flags, "vocab");
    struct vocab *vocab = NULL;
    bool ok = read_flags(&merge, error) && read_extents(&merge, &arguments->files, error) &&
              coverage_check(merge.shards, merge.count, merge.first, merge.end, error) &&
              (!path || (vocab = vocab_load(path, error)));
    merge.output.pieces = vocab ? vocab_pieces(vocab) : NULL;
    for (size_t i = 0; ok && i < merge.count && !sweep_output_has_stopped(&merge.output); i++) {
        ok = add_shard(&merge, &merge.shards[i], error);
        bad_rows += merge.shards[i].extent.bad_rows;
        merge.output.extent.first = merge.shards[0].extent.first;
        merge.output.extent.end = merge.shards[i].extent.end;
    }
    ok = ok && sweep_output_close(&merge.output, true, error) &&
         (!bad_rows || fail(error, "the shards skipped %" PRIu64 " bad row%s", bad_rows,
                            bad_rows == 1 ? "" : "s"));
    sweep_output_free(&merge.output);
    layout_free(&merge.layout);
    free(merge.shards);
    if (vocab)
        vocab_free(vocab);
    return ok;
}
