/* Writing text that came from users and models, so that it stays text. */
#ifndef CLI_TEXT_H
#define CLI_TEXT_H

#include "report/escape.h"

/* One word that sh, bash and zsh all read back as it is. It is quoted only if it must be. */
void text_shell(FILE *out, const char *word);

/* Running text, a token at a time. A character split over tokens is held until it is whole. */
struct text_stream {
    FILE *out;
    bool terminal; /* escape control and invisible characters, except newline and tab */
    char held[4];
    size_t held_length;
};

void text_stream_write(struct text_stream *stream, struct piece piece);
void text_stream_end(struct text_stream *stream);

#endif
