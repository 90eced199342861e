/* --fast: runs a chain's first truncations in libsample. */
#include "lib/engines/engines.h"
#include "preload/preload.h"

typedef int32_t lanes __attribute__((vector_size(16)));

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (lanes){__VA_ARGS__})
#endif

bool row_of_array(const struct token_array *array, struct floats *logits) {
    struct error ignored;
    size_t size = array->size, i = 0;
    logits->count = 0;
    if (array->sorted || size == 0 || size > MAX_VOCAB_SIZE || !array_grow(logits, size, &ignored))
        return false;
    const struct token_data *data = array->data;
    float *out = logits->at;
    lanes ids = {0, 1, 2, 3}, wrong = {0};
    /* Four at a time. Each load starts with an id and a logit, and reaches into the next one. */
    for (; i + 5 <= size; i += 4, ids += 4) {
        lanes a, b, c, d;
        memcpy(&a, data + i, sizeof a);
        memcpy(&b, data + i + 1, sizeof b);
        memcpy(&c, data + i + 2, sizeof c);
        memcpy(&d, data + i + 3, sizeof d);
        lanes first = SHUFFLE(a, b, 0, 4, 1, 5), second = SHUFFLE(c, d, 0, 4, 1, 5);
        lanes values = SHUFFLE(first, second, 2, 3, 6, 7);
        wrong |= SHUFFLE(first, second, 0, 1, 4, 5) ^ ids;
        memcpy(out + i, &values, sizeof values);
    }
    for (; i < size; i++) {
        out[i] = data[i].logit;
        wrong[0] |= data[i].id ^ (int32_t)i;
    }
    logits->count = size;
    return !(wrong[0] | wrong[1] | wrong[2] | wrong[3]);
}

/* The engine repeats our work on the first rows of a process, and on the first row of a chain. */
enum { PROCESS_CHECKS = 2, CHAIN_CHECKS = 1 };

/* The engine's top-k uses a heap up to here, which is as fast as taking the row out of its array.
 * On fewer tokens than LEAST_SIZE it is fast at everything. */
enum { HEAP_LIMIT = 128, LEAST_SIZE = 256 };

static bool truncates(const struct member *member) {
    return member->kind >= KIND_TOP_K && member->kind <= KIND_MIN_P;
}

static void plan(struct shortcut *shortcut, const struct members *members) {
    const struct member *at = members->at;
    size_t first = 0, end = 0;
    while (first < members->count && (at[first].idle || !truncates(&at[first])))
        first++;
    /* The array must end up sorted, so the run ends with the last stage that leaves it so. */
    bool sorted = false;
    for (size_t i = first; i < members->count && (at[i].idle || truncates(&at[i])); i++) {
        if (!at[i].idle && at[i].kind != KIND_MIN_P)
            sorted = at[i].kind != KIND_TYPICAL;
        end = sorted && !at[i].idle ? i + 1 : end;
    }
    /* A truncation leaves p in the array, which we do not. A later draw sets it again. */
    enum kind last = end ? at[members->count - 1].kind : KIND_UNKNOWN;
    bool gains = end && (at[first].kind == KIND_TOP_P ||
                         (at[first].kind == KIND_TOP_K && at[first].value[0] > HEAP_LIMIT));
    shortcut->planned = true;
    shortcut->first = first;
    shortcut->end = gains && last >= KIND_GREEDY ? end : first;
}

void shortcut_start(struct watched_chain *chain) {
    struct shortcut *shortcut = &chain->shortcut;
    if (!shortcut->planned && !chain->incomplete)
        plan(shortcut, &chain->members);
    shortcut->taken = shortcut->done = false;
    shortcut->left =
        shortcut->first < shortcut->end ? LEFT_INLINED : LEFT_NO_GAIN; /* until `run` */
}

/* NULL if the array is not a good whole row. */
static const struct candidate *kept_tokens(const struct shortcut *shortcut,
                                           const struct token_array *array, uint32_t *count) {
    static struct floats logits;
    static struct sample_workspace *workspace;
    struct error ignored;
    if (array->size != shortcut->vocab_size || !row_of_array(array, &logits))
        return NULL;
    struct row row = row_of_floats(&logits, NO_TOKEN);
    if (!workspace || workspace->size != row.size) {
        workspace_free(workspace);
        workspace = workspace_new(row.size, NULL, &ignored);
    }
    return workspace ? emulator_list(shortcut->sampler, workspace, &row, count, &ignored) : NULL;
}

/* Leaves the engine's own result in the array. */
static void check(struct shortcut *shortcut, const struct members *members,
                  struct token_array *array, const struct candidate *ours, uint32_t count) {
    for (size_t i = shortcut->first; i < shortcut->end; i++)
        real()->sampler_apply(members->at[i].sampler, array);
    bool same = array->sorted && array->size == count;
    for (uint32_t i = 0; same && i < count; i++)
        same = array->data[i].id == ours[i].token && array->data[i].logit == ours[i].logit;
    shortcut->checks++;
    shortcut->left = LEFT_CHECKED;
    if (!same && !atomic_exchange(&process.tally->differed, true))
        wrap_say("--fast steps aside: the engine kept other tokens than %s would", process.version);
}

static bool run(struct shortcut *shortcut, const struct members *members,
                struct token_array *array) {
    static unsigned process_checks;
    uint32_t count;
    shortcut->left = array->size < LEAST_SIZE  ? LEFT_NO_GAIN
                     : !process.version        ? LEFT_VERSION
                     : process.tally->differed ? LEFT_DIFFERED
                                               : LEFT_ROW;
    if (shortcut->left != LEFT_ROW)
        return false;
    if (!shortcut->sampler) {
        shortcut->vocab_size = array->size;
        shortcut->sampler =
            sampler_of_members(members->at + shortcut->first, shortcut->end - shortcut->first,
                               process.version, false, (uint32_t)array->size, &shortcut->config);
    }
    if (!shortcut->sampler) {
        shortcut->end = shortcut->first;
        return false;
    }
    const struct candidate *kept = kept_tokens(shortcut, array, &count);
    if (!kept)
        return false;
    if (process_checks < PROCESS_CHECKS || shortcut->checks < CHAIN_CHECKS) {
        process_checks++;
        check(shortcut, members, array, kept, count);
        return true;
    }
    for (uint32_t i = 0; i < count; i++)
        array->data[i] = (struct token_data){kept[i].token, kept[i].logit, 0};
    array->size = count;
    array->sorted = shortcut->taken = true;
    return true;
}

bool shortcut_stage(struct watched_chain *chain, sampler_p sampler, struct token_array *array) {
    struct shortcut *shortcut = &chain->shortcut;
    const struct members *members = &chain->members;
    for (size_t i = shortcut->first; i < shortcut->end; i++)
        if (members->at[i].sampler == sampler)
            return i == shortcut->first ? (shortcut->done = run(shortcut, members, array))
                                        : shortcut->done;
    return false;
}

void shortcut_free(struct shortcut *shortcut) {
    sample_sampler_free(shortcut->sampler);
    sample_config_free(shortcut->config);
    *shortcut = (struct shortcut){0};
}
