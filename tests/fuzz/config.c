/* Any bytes as a file for --config, under each engine that has rules of its own. */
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
    static const char *const engines[] = {"", "llama.cpp", "ollama", "transformers", "vllm"};
    struct memory_file file = memory_file(data, size);
    struct error error = {0};
    struct config_file config;
    struct source *source = source_open(file.path, NULL, &error);
    REQUIRE(source);
    bool ok = config_file_read(&config, source, &error);
    for (size_t i = 0; ok && i < COUNT_OF(engines); i++) {
        struct config_target target = {
            .engine = engines[i], .others = "", .overridden = "", .add = check_flag};
        config_file_flags(&config, &target, &error);
    }
    cJSON_Delete(config.settings);
    source_close(source);
    close(file.fd);
    return 0;
}
