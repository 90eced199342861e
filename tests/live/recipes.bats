#!/usr/bin/env bats
# The commands after "% " in sample-guide(7), on real engines. A real model's figures depend on the
# CPU, so these tests check what each recipe concludes, and not its output line by line.
load ../common
load rows

setup_file() {
    make -s -C "$ROOT" BUILD="$BUILD" runner
    GGUF=$(real_gguf)
    export GGUF LLAMA_ARG_THREADS=1 OMP_NUM_THREADS=1
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    PATH=$DEPS/venv/bin:$PATH:$DEPS/conda/bin
}

teardown() {
    [ -z "${server-}" ] || kill "$server" || true
    no_unchecked_failures
}

@test "recipe: a quantised model is worse" {
    guide_steps 'A quantised model is worse'
    ln -s "$GGUF" f16.gguf
    bash step1
    [ -s f16.logits ]
    llama-quantize f16.gguf q4.gguf Q4_0 1 >quantize.log 2>&1
    bash step2
    run -1 bash step3
    [[ $output =~ $'\nRow '[0-9]+': KL '[^$'\n']*$'\nafter '(...\ )?'"' ]]
    [[ $output =~ 'Perplexity on 40 recorded tokens: A '[0-9.]+', B '[0-9.]+' (+' ]]
    [[ $output =~ 'recorded token '+'100%' ]]
    # The models are not the same, and yet far closer than rows of different texts are.
    exits 1 sample diff f16.logits q4.logits --format jsonl | tail -n 1 |
        jq -e '.kl.mean > 0.02 and .kl.mean < 0.6 and .prompts_differ_at == null'
}

@test "recipe: does generate do what I asked?" {
    guide_steps 'Does generate do what I asked?'
    block_with distilgpt2 sample-guide.7 >generate.py
    # Python is slow to start, so a program that does not work at all is found first.
    same "$(tokens <<<0)" 0
    bash step1
    run -1 bash step2
    contains "$output" 'processed rows differ from the chain'
    contains "$output" 'flags: --as transformers@5.27 --top-p 0.9 --temp 0.8'
    run -0 bash step3
    contains "$output" 'No processed row differs from the chain'
}

@test "recipe: a trainer and an engine disagree" {
    guide_steps 'A trainer and an engine disagree'
    block_with 'import json' sample-guide.7 >score.py
    python "$BATS_TEST_DIRNAME/probe.py" run llama-server bash -c "$(sed 's|http://localhost:8080|URL|' step1)"
    contains "$(bash step2)" 'B may be A at a temperature from 0.'
    run -0 bash step3
    same "${lines[0]}" '      B is A at temperature 0.7.'
    contains "${lines[1]}" 'B is A with no temperature and no cut, to within 0.0'
    [ -z "${THOROUGH-}" ] || python "$BATS_TEST_DIRNAME/logprob_causes.py" raw.npy 10
}

ask_server() {
    curl -sf --unix-socket server.sock "http://localhost/$1" "${@:2}"
}

@test "recipe: a server gave a weird token" {
    guide_steps 'A weird token'
    cp "$GGUF" model.gguf
    LLAMA_ARG_HOST=server.sock bash -c "exec $(cat step1)" >server.log 2>&1 3>&- &
    server=$!
    until ask_server health; do
        kill -0 "$server"
        sleep 0.1
    done
    ask_server v1/chat/completions -d '{"messages": [{"role": "user", "content": "Count from 1 to 10, with commas."}],
        "max_tokens": 24, "ignore_eos": true, "seed": 2, "repeat_penalty": 1.8, "logprobs": true}' >answer.json
    kill "$server"
    wait "$server"
    server=

    run -0 bash step2
    contains "$output" '24 tokens: 0 impossible'
    [[ $output != *'Cannot tell'* ]]
    contains "$output" '--repeat-penalty 1.8'
    contains "$output" '|Count from 1 to 10, with commas.'
    bash step3
    (($(wc -c <bug.logits.zst) < 2000))

    rm -r model.gguf runs
    run -0 sample explain --replay bug.logits.zst
    contains "$output" '--repeat-penalty 1.8'
    [[ $output =~ $(jq '.choices[0].logprobs.content[19].id' answer.json)' "'[^$'\n']*'<- drawn, recorded' ]]
}

@test "recipe: why is this answer bad?" {
    guide_steps 'A bad answer'
    llama-quantize "$GGUF" m.gguf Q8_0 1 >quantize.log 2>&1
    LLAMA_ARG_HOST=server.sock "$BUILD/sample" wrap --record runs --top auto -- llama-server -m m.gguf >server.log 2>&1 3>&- &
    server=$!
    until ask_server health; do
        kill -0 "$server"
        sleep 0.1
    done
    ask_server completion -d '{"prompt": "Hi", "n_predict": 1}'
    ask_server completion -d '{"prompt": "Hello", "n_predict": 1}'
    ask_server completion -d '{"n_predict": 50, "temperature": 0, "prompt":
        "<|im_start|>user\nWrite song lyrics about a goat with an invoice.<|im_end|>\n<|im_start|>assistant\n"}'
    kill "$server"
    wait "$server"
    server=

    run -0 --separate-stderr bash step1
    [[ $output == runs/*-0003.logits$'\ttemp 0\tloop at '*' (--temp 0)' ]]
    run -0 bash step2
    contains "$output" '|Write song lyrics about a goat with an invoice.<|im_end|>'
    contains "$output" 'Symptoms [*row]: 1 loop.'
    bash step3 >shares
    same "$(cut -f 2 shares | sed -n '1p;2p;4p' | xargs)" 'loop 1 0'
}

@test "recipe: faster sampling" {
    guide_steps 'Faster sampling'
    ln -s "$GGUF" model.gguf
    bash step1 </dev/null >text 2>log
    contains "$(cat text)" 'The tide'
    grep -E '^sample: .*16' log
}

@test "recipe: does it sample as requested?" {
    guide_steps 'Does it sample as requested?'
    bash step1
    python "$BATS_TEST_DIRNAME/probe.py" run llama-server bash -c "$(sed 's|http://localhost:8080|URL|' step2)"
    contains "$(bash step3)" 'ok    No token is impossible'
    run -1 bash -c "$(cat step3) --top-k 1"
}
