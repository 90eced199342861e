/* The commands, and the parts of plain sampling. */
#ifndef COMMANDS_COMMANDS_H
#define COMMANDS_COMMANDS_H

#include "cli/runner.h"

extern const struct command command_sample, command_explain, command_check, command_diff,
    command_sweep, command_probe, command_pack, command_info, command_list, command_wrap;

/* The place of --completions among SHELLS, or -1. */
extern int completions_shell;

/* Printing a row's token. */

#define OUTPUT_FORMATS "ids|text|tsv|jsonl|logits"
enum output_format { OUTPUT_IDS, OUTPUT_TEXT, OUTPUT_TSV, OUTPUT_JSONL, OUTPUT_LOGITS };

struct sampled_row {
    uint64_t number;
    struct choice choice; /* NO_TOKEN for a bad row, and then `problem` says why */
    struct error problem;
    bool kept_is_unknown; /* a partial row does not tell what the chain keeps */
    double missing_mass;
    uint32_t top_count;
    struct leading_token {
        int32_t token;
        double p, raw_p;
    } top[];
};

/* For each sequence. Dies if it cannot give this format. It prints nothing yet. */
void output_open(const struct cursor *cursor, enum output_format format, bool with_top);
void output_heading(uint64_t first_row);

/* For --format logits, before output_row: a result of sampler_kept, or NULL for a bad row. */
void output_fill_logits(const struct ranking *kept);

/* Returns whether a stop string has ended the text. */
bool output_row(const struct sampled_row *row);

/* After each sequence, and after the last. */
void output_end_text(void);
void output_end(void);

#endif
