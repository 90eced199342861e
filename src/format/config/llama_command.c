/* A command line of llama.cpp, as it is pasted from a terminal or a script. Nothing in it is
 * expanded, opened or run. */
#include "format/config/readers.h"

#include "base/checked.h"
#include "format/config/keys.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const char *const short_flags[][2] = {{"-s", "seed"},
                                             {"-l", "logit_bias"},
                                             {"-j", "json_schema"},
                                             {"-jf", "json_schema_file"},
                                             {"-bs", "backend_sampling"}};

/* Their values are free text, which may look like a flag. */
static const char text_flags[] = "-p -sys -r --prompt --system_prompt --reverse_prompt --in_prefix "
                                 "--in_suffix --chat_template --reasoning_budget_message";

/* Flags of sample that would otherwise be passed over without a word. */
static const char own_flags[] = "as allow ban ban_sequence no_repeat_ngram eps";

struct shell {
    const char *rest;
    char *word;       /* room for the longest */
    bool has_word;    /* or else a command has ended */
    bool in_llama;    /* the words are arguments of llama.cpp */
    bool has_program; /* some command has named it */
    bool has_begun;   /* the command has had a word, other than a prompt sign */
};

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

/* Copies what is between quotes. In $'...' the escapes stay, since a breaker's flag reads them. */
static bool take_quoted(struct shell *shell, char **end, bool has_escapes, struct error *error) {
    char quote = *shell->rest++;
    for (; *shell->rest != quote; shell->rest++) {
        const char *at = shell->rest;
        if (!*at)
            return fail(error, "a quote is not closed");
        if (*at == '\\' && at[1] && has_escapes)
            *(*end)++ = *shell->rest++;
        else if (*at == '\\' && at[1] && quote == '"' && strchr("\"\\$`", at[1]))
            shell->rest++;
        *(*end)++ = *shell->rest;
    }
    shell->rest++;
    return true;
}

/* A > is a redirection or the prompt of a continued line; either way it only parts two words. */
static bool next_word(struct shell *shell, struct error *error) {
    char *end = shell->word;
    for (shell->has_word = false; *shell->rest && !ends_command(shell->rest);) {
        const char *at = shell->rest;
        bool has_escapes = at[0] == '$' && at[1] == '\'';
        if (continuation(at)) {
            shell->rest += continuation(at);
        } else if (strchr(" \t<>", *at)) {
            if (shell->has_word)
                break;
            shell->rest++;
        } else if (*at == '#' && !shell->has_word) {
            shell->rest += strcspn(at, "\n");
        } else if (has_escapes || *at == '\'' || *at == '"') {
            shell->has_word = true;
            shell->rest += has_escapes;
            if (!take_quoted(shell, &end, has_escapes, error))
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

static bool names_program(const char *word, enum config_kind *kind) {
    const char *name = strrchr(word, '/') ? strrchr(word, '/') + 1 : word;
    bool is_image = strstr(name, "llama.cpp:");
    if (strstr(name, "llama-server") || (is_image && strstr(name, ":server")) ||
        (name != word && name_in("server server.exe", name)))
        *kind = CONFIG_LLAMA_SERVER;
    else if (strstr(name, "llama-completion") || strstr(name, "llama-cli") || is_image ||
             (name != word && name_in("main main.exe", name)))
        *kind = CONFIG_LLAMA_COMPLETION;
    else
        return false;
    return true;
}

static bool set_value(cJSON *settings, const char *key, const char *value, struct error *error) {
    if (strcmp(key, "samplers") == 0)
        cJSON_DeleteItemFromObjectCaseSensitive(settings, key);
    return name_in("samplers logit_bias dry_sequence_breaker", key)
               ? key_append(settings, key, value, error)
               : key_set(settings, key, cJSON_CreateString(value), error);
}

/* Other flags are passed over, and so are their values, which do not look like flags. */
static bool read_flag(struct shell *shell, cJSON *settings, struct error *error) {
    char flag[48] = "";
    const char *word = shell->word, *key = "";
    size_t length = strcspn(word, "=");
    if (!strncmp(word, "\xE2\x80\x93", 3) || !strncmp(word, "\xE2\x80\x94", 3))
        return fail(error, "'%.40s' starts with a typographic dash; write --", word);
    for (size_t i = 0; i < length && length < sizeof flag; i++)
        flag[i] = (char)(i > 1 && word[i] == '-' ? '_' : tolower((unsigned char)word[i]));
    if (!strncmp(flag, "--", 2))
        key = flag + 2;
    for (size_t i = 0; i < COUNT_OF(short_flags); i++)
        key = strcmp(word, short_flags[i][0]) == 0 ? short_flags[i][1] : key;
    if (name_in(own_flags, key))
        return fail(error, "%.*s is a flag of sample, not of llama.cpp", (int)length, word);
    if (name_in("ignore_eos backend_sampling", key))
        return key_set(settings, key, cJSON_CreateTrue(), error);
    if (!key_is_known(key))
        return word[length] || !name_in(text_flags, flag) || next_word(shell, error);
    if (word[length])
        return set_value(settings, key, word + length + 1, error);
    return next_word(shell, error) &&
           (shell->has_word ? set_value(settings, key, shell->word, error)
                            : fail(error, "%s: the flag has no value", key));
}

/* Before the program's name come a prompt, variables and wrappers such as `docker run`. A line that
 * starts with a flag is taken for more arguments. */
static bool read_word(struct shell *shell, struct config_file *config, bool *found,
                      struct error *error) {
    static const char top_k[] = "LLAMA_ARG_TOP_K=";
    const char *word = shell->word;
    if (!strncmp(word, top_k, strlen(top_k)) && !json_get(config->settings, "top_k"))
        return set_value(config->settings, "top_k", word + strlen(top_k), error);
    bool is_flag = word[0] == '-' && isalpha((unsigned char)word[1 + (word[1] == '-')]);
    shell->in_llama |= is_flag && !shell->has_begun;
    shell->has_begun |= !name_in("$ %", word);
    if (shell->in_llama) {
        bool ok = read_flag(shell, config->settings, error);
        *found |= !ok || (shell->has_program ? is_flag : config->settings->child != NULL);
        return ok;
    }
    shell->has_program |= shell->in_llama = names_program(word, &config->kind);
    return !shell->in_llama || !*found || !config->settings->child ||
           fail(error, "it holds several commands of llama.cpp; keep one");
}

bool config_read_llama_command(struct config_file *config, const char *text, bool *found,
                               struct error *error) {
    struct shell shell = {.rest = text, .word = calloc(strlen(text) + 1, 1)};
    bool ok = shell.word || fail_memory(error);
    config->kind = CONFIG_LLAMA_COMPLETION;
    while (ok && *shell.rest) {
        ok = next_word(&shell, error) &&
             (!shell.has_word || read_word(&shell, config, found, error));
        if (ok && !shell.has_word && *shell.rest) {
            shell.rest++;
            shell.in_llama = shell.has_begun = false;
        }
    }
    free(shell.word);
    /* Text that is no command at all may well have a lone quote. */
    return ok || (!*found && !error_is_memory(error));
}
