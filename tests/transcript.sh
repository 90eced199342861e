#!/bin/bash
# transcript.sh FILE: runs each line of FILE that starts with "$ ", and prints that line, the
# command's standard output and, unless it is 0, its exit status.
set -o pipefail
mapfile -t lines < <(grep '^\$ ' "$1")
for line in "${lines[@]}"; do
    echo "$line"
    eval "${line#\$ }" </dev/null || echo "exit $?"
done
