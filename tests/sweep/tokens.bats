#!/usr/bin/env bats
# Every setting of a sweep gives the tokens of a run of its own.
load ../common
load sweep

# random_settings COUNT SEED: lines that often begin alike.
random_settings() {
    awk -v count="$1" -v state="$2" 'function below(n) { state = state * 48271 % 2147483647; return state % n }
    BEGIN {
        n = split("top-k:3:20 top-p:0.5:0.9 min-p:0.02:0.3 temp:0:0.7:1.8 typical:0.8 eps:auto:0.01 " \
            "top-n-sigma:2 eta-cutoff:0.02 xtc-probability:0.5:1 dynatemp-range:0.5 ban:0-9 logit-bias:5+4 " \
            "repeat-penalty:1.5 presence-penalty:2 repeat-last-n:3:-1 dry-multiplier:3 dry-allowed-length:1 " \
            "mirostat:1:2 samplers:temp,xtc,min_p,top_p,dry,penalties,top_k,typ_p,eta,top_n_sigma", flags, " ")
        while (count--) {
            line = "--dry-sequence-breaker none --seed " below(3)
            for (i = 1; i <= n; i++) {
                choices = split(flags[i], part, ":") - 1
                if (below(i <= 4 ? 2 : 6) == 0)
                    line = line " --" part[1] " " part[2 + below(choices)]
            }
            print line
        }
    }'
}

# bats test_tags=no-cli
@test "the grid agrees with the reference on random rows and chains" {
    "$BUILD/harness/grid" 300
}

@test "around the temperature at which two tokens tie" {
    echo 0 -1 >row
    printf -- '-s 42 --temp %s\n' 1.51700629600695{00..99..2} 5 >settings
    as_separate_runs settings row
    [[ $(column_of token <swept.tsv) == '0 0 '*' 1 1' ]]
}

@test "any chain, where history is each setting's own" {
    random_rows 30 150 1 >rows
    random_settings 40 1 >settings
    as_separate_runs settings --prompt-ids 5,6,5 rows
    as_separate_runs settings --rows 17:25 rows
}

@test "any chain, where history is the recorded tokens, until a row has none" {
    random_rows 30 150 2 >rows
    random_settings 40 2 >settings
    sample -q --top-k 2 -s 9 rows >all
    as_separate_runs settings --recorded all --prompt-ids 1,2 rows
    sed '12s/.*/-1/; 20,22s/.*/-1/' all >most
    as_separate_runs settings --recorded most --prompt-ids 1,2 rows
    as_separate_runs settings --recorded most --rows 15: --kernel reference rows
}

@test "every engine, beside our own chain" {
    random_rows 20 300 3 >rows
    local engine
    for engine in llama.cpp ollama llama2.c transformers vllm; do
        printf -- "--as $engine %s\n" '-s 1' '-s 2' '-s 1 --top-p 0.6 --temp 1.5' '-s 1 --temp 0'
    done >settings
    printf '%s\n' '--as gemma.cpp --top-k 9' '--top-p 0.6 -s 1' '--as vllm -s 4 --repeat-penalty 2' \
        '--as llama.cpp -s 4 --mirostat 2' '--as llama.cpp -s 4 --xtc-probability 0.5 --repeat-penalty 2' \
        '--adaptive-target 0.1 -s 4' >>settings
    as_separate_runs settings --prompt-ids 0 rows
    as_separate_runs settings --prompt-ids 0 --rows 11:15 rows
}

@test "real rows, and each format" {
    printf -- '-s 3 %s\n' '--top-p 0.9' '--top-p 0.9 --temp 2' '--temp 1.5' '--typical 0.5' \
        '--dry-sequence-breaker none --dry-multiplier 2 --dry-allowed-length 1 --repeat-penalty 1.3' >settings
    as_separate_runs settings --prompt-ids 25 --vocab "$ROOT/data/gpt2-vocab.json" "$DEMO" "$DEMO"
    local dump
    printf -- '-s 3 %s\n' '--top-p 0.9' '--temp 3 --presence-penalty 1' >settings
    for dump in "$ROOT"/tests/dumps/*; do
        sample -q "$dump" >plain 2>/dev/null && [ -s plain ] || continue
        as_separate_runs settings --prompt-ids 1 "$dump"
        echo "$dump" >>swept
    done
    (($(wc -l <swept) >= 10))
}

@test "a history longer than any stage looks back is handed on whole" {
    awk 'BEGIN { for (i = 0; i < 270000; i++) print (i < 269990 ? (i * i + int(i / 7)) % 11 % 3 : -1) }' >ids
    repeat 270000 '0 0 0' >rows
    echo '-s 1 --frequency-penalty 0.0001 --repeat-last-n 131072' >settings
    as_separate_runs settings --recorded ids --rows 269980: rows
}
