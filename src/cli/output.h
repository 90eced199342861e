/* Printing a row's token in the four formats of plain sampling. */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include "cli/session.h"
#include "cli/text.h"

#define OUTPUT_FORMATS "ids|text|tsv|jsonl"
enum output_format { OUTPUT_IDS, OUTPUT_TEXT, OUTPUT_TSV, OUTPUT_JSONL };

struct leading_token {
    int32_t token;
    double p, raw_p;
};

struct sampled_row {
    uint64_t number;
    struct choice choice; /* NO_TOKEN for a bad row, and then `problem` says why */
    struct error problem;
    double missing_mass;
    uint32_t top_count;
    struct leading_token top[];
};

struct output {
    const struct session *session;
    enum output_format format;
    bool with_top;
    struct text_stream stream;
    int32_t previous;
    bool mid_line;
    bool warned_of_padding;
};

void output_begin(struct output *output, const struct session *session, enum output_format format,
                  bool with_top);
void output_row(struct output *output, const struct sampled_row *row);
void output_end(struct output *output);

#endif
