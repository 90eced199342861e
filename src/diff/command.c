/* sample diff: compares two dumps, or two chains on one dump, row by row. */
#include "diff/diff.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <strings.h>

enum { DEFAULT_LISTED = 5, DEFAULT_LEADING = 5 };

struct diff {
    struct sides sides;
    struct diff_summary summary;
    struct measures measures;
    struct worst_rows worst;
    struct diff_stats stats;
    int64_t most_listed; /* -1 for all */
    struct aligned_table listing;
};

static bool read_tolerance(double *tolerances, const char *text, struct error *error) {
    const char *sign = strchr(text, '=');
    enum metric metric = METRIC_LOGIT;
    while (sign && metric < METRIC_COUNT &&
           (strlen(metric_name(metric)) != (size_t)(sign - text) ||
            strncasecmp(text, metric_name(metric), (size_t)(sign - text)) != 0))
        metric++;
    if (metric == METRIC_COUNT)
        return fail(error, "'%s' is not X, logit=X, kl=X, kept=X or tv=X", text);
    if (!parse_real(sign ? sign + 1 : text, &tolerances[metric], error))
        return false;
    if (metric == METRIC_KEPT && tolerances[metric] > 1)
        return fail(error, "%s is above 1; it is a share of the kept tokens", text);
    if (metric == METRIC_TV && tolerances[metric] > 1)
        return fail(error, "%s is above 1; it is a probability", text);
    return tolerances[metric] >= 0 || fail(error, "%s is below 0", text);
}

/* Only a comma before a name separates, so that 0,5 is refused as a number. */
static bool read_tolerances(double *tolerances, const char *text, struct error *error) {
    for (const char *comma; (comma = strchr(text, ',')) && isalpha((unsigned char)comma[1]);
         text = comma + 1)
        if (!read_tolerance(tolerances, phrase_of("%.*s", (int)(comma - text), text).text, error))
            return false;
    return read_tolerance(tolerances, text, error);
}

#define METRIC_NAMES "logit|kl|kept|tv"

/* KL is over shared tokens only, so it says little of two chains that cut at different places. */
static bool read_worst_flags(struct diff *diff, const struct flags *flags, struct error *error) {
    int64_t most = 0, leading = DEFAULT_LEADING;
    int metric = diff->summary.chains ? METRIC_TV : METRIC_KL;
    if (!flags_integer(flags, "worst", 1, MAX_WORST, &most, error) ||
        !flags_choice(flags, "by", METRIC_NAMES, &metric, error) ||
        !flags_integer(flags, "n-probs", 0, MAX_LEADING, &leading, error))
        return false;
    if (most == 0 && (flags_get(flags, "by") || flags_get(flags, "n-probs")))
        return fail(error, "--%s needs --worst N", flags_get(flags, "by") ? "by" : "n-probs");
    diff->worst = (struct worst_rows){
        .most = (size_t)most, .metric = (enum metric)metric, .leading = (uint32_t)leading};
    diff->most_listed = most ? 0 : DEFAULT_LISTED;
    return true;
}

static bool read_flags(struct diff *diff, const struct flags *flags, struct error *error) {
    diff->summary = (struct diff_summary){.chains = flags_get(flags, "vs"),
                                          .tolerant = flags_get(flags, "tolerance"),
                                          .tolerance = {INFINITY, INFINITY, INFINITY, INFINITY}};
    for (size_t i = 0; i < flags->count; i++)
        if (strcmp(flags->at[i].name, "tolerance") == 0 &&
            !read_tolerances(diff->summary.tolerance, flags->at[i].value, error))
            return fail_in(error, "--tolerance");
    diff->measures.log_p = flags_get(flags, "stats");
    return read_worst_flags(diff, flags, error) &&
           flags_integer(flags, "list", -1, INT64_MAX, &diff->most_listed, error);
}

static void choose_measures(struct diff *diff) {
    const double *tolerance = diff->summary.tolerance;
    struct measures *measures = &diff->measures;
    measures->scored_ids =
        diff->sides.shared_ids.logits ? diff->sides.shared_ids.shared : MAX_VOCAB_SIZE;
    measures->all_rounding = tolerance[METRIC_LOGIT] == 0;
    measures->tv = diff->sides.analysis.json || measures->log_p || diff->worst.most ||
                   tolerance[METRIC_TV] < INFINITY || tolerance[METRIC_KL] < INFINITY;
    measures->rough_kl = !measures->tv;
}

/* `slots` has one for each side. With --vs, they are the same. */
static bool compare(struct diff *diff, const struct row_buffer *const *slots, bool wanted,
                    struct error *error) {
    struct analysis *analysis = &diff->sides.analysis;
    struct diff_summary *summary = &diff->summary;
    struct difference difference;
    size_t bad;
    for (size_t side = 0; side < 2; side++)
        analysis->inspectors[side].row = &slots[side]->row;
    if (wanted && !compare_sides(analysis->inspectors, diff->measures, &difference, &bad, error))
        return analysis_bad_row(analysis, slots[bad], error);
    bool is_worst = wanted && worst_rows_want(&diff->worst, &difference);
    if (is_worst && !worst_rows_add(&diff->worst, analysis->inspectors, &difference, error))
        return false;
    if (!draw_both(analysis->inspectors, wanted && !is_worst, &difference, &bad, error))
        return analysis_bad_row(analysis, slots[bad], error);
    if (wanted && diff->measures.log_p && !diff_stats_add(&diff->stats, &difference, error))
        return false;
    if (!row_buffer_intact(slots[0], error) || !row_buffer_intact(slots[1], error))
        return false;
    enum row_verdict verdict = wanted ? diff_summary_add(summary, &difference) : ROW_WITHIN;
    if (wanted && analysis->json)
        difference_print_json(analysis->page.texts, &difference, summary->chains, verdict);
    else if (verdict == ROW_BEYOND && summary->beyond.rows <= (uint64_t)diff->most_listed)
        difference_add(&diff->listing, &difference, summary->chains);
    return stdout_ok(error);
}

static bool compare_all(struct diff *diff, struct row_buffer *slots, struct error *error) {
    struct sides *sides = &diff->sides;
    struct session *const *inputs = sides->inputs;
    size_t count = sides->input_count;
    for (bool stopped = false; !stopped;) {
        uint64_t asked = clock_ns();
        enum input_status statuses[2] = {INPUT_END, INPUT_END};
        for (size_t i = 0; i < count; i++)
            if ((statuses[i] = session_next(inputs[i], &slots[i], error)) == INPUT_ERROR)
                return false;
        if (statuses[0] == INPUT_END || statuses[count - 1] == INPUT_END) {
            for (size_t i = 0; i < count; i++)
                diff->summary.longer[i] = statuses[i] == INPUT_ROW;
            return true;
        }
        bool wanted = slots->row.number >= inputs[0]->first_row;
        for (size_t i = 0; i < count; i++) {
            row_buffer_fetch(&slots[i]);
            stopped |= wanted &&
                       id_set_has(&sides->inputs[0]->config.settings.stop, slots[i].row.recorded);
        }
        uint64_t arrived = clock_ns();
        for (size_t i = 0; i < count; i++)
            if (!sides_match_ids(sides, i, &slots[i].row, error))
                return false;
        if (!compare(diff, (const struct row_buffer *[]){&slots[0], &slots[count - 1]}, wanted,
                     error))
            return false;
        worst_rows_follow(&diff->worst,
                          slots[slots->row.recorded == NO_TOKEN ? count - 1 : 0].row.recorded);
        timings_add_row(&inputs[0]->timings, arrived - asked, clock_ns() - arrived);
    }
    return true;
}

static struct phrase rows_phrase(const struct header *header) {
    uint64_t first = header->first_row;
    return header->rows > 0 ? phrase_of("rows %" PRIu64 " to %" PRIu64, first,
                                        first + (uint64_t)header->rows - 1)
                            : phrase_of("rows from %" PRIu64, first);
}

static bool no_common_row(const struct sides *sides, struct error *error) {
    const struct header *a = sides->analysis.session.header, *b = sides->second_dump.header;
    if (!b || a->first_row == b->first_row)
        return fail(error, "there is no row to compare");
    return fail(error, "there is no row to compare: %s has %s, and %s has %s",
                sides->names[0].at[0], rows_phrase(a).text, sides->names[1].at[0],
                rows_phrase(b).text);
}

/* `wanted` is the first of --rows. */
static void note_rows_left_out(const struct diff *diff, uint64_t wanted) {
    const struct sides *sides = &diff->sides;
    for (size_t i = 0; i < sides->input_count; i++) {
        const struct session *input = sides->inputs[i];
        uint64_t first = input->header->first_row > wanted ? input->header->first_row : wanted;
        if (first < input->first_row)
            session_note(input,
                         "rows %" PRIu64 " to %" PRIu64 " were not compared: only %s has them",
                         first, input->first_row - 1, sides->names[i].at[0]);
        if (diff->summary.longer[i])
            session_note(input, "rows from %" PRIu64 " on were not compared: only %s has them",
                         input->next_row - 1, sides->names[i].at[0]);
    }
}

static void begin_text_report(struct diff *diff) {
    struct page *page = &diff->sides.analysis.page;
    page_paragraph(page);
    for (size_t side = 0; side < 2; side++) {
        const struct words *name = &diff->sides.names[side];
        page_say(page, TONE_STRONG, "%c:", "AB"[side]);
        for (size_t i = 0; i < name->count; i++) {
            putchar(' ');
            text_shell(stdout, name->at[i]);
        }
        putchar('\n');
    }
    difference_begin(&diff->listing, page);
}

/* The prompt is the text before the first row, unless rows were skipped. */
static bool go_to_first_row(struct diff *diff, struct error *error) {
    if (!sides_seek(&diff->sides, diff->worst.most ? CONTEXT_TOKENS : 0, error))
        return false;
    const struct ids *prompt = sides_prompt(&diff->sides);
    diff->worst.context.is_cut = !prompt;
    for (size_t i = 0; prompt && i < prompt->count; i++)
        worst_rows_follow(&diff->worst, prompt->at[i]);
    return true;
}

static enum status diff_all(struct diff *diff, struct error *error) {
    struct sides *sides = &diff->sides;
    struct analysis *analysis = &sides->analysis;
    struct diff_summary *summary = &diff->summary;
    struct row_buffer slots[2] = {0};
    uint64_t wanted = analysis->session.first_row;

    summary->prompts_differ_at = sides->prompts_differ_at;
    if (!analysis->json)
        begin_text_report(diff);
    choose_measures(diff);
    bool ok = go_to_first_row(diff, error) && compare_all(diff, slots, error);
    row_buffer_free(&slots[0]);
    row_buffer_free(&slots[1]);
    aligned_end(&diff->listing);
    if (!ok || (summary->rows == 0 && !no_common_row(sides, error)))
        return STATUS_ERROR;
    struct diff_report report = {.summary = summary,
                                 .stats = diff->measures.log_p ? &diff->stats : NULL,
                                 .worst = diff->worst.most ? &diff->worst : NULL,
                                 .listed = (uint64_t)diff->most_listed,
                                 .bad_rows = analysis->bad_rows};
    if (analysis->json)
        diff_report_print_json(analysis->page.texts, &report);
    else
        diff_report_print(&analysis->page, &report);
    note_rows_left_out(diff, wanted);
    if (!summary->chains && summary->one_sided.rows)
        session_warn(&analysis->session,
                     "the logit difference and KL cover only the tokens that both dumps have; in "
                     "%s, one dump has tokens that the other lacks",
                     counted(summary->one_sided.rows, "row").text);
    if (diff_summary_undecided(summary)) {
        error_set(error, "cannot tell: no row lists enough tokens for this comparison");
        return STATUS_ERROR;
    }
    return diff_summary_failed(summary) ? STATUS_DIFFERENT : STATUS_OK;
}

static enum status run_diff(const struct arguments *arguments, struct error *error) {
    struct diff diff = {0};
    bool ok =
        read_flags(&diff, &arguments->flags, error) && sides_open(&diff.sides, arguments, error);
    enum status status = ok ? diff_all(&diff, error) : STATUS_ERROR;
    worst_rows_free(&diff.worst);
    diff_stats_free(&diff.stats);
    return sides_close(&diff.sides, status, error);
}

static const struct option_info options[] = {
    {"vs", 0, "FLAGS", "on one dump, compare the chain without and with these flags"},
    {"tolerance", 0, "[MEASURE=]X", "allow differences up to X; MEASURE is logit, kl, kept or tv"},
    {"stats", 0, NULL, "add perplexities, percentiles of KL and the total variation"},
    {"worst", 0, "N", "show the N rows that differ most, with their top tokens"},
    {"by", 0, METRIC_NAMES, "the measure for --worst (default: kl, or tv with --vs)"},
    {"n-probs", 0, "N", "with --worst, list the top N tokens of each side (default: 5)"},
    {"shared-ids", 0, NULL, "if vocabulary sizes differ, compare the ids that both have"},
    {"list", 0, "N", "list up to N differing rows in text (default: 5; -1: all)"},
    {"format", 0, ANALYSIS_FORMATS, "the format of the report (default: text)"},
    {0},
};

const struct command command_diff = {
    .name = "diff",
    .usage = "[OPTION]... {A B | --vs FLAGS [FILE]...}",
    .summary = "compare two dumps, or two chains on one dump, row by row",
    .sets = ANALYSIS_OPTIONS,
    .options = options,
    .run = run_diff,
};
