#!/usr/bin/env bats
# --model, with mocks in the places of our two runners. live/runners.bats has the real ones.
# shellcheck disable=SC2016 # these must stay text
load ../common

# put_mock FILE: a runner that notes its name and arguments, and names vocab.json as its vocabulary.
put_mock() {
    mkdir -p "${1%/*}"
    cat >"$1" <<END
#!/bin/sh
printf '%s\n' "\${0##*/}" "\$@" >'$PWD/called'
exec '$BUILD/harness/toy_runner' -v '$PWD/vocab.json'
END
    chmod +x "$1"
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    printf %s '{"a":0,"b":1,"c":2,"d":3,"e":4,"f":5,"g":6,"h":7,"i":8,"j":9,"\n":10,"<|end|>":11}' >vocab.json
    mkdir -p "it's here/bin"
    cp "$BUILD/sample" "it's here/bin/renamed"
    put_mock "it's here/lib/renamed/run_llama"
    put_mock "it's here/share/renamed/scripts/run_transformers.py"
    ln -s "it's here/bin/renamed" link
}

@test "--model starts the runner that fits, from an installed copy, and names stay text" {
    local name
    touch blob
    for name in blob '$(touch a) | b.GGUF' -x.gguf; do
        ./link -q -m "$name" --chat -p hello -n 1 >/dev/null
        same "$(cat called)" "run_llama"$'\n'"--model=$name"$'\n--no-escape\n--chat'
    done
    for name in . org/name $'it\'s `touch b`\n\\n'; do
        ./link sweep -q --model "$name" -p hello -n 1 >/dev/null
        same "$(cat called)" "run_transformers.py"$'\n'"--model=$name"
    done
    same "$(echo ?)" '?'
}

@test "--model prints text, and its vocabulary serves DRY" {
    local chain=(-q -s 3 -n 30 --ignore-eos --dry-multiplier 2 --dry-allowed-length 1 -p 'a\n $b')
    ./link "${chain[@]}" --model name >ours
    sample "${chain[@]}" --exec "$BUILD/harness/toy_runner" --vocab vocab.json | cmp - ours
    ./link sweep "${chain[@]}" --model name --chat --per-text --format jsonl >line
    jq -j .text line | cmp - ours
    contains "$(jq -r .command line)" ' --model name --chat '
    [ -s ours ]
}

@test "--model says what is missing or clashes" {
    rm "it's here/lib/renamed/run_llama"
    run -2 ./link --model m.gguf -p a
    contains "$output" 'a GGUF needs run_llama'
    refuses 'both choose the runner' --model a --exec b
    refuses 'needs --model' --chat --exec b
    refuses 'needs --exec or --model' -p a vocab.json
    refuses 'cannot be used with --prompts' sweep --model a -p a --prompts vocab.json
}
