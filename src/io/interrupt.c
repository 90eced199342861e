#include "io/interrupt.h"

atomic_int interrupt_signal;
