#include "cli/command.h"

#include "base/checked.h"

#include <string.h>

static const struct command *const commands[] = {
    &command_sample, &command_explain, &command_check, &command_diff,
    &command_sweep,  &command_pack,    &command_info,  &command_wrap,
};

static const char input[] = "Input", chain[] = "Chain", general[] = "General";

static const struct {
    enum option_set set;
    const char *heading;
    struct option_info info;
} shared[] = {
    {OPTIONS_INPUT, input, {"vocab-size", 0, "N", "the logits in a row, for headerless input"}},
    {OPTIONS_INPUT, input, {"dtype", 0, "f32|f16|bf16", "their type (default: f32)"}},
    {OPTIONS_INPUT, input, {"skip-bytes", 0, "N", "bytes to skip before such rows"}},
    {OPTIONS_INPUT, input, {"values", 0, "logits|logprobs|probs", "what the rows hold"}},
    {OPTIONS_INPUT, input, {"tensor", 0, "NAME", "the tensor to read, where a file has several"}},
    {OPTIONS_INPUT, input, {"ids", 0, "NAME|FILE", "the token ids of a tensor of top values"}},
    {OPTIONS_INPUT, input, {"batch", 0, "I", "the sequence to read, where a tensor has several"}},
    {OPTIONS_INPUT, input, {"batch-axis", 0, "0|1", "0: [batch, steps, V]; 1: [steps, batch, V]"}},
    {OPTIONS_INPUT, input, {"recorded", 0, "FILE", "the ids that an engine chose for these rows"}},
    {OPTIONS_INPUT, input, {"rows", 0, "A:B", "only rows A to B-1; A alone is one row"}},
    {OPTIONS_VOCAB,
     input,
     {"vocab", 0, "PATH", "token texts, from a tokenizer, a GGUF or a model's folder"}},
    {OPTIONS_KEEP_GOING,
     input,
     {"keep-going", 0, NULL, "continue after bad rows, and exit with 2 at the end"}},
    {OPTIONS_CHAIN, chain, {"as", 0, "ENGINE", "sample as that engine does; one of these:"}},
    {OPTIONS_CHAIN, chain, {"replay", 0, NULL, "start from the flags that the dump recorded"}},
    {OPTIONS_CHAIN, chain, {"config", 0, "FILE", "settings from an engine's file, log or command"}},
    {OPTIONS_CHAIN, chain, {"prompt-ids", 0, "IDS", "the prompt, for penalties and DRY"}},
    {OPTIONS_CHAIN, chain, {"fresh-state", 0, NULL, "start the sampler anew at a cut's first row"}},
    {OPTIONS_CHAIN,
     chain,
     {"sampler-seq", 0, "LETTERS", "--samplers as llama.cpp's letters, such as kpmt"}},
    {OPTIONS_CHAIN, chain, {"ignore-eos", 0, NULL, "never choose one of the header's stop ids"}},
    {OPTIONS_CHAIN,
     general,
     {"kernel", 0, "reference|portable|avx2|avx512|neon", "force one implementation"}},
    {OPTIONS_THREADS, general, {"threads", 'j', "N", "threads to use (default: all cores)"}},
    {OPTIONS_TIMINGS, general, {"timings", 0, "llama|json|none", "the report on stderr"}},
    {OPTIONS_ALWAYS, general, {"quiet", 'q', NULL, "print only errors and warnings on stderr"}},
    {OPTIONS_ALWAYS, general, {"help", 'h', NULL, "print this help"}},
    {OPTIONS_ALWAYS, general, {"version", 'V', NULL, "print the version"}},
};

/* llama.cpp's other spellings, besides those in the stage table. */
static const struct {
    const char *name, *means;
} aliases[] = {{"sampling-seq", "sampler-seq"}, {"predict", "n-predict"}};

const struct command *command_at(size_t index) {
    return index < COUNT_OF(commands) ? commands[index] : NULL;
}

static void add_shared(const struct command *command, const char *heading,
                       struct option_list *list) {
    for (size_t i = 0; i < COUNT_OF(shared); i++)
        if (shared[i].heading == heading && shared[i].set & (command->sets | OPTIONS_ALWAYS))
            list->at[list->count++] = (struct listed_option){shared[i].info, heading, NULL};
}

static void add_params(enum stage stage, const char *heading, struct option_list *list) {
    for (enum param param = 0; param < PARAM_COUNT; param++) {
        const struct param_info *info = param_info(param);
        char letter = param == PARAM_SEED ? 's' : param == PARAM_LOGIT_BIAS ? 'l' : 0;
        if (param_stage(param) == stage)
            list->at[list->count++] = (struct listed_option){
                {info->name, letter, info->argument, info->help}, heading, NULL};
    }
}

static const char *alias_of(const char *name) {
    for (size_t i = 0; i < COUNT_OF(aliases); i++)
        if (strcmp(name, aliases[i].means) == 0)
            return aliases[i].name;
    enum param param = param_named(name);
    return param == PARAM_COUNT ? NULL : param_info(param)->alias;
}

static void add_aliases(struct option_list *list) {
    for (size_t i = list->count; i--;) {
        struct listed_option alias = list->at[i];
        alias.means = alias.info.name;
        alias.info.letter = 0;
        if ((alias.info.name = alias_of(alias.means)))
            list->at[list->count++] = alias;
    }
}

void command_options(const struct command *command, struct option_list *list) {
    list->count = 0;
    for (const struct option_info *own = command->options; own && own->name; own++)
        list->at[list->count++] = (struct listed_option){*own, "Options", NULL};
    add_shared(command, input, list);
    if (command->sets & OPTIONS_CHAIN) {
        add_params(STAGE_COUNT, chain, list);
        add_shared(command, chain, list);
        for (enum stage stage = 0; stage < STAGE_COUNT; stage++)
            add_params(stage, "Stages, in their default order", list);
    }
    add_shared(command, general, list);
    add_aliases(list);
}
