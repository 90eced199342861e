/* sample diff: where do two dumps, or two chains, part? */
#include "base/clock.h"
#include "cli/diff/comparison.h"
#include "cli/report.h"

#include <inttypes.h>

enum { USUALLY_LISTED = 5 };

/* So that a report can be had again. Every engine that takes a seed takes this one. */
#define USUAL_SEED 1

static bool check_files(const struct arguments *arguments, bool chains, struct error *error) {
    const struct words *files = &arguments->files;
    if (chains)
        return true;
    if (files->count != 2)
        return fail(error, "diff compares two dumps, or two chains with --vs 'FLAGS'; it got %s",
                    counted(files->count, "file").text);
    return strcmp(files->at[0], "-") != 0 || strcmp(files->at[1], "-") != 0 ||
           fail(error, "only one of the dumps can be standard input");
}

static bool share_ids(struct comparison *comparison, char *const *files, struct error *error) {
    const struct header *header = comparison->inquiry.session.header;
    bool unnumbered = numbered_by_appearance(header);
    if (unnumbered != numbered_by_appearance(comparison->second.header))
        return fail(error,
                    "%s names tokens by text and %s by id, so they cannot be compared; ask the "
                    "server for ids",
                    files[!unnumbered], files[unnumbered]);
    if (!unnumbered)
        return true;
    if (!token_map_init(&comparison->token_map, header->vocab_size, error))
        return false;
    comparison->inquiry.page.texts = vocab_pieces(names_vocab(comparison->token_map.names));
    return true;
}

/* The second dump is read as the first is, but the chain and the vocabulary are the first's. */
static bool open_second_dump(struct comparison *comparison, const struct arguments *arguments,
                             struct error *error) {
    struct session *first = &comparison->inquiry.session, *second = &comparison->second;
    char *const *files = arguments->files.at;
    struct flags flags = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < arguments->flags.count; i++) {
        const struct flag *flag = &arguments->flags.at[i];
        if (!recipe_takes(flag->name) && strcmp(flag->name, "replay") != 0 &&
            strcmp(flag->name, "vocab") != 0)
            ok = flags_add(&flags, flag->name, flag->value, error);
    }
    ok = ok && session_open(second, &flags, files + 1, 1, false, error);
    flags_free(&flags);
    if (!ok || !share_ids(comparison, files, error))
        return false;
    const struct header *a = first->header, *b = second->header;
    if (a->vocab_size != b->vocab_size && a->partial != b->partial)
        return fail(error,
                    "%s lists only leading tokens, so the size of its rows is a guess; give "
                    "--vocab-size %u, as %s has",
                    files[b->partial], (a->partial ? b : a)->vocab_size, files[a->partial]);
    if (first->header->vocab_size != second->header->vocab_size)
        return fail(error, "%s has %u logits a row and %s has %u, so they cannot be compared",
                    files[0], first->header->vocab_size, files[1], second->header->vocab_size);
    comparison->summary.partial = first->header->partial || second->header->partial;
    return words_add(&comparison->names[0], error, "%s", files[0]) &&
           words_add(&comparison->names[1], error, "%s", files[1]);
}

static bool build_second_chain(struct comparison *comparison, const char *line,
                               struct error *error) {
    struct session *session = &comparison->inquiry.session;
    struct flags flags = {0};
    const struct flags *given = &session->recipe.flags;
    bool ok = true;
    /* The seed is handed over below, since not every engine has a flag for it. */
    for (size_t i = 0; ok && i < given->count; i++)
        if (param_named(given->at[i].name) != PARAM_SEED)
            ok = flags_add(&flags, given->at[i].name, given->at[i].value, error);
    ok = ok && arguments_parse_line(&flags, line, error) &&
         recipe_build(&comparison->second_chain, &flags, &session->header->stop, error);
    flags_free(&flags);
    if (!ok)
        return fail_in(error, "--vs");
    if (!settings_given(&comparison->second_chain.settings, PARAM_SEED))
        comparison->second_chain.settings.seed = session->recipe.settings.seed;
    return recipe_words(&session->recipe, false, &comparison->names[0], error) &&
           recipe_words(&comparison->second_chain, false, &comparison->names[1], error);
}

static struct recipe *second_recipe(struct comparison *comparison) {
    return comparison->summary.chains ? &comparison->second_chain
                                      : &comparison->inquiry.session.recipe;
}

static bool prepare(struct comparison *comparison, const struct arguments *arguments,
                    struct error *error) {
    const struct flags *flags = &arguments->flags;
    struct inquiry *inquiry = &comparison->inquiry;
    struct session *session = &inquiry->session;
    const char *second_chain = flags_get(flags, "vs");
    int64_t most_listed = USUALLY_LISTED;
    if (!diff_summary_init(&comparison->summary, flags, error) ||
        !flags_integer(flags, "list", -1, INT64_MAX, &most_listed, error) ||
        !check_files(arguments, second_chain, error) ||
        !inquiry_open(inquiry, flags, arguments->files.at,
                      second_chain ? arguments->files.count : 1, false, error))
        return false;
    comparison->most_listed = (uint64_t)most_listed;
    if (!flags_get(&session->flags, "seed"))
        session->recipe.settings.seed = USUAL_SEED;
    if (!inquiry_start(inquiry, error) ||
        !(second_chain ? build_second_chain(comparison, second_chain, error)
                       : open_second_dump(comparison, arguments, error)))
        return false;
    comparison->sampler =
        sampler_new(&second_recipe(comparison)->settings, &session->context, error);
    return comparison->sampler || (second_chain && fail_in(error, "--vs"));
}

/* Both sides follow the first one's history, or one token would set all later rows apart. */
static bool draw_both(const struct probe *sides, struct difference *difference, size_t *bad,
                      struct error *error) {
    struct row followed = *sides[1].row;
    for (*bad = 0; *bad < 2; ++*bad) {
        struct sampler *sampler = sides[*bad].sampler;
        struct choice choice;
        if (!sampler->ops->next(sampler, *bad ? &followed : sides->row, false, &choice, error))
            return false;
        difference->drawn[*bad] = choice.token;
        followed.recorded = sides->row->recorded != NO_TOKEN ? sides->row->recorded : choice.token;
    }
    return true;
}

static bool compare(struct comparison *comparison, const struct slot *const *slots,
                    struct error *error) {
    struct inquiry *inquiry = &comparison->inquiry;
    struct diff_summary *summary = &comparison->summary;
    const struct probe sides[] = {
        probe_of(inquiry->sampler, &inquiry->session.recipe, &slots[0]->row),
        probe_of(comparison->sampler, second_recipe(comparison), &slots[1]->row)};
    struct difference difference = {.row = sides->row->number,
                                    .drawn = {NO_TOKEN, NO_TOKEN},
                                    .recorded = {sides[0].row->recorded, sides[1].row->recorded}};
    bool wanted = difference.row >= inquiry->session.first_row;
    size_t bad = 0;
    if (wanted && !(summary->chains ? compare_chains(sides, &difference, &bad, error)
                                    : compare_rows(sides, &difference, &bad, error))) {
        for (size_t side = 0; side < 2; side++)
            pass_bad_row(sides[side].sampler, sides[side].row);
        return inquiry_bad_row(inquiry, slots[bad], error);
    }
    if (difference.drawn[0] == NO_TOKEN && !draw_both(sides, &difference, &bad, error))
        return inquiry_bad_row(inquiry, slots[bad], error);
    if (!slot_intact(slots[0], error) || !slot_intact(slots[1], error))
        return false;
    bool beyond = wanted && diff_summary_add(summary, &difference);
    if (wanted && inquiry->json)
        comparison_list_json(comparison, &difference, beyond);
    else if (beyond && summary->beyond.rows <= comparison->most_listed)
        comparison_list(comparison, &difference);
    return stdout_ok(error);
}

/* Goes to the first row that both inputs have and that either --rows or a history needs. */
static bool seek(struct comparison *comparison, struct session **sessions, size_t count,
                 struct error *error) {
    bool sequential = comparison->inquiry.sampler->sequential || comparison->sampler->sequential;
    uint64_t wanted = sessions[0]->first_row, start = sequential ? 0 : wanted;
    for (size_t i = 0; i < count; i++)
        start = sessions[i]->next_row > start ? sessions[i]->next_row : start;
    for (size_t i = 0; i < count; i++) {
        sessions[i]->first_row = start;
        if (!session_seek(sessions[i], NULL, 0, error))
            return false;
        sessions[i]->first_row = start > wanted ? start : wanted;
    }
    return true;
}

static bool compare_all(struct comparison *comparison, struct slot *slots, struct error *error) {
    struct session *sessions[] = {&comparison->inquiry.session, &comparison->second};
    size_t count = comparison->summary.chains ? 1 : 2;
    if (!seek(comparison, sessions, count, error))
        return false;
    for (;;) {
        uint64_t asked = clock_ns();
        enum input_status statuses[2];
        for (size_t i = 0; i < count; i++)
            if ((statuses[i] = session_next(sessions[i], &slots[i], error)) == INPUT_ERROR)
                return false;
        if (statuses[0] == INPUT_END || statuses[count - 1] == INPUT_END) {
            for (size_t i = 0; i < count; i++)
                comparison->summary.longer[i] = statuses[i] == INPUT_ROW;
            return true;
        }
        for (size_t i = 0; i < count; i++)
            slot_fetch(&slots[i]);
        uint64_t arrived = clock_ns();
        for (size_t i = 0; comparison->token_map.names && i < count; i++)
            if (!token_map_translate(&comparison->token_map, i, sessions[i]->header->vocab,
                                     &slots[i].row, error))
                return false;
        if (!compare(comparison, (const struct slot *[]){&slots[0], &slots[count - 1]}, error))
            return false;
        timings_add_row(&sessions[0]->timings, arrived - asked, clock_ns() - arrived);
    }
}

static struct phrase rows_phrase(const struct header *header) {
    uint64_t first = header->first_row;
    return header->rows > 0 ? phrase_of("rows %" PRIu64 " to %" PRIu64, first,
                                        first + (uint64_t)header->rows - 1)
                            : phrase_of("rows from %" PRIu64, first);
}

static bool no_common_row(const struct comparison *comparison, struct error *error) {
    const struct header *a = comparison->inquiry.session.header, *b = comparison->second.header;
    if (!b || a->first_row == b->first_row)
        return fail(error, "there is no row to compare");
    return fail(error, "there is no row to compare: %s has %s, and %s has %s",
                comparison->names[0].at[0], rows_phrase(a).text, comparison->names[1].at[0],
                rows_phrase(b).text);
}

static enum status diff(struct comparison *comparison, struct error *error) {
    struct slot slots[2] = {0};
    if (!comparison->inquiry.json)
        comparison_begin_report(comparison);
    bool ok = compare_all(comparison, slots, error);
    slot_free(&slots[0]);
    slot_free(&slots[1]);
    aligned_end(&comparison->listing);
    if (ok && comparison->summary.rows == 0)
        ok = no_common_row(comparison, error);
    if (!ok)
        return STATUS_ERROR;
    if (comparison->inquiry.json)
        comparison_print_json(comparison);
    else
        comparison_print(comparison);
    return diff_summary_failed(&comparison->summary) ? STATUS_DIFFERENT : STATUS_OK;
}

static enum status run_diff(const struct arguments *arguments, struct error *error) {
    struct comparison comparison = {0};
    enum status status =
        prepare(&comparison, arguments, error) ? diff(&comparison, error) : STATUS_ERROR;
    sampler_free(comparison.sampler);
    recipe_free(&comparison.second_chain);
    token_map_free(&comparison.token_map);
    session_close(&comparison.second);
    words_free(&comparison.names[0]);
    words_free(&comparison.names[1]);
    return inquiry_close(&comparison.inquiry, status, error);
}

static const struct option_info options[] = {
    {"vs", 0, "FLAGS", "compare the chain with itself plus these flags, on one dump"},
    {"tolerance", 0, "[MEASURE=]X", "exit 0 unless a row's logit, kl or kept is past X"},
    {"list", 0, "N", "differing rows to list in text (5; -1: all)"},
    {"format", 0, INQUIRY_FORMATS, "a report for people or for programs (text)"},
    {0},
};

const struct command command_diff = {
    .name = "diff",
    .usage = "[OPTION]... {A B | --vs FLAGS [FILE]...}",
    .summary = "find where two dumps, or two chains on one dump, part",
    .sets = INQUIRY_OPTIONS,
    .options = options,
    .run = run_diff,
};
