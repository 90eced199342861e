#!/usr/bin/env bats
# Tail-free, top-a, top-h, --min-keep and the bans that follow the history: on rows small enough to
# work out by hand, and then through every command.
# shellcheck disable=SC2086 # a chain is a string of flags
load ../common
load ../sweep/sweep

# p = .442 .268 .163 .060 .036 .022 .008 .001
R='3 2.5 2 1 0.5 0 -1 -3'
CHAINS=('--tfs 0.8' '--top-a 0.3' '--top-h 0.6' '--no-repeat-ngram 2' '--top-p 0.1 --min-keep 9'
    '--ban-sequence 1,4 --ban-sequence 2' '--min-tokens 30 --stop-token 0-9')

# kept COUNTS ROWS FLAG...: on the fast path and on the reference.
kept() {
    local kernel
    for kernel in portable reference; do
        same "$(sample -q -s 1 --format tsv --kernel $kernel "${@:3}" <<<"$2" | column_of kept)" "$1"
    done
}

@test "tail-free cuts where the running curvature passes z" {
    # The running shares are .410 .427 .901 .956 .958 1.
    kept 1 "$R" --tfs 0
    kept 1 "$R" --tfs 0.42
    kept 2 "$R" --tfs 0.43
    kept 3 "$R" --tfs 0.95
    kept 5 "$R" --tfs 0.99
    kept 2 '5 0' --tfs 0
    kept 3 '5 1 0' --tfs 0
    # Without curvature the shares are .25 .5 .75 1.
    kept 2 '0 0 0 0 0 0' --tfs 0.5
}

@test "top-a keeps p >= a times the square of the top's" {
    kept 3 "$R" --top-a 0.8 # .156
    kept 2 "$R" --top-a 0.9 # .176
    kept 4 "$R" --top-a 0.3 # .059
    kept 4 '0 0 0 0' --top-a 1
}

@test "top-h keeps a share of the entropy of the first 100 tokens" {
    # The running shares are .253 .500 .706 .824 .908.
    kept 1 "$R" --top-h 0.1
    kept 2 "$R" --top-h 0.7
    kept 3 "$R" --top-h 0.71
    kept 8 "$R" --top-h 1
    kept 50 "$(repeat 300 0 | paste -sd ' ')" --top-h 0.5
}

@test "--min-keep widens top-p, min-p and typical, stops XTC, and leaves other cuts alone" {
    kept 3 "$R" --min-keep 3 --top-p 0.1
    kept 3 "$R" --min-keep 3 --min-p 1
    kept 3 "$R" --min-keep 3 --typical 0.1
    kept 8 "$R" --min-keep 99 --top-p 0.1
    kept 6 "$R" --min-keep 6 --xtc-probability 1
    kept 8 "$R" --min-keep 7 --xtc-probability 1
    kept 2 "$R" --min-keep 3 --top-k 2 --top-p 0.1
    kept 1 "$R" --min-keep 3 --tfs 0
}

@test "n-grams and sequences are banned by the history, and stop ids by the row's number" {
    repeat 7 '3 2 1 0' >rows
    same "$(tokens --temp 0 --no-repeat-ngram 2 rows)" '0 0 1 0 2 0 3'
    same "$(tokens --temp 0 --no-repeat-ngram 1 --prompt-ids 1 -n 3 rows)" '0 2 3'
    refuses 'no-repeat-ngram, leave no token' --no-repeat-ngram 1 rows
    same "$(tokens --temp 0 --ban-sequence 0,0,0 --ban-sequence 0,1 rows)" '0 0 2 0 0 2 0'
    same "$(tokens --temp 0 --min-tokens 2 --stop-token 0 rows)" '1 1 0'
    refuses 'names no stop ids' --min-tokens 2 rows
    refuses 'there is no token 4' --ban-sequence 0,4 rows
}

@test "vLLM's sequences leave out the prompt, and transformers never bans a lone stop id" {
    same "$(tokens --as vllm@0.35-torch --temp 0 --prompt-ids 1 --ban-sequence 1,0 <<<"$R")" 0
    same "$(tokens --as transformers --temp 0 --prompt-ids 1 --ban-sequence 1,0 <<<"$R")" 1
    same "$(tokens --as vllm@0.35-torch --temp 0 --stop-token 0 --ban-sequence 0 <<<"$R")" 1
    same "$(tokens --as transformers --temp 0 --stop-token 0 --ban-sequence 0 <<<"$R")" 0
}

@test "the cuts can be ordered by name, and tail-free by its letter" {
    kept 2 "$R" --samplers 'top_h;top_k' --top-h 0.7 --top-k 3
    kept 1 "$R" --samplers 'top_k;top_h' --top-h 0.6 --top-k 3
    kept 3 "$R" --sampler-seq fk --tfs 0.95 --top-k 4
    kept 1 "$R" --sampler-seq kf --tfs 0.95 --top-k 4
    refuses 'turns on top_a' --samplers top_k --top-a 0.5 <<<"$R"
}

@test "explain names the stage, and the value that would keep a token" {
    contains "$(sample explain --token 4 --tfs 0.5 <<<"$R")" 'by tfs_z; --tfs 0.959 would keep it'
    contains "$(sample explain --token 4 --top-a 0.8 <<<"$R")" '--top-a 0.185 would keep it'
    contains "$(sample explain --token 4 --top-h 0.6 <<<"$R")" '--top-h 0.909 would keep it'
    contains "$(sample explain --token 4 --ban-sequence 4 <<<"$R")" 'removed by --ban-sequence'
    contains "$(sample explain --token 4 --no-repeat-ngram 1 --prompt-ids 4 <<<"$R")" \
        'removed by --no-repeat-ngram'
    contains "$(sample explain --token 4 --min-tokens 1 --stop-token 4 <<<"$R")" \
        'removed by --min-tokens'
}

@test "a recording replays, passes check, and gives the same tokens from a cut" {
    local chain whole
    random_rows 30 100 1 >rows
    for chain in "${CHAINS[@]}" '--as llama.cpp@2026-05 --min-p 0.9 --min-keep 9' \
        '--as vllm@0.35-torch --ban-sequence 1,4 --min-tokens 30 --stop-token 0-9' \
        '--as transformers --top-h 0.5 --no-repeat-ngram 2'; do
        rm -f run cut
        whole=$(tokens -s 1 $chain --record run rows)
        same "$(tokens --replay run)" "$whole"
        contains "$(sample check --replay run)" 'No token is impossible, of 30'
        sample pack -q --replay --rows 20: -o cut run
        same "$(tokens --replay cut)" "$(cut -d ' ' -f 21- <<<"$whole")"
    done
}

@test "check and diff find each stage" {
    local chain
    repeat 40 "$(echo 1.0{00..10}1) 2" >rows
    sample -q -s 1 --record run rows >/dev/null
    for chain in "${CHAINS[@]/top-a 0.3/top-a 1 --temp 0.5 --samplers temp,top_a}"; do
        contains "$(exits 1 sample check $chain --prompt-ids '' run)" 'impossible token'
        contains "$(exits 1 sample diff -s 1 --vs "$chain" run)" ' in B'
    done
}

@test "--infer asks nothing of top-p and min-p for a token that --min-keep keeps" {
    repeat 60 "$R" | sample -q -s 1 --top-p 0.1 --min-keep 3 --record run >/dev/null
    sample check --replay --infer --format jsonl run >report
    same "$(jq -c '.inferred // empty | [.top_k, .top_p, .min_p | .limit]' report)" '[3,0,1]'
}

@test "a sweep gives the tokens of separate runs, whole and in shards" {
    random_rows 30 100 1 >rows
    sample -q -s 2 --ban 0-20 --record run rows >/dev/null # a recorded stop would end a setting
    printf '%s\n' "${CHAINS[@]}" '--top-p 0.1 --min-keep 2' '--min-tokens 30 --stop-token 5-20' \
        '--dynatemp-range 0.5 --dynatemp-exp 1e4' >settings
    for input in rows run; do
        as_separate_runs settings -s 1 $input
        sweep --settings settings -s 1 --rows :11 --partial $input.first $input
        sweep --settings settings -s 1 --rows 11: --partial $input.second $input
        same "$(sweep --merge $input.first $input.second)" "$(sweep --settings settings -s 1 $input)"
    done
}

@test "a sweep takes their ranges, costs and plots, and tells two sequences from one" {
    same "$(swept kept_mean --tfs 0.4:1:0.3 <<<"$R")" '1 2 8'
    same "$(swept kept_mean --top-p 0.1 --min-keep 1:5:2 <<<"$R")" '1 3 5'
    same "$(swept lost_mass --top-h 0.5 --cost top-h <<<'0 0 0 0')" 0.5
    sweep --top-a 0.1,0.9 --top-h 0.5,1 --plot plot.svg <<<"$R" >/dev/null
    grep -q 'top.h' plot.svg
    same "$(swept ban_sequence --ban-sequence '1,4|1' --ban-sequence 5 <<<"$R")" '1,4/5 1/5'
}

@test "--replay takes a server's min_keep" {
    zstd -dc "$ROOT/tests/dumps/server-whole.json.zst" |
        jq '.generation_settings += {min_keep: 60, xtc_probability: 0, top_p: 0.01}' >answer
    same "$(sample -q --replay --format tsv -n 2 answer | column_of kept)" '60 60'
}
