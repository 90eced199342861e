#include "cli/diff/verdict.h"

#include "base/number.h"
#include "sampler/rules.h"

#include <ctype.h>
#include <math.h>
#include <strings.h>

/* Engines divide logits near 100 by the temperature in float32, which moves them by 1e-5. */
#define ENGINE_ROUNDING 1e-3

const char *gauge_name(enum gauge gauge) {
    static const char *const names[GAUGE_COUNT] = {"logit", "kl", "kept"};
    return names[gauge];
}

static bool read_tolerance(struct verdict *verdict, const char *text, struct error *error) {
    const char *sign = strchr(text, '=');
    enum gauge gauge = GAUGE_LOGIT;
    while (sign && gauge < GAUGE_COUNT &&
           (strlen(gauge_name(gauge)) != (size_t)(sign - text) ||
            strncasecmp(text, gauge_name(gauge), (size_t)(sign - text)) != 0))
        gauge++;
    if (gauge == GAUGE_COUNT)
        return fail(error, "'%s' is not X, logit=X, kl=X or kept=X", text);
    double *value = &verdict->tolerance[gauge];
    if (!parse_real(sign ? sign + 1 : text, value, error))
        return false;
    if (gauge == GAUGE_KEPT && *value > 1)
        return fail(error, "%s is above 1; it is a share of the kept tokens", text);
    return *value >= 0 || fail(error, "%s is below 0", text);
}

/* Only a comma before a name separates, so that 0,5 is refused as a number. */
static bool read_tolerances(struct verdict *verdict, const char *text, struct error *error) {
    for (const char *comma; (comma = strchr(text, ',')) && isalpha((unsigned char)comma[1]);
         text = comma + 1)
        if (!read_tolerance(verdict, phrase_of("%.*s", (int)(comma - text), text).text, error))
            return false;
    return read_tolerance(verdict, text, error);
}

bool verdict_init(struct verdict *verdict, const struct flags *flags, struct error *error) {
    *verdict = (struct verdict){.chains = flags_get(flags, "vs"),
                                .tolerant = flags_get(flags, "tolerance"),
                                .tolerance = {INFINITY, INFINITY, INFINITY}};
    for (size_t i = 0; i < flags->count; i++)
        if (strcmp(flags->at[i].name, "tolerance") == 0 &&
            !read_tolerances(verdict, flags->at[i].value, error))
            return fail_in(error, "--tolerance");
    return true;
}

static bool count_if(struct occurrence *occurrence, bool holds,
                     const struct difference *difference) {
    if (holds && occurrence->rows++ == 0)
        occurrence->first = *difference;
    return holds;
}

bool verdict_exceeds(const struct verdict *verdict, enum gauge gauge, double value) {
    return value * NEARLY > verdict->tolerance[gauge];
}

static bool add_gauges(struct verdict *verdict, const struct difference *difference) {
    const double values[GAUGE_COUNT] = {difference->distance.logit, difference->distance.kl,
                                        1 - difference_overlap(difference)};
    bool beyond = false;
    for (enum gauge gauge = 0; gauge < GAUGE_COUNT; gauge++) {
        struct gauge_summary *summary = &verdict->gauges[gauge];
        sum_add(&summary->total, values[gauge]);
        if (verdict->rows == 0 || values[gauge] > summary->worst) {
            summary->worst = values[gauge];
            summary->worst_row = difference->row;
        }
        beyond |= verdict_exceeds(verdict, gauge, values[gauge]);
    }
    verdict->rows++;
    return beyond;
}

bool verdict_add(struct verdict *verdict, const struct difference *difference) {
    const struct distance *distance = &difference->distance;
    const int32_t *recorded = difference->recorded;
    bool both_recorded = !verdict->chains && recorded[0] != NO_TOKEN && recorded[1] != NO_TOKEN;
    verdict->recorded_rows += both_recorded;
    count_if(&verdict->tops, distance->tops[0] != distance->tops[1], difference);
    count_if(&verdict->drawn, difference->drawn[0] != difference->drawn[1], difference);
    if (count_if(&verdict->kept, difference_overlap(difference) < 1, difference) && verdict->chains)
        verdict->partings[difference->parting.stages[0]][difference->parting.stages[1]]++;

    bool masked = count_if(&verdict->one_sided, distance->one_sided, difference) &&
                  (verdict->chains || !verdict->partial);
    bool parted =
        count_if(&verdict->recorded, both_recorded && recorded[0] != recorded[1], difference);
    bool moved = distance->logit > (verdict->chains ? ENGINE_ROUNDING : distance->rounding);
    bool differs = count_if(&verdict->differing, masked || parted || moved, difference);
    bool beyond =
        add_gauges(verdict, difference) || (masked && verdict->tolerance[GAUGE_LOGIT] < INFINITY);
    return count_if(&verdict->beyond, verdict->tolerant ? beyond : differs, difference);
}

double gauge_mean(const struct verdict *verdict, enum gauge gauge) {
    const struct gauge_summary *summary = &verdict->gauges[gauge];
    return isinf(summary->worst) ? INFINITY : sum_value(summary->total) / (double)verdict->rows;
}

bool verdict_failed(const struct verdict *verdict) {
    return verdict->beyond.rows || verdict->longer[0] || verdict->longer[1];
}
