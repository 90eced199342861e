/* SWEEP/texts/1, the file that holds one shard of a sweep of texts. After that line it is framed as
 * format/shard.h describes, with prompts for rows. Between the layout and the extent come each
 * chain's line of --settings, the head, and each text's record. sample-sweep-texts(7) gives the
 * bytes. */
#ifndef FORMAT_TEXT_SHARD_H
#define FORMAT_TEXT_SHARD_H

#include "format/shard.h"
#include "format/swept_text.h"

struct text_shard_head {
    uint64_t limit; /* -n, or 0 */
    bool has_words; /* there was a vocabulary */
};

/* What a line of --per-text has besides the text's tokens and measures. */
struct text_strings {
    struct piece words;   /* the tokens as text */
    struct piece prompt;  /* empty for the runner's own */
    struct piece command; /* repeats the text alone */
};

/* Whether the file starts as a shard of texts does, of any version. */
bool is_text_shard(const char *path);

/* As shard_check. */
bool text_shard_check(FILE *file, struct shard_extent *extent, struct error *error);

/* These write a file or read it, as those of format/shard.h do. */
void text_shard_begin(struct shard *shard, struct sweep_layout *layout,
                      struct text_shard_head *head);

/* When reading, `text` keeps its memory, and the caller frees the strings, even after a failure. */
void text_shard_record(struct shard *shard, const struct sweep_layout *layout,
                       struct swept_text *text, struct text_strings *strings);
void text_strings_free(struct text_strings *strings);

#endif
