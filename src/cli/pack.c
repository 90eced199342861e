/* `sample pack`: any input as a native dump. */
#include "cli/session.h"
#include "format/writer.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Half of what a header may hold, and eight times the longest window of any stage. */
#define MOST_HISTORY ((size_t)1 << 20)

#define DTYPES "f32|f16|bf16"
#define LAYOUTS "rows|planes"

struct pack {
    struct session session;
    const char *path;
    int dtype, layout;       /* -1 if not given */
    struct sampler *sampler; /* if flags name a chain */
    struct words args;
    struct ids history;
    bool repeatable; /* the sampler's tokens are the run's, not a fresh seed's */
    bool history_cut, history_holed, tokens_lost;
    struct slot slot;
    struct header header; /* of the output; it owns nothing */
    struct writer *writer;
};

static bool read_flags(struct pack *pack, const struct flags *flags, struct error *error) {
    if (!(pack->path = flags_get(flags, "output")))
        return fail(error, "pack needs -o FILE, or -o - for standard output");
    return flags_choice(flags, "to-dtype", DTYPES, &pack->dtype, error) &&
           flags_choice(flags, "layout", LAYOUTS, &pack->layout, error);
}

static bool choose_chain(struct pack *pack, const struct flags *flags, struct error *error) {
    struct session *session = &pack->session;
    const struct recipe *recipe = &session->recipe;
    pack->repeatable = settings_given(&recipe->settings, PARAM_SEED) ||
                       recipe->settings.value[PARAM_TEMP] == 0 ||
                       (recipe->settings.engine && !recipe->settings.engine->max_seed);
    bool own = false;
    for (size_t i = 0; i < flags->count; i++)
        own |= recipe_takes(flags->at[i].name);
    if (own && session->header->arg_count)
        session_warn(
            session, "%s%s",
            flags_get(flags, "replay")
                ? "these flags change the recorded ones"
                : "these flags replace all the recorded ones (--replay would keep the others)",
            session->header->tokens ? ", and will stand beside tokens that they did not draw" : "");
    return !recipe->flags.count || ((pack->sampler = session_sampler(session, error)) &&
                                    recipe_words(&session->recipe, true, &pack->args, error));
}

static void forget_old_history(struct pack *pack, size_t slack) {
    struct ids *history = &pack->history;
    if (history->count <= MOST_HISTORY + slack)
        return;
    memmove(history->at, history->at + history->count - MOST_HISTORY,
            MOST_HISTORY * sizeof *history->at);
    history->count = MOST_HISTORY;
    pack->history_cut = true;
}

/* A bad row adds its recorded token or nothing, as under --keep-going. */
static bool remember_row(struct pack *pack, struct error *error) {
    const struct row *row = &pack->slot.row;
    struct sampler *sampler = pack->repeatable ? pack->sampler : NULL;
    struct choice choice = {.token = NO_TOKEN};
    struct error bad_row;
    if (sampler && (sampler->sequential || row->recorded == NO_TOKEN) &&
        !sampler->ops->next(sampler, row, false, &choice, &bad_row))
        choice.token = NO_TOKEN;
    int32_t token = row->recorded == NO_TOKEN ? choice.token : row->recorded;
    pack->history_holed |= token == NO_TOKEN && !sampler;
    forget_old_history(pack, MOST_HISTORY);
    return slot_intact(&pack->slot, error) &&
           (token == NO_TOKEN || ids_push(&pack->history, token, error));
}

/* Reads on to the first of --rows, and makes the tokens before it part of the prompt. */
static enum input_status gather_history(struct pack *pack, struct error *error) {
    struct session *session = &pack->session;
    const struct ids *prompt = session->context.prompt;
    for (size_t i = 0; i < prompt->count; i++)
        if (!ids_push(&pack->history, prompt->at[i], error))
            return INPUT_ERROR;
    if (!pack->sampler && !session->header->tokens) {
        pack->history_holed = session->first_row > session->header->first_row;
        if (!session_seek(session, NULL, 0, error))
            return INPUT_ERROR;
    }
    enum input_status status;
    while ((status = session_next(session, &pack->slot, error)) == INPUT_ROW &&
           pack->slot.row.number < session->first_row)
        if (!remember_row(pack, error))
            return INPUT_ERROR;
    forget_old_history(pack, 0);
    return status;
}

static void warn_of_lost_state(const struct pack *pack) {
    const struct session *session = &pack->session;
    const struct sampler *sampler = pack->sampler;
    if (pack->history_holed)
        session_warn(session,
                     "rows before the cut have no recorded token, so penalties and DRY will "
                     "lack them; give the run's flags and seed, or --recorded");
    if (pack->history_cut)
        session_warn(session, "only the last %zu tokens before the cut are kept", MOST_HISTORY);
    if (!sampler || session->first_row <= session->header->first_row)
        return;
    const struct engine *engine = session->recipe.settings.engine;
    enum stage last = sampler->step_count ? sampler->steps[sampler->step_count - 1] : STAGE_BIAS;
    char end[24] = "";
    if (session->end_row != UINT64_MAX)
        snprintf(end, sizeof end, "%" PRIu64, session->end_row);
    if (engine || last >= STAGE_MIROSTAT)
        session_warn(session,
                     "a dump cannot hold the state that %s has at the cut, so its tokens may "
                     "differ from the whole run's; --rows :%s would keep them",
                     engine ? engine->name : stage_name(last), end);
}

static bool open_output(struct pack *pack, bool has_row, struct error *error) {
    const char *suffix = strrchr(pack->path, '.');
    struct header *header = &pack->header;
    *header = *pack->session.header;
    header->compressed = !suffix || strcmp(suffix, ".logits") != 0;
    header->rows = -1;
    header->prompt = pack->history;
    header->planes = pack->layout == 1;
    if (has_row)
        header->first_row = pack->slot.row.number;
    if (pack->dtype >= 0)
        header->dtype = (enum dtype)pack->dtype;
    if (pack->sampler) {
        header->args = pack->args.at;
        header->arg_count = pack->args.count;
    }
    if (pack->layout < 0 && header->compressed && has_row &&
        !writer_choose_layout(header, &pack->slot.row, error))
        return false;
    return (pack->writer = writer_open(pack->path, header, WRITER_PACK, error));
}

/* The header is the first file's, and a later one may hold more than it says. */
static bool store_row(struct pack *pack, struct error *error) {
    const struct row *row = &pack->slot.row;
    enum dtype dtype = pack->header.dtype;
    if (pack->dtype < 0 && row->dtype != dtype && dtype != DTYPE_F32) {
        error_set(error, "%s follows %s; choose one with --to-dtype", dtype_name(row->dtype),
                  dtype_name(dtype));
        return session_blame(&pack->slot, error);
    }
    if (row->recorded != NO_TOKEN && !pack->header.tokens && !pack->tokens_lost) {
        pack->tokens_lost = true;
        session_warn(&pack->session,
                     "the first rows have no recorded tokens, so those from row "
                     "%" PRIu64 " on are not kept",
                     row->number);
    }
    return writer_row(pack->writer, &pack->slot, row->recorded, error);
}

static bool pack_rows(struct pack *pack, struct error *error) {
    input_warn_of_prompts(pack->session.input);
    enum input_status status = gather_history(pack, error);
    if (status == INPUT_ERROR || !open_output(pack, status == INPUT_ROW, error))
        return false;
    warn_of_lost_state(pack);
    while (status == INPUT_ROW && store_row(pack, error))
        status = session_next(&pack->session, &pack->slot, error);
    if (status == INPUT_END && writer_keeps_old_file(pack->writer, true))
        session_warn(&pack->session, "the input has no row, so %s is left as it was", pack->path);
    if (status == INPUT_END)
        return writer_finish(pack->writer, error);
    writer_abandon(pack->writer);
    return false;
}

static enum status run_pack(const struct arguments *arguments, struct error *error) {
    struct pack pack = {.dtype = -1, .layout = -1};
    bool ok = read_flags(&pack, &arguments->flags, error) &&
              session_open(&pack.session, &arguments->flags, arguments->files.at,
                           arguments->files.count, false, error) &&
              choose_chain(&pack, &arguments->flags, error) && pack_rows(&pack, error);
    slot_free(&pack.slot);
    sampler_free(pack.sampler);
    words_free(&pack.args);
    ids_free(&pack.history);
    session_close(&pack.session);
    return ok ? STATUS_OK : STATUS_ERROR;
}

static const struct option_info options[] = {
    {"output", 'o', "FILE", "the dump to write: zstd, unless the name ends in .logits"},
    {"to-dtype", 0, DTYPES, "round the logits to this type"},
    {"layout", 0, LAYOUTS, "how to store a row (whichever packs smaller)"},
    {0},
};

const struct command command_pack = {
    .name = "pack",
    .usage = "-o FILE [OPTION]... [FILE]...",
    .summary = "write any input, or some of its rows, as a native dump",
    .sets = OPTIONS_INPUT | OPTIONS_CHAIN | OPTIONS_VOCAB | OPTIONS_THREADS,
    .options = options,
    .run = run_pack,
};
