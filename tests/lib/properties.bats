#!/usr/bin/env bats
# Seeded properties of the sampler. With EMULATOR set, on harnesses built for another CPU.
# The harnesses try each kernel that the CPU has, which must include REQUIRED_KERNEL if that is set.
# bats file_tags=no-cli
load ../common

harness() {
    ${EMULATOR:+"$EMULATOR"} "$BUILD/harness/$1" "${@:2}"
}

@test "every kernel's loops agree with sorting and long double" {
    harness kernels 2000
}

@test "every kernel gives the reference's token and count on 100,000 cases" {
    harness agree "${AGREE_CASES:-50000}" 1 >first &
    harness agree "${AGREE_CASES:-50000}" 2 >second || { cat second && false; }
    wait $! || { cat first && false; }
    contains "$(cat first)" "kernels: portable"
    contains "$(cat first)" "${REQUIRED_KERNEL:-portable}"
}

@test "every kernel's loops over two rows agree with a plain loop" {
    run -0 harness pair_loops 1500
    [[ ${lines[0]} =~ ^portable:\ 1[0-9]{3}\ pairs\ agree$ ]]
}

@test "every kernel's KL divergence in float is within its error bound" {
    run -0 harness contrast_estimate 1000
    [[ ${lines[0]} =~ ^portable:\ [1-9][0-9]{2}\ estimates ]]
}

@test "the draw follows the softmax, and rows and seeds are independent" {
    harness fair_draw
}

@test "the search for repeats agrees with a plain loop, and indexes only the texts that need it" {
    harness repeats 300
}

@test "every entry of the stage table is complete, and every flag is in the manual" {
    harness stage_table >flags
    while read -r flag; do
        grep -Fq -- "--$flag" "$ROOT/docs/sample.1.md" || { echo "--$flag" && false; }
    done <flags
    same "$(grep -c top-p flags)" 1
}

@test "what a partial row calls certain is the full row's answer, under every stage and engine" {
    harness partial_rows "${PARTIAL_CASES:-20000}"
}
