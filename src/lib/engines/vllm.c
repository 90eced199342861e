/* vLLM. vllm@0.35-torch has the PyTorch form of its top-k and top-p, and our own draw. The other
 * versions have the Triton kernels and the seeded draw of its V2 runner. */
#include "lib/engines/engines.h"

/* The kernels of 0.35 sort nothing. They search for a pivot between the least logit and the
 * greatest, keep what is above it, and split a tie by rising id. We go straight to where a search
 * ends, and note a doubt if it may run out of steps first. */

/* With top-k on, top-p halves a range of probabilities 18 times. */
#define BISECTION_STEP 0x1p-18

/* Alone, it divides a range of at most ln 1e30 nats by 9, five times. */
#define LADDER_STEP (69.1 / 59049)

/* Probabilities closer than this count as a tie. */
#define SAME_P 1e-9

/* The tokens whose mean and deviation it takes. */
enum { FIRST_TILE = 8192 };

/* Whether no candidate has a lower logit than this one. */
static bool is_least(struct emulator *emulator, float logit) {
    return ranking_count_to(emulator->array.ranking, rank_through(logit)) >=
           candidates_count_live(&emulator->array);
}

static rank_t rank_above(float logit) {
    return rank_through(nextafterf(logit, INFINITY));
}

/* No pivot is below the least logit. So if the k-th has that, all that have it are dropped. */
static void triton_top_k(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    uint32_t k = (uint32_t)emulator->sampler->settings.value[PARAM_TOP_K];
    uint32_t live = candidates_count_live(array);
    if (k >= array->size)
        return;
    /* One candidate more or less may change which rule applies. */
    if (gpu_is_in_doubt(emulator))
        emulator->near_tie |=
            ranking_count_to(array->ranking, emulator->sure) <=
            ranking_count_to(array->ranking,
                             rank_through(rank_logit(ranking_nth(array->ranking, k))));
    if (k > live)
        return;
    rank_t last = ranking_nth(array->ranking, k);
    float edge = rank_logit(last);
    bool least = is_least(emulator, edge);
    array->tie_broken |= least;
    if (k == live || (least && edge == candidates_top(array)))
        return;
    emulator->top_k_edge = edge;
    last = least ? ranking_nth(array->ranking, ranking_count_to(array->ranking, rank_above(edge)))
                 : last;
    gpu_note_count(emulator, last, gpu_logit_error(emulator));
    gpu_keep_to(emulator, last);
}

/* Where top-k is on but has nothing to drop, top-p guesses the range of the logits from those of
 * the first tile. All is 0 if that has none. */
struct spread {
    double mean, deviation;
    double error; /* of the deviation, which it takes from float32 squares */
};

static struct spread first_tile_spread(struct candidates *array) {
    double sum = 0, squares = 0, count = 0;
    candidates_keep_from(array, -INFINITY);
    for (uint32_t i = 0; i < array->count && array->items[i].token < FIRST_TILE; i++) {
        sum += array->items[i].logit;
        squares += (double)array->items[i].logit * array->items[i].logit;
        count++;
    }
    if (count < 2)
        return (struct spread){.mean = sum};
    double mean = sum / count, variance = fmax(squares / count - mean * mean, 0);
    return (struct spread){mean, sqrt(variance),
                           sqrt(variance + 0x1p-21 * squares / count) - sqrt(variance)};
}

/* The search then starts so many deviations below the mean, if that is below the least logit. For
 * a lower p it would start above the mean, and 0 stands for that. */
static double deviations_below(float p) {
    return p * 200 >= 199 ? 4.76625 : p * 200 >= 198 ? 0.1375 : 0;
}

/* Notes the tokens that a search may not tell from the one at `edge`, given its last step in nats.
 */
static void note_search(struct emulator *emulator, rank_t *sure, rank_t *possible, float edge,
                        double step) {
    float reach = (float)fmin(2 * step, FLT_MAX) + gpu_logit_error(emulator);
    if (!gpu_has_neighbour(emulator, edge, reach))
        return;
    /* A step as wide as the edge's own p reaches down to 0. */
    rank_t high = rank_through(fminf(edge + reach, FLT_MAX));
    rank_t low = step < 0.25 ? rank_through(fmaxf(edge - reach, -FLT_MAX)) : RANK_LAST;
    *sure = high < *sure ? high : *sure;
    *possible = low > *possible ? low : *possible;
}

/* Where the mass first reaches top-p's p, and where it would with less and with more of a GPU's
 * rounding. */
struct nucleus {
    struct candidate last, high, low;
    rank_t end;   /* of the candidates before top-p */
    double total; /* their weight */
};

/* `error` is how far an exponent may be off. */
static struct nucleus find_nucleus(struct emulator *emulator, double error) {
    struct candidates *array = &emulator->array;
    double p = flag_value(emulator, PARAM_TOP_P);
    rank_t end =
        array->items ? ranking_nth(array->ranking, candidates_count_live(array)) : RANK_LAST;
    double total = ranking_weight_to(array->ranking, end);
    double slack = total * (GPU_SUM_ERROR + p * (1 - p) * error);
    if (gpu_is_in_doubt(emulator))
        slack += ranking_weight_to(array->ranking, emulator->possible) -
                 ranking_weight_to(array->ranking, emulator->sure);
    uint32_t count = gpu_count_past(emulator, p * total + slack);
    const struct candidate *head = gpu_head(emulator, count);
    return (struct nucleus){head[gpu_count_reaching(emulator, count, p * total) - 1],
                            head[gpu_count_reaching(emulator, count, p * total - slack) - 1],
                            head[gpu_count_reaching(emulator, count, p * total + slack) - 1], end,
                            total};
}

/* On a partial row, our bounds have found how many tokens top-p keeps. */
static void keep_bounded_nucleus(struct emulator *emulator) {
    uint32_t live = candidates_count_live(&emulator->array);
    gpu_keep_to(emulator, ranking_nth(emulator->array.ranking,
                                      emulator->top_p_keeps < live ? emulator->top_p_keeps : live));
}

static void triton_top_p(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    double k = emulator->sampler->settings.value[PARAM_TOP_K],
           p = flag_value(emulator, PARAM_TOP_P);
    bool bisects = k > 0 && k < array->size, guesses = bisects && emulator->top_k_edge == -INFINITY;
    float top = candidates_top(array), error = gpu_logit_error(emulator);
    if (emulator->top_p_keeps) {
        array->tie_broken |= bisects;
        keep_bounded_nucleus(emulator);
        return;
    }
    if (p == 1 || (emulator->top_k_edge == -INFINITY && is_least(emulator, top)))
        return;

    /* It takes the mean plus ten deviations for the top. A bad guess makes every exponential 0 or
     * infinite, and then nothing is dropped. */
    struct spread spread = guesses ? first_tile_spread(array) : (struct spread){.mean = top};
    double offset = top - spread.mean - 10 * spread.deviation, offset_error = 10 * spread.error;
    bool may_fail = fabs(offset) > 70 - offset_error;
    if (offset < -104 || offset > 88.7) {
        if (fabs(offset) < 105 + offset_error)
            gpu_note_range(emulator, 0, RANK_LAST);
        return;
    }

    struct nucleus nucleus = find_nucleus(emulator, error + 0x1p-21 * fabs(offset));
    struct candidate last = nucleus.last, high = nucleus.high, low = nucleus.low;
    rank_t kept = rank_of(last), sure = rank_of(high), possible = rank_of(low);
    double weight = exp((double)low.logit - top);
    double step =
        (bisects ? BISECTION_STEP / weight : LADDER_STEP) + SAME_P * nucleus.total / weight;
    note_search(emulator, &sure, &possible, high.logit, step);
    note_search(emulator, &sure, &possible, low.logit, step);

    /* The bisection finds a tie's logit again as the logarithm of its p. If that is off by a bit,
     * the whole tie is kept, even what top-k had dropped of it. */
    if (bisects && possible < rank_through(low.logit)) {
        possible = rank_through(low.logit);
        emulator->possible = possible > emulator->possible ? possible : emulator->possible;
    }
    /* If no pivot is below the least logit, the ladder keeps all. The bisection ends just above
     * it, and drops the tokens that have it, unless rounding hides so small a step. */
    if (!bisects && is_least(emulator, low.logit)) {
        possible = RANK_LAST;
        kept = last.logit == low.logit ? nucleus.end : kept;
        sure = high.logit == low.logit ? RANK_LAST : sure;
    } else if (guesses && is_least(emulator, low.logit)) {
        double below = deviations_below((float)p);
        double room = low.logit - (spread.mean - below * spread.deviation);
        bool unsure = below > 0 && fabs(room) < below * spread.error + error;
        rank_t above = rank_above(low.logit);
        bool hidden =
            (1 / weight - 1) * BISECTION_STEP / 2 < 0x1p-22 * (fabs(offset) + top - low.logit + 2);
        kept = last.logit == low.logit && room <= 0 ? above : kept;
        sure = above < sure && (room <= 0 || unsure) ? above : sure;
        if (high.logit == low.logit && room <= 0 && !unsure && !hidden && step < 0.25)
            possible = above;
    }
    gpu_note_range(emulator, may_fail ? 0 : sure, may_fail ? RANK_LAST : possible);
    gpu_keep_to(emulator, kept);
}

/* The kernels of 0.36 truncate exactly, in the order of logit and then id. Only the rounding of
 * their sums, and of the logits before them, is in doubt. */

static void exact_top_k(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    uint32_t k = (uint32_t)emulator->sampler->settings.value[PARAM_TOP_K];
    if (k >= candidates_count_live(array))
        return;
    rank_t last = ranking_nth(array->ranking, k);
    gpu_note_count(emulator, last, gpu_logit_error(emulator));
    gpu_keep_to(emulator, last);
}

static void exact_top_p(struct emulator *emulator) {
    float error = gpu_logit_error(emulator);
    if (emulator->top_p_keeps) {
        keep_bounded_nucleus(emulator);
    } else if (flag_value(emulator, PARAM_TOP_P) < 1) {
        struct nucleus nucleus = find_nucleus(emulator, error);
        rank_t sure = rank_of(nucleus.high), possible = rank_of(nucleus.low);
        note_search(emulator, &sure, &possible, nucleus.high.logit, 0);
        note_search(emulator, &sure, &possible, nucleus.low.logit, 0);
        gpu_note_range(emulator, sure, possible);
        gpu_keep_to(emulator, rank_of(nucleus.last));
    }
}

/* The noise is -ln(-ln(1 - u)). Below a quarter, a series of eight terms stands for ln(1 - u). */
static double triton_score(float logit, uint32_t hash) {
    float u = (float)(hash >> 16) * 0x1p-16F + ((float)(hash & 0xFFFF) + 0.5F) * 0x1p-32F;
    float series = 1.0F / 8;
    for (int term = 7; term > 0; term--)
        series = 1 / (float)term + u * series;
    return logit - logf(u < 0.25F ? u * series : -logf(fmaxf(1 - u, 0x1p-24F)));
}

static void triton_choose(struct emulator *emulator, struct choice *choice) {
    static const struct hashed_noise noise = {triton_score, 0};
    struct candidates *array = &emulator->array;
    bool doubt = gpu_is_in_doubt(emulator);
    uint32_t widest = doubt ? ranking_gather(array->ranking, emulator->possible, array->spare) : 0;
    struct candidate winner =
        gpu_hashed_draw(emulator, &noise, doubt ? array->spare : NULL, widest);
    emulator->near_tie |= rank_of(winner) > emulator->sure;
    gpu_choose(emulator, winner, choice);
}

/* vllm@0.35-torch, and what all versions share. */

#define VLLM_MAX_BIAS 100
#define MAX_LISTED 1024
#define VLLM_MIN_TEMP 0.01F

static void vllm_penalties(struct emulator *emulator) {
    const struct history *history = &emulator->sampler->history;
    float repeat = flag_value(emulator, PARAM_REPEAT_PENALTY);
    candidates_open(&emulator->array);
    for (size_t i = 0; i < history->counts.count; i++) {
        float *logit = candidates_find(&emulator->array, history->counts.at[i].token);
        uint64_t count = token_table_get(&history->output_counts, history->counts.at[i].token);
        *logit *= *logit > 0 ? 1 / repeat : repeat;
        *logit -= flag_value(emulator, PARAM_FREQUENCY_PENALTY) * (float)count;
        *logit -= count ? flag_value(emulator, PARAM_PRESENCE_PENALTY) : 0;
    }
    emulator_close(emulator);
}

static float min_p_edge(const struct emulator *emulator) {
    return candidates_top(&emulator->array) + logf(flag_value(emulator, PARAM_MIN_P));
}

static void vllm_min_p(struct emulator *emulator) {
    candidates_keep_from(&emulator->array, min_p_edge(emulator));
}

static void triton_min_p(struct emulator *emulator) {
    gpu_note_edge(emulator, min_p_edge(emulator), gpu_logit_error(emulator));
    vllm_min_p(emulator);
}

static void triton_temperature(struct emulator *emulator) {
    (is_not_greedy(&emulator->sampler->settings) ? torch_temperature : gpu_keep_top)(emulator);
}

static void vllm_top_k(struct emulator *emulator) {
    torch_top_k(&emulator->array, emulator_top_k(emulator));
}

/* Top-k and top-p share one sort, made before either. */
static void vllm_top_p(struct emulator *emulator) {
    torch_top_p(emulator, 1 - flag_value(emulator, PARAM_TOP_P), min_p_edge(emulator));
}

static void vllm_choose(struct emulator *emulator, struct choice *choice) {
    struct ranking *ranking = candidates_to_ranking(&emulator->array, emulator->error);
    emulator->failed = !ranking;
    if (!ranking)
        return;
    choice->token = gumbel_argmax(ranking, draw_for(emulator->sampler->settings.seed,
                                                    row_draw_number(&emulator->array.row)))
                        .token;
    if (emulator->detail)
        choice->p = exp(ranking_log_p(ranking, choice->token));
}

static double vllm_temperature(double asked) {
    return (float)asked == 0 ? 0 : fmaxf((float)asked, VLLM_MIN_TEMP);
}

static bool vllm_check(const struct settings *settings, uint32_t vocab_size, struct error *error) {
    const double *value = settings->value;
    (void)vocab_size;
    if (value[PARAM_TEMP] > 2)
        return fail(error, "--temp: vLLM takes 0 to 2");
    if (value[PARAM_TOP_K] < -1)
        return fail(error, "--top-k: vLLM does not take a value below -1");
    return torch_check_request(settings, "vLLM", error);
}

/* The V2 runner has room for so many ids in a request. */
static bool triton_check(const struct settings *settings, uint32_t vocab_size,
                         struct error *error) {
    uint32_t allowed = 0;
    for (uint32_t token = 0; settings->allow.count && token < vocab_size; token++)
        allowed += id_set_has(&settings->allow, (int32_t)token);
    if (allowed > MAX_LISTED || settings->biases.count > MAX_LISTED)
        return fail(error, "--%s: vLLM takes at most %d tokens",
                    allowed > MAX_LISTED ? "allow" : "logit-bias", MAX_LISTED);
    return vllm_check(settings, vocab_size, error);
}

static const char *vllm_caveat(const struct settings *settings) {
    float temp = (float)settings->value[PARAM_TEMP];
    if (temp > 0 && temp < VLLM_MIN_TEMP)
        return "vLLM raises a --temp below 0.01 to 0.01";
    for (size_t i = 0; i < settings->biases.count; i++)
        if (fabs(settings->biases.at[i].amount) > VLLM_MAX_BIAS)
            return "vLLM clamps --logit-bias to the range -100 to 100; use --ban to remove a token";
    return NULL;
}

#define VLLM_FIELDS                                                                                \
    .params =                                                                                      \
        TORCH_PARAMS | PARAM_BIT(PARAM_FREQUENCY_PENALTY) | PARAM_BIT(PARAM_PRESENCE_PENALTY),     \
    .defaults = {{PARAM_REPEAT_LAST_N, -1}},                                                       \
    .order =                                                                                       \
        STAGE_ORDER(STAGE_PENALTIES, STAGE_TEMPERATURE, STAGE_MIN_P, STAGE_TOP_K, STAGE_TOP_P),    \
    .caveat = vllm_caveat, .choose_steps = torch_steps, .temperature = vllm_temperature,           \
    .keeps_ties = true, .max_bias = VLLM_MAX_BIAS, .ignores_prompt = true

#define TRITON_FIELDS(top_k, top_p)                                                                \
    VLLM_FIELDS, .max_seed = INT64_MAX,                                                            \
                 .rules = {[STAGE_BIAS] = torch_bias,                                              \
                           [STAGE_MIN_TOKENS] = emulator_ban,                                      \
                           [STAGE_BAN_SEQUENCE] = emulator_ban,                                    \
                           [STAGE_PENALTIES] = vllm_penalties,                                     \
                           [STAGE_TEMPERATURE] = triton_temperature,                               \
                           [STAGE_MIN_P] = triton_min_p,                                           \
                           [STAGE_TOP_K] = (top_k),                                                \
                           [STAGE_TOP_P] = (top_p)},                                               \
                 .choose = triton_choose, .check = triton_check, .counts_prompt = true,            \
                 .on_gpu = true

const struct engine vllm_versions[] = {
    {.name = "vllm@0.35-torch",
     .stored_bare = true,
     VLLM_FIELDS,
     .max_seed = UINT64_MAX,
     .note = "--as vllm@0.35-torch keeps the same tokens as vLLM, but a seed draws different ones; "
             "use --as vllm@0.35 to match vLLM's seeds too",
     .rules = {TORCH_RULES, [STAGE_PENALTIES] = vllm_penalties, [STAGE_MIN_P] = vllm_min_p,
               [STAGE_TOP_K] = vllm_top_k, [STAGE_TOP_P] = vllm_top_p},
     .choose = vllm_choose,
     .check = vllm_check},
    {.name = "vllm@0.35",
     .first = "0.35.0",
     .last = "0.35.0",
     .revision = 1,
     TRITON_FIELDS(triton_top_k, triton_top_p),
     .top_k_reads_all = true},
    {.name = "vllm@0.36",
     .first = "0.36.0",
     .last = "0.36.0",
     .revision = 2,
     TRITON_FIELDS(exact_top_k, exact_top_p)},
    {0},
};
