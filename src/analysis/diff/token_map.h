/* Some servers name tokens only by their text, and each such dump numbers them in order of
 * appearance. A token map gives the tokens of two such dumps the same ids. */
#ifndef ANALYSIS_DIFF_TOKEN_MAP_H
#define ANALYSIS_DIFF_TOKEN_MAP_H

#include "format/input.h"
#include "format/names.h"

/* Zeroed, it is not in use and may be freed. */
struct token_map {
    struct names *names;
    uint64_t rows;
    struct mapped_row {
        struct top_list list;
        int32_t *ids;
        float *logits;
    } sides[2];
};

bool numbered_by_appearance(const struct header *header);

bool token_map_init(struct token_map *token_map, uint32_t vocab_size, struct error *error);
void token_map_free(struct token_map *token_map);

/* Renumbers one side's row, whose tokens have these texts. It lasts until that side's next row. */
bool token_map_translate(struct token_map *token_map, size_t side, const struct vocab *texts,
                         struct row *row, struct error *error);

#endif
