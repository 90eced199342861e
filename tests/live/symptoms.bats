#!/usr/bin/env bats
# sample list on the recordings of a real llama-server.
load ../common
load rows

@test "planted symptoms are found with their cause, and healthy answers have none" {
    export PATH=$DEPS/venv/bin:$PATH:$DEPS/conda/bin OMP_NUM_THREADS=1
    llama-quantize "$(real_gguf)" q8.gguf Q8_0 1 >quantize.log 2>&1
    python "$BATS_TEST_DIRNAME/symptoms.py" q8.gguf "$(case_count 1 100)" 2>server.log ||
        { tail server.log && false; }
}
