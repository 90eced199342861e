/* The measures of a sweep of texts, for one text and added up a prompt at a time.
 * sample-sweep-texts(7) defines them. A new column is an entry of `columns` with its function. */
#include "sweep/sweep.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The tokens from each position are sorted once, which brings equal n-grams together for every n.
 * So self-BLEU needs no comparison of each text with each other one. */

/* In place of a count of no matches: smoothing method 1 of Chen and Cherry (2014), as in NLTK. */
#define NO_MATCHES 0.1

enum { ZIPF_RANKS = 5000, LONGEST_NGRAM = 4 };

/* Zeroed is empty. */
struct corpus {
    struct ids tokens; /* NO_TOKEN follows each text */
    size_t texts;
};

struct gram {
    int32_t tokens[LONGEST_NGRAM]; /* NO_TOKEN past the end of its text */
    uint32_t text;
};

struct text_counts {
    size_t length;
    size_t matches[LONGEST_NGRAM];
    size_t current; /* how often it has the n-gram that is being counted */
};

/* N-grams leave out the stop id. */
static void corpus_add(struct corpus *corpus, const struct swept_text *text) {
    size_t count = text->tokens.count - (text->ending == ENDS_AT_STOP_ID);
    must(array_grow(&corpus->tokens, count + 1, &failure));
    for (size_t i = 0; i <= count; i++)
        corpus->tokens.at[corpus->tokens.count++] = i < count ? text->tokens.at[i] : NO_TOKEN;
    corpus->texts++;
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

/* The figures of one text, or of several together. */
struct text_figures {
    const struct swept_text *text; /* if it is one */
    size_t tokens;
    size_t distinct[LONGEST_NGRAM]; /* 1-grams first; no n-gram spans two texts */
    double self_bleu;               /* NaN for fewer than two texts */
    double zipf;                    /* NaN for fewer than two distinct tokens */
};

/* Leaves the corpus empty. */
static struct text_figures take_figures(struct corpus *corpus) {
    size_t count = corpus->tokens.count - corpus->texts;
    struct gram *grams = xcalloc(count, sizeof *grams);
    size_t *frequencies = xcalloc(count, sizeof *frequencies);
    struct text_counts *texts = xcalloc(corpus->texts, sizeof *texts);
    struct text_figures figures = {.tokens = count};
    list_grams(corpus, grams, texts);
    qsort(grams, count, sizeof *grams, by_tokens);
    for (size_t n = 0; n < LONGEST_NGRAM; n++) {
        for (size_t first = 0, end = 0; first < count; first = end) {
            while (end < count &&
                   memcmp(grams[first].tokens, grams[end].tokens, (n + 1) * sizeof(int32_t)) == 0)
                end++;
            if (grams[first].tokens[n] == NO_TOKEN)
                continue;
            if (n == 0)
                frequencies[figures.distinct[0]] = end - first;
            figures.distinct[n]++;
            add_matches(grams + first, end - first, n, texts);
        }
    }
    figures.self_bleu = self_bleu(texts, corpus->texts);
    figures.zipf = zipf_coefficient(frequencies, figures.distinct[0]);
    free(grams);
    free(frequencies);
    free(texts);
    corpus->texts = corpus->tokens.count = 0;
    return figures;
}

/* The columns. Each function gives a term of a mean, or NaN, as 0/0 is, for none. */

static double one(const struct text_figures *of) {
    (void)of;
    return 1;
}

static double length_of(const struct text_figures *of) {
    return (double)of->text->tokens.count;
}

static double stopped(const struct text_figures *of) {
    return of->text->ending <= ENDS_AT_STOP_STRING;
}

/* Whether a phrase of two tokens or more comes three times in a row at the end.
 * Compared from the end, the work is n log n at most: two long matches close together would be a
 * repetition, which ends the search. */
static double repetition(const struct text_figures *of) {
    const int32_t *tokens = of->text->tokens.at;
    for (size_t phrase = 2, count = of->tokens; 3 * phrase <= count; phrase++)
        for (size_t back = 1; tokens[count - back] == tokens[count - back - phrase]; back++)
            if (back == 2 * phrase)
                return 1;
    return 0;
}

static double rep_4(const struct text_figures *of) {
    return of->tokens >= 4 ? 1 - (double)of->distinct[3] / (double)(of->tokens - 3) : NAN;
}

static double surprise(const struct text_figures *of) {
    return -of->text->log_prob;
}

static double has_symptom(const struct text_figures *of, enum symptom_kind kind) {
    return of->text->symptoms & SYMPTOMS_KNOWN ? (double)(of->text->symptoms >> kind & 1) : NAN;
}

static double loop(const struct text_figures *of) {
    return has_symptom(of, SYMPTOM_LOOP);
}

static double stop_suppressed(const struct text_figures *of) {
    return has_symptom(of, SYMPTOM_STOP_SUPPRESSED);
}

static double overridden(const struct text_figures *of) {
    return has_symptom(of, SYMPTOM_OVERRIDDEN);
}

static double unlikely(const struct text_figures *of) {
    return has_symptom(of, SYMPTOM_UNLIKELY);
}

static double distinct_1(const struct text_figures *of) {
    return (double)of->distinct[0] / (double)of->tokens;
}

static double distinct_2(const struct text_figures *of) {
    return (double)of->distinct[1] / (double)of->tokens;
}

static double distinct_3(const struct text_figures *of) {
    return (double)of->distinct[2] / (double)of->tokens;
}

static double distinct_4(const struct text_figures *of) {
    return (double)of->distinct[3] / (double)of->tokens;
}

static double bleu(const struct text_figures *of) {
    return of->self_bleu;
}

static double zipf(const struct text_figures *of) {
    return of->zipf;
}

/* What a term is measured on: a text, a group of a chain's texts, or a chain's texts of a prompt.
 */
enum text_scope { OF_TEXT, OF_GROUP, OF_PROMPT };

/* clang-format off */
#define SYMPTOM_COLUMN(name, label)                                                                \
    {name, OF_TEXT, MEAN, {#name, #name, label, 3, IS_SHARE | IS_SYMPTOM | WHOLE_IN_LINE, 0}}
/* clang-format on */

static const struct text_column {
    double (*term)(const struct text_figures *of);
    enum text_scope scope;
    enum { MEAN, SUM, EXP_OF_MEAN_A_TOKEN } total;
    struct measure measure;
} columns[] = {
    {one, OF_TEXT, SUM, {"texts", NULL, "Texts", 0, IS_WHOLE, 0}},
    {length_of,
     OF_TEXT,
     MEAN,
     {"length", "length", "Length (tokens)", 1, IS_PLOTTED | WHOLE_IN_LINE, 0}},
    {stopped,
     OF_TEXT,
     MEAN,
     {"stopped", "stopped", "Texts that stop", 3, IS_SHARE | WHOLE_IN_LINE | OPTIONAL_IN_LINE, 0}},
    {repetition,
     OF_TEXT,
     MEAN,
     {"repetition", "repetition", "Texts that end in a loop", 3,
      IS_SHARE | IS_PLOTTED | WHOLE_IN_LINE, 0}},
    {rep_4,
     OF_TEXT,
     MEAN,
     {"rep_4", "rep_4", "Repeated 4-grams in a text", 3, IS_SHARE | IS_PLOTTED, 0}},
    {surprise,
     OF_TEXT,
     EXP_OF_MEAN_A_TOKEN,
     {"perplexity", "perplexity", "Perplexity", 2, IS_WIDE | IS_PLOTTED | IS_STRENGTH, 0}},
    SYMPTOM_COLUMN(loop, "Texts with a loop"),
    SYMPTOM_COLUMN(stop_suppressed, "Texts with a suppressed stop"),
    SYMPTOM_COLUMN(overridden, "Texts with an overridden token"),
    SYMPTOM_COLUMN(unlikely, "Texts with an unlikely token"),
    {distinct_1, OF_GROUP, MEAN, {"distinct_1", NULL, "Distinct-1", 3, 0, 0}},
    {distinct_2, OF_GROUP, MEAN, {"distinct_2", NULL, "Distinct-2", 3, IS_PLOTTED, 0}},
    {distinct_3, OF_GROUP, MEAN, {"distinct_3", NULL, "Distinct-3", 3, IS_OPTIONAL, 0}},
    {distinct_4, OF_GROUP, MEAN, {"distinct_4", NULL, "Distinct-4", 3, IS_OPTIONAL, 0}},
    {bleu, OF_GROUP, MEAN, {"self_bleu", NULL, "Self-BLEU-4", 3, IS_PLOTTED, 0}},
    {zipf, OF_GROUP, MEAN, {"zipf", NULL, "Zipf coefficient", 2, 0, 0}},
    {bleu,
     OF_PROMPT,
     MEAN,
     {"prompt_self_bleu", NULL, "Self-BLEU-4 within a prompt", 3, IS_OPTIONAL, 0}},
};

_Static_assert(COUNT_OF(columns) + 2 * (size_t)MOST_SCORES <= MOST_MEASURES, "raise MOST_MEASURES");

/* After these columns, each score has two: its mean and its standard error. */
const struct measure *text_measure_at(size_t index) {
    static struct measure scores[2 * MOST_SCORES];
    if (index < COUNT_OF(columns))
        return &columns[index].measure;
    if ((index -= COUNT_OF(columns)) >= 2 * layout.scores.count)
        return NULL;
    const char *name = layout.scores.at[index / 2];
    if (!scores[index].name) {
        name = index % 2 ? xprintf("%s_se", name) : name;
        scores[index] =
            (struct measure){name, index % 2 ? NULL : name, name, 3, index % 2 ? 0 : IS_SCORE, 0};
    }
    return &scores[index];
}

/* The totals. */

/* The texts that are compared with each other at a time, which bounds the memory. */
enum { GROUP_TEXTS = 500 };

struct text_means {
    double sum[COUNT_OF(columns)], weight[COUNT_OF(columns)];
    struct score_sums {
        double count, sum, squares; /* the last is of the distances from the mean */
    } scores[MOST_SCORES];
};

/* Welford's update. */
static void add_score(struct score_sums *sums, double score) {
    double distance = sums->count ? score - sums->sum / sums->count : 0;
    sums->squares += distance * distance * sums->count / (sums->count + 1);
    sums->sum += score;
    sums->count++;
}

static struct {
    struct text_means *seeds; /* for each draw; only the measures OF_TEXT */
    struct chain_texts {
        struct text_means means;
        struct corpus group;
    } * chains;
    struct corpus scratch;
} totals;

static void add_terms(struct text_means *means, enum text_scope scope,
                      const struct text_figures *of) {
    for (size_t i = 0; i < COUNT_OF(columns); i++) {
        double term = columns[i].scope == scope ? columns[i].term(of) : NAN;
        if (isnan(term))
            continue;
        means->sum[i] += term;
        means->weight[i] += columns[i].total == EXP_OF_MEAN_A_TOKEN ? length_of(of) : 1;
    }
}

static void fill_values(const struct text_means *means, double *values) {
    for (size_t i = 0; i < COUNT_OF(columns); i++) {
        double mean = means->weight[i] ? means->sum[i] / means->weight[i] : NAN;
        values[i] = columns[i].total == SUM    ? means->sum[i]
                    : columns[i].total == MEAN ? mean
                                               : exp(mean);
    }
    values += COUNT_OF(columns);
    for (const struct score_sums *sums = means->scores; sums < means->scores + layout.scores.count;
         sums++) {
        *values++ = sums->sum / sums->count;
        *values++ = sqrt(sums->squares / (sums->count - 1) / sums->count);
    }
}

static struct text_figures figures_of(const struct swept_text *text) {
    corpus_add(&totals.scratch, text);
    struct text_figures figures = take_figures(&totals.scratch);
    figures.text = text;
    return figures;
}

void text_measure(const struct swept_text *text, double *values) {
    struct text_means means = {0};
    struct text_figures figures = figures_of(text);
    add_terms(&means, OF_TEXT, &figures);
    for (size_t i = 0; i < layout.scores.count; i++)
        add_score(&means.scores[i], text->scores[i]);
    fill_values(&means, values);
}

double text_totals_bytes(double chains, double draws, double prompts, double tokens_a_text) {
    double texts = fmin(prompts * draws, chains * GROUP_TEXTS);
    return texts * tokens_a_text * sizeof(int32_t) + (draws + chains) * sizeof(struct chain_texts);
}

void text_totals_start(void) {
    totals.seeds = xcalloc(layout.draws, sizeof *totals.seeds);
    totals.chains = xcalloc(layout.shown, sizeof *totals.chains);
}

static void add_corpus(struct chain_texts *chain, enum text_scope scope, struct corpus *corpus) {
    struct text_figures figures = take_figures(corpus);
    add_terms(&chain->means, scope, &figures);
}

/* The seeds of a prompt are not independent, so a chain gets one term for each prompt. */
static void add_scores(struct chain_texts *chain, const struct swept_text *texts, size_t first,
                       size_t count) {
    for (size_t i = 0; i < layout.scores.count; i++) {
        double sum = 0;
        for (size_t draw = first; draw < first + count; draw++) {
            add_score(&totals.seeds[draw].scores[i], texts[draw].scores[i]);
            sum += texts[draw].scores[i];
        }
        add_score(&chain->means.scores[i], sum / (double)count);
    }
}

void text_totals_add(const struct swept_text *texts) {
    for (size_t i = 0; i < layout.shown; i++) {
        struct chain_texts *chain = &totals.chains[i];
        size_t first = layout.chains[i].first_draw, count = layout.chains[i].seed_count;
        add_scores(chain, texts, first, count);
        for (size_t draw = first; draw < first + count; draw++) {
            struct text_figures figures = figures_of(&texts[draw]);
            add_terms(&totals.seeds[draw], OF_TEXT, &figures);
            add_terms(&chain->means, OF_TEXT, &figures);
            corpus_add(&chain->group, &texts[draw]);
            if (chain->group.texts == GROUP_TEXTS)
                add_corpus(chain, OF_GROUP, &chain->group);
        }
        for (size_t seed = 0; count > 1 && seed < count && seed < GROUP_TEXTS; seed++)
            corpus_add(&totals.scratch, &texts[first + seed]);
        if (count > 1)
            add_corpus(chain, OF_PROMPT, &totals.scratch);
    }
}

/* With one prompt, only the seeds vary, so they are the terms of a score. */
static void pool_seeds(struct text_means *means, const struct sweep_chain *chain) {
    memset(means->scores, 0, sizeof means->scores);
    for (size_t seed = 0; seed < chain->seed_count; seed++)
        for (size_t i = 0; i < layout.scores.count; i++)
            add_score(&means->scores[i], totals.seeds[chain->first_draw + seed].scores[i].sum);
}

/* A chain that has not filled a group is measured on the texts that it has. */
void text_totals_end(void) {
    uint64_t prompts = sweep.extent.end - sweep.extent.first;
    for (size_t i = 0; totals.chains && i < layout.shown; i++) {
        if (prompts * layout.chains[i].seed_count < GROUP_TEXTS)
            add_corpus(&totals.chains[i], OF_GROUP, &totals.chains[i].group);
        if (prompts == 1)
            pool_seeds(&totals.chains[i].means, &layout.chains[i]);
    }
}

void text_totals_fill(size_t chain, size_t seed, double *values) {
    fill_values(seed == ALL_SEEDS ? &totals.chains[chain].means
                                  : &totals.seeds[layout.chains[chain].first_draw + seed],
                values);
}
