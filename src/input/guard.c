/* Notes the files that a run reads and writes, and makes its temporary files. */
#include "input/guard.h"
#include "input/source.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* A file that does not exist yet is known by its folder's inode and its own last name. */
struct noted_file {
    dev_t device;
    ino_t inode;
    mode_t mode;
    gid_t group;
    char *name;
    bool missing, rows;
};

struct file_list {
    struct noted_file *at;
    size_t count, capacity;
};

static struct file_list inputs, outputs;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static const char *last_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static const struct noted_file *find(const struct file_list *list, struct noted_file file,
                                     const char *name) {
    for (size_t i = 0; i < list->count; i++) {
        const struct noted_file *other = &list->at[i];
        if (other->device == file.device && other->inode == file.inode &&
            (!file.missing || strcmp(last_name(name), last_name(other->name)) == 0))
            return other;
    }
    return NULL;
}

static bool fail_overwrite(const char *output, const char *input, struct error *error) {
    if (strcmp(output, input) == 0)
        return fail(error, "%s is also an input; write to another file", output);
    return fail(error, "%s is also an input (%s); write to another file", output, input);
}

static bool check_clash(const struct file_list *list, struct noted_file file, const char *name,
                        struct error *error) {
    const struct noted_file *output = find(&outputs, file, name);
    if (list == &inputs)
        return !output || fail_overwrite(output->name, name, error);
    if (output)
        return fail(error, "two outputs, %s and %s, are the same file; give each its own",
                    output->name, name);
    const struct noted_file *input = find(&inputs, file, name);
    return !input || fail_overwrite(name, input->name, error);
}

static bool note(struct file_list *list, const struct stat *status, struct noted_file file,
                 const char *name, struct error *error) {
    file.device = status->st_dev;
    file.inode = status->st_ino;
    file.mode = status->st_mode;
    file.group = status->st_gid;
    pthread_mutex_lock(&lock);
    bool ok = check_clash(list, file, name, error) && array_grow(list, 1, error) &&
              ((file.name = strdup(name)) || fail_memory(error));
    if (ok)
        list->at[list->count++] = file;
    pthread_mutex_unlock(&lock);
    return ok;
}

static bool is_standard(const char *path) {
    return strcmp(path, "-") == 0;
}

/* Only a regular file can be lost. A terminal or a socket may well be read and written at once. */
static bool note_input(const char *path, bool rows, struct error *error) {
    struct stat status;
    return (is_standard(path) ? fstat(STDIN_FILENO, &status) : stat(path, &status)) != 0 ||
           !S_ISREG(status.st_mode) ||
           note(&inputs, &status, (struct noted_file){.rows = rows},
                is_standard(path) ? "standard input" : path, error);
}

bool guard_input(const char *path, struct error *error) {
    return note_input(path, false, error);
}

bool guard_rows(const char *path, struct error *error) {
    return note_input(path, true, error);
}

bool guard_input_fd(int fd, const char *name, struct error *error) {
    struct stat status;
    return fstat(fd, &status) != 0 || !S_ISREG(status.st_mode) ||
           note(&inputs, &status, (struct noted_file){0}, name, error);
}

/* A copy of the note on this input; its name is NULL if there is none. */
static struct noted_file find_input(const char *path) {
    struct stat status;
    struct noted_file found = {0};
    if (stat(path, &status) != 0)
        return found;
    pthread_mutex_lock(&lock);
    const struct noted_file *input =
        find(&inputs, (struct noted_file){.device = status.st_dev, .inode = status.st_ino}, path);
    found = input ? *input : found;
    pthread_mutex_unlock(&lock);
    return found;
}

bool guard_holds_rows(const char *path) {
    return find_input(path).rows;
}

bool guard_not_input(const char *path, struct error *error) {
    const char *input = find_input(path).name;
    return !input || fail_overwrite(path, input, error);
}

mode_t mode_for_another_group(mode_t mode) {
    return mode & (~(mode_t)S_IRWXG | (mode & S_IRWXO) << 3);
}

mode_t guard_widest_mode(gid_t group) {
    mode_t mode = 0777;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < inputs.count; i++) {
        const struct noted_file *input = &inputs.at[i];
        mode &=
            S_IRWXU | (input->group == group ? input->mode : mode_for_another_group(input->mode));
    }
    pthread_mutex_unlock(&lock);
    return mode;
}

/* Outputs may share a device, such as /dev/null. */
bool guard_output(const char *path, struct error *error) {
    struct stat status;
    if ((is_standard(path) ? fstat(STDOUT_FILENO, &status) : stat(path, &status)) == 0)
        return S_ISCHR(status.st_mode) || S_ISDIR(status.st_mode) ||
               note(&outputs, &status, (struct noted_file){0},
                    is_standard(path) ? "standard output" : path, error);
    char *copy = strdup(path);
    bool ok = copy ? stat(dirname(copy), &status) != 0 || !S_ISDIR(status.st_mode) ||
                         note(&outputs, &status, (struct noted_file){.missing = true}, path, error)
                   : fail_memory(error);
    free(copy);
    return ok;
}

bool write_all(int fd, const void *bytes, size_t count, struct error *error) {
    for (size_t done = 0; done < count;) {
        ssize_t result = write(fd, (const char *)bytes + done, count - done);
        if (result < 0 && (errno != EINTR || interrupt_signal))
            return fail(error, "%s", strerror(errno));
        done += result > 0 ? (size_t)result : 0;
    }
    return true;
}

int open_scratch(struct error *error) {
    const char *folder = getenv("TMPDIR");
    char path[PATH_MAX + sizeof "/sample-XXXXXX"];
    if (!folder || !*folder)
        folder = P_tmpdir;
    snprintf(path, sizeof path, "%.*s/sample-XXXXXX", PATH_MAX, folder);
    int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0)
        error_set(error, "cannot make a temporary file in %s: %s", folder, strerror(errno));
    else
        unlink(path);
    return fd;
}
