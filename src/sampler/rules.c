#include "sampler/rules.h"

bool row_is_bad(const struct row *row, struct error *error) {
    if (row->list)
        return fail(error, "no candidate: %s",
                    row->list->count ? "the masks and bans leave none of the listed tokens"
                                     : "the row lists no token");
    bool finite = false;
    for (uint32_t token = 0; token < row->size; token++) {
        float logit = row_logit(row, token);
        if (isnan(logit) || logit == INFINITY)
            return fail(error, "token %u is %s", token, isnan(logit) ? "NaN" : "+inf");
        finite |= isfinite(logit);
    }
    return fail(error, "no candidate: %s",
                finite ? "--allow, --ban and --logit-bias, or --min-tokens, --ban-sequence and "
                         "--no-repeat-ngram, leave no token with a finite logit"
                       : "every logit is -inf");
}
