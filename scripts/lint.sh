#!/bin/bash
# Lints all code and pages, and compiles the C with clang, warnings as errors. .ci/run does the same
# with gcc in its first build. Needs what that installs.
set -euo pipefail
cd "$(dirname "$0")/.."
deps=${SAMPLE_DEPS:-$HOME/.cache/sample}
jobs=$(nproc)
python_headers=$("$deps/venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("include"))')

files() {
    local pattern patterns=()
    for pattern; do patterns+=(-o -name "$pattern"); done
    find src tests scripts man -type f \( -false "${patterns[@]}" \) | sort
}

# Each kernel is checked as the instruction set that it is for.
tidy() {
    local flags=(-std=c11 -D_GNU_SOURCE)
    case $1 in
    *.cc) flags=(-std=c++17) ;;
    */avx2.c) flags+=(-march=haswell) ;;
    */avx512.c) flags+=(-march=skylake-avx512) ;;
    */neon.c) flags+=(--target=aarch64-linux-gnu) ;;
    src/python/*) flags+=(-isystem "$python_headers") ;;
    tests/fuzz/rows.c) flags+=(-DFORMATS='""') ;;
    esac
    clang-tidy --quiet "$1" -- "${flags[@]}" -Isrc -isystem "$deps/conda/include" \
        -DVERSION='"0"' 2>&1 | grep -v 'warnings\? generated'
    return "${PIPESTATUS[0]}"
}
export -f tidy
export deps python_headers

files '*.c' '*.h' '*.cc' | xargs clang-format --dry-run --Werror
files '*.sh' '*.bash' '*.bats' | xargs shellcheck -x -P SCRIPTDIR .ci/run
files '*.[1357]' | xargs mandoc -Tlint -Wwarning
"$deps/venv/bin/ruff" check -q scripts src tests
"$deps/venv/bin/ruff" format -q --check scripts src tests
"$deps/venv/bin/mypy" --strict --ignore-missing-imports scripts src/python
# Unlike gcc's, clang's warnings do not depend on the optimiser.
make -s -j"$jobs" CC=clang BUILD=build-clang CFLAGS='-O0 -Werror' all harnesses runner build-clang/timer
for compiler in gcc clang; do
    $compiler -std=c11 -Wall -Wextra -Wshadow -Werror -fsyntax-only -Isrc \
        -isystem "$python_headers" src/python/*.c
done
# shellcheck disable=SC2016 # the inner shell expands it
files '*.c' '*.cc' | xargs -n 1 -P "$jobs" bash -c 'tidy "$0"'
