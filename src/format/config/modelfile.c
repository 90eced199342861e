/* An ollama Modelfile, or the lines of `ollama show --parameters`, which lack the word PARAMETER.
 */
#include "format/config/readers.h"

#include "format/config/keys.h"

#include <ctype.h>
#include <string.h>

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

bool is_modelfile(const char *text) {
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

bool config_read_modelfile(struct config_file *config, char *text, struct error *error) {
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
        const char *start, *end = take_value(&rest, &start);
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
