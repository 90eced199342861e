#!/usr/bin/env bats
# Our text against the tokenizers library's and libllama's, for every token.
# bats file_tags=no-cli

load ../common
load rows

setup_file() {
    make -s -C "$ROOT" BUILD="$BUILD" vocab-tools
}

# agrees CASE TOKENS
agrees() {
    run -0 "$DEPS/venv/bin/python" "$BATS_TEST_DIRNAME/vocab_check.py" "$BUILD/vocab/decode" "$1"
    contains "$output" "$2 tokens agree"
}

# same_pieces GGUF TOKENS
same_pieces() {
    "$BUILD/vocab/decode" "$1" pieces >ours
    "$BUILD/vocab/llama_pieces" "$1" >theirs 2>log
    diff ours theirs
    same "$(wc -l <ours)" "$2"
}

@test "GPT-2, from tokenizer.json and vocab.json" {
    agrees openai-community/gpt2 50257
    agrees openai-community/gpt2:vocab.json 50257
}

@test "SmolLM2" {
    agrees HuggingFaceTB/SmolLM2-135M-Instruct 49152
}

@test "T5" {
    agrees google-t5/t5-small 32100
}

@test "xlm-roberta" {
    agrees FacebookAI/xlm-roberta-base 250002
}

@test "every decoder, on a vocabulary of awkward tokens" {
    for decoder in llama gemma metaspace metaspace-never byte-level none; do
        agrees "$decoder" 273
    done
}

@test "SmolLM2's GGUF gives libllama's pieces" {
    same_pieces "$(real_gguf)" 49152
}

@test "each kind of GGUF tokenizer gives libllama's pieces" {
    for tokenizer in llama t5 bert gemma4; do
        "$DEPS/venv/bin/python" "$ROOT/scripts/tiny_gguf.py" --tokenizer "$tokenizer" tiny.gguf
        same_pieces tiny.gguf 338
    done
}
