#!/bin/bash
# test_systems.sh macos|freebsd|musl|neon...: builds for other systems, in build-SYSTEM. For macOS
# and FreeBSD it only compiles and links, with zig. The static musl build also runs most tests, and
# the one for Arm runs the library's properties under emulation. Needs what `.ci/run all` installs.
set -euo pipefail
cd "$(dirname "$0")/.."
deps=${SAMPLE_DEPS:-$HOME/.cache/sample}
sources=$deps/sources
jobs=$(nproc)
level=-O0

# The first three use this system's programs, which have glibc. The others are slow or test no
# compiled code, and the frozen tests check the same arithmetic.
not_on_musl='live/.*|wrap/.*|manual|lib/properties|lib/stages|sweep/tokens|sample/partial_rows'
not_on_musl+='|helpers|install'

# cJSON's source comes from where apt gets its package; apt's own settings stay as they are.
# zstd's comes as one file, in the source of its Python package.
fetch_sources() (
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    cd "$work"
    mkdir -p lists/partial cache sources/{cjson,zstd}
    apt-cache madison libcjson-dev |
        awk '{ sub("/", " ", $6); print "deb-src", $5, $6 }' | sort -u >sources.list
    apt=(apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=-
        -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work/cache" -o APT::Sandbox::User="$(id -un)")
    "${apt[@]}" update
    "${apt[@]}" source --download-only cjson
    "$deps/venv/bin/pip" download -q --no-deps --no-binary zstandard zstandard==0.26.0
    tar -xf cjson_*.orig.tar.?z -C sources/cjson --strip-components=1
    tar -xf zstandard-*.tar.gz -C sources/zstd --strip-components=2 --wildcards '*/zstd/*'
    mv sources "$sources"
)

# build_libraries PREFIX: installs both there, with $CC and $AR, for pkg-config to find.
build_libraries() (
    mkdir -p "$1"/{objects,include/cjson,lib/pkgconfig}
    cd "$1/objects"
    cp "$sources/cjson/cJSON.h" ../include/cjson
    cp "$sources"/zstd/{zstd,zstd_errors}.h ../include
    $CC "$level" -w -DZSTD_NO_INLINE -c "$sources/zstd/zstd.c" -o zstd.o
    $CC "$level" -w -c "$sources/cjson/cJSON.c" -o cjson.o
    for name in cjson zstd; do
        $AR rcs "../lib/lib$name.a" $name.o
        printf '%s\n' "Name: $name" 'Description: none' 'Version: 1' "Cflags: -I$1/include" \
            "Libs: -L$1/lib -l$name" >"../lib/pkgconfig/lib$name.pc"
    done
)

# build MAKE_ARGUMENT...
build() {
    local prefix=$PWD/build-$system/prefix
    (flock 9 && { [ -d "$sources" ] || fetch_sources; }) 9>"$sources.lock"
    [ -e "$prefix/lib/pkgconfig/libzstd.pc" ] || build_libraries "$prefix"
    PKG_CONFIG_LIBDIR=$prefix/lib/pkgconfig make -s -j"$jobs" BUILD="build-$system" CC="$CC" AR="$AR" \
        CFLAGS="$level -Werror" "$@" all harnesses
}

# cross_build TARGET
cross_build() {
    local zig
    zig=$("$deps/venv/bin/python" -c 'import ziglang; print(ziglang.__path__[0])')/zig
    CC="$zig cc -target $1 -g0 -fno-sanitize=undefined" AR="$zig ar" build
}

for system; do
    case $system in
    macos) cross_build aarch64-macos ;;
    freebsd) cross_build x86_64-freebsd ;;
    musl)
        # At -O1, gcc 12 drops the rounding to bf16 from tests/harness/engine_trials.c.
        CC=musl-gcc AR=ar level=-O2 build LDFLAGS=-static
        # shellcheck disable=SC2046 # a list of files
        STATIC=1 BUILD=$PWD/build-musl bats $(find tests -name '*.bats' | grep -vE "^tests/($not_on_musl)\.bats")
        ;;
    neon)
        make -s -j"$jobs" CC=aarch64-linux-gnu-gcc BUILD=build-neon CFLAGS='-O2 -Werror' \
            LDFLAGS=-static core-harnesses
        # Emulation is slow, and little of the work on partial rows is the kernel's.
        PARTIAL_CASES=2000 REQUIRED_KERNEL=neon EMULATOR=qemu-aarch64 \
            BUILD=$PWD/build-neon bats tests/lib/properties.bats
        ;;
    *) echo "$0: unknown system '$system'" >&2 && exit 2 ;;
    esac
done
