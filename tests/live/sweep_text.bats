#!/usr/bin/env bats
# The manual's advice on reading a sweep's tokens.
load ../common
load ../sweep

@test "the manual's pandas call keeps tokens that look like missing values" {
    echo '{"null": 0, "NA": 1, "None": 2, "=1+1": 3}' >vocab.json
    echo 1 2 3 4 | sweep --per-row --vocab vocab.json --allow '0|1|2|3' >sweep.tsv
    local call
    call=$(grep '^pandas\.' "$ROOT/man/sample-sweep.1")
    same "$("$DEPS/venv/bin/python" -c "import pandas; t = $call; print(*t.text, t.agrees.isna().all())")" \
        'null NA None =1+1 True'
}
