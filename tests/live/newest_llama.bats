#!/usr/bin/env bats
# The newest version of --as llama.cpp, and the runner, against that release's libllama.
load ../common
load ../engines/trials
load ../engines/llama_versions
load rows

NEWEST=llama.cpp@2026-12

setup_file() {
    export PATH="$DEPS/venv/bin:$ROOT/scripts:$PATH" TINY=$BATS_FILE_TMPDIR/tiny.gguf
    export RUNNERS=$BATS_FILE_TMPDIR
    tiny_gguf.py "$TINY"
    for prefix in conda llama-newest; do
        make -s -C "$ROOT" BUILD="$RUNNERS/$prefix" LLAMA_PREFIX="$DEPS/$prefix" CFLAGS=-Werror runner
    done
}

peer() {
    python -B "$ROOT/tests/live/newest_llama_peer.py" "$DEPS/llama-newest/lib/libllama.so" "$@" <trials
}

@test "the newest libllama's tokens, with every stage" {
    python "$ROOT/tests/live/engine_peer.py" cut "$(real_rows openai-community/gpt2 64)" 20 10 bf16 >gpt2
    later_trials 800 50257 gpt2 20
    answer $NEWEST >ours
    peer >theirs
    agree ours theirs 20200
}

@test "the newest libllama's tokens, with DRY's breakers from a vocabulary" {
    run_llama=$RUNNERS/conda/run_llama
    sample -q -s 1 -n 100 --ban 2 --top-k 3 --record run.logits --exec "$run_llama -t 1 -m $TINY" >/dev/null
    for seed in {1..10}; do
        for breaker in none a e; do
            echo "run.logits --seed $seed --prompt-ids 1 --top-k 3 --dry-multiplier 3" \
                "--dry-allowed-length 0 --dry-sequence-breaker $breaker"
        done
    done >trials
    python "$ROOT/tests/live/engine_peer.py" cut run.logits 0 100 f32 >rows && mv rows run.logits
    answer $NEWEST --vocab "$TINY" --format ids >ours
    peer "$TINY" >theirs
    agree ours theirs 3000
}

@test "run_llama names the version of its libllama, and gives the same tokens with either" {
    for prefix in conda llama-newest; do
        "$RUNNERS/$prefix/run_llama" -t 1 -m "$TINY" </dev/null >rows
        head -n 1 rows | cut -d ' ' -f 2- | jq -r .meta.engine >>names
        tokens --temp 0 -n 20 --exec "$RUNNERS/$prefix/run_llama -t 1 -m $TINY -p 'the cat'" >$prefix
    done
    same "$(xargs <names)" "llama.cpp@2026-05 $NEWEST"
    same "$(cat llama-newest)" "$(cat conda)"
}

@test "run_llama bans a GGUF's suppressed tokens, and passes over ids that the model lacks" {
    PYTHONPATH=$ROOT/scripts python -B - <<'PYTHON'
import gguf
import tiny_gguf

writer = gguf.GGUFWriter("suppress.gguf", "llama")
tiny_gguf.add_shape(writer)
size = tiny_gguf.add_vocabulary(writer, "llama")
writer.add_array("tokenizer.ggml.suppress_tokens", [7, 300, -1, size])
tiny_gguf.add_weights(writer, size, 0)
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
PYTHON
    for prefix in conda llama-newest; do
        for model in "$TINY" suppress.gguf; do
            echo 5 | "$RUNNERS/$prefix/run_llama" -t 1 -m "$model" |
                sample -q --allow 0,7,8,300 --format jsonl --n-probs 9 | jq -c '[.top[].token] | sort'
        done >kept
        same "$(xargs <kept)" '[0,7,8,300] [0,7,8,300] [0,8] [0,8]'
    done
}
