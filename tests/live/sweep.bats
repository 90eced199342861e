#!/usr/bin/env bats
# Other programs load a sweep's output as it is.
load ../common
load ../sweep/sweep

@test "pandas and DuckDB read the same table from each format" {
    cat >settings <<'END'
--top-p 0.9 --eps 0,1e-4 --ban 1,2 --dry-sequence-breaker '"'
--as llama.cpp@2026-05 --samplers 'top_p;temperature' --top-p 0.5
END
    local format flags=(--settings settings -s 1:2 --cost top-p --rows :9 "$DEMO")
    for format in tsv csv jsonl; do
        sweep "${flags[@]}" --format $format >totals.$format
        sweep "${flags[@]}" --format $format --per-row >rows.$format
    done
    "$DEPS/venv/bin/python" "$BATS_TEST_DIRNAME/sweep_tables.py" totals 6
    "$DEPS/venv/bin/python" "$BATS_TEST_DIRNAME/sweep_tables.py" rows 54
}

@test "awk's own splitting and jq find the same numbers" {
    local flags=(--top-k '1,40' --temp '0.5,1' -s 1 "$DEMO")
    same "$(sweep "${flags[@]}" | wc -l)" 5
    same "$(sweep "${flags[@]}" | awk 'NR > 1 { print $1, $2, $7, $12 }')" \
        "$(sweep "${flags[@]}" --format jsonl | jq -r '"\(.top_k) \(.temp) \(.kept_max) \(.agreement)"')"
}

@test "librsvg renders each kind of plot" {
    sweep --eps auto,0,1e-3 --top-p 0.9 --cost eps --plot 1.svg "$DEMO" >/dev/null
    sweep --top-p 0.5:1:0.1 --temp 0:2:0.5 --plot 2.svg "$DEMO" >/dev/null
    echo 0 >$'<a&\1\xff'
    echo 1 2 | sweep --ban $'@<a&\1\xff|1' --plot 3.svg >/dev/null
    echo 1 | sweep --temp 1,2 --top-k 1,2 --plot 4.svg >/dev/null
    printf -- '--top-p 0.5,0.9\n--top-k 0,5\n--temp 0\n' | sweep --settings - -s 1:3 --plot 5.svg "$DEMO" >/dev/null
    sweep --top-k 0:8 --temp 0:2:0.25 --rows :3 --plot 6.svg "$DEMO" >/dev/null
    local plot
    for plot in ?.svg; do
        same "$(grep -cE '(nan|inf)[ "<]' "$plot")" 0
        (($(rsvg-convert "$plot" | wc -c) > 10000))
    done
}

@test "the manual's pandas call keeps tokens that look like missing values" {
    echo '{"null": 0, "NA": 1, "None": 2, "=1+1": 3}' >vocab.json
    echo 1 2 3 4 | sweep --per-row --vocab vocab.json --allow '0|1|2|3' >sweep.tsv
    local call
    call=$(block_with pandas sample-sweep.1)
    same "$("$DEPS/venv/bin/python" -c "import pandas; t = $call; print(*t.text, t.agrees.isna().all())")" \
        'null NA None \x3d1+1 True'
}
