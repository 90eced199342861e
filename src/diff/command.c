/* sample diff: its options, and its loop over the rows. */
#include "diff/diff.h"

#include <ctype.h>
#include <inttypes.h>
#include <strings.h>

struct diff diff = {.listed = 5,
                    .leading = 5,
                    .tolerance = {INFINITY, INFINITY, INFINITY, INFINITY},
                    .mean_tolerance = {INFINITY, INFINITY, INFINITY, INFINITY}};

const char *const metric_names[METRIC_COUNT] = {"logit", "kl", "kept", "tv"};

static struct words tolerances;

static void read_tolerance(const char *text) {
    const char *sign = strchr(text, '=');
    bool of_mean = sign && strncasecmp(text, "mean", 4) == 0 && strchr("-_=", text[4]);
    const char *name = of_mean ? text + 5 : text;
    enum metric metric = METRIC_LOGIT;
    while (sign && sign >= name && metric < METRIC_COUNT &&
           (strlen(metric_names[metric]) != (size_t)(sign - name) ||
            strncasecmp(name, metric_names[metric], (size_t)(sign - name)) != 0))
        metric++;
    if (metric == METRIC_COUNT)
        die("--tolerance: '%s' is not X, logit=X, kl=X, kept=X or tv=X, or one such as mean-kl=X",
            text);
    double *tolerance = &(of_mean ? diff.mean_tolerance : diff.tolerance)[metric];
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
                    diff.tolerance[METRIC_KL] < INFINITY ||
                    diff.mean_tolerance[METRIC_TV] < INFINITY ||
                    diff.mean_tolerance[METRIC_KL] < INFINITY;
    if (diff.mask && !diff.logprobs)
        die("--mask needs --logprobs");
}

/* The prompt is the text before the first row, unless rows were skipped. */
static void follow_prompt(void) {
    worst_start_text();
    for (const struct cursor *input = diff.inputs; input < diff.inputs + diff.input_count;
         input++) {
        const struct ids *prompt = input->sequence.context.prompt;
        if (input->next_row == input->sequence.start && prompt->count) {
            for (size_t i = 0; i < prompt->count; i++)
                worst_follow(prompt->at[i]);
            return;
        }
    }
    worst_follow(NO_TOKEN);
}

/* Returns whether each input has another row. B's gets the position and the draw of A's. */
static bool read_rows(void) {
    if (diff.inputs[0].failed || diff.inputs[1].failed)
        return false;
    for (size_t i = 0; i < diff.input_count; i++) {
        struct cursor *input = &diff.inputs[i];
        enum input_status status = !stdout_ok(&failure) ? INPUT_ERROR
                                   : diff.held[i]
                                       ? INPUT_ROW
                                       : cursor_read(input, &input->buffer, false, &failure);
        if (status == INPUT_ERROR) {
            cursor_fail(input);
            return false;
        }
        diff.held[i] = status == INPUT_ROW;
    }
    if (!diff.held[0] || !diff.held[diff.input_count - 1])
        return false;
    diff.held[0] = diff.held[1] = false;
    struct row *a = &diff.inputs[0].buffer.row, *b = &diff.inputs[1].buffer.row;
    b->origin = a->origin + (b->number - a->number);
    b->draw_origin = a->draw_origin + (b->number - a->number);
    return true;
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

static struct phrase rows_phrase(const struct cursor *input) {
    uint64_t first = input->input_start;
    int64_t rows = input->sequence.number ? -1 : input->sequence.header->rows;
    return rows > 0 ? phrase_of("rows %" PRIu64 " to %" PRIu64, first, first + (uint64_t)rows - 1)
                    : phrase_of("rows from %" PRIu64, first);
}

_Noreturn static void die_of_no_row(void) {
    const struct cursor *a = &diff.inputs[0], *b = &diff.inputs[1];
    if (diff.vs || a->input_start == b->input_start)
        die("there is no row to compare");
    die("there is no row to compare: %s has %s, and %s has %s", options.files.at[0],
        rows_phrase(a).text, options.files.at[1], rows_phrase(b).text);
}

/* Of each input, the first row that the other had no partner for. */
static struct {
    uint64_t row;
    bool goes_on; /* later sequences were compared */
} left_out[2];

static void leave_out(size_t side, uint64_t row) {
    if (!diff.longer[side])
        left_out[side].row = row;
    diff.longer[side] = true;
}

/* Whether an input's rows go on beside the other's next sequence. They do if they are bare, or are
 * those of a slice that starts later. */
static bool outlasts_other(size_t side) {
    const struct sequence *own = &diff.inputs[side].sequence;
    return diff.held[side] && ((!own->header->tokens && !own->header->prompt.count) ||
                               (!own->number && own->start >= diff.inputs[!side].next_row));
}

/* Sequences are paired in their order. False if either input has no more. */
static bool next_sequences(void) {
    bool moves[2] = {false}, has_more[2] = {true, true};
    for (size_t i = 0; i < diff.input_count; i++)
        moves[i] = !outlasts_other(i);
    for (size_t i = 0; i < diff.input_count; i++) {
        if (!moves[i])
            continue;
        if (diff.held[i] && input_position(diff.inputs[!i].input) >
                                options.cursor.rows.first + (i ? 0 : diff.shift))
            leave_out(i, diff.inputs[i].next_row - 1);
        diff.held[i] = false;
        /* B's --rows are found from A's, once it is known how their numbers differ. */
        if (i && moves[0] && has_more[0])
            diff.inputs[i].sequence.end_row = UINT64_MAX;
        has_more[i] = cursor_next_sequence(&diff.inputs[i]);
    }
    if (!has_more[0] || !has_more[1]) {
        for (size_t i = 0; !diff.vs && i < 2; i++)
            if (has_more[i] &&
                input_position(diff.inputs[!i].input) < diff.inputs[!i].sequence.end_row)
                leave_out(i, diff.inputs[i].next_row - diff.held[i]);
        return false;
    }
    if (!diff.vs && moves[0] && moves[1])
        diff.shift =
            input_numbers(diff.inputs[1].input).origin - input_numbers(diff.inputs[0].input).origin;
    for (size_t i = 0; i < 2; i++)
        left_out[i].goes_on = diff.longer[i];
    sides_restart(moves[0]);
    sides_seek(diff.worst ? CONTEXT_TOKENS : 0);
    if (moves[0])
        follow_prompt();
    return true;
}

static void note_rows_left_out(void) {
    uint64_t wanted = options.cursor.rows.first;
    for (size_t i = 0; !diff.vs && i < 2; i++) {
        uint64_t start = diff.inputs[i].input_start, first = start > wanted ? start : wanted;
        if (first < diff.inputs[!i].input_start)
            report_note("rows %" PRIu64 " to %" PRIu64 " were not compared: only %s has them",
                        first, diff.inputs[!i].input_start - 1, options.files.at[i]);
        if (diff.longer[i])
            report_note(
                "rows from %" PRIu64 " %s were not compared: only %s has them", left_out[i].row,
                left_out[i].goes_on ? "to the end of their sequence" : "on", options.files.at[i]);
    }
}

static enum status run_diff(void) {
    timings_start(TIMINGS_NONE);
    read_options();
    if (diff.logprobs)
        return logprobs_run();
    sides_open();
    if (!diff.json)
        sides_print_names();
    sides_seek(diff.worst ? CONTEXT_TOKENS : 0);
    follow_prompt();
    do
        compare_all();
    while (next_sequences());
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
    {"logprobs", 0, NULL, "A and B hold the log-probabilities of chosen tokens",
     .on = &diff.logprobs},
    {"mask", 0, "FILE", "with --logprobs, compare only where this array has 1", .text = &diff.mask},
    {"tolerance", 0, "[MEASURE=]X", "allow up to X; MEASURE is [mean-]logit, kl, kept or tv",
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
