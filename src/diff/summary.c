/* Adds up the differences of the rows, judges them, and prints the report as text or as JSON. */
#include "diff/diff.h"
#include "lib/rules.h"

#include <inttypes.h>

enum row_verdict { ROW_WITHIN, ROW_BEYOND, ROW_UNDECIDED };

/* The rows that differ in one way. */
struct occurrence {
    uint64_t rows;
    uint64_t known; /* the rows of which it is known whether they do */
    struct difference first;
};

struct metric_summary {
    struct mean mean;   /* of the rows in which it is known */
    struct mean judged; /* of what is sure of the full rows, if the mean has a tolerance */
    double worst;
    uint64_t worst_row;
};

static struct {
    uint64_t rows, recorded_rows;
    struct metric_summary metrics[METRIC_COUNT];
    struct occurrence differing, beyond, one_sided, kept, tops, drawn, recorded, stated;
    struct occurrence listed_only, undecided; /* partial rows; and those with no verdict */
    uint64_t splits[STAGE_COUNT + 1][STAGE_COUNT + 1];
    struct aligned_table listing;
    struct {
        uint64_t count, beyond, sequence, place; /* the last two are of the first beyond */
    } prompts;
} summary;

static bool count_if(struct occurrence *occurrence, bool holds,
                     const struct difference *difference) {
    occurrence->known++;
    if (holds && occurrence->rows++ == 0)
        occurrence->first = *difference;
    return holds;
}

bool exceeds(double value, double tolerance) {
    return value * NEARLY > tolerance;
}

double mean_value(const struct mean *mean) {
    return isinf(mean->total.rounded) ? mean->total.rounded
                                      : sum_value(mean->total) / (double)mean->count;
}

void mean_add(struct mean *mean, double value) {
    double before =
        mean->count++ ? mean_value(&(struct mean){mean->count - 1, mean->total, 0}) : value;
    sum_add(&mean->total, value);
    mean->squares += (value - before) * (value - mean_value(mean));
}

double mean_error(const struct mean *mean) {
    return mean->count < 2
               ? NAN
               : sqrt(fabs(mean->squares) / (double)mean->count / (double)(mean->count - 1));
}

bool judge_mean(bool shown, const char *name, const struct mean *mean, double tolerance) {
    double value = mean_value(mean), error = mean_error(mean);
    if (shown && tolerance < INFINITY && mean->count) {
        page_mark(&diff.page, exceeds(value, tolerance));
        printf("The mean %s is %.3g, with a standard error of %s: %s the tolerance.\n", name, value,
               KNOWN_PHRASE("%.2g", error).text, exceeds(value, tolerance) ? "past" : "within");
        if (fabs(value - tolerance) < 2 * error)
            puts("      That is so close that another text may give the other verdict.");
    }
    return exceeds(value, tolerance);
}

/* Two log-probabilities of one token may be twice the logit difference apart. */
static bool is_gap_beyond(double gap) {
    return diff.tolerant ? exceeds(gap / 2, diff.tolerance[METRIC_LOGIT]) : gap > LOG_P_ROUNDING;
}

static void add_metric(struct metric_summary *stats, double value, uint64_t row) {
    if (isnan(value))
        return;
    mean_add(&stats->mean, value);
    if (stats->mean.count == 1 || value > stats->worst) {
        stats->worst = value;
        stats->worst_row = row;
    }
}

/* A row fails only by what is sure of the full rows, and passes only by what was measured. */
static enum row_verdict add_metrics(const struct difference *difference) {
    const struct distance *distance = &difference->distance;
    bool beyond = false, in_doubt = false;
    for (enum metric metric = 0; metric < METRIC_COUNT; metric++) {
        double value = metric_value(difference, metric);
        add_metric(&summary.metrics[metric], value, difference->row);
        double tolerance = diff.tolerance[metric],
               least = metric == METRIC_KL ? distance->least_kl : value;
        beyond |= exceeds(least, tolerance);
        in_doubt |= tolerance < INFINITY && (isnan(value) || exceeds(value, tolerance));
        if (diff.mean_tolerance[metric] == INFINITY)
            continue;
        in_doubt |= isnan(value);
        /* As below, the tokens that only one side has count too. */
        if (metric == METRIC_LOGIT && distance->one_sided)
            least = INFINITY;
        if (metric == METRIC_KL && distance->one_sided)
            least = fmax(least, 2 * distance->tv * distance->tv);
        if (!isnan(value))
            mean_add(&summary.metrics[metric].judged, least);
    }
    /* KL leaves out the tokens that only one side has. Pinsker's inequality bounds it with them. */
    beyond |=
        distance->one_sided && exceeds(2 * distance->tv * distance->tv, diff.tolerance[METRIC_KL]);
    return beyond ? ROW_BEYOND : in_doubt ? ROW_UNDECIDED : ROW_WITHIN;
}

static void count_agreements(const struct difference *difference) {
    const struct distance *distance = &difference->distance;
    if (distance->tops[0] != NO_TOKEN)
        count_if(&summary.tops, distance->tops[0] != distance->tops[1], difference);
    if (!difference->drawn_unknown)
        count_if(&summary.drawn, difference->drawn[0] != difference->drawn[1], difference);
    bool surely_apart = diff.vs && distance->one_sided;
    if ((surely_apart || !difference->kept.unknown) &&
        count_if(&summary.kept, surely_apart || difference_overlap(difference) < 1, difference) &&
        diff.vs && !difference->split.unknown)
        summary.splits[difference->split_stages[0]][difference->split_stages[1]]++;
}

static enum row_verdict judge(const struct difference *difference) {
    const struct distance *distance = &difference->distance;
    const int32_t *recorded = difference->recorded;
    bool both_recorded = !diff.vs && recorded[0] != NO_TOKEN && recorded[1] != NO_TOKEN;
    summary.rows++;
    summary.recorded_rows += both_recorded;
    count_agreements(difference);
    count_if(&summary.listed_only, distance->listed_only, difference);

    bool masked = count_if(&summary.one_sided, distance->one_sided, difference);
    bool recorded_differ =
        count_if(&summary.recorded, both_recorded && recorded[0] != recorded[1], difference);
    bool moved = distance->logit > distance->rounding || distance->disjoint ||
                 difference->stated_gap > LOG_P_ROUNDING;
    bool differs = count_if(&summary.differing, masked || recorded_differ || moved, difference);
    enum row_verdict verdict = add_metrics(difference);
    if (count_if(&summary.stated, is_gap_beyond(difference->stated_gap), difference) ||
        (diff.tolerant ? masked && diff.tolerance[METRIC_LOGIT] < INFINITY : differs))
        verdict = ROW_BEYOND;
    /* Two chains may differ just in the tokens that are not listed. */
    bool blind = isnan(distance->logit) || distance->disjoint || (diff.vs && distance->listed_only);
    if (verdict == ROW_WITHIN && blind)
        verdict = ROW_UNDECIDED;
    count_if(&summary.beyond, verdict == ROW_BEYOND, difference);
    count_if(&summary.undecided, verdict == ROW_UNDECIDED, difference);
    return verdict;
}

static double metric_mean(enum metric metric) {
    return mean_value(&summary.metrics[metric].mean);
}

static bool judge_means(bool shown) {
    static const char *const names[] = {"logit difference", "KL", "of 1 - overlap",
                                        "total variation"};
    bool beyond = false;
    for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
        beyond |= judge_mean(shown, names[metric], &summary.metrics[metric].judged,
                             diff.mean_tolerance[metric]);
    return beyond;
}

/* As far as both answers have the same tokens. */
static void compare_prompts(void) {
    for (size_t i = 0; i < diff.prompts[0].count && i < diff.prompts[1].count; i++) {
        const struct chosen *a = diff.prompts[0].at[i], *b = diff.prompts[1].at[i];
        for (size_t k = 0;
             k < a->prompt && k < b->prompt && !labels_differ(&a->labels[k], &b->labels[k]); k++) {
            summary.prompts.count += !isnan(a->values[k]) && !isnan(b->values[k]);
            if (is_gap_beyond(fabs((double)a->values[k] - b->values[k])) &&
                !summary.prompts.beyond++)
                summary.prompts.sequence = i, summary.prompts.place = k;
        }
    }
}

static bool has_failed(void) {
    return summary.beyond.rows || summary.prompts.beyond || judge_means(false) || diff.longer[0] ||
           diff.longer[1];
}

static bool is_undecided(void) {
    return summary.undecided.rows == summary.rows && !has_failed();
}

/* JSON. */

const char *metric_key(enum metric metric) {
    return metric == METRIC_KEPT ? "overlap" : metric_names[metric];
}

void json_metric(struct json_writer *json, const char *key, enum metric metric, double value) {
    json_measure(json, key, metric == METRIC_KEPT ? 1 - value : value);
}

void json_pair(struct json_writer *json, const char *key, const double *values) {
    json_array(json, key);
    for (size_t side = 0; side < 2; side++)
        json_measure(json, NULL, values[side]);
    json_end(json);
}

void json_scope(struct json_writer *json, bool shared_only, bool listed_only) {
    if (shared_only)
        json_bool(json, "shared_only", true);
    if (listed_only)
        json_bool(json, "listed_only", true);
}

static void print_tokens(struct json_writer *json, const char *key, const int32_t *tokens) {
    json_array(json, key);
    for (size_t side = 0; side < 2; side++)
        json_token_object(json, NULL, tokens[side]);
    json_end(json);
}

static void print_counts(struct json_writer *json, struct kept_counts counts) {
    json_array(json, "kept");
    for (size_t side = 0; side < 2; side++)
        json_count(json, NULL, counts.each[side], !counts.unknown);
    json_end(json);
    json_count(json, "shared", counts.shared, !counts.unknown);
}

static void print_ok(struct json_writer *json, bool ok, bool undecided) {
    json_raw(json, "ok", undecided ? "null" : ok ? "true" : "false");
}

static void print_stages(struct json_writer *json, const enum stage *stages) {
    json_array(json, "stages");
    for (size_t side = 0; side < 2; side++)
        json_string(json, NULL, stages[side] == STAGE_COUNT ? NULL : stage_name(stages[side]));
    json_end(json);
}

static void print_row_json(const struct difference *difference, enum row_verdict verdict) {
    const struct distance *distance = &difference->distance;
    struct json_writer json = json_begin(stdout, diff.page.texts);
    json_string(&json, "type", "row");
    json_uint(&json, "row", difference->row);
    print_ok(&json, verdict == ROW_WITHIN, verdict == ROW_UNDECIDED);
    json_measure(&json, "logit", distance->logit);
    json_measure(&json, "kl", distance->kl);
    json_measure(&json, "tv", distance->tv);
    if (!isnan(difference->log_p[0]) || !isnan(difference->log_p[1]))
        json_pair(&json, "log_p", difference->log_p);
    json_uint(&json, "one_sided", distance->one_sided);
    print_counts(&json, difference->kept);
    json_measure(&json, "overlap", difference_overlap(difference));
    print_tokens(&json, "top", distance->tops);
    print_tokens(&json, "drawn", difference->drawn);
    if (!diff.vs) {
        print_tokens(&json, "recorded", difference->recorded);
    } else if (distance->one_sided && !difference->split.unknown) {
        json_object(&json, "parting");
        print_stages(&json, difference->split_stages);
        print_counts(&json, difference->split);
        json_end(&json);
    }
    json_scope(&json, distance->one_sided, distance->listed_only);
    bool kept = difference->kept.unknown;
    json_unknown(&json, (struct doubtful_key[]){{"ok", verdict == ROW_UNDECIDED},
                                                {"logit", isnan(distance->logit)},
                                                {"kl", isnan(distance->kl)},
                                                {"tv", isnan(distance->tv)},
                                                {"kept", kept},
                                                {"shared", kept},
                                                {"overlap", kept},
                                                {"top", distance->tops[0] == NO_TOKEN},
                                                {"drawn", difference->drawn_unknown},
                                                {"parting", difference->split.unknown},
                                                {0}});
    json_end(&json);
}

static void print_metric(struct json_writer *json, enum metric metric) {
    const struct metric_summary *stats = &summary.metrics[metric];
    json_object(json, metric_key(metric));
    json_metric(json, "mean", metric, metric_mean(metric));
    if (diff.mean_tolerance[metric] < INFINITY)
        json_measure(json, "error", mean_error(&stats->mean));
    json_metric(json, "worst", metric, stats->mean.count ? stats->worst : NAN);
    json_count(json, "row", stats->worst_row, stats->mean.count);
    if (stats->mean.count < summary.rows)
        json_uint(json, "known", stats->mean.count);
    json_end(json);
}

static void print_occurrence(struct json_writer *json, const char *key,
                             const struct occurrence *occurrence) {
    json_object(json, key);
    json_uint(json, "rows", occurrence->rows);
    json_count(json, "first", occurrence->first.row, occurrence->rows);
    if (occurrence->known < summary.rows)
        json_uint(json, "known", occurrence->known);
    json_end(json);
}

static void print_splits_json(struct json_writer *json) {
    json_array(json, "partings");
    for (enum stage a = 0; a <= STAGE_COUNT; a++) {
        for (enum stage b = 0; b <= STAGE_COUNT; b++) {
            if (summary.splits[a][b] == 0)
                continue;
            json_object(json, NULL);
            print_stages(json, (enum stage[]){a, b});
            json_uint(json, "rows", summary.splits[a][b]);
            json_end(json);
        }
    }
    json_end(json);
}

static void print_json(void) {
    struct json_writer json = json_begin(stdout, diff.page.texts);
    json_string(&json, "type", "summary");
    print_ok(&json, !has_failed(), is_undecided());
    json_uint(&json, "rows", summary.rows);
    json_uint(&json, "bad_rows", diff.inputs[0].bad_rows + diff.inputs[1].bad_rows);
    json_string(&json, "longer", diff.longer[0] ? "A" : diff.longer[1] ? "B" : NULL);
    for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
        print_metric(&json, metric);
    json_measure(&json, "top_agreement",
                 1 - (double)summary.tops.rows / (double)summary.tops.known);
    print_occurrence(&json, "differing", &summary.differing);
    print_occurrence(&json, "beyond", &summary.beyond);
    print_occurrence(&json, "one_sided", &summary.one_sided);
    print_occurrence(&json, "kept", &summary.kept);
    print_occurrence(&json, "top", &summary.tops);
    print_occurrence(&json, "drawn", &summary.drawn);
    if (diff.vs)
        print_splits_json(&json);
    else
        print_occurrence(&json, "recorded", &summary.recorded);
    json_scope(&json, summary.one_sided.rows, false);
    if (summary.listed_only.rows)
        print_occurrence(&json, "listed_only", &summary.listed_only);
    if (summary.undecided.rows)
        print_occurrence(&json, "undecided", &summary.undecided);
    if (summary.stated.rows)
        print_occurrence(&json, "chosen_value", &summary.stated);
    if (summary.prompts.count) {
        json_object(&json, "prompt_logprobs");
        json_uint(&json, "tokens", summary.prompts.count);
        json_uint(&json, "beyond", summary.prompts.beyond);
        json_end(&json);
    }
    struct cause cause = cause_of_rows(&diff.causes);
    if (cause.kind)
        cause_print_json(&json, &cause);
    if (diff.prompts_differ_at >= 0)
        json_int(&json, "prompts_differ_at", diff.prompts_differ_at);
    if (diff.stats)
        stats_print_json(&json);
    if (diff.worst)
        worst_print_json(&json);
    json_end(&json);
}

/* Text. */

static struct phrase stages_phrase(const enum stage *stages) {
    enum stage a = stages[0], b = stages[1];
    if (a == b)
        return phrase_of("%s", a == STAGE_COUNT ? "the last stage" : stage_name(a));
    if (a == STAGE_COUNT || b == STAGE_COUNT)
        return phrase_of("%s in %c", stage_name(b == STAGE_COUNT ? a : b),
                         b == STAGE_COUNT ? 'A' : 'B');
    return phrase_of("%s in A, %s in B", stage_name(a), stage_name(b));
}

struct phrase logit_phrase(const struct distance *distance) {
    return isnan(distance->logit)
               ? phrase_of("?")
               : phrase_of("%s%.3g", distance->listed_only ? ">=" : "", distance->logit);
}

static void list_row(const struct difference *difference) {
    struct aligned_table *table = &summary.listing;
    if (summary.beyond.rows == 1)
        aligned_begin(table, &diff.page, "rrrrrrll",
                      "row|logit|KL|A keeps|B keeps|both|first apart at|differs in");
    const struct distance *distance = &difference->distance;
    const int32_t *recorded = difference->recorded;
    aligned_add(table, "%" PRIu64, difference->row);
    aligned_add(table, "%s", logit_phrase(distance).text);
    aligned_add(table, "%s", KNOWN_PHRASE("%.3g", distance->kl).text);
    struct kept_counts kept = difference->kept;
    for (size_t i = 0; i < 3; i++)
        aligned_add(table, "%s",
                    kept.unknown ? "?" : phrase_of("%u", i < 2 ? kept.each[i] : kept.shared).text);
    aligned_add(table, "%s",
                !diff.vs || !distance->one_sided ? ""
                : difference->split.unknown      ? "?"
                                                 : stages_phrase(difference->split_stages).text);
    bool drawn_differ = !difference->drawn_unknown && difference->drawn[0] != difference->drawn[1];
    bool recorded_differ =
        recorded[0] != recorded[1] && recorded[0] != NO_TOKEN && recorded[1] != NO_TOKEN;
    struct phrase list = phrase_of("%s%s%s%s%s", !diff.vs && distance->one_sided ? ", mask" : "",
                                   distance->lists_differ || distance->disjoint ? ", list" : "",
                                   distance->tops[0] != distance->tops[1] ? ", top" : "",
                                   drawn_differ ? ", draw" : "", recorded_differ ? ", record" : "");
    aligned_add(table, "%s", list.text + strspn(list.text, ", "));
}

static void print_metrics(bool with_tv) {
    static const char *const names[METRIC_COUNT] = {"largest logit difference", "KL divergence",
                                                    "overlap of the kept sets", "total variation"};
    struct aligned_table table;
    aligned_begin(&table, &diff.page, "lrrr", "|mean|worst|in row");
    for (enum metric metric = 0; metric < (with_tv ? METRIC_COUNT : METRIC_TV); metric++) {
        const struct metric_summary *stats = &summary.metrics[metric];
        const double values[] = {metric_mean(metric), stats->mean.count ? stats->worst : NAN};
        table.tone = exceeds(stats->worst, diff.tolerance[metric]) ? TONE_BAD : TONE_PLAIN;
        aligned_add(&table, "%s", names[metric]);
        for (size_t i = 0; i < 2; i++)
            aligned_add(&table, "%s",
                        metric == METRIC_KEPT ? percent(1 - values[i]).text
                                              : KNOWN_PHRASE("%.3g", values[i]).text);
        aligned_add(&table, "%s",
                    stats->worst > 0 ? phrase_of("%" PRIu64, stats->worst_row).text : "");
    }
    aligned_end(&table);
    if (diff.vs && summary.one_sided.rows)
        printf("Logit difference and KL are over shared tokens only; the kept sets differ in %s.\n",
               counted(summary.one_sided.rows, "row").text);
    if (summary.listed_only.rows)
        printf("In %s only the listed tokens could be compared: there the logit difference is "
               "a\nlower bound, and KL is over the tokens that both list.\n",
               counted(summary.listed_only.rows, "row").text);
    if (summary.kept.known < summary.rows || summary.drawn.known < summary.rows)
        printf("The kept sets can be compared in %" PRIu64
               " of %s, and the drawn tokens in %" PRIu64 ".\n",
               summary.kept.known, counted(summary.rows, "row").text, summary.drawn.known);
}

/* `tokens` are the two of its first row, or NULL. */
static void add_agreement(struct aligned_table *table, const char *name,
                          const struct occurrence *apart, uint64_t rows, const int32_t *tokens) {
    double agreement = 1 - (double)apart->rows / (double)rows;
    aligned_add(table, "%s", name);
    aligned_add(table, "%s", percent(agreement).text);
    aligned_bar(table, rows ? agreement : 0);
    aligned_add(table, "%s", apart->rows ? phrase_of("%" PRIu64, apart->first.row).text : "");
    for (size_t side = 0; side < 2; side++)
        aligned_token(table, apart->rows && tokens ? tokens[side] : NO_TOKEN);
}

static void print_agreements(void) {
    struct aligned_table table;
    uint64_t rows = summary.rows;
    aligned_begin(&table, &diff.page, "lrbrll", "|agree||first apart|A|B");
    if (!diff.vs && summary.one_sided.rows)
        add_agreement(&table, "tokens at -inf", &summary.one_sided, rows, NULL);
    add_agreement(&table, "kept set", &summary.kept, summary.kept.known, NULL);
    add_agreement(&table, "top token", &summary.tops, summary.tops.known,
                  summary.tops.first.distance.tops);
    add_agreement(&table, "drawn token", &summary.drawn, summary.drawn.known,
                  summary.drawn.first.drawn);
    if (summary.recorded_rows)
        add_agreement(&table, "recorded token", &summary.recorded, summary.recorded_rows,
                      summary.recorded.first.recorded);
    aligned_end(&table);
}

static void print_splits(void) {
    struct aligned_table table;
    aligned_begin(&table, &diff.page, "lrb", "first apart at|rows|");
    for (enum stage a = 0; a <= STAGE_COUNT; a++) {
        for (enum stage b = 0; b <= STAGE_COUNT; b++) {
            if (summary.splits[a][b] == 0)
                continue;
            aligned_add(&table, "%s", stages_phrase((enum stage[]){a, b}).text);
            aligned_add(&table, "%" PRIu64, summary.splits[a][b]);
            aligned_bar(&table, (double)summary.splits[a][b] / (double)summary.rows);
        }
    }
    aligned_end(&table);
}

static void print_verdict(void) {
    const struct occurrence *beyond = &summary.beyond, *differing = &summary.differing;
    struct phrase rows = counted(summary.rows - (beyond->rows ? 0 : summary.undecided.rows), "row");
    const char *scope = !diff.vs && summary.listed_only.rows ? ", as far as they are listed" : "";
    page_mark(&diff.page, beyond->rows);
    if (beyond->rows)
        printf("%s in %" PRIu64 " of %s, first in row %" PRIu64 ".\n",
               diff.tolerant ? "Past the tolerance" : "A and B differ", beyond->rows, rows.text,
               beyond->first.row);
    else if (differing->rows)
        printf("Within the tolerance in %s%s; the first to differ at all is row %" PRIu64 ".\n",
               rows.text, scope, differing->first.row);
    else
        printf("A and B %s in %s%s.\n",
               diff.vs ? "give the same distribution"
                       : "agree, apart from a constant added to each row,",
               rows.text, scope);
}

static void print_outcome(void) {
    const struct occurrence *undecided = &summary.undecided;
    bool judges_rows = !diff.tolerant;
    for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
        judges_rows |= diff.tolerance[metric] < INFINITY;
    if (undecided->rows < summary.rows && judges_rows)
        print_verdict();
    judge_means(true);
    if (summary.stated.rows)
        printf("      The chosen token's value differs in %" PRIu64 " of %s.\n",
               summary.stated.rows, counted(summary.rows, "row").text);
    struct cause cause = cause_of_rows(&diff.causes);
    cause_print(&cause, "A", "B");
    if (summary.prompts.beyond) {
        page_mark(&diff.page, true);
        printf("%" PRIu64 " of %s differ, first at token %" PRIu64 " of sequence %" PRIu64
               "; --logprobs lists them.\n",
               summary.prompts.beyond, counted(summary.prompts.count, "prompt position").text,
               summary.prompts.place, summary.prompts.sequence);
    }
    if (undecided->rows)
        printf("?     Cannot tell in %" PRIu64 " of %s, first in row %" PRIu64
               ": too few tokens are listed.\n",
               undecided->rows, counted(summary.rows, "row").text, undecided->first.row);
    const struct difference *first = &summary.kept.first;
    if (diff.vs && summary.kept.rows && !first->split.unknown)
        printf("      Row %" PRIu64 " parts at %s: A keeps %u, B keeps %u, and they share %u.\n",
               first->row, stages_phrase(first->split_stages).text, first->split.each[0],
               first->split.each[1], first->split.shared);
    if (summary.recorded.rows)
        printf("      Rows after %" PRIu64 " follow different tokens; --rows :%" PRIu64
               " leaves them out.\n",
               summary.recorded.first.row, summary.recorded.first.row + 1);
    if (diff.longer[0] || diff.longer[1]) {
        page_mark(&diff.page, true);
        printf("%c has more rows than %c.\n", "BA"[diff.longer[0]], "AB"[diff.longer[0]]);
    }
}

static void print_text(void) {
    uint64_t listed = (uint64_t)diff.listed;
    if (listed && summary.beyond.rows > listed)
        page_say(&diff.page, TONE_FAINT, "and %" PRIu64 " more\n", summary.beyond.rows - listed);
    worst_print();
    if (diff.stats || summary.differing.rows || summary.beyond.rows || summary.drawn.rows ||
        summary.one_sided.rows) {
        print_metrics(diff.stats || diff.tolerance[METRIC_TV] < INFINITY);
        if (diff.stats)
            stats_print(summary.rows);
        print_agreements();
        print_splits();
    }
    page_paragraph(&diff.page);
    print_outcome();
}

void summary_add(const struct difference *difference) {
    enum row_verdict verdict = judge(difference);
    if (diff.stats)
        stats_add(difference);
    if (diff.json)
        print_row_json(difference, verdict);
    else if (verdict == ROW_BEYOND && summary.beyond.rows <= (uint64_t)diff.listed)
        list_row(difference);
}

uint64_t summary_end_rows(void) {
    aligned_end(&summary.listing);
    return summary.rows;
}

void summary_print(void) {
    compare_prompts();
    (diff.json ? print_json : print_text)();
}

enum status summary_status(void) {
    if (!diff.vs && summary.one_sided.rows)
        report_warning("the logit difference and KL cover only the tokens that both dumps have; in "
                       "%s, one dump has tokens that the other lacks",
                       counted(summary.one_sided.rows, "row").text);
    if (is_undecided())
        die("cannot tell: no row lists enough tokens for this comparison");
    return has_failed() ? STATUS_DIFFERENT : STATUS_OK;
}
