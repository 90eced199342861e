/* repeats CASES: both searches for repeats must find what a plain double loop finds. Long texts
 * that are slow to search along the links must get an automaton, and ordinary ones must not. */
#include "random.h"

#include "lib/sampler.h"

#include <stdio.h>
#include <stdlib.h>

enum { LENGTH = 400, TOKENS = 6, LONG_TEXT = 20000 };

/* The longest copy of the text's end that `token` has followed, or -1. */
static int64_t longest_copy(const int32_t *text, uint32_t count, struct repeat_rule rule,
                            int32_t token) {
    uint32_t oldest = count > rule.window ? count - rule.window : 0;
    int64_t best = -1;
    for (uint32_t place = oldest + !rule.follows_nothing; place < count; place++) {
        uint32_t length = 0;
        while (length < rule.longest && place - length > oldest &&
               text[place - length - 1] == text[count - length - 1])
            length++;
        if (text[place] == token && length >= rule.shortest && length > best)
            best = length;
    }
    return best;
}

static bool is_right(const struct token_table *found, const int32_t *text, uint32_t count,
                     struct repeat_rule rule) {
    for (int32_t token = 0; token < TOKENS; token++) {
        const uint64_t *length = token_table_find(found, token);
        if ((length ? (int64_t)*length : -1) != longest_copy(text, count, rule, token))
            return false;
    }
    return true;
}

/* A loop with slips, which range from rare to every token. */
static void make_text(struct random *random, int32_t *text) {
    uint32_t period = 1 + random_below(random, 9), tokens = 2 + random_below(random, TOKENS - 1);
    uint32_t slips = 1 + random_below(random, one_in(random, 3) ? 3 : 120);
    for (uint32_t i = 0; i < LENGTH; i++)
        text[i] = i < period || one_in(random, slips) ? (int32_t)random_below(random, tokens)
                                                      : text[i - period];
}

static struct repeat_rule make_rule(struct random *random) {
    struct repeat_rule rule = {1 + random_below(random, one_in(random, 2) ? 80 : 600),
                               random_below(random, 4), 0, one_in(random, 2)};
    rule.longest = rule.shortest + random_below(random, one_in(random, 3)   ? 3
                                                        : one_in(random, 2) ? 40
                                                                            : 1000);
    return rule;
}

/* Some tokens come with no search between them, and the history is often replaced by its copy. */
static bool history_agrees(struct random *random, const int32_t *text, long *with_automaton) {
    struct repeat_rule rule = make_rule(random);
    struct history_plan plan = {.reach = rule.window, .rules = {rule}};
    struct history history = {0}, copy;
    struct error error;
    bool ok = true;
    for (uint32_t count = 0, next = 0; ok && count < LENGTH;) {
        ok = history_push(&history, &plan, text[count++], &error);
        if (ok && one_in(random, 20)) {
            ok = history_copy(&copy, &history, &error);
            history_free(&history);
            history = copy;
        }
        if (count < next)
            continue;
        next = count + random_below(random, one_in(random, 100) ? 150 : 3);
        ok = ok && history_search(&history, &plan, &error) &&
             is_right(&history.repeats->found, text, count, rule);
        *with_automaton += history.repeats->automaton.length > 0;
    }
    history_free(&history);
    return ok;
}

/* By itself, since a history gives it only the texts that are slow along the links. */
static bool automaton_agrees(struct random *random, const int32_t *text) {
    struct repeat_rule rule = make_rule(random);
    struct suffix_automaton automaton = {0};
    struct token_table found = {0};
    struct error error;
    bool ok = true;
    rule.shortest++;
    rule.longest++;
    for (uint32_t count = 1; ok && count <= LENGTH; count++) {
        token_table_clear(&found);
        ok = automaton_push(&automaton, text[count - 1], &error) &&
             automaton_search(&automaton, count < rule.window ? count : rule.window, rule.shortest,
                              rule.longest, &found, &error) &&
             is_right(&found, text, count, rule);
    }
    automaton_free(&automaton);
    token_table_free(&found);
    return ok;
}

/* The most tokens that the automaton holds, on a text that repeats `period` random tokens. */
static uint32_t most_indexed(uint32_t window, uint32_t period, uint32_t tokens) {
    struct history_plan plan = {.reach = window, .rules = {{window, 2, 160, false}}};
    struct history history = {0};
    struct error error;
    uint32_t most = 0;
    for (uint32_t i = 0; i < LONG_TEXT; i++) {
        if (!history_push(&history, &plan, (int32_t)(draw_mix(i % period) % tokens), &error) ||
            !history_search(&history, &plan, &error))
            exit(2);
        if (history.repeats->automaton.length > most)
            most = history.repeats->automaton.length;
    }
    history_free(&history);
    printf("a window of %u, a period of %u, %u tokens: %u indexed\n", window, period, tokens, most);
    return most;
}

int main(int argc, char **argv) {
    long cases = argc > 1 ? strtol(argv[1], NULL, 10) : 0, failures = 0, with_automaton = 0;
    for (long i = 0; i < cases; i++) {
        struct random random = {draw_mix((uint64_t)i), 0};
        int32_t text[LENGTH];
        make_text(&random, text);
        if (!history_agrees(&random, text, &with_automaton) || !automaton_agrees(&random, text))
            failures += printf("case %ld differs\n", i) > 0;
    }
    printf("%ld of the history's searches used the automaton\n", with_automaton);
    failures += with_automaton == 0;
    failures += most_indexed(LONG_TEXT, 7, 1000) != LONG_TEXT;
    failures += most_indexed(LONG_TEXT, LONG_TEXT, 16) != LONG_TEXT;
    failures += most_indexed(LONG_TEXT, LONG_TEXT, 1000) != 0;
    failures += most_indexed(1000, 7, 1000) != 2000;
    return failures > 0;
}
