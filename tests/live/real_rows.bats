#!/usr/bin/env bats
# Our chain on real rows.
load ../common
load rows

# kernels_agree DUMP FLAG...: on its first $count rows.
kernels_agree() {
    local kernel
    set -- -n "$count" "$@"
    sample -q -s 5 "$@" --format tsv --kernel reference | tail -n +2 | cut -f 2,4 >expected
    for kernel in $("$BUILD/harness/agree" 1 | sed 's/.*kernels://'); do
        sample -q -s 5 "$@" --format tsv --kernel "$kernel" | tail -n +2 | cut -f 2,4 | diff - expected
        sample -q -s 5 "$@" --kernel "$kernel" | diff - <(cut -f 1 expected)
    done
    same "$(wc -l <expected)" "$count"
}

common_chains_agree() {
    kernels_agree "$1"
    kernels_agree "$1" --top-p 0.9
    kernels_agree "$1" --top-k 0 --top-p 0.95 --min-p 0.05 --temp 0.8
    kernels_agree "$1" --top-k 40 --top-p 0.95 --min-p 0.05 --temp 0.8
}

@test "every kernel gives the reference's token and count on GPT-2's rows" {
    count=$(case_count 400 2000)
    common_chains_agree "$(real_rows openai-community/gpt2 2000)"
}

@test "and on xlm-roberta's, with every stage" {
    local dump
    count=$(case_count 48 256)
    dump=$(real_rows FacebookAI/xlm-roberta-base 256)
    common_chains_agree "$dump"
    kernels_agree "$dump" --typical 0.95 --dynatemp-range 0.5 --repeat-penalty 1.2 --ban 4-9
    kernels_agree "$dump" --eta-cutoff 1e-4 --xtc-probability 0.5 --mirostat 1 --dry-multiplier 1 \
        --dry-sequence-breaker none
    kernels_agree "$dump" --dynatemp-range 1 --mirostat 2
    kernels_agree "$dump" --top-n-sigma 5 --epsilon-cutoff 1e-7 --adaptive-target 0.2
    kernels_agree "$dump" --top-a 0.001 --tfs 0.99 --top-p 0.5 --min-keep 4 --no-repeat-ngram 2
}

@test "the tokens and counts are those of the rules, worked out again in numpy" {
    local dump
    dump=$(real_rows openai-community/gpt2 64)
    # as_numpy STAGES FLAG VALUE...: the flags in the order of the stages.
    as_numpy() {
        "$DEPS/venv/bin/python" "$ROOT/tests/live/oracle.py" "$dump" 3 "${@:2}" >expected
        same "$(wc -l <expected)" 64
        [[ $1 != *xtc* ]] || set -- "$@" --xtc-probability 1
        sample -q -s 3 -n 64 --format tsv --samplers "$@" "$dump" | tail -n +2 | cut -f 2,4 | diff - expected
    }
    as_numpy temperature --temp 1.3
    as_numpy top_k,top_p,min_p,temperature --top-k 400 --top-p 0.95 --min-p 0.001 --temp 0.8
    as_numpy temperature,min_p,top_p --temp 1.5 --min-p 0.0001 --top-p 0.9
    as_numpy top_n_sigma,typ_p,eta --top-n-sigma 4 --typical 0.9 --eta-cutoff 0.002
    as_numpy xtc,epsilon,top_p --xtc-threshold 0.05 --epsilon-cutoff 0.00001 --top-p 0.8
    as_numpy tfs,temperature --tfs 0.99 --temp 1.2
    as_numpy temperature,top_h,top_a --temp 1.4 --top-h 0.8 --top-a 0.3
    as_numpy typ_p,min_p,top_p --typical 0.3 --min-p 0.3 --top-p 0.6 --min-keep 5
    as_numpy top_k,xtc --top-k 6 --xtc-threshold 0.1 --min-keep 5
    as_numpy '' --no-repeat-ngram 2 --ban-sequence 13,383 --min-tokens 30 --stop-token 50256,50255
}
