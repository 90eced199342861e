/* The sweep of dumps. */
#include "sweep/sweep.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* Whether the rows can be passed over without being parsed or decompressed. */
static bool is_seekable(const struct header *header) {
    return header->compressed
               ? header->planes
               : strcmp(header->format, "native") == 0 || strcmp(header->format, "headerless") == 0;
}

/* With `quickly`, fails if the rows would have to be read. */
static bool count_rows(char *const *file, const struct flags *flags, bool quickly, uint64_t *first,
                       uint64_t *count, struct error *error) {
    struct input_options options = {.files = file, .file_count = 1};
    struct stat status;
    if (strcmp(*file, "-") == 0 || (stat(*file, &status) == 0 && !S_ISREG(status.st_mode)))
        return fail(error, "%s is not a regular file, so its rows cannot be counted", *file);
    struct input *input =
        read_input_flags(flags, &options, error) ? input_open(&options, error) : NULL;
    if (!input)
        return false;
    const struct header *header = input_header(input);
    bool ok = true;
    *first = header->first_row;
    if (quickly && header->rows >= 0) {
        *count = (uint64_t)header->rows;
    } else {
        ok = (!quickly || is_seekable(header)) && input_skip_to(input, INT64_MAX, error);
        *count = input_position(input) - *first;
    }
    input_close(input);
    return ok;
}

static bool find_file(const struct words *files, const char *only, size_t *place,
                      struct error *error) {
    struct stat wanted, other;
    size_t matches = 0;
    if (stat(only, &wanted) != 0)
        return fail(error, "%s: %s", only, strerror(errno));
    for (size_t i = 0; i < files->count; i++) {
        if (stat(files->at[i], &other) == 0 && other.st_dev == wanted.st_dev &&
            other.st_ino == wanted.st_ino) {
            *place = i;
            matches++;
        }
    }
    return matches == 1 || fail(error, "%s is %s the input files", only,
                                matches ? "listed more than once in" : "not one of");
}

/* Adds the --rows that --only stands for to `flags`, which has the input's options. */
static bool files_choose(const struct words *files, const char *only, struct flags *flags,
                         struct error *error) {
    size_t place = 0;
    uint64_t start = 0, count = 0;
    if (!find_file(files, only, &place, error))
        return fail_in(error, "--only");
    for (size_t i = 0; i <= place; i++) {
        uint64_t first;
        start += count;
        if (!count_rows(&files->at[i], flags, false, &first, &count, error))
            return fail_in(error, "--only");
        start += i == 0 ? first : 0;
    }
    char rows[48];
    snprintf(rows, sizeof rows, "%" PRIu64 ":%" PRIu64, start, start + count);
    return count ? flags_add(flags, "rows", rows, error)
                 : fail(error, "--only: %s has no rows", only);
}

/* The rows in all the files, or 0 if only reading them could tell. */
static uint64_t files_total(const struct words *files, const struct flags *flags) {
    uint64_t total = 0, first, count;
    struct error unreported;
    for (size_t i = 0; i < files->count; i++) {
        if (!count_rows(&files->at[i], flags, true, &first, &count, &unreported))
            return 0;
        total += count;
    }
    return total;
}

enum { NAMED_SETTINGS = 5 };

struct sweep {
    const struct arguments *arguments;
    struct flags reading; /* the flags that are not part of a chain */
    struct base_flags base;
    struct sweep_request request;
    struct plan plan;
    struct session session;
    struct workers *workers;
    struct sweep_output output;
    struct progress progress;
};

static bool check_flags(const struct arguments *arguments, struct error *error) {
    static const char *const clashes[][3] = {
        {"partial", "plot", "give --plot to --merge"},
        {"partial", "plot-x", "give --plot-x to --merge"},
        {"partial", "plot-y", "give --plot-y to --merge"},
        {"partial", "format", "give --format to --merge"},
        {"only", "rows", "both choose the rows, so give only one"},
    };
    const struct flags *flags = &arguments->flags;
    int format;
    for (size_t i = 0; i < COUNT_OF(clashes); i++)
        if (flags_get(flags, clashes[i][0]) && flags_get(flags, clashes[i][1]))
            return fail(error, "--%s cannot be used with --%s: %s", clashes[i][1], clashes[i][0],
                        clashes[i][2]);
    bool rows_piped = arguments->files.count == 0;
    for (size_t i = 0; i < arguments->files.count; i++)
        rows_piped |= strcmp(arguments->files.at[i], "-") == 0;
    for (size_t i = 0; rows_piped && i < flags->count; i++)
        if (strcmp(flags->at[i].name, "settings") == 0 && strcmp(flags->at[i].value, "-") == 0)
            return fail(error, "--settings and the rows cannot both come from standard input");
    return flags_choice(flags, "format", SWEEP_FORMATS, &format, error);
}

static bool open_session(struct sweep *sweep, struct error *error) {
    const struct flags *flags = &sweep->arguments->flags;
    const struct words *files = &sweep->arguments->files;
    const char *only = flags_get(flags, "only");
    for (size_t i = 0; i < flags->count; i++)
        if (!config_takes(flags->at[i].name) && strcmp(flags->at[i].name, "config") != 0 &&
            !flags_add(&sweep->reading, flags->at[i].name, flags->at[i].value, error))
            return false;
    return (!only || files_choose(files, only, &sweep->reading, error)) &&
           session_open(&sweep->session, &sweep->reading, files->at, files->count, false, error);
}

static bool make_plan(struct sweep *sweep, struct error *error) {
    const struct flags *flags = &sweep->arguments->flags;
    const struct header *header = sweep->session.header;
    return base_flags_make(&sweep->base, flags, &sweep->request, &sweep->session, error) &&
           plan_make(&sweep->plan, &sweep->request, &sweep->base.flags, flags_get(flags, "cost"),
                     header ? &header->stop : NULL, error) &&
           (!flags_get(flags, "partial") || !sweep->plan.system_seed ||
            fail(error, "--partial needs --seed, so that every shard uses the same seed"));
}

/* If the settings do not depend on the header, they are checked before waiting for the input. */
static bool plan_and_open(struct sweep *sweep, struct error *error) {
    const struct flags *flags = &sweep->arguments->flags;
    bool header_first = flags_get(flags, "replay") || flags_get(flags, "config");
    for (size_t i = 0; i < sweep->request.count; i++)
        header_first |= flags_get(&sweep->request.at[i].flags, "ignore-eos") != NULL;
    return header_first ? open_session(sweep, error) && make_plan(sweep, error)
                        : make_plan(sweep, error) && open_session(sweep, error);
}

static const struct context *context_of(const void *session, const struct settings *settings) {
    return session_context(session, settings);
}

static bool start_workers(struct sweep *sweep, struct error *error) {
    const struct session *session = &sweep->session;
    const struct sweep_layout *layout = &sweep->plan.layout;
    struct workers_setup setup = {
        .layout = layout,
        .settings = sweep->plan.settings,
        .context = &session->context,
        .context_of = context_of,
        .owner = session,
        .threads = session->threads,
        .recorded = session->header->tokens,
        /* A live producer may wait to see a row's lines before it sends the next. */
        .no_read_ahead =
            session->header->partial || (layout->per_row && !input_is_files(session->input)),
    };
    double bytes = request_bytes(&sweep->request) * (1 + layout->cost) + workers_bytes(&setup) +
                   (layout->per_row ? 0 : totals_bytes(layout));
    return fits_in_memory(bytes, error) && (sweep->workers = workers_new(&setup, error));
}

static void choose_marks(struct sweep *sweep) {
    const struct header *header = sweep->session.header;
    bool marked = header->partial;
    for (size_t i = 0; i < sweep->plan.layout.shown; i++)
        marked |= sweep->plan.settings[i]->stop.count > 0;
    if (marked)
        sweep->plan.layout.extras |= EXTRA_MARKS | EXTRA_RECORDED;
}

static bool prepare(struct sweep *sweep, struct error *error) {
    const struct flags *flags = &sweep->arguments->flags;
    struct session *session = &sweep->session;
    struct sweep_layout *layout = &sweep->plan.layout;
    if (!check_flags(sweep->arguments, error) || !request_read(&sweep->request, flags, error) ||
        !plan_and_open(sweep, error))
        return false;
    layout->per_row = flags_get(flags, "per-row");
    layout->vocab_size = session->header->vocab_size;
    sweep->output.pieces = flags_get(flags, "vocab") ? session->context.pieces : NULL;
    sweep->output.live = !input_is_files(session->input);
    if (!measures_choose(layout, flags, error))
        return false;
    choose_marks(sweep);
    if ((flags_get(flags, "partial") && !plan_fingerprint(&sweep->plan, error)) ||
        !start_workers(sweep, error) || !sweep_output_open(&sweep->output, layout, flags, error))
        return false;
    struct shard_extent *extent = &sweep->output.extent;
    extent->input_first = session->header->first_row;
    extent->first = extent->end =
        session->first_row > extent->input_first ? session->first_row : extent->input_first;
    extent->context_hash = workers_are_sequential(sweep->workers)
                               ? hash_context(session->context.prompt, session->context.pieces)
                               : 0;
    announce_sweep(flags, &sweep->base, &sweep->plan, session);
    return true;
}

static bool sweep_row(void *context, unsigned thread, const struct row_buffer *buffer,
                      void *results, struct error *error) {
    struct sweep *sweep = context;
    struct sweep_output *output = &sweep->output;
    struct row_results *row = results;
    if (output->shard_file.stream && buffer->row.number == output->extent.first)
        output->extent.first_hash = hash_row(&buffer->row);
    if (!workers_row(sweep->workers, thread, &buffer->row, row, error))
        return false;

    if (row->bad)
        session_blame(buffer, &row->problem);
    return true;
}

static enum pipeline_step commit_row(void *context, const void *results, struct error *error) {
    struct sweep *sweep = context;
    const struct row_results *row = results;
    struct shard_extent *extent = &sweep->output.extent;
    sweep->session.timings.sample += row->helper_time;
    if (row->bad && !sweep->session.keep_going) {
        *error = row->problem;
        return PIPELINE_FAILED;
    }
    if (row->bad) {
        progress_clear(&sweep->progress);
        report("%s", row->problem.text);
        extent->bad_rows++;
    }
    extent->end = row->number + 1;

    progress_show(&sweep->progress, extent->end - extent->first);
    if (!sweep_output_add_row(&sweep->output, row, error))
        return PIPELINE_FAILED;
    extent->input_ended = sweep_output_has_stopped(&sweep->output) ? INPUT_STOPPED : 0;
    return extent->input_ended ? PIPELINE_DONE : PIPELINE_MORE;
}

static void start_progress(struct sweep *sweep) {
    const struct session *session = &sweep->session;
    const struct shard_extent *extent = &sweep->output.extent;
    if (session->quiet || !progress_is_possible() ||
        (sweep->plan.layout.per_row && !sweep->output.shard_file.stream && isatty(STDOUT_FILENO)))
        return;
    uint64_t rows = session->header->rows > 0
                        ? (uint64_t)session->header->rows
                        : files_total(&sweep->arguments->files, &sweep->reading);
    uint64_t end = rows ? extent->input_first + rows : UINT64_MAX;
    end = session->end_row < end ? session->end_row : end;
    sweep->progress =
        progress_start(end == UINT64_MAX || end < extent->first ? 0 : end - extent->first);
}

/* --merge uses the row after a shard's last to check the next shard. If that row cannot be read, no
 * shard can follow. */
static void hash_next_row(struct sweep *sweep) {
    struct shard_extent *extent = &sweep->output.extent;
    struct row_buffer buffer = {0};
    struct error unreported;
    enum input_status status = input_next(sweep->session.input, &buffer, &unreported);
    extent->input_ended = status == INPUT_END;
    extent->next_hash = status == INPUT_ROW ? hash_row(&buffer.row) : 0;
    row_buffer_free(&buffer);
}

/* Goes to the first of --rows. Settings that depend on earlier rows are run over them. */
static bool seek(struct sweep *sweep, struct error *error) {
    struct session *session = &sweep->session;
    struct row_buffer buffer = {0};
    bool ok = true;
    while (ok && workers_are_sequential(sweep->workers) && session->next_row < session->first_row)
        ok = session_next_mapped(session, &buffer, error) == INPUT_ROW &&
             (workers_skip_row(sweep->workers, &buffer.row, session->keep_going, error)
                  ? row_buffer_intact(&buffer, error)
                  : session_blame(&buffer, error));
    row_buffer_free(&buffer);
    return ok && session_seek(session, NULL, 0, error);
}

static void note_unknown_values(const struct sweep *sweep) {
    const struct mark_total *totals = sweep->output.totals.marks;
    size_t settings = sweep->plan.layout.shown_draws, count = 0, length = 0;
    uint64_t marks = 0;
    char named[NAMED_SETTINGS * sizeof(struct phrase)] = "";
    for (size_t i = 0; i < settings; i++) {
        marks |= totals[i].marks;
        if (totals[i].uncertain_rows && count++ < NAMED_SETTINGS)
            length += (size_t)snprintf(named + length, sizeof named - length, "%s%s in setting %zu",
                                       length ? ", " : "",
                                       counted(totals[i].uncertain_rows, "row").text, i + 1);
    }
    if (count)
        session_note(&sweep->session,
                     "the rows list only their top tokens, so %zu of %s %s uncertain rows: %s%s; "
                     "what is not known is left empty",
                     count, counted(settings, "setting").text, count == 1 ? "has" : "have", named,
                     count > NAMED_SETTINGS ? ", ..." : "");
    if (marks & MARK_MASS_UNKNOWN)
        session_note(&sweep->session, "a row does not give the mass of its unlisted tokens, so "
                                      "mass and log_prob are left empty");
}

static void note_measures(const struct sweep *sweep) {
    const struct sweep_output *output = &sweep->output;
    const struct measure_list *columns = &output->printer.columns;
    bool recorded = output->totals.draws && output->totals.draws->recorded;
    if (!recorded &&
        (measure_list_has(columns, MEASURE_RECORDED_KEPT) ||
         measure_list_has(columns, MEASURE_RECORDED_LOG_PROB)) &&
        !output->layout->per_row)
        session_note(&sweep->session,
                     "no row has a recorded token, so recorded_kept and recorded_log_prob are "
                     "empty; give the text's token ids with --recorded");
    bool emulated = false;
    for (size_t i = 0; i < output->layout->shown; i++)
        emulated |= sweep->plan.settings[i]->engine != NULL;
    if (emulated && output->layout->extras & EXTRA_CPU_TIME)
        session_note(&sweep->session, "with --as, cpu_us is the time of sample's emulation of the "
                                      "engine, not of the engine itself");
}

static bool sweep_rows(struct sweep *sweep, struct error *error) {
    struct pipeline pipeline = {
        .session = &sweep->session,
        .context = sweep,
        .result_size = layout_row_size(&sweep->plan.layout),
        .threads = workers_row_threads(sweep->workers),
        .slow_rows = true,
        .work = sweep_row,
        .commit = commit_row,
    };
    if (!seek(sweep, error))
        return false;
    start_progress(sweep);
    bool ok = pipeline_run(&pipeline, error);
    progress_clear(&sweep->progress);
    if (ok && sweep->output.shard_file.stream && !sweep->output.extent.input_ended)
        hash_next_row(sweep);
    note_unknown_values(sweep);
    note_measures(sweep);
    return ok && (!interrupt_signal || fail(error, "interrupted"));
}

/* Reports every failure, each as it comes, so that the timings can be last. */
static bool finish(struct sweep *sweep, bool whole, struct error *error) {
    const struct shard_extent *extent = &sweep->output.extent;
    struct error later;
    bool closed = sweep_output_close(&sweep->output, whole, &later);
    fflush(stdout);
    closed = closed && (!whole || stdout_ok(&later));
    if (!whole && !interrupt_signal)
        report("%s", error->text);
    if (!closed)
        report("%s", later.text);
    else if (!whole && sweep->output.has_totals)
        report("the totals are of rows %" PRIu64 " to %" PRIu64 " only", extent->first,
               extent->end - 1);
    *error->text = 0;
    return whole && closed && extent->bad_rows == 0;
}

enum status sweep_dumps(const struct arguments *arguments, struct error *error) {
    struct sweep sweep = {.arguments = arguments};
    bool started = prepare(&sweep, error);
    bool ok = started && finish(&sweep, sweep_rows(&sweep, error), error);
    if (started || (interrupt_signal && sweep.session.timings.start))
        timings_print(&sweep.session.timings);
    sweep_output_free(&sweep.output);
    workers_free(sweep.workers);
    plan_free(&sweep.plan);
    session_close(&sweep.session);
    request_free(&sweep.request);
    flags_free(&sweep.reading);
    base_flags_free(&sweep.base);
    return ok ? STATUS_OK : STATUS_ERROR;
}
