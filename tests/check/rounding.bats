#!/usr/bin/env bats
# check's allowance for ties, for the type of the values, and for --noise.
load ../common

# judged ROW TOKEN FLAG...: the verdict, and the noise that would explain a failure.
judged() {
    echo "$2" >ids
    sample pack -q -o row.logits <<<"$1"
    sample check -q row.logits --recorded ids --format jsonl --list 0 "${@:3}" |
        jq -r '[.ok, .noise_needed // empty] | join(" ")'
}

@test "a tie may fall either way, and top-k may keep all of it" {
    same "$(judged '5 5 0' 1 --top-k 1)" true
    same "$(judged '5 5 0' 2 --top-k 1)" false
    same "$(judged '5.0001 5.0001 0' 1 --temp 0)" true
    same "$(judged '5.0001 5.0001 0' 1 --top-p 0.3)" true
    same "$(judged '5 5 0' 1 --top-k 1 --as llama.cpp)" true
    # Top-p reaches a tied token only if top-k has kept all three.
    same "$(judged '1.1001 0.1001 0.1001 0.1001' 3 --top-k 2 --top-p 0.6)" true
    same "$(judged '1.1001 0.1001 -1 -1' 1 --top-k 2 --top-p 0.6)" 'false 0.3'
}

@test "the tests allow for a tie that falls the other way in every row" {
    local row
    for row in '3 2 2 0' '3.0001 2.0001 2.0001 0'; do
        repeat 600 "$row" | sample pack -q -o rows.logits
        sample -q -s 1 rows.logits --ban 1 --top-k 2 >ids
        run -0 sample check rows.logits --recorded ids --top-k 2
        contains "$output" "No token is impossible, of 600"
        sample -q -s 1 rows.logits --top-k 3 >ids
        run -0 sample check rows.logits --recorded ids --top-k 2
        contains "$output" "No token is impossible, of 600"
    done
}

@test "an engine with a seed gets no allowance" {
    local drawn
    drawn=$(sample -q --as llama.cpp -s 1 --top-k 1 <<<'5 5 0')
    same "$(judged '5 5 0' "$drawn" --top-k 1 --as llama.cpp -s 1)" true
    same "$(judged '5 5 0' $((1 - drawn)) --top-k 1 --as llama.cpp -s 1)" false
}

@test "values are as exact as their type, even in a float32 file, unless --noise is 0" {
    # The top's p is 0.731. In bf16 each value may be off by 0.25, and in f16 by 0.03.
    same "$(judged '101 100' 1 --top-p 0.65)" true
    same "$(judged '101 100' 1 --top-p 0.6)" 'false 0.05'
    same "$(judged '101.0625 100.0625' 1 --top-p 0.725)" true
    same "$(judged '101.0625 100.0625' 1 --top-p 0.71)" 'false 0.05'
    same "$(judged '101.001 100.001' 1 --top-p 0.725)" 'false 0.02'
    same "$(judged '101 100' 1 --top-p 0.725 --noise 0 | cut -d' ' -f1)" false
    # Rounding keeps the order.
    same "$(judged '100.5 100' 1 --temp 0 | cut -d' ' -f1)" false
}

@test "a dump that was saved as bf16 still passes with its own seed, and fails with another" {
    sample pack -q --to-dtype bf16 -o half.logits "$ROOT/data/gpt2.logits.zst"
    run -0 sample check --replay half.logits
    contains "$output" 'where its draw is certain'
    run -1 sample check --replay half.logits --seed 12
}

@test "a row that repeats has the same rounding each time" {
    repeat 3000 '100.24 99.76 98' | sample pack -q -o rows.logits
    sample -q -s 1 rows.logits >ids
    sample pack -q --to-dtype bf16 -o half.logits rows.logits
    sample check half.logits --recorded ids
    run -1 sample check half.logits --recorded ids --noise 0
}

@test "--noise excuses a token, and without it the report says how much would" {
    same "$(judged '2.0001 1.9301 0' 1 --top-k 1)" 'false 0.05'
    same "$(judged '2.0001 1.9301 0' 1 --top-k 1 --noise 0.036)" true
    same "$(judged '2.0001 1.9301 0' 1 --top-k 1 --noise 0.034)" 'false 0.05'
    run -1 sample check row.logits --recorded ids --top-k 1
    contains "$output" 'Noise of 0.05 in the logits would explain this.'
    same "$(judged '2.0001 1.9301 0' 2 --top-k 1 --noise 0.5)" false
    refuses "--noise: '-1' is not from 0 to 100" check row.logits --recorded ids --noise -1
    refuses 'does not work with mirostat' check row.logits --recorded ids --noise 1 --mirostat 2
}

@test "--noise loosens the tests of the distribution by that much and no more" {
    repeat 3000 '1.2001 0.8001 0.0001' | sample -q -s 1 >ids
    repeat 3000 '1.0001 1.0002 0.0001' | sample pack -q -o rows.logits
    run -1 sample check rows.logits --recorded ids --noise 0.02
    sample check rows.logits --recorded ids --noise 0.2
}

@test "--noise applies to lists and to processed rows" {
    echo '{"choices": [{"logprobs": {"content": [{"token": "b", "logprob": -0.93, "top_logprobs": [
        {"token": "a", "logprob": -0.9001}, {"token": "b", "logprob": -0.93},
        {"token": "c", "logprob": -2.0001}]}]}}]}' >answer.json
    run -1 sample check -q answer.json --top-k 1 --format jsonl --list 0
    sample check -q answer.json --top-k 1 --noise "$(jq -e .noise_needed <<<"$output")"
    echo '2.0001 1.0001 0.9901 -3' | sample pack -q -o raw.logits
    echo '2.0081 -inf 0.9981 -inf' >after
    run -1 sample check raw.logits --processed after --top-k 2 --format jsonl --list 0
    same "$(jq .noise_needed <<<"$output")" 0.005
    sample check raw.logits --processed after --top-k 2 --noise 0.005
}

@test "--suspects allows for ties and for noise" {
    repeat 600 '3 2 2 0' | sample pack -q -o rows.logits
    sample -q -s 1 rows.logits --ban 1 --top-k 2 >ids
    run -0 sample check -q rows.logits --recorded ids --top-k 2 --suspects --format jsonl
    same "$(jq .suspects.claim_fits <<<"$output")" true
    # The noise happens to look like a temperature that is applied twice.
    repeat 3000 '1.0001 0.0001' | sample pack -q -o rows.logits
    sample -q -s 1 rows.logits --temp 0.64 >ids
    run -1 sample check rows.logits --recorded ids --temp 0.8 --suspects
    contains "$output" 'applied twice'
    sample check rows.logits --recorded ids --temp 0.8 --suspects --noise 0.15
}
