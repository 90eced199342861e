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
    python planted_mistakes.py "$GPT2" processed "$(case_count 5 100)"
}

@test "each planted mistake is caught and named from tokens alone" {
    sample pack -q "$GPT2" --rows :1000 --layout rows -o half.logits
    python planted_mistakes.py half.logits tokens 1
}

@test "honest samplers pass: numpy in float32, transformers and libllama" {
    local sampler
    for sampler in numpy transformers "$DEPS/conda/lib/libllama.so"; do
        python planted_mistakes.py "$GPT2" "$sampler" "$(case_count 40 1000)"
    done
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
    python partial_faults.py "$GPT2" ${THOROUGH:+--full} | sed 's/^/# /' >&3
    same "exit ${PIPESTATUS[0]}" "exit 0"
}

@test "check clears honest engines under ties, bf16 and noise, and still catches each fault" {
    python rounding_faults.py "$GPT2" "$(case_count 20 1000)" | sed 's/^/# /' >&3
    same "exit ${PIPESTATUS[0]}" "exit 0"
}

# failures DUMP COUNT FLAG...: of 100 runs of so many tokens, drawn from DUMP and checked on own.logits.
failures() {
    local seed first failed=0
    for seed in {1..100}; do
        first=$((seed * 37 % (201 - $2)))
        sample -q -s "$seed" "$1" "${CHAIN[@]}" >ids
        sample check -q own.logits --recorded ids --rows "$first:$((first + $2))" "${CHAIN[@]}" \
            "${@:3}" >/dev/null || failed=$((failed + ($? == 1)))
    done
    echo "$failed"
}

@test "with --noise from an honest second pass, Q4_0 passed off as f16 is caught" {
    only_thorough
    local CHAIN=(--top-k 40 --top-p 0.9 --temp 0.8 --samplers 'top_k;top_p;temperature')
    local llama="$BUILD/run_llama -t 1 -c 512" f16 noise count caught
    make -s -C "$ROOT" BUILD="$BUILD" runner
    f16=$(real_gguf)
    "$DEPS/conda/bin/llama-quantize" "$f16" q4.gguf Q4_0 1 >quantize.log 2>&1
    sample -q -s 1 -n 200 "${CHAIN[@]}" --ban 0,2 --record q4.logits \
        --exec "$llama -m q4.gguf --chat -p 'Why is the sea salty?'" >/dev/null
    sample -q --follow q4.logits --record f16.logits --exec "$llama -m $f16" >/dev/null
    sample -q --follow q4.logits --record own.logits --exec "$DEPS/venv/bin/python \
        $ROOT/scripts/run_transformers.py -m HuggingFaceTB/SmolLM2-135M-Instruct --dtype float32" >/dev/null
    noise=$(exits 1 sample diff -q f16.logits own.logits --format jsonl | tail -n 1 | jq .logit.worst)
    same "$(failures f16.logits 200 --noise "$noise")" 0
    for count in 20 40 80 160; do
        caught=$(failures q4.logits "$count" --noise "$noise")
        echo "# --noise $noise, $count tokens: caught in $caught of 100 runs" >&3
    done
    ((caught >= 90))
}
