#!/usr/bin/env bats
# check on real rows and real samplers: --processed, --suspects, --batch all, and partial rows.
load ../common
load rows

setup_file() {
    GPT2=$(real_rows openai-community/gpt2 2000)
    export GPT2 OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE=1
}

python() {
    "$DEPS/venv/bin/python" "$BATS_TEST_DIRNAME/$1" "${@:2}"
}

@test "each planted mistake is caught and named from 16 processed rows" {
    python planted_mistakes.py "$GPT2" processed 5
}

@test "each planted mistake is caught and named from tokens alone" {
    sample pack -q "$GPT2" --rows :1000 --layout rows -o half.logits
    python planted_mistakes.py half.logits tokens 1
}

@test "honest samplers pass: numpy in float32, transformers and libllama" {
    python planted_mistakes.py "$GPT2" numpy 40
    python planted_mistakes.py "$GPT2" transformers 40
    python planted_mistakes.py "$GPT2" "$DEPS/conda/lib/libllama.so" 40
}

@test "a padded batch of generate: its hidden top-k is found, and the flags that are named pass" {
    python generate_batch.py
    local batch=(raw.npy --batch all --sequences ids.npy --format jsonl --list 0) flags
    run -1 sample check "${batch[@]}" --processed scores.npy --suspects \
        --repeat-penalty 1.02 --top-p 0.9 --temp 0.8
    read -ra flags < <(jq -r '.suspects.fitting[0].flags' <<<"$output")
    contains "${flags[*]}" '--as transformers'
    sample check "${batch[@]}" "${flags[@]}"
    sample check "${batch[@]}" "${flags[@]}" --processed scores.npy
    run -0 sample check "${batch[@]}" "${flags[@]}" --processed scores.npy --stop-token 13
    same "$(jq -c '[.sequences, .padding > 0, .rows + .padding]' <<<"$output")" '[3,true,60]'
    # With the wrong stop id, the padding counts as sampled.
    run -1 sample check "${batch[@]}" "${flags[@]}" --stop-token 0
}

@test "on short lists, check clears honest engines and catches each planted fault" {
    local rows
    rows=$(real_rows openai-community/gpt2 2000)
    OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE=1 "$DEPS/venv/bin/python" \
        "$BATS_TEST_DIRNAME/partial_faults.py" "$rows" | sed 's/^/# /' >&3
    same "exit ${PIPESTATUS[0]}" "exit 0"
}
