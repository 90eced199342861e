#include "cli/sweep/texts/merge.h"

#include "analysis/sweep/coverage.h"
#include "base/checked.h"
#include "cli/session.h"
#include "cli/sweep/request.h"
#include "cli/sweep/texts/output.h"
#include "io/interrupt.h"

#include <errno.h>
#include <stdlib.h>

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
