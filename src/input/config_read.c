/* Tells the kinds of file that --config takes apart, and collects their keys. */
#include "input/config.h"

#include <ctype.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>

#define BLANKS " \t"

bool config_part_start(struct config_part *part, enum place place, const char *engine,
                       struct error *error) {
    cJSON_Delete(part->keys);
    *part = (struct config_part){place, engine_facts_named(engine), cJSON_CreateObject()};
    return part->keys || fail_memory(error);
}

void config_file_free(struct config_file *file) {
    for (struct config_part *part = file->parts; part < file->parts + PART_COUNT; part++) {
        cJSON_Delete(part->keys);
        part->keys = NULL;
    }
}

/* A generation_config.json, a request or an answer. It is walked, so that an answer's
 * probabilities are never parsed and a seed keeps all its digits. */

/* What a key says of the document that has it. */
#define ANSWER_SIGNS "generation_settings default_generation_settings"
#define RESULT_SIGNS "content choices error response message meta_info generated_text"
#define TRANSFORMERS_SIGNS                                                                         \
    "transformers_version _from_model_config do_sample bos_token_id eos_token_id pad_token_id"
#define FRONT_END_SIGNS                                                                            \
    "rep_pen rep_pen_range sampler_order sampler_priority temperature_last *_openai "              \
    "inference_params operation"

/* The objects whose members count as the document's own. A batch's line has its request in `body`.
 */
#define WRAPPERS ANSWER_SIGNS " params body __verbose"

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

/* A whole seed is kept as its digits. */
static bool take_json_value(struct json_walk *walk, const char *key, cJSON *keys,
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
    cJSON *value = json_walk_value(walk, error), *text = cJSON_CreateRaw(digits);
    bool is_seed = name_in("*seed", key) && key_number(text) == cJSON_GetNumberValue(value);
    cJSON_Delete(is_seed ? value : text);
    return (is_seed || value) ? key_set(keys, key, is_seed ? text : value, error)
                              : fail_in(error, "%s", key);
}

/* After the opening brace. The walk would pass over a comment or a bare key, so each member is
 * looked at first. Settings are looked for in the document, and in the objects that it has. */
static bool read_members(struct json_walk *walk, struct config_file *document,
                         struct error *error) {
    char prefix[JSON_KEY_SIZE + 1] = "", key[NAME_SIZE], byte;
    for (unsigned depth = walk->depth; walk->depth >= depth;) {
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
        if (byte == '}') {
            *prefix = 0;
            continue;
        }
        if (event != JSON_KEY)
            return fail(error, "the JSON is not valid near \"%s\"", walk->key);
        if (!json_walk_peek(walk, &byte, error))
            return false;
        snprintf(key, sizeof key, "%s%s", prefix, walk->key);
        bool is_setting = key_looks_known(key), opens = byte == '{' && !is_setting && !*prefix;
        size_t used = strlen(document->members), room = sizeof document->members - used;
        /* "text" is SGLang's prompt, and an object in the responses API. */
        if (!*prefix && byte != 'n' && !(opens && strcmp(key, "text") == 0) &&
            (size_t)snprintf(document->members + used, room, " %s", key) >= room)
            return fail(error, "its JSON has too many keys to be a request or a list of settings");
        if (opens && !name_in(WRAPPERS, key))
            snprintf(prefix, sizeof prefix, "%s.", walk->key);
        if (!(opens        ? json_walk_next(walk, &event, error)
              : is_setting ? take_json_value(walk, key, document->parts->keys, error)
                           : skip_value(walk, byte, error)))
            return false;
    }
    return true;
}

/* Of several documents, such as a stream's events, those with settings must agree. A request or a
 * generation_config.json may leave every setting at its default. */
static bool keep_document(struct config_file *file, int index, struct config_file *document,
                          struct error *error) {
    const char *members = document->members;
    struct config_part *part = document->parts, earlier = file->parts[index];
    bool is_request = config_is_request(document);
    if (names_meet("architectures model_type", members))
        return fail(error, "this is a model's config.json; give its generation_config.json");
    if (names_meet(ANSWER_SIGNS, members))
        *part = (struct config_part){IN_ANSWER, engine_facts_named("llama.cpp"), part->keys};
    else if (names_meet(RESULT_SIGNS, members) ||
             !(is_request || part->keys->child ||
               names_meet(TRANSFORMERS_SIGNS " " FRONT_END_SIGNS, members)))
        return true;
    else if (!is_request && names_meet(FRONT_END_SIGNS, members))
        return fail(error, "this is a preset of a front end, which makes another request of it for "
                           "each server; give that request");
    else if (!is_request && names_meet(TRANSFORMERS_SIGNS, members))
        part->place = IN_GENERATION_CONFIG;
    if (earlier.keys && !cJSON_Compare(earlier.keys, part->keys, true))
        return fail(error,
                    "it holds several requests or answers with different settings; keep one");
    file->parts[index] = *part;
    *part = earlier;
    if (index == PART_BODY)
        memcpy(file->members, members, sizeof file->members);
    return true;
}

static bool read_json(struct config_file *file, int index, struct source *source, bool only_first,
                      struct error *error) {
    struct json_walk walk = {.source = source};
    for (enum json_event event = JSON_OPEN; event != JSON_END;) {
        if (!json_walk_next(&walk, &event, error))
            return false;
        if (event != JSON_OPEN || walk.brackets[walk.depth - 1] != '}')
            continue;
        struct config_file document = {0};
        bool ok = config_part_start(document.parts, IN_REQUEST, NULL, error) &&
                  read_members(&walk, &document, error) &&
                  keep_document(file, index, &document, error);
        config_file_free(&document);
        if (!ok || only_first)
            return ok;
    }
    return true;
}

bool config_read_document(struct config_file *file, int part, const char *text,
                          struct error *error) {
    struct source *source = source_from_text(text, error);
    bool ok = source && read_json(file, part, source, true, error);
    source_close(source);
    return ok;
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
    return fail(error, "it holds several runs or requests, which differ in %s; keep one", key);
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

static bool read_llama_log(struct config_part *part, char *text, struct error *error) {
    if (!config_part_start(part, IN_LOG, "llama.cpp", error))
        return false;
    cJSON *settings = part->keys;
    bool is_recent = strstr(text, "adaptive_target = "), in_block = false, ok = true;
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
static const char *take_value(const char **text, const char **start) {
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

static bool read_modelfile(struct config_part *part, char *text, struct error *error) {
    if (!config_part_start(part, IN_MODEL_SETTINGS, "ollama", error))
        return false;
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
        const char *start, *end = take_value(&rest, &start);
        if (!end)
            return fail(error, "%s: a quote is not closed", name.text);
        if (!is_set || !key_is_known(name.text))
            continue;
        char after = *end;
        text[end - text] = 0;
        cJSON *value = cJSON_CreateString(start);
        text[end - text] = after;
        if (!key_set(part->keys, name.text, value, error))
            return false;
    }
    return true;
}

/* The line that has only this heading and blanks, from its end on; or NULL. */
static char *after_heading(char *text, const char *heading) {
    for (char *line = text; line; line = strchr(line, '\n')) {
        line += strspn(line, BLANKS "\n");
        char *end = line + strlen(heading);
        if (!strncmp(line, heading, strlen(heading)) && strchr("\n", end[strspn(end, BLANKS)]))
            return end + strspn(end, BLANKS);
    }
    return NULL;
}

/* The lines under "Parameters" in plain `ollama show`, or NULL if the text is something else. */
static char *shown_parameters(char *text) {
    char *start = after_heading(text, "Parameters"), *end = start;
    if (!start)
        return after_heading(text, "Model") && strstr(text, " architecture ") ? strchr(text, 0)
                                                                              : NULL;
    while (*end && !strchr("\n", end[1 + strspn(end + 1, BLANKS)]))
        end += 1 + strcspn(end + 1, "\n");
    *end = 0;
    return start;
}

/* A log of vLLM: SamplingParams(KEY=VALUE, ...) for each request, or else the dict of defaults that
 * it takes from the model. */

#define VLLM_REQUEST "SamplingParams("
#define VLLM_DEFAULTS "sampling parameters have been overridden by"

/* Where a value of Python ends: at a comma or a bracket that is not its own. */
static char *python_value_end(char *at) {
    char quote = 0;
    for (size_t depth = 0; *at && (quote || depth || !strchr(",)}", *at)); at++) {
        if (quote && *at == '\\' && at[1])
            at++;
        else if (*at == quote || (!quote && strchr("'\"", *at)))
            quote = (char)(quote ? 0 : *at);
        else if (!quote)
            depth += (size_t)(strchr("([{", *at) != NULL) - (depth && strchr(")]}", *at));
    }
    return at;
}

static cJSON *python_value(const char *text) {
    cJSON *list = strchr("[{", *text) ? cJSON_Parse(text) : NULL;
    return list                          ? list
           : name_in("None", text)       ? cJSON_CreateNull()
           : name_in("True False", text) ? cJSON_CreateBool(*text == 'T')
                                         : cJSON_CreateString(text);
}

static bool read_vllm_log(struct config_part *part, char *text, struct error *error) {
    const char *label = strstr(text, VLLM_REQUEST) ? VLLM_REQUEST : VLLM_DEFAULTS;
    if (!config_part_start(part, IN_LOG, "vllm", error))
        return false;
    while ((text = strstr(text, label))) {
        text += strcspn(text, "({");
        for (char last = *text; last != ')' && last != '}';) {
            char *key = text + (last != 0), *end = python_value_end(key);
            if (!(last = *end))
                return fail(error, "its list of sampling parameters is cut off");
            *end = 0;
            key += strspn(key, BLANKS "\n'");
            if (*key == '*')
                return fail(error, "%.40s may hold settings; write its value in its place", key);
            char *value = key + strcspn(key, BLANKS "=:'"), *key_end = value;
            value += strspn(value, BLANKS "=:'");
            value[strcspn(value, "\n")] = *key_end = 0;
            if (key_looks_known(key) && !set_once(part->keys, key, python_value(value), error))
                return false;
            *(text = end) = last;
        }
    }
    return true;
}

/* llama.cpp's presets: an ini file of flags, in which [*] is for every model. */

/* A file of systemd or supervisord looks alike, but has a command with flags. */
static bool is_ini(const char *text) {
    for (const char *line = text; *line; line += strcspn(line, "\n"), line += *line != 0)
        if (memmem(line, strcspn(line, ";#\n"), " --", 3))
            return false;
    while (*(text = skip_comments(text)) == ';' || !strncmp(text, "version", 7))
        text += strcspn(text, "\n");
    const char *end = text + strcspn(text, "]\n");
    return *text == '[' && *end == ']' && strchr(";#\n", end[1 + strspn(end + 1, BLANKS)]) &&
           strchr(end, '=');
}

static char *trim(char *text) {
    char *end = strchr(text += strspn(text, BLANKS), 0);
    while (end > text && strchr(BLANKS, end[-1]))
        *--end = 0;
    return text;
}

/* The keys of [*] go where a model's will replace them. The models must agree. */
static bool read_ini(struct config_file *file, char *text, struct error *error) {
    struct config_part *all = &file->parts[PART_COMMAND], *model = &file->parts[PART_BODY];
    struct config_part section = {0}, *part = all;
    bool ok = config_part_start(all, IN_MODEL_SETTINGS, "llama.cpp", error);
    for (char *line = text; ok && line;) {
        char *value = line = strsep(&text, "\n");
        char *key = line ? trim(strsep(&value, "=")) : NULL;
        if (key && *key != '[') {
            ok = !value || strchr(";#", *key) ||
                 config_take_flag(part, key, trim(strsep(&value, ";#")), error);
            continue;
        }
        if (part == &section && !model->keys) {
            *model = section;
            section.keys = NULL;
        } else if (part == &section && !cJSON_Compare(model->keys, section.keys, true)) {
            ok = fail(error, "it holds several models with different settings; keep one");
        }
        part = !key || !strncmp(key, "[*]", 3) ? all : &section;
        ok = ok && config_part_start(&section, IN_MODEL_SETTINGS, "llama.cpp", error);
    }
    cJSON_Delete(section.keys);
    return ok;
}

/* The kinds of file, told by their content. */

/* An answer with probabilities can be this long. */
enum { LARGEST_FILE_MIB = 64 };

/* A version is looked for this far. */
enum { HEAD_BYTES = 1 << 16 };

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

static bool read_text(struct config_file *file, char *text, struct error *error) {
    struct config_part *body = &file->parts[PART_BODY];
    text += strspn(text, BLANKS "\n");
    if (!*text)
        return fail(error, "it is empty");
    const char *show = strstr(text, "ollama show");
    char *shown = strchr(text, '\n');
    shown = show && shown > show && *text != '#' ? shown : text;
    if (is_modelfile(shown) || (shown = shown_parameters(shown)))
        return read_modelfile(body, shown, error);
    if (is_llama_log(text))
        return read_llama_log(body, text, error);
    if (strstr(text, VLLM_REQUEST) || strstr(text, VLLM_DEFAULTS))
        return read_vllm_log(body, text, error);
    if (is_ini(text))
        return read_ini(file, text, error);
    bool found = false;
    /* A first # starts a comment, or else it is root's prompt. */
    if (!config_read_commands(file, text, &found, error) ||
        (!found && *text == '#' && !config_read_commands(file, text + 1, &found, error)))
        return false;
    return found || fail(error, "this is not JSON, nor an engine's command, log or file of "
                                "settings; see sample-config(5)");
}

static bool read_content(struct config_file *file, struct source *source, struct bytes all,
                         struct error *error) {
    size_t start = content_start(all);
    if (is_json(all, start)) {
        source_take(source, start);
        return read_json(file, PART_BODY, source, false, error) &&
               (file->parts[PART_BODY].keys ||
                fail(error, "its JSON has no sampling settings (the only server answers that have "
                            "them are from llama-server's /completion)"));
    }
    char *text = plain_text(all);
    bool ok = text ? read_text(file, text, error) : fail_memory(error);
    free(text);
    return ok;
}

static bool find_version(struct config_file *file, const char *text, struct error *error) {
    const struct engine_facts *engine = config_reader(file, 1, NULL);
    regex_t pattern;
    regmatch_t groups[8];
    if (!engine || !engine->states_version)
        return true;
    if (regcomp(&pattern, engine->states_version, REG_EXTENDED) != 0)
        return fail_memory(error);
    bool found = regexec(&pattern, text, COUNT_OF(groups), groups, 0) == 0;
    for (const regmatch_t *group = groups; found && group < groups + COUNT_OF(groups); group++)
        if (group->rm_so >= 0)
            snprintf(file->version, sizeof file->version, "%s@%.*s", engine->name,
                     (int)(group->rm_eo - group->rm_so), text + group->rm_so);
    regfree(&pattern);
    return true;
}

bool config_file_read(struct config_file *file, struct source *source, struct error *error) {
    struct bytes all;
    if (!source_peek_all(source, LARGEST_FILE_MIB, true, &all, error))
        return false;
    source_take(source, all.count - past_mark(all).count);
    all = past_mark(all);
    char *head =
        plain_text((struct bytes){all.at, all.count < HEAD_BYTES ? all.count : HEAD_BYTES});
    bool ok = head ? read_content(file, source, all, error) && find_version(file, head, error)
                   : fail_memory(error);
    free(head);
    return ok;
}
