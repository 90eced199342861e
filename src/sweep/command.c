/* `sample sweep`: its options, and the driver of both kinds of sweep. */
#include "input/source.h"
#include "sweep/sweep.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

struct sweep_options sweep_options = {
    .format = -1, .prompts_format = PROMPTS_ANY, .n_predict = -1, .parallel = 1};
struct sweep_layout layout;
struct sweep sweep;

static bool is_given(const char *name) {
    return flags_get(&options.given, name);
}

/* How often the option was given, with that value unless it is NULL. */
static size_t times_given(const char *name, const char *value) {
    size_t count = 0;
    for (size_t i = 0; i < options.given.count; i++)
        count += strcmp(options.given.at[i].name, name) == 0 &&
                 (!value || strcmp(options.given.at[i].value, value) == 0);
    return count;
}

static void refuse_clashes(void) {
    const char *runner = is_given("model") ? "model" : "exec";
    const char *const clashes[][3] = {
        {runner, "per-row", "--per-text gives a line for each text"},
        {runner, "cost", "list the flag's values, and compare the lines"},
        {runner, "only", "--rows chooses among the prompts"},
        {runner, "recorded", "the runner gets every sampled token"},
        {runner, "keep-going", "a text cannot continue after a bad row"},
        {"prompts", "prompt-ids", "the runner reports each prompt's ids"},
        {"prompts", "prompt", "put that prompt in the file"},
        {"prompts", "send-messages", "put those messages in the file"},
        {"prompts", "follow", "the recording has the prompt"},
        {"partial", "plot", "give --plot to --merge"},
        {"partial", "plot-x", "give --plot-x to --merge"},
        {"partial", "plot-y", "give --plot-y to --merge"},
        {"partial", "format", "give --format to --merge"},
        {"only", "rows", "both choose the rows, so give only one"},
    };
    for (size_t i = 0; i < COUNT_OF(clashes); i++)
        if (is_given(clashes[i][0]) && is_given(clashes[i][1]))
            die("--%s cannot be used with --%s: %s", clashes[i][1], clashes[i][0], clashes[i][2]);
}

static void check_options_of_rows(void) {
    static const char *const of_texts[] = {"prompts", "prompts-format", "n-predict",    "per-text",
                                           "stop",    "hide-special",   "prompt-field", "score",
                                           "texts",   "parallel",       "follow",       "branch"};
    for (size_t i = 0; i < COUNT_OF(of_texts); i++)
        if (is_given(of_texts[i]))
            die("--%s is for a sweep of whole texts, which needs --exec or --model", of_texts[i]);
    refuse_clashes();
    bool rows_piped = options.files.count == 0;
    for (size_t i = 0; i < options.files.count; i++)
        rows_piped |= strcmp(options.files.at[i], "-") == 0;
    if (rows_piped && times_given("settings", "-"))
        die("--settings and the rows cannot both come from standard input");
}

static void check_options_of_texts(void) {
    refuse_clashes();
    if (sweep_options.partial && sweep_options.columns)
        die("--columns cannot be used with --partial: give it to --merge");
    if (times_given("prompts", "-") + times_given("settings", "-") + times_given("config", "-") > 1)
        die("only one of --prompts, --settings and --config can be standard input");
    if (times_given("prompts", NULL) > 1)
        die("--prompts takes one file; join several with cat, and give --prompts -");
    if (options.files.count)
        die("a runner cannot be used with an input file (%s); if it holds prompts, give it with "
            "--prompts",
            options.files.at[0]);
    if (sweep_options.prompt_field &&
        (!sweep_options.prompts || sweep_options.prompts_format == PROMPTS_TEXT))
        die("--prompt-field needs --prompts with JSON lines");
    if (runner_options.prompt && access(runner_options.prompt, F_OK) == 0)
        report_warning("the prompt is the text '%s'; for the prompts in that file, give --prompts",
                       runner_options.prompt);
    if (sweep_options.resume && !sweep_options.texts)
        die("--resume needs --texts FILE");
    if (sweep_options.score && !*sweep_options.score)
        die("--score: the command is empty");
    if (follow.source && follow.branch < 0)
        die("in a sweep, --follow needs --branch ROW; --branch 0 keeps only the prompt");
    if (sweep_options.n_predict == 0)
        die("-n 0 leaves no text to measure");
}

static bool plan_needs_header(void) {
    bool needs = options.cursor.input.replay || is_given("config");
    for (size_t i = 0; i < request.count; i++)
        needs |= flags_get(&request.at[i].flags, "ignore-eos") != NULL;
    return needs;
}

/* Input may be slow to come, and a model to load. So the settings and the output are checked first,
 * unless they depend on the header. The cursor's own chain has only what --replay brings. */
static void prepare(void) {
    struct cursor_options wanted = options.cursor;
    wanted.chain = (struct flags){0};
    request_read();
    sweep.kind->choose(&wanted);
    if (plan_needs_header())
        cursor_open(&sweep.cursor, &wanted);
    plan_make();
    if (sweep_options.texts)
        texts_check_file();
    layout.extras = EXTRAS_ALL; /* so that any measure may be chosen */
    layout.extras = sweep_output_open();
    if (!sweep.cursor.input)
        cursor_open(&sweep.cursor, &wanted);
    layout.vocab_size = sweep.cursor.sequence.header->vocab_size;
    if (sweep_options.partial)
        layout.fingerprint = plan_fingerprint();
    sweep.kind->prepare();
    sweep.kind->start();
    if (sweep_options.partial && !sweep_options.score)
        shard_begin(&sweep.shard);
    plan_announce();
}

static enum status run(void) {
    if (sweep_options.merge) {
        merge_shards();
        return STATUS_OK;
    }
    runner_check_options();
    layout.of_texts = options.cursor.input.runner || sweep_options.resume;
    layout.per_line = sweep_options.per_line;
    sweep.kind = layout.of_texts ? &sweep_of_texts : &sweep_of_rows;
    (layout.of_texts ? check_options_of_texts : check_options_of_rows)();
    timings_start(TIMINGS_LLAMA);
    prepare();
    timings.started = true;
    sweep.kind->run();

    /* What was done before an error is printed, and then every error is reported. */
    const struct shard_extent *done = &sweep.extent;
    bool whole = !sweep.cursor.failed && !interrupt_signal, closed = sweep_output_close(whole);
    if (sweep.cursor.failed && !interrupt_signal)
        report("%s", sweep.cursor.error.text);
    if (!closed)
        report("%s", failure.text);
    else if (!whole && done->end > done->first && !layout.per_line && !sweep_options.partial)
        report("the totals are of %s %" PRIu64 " to %" PRIu64 " only", sweep.kind->units,
               done->first, done->end - 1);
    if (whole && sweep.kind->summarize && !options.quiet)
        sweep.kind->summarize();
    return whole && closed && !done->bad_rows ? STATUS_OK : STATUS_ERROR;
}

static const struct option_info own_options[] = {
    {"settings", 0, "FILE", "read the settings to try from a file, one line of flags for each",
     .texts = &sweep_options.settings},
    {"format", 0, "tsv|csv|jsonl", "the output format (default: tsv, or a table in a terminal)",
     .choice = &sweep_options.format},
    {"per-row", 0, NULL, "print a line for each setting and row, with its token",
     .on = &sweep_options.per_line},
    {"cost", 0, "FLAG", "show the mass that a flag, such as eps, removes and the tokens it changes",
     .text = &sweep_options.cost},
    {"columns", 0, "NAMES", "the measures to print, such as entropy,cpu_us; +NAME adds one",
     .text = &sweep_options.columns},
    {"plot-x", 0, "NAME", "the flag or measure on the plot's x axis",
     .text = &sweep_options.plot_x},
    {"plot-y", 0, "NAMES", "the measures to plot", .text = &sweep_options.plot_y},
    {"plot", 0, "FILE", "draw the totals as curves or heat maps, in SVG",
     .text = &sweep_options.plot},
    {"partial", 0, "FILE", "write a shard file for --merge, and print no results",
     .text = &sweep_options.partial},
    {"only", 0, "FILE", "sweep only the rows of this file, which is one of the inputs",
     .text = &sweep_options.only},
    {"merge", 0, NULL, "merge the shard files that are given as arguments",
     .on = &sweep_options.merge},
    RUNNER_OPTIONS("generate whole texts with this runner; see sample-sweep-texts(7)"),
    FOLLOW_OPTIONS,
    {"prompts", 0, "FILE", "the runner's prompts, one on each line; --rows selects some",
     .text = &sweep_options.prompts},
    {"prompts-format", 0, PROMPTS_FORMATS, "how to read --prompts, if the file does not show it",
     .choice = &sweep_options.prompts_format},
    {"prompt-field", 0, "NAME", "the field of --prompts that holds the question or the messages",
     .text = &sweep_options.prompt_field},
    {"n-predict", 'n', "N", "end each text after N tokens", .integer = &sweep_options.n_predict,
     .low = -2, .high = INT64_MAX},
    {"per-text", 0, NULL, "print a line for each setting, seed and prompt, with its text",
     .on = &sweep_options.per_line},
    {"score", 0, "COMMAND", "a program that reads each text as a JSON line and prints its score",
     .text = &sweep_options.score},
    {"texts", 0, "FILE", "keep each text in this file as it is finished",
     .text = &sweep_options.texts},
    {"resume", 0, NULL, "go on from the texts in that file", .on = &sweep_options.resume},
    {"parallel", 0, "N", "evaluate up to N prefixes in one step of the model",
     .integer = &sweep_options.parallel, .low = 1, .high = MOST_PARALLEL},
    STOP_OPTION,
    HIDE_SPECIAL_OPTION,
    {0},
};

const struct command command_sweep = {
    .name = "sweep",
    .usage = "[OPTION]... [FILE]...",
    .summary = "try many settings, given as lists (0.8,0.9) or ranges (0.2:1.4:0.1)",
    .sets = OPTIONS_ALL,
    .options = own_options,
    .run = run,
};
