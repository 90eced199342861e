#!/usr/bin/env bats
# check must not fail honest servers, whatever their settings and seeds.

load ../common
load rows

# clears SERVER|DUMP FEW
clears() {
    OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE=1 "$DEPS/venv/bin/python" \
        "$BATS_TEST_DIRNAME/honest_servers.py" "$1" "$(case_count "$2" 1000)" | sed 's/^/# /' >&3
    same "exit ${PIPESTATUS[0]}" "exit 0"
}

@test "check clears llama-server's answers" {
    clears llama-server 30
}

@test "check clears ollama's answers, with either sampler" {
    clears ollama-llama 15
    clears ollama-go 15
}

@test "check cannot tell from mlx-lm's answers, which lack the drawn tokens" {
    clears mlx-lm 5
}

@test "check clears one seed in every request, and SGLang's lists" {
    clears "$(real_rows openai-community/gpt2 2000)" 8
}
