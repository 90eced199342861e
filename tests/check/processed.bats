#!/usr/bin/env bats
# check --processed, --suspects and --sequences. Real engines are in live/check.bats.
load ../common

# Rows of 30 logits, of both signs, that fall off at different rates and in different orders.
setup_file() {
    export ROWS=$BATS_FILE_TMPDIR/rows
    awk 'BEGIN { for (row = 0; row < 400; row++) for (id = 0; id < 30; id++)
        printf "%.6f%s", 2.1 - log(1.3 + (id * 7 + row * 11) % 30) * (1 + row % 13 / 8), id < 29 ? " " : "\n" }' |
        sample pack -q -o "$ROWS"
}

# rows RAW PROCESSED FLAG...: the kind and token of each difference, then the verdict.
rows() {
    echo "$1" | sample pack -q -o raw.logits
    echo "$2" >processed
    { sample check raw.logits --processed processed --format jsonl "${@:3}" || true; } |
        jq -r 'if .type == "summary" then .ok else "\(.kind // .type) \(.token)" end' | paste -sd ' '
    rm raw.logits
}

R='1.0001 3.0001 0.0001 2.0001'

@test "a processed row may be logits, log-probabilities or probabilities" {
    local row
    for row in '-inf 6.0002 -inf 4.0002' '-1e9 0 -1e9 -2' '-inf -0.126928 -inf -2.126928' \
        '0 0.880797 0 0.119203' '0 0.88 0 0.12' '0 1 0 0.135335' '-23.0259 -0.1269 -23.0259 -2.1269'; do
        same "$(rows "$R" "$row" --top-k 2 --temp 0.5)" true
    done
    same "$(rows "$R" '1 3 0 2')" true
}

@test "an extra token, a missing one and a wrong probability are each named" {
    same "$(rows "$R" '2 6 -inf 4' --top-k 2 --temp 0.5)" 'extra 0 false'
    same "$(rows "$R" '-inf 6 -inf -inf' --top-k 2 --temp 0.5)" 'missing 3 false'
    same "$(rows "$R" '-inf 6.0002 -inf 4.0102' --top-k 2 --temp 0.5)" 'probability 3 false'
    echo "$R" | sample pack -q -o raw
    echo '2 6 -inf 4' >processed
    run -1 sample check raw --processed processed --top-k 2 --temp 0.5
    contains "$output" '  0      3            2  0      is kept, but top_k removes it'
    contains "$output" 'FAIL  1 of 1 processed row differs from the chain.'
}

@test "a tie at a cut may go either way, but a token outside it may not" {
    local tied='3.0001 2.0001 2.0001 1.0001' row
    for row in '3 2 -inf -inf' '3 -inf 2 -inf' '3 2 2 -inf'; do
        same "$(rows "$tied" "$row" --top-k 2)" true
        same "$(rows "$tied" "$row" --top-p 0.6)" true
        same "$(rows "$tied" "$row" --as transformers --top-p 0.6)" true
    done
    same "$(rows "$tied" '3 2 -inf 1' --top-k 2)" 'extra 3 false'
    same "$(rows '3.0001 3.0001 1.0001' '-inf 3 -inf' --top-k 1)" true
}

@test "a cut within float32 rounding of its edge may fall on either side" {
    # The first token has p = 0.7310586, and the second 0.3678794 times that.
    local row
    for row in '2 -inf' '2 1'; do
        same "$(rows '2.0001 1.0001' "$row" --top-p 0.7310586)" true
        same "$(rows '2.0001 1.0001' "$row" --min-p 0.3678794)" true
    done
    same "$(rows '2.0001 1.0001' '2 1' --top-p 0.73)" 'extra 1 false'
    same "$(rows '2.0001 1.0001' '2 -inf' --top-p 0.732)" 'missing 1 false'
}

@test "underflow, a greedy sampler's whole row and XTC's coin are no faults" {
    same "$(rows '0.0001 -1.0001 -120.0001' '0.731098 0.268902 0')" true
    same "$(rows '0.0001 -1.0001 -3.0001' '0.731098 0.268902 0')" 'missing 2 false'
    same "$(rows "$R" '1 3 0 2' --temp 0)" true
    same "$(rows "$R" '1 2 0 3' --temp 0)" 'extra 3 false'
    same "$(rows "$R" '1 3 0 2' --xtc-probability 0.5)" true
    same "$(rows "$R" '1 -inf 0 2' --xtc-probability 0.5)" true
    same "$(rows "$R" '1 3 0 2' --xtc-probability 1)" 'extra 1 false'
}

@test "half precision: processed rows pass, and rounded raw logits end in cannot tell" {
    local type flags=(--rows :40 --top-p 0.9 --temp 0.7)
    sample -q "$ROWS" "${flags[@]}" --format logits >after
    for type in f16 bf16; do
        sample pack -q after --to-dtype $type -o "after-$type"
        sample check "$ROWS" --processed "after-$type" "${flags[@]}"
        sample pack -q "$ROWS" --to-dtype $type -o "raw-$type"
        run -2 sample check "raw-$type" --processed after "${flags[@]}"
        contains "$output" 'rounding of the saved raw logits could explain the difference'
    done
    sample -q raw-bf16 "${flags[@]}" --top-p 0.901 --format logits >after
    run -1 sample check raw-bf16 --processed after "${flags[@]}" --top-p 0.89
}

@test "probabilities that were not renormalised get a remark" {
    echo "$R" >raw
    echo '0 0.643914 0 0.236883' >processed
    run -0 sample check raw --processed processed --top-k 2
    contains "$output" 'add up to less than 1, as little as 0.881'
}

@test "given tokens are tested against the processed rows" {
    sample -q "$ROWS" --top-k 5 --format logits >after
    sample -q "$ROWS" --top-k 5 -s 1 >ids
    sample check "$ROWS" --processed after --top-k 5 --recorded ids
    sample -q "$ROWS" --temp 0 >ids
    run -1 sample check "$ROWS" --processed after --top-k 5 --recorded ids
    contains "$output" 'ok    No processed row differs'
    contains "$output" 'FAIL  The tokens do not fit the processed rows'
    echo 0 >ids
    same "$(rows "$R" '-inf 3 -inf 2' --top-k 2 --recorded ids)" 'wrong_draw 0 false'
}

@test "rows that cannot be compared are refused, with the cause" {
    repeat 2 "$R" >raw
    echo "$R" >one
    echo 1 2 3 >narrow
    printf '%s\n' "$R" '1 nan 0 2' >bad
    refuses 'one ends before row 1' check raw --processed one --keep-going
    refuses 'raw has more rows than the raw input' check one --processed raw
    refuses 'narrow has 3 values a row, but the raw rows have 4' check raw --processed narrow
    refuses 'row 1: its processed row' check raw --processed bad
    refuses 'cannot tell: --processed does not work with mirostat' check raw --processed raw --mirostat 2
    sample pack -q raw --top 2 -o top.logits
    refuses '--processed needs full rows' check top.logits --processed raw
    refuses 'cannot tell' check raw --processed raw --rows 1 --repeat-penalty 2
    sample check raw --processed one --rows 0
}

CLAIM=(--repeat-penalty 1.3 --repeat-last-n 8 --top-k 12 --top-p 0.9 --temp 0.7 --prompt-ids '0,7,7,9')

# first_suspect FLAG...: of `ids`, under the claim.
first_suspect() {
    exits 1 sample check "$ROWS" --recorded ids "${CLAIM[@]}" --suspects --list 0 --format jsonl "$@" |
        jq -r '.suspects.fitting[0] | "\(.mistake) \(.stage)", .flags'
}

@test "--suspects names each mistake that flags can make, and its flags then pass" {
    local wanted flags found
    while IFS=: read -r wanted flags; do
        read -ra flags <<<"$flags"
        sample -q "$ROWS" "${CLAIM[@]}" "${flags[@]}" -s 1 --rows :32 >ids
        sample -q "$ROWS" "${CLAIM[@]}" "${flags[@]}" --recorded ids --rows :32 --format logits >after
        found=$(first_suspect --processed after --rows 2:32)
        same "${found%%$'\n'*}" "$wanted"
        eval "sample check $ROWS --processed after --recorded ids --rows :32 --prompt-ids 0,7,7,9 ${found#*$'\n'}"
    done <<'END'
ignored top_p:--top-p 1
ignored penalties:--repeat-penalty 1
order temperature:--samplers penalties,temperature,top_k,top_p
order penalties:--samplers top_k,top_p,penalties,temperature
no_renormalising top_k:--samplers penalties,top_p,top_k,temperature
one_fewer top_k:--top-k 11
window penalties:--repeat-last-n -1
temp_twice temperature:--temp 0.49
END
}

@test "--suspects names the mistakes that no flags can make" {
    echo 2.0001 -1.0001 0.5001 -2.0001 | sample pack -q -o raw
    local wanted row flags
    while IFS=: read -r wanted row flags; do
        echo "$row" >processed
        read -ra flags <<<"$flags"
        run -1 sample check raw --processed processed --suspects "${flags[@]}"
        contains "$output" "$wanted"
        [[ $output == *'one fits'* && $output != *flags:* ]]
    done <<'END'
divides negative logits too:1.00005 -0.50005 0.5001 -2.0001:--repeat-penalty 2 --prompt-ids 0,1
applied for each occurrence:0.500025 -2.0002 0.5001 -2.0001:--repeat-penalty 2 --prompt-ids 0,1,0
min_p keeps one token too many:2.0001 -1.0001 0.5001 -inf:--min-p 0.1
END
}

@test "--suspects says when none fits, and what a passing run would not show" {
    sample -q "$ROWS" --rows :16 --temp 0.71 --format logits >after
    run -1 sample check "$ROWS" --rows :16 --processed after --temp 0.7 --suspects
    contains "$output" 'the processed row is the raw row at temperature 0.71.'
    sample -q "$ROWS" --rows :16 --temp 0.71 --logit-bias 17+1 --format logits >biased
    run -1 sample check "$ROWS" --rows :16 --processed biased --temp 0.7 --suspects
    contains "$output" 'usual mistakes fits.'
    run -0 sample check "$ROWS" --rows :16 --processed after --temp 0.71 --top-k 30 --suspects
    contains "$output" $'would not show the following mistakes:\n        top_k is ignored'
}

@test "--suspects works from tokens alone" {
    local wanted flags
    while IFS=: read -r wanted flags; do
        read -ra flags <<<"$flags"
        sample -q "$ROWS" "${CLAIM[@]}" "${flags[@]}" -s 1 >ids
        same "$(first_suspect | sed -n 1p)" "$wanted"
    done <<'END'
greedy temperature:--temp 0
temp_inverted temperature:--temp 1.428571
END
    sample -q "$ROWS" "${CLAIM[@]}" -s 1 >ids
    same "$(sample check "$ROWS" --recorded ids "${CLAIM[@]}" --suspects --format jsonl |
        jq -c '[.ok, .suspects.claim_fits, .suspects.rows]')" '[true,true,400]'
    repeat 60 '1 0.5 0.4 0.3 0.2 0.1 0 0' >flat
    repeat 12 '1 1 0 1 1' >ids
    run -1 sample check flat --recorded ids --top-k 2 --suspects
    contains "$output" 'the last kept token gets the cut mass'
}

# npy FILE SHAPE: the rows on standard input, each of 4 logits.
npy() {
    sample pack -q --layout rows -o "$1.logits"
    printf '\x93NUMPY\x01\x00\x76\x00%-117s\n' "{'descr': '<f4', 'fortran_order': False, 'shape': ($2, 4), }" >"$1"
    tail -n +2 "$1.logits" >>"$1"
}

# Three steps of two sequences. Token 3 pads, and token 2 ends a text.
make_batch() {
    printf '%s\n' '4 3 0 1' '0 1 4 3' '4 3 0 1' '4 3 1 0' '4 1 3 0' '4 3 1 0' | npy steps.npy '3, 2'
    printf '%s\n' '4 3 0 1' '4 3 0 1' '4 1 3 0' '0 1 4 3' '4 3 1 0' '4 3 1 0' | npy batch.npy '2, 3'
    echo '[[1, 1, 0, 0, 0], [3, 1, 2, 3, 3]]' >ids
}

batch() {
    { sample check --batch all --sequences ids --format jsonl --temp 0 "$@" || true; } |
        jq -c 'if .type == "summary" then [.ok, .tokens, .sequences, .padding] else [.sequence, .row] end' |
        paste -sd ' '
}

@test "--batch all finds the batch's axis, and leaves out the padding after a text" {
    make_batch
    same "$(batch steps.npy --stop-token 2)" '[true,4,2,2]'
    same "$(batch batch.npy --stop-token 2)" '[true,4,2,2]'
    same "$(batch steps.npy --stop-token 2 --processed batch.npy)" '[true,4,2,2]'
    same "$(batch steps.npy)" '[true,1,2,5]'
    same "$(batch steps.npy --stop-token 1)" '[1,1] [1,2] [false,6,2,0]'
    same "$(batch steps.npy --stop-token 2 --batch 1)" '[true,1,1,2]'
    same "$(batch steps.npy --stop-token 2 --rows 1:)" '[true,2,2,2]'
    printf '\xef\xbb\xbf1,1,0,0,0\r\n\r\n3,1,2,3,3\r\n' >ids
    same "$(batch steps.npy --stop-token 2)" '[true,4,2,2]'
}

@test "each sequence has its own prompt, with its padding unless that is skipped" {
    make_batch
    # A presence penalty of -2 puts the padding first in sequence 1.
    same "$(batch steps.npy --stop-token 2 --presence-penalty -2 --rows 0)" '[0,0] [1,0] [false,2,2,2]'
    same "$(batch steps.npy --stop-token 2 --presence-penalty -2 --rows 0 --skip-padding 3)" \
        '[0,0] [false,2,2,2]'
}

@test "a batch that does not match its sequences is refused" {
    make_batch
    refuses 'sample check --sequences FILE' check steps.npy --batch all
    refuses 'share a generator' check steps.npy --sequences ids --seed 1
    refuses 'leave out --recorded' check steps.npy --sequences ids --recorded ids
    refuses 'not a pipe' check --sequences ids < <(cat steps.npy)
    repeat 4 '1 1 0 0' >ids
    refuses 'does not hold a batch of 4' check steps.npy --sequences ids
    repeat 2 '1 1' >ids
    refuses 'has 2 ids a sequence, but the rows have 3 steps' check steps.npy --sequences ids
    printf '1 1 0 0\n1 0 0\n' >ids
    refuses 'a sequence of 3 ids follows one of 4' check steps.npy --sequences ids
    repeat 2 '9 1 1 1' >ids
    refuses 'there is no token 9' check steps.npy --sequences ids
}

@test "typical sampling after a split tie passes, with either token of the tie" {
    # Top-k keeps any one of the three tied tokens.
    local tied='3.0001 2.0001 2.0001 2.0001 0.0001' row
    for row in '3 2 -inf -inf -inf' '3 -inf -inf 2 -inf'; do
        same "$(rows "$tied" "$row" --top-k 2 --typical 0.9)" true
    done
    same "$(rows "$tied" '3 2 -inf -inf 0' --top-k 2 --typical 0.9)" 'extra 4 false'
}
