/* Finds and prints the flags' values that would keep a token which the chain removes.
 *
 * A stage's exact rule gives a first guess. Each value is then tried on the sampler itself, as the
 * decimal that is printed, so it also holds under an engine's float32 sums and order of ties. */
#include "explain/explain.h"

#include <stdlib.h>

/* A stage that removes the token, once the thresholds of the obstacles before it are applied. */
struct obstacle {
    struct removal removal;
    double keep_threshold; /* the nearest short value of its flag that keeps the token, or NaN */
    bool any_temperature;  /* every temperature above 0 keeps it, so there is no threshold */
};

static struct {
    struct obstacle at[STAGE_COUNT + 1]; /* one for each step, and one for --eps */
    size_t count;
    bool incomplete; /* a partial row hides the last one's threshold, or what comes after it */

    /* A cut gets the blame for what a bias or a penalty did before it. Its flag may be PARAM_COUNT.
     */
    struct demotion demotion;
    bool kept_without; /* the chain keeps the token without that flag */
} obstacles;

/* A view of the sampler, whose flags may be changed. It has the same history. */
static struct sample_sampler view;
static struct inspector trial;

/* Gives a flag another value, and the view the steps that a new sampler would run with it. A value
 * can turn its stage off, and some engines skip other stages at temperature 0. */
static bool set_flag(enum param param, double value) {
    const struct engine *engine = view.settings.engine;
    view.settings.value[param] = value;
    view.step_count = settings_steps(&view.settings, view.steps);
    return !engine || !engine->check || engine->check(&view.settings, trial.row->size, &failure);
}

/* The values tried are whole multiples of a power of ten. */
static double grid_value(double multiple, int power) {
    return strtod(phrase_of("%.0fe%d", multiple, power).text, NULL);
}

/* The power that gives three digits of the limit, or of a mass's distance from 1. */
static int grid_power(struct limit limit) {
    if (param_info(limit.param)->whole)
        return 0;
    double size = limit.keeping == KEPT_ABOVE ? fmin(limit.value, 1 - limit.value) : limit.value;
    double finest = limit.keeping == KEPT_ABOVE ? 1e-12 : 1e-300;
    return (int)floor(log10(fmax(size, finest))) - 2;
}

/* A multiple that should keep the token. */
static double loose_multiple(struct limit limit, double unit) {
    if (limit.keeping == KEPT_UP_TO)
        return 0;
    if (param_info(limit.param)->whole)
        return trial.row->size;
    return round(
        fmin(limit.keeping == KEPT_FROM ? 2 * limit.value : 1, param_info(limit.param)->high) /
        unit);
}

/* Tries the guess and its neighbour, and then bisects. Gives NaN if a partial row cannot tell. */
static bool find_threshold(struct obstacle *obstacle) {
    struct limit limit = obstacle->removal.limit;
    obstacle->keep_threshold = NAN;
    if (isnan(limit.value))
        return true;
    int power = grid_power(limit);
    double unit = grid_value(1, power), given = view.settings.value[limit.param] / unit;
    bool falls = limit.keeping == KEPT_UP_TO;
    double keeps = loose_multiple(limit, unit);
    double drops = falls ? fmin(ceil(given), 1e6) : floor(given);
    double guess = falls ? floor(limit.value / unit) : ceil(limit.value / unit);
    /* Top-p and --eps are one stage, so --eps is lifted during the search for top-p. */
    struct sample_sampler changed = view;
    struct inspector inspector = inspector_view(&trial, &changed);
    if (limit.param == PARAM_TOP_P && view.settings.value[PARAM_EPS] > 0)
        changed.settings.value[PARAM_EPS] = EPS_AUTO;
    for (int tries = 0; fabs(keeps - drops) > 1; tries++) {
        double tried = tries == 0 ? guess : guess + ((keeps == guess) == falls ? 1 : -1);
        if (tries > 1 || tried <= fmin(keeps, drops) || tried >= fmax(keeps, drops))
            tried = floor((keeps + drops) / 2);
        changed.settings.value[limit.param] = grid_value(tried, power);
        struct ranking *output = inspector_kept(&inspector, obstacle->removal.step + 1);
        if (!inspector_row_is_good(&inspector, output))
            return false;
        enum membership membership =
            inspector_membership(&inspector, output, (int32_t)explain.asked);
        if (membership == MAY_BE_KEPT)
            return true;
        *(membership == IS_KEPT ? &keeps : &drops) = tried;
    }
    obstacle->keep_threshold = grid_value(keeps, power);
    return true;
}

/* A value with which the flag's stage removes nothing. */
static double value_keeping_all(enum param param) {
    if (param == PARAM_TEMP)
        return 1 + ceil(view.settings.value[PARAM_DYNATEMP_RANGE]);
    return param == PARAM_XTC_THRESHOLD ? 1 : param_info(param)->initial;
}

/* Applies one threshold after another, until the whole chain keeps the token. If a flag removes it
 * a second time, its threshold becomes the value that removes nothing, and after that NaN. */
static bool find_thresholds(void) {
    for (;;) {
        struct removal removal;
        if (!inspector_removal(&trial, (int32_t)explain.asked, &removal))
            return false;
        if ((obstacles.incomplete = removal.doubt) || removal.fate == TOKEN_KEPT)
            return true;
        enum param param = removal.limit.param;
        struct obstacle *obstacle = obstacles.at;
        while (obstacle < obstacles.at + obstacles.count && obstacle->removal.limit.param != param)
            obstacle++;
        bool first = obstacle == obstacles.at + obstacles.count;
        if (first)
            obstacles.at[obstacles.count++] = (struct obstacle){.removal = removal};
        double loosest = param == PARAM_COUNT ? NAN : value_keeping_all(param);
        if (isnan(loosest) || view.settings.value[param] == loosest) {
            obstacle->keep_threshold = NAN;
            obstacles.count = (size_t)(obstacle - obstacles.at) + 1;
            return true;
        }
        obstacle->keep_threshold = loosest;
        if (first && param != PARAM_TEMP && !find_threshold(obstacle))
            return false;
        if ((obstacles.incomplete = isnan(obstacle->keep_threshold)))
            return true;
        if (!set_flag(param, obstacle->keep_threshold))
            return false;
    }
}

/* For a last obstacle that is --temp 0. Other temperatures than its threshold need not keep the
 * token, since a truncation may follow. So this tries a very low one, and the highest that vLLM
 * takes. */
static void try_any_temperature(struct obstacle *obstacle) {
    static const double extremes[] = {1e-6, 2};
    for (size_t i = 0; i < COUNT_OF(extremes); i++) {
        struct removal removal;
        if (!set_flag(PARAM_TEMP, extremes[i]) ||
            !inspector_removal(&trial, (int32_t)explain.asked, &removal) ||
            (obstacles.incomplete = removal.doubt == DOUBT_FATE) || removal.fate != TOKEN_KEPT)
            return;
    }
    obstacle->any_temperature = true;
    obstacle->keep_threshold = NAN;
}

static bool is_kept(void) {
    struct ranking *kept = inspector_final(&trial);
    return kept && inspector_membership(&trial, kept, (int32_t)explain.asked) == IS_KEPT;
}

/* A small loss counts only if it decides the token's fate. */
static void find_demotion(void) {
    struct demotion *demotion = &obstacles.demotion;
    struct ranking *kept = inspector_final(&trial);
    int32_t token = (int32_t)explain.asked, leader = kept ? ranking_top(kept).token : NO_TOKEN;
    const struct row *row = trial.row;
    if (!inspector_knows_kept(&trial) && row->recorded != NO_TOKEN && row->recorded != token)
        leader = row->recorded;
    *demotion = demotion_of(&view, row, token, leader == NO_TOKEN ? token : leader);
    if (demotion->flag == PARAM_COUNT)
        return;
    bool was_kept = is_kept();
    if (stage_masks(param_stage(demotion->flag))) {
        size_t step = inspector_step_of(&trial, param_stage(demotion->flag));
        memmove(view.steps + step, view.steps + step + 1,
                (--view.step_count - step) * sizeof *view.steps);
    } else {
        set_flag(demotion->flag, param_info(demotion->flag)->initial);
    }
    obstacles.kept_without = !was_kept && is_kept();
    if (!obstacles.kept_without && demotion->loss < HEAVY_LOSS)
        demotion->flag = PARAM_COUNT;
}

bool obstacles_find(void) {
    view = *explain.inspector.sampler;
    trial = inspector_view(&explain.inspector, &view);
    find_demotion();
    view = *explain.inspector.sampler;
    obstacles.count = 0;
    if (!find_thresholds())
        return false;
    struct obstacle *last = obstacles.count ? &obstacles.at[obstacles.count - 1] : NULL;
    if (last && !obstacles.incomplete && last->removal.limit.param == PARAM_TEMP &&
        explain.inspector.settings->value[PARAM_TEMP] == 0)
        try_any_temperature(last);
    return true;
}

static void print_obstacle(int32_t token, const struct obstacle *obstacle, bool in_doubt) {
    const struct removal *removal = &obstacle->removal;
    if (removal->fate == TOKEN_ABSENT) {
        puts(" has a logit of -inf in the row itself; no flag would keep it.");
        return;
    }
    if (stage_masks(removal->stage)) {
        printf(" is removed by --%s.\n",
               param_info(editing_flag(explain.inspector.settings, removal->stage, token))->name);
        return;
    }
    printf(" is removed by %s%s", stage_name(removal->stage), removal->tied ? ", in a tie" : "");
    if (!isnan(obstacle->keep_threshold))
        printf("; --%s %.15g would keep it.\n", param_info(removal->limit.param)->name,
               obstacle->keep_threshold);
    else if (obstacle->any_temperature)
        puts("; any --temp above 0 would keep it.");
    else if (in_doubt)
        printf("; the list is too short to tell which --%s would keep it.\n",
               param_info(removal->limit.param)->name);
    else if (removal->limit.param != PARAM_COUNT)
        printf("; no value of --%s was found that keeps it.\n",
               param_info(removal->limit.param)->name);
    else if (stage_info(removal->stage)->place != PLACE_LAST)
        puts(", whatever its flag is.");
    else
        puts(", whose cut depends on the tokens before this row.");
}

/* Unless the first obstacle says the same. */
static bool print_demotion(const struct token_trace *asked) {
    const struct demotion *demotion = &obstacles.demotion;
    if (demotion->flag == PARAM_COUNT || (obstacles.count && demotion->loss == INFINITY))
        return false;
    printf(" is %s by %s (%s)", demotion->loss == INFINITY ? "removed" : "demoted",
           stage_name(param_stage(demotion->flag)), demotion->cause.text);
    if (demotion->loss < INFINITY && !asked->unlisted)
        printf(", and loses %.3g nats", demotion->loss);
    puts(obstacles.kept_without ? "; without that, the chain would keep it." : ".");
    return true;
}

void obstacles_print(const struct token_trace *asked) {
    bool removed = asked->removal.fate == TOKEN_REMOVED;
    page_paragraph(&explain.page);
    fputs("Token ", stdout);
    page_token(&explain.page, asked->token);
    bool demoted = print_demotion(asked);
    if (demoted && obstacles.demotion.loss == INFINITY)
        return;
    fputs(demoted ? "Then it" : "", stdout);
    if (demoted && removed && !obstacles.count)
        puts(" is too far down for the cuts to keep it.");
    else if (asked->unlisted)
        puts(removed ? " is not listed, and the chain keeps only listed tokens."
                     : " is not listed, so its fate is unknown.");
    else if (obstacles.count == 0 && obstacles.incomplete)
        puts(removed ? " is removed, but the list is too short to tell by which stage."
                     : " may be kept or removed: the list is too short to tell.");
    else if (obstacles.count == 0 && isnan(asked->p))
        puts(" is kept, but the list is too short to tell its chance.");
    else if (obstacles.count == 0)
        printf(" is kept, and has a chance of %s.\n", percent(asked->p).text);
    for (size_t i = 0; i < obstacles.count; i++) {
        const struct obstacle *obstacle = &obstacles.at[i];
        bool in_doubt = obstacles.incomplete && i + 1 == obstacles.count;
        fputs(i ? "Then it" : "", stdout);
        print_obstacle(asked->token, obstacle, in_doubt);
        if (in_doubt && !isnan(obstacle->keep_threshold))
            puts("The list is too short to tell whether the whole chain would then keep it.");
    }
}

bool obstacles_print_json(struct json_writer *json) {
    if (obstacles.demotion.flag != PARAM_COUNT) {
        json_object(json, "demoted_by");
        json_string(json, "stage", stage_name(param_stage(obstacles.demotion.flag)));
        json_string(json, "flag", param_info(obstacles.demotion.flag)->name);
        json_bool(json, "kept_without", obstacles.kept_without);
        json_end(json);
    }
    json_array(json, "obstacles");
    for (const struct obstacle *at = obstacles.at; at < obstacles.at + obstacles.count; at++) {
        json_object(json, NULL);
        json_string(json, "stage", removal_name(&at->removal, NULL));
        json_limit(json, at->removal.limit);
        /* A mass close to 1 can have more than 12 digits, and would not keep the token if rounded
         * down. */
        double value = at->keep_threshold;
        json_digits(json, "value", value,
                    strtod(phrase_of("%.12g", value).text, NULL) < value ? 15 : 12);
        json_bool(json, "tied", at->removal.tied);
        json_end(json);
    }
    json_end(json);
    return !obstacles.incomplete;
}
