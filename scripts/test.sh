#!/bin/sh
# Installs what the tests need, builds, and runs them.
set -eu
cd "$(dirname "$0")/.."
scripts/packages.sh gcc libc6-dev make libcjson-dev libzstd-dev bats zstd jq parallel procps
make -s -j"$(nproc)" test
