#include "sampler/grid/finalists.h"

/* A lead below this is a doubt. It covers rounding at another temperature, and a dynamic one's
 * error of at most 1e-10 in scores of at most 50; and it is within gumbel_argmax's own margin. */
#define LEAST_LEAD 2e-8

void finalists_start(struct finalists *finalists, const struct ranking *ranking, rank_t last,
                     double hottest, struct draw draw) {
    finalists->field = *ranking;
    finalists->field.last = last;
    finalists->field.temperature = hottest;
    /* gumbel_argmax doubts a lead of less than 100 times this. */
    finalists->field.temperature_error = LEAST_LEAD / 100;
    finalists->draw = draw;
    finalists->count = 0;
}

static bool find_another(struct finalists *finalists) {
    struct ranking *field = &finalists->field;
    if (field->needs_reference || finalists->count == MOST_FINALISTS)
        return false;
    struct candidate winner = gumbel_argmax(field, finalists->draw);
    if (field->needs_reference)
        return false;
    finalists->at[finalists->count++] =
        (struct finalist){rank_of(winner), (double)winner.logit - field->top.logit,
                          log(draw_arrival(finalists->draw, winner.token))};
    ranking_keep_to(field, rank_of(winner) - 1);
    return true;
}

int32_t finalists_winner(struct finalists *finalists, rank_t last, double temperature) {
    rank_t top = rank_of(finalists->field.top), winner = top;
    double best = -INFINITY, second = -INFINITY;
    for (size_t i = 0; last > top; i++) {
        if (i == finalists->count && !find_another(finalists))
            return NO_TOKEN;
        const struct finalist *finalist = &finalists->at[i];
        if (finalist->rank > last)
            continue;
        double score = finalist->depth / temperature - finalist->log_arrival;
        double loser = score > best ? best : score;
        winner = score > best ? finalist->rank : winner;
        best = score > best ? score : best;
        second = loser > second ? loser : second;
        if (finalist->rank == top || temperature == finalists->field.temperature)
            break;
    }
    return best - second < LEAST_LEAD ? NO_TOKEN : rank_candidate(winner).token;
}
