# Loaded by every test file. Each test runs in its own empty folder, with `sample` on the PATH.
bats_require_minimum_version 1.5.0

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
BUILD=${BUILD:-$ROOT/build}
DEPS=${SAMPLE_DEPS:-$HOME/.cache/sample}
export ROOT BUILD DEPS PATH="$BUILD:$PATH"

# The sanitizers would exit with 1, which is also the status of a comparison that found a difference.
export ASAN_OPTIONS=exitcode=99 UBSAN_OPTIONS=exitcode=99

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

# A file that has its own teardown must end it with this.
no_unchecked_failures() {
    [ ! -s "$BATS_TEST_TMPDIR.failures" ] || { cat "$BATS_TEST_TMPDIR.failures" >&2 && false; }
}

teardown() {
    no_unchecked_failures
}

# The shell drops the status of a command inside $(...), <(...) or a pipeline. There, this notes an
# error of the program, and the test fails when it ends. A test that expects the error says so with
# `run`, `refuses`, `exits` or `||`, under which the shell runs no ERR trap.
# To send the program a signal, start it as "$BUILD/sample" &, so that $! is its own pid.
sample() {
    local exit_status
    # shellcheck disable=SC2064 # the arguments are those of this call
    [ "$BASHPID" = $$ ] || trap "note_failure \$? ${*@Q}" ERR
    command sample "$@"
    exit_status=$?
    [ "$BASHPID" = $$ ] || trap - ERR
    return $exit_status
}

# note_failure STATUS ARGUMENT...
note_failure() {
    # 1 is a verdict. 2 is no failure if the reader has left, as `head` does.
    [ "$1" != 1 ] || return 0
    [ "$1" != 2 ] || [ ! -p /dev/stdout ] || (echo) 2>/dev/null || return 0
    echo "unchecked exit status $1 of: sample ${*:2}" >>"${BATS_TEST_TMPDIR:-$BATS_FILE_TMPDIR}.failures"
}

# exits STATUS COMMAND...: runs COMMAND, which must end with that status. Works inside $(...) too.
exits() {
    local exit_status=0
    "${@:2}" || exit_status=$?
    [ $exit_status = "$1" ] || {
        echo "exit status $exit_status, not $1, of: ${*:2}" >>"$BATS_TEST_TMPDIR.failures"
        return 1
    }
}

# statement_at FILE LINE: that line, and those that backslashes join to it.
statement_at() {
    awk -v first="$2" 'NR >= first { print; if (!/\\$/) exit }' "$1"
}

# same ACTUAL EXPECTED: both may be empty only if the call spells EXPECTED as '' or "".
same() {
    [ "$1" = "$2" ] || {
        printf 'expected: %s\nactual:   %s\n' "$2" "$1" >&2
        return 1
    }
    [ -n "$1" ] || statement_at "${BASH_SOURCE[1]}" "${BASH_LINENO[0]}" |
        grep -qE "(^| )(''|\"\") *($|[;&|#])" || {
        echo 'both sides are empty' >&2
        return 1
    }
}

# contains TEXT PART: PART may not be empty.
contains() {
    [[ -n $2 && $1 == *"$2"* ]] || {
        printf 'expected a part: %s\nactual: %s\n' "$2" "$1" >&2
        return 1
    }
}

# needs_kernel NAME: skips the test if this CPU cannot run that kernel, unless it is REQUIRED_KERNEL.
needs_kernel() {
    [ "$1" != "${REQUIRED_KERNEL-}" ] || return 0
    local message
    message=$(sample -q --kernel "$1" <<<0,1 2>&1) || contains "$message" 'does not run on this CPU'
    [[ $message != *'does not run'* ]] || skip "this CPU cannot run the $1 kernel"
}

# tokens ARGUMENT...: what `sample` prints, on one line.
tokens() {
    local printed exit_status
    printed=$(sample -q "$@")
    exit_status=$?
    [ $exit_status = 0 ] || return $exit_status
    echo "${printed//$'\n'/ }"
}

# refuses PART ARGUMENT...: `sample` exits 2, and its message holds PART.
refuses() {
    local message code=0
    message=$(sample "${@:2}" 2>&1 >/dev/null) || code=$?
    contains "$message" "$1" && same "exit $code" "exit 2"
}

# block_with TEXT PAGE: the first block of code in docs/PAGE.md that holds TEXT.
block_with() {
    awk -v with="$1" '/^```/ { if (inside && (found = index(block, with))) exit; inside = !inside; block = ""; next }
        { block = block $0 "\n" }
        END { if (found) printf "%s", block; exit !found }' "$ROOT/docs/$2.md"
}

# guide_steps HEADING: writes the commands after "% " in that part of the guide to step1, step2, ...
guide_steps() {
    awk -v heading="### $1" '/^##/ { inside = $0 == heading } inside' "$ROOT/docs/sample-guide.7.md" |
        sed 's/^% /$ /' | awk -v expected=/dev/null -f "$ROOT/tests/examples.awk" |
        awk '/^status=/ { step++; next } { print >("step" step) }'
    [ -s step1 ]
}

only_thorough() {
    [ -n "${THOROUGH-}" ] || skip 'runs under THOROUGH'
}

# case_count FEW ALL: how many cases a slow test tries. `.ci/run all` sets THOROUGH, and gets all.
case_count() {
    if [ -n "${THOROUGH-}" ]; then echo "$2"; else echo "$1"; fi
}

# falling_rows COUNT DECIMALS: 30 logits that fall off at different rates and orders, with no ties.
falling_rows() {
    awk -v count="$1" -v format="%.$2f%s" 'BEGIN { for (row = 0; row < count; row++) for (id = 0; id < 30; id++)
        printf format, -log(1 + (id * 7 + row * 11) % 30) * (1 + row % 13 / 8), id < 29 ? " " : "\n" }'
}

# repeat COUNT LINE
repeat() {
    awk -v count="$1" -v line="$2" 'BEGIN { while (count--) print line }'
}
