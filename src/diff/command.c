/* sample diff: its options, and its loop over the rows. */
#include "diff/diff.h"

#include <ctype.h>
#include <inttypes.h>
#include <strings.h>

struct diff diff = {
    .listed = 5, .leading = 5, .tolerance = {INFINITY, INFINITY, INFINITY, INFINITY}};

const char *const metric_names[METRIC_COUNT] = {"logit", "kl", "kept", "tv"};

static struct words tolerances;

static void read_tolerance(const char *text) {
    const char *sign = strchr(text, '=');
    enum metric metric = METRIC_LOGIT;
    while (sign && metric < METRIC_COUNT &&
           (strlen(metric_names[metric]) != (size_t)(sign - text) ||
            strncasecmp(text, metric_names[metric], (size_t)(sign - text)) != 0))
        metric++;
    if (metric == METRIC_COUNT)
        die("--tolerance: '%s' is not X, logit=X, kl=X, kept=X or tv=X", text);
    double *tolerance = &diff.tolerance[metric];
    must_in(parse_real(sign ? sign + 1 : text, tolerance, &failure), "--tolerance");
    if ((metric == METRIC_KEPT || metric == METRIC_TV) && *tolerance > 1)
        die("--tolerance: %s is above 1; it is a %s", text,
            metric == METRIC_TV ? "probability" : "share of the kept tokens");
    if (!(*tolerance >= 0))
        die("--tolerance: %s is below 0", text);
}

static void read_options(void) {
    for (size_t i = 0; i < tolerances.count; i++) {
        const char *text = tolerances.at[i];
        /* Only a comma before a name separates, so that 0,5 is refused as a number. */
        for (const char *comma; (comma = strchr(text, ',')) && isalpha((unsigned char)comma[1]);
             text = comma + 1)
            read_tolerance(phrase_of("%.*s", (int)(comma - text), text).text);
        read_tolerance(text);
    }
    const char *for_worst = option_given(&diff.by);
    if (!diff.worst && (for_worst || (for_worst = option_given(&diff.leading))))
        die("--%s needs --worst N", for_worst);
    /* KL is over shared tokens only, so it says little of two chains that truncate differently. */
    if (!option_given(&diff.by))
        diff.by = diff.vs ? METRIC_TV : METRIC_KL;
    if (diff.worst && !option_given(&diff.listed))
        diff.listed = 0;
    diff.tolerant = tolerances.count;
    diff.wants_tv = diff.json || diff.stats || diff.worst || diff.tolerance[METRIC_TV] < INFINITY ||
                    diff.tolerance[METRIC_KL] < INFINITY;
}

/* The prompt is the text before the first row, unless rows were skipped. */
static void follow_prompt(void) {
    for (const struct cursor *input = diff.inputs; input < diff.inputs + diff.input_count;
         input++) {
        const struct ids *prompt = input->sequence.context.prompt;
        if (input->next_row == input->sequence.header->first_row && prompt->count) {
            for (size_t i = 0; i < prompt->count; i++)
                worst_follow(prompt->at[i]);
            return;
        }
    }
    worst_follow(NO_TOKEN);
}

/* Returns whether each input has another row. */
static bool read_rows(void) {
    bool has_row[2] = {false, false};
    if (diff.inputs[0].failed || diff.inputs[1].failed)
        return false;
    for (size_t i = 0; i < diff.input_count; i++) {
        struct cursor *input = &diff.inputs[i];
        enum input_status status =
            stdout_ok(&failure) ? cursor_read(input, &input->buffer, false, &failure) : INPUT_ERROR;
        if (status == INPUT_ERROR) {
            cursor_fail(input);
            return false;
        }
        has_row[i] = status == INPUT_ROW;
    }
    if (has_row[0] && has_row[diff.input_count - 1])
        return true;
    memcpy(diff.longer, has_row, sizeof has_row);
    return false;
}

/* A row before --rows is not `wanted`, and only joins the history. */
static void compare_row(bool wanted) {
    struct difference difference;
    for (size_t i = 0; i < diff.input_count; i++) {
        if (!sides_match_ids(i, &diff.inputs[i].buffer.row)) {
            cursor_fail(&diff.inputs[i]);
            return;
        }
    }
    bool good = !wanted || compare_sides(&difference);
    if (!good || !draw_both(wanted && !worst_add(&difference), &difference))
        cursor_bad_row(&diff.inputs[difference.refused_by]);
    else if (wanted)
        summary_add(&difference);
}

static void compare_all(void) {
    const struct sequence *sequence = &diff.inputs->sequence;
    const struct id_set *stop = &sequence->config.settings.stop;
    const struct row *a = diff.sides[0].row = &diff.inputs[0].buffer.row;
    const struct row *b = diff.sides[1].row = &diff.inputs[diff.input_count - 1].buffer.row;
    bool stopped = false;
    for (uint64_t asked = clock_ns(); !stopped && read_rows(); asked = clock_ns()) {
        uint64_t arrived = clock_ns();
        bool wanted = a->number >= sequence->first_row;
        stopped = wanted && (id_set_has(stop, a->recorded) || id_set_has(stop, b->recorded));
        compare_row(wanted);
        worst_follow(a->recorded == NO_TOKEN ? b->recorded : a->recorded);
        timings_add_row(arrived - asked, clock_ns() - arrived);
    }
}

static struct phrase rows_phrase(const struct header *header) {
    uint64_t first = header->first_row;
    return header->rows > 0 ? phrase_of("rows %" PRIu64 " to %" PRIu64, first,
                                        first + (uint64_t)header->rows - 1)
                            : phrase_of("rows from %" PRIu64, first);
}

_Noreturn static void die_of_no_row(void) {
    const struct header *a = diff.inputs[0].sequence.header, *b = diff.inputs[1].sequence.header;
    if (diff.vs || a->first_row == b->first_row)
        die("there is no row to compare");
    die("there is no row to compare: %s has %s, and %s has %s", options.files.at[0],
        rows_phrase(a).text, options.files.at[1], rows_phrase(b).text);
}

static void note_rows_left_out(void) {
    uint64_t wanted = options.cursor.rows.first;
    for (size_t i = 0; !diff.vs && i < 2; i++) {
        const struct sequence *sequence = &diff.inputs[i].sequence;
        uint64_t first =
            sequence->header->first_row > wanted ? sequence->header->first_row : wanted;
        if (first < sequence->first_row)
            report_note("rows %" PRIu64 " to %" PRIu64 " were not compared: only %s has them",
                        first, sequence->first_row - 1, options.files.at[i]);
        if (diff.longer[i])
            report_note("rows from %" PRIu64 " on were not compared: only %s has them",
                        diff.inputs[i].next_row - 1, options.files.at[i]);
    }
}

static enum status run_diff(void) {
    timings_start(TIMINGS_NONE);
    read_options();
    sides_open();
    if (!diff.json)
        sides_print_names();
    sides_seek(diff.worst ? CONTEXT_TOKENS : 0);
    follow_prompt();
    compare_all();
    uint64_t rows = summary_end_rows();
    cursor_check(&diff.inputs[0]);
    cursor_check(&diff.inputs[1]);
    if (rows == 0)
        die_of_no_row();
    summary_print();
    note_rows_left_out();
    enum status status = summary_status();
    return diff.inputs[0].bad_rows || diff.inputs[1].bad_rows ? STATUS_ERROR : status;
}

static const struct option_info own_options[] = {
    {"vs", 0, "FLAGS", "on one dump, compare the chain without and with these flags",
     .text = &diff.vs},
    {"tolerance", 0, "[MEASURE=]X", "allow differences up to X; MEASURE is logit, kl, kept or tv",
     .texts = &tolerances},
    {"stats", 0, NULL, "add perplexities, percentiles of KL and the total variation",
     .on = &diff.stats},
    {"worst", 0, "N", "show the N rows that differ most, with their top tokens",
     .integer = &diff.worst, .low = 1, .high = MAX_WORST},
    {"by", 0, "logit|kl|kept|tv", "the measure for --worst (default: kl, or tv with --vs)",
     .choice = &diff.by},
    {"n-probs", 0, "N", "with --worst, list the top N tokens of each side (default: 5)",
     .integer = &diff.leading, .high = MAX_LEADING},
    {"shared-ids", 0, NULL, "if vocabulary sizes differ, compare the ids that both have",
     .on = &diff.shared_ids},
    {"list", 0, "N", "list up to N differing rows in text (default: 5; -1: all)",
     .integer = &diff.listed, .low = -1, .high = INT64_MAX},
    {"format", 0, "text|jsonl", "the format of the report (default: text)", .choice = &diff.json},
    {0},
};

const struct command command_diff = {
    .name = "diff",
    .usage = "[OPTION]... {A B | --vs FLAGS [FILE]...}",
    .summary = "compare two dumps, or two chains on one dump, row by row",
    .sets = OPTIONS_ALL,
    .options = own_options,
    .run = run_diff,
};
