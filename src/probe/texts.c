/* What the texts of the answers show, without logprobs. */
#include "probe/probe.h"

#include <ctype.h>
#include <inttypes.h>

const struct key_info key_infos[KEY_COUNT] = {
    {"temperature", "temp", {"1"}, {"0"}, {"1", "0", "0.6", "0.7", "0.8"}},
    {"top_p", "top-p", {"1"}, {"0.0001", "0.01"}, {"0.8", "0.9", "0.95"}},
    {"top_k", "top-k", {"0", "-1"}, {"1"}, {"20", "40", "50", "64"}},
    {"min_p", "min-p", {"0"}, {"1", "0.999"}, {"0.01", "0.05", "0.1"}},
    {"presence_penalty", "presence-penalty", {"0"}, {"2", "1"}, {"1.5"}},
    {"frequency_penalty", "frequency-penalty", {"0"}, {"2", "1"}, {NULL}},
    {"repetition_penalty", "repeat-penalty", {"1"}, {"2"}, {"1.05", "1.1"}},
    {"repeat_penalty", NULL, {"1"}, {"2"}, {NULL}},
    /* Any one id may be missing or banned. Some servers take only integers, and some only floats.
     */
    {"logit_bias", .extreme = {"{\"70\":100}", "{\"3\":100}", "{\"400\":100}", "{\"70\":100.0}"}},
    {"n", .extreme = {"2"}},
};

/* Unlike 0, this draws among tied tokens, as an honest truncation may. */
#define COLD "0.01"

/* A test looks after each answer, so each look must be surer than the finding's 1 in 10,000. */
#define LOOK_LEVEL 2.5e-5

enum {
    SAMPLES = 16,
    MOST_POOR = 2,
    TRIALS = 12,
    SEED_TRIALS = 24,
    IDLE_PAIRS = 8,
    GREEDY_RUNS = 4
};

static struct {
    bool ready, by_truncation;
    struct request steady; /* it is cold, or else narrowed */
    struct piece stem;     /* what all of its answers start with */
    const struct reply *open[SAMPLES];
    int open_on_stem;
    struct error why_not;

    const struct reply *greedy;
    bool greedy_repeats;
    int seed_repeats; /* of TRIALS; 0 unless the seed is honoured */
} known;

struct request with(struct request request, enum key key, const char *value) {
    bool has_other_name = key == KEY_REPETITION && probe.open.value[KEY_REPEAT];
    if (has_other_name)
        request.value[KEY_REPEAT] = value;
    if (!has_other_name || probe.open.value[key])
        request.value[key] = value;
    return request;
}

struct request fresh(struct request request) {
    static uint64_t count;
    request.seed = probe.takes_seed ? (int64_t)prompt_seed((uint64_t)probe.seed, ++count) : 0;
    return request;
}

struct request unseen(struct request request) {
    static struct words prompts; /* they last as long as the replies */
    words_append(&prompts, "%" PRId64 ". %s", probe.sent, request.prompt);
    request.prompt = prompts.at[prompts.count - 1];
    return fresh(request);
}

struct request narrowed(struct request request) {
    for (enum key key = KEY_TOP_P; key <= KEY_MIN_P; key++)
        if (request.value[key])
            request.value[key] = *key_infos[key].extreme;
    return request;
}

const char *story_prompt(size_t number) {
    static const char *const prompts[] = {
        "Continue this story, in the same style: The old man looked at the sea, and the sea",
        "Invent a strange dream, and tell it in a long paragraph. Begin with any word.",
        "Write a long, surprising poem about anything. Do not give it a title."};
    return probe.prompt ? probe.prompt : prompts[number % COUNT_OF(prompts)];
}

/* Comparing texts. */

static struct piece text_of(const struct reply *reply) {
    return (struct piece){reply->text.at, reply->text.count};
}

static size_t shared_length(struct piece a, struct piece b) {
    size_t length = 0;
    while (length < a.length && length < b.length && a.bytes[length] == b.bytes[length])
        length++;
    return length;
}

/* Their limits on the length differ, so one may go on after the other. */
static bool texts_agree(struct piece a, struct piece b) {
    size_t shared = shared_length(a, b);
    return (shared == a.length || shared == b.length) && (shared || a.length == b.length);
}

static bool agree(const struct reply *a, const struct reply *b) {
    return texts_agree(text_of(a), text_of(b));
}

static bool is_on_stem(const struct reply *reply) {
    return !known.stem.length || texts_agree(text_of(reply), known.stem);
}

static bool repeats_word(const char *text) {
    for (size_t length; *text; text += length + !length) {
        for (length = 0; isalnum((unsigned char)text[length]);)
            length++;
        if (length > 1 && memmem(text + length, strlen(text + length), text, length))
            return true;
    }
    return false;
}

static double choose(int n, int k) {
    return k < 0 || k > n ? 0 : exp(lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1));
}

/* Fisher's exact test: whether `hits` of `count` is surely more than the control's share. */
static bool exceeds(int hits, int count, int control_hits, int control_count) {
    double ways = 0;
    for (int more = 0; more <= control_hits; more++)
        ways += choose(count, hits + more) * choose(control_count, control_hits - more);
    return ways < LOOK_LEVEL * choose(count + control_count, hits + control_hits);
}

/* Preparing. */

static bool takes(struct request request) {
    return !*offer(request)->problem.text;
}

static bool engine_reads(enum key key) {
    for (size_t i = 0; probe.engine && i < COUNT_OF(probe.engine->reads); i++)
        if (probe.engine->reads[i].places & IN_CHAT &&
            name_in(probe.engine->reads[i].keys, key_infos[key].name))
            return true;
    return false;
}

/* Finds which keys the server takes, to turn off its defaults. */
void prepare_requests(void) {
    struct request *open = &probe.open;
    *open = (struct request){story_prompt(0), .tokens = (int)probe.tokens};
    probe.length_key = "max_tokens";
    const struct reply *first = offer(*open);
    if (first->refused && strstr(first->problem.text, "max_completion_tokens")) {
        probe.length_key = "max_completion_tokens";
        first = offer(*open);
    }
    if (*first->problem.text)
        undecided("%s", first->problem.text);

    struct request all = *open;
    all.others_off = probe.takes_seed = true;
    for (enum key key = 0; key < KEY_COUNT; key++)
        all.value[key] = *key_infos[key].off;
    if (takes(fresh(all))) {
        *open = all;
    } else {
        probe.takes_seed = takes(fresh(*open));
        for (enum key key = 0; key < KEY_COUNT; key++)
            for (const char *const *off = key_infos[key].off; *off && !open->value[key]; off++)
                open->value[key] = takes(with(*open, key, *off)) ? *off : NULL;
        open->others_off = true;
        open->others_off = takes(*open);
    }
    if (engine_reads(KEY_REPEAT) != engine_reads(KEY_REPETITION))
        open->value[engine_reads(KEY_REPEAT) ? KEY_REPETITION : KEY_REPEAT] = NULL;
}

/* Fails if the open answers are not nearly all unlike each other and off the stem. */
static bool take_samples(struct request open) {
    int repeated = 0;
    for (int count = 0; count < SAMPLES; count++) {
        const struct reply *steady = offer(fresh(known.steady));
        const struct reply *reply = known.open[count] =
            *steady->problem.text ? steady : offer(fresh(open));
        if (*reply->problem.text)
            return fail(&known.why_not, "%s", reply->problem.text);
        known.stem = count ? known.stem : text_of(steady);
        known.stem.length = shared_length(known.stem, text_of(steady));
        bool is_repeat = false;
        known.open_on_stem = is_on_stem(reply);
        for (int i = 0; i < count; i++) {
            known.open_on_stem += is_on_stem(known.open[i]);
            is_repeat |= agree(known.open[i], reply);
        }
        if ((repeated += is_repeat) > MOST_POOR)
            return fail(
                &known.why_not,
                reply->text.count
                    ? "the answers hardly vary: a greedy server, a cache or a very sure model"
                    : "the answers have no text; try a higher --max-tokens");
        if (known.open_on_stem > MOST_POOR + (count + 1 < SAMPLES ? repeated : 0))
            return fail(&known.why_not, "no setting makes the answers repeat");
    }
    return true;
}

/* Looks for a prompt and a temperature at which the settings can show. */
void prepare_samples(void) {
    static const char *const heat[] = {"1", "1.5", "2"};
    error_set(&known.why_not, "the answers that it needs are missing");
    for (size_t i = 0; i < 2 * COUNT_OF(heat) && !known.ready; i++) {
        struct request open = probe.open;
        open.prompt = story_prompt(i);
        if (open.value[KEY_TEMPERATURE])
            open.value[KEY_TEMPERATURE] = heat[i % COUNT_OF(heat)];
        known.by_truncation = i >= COUNT_OF(heat);
        known.steady = known.by_truncation ? narrowed(open) : with(open, KEY_TEMPERATURE, COLD);
        if ((known.ready = take_samples(open)))
            probe.open = open;
    }
}

static void require_samples(void) {
    if (!known.ready)
        undecided("%s", known.why_not.text);
}

/* The first extreme value that the server takes. */
static const char *const *extreme_of(enum key key) {
    const struct reply *reply = NULL;
    for (const char *const *value = key_infos[key].extreme; *value; value++) {
        reply = offer(unseen(with(probe.open, key, *value)));
        if (!*reply->problem.text)
            return value;
        if (!reply->refused)
            undecided("%s", reply->problem.text);
    }
    probe.judged_idle[key] = true;
    conclude(MARK_NOTE, "refused", "%s", reply ? reply->problem.text : "");
}

#define honoured(key, ...) (probe.honoured[key] = true, conclude(MARK_OK, "honoured", __VA_ARGS__))
#define ignored(key, ...)                                                                          \
    (probe.judged_idle[key] = true, conclude(MARK_FAIL, "ignored", __VA_ARGS__))

/* The findings. */

void find_greedy(void) {
    struct request request = with(probe.open, KEY_TEMPERATURE, "0");
    request.tokens *= 2;
    const struct reply *first = ask(fresh(request));
    if (!first->text.count)
        undecided("the answers have no text");
    for (int i = 1; i < GREEDY_RUNS; i++)
        if (!agree(first, ask(fresh(request))))
            conclude(MARK_NOTE, "varies", "temperature 0 gave two texts, one request at a time");
    known.greedy = first;
    conclude(MARK_OK, "repeats", "%d answers at temperature 0 are the same", GREEDY_RUNS);
}

void find_greedy_beside(void) {
    struct reply *replies[2 * GREEDY_RUNS];
    if (!known.greedy)
        undecided("it does not repeat alone");
    if (probe.max_requests - probe.sent < (int64_t)COUNT_OF(replies))
        undecided("--max-requests leaves too few requests");
    for (size_t i = 0; i < COUNT_OF(replies); i++) {
        struct request other = probe.open;
        other.prompt = story_prompt(i / 2);
        replies[i] = http_start(fresh(i % 2 ? known.greedy->request : other));
    }
    for (size_t i = 0; i < COUNT_OF(replies); i++)
        http_finish(replies[i]);
    int changed = 0;
    for (size_t i = 1; i < COUNT_OF(replies); i += 2) {
        if (*replies[i]->problem.text)
            undecided("%s", replies[i]->problem.text);
        changed += !agree(known.greedy, replies[i]);
    }
    conclude(changed ? MARK_NOTE : MARK_OK, changed ? "varies" : "repeats",
             "%d of %d changed beside other requests", changed, GREEDY_RUNS);
}

/* Rounding can part two answers to one seed, but seldom as early as two seeds part. The test is of
 * a chance of 1/3 that they part so early, against 0.9. */
void find_seed(void) {
    if (!probe.takes_seed) {
        struct request request = probe.open;
        request.seed = 1;
        const struct reply *reply = offer(request);
        if (!reply->refused)
            undecided("a request with a seed failed");
        conclude(MARK_NOTE, "refused", "%s", reply->problem.text);
    }
    require_samples();
    size_t early = 0;
    for (int i = 1; i < SAMPLES; i++) {
        size_t shared = shared_length(text_of(known.open[i - 1]), text_of(known.open[i]));
        early = shared > early && !agree(known.open[i - 1], known.open[i]) ? shared : early;
    }
    int same = 0, count = 0;
    for (double odds = 1; count < (same ? TRIALS : SEED_TRIALS);) {
        const struct reply *first = known.open[count++ % SAMPLES], *again = ask(first->request);
        probe.shown[0] = first;
        same += agree(first, again);
        odds *= shared_length(text_of(first), text_of(again)) <= early ? 0.9 * 3 : 0.1 * 1.5;
        if (same || odds < 1e4)
            continue;
        if (!known.greedy || logits_vary(first->request))
            undecided("a seed gives other texts, but the model itself does not repeat");
        conclude(MARK_FAIL, "ignored", "%d seeds each gave two unrelated texts", count);
    }
    if (same < TRIALS - MOST_POOR)
        undecided("only %d of %d seeds gave their text again", same, count);
    known.seed_repeats = same;
    conclude(MARK_OK, "honoured", "%d of %d seeds gave their text again", same, count);
}

/* A greedy server and a very sure model give the same texts, but not the same lists. The second
 * request is for a server to which one of our values for "off" means greedy. */
static void require_sampling(void) {
    struct request bare = {story_prompt(1), {"1"}, .tokens = probe.open.tokens};
    if (is_surely_greedy(probe.open) && is_surely_greedy(bare))
        ignored(KEY_TEMPERATURE, "at 1, every token is the likeliest of its list");
}

/* At its extreme the setting leaves only the top token, so the answers must keep to the stem. */
void find_narrowing(void) {
    enum key key = probe.key;
    const char *value = *extreme_of(key);
    if (!known.ready && key == KEY_TEMPERATURE)
        require_sampling();
    require_samples();
    const struct reply *previous = NULL;
    int kept = 0, unchanged = 0, varied = 0;
    for (int count = 1; count <= TRIALS; count++) {
        const struct reply *open = known.open[count - 1];
        const struct reply *reply = ask(with(open->request, key, value));
        kept += is_on_stem(reply);
        unchanged += agree(reply, open);
        varied += previous && !agree(reply, previous);
        previous = reply;
        if (count - kept <= 1 && exceeds(kept, count, known.open_on_stem, SAMPLES))
            honoured(key, "at %s, %d of %d answers are greedy", value, kept, count);
        if (!exceeds(count - kept, count, 0, SAMPLES - 1) || 2 * varied < count)
            continue;
        if (key == KEY_TEMPERATURE && !known.by_truncation)
            ignored(key, "at 0, %d of %d answers are not greedy, as they are at " COLD,
                    count - kept, count);
        /* A server that clamps the value is not greedy either. */
        if (known.seed_repeats ? 2 * unchanged < count : stays_near_top(reply->request))
            break;
        ignored(key, "at %s, %d of %d answers are not greedy%s", value, count - kept, count,
                unchanged == count ? ", and none has changed" : "");
    }
    undecided("at %s, it neither makes the answers greedy nor surely leaves them alone", value);
}

/* Concludes if the answers to this request leave the stem. */
static void try_leaving_stem(enum key key, const char *value) {
    int left = 0;
    for (int count = 1; count <= TRIALS && left == count - 1; count++) {
        left += !is_on_stem(ask(fresh(with(known.steady, key, value))));
        if (!exceeds(left, count, 0, SAMPLES - 1))
            continue;
        probe.bias = key == KEY_BIAS ? value : NULL;
        honoured(key, "at %s, %d of %d greedy answers changed", value, left, count);
    }
    if (left)
        undecided("at %s, only some greedy answers changed", value);
}

void find_penalty(void) {
    enum key key = probe.key;
    const char *value = *extreme_of(key);
    require_samples();
    if (!known.seed_repeats) {
        try_leaving_stem(key, value);
        undecided("no effect shows, but without a seed that proves nothing");
    }
    int changed = 0, idle = 0;
    for (int count = 1; count <= SAMPLES; count++) {
        const struct reply *open = known.open[count - 1];
        bool same = agree(open, ask(with(open->request, key, value)));
        probe.shown[0] = open;
        changed += !same;
        idle += same && repeats_word(open->text.at);
        if (exceeds(changed, count, TRIALS - known.seed_repeats, TRIALS))
            honoured(key, "at %s, %d of %d seeded answers changed", value, changed, count);
        if (!changed && idle == IDLE_PAIRS)
            ignored(key, "at %s, none of %d seeded answers changed", value, count);
    }
    undecided("at %s, %d of %d seeded answers changed", value, changed, SAMPLES);
}

void find_bias(void) {
    enum key key = probe.key;
    const char *const *value = extreme_of(key);
    require_samples();
    try_leaving_stem(key, *value);
    while (*++value)
        if (takes(with(known.steady, key, *value)))
            try_leaving_stem(key, *value);
    ignored(key, "a bias of 100 leaves the greedy answer as it is");
}

void find_choices(void) {
    enum key key = probe.key;
    const char *value = *extreme_of(key);
    if (probe.shown[1]->choices == 1)
        ignored(key, "at %s, the answer has 1 choice", value);
    if (probe.shown[1]->choices != 2)
        undecided("at %s, the answer has %d choices", value, probe.shown[1]->choices);
    honoured(key, "at %s, the answer has 2 choices", value);
}

/* The one value that gives the same seeded texts as a request without the key; or NULL. */
static const char *default_of(enum key key) {
    enum { LEAST_SEEDS = 2, MOST_SEEDS = 5 };
    const struct reply *without[MOST_SEEDS];
    int unchanged = 0;
    for (int i = 0; i < LEAST_SEEDS; i++) {
        without[i] = ask(with(known.open[i]->request, key, NULL));
        unchanged += agree(without[i], known.open[i]);
    }
    if (unchanged == LEAST_SEEDS && key != KEY_TEMPERATURE)
        return *key_infos[key].off;
    const char *const *usual = key_infos[key].usual, *found = NULL;
    bool out[COUNT_OF(key_infos->usual)] = {false};
    for (int i = 0; i < MOST_SEEDS; i++) {
        int left = 0;
        if (i >= LEAST_SEEDS)
            without[i] = ask(with(known.open[i]->request, key, NULL));
        for (size_t k = 0; usual[k]; k++) {
            out[k] = out[k] || !agree(without[i], ask(with(known.open[i]->request, key, usual[k])));
            left += !out[k];
            found = out[k] ? found : usual[k];
        }
        if (!left && unchanged == 1)
            undecided("that of %s does not show clearly", key_infos[key].name);
        if (!left || (left == 1 && i + 1 >= LEAST_SEEDS))
            return left ? found : NULL;
    }
    return NULL;
}

void find_defaults(void) {
    static struct chars list;
    if (known.seed_repeats < TRIALS)
        undecided("they show only with a seed that always gives its text again");
    bool all_seen = true;
    for (enum key key = 0; key <= KEY_REPETITION; key++) {
        all_seen &= probe.honoured[key];
        if (!probe.honoured[key])
            continue;
        const char *value = probe.defaults[key] = default_of(key);
        if (key != KEY_TEMPERATURE && value && value == *key_infos[key].off)
            continue;
        struct phrase item = phrase_of("%s%s %s", list.count ? ", " : "", key_infos[key].name,
                                       value ? value : "of an unusual value");
        must(chars_append(&list, item.text, &failure));
    }
    conclude(MARK_NOTE, "found", "%s%s", list.count ? list.at : "none",
             all_seen ? "" : "; those of settings that are not honoured do not show");
}
