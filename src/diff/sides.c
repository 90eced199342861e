/* The two sides: two dumps under one chain, or two chains on one dump. */
#include "diff/diff.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

static bool shared_ids_init(struct shared_ids *ids, uint32_t first_width, uint32_t second_width,
                            struct error *error) {
    ids->shared = first_width < second_width ? first_width : second_width;
    ids->width = first_width < second_width ? second_width : first_width;
    if (!(ids->logits = malloc(2 * sizeof *ids->logits * ids->width)))
        return fail_memory(error);
    for (size_t i = 0; i < 2 * (size_t)ids->width; i++)
        ids->logits[i] = -INFINITY;
    return true;
}

static void shared_ids_free(struct shared_ids *ids) {
    free(ids->logits);
}

/* Changes one side's row, which then lasts until that side's next. */
static bool shared_ids_apply(const struct shared_ids *ids, size_t side, struct row *row,
                             struct error *error) {
    if (row->list)
        return fail(error,
                    "--shared-ids needs full rows, but row %" PRIu64
                    " of %c lists only its top tokens",
                    row->number, "AB"[side]);
    float *logits = ids->logits + side * ids->width;
    for (uint32_t token = 0; token < ids->shared; token++)
        logits[token] = row_allows(row, token) ? row_logit(row, token) : -INFINITY;
    *row = (struct row){.logits = logits,
                        .dtype = DTYPE_F32,
                        .size = ids->width,
                        .number = row->number,
                        .recorded = row->recorded};
    return true;
}

static bool numbered_by_appearance(const struct header *header) {
    return header->vocab && header->invented_ids;
}

static bool token_map_init(struct token_map *token_map, uint32_t vocab_size, struct error *error) {
    /* Pages that a list does not reach are never touched. */
    for (struct mapped_row *side = token_map->sides; side < token_map->sides + 2; side++)
        if (!(side->ids = calloc(vocab_size, sizeof *side->ids)) ||
            !(side->logits = calloc(vocab_size, sizeof *side->logits)))
            return fail_memory(error);
    return (token_map->names = names_new(error));
}

static void token_map_free(struct token_map *token_map) {
    names_free(token_map->names);
    for (size_t side = 0; side < 2; side++) {
        free(token_map->sides[side].ids);
        free(token_map->sides[side].logits);
    }
}

static bool map_token(struct token_map *token_map, const struct vocab *texts, uint32_t size,
                      int32_t *token, struct error *error) {
    uint32_t id;
    if (!names_invent(token_map->names, vocab_piece(texts, *token), token_map->rows, &id, error))
        return false;
    *token = (int32_t)id;
    return id < size ||
           fail(error, "the dumps name more than %u tokens; give a larger --vocab-size", size);
}

/* A list has equal logits by rising id. */
static void insert_id(struct mapped_row *mapped, uint32_t place, int32_t id) {
    const float *logits = mapped->list.logits;
    for (; place > 0 && logits[place - 1] == logits[place] && mapped->ids[place - 1] > id; place--)
        mapped->ids[place] = mapped->ids[place - 1];
    mapped->ids[place] = id;
}

/* Renumbers one side's row, whose tokens have these texts. It lasts until that side's next row. */
static bool token_map_translate(struct token_map *token_map, size_t side, const struct vocab *texts,
                                struct row *row, struct error *error) {
    struct mapped_row *mapped = &token_map->sides[side];
    const struct row given = *row;
    token_map->rows++;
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
        if (!map_token(token_map, texts, row->size, &id, error))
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
    return map_token(token_map, texts, row->size, &row->recorded, error);
}

static bool check_files(const struct words *files, const char *ids, struct error *error) {
    if (files->count != 2)
        return fail(error,
                    "diff compares two dumps, or two chains with --vs 'FLAGS', but it was given %s",
                    counted(files->count, "file").text);
    if (ids && strcmp(ids, "none") != 0 && access(ids, F_OK) == 0)
        return fail(error,
                    "--ids %s holds the ids of only one dump; first convert each with "
                    "`sample pack --ids`",
                    ids);
    return strcmp(files->at[0], "-") != 0 || strcmp(files->at[1], "-") != 0 ||
           fail(error, "only one of the dumps can be standard input");
}

static bool share_ids(struct sides *sides, char *const *files, struct error *error) {
    const struct header *header = sides->inputs[0]->header;
    bool by_text = numbered_by_appearance(header);
    if (by_text != numbered_by_appearance(sides->inputs[1]->header))
        return fail(error,
                    "%s names tokens by text and %s by id, so they cannot be compared; ask the "
                    "server for ids",
                    files[!by_text], files[by_text]);
    if (!by_text)
        return true;
    if (!token_map_init(&sides->token_map, header->vocab_size, error))
        return false;
    sides->analysis.page.texts = vocab_pieces(names_vocab(sides->token_map.names));
    return true;
}

/* A dump that was cut from a longer one has the tokens of the rows before it in its prompt. So its
 * prompt may be longer than the other's, by one token for each of those rows. */
static void compare_prompts(struct sides *sides, char *const *files) {
    const struct header *headers[] = {sides->inputs[0]->header, sides->inputs[1]->header};
    const struct ids *a = &headers[0]->prompt, *b = &headers[1]->prompt;
    size_t at = 0;
    while (at < a->count && at < b->count && a->at[at] == b->at[at])
        at++;
    bool longer = b->count > a->count, prefix = at == a->count || at == b->count;
    if (prefix && (at == 0 || a->count == b->count ||
                   headers[longer]->first_row >=
                       headers[!longer]->first_row + (headers[longer]->prompt.count - at)))
        return;
    sides->prompts_differ_at = (int64_t)at;
    struct phrase has[2];
    for (size_t side = 0; side < 2; side++) {
        const struct ids *prompt = &headers[side]->prompt;
        has[side] = at < prompt->count ? phrase_of("has token %d", prompt->at[at])
                                       : phrase_of("has no more tokens");
    }
    session_note(sides->inputs[0],
                 "the prompts differ, so these are rows of different texts: at position %zu (from "
                 "0), %s %s and %s %s",
                 at, files[0], has[0].text, files[1], has[1].text);
}

/* The samplers must be made after this, since it widens their vocabulary. */
static bool share_width(struct sides *sides, char *const *files, struct error *error) {
    struct session *session = sides->inputs[0];
    struct shared_ids *ids = &sides->shared_ids;
    uint32_t width = session->header->vocab_size;
    if (!shared_ids_init(ids, width, sides->inputs[1]->header->vocab_size, error))
        return false;
    session->context.vocab_size = session->resumed.vocab_size = ids->width;
    session_note(session, "ids from %u on are left out: only %s has them", ids->shared,
                 files[width < ids->width]);
    return true;
}

/* B is read with the same input flags as A, but the chain and the vocabulary are A's. */
static bool open_second_dump(struct sides *sides, const struct arguments *arguments,
                             struct error *error) {
    char *const *files = arguments->files.at;
    struct flags flags = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < arguments->flags.count; i++) {
        const struct flag *flag = &arguments->flags.at[i];
        if (!config_takes(flag->name) && strcmp(flag->name, "replay") != 0 &&
            strcmp(flag->name, "config") != 0 && strcmp(flag->name, "vocab") != 0)
            ok = flags_add(&flags, flag->name, flag->value, error);
    }
    ok = ok && session_open(&sides->second_dump, &flags, files + 1, 1, false, error);
    flags_free(&flags);
    sides->inputs[sides->input_count++] = &sides->second_dump;
    if (!ok || !share_ids(sides, files, error))
        return false;
    const struct header *a = sides->inputs[0]->header, *b = sides->inputs[1]->header;
    if (a->vocab_size != b->vocab_size && (a->partial || b->partial) &&
        flags_get(&arguments->flags, "shared-ids"))
        return fail(error, "--shared-ids needs full rows, but %s lists only the top tokens",
                    files[!a->partial]);
    if (a->vocab_size != b->vocab_size && a->partial != b->partial)
        return fail(error,
                    "%s lists only the top tokens, so its vocabulary size is a guess; give "
                    "--vocab-size %u to match %s",
                    files[b->partial], (a->partial ? b : a)->vocab_size, files[a->partial]);
    if (a->vocab_size != b->vocab_size && !flags_get(&arguments->flags, "shared-ids"))
        return fail(error,
                    "%s has %u logits in each row and %s has %u; if the same id means the same "
                    "token in both, add --shared-ids to compare the ids that both have",
                    files[0], a->vocab_size, files[1], b->vocab_size);
    if (a->vocab_size != b->vocab_size && !share_width(sides, files, error))
        return false;
    compare_prompts(sides, files);
    return words_add(&sides->names[0], error, "%s", files[0]) &&
           words_add(&sides->names[1], error, "%s", files[1]) &&
           analysis_start(&sides->analysis, error) &&
           inspector_open(&sides->analysis.inspectors[1], &sides->inputs[0]->config.settings,
                          session_context(sides->inputs[0], &sides->inputs[0]->config.settings),
                          error);
}

/* Without a seed of its own, B takes A's. If B's engine refuses that seed, B takes one in its
 * range: engines have different generators, so equal seeds would not give equal tokens anyway. */
static bool open_second_inspector(struct sides *sides, bool own_seed, struct error *error) {
    struct settings *settings = &sides->second_chain.settings;
    const struct session *session = sides->inputs[0];
    struct inspector *inspector = &sides->analysis.inspectors[1];
    if (own_seed)
        return settings_choose_seed(settings, error) &&
               inspector_open(inspector, settings, session_context(session, settings), error);
    settings->seed = session->config.settings.seed;
    if (inspector_open(inspector, settings, session_context(session, settings), error))
        return true;
    if (!settings->engine || !settings->engine->max_seed)
        return false;
    settings->seed = 1 + settings->seed % settings->engine->max_seed;
    return inspector_open(inspector, settings, session_context(session, settings), error);
}

/* B starts from A's flags. A --config of its own takes the place of A's, but not of a typed --as.
 * A's seed is left out, because not every engine has a flag for it. */
static bool second_flags(const struct session *session, const struct flags *typed, const char *line,
                         struct flags *flags, struct error *error) {
    struct flags own = {0}, start = {0};
    struct words warnings = {0};
    const char *engine = flags_get(typed, "as");
    bool ok = (!engine || flags_add(&own, "as", engine, error)) &&
              arguments_parse_line(&own, line, error);
    bool has_config = flags_get(&own, "config");
    ok = ok && (has_config ? session_typed_flags(session, typed, &start, error)
                           : flags_extend(&start, &session->config.flags, error));
    for (size_t i = 0; ok && i < start.count; i++)
        if (param_named(start.at[i].name) != PARAM_SEED)
            ok = flags_add(flags, start.at[i].name, start.at[i].value, error);
    ok = ok && config_files_apply(flags, &own, NULL, &warnings, error);
    for (size_t i = engine != NULL; ok && i < own.count; i++)
        ok = flags_add(flags, own.at[i].name, own.at[i].value, error);
    for (size_t i = 0; ok && i < warnings.count; i++)
        session_warn(session, "%s", warnings.at[i]);
    words_free(&warnings);
    flags_free(&start);
    flags_free(&own);
    return ok;
}

static bool open_second_chain(struct sides *sides, const struct flags *typed, const char *line,
                              struct error *error) {
    const struct session *session = sides->inputs[0];
    struct flags flags = {0};
    bool ok = second_flags(session, typed, line, &flags, error) &&
              config_build(&sides->second_chain, &flags, &session->header->stop, error) &&
              open_second_inspector(sides, flags_get(&flags, "seed"), error);
    flags_free(&flags);
    if (!ok)
        return fail_in(error, "--vs");
    return config_words(&session->config, false, &sides->names[0], error) &&
           config_words(&sides->second_chain, false, &sides->names[1], error);
}

bool sides_open(struct sides *sides, const struct arguments *arguments, struct error *error) {
    const struct words *files = &arguments->files;
    const char *vs = flags_get(&arguments->flags, "vs");
    struct session *session = sides->inputs[sides->input_count++] = &sides->analysis.session;
    sides->prompts_differ_at = -1;
    if ((!vs && !check_files(files, flags_get(&arguments->flags, "ids"), error)) ||
        !analysis_open(&sides->analysis, &arguments->flags, files->at, vs ? files->count : 1, false,
                       error))
        return false;
    if (vs && files->count > 1)
        session_note(session,
                     "with --vs, the %zu files are read as one input, and A and B are the two "
                     "chains; to compare two dumps, leave out --vs",
                     files->count);
    if (!flags_get(&session->flags, "seed"))
        session->config.settings.seed = DEFAULT_SEED;
    return vs ? analysis_start(&sides->analysis, error) &&
                    open_second_chain(sides, &arguments->flags, vs, error)
              : open_second_dump(sides, arguments, error);
}

bool sides_seek(struct sides *sides, uint64_t early, struct error *error) {
    struct sample_sampler *samplers[] = {sides->analysis.inspectors[0].sampler,
                                         sides->analysis.inspectors[1].sampler};
    uint64_t wanted = sides->inputs[0]->first_row, common = 0;
    for (size_t i = 0; i < sides->input_count; i++)
        common = sides->inputs[i]->next_row > common ? sides->inputs[i]->next_row : common;
    wanted = common > wanted ? common : wanted;
    bool sequential = samplers[0]->chain->sequential || samplers[1]->chain->sequential;
    if (sequential && sides->inputs[0]->next_row < common &&
        sides->inputs[0]->header->vocab_size < sides->shared_ids.width)
        return fail(error, "--shared-ids: this chain depends on earlier tokens, and A starts "
                           "before B; give the dump with the larger vocabulary first");
    for (size_t i = 0; i < sides->input_count; i++) {
        struct session *input = sides->inputs[i];
        input->first_row = sequential || wanted - common < early ? common : wanted - early;
        /* The rows that only A has are still part of the history of both sides. */
        if (!session_seek(input, samplers, i == 0 ? 2 : 0, error))
            return false;
        input->first_row = wanted;
    }
    return true;
}

const struct ids *sides_prompt(const struct sides *sides) {
    for (size_t i = 0; i < sides->input_count; i++) {
        const struct session *input = sides->inputs[i];
        if (input->next_row == input->header->first_row && input->context.prompt->count)
            return input->context.prompt;
    }
    return NULL;
}

bool sides_match_ids(struct sides *sides, size_t input, struct row *row, struct error *error) {
    const struct vocab *texts = sides->inputs[input]->header->vocab;
    return (!sides->token_map.names ||
            token_map_translate(&sides->token_map, input, texts, row, error)) &&
           (!sides->shared_ids.logits || shared_ids_apply(&sides->shared_ids, input, row, error));
}

enum status sides_close(struct sides *sides, enum status status, struct error *error) {
    status = analysis_close(&sides->analysis, status, error);
    config_free(&sides->second_chain);
    session_close(&sides->second_dump);
    shared_ids_free(&sides->shared_ids);
    token_map_free(&sides->token_map);
    words_free(&sides->names[0]);
    words_free(&sides->names[1]);
    return status;
}
