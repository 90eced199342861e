/* What explain, check and diff ask of a chain. */
#ifndef CLI_INSPECT_H
#define CLI_INSPECT_H

#include "cli/print.h"
#include "lib/sampler.h"

/* What reports may say of a partial row. Each function takes a full row too. */

/* Whether the row may have finite logits that it does not list. */
static inline bool row_has_unlisted(const struct row *row) {
    return row->list && (!row->list->count || row->list->rest_high > -INFINITY);
}

/* The share of the mass that the row may leave out: 0 for a full row, NaN if nothing bounds it. */
static inline double row_missing_mass(const struct row *row) {
    const struct top_list *list = row->list;
    return !list ? 0 : list->count && list->rest_high == INFINITY ? NAN : list->missing_mass;
}

/* The sum of exp(logit - top) over a list that is not empty. */
double list_weight(const struct top_list *list);

/* The share of the row's mass that its listed tokens hold. It turns a probability among them into
 * the full row's. It is 1 for a full row, and NaN unless it is known to the rounding of the values.
 */
double listed_share(const struct row *row);

/* A token's log-probability before any stage, or NaN if a partial row does not tell. `raw` is the
 * ranking of a full row, and is not used for a partial one. */
double raw_log_p(const struct row *row, struct ranking *raw, int32_t token);

enum membership { IS_DROPPED, IS_KEPT, MAY_BE_KEPT };

/* Whether the full row's kept set has a token that the row lists, given a result of sampler_kept.
 */
enum membership listed_membership(const struct ranking *kept, const struct certainty *certainty,
                                  int32_t token);

/* What explain, check and diff work out from the stage table. */

bool stage_can_drop(const struct settings *settings, enum stage stage);
bool stage_is_dynamic(const struct settings *settings, enum stage stage);

/* The stage's name for people. The bias stage is named after the flags that turned it on. */
const char *stage_display_name(const struct settings *settings, enum stage stage);

/* A sampler, ours or an engine's, that can be asked what each stage keeps of a row. Each call that
 * fails leaves the reason in `failure`. Zeroed, it may be closed. */
struct inspector {
    struct sample_sampler *sampler;
    struct sample_workspace *workspace;
    /* The sampler's own copy. A changed number takes effect with the same history. */
    struct settings *settings;
    const struct context *context;
    const struct row *row; /* the caller sets it to the row that the sampler sees next */
};

/* False if the settings are refused. They and the context must outlive the inspector. */
bool inspector_open(struct inspector *inspector, const struct settings *settings,
                    const struct context *context);

/* The same for one that is open or zeroed. It keeps a workspace that fits. */
bool inspector_reopen(struct inspector *inspector, const struct settings *settings,
                      const struct context *context);

/* To ask what it would keep with other flags: the inspector, with a view from sampler_with. */
static inline struct inspector inspector_view(const struct inspector *inspector,
                                              struct sample_sampler *view) {
    return (struct inspector){view, inspector->workspace, &view->settings, inspector->context,
                              inspector->row};
}

/* The candidates after the first `steps` steps, or NULL for a bad row. */
struct ranking *inspector_kept(const struct inspector *inspector, size_t steps);

/* The same after all the steps. */
struct ranking *inspector_final(const struct inspector *inspector);

/* The same, if the last call gave the candidates after `done` steps. */
struct ranking *inspector_resume(const struct inspector *inspector, size_t done, size_t steps);

/* Whether the last of those calls gave what the full row would. */
static inline bool inspector_knows_kept(const struct inspector *inspector) {
    return inspector->workspace->certainty.level == KEPT_SET_KNOWN;
}

/* Whether it failed only because a partial row lists too little, or did not fail. */
static inline bool inspector_row_is_good(const struct inspector *inspector,
                                         const struct ranking *kept) {
    return kept ||
           (inspector->row->list && inspector->workspace->certainty.level == KEPT_SET_UNKNOWN);
}

/* Whether the full row's kept set has the token. `kept` is the last call's ranking. */
enum membership inspector_membership(const struct inspector *inspector, const struct ranking *kept,
                                     int32_t token);

/* A limit that was measured on the last call's ranking, as the full row would give it. Its value
 * is NaN if the unlisted tokens leave it in doubt. */
struct limit inspector_full_limit(const struct inspector *inspector, struct ranking *input,
                                  struct limit limit);

/* In the same way, the limit of the stage's flag that is closest to removing this candidate. */
struct limit inspector_stage_limit(const struct inspector *inspector, enum stage stage,
                                   struct ranking *input, int32_t token);

/* Draws the row's token, and adds it or the recorded token to the history. */
bool inspector_next(const struct inspector *inspector, bool detail, struct choice *choice);

/* Moves past a row that was refused. Its recorded token still joins the history. */
void inspector_skip_bad_row(const struct inspector *inspector);

/* The position of a stage among the steps, or their number if the stage is off. */
size_t inspector_step_of(const struct inspector *inspector, enum stage stage);

/* Where a token leaves the chain. */
struct removal {
    enum { TOKEN_KEPT, TOKEN_ABSENT, TOKEN_REMOVED } fate; /* absent: its logit is -inf */
    size_t step;
    enum stage stage;
    struct limit limit;
    bool tied; /* with a token that the stage kept */

    /* What a partial row leaves open. If the fate is in doubt, so is the stage. */
    enum { DOUBT_NONE, DOUBT_STAGE, DOUBT_FATE } doubt;
};

bool inspector_removal(const struct inspector *inspector, int32_t token, struct removal *removal);

/* How the reports of explain, check and diff write measures, removed tokens and flags' limits. */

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
void json_count(struct json_writer *json, const char *key, uint64_t count, bool known);

#endif
