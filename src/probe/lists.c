/* What the logprobs of the answers show. */
#include "probe/probe.h"

#include <ctype.h>
#include <stdlib.h>

/* Values that are closer may be one value, rounded; and probabilities that add up to less may be 1.
 */
#define VALUE_SLACK 0.03
#define MOST_MASS 1.2

/* No one token counts for more than this chance, in case its row is not what it seems. */
#define LEAST_CHANCE 0.01

/* Chat templates have these, and a penalty may count them. */
#define TEMPLATE_WORDS "system user assistant You are a helpful AI assistant "

/* A setting is tried at its value times each power of 2^(1/4) from 1/4 to 4. */
enum { STEPS = 8, GUESSES = 2 * STEPS + 1, MOST_ANSWERS = 12, TEXT_ANSWERS = 3 };

static struct {
    int length; /* of the lists that the server gives; 0 if it gives none */
    enum { KIND_UNKNOWN, KIND_RAW, KIND_TEMPERATURE, KIND_CHAIN } kind;
    bool are_of_text, greedy_takes_top, top_p_is_right;
    bool steep; /* values 4/5 as large would add up to more than all the mass */
    const char *wrong_scale;

    /* How far down a row the drawn tokens have come, so that no hidden truncation is tighter. */
    size_t rank;
    double depth, mass_above;
} lists;

/* Reading. */

static int by_falling_value(const void *a, const void *b) {
    return ORDER(((const struct server_token *)b)->value, ((const struct server_token *)a)->value);
}

static bool came_before(const struct reply *reply, struct piece text) {
    while (text.length && !isalnum((unsigned char)*text.bytes))
        text = (struct piece){text.bytes + 1, text.length - 1};
    for (const char *const *earlier =
             STRINGS(TEMPLATE_WORDS, reply->request.prompt, reply->spelled.at);
         *earlier; earlier++)
        if (!text.length || memmem(*earlier, strlen(*earlier), text.bytes, text.length))
            return true;
    return false;
}

/* The last entry is left out, since some servers put the drawn token there whatever its rank. */
static void read_row(struct reply *reply, struct server_tokens *tokens,
                     const struct server_row *row) {
    struct listing *listing = array_add(&reply->rows);
    *listing = (struct listing){0};
    if (!tokens->at)
        return;
    struct server_token *list = tokens->at + row->list.first;
    const struct server_token *drawn = row->chosen == NO_ENTRY ? NULL : &tokens->at[row->chosen];
    struct piece spelling = drawn ? server_token_text(tokens, drawn) : (struct piece){0};
    listing->drawn = LONGEST_LIST;
    qsort(list, row->list.count, sizeof *list, by_falling_value);
    for (size_t i = 0; i + 1 < row->list.count && (int)i + 1 < reply->request.list_length &&
                       isfinite(list[i].value);
         i++) {
        struct piece text = server_token_text(tokens, &list[i]);
        listing->value[listing->count++] = list[i].value;
        listing->came_before[i] = came_before(reply, text);
        listing->mass += exp((double)list[i].value);
        if (drawn && i < listing->drawn && piece_equal(text, spelling) &&
            !(drawn->has_value && fabsf(drawn->value - list[i].value) > VALUE_SLACK))
            listing->drawn = i;
    }
    listing->drawn = listing->drawn < listing->count ? listing->drawn : listing->count;
    char *piece = xprintf("%.*s", (int)spelling.length, spelling.length ? spelling.bytes : "");
    must(chars_append(&reply->spelled, piece, &failure));
    free(piece);
}

void read_lists(struct reply *reply, const char *text) {
    struct server_answer answer = {.walk.source = source_from_text(text, &failure)};
    must(answer.walk.source && chars_append(&reply->spelled, "", &failure));
    if (server_answer_read(&answer, SIZE_MAX, &failure) == INPUT_ROW)
        for (size_t i = 0; i < answer.rows.count; i++)
            if (!answer.rows.at[i].verbose && !answer.rows.at[i].choice)
                read_row(reply, &answer.tokens, &answer.rows.at[i]);
    probe.engine = probe.engine ? probe.engine : answer.server;
    source_close(answer.walk.source);
    server_answer_free(&answer);
}

static const struct reply *ask_lists(struct request request) {
    request.list_length = lists.length;
    return ask(request);
}

/* For texts.c. */

bool logits_vary(struct request request) {
    if (!lists.length)
        return false;
    const struct reply *a = ask_lists(request), *b = ask_lists(request);
    for (size_t i = 0; i < a->rows.count && i < b->rows.count; i++) {
        const struct listing *x = &a->rows.at[i], *y = &b->rows.at[i];
        for (size_t k = 0; k < x->count; k++)
            if (x->value[k] != y->value[k])
                return true;
        if (x->drawn != y->drawn || x->drawn == x->count)
            break;
    }
    return false;
}

bool stays_near_top(struct request request) {
    request.tokens *= 3;
    const struct reply *reply = lists.are_of_text ? ask_lists(request) : NULL;
    for (size_t i = 0; reply && i < reply->rows.count; i++) {
        const struct listing *row = &reply->rows.at[i];
        if (row->count > 3 && row->drawn > 3 && row->value[0] - row->value[row->drawn - 1] > 2)
            return false;
    }
    return reply;
}

/* Only rows count whose second token no usual truncation would drop. */
bool is_surely_greedy(struct request request) {
    double chance = 1;
    for (size_t number = 0; lists.are_of_text && number < TEXT_ANSWERS; number++) {
        request.prompt = story_prompt(number);
        request.tokens = 3 * (int)probe.tokens;
        const struct reply *reply = ask_lists(unseen(request));
        for (size_t i = 0; i < reply->rows.count; i++) {
            const struct listing *row = &reply->rows.at[i];
            if (row->drawn)
                return false;
            if (row->count > 1 && row->value[0] < log(0.6) && row->value[0] - row->value[1] < 1.5)
                chance /= 1 + exp(2 * (row->value[1] - row->value[0]));
        }
    }
    return chance < 1e-5;
}

/* What the lists are. */

void find_logprobs(void) {
    struct request request = probe.open;
    const struct reply *reply;
    request.list_length = LONGEST_LIST;
    while ((reply = offer(unseen(request)))->refused)
        if ((request.list_length /= 2) < 5)
            conclude(MARK_NOTE, "refused", "%s", reply->problem.text);
    if (*reply->problem.text)
        undecided("%s", reply->problem.text);
    if (!reply->rows.count && reply->content == reply->text.count)
        undecided("the answer has no text after its reasoning; raise --max-tokens");
    if (!reply->rows.count)
        conclude(MARK_FAIL, "ignored", "the answer has none");
    size_t longest = 0;
    for (size_t i = 0; i < reply->rows.count; i++) {
        const struct listing *row = &reply->rows.at[i];
        double flattened = 0;
        if (row->mass > MOST_MASS)
            conclude(MARK_FAIL, "wrong", "the probabilities of a list add up to %.3g", row->mass);
        for (size_t k = 0; k < row->count; k++)
            flattened += exp(0.8 * row->value[k]);
        lists.steep |= flattened > 1.02;
        longest = row->count > longest ? row->count : longest;
    }
    lists.length = longest ? request.list_length : 0;
    conclude(MARK_OK, "honoured", longest ? "with lists of %zu tokens" : "but without lists",
             longest + 1);
}

static void require_lists(void) {
    if (!lists.length)
        conclude(MARK_UNTRIED, "undecided", "it needs lists of logprobs");
}

static struct listing first_row(struct request request) {
    const struct reply *reply = ask_lists(fresh(request));
    if (!reply->rows.count)
        undecided("a short answer has no list");
    return *reply->rows.at;
}

/* How many times as far apart its values are as those of `plain`. */
static double stretch(const struct listing *row, const struct listing *plain) {
    size_t count = row->count < plain->count ? row->count : plain->count;
    if (count < 2 || plain->value[0] - plain->value[count - 1] < 10 * VALUE_SLACK)
        return NAN;
    return (row->value[0] - row->value[count - 1]) / (plain->value[0] - plain->value[count - 1]);
}

void find_list_kind(void) {
    require_lists();
    struct request request = with(probe.open, KEY_TEMPERATURE, "1");
    struct listing plain = first_row(request), cut = first_row(narrowed(request));
    if (plain.count > 1 && cut.count < 2) {
        lists.kind = KIND_CHAIN;
        conclude(MARK_NOTE, "chain", "a truncation takes tokens out of the list");
    }
    struct listing cool = first_row(with(request, KEY_TEMPERATURE, "0.5"));
    bool can_cut =
        probe.honoured[KEY_TOP_P] || probe.honoured[KEY_TOP_K] || probe.honoured[KEY_MIN_P];
    double factor = can_cut && fabs(stretch(&cut, &plain) - 1) < 0.1 ? stretch(&cool, &plain) : NAN;
    lists.kind = fabs(factor - 1) < 0.1   ? KIND_RAW
                 : fabs(factor - 2) < 0.2 ? KIND_TEMPERATURE
                                          : KIND_UNKNOWN;
    if (lists.kind == KIND_TEMPERATURE)
        conclude(MARK_NOTE, "temperature", "temperature 0.5 doubles the gaps in a list");
    if (lists.kind != KIND_RAW || !probe.honoured[KEY_TEMPERATURE])
        undecided("the first token's list does not show it");
    if (probe.bias) {
        struct listing biased = first_row(with(request, KEY_BIAS, probe.bias));
        if (!(fabs(stretch(&biased, &plain) - 1) < 1))
            conclude(MARK_NOTE, "biases", "a bias changes a list, but the temperature does not");
    }
    conclude(MARK_NOTE, "raw", "no setting changes a list");
}

/* Whether the ASCII letters and digits of `part` all come in `whole`, in order. Tokenizers spell
 * all else in their own ways. */
static bool is_within(const char *part, const char *whole) {
    for (; *part && whole; part++)
        if (isascii((unsigned char)*part) && isalnum((unsigned char)*part) &&
            (whole = strchr(whole, *part)))
            whole++;
    return whole;
}

/* The tokens may have more than the text, such as the one that ends it; or lack the reasoning. */
void find_list_tokens(void) {
    require_lists();
    int wrong = 0;
    for (int i = 0; i < TEXT_ANSWERS; i++) {
        const struct reply *reply = ask_lists(fresh(probe.open));
        const char *text = reply->text.at, *content = text + reply->content;
        if (!*text || !reply->spelled.count)
            undecided("an answer or its tokens have no text");
        wrong += !is_within(*content ? content : text, reply->spelled.at) &&
                 !is_within(reply->spelled.at, text);
    }
    if (wrong == TEXT_ANSWERS)
        conclude(MARK_FAIL, "wrong", "the tokens do not spell the text, in %d answers", wrong);
    if (wrong)
        undecided("the tokens do not spell the text in %d of %d answers", wrong, TEXT_ANSWERS);
    lists.are_of_text = true;
    conclude(MARK_OK, "right", "the tokens spell the text, in %d answers", TEXT_ANSWERS);
}

/* What the drawn tokens show. Each row counts only the tokens that are `usable`: no truncation or
 * penalty that we cannot turn off has touched them. */

struct guess {
    double value; /* of the truncation, if there is one */
    /* What the lists' values are multiplied by when it is applied, and in the draw. */
    double cut_power, draw_power;

    /* The log-likelihood of the tokens; and the most that it can be, given what the lists omit. */
    double likelihood, most;
    bool ruled_out;
};

enum fate { DROPPED, MAYBE_KEPT, KEPT };

static enum fate fate_of(const struct listing *row, const bool *usable, size_t place, enum key key,
                         const struct guess *guess) {
    double power = guess->cut_power, own = row->value[place];
    double least_above = 0, most_above = 0, least_total = 0, listed = 0;
    for (size_t i = 0; i < row->count; i++) {
        double weight = key == KEY_TOP_K ? 1 : exp(power * row->value[i]);
        least_above += usable[i] && row->value[i] > own + VALUE_SLACK ? weight : 0;
        most_above += i != place && row->value[i] > own - VALUE_SLACK ? weight : 0;
        least_total += usable[i] || i < place ? weight : 0;
        listed += weight;
    }
    /* The unlisted tokens weigh no more than the last listed one. */
    double rest = fmax(1 - row->mass, 0) * exp((power - 1) * row->value[row->count - 1]);
    double most_total = power < 1 ? INFINITY : listed + rest;
    if (power == 1 && probe.honoured[KEY_TOP_K] && probe.honoured[KEY_MIN_P] &&
        !probe.hidden_penalty)
        least_total = most_total;
    double room = key == KEY_TOP_K   ? round(guess->value) - 0.5
                  : key == KEY_TOP_P ? guess->value
                                     : -log(fmin(guess->value, 1));
    if (key == KEY_TOP_P) {
        least_above /= most_total;
        most_above /= least_total;
    } else if (key == KEY_MIN_P) {
        least_above = row->value[0] - own - VALUE_SLACK;
        most_above = place ? row->value[0] - own + VALUE_SLACK : 0;
    }
    return key == KEY_TEMPERATURE || most_above <= room ? KEPT
           : least_above <= room                        ? MAYBE_KEPT
                                                        : DROPPED;
}

static void score(const struct listing *row, const bool *usable, enum key key,
                  struct guess *guess) {
    double own = 0, least = 0, most = 0, count = 0;
    for (size_t i = 0; i < row->count; i++) {
        enum fate fate = usable[i] ? fate_of(row, usable, i, key, guess) : DROPPED;
        double weight = fate ? exp(guess->draw_power * (row->value[i] - row->value[0])) : 0;
        own = i == row->drawn ? weight : own;
        least += fate == KEPT || i <= row->drawn ? weight : 0;
        most += weight;
        count += usable[i];
    }
    guess->likelihood += log((own ? (1 - LEAST_CHANCE) * own / most : 0) + LEAST_CHANCE / count);
    guess->most += log(fmax(own ? own / least : 0, LEAST_CHANCE / count));
}

static void score_row(const struct listing *row, enum key key, struct guess *guesses,
                      size_t count) {
    bool usable[LONGEST_LIST + 1] = {false};
    double above = 0, above_drawn = row->mass;
    if (!row->count)
        undecided("some tokens have no list, as with a draft model");
    for (size_t i = 0; i < row->count; above += exp(row->value[i++])) {
        usable[i] = i <= lists.rank && row->value[0] - row->value[i] <= lists.depth &&
                    above <= lists.mass_above && !(probe.hidden_penalty && row->came_before[i]);
        above_drawn = i == row->drawn ? above : above_drawn;
    }
    for (size_t i = 0; i < count && usable[row->drawn]; i++)
        score(row, usable, key, &guesses[i]);
    if (key != KEY_TEMPERATURE)
        return;
    size_t last = row->drawn - (row->drawn == row->count);
    lists.rank = last > lists.rank ? last : lists.rank;
    lists.depth = fmax(lists.depth, row->value[0] - row->value[last]);
    lists.mass_above = fmax(lists.mass_above, above_drawn);
}

/* By Ville's inequality, a true guess is ever ruled out with a chance below 1 in 10,000. */
static void score_answer(struct request request, size_t number, enum key key, struct guess *guesses,
                         size_t count) {
    request.prompt = story_prompt(number);
    request.tokens *= number < 3 ? 3 : 8;
    const struct reply *reply = ask_lists(fresh(request));
    for (size_t i = 0; i < reply->rows.count; i++)
        score_row(&reply->rows.at[i], key, guesses, count);
    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; k < count; k++)
            guesses[i].ruled_out |=
                guesses[k].likelihood - guesses[i].most > log(1e4 * (double)count);
}

static void require_usable_lists(enum key key) {
    require_lists();
    if (!lists.are_of_text || (lists.kind != KIND_RAW && lists.kind != KIND_TEMPERATURE))
        conclude(MARK_UNTRIED, "undecided",
                 "it needs the drawn tokens, and lists from before the truncations");
    if (probe.judged_idle[key] || !probe.honoured[KEY_TEMPERATURE])
        conclude(MARK_UNTRIED, "undecided", "%s is not honoured",
                 key_infos[probe.judged_idle[key] ? key : KEY_TEMPERATURE].name);
    if (lists.wrong_scale)
        undecided("the scale of %s is wrong", lists.wrong_scale);
}

void find_hidden_penalty(void) {
    struct request request = with(probe.open, KEY_TEMPERATURE, "0");
    size_t rows = 0, lower = 0;
    require_usable_lists(KEY_TEMPERATURE);
    request.tokens *= 3;
    for (size_t number = 0; number < 2; number++) {
        request.prompt = story_prompt(number);
        const struct reply *reply = ask_lists(fresh(request));
        for (size_t i = 0; i < reply->rows.count; i++) {
            const struct listing *row = &reply->rows.at[i];
            rows += row->count > 0;
            lower += row->count && (row->drawn == row->count ||
                                    row->value[0] - row->value[row->drawn] > VALUE_SLACK);
        }
    }
    probe.hidden_penalty = lower;
    lists.greedy_takes_top = rows && !lower;
    conclude(MARK_NOTE, lower ? "found" : "none",
             "with all off, %zu of %zu greedy tokens are not the likeliest", lower, rows);
}

void find_scale(void) {
    enum key key = probe.key;
    static const char *const values[] = {"1", "0.7", "4", "0.2"};
    struct request request = with(with(probe.open, KEY_TEMPERATURE, "1"), key, values[key]);
    struct guess guesses[GUESSES];
    require_usable_lists(key);
    for (int i = 0; i < GUESSES; i++) {
        double value = strtod(values[key], NULL) * exp2((i - STEPS) / 4.0);
        guesses[i] = (struct guess){value, 1, .draw_power = key == KEY_TEMPERATURE ? 1 / value : 1};
    }
    /* These rows also show how far the server draws, which the later findings need. */
    if (key == KEY_TEMPERATURE)
        score_answer(request, 0, key, guesses, GUESSES);
    if (!lists.greedy_takes_top)
        conclude(MARK_UNTRIED, "undecided", "a hidden penalty may change the rows");
    if (key == KEY_TEMPERATURE && lists.kind == KIND_TEMPERATURE)
        undecided("the lists have the temperature in them");
    if (key > KEY_TOP_P && !lists.top_p_is_right)
        undecided("top_p may be on, and would look like it");
    for (size_t number = 1; number <= MOST_ANSWERS; number++) {
        score_answer(request, number, key, guesses, GUESSES);
        int low = 0, high = GUESSES - 1;
        while (low < high && guesses[low].ruled_out)
            low++;
        while (high > low && guesses[high].ruled_out)
            high--;
        struct phrase range = phrase_of("%s acts like a value between %.2g and %.2g", values[key],
                                        low ? guesses[low - 1].value : 0,
                                        high + 1 < GUESSES ? guesses[high + 1].value : INFINITY);
        if (low > STEPS + 1 || high < STEPS - 1) {
            lists.wrong_scale = key_infos[key].name;
            conclude(MARK_FAIL, "wrong", "%s%s", range.text,
                     key == KEY_TEMPERATURE && low > STEPS && !lists.steep
                         ? ", or the logprobs are scaled"
                         : "");
        }
        if (guesses[STEPS].ruled_out || low < STEPS - 1 || high > STEPS + 1)
            continue;
        lists.top_p_is_right |= key == KEY_TOP_P;
        conclude(MARK_OK, "right", "%s", range.text);
    }
    undecided("%d answers do not show it", MOST_ANSWERS);
}

void find_order(void) {
    require_usable_lists(KEY_TOP_P);
    double cooled = lists.kind == KIND_RAW ? 2 : 1;
    struct request request = with(with(probe.open, KEY_TEMPERATURE, "0.5"), KEY_TOP_P, "0.6");
    struct guess guesses[] = {{0.6, cooled, .draw_power = cooled},
                              {0.6, cooled / 2, .draw_power = cooled}};
    if (!probe.honoured[KEY_TOP_P])
        undecided("top_p is not known to be honoured");
    for (size_t number = 0; number < MOST_ANSWERS; number++) {
        score_answer(request, number, KEY_TOP_P, guesses, COUNT_OF(guesses));
        if (guesses[0].ruled_out) {
            probe.order = ORDER_TOP_P_FIRST;
            conclude(MARK_NOTE, "top_p-first", "temperature 0.5 does not make top_p keep less");
        }
        if (guesses[1].ruled_out) {
            probe.order = ORDER_TEMPERATURE_FIRST;
            conclude(MARK_NOTE, "temperature-first", "temperature 0.5 makes top_p keep less");
        }
    }
    undecided("the tokens fit either order");
}
