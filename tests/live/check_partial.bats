#!/usr/bin/env bats
# check on the leading log-probabilities of real rows, against engines written in numpy.
load ../common
load rows

@test "on short lists, check clears honest engines and catches each planted fault" {
    local rows
    rows=$(real_rows openai-community/gpt2 2000)
    OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE=1 "$DEPS/venv/bin/python" \
        "$BATS_TEST_DIRNAME/partial_faults.py" "$rows" | sed 's/^/# /' >&3
    same "exit ${PIPESTATUS[0]}" "exit 0"
}
