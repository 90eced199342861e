/* agree CASES [SEED]: on random rows and chains, every kernel must give the reference's token,
 * count, probability and candidates, and call the same rows bad for the same reason. */
#include "random.h"

#include "base/number.h"
#include "sampler/chain.h"
#include "sampler/ranking.h"
#include "sampler/rules.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

enum { LONGEST = 70000, MOST_SAMPLERS = 8 };

struct trial {
    struct random random;
    struct settings settings;
    struct ids prompt;
    struct row row;
    void *logits; /* exactly as long as the row, so that a sanitizer sees any overrun */
    bool on_boundary;
    char flags[2048];
};

struct totals {
    uint64_t rows, doubts, boundary_doubts, bad_rows;
};

static void require(bool ok, const struct error *error) {
    if (!ok) {
        fprintf(stderr, "%s\n", error->text);
        exit(2);
    }
}

static void set_text(struct trial *trial, enum param param, const char *text) {
    struct error error;
    size_t used = strlen(trial->flags);
    snprintf(trial->flags + used, sizeof trial->flags - used, " --%s %s", param_info(param)->name,
             text);
    require(settings_set(&trial->settings, param, text, &error), &error);
}

static void set(struct trial *trial, enum param param, double value) {
    set_text(trial, param, real_text(value).text);
}

static double random_share(struct random *random) {
    static const double shares[] = {0,    1e-300, 1e-8, 1e-3, 0.05,     0.1,
                                    0.25, 0.5,    0.9,  0.95, 0.999999, 1};
    return one_in(random, 2) ? RANDOM_OF(random, shares) : random_unit(random);
}

static double random_floor(struct trial *trial) {
    double share = random_share(&trial->random);
    return one_in(&trial->random, 2) ? share : fmin(1, 4 * share / trial->row.size);
}

static void choose_masks(struct trial *trial) {
    static const char *const amounts[] = {"+1", "-2.5", "+30", "-inf", "+3e38", "+1e-30"};
    struct random *random = &trial->random;
    for (uint32_t n = 1 + random_below(random, 4); n--;) {
        char text[64];
        uint32_t first = random_below(random, trial->row.size);
        uint32_t last = first + random_below(random, trial->row.size - first);
        enum param param = PARAM_ALLOW + random_below(random, 3);
        if (param == PARAM_LOGIT_BIAS)
            snprintf(text, sizeof text, "%u%s", first, RANDOM_OF(random, amounts));
        else
            snprintf(text, sizeof text, one_in(random, 4) ? "%u,%u-" : "%u-%u", first, last);
        set_text(trial, param, text);
    }
}

static void choose_heat(struct trial *trial) {
    static const double heats[] = {0, 1e-320, 1e-100, 1e-38, 1e-7, 0.01, 0.5, 0.8, 2, 100, 1e30};
    struct random *random = &trial->random;
    set(trial, PARAM_TEMP, one_in(random, 2) ? RANDOM_OF(random, heats) : 2 * random_unit(random));
    if (one_in(random, 4)) {
        set(trial, PARAM_DYNATEMP_RANGE, random_unit(random));
        set(trial, PARAM_DYNATEMP_EXP, random_below(random, 5) / 2.0);
    }
}

static void choose_penalties(struct trial *trial) {
    static const double repeats[] = {1, 1.1, 2, 0.5, 1e30}, amounts[] = {0, 0.25, 1, -1, 1e38};
    struct random *random = &trial->random;
    set(trial, PARAM_REPEAT_PENALTY, RANDOM_OF(random, repeats));
    set(trial, PARAM_FREQUENCY_PENALTY, RANDOM_OF(random, amounts));
    set(trial, PARAM_PRESENCE_PENALTY, RANDOM_OF(random, amounts));
    set(trial, PARAM_REPEAT_LAST_N, (double)random_below(random, 30) - 1);
}

static void choose_stage(struct trial *trial, enum stage stage) {
    struct random *random = &trial->random;
    switch (stage) {
    case STAGE_BIAS:
        choose_masks(trial);
        break;
    case STAGE_PENALTIES:
        choose_penalties(trial);
        break;
    case STAGE_DRY:
        set(trial, PARAM_DRY_MULTIPLIER, 2 * random_unit(random));
        set(trial, PARAM_DRY_ALLOWED_LENGTH, random_below(random, 3));
        break;
    case STAGE_TOP_N_SIGMA:
        set(trial, PARAM_TOP_N_SIGMA,
            one_in(random, 2) ? 1 + random_below(random, 3) : 4 * random_unit(random));
        break;
    case STAGE_TOP_K:
        set(trial, PARAM_TOP_K,
            1 + random_below(random, one_in(random, 2) ? 50 : trial->row.size + 2));
        break;
    case STAGE_TYPICAL:
        set(trial, PARAM_TYPICAL, random_share(random));
        break;
    case STAGE_TOP_P:
        set(trial, PARAM_TOP_P, random_share(random));
        if (one_in(random, 3))
            set_text(trial, PARAM_EPS,
                     one_in(random, 3) ? "auto" : real_text(random_floor(trial)).text);
        break;
    case STAGE_MIN_P:
        set(trial, PARAM_MIN_P, random_share(random));
        break;
    case STAGE_EPSILON:
    case STAGE_ETA:
        set(trial, stage == STAGE_ETA ? PARAM_ETA : PARAM_EPSILON, random_floor(trial));
        break;
    case STAGE_XTC:
        set(trial, PARAM_XTC_PROBABILITY, one_in(random, 2) ? 1 : 0.5);
        set(trial, PARAM_XTC_THRESHOLD, random_floor(trial));
        break;
    case STAGE_TEMPERATURE:
        choose_heat(trial);
        break;
    case STAGE_MIROSTAT:
        set(trial, PARAM_MIROSTAT, 1 + random_below(random, 2));
        set(trial, PARAM_MIROSTAT_ENT, (one_in(random, 3) ? 30 : 8) * random_unit(random));
        set(trial, PARAM_MIROSTAT_LR, random_unit(random));
        break;
    default:
        if (!settings_stage_on(&trial->settings, STAGE_MIROSTAT))
            set(trial, PARAM_ADAPTIVE_TARGET, random_share(random));
    }
}

/* Sets a flag to the very value at which a token of the row goes in or out, or to a neighbour of
 * that: as the rule has it, or as its tolerance moves it. Returns the flag's stage. */
static enum stage cut_on_boundary(struct trial *trial) {
    static const double nudges[] = {0,     0,      2e-16, -2e-16, 1e-14, -1e-14,
                                    2e-13, -2e-13, 1e-9,  -1e-9,  1e-7,  -1e-7};
    static const enum param params[] = {PARAM_TOP_P, PARAM_TOP_P,   PARAM_TYPICAL,      PARAM_MIN_P,
                                        PARAM_EPS,   PARAM_EPSILON, PARAM_XTC_THRESHOLD};
    struct random *random = &trial->random;
    const struct row *row = &trial->row;
    enum param param = RANDOM_OF(random, params);
    uint32_t edge = random_below(random, row->size);
    double top = -FLT_MAX, total = 0, moment = 0, mass = 0;
    for (uint32_t token = 0; token < row->size; token++)
        top = fmax(top, row_logit(row, token));
    for (uint32_t token = 0; token < row->size; token++) {
        double depth = fmax(row_logit(row, token) - top, -1e300);
        total += exp(depth);
        moment += exp(depth) * depth;
    }
    double centre = param == PARAM_TYPICAL ? moment / total : 0;
    double reach = fabs(row_logit(row, edge) - top - centre);
    for (uint32_t token = 0; token < row->size; token++) {
        double depth = row_logit(row, token) - top;
        if (fabs(depth - centre) < reach || (fabs(depth - centre) == reach && token <= edge))
            mass += exp(depth);
    }
    double value = param == PARAM_TOP_P || param == PARAM_TYPICAL ? mass : exp(-reach);
    value /= (param == PARAM_MIN_P ? 1 : total) * (one_in(random, 2) ? NEARLY : 1);
    set(trial, param, fmin(value * (1 + RANDOM_OF(random, nudges)), 1));
    if (param == PARAM_XTC_THRESHOLD)
        set(trial, PARAM_XTC_PROBABILITY, 1);
    return param_info(param)->stage;
}

static void choose_chain(struct trial *trial) {
    struct random *random = &trial->random;
    struct settings *settings = &trial->settings;
    settings->seed = random_bits(random);
    for (size_t i = one_in(random, 3) ? 0 : settings->order_count; i > 1; i--) {
        size_t other = random_below(random, (uint32_t)i);
        enum stage moved = settings->order[other];
        settings->order[other] = settings->order[i - 1];
        settings->order[i - 1] = moved;
    }
    trial->on_boundary = one_in(random, 4);
    enum stage placed = trial->on_boundary ? cut_on_boundary(trial) : STAGE_COUNT;
    /* A third of the chains have only the common stages, where top-p is deferred. */
    bool common = one_in(random, 3);
    uint32_t odds = trial->on_boundary ? 12 : 3 + random_below(random, 6);
    for (enum stage stage = 0; stage < STAGE_COUNT; stage++) {
        bool is_common = stage == STAGE_TOP_K || stage == STAGE_TOP_P || stage == STAGE_MIN_P ||
                         stage == STAGE_TEMPERATURE;
        if (stage != placed &&
            (common && !trial->on_boundary ? is_common && one_in(random, 2) : one_in(random, odds)))
            choose_stage(trial, stage);
    }
}

static void next_row(struct trial *trial) {
    static const float faults[] = {NAN, -NAN, INFINITY};
    struct random *random = &trial->random;
    struct row *row = &trial->row;
    random_logits(random, trial->logits, row->dtype, row->size);
    if (one_in(random, 100)) {
        uint32_t token = random_below(random, row->size);
        store_logit(trial->logits, row->dtype, token, RANDOM_OF(random, faults));
    }
    row->number++;
    row->recorded = one_in(random, 4) ? (int32_t)random_below(random, row->size) : NO_TOKEN;
}

struct answer {
    bool good;
    struct choice choice;
    struct error error;
    uint64_t digest; /* of the candidates after some of the steps */
};

static struct answer ask(struct sampler *sampler, const struct row *row, bool detail,
                         size_t steps) {
    static struct candidate candidates[LONGEST];
    struct answer answer = {0};
    struct ranking *ranking =
        detail ? sampler->ops->kept(sampler, row, steps, &answer.error) : NULL;
    for (uint32_t i = ranking ? ranking_gather(ranking, RANK_LAST, candidates) : 0; i--;)
        answer.digest = draw_split(answer.digest, rank_of(candidates[i]));
    answer.good = sampler->ops->next(sampler, row, detail, &answer.choice, &answer.error);
    return answer;
}

static bool same(const struct answer *answer, const struct answer *truth, bool detail) {
    if (!truth->good || !answer->good)
        return truth->good == answer->good && strcmp(answer->error.text, truth->error.text) == 0;
    return answer->choice.token == truth->choice.token &&
           (!detail ||
            (answer->choice.kept == truth->choice.kept && answer->digest == truth->digest &&
             fabs(answer->choice.p / truth->choice.p - 1) < 1e-9));
}

static void describe(const struct trial *trial, const struct sampler *sampler,
                     const struct answer *answer, const char *who) {
    printf("  %s: token %d, kept %u, p %.17g, digest %" PRIx64 " %s\n    %u %s logits;%s; steps",
           who, answer->choice.token, answer->choice.kept, answer->choice.p, answer->digest,
           answer->good ? "" : answer->error.text, trial->row.size, dtype_name(trial->row.dtype),
           trial->flags);
    for (size_t i = 0; i < sampler->step_count; i++)
        printf(" %s", stage_name(sampler->steps[i]));
    putchar('\n');
}

/* Each kernel runs twice: with detail, and without, when it may take short cuts. */
static bool compare(struct trial *trial, struct totals *totals) {
    struct error error;
    struct context context = {
        .vocab_size = trial->row.size, .prompt = &trial->prompt, .kernel = "reference"};
    struct sampler *reference = chain_new(&trial->settings, &context, &error), *fast[MOST_SAMPLERS];
    require(reference, &error);
    size_t count = 0;
    for (; kernel_at(count / 2); count++) {
        context.kernel = kernel_at(count / 2)->name;
        require((fast[count] = chain_new(&trial->settings, &context, &error)), &error);
    }
    bool agreed = true;
    for (int rows = reference->sequential ? 4 : 1; rows-- && agreed;) {
        /* Adaptive-p's new logits are rounded from sums, so their last bits may differ. */
        size_t viewable =
            reference->step_count - settings_stage_on(&trial->settings, STAGE_ADAPTIVE);
        size_t steps = one_in(&trial->random, 2)
                           ? viewable
                           : random_below(&trial->random, (uint32_t)viewable + 1);
        struct answer truth = ask(reference, &trial->row, true, steps);
        totals->bad_rows += !truth.good;
        totals->rows += count;
        for (size_t i = 0; i < count && agreed; i++) {
            struct answer answer = ask(fast[i], &trial->row, i % 2, steps);
            if (!(agreed = same(&answer, &truth, i % 2))) {
                describe(trial, reference, &truth, "reference");
                describe(trial, reference, &answer, kernel_at(i / 2)->name);
            }
        }
        if (rows)
            next_row(trial);
    }
    while (count--) {
        *(trial->on_boundary ? &totals->boundary_doubts : &totals->doubts) +=
            ((struct chain *)fast[count])->doubts;
        sampler_free(fast[count]);
    }
    sampler_free(reference);
    return agreed;
}

static bool run_case(uint64_t key, struct totals *totals) {
    struct error error = {"out of memory"};
    struct trial trial = {.random = {key, 0}};
    struct random *random = &trial.random;
    trial.row.size = random_length(random, LONGEST);
    trial.row.dtype = one_in(random, 2) ? DTYPE_F32 : random_below(random, 3);
    trial.row.logits = trial.logits = malloc(trial.row.size * dtype_size(trial.row.dtype));
    require(trial.logits, &error);
    uint32_t spread = one_in(random, 2) && trial.row.size > 3 ? 3 : trial.row.size;
    for (uint32_t n = random_below(random, 24); n--;)
        require(ids_push(&trial.prompt, (int32_t)random_below(random, spread), &error), &error);
    settings_init(&trial.settings);
    next_row(&trial);
    choose_chain(&trial);
    bool agreed = compare(&trial, totals);
    settings_free(&trial.settings);
    ids_free(&trial.prompt);
    free(trial.logits);
    return agreed;
}

int main(int argc, char **argv) {
    struct error error = {"usage: agree CASES [SEED]"};
    uint64_t cases = 0, seed = 1, failures = 0;
    require(argc > 1 && parse_unsigned(argv[1], 1, UINT32_MAX, &cases, &error) &&
                (argc < 3 || parse_unsigned(argv[2], 0, UINT64_MAX, &seed, &error)),
            &error);
    /* Else most of the time goes to handing pages back to the kernel and faulting them in again. */
    mallopt(M_TRIM_THRESHOLD, 1 << 28);
    mallopt(M_MMAP_THRESHOLD, 1 << 24);
    struct totals totals = {0};
    for (uint64_t i = 0; i < cases && failures < 10; i++) {
        if (!run_case(draw_split(draw_mix(seed), i), &totals)) {
            printf("case %" PRIu64 " of seed %" PRIu64 " differs\n", i, seed);
            failures++;
        }
    }
    printf("%" PRIu64 " cases, %" PRIu64 " bad rows, %" PRIu64
           " fast runs, of which the reference settled %" PRIu64 " on a boundary and %" PRIu64
           " elsewhere; kernels:",
           cases, totals.bad_rows, totals.rows, totals.boundary_doubts, totals.doubts);
    for (size_t i = 0; kernel_at(i); i++)
        printf(" %s", kernel_at(i)->name);
    putchar('\n');
    /* Agreement would mean nothing if the fast path left its rows to the reference. */
    return failures || totals.doubts > totals.rows / 20;
}
