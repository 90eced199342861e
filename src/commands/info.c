/* `sample info`: a dump's header, ranges over its rows, and its bad rows. */
#include "cli/inspect.h"
#include "commands/commands.h"

#include <inttypes.h>
#include <math.h>

#define LABEL "%-10s"

enum { SHOWN_IDS = 12, FLOAT_DIGITS = 9 };

/* Of one measure, over the good rows that have it. */
struct range {
    uint64_t count;
    double least, most, sum;
};

/* Of a good row's finite logits. Of a partial row, those that it lists. */
struct row_facts {
    struct candidate top;
    float least;
    uint32_t candidates;
    double entropy;
};

static int format;
enum { TEXT, JSONL };

static struct {
    struct cursor cursor;
    uint64_t sequences, rows, bad_rows, first_row, recorded, forced;
    struct range logits, entropy, candidates, listed, missing_mass;
    bool has_masks;
} info;

static void print_ids(const char *label, const struct ids *ids) {
    if (!ids->count)
        return;
    printf(LABEL, label);
    for (size_t i = 0; i < ids->count && i < SHOWN_IDS; i++)
        printf("%s%d", i ? "," : "", ids->at[i]);
    if (ids->count > SHOWN_IDS)
        printf(",... (%zu ids)", ids->count);
    putchar('\n');
}

static void print_text(const char *label, const char *lead, const char *text) {
    if (!text)
        return;
    printf(LABEL "%s", label, lead);
    text_visible(stdout, (struct piece){text, strlen(text)});
    putchar('\n');
}

static void print_header(const struct header *header) {
    const struct sequence *sequence = &info.cursor.sequence;
    if (sequence->number) {
        printf("%s" LABEL "%" PRIu64 ", from row %" PRIu64 "\n", info.rows ? "\n" : "", "sequence",
               sequence->number, sequence->start);
        print_text("file", "", header->file);
    }
    printf(LABEL "%s%s%s\n", "format", header->format, header->planes ? ", byte planes" : "",
           header->compressed ? ", zstd" : "");
    printf(LABEL "%s %s %s%s\n", "row",
           header->size_unknown ? "an unknown number of" : phrase_of("%u", header->vocab_size).text,
           dtype_name(header->dtype), header->log_probs ? "log-probabilities" : "logits",
           header->partial ? ", of which only the leading ones are known" : "");
    print_ids("prompt", &header->prompt);
    if (header->omitted)
        printf(LABEL "%" PRIu64 " earlier tokens\n", "omitted", header->omitted);
    if (header->missing_rows)
        printf(LABEL "the server may have drawn %s with no row\n", "gaps",
               counted(header->missing_rows, "token").text);
    if (header->unseen)
        printf(LABEL "the first %s, which no penalty counts\n", "unseen",
               counted(header->unseen, "token").text);
    print_ids("stop", &header->stop);
    for (size_t i = 0; i < header->arg_count; i++) {
        printf(i ? "%s" : LABEL, i ? " " : "flags");
        text_shell(stdout, header->args[i]);
    }
    if (header->arg_count)
        putchar('\n');
    char from[64];
    snprintf(from, sizeof from, "not from row %" PRIu64 " on: ", header->unreplayable_from);
    print_text("replay", from, header->unreplayable);
    print_text("model", "", header->model && *header->model ? header->model : NULL);
    print_text("note", "", header->note);
    print_text("meta", "", header->meta);
}

static struct json_writer begin_line(const char *type, const struct pieces *texts) {
    struct json_writer json = json_begin(stdout, texts);
    json_string(&json, "type", type);
    if (strcmp(type, "summary") != 0)
        json_sequence(&json, &info.cursor.sequence);
    return json;
}

/* `meta` is given as a string, since a file's JSON need not be valid UTF-8. */
static void print_header_json(const struct header *header) {
    struct json_writer json = begin_line("header", NULL);
    if (info.cursor.sequence.number)
        json_string(&json, "file", header->file);
    json_string(&json, "format", header->format);
    json_bool(&json, "compressed", header->compressed);
    json_uint(&json, "vocab_size", header->vocab_size);
    json_string(&json, "dtype", dtype_name(header->dtype));
    json_string(&json, "layout",
                header->top      ? header->planes ? "top-planes" : "top"
                : header->planes ? "planes"
                                 : "rows");
    json_bool(&json, "log_probs", header->log_probs);
    json_bool(&json, "partial", header->partial);
    if (header->size_unknown)
        json_bool(&json, "size_unknown", true);
    if (header->invented_ids)
        json_bool(&json, "invented_ids", true);
    json_ids(&json, "prompt", &header->prompt);
    if (header->omitted)
        json_uint(&json, "omitted", header->omitted);
    if (header->unseen)
        json_uint(&json, "unseen", header->unseen);
    if (header->missing_rows)
        json_uint(&json, "missing_rows", header->missing_rows);
    json_ids(&json, "stop", &header->stop);
    json_array(&json, "args");
    for (size_t i = 0; i < header->arg_count; i++)
        json_string(&json, NULL, header->args[i]);
    json_end(&json);
    if (header->model)
        json_string(&json, "model", header->model);
    if (header->unreplayable) {
        json_string(&json, "unreplayable", header->unreplayable);
        json_uint(&json, "unreplayable_from", header->unreplayable_from);
    }
    if (header->note)
        json_string(&json, "note", header->note);
    if (header->meta)
        json_string(&json, "meta", header->meta);
    json_end(&json);
}

static void widen(struct range *range, double value) {
    if (isnan(value))
        return;
    range->least = range->count ? fmin(range->least, value) : value;
    range->most = range->count++ ? fmax(range->most, value) : value;
    range->sum += value;
}

static double mean(struct range range) {
    return range.sum / (double)range.count;
}

static float least_finite(const struct row *row) {
    float least = INFINITY;
    for (uint32_t token = 0; token < row->size; token++) {
        float logit = dtype_load(row->logits, row->dtype, token);
        least = logit < least && logit > -INFINITY ? logit : least;
    }
    return least;
}

static struct row_facts list_facts(const struct top_list *list) {
    if (!list->count)
        return (struct row_facts){{NO_TOKEN, NAN}, NAN, 0, NAN};
    double weight = list_weight(list), moment = 0;
    for (uint32_t i = 0; i < list->count; i++) {
        double below = (double)list->logits[0] - list->logits[i];
        moment += below * exp(-below);
    }
    return (struct row_facts){{list->ids[0], list->logits[0]},
                              list->logits[list->count - 1],
                              list->count,
                              log(weight) + moment / weight};
}

static struct json_writer begin_row(const struct row *row) {
    struct json_writer json = begin_line("row", info.cursor.sequence.context.pieces);
    json_uint(&json, "row", row->number);
    if (row->recorded != NO_TOKEN)
        json_int(&json, "recorded", row->recorded);
    if (row->unmasked)
        json_string(&json, "forced",
                    row->unmasked->masked_by == MASKED_BY_BUDGET ? "budget" : "grammar");
    if (row->unmasked && row->unmasked->recorded != NO_TOKEN)
        json_int(&json, "refused", row->unmasked->recorded);
    return json;
}

static void note_good_row(const struct row *row, struct row_facts facts) {
    bool partial = row_has_unlisted(row);
    double missing_mass = row_missing_mass(row);
    widen(&info.logits, facts.least);
    widen(&info.logits, facts.top.logit);
    widen(&info.entropy, facts.entropy);
    widen(partial ? &info.listed : &info.candidates, facts.candidates);
    widen(&info.missing_mass, missing_mass);
    info.has_masks |= !partial && facts.candidates < row->size;
    if (format == TEXT)
        return;
    struct json_writer json = begin_row(row);
    if (facts.candidates)
        json_int(&json, "top", facts.top.token);
    else
        json_null(&json, "top");
    json_digits(&json, "min", partial ? NAN : facts.least, FLOAT_DIGITS);
    json_digits(&json, "max", facts.top.logit, FLOAT_DIGITS);
    json_uint(&json, "candidates", facts.candidates);
    json_real(&json, "entropy", partial ? NAN : facts.entropy);
    json_token_text(&json, facts.top.token);
    if (partial) {
        json_bool(&json, "listed_only", true);
        json_digits(&json, "listed_min", facts.least, FLOAT_DIGITS);
        json_real(&json, "listed_entropy", facts.entropy);
        json_real(&json, "missing_mass", missing_mass);
    }
    json_end(&json);
}

static void note_bad_row(const struct row *row, const char *problem) {
    info.bad_rows++;
    if (format == JSONL) {
        struct json_writer json = begin_row(row);
        json_string(&json, "error", problem);
        json_end(&json);
    } else {
        printf(LABEL "%" PRIu64 ": %s\n", "bad row", row->number, problem);
    }
}

static void note_row(const struct row *row) {
    struct error problem;
    struct ranking *ranking = row->list ? NULL : cursor_workspace(&info.cursor)->ranking;
    if (row->list)
        note_good_row(row, list_facts(row->list));
    else if (ranking_load(ranking, row, &problem))
        note_good_row(row, (struct row_facts){ranking_top(ranking), least_finite(row),
                                              ranking_count(ranking), ranking_entropy(ranking)});
    else
        note_bad_row(row, problem.text);
    if (!info.rows++)
        info.first_row = row->number;
    info.recorded += row->recorded != NO_TOKEN;
    info.forced += row->unmasked != NULL;
}

static void print_summary(void) {
    if (info.sequences > 1)
        printf("\n" LABEL "%" PRIu64 "\n", "sequences", info.sequences);
    printf(LABEL "%" PRIu64, "rows", info.rows);
    if (info.rows)
        printf(" (%" PRIu64 " to %" PRIu64 ")", info.first_row, info.first_row + info.rows - 1);
    printf(", %" PRIu64 " with a recorded token, %" PRIu64 " bad\n", info.recorded, info.bad_rows);
    if (info.forced)
        printf(LABEL "%s, by a grammar or a reasoning budget\n", "forced",
               counted(info.forced, "token").text);
    const char *scope = info.listed.count ? ", among the listed tokens" : "";
    if (info.listed.count)
        printf(LABEL "%.0f to %.0f tokens a row, in %s; the others are not known\n", "listed",
               info.listed.least, info.listed.most, counted(info.listed.count, "row").text);
    if (!info.logits.count)
        return;
    printf(LABEL "%g to %g%s\n", "logits", info.logits.least, info.logits.most, scope);
    if (info.has_masks)
        printf(LABEL "%.0f to %.0f a row; the others are -inf\n", "finite", info.candidates.least,
               info.candidates.most);
    printf(LABEL "%.3f to %.3f nats, mean %.3f%s\n", "entropy", info.entropy.least,
           info.entropy.most, mean(info.entropy), scope);
    if (info.missing_mass.most > 0)
        printf(LABEL "%.3g%% to %.3g%% of the mass, mean %.3g%%\n", "missing",
               100 * info.missing_mass.least, 100 * info.missing_mass.most,
               100 * mean(info.missing_mass));
    uint64_t unknown = info.rows - info.bad_rows - info.missing_mass.count;
    if (unknown)
        printf(LABEL "an unknown share of the mass, in %s\n", "missing",
               counted(unknown, "row").text);
}

static void print_summary_json(bool whole) {
    struct json_writer json = begin_line("summary", NULL);
    json_bool(&json, "whole", whole);
    if (info.sequences > 1)
        json_uint(&json, "sequences", info.sequences);
    json_uint(&json, "rows", info.rows);
    json_uint(&json, "bad_rows", info.bad_rows);
    json_uint(&json, "recorded", info.recorded);
    if (info.rows)
        json_uint(&json, "first_row", info.first_row);
    if (info.listed.count)
        json_uint(&json, "partial_rows", info.listed.count);
    if (info.logits.count) {
        bool known = !info.listed.count;
        json_digits(&json, "min", known ? info.logits.least : NAN, FLOAT_DIGITS);
        json_digits(&json, "max", info.logits.most, FLOAT_DIGITS);
        json_real(&json, "min_entropy", known ? info.entropy.least : NAN);
        json_real(&json, "max_entropy", known ? info.entropy.most : NAN);
        json_real(&json, "mean_entropy", known ? mean(info.entropy) : NAN);
    }
    if (info.missing_mass.most > 0) {
        bool known = info.missing_mass.count == info.rows - info.bad_rows;
        json_real(&json, "max_missing_mass", known ? info.missing_mass.most : NAN);
        json_real(&json, "mean_missing_mass", known ? mean(info.missing_mass) : NAN);
    }
    json_end(&json);
}

/* A file that ends badly still gets the summary of the rows before that. */
static enum status run_info(void) {
    struct cursor *cursor = &info.cursor;
    options.cursor.input.reads_ahead = true;
    cursor_open(cursor, &options.cursor);
    do {
        cursor_seek(cursor, NULL, NULL);
        const struct row *row = cursor_next(cursor);
        if (!row && options.cursor.rows.text && input_has_next(cursor->input))
            continue;
        info.sequences++;
        (format == JSONL ? print_header_json : print_header)(cursor->sequence.header);
        for (; row; row = cursor_next(cursor))
            note_row(row);
    } while (cursor_next_sequence(cursor));
    if (format == JSONL)
        print_summary_json(!cursor->failed);
    else
        print_summary();
    cursor_check(cursor);
    if (info.bad_rows)
        die("%" PRIu64 " of the rows %s bad", info.bad_rows, info.bad_rows == 1 ? "is" : "are");
    return STATUS_OK;
}

static const struct option_info own_options[] = {
    {"format", 0, "text|jsonl", "a report for people or for programs (default: text)",
     .choice = &format},
    {0},
};

const struct command command_info = {
    .name = "info",
    .usage = "[OPTION]... [FILE]...",
    .summary = "describe a dump, and list its bad rows",
    .sets = OPTIONS_INPUT | OPTIONS_CHAIN | OPTIONS_VOCAB | OPTIONS_THREADS,
    .options = own_options,
    .run = run_info,
};
