#include "io/mapping.h"

#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Windows keep the page tables small however long the file is. They start on a huge page. */
#define WINDOW_BYTES ((uint64_t)32 << 20)
#define WINDOW_ALIGNMENT ((uint64_t)2 << 20)

struct mapping {
    atomic_uint references;
    int fd; /* a duplicate, since rows outlive their reader */
    unsigned char *at;
    uint64_t offset;
    size_t count;
};

/* Every page that the SIGBUS handler replaced with zeros lies between these addresses. */
static atomic_uintptr_t lost_first = UINTPTR_MAX, lost_end;

static void replace_lost_page(int number, siginfo_t *info, void *context) {
    (void)context;
    uintptr_t size = (uintptr_t)getpagesize();
    char *page = (char *)info->si_addr - (uintptr_t)info->si_addr % size;
    uintptr_t first = lost_first, end = lost_end, address = (uintptr_t)page;
    while (address < first && !atomic_compare_exchange_weak(&lost_first, &first, address))
        ;
    while (address + size > end && !atomic_compare_exchange_weak(&lost_end, &end, address + size))
        ;
    int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS;
    if (info->si_code != BUS_ADRERR || mmap(page, size, PROT_READ, flags, -1, 0) == MAP_FAILED) {
        signal(number, SIG_DFL);
        raise(number);
    }
}

struct mapping *mapping_new(int fd, uint64_t offset, size_t count, uint64_t file_size) {
    struct sigaction action = {.sa_sigaction = replace_lost_page, .sa_flags = SA_SIGINFO};
    struct mapping *mapping = malloc(sizeof *mapping);
    if (!mapping)
        return NULL;
    uint64_t end = offset + (count > WINDOW_BYTES ? count : WINDOW_BYTES);
    atomic_init(&mapping->references, 1);
    mapping->offset = offset - offset % WINDOW_ALIGNMENT;
    mapping->count = (end < file_size ? end : file_size) - mapping->offset;
    mapping->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    mapping->at = mmap(NULL, mapping->count, PROT_READ, MAP_SHARED, fd, (off_t)mapping->offset);
    if (mapping->at != MAP_FAILED && mapping->fd >= 0 && sigaction(SIGBUS, &action, NULL) == 0)
        return mapping;
    mapping_release(mapping);
    return NULL;
}

const void *mapping_find(const struct mapping *mapping, uint64_t offset, size_t count) {
    if (!mapping || offset < mapping->offset || offset + count > mapping->offset + mapping->count)
        return NULL;
    return mapping->at + (offset - mapping->offset);
}

struct mapping *mapping_retain(struct mapping *mapping) {
    mapping->references++;
    return mapping;
}

void mapping_release(struct mapping *mapping) {
    if (!mapping || --mapping->references)
        return;
    if (mapping->at != MAP_FAILED)
        munmap(mapping->at, mapping->count);
    if (mapping->fd >= 0)
        close(mapping->fd);
    free(mapping);
}

static uint64_t offset_of(const struct mapping *mapping, const void *at) {
    return mapping->offset + (uint64_t)((const unsigned char *)at - mapping->at);
}

bool mapping_copy(const struct mapping *mapping, const void *at, size_t count, void *into) {
    return pread(mapping->fd, into, count, (off_t)offset_of(mapping, at)) == (ssize_t)count;
}

/* The rest of the page in which a file now ends reads as zeros with no signal, so the size is
 * checked too. The kernel lowers it before it clears that page. */
bool mapping_intact(const struct mapping *mapping, const void *at, size_t count,
                    struct error *error) {
    uint64_t end = offset_of(mapping, at) + count;
    struct stat status;
    if (fstat(mapping->fd, &status) != 0 || (uint64_t)status.st_size < end)
        return fail(error, FILE_SHRANK);
    if ((uintptr_t)at < lost_end && (uintptr_t)at + count > lost_first)
        return fail(error, FILE_SHRANK ", or its disk failed");
    return true;
}
