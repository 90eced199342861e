#!/bin/bash
# test_stub.sh FILE.bats...: checks the tests themselves. With the program replaced by a stub that
# prints nothing, and exits with 0 or with 3, every test must fail. A test that is not about the
# command line is left out by a comment above it, "# bats test_tags=no-cli", or for a whole file by
# "# bats file_tags=no-cli".
set -euo pipefail
build=${BUILD:-$(dirname "$0")/../build}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# all_fail STATUS FILE
all_fail() {
    local log
    # The limit ends a test that waits for the program, as a failure.
    log=$(BUILD=$work/$1 BATS_TEST_TIMEOUT=${STUB_SECONDS:-15} \
        bats --tap --filter-tags '!no-cli' "$2" 2>&1 </dev/null)
    if grep '^ok ' <<<"$log" | grep -v ' # skip' | sed "s|^ok [0-9]*|$2: passes with exit $1:|" | grep .; then
        return 1
    fi
    # Bats must have run the file, or have found every test in it to be left out or skipped.
    grep -qE '^(1\.\.0$|ok |not ok )' <<<"$log" || { echo "$2: $log" && return 1; }
    sed -n "s|^not ok [0-9]*\(.*\) # timeout.*|$2: waits until the time limit with exit $1:\1|p" <<<"$log"
    grep -c '^not ok ' <<<"$log" >>"$work/failed" || true
}
export -f all_fail
export work

for status in 0 3; do
    # The rest of the build is real, so that a test fails for want of the program alone.
    cp -a "$build" "$work/$status"
    rm "$work/$status/sample"
    printf '#!/bin/sh\nexit %d\n' $status >"$work/$status/sample"
    chmod +x "$work/$status/sample"
done
PARALLEL_SHELL=bash parallel all_fail ::: 0 3 ::: "$@"
awk '{ sum += $1 } END { print "With the two stubs, no test passes, and " sum " fail." }' "$work/failed"
