#include "base/interrupt.h"

atomic_int interrupt_signal;
