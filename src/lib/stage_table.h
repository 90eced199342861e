/* Every stage, in the default order: its name in capitals, NAME of its NAME_stage, its flags. */
#ifndef LIB_STAGE_TABLE_H
#define LIB_STAGE_TABLE_H

#define STAGE_TABLE(LINE)                                                                          \
    LINE(BIAS, bias, PARAM_ALLOW, PARAM_BAN, PARAM_LOGIT_BIAS)                                     \
    LINE(MIN_TOKENS, min_tokens, PARAM_MIN_TOKENS, PARAM_STOP)                                     \
    LINE(BAN_SEQUENCE, ban_sequence, PARAM_BAN_SEQUENCE)                                           \
    LINE(NO_REPEAT_NGRAM, no_repeat_ngram, PARAM_NO_REPEAT_NGRAM)                                  \
    LINE(PENALTIES, penalties, PARAM_REPEAT_PENALTY, PARAM_FREQUENCY_PENALTY,                      \
         PARAM_PRESENCE_PENALTY, PARAM_REPEAT_LAST_N, PARAM_FREQUENCY_LAST_N,                      \
         PARAM_PRESENCE_LAST_N)                                                                    \
    LINE(DRY, dry, PARAM_DRY_MULTIPLIER, PARAM_DRY_BASE, PARAM_DRY_ALLOWED_LENGTH,                 \
         PARAM_DRY_LAST_N, PARAM_DRY_BREAKER)                                                      \
    LINE(TOP_N_SIGMA, top_n_sigma, PARAM_TOP_N_SIGMA)                                              \
    LINE(TOP_H, top_h, PARAM_TOP_H)                                                                \
    LINE(TOP_K, top_k, PARAM_TOP_K)                                                                \
    LINE(TOP_A, top_a, PARAM_TOP_A)                                                                \
    LINE(TAIL_FREE, tail_free, PARAM_TFS)                                                          \
    LINE(TYPICAL, typical, PARAM_TYPICAL)                                                          \
    LINE(TOP_P, top_p, PARAM_TOP_P, PARAM_EPS)                                                     \
    LINE(MIN_P, min_p, PARAM_MIN_P)                                                                \
    LINE(EPSILON, epsilon, PARAM_EPSILON)                                                          \
    LINE(ETA, eta, PARAM_ETA)                                                                      \
    LINE(XTC, xtc, PARAM_XTC_PROBABILITY, PARAM_XTC_THRESHOLD)                                     \
    LINE(TEMPERATURE, temperature, PARAM_TEMP, PARAM_DYNATEMP_RANGE, PARAM_DYNATEMP_EXP)           \
    LINE(MIROSTAT, mirostat, PARAM_MIROSTAT, PARAM_MIROSTAT_ENT, PARAM_MIROSTAT_LR)                \
    LINE(ADAPTIVE, adaptive, PARAM_ADAPTIVE_TARGET, PARAM_ADAPTIVE_DECAY)

#define STAGE_ID(id, ...) STAGE_##id,
enum stage { STAGE_TABLE(STAGE_ID) STAGE_COUNT };
#undef STAGE_ID

/* One for each flag of a chain. The last three belong to no single stage. */
#define STAGE_PARAMS(id, name, ...) __VA_ARGS__,
enum param { STAGE_TABLE(STAGE_PARAMS) PARAM_MIN_KEEP, PARAM_SAMPLERS, PARAM_SEED, PARAM_COUNT };
#undef STAGE_PARAMS

#define STAGE_BIT(stage) (UINT64_C(1) << (stage))
#define PARAM_BIT(param) (UINT64_C(1) << (param))

#endif
