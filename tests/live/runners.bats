#!/usr/bin/env bats
# The two runners and the dump script, on real models.

load ../common
load rows

setup_file() {
    make -s -C "$ROOT" BUILD="$BUILD" runner
    export PATH="$DEPS/venv/bin:$ROOT/scripts:$PATH" TINY=$BATS_FILE_TMPDIR/tiny.gguf
    tiny_gguf.py "$TINY"
}

# like_generate MODEL COUNT PROMPT [chat]: leaves the ids in $ours.
like_generate() {
    ours=$(PROMPT=$3 tokens --temp 0 -n "$2" --record run.logits \
        --exec "run_transformers.py -m $1 ${4:+--chat} -p \"\$PROMPT\"")
    same "$ours" "$(python "$BATS_TEST_DIRNAME/greedy.py" "$@")"
}

# completion GGUF ARGUMENT...: llama-completion's greedy text, without the prompt.
completion() {
    llama_completion -m "$1" -t 1 --temp 0 --no-display-prompt --special "${@:2}"
}

# like_completion GGUF COUNT PROMPT
like_completion() {
    ours=$(PROMPT=$3 sample -q --temp 0 -n "$2" --vocab "$1" \
        --exec "run_llama -m '$1' -t 1 -p \"\$PROMPT\"")
    [ "${#ours}" -gt "$2" ]
    same "$ours" "$(completion "$1" -no-cnv -n "$2" -p "$3")"
}

@test "run_transformers.py equals generate() on GPT-2, and its recording replays" {
    like_generate openai-community/gpt2 40 "The tide was out, and"
    same "$(wc -w <<<"$ours")" 40
    same "$(tokens --replay run.logits)" "$ours"
}

@test "run_transformers.py equals generate() on a chat model, to its stop id" {
    like_generate HuggingFaceTB/SmolLM2-135M-Instruct 60 "What is the capital of France?" chat
    same "${ours##* }" 2
}

@test "run_transformers.py equals generate() on T5, to its stop id" {
    like_generate google-t5/t5-small 40 "translate English to German: The house is small."
    same "${ours##* }" 1
}

@test "run_transformers.py ends when the context is full" {
    repeat 511 a >prompt
    sample -q --ban 50256 --exec "run_transformers.py -m openai-community/gpt2 -f prompt" >out 2>err
    same "$(wc -l <out)" 3
    contains "$(cat err)" "context is full"
}

# bats test_tags=no-cli
@test "both scripts give the rows of a whole forward pass, on tiny models of many kinds" {
    python "$BATS_TEST_DIRNAME/tiny_models.py"
}

# bats test_tags=no-cli
@test "the installed runners run, also when moved, and leave nothing behind" {
    make -s -C "$ROOT" BUILD="$BUILD" PREFIX="$PWD/usr" install
    for script in run_transformers.py dump_logits.py; do
        contains "$("usr/share/sample/scripts/$script" --help)" "usage: $script"
    done
    cp -a usr moved
    make -s -C "$ROOT" BUILD="$BUILD" PREFIX="$PWD/usr" uninstall
    same "$(find usr ! -type d)" ''
    [ ! -e usr/share/sample ]
    same "$(moved/bin/sample -q -s 1 -n 9 -m "$TINY" -p 'a\ncat' --format ids | xargs)" \
        "$(tokens -s 1 -n 9 --exec "run_llama -m '$TINY' --no-escape -p 'a\ncat'")"
}

# prompt_of COMMAND...: the prompt in a runner's header.
prompt_of() {
    "$@" </dev/null | head -n 1 | cut -d ' ' -f 2- | jq -c .prompt
}

# bats test_tags=no-cli
@test "the runners' chat prompts differ, and --prompt-ids makes them the same" {
    llama=(run_llama -t 1 -m "$(real_gguf)")
    ids=$(prompt_of run_transformers.py -m HuggingFaceTB/SmolLM2-135M-Instruct --chat -p Hello)
    own=$(prompt_of "${llama[@]}" --chat -p Hello)
    same "$(jq -n "($ids | length) - ($own | length)")" 21
    same "$(prompt_of "${llama[@]}" --prompt-ids "$ids")" "$ids"
}

@test "run_llama gives the same rows for a text and for its ids, and refuses bad ids" {
    llama=(run_llama -t 1 -m "$TINY")
    echo 5 | "${llama[@]}" -p 'the cat' >text
    echo 5 | "${llama[@]}" --prompt-ids "$(prompt_of cat text | jq -r 'join(" ")')" >ids
    same "$(sample -q ids | wc -l)" 2
    cmp text ids
    refuses "'60000' is not an id" --exec "${llama[*]} --prompt-ids 1,60000"
    refuses "needs a list of ids" --exec "${llama[*]} --prompt-ids ,"
    refuses "needs text" --exec "${llama[*]} --chat --prompt-ids 1"
}

@test "run_llama equals llama-completion on SmolLM2" {
    like_completion "$(real_gguf)" 32 'Ingredients:\n- two eggs\n-'
}

@test "run_llama equals llama-completion on a model that wants BOS" {
    sample -q --temp 0 -n 100 --vocab "$TINY" --exec "run_llama -m '$TINY' -t 1 -p 'the cat'" >ours
    # Its random bytes are seldom UTF-8, which llama-completion prints all the same.
    completion "$TINY" -n 100 -p 'the cat' |
        python -c 'import sys; print(sys.stdin.buffer.read().decode(errors="replace"))' >theirs
    [ "$(wc -c <ours)" -gt 100 ]
    same "$(tr '\0' @ <ours)" "$(tr '\0' @ <theirs)"
}

@test "run_llama --chat answers as llama-completion does, and stops" {
    model=$(real_gguf)
    question="Answer in one word: what is the capital of France?"
    ours=$(sample -q --temp 0 -n 60 --vocab "$model" --exec "run_llama -m '$model' -t 1 --chat -p '$question'")
    contains "$ours" "<|im_end|>"
    contains "$(completion "$model" -cnv -st -n 60 -p "$question")" "$ours"
}

@test "--replay applies a GGUF's sampling keys" {
    tiny_gguf.py --sampling 'sequence=penalties;temperature;top_k;top_p;min_p;xtc' \
        --sampling={temp=1.5,top_k=9,top_p=0.9,min_p=0.01,penalty_repeat=1.25,penalty_last_n=8} \
        --sampling={xtc_probability=0.5,xtc_threshold=0.125} chain.gguf
    tiny_gguf.py --sampling={mirostat=2,mirostat_tau=3,mirostat_eta=0.5} mirostat.gguf
    run_tiny() { tokens -s 1 -n 50 --exec "run_llama -t 1 -m '$1'" "${@:2}"; }

    expected=$(run_tiny "$TINY" --samplers 'penalties;temperature;top_k;top_p;min_p;xtc' \
        --temp 1.5 --top-k 9 --top-p 0.9 --min-p 0.01 --repeat-penalty 1.25 --repeat-last-n 8 \
        --xtc-probability 0.5 --xtc-threshold 0.125)
    same "$(run_tiny chain.gguf --replay)" "$expected"
    [ "$(run_tiny chain.gguf)" != "$expected" ]
    expected=$(run_tiny "$TINY" --mirostat 2 --mirostat-ent 3 --mirostat-lr 0.5)
    same "$(run_tiny mirostat.gguf --replay)" "$expected"
}

@test "run_llama ends when the context is full" {
    sample -q --ban 2 --exec "run_llama -m '$TINY' -t 1 -c 256" >out 2>err
    same "$(wc -l <out)" 255
    contains "$(cat err)" "is full"
}

@test "each runner exits with 0 at the end of its input, and refuses what is no id" {
    for runner in "run_llama -t 1 -m $TINY" "run_transformers.py -m openai-community/gpt2"; do
        printf '5\n6\r\n' | $runner >rows
        same "$(sample -q rows | wc -l)" 3
        run -1 bash -c "echo 60000 | $runner >/dev/null"
        contains "$output" "'60000' is not an id"
    done
}

# goes_back SIZE COUNT RUNNER...: after COUNT tokens, requests give the bytes of fresh runs. SIZE is
# that of the vocabulary.
goes_back() {
    local row=$((4 * $1)) last=$((9 + $2)) runner=("${@:3}")
    {
        printf '%s\n' 5 6 'back 1 7' $(seq 10 $last)
        printf '%s\n' "back $2 3" 'back 3 4' 8 'text "a\\ndog"' 5 'back 0 6' 'prompt 1,9' 7
    } | "${runner[@]}" -p 'the cat' >steered
    {
        printf '5\n6\n' | "${runner[@]}" -p 'the cat'
        { printf '5\n7\n' && seq 10 $last; } | "${runner[@]}" -p 'the cat' | tail -c $((row * ($2 + 1)))
        { printf '5\n7\n' && seq 10 $((last - 2)) && echo 3; } | "${runner[@]}" -p 'the cat' | tail -c $row
        printf '%s\n' 5 7 10 4 8 | "${runner[@]}" -p 'the cat' | tail -c $((row * 2))
        echo 5 | "${runner[@]}" -p 'a\ndog'
        echo 6 | "${runner[@]}" -p 'a\ndog' | tail -c $row
        echo 7 | "${runner[@]}" --prompt-ids 1,9
    } >fresh
    [ "$(wc -c <fresh)" -gt $((row * ($2 + 12))) ]
    cmp steered fresh
}

# bats test_tags=no-cli
@test "run_llama goes back and takes prompts with the bytes of a fresh run, whatever its cache" {
    size=$(run_llama -m "$TINY" </dev/null | head -n 1 | cut -d ' ' -f 2- | jq .vocab_size)
    python "$BATS_TEST_DIRNAME/cache_ggufs.py"
    for model in "$TINY" window.gguf recurrent.gguf; do
        for attention in on off; do
            goes_back "$size" 4 run_llama -t 1 -m "$model" --flash-attn $attention
            goes_back "$size" 300 run_llama -t 1 -m "$model" --flash-attn $attention
        done
    done
    goes_back 49152 4 run_llama -t 1 -c 256 -m "$(real_gguf)"
}

@test "run_llama refuses bad requests and files" {
    for case in 'back 1 5:from 0 to 0' 'back 0:is not an id' 'text 5:JSON string' 'prompt ,:list of ids'; do
        run -1 bash -c "echo '${case%:*}' | run_llama -m '$TINY' >/dev/null"
        contains "$output" "${case#*:}"
    done
    echo '[{"role":"user"}]' >messages
    refuses "list of messages" --exec "run_llama -m '$TINY' --messages messages"
    repeat 300 a >long
    refuses "the context has room for 255" --exec "run_llama -m '$TINY' -c 256 --score long"
}

@test "both runners score a text, take messages, and follow each other" {
    gguf="run_llama -t 1 -c 256 -m $(real_gguf)"
    python="run_transformers.py -m HuggingFaceTB/SmolLM2-135M-Instruct --dtype float32"
    printf '\xef\xbb\xbfThe tide\\n was\r\nout.\r\n' >text
    echo '[{"role":"user","content":"Hi"},{"role":"assistant","content":"Hello"}]' >messages
    chat=(--system 'Be brief.' --messages messages -p 'Go on')
    $gguf "${chat[@]}" --score text >llama.logits
    $python "${chat[@]}" --score text >python.logits
    same "$(prompt_of cat llama.logits)" "$(prompt_of cat python.logits)"
    # No prompt is given to this runner, and the model has no BOS to start from.
    sample -q --follow python.logits --record followed.logits --format text --exec "$gguf" >printed
    cmp printed <(printf 'The tide\\n was\nout.\n')
    cmp <(tail -n +2 followed.logits) <(tail -n +2 llama.logits)
    same "$(tokens --temp 0 followed.logits)" "$(tokens --temp 0 python.logits)"
}

@test "--send-prompt, --stop and --hide-special need no --vocab with our runners" {
    ask=(-q --temp 0 -n 30 --format text --send-prompt 'Answer in one word: what is the capital of France?')
    gguf="run_llama -t 1 -c 256 --chat -m $(real_gguf)"
    whole=$(sample "${ask[@]}" --exec "$gguf")
    same "$(sample "${ask[@]}" --hide-special --exec "$gguf")<|im_end|>" "$whole"
    same "$(sample "${ask[@]::7}" --exec "$gguf" --send-messages "[{\"role\":\"user\",\"content\":\"${ask[8]}\"}]")" "$whole"
    same "$(sample -q --temp 0 -n 9 -p 'One, two, three,' --stop ', six' -m openai-community/gpt2)" ' four, five'
}

@test "a model that does not load is reported" {
    refuses "cannot load absent.gguf" --exec "run_llama -m absent.gguf"
}

# bats test_tags=no-cli
@test "dump_logits.py writes the rows that the runner gives for its tokens" {
    dump_logits.py --prompt "The tide was out, and" --rows 6 >dump
    python - <<'PYTHON'
import subprocess
import numpy as np

def rows(stream):
    return np.frombuffer(stream.partition(b"\n")[2], "<f4").reshape(6, -1)

dump = rows(open("dump", "rb").read())
ids = "".join(f"{token}\n" for token in dump[:-1, -1].view("<i4")).encode()
command = ["run_transformers.py", "-m", "openai-community/gpt2", "-p", "The tide was out, and"]
np.testing.assert_allclose(dump[:, :-1], rows(subprocess.check_output(command, input=ids)), atol=1e-3)
PYTHON
}

@test "real rows run from confident to uncertain" {
    for dump in "$(real_rows FacebookAI/xlm-roberta-base 256)" "$(real_rows openai-community/gpt2 2000)"; do
        sample -q --format jsonl --n-probs 1 "$dump" |
            jq -se 'map(.top[0].p) | sort | .[length / 20 | floor] < 0.2 and .[-(length / 20 | floor)] > 0.95'
    done
}
