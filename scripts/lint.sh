#!/bin/bash
# lint.sh [includes|format|shell|pages|python|c]...: lints all code and pages, or only those parts.
# Needs what .ci/run installs.
set -euo pipefail
cd "$(dirname "$0")/.."
deps=${SAMPLE_DEPS:-$HOME/.cache/sample}

files() {
    local pattern patterns=()
    for pattern; do patterns+=(-o -name "$pattern"); done
    find src tests scripts man -type f \( -false "${patterns[@]}" \) | sort
}

# For each folder of src, the others whose headers it may include.
declare -A USES=(
    [lib]=''
    [dump]='lib'
    [input]='lib dump'
    [cli]='lib dump input'
    [check]='lib dump input cli'
    [explain]='lib dump input cli check'
    [diff]='lib dump input cli'
    [sweep]='lib dump input cli'
    [probe]='lib dump input cli'
    [commands]='lib dump input cli check explain diff sweep preload'
    [preload]='lib dump'
    [python]='lib dump'
)

lint_includes() {
    local place header folder status=0
    while IFS='"' read -r place header _; do
        IFS=/ read -r _ folder _ <<<"$place"
        [[ $header != sample.h && " $folder ${USES[$folder]-} " != *" ${header%%/*} "* ]] || continue
        echo "${place%:*}: src/$folder may not include $header"
        status=1
    done < <(grep -rn --include='*.[ch]' '^ *# *include "' src)
    return $status
}

lint_format() {
    files '*.c' '*.h' '*.cc' | xargs clang-format --dry-run --Werror
}

lint_shell() {
    files '*.sh' '*.bash' '*.bats' | xargs shellcheck -x -P SCRIPTDIR .ci/run
}

lint_pages() {
    local page
    files '*.[1357]' | xargs mandoc -Tlint -Wwarning
    for page in docs/*.[1357].md; do
        scripts/page.sh "$page" | diff -q - "man/$(basename "$page" .md)" || ! echo 'run make pages'
    done
}

lint_python() {
    "$deps/venv/bin/ruff" check -q scripts src tests
    "$deps/venv/bin/ruff" format -q --check scripts src tests
    "$deps/venv/bin/mypy" --strict --ignore-missing-imports scripts src/python
}

# tidy FILE: clang-tidy, which also gives clang's warnings.
tidy() {
    # shellcheck disable=SC2206 # a list of flags
    local flags=(-std=c11 -D_GNU_SOURCE $warnings)
    case $1 in
    *.cc) flags=(-std=c++17 -Wall -Wextra) ;;
    # Each kernel is checked as the instruction set that it is for.
    */avx2.c) flags+=(-march=haswell) ;;
    */avx512.c) flags+=(-march=skylake-avx512) ;;
    */neon.c) flags+=(--target=aarch64-linux-gnu) ;;
    src/python/*) flags+=(-isystem "$python_headers" -Wno-pedantic) ;;
    tests/fuzz/rows.c) flags+=(-DFORMATS='""') ;;
    esac
    # Most of the time goes into the analyser's last paths through a few long functions.
    [ -n "${THOROUGH-}" ] || flags+=(-Xclang -analyzer-config -Xclang max-nodes=40000)
    clang-tidy --quiet "$1" -- "${flags[@]}" -Isrc -isystem "$deps/conda/include" \
        -DVERSION='"0"' 2>&1 | grep -v 'warnings\? generated'
    return "${PIPESTATUS[0]}"
}

lint_c() {
    warnings=$(sed -n 's/^WARNINGS = //p' Makefile)
    python_headers=$("$deps/venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
    export deps warnings python_headers
    export -f tidy
    # make, which gives gcc's warnings for the other files, does not build the Python module.
    gcc -std=c11 -Wall -Wextra -Wshadow -Werror -fsyntax-only -Isrc -isystem "$python_headers" \
        src/python/*.c
    # shellcheck disable=SC2016 # the inner shell expands it
    files '*.c' '*.cc' | xargs -n 1 -P "$(nproc)" bash -c 'tidy "$0"'
}

[ $# -gt 0 ] || set -- includes format shell pages python c
for part; do
    "lint_$part"
done
