#include "cli/sweep/texts/repeat.h"

#include "base/checked.h"
#include "cli/text.h"
#include "format/fnv.h"

#include <stdlib.h>

/* Besides the chain, these decide a text. */
static bool is_run_option(const struct flag *flag) {
    static const char *const names[] = {"exec",         "n-predict",  "vocab",      "stop",
                                        "hide-special", "prompt-ids", "vocab-size", "dtype",
                                        "values",       "skip-bytes"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(flag->name, names[i]) == 0)
            return true;
    return false;
}

uint64_t hash_run_options(uint64_t hash, const struct session *session) {
    for (size_t i = 0; i < session->flags.count; i++) {
        const struct flag *flag = &session->flags.at[i];
        if (is_run_option(flag))
            hash = hash_bytes(hash_bytes(hash, flag->name, strlen(flag->name) + 1), flag->value,
                              strlen(flag->value) + 1);
    }
    return hash;
}

static void write_flag(FILE *out, const char *name, const char *value) {
    fprintf(out, " --%s", name);
    if (strcmp(name, "hide-special") == 0)
        return;
    fputc(' ', out);
    text_shell(out, value);
}

char *repeat_command(const struct session *session, const struct config *config, uint64_t seed,
                     const char *prompt, struct error *error) {
    struct config seeded = *config;
    struct words words = {0};
    char *command = NULL;
    size_t length;
    seeded.settings.seed = seed;
    FILE *out =
        config_words(&seeded, false, &words, error) ? open_memstream(&command, &length) : NULL;
    if (out) {
        fputs("sample", out);
        for (size_t i = 0; i < words.count; i++) {
            fputc(' ', out);
            text_shell(out, words.at[i]);
        }
        /* recipe_words leaves these out where they change no token. */
        for (size_t i = 0; i < config->flags.count; i++)
            if (param_named(config->flags.at[i].name) == PARAM_STOP &&
                !settings_stage_on(&config->settings, STAGE_MIN_TOKENS))
                write_flag(out, config->flags.at[i].name, config->flags.at[i].value);
        for (size_t i = 0; i < session->flags.count; i++)
            if (is_run_option(&session->flags.at[i]))
                write_flag(out, session->flags.at[i].name, session->flags.at[i].value);
        if (prompt)
            write_flag(out, "send-prompt", prompt);
        fputs(session->vocab ? " --format text" : "", out);
    }
    words_free(&words);
    if (out && !(ferror(out) | fclose(out)))
        return command;
    free(command);
    error_set_memory(error);
    return NULL;
}
