#!/usr/bin/env bats
# make install, uninstall and dist.
load common

make_here() {
    MAKEFLAGS='' make -s -C "$ROOT" BUILD="$BUILD" -o all "$@"
}

@test "install honours DESTDIR, PREFIX and NAME, and uninstall removes all of it" {
    local where=(DESTDIR="$PWD/a root" PREFIX=/opt/x NAME=logit-sample) prefix='a root/opt/x'
    make_here install "${where[@]}"
    same "$("$prefix/bin/logit-sample" -q --temp 0 <<<'1 3 2')" 1
    [ -s "$prefix/share/man/man1/logit-sample.1" ]
    [ -s "$prefix/share/man/man1/logit-sample-sweep.1" ]
    [ -s "$prefix/share/man/man3/logit-sample.3" ]
    [ -s "$prefix/share/man/man5/logits.5" ]
    [ -s "$prefix/include/sample.h" ]
    contains "$(cat "$prefix/lib/pkgconfig/sample.pc")" libdir=/opt/x/lib
    [ -s "$prefix/share/logit-sample/data/gpt2.logits.zst" ]
    contains "$(cat "$prefix/share/zsh/site-functions/_logit-sample")" '#compdef logit-sample'
    contains "$(cat "$prefix/share/fish/vendor_completions.d/logit-sample.fish")" 'complete -c logit-sample'
    make_here uninstall "${where[@]}"
    same "$(find 'a root' ! -type d)" ''
}

@test "the tarball holds the sources, under one folder" {
    make_here dist TARBALL="$PWD/dist.tar.gz"
    tar -xzf dist.tar.gz
    local folder part
    folder=sample-$(sample --version | cut -d ' ' -f 2)
    for part in Makefile README.md LICENSE pyproject.toml src docs man data; do
        diff -r -x __pycache__ -x '*.egg-info' "$ROOT/$part" "$folder/$part"
    done
    same "$(tar -tzf dist.tar.gz | cut -d / -f 1 | sort -u)" "$folder"
}

# completes WORD...: what bash offers for the last word.
completes() {
    # shellcheck disable=SC2016 # for the inner shell
    bash -c 'source <(sample --completions bash)
        COMP_WORDS=(sample "$@") COMP_CWORD=$#
        _logit_sample sample "${COMP_WORDS[$#]}" "${COMP_WORDS[$# - 1]}"
        echo "${COMPREPLY[*]}"' - "$@"
}

@test "bash completes commands, each one's flags, their values, and files" {
    touch rows.logits
    same "$(completes pa)" pack
    same "$(completes --xtc-)" '--xtc-probability --xtc-threshold'
    same "$(completes --to-)" ''
    same "$(completes pack --to-)" --to-dtype
    same "$(completes --as gem)" 'gemma.cpp@3ed403e gemma.cpp'
    same "$(completes --format = js)" jsonl
    same "$(completes --top-p '')" ''
    same "$(completes --vocab ro)" rows.logits
}

# without_apt COMMAND...: runs it with only the programs that are linked into ./tools.
without_apt() {
    PATH=$PWD/tools CC=cc PKG_CONFIG=pkg-config CPPFLAGS='' "$@"
}

# bats test_tags=no-cli
@test "without apt, packages that are there pass, and those that are missing are named" {
    local program packages=("$ROOT/scripts/packages.sh" gcc make libcjson-dev libzstd-dev jq)
    mkdir tools
    for program in cc make jq tr sort xargs echo; do
        ln -s "$(type -P $program)" tools
    done
    run -0 without_apt "${packages[@]}"
    same "$output" ''
    run -1 without_apt "${packages[@]}" bats
    contains "$output" $'Debian calls them: bats\nWith Homebrew: brew install bats-core'
    rm tools/cc
    run -1 without_apt "${packages[@]}"
    contains "$output" 'Debian calls them: gcc libcjson-dev libzstd-dev'
    contains "$output" 'brew install cjson pkgconf zstd'
    contains "$output" 'xcode-select --install'
}

# bats test_tags=no-cli
@test "the build takes the flags of cJSON and zstd from pkg-config" {
    printf '#!/bin/sh\necho "got$*" | tr -d " -"\n' >pkg-config
    chmod +x pkg-config
    run -0 env MAKEFLAGS= make -n -C "$ROOT" BUILD="$PWD" PKG_CONFIG="$PWD/pkg-config" "$PWD/sample"
    contains "${lines[*]}" gotcflagslibcjsonlibzstd
    contains "${lines[*]}" gotlibslibcjsonlibzstd
}
