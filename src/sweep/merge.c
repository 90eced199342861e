/* --merge. */
#include "sweep/sweep.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#define ROWS "rows %" PRIu64 " to %" PRIu64

struct shard_entry {
    const char *path;
    struct shard_extent extent;
};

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

/* Also sorts the shards by their rows. `first` and `end` are --rows, or 0 and UINT64_MAX. */
static bool coverage_check(struct shard_entry *shards, size_t count, uint64_t first, uint64_t end,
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

static bool check_flags(const struct flags *flags, struct error *error) {
    static const char *const taken[] = {"merge",  "format", "columns", "plot",    "plot-x",
                                        "plot-y", "rows",   "quiet",   "threads", "timings"};
    for (size_t i = 0; i < flags->count; i++) {
        size_t known = 0;
        while (known < COUNT_OF(taken) && strcmp(taken[known], flags->at[i].name) != 0)
            known++;
        if (known == COUNT_OF(taken))
            return fail(error, "--%s cannot be used with --merge: give it when you run the shards",
                        flags->at[i].name);
    }
    return true;
}

static bool read_text_extents(const struct words *files, struct shard_entry *shards,
                              struct error *error) {
    for (size_t i = 0; i < files->count; i++) {
        FILE *file = fopen(shards[i].path = files->at[i], "r");
        bool whole = file ? text_shard_check(file, &shards[i].extent, error)
                          : fail(error, "%s", strerror(errno));
        if (file)
            fclose(file);
        if (!whole)
            return fail_in(error, "%s", files->at[i]);
        if (shards[i].extent.layout_hash != shards->extent.layout_hash)
            return fail(error,
                        "mismatched shard: %s and %s were run with different settings, seeds, "
                        "options, prompts or --exec commands",
                        files->at[0], files->at[i]);
    }
    return true;
}

/* Stops at a record that is damaged. */
static bool add_prompt(struct text_output *output, struct shard *shard, struct error *error) {
    const struct sweep_layout *layout = output->layout;
    struct swept_text text = {0};
    bool ok = !interrupt_signal || fail(error, "interrupted");
    for (size_t i = 0; ok && !shard->failed && i < layout->draws; i++) {
        struct text_strings strings = {0};
        text_shard_record(shard, layout, &text, &strings);
        struct swept_text *place =
            &output->texts[layout->chains[text.chain].first_draw + text.seed];
        struct swept_text old = *place;
        *place = text;
        text = old;
        ok = shard->failed || text_output_add(output, place, &strings, error);
        text_strings_free(&strings);
    }
    ids_free(&text.tokens);
    return ok && (shard->failed || text_output_end_prompt(output, error));
}

/* All shards have the same layout, so only the first one's is kept. */
static bool add_text_shard(struct text_output *output, const struct shard_entry *entry,
                           const struct flags *flags, struct error *error) {
    struct shard shard = {.file = fopen(entry->path, "r"), .reading = true};
    struct sweep_layout other = {0}, *layout = output->texts ? &other : output->layout;
    if (!shard.file)
        return fail(error, "%s: %s", entry->path, strerror(errno));
    text_shard_begin(&shard, layout, &output->head);
    for (size_t i = 0; i < layout->columns.count; i++)
        shard.failed |= !config_takes(layout->columns.at[i]);
    layout_free(&other);
    bool ok = shard.failed || output->texts ||
              (fits_in_memory(text_totals_bytes(layout, 1, 1), error) &&
               text_output_open(output, flags, error));
    for (output->extent.end = entry->extent.first;
         ok && !shard.failed && output->extent.end < entry->extent.end;)
        ok = add_prompt(output, &shard, error);
    fclose(shard.file);
    return ok &&
           (!shard.failed || fail(error, "%s: this shard is damaged; run it again", entry->path));
}

bool merge_text_shards(const struct arguments *arguments, struct error *error) {
    const struct flags *flags = &arguments->flags;
    const char *rows = flags_get(flags, "rows");
    size_t count = arguments->files.count;
    uint64_t first = 0, end = UINT64_MAX;
    struct sweep_layout layout = {0};
    struct text_output output = {.layout = &layout};
    struct shard_entry *shards = calloc(count, sizeof *shards);
    bool ok = (shards || fail_memory(error)) && check_flags(flags, error) &&
              (!rows || parse_rows(rows, &first, &end, error)) &&
              read_text_extents(&arguments->files, shards, error) &&
              coverage_check(shards, count, first, end, error);
    for (size_t i = 0; ok && i < count; i++)
        ok = add_text_shard(&output, &shards[i], flags, error);
    ok = ok && text_output_close(&output, true, error);
    text_output_free(&output);
    layout_free(&layout);
    free(shards);
    return ok;
}
