/* diff --logprobs: compares the log-probabilities of chosen tokens. */
#include "diff/diff.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

static struct side {
    const char *path;
    struct chosen_list list;
    bool has_padding;
    float padding;
    struct raw_rows raw;
} sides[2];

static struct chosen_list mask, ids;

/* The tokens that both sides have, and what was left out. */
static struct {
    struct token_pair *at;
    size_t count, capacity;
    uint64_t padding, doubtful; /* places; those where only one side may be padding */
    uint64_t unpaired;          /* tokens at the end of a text that only one side has */
    uint64_t one_sided, other_texts;
    struct token_pair first_one_sided, first_other_text;
} pairs;

/* Reading. */

static void pass_on_warning(void *unused, const char *text) {
    (void)unused;
    report_warning("%s", text);
}

/* `path` may be FILE:NAME. Returns false, with nothing read, if the file has rows. */
static bool load_list(const char *path, const char *tensor, struct chosen_list *list) {
    const char *colon = access(path, F_OK) == 0 ? NULL : strrchr(path, ':');
    char *file = xprintf("%.*s", (int)(colon ? (size_t)(colon - path) : strlen(path)), path);
    struct input_options wanted = {.files = &file,
                                   .file_count = 1,
                                   .batch = -1,
                                   .tensor = colon ? colon + 1 : tensor,
                                   .has_dtype = tensor == options.cursor.input.tensor &&
                                                options.cursor.input.has_dtype,
                                   .dtype = options.cursor.input.dtype,
                                   .chosen = list,
                                   .hooks.warn = pass_on_warning};
    bool has_rows;
    must(input_read_chosen(&wanted, &has_rows, &failure));
    free(file);
    return !has_rows;
}

static void load_rows(size_t index) {
    struct side *side = &sides[index];
    struct cursor *cursor = &diff.inputs[index];
    struct cursor_options wanted = options.cursor;
    wanted.input.files = &options.files.at[index];
    wanted.input.file_count = 1;
    wanted.input.ids = NULL;
    wanted.input.recorded = index ? NULL : wanted.input.recorded;
    cursor_open(cursor, &wanted);
    do {
        struct chosen *chosen = chosen_insert(&side->list, side->list.count, &failure);
        must(chosen);
        for (const struct row *row; (row = cursor_next(cursor));) {
            struct ranking *raw = cursor_workspace(cursor)->ranking;
            const struct pieces *texts = page_of(cursor).texts;
            struct piece text = token_text(texts, row->recorded);
            struct token_label label =
                token_label(cursor->sequence.header->invented_ids ? NO_TOKEN : row->recorded,
                            has_text(texts, row->recorded) ? &text : NULL);
            if (!row->list && !ranking_load(raw, row, &failure)) {
                cursor_bad_row(cursor);
                break;
            }
            raw_rows_add(&side->raw, row, side->list.count - 1, chosen->count);
            double value = row->recorded == NO_TOKEN ? NAN : raw_log_p(row, raw, row->recorded);
            must(chosen_push(chosen, (float)value, &label, &failure));
        }
    } while (cursor_next_sequence(cursor));
    cursor_check(cursor);
}

static bool is_same(float a, float b) {
    return a == b || (isnan(a) && isnan(b));
}

/* These are no log-probabilities that a model gives. */
static bool is_sure_padding(float value) {
    return value == 1 || value == -1 || value == -100;
}

/* It is the first of the usual values that an array has twice at an end of a sequence. */
static void find_padding(struct side *side) {
    static const float usual[] = {1, -100, -1, NAN, -INFINITY, 0};
    for (const float *value = usual; value < usual + COUNT_OF(usual); value++) {
        for (size_t i = 0; i < side->list.count && !side->has_padding; i++) {
            const struct chosen *chosen = side->list.at[i];
            const float *at = chosen->values;
            size_t run = *value == 0 || *value == -1 || *value == -INFINITY ? 2 : 1,
                   n = chosen->count;
            side->padding = *value;
            side->has_padding = n >= run && !chosen->labels &&
                                ((is_same(at[0], *value) && is_same(at[run - 1], *value)) ||
                                 (is_same(at[n - 1], *value) && is_same(at[n - run], *value)));
        }
    }
}

static void load_side(size_t index) {
    struct side *side = &sides[index];
    struct stat status;
    side->path = options.files.at[index];
    bool has_ids = !index && options.cursor.input.recorded;
    if (has_ids || !load_list(side->path, options.cursor.input.tensor, &side->list)) {
        if (!has_ids && (stat(side->path, &status) != 0 || !S_ISREG(status.st_mode)))
            die("%s: with --logprobs, a dump must be a file, and not a pipe", side->path);
        load_rows(index);
    }
    bool has_values = false;
    for (size_t i = 0; i < side->list.count; i++)
        for (size_t k = 0; k < side->list.at[i]->count; k++)
            has_values |= !isnan(side->list.at[i]->values[k]);
    if (!has_values)
        die("%s holds no log-probabilities of chosen tokens; ask the server for logprobs, give "
            "rows their tokens with --recorded, or pick out arrays: jq -c .KEY FILE",
            side->path);
    find_padding(side);
}

static void load_beside(const char *flag, const char *path, struct chosen_list *list) {
    if (path && !load_list(path, NULL, list))
        die("%s: %s is a dump, not an array", flag, path);
    if (path && list->count != sides->list.count)
        die("%s has %s, but A has %zu", flag, counted(list->count, "sequence").text,
            sides->list.count);
}

/* Pairing. */

/* From `first` to `end` - 1. */
struct window {
    size_t first, end;
};

static size_t length_of(struct window window) {
    return window.end - window.first;
}

static struct window unpadded(const struct side *side, const struct chosen *chosen) {
    struct window window = {0, chosen->count};
    float padding = side->has_padding ? side->padding : NAN;
    while (window.end && is_same(chosen->values[window.end - 1], padding))
        window.end--;
    while (window.first < window.end && is_same(chosen->values[window.first], padding))
        window.first++;
    return window;
}

bool labels_differ(const struct token_label *a, const struct token_label *b) {
    if (a->id != NO_TOKEN && b->id != NO_TOKEN)
        return a->id != b->id;
    return a->length >= 0 && b->length >= 0 &&
           (a->length != b->length || memcmp(a->text, b->text, (size_t)a->length) != 0);
}

/* Returns false if they are different tokens, after which the texts cannot be compared. */
static bool add_pair(size_t sequence, size_t in_a, size_t in_b) {
    const struct chosen *a = sides[0].list.at[sequence], *b = sides[1].list.at[sequence];
    struct token_pair pair = {
        {a->values[in_a], b->values[in_b]}, (uint32_t)sequence, {(uint32_t)in_a, (uint32_t)in_b}};
    if (a->labels && b->labels && labels_differ(&a->labels[in_a], &b->labels[in_b])) {
        pairs.first_other_text = pairs.other_texts++ ? pairs.first_other_text : pair;
        return false;
    }
    if (isfinite(pair.values[0]) && isfinite(pair.values[1]))
        *array_add(&pairs) = pair;
    else if (!is_same(pair.values[0], pair.values[1]) && !(a->prompt && !in_a) &&
             !(b->prompt && !in_b))
        pairs.first_one_sided = pairs.one_sided++ ? pairs.first_one_sided : pair;
    return true;
}

/* Two arrays of one shape. If both are padded alike, a 0 on one side alone is a value. */
static void pair_in_place(size_t sequence, const struct chosen *const *both) {
    struct window own[] = {unpadded(&sides[0], both[0]), unpadded(&sides[1], both[1])};
    bool alike =
        sides[0].has_padding && sides[1].has_padding && is_same(sides[0].padding, sides[1].padding);
    for (size_t i = 0; i < both[0]->count; i++) {
        bool out[] = {i < own[0].first || i >= own[0].end, i < own[1].first || i >= own[1].end};
        bool is_sure = out[0] && out[1];
        for (size_t side = 0; side < 2; side++)
            is_sure |= out[side] && (is_sure_padding(both[side]->values[i]) ||
                                     (isnan(both[side]->values[i]) && (!i || both[side]->labels)));
        bool is_value = alike || both[0]->labels || both[1]->labels ||
                        fabsf(both[0]->values[i] - both[1]->values[i]) < 10 * LOG_P_ROUNDING;
        if (!is_sure && (is_value || (!out[0] && !out[1]))) {
            add_pair(sequence, i, i);
            continue;
        }
        pairs.padding++;
        pairs.doubtful += !is_sure;
    }
}

static bool match_from(const struct chosen *long_one, size_t start, const struct chosen *other) {
    bool match = start + other->count <= long_one->count;
    for (size_t i = 0; match && i < other->count; i++)
        match = !labels_differ(&long_one->labels[start + i], &other->labels[i]);
    return match;
}

/* Two answers. If only one has a prompt, the other's tokens are its answer, or end its prompt. */
static void pair_by_tokens(size_t sequence, const struct chosen *const *both) {
    size_t at[2] = {0};
    for (size_t side = 0; side < 2; side++) {
        const struct chosen *own = both[side], *other = both[!side];
        if (!other->prompt)
            at[side] = !match_from(own, own->prompt, other) && own->prompt >= other->count &&
                               match_from(own, own->prompt - other->count, other)
                           ? own->prompt - other->count
                           : own->prompt;
    }
    for (; at[0] < both[0]->count && at[1] < both[1]->count; at[0]++, at[1]++)
        if (!add_pair(sequence, at[0], at[1]))
            return;
    pairs.unpaired += both[0]->count - at[0] + both[1]->count - at[1];
}

/* The part of an answer that has at least `count` tokens, and the fewest: what was drawn, all, or
 * the prompt; with or without the first token, which has no value. */
static struct window part_for(const struct chosen *chosen, size_t count) {
    size_t prompt = chosen->prompt, all = chosen->count;
    struct window best = {0, all};
    const struct window parts[] = {{prompt, all}, {1, all}, {1, prompt}, {0, prompt}};
    for (size_t i = 0; prompt && i < COUNT_OF(parts); i++)
        if (length_of(parts[i]) >= count && length_of(parts[i]) < length_of(best))
            best = parts[i];
    return best;
}

/* Each side drops its own padding, or what the mask says if that has its length. */
static void pair_in_order(size_t sequence, const struct chosen *const *both) {
    const struct chosen *flags = mask.count ? mask.at[sequence] : NULL;
    struct window windows[2];
    size_t counts[2], ones = 0;
    bool masked[2];
    for (size_t i = 0; flags && i < flags->count; i++) {
        if (flags->values[i] != 0 && flags->values[i] != 1)
            die("--mask holds %g, but a mask has only 0 and 1", flags->values[i]);
        ones += flags->values[i] == 1;
    }
    for (size_t side = 0; side < 2; side++) {
        masked[side] = flags && flags->count == both[side]->count;
        windows[side] =
            masked[side] ? (struct window){0, flags->count} : unpadded(&sides[side], both[side]);
        counts[side] = masked[side] ? ones : length_of(windows[side]);
    }
    if (flags && !masked[0] && !masked[1])
        die("sequence %zu has %zu values in A and %zu in B, but %zu in --mask", sequence,
            both[0]->count, both[1]->count, flags->count);
    for (size_t side = 0; side < 2; side++)
        if (both[side]->prompt && !masked[side])
            counts[side] = length_of(windows[side] = part_for(both[side], counts[!side]));
    for (size_t side = 0; side < 2; side++) {
        /* The last tokens may truly have the value 0. */
        while (!masked[side] && counts[side] < counts[!side] &&
               windows[side].end < both[side]->count && both[side]->values[windows[side].end] == 0)
            windows[side].end++, counts[side]++;
        pairs.padding += both[side]->labels || (side && masked[0] && masked[1])
                             ? 0
                             : both[side]->count - counts[side];
    }
    if (counts[0] != counts[1])
        die("sequence %zu has %s in A, but %zu in B; if one has padding give --mask, and if A has "
            "rows give --recorded",
            sequence, counted(counts[0], "token").text, counts[1]);
    for (size_t at[] = {windows[0].first, windows[1].first}; counts[0]--; at[0]++, at[1]++) {
        for (size_t side = 0; side < 2; side++)
            while (masked[side] && !flags->values[at[side]])
                at[side]++;
        if (!add_pair(sequence, at[0], at[1]))
            return;
    }
}

static void pair_sides(void) {
    if (sides[0].list.count != sides[1].list.count)
        die("A has %s, but B has %zu; if A has rows, give their tokens with --recorded",
            counted(sides[0].list.count, "sequence").text, sides[1].list.count);
    load_beside("--mask", diff.mask, &mask);
    load_beside("--ids", options.cursor.input.ids, &ids);
    for (size_t i = 0; i < sides->list.count; i++) {
        const struct chosen *both[] = {sides[0].list.at[i], sides[1].list.at[i]};
        if (ids.count && ids.at[i]->count != both[0]->count)
            die("sequence %zu has %zu values in A, but %zu in --ids", i, both[0]->count,
                ids.at[i]->count);
        if (!mask.count && both[0]->labels && both[1]->labels)
            pair_by_tokens(i, both);
        else if (!mask.count && both[0]->count == both[1]->count && !both[0]->prompt &&
                 !both[1]->prompt)
            pair_in_place(i, both);
        else
            pair_in_order(i, both);
    }
}

/* Measuring. */

enum { SIGNED, ABSOLUTE, K1, K2, K3, RATIO, MEASURES };

static const double ratio_places[] = {0, 1, 50, 99, 100};

static struct {
    struct mean means[MEASURES];
    double ratios[COUNT_OF(ratio_places)], effective_share, perplexities[2];
    uint64_t differing, beyond;
    struct cause cause;
} result;

static double difference_of(const struct token_pair *pair) {
    return (double)pair->values[1] - pair->values[0];
}

static int worst_first(const void *a, const void *b) {
    const struct token_pair *first = a, *second = b;
    int order = ORDER(fabs(difference_of(second)), fabs(difference_of(first)));
    order = order ? order : ORDER(first->sequence, second->sequence);
    return order ? order : ORDER(first->places[0], second->places[0]);
}

static void find_cause(void) {
    size_t side = !sides[0].raw.count;
    result.cause = cause_of_pairs(pairs.at, pairs.count);
    if (sides[side].raw.count && (!result.cause.kind || result.cause.is_hint))
        result.cause = cause_from_rows(&sides[side].raw, side, pairs.at, pairs.count);
}

/* Leaves the pairs with the worst first. */
static void measure(void) {
    double *ratios = xcalloc(pairs.count, sizeof *ratios), squares = 0, losses[2] = {0};
    for (size_t i = 0; i < pairs.count; i++) {
        double d = difference_of(&pairs.at[i]);
        const double terms[MEASURES] = {d,         fabs(d),      -d,
                                        d * d / 2, expm1(d) - d, ratios[i] = exp(d)};
        for (size_t k = 0; k < MEASURES; k++)
            mean_add(&result.means[k], terms[k]);
        for (size_t side = 0; side < 2; side++)
            losses[side] -= pairs.at[i].values[side];
        squares += exp(2 * d);
        result.differing += fabs(d) > LOG_P_ROUNDING;
        result.beyond += diff.tolerant ? exceeds(fabs(d), diff.tolerance[METRIC_LOGIT])
                                       : fabs(d) > LOG_P_ROUNDING;
    }
    for (size_t side = 0; side < 2; side++)
        result.perplexities[side] = exp(losses[side] / (double)pairs.count);
    result.effective_share =
        pow(mean_value(&result.means[RATIO]), 2) * (double)pairs.count / squares;
    find_percentiles(ratios, pairs.count, ratio_places, COUNT_OF(ratio_places), result.ratios);
    free(ratios);
    if (result.differing)
        find_cause();
    for (size_t i = 0; i < 2 * pairs.count && (!result.cause.kind || result.cause.is_hint); i++) {
        float value = pairs.at[i / 2].values[i % 2];
        if (value >= 2 && value == floorf(value))
            die("%s holds %.0f, which is no log-probability; leave out ids and row numbers",
                sides[i % 2].path, value);
    }
    qsort(pairs.at, pairs.count, sizeof *pairs.at, worst_first);
}

/* The report. */

static struct token_label label_of(const struct token_pair *pair, size_t side) {
    const struct chosen *own = sides[side].list.at[pair->sequence];
    const struct chosen *other = sides[!side].list.at[pair->sequence];
    float id = ids.count ? ids.at[pair->sequence]->values[pair->places[0]] : NO_TOKEN;
    struct token_label label =
        own->labels ? own->labels[pair->places[side]]
        : other->labels
            ? other->labels[pair->places[!side]]
            : token_label(id >= 0 && id < MAX_VOCAB_SIZE ? (int32_t)id : NO_TOKEN, NULL);
    struct piece text = token_text(diff.page.texts, label.id);
    return label.length < 0 && has_text(diff.page.texts, label.id) ? token_label(label.id, &text)
                                                                   : label;
}

static void write_label(FILE *out, struct token_label label) {
    if (label.id != NO_TOKEN)
        fprintf(out, "%d%s", label.id, label.length < 0 ? "" : " ");
    if (label.length < 0)
        return;
    putc('"', out);
    text_visible(out, (struct piece){label.text, (size_t)label.length});
    putc('"', out);
}

static struct phrase place_phrase(const struct token_pair *pair) {
    return sides->list.count > 1
               ? phrase_of("token %u of sequence %u", pair->places[0], pair->sequence)
               : phrase_of("token %u", pair->places[0]);
}

static size_t listed_count(void) {
    uint64_t wanted = (uint64_t)(diff.worst ? diff.worst : diff.listed);
    return wanted < result.differing ? wanted : result.differing;
}

static void print_tables(void) {
    static const char *const names[RATIO] = {"B - A", "|B - A|", "KL, k1", "KL, k2", "KL, k3"};
    struct aligned_table table;
    aligned_begin(&table, &diff.page, "rrrrrl", "sequence|place|A|B|B - A|token");
    for (const struct token_pair *pair = pairs.at; pair < pairs.at + listed_count(); pair++) {
        aligned_add(&table, "%s",
                    sides->list.count > 1 ? phrase_of("%u", pair->sequence).text : "");
        aligned_add(&table, "%u", pair->places[0]);
        aligned_add(&table, "%.4f", pair->values[0]);
        aligned_add(&table, "%.4f", pair->values[1]);
        aligned_add(&table, "%+.4f", difference_of(pair));
        char text[160] = "";
        FILE *out = fmemopen(text, sizeof text - 1, "w");
        must(out || fail_memory(&failure));
        write_label(out, label_of(pair, 0));
        fclose(out);
        aligned_add(&table, "%s", text);
    }
    aligned_end(&table);
    aligned_begin(&table, &diff.page, "lrr", "|mean|standard error");
    for (size_t i = 0; i < RATIO; i++) {
        aligned_add(&table, "%s", names[i]);
        aligned_add(&table, "%.4g", mean_value(&result.means[i]));
        aligned_add(&table, "%s", KNOWN_PHRASE("%.2g", mean_error(&result.means[i])).text);
    }
    aligned_end(&table);
    aligned_begin(&table, &diff.page, "lrrrrrr", "|least|1%|median|99%|most|effective tokens");
    aligned_add(&table, "importance ratio");
    for (size_t i = 0; i < COUNT_OF(ratio_places); i++)
        aligned_add(&table, "%.4g", result.ratios[i]);
    aligned_add(&table, "%s", percent(result.effective_share).text);
    aligned_end(&table);
}

/* For these lists, `kl` can only be a mean. */
static bool print_means(bool shown) {
    double kl = fmin(diff.tolerance[METRIC_KL], diff.mean_tolerance[METRIC_KL]);
    bool first =
        judge_mean(shown, "|B - A|", &result.means[ABSOLUTE], diff.mean_tolerance[METRIC_LOGIT]);
    return judge_mean(shown, "KL (k3)", &result.means[K3], kl) || first;
}

static void print_text(void) {
    struct phrase tokens = counted(pairs.count, "token");
    if (result.differing)
        print_tables();
    page_paragraph(&diff.page);
    if (pairs.count && (!diff.tolerant || diff.tolerance[METRIC_LOGIT] < INFINITY)) {
        page_mark(&diff.page, result.beyond);
        if (result.beyond)
            printf("%s in %" PRIu64 " of %s: by %.4g on average, and by %.5g at %s.\n",
                   diff.tolerant ? "Past the tolerance" : "A and B differ", result.beyond,
                   tokens.text, mean_value(&result.means[ABSOLUTE]), fabs(difference_of(pairs.at)),
                   place_phrase(pairs.at).text);
        else
            printf("%s in %s.\n", result.differing ? "Within the tolerance" : "A and B agree",
                   tokens.text);
    }
    if ((print_means(true) || result.beyond) && !result.cause.kind)
        puts("      No simple cause fits.");
    cause_print(&result.cause, "A", "B");
    if (pairs.one_sided) {
        page_mark(&diff.page, true);
        printf("Only one side has a finite value for %s, first at %s.\n",
               counted(pairs.one_sided, "token").text, place_phrase(&pairs.first_one_sided).text);
    }
    if (pairs.other_texts) {
        page_mark(&diff.page, true);
        printf("The texts part in %s, first at %s: ", counted(pairs.other_texts, "sequence").text,
               place_phrase(&pairs.first_other_text).text);
        for (size_t side = 0; side < 2; side++) {
            write_label(stdout, label_of(&pairs.first_other_text, side));
            fputs(side ? " in B.\n" : " in A, ", stdout);
        }
    }
    if (pairs.padding)
        printf("      Left out as padding: %s.\n", counted(pairs.padding, "value").text);
    if (pairs.unpaired)
        printf("      Left out, as only one side goes on: %s.\n",
               counted(pairs.unpaired, "token").text);
}

static void print_json(bool failed) {
    static const char *const keys[MEASURES] = {"difference", "absolute", "k1", "k2", "k3", "ratio"};
    struct json_writer json = json_begin(stdout, NULL);
    json_string(&json, "type", "summary");
    json_raw(&json, "ok", failed ? "false" : pairs.doubtful ? "null" : "true");
    const struct {
        const char *key;
        uint64_t value;
    } counts[] = {{"tokens", pairs.count},           {"differing", result.differing},
                  {"beyond", result.beyond},         {"one_sided", pairs.one_sided},
                  {"padding", pairs.padding},        {"unpaired", pairs.unpaired},
                  {"other_texts", pairs.other_texts}};
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        json_uint(&json, counts[i].key, counts[i].value);
    for (size_t i = 0; i < MEASURES; i++) {
        json_object(&json, keys[i]);
        json_measure(&json, "mean", mean_value(&result.means[i]));
        json_measure(&json, "error", mean_error(&result.means[i]));
        json_end(&json);
    }
    json_object(&json, "ratio_percentiles");
    for (size_t i = 0; i < COUNT_OF(ratio_places); i++)
        json_measure(&json, phrase_of("%g", ratio_places[i]).text, result.ratios[i]);
    json_end(&json);
    json_measure(&json, "effective_share", result.effective_share);
    json_pair(&json, "perplexity", result.perplexities);
    json_array(&json, "worst");
    for (const struct token_pair *pair = pairs.at; pair < pairs.at + listed_count(); pair++) {
        struct token_label label = label_of(pair, 0);
        json_object(&json, NULL);
        json_uint(&json, "sequence", pair->sequence);
        json_uint(&json, "place", pair->places[0]);
        json_count(&json, "token", (uint64_t)label.id, label.id != NO_TOKEN);
        if (label.length >= 0)
            json_piece(&json, "text", (struct piece){label.text, (size_t)label.length});
        json_pair(&json, "log_p", (double[]){pair->values[0], pair->values[1]});
        json_end(&json);
    }
    json_end(&json);
    cause_print_json(&json, &result.cause);
    json_end(&json);
}

static void check_options(void) {
    static const char *const taken =
        " logprobs mask ids vocab tolerance list worst format tensor "
        "recorded dtype vocab-size batch batch-axis values threads quiet ";
    for (size_t i = 0; i < options.given.count; i++)
        if (!strstr(taken, phrase_of(" %s ", options.given.at[i].name).text))
            die("--%s is for rows, and does not go with --logprobs", options.given.at[i].name);
    for (enum metric metric = METRIC_KEPT; metric < METRIC_COUNT; metric++)
        if (fmin(diff.tolerance[metric], diff.mean_tolerance[metric]) < INFINITY)
            die("--tolerance: with --logprobs, give X, mean=X or kl=X");
    if (options.files.count != 2)
        die("diff --logprobs compares two files, but it was given %zu", options.files.count);
    if (options.cursor.input.batch >= 0 && !options.cursor.input.recorded)
        die("with --logprobs, --batch chooses among the rows of --recorded");
}

enum status logprobs_run(void) {
    static struct vocab *vocab;
    check_options();
    diff.page = page_of(NULL);
    if (options.cursor.vocab) {
        must(vocab = vocab_load(options.cursor.vocab, &failure));
        diff.page.texts = vocab_pieces(vocab);
    }
    load_side(0);
    load_side(1);
    pair_sides();
    if (!pairs.count && !pairs.one_sided && !pairs.other_texts)
        die("there is no token to compare");
    if (pairs.count)
        measure();
    bool failed = result.beyond || pairs.one_sided || pairs.other_texts || print_means(false);
    if (diff.json) {
        print_json(failed);
    } else {
        sides_print_names();
        print_text();
    }
    if (pairs.doubtful)
        (failed ? report_warning : die)("cannot tell whether %s of one side alone are padding, so "
                                        "they were left out; give --mask",
                                        counted(pairs.doubtful, "value").text);
    return failed ? STATUS_DIFFERENT : STATUS_OK;
}
