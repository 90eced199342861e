#include "analysis/check/version_search.h"

#include "engine/engine.h"

#include <stdlib.h>

enum outcome { GIVES_TOKEN, GIVES_ANOTHER, NOT_SURE };

static bool start_version(struct tried_version *version, const struct engine *engine,
                          const struct settings *settings, const struct context *context) {
    struct error refusal;
    *version = (struct tried_version){.settings = *settings};
    if (settings_set_engine(&version->settings, engine, &refusal) &&
        settings_check(&version->settings, &refusal) &&
        inspector_open(&version->inspector, &version->settings, context, &refusal))
        return true;
    inspector_close(&version->inspector);
    return false;
}

bool version_search_open(struct version_search *search, const struct settings *settings,
                         const struct context *context, bool infers, struct audit_input input,
                         struct error *error) {
    *search = (struct version_search){0};
    size_t others = 0;
    while (settings->engine && engine_other_version(settings->engine, others))
        others++;
    if (others == 0 || !settings_given(settings, PARAM_SEED) || input.invented_ids)
        return true;
    if (!(search->tried = calloc(others, sizeof *search->tried)))
        return fail_memory(error);
    if (!inspector_open(&search->given, settings, context, error))
        return false;
    for (size_t i = 0; i < others; i++) {
        struct tried_version *version = &search->tried[search->count];
        if (!start_version(version, engine_other_version(settings->engine, i), settings, context))
            continue;
        audit_init(&version->audit, &version->inspector, infers, input);
        search->left = ++search->count;
    }
    return true;
}

void version_search_close(struct version_search *search) {
    for (size_t i = 0; i < search->count; i++) {
        audit_free(&search->tried[i].audit);
        inspector_close(&search->tried[i].inspector);
    }
    inspector_close(&search->given);
    free(search->tried);
}

/* Whole rows of raw logits need only the draw, which is much quicker than an audit. */
static enum outcome try_draw(const struct inspector *inspector) {
    struct choice choice;
    struct error bad_row;
    if (!inspector_next(inspector, false, &choice, &bad_row) ||
        inspector->row->recorded == NO_TOKEN)
        return NOT_SURE;
    if (choice.token == inspector->row->recorded)
        return GIVES_TOKEN;
    return choice.near_tie ? NOT_SURE : GIVES_ANOTHER;
}

static enum outcome try_audit(struct audit *audit) {
    uint64_t compared = audit->tokens - audit->uncompared;
    struct removal unused;
    struct error bad_row;
    if (!audit_row(audit, &unused, &bad_row))
        return NOT_SURE;
    if (audit->mismatches || audit->impossible)
        return GIVES_ANOTHER;
    return audit->tokens - audit->uncompared > compared ? GIVES_TOKEN : NOT_SURE;
}

void version_search_row(struct version_search *search, const struct row *row) {
    if (search->left == 0)
        return;
    search->given.row = row;
    bool missed = try_draw(&search->given) == GIVES_ANOTHER;
    for (size_t i = 0; i < search->count; i++) {
        struct tried_version *version = &search->tried[i];
        if (version->ruled_out)
            continue;
        version->inspector.row = row;
        enum outcome outcome = version->audit.input.partial || version->audit.input.log_probs
                                   ? try_audit(&version->audit)
                                   : try_draw(&version->inspector);
        version->does_better |= missed && outcome == GIVES_TOKEN;
        version->ruled_out = outcome == GIVES_ANOTHER;
        search->left -= version->ruled_out;
    }
}

struct tried_version *version_search_result(const struct version_search *search) {
    for (size_t i = 0; i < search->count; i++)
        if (search->tried[i].does_better && !search->tried[i].ruled_out)
            return &search->tried[i];
    return NULL;
}
