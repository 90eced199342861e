/* Writes one prompt's texts for many samplers, by a depth-first walk of the tree of their prefixes.
 * The samplers that have drawn the same tokens so far share one row. */
#ifndef ANALYSIS_TEXTS_TREE_H
#define ANALYSIS_TEXTS_TREE_H

#include "base/hash.h"
#include "format/input.h"
#include "format/swept_text.h"
#include "sampler/sampler.h"

struct text_tree {
    size_t count;
    struct sample_sampler **samplers; /* each at the start of the prompt's text */
    struct swept_text *texts;         /* the walk sets their tokens, log_prob and ending */
    struct sample_workspace *workspace;
    struct ranking *raw; /* scratch, for the row before any chain */
    size_t limit;        /* of a text's tokens; at least 1 */

    void *context;
    /* The row after these tokens. It is asked for once, and INPUT_END ends the texts there. */
    enum input_status (*row)(void *context, const struct ids *tokens, struct row_buffer *buffer,
                             struct error *error);
    /* Text `index` has a new token. Sets `stopped` if that completes a stop string. */
    bool (*extended)(void *context, size_t index, int32_t token, bool *stopped,
                     struct error *error);
    bool (*finished)(void *context, size_t index, struct error *error);
};

bool text_tree_walk(const struct text_tree *tree, struct error *error);

#endif
