/* Printing a row's token in the formats of plain sampling; output_logits.h has the binary one. */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include "cli/generated.h"
#include "cli/text.h"

#define OUTPUT_FORMATS "ids|text|tsv|jsonl|logits"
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

#endif
