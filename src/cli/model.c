/* --model, and the files that come with the program. */
#include "cli/print.h"
#include "cli/runner.h"
#include "input/guard.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

struct runner_options runner_options;

static bool find_ourselves(const char *name, char *found) {
    char path[PATH_MAX];
    if (realpath("/proc/self/exe", found) || (strchr(name, '/') && realpath(name, found)))
        return true;
    for (const char *rest = getenv("PATH"); rest; rest = strchr(rest, ':'), rest += rest != NULL) {
        int length = (int)strcspn(rest, ":");
        snprintf(path, sizeof path, "%.*s/%s", length ? length : 1, length ? rest : ".", name);
        if (access(path, X_OK) == 0)
            return realpath(path, found);
    }
    return false;
}

char *find_own_file(const char *name) {
    char folder[PATH_MAX], *found = NULL;
    if (!find_ourselves(options.invoked, folder))
        die("cannot find this program's folder, which leads to %s", name);
    char *program = strrchr(folder, '/');
    *program++ = 0;
    char *paths[] = {
        xprintf("%s/../lib/%s/%s", folder, program, name), /* where `make install` puts them */
        xprintf("%s/../share/%s/scripts/%s", folder, program, name),
        xprintf("%s/../libexec/%s/%s", folder, program, name), /* where pip does */
        xprintf("%s/%s", folder, name),                        /* in the source tree */
        xprintf("%s/../scripts/%s", folder, name),
    };
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        found = found ? found : realpath(paths[i], NULL);
        free(paths[i]);
    }
    return found;
}

static bool is_gguf(const char *model) {
    struct stat status;
    const char *suffix = strrchr(model, '.');
    return stat(model, &status) == 0 ? !S_ISDIR(status.st_mode)
                                     : suffix && strcasecmp(suffix, ".gguf") == 0;
}

/* run_llama would read a backslash in a prompt as an escape, and the other runner would not. */
static char *model_command(const char *model) {
    bool gguf = is_gguf(model);
    /* pip adds sample-transformers, which runs the script under the package's own Python. */
    char *runner = find_own_file(gguf ? "run_llama" : "sample-transformers"), *command = NULL;
    if (!runner && !gguf)
        runner = find_own_file("run_transformers.py");
    if (!runner)
        die(gguf
                ? "--model: a GGUF needs run_llama, which is not with this program; install sample "
                  "from source, by make or pip, with LLAMA_PREFIX set to where llama.cpp is "
                  "installed"
                : "--model: run_transformers.py is not with this program; `make install` adds it");
    size_t length;
    FILE *out = open_memstream(&command, &length);
    must(out || fail_memory(&failure));
    text_shell(out, runner);
    fputs(" --model=", out);
    text_shell(out, model);
    fprintf(out, "%s%s", gguf ? " --no-escape" : "", runner_options.chat ? " --chat" : "");
    must(!(ferror(out) | fclose(out)) || fail_memory(&failure));
    free(runner);
    return command;
}

struct prompt runner_given_prompt(void) {
    const char *messages = runner_options.messages;
    return (struct prompt){.text = messages ? messages : runner_options.prompt,
                           .is_chat = messages};
}

void runner_check_options(void) {
    const struct flags *given = &options.given;
    const char *model = runner_options.model = flags_get(given, "model");
    if (model && flags_get(given, "exec"))
        die("--model and --exec both choose the runner; leave one out");
    if (model && !*model)
        die("--model: the name is empty");
    if (runner_options.chat && !model)
        die("--chat needs --model; with --exec, put it in the runner's command");
    if (runner_options.prompt && runner_options.messages)
        die("--prompt and --send-messages both give the prompt; leave one out");
    const char *prompt = runner_options.messages ? "send-messages" : "prompt";
    if (runner_given_prompt().text && !options.cursor.input.runner)
        die("--%s is for a runner, so it needs --exec or --model", prompt);
    if (runner_given_prompt().text && options.cursor.prompt_ids)
        die("--%s and --prompt-ids both give the prompt; leave one out", prompt);
    if (runner_options.messages)
        must_in(runner_options.messages = messages_line(runner_options.messages, &failure),
                "--send-messages");
    if (model && is_gguf(model))
        must(guard_input(model, &failure));
}

void runner_choose(struct cursor_options *wanted) {
    if (runner_options.model)
        wanted->input.runner = model_command(runner_options.model);
    if (runner_given_prompt().text)
        runner_expect(runner_given_prompt());
    else if (runner_options.model && wanted->prompt_ids)
        runner_expect_ids();
}
