/* A runner with no model, whose row is a hash of the whole text so far. Token t reads as the letter
 * 'a' + t, and the last token is the stop id.
 *
 *     toy_runner [-p PROMPT] [-l LOG] [-c ROWS] [-d ROWS] [-w ROWS] [-v VOCAB] [-o]
 *
 * -l appends each prefix that it evaluates to a file; -c limits the rows of a text; after so many
 * rows in all, -d exits with 3 and -w waits for ever; -o announces no requests, as older runners.
 */
#include "lib/base.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { VOCAB_SIZE = 12, MOST_TOKENS = 4096 };

static int tokens[MOST_TOKENS];
static size_t count, prompt_length;
static long context, last_row = -1, waits;
static bool older;
static FILE *log_file;
static struct sequence {
    int tokens[MOST_TOKENS];
    size_t count, prompt_length;
} * sequences; /* for batches */
static size_t sequence_count;
static const char *vocab_path;

static void write_header(const char *prompt) {
    printf("LOGITS/1 {\"vocab_size\":%d,\"stop\":[%d],\"args\":[\"--top-k\",\"3\"],\"prompt\":[",
           VOCAB_SIZE, VOCAB_SIZE - 1);
    for (count = 0; prompt[count] && count < MOST_TOKENS / 2; count++)
        printf("%s%d", count ? "," : "",
               tokens[count] = (unsigned char)prompt[count] % (VOCAB_SIZE - 1));
    prompt_length = count;
    printf("]");
    if (!older)
        printf(",\"requests\":[\"back\",\"prompt\",\"text\",\"messages\"%s],\"max_rows\":%ld",
               sequences ? ",\"batch\"" : "", context);
    if (vocab_path)
        printf(",\"vocab_path\":\"%s\"", vocab_path);
    printf("}\n");
    fflush(stdout);
}

static void write_row(void) {
    uint64_t hash = 0;
    while (last_row == 0 && waits)
        pause();
    if (last_row-- == 0)
        exit(3);
    for (size_t i = 0; i < count; i++) {
        hash = draw_split(hash, (uint64_t)tokens[i]);
        if (log_file)
            fprintf(log_file, "%d%s", tokens[i], i + 1 == count ? "\n" : " ");
    }
    for (int token = 0; token < VOCAB_SIZE; token++) {
        float logit = (float)(draw_split(hash, 100 + (uint64_t)token) % 1024) / 256;
        logit -= token == VOCAB_SIZE - 1 ? 1 : 0;
        fwrite(&logit, sizeof logit, 1, stdout);
    }
    fflush(log_file);
    fflush(stdout);
}

/* A JSON string, with only the escapes that the tests need. */
static char *unquote(char *string) {
    char *out = string;
    for (const char *in = string + 1; *in != '"'; in++)
        *out++ = (char)(*in != '\\' ? *in : *++in == 'n' ? '\n' : *in == 't' ? '\t' : *in);
    *out = 0;
    return string;
}

static bool obey(char *line) {
    if (!older && strncmp(line, "text ", 5) == 0) {
        write_header(unquote(line + 5));
        return true;
    }
    if (!older && strncmp(line, "messages ", 9) == 0) {
        write_header(line + 9);
        return true;
    }
    if (!older && strncmp(line, "prompt ", 7) == 0) {
        char text[MOST_TOKENS] = "", *end = text; /* its bytes give those ids */
        for (line += 6; *line == ' ' || *line == ',';)
            *end++ = (char)(strtol(line + 1, &line, 10) + VOCAB_SIZE - 1);
        write_header(text);
        return true;
    }
    if (!older && strncmp(line, "back ", 5) == 0)
        count = prompt_length + strtoul(line + 5, &line, 10);
    tokens[count++] = (int)strtol(line, NULL, 10);
    return count < MOST_TOKENS && (!context || count - prompt_length < (size_t)context);
}

static void save(size_t number) {
    if (!sequences || number >= sequence_count)
        exit(4);
    memcpy(sequences[number].tokens, tokens, count * sizeof *tokens);
    sequences[number].count = count;
    sequences[number].prompt_length = prompt_length;
}

/* Writes all the rows but the last. Exits with 4 at a request that the protocol does not allow. */
static bool obey_batch(char *line) {
    size_t number = strtoul(line, &line, 10);
    if (*line == ' ' && obey(line + 1))
        save(number);
    while (*line == ',') {
        size_t source = strtoul(line + 1, &line, 10), kept = strtoul(line + 1, &line, 10);
        if (source >= sequence_count)
            exit(4);
        prompt_length = sequences[source].prompt_length;
        count = prompt_length + kept;
        if (count > sequences[source].count || (context && kept + 1 >= (size_t)context))
            exit(4);
        memcpy(tokens, sequences[source].tokens, count * sizeof *tokens);
        tokens[count++] = (int)strtol(line + 1, &line, 10);
        save(number);
        if (*line == ' ') {
            write_row();
            number = strtoul(line, &line, 10);
        }
    }
    return true;
}

int main(int argc, char **argv) {
    const char *prompt = "own";
    for (int option; (option = getopt(argc, argv, "p:l:c:d:w:v:o")) != -1;) {
        prompt = option == 'p' ? optarg : prompt;
        log_file = option == 'l' ? fopen(optarg, "a") : log_file;
        context = option == 'c' ? strtol(optarg, NULL, 10) : context;
        last_row = option == 'd' || option == 'w' ? strtol(optarg, NULL, 10) : last_row;
        vocab_path = option == 'v' ? optarg : vocab_path;
        waits |= option == 'w';
        older |= option == 'o';
    }
    bool gets_prompt = !older && getenv("SAMPLE_FIRST_REQUEST");
    const char *parallel = getenv("SAMPLE_PARALLEL");
    if (!older && parallel) {
        sequence_count = strtoul(parallel, NULL, 10);
        sequences = calloc(sequence_count, sizeof *sequences);
    }
    write_header(gets_prompt ? "" : prompt);
    if (sequences)
        save(0);
    if (!gets_prompt)
        write_row();
    char *line = NULL;
    for (size_t capacity = 0;
         getline(&line, &capacity, stdin) > 0 &&
         (strncmp(line, "batch ", 6) == 0 ? obey_batch(line + 6) : obey(line));)
        write_row();
    free(line);
    return 0;
}
