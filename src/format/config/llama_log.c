/* A log of llama.cpp: its lines `sampler seed:` and `sampler chain:`, and the lines of KEY = VALUE
 * after `sampler params:`. */
#include "format/config/readers.h"

#include "format/config/keys.h"

#include <string.h>

bool is_llama_log(const char *text) {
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

bool config_read_llama_log(struct config_file *config, char *text, struct error *error) {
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
