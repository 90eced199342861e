/* Stages that look for sequences of tokens in the history. */
#include "lib/rules.h"

#include <ctype.h>
#include <stdlib.h>

/* DRY ("don't repeat yourself") penalises tokens that would extend a repeat of the history. */

/* llama.cpp follows a breaker over so many tokens after its first. */
enum { BREAKER_TAIL = 20 };

static const char *const default_breakers[] = {"\n", ":", "\"", "*"};

static bool dry_is_on(const struct settings *settings) {
    return settings->value[PARAM_DRY_MULTIPLIER] != 0 && settings->value[PARAM_DRY_LAST_N] != 0;
}

/* The greatest power of the base that a float holds, worked out in float as llama.cpp does. */
static uint32_t dry_exponent_limit(double base) {
    uint32_t limit = (float)base > 1.000001F ? (uint32_t)(88.7228391F / logf((float)base)) : 0;
    return limit || base == 1 ? limit : HISTORY_LIMIT;
}

/* Takes the next byte of a flag's text, in which llama.cpp reads these escapes of C. */
static char take_escaped_byte(const char **text) {
    static const char letters[] = "nrt'\"\\", bytes[] = "\n\r\t'\"\\";
    const char *at = (*text)++;
    if (at[0] != '\\' || !at[1])
        return at[0];
    if (strchr(letters, at[1])) {
        *text = at + 2;
        return bytes[strchr(letters, at[1]) - letters];
    }
    if (at[1] != 'x' || !isxdigit((unsigned char)at[2]) || !isxdigit((unsigned char)at[3]))
        return at[0];
    *text = at + 4;
    return (char)strtol((const char[]){at[2], at[3], 0}, NULL, 16);
}

static bool choose_breakers(struct chain *chain, struct error *error) {
    const struct settings *settings = chain->settings;
    bool given = settings_given(settings, PARAM_DRY_BREAKER);
    if (!chain->pieces)
        return !given || settings->breakers.count == 0 ||
               fail(error, "--dry-sequence-breaker needs the token texts; give --vocab");
    size_t count = given ? settings->breakers.count : COUNT_OF(default_breakers);
    if (!array_grow(&chain->breakers, count, error))
        return false;
    for (size_t i = 0; i < count; i++) {
        const char *text = given ? settings->breakers.at[i] : default_breakers[i];
        struct breaker breaker = {""};
        for (size_t length = 0; *text && length < BREAKER_BYTES; length++)
            breaker.text[length] = take_escaped_byte(&text);
        chain->breakers.at[chain->breakers.count++] = breaker;
    }
    return true;
}

static bool dry_prepare(struct chain *chain, const struct context *context, struct error *error) {
    const double *value = chain->settings->value;
    uint32_t window =
        value[PARAM_DRY_LAST_N] < 0 ? HISTORY_LIMIT : (uint32_t)value[PARAM_DRY_LAST_N];
    uint32_t allowed = (uint32_t)value[PARAM_DRY_ALLOWED_LENGTH];
    (void)context;
    chain->plan.rules[REPEATS_DRY] = (struct repeat_rule){
        window, allowed, allowed + dry_exponent_limit(value[PARAM_DRY_BASE]), false};
    chain_look_back(chain, window);
    chain_look_back(chain, BREAKER_TAIL + 1);
    return choose_breakers(chain, error);
}

static struct piece piece_back(const struct sample_sampler *sampler, uint32_t distance) {
    const struct pieces *pieces = sampler->chain->pieces;
    uint32_t token = (uint32_t)history_back(&sampler->history, distance);
    bool known = token < pieces->count && pieces->at[token].length > 0;
    return known ? pieces->at[token] : (struct piece){"", 0};
}

/* How far back a breaker starts that ends with the newest token, or -1. It may start inside a
 * token, but unless one token holds it all, it must end where a token ends. */
static int breaker_start(const struct sample_sampler *sampler, const char *breaker) {
    size_t length = strlen(breaker);
    size_t left = length;
    for (uint32_t back = 0; length > 0 && back <= BREAKER_TAIL && back < sampler->history.length;
         back++) {
        struct piece piece = piece_back(sampler, back);
        if (memmem(piece.bytes, piece.length, breaker, length))
            return back == 0 ? 0 : -1;
        size_t shared = piece.length < left ? piece.length : left;
        left -= shared;
        if (shared == 0 || memcmp(piece.bytes + piece.length - shared, breaker + left, shared) != 0)
            return -1;
        if (left == 0)
            return (int)back;
    }
    return -1;
}

static bool dry_accept(struct sample_sampler *sampler, int32_t token, struct error *error) {
    struct history *history = &sampler->history;
    for (size_t i = 0; i < sampler->chain->breakers.count; i++) {
        int back = breaker_start(sampler, sampler->chain->breakers.at[i].text);
        if (back >= 0 && history->length - (uint64_t)back >= history->break_start) {
            history->break_start = history->length - (uint64_t)back;
            history->break_end = history->length;
        }
        if (back == 0 && !token_table_add(&history->breaking, token, error))
            return false;
    }
    return true;
}

bool dry_penalize(const struct pass *pass, logit_rule *rule) {
    const struct history *history = &pass->sampler->history;
    const struct repeat_rule *search = &pass->sampler->chain->plan.rules[REPEATS_DRY];
    const struct token_table *found = &history->repeats[REPEATS_DRY].found;
    uint64_t span = history->length < search->window ? history->length : search->window;
    bool broken = history->length - history->break_start < span;
    uint64_t longest = broken ? history->length - history->break_end : span;
    if (span <= search->shortest || longest < search->shortest)
        return false;
    for (size_t i = 0; i < found->count; i++) {
        uint64_t length = found->at[i].value < longest ? found->at[i].value : longest;
        if (!token_table_find(&history->breaking, found->at[i].token))
            pass->edit(pass, found->at[i].token, rule, (double)(length - search->shortest));
    }
    return true;
}

static float dry_logit(const struct pass *pass, float logit, double exponent, double temperature) {
    const double *value = pass->value;
    return saturated(logit - value[PARAM_DRY_MULTIPLIER] * pow(value[PARAM_DRY_BASE], exponent) *
                                 temperature);
}

static void dry_edit(const struct pass *pass) {
    dry_penalize(pass, dry_logit);
}

static bool add_breaker(struct settings *settings, const char *text, struct error *error) {
    if (strcmp(text, "none") == 0) {
        while (settings->breakers.count)
            free(settings->breakers.at[--settings->breakers.count]);
        return true;
    }
    char *copy = array_grow(&settings->breakers, 1, error) ? strdup(text) : NULL;
    if (!copy)
        return fail_memory(error);
    settings->breakers.at[settings->breakers.count++] = copy;
    return true;
}

const struct stage_info dry_stage = {
    .name = "dry",
    .letter = 'd',
    .place = PLACE_LISTED,
    .effect = EDITS_LOGITS,
    .reads_history = true,
    .params = {{PARAM_DRY_MULTIPLIER, "dry-multiplier", "M",
                "DRY: penalise tokens that extend a repeat (0: off)", .high = HUGE_VALUE},
               {PARAM_DRY_BASE, "dry-base", "B",
                "the penalty's factor for each further token (default: 1.75)", .initial = 1.75,
                .low = 1, .high = HUGE_VALUE},
               {PARAM_DRY_ALLOWED_LENGTH, "dry-allowed-length", "N",
                "the shortest repeat that is penalised (default: 2)", .initial = 2,
                .high = INT32_MAX, .whole = true},
               {PARAM_DRY_LAST_N, "dry-penalty-last-n", "N",
                "DRY looks at the last N tokens (default: -1, the maximum)", .initial = -1,
                .low = -1, .high = HISTORY_LIMIT, .whole = true},
               {PARAM_DRY_BREAKER, "dry-sequence-breaker", "TEXT",
                "a text that ends a repeat; 'none' for no breakers", .parse = add_breaker,
                .adds_up = true}},
    .is_on = dry_is_on,
    SAME_RULES(dry_edit),
    .prepare = dry_prepare,
    .accept = dry_accept,
};

/* Bans every token that would repeat an n-gram of the history. */

static bool no_repeat_ngram_prepare(struct chain *chain, const struct context *context,
                                    struct error *error) {
    uint32_t before = (uint32_t)chain->settings->value[PARAM_NO_REPEAT_NGRAM] - 1;
    (void)context, (void)error;
    chain->plan.rules[REPEATS_NGRAM] = (struct repeat_rule){HISTORY_LIMIT, before, before, true};
    chain_look_back(chain, HISTORY_LIMIT);
    return true;
}

static void no_repeat_ngram_edit(const struct pass *pass) {
    const struct token_table *found = &pass->sampler->history.repeats[REPEATS_NGRAM].found;
    for (size_t i = 0; i < found->count; i++)
        pass_ban(pass, found->at[i].token);
}

const struct stage_info no_repeat_ngram_stage = {
    .name = "no_repeat_ngram",
    .place = PLACE_FIRST,
    .effect = EDITS_LOGITS,
    .reads_history = true,
    .params = {{PARAM_NO_REPEAT_NGRAM, "no-repeat-ngram", "N",
                "never repeat a sequence of N tokens (0: off)", .high = HISTORY_LIMIT,
                .whole = true}},
    SAME_RULES(no_repeat_ngram_edit),
    .prepare = no_repeat_ngram_prepare,
};

/* Bans the last token of a sequence when the history ends with its other tokens. */

static bool ban_sequence_is_on(const struct settings *settings) {
    return settings->sequences.count;
}

static uint32_t sequence_length(const int32_t *sequence) {
    uint32_t length = 0;
    while (sequence[length] != NO_TOKEN)
        length++;
    return length;
}

static bool ban_sequence_prepare(struct chain *chain, const struct context *context,
                                 struct error *error) {
    const struct ids *all = &chain->settings->sequences;
    (void)context, (void)error;
    for (size_t first = 0; first < all->count; first += sequence_length(all->at + first) + 1)
        chain_look_back(chain, sequence_length(all->at + first) - 1);
    return true;
}

static bool sequence_is_due(const struct sample_sampler *sampler, const int32_t *sequence,
                            uint32_t length) {
    const struct history *history = &sampler->history;
    const struct engine *engine = sampler->settings.engine;
    if (length == 1)
        return !(engine && engine->spares_stop_ids && id_set_has(&sampler->chain->stop, *sequence));
    if (length - 1 >
        history->length - (engine && engine->ignores_prompt ? history->prompt_length : 0))
        return false;
    for (uint32_t back = 0; back < length - 1; back++)
        if (history_back(history, back) != sequence[length - 2 - back])
            return false;
    return true;
}

static void ban_sequence_edit(const struct pass *pass) {
    const struct ids *all = &pass->sampler->settings.sequences;
    for (size_t first = 0; first < all->count;) {
        uint32_t length = sequence_length(all->at + first);
        if (sequence_is_due(pass->sampler, all->at + first, length))
            pass_ban(pass, all->at[first + length - 1]);
        first += length + 1;
    }
}

static bool add_sequence(struct settings *settings, const char *text, struct error *error) {
    struct ids *all = &settings->sequences;
    struct id_set ranges = {0};
    size_t before = all->count;
    bool ok = id_set_parse(&ranges, text, error) && ids_push_ranges(all, &ranges, error) &&
              (all->count > before || fail(error, "'%s' lists no token", text)) &&
              (all->count - before <= HISTORY_LIMIT ||
               fail(error, "a sequence may have %d tokens at most", HISTORY_LIMIT)) &&
              ids_push(all, NO_TOKEN, error);
    all->count = ok ? all->count : before;
    id_set_free(&ranges);
    return ok;
}

const struct stage_info ban_sequence_stage = {
    .name = "ban_sequence",
    .place = PLACE_FIRST,
    .effect = EDITS_LOGITS,
    .reads_history = true,
    .params = {{PARAM_BAN_SEQUENCE, "ban-sequence", "IDS", "ban this sequence of tokens",
                .parse = add_sequence, .adds_up = true}},
    .is_on = ban_sequence_is_on,
    SAME_RULES(ban_sequence_edit),
    .prepare = ban_sequence_prepare,
};
