#!/usr/bin/env bats
# --as against the installed llama.cpp and transformers.
load ../common
load ../engines/trials
load rows

peer() {
    # The kernels that sample-engines(7) names, whatever else this CPU has.
    ATEN_CPU_CAPABILITY=avx2 OMP_NUM_THREADS=1 \
        "$DEPS/venv/bin/python" "$ROOT/tests/live/engine_peer.py" "$@"
}

# real_trials ENGINE COUNT: made-up trials, and 2,400 cases on real rows, half of them in bf16.
real_trials() {
    local gpt2 xlmr dtype real=()
    gpt2=$(real_rows openai-community/gpt2 64)
    xlmr=$(real_rows FacebookAI/xlm-roberta-base 256)
    for dtype in f32 bf16; do
        peer cut "$gpt2" 20 30 $dtype >gpt2.$dtype
        peer cut "$xlmr" 20 10 $dtype >xlmr.$dtype
        real+=(50257 "gpt2.$dtype" 35 250002 "xlmr.$dtype" 15)
    done
    trials "$1" "$2" "${real[@]}"
}

@test "libllama's tokens, with every stage" {
    real_trials llama.cpp 1000
    answer llama.cpp@2026-05 >ours
    peer llama.cpp "$DEPS/conda/lib/libllama.so" <trials >theirs
    agree ours theirs 27400
}

@test "libllama's tokens at --top-k 0, where min-p may cut inside top-p" {
    local dtype flags
    for dtype in f32 bf16; do
        peer cut "$(real_rows FacebookAI/xlm-roberta-base 256)" 0 40 $dtype >made
        mv made $dtype
        for flags in '' '--top-p 0.6' '--min-p 0.002 --temp 3' '--top-p 0.99 --min-keep 300 --temp 9'; do
            echo "$dtype --seed 3 --prompt-ids 1 --top-k 0 $flags"
        done
    done >trials
    answer llama.cpp@2026-05 >ours
    peer llama.cpp "$DEPS/conda/lib/libllama.so" <trials >theirs
    agree ours theirs 320
}

@test "libllama's tokens, with DRY's breakers from a real vocabulary" {
    local gguf breakers
    gguf=$(real_gguf)
    trials llama.cpp 120
    # The trials' favourite tokens stand for " & * . 2 6 : and > there.
    for breakers in '' none . '& 6' '"& &" ** .'; do
        sed -e 's/ --samplers/ --dry-multiplier 2&/' \
            -e "s/\$/$(sed -E 's/[^ ]+/ --dry-sequence-breaker &/g; s/&/\\&/g' <<<"$breakers")/" trials
    done >varied
    mv varied trials
    answer llama.cpp@2026-05 --vocab "$gguf" --format ids >ours
    peer llama.cpp "$DEPS/conda/lib/libllama.so" "$gguf" <trials >theirs
    agree ours theirs 15000
    # Each choice of breakers must matter.
    same "$(split -l 120 --filter=cksum ours | sort -u | wc -l)" 5
}

@test "the tokens of transformers' generate()" {
    real_trials transformers 400
    answer transformers >ours
    peer transformers <trials >theirs
    agree ours theirs 12400
}

@test "libllama's tokens, with --min-keep" {
    real_trials llama.cpp+min-keep 300
    answer llama.cpp@2026-05 >ours
    peer llama.cpp "$DEPS/conda/lib/libllama.so" <trials >theirs
    agree ours theirs 9900
}

@test "transformers' tokens, with top-h, banned sequences and n-grams, and a least length" {
    real_trials transformers+top-h 200
    "$BUILD/harness/engine_trials" transformers+bans 200 >>trials
    answer transformers >ours
    peer transformers <trials >theirs
    agree ours theirs 11444
}

# like_llama_completion TOKENS FLAG...
like_llama_completion() {
    local gguf prompt='Here is a list of things to do: "walk", "read", "walk", "read",'
    local flags=(-n "$1" --ignore-eos "${@:2}")
    gguf=$(real_gguf)
    make -s -C "$ROOT" BUILD="$BUILD" runner
    llama_completion -m "$gguf" -p "$prompt" -t 1 -c 512 -no-cnv \
        --no-display-prompt "${flags[@]}" >theirs
    sample --as llama.cpp@2026-05 --vocab "$gguf" -q "${flags[@]}" \
        --exec "$(printf '%q ' run_llama -m "$gguf" -p "$prompt" -t 1 -c 512)" \
        --record run.logits >ours
    same "$(cat ours)" "$(cat theirs)"
    same "$(sample -q --temp 0 run.logits | wc -l)" "$1"
}

@test "with the runner, the text of llama-completion: penalties and DRY" {
    like_llama_completion 200 -s 42 --repeat-penalty 1.15 --frequency-penalty 0.1 \
        --presence-penalty 0.2 --dry-multiplier 0.8
}

@test "with the runner, the text of llama-completion: its own chain for mirostat" {
    like_llama_completion 40 -s 7 --mirostat 2 --top-k 3 --repeat-penalty 1.5
}

@test "with the runner, the text of llama-completion: flags that it ignores, escaped breakers" {
    like_llama_completion 40 -s 1 --top-k 0 --adaptive-target 0.2 --repeat-penalty 2 \
        --repeat-last-n -1 --dry-multiplier 2 --dry-allowed-length 1 \
        --dry-sequence-breaker '\n' --dry-sequence-breaker '\x2c'
}
