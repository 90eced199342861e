#!/usr/bin/env bats
# The Python package, built and installed as a user would.
# bats file_tags=no-cli

load ../common
load rows

# One build takes every way in: a source distribution is made into a git repository, pip builds a
# wheel from its URL, and the wheel is installed.
setup_file() {
    export WORK=$BATS_FILE_TMPDIR PYTHON=$DEPS/venv/bin/python
    export PYTHONPATH=$WORK/site PYTHONDONTWRITEBYTECODE=1
    mkdir "$WORK"/{checkout,repository}
    cp -r "$ROOT"/{pyproject.toml,README.md,LICENSE,Makefile,src,man,data,scripts,tests} "$WORK/checkout"
    cd "$WORK/checkout" || return
    rm -rf src/python/*.egg-info
    "$PYTHON" -c 'from setuptools.build_meta import build_sdist; build_sdist("..")'
    cd ../repository || return
    tar -xzf ../logit_sample-*.tar.gz --strip-components 1
    git init -q && git add . && git -c user.name=test -c user.email=test@invalid commit -qm test
    LLAMA_PREFIX=$DEPS/conda CC=gcc "$PYTHON" -m pip wheel -v --no-deps --no-build-isolation --no-cache-dir \
        -w "$WORK" "git+file://$PWD" >"$WORK/build.log" 2>&1 || { tail "$WORK/build.log" && false; }
    "$PYTHON" -m pip install -q --no-deps --target "$WORK/site" "$WORK"/logit_sample-*.whl
}

passes() {
    "$PYTHON" "$BATS_TEST_DIRNAME/python/$1"
}

@test "the wheel has the program's version, and exports only its entry point" {
    local version
    version=$("$PYTHON" -c 'import logit_sample; print(logit_sample.__version__)')
    same "sample $version" "$(sample --version)"
    same "$(nm -Dj --defined-only "$WORK"/site/logit_sample/_core*.so)" PyInit__core
}

@test "each source is compiled with the Makefile's flags" {
    local source flag ours count=0
    while read -r source; do
        ours=$(grep -- "-c ${source##* } " "$WORK/build.log")
        for flag in $source; do
            [[ $flag != -[fm]* || $flag == -f*-sections ]] || contains "$ours " " $flag "
        done
        count=$((count + 1))
    done < <(MAKEFLAGS='' make -n -C "$ROOT" CC=gcc BUILD="$PWD" "$PWD/libsample.a" | grep '\.c$')
    # At most two kernels are for another CPU.
    ((count >= $(find "$ROOT/src/lib" -name '*.c' | wc -l) - 2))
}

@test "the wheel has the command, which uses the wheel's own libraries" {
    local program=$WORK/site/bin/sample
    same "$("$program" -q --replay "$WORK/site/share/sample/data/gpt2.logits.zst")" \
        "$(sample -q --replay "$ROOT/data/gpt2.logits.zst")"
    same "$(ldd "$program" | awk -v site="$WORK/site" 'index($3, site) != 1 { print $1 }' |
        grep -vE 'vdso|ld-linux' | sort | xargs)" 'libc.so.6 libm.so.6'
    contains "$("$program" wrap --fast -- printenv LD_PRELOAD 2>&1)" "$WORK/site/libexec/sample/"
}

@test "--model runs under the package's Python, whatever the PATH" {
    local flags=(-q -p Once -n 5 --temp 0 --model distilbert/distilgpt2) text
    text=$(PATH=/nowhere "$WORK/site/bin/sample" "${flags[@]}")
    [[ $text == *[a-z]' '[A-Za-z]* ]]
    same "$text" "$(PATH=$DEPS/venv/bin:$PATH sample "${flags[@]}")"
}

@test "with LLAMA_PREFIX, pip also builds the runner for GGUFs" {
    make -s -C "$ROOT" BUILD="$BUILD" runner
    local flags=(-q -p Once -n 5 --temp 0 --model "$(real_gguf)")
    same "$("$WORK/site/bin/sample" "${flags[@]}")" "$(sample "${flags[@]}")"
}

@test "guide: a text, and a dump" {
    guide_steps 'A text, and a dump'
    PATH=$WORK/site/bin:$DEPS/venv/bin:$PATH
    [[ $(bash step1) == *[a-z]' '[a-z]* ]]
    same "$(bash step2)" '(40, 50257)'
}

@test "without cJSON, pip installs the package, and the command says what is missing" {
    mkdir -p hidden/cjson
    echo '#error' >hidden/cjson/cJSON.h
    printf '#!/bin/sh\nexec gcc -I%s "$@" -O0\n' "$PWD/hidden" >compiler && chmod +x compiler
    CC=$PWD/compiler "$PYTHON" -m pip install -q --no-deps --no-build-isolation --target site \
        "$WORK"/logit_sample-*.tar.gz
    run -2 site/bin/sample
    contains "$output" libcjson-dev
    PYTHONPATH=site run -1 "$PYTHON" -c 'import logit_sample as s; print(s.Sampler(1).sample(
        memoryview(bytes(4)).cast("f")), flush=True); s.load(".")'
    same "${lines[0]}" 0
    contains "$output" libcjson-dev
}

@test "load() gives the rows, tokens and prompt of every format" {
    passes load.py
}

@test "Sampler needs no other package" {
    same "$("$PYTHON" -S -c 'import array, logit_sample
print(logit_sample.Sampler(3, temp=0).sample(array.array("f", [1, 3, 2])))')" 1
}

@test "a user's mypy sees the types" {
    printf '%s\n' 'from logit_sample import Sampler' 'token: str = Sampler(5).sample(b"")' >user.py
    run -1 "$DEPS/venv/bin/mypy" --strict user.py
    contains "$output" 'expression has type "int"'
    contains "$output" 'Found 1 error'
}

@test "Sampler gives the command line's tokens, and refuses bad input" {
    passes sampler.py
}

@test "generate() gives the command line's tokens, and the manual's examples hold" {
    local example
    for example in numpy 'load(' AutoTokenizer recording; do
        block_with "$example" sample-python.3
    done >examples.txt
    ln -s "$ROOT/data" .
    passes generate.py
}

@test "record() leaves generate() as it is, and its dumps replay or say why not" {
    passes record.py
}
