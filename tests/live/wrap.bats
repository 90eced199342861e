#!/usr/bin/env bats
# sample wrap round llama.cpp's stock programs, and round llama-cpp-python with the newest build.
load ../common
load rows

setup_file() {
    export PATH="$DEPS/venv/bin:$DEPS/conda/bin:$PATH" TINY=$BATS_FILE_TMPDIR/tiny.gguf
    # The server refuses its own text if that is not UTF-8, and this tokenizer has no bytes.
    python "$ROOT/scripts/tiny_gguf.py" --tokenizer bert "$TINY"
    export TIES=$BATS_FILE_TMPDIR/ties.gguf
    python "$BATS_TEST_DIRNAME/wrap_chains.py" "$TIES"
}

serve() {
    python "$BATS_TEST_DIRNAME/wrap_server.py" "$@" -m "$TINY"
}

fixed() {
    jq -c 'select(.fixed)' "$1"
}

# Each dump, replayed, gives the tokens of one answer, and check agrees.
dumps_replay() {
    local dump
    same "$(for dump in "$1"/*; do tokens --replay "$dump"; done | sort)" \
        "$(jq -r '.tokens | join(" ")' "$2" | sort)"
    for dump in "$1"/*; do
        contains "$(sample check -q --replay "$dump")" 'gives every recorded token'
    done
}

# took LOG: how many tokens --fast took.
took() {
    grep -aoP 'sample: --fast took \K[0-9]+' "$1"
}

@test "llama-server: every dump replays, and fixed seeds give the bare server's answers" {
    serve llama-server >bare 2>log
    serve sample wrap --record whole -- llama-server >recorded 2>log
    contains "$(cat log)" 'sample: recorded 768 tokens in 32 dumps'
    same "$(fixed recorded)" "$(fixed bare)"
    dumps_replay whole recorded
    same "$(sample info whole/*0007* | grep -o 'llama.cpp@[^ ]*')" llama.cpp@2026-05

    serve sample wrap --fast -- llama-server >fast 2>log
    same "$(fixed fast)" "$(fixed bare)"
    (($(took log) > 400))

    serve sample wrap --fast --record short --top auto -- llama-server >both 2>log
    same "$(fixed both)" "$(fixed bare)"
    dumps_replay short both
    (($(cat short/* | wc -c) < $(cat whole/* | wc -c)))
}

@test "llama-server: a grammar changes no answer, and its dumps replay" {
    export EXTRA='{"grammar": "root ::= [a-z ]{99}"}'
    serve llama-server >bare 2>log
    serve sample wrap --fast --record runs -- llama-server >wrapped 2>log
    same "$(fixed wrapped)" "$(fixed bare)"
    (($(took log) > 400))
    dumps_replay runs wrapped
    serve sample wrap --record short --top auto -- llama-server >wrapped 2>log
    dumps_replay short wrapped
}

@test "llama-server with SmolLM2: JSON, tool calls and reasoning budgets replay and pass check" {
    local count dump
    count=$(case_count 2 100)
    python "$BATS_TEST_DIRNAME/wrap_forced.py" "$count" \
        sample wrap --record runs --top auto -- llama-server -m "$(real_gguf)" >answers 2>log
    same "$(for dump in runs/*; do tokens --replay "$dump"; done 2>&1 | sort)" \
        "$(jq -r '.tokens | join(" ")' answers | sort)"
    for dump in runs/*; do
        contains "$(sample check -q "$dump")" 'gives every recorded token'
    done
    same "$(sample check --format jsonl runs | jq .ok)" true
    sample info --format jsonl runs | jq -r '.forced // empty' >causes
    (($(grep -c grammar causes) >= count / 2))
    same "$(grep -c budget causes)" 2
    (($(grep -c tool_calls answers) >= count / 4))
}

@test "--top auto keeps a dump small whatever the settings" {
    python "$ROOT/scripts/tiny_gguf.py" --vocab-size 20000 wide.gguf
    local flags
    for flags in '--min-p 0' '--mirostat 2' '--min-p 0 --top-k 15000'; do
        rm -rf runs
        # shellcheck disable=SC2086 # several words
        sample wrap --record runs --top auto llama-completion -m wide.gguf -t 1 -n 30 -p the \
            -no-cnv --ignore-eos -s 1 --top-k 0 --top-p 1 $flags </dev/null >text 2>log
        contains "$(sample info runs/*)" 'rows      30 '
        (($(cat runs/* | wc -c) < 30 * 8300))
        same "$(sample info --format jsonl runs/* | tail -n 1 | jq .partial_rows)" 30
    done
}

@test "--top auto stores a few rows whole where a tie leaves XTC in doubt" {
    local whole
    sample wrap --record runs --top auto llama-completion -m "$TIES" -t 1 -n 30 -p the -no-cnv \
        --ignore-eos -s 1 --xtc-probability 0.5 </dev/null >text 2>log
    whole=$(sample info --format jsonl runs/* | jq 'select(.type == "row" and (.listed_only | not)).row')
    same "$(wc -l <<<"$whole")" 2
    same "$(sample -q --replay --format jsonl --rows ":$((${whole#*$'\n'} + 1))" runs/* | jq -s 'all(.certain)')" true
}

@test "llama-server: speculative decoding replays, and the draft is left out" {
    local draft=(-md "$TINY" --spec-type draft-simple --spec-draft-p-min 0 --spec-draft-n-max 3)
    serve llama-server "${draft[@]}" >bare 2>log
    serve sample wrap --fast --record runs -- llama-server "${draft[@]}" >wrapped 2>log
    contains "$(cat log)" 'draft acceptance'
    same "$(fixed wrapped)" "$(fixed bare)"
    dumps_replay runs wrapped
}

# same_answers SEED COUNT SERVER...: to random requests, with and without --fast.
same_answers() {
    local ask=(python "$BATS_TEST_DIRNAME/wrap_chains.py" "$1" "$2")
    local server=("${@:3}" -m "$TIES" --cache-ram 0)
    "${ask[@]}" "${server[@]}" >bare 2>log
    "${ask[@]}" sample wrap --fast -- "${server[@]}" >fast 2>log
    diff bare fast
    same "$(grep -ac 'steps aside' log)" 0
    (($(took log) > 8 * $2))
}

@test "llama-server: random chains, biases, ties and grammars give the bare server's answers" {
    local count=100 servers=(llama-server) server
    local draft=(-md "$TIES" --spec-type draft-simple --spec-draft-p-min 0 --spec-draft-n-max 3)
    if [ -n "${THOROUGH-}" ]; then
        count=2000 servers+=("$DEPS/llama-release/bin/llama-server")
    fi
    for server in "${servers[@]}"; do
        same_answers 1 $count "$server"
        same_answers 2 $((count / 4)) "$server" "${draft[@]}"
    done
}

@test "a program that copies a chain, or feeds one of its stages, gets the same tokens" {
    cc -isystem "$DEPS/conda/include" -o history "$BATS_TEST_DIRNAME/wrap_history.c" \
        -L"$DEPS/conda/lib" -Wl,-rpath,"$DEPS/conda/lib",--allow-shlib-undefined -lllama
    ./history "$TIES" >bare 2>log
    sample wrap --fast ./history "$TIES" >fast 2>log
    same "$(cat fast)" "$(cat bare)"
    same "$(took log)" 198
}

@test "llama-completion and llama-cli: the dump gives the text" {
    local flags=(-m "$TINY" -t 1 -n 30 --top-k 0 --ignore-eos -p 'the cat')
    sample wrap --fast --record runs -- llama-completion "${flags[@]}" -no-cnv -s 3 </dev/null >text
    same "$(sample -q --replay --format text runs/*0001* | LC_ALL=C tr -cd ' -~')" \
        "$(llama_completion "${flags[@]}" -no-cnv -s 3 --no-display-prompt | LC_ALL=C tr -cd ' -~')"
    sample wrap --fast --record runs -- llama-cli "${flags[@]}" -st --skip-chat-parsing </dev/null >text 2>log
    same "$(took log)" 29
    contains "$(sample check --replay runs/*0002*)" 'gives every recorded token'
}

# rest_bounds DUMP: those of its first row.
rest_bounds() {
    od -An -tf8 -j $(($(head -n 1 "$1" | wc -c) + 16)) -N 16 "$1"
}

@test "--top N bounds the unlisted mass of a long row, and the bounds are true" {
    python "$ROOT/scripts/tiny_gguf.py" --vocab-size 20000 wide.gguf
    local run=(llama-completion -m wide.gguf -t 1 -n 1 -p the -no-cnv)
    sample wrap --record whole "${run[@]}" </dev/null >text 2>log
    sample wrap --record short --top 256 "${run[@]}" </dev/null >text 2>log
    rm wide.gguf # or the pack would start with texts
    sample pack -q --top 256 -o - whole/* | zstd -dc >exact
    paste <(rest_bounds short/*) <(rest_bounds exact) |
        awk '{ exit !($1 < $3 && $3 < $4 && $4 < $2 && $2 - $1 < 5e-5) } END { if (!NR) exit 1 }'
}

@test "sampling on the backend is reported" {
    sample wrap --record runs -- llama-completion -m "$TINY" -t 1 -n 5 -p the -no-cnv \
        --backend-sampling </dev/null >text 2>log
    contains "$(cat log)" 'warning: tokens cannot be seen: the engine sampled on its backend'
    contains "$(cat log)" 'sample: no token was seen: the engine sampled on its backend'
}

@test "ollama's own llama.cpp is reported before it runs" {
    sample wrap --fast "$DEPS/ollama/bin/ollama" help >log 2>&1
    contains "$(head -1 log)" 'ollama has llama.cpp linked statically'
}

@test "llama-cpp-python, with the newest build" {
    export LLAMA_CPP_LIB_PATH=$DEPS/llama-newest/lib PYTHONPATH=$DEPS/llama-newest/python
    python "$BATS_TEST_DIRNAME/wrap_python.py" "$TINY" >bare
    sample wrap --fast --record runs python "$BATS_TEST_DIRNAME/wrap_python.py" "$TINY" >wrapped 2>log
    same "$(cat wrapped)" "$(cat bare)"
    (($(took log) >= 58)) # the first, third and fourth sequences, but for two checks
    same "$(for dump in runs/*000[1-4].*; do tokens --replay "$dump"; done)" "$(head -4 bare)"
    contains "$(sample info runs/*0001*)" $'\nstop      2\nflags     --as llama.cpp@2026-12'
    contains "$(sample info runs/*0003*)" $'prompt    1,297,319\nunseen    the first 3 tokens'
    contains "$(sample info runs/*0005*)" '--logit-bias 298-100 --logit-bias 300+2.5 '
    contains "$(sample info runs/*0006*)" $'\nforced    '
    sample check -q runs/*000[1-6].*
    refuses 'a stage that is not known' check --replay runs/*0007*
    contains "$(sample info runs/*0008*)" 'rows      6 '
    contains "$(sample check --replay runs/*0008*)" 'gives every recorded token'
}
