/* --fast: runs a chain in libsample as far as it works on the whole row. */
#include "lib/engines/engines.h"
#include "preload/preload.h"

#include <stdlib.h>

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

/* The engine's top-k uses a heap up to here, which is as fast as taking the row out of its array.
 */
enum { HEAP_LIMIT = 128 };

static size_t next_active(const struct members *members, size_t i) {
    while (i < members->count && members->at[i].idle)
        i++;
    return i;
}

static size_t past_temperature(const struct members *members, size_t i) {
    const struct member *member = &members->at[i];
    bool fixed = member->kind == KIND_TEMPERATURE && member->value[0] > 0 && member->value[1] <= 0;
    return fixed ? next_active(members, i + 1) : i;
}

/* The end of the run with this core, or 0 if it is none. The chain ends by selecting a token. */
static size_t run_end(const struct members *members, size_t core, bool may_draw) {
    const struct member *at = members->at, *last = &at[members->count - 1];
    size_t next = next_active(members, core + 1);
    switch (at[core].kind) {
    case KIND_TOP_K:
        return core + 1;
    case KIND_TOP_P:
        /* Its long list often has ties. A draw seldom needs their order, which is slow to find. */
        if (may_draw && last->kind == KIND_DIST && &at[past_temperature(members, next)] == last)
            return members->count;
        /* It leaves p in the array, which we do not. A draw sets that again, but a greedy choice
         * does not, and speculative decoding reads it if the temperature is above 0. */
        if (last->kind == KIND_GREEDY && last[-1].kind == KIND_TOP_K)
            return 0;
        return at[next].kind == KIND_MIN_P ? next + 1 : core + 1;
    case KIND_MIN_P:
        return at[core].min_keep <= 1 ? core + 1 : 0; /* or else it may sort */
    default:
        return may_draw && &at[core] == last ? members->count : 0;
    }
}

static bool read_biases(struct shortcut *shortcut, const struct arg_list *flags) {
    struct error ignored;
    struct logit_bias bias;
    for (size_t offset = 0; flags_next_bias(flags, &offset, &bias);) {
        if (!array_grow(&shortcut->biases, 1, &ignored))
            return false;
        shortcut->biases.at[shortcut->biases.count++] = bias;
    }
    return true;
}

static void plan(struct shortcut *shortcut, const struct members *members, bool may_draw) {
    const struct member *at = members->at, *last = &at[members->count - 1];
    const struct draw_layout *layout = may_draw && process.version ? draw_layout(last) : NULL;
    size_t start = next_active(members, 0), i = start;
    shortcut->edits_are_known = true;
    for (; !(shortcut->end = run_end(members, past_temperature(members, i), layout));
         i = next_active(members, i + 1)) {
        if (&at[i] == last || (at[i].kind >= KIND_TOP_K && at[i].kind <= KIND_MIN_P))
            return;
        shortcut->edits_are_known &=
            at[i].kind == KIND_PENALTIES || at[i].kind == KIND_DRY ||
            (at[i].kind == KIND_BIAS && i == start && read_biases(shortcut, &at[i].flags));
    }
    shortcut->first = i;
    shortcut->core = past_temperature(members, i);
    shortcut->layout = shortcut->end == members->count ? layout : NULL;
    for (shortcut->hash = shortcut->layout ? 1 : 2; i < shortcut->end; i++)
        for (size_t byte = 0; byte < at[i].flags.count; byte++)
            shortcut->hash = draw_split(shortcut->hash, (uint8_t)at[i].flags.at[byte]);
}

/* We draw only within a call that we know, and only until the program reads the candidates. */
static bool has_run(struct watched_chain *chain) {
    struct shortcut *shortcut = &chain->shortcut;
    const struct members *members = &chain->members;
    bool may_draw = call.chain == chain->sampler && !chain->kept.candidates_are_read;
    if (!shortcut->planned || shortcut->may_draw != may_draw || chain->incomplete) {
        shortcut_free(shortcut);
        *shortcut = (struct shortcut){.planned = true, .may_draw = may_draw};
        if (!chain->incomplete && members->count &&
            members->at[members->count - 1].kind >= KIND_GREEDY)
            plan(shortcut, members, may_draw);
    }
    return shortcut->end;
}

/* Whether the run can take a row of this size. If not, `left` says why. */
static bool prepare(struct watched_chain *chain, size_t size) {
    struct shortcut *shortcut = &chain->shortcut;
    const struct member *at = chain->members.at, *core = &at[shortcut->core];
    struct error ignored;
    shortcut->left = size < LEAST_SIZE         ? LEFT_NO_GAIN
                     : !process.version        ? LEFT_VERSION
                     : process.tally->differed ? LEFT_DIFFERED
                                               : LEFT_ROW;
    if (shortcut->left != LEFT_ROW)
        return false;
    if (!shortcut->vocab_size) {
        shortcut->vocab_size = size;
        shortcut->sampler = sampler_of_members(at + shortcut->first,
                                               shortcut->end - shortcut->first, process.version,
                                               shortcut->layout, (uint32_t)size, &shortcut->config);
    }
    bool is_zipf = core->kind == KIND_MIROSTAT && core->value[0] == 1; /* it has its own size */
    return shortcut->sampler && size == shortcut->vocab_size &&
           (!is_zipf || core->value[1] == (float)size) &&
           (call.chain != chain->sampler || array_grow(&chain->kept.array, size, &ignored));
}

bool shortcut_wants_row(struct watched_chain *chain, size_t size) {
    return has_run(chain) && chain->shortcut.edits_are_known && prepare(chain, size);
}

void shortcut_start(struct watched_chain *chain) {
    struct shortcut *shortcut = &chain->shortcut;
    shortcut->left = has_run(chain) ? LEFT_INLINED : LEFT_NO_GAIN; /* until `run` */
    shortcut->taken = shortcut->done = false;
}

/* The most tokens that a member looks back over. */
static size_t window_of(const struct members *members) {
    size_t window = 0;
    for (const struct member *member = members->at; member < members->at + members->count; member++)
        window = member->window > window ? member->window : window;
    return window;
}

/* The accepted tokens that a member may still look at. This is a view: do not free it. */
static struct ids in_window(const struct watched_chain *chain) {
    struct ids view = chain->kept.recent;
    size_t window = window_of(&chain->members);
    return view.count > window ? (struct ids){view.at + view.count - window, window, 0} : view;
}

void shortcut_accept(struct watched_chain *chain, int32_t token) {
    struct ids *recent = &chain->kept.recent, view = in_window(chain);
    struct error ignored;
    if (recent->count > 2 * view.count)
        memmove(recent->at, view.at, (recent->count = view.count) * sizeof *view.at);
    chain->incomplete |= !ids_push(recent, token, &ignored);
}

/* In b9222 a copy of the penalties lacks the counts. So the tokens that it inherits get negative
 * ones as they leave the window, and are penalised ever after. */
void shortcut_copy(struct watched_chain *to, const struct watched_chain *from) {
    struct ids view = in_window(from);
    struct error ignored;
    shortcut_free(&to->shortcut);
    to->kept.candidates_are_read |= from->kept.candidates_are_read;
    to->kept.recent.count = to->kept.inherited.count = 0;
    to->incomplete |= !array_copy(&to->kept.recent, &view, &ignored) ||
                      !array_copy(&to->kept.inherited, &view, &ignored);
}

static void list_token(struct token_list *list, int32_t token) {
    if ((uint32_t)token < call.size)
        list->at[list->count++] = (struct token_data){token, call.logits[token], 0};
}

static void list_history(struct token_list *list, const struct watched_chain *chain) {
    struct ids parts[] = {in_window(chain), chain->kept.inherited};
    for (size_t part = 0; part < COUNT_OF(parts); part++)
        for (size_t i = 0; i < parts[part].count; i++)
            list_token(list, parts[part].at[i]);
}

static void put_in_row(const struct token_list *list) {
    for (size_t i = 0; i < list->count; i++)
        call.logits[list->at[i].id] = list->at[i].logit;
}

/* Does in the engine's own row what the members before the run would do, and lists the logits as
 * they were. Penalties and DRY change only recent tokens, each by itself, so the engine's stages
 * need only see those. Its bias would treat a short list otherwise than the row. */
static bool edit_row(const struct watched_chain *chain, struct token_list *originals) {
    static struct token_list edited;
    const struct shortcut *shortcut = &chain->shortcut;
    const struct logit_bias *biases = shortcut->biases.at;
    size_t history = chain->kept.recent.count + chain->kept.inherited.count;
    struct error ignored;
    edited.count = 0;
    if (!array_grow(originals, shortcut->biases.count + history, &ignored) ||
        !array_grow(&edited, history, &ignored))
        return false;
    for (size_t i = 0; i < shortcut->biases.count; i++)
        list_token(originals, biases[i].token);
    list_history(originals, chain);
    for (size_t i = 0; i < shortcut->biases.count; i++)
        if ((uint32_t)biases[i].token < call.size)
            call.logits[biases[i].token] += biases[i].bias;
    list_history(&edited, chain);
    for (size_t i = 0; i < shortcut->first; i++)
        if (chain->members.at[i].window)
            real()->sampler_apply(chain->members.at[i].sampler,
                                  &(struct token_array){edited.at, edited.count, -1, false});
    put_in_row(&edited);
    return true;
}

/* Two are kept, as a draft model's vocabulary may have another size. */
static sample_workspace *workspace_for(uint32_t size) {
    static sample_workspace *last[2];
    struct error ignored;
    for (size_t i = 0; i < 2; i++)
        if (last[i] && last[i]->size == size)
            return last[i];
    workspace_free(last[1]);
    last[1] = last[0];
    return last[0] = workspace_new(size, NULL, &ignored);
}

static sampler_p draw_of(const struct watched_chain *chain) {
    return chain->members.at[chain->members.count - 1].sampler;
}

/* What the run leaves of a row: the candidates, or the token that it draws. NULL for a bad row. */
static const struct candidate *result_of(struct watched_chain *chain, const struct floats *logits,
                                         uint32_t *count) {
    static struct candidate drawn;
    struct shortcut *shortcut = &chain->shortcut;
    struct row row = row_of_floats(logits, NO_TOKEN);
    sample_workspace *workspace = workspace_for(row.size);
    struct error ignored;
    struct choice choice;
    if (!workspace)
        return NULL;
    if (!shortcut->layout)
        return emulator_list(shortcut->sampler, workspace, &row, count, &ignored);
    draw_state_read(draw_of(chain), shortcut->layout, &shortcut->sampler->now);
    shortcut->drawn_from.count = 0;
    if (!array_copy(&shortcut->drawn_from, logits, &ignored) ||
        !sampler_draw(shortcut->sampler, workspace, &row, false, &choice, &ignored))
        return NULL;
    drawn.token = choice.token;
    *count = 1;
    return &drawn;
}

void step_aside_unless(bool same) {
    if (!same && !atomic_exchange(&process.tally->differed, true))
        wrap_say("--fast steps aside: the engine kept other tokens than %s would", process.version);
}

/* The engine repeats our work on the first row that a run with these settings gets. */
static bool needs_check(const struct shortcut *shortcut) {
    static uint64_t hashes[256];
    uint64_t *slot = &hashes[shortcut->hash % COUNT_OF(hashes)], seen = *slot;
    *slot = shortcut->hash;
    return seen != shortcut->hash;
}

static bool ends_sorted(const struct watched_chain *chain) {
    return chain->members.at[chain->shortcut.core].kind != KIND_MIN_P;
}

/* Leaves the engine's own result in the array. */
static void check(struct watched_chain *chain, struct token_array *array,
                  const struct candidate *ours, uint32_t count) {
    struct shortcut *shortcut = &chain->shortcut;
    const struct member *at = chain->members.at;
    size_t from = call.step == CALL_STAND_IN ? 0 : shortcut->first;
    stand_in_expand(array);
    for (size_t i = from; i < shortcut->end; i++)
        real()->sampler_apply(at[i].sampler, array);
    bool same = shortcut->layout
                    ? array->data[array->selected].id == ours->token &&
                          draw_state_is(draw_of(chain), shortcut->layout, &shortcut->sampler->drawn)
                    : array->sorted == ends_sorted(chain) && array->size == count;
    for (uint32_t i = 0; same && !shortcut->layout && i < count; i++)
        same = array->data[i].id == ours[i].token && array->data[i].logit == ours[i].logit;
    shortcut->left = LEFT_CHECKED;
    step_aside_unless(same);
}

static void hand_over(struct watched_chain *chain, struct token_array *array,
                      const struct candidate *ours, uint32_t count) {
    struct shortcut *shortcut = &chain->shortcut;
    if (call.step == CALL_STAND_IN) {
        array->data = call.room;
        call.step = CALL_WHOLE;
    }
    for (uint32_t i = 0; i < count; i++)
        array->data[i] = (struct token_data){ours[i].token, ours[i].logit, 0};
    array->size = count;
    array->sorted = ends_sorted(chain);
    shortcut->taken = true;
    if (!shortcut->layout)
        return;
    array->selected = 0;
    draw_state_write(draw_of(chain), shortcut->layout, &shortcut->sampler->drawn);
}

/* Whether it pays to take the row back out of an array that the engine has filled. */
static bool gains_on_array(const struct member *core) {
    return core->kind != KIND_MIN_P && (core->kind != KIND_TOP_K || core->value[0] > HEAP_LIMIT);
}

static bool run(struct watched_chain *chain, struct token_array *array) {
    static struct floats logits;
    static struct token_list originals;
    struct shortcut *shortcut = &chain->shortcut;
    const struct candidate *ours = NULL;
    uint32_t count;
    originals.count = 0;
    shortcut->left = LEFT_ROW;
    if (call.step == CALL_STAND_IN) {
        if (edit_row(chain, &originals))
            ours = result_of(chain, &(struct floats){call.logits, call.size, call.size}, &count);
        put_in_row(&originals);
    } else if (!gains_on_array(&chain->members.at[shortcut->core])) {
        shortcut->left = LEFT_NO_GAIN;
    } else if (prepare(chain, array->size) && row_of_array(array, &logits)) {
        ours = result_of(chain, &logits, &count);
    }
    /* Where a temperature overflows, min-p may sort and p may matter. */
    if (!ours || !isfinite(ours->logit))
        return false;
    (needs_check(shortcut) ? check : hand_over)(chain, array, ours, count);
    return true;
}

bool shortcut_stage(struct watched_chain *chain, sampler_p sampler, struct token_array *array) {
    struct shortcut *shortcut = &chain->shortcut;
    size_t i = 0;
    while (i < chain->members.count && chain->members.at[i].sampler != sampler)
        i++;
    if (i >= shortcut->end)
        return false;
    if (!shortcut->done && i == (call.step == CALL_STAND_IN ? 0 : shortcut->first))
        shortcut->done = run(chain, array);
    return shortcut->done;
}

/* A copy of the engine's draw, set back by one row, gives them. Later rows are left to it. */
void shortcut_show_candidates(struct watched_chain *chain, struct token_array *array) {
    const struct shortcut *shortcut = &chain->shortcut;
    const struct member *at = chain->members.at;
    bool only_drawn = shortcut->taken && shortcut->layout && !chain->kept.candidates_are_read;
    chain->kept.candidates_are_read = true;
    if (!only_drawn)
        return;
    sampler_p draw = real()->sampler_clone(draw_of(chain));
    draw_state_write(draw, shortcut->layout, &shortcut->sampler->now);
    *array = array_of_row(shortcut->drawn_from.at, shortcut->vocab_size, chain->kept.array.at);
    for (size_t i = shortcut->first; i < shortcut->end; i++)
        real()->sampler_apply(i + 1 == shortcut->end ? draw : at[i].sampler, array);
    real()->sampler_free(draw);
}

void shortcut_free(struct shortcut *shortcut) {
    sample_sampler_free(shortcut->sampler);
    sample_config_free(shortcut->config);
    free(shortcut->biases.at);
    free(shortcut->drawn_from.at);
    *shortcut = (struct shortcut){0};
}
