/* Looking up stages and their flags. */
#include "sampler/stage.h"

_Static_assert(STAGE_COUNT < 64 && PARAM_COUNT < 64, "sets of stages and flags are 64 bits wide");

#define FIRST_OF(first, ...) first
#define ENTRY(id, file, ...) {&file##_stage, FIRST_OF(__VA_ARGS__, 0)},

static const struct {
    const struct stage_info *info;
    enum param first_param;
} table[] = {STAGE_TABLE(ENTRY){NULL, PARAM_MIN_KEEP}};

const struct stage_info *stage_info(enum stage stage) {
    return table[stage].info;
}

const char *stage_name(enum stage stage) {
    return stage_info(stage)->name;
}

enum stage stage_of_letter(char letter) {
    enum stage stage = 0;
    while (stage < STAGE_COUNT && (!letter || stage_info(stage)->letter != letter))
        stage++;
    return stage;
}

enum param stage_param(enum stage stage) {
    for (enum param param = table[stage].first_param; param < table[stage + 1].first_param; param++)
        if (param_info(param)->limit)
            return param;
    return PARAM_COUNT;
}

enum stage param_stage(enum param param) {
    enum stage stage = STAGE_COUNT;
    while (table[stage].first_param > param)
        stage--;
    return stage;
}

const struct param_info *param_info(enum param param) {
    enum stage stage = param_stage(param);
    const struct param_info *params =
        stage == STAGE_COUNT ? general_params : stage_info(stage)->params;
    return &params[param - table[stage].first_param];
}

static bool is_same(const char *name, const char *other) {
    return other && *name == *other && strcmp(name, other) == 0;
}

/* A sweep asks this for every flag of every chain, so it avoids the search in param_info. */
enum param param_named(const char *name) {
    enum param param = 0;
    for (enum stage stage = 0; stage <= STAGE_COUNT; stage++) {
        const struct param_info *info =
            stage < STAGE_COUNT ? table[stage].info->params : general_params;
        enum param end = stage < STAGE_COUNT ? table[stage + 1].first_param : PARAM_COUNT;
        for (; param < end; param++, info++)
            if (is_same(name, info->name) || is_same(name, info->alias))
                return param;
    }
    return PARAM_COUNT;
}
