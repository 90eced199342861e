/* Any bytes as a file for --config, under each engine, and under none. */
#include "fuzz.h"

#include "input/config.h"
#include "lib/base.h"

#include <string.h>

/* Of the flags whose values are free text, none may name a file. */
static bool check_flag(void *context, const char *flag, const char *value, struct error *error) {
    (void)context, (void)error;
    REQUIRE(*value != '@' || !strcmp(flag, "dry-sequence-breaker") || !strcmp(flag, "logit-bias"));
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct memory_file file = memory_file(data, size);
    struct error error = {0};
    struct config_file config = {.name = "file"};
    struct source *source = source_open(file.path, NULL, &error);
    REQUIRE(source);
    bool ok = config_file_read(&config, source, &error);
    for (const struct engine_facts *asked = engine_facts; ok; ok = asked++->name) {
        struct settings settings;
        settings_init(&settings);
        if (asked->name)
            settings_apply(&settings, "as", asked->name, &error);
        struct config_target target = {.reader =
                                           config_reader(&config, 1, asked->name ? asked : NULL),
                                       .engine = settings.engine,
                                       .add = check_flag};
        config_flags(&config, 1, &target, &error);
    }
    config_file_free(&config);
    source_close(source);
    close(file.fd);
    return 0;
}
