/* The reports on processed rows and on suspects. */
#include "check/check.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

void row_findings_begin(struct aligned_table *table, struct page *page) {
    aligned_begin(table, page, "rrrrll", "sequence|row|keeps|should keep|token|what is wrong");
}

/* Shows as many digits as it takes to tell the two apart. */
static void add_weights(struct aligned_table *table, double p, double chain_p) {
    int digits = (int)fmin(fmax(2 - log10(fabs(p / chain_p - 1)), 3), 7);
    aligned_add(table, "has p = %.*g, not %.*g", digits, p, digits, chain_p);
}

void row_finding_add(struct aligned_table *table, const struct settings *settings, int64_t sequence,
                     const struct row *row, const struct row_finding *finding) {
    enum difference_kind kind = finding->difference.kind;
    if (kind != DIFFERENCE_NONE) {
        place_add(table, sequence, row->number);
        aligned_add(table, "%" PRIu32, finding->kept);
        aligned_add(table, "%" PRIu32, finding->chain_kept);
        aligned_token(table, finding->difference.token);
        if (kind == DIFFERENCE_EXTRA && finding->removal.fate == TOKEN_REMOVED)
            aligned_add(table, "is kept, but %s removes it",
                        removal_name(&finding->removal, settings));
        else if (kind == DIFFERENCE_EXTRA)
            aligned_add(table, "is kept, but its raw logit is -inf");
        else if (kind == DIFFERENCE_MISSING)
            aligned_add(table, "is dropped, but should have p = %.3g", finding->chain_p);
        else
            add_weights(table, finding->p, finding->chain_p);
    }
    if (finding->wrong_draw) {
        place_add(table, sequence, row->number);
        aligned_skip(table);
        aligned_skip(table);
        aligned_token(table, row->recorded);
        aligned_add(table, "was drawn, but the processed row rules it out");
    }
}

void row_finding_print_json(const struct pieces *texts, int64_t sequence, const struct row *row,
                            const struct row_finding *finding) {
    enum difference_kind kind = finding->difference.kind;
    if (kind != DIFFERENCE_NONE) {
        struct json_writer json = json_begin(stdout, texts);
        json_string(&json, "type", "difference");
        place_print_json(&json, sequence, row->number);
        json_string(&json, "kind",
                    kind == DIFFERENCE_EXTRA     ? "extra"
                    : kind == DIFFERENCE_MISSING ? "missing"
                                                 : "probability");
        json_token(&json, finding->difference.token);
        json_string(&json, "stage", removal_name(&finding->removal, NULL));
        json_measure(&json, "p", finding->p);
        json_measure(&json, "chain_p", finding->chain_p);
        json_uint(&json, "kept", finding->kept);
        json_uint(&json, "chain_kept", finding->chain_kept);
        json_end(&json);
    }
    if (finding->wrong_draw) {
        struct json_writer json = json_begin(stdout, texts);
        json_string(&json, "type", "wrong_draw");
        place_print_json(&json, sequence, row->number);
        json_token(&json, row->recorded);
        json_end(&json);
    }
}

static void print_draws(struct page *page, const struct row_audit *audit) {
    if (audit->tokens == 0)
        return;
    page_mark(page, audit->wrong_draws);
    if (audit->wrong_draws)
        printf("%" PRIu64 " of %s cannot be drawn from the processed rows.\n", audit->wrong_draws,
               counted(audit->tokens, "token").text);
    else
        printf("Each token can be drawn from its processed row, of %" PRIu64 ".\n", audit->tokens);
    tests_print_verdict(page, &audit->process, audit->wrong_draws ? "other tokens" : "tokens",
                        "the processed rows");
}

void row_audit_print(struct page *page, const struct row_audit *audit) {
    static const char *const reasons[ROW_DOUBTS] = {
        [ROW_LOST_HISTORY] = "the chain needs the earlier tokens; give them with --recorded",
        [ROW_ROUNDED_LOGITS] = "rounding of the saved raw logits could explain the difference",
        [ROW_TOO_CLOSE] = "the chain's own result is too close to call",
    };
    if (is_significant(audit->process.max_log_e))
        tests_print(page, &audit->process);
    page_paragraph(page);
    if (row_audit_verdict(audit) == VERDICT_CANNOT_TELL) {
        puts("?     Cannot tell whether the processed rows came from the chain.");
    } else {
        page_mark(page, audit->differing);
        if (audit->differing)
            printf("%" PRIu64 " of %s %s from the chain.\n", audit->differing,
                   counted(audit->rows, "processed row").text,
                   audit->differing == 1 ? "differs" : "differ");
        else
            printf("No processed row differs from the chain, of %" PRIu64 ".\n", audit->rows);
    }
    for (enum row_doubt doubt = 0; doubt < ROW_DOUBTS; doubt++)
        if (audit->doubts[doubt])
            printf("      %s could not be judged: %s.\n", counted(audit->doubts[doubt], "row").text,
                   reasons[doubt]);
    if (audit->short_rows)
        printf("      In %s the probabilities add up to less than 1, as little as %.3g: they were\n"
               "      not renormalised after a cut. That is right only if the draw divides by "
               "their sum.\n",
               counted(audit->short_rows, "row").text, audit->least_total);
    print_draws(page, audit);
}

void row_audit_print_json(struct json_writer *json, const struct row_audit *audit,
                          uint64_t bad_rows) {
    static const char *const reasons[ROW_DOUBTS] = {[ROW_LOST_HISTORY] = "lost_state",
                                                    [ROW_ROUNDED_LOGITS] = "rounded_logits",
                                                    [ROW_TOO_CLOSE] = "too_close"};
    json_uint(json, "rows", audit->rows);
    json_uint(json, "differing", audit->differing);
    json_uint(json, "not_renormalised", audit->short_rows);
    json_uint(json, "bad_rows", bad_rows);
    json_object(json, "unjudged_by");
    for (enum row_doubt doubt = 0; doubt < ROW_DOUBTS; doubt++)
        if (audit->doubts[doubt])
            json_uint(json, reasons[doubt], audit->doubts[doubt]);
    json_end(json);
    json_uint(json, "tokens", audit->tokens);
    json_uint(json, "wrong_draws", audit->wrong_draws);
    tests_print_json(json, &audit->process);
}

/* The text names so many suspects; JSON has them all. */
enum { MOST_SHOWN = 5 };

/* A text that starts with a space follows the name of the suspect's stage. */
static const struct {
    const char *key, *text;
    bool needs_words; /* no flags can say it */
} mistakes[MISTAKE_COUNT] = {
    [MISTAKE_IGNORED] = {"ignored", " is ignored", false},
    [MISTAKE_NO_RENORMALISING] = {"no_renormalising",
                                  "no renormalising after top_k, or top_p runs before it", false},
    [MISTAKE_ORDER] = {"order", "the stages run in another order", false},
    [MISTAKE_ONE_MORE] = {"one_more", " keeps one token too many", false},
    [MISTAKE_ONE_FEWER] = {"one_fewer", " keeps one token too few", false},
    [MISTAKE_ALWAYS_DIVIDES] = {"always_divides",
                                "the repeat penalty divides negative logits too, which raises them",
                                true},
    [MISTAKE_REPEAT_INVERTED] = {"repeat_inverted",
                                 "the repeat penalty has the wrong sign: it favours repeats",
                                 false},
    [MISTAKE_PENALTY_ADDED] = {"penalty_added",
                               "a penalty has the wrong sign: it is added, not subtracted", false},
    [MISTAKE_REPEAT_EACH] = {"repeat_each", "the repeat penalty is applied for each occurrence",
                             true},
    [MISTAKE_PRESENCE_EACH] = {"presence_each",
                               "the presence penalty is applied for each occurrence", false},
    [MISTAKE_FREQUENCY_ONCE] = {"frequency_once", "the frequency penalty is applied only once",
                                false},
    [MISTAKE_WINDOW] = {"window", "the penalties look back over another number of tokens", false},
    [MISTAKE_NO_PROMPT] = {"no_prompt", "the prompt is left out of the history", true},
    [MISTAKE_TEMP_TWICE] = {"temp_twice", "the temperature is applied twice", false},
    [MISTAKE_TEMP_INVERTED] = {"temp_inverted", "the logits are multiplied by the temperature",
                               false},
    [MISTAKE_GREEDY] = {"greedy", "the draw is greedy", false},
    [MISTAKE_LEFTOVER] = {"leftover",
                          "no renormalising before the draw: the last kept token gets the cut mass",
                          true},
    [MISTAKE_ENGINE] = {"engine", "the order and rules of", false},
    [MISTAKE_ENGINE_DEFAULTS] = {"engine_defaults", "the order, rules and defaults of", false},
    [MISTAKE_F16] = {"f16", "the arithmetic is in f16", true},
    [MISTAKE_BF16] = {"bf16", "the arithmetic is in bf16", true},
};

static bool is_engine(const struct suspect *suspect) {
    return suspect->mistake == MISTAKE_ENGINE || suspect->mistake == MISTAKE_ENGINE_DEFAULTS;
}

static bool has_flags(const struct suspect *suspect) {
    return !mistakes[suspect->mistake].needs_words && !suspect->variant.quirk;
}

static struct phrase description(const struct suspect *suspect) {
    const char *text = mistakes[suspect->mistake].text;
    if (suspect->mistake == MISTAKE_ORDER && suspect->stage != STAGE_COUNT) {
        const struct settings *settings = &suspect->settings;
        size_t place = 0;
        while (settings->order[place] != suspect->stage)
            place++;
        return phrase_of("another order: %s runs %s %s", stage_name(suspect->stage),
                         suspect->moved_later ? "after" : "before",
                         stage_name(settings->order[suspect->moved_later ? place - 1 : place + 1]));
    }
    if (is_engine(suspect))
        return phrase_of("%s %s", text, suspect->settings.engine->name);
    return phrase_of("%s%s", *text == ' ' ? stage_name(suspect->stage) : "", text);
}

/* Each flag follows a space. Default values are left out, except those of the stage at fault. */
static void write_flags(FILE *out, const struct suspect *suspect, const char *shared_flags) {
    const struct settings *settings = &suspect->settings;
    struct settings usual;
    settings_init(&usual);
    if ((usual.engine = settings->engine)) {
        settings->engine->preset(&usual);
        fprintf(out, " --as %s", settings->engine->name);
    }
    for (enum param param = 0; param < PARAM_COUNT; param++) {
        double value = settings->value[param];
        if (param == PARAM_EPS && value == EPS_AUTO && usual.value[param] != value)
            fputs(" --eps auto", out);
        else if (param_is_number(param) &&
                 (value != usual.value[param] ||
                  (settings_given(settings, param) && param_stage(param) == suspect->stage &&
                   suspect->stage != STAGE_COUNT)))
            fprintf(out, " --%s %.10g", param_info(param)->name, value);
    }
    fputs(shared_flags, out);
    enum stage steps[STAGE_COUNT], usual_steps[STAGE_COUNT];
    struct settings reordered = *settings;
    memcpy(reordered.order, usual.order, sizeof usual.order);
    reordered.order_count = usual.order_count;
    size_t count = settings_steps(settings, steps);
    if (count == settings_steps(&reordered, usual_steps) &&
        memcmp(steps, usual_steps, count * sizeof *steps) == 0)
        return;
    const char *joint = "";
    fputs(" --samplers '", out);
    for (size_t i = 0; i < count; i++) {
        if (stage_info(steps[i])->place != PLACE_LISTED)
            continue;
        fprintf(out, "%s%s", joint, stage_name(steps[i]));
        joint = ";";
    }
    fputc('\'', out);
}

/* An engine that agrees with a claim that passed is no mistake. */
static void print_not_ruled_out(const struct suspects *suspects) {
    size_t count = 0;
    for (size_t i = 0; i < suspects->fitting; i++) {
        const struct suspect *suspect = suspects->at[i];
        if (is_engine(suspect) || suspect->mistake == MISTAKE_F16 ||
            suspect->mistake == MISTAKE_BF16)
            continue;
        if (count++ == 0)
            puts("      These rows would not show the following mistakes:");
        if (count <= MOST_SHOWN)
            printf("        %s\n", description(suspect).text);
    }
    if (count > MOST_SHOWN)
        printf("        and %zu more\n", count - MOST_SHOWN);
    if (count == 0)
        puts("      These rows rule out each usual mistake that is larger than rounding.");
}

void suspects_print(struct page *page, const struct suspects *suspects, enum verdict verdict,
                    const char *shared_flags) {
    if (verdict == VERDICT_CANNOT_TELL && (suspects->claim_fits || suspects->fitting == 0))
        return;
    if (suspects->outbid) {
        page_mark(page, true);
        puts("Another chain makes the tokens far likelier than the claimed one does.");
    }
    if (suspects->lost_history)
        puts("      The search stopped at a row with no recorded token, which the history needs.");
    if (verdict == VERDICT_OK) {
        print_not_ruled_out(suspects);
        return;
    }
    page_paragraph(page);
    if (suspects->claim_fits) {
        puts("The claimed chain fits, if ties and rounding are allowed for. Look at the draw, and "
             "at\n"
             "the tokens that were recorded.");
        return;
    }
    if (suspects->fitting == 0)
        printf("None of the %zu usual mistakes fits. There may be two at once, or a flag may have\n"
               "another value.\n",
               suspects->count - 1);
    else if (suspects->fitting == 1)
        printf("Of %zu suspects, one fits:\n", suspects->count - 1);
    else
        printf("Of %zu suspects, %zu fit. The simplest is first; more rows may tell them apart:\n",
               suspects->count - 1, suspects->fitting);
    for (size_t i = 0; i < suspects->fitting && i < MOST_SHOWN; i++) {
        const struct suspect *suspect = suspects->at[i];
        page_say(page, i ? TONE_PLAIN : TONE_STRONG, "  %s", description(suspect).text);
        if (has_flags(suspect)) {
            fputs("\n      flags:", stdout);
            write_flags(stdout, suspect, shared_flags);
        }
        putchar('\n');
    }
    if (suspects->fitting > MOST_SHOWN)
        printf("  and %zu more, which --format jsonl lists\n", suspects->fitting - MOST_SHOWN);
}

static bool print_flags_json(struct json_writer *json, const struct suspect *suspect,
                             const char *shared_flags, struct error *error) {
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return fail_memory(error);
    write_flags(out, suspect, shared_flags);
    bool ok = fclose(out) == 0;
    json_string(json, "flags", ok && has_flags(suspect) ? text + (length > 0) : NULL);
    free(text);
    return ok || fail_memory(error);
}

bool suspects_print_json(struct json_writer *json, const struct suspects *suspects,
                         const char *shared_flags, struct error *error) {
    bool ok = true;
    json_object(json, "suspects");
    json_uint(json, "tried", suspects->count - 1);
    json_uint(json, "rows", suspects->rows);
    json_bool(json, "claim_fits", suspects->claim_fits);
    json_array(json, "fitting");
    for (size_t i = 0; ok && i < suspects->fitting; i++) {
        const struct suspect *suspect = suspects->at[i];
        json_object(json, NULL);
        json_string(json, "mistake", mistakes[suspect->mistake].key);
        json_string(json, "stage",
                    suspect->stage == STAGE_COUNT ? NULL : stage_name(suspect->stage));
        json_string(json, "text", description(suspect).text);
        ok = print_flags_json(json, suspect, shared_flags, error);
        json_end(json);
    }
    json_end(json);
    json_end(json);
    return ok;
}
