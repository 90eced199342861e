/* stage_table: every entry of the stage table is complete, and every engine has a rule for each
 * stage whose flags it takes. Prints the name of each flag. */
#include "lib/sampler.h"

#include <stdio.h>

static int failures;

#define NEED(name, condition)                                                                      \
    ((condition) || (failures++, fprintf(stderr, "%s lacks: %s\n", name, #condition)))

static void check_param(enum param param) {
    const struct param_info *info = param_info(param);
    const char *name = info->name ? info->name : "a flag";
    (void)NEED(name, info->param == param && info->name && info->argument && info->help);
    (void)NEED(name, info->name && param_named(info->name) == param);
    (void)NEED(name, info->parse || (info->low <= info->initial && info->initial <= info->high &&
                                     info->low < info->high));
    puts(name);
}

static void check_stage(enum stage stage, const struct settings *fresh) {
    const struct stage_info *info = stage_info(stage);
    const char *name = info->name ? info->name : "a stage";
    bool cuts = info->effect != EDITS_LOGITS && info->place == PLACE_LISTED;
    (void)NEED(name, info->name && info->place && info->effect && info->params->name);
    (void)NEED(name, !settings_stage_on(fresh, stage));
    (void)NEED(name, info->reference && info->fast && info->partial);
    (void)NEED(name, !cuts || stage_param(stage) != PARAM_COUNT);
    (void)NEED(name, !info->reads_history || info->prepare);
    (void)NEED(name, info->place != PLACE_LAST || (info->start && info->feedback && info->learn));
    (void)NEED(name, info->effect != RESCORES || (info->rescore && info->fast_draw));
    (void)NEED(name, !info->letter || stage_of_letter(info->letter) == stage);
}

static void check_engine(const struct engine *engine) {
    struct settings settings;
    engine_preset(engine, &settings);
    (void)NEED(engine->name, strchr(engine->name, '@') && !engine->first == !engine->last);
    (void)NEED(engine->name, engine->choose);
    (void)NEED(engine->name, !engine->generator_size == !engine->seed);
    for (enum param param = 0; param < PARAM_COUNT; param++) {
        enum stage stage = param_stage(param);
        if (stage == STAGE_COUNT || !(engine->params & PARAM_BIT(param)))
            continue;
        (void)NEED(engine->name, engine->rules[stage]);
        (void)NEED(engine->name,
                   stage_info(stage)->place != PLACE_LISTED || settings_lists(&settings, stage));
    }
}

int main(void) {
    struct settings fresh;
    settings_init(&fresh);
    for (enum param param = 0; param < PARAM_COUNT; param++)
        check_param(param);
    for (enum stage stage = 0; stage < STAGE_COUNT; stage++)
        check_stage(stage, &fresh);
    for (size_t i = 0; engine_at(i); i++)
        check_engine(engine_at(i));
    return failures > 0;
}
