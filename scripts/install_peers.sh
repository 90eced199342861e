#!/bin/sh
# Installs what the live tests and the benchmark compare us with, into one folder: llama.cpp and
# Highway from conda-forge, which needs micromamba, and the Python packages from PyPI.
set -eu
cd "$(dirname "$0")"
deps=${SAMPLE_DEPS:-$HOME/.cache/sample}
./packages.sh g++ python3-venv time zstd

if [ ! -e "$deps/conda/include/llama.h" ] || [ ! -e "$deps/conda/include/hwy" ]; then
    command -v micromamba >/dev/null || {
        echo "$0: needs micromamba: https://mamba.readthedocs.io" >&2
        exit 1
    }
    micromamba create -y -q -p "$deps/conda" -c conda-forge llama.cpp=9222 libhwy=1.4.0
fi
[ -x "$deps/venv/bin/pip" ] || python3 -m venv "$deps/venv"
"$deps/venv/bin/pip" install -q -r requirements.txt
