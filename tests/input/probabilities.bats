#!/usr/bin/env bats
# --values, and rows that look like probabilities.
load ../common
load dumps

ADVICE='give --values probs or --values logits'

# chances ARGUMENT...: each row's probabilities, in thousandths.
chances() {
    contents "$@" | jq -c '[.top[].p * 1000 | round]' | paste -s -d ' '
}

# Halves and quarters, which every type holds exactly.
bf16_row() {
    printf '\0\77\200\76\200\76'
}

@test "probabilities are refused, also the leading ones and rounded ones" {
    for row in '0.97 0.01 0.01 0.01' '0.5 0.25 0.04' '0.7 0.2 0.1 0.1' '0.17 0.17 0.17 0.17 0.17 0.17' '1 1e-9 0'; do
        stops "$ADVICE" 0 <<<"$row"
    done
    stops "$ADVICE" 0 --vocab-size 3 --dtype bf16 <(bf16_row)
    stops "$ADVICE" 0 --exec 'echo 0.9 0.1'
    { echo 'LOGITS/1 {"vocab_size":3,"dtype":"bf16"}' && bf16_row; } >native
    stops "$ADVICE" 0 --exec 'cat native'
    stops "row 1: its values" 1 <<<$'1 0 0\n0.5 0.3 0.1'
    stops "row 1: its values" 1 <<<$'4 -1 0\n0.5 0.3 0.2'
}

@test "logits are not refused" {
    same "$(printf '%s\n' '0 1 0' '0 0 0' '0.5 0.7 0.2' '0.5 0.2 0.1' | tokens --temp 0)" '1 0 1 0'
    for row in '1 0.5 0' '0.5 0.3 -0.2' '1.0 0.0' '0.9 0.4'; do
        same "$(tokens --temp 0 <<<"$row")" 0
    done
}

@test "--values probs takes logarithms, and --values logits does not" {
    same "$(chances --values probs <<<'0.97 0.02 0.01 0')" '[970,20,10]'
    same "$(chances --values logits <<<'0.75 0.25')" '[622,378]'
    same "$(chances --values probs --vocab-size 3 --dtype bf16 <(bf16_row))" '[500,250,250]'
    refuses "-0.5 is a probability, but it cannot be one" --values probs <<<'0.5 -0.5'
    refuses "0.5 is a log-probability, but it cannot be one" --values logprobs <<<'0.5 -0.5'
    same "$(facts '.[0].log_probs' --values logprobs <<<'-0.5 -1')$(facts '.[0].log_probs' <<<'-0.5 -1')" truefalse
}

@test "what was stored with --values needs no flag" {
    bf16_row >bare
    sample pack -q --values probs --vocab-size 3 --dtype bf16 bare -o packed
    same "$(chances packed) $(chances --values probs packed)" '[500,250,250] [500,250,250]'
    repeat 30 '0.9 0.1' >rows
    for values in probs logits; do
        drawn=$(tokens -s 1 --values $values --record $values rows)
        same "$(tokens --replay $values)" "$drawn"
    done
}
