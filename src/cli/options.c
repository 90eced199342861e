/* The command line: the options that commands share, and the parser. */
#include "cli/cli.h"

#include <ctype.h>
#include <getopt.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { MAX_THREADS = 1024 };

struct options options = {.cursor = {.input.split = true, .rows.end = UINT64_MAX, .padding = -1},
                          .timings = -1};

/* Values on their way into `options.cursor`. */
static struct {
    int64_t vocab_size, threads;
    int dtype, values, batch_axis;
    const char *batch;
} typed = {.dtype = -1, .values = -1, .batch_axis = -1};

static const char for_input[] = "Input", chain[] = "Chain", general[] = "General";

static const struct {
    enum option_set set;
    const char *heading;
    struct option_info info;
} shared[] = {
    {OPTIONS_INPUT,
     for_input,
     {"vocab-size", 0, "N", "the logits in a row, for headerless input",
      .integer = &typed.vocab_size, .low = 1, .high = MAX_VOCAB_SIZE}},
    {OPTIONS_INPUT,
     for_input,
     {"dtype", 0, "f32|f16|bf16", "their type (default: f32)", .choice = &typed.dtype}},
    {OPTIONS_INPUT,
     for_input,
     {"skip-bytes", 0, "N", "bytes to skip before such rows",
      .integer = &options.cursor.input.skip_bytes, .high = INT64_MAX}},
    {OPTIONS_INPUT,
     for_input,
     {"values", 0, "logits|logprobs|probs", "what the rows hold", .choice = &typed.values}},
    {OPTIONS_INPUT,
     for_input,
     {"tensor", 0, "NAME", "the tensor to read, where a file has several",
      .text = &options.cursor.input.tensor}},
    {OPTIONS_INPUT,
     for_input,
     {"ids", 0, "NAME|FILE", "the token ids of a tensor of top values",
      .text = &options.cursor.input.ids}},
    {OPTIONS_INPUT,
     for_input,
     {"batch", 0, "I", "the sequence to read, where a tensor has several", .text = &typed.batch}},
    {OPTIONS_INPUT,
     for_input,
     {"batch-axis", 0, "0|1", "0: [batch, steps, V]; 1: [steps, batch, V]",
      .choice = &typed.batch_axis}},
    {OPTIONS_INPUT,
     for_input,
     {"recorded", 0, "FILE", "the ids that an engine chose for these rows",
      .text = &options.cursor.input.recorded}},
    {OPTIONS_INPUT,
     for_input,
     {"rows", 0, "A:B", "only rows A to B-1; A alone is one row",
      .text = &options.cursor.rows.text}},
    {OPTIONS_VOCAB,
     for_input,
     {"vocab", 0, "PATH", "token texts, from a tokenizer, a GGUF or a model's folder",
      .text = &options.cursor.vocab}},
    {OPTIONS_KEEP_GOING,
     for_input,
     {"keep-going", 0, NULL, "continue after bad rows, and exit with 2 at the end",
      .on = &options.cursor.keep_going}},
    {OPTIONS_CHAIN,
     chain,
     {"as", 0, "ENGINE", .help = "sample as that engine does; one of these:"}},
    {OPTIONS_CHAIN,
     chain,
     {"replay", 0, NULL, "start from the flags that the dump recorded",
      .on = &options.cursor.input.replay}},
    {OPTIONS_CHAIN,
     chain,
     {"config", 0, "FILE", .help = "settings from an engine's file, log or command"}},
    {OPTIONS_CHAIN,
     chain,
     {"prompt-ids", 0, "IDS", "the prompt, for penalties and DRY",
      .text = &options.cursor.prompt_ids}},
    {OPTIONS_CHAIN,
     chain,
     {"fresh-state", 0, NULL, "start the sampler anew at a slice's first row",
      .on = &options.cursor.fresh_state}},
    {OPTIONS_CHAIN,
     chain,
     {"sampler-seq", 0, "LETTERS", .help = "--samplers as llama.cpp's letters, such as kpmt"}},
    {OPTIONS_CHAIN,
     chain,
     {"ignore-eos", 0, NULL, .help = "never choose one of the header's stop ids"}},
    {OPTIONS_CHAIN,
     general,
     {"kernel", 0, "reference|portable|avx2|avx512|neon", "force one implementation",
      .text = &options.cursor.kernel}},
    {OPTIONS_THREADS,
     general,
     {"threads", 'j', "N", "threads to use (default: all cores)", .integer = &typed.threads,
      .low = 1, .high = MAX_THREADS}},
    {OPTIONS_TIMINGS,
     general,
     {"timings", 0, "llama|json|none", "the report on stderr", .choice = &options.timings}},
    {OPTIONS_ALWAYS,
     general,
     {"quiet", 'q', NULL, "print only errors and warnings on stderr", .on = &options.quiet}},
    {OPTIONS_ALWAYS, general, {"help", 'h', NULL, "print this help", .on = &options.help}},
    {OPTIONS_ALWAYS,
     general,
     {"help-all", 0, NULL, "describe every option", .on = &options.help_all}},
    {OPTIONS_ALWAYS, general, {"version", 'V', NULL, "print the version", .on = &options.version}},
};

/* Other spellings, mostly llama.cpp's, besides those in the stage table. */
static const struct {
    const char *name, *means;
} aliases[] = {
    {"sampling-seq", "sampler-seq"}, {"predict", "n-predict"}, {"send-prompt", "prompt"}};

static void add_shared(const struct command *command, const char *heading,
                       struct option_list *list) {
    for (size_t i = 0; i < COUNT_OF(shared); i++)
        if (shared[i].heading == heading && shared[i].set & (command->sets | OPTIONS_ALWAYS))
            list->at[list->count++] = (struct listed_option){shared[i].info, heading, NULL};
}

static void add_params(enum stage stage, const char *heading, struct option_list *list) {
    for (enum param param = 0; param < PARAM_COUNT; param++) {
        const struct param_info *info = param_info(param);
        char letter = param == PARAM_SEED ? 's' : param == PARAM_LOGIT_BIAS ? 'l' : 0;
        if (param_stage(param) == stage)
            list->at[list->count++] = (struct listed_option){
                {info->name, letter, info->argument, .help = info->help}, heading, NULL};
    }
}

static const char *alias_of(const char *name) {
    for (size_t i = 0; i < COUNT_OF(aliases); i++)
        if (strcmp(name, aliases[i].means) == 0)
            return aliases[i].name;
    enum param param = param_named(name);
    return param == PARAM_COUNT ? NULL : param_info(param)->alias;
}

static void add_aliases(struct option_list *list) {
    for (size_t i = list->count; i--;) {
        struct listed_option alias = list->at[i];
        alias.means = alias.info.name;
        alias.info.letter = 0;
        if ((alias.info.name = alias_of(alias.means)))
            list->at[list->count++] = alias;
    }
}

void command_options(const struct command *command, struct option_list *list) {
    list->count = 0;
    for (const struct option_info *own = command->options; own && own->name; own++)
        list->at[list->count++] = (struct listed_option){*own, "Options", NULL};
    add_shared(command, for_input, list);
    if (command->sets & OPTIONS_CHAIN) {
        add_params(STAGE_COUNT, chain, list);
        add_shared(command, chain, list);
        for (enum stage stage = 0; stage < STAGE_COUNT; stage++)
            add_params(stage, "Stages, in their default order", list);
    }
    add_shared(command, general, list);
    add_aliases(list);
}

enum { FIRST_LONG = 256, LONGEST_NAME = 40 };

/* The edit distance, where a swap of two neighbours is one edit (optimal string alignment). */
static size_t edit_distance(const char *word, size_t length, const char *name) {
    size_t width = strlen(name);
    if (length > LONGEST_NAME)
        return length;
    size_t cost[LONGEST_NAME + 1][LONGEST_NAME + 1];
    for (size_t i = 0; i <= length; i++) {
        for (size_t j = 0; j <= width; j++) {
            size_t best = i + j;
            if (i && j) {
                best = cost[i - 1][j - 1] + (tolower((unsigned char)word[i - 1]) != name[j - 1]);
                size_t gap =
                    1 + (cost[i - 1][j] < cost[i][j - 1] ? cost[i - 1][j] : cost[i][j - 1]);
                best = gap < best ? gap : best;
            }
            if (i > 1 && j > 1 && word[i - 1] == name[j - 2] && word[i - 2] == name[j - 1] &&
                cost[i - 2][j - 2] + 1 < best)
                best = cost[i - 2][j - 2] + 1;
            cost[i][j] = best;
        }
    }
    return cost[length][width];
}

static const struct listed_option *find_option(const struct option_list *list, const char *name,
                                               size_t length) {
    for (size_t i = 0; i < list->count; i++)
        if (strlen(list->at[i].info.name) == length &&
            strncmp(list->at[i].info.name, name, length) == 0)
            return &list->at[i];
    return NULL;
}

static const char *nearest_option(const struct option_list *list, const char *name, size_t length) {
    const char *nearest = NULL;
    size_t least = 2 + length / 5;
    least += length > 12;
    for (size_t i = 0; i < list->count; i++) {
        const char *known = list->at[i].info.name;
        size_t distance = edit_distance(name, length, known);
        if (distance >= least && !nearest && strncmp(known, name, length) == 0)
            distance = least - 1;
        /* A letter is more often left out than added. */
        bool longer = nearest && strlen(nearest) < length && length < strlen(known);
        if (distance < least + longer) {
            least = distance;
            nearest = known;
        }
    }
    return length > 1 ? nearest : NULL;
}

/* Options of llama.cpp that are not about sampling, as a pasted command has them. */
static bool is_runner_option(const char *word) {
    static const char *const names[] = {
        "-hf",          "-f",   "--file",         "-c",  "--ctx-size",   "-t",     "-b",
        "--batch-size", "-ngl", "--n-gpu-layers", "-fa", "--flash-attn", "-no-cnv"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(word, names[i]) == 0)
            return true;
    return false;
}

static bool unknown_option(const struct option_list *list, const char *word, struct error *error) {
    const char *name = word + strspn(word, "-");
    size_t length = strcspn(name, "=");
    int shown = (int)(name + length - word);
    const struct command *command;
    for (size_t i = 0; !find_option(list, name, length) && (command = options.commands[i]); i++) {
        struct option_list others;
        command_options(command, &others);
        if (find_option(&others, name, length))
            return fail(error, "%.*s is an option of `sample%s%s`, and does not apply here", shown,
                        word, *command->name ? " " : "", command->name);
    }
    const char *nearest = nearest_option(list, name, length);
    if (nearest)
        return fail(error, "unknown option %.*s; did you mean --%s?", shown, word, nearest);
    return fail(error, "unknown option %.*s; --help lists them", shown, word);
}

/* getopt would take any unique prefix, and a script that used one would break when a later option
 * shared it. So names must be whole; llama.cpp's underscores are taken for dashes. */
static bool check_name(const struct option_list *list, char *word, struct error *error) {
    if (is_runner_option(word))
        return fail(error,
                    "%s is an option of a model's runner, whose command goes in --exec: see "
                    "sample-runners(7); --config reads a whole command of llama.cpp from a file",
                    word);
    if (word[0] == '-' && strlen(word) > 2 && find_option(list, word + 1, strlen(word + 1)))
        return unknown_option(list, word, error);
    if (strncmp(word, "--", 2) != 0 || !word[2])
        return true;
    size_t length = strcspn(word + 2, "=");
    for (char *c = word + 2; c < word + 2 + length; c++)
        *c = *c == '_' ? '-' : *c;
    const struct listed_option *option = find_option(list, word + 2, length);
    if (!option)
        return unknown_option(list, word, error);
    return option->info.argument || !word[2 + length] ||
           fail(error, "--%s takes no value", option->info.name);
}

static void getopt_tables(const struct option_list *list, struct option *longs, char *letters) {
    /* Files come back in their place, as option 1, and a missing value as ':'. */
    letters = stpcpy(letters, "-:");
    for (size_t i = 0; i < list->count; i++) {
        const struct option_info *info = &list->at[i].info;
        longs[i] = (struct option){info->name, info->argument ? required_argument : no_argument,
                                   NULL, FIRST_LONG + (int)i};
        if (info->letter)
            *letters++ = info->letter;
        if (info->letter && info->argument)
            *letters++ = ':';
    }
}

/* A DRY breaker may spell a newline as \n. That spelling keeps a printed command on one line,
 * which text_shell cannot do for a word that ends with a newline. */
static void add_breaker(struct flags *flags, const char *name, const char *text) {
    char *spelt = xcalloc(2 * strlen(text) + 2, 1), *end = spelt;
    for (bool escaped = false; *text; escaped = !escaped && *text == '\\', text++)
        if (*text != '\n')
            *end++ = *text;
        else
            end = stpcpy(end, escaped ? "\\\\n" : "\\n");
    flags_append(flags, name, spelt);
    free(spelt);
}

static void add_flag(const struct option_list *list, int code, struct flags *flags) {
    const struct listed_option *option = list->at;
    while (code >= FIRST_LONG ? option != list->at + (code - FIRST_LONG)
                              : option->info.letter != code)
        option++;
    const char *name = option->means ? option->means : option->info.name;
    if (param_named(name) == PARAM_DRY_BREAKER)
        add_breaker(flags, name, optarg);
    else
        flags_append(flags, name, option->info.argument ? optarg : "");
}

/* `argv[0]` is skipped, and the other words may be changed. */
static bool parse(const struct command *command, int argc, char **argv, struct flags *flags,
                  struct words *files, struct error *error) {
    struct option_list list;
    struct option longs[MAX_OPTIONS + 1] = {0};
    char letters[2 * MAX_OPTIONS + 3] = "";
    command_options(command, &list);
    getopt_tables(&list, longs, letters);
    optind = 0;
    int next = 1;
    for (; next < argc; next = optind) {
        char *word = argv[next];
        if (command->runs_program && *word != '-')
            break;
        if (!check_name(&list, word, error))
            return false;
        int code = getopt_long(argc, argv, letters, longs, NULL);
        /* musl's getopt stops at a lone dash. */
        if (code == -1 && strcmp(word, "-") == 0) {
            code = 1;
            optarg = word;
            optind = next + 1;
        }
        if (code == '?')
            return unknown_option(&list, word, error);
        if (code == ':')
            return fail(error, "%s needs a value", word);
        if (code == -1) {
            next = optind;
            break;
        }
        if (code == 1)
            words_append(files, "%s", optarg);
        else
            add_flag(&list, code, flags);
    }
    for (; next < argc; next++)
        words_append(files, "%s", argv[next]);
    return true;
}

/* A first file that does not exist may be a command, mistyped or put after the options. */
static void check_first_file(const char *file) {
    const struct command *command;
    if (access(file, F_OK) == 0)
        return;
    if (strcmp(file, "help") == 0)
        die("no file or command 'help'; did you mean `sample --help`?");
    for (size_t i = 1; (command = options.commands[i]); i++)
        if (edit_distance(file, strlen(file), command->name) <= 1)
            die("no file '%s'; did you mean `sample %s`? The command is the first word", file,
                command->name);
}

static int parse_choice(const struct option_info *info, const char *value) {
    const char *word = info->argument;
    for (int place = 0; *word; place++) {
        size_t length = strcspn(word, "|");
        if (strlen(value) == length && strncasecmp(value, word, length) == 0)
            return place;
        word += length + (word[length] == '|');
    }
    die("--%s: '%s' is not one of %s", info->name, value, info->argument);
}

static struct option_list command_list;

static const struct option_info *info_of(const struct flag *flag) {
    return &find_option(&command_list, flag->name, strlen(flag->name))->info;
}

static const void *place_of(const struct option_info *info) {
    const void *places[] = {info->on, info->text, info->texts, info->choice, info->integer};
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (places[i])
            return places[i];
    return NULL;
}

const char *option_given(const void *place) {
    for (size_t i = 0; i < options.given.count; i++)
        if (place_of(info_of(&options.given.at[i])) == place)
            return options.given.at[i].name;
    return NULL;
}

static void store(const struct flag *flag) {
    const struct option_info *info = info_of(flag);
    if (!place_of(info))
        flags_append(&options.cursor.chain, flag->name, flag->value);
    else if (info->texts)
        words_append(info->texts, "%s", flag->value);
    else if (!flag_counts(&options.given, flag))
        return;
    else if (info->on)
        *info->on = true;
    else if (info->text)
        *info->text = flag->value;
    else if (info->choice)
        *info->choice = parse_choice(info, flag->value);
    else
        must_in(parse_integer(flag->value, info->low, info->high, info->integer, &failure), "--%s",
                info->name);
}

static void parse_rows(struct row_range *rows) {
    const char *text = rows->text;
    int length = (int)strcspn(text, ":");
    const char *right = text[length] ? text + length + 1 : NULL;
    char *left = xprintf("%.*s", length, text);
    bool ok = ((!length && right) || parse_unsigned(left, 0, INT64_MAX, &rows->first, &failure)) &&
              (!right || !*right || parse_unsigned(right, 0, INT64_MAX, &rows->end, &failure));
    free(left);
    if (!ok)
        die("--rows: '%s' is not A, A:B, A: or :B, with whole numbers from 0", text);
    if (!right)
        rows->end = rows->first + 1;
    if (rows->first >= rows->end)
        die("--rows: %s holds no row; A:B runs from A to B-1", text);
}

static int64_t core_count(void) {
#ifdef CPU_COUNT
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return CPU_COUNT(&allowed);
#endif
    return sysconf(_SC_NPROCESSORS_ONLN);
}

static void complete_cursor_options(struct cursor_options *cursor) {
    struct input_options *input = &cursor->input;
    static struct words files;
    bool reads_rows = !options.command->runs_program && !flags_get(&options.given, "merge");
    for (size_t i = 0; reads_rows && i < options.files.count; i++)
        inputs_append(&files, options.files.at[i]);
    input->files = files.at;
    input->file_count = files.count;
    input->vocab_size = (uint32_t)typed.vocab_size;
    input->has_dtype = typed.dtype >= 0;
    input->dtype = input->has_dtype ? (enum dtype)typed.dtype : DTYPE_F32;
    input->values = (enum values)(typed.values + 1);
    input->has_batch_axis = typed.batch_axis >= 0;
    input->batch_axis = typed.batch_axis > 0;
    input->threads = (unsigned)(typed.threads ? typed.threads : core_count());
    input->batch = -1;
    cursor->all_sequences = typed.batch && strcasecmp(typed.batch, "all") == 0;
    if (typed.batch && !cursor->all_sequences)
        must_in(parse_integer(typed.batch, 0, INT32_MAX, &input->batch, &failure), "--batch");
    if (cursor->rows.text)
        parse_rows(&cursor->rows);
    if (cursor->kernel && strcasecmp(cursor->kernel, "reference") != 0)
        must(kernel_named(cursor->kernel, &failure));
}

void options_parse(const struct command *const *commands, int argc, char **argv) {
    const char *slash = strrchr(argv[0], '/');
    options.invoked = argv[0];
    options.program = slash ? slash + 1 : argv[0];
    options.commands = commands;
    options.command = commands[0];
    for (size_t i = 1; argc > 1 && commands[i]; i++)
        if (strcmp(argv[1], commands[i]->name) == 0)
            options.command = commands[i];
    int named = options.command != commands[0];
    bool parsed = parse(options.command, argc - named, argv + named, &options.given, &options.files,
                        &failure);
    if (!named && options.files.count)
        check_first_file(options.files.at[0]);
    must(parsed);
    options.help_all = flags_get(&options.given, "help-all");
    options.help = options.help_all || flags_get(&options.given, "help");
    options.version = flags_get(&options.given, "version");
    if (options.help || options.version)
        return;
    command_options(options.command, &command_list);
    for (size_t i = 0; i < options.given.count; i++)
        store(&options.given.at[i]);
    complete_cursor_options(&options.cursor);
}

static bool parse_chain(struct flags *flags, char *const *words, size_t count, bool takes_config,
                        struct error *error) {
    struct words argv = {0}, others = {0};
    size_t first = flags->count;
    words_append(&argv, "sample");
    for (size_t i = 0; i < count; i++)
        words_append(&argv, "%s", words[i]);
    bool ok = parse(options.commands[0], (int)argv.count, argv.at, flags, &others, error);
    if (ok && others.count)
        ok = fail(error, "'%s' is not a flag", others.at[0]);
    for (size_t i = first; ok && i < flags->count; i++)
        if (!config_takes(flags->at[i].name) &&
            !(takes_config && !strcmp(flags->at[i].name, "config")))
            ok = fail(error, "--%s is not a flag of the chain", flags->at[i].name);
    words_free(&argv);
    words_free(&others);
    return ok;
}

bool flags_parse_chain(struct flags *flags, char *const *words, size_t count, struct error *error) {
    return parse_chain(flags, words, count, false, error);
}

bool flags_parse_line(struct flags *flags, const char *line, struct error *error) {
    struct words words = {0};
    bool ok =
        words_split(&words, line, error) && parse_chain(flags, words.at, words.count, true, error);
    words_free(&words);
    return ok;
}
