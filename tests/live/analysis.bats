#!/usr/bin/env bats
# explain, check and diff on real rows: their figures against scipy's, and check against faults.
load ../common
load rows

setup_file() {
    GPT2=$(real_rows openai-community/gpt2 2000)
    XLMR=$(real_rows FacebookAI/xlm-roberta-base 256)
    export GPT2 XLMR OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE=1
}

figures() {
    "$DEPS/venv/bin/python" "$BATS_TEST_DIRNAME/analysis_figures.py" "$@"
}

@test "explain's figures are scipy's" {
    figures explain "$XLMR" '--top-p 0.95 --min-p 0.05 --temp 0.8'
    figures explain "$GPT2" '--top-n-sigma 5 --top-k 300 --typical 0.9 --eta-cutoff 0.003'
    figures explain "$GPT2" '--epsilon-cutoff 0.001 --temp 1.3'
    figures transcript "$GPT2" '--top-k 10'
}

@test "check's figures and p-values are scipy's" {
    figures check "$GPT2" '--top-k 40 --top-p 0.95 --min-p 0.05 --temp 0.8'
    figures check "$GPT2" '--temp 0.7'
}

@test "--infer's temperature, interval and limits are scipy's" {
    sample -q "$GPT2" --rows :200 --as llama.cpp@2026-05 -s 1 >ids
    sample pack -q "$GPT2" --rows :200 --recorded ids -o cut.logits
    figures infer cut.logits ''
    figures infer "$GPT2" ''
}

@test "diff's figures are scipy's, against rows rounded to bf16 and against another chain" {
    local dump
    for dump in "$GPT2" "$XLMR"; do
        sample pack -q "$dump" --rows :32 --to-dtype bf16 -o narrow.logits
        sample pack -q narrow.logits --to-dtype f32 -o rounded.logits
        figures diff "$dump" '--top-p 0.95 --temp 0.8' rounded.logits
        figures details "$dump" '' rounded.logits
    done
    figures vs "$GPT2" '--top-p 0.95 --temp 0.8' '--top-p 0.9 --temp 1.1'
}

@test "--vs shows llama.cpp's float32 top-p keeping other tokens than the exact rule" {
    run -1 sample diff "$XLMR" --top-k 0 --top-p 0.95 --min-p 0 --temp 1 --vs '--as llama.cpp@2026-05' --format jsonl
    same "$(jq -c '.partings // empty | map(.stages)' <<<"$output")" '[["top_p","top_p"]]'
}

@test "check catches each planted fault, clears honest engines, and infers the temperature" {
    "$DEPS/venv/bin/python" "$BATS_TEST_DIRNAME/planted_faults.py" "$GPT2" \
        '--top-k 40 --top-p 0.9 --temp 0.8' ${THOROUGH:+--full} | sed 's/^/# /' >&3
    same "exit ${PIPESTATUS[0]}" "exit 0"
}
