#!/usr/bin/env bats
# explain and check follow an engine where it departs from the rules: in overflow, and in the flags
# that it ignores.
# shellcheck disable=SC2086 # a chain is a string of flags
load common
load sweep

@test "explain shows the token that llama.cpp gives when the temperature overflows" {
    sample explain --as llama.cpp --top-p 1 --temp 1e-38 <<<'10 11 9' >report
    same "$(awk '/<- drawn/ { print $2 }' report)" 2
    # 11 / 3.4e38
    contains "$(cat report)" '--temp > 3.23261e-38'
}

@test "every engine's recording passes check, and explain draws its tokens, whatever it ignores" {
    local chain whole
    random_rows 20 100 1 >rows
    for chain in 'llama.cpp --adaptive-target 0.3' 'llama.cpp --top-p 1 --temp 1e-38' \
        'llama.cpp --adaptive-target 0.3 --samplers top_k;adaptive_p' \
        'llama.cpp --mirostat 2 --top-k 1 --repeat-penalty 9 --dynatemp-range 0.7' \
        'llama.cpp --xtc-probability 1 --xtc-threshold 0.6' \
        'llama.cpp --repeat-penalty 9 --repeat-last-n -1' 'ollama --temp 0' 'ollama --temp 1e-9' \
        'llama2.c --top-p 0' 'llama2.c --temp 0' 'gemma.cpp --top-k 9 --temp 0.01 --prompt-ids 1' \
        'transformers --epsilon-cutoff 1 --eta-cutoff 1' 'transformers --temp 0 --typical 0.1' \
        'transformers --temp 0 --top-h 0.1' 'vllm --temp 0.001' 'vllm --temp 0 --top-k 3'; do
        [[ $chain == gemma* ]] || chain+=' -s 1'
        rm -f run
        whole=$(tokens --as $chain --record run rows)
        contains "$(sample check --replay run)" 'No token is impossible, of 20'
        sample check -q --replay run >/dev/null
        same "$(sample explain --replay run | awk '/<- .*drawn/ { print $2 }' | paste -sd ' ')" "$whole"
    done
}
