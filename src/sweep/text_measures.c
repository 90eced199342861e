/* The measures of a sweep of texts. */
#include "sweep/sweep.h"

#include <math.h>
#include <stdlib.h>

/* The tokens from each position are sorted once, which brings equal n-grams together for every n.
 * So self-BLEU needs no comparison of each text with each other one. */

/* In place of a count of no matches: smoothing method 1 of Chen and Cherry (2014), as in NLTK. */
#define NO_MATCHES 0.1

enum { ZIPF_RANKS = 5000 };

enum { LONGEST_NGRAM = 4 };

struct gram {
    int32_t tokens[LONGEST_NGRAM]; /* NO_TOKEN past the end of its text */
    uint32_t text;
};

struct text_counts {
    size_t length;
    size_t matches[LONGEST_NGRAM];
    size_t current; /* how often it has the n-gram that is being counted */
};

static bool corpus_add(struct corpus *corpus, const int32_t *tokens, size_t count,
                       struct error *error) {
    if (!array_grow(&corpus->tokens, count + 1, error))
        return false;
    for (size_t i = 0; i <= count; i++)
        corpus->tokens.at[corpus->tokens.count++] = i < count ? tokens[i] : NO_TOKEN;
    corpus->texts++;
    return true;
}

static int by_tokens(const void *a, const void *b) {
    return memcmp(a, b, sizeof(int32_t[LONGEST_NGRAM]));
}

static int by_falling_count(const void *a, const void *b) {
    size_t left = *(const size_t *)a, right = *(const size_t *)b;
    return (left < right) - (left > right);
}

static void list_grams(const struct corpus *corpus, struct gram *grams, struct text_counts *texts) {
    uint32_t text = 0;
    for (size_t i = 0; i < corpus->tokens.count; i++) {
        const int32_t *next = &corpus->tokens.at[i];
        if (*next == NO_TOKEN) {
            text++;
            continue;
        }
        for (size_t n = 0; n < LONGEST_NGRAM; n++, next += *next != NO_TOKEN)
            grams->tokens[n] = *next;
        grams++->text = text;
        texts[text].length++;
    }
}

/* For the places of one n-gram. BLEU clips a text's count to the most that one other text has. */
static void add_matches(const struct gram *grams, size_t count, size_t n,
                        struct text_counts *texts) {
    const struct text_counts *leader = NULL;
    size_t most = 0, second = 0;
    for (size_t i = 0; i < count; i++) {
        struct text_counts *text = &texts[grams[i].text];
        if (++text->current > most) {
            second = text == leader ? second : most;
            most = text->current;
            leader = text;
        } else if (text->current > second) {
            second = text->current;
        }
    }
    for (size_t i = 0; i < count; i++) {
        struct text_counts *text = &texts[grams[i].text];
        text->matches[n] += text == leader && text->current ? second : text->current;
        text->current = 0;
    }
}

/* The closest length among the other texts, and of two the shorter. */
static double reference_length(const struct text_counts *texts, size_t count,
                               const struct text_counts *text) {
    double closest = INFINITY, length = (double)text->length - 0.25;
    for (const struct text_counts *other = texts; other < texts + count; other++)
        if (other != text && fabs((double)other->length - length) < fabs(closest - length))
            closest = (double)other->length;
    return closest;
}

static double self_bleu(const struct text_counts *texts, size_t count) {
    double sum = 0;
    for (const struct text_counts *text = texts; text < texts + count; text++) {
        if (!text->matches[0])
            continue;
        double length = (double)text->length;
        double log_bleu = fmin(0, 1 - reference_length(texts, count, text) / length);
        for (size_t n = 0; n < LONGEST_NGRAM; n++)
            log_bleu +=
                log(fmax((double)text->matches[n], NO_MATCHES) / fmax(length - (double)n, 1)) /
                LONGEST_NGRAM;
        sum += exp(log_bleu);
    }
    return count > 1 ? sum / (double)count : NAN;
}

/* Minus the least-squares slope of ln frequency on ln rank. */
static double zipf_coefficient(size_t *frequencies, size_t count) {
    qsort(frequencies, count, sizeof *frequencies, by_falling_count);
    count = count < ZIPF_RANKS ? count : ZIPF_RANKS;
    double mean = 0, covariance = 0, variance = 0;
    for (size_t rank = 1; rank <= count; rank++)
        mean += log((double)rank) / (double)count;
    for (size_t rank = 1; rank <= count; rank++) {
        double x = log((double)rank) - mean;
        covariance += x * log((double)*frequencies / (double)frequencies[rank - 1]);
        variance += x * x;
    }
    return count > 1 ? covariance / variance : NAN;
}

struct corpus_measures {
    size_t tokens;
    size_t distinct[LONGEST_NGRAM]; /* 1-grams first; no n-gram spans two texts */
    double self_bleu;               /* NaN for fewer than two texts */
    double zipf;                    /* NaN for fewer than two distinct tokens */
};

static bool corpus_measure(const struct corpus *corpus, struct corpus_measures *measures,
                           struct error *error) {
    size_t count = corpus->tokens.count - corpus->texts;
    struct gram *grams = calloc(count + 1, sizeof *grams);
    size_t *frequencies = calloc(count + 1, sizeof *frequencies);
    struct text_counts *texts = calloc(corpus->texts + 1, sizeof *texts);
    bool ok = (grams && frequencies && texts) || fail_memory(error);
    *measures = (struct corpus_measures){.tokens = count};
    if (ok) {
        list_grams(corpus, grams, texts);
        qsort(grams, count, sizeof *grams, by_tokens);
        for (size_t n = 0; n < LONGEST_NGRAM; n++) {
            for (size_t first = 0, end = 0; first < count; first = end) {
                while (end < count && memcmp(grams[first].tokens, grams[end].tokens,
                                             (n + 1) * sizeof(int32_t)) == 0)
                    end++;
                if (grams[first].tokens[n] == NO_TOKEN)
                    continue;
                if (n == 0)
                    frequencies[measures->distinct[0]] = end - first;
                measures->distinct[n]++;
                add_matches(grams + first, end - first, n, texts);
            }
        }
        measures->self_bleu = self_bleu(texts, corpus->texts);
        measures->zipf = zipf_coefficient(frequencies, measures->distinct[0]);
    }
    free(grams);
    free(frequencies);
    free(texts);
    return ok;
}

/* Whether a phrase of two tokens or more comes three times in a row at the end.
 * Compared from the end, the work is n log n at most: two long matches close together would be a
 * repetition, which ends the search. */
static bool ends_in_repetition(const int32_t *tokens, size_t count) {
    for (size_t phrase = 2; 3 * phrase <= count; phrase++)
        for (size_t back = 1; tokens[count - back] == tokens[count - back - phrase]; back++)
            if (back == 2 * phrase)
                return true;
    return false;
}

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

/* The texts that are compared with each other at a time, which bounds the memory. */
enum { GROUP_TEXTS = 500 };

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
