#!/usr/bin/env bats
load ../common

R='1 3 0 2'

# Rows of 30 logits that fall off at different rates, in different orders.
setup_file() {
    export ROWS=$BATS_FILE_TMPDIR/rows.logits
    awk 'BEGIN { for (row = 0; row < 1500; row++) for (id = 0; id < 30; id++)
        printf "%.3f%s", -log(1 + (id * 7 + row * 11) % 30) * (1 + row % 13 / 8), id < 29 ? " " : "\n" }' |
        sample pack -q -o "$ROWS"
}

# engine FLAG...: the tokens that it samples go to `ids`.
engine() {
    sample -q -s 7 "$ROWS" "$@" >ids
}

# found FILTER FLAG...: a part of the summary for `ids`.
found() {
    sample check "$ROWS" --recorded ids --format jsonl --list 0 "${@:2}" | jq -c "$1"
}

@test "an honest engine passes, with or without its seed, whatever its chain" {
    local flags
    for flags in '--temp 1' '--temp 0' '--top-k 5 --temp 1.5' '--top-p 0.8 --repeat-penalty 1.5 --repeat-last-n 4' \
        '--typical 0.7 --dynatemp-range 0.5' '--xtc-probability 0.4' '--mirostat 2 --mirostat-ent 3' \
        '--adaptive-target 0.2' '--as llama.cpp --xtc-probability 0.5' '--as llama.cpp --mirostat 1' \
        '--as ollama' '--as llama2.c' '--as transformers --top-p 0.9'; do
        read -ra flags <<<"$flags"
        engine "${flags[@]}"
        same "$(found '[.ok, .impossible, .mismatches]' "${flags[@]}")" '[true,0,null]'
        same "$(found '[.ok, .mismatches]' "${flags[@]}" -s 7)" '[true,0]'
    done
}

@test "each impossible token is listed, with its stage and what it would need" {
    repeat 4 "$R" >rows
    echo '1 3 -inf 2' >>rows
    echo 1 2 0 -1 2 >ids
    run -1 sample check rows --recorded ids --top-k 3 --min-p 0.2 --format jsonl
    same "$(jq -c 'select(.type == "impossible") | [.row, .token, .stage, .flag, .limit]' <<<"$output")" \
        '[1,2,"top_k","top-k",4]
[2,0,"min_p","min-p",0.135335283237]
[4,2,"the row",null,null]'
    same "$(jq -c '[.tokens, .unrecorded, .impossible]' <<<"${lines[3]}")" '[4,1,3]'
    run -1 sample check rows --recorded ids --top-k 3 --min-p 0.2
    contains "$output" '3 of 4 tokens are impossible: 1 by top_k, 1 by min_p, 1 by a logit of -inf.'
    echo 2 >ids
    run -1 sample check --recorded ids --top-k 2 --as llama.cpp -s 1 <<<'2 5 2 2 0'
    contains "$output" 'top_k, in a tie'
}

@test "a listing of any length is whole" {
    engine --ban 0-14
    run -1 sample check "$ROWS" --recorded ids --ban 15-
    same "$(grep -c ' ban$' <<<"$output")" 1500
}

@test "XTC forbids a token only if it applies to every row, and its rate is tested" {
    echo 1 >ids
    run -0 sample check --recorded ids --xtc-probability 0.99 --xtc-threshold 0.2 <<<"$R"
    run -1 sample check --recorded ids --xtc-probability 1 --xtc-threshold 0.2 <<<"$R"
    contains "$output" '1 by xtc'
    engine --xtc-probability 0.3
    same "$(found '[.impossible, .tests.xtc.p < 1e-9]' --xtc-probability 0.6)" '[0,true]'
}

@test "a wrong distribution fails, and the report says how it is wrong" {
    local case
    for case in '--temp 1|a higher temperature' '--temp 0|the engine is greedy'; do
        read -ra flags <<<"${case%|*}"
        engine "${flags[@]}"
        run -1 sample check "$ROWS" --recorded ids --temp 0.8
        contains "$output" "${case#*|}"
    done
    engine --top-k 9
    run -1 sample check "$ROWS" --recorded ids --top-k 10
    contains "$output" 'the cut falls early'
    repeat 300 "$(repeat 200 0 | xargs)" >flat
    sample -q -s 1 flat --presence-penalty 2 >ids
    run -1 sample check flat --recorded ids
    contains "$output" 'a penalty that was not claimed'
}

@test "one very unlikely token among honest ones is enough" {
    repeat 500 '2 1 0 -30' >rows
    sample -q -s 1 rows >ids
    run -0 sample check rows --recorded ids
    sed -i '400s/.*/3/' ids
    run -1 sample check rows --recorded ids
    contains "$output" 'far too unlikely'
}

@test "one random number for every row is caught, in a walk by rank and by id" {
    sample -q "$ROWS" --rows :300 --format jsonl --n-probs 30 >probabilities
    local order
    for order in 'rank|.' 'id|sort_by(.token)'; do
        jq ".top | ${order#*|}"' | first(foreach .[] as $t (0; . + $t.p; select(. > 0.6) | $t.token))' \
            probabilities >ids
        sample pack -q "$ROWS" --rows :300 -o cut.logits
        run -1 sample check cut.logits --recorded ids --format jsonl
        jq -en "input | .tests.same_by_${order%|*}.p < 1e-20" <<<"$output"
    done
}

# A test that used the normal law would call one token of p = 1/100 a ten-sigma event.
@test "the p-value is never less than the chance of what was seen" {
    local count
    for count in 1 2 4 8; do
        repeat "$count" 1 >ids
        repeat "$count" '0 -4.59512' | sample check --recorded ids --format jsonl |
            jq -en "input | .p >= pow(0.01; $count) and .ok == ($count < 3)"
    done
}

@test "with a seed, the first row that differs comes with its margin" {
    repeat 4 '2 1 0.5 0 -1' >rows
    echo 1 3 4 1 >ids
    run -1 sample check rows --recorded ids -s 42 --format jsonl
    # The arrivals of tokens 0 and 1 in row 0 are 0.240199 and 0.124247.
    jq -en 'input | .mismatches == 2 and (.first_mismatch | .row == 0 and .drawn.token == 0 and
        .recorded.token == 1 and (.margin - 1 - (0.124247 / 0.240199 | log) | fabs) < 1e-5)' <<<"$output"
    run -0 sample check rows --recorded ids
    run -0 sample check --replay "$ROOT/data/gpt2.logits.zst" --rows 30:
    contains "$output" 'Seed 11 gives every recorded token.'
}

@test "--infer finds the temperature behind cuts that it is not told of" {
    local flags
    for flags in '--top-k 6' '--top-p 0.9' '--min-p 0.05' '--top-p 0.9 --samplers temperature;top_p'; do
        read -ra flags <<<"$flags"
        engine "${flags[@]}" --temp 0.7
        same "$(found '.inferred.temperature | .low < 0.7 and 0.7 < .high and .high - .low < 0.15' --infer)" true
    done
    engine --temp 0
    same "$(found .inferred.temperature.estimate --infer)" 0
    same "$(found .inferred.temperature.estimate --infer --typical 0.5)" null
}

# A token is impossible only beyond the rounding of float32.
@test "--infer's limits are the tightest that leave no token impossible" {
    engine --top-k 12 --top-p 0.9 --min-p 0.02
    local flag kept dropped
    while read -r flag kept dropped; do
        same "$(found .impossible "--$flag" "$kept")" 0
        (($(found .impossible "--$flag" "$dropped") > 0))
        echo "$flag" >>tried
    done < <(found '.inferred | (.top_k | [.flag, .limit, .limit - 1]), (.top_p | [.flag, .limit + 1e-9,
        .limit - 5e-4]), (.min_p | [.flag, .limit - 1e-9, .limit * 1.001])' --infer | jq -r @tsv)
    same "$(xargs <tried)" 'top-k top-p min-p'
    found .inferred.top_p.limit --infer --top-k 12 | jq -en 'input | . > 0.89 and . < 0.9'
}

@test "a token that top-logprobs do not list is counted apart" {
    echo '{"choices": [{"logprobs": {"content": [{"token": "b", "logprob": -9999.0,
        "top_logprobs": [{"token": "a", "logprob": -1}]}]}}]}' >answer.json
    run -0 sample check -q answer.json --format jsonl
    same "$(jq -c '[.unlisted, .impossible]' <<<"$output")" '[1,0]'
}

@test "no tokens and bad rows are errors, not verdicts" {
    refuses 'give the engine'"'"'s ids with --recorded' check "$ROWS"
    printf '%s\n' "$R" 'nan 0 0 0' "$R" >rows
    echo 1 1 2 >ids
    refuses 'rows: row 1: token 0 is NaN' check rows --recorded ids
    run -2 --separate-stderr sample check rows --recorded ids --keep-going --top-k 2 --format jsonl
    same "$(jq -c '[.tokens, .bad_rows, .impossible]' <<<"${lines[1]}")" '[2,1,1]'
}

@test "memory does not grow with the rows" {
    [ -z "${SANITIZED:-}" ] || skip 'the sanitizers reserve more than the cap'
    many() {
        echo 'LOGITS/1 {"vocab_size":4,"tokens":true}'
        head -c $((20 * 400000)) /dev/zero
    }
    ulimit -v 24000
    run -1 sample check --infer -j 1 --list 0 --format jsonl <(many)
    same "$(jq .tokens <<<"$output")" 400000
    run -0 sample diff -j 1 <(many) <(many)
    contains "$output" '400000 rows'
}
