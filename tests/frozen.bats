#!/usr/bin/env bats
# The program still prints what release 1.0.0 printed, and opens stored files: see
# frozen/1.0.0/README.md.
load common

FROZEN=$ROOT/tests/frozen/1.0.0

departures() {
    jq -nr --rawfile frozen "$1" --rawfile now "$2" -f "$ROOT/tests/transcript.jq"
}

# Runs a transcript's command with the changelog's steps. A bare name gets the version that it meant.
# shellcheck disable=SC2317 # the transcript calls it
upgraded() {
    local words=("$@") i
    for i in "${!words[@]}"; do
        [[ $i != 0 && ${words[i - 1]} == --as ]] || continue
        words[i]=$(sed -E 's/(llama.cpp|ollama)(,|$)/\1@2026-05\2/g; s/vllm(,|$)/vllm@0.35-torch\1/' <<<"${words[i]}")
    done
    # Some read two dumps as one text, for which the second must be bare rows.
    [[ -z $ONE_TEXT || $* != *'f32.logits.zst ties.logits.zst'* ]] ||
        words=("${words[@]/#ties.logits.zst/ties.npy}")
    command sample "${words[@]}" ${KERNEL:+--kernel "$KERNEL"}
}

# unchanged NAME [EDIT]: the commands of that transcript print what it holds, after that sed script.
unchanged() {
    ln -sf "$FROZEN"/* "$FROZEN"/../*.logits* "$ROOT"/data/gpt2* .
    [ -z "$ONE_TEXT" ] || sample pack -o ties.npy ties.logits.zst
    # shellcheck disable=SC2317
    sample() { upgraded "$@"; }
    export -f sample upgraded
    "$ROOT/tests/transcript.sh" "$FROZEN/$1.txt" | sed -E "${2-}" >now
    departures "$FROZEN/$1.txt" now >found
    [ ! -s found ] || { cat found && false; }
}

@test "frozen: the tokens of every stage and order" {
    ONE_TEXT=1 unchanged stages
}

@test "frozen: the same tokens from the reference" {
    ONE_TEXT=1 KERNEL=reference unchanged stages
}

@test "frozen: the tokens of every engine" {
    unchanged engines
}

@test "frozen: the tokens for GPT-2's rows" {
    unchanged gpt2
}

@test "frozen: the formats of sample, recordings and the runner protocol" {
    unchanged sample
}

@test "frozen: explain" {
    unchanged explain
}

@test "frozen: check" {
    unchanged check
}

@test "frozen: diff" {
    unchanged diff
}

@test "frozen: info, on a dump of every layout" {
    unchanged info
}

# The column `engine` names the version.
@test "frozen: sweep" {
    unchanged sweep 's/(llama.cpp)@2026-05|(transformers)@5.27/\1\2/'
}

@test "frozen: stored shards merge, with each other and with a new one" {
    unchanged shards
}

# The tables are those of a single run. Some of its settings stop in the first shard, and some rows
# leave a setting's figures unknown.
@test "frozen: stored shards of partial rows with a stop token merge" {
    local folder=$ROOT/tests/frozen/partial layout
    for layout in totals rows; do
        same "$(head -c 7 "$folder/$layout-1.sweep")" SWEEP/3
        sample sweep -q --merge "$folder/$layout"-{1,2}.sweep | cmp - "$folder/$layout.tsv"
    done
}

# bats test_tags=no-cli
@test "a transcript may gain JSON keys, and nothing else" {
    local edit
    printf '%s\n' '$ run' '{"a":[{"b":1}],"c":null}' 0.5 >frozen
    printf '%s\n' '$ run' '{"new":1,"c":null,"a":[{"b":1,"new":2}]}' 0.5 >now
    departures frozen now >found
    [ ! -s found ]
    for edit in 's/"b":1/"b":2/' 's/,"c":null//' 's/}]/},1]/' 's/^{/x{/' 's/0.5/0.50/' 3d 3p; do
        sed "$edit" frozen >now
        contains "$(departures frozen now)" '$ run'
    done
}

# bats test_tags=no-cli
@test "a report for people may change, but for its verdict and exit status" {
    local edit
    printf '%s\n' '$ sample check x' table 'ok    one' 'FAIL  two' 'exit 1' >frozen
    printf '%s\n' '$ sample check x' 'FAIL  in other words' 'exit 1' >now
    departures frozen now >found
    [ ! -s found ]
    for edit in 's/FAIL/ok  /' 's/FAIL/ FAIL/' 's/exit 1/exit 2/' /exit/d; do
        sed "$edit" frozen >now
        contains "$(departures frozen now)" '$ sample check'
    done
}
