# Users' text cannot reorder or hide what a terminal shows. Programs get it as it is.
load common

RLO=$'\xe2\x80\xae'

# at_terminal ARGUMENT...: what a terminal receives.
at_terminal() {
    script -qec "sample ${*@Q}" /dev/null
}

# escaped TEXT: the override is there, and only as an escape.
escaped() {
    [[ $1 != *"$RLO"* ]] && [[ $1 == *'\xe2\x80\xae'* || $1 == *'\u202e'* || $1 == *'\342\200\256'* ]] && return
    echo "not escaped: $1" >&2
    return 1
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    echo '{"model":{"type":"Unigram","vocab":[["a\u202eb",0],["c\u200dd",0]]}}' >vocab.json
    printf '9 0\n0 9\n' >rows
}

@test "running text escapes an override at a terminal, and keeps a joiner" {
    contains "$(at_terminal -q --temp 0 --vocab vocab.json rows)" $'a\\xe2\\x80\\xaeb c\xe2\x80\x8dd'
    same "$(sample -q --temp 0 --vocab vocab.json rows)" "a${RLO}b c"$'\xe2\x80\x8dd'
}

@test "messages escape every character that reorders or hides text" {
    for bytes in '\xd8\x9c' '\xe2\x80\x8b' '\xe2\x80\x8f' '\xe2\x80\xa8' '\xe2\x80\xaa' '\xe2\x80\xae' \
        '\xe2\x81\xa6' '\xe2\x81\xa9' '\xef\xbb\xbf' '\n'; do
        refuses "x${bytes}y: No such file" "$(printf 'x%by' "$bytes")"
    done
}

@test "flags and file names are shown as words that a shell reads back" {
    local word="it's\\$RLO" said
    said=$(sample -s 1 --timings none --dry-sequence-breaker "$word" --dry-multiplier 1 \
        --vocab vocab.json rows 2>&1 >/dev/null)
    escaped "$said"
    eval "set -- $said"
    same "$3" "$word"
    cp rows "$word"
    escaped "$(at_terminal diff rows "$word")"
}

@test "every report escapes a token or meta at a terminal, and keeps it exact in a pipe" {
    echo 0 0 >ids
    printf 'LOGITS/1 {"vocab_size":1,"meta":"%s"}\n' "$RLO" >meta
    local command words
    for command in '--format tsv' '--format jsonl --n-probs 2' explain 'explain --format jsonl' \
        'check --recorded ids' 'diff --vs=--ban=0' 'info --format jsonl' 'sweep --per-row' \
        'sweep --per-row --format csv' 'sweep --per-row --format jsonl'; do
        read -ra words <<<"$command -q --temp 0 --vocab vocab.json rows"
        escaped "$(at_terminal "${words[@]}")"
        contains "$(sample "${words[@]}")" "a${RLO}b"
    done
    escaped "$(at_terminal info meta)"
    escaped "$(at_terminal info --format jsonl meta)"
}
