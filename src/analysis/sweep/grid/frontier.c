#include "analysis/sweep/grid/frontier.h"

/* A smaller lead goes to the reference. Half of it covers the temperature's error in two scores,
 * and the other half their rounding. */
#define LEAST_LEAD (4 * MAX_WINNER_DEPTH * FRONTIER_TEMPERATURE_ERROR)

void frontier_start(struct frontier *frontier, const struct ranking *ranking, rank_t last,
                    double hottest, struct draw draw) {
    frontier->field = *ranking;
    frontier->field.last = last;
    frontier->field.temperature = hottest;
    /* With this error, gumbel_argmax too rejects a lead below LEAST_LEAD. */
    frontier->field.temperature_error = LEAST_LEAD / (2 * MAX_WINNER_DEPTH);
    frontier->draw = draw;
    frontier->count = 0;
}

static bool find_another(struct frontier *frontier) {
    struct ranking *field = &frontier->field;
    if (field->needs_reference || frontier->count == MAX_FRONTIER)
        return false;
    struct candidate winner = gumbel_argmax(field, frontier->draw);
    if (field->needs_reference)
        return false;
    frontier->at[frontier->count++] =
        (struct contender){rank_of(winner), (double)winner.logit - field->top.logit,
                           log(draw_arrival(frontier->draw, winner.token))};
    ranking_keep_to(field, rank_of(winner) - 1);
    return true;
}

int32_t frontier_winner(struct frontier *frontier, rank_t last, double temperature) {
    rank_t top = rank_of(frontier->field.top), winner = top;
    double best = -INFINITY, second = -INFINITY;
    for (size_t i = 0; last > top; i++) {
        if (i == frontier->count && !find_another(frontier))
            return NO_TOKEN;
        const struct contender *contender = &frontier->at[i];
        if (contender->rank > last)
            continue;
        double score = contender->logit_minus_max / temperature - contender->log_arrival;
        double loser = score > best ? best : score;
        winner = score > best ? contender->rank : winner;
        best = score > best ? score : best;
        second = loser > second ? loser : second;
        if (contender->rank == top || temperature == frontier->field.temperature)
            break;
    }
    return best - second < LEAST_LEAD ? NO_TOKEN : rank_candidate(winner).token;
}
