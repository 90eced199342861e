/* What the fuzz targets share. */
#ifndef TESTS_FUZZ_H
#define TESTS_FUZZ_H

#include "cli/write.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0 : (fprintf(stderr, "does not hold: %s\n", #condition), abort()))

/* A regular file in memory. Close `fd` when done. */
struct memory_file {
    int fd;
    char path[32];
};

static inline struct memory_file memory_file(const uint8_t *data, size_t size) {
    struct error error;
    struct memory_file file = {.fd = memfd_create("fuzz", 0)};
    REQUIRE(file.fd >= 0 && write_all(file.fd, data, size, &error));
    snprintf(file.path, sizeof file.path, "/proc/self/fd/%d", file.fd);
    return file;
}

#endif
