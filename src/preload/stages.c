#include "preload/stages.h"

#include "base/array.h"

#include <math.h>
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

bool add_number(struct words *flags, const char *name, double value, struct error *error) {
    char text[32];
    snprintf(text, sizeof text, "%.0f", value);
    for (int digits = 1; value != floor(value) && digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if ((float)strtod(text, NULL) == value)
            break;
    }
    if (fabs(value) > 1e20)
        snprintf(text, sizeof text, "%.9g", value);
    return words_add(flags, error, "--%s", name) && words_add(flags, error, "%s", text);
}

static bool add_words(struct words *to, const struct words *from, struct error *error) {
    for (size_t i = 0; i < from->count; i++)
        if (!words_add(to, error, "%s", from->at[i]))
            return false;
    return true;
}

bool member_copy(struct member *to, const struct member *from, struct error *error) {
    *to = *from;
    to->flags = (struct words){0};
    return add_words(&to->flags, &from->flags, error);
}

void members_free(struct members *members) {
    for (size_t i = 0; i < members->count; i++)
        words_free(&members->at[i].flags);
    free(members->at);
    *members = (struct members){0};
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
static bool end_greedily(struct summary *summary, struct words *flags, struct error *error) {
    const struct member *last = summary->last;
    if (!summary->temperature) {
        list_stage(summary, KIND_TEMPERATURE);
        return add_number(flags, "temp", 0, error);
    }
    return (last->kind == KIND_TOP_K && last->value[0] == 1) ||
           (last == summary->temperature && last->value[0] <= 0 && last->value[1] <= 0) ||
           fail(error, "the chain has both a temperature and a greedy choice");
}

static bool end_in_mirostat(struct summary *summary, struct words *flags, struct error *error) {
    const struct member *temperature = summary->temperature;
    if (summary->kinds & ~(1U << KIND_BIAS | 1U << KIND_TEMPERATURE) ||
        (temperature && temperature->value[1] > 0))
        return fail(error, "the chain has more than a bias and a temperature before mirostat");
    return temperature || add_number(flags, "temp", 1, error);
}

static bool add_member(struct summary *summary, const struct member *member, struct words *flags,
                       struct error *error) {
    enum kind kind = member->kind;
    if (kind == KIND_UNKNOWN)
        return fail(error, "the chain has a stage that is not known, such as a grammar");
    if (has(summary, kind))
        return fail(error, "the chain has %s twice", names[kind]);
    if (summary->last && (kind == KIND_BIAS || summary->last->kind >= KIND_GREEDY))
        return fail(error, "the chain has %s after %s", names[kind], names[summary->last->kind]);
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
    return add_words(flags, &member->flags, error);
}

static bool add_seed(const struct member *members, size_t count, struct words *flags,
                     struct error *error) {
    uint32_t seed = RANDOM_SEED;
    for (const struct member *member = members; member < members + count; member++) {
        if (member->idle || (member->kind != KIND_XTC && member->kind < KIND_DIST))
            continue;
        if (member->seed == RANDOM_SEED || (seed != RANDOM_SEED && seed != member->seed))
            return fail(error, "the chain's stages do not have one known seed");
        seed = member->seed;
    }
    return add_number(flags, "seed", seed == RANDOM_SEED ? 0 : seed, error);
}

bool members_flags(const struct member *members, size_t count, const char *version, bool ends,
                   struct words *flags, struct error *error) {
    struct summary summary = {0};
    if (!words_add(flags, error, "--as") || !words_add(flags, error, "%s", version))
        return false;
    for (size_t i = 0; i < count; i++)
        if (!members[i].idle && !add_member(&summary, &members[i], flags, error))
            return false;
    if (ends && (!summary.last || summary.last->kind < KIND_GREEDY))
        return fail(error, "the chain does not select a token");
    return (!summary.keeper || summary.keeper->min_keep <= 1 ||
            add_number(flags, "min-keep", (double)summary.keeper->min_keep, error)) &&
           (has(&summary, KIND_MIROSTAT) || (words_add(flags, error, "--samplers") &&
                                             words_add(flags, error, "%s", summary.order))) &&
           add_seed(members, count, flags, error);
}

bool config_of_flags(sample_config **config, const struct words *flags, uint32_t vocab_size,
                     struct error *error) {
    sample_error cause;
    bool ok = sample_config_new(config, vocab_size, &cause) == SAMPLE_OK;
    for (size_t i = 0; ok && i < flags->count; i += 2)
        ok = sample_config_set(*config, flags->at[i] + 2, flags->at[i + 1], &cause) == SAMPLE_OK;
    return ok || fail(error, "%s", cause.message);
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
