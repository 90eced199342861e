/* What an input lacks of that which the engine saw: its prompt, a token, or the drawn tokens
 * themselves. A row that depends on one of these is no evidence. */
#include "check/readings.h"
#include "input/engine_facts.h"

#include <ctype.h>

/* A token that is less likely hardly changes the chances of the others by being left out. */
#define NOTABLE_P 0.01

const struct reason doubt_reasons[DOUBT_COUNT] = {
    [DOUBT_AFTER_CHAIN] = {"after_chain", "the lists were taken after the chain",
                           "ask the server for the model's own values"},
    [DOUBT_UNREPLAYABLE] = {"unreplayable", "a grammar or the like took part in the draw",
                            "record a run without what the warning names"},
    [DOUBT_PROMPT] = {"no_prompt", "the chain depends on a prompt that the input lacks",
                      "give the prompt with --prompt-ids, or --prompt-ids '' if there was none"},
    [DOUBT_GAP] = {"gap", "the server gave no row for a token that is part of a character",
                   "record the rows with sample wrap, or send a request without penalties"},
    [DOUBT_UNRECORDED] =
        {"unrecorded", "the chain depends on earlier tokens, and some rows have no recorded token",
         "give every token with --recorded"},
    [DOUBT_SPELLING] = {"not_the_text",
                        "the answer does not name the drawn tokens: its entries are not its text",
                        "give the ids of the text's tokens with --recorded"},
};

static struct piece text_of(const struct doubts *doubts, int32_t token) {
    const struct vocab *vocab = doubts->header->vocab;
    return vocab && token != NO_TOKEN ? vocab_piece(vocab, token) : (struct piece){0};
}

static size_t ascii_length(struct piece text) {
    size_t length = 0;
    while (length < text.length && isascii((unsigned char)text.bytes[length]))
        length++;
    return length;
}

static bool is_letter(char byte) {
    return isascii((unsigned char)byte) && isalnum((unsigned char)byte);
}

static const char *next_letter(const char *text) {
    while (*text && !is_letter(*text))
        text++;
    return text;
}

struct doubts doubts_of(const struct cursor *cursor) {
    const struct header *header = cursor->sequence.header;
    const char *text = header->text ? header->text : "";
    size_t ascii = ascii_length((struct piece){text, strlen(text)});
    bool has_prompt = cursor->sequence.context.prompt->count || cursor->options.prompt_ids;
    return (struct doubts){.header = header,
                           .has_prompt = has_prompt,
                           .lost = has_prompt ? DOUBT_NOTHING : DOUBT_PROMPT,
                           .bytes_to_gap = text[ascii] ? ascii : UINT64_MAX,
                           .unspelled = next_letter(text),
                           .unsearched = text};
}

/* llama-server holds back the tokens of a character until it is whole, and gives only the last a
 * row. It does not say where, so each character of several bytes may have a gap before it. A text
 * may lack the space that its first token has, and then that is found a byte early. */
void doubts_enter_row(struct doubts *doubts, const struct row *row) {
    struct piece text = text_of(doubts, row->recorded);
    bool reached = text.length >= doubts->bytes_to_gap;
    doubts->bytes_to_gap = reached ? UINT64_MAX : doubts->bytes_to_gap - text.length;
    if (doubts->header->missing_rows && (reached || ascii_length(text) < text.length)) {
        doubts->lost = DOUBT_GAP;
        doubts->known = 0;
    }
}

void doubts_leave_row(struct doubts *doubts, const struct row *row) {
    struct piece text = text_of(doubts, row->recorded);
    for (size_t i = 0; i < text.length; i++) {
        char byte = text.bytes[i];
        if (!is_letter(byte))
            continue;
        if (byte == *doubts->unspelled)
            doubts->unspelled = next_letter(doubts->unspelled + 1);
        if (doubts->unsearched && (doubts->unsearched = strchr(doubts->unsearched, byte)))
            doubts->unsearched++;
    }
    doubts->known++;
    if (row->recorded == NO_TOKEN) {
        doubts->lost = DOUBT_UNRECORDED;
        doubts->known = 0;
    }
}

bool doubts_reach(const struct doubts *doubts, const struct chain *chain) {
    bool was_drawn = doubts->lost != DOUBT_PROMPT;
    uint64_t known = doubts->known;
    return doubts->lost && ((chain->learner && was_drawn) ||
                            chain_history_needed(chain, known + 1, known + was_drawn) > known);
}

static bool ends_in_part_of_character(struct piece text) {
    size_t start = text.length;
    while (start && ((unsigned char)text.bytes[start - 1] & 0xC0) == 0x80)
        start--;
    unsigned char lead = start ? (unsigned char)text.bytes[start - 1] : 0;
    size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : lead >= 0xC0 ? 2 : 1;
    return text.length - start + 1 != length;
}

/* Many servers give no row for the token or the stop word that ends an answer, and do not name it.
 * It shows as a token that is often expected and never seen. */
static bool may_end_unseen(struct endings *endings, const struct inspector *inspector) {
    enum { ONCE = 1000, OFTEN = 2 * ONCE };
    const struct row *row = inspector->row;
    struct ranking *kept = inspector_final(inspector);
    uint64_t *expected;
    bool may_end = false;
    for (uint32_t i = 0; kept && i < row->list->count; i++) {
        int32_t token = row->list->ids[i];
        double p = ranking_logit(kept, token) > -INFINITY ? exp(ranking_log_p(kept, token)) : 0;
        if (p < NOTABLE_P)
            continue;
        must(expected = token_table_add(&endings->expected, token, &failure));
        if (*expected == UINT64_MAX)
            continue;
        may_end |= *expected >= OFTEN;
        *expected += (uint64_t)(p * ONCE);
    }
    must(expected = token_table_add(&endings->expected, row->recorded, &failure));
    *expected = UINT64_MAX;
    return may_end && endings->any;
}

bool doubts_hide_token(const struct doubts *doubts, struct endings *endings,
                       const struct inspector *inspector) {
    const struct top_list *list = inspector->row->list;
    if (!list || !doubts->header->is_answer || inspector->row->recorded == NO_TOKEN)
        return false;
    if (may_end_unseen(endings, inspector))
        return true;
    if (!doubts->header->server || !name_in("llama.cpp ollama", doubts->header->server))
        return false;
    for (uint32_t i = 0; i < list->count && list->logits[i] > log(NOTABLE_P); i++)
        if (ends_in_part_of_character(text_of(doubts, list->ids[i])))
            return true;
    return false;
}

/* Only ASCII letters and digits are compared, since tokenizers spell all else in their own ways.
 * Either side may have more: the tokens have the reasoning and a stop word, and the text an echo.
 */
bool doubts_spell_text(const struct doubts *doubts) {
    return !*doubts->unspelled || doubts->unsearched;
}
