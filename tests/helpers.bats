#!/usr/bin/env bats
# The helpers of common.bash fail a test whose command fails.
# bats file_tags=no-cli
# shellcheck disable=SC2016 # for the inner tests
load common

# verdicts BODY...: runs each as a test, on a `sample` that prints "out" and exits with its last
# argument. Prints "ok" or "not" for each.
verdicts() {
    mkdir stub
    printf '%s\n' '#!/bin/bash' 'trap "" PIPE' '[ "$1" != endless ] || while echo out; do :; done' \
        'echo out; exit "${!#}"' >stub/sample
    chmod +x stub/sample
    local body count=0
    {
        printf 'load %q\n' "$ROOT/tests/common"
        for body; do printf '@test "%d" {\n%s\n}\n' $((++count)) "$body"; done
    } >inner.bats
    BUILD=$PWD/stub "$BATS_ROOT/bin/bats" --tap inner.bats 3>&- | grep -oE '^(ok|not)' | xargs
}

@test "an error fails the test, wherever the shell drops its status" {
    same "$(verdicts 'same "$(sample 2)" out' 'sample 3 | cat' 'cat <(sample 139)' \
        'same "$(sample 2 | cat)" out' 'f() { sample 2 | cat; }; same "$(f)" out' \
        'tokens 2 | cat' 'same "$(exits 2 sample 0)" out' 'sample 1')" 'not not not not not not not not'
}

@test "an expected error, a verdict and a closed pipe do not" {
    same "$(verdicts 'run -2 sample 2' 'x=$(sample 2) || true' 'refuses out 2 || true' \
        'same "$(exits 2 sample 2 | cat)" out' 'same "$(sample 1)" out' \
        'same "$(sample endless 2 | head -n 1)" out')" 'ok ok ok ok ok ok'
}

@test "empty outputs are equal only to an empty string that is spelled out" {
    same "$(verdicts 'same "$(true)" "$(true)"' 'same "$(true "")" "$unset"' 'contains out "$(true)"' \
        "same \"\$(true)\" ''" $'same "$(true |\ncat)" ""' $'same "$(true)" \\\n""')" 'not not not ok ok ok'
}
