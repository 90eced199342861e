/* Sends the texts of a sweep to lines of their own, to the totals and a plot, or to a shard. */
#ifndef CLI_SWEEP_TEXTS_OUTPUT_H
#define CLI_SWEEP_TEXTS_OUTPUT_H

#include "analysis/texts/totals.h"
#include "cli/sweep/plot_file.h"
#include "cli/sweep/print.h"
#include "format/text_shard.h"

/* A zeroed one can be freed. It must not be moved once open. */
struct text_output {
    /* The caller sets these three, except `layout_hash`. The layout's `per_row` is --per-text. */
    struct sweep_layout *layout;
    struct text_shard_head head;
    struct shard_extent extent; /* `end` is the current prompt */

    struct swept_text *texts; /* the current prompt's, one for each draw; the caller fills them */
    struct text_totals totals;
    struct sweep_table table;
    struct printer printer;
    struct plot_file plot;
    struct outfile shard_file;
    struct shard shard;
    bool has_begun; /* the heading, or the start of the shard, is written */
};

/* Refuses now what could not be done at the end. It prints nothing. */
bool text_output_open(struct text_output *output, const struct flags *flags, struct error *error);

/* For each of `texts`, once it is finished. Only --per-text needs the strings. */
bool text_output_add(struct text_output *output, struct swept_text *text,
                     struct text_strings *strings, struct error *error);
bool text_output_end_prompt(struct text_output *output, struct error *error);

/* If the run is not `whole`, prints the totals of the prompts that ended, and writes no file. */
bool text_output_close(struct text_output *output, bool whole, struct error *error);
void text_output_free(struct text_output *output);

#endif
