#include "format/server_flags.h"

#include "base/array.h"
#include "format/config/config.h"

#include <stdio.h>
#include <stdlib.h>

struct flag_list {
    struct header *header;
    size_t capacity;
    bool out_of_memory;
};

static bool add_word(struct flag_list *list, const char *prefix, const char *text,
                     struct error *error) {
    struct header *header = list->header;
    list->out_of_memory = !array_reserve(&header->args, &list->capacity, header->arg_count + 1,
                                         sizeof(char *), error) ||
                          asprintf(&header->args[header->arg_count], "%s%s", prefix, text) < 0;
    header->arg_count += !list->out_of_memory;
    return !list->out_of_memory || fail_memory(error);
}

static bool add_flag(void *list, const char *flag, const char *value, struct error *error) {
    return add_word(list, "--", flag, error) && add_word(list, "", value, error);
}

bool server_drew_seed(const cJSON *settings) {
    double seed = cJSON_GetNumberValue(json_get(settings, "seed"));
    return (seed == UINT32_MAX || seed == -1) &&
           cJSON_GetNumberValue(json_get(settings, "temperature")) > 0;
}

bool server_flags(const cJSON *settings, struct header *header, struct error *error) {
    const char *grammar = cJSON_GetStringValue(json_get(settings, "grammar"));
    if (!json_items(settings, "samplers") || (grammar && *grammar) ||
        cJSON_IsTrue(json_get(settings, "post_sampling_probs")))
        return true;
    struct flag_list list = {.header = header};
    struct config_file config = {CONFIG_LLAMA_ANSWER, (cJSON *)settings};
    struct config_target target = {.engine = "llama.cpp",
                                   .others = "",
                                   .overridden = "",
                                   .for_header = true,
                                   .context = &list,
                                   .add = add_flag};
    if (add_flag(&list, "as", target.engine, error) && config_file_flags(&config, &target, error))
        return true;
    /* The rows can be read without the flags. */
    while (header->arg_count)
        free(header->args[--header->arg_count]);
    free(header->args);
    header->args = NULL;
    return !list.out_of_memory;
}
