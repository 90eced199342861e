/* Which version of an engine drew the recorded tokens. */
#include "check/private.h"

#include <sys/stat.h>

struct tried_version {
    struct settings settings; /* a shallow copy of those given, with this version's defaults */
    struct inspector inspector;
    struct audit *audit; /* NULL for whole rows of raw logits, where the draw is much quicker */
    bool ruled_out;
    bool does_better; /* it surely gave a recorded token that the given version did not give */
};

struct versions {
    struct inspector given; /* its workspace serves them all */
    size_t count, left;
    bool waits; /* for a later sequence: this one names its version, or has no seed */
    struct tried_version tried[]; /* newest first */
};

/* A dump that was packed from an answer may have its flags as they were derived. */
bool lacks_version(const struct cursor *cursor) {
    const struct header *header = cursor->sequence.header;
    bool bare = false;
    for (size_t i = 1; i < header->arg_count; i++)
        if (strcmp(header->args[i - 1], "--as") == 0)
            bare = !strchr(header->args[i], '@');
    return bare && header->log_probs && cursor->options.input.replay &&
           !flags_get(&cursor->options.chain, "as");
}

struct versions *versions_new(const struct cursor *cursor, bool infers) {
    const struct header *header = cursor->sequence.header;
    const struct settings *settings = &cursor->sequence.config.settings;
    const struct context *context = sequence_context(&cursor->sequence, settings);
    struct inspector given;
    size_t others = 0;
    while (settings->engine && engine_other_version(settings->engine, others))
        others++;
    /* Invented ids are not the engine's, so its draws cannot be repeated. A refusal of the given
     * settings is for the command's own sampler to report. */
    if (others == 0 || !settings_given(settings, PARAM_SEED) || header->invented_ids ||
        !inspector_open(&given, settings, context))
        return NULL;
    struct versions *versions = xcalloc(1, sizeof *versions + others * sizeof *versions->tried);
    versions->given = given;
    for (size_t i = 0; i < others; i++) {
        struct tried_version *version = &versions->tried[versions->count];
        struct sample_sampler *sampler;
        version->settings = *settings;
        /* A version that refuses the settings is left out. */
        if (!settings_set_engine(&version->settings, engine_other_version(settings->engine, i),
                                 &failure) ||
            !settings_check(&version->settings, &failure) ||
            !(sampler = sampler_new(&version->settings, context, &failure)))
            continue;
        version->inspector = inspector_view(&given, sampler);
        if (header->partial || header->log_probs)
            version->audit = audit_new(cursor, &version->inspector, infers);
        versions->left = ++versions->count;
    }
    return versions;
}

static void versions_free(struct versions *versions) {
    if (!versions)
        return;
    for (size_t i = 0; i < versions->count; i++) {
        audit_free(versions->tried[i].audit);
        sampler_free(versions->tried[i].inspector.sampler);
    }
    sampler_free(versions->given.sampler);
    workspace_free(versions->given.workspace);
    free(versions);
}

struct versions *versions_go_on(struct versions *earlier, const struct cursor *cursor) {
    bool searches = lacks_version(cursor) && (!earlier || earlier->left);
    struct versions *versions = searches ? versions_new(cursor, false) : NULL;
    if (!earlier)
        return versions;
    earlier->waits = true;
    if (!versions)
        return earlier;
    for (struct tried_version *now = versions->tried; now < versions->tried + versions->count;
         now++) {
        for (size_t i = 0; i < earlier->count; i++) {
            if (earlier->tried[i].settings.engine != now->settings.engine)
                continue;
            now->does_better = earlier->tried[i].does_better;
            now->ruled_out = earlier->tried[i].ruled_out;
            versions->left -= now->ruled_out;
        }
    }
    versions_free(earlier);
    return versions;
}

void versions_seek(struct versions *versions, struct cursor *cursor,
                   struct sample_sampler *sampler) {
    size_t others = versions && !versions->waits ? versions->count : 0, count = 0;
    struct sample_sampler **samplers = xcalloc(others + 2, sizeof(struct sample_sampler *));
    samplers[count++] = sampler;
    if (others)
        samplers[count++] = versions->given.sampler;
    for (size_t i = 0; i < others; i++)
        samplers[count++] = versions->tried[i].inspector.sampler;
    cursor_seek_samplers(cursor, samplers, count);
    free(samplers);
}

enum outcome { GIVES_TOKEN, GIVES_ANOTHER, NOT_SURE };

static enum outcome try_draw(const struct inspector *inspector) {
    struct choice choice;
    if (!inspector_next(inspector, false, &choice) || inspector->row->recorded == NO_TOKEN)
        return NOT_SURE;
    if (choice.token == inspector->row->recorded)
        return GIVES_TOKEN;
    return choice.near_tie ? NOT_SURE : GIVES_ANOTHER;
}

static enum outcome try_audit(struct audit *audit) {
    const struct evidence *evidence = audit_evidence(audit);
    uint64_t uncompared = evidence->uncompared;
    struct removal unused;
    if (audit_row(audit, &unused) != ROW_JUDGED)
        return NOT_SURE;
    if (evidence->mismatches || evidence->impossible)
        return GIVES_ANOTHER;
    return evidence->uncompared == uncompared ? GIVES_TOKEN : NOT_SURE;
}

void versions_add_row(struct versions *versions, const struct row *row) {
    if (!versions || versions->waits || versions->left == 0)
        return;
    versions->given.row = row;
    bool missed = try_draw(&versions->given) == GIVES_ANOTHER;
    for (size_t i = 0; i < versions->count; i++) {
        struct tried_version *version = &versions->tried[i];
        if (version->ruled_out)
            continue;
        version->inspector.row = row;
        enum outcome outcome =
            version->audit ? try_audit(version->audit) : try_draw(&version->inspector);
        version->does_better |= missed && outcome == GIVES_TOKEN;
        version->ruled_out = outcome == GIVES_ANOTHER;
        versions->left -= version->ruled_out;
    }
}

static const struct tried_version *best_version(const struct versions *versions) {
    for (size_t i = 0; versions && i < versions->count; i++)
        if (versions->tried[i].does_better && !versions->tried[i].ruled_out)
            return &versions->tried[i];
    return NULL;
}

const struct engine *versions_found(const struct versions *versions) {
    const struct tried_version *best = best_version(versions);
    return best ? best->settings.engine : NULL;
}

/* Whether the input is an answer that can be read twice, and that a cursor will open. Errors are
 * left to the command's own cursor. */
static bool is_stored_answer(const struct input_options *wanted) {
    struct stat status;
    for (size_t i = 0; i < wanted->file_count; i++)
        if (strcmp(wanted->files[i], "-") == 0 || stat(wanted->files[i], &status) != 0 ||
            !S_ISREG(status.st_mode))
            return false;
    struct input *input = wanted->file_count ? input_open(wanted, &failure) : NULL;
    if (!input)
        return false;
    const struct header *header = input_header(input);
    struct config config = {0};
    bool is_answer = header->log_probs && !header->invented_ids && !header->unreplayable &&
                     header->args && recorded_config(header, &config, &failure) &&
                     config.settings.engine && settings_given(&config.settings, PARAM_SEED);
    config_free(&config);
    input_close(input);
    return is_answer;
}

const struct engine *version_of_answer(void) {
    static struct {
        struct cursor cursor;
        struct versions *versions;
        const struct engine *version;
    } ahead;
    const struct cursor_options *given = &options.cursor;
    /* The user's chain is left out: the recorded tokens came from the recorded one. */
    struct cursor_options wanted = {.input = {.files = given->input.files,
                                              .file_count = given->input.file_count,
                                              .batch = given->input.batch,
                                              .values = given->input.values,
                                              .replay = true,
                                              .split = true},
                                    .rows.end = UINT64_MAX,
                                    .vocab = given->vocab,
                                    .takes_unfit = true,
                                    .silent = true};
    if (flags_get(&given->chain, "as") || ahead.cursor.options.silent ||
        !is_stored_answer(&wanted.input))
        return ahead.version;
    struct cursor *cursor = &ahead.cursor;
    cursor_open(cursor, &wanted);
    const struct engine *bare = cursor->sequence.config.settings.engine;
    bool all_lack;
    do {
        all_lack = lacks_version(cursor);
        ahead.versions = versions_go_on(ahead.versions, cursor);
        while (ahead.versions && ahead.versions->left &&
               cursor_read(cursor, &cursor->buffer, false, &failure) == INPUT_ROW)
            versions_add_row(ahead.versions, &cursor->buffer.row);
    } while (all_lack && cursor_next_sequence(cursor));
    cursor_close(cursor);
    if (!ahead.versions || !all_lack)
        return NULL;
    const struct engine *found = versions_found(ahead.versions);
    return ahead.version = found ? found : bare;
}
