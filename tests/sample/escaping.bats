#!/usr/bin/env bats
# Users' text stays text: in the commands and the tables that we print, and at a terminal, where it
# cannot reorder or hide what is shown. Programs get it as it is.
load ../common

# shellcheck disable=SC2016,SC1003,SC2088 # nothing here is meant to expand
TEXTS=($'a\n\'; touch X #' "'; touch X #" '"; touch X #' '$(touch X)' $'\t`touch X`' $'\e[2J\r\a\x7f\x01'7
    $'\xff\xc3' $'\xe2\x80\xae\xc2\x9b' '=sh' '~' '!!' '-v' $'-v\t%s!"\\c' '*' '{a,b}' 'é \' $'\n' $'a\n\n'
    $'\\\n' $'\\\\\n' $'\n\'\n')

# in_shells COMMAND EXPECTED: each shell prints just that, and the command is safe on a terminal.
in_shells() {
    local shell
    for shell in dash bash 'zsh -f'; do
        same "$($shell -c "$1" 2>&1 | od -c)" "$(printf %s "$2" | od -c)"
    done
    [ ! -e X ]
    iconv -f utf-8 -t utf-8 <<<"$1" >/dev/null
    [[ $1 != *[$'\x01'-$'\x09'$'\x0b'-$'\x1f\x7f']* && $1 != *$'\xc2\x9b'* ]]
}

@test "the first line on stderr repeats a run with any DRY breaker" {
    local text line
    repeat 12 '0 2' >rows
    local flags=(--vocab vocab.json --format ids --timings none rows)
    for text in "${TEXTS[@]}"; do
        # Token 1 is the breaker, so DRY leaves its repeats alone.
        jq -n --arg text "${text//\\\\/\\}" '{model: {type: "Unigram", vocab: [["q", 0], [$text, 0]]}}' >vocab.json
        sample --temp 0 --dry-multiplier 3 --dry-sequence-breaker "$text" "${flags[@]}" >ids 2>said
        [[ $text == $'\xff'* || $text == *' '* ]] || same "$(sort -u ids)" 1
        line=$(head -n 1 said)
        [[ $line != *$'\xe2\x80\xae'* ]]
        in_shells "$line ${flags[*]} 2>&1" "$line"$'\n'"$(cat ids)"$'\n'
    done
}

@test "a shell reads back any flag that info prints, and any file name that diff prints" {
    local text report
    echo 0 2 >rows
    for text in "${TEXTS[@]}"; do
        cp rows "./$text"
        report=$(sample diff -q -- rows "$text")
        report=${report#*$'\nB: '}
        in_shells "printf %s ${report%$'\n\nok'*}" "$text"
        [[ $text != $'\xff'* ]] || continue
        jq -nr --arg text "$text" '"LOGITS/1 \({vocab_size: 1, args: ["--x", $text, "END"]})"' >dump
        report=$(sample info dump)
        report=${report#*--x }
        in_shells "printf %s ${report%% END*}" "$text"
    done
}

@test "a sweep's command gives its runner any command line, and stops at any string" {
    local text command
    echo '{"q":0,"z":1}' >vocab.json
    for text in "${TEXTS[@]}"; do
        [[ $text != $'\xff'* ]] || continue
        local runner="echo 0 2; read -r _; echo 2 0; : <<'END'"$'\n'"$text"$'\nEND\n'
        command=$(sample sweep -q --temp 0 -s 1 -n 2 --vocab vocab.json --stop "$text" --exec "$runner" \
            --per-text --format jsonl | jq -r .command)
        in_shells "$command -q" zq
        in_shells "sample() { printf '%s|' \"\$@\" | tr '\\n' / | sed 's/.*|--exec|//; s/|--n-predict.*|--stop|/|/; s/|--format.*//'; }; $command" \
            "$(printf '%s|%s' "$runner" "$text" | tr '\n' /)"
    done
}

# cells FORMAT: the text column of a sweep over a token for each row.
cells() {
    sample sweep -q --temp 0 -s 1 --per-row --vocab vocab.json --format "$1" rows | tail -n +2 | sed 's/^[^"]*//'
}

@test "text that starts like a formula is text in TSV and CSV, and can be read back" {
    local texts=('=1+1' +1 -1 @a '  =1' $'\t=1' $'\r=1' '"=1"' "'=1" 'a=1' '\x3d1') i
    jq -n '$ARGS.positional | with_entries({key: .value, value: .key})' --args -- "${texts[@]}" >vocab.json
    awk 'BEGIN { for (r = 0; r < 11; r++) for (i = 0; i < 11; i++) printf "%d%s", (i == r) * 9, i < 10 ? " " : "\n" }' >rows
    sample -q --temp 0 --vocab vocab.json --format tsv rows | tail -n +2 | cut -f 5 >plain
    same "$(paste -sd '|' plain)" '\x3d1+1|\x2b1|\x2d1|\x40a|  \x3d1|\t=1|\r=1|"""\x3d1"""|'\''\x3d1|a=1|\\x3d1'
    mapfile -t printed < <(cells tsv | sed 's/^"//; s/"$//; s/""/"/g')
    for i in "${!texts[@]}"; do
        same "$(printf %b "${printed[i]}")" "${texts[i]}"
        [[ ${printed[i]} != [=+@-]* ]]
    done
    same "$(cells csv | sed -n '1p; 5p; 9p; 10p' | paste -sd '|')" "\"'=1+1\"|\"'  =1\"|\"''=1\"|\"a=1\""
}

@test "a sweep's setting that starts like a formula is text, and a negative number is a number" {
    echo '{"a":0,"b":1}' >vocab.json
    printf '%s\n' '--dry-sequence-breaker =1+1 --presence-penalty -1' '--dry-sequence-breaker b' >settings
    run -0 sample sweep -q --settings settings --dry-multiplier 1 -s 1 --vocab vocab.json <<<"0 2"
    same "$(tr '\t' '\n' <<<"${lines[1]}" | grep -cxF -e '\x3d1+1' -e -1)" 2
}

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
