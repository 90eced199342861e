#include "analysis/texts/tree.h"

#include <stdlib.h>

/* A text that is not finished. Those with one prefix are neighbours on the stack. */
struct open_text {
    size_t index;
    int32_t token; /* its last */
    bool starts_branch;
};

struct walk {
    const struct text_tree *tree;
    struct open_text *stack;
    size_t height;
    struct row_buffer buffer;
};

/* Both fall, so that the lowest comes off the stack first. */
static int by_token_and_index(const void *a, const void *b) {
    const struct open_text *left = a, *right = b;
    if (left->token != right->token)
        return left->token < right->token ? 1 : -1;
    return (left->index < right->index) - (left->index > right->index);
}

static double log_sum_exp(struct ranking *row) {
    struct candidate top = ranking_top(row);
    return top.logit - ranking_log_p(row, top.token);
}

static bool finish(const struct text_tree *tree, struct open_text *open, enum text_ending ending,
                   struct error *error) {
    tree->texts[open->index].ending = ending;
    open->token = NO_TOKEN;
    return tree->finished(tree->context, open->index, error);
}

static bool extend(struct walk *walk, struct open_text *open, double log_sum, struct error *error) {
    const struct text_tree *tree = walk->tree;
    struct sample_sampler *sampler = tree->samplers[open->index];
    struct swept_text *text = &tree->texts[open->index];
    const struct row *row = &walk->buffer.row;
    struct choice choice;
    bool stopped;
    if (!sampler_next(sampler, tree->workspace, row, false, &choice, error))
        return fail_in(error, "row %zu of setting %zu", text->tokens.count, text->chain + 1);
    open->token = choice.token;
    text->log_prob += row_logit(row, (uint32_t)choice.token) - log_sum;
    if (!ids_push(&text->tokens, choice.token, error) ||
        !tree->extended(tree->context, open->index, choice.token, &stopped, error))
        return false;
    if (id_set_has(&sampler->chain->stop, choice.token))
        return finish(tree, open, ENDS_AT_STOP_ID, error);
    return (!stopped && text->tokens.count < tree->limit) ||
           finish(tree, open, stopped ? ENDS_AT_STOP_STRING : ENDS_AT_LIMIT, error);
}

/* Replaces the branch on top of the stack with its children. */
static bool step(struct walk *walk, struct error *error) {
    const struct text_tree *tree = walk->tree;
    struct open_text *stack = walk->stack;
    size_t first = walk->height - 1;
    while (!stack[first].starts_branch)
        first--;
    const struct ids *prefix = &tree->texts[stack[first].index].tokens;
    enum input_status status = tree->row(tree->context, prefix, &walk->buffer, error);
    if (status == INPUT_ERROR)
        return false;
    if (status == INPUT_ROW && walk->buffer.row.list)
        return fail(error,
                    "the runner sends only the top tokens, but generating texts needs full rows");
    if (status == INPUT_ROW && !ranking_load(tree->raw, &walk->buffer.row, error))
        return fail_in(error, "row %zu", prefix->count);
    double log_sum = status == INPUT_ROW ? log_sum_exp(tree->raw) : 0;
    for (size_t i = walk->height; i-- > first;)
        if (!(status == INPUT_ROW ? extend(walk, &stack[i], log_sum, error)
                                  : finish(tree, &stack[i], ENDS_WITH_RUNNER, error)))
            return false;
    qsort(stack + first, walk->height - first, sizeof *stack, by_token_and_index);
    while (walk->height > first && stack[walk->height - 1].token == NO_TOKEN)
        walk->height--;
    for (size_t i = first; i < walk->height; i++)
        stack[i].starts_branch = i == first || stack[i].token != stack[i - 1].token;
    return true;
}

bool text_tree_walk(const struct text_tree *tree, struct error *error) {
    struct walk walk = {
        .tree = tree, .stack = calloc(tree->count, sizeof *walk.stack), .height = tree->count};
    bool ok = walk.stack || fail_memory(error);
    for (size_t i = 0; ok && i < tree->count; i++) {
        walk.stack[i] = (struct open_text){tree->count - 1 - i, NO_TOKEN, i == 0};
        tree->texts[i].tokens.count = 0;
        tree->texts[i].log_prob = 0;
    }
    while (ok && walk.height)
        ok = step(&walk, error);
    row_buffer_free(&walk.buffer);
    free(walk.stack);
    return ok;
}
