/* `sample list`: a line for each recorded text, with its settings and its symptoms.
 *
 * Each file is an input of its own, and not a part of one cursor. So its rows have the numbers that
 * other commands give them, and a damaged file does not hide the ones after it. */
#include "cli/runner.h"
#include "cli/symptoms.h"
#include "commands/commands.h"
#include "input/source.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

/* The usual settings are those of so many sequences, of which only so many flags count. */
enum { SURVEYED = 256, MOST_FLAGS = 64 };

/* The bytes of a question or an answer that a terminal shows, and the lines aligned at a time. */
enum { SHOWN_BYTES = 40, BATCH_LINES = 1000 };

static int format = -1; /* enum table_format */

static struct {
    struct words usual;  /* the settings that most sequences have */
    struct vocab *vocab; /* of --vocab, or of `model` */
    char *model;
    struct ranking *raw;
    uint32_t raw_size;
    struct row_buffer buffer;
    struct page page;
    struct aligned_table terminal;
    struct table_writer table;
    uint64_t lines, without_texts;

    /* Of the sequence at hand. */
    struct ids tokens;
    struct symptoms symptoms;
    struct generated prompt, text;
} list;

static void pass_on_warning(void *unused, const char *text) {
    (void)unused;
    report_warning("%s", text);
}

static struct input *open_file(char *const *path, bool warns) {
    struct input_options wanted = options.cursor.input;
    wanted.files = path;
    wanted.file_count = wanted.threads = 1;
    wanted.replay = wanted.reads_ahead = true;
    wanted.hooks.warn = warns ? pass_on_warning : NULL;
    return input_open(&wanted, &failure);
}

/* Settings. Each is one string, such as "--top-k 40". */

/* Without recorded flags that can be run, it has no stage and no flags. */
static void config_of(const struct header *header, struct config *config) {
    *config = (struct config){0};
    if (header->args && recorded_config(header, config, &failure))
        return;
    config_free(config);
    settings_init(&config->settings);
}

/* Leaves out the seed, stages that are off, and an order that is the usual one. */
static void add_settings(struct words *words, const struct config *config) {
    enum stage steps[STAGE_COUNT];
    uint64_t running = 0;
    bool in_order = true;
    for (size_t i = settings_steps(&config->settings, steps); i--;) {
        running |= STAGE_BIT(steps[i]);
        in_order &= !i || steps[i - 1] < steps[i];
    }
    for (enum param param = 0; param <= PARAM_MIN_KEEP; param++) {
        double value = config->settings.value[param];
        if (param_is_number(param) && value != param_info(param)->initial &&
            (param == PARAM_MIN_KEEP || running & STAGE_BIT(param_stage(param))))
            words_append(words, "--%s %g", param_info(param)->name, value);
    }
    for (size_t i = 0; i < config->flags.count && i < MOST_FLAGS; i++) {
        const struct flag *flag = &config->flags.at[i];
        enum param param = param_named(flag->name);
        if (!param_is_number(param) && param != PARAM_SEED &&
            !(param == PARAM_SAMPLERS && in_order))
            words_append(words, "--%s%s%s", flag->name, *flag->value ? " " : "", flag->value);
    }
}

static int by_text(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Reads the headers of files from all parts of the list. A pipe can be read only once. */
static void find_usual_settings(char *const *files, size_t count) {
    struct words all = {0};
    size_t sequences = 0, taken = count < SURVEYED ? count : SURVEYED;
    for (size_t i = 0; i < taken; i++) {
        char *const *path = &files[i * count / taken];
        struct stat status;
        bool is_file = strcmp(*path, "-") != 0 && !stat(*path, &status) && S_ISREG(status.st_mode);
        struct input *input = is_file ? open_file(path, false) : NULL;
        for (size_t left = SURVEYED / taken; input && left--;) {
            struct config config;
            config_of(input_header(input), &config);
            add_settings(&all, &config);
            sequences += config.flags.count > 0;
            config_free(&config);
            if (left && input_next_sequence(input, &failure) != INPUT_ROW)
                break;
        }
        input_close(input);
    }
    if (all.count)
        qsort(all.at, all.count, sizeof *all.at, by_text);
    for (size_t first = 0, end = 0; first < all.count; first = end) {
        while (end < all.count && strcmp(all.at[first], all.at[end]) == 0)
            end++;
        if (2 * (end - first) > sequences)
            words_append(&list.usual, "%s", all.at[first]);
    }
    words_free(&all);
}

/* Whether one of the settings starts with the first `length` bytes of `setting`. */
static bool has_setting(const struct words *settings, const char *setting, size_t length) {
    for (size_t i = 0; i < settings->count; i++)
        if (strncmp(settings->at[i], setting, length) == 0)
            return true;
    return false;
}

static void print_settings(FILE *out, const struct config *config) {
    struct words own = {0};
    add_settings(&own, config);
    for (size_t i = 0; i < own.count; i++)
        if (!has_setting(&list.usual, own.at[i], strlen(own.at[i]) + 1))
            fprintf(out, "%s%s", ftell(out) ? ", " : "", own.at[i] + strlen("--"));
    for (size_t i = 0; config->flags.count && i < list.usual.count; i++) {
        const char *usual = list.usual.at[i], *comma = ftell(out) ? ", " : "";
        size_t length = strcspn(usual, " ");
        enum param param = param_named(phrase_of("%.*s", (int)length - 2, usual + 2).text);
        if (has_setting(&own, usual, length + 1))
            continue;
        if (param_is_number(param))
            fprintf(out, "%s%s %g", comma, param_info(param)->name, param_info(param)->initial);
        else
            fprintf(out, "%sno %s", comma, usual + strlen("--"));
    }
    words_free(&own);
}

/* The texts. */

static const struct vocab *vocab_of(const struct header *header) {
    if (options.cursor.vocab && !header->invented_ids)
        return list.vocab;
    if (header->vocab || !header->model)
        return header->vocab;
    if (!list.model || strcmp(list.model, header->model) != 0) {
        free(list.model);
        if (list.vocab)
            vocab_free(list.vocab);
        list.model = xprintf("%s", header->model);
        list.vocab = vocab_load_named(header->model, header->vocab_size);
    }
    return list.vocab;
}

/* The user's last message, if the prompt has a chat template that is known; else all of it. */
static struct piece question_of(struct piece prompt) {
    static const char *const turns[][2] = {{"<|im_start|>user\n", "<|im_end|>"},
                                           {"user<|end_header_id|>\n\n", "<|eot_id|>"},
                                           {"<start_of_turn>user\n", "<end_of_turn>"},
                                           {"<|start|>user<|message|>", "<|end|>"},
                                           {"<｜User｜>", "<｜Assistant｜>"},
                                           {"<|user|>", "<|"},
                                           {"[INST]", "[/INST]"}};
    for (size_t i = 0; i < COUNT_OF(turns); i++) {
        const char *start = prompt.bytes, *end = start + prompt.length, *found;
        while ((found = memmem(start, (size_t)(end - start), turns[i][0], strlen(turns[i][0]))))
            start = found + strlen(turns[i][0]);
        found = memmem(start, (size_t)(end - start), turns[i][1], strlen(turns[i][1]));
        if (start != prompt.bytes && found)
            return (struct piece){start, (size_t)(found - start)};
    }
    return prompt;
}

/* The line. */

/* The name that wrap gives a dump has its time, which outlasts a copy. */
static struct phrase time_of(const char *path) {
    struct phrase time = {""};
    struct tm parts = {0};
    struct stat status;
    const char *slash = strrchr(path, '/');
    if (strptime(slash ? slash + 1 : path, "%Y-%m-%dT%H-%M-%SZ", &parts) ||
        (stat(path, &status) == 0 && S_ISREG(status.st_mode) && gmtime_r(&status.st_mtime, &parts)))
        strftime(time.text, sizeof time.text, "%Y-%m-%dT%H:%M:%SZ", &parts);
    return time;
}

/* The first of each kind. */
static void print_symptoms(FILE *out, const struct config *unused) {
    (void)unused;
    for (enum symptom_kind kind = 0; kind < SYMPTOM_KINDS; kind++) {
        const struct symptom *first = list.symptoms.at;
        if (!(list.symptoms.kinds >> kind & 1))
            continue;
        while (first->kind != kind)
            first++;
        fprintf(out, "%s%s at %" PRIu64, ftell(out) ? ", " : "", symptom_names[kind], first->row);
        if (*first->cause.text && kind != SYMPTOM_UNLIKELY)
            fprintf(out, " (%s)", first->cause.text);
    }
}

static void put_printed(const char *key, void (*print)(FILE *, const struct config *),
                        const struct config *config) {
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    must(out || fail_memory(&failure));
    print(out, config);
    must(!(ferror(out) | fclose(out)) || fail_memory(&failure));
    table_text(&list.table, key, (struct piece){text, length}, false);
    free(text);
}

/* No bytes stand for a text that is not known. */
static void put_text(const char *key, struct piece text, size_t most) {
    struct phrase start;
    if (text.length > most) {
        while (most && (text.bytes[most] & 0xC0) == 0x80)
            most--;
        start = phrase_of("%.*s...", (int)most, text.bytes);
        text = (struct piece){start.text, strlen(start.text)};
    }
    if (text.bytes)
        table_text(&list.table, key, text, false);
    else
        table_literal(&list.table, key, NULL);
}

static void put_string(const char *key, const char *text) {
    put_text(key, (struct piece){text && *text ? text : NULL, text ? strlen(text) : 0}, SIZE_MAX);
}

static void print_line(const struct header *header, const struct config *config,
                       const struct vocab *vocab, uint64_t first_row, bool stopped) {
    struct table_writer *table = &list.table;
    size_t most = list.terminal.out ? SHOWN_BYTES : SIZE_MAX;
    struct piece prompt = generated_whole(&list.prompt, vocab, &(struct ids){0}, &header->prompt);
    struct piece text = header->text ? (struct piece){header->text, strlen(header->text)}
                        : header->tokens
                            ? generated_whole(&list.text, vocab, &header->prompt, &list.tokens)
                            : (struct piece){0};
    list.without_texts += header->tokens && !vocab;
    put_string("file", header->file);
    table_uint(table, "first_row", first_row);
    put_string("time", time_of(header->file).text);
    table_uint(table, "length", list.tokens.count);
    bool knows_end = header->tokens && (header->stop.count || header->text);
    put_string("end", stopped ? "stop" : knows_end ? "cut" : NULL);
    put_printed("settings", print_settings, config);
    put_text("question", prompt.bytes ? question_of(prompt) : prompt, most);
    put_text("text", text, most);
    if (table->format == TABLE_JSONL) {
        bool has_seed = settings_given(&config->settings, PARAM_SEED);
        json_count(&table->json, "seed", config->settings.seed, has_seed);
        put_text("prompt_text", prompt, SIZE_MAX);
        table->json.texts = vocab ? vocab_pieces(vocab) : NULL;
        json_symptoms(&table->json, list.symptoms.at, list.symptoms.count);
    } else {
        put_printed("symptoms", print_symptoms, config);
    }
    table_end_row(table);
    if (++list.lines % BATCH_LINES == 0 && list.terminal.out)
        aligned_show(&list.terminal);
}

/* Reading. */

static void add_row(struct sample_sampler *sampler, const struct row *row) {
    const struct row *own = models_row(row);
    if (!own->list && list.raw_size != row->size) {
        ranking_free(list.raw);
        must(list.raw = ranking_new(list.raw_size = row->size, NULL, &failure));
    }
    if (own->list || ranking_load(list.raw, own, &failure))
        symptoms_add_row(&list.symptoms, sampler, row, list.raw, row->recorded);
    else
        symptoms_add_bad_row(&list.symptoms, row->number, failure.text);
    *array_add(&list.tokens) = row->recorded;
    must(row->recorded == NO_TOKEN || sampler_accept(sampler, row->recorded, true, &failure));
}

/* After an error in the rows, the line has those before it. */
static bool list_sequence(struct input *input) {
    const struct header *header = input_header(input);
    const struct vocab *vocab = vocab_of(header);
    struct config config;
    struct settings none;
    struct context context = {header->vocab_size,
                              &header->prompt,
                              &header->stop,
                              .pieces = vocab ? vocab_pieces(vocab) : NULL,
                              .omitted = header->omitted,
                              .unseen = header->unseen,
                              .generated = header->state.generated,
                              .lacks = vocab ? 0 : LACKS_TEXTS};
    config_of(header, &config);
    settings_init(&none);
    struct sample_sampler *sampler = sampler_new(&config.settings, &context, &failure);
    if (!sampler) {
        report_warning("%s: no setting can be blamed: %s", header->file, failure.text);
        must(sampler = sampler_new(&none, &context, &failure));
    }
    list.symptoms =
        (struct symptoms){UNLIKELY_P, .at = list.symptoms.at, .capacity = list.symptoms.capacity};
    list.tokens.count = 0;
    uint64_t first_row = input_position(input);
    struct error error;
    enum input_status status;
    while ((status = input_next(input, &list.buffer, &error)) == INPUT_ROW && !interrupt_signal)
        add_row(sampler, &list.buffer.row);
    must(!interrupt_signal);
    symptoms_add_loops(&list.symptoms, sampler, &list.tokens, 0, first_row);
    int32_t last = list.tokens.count ? list.tokens.at[list.tokens.count - 1] : NO_TOKEN;
    print_line(header, &config, vocab, first_row,
               header->stopped || id_set_has(&sampler->chain->stop, last));
    must(stdout_ok(&failure));
    sampler_free(sampler);
    config_free(&config);
    return status == INPUT_END || fail(&failure, "%s", error.text);
}

static bool list_file(char *const *path) {
    struct input *input = open_file(path, true);
    enum input_status status = input ? INPUT_ROW : INPUT_ERROR;
    while (status == INPUT_ROW)
        status = list_sequence(input) ? input_next_sequence(input, &failure) : INPUT_ERROR;
    if (status == INPUT_ERROR)
        report("%s", failure.text);
    input_close(input);
    return status == INPUT_END;
}

static void open_table(void) {
    static const char *const headings[] = {"file",     "first_row", "time", "length",  "end",
                                           "settings", "question",  "text", "symptoms"};
    list.page = page_of(NULL);
    if (format < 0 && list.page.terminal)
        aligned_begin(&list.terminal, &list.page, NULL, NULL);
    list.table =
        (struct table_writer){.out = list.terminal.out ? list.terminal.out : stdout,
                              .format = format < 0 ? TABLE_TSV : (enum table_format)format};
    for (size_t i = 0; i < COUNT_OF(headings); i++)
        table_heading(&list.table, headings[i]);
    table_end_row(&list.table);
}

static enum status run_list(void) {
    const struct input_options *input = &options.cursor.input;
    char *const *files = input->file_count ? input->files : (char *[]){"-"};
    size_t count = input->file_count ? input->file_count : 1;
    if (options.cursor.rows.text || options.cursor.all_sequences)
        die("list reads every sequence whole, so it takes no --rows or --batch all");
    if (input->recorded && count > 1)
        die("--recorded has the ids of one file, so list only that one");
    if (options.cursor.vocab)
        must(list.vocab = vocab_load(options.cursor.vocab, &failure));
    find_usual_settings(files, count);
    struct error usual = {""};
    for (size_t i = list.usual.count; i--;)
        error_set(
            &usual, "%s %s", list.usual.at[i], (struct error[]) { usual } -> text);
    if (list.usual.count)
        report_note("the usual settings are %.*s", (int)strlen(usual.text) - 1, usual.text);
    open_table();
    bool ok = true;
    for (size_t i = 0; i < count; i++)
        ok &= list_file(&files[i]);
    aligned_end(&list.terminal);
    if (list.without_texts)
        report_note("no token texts for %s; give --vocab",
                    counted(list.without_texts, "sequence").text);
    return ok ? STATUS_OK : STATUS_ERROR;
}

static const struct option_info own_options[] = {
    {"format", 0, "tsv|csv|jsonl", "the output format (default: tsv, or a table in a terminal)",
     .choice = &format},
    {0},
};

const struct command command_list = {
    .name = "list",
    .usage = "[OPTION]... [FOLDER|FILE]...",
    .summary = "print a line for each recorded text, with its settings and symptoms",
    .sets = OPTIONS_INPUT | OPTIONS_VOCAB,
    .options = own_options,
    .run = run_list,
};
