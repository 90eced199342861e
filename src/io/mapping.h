/* A window of a regular file in memory, shared by reference count among threads. Reading a part
 * that the file has lost gives zeros rather than SIGBUS, and mapping_intact then says so. */
#ifndef IO_MAPPING_H
#define IO_MAPPING_H

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

#define FILE_SHRANK "the file shrank while it was being read"

struct mapping;

/* Maps at least `count` bytes from `offset`, or returns NULL. */
struct mapping *mapping_new(int fd, uint64_t offset, size_t count, uint64_t file_size);

/* The address of those bytes of the file, or NULL if `mapping` is NULL or lacks any of them. */
const void *mapping_find(const struct mapping *mapping, uint64_t offset, size_t count);

struct mapping *mapping_retain(struct mapping *mapping);
void mapping_release(struct mapping *mapping);

/* Reads those bytes from the file, leaving their pages untouched. False if not all came. */
bool mapping_copy(const struct mapping *mapping, const void *at, size_t count, void *into);

/* Whether all that was read of these bytes until now was the file's. */
bool mapping_intact(const struct mapping *mapping, const void *at, size_t count,
                    struct error *error);

#endif
