#!/usr/bin/env bats
# --config, on files that the engines wrote themselves: it must give the tokens that they drew.

load ../common
load rows

setup_file() {
    make -s -C "$ROOT" BUILD="$BUILD" runner
    export PATH="$DEPS/venv/bin:$ROOT/scripts:$PATH" TINY=$BATS_FILE_TMPDIR/tiny.gguf
    export ATEN_CPU_CAPABILITY=avx2 PYTHONDONTWRITEBYTECODE=1
    tiny_gguf.py "$TINY"
}

@test "a saved generation_config.json, and the runner's header, give generate()'s tokens" {
    python "$BATS_TEST_DIRNAME/config_files.py" transformers
    for case in case{0..6}; do
        same "$(tokens --config "$case/generation_config.json" -s 5 "$case/rows.logits")" "$(cat "$case/tokens")"
        same "$(tokens --replay -s 5 "$case/rows.logits")" "$(cat "$case/tokens")"
    done
    refuses num_beams --config beams/generation_config.json case0/rows.logits
    refuses --num-beams --replay -n 1 --exec 'run_transformers.py -m beams --prompt-ids 1'
}

@test "llama-server's requests and answers give its tokens" {
    python "$BATS_TEST_DIRNAME/config_files.py" server "$DEPS/conda/bin/llama-server" "$TINY"
    local runner="run_llama -m '$TINY' -t 1 --prompt-ids 1,5,9,5"
    for case in case{0..4}; do
        for file in request.json answer.json probs.json stream.txt; do
            same "$(tokens --as llama.cpp@b9222 --config "$case/$file" --vocab "$TINY" --format ids -n 30 --exec "$runner")" \
                "$(jq -r '.tokens | join(" ")' "$case/answer.json")"
        done
    done
    same "$(tokens --as llama.cpp@b9222 --config props.json -s 1 -n 9 --exec "$runner")" \
        "$(tokens --as llama.cpp@2026-05 -s 1 -n 9 --exec "$runner")"
}

# The tiny model's bytes are often not UTF-8, and sample replaces those.
only_ascii() {
    LC_ALL=C tr -cd ' -~'
}

@test "llama-completion's command line and log give its text" {
    local flags words expected seed
    for flags in '--temp 3.5 --top_k 60 --repeat-penalty 1.25' '--temp -1 --repeat-last-n -1 --repeat-penalty 2' \
        '--temp 4 --samplers temp;typ_p --typical 0.7 --top-k 1' '--temp 3 --mirostat 2 --mirostat-lr 0.2' \
        '--temp 3 --sampler-seq tka --adaptive-target 0.1'; do
        read -ra words <<<"$flags"
        words+=(-m "$TINY" -t 1 -s 8 -no-cnv -n 30 --no-display-prompt --special -p 'the sea')
        expected=$(llama_completion "${words[@]}" | only_ascii)
        echo "llama-completion ${words[*]@Q}" >pasted
        for file in pasted completion.log; do
            seed=()
            [[ $flags != *adaptive* ]] || seed=(-s 8) # which the log then lacks
            same "$(sample -q --as llama.cpp@b9222 --config $file "${seed[@]}" --vocab "$TINY" -n 30 \
                --exec "run_llama -m '$TINY' -t 1 -p 'the sea'" | only_ascii)" "${expected% \[end of text\]}"
        done
    done
}
