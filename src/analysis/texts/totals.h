/* The measures of a sweep's texts, added up a prompt at a time. sample-sweep-texts(7) defines them.
 */
#ifndef ANALYSIS_TEXTS_TOTALS_H
#define ANALYSIS_TEXTS_TOTALS_H

#include "analysis/texts/ngrams.h"
#include "format/sweep_layout.h"
#include "format/swept_text.h"

/* The texts that are compared with each other at a time, which bounds the memory. */
enum { GROUP_TEXTS = 500 };

enum text_measure {
    /* These can be measured on one text. */
    TEXTS_COUNT,
    TEXTS_LENGTH,
    TEXTS_STOPPED,
    TEXTS_REPETITION,
    TEXTS_REP_4,
    TEXTS_PERPLEXITY,
    /* These compare a chain's texts with each other. */
    TEXTS_DISTINCT_1,
    TEXTS_DISTINCT_2,
    TEXTS_DISTINCT_3,
    TEXTS_DISTINCT_4,
    TEXTS_SELF_BLEU,
    TEXTS_ZIPF,
    TEXTS_PROMPT_SELF_BLEU,
    TEXT_MEASURE_COUNT
};

/* Zeroed is empty. */
struct text_means {
    double sum[TEXT_MEASURE_COUNT], weight[TEXT_MEASURE_COUNT];
};

bool text_means_add(struct text_means *means, const struct swept_text *text, struct error *error);

/* NaN if there was nothing to measure. */
double text_means_value(const struct text_means *means, enum text_measure measure);

/* A zeroed one can be freed. */
struct text_totals {
    const struct sweep_layout *layout;
    uint64_t prompts;
    struct text_means *seeds; /* for each draw of the layout; only the measures of one text */
    struct chain_texts {
        struct text_means means;
        struct corpus group;
    } * chains;
};

/* The memory that the totals can come to take. */
double text_totals_bytes(const struct sweep_layout *layout, double prompts, double tokens_a_text);

bool text_totals_init(struct text_totals *totals, const struct sweep_layout *layout,
                      struct error *error);
void text_totals_free(struct text_totals *totals);

/* `texts` has one for each draw of the layout. */
bool text_totals_add_prompt(struct text_totals *totals, const struct swept_text *texts,
                            struct error *error);

/* After the last prompt. A chain that has not filled a group is measured on the texts it has. */
bool text_totals_finish(struct text_totals *totals, struct error *error);

#endif
