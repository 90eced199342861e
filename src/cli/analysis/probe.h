/* Follows one token of a row through a chain, be it ours or an engine's. */
#ifndef CLI_ANALYSIS_PROBE_H
#define CLI_ANALYSIS_PROBE_H

#include "cli/recipe.h"
#include "report/json.h"
#include "report/table.h"
#include "sampler/inspect.h"
#include "sampler/sampler.h"

/* A sampler, the settings that it was made from, and the row that it is yet to see. Samplers read
 * their settings' numbers anew for each row, so changing one for a while asks "what if?" of the
 * very same history. */
struct probe {
    struct sampler *sampler;
    struct settings *settings;
    const struct row *row;
    bool own; /* the sampler is our chain */
};

struct probe probe_of(struct sampler *sampler, struct recipe *recipe, const struct row *row);

struct ranking *probe_kept(const struct probe *probe, size_t steps, struct error *error);

/* The same, were a flag of a stage that is on to have another value. */
struct ranking *probe_kept_if(const struct probe *probe, enum param param, double value,
                              size_t steps, struct error *error);

/* The place of a stage among the sampler's steps, or their number if it is off. */
size_t step_of(const struct sampler *sampler, enum stage stage);

/* The flag whose number sets where a stage cuts, or PARAM_COUNT. */
enum param stage_param(enum stage stage);

/* The limit of the flag that comes nearest to dropping a candidate of the stage's input. */
struct limit stage_limit(const struct settings *settings, enum stage stage, struct ranking *input,
                         int32_t token);

struct removal {
    enum { TOKEN_KEPT, TOKEN_ABSENT, TOKEN_REMOVED } fate; /* absent: its logit is -inf */
    size_t step;
    enum stage stage;
    struct limit limit;
    bool tied; /* with a token that the stage kept */
};

bool trace_removal(const struct probe *probe, int32_t token, struct removal *removal,
                   struct error *error);

/* The stage that removed a token; "the row" if it is absent, and NULL if it is kept. */
const char *removal_name(const struct removal *removal);

/* A stage's name for people: the first stage goes by the flag that turned it on. */
const char *display_name(const struct settings *settings, const char *name);

/* Such as "--top-p > 0.9512"; empty if no flag decides. */
struct phrase limit_phrase(struct limit limit);

/* A number of 12 digits: the kernels' sums are good to 13. */
void json_measure(struct json_writer *json, const char *key, double value);

/* `flag` and `limit`, both null if no flag decides. */
void json_limit(struct json_writer *json, struct limit limit);

#endif
