# Real models' rows and files for live tests, each made once and kept under $DEPS.
# Needs $ROOT and $DEPS.

# made_once FILE COMMAND...: prints FILE, after filling it with COMMAND's output if it is new.
made_once() {
    mkdir -p "${1%/*}" || return
    # Test files run side by side, and several may ask for the same file.
    (flock 9 && { [ -e "$1" ] || { "${@:2}" >"$1.partial" && mv "$1.partial" "$1"; }; }) 9>"$1.lock" &&
        echo "$1"
}

# real_rows MODEL COUNT: the path of a native f32 dump of that hub model, with recorded tokens.
real_rows() {
    made_once "$DEPS/rows/${1##*/}-$2.logits" \
        "$DEPS/venv/bin/python" "$ROOT/scripts/dump_logits.py" --model "$1" --rows "$2"
}

# real_gguf: the path of SmolLM2-135M-Instruct as an f16 GGUF.
real_gguf() {
    made_once "$DEPS/models/SmolLM2-135M-Instruct.gguf" \
        "$DEPS/venv/bin/python" "$ROOT/tests/live/smollm_gguf.py"
}

# padded_gguf SIZE: the same in Q8_0, with its vocabulary padded to that size.
padded_gguf() {
    made_once "$DEPS/models/SmolLM2-135M-Instruct-$1.gguf" \
        "$DEPS/venv/bin/python" "$ROOT/tests/live/smollm_gguf.py" "$1"
}

# llama_completion ARGUMENT...: what it prints. It may exit before its logging thread has written
# the last tokens; its timings are queued behind them, so a run that lacks those is repeated.
llama_completion() {
    local try
    for ((try = 0; try < 30; try++)); do
        "$DEPS/conda/bin/llama-completion" "$@" </dev/null >completion.out 2>completion.log || break
        if grep -q perf_print completion.log; then
            cat completion.out
            return
        fi
    done
    tail completion.log >&2
    return 1
}
