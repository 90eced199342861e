#!/usr/bin/env bats
# sample probe on real servers, which must give the table of sample-probe(1).
load ../common

serve() {
    "$DEPS/venv/bin/python" "$BATS_TEST_DIRNAME/probe.py" "$@"
}

# matches_table COLUMN: `report`, as text, has the verdicts in that column of the manual's table.
matches_table() {
    grep '^|' "$ROOT/docs/sample-probe.1.md" | sed 1,2d | tr -d '|' |
        awk -v column="$1" '{ print $1, $(column + 1) }' >table
    same "$(awk 'NR == FNR { $0 = substr($0, 7); if ($2 != "undecided") found[$1] = $2; next }
        { print $1, ($1 in found ? found[$1] : "-") }' report table)" "$(cat table)"
}

@test "llama-server" {
    serve run llama-server sample probe URL --record run >report
    matches_table 1
    same "$(grep -c '^ok .*_scale  *right' report)" 4
    contains "$(cat report)" 'temperature 0.8, top_p 0.95, top_k 40, min_p 0.05'
    grep -q 'flags  *found  *--as llama.cpp$' report
    run -0 sample check --config run/top_p_scale/1.request run/top_p_scale
    run -1 sample check --config run/top_p_scale/1.request --top-p 0.35 run/top_p_scale
}

@test "ollama, and recipe: a server seems to ignore a setting" {
    guide_steps 'A server seems to ignore a setting'
    # shellcheck disable=SC2016 # the script expands it
    sed 's|http://localhost:11434|$1|' step1 step2 >recipe
    # shellcheck disable=SC2016 # the inner shell expands it
    serve run ollama bash -c 'bash recipe "$0" | tee found | tail -n 2 | sh >answers 2>curl.log' URL
    contains "$(cat found)" 'FAIL  top_k               ignored    at 1, 6 of 6'
    same "$(grep -c '"top_k":1,' found)" 2
    same "$(jq -c '.choices[0].message.content[:99]' answers | sort -u | wc -l)" 2
    matches_table 2
    grep -q 'flags  *found  *--as ollama@2026-06 --temp 1 --top-p 1$' report
}

@test "ollama's own engine" {
    only_thorough
    exits 1 serve run ollama-go sample probe URL --model smollm >report
    same "$(grep -c '^FAIL .*_penalty  *ignored' report)" 3
    grep -q 'order  *temperature-first' report
    grep -q 'flags  *found  *--as ollama@2026-05 ' report
}

@test "mlx-lm" {
    only_thorough
    exits 1 serve run mlx-lm sample probe URL >report
    matches_table 3
    grep -q 'flags  *found  *--as mlx-lm$' report
}

@test "transformers serve" {
    only_thorough
    exits 1 serve run transformers sample probe URL >report
    matches_table 4
}

@test "behind a proxy with one fault, that fault is named and no other" {
    # shellcheck disable=SC2046 # the usual run has one fault
    serve faults "$(case_count 1 10)" $(case_count scale=top_p:0.5 '')
}
