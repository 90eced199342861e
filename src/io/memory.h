/* How much memory this process may use. */
#ifndef IO_MEMORY_H
#define IO_MEMORY_H

struct memory_limit {
    double bytes;       /* infinity if no limit is known */
    const char *set_by; /* for a message, such as "ulimit -v" */
};

/* The lowest of the machine's memory, ulimit -v and -d, and the limits of its control groups. */
struct memory_limit memory_limit(void);

#endif
