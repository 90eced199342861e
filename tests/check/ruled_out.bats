#!/usr/bin/env bats
# What a pass of check rules out, and the bets on tighter cuts. Real rows are in live/check.bats.
load ../common

setup_file() {
    export ROWS=$BATS_FILE_TMPDIR/rows.txt
    falling_rows 400 6 >"$ROWS"
}

# summary FILTER FLAG...
summary() {
    { sample check -q "$ROWS" --recorded ids --format jsonl --list 0 "${@:2}" || true; } | jq -c "$1"
}

@test "a pass rules out the cuts that would drop a token, but not one that a tie may keep" {
    # The probabilities are 0.4, 0.2, 0.2, 0.1 and 0.1.
    echo 1.386294 0.693147 0.693147 0 0 >row
    run -0 sample check -q row --recorded <(echo 2) --temp 1
    same "${lines[-1]}" '      These tokens rule out --temp < 0.0774, --top-k < 2, --top-p < 0.399, --min-p > 0.501.'
    run -0 sample check -q row --recorded <(echo 0) --temp 1
    contains "$output" 'rule out nothing'
    same "$(sample check -q row --recorded <(echo 4) --temp 1 --format jsonl | jq -c '[.rules_out[]]')" \
        '[0.147,null,4,0.799,0.251,false]'
}

@test "the range of temperatures holds the true one, and narrows with more rows" {
    local flags
    for flags in '--top-k 20' '--as llama.cpp' '--as transformers --top-p 0.9'; do
        read -ra flags <<<"$flags --temp 0.7"
        sample -q -s 3 "$ROWS" "${flags[@]}" >ids
        same "$(summary '.rules_out | [.temp_below > 0.5, .temp_below < 0.69, .temp_above > 0.71, .temp_above < 1.15]' \
            "${flags[@]}")" '[true,true,true,true]'
        same "$(summary '[.ok, .rules_out.temp_below < 0.5, (.rules_out.temp_above // 99) > 1]' \
            "${flags[@]}" --rows :20)" '[true,true,true]'
    done
}

@test "greedy tokens rule out the higher temperatures, and a failure rules out nothing" {
    sample -q "$ROWS" --temp 0 >ids
    same "$(summary '.rules_out | [.temp_below, .temp_above > 0.05, .temp_above < 0.4]' --temp 0)" '[null,true,true]'
    same "$(summary '[.ok, .rules_out]' --temp 1)" '[false,null]'
}

@test "a tighter top-k, top-p or min-p fails, by the bet on it" {
    local cut
    for cut in '--top-k 10' '--top-p 0.85' '--min-p 0.04'; do
        read -ra cut <<<"$cut"
        sample -q -s 3 "$ROWS" "${cut[@]}" >ids
        same "$(summary '[.ok, .tests.cut.seen, .tests.cut.p < 1e-4]' --temp 1)" '[false,0,true]'
        same "$(summary '[.ok, .tests.cut.p > 0.01]' "${cut[@]}")" '[true,true]'
    done
}

@test "--infer gives no temperature at which the likelihood has no peak" {
    repeat 40 '2 1 0' >rows
    repeat 40 2 >ids
    run -1 sample check -q rows --recorded ids --infer
    contains "$output" '--temp ?'
    same "$(ROWS=rows summary '.inferred.temperature | [.estimate, .low > 1, .high]' --infer)" '[null,true,null]'
}

@test "--infer assumes the claimed cuts only when the rows are too few to do without" {
    sample -q -s 3 "$ROWS" --temp 0.8 >ids
    local filter='.inferred.temperature | [.assumes_cuts, .low < 0.8, .high > 0.8]'
    same "$(summary "$filter" --infer --rows :12)" '[true,true,true]'
    same "$(summary "$filter" --infer)" '[false,true,true]'
}
