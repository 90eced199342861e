#!/usr/bin/env bats
# A sweep gives the same bytes on any number of threads.
load ../common
load sweep

setup_file() {
    zstd -qdc "$DEMO" >"$BATS_FILE_TMPDIR/plain"
}

# alike STATUS ARGUMENT...
alike() {
    local threads code
    for threads in 1 2 7; do
        code=0
        sweep -j $threads "${@:2}" >"out$threads" 2>&1 || code=$?
        same "$code" "$1"
        cmp out1 "out$threads"
    done
}

@test "threads that take a row each" {
    local grid=(--top-p '0.9,1' --typical '0.7,1' --xtc-probability '0,0.5' --temp '0,0.8' -s 1:3)
    alike 0 "${grid[@]}" --cost top-p "$BATS_FILE_TMPDIR/plain"
    same "$(wc -l <out1)" 49
    alike 0 "${grid[@]}" --per-row --rows 5:30 "$DEMO"
    alike 0 "${grid[@]}" --rows 5:30 --partial - "$BATS_FILE_TMPDIR/plain"
    zstd -qdc "$DEMO" | sweep -j 3 "${grid[@]}" --rows 5:30 --partial - | cmp - out1
}

@test "threads that share out the settings of a row" {
    printf '%s\n' '--repeat-penalty 1.1:1.8:0.1 --dry-multiplier 0,1 --dry-sequence-breaker none' '--mirostat 1,2' \
        '--as llama.cpp,vllm@0.35-torch --top-k 20' '--top-p 0.9' >settings
    alike 0 --settings settings -s 1,2 --per-row --rows 4:16 "$BATS_FILE_TMPDIR/plain"
    same "$(wc -l <out1)" $((1 + 12 * 42))
    { seq 5 && repeat 42 -1; } >ids
    alike 0 --settings settings -s 1,2 --recorded ids --rows :10 "$BATS_FILE_TMPDIR/plain"
}

@test "errors, and the totals before them" {
    head -c -1000 "$BATS_FILE_TMPDIR/plain" >short
    alike 2 --top-k 1,9 -s 1 short
    contains "$(cat out1)" 'the totals are of rows 0 to 45 only'
    { head -c $((262144 * 9 + 8)) /dev/zero && printf '\0\0\x80\xff' && head -c $((262144 * 3 - 12)) /dev/zero; } >bad
    alike 2 --vocab-size 65536 --allow '1|2' -s 1:2 bad
    contains "$(cat out1)" 'bad: row 9: setting 3: no candidate'
    alike 2 --vocab-size 65536 --allow '1|2' -s 1:8 --mirostat 2 --keep-going bad
    contains "$(cat out1)" 'bad: row 9: setting 9: no candidate'
}
