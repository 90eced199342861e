/* Sends requests with the curl program, reads the answers, and records both. */
#include "probe/probe.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <sys/wait.h>

extern char **environ; /* NOLINT(readability-redundant-declaration): macOS needs it */

enum { ANSWER_MIB = 8, MOST_TRIES = 5, MOST_FAILURES = 3, SECRET_RUN = 5, LENGTH_SPREAD = 32 };

#define OTHERS_OFF                                                                                 \
    "\"typical_p\":1,\"top_n_sigma\":-1,\"xtc_probability\":0.0,\"dry_multiplier\":0,"             \
    "\"dynatemp_range\":0,\"mirostat\":0,\"adaptive_target\":-1"

static struct {
    const char *key;
    char *extra; /* the members of --extra */
    bool chat;
    struct {
        struct reply **at;
        size_t count, capacity;
    } replies;
    struct chars output; /* curl's, for the latest reply */
    int status;          /* of that reply, or 0 */
    double retry_after;  /* or NaN */
    int failures;        /* in a row */
} http;

static void stop_curls(void *unused, bool ok) {
    (void)unused, (void)ok;
    for (size_t i = 0; i < http.replies.count; i++)
        if (http.replies.at[i]->curl)
            kill(http.replies.at[i]->curl, SIGKILL);
}

static bool is_plain(const char *text) {
    while (*text > ' ' && *text <= '~')
        text++;
    return !*text;
}

/* No message quotes the URL or the variable's name, in case it is a key by mistake. */
static void take_url(const char *url) {
    if ((strncasecmp(url, "http://", 7) != 0 && strncasecmp(url, "https://", 8) != 0) ||
        !is_plain(url))
        die("the URL must start with http:// or https://, and have no spaces");
    const char *host = strstr(url, "//") + 2, *path = host + strcspn(host, "/?#");
    const char *query = path + strcspn(path, "?#"), *end = query;
    if (memchr(host, '@', (size_t)(path - host)))
        die("the URL may not hold a password; put the key in a variable, and give --key-env");
    while (end > path && end[-1] == '/')
        end--;
    bool whole = end - path >= 12 && strncmp(end - 12, "/completions", 12) == 0;
    http.chat = !whole || (end - path >= 17 && strncmp(end - 17, "/chat", 5) == 0);
    probe.url = xprintf("%.*s%s%s%s", (int)(end - url), url, end == path ? "/v1" : "",
                        whole ? "" : "/chat/completions", query);
}

static void take_key(const char *name) {
    bool is_name = true;
    for (const char *letter = name; *letter; letter++)
        is_name &= isalnum((unsigned char)*letter) || *letter == '_';
    if (!is_name || !(http.key = getenv(name)) || !*http.key)
        die("--key-env takes the name of an exported variable that holds the key");
    if (!is_plain(http.key) || strpbrk(http.key, "\"\\"))
        die("the key has a space, a line end or another character that no key has");
    if (strlen(http.key) > 2 * SECRET_RUN && strstr(probe.url, http.key))
        die("the URL holds the key, and would be printed; leave the key to --key-env");
}

static void take_extra(const char *text) {
    cJSON *extra = json_parse((struct bytes){(const unsigned char *)text, strlen(text)}, &failure);
    must_in(extra, "--extra");
    bool fits = cJSON_IsObject(extra) &&
                !json_any(extra, STRINGS("model", "messages", "prompt", "stream", "seed",
                                         "logprobs", "top_logprobs", "max_tokens"));
    for (enum key key = 0; key < KEY_COUNT; key++)
        fits &= !json_get(extra, key_infos[key].name);
    http.extra = cJSON_PrintUnformatted(extra);
    cJSON_Delete(extra);
    must(http.extra || fail_memory(&failure));
    if (!fits)
        die("--extra takes a JSON object, without the keys that probe sets itself");
}

static void make_record_folder(void) {
    DIR *folder = mkdir(probe.record, 0777) == 0 || errno == EEXIST ? opendir(probe.record) : NULL;
    if (!folder)
        die("--record: %s: %s", probe.record, strerror(errno));
    size_t entries = 0;
    while (readdir(folder))
        entries++;
    closedir(folder);
    if (entries > 2)
        die("--record: %s is not empty; name a new folder", probe.record);
}

void http_open(const char *url) {
    take_url(url);
    if (probe.key_variable)
        take_key(probe.key_variable);
    take_extra(probe.extra ? probe.extra : "{}");
    if (probe.record)
        make_record_folder();
    signal(SIGCHLD, SIG_DFL); /* if our parent ignored it, curl's status would be lost */
    at_end(stop_curls, NULL);
}

/* Requests. */

static FILE *open_text(char **text) {
    static size_t length;
    FILE *out = open_memstream(text, &length);
    must(out || fail_memory(&failure));
    return out;
}

/* Requests with one prompt and one seed differ in their length, so no cache can answer them. */
static int unused_length(const struct request *request) {
    int earlier = 0;
    for (size_t i = 0; i < http.replies.count; i++)
        earlier += http.replies.at[i]->request.prompt == request->prompt &&
                   http.replies.at[i]->request.seed == request->seed;
    return request->tokens + earlier % LENGTH_SPREAD;
}

static char *body_of(const struct request *request) {
    char *body;
    FILE *out = open_text(&body);
    struct json_writer json = {.out = out};
    putc('{', out);
    if (probe.model)
        json_string(&json, "model", probe.model);
    if (http.chat) {
        json_raw(&json, "messages", "[{\"role\":\"user\",\"content\":");
        text_json(out, (struct piece){request->prompt, strlen(request->prompt)});
        fputs("}]", out);
    } else {
        json_string(&json, "prompt", request->prompt);
    }
    json_int(&json, probe.length_key, unused_length(request));
    if (request->seed)
        json_int(&json, "seed", request->seed);
    for (enum key key = 0; key < KEY_COUNT; key++)
        if (request->value[key])
            json_raw(&json, key_infos[key].name, request->value[key]);
    if (request->list_length && http.chat)
        json_bool(&json, "logprobs", true);
    if (request->list_length)
        json_int(&json, http.chat ? "top_logprobs" : "logprobs", request->list_length);
    fprintf(out, "%s%s%s", request->others_off ? "," OTHERS_OFF : "",
            http.extra[1] == '}' ? "" : ",", http.extra + 1);
    must(fclose(out) == 0 || fail_memory(&failure));
    return body;
}

/* A line of curl's config. The text has no line end. */
static void write_option(FILE *out, const char *start, const char *text) {
    for (fputs(start, out); *text; putc(*text++, out))
        if (*text == '"' || *text == '\\')
            putc('\\', out);
    fputs("\"\n", out);
}

/* -q leaves ~/.curlrc unread. curl follows no redirect unless it is told to. */
static void run_curl(struct reply *reply) {
    static char *const words[] = {"curl", "-q", "--config", "-", NULL};
    int input[2], output[2];
    posix_spawn_file_actions_t actions;
    if (pipe(input) != 0 || pipe(output) != 0 || posix_spawn_file_actions_init(&actions) != 0)
        die("cannot run curl: %s", strerror(errno));
    fcntl(input[1], F_SETFD, FD_CLOEXEC);
    fcntl(output[0], F_SETFD, FD_CLOEXEC);
    posix_spawn_file_actions_adddup2(&actions, input[0], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output[1], STDERR_FILENO);
    int problem = posix_spawnp(&reply->curl, *words, &actions, NULL, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(input[0]);
    close(output[1]);
    reply->output = output[0];
    FILE *config = problem ? NULL : fdopen(input[1], "w");
    if (!config)
        die("probe needs the curl program: %s", strerror(problem ? problem : errno));
    fprintf(config,
            "silent\nshow-error\ninclude\ngloboff\nnoproxy \"*\"\nproto \"=http,https\"\n"
            "header \"Content-Type: application/json\"\nheader \"Expect:\"\nmax-time %" PRId64 "\n",
            probe.timeout);
    write_option(config, "url \"", probe.url);
    write_option(config, "data-raw \"", reply->body);
    if (http.key)
        write_option(config, "header \"Authorization: Bearer ", http.key);
    fclose(config);
}

struct reply *http_start(struct request request) {
    if (probe.sent == probe.max_requests)
        undecided("--max-requests %" PRId64 " was reached", probe.max_requests);
    if (http.failures >= MOST_FAILURES)
        undecided("the server has stopped answering");
    struct reply *reply = xcalloc(1, sizeof *reply);
    *reply = (struct reply){request, body_of(&request), .output = -1};
    probe.sent++;
    *array_add(&http.replies) = reply; /* NOLINT(bugprone-sizeof-expression): it holds pointers */
    probe.shown[0] = probe.shown[1];
    probe.shown[1] = reply;
    if (!options.quiet && isatty(STDERR_FILENO)) {
        fprintf(stderr, "\r\033[Krequest %" PRId64 ": %s\r", probe.sent, probe.finding);
        fflush(stderr);
    }
    run_curl(reply);
    return reply;
}

char *curl_command(const struct reply *reply) {
    char *command;
    FILE *out = open_text(&command);
    if (http.key)
        fprintf(out, "printf 'Authorization: Bearer %%s' \"$%s\" | ", probe.key_variable);
    fprintf(out, "curl -g %s-H 'Content-Type: application/json' ", http.key ? "-H @- " : "");
    text_shell(out, probe.url);
    fputs(" -d ", out);
    text_shell(out, reply->body);
    must(fclose(out) == 0 || fail_memory(&failure));
    return command;
}

/* Answers. */

/* Servers echo a key in their errors, whole or in part. */
static void hide_key(char *text) {
    size_t size = http.key ? strlen(http.key) : 0, run = size < SECRET_RUN ? size : SECRET_RUN;
    size_t length = strlen(text), hidden_to = 0;
    for (size_t i = 0; run && i < length; i++) {
        if (i + run <= length && memmem(http.key, size, text + i, run))
            hidden_to = i + run;
        if (i < hidden_to)
            text[i] = '*';
    }
}

/* Leaves curl's output in `http.output`. */
static bool wait_for_curl(struct reply *reply) {
    struct chars *output = &http.output;
    ssize_t got = 1;
    for (output->count = 0; got > 0 && output->count <= ANSWER_MIB << 20;) {
        must(array_grow(output, BUFSIZ + 1, &failure));
        got = interrupt_signal ? -1 : read(reply->output, output->at + output->count, BUFSIZ);
        if (got < 0)
            die("cannot read from curl: %s", strerror(errno));
        output->at[output->count += (size_t)got] = 0;
    }
    int status = 1;
    if (got)
        kill(reply->curl, SIGKILL);
    close(reply->output);
    waitpid(reply->curl, &status, 0);
    reply->curl = 0;
    const char *message = strstr(output->at, "curl: ");
    if (got)
        return fail(&reply->problem, "an answer is past the limit of %d MiB", ANSWER_MIB);
    return !status || fail(&reply->problem, "%s", message ? message : "curl failed");
}

/* It is a number of seconds, or a date. */
static double seconds_until(const char *text) {
    struct tm date = {0};
    if (strptime(text, " %a, %d %b %Y %H:%M:%S", &date))
        return difftime(timegm(&date), time(NULL));
    return strtod(text, NULL);
}

/* Returns the body. Headers with a status below 200 are followed by others. */
static const char *read_headers(const char *text) {
    while (http.status < 200 && strchr(text, ' ') && strncmp(text, "HTTP/", 5) == 0) {
        http.status = (int)strtol(strchr(text, ' '), NULL, 10);
        for (bool blank = false; *text && !blank; text += *text != 0) {
            blank = *text == '\r' || *text == '\n';
            if (strncasecmp(text, "Retry-After:", 12) == 0)
                http.retry_after = seconds_until(text + 12);
            text += strcspn(text, "\n");
        }
    }
    return text;
}

static void read_error(struct reply *reply, const cJSON *answer, const char *body) {
    const cJSON *inner = json_get(answer, "error"),
                *holder = cJSON_IsObject(inner) ? inner : answer;
    const char *message =
        cJSON_GetStringValue(json_any(holder, STRINGS("message", "error", "detail")));
    char *whole = answer ? cJSON_PrintUnformatted(answer) : NULL;
    reply->refused = http.status == 400 || http.status == 422;
    error_set(&reply->problem, "HTTP %d%s: %s", http.status,
              http.status / 100 == 3   ? ", a redirect, which is not followed"
              : http.status / 100 == 2 ? " with no choices"
                                       : "",
              message ? message
              : whole ? whole
                      : body);
    free(whole);
}

static void read_choice(struct reply *reply, const cJSON *choice) {
    const cJSON *message = json_get(choice, "message");
    const char *reasoning = json_text(message, "reasoning_content");
    struct chars *text = &reply->text;
    must(chars_append(text, *reasoning ? reasoning : json_text(message, "reasoning"), &failure));
    reply->content = text->count;
    must(chars_append(text, message ? json_text(message, "content") : json_text(choice, "text"),
                      &failure));
    /* The limit on its length may fall inside a character. */
    while (text->count >= reply->content + 3 && !strcmp(text->at + text->count - 3, REPLACEMENT))
        text->at[text->count -= 3] = 0;
    for (; choice; choice = choice->next)
        reply->choices++;
}

static void record_file(const char *folder, size_t number, const char *kind, const char *text) {
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/%zu.%s", folder, number, kind);
    FILE *file = fopen(path, "wx");
    if (!file || fprintf(file, "%s\n", text) < 0 || fclose(file) != 0)
        die("cannot write %s: %s", path, strerror(errno));
}

/* Each finding has a folder, which `check` reads as its answers. */
static void record(const struct reply *reply, const cJSON *answer, const char *body) {
    static size_t number;
    char folder[PATH_MAX], *unescaped = cJSON_PrintUnformatted(answer);
    must(unescaped || fail_memory(&failure));
    bool holds_key = http.key && (strstr(body, http.key) || strstr(unescaped, http.key));
    free(unescaped);
    snprintf(folder, sizeof folder, "%s/%s", probe.record, probe.finding);
    number = mkdir(folder, 0777) == 0 ? 1 : number + 1;
    record_file(folder, number, "request", reply->body);
    if (holds_key)
        report_warning("an answer holds the key, so it is not recorded");
    else
        record_file(folder, number, "json", body);
}

void http_finish(struct reply *reply) {
    http.status = 0;
    http.retry_after = NAN;
    if (wait_for_curl(reply)) {
        const char *body = read_headers(http.output.at);
        cJSON *answer =
            json_parse((struct bytes){(const unsigned char *)body, strlen(body)}, &failure);
        const cJSON *choice = json_items(answer, "choices");
        if (http.status / 100 == 2 && json_any(choice, STRINGS("message", "text"))) {
            read_choice(reply, choice);
            read_lists(reply, body);
            if (probe.record)
                record(reply, answer, body);
        } else {
            read_error(reply, answer, body);
        }
        cJSON_Delete(answer);
    }
    char *problem = reply->problem.text;
    hide_key(problem);
    problem[strcspn(problem, "\r\n")] = problem[200] = 0;
    if (!*problem || reply->refused)
        http.failures = 0;
}

/* A busy server gets the time that it asks for, and a broken one a few more tries. */
static bool wait_to_retry(int tries) {
    bool busy = http.status == 429 || http.status == 503;
    double seconds = !isnan(http.retry_after) ? http.retry_after : busy ? 1 << (tries - 1) : 0;
    if (seconds > (double)probe.timeout) {
        http.failures = MOST_FAILURES;
        undecided("the server asks for a wait of %.0f s, which is past --timeout", seconds);
    }
    if (seconds > 0)
        report_note("the server is busy; waiting for %.0f s", ceil(seconds));
    if (seconds > 0 && (sleep((unsigned)ceil(seconds)) || interrupt_signal))
        die("interrupted");
    return tries < (busy ? MOST_TRIES : http.status >= 500 ? 3 : http.status ? 1 : 2);
}

const struct reply *offer(struct request request) {
    for (int tries = 1;; tries++) {
        struct reply *reply = http_start(request);
        http_finish(reply);
        if (!*reply->problem.text || reply->refused)
            return reply;
        if (!wait_to_retry(tries)) {
            http.failures++;
            return reply;
        }
    }
}

const struct reply *ask(struct request request) {
    const struct reply *reply = offer(request);
    if (*reply->problem.text)
        undecided("%s", reply->problem.text);
    return reply;
}
