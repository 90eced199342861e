/* Commands as they are pasted from a terminal or a script: an engine's, curl's, or one after the
 * other. Nothing in them is expanded, opened or run. */
#include "input/config.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

enum program { PROGRAM_OTHER, PROGRAM_ENGINE, PROGRAM_CURL };

struct shell {
    struct config_file *file;
    struct error *error;
    const char *rest;
    char *word;             /* room for the longest */
    bool has_word;          /* or else a command has ended */
    char before[NAME_SIZE]; /* the command's word before this one, without its folder; or "" */

    /* Whose arguments these are. A line that starts with a flag goes on with the `last`. */
    enum program program, last;
    bool named; /* some command has named an engine's program */
    bool found;
    struct config_part url; /* what the latest curl's URL tells; it has no keys */
};

/* Words. */

/* The length of a line continuation of sh, cmd or PowerShell at `text`, or 0. */
static size_t continuation(const char *text) {
    size_t length = *text && strchr("\\^`", *text) ? 1 + strspn(text + 1, " \t") : 0;
    return length && text[length] == '\n' ? length + 1 : 0;
}

/* The semicolons of an unquoted --samplers, and the & of 2>&1, do not end a command. */
static bool ends_command(const char *text) {
    return *text == '\n' || *text == '|' || (*text == '&' && !isdigit((unsigned char)text[1])) ||
           (*text == ';' && (!text[1] || isspace((unsigned char)text[1])));
}

static bool starts(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Editors put typographic quotes in place of plain ones. */
static const struct quote {
    const char *open, *close;
} quotes[] = {{"$'", "'"}, {"'", "'"}, {"\"", "\""}, {"\u201C", "\u201D"}, {"\u2018", "\u2019"}};

/* Outside a known command the text may be prose, so there a quote must close on its line. */
static const struct quote *quote_at(const struct shell *shell) {
    for (const struct quote *quote = quotes; quote < quotes + COUNT_OF(quotes); quote++) {
        if (!starts(shell->rest, quote->open))
            continue;
        const char *at = shell->rest + strlen(quote->open);
        while (!shell->program && *at && *at != '\n' && !starts(at, quote->close))
            at++;
        return shell->program || starts(at, quote->close) ? quote : NULL;
    }
    return NULL;
}

/* In an engine's $'...' the escapes stay, since a breaker's flag reads them. */
static bool take_quoted(struct shell *shell, const struct quote *quote, char **end) {
    const char *at = shell->rest + strlen(quote->open);
    const char *escaped = *quote->open == '"' ? "\"\\$`" : *quote->open == '$' ? "'\\n" : "";
    for (; !starts(at, quote->close); at++) {
        if (!*at)
            return fail(shell->error, "a quote is not closed");
        bool escapes = *at == '\\' && at[1] && strchr(escaped, at[1]);
        bool stays = *quote->open == '$' && shell->program != PROGRAM_CURL;
        if (escapes && stays)
            *(*end)++ = *at;
        at += escapes;
        *(*end)++ = (char)(escapes && !stays && *at == 'n' ? '\n' : *at);
    }
    shell->rest = at + strlen(quote->close);
    return true;
}

/* A > is a redirection or the prompt of a continued line; either way it only parts two words. */
static bool next_word(struct shell *shell) {
    char *end = shell->word;
    shell->has_word = false;
    while (*shell->rest && !ends_command(shell->rest)) {
        const char *at = shell->rest;
        const struct quote *quote = quote_at(shell);
        if (continuation(at)) {
            shell->rest += continuation(at);
        } else if (strchr(" \t<>", *at)) {
            if (shell->has_word)
                break;
            shell->rest++;
        } else if (*at == '#' && !shell->has_word) {
            shell->rest += strcspn(at, "\n");
        } else if (quote) {
            shell->has_word = true;
            if (!take_quoted(shell, quote, &end))
                return false;
        } else {
            shell->has_word = true;
            shell->rest += *at == '\\' && at[1];
            *end++ = *shell->rest++;
        }
    }
    *end = 0;
    return true;
}

static bool is_flag(const char *word) {
    return word[0] == '-' && isalpha((unsigned char)word[1 + (word[1] == '-')]);
}

/* An engine's flags. */

#define SWITCHES "ignore_eos backend_sampling LLAMA_ARG_BACKEND_SAMPLING"

/* Their values are free text, which may look like a flag. */
static const char text_flags[] = "p sys r prompt system_prompt reverse_prompt in_prefix in_suffix "
                                 "chat_template reasoning_budget_message";

/* Flags of sample that would otherwise be passed over without a word. */
static const char own_flags[] = "as allow ban ban_sequence no_repeat_ngram eps";

static void key_of_flag(const char *flag, char key[NAME_SIZE]) {
    static const char *const short_flags[][2] = {{"s", "seed"},
                                                 {"l", "logit_bias"},
                                                 {"j", "json_schema"},
                                                 {"jf", "json_schema_file"},
                                                 {"bs", "backend_sampling"}};
    bool is_variable = starts(flag, "LLAMA_ARG_");
    flag += strspn(flag, "-");
    snprintf(key, NAME_SIZE, "%.*s", (int)strcspn(flag, is_variable ? "=:" : "="), flag);
    for (char *at = key; *at && !is_variable; at++)
        *at = (char)(*at == '-' ? '_' : tolower((unsigned char)*at));
    for (size_t i = 0; i < COUNT_OF(short_flags); i++)
        if (strcmp(key, short_flags[i][0]) == 0)
            snprintf(key, NAME_SIZE, "%s", short_flags[i][1]);
}

bool config_take_flag(struct config_part *part, const char *flag, const char *value,
                      struct error *error) {
    char key[NAME_SIZE];
    key_of_flag(flag, key);
    if (name_in(SWITCHES, key) || name_in(part->engine->preset_flags, key))
        return key_set(part->keys, key,
                       cJSON_CreateBool(!value || name_in("1 true on enabled", value)), error);
    if (!key_looks_known(key) || strcmp(key, "n") == 0)
        return true;
    if (!value && key_is_known(key))
        return fail(error, "%s: the flag has no value", key);
    cJSON *list = cJSON_GetObjectItemCaseSensitive(part->keys, key);
    bool adds_up = name_in("samplers logit_bias dry_sequence_breaker", key);
    if (adds_up && (!list || strcmp(key, "samplers") == 0) &&
        !key_set(part->keys, key, list = cJSON_CreateArray(), error))
        return false;
    cJSON *text = cJSON_CreateString(value ? value : "?");
    return adds_up ? cJSON_AddItemToArray(list, text) || fail_memory(error)
                   : key_set(part->keys, key, text, error);
}

/* A variable may stand for any flags, unless it is the value of one. Not every switch is known, so
 * after a flag its name decides too. */
static bool read_argument(struct shell *shell) {
    const char *word = shell->word, *before = shell->before;
    if (starts(word, "\u2013") || starts(word, "\u2014"))
        return fail(shell->error, "'%.40s' starts with a typographic dash; write --", word);
    bool is_value = is_flag(before) && !strchr(before, '=') &&
                    !name_in("--jinja --mlock --metrics --verbose -v -i -cnv -no-* --no-* "
                             "--enable-* --disable-* --trust-* --*-default --ignore-eos",
                             before) &&
                    !name_in("*[@]* *ARG* *arg* *FLAG* *flag* *OPT* *opt* *PARAM* *param*", word);
    bool is_model =
        name_in("serve", before) ? name_in("*MODEL* *model*", word) : strchr(word, '/') != NULL;
    return !name_in("$?* %?*%", word) || is_value || is_model ||
           fail(shell->error, "%.40s may hold settings; write its value in its place", word);
}

static bool read_flag(struct shell *shell) {
    struct config_file *file = shell->file;
    struct config_part *command = &file->parts[PART_COMMAND];
    char key[NAME_SIZE], setting[2 * NAME_SIZE];
    key_of_flag(shell->word, key);
    /* Only llama.cpp has short flags for settings. */
    if (shell->word[1] != '-' && !name_in("llama.cpp", command->engine->name))
        return true;
    if (name_in(own_flags, key))
        return fail(shell->error, "%.*s is a flag of sample, not of %s",
                    (int)strcspn(shell->word, "="), shell->word, command->engine->title);
    bool overrides = strcmp(key, "override_generation_config") == 0;
    const char *value = strchr(shell->word, '=') ? strchr(shell->word, '=') + 1 : NULL;
    if (!value && !name_in(SWITCHES, key) &&
        (key_is_known(key) || name_in(text_flags, key) || overrides ||
         name_in("generation_config sampling_defaults", key))) {
        if (!next_word(shell))
            return false;
        value = shell->has_word ? shell->word : NULL;
    }
    snprintf(setting, sizeof setting, "%s=%.40s", key, value ? value : "");
    file->skips_model |= name_in(command->engine->skips_model, setting);
    if (!overrides || !value)
        return config_take_flag(command, key, value, shell->error);
    bool ok = config_read_document(file, PART_OVERRIDES, value, shell->error);
    file->parts[PART_OVERRIDES].place = IN_GENERATION_CONFIG;
    return ok || fail_in(shell->error, "%s", key);
}

/* An earlier command that has no settings may be one that builds or installs the program. */
static bool start_engine(struct shell *shell, enum place place, const char *engine) {
    struct config_part *command = &shell->file->parts[PART_COMMAND];
    shell->program = PROGRAM_ENGINE;
    if (command->keys && command->keys->child)
        return fail(shell->error, "it holds several commands or models with settings; keep one");
    return config_part_start(command, place, engine, shell->error);
}

/* NAME=VALUE, or NAME: VALUE in a file of Docker Compose. */
static bool read_variable(struct shell *shell, const char *variable) {
    struct config_part *environment = &shell->file->parts[PART_ENVIRONMENT];
    const char *value = variable + strcspn(variable, "=:");
    char name[NAME_SIZE];
    key_of_flag(variable, name);
    if (!*value)
        return !key_looks_known(name) || fail(shell->error, "%s: its value is not shown", name);
    bool apart = strcmp(value++, ":") == 0;
    shell->found = true;
    return (!apart || next_word(shell)) &&
           (environment->keys ||
            config_part_start(environment, IN_ENVIRONMENT, "llama.cpp", shell->error)) &&
           config_take_flag(environment, name, apart ? shell->word : value, shell->error);
}

/* curl. */

static void read_url(struct config_part *url, char *word) {
    static const struct {
        const char *paths;
        enum place place;
    } endpoints[] = {
        {"*/chat/completions", IN_CHAT},
        {"*/completions", IN_COMPLETIONS},
        {"*/responses", IN_RESPONSES},
        {"*/v1/messages", IN_MESSAGES},
        {"*/completion */infill */generate */generate_stream */api/chat", IN_NATIVE},
    };
    word[strcspn(word, "?")] = 0;
    if (*word && word[strlen(word) - 1] == '/')
        word[strlen(word) - 1] = 0;
    for (size_t i = COUNT_OF(endpoints); i--;)
        url->place = name_in(endpoints[i].paths, word) ? endpoints[i].place : url->place;
    for (const struct engine_facts *engine = engine_facts; engine->name; engine++)
        url->engine = name_in(engine->urls, word) ? engine : url->engine;
}

static bool read_request(struct shell *shell, const char *text) {
    shell->found = true;
    return config_read_document(shell->file, PART_BODY, text, shell->error) ||
           fail_in(shell->error, "the request");
}

static bool read_curl_argument(struct shell *shell) {
    char *word = shell->word;
    bool is_data = name_in("-d -[!-]*d --data --data-* --json", shell->before);
    if (!is_data && name_in("-d?* --data*=* --json=*", word)) {
        word = word[1] == 'd' ? word + 2 : strchr(word, '=') + 1;
        is_data = true;
    }
    if (!is_data) {
        if (!name_in("-H --header -o --output -e --referer", shell->before))
            read_url(&shell->url, word);
        return true;
    }
    shell->found = shell->file->was_sent = true;
    if (word[strspn(word, " \t\n")] == '{')
        return read_request(shell, word);
    /* A here-document starts on a later line, where read_line finds it. */
    return (!strcmp(word, "@-") && strstr(shell->rest, "<<")) ||
           fail(shell->error, "curl's request is '%.40s'; write its JSON in its place", word);
}

/* Commands. */

/* Before the program's name come a prompt, variables and wrappers such as `docker run`. */
static bool find_program(struct shell *shell) {
    const char *word = shell->word, *name = strrchr(word, '/') ? strrchr(word, '/') : word;
    char pair[2 * NAME_SIZE], key[NAME_SIZE];
    const char *flag = strstr(word, "--");
    key_of_flag(flag ? flag : "", key);
    key[strcspn(key, ",]")] = 0;
    if (key_is_known(key))
        snprintf(shell->file->stray, sizeof shell->file->stray, "%s", key);
    if (name_in("curl /curl curl.exe", name)) {
        shell->program = PROGRAM_CURL;
        return true;
    }
    snprintf(pair, sizeof pair, "%s+%.90s", shell->before, strchr(name, ' ') ? "" : name);
    for (const struct engine_facts *engine = engine_facts; engine->name; engine++) {
        bool serves = name_in(engine->servers, pair);
        if (!serves && !name_in(engine->programs, pair))
            continue;
        shell->named = true;
        shell->found |= name_in("serve cli", name);
        return start_engine(shell, serves ? IN_SERVER_COMMAND : IN_COMMAND, engine->name);
    }
    return true;
}

/* Flags that follow no program, or Docker Compose's `command:`, are the last engine's, or else
 * llama.cpp's. */
static bool read_word(struct shell *shell) {
    const struct config_part *command = &shell->file->parts[PART_COMMAND];
    const char *word = shell->word, *variable = strstr(word, "LLAMA_ARG_");
    if (variable && (variable == word || name_in("--env=* Environment=*", word)))
        return read_variable(shell, variable);
    if (is_flag(word) && (!*shell->before || name_in("command:", shell->before)) &&
        !shell->program) {
        shell->program = shell->last;
        if (!shell->last && !start_engine(shell, command->keys ? command->place : IN_COMMAND,
                                          command->keys ? command->engine->name : "llama.cpp"))
            return false;
    }
    if (shell->program != PROGRAM_ENGINE)
        return shell->program == PROGRAM_CURL ? read_curl_argument(shell) : find_program(shell);
    bool has_flag = is_flag(word), ok = has_flag ? read_flag(shell) : read_argument(shell);
    shell->found |= !ok || (shell->named ? has_flag : command->keys->child != NULL);
    return ok;
}

/* A line of JSON is the request, or else the answer that was pasted after it. */
static bool read_line(struct shell *shell) {
    const char *start = shell->rest + strspn(shell->rest, " \t");
    if (*start == '{' && start[1 + strspn(start + 1, " \t\n")] == '"') {
        shell->rest += strcspn(shell->rest, "\n");
        return !shell->last || shell->file->parts[PART_BODY].keys || read_request(shell, start);
    }
    shell->program = PROGRAM_OTHER;
    *shell->before = 0;
    for (bool ok = next_word(shell); !ok || shell->has_word; ok = next_word(shell)) {
        if (!ok || !read_word(shell))
            return false;
        const char *name = strrchr(shell->word, '/') ? strrchr(shell->word, '/') + 1 : shell->word;
        if (*shell->before || !name_in("$ %", name))
            snprintf(shell->before, sizeof shell->before, "%s", *name ? name : "?");
    }
    shell->last = *shell->before ? shell->program : shell->last;
    return true;
}

bool config_read_commands(struct config_file *file, const char *text, bool *found,
                          struct error *error) {
    char *word = calloc(strlen(text) + 1, 1);
    struct shell shell = {file, error, text, word, .url.place = IN_REQUEST};
    struct config_part *body = &file->parts[PART_BODY];
    bool ok = shell.word || fail_memory(error);
    for (; ok && *shell.rest; shell.rest += *shell.rest != 0) {
        struct config_part earlier = shell.url;
        bool had_body = body->keys;
        ok = read_line(&shell);
        if (ok && had_body && body->place != IN_ANSWER && earlier.place != IN_REQUEST &&
            shell.url.place != earlier.place)
            ok = fail(error, "it holds requests to several endpoints; keep one");
    }
    free(word);
    if (ok && file->was_sent && !body->keys)
        return fail(error, "curl sends no request to generate text");
    if (body->keys && body->place != IN_ANSWER && file->was_sent)
        *body = (struct config_part){shell.url.place, shell.url.engine, body->keys};
    *found = shell.found;
    /* Text that is no command at all may well have a lone quote. */
    return ok || (!*found && !error_is_memory(error));
}
