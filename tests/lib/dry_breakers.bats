#!/usr/bin/env bats
# DRY's sequence breakers, which are found in the tokens' texts.
load ../common

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    printf '%s' '{"a": 0, "b": 1, "c": 2, "x:y": 3, "<": 4, "/s>": 5, "\n": 6, "z<": 7}' >vocab.json
}

# penalty TOKEN HISTORY FLAG...: what DRY takes from the token's logit, with a base of 2.
penalty() {
    local own
    for own in '' '--as llama.cpp@2026-05 --temp 1 --top-p 1 --min-p 0'; do
        # shellcheck disable=SC2086
        sample -q $own --vocab vocab.json --format jsonl --n-probs 8 --dry-multiplier 1 \
            --dry-base 2 --dry-allowed-length 1 --prompt-ids "$2" "${@:3}" <<<'0 0 0 0 0 0 0 0' |
            jq --argjson id "$1" '.top[0].p / (.top[] | select(.token == $id).p) | log | round'
    done | uniq
}

@test "a default breaker inside a token ends the repeat" {
    same "$(penalty 2 0,3,0,1,2,0,3,0,1)" 2
    same "$(penalty 2 0,3,0,1,2,0,3,0,1 --dry-sequence-breaker none)" 8
    same "$(penalty 2 0,3,0,1,2,0,3,0,1 --dry-sequence-breaker q)" 8
}

@test "a breaker is never penalised itself" {
    same "$(penalty 3 0,1,3,0,1)" 0
    same "$(penalty 3 0,1,3,0,1 --dry-sequence-breaker none)" 2
}

@test "a breaker may span tokens, and start inside one" {
    same "$(penalty 2 4,5,0,2,4,5,0 --dry-sequence-breaker '</s>')" 1
    same "$(penalty 2 7,5,0,2,7,5,0 --dry-sequence-breaker '</s>')" 1
    same "$(penalty 2 1,5,0,2,1,5,0 --dry-sequence-breaker '</s>')" 4
    same "$(penalty 2 4,5,0,2,4,5,0 --dry-sequence-breaker '</s')" 4
}

@test "breakers take llama.cpp's escapes" {
    for breaker in $'\n' '\n' '\x0a'; do
        same "$(penalty 2 1,6,0,2,1,6,0 --dry-sequence-breaker "$breaker")" 1
    done
    for breaker in '\\n' '\x0' "\\"; do
        same "$(penalty 2 1,6,0,2,1,6,0 --dry-sequence-breaker "$breaker")" 4
    done
}

@test "a breaker needs a vocabulary" {
    refuses --vocab --dry-multiplier 1 --dry-sequence-breaker : <<<'0 0'
}
