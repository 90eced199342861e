#!/usr/bin/env bats
# The examples in the manual and the README print what they show.
load common

# Text need not end in a newline, so a mark may have to be moved to a line of its own.
examples_hold() {
    mkdir "$1.d" && cd "$1.d" || return
    ln -s "$ROOT/data" "$ROOT/scripts" .
    ln -s "$BUILD" build
    : >../expected
    awk -v expected=../expected -f "$ROOT/tests/examples.awk" "$2" >../script
    bash ../script 2>../log </dev/null | sed -E 's/(.)(# line [0-9]+)$/\1\n\2/' >../printed
    cd ..
    diff -u --label "$1" --label printed expected <(awk 1 printed) || { cat log && false; }
}

@test "the manual's examples" {
    local page commands=0
    for page in "$ROOT"/docs/*.md; do
        examples_hold "${page##*/}" "$page"
        commands=$((commands + $(grep -c '^# line' expected || true)))
    done
    ((commands > 30))
}

@test "the README's examples" {
    examples_hold README.md "$ROOT/README.md"
    grep -q '^# line' expected
}

@test "the README's pictures are what the script draws" {
    "$ROOT/scripts/pictures.sh" .
    cmp sample-transcript.svg "$ROOT/docs/sample-transcript.svg"
    cmp sample-sweep.svg "$ROOT/docs/sample-sweep.svg"
}

# bats test_tags=no-cli
@test "every link in the README and the docs leads to a file" {
    local page target count=0
    for page in "$ROOT"/*.md "$ROOT"/docs/*.md; do
        while read -r target; do
            [ -e "${page%/*}/$target" ] || same "$page: $target" 'a file'
            count=$((count + 1))
        done < <(grep -oE '\]\([^):#]+' "$page" | cut -c 3-)
    done
    ((count > 100))
}
