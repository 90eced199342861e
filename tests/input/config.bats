#!/usr/bin/env bats
# --config: settings from the files of other programs.
load ../common

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    repeat 8 '2 1.5 1 0.5 0 -1' >rows
}

# chain TEXT [ARGUMENT]...: the flags that a file with this text gives, less a random seed,
# and less the engine's version unless an argument names one.
chain() {
    printf '%s\n' "$1" >file
    sample --config file "${@:2}" rows >/dev/null 2>log || { cat log >&2 && return 1; }
    head -n 1 log | sed -E -e 's/^sample ?//' -e "$([[ ${*:2} == *@* ]] || echo 's/@[^ ]*//')" \
        -e "$([[ $* =~ seed|-s\  ]] || echo 's/ ?--seed [0-9]+$//')"
}

# rejects PART TEXT [ARGUMENT]...
rejects() {
    printf '%s\n' "$2" >file
    refuses "$1" --config file "${@:3}" rows
}

# named [KEY]...: the last chain left out these keys and no others.
named() {
    same "$(sed -nE 's/.* ignores ([^,]*), so it is left out.*/\1/p' log | xargs)" "$*"
}

# answer [OBJECT]: what llama-server reports, with the object's keys changed.
answer() {
    jq -cn '{content: "a", id_slot: 0, generation_settings: ({seed: 7, temperature: 0.699999988079071,
        dynatemp_range: 0, dynatemp_exponent: 1, top_k: 40, top_p: 0.949999988079071, min_p: 0,
        top_n_sigma: -1, typical_p: 1, repeat_last_n: 64, repeat_penalty: 1, dry_multiplier: 0,
        dry_base: 1.75, dry_penalty_last_n: 512, dry_sequence_breakers: ["\n", ":", "\"", "*"],
        mirostat: 0, ignore_eos: false, logit_bias: [], grammar: "", samplers: ["penalties", "dry",
        "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature"]} + '"${1:-null})}"
}

# llama_log CHAIN
llama_log() {
    printf '%s\n' 'print_info: top_k = 8' '0.00.052 I sampler seed: 5' '0.00.052 I sampler params: ' \
        $'\trepeat_last_n = 64, repeat_penalty = 1.100, frequency_penalty = 0.000' \
        $'\ttop_k = 3, top_p = 0.900, min_p = 0.050, xtc_threshold = 0.100, temp = 0.650' \
        $'\tmirostat = 0, mirostat_lr = 0.100, mirostat_ent = 5.000' \
        "0.00.052 I sampler chain: logits -> $1 -> dist " 'generate: n_ctx = 512' 'temp = 9'
}

@test "a generation_config.json gives transformers' chain, and flags override it" {
    local file='{"do_sample": true, "temperature": 0.7, "top_p": 0.8, "top_k": null, "eos_token_id": [4, 5],
        "num_beams": 1, "max_length": 20, "transformers_version": "5.0.0"}'
    same "$(chain "$file")" '--as transformers --top-p 0.8 --temp 0.7'
    same "$(tokens --config file -s 3 rows)" "$(tokens --as transformers --temp 0.7 --top-p 0.8 -s 3 rows)"
    same "$(chain "$file" --temp 2)" '--as transformers --top-p 0.8 --temp 2'
    same "$(chain "$file" --as vllm)" '--top-p 0.8 --temp 0.7 --as vllm'
    same "$(chain "$file" --min-tokens 2)" \
        '--as transformers --top-p 0.8 --temp 0.7 --min-tokens 2 --stop-token 4,5'
}

@test "transformers is greedy without do_sample, which vLLM ignores" {
    same "$(chain '{"temperature": 0.7, "eos_token_id": 2}')" '--as transformers --temp 0'
    contains "$(cat log)" 'transformers is greedy'
    same "$(chain '{"temperature": 0.7, "do_sample": false}' --as llama.cpp)" '--temp 0 --as llama.cpp'
    same "$(chain '{"temperature": 0.7, "do_sample": false}' --as vllm)" '--temp 0.7 --as vllm'
    rejects 'refuses 0' '{"temperature": 0, "do_sample": true}'
}

@test "lists of ids and biases" {
    same "$(chain '{"do_sample": true, "suppress_tokens": [1, 3], "bad_words_ids": [[0, 2], [4]],
        "sequence_bias": [[[2], -Infinity]]}')" \
        '--as transformers --logit-bias 2-inf --ban 1,3 --ban-sequence 0,2 --ban-sequence 4'
    same "$(chain '{"logit_bias": {"1": -100, "2": 0.5}, "allowed_token_ids": [1, 2]}')" \
        '--logit-bias 1-100 --logit-bias 2+0.5 --allow 1,2'
    same "$(chain '{"logit_bias": [[1, false]]}')" '--logit-bias 1-inf'
    same "$(chain '{"logit_bias": [[1, false]]}' -l 2+1)" '--logit-bias 2+1'
    rejects 'one token id' '{"logit_bias": [["Hello", 1]]}'
    rejects 'one token id' '{"do_sample": true, "sequence_bias": [[[1, 2], 1]]}'
}

@test "a request names no engine, and keys inside its messages are not settings" {
    local file='{"model": "m", "messages": [{"role": "user", "content": "\"top_p\": 0.1", "top_k": 2}],
        "temperature": 0.5, "stop": ["x"], "response_format": {"type": "text"}, "tool_choice": "auto",
        "extra_body": {"top_k": -1, "repetition_penalty": 1.2, "dry_multiplier": 0}}'
    same "$(chain "$file")" '--repeat-penalty 1.2 --top-k -1 --temp 0.5'
    same "$(chain "$file" --as llama.cpp)" '--temp 0.5 --as llama.cpp'
    named extra_body.top_k extra_body.repetition_penalty
    same "$(chain '{"top_k": -1, "min_p": 0, "top_p": 0.5}' --as llama2.c)" '--top-p 0.5 --as llama2.c'
    same "$(chain '{"text": "a", "sampling_params": {"top_p": 0.5, "sampling_seed": 3}}' --prompt-ids 1)" \
        '--prompt-ids 1 --as sglang --top-p 0.5 --seed 3'
    same "$(chain '{"ignore_eos": true, "top_p": 0.5}' --as vllm)" '--top-p 0.5 --as vllm'
    rejects 'name the server with --as' '{"ignore_eos": true, "top_p": 0.5}'
}

@test "a seed keeps all its digits, and wraps as the engine wraps it" {
    same "$(chain '{"seed": 9007199254740993}')" '--seed 9007199254740993'
    same "$(chain '{"seed": 4294967295}')" '--seed 4294967295'
    same "$(chain '{"seed": 4294967301, "n_predict": 1}')" '--as llama.cpp --seed 5'
    same "$(chain '{"seed": 1e3}')" '--seed 1000'
    [ "$(chain "$(answer '{seed: 4294967295}')")" != "$(chain "$(answer '{seed: 4294967295}')")" ]
    contains "$(cat log)" 'does not say which seed'
    rejects 'seed: its value is not a whole number' '{"seed": 1.5}'
    rejects 'seed: its value is not a whole number' '{"seed": 18446744073709551616}'
}

@test "values mean what llama.cpp makes of them" {
    same "$(chain '{"n_predict": 1, "temperature": -1, "top_p": 2}')" '--as llama.cpp --top-p 1 --temp 0'
    rejects 'temperature: --temp: -1 is below' '{"temperature": -1}'
    local file='{"samplers": ["min_p", "temperature"], "top_k": 2, "min_p": 0.2, "adaptive_target": 0.5}'
    same "$(chain "$file")" '--as llama.cpp --samplers min_p,temperature --min-p 0.2'
    same "$(chain "$file" --sampler-seq k)" '--as llama.cpp --top-k 2 --sampler-seq k'
    same "$(chain '{"samplers": "tk", "top_k": 2}')" '--as llama.cpp --samplers temperature,top_k --top-k 2'
    file='--repeat-last-n -1 --repeat-penalty 2'
    contains "$(chain "llama-server $file")" '--repeat-last-n 131072'
    contains "$(chain "llama-completion $file" --as llama.cpp@b9222)" '--repeat-last-n -1'
    contains "$(chain "llama-cli $file" --as llama.cpp@b9222)" '--repeat-last-n -1'
    rejects 'or another version' "llama-cli $file"
    contains "$(chain 'llama-server --dry-multiplier 1 --dry-penalty-last-n -1 --dry-sequence-breaker none')" \
        '--dry-penalty-last-n 131072'
}

@test "an answer gives the stages that were on, whole or as a stream" {
    local expected='--as llama.cpp --top-k 40 --top-p 0.95 --min-p 0 --temp 0.7 --seed 7'
    same "$(chain "$(answer)")" "$expected"
    same "$(chain "$(printf 'data: %s\n\n' '{"content": "a", "id_slot": -1}' "$(answer)")")" "$expected"
    contains "$(chain "$(answer)" --dry-multiplier 1 --dry-sequence-breaker none)" \
        '--dry-penalty-last-n 512'
    contains "$(chain "$(answer '{ignore_eos: true, logit_bias: [{token: 2, bias: null}]}')")" '--logit-bias 2-inf'
    rejects 'give --adaptive-target' "$(answer '{samplers: ["adaptive_p"]}')"
    rejects 'different settings' "$(answer; answer '{top_k: 2}')"
    rejects 'no sampling settings' '{"choices": [{"text": "a"}], "seed": 3}'
}

@test "a breaker from JSON stays plain text" {
    echo '{"a": 0, "b": 1, "c": 2, "d": 3, "e": 4, "f": 5}' >vocab.json
    contains "$(chain '{"dry_multiplier": 1, "dry_sequence_breakers": ["\\n", "none"]}' --vocab vocab.json)" \
        "--dry-sequence-breaker '\\\\n' --dry-sequence-breaker '\\x6eone'"
}

@test "a Modelfile gives what that version of ollama reads" {
    local file='# mine
FROM ./missing.gguf
PARAMETER temperature 1
SYSTEM """Be brief.
PARAMETER top_k 1
"""
MESSAGE user "one
parameter top_k 2"
parameter temperature "0.6"
PARAMETER stop "<|end|>"
PARAMETER mirostat 2
PARAMETER repeat_penalty 1.1'
    same "$(chain "$file")" '--as ollama --repeat-penalty 1.1 --temp 0.6'
    named mirostat
    same "$(chain "$file" --as llama.cpp)" '--repeat-penalty 1.1 --top-p 0.9 --min-p 0 --temp 0.6 --as llama.cpp'
    same "$(chain "$file" --as ollama@2026-05)" '--temp 0.6 --as ollama@2026-05'
    named mirostat repeat_penalty
    same "$(chain $'stop      "a b"\ntop_k     20\nnum_ctx   4096')" '--as ollama --top-k 20'
    file=$'$ ollama show m\n  Model\n    architecture    llama\n    parameters      8B\n\n'
    same "$(chain "$file")" '--as ollama'
    file+=$'  Parameters\n    stop     "<|end|>"\n    top_k    20    \n\n  System\n    top_p 0.1'
    same "$(chain "$file")" '--as ollama --top-k 20'
    rejects 'give --repeat-last-n' 'PARAMETER repeat_last_n -1' --as ollama@2026-06
    rejects "no parameter 'temprature'" 'PARAMETER temprature 1'
    rejects "'0,7' is not a number" 'PARAMETER temperature 0,7'
    rejects 'quote is not closed' $'SYSTEM """a\nPARAMETER top_k 1'
}

@test "a log gives its block, seed and order" {
    same "$(chain "$(llama_log '?logit-bias -> penalties -> temp-ext -> top-k -> ?typical')")" \
        '--as llama.cpp --samplers penalties,temperature,top_k,typ_p --repeat-last-n 64 --repeat-penalty 1.1 --top-k 3 --temp 0.65 --seed 5'
    rejects 'logit-bias is on' "$(llama_log 'logit-bias -> ?dry')"
    contains "$(chain "$(llama_log 'logit-bias -> ?dry')" -l 1+1)" '--logit-bias 1+1'
    rejects 'logit-bias is on' "$(llama_log 'logit-bias -> top-k' | sed 's/mirostat = 0,/& adaptive_target = -1,/')"
    contains "$(chain "$(llama_log 'logit-bias -> top-k')")" '--samplers top_k --top-k 3'
    rejects 'several runs' "$(llama_log top-k; llama_log top-p)"
    rejects 'incomplete' "$(llama_log top-k | head -n 4)"
}

@test "a command line, as it is pasted" {
    local expected='--as llama.cpp --top-k 3 --temp 0.5 --seed 4' file
    for file in $'$ ./llama-cli -m a.gguf -p "it\'s --top-p 0.1" \\\n>  --top_k=3 -ngl 99 -n -1 \\ \n --temp \'0.5\' -s 4' \
        'me@box:~$ cd x && LLAMA_ARG_TOP_K=3 bin/llama-server -r -l --temp 0.5 --seed 4 2>&1 | tee -l log' \
        $'PS C:\\> .\\llama-cli.exe --top-k 3 `\r\n --temp 0.5 ^\r\n -s 4\r' \
        $'#!/bin/sh\n# llama-cli --temp 9\ndocker run -l a ggml/llama.cpp:server --temp 1 --temp 0.5 --top-k 3 -s 4 # --top-p 0' \
        '# llama-completion --top-k 3 --temp 0.5 -s 4>out' $'--top-k 3\n--temp 0.5\n-s 4'; do
        same "$(chain "$file")" "$expected"
    done
    same "$(chain 'llama-cli --samplers top_k;temp -l 1+2 -l 3-inf')" \
        '--as llama.cpp --samplers top_k,temperature --logit-bias 1+2 --logit-bias 3-inf'
    rejects 'has no value' 'llama-cli --temp'
    rejects 'typographic dash' 'llama-cli –temp 0.5'
    rejects 'several commands' $'llama-cli --temp 1\nllama-cli --top-k 2'
    rejects "'\$T' is not a number" "llama-cli --temp \$T"
}

@test "a key that the engine does not read is left out, and named" {
    same "$(chain '{"prompt": "a", "temperature": 0.1, "options": {"top_k": 3, "Top_P": 0.5, "num_ctx": 9}}')" \
        '--as ollama --top-k 3'
    named temperature options.Top_P
    contains "$(cat log)" 'it reads options.temperature'
    same "$(chain '{"prompt": "a", "n_predict": 1, "temp": 0.1, "typical": 0.5, "repetition_penalty": 1, "top_k": 3}')" \
        '--as llama.cpp --top-k 3'
    named temp typical
    same "$(chain '{"messages": [], "repeat_penalty": 2, "typical_p": 0.5, "grammar": "a"}' --as mlx-lm)" '--as mlx-lm'
    named repeat_penalty typical_p grammar
    same "$(chain '{"messages": [], "topP": 0.5, "temprature": 2, "presense_penalty": 1, "tmeperature": 2,
        "sampling_params": {"top_k": 2}, "max_tokens": 3, "max_new_tokens": 3, "stop": "a", "template": "a"}')" ''
    named topP temprature presense_penalty tmeperature sampling_params.top_k
    same "$(chain 'LLAMA_ARG_TEMP=2 llama-server --temprature 2 --repetition-penalty 2 -n 5 -t 2')" '--as llama.cpp'
    named LLAMA_ARG_TEMP temprature repetition_penalty
    rejects 'no number in quotes' '{"prompt": "a", "n_predict": 1, "temperature": "0.5"}'
}

@test "each engine takes its own keys from a generation_config.json" {
    local file='{"do_sample": true, "top_k": 3, "presence_penalty": 1, "suppress_tokens": [0], "num_beams": 1}'
    same "$(chain "$file")" '--as transformers --top-k 3 --ban 0'
    named presence_penalty
    same "$(chain "$file" --as vllm --prompt-ids 1)" '--prompt-ids 1 --presence-penalty 1 --top-k 3 --as vllm'
    named suppress_tokens
    same "$(chain "$file" --as sglang --prompt-ids 1)" '--prompt-ids 1 --top-k 3 --as sglang'
    named presence_penalty suppress_tokens
    same "$(chain '{"do_sample": false, "top_k": -1}')" '--as transformers --temp 0'

    echo "$file" >model
    with_model() { echo "$1" >last && chain "$file" --config last --prompt-ids 1 "${@:2}" | cut -d ' ' -f 3-; }
    same "$(with_model '{"messages": [], "top_p": 0.5}' --as sglang)" '--top-k 3 --top-p 0.5 --as sglang'
    same "$(with_model '{"prompt": "a", "top_p": 0.5}' --as sglang)" '--top-p 0.5 --as sglang'
    same "$(with_model "vllm serve m --override-generation-config '{\"top_k\": 2}'")" \
        '--as vllm --presence-penalty 1 --top-k 2'
    same "$(with_model 'vllm serve m --generation-config vllm')" '--as vllm'
    echo '{"messages": []}' >last
    refuses 'name the server with --as' --config model --config last rows
}

@test "ollama's /v1 has its own keys and defaults" {
    local body='{"model": "m", "messages": [], "top_k": 2, "presence_penalty": 1, "options": {"min_p": 0.5}}'
    local model=$'PARAMETER temperature 0\nPARAMETER top_p 0.5\nPARAMETER frequency_penalty 2'
    echo "curl localhost:11434/v1/chat/completions -d '$body'" >request
    same "$(chain "$model" --config request)" '--as ollama --frequency-penalty 2 --presence-penalty 1 --top-p 1 --temp 1'
    named top_k options.min_p
    echo "curl localhost:1/api/chat -d '$body'" >request
    same "$(chain "$model" --config request)" '--as ollama --frequency-penalty 2 --top-p 0.5 --min-p 0.5 --temp 0'
    named top_k presence_penalty
    echo '{"prompt": "a", "max_tokens": 1, "Temperature": 2}' >request
    same "$(chain "$model" --config request)" '--as ollama --top-p 1 --temp 2'
    echo '{"input": "a", "n": 2}' >request
    same "$(chain "$model" --config request)" '--as ollama --frequency-penalty 2 --top-p 0.5 --temp 1'
    named n
    rejects 'give the curl command' '{"model": "m", "prompt": "a", "temperature": 2}' --as ollama
}

@test "mlx-lm has a window for each penalty" {
    same "$(chain '{"messages": [], "repetition_penalty": 1.2, "repetition_context_size": 0}')" \
        '--as mlx-lm --repeat-last-n -1 --repeat-penalty 1.2'
    same "$(chain '{"repetition_penalty": 0, "frequency_penalty": 1, "frequency_context_size": 20}')" \
        '--as mlx-lm --frequency-penalty 1'
    # Token 0 is 22 places back, token 1 is 21 and 3 back, and token 2 is the last.
    local prompt
    prompt="0,1,$(repeat 17 5 | paste -sd ,),1,5,2"
    greedy() { echo "$1" >file && echo '3 2.9 2.8 1.5 0 -9' | tokens --config file --prompt-ids "$prompt"; }
    same "$(greedy '{"repetition_penalty": 1.01, "repetition_context_size": 99, "presence_penalty": 5}')" 0
    same "$(greedy '{"repetition_penalty": 1.01, "presence_penalty": 5, "presence_context_size": 22}')" 3
    same "$(greedy '{"repetition_penalty": 9, "repetition_context_size": 1,
        "presence_penalty": 0.5, "presence_context_size": 0, "frequency_penalty": -0.2}')" 1
    same "$(greedy '{"presence_penalty": 0.01, "frequency_penalty": -0.06, "frequency_context_size": 21}')" 1
    same "$(greedy '{"presence_penalty": 0.01, "presence_context_size": 0, "frequency_penalty": -0.06}')" 0
    refuses 'needs --as mlx-lm' --presence-penalty 1 --presence-last-n 3 rows
    same "$(chain "python -m mlx_lm generate -p 'a --temp 2' --temp 0.5 --min-p 0.1 --min-tokens-to-keep 2 -m 9")" \
        '--as mlx-lm --min-p 0.1 --temp 0.5 --min-keep 2'
    same "$(chain $'mlx_lm.server --top-k 2 &\ncurl h/v1/completions -d \'{"prompt": "a", "temperature": 2}\'')" \
        '--as mlx-lm --top-k 2 --temp 2'
}

@test "TGI samples if a temperature or a truncation is set, in its own order" {
    local order='--samplers penalties,temperature,top_k,top_p,typ_p'
    same "$(chain '{"inputs": "a", "parameters": {"do_sample": false, "top_k": 2}}')" "$order --top-k 2"
    same "$(chain '{"inputs": "a", "parameters": {"repetition_penalty": 2}}')" \
        "$order --repeat-last-n -1 --repeat-penalty 2 --temp 0"
    same "$(chain $'text-generation-launcher --port 1\ncurl h/v1/chat/completions -d \'{"presence_penalty": -0.5}\'')" \
        "$order --repeat-last-n -1 --repeat-penalty 1.5"
    rejects 'TGI divides' '{"inputs": "a", "parameters": {"frequency_penalty": 1}}'
}

@test "a curl command, alone or after the server's" {
    local expected='--as llama.cpp --top-k 3 --temp 0.5' body='{"prompt": "a", "temperature": 0.5}' file
    for file in $'curl -sS h:1/completion \\\n -H "Content-Type: application/json" \\\n --data \'{\n"top_k": 3,\n"temperature": 0.5\n}\' | jq' \
        $'It\'s wrong. I ran:\n$ llama-server --top-k 3 --temp 2 &\n$ curl h/health\n$ curl -d\''"$body"$'\' h/v1/completions\n{"content": "it\'s' \
        $'llama serve --top-k 3\ncurl h/v1/completions -d @- <<EOF\n'"$body"$'\nEOF' \
        $'llama-server --top-k 3\n'"$body" \
        'curl.exe "http://h/completion?a=1" --json "{\"top_k\": 3, \"temperature\": 0.5}"' \
        "curl h/completion --data-raw \$'{\"prompt\": \"it\\'s\\\\n\", \"top_k\": 3,\\n\"temperature\": 0.5}'"; do
        same "$(chain "$file")" "$expected"
    done
    same "$(chain "curl h/v1/completions -d '{\"prompt\": \"a\", \"extra_body\": {\"top_k\": 2}}'")" ''
    named extra_body.top_k
    same "$(chain $'llama-server\ncurl h/v1/messages -d \'{"messages": [], "top_k": 2, "min_p": 0.5}\'')" '--as llama.cpp --top-k 2'
    rejects 'write its JSON' 'curl h/completion -d @request.json'
    rejects 'different settings' "curl h/completion -d '$body'; curl h/completion -d '{\"prompt\": \"a\"}'"
    rejects 'several endpoints' "curl h/api/generate -d '$body'; curl h/v1/completions -d '$body'"
}

@test "llama.cpp's variables, presets and other ways to start it" {
    local file='LLAMA_ARG_TEMPERATURE=2 LLAMA_ARG_TOP_K=3 LLAMA_ARG_MIN_P=0 llama cli --min-p 0.1'
    same "$(chain "$file")" '--as llama.cpp --top-k 3 --min-p 0.1 --temp 2'
    same "$(chain "$file" --as llama.cpp@2026-05)" '--top-k 3 --min-p 0.1 --as llama.cpp@2026-05'
    named LLAMA_ARG_TEMPERATURE LLAMA_ARG_MIN_P
    same "$(chain $'environment:\n  LLAMA_ARG_TOP_P: 0.5\n  LLAMA_ARG_PORT: 1')" '--as llama.cpp --top-p 0.5'
    same "$(chain 'llama-server --top-k 5 --gpt-oss-120b-default --temp 2')" \
        '--as llama.cpp --top-k 0 --top-p 1 --min-p 0.01 --temp 2'
    file=$'; mine\nversion = 1\n\n[a/b:Q4]\ntemp = 0.5 ; low\nLLAMA_ARG_MIN_P = 0\nm = a.gguf\n[*]\ntop-k=3\ntemp=2\n'
    same "$(chain "$file")" '--as llama.cpp --top-k 3 --min-p 0 --temp 0.5'
    echo 'llama-server --models-preset file --top-k 4' >router
    same "$(chain "$file" --config router)" '--as llama.cpp --top-k 4 --min-p 0 --temp 0.5'
    refuses 'give it first' --config router rows
    rejects 'several models' "$file"$'[c]\nm = c.gguf'
}

@test "a file that states its build or release gets that version" {
    version() { chain "$@" >/dev/null && grep -om 1 '@[^ ]*' log; }
    local line
    for line in 'build: 9800 (9a532ae4) with cc' 'main: build = 9800 (9a532ae)' 'build_info: b9800-9a532ae'; do
        same "$(version "$line"$'\n'"$(llama_log top-k)")" @2026-07
    done
    same "$(version "$(answer | jq '.build_info = "b9222-9a532ae"')")" @2026-05
    same "$(version 'docker run ghcr.io/ggml-org/llama.cpp:server-cuda12-b10488 --top-k 2')" @2026-10
    same "$(version 'llama-b9222/llama-server --top-k 2')" @2026-05
    same "$(version 'llama-b9222/llama-server --top-k 2' --as llama.cpp)" @2026-12
    same "$(version 'docker run vllm/vllm-openai:v0.35.0 --model m')" @0.35
    same "$(version $'Initializing a V1 LLM engine (v0.35.0) with\nSamplingParams(top_k=2)')" @0.35
    same "$(version $'ollama version is 0.31.1\ncurl h/api/chat -d \'{"messages": []}\'')" @2026-06
    for line in 'version: 1 (3c585b3)' 'version: 99999 (3c585b3)' 'ollama version is 0.31.1'; do
        same "$(version "$line"$'\nllama-server --top-k 2') $(grep -c warning log || true)" '@2026-12 0'
    done
    same "$(version 'llama-b5000/llama-server --top-k 2')" @2026-05
    contains "$(cat log)" "warning: file: 'llama.cpp@5000' is older than b9222"
}

@test "a service's file is read, and a flag outside any engine's command is named" {
    local expected='--as llama.cpp --top-k 3 --temp 0.5'
    same "$(chain $'[Service]\nEnvironment=LLAMA_ARG_TOP_K=3\nExecStart=/bin/llama-server \\\n  --temp 0.5')" "$expected"
    same "$(chain $'environment:\n  - LLAMA_ARG_TOP_K=3\ncommand: -m a --temp 0.5')" "$expected"
    same "$(chain $'[a]\n; or --temp 2\ntop-k = 3\ntemp = 0.5')" "$expected"
    for line in 'command: ["--temp", "2"]' './start.sh --temp=2' '  - --temp'; do
        same "$(chain "$line"$'\ncurl h/completion -d \'{"top_k": 3, "temperature": 0.5}\'')" "$expected"
        contains "$(cat log)" "the flag for temp is in no engine's command"
    done
    rejects 'may hold settings' 'SamplingParams(top_k=2, **more)'
}

@test "what could hide a setting, or mix those of two models, is refused" {
    # shellcheck disable=SC2016 # they are text
    for variable in '$FLAGS' '--jinja $S' '--unheard-of ${MORE_ARGS}' '"$@"' '%REST%' '$(cat flags)'; do
        rejects 'may hold settings' "llama-server --top-k 2 $variable"
    done
    # shellcheck disable=SC2016
    same "$(chain 'llama-server -m $M --port ${PORT} -p “a --temp 5” --top-k 2')" '--as llama.cpp --top-k 2'
    rejects 'several commands or models' $'a:\n  cmd: |\n    ${s}\n    --top-k 2\nb:\n  cmd: |\n    ${s}\n    --temp 2'
    rejects 'preset of a front end' '{"temp": 1, "rep_pen": 1.1, "json_schema": {}}'
    rejects 'preset of a front end' '{"name": "a", "inference_params": {"temp": 1}}'
    same "$(chain '{"temp": 2, "freq_pen": 1}')" '--frequency-penalty 1 --temp 2'
}

@test "vLLM's log gives a request's settings, or else the model's" {
    local line="INFO Received request a: params: SamplingParams(n=1, temperature=0.5, top_k=3, seed=9007199254740993,"
    line+=" stop=['top_p=0.1)', \"'\"], stop_token_ids=[1, 2], bad_words=[], ignore_eos=False, min_tokens=2,"
    line+=" structured_outputs=None), lora_request: None."
    same "$(chain "$line"$'\n'"$line" --prompt-ids 1)" \
        '--prompt-ids 1 --as vllm --top-k 3 --temp 0.5 --min-tokens 2 --stop-token 1,2 --seed 9007199254740993'
    rejects 'differ in top_k' "$line"$'\n'"${line/top_k=3/top_k=4}"
    rejects grammars "${line/outputs=None/outputs=Params(json=None, regex=\'a\')}"
    rejects 'cut off' "${line:0:90}"
    same "$(chain "Default vLLM sampling parameters have been overridden by a file: \`{'top_k': 3, 'max_tokens': 9}\`." --prompt-ids 1)" \
        '--prompt-ids 1 --as vllm --top-k 3'
}

@test "choice i of llama-server has the seed + i" {
    jq -n '{choices: [range(3) as $i | {index: $i, logprobs: {content: [{id: 0, token: "a", logprob: -0.1,
        top_logprobs: [{id: 0, token: "a", logprob: -0.1}]}]}}]}' >rows
    same "$(chain '{"prompt": "a", "n_probs": 1, "n": 3, "seed": 7, "top_k": 1}' --batch 2)" '--as llama.cpp --top-k 1 --seed 9'
    same "$(chain '{"prompt": ["a", "b"], "n_cmpl": 2, "seed": 7, "top_k": 1}' --batch 2)" '--as llama.cpp --top-k 1 --seed 7'
    same "$(chain '{"prompt": "a", "n_probs": 1, "seed": 7, "top_k": 1}' --batch 1)" '--as llama.cpp --top-k 1 --seed 7'
}

@test "an answer shows whose it is, and so what its lists are" {
    # chat FINGERPRINT CHOICE: one row, in which "a" is given as drawn.
    chat() {
        jq -n --arg mark "$1" '{system_fingerprint: $mark, choices: [{logprobs: {content: [{token: "a", logprob: -1.5,
            top_logprobs: [{token: "a", logprob: -1.5}, {token: "b", logprob: -0.5}, {token: "c", logprob: -2.5}]}]}} + '"$2]}" >answer.json
    }
    chat b1-abc {}
    exits 1 sample check --temp 0 answer.json
    chat 3.3.6-sha-1234567 {}
    refuses 'with TGI the rows have been through' check --temp 0 answer.json
    chat 0.32.2-0.32.5-macOS-15-arm64 {}
    refuses 'do not say which token it drew' check --temp 0 answer.json
    chat '' '{matched_stop: null}'
    contains "$(sample --temp 0 answer.json 2>&1)" "SGLang's rows have its temperature in them"

    # mistral.rs has ids only in the list, under "token".
    echo '{"choices": [{"logprobs": {"content": [{"token": " b", "logprob": -1.5, "bytes": [32, 98], "top_logprobs":
        [{"token": 7, "logprob": -0.5, "bytes": " a"}, {"token": 3, "logprob": -1.5, "bytes": " b"}]}]}}]}' >answer.json
    same "$(exits 1 sample check --temp 0 --format jsonl answer.json | jq -c 'select(.type == "impossible") | [.token, .text]')" '[3," b"]'
}

@test "a setting that we lack is an error if it is on" {
    rejects 'num_beams: sample has no beam search' '{"do_sample": true, "num_beams": 4}'
    rejects forced_bos_token_id '{"do_sample": true, "forced_bos_token_id": 0}'
    rejects exponential_decay_length_penalty '{"exponential_decay_length_penalty": [5, 1.1]}'
    rejects response_format '{"response_format": {"type": "json_object"}}'
    rejects grammar "$(answer '{grammar: "root ::= [a]"}')"
    rejects json_schema "llama-cli -j '{}'"
    rejects 'dry_multiplier: --dry-multiplier: the sampler of vllm' 'llama-cli --dry-multiplier 1' --as vllm
    rejects text.format '{"input": "a", "text": {"format": {"type": "json_schema"}}}'
    rejects LLAMA_ARG_BACKEND_SAMPLING 'LLAMA_ARG_BACKEND_SAMPLING=1 llama-server -m a'
    same "$(chain '{"input": "a", "text": {"format": {"type": "text"}}, "top_p": 0.5}')" '--top-p 0.5'
    same "$(chain 'LLAMA_ARG_BACKEND_SAMPLING=0 llama-server -m a')" '--as llama.cpp'
}

@test "a config opens no file and runs no command" {
    echo 0 >ids
    same "$(chain "llama-cli -m rows -f ids --exec 'touch ran' --config missing -p \$(touch ran) --top-k 2")" \
        '--as llama.cpp --top-k 2'
    [ ! -e ran ]
    rejects 'not a list of token ids' '{"suppress_tokens": "@ids"}'
    rejects 'a flag of sample' 'llama-cli --ban @ids'
    echo '--config file' >lines
    refuses '--config is not a flag of the chain' sweep --settings lines rows
}

@test "files as editors save them, and files that are no config" {
    same "$(chain $'\xef\xbb\xbf{\r\n"Top_K": "2",\r\n}\r')" '--top-k 2'
    same "$(chain $'```json\n// was {"top_k": 3}\n{"top_k": 2}\n```')" '--top-k 2'
    same "$(chain $'```sh\n--top-k 2\n```')" '--as llama.cpp --top-k 2'
    rejects 'double quotes' "{'top_k': 2}"
    rejects 'no comments' $'{"top_p": 1,\n// "top_k": 2\n}'
    rejects 'cut off' '{"top_k": 2, "prompt": "a'
    rejects 'top_k: its value is not a number' '{"top_k": true}'
    rejects "model's config.json" '{"model_type": "gpt2", "eos_token_id": 1}'
    rejects 'this is not JSON' "it's 2 1 0"
    rejects 'this is not JSON' '-inf 1 0'
    rejects 'this is not JSON' 'srv: /bin/llama-server is listening'
    rejects 'it is empty' ''
    refuses 'not plain text' --config /dev/zero rows
    truncate -s 65M big
    refuses '64 MiB' --config big rows
    refuses '64 MiB' --config <(yes) rows
}

@test "the file may be a pipe, and is never overwritten" {
    echo '{"temperature": 0}' >file
    same "$(tokens --config - --rows 0:2 rows <file)" '0 0'
    same "$(tokens --config <(cat file) --rows 0:2 <rows)" '0 0'
    refuses 'both come from standard input' --config - <file
    refuses file --config file --record file rows
    refuses file pack --config file -o file rows
    same "$(cat file)" '{"temperature": 0}'
}

@test "a recording stores the flags, and a config overrides those of --replay" {
    echo '{"top_k": 3, "repetition_penalty": 1.5, "logit_bias": {"1": 1}, "seed": 9}' >first
    sample -q --config first --record run.logits rows >drawn
    sample pack -q --config first -o packed.logits rows
    rm first
    same "$(tokens --replay run.logits)" "$(xargs <drawn)"
    same "$(tokens --replay packed.logits)" "$(xargs <drawn)"
    echo '{"repetition_penalty": 1, "logit_bias": {"1": 2}}' >second
    echo '{"top_p": 0.5}' >third
    same "$(sample --replay --config second --config third run.logits 2>&1 >/dev/null | head -n 1)" \
        'sample --top-k 3 --repeat-penalty 1 --top-p 0.5 --logit-bias 1+2 --seed 9'
}

@test "ignore_eos bans the stop ids of the input" {
    echo 'llama-cli --ignore-eos --temp 0' >file
    { echo 'LOGITS/1 {"vocab_size": 2, "stop": [0]}' && printf '\0\0\200\77\0\0\0\0'; } >row.logits
    same "$(tokens --config file row.logits)" 1
    same "$(sample sweep -q --config file --format jsonl row.logits | jq -c '."ignore-eos" // .ignore_eos')" true
}

@test "sweep takes one value from a file, and a swept flag overrides it" {
    echo '{"top_k": 3, "temperature": 0.5, "allowed_token_ids": [0, 1, 2, 3], "seed": 2}' >file
    same "$(sample sweep --config <(cat file) --temp 1,2 rows 2>log)" \
        "$(sample sweep -q --top-k 3 --allow 0,1,2,3 --temp 1,2 -s 2 rows)"
    same "$(head -n 1 log)" 'sample sweep --top-k 3 --seed 2 --allow 0,1,2,3 --temp 1,2'
    echo '{"eos_token_id": 1}' >file
    contains "$(sample sweep --config file --as transformers,vllm rows 2>&1)" 'sweep --temp 0 --as transformers@'
    echo 'llama-cli --top-k 1:3' >file
    refuses "'1:3' is not a number" sweep --config file rows
}

@test "explain, check and diff take a config, and --vs one of its own" {
    echo '{"top_k": 2, "seed": 1}' >a
    echo '{"top_p": 0.9}' >b
    same "$(sample explain -q --config a --rows 0 rows)" "$(sample explain -q --top-k 2 -s 1 --rows 0 rows)"
    sample -q --top-k 2 -s 1 --record run.logits rows >/dev/null
    same "$(sample check -q --config a run.logits)" "$(sample check -q --replay run.logits)"
    same "$(sample diff -q --config <(cat a) rows rows)" "$(sample diff -q --top-k 2 -s 1 rows rows)"
    same "$(exits 1 sample diff -q --config a --vs '--config b' rows | grep -e '--top-p')" \
        "$(exits 1 sample diff -q -s 1 --vs '--top-p 0.9' rows | grep -e '--top-p')"
}
