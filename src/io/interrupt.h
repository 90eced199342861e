#ifndef IO_INTERRUPT_H
#define IO_INTERRUPT_H

#include <stdatomic.h>

/* The signal that asked the program to stop, or 0. cli sets it from a handler without
 * SA_RESTART, so a wait that fails with EINTR looks here and gives up if it is set. */
extern atomic_int interrupt_signal;

#endif
