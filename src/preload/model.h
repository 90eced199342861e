/* The models that the engine has loaded, and the text that it has given them. All need the lock. */
#ifndef PRELOAD_MODEL_H
#define PRELOAD_MODEL_H

#include "base/ids.h"
#include "preload/stages.h"

struct model {
    const void *handle, *vocab;
    char *path; /* absolute, or NULL */
    uint32_t vocab_size;
    struct ids stop;
};

/* The one whose logits this thread last asked about; NULL if we did not see it being loaded. */
const struct model *model_in_use(void);
void model_use(const void *handle);

/* Whether this chain only drafts tokens for speculative decoding. */
bool model_drafts(const struct members *members);

/* The tokens that this context was last given, from the start of its only sequence; or NULL. */
const struct ids *model_input(const void *context);

/* Gives the config the texts of all tokens, which DRY needs. */
bool model_give_texts(const struct model *model, sample_config *config);

#endif
