#!/usr/bin/env bats
# Native headers, zstd, live producers, and files that change while they are read.
load ../common
load dumps

REAL=$ROOT/data/gpt2.logits.zst

setup_file() {
    cd "$BATS_FILE_TMPDIR" || return
    sample pack "$REAL" "$REAL" -o more.npy
    sample pack "$REAL" more.npy --to-dtype f32 -o real.logits
    sample pack real.logits -o real.zst
    zstd -q1 real.logits -o stock.zst
}

# native JSON: the usual twelve rows under that header.
native() {
    echo "LOGITS/1 $1"
    cat "$DUMPS/bare.f32"
}

# answers FIRST [ARGUMENT...]: a token comes for the file FIRST while the pipe stays open.
answers() {
    local token rows tokens
    rm -f rows tokens && mkfifo rows tokens
    "$BUILD/sample" -q "${@:2}" <rows >tokens 2>/dev/null &
    exec {rows}>rows {tokens}<tokens
    cat "$1" >&"$rows"
    read -rt 10 -u "$tokens" token || token="nothing for $1"
    exec {rows}>&- {tokens}<&-
    wait $! || true
    [[ $token =~ ^[0-9]+$ ]] || same "$token" "a token"
}

@test "a header's keys are checked, and unknown ones ignored" {
    same "$(native $'{"vocab_size":19,"new":[1],"meta":null,"rows":12} \r' | contents)" \
        "$(contents "$DUMPS/rows.txt")"
    same "$(native '{"vocab_size":19,"first_row":12}' | contents)" \
        "$(contents "$DUMPS"/rows.txt{,} --rows 12:)"
    while read -r header message; do
        refuses "$message" <(native "$header")
    done <<'END'
{} "vocab_size" is missing
{"Vocab_size":19} "vocab_size" is missing
{"vocab_size":0} hold no logits
{"vocab_size":19.5} must be a whole number
{"vocab_size":19}x not valid at byte 18
{"vocab_size":19,"dtype":"f8"} "dtype" must be
{"vocab_size":19,"layout":"columns"} "layout" must be
{"vocab_size":19,"tokens":1} "tokens" must be true or false
{"vocab_size":19,"prompt":[1,19]} item 1 of "prompt" is not an id below 19
{"vocab_size":19,"stop":2} "stop" must be an array
{"vocab_size":19,"args":["-s",1]} "args" must be an array of strings
END
    refuses "only version 1" <<<'LOGITS/2 {"vocab_size":19}'
    refuses "end the line with" <(printf 'LOGITS/1 {"vocab_size":19}' && cat "$DUMPS/bare.f32")
    stops "promises 13 rows, but 12 follow" 12 <(native '{"vocab_size":19,"rows":13}')
    stops "promises 11 rows, but more follow" 11 <(native '{"vocab_size":19,"rows":11}')
}

@test "dumps joined by cat are one stream, plain or packed, and can be skipped through" {
    sample pack "$DUMPS/rows.txt" --to-dtype bf16 -o narrow.zst
    zstd -qd narrow.zst
    cat "$DUMPS/rows-planes.logits" narrow "$DUMPS"/rows.logits{,} >joined
    sample pack "$DUMPS/rows.txt" -o - >uncounted.zst
    cat uncounted.zst narrow.zst "$DUMPS/rows.logits.zst" narrow.zst >joined.zst
    for rows in : 12:13 25: 47; do
        expected=$(contents "$DUMPS"/rows.txt{,,,} --rows $rows)
        same "$(contents joined --rows $rows)" "$expected"
        same "$(contents joined.zst --rows $rows)" "$expected"
    done
}

@test "zstd may have several frames, skippable frames and a long window" {
    file=$DUMPS/rows.logits
    {
        printf '\x50\x2A\x4D\x18\3\0\0\0abc'
        head -c 5 "$file" | zstd -c
        printf '\x5B\x2A\x4D\x18\20\0\0\0not a marker....'
        tail -c +6 "$file" | zstd -c --long=30
    } >frames
    same "$(contents frames)" "$(contents "$file")"
}

@test "zstd that is cut off or damaged stops the run, in every format" {
    for file in rows.logits rows-f32.npy rows-f32.safetensors rows.csv llama-results.gguf llama.kld server.json; do
        zstd -c <"$DUMPS/$file" >packed
        stops "cut off in mid-frame" "$(sample -q packed | wc -l)" <(head -c -2 packed)
        overwrite packed $(($(wc -c <packed) - 4)) 'oops'
        refuses "checksum failed" packed
    done
    stops "followed by bytes that are not zstd" 12 <(cat "$DUMPS/rows.logits.zst" "$DUMPS/rows.txt")
}

@test "real rows give the same tokens mapped, piped, packed and on any number of threads" {
    cd "$BATS_FILE_TMPDIR"
    expected=$(tokens -s 1 -j 1 "$REAL" "$REAL" "$REAL")
    for file in real.logits real.zst stock.zst; do
        same "$(tokens -s 1 -j 1 $file)" "$expected"
        same "$(tokens -s 1 -j 4 $file)" "$expected"
        same "$(tokens -s 1 <(cat $file))" "$expected"
        same "$(tokens -s 1 -j 4 --rows 100: $file)" "$(cut -d' ' -f101- <<<"$expected")"
    done
    same "$(tokens -s 1 <(printf 'LOGITS/1 {"vocab_size":50257,"tokens":true}\n' &&
        tail -n +2 real.logits))" "$expected"
}

@test "rows that are not aligned in their file are read too" {
    for pad in '' ' ' '  ' '   '; do
        echo "LOGITS/1 {\"vocab_size\":50257,\"tokens\":true}$pad" >odd
        tail -n +2 "$BATS_FILE_TMPDIR/real.logits" >>odd
        same "$(tokens -s 1 -n 47 odd)" "$(tokens -s 1 "$REAL")"
    done
}

@test "no row of a pack is used before its checksum, and skipping needs no earlier frame" {
    cp "$BATS_FILE_TMPDIR/real.zst" damaged
    frame=$(LC_ALL=C grep -obUaP '\x5B\x2A\x4D\x18\x10\x00{3}' damaged | sed -n 53p | cut -d: -f1)
    overwrite damaged $((frame + 1000)) 'oops'
    for threads in 1 4; do
        stops "row 50: the zstd checksum failed" 50 -j $threads damaged
    done
    stops "row 50: the zstd checksum failed" 50 <(cat damaged)
    stops "row 50: the zstd data is cut off" 50 -j 4 <(head -c $((frame + 1000)) damaged)
    head -c "$frame" damaged >short
    stops "promises 141 rows, but 50 follow" 50 -j 4 short
    same "$(tokens -s 1 --rows 51: damaged)" "$(tokens -s 1 --rows 51: "$BATS_FILE_TMPDIR/real.zst")"
}

@test "a file that shrinks while it is read is an error, never a crash or a wrong token" {
    echo 'LOGITS/1 {"vocab_size":50257}  ' >whole
    tail -n +2 "$BATS_FILE_TMPDIR/real.logits" | split -b 201032 --filter 'head -c 201028' >>whole
    sample -q -s 1 --format jsonl --n-probs 100 whole >expected
    for threads in 1 3; do
        for size in $((32 + 141 * 201028 - 2)) $((32 + 100 * 201028 + 9000)); do
            cp whole shrinking
            # The pipe fills long before the rows that are to be lost.
            { sample -q -s 1 -j $threads --format jsonl --n-probs 100 shrinking 2>message || echo $? >code; } |
                { IFS= read -r first && truncate -s $size shrinking && printf '%s\n' "$first" && cat; } >got
            rows=$(((size - 32) / 201028))
            same "$(cat code message)" "2
sample: shrinking: row $rows: the file shrank while it was being read"
            cmp got <(head -n $rows expected)
            rm code
        done
    done
}

@test "so is a zstd file that shrinks, once the rows before the loss are printed" {
    cp "$BATS_FILE_TMPDIR/stock.zst" shrinking
    local flags=(-q -s 1 --format jsonl --n-probs 100 shrinking) size=$(($(wc -c <shrinking) / 2))
    sample "${flags[@]}" >expected
    { sample "${flags[@]}" 2>message || echo $? >code; } |
        { IFS= read -r first && truncate -s $size shrinking && printf '%s\n' "$first" && cat; } >got
    local rows
    rows=$(wc -l <got)
    same "$(cat code message)" "2
sample: shrinking: row $rows: the file shrank while it was being read"
    cmp got <(head -n "$rows" expected)
    same "$rows" "$(exits 2 sample "${flags[@]}" 2>/dev/null | wc -l)"
}

@test "a live producer of any format gets its token before it sends more" {
    printf '1 2\n' >first && answers first && answers first --vocab-size 2
    printf '1\r' >first && answers first
    printf '[[1,2]' >first && answers first
    printf 'logits\n1 2\n' >first && answers first
    printf 'LO' >first && answers first --vocab-size 1 --dtype f16
    printf '\200\77\0\0' >first && answers first --vocab-size 2 --dtype bf16
    head -c 76 "$DUMPS/bare.f32" >first && answers first --vocab-size 19
    head -c $((27 + 76)) "$DUMPS/rows.logits" >first && answers first
    zstd -c <first >first.zst && answers first.zst
    head -c -4 first.zst >first && answers first
    head -c $((128 + 76)) "$DUMPS/rows-f32.npy" >first && answers first
    head -c -$((11 * 38)) "$DUMPS/rows-f16.safetensors" >first && answers first
    head -n 1 "$DUMPS/server-stream.txt" >first && answers first
    sample -q -n 1 "$DUMPS/rows.txt" --record first.zst >/dev/null && answers first.zst
}

@test "bytes that trickle in give the same rows" {
    trickle() {
        head -c 12 "$1" | od -An -v -to1 | while read -ra bytes; do
            for byte in "${bytes[@]}"; do printf %b "\\0$byte" && sleep 0.01; done
        done
        tail -c +13 "$1"
    }
    for file in rows.logits rows.logits.zst rows-f16.npy rows-f32.safetensors rows.csv rows-repr.txt \
        llama-results.gguf llama.kld llamacpp-tiny.txt server-stream.txt server.json; do
        same "$(trickle "$DUMPS/$file" | contents)" "$(contents "$DUMPS/$file")"
    done
}

@test "only a runner that falls silent in mid-row earns a hint" {
    pause() { warnings --exec "head -c $1 '$DUMPS/rows.logits'; sleep 2.6; tail -c +$(($1 + 1)) '$DUMPS/rows.logits'"; }
    pause $((27 + 76)) >between &
    contains "$(pause $((27 + 76 + 10)))" "10 bytes into a row; does it flush"
    wait $!
    same "$(cat between)" ""
}

@test "dumps of version 1 keep their tokens" {
    for dump in "$ROOT"/tests/frozen/*.logits*; do
        # These tokens are of a replay that kept the first header's flags throughout.
        [[ $dump == */joined.logits ]] && flags=(--temp 1.5 --seed 4) || flags=(--replay)
        same "$(sample -q "${flags[@]}" "$dump")" "$(cat "${dump%%.logits*}.tokens")"
    done
}
