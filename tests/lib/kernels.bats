#!/usr/bin/env bats
# Each kernel against the reference, on the real dump. One that the CPU lacks is skipped by name.
load ../common

CHAINS=('' '--top-p 0.9' '--top-k 40 --top-p 0.95 --min-p 0.05 --temp 0.8' '--typical 0.9')

# like_reference KERNEL
like_reference() {
    local chain kernel=$1
    needs_kernel "$kernel"
    for chain in "${!CHAINS[@]}"; do
        # shellcheck disable=SC2086 # a list of words
        set -- -q -s 9 ${CHAINS[chain]} "$ROOT/data/gpt2.logits.zst"
        local expected=$BATS_FILE_TMPDIR/$chain
        [ -e "$expected" ] || sample "$@" --kernel reference --format tsv | cut -f 2,4 >"$expected"
        same "$(wc -l <"$expected")" 48
        sample "$@" --kernel "$kernel" --format tsv | cut -f 2,4 | diff - "$expected"
        sample "$@" --kernel "$kernel" | diff - <(tail -n +2 "$expected" | cut -f 1)
    done
}

@test "the portable kernel gives the reference's tokens and counts" {
    like_reference portable
}

@test "the avx2 kernel gives the reference's tokens and counts" {
    like_reference avx2
}

@test "the avx512 kernel gives the reference's tokens and counts" {
    like_reference avx512
}

@test "the neon kernel gives the reference's tokens and counts" {
    like_reference neon
}

@test "rows that fall back are counted, and get the reference's tokens" {
    local dump=$ROOT/data/gpt2.logits.zst threads
    set -- -q -s 9 --dynatemp-range 0.5 --top-h 0.4 --samplers 'temperature;top_h' "$dump"
    sample "$@" --kernel reference >expected
    same "$(wc -l <expected)" 47
    for threads in 1 2; do
        sample "$@" -j "$threads" --timings json 2>timings | diff - expected
        same "$(jq .fallback_rows timings)" 47
    done
    same "$(sample -q -s 9 --top-p 0.9 --timings json "$dump" 2>&1 >/dev/null | jq .fallback_rows)" 0
}
