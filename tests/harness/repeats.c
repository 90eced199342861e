/* repeats CASES: on texts that loop, the search for repeats must find what a plain double loop
 * finds, and must not keep a place for every turn of the loop. */
#include "random.h"

#include "sampler/history.h"

#include <stdio.h>
#include <stdlib.h>

enum { LENGTH = 400, TOKENS = 6, LONG_LOOP = 20000 };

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

static bool run_case(struct random *random) {
    struct repeat_rule rule = {1 + random_below(random, one_in(random, 2) ? 20 : 600),
                               random_below(random, 4), 0, one_in(random, 2)};
    rule.longest = rule.shortest + random_below(random, one_in(random, 2) ? 3 : 40);
    struct history_plan plan = {.reach = rule.window, .rules = {rule}};
    struct history history = {0};
    struct error error;
    int32_t text[LENGTH];
    uint32_t period = 1 + random_below(random, 9), slips = 2 + random_below(random, 80);
    bool ok = true;
    for (uint32_t count = 0; ok && count < LENGTH;) {
        text[count] = count < period || one_in(random, slips)
                          ? (int32_t)random_below(random, TOKENS)
                          : text[count - period];
        ok = history_push(&history, &plan, text[count++], &error);
        if (one_in(random, 5))
            continue;
        ok = ok && history_search(&history, &plan, &error);
        for (int32_t token = 0; ok && token < TOKENS; token++) {
            const uint64_t *found = token_table_find(&history.repeats->found, token);
            ok = (found ? (int64_t)*found : -1) == longest_copy(text, count, rule, token);
        }
    }
    history_free(&history);
    return ok;
}

/* How many places the next search would visit. */
static uint32_t places_after_a_loop(uint32_t period) {
    struct history_plan plan = {.reach = LONG_LOOP, .rules = {{LONG_LOOP, 2, 160, false}}};
    struct history history = {0};
    struct error error;
    for (uint32_t i = 0; i < LONG_LOOP; i++)
        if (!history_push(&history, &plan, (int32_t)(i % period), &error) ||
            !history_search(&history, &plan, &error))
            exit(2);
    uint32_t places = 0;
    const struct token_link *links = history.repeats->links.at;
    for (uint32_t at = LONG_LOOP - 1; links[at].earlier; at -= links[at].earlier)
        places++;
    history_free(&history);
    return places;
}

int main(int argc, char **argv) {
    long cases = argc > 1 ? strtol(argv[1], NULL, 10) : 0, failures = cases < 1;
    for (long i = 0; i < cases; i++)
        if (!run_case(&(struct random){draw_mix((uint64_t)i), 0}))
            failures += printf("case %ld differs\n", i) > 0;
    for (uint32_t period = 1; period < 100; period *= 7) {
        uint32_t places = places_after_a_loop(period);
        printf("a loop of %u: %u places\n", period, places);
        failures += places > 160 / period + 2;
    }
    return failures > 0;
}
