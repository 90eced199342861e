#include "analysis/check/suspects.h"

#include "analysis/check/mistakes.h"
#include "base/checked.h"
#include "format/narrow.h"
#include "sampler/inspect.h"

#include <math.h>
#include <stdlib.h>

/* A suspect is ruled out when another makes the tokens this many times likelier, for each suspect
 * that was tried. A likelihood ratio is an e-value, so the true one is lost in 1 run of so many. */
#define OUTBID_RATIO 1e4

/* In the order of the report, each change to the claim counts as a likelihood ratio of e^3. */
#define COST_NATS 3

static const struct ids no_prompt;

static const struct ids *prompt_of(const struct suspect *suspect, const struct ids *prompt) {
    return suspect->mistake == MISTAKE_NO_PROMPT ? &no_prompt : prompt;
}

bool suspects_open(struct suspects *suspects, const struct settings *claim,
                   const struct context *context, bool from_tokens, struct error *error) {
    if (!mistakes_list(suspects, claim, from_tokens, context->prompt->count, error) ||
        !(suspects->workspace = workspace_new(context->vocab_size, context->kernel, error)))
        return false;
    suspects->narrow_row = calloc(context->vocab_size, dtype_size(DTYPE_BF16));
    suspects->scratch = calloc(context->vocab_size, sizeof *suspects->scratch);
    if (!suspects->narrow_row || !suspects->scratch)
        return fail_memory(error);
    /* A suspect that its engine refuses is left out. */
    for (size_t i = 0; i < suspects->count; i++) {
        struct suspect *suspect = suspects->at[i];
        struct context own = *context;
        own.prompt = prompt_of(suspect, context->prompt);
        suspect->settings.seed = 1;
        suspect->variant.top_only =
            settings_are_greedy(claim) && settings_are_greedy(&suspect->settings);
        if (!(suspect->variant.sampler = sampler_new(&suspect->settings, &own, error))) {
            if (i == 0 || error_is_memory(error))
                return false;
            free(suspect);
            memmove(suspects->at + i, suspects->at + i + 1,
                    (--suspects->count - i) * sizeof(struct suspect *));
            i--;
            continue;
        }
        for (enum test test = 0; test < TEST_XTC; test++)
            suspect->process.runs[test] = true;
    }
    return true;
}

void suspects_close(struct suspects *suspects) {
    for (size_t i = 0; i < suspects->count; i++) {
        sampler_free(suspects->at[i]->variant.sampler);
        free(suspects->at[i]);
    }
    free(suspects->at);
    workspace_free(suspects->workspace);
    free(suspects->narrow_row);
    free(suspects->scratch);
}

bool suspects_restart(struct suspects *suspects, const struct ids *prompt, struct error *error) {
    suspects->lost_history = false;
    for (size_t i = 0; i < suspects->count; i++) {
        const struct suspect *suspect = suspects->at[i];
        if (!suspect->ruled_out &&
            !sampler_reset(suspect->variant.sampler, 1, prompt_of(suspect, prompt), NULL, error))
            return false;
    }
    return true;
}

bool suspects_accept(struct suspects *suspects, int32_t token, struct error *error) {
    for (size_t i = 0; i < suspects->count; i++) {
        struct sample_sampler *sampler = suspects->at[i]->variant.sampler;
        if (token == NO_TOKEN)
            suspects->lost_history |= sampler->chain->reads_history;
        else if (!suspects->at[i]->ruled_out && !sampler_accept(sampler, token, true, error))
            return false;
    }
    return true;
}

/* Half precision would excuse many a small mistake, so some row must show that it was used. */
void suspects_add_processed(struct suspects *suspects, struct processed *processed,
                            const struct row *row) {
    if (suspects->lost_history)
        return;
    suspects->rows++;
    for (size_t i = 0; i < suspects->count; i++) {
        struct suspect *suspect = suspects->at[i];
        bool widens_claim = suspect->variant.arithmetic != DTYPE_F32;
        if (suspect->ruled_out || (widens_claim && !suspects->at[0]->ruled_out))
            continue;
        struct row_mismatch difference =
            processed_compare(processed, &suspect->variant, suspects->workspace, row);
        suspect->ruled_out = difference.kind > (i == 0 ? DIFFERENCE_UNKNOWN : DIFFERENCE_NONE);
        suspect->shows_rounding |=
            difference.merged ||
            (processed->count > 2 && processed->precision == suspect->variant.arithmetic);
    }
}

struct token_search {
    const struct row *row;
    double p;
};

static bool find_token(void *context, const struct result *result) {
    struct token_search *search = context;
    int32_t token = search->row->recorded;
    float logit = row_logit(search->row, (uint32_t)token);
    if (ranking_logit(result->kept, token) == -INFINITY && result->tie_low <= logit &&
        logit <= result->tie_high)
        token = ranking_bottom(result->kept).token;
    if (ranking_logit(result->kept, token) > -INFINITY)
        search->p = fmax(ranking_p(result->kept, token), KERNEL_LEAST_WEIGHT);
    return search->p == 0;
}

/* Rounds the logits once more, as dividing them by the temperature in bf16 does. */
static void round_scaled(const struct suspects *suspects, struct ranking *kept) {
    uint32_t count = ranking_gather(kept, RANK_LAST, suspects->scratch);
    double temperature = ranking_temperature(kept);
    for (struct candidate *at = suspects->scratch; at < suspects->scratch + count; at++) {
        uint32_t bits = float_bits((float)fmax(fmin(at->logit / temperature, 1e38), -1e38));
        at->logit = bf16_to_float((uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16));
    }
    ranking_load_list(kept, suspects->scratch, count);
}

/* The draw takes a number from 0 to 1 through probabilities that were not renormalised after the
 * cuts, and gives the last kept token when it runs off the end. */
static void give_leftover(const struct suspects *suspects, struct ranking *kept,
                          const struct suspect *suspect, const struct row *row) {
    const struct sample_sampler *sampler = suspect->variant.sampler;
    struct candidate *list = suspects->scratch, last = ranking_bottom(kept);
    uint32_t count = ranking_gather(kept, RANK_LAST, list);
    double temperature = ranking_temperature(kept);
    size_t edits = 0;
    struct error bad_row;
    while (edits < sampler->step_count && stage_info(sampler->steps[edits])->effect == EDITS_LOGITS)
        edits++;
    double log_p = ranking_log_p(kept, last.token), whole_log_p = log_p;
    if (sampler_kept(sampler, suspects->workspace, row, edits, &bad_row)) {
        ranking_set_temperature(kept, temperature);
        whole_log_p = ranking_log_p(kept, last.token);
    }
    double leftover = fmax(-expm1(whole_log_p - log_p), 0);
    double gain = fmin(log1p(leftover / exp(whole_log_p)), 500);
    for (uint32_t i = 0; i < count; i++)
        list[i].logit += list[i].token == last.token ? (float)(temperature * gain) : 0;
    ranking_load_list(kept, list, count);
    ranking_set_temperature(kept, temperature);
}

/* If only a tie or rounding lets the suspect keep the token, `edge_p` is its probability then. */
static struct scores score_case(const struct suspects *suspects, const struct suspect *suspect,
                                const struct row *row, double *edge_p) {
    struct scores scores = {0};
    struct variant variant = suspect->variant;
    struct row rounded = *row;
    struct error too_large;
    if (variant.arithmetic == DTYPE_BF16 &&
        row_convert(suspects->narrow_row, DTYPE_BF16, row, &too_large)) {
        rounded.logits = suspects->narrow_row;
        rounded.dtype = DTYPE_BF16;
    }
    variant.arithmetic = DTYPE_F32;
    struct ranking *kept = variant_kept(&variant, suspects->workspace, &rounded);
    if (kept && suspect->mistake == MISTAKE_BF16)
        round_scaled(suspects, kept);
    if (kept && suspect->mistake == MISTAKE_LEFTOVER)
        give_leftover(suspects, kept, suspect, row);
    if (kept)
        scores =
            e_process_scores(&suspect->process, kept, e_process_last_token(kept), row->recorded);
    struct token_search search = {&rounded, 0};
    if (scores.p == 0)
        variant_results(&variant, suspects->workspace, &rounded, find_token, &search);
    *edge_p = fmax(*edge_p, search.p);
    return scores;
}

static void add_token(const struct suspects *suspects, struct suspect *suspect,
                      const struct row *row) {
    double *xtc = &suspect->variant.sampler->settings.value[PARAM_XTC_PROBABILITY], chance = *xtc;
    double cases[2], edge_p = 0;
    struct scores scores[2] = {0};
    size_t count = variant_xtc_cases(&suspect->variant, cases);
    for (size_t i = 0; i < count; i++) {
        *xtc = cases[i];
        scores[i] = score_case(suspects, suspect, row, &edge_p);
    }
    *xtc = chance;
    if (count == 2)
        scores[0] = scores_mixed(&scores[0], &scores[1], chance);
    if (scores->p > 0)
        e_process_add(&suspect->process, scores, NULL, row->recorded);
    suspect->log_likelihood += log(scores->p > 0 ? scores->p : edge_p);
    suspect->needed_edge |= scores->p == 0;
    suspect->shows_rounding = true;
    suspect->ruled_out =
        suspect->log_likelihood == -INFINITY || is_significant(suspect->process.max_log_e);
}

void suspects_add_token(struct suspects *suspects, const struct row *row) {
    if (suspects->lost_history || row->recorded == NO_TOKEN)
        return;
    suspects->rows++;
    double best = -INFINITY;
    for (size_t i = 0; i < suspects->count; i++) {
        struct suspect *suspect = suspects->at[i];
        if (!suspect->ruled_out)
            add_token(suspects, suspect, row);
        if (!suspect->ruled_out && !suspect->needed_edge)
            best = fmax(best, suspect->log_likelihood);
    }
    double least = best - log(OUTBID_RATIO * (double)suspects->count);
    for (size_t i = 0; i < suspects->count; i++) {
        struct suspect *suspect = suspects->at[i];
        if (suspect->ruled_out || suspect->log_likelihood >= least)
            continue;
        suspect->ruled_out = true;
        suspects->outbid |= i == 0;
    }
}

static bool fits(const struct suspect *suspect) {
    return !suspect->ruled_out && suspect->mistake != MISTAKE_NONE &&
           (suspect->variant.arithmetic == DTYPE_F32 || suspect->shows_rounding);
}

static bool comes_before(const struct suspect *a, const struct suspect *b) {
    if (!fits(a) || !fits(b))
        return fits(a);
    /* Likelihoods that only rounding separates count as equal. */
    return a->log_likelihood - b->log_likelihood > COST_NATS * (a->cost - b->cost) + 0.01;
}

/* An insertion sort, which leaves equal suspects in the order of the list. */
void suspects_finish(struct suspects *suspects) {
    suspects->claim_fits = !suspects->at[0]->ruled_out;
    for (size_t i = 0; i < suspects->count; i++) {
        struct suspect *suspect = suspects->at[i];
        size_t place = i;
        for (; place > 0 && comes_before(suspect, suspects->at[place - 1]); place--)
            suspects->at[place] = suspects->at[place - 1];
        suspects->at[place] = suspect;
        suspects->fitting += fits(suspect);
    }
}
