#!/usr/bin/env bats
# Plain sampling gives the same bytes on any number of threads.
load ../common

setup_file() {
    cd "$BATS_FILE_TMPDIR" || return
    zstd -qdc "$ROOT/data/gpt2.logits.zst" >once
    cat once once once >plain
    sample pack -q -o packed.zst --prompt-ids 1 plain
}

# alike STATUS ARGUMENT...
alike() {
    local threads code
    for threads in 1 2 7; do
        code=0
        sample -q -s 1 -j $threads "${@:2}" >"out$threads" 2>&1 || code=$?
        same "$code" "$1"
        [ -s out1 ]
        cmp out1 "out$threads"
    done
}

@test "plain files, packs and several files" {
    alike 0 --top-p 0.9 "$BATS_FILE_TMPDIR/plain"
    same "$(wc -l <out1)" 141
    mv out1 expected
    alike 0 --top-p 0.9 "$BATS_FILE_TMPDIR/packed.zst"
    cmp out1 expected
    alike 0 --top-p 0.9 "$BATS_FILE_TMPDIR/once" "$ROOT/data/gpt2.logits.zst" "$BATS_FILE_TMPDIR/once"
    cmp out1 expected
}

@test "details, history and an early end" {
    alike 0 --format jsonl --n-probs 3 --typical 0.8 "$BATS_FILE_TMPDIR/plain"
    alike 0 --repeat-penalty 1.3 --mirostat 2 --prompt-ids 1 "$BATS_FILE_TMPDIR/plain"
    alike 0 --rows 20:130 -n 57 "$BATS_FILE_TMPDIR/plain"
    same "$(wc -l <out1)" 57
}

@test "an error comes after the tokens of all rows before it" {
    head -c -1000 "$BATS_FILE_TMPDIR/plain" >short
    alike 2 short
    same "$(grep -cE '^[0-9]+$' out1)" 140
    { head -c $((65536 * 30 + 8)) /dev/zero && printf '\0\0\xc0\x7f' && head -c $((65536 * 10 - 12)) /dev/zero; } >bad
    alike 2 --vocab-size 16384 bad
    same "$(tail -n +31 out1)" 'sample: bad: row 30: token 2 is NaN'
    alike 2 --vocab-size 16384 --keep-going bad
    same "$(grep -cE '^-?[0-9]+$' out1)" 40
}

@test "sample time counts every row, whichever thread took it" {
    same "$(sample -q -j 3 --timings json "$BATS_FILE_TMPDIR/plain" 2>&1 >/dev/null | jq .sample_runs)" 141
}
