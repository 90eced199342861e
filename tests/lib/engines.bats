#!/usr/bin/env bats
# --as: the engines' rules on rows small enough to check by hand, and what they refuse.
# explain and check follow an engine in overflow, and in the flags that it ignores.
# shellcheck disable=SC2086 # a chain is a string of flags
load ../common
load ../engines/trials
load ../sweep/sweep

R='1 3 0 2'
SEEDED=(llama.cpp@2026-05 ollama@2026-05 llama2.c transformers vllm@0.35-torch)

# keeps ROW FLAG...: the tokens left, in rank order.
keeps() {
    sample -q --format jsonl --n-probs 99 "${@:2}" <<<"$1" | jq -r '[.top[].token] | join(" ")'
}

@test "ties at the edge of top-k fall as each engine leaves them" {
    same "$(keeps '2 5 2 2 0' --as transformers --top-k 2)" '1 0 2 3'
    same "$(keeps '2 5 2 2 0' --as vllm@0.35-torch --top-k 2)" '1 0 2 3'
    same "$(keeps '2 5 2 2 0' --as gemma.cpp --prompt-ids 0 --top-k 2)" '1 3'
    same "$(keeps '-3 -1 -3 -3 -5' --as gemma.cpp --prompt-ids 0 --top-k 2)" '1 0'
}

@test "engines order min-p and top-p differently" {
    same "$(keeps "$R" --as vllm@0.35-torch --min-p 0.3 --top-p 0.7)" 1
    same "$(keeps "$R" --as transformers --min-p 0.3 --top-p 0.7)" '1 3'
    same "$(keeps "$R" --as llama.cpp@2026-05 --min-p 0.3 --top-p 0.7)" '1 3'
}

@test "engines apply the temperature at different points" {
    same "$(keeps "$R" --as llama.cpp@2026-05 --temp 0.5 --top-p 0.8)" '1 3'
    for engine in ollama@2026-05 llama2.c transformers vllm@0.35-torch; do
        same "$(keeps "$R" --as "$engine" --temp 0.5 --top-p 0.8)" 1
    done
}

@test "a mass equal to p is enough for llama.cpp, but not for ollama or llama2.c" {
    same "$(keeps '0 0 0 0' --as llama.cpp@2026-05 --top-p 0.5 | wc -w)" 2
    same "$(keeps '0 0 0 0' --as transformers --top-p 0.5)" '2 3'
    same "$(keeps '0 0 0 0' --as ollama@2026-05 --top-p 0.5)" '0 1 2'
    same "$(keeps '0 0 0 0' --as llama2.c --top-p 0.5)" '0 1 2'
}

@test "a flag that the engine lacks is an error" {
    refuses 'has no penalties' --as ollama@2026-05 --repeat-penalty 1.1 <<<"$R"
    refuses --top-k --as llama2.c --top-k 5 <<<"$R"
    refuses --seed --as gemma.cpp --seed 5 <<<"$R"
    refuses --epsilon-cutoff --as llama.cpp@2026-05 --epsilon-cutoff 0.1 <<<"$R"
    refuses --repeat-last-n --as transformers --repeat-last-n 8 <<<"$R"
    refuses --samplers --as vllm@0.35-torch --samplers top_k <<<"$R"
}

@test "a value that the engine refuses is an error" {
    refuses 'llama.cpp takes 0 to 4294967294' --as llama.cpp@2026-05 -s 4294967295 <<<"$R"
    refuses 'ollama takes 0 to 2^63-1' --as ollama@2026-05 -s 9223372036854775808 <<<"$R"
    refuses 'llama2.c takes 1 to' --as llama2.c -s 0 <<<"$R"
    refuses 'llama2.c takes 1 to' --as llama2.c -s 2147483648 <<<"$R"
    refuses 'gemma.cpp takes 1 to' --as gemma.cpp --top-k 0 <<<"$R"
    refuses 'vocabulary, 4' --as gemma.cpp --top-k 5 --prompt-ids 0 <<<"$R"
    refuses 'transformers takes' --as transformers --typical 0 <<<"$R"
    refuses '--top-k: transformers' --as transformers --top-k -1 <<<"$R"
    refuses '--top-k: vLLM' --as vllm@0.35-torch --top-k -2 <<<"$R"
    refuses '--temp: vLLM' --as vllm@0.35-torch --temp 2.5 <<<"$R"
    refuses '--top-p: vLLM' --as vllm@0.35-torch --top-p 0 <<<"$R"
    refuses '--frequency-penalty: vLLM' --as vllm@0.35-torch --frequency-penalty 3 <<<"$R"
    refuses '--presence-penalty: vLLM' --as vllm@0.35-torch --presence-penalty -3 <<<"$R"
}

@test "a bad row stays an error, at any temperature" {
    for engine in "${SEEDED[@]}" gemma.cpp; do
        for temp in 0 1; do
            refuses 'token 0' --as "$engine" --temp $temp <<<'nan 1 2'
            refuses 'token 1' --as "$engine" --temp $temp <<<'0 inf 1'
            refuses 'row 0' --as "$engine" --temp $temp <<<'-inf -inf -inf'
        done
    done
    refuses 'row 0' --as llama.cpp@2026-05 -l 0-inf -l 1-inf <<<'1 2'
    refuses 'row 0' --as gemma.cpp --ban 0- <<<"$R"
    refuses 'row 0' --as transformers --allow 0 <<<'-inf 2'
}

@test "a bad row takes nothing from the generator" {
    repeat 20 '0 0 0 0 0 0' >rows
    for engine in llama.cpp@2026-05 ollama@2026-05 llama2.c transformers; do
        run -2 --separate-stderr sample -q --as "$engine" -s 9 --keep-going \
            < <(echo 'nan 0 0 0 0 0' && cat rows)
        same "${lines[*]}" "-1 $(tokens --as "$engine" -s 9 rows)"
    done
}

@test "float32 overflow gives llama.cpp's wrong token, and an error where the engine has none" {
    same "$(tokens --as llama.cpp@2026-05 --temp 1e-38 --top-p 1 <<<'10 11 9')" 2
    # The penalty makes token 0 NaN, which min-p passes over when it looks for the top.
    same "$(tokens --as llama.cpp@2026-05 --top-k 0 --top-p 1 --min-p 0.5 --prompt-ids 0,0 \
        --frequency-penalty -3e38 <<<'-inf 1 2 0')" 2
    for engine in llama2.c transformers; do
        refuses float32 --as "$engine" --temp 1e-38 <<<'10 11 9'
    done
    refuses float32 --as ollama@2026-05 --temp 1e-7 <<<'1e35 0'
}

@test "one token, and fewer tokens than k" {
    for engine in "${SEEDED[@]}" gemma.cpp; do
        same "$(tokens --as "$engine" <<<'-3')" 0
    done
    same "$(keeps '-inf 1 -inf 0' --as gemma.cpp --prompt-ids 0 --top-k 4)" '1 3'
}

@test "llama2.c's floor cuts into the nucleus, but never cuts the top" {
    same "$(keeps "$R" --as llama2.c --top-p 0.99)" '1 3 0 2'
    same "$(keeps "$R" --as llama2.c --top-p 0.99 --eps 0.05)" '1 3 0'
    same "$(keeps "$R" --as llama2.c --eps 0.9)" 1
    same "$(keeps '0 0 0 0' --as llama2.c --top-p 0.1)" 0
}

@test "gemma.cpp's temperature has no effect, and its stream follows the position" {
    repeat 60 "$R" >rows
    plain=$(tokens --as gemma.cpp --top-k 4 --prompt-ids 0 rows)
    same "$(tokens --as gemma.cpp --top-k 4 --prompt-ids 0 --temp 0.1 rows)" "$plain"
    same "$(tokens --as gemma.cpp --top-k 4 --prompt-ids 0,0 -n 59 rows)" "${plain#* }"
}

@test "vLLM counts the prompt for the repeat penalty only" {
    same "$(repeat 2 '1 0.9' | tokens --as vllm@0.35-torch --temp 0 --prompt-ids 0 --presence-penalty 1)" '0 1'
    same "$(tokens --as vllm@0.35-torch --temp 0 --prompt-ids 0 --repeat-penalty 2 <<<'1 0.9')" 1
}

# warning FLAG...: the lines of stderr that are not the flags.
warning() {
    sample --timings none "$@" <<<"$R" 2>&1 >/dev/null | sed '/^sample --/d'
}

@test "a flag that the engine would ignore or change draws a warning" {
    contains "$(warning --as llama.cpp@2026-05 --mirostat 2 --top-k 3)" 'ignores every stage'
    contains "$(warning --as llama.cpp@2026-05 --adaptive-target 0.3)" 'lists adaptive_p'
    contains "$(warning --as llama.cpp@2026-05 --repeat-penalty 2 --repeat-last-n -1)" 'penalties off'
    contains "$(warning --as llama.cpp@2026-05 --xtc-probability 1 --xtc-threshold 0.6)" 'XTC off'
    contains "$(warning --as llama2.c --top-p 1 --eps 0.1)" '--eps has no effect'
    contains "$(warning --as gemma.cpp --temp 0.5)" '--temp has no effect'
    contains "$(warning --as vllm@0.35-torch --temp 0.001)" 'raises a --temp'
    contains "$(warning --as vllm@0.35-torch -l 1-inf)" 'to the range -100 to 100'
    contains "$(warning --as vllm@0.35-torch)" 'a seed draws different ones'
    same "$(warning --as llama.cpp@2026-05 --mirostat 2 --temp 0.5 --top-k 0)" ''
}

@test "--rows gives the whole run's tokens" {
    repeat 30 '0 0.5 0.2 0.1 0.4' >rows
    for engine in "${SEEDED[@]}"; do
        same "$(tokens --as "$engine" -s 3 --rows 20: rows | wc -w)" 10
        same "$(tokens --as "$engine" -s 3 --rows 20: rows)" \
            "$(tokens --as "$engine" -s 3 rows | cut -d ' ' -f 21-)"
    done
    same "$(tokens --as gemma.cpp --top-k 5 --prompt-ids 0 --rows 20: rows)" \
        "$(tokens --as gemma.cpp --top-k 5 --prompt-ids 0 rows | cut -d ' ' -f 21-)"
}

@test "history and mirostat follow the recorded tokens" {
    repeat 2 '1 0.9' >rows
    echo 1 1 >recorded
    for engine in llama.cpp@2026-05 transformers vllm@0.35-torch; do
        same "$(tokens --as "$engine" --temp 0 --repeat-penalty 2 rows)" '0 1'
        same "$(tokens --as "$engine" --temp 0 --repeat-penalty 2 --recorded recorded rows)" '0 0'
    done
    # mu starts at 4 bits and keeps 1, 3 and 0. Token 1 raises it to 5.4, and 0 lowers it to 2.5.
    for case in '1:1 3 0 2' '0:1 3'; do
        echo "${case%:*} 1" >recorded
        same "$(keeps "$R"$'\n'"$R" --as llama.cpp@2026-05 --temp 1 --mirostat 2 --mirostat-ent 2 \
            --mirostat-lr 1 --recorded recorded)" "1 3 0"$'\n'"${case#*:}"
    done
}

@test "asking what is kept changes no token, and agrees with the draw" {
    for engine in "${SEEDED[@]}" gemma.cpp; do
        trials "${engine%@*}" 30
        grep -v 1e-38 trials >finite && mv finite trials
        answer "$engine" >plain
        answer "$engine" --format jsonl --n-probs 50 >detail
        same "$(wc -l <plain)" "$(wc -l <trials)"
        same "$(jq .token detail)" "$(tr ' ' '\n' <plain)"
        same "$(jq -c 'select(.kept < 50) | . as $row | select(.kept != (.top | length) or
            ([.top[] | select(.token == $row.token) | .p - $row.p | fabs < 1e-4] != [true]))
            | del(.top)' detail)" ''
    done
}

# bats test_tags=no-cli
@test "the float sum that skips exponentials equals the plain loop" {
    same "$("$BUILD/harness/running_sum")" '2000 sums agree'
}

# bats test_tags=no-cli
@test "an engine's shortcuts change no token and no state" {
    local output
    output=$("$BUILD/harness/shortcuts" "$(case_count 1500 30000)")
    [[ $output =~ ^[1-9][0-9]{3,}\ rows\ agree$ ]]
}

@test "explain shows the token that llama.cpp gives when the temperature overflows" {
    sample explain --as llama.cpp@2026-05 --top-p 1 --temp 1e-38 <<<'10 11 9' >report
    same "$(awk '/<- drawn/ { print $2 }' report)" 2
    # 11 / 3.4e38
    contains "$(cat report)" '--temp > 3.23261e-38'
}

@test "every engine's recording passes check, and explain draws its tokens, whatever it ignores" {
    local chain whole
    random_rows 20 100 1 >rows
    for chain in 'llama.cpp@2026-05 --adaptive-target 0.3' 'llama.cpp@2026-05 --top-p 1 --temp 1e-38' \
        'llama.cpp@2026-05 --adaptive-target 0.3 --samplers top_k;adaptive_p' \
        'llama.cpp@2026-05 --mirostat 2 --top-k 1 --repeat-penalty 9 --dynatemp-range 0.7' \
        'llama.cpp@2026-05 --xtc-probability 1 --xtc-threshold 0.6' \
        'llama.cpp@2026-05 --repeat-penalty 9 --repeat-last-n -1' 'ollama@2026-05 --temp 0' 'ollama@2026-05 --temp 1e-9' \
        'llama2.c --top-p 0' 'llama2.c --temp 0' 'gemma.cpp --top-k 9 --temp 0.01 --prompt-ids 1' \
        'transformers --epsilon-cutoff 1 --eta-cutoff 1' 'transformers --temp 0 --typical 0.1' \
        'transformers --temp 0 --top-h 0.1' 'vllm@0.35-torch --temp 0.001' 'vllm@0.35-torch --temp 0 --top-k 3'; do
        [[ $chain == gemma* ]] || chain+=' -s 1'
        rm -f run
        whole=$(tokens --as $chain --record run rows)
        contains "$(sample check --replay run)" 'No token is impossible, of 20'
        sample check -q --replay run >/dev/null
        same "$(sample explain --replay run | awk '/<- .*drawn/ { print $2 }' | paste -sd ' ')" "$whole"
    done
}
