#include "analysis/texts/totals.h"

#include <math.h>
#include <stdlib.h>

/* A sum that is NaN, as 0/0 is, has no value and is left out. */
static void add(struct text_means *means, enum text_measure measure, double sum, double weight) {
    if (weight > 0 && !isnan(sum)) {
        means->sum[measure] += sum;
        means->weight[measure] += weight;
    }
}

/* N-grams leave out the stop id. */
static size_t ngram_tokens(const struct swept_text *text) {
    return text->tokens.count - (text->ending == ENDS_AT_STOP_ID);
}

static bool add_to_corpus(struct corpus *corpus, const struct swept_text *text,
                          struct error *error) {
    return corpus_add(corpus, text->tokens.at, ngram_tokens(text), error);
}

bool text_means_add(struct text_means *means, const struct swept_text *text, struct error *error) {
    struct corpus alone = {0};
    struct corpus_measures own;
    bool ok = add_to_corpus(&alone, text, error) && corpus_measure(&alone, &own, error);
    ids_free(&alone.tokens);
    if (!ok)
        return false;
    add(means, TEXTS_COUNT, 1, 1);
    add(means, TEXTS_LENGTH, (double)text->tokens.count, 1);
    add(means, TEXTS_STOPPED, text->ending <= ENDS_AT_STOP_STRING, 1);
    add(means, TEXTS_REPETITION, ends_in_repetition(text->tokens.at, own.tokens), 1);
    if (own.tokens >= 4)
        add(means, TEXTS_REP_4, 1 - (double)own.distinct[3] / (double)(own.tokens - 3), 1);
    add(means, TEXTS_PERPLEXITY, -text->log_prob, (double)text->tokens.count);
    return true;
}

double text_means_value(const struct text_means *means, enum text_measure measure) {
    double sum = means->sum[measure], weight = means->weight[measure];
    if (measure == TEXTS_COUNT)
        return sum;
    if (weight == 0)
        return NAN;
    return measure == TEXTS_PERPLEXITY ? exp(sum / weight) : sum / weight;
}

double text_totals_bytes(const struct sweep_layout *layout, double prompts, double tokens_a_text) {
    double texts = fmin(prompts * (double)layout->draws, (double)layout->shown * GROUP_TEXTS);
    return texts * tokens_a_text * sizeof(int32_t) +
           (double)((layout->draws + layout->shown) * sizeof(struct chain_texts));
}

bool text_totals_init(struct text_totals *totals, const struct sweep_layout *layout,
                      struct error *error) {
    *totals = (struct text_totals){.layout = layout,
                                   .seeds = calloc(layout->draws, sizeof *totals->seeds),
                                   .chains = calloc(layout->shown, sizeof *totals->chains)};
    return (totals->seeds && totals->chains) || fail_memory(error);
}

void text_totals_free(struct text_totals *totals) {
    for (size_t i = 0; totals->chains && i < totals->layout->shown; i++)
        ids_free(&totals->chains[i].group.tokens);
    free(totals->seeds);
    free(totals->chains);
    *totals = (struct text_totals){0};
}

static bool close_group(struct chain_texts *chain, struct error *error) {
    struct corpus_measures group;
    if (!corpus_measure(&chain->group, &group, error))
        return false;
    for (size_t n = 0; group.tokens && n < LONGEST_NGRAM; n++)
        add(&chain->means, TEXTS_DISTINCT_1 + n, (double)group.distinct[n] / (double)group.tokens,
            1);
    add(&chain->means, TEXTS_SELF_BLEU, group.self_bleu, 1);
    add(&chain->means, TEXTS_ZIPF, group.zipf, 1);
    chain->group.texts = chain->group.tokens.count = 0;
    return true;
}

static bool add_text(struct chain_texts *chain, struct text_means *of_seed,
                     const struct swept_text *text, struct error *error) {
    struct text_means own = {0};
    if (!text_means_add(&own, text, error))
        return false;
    for (enum text_measure measure = 0; measure < TEXT_MEASURE_COUNT; measure++) {
        add(of_seed, measure, own.sum[measure], own.weight[measure]);
        add(&chain->means, measure, own.sum[measure], own.weight[measure]);
    }
    return add_to_corpus(&chain->group, text, error) &&
           (chain->group.texts < GROUP_TEXTS || close_group(chain, error));
}

static bool compare_seeds(struct chain_texts *chain, const struct swept_text *texts, size_t count,
                          struct error *error) {
    struct corpus corpus = {0};
    struct corpus_measures measures;
    bool ok = true;
    for (size_t i = 0; ok && i < count && i < GROUP_TEXTS; i++)
        ok = add_to_corpus(&corpus, &texts[i], error);
    if ((ok = ok && corpus_measure(&corpus, &measures, error)))
        add(&chain->means, TEXTS_PROMPT_SELF_BLEU, measures.self_bleu, 1);
    ids_free(&corpus.tokens);
    return ok;
}

bool text_totals_add_prompt(struct text_totals *totals, const struct swept_text *texts,
                            struct error *error) {
    for (size_t i = 0; i < totals->layout->shown; i++) {
        size_t first = totals->layout->chains[i].first_draw;
        size_t count = totals->layout->chains[i].seed_count;
        for (size_t draw = first; draw < first + count; draw++)
            if (!add_text(&totals->chains[i], &totals->seeds[draw], &texts[draw], error))
                return false;
        if (count > 1 && !compare_seeds(&totals->chains[i], texts + first, count, error))
            return false;
    }
    totals->prompts++;
    return true;
}

bool text_totals_finish(struct text_totals *totals, struct error *error) {
    for (size_t i = 0; i < totals->layout->shown; i++)
        if (totals->chains[i].means.sum[TEXTS_COUNT] < GROUP_TEXTS &&
            !close_group(&totals->chains[i], error))
            return false;
    return true;
}
