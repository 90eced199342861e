/* The parts of the report that come on request: --stats and --worst. */
#include "diff/diff.h"

#include <inttypes.h>
#include <stdlib.h>

static const double percentiles[] = {10, 25, 50, 75, 90, 99, 99.9};

static struct {
    struct {
        double *at;
        size_t count, capacity;
    } kls;
    uint64_t scored; /* rows in which both sides know the probability of a recorded token */
    struct sum losses[2];
    uint64_t zeros[2]; /* those in which it is 0 */
} stats;

void stats_add(const struct difference *difference) {
    const double *log_p = difference->log_p;
    if (!isnan(log_p[0]) && !isnan(log_p[1])) {
        stats.scored++;
        for (size_t side = 0; side < 2; side++) {
            stats.zeros[side] += isinf(log_p[side]) != 0;
            sum_add(&stats.losses[side], isinf(log_p[side]) ? 0 : -log_p[side]);
        }
    }
    if (!isnan(difference->distance.kl))
        *array_add(&stats.kls) = difference->distance.kl;
}

static int rising(const void *a, const void *b) {
    double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

void find_percentiles(double *values, size_t count, const double *wanted, size_t wanted_count,
                      double *found) {
    if (count)
        qsort(values, count, sizeof *values, rising);
    for (size_t i = 0; i < wanted_count; i++) {
        double place = (double)(count - 1) * wanted[i] / 100;
        double low = count ? values[(size_t)place] : NAN;
        double high = count ? values[(size_t)ceil(place)] : NAN;
        found[i] = low == high ? low : low + (place - floor(place)) * (high - low);
    }
}

/* NaN if no row was scored. */
static double perplexity(size_t side) {
    return stats.zeros[side] ? INFINITY : exp(sum_value(stats.losses[side]) / (double)stats.scored);
}

static void print_perplexity(uint64_t rows) {
    double a = perplexity(0), b = perplexity(1);
    if (stats.scored == 0) {
        puts("Perplexity is not known: no row has a recorded token that both sides score.");
        return;
    }
    printf("Perplexity on %s", counted(stats.scored, "recorded token").text);
    if (stats.scored < rows)
        printf(" of %" PRIu64 " rows", rows);
    printf(": A %.5g, B %.5g", a, b);
    if (isfinite(a) && isfinite(b))
        printf(" (%+.2f%%)", 100 * (b / a - 1));
    puts(".");
    for (size_t side = 0; side < 2; side++)
        if (stats.zeros[side])
            printf("%c gives %" PRIu64 " of them no probability.\n", "AB"[side], stats.zeros[side]);
}

void stats_print(uint64_t rows) {
    double values[COUNT_OF(percentiles)];
    find_percentiles(stats.kls.at, stats.kls.count, percentiles, COUNT_OF(percentiles), values);
    struct phrase headings = {"percentile"};
    for (size_t i = 0; i < COUNT_OF(percentiles); i++)
        headings = phrase_of("%s|%g", headings.text, percentiles[i]);
    struct aligned_table table;
    aligned_begin(&table, &diff.page, "lrrrrrrr", headings.text);
    aligned_add(&table, "KL");
    for (size_t i = 0; i < COUNT_OF(percentiles); i++)
        aligned_add(&table, "%s", KNOWN_PHRASE("%.3g", values[i]).text);
    aligned_end(&table);
    page_paragraph(&diff.page);
    print_perplexity(rows);
}

void stats_print_json(struct json_writer *json) {
    double values[COUNT_OF(percentiles)];
    find_percentiles(stats.kls.at, stats.kls.count, percentiles, COUNT_OF(percentiles), values);
    json_object(json, "kl_percentiles");
    for (size_t i = 0; i < COUNT_OF(percentiles); i++)
        json_measure(json, phrase_of("%g", percentiles[i]).text, values[i]);
    json_end(json);
    json_pair(json, "perplexity", (double[]){perplexity(0), perplexity(1)});
    json_uint(json, "scored_rows", stats.scored);
}

/* The last tokens before a row. */
struct row_context {
    int32_t tokens[CONTEXT_TOKENS];
    size_t count;
    bool has_earlier;
};

struct likely_token {
    int32_t token;
    double p[2]; /* NaN if a partial row does not tell */
};

struct worst_row {
    struct difference difference;
    struct row_context context;
    size_t count;
    struct likely_token leading[]; /* of either side, and the recorded ones; by falling p */
};

static struct {
    struct worst_row *at[MAX_WORST]; /* worst first, and of equal ones the earliest */
    size_t count;
    struct row_context context; /* of the next row */
} worst;

void worst_start_text(void) {
    worst.context = (struct row_context){0};
}

void worst_follow(int32_t token) {
    struct row_context *context = &worst.context;
    if (token == NO_TOKEN) {
        *context = (struct row_context){.has_earlier = true};
        return;
    }
    if (context->count == CONTEXT_TOKENS) {
        memmove(context->tokens, context->tokens + 1, --context->count * sizeof token);
        context->has_earlier = true;
    }
    context->tokens[context->count++] = token;
}

static void add_token(struct worst_row *row, int32_t token) {
    for (size_t i = 0; i < row->count; i++)
        if (row->leading[i].token == token)
            return;
    if (token != NO_TOKEN)
        row->leading[row->count++].token = token;
}

static int by_falling_p(const void *a, const void *b) {
    const struct likely_token *first = a, *second = b;
    for (size_t side = 0; side < 2; side++) {
        double x = fmax(first->p[side], 0), y = fmax(second->p[side], 0);
        if (x != y)
            return x > y ? -1 : 1;
    }
    return first->token - second->token;
}

static void find_leading(struct worst_row *row, uint32_t leading) {
    struct ranking *rankings[2];
    for (size_t side = 0; side < 2; side++) {
        struct candidate head[MAX_LEADING];
        rankings[side] = compared_ranking(side);
        uint32_t count =
            rankings[side] && leading ? ranking_head(rankings[side], leading, head) : 0;
        for (uint32_t i = 0; i < count; i++)
            add_token(row, head[i].token);
        add_token(row, diff.sides[side].row->recorded);
    }
    for (struct likely_token *at = row->leading; at < row->leading + row->count; at++)
        for (size_t side = 0; side < 2; side++)
            at->p[side] = exp(compared_log_p(side, rankings[side], at->token));
    qsort(row->leading, row->count, sizeof *row->leading, by_falling_p);
}

static double value_at(size_t place) {
    return metric_value(&worst.at[place]->difference, (enum metric)diff.by);
}

bool worst_add(const struct difference *difference) {
    double value = metric_value(difference, (enum metric)diff.by);
    bool is_full = worst.count == (size_t)diff.worst;
    if (!diff.worst || !(value > (is_full ? value_at(worst.count - 1) : 0)))
        return false;
    if (is_full)
        free(worst.at[--worst.count]);
    struct worst_row *row =
        xcalloc(1, sizeof *row + 2 * ((size_t)diff.leading + 1) * sizeof *row->leading);
    row->difference = *difference;
    row->context = worst.context;
    find_leading(row, (uint32_t)diff.leading);
    size_t place = worst.count++;
    for (; place > 0 && value_at(place - 1) < value; place--)
        worst.at[place] = worst.at[place - 1];
    worst.at[place] = row;
    return true;
}

/* The bytes of all the tokens are joined first, since a character may be split between two. */
static struct piece join_texts(const struct pieces *texts, const struct row_context *context,
                               char *room, size_t size) {
    char *start = room + size;
    for (size_t i = context->count; i--;) {
        struct piece text = token_text(texts, context->tokens[i]);
        size_t length = text.length < (size_t)(start - room) ? text.length : (size_t)(start - room);
        start -= length;
        memcpy(start, text.bytes + text.length - length, length);
    }
    return (struct piece){start, (size_t)(room + size - start)};
}

enum { CONTEXT_BYTES = 1024 };

static void print_context(const struct row_context *context) {
    char room[CONTEXT_BYTES];
    if (context->count == 0)
        return;
    printf("after%s", context->has_earlier ? " ..." : "");
    for (size_t i = 0; !diff.page.texts && i < context->count; i++)
        printf(" %d", context->tokens[i]);
    if (diff.page.texts) {
        fputs(" \"", stdout);
        text_visible(stdout, join_texts(diff.page.texts, context, room, sizeof room));
        putchar('"');
    }
    putchar('\n');
}

static const char *recorded_mark(const int32_t *recorded, int32_t token) {
    if (recorded[0] == recorded[1])
        return token == recorded[0] ? "<- recorded" : "";
    return token == recorded[0]   ? "<- recorded in A"
           : token == recorded[1] ? "<- recorded in B"
                                  : "";
}

static void print_worst_row(const struct worst_row *row) {
    const struct difference *difference = &row->difference;
    const struct distance *distance = &difference->distance;
    page_paragraph(&diff.page);
    page_say(&diff.page, TONE_STRONG, "Row %" PRIu64 ":", difference->row);
    printf(" KL %s%s, total variation %s, logit %s, overlap %s\n",
           KNOWN_PHRASE("%.3g", distance->kl).text,
           distance->listed_only ? " over the listed tokens" : "",
           KNOWN_PHRASE("%.3g", distance->tv).text, logit_phrase(distance).text,
           percent(difference_overlap(difference)).text);
    print_context(&row->context);
    struct page same_paragraph = diff.page;
    same_paragraph.started = false;
    struct aligned_table table;
    aligned_begin(&table, &same_paragraph, "lrsrsl", "token|A||B||");
    for (const struct likely_token *at = row->leading; at < row->leading + row->count; at++) {
        aligned_token(&table, at->token);
        for (size_t side = 0; side < 2; side++) {
            aligned_add(&table, "%s", percent(at->p[side]).text);
            aligned_bar(&table, fmax(at->p[side], 0));
        }
        aligned_add(&table, "%s", recorded_mark(difference->recorded, at->token));
    }
    aligned_end(&table);
}

void worst_print(void) {
    for (size_t i = 0; i < worst.count; i++)
        print_worst_row(worst.at[i]);
}

static void print_worst_row_json(struct json_writer *json, const struct worst_row *row) {
    char room[CONTEXT_BYTES];
    json_object(json, NULL);
    json_uint(json, "row", row->difference.row);
    for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
        json_metric(json, metric_key(metric), metric, metric_value(&row->difference, metric));
    json_scope(json, row->difference.distance.one_sided, row->difference.distance.listed_only);
    json_array(json, "before");
    for (size_t i = 0; i < row->context.count; i++)
        json_int(json, NULL, row->context.tokens[i]);
    json_end(json);
    if (json->texts)
        json_piece(json, "text_before", join_texts(json->texts, &row->context, room, sizeof room));
    json_array(json, "leading");
    for (const struct likely_token *at = row->leading; at < row->leading + row->count; at++) {
        json_object(json, NULL);
        json_token(json, at->token);
        json_pair(json, "p", at->p);
        json_end(json);
    }
    json_end(json);
    json_end(json);
}

void worst_print_json(struct json_writer *json) {
    json_array(json, "worst_rows");
    for (size_t i = 0; i < worst.count; i++)
        print_worst_row_json(json, worst.at[i]);
    json_end(json);
}
