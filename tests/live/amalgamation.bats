#!/usr/bin/env bats
# `make amalgamation`, built as an engine's author would. This takes long, so it is a live test.
# bats file_tags=no-cli

load ../common

setup_file() {
    MAKEFLAGS='' make -s -C "$ROOT" BUILD="$BATS_FILE_TMPDIR" amalgamation
    export FILES=$BATS_FILE_TMPDIR/amalgamation
}

# client COMPILER FLAG...: builds tests/library/tokens.c on the amalgamation.
client() {
    "$@" -Wall -Wextra -Werror -c "$FILES/sample.c"
    cc -D_GNU_SOURCE -I"$FILES" -o client "$ROOT/tests/library/tokens.c" sample.o -lm -pthread
}

gives_our_tokens() {
    local flags engine
    client "$@"
    same "$(nm -gj --defined-only sample.o | sort)" \
        "$(grep -oE '\bsample_[a-z_]+\(' "$FILES/sample.h" | tr -d '(' | sort -u)"
    while read -ra flags; do
        for engine in '' llama.cpp transformers vllm mlx-lm; do
            same "$(./client plain f32 --seed 5 ${engine:+--as $engine} "${flags[@]}" 2>&1)" \
                "$("$BUILD/library/tokens" plain f32 --seed 5 ${engine:+--as $engine} "${flags[@]}" 2>&1)"
        done
    done <"$ROOT/tests/library/chains.txt"
    # One of the two vector kernels, at least, is there.
    grep -qw avx2 /proc/cpuinfo || return 0
    same "$(./client plain f32 --seed 5 --kernel avx2)" "$(./client plain f32 --seed 5 --kernel reference)"
}

@test "built by gcc, it gives the library's tokens and exports only the header's names" {
    gives_our_tokens gcc -O2
    [ -z "${THOROUGH-}" ] || gives_our_tokens gcc -O3 -march=native -ffp-contract=fast
}

@test "so it does when built by clang" {
    gives_our_tokens clang -O2
    [ -z "${THOROUGH-}" ] || gives_our_tokens clang -O3 -march=native
}

@test "flags that would change tokens do not compile" {
    local compiler flag
    for compiler in gcc clang; do
        $compiler -fsyntax-only "$FILES/sample.c"
        for flag in -ffast-math -Ofast -ffinite-math-only -funsafe-math-optimizations \
            -freciprocal-math -fno-signed-zeros; do
            run -1 $compiler $flag -fsyntax-only "$FILES/sample.c"
        done
    done
    run -1 gcc -mfpmath=387 -fsyntax-only "$FILES/sample.c"
    run -1 gcc -fsingle-precision-constant -fsyntax-only "$FILES/sample.c"
}

@test "clang's -ffp-contract=fast, which no macro shows, is refused when the program runs" {
    grep -qw fma /proc/cpuinfo || skip 'this CPU cannot fuse'
    client clang -O1 -ffp-contract=fast
    run -2 ./client plain f32 --seed 5
    contains "$output" -ffp-contract=fast
}
