/* How the reports of explain, check and diff write measures, removed tokens and flags' limits. */
#ifndef REPORT_REMOVAL_H
#define REPORT_REMOVAL_H

#include "analysis/probe.h"
#include "report/table.h"

/* A number of 12 digits. The kernels' sums are good to 13. */
void json_measure(struct json_writer *json, const char *key, double value);

/* The stage that removed a token; "the row" if it is absent, and NULL if it is kept. With
 * `settings`, it is the stage's name for people. */
const char *removal_name(const struct removal *removal, const struct settings *settings);

/* Such as "--top-p > 0.9512"; empty if no flag decides. The value is rounded so that it keeps the
 * token. */
struct phrase limit_phrase(struct limit limit);

/* The members `flag` and `limit`, both null if no flag decides. */
void json_limit(struct json_writer *json, struct limit limit);

/* A key of an object that is written, and whether a partial row leaves its value unknown. */
struct doubtful_key {
    const char *key;
    bool unknown;
};

/* The member `unknown`, which lists those keys, if there are any. `keys` ends with a NULL key. */
void json_unknown(struct json_writer *json, const struct doubtful_key *keys);

/* The count, or null. */
void json_count(struct json_writer *json, const char *key, uint32_t count, bool known);

/* A number in this format of printf, or "?" for NaN. */
#define KNOWN_PHRASE(format, value) (isnan(value) ? phrase_of("?") : phrase_of(format, value))

#endif
