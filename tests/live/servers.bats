#!/usr/bin/env bats
# --config, on requests to real servers: it must apply the keys that they apply, and name the others.

load ../common

agrees_with() {
    "$DEPS/venv/bin/python" "$BATS_TEST_DIRNAME/servers.py" "$1"
}

@test "llama-server's requests, alone and after its command" {
    agrees_with llama-server
}

@test "ollama's requests and Modelfiles, with llama.cpp's sampler" {
    agrees_with ollama-llama
}

@test "ollama's requests and Modelfiles, with its own sampler" {
    agrees_with ollama-go
}

@test "mlx-lm's requests, alone and after its command" {
    agrees_with mlx-lm
}
