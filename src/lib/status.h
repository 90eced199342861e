/* From the library's inner errors to the public codes. */
#ifndef LIB_STATUS_H
#define LIB_STATUS_H

#include "lib/base.h"
#include "sample.h"

#include <stdio.h>
#include <string.h>

/* For `given(pointer)` in a function that has a `struct error cause`. */
#define given(pointer) ((pointer) || fail(&cause, "`%s` is NULL", #pointer))

#endif
