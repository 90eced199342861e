#!/usr/bin/env bats
# The symptoms, as sample list and the transcript report them, and the stage that demotes a token.
load ../common

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    echo '{"<|im_start|>":0, "<|im_end|>":1, "userĊ":2, "Hi":3, "a":4, "b":5, "Ġ":6}' >vocab.json
}

# dump FILE ROWS IDS [FLAG...]: a recording after a chat prompt. Token 1 is the stop id.
dump() {
    local args
    args=$(printf '%s\n' "${@:4}" | jq -Rsc 'split("\n") | map(select(. != ""))')
    sample pack -q --recorded <(echo "$3") -o bare.logits <(tr ';' '\n' <<<"$2")
    { head -n 1 bare.logits | sed "s/{/{\"prompt\":[0,2,3,1],\"stop\":[1],\"args\":$args,/" &&
        tail -n +2 bare.logits; } >"$1"
    rm bare.logits
}

BRIEF='map("\(.kind) \(.row) \(.cause)") | join("; ")'

# found ROWS IDS [FLAG...]: its symptoms. List, the transcript and a short list must agree on them.
found() {
    local listed
    dump one.logits "$@" --seed 1
    listed=$(sample list -q --format jsonl one.logits | jq -r ".symptoms | $BRIEF")
    sample pack -q --top 3 -o short.logits one.logits
    [ "$(sample list -q --format jsonl short.logits | jq -r ".symptoms | $BRIEF")" = "$listed" ] &&
        [ "$(sample explain -q --transcript --replay --format jsonl one.logits |
            jq -sr "map(.symptoms // empty) | add // [] | $BRIEF")" = "$listed" ] &&
        echo "${listed:-none}"
}

# loops IDS: the row, period and length of each.
loops() {
    dump loop.logits "$(repeat "$(wc -w <<<"$1")" "$(repeat 50 0 | xargs)")" "$1"
    sample list -q --format jsonl loop.logits | jq -c '.symptoms | map([.row, .period, .length])'
}

@test "a loop is reported from its first repeat, with its period" {
    same "$(loops "9 8 $(repeat 8 '2 3 4') 7")" '[[5,3,21]]'
    same "$(loops "$(repeat 21 2)")" '[[1,1,20]]'
    same "$(loops "$(repeat 20 2)")" '[]'
    same "$(loops "$(seq 2 16; seq 2 16; seq 2 16)")" '[[15,15,30]]'
    same "$(loops "$(seq 2 16; seq 2 16; seq 2 15)")" '[]'
    same "$(loops "$(seq 2 46; seq 2 46)")" '[[45,45,45]]'
    same "$(loops "$(repeat 25 2) $(repeat 12 '3 4')")" '[[1,1,24],[27,2,22]]'
}

@test "a loop's cause is what rewards it, or what leaves no way out" {
    local rows ids
    rows=$(repeat 22 '-9 -9 0 0 1 0') ids=$(repeat 22 4)
    same "$(found "$rows" "$ids" --temp 0)" 'loop 1 --temp 0'
    same "$(found "$rows" "$ids" --temp 0 --frequency-penalty -0.1)" 'loop 1 --frequency-penalty -0.1'
    same "$(found "$rows" "$ids" --logit-bias 4+9)" 'loop 1 --logit-bias 4+9'
    same "$(found "$rows" "$ids" --top-k 3)" 'loop 1 the model'
}

@test "a suppressed stop names the stage or the draw" {
    local sure='0 9 0 0 6 0' some='0 7 0 0 9 0'
    same "$(found "$sure" 4 --logit-bias 1-100)" 'stop_suppressed 0 --logit-bias 1-100'
    same "$(found "$some" 4 --logit-bias 1-inf)" 'stop_suppressed 0 --logit-bias 1-inf (ignore_eos)'
    same "$(found "$some;$some" '4 4' --min-tokens 1)" 'stop_suppressed 0 --min-tokens 1'
    same "$(found "$sure" 4 --repeat-penalty 2)" 'stop_suppressed 0 --repeat-penalty 2'
    same "$(found "$sure" 4 --temp 3)" 'stop_suppressed 0 the draw, at --temp 3'
    same "$(found "$sure" 4 --xtc-probability 1 --xtc-threshold 0.01)" 'stop_suppressed 0 --xtc-probability 1'
    same "$(found "$sure" 1 --temp 3)" none
    same "$(found '0 9 0 0 8 0' 4)" none
    same "$(found '0 2 0 0 9 0' 4 --ban 1)" none
}

@test "an overridden token names the one flag that cost it most" {
    local row='0 0 0 12 7 0'
    same "$(found "$row" 4 --ban 3)" 'overridden 0 --ban'
    same "$(found "$row" 4 --allow 4,5)" 'overridden 0 --allow'
    same "$(found "$row" 4 --logit-bias 3-1 --logit-bias 4+20)" 'overridden 0 --logit-bias 4+20'
    same "$(found "$row" 4 --repeat-penalty 1.1 --presence-penalty 6)" 'overridden 0 --presence-penalty 6'
    same "$(found "$row" 4 --repeat-penalty 2 --presence-penalty 1 --logit-bias 3-2)" 'overridden 0 --repeat-penalty 2'
    same "$(found "$row;$row" '3 4' --ban-sequence 3,3)" 'overridden 1 --ban-sequence'
    same "$(found "$row" 4 --repeat-penalty 1.1)" none
    same "$(found "$row" 4 --logit-bias 5-100)" none
    same "$(found '0 0 7 7.1 7 7' 4 --ban 3)" none
    same "$(found '0 0 0 12 1 0' 4 --temp 5)" 'unlikely 0 the draw, at --temp 5'
    contains "$(sample explain -q --transcript --replay one.logits)" 'unlikely  the draw, at --temp 5'
}

# record FLAGS TOKEN LOGIT...: a whole row in the layout "top".
record() {
    perl -e '($flags, $token, @logits) = @ARGV; print pack "VVl<f<d<3f<*", 0 + @logits, 8 + $flags, $token, 0, 0, 0, 0, @logits' -- "$@"
}

@test "a forced token has the model's own p, and what it wanted" {
    {
        echo 'LOGITS/1 {"vocab_size":3,"layout":"top","tokens":true}'
        record 32 0 20 0 0 && record 0 1 -inf 0 -inf
        record 0 2 0 0 20
        record 96 -1 0 20 0 && record 0 2 -inf -inf 0
    } >forced.logits
    same "$(sample list -q --format jsonl forced.logits | jq -c '.symptoms | map([.kind, .row, .cause, .wanted.token])')" \
        '[["forced",0,"a grammar",0],["forced",2,"a reasoning budget",1]]'
    same "$(sample explain -q --transcript --format jsonl forced.logits | jq -sc 'map(.raw_p | round)')" '[0,1,0]'
    contains "$(sample explain -q --transcript forced.logits)" '[*0 1] 2 [*2 2]'
}

@test "the transcript shows the prompt with its special tokens, and the symptoms" {
    dump one.logits '0 0 0 0 9 0;0 9 0 0 0 6' '4 5' --ban 1
    run -0 sample explain -q --transcript --replay --vocab vocab.json one.logits
    same "${lines[0]}" 'prompt |<|im_start|>user\n'
    same "${lines[1]}" '       |Hi<|im_end|>'
    same "${lines[2]}" '0 |a[*1 b]'
    same "$(tr -s ' ' <<<"${lines[4]}")" ' 1 stop_suppressed 1 "<|im_end|>" 95.21% --ban'
}

@test "list gives each file's own rows, texts, end and unusual settings" {
    mkdir runs
    dump runs/2026-03-04T05-06-07Z-0001.logits '0 0 0 0 9 0;0 9 0 0 0 0' '4 1' --top-k 3 --temp 0.5 --seed 1
    dump runs/b.logits '0 0 0 0 9 0' 4 --top-k 3 --temp 0.5 --seed 2
    dump runs/c.logits '0 0 0 0 9 0;0 nan 0 0 0 0' '4 5' --temp 2 --seed 3
    touch -d '2025-01-02 03:04:05 UTC' runs/[bc].logits
    run -0 --separate-stderr sample list --vocab vocab.json runs
    same "$(tr '\t' '|' <<<"$output")" 'file|first_row|time|length|end|settings|question|text|symptoms
runs/2026-03-04T05-06-07Z-0001.logits|0|2026-03-04T05:06:07Z|2|stop||Hi|a<|im_end|>|
runs/b.logits|0|2025-01-02T03:04:05Z|1|cut||Hi|a|
runs/c.logits|0|2025-01-02T03:04:05Z|2|cut|temp 2, top-k 0|Hi|ab|bad_row at 1 (token 1 is NaN)'
    # shellcheck disable=SC2154 # run sets it
    contains "$stderr" 'the usual settings are --temp 0.5 --top-k 3'
    same "$(cat runs/[bc].logits | sample list -q --vocab vocab.json --format jsonl | jq -c '[.first_row, .seed, .prompt_text]')" \
        '[0,2,"<|im_start|>user\nHi<|im_end|>"]
[1,3,"<|im_start|>user\nHi<|im_end|>"]'
    contains "$(sample list runs 2>&1)" 'no token texts for 3 sequences; give --vocab'
}

@test "list reads servers' answers, and goes on after a damaged file" {
    mkdir runs
    cp "$ROOT/tests/dumps/server.json" runs/b.json
    echo '{"error": "busy"}' >runs/a.json
    run -2 --separate-stderr sample list -q --format jsonl runs
    contains "$stderr" 'runs/a.json'
    same "$(jq -c '[.file, .length, .text]' <<<"$output")" '["runs/b.json",4," red, ran."]'
    same "$(jq -c '.stop_type = ("eos", "limit")' runs/b.json | sample list -q --format jsonl | jq -r .end | xargs)" 'stop cut'
    refuses 'no --rows' list --rows 1 runs
}

@test "list keeps a model's text inert, and shortens it at a terminal" {
    echo '{"x":0, "y":1, "z":2, "w":3, "=ě[2JĊ":4, "Ġ":5}' >vocab.json
    dump one.logits "$(repeat 12 '0 0 0 0 9 0')" "$(repeat 12 4)"
    contains "$(sample list -q --vocab vocab.json one.logits)" '\x3d\x1b[2J\n='
    run -0 script -qec 'sample list -q --vocab vocab.json one.logits' /dev/null
    contains "$output" '...'
    [[ $output != *$'\e[2J'* ]]
}

@test "--token names the penalty or bias that demoted it, and not one that decides nothing" {
    run -0 sample explain -q --as llama.cpp --repeat-penalty 1.8 --prompt-ids 0 --top-k 2 --temp 0 --token 0 <<<'35 33 32.8 32'
    contains "$output" 'Token 0 is demoted by penalties (--repeat-penalty 1.8), and loses 15.6 nats; without that, the chain would keep it.'
    demoted() { sample explain -q --format jsonl --top-k 2 "$@" <<<'5 4 3.9 1' | jq -c .demoted_by; }
    same "$(demoted --token 1 -l 1-0.5)" '{"stage":"logit_bias","flag":"logit-bias","kept_without":true}'
    same "$(demoted --token 3 -l 3-0.5)" null
    same "$(demoted --token 3 -l 1-9)" null

    sample pack -q --top 3 -o short.logits <<<'9 8 7 1 0 0'
    contains "$(sample explain -q short.logits --top-k 4 --min-p 0.1 -l 1-100 --token 1)" 'demoted by logit_bias (--logit-bias 1-100)'
    contains "$(sample explain -q short.logits --ban 5 --token 5)" 'Token 5 is removed by logit_bias (--ban).'
}
