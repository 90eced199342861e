/* The settings that a sweep is asked for: lists, ranges and the lines of --settings. They are
 * counted before they are listed, and refused if they would not fit in memory. */
#include "input/format.h"
#include "sweep/sweep.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

struct sweep_request request;

/* Memory. */

/* Measured sizes, without the totals: a chain's config, cells and results, and those of a seed. */
enum { CHAIN_BYTES = 1280, SEED_BYTES = 48 };

/* The lowest limit. It is read once, because every line of --settings asks. */
static struct memory_limit {
    double bytes;
    const char *set_by;
} memory;

static void lower(double bytes, const char *set_by) {
    if (bytes > 0 && bytes < memory.bytes)
        memory = (struct memory_limit){bytes, set_by};
}

static void lower_to_rlimit(int resource, const char *set_by) {
    struct rlimit value;
    if (getrlimit(resource, &value) == 0 && value.rlim_cur != RLIM_INFINITY)
        lower((double)value.rlim_cur, set_by);
}

/* The limits of a group's ancestors apply too. Going up to the root also finds the limit in a
 * container, where the group itself is mounted as the root. "max", for no limit, is read as 0. */
static void lower_to_group(const char *mount, char *group, const char *name) {
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        char path[2 * PATH_MAX], text[32];
        *end = 0;
        snprintf(path, sizeof path, "%s%s/%s", mount, group, name);
        FILE *file = fopen(path, "r");
        if (!file)
            continue;
        if (fgets(text, sizeof text, file))
            lower((double)strtoull(text, NULL, 10), "its control group");
        fclose(file);
    }
}

/* A line of /proc/self/cgroup is ID:CONTROLLERS:GROUP. That of cgroups v2 lists no controller. */
static void lower_to_groups(void) {
    FILE *file = fopen("/proc/self/cgroup", "r");
    if (!file)
        return;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        char *group = strsep(&rest, "\n");
        if (group && !*controllers)
            lower_to_group("/sys/fs/cgroup", group, "memory.max");
        else if (group && strstr(controllers, "memory"))
            lower_to_group("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes");
    }
    fclose(file);
}

bool fits_in_memory(double bytes) {
    if (!memory.set_by) {
        memory = (struct memory_limit){INFINITY, ""};
        lower((double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE), "the machine");
        lower_to_rlimit(RLIMIT_AS, "ulimit -v");
        lower_to_rlimit(RLIMIT_DATA, "ulimit -d");
        lower_to_groups();
    }
    bytes +=
        (double)(request.chains * CHAIN_BYTES + request.settings * SEED_BYTES) * (1 + layout.cost);
    return bytes <= memory.bytes ||
           fail(&failure,
                "this sweep needs about %.0f MB of memory, and %s allows %.0f MB; try fewer "
                "settings at a time",
                bytes / 1e6, memory.set_by, memory.bytes / 1e6);
}

/* Lists and ranges. */

/* Ranges are stepped in whole numbers, up to this, so no value drifts. */
#define MOST_DIGITS INT64_C(999999999999999999)

struct value_walk {
    enum param param;
    struct words *values; /* NULL while counting */
    uint64_t count;       /* UINT64_MAX for that many or more */
};

/* digits * 10^exponent */
struct decimal {
    int64_t digits;
    int exponent;
};

static void count_more(struct value_walk *walk, uint64_t more) {
    if (!checked_add(walk->count, more, &walk->count))
        walk->count = UINT64_MAX;
}

static char *trimmed(char *text) {
    size_t length = strlen(text += strspn(text, " "));
    while (length && text[length - 1] == ' ')
        text[--length] = 0;
    return text;
}

static bool parse_decimal(const char *text, struct decimal *number) {
    double value;
    if (!parse_real(text, &value, &failure))
        return false;
    *number = (struct decimal){0};
    const char *c = text + (*text == '-' || *text == '+');
    for (bool point = false; isdigit((unsigned char)*c) || *c == '.'; c++) {
        if (number->digits > MOST_DIGITS / 10)
            return fail(&failure, "'%s' has more than 18 digits", text);
        number->digits = *c == '.' ? number->digits : 10 * number->digits + (*c - '0');
        number->exponent -= point;
        point |= *c == '.';
    }
    if (*c && *c != 'e' && *c != 'E')
        return fail(&failure, "'%s' is not a decimal number", text);
    number->exponent = value == 0 ? 0 : number->exponent + (*c ? (int)strtol(c + 1, NULL, 10) : 0);
    number->digits *= *text == '-' ? -1 : 1;
    return true;
}

/* Gives three numbers one exponent. False if one of them then has too many digits. */
static bool align(struct decimal numbers[3]) {
    int least = numbers[2].exponent;
    for (int i = 0; i < 3; i++)
        least = numbers[i].digits && numbers[i].exponent < least ? numbers[i].exponent : least;
    for (int i = 0; i < 3; i++) {
        for (; numbers[i].exponent > least; numbers[i].exponent--) {
            if (llabs(numbers[i].digits) > MOST_DIGITS / 10)
                return false;
            numbers[i].digits *= 10;
        }
        numbers[i].exponent = least;
    }
    return true;
}

/* A range with one value is refused too if it has more when read as FIRST:STEP:LAST, which is the
 * order of MATLAB and of seq(1). */
static bool misordered(void) {
    return fail(&failure, "its numbers seem to be in the wrong order; write FIRST:LAST:STEP, where "
                          "STEP leads from FIRST to LAST and is 1 if left out");
}

/* `prefix` is the id of a bias, or empty. */
static void add_number(struct value_walk *walk, const char *prefix, struct phrase number) {
    double value = strtod(number.text, NULL);
    words_append(walk->values, "%s%s%s", prefix, *prefix && value >= 0 ? "+" : "",
                 real_text(value).text);
}

static bool step_decimals(struct value_walk *walk, const char *prefix, const char *const parts[3],
                          bool stepped) {
    struct decimal numbers[3];
    for (int i = 0; i < 3; i++)
        if (!parse_decimal(parts[i], &numbers[i]))
            return false;
    bool whole = numbers[0].exponent >= 0 && numbers[1].exponent >= 0;
    if (!align(numbers))
        return fail(&failure, "its values would need more than 18 digits; list them instead");
    int64_t first = numbers[0].digits, last = numbers[1].digits, step = numbers[2].digits;
    int64_t span = last - first;
    if (!stepped && !whole && span)
        return fail(&failure, "a range of decimals needs a step: FIRST:LAST:STEP");
    if (step == 0 || (span && (span < 0) != (step < 0)) ||
        (stepped && span / step == 0 && last && (step - first) / last > 0))
        return misordered();
    count_more(walk, (uint64_t)(span / step) + 1);
    for (int64_t i = 0; walk->values && i <= span / step; i++)
        add_number(walk, prefix,
                   phrase_of("%" PRId64 "e%d", first + i * step, numbers[0].exponent));
    return true;
}

/* Values are rounded to 12 digits, so that 1e-5 times 10 is the 1e-4 that one would type. */
static bool step_by_factor(struct value_walk *walk, const char *prefix,
                           const char *const parts[3]) {
    double first, last, factor;
    if (walk->param == PARAM_SEED)
        return fail(&failure, "seeds take a step, not a factor");
    if (!parse_real(parts[0], &first, &failure) || !parse_real(parts[1], &last, &failure) ||
        !parse_real(parts[2] + 1, &factor, &failure))
        return false;
    double span = log(last / first);
    if (!isfinite(span))
        return fail(&failure, "with a factor, FIRST and LAST must be finite, have the same sign "
                              "and not be 0; list 0 separately, as in 0,1e-5:1e-2:x10");
    double steps = span / log(factor);
    if (!(factor > 0 && steps >= 0 && isfinite(steps + factor)))
        return fail(&failure, "its factor does not lead from FIRST to LAST; x10 goes up, and x0.1 "
                              "goes down");
    uint64_t count = (uint64_t)(steps + 1e-9) + 1;
    count_more(walk, count);
    for (uint64_t i = 0; walk->values && i < count; i++)
        add_number(walk, prefix, phrase_of("%.12g", first * pow(factor, (double)i)));
    return true;
}

static bool step_seeds(struct value_walk *walk, const char *const parts[3], bool stepped) {
    uint64_t first, last, step;
    if (!parse_unsigned(parts[0], 0, UINT64_MAX, &first, &failure) ||
        !parse_unsigned(parts[1], 0, UINT64_MAX, &last, &failure) ||
        !parse_unsigned(parts[2], 1, UINT64_MAX, &step, &failure))
        return false;
    if (last < first || (stepped && last && step >= last && step - last >= first))
        return misordered();
    uint64_t steps = (last - first) / step;
    count_more(walk, steps + (steps < UINT64_MAX));
    for (uint64_t i = 0; walk->values && i <= steps; i++)
        words_append(walk->values, "%" PRIu64, first + i * step);
    return true;
}

/* For a bias, the range is of the amount that follows the id. */
static bool add_range(struct value_walk *walk, char *text) {
    char id[16] = "";
    if (walk->param == PARAM_LOGIT_BIAS) {
        size_t length = strspn(text, "0123456789");
        if (length == 0 || length >= sizeof id || (text[length] != '+' && text[length] != '-'))
            return fail(&failure, "write an id and then a range with a sign, such as 13-2:2:0.5");
        memcpy(id, text, length);
        text += length;
    }
    const char *parts[3] = {"", "", "1"};
    int count = 0;
    while (text && count < 3)
        parts[count++] = trimmed(strsep(&text, ":"));
    if (text)
        return fail(&failure, "write it as FIRST:LAST, FIRST:LAST:STEP or FIRST:LAST:xFACTOR");
    if (*parts[2] && strchr("xX*", *parts[2]))
        return step_by_factor(walk, id, parts);
    return walk->param == PARAM_SEED ? step_seeds(walk, parts, count == 3)
                                     : step_decimals(walk, id, parts, count == 3);
}

static bool add_item(struct value_walk *walk, const char *item) {
    bool steps = param_is_number(walk->param) || walk->param == PARAM_SEED ||
                 walk->param == PARAM_LOGIT_BIAS;
    if (steps && !*item)
        return fail(&failure, "the list has an empty item; write it without spaces, as in "
                              "0.8,0.9");
    if (!steps || !strchr(item, ':')) {
        count_more(walk, 1);
        if (walk->values)
            words_append(walk->values, "%s", item);
        return true;
    }
    char *copy = xprintf("%s", item);
    bool ok = add_range(walk, copy);
    free(copy);
    return ok || fail_in(&failure, "the range %s", item);
}

/* Some values have commas of their own, and a breaker may hold any character. */
static bool walk_list(const struct flag *flag, struct words *values, uint64_t *count) {
    struct value_walk walk = {param_named(flag->name), values, 0};
    const char *between = walk.param == PARAM_DRY_BREAKER                               ? ""
                          : param_takes_ids(walk.param) || walk.param == PARAM_SAMPLERS ? "|"
                                                                                        : ",";
    char *copy = xprintf("%s", flag->value), *rest = copy;
    bool ok = true;
    while (ok && rest) {
        char *item = strsep(&rest, between);
        ok = add_item(&walk, *between ? trimmed(item) : item);
    }
    free(copy);
    *count = walk.count;
    return ok || fail_in(&failure, "--%s", flag->name);
}

void list_values(const struct flag *flag, struct words *values) {
    must(walk_list(flag, values, &(uint64_t){0}));
}

/* Blocks, and --settings. */

enum { LONGEST_LINE = 1 << 20, LARGEST_FILE = 256 << 20 };

void must_in_block(bool ok, const struct settings_block *block) {
    if (block->file)
        must_in(ok, "%s: line %zu", block->file, block->line);
    must(ok);
}

static bool count_block(const struct flags *flags) {
    double settings = 1, seeds = 1;
    for (size_t i = 0; i < flags->count; i++) {
        uint64_t count = 1;
        if (flag_counts(flags, &flags->at[i]) && !walk_list(&flags->at[i], NULL, &count))
            return false;
        settings *= (double)count;
        seeds *= param_named(flags->at[i].name) == PARAM_SEED ? (double)count : 1;
    }
    if (settings + (double)request.settings > MOST_SETTINGS)
        return fail(&failure,
                    "these flags make %.10g settings, and the limit is ten million; take larger "
                    "steps or fewer seeds",
                    settings + (double)request.settings);
    request.settings += (uint64_t)settings;
    request.chains += (uint64_t)(settings / seeds);
    return fits_in_memory(0);
}

/* A line may start with the program's name, as the first line of a run's report does. */
static void add_block(struct settings_block place, const struct words *words) {
    const struct flags *common = &options.cursor.chain;
    struct settings_block *block = array_add(&request);
    *block = place;
    for (size_t i = 0; i < common->count; i++)
        if (config_takes(common->at[i].name))
            flags_append(&block->flags, common->at[i].name, common->at[i].value);
    size_t skipped = words && strcmp(words->at[0], "sample") == 0;
    bool ok = !words || flags_parse_chain(&block->flags, words->at + skipped,
                                          words->count - skipped, &failure);
    if (!ok && !skipped && *words->at[0] != '-')
        error_set(&failure,
                  "'%s' is not a flag; a line holds flags such as --top-p 0.9, and a "
                  "comment starts with #",
                  words->at[0]);
    must_in_block(ok && count_block(&block->flags), block);
}

/* Takes a line that ends in LF, CRLF or CR, and the next too if it ends in a backslash. */
static bool take_line(struct bytes *rest, size_t *lines, char text[LONGEST_LINE + 1]) {
    size_t length = 0;
    while (rest->count) {
        size_t taken = 1 + (rest->count > 1 && memcmp(rest->at, "\r\n", 2) == 0);
        int c = *rest->at == '\r' ? '\n' : *rest->at;
        *rest = (struct bytes){rest->at + taken, rest->count - taken};
        if (length == LONGEST_LINE)
            return fail(&failure, "the line is longer than 1 MiB");
        *lines += c == '\n';
        if (c != '\n')
            text[length++] = (char)c;
        else if (length && text[length - 1] == '\\' && !memchr(text, '#', length))
            length--;
        else
            break;
    }
    text[length] = 0;
    return !interrupt_signal || fail(&failure, "interrupted");
}

/* The whole file is read before any line is parsed, so that an endless one is refused quickly. */
static bool read_whole(struct source *source, struct bytes *all) {
    size_t lines = 0;
    for (size_t seen = 0, want = 1 << 16;;
         want = 2 * seen < LARGEST_FILE ? 2 * seen : LARGEST_FILE) {
        if (!source_peek(source, want + 1, all, &failure))
            return false;
        for (; seen < all->count; seen++) {
            if (!all->at[seen])
                return fail(&failure, "this is not plain text; save it as UTF-8");
            lines += all->at[seen] == '\n';
        }
        if (lines > MOST_SETTINGS || seen > LARGEST_FILE)
            return fail(&failure, "the file is past the limit of ten million lines or 256 MiB");
        if (seen <= want)
            return true;
    }
}

static void read_settings(const char *path) {
    static struct source *source;
    static char text[LONGEST_LINE + 1];
    bool piped = strcmp(path, "-") == 0;
    const char *name = piped ? "standard input" : path;
    struct bytes rest;
    size_t before = request.count;
    source =
        piped ? source_from_fd(STDIN_FILENO, NULL, &failure) : source_open(path, NULL, &failure);
    must_in(source && read_whole(source, &rest), "--settings: %s", name);
    for (size_t lines = 0; rest.count;) {
        struct settings_block place = {.file = name, .line = lines + 1};
        struct words words = {0};
        must_in_block(take_line(&rest, &lines, text), &place);
        struct bytes line = past_mark((struct bytes){(unsigned char *)text, strlen(text)});
        must_in_block(words_split(&words, (const char *)line.at, &failure), &place);
        if (words.count)
            add_block(place, &words);
        words_free(&words);
    }
    if (request.count == before)
        die("--settings: %s has no line of flags", name);
    source_close(source);
}

void request_read(void) {
    const struct flags *common = &options.cursor.chain;
    /* A wrong list on the command line is not the fault of a line of --settings. */
    for (size_t i = 0; i < common->count; i++)
        must(!config_takes(common->at[i].name) || walk_list(&common->at[i], NULL, &(uint64_t){0}));
    for (size_t i = 0; i < sweep_options.settings.count; i++)
        read_settings(sweep_options.settings.at[i]);
    if (!request.count)
        add_block((struct settings_block){0}, NULL);
}
