#!/bin/sh
# Installs what the build needs, builds, and samples a real model's dump.
set -eu
cd "$(dirname "$0")/.."
scripts/packages.sh gcc libc6-dev make libcjson-dev libzstd-dev
make -s -j"$(nproc)" demo
