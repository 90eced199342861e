#!/usr/bin/env bats
# --as against the tokens that the real engines gave, which tests/engines holds.
load ../common
load ../engines/trials

# replay NAME[@VERSION] CASES COUNT [VOCAB_SIZE DUMP TRIALS]: NAME is an engine, and may have +SET.
replay() {
    local name=${1%@*}
    trials "$name" "${@:3}"
    answer "${name%+*}${1#"$name"}" >ours
    frozen "$name" >theirs
    agree ours theirs "$2"
}

replay_with_gpt2() {
    ln -s "$ROOT/data/gpt2.logits.zst" .
    replay "$1" 10940 400 50257 gpt2.logits.zst 20
}

@test "ollama's tokens" {
    replay_with_gpt2 ollama@2026-05
}

@test "llama2.c's tokens" {
    replay_with_gpt2 llama2.c
}

@test "gemma.cpp's tokens" {
    replay_with_gpt2 gemma.cpp
}

@test "llama.cpp's tokens" {
    replay llama.cpp@2026-05 7500 300
}

@test "transformers' tokens" {
    replay transformers 3750 150
}

@test "llama.cpp's tokens with --min-keep" {
    replay llama.cpp+min-keep@2026-05 2000 80
}

@test "transformers' tokens with --top-h" {
    replay transformers+top-h 5000 200
}

@test "transformers' and vLLM's banned sequences, n-grams and least length" {
    replay transformers+bans 1687 80
    replay vllm+bans@0.35-torch 852 40
}

@test "our draw from the tokens that vLLM keeps, and their number" {
    replay vllm@0.35-torch 3750 150
    answer vllm@0.35-torch --format jsonl | jq -Rr '[scan("\"kept\": ?([0-9]+)")[]] | join(" ")' >ours
    frozen vllm-kept >theirs
    agree ours theirs 3750
}
