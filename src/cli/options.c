/* The command line. */
#include "cli/cli.h"

#include <ctype.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

bool words_add(struct words *words, struct error *error, const char *format, ...) {
    if (!array_grow(words, 1, error))
        return false;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&words->at[words->count], format, arguments);
    va_end(arguments);
    if (length < 0)
        return fail_memory(error);
    words->count++;
    return true;
}

/* Copies a word without its quotes. Returns where it ends, or NULL if a quote is left open. */
static const char *take_word(const char *text, char *word) {
    char quote = 0;
    for (; *text && (quote || !isspace((unsigned char)*text)); text++) {
        bool escapes =
            *text == '\\' && text[1] && (!quote || (quote == '"' && strchr("\"\\$`", text[1])));
        if (escapes)
            *word++ = *++text;
        else if (*text == quote)
            quote = 0;
        else if (!quote && (*text == '\'' || *text == '"'))
            quote = *text;
        else
            *word++ = *text;
    }
    *word = 0;
    return quote ? NULL : text;
}

bool words_split(struct words *words, const char *line, struct error *error) {
    char *word = malloc(strlen(line) + 1);
    bool ok = word || fail_memory(error);
    while (ok && *(line += strspn(line, " \t\r\n\v\f")) && *line != '#') {
        line = take_word(line, word);
        ok = line ? words_add(words, error, "%s", word) : fail(error, "a quote is not closed");
    }
    free(word);
    return ok;
}

void words_free(struct words *words) {
    for (size_t i = 0; i < words->count; i++)
        free(words->at[i]);
    free(words->at);
    *words = (struct words){0};
}

bool flags_add(struct flags *flags, const char *name, const char *value, struct error *error) {
    if (!array_grow(flags, 1, error))
        return false;
    char *copy = strdup(value);
    if (!copy)
        return fail_memory(error);
    flags->at[flags->count++] = (struct flag){name, copy};
    return true;
}

bool flags_extend(struct flags *flags, const struct flags *more, struct error *error) {
    for (size_t i = 0; i < more->count; i++)
        if (!flags_add(flags, more->at[i].name, more->at[i].value, error))
            return false;
    return true;
}

void flags_free(struct flags *flags) {
    for (size_t i = 0; i < flags->count; i++)
        free(flags->at[i].value);
    free(flags->at);
    *flags = (struct flags){0};
}

const char *flags_get(const struct flags *flags, const char *name) {
    for (size_t i = flags->count; i--;)
        if (strcmp(flags->at[i].name, name) == 0)
            return flags->at[i].value;
    return NULL;
}

bool flags_choice(const struct flags *flags, const char *name, const char *words, int *choice,
                  struct error *error) {
    const char *value = flags_get(flags, name);
    if (!value)
        return true;
    const char *word = words;
    for (int place = 0; *word; place++) {
        size_t length = strcspn(word, "|");
        if (strlen(value) == length && strncasecmp(value, word, length) == 0) {
            *choice = place;
            return true;
        }
        word += length + (word[length] == '|');
    }
    return fail(error, "--%s: '%s' is not one of %s", name, value, words);
}

bool flags_integer(const struct flags *flags, const char *name, int64_t low, int64_t high,
                   int64_t *value, struct error *error) {
    const char *text = flags_get(flags, name);
    return !text || parse_integer(text, low, high, value, error) || fail_in(error, "--%s", name);
}

bool flag_counts(const struct flags *flags, const struct flag *flag) {
    enum param param = param_named(flag->name);
    return (param != PARAM_COUNT && param_info(param)->adds_up) ||
           flags_get(flags, flag->name) == flag->value;
}

static const struct command *const commands[] = {
    &command_sample, &command_explain, &command_check, &command_diff,
    &command_sweep,  &command_pack,    &command_info,  &command_wrap,
};

static const char input[] = "Input", chain[] = "Chain", general[] = "General";

static const struct {
    enum option_set set;
    const char *heading;
    struct option_info info;
} shared[] = {
    {OPTIONS_INPUT, input, {"vocab-size", 0, "N", "the logits in a row, for headerless input"}},
    {OPTIONS_INPUT, input, {"dtype", 0, "f32|f16|bf16", "their type (default: f32)"}},
    {OPTIONS_INPUT, input, {"skip-bytes", 0, "N", "bytes to skip before such rows"}},
    {OPTIONS_INPUT, input, {"values", 0, "logits|logprobs|probs", "what the rows hold"}},
    {OPTIONS_INPUT, input, {"tensor", 0, "NAME", "the tensor to read, where a file has several"}},
    {OPTIONS_INPUT, input, {"ids", 0, "NAME|FILE", "the token ids of a tensor of top values"}},
    {OPTIONS_INPUT, input, {"batch", 0, "I", "the sequence to read, where a tensor has several"}},
    {OPTIONS_INPUT, input, {"batch-axis", 0, "0|1", "0: [batch, steps, V]; 1: [steps, batch, V]"}},
    {OPTIONS_INPUT, input, {"recorded", 0, "FILE", "the ids that an engine chose for these rows"}},
    {OPTIONS_INPUT, input, {"rows", 0, "A:B", "only rows A to B-1; A alone is one row"}},
    {OPTIONS_VOCAB,
     input,
     {"vocab", 0, "PATH", "token texts, from a tokenizer, a GGUF or a model's folder"}},
    {OPTIONS_KEEP_GOING,
     input,
     {"keep-going", 0, NULL, "continue after bad rows, and exit with 2 at the end"}},
    {OPTIONS_CHAIN, chain, {"as", 0, "ENGINE", "sample as that engine does; one of these:"}},
    {OPTIONS_CHAIN, chain, {"replay", 0, NULL, "start from the flags that the dump recorded"}},
    {OPTIONS_CHAIN, chain, {"config", 0, "FILE", "settings from an engine's file, log or command"}},
    {OPTIONS_CHAIN, chain, {"prompt-ids", 0, "IDS", "the prompt, for penalties and DRY"}},
    {OPTIONS_CHAIN, chain, {"fresh-state", 0, NULL, "start the sampler anew at a cut's first row"}},
    {OPTIONS_CHAIN,
     chain,
     {"sampler-seq", 0, "LETTERS", "--samplers as llama.cpp's letters, such as kpmt"}},
    {OPTIONS_CHAIN, chain, {"ignore-eos", 0, NULL, "never choose one of the header's stop ids"}},
    {OPTIONS_CHAIN,
     general,
     {"kernel", 0, "reference|portable|avx2|avx512|neon", "force one implementation"}},
    {OPTIONS_THREADS, general, {"threads", 'j', "N", "threads to use (default: all cores)"}},
    {OPTIONS_TIMINGS, general, {"timings", 0, "llama|json|none", "the report on stderr"}},
    {OPTIONS_ALWAYS, general, {"quiet", 'q', NULL, "print only errors and warnings on stderr"}},
    {OPTIONS_ALWAYS, general, {"help", 'h', NULL, "print this help"}},
    {OPTIONS_ALWAYS, general, {"version", 'V', NULL, "print the version"}},
};

/* llama.cpp's other spellings, besides those in the stage table. */
static const struct {
    const char *name, *means;
} aliases[] = {{"sampling-seq", "sampler-seq"}, {"predict", "n-predict"}};

const struct command *command_at(size_t index) {
    return index < COUNT_OF(commands) ? commands[index] : NULL;
}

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
                {info->name, letter, info->argument, info->help}, heading, NULL};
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
    add_shared(command, input, list);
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
    static const char *const options[] = {
        "-m",  "--model",      "-hf",    "-p", "--prompt",     "-f",   "--file",
        "-c",  "--ctx-size",   "-t",     "-b", "--batch-size", "-ngl", "--n-gpu-layers",
        "-fa", "--flash-attn", "-no-cnv"};
    for (size_t i = 0; i < COUNT_OF(options); i++)
        if (strcmp(word, options[i]) == 0)
            return true;
    return false;
}

static bool unknown_option(const struct option_list *list, const char *word, struct error *error) {
    const char *name = word + strspn(word, "-");
    size_t length = strcspn(name, "=");
    int shown = (int)(name + length - word);
    const struct command *command;
    for (size_t i = 0; !find_option(list, name, length) && (command = command_at(i)); i++) {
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
static bool add_breaker(struct flags *flags, const char *name, const char *text,
                        struct error *error) {
    char *spelt = malloc(2 * strlen(text) + 2), *end = spelt;
    if (!spelt)
        return fail_memory(error);
    for (bool escaped = false; *text; escaped = !escaped && *text == '\\', text++)
        if (*text != '\n')
            *end++ = *text;
        else
            end = stpcpy(end, escaped ? "\\\\n" : "\\n");
    *end = 0;
    bool ok = flags_add(flags, name, spelt, error);
    free(spelt);
    return ok;
}

static bool add_flag(const struct option_list *list, int code, struct flags *flags,
                     struct error *error) {
    const struct listed_option *option = list->at;
    while (code >= FIRST_LONG ? option != list->at + (code - FIRST_LONG)
                              : option->info.letter != code)
        option++;
    const char *name = option->means ? option->means : option->info.name;
    if (param_named(name) == PARAM_DRY_BREAKER)
        return add_breaker(flags, name, optarg, error);
    return flags_add(flags, name, option->info.argument ? optarg : "", error);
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
        if (!(code == 1 ? words_add(files, error, "%s", optarg)
                        : add_flag(&list, code, flags, error)))
            return false;
    }
    for (; next < argc; next++)
        if (!words_add(files, error, "%s", argv[next]))
            return false;
    return true;
}

/* A first file that does not exist may be a command, mistyped or put after the options. */
static bool check_first_file(const char *file, struct error *error) {
    const struct command *command;
    if (strcmp(file, "help") == 0 && access(file, F_OK) != 0)
        return fail(error, "no file or command 'help'; did you mean `sample --help`?");
    for (size_t i = 1; (command = command_at(i)); i++)
        if (edit_distance(file, strlen(file), command->name) <= 1 && access(file, F_OK) != 0)
            return fail(error,
                        "no file '%s'; did you mean `sample %s`? The command is the first word",
                        file, command->name);
    return true;
}

bool arguments_parse(struct arguments *arguments, int argc, char **argv, struct error *error) {
    const char *slash = strrchr(argv[0], '/');
    *arguments = (struct arguments){.invoked = argv[0], .program = slash ? slash + 1 : argv[0]};
    for (size_t i = 1; argc > 1 && (arguments->command = command_at(i)); i++)
        if (strcmp(argv[1], arguments->command->name) == 0)
            return parse(arguments->command, argc - 1, argv + 1, &arguments->flags,
                         &arguments->files, error);
    arguments->command = command_at(0);
    bool parsed =
        parse(arguments->command, argc, argv, &arguments->flags, &arguments->files, error);
    return (!arguments->files.count || check_first_file(arguments->files.at[0], error)) && parsed;
}

void arguments_free(struct arguments *arguments) {
    flags_free(&arguments->flags);
    words_free(&arguments->files);
}

static bool parse_chain(struct flags *flags, char *const *words, size_t count, bool takes_config,
                        struct error *error) {
    struct words argv = {0}, others = {0};
    size_t first = flags->count;
    bool ok = words_add(&argv, error, "sample");
    for (size_t i = 0; ok && i < count; i++)
        ok = words_add(&argv, error, "%s", words[i]);
    ok = ok && parse(&command_sample, (int)argv.count, argv.at, flags, &others, error);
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

bool arguments_parse_chain(struct flags *flags, char *const *words, size_t count,
                           struct error *error) {
    return parse_chain(flags, words, count, false, error);
}

bool arguments_parse_line(struct flags *flags, const char *line, struct error *error) {
    struct words words = {0};
    bool ok =
        words_split(&words, line, error) && parse_chain(flags, words.at, words.count, true, error);
    words_free(&words);
    return ok;
}
