#!/usr/bin/env bats
# What is stored is what was read, and what is printed is true.
load ../common
load ../input/dumps

@test "a recording rounds no row, whatever types follow each other" {
    echo 100.0 100.01 >close
    for type in bf16 f16; do sample pack --to-dtype $type -o $type.logits <<<'2 1'; done
    sample pack --to-dtype f16 -o fine.logits <<<'1 1.001'
    cat bf16.logits fine.logits >joined
    for dump in dump.logits dump.zst; do
        for files in 'bf16.logits close' 'f16.logits close' 'bf16.logits fine.logits' joined; do
            read -ra inputs <<<"$files"
            same "$(tokens --temp 0 --record $dump "${inputs[@]}" bf16.logits)" '0 1 0'
            same "$(tokens --replay $dump)" '0 1 0'
            same "$(tokens --replay --rows 1: $dump)" '1 0'
        done
    done
}

@test "a recording says whose tokens it holds" {
    repeat 3 '9 0 0' >rows
    echo 2 2 1 >ids
    contains "$(sample --temp 0 --recorded ids --record dump rows 2>&1)" 'holds the printed tokens'
    same "$(facts '[.[1:-1][].recorded]' dump)" '[0,0,0]'
    contains "$(sample --temp 0 --presence-penalty 1 --recorded ids --record dump rows 2>&1)" 'keeps them'
    same "$(facts '[.[1:-1][].recorded]' dump)" '[2,2,1]'
    contains "$(sample --temp 0 --record again rows dump 2>&1)" 'holds the printed tokens'
}

@test "meta keeps its numbers and strings through info, pack and --record" {
    for meta in '{"seed":18446744073709551615,"t":0.10000000000000001,"huge":1e999}' \
        '["a\u0000b","\u00e9 \\",",:}\" ",{"meta":1.0}]' 9007199254740993; do
        printf 'LOGITS/1 { "x":{"meta":0},"y":"meta", "meta" : %s ,"vocab_size":1}\r\n\0\0\0\0' "$meta" >dump
        sample pack dump -o packed
        sample -q --record recorded packed
        for file in dump packed recorded; do same "$(facts '.[0].meta' $file)" "$meta"; done
    done
    printf 'LOGITS/1 {"vocab_size": 1, "meta": {"a b": [1, 2]}}\n' >spaced
    same "$(facts '.[0].meta' spaced)" '{"a b":[1,2]}'
}

@test "joined dumps keep their prompts, and joined slices their history" {
    repeat 2 '1 1.1 0' >rows
    sample pack rows --prompt-ids 1 -o a.logits
    sample pack rows --prompt-ids 0 -o b.logits
    cat a.logits b.logits >joined
    local chain=(--temp 0 --frequency-penalty 0.3)
    same "$(tokens "${chain[@]}" joined)" '0 1 1 1'
    sample pack "${chain[@]}" a.logits --rows :1 -o first
    sample pack "${chain[@]}" a.logits --rows 1: -o rest
    same "$(warnings joined; warnings "${chain[@]}" a.logits rows; warnings "${chain[@]}" first rest)" ''
}

# real_rows COUNT: whole.logits, with rows that are large enough to be mapped, and no tokens.
real_rows() {
    sample pack -q "$ROOT/data/gpt2.logits.zst" --rows ":$1" --to-dtype f32 -o tokens.logits
    echo 'LOGITS/1 {"vocab_size":50257}  ' >whole.logits
    tail -n +2 tokens.logits | split -b 201032 --filter 'head -c 201028' >>whole.logits
}

# shrinks FILE SIZE ARGUMENT...: the output, when FILE is cut to SIZE while the run waits to write.
shrinks() {
    { sample "${@:3}" "$1" 2>message || echo $? >code; } |
        { dd bs=1 count=1 status=none && sleep 0.1 && truncate -s "$2" "$1" && cat; } >got
    contains "$(cat code message)" 'the file shrank' && same "$(cat code)" 2 && rm code
}

@test "when a file shrinks, a command has written only what it writes for the whole file" {
    real_rows 12
    for command in 'pack -o -' 'explain -s 1 --n-probs 2000' '-s 1 --format jsonl --n-probs 2000'; do
        read -ra words <<<"$command"
        cp whole.logits shrinking
        sample "${words[@]}" -q shrinking >expected
        shrinks shrinking $((7 * 201028 + 90000)) "${words[@]}" -q
        cmp -n "$(wc -c <got)" got expected
    done
}

@test "a stock zstd file that shrinks gives every row that is still whole" {
    real_rows 47
    tail -n +2 whole.logits | zstd -1 -q -o whole.zst
    local flags=(-q -s 1 --vocab-size 4000 --format jsonl --n-probs 20)
    for size in 1500000 1650000; do
        cp whole.zst shrinking
        shrinks shrinking $size "${flags[@]}"
        run -2 --separate-stderr sample "${flags[@]}" shrinking
        same "$(wc -l <got)" "${#lines[@]}"
    done
}

@test "a probability of any size is printed as %.10g prints it" {
    awk 'BEGIN { for (gap = 0; gap < 36; gap += 0.125) print 0, -gap }' >rows
    awk '{ printf "%.10g\n", 1 / (1 + exp(-$2)) }' rows >expected
    sample -q -s 1 --eps 0 --format jsonl --n-probs 2 rows | sed 's/.*"raw_p"://; s/}.*//' | diff - expected
}
