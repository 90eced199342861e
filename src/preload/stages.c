/* Turns the calls of llama.cpp's constructors of stages into flags of `sample`. */
#include "preload/preload.h"

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

static const char *const names[] = {
    [KIND_BIAS] = "logit_bias",   [KIND_PENALTIES] = "penalties",
    [KIND_DRY] = "dry",           [KIND_TOP_N_SIGMA] = "top_n_sigma",
    [KIND_TOP_K] = "top_k",       [KIND_TYPICAL] = "typ_p",
    [KIND_TOP_P] = "top_p",       [KIND_MIN_P] = "min_p",
    [KIND_XTC] = "xtc",           [KIND_TEMPERATURE] = "temperature",
    [KIND_GREEDY] = "greedy",     [KIND_DIST] = "dist",
    [KIND_MIROSTAT] = "mirostat", [KIND_ADAPTIVE] = "adaptive_p"};

enum { VALUE_SIZE = 4 * BREAKER_BYTES + 160 }; /* room for a breaker, or for --samplers */

static void add_bytes(struct arg_list *flags, const char *bytes, size_t count) {
    struct error ignored;
    flags->failed |= !array_grow(flags, count, &ignored);
    if (flags->failed || !count)
        return;
    memcpy(flags->at + flags->count, bytes, count);
    flags->count += count;
}

PRINTF_LIKE(3, 4)
static void add_flag(struct arg_list *flags, const char *name, const char *format, ...) {
    char value[VALUE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(value, sizeof value, format, arguments);
    va_end(arguments);
    add_bytes(flags, "--", 2);
    add_bytes(flags, name, strlen(name) + 1);
    add_bytes(flags, value, strlen(value) + 1);
}

/* With the fewest digits that give the same float. */
static void add_number(struct arg_list *flags, const char *name, double value) {
    char text[32];
    snprintf(text, sizeof text, fabs(value) > 1e20 ? "%.9g" : "%.0f", value);
    for (int digits = 1; value != floor(value) && digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if ((float)strtod(text, NULL) == value)
            break;
    }
    add_flag(flags, name, "%s", text);
}

static void add_bias(struct arg_list *flags, int32_t token, float bias) {
    add_flag(flags, "logit-bias", "%d%+.9g", token, bias);
}

bool flags_next_bias(const struct arg_list *flags, size_t *offset, struct logit_bias *bias) {
    if (*offset >= flags->count)
        return false;
    char *at = strchr(flags->at + *offset, 0) + 1;
    bias->token = (int32_t)strtol(at, &at, 10);
    bias->bias = strtof(at, &at);
    *offset = (size_t)(at + 1 - flags->at);
    return true;
}

/* The sum was rounded, so this is a guess, which every row tests: the one with the fewest digits.
 */
static float bias_between(float before, float after) {
    char text[32];
    float bias = 0;
    for (int digits = 1; digits <= FLT_DECIMAL_DIG && before + bias != after; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, (double)after - before);
        bias = strtof(text, NULL);
    }
    return bias;
}

enum { MOST_LEARNED_BIASES = 1024 };

void member_follow(struct member *member, float *before, const struct token_array *after,
                   bool learns) {
    const struct token_data *data = after->data;
    struct logit_bias bias;
    member->flags.count = learns ? 0 : member->flags.count;
    for (size_t i = 0, count = 0; learns && i < after->size && count < MOST_LEARNED_BIASES; i++)
        if (data[i].logit != before[i] && isfinite(data[i].logit - before[i]) && ++count)
            add_bias(&member->flags, (int32_t)i, bias_between(before[i], data[i].logit));
    member->followed = !member->flags.failed && !after->sorted;
    for (size_t offset = 0; member->followed && flags_next_bias(&member->flags, &offset, &bias);)
        if ((size_t)bias.token < after->size)
            before[bias.token] += bias.bias;
    for (size_t i = 0; i < after->size; i++)
        member->followed &=
            data[i].id == (int32_t)i && (data[i].logit == before[i] || data[i].logit == -INFINITY);
}

/* What the members so far add up to. */
struct summary {
    unsigned kinds; /* a bit for each that runs */
    char order[160];
    const struct member *last, *temperature, *keeper;
};

static bool has(const struct summary *summary, enum kind kind) {
    return summary->kinds >> kind & 1;
}

static void list_stage(struct summary *summary, enum kind kind) {
    size_t used = strlen(summary->order);
    snprintf(summary->order + used, sizeof summary->order - used, "%s%s", used ? ";" : "",
             names[kind]);
    summary->kinds |= 1U << kind;
}

/* The greedy choice is the same as a temperature of 0, or the draw of a lone candidate. */
static bool end_greedily(struct summary *summary, struct arg_list *flags, struct error *error) {
    const struct member *last = summary->last;
    if (!summary->temperature) {
        list_stage(summary, KIND_TEMPERATURE);
        add_number(flags, "temp", 0);
        return true;
    }
    return (last->kind == KIND_TOP_K && last->value[0] == 1) ||
           (last == summary->temperature && last->value[0] <= 0 && last->value[1] <= 0) ||
           fail(error, "the chain has both a temperature and a greedy choice");
}

static bool end_in_mirostat(struct summary *summary, struct arg_list *flags, struct error *error) {
    const struct member *temperature = summary->temperature;
    if (summary->kinds & ~(1U << KIND_BIAS | 1U << KIND_TEMPERATURE) ||
        (temperature && temperature->value[1] > 0))
        return fail(error, "the chain has more than a bias and a temperature before mirostat");
    if (!temperature)
        add_number(flags, "temp", 1);
    return true;
}

static bool add_member(struct summary *summary, const struct member *member, struct arg_list *flags,
                       struct error *error) {
    enum kind kind = member->followed ? KIND_BIAS : member->kind;
    /* A mask may as well come before the stages that edit each logit by itself. */
    bool only_masks = member->followed && !member->flags.count;
    if (only_masks && (!summary->last || summary->last->kind <= KIND_DRY))
        return true;
    if (kind == KIND_UNKNOWN || (member->followed && summary->last))
        return fail(error, UNKNOWN_STAGE);
    if (has(summary, kind))
        return fail(error, "the chain has %s twice", names[kind]);
    if (summary->last && (kind == KIND_BIAS || summary->last->kind >= KIND_GREEDY))
        return fail(error, "the chain has %s after %s", names[kind],
                    names[summary->last->followed ? KIND_BIAS : summary->last->kind]);
    if (kind >= KIND_TYPICAL && kind <= KIND_XTC) {
        if (summary->keeper && summary->keeper->min_keep != member->min_keep)
            return fail(error, "the chain's stages differ in min_keep");
        summary->keeper = member;
    }
    if ((kind == KIND_GREEDY && !end_greedily(summary, flags, error)) ||
        (kind == KIND_MIROSTAT && !end_in_mirostat(summary, flags, error)))
        return false;
    if (kind != KIND_BIAS && (kind < KIND_GREEDY || kind == KIND_ADAPTIVE))
        list_stage(summary, kind);
    summary->kinds |= 1U << kind;
    summary->temperature = kind == KIND_TEMPERATURE ? member : summary->temperature;
    summary->last = member;
    add_bytes(flags, member->flags.at, member->flags.count);
    return true;
}

static bool add_seed(const struct member *members, size_t count, struct arg_list *flags,
                     struct error *error) {
    uint32_t seed = RANDOM_SEED;
    for (const struct member *member = members; member < members + count; member++) {
        if (member->idle || (member->kind != KIND_XTC && member->kind < KIND_DIST))
            continue;
        if (member->seed == RANDOM_SEED || (seed != RANDOM_SEED && seed != member->seed))
            return fail(error, "the chain's stages do not have one known seed");
        seed = member->seed;
    }
    add_number(flags, "seed", seed == RANDOM_SEED ? 0 : seed);
    return true;
}

bool members_flags(const struct member *members, size_t count, const char *version, bool ends,
                   struct arg_list *flags, struct error *error) {
    struct summary summary = {0};
    add_flag(flags, "as", "%s", version);
    for (size_t i = 0; i < count; i++)
        if (!members[i].idle && !add_member(&summary, &members[i], flags, error))
            return false;
    if (ends && (!summary.last || summary.last->kind < KIND_GREEDY))
        return fail(error, "the chain does not select a token");
    if (summary.keeper && summary.keeper->min_keep > 1)
        add_number(flags, "min-keep", (double)summary.keeper->min_keep);
    if (!has(&summary, KIND_MIROSTAT))
        add_flag(flags, "samplers", "%s", summary.order);
    return add_seed(members, count, flags, error) && (!flags->failed || fail_memory(error));
}

bool config_of_flags(sample_config **config, const struct arg_list *flags, uint32_t vocab_size,
                     struct error *error) {
    sample_error cause;
    bool ok = !sample_config_new(config, vocab_size, &cause);
    for (const char *name = flags->at; ok && name < flags->at + flags->count;) {
        const char *value = strchr(name, 0) + 1;
        ok = !sample_config_set(*config, name + 2, value, &cause);
        name = strchr(value, 0) + 1;
    }
    return ok || fail(error, "%s", cause.message);
}

sample_sampler *sampler_of_members(const struct member *members, size_t count, const char *version,
                                   bool ends, uint32_t vocab_size, sample_config **config) {
    struct arg_list flags = {0};
    struct error ignored;
    sample_sampler *sampler;
    bool ok = members_flags(members, count, version, ends, &flags, &ignored) &&
              config_of_flags(config, &flags, vocab_size, &ignored) &&
              !sample_sampler_new(&sampler, *config, NULL);
    free(flags.at);
    return ok ? sampler : NULL;
}

/* The engine holds the member's address, so only its context is replaced. */
static void replace(struct member *member, sampler_p fresh) {
    void *old = member->sampler->ctx;
    member->sampler->ctx = fresh->ctx;
    fresh->ctx = old;
    real()->sampler_free(fresh);
}

bool members_settle_seed(struct members *members, struct error *error) {
    uint32_t seed = RANDOM_SEED;
    for (size_t i = members->count; i--;) {
        struct member *member = &members->at[i];
        const float *value = member->value;
        if (member->kind == KIND_DIST || member->kind == KIND_MIROSTAT)
            seed = member->seed = real()->sampler_get_seed(member->sampler);
        if (member->idle || !member->hides_seed)
            continue;
        while (seed == RANDOM_SEED)
            if (getentropy(&seed, sizeof seed) != 0)
                return fail(error, "the system gives no random seed");
        member->seed = seed;
        replace(member, member->kind == KIND_XTC
                            ? real()->sampler_init_xtc(value[0], value[1], member->min_keep, seed)
                            : real()->sampler_init_adaptive_p(value[0], value[1], seed));
    }
    return true;
}

/* llama.cpp's constructors of stages. Each notes what it made, for the chain that will take it. */

/* The flags are names with their values, up to a NULL name. */
struct number {
    const char *name;
    double value;
};

#define NUMBERS(...) ((const struct number[]){__VA_ARGS__, {0}})

static sampler_p made(sampler_p sampler, struct member member, const struct number *numbers) {
    if (!sampler || !chains_enter()) {
        free(member.flags.at);
        return sampler;
    }
    for (; numbers && numbers->name; numbers++)
        add_number(&member.flags, numbers->name, numbers->value);
    member.sampler = sampler;
    member.kind = member.flags.failed ? KIND_UNKNOWN : member.kind;
    chains_note_member(member);
    chains_leave();
    return sampler;
}

sampler_p llama_sampler_init_greedy(void) {
    return made(real()->sampler_init_greedy(), (struct member){.kind = KIND_GREEDY}, NULL);
}

sampler_p llama_sampler_init_dist(uint32_t seed) {
    return made(real()->sampler_init_dist(seed), (struct member){.kind = KIND_DIST}, NULL);
}

sampler_p llama_sampler_init_top_k(int32_t k) {
    return made(real()->sampler_init_top_k(k),
                (struct member){.kind = KIND_TOP_K, .idle = k <= 0, .value = {(float)k}},
                NUMBERS({"top-k", k}));
}

sampler_p llama_sampler_init_top_p(float p, size_t keep) {
    return made(real()->sampler_init_top_p(p, keep),
                (struct member){.kind = KIND_TOP_P, .idle = p >= 1, .min_keep = keep},
                NUMBERS({"top-p", p}));
}

sampler_p llama_sampler_init_min_p(float p, size_t keep) {
    return made(real()->sampler_init_min_p(p, keep),
                (struct member){.kind = KIND_MIN_P, .idle = p <= 0, .min_keep = keep},
                NUMBERS({"min-p", p}));
}

sampler_p llama_sampler_init_typical(float p, size_t keep) {
    return made(real()->sampler_init_typical(p, keep),
                (struct member){.kind = KIND_TYPICAL, .idle = p >= 1, .min_keep = keep},
                NUMBERS({"typical", p}));
}

sampler_p llama_sampler_init_top_n_sigma(float n) {
    return made(real()->sampler_init_top_n_sigma(n),
                (struct member){.kind = KIND_TOP_N_SIGMA, .idle = n <= 0},
                NUMBERS({"top-n-sigma", n}));
}

static sampler_p made_temperature(sampler_p sampler, float t, float range, float exponent) {
    struct member member = {
        .kind = KIND_TEMPERATURE, .idle = t == 1 && range <= 0, .value = {t, range}};
    return made(sampler, member,
                range > 0
                    ? NUMBERS({"temp", t}, {"dynatemp-range", range}, {"dynatemp-exp", exponent})
                    : NUMBERS({"temp", t < 0 ? 0 : t}));
}

sampler_p llama_sampler_init_temp(float t) {
    return made_temperature(real()->sampler_init_temp(t), t, 0, 0);
}

sampler_p llama_sampler_init_temp_ext(float t, float range, float exponent) {
    return made_temperature(real()->sampler_init_temp_ext(t, range, exponent), t, range, exponent);
}

sampler_p llama_sampler_init_xtc(float p, float threshold, size_t keep, uint32_t seed) {
    return made(real()->sampler_init_xtc(p, threshold, keep, seed),
                (struct member){.kind = KIND_XTC,
                                .idle = p <= 0 || threshold > 0.5F,
                                .value = {p, threshold},
                                .min_keep = keep,
                                .seed = seed,
                                .hides_seed = seed == RANDOM_SEED},
                NUMBERS({"xtc-probability", p}, {"xtc-threshold", threshold}));
}

sampler_p llama_sampler_init_mirostat(int32_t size, uint32_t seed, float tau, float eta,
                                      int32_t m) {
    return made(
        real()->sampler_init_mirostat(size, seed, tau, eta, m),
        (struct member){.kind = m == 100 ? KIND_MIROSTAT : KIND_UNKNOWN, .value = {1, (float)size}},
        NUMBERS({"mirostat", 1}, {"mirostat-ent", tau}, {"mirostat-lr", eta}));
}

sampler_p llama_sampler_init_mirostat_v2(uint32_t seed, float tau, float eta) {
    return made(real()->sampler_init_mirostat_v2(seed, tau, eta),
                (struct member){.kind = KIND_MIROSTAT, .value = {2}},
                NUMBERS({"mirostat", 2}, {"mirostat-ent", tau}, {"mirostat-lr", eta}));
}

sampler_p llama_sampler_init_adaptive_p(float target, float decay, uint32_t seed) {
    return made(real()->sampler_init_adaptive_p(target, decay, seed),
                (struct member){.kind = KIND_ADAPTIVE,
                                .value = {target, decay},
                                .seed = seed,
                                .hides_seed = seed == RANDOM_SEED},
                NUMBERS({"adaptive-target", target < 0 ? -1 : target},
                        {"adaptive-decay", fminf(fmaxf(decay, 0), 0.99F)}));
}

sampler_p llama_sampler_init_logit_bias(int32_t size, int32_t count,
                                        const struct logit_bias *biases) {
    struct member member = {.kind = KIND_BIAS, .idle = count <= 0};
    if (chains_enter()) {
        for (int32_t i = 0; i < count; i++)
            add_bias(&member.flags, biases[i].token, biases[i].bias);
        chains_leave();
    }
    return made(real()->sampler_init_logit_bias(size, count, biases), member, NULL);
}

/* Since early 2026, a stage that its settings turn off is named with a question mark. */
static bool is_off(sampler_p sampler) {
    bool off = *real()->sampler_name(sampler) == '?';
    real()->sampler_free(sampler);
    return off;
}

/* The order of the next two constructors' integers is told by calling them with ones that are safe
 * in both orders, and that turn the stage off in only one. */
static bool can_tell_order(void) {
    return is_off(real()->sampler_init_top_k(0));
}

sampler_p llama_sampler_init_penalties ANY_ARGUMENTS {
    struct member member = {0};
    int32_t window = 0;
    if (chains_enter()) {
        member.kind = can_tell_order() ? KIND_PENALTIES : KIND_UNKNOWN;
        bool size_first =
            member.kind && is_off(real()->sampler_init_penalties(1, 0, 0, 0, 0, 0, 2, 0, 0));
        window = (int32_t)(size_first ? b : a);
        member.idle = member.kind && (window <= 0 || (x == 1 && y == 0 && z == 0));
        member.window = member.kind && !member.idle ? (size_t)window : 0;
        chains_leave();
    }
    return made(real()->sampler_init_penalties(a, b, c, d, e, f, x, y, z), member,
                NUMBERS({"repeat-last-n", window}, {"repeat-penalty", x}, {"frequency-penalty", y},
                        {"presence-penalty", z}));
}

/* The flag reads C's escapes, and takes "none" for the end of the list so far. */
static void add_breaker(struct arg_list *flags, const char *text) {
    char escaped[4 * BREAKER_BYTES + 1] = "", *end = escaped;
    for (size_t i = 0; text[i] && i < BREAKER_BYTES; i++) {
        unsigned char byte = (unsigned char)text[i];
        bool plain = byte >= ' ' && byte <= '~' && byte != '\\' && strcmp(text, "none") != 0;
        end += snprintf(end, 5, plain ? "%c" : "\\x%02x", byte);
    }
    add_flag(flags, "dry-sequence-breaker", "%s", *text ? escaped : "none");
}

sampler_p llama_sampler_init_dry ANY_ARGUMENTS {
    struct member member = {0};
    int32_t allowed = 0, window = 0;
    if (chains_enter()) {
        member.kind = can_tell_order() ? KIND_DRY : KIND_UNKNOWN;
        bool has_context =
            member.kind && is_off(real()->sampler_init_dry(a, 1, 1, 0, 0, 0, 1, 2, 0));
        allowed = (int32_t)(has_context ? c : b);
        window = (int32_t)(has_context ? d : c);
        if (has_context && (window == -1 || window > (int32_t)b))
            window = (int32_t)b;
        member.idle = member.kind && (x == 0 || y < 1 || window <= 0);
        member.window = member.kind && !member.idle ? (size_t)window : 0;
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        const char *const *breakers = (const char *const *)(has_context ? e : d);
        size_t count = member.kind && !member.idle && breakers ? (size_t)(has_context ? f : e) : 0;
        member.kind = count <= 64 ? member.kind : KIND_UNKNOWN; /* newer builds drop the rest */
        add_breaker(&member.flags, "");
        for (size_t i = 0; member.kind && i < count; i++)
            if (breakers[i] && *breakers[i])
                add_breaker(&member.flags, breakers[i]);
        chains_leave();
    }
    return made(real()->sampler_init_dry(a, b, c, d, e, f, x, y, z), member,
                NUMBERS({"dry-multiplier", x}, {"dry-base", y}, {"dry-allowed-length", allowed},
                        {"dry-penalty-last-n", window}));
}
