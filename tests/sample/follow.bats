#!/usr/bin/env bats
# --follow and --send-prompt, with mock runners.
# shellcheck disable=SC2016 # mock runners expand their own variables

load ../common
load mock_runner

# A runner that takes prompts, and notes each line that it gets in `sent`. A text's ids are 7,7.
steered() {
    mock 'keys="\"requests\":[\"prompt\",\"text\"],\"stop\":[2]"
        if [ -n "${SAMPLE_FIRST_REQUEST-}" ]; then header "$keys"; else header "$keys,\"prompt\":[1]"; row 0; fi
        while read -r word rest; do
            echo "$word${rest:+ $rest}" >>sent
            case $word in
            prompt) header "$keys,\"prompt\":[$rest]"; row 0 ;;
            text) header "$keys,\"prompt\":[7,7]"; row 0 ;;
            *) row $(((word + 1) % 8)) ;;
            esac
        done'
}

# older PROMPT: a runner of the first protocol.
older() {
    mock "header '\"prompt\":[$1]'; count"
}

# Writes a.logits, with the prompt 4,5, and leaves its tokens in $drawn.
record_a() {
    drawn=$(tokens -s 3 --temp 2 -n 12 --record a.logits --exec "$(older 4,5)")
    contains " $drawn" ' 2 ' # the stop id of steered
    rm sent
}

key_of() {
    head -n 1 "$1" | cut -d ' ' -f 2- | jq -c ".$2"
}

@test "--follow sends a dump's prompt and tokens, and the recording matches it row for row" {
    record_a
    sample pack -q --top 2 -o partial.logits.zst a.logits
    for dump in a.logits partial.logits.zst -; do
        same "$(tokens --follow $dump --record b.logits --exec "$(steered)" <a.logits)" "$drawn"
        same "$(xargs <sent)" "prompt 4,5 ${drawn% *}"
        cmp <(tail -n +2 a.logits) <(tail -n +2 b.logits)
        same "$(key_of b.logits prompt) $(key_of b.logits args) $(key_of b.logits requests)" '[4,5] null null'
        rm sent
    done
}

@test "a runner that does not get the environment has its own first row passed over" {
    record_a
    sample -q --follow a.logits --record b.logits --exec "unset SAMPLE_FIRST_REQUEST; $(steered)" >/dev/null
    cmp <(tail -n +2 a.logits) <(tail -n +2 b.logits)
    same "$(key_of b.logits prompt)" '[4,5]'
}

@test "a cut is followed under its own row numbers" {
    record_a
    sample pack -q --rows 3:6 -o cut.logits a.logits
    refuses 'made with --keep-context' --follow cut.logits --exec "$(steered)"
    sample pack -q --keep-context --rows 3:6 -o cut.logits a.logits
    sample -q --follow cut.logits --record b.logits --format tsv --exec "$(steered)" >out
    same "$(cut -f 1 out | xargs)" 'row 3 4 5'
    same "$(key_of b.logits first_row)" 3
    same "$(head -n 1 sent)" "prompt 4,5,$(cut -d ' ' -f 1-3 <<<"$drawn" | tr ' ' ,)"
}

@test "an older runner is followed only with the same prompt" {
    record_a
    same "$(tokens --follow a.logits --exec "$(older 4,5)")" "$drawn"
    refuses 'differs from the wanted one at position 1' --follow a.logits --record b --exec "$(older 4,6)"
    refuses 'it has 3 ids, and 2 are wanted' --follow a.logits --exec "$(older 4,5,6)"
    refuses 'does not report its own' --follow a.logits --exec "$(mock 'header; count')"
    same "$(tokens --follow a.logits --prompt-ids 4,5 --exec "$(mock 'header; count')")" "$drawn"
    [ ! -e b ]
}

@test "a list of ids is followed in every form, after the runner's prompt or --prompt-ids" {
    printf '\xef\xbb\xbf3\r\n1\r\n6\r\n' >lines
    echo '[3, 1, 6]' >json
    echo 3 1 6 >words
    for list in lines json words @words 3,1,6; do
        same "$(tokens --follow $list --exec "$(steered)")" '3 1 6'
        same "$(xargs <sent && rm sent)" '3 1'
    done
    same "$(tokens --follow @<(cat json) --prompt-ids 2,2 --exec "$(steered)")" '3 1 6'
    same "$(xargs <sent)" 'prompt 2,2 3 1'
}

@test "p is that of the token followed, which is also the chain's history" {
    sample -q --follow 1,0,0 --presence-penalty 2 --format jsonl --exec "$(mock 'header; row 0; row 0; row 0')" >out
    jq -se '[.[].p] as $p | [1 / (7 + (2 | exp)), (2 | exp) / (6 + (2 | exp) + (-2 | exp)), 1 / (7 + (-2 | exp))] |
        [range(3) as $i | .[$i] - $p[$i] | fabs] | max < 1e-9' out
}

@test "--follow goes past a bad row only with --keep-going, and records the token followed" {
    runner='printf "1 2\n1 nan\n2 1\n"'
    refuses 'row 1: token 1 is NaN' --follow 0,1,0 --exec "$runner"
    same "$(exits 2 sample -q --follow 0,1,0 --keep-going --record b.logits --exec "$runner" | xargs)" '0 -1 0'
    same "$(tokens --follow b.logits --exec 'yes 1 2')" '0 1 0'
}

@test "what cannot be followed is refused" {
    record_a
    echo 1 2 | sample pack -q -o bare.logits
    printf '1\n-1\n2\n' >gap
    echo 0.5 1.5 >rows
    cat a.logits a.logits >two.logits
    refuses 'follow one at a time' --follow two.logits --exec "$(steered)"
    refuses 'needs --exec' --follow a.logits a.logits
    refuses 'no recorded tokens' --follow bare.logits --exec "$(steered)"
    refuses 'it is not a list of ids either' --follow rows --exec "$(steered)"
    refuses 'write @' --follow <(echo 1 2) --exec "$(steered)"
    refuses 'No such file' --follow absent --exec "$(steered)"
    refuses 'row 1 has no recorded token' --follow gap --exec "$(steered)"
    refuses "no token 8: the runner's rows have 8 logits" --follow 1,8 --exec "$(steered)"
    refuses 'ended after 1 of the 3 rows' --follow 1,1,1 --exec 'echo 1 2'
    cp a.logits before
    refuses 'is also an input' --follow a.logits --record a.logits --exec "$(steered)"
    cmp a.logits before
}

@test "--send-prompt sends one line of JSON, and the runner's ids become the prompt" {
    text=$'a "b"\nback 0 1\\'$(repeat 40000 é)
    same "$(tokens --temp 0 -n 2 --send-prompt "$text" --record b.logits --exec "$(steered)")" '0 1'
    same "$(head -n 1 sent | cut -d ' ' -f 2- | jq -r .)" "$text"
    same "$(key_of b.logits prompt)" '[7,7]'
}

@test "an older runner gets --send-prompt only through its command, and never as code" {
    same "$(tokens --send-prompt '$(touch run) "' --exec 'printf %s "$SAMPLE_PROMPT" >got; echo 0 99')" 1
    same "$(cat got)" '$(touch run) "'
    refuses 'must pass the prompt to it' --send-prompt a --exec "$(older 1)"
    refuses 'exited with status 3' --send-prompt a --exec "$(mock 'header \"requests\":[\"text\"]; read -r; exit 3')"
}

@test "a dump with more rows than can be followed is refused from its header" {
    echo 'LOGITS/1 {"vocab_size":1,"tokens":true,"rows":16777217}' >long.logits
    truncate -s +$((8 * 16777217)) long.logits
    refuses 'more than the limit of 2^24 rows' --follow long.logits --exec "$(steered)"
}
