/* agree CASES [SEED]: on random rows and chains, every kernel must give the reference's token,
 * count, probability and candidates, and call the same rows bad for the same reason. */
#include "random_chain.h"

#include "lib/rules.h"

#include <inttypes.h>

enum { LONGEST = 70000, MOST_SAMPLERS = 8 };

struct totals {
    uint64_t rows, fallbacks, boundary_fallbacks, bad_rows;
};

struct answer {
    bool good;
    struct choice choice;
    struct error error;
    uint64_t digest; /* of the candidates after some of the steps */
};

static struct answer ask(struct sample_sampler *sampler, struct sample_workspace *workspace,
                         const struct row *row, bool detail, size_t steps) {
    static struct candidate candidates[LONGEST];
    struct answer answer = {0};
    struct ranking *ranking =
        detail ? sampler_kept(sampler, workspace, row, steps, &answer.error) : NULL;
    for (uint32_t i = ranking ? ranking_gather(ranking, RANK_LAST, candidates) : 0; i--;)
        answer.digest = draw_split(answer.digest, rank_of(candidates[i]));
    answer.good = sampler_next(sampler, workspace, row, detail, &answer.choice, &answer.error);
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

static void describe(const struct trial *trial, const struct sample_sampler *sampler,
                     const struct answer *answer, const char *who) {
    printf("  %s: token %d, kept %u, p %.17g, digest %" PRIx64 " %s\n    %u %s logits;%s; steps",
           who, answer->choice.token, answer->choice.kept, answer->choice.p, answer->digest,
           answer->good ? "" : answer->error.text, trial->row.size, dtype_name(trial->row.dtype),
           trial->flags);
    for (size_t i = 0; i < sampler->step_count; i++)
        printf(" %s", stage_name(sampler->steps[i]));
    putchar('\n');
}

/* Few rows fall back, so some are sent there. What a learner is taught must be the same too. */
static bool fallback_agrees(const struct trial *trial, const struct sample_sampler *sampler,
                            struct sample_workspace *slow, struct sample_workspace *fast) {
    struct request request = {EFFORT_REFERENCE, sampler->step_count, .detail = true};
    struct answer answers[2] = {0};
    struct outcome outcomes[2] = {0};
    for (int i = 0; i < 2; i++) {
        answers[i].good = chain_run(sampler, i ? fast : slow, &trial->row, request, &outcomes[i],
                                    &answers[i].error);
        answers[i].choice = outcomes[i].choice;
    }
    if (same(&answers[1], &answers[0], true) && outcomes[0].feedback == outcomes[1].feedback)
        return true;
    describe(trial, sampler, &answers[0], "reference");
    describe(trial, sampler, &answers[1], "fallback");
    return false;
}

/* Each kernel runs twice: with detail, and without, when it may take short cuts. */
static bool compare(struct trial *trial, struct totals *totals) {
    struct error error;
    uint32_t size = trial->row.size;
    struct context context = {.vocab_size = size, .prompt = &trial->prompt};
    struct sample_sampler *reference = sampler_new(&trial->settings, &context, &error),
                          *fast[MOST_SAMPLERS];
    struct sample_workspace *slow = workspace_new(size, "reference", &error),
                            *workspaces[MOST_SAMPLERS / 2];
    require(reference && slow, &error);
    size_t count = 0;
    for (; kernel_at(count / 2); count++) {
        require((fast[count] = sampler_clone(reference, &error)), &error);
        if (count % 2 == 0)
            require(
                (workspaces[count / 2] = workspace_new(size, kernel_at(count / 2)->name, &error)),
                &error);
    }
    bool agreed = true;
    for (int rows = reference->chain->sequential ? 4 : 1; rows-- && agreed;) {
        /* Adaptive-p's new logits are rounded from sums, so their last bits may differ. */
        size_t viewable =
            reference->step_count - settings_stage_on(&trial->settings, STAGE_ADAPTIVE);
        size_t steps = one_in(&trial->random, 2)
                           ? viewable
                           : random_below(&trial->random, (uint32_t)viewable + 1);
        for (size_t i = 0; i < count && agreed; i += 2)
            agreed = !one_in(&trial->random, 8) ||
                     fallback_agrees(trial, reference, slow, workspaces[i / 2]);
        struct answer truth = ask(reference, slow, &trial->row, true, steps);
        totals->bad_rows += !truth.good;
        totals->rows += count;
        for (size_t i = 0; i < count && agreed; i++) {
            struct answer answer = ask(fast[i], workspaces[i / 2], &trial->row, i % 2, steps);
            if (!(agreed = same(&answer, &truth, i % 2))) {
                describe(trial, reference, &truth, "reference");
                describe(trial, reference, &answer, kernel_at(i / 2)->name);
            }
        }
        if (rows)
            next_row(trial);
    }
    while (count--) {
        sampler_free(fast[count]);
        if (count % 2)
            continue;
        *(trial->on_boundary ? &totals->boundary_fallbacks : &totals->fallbacks) +=
            workspaces[count / 2]->fallbacks;
        workspace_free(workspaces[count / 2]);
    }
    workspace_free(slow);
    sampler_free(reference);
    return agreed;
}

static bool run_case(uint64_t key, struct totals *totals) {
    struct error error = {.text = "out of memory"};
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
    uint32_t words = (trial.row.size + 31) / 32, *mask = malloc(words * sizeof *mask);
    require(mask, &error);
    for (uint32_t i = 0, style = random_below(random, 3); i < words; i++)
        mask[i] =
            style && one_in(random, 2) ? (style - 1) * UINT32_MAX : (uint32_t)random_bits(random);
    trial.row.mask = one_in(random, 6) ? mask : NULL;
    bool agreed = compare(&trial, totals);
    settings_free(&trial.settings);
    ids_free(&trial.prompt);
    free(trial.logits);
    free(mask);
    return agreed;
}

int main(int argc, char **argv) {
    struct error error = {.text = "usage: agree CASES [SEED]"};
    uint64_t cases = 0, seed = 1, failures = 0;
    require(argc > 1 && parse_unsigned(argv[1], 1, UINT32_MAX, &cases, &error) &&
                (argc < 3 || parse_unsigned(argv[2], 0, UINT64_MAX, &seed, &error)),
            &error);
    keep_freed_memory();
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
           cases, totals.bad_rows, totals.rows, totals.boundary_fallbacks, totals.fallbacks);
    for (size_t i = 0; kernel_at(i); i++)
        printf(" %s", kernel_at(i)->name);
    putchar('\n');
    /* Agreement would mean nothing if the fast path left its rows to the reference. */
    return failures || totals.fallbacks > totals.rows / 20;
}
