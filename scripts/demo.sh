#!/bin/sh
# Installs what the build needs, builds, and samples a real model's dump.
set -eu
cd "$(dirname "$0")/.."
scripts/packages.sh gcc libc6-dev make libcjson-dev libzstd-dev
jobs=$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
make=$(command -v gmake || echo make)
"$make" -s -j"$jobs" demo
