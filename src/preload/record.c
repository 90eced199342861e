/* --record. */
#include "preload/preload.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

static struct {
    struct model *at;
    size_t count, capacity;
} models;

static _Thread_local const void *in_use;

static struct {
    const void *context; /* NULL if the tokens are not known */
    struct ids tokens;
} decoded;

static struct model *find(const void *handle) {
    for (size_t i = 0; i < models.count; i++)
        if (models.at[i].handle == handle)
            return &models.at[i];
    return NULL;
}

const struct model *model_in_use(void) {
    return find(in_use);
}

void model_use(const void *handle) {
    in_use = handle;
}

/* llama.cpp drafts with a second model, from its ten leading tokens and with no other cut. */
bool model_drafts(const struct members *members) {
    const struct model *model = model_in_use();
    return model && model != models.at && members->count >= 2 && members->count <= 3 &&
           members->at[0].kind == KIND_TOP_K && members->at[0].value[0] == 10;
}

static void note_model(const void *handle, const char *path) {
    struct error ignored;
    if (!array_grow(&models, 1, &ignored))
        return;
    const void *vocab = real()->model_get_vocab(handle);
    struct model model = {handle, vocab, realpath(path, NULL),
                          .vocab_size = (uint32_t)real()->vocab_n_tokens(vocab)};
    for (int32_t token = 0; (uint32_t)token < model.vocab_size; token++)
        if (real()->vocab_is_eog(vocab, token))
            ids_push(&model.stop, token, &ignored);
    models.at[models.count++] = model;
}

void *llama_model_load_from_file(const char *path, struct model_params params) {
    void *handle = real()->model_load_from_file(path, params);
    if (handle && process.folder && real()->vocab_is_eog && chains_enter()) {
        note_model(handle, path);
        chains_leave();
    }
    return handle;
}

/* Every caller asks this for the size of the row that it is about to sample. */
const void *llama_model_get_vocab(const void *handle) {
    model_use(handle);
    return real()->model_get_vocab(handle);
}

void llama_model_free(void *handle) {
    const struct llama *llama = real();
    if (chains_enter()) {
        struct model *model = find(handle);
        if (model) {
            free(model->path);
            ids_free(&model->stop);
            memmove(model, model + 1, (size_t)(models.at + --models.count - model) * sizeof *model);
        }
        chains_leave();
    }
    llama->model_free(handle);
}

/* Only a batch that gives positions, all in sequence 0, says where its tokens stand. */
static void note_input(const void *context, const struct batch *batch) {
    struct error ignored;
    bool known = batch->tokens && batch->positions && batch->count > 0 &&
                 (batch->positions[0] == 0 || context == decoded.context);
    for (int32_t i = 0; known && i < batch->count; i++) {
        known = (size_t)batch->positions[i] <= decoded.tokens.count &&
                (!batch->sequences || batch->sequences[i][0] == 0);
        decoded.tokens.count = known ? (size_t)batch->positions[i] : 0;
        known = known && ids_push(&decoded.tokens, batch->tokens[i], &ignored);
    }
    decoded.context = known ? context : NULL;
}

int32_t llama_decode(void *context, struct batch batch) {
    int32_t status = real()->decode(context, batch);
    if (status == 0 && process_records() && chains_enter()) {
        note_input(context, &batch);
        chains_leave();
    }
    return status;
}

/* The tokens that this context was last given, from the start of its only sequence; or NULL. */
static const struct ids *model_input(const void *context) {
    return context == decoded.context ? &decoded.tokens : NULL;
}

/* Gives the config the texts of all tokens, which DRY needs. */
static bool model_give_texts(const struct model *model, sample_config *config) {
    char text[1024];
    for (int32_t token = 0; (uint32_t)token < model->vocab_size; token++) {
        int32_t length = real()->token_to_piece(model->vocab, token, text, sizeof text, 0, true);
        if (length < 0 || sample_config_set_text(config, token, text, (size_t)length, NULL))
            return false;
    }
    return true;
}

/* The header starts with blanks, in which dump_mark can write its keys later. */
#define LEAD "LOGITS/1 {"
enum { MARK_ROOM = 256, REASON_ROOM = 190, ALIGNMENT = 64 };

struct dump {
    int fd;
    pid_t pid; /* of the process that may write it */
    char name[64];
    struct header shape;       /* it holds no lists */
    struct byte_array pending; /* the header, until the first row is written with it */
    int64_t size;
    uint64_t rows;
    bool unreplayable;
};

/* The file appears with the first row. */
static struct dump *dump_new(const struct header *header, struct error *error) {
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (out) {
        fprintf(out, LEAD "%*s\"vocab_size\":%u,", MARK_ROOM, "", header->vocab_size);
        native_header_print(out, header);
        fputc('}', out);
        fprintf(out, "%*s\n", (int)(ALIGNMENT - 1 - ftell(out) % ALIGNMENT), "");
    }
    bool ok = out && !ferror(out);
    struct dump *dump = out && fclose(out) == 0 && ok ? malloc(sizeof *dump) : NULL;
    if (!dump) {
        free(text);
        error_set_memory(error);
        return NULL;
    }
    *dump = (struct dump){
        .fd = -1,
        .pid = getpid(),
        .shape = {.vocab_size = header->vocab_size, .dtype = header->dtype, .top = header->top},
        .pending = {(unsigned char *)text, length, length}};
    return dump;
}

static void dump_free(struct dump *dump) {
    if (dump->fd >= 0)
        close(dump->fd);
    free(dump->pending.at);
    free(dump);
}

static bool failed(const struct dump *dump, struct error *error) {
    return fail(error, "%s/%s: %s", process.folder, dump->name, strerror(errno));
}

static bool path_of(const struct dump *dump, char *path) {
    errno = ENAMETOOLONG;
    return snprintf(path, PATH_MAX, "%s/%s", process.folder, dump->name) < PATH_MAX;
}

static bool create(struct dump *dump, struct error *error) {
    char path[PATH_MAX], date[32];
    time_t now = time(NULL);
    struct tm parts;
    strftime(date, sizeof date, "%Y-%m-%dT%H-%M-%SZ", gmtime_r(&now, &parts));
    do {
        snprintf(dump->name, sizeof dump->name, "%s-%04u.logits", date,
                 ++process.tally->last_number);
        if (path_of(dump, path))
            dump->fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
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

static bool write_pending(struct dump *dump, struct error *error) {
    char path[PATH_MAX];
    struct write_in_progress *place = announce_write(dump);
    bool ok = write_at(dump->fd, dump->pending.at, dump->pending.count, dump->size) ||
              failed(dump, error);
    if (ok)
        dump->size += (int64_t)dump->pending.count;
    else if (dump->size)
        (void)!ftruncate(dump->fd, dump->size);
    else if (path_of(dump, path))
        unlink(path);
    if (place)
        place->state = WRITE_NONE;
    dump->pending.count = 0;
    return ok;
}

/* After a failure the file still holds only whole rows. */
static bool dump_row(struct dump *dump, const struct row_buffer *buffer, int32_t token,
                     struct error *error) {
    struct byte_array *out = &dump->pending;
    bool first = dump->fd < 0, top = dump->shape.top;
    if (!(top ? top_row_append(out, &dump->shape, buffer, token, error)
              : whole_row_append(out, &dump->shape, &buffer->row, error)) ||
        !array_grow(out, sizeof token, error))
        return false;
    memcpy(out->at + out->count, &token, sizeof token);
    out->count += top ? 0 : sizeof token;
    if ((first && !create(dump, error)) || !write_pending(dump, error))
        return false;
    dump->rows++;
    process.tally->rows++;
    process.tally->dumps += first;
    return true;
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
    memcpy(dump->pending.at + sizeof LEAD - 1, keys, (size_t)length);
    return true;
}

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
