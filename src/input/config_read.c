/* Reads the keys of each kind of file that --config takes. */
#include "input/config.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* A generation_config.json, a request or an answer. It is walked, so that an answer's
 * probabilities are never parsed and a seed keeps all its digits. */

/* What a key says of the document that has it. */
enum sign { IS_ANSWER, IS_OLLAMA, IS_LLAMA, IS_REQUEST, IS_TRANSFORMERS, IS_MODEL, IS_RESULT };

static const char *const signs[] = {
    [IS_ANSWER] = "generation_settings default_generation_settings",
    [IS_OLLAMA] = "options",
    [IS_LLAMA] = "samplers n_predict n_probs n_keep min_keep cache_prompt id_slot return_tokens "
                 "post_sampling_probs",
    [IS_REQUEST] = "prompt messages input inputs input_ids sampling_params",
    [IS_TRANSFORMERS] = "transformers_version _from_model_config do_sample bos_token_id "
                        "eos_token_id pad_token_id",
    [IS_MODEL] = "architectures model_type",
    [IS_RESULT] = "content choices error response",
};

/* The objects whose members count as the document's own. */
static const char nests[] = "generation_settings default_generation_settings params options "
                            "sampling_params parameters extra_body body __verbose";

struct document {
    cJSON *settings;
    unsigned signs;
};

static bool has(const struct document *document, enum sign sign) {
    return document->signs >> sign & 1;
}

static bool skip_value(struct json_walk *walk, char first, struct error *error) {
    if (first != '{' && first != '[') {
        cJSON *value = json_walk_value(walk, error);
        bool ok = value;
        cJSON_Delete(value);
        return ok;
    }
    enum json_event event;
    unsigned depth = walk->depth;
    while (json_walk_next(walk, &event, error))
        if (walk->depth == depth)
            return true;
    return false;
}

/* A whole number under a seed's key becomes a string. */
static bool json_take_value(struct json_walk *walk, const char *key, cJSON *settings,
                            struct error *error) {
    char digits[24] = "";
    struct bytes view;
    if (!source_peek(walk->source, sizeof digits, &view, error))
        return false;
    for (size_t i = 0; i < view.count && i + 1 < sizeof digits; i++) {
        if (!isdigit(view.at[i]) && view.at[i] != '-')
            break;
        digits[i] = (char)view.at[i];
    }
    cJSON *value = json_walk_value(walk, error), *text = cJSON_CreateString(digits);
    bool is_seed = name_in(SEED_KEYS, key) && key_number(text) == cJSON_GetNumberValue(value);
    cJSON_Delete(is_seed ? value : text);
    return (is_seed || value) ? key_set(settings, key, is_seed ? text : value, error)
                              : fail_in(error, "%s", key);
}

/* After the opening brace. The walk would pass over a comment or a bare key, so each member is
 * looked at first. */
static bool read_members(struct json_walk *walk, struct document *document, struct error *error) {
    for (unsigned depth = walk->depth; walk->depth >= depth;) {
        char byte;
        enum json_event event;
        if (!json_walk_peek(walk, &byte, error))
            return false;
        if (byte != '"' && byte != '}')
            return fail(error,
                        "the JSON is not valid at byte %llu: a key needs double quotes, and "
                        "there are no comments",
                        (unsigned long long)source_offset(walk->source) + 1);
        if (!json_walk_next(walk, &event, error))
            return false;
        if (byte == '}')
            continue;
        if (event != JSON_KEY)
            return fail(error, "the JSON is not valid near \"%s\"", walk->key);
        char key[JSON_KEY_SIZE];
        for (size_t i = 0; i < sizeof key; i++)
            key[i] = (char)(walk->key[i] == '-' ? '_' : tolower((unsigned char)walk->key[i]));
        if (!json_walk_peek(walk, &byte, error))
            return false;
        for (unsigned sign = 0; sign < COUNT_OF(signs); sign++)
            document->signs |= (unsigned)(byte != 'n' && name_in(signs[sign], key)) << sign;
        if (!(byte == '{' && name_in(nests, key) ? json_walk_next(walk, &event, error)
              : key_is_known(key) ? json_take_value(walk, key, document->settings, error)
                                  : skip_value(walk, byte, error)))
            return false;
    }
    return true;
}

static enum config_kind kind_of(const struct document *document) {
    return has(document, IS_ANSWER)                                       ? CONFIG_LLAMA_ANSWER
           : has(document, IS_OLLAMA)                                     ? CONFIG_OLLAMA
           : has(document, IS_LLAMA)                                      ? CONFIG_LLAMA_SERVER
           : has(document, IS_TRANSFORMERS) && !has(document, IS_REQUEST) ? CONFIG_TRANSFORMERS
                                                                          : CONFIG_REQUEST;
}

/* A request or a generation_config.json may leave every setting at its default. */
static bool gives_settings(const struct document *document) {
    if (has(document, IS_RESULT) && !has(document, IS_ANSWER))
        return false;
    return document->settings->child || has(document, IS_REQUEST) || has(document, IS_TRANSFORMERS);
}

/* Of several documents, such as a stream's events, those with settings must agree. */
static bool read_document(struct config_file *config, struct json_walk *walk, bool *found,
                          struct error *error) {
    struct document document = {.settings = cJSON_CreateObject()};
    bool ok = document.settings ? read_members(walk, &document, error) : fail_memory(error);
    if (ok && has(&document, IS_MODEL))
        ok = fail(error, "this is a model's config.json; give its generation_config.json");
    if (ok && gives_settings(&document)) {
        ok = !*found || cJSON_Compare(config->settings, document.settings, true) ||
             fail(error, "it holds several requests or answers with different settings; keep one");
        cJSON *earlier = config->settings;
        *config = (struct config_file){kind_of(&document), document.settings};
        document.settings = earlier;
        *found = true;
    }
    cJSON_Delete(document.settings);
    return ok;
}

/* A generation_config.json, a request or an answer. */
static bool config_read_json(struct config_file *config, struct source *source,
                             struct error *error) {
    struct json_walk walk = {.source = source};
    bool found = false;
    for (enum json_event event = JSON_OPEN; event != JSON_END;)
        if (!json_walk_next(&walk, &event, error) ||
            (event == JSON_OPEN && walk.brackets[walk.depth - 1] == '}' &&
             !read_document(config, &walk, &found, error)))
            return false;
    return found || fail(error, "its JSON has no sampling settings (the only server answers that "
                                "have them are from llama-server's /completion)");
}

/* A command line of llama.cpp, as it is pasted from a terminal or a script. Nothing in it is
 * expanded, opened or run. */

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

/* `*found` says whether the text has a command of llama.cpp at all. */
static bool config_read_llama_command(struct config_file *config, const char *text, bool *found,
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

/* A log of llama.cpp: its lines `sampler seed:` and `sampler chain:`, and the lines of KEY = VALUE
 * after `sampler params:`. */

static bool is_llama_log(const char *text) {
    return strstr(text, "sampler params:");
}

/* Takes over `value`. A log may hold several runs, if they agree. */
static bool set_once(cJSON *settings, const char *key, cJSON *value, struct error *error) {
    const cJSON *earlier = json_get(settings, key);
    if (!earlier || !value || cJSON_Compare(earlier, value, true))
        return key_set(settings, key, value, error);
    cJSON_Delete(value);
    return fail(error, "it holds several runs, which differ in %s; keep one", key);
}

/* A line may start with a time or another prefix. */
static bool read_pairs(cJSON *settings, char *line, struct error *error) {
    for (char *equals; (equals = strstr(line, " = "));) {
        char *key = equals, *value = equals + 3;
        while (key > line && !strchr(" \t,", key[-1]))
            key--;
        line = value + strcspn(value, " \t");
        char *end = line > value && line[-1] == ',' ? line - 1 : line;
        line += *line != 0;
        *equals = *end = 0;
        if (key_is_known(key) && !set_once(settings, key, cJSON_CreateString(value), error))
            return false;
    }
    return true;
}

/* A stage that is off has the mark ?, and one on the backend + or -. Builds from before adaptive-p
 * list logit-bias whether or not a bias was given. */
static bool read_chain(cJSON *settings, char *line, bool is_recent, struct error *error) {
    static const char unlisted[] = "logits logit-bias dist greedy softmax mirostat mirostat-v2 "
                                   "tail-free >";
    bool marks_idle = is_recent || strchr(line, '?'), ok = true;
    cJSON *names = cJSON_CreateArray();
    for (char *word; ok && (word = strsep(&line, " \t"));) {
        const char *name = word + strspn(word, "?+-");
        if (marks_idle && *word != '?' && strcmp(name, "logit-bias") == 0)
            ok = key_set(settings, "logit_bias", cJSON_CreateTrue(), error);
        else if (*name && !name_in(unlisted, name))
            ok = cJSON_AddItemToArray(names, cJSON_CreateString(name)) || fail_memory(error);
    }
    if (ok)
        return set_once(settings, "samplers", names, error);
    cJSON_Delete(names);
    return false;
}

static char *after(char *line, const char *label) {
    char *found = strstr(line, label);
    return found ? found + strlen(label) + strspn(found + strlen(label), " \t") : NULL;
}

static bool config_read_llama_log(struct config_file *config, char *text, struct error *error) {
    cJSON *settings = config->settings;
    bool is_recent = strstr(text, "adaptive_target = "), in_block = false, ok = true;
    config->kind = CONFIG_LLAMA_COMPLETION;
    for (char *line, *rest; ok && (line = strsep(&text, "\n"));) {
        if ((rest = after(line, "sampler seed:"))) {
            ok = set_once(settings, "seed", cJSON_CreateString(strsep(&rest, " \t")), error);
        } else if ((rest = after(line, "sampler chain:"))) {
            in_block = false;
            ok = read_chain(settings, rest, is_recent, error);
        } else if (line[strspn(line, " \t")]) {
            in_block = is_llama_log(line) || (in_block && strstr(line, " = "));
            ok = !in_block || read_pairs(settings, line, error);
        }
    }
    return ok && ((json_get(settings, "repeat_last_n") && json_get(settings, "temp") &&
                   json_get(settings, "mirostat_ent")) ||
                  fail(error, "its `sampler params` block is incomplete"));
}

/* An ollama Modelfile, or the lines of `ollama show --parameters`, which lack the word PARAMETER.
 */

#define BLANKS " \t"

static const char instructions[] =
    "from license template system adapter draft renderer parser parameter message requires";

struct name {
    char text[40];
};

/* Takes a word, in lower case, and the blanks after it. */
static struct name take_name(const char **text) {
    struct name name = {""};
    size_t length = strcspn(*text, BLANKS "\n");
    for (size_t i = 0; i < length && i + 1 < sizeof name.text; i++)
        name.text[i] = (char)tolower((unsigned char)(*text)[i]);
    *text += length;
    *text += strspn(*text, BLANKS);
    return name;
}

static const char *skip_comments(const char *text) {
    while (*(text += strspn(text, BLANKS "\n")) == '#')
        text += strcspn(text, "\n");
    return text;
}

static bool is_parameter(const char *name) {
    return key_is_known(name) || !strncmp(name, "num_", 4) ||
           name_in("stop main_gpu use_mmap draft_num_predict penalize_newline", name);
}

/* A Modelfile, or what `ollama show --parameters` prints. */
static bool is_modelfile(const char *text) {
    text = skip_comments(text);
    struct name name = take_name(&text);
    return name_in(instructions, name.text) || is_parameter(name.text);
}

/* A value that starts with one quote or three runs on to a line that ends with the same. Returns
 * where it ends, without quotes and blanks, or NULL if it does not. */
static const char *modelfile_take_value(const char **text, const char **start) {
    size_t quotes = !strncmp(*text, "\"\"\"", 3) ? 3 : **text == '"';
    *start = *text += quotes;
    for (;; ++*text) {
        const char *end = *text += strcspn(*text, "\n");
        while (end > *start && strchr(BLANKS, end[-1]))
            end--;
        if ((size_t)(end - *start) >= quotes && !strncmp(end - quotes, "\"\"\"", quotes))
            return end - quotes;
        if (!**text)
            return NULL;
    }
}

static bool config_read_modelfile(struct config_file *config, char *text, struct error *error) {
    config->kind = CONFIG_OLLAMA;
    for (const char *rest = text; *(rest = skip_comments(rest));) {
        struct name name = take_name(&rest);
        if (!name_in(instructions, name.text) && !is_parameter(name.text))
            return fail(error, "'%s' is not an instruction or a parameter of ollama", name.text);
        bool is_set = !name_in(instructions, name.text) || !strcmp(name.text, "parameter");
        if (name_in("parameter message", name.text))
            name = take_name(&rest);
        if (is_set && !is_parameter(name.text) &&
            !name_in("low_vram f16_kv logits_all vocab_only use_mlock numa", name.text))
            return fail(error, "ollama has no parameter '%s'", name.text);
        const char *start, *end = modelfile_take_value(&rest, &start);
        if (!end)
            return fail(error, "%s: a quote is not closed", name.text);
        if (!is_set || !key_is_known(name.text))
            continue;
        char after = *end;
        text[end - text] = 0;
        cJSON *value = cJSON_CreateString(start);
        text[end - text] = after;
        if (!key_set(config->settings, name.text, value, error))
            return false;
    }
    return true;
}

/* Tells the kinds of file apart, by their content. */

/* An answer with probabilities can be this long. */
enum { LARGEST_FILE_MIB = 64 };

static bool begins(struct bytes text, size_t at, const char *prefix) {
    return text.count - at >= strlen(prefix) && memcmp(text.at + at, prefix, strlen(prefix)) == 0;
}

/* The length of a Markdown fence, such as ```json, that is the whole line at `at`; or 0. */
static size_t fence_length(struct bytes text, size_t at) {
    if (!begins(text, at, "```") || (at && text.at[at - 1] != '\n'))
        return 0;
    size_t end = at + 3;
    while (end < text.count && isalpha(text.at[end]))
        end++;
    return end == text.count || strchr("\r\n", text.at[end]) ? end - at : 0;
}

/* A copy without what editors and terminals add: CR, no-break spaces, colours and fences. */
static char *plain_text(struct bytes text) {
    char *copy = malloc(text.count + 1), *end = copy;
    if (!copy)
        return NULL;
    for (size_t at = 0; at < text.count; at++) {
        if (fence_length(text, at)) {
            at += fence_length(text, at) - 1;
        } else if (begins(text, at, "\033[")) {
            while (at + 1 < text.count && !isalpha(text.at[at]))
                at++;
        } else if (begins(text, at, "\xC2\xA0")) {
            *end++ = ' ';
            at++;
        } else if (!begins(text, at, "\r\n")) {
            *end++ = (char)(text.at[at] == '\r' ? '\n' : text.at[at]);
        }
    }
    *end = 0;
    return copy;
}

/* Where the first line starts that is not empty, a comment or a fence. */
static size_t content_start(struct bytes text) {
    size_t at = 0;
    for (bool in_comment = false; at < text.count; at++) {
        in_comment |= text.at[at] == '#' || begins(text, at, "//") || fence_length(text, at);
        if (!in_comment && !isspace(text.at[at]))
            break;
        in_comment &= !strchr("\r\n", text.at[at]);
    }
    return at;
}

/* An object or a list of them, a stream of events, or either after the headers of `curl -i`. */
static bool is_json(struct bytes text, size_t at) {
    while (at < text.count && (text.at[at] == '[' || isspace(text.at[at])))
        at++;
    return begins(text, at, "{") || begins(text, at, "data:") || begins(text, at, "HTTP/");
}

static bool read_text(struct config_file *config, char *text, struct error *error) {
    text += strspn(text, " \t\n");
    if (!*text)
        return fail(error, "it is empty");
    if (is_modelfile(text))
        return config_read_modelfile(config, text, error);
    if (is_llama_log(text))
        return config_read_llama_log(config, text, error);
    bool found = false;
    /* A first # starts a comment, or else it is root's prompt. */
    if (!config_read_llama_command(config, text, &found, error) ||
        (!found && *text == '#' && !config_read_llama_command(config, text + 1, &found, error)))
        return false;
    return found || fail(error, "this is not JSON, a Modelfile, a llama.cpp command, or a log with "
                                "`sampler params`; see sample-config(5)");
}

bool config_file_read(struct config_file *config, struct source *source, struct error *error) {
    struct bytes all;
    *config = (struct config_file){0};
    if (!source_peek_all(source, LARGEST_FILE_MIB, true, &all, error))
        return false;
    if (!(config->settings = cJSON_CreateObject()))
        return fail_memory(error);
    source_take(source, all.count - past_mark(all).count);
    all = past_mark(all);
    size_t start = content_start(all);
    if (is_json(all, start)) {
        source_take(source, start);
        return config_read_json(config, source, error);
    }
    char *text = plain_text(all);
    bool ok = text ? read_text(config, text, error) : fail_memory(error);
    free(text);
    return ok;
}
