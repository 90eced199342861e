#include "preload/dump.h"

#include "base/array.h"
#include "format/native_header.h"
#include "preload/process.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

/* The header starts with blanks, in which dump_mark can write its keys later. */
#define LEAD "LOGITS/1 {"
enum { MARK_ROOM = 256, REASON_ROOM = 190, ALIGNMENT = 64 };

struct dump *dump_new(const struct header *header, struct error *error) {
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

void dump_free(struct dump *dump) {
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

bool dump_row(struct dump *dump, const struct row_buffer *buffer, int32_t token,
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

bool dump_rewind(struct dump *dump, uint64_t rows, int64_t size, struct error *error) {
    if (ftruncate(dump->fd, size) != 0)
        return failed(dump, error);
    process.tally->rows -= dump->rows - rows;
    dump->rows = rows;
    dump->size = size;
    return true;
}

bool dump_mark(struct dump *dump, uint64_t row, const char *reason, struct error *error) {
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
