#!/usr/bin/env bats
load ../common

R='1 3 0 2'
DEMO=$ROOT/data/gpt2.logits.zst

# compared FILTER ARGUMENT...: a part of each line that has it, with numbers to four places.
compared() {
    sample diff --format jsonl "${@:2}" |
        jq -c "$1 | walk(if type == \"number\" then . * 1e4 | round / 1e4 else . end)"
}

# first_split ROW FLAG...: where the chains first differ, and what they keep there.
first_split() {
    compared '.parting // empty | .stages + .kept' "${@:2}" <<<"$1"
}

@test "a constant shift is no difference" {
    printf '%s\n' "$R" "$R" >a
    printf '%s\n' '101 103 100 102' '0.5 2.5 -0.5 1.5' >b
    run -0 sample diff a b --top-p 0.7
    contains "$output" 'A and B agree, apart from a constant added to each row, in 2 rows.'
    same "$(compared 'select(.type == "row") | [.logit, .kl]' a b | uniq)" '[0,0]'
}

@test "nor is the rounding of a shift, unless the tolerance is 0" {
    echo '0.1 0.7 -3.3 2.9' >a
    echo '100.1 100.7 96.7 102.9' >b
    run -0 sample diff a b
    run -1 sample diff a b --tolerance 0
    run -1 sample diff a - <<<'100.1 100.7 96.7 102.9001'
}

@test "each row has its largest difference, divergence, tops and overlap" {
    printf '%s\n' "$R" "$R" "$R" >a
    printf '%s\n' "$R" '1 3 0 2.5' '3 1 0 2' >b
    same "$(compared 'select(.type == "row") | [.logit, .kl, (.top | map(.token)), .overlap]' a b --top-k 2)" \
        '[0,0,[1,1],1]
[0.25,0.0245,[1,1],1]
[2,1.1135,[1,0],0.3333]'
    same "$(compared 'select(.type == "summary") | [.differing, .top.first, .top_agreement, .logit]' a b)" \
        '[{"rows":2,"first":1},2,0.6667,{"mean":0.75,"worst":2,"row":2}]'
}

@test "the drawn tokens and kept counts are those that plain sampling gives each dump" {
    sample pack -q "$DEMO" --to-dtype bf16 -o rounded.logits
    local flags
    for flags in '--temp 1' '--top-p 0.95 --min-p 0.01 --temp 0.8' '--typical 0.9 --xtc-probability 0.5' \
        '--ban 262 --eta-cutoff 0.01' '--top-p 0.9 --kernel portable' '--mirostat 2' '--as llama.cpp'; do
        read -ra flags <<<"$flags -s 4 --rows 5:"
        compared 'select(.type == "row") | [.drawn[0].token, .kept[0]], [.drawn[1].token, .kept[1]]' \
            "$DEMO" rounded.logits "${flags[@]}" >both
        same "$(wc -l <both)" 84
        sample -q "$DEMO" "${flags[@]}" --format jsonl | jq -c '[.token, .kept]' | diff - <(sed -n '1~2p' both)
        sample -q rounded.logits "${flags[@]}" --format jsonl | jq -c '[.token, .kept]' | diff - <(sed -n '2~2p' both)
    done
}

@test "--tolerance sets the exit status by the measures that it names" {
    echo "$R" >a
    echo '1 3 0 2.5' >b
    run -1 sample diff a b
    run -0 sample diff a b --tolerance 0.25
    run -1 sample diff a b --tolerance logit=0.24
    run -0 sample diff a b --tolerance KL=0.025
    run -1 sample diff a b --tolerance 1 --tolerance kl=0.024
    run -0 sample diff a b --min-p 0.5 --tolerance kept=0.5
    run -1 sample diff a b --min-p 0.5 --tolerance kept=0.4
    run -0 sample diff a b --tolerance kl=0.1,logit=1
    run -1 sample diff a b --tolerance kl=0.1,logit=0.1
    refuses "--tolerance: 'js=1' is not X, logit=X, kl=X, kept=X or tv=X" diff a b --tolerance js=1
    refuses '--tolerance: -1 is below 0' diff a b --tolerance -1
}

@test "a token masked on one side only is past any tolerance for logits" {
    echo "$R" >a
    echo '1 3 -inf 2' >b
    run -1 sample diff a b --tolerance 100
    contains "$output" mask
    same "$(compared 'select(.type == "row") | [.logit, .kl, .one_sided]' a b)" '[0,0,1]'
    echo '-inf -inf 0 -inf' >a
    same "$(compared 'select(.type == "row") | [.logit, .kl, .one_sided, .overlap]' a b)" '[null,null,4,0]'
}

@test "recorded tokens that differ are named, and so is the longer dump" {
    repeat 3 "$R" | sample pack -q --recorded <(echo 1 3 1) -o a.logits
    repeat 3 "$R" | sample pack -q --recorded <(echo 1 0 1) -o b.logits
    run -1 sample diff a.logits b.logits
    contains "$output" 'Rows after 1 follow different tokens; --rows :2 leaves them out.'
    run -1 sample diff a.logits - --tolerance 1 <<<"$R"
    contains "$output" 'A has more rows than B.'
}

@test "rows are matched by their numbers" {
    sample pack -q "$DEMO" --rows 40: -o end.logits
    same "$(compared 'select(.type == "summary") | [.ok, .rows]' "$DEMO" end.logits)" '[true,7]'
    same "$(compared '.row // empty' end.logits "$DEMO" --rows 45: | xargs)" '45 46'
    sample pack -q "$DEMO" --rows :3 -o start.logits
    refuses 'start.logits has rows 0 to 2, and end.logits has rows 40 to 46' diff start.logits end.logits
}

@test "answers that name tokens by text are matched by text" {
    answer() {
        jq -n '{choices: [{logprobs: {content: [{token: "yes", logprob: -0.5, top_logprobs:
            ($ARGS.positional | map(split("=") | {token: .[0], logprob: (.[1] | tonumber)}))}]}}]}' --args "$@"
    }
    answer yes=-0.5 no=-2 maybe=-2.5 never=-6 >a.json
    answer yes=-0.5 maybe=-2 no=-2.5 often=-6 >b.json
    same "$(compared 'select(.type == "row") | [.logit, .one_sided, .top[1].text]' -q a.json b.json)" '[0.5,0,"yes"]'
    run -0 sample diff a.json b.json --tolerance 0.5
    refuses 'a.json names tokens by text and' diff "$DEMO" a.json
}

@test "--vs names the first stage at which the kept sets differ" {
    same "$(first_split "$R" --top-k 3 --top-p 0.7 --vs '--top-p 0.5')" '["top_p","top_p",2,1]'
    same "$(first_split "$R" --top-p 0.95 --vs '--top-k 2')" '[null,"top_k",4,2]'
    same "$(first_split "$R" --temp 0.5 --top-p 0.8 --vs "--samplers 'temperature;top_p'")" '["top_p","top_p",2,1]'
    same "$(first_split "$R" --min-p 0.3 --top-p 0.7 --vs '--as vllm')" '["min_p","top_p",2,1]'
    same "$(first_split '2 5 2 2 0' --top-k 2 --vs '--as transformers')" '["top_k","top_k",2,4]'
    same "$(first_split "$R" --vs '--temp 0')" '[null,"temperature",4,1]'
    same "$(first_split "$R" --min-p 0.5 --vs '--top-k 2')" ''
}

@test "--vs fails on another distribution, and not on another generator" {
    run -1 sample diff --vs '--temp 0.9' <<<"$R"
    run -0 sample diff "$DEMO" --top-k 0 --top-p 1 --min-p 0.05 --temp 0.7 --vs '--as llama.cpp'
    contains "$output" 'A and B give the same distribution in 47 rows.'
}

@test "--vs reports what the reference does" {
    local flags=("$DEMO" --top-p 0.95 --min-p 0.01 --temp 0.8 --vs '--top-p 0.9')
    compared . "${flags[@]}" >fast
    compared . "${flags[@]}" --kernel reference | diff - fast
    grep -q '"stages":\["top_p","top_p"\]' fast
}

@test "--vs may name an engine that takes no seed" {
    run -0 sample diff --as llama.cpp -s 3 --top-k 1 --vs '--as gemma.cpp' <<<"$R"
    contains "$output" 'ok  '
}

@test "both chains follow one history, from the first row" {
    repeat 40 '0 0.1 0.2 0.3 0.4 0.5' >rows
    run -0 sample diff rows --rows 30: --presence-penalty 1 --repeat-last-n 3 --top-k 3 --vs '--seed 2'
    contains "$output" 'in 10 rows'
}

@test "what cannot be compared is an error" {
    echo "$R" >a
    echo '1 2 3' >b
    printf '%s\n' '1 nan 0 2' "$R" >c
    refuses 'diff compares two dumps, or two chains with --vs' diff a
    refuses 'a has 4 logits in each row and b has 3' diff a b
    echo '{"completion_probabilities": [{"id": 1, "token": "a", "logprob": -0.44019,
        "top_logprobs": [{"id": 1, "token": "a", "logprob": -0.44019}]}]}' >top.json
    refuses 'give --vocab-size 4 to match a' diff a top.json
    run -0 sample diff a top.json --vocab-size 4
    refuses 'only one of the dumps can be standard input' diff - - </dev/null
    refuses '--vs: --top-p: 95 is above 1' diff a --vs '--top-p 95'
    refuses '--vs: --rows is not a flag of the chain' diff a --vs '--rows 1'
    refuses 'c: row 0: token 1 is NaN' diff a c
    run -2 sample diff <(repeat 2 "$R") c --keep-going
    contains "$output" 'in 1 row.'
}

@test "a tolerance for KL does not overlook likely tokens that one side lacks" {
    echo 5 1 1 >a
    echo -inf 1 1 >b
    exits 1 sample diff a b --tolerance kl=0.01
    exits 1 sample diff b a --tolerance kl=0.01
    echo -20 1 1 >a
    contains "$(sample diff -q a b --tolerance kl=0.01 2>&1)" "only the tokens that both dumps have"
    sample diff a b --tolerance kl=0.01
}
