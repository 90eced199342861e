#include "sampler/dry.h"

#include "base/checked.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* llama.cpp's bounds: the bytes of a breaker that count, and the tokens after its first. */
enum { BREAKER_BYTES = 40, BREAKER_TAIL = 20 };

static const char *const default_breakers[] = {"\n", ":", "\"", "*"};

/* A token of the history. Positions count from 1, so that 0 is none. */
struct entry {
    uint64_t earlier; /* the position of the same token before this one */
    int32_t token;
    bool breaks; /* its piece holds a whole breaker */
};

struct breaker {
    char text[BREAKER_BYTES + 1];
};

struct dry {
    const struct pieces *pieces;
    struct breaker *breakers;
    size_t breaker_count;
    uint32_t window, allowed, max_exponent;

    struct entry *ring;
    uint64_t ring_mask, pushed;
    uint64_t *latest;                /* by token: its last position */
    uint64_t break_start, break_end; /* the positions that the latest breaker spans */

    uint32_t *match; /* by distance: how long a suffix of the history also ends that far back */
    uint32_t *slot;  /* by token: its index in `penalties`, if that entry names it */
    struct dry_penalty *penalties;
    size_t count;
};

static struct entry *entry_at(const struct dry *dry, uint64_t position) {
    return &dry->ring[position & dry->ring_mask];
}

static int32_t token_back(const struct dry *dry, uint32_t distance) {
    return entry_at(dry, dry->pushed - distance)->token;
}

static uint32_t smaller(uint64_t a, uint32_t b) {
    return a < b ? (uint32_t)a : b;
}

/* The greatest power of the base that a float holds, worked out in float as llama.cpp does. */
static uint32_t exponent_limit(float base) {
    uint32_t limit = base > 1.000001F ? (uint32_t)(88.7228391F / logf(base)) : 0;
    return limit ? limit : UINT32_MAX;
}

/* Takes the next byte of a flag's text, in which llama.cpp reads these escapes of C. */
static char take_byte(const char **text) {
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

static bool choose_breakers(struct dry *dry, const struct settings *settings, struct error *error) {
    bool given = settings_given(settings, PARAM_DRY_BREAKER);
    if (!dry->pieces)
        return !given || settings->breakers.count == 0 ||
               fail(error, "--dry-sequence-breaker needs the tokens' texts; add --vocab FILE");
    dry->breaker_count = given ? settings->breakers.count : COUNT_OF(default_breakers);
    dry->breakers = calloc(dry->breaker_count + 1, sizeof *dry->breakers);
    if (!dry->breakers)
        return fail_memory(error);
    for (size_t i = 0; i < dry->breaker_count; i++) {
        const char *text = given ? settings->breakers.at[i] : default_breakers[i];
        for (size_t length = 0; *text && length < BREAKER_BYTES; length++)
            dry->breakers[i].text[length] = take_byte(&text);
    }
    return true;
}

static bool allocate(struct dry *dry, uint32_t vocab_size, struct error *error) {
    size_t size = 32; /* past BREAKER_TAIL, however short the window */
    while (size < dry->window)
        size *= 2;
    dry->ring_mask = size - 1;
    dry->ring = calloc(size, sizeof *dry->ring);
    dry->match = calloc(size, sizeof *dry->match);
    dry->penalties = calloc(size, sizeof *dry->penalties);
    dry->latest = calloc(vocab_size, sizeof *dry->latest);
    dry->slot = calloc(vocab_size, sizeof *dry->slot);
    return (dry->ring && dry->match && dry->penalties && dry->latest && dry->slot) ||
           fail_memory(error);
}

struct dry *dry_new(const struct settings *settings, const struct context *context,
                    struct error *error) {
    struct dry *dry = calloc(1, sizeof *dry);
    if (!dry) {
        (void)fail_memory(error);
        return NULL;
    }
    double window = settings->value[PARAM_DRY_LAST_N];
    dry->pieces = context->pieces;
    dry->window = window < 0 ? HISTORY_LIMIT : (uint32_t)window;
    dry->allowed = (uint32_t)settings->value[PARAM_DRY_ALLOWED_LENGTH];
    dry->max_exponent = exponent_limit((float)settings->value[PARAM_DRY_BASE]);
    if (choose_breakers(dry, settings, error) && allocate(dry, context->vocab_size, error))
        return dry;
    dry_free(dry);
    return NULL;
}

void dry_free(struct dry *dry) {
    if (!dry)
        return;
    free(dry->breakers);
    free(dry->ring);
    free(dry->match);
    free(dry->penalties);
    free(dry->latest);
    free(dry->slot);
    free(dry);
}

static struct piece piece_back(const struct dry *dry, uint32_t distance) {
    uint32_t token = (uint32_t)token_back(dry, distance);
    bool known = token < dry->pieces->count && dry->pieces->at[token].length > 0;
    return known ? dry->pieces->at[token] : (struct piece){"", 0};
}

/* How far back a breaker starts that ends with the newest token, or -1. It may start inside a
 * token, but unless one token holds it all, it must end where a token ends. */
static int breaker_start(const struct dry *dry, const char *breaker) {
    size_t length = strlen(breaker);
    size_t left = length;
    for (uint32_t back = 0; length > 0 && back <= BREAKER_TAIL && back < dry->pushed; back++) {
        struct piece piece = piece_back(dry, back);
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

void dry_push(struct dry *dry, int32_t token) {
    struct entry *entry = entry_at(dry, ++dry->pushed);
    *entry = (struct entry){.earlier = dry->latest[token], .token = token};
    dry->latest[token] = dry->pushed;
    for (size_t i = 0; i < dry->breaker_count; i++) {
        int back = breaker_start(dry, dry->breakers[i].text);
        if (back >= 0 && dry->pushed - (uint64_t)back >= dry->break_start) {
            dry->break_start = dry->pushed - (uint64_t)back;
            dry->break_end = dry->pushed;
            entry->breaks |= back == 0;
        }
    }
}

/* The token that followed `distance` back would extend a repeat of `length` tokens. */
static void penalize(struct dry *dry, uint32_t distance, uint32_t length) {
    const struct entry *follower = entry_at(dry, dry->pushed - distance + 1);
    if (length < dry->allowed || follower->breaks)
        return;
    int32_t exponent = (int32_t)smaller(length - dry->allowed, dry->max_exponent);
    uint32_t *slot = &dry->slot[follower->token];
    if (*slot >= dry->count || dry->penalties[*slot].token != follower->token) {
        *slot = (uint32_t)dry->count++;
        dry->penalties[*slot] = (struct dry_penalty){follower->token, exponent};
    } else if (exponent > dry->penalties[*slot].exponent) {
        dry->penalties[*slot].exponent = exponent;
    }
}

/* The Z algorithm, backwards, over only the places where the newest token stood before: no
 * repeat ends elsewhere. The match that reaches furthest back mirrors those inside it. */
static void find_repeats(struct dry *dry, uint32_t span, uint32_t longest) {
    uint32_t mirror = 0;
    uint32_t reach = 0;
    for (uint64_t at = entry_at(dry, dry->pushed)->earlier; dry->pushed - at < span;
         at = entry_at(dry, at)->earlier) {
        uint32_t distance = (uint32_t)(dry->pushed - at);
        uint32_t length =
            distance < reach ? smaller(reach - distance, dry->match[distance - mirror]) : 1;
        while (length < longest && distance + length < span &&
               token_back(dry, length) == token_back(dry, distance + length))
            length++;
        dry->match[distance] = length;
        if (distance + length > reach) {
            mirror = distance;
            reach = distance + length;
        }
        penalize(dry, distance, smaller(length, longest));
    }
}

/* NULL, with a count of 0, where the history since the last breaker is too short to search. */
const struct dry_penalty *dry_penalties(struct dry *dry, size_t *count) {
    uint32_t span = smaller(dry->pushed, dry->window);
    bool broken = dry->pushed - dry->break_start < span;
    uint32_t longest = broken ? (uint32_t)(dry->pushed - dry->break_end) : span;
    *count = dry->count = 0;
    if (span <= dry->allowed || longest < dry->allowed)
        return NULL;
    for (uint32_t distance = 1; dry->allowed == 0 && distance < span; distance++)
        penalize(dry, distance, 0);
    find_repeats(dry, span, longest);
    *count = dry->count;
    return dry->penalties;
}
