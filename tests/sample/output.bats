#!/usr/bin/env bats
# --stop, --hide-special and --format logits.

load ../common

setup_words() {
    printf %s '{"a":0,"b":1,"ab":2,"c\nd":3,"<|end|>":4,"é":5,"\\":6}' >vocab.json
}

# say IDS ARGUMENT...: samples rows whose greatest logits are those ids.
say() {
    tr , '\n' <<<"$1" | awk '{ for (i = 0; i < 7; i++) printf "%d ", i == $1 ? 9 : -9; print "" }' |
        sample -q --temp 0 --vocab vocab.json "${@:2}"
}

# floats: the rows of a native stream on one line.
floats() {
    tail -n +2 | od -An -v -f | xargs
}

@test "--stop ends the text before a string, across tokens and inside one" {
    setup_words
    same "$(say 1,0,0,0,1,1 --stop aab)" ba
    same "$(say 1,0,0,0,1,1 --stop aab --format ids | xargs)" '1 0 0 0 1'
    same "$(say 0,3,1 --stop '\n')" ac
    same "$(say 0,6,1 --stop "\\\\")" a
    same "$(say 5,2,1 --stop b --stop ab)" é
    same "$(say 5,2,1 --stop ab --stop b)" é
    same "$(say 1,0,0 --stop aab)" baa
    same "$(say 1,1 --stop ab --prompt-ids 0)" bb
}

@test "--stop agrees with a search of the whole text, for seeded texts" {
    setup_words
    for seed in $(seq 12); do
        run=(-q -s "$seed" --vocab vocab.json --ban 3-6 rows)
        repeat 30 '0 0 0 0 0 0 0' >rows
        whole=$(sample "${run[@]}")
        [ "${#whole}" -ge 30 ]
        stop=${whole:seed+4:seed % 6 + 2}
        same "[$(sample "${run[@]}" --stop "$stop")]" "[${whole%%"$stop"*}]"
    done
}

@test "text that cannot begin a stop string is printed before the next row" {
    setup_words
    # shellcheck disable=SC2016
    sample -q --temp 0 --vocab vocab.json --stop aab >out \
        --exec 'for row in "0 9" "9 0" "9 0" "9 0"; do echo $row; read -r id; echo "$(cat out)" >>seen; done'
    same "$(xargs <seen)" 'b b b ba'
}

@test "--hide-special leaves special tokens out of the text, and of what --stop searches" {
    setup_words
    same "$(say 0,4,1)" 'a<|end|>b'
    same "$(say 0,4,1 --hide-special)" ab
    same "$(say 1,0,4,1,1 --hide-special --stop ab)" b
    same "$(say 0,4,1 --stop '<|end|>')" a
}

@test "the vocabulary that a runner names gives text, and changes no token" {
    echo '{"a":0,":":1}' >vocab.json
    echo 'LOGITS/1 {"vocab_size":2,"vocab_path":"vocab.json"}' >stream
    for _ in $(seq 12); do printf '\0\0\0\0\0\0\0\x40'; done >>stream
    dry=(--temp 0 --dry-multiplier 3)
    refuses 'no sequence breakers' "${dry[@]}" --format text --exec 'cat stream'
    dry+=(--dry-sequence-breaker none)
    ids=$(tokens "${dry[@]}" --exec 'cat stream')
    same "$(sample -q "${dry[@]}" --format text --record run --top 2 --exec 'cat stream')" "$(tr -d ' ' <<<"$ids" | tr 01 a:)"
    same "$(tokens --replay --format ids run)" "$ids"
    refuses 'needs --vocab' --format text stream
}

@test "--stop and --hide-special need a vocabulary, and --stop a text" {
    setup_words
    echo 1 2 >rows
    refuses '--stop-token takes ids' --stop 1 rows
    refuses 'needs --vocab' --hide-special rows
    refuses 'the text is empty' --stop '' --vocab vocab.json rows
}

@test "--format logits has biases, penalties and the temperature, and -inf for dropped tokens" {
    printf '1 3 0 2\n1 3 0 2\n' >rows
    same "$(sample -q --format logits rows | floats)" '1 3 0 2 1 3 0 2'
    for engine in '' llama.cpp; do
        chain=(${engine:+--as "$engine" --top-p 1 --min-p 0} --top-k 2 --temp 0.5 -l 0+0.5 --presence-penalty 2)
        same "$(sample -q "${chain[@]}" --recorded <(echo 1 1) --format logits rows | floats)" \
            '-inf 6 -inf 4 3 -inf -inf 4'
    done
    same "$(echo 3e38 2e38 -3e38 | sample -q --temp 0.5 --format logits | floats | cut -d ' ' -f 1,3)" \
        '0 -3.4028235e+38'
}

@test "the softmax of --format logits is the chain's distribution, for every engine" {
    dump=(-q --rows 3:7 "$ROOT/data/gpt2.logits.zst")
    for chain in '--top-p 0.9 --temp 0.7 --repeat-penalty 1.3' '--mirostat 2' '--adaptive-target 0.3 --min-p 0.05' \
        '--top-k 9 --xtc-probability 0.5 --dynatemp-range 0.5' '--as llama.cpp' '--as ollama' '--as llama2.c' \
        '--as gemma.cpp --top-k 9 --temp 0.7' '--as transformers --temp 0.7' '--as vllm@0.35 --top-p 0.8 --temp 0.7' \
        '--as sglang --top-k 9 --temp 0.7' '--as mlx-lm --min-p 0.1 --temp 0.7'; do
        read -ra flags <<<"$chain"
        [[ $chain == *gemma* ]] || flags+=(-s 1)
        sample "${dump[@]}" "${flags[@]}" --format jsonl --n-probs 3 >before
        sample "${dump[@]}" "${flags[@]}" --format logits | sample -q --format jsonl --n-probs 3 >after
        jq -ne --slurpfile a before --slurpfile b after '($a | length) == 4 and
            ($a | map([.row, .kept, .top[].token])) == ($b | map([.row, .kept, .top[].token])) and
            ([[$a[].top[].p], [$b[].top[].p]] | transpose | map(.[0] / .[1] - 1 | fabs) | max < 1e-4)'
    done
}

@test "--format logits of partial rows is the full rows', or is refused" {
    real=$ROOT/data/gpt2.logits.zst
    sample pack -q --top 20 --rows 0:3 -o top.logits "$real"
    cmp <(sample -q --top-k 5 --format logits top.logits) <(sample -q --top-k 5 --rows 0:3 --format logits "$real")
    refuses 'row 0: --format logits: the rows list too few' --top-k 30 --format logits top.logits
}

@test "--format logits keeps the place of a bad row, and is refused at a terminal" {
    printf '1 nan\n1 2\n' >rows
    exits 2 sample -q --keep-going --format logits rows >out
    same "$(floats <out)" 'nan nan 1 2'
    run -2 script -qec 'sample --format logits rows' /dev/null
    contains "$output" 'is binary'
}
