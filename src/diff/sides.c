/* Opens the two sides, and gives two dumps' rows the same ids. */
#include "diff/diff.h"
#include "input/format.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

static struct sequence *const sequence = &diff.inputs[0].sequence;
static struct config second_chain;

/* Some servers name tokens only by their text, and each such dump numbers them in order of
 * appearance. `names` gives the tokens of two such dumps the same ids. */
static struct names *names;
static uint64_t named_rows;

/* Each input's row, if it gets other ids or another width. */
static struct mapped_row {
    struct top_list list;
    int32_t *ids;
    float *logits;
} mapped_rows[2];

static bool rename_token(const struct vocab *texts, uint32_t size, int32_t *token) {
    uint32_t id;
    if (!names_invent(names, vocab_piece(texts, *token), named_rows, &id, &failure))
        return false;
    *token = (int32_t)id;
    return id < size ||
           fail(&failure, "the dumps name more than %u tokens; give a larger --vocab-size", size);
}

/* A list has equal logits by rising id. */
static void insert_id(struct mapped_row *mapped, uint32_t place, int32_t id) {
    const float *logits = mapped->list.logits;
    for (; place > 0 && logits[place - 1] == logits[place] && mapped->ids[place - 1] > id; place--)
        mapped->ids[place] = mapped->ids[place - 1];
    mapped->ids[place] = id;
}

static bool rename_tokens(struct mapped_row *mapped, const struct vocab *texts, struct row *row) {
    const struct row given = *row;
    named_rows++;
    row->recorded = NO_TOKEN;
    if (given.list) {
        mapped->list = *given.list;
        mapped->list.ids = mapped->ids;
        row->list = &mapped->list;
    } else {
        for (uint32_t token = 0; token < row->size; token++)
            mapped->logits[token] = -INFINITY;
        row->logits = mapped->logits;
        row->dtype = DTYPE_F32;
    }
    for (uint32_t i = 0; i < (given.list ? given.list->count : given.size); i++) {
        int32_t token = given.list ? given.list->ids[i] : (int32_t)i, id = token;
        if (!given.list && dtype_load(given.logits, given.dtype, i) == -INFINITY)
            continue;
        if (!rename_token(texts, row->size, &id))
            return false;
        if (given.list)
            insert_id(mapped, i, id);
        else
            mapped->logits[id] = dtype_load(given.logits, given.dtype, i);
        row->recorded = token == given.recorded ? id : row->recorded;
    }
    if (row->recorded != NO_TOKEN || given.recorded == NO_TOKEN)
        return true;
    row->recorded = given.recorded;
    return rename_token(texts, row->size, &row->recorded);
}

/* Both rows get the greater width, so that every id of a prompt or a recorded token stays valid.
 * The ids that only one has are -inf in both. */
static void widen(float *logits, struct row *row) {
    uint32_t width = sequence->context.vocab_size;
    for (uint32_t token = 0; token < width; token++)
        logits[token] =
            token < diff.shared_width && row_allows(row, token) ? row_logit(row, token) : -INFINITY;
    row->logits = logits;
    row->dtype = DTYPE_F32;
    row->size = width;
    row->mask = NULL;
}

static bool widths_differ(void) {
    return diff.shared_width < sequence->context.vocab_size;
}

bool sides_match_ids(size_t input, struct row *row) {
    if (names &&
        !rename_tokens(&mapped_rows[input], diff.inputs[input].sequence.header->vocab, row))
        return false;
    if (widths_differ() && row->list)
        return fail(&failure,
                    "--shared-ids needs full rows, but row %" PRIu64
                    " of %c lists only its top tokens",
                    row->number, "AB"[input]);
    if (widths_differ())
        widen(mapped_rows[input].logits, row);
    return true;
}

static void check_files(const struct words *files, const char *ids) {
    if (files->count != 2)
        die("diff compares two dumps, or two chains with --vs 'FLAGS', but it was given %s",
            counted(files->count, "file").text);
    if (ids && strcmp(ids, "none") != 0 && access(ids, F_OK) == 0)
        die("--ids %s holds the ids of only one dump; first convert each with `sample pack --ids`",
            ids);
    if (strcmp(files->at[0], "-") == 0 && strcmp(files->at[1], "-") == 0)
        die("only one of the dumps can be standard input");
}

static void share_names(const struct header *a, const struct header *b, char *const *files) {
    bool by_text = a->vocab && a->invented_ids;
    if (by_text != (b->vocab && b->invented_ids))
        die("%s names tokens by text and %s by id, so they cannot be compared; ask the server for "
            "ids",
            files[!by_text], files[by_text]);
    if (sequence->number && by_text != (names != NULL))
        die("%s and the first sequence cannot be compared in one run: only one of them has ids",
            sequence->name);
    if (!by_text || names)
        return;
    must(names = names_new(&failure));
    diff.page.texts = vocab_pieces(names_vocab(names));
}

/* The samplers must be made after this, since it widens their vocabulary. */
static void share_width(const struct header *a, const struct header *b, char *const *files) {
    if ((a->partial || b->partial) && diff.shared_ids)
        die("--shared-ids needs full rows, but %s lists only the top tokens", files[!a->partial]);
    if (a->partial != b->partial)
        die("%s lists only the top tokens, so its vocabulary size is a guess; give "
            "--vocab-size %u to match %s",
            files[b->partial], (a->partial ? b : a)->vocab_size, files[a->partial]);
    if (!diff.shared_ids)
        die("%s has %u logits in each row and %s has %u; if the same id means the same "
            "token in both, add --shared-ids to compare the ids that both have",
            files[0], a->vocab_size, files[1], b->vocab_size);
    bool b_is_wider = a->vocab_size < b->vocab_size;
    diff.shared_width = (b_is_wider ? a : b)->vocab_size;
    sequence->context.vocab_size = sequence->resumed.vocab_size = (b_is_wider ? b : a)->vocab_size;
    if (!sequence->number)
        report_note("ids from %u on are left out: only %s has them", diff.shared_width,
                    files[b_is_wider]);
}

/* A slice of a dump has the tokens of the rows before it in its prompt. So its prompt may be longer
 * than the other's, by one token for each of those rows. */
static void compare_prompts(const struct header *const *headers, char *const *files) {
    const struct ids *a = &headers[0]->prompt, *b = &headers[1]->prompt;
    size_t at = 0;
    while (at < a->count && at < b->count && a->at[at] == b->at[at])
        at++;
    bool longer = b->count > a->count, prefix = at == a->count || at == b->count;
    if (prefix && (at == 0 || a->count == b->count ||
                   headers[longer]->first_row >=
                       headers[!longer]->first_row + (headers[longer]->prompt.count - at)))
        return;
    if (diff.prompts_differ_at >= 0)
        return;
    diff.prompts_differ_at = (int64_t)at;
    struct phrase has[2];
    for (size_t side = 0; side < 2; side++) {
        const struct ids *prompt = &headers[side]->prompt;
        has[side] = at < prompt->count ? phrase_of("has token %d", prompt->at[at])
                                       : phrase_of("has no more tokens");
    }
    report_note("the prompts differ, so these are rows of different texts: at position %zu (from "
                "0), %s %s and %s %s",
                at, files[0], has[0].text, files[1], has[1].text);
}

static bool open_side(size_t side, const struct settings *settings) {
    bool ok = inspector_reopen(&diff.sides[side], settings, sequence_context(sequence, settings));
    timings.started |= ok;
    return ok;
}

static void fit_dumps(void) {
    static uint32_t room;
    const struct header *a = sequence->header, *b = diff.inputs[1].sequence.header;
    char *const files[] = {(char *)a->file, (char *)b->file};
    share_names(a, b, files);
    diff.shared_width = MAX_VOCAB_SIZE;
    if (a->vocab_size != b->vocab_size)
        share_width(a, b, files);
    if (sides_position(0) == sides_position(1) || !sequence->number)
        compare_prompts((const struct header *[]){a, b}, files);
    for (size_t side = 0; side < 2 && room < sequence->context.vocab_size; side++) {
        free(mapped_rows[side].ids);
        free(mapped_rows[side].logits);
        /* Pages that no row reaches are never touched. */
        mapped_rows[side].ids = xcalloc(sequence->context.vocab_size, sizeof(int32_t));
        mapped_rows[side].logits = xcalloc(sequence->context.vocab_size, sizeof(float));
    }
    room = room < sequence->context.vocab_size ? sequence->context.vocab_size : room;
}

/* B starts from A's flags. A --config of its own takes the place of A's, but not of a typed --as.
 * A's seed is left out, because not every engine has a flag for it. */
static void build_second_chain(void) {
    struct flags own = {0}, start = {0}, flags = {0};
    struct config_notes notes = {0};
    const char *engine = flags_get(&options.cursor.chain, "as");
    if (engine)
        flags_append(&own, "as", engine);
    must_in(flags_parse_line(&own, diff.vs, &failure), "--vs");
    bool has_config = flags_get(&own, "config");
    if (has_config)
        cursor_replay_flags(diff.inputs, &start);
    flags_append_all(&start, has_config ? &options.cursor.chain : &sequence->config.flags);
    for (size_t i = 0; i < start.count; i++)
        if (param_named(start.at[i].name) != PARAM_SEED)
            flags_append(&flags, start.at[i].name, start.at[i].value);
    must_in(config_files_apply(&flags, &own, NULL, &notes, &failure), "--vs");
    for (size_t i = engine != NULL; i < own.count; i++)
        flags_append(&flags, own.at[i].name, own.at[i].value);
    for (size_t i = 0; !sequence->number && i < notes.warnings.count; i++)
        report_warning("%s", notes.warnings.at[i]);
    config_free(&second_chain);
    must_in(config_build(&second_chain, &flags, &sequence->header->stop, &failure), "--vs");
    words_free(&notes.warnings);
    flags_free(&flags);
    flags_free(&start);
    flags_free(&own);
}

/* Without a seed of its own, B takes A's. If B's engine refuses that seed, B takes one in its
 * range: engines have different generators, so equal seeds would not give equal tokens anyway. */
static bool open_second_chain(struct settings *settings) {
    if (flags_get(&second_chain.flags, "seed"))
        return settings_choose_seed(settings, &failure) && open_side(1, settings);
    settings->seed = sequence->config.settings.seed;
    if (open_side(1, settings))
        return true;
    if (!settings->engine || !settings->engine->max_seed)
        return false;
    settings->seed = 1 + settings->seed % settings->engine->max_seed;
    return open_side(1, settings);
}

void sides_restart(bool has_new_a) {
    if (!diff.vs)
        fit_dumps();
    if (!has_new_a)
        return;
    must_in_sequence(open_side(0, &sequence->config.settings), sequence);
    if (diff.vs && (!sequence->number || options.cursor.input.replay))
        build_second_chain();
    if (diff.vs)
        must_in(open_second_chain(&second_chain.settings), "--vs");
    else
        must(open_side(1, &sequence->config.settings));
}

/* B is read with the same input flags as A, but the chain and the vocabulary are A's. */
static void open_input(size_t side) {
    static struct words files[2];
    struct cursor_options wanted = options.cursor;
    /* The report at the end shows the texts of any sequence. */
    wanted.fixed_seed = wanted.input.shares_texts = true;
    if (!diff.vs) {
        inputs_append(&files[side], options.files.at[side]);
        wanted.input.files = files[side].at;
        wanted.input.file_count = files[side].count;
        wanted.input.chosen = options.cursor.rows.text ? NULL : &diff.prompts[side];
    }
    if (side) {
        wanted.input.replay = false;
        wanted.chain = (struct flags){0};
        wanted.vocab = NULL;
    }
    cursor_open(&diff.inputs[side], &wanted);
}

void sides_open(void) {
    if (!diff.vs)
        check_files(&options.files, options.cursor.input.ids);
    diff.input_count = diff.vs ? 1 : 2;
    for (size_t side = 0; side < diff.input_count; side++)
        open_input(side);
    diff.page = page_of(diff.inputs);
    diff.shared_width = MAX_VOCAB_SIZE;
    diff.prompts_differ_at = -1;
    if (diff.vs && options.files.count > 1)
        report_note("with --vs, the %zu files are read as one input, and A and B are the two "
                    "chains; to compare two dumps, leave out --vs",
                    options.files.count);
    sides_restart(true);
}

void sides_print_names(void) {
    page_paragraph(&diff.page);
    for (size_t side = 0; side < 2; side++) {
        struct words name = {0};
        if (diff.vs)
            config_append_words(side ? &second_chain : &sequence->config, false, &name);
        else
            words_append(&name, "%s", options.files.at[side]);
        page_say(&diff.page, TONE_STRONG, "%c:", "AB"[side]);
        for (size_t i = 0; i < name.count; i++) {
            putchar(' ');
            text_shell(stdout, name.at[i]);
        }
        putchar('\n');
        words_free(&name);
    }
}

uint64_t sides_position(size_t input) {
    return diff.inputs[input].next_row - diff.held[input] - (input ? diff.shift : 0);
}

void sides_seek(uint64_t early) {
    struct sample_sampler *samplers[] = {diff.sides[0].sampler, diff.sides[1].sampler};
    uint64_t a = sides_position(0), b = sides_position(diff.input_count - 1),
             common = a > b ? a : b;
    uint64_t wanted = options.cursor.rows.first > common ? options.cursor.rows.first : common;
    uint64_t end = options.cursor.rows.end;
    bool sequential = samplers[0]->chain->sequential || samplers[1]->chain->sequential;
    if (sequential && a < common && sequence->header->vocab_size < sequence->context.vocab_size)
        die("--shared-ids: this chain depends on earlier tokens, and A starts before B; give the "
            "dump with the larger vocabulary first");
    for (size_t i = 0; i < diff.input_count; i++) {
        struct cursor *input = &diff.inputs[i];
        uint64_t shift = i ? diff.shift : 0;
        uint64_t first = sequential || wanted - common < early ? common : wanted - early;
        diff.held[i] &= sides_position(i) >= first;
        input->sequence.first_row = first + shift;
        input->sequence.end_row = end == UINT64_MAX ? end : end + shift;
        /* The rows that only A has are still part of the history of both sides. */
        cursor_seek_samplers(input, samplers, i == 0 ? 2 : 0);
        input->sequence.first_row = wanted + shift;
    }
}
