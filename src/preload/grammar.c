/* --fast: asks a grammar about few tokens, where the engine would ask it about all.
 *
 * A grammar reads a token one character at a time. So if it refuses a token that is made of whole
 * characters, it refuses every token that starts with it. */
#include "preload/preload.h"

#include <math.h>
#include <stdlib.h>

/* The tokens in the order of their texts. Those from the next one up to `end` start with this one.
 */
struct prefix_node {
    int32_t token;
    uint32_t end;
};

struct prefix_tree {
    uint32_t size;
    struct prefix_node nodes[];
};

struct token_text {
    char *text;
    int32_t token;
};

static int by_text(const void *a, const void *b) {
    return strcmp(((const struct token_text *)a)->text, ((const struct token_text *)b)->text);
}

static bool has_whole_characters(const char *text, size_t length) {
    struct utf8 next = {UTF8_BROKEN, 0, 0};
    for (size_t i = 0; i < length && (i == 0 || next.form == UTF8_WHOLE); i += next.length)
        next = utf8_next(text + i, length - i);
    return next.form == UTF8_WHOLE;
}

/* An end token is not judged by its text. It gets none, and so is always asked about. */
static char *text_of(const struct model *model, int32_t token) {
    char text[1024];
    int32_t length = real()->token_to_piece(model->vocab, token, text, sizeof text, 0, true);
    return strndup(text, length < 0 || real()->vocab_is_eog(model->vocab, token) ? 0 : length);
}

static void link_nodes(struct prefix_tree *tree, const struct token_text *sorted) {
    for (uint32_t i = tree->size; i--;) {
        size_t length = strlen(sorted[i].text);
        bool whole = has_whole_characters(sorted[i].text, length);
        uint32_t end = i + 1;
        while (whole && end < tree->size && strncmp(sorted[end].text, sorted[i].text, length) == 0)
            end = tree->nodes[end].end;
        tree->nodes[i] = (struct prefix_node){sorted[i].token, end};
    }
}

static struct prefix_tree *tree_of(const struct model *model) {
    uint32_t size = model->vocab_size, count = 0;
    struct token_text *texts = calloc(size, sizeof *texts);
    for (; texts && count < size && (texts[count].text = text_of(model, (int32_t)count)); count++)
        texts[count].token = (int32_t)count;
    struct prefix_tree *tree =
        texts && count == size ? malloc(sizeof *tree + size * sizeof *tree->nodes) : NULL;
    if (tree) {
        qsort(texts, size, sizeof *texts, by_text);
        tree->size = size;
        link_nodes(tree, texts);
    }
    while (count)
        free(texts[--count].text);
    free(texts);
    return tree;
}

/* Whether the GBNF has a rule such as <think> or <[42]>, which matches a token by its id. */
static bool names_tokens(const char *text) {
    for (; *text && *text != '<'; text++) {
        const char *ends = *text == '"' ? "\"" : *text == '[' ? "]" : *text == '#' ? "\r\n" : NULL;
        bool has_escapes = *text != '#';
        while (ends && text[1] && !strchr(ends, *++text))
            text += has_escapes && *text == '\\' && text[1];
    }
    return *text;
}

static sampler_p made_grammar(sampler_p sampler, const void *vocab, const char *text) {
    if (!sampler || !process.fast || !process.version || !text || names_tokens(text) ||
        !chains_enter())
        return sampler;
    struct model *model = model_with_vocab(vocab);
    if (model && (model->prefixes || (model->prefixes = tree_of(model))))
        chains_note_member((struct member){.sampler = sampler, .prefixes = model->prefixes});
    chains_leave();
    return sampler;
}

sampler_p llama_sampler_init_grammar(const void *vocab, const char *text, const char *root) {
    return made_grammar(real()->sampler_init_grammar(vocab, text, root), vocab, text);
}

sampler_p llama_sampler_init_grammar_lazy_patterns(const void *vocab, const char *text,
                                                   const char *root, const char **patterns,
                                                   size_t pattern_count, const int32_t *tokens,
                                                   size_t token_count) {
    return made_grammar(real()->sampler_init_grammar_lazy_patterns(
                            vocab, text, root, patterns, pattern_count, tokens, token_count),
                        vocab, text);
}

enum verdict { REFUSED, ALLOWED, NOT_ASKED };

/* Each array has room for all tokens. */
struct walk {
    uint8_t *verdicts; /* by token */
    struct token_data *asked;
    uint32_t *queue; /* of nodes */
    uint32_t queued;
};

static void enqueue(struct walk *walk, const struct prefix_node *nodes, uint32_t at, uint32_t end) {
    for (; at < end; at = nodes[at].end)
        walk->queue[walk->queued++] = at;
}

/* Goes down the tree a level at a time, until it is clear that the grammar allows much. False if it
 * refuses nothing, as while it waits for its trigger. */
static bool walk_tree(struct walk *walk, const struct prefix_tree *tree, sampler_p grammar) {
    const struct prefix_node *nodes = tree->nodes;
    enqueue(walk, nodes, 0, tree->size);
    uint32_t done = 0, limit = walk->queued + tree->size / 16;
    while (done < walk->queued && walk->queued <= limit) {
        uint32_t count = walk->queued - done, allowed = 0;
        for (uint32_t i = 0; i < count; i++)
            walk->asked[i] = (struct token_data){nodes[walk->queue[done + i]].token, 0, 0};
        real()->sampler_apply(grammar, &(struct token_array){walk->asked, count, -1, false});
        for (uint32_t i = 0; i < count; i++) {
            uint32_t at = walk->queue[done + i];
            if (walk->asked[i].logit == -INFINITY)
                continue;
            allowed++;
            walk->verdicts[nodes[at].token] = ALLOWED;
            enqueue(walk, nodes, at + 1, nodes[at].end);
        }
        if (done == 0 && allowed == count)
            return false;
        done += count;
    }
    for (; done < walk->queued; done++)
        for (uint32_t at = walk->queue[done]; at < nodes[walk->queue[done]].end; at++)
            walk->verdicts[nodes[at].token] = NOT_ASKED;
    return true;
}

static void mask(const struct walk *walk, sampler_p grammar, struct token_array *array) {
    size_t count = 0;
    for (size_t i = 0; i < array->size; i++) {
        enum verdict verdict = walk->verdicts[array->data[i].id];
        if (verdict == REFUSED)
            array->data[i].logit = -INFINITY;
        if (verdict == NOT_ASKED) {
            walk->queue[count] = (uint32_t)i;
            walk->asked[count++] = array->data[i];
        }
    }
    real()->sampler_apply(grammar, &(struct token_array){walk->asked, count, -1, false});
    for (size_t i = 0; i < count; i++)
        array->data[walk->queue[i]] = walk->asked[i];
}

/* Leaves the engine's own result in the array. */
static void check(const struct walk *walk, sampler_p grammar, struct token_array *array) {
    bool same = true;
    real()->sampler_apply(grammar, array);
    for (size_t i = 0; i < array->size; i++)
        same &= walk->verdicts[array->data[i].id] != REFUSED || array->data[i].logit == -INFINITY;
    step_aside_unless(same);
}

bool grammar_apply(sampler_p grammar, const struct prefix_tree *tree, struct token_array *array) {
    static atomic_bool checked;
    if (array->size != tree->size || process.tally->differed)
        return false;
    struct walk walk = {calloc(tree->size, sizeof *walk.verdicts),
                        malloc(tree->size * sizeof *walk.asked),
                        malloc(tree->size * sizeof *walk.queue), 0};
    bool walked = walk.verdicts && walk.asked && walk.queue && walk_tree(&walk, tree, grammar);
    if (walked)
        (atomic_exchange(&checked, true) ? mask : check)(&walk, grammar, array);
    free(walk.verdicts);
    free(walk.asked);
    free(walk.queue);
    return walked;
}
