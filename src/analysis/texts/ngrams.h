/* Measures of a set of texts that count their n-grams of token ids. */
#ifndef ANALYSIS_TEXTS_NGRAMS_H
#define ANALYSIS_TEXTS_NGRAMS_H

#include "base/ids.h"

enum { LONGEST_NGRAM = 4 };

/* Zeroed is empty. */
struct corpus {
    struct ids tokens; /* NO_TOKEN follows each text */
    size_t texts;
};

bool corpus_add(struct corpus *corpus, const int32_t *tokens, size_t count, struct error *error);

struct corpus_measures {
    size_t tokens;
    size_t distinct[LONGEST_NGRAM]; /* 1-grams first; no n-gram spans two texts */
    double self_bleu;               /* NaN for fewer than two texts */
    double zipf;                    /* NaN for fewer than two distinct tokens */
};

bool corpus_measure(const struct corpus *corpus, struct corpus_measures *measures,
                    struct error *error);

/* Whether a phrase of two tokens or more comes three times in a row at the end. */
bool ends_in_repetition(const int32_t *tokens, size_t count);

#endif
