/* Any bytes as a list of ids: in a flag, in @FILE, and as --recorded. */
#include "fuzz.h"

#include "input/input.h"

#include "lib/base.h"

/* Spelling out a long range only takes time. */
static bool is_small(const struct id_set *set) {
    int64_t total = 0;
    for (size_t i = 0; i < set->count; i++) {
        struct id_range range = set->at[i];
        REQUIRE(0 <= range.first && range.first <= range.last && id_set_has(set, range.first));
        total += range.last == ID_RANGE_OPEN ? 0 : range.last - range.first;
    }
    return total < 10000;
}

static void try_text(const char *text) {
    struct error error;
    struct id_set set = {0};
    struct ids ids = {0};
    if (id_set_read(&set, text, &error) && is_small(&set) && ids_read(&ids, text, &error))
        REQUIRE(ids.count >= set.count && (!ids.count || id_set_has(&set, ids.at[ids.count - 1])));
    id_set_free(&set);
    ids_free(&ids);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct memory_file file = memory_file(data, size);
    char *text = strndup(size ? (const char *)data : "", size), flag[40];
    REQUIRE(text);
    if (*text != '@') /* which would name a file */
        try_text(text);
    free(text);
    snprintf(flag, sizeof flag, "@%s", file.path);
    try_text(flag);

    struct error error;
    struct ids ids = {0};
    recorded_load(&ids, file.path, &error);
    for (size_t i = 0; i < ids.count; i++)
        REQUIRE(ids.at[i] >= NO_TOKEN && ids.at[i] < (int32_t)MAX_VOCAB_SIZE);
    ids_free(&ids);
    close(file.fd);
    return 0;
}
