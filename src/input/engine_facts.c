/* One entry for each engine. sample-config(5) says which of these facts were run, and in which
 * versions. A key that sample lacks is listed too: it is refused only where the engine reads it. */
#include "input/engine_facts.h"

#include <fnmatch.h>
#include <string.h>

#define IN_V1 (IN_REQUEST & ~IN_NATIVE)
#define IN_OPENAI (IN_CHAT | IN_COMPLETIONS | IN_RESPONSES)
#define IN_COMMANDS (IN_SERVER_COMMAND | IN_COMMAND)

/* A llama.cpp that was built without its git history calls itself build 0 or 1. */
#define BUILD "([0-9]{4,6})"
#define COMMIT "[0-9a-f]{7}"
#define RELEASE "([0-9]+\\.[0-9]+\\.[0-9]+)"

#define TRUNCATIONS " temperature top_k top_p min_p "
#define PENALTIES " presence_penalty frequency_penalty "
#define OPENAI_GRAMMARS " response_format text.format tool_choice "

#define LLAMA_KEYS                                                                                 \
    TRUNCATIONS PENALTIES                                                                          \
        "seed samplers logit_bias ignore_eos top_n_sigma typical_p xtc_probability xtc_threshold " \
        "repeat_last_n repeat_penalty dry_multiplier dry_base dry_allowed_length "                 \
        "dry_penalty_last_n adaptive_target adaptive_decay dynatemp_range mirostat grammar "       \
        "json_schema backend_sampling "
#define OLLAMA_KEYS TRUNCATIONS PENALTIES "seed typical_p repeat_last_n repeat_penalty"
#define VLLM_KEYS                                                                                  \
    TRUNCATIONS PENALTIES                                                                          \
        "n seed repetition_penalty logit_bias allowed_token_ids min_tokens stop_token_ids "        \
        "bad_words use_beam_search structured_outputs guided_* thinking_token_budget watermarking"
#define SGLANG_KEYS                                                                                \
    TRUNCATIONS PENALTIES "n repetition_penalty logit_bias stop_token_ids json_schema regex ebnf " \
                          "watermark "

const struct engine_facts engine_facts[] = {
    {
        .name = "ollama",
        .title = "ollama",
        .servers = "ollama+serve",
        .urls = "*:11434/* */api/generate */api/chat",
        .states_version = "ollama( version is |:)" RELEASE,
        .native_signs = "options keep_alive raw",
        .reads = {{IN_NATIVE, .keys = OLLAMA_KEYS, .prefix = "options."},
                  {IN_NATIVE, .keys = "format"},
                  {IN_MODEL_SETTINGS, .keys = OLLAMA_KEYS},
                  {IN_OPENAI, .keys = "temperature top_p response_format text.format",
                   .any_case = true, .defaults = "temperature=1"},
                  {IN_CHAT, .keys = PENALTIES "seed", .any_case = true, .defaults = "top_p=1"},
                  {IN_COMPLETIONS, .keys = PENALTIES "seed", .any_case = true,
                   .defaults = "top_p=1 presence_penalty=0 frequency_penalty=0"},
                  {IN_MESSAGES, .keys = "temperature top_p top_k", .any_case = true}},
        .runs = "llama.cpp",
        .answer_signs = "done_reason system_fingerprint=fp_ollama",
    },
    {
        .name = "llama.cpp",
        .title = "llama.cpp",
        .servers = "*+*llama-server* *+*llama.cpp:server* *+/server *+/server.exe llama+serve "
                   "llama+server llama.exe+serve",
        .programs = "*+*llama-completion* *+*llama-cli* *+*llama.cpp:* *+/main *+/main.exe "
                    "llama+cli llama+client llama+completion llama+complete llama.exe+cli",
        .urls = "*/completion */infill",
        .states_version = "(build|version)[ :=]+" BUILD " \\(" COMMIT "|b" BUILD "-" COMMIT
                          "|llama(-|\\.cpp:[a-z0-9-]*)b" BUILD,
        .request_signs = "samplers n_predict n_probs n_keep n_cmpl min_keep cache_prompt id_slot "
                         "return_tokens post_sampling_probs",
        .reads = {{IN_NATIVE | IN_OPENAI,
                   .keys = LLAMA_KEYS OPENAI_GRAMMARS
                   "n n_cmpl min_keep dynatemp_exponent mirostat_tau mirostat_eta "
                   "dry_sequence_breakers reasoning_budget_tokens thinking_budget_tokens"},
                  {IN_MESSAGES, .keys = "temperature top_p top_k tool_choice"},
                  {IN_COMMANDS | IN_MODEL_SETTINGS,
                   .keys =
                       LLAMA_KEYS "temp top_nsigma typical sampler_seq sampling_seq dynatemp_exp "
                                  "mirostat_ent mirostat_lr dry_sequence_breaker grammar_file "
                                  "json_schema_file reasoning_budget models_preset"},
                  {IN_ENVIRONMENT | IN_MODEL_SETTINGS,
                   .keys = "top_k backend_sampling think_budget models_preset",
                   .prefix = "LLAMA_ARG_", .any_case = true},
                  {IN_ENVIRONMENT | IN_MODEL_SETTINGS,
                   .keys = "temperature top_p min_p repeat_penalty" PENALTIES,
                   .prefix = "LLAMA_ARG_", .any_case = true, .not_in = "llama.cpp@2026-05"},
                  {IN_ANSWER | IN_LOG, .keys = "*"}},
        .preset_flags = "gpt_oss_20b_default gpt_oss_120b_default",
        .preset = "temperature=1 top_p=1 top_k=0 min_p=0.01",
        .seed_per_choice = true,
        .answer_signs = "tokens_predicted system_fingerprint=b[0-9]*",
    },
    {
        .name = "vllm",
        .title = "vLLM",
        .servers = "vllm+serve *+vllm.entrypoints.* *+/vllm-openai*",
        .states_version = "(LLM engine \\(v|API server version |vllm-openai:v)" RELEASE,
        .reads = {{IN_OPENAI, .keys = VLLM_KEYS OPENAI_GRAMMARS},
                  {IN_MESSAGES, .keys = "temperature top_p top_k tool_choice"},
                  {IN_NATIVE, .keys = VLLM_KEYS, .prefix = "sampling_params."},
                  {IN_GENERATION_CONFIG,
                   .keys = TRUNCATIONS PENALTIES "repetition_penalty eos_token_id"},
                  {IN_SERVER_COMMAND, .keys = "logits_processors"},
                  {IN_LOG, .keys = "*"}},
        .native_signs = "token_ids",
        .skips_model = "generation_config=vllm",
        .takes_quoted_numbers = true,
        .seed_per_choice = true,
        .answer_signs = "system_fingerprint=vllm-*",
    },
    {
        .name = "sglang",
        .title = "SGLang",
        .servers = "sglang+serve *+sglang.launch_server",
        .native_signs = "text input_ids",
        .reads = {{IN_OPENAI,
                   .keys = SGLANG_KEYS OPENAI_GRAMMARS "seed min_tokens custom_logit_processor"},
                  {IN_MESSAGES, .keys = "temperature top_p top_k tool_choice"},
                  {IN_NATIVE,
                   .keys = SGLANG_KEYS "sampling_seed min_new_tokens structural_tag beam_width",
                   .prefix = "sampling_params."},
                  {IN_NATIVE | IN_COMPLETIONS, .keys = "custom_logit_processor",
                   .skips_model = true},
                  {IN_GENERATION_CONFIG, .keys = TRUNCATIONS "repetition_penalty eos_token_id"},
                  {IN_SERVER_COMMAND, .keys = "preferred_sampling_params"}},
        .skips_model = "sampling_defaults=openai",
        .takes_quoted_numbers = true,
        .answer_signs = "matched_stop meta_info output_top_logprobs",
        .logprobs = LOGPROBS_AFTER_TEMPERATURE,
        .logprobs_unless = "it was 0 or the server ran with SGLANG_RETURN_ORIGINAL_LOGPROB",
    },
    {
        .name = "mlx-lm",
        .title = "mlx-lm",
        .servers = "*+*mlx_lm.server mlx_lm+server",
        .programs = "*+*mlx_lm.generate *+*mlx_lm.chat mlx_lm+generate mlx_lm+chat",
        .request_signs = "*_context_size num_draft_tokens",
        .reads = {{IN_REQUEST,
                   .keys = TRUNCATIONS PENALTIES
                   "seed repetition_penalty repetition_context_size presence_context_size "
                   "frequency_context_size xtc_probability xtc_threshold logit_bias"},
                  {IN_COMMANDS, .keys = "temp top_k top_p min_p"},
                  {IN_COMMAND, .keys = "seed xtc_probability xtc_threshold min_tokens_to_keep"}},
        /* Its own version, MLX's, and the system. */
        .answer_signs = "system_fingerprint=[0-9]*-[0-9]*-macOS-* "
                        "system_fingerprint=[0-9]*-[0-9]*-Linux-*",
        .logprobs = LOGPROBS_AFTER_PENALTIES,
        .hides_token = true,
    },
    {
        .name = "transformers",
        .title = "transformers",
        .reads = {{IN_GENERATION_CONFIG,
                   .keys = TRUNCATIONS
                   "do_sample typical_p top_h epsilon_cutoff eta_cutoff repetition_penalty "
                   "no_repeat_ngram_size min_length min_new_tokens eos_token_id sequence_bias "
                   "suppress_tokens begin_suppress_tokens bad_words_ids num_beams num_beam_groups "
                   "penalty_alpha dola_layers guidance_scale encoder_* forced_* force_words_ids "
                   "exponential_decay_length_penalty constraints token_healing "
                   "watermarking_config"}},
    },
    {
        .name = "tgi",
        .title = "TGI",
        .servers = "*+*text-generation-launcher *+/text-generation-inference:*",
        .native_signs = "inputs",
        .reads = {{IN_NATIVE,
                   .keys = "do_sample temperature top_k top_p typical_p repetition_penalty "
                           "frequency_penalty seed best_of watermark grammar",
                   .prefix = "parameters."},
                  {IN_V1, .keys = "temperature top_p frequency_penalty seed"},
                  {IN_CHAT, .keys = "presence_penalty" OPENAI_GRAMMARS},
                  {IN_COMPLETIONS, .keys = "repetition_penalty"},
                  {IN_REQUEST, .keys = "",
                   .defaults =
                       "repeat_last_n=-1 samplers=penalties;temperature;top_k;top_p;typ_p"}},
        .answer_signs = "top_tokens system_fingerprint=[0-9]*-native "
                        "system_fingerprint=[0-9]*-sha-*",
        .logprobs = LOGPROBS_AFTER_CHAIN,
    },
    {0},
};

const struct engine_facts *engine_facts_named(const char *name) {
    for (const struct engine_facts *engine = engine_facts; name && engine->name; engine++)
        if (strcspn(name, "@") == strlen(engine->name) &&
            strncmp(name, engine->name, strlen(engine->name)) == 0)
            return engine;
    return NULL;
}

const struct engine_facts *engine_of_answer(const char *sign) {
    for (const struct engine_facts *engine = engine_facts; engine->name; engine++)
        if (name_in(engine->answer_signs, sign))
            return engine;
    return NULL;
}

bool name_next(const char **names, char name[NAME_SIZE]) {
    if (!*names || !*(*names += strspn(*names, " ")))
        return false;
    size_t length = strcspn(*names, " "), kept = length < NAME_SIZE ? length : NAME_SIZE - 1;
    memcpy(name, *names, kept);
    name[kept] = 0;
    *names += length;
    return true;
}

bool name_in(const char *patterns, const char *name) {
    for (char pattern[NAME_SIZE]; name_next(&patterns, pattern);)
        if ((*pattern == *name || *pattern == '*') && fnmatch(pattern, name, 0) == 0)
            return true;
    return false;
}

bool names_meet(const char *patterns, const char *names) {
    for (char name[NAME_SIZE]; name_next(&names, name);)
        if (name_in(patterns, name))
            return true;
    return false;
}
