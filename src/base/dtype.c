#include "base/dtype.h"

#include "base/checked.h"

#include <strings.h>

static const char *const names[] = {"f32", "f16", "bf16"};

const char *dtype_name(enum dtype dtype) {
    return names[dtype];
}

bool dtype_parse(const char *name, enum dtype *dtype) {
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcasecmp(name, names[i]) == 0) {
            *dtype = (enum dtype)i;
            return true;
        }
    }
    return false;
}
