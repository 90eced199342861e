/* --score: the user's program reads a JSON line for each text, and prints a line of scores.
 * We never wait for a score before the end, so the program may buffer its input and its output. */
#include "input/format.h"
#include "sweep/sweep.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

/* After Ctrl-C, this is also how long the last scores may take. */
enum { POLL_MS = 1000 };

enum { LONGEST_LINE = 1 << 14 };

static struct {
    struct child *child; /* NULL once it is stopped */
    bool (*take)(const double *scores);
    char line[LONGEST_LINE];
    size_t length;
    uint64_t sent, answered;
    bool ended; /* its output has */
} scorer;

void scorer_start(bool (*take)(const double *scores)) {
    /* So that a script's mistake shows at the first text. */
    char *command = xprintf("export PYTHONUNBUFFERED=1\n%s", sweep_options.score);
    must(scorer.child = child_start_as("scorer", command, &failure));
    scorer.take = take;
    free(command);
}

static bool add_name(struct words *names, const char *name) {
    if (names->count == MOST_SCORES)
        return fail(&failure, "that is past the limit of %d scores", MOST_SCORES);
    words_append(names, "%s", name);
    return score_name_fits(names);
}

/* The first line names the columns. */
static bool read_scores(const cJSON *json, double *scores) {
    bool is_object = cJSON_IsObject(json);
    struct words found = {0}, *names = layout.scores.count ? &layout.scores : &found;
    size_t count = 0;
    bool ok = true;
    for (const cJSON *item = is_object ? json->child : json; ok && item; item = item->next, count++)
        ok = (cJSON_IsBool(item) || (cJSON_IsNumber(item) && isfinite(item->valuedouble))) &&
             (names != &found || add_name(names, is_object ? item->string : "score"));
    ok =
        ok && count && (count == names->count || fail(&failure, "its first line had other scores"));
    for (size_t i = 0; ok && i < count; i++) {
        const cJSON *item = is_object ? json_get(json, names->at[i]) : json;
        ok = (item && (is_object || strcmp(names->at[i], "score") == 0)) ||
             fail(&failure, "its first line had the score \"%s\"", names->at[i]);
        scores[i] = cJSON_IsNumber(item) ? cJSON_GetNumberValue(item) : cJSON_IsTrue(item);
    }
    if (ok && names == &found)
        sweep_output_add_scores(found);
    else
        words_free(&found);
    return ok;
}

static bool take_line(size_t length) {
    double scores[MOST_SCORES];
    cJSON *json = json_parse((struct bytes){(unsigned char *)scorer.line, length}, &failure);
    bool is_due = scorer.answered++ < scorer.sent;
    error_set(&failure, is_due ? "it must print a number, or a JSON object of numbers"
                               : "that is more lines than it has been given texts");
    bool ok = is_due && read_scores(json, scores);
    cJSON_Delete(json);
    return ok ? scorer.take(scores)
              : fail_in(&failure, "line %" PRIu64 " of the scorer is '%.*s'", scorer.answered,
                        length < 80 ? (int)length : 80, scorer.line);
}

static bool read_lines(void) {
    ssize_t count = read(child_output(scorer.child), scorer.line + scorer.length,
                         sizeof scorer.line - scorer.length);
    if (count < 0)
        return errno == EINTR || fail(&failure, "cannot read the scores: %s", strerror(errno));
    scorer.ended = count == 0;
    scorer.length += (size_t)count;
    if (scorer.ended && scorer.length)
        scorer.line[scorer.length++] = '\n';
    for (const char *end; (end = memchr(scorer.line, '\n', scorer.length));) {
        if (!take_line((size_t)(end - scorer.line)))
            return false;
        scorer.length -= (size_t)(end + 1 - scorer.line);
        memmove(scorer.line, end + 1, scorer.length);
    }
    return scorer.length < sizeof scorer.line ||
           fail(&failure, "a line of the scorer is longer than 16 KiB");
}

/* Writes the bytes, and takes the scores that come meanwhile; with `to_end`, all of them. */
static bool exchange(const char *bytes, size_t count, bool to_end) {
    while (!scorer.ended) {
        struct pollfd pipes[] = {{child_output(scorer.child), POLLIN, 0},
                                 {count ? child_input(scorer.child) : -1, POLLOUT, 0}};
        bool waits = count || to_end;
        if (poll(pipes, 2, waits ? POLL_MS : 0) == 0 && (!waits || interrupt_signal))
            return !waits || fail(&failure, "interrupted");
        ssize_t written = pipes[1].revents ? write(pipes[1].fd, bytes, count) : 0;
        if (written > 0)
            bytes += written, count -= (size_t)written;
        else if (written < 0 && errno == EPIPE)
            count = 0, to_end = true;
        if (pipes[0].revents && !read_lines())
            return false;
    }
    return true;
}

/* If the scorer ended too early, its status is the better message. */
static bool stop(bool ok) {
    struct error status;
    if (!child_stop(scorer.child, ok, &status) && ok)
        ok = fail(&failure, "%s", status.text);
    scorer.child = NULL;
    return ok && (scorer.answered == scorer.sent ||
                  fail(&failure, "the scorer ended after %s; it must print one for each text",
                       counted(scorer.answered, "line").text));
}

bool scorer_send(const struct swept_text *text, const struct prompt *prompt) {
    char *line = NULL;
    size_t length;
    FILE *out = open_memstream(&line, &length);
    must(out || fail_memory(&failure));
    struct json_writer json = json_begin(out, NULL);
    if (prompt->fields)
        fputs(prompt->fields, out);
    else if (prompt->is_chat)
        json_raw(&json, "messages", prompt->text);
    else if (prompt->text)
        json_string(&json, "prompt", prompt->text);
    json_piece(&json, "text",
               (struct piece){text->words.bytes, text->words.length - text->stop_length});
    json_end(&json);
    must(!(ferror(out) | fclose(out)) || fail_memory(&failure));
    scorer.sent++;
    bool ok = exchange(line, length, false);
    free(line);
    return (ok && !(scorer.ended && scorer.answered < scorer.sent)) || stop(ok);
}

bool scorer_finish(void) {
    if (!scorer.child)
        return true;
    child_end_input(scorer.child);
    return stop(exchange(NULL, 0, true));
}
