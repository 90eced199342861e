/* Prints plain sampling's tokens in each format. */
#include "commands/commands.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void print_tsv_heading(const struct session *session) {
    struct table_writer table = {.out = stdout, .format = TABLE_TSV};
    table_heading(&table, "row");
    table_heading(&table, "token");
    table_heading(&table, "p");
    table_heading(&table, "kept");
    if (session->header->partial)
        table_heading(&table, "missing_mass");
    if (session->vocab)
        table_heading(&table, "text");
    table_end_row(&table);
}

bool output_begin(struct output *output, const struct session *session, enum output_format format,
                  bool with_top, struct error *error) {
    *output = (struct output){.session = session,
                              .format = format,
                              .with_top = with_top,
                              .stream = {.out = stdout, .terminal = isatty(STDOUT_FILENO)}};
    generated_start(&output->text, session->context.prompt);
    if (!text_rules_read(&output->rules, session, error))
        return false;
    if (format == OUTPUT_TSV)
        print_tsv_heading(session);
    return true;
}

/* Prints the bytes that no stop string can take back, if the format is text, and forgets them. */
static void release_text(struct output *output, bool ended) {
    struct piece text = generated_take(&output->text, &output->rules, ended);
    if (text.length && output->format == OUTPUT_TEXT) {
        text_stream_write(&output->stream, text);
        output->mid_line = text.bytes[text.length - 1] != '\n';
    }
}

static void print_tsv(const struct session *session, const struct sampled_row *row) {
    struct table_writer table = {.out = stdout, .format = TABLE_TSV};
    table_literal(&table, "row", digits_of_int((int64_t)row->number).text);
    table_literal(&table, "token", digits_of_int(row->choice.token).text);
    table_literal(&table, "p",
                  isfinite(row->choice.p) ? digits_of_probability(row->choice.p).text : NULL);
    table_literal(&table, "kept",
                  row->kept_is_unknown ? NULL : digits_of_int(row->choice.kept).text);
    if (session->header->partial)
        table_real(&table, "missing_mass", row->missing_mass);
    if (session->vocab)
        table_text(&table, "text", vocab_piece(session->vocab, row->choice.token), false);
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

static void print_jsonl(const struct output *output, const struct sampled_row *row) {
    const struct session *session = output->session;
    struct json_writer json =
        json_begin(stdout, session->vocab ? vocab_pieces(session->vocab) : NULL);
    json_raw(&json, "row", digits_of_int((int64_t)row->number).text);
    json_raw(&json, "token", digits_of_int(row->choice.token).text);
    print_probability(&json, "p", row->choice.p);
    json_raw(&json, "kept", row->kept_is_unknown ? "null" : digits_of_int(row->choice.kept).text);
    json_token_text(&json, row->choice.token);
    if (session->header->partial)
        json_real(&json, "missing_mass", row->missing_mass);
    json_bool(&json, "certain", row->choice.certain);
    if (session->config.settings.engine && session->config.settings.engine->on_gpu)
        json_bool(&json, "near_tie", row->choice.near_tie);
    if (row->choice.token == NO_TOKEN)
        json_string(&json, "error", row->problem.text);
    if (output->with_top)
        print_top(&json, row);
    json_end(&json);
}

static void warn_of_padding(struct output *output, const struct sampled_row *row) {
    const struct session *session = output->session;
    int32_t token = row->choice.token;
    if (!session->vocab || output->warned_of_padding || token == NO_TOKEN ||
        vocab_has(session->vocab, token))
        return;
    output->warned_of_padding = true;
    uint32_t known = vocab_pieces(session->vocab)->count;
    bool past = (uint32_t)token >= known;
    session_warn(
        session,
        "row %" PRIu64
        ": token %d is padding and has no text in the vocabulary; add --ban %u%s to exclude it",
        row->number, token, past ? known : (uint32_t)token, past ? "-" : "");
}

bool output_row(struct output *output, const struct sampled_row *row, struct error *error) {
    warn_of_padding(output, row);
    if (output->format == OUTPUT_TEXT || output->rules.stops.count) {
        if (!generated_add(&output->text, &output->rules, row->choice.token, error))
            return false;
        release_text(output, false);
    }
    if (output->format == OUTPUT_IDS)
        puts(digits_of_int(row->choice.token).text);
    else if (output->format == OUTPUT_TSV)
        print_tsv(output->session, row);
    else if (output->format == OUTPUT_JSONL)
        print_jsonl(output, row);
    return true;
}

/* Text in a pipe is exactly the tokenizer's, so it gets no final newline. One goes to stderr
 * instead, so that the timings start on a new line if both streams go to one place. */
void output_end(struct output *output) {
    release_text(output, true);
    generated_free(&output->text);
    text_rules_free(&output->rules);
    text_stream_end(&output->stream);
    fflush(stdout);
    if (output->mid_line &&
        (output->stream.terminal || output->session->timings.style == TIMINGS_LLAMA))
        fputc('\n', output->stream.terminal ? stdout : stderr);
}

bool logits_output_start(struct logits_output *output, const struct session *session,
                         uint64_t first_row, struct error *error) {
    if (session->header->size_unknown)
        return fail(error, "--format logits writes whole rows, and the input does not say how long "
                           "they are; give --vocab-size");
    output->size = session->header->vocab_size;
    if (!(output->logits = calloc(output->size, sizeof *output->logits)))
        return fail_memory(error);
    int length = printf("LOGITS/1 {\"vocab_size\":%u,\"dtype\":\"f32\",\"first_row\":%" PRIu64 "}",
                        output->size, first_row);
    printf("%*s\n", 63 - length % 64, ""); /* so that the rows can be mapped */
    return true;
}

/* If the top would overflow, the row is shifted, which keeps its distribution. A token that is kept
 * stays finite. */
void logits_output_fill(struct logits_output *output, const struct ranking *kept) {
    double temperature = kept ? ranking_temperature(kept) : 1;
    double top = kept ? ranking_top(kept).logit : 0;
    double shift = fabs(top / temperature) > FLT_MAX ? top : 0;
    for (uint32_t token = 0; token < output->size; token++) {
        float logit = kept ? ranking_logit(kept, (int32_t)token) : NAN;
        output->logits[token] =
            isfinite(logit) ? (float)fmax((logit - shift) / temperature, -FLT_MAX) : logit;
    }
}
