#!/bin/sh
# Installs what the tests need, builds, and runs them, a file on each core.
set -eu
cd "$(dirname "$0")/.."
scripts/packages.sh gcc g++ libc6-dev make pkg-config libcjson-dev libzstd-dev bats zstd jq \
    parallel procps zsh librsvg2-bin curl python3 cmake
jobs=$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
make=$(command -v gmake || echo make)
BATS_NUMBER_OF_PARALLEL_JOBS=$jobs BATS_NO_PARALLELIZE_WITHIN_FILE=1 "$make" -s -j"$jobs" test
