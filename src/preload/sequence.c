#include "preload/sequence.h"

#include "base/array.h"
#include "preload/chain.h"
#include "preload/dump.h"
#include "preload/model.h"
#include "preload/process.h"
#include "preload/version.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

/* For a chain that cannot be run, --top auto lists this many. */
enum { TOP_WITHOUT_CHAIN = 256 };

struct dump_writer {
    struct dump *dump;
    struct sequence *sharers;
    sample_config *config; /* of the flags in the header */
};

static void stop_unless(bool ok, const struct error *error) {
    if (!ok)
        process_stop_recording(error);
}

static void join(struct sequence *sequence, struct dump_writer *recording) {
    sequence->recording = recording;
    sequence->next_sharer = recording->sharers;
    recording->sharers = sequence;
}

static void leave(struct sequence *sequence) {
    struct dump_writer *recording = sequence->recording;
    sample_sampler_free(sequence->replay);
    sequence->replay = NULL;
    sequence->recording = NULL;
    sequence->waiting = false;
    sequence->rows = 0;
    sequence->size = 0;
    if (!recording)
        return;
    struct sequence **link = &recording->sharers;
    while (*link != sequence)
        link = &(*link)->next_sharer;
    *link = sequence->next_sharer;
    if (recording->sharers)
        return;
    if (recording->dump)
        dump_free(recording->dump);
    sample_config_free(recording->config);
    free(recording);
}

static bool may_write(const struct sequence *sequence) {
    return process_records() && sequence->recording && sequence->recording->dump->pid == getpid();
}

static void mark(struct sequence *sequence, const char *reason) {
    struct error error;
    if (may_write(sequence))
        stop_unless(dump_mark(sequence->recording->dump, sequence->rows, reason, &error), &error);
}

/* The scratch memory of --top, which all sequences with rows of one size share. */
static struct top_n_recorder *top_for(const struct sequence *sequence, struct error *error) {
    static struct top_n_recorder top;
    static size_t size;
    if (size != sequence->row.count) {
        shortener_free(&top.shortener);
        workspace_free(top.workspace);
        top = (struct top_n_recorder){0};
        size = sequence->row.count;
    }
    top.replay = sequence->replay;
    top.automatic = top.replay != NULL;
    top.shortener.rough = !top.automatic;
    top.count = process.top_auto ? TOP_WITHOUT_CHAIN : process.top;
    if (top.automatic && !top.workspace)
        top.workspace = workspace_new((uint32_t)size, NULL, error);
    return !top.automatic || top.workspace ? &top : NULL;
}

static void write_waiting_row(struct sequence *sequence, int32_t token) {
    struct error error;
    bool writes = sequence->waiting && may_write(sequence);
    sequence->waiting = false;
    if (!writes)
        return;
    token = (size_t)token < sequence->row.count ? token : NO_TOKEN;
    struct dump *dump = sequence->recording->dump;
    struct row_buffer whole = {.row = row_of_floats(&sequence->row, token)};
    struct top_n_recorder *top = top_for(sequence, &error);
    const struct row_buffer *stored = top ? top_row(top, &whole, token, &error) : NULL;
    stop_unless(stored && dump_row(dump, stored, token, &error), &error);
    sequence->rows = dump->rows;
    sequence->size = dump->size;
}

static bool has_kind(const struct members *members, enum kind kind) {
    for (size_t i = 0; i < members->count; i++)
        if (members->at[i].kind == kind && !members->at[i].idle)
            return true;
    return false;
}

static bool runs_on_backend(const struct members *members) {
    for (const struct member *member = members->at; member < members->at + members->count; member++)
        if (member->kind && *real()->sampler_name(member->sampler) == '+')
            return true;
    return false;
}

/* Fills the flags as far as they are known, and fails with the reason if they will not replay. */
static bool describe(struct sequence *sequence, const struct watched_chain *chain,
                     const struct model *model, struct words *flags, struct error *reason) {
    const struct members *members = &chain->members;
    const char *version = version_name();
    sample_config **config = &sequence->recording->config;
    sample_error cause;
    if (chain->incomplete)
        return fail_memory(reason);
    if (!members_flags(members->at, members->count, version ? version : "llama.cpp", true, flags,
                       reason)) {
        words_free(flags);
        return false;
    }
    if (!version)
        return fail(reason, "this build of llama.cpp samples unlike every version that is known");
    if (sequence->disorder)
        return fail(reason, "%s", sequence->disorder);
    if (runs_on_backend(members))
        return fail(reason, "a part of the chain ran on the backend, so the rows are not raw");
    if (!config_of_flags(config, flags, (uint32_t)sequence->row.count, reason))
        return false;
    if (!process.top_auto ||
        (has_kind(members, KIND_DRY) && !(model && model_give_texts(model, *config))))
        return true;
    return (!sample_sampler_new(&sequence->replay, *config, &cause) &&
            !sample_reset(sequence->replay, sample_seed(sequence->replay), sequence->history.at,
                          sequence->history.count, &cause)) ||
           fail(reason, "%s", cause.message);
}

static bool start_dump(struct sequence *sequence, const struct watched_chain *chain,
                       struct error *error) {
    struct dump_writer *recording = calloc(1, sizeof *recording);
    if (!recording)
        return fail_memory(error);
    join(sequence, recording);
    const struct model *model = model_in_use();
    model = model && model->vocab_size == sequence->row.count ? model : NULL;
    struct words flags = {0};
    struct error reason;
    bool replays = describe(sequence, chain, model, &flags, &reason);
    bool top = process.top || process.top_auto;
    struct header header = {.vocab_size = (uint32_t)sequence->row.count,
                            .dtype = DTYPE_F32,
                            .tokens = true,
                            .top = top,
                            .partial = top,
                            .prompt = sequence->history,
                            .stop = model ? model->stop : (struct ids){0},
                            .args = flags.at,
                            .arg_count = flags.count,
                            .model = model && model->path ? model->path : ""};
    recording->dump = dump_new(&header, error);
    words_free(&flags);
    if (!recording->dump)
        leave(sequence);
    return sequence->recording && (replays || dump_mark(recording->dump, 0, reason.text, error));
}

/* A grammar that refuses a token masks the row, and has the chain draw again. */
static bool is_masked_copy(const struct floats *row, const struct floats *first) {
    bool masked = false;
    if (row->count != first->count)
        return false;
    for (size_t i = 0; i < row->count; i++) {
        if (row->at[i] != first->at[i] && row->at[i] != -INFINITY)
            return false;
        masked |= row->at[i] != first->at[i];
    }
    return masked;
}

/* Speculative decoding goes back to a clone, and draws the same rows again. If the chain that was
 * ahead is still there, the two are different sequences. */
static bool catch_up(struct sequence *sequence, struct error *error) {
    struct dump *dump = sequence->recording->dump;
    bool parted = dump->pid != getpid() || dump->shape.vocab_size != sequence->row.count;
    for (const struct sequence *other = sequence->recording->sharers; other;
         other = other->next_sharer)
        parted |= other->rows > sequence->rows || other->waiting;
    if (parted)
        sequence_interrupt(sequence, "the chain is a copy of one that had drawn tokens already");
    return parted || dump->rows == sequence->rows ||
           dump_rewind(dump, sequence->rows, sequence->size, error);
}

static bool settle_seed(struct sequence *sequence, struct watched_chain *chain,
                        struct error *error) {
    bool settled = sequence->seed_settled;
    sequence->seed_settled = true;
    return settled || !real()->sampler_get_seed || members_settle_seed(&chain->members, error);
}

/* Some programs never show the prompt to the chain. The header can have it only if it would not
 * count as the chain's history. */
void sequence_prepare(struct sequence *sequence, struct watched_chain *chain, const void *context) {
    const struct ids *input = model_input(context);
    struct error error;
    bool first = !sequence->seed_settled && sequence->history.count == 0;
    bool ok = settle_seed(sequence, chain, &error);
    if (ok && first && input && !has_kind(&chain->members, KIND_PENALTIES) &&
        !has_kind(&chain->members, KIND_DRY))
        ok = array_copy(&sequence->history, input, &error);
    stop_unless(ok, &error);
}

void sequence_row(struct sequence *sequence, struct watched_chain *chain, struct floats *row) {
    struct error error;
    if (sequence->waiting && is_masked_copy(row, &sequence->row)) {
        mark(sequence, "a grammar refused the token, and the chain drew again");
        return;
    }
    if (sequence->waiting) {
        write_waiting_row(sequence, sequence->drawn);
        mark(sequence, "the program did not accept the token of the row before");
    }
    struct floats spare = sequence->row;
    sequence->row = *row;
    *row = spare;
    bool ok = settle_seed(sequence, chain, &error) &&
              (!sequence->recording || catch_up(sequence, &error)) &&
              (sequence->recording || start_dump(sequence, chain, &error));
    stop_unless(ok, &error);
    sequence->waiting = ok;
    sequence->drawn = NO_TOKEN;
}

void sequence_miss(struct sequence *sequence) {
    process.tally->unseen_rows++;
    sequence->seed_settled = true;
    sequence_interrupt(sequence, "the chain had drawn from a row that could not be recorded");
}

void sequence_drew(struct sequence *sequence, int32_t token) {
    sequence->drawn = token;
}

void sequence_accept(struct sequence *sequence, int32_t token) {
    struct error error;
    if (sequence->waiting && token != sequence->drawn)
        mark(sequence, "the program took another token than the chain drew, as speculative "
                       "decoding may");
    if (sequence->waiting)
        write_waiting_row(sequence, token);
    else
        sequence_interrupt(sequence, "tokens were added after the chain had begun to draw");
    if (process_records() && token >= 0)
        stop_unless(ids_push(&sequence->history, token, &error), &error);
}

void sequence_interrupt(struct sequence *sequence, const char *reason) {
    if (sequence->seed_settled && !sequence->disorder)
        sequence->disorder = reason;
    write_waiting_row(sequence, sequence->drawn);
    leave(sequence);
}

void sequence_end(struct sequence *sequence) {
    sequence_interrupt(sequence, NULL);
    ids_free(&sequence->history);
    free(sequence->row.at);
    *sequence = (struct sequence){0};
}

void sequence_copy(struct sequence *to, const struct sequence *from) {
    struct error error;
    sequence_end(to);
    to->seed_settled = from->seed_settled;
    to->disorder = from->disorder;
    stop_unless(array_copy(&to->history, &from->history, &error), &error);
    if (!from->recording || from->waiting) {
        sequence_interrupt(to, "the chain is a copy of one that had drawn tokens already");
        return;
    }
    join(to, from->recording);
    to->rows = from->rows;
    to->size = from->size;
    if (from->replay)
        stop_unless((to->replay = sampler_clone(from->replay, &error)), &error);
}
