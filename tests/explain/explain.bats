#!/usr/bin/env bats
load ../common

R='1 3 0 2'
DEMO=$ROOT/data/gpt2.logits.zst

# traced ROW FILTER FLAG...: a part of the row's report, with numbers to four places.
traced() {
    sample explain -q --format jsonl "${@:3}" <<<"$1" |
        jq -c "$2 | walk(if type == \"number\" then . * 1e4 | round / 1e4 else . end)"
}

@test "each stage has its counts, its mass and the tokens beside its cut" {
    same "$(traced "$R" '.stages | map([.stage, .in, .out, .mass])' --top-k 3 --top-p 0.7 --temp 0.5)" \
        '[["top_k",4,3,0.9679],["top_p",3,2,0.8808],["temperature",2,2,0.8808]]'
    same "$(traced "$R" '.stages[1] | [.last_kept.token, .last_kept.limit, .first_dropped.token,
        .first_dropped.limit, .gap]' --top-k 3 --top-p 0.7)" '[3,0.6652,0,0.91,1]'
    same "$(traced "$R" '.stages[1].gap' --samplers 'temperature;top_k' --temp 0.5 --top-k 2)" 2
    same "$(traced "$R" '.stages[0] | [.last_kept.token, .first_dropped.token]' \
        --xtc-probability 1 --xtc-threshold 0.2)" '[3,1]'
    same "$(traced "$R" '.stages | map(.changed)' -l 2+1 --ban 3 --prompt-ids 0,1 --repeat-penalty 2)" '[1,2]'
}

@test "the leading tokens have their probabilities before and after" {
    same "$(traced "$R" '.top | map([.token, .raw_p, .p, .removed_by])' --top-p 0.7)" \
        '[[1,0.6439,0.7311,null],[3,0.2369,0.2689,null],[0,0.0871,0,"top_p"],[2,0.0321,0,"top_p"]]'
    same "$(traced "$R" '.top | map(.token)' -l 2+9 --n-probs 1 --temp 0)" '[1,2]'
}

@test "the token drawn, its p and the count kept are those of plain sampling, for every engine" {
    local flags
    for flags in '--top-p 0.9 --repeat-penalty 1.3' '--mirostat 2' '--typical 0.8 --xtc-probability 0.5' \
        '--as llama.cpp' '--as ollama' '--as llama2.c' '--as transformers' '--as vllm --top-p 0.9'; do
        read -ra flags <<<"$flags"
        sample -q "$DEMO" -s 3 --rows 20:28 --format jsonl "${flags[@]}" >plain
        sample explain -q "$DEMO" -s 3 --rows 20:28 --format jsonl "${flags[@]}" >reports
        jq -en --slurpfile a plain --slurpfile b reports '[$a, $b] | transpose | length == 8 and
            all(.[0].token == .[1].drawn.token and .[0].kept == .[1].stages[-1].out and
                (.[0].p - .[1].drawn.p | fabs) < 1e-4)'
    done
}

@test "ties across a cut are counted, and an engine that keeps them shows none" {
    same "$(traced '2 5 2 2 0' '.stages[0] | [.last_kept.tied, .first_dropped.tied, .gap]' --top-k 2)" '[1,2,0]'
    contains "$(sample explain -q --top-k 2 <<<'2 5 2 2 0')" 'top_k cuts through a tie: it keeps 1 of 3 equal tokens.'
    same "$(traced '2 5 2 2 0' '.stages[0] | [.out, .first_dropped.tied]' --top-k 2 --as transformers)" '[4,0]'
}

@test "--eps shows the mass that it cost, and auto costs none" {
    same "$(traced "$R" '.stages[0] | [.eps_tokens, .eps_mass]' --top-p 0.99 --eps 0.05)" '[1,0.0321]'
    same "$(traced "$R" '.stages[0] | [.eps_tokens, .eps_mass]' --top-p 0.99 --eps 0.05 --as llama2.c)" '[1,0.0321]'
    same "$(traced "$R" '.stages[0] | [.eps_tokens, .eps_mass]' --top-p 0.7 --eps 0.05)" '[0,0]'
    same "$(traced "$R" '.stages[0] | [.eps_tokens, .eps_mass]' --top-p 0.99 --eps auto)" '[0,0]'
}

@test "--token names each stage that removes it, and the nearest value that would not" {
    local advice='.obstacles | map([.stage, .flag, .value])'
    same "$(traced "$R" "$advice" --token 2 --top-k 2 --top-p 0.7 --eps 0.1 --min-p 0.2)" \
        '[["top_k","top-k",4],["top_p","top-p",0.968],["top_p","eps",0.032],["min_p","min-p",0.0497]]'
    same "$(traced "$R" "$advice" --token 1 --xtc-probability 1 --xtc-threshold 0.2)" '[["xtc","xtc-threshold",0.237]]'
    same "$(traced '0 0 0 0' "$advice" --token 2 --top-p 0.3)" '[["top_p","top-p",0.501]]'
    same "$(traced '2 5 2 2 0' "$advice" --token 3 --top-k 1)" '[["top_k","top-k",4]]'
    same "$(traced '2 5 2 2 0' "$advice" --token 3 --top-k 1 --as transformers)" '[["top_k","top-k",2]]'
    same "$(traced "$R" "$advice" --token 3 --top-k 2)" '[]'
    contains "$(sample explain -q --token 3 --temp 0 <<<"$R")" 'any --temp above 0 would keep it'
    contains "$(sample explain -q --token 3 --allow 0-2 <<<"$R")" 'is removed by --allow.'
    contains "$(sample explain -q --ban 2 <<<"$R")" $'\nban  '
    contains "$(sample explain -q --token 0 <<<'-inf 1')" 'has a logit of -inf in the row itself'
    contains "$(sample explain -q --token 2 --mirostat 2 --mirostat-ent 1 <<<"$R")" 'removed by mirostat'
    refuses 'there is no token 4 in a row of 4' explain --token 4 <<<"$R"
}

@test "the values that --token gives do keep it, on real rows and under every engine" {
    local flags advice
    for flags in '--top-n-sigma 1 --top-k 9 --typical 0.5 --top-p 0.6 --eps 0.01 --min-p 0.2' \
        '--epsilon-cutoff 0.01 --eta-cutoff 0.1 --repeat-penalty 1.2' '--as llama.cpp' '--as ollama' \
        '--as llama2.c' '--as gemma.cpp' '--as transformers --top-p 0.7 --min-p 0.1' '--as vllm --top-k 5'; do
        read -ra flags <<<"$flags --rows 9 --token 3000 --format jsonl -q"
        read -ra advice < <(sample explain "$DEMO" "${flags[@]}" | jq -r '.obstacles | map("--\(.flag) \(.value)") | join(" ")')
        ((${#advice[@]} >= 2))
        sample explain "$DEMO" "${flags[@]}" "${advice[@]}" | jq -en 'input | .asked.p > 0 and .obstacles == []'
    done
}

@test "a bad row shows where it is bad, and --keep-going goes on" {
    printf '%s\n' '1 2 3 4 5 6' '1 nan nan inf -inf nan' '6 5 4 3 2 1' >rows
    run -2 --separate-stderr sample explain -q --format jsonl rows
    same "$(jq -c 'select(.error) | [.row, .nan, .plus_inf.runs]' <<<"$output")" \
        '[1,{"tokens":3,"runs":[[1,2],[5,5]]},[[3,3]]]'
    same "${#lines[@]}" 2
    run -2 sample explain -q --keep-going rows
    contains "$output" 'NaN          3  1-2,5'
    contains "$output" 'rows: row 1: token 1 is NaN'
    contains "$output" 'row 2'
}

@test "token text stays text, and columns stay aligned" {
    printf %s '{"\u001b[31m":0,"a\n\"b":1,"漢":2}' >vocab.json
    run -0 env LC_ALL=C.UTF-8 sample explain -q --vocab vocab.json --temp 0 <<<'3 2 1'
    contains "$output" '   1  0 "\x1b[31m"  3.000'
    contains "$output" '   2  1 "a\n"b"     2.000'
    contains "$output" '   3  2 "漢"        1.000'
    same "$(traced '3 2 1' '.top | map(.text)' --vocab vocab.json)" '["\u001b[31m","a\n\"b","漢"]'
}

@test "bars and colour come only at a terminal, and NO_COLOR leaves the bars" {
    echo "$R" >row
    export LC_ALL=C.UTF-8 TERM=xterm NO_COLOR=
    run -0 script -qec 'sample explain -q row' /dev/null
    contains "$output" $'\e[36m████'
    NO_COLOR=1 run -0 script -qec 'sample explain -q row' /dev/null
    [[ $output == *████* && $output != *$'\e'* ]]
    run -0 sample explain -q row
    [[ $output != *█* && $output != *$'\e'* ]]
}

@test "a token that top-logprobs do not list is unknown" {
    echo '{"completion_probabilities": [{"id": 1, "token": "a", "logprob": -1,
        "top_logprobs": [{"id": 1, "token": "a", "logprob": -1}]}]}' >answer.json
    contains "$(sample explain -q answer.json --token 3)" 'is not listed, so its fate is unknown'
}

@test "timings come only when asked for" {
    same "$(sample explain -s 1 2>&1 >/dev/null <<<"$R")" 'sample --seed 1'
    same "$(sample explain -q --timings json 2>&1 >/dev/null <<<"$R" | jq .sample_runs)" 1
}

@test "a limit is rounded so that it keeps its token, also in a pipe" {
    # Token 1 has exp(-1) = 0.367879 of the top token's p.
    contains "$(sample explain -q --min-p 0.5 <<<'3 2')" '--min-p <= 0.3678'
    # Here token 0 has a mass of 0.8807971.
    contains "$(sample explain -q --top-p 0.5 <<<'3 1')" '--top-p > 0.880798'
}
