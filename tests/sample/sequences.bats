#!/usr/bin/env bats
# Every command gives each sequence of its input what it gives that sequence alone.
# shellcheck disable=SC2016,SC2030,SC2031 # the variables are those of jq; each test has its own EACH
load ../common

HISTORY=(--temp 0 --presence-penalty 5)

# rows COUNT SEED: rows of six logits.
rows() {
    awk -v count="$1" -v seed="$2" 'BEGIN {
        while (count--) for (i = 0; i < 6; i++) printf "%.2f%s", (seed = seed * 73 % 1009) / 400, i < 5 ? " " : "\n" }'
}

# Three recordings with their own prompts, chains, seeds and lengths. The shell sorts them wrongly.
setup() {
    cd "$BATS_TEST_TMPDIR" || return
    mkdir runs
    EACH=(runs/2.logits runs/9.logits.zst runs/10.logits)
    rows 6 1 | sample -q -s 1 --prompt-ids 0 --repeat-penalty 2 --record "${EACH[0]}" >tokens
    rows 8 2 | sample -q -s 2 --prompt-ids 1,2 --as llama.cpp --record "${EACH[1]}" >>tokens
    rows 5 3 | sample -q -s 3 --prompt-ids 3 --mirostat 2 --record "${EACH[2]}" >>tokens
    echo notes >runs/README
}

# as_alone FILTER ARGUMENT...: jq's FILTER finds the same for the folder as for each of its dumps.
as_alone() {
    local file
    same "$(sample "${@:2}" -q --format jsonl runs | jq -c "$1")" \
        "$(for file in "${EACH[@]}"; do sample "${@:2}" -q --format jsonl "$file"; done | jq -c "$1")"
}

# chat TEXT...: an answer of llama-server, with a choice for each text. Each row lists a to d.
chat() {
    jq -cn '{system_fingerprint: "b1-a", choices: [$ARGS.positional | to_entries[] | {index: .key,
        finish_reason: "stop", message: {content: .value}, logprobs: {content: [.value | explode[]
        | def entry: {id: (. % 97), token: ([.] | implode), logprob: (-0.25 * (. % 97) - 1.05)};
        entry + {top_logprobs: [range(97; 101) | entry]}]}}]}' --args "$@"
}

@test "a folder, its files and their concatenation replay each recording" {
    same "$(tokens --replay runs)" "$(xargs <tokens)"
    same "$(tokens --replay "${EACH[@]}")" "$(xargs <tokens)"
    same "$(zstdcat -f "${EACH[@]}" | tokens --replay)" "$(xargs <tokens)"
    same "$(tokens --replay --rows 8:16 runs)" "$(sed -n 9,16p tokens | xargs)"
    same "$(tokens --replay -n 7 runs)" "$(head -n 7 tokens | xargs)"
    same "$(sample -q --replay --format jsonl runs | jq -sc '[.[5, 6, 18] | [.row, .sequence]]')" '[[5,null],[6,1],[18,2]]'
}

@test "history, stop tokens and engines start again at each sequence" {
    as_alone .token "${HISTORY[@]}"
    as_alone .token "${HISTORY[@]}" --prompt-ids 4,5
    as_alone .token --temp 0 --stop-token 0,1,2
    as_alone .token --temp 0 --min-tokens 3 --stop-token 0,1,2,3
    as_alone .token --as llama.cpp -s 5
    as_alone 'del(.row, .sequence)' explain --replay
    as_alone 'del(.row, .sequence)' explain --transcript "${HISTORY[@]}"
    as_alone 'select(.type != "summary") | del(.row, .sequence, .file)' info
    as_alone 'select(.type == "row") | del(.row)' diff "${HISTORY[@]}" --vs '--repeat-penalty 1' --tolerance tv=1
    contains "$(sample explain -q --transcript runs)" 'sequence 2 (runs/10.logits):'
    refuses 'give --rows 0:6' explain --transcript --format svg runs
}

@test "bare rows go on with the sequence before them" {
    rows 4 7 >bare
    sample pack -o bare.logits bare
    cat bare bare >twice
    same "$(tokens "${HISTORY[@]}" bare.logits bare.logits)" "$(tokens "${HISTORY[@]}" twice)"
}

@test "a sweep starts each setting again, and its shards merge" {
    local grid=(--temp 0 --presence-penalty '0,5' --repeat-last-n '2,-1' -s 1)
    as_alone 'del(.row)' sweep --per-row "${grid[@]}"
    as_alone 'del(.row)' sweep --per-row "${grid[@]}" --stop-token 1,2
    for i in 0 1 2; do sample sweep -q "${grid[@]}" --only "${EACH[i]}" --partial $i.sweep runs; done
    same "$(sample sweep -q --merge ./*.sweep)" "$(sample sweep -q "${grid[@]}" runs)"
    refuses 'cannot end several sequences' sweep -s 1 --stop-token 1 --partial stop.sweep runs
    refuses 'sequence 1 (runs/9.logits.zst) has other flags' sweep --replay runs
    for i in 0 1 2; do rows 9 1 | sample -q -s $i --top-k 5 --record "${EACH[i]}"; done >tokens
    same "$(sample sweep -q --replay --per-row --format jsonl runs | jq .token)" "$(cat tokens)"
}

@test "pack and --record keep each sequence, whole or from any row on" {
    local flags first
    for flags in '' '--top auto' '--top 6 --layout rows'; do
        # shellcheck disable=SC2086
        sample pack -q $flags -o all.logits.zst runs
        same "$(tokens --replay all.logits.zst)" "$(xargs <tokens)"
    done
    for first in 0 3 6 9 14 17; do
        sample pack -q --rows $first:18 -o part.logits runs 2>warnings
        same "$(tokens --replay part.logits)" "$(sed -n "$((first + 1)),18p" tokens | xargs)"
        sample -q -s 4 --repeat-penalty 2 --rows $first: --record again.logits runs >printed 2>warnings
        same "$(tokens --replay again.logits)" "$(xargs <printed)"
        same "$(cat printed)" "$(sample -q -s 4 --repeat-penalty 2 runs | tail -n +$((first + 1)))"
    done
}

@test "sequences may have rows of different sizes" {
    echo 0 0 0 0 0 0 0 9 | sample -q --temp 0 --record runs/11.logits >>tokens
    EACH+=(runs/11.logits)
    sample pack -o all.logits runs
    same "$(tokens --replay all.logits)" "$(xargs <tokens)"
    same "$(sample -q --temp 0 --format logits runs | tokens)" "$(tokens --temp 0 runs)"
    as_alone .top --temp 9 --n-probs 7
    as_alone .top explain --replay
    sample diff runs all.logits
    refuses 'an array cannot hold rows of 8' pack -o all.npy runs
    refuses 'its rows hold 8 logits' sweep runs
}

@test "diff matches sequences in their order, and bare rows with them all" {
    summary() { sample diff -q --format jsonl "$@" | jq -c 'select(.type == "summary") | [.ok, .rows, .longer]'; }
    sample pack -o all.npy runs
    same "$(summary runs all.npy "${HISTORY[@]}")" '[true,19,null]'
    same "$(summary all.npy runs --rows 7:16)" '[true,9,null]'
    cp -r runs short
    sample pack -q --rows :4 --keep-context -o short/2.logits runs/2.logits
    same "$(summary runs short --replay)" '[false,17,"A"]'
    same "$(summary short runs --rows 5:15)" '[true,10,null]'
    same "$(summary "${EACH[0]}" runs)" '[false,6,"B"]'
}

@test "each choice has its own text, and on llama-server its own seed" {
    chat abcdabcd dcbadcba aabbccdd >answer.json
    local i flags=(--as llama.cpp --top-k 3) alone
    alone=$(for i in 0 1 2; do tokens "${flags[@]}" -s $((7 + i)) --batch $i answer.json; done | xargs)
    same "$(tokens "${flags[@]}" -s 7 answer.json)" "$alone"
    echo '{"prompt": "a", "n_cmpl": 3, "seed": 7, "top_k": 3}' >request
    same "$(tokens --config <(cat request) answer.json)" "$alone"
    same "$(sample -q --temp 0 --format text <(chat ab c) --batch 1)" a
    chat ab c >answer.json
    same "$(sample -q --temp 0 --format text answer.json)" $'aa\na'
}

@test "an echoed prompt is a prompt" {
    jq -n '{choices: [{text: "abb", logprobs: {tokens: ["a", "b", "b"], token_logprobs: [null, -0.4, -0.4],
        top_logprobs: [null, {b: -0.4, a: -1.2}, {b: -0.4, a: -1.2}]}}],
        usage: {prompt_tokens: 2, completion_tokens: 1}}' >echo.json
    same "$(sample info --format jsonl echo.json | jq -sc '[(.[0].prompt | length), .[-1].rows]')" '[2,1]'
    contains "$(jq 'del(.usage)' echo.json | sample -q 2>&1)" 'those of an echoed prompt'
}

@test "tokens that a server gave no row are counted, and a dump keeps the count" {
    missing() { sample info --format jsonl "$1" 2>warnings | jq -sc 'map(select(.type == "header") | .missing_rows)'; }
    chat ab | jq '.usage.completion_tokens = 4' >gap.json
    same "$(missing gap.json)" '[2]'
    contains "$(cat warnings)" 'drew 4 tokens but lists 2'
    sample pack -o gap.logits gap.json 2>warnings
    same "$(missing gap.logits)" '[2]'
    chat ab aé >choices.json
    same "$(missing choices.json)" '[null,1]'
}

@test "frozen: a recording of three sequences gives its tokens" {
    local stored=$ROOT/tests/frozen/sequences/three
    same "$(tokens --replay "$stored.logits" 2>warnings)" "$(cat "$stored.tokens")"
    same "$(sample info --format jsonl "$stored.logits" | jq -sc 'map(select(.type == "header") | [.prompt, .missing_rows])')" \
        '[[[1],null],[[2,3],null],[[],2]]'
}
