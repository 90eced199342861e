/* --record: writes what each chain does to a dump of its own, a whole row at a time. */
#include "preload/preload.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

/* The header starts with blanks, in which dump_mark can write its keys later. */
#define LEAD DUMP_VERSION_1 "{"
enum { MARK_ROOM = 256, REASON_ROOM = 190 };

/* Where a row will not replay, --top auto lists this many. Few rows may cost more than one list.
 */
enum { TOP_WITHOUT_CHAIN = 256, FREE_RETRIES = 8, ROWS_PER_RETRY = 8 };
enum { FREE_WHOLE_ROWS = 2, ROWS_PER_WHOLE_ROW = 32 };

struct dump {
    struct sequence *sharers;
    sample_config *config;     /* of the flags in the header */
    struct dump_writer writer; /* it holds the header until the first row is written with it */
    pid_t pid;                 /* of the process that may write it */
    int fd;                    /* -1 until then */
    char name[DUMP_NAME_SIZE], path[PATH_MAX + DUMP_NAME_SIZE];
    int64_t size;
    int64_t top_from; /* the size past which a forced token has changed the layout, or -1 */
    uint64_t rows;
    bool unreplayable;
    bool is_full; /* it has failed for lack of room */
};

void stop_unless(bool ok, const struct error *error) {
    if (!ok && !atomic_exchange(&process.tally->stopped, true))
        wrap_say("recording stops, and the engine goes on: %s", error->text);
}

/* A dump starts only while a twentieth of the disk is free, or this much. It may use half of that.
 */
enum { RESERVE_BYTES = 1 << 30, RESERVE_FILES = 1 << 12, RESERVE_SHARE = 20 };
enum { UNCHECKED_BYTES = 1 << 16 };

static time_t paused_at;

static bool is_in_reserve(uint64_t free, uint64_t total, uint64_t reserve, bool starts) {
    return free < (total / RESERVE_SHARE < reserve ? total / RESERVE_SHARE : reserve) >> !starts;
}

/* Why no more may be written now, or NULL. */
static const char *lack_of_room(bool starts, size_t bytes) {
    static size_t unchecked;
    struct statvfs disk;
    if (process.tally->over_size)
        return "the open dumps are larger than --max-size";
    if ((!starts && (unchecked += bytes) < UNCHECKED_BYTES) || statvfs(process.folder, &disk) != 0)
        return NULL;
    unchecked = 0;
    return is_in_reserve((uint64_t)disk.f_bavail * disk.f_frsize,
                         (uint64_t)disk.f_blocks * disk.f_frsize, RESERVE_BYTES, starts) ||
                   is_in_reserve(disk.f_favail, disk.f_files, RESERVE_FILES, starts)
               ? "the disk is nearly full"
               : NULL;
}

static void note_pause(const char *reason) {
    paused_at = time(NULL);
    if (!atomic_exchange(&process.tally->paused, true))
        wrap_say("recording pauses until there is room, and the engine goes on: %s", reason);
}

static bool failed(struct dump *dump, struct error *error) {
    dump->is_full = errno == ENOSPC || errno == EDQUOT;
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
static bool write_row(struct dump *dump, struct error *error) {
    struct byte_array *out = &dump->writer.out;
    bool first = dump->fd < 0;
    const char *lack = lack_of_room(false, out->count);
    if ((dump->is_full = lack != NULL))
        return fail(error, "%s", lack);
    if (first && !create(dump, error))
        return false;
    struct write_in_progress *place = announce_write(dump);
    bool ok = write_at(dump->fd, out->at, out->count, dump->size) || failed(dump, error);
    if (ok) {
        dump->size += (int64_t)out->count;
        dump->rows++;
        process.tally->rows++;
        process.tally->bytes += out->count;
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
    if (size <= dump->top_from) {
        dump->writer.shape.top = false;
        dump->top_from = -1;
    }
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
    sequence->rows = sequence->whole_rows = sequence->retries = 0;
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
static bool add_record(struct sequence *sequence, struct row row, struct error *error) {
    static struct top_n_recorder top;
    static uint32_t size;
    if (size != row.size) {
        workspace_free(top.workspace);
        top_n_recorder_free(&top);
        size = row.size;
    }
    top.replay = sequence->replay;
    top.rough = top.bounded = true;
    top.may_be_whole = sequence->whole_rows < FREE_WHOLE_ROWS + sequence->rows / ROWS_PER_WHOLE_ROW;
    top.retries = sequence->retries;
    top.may_retry = top.retries < FREE_RETRIES + sequence->rows / ROWS_PER_RETRY;
    top.count = process.top_auto ? TOP_WITHOUT_CHAIN : process.top;
    if ((top.replay && !top.workspace && !(top.workspace = workspace_new(size, NULL, error))) ||
        !top_shorten(&top, &row, row.recorded, error))
        return false;
    sequence->whole_rows += !row.list;
    sequence->retries = top.retries;
    return dump_add_row(&sequence->dump->writer, &row, row.recorded, error);
}

/* Only the layout for partial rows can hold it. */
static bool add_unmasked(struct sequence *sequence, struct error *error) {
    struct dump *dump = sequence->dump;
    struct header *shape = &dump->writer.shape;
    struct row row = row_of_floats(&sequence->unmasked, sequence->refused);
    char lead[64];
    row.masked_by = sequence->masked_by;
    if (shape->top)
        return add_record(sequence, row, error);
    shape->top = true;
    dump->top_from = dump->size;
    snprintf(lead, sizeof lead, LEAD "\"vocab_size\":%u,", row.size);
    return dump_add_header(&dump->writer, lead, shape, error) && add_record(sequence, row, error);
}

static void skip_row(struct sequence *sequence) {
    process.tally->paused_rows++;
    sequence->disorder = sequence->disorder ? sequence->disorder : PAUSED;
    leave(sequence);
}

static void write_waiting_row(struct sequence *sequence, int32_t token) {
    struct error error;
    bool writes = sequence->waiting && may_write(sequence);
    sequence->waiting = false;
    if (!writes)
        return;
    token = (size_t)token < sequence->row.count ? token : NO_TOKEN;
    struct dump *dump = sequence->dump;
    bool ok = (!sequence->masked_by || add_unmasked(sequence, &error)) &&
              add_record(sequence, row_of_floats(&sequence->row, token), &error) &&
              write_row(dump, &error);
    sequence->rows = dump->rows;
    sequence->size = dump->size;
    if (ok || !dump->is_full) {
        stop_unless(ok, &error);
        return;
    }
    note_pause(error.text);
    skip_row(sequence);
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
    const int32_t *seen =
        sequence->unseen ? sequence->history.at + sequence->unseen : sequence->history.at;
    return (!sample_sampler_new(&sequence->replay, *config, &cause) &&
            !sample_reset(sequence->replay, sample_seed(sequence->replay), seen,
                          sequence->history.count - sequence->unseen, &cause)) ||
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
                            .unseen = sequence->unseen,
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
    *dump = (struct dump){.fd = -1, .top_from = -1, .pid = getpid()};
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
    bool parted = dump->pid != getpid() || dump->is_full ||
                  dump->writer.shape.vocab_size != sequence->row.count;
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

/* Some programs never show the prompt to the chain. */
void sequence_prepare(struct watched_chain *chain, const void *context) {
    struct sequence *sequence = &chain->sequence;
    const struct ids *input = model_input(context);
    struct error error;
    bool first = !sequence->seed_settled && sequence->history.count == 0;
    bool ok = settle_seed(chain, &error);
    if (ok && first && input) {
        ok = array_copy(&sequence->history, input, &error);
        sequence->unseen = sequence->history.count;
    }
    stop_unless(ok, &error);
}

static void swap_rows(struct floats *a, struct floats *b) {
    struct floats spare = *a;
    *a = *b;
    *b = spare;
}

static bool is_unknown(const struct member *member) {
    return member->kind == KIND_UNKNOWN && !member->idle;
}

void sequence_row(struct watched_chain *chain, struct floats *row,
                  const struct floats *unbudgeted) {
    struct sequence *sequence = &chain->sequence;
    struct error error;
    bool again = sequence->waiting && !sequence->masked_by && sequence->drawn != NO_TOKEN &&
                 is_masked_copy(row, &sequence->row);
    if (again) {
        swap_rows(&sequence->row, &sequence->unmasked);
    } else if (sequence->waiting) {
        write_waiting_row(sequence, sequence->drawn);
        mark(sequence, "the program did not accept the token of the row before");
    }
    swap_rows(&sequence->row, row);
    bool budgeted = !again && unbudgeted->count == sequence->row.count;
    sequence->masked_by = again ? MASKED_BY_REFUSAL : budgeted ? MASKED_BY_BUDGET : NOT_MASKED;
    sequence->refused = again ? sequence->drawn : NO_TOKEN;
    sequence->waiting = false;
    for (size_t i = 0; i < chain->members.count; i++)
        chain->members.at[i].followed = false;
    if (!again)
        sequence->unmasked.count = 0;
    sequence->drawing = settle_seed(chain, &error) &&
                        (!budgeted || array_copy(&sequence->unmasked, unbudgeted, &error));
    stop_unless(sequence->drawing, &error);
}

/* A member of an unknown kind may be a grammar, or llama-cpp-python's logit_bias. */

static struct member *unknown_member(struct watched_chain *chain, sampler_p sampler) {
    for (size_t i = 0; i < chain->members.count; i++)
        if (chain->members.at[i].sampler == sampler && is_unknown(&chain->members.at[i]))
            return &chain->members.at[i];
    return NULL;
}

bool sequence_watches(struct watched_chain *chain, sampler_p member,
                      const struct token_array *array) {
    struct sequence *sequence = &chain->sequence;
    return sequence->drawing && !(sequence->dump && sequence->dump->unreplayable) &&
           unknown_member(chain, member) && array->size == sequence->row.count &&
           row_of_array(array, &sequence->before);
}

void sequence_follow(struct watched_chain *chain, sampler_p sampler,
                     const struct token_array *array) {
    struct sequence *sequence = &chain->sequence;
    struct member *member = unknown_member(chain, sampler);
    float *row = sequence->row.at, *before = sequence->before.at;
    struct error error;
    if (!member || !sequence->drawing || array->size != sequence->row.count)
        return;
    member_follow(member, before, array, !sequence->dump);
    if (!member->followed)
        return;
    if (!sequence->unmasked.count && !array_copy(&sequence->unmasked, &sequence->row, &error)) {
        stop_unless(false, &error);
        return;
    }
    const float *own = sequence->unmasked.at;
    size_t top = 0;
    for (size_t i = 0; i < array->size; i++) {
        top = own[i] > own[top] ? i : top;
        row[i] = array->data[i].logit < before[i] ? -INFINITY : row[i];
    }
    if (!sequence->masked_by && row[top] < own[top])
        sequence->masked_by = MASKED_BY_GRAMMAR;
}

void sequence_drawn(struct watched_chain *chain, int32_t token) {
    struct sequence *sequence = &chain->sequence;
    struct error error;
    bool drawing = sequence->drawing && process_records();
    sequence->drawing = false;
    if (!drawing)
        return;
    bool ok = !sequence->dump || catch_up(sequence, &error);
    if (ok && !sequence->dump) {
        bool rests = time(NULL) == paused_at;
        const char *lack = rests ? NULL : lack_of_room(true, 0);
        if (lack)
            note_pause(lack);
        if (rests || lack) {
            skip_row(sequence);
            return;
        }
        ok = start_dump(chain, &error);
    }
    stop_unless(ok, &error);
    for (size_t i = 0; i < chain->members.count; i++)
        if (is_unknown(&chain->members.at[i]) && !chain->members.at[i].followed)
            mark(sequence, UNKNOWN_STAGE);
    sequence->waiting = ok;
    sequence->drawn = token;
}

void sequence_miss(struct sequence *sequence) {
    process.tally->unseen_rows++;
    sequence->seed_settled = true;
    sequence->drawing = false;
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
    free(sequence->unmasked.at);
    free(sequence->before.at);
    *sequence = (struct sequence){0};
}

void sequence_copy(struct sequence *to, const struct sequence *from) {
    struct error error;
    sequence_end(to);
    to->seed_settled = from->seed_settled;
    to->disorder = from->disorder;
    to->unseen = from->unseen;
    stop_unless(array_copy(&to->history, &from->history, &error), &error);
    if (!from->dump || from->waiting) {
        sequence_interrupt(to, "the chain is a copy of one that had drawn tokens already");
        return;
    }
    join(to, from->dump);
    to->rows = from->rows;
    to->size = from->size;
    to->whole_rows = from->whole_rows;
    to->retries = from->retries;
    if (from->replay)
        stop_unless((to->replay = sampler_clone(from->replay, &error)), &error);
}
