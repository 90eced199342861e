#!/usr/bin/env bats
# check and diff say what their verdict rests on, when the input can mislead.
# shellcheck disable=SC2154 # `run` sets $stderr
load ../common

R='1 3 0 2'

# dump FILE PROMPT FLAG...: four rows, with recorded tokens.
dump() {
    repeat 4 "$R" | sample pack -q --prompt-ids "$2" --recorded <(echo 1 3 1 0) -o "$1" "${@:3}"
}

@test "diff says first that the prompts differ, and where" {
    dump a 0,1,2
    dump b 0,1,3
    dump short 0,1
    run -0 sample diff a b
    contains "${lines[0]}" 'the prompts differ'
    contains "${lines[0]}" 'at position 2 (from 0), a has token 2 and b has token 3'
    run -0 sample diff a short
    contains "${lines[0]}" 'a has token 2 and short has no more tokens'
    same "$(sample diff -q a b --format jsonl | jq -c '.prompts_differ_at // empty')" 2
}

@test "the prompt of a cut dump, or of a dump that has none, does not differ" {
    dump a 0,1,2
    dump cut 0,1,2 --rows 2: --keep-context
    dump other 0,3,2 --rows 2: --keep-context
    run -0 sample diff cut a
    [[ $output == *agree* && $output != *prompts* ]]
    run -0 sample diff a <(repeat 4 "$R")
    [[ $output == *agree* && $output != *prompts* ]]
    contains "$(sample diff a other 2>&1)" 'at position 1'
}

@test "diff names the rows that it did not compare" {
    dump a 0
    dump end 0 --rows 2:
    dump start 0 --rows :3
    run -0 --separate-stderr sample diff a end
    same "$stderr" 'sample: note: rows 0 to 1 were not compared: only a has them'
    run -0 --separate-stderr sample diff end a --rows 1:
    contains "$stderr" 'rows 1 to 1 were not compared: only a has them'
    run -0 --separate-stderr sample diff a end --rows 2:
    same "$stderr" ''
    run -1 --separate-stderr sample diff start a
    contains "$stderr" 'rows from 3 on were not compared: only a has them'
}

@test "the rows that only A has are in the history of both sides" {
    dump a 0
    dump end 0 --rows 2:
    run -0 sample diff -q a end --presence-penalty 9 --temp 0 --format jsonl
    same "$(jq -c '.drawn | map(.token)' <<<"${lines[0]}")" '[2,2]'
}

@test "--vs notes that several files are one stream" {
    echo "$R" | tee a >b
    run -0 --separate-stderr sample diff a b --vs '--seed 2'
    contains "$stderr" 'the 2 files are read as one input'
    run -0 --separate-stderr sample diff a --vs '--seed 2'
    same "$stderr" ''
}

@test "the float32 rounding of a large logit is no difference" {
    local masks
    for masks in '-1e9 -1e9' '-3.4e38 -3.4e38' '-1e6 -1000000.6931472' '-1000 -1000.6931472'; do
        echo "0 0 ${masks% *}" >a
        echo "-0.6931472 -0.6931472 ${masks#* }" >b
        run -0 sample diff a b
        contains "$output" 'A and B agree'
        run -0 sample diff b a --tolerance 1e-4
    done
    run -1 sample diff a b --tolerance 0
    run -0 sample diff --top-k 0 --top-p 1 --min-p 0 --temp 0.7 --vs '--as llama.cpp' <<<'0 1 -1e6'
    contains "$output" 'the same distribution'
}

@test "a large logit hides no real difference" {
    echo '0 0 -1e9' >a
    run -1 sample diff a - --format jsonl <<<'-1 -1.5 -1e9'
    same "$(jq .logit <<<"${lines[0]}")" 0.25
    run -1 sample diff a - <<<'0 0 -1.001e9'
    run -1 sample diff a - <<<'0 0 -20'
}

@test "a KL over shared tokens only is labelled" {
    local flags=(--top-p 0.9 --vs '--top-p 1 --min-p 0.003')
    run -1 sample diff -q "${flags[@]}" <<<"$R"
    contains "$output" 'KL are over shared tokens only; the kept sets differ in 1 row.'
    run -1 sample diff -q "${flags[@]}" --format jsonl <<<"$R"
    same "$(jq -sc 'map(.shared_only)' <<<"$output")" '[true,true]'
    run -1 sample diff --vs '--temp 0.5' <<<"$R"
    [[ $output == *'KL divergence'* && $output != *shared* ]]
    run -0 --separate-stderr sample diff <(echo "$R") - --tolerance kl=0.01 <<<'1 3 -inf 2'
    contains "$stderr" 'only the tokens that both dumps have'
}

@test "B gets a seed that its engine takes" {
    local engine seed
    for engine in llama.cpp ollama llama2.c; do
        for seed in -1 0 18446744073709551615; do
            run -0 sample diff -q --temp 0 --seed "$seed" --vs "--as $engine" <<<"$R"
            contains "$output" 'the same distribution'
        done
    done
    contains "$(sample diff --temp 0 --seed 7 --vs '--as llama.cpp' <<<"$R")" 'llama.cpp@2026-12 --seed 7'
    refuses '--vs: --seed: llama.cpp takes' diff --vs '--as llama.cpp --seed 99999999999' <<<"$R"
}

@test "--seed -1 in --vs is a random seed" {
    for _ in 1 2; do sample diff --vs '--seed -1' <<<"$R"; done >reports
    same "$(grep -c '^A: --seed 1$' reports)" 2
    same "$(grep '^B: --seed' reports | sort -u | wc -l)" 2
}

@test "check and explain warn of a missing prompt when a penalty rules a token out" {
    local command flags=(--recorded ids --presence-penalty 9 --top-k 1)
    echo 3 >ids
    for command in check explain; do
        run --separate-stderr sample "$command" "${flags[@]}" <<<"$R"
        contains "$stderr" 'with --prompt-ids'
        run -0 sample "$command" "${flags[@]}" --prompt-ids 1 <<<"$R"
        [[ $output == *token* && $output != *missing* ]]
    done
    run -1 --separate-stderr sample check --recorded ids --top-k 1 <<<"$R"
    same "$stderr" ''
}

@test "check cannot tell when a gap in the recorded tokens may have changed the history" {
    run -2 --separate-stderr sample check <(repeat 2 "$R") --recorded <(echo -1 2) --prompt-ids 0 \
        --presence-penalty 0.1 --top-k 2
    contains "$output" 'some rows have no recorded token'
}

@test "padding after the end earns a hint, and either remedy works" {
    repeat 8 "$R" >rows
    echo 1 1 3 2 2 2 2 2 >ids
    local flags=(rows --recorded ids --top-k 2)
    run -1 --separate-stderr sample check "${flags[@]}"
    contains "$stderr" 'the last 5 tokens are all 2'
    contains "$stderr" '--stop-token, or use --rows 0:3'
    contains "$(sample check "${flags[@]}" --rows 0:3)" 'No token is impossible, of 3.'
    run -0 --separate-stderr sample check "${flags[@]}" --stop-token 0,3
    contains "$output" 'No token is impossible, of 3.'
    run -0 --separate-stderr sample check rows --recorded <(echo 3 1 1 1 1 1 1 1)
    same "$stderr" ''
    refuses '--stop-token: there is no token 4 in a row of 4' check "${flags[@]}" --stop-token 4
}

@test "diff ends at --stop-token too" {
    dump a 0
    printf '%s\n' "$R" "$R" '0 0 0 0' >b
    run -1 sample diff a b
    run -0 sample diff a b --stop-token 3
    contains "$output" 'in 2 rows'
}

@test "check gives one report, even where the history follows a token that it drew" {
    repeat 40 '0 0.1 0.2 0.3 0.4 0.5' >rows
    repeat 20 "-1\\n2" >ids
    for _ in 1 2 3; do
        sample check -q rows --recorded ids --presence-penalty 1 --repeat-last-n 3 --format jsonl >>reports ||
            [ $? = 2 ]
    done
    same "$(uniq reports | jq .tested)" 20
}
