#include "analysis/diff/lists.h"

#include <stdlib.h>

/* The error of a stored mass, as a logarithm. */
#define MASS_ROUNDING 1e-4

bool lists_are_comparable(const struct inspector *sides) {
    const struct top_list *a = sides[0].row->list, *b = sides[1].row->list;
    return (!a || a->count) && (!b || b->count) && (a && a->after_chain) == (b && b->after_chain);
}

/* The greatest logit that a token can have which is not in the row's ranking. */
static double ceiling_of(const struct row *row) {
    return row_has_unlisted(row) ? row->list->logits[row->list->count - 1] : -INFINITY;
}

/* Bounds on the logarithm of the sum of exp(logit) over the full row. */
static void bound_log_total(const struct row *row, struct ranking *raw, double *least,
                            double *most) {
    double top = ranking_top(raw).logit, listed = ranking_weight_to(raw, RANK_LAST);
    const struct top_list *list = row->list;
    *least = top + log(listed + (list ? exp(list->rest_low - top) : 0)) - MASS_ROUNDING;
    *most = top + log(listed + (list ? exp(list->rest_high - top) : 0)) + MASS_ROUNDING;
}

struct overhang {
    struct candidate first; /* the likeliest token of one side that the other lacks */
    uint32_t count;         /* of such tokens, among those that were looked at */
};

static void note_if_lacking(struct overhang *overhang, struct candidate candidate,
                            const struct ranking *other) {
    if (ranking_logit(other, candidate.token) == -INFINITY && overhang->count++ == 0)
        overhang->first = candidate;
}

/* Looks at all of a list. Of a full row, one token more than the other side lists is enough. */
static bool find_overhang(const struct row *row, struct ranking *own, struct ranking *other,
                          struct overhang *overhang, struct error *error) {
    const struct top_list *list = row->list;
    *overhang = (struct overhang){.first = {NO_TOKEN, -INFINITY}};
    for (uint32_t i = 0; list && i < list->count; i++)
        note_if_lacking(overhang, (struct candidate){list->ids[i], list->logits[i]}, other);
    if (list)
        return true;
    uint32_t count = ranking_count(other) + 1;
    struct candidate *head = malloc(count * sizeof *head);
    if (!head)
        return fail_memory(error);
    count = ranking_head(own, count, head);
    for (uint32_t i = 0; i < count; i++)
        note_if_lacking(overhang, head[i], other);
    free(head);
    return true;
}

bool lists_bound_distance(const struct inspector *sides, struct ranking *const *raw,
                          struct contrast shared, struct distance *distance, struct error *error) {
    /* reach[0] is at most the greatest A - B in the full rows, and reach[1] the greatest B - A. */
    double tops = (double)ranking_top(raw[0]).logit - ranking_top(raw[1]).logit;
    double seen[2] = {shared.count ? shared.most + tops : -INFINITY,
                      shared.count ? -shared.least - tops : -INFINITY};
    double reach[2], least[2], most[2];
    for (size_t side = 0; side < 2; side++)
        bound_log_total(sides[side].row, raw[side], &least[side], &most[side]);
    distance->one_sided = 0;
    for (size_t side = 0; side < 2; side++) {
        const struct row *other = sides[1 - side].row;
        bool open = row_has_unlisted(other);
        struct overhang overhang;
        if (!find_overhang(sides[side].row, raw[side], raw[1 - side], &overhang, error))
            return false;
        /* The totals are weighted means, so their difference is within the tokens' differences. */
        reach[side] = fmax(seen[side], least[side] - most[1 - side]);
        double above = open ? overhang.first.logit - ceiling_of(other) : -INFINITY;
        reach[side] = fmax(reach[side], above);
        distance->lists_differ |= above > seen[side] + 2 * distance->rounding;
        distance->one_sided += open ? 0 : overhang.count;
    }
    double logit = fmax(reach[0] + reach[1], 0) / 2;
    /* The shared tokens' own distance may have been lessened for rounding. */
    if (!shared.count || reach[0] > seen[0] || reach[1] > seen[1])
        distance->logit = logit;
    distance->disjoint = !shared.count;
    distance->listed_only = true;
    /* By the chain rule, the full KL is at least the shared tokens' mass times the KL among them.
     */
    distance->least_kl =
        shared.count ? distance->kl * shared.weights[0] * exp(ranking_top(raw[0]).logit - most[0])
                     : 0;
    distance->kl = shared.count ? distance->kl : NAN;
    return true;
}

uint32_t lists_count_one_sided(const struct inspector *sides, struct ranking *const *kept) {
    const struct row *row = sides->row;
    const struct certainty *a = &sides[0].workspace->certainty, *b = &sides[1].workspace->certainty;
    uint32_t count = (a->unlisted_least > 0 && inspector_knows_kept(&sides[1])) ||
                     (b->unlisted_least > 0 && inspector_knows_kept(&sides[0]));

    for (uint32_t i = 0; i < row->list->count; i++) {
        enum membership first = listed_membership(kept[0], a, row->list->ids[i]);
        enum membership second = listed_membership(kept[1], b, row->list->ids[i]);
        count += first != second && first != MAY_BE_KEPT && second != MAY_BE_KEPT;
    }
    return count;
}
