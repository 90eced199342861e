#include "sweep/sweep.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

/* The session's own recipe holds what --replay brought, and nothing else. */
bool base_flags_make(struct base_flags *base, const struct flags *flags,
                     const struct sweep_request *request, const struct session *session,
                     struct error *error) {
    struct flags varied = {0};
    bool ok = flags_extend(&base->flags, &session->config.flags, error);
    for (size_t i = 0; flags_get(flags, "config") && i < request->count; i++) {
        const struct flags *line = &request->at[i].flags;
        for (size_t k = 0; ok && k < line->count; k++)
            ok = flags_get(&varied, line->at[k].name) ||
                 flags_add(&varied, line->at[k].name, "", error);
    }
    ok = ok && config_files_apply(&base->flags, flags, &varied, &base->warnings, error);
    flags_free(&varied);
    return ok;
}

void base_flags_free(struct base_flags *base) {
    flags_free(&base->flags);
    words_free(&base->warnings);
}

static void announce_flags(const struct flags *flags, bool with_replay) {
    for (const struct flag *flag = flags->at; flag && flag < flags->at + flags->count; flag++) {
        bool is_switch = (with_replay && strcmp(flag->name, "replay") == 0) ||
                         strcmp(flag->name, "ignore-eos") == 0;
        if (!is_switch && !config_takes(flag->name) && strcmp(flag->name, "settings") != 0 &&
            strcmp(flag->name, "prompt-ids") != 0 && strcmp(flag->name, "cost") != 0)
            continue;
        fprintf(stderr, " --%s%s", flag->name, is_switch ? "" : " ");
        if (!is_switch)
            text_shell(stderr, flag->value);
    }
}

static void announce(const struct flags *flags, const struct base_flags *base,
                     const struct plan *plan) {
    bool has_config = flags_get(flags, "config");
    fputs("sample sweep", stderr);
    if (has_config)
        announce_flags(&base->flags, false);
    announce_flags(flags, !has_config);
    if (plan->system_seed)
        fprintf(stderr, " --seed %" PRIu64, plan->system_seed);
    fputc('\n', stderr);
}

/* Prints at most one note and one warning for each engine, however many settings use it. */
static void warn_of_settings(const struct flags *flags, const struct plan *plan,
                             const struct session *session) {
    const struct config *configs = plan->configs;
    size_t count = plan->layout.shown;
    for (size_t i = 0; i < flags->count; i++)
        if (config_takes(flags->at[i].name) && !flag_counts(flags, &flags->at[i]))
            session_note(session,
                         "--%s %s is overridden by a later one; to try both, list them in one flag",
                         flags->at[i].name, flags->at[i].value);
    for (size_t i = 0; i < count; i++)
        if (!configs[i].settings.engine && session_warn_of_chain(session, &configs[i].settings))
            break;
    const struct engine *engine;
    for (size_t kind = 0; (engine = engine_at(kind)); kind++) {
        bool noted = !engine->note;
        for (size_t i = 0; i < count; i++) {
            if (configs[i].settings.engine != engine)
                continue;
            if (!noted)
                session_note(session, "%s", engine->note);
            noted = true;
            const char *caveat = engine->caveat ? engine->caveat(&configs[i].settings) : NULL;
            if (caveat)
                session_warn(session, "%s", caveat);
            if (caveat || session_warn_of_chain(session, &configs[i].settings))
                break;
        }
    }
}

void announce_sweep(const struct flags *flags, const struct base_flags *base,
                    const struct plan *plan, const struct session *session) {
    if (!session->quiet)
        announce(flags, base, plan);
    for (size_t i = 0; i < base->warnings.count; i++)
        session_warn(session, "%s", base->warnings.at[i]);
    warn_of_settings(flags, plan, session);
}

/* Nanoseconds before the first bar, so that a short run shows none, and between bars. */
#define PAUSE 200000000

enum { BAR_WIDTH = 24, LINE_SIZE = 128 };

struct duration {
    char text[32];
};

bool progress_is_possible(void) {
    const char *terminal = getenv("TERM");
    return isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
}

struct progress progress_start(uint64_t total) {
    uint64_t now = clock_ns();
    return (struct progress){
        .total = total, .unit = "rows", .start = now, .next_draw = now + PAUSE, .on = true};
}

static struct duration duration_of(double seconds) {
    struct duration result;
    unsigned whole = seconds < 1e9 ? (unsigned)(seconds + 0.5) : 1000000000;
    if (whole < 3600)
        snprintf(result.text, sizeof result.text, "%u:%02u", whole / 60, whole % 60);
    else
        snprintf(result.text, sizeof result.text, "%u:%02u:%02u", whole / 3600, whole / 60 % 60,
                 whole % 60);
    return result;
}

/* What matters most comes first, since a narrow terminal loses the end. */
static void describe(char line[LINE_SIZE], const struct progress *progress, uint64_t done,
                     double seconds) {
    uint64_t total = progress->total;
    if (done > total) {
        snprintf(line, LINE_SIZE, "%" PRIu64 " %s in %s, %.1f a second", done, progress->unit,
                 duration_of(seconds).text, (double)done / seconds);
        return;
    }
    double share = (double)done / (double)total;
    char bar[BAR_WIDTH + 1] = "";
    memset(bar, '.', BAR_WIDTH);
    memset(bar, '#', (size_t)(share * BAR_WIDTH));
    snprintf(line, LINE_SIZE, "%3d%% %s left [%s] %" PRIu64 " of %" PRIu64 " %s",
             (int)(100 * share), duration_of(seconds / share - seconds).text, bar, done, total,
             progress->unit);
}

void progress_show(struct progress *progress, uint64_t done) {
    uint64_t now = progress->on ? clock_ns() : 0;
    if (!progress->on || now < progress->next_draw)
        return;
    char line[LINE_SIZE];
    struct winsize window;
    bool sized = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0;
    describe(line, progress, done, (double)(now - progress->start) / 1e9);
    fprintf(stderr, "\r%.*s\033[K", sized ? window.ws_col - 1 : 79, line);
    fflush(stderr);
    progress->next_draw = now + PAUSE;
    progress->drawn = true;
}

void progress_clear(struct progress *progress) {
    if (progress->drawn) {
        fputs("\r\033[K", stderr);
        fflush(stderr);
    }
    progress->drawn = false;
}

/* `sample sweep`: its options, and the choice between its jobs. */

static bool merge(const struct arguments *arguments, struct error *error) {
    for (size_t i = 0; i < arguments->files.count; i++)
        if (is_text_shard(arguments->files.at[i]))
            return merge_text_shards(arguments, error);
    return merge_shards(arguments, error);
}

static enum status run_sweep(const struct arguments *arguments, struct error *error) {
    static const char *const of_texts[] = {"prompts",  "prompts-format", "n-predict",
                                           "per-text", "stop",           "hide-special"};
    if (flags_get(&arguments->flags, "merge"))
        return merge(arguments, error) ? STATUS_OK : STATUS_ERROR;
    if (flags_get(&arguments->flags, "exec"))
        return sweep_texts(arguments, error) ? STATUS_OK : STATUS_ERROR;
    for (size_t i = 0; i < COUNT_OF(of_texts); i++) {
        if (flags_get(&arguments->flags, of_texts[i])) {
            error_set(error, "--%s is for a sweep of whole texts, which needs --exec", of_texts[i]);
            return STATUS_ERROR;
        }
    }
    return sweep_dumps(arguments, error);
}

static const struct option_info options[] = {
    {"settings", 0, "FILE", "read the settings to try from a file, one line of flags for each"},
    {"format", 0, SWEEP_FORMATS, "the output format (default: tsv, or a table in a terminal)"},
    {"per-row", 0, NULL, "print a line for each setting and row, with its token"},
    {"cost", 0, "FLAG",
     "show the mass that a flag, such as eps, removes and the tokens it changes"},
    {"columns", 0, "NAMES", "the measures to print, such as entropy,cpu_us; +NAME adds one"},
    {"plot-x", 0, "NAME", "the flag or measure on the plot's x axis"},
    {"plot-y", 0, "NAMES", "the measures to plot"},
    {"plot", 0, "FILE", "draw the totals as curves or heat maps, in SVG"},
    {"partial", 0, "FILE", "write a shard file for --merge, and print no results"},
    {"only", 0, "FILE", "sweep only the rows of this file, which is one of the inputs"},
    {"merge", 0, NULL, "merge the shard files that are given as arguments"},
    {"exec", 0, "COMMAND", "generate whole texts with this runner; see sample-sweep-texts(7)"},
    {"prompts", 0, "FILE", "the runner's prompts, one on each line; --rows selects some"},
    {"prompts-format", 0, PROMPTS_FORMATS, "how to read --prompts, if the file does not show it"},
    {"n-predict", 'n', "N", "end each text after N tokens"},
    {"per-text", 0, NULL, "print a line for each setting, seed and prompt, with its text"},
    TEXT_RULE_OPTIONS,
    {0},
};

const struct command command_sweep = {
    .name = "sweep",
    .usage = "[OPTION]... [FILE]...",
    .summary = "try many settings, given as lists (0.8,0.9) or ranges (0.2:1.4:0.1)",
    .sets = OPTIONS_INPUT | OPTIONS_CHAIN | OPTIONS_VOCAB | OPTIONS_THREADS | OPTIONS_TIMINGS |
            OPTIONS_KEEP_GOING,
    .options = options,
    .run = run_sweep,
};

static void lower(struct memory_limit *limit, double bytes, const char *set_by) {
    if (bytes > 0 && bytes < limit->bytes)
        *limit = (struct memory_limit){bytes, set_by};
}

static void lower_to_rlimit(struct memory_limit *limit, int resource, const char *set_by) {
    struct rlimit value;
    if (getrlimit(resource, &value) == 0 && value.rlim_cur != RLIM_INFINITY)
        lower(limit, (double)value.rlim_cur, set_by);
}

/* The limits of a group's ancestors apply too. Going up to the root also finds the limit in a
 * container, where the group itself is mounted as the root. "max", for no limit, is read as 0. */
static void lower_to_group(struct memory_limit *limit, const char *mount, char *group,
                           const char *name) {
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        char path[2 * PATH_MAX], text[32];
        *end = 0;
        snprintf(path, sizeof path, "%s%s/%s", mount, group, name);
        FILE *file = fopen(path, "r");
        if (!file)
            continue;
        if (fgets(text, sizeof text, file))
            lower(limit, (double)strtoull(text, NULL, 10), "its control group");
        fclose(file);
    }
}

/* A line of /proc/self/cgroup is ID:CONTROLLERS:GROUP. That of cgroups v2 lists no controller. */
static void lower_to_groups(struct memory_limit *limit) {
    FILE *file = fopen("/proc/self/cgroup", "r");
    if (!file)
        return;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        char *group = strsep(&rest, "\n");
        if (group && !*controllers)
            lower_to_group(limit, "/sys/fs/cgroup", group, "memory.max");
        else if (group && strstr(controllers, "memory"))
            lower_to_group(limit, "/sys/fs/cgroup/memory", group, "memory.limit_in_bytes");
    }
    fclose(file);
}

struct memory_limit memory_limit(void) {
    struct memory_limit limit = {INFINITY, ""};
    lower(&limit, (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE), "the machine");
    lower_to_rlimit(&limit, RLIMIT_AS, "ulimit -v");
    lower_to_rlimit(&limit, RLIMIT_DATA, "ulimit -d");
    lower_to_groups(&limit);
    return limit;
}
