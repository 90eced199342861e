/* calls NAME: runs one test of what sample.h promises, and prints "ok". */
#include "client.h"

#include <locale.h>
#include <pthread.h>
#include <sys/resource.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

static const char *const chains[] = {
    "seed 1 top-p 0.95 min-p 0.05 temp 0.8",
    "seed 1 repeat-penalty 1.3 dry-multiplier 0.8 no-repeat-ngram 4 mirostat 2",
    "seed 1 kernel reference ban 5",
    "seed 1 as llama.cpp",
    "seed 1 as ollama",
    "seed 1 as llama2.c",
    "as gemma.cpp top-k 5",
    "seed 1 as transformers",
    "seed 1 as vllm",
};

static sample_error error;
static sample_config *config;
static sample_workspace *workspace;
static sample_sampler *sampler;
static float logits[SIZE];
static int32_t token;

static void finish(void) {
    sample_sampler_free(sampler);
    sample_workspace_free(workspace);
    sample_config_free(config);
}

static void start(size_t size, const char *settings) {
    finish();
    config = config_of(size, settings);
    MUST(sample_workspace_new(&workspace, config, NULL));
    MUST(sample_sampler_new(&sampler, config, NULL));
    fill_row(logits, 0);
}

static void refused(sample_status status, sample_status code, const char *part, int line) {
    check(status == code, line, "another status");
    check(strstr(error.message, part), line, error.message);
    error.message[0] = 0;
}

#define REFUSED(code, part, call) refused(call, SAMPLE_ERROR_##code, part, __LINE__)

static void refused_row(const sample_row *row, sample_status code, const char *part, int line) {
    double p;
    size_t count = 1;
    refused(sample_top(sampler, workspace, row, 1, &token, &p, &count, &error), code, part, line);
    refused(sample_draw(sampler, workspace, row, &token, NULL, &error), code, part, line);
    check(token == -1 && count == 0, line, "a result is left over");
    check(sample_draw(sampler, workspace, row, &token, NULL, NULL) == code, line, "no error");
}

#define REFUSED_ROW(code, part, changes)                                                           \
    {                                                                                              \
        sample_row row = row_of(logits);                                                           \
        changes;                                                                                   \
        refused_row(&row, SAMPLE_ERROR_##code, part, __LINE__);                                    \
    }

static void null_pointers(void) {
    start(SIZE, "");
    sample_config *open = config_of(SIZE, "");
    sample_workspace *no_workspace = workspace;
    sample_sampler *no_sampler = sampler;
    sample_row row = row_of(logits);
    double p;
    size_t count;
#define NULL_IN(call) REFUSED(ARGUMENT, "NULL", call)
    NULL_IN(sample_config_new(NULL, SIZE, &error));
    NULL_IN(sample_config_set(NULL, "temp", "1", &error));
    NULL_IN(sample_config_set(open, NULL, "1", &error));
    NULL_IN(sample_config_set(open, "temp", NULL, &error));
    NULL_IN(sample_config_set_text(NULL, 0, "a", 1, &error));
    NULL_IN(sample_config_set_text(open, 0, NULL, 1, &error));
    NULL_IN(sample_workspace_new(NULL, config, &error));
    NULL_IN(sample_workspace_new(&no_workspace, NULL, &error));
    NULL_IN(sample_sampler_new(NULL, config, &error));
    NULL_IN(sample_sampler_new(&no_sampler, NULL, &error));
    CHECK(!no_workspace && !no_sampler);
    NULL_IN(sample_sampler_clone(NULL, sampler, &error));
    NULL_IN(sample_sampler_clone(&no_sampler, NULL, &error));
    NULL_IN(sample_reset(NULL, 1, NULL, 0, &error));
    NULL_IN(sample_reset(sampler, 1, NULL, 1, &error));
    NULL_IN(sample_accept(NULL, 0, &error));
    NULL_IN(sample_seek(NULL, 0, &error));
    NULL_IN(sample_draw(NULL, workspace, &row, &token, NULL, &error));
    NULL_IN(sample_draw(sampler, NULL, &row, &token, NULL, &error));
    NULL_IN(sample_draw(sampler, workspace, &row, NULL, NULL, &error));
    NULL_IN(sample_top(NULL, workspace, &row, 1, &token, &p, &count, &error));
    NULL_IN(sample_top(sampler, NULL, &row, 1, &token, &p, &count, &error));
    NULL_IN(sample_top(sampler, workspace, &row, 1, NULL, &p, &count, &error));
    NULL_IN(sample_top(sampler, workspace, &row, 1, &token, NULL, &count, &error));
    NULL_IN(sample_top(sampler, workspace, &row, 1, &token, &p, NULL, &error));
    NULL_IN(sample_config_share_texts(NULL, open, &error));
    NULL_IN(sample_config_share_texts(open, NULL, &error));
    NULL_IN(sample_draw_batch(NULL, workspace, &row, 1, &token, &error));
    NULL_IN(sample_draw_batch(&no_sampler, workspace, &row, 1, &token, &error));
    NULL_IN(sample_draw_batch(&sampler, NULL, &row, 1, &token, &error));
    NULL_IN(sample_draw_batch(&sampler, workspace, NULL, 1, &token, &error));
    NULL_IN(sample_draw_batch(&sampler, workspace, &row, 1, NULL, &error));
    NULL_IN(sample_logprobs(NULL, &row, 0, 1, &token, &p, &error));
    NULL_IN(sample_logprobs(workspace, NULL, 0, 1, &token, &p, &error));
    NULL_IN(sample_logprobs(workspace, &row, 0, 1, NULL, &p, &error));
    NULL_IN(sample_logprobs(workspace, &row, 0, 1, &token, NULL, &error));
    MUST(sample_draw_batch(NULL, workspace, NULL, 0, NULL, NULL));
    refused_row(NULL, SAMPLE_ERROR_ARGUMENT, "NULL", __LINE__);
    MUST(sample_top(sampler, workspace, &row, 0, NULL, NULL, &count, NULL));
    MUST(sample_config_set_text(open, 0, NULL, 0, NULL));
    CHECK(count == 0 && sample_seed(NULL) == 0);
    sample_config_free(open);
}

static void bad_settings(void) {
    const size_t sizes[] = {0, (1 << 24) + 1, SIZE_MAX};
    for (size_t i = 0; i < COUNT(sizes); i++)
        REFUSED(ARGUMENT, "vocabulary", sample_config_new(&config, sizes[i], &error));
    const char *const values[][2] = {{"top-p", "1.5"},        {"temp", "nan"},    {"temp", ""},
                                     {"top-k", "1.5"},        {"ban", "-1"},      {"ban", "@file"},
                                     {"as", "none"},          {"kernel", "none"}, {"seed", "1e100"},
                                     {"logit-bias", "1+nan"}, {"vocab", "file"}};
    config = config_of(SIZE, "");
    for (size_t i = 0; i < COUNT(values); i++)
        REFUSED(SETTING, values[i][0],
                sample_config_set(config, values[i][0], values[i][1], &error));
    REFUSED(ARGUMENT, "no token", sample_config_set_text(config, SIZE, "a", 1, &error));
    REFUSED(ARGUMENT, "no token", sample_config_set_text(config, -1, "a", 1, &error));

    const char *const wholes[] = {"ban 1029",          "allow 1029",
                                  "logit-bias 1029+1", "ban-sequence 1,1029",
                                  "min-tokens 1",      "dry-multiplier 1 dry-sequence-breaker x",
                                  "as llama2.c seed 0"};
    for (size_t i = 0; i < COUNT(wholes); i++) {
        sample_config_free(config);
        config = config_of(SIZE, wholes[i]);
        REFUSED(SETTING, "--", sample_sampler_new(&sampler, config, &error));
        /* It has no sampler, so it may still be corrected. */
        MUST(sample_config_set(config, "seed", "1", NULL));
    }
    start(SIZE, "");
    REFUSED(ARGUMENT, "cannot change", sample_config_set(config, "temp", "1", &error));
    REFUSED(ARGUMENT, "cannot change", sample_config_set_text(config, 0, "a", 1, &error));
}

static void bad_rows(void) {
    static const uint32_t nothing[WORDS + 1], first[WORDS] = {1};
    static const int32_t ids[] = {-1, SIZE, INT32_MIN, INT32_MAX};
    for (size_t i = 0; i < COUNT(chains); i++) {
        start(SIZE, chains[i]);
        for (size_t j = 0; j < COUNT(ids); j++) {
            REFUSED(ARGUMENT, "no token", sample_accept(sampler, ids[j], &error));
            REFUSED(ARGUMENT, "no token", sample_reset(sampler, 1, &ids[j], 1, &error));
            REFUSED_ROW(ARGUMENT, "no token", row.chosen = &ids[j])
        }
        REFUSED_ROW(ARGUMENT, "1028 logits", row.count--)
        REFUSED_ROW(ARGUMENT, "1030 logits", row.count++)
        REFUSED_ROW(ARGUMENT, "SAMPLE_F32", row.dtype = 3)
        REFUSED_ROW(ARGUMENT, "SAMPLE_F32", row.dtype = -1)
        REFUSED_ROW(ARGUMENT, "NULL", row.logits = NULL)
        REFUSED_ROW(ARGUMENT, "aligned", row.logits = (char *)logits + 2)
        REFUSED_ROW(ARGUMENT, "struct_size", row.struct_size = 0)
        REFUSED_ROW(ARGUMENT, "stride", row.stride = 3)
        REFUSED_ROW(ARGUMENT, "stride", row.stride = (size_t)-4)
        REFUSED_ROW(ARGUMENT, "words", row.mask_words = WORDS)
        REFUSED_ROW(ARGUMENT, "words", (row.mask = first, row.mask_words = WORDS - 1))
        REFUSED_ROW(ROW, "no candidate", (row.mask = nothing, row.mask_words = WORDS + 1))
        REFUSED_ROW(ROW, "1028 is +inf", logits[SIZE - 1] = INFINITY)
        REFUSED_ROW(ROW, "1028 is NaN", logits[SIZE - 1] = NAN)
        REFUSED_ROW(ROW, "1028 is NaN", (row.mask = first, row.mask_words = WORDS))
        for (int j = 0; j < SIZE; j++)
            logits[j] = -INFINITY;
        REFUSED_ROW(ROW, "no candidate", (void)row)
    }
    sample_config *other = config_of(SIZE - 1, "");
    sample_workspace_free(workspace);
    MUST(sample_workspace_new(&workspace, other, NULL));
    sample_config_free(other);
    REFUSED_ROW(ARGUMENT, "workspace", (void)row)
}

static void later_version(void) {
    start(SIZE, "seed 1 top-k 3");
    struct {
        sample_row row;
        uint64_t added;
    } longer = {row_of(logits), 0};
    struct {
        sample_detail detail;
        uint64_t added;
    } more = {SAMPLE_DETAIL_INIT, 0};
    int32_t expected;
    MUST(sample_draw(sampler, workspace, &longer.row, &expected, NULL, NULL));
    longer.row.struct_size = sizeof longer;
    more.detail.struct_size = sizeof more;
    MUST(sample_draw(sampler, workspace, &longer.row, &token, &more.detail, NULL));
    CHECK(token == expected && more.detail.kept == 3 && more.added == 0);
    sample_row first = row_of(logits); /* of a program that was built before `stride` */
    first.struct_size = offsetof(sample_row, stride);
    first.stride = 3;
    MUST(sample_draw(sampler, workspace, &first, &token, NULL, NULL));
    CHECK(token == expected);
    more.detail.struct_size = 8;
    REFUSED(ARGUMENT, "struct_size",
            sample_draw(sampler, workspace, &longer.row, &token, &more.detail, &error));
    longer.added = 1;
    refused_row(&longer.row, SAMPLE_ERROR_ARGUMENT, "this version", __LINE__);
}

/* A program that was compiled against the first header must go on working. */
static void layout(void) {
    const size_t word = sizeof(size_t);
    CHECK(offsetof(sample_row, logits) == word && offsetof(sample_row, count) == 2 * word);
    CHECK(offsetof(sample_row, dtype) == 3 * word && offsetof(sample_row, mask) == 4 * word);
    CHECK(offsetof(sample_row, mask_words) == 5 * word && offsetof(sample_row, chosen) == 6 * word);
    CHECK(offsetof(sample_detail, kept) == offsetof(sample_detail, p) + 8);
    CHECK(sizeof(sample_error) == 512 && sizeof(sample_status) == 4);
}

static void probabilities(void) {
    const float four[] = {logf(2), logf(1), logf(5), logf(3)};
    start(COUNT(four), "top-k 3");
    sample_row row = row_of(four);
    sample_detail detail = SAMPLE_DETAIL_INIT;
    int32_t ids[4];
    double p[4];
    size_t count;
    row.count = COUNT(four);
    MUST(sample_top(sampler, workspace, &row, SIZE_MAX, ids, p, &count, NULL));
    CHECK(count == 3 && ids[0] == 2 && ids[1] == 3 && ids[2] == 0);
    CHECK(fabs(p[0] - 0.5) + fabs(p[1] - 0.3) + fabs(p[2] - 0.2) < 1e-6);
    MUST(sample_draw(sampler, workspace, &row, &token, &detail, NULL));
    CHECK(detail.kept == 3 && fabs(detail.p - expf(four[token]) / 10) < 1e-6);
    row.mask = &(const uint32_t){0x3};
    row.mask_words = 1;
    MUST(sample_top(sampler, workspace, &row, 1, ids, p, &count, NULL));
    CHECK(count == 1 && ids[0] == 0 && fabs(p[0] - 2.0 / 3) < 1e-6);
}

/* Rows of every steepness, some with ties and -inf, against long double. */
static void logprobs(void) {
    enum { GIVEN = 2, TOP = 20 };
    static const uint32_t nothing[WORDS];
    int32_t ids[GIVEN + TOP];
    double values[GIVEN + TOP];
    sample_row row = row_of(logits);
    row.mask = nothing;
    row.mask_words = WORDS;
    for (uint32_t number = 0; number < 300; number++) {
        start(SIZE, (const char *[]){"kernel reference", "kernel portable", ""}[number % 3]);
        fill_row(logits, number);
        long double total = 0;
        for (int i = 0; i < SIZE; i++) {
            logits[i] *= (float)(number % 50) / 4;
            logits[i] = number % 7 == 0 && i % 100 ? -INFINITY
                        : number % 2               ? floorf(logits[i])
                                                   : logits[i];
            total += expl(logits[i]);
        }
        ids[0] = (int32_t)number;
        ids[1] = SIZE - 1;
        MUST(sample_logprobs(workspace, &row, GIVEN, TOP, ids, values, NULL));
        CHECK(ids[0] == (int32_t)number && ids[1] == SIZE - 1);
        for (int i = 0; i < GIVEN + TOP; i++) {
            double exact = ids[i] < 0 ? -INFINITY : (double)(logits[ids[i]] - logl(total));
            CHECK(values[i] == exact || fabs(values[i] - exact) < (number % 3 ? 2e-5 : 1e-12));
        }
        for (int i = GIVEN; i < GIVEN + TOP; i++) {
            int best = 0;
            for (int other = 0; other < SIZE; other++)
                best = logits[other] > logits[best] ? other : best;
            CHECK(ids[i] == (logits[best] > -INFINITY ? best : -1));
            logits[best] = -INFINITY;
        }
    }
    logits[3] = NAN;
    REFUSED(ROW, "3 is NaN", sample_logprobs(workspace, &row, 0, 1, ids, values, &error));
    ids[0] = SIZE;
    REFUSED(ARGUMENT, "no token", sample_logprobs(workspace, &row, 1, 0, ids, values, &error));
}

/* Each chain has a row of the batch, in llama.cpp's candidates, and a twin that draws alone. */
static void batches(void) {
    enum { BATCH = COUNT(chains) };
    static struct {
        int32_t id;
        float logit, p;
    } candidates[BATCH][SIZE];
    struct {
        sample_row row;
        uint64_t added; /* by a later version */
    } rows[BATCH] = {0};
    sample_config *configs[BATCH];
    sample_sampler *all[BATCH], *twins[BATCH];
    int32_t tokens[BATCH], expected[BATCH];
    start(SIZE, "");
    sample_row plain = row_of(logits);
    for (size_t i = 0; i < BATCH; i++) {
        configs[i] = config_of(SIZE, chains[i]);
        MUST(sample_sampler_new(&all[i], configs[i], NULL));
        MUST(sample_sampler_clone(&twins[i], all[i], NULL));
        rows[i].row = row_of(&candidates[i]->logit);
        rows[i].row.struct_size = sizeof *rows;
        rows[i].row.stride = sizeof **candidates;
    }
    for (uint32_t number = 0; number < ROWS; number++) {
        for (size_t i = 0; i < BATCH; i++) {
            fill_row(logits, number * BATCH + (uint32_t)i);
            for (int id = 0; id < SIZE; id++)
                candidates[i][id].logit = logits[id];
            expected[i] = next_token(twins[i], workspace, &plain);
        }
        MUST(sample_draw_batch(all, workspace, &rows->row, BATCH, tokens, NULL));
        CHECK(memcmp(tokens, expected, sizeof tokens) == 0);
        for (size_t i = 0; number + 1 < ROWS && i < BATCH; i++)
            MUST(sample_accept(all[i], tokens[i], NULL));
    }
    candidates[2][7].logit = NAN;
    rows[4].row.count = 1;
    expected[2] = expected[4] = -1;
    REFUSED(ROW, "row 2: token 7 is NaN",
            sample_draw_batch(all, workspace, &rows->row, BATCH, tokens, &error));
    CHECK(memcmp(tokens, expected, sizeof tokens) == 0);
    for (size_t i = 0; i < BATCH; i++) {
        sample_sampler_free(all[i]);
        sample_sampler_free(twins[i]);
        sample_config_free(configs[i]);
    }
}

/* After 28 228 28, DRY bans the likeliest token, 228, unless its text is a breaker. */
static void shared_texts(void) {
    for (int breaks = 0; breaks < 2; breaks++) {
        sample_config *holder = config_of(SIZE, ""), *other = config_of(SIZE - 1, "");
        finish();
        config = config_of(SIZE, "temp 0 dry-multiplier 100 dry-allowed-length 1");
        REFUSED(ARGUMENT, "no token texts", sample_config_share_texts(config, holder, &error));
        MUST(sample_config_set_text(holder, 228, breaks ? "\n" : "a", 1, NULL));
        MUST(sample_config_set_text(config, 228, breaks ? "a" : "\n", 1, NULL));
        REFUSED(ARGUMENT, "vocabulary", sample_config_share_texts(other, holder, &error));
        MUST(sample_config_share_texts(config, holder, NULL));
        MUST(sample_config_share_texts(config, config, NULL));
        REFUSED(ARGUMENT, "share", sample_config_set_text(holder, 0, "a", 1, &error));
        sample_config_free(holder);
        sample_config_free(other);
        MUST(sample_workspace_new(&workspace, config, NULL));
        MUST(sample_sampler_new(&sampler, config, NULL));
        REFUSED(ARGUMENT, "cannot change", sample_config_share_texts(config, config, &error));
        MUST(sample_reset(sampler, 1, (const int32_t[]){28, 228, 28}, 3, NULL));
        sample_row row = row_of(logits);
        logits[228] = 1;
        CHECK(next_token(sampler, workspace, &row) == (breaks ? 228 : 0));
    }
}

static void comma_locale(void) {
    CHECK(setlocale(LC_ALL, "") && strcmp(localeconv()->decimal_point, ",") == 0);
    start(SIZE, "top-k 2 temp 0.5 logit-bias 1+0.5");
    memset(logits, 0, sizeof logits);
    sample_row row = row_of(logits);
    double p;
    size_t count;
    MUST(sample_top(sampler, workspace, &row, 1, &token, &p, &count, NULL));
    CHECK(token == 1 && fabs(p - 1 / (1 + exp(-1))) < 1e-6);
    sample_config *open = config_of(SIZE, "");
    REFUSED(SETTING, "not a number", sample_config_set(open, "temp", "0,5", &error));
    REFUSED(SETTING, "0.95", sample_config_set(open, "top-p", "95", &error));
    sample_config_free(open);
    CHECK(strcmp(localeconv()->decimal_point, ",") == 0);
}

/* A hash of the tokens of a new sampler. */
static uint64_t sequence(const sample_config *from, sample_workspace *scratch, uint64_t seed) {
    sample_sampler *own;
    float values[SIZE] = {0};
    sample_row row = row_of(values);
    uint64_t hash = 0;
    MUST(sample_sampler_new(&own, from, NULL));
    MUST(sample_reset(own, seed, NULL, 0, NULL));
    for (uint32_t number = 0; number < ROWS; number++) {
        fill_row(values, number);
        hash = hash * SIZE + (uint64_t)next_token(own, scratch, &row);
    }
    sample_sampler_free(own);
    return hash;
}

static void shared_workspace(void) {
    sample_workspace *shared;
    start(SIZE, "");
    MUST(sample_workspace_new(&shared, config, NULL));
    for (size_t i = 0; i < 2 * COUNT(chains); i++) {
        start(SIZE, chains[i % COUNT(chains)]);
        CHECK(sequence(config, shared, 3) == sequence(config, workspace, 3));
    }
    sample_workspace_free(shared);
}

struct job {
    pthread_t thread;
    uint64_t seed, hash;
};

static void *run_job(void *argument) {
    struct job *job = argument;
    sample_workspace *own;
    MUST(sample_workspace_new(&own, config, NULL));
    job->hash = sequence(config, own, job->seed);
    sample_workspace_free(own);
    return NULL;
}

/* The threads also race to make the config's first sampler. */
static void threads(void) {
    for (size_t i = 0; i < COUNT(chains); i++) {
        struct job jobs[8];
        finish();
        config = config_of(SIZE, chains[i]);
        MUST(sample_workspace_new(&workspace, config, NULL));
        for (size_t j = 0; j < COUNT(jobs); j++) {
            jobs[j].seed = j + 1;
            CHECK(pthread_create(&jobs[j].thread, NULL, run_job, &jobs[j]) == 0);
        }
        for (size_t j = 0; j < COUNT(jobs); j++) {
            CHECK(pthread_join(jobs[j].thread, NULL) == 0);
            CHECK(jobs[j].hash == sequence(config, workspace, j + 1));
        }
    }
}

static void thousand_samplers(void) {
    enum { WIDE = 262144, MANY = 1000 };
    static float wide[WIDE];
    static sample_sampler *all[MANY];
    int wins = 0;
    start(WIDE, "min-p 0.05 repeat-penalty 1.1 dry-multiplier 0.8");
    sample_row row = row_of(wide);
    row.count = WIDE;
    wide[7] = wide[WIDE - 1] = 20;
    for (int i = 0; i < MANY; i++) {
        MUST(sample_sampler_new(&all[i], config, NULL));
        CHECK(sample_seed(all[i]) != sample_seed(sampler));
        MUST(sample_reset(all[i], (uint64_t)i, (const int32_t[]){1, 2, 3}, 3, NULL));
        token = next_token(all[i], workspace, &row);
        CHECK(token == 7 || token == WIDE - 1);
        wins += token == 7;
    }
    struct rusage usage;
    CHECK(wins > 430 && wins < 570 && getrusage(RUSAGE_SELF, &usage) == 0);
    CHECK(getenv("SANITIZED") || usage.ru_maxrss < 32000);
    for (int i = 0; i < MANY; i++)
        sample_sampler_free(all[i]);
}

int main(int argc, char **argv) {
#define TEST(name)                                                                                 \
    { #name, name }
    static const struct {
        const char *name;
        void (*run)(void);
    } tests[] = {TEST(null_pointers),     TEST(bad_settings),     TEST(bad_rows),
                 TEST(later_version),     TEST(layout),           TEST(probabilities),
                 TEST(comma_locale),      TEST(shared_workspace), TEST(threads),
                 TEST(thousand_samplers), TEST(logprobs),         TEST(batches),
                 TEST(shared_texts)};
    for (size_t i = 0; argc == 2 && i < COUNT(tests); i++)
        if (strcmp(argv[1], tests[i].name) == 0) {
            tests[i].run();
            finish();
            return puts("ok") < 0;
        }
    return 2;
}
