/* Prints plain sampling's tokens in each format. */
#include "cli/print.h"
#include "commands/commands.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

static struct {
    const struct sequence *sequence;
    const struct vocab *vocab;
    enum output_format format;
    bool with_top, shows_missing_mass, shows_text;
    struct text_stream stream;
    struct text_rules rules;
    struct generated text; /* the end of it, which a stop string may yet take back */
    bool starts_text, mid_line;
    uint32_t announced_size; /* by the last header of --format logits */
    bool warned_of_padding;
    float *logits; /* the row to be written, for --format logits */
} output;

void output_open(const struct cursor *cursor, enum output_format format, bool with_top) {
    const struct header *header = cursor->sequence.header;
    if (format == OUTPUT_TEXT && !cursor->vocab)
        die("--format text needs --vocab");
    if (format == OUTPUT_LOGITS && header->size_unknown)
        die("--format logits writes whole rows, and the input does not say how long they are; "
            "give --vocab-size");
    output.sequence = &cursor->sequence;
    if (!cursor->sequence.number) { /* a table keeps its columns */
        output.shows_missing_mass = header->partial;
        output.shows_text = cursor->vocab;
    }
    output.vocab = cursor->vocab;
    output.format = format;
    output.with_top = with_top;
    output.stream = (struct text_stream){.out = stdout, .terminal = isatty(STDOUT_FILENO)};
    free((void *)output.rules.prefixes);
    output.rules = text_rules_of(cursor);
    generated_start(&output.text, cursor->sequence.context.prompt);
    output.starts_text = true;
    free(output.logits);
    output.logits = format == OUTPUT_LOGITS ? xcalloc(header->vocab_size, sizeof(float)) : NULL;
}

static void print_tsv_heading(void) {
    struct table_writer table = {.out = stdout, .format = TABLE_TSV};
    table_heading(&table, "row");
    table_heading(&table, "token");
    table_heading(&table, "p");
    table_heading(&table, "kept");
    if (output.shows_missing_mass)
        table_heading(&table, "missing_mass");
    if (output.shows_text)
        table_heading(&table, "text");
    table_end_row(&table);
}

void output_heading(uint64_t first_row) {
    if (output.format == OUTPUT_TSV && !output.sequence->number)
        print_tsv_heading();
    if (output.format != OUTPUT_LOGITS ||
        output.announced_size == output.sequence->header->vocab_size)
        return;
    first_row = output.announced_size ? 0 : first_row;
    output.announced_size = output.sequence->header->vocab_size;
    int length = printf("LOGITS/1 {\"vocab_size\":%u,\"dtype\":\"f32\",\"first_row\":%" PRIu64 "}",
                        output.sequence->header->vocab_size, first_row);
    printf("%*s\n", 63 - length % 64, ""); /* so that the rows can be mapped */
}

/* If the top would overflow, the row is shifted, which keeps its distribution. A token that is kept
 * stays finite. */
void output_fill_logits(const struct ranking *kept) {
    double temperature = kept ? ranking_temperature(kept) : 1;
    double top = kept ? ranking_top(kept).logit : 0;
    double shift = fabs(top / temperature) > FLT_MAX ? top : 0;
    for (uint32_t token = 0; token < output.sequence->header->vocab_size; token++) {
        float logit = kept ? ranking_logit(kept, (int32_t)token) : NAN;
        output.logits[token] =
            isfinite(logit) ? (float)fmax((logit - shift) / temperature, -FLT_MAX) : logit;
    }
}

/* Prints the bytes that no stop string can take back, if the format is text, and forgets them. */
static void release_text(bool ended) {
    struct piece text = generated_take(&output.text, &output.rules, ended);
    if (text.length && output.format == OUTPUT_TEXT) {
        text_stream_write(&output.stream, text);
        output.mid_line = text.bytes[text.length - 1] != '\n';
    }
}

static void print_tsv(const struct sampled_row *row) {
    struct table_writer table = {.out = stdout, .format = TABLE_TSV};
    table_literal(&table, "row", digits_of_int((int64_t)row->number).text);
    table_literal(&table, "token", digits_of_int(row->choice.token).text);
    table_literal(&table, "p",
                  isfinite(row->choice.p) ? digits_of_probability(row->choice.p).text : NULL);
    table_literal(&table, "kept",
                  row->kept_is_unknown ? NULL : digits_of_int(row->choice.kept).text);
    if (output.shows_missing_mass)
        table_real(&table, "missing_mass", row->missing_mass);
    if (output.shows_text)
        table_text(&table, "text", token_text(output.sequence->context.pieces, row->choice.token),
                   false);
    table_end_row(&table);
}

static void print_probability(struct json_writer *json, const char *key, double p) {
    json_raw(json, key, isfinite(p) ? digits_of_probability(p).text : "null");
}

static void print_top(struct json_writer *json, const struct sampled_row *row) {
    json_array(json, "top");
    for (const struct leading_token *top = row->top; top < row->top + row->top_count; top++) {
        json_object(json, NULL);
        json_raw(json, "token", digits_of_int(top->token).text);
        print_probability(json, "p", top->p);
        print_probability(json, "raw_p", top->raw_p);
        json_token_text(json, top->token);
        json_end(json);
    }
    json_end(json);
}

static void print_jsonl(const struct sampled_row *row) {
    struct json_writer json = json_begin(stdout, output.vocab ? vocab_pieces(output.vocab) : NULL);
    json_raw(&json, "row", digits_of_int((int64_t)row->number).text);
    json_sequence(&json, output.sequence);
    json_raw(&json, "token", digits_of_int(row->choice.token).text);
    print_probability(&json, "p", row->choice.p);
    json_raw(&json, "kept", row->kept_is_unknown ? "null" : digits_of_int(row->choice.kept).text);
    json_token_text(&json, row->choice.token);
    if (output.sequence->header->partial)
        json_real(&json, "missing_mass", row->missing_mass);
    json_bool(&json, "certain", row->choice.certain);
    if (output.sequence->config.settings.engine && output.sequence->config.settings.engine->on_gpu)
        json_bool(&json, "near_tie", row->choice.near_tie);
    if (row->choice.token == NO_TOKEN)
        json_string(&json, "error", row->problem.text);
    if (output.with_top)
        print_top(&json, row);
    json_end(&json);
}

static void warn_of_padding(const struct sampled_row *row) {
    int32_t token = row->choice.token;
    if (!output.vocab || output.warned_of_padding || token == NO_TOKEN ||
        vocab_has(output.vocab, token))
        return;
    output.warned_of_padding = true;
    uint32_t known = vocab_pieces(output.vocab)->count;
    bool past = (uint32_t)token >= known;
    report_warning(
        "row %" PRIu64
        ": token %d is padding and has no text in the vocabulary; add --ban %u%s to exclude it",
        row->number, token, past ? known : (uint32_t)token, past ? "-" : "");
}

bool output_row(const struct sampled_row *row) {
    warn_of_padding(row);
    if (output.starts_text && output.mid_line)
        putchar('\n');
    output.mid_line &= !output.starts_text;
    output.starts_text = false;
    if (output.format == OUTPUT_TEXT || text_options.stops.count) {
        generated_add(&output.text, &output.rules, row->choice.token);
        release_text(false);
    }
    if (output.format == OUTPUT_IDS)
        puts(digits_of_int(row->choice.token).text);
    else if (output.format == OUTPUT_TSV)
        print_tsv(row);
    else if (output.format == OUTPUT_JSONL)
        print_jsonl(row);
    else if (output.format == OUTPUT_LOGITS)
        fwrite(output.logits, sizeof(float), output.sequence->header->vocab_size, stdout);
    return output.text.end.stopped;
}

void output_end_text(void) {
    release_text(true);
    text_stream_end(&output.stream);
}

/* Text in a pipe is exactly the tokenizer's, so it gets no final newline. One goes to stderr
 * instead, so that the timings start on a new line if both streams go to one place. */
void output_end(void) {
    stdout_flush();
    if (output.mid_line && (output.stream.terminal || timings.style == TIMINGS_LLAMA))
        fputc('\n', output.stream.terminal ? stdout : stderr);
}
