#!/usr/bin/env bats
# Completions, in the shells themselves.
load ../common

@test "fish completes commands, flags and values" {
    sample --completions fish >sample.fish
    offers() {
        fish --no-config -c "source sample.fish; complete -C '$1'" | cut -f 1 | xargs
    }
    same "$(offers 'sample pac')" pack
    same "$(offers 'sample --xtc-')" '--xtc-probability --xtc-threshold'
    same "$(offers 'sample pack --to-dtype b')" bf16
}

@test "zsh completes commands, flags and values" {
    sample --completions zsh >_sample
    # Types a line and a tab into an interactive zsh, and prints what the line became.
    # shellcheck disable=SC2016 # for zsh
    becomes() {
        timeout 60 zsh -fc 'zmodload zsh/zpty; zpty z zsh -fi
            zpty -w z "fpath=(\$PWD \$fpath); autoload compinit; compinit -uD; bindkey -e"
            zpty -w z "save() { print -r -- \$BUFFER >line; exit }; zle -N save; bindkey \"^T\" save; echo re\ady"
            zpty -r z seen "*ready*"
            zpty -wn z "$1"$'"'\t\C-t'"'
            while zpty -r z seen; do :; done' - "$1"
        xargs <line
    }
    same "$(becomes 'sample pac')" 'sample pack'
    same "$(becomes 'sample --xtc-t')" 'sample --xtc-threshold='
    same "$(becomes 'sample pack --to-dtype b')" 'sample pack --to-dtype bf16'
}
