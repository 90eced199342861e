#include "analysis/diff/worst.h"

#include "base/array.h"

#include <stdlib.h>

void worst_rows_follow(struct worst_rows *worst, int32_t token) {
    struct row_context *context = &worst->context;
    if (token == NO_TOKEN) {
        *context = (struct row_context){.is_cut = true};
        return;
    }
    if (context->count == CONTEXT_TOKENS) {
        memmove(context->tokens, context->tokens + 1, --context->count * sizeof token);
        context->is_cut = true;
    }
    context->tokens[context->count++] = token;
}

static double value_at(const struct worst_rows *worst, size_t place) {
    return metric_value(&worst->at[place]->difference, worst->metric);
}

bool worst_rows_want(const struct worst_rows *worst, const struct difference *difference) {
    return worst->most > 0 &&
           metric_value(difference, worst->metric) >
               (worst->count < worst->most ? 0 : value_at(worst, worst->count - 1));
}

static void add_token(struct worst_row *row, int32_t token) {
    for (size_t i = 0; i < row->count; i++)
        if (row->leading[i].token == token)
            return;
    if (token != NO_TOKEN)
        row->leading[row->count++].token = token;
}

static int by_falling_p(const void *a, const void *b) {
    const struct likely_token *first = a, *second = b;
    for (size_t side = 0; side < 2; side++) {
        double x = fmax(first->p[side], 0), y = fmax(second->p[side], 0);
        if (x != y)
            return x > y ? -1 : 1;
    }
    return first->token - second->token;
}

static void find_leading(struct worst_row *row, const struct inspector *sides, uint32_t leading) {
    struct ranking *rankings[2];
    for (size_t side = 0; side < 2; side++) {
        struct candidate head[MAX_LEADING];
        rankings[side] = compared_ranking(sides, side);
        uint32_t count =
            rankings[side] && leading ? ranking_head(rankings[side], leading, head) : 0;
        for (uint32_t i = 0; i < count; i++)
            add_token(row, head[i].token);
        add_token(row, sides[side].row->recorded);
    }
    for (struct likely_token *at = row->leading; at < row->leading + row->count; at++)
        for (size_t side = 0; side < 2; side++)
            at->p[side] = exp(compared_log_p(sides, side, rankings[side], at->token));
    qsort(row->leading, row->count, sizeof *row->leading, by_falling_p);
}

bool worst_rows_add(struct worst_rows *worst, const struct inspector *sides,
                    const struct difference *difference, struct error *error) {
    if (worst->count == worst->most)
        free(worst->at[--worst->count]);
    if (!array_reserve((void *)&worst->at, &worst->capacity, worst->count + 1,
                       sizeof(struct worst_row *), error))
        return false;
    struct worst_row *row =
        calloc(1, sizeof *row + 2 * ((size_t)worst->leading + 1) * sizeof *row->leading);
    if (!row)
        return fail_memory(error);
    row->difference = *difference;
    row->context = worst->context;
    find_leading(row, sides, worst->leading);
    size_t place = worst->count++;
    for (double value = metric_value(difference, worst->metric);
         place > 0 && value_at(worst, place - 1) < value; place--)
        worst->at[place] = worst->at[place - 1];
    worst->at[place] = row;
    return true;
}

void worst_rows_free(struct worst_rows *worst) {
    for (size_t i = 0; i < worst->count; i++)
        free(worst->at[i]);
    free((void *)worst->at);
}
