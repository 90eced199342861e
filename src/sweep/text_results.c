/* Where a finished text goes: through the scorer, if there is one, and then to a shard, to a line
 * of its own, or with its prompt to the totals. The prompt at hand is the extent's `end`. */
#include "input/guard.h"
#include "input/source.h"
#include "sweep/sweep.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

/* The most that a shard may say of one text. */
enum { MOST_TOKENS = 1 << 28, LONGEST_STRING = 1 << 30 };

static struct {
    struct swept_text *at; /* one for each draw */
    size_t count;          /* how many of them are of this prompt */
    bool has_heading;

    struct string_buffer {
        char *at;
        size_t count, capacity;
    } strings[3]; /* of the text that was last read */

    /* Texts wait for their scores in a temporary file, from `head` to `tail`. */
    struct shard queue;
    off_t head, tail;
} results;

struct swept_text *swept_texts_new(void) {
    struct swept_text *texts = xcalloc(layout.draws, sizeof *texts);
    for (size_t chain = 0, draw = 0; chain < layout.shown; chain++)
        for (size_t seed = 0; seed < layout.chains[chain].seed_count; seed++)
            texts[draw++] = (struct swept_text){.chain = chain, .seed = seed};
    return texts;
}

void text_results_start(void) {
    results.at = swept_texts_new();
    if (!layout.per_line && !sweep.shard.file)
        text_totals_start();
}

/* Only a line of --per-text needs the strings. */
static void transfer_string(struct shard *shard, struct piece *string,
                            struct string_buffer *buffer) {
    size_t length = shard_number(shard, layout.per_line ? string->length : 0, LONGEST_STRING);
    if (shard->reading) {
        must(array_grow(buffer, length + 1, &failure));
        *string = (struct piece){buffer->at, length};
    }
    if (length)
        shard_bytes(shard, (char *)string->bytes, length);
}

/* Returns the text that it wrote or read. */
static struct swept_text *transfer_text(struct shard *shard, const struct swept_text *written) {
    size_t chain = shard_number(shard, written->chain, layout.shown - 1);
    size_t seed = shard_number(shard, written->seed, layout.chains[chain].seed_count - 1);
    struct swept_text *text = shard->reading ? &results.at[layout.chains[chain].first_draw + seed]
                                             : (struct swept_text *)written;
    struct ids *tokens = &text->tokens;
    uint64_t end = shard_number(shard, text->ending | text->symptoms << 8, UINT16_MAX);
    shard->failed |= (end & 0xFF) > ENDS_WITH_RUNNER;
    text->ending = (enum text_ending)(end & 0xFF);
    text->symptoms = (unsigned)(end >> 8);
    SHARD_FIELD(shard, text->log_prob);
    tokens->count = shard_number(shard, tokens->count, MOST_TOKENS);
    shard->failed |= !tokens->count && text->ending != ENDS_WITH_RUNNER;
    must(array_grow(tokens, 0, &failure));
    for (size_t i = 0; i < tokens->count && !shard->failed; i++) {
        SHARD_FIELD(shard, tokens->at[i]);
        shard->failed |= (uint32_t)tokens->at[i] >= layout.vocab_size;
    }
    transfer_string(shard, &text->words, &results.strings[0]);
    transfer_string(shard, &text->prompt, &results.strings[1]);
    transfer_string(shard, &text->command, &results.strings[2]);
    if (shard != &results.queue)
        shard_bytes(shard, text->scores, layout.scores.count * sizeof *text->scores);
    return text;
}

/* A list in JSON, and elsewhere one cell with spaces. */
static void print_tokens(struct table_writer *table, const struct ids *tokens) {
    if (table->format == TABLE_JSONL) {
        json_ids(&table->json, "tokens", tokens);
        return;
    }
    table_literal(table, NULL, "");
    for (size_t i = 0; i < tokens->count; i++)
        fprintf(table->out, "%s%" PRId32, i ? " " : "", tokens->at[i]);
}

const char *const text_endings[] = {"stop_id", "stop_string", "limit", "runner"};

/* TSV and CSV would escape the command's quotes and backslashes, and so change what it runs. */
static bool print_text(const struct swept_text *text) {
    struct table_writer *table = &sweep.table;
    double values[MOST_MEASURES];
    bool has_ids = !(layout.has_words && sweep.aligned);
    if (!results.has_heading)
        print_heading((const char *[]){"prompt", "run_seed", NULL},
                      (const char *[]){"end", has_ids ? "tokens" : "text",
                                       has_ids && layout.has_words ? "text" : NULL, NULL});
    results.has_heading = true;
    text_measure(text, values);
    print_setting(text->chain, text->seed);
    table_uint(table, "prompt", sweep.extent.end);
    print_seed("run_seed", text->chain,
               prompt_seed(seed_of(text->chain, text->seed), sweep.extent.end));
    print_measures(values);
    table_text(table, "end", piece_or_empty(text_endings[text->ending]), false);
    if (has_ids)
        print_tokens(table, &text->tokens);
    if (layout.has_words)
        table_text(table, "text", text->words, true);
    if (table->format == TABLE_JSONL) {
        table_text(table, "prompt_text", text->prompt, true);
        table_text(table, "command", text->command, true);
    }
    return print_line_end() && print_waiting_lines() && (fflush(stdout) == 0 || sweep_output_ok());
}

/* For the totals, the text must be in `results`. */
static bool put_text(const struct swept_text *text) {
    if (sweep.shard.file)
        transfer_text(&sweep.shard, text);
    if (sweep.shard.file ? !sweep_output_ok() : layout.per_line && !print_text(text))
        return false;
    if (++results.count < layout.draws)
        return true;
    if (!layout.per_line && !sweep.shard.file)
        text_totals_add(results.at);
    results.count = 0;
    sweep.extent.end++;
    return true;
}

void text_results_read(struct shard *shard, uint64_t prompts) {
    for (; prompts && !shard->failed; prompts--) {
        for (size_t i = 0; i < layout.draws && !shard->failed; i++) {
            const struct swept_text *text = transfer_text(shard, results.at);
            must(shard->failed || (!interrupt_signal && put_text(text)));
        }
    }
}

/* Writes the text at the queue's tail, or reads one at its head. */
static struct swept_text *transfer_queued(const struct swept_text *text, off_t *place) {
    struct shard *queue = &results.queue;
    queue->reading = place == &results.head;
    queue->failed = fseeko(queue->file, *place, SEEK_SET) != 0;
    struct swept_text *moved = transfer_text(queue, text);
    *place = ftello(queue->file);
    if (queue->failed || ferror(queue->file))
        die("cannot keep the texts in a temporary file: %s", strerror(errno));
    if (results.head == results.tail)
        results.head = results.tail = 0;
    return moved;
}

/* NULL stands for scores that never came. */
static bool take_scores(const double *scores) {
    struct swept_text *text = transfer_queued(results.at, &results.head);
    for (size_t i = 0; i < layout.scores.count; i++)
        text->scores[i] = scores ? scores[i] : NAN;
    return put_text(text);
}

void text_results_start_scorer(void) {
    int fd = open_scratch(&failure);
    must(fd >= 0 && ((results.queue.file = fdopen(fd, "w+")) || fail_memory(&failure)));
    results.queue.unhashed = true;
    scorer_start(take_scores);
}

bool text_results_add(const struct swept_text *text, const struct prompt *prompt) {
    if (results.queue.file) {
        transfer_queued(text, &results.tail);
        return scorer_send(text, prompt);
    }
    struct swept_text *copy = &results.at[layout.chains[text->chain].first_draw + text->seed];
    struct ids tokens = {copy->tokens.at, 0, copy->tokens.capacity};
    must(array_copy(&tokens, &text->tokens, &failure));
    *copy = *text;
    copy->tokens = tokens;
    return put_text(copy);
}

bool text_results_finish(void) {
    bool ok = scorer_finish();
    struct error cause = failure;
    while (results.tail && layout.per_line && !sweep.shard.file && take_scores(NULL))
        continue;
    failure = cause;
    return ok;
}
