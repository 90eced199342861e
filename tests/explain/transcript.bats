#!/usr/bin/env bats
# explain --transcript.
load ../common

DEMO=$ROOT/data/gpt2.logits.zst

# The tokens' p are 0.731, 0.269, 0.000245 and 0.
setup() {
    cd "$BATS_TEST_TMPDIR" || return
    repeat 4 '8 7 0 -inf' >rows
    echo 0 1 2 3 >ids
    echo '{"a": 0, "Ġb": 1, "Ġc": 2, "d": 3}' >vocab.json
}

transcript() {
    sample explain --transcript -q "$@"
}

# marked MARK ARGUMENT...: the rows that have it.
marked() {
    transcript --format jsonl "${@:2}" | jq -sc --arg mark "$1" 'select(length > 0) | map(select(.mark == $mark).row)'
}

at_terminal() {
    TERM=xterm script -qec "sample explain --transcript -q $*" /dev/null
}

@test "impossible and unlikely tokens are marked with their rows" {
    run -0 transcript rows --recorded ids --vocab vocab.json
    same "${lines[0]}" '0 |a b [?2 c][!3 d]'
    same "${lines[-1]}" '4 tokens: 1 impossible [!row], 1 unlikely [?row] with p < 0.1%.'
    run -0 transcript rows --recorded ids --top-k 2 --unlikely 0.5 --rows 1:
    same "${lines[0]}" '1 | [?1 1] [!2 2] [!3 3]'
    contains "$output" 'impossible  top_k       --top-k >= 3'
    same "$(transcript rows --recorded ids --top-k 1 --rows 1 --format jsonl | jq -c '.raw_p |= (. * 1e3 | round)')" \
        '{"row":1,"token":1,"rank":2,"raw_p":269,"possible":false,"mark":"impossible","removed_by":"top_k"}'
}

@test "the impossible tokens are check's, on full and partial rows" {
    sample pack -q "$DEMO" --top 8 -o top.logits
    local dump chain
    for dump in "$DEMO" top.logits; do
        for chain in '--top-k 5' '--as llama.cpp --top-p 0.5' '--min-p 0.2 --xtc-probability 0.5'; do
            read -ra chain <<<"$chain"
            same "$(marked impossible "$dump" "${chain[@]}")" \
                "$(exits 1 sample check -q "$dump" "${chain[@]}" --format jsonl | jq -sc 'map(select(.type == "impossible").row)')"
        done
    done
}

@test "a short list never makes an honest token impossible" {
    sample pack -q "$DEMO" --top 2 -o top.logits
    same "$(marked impossible top.logits --replay)" '[]'
    contains "$(transcript top.logits --replay)" 'Cannot tell whether'
    same "$(marked unlikely top.logits --unlikely 0.02)" "$(marked unlikely "$DEMO" --unlikely 0.02)"
}

@test "no token is impossible where the input lacks what the engine saw" {
    local chain=(--top-k 1 --presence-penalty 0.1 --rows :2)
    same "$(marked impossible rows --recorded ids "${chain[@]}" --prompt-ids 2)" '[1]'
    same "$(marked 'cannot tell' rows --recorded ids "${chain[@]}")" '[1]'
    contains "$(transcript rows --recorded ids "${chain[@]}")" 'the chain depends on a prompt'
    same "$(marked 'cannot tell' <(head -n 1 rows) <(tail -n 3 rows) --recorded ids "${chain[@]}" --prompt-ids 2)" '[1]'
    refuses '--dry-sequence-breaker none' explain --transcript rows --recorded ids --dry-multiplier 1

    sample pack -q rows --recorded ids -o plain.logits
    { head -n 1 plain.logits | sed 's/{/{"unreplayable":"a grammar","unreplayable_from":2,/' && tail -n +2 plain.logits; } >grammar.logits
    same "$(marked impossible grammar.logits --top-k 1) $(marked 'cannot tell' grammar.logits --top-k 1)" '[1] [2,3]'
    contains "$(transcript grammar.logits --top-k 1)" 'the dump says that it cannot be replayed'
}

@test "lists that a server made after its chain give no mark" {
    run -0 transcript "$ROOT/tests/dumps/server-post.json" --top-k 1 --unlikely 1
    contains "$output" '0 impossible [!row], 0 unlikely'
    contains "$output" 'Cannot tell whether'
}

@test "colour comes only at a terminal, and not under NO_COLOR" {
    contains "$(NO_COLOR='' at_terminal rows --recorded ids)" $'\e[1;38;5;231;48;5;124m [!3 3]\e[0m'
    same "$(NO_COLOR=1 at_terminal rows --recorded ids | tr -d '\r')" "$(transcript rows --recorded ids)"
    same "$(transcript rows --recorded ids | tr -d '\033')" "$(transcript rows --recorded ids)"
}

@test "tokens stay text, and a character that two tokens share is shown whole" {
    # In GPT-2's spelling: ESC [2J, a newline, and the two bytes of e with an acute accent.
    echo '{"ě[2J<&\u0100": 0, "Ċ": 1, "Ã": 2, "©": 3, "Ġ": 4}' >vocab.json
    run -0 transcript rows --recorded ids --vocab vocab.json
    same "${lines[0]}|${lines[1]}" '0 |\x1b[2J<&\x00\n|2 |[!3 é]'
    transcript rows --recorded ids --vocab vocab.json --format svg >picture.svg
    contains "$(cat picture.svg)" '>\x1b[2J&#60;&#38;\x00</text>'
    contains "$(cat picture.svg)" '>[!3 &#233;]</text>'
    rsvg-convert picture.svg >picture.png
}

@test "a long text is wrapped, and loses nothing" {
    transcript "$DEMO" --rows 2: --vocab "$ROOT/data/gpt2-vocab.json" | grep '[0-9] |' >wrapped
    same "$(awk 'length > 80 { long++ } END { print NR, long + 0 }' wrapped)" '4 0'
    same "$(cut -d '|' -f 2 wrapped | tr -d '\n')" \
        "$(sample -q --replay "$DEMO" --rows 2: --vocab "$ROOT/data/gpt2-vocab.json")"
}

@test "a transcript shows the rows before a bad one, and refuses what it cannot show" {
    sed -i '3s/.*/1 nan 0 0/' rows
    run -2 transcript rows --recorded ids
    contains "$output" '0 | 0 1 [*2 2]'
    contains "$output" 'row 2: token 1 is NaN'
    refuses 'no row has a recorded token' explain --transcript rows --rows 0
    refuses '--format svg needs --transcript' explain rows --format svg
    refuses '--unlikely: 5 is not a probability' explain --transcript rows --unlikely 5
    refuses 'it takes no --token' explain --transcript rows --token 1
}

@test "more rows than a transcript can hold are refused, and --rows chooses fewer" {
    echo 'LOGITS/1 {"vocab_size":1,"tokens":true,"rows":1048577}' >long.logits
    truncate -s +$((8 * 1048577)) long.logits
    refuses 'at most 1048576 rows' explain --transcript --top-k 1 long.logits
    same "$(transcript --top-k 1 --rows 5:7 --format jsonl long.logits | jq -sc 'map(.row)')" '[5,6]'
}
