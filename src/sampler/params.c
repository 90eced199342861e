/* The names, ranges and defaults of the stages and their flags. */
#include "sampler/settings.h"

#include <float.h>

/* Engines hold these values in float32, so none may be larger. */
#define HUGE_VALUE FLT_MAX

static const struct param_info params[PARAM_COUNT] = {
    [PARAM_REPEAT_PENALTY] = {"repeat-penalty", "R",
                              "scale the logits of tokens seen before (1: off)", STAGE_PENALTIES,
                              false, 1, FLT_MIN, HUGE_VALUE},
    [PARAM_FREQUENCY_PENALTY] = {"frequency-penalty", "F",
                                 "subtract F for each time a token was seen", STAGE_PENALTIES,
                                 false, 0, -HUGE_VALUE, HUGE_VALUE},
    [PARAM_PRESENCE_PENALTY] = {"presence-penalty", "P", "subtract P from each token seen",
                                STAGE_PENALTIES, false, 0, -HUGE_VALUE, HUGE_VALUE},
    [PARAM_REPEAT_LAST_N] = {"repeat-last-n", "N",
                             "tokens that the penalties look back over (64; -1: all)",
                             STAGE_PENALTIES, true, 64, -1, HISTORY_LIMIT},
    [PARAM_DRY_MULTIPLIER] = {"dry-multiplier", "M",
                              "penalise tokens that extend a repeat (0: off)", STAGE_DRY, false, 0,
                              0, HUGE_VALUE},
    [PARAM_DRY_BASE] = {"dry-base", "B", "growth of that penalty with each token repeated (1.75)",
                        STAGE_DRY, false, 1.75, 1, HUGE_VALUE},
    [PARAM_DRY_ALLOWED_LENGTH] = {"dry-allowed-length", "N",
                                  "the shortest repeat that is penalised (2)", STAGE_DRY, true, 2,
                                  0, INT32_MAX},
    [PARAM_DRY_LAST_N] = {"dry-penalty-last-n", "N",
                          "tokens that DRY looks back over (-1: the most)", STAGE_DRY, true, -1, -1,
                          HISTORY_LIMIT},
    [PARAM_TOP_N_SIGMA] = {"top-n-sigma", "N",
                           "keep logits within N standard deviations of the top", STAGE_TOP_N_SIGMA,
                           false, -1, -HUGE_VALUE, HUGE_VALUE},
    [PARAM_TOP_K] = {"top-k", "K", "keep the K likeliest tokens (0: all)", STAGE_TOP_K, true, 0,
                     INT32_MIN, INT32_MAX},
    [PARAM_TYPICAL] = {"typical", "P", "keep the most typical tokens, up to mass P", STAGE_TYPICAL,
                       false, 1, 0, 1},
    [PARAM_TOP_P] = {"top-p", "P", "keep the likeliest tokens, up to mass P", STAGE_TOP_P, false, 1,
                     0, 1},
    [PARAM_EPS] = {"eps", "E|auto", "and of those only tokens with p >= E", STAGE_TOP_P, false, 0,
                   0, 1},
    [PARAM_MIN_P] = {"min-p", "M", "keep tokens with p >= M times the top's", STAGE_MIN_P, false, 0,
                     0, 1},
    [PARAM_EPSILON] = {"epsilon-cutoff", "E", "keep tokens with p >= E", STAGE_EPSILON, false, 0, 0,
                       1},
    [PARAM_ETA] = {"eta-cutoff", "E", "keep tokens with p >= min(E, sqrt(E) exp(-entropy))",
                   STAGE_ETA, false, 0, 0, 1},
    [PARAM_XTC_PROBABILITY] = {"xtc-probability", "X", "chance of dropping the likeliest tokens",
                               STAGE_XTC, false, 0, 0, 1},
    [PARAM_XTC_THRESHOLD] = {"xtc-threshold", "P", "the p from which XTC drops tokens (0.1)",
                             STAGE_XTC, false, 0.1, 0, 1},
    [PARAM_TEMP] = {"temp", "T", "divide the logits by T (1; 0: greedy)", STAGE_TEMPERATURE, false,
                    1, 0, HUGE_VALUE},
    [PARAM_DYNATEMP_RANGE] = {"dynatemp-range", "D", "let entropy move the temperature by up to D",
                              STAGE_TEMPERATURE, false, 0, 0, HUGE_VALUE},
    [PARAM_DYNATEMP_EXP] = {"dynatemp-exp", "X", "the power that entropy is raised to (1)",
                            STAGE_TEMPERATURE, false, 1, 0, HUGE_VALUE},
    [PARAM_MIROSTAT] = {"mirostat", "0|1|2", "steer towards a target surprise (0: off)",
                        STAGE_MIROSTAT, true, 0, 0, 2},
    [PARAM_MIROSTAT_ENT] = {"mirostat-ent", "TAU", "that target, in bits (5)", STAGE_MIROSTAT,
                            false, 5, 0, HUGE_VALUE},
    [PARAM_MIROSTAT_LR] = {"mirostat-lr", "ETA", "mirostat's learning rate (0.1)", STAGE_MIROSTAT,
                           false, 0.1, 0, HUGE_VALUE},
    [PARAM_ADAPTIVE_TARGET] = {"adaptive-target", "P", "favour tokens whose p is near P (-1: off)",
                               STAGE_ADAPTIVE, false, -1, -HUGE_VALUE, 1},
    [PARAM_ADAPTIVE_DECAY] = {"adaptive-decay", "D", "how slowly that target adapts (0.9)",
                              STAGE_ADAPTIVE, false, 0.9, 0, 0.99},
    [PARAM_ALLOW] = {.name = "allow",
                     "IDS",
                     "only these tokens: 1,5,10-20,300- or @FILE",
                     STAGE_BIAS},
    [PARAM_BAN] = {.name = "ban", "IDS", "never these tokens", STAGE_BIAS},
    [PARAM_LOGIT_BIAS] = {.name = "logit-bias",
                          "ID+B|ID-B",
                          "add B to a token's logit",
                          STAGE_BIAS},
    [PARAM_DRY_BREAKER] = {.name = "dry-sequence-breaker",
                           "TEXT",
                           "text that ends a repeat, or none",
                           STAGE_DRY},
    [PARAM_SAMPLERS] = {.name = "samplers",
                        "LIST",
                        "the stages in order, such as top_k;temperature",
                        STAGE_COUNT},
    [PARAM_SEED] = {.name = "seed", "N", "the seed (-1: from the system)", STAGE_COUNT},
};

static const struct {
    const char *name;
    char letter;
} stages[STAGE_COUNT] = {
    [STAGE_BIAS] = {"logit_bias", 0},   [STAGE_PENALTIES] = {"penalties", 'e'},
    [STAGE_DRY] = {"dry", 'd'},         [STAGE_TOP_N_SIGMA] = {"top_n_sigma", 's'},
    [STAGE_TOP_K] = {"top_k", 'k'},     [STAGE_TYPICAL] = {"typ_p", 'y'},
    [STAGE_TOP_P] = {"top_p", 'p'},     [STAGE_MIN_P] = {"min_p", 'm'},
    [STAGE_EPSILON] = {"epsilon", 0},   [STAGE_ETA] = {"eta", 0},
    [STAGE_XTC] = {"xtc", 'x'},         [STAGE_TEMPERATURE] = {"temperature", 't'},
    [STAGE_MIROSTAT] = {"mirostat", 0}, [STAGE_ADAPTIVE] = {"adaptive_p", 'a'},
};

const struct param_info *param_info(enum param param) {
    return &params[param];
}

const char *stage_name(enum stage stage) {
    return stages[stage].name;
}

enum stage stage_of_letter(char letter) {
    enum stage stage = 0;
    while (stage < STAGE_COUNT && (!letter || stages[stage].letter != letter))
        stage++;
    return stage;
}
