/* --record: writes what each chain does to a dump of its own, a whole row at a time. */
#include "preload/preload.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

/* The header starts with blanks, in which dump_mark can write its keys later. */
#define LEAD DUMP_VERSION_1 "{"
enum { MARK_ROOM = 256, REASON_ROOM = 190 };

/* For a chain that cannot be run, --top auto lists this many. */
enum { TOP_WITHOUT_CHAIN = 256 };

struct dump {
    struct sequence *sharers;
    sample_config *config;     /* of the flags in the header */
    struct dump_writer writer; /* it holds the header until the first row is written with it */
    pid_t pid;                 /* of the process that may write it */
    int fd;                    /* -1 until then */
    char name[DUMP_NAME_SIZE], path[PATH_MAX + DUMP_NAME_SIZE];
    int64_t size;
    uint64_t rows;
    bool unreplayable;
};

void stop_unless(bool ok, const struct error *error) {
    if (!ok && !atomic_exchange(&process.tally->stopped, true))
        wrap_say("recording stops, and the engine goes on: %s", error->text);
}

static bool failed(const struct dump *dump, struct error *error) {
    return fail(error, "%s: %s", dump->path, strerror(errno));
}

static bool create(struct dump *dump, struct error *error) {
    char date[32];
    time_t now = time(NULL);
    struct tm parts;
    strftime(date, sizeof date, "%Y-%m-%dT%H-%M-%SZ", gmtime_r(&now, &parts));
    do {
        snprintf(dump->name, sizeof dump->name, "%s-%04u.logits", date,
                 ++process.tally->last_number);
        snprintf(dump->path, sizeof dump->path, "%s/%s", process.folder, dump->name);
        dump->fd = open(dump->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    } while (dump->fd < 0 && errno == EEXIST);
    if (dump->fd < 0)
        return failed(dump, error);
    flock(dump->fd, LOCK_EX | LOCK_NB); /* tells the watcher that we are alive */
    return true;
}

static bool write_at(int fd, const void *bytes, size_t count, int64_t offset) {
    errno = EFBIG;
    if (!size_is_allowed(offset + (int64_t)count))
        return false;
    for (size_t done = 0; done < count;) {
        ssize_t result = pwrite(fd, (const char *)bytes + done, count - done, offset + (off_t)done);
        if (result < 0 && errno != EINTR)
            return false;
        done += result > 0 ? (size_t)result : 0;
    }
    return true;
}

static struct write_in_progress *announce_write(const struct dump *dump) {
    for (size_t i = 0; i < MAX_WRITERS; i++) {
        struct write_in_progress *place = &process.tally->writes[i];
        int state = WRITE_NONE;
        if (atomic_compare_exchange_strong(&place->state, &state, WRITE_CLAIMED)) {
            memcpy(place->name, dump->name, sizeof place->name);
            place->whole = dump->size;
            place->state = WRITE_BEGUN;
            return place;
        }
    }
    return NULL;
}

/* After a failure the file still holds only whole rows. */
static bool write_row(struct dump *dump, const struct row *row, int32_t token,
                      struct error *error) {
    struct byte_array *out = &dump->writer.out;
    bool first = dump->fd < 0;
    if (!dump_add_row(&dump->writer, row, token, error) || (first && !create(dump, error)))
        return false;
    struct write_in_progress *place = announce_write(dump);
    bool ok = write_at(dump->fd, out->at, out->count, dump->size) || failed(dump, error);
    if (ok) {
        dump->size += (int64_t)out->count;
        dump->rows++;
        process.tally->rows++;
        process.tally->dumps += first;
    } else {
        (void)!(first ? unlink(dump->path) : ftruncate(dump->fd, dump->size));
    }
    if (place)
        place->state = WRITE_NONE;
    out->count = 0;
    return ok;
}

/* Takes back rows, to where `rows` and `size` once were. */
static bool dump_rewind(struct dump *dump, uint64_t rows, int64_t size, struct error *error) {
    if (ftruncate(dump->fd, size) != 0)
        return failed(dump, error);
    process.tally->rows -= dump->rows - rows;
    dump->rows = rows;
    dump->size = size;
    return true;
}

/* Says in the header that rows from this one on cannot be replayed, unless it says so already. */
static bool dump_mark(struct dump *dump, uint64_t row, const char *reason, struct error *error) {
    char keys[MARK_ROOM];
    if (dump->unreplayable)
        return true;
    dump->unreplayable = true;
    process.tally->unreplayable++;
    int start = snprintf(keys, sizeof keys, "\"unreplayable_from\":%llu,\"unreplayable\":\"",
                         (unsigned long long)row);
    int length =
        start + snprintf(keys + start, sizeof keys - (size_t)start, "%.*s\",", REASON_ROOM, reason);
    for (char *at = keys + start; at < keys + length - 2; at++)
        *at = *at < ' ' || *at > '~' || *at == '"' || *at == '\\' ? '?' : *at;
    if (dump->fd >= 0)
        return write_at(dump->fd, keys, (size_t)length, sizeof LEAD - 1) || failed(dump, error);
    memcpy(dump->writer.out.at + sizeof LEAD - 1, keys, (size_t)length);
    return true;
}

static void join(struct sequence *sequence, struct dump *dump) {
    sequence->dump = dump;
    sequence->next_sharer = dump->sharers;
    dump->sharers = sequence;
}

static void leave(struct sequence *sequence) {
    struct dump *dump = sequence->dump;
    sample_sampler_free(sequence->replay);
    sequence->replay = NULL;
    sequence->dump = NULL;
    sequence->waiting = false;
    sequence->rows = 0;
    sequence->size = 0;
    if (!dump)
        return;
    struct sequence **link = &dump->sharers;
    while (*link != sequence)
        link = &(*link)->next_sharer;
    *link = sequence->next_sharer;
    if (dump->sharers)
        return;
    if (dump->fd >= 0)
        close(dump->fd);
    dump_writer_free(&dump->writer);
    sample_config_free(dump->config);
    free(dump);
}

static bool may_write(const struct sequence *sequence) {
    return process_records() && sequence->dump && sequence->dump->pid == getpid();
}

static void mark(struct sequence *sequence, const char *reason) {
    struct error error;
    if (may_write(sequence))
        stop_unless(dump_mark(sequence->dump, sequence->rows, reason, &error), &error);
}

/* All sequences with rows of one size share the scratch memory of --top. */
static bool shorten(const struct sequence *sequence, struct row *row, struct error *error) {
    static struct top_n_recorder top;
    static uint32_t size;
    if (size != row->size) {
        workspace_free(top.workspace);
        top_n_recorder_free(&top);
        size = row->size;
    }
    top.replay = sequence->replay;
    top.rough = !top.replay;
    top.count = process.top_auto ? TOP_WITHOUT_CHAIN : process.top;
    return (!top.replay || top.workspace || (top.workspace = workspace_new(size, NULL, error))) &&
           top_shorten(&top, row, row->recorded, error);
}

static void write_waiting_row(struct sequence *sequence, int32_t token) {
    struct error error;
    bool writes = sequence->waiting && may_write(sequence);
    sequence->waiting = false;
    if (!writes)
        return;
    token = (size_t)token < sequence->row.count ? token : NO_TOKEN;
    struct dump *dump = sequence->dump;
    struct row row = row_of_floats(&sequence->row, token);
    stop_unless(shorten(sequence, &row, &error) && write_row(dump, &row, token, &error), &error);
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
static bool describe(struct watched_chain *chain, const struct model *model, struct arg_list *flags,
                     struct error *reason) {
    struct sequence *sequence = &chain->sequence;
    const struct members *members = &chain->members;
    const char *version = process.version;
    sample_config **config = &sequence->dump->config;
    sample_error cause;
    if (chain->incomplete)
        return fail_memory(reason);
    if (!members_flags(members->at, members->count,
                       version ? version : engine_newest(llama_cpp_versions)->name, true, flags,
                       reason)) {
        flags->count = 0;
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

static bool add_header(struct sequence *sequence, const struct model *model,
                       const struct arg_list *flags, struct error *error) {
    bool top = process.top || process.top_auto;
    struct header header = {.vocab_size = (uint32_t)sequence->row.count,
                            .dtype = DTYPE_F32,
                            .tokens = true,
                            .top = top,
                            .partial = top,
                            .prompt = sequence->history,
                            .stop = model ? model->stop : (struct ids){0},
                            .args = (char **)calloc(flags->count + 1, sizeof(char *)),
                            .model = model && model->path ? model->path : ""};
    if (!header.args)
        return fail_memory(error);
    for (size_t at = 0; at < flags->count; at += strlen(flags->at + at) + 1)
        header.args[header.arg_count++] = flags->at + at;
    char lead[MARK_ROOM + 64];
    snprintf(lead, sizeof lead, LEAD "%*s\"vocab_size\":%u,", MARK_ROOM, "", header.vocab_size);
    sequence->dump->writer = dump_writer_for(&header);
    bool ok = dump_add_header(&sequence->dump->writer, lead, &header, error);
    free((void *)header.args);
    return ok;
}

static bool start_dump(struct watched_chain *chain, struct error *error) {
    struct sequence *sequence = &chain->sequence;
    struct dump *dump = malloc(sizeof *dump);
    if (!dump)
        return fail_memory(error);
    *dump = (struct dump){.fd = -1, .pid = getpid()};
    join(sequence, dump);
    const struct model *model = model_in_use();
    model = model && model->vocab_size == sequence->row.count ? model : NULL;
    struct arg_list flags = {0};
    struct error reason;
    bool replays = describe(chain, model, &flags, &reason);
    bool ok = add_header(sequence, model, &flags, error) &&
              (replays || dump_mark(dump, 0, reason.text, error));
    free(flags.at);
    return ok;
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
    struct dump *dump = sequence->dump;
    bool parted = dump->pid != getpid() || dump->writer.shape.vocab_size != sequence->row.count;
    for (const struct sequence *other = dump->sharers; other; other = other->next_sharer)
        parted |= other->rows > sequence->rows || other->waiting;
    if (parted)
        sequence_interrupt(sequence, "the chain is a copy of one that had drawn tokens already");
    return parted || dump->rows == sequence->rows ||
           dump_rewind(dump, sequence->rows, sequence->size, error);
}

static bool settle_seed(struct watched_chain *chain, struct error *error) {
    bool settled = chain->sequence.seed_settled;
    chain->sequence.seed_settled = true;
    return settled || !real()->sampler_get_seed || members_settle_seed(&chain->members, error);
}

/* Some programs never show the prompt to the chain. The header can have it only if it would not
 * count as the chain's history. */
void sequence_prepare(struct watched_chain *chain, const void *context) {
    struct sequence *sequence = &chain->sequence;
    const struct ids *input = model_input(context);
    struct error error;
    bool first = !sequence->seed_settled && sequence->history.count == 0;
    bool ok = settle_seed(chain, &error);
    if (ok && first && input && !has_kind(&chain->members, KIND_PENALTIES) &&
        !has_kind(&chain->members, KIND_DRY))
        ok = array_copy(&sequence->history, input, &error);
    stop_unless(ok, &error);
}

void sequence_row(struct watched_chain *chain, struct floats *row) {
    struct sequence *sequence = &chain->sequence;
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
    bool ok = settle_seed(chain, &error) && (!sequence->dump || catch_up(sequence, &error)) &&
              (sequence->dump || start_dump(chain, &error));
    stop_unless(ok, &error);
    sequence->waiting = ok;
    sequence->drawn = NO_TOKEN;
}

void sequence_miss(struct sequence *sequence) {
    process.tally->unseen_rows++;
    sequence->seed_settled = true;
    sequence_interrupt(sequence, "the chain had drawn from a row that could not be recorded");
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
    if (!from->dump || from->waiting) {
        sequence_interrupt(to, "the chain is a copy of one that had drawn tokens already");
        return;
    }
    join(to, from->dump);
    to->rows = from->rows;
    to->size = from->size;
    if (from->replay)
        stop_unless((to->replay = sampler_clone(from->replay, &error)), &error);
}
