#!/usr/bin/env bats
# libsample as a program sees it. The programs are in tests/library.
load ../common

setup_file() {
    export PREFIX=$BATS_FILE_TMPDIR/prefix
    export PKG_CONFIG_PATH=$PREFIX/lib/pkgconfig
    MAKEFLAGS='' make -s -C "$ROOT" BUILD="$BUILD" -o all install PREFIX="$PREFIX" SHELLS=
}

holds() {
    same "$("$BUILD/library/calls" "$1")" ok
}

needs_plain_library() {
    [ -z "${STATIC-}" ] || skip 'the library was built for another libc than that of cc'
    [ -z "${SANITIZED-}" ] || skip 'a sanitized library needs its runtime, and has its data'
}

# example_works COMPILER...: the example of sample(3), with $libraries, prints what the page shows.
example_works() {
    block_with 'int main' sample.3 >example.c
    # shellcheck disable=SC2046,SC2086 # lists of flags
    "$@" -Wall -Wextra -Wpedantic -Werror example.c $(pkg-config --cflags sample) $libraries
    same "$(LD_LIBRARY_PATH=$PREFIX/lib ./a.out)" "$(block_with '0 3 0' sample.3)"
}

# bats test_tags=no-cli
@test "the example of sample(3) works in C and C++, with the shared and the static library" {
    needs_plain_library
    local libraries
    libraries=$(pkg-config --libs sample)
    example_works cc -std=c99
    contains "$(readelf -d a.out)" '[libsample.so.1]'
    example_works c++ -std=c++11 -x c++
    libraries="-static $(pkg-config --static --libs sample)"
    example_works cc -std=c99
    example_works c++ -std=c++11 -x c++
}

# bats test_tags=no-cli
@test "CMake finds both libraries" {
    needs_plain_library
    block_with 'int main' sample.3 >example.c
    cat >CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.10)
project(example C)
find_package(sample 1.1 REQUIRED)
foreach(kind sample static)
  add_executable(${kind} example.c)
  target_link_libraries(${kind} sample::${kind})
endforeach()
END
    cmake -B made -DCMAKE_PREFIX_PATH="$PREFIX" && MAKEFLAGS='' cmake --build made
    same "$(made/sample) $(made/static)" '0 3 0 0 0 0 0 0 0 3 0 0 0 0 0 0'
}

# bats test_tags=no-cli
@test "both libraries export the header's functions and nothing else, and the page has them all" {
    needs_plain_library
    local declared name
    declared=$(grep -oE '\bsample_[a-z_]+\(' "$PREFIX/include/sample.h" | tr -d '(' | sort -u)
    same "$(nm -Dj --defined-only "$PREFIX/lib/libsample.so" | sort)" "$declared"
    same "$(nm -gj --defined-only "$PREFIX/lib/libsample.a" | sort)" "$declared"
    for name in $declared; do
        grep -qF "\`$name(" "$ROOT/docs/sample.3.md"
    done
}

# bats test_tags=no-cli
@test "the library needs only libc and libm, has no writable data, and does no input or output" {
    needs_plain_library
    same "$(readelf -d "$PREFIX/lib/libsample.so" | awk '/NEEDED|SONAME/ { print $NF }' | sort | xargs)" \
        '[libc.so.6] [libm.so.6] [libsample.so.1]'
    same "$(size -A "$PREFIX/lib/libsample.a" |
        awk '/^\.t?(data|bss)/ && !/\.rel\.ro/ { sum += $2 } END { print sum }')" 0
    # All that it may import. A new name belongs here if it only computes or allocates.
    local harmless='(m|c|re|aligned_)alloc|free|qsort|bsearch|getentropy|(new|use|free)locale'
    harmless+='|mem[a-z]+|bcmp|str(n?(case)?cmp|r?chr|str|c?spn|n?dup|n?len|to[dflu]+)|v?snprintf'
    harmless+='|(exp|exp2|expm1|log|log2|log1p|pow|sqrt|fma|fmax|fmin|nextafter|ldexp|frexp)f?'
    harmless+='|(floor|ceil|trunc|round|l?l?rint|nearbyint)f?|ctype_[a-z]+_loc|errno_location'
    harmless+='|cpu_model|cpu_features2|popcountdi2|stack_chk_(fail|guard)|GLOBAL_OFFSET_TABLE_'
    nm -uj "$PREFIX/lib/libsample.a" >imports
    grep -qx malloc imports
    same "$(grep -vxE "_*(isoc23_)?($harmless)(_chk)?" imports)" ''
}

# agree HOW DTYPE ROWS FLAG...: the library gives the tokens that the command line gives on ROWS,
# with the flags in $extra. Or both refuse the flags, and it is noted in the file `refused`.
agree() {
    local ours=0 theirs=0
    "$BUILD/library/tokens" "$1" "$2" "${@:4}" >library.out 2>log || ours=$?
    # shellcheck disable=SC2086 # a list of flags
    "$BUILD/sample" -q --vocab-size 1029 --dtype "$2" --prompt-ids 28,228,428,28,228 ${extra-} \
        "${@:4}" "$3" >program.out 2>>log || theirs=$?
    if [ "$ours $theirs" = '2 2' ]; then
        echo "$*" >>refused
    elif [ "$ours $theirs" != '0 0' ] || [ ! -s library.out ] || ! cmp library.out program.out; then
        echo "$*" && cat log && false
    fi
}

# with_each_chain COMMAND...
with_each_chain() {
    local flags
    while read -ra flags; do
        "$@" "${flags[@]}"
    done <"$ROOT/tests/library/chains.txt"
}

@test "every stage gives the command line's tokens, whatever else is drawn, cloned or reset" {
    local flag dtype
    for flag in $(sample --help-all | sed -n '/^Stages/,/^$/p' | grep -v mlx-lm | grep -oE -- '--[a-z-]+'); do
        grep -q -- "$flag " "$ROOT/tests/library/chains.txt"
    done
    for dtype in f16 bf16 f32; do
        "$BUILD/library/tokens" rows $dtype >whole
        agree plain $dtype whole --seed 5 --top-p 0.9
    done
    with_each_chain agree detours f32 whole --seed 5
    [ ! -e refused ]
}

@test "a mask equals --allow" {
    "$BUILD/library/tokens" rows f32 >whole
    "$BUILD/library/tokens" masked-rows f32 >masked
    local flags
    while read -ra flags; do
        extra='--allow 100-999' agree mask f32 whole --seed 5 "${flags[@]}"
    done < <(grep -v -- '--allow ' "$ROOT/tests/library/chains.txt")
    agree mask f32 masked --seed 5 --allow 0-700 --ban 228
    [ ! -e refused ]
}

@test "every engine gives the command line's tokens, and to it a mask is -inf logits" {
    "$BUILD/library/tokens" rows f32 >whole
    "$BUILD/library/tokens" masked-rows f32 >masked
    local engine flags
    for engine in llama.cpp ollama llama2.c gemma.cpp transformers vllm mlx-lm; do
        flags=(--as "$engine" --seed 5)
        [ $engine != gemma.cpp ] || flags=(--as "$engine" --top-k 5)
        [ $engine != mlx-lm ] || flags+=(--temp 1 --presence-penalty 1 --presence-last-n 3 --frequency-penalty 1 --frequency-last-n 5)
        rm -f refused
        agree detours f32 whole "${flags[@]}"
        agree mask f32 masked "${flags[@]}"
        [ ! -e refused ]
    done
    for engine in llama.cpp transformers; do
        with_each_chain agree detours f32 whole --as $engine --seed 5
    done
}

# bats test_tags=no-cli
@test "NULL pointers, bad settings, bad ids, bad rows and bad masks are error codes" {
    holds null_pointers
    holds bad_settings
    holds bad_rows
}

# bats test_tags=no-cli
@test "structs keep their layout, and a longer one is taken unless its new fields are used" {
    holds layout
    holds later_version
}

# bats test_tags=no-cli
@test "sample_top and the detail of a draw give the probabilities after the chain" {
    holds probabilities
}

# bats test_tags=no-cli
@test "sample_logprobs gives the raw row's log-softmax, for given tokens and the likeliest" {
    holds logprobs
}

# bats test_tags=no-cli
@test "a batch of rows with a stride gives the tokens of single draws, and a bad row fails alone" {
    holds batches
}

# bats test_tags=no-cli
@test "configs share texts, and may be freed in any order" {
    holds shared_texts
}

# bats test_tags=no-cli
@test "a locale with a decimal comma changes nothing" {
    [ -z "${STATIC-}" ] || skip 'musl has no such locale'
    printf '%s\n' LC_NUMERIC 'decimal_point ","' 'thousands_sep ""' 'grouping -1' 'END LC_NUMERIC' >source
    # It warns of the categories that are left out.
    localedef -c -i ./source ./comma 2>log || true
    [ -s comma/LC_NUMERIC ] || skip 'localedef cannot make a locale here'
    LOCPATH=$PWD LC_ALL='' LANG=C LC_NUMERIC=comma holds comma_locale
}

# bats test_tags=no-cli
@test "one workspace serves every engine, and 1,000 samplers of 262,144 tokens in 32 MB" {
    holds shared_workspace
    holds thousand_samplers
}

# bats test_tags=no-cli
@test "threads share a config" {
    holds threads
}
