#include "engine/engine.h"

static const struct engine *const engines[] = {NULL};

const struct engine *engine_at(size_t index) {
    return index < sizeof engines / sizeof(void *) ? engines[index] : NULL;
}
