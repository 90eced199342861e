/* The sweep of a dump's rows: it tries many settings, and reads the rows only once. */
#include "input/format.h"
#include "sweep/sweep.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* At a terminal, the lines of --per-row wait this long, so that they can be aligned together. */
#define SHOW_EVERY_NS 200000000

static struct {
    const struct pieces *pieces; /* for a column of texts in --per-row, or NULL */
    bool live;                   /* a terminal is shown each row's lines at once */
    uint64_t next_show;          /* a clock time */
} lines;

/* How many rows the files hold, and so where each lies in the stream. */

/* Whether the rows can be passed over without being parsed or decompressed. */
static bool is_seekable(const struct header *header) {
    return header->compressed
               ? header->planes
               : strcmp(header->format, "native") == 0 || strcmp(header->format, "headerless") == 0;
}

/* With `quickly`, fails if the rows would have to be read. */
static bool count_rows(char *const *file, bool quickly, uint64_t *first, uint64_t *count) {
    struct input_options alone = options.cursor.input;
    struct stat facts;
    alone.files = file;
    alone.file_count = alone.threads = 1;
    alone.recorded = NULL;
    alone.replay = false;
    if (strcmp(*file, "-") == 0 || (stat(*file, &facts) == 0 && !S_ISREG(facts.st_mode)))
        return fail(&failure, "%s is not a regular file, so its rows cannot be counted", *file);
    struct input *input = input_open(&alone, &failure);
    if (!input)
        return false;
    const struct header *header = input_header(input);
    enum input_status status = INPUT_END;
    *first = input_position(input);
    *count = (uint64_t)header->rows;
    if (!quickly || header->rows < 0) {
        status = !quickly || is_seekable(header) ? INPUT_ROW : INPUT_ERROR;
        while (status == INPUT_ROW)
            status = input_skip_to(input, INT64_MAX, &failure)
                         ? input_next_sequence(input, &failure)
                         : INPUT_ERROR;
        *count = input_position(input) - *first;
    }
    input_close(input);
    return status == INPUT_END;
}

static size_t find_file(const char *only) {
    struct stat wanted, other;
    size_t matches = 0, place = 0;
    if (stat(only, &wanted) != 0)
        die("--only: %s: %s", only, strerror(errno));
    for (size_t i = 0; i < options.cursor.input.file_count; i++) {
        if (stat(options.cursor.input.files[i], &other) == 0 && other.st_dev == wanted.st_dev &&
            other.st_ino == wanted.st_ino) {
            place = i;
            matches++;
        }
    }
    if (matches != 1)
        die("--only: %s is %s the input files", only,
            matches ? "listed more than once in" : "not one of");
    return place;
}

/* Turns --only into the --rows that it stands for. */
static void choose_rows(struct cursor_options *wanted) {
    uint64_t start = 0, count = 0, first;
    if (!sweep_options.only)
        return;
    for (size_t i = 0, place = find_file(sweep_options.only); i <= place; i++) {
        start += count;
        must_in(count_rows(&options.cursor.input.files[i], false, &first, &count), "--only");
        start += i == 0 ? first : 0;
    }
    if (!count)
        die("--only: %s has no rows", sweep_options.only);
    wanted->rows = (struct row_range){start, start + count,
                                      xprintf("%" PRIu64 ":%" PRIu64, start, start + count)};
}

/* The rows that will be swept, or 0 if only reading them could tell. */
static uint64_t rows_to_come(void) {
    const struct sequence *sequence = &sweep.cursor.sequence;
    uint64_t rows = sequence->header->rows > 0 ? (uint64_t)sequence->header->rows : 0, first, count;
    for (size_t i = 0; sequence->header->rows <= 0 && i < options.cursor.input.file_count; i++) {
        if (!count_rows(&options.cursor.input.files[i], true, &first, &count)) {
            rows = 0;
            break;
        }
        rows += count;
    }
    uint64_t end = rows ? sweep.extent.input_first + rows : UINT64_MAX;
    end = sequence->end_row < end ? sequence->end_row : end;
    return end == UINT64_MAX || end < sweep.extent.first ? 0 : end - sweep.extent.first;
}

/* A row's results, from the workers or from a shard. */

static size_t cost_count(void) {
    return layout.extras & EXTRAS_ALONE ? layout.shown_draws : 0;
}

size_t row_results_size(void) {
    size_t marks = (layout.draws + 7) / 8 * 8; /* so that rows in an array stay aligned */
    return sizeof(struct row_results) + layout.shapes * sizeof(struct shape) +
           layout.draws * sizeof(struct candidate) + cost_count() * sizeof(struct isolated_cost) +
           marks;
}

static struct row_results *row_results_in(void *memory) {
    struct row_results *row = memory;
    row->shapes = (struct shape *)(row + 1);
    row->draws = (struct candidate *)(row->shapes + layout.shapes);
    row->costs = (struct isolated_cost *)(row->draws + layout.draws);
    row->marks = (uint8_t *)(row->costs + cost_count());
    return row;
}

_Static_assert(sizeof(struct candidate) == 8,
               "a draw is stored as an int32 token and a float32 logit");

static void transfer_row(struct shard *shard, struct row_results *row) {
    SHARD_FIELD(shard, row->number);
    SHARD_FIELD(shard, row->recorded);
    SHARD_FIELD(shard, row->raw.top);
    SHARD_FIELD(shard, row->raw.log_weight);
    for (struct shape *shape = row->shapes; shape < row->shapes + layout.shapes; shape++) {
        SHARD_FIELD(shard, shape->kept);
        SHARD_FIELD(shard, shape->mass);
        SHARD_FIELD(shard, shape->entropy);
        if (shard->extras)
            SHARD_FIELD(shard, shape->recorded_log_p);
    }
    shard_bytes(shard, row->draws, layout.draws * sizeof *row->draws);
    shard_bytes(shard, row->costs, cost_count() * sizeof *row->costs);
    if (shard->extras & EXTRA_MARKS)
        shard_bytes(shard, row->marks, layout.draws);
}

static bool print_line(const struct row_results *row, size_t chain, size_t seed) {
    double values[MOST_MEASURES];
    int32_t token;
    unsigned marks = row_measure(row, chain, seed, values, &token);
    print_setting(chain, seed);
    table_uint(&sweep.table, "row", row->number);
    print_measures(values);
    /* Always in quotes, because most tokens start with a space. */
    if (lines.pieces && marks & MARK_TOKEN_UNKNOWN)
        table_literal(&sweep.table, "text", NULL);
    else if (lines.pieces)
        table_text(&sweep.table, "text", token_text(lines.pieces, token), true);
    if (sweep.table.format == TABLE_JSONL)
        table_literal(&sweep.table, "certain", marks & MARKS_UNCERTAIN ? "false" : "true");
    return print_line_end();
}

static bool print_row(const struct row_results *row) {
    for (size_t chain = 0; chain < layout.shown; chain++)
        for (size_t seed = 0;
             !row_totals_have_stopped(chain) && seed < layout.chains[chain].seed_count; seed++)
            if (!print_line(row, chain, seed))
                return false;
    if (!sweep.aligned || (!lines.live && clock_ns() < lines.next_show))
        return true;
    lines.next_show = clock_ns() + SHOW_EVERY_NS;
    return print_waiting_lines();
}

static bool add_row(struct row_results *row) {
    if (layout.per_line && sweep.shard.file)
        transfer_row(&sweep.shard, row);
    bool ok = !layout.per_line || (sweep.shard.file ? sweep_output_ok() : print_row(row));
    row_totals_add(row);
    return ok;
}

/* Says whether every setting has met its stop token, and puts that in the extent. */
static bool check_stopped(void) {
    for (size_t i = 0; i < layout.shown; i++)
        if (!row_totals_have_stopped(i))
            return false;
    sweep.extent.input_ended = INPUT_STOPPED;
    return true;
}

static void start(void) {
    row_totals_start();
    lines.pieces = options.cursor.vocab ? vocab_pieces(sweep.cursor.vocab) : NULL;
    lines.next_show = clock_ns() + SHOW_EVERY_NS;
    if (layout.per_line && !sweep.shard.file)
        print_heading((const char *[]){"row", NULL},
                      (const char *[]){lines.pieces ? "text" : NULL, NULL});
}

static void read_shard(struct shard *shard, uint64_t count) {
    if (layout.per_line) {
        struct row_results *row = row_results_in(xcalloc(1, row_results_size()));
        for (; count && !shard->failed; count--) {
            transfer_row(shard, row);
            must(shard->failed || (!interrupt_signal && add_row(row)));
        }
        free(row);
    } else {
        row_totals_transfer(shard);
    }
    check_stopped();
}

static void end_totals(void) {
    if (sweep.shard.file)
        row_totals_transfer(&sweep.shard);
}

/* The run. */

static uint64_t hash_row(const struct row *row) {
    uint64_t hash = hash_bytes(HASH_START, &row->recorded, sizeof row->recorded);
    if (row->list) {
        hash = hash_bytes(hash, row->list->ids, row->list->count * sizeof *row->list->ids);
        return hash_bytes(hash, row->list->logits, row->list->count * sizeof *row->list->logits);
    }
    for (uint32_t token = 0; token < row->size; token++) {
        float logit = row_logit(row, token);
        hash = hash_bytes(hash, &logit, sizeof logit);
    }
    return hash;
}

/* Never 0. */
static uint64_t hash_context(const struct context *context) {
    const struct ids *prompt = context->prompt;
    const struct pieces *pieces = context->pieces;
    uint64_t hash = hash_bytes(HASH_START, prompt->at, prompt->count * sizeof *prompt->at);
    for (uint32_t i = 0; pieces && i < pieces->count; i++)
        hash = hash_bytes(hash, pieces->at[i].bytes, pieces->at[i].length);
    return hash | 1;
}

static bool has_stop_tokens(void) {
    for (size_t i = 0; i < layout.shown; i++)
        if (sweep.configs[i].settings.stop.count)
            return true;
    return false;
}

static void prepare(void) {
    const struct sequence *sequence = &sweep.cursor.sequence;
    uint64_t input_first = sequence->start;
    uint64_t first = sequence->first_row > input_first ? sequence->first_row : input_first;
    bool plain = !sequence->header->partial && !has_stop_tokens();
    if (sweep.shard.file)
        layout.extras |= EXTRA_RECORDED | EXTRA_MARKS | (plain ? EXTRA_PLAIN : 0);
    lines.live = !input_is_files(sweep.cursor.input);
    must(fits_in_memory(workers_bytes() + row_totals_bytes()));
    sweep.extent = (struct shard_extent){.first = first, .end = first, .input_first = input_first};
    if (workers_start())
        sweep.extent.context_hash = hash_context(&sequence->context);
}

static bool sweep_row(void *unused, unsigned thread, const struct row_buffer *buffer, void *results,
                      struct error *error) {
    struct row_results *row = row_results_in(results);
    (void)unused;
    if (sweep.shard.file && buffer->row.number == sweep.extent.first)
        sweep.extent.first_hash = hash_row(&buffer->row);
    if (!workers_row(thread, &buffer->row, row)) {
        *error = failure;
        return false;
    }
    if (row->bad)
        blame_row(buffer, &row->problem);
    return true;
}

static enum pipeline_step commit_row(void *unused, const void *results, struct error *error) {
    struct row_results *row = (struct row_results *)results;
    (void)unused;
    timings.sample += row->helper_time;
    if (row->bad && !options.cursor.keep_going) {
        *error = row->problem;
        return PIPELINE_FAILED;
    }
    if (row->bad) {
        progress_clear();
        report("%s", row->problem.text);
        sweep.extent.bad_rows++;
    }
    sweep.extent.end = row->number + 1;
    progress_show(sweep.extent.end - sweep.extent.first);
    if (add_row(row))
        return check_stopped() ? PIPELINE_DONE : PIPELINE_MORE;
    *error = failure;
    return PIPELINE_FAILED;
}

/* --merge uses the row after a shard's last to check the next shard. If that row cannot be read, no
 * shard can follow. */
static void hash_next_row(void) {
    struct input *input = sweep.cursor.input;
    enum input_status status;
    do
        status = input_next(input, &sweep.cursor.buffer, &failure);
    while (status == INPUT_END && (status = input_next_sequence(input, &failure)) == INPUT_ROW);
    sweep.extent.input_ended = status == INPUT_END;
    sweep.extent.next_hash = status == INPUT_ROW ? hash_row(&sweep.cursor.buffer.row) : 0;
}

/* The recorded flags that the sweep's own do not replace, apart from the seed. */
static uint64_t hash_replayed_flags(void) {
    const struct flags *flags = &sweep.cursor.sequence.config.flags;
    uint64_t hash = HASH_START;
    for (size_t i = 0; i < flags->count; i++) {
        const struct flag *flag = &flags->at[i];
        if (param_named(flag->name) != PARAM_SEED && !flags_get(&options.given, flag->name))
            hash = hash_bytes(hash_bytes(hash, flag->name, strlen(flag->name)), flag->value,
                              strlen(flag->value) + 1);
    }
    return hash;
}

/* Whether the sweep's one seed is the one that --replay has brought. */
static bool replays_seed(void) {
    const struct settings *recorded = &sweep.cursor.sequence.config.settings;
    bool replays = settings_given(recorded, PARAM_SEED) && *layout.seeds.at == recorded->seed;
    for (size_t i = 0; i < request.count; i++)
        replays &= !flags_get(&request.at[i].flags, "seed");
    return replays;
}

/* A line of the results has one setting, so all sequences must be able to share it. */
static bool fits_first_sequence(uint64_t flags) {
    const struct sequence *sequence = &sweep.cursor.sequence;
    if (sequence->header->vocab_size != layout.vocab_size)
        return fail(&failure, "%s: its rows hold %u logits, but those before it hold %u",
                    sequence->name, sequence->header->vocab_size, (uint32_t)layout.vocab_size);
    if (hash_replayed_flags() != flags)
        return fail(&failure,
                    "--replay: %s has other flags than the first; give the flags yourself, or "
                    "sweep it alone",
                    sequence->name);
    return !sweep.shard.file || !has_stop_tokens() ||
           fail(&failure,
                "--partial cannot end several sequences at a --stop-token; leave one out");
}

static void sweep_sequences(void) {
    struct cursor *cursor = &sweep.cursor;
    uint64_t flags = hash_replayed_flags(), first_seed = *layout.seeds.at;
    bool has_own_seeds = replays_seed(), shows_progress = progress_is_wanted();
    do {
        if (cursor->sequence.number && !fits_first_sequence(flags)) {
            cursor_fail(cursor);
        } else if (cursor->sequence.number) {
            if (has_own_seeds)
                *layout.seeds.at = cursor->sequence.config.settings.seed;
            sweep.extent.input_ended = false;
            row_totals_resume();
            workers_start_sequence();
        }
        /* Settings that depend on earlier rows are run over them. */
        cursor_seek(cursor, sweep.extent.context_hash ? workers_skip_row : NULL, NULL);
        if (shows_progress && !cursor->failed && !cursor->sequence.number)
            progress_start(rows_to_come(), "rows");
        pipeline_run(&(struct pipeline){.cursor = cursor,
                                        .result_size = row_results_size(),
                                        .threads = workers_row_threads(),
                                        .slow_rows = true,
                                        .work = sweep_row,
                                        .commit = commit_row});
    } while (cursor_next_sequence(cursor));
    *layout.seeds.at = first_seed;
}

static void run(void) {
    sweep_sequences();
    progress_clear();
    if (!sweep.cursor.failed && sweep.shard.file && !sweep.extent.input_ended)
        hash_next_row();
    row_totals_note();
    bool emulated = false;
    for (size_t i = 0; i < layout.shown; i++)
        emulated |= sweep.configs[i].settings.engine != NULL;
    if (emulated && layout.extras & EXTRA_CPU_TIME)
        report_note("with --as, cpu_us is the time of sample's emulation of the engine, not of the "
                    "engine itself");
}

const struct sweep_kind sweep_of_rows = {
    .units = "rows",
    .measure_at = row_measure_at,
    .choose = choose_rows,
    .prepare = prepare,
    .start = start,
    .run = run,
    .read_shard = read_shard,
    .end_totals = end_totals,
    .fill = row_totals_fill,
    .uncertain_rows = row_totals_uncertain,
};
