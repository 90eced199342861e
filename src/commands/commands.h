#ifndef COMMANDS_COMMANDS_H
#define COMMANDS_COMMANDS_H

#include "cli/print.h"
#include "cli/runner.h"
#include "preload/shared.h"

/* Printing a row's token in the formats of plain sampling; output_logits.h has the binary one. */

enum output_format { OUTPUT_IDS, OUTPUT_TEXT, OUTPUT_TSV, OUTPUT_JSONL, OUTPUT_LOGITS };

struct leading_token {
    int32_t token;
    double p, raw_p;
};

struct sampled_row {
    uint64_t number;
    struct choice choice; /* NO_TOKEN for a bad row, and then `problem` says why */
    struct error problem;
    bool kept_is_unknown; /* a partial row does not tell what the chain keeps */
    double missing_mass;
    uint32_t top_count;
    struct leading_token top[];
};

struct output {
    const struct session *session;
    enum output_format format;
    bool with_top;
    struct text_stream stream;
    struct text_rules rules;
    struct generated text; /* the end of it, which a stop string may yet take back */
    bool mid_line;
    bool warned_of_padding;
};

/* output_end must follow, even if this fails. */
bool output_begin(struct output *output, const struct session *session, enum output_format format,
                  bool with_top, struct error *error);
bool output_row(struct output *output, const struct sampled_row *row, struct error *error);
void output_end(struct output *output);

/* --format logits: each row as the chain leaves it, in a native stream on stdout. */

struct logits_output {
    float *logits; /* the row to be written; the caller frees it */
    uint32_t size;
};

/* Writes the header line. */
bool logits_output_start(struct logits_output *output, const struct session *session,
                         uint64_t first_row, struct error *error);

/* Fills the row from a result of sampler_kept. NULL, for a bad row, gives a row of NaN. */
void logits_output_fill(struct logits_output *output, const struct ranking *kept);

/* A process that waits for the wrapped engine to end, however it ends. It cuts off a row that a
 * kill left unfinished, prints the last lines if the engine did not, and removes the tally's file.
 */

#endif
