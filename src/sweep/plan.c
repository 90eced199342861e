/* The settings of a sweep, with their lists and ranges expanded. */
#include "input/format.h"
#include "sweep/sweep.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Ranges are stepped in whole numbers, up to this, so no value drifts. */
#define MOST_DIGITS INT64_C(999999999999999999)

struct walk {
    enum param param;
    struct words *values; /* NULL while counting */
    uint64_t count;
    struct error *error;
};

/* digits * 10^exponent */
struct decimal {
    int64_t digits;
    int exponent;
};

bool flag_takes_number(const char *name) {
    return param_is_number(param_named(name));
}

static void count_more(struct walk *walk, uint64_t more) {
    if (!checked_add(walk->count, more, &walk->count))
        walk->count = UINT64_MAX;
}

static char *trimmed(char *text) {
    size_t length = strlen(text += strspn(text, " "));
    while (length && text[length - 1] == ' ')
        text[--length] = 0;
    return text;
}

static bool parse_decimal(const char *text, struct decimal *number, struct error *error) {
    double value;
    if (!parse_real(text, &value, error))
        return false;
    *number = (struct decimal){0};
    const char *c = text + (*text == '-' || *text == '+');
    for (bool point = false; isdigit((unsigned char)*c) || *c == '.'; c++) {
        if (number->digits > MOST_DIGITS / 10)
            return fail(error, "'%s' has more than 18 digits", text);
        number->digits = *c == '.' ? number->digits : 10 * number->digits + (*c - '0');
        number->exponent -= point;
        point |= *c == '.';
    }
    if (*c && *c != 'e' && *c != 'E')
        return fail(error, "'%s' is not a decimal number", text);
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
static bool misordered(struct error *error) {
    return fail(error, "its numbers seem to be in the wrong order; write FIRST:LAST:STEP, where "
                       "STEP leads from FIRST to LAST and is 1 if left out");
}

/* `prefix` is the id of a bias, or empty. */
static bool add_number(struct walk *walk, const char *prefix, const char *text) {
    double value = strtod(text, NULL);
    return words_add(walk->values, walk->error, "%s%s%s", prefix, *prefix && value >= 0 ? "+" : "",
                     real_text(value).text);
}

static bool step_decimals(struct walk *walk, const char *prefix, const char *const parts[3],
                          bool stepped) {
    struct decimal numbers[3];
    for (int i = 0; i < 3; i++)
        if (!parse_decimal(parts[i], &numbers[i], walk->error))
            return false;
    bool whole = numbers[0].exponent >= 0 && numbers[1].exponent >= 0;
    if (!align(numbers))
        return fail(walk->error, "its values would need more than 18 digits; list them instead");
    int64_t first = numbers[0].digits, last = numbers[1].digits, step = numbers[2].digits;
    int64_t span = last - first;
    if (!stepped && !whole && span)
        return fail(walk->error, "a range of decimals needs a step: FIRST:LAST:STEP");
    if (step == 0 || (span && (span < 0) != (step < 0)) ||
        (stepped && span / step == 0 && last && (step - first) / last > 0))
        return misordered(walk->error);
    count_more(walk, (uint64_t)(span / step) + 1);
    for (int64_t i = 0; walk->values && i <= span / step; i++) {
        char text[48];
        snprintf(text, sizeof text, "%" PRId64 "e%d", first + i * step, numbers[0].exponent);
        if (!add_number(walk, prefix, text))
            return false;
    }
    return true;
}

/* Values are rounded to 12 digits, so that 1e-5 times 10 is the 1e-4 that one would type. */
static bool step_by_factor(struct walk *walk, const char *prefix, const char *const parts[3]) {
    double first, last, factor;
    if (walk->param == PARAM_SEED)
        return fail(walk->error, "seeds take a step, not a factor");
    if (!parse_real(parts[0], &first, walk->error) || !parse_real(parts[1], &last, walk->error) ||
        !parse_real(parts[2] + 1, &factor, walk->error))
        return false;
    double span = log(last / first);
    if (!isfinite(span))
        return fail(walk->error, "with a factor, FIRST and LAST must be finite, have the same sign "
                                 "and not be 0; list 0 separately, as in 0,1e-5:1e-2:x10");
    double steps = span / log(factor);
    if (!(factor > 0 && steps >= 0 && isfinite(steps + factor)))
        return fail(walk->error,
                    "its factor does not lead from FIRST to LAST; x10 goes up, and x0.1 "
                    "goes down");
    uint64_t count = (uint64_t)(steps + 1e-9) + 1;
    count_more(walk, count);
    for (uint64_t i = 0; walk->values && i < count; i++) {
        char text[48];
        snprintf(text, sizeof text, "%.12g", first * pow(factor, (double)i));
        if (!add_number(walk, prefix, text))
            return false;
    }
    return true;
}

static bool step_seeds(struct walk *walk, const char *const parts[3], bool stepped) {
    uint64_t first, last, step;
    if (!parse_unsigned(parts[0], 0, UINT64_MAX, &first, walk->error) ||
        !parse_unsigned(parts[1], 0, UINT64_MAX, &last, walk->error) ||
        !parse_unsigned(parts[2], 1, UINT64_MAX, &step, walk->error))
        return false;
    if (last < first || (stepped && last && step >= last && step - last >= first))
        return misordered(walk->error);
    uint64_t steps = (last - first) / step;
    count_more(walk, steps + (steps < UINT64_MAX));
    for (uint64_t i = 0; walk->values && i <= steps; i++)
        if (!words_add(walk->values, walk->error, "%" PRIu64, first + i * step))
            return false;
    return true;
}

/* For a bias, the range is of the amount that follows the id. */
static bool add_range(struct walk *walk, char *text) {
    char id[16] = "";
    if (walk->param == PARAM_LOGIT_BIAS) {
        size_t length = strspn(text, "0123456789");
        if (length == 0 || length >= sizeof id || (text[length] != '+' && text[length] != '-'))
            return fail(walk->error,
                        "write an id and then a range with a sign, such as 13-2:2:0.5");
        memcpy(id, text, length);
        text += length;
    }
    const char *parts[3] = {"", "", "1"};
    int count = 0;
    while (text && count < 3)
        parts[count++] = trimmed(strsep(&text, ":"));
    if (text)
        return fail(walk->error, "write it as FIRST:LAST, FIRST:LAST:STEP or FIRST:LAST:xFACTOR");
    if (*parts[2] && strchr("xX*", *parts[2]))
        return step_by_factor(walk, id, parts);
    return walk->param == PARAM_SEED ? step_seeds(walk, parts, count == 3)
                                     : step_decimals(walk, id, parts, count == 3);
}

static bool add_item(struct walk *walk, const char *item) {
    bool steps = param_is_number(walk->param) || walk->param == PARAM_SEED ||
                 walk->param == PARAM_LOGIT_BIAS;
    if (steps && !*item)
        return fail(walk->error, "the list has an empty item; write it without spaces, as in "
                                 "0.8,0.9");
    if (!steps || !strchr(item, ':')) {
        count_more(walk, 1);
        return !walk->values || words_add(walk->values, walk->error, "%s", item);
    }
    char *copy = strdup(item);
    bool ok = copy ? add_range(walk, copy) : fail_memory(walk->error);
    free(copy);
    return ok || fail_in(walk->error, "the range %s", item);
}

/* Some values have commas of their own, and a breaker may hold any character. */
static const char *separator(enum param param) {
    if (param == PARAM_DRY_BREAKER)
        return "";
    return param_takes_ids(param) || param == PARAM_SAMPLERS ? "|" : ",";
}

static bool walk_list(struct walk *walk, const struct flag *flag) {
    char *copy = strdup(flag->value), *rest = copy;
    const char *between = separator(walk->param);
    bool ok = copy || fail_memory(walk->error);
    while (ok && rest) {
        char *item = strsep(&rest, between);
        ok = add_item(walk, *between ? trimmed(item) : item);
    }
    free(copy);
    return ok || fail_in(walk->error, "--%s", flag->name);
}

/* How many values the flag stands for, without listing them; UINT64_MAX for that many or more. */
static bool values_count(const struct flag *flag, uint64_t *count, struct error *error) {
    struct walk walk = {param_named(flag->name), NULL, 0, error};
    bool ok = walk_list(&walk, flag);
    *count = walk.count;
    return ok;
}

/* Appends them, each as plain sampling would take it. */
static bool values_list(const struct flag *flag, struct words *values, struct error *error) {
    return walk_list(&(struct walk){param_named(flag->name), values, 0, error}, flag);
}

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

enum { LONGEST_LINE = 1 << 20, LARGEST_FILE = 256 << 20 };

/* Measured sizes, without the totals: a chain's recipe, cells and results, and those of a seed. */
enum { CHAIN_BYTES = 1280, SEED_BYTES = 48 };

struct reading {
    struct sweep_request *request;
    const struct flags *common;
    const char *path;
    struct bytes rest; /* of the file */
    size_t lines;
    char *text; /* room for LONGEST_LINE and a terminator */
};

/* Always fails: puts the block's file and line before the message. */
static bool fail_in_block(const struct block *block, struct error *error) {
    return block->file && fail_in(error, "%s: line %zu", block->file, block->line);
}

double request_bytes(const struct sweep_request *request) {
    return (double)(request->chains * CHAIN_BYTES + request->settings * SEED_BYTES);
}

bool fits_in_memory(double bytes, struct error *error) {
    static struct memory_limit limit; /* read once, because every line of --settings asks */
    if (!limit.set_by)
        limit = memory_limit();
    return bytes <= limit.bytes ||
           fail(error,
                "this sweep needs about %.0f MB of memory, and %s allows %.0f MB; try fewer "
                "settings at a time",
                bytes / 1e6, limit.set_by, limit.bytes / 1e6);
}

static bool count_block(struct sweep_request *request, const struct flags *flags,
                        struct error *error) {
    double settings = 1, seeds = 1;
    for (size_t i = 0; i < flags->count; i++) {
        uint64_t count = 1;
        if (flag_counts(flags, &flags->at[i]) && !values_count(&flags->at[i], &count, error))
            return false;
        settings *= (double)count;
        seeds *= param_named(flags->at[i].name) == PARAM_SEED ? (double)count : 1;
    }
    if (settings + (double)request->settings > MOST_SETTINGS)
        return fail(
            error,
            "these flags make %.10g settings, and the limit is ten million; take larger steps or "
            "fewer seeds",
            settings + (double)request->settings);
    request->settings += (uint64_t)settings;
    request->chains += (uint64_t)(settings / seeds);
    return fits_in_memory(request_bytes(request), error);
}

/* A line may start with the program's name, as the first line of a run's report does. */
static bool add_block(struct sweep_request *request, const struct flags *common, struct block place,
                      const struct words *words, struct error *error) {
    if (!array_grow(request, 1, error))
        return false;
    struct block *block = &request->at[request->count++];
    *block = place;
    size_t skipped = words && strcmp(words->at[0], "sample") == 0;
    bool ok = flags_extend(&block->flags, common, error) &&
              (!words || arguments_parse_chain(&block->flags, words->at + skipped,
                                               words->count - skipped, error));
    if (!ok && words && !skipped && *words->at[0] != '-')
        error_set(error,
                  "'%s' is not a flag; a line holds flags such as --top-p 0.9, and a "
                  "comment starts with #",
                  words->at[0]);
    return (ok && count_block(request, &block->flags, error)) || fail_in_block(block, error);
}

/* Reads a line that ends in LF, CRLF or CR, and the next too if it ends in a backslash. */
static bool read_line(struct reading *reading, struct error *error) {
    size_t length = 0;
    for (struct bytes *rest = &reading->rest; rest->count;) {
        size_t taken = 1 + (rest->count > 1 && memcmp(rest->at, "\r\n", 2) == 0);
        int c = *rest->at == '\r' ? '\n' : *rest->at;
        *rest = (struct bytes){rest->at + taken, rest->count - taken};
        if (length == LONGEST_LINE)
            return fail(error, "the line is longer than 1 MiB");
        reading->lines += c == '\n';
        if (c != '\n')
            reading->text[length++] = (char)c;
        else if (length && reading->text[length - 1] == '\\' && !memchr(reading->text, '#', length))
            length--;
        else
            break;
    }
    reading->text[length] = 0;
    return !interrupt_signal || fail(error, "interrupted");
}

static bool read_lines(struct reading *reading, struct error *error) {
    size_t before = reading->request->count;
    bool ok = true;
    while (ok && reading->rest.count) {
        struct block place = {.file = reading->path, .line = reading->lines + 1};
        struct words words = {0};
        const char *text = reading->text;
        ok = read_line(reading, error);
        if (ok && strncmp(text, BYTE_ORDER_MARK, 3) == 0)
            text += 3;
        ok = ((ok && words_split(&words, text, error)) || fail_in_block(&place, error)) &&
             (!words.count || add_block(reading->request, reading->common, place, &words, error));
        words_free(&words);
    }
    return ok && (reading->request->count > before ||
                  fail(error, "--settings: %s has no line of flags", reading->path));
}

/* The whole file is read before any line is parsed, so that an endless one is refused quickly. */
static bool read_whole(struct source *source, struct bytes *all, struct error *error) {
    size_t lines = 0;
    for (size_t seen = 0, want = 1 << 16;;
         want = 2 * seen < LARGEST_FILE ? 2 * seen : LARGEST_FILE) {
        if (!source_peek(source, want + 1, all, error))
            return false;
        for (; seen < all->count; seen++) {
            if (!all->at[seen])
                return fail(error, "this is not plain text; save it as UTF-8");
            lines += all->at[seen] == '\n';
        }
        if (lines > MOST_SETTINGS || seen > LARGEST_FILE)
            return fail(error, "the file is past the limit of ten million lines or 256 MiB");
        if (seen <= want)
            return true;
    }
}

static bool read_file(struct sweep_request *request, const struct flags *common, const char *path,
                      struct error *error) {
    bool piped = strcmp(path, "-") == 0;
    struct reading reading = {.request = request,
                              .common = common,
                              .path = piped ? "standard input" : path,
                              .text = malloc(LONGEST_LINE + 1)};
    struct source *source =
        piped ? source_from_fd(STDIN_FILENO, NULL, error) : source_open(path, NULL, error);
    bool ok = ((source && read_whole(source, &reading.rest, error)) ||
               fail_in(error, "--settings: %s", reading.path)) &&
              (reading.text ? read_lines(&reading, error) : fail_memory(error));
    free(reading.text);
    if (source)
        source_close(source);
    return ok;
}

bool request_read(struct sweep_request *request, const struct flags *flags, struct error *error) {
    struct flags common = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < flags->count; i++) {
        uint64_t count;
        if (config_takes(flags->at[i].name))
            ok = values_count(&flags->at[i], &count, error) &&
                 flags_add(&common, flags->at[i].name, flags->at[i].value, error);
    }
    for (size_t i = 0; ok && i < flags->count; i++)
        if (strcmp(flags->at[i].name, "settings") == 0)
            ok = read_file(request, &common, flags->at[i].value, error);
    ok = ok && (request->count || add_block(request, &common, (struct block){0}, NULL, error));
    flags_free(&common);
    return ok;
}

void request_free(struct sweep_request *request) {
    for (size_t i = 0; i < request->count; i++)
        flags_free(&request->at[i].flags);
    free(request->at);
    *request = (struct sweep_request){0};
}

void layout_place_results(struct sweep_layout *layout) {
    layout->draws = layout->shapes = 0;
    for (size_t i = 0; i < layout_chain_count(layout); i++) {
        struct sweep_chain *chain = &layout->chains[i];
        chain->first_draw = layout->draws;
        chain->first_shape = layout->shapes;
        layout->draws += chain->seed_count;
        layout->shapes += chain->shape_per_seed ? chain->seed_count : 1;
        if (i < layout->shown) {
            layout->shown_draws = layout->draws;
            layout->shown_shapes = layout->shapes;
        }
    }
}

static void free_texts(struct layout_texts *texts) {
    for (size_t i = 0; i < texts->count; i++)
        free(texts->at[i]);
    free(texts->at);
}

void layout_free(struct sweep_layout *layout) {
    free_texts(&layout->columns);
    free_texts(&layout->cells);
    free_texts(&layout->chosen);
    free(layout->seeds.at);
    free(layout->chains);
    *layout = (struct sweep_layout){0};
}

/* A flag's values, and which of them is current. */
struct axis {
    const char *name;
    enum param param;
    struct words values;
    size_t place;
};

struct expansion {
    struct plan *plan;
    const struct flags *replayed;
    const struct ids *stop;
    struct flags off; /* what --cost turns off */
    uint64_t system_seed;
    struct words columns, cells; /* these go to the layout at the end */

    /* The files of --allow and --ban, and their ids. Each is read once: it may be a pipe. */
    struct words files, contents;

    /* Of the current block. */
    struct axis *axes;
    size_t axis_count, line;
    struct sweep_chain seeds;
    bool seed_given;
    size_t done; /* chains, of all blocks */
};

static bool read_cost(struct flags *off, const char *text, struct error *error) {
    for (const char *item = text; item; item = strchr(item, ',') ? strchr(item, ',') + 1 : NULL) {
        char name[32];
        item += strspn(item, " -");
        snprintf(name, sizeof name, "%.*s", (int)strcspn(item, ","), item);
        for (char *c = name; (c = strchr(c, '_'));)
            *c = '-';
        enum param param = param_named(name);
        if (!flag_takes_number(name))
            return fail(error,
                        "--cost: '%s' is not a flag that takes a number, such as top-k or "
                        "eps",
                        name);
        if (!flags_add(off, param_info(param)->name, real_text(param_info(param)->initial).text,
                       error))
            return false;
    }
    return true;
}

static size_t place_among(const struct words *words, const char *word) {
    size_t place = 0;
    while (place < words->count && strcmp(words->at[place], word) != 0)
        place++;
    return place;
}

static bool add_columns(struct words *columns, const struct flags *flags, struct error *error) {
    for (size_t i = 0; i < flags->count; i++) {
        const char *name = flags->at[i].name;
        if (param_named(name) != PARAM_SEED && flag_counts(flags, &flags->at[i]) &&
            place_among(columns, name) == columns->count && !words_add(columns, error, "%s", name))
            return false;
    }
    return true;
}

static bool read_ids_file(struct expansion *state, const struct flag *flag, struct error *error) {
    struct config config = {0};
    struct words words = {0};
    /* The words are the flag and its ids (left out if the list is empty), then --seed and a seed.
     */
    bool ok = config_build(&config, &(struct flags){(struct flag *)flag, 1, 1}, NULL, error) &&
              config_words(&config, true, &words, error) &&
              words_add(&state->files, error, "%s", flag->value) &&
              words_add(&state->contents, error, "%s", words.count > 2 ? words.at[1] : "");
    words_free(&words);
    config_free(&config);
    return ok;
}

static bool add_current(struct expansion *state, const struct axis *axis, struct flags *flags,
                        struct error *error) {
    struct flag flag = {axis->name, axis->values.at[axis->place]};
    if (axis->param == PARAM_SEED)
        return true;
    if (!param_takes_ids(axis->param) || *flag.value != '@')
        return flags_add(flags, flag.name, flag.value, error);
    size_t file = place_among(&state->files, flag.value);
    return (file < state->files.count || read_ids_file(state, &flag, error)) &&
           flags_add(flags, flag.name, state->contents.at[file], error);
}

/* A number's cell has its value even if the flag was not given. Repeated flags are joined by
 * commas. */
static bool add_cell(struct expansion *state, const struct config *config, const char *name,
                     struct error *error) {
    struct words *cells = &state->cells;
    enum param param = param_named(name);
    if (param_is_number(param)) {
        double value = config->settings.value[param];
        /* Most cells repeat the one above, and formatting a number is slow. */
        if (config > state->plan->configs && value != 0 &&
            value == config[-1].settings.value[param])
            return words_add(cells, error, "%s", cells->at[cells->count - state->columns.count]);
        struct real_text number = real_text(value);
        return words_add(cells, error, "%s",
                         param == PARAM_EPS && value == EPS_AUTO ? "auto" : number.text);
    }
    if (strcmp(name, "ignore-eos") == 0)
        return words_add(cells, error, "%s", flags_get(&config->flags, name) ? "true" : "false");
    if (strcmp(name, "as") == 0)
        return words_add(cells, error, "%s",
                         config->settings.engine ? config->settings.engine->name : "");
    bool ok = words_add(cells, error, "%s", "");
    for (const struct axis *axis = state->axes; ok && axis < state->axes + state->axis_count;
         axis++) {
        if (strcmp(axis->name, name) != 0)
            continue;
        char *so_far = cells->at[--cells->count];
        const char *joint = param == PARAM_BAN_SEQUENCE ? "/" : ",";
        ok = words_add(cells, error, "%s%s%s", so_far, *so_far ? joint : "",
                       axis->values.at[axis->place]);
        free(so_far);
    }
    return ok;
}

static bool shape_follows_seed(const struct config *config) {
    return settings_use_history(&config->settings) ||
           settings_stage_on(&config->settings, STAGE_XTC);
}

static bool add_chain(struct expansion *state, struct flags *flags, struct error *error) {
    struct plan *plan = state->plan;
    struct sweep_layout *layout = &plan->layout;
    size_t index = state->done++, other = layout->cost ? index + layout->shown : index;
    struct config *config = &plan->configs[index];
    bool ok = !interrupt_signal || fail(error, "interrupted");
    for (size_t i = 0; ok && i < state->axis_count; i++)
        ok = add_current(state, &state->axes[i], flags, error);
    ok = ok && config_build(config, flags, state->stop, error);
    if (ok && layout->cost)
        ok = flags_extend(flags, &state->off, error) &&
             (config_build(&plan->configs[other], flags, state->stop, error) ||
              fail_in(error, "--cost"));
    for (size_t i = 0; ok && i < state->columns.count; i++)
        ok = add_cell(state, config, state->columns.at[i], error);
    if (!ok)
        return false;
    struct sweep_chain chain = state->seeds;
    chain.line = state->line;
    chain.shape_per_seed =
        shape_follows_seed(config) || (layout->cost && shape_follows_seed(&plan->configs[other]));
    chain.seedless = config->settings.engine && config->settings.engine->max_seed == 0;
    layout->chains[index] = layout->chains[other] = chain;
    if (state->seed_given && !chain.seedless)
        config->settings.given |= PARAM_BIT(PARAM_SEED);
    if (!state->seed_given && !chain.seedless)
        plan->system_seed = state->system_seed;
    return true;
}

/* Moves the seeds to the layout, and leaves their axis with one value, so that it is not expanded.
 * Consecutive blocks with the same seeds share them. */
static bool take_seeds(struct expansion *state, struct words *values, struct error *error) {
    struct sweep_layout *layout = &state->plan->layout;
    state->seed_given = values && (values->count > 1 || strcmp(values->at[0], "-1") != 0);
    size_t count = state->seed_given ? values->count : 1;
    if (!array_grow(&layout->seeds, count, error))
        return false;
    uint64_t *seeds = layout->seeds.at + layout->seeds.count;
    *seeds = state->system_seed;
    for (size_t i = 0; state->seed_given && i < count; i++)
        if (!parse_unsigned(values->at[i], 0, UINT64_MAX, &seeds[i], error))
            return fail_in(error, "--seed");
    while (values && values->count > 1)
        free(values->at[--values->count]);
    if (count != state->seeds.seed_count ||
        memcmp(seeds - count, seeds, count * sizeof *seeds) != 0) {
        state->seeds = (struct sweep_chain){.first_seed = layout->seeds.count, .seed_count = count};
        layout->seeds.count += count;
    }
    return true;
}

static bool make_axes(struct expansion *state, const struct flags *flags, struct error *error) {
    struct words *seeds = NULL;
    if (!(state->axes = calloc(flags->count + 1, sizeof *state->axes)))
        return fail_memory(error);
    for (size_t i = 0; i < flags->count; i++) {
        const struct flag *flag = &flags->at[i];
        if (!flag_counts(flags, flag))
            continue;
        struct axis *axis = &state->axes[state->axis_count++];
        axis->name = flag->name;
        axis->param = param_named(flag->name);
        seeds = axis->param == PARAM_SEED ? &axis->values : seeds;
        if (!(i < state->replayed->count ? words_add(&axis->values, error, "%s", flag->value)
                                         : values_list(flag, &axis->values, error)))
            return false;
    }
    return take_seeds(state, seeds, error);
}

/* The last axis varies fastest. Returns false after the last combination. */
static bool next_combination(struct expansion *state) {
    for (size_t i = state->axis_count; i--;) {
        if (++state->axes[i].place < state->axes[i].values.count)
            return true;
        state->axes[i].place = 0;
    }
    return false;
}

static bool expand(struct expansion *state, const struct block *block, struct error *error) {
    struct flags all = {0};
    bool ok = flags_extend(&all, state->replayed, error) &&
              flags_extend(&all, &block->flags, error) && make_axes(state, &all, error);
    for (bool more = ok; more; more = ok && next_combination(state)) {
        struct flags flags = {0};
        ok = add_chain(state, &flags, error);
        flags_free(&flags);
    }
    while (state->axis_count)
        words_free(&state->axes[--state->axis_count].values);
    free(state->axes);
    state->axes = NULL;
    flags_free(&all);
    return ok || fail_in_block(block, error);
}

static bool allocate_layout(struct expansion *state, const struct sweep_request *request,
                            struct error *error) {
    struct sweep_layout *layout = &state->plan->layout;
    struct config blank = {0};
    if (!settings_choose_seed(&blank.settings, error) ||
        !add_columns(&state->columns, state->replayed, error))
        return false;
    /* Every engine takes such a seed. */
    state->system_seed = 1 + blank.settings.seed % INT32_MAX;
    for (size_t i = 0; i < request->count; i++)
        if (!add_columns(&state->columns, &request->at[i].flags, error))
            return false;
    for (size_t i = 0; i < state->off.count; i++)
        if (place_among(&state->columns, state->off.at[i].name) == state->columns.count)
            return fail(error,
                        "--cost %s: no setting has that flag; add --%s with the values to try",
                        state->off.at[i].name, state->off.at[i].name);
    layout->cost = state->off.count;
    layout->shown = request->chains;
    size_t count = layout_chain_count(layout);
    if (!fits_in_memory(request_bytes(request) * (1 + layout->cost), error))
        return false;
    layout->chains = calloc(count, sizeof *layout->chains);
    state->plan->configs = calloc(count, sizeof *state->plan->configs);
    state->plan->settings = calloc(count, sizeof(struct settings *));
    if (!layout->chains || !state->plan->configs || !state->plan->settings)
        return fail_memory(error);
    for (size_t i = 0; i < count; i++)
        state->plan->settings[i] = &state->plan->configs[i].settings;
    return true;
}

bool plan_make(struct plan *plan, const struct sweep_request *request, const struct flags *replayed,
               const char *cost, const struct ids *stop, struct error *error) {
    struct expansion state = {.plan = plan, .replayed = replayed, .stop = stop};
    bool ok = read_cost(&state.off, cost, error) && allocate_layout(&state, request, error);
    for (; ok && state.line < request->count; state.line++)
        ok = expand(&state, &request->at[state.line], error);
    plan->layout.columns =
        (struct layout_texts){.at = state.columns.at, .count = state.columns.count};
    plan->layout.cells = (struct layout_texts){.at = state.cells.at, .count = state.cells.count};
    if (ok)
        layout_place_results(&plan->layout);
    flags_free(&state.off);
    words_free(&state.files);
    words_free(&state.contents);
    return ok;
}

void plan_free(struct plan *plan) {
    for (size_t i = 0; plan->configs && i < layout_chain_count(&plan->layout); i++)
        config_free(&plan->configs[i]);
    free(plan->configs);
    free(plan->settings);
    layout_free(&plan->layout);
    *plan = (struct plan){0};
}

bool plan_fingerprint(struct plan *plan, struct error *error) {
    bool ok = true;
    uint64_t hash = HASH_START;
    for (size_t i = 0; ok && i < layout_chain_count(&plan->layout); i++) {
        struct words words = {0};
        ok = config_words(&plan->configs[i], true, &words, error);
        for (size_t word = 0; word < words.count; word++)
            hash = hash_bytes(hash, words.at[word], strlen(words.at[word]) + 1);
        words_free(&words);
    }
    plan->layout.fingerprint = hash;
    return ok;
}
