#include "cli/output.h"

#include "cli/report.h"
#include "format/vocab.h"

#include <inttypes.h>
#include <unistd.h>

void output_begin(struct output *output, const struct session *session, enum output_format format,
                  bool with_top) {
    const struct ids *prompt = session->context.prompt;
    *output = (struct output){.session = session,
                              .format = format,
                              .with_top = with_top,
                              .stream = {.out = stdout, .terminal = isatty(STDOUT_FILENO)},
                              .previous = prompt->count ? prompt->at[prompt->count - 1] : NO_TOKEN};
    if (format == OUTPUT_TSV)
        printf("row\ttoken\tp\tkept%s%s\n", session->header->partial ? "\tmissing_mass" : "",
               session->vocab ? "\ttext" : "");
}

static void print_text(struct output *output, int32_t token) {
    static const struct piece replacement = {"\xEF\xBF\xBD", 3};
    struct piece piece = token == NO_TOKEN
                             ? replacement
                             : vocab_piece_after(output->session->vocab, output->previous, token);
    text_stream_write(&output->stream, piece);
    if (piece.length)
        output->mid_line = piece.bytes[piece.length - 1] != '\n';
    if (token != NO_TOKEN)
        output->previous = token;
}

static void print_tsv(const struct session *session, const struct sampled_row *row) {
    printf("%" PRIu64 "\t%d\t" REAL "\t%u", row->number, row->choice.token, row->choice.p,
           row->choice.kept);
    if (session->header->partial)
        printf("\t" REAL, row->missing_mass);
    if (session->vocab) {
        struct piece text = vocab_piece(session->vocab, row->choice.token);
        const char *quote = text.length && memchr(text.bytes, '"', text.length) ? "\"" : "";
        printf("\t%s", quote);
        text_in_cell(stdout, text);
        fputs(quote, stdout);
    }
    putchar('\n');
}

static void print_text_key(const struct session *session, int32_t token) {
    if (!session->vocab || token == NO_TOKEN)
        return;
    fputs(",\"text\":", stdout);
    text_json(stdout, vocab_piece(session->vocab, token));
}

static void print_jsonl(const struct output *output, const struct sampled_row *row) {
    const struct session *session = output->session;
    printf("{\"row\":%" PRIu64 ",\"token\":%d,\"p\":" REAL ",\"kept\":%u", row->number,
           row->choice.token, row->choice.p, row->choice.kept);
    print_text_key(session, row->choice.token);
    if (session->header->partial)
        printf(",\"missing_mass\":" REAL, row->missing_mass);
    if (row->choice.token == NO_TOKEN) {
        fputs(",\"error\":", stdout);
        text_json(stdout, (struct piece){row->problem.text, strlen(row->problem.text)});
    }
    if (output->with_top) {
        fputs(",\"top\":[", stdout);
        for (uint32_t i = 0; i < row->top_count; i++) {
            printf("%s{\"token\":%d,\"p\":" REAL ",\"raw_p\":" REAL, i ? "," : "",
                   row->top[i].token, row->top[i].p, row->top[i].raw_p);
            print_text_key(session, row->top[i].token);
            putchar('}');
        }
        putchar(']');
    }
    puts("}");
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
    session_warn(session,
                 "row %" PRIu64 ": token %d is padding, which the vocabulary has no text for; "
                 "--ban %u%s keeps it from being drawn",
                 row->number, token, past ? known : (uint32_t)token, past ? "-" : "");
}

void output_row(struct output *output, const struct sampled_row *row) {
    warn_of_padding(output, row);
    if (output->format == OUTPUT_IDS)
        printf("%d\n", row->choice.token);
    else if (output->format == OUTPUT_TEXT)
        print_text(output, row->choice.token);
    else if (output->format == OUTPUT_TSV)
        print_tsv(output->session, row);
    else
        print_jsonl(output, row);
}

/* Text in a pipe is exactly the tokenizer's. Its last line is ended at a terminal, and else on
 * stderr, so that the timings start a line even where the two streams meet. */
void output_end(struct output *output) {
    text_stream_end(&output->stream);
    fflush(stdout);
    if (output->mid_line &&
        (output->stream.terminal || output->session->timings.style == TIMINGS_LLAMA))
        fputc('\n', output->stream.terminal ? stdout : stderr);
}
