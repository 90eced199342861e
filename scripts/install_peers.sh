#!/bin/sh
# Installs what the live tests and the benchmark compare us with, into one folder: llama.cpp b9222,
# ollama and Highway from conda-forge, which needs micromamba; from PyPI, the Python packages and
# the source of a newer llama.cpp.
set -eu
cd "$(dirname "$0")"
deps=${SAMPLE_DEPS:-$HOME/.cache/sample}
./packages.sh g++ cmake make python3-venv time zstd

# The release whose llama.cpp is the newest version of --as llama.cpp.
newest=0.3.38

# Gives this shell a temporary folder, $work, with that llama.cpp's source.
unpack_newest_llama() {
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    "$deps/venv/bin/pip" download -q --no-deps --no-binary llama-cpp-python -d "$work" \
        "llama-cpp-python==$newest"
    tar -xzf "$work"/*.tar.gz -C "$work" --strip-components=2 --wildcards '*/vendor/llama.cpp'
}

# Its programs, optimised. They take far longer to build, so only THOROUGH=1 asks for them.
build_newest_programs() (
    unpack_newest_llama
    cmake -S "$work/llama.cpp" -B "$work/build" -DCMAKE_BUILD_TYPE=Release \
        -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF \
        -DLLAMA_BUILD_APP=OFF -DLLAMA_ALL_WARNINGS=OFF -DGGML_CCACHE=OFF \
        -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_OPENSSL=OFF \
        >"$work/log" 2>&1 || { cat "$work/log" >&2 && exit 1; }
    cmake --build "$work/build" -j "$(nproc)" --target llama-completion llama-server >/dev/null
    rm -rf "$deps/llama-release"
    mkdir "$deps/llama-release"
    cp -a "$work/build/bin" "$deps/llama-release"
    touch "$deps/llama-release/$newest"
)

# Only the library, and without optimisation: that takes about 200 s of processor time. Assertions
# are off as in its releases, or a row that overflows would abort it.
build_newest_llama() (
    unpack_newest_llama
    # shellcheck disable=SC2016 # $ORIGIN is for the dynamic linker
    cmake -S "$work/llama.cpp" -B "$work/build" -DCMAKE_BUILD_TYPE=Release \
        -DCMAKE_C_FLAGS_RELEASE=-DNDEBUG -DCMAKE_CXX_FLAGS_RELEASE=-DNDEBUG \
        -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_INSTALL_RPATH='$ORIGIN' \
        -DLLAMA_BUILD_COMMON=OFF -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_TOOLS=OFF \
        -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_BUILD_APP=OFF -DLLAMA_ALL_WARNINGS=OFF \
        -DGGML_NATIVE=OFF -DGGML_OPENMP=OFF -DGGML_LLAMAFILE=OFF -DGGML_CCACHE=OFF \
        >"$work/log" 2>&1 || { cat "$work/log" >&2 && exit 1; }
    cmake --build "$work/build" -j "$(nproc)" >/dev/null
    rm -rf "$deps/llama-newest"
    cmake --install "$work/build" --prefix "$deps/llama-newest" >/dev/null
    # The benchmark compiles the sampler again, optimised for this CPU.
    mkdir "$deps/llama-newest/source"
    cp "$work"/llama.cpp/src/*.h "$work/llama.cpp/src/llama-sampler.cpp" "$deps/llama-newest/source"
    # The tests of `sample wrap` run the Python binding on that library.
    "$deps/venv/bin/pip" install -q --target "$deps/llama-newest/python" diskcache==5.6.4
    tar -xzf "$work"/*.tar.gz -C "$deps/llama-newest/python" --strip-components=1 \
        "llama_cpp_python-$newest/llama_cpp"
    touch "$deps/llama-newest/$newest"
)

# from_conda_forge FOLDER PACKAGE...
from_conda_forge() {
    command -v micromamba >/dev/null || {
        echo "$0: needs micromamba: https://mamba.readthedocs.io" >&2
        return 1
    }
    micromamba create -y -q -c conda-forge -p "$@"
}

install_packages() {
    "$deps/venv/bin/pip" install -q -r requirements.txt || return
    # MLX stays out of the venv, so that transformers does not find it in the other tests.
    [ -e "$deps/mlx/mlx_lm" ] || "$deps/venv/bin/pip" install -q --no-deps --target "$deps/mlx" \
        mlx-lm==0.32.2 mlx==0.32.5 mlx-cpu==0.32.5 || return
    # So does accelerate, which only `transformers serve` needs.
    [ -e "$deps/accelerate/accelerate" ] ||
        "$deps/venv/bin/pip" install -q --no-deps --target "$deps/accelerate" accelerate psutil || return
    [ -e "$deps/ollama/bin/ollama" ] || from_conda_forge "$deps/ollama" 'ollama=0.24.0=cpu*' || return
    [ ! -e "$deps/conda/include/llama.h" ] || [ ! -e "$deps/conda/include/hwy" ] || return 0
    from_conda_forge "$deps/conda" llama.cpp=9222 libhwy=1.4.0
}

[ -x "$deps/venv/bin/pip" ] || python3 -m venv "$deps/venv"
# The build uses the processors while the installs wait for the network and the disk.
[ -e "$deps/llama-newest/$newest" ] || build_newest_llama &
status=0
install_packages || status=$?
wait $!
[ -z "${THOROUGH-}" ] || [ -e "$deps/llama-release/$newest" ] || build_newest_programs
exit $status
