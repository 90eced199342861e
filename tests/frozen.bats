#!/usr/bin/env bats
# The program still prints what release 1.0.0 printed, and opens stored files: see
# frozen/1.0.0/README.md.
load common

FROZEN=$ROOT/tests/frozen/1.0.0

departures() {
    jq -nr --rawfile frozen "$1" --rawfile now "$2" -f "$ROOT/tests/transcript.jq"
}

# unchanged NAME: the commands of that transcript print what it holds.
unchanged() {
    ln -sf "$FROZEN"/* "$FROZEN"/../*.logits* "$ROOT"/data/gpt2* .
    "$ROOT/tests/transcript.sh" "$FROZEN/$1.txt" >now
    departures "$FROZEN/$1.txt" now >found
    [ ! -s found ] || { cat found && false; }
}

# These transcripts read two dumps with the same prompt as one text, which takes --prompt-ids.
as_one_text() {
    # shellcheck disable=SC2317 # the transcript calls it
    sample() {
        [[ $* != *'f32.logits.zst ties.logits.zst'* || $* == *--prompt-ids* ]] ||
            set -- "$@" --prompt-ids 3,70,141,3,199,10,3,199,10,3,199
        command sample "$@" ${KERNEL:+--kernel "$KERNEL"}
    }
    export -f sample
}

@test "frozen: the tokens of every stage and order" {
    as_one_text
    unchanged stages
}

@test "frozen: the same tokens from the reference" {
    as_one_text
    KERNEL=reference unchanged stages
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

@test "frozen: sweep" {
    unchanged sweep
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
    printf '%s\n' '$ sample check' table 'ok    one' 'FAIL  two' 'exit 1' >frozen
    printf '%s\n' '$ sample check' 'FAIL  in other words' 'exit 1' >now
    departures frozen now >found
    [ ! -s found ]
    for edit in 's/FAIL/ok  /' 's/FAIL/ FAIL/' 's/exit 1/exit 2/' /exit/d; do
        sed "$edit" frozen >now
        contains "$(departures frozen now)" '$ sample check'
    done
}
