/* `sample sweep`: its options, and the choice between its jobs. */
#include "base/checked.h"
#include "cli/generated.h"
#include "cli/sweep/merge.h"
#include "cli/sweep/print.h"
#include "cli/sweep/sweep.h"
#include "cli/sweep/texts/merge.h"
#include "cli/sweep/texts/sweep.h"
#include "format/prompts.h"
#include "format/text_shard.h"

static bool merge(const struct arguments *arguments, struct error *error) {
    for (size_t i = 0; i < arguments->files.count; i++)
        if (is_text_shard(arguments->files.at[i]))
            return merge_text_shards(arguments, error);
    return merge_shards(arguments, error);
}

static enum status run_sweep(const struct arguments *arguments, struct error *error) {
    static const char *const of_texts[] = {"prompts",  "prompts-format", "n-predict",
                                           "per-text", "stop",           "hide-special"};
    if (flags_get(&arguments->flags, "merge"))
        return merge(arguments, error) ? STATUS_OK : STATUS_ERROR;
    if (flags_get(&arguments->flags, "exec"))
        return sweep_texts(arguments, error) ? STATUS_OK : STATUS_ERROR;
    for (size_t i = 0; i < COUNT_OF(of_texts); i++) {
        if (flags_get(&arguments->flags, of_texts[i])) {
            error_set(error, "--%s is for a sweep of whole texts, which needs --exec", of_texts[i]);
            return STATUS_ERROR;
        }
    }
    return sweep_dumps(arguments, error);
}

static const struct option_info options[] = {
    {"settings", 0, "FILE", "read the settings to try from a file, one line of flags for each"},
    {"format", 0, SWEEP_FORMATS, "the output format (default: tsv, or a table in a terminal)"},
    {"per-row", 0, NULL, "print a line for each setting and row, with its token"},
    {"cost", 0, "FLAG",
     "show the mass that a flag, such as eps, removes and the tokens it changes"},
    {"columns", 0, "NAMES", "the measures to print, such as entropy,cpu_us; +NAME adds one"},
    {"plot-x", 0, "NAME", "the flag or measure on the plot's x axis"},
    {"plot-y", 0, "NAMES", "the measures to plot"},
    {"plot", 0, "FILE", "draw the totals as curves or heat maps, in SVG"},
    {"partial", 0, "FILE", "write a shard file for --merge, and print no results"},
    {"only", 0, "FILE", "sweep only the rows of this file, which is one of the inputs"},
    {"merge", 0, NULL, "merge the shard files that are given as arguments"},
    {"exec", 0, "COMMAND", "generate whole texts with this runner; see sample-sweep-texts(7)"},
    {"prompts", 0, "FILE", "the runner's prompts, one on each line; --rows selects some"},
    {"prompts-format", 0, PROMPTS_FORMATS, "how to read --prompts, if the file does not show it"},
    {"n-predict", 'n', "N", "end each text after N tokens"},
    {"per-text", 0, NULL, "print a line for each setting, seed and prompt, with its text"},
    TEXT_RULE_OPTIONS,
    {0},
};

const struct command command_sweep = {
    .name = "sweep",
    .usage = "[OPTION]... [FILE]...",
    .summary = "try many settings, given as lists (0.8,0.9) or ranges (0.2:1.4:0.1)",
    .sets = OPTIONS_INPUT | OPTIONS_CHAIN | OPTIONS_VOCAB | OPTIONS_THREADS | OPTIONS_TIMINGS |
            OPTIONS_KEEP_GOING,
    .options = options,
    .run = run_sweep,
};
