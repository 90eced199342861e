# Loaded by every test file. Each test runs in its own empty folder, with `sample` on the PATH.
bats_require_minimum_version 1.5.0

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
BUILD=${BUILD:-$ROOT/build}
DEPS=${SAMPLE_DEPS:-$HOME/.cache/sample}
export ROOT BUILD DEPS PATH="$BUILD:$PATH"

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

# same ACTUAL EXPECTED
same() {
    [ "$1" = "$2" ] || {
        printf 'expected: %s\nactual:   %s\n' "$2" "$1" >&2
        return 1
    }
}

# contains TEXT PART
contains() {
    [[ $1 == *"$2"* ]] || {
        printf 'expected a part: %s\nactual: %s\n' "$2" "$1" >&2
        return 1
    }
}

# tokens ARGUMENT...: what `sample` prints, on one line.
tokens() {
    local printed
    printed=$(sample -q "$@") || return
    echo "${printed//$'\n'/ }"
}

# refuses PART ARGUMENT...: `sample` exits 2, and its message holds PART.
refuses() {
    local message code=0
    message=$(sample "${@:2}" 2>&1 >/dev/null) || code=$?
    contains "$message" "$1" && same "exit $code" "exit 2"
}

# repeat COUNT LINE
repeat() {
    awk -v count="$1" -v line="$2" 'BEGIN { while (count--) print line }'
}
