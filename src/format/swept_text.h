/* One text of a sweep: what a chain wrote after one prompt with one seed. */
#ifndef FORMAT_SWEPT_TEXT_H
#define FORMAT_SWEPT_TEXT_H

#include "base/ids.h"

/* Shards store these numbers. */
enum text_ending { ENDS_AT_STOP_ID, ENDS_AT_STOP_STRING, ENDS_AT_LIMIT, ENDS_WITH_RUNNER };

struct swept_text {
    size_t chain, seed; /* places in the layout, and among that chain's seeds */
    struct ids tokens;  /* with the stop id */
    double log_prob;    /* of those tokens, under the raw rows */
    enum text_ending ending;
};

#endif
